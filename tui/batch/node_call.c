#include "tui/batch/node_call.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

#include "core/protocol/node_name.h"
#include "lib/clock.h"
#include "lib/files.h"
#include "tui/command/print.h"

enum { READ_BYTES = 64 << 10, FRAMES_A_TURN = 16 };

json_t *node_call_choose(struct invocation *invocation, struct error *error)
{
    const char *named = option_text(invocation, "node");
    if (named && option_given(invocation, "all")) {
        error_format(error, ERROR_USAGE, "give --node or --all, not both");
        return NULL;
    }
    if (!option_given(invocation, "all"))
        return invocation_client(invocation, error)
                   ? json_pack("[{so}]", "id", json_text(named ? named : "head"))
                   : NULL;
    json_t *nodes = invocation_call(invocation, "NODES", NULL, error);
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i);
        const char *state = json_get_text(node, "state", "");
        if (!row_is_up(node)) {
            print_note("leaving out %s, which is %s", row_own_name(node), state);
            json_array_remove(nodes, i--);
        }
    }
    if (!nodes || json_array_size(nodes))
        return nodes;
    json_decref(nodes);
    error_format(error, ERROR_UNREACHABLE, "no node is up; `raytop status` says why");
    return NULL;
}

void node_call_start(struct node_call *call, const struct target *target, const char *verb,
                     json_t *body)
{
    char *user = target_user(target);
    json_set_text(body, "by", user);
    free(user);
    file_raise_limit();
    call->status = -1;
    call->client = target_connect(target, &call->error);
    if (!call->client) {
        json_decref(body);
        return;
    }
    error_format(&call->error, ERROR_UNREACHABLE, "no answer");
    json_set_text(body, "node", call->node);
    client_send(call->client, verb, body, NULL, 0);
}

void node_call_close(struct node_call *call)
{
    client_close(call->client);
    call->client = NULL;
}

static void take(struct node_call *call, const struct resp_message *message)
{
    if (message->kind != RESP_ARRAY) {
        json_t *answer = client_answer(message, &call->error);
        call->status = answer ? (int)json_get_int(answer, "exit_code", 0) : -1;
        if (answer && call->on_answer)
            call->on_answer(call, answer);
        json_decref(answer);
        node_call_close(call);
    } else if (resp_is(message, "started") && call->ends_at_start) {
        call->status = 0;
        node_call_close(call);
    } else if (message->count == 3 && call->on_output) {
        call->on_output(call, resp_is(message, "stderr") ? STDERR_FILENO : STDOUT_FILENO,
                        message->fields[2].data, message->fields[2].length);
    }
}

/* Says in `wait` what to wait for. Returns true if there is more to take without waiting. */
static bool serve(struct node_call *call, struct pollfd *wait)
{
    int result = 1;
    for (int i = 0; i < FRAMES_A_TURN && call->client && result > 0; i++) {
        struct resp_message message;
        result = client_next(call->client, 0, &message, &call->error);
        if (result > 0)
            take(call, &message);
        else if (result < 0)
            node_call_close(call);
    }
    *wait = (struct pollfd){.fd = -1};
    if (call->client)
        *wait = (struct pollfd){client_fd(call->client),
                                client_output(call->client)->length ? POLLIN | POLLOUT : POLLIN, 0};
    return call->client && result > 0;
}

void node_call_await(struct node_call *calls, size_t count, int timeout_ms)
{
    struct pollfd *waits = xcalloc(count, sizeof *waits);
    int64_t deadline_ms = clock_monotonic_ms() + timeout_ms;
    for (bool is_first = true;; is_first = false) {
        bool has_more = false, is_running = false;
        for (size_t i = 0; i < count; i++) {
            if (is_first || has_more || waits[i].revents)
                has_more |= serve(&calls[i], &waits[i]);
            is_running |= calls[i].client != NULL;
        }
        int64_t left_ms = timeout_ms == CLIENT_FOREVER ? -1 : deadline_ms - clock_monotonic_ms();
        if (!is_running || (timeout_ms != CLIENT_FOREVER && left_ms <= 0))
            break;
        if (has_more || poll(waits, count, (int)left_ms) < 0)
            for (size_t i = 0; i < count; i++)
                waits[i].revents = POLLIN;
    }
    free(waits);
}

json_t *node_call_await_start(struct node_call *call)
{
    struct resp_message message;
    while (call->client) {
        if (client_next(call->client, CLIENT_ANSWER_MS, &message, &call->error) <= 0)
            node_call_close(call);
        else if (resp_is(&message, "started"))
            return resp_json(&message, 1);
        else
            take(call, &message);
    }
    return NULL;
}

