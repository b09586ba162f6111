#include "core/launcher/link/link.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/launcher/link/host_shell.h"
#include "core/launcher/link/look.h"
#include "core/protocol/refusal.h"
#include "core/protocol/sleep_note.h"
#include "lib/backoff.h"
#include "lib/clock.h"
#include "lib/conn.h"
#include "lib/daemon.h"
#include "lib/log.h"
#include "lib/paths.h"
#include "lib/text.h"
#include "lib/timer.h"
#include "providers/transport/tunnel.h"

enum {
    FIRST_DELAY_MS = 100,
    MAX_DELAY_MS = 30000,
    FIRST_TRIES_MS = 500, /* a busy sshd drops logins at random */
    PATIENCE_MS = 2000,   /* of a client, for a try that follows a failure */
    DOUBT_MS = 1000,      /* for a cloud's head to let us in, before the cloud is asked about it */
    SILENCE_MS = 10000,
    MAX_WAITING = 4096,
    IDLE_CHECK_MS = 60000,
    IDLE_CHECKS = 60,
    IDLE_CHECKS_WHILE_UP = 24 * 60, /* a new login may need a passphrase or a second factor */
};

struct login {
    struct link *link;
    struct transport *transport;
};

struct link {
    uv_loop_t *loop;
    const char *cluster;
    struct daemon daemon;
    struct ssh_prompter *prompter;
    struct cluster_record record;
    struct listener *listener;
    uv_signal_t stop;
    struct timer *farewell;

    struct login *login;
    /* The login of a tunnel that has ended. It may yet work, so it is held open for the next try to
     * find: a new one may need a second factor. */
    struct login *last_login;
    struct tunnel *tunnel;
    bool is_up, has_been_up;
    struct error cause; /* of the last failure */
    struct timer *retry;
    int failures;
    int64_t started_ms;

    /* On a cloud, no client is told that the head does not answer before the cloud has been asked
     * whether it is asleep. */
    struct timer *doubt;
    uint64_t received_bytes; /* when the last client came */
    bool is_looking;
    int64_t looked_ms; /* when the last answer came; 0 before the first */
    struct error look_failure;
    struct error held_failure; /* of a login, until the cloud has answered */
    bool is_held_refusal;

    int *waiting; /* clients that came while it was connecting */
    size_t waiting_count, waiting_capacity;
    struct timer *patience;

    struct timer *idle;
    int idle_checks;
};

static void settle_waiting(void *data)
{
    struct link *link = data;
    if (link->is_looking && !link->is_up && link->listener)
        return;
    for (size_t i = 0; i < link->waiting_count; i++) {
        if (link->is_up)
            tunnel_carry(link->tunnel, link->waiting[i]);
        else
            refusal_send(link->loop, link->waiting[i], &link->cause);
    }
    link->waiting_count = 0;
    timer_stop(link->patience);
}

static void log_out(struct login **login)
{
    if (*login)
        transport_free((*login)->transport);
    free(*login);
    *login = NULL;
}

static void disconnect(struct link *link)
{
    tunnel_close(link->tunnel);
    link->tunnel = NULL;
    link->is_up = false;
    log_out(&link->login);
    log_out(&link->last_login);
}

static void finish(void *data)
{
    struct link *link = data;
    disconnect(link);
    uv_stop(link->loop);
}

/* It outlasts its far end, so whoever has stopped the link knows that to be gone too. */
static void leave(struct link *link, const char *reason)
{
    if (!link->listener)
        return;
    listener_close(link->listener);
    link->listener = NULL;
    link->is_up = false;
    if (!link->cause.kind)
        error_format(&link->cause, ERROR_UNREACHABLE, "the link to the head has been closed");
    settle_waiting(link);
    if (!link->has_been_up) {
        disconnect(link);
        daemon_fail(&link->daemon, &link->cause);
    }
    log_line("leaving: %s", reason);
    if (link->tunnel && !sleep_note_read(&(struct sleep_note){0}, link->cluster)) {
        tunnel_end(link->tunnel);
        timer_start(link->farewell, LINK_FAREWELL_MS);
    } else {
        finish(link);
    }
}

static void note_cause(struct link *link, const struct error *error)
{
    if (!text_starts_with(link->cause.text, error->text))
        log_line("%s", error->text);
    error_format(
        &link->cause, ERROR_UNREACHABLE, "%s%s%s", error->text, link->look_failure.text,
        link->record.is_joined
            ? "\nIf the cluster is gone for good, `raytop disconnect` forgets it. One on a "
              "cloud may only be asleep, which whoever launched it can see."
            : "");
    if (error_is(error, ERROR_NEEDS_TERMINAL))
        link->cause.code = ERROR_NEEDS_TERMINAL;
}

static void on_looked(void *data, const struct error *error);

