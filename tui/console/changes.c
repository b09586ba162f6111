#include "tui/console/changes.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "lib/clock.h"
#include "tui/console/dialog.h"

enum { FINISH_MS = 5000, FINISH_POLL_MS = 10, MAX_FAILURES_TOLD = 20, JOBS_AT_ONCE = 1000 };

struct sending {
    struct console *console;
    json_t *change;
    size_t sent;
    size_t in_flight; /* of those, how many the last request was about */
    size_t failed;
    struct buf failures;
    struct strv *unconfirmed; /* set once its panes are closing, and takes their place */
    struct call *call;
    struct sending *next;
};

json_t *change_new(const char *verb, const char *done)
{
    json_t *change = json_pack("{sss[]}", "verb", verb, "bodies");
    json_set_text(change, "done", done);
    return change;
}

json_t *change_add(json_t *change, const char *key, const char *id)
{
    json_t *body = json_object();
    if (key)
        json_set_text(body, key, id);
    json_array_append_new(json_object_get(change, "bodies"), body);
    return body;
}

void changes_show_job(struct console *console, const char *id)
{
    struct table *jobs = console_table(console, TABLE_JOBS);
    session_pause(console->session, false);
    table_set_filter(jobs, NULL);
    table_clear_marks(jobs);
    table_select_id(jobs, id);
    console_show_view(console, console->view == ACTION_OVERVIEW ? ACTION_OVERVIEW : ACTION_JOBS);
    console->focus = TABLE_JOBS;
}

static void free_sending(struct sending *sending)
{
    LL_DELETE(sending->console->sendings, sending);
    call_cancel(&sending->call);
    json_decref(sending->change);
    buf_free(&sending->failures);
    free(sending);
}

static void add_unconfirmed(const struct sending *sending, const char *cause)
{
    strv_addf(sending->unconfirmed, "the cluster has not confirmed \"%s\": %.*s",
              json_get_text(sending->change, "done", ""), (int)strcspn(cause, "\n"), cause);
}

static void conclude(struct sending *sending, const json_t *last_answer)
{
    struct console *console = sending->console;
    size_t count = json_array_size(json_object_get(sending->change, "bodies"));
    size_t done = sending->sent - sending->failed;
    if (sending->failed && sending->unconfirmed) {
        add_unconfirmed(sending, buf_text(&sending->failures));
    } else if (sending->failed) {
        if (count > 1)
            buf_printf(&sending->failures, "\n%zu of the %zu were done.", done, count);
        dialog_tell(console, "That did not work", STYLE_BAD, buf_text(&sending->failures));
    } else {
        if (json_get_bool(sending->change, "selects") && !console->top->below)
            changes_show_job(console, json_get_text(last_answer, "id", NULL));
        console_notice(console, STYLE_GOOD, "%s", json_get_text(sending->change, "done", ""));
    }
    for (size_t i = 0; i < TABLE_COUNT; i++)
        console->session->listings[i].due_ms = 0;
    free_sending(sending);
}

static void send_next(struct sending *sending);

static void add_failures(struct sending *sending, size_t count, const char *text)
{
    if (sending->failed < MAX_FAILURES_TOLD)
        buf_printf(&sending->failures, "%s\n", text);
    sending->failed += count;
}

static void on_answer(void *data, const json_t *answer, const struct error *error)
{
    struct sending *sending = data;
    const json_t *refusals = json_object_get(answer, "refusals");
    if (!answer)
        add_failures(sending, sending->in_flight, error->text);
    for (size_t i = 0; i < json_array_size(refusals); i++)
        add_failures(sending, 1, json_string_value(json_array_get(refusals, i)));
    if (sending->sent < json_array_size(json_object_get(sending->change, "bodies")) &&
        (answer || error->kind != ERROR_UNREACHABLE))
        send_next(sending);
    else
        conclude(sending, answer);
}

/* Some verbs take many jobs in one request, and so in one write to the store. */
static json_t *next_body(struct sending *sending, const char *verb)
{
    static const char *const bulk[] = {"CANCEL", "JOB.HOLD", "JOB.RELEASE"};
    const json_t *bodies = json_object_get(sending->change, "bodies");
    json_t *first = json_array_get(bodies, sending->sent);
    bool is_bulk = text_is_among(verb, bulk, ARRAY_COUNT(bulk)) && json_array_size(bodies) > 1;
    sending->in_flight =
        is_bulk ? MIN(json_array_size(bodies) - sending->sent, (size_t)JOBS_AT_ONCE) : 1;
    json_t *body = json_copy(first);
    for (size_t i = 0; is_bulk && i < sending->in_flight; i++)
        json_append(body, "jobs",
                    json_incref(json_object_get(json_array_get(bodies, sending->sent + i), "job")));
    sending->sent += sending->in_flight;
    return body;
}

static void send_next(struct sending *sending)
{
    static const struct call_handlers handlers = {.on_done = on_answer};
    const char *verb = json_get_text(sending->change, "verb", "");
    json_t *body = next_body(sending, verb);
    json_set(body, "user", invocation_user(&sending->console->session->invocation));
    call_start(&sending->console->session->calls, &sending->call, verb, body, &handlers, sending);
}

void change_send(struct console *console, const json_t *change)
{
    struct sending *sending = xcalloc(1, sizeof *sending);
    sending->console = console;
    sending->change = json_copy((json_t *)change);
    LL_PREPEND(console->sendings, sending);
    send_next(sending);
}

static int on_yes(struct console *console, const json_t *change, const char *answer,
                  struct error *error)
{
    change_send(console, change);
    for (size_t i = 0; i < TABLE_COUNT; i++)
        table_clear_marks(console_table(console, (enum table_id)i));
    return 0;
}

void change_confirm(struct console *console, json_t *change, const char *title, const char *text,
                    const char *verb)
{
    dialog_ask(console, &(struct question){title, text, verb, .context = change, .on_yes = on_yes});
}

void changes_finish(struct console *console, struct strv *unconfirmed)
{
    for (struct sending *each = console->sendings; each; each = each->next)
        each->unconfirmed = unconfirmed;
    int64_t end_ms = clock_monotonic_ms() + FINISH_MS;
    while (console->sendings && clock_monotonic_ms() < end_ms) {
        struct calls *calls = &console->session->calls;
        struct pollfd fds[CALLS_MAX];
        poll(fds, calls_fill_poll(calls, fds), FINISH_POLL_MS);
        calls_work(calls);
    }
    struct sending *sending, *next;
    LL_FOREACH_SAFE (console->sendings, sending, next) {
        add_unconfirmed(sending, "it did not answer in time");
        free_sending(sending);
    }
}
