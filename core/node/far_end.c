#include "core/node/far_end.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/client/target.h"
#include "core/protocol/refusal.h"
#include "lib/conn.h"
#include "lib/daemon.h"
#include "lib/files.h"
#include "lib/lock_guard.h"
#include "lib/paths.h"
#include "lib/stream.h"
#include "lib/text.h"
#include "lib/timer.h"
#include "lib/unix.h"
#include "providers/transport/mux.h"

/* sshd can take hours to notice that the other machine has gone. */
enum { SILENCE_MS = 12 * MUX_PING_MS };
enum { DIAL_TICK_MS = 500, STOP_GRACE_MS = 1000 };

#define TAKEN_DOWN "the cluster has been taken down"
#define LOCK_FILE "tunnel.lock"

enum { PIPE_BYTES = 1 << 20 };

struct far_end {
    uv_loop_t *loop;
    char *cluster;
    char *socket;
    struct mux *mux;
    struct stream *input, *output;
    struct listener *listener;
    struct lock_guard *guard;
    struct timer *tick;
    int tick_ms, silent_ms;
    struct error error;
};

static void send_frames(void *data, const void *bytes, size_t length)
{
    stream_write(((struct far_end *)data)->output, bytes, length);
}

static bool is_full(void *data)
{
    return stream_queued(((struct far_end *)data)->output) >= STREAM_FULL_BYTES;
}

static void on_written(void *data, size_t length)
{
    if (!is_full(data))
        mux_drained(((struct far_end *)data)->mux);
}

static void on_input(void *data, const char *bytes, size_t length)
{
    struct far_end *end = data;
    end->silent_ms = 0;
    if (mux_receive(end->mux, bytes, length, &end->error) < 0)
        uv_stop(end->loop);
}

static void on_input_end(void *data, int problem)
{
    uv_stop(((struct far_end *)data)->loop);
}

/* It blocks, but without a core this process has nothing else to do. */
static int wake_core(struct far_end *end, struct error *error)
{
    struct client *client = target_connect(&(struct target){.name = end->cluster}, error);
    client_close(client);
    if (!client && target_is_down(&(struct target){.name = end->cluster}))
        return error_coded(error, ERROR_TAKEN_DOWN, TAKEN_DOWN);
    return client ? 0 : -1;
}

static int dial_core(void *data)
{
    struct far_end *end = data;
    struct error error;
    int fd = unix_connect(end->socket, false, &error), ends[2];
    if (fd < 0 && (errno == ENOENT || errno == ECONNREFUSED) && wake_core(end, &error) == 0)
        fd = unix_connect(end->socket, false, &error);
    if (fd >= 0 || uv_socketpair(SOCK_STREAM, 0, ends, 0, 0) < 0)
        return fd;
    error_format_prefix(&error, "on the head");
    refusal_send(end->loop, ends[1], &error);
    return ends[0];
}

static void on_accept(void *data, int fd)
{
    mux_carry(((struct far_end *)data)->mux, fd);
}

int far_end_stop(const char *cluster, struct error *error)
{
    return daemon_stop_in(cluster, LOCK_FILE, STOP_GRACE_MS, error);
}

static int replace_earlier(struct far_end *end)
{
    setpgid(0, 0); /* daemon_stop() ends only the leader of a group */
    if (far_end_stop(end->cluster, &end->error) < 0)
        return -1;
    char *path = paths_runtime(end->cluster, LOCK_FILE, &end->error);
    int lock = path ? file_lock(path, false, &end->error) : -1;
    if (lock >= 0)
        end->guard = lock_guard_open(end->loop, lock, path, NULL, NULL);
    free(path);
    if (lock < 0)
        return -1;
    if (daemon_sign_lock(lock) < 0)
        return error_errno(&end->error, "cannot write beside %s", end->socket);
    end->listener = listener_open(end->loop, end->socket, on_accept, end, &end->error);
    return end->listener ? 0 : -1;
}

/* A teammate's link must not keep a process on the head after `down`. */
static bool has_cluster_ended(struct far_end *end)
{
    if (mux_connection_count(end->mux) || !target_is_down(&(struct target){.name = end->cluster}))
        return false;
    error_format_code(&end->error, ERROR_TAKEN_DOWN, TAKEN_DOWN);
    return true;
}

static void on_tick(void *data)
{
    struct far_end *end = data;
    end->silent_ms += end->tick_ms;
    bool is_over = end->silent_ms > SILENCE_MS;
    if (!is_over && !end->listener && !file_exists(end->socket))
        is_over = has_cluster_ended(end);
    if (is_over)
        uv_stop(end->loop);
}

static void serve(struct far_end *end)
{
    static const struct stream_handlers input = {on_input, on_input_end, NULL};
    static const struct stream_handlers output = {NULL, NULL, on_written};
    const struct mux_handlers handlers = {send_frames, is_full, end->listener ? NULL : dial_core};
    end->mux = mux_open(end->loop, &handlers, end);
    end->input = stream_open(end->loop, STDIN_FILENO, &input, end);
    end->output = stream_open(end->loop, STDOUT_FILENO, &output, end);
    end->tick = timer_new(end->loop, on_tick, end);
    end->tick_ms = end->listener ? MUX_PING_MS : DIAL_TICK_MS;
    timer_repeat(end->tick, end->tick_ms);
    send_frames(end, MUX_GREETING, strlen(MUX_GREETING));
    uv_run(end->loop, UV_RUN_DEFAULT);
    signal(SIGTERM, SIG_IGN); /* it is leaving already */
    listener_close(end->listener);
    lock_guard_close(end->guard);
    mux_close(end->mux);
}

static bool is_pollable(int fd)
{
    uv_handle_type type = uv_guess_handle(fd);
    return type == UV_NAMED_PIPE || type == UV_TCP;
}

int tunnel_main(int argc, char **argv)
{
    static struct far_end end;
    bool listens = argc == 3 && text_equal(argv[1], "listen");
    if (argc != 3 || (!listens && !text_equal(argv[1], "dial")) || !is_pollable(STDIN_FILENO) ||
        !is_pollable(STDOUT_FILENO)) {
        fputs("usage: raytop-node tunnel listen|dial CLUSTER, with pipes to raytopd\n", stderr);
        return ERROR_USAGE;
    }
    file_raise_limit();
    /* What does not fit in the pipe, sshd holds in a buffer that it keeps growing and freeing. */
    fcntl(STDIN_FILENO, F_SETPIPE_SZ, PIPE_BYTES);
    signal(SIGPIPE, SIG_IGN);
    end.loop = uv_default_loop();
    end.cluster = argv[2];
    end.socket = paths_runtime(end.cluster, PATHS_CORE_SOCKET, &end.error);
    if (end.socket && (listens ? replace_earlier(&end) : wake_core(&end, &end.error)) == 0) {
        end.error.kind = ERROR_NONE;
        serve(&end);
    }
    if (end.error.kind)
        fprintf(stderr, "%s\n", end.error.text);
    return error_is(&end.error, ERROR_TAKEN_DOWN) ? error_status(&end.error) : (int)end.error.kind;
}
