/* The transport to this machine: each command is a child. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "lib/files.h"
#include "lib/pty.h"
#include "lib/spawn.h"
#include "lib/stream.h"
#include "lib/timer.h"
#include "providers/transport/transport.h"

enum { GENTLE_MS = 5000 };

struct local {
    struct transport transport;
    bool is_gentle;
};

/* It stays until its process has been reaped. */
struct child {
    struct transport_command *command; /* NULL once the owner has hung up */
    pid_t pid;                         /* not above 0 if it could not start */
    struct stream *input;
    struct stream *output;
    struct stream *errors;
    bool wants_end;
    struct timer *failure; /* tells, a moment later, that it could not start */
    struct timer *last_chance;
    struct error problem;
};

static void close_stream(struct stream **stream)
{
    stream_close(*stream);
    *stream = NULL;
}

static void close_streams(struct child *child)
{
    close_stream(&child->input);
    close_stream(&child->output);
    close_stream(&child->errors);
}

static void on_output(void *data, const char *bytes, size_t length)
{
    transport_report_output(((struct child *)data)->command, bytes, length, false);
}

static void on_errors(void *data, const char *bytes, size_t length)
{
    transport_report_output(((struct child *)data)->command, bytes, length, true);
}

static void await_exit(void *data, int problem)
{
}

static void on_written(void *data, size_t length)
{
    struct child *child = data;
    if (child->wants_end && !stream_queued(child->input))
        close_stream(&child->input);
    else if (!stream_is_deaf(child->input) && stream_queued(child->input) < STREAM_FULL_BYTES)
        transport_report_drained(child->command);
}

static void finish(struct child *child, int status, const struct error *error)
{
    close_streams(child);
    timer_free(child->failure);
    timer_free(child->last_chance);
    if (child->command)
        transport_report_exit(child->command, status, error);
    free(child);
}

static void on_process_exit(void *data, int status)
{
    struct child *child = data;
    child->pid = 0;
    stream_drain(child->output);
    stream_drain(child->errors);
    finish(child, status, NULL);
}

static void on_failure(void *data)
{
    struct child *child = data;
    finish(child, -1, &child->problem);
}

static int make_pipes(int theirs[3], int ours[3])
{
    for (int i = 0; i < 3; i++) {
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) < 0)
            return -1;
        theirs[i] = ends[i != STDIN_FILENO];
        ours[i] = ends[i == STDIN_FILENO];
    }
    return 0;
}

static int make_terminal(struct pty_name *name, int ours[3])
{
    int fd = ours[STDOUT_FILENO] = pty_open(name);
    return ours[STDIN_FILENO] = fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0);
}

/* The line may hold a secret, so it travels in the environment. RAYTOP_PROGRAMS tells an uploaded
 * core where its programs are: no business of a job's. */
static pid_t start_shell(struct child *child, uv_loop_t *loop, const char *line, struct spawn spawn)
{
    char shell[] = "/bin/sh", option[] = "-c", run[] = "eval \"$RAYTOP_LINE\"";
    char *whole = xasprintf("unset RAYTOP_LINE RAYTOP_PROGRAMS\n%s", line);
    struct strv env = {0};
    strv_add_all(&env, environ);
    strv_set_env(&env, "RAYTOP_LINE", whole);
    if (spawn.terminal)
        strv_set_env(&env, "TERM", TRANSPORT_TERMINAL_TYPE);
    spawn.argv = (char *[]){shell, option, run, NULL};
    spawn.env = env.items;
    pid_t pid = spawn_watch(loop, &spawn, on_process_exit, child, &child->problem);
    strv_free(&env);
    free(whole);
    return pid;
}

static void run(struct transport_command *command, const char *line, bool on_terminal)
{
    static const struct stream_handlers handlers[] = {{NULL, await_exit, on_written},
                                                      {on_output, await_exit, NULL},
                                                      {on_errors, await_exit, NULL}};
    uv_loop_t *loop = command->transport->loop;
    struct child *child = command->state = xcalloc(1, sizeof *child);
    child->command = command;

    struct pty_name terminal;
    struct spawn spawn = {
        .terminal = on_terminal ? terminal.path : NULL, .fds = {-1, -1, -1}, .fd_count = 3};
    int ours[] = {-1, -1, -1};
    if ((on_terminal ? make_terminal(&terminal, ours) : make_pipes(spawn.fds, ours)) < 0)
        error_format_errno(&child->problem, "cannot start /bin/sh");
    else
        child->pid = start_shell(child, loop, line, spawn);
    struct stream **streams[] = {&child->input, &child->output, &child->errors};
    for (size_t i = 0; i < ARRAY_COUNT(ours); i++) {
        file_close(spawn.fds[i]);
        if (ours[i] >= 0)
            *streams[i] = stream_open(loop, ours[i], &handlers[i], child);
    }
    if (child->pid <= 0) {
        child->failure = timer_new(loop, on_failure, child);
        timer_start(child->failure, 0);
    }
}

static void write_input(struct transport_command *command, const void *bytes, size_t length)
{
    struct child *child = command->state;
    if (child->input)
        stream_write(child->input, bytes, length);
}

static bool is_full(const struct transport_command *command)
{
    const struct child *child = command->state;
    return !child->input || stream_queued(child->input) >= STREAM_FULL_BYTES;
}

static void end_input(struct transport_command *command)
{
    struct child *child = command->state;
    child->wants_end = true;
    if (child->input && !stream_queued(child->input))
        close_stream(&child->input);
}

static void kill_child(void *data)
{
    const struct child *child = data;
    if (child->pid > 0)
        kill(-child->pid, SIGKILL);
}

static void hang_up(struct transport_command *command)
{
    struct child *child = command->state;
    child->command = NULL;
    close_streams(child);
    if (child->pid > 0 && CONTAINER_OF(command->transport, struct local, transport)->is_gentle) {
        kill(child->pid, SIGTERM);
        child->last_chance = timer_new(command->transport->loop, kill_child, child);
        timer_start(child->last_chance, GENTLE_MS);
    } else {
        kill_child(child);
    }
}

static void release(struct transport *transport)
{
    free(transport);
}

struct transport *transport_local_new(uv_loop_t *loop)
{
    static const struct transport_ops ops = {.run = run,
                                             .write = write_input,
                                             .is_full = is_full,
                                             .end_input = end_input,
                                             .hang_up = hang_up,
                                             .free = release};
    struct local *local = xcalloc(1, sizeof *local);
    struct transport *transport = &local->transport;
    transport_init(transport, &ops, loop);
    transport->is_here = true;
    signal(SIGPIPE, SIG_IGN); /* a child may leave its input unread */
    return transport;
}

struct transport *transport_local_gentle_new(uv_loop_t *loop)
{
    struct transport *transport = transport_local_new(loop);
    CONTAINER_OF(transport, struct local, transport)->is_gentle = true;
    return transport;
}