static void look(void *data)
{
    struct link *link = data;
    bool is_recent = link->looked_ms && clock_monotonic_ms() - link->looked_ms < DOUBT_MS;
    /* When a laptop is opened, the tunnel seems to be up until its silence has been timed. */
    bool answers = link->is_up && tunnel_received_bytes(link->tunnel) != link->received_bytes;
    if (link->record.spec.is_on_cloud && link->listener && !answers && !link->is_looking &&
        !is_recent)
        link->is_looking =
            look_start(link->loop, link->cluster, on_looked, link, &(struct error){0}) == 0;
}

/* Where the cloud cannot be asked, its last answer stands. */
static bool leave_if_noted(struct link *link)
{
    if (!sleep_note_read_as_error(link->cluster, &link->cause))
        return false;
    leave(link, "the cluster is asleep");
    return true;
}

/* A refusal ends the link, so that the next client starts one with its own agent and terminal. */
static void retry_or_leave(struct link *link, const struct error *error, bool is_refusal)
{
    if (!link->listener) {
        finish(link);
        return;
    }
    look(link);
    if (link->is_looking) {
        link->held_failure = *error;
        link->is_held_refusal = is_refusal;
        return;
    }
    if (leave_if_noted(link))
        return;
    note_cause(link, error);
    bool may_retry = link->has_been_up || clock_monotonic_ms() - link->started_ms < FIRST_TRIES_MS;
    if (is_refusal || !may_retry) {
        leave(link, "the head does not let us in");
        return;
    }
    if (link->has_been_up)
        settle_waiting(link);
    timer_start(link->retry, backoff_ms(FIRST_DELAY_MS, MAX_DELAY_MS, link->failures++));
}

static bool has_moved(const struct link *link)
{
    struct cluster_record record;
    cluster_record_read(&record, link->cluster, &(struct error){0});
    bool has = !cluster_head_equal(&record.head, &link->record.head);
    cluster_record_clear(&record);
    return has;
}

static void on_looked(void *data, const struct error *error)
{
    struct link *link = data;
    struct error held = link->held_failure;
    link->is_looking = false;
    link->looked_ms = clock_monotonic_ms();
    link->held_failure = link->look_failure = (struct error){0};
    bool is_asleep = error && error_is(error, ERROR_ASLEEP);
    if ((link->is_up && !is_asleep) || !link->listener)
        return;
    if (is_asleep) {
        link->cause = *error;
        disconnect(link);
        leave(link, "the cluster is asleep");
        return;
    }
    if (error)
        error_format(&link->look_failure, ERROR_FAILED, "\n%s: %s",
                     error_is(error, ERROR_MACHINE_GONE)
                         ? "It is not asleep"
                         : "The cloud could not be asked whether the cluster is asleep",
                     error->text);
    if (has_moved(link)) {
        disconnect(link);
        link->started_ms = link->looked_ms;
        timer_start(link->retry, 0);
    } else if (held.kind) {
        retry_or_leave(link, &held, link->is_held_refusal);
    } else if (!link->login) {
        timer_start(link->retry, 0);
    } else if (link->has_been_up) {
        timer_within(link->patience, DOUBT_MS / 2);
    }
}

static void on_login_closed(void *data, const struct error *error)
{
    struct login *login = data;
    struct link *link = login->link;
    if (login == link->last_login)
        return;
    struct error cause = *error;
    log_out(&link->login);
    bool may_pass =
        error_is(&cause, ERROR_HOST_UNREACHABLE) || error_is(&cause, ERROR_CONNECTION_BROKE);
    retry_or_leave(link, &cause, !may_pass);
}

/* A teammate hears of `down` only in this way. Their key has gone with it, so the login that is
 * still open must not lead them into the next launch. */
static void leave_joined(struct link *link)
{
    link->record.is_up = false;
    cluster_record_write(&link->record, &(struct error){0});
    cluster_record_say_left(link->cluster, &link->cause);
    leave(link, "the cluster has been taken down");
}

static void on_tunnel_closed(void *data, const struct error *error)
{
    struct link *link = data;
    tunnel_close(link->tunnel);
    link->tunnel = NULL;
    link->is_up = false;
    link->last_login = link->login;
    link->login = NULL;
    if (link->record.is_joined && link->listener && error_is(error, ERROR_TAKEN_DOWN)) {
        leave_joined(link);
        return;
    }
    struct error cause = *error;
    if (transport_is_ready(link->last_login->transport)) /* else the transport has named it */
        error_format_prefix(&cause, "lost the connection to the head, %s",
                            link->record.head.address);
    retry_or_leave(link, &cause, !link->has_been_up);
}

static void on_tunnel_ready(void *data)
{
    struct link *link = data;
    log_line("connected");
    link->is_up = link->has_been_up = true;
    link->cause = link->look_failure = (struct error){0};
    link->failures = 0;
    sleep_note_remove(link->cluster);
    daemon_ready(&link->daemon);
    settle_waiting(link);
}

