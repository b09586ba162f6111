/* `raytop-node terminal SOCKET COMMAND...`: runs the command of `submit --pty` on a terminal, and
 * ends as the command does. It is one of the job's own processes on both engines, and needs neither
 * the core nor the agent, so the terminal lasts exactly as long as the job.
 *
 * What the terminal shows goes to standard output, which is the job's log, and to whoever has
 * attached. Keys go only to the terminal, so what it does not echo is kept nowhere. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include "core/node/command.h"
#include "core/node/fd_watch.h"
#include "core/node/modes.h"
#include "core/node/process_tree.h"
#include "core/node/viewers.h"
#include "core/protocol/terminal.h"
#include "lib/files.h"
#include "lib/json.h"
#include "lib/pty.h"
#include "lib/spawn.h"
#include "lib/stream.h"
#include "lib/text.h"

enum { LEFTOVER_GRACE_MS = 3000 };

struct terminal {
    uv_loop_t loop;
    struct fd_watch *signals;
    struct stream *master;
    int slave; /* kept open, or the master would end whenever no program has the terminal open */
    struct pty_name name;
    struct viewers *viewers;
    pid_t child; /* 0 once it has been reaped */
    int status;
    bool is_stopping;
    bool holds_return; /* the last byte was a CR, which the log does not have yet */
};

/* A terminal ends its lines with CR LF, and a log with LF. */
static void write_log(struct terminal *terminal, const char *bytes, size_t length)
{
    struct buf text = {0};
    for (size_t i = 0; i < length; i++) {
        if (terminal->holds_return && bytes[i] != '\n')
            buf_add_char(&text, '\r');
        terminal->holds_return = bytes[i] == '\r';
        if (!terminal->holds_return)
            buf_add_char(&text, bytes[i]);
    }
    (void)file_write_all(STDOUT_FILENO, text.data, text.length);
    buf_free(&text);
}

static void pace(void *data)
{
    struct terminal *terminal = data;
    stream_pause(terminal->master, viewers_are_behind(terminal->viewers));
}

static void on_output(void *data, const char *bytes, size_t length)
{
    struct terminal *terminal = data;
    write_log(terminal, bytes, length);
    viewers_show(terminal->viewers, bytes, length);
    pace(terminal);
}

static void on_output_end(void *data, int problem)
{
    /* Only the command's end ends the job. */
}

static void close_terminal(struct terminal *terminal)
{
    if (terminal->viewers) {
        stream_drain(terminal->master);
        viewers_close(terminal->viewers);
    }
    stream_close(terminal->master);
    file_close(terminal->slave);
    fd_watch_close(terminal->signals);
}

/* Whoever stops a job signals each of its processes, and kills them after its grace period. Until
 * then the terminal stays, since a hang-up would cut short a program that is saving its work. */
static void on_signal(void *data)
{
    struct terminal *terminal = data;
    for (int number; (number = fd_watch_next_signal(terminal->signals));)
        terminal->is_stopping |= number == SIGTERM || number == SIGINT;
    int status;
    pid_t reaped;
    while ((reaped = waitpid(-1, &status, WNOHANG)) > 0) {
        if (reaped == terminal->child) {
            terminal->child = 0;
            terminal->status = status;
        }
    }
    if (!terminal->child && (reaped < 0 || !terminal->is_stopping))
        close_terminal(terminal);
}

static void set_first_size(int master)
{
    const char *text = getenv(TERMINAL_SIZE_VARIABLE);
    char *rest = NULL;
    json_t *size = json_object();
    long rows = text ? strtol(text, &rest, 10) : 0;
    if (rows > 0 && *rest == 'x') {
        json_set_int(size, "rows", rows);
        json_set_int(size, "columns", strtol(rest + 1, NULL, 10));
    }
    terminal_resize(master, size);
    json_decref(size);
    unsetenv(TERMINAL_SIZE_VARIABLE);
}

static int open_terminal(struct terminal *terminal, const char *socket, struct error *error)
{
    static const struct stream_handlers handlers = {on_output, on_output_end, NULL};
    int master = pty_open(&terminal->name);
    struct termios modes;
    if (master < 0 ||
        (terminal->slave = open(terminal->name.path, O_RDWR | O_NOCTTY | O_CLOEXEC)) < 0 ||
        tcgetattr(terminal->slave, &modes) < 0) {
        file_close(master);
        return error_errno(error, "cannot open a terminal");
    }
    modes.c_iflag |= IUTF8;
    tcsetattr(terminal->slave, TCSANOW, &modes);
    set_first_size(master);
    terminal->master = stream_open(&terminal->loop, master, &handlers, terminal);
    terminal->viewers = viewers_open(&terminal->loop, socket, master, pace, terminal, error);
    return terminal->viewers ? 0 : -1;
}

/* Not a login shell, whose profile would replace the job's PATH. Returns as spawn_start() does. */
static pid_t start_command(const struct terminal *terminal, char **argv, struct error *error)
{
    const char *shell[] = {command_user_shell(environ), NULL};
    bool is_shell = text_equal(argv[0], TERMINAL_SHELL) && !argv[1];
    return spawn_start(&(struct spawn){.argv = is_shell ? (char *const *)shell : argv,
                                       .terminal = terminal->name.path},
                       error);
}

/* The job's reason then names the signal that killed its command. */
static int end_as_command(int status)
{
    if (WIFSIGNALED(status)) {
        sigset_t none;
        sigemptyset(&none);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        signal(WTERMSIG(status), SIG_DFL);
        sigprocmask(SIG_SETMASK, &none, NULL);
        raise(WTERMSIG(status));
    }
    return status_exit_code(status);
}

int terminal_main(int argc, char **argv)
{
    if (argc < 3) {
        fputs("usage: raytop-node terminal SOCKET COMMAND...\n", stderr);
        return ERROR_USAGE;
    }
    struct terminal terminal = {.slave = -1};
    struct error error;
    process_tree_adopt_orphans();
    uv_loop_init(&terminal.loop);
    terminal.signals = fd_watch_signals(&terminal.loop, on_signal, &terminal);
    terminal.child = open_terminal(&terminal, argv[1], &error) < 0
                         ? -STATUS_CANNOT_RUN
                         : start_command(&terminal, argv + 2, &error);
    if (terminal.child < 0) {
        fprintf(stderr, "raytop: cannot start: %s\n", error.text);
        terminal.status = W_EXITCODE(-terminal.child, 0);
        close_terminal(&terminal);
    }
    uv_run(&terminal.loop, UV_RUN_DEFAULT);
    uv_loop_close(&terminal.loop);
    process_tree_end(LEFTOVER_GRACE_MS); /* Ray would miss a shell's background jobs */
    return end_as_command(terminal.status);
}
