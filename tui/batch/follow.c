#include "tui/batch/follow.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "config/runtime_env.h"
#include "lib/clock.h"
#include "lib/files.h"
#include "lib/text.h"
#include "tui/command/print.h"

/* Most jobs start at once; only one that is still waiting after this long is worth a word. */
enum { PENDING_NOTE_MS = 500, PENDING_POLL_MS = 1000, TROUBLE_POLL_MS = 2000 };
/* A reason may come and go, as when each launch fails. One kind is said at most this often. */
enum { PENDING_REPEAT_MS = 60000 };

json_t *follow_job_body(const char *job)
{
    return json_pack("{so}", "job", json_text(job));
}

static int on_data(void *body, const struct resp_message *frame, struct error *error)
{
    if (frame->count < 3)
        return 0;
    const struct resp_field *bytes = &frame->fields[2];
    json_t *place = resp_json(frame, 1);
    /* A new connection goes on from here. */
    int64_t end = json_get_int(place, "offset", 0) + (int64_t)bytes->length;
    json_set_int(body, "offset", json_get_int(place, "next", end));
    json_object_del(body, "tail");
    if (bytes->length)
        json_set_bool(body, "in_line", bytes->data[bytes->length - 1] != '\n');
    json_decref(place);
    if (file_write_all(STDOUT_FILENO, bytes->data, bytes->length) < 0)
        return error_errno(error, "cannot write the output");
    return 0;
}

json_t *follow_output(struct invocation *invocation, json_t *body, struct error *error)
{
    return invocation_follow(invocation, "LOGS", body, on_data, body, error);
}

static void note_failed_tasks(const json_t *job)
{
    const char *id = json_get_text(job, "id", "");
    int64_t failed = json_get_int(json_object_get(job, "tasks"), "failed", 0);
    if (failed)
        print_note("job %s succeeded, but %" PRId64 " of its tasks failed; see `raytop why %s`", id,
                   failed, id);
}

int follow_report_end(const json_t *job)
{
    const char *state = json_get_text(job, "state", "");
    const char *results = json_get_text(json_object_get(job, "results"), "text", NULL);
    if (results)
        print_note("job %s %s", json_get_text(job, "id", ""), results);
    if (text_equal(state, "succeeded")) {
        note_failed_tasks(job);
        return 0;
    }
    const char *why = json_get_text(json_object_get(job, "why"), "text", state);
    print_note("job %s%s %s", json_get_text(job, "id", ""),
               text_equal(state, "failed")  ? " failed:"
               : text_equal(state, "ended") ? " ended:"
                                            : " was",
               why);
    int64_t exit_code = json_get_int(job, "exit_code", 0);
    if (exit_code > 0 && exit_code <= 255)
        return (int)exit_code;
    return text_equal(state, "cancelled") ? 128 + SIGTERM : ERROR_FAILED;
}

void follow_exit_detached(int number)
{
    static const char note[] = "\nraytop: detached; the job goes on (`raytop cancel` ends it)\n";
    /* NOLINTNEXTLINE(bugprone-signal-handler): it calls only write() */
    file_write_all(STDERR_FILENO, note, sizeof note - 1);
    _exit(128 + number);
}

/* What has been said of the job that is followed. Reasons are told apart by their codes. */
struct watch {
    struct client *client; /* of its own, since the first is busy following */
    int64_t due_ms;
    char *trouble;   /* that has been told, if it lasts */
    char *said;      /* the reason for pending that has been told; NULL unless it is pending */
    char *seen;      /* the same, at the last look */
    json_t *said_ms; /* by code: when it last was told */
};

static void watch_free(struct watch *watch)
{
    free(watch->trouble);
    free(watch->said);
    free(watch->seen);
    json_decref(watch->said_ms);
}

/* NULL if the core cannot be asked. */
static json_t *look(struct watch *watch, const struct client *first, const char *id)
{
    struct error ignored;
    if (!watch->client)
        watch->client = client_open_another(first, &ignored);
    return watch->client ? client_call(watch->client, "JOB", follow_job_body(id), &ignored) : NULL;
}

/* When it is expected to start, and what would start it sooner. */
static void print_outlook(struct client *client, const char *id)
{
    json_t *answer =
        client_call(client, "WHY", json_pack("{so}", "id", json_text(id)), &(struct error){0});
    size_t i;
    const json_t *line;
    json_array_foreach (json_object_get(answer, "outlook"), i, line)
        if (json_is_string(line))
            print_note("job %s: %s", id, json_string_value(line));
    json_decref(answer);
}

