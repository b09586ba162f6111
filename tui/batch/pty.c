/* The job's state decides each step: wait while it is pending, attach while it runs, and report it
 * once it has ended. So a broken link, a restart of the core and a job that has gone back to the
 * queue all take the same path. */
#include "tui/batch/pty.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <termios.h>
#include <unistd.h>

#include "core/protocol/screen.h"
#include "core/protocol/terminal.h"
#include "lib/backoff.h"
#include "lib/clock.h"
#include "lib/files.h"
#include "lib/spawn.h"
#include "lib/text.h"
#include "tui/batch/detach_keys.h"
#include "tui/batch/follow.h"
#include "tui/batch/node_call.h"
#include "tui/command/print.h"

enum {
    FIRST_POLL_MS = 20,
    POLL_MS = 1000,
    QUIET_MS = 500, /* most waits are shorter, and not worth a word */
    REPEAT_MS = 60000,
    RECONNECT_MS = 1000,
};

struct attachment {
    struct invocation *invocation;
    const char *job;
    bool is_new;
    bool is_detached;

    json_t *place; /* the terminal's "id" and the "offset" that has been shown; or NULL */
    int64_t replay_left;
    struct screen screen;
    bool is_in_line;
    struct detach_keys keys;

    int polls;
    int64_t waiting_ms; /* since when */
    char said_code[32];
    int64_t said_ms;
};

/* For the signal handler. */
static struct termios user_modes;
static volatile sig_atomic_t may_cancel, wants_cancel;

static void on_signal(int number)
{
    if (number == SIGINT && may_cancel && !wants_cancel) {
        wants_cancel = true;
        return;
    }
    tcsetattr(STDIN_FILENO, TCSANOW, &user_modes);
    /* NOLINTNEXTLINE(bugprone-signal-handler): it calls only write() and _exit() */
    follow_exit_detached(number);
}

/* Between two connections, the user may be half way through a password. */
static void set_echo(bool echoes)
{
    struct termios modes = user_modes;
    if (!echoes)
        modes.c_lflag &= ~(tcflag_t)ECHO;
    tcsetattr(STDIN_FILENO, TCSANOW, &modes);
}

bool pty_has_terminal(void)
{
    return isatty(STDIN_FILENO) && isatty(STDOUT_FILENO);
}

static void add_terminal_variables(json_t *body)
{
    json_t *terminal = json_object();
    struct strv env = {0}, given = {0};
    node_call_describe_terminal(terminal);
    json_to_strv(json_object_get(terminal, "env"), &env);
    strv_addf(&env, TERMINAL_SIZE_VARIABLE "=%" PRId64 "x%" PRId64,
              json_get_int(terminal, "rows", 0), json_get_int(terminal, "columns", 0));
    json_to_strv(json_object_get(body, "env"), &given);
    env_override(&env, &given);
    json_set(body, "env", json_from_strv(&env));
    strv_free(&given);
    strv_free(&env);
    json_decref(terminal);
}

int pty_describe(json_t *body, const struct invocation *invocation, struct error *error)
{
    if (!option_given(invocation, "pty"))
        return 0;
    if (option_given(invocation, "tmux") || option_given(invocation, "screen"))
        return error_usage(error, "--pty needs no tmux or screen: its terminal stays when you go");
    json_set_bool(body, "pty", true);
    add_terminal_variables(body);
    if (!invocation->args.count) {
        json_set(body, "command", json_pack("[s]", TERMINAL_SHELL));
        json_set_text(body, "name", json_get_text(body, "name", "shell"));
    }
    return 0;
}

static void show(struct buf *bytes)
{
    (void)file_write_all(STDOUT_FILENO, bytes->data, bytes->length);
    buf_free(bytes);
}

static void on_output(struct node_call *call, int fd, const char *bytes, size_t length)
{
    struct attachment *self = call->data;
    int64_t replayed = MIN(self->replay_left, (int64_t)length);
    self->replay_left -= replayed;
    json_set_int(self->place, "offset",
                 json_get_int(self->place, "offset", 0) + (int64_t)length - replayed);
    screen_follow(&self->screen, bytes, length, NULL);
    self->is_in_line = length ? bytes[length - 1] != '\n' : self->is_in_line;
    if (file_write_all(STDOUT_FILENO, bytes, length) < 0) {
        self->is_detached = true;
        node_call_close(call);
    }
}

