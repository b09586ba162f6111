#include "providers/transport/ssh/worker.h"

#include <stdlib.h>

#include "providers/transport/ssh/libssh2_session.h"
#include "providers/transport/ssh/openssh.h"

/* A setup can keep a small machine too busy to answer for a while. */
enum { SILENCE_MS = 30000 };

struct worker {
    struct transport base;
    struct ssh_target target;
    struct transport *inner;
};

static void connect_inner(struct transport *transport);

static void on_ready(void *data)
{
    transport_report_ready(data);
}

static void on_closed(void *data, const struct error *error)
{
    struct worker *worker = data;
    if (!error_is(error, ERROR_NO_COMMON_ALGORITHM)) {
        transport_report_closed(&worker->base, error);
        return;
    }
    struct openssh_options options = {
        .target = &worker->target, .is_isolated = true, .silence_ms = SILENCE_MS};
    transport_free(worker->inner);
    worker->inner = openssh_new(worker->base.loop, &options);
    connect_inner(&worker->base);
}

static void connect_inner(struct transport *transport)
{
    struct worker *worker = CONTAINER_OF(transport, struct worker, base);
    transport_connect(worker->inner, &(struct transport_connecting){.on_ready = on_ready,
                                                                    .on_closed = on_closed,
                                                                    .data = worker});
}

static void disconnect(struct transport *transport)
{
    transport_disconnect(CONTAINER_OF(transport, struct worker, base)->inner);
}

static void run(struct transport_command *command, const char *line, bool on_terminal)
{
    struct worker *worker = CONTAINER_OF(command->transport, struct worker, base);
    transport_forward(command, worker->inner, line, on_terminal, NULL);
}

static struct transport *new_shortcut(const struct transport *transport, const char *far,
                                      const char *near)
{
    const struct worker *worker = CONTAINER_OF(transport, struct worker, base);
    char *forward = xasprintf("%s:%s", far, near);
    struct openssh_options options = {.target = &worker->target,
                                      .is_isolated = true,
                                      .remote_forward = forward,
                                      .silence_ms = SILENCE_MS};
    struct transport *shortcut = openssh_new(transport->loop, &options);
    free(forward);
    return shortcut;
}

static void release(struct transport *transport)
{
    struct worker *worker = CONTAINER_OF(transport, struct worker, base);
    transport_free(worker->inner);
    ssh_target_clear(&worker->target);
    free(worker);
}

struct transport *ssh_worker_new(uv_loop_t *loop, const struct ssh_target *target)
{
    static const struct transport_ops ops = {.connect = connect_inner,
                                             .disconnect = disconnect,
                                             .run = run,
                                             .free = release,
                                             .new_shortcut = new_shortcut};
    struct worker *worker = xcalloc(1, sizeof *worker);
    transport_init(&worker->base, &ops, loop);
    worker->base.has_login_shell = true;
    ssh_target_copy(&worker->target, target);
    worker->inner = session_transport_new(loop, target, SILENCE_MS);
    return &worker->base;
}