static void on_logged_in(void *data)
{
    struct link *link = ((struct login *)data)->link;
    const struct cluster_head *head = &link->record.head;
    char *line = tunnel_line(head->home, head->program, "dial", link->cluster);
    log_out(&link->last_login);
    link->tunnel =
        tunnel_start(link->login->transport, &(struct tunnel_options){.line = line,
                                                                      .silence_ms = SILENCE_MS,
                                                                      .on_ready = on_tunnel_ready,
                                                                      .on_closed = on_tunnel_closed,
                                                                      .data = link});
    free(line);
}

static void try_connecting(void *data)
{
    struct link *link = data;
    if (link->login || !link->listener || link->is_looking)
        return;
    const struct cluster_head *head = &link->record.head;
    cluster_record_clear(&link->record);
    cluster_record_read(&link->record, link->cluster, &(struct error){0});
    if (!link->record.is_up || !head->login.host || !head->home || !head->program) {
        error_format(&link->cause, ERROR_UNREACHABLE,
                     "the cluster %s has no running head elsewhere; start it with `raytop up`",
                     link->cluster);
        leave(link, "the cluster is down");
        return;
    }
    /* The address of a head that was last seen stopped may be a stranger's by now. */
    if (!link->looked_ms && sleep_note_read(&(struct sleep_note){0}, link->cluster))
        look(link);
    if (link->is_looking)
        return;
    timer_start(link->doubt, DOUBT_MS);
    struct openssh_options options = {
        .target = &head->login, .prompter = link->prompter, .is_shared = true};
    link->login = xmalloc(sizeof *link->login);
    *link->login = (struct login){link, openssh_new(link->loop, &options)};
    transport_connect(link->login->transport,
                      &(struct transport_connecting){.on_ready = on_logged_in,
                                                     .on_closed = on_login_closed,
                                                     .data = link->login});
}

/* A client does not wait out the back-off: the head may be back. */
static void on_accept(void *data, int fd)
{
    struct link *link = data;
    link->idle_checks = 0;
    timer_within(link->doubt, DOUBT_MS);
    if (link->is_up) {
        link->received_bytes = tunnel_received_bytes(link->tunnel);
        tunnel_carry(link->tunnel, fd);
    } else if (link->waiting_count >= MAX_WAITING) {
        close(fd);
    } else {
        *ARRAY_PUSH(link->waiting, link->waiting_count, link->waiting_capacity) = fd;
        if (link->has_been_up)
            timer_within(link->patience, PATIENCE_MS);
        timer_within(link->retry, FIRST_DELAY_MS);
    }
}

static void on_idle_check(void *data)
{
    struct link *link = data;
    if (link->tunnel && tunnel_connection_count(link->tunnel))
        link->idle_checks = 0;
    else if (++link->idle_checks >= (link->is_up ? IDLE_CHECKS_WHILE_UP : IDLE_CHECKS))
        leave(link, "nobody has used it for a long time");
}

static void on_stop(uv_signal_t *signal, int number)
{
    leave(signal->data, "told to stop");
}

static void run(struct link *link, const char *socket)
{
    link->loop = uv_default_loop();
    link->listener = listener_open(link->loop, socket, on_accept, link, &link->cause);
    if (!link->listener)
        daemon_fail(&link->daemon, &link->cause);
    link->started_ms = clock_monotonic_ms();
    link->retry = timer_new(link->loop, try_connecting, link);
    link->patience = timer_new(link->loop, settle_waiting, link);
    link->doubt = timer_new(link->loop, look, link);
    link->farewell = timer_new(link->loop, finish, link);
    link->idle = timer_new(link->loop, on_idle_check, link);
    timer_start(link->retry, 0);
    timer_repeat(link->idle, IDLE_CHECK_MS);
    uv_signal_init(link->loop, &link->stop);
    link->stop.data = link;
    uv_signal_start(&link->stop, on_stop, SIGTERM);
    daemon_run(&link->daemon, link->loop);
}

int link_serve(const char *cluster, struct ssh_prompter *prompter, struct error *error)
{
    static struct link link;
    char *socket = paths_runtime(cluster, PATHS_CORE_SOCKET, error);
    char *lock = socket ? paths_runtime(cluster, PATHS_LINK_LOCK, error) : NULL;
    char *log = paths_cluster(cluster, "link.log");
    int result = lock ? 0 : -1;
    if (lock) {
        link = (struct link){.cluster = cluster,
                             .prompter = prompter,
                             .daemon = {.lock_path = lock, .log_path = log}};
        daemon_start(&link.daemon);
        run(&link, socket);
    }
    free(socket);
    free(lock);
    free(log);
    return result;
}