static void add_size(json_t *body)
{
    struct winsize size = {0};
    ioctl(STDIN_FILENO, TIOCGWINSZ, &size);
    json_set_int(body, "rows", size.ws_row ? size.ws_row : 24);
    json_set_int(body, "columns", size.ws_col ? size.ws_col : 80);
}

void node_call_describe_terminal(json_t *body)
{
    struct strv env = {0};
    strv_set_env(&env, "TERM", getenv("TERM") ? getenv("TERM") : "dumb");
    json_set(body, "env", json_from_strv(&env));
    strv_free(&env);
    add_size(body);
}

/* Returns false at the end of the input. */
static bool send_input(struct node_call *call, int input)
{
    char bytes[READ_BYTES];
    ssize_t count = read(input, bytes, sizeof bytes);
    if (count < 0 && (errno == EINTR || errno == EAGAIN))
        return true;
    if (call->on_input)
        call->on_input(call, bytes, count > 0 ? (size_t)count : 0);
    else if (count > 0)
        client_send(call->client, "input", NULL, bytes, (size_t)count);
    else
        client_send(call->client, "end", NULL, NULL, 0);
    return count > 0;
}

static void obey_signal(struct node_call *call, int signals)
{
    struct signalfd_siginfo signal;
    if (read(signals, &signal, sizeof signal) != sizeof signal)
        return;
    if (signal.ssi_signo == SIGWINCH) {
        json_t *size = json_object();
        add_size(size);
        client_send(call->client, "resize", size, NULL, 0);
    } else {
        call->status = 128 + (int)signal.ssi_signo;
        node_call_close(call);
    }
}

static void exchange(struct node_call *call, int input, int signals)
{
    struct pollfd waits[3];
    for (int64_t beaten_ms = clock_monotonic_ms(); call->client;) {
        if (call->beat_ms && clock_monotonic_ms() - beaten_ms >= call->beat_ms) {
            client_send(call->client, "beat", NULL, NULL, 0);
            beaten_ms = clock_monotonic_ms();
        }
        bool has_more = serve(call, &waits[0]);
        if (!call->client)
            return;
        waits[1] = (struct pollfd){waits[0].events & POLLOUT ? -1 : input, POLLIN, 0};
        waits[2] = (struct pollfd){signals, POLLIN, 0};
        poll(waits, ARRAY_COUNT(waits), has_more ? 0 : call->beat_ms ? call->beat_ms : -1);
        if (waits[1].revents && !send_input(call, input))
            input = -1;
        if (waits[2].revents && call->client)
            obey_signal(call, signals);
    }
}

void node_call_converse(struct node_call *call, int input, bool is_terminal)
{
    struct termios before, raw;
    if (!is_terminal || tcgetattr(input, &before) < 0) {
        exchange(call, input, -1);
        return;
    }
    /* Signals that would end the process wait their turn, so that the terminal is put back. */
    static const int numbers[] = {SIGWINCH, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE};
    sigset_t held;
    sigemptyset(&held);
    for (size_t i = 0; i < ARRAY_COUNT(numbers); i++)
        sigaddset(&held, numbers[i]);
    sigprocmask(SIG_BLOCK, &held, NULL);
    int signals = signalfd(-1, &held, SFD_CLOEXEC);
    raw = before;
    cfmakeraw(&raw);
    tcsetattr(input, TCSADRAIN, &raw);
    exchange(call, input, signals);
    tcsetattr(input, TCSADRAIN, &before);
    close(signals);
    sigprocmask(SIG_UNBLOCK, &held, NULL);
}

static void pass_on(struct node_call *call, int fd, const char *bytes, size_t length)
{
    if (file_write_all(fd, bytes, length) == 0)
        return;
    error_format_errno(&call->error, "cannot write the output");
    node_call_close(call);
}

int node_call_run(const struct target *target, const char *node, json_t *body, bool is_terminal,
                  struct error *error)
{
    /* A job in the background that read its terminal would be stopped. */
    bool has_input = !isatty(STDIN_FILENO) || tcgetpgrp(STDIN_FILENO) == getpgrp();
    json_set_bool(body, "input", has_input);
    if (is_terminal)
        node_call_describe_terminal(body);
    struct node_call call = {.node = node, .on_output = pass_on};
    node_call_start(&call, target, node ? "EXEC" : "JOB.EXEC", body);
    node_call_converse(&call, has_input ? STDIN_FILENO : -1, is_terminal);
    *error = call.error;
    return call.status;
}
