/* A way to run shell lines on a machine: a child of this process, an SSH connection, or a container
 * at the end of either. Scripts, uploads and the tunnel are written above this, and do not know
 * which they have.
 *
 * No handler is ever called from inside a transport_ call, and any such call may be made from
 * inside a handler. A transport is its owner's until transport_free(), and can be connected again
 * after it has closed. A command frees itself: do not use it after its on_exit, or after
 * transport_hang_up().
 *
 * A failure to connect, or a break, is of the kind ERROR_UNREACHABLE and has one of these codes:
 *
 *   ERROR_HOST_UNREACHABLE   nothing answers, so far
 *   ERROR_LOGIN_DENIED       it took none of our keys; a machine that is booting may yet do so
 *   ERROR_LOGIN_REFUSED      a changed host key, an unusable key file: no use trying again
 *   ERROR_NEEDS_TERMINAL     it wants a passphrase or a second factor, and nobody can be asked
 *   ERROR_CONNECTION_BROKE   it was connected */
#pragma once

#include <uv.h>

#include "lib/error.h"

#define TRANSPORT_TERMINAL_TYPE "xterm"
enum { TRANSPORT_TERMINAL_COLUMNS = 120, TRANSPORT_TERMINAL_ROWS = 40 };

struct transport;
struct transport_command;

struct transport_connecting {
    /* For this long, a host that is unreachable or denies us is tried again. */
    int64_t patience_ms;
    int64_t max_delay_ms; /* between those tries; 0: half a second */

    void (*on_waiting)(void *data, const struct error *error); /* optional: before each new try */
    void (*on_ready)(void *data);
    /* It could not connect, or broke later. Each command has had its on_exit. The error names the
     * host, the cause and the mend. */
    void (*on_closed)(void *data, const struct error *error);
    void *data;
};

/* Drops any earlier connection first. */
void transport_connect(struct transport *transport, const struct transport_connecting *connecting);
bool transport_is_ready(const struct transport *transport);
/* Both hang up on its commands, so cancel scripts and close tunnels first. No more handlers are
 * called. Both accept NULL. */
void transport_disconnect(struct transport *transport);
void transport_free(struct transport *transport);

struct transport_handlers {
    void (*on_output)(void *data, const char *bytes, size_t length, bool is_stderr);
    void (*on_drained)(void *data); /* optional: there is room for more input */
    /* After all output. `status` is the exit status or 128 + the signal; or -1, with `error`. */
    void (*on_exit)(void *data, int status, const struct error *error);
};

/* Runs `line` with /bin/sh. On a terminal, all that it prints is standard output. Where the
 * transport is not ready, the command fails with the reason why it last closed. */
struct transport_command *transport_run(struct transport *transport, const char *line,
                                        bool on_terminal, const struct transport_handlers *handlers,
                                        void *data);
/* Always takes the bytes. A sender of bulk data stops when full, and goes on in on_drained. */
void transport_write(struct transport_command *command, const void *bytes, size_t length);
bool transport_is_full(const struct transport_command *command);
void transport_end_input(struct transport_command *command);
/* No more handlers are called. The command is killed, or loses its terminal or its pipes. Accepts
 * NULL. */
void transport_hang_up(struct transport_command *command);

/* This machine. It is always ready, and its lines travel in the environment. */
struct transport *transport_local_new(uv_loop_t *loop);
/* The same, but a command that is hung up on gets SIGTERM, and some seconds before it is killed. */
struct transport *transport_local_gentle_new(uv_loop_t *loop);

/* The rest is for those who implement a transport. */

struct transport_ops {
    /* Makes one try, which ends in transport_report_ready() or transport_report_closed(). Without
     * these two, the transport is always ready. disconnect() may be called at any time. */
    void (*connect)(struct transport *transport);
    void (*disconnect)(struct transport *transport);
    /* Sets the command's `state`, or passes it to transport_forward(). */
    void (*run)(struct transport_command *command, const char *line, bool on_terminal);
    /* These four are called only for a command that has a `state`. */
    void (*write)(struct transport_command *command, const void *bytes, size_t length);
    bool (*is_full)(const struct transport_command *command);
    void (*end_input)(struct transport_command *command);
    void (*hang_up)(struct transport_command *command);
    void (*free)(struct transport *transport);
    /* Optional: another transport to the same place. While that is connected, a socket at the path
     * `far` there leads to the one at `near` here. The paths hold nothing that needs quoting. */
    struct transport *(*new_shortcut)(const struct transport *transport, const char *far,
                                      const char *near);
};

/* The first member of each transport's own struct. Anyone may read the loop and the traits. */
struct transport {
    const struct transport_ops *ops;
    uv_loop_t *loop;
    bool is_here; /* it ends on this machine */
    /* A line passes through a login shell, which may print things first, and whose arguments every
     * user of the host can list. */
    bool has_login_shell;

    enum { TRANSPORT_IDLE, TRANSPORT_CONNECTING, TRANSPORT_READY, TRANSPORT_CLOSING } state;
    struct transport_connecting connecting;
    int64_t give_up_ms;
    int failures;
    struct error cause;
    struct timer *next_try;
    struct timer *bad_news;
    struct transport_command *commands;
};

struct transport_command {
    struct transport *transport;
    const struct transport_handlers *handlers;
    void *data;
    void *state;
    struct transport_command *inner;
    struct transport_command *prev, *next;
};

void transport_init(struct transport *transport, const struct transport_ops *ops, uv_loop_t *loop);

/* From run(): has `inner` run `line` in the command's place, with its input and output. Without
 * `handlers`, its status is the command's too; they get the command as their data. */
void transport_forward(struct transport_command *command, struct transport *inner, const char *line,
                       bool on_terminal, const struct transport_handlers *handlers);

/* Each of these may run the owner's handlers, which may free the command and the transport. So call
 * them from the loop, never from inside an operation. Only transport_report_closed() is safe
 * anywhere; it hangs up on the commands, and calls disconnect(). `data` is the command, so that
 * these can be the handlers of another. */
void transport_report_ready(struct transport *transport);
void transport_report_closed(struct transport *transport, const struct error *error);
void transport_report_output(void *data, const char *bytes, size_t length, bool is_stderr);
void transport_report_drained(void *data);
/* Frees the command, without a call to hang_up(). */
void transport_report_exit(void *data, int status, const struct error *error);