static void on_input(struct node_call *call, const char *bytes, size_t length)
{
    struct attachment *self = call->data;
    struct buf keys = {0};
    struct resp_message ignored;
    self->is_detached = !length || detach_keys_filter(&self->keys, bytes, length, &keys);
    if (keys.length)
        client_send(call->client, "input", NULL, keys.data, keys.length);
    if (self->is_detached) {
        client_next(call->client, 0, &ignored, &call->error); /* sends them */
        node_call_close(call);
    }
    buf_free(&keys);
}

static json_t *describe_request(const struct attachment *self)
{
    json_t *body = follow_job_body(self->job);
    node_call_describe_terminal(body);
    json_set_bool(body, "again", self->place != NULL);
    /* Its submitter gets all of the output as it was written, since a program that has asked its
     * terminal something is still waiting for the answer. */
    if (self->is_new && !self->place)
        json_set_int(body, "offset", 0);
    if (self->place && !self->replay_left)
        json_object_update(body, self->place);
    return body;
}

static void begin_showing(struct attachment *self, const json_t *started)
{
    if (self->place) {
        print_note("job %s is attached again; keys that were typed meanwhile are dropped",
                   self->job);
        tcflush(STDIN_FILENO, TCIFLUSH);
    } else {
        print_note("job %s runs on %s; " DETACH_KEYS " detaches", self->job,
                   json_get_text(started, "node_name", ""));
    }
    json_decref(self->place);
    self->place = json_pack("{sssI}", "id", json_get_text(started, "id", ""), "offset",
                            (json_int_t)json_get_int(started, "offset", 0));
    self->replay_left = json_get_int(started, "replayed", 0);
    self->polls = 0;
    *self->said_code = '\0';
    may_cancel = false;
    set_echo(false);
    if (!json_get_bool(started, "resumed"))
        self->screen = (struct screen){0};
    struct buf modes = {0};
    screen_enter_modes(&self->screen, &modes);
    show(&modes);
}

static void end_showing(struct attachment *self)
{
    struct buf modes = {0};
    screen_leave_modes(&self->screen, &modes);
    if (self->is_in_line && !screen_is_alternate(&self->screen))
        buf_add_char(&modes, '\n');
    show(&modes);
    self->is_in_line = false;
    self->waiting_ms = clock_monotonic_ms();
}

/* Until the terminal is closed, the connection breaks or the user detaches. Returns 0, the status
 * for a signal that we got, or -1. */
static int converse(struct attachment *self, struct error *error)
{
    struct node_call call = {
        .on_output = on_output, .on_input = on_input, .beat_ms = TERMINAL_BEAT_MS, .data = self};
    node_call_start(&call, &self->invocation->target, "TERMINAL", describe_request(self));
    json_t *started = node_call_await_start(&call);
    if (started && !wants_cancel) {
        begin_showing(self, started);
        node_call_converse(&call, STDIN_FILENO, true);
        end_showing(self);
    }
    node_call_close(&call);
    json_decref(started);
    *error = call.error;
    return self->is_detached ? 0 : call.status;
}

/* A reason is said when it is of a new kind, and now and then again. */
static void explain(struct attachment *self, const char *code, const char *state, const char *text)
{
    int64_t now_ms = clock_monotonic_ms();
    if (now_ms - self->waiting_ms < QUIET_MS ||
        (text_equal(code, self->said_code) && now_ms - self->said_ms < REPEAT_MS))
        return;
    print_note("job %s %s: %s", self->job, state, text);
    if (may_cancel && !self->said_ms)
        print_note("Ctrl-C cancels it");
    snprintf(self->said_code, sizeof self->said_code, "%s", code);
    self->said_ms = now_ms;
}