/* After the first, a reason must be there at two looks, since many last only a moment. */
static void note_pending(struct watch *watch, const json_t *job)
{
    const json_t *why = json_object_get(job, "why");
    const char *id = json_get_text(job, "id", "");
    const char *code =
        json_has_text(job, "state", "pending") ? json_get_text(why, "code", "next") : NULL;
    int64_t now_ms = clock_monotonic_ms();
    bool is_first = !json_object_size(watch->said_ms), has_lasted = text_equal(code, watch->seen);
    xstrset(&watch->seen, code);
    if (!code)
        xstrset(&watch->said, NULL);
    if (!code || text_equal(code, watch->said) || !(is_first || has_lasted) ||
        now_ms - json_get_int(watch->said_ms, code, -PENDING_REPEAT_MS) < PENDING_REPEAT_MS)
        return;
    print_note("job %s is pending: %s", id, json_get_text(why, "text", "it is next"));
    if (is_first)
        print_outlook(watch->client, id);
    xstrset(&watch->said, code);
    json_set_int(watch->said_ms, code, now_ms);
}

/* Returns whether its runtime_env may yet be set up. */
static bool explain_wait(struct watch *watch, const struct client *first, const char *id)
{
    json_t *job = look(watch, first, id);
    const json_t *why = json_object_get(job, "why");
    bool is_pending = json_has_text(job, "state", "pending");
    bool is_setting_up = json_has_text(why, "code", "runtime_env");
    if (is_setting_up)
        print_note("job %s: %s", json_get_text(job, "id", ""), json_get_text(why, "text", ""));
    else
        note_pending(watch, job);
    char *keys = runtime_env_name_keys(json_object_get(job, "runtime_env"));
    /* A job counts as running a moment before Ray has it. */
    bool may_set_up = keys && !is_setting_up && !json_get_time(job, "ended") &&
                      (is_pending || !json_object_get(job, "ray_submission"));
    free(keys);
    json_decref(job);
    return may_set_up;
}

/* As client_next(), but 0 once nothing calls for frequent looks. */
static int await_first(struct watch *watch, struct client *client, const char *id,
                       struct resp_message *first, struct error *error)
{
    int result = client_next(client, PENDING_NOTE_MS, first, error);
    while (result == 0 && explain_wait(watch, client, id))
        result = client_next(client, PENDING_POLL_MS, first, error);
    return result;
}

/* A job that is in trouble, or pending, prints nothing, and would seem to be at work. */
static void note_changes(struct watch *watch, const struct client *first, const char *id)
{
    json_t *job = look(watch, first, id);
    const json_t *why = json_object_get(job, "why");
    const char *code = column_verdict(job);
    if (code && !text_equal(code, watch->trouble))
        print_note("job %s is %s: %s", json_get_text(job, "id", ""), code,
                   json_get_text(why, "text", ""));
    xstrset(&watch->trouble, code);
    if (!json_has_text(why, "code", "runtime_env"))
        note_pending(watch, job);
    watch->due_ms = job ? clock_monotonic_ms() + TROUBLE_POLL_MS : INT64_MAX;
    json_decref(job);
}

/* As client_finish(). */
static json_t *finish(struct watch *watch, struct client *client, const char *id, json_t *body,
                      struct error *error)
{
    struct resp_message message;
    int result;
    watch->due_ms = clock_monotonic_ms() + TROUBLE_POLL_MS;
    while ((result = client_next(client, TROUBLE_POLL_MS, &message, error)) >= 0) {
        if (result > 0 &&
            (message.kind != RESP_ARRAY || (result = on_data(body, &message, error)) < 0))
            break;
        if (clock_monotonic_ms() >= watch->due_ms)
            note_changes(watch, client, id);
    }
    return result > 0 ? client_answer(&message, error) : NULL;
}

/* Until the job ends or the connection breaks. */
static json_t *follow_on(struct watch *watch, struct client *client, const char *id, json_t *body,
                         struct error *error)
{
    struct resp_message first;
    json_t *answer = NULL;
    client_send(client, "LOGS", json_incref(body), NULL, 0);
    int result = await_first(watch, client, id, &first, error);
    if (result > 0 && first.kind != RESP_ARRAY)
        answer = client_answer(&first, error);
    else if (result == 0 || (result > 0 && on_data(body, &first, error) == 0))
        answer = finish(watch, client, id, body, error);
    client_close(watch->client);
    watch->client = NULL;
    return answer;
}

json_t *follow_to_end(struct invocation *invocation, const char *job, struct error *error)
{
    if (!invocation_client(invocation, error))
        return NULL;
    signal(SIGINT, follow_exit_detached);
    json_t *body = follow_job_body(job), *answer;
    json_set_bool(body, "follow", true);
    json_set(body, "by", invocation_user(invocation));

    struct watch watch = {.said_ms = json_object()};
    do
        answer = follow_on(&watch, invocation->client, job, body, error);
    while (!answer && invocation_reconnect(invocation, error) == 0);
    watch_free(&watch);

    json_t *ended = json_incref(json_object_get(answer, "job"));
    if (answer && !ended)
        error_format(error, ERROR_FAILED, "'%s' is not a job; `raytop logs -f` follows it", job);
    json_decref(answer);
    json_decref(body);
    return ended;
}

int follow_attach(struct invocation *invocation, const char *job, struct error *error)
{
    json_t *ended = follow_to_end(invocation, job, error);
    int status = ended ? follow_report_end(ended) : -1;
    json_decref(ended);
    return status;
}