static void explain_wait(struct attachment *self, const json_t *job)
{
    const json_t *why = json_object_get(job, "why");
    bool is_pending = json_has_text(job, "state", "pending");
    if (is_pending || json_is_object(why))
        explain(self, json_get_text(why, "code", "next"), is_pending ? "is pending" : "waits",
                json_get_text(why, "text", "it is next"));
}

/* For as long as it takes, since a laptop may stay closed for days. */
static int reconnect(struct attachment *self, struct error *error)
{
    struct invocation *invocation = self->invocation;
    const struct target *target = &invocation->target;
    client_close(invocation->client);
    invocation->client = NULL;
    print_note("%s; trying again until Ctrl-C", error->text);
    while (!(invocation->client = target_reconnect(target, RECONNECT_MS, error))) {
        if (error_is(error, ERROR_NEEDS_TERMINAL) && invocation_may_ask(invocation)) {
            set_echo(true);
            invocation->client = target_connect_asking(target, error);
            return invocation->client ? 0 : -1;
        }
        if (wants_cancel)
            return error_prefix(error, "job %s was not cancelled", self->job);
        if (error->kind != ERROR_UNREACHABLE || error_is(error, ERROR_ASLEEP) ||
            target_is_down(target))
            return -1;
    }
    return 0;
}

/* The job as it is now, which is once it has been asked to stop if the user wants that. */
static json_t *look(struct attachment *self, struct error *error)
{
    for (;;) {
        const char *verb = wants_cancel ? "CANCEL" : "JOB";
        json_t *job = invocation_call(self->invocation, verb, follow_job_body(self->job), error);
        if (job || error->kind != ERROR_UNREACHABLE || error_is(error, ERROR_ASLEEP) ||
            target_is_down(&self->invocation->target) || reconnect(self, error) < 0)
            return job;
    }
}

/* A command may end before we have attached. What it printed is then in its log. */
static int conclude(struct attachment *self, const json_t *job, struct error *error)
{
    return self->place ? follow_report_end(job) : follow_attach(self->invocation, self->job, error);
}

/* Returns true, with the status, when there is nothing more to do. */
static bool step(struct attachment *self, const json_t *job, int *status, struct error *error)
{
    if (wants_cancel && (json_get_bool(job, "cancelling") || json_get_time(job, "ended"))) {
        fputc('\n', stderr);
        print_note("job %s was cancelled", self->job);
        *status = 128 + SIGINT;
        return true;
    }
    if (json_get_time(job, "ended")) {
        *status = conclude(self, job, error);
        return true;
    }
    *status = json_has_text(job, "state", "running") ? converse(self, error) : 0;
    if (self->is_detached || *status > 0) {
        print_note("detached; job %s goes on, and `raytop attach %s` returns to it", self->job,
                   self->job);
        return true;
    }
    if (*status < 0 && error_is(error, ERROR_UNKNOWN_VERB))
        return true;
    if (wants_cancel)
        return false;
    /* Any other failure passes, or else the job ends. */
    if (*status < 0 && !error_is(error, ERROR_TRY_AGAIN))
        explain(self, "unreachable", "cannot be reached, and is tried again", error->text);
    else
        explain_wait(self, job);
    return false;
}

int pty_attach(struct invocation *invocation, const char *job, bool is_new, struct error *error)
{
    struct attachment self = {
        .invocation = invocation, .job = job, .is_new = is_new, .waiting_ms = clock_monotonic_ms()};
    static const int numbers[] = {SIGINT, SIGTERM, SIGQUIT};
    tcgetattr(STDIN_FILENO, &user_modes);
    may_cancel = is_new;
    for (size_t i = 0; i < ARRAY_COUNT(numbers); i++)
        signal(numbers[i], on_signal);
    int status = -1;
    for (json_t *row; (row = look(&self, error)); status = -1) {
        bool is_over = step(&self, row, &status, error);
        json_decref(row);
        if (is_over)
            break;
        if (!wants_cancel)
            usleep((useconds_t)backoff_ms(FIRST_POLL_MS, POLL_MS, self.polls++) * 1000);
    }
    set_echo(true);
    json_decref(self.place);
    detach_keys_free(&self.keys);
    return status;
}
