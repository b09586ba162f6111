/* The connection of a driver or worker. What is sent for every task is handled here, without JSON.
 * A handler returns -1 for a message that libraytop would never send. */
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "core/head/engine/embedded/drivers_private.h"
#include "lib/json.h"
#include "lib/timer.h"

/* Each client may go on for its credit after the limit is reached; this is for all of them. */
#define OVERDRAFT_BYTES (INT64_C(256) << 20)

_Static_assert((int)PACKET_ID_BITS == GRAPH_ID_BITS && (int)PACKET_GONE == OUTCOME_GONE &&
                   (int)PACKET_MAX_ARGS == GRAPH_MAX_ARGS,
               "the protocol and the graph agree");

struct caller *session_caller(const struct session *session)
{
    if (!session->worker)
        return session->caller;
    return session->worker->assignment ? &session->worker->assignment->caller : NULL;
}

static void session_fail(struct session *session, const char *reason)
{
    if (session->worker) {
        char *trouble = xasprintf("was stopped: %s", reason);
        worker_stop(session->worker, trouble);
        free(trouble);
    } else {
        attach_leave(session, reason);
    }
}

static bool read_inputs(struct resp_field payload, uint64_t *inputs, size_t *count)
{
    struct packet_arg arg;
    for (int args = 0; args < PACKET_MAX_ARGS && packet_next_arg(&payload, &arg); args++)
        if (arg.reference)
            inputs[(*count)++] = arg.reference;
    return !payload.length;
}

static int take_submit(struct session *session, const struct packet_head *head,
                       const struct resp_message *message)
{
    struct caller *caller = session_caller(session);
    const struct resp_field *payload = &message->fields[PACKET_FIRST_FIELD];
    uint64_t inputs[PACKET_MAX_ARGS];
    struct submission submission = {
        .id = head->numbers[0],
        .spec = head->numbers[1] < PACKET_TASK_SPECS ? session->specs[head->numbers[1]] : NULL,
        .actor = head->numbers[2],
        .payload = {payload->data, payload->length},
        .inputs = inputs,
        .holder = caller,
    };
    if (!caller || !submission.spec || submission.id <= session->last_id ||
        !read_inputs(*payload, inputs, &submission.input_count))
        return -1;
    session->last_id = submission.id + (uint64_t)submission.spec->results - 1;
    if (submission.id >> PACKET_ID_BITS != session->number ||
        session->last_id >> PACKET_ID_BITS != session->number ||
        (!submission.actor && !submission.spec->program))
        return -1;
    struct error error;
    if (drivers_check_room(caller->scope, -OVERDRAFT_BYTES, &error) < 0)
        session_fail(session, error.text);
    else
        task_submit(caller, &submission);
    return 0;
}

static int take_release(struct session *session, const struct packet_head *head,
                        const struct resp_message *message)
{
    const struct caller *caller = session_caller(session);
    const struct resp_field *ids = &message->fields[PACKET_FIRST_FIELD];
    if (session->wait)
        return -1;
    for (size_t i = 0; caller && i < ids->length / sizeof(uint64_t); i++) {
        struct value *value = value_find(session->drivers->graph, packet_number(ids->data, i));
        if (value && value->holder == caller)
            value_release(value);
    }
    return 0;
}

static int take_cancel(struct session *session, const struct packet_head *head,
                       const struct resp_message *message)
{
    const struct value *value = value_find(session->drivers->graph, head->numbers[0]);
    if (value && value->producer && value->holder && value->holder == session_caller(session))
        task_cancel(value->producer);
    return 0;
}

static const struct {
    const char *verb;
    size_t fields;
    int (*take)(struct session *session, const struct packet_head *head,
                const struct resp_message *message);
} messages[] = {
    {"done", 0, dispatch_done},        {"submit", 1, take_submit}, {"release", 1, take_release},
    {"wait", 1, waits_begin},          {"back", 0, dispatch_back}, {"cancel", 0, take_cancel},
    {"ask", 2, session_serve_request},
};

static void on_message(void *data, const struct resp_message *message)
{
    struct session *session = data;
    struct packet_head head;
    if (session->farewell || (session->worker && session->worker->is_leaving))
        return;
    drivers_enter(session->drivers);
    bool is_whole = packet_read(message, &head);
    for (size_t i = 0; is_whole && i < ARRAY_COUNT(messages); i++)
        if (strcmp(head.verb, messages[i].verb) == 0 &&
            message->count >= PACKET_FIRST_FIELD + messages[i].fields &&
            messages[i].take(session, &head, message) == 0)
            return;
    session_fail(session, "it sent a message that is not part of the protocol");
}

static void on_closed(void *data, const char *reason)
{
    struct session *session = data;
    session->conn = NULL;
    drivers_enter(session->drivers);
    if (session->worker)
        worker_hung_up(session->worker);
    else
        attach_leave(session, "it was killed, or its link broke, before it detached");
}

struct session *session_accept(struct drivers *drivers, struct request *request, uint64_t number,
                               const char *job)
{
    static const struct conn_handlers handlers = {on_message, on_closed, dispatch_drained};
    struct session *session = xcalloc(1, sizeof *session);
    session->drivers = drivers;
    session->number = number;
    session->conn = request_take_conn(request);
    conn_set_handlers(session->conn, &handlers, session);
    DL_APPEND(drivers->sessions, session);
    session_answer(session, json_pack("{sIss}", "number", (json_int_t)number, "job", job));
    return session;
}

void session_answer(struct session *session, json_t *answer)
{
    struct buf text = {0};
    json_write(&text, answer);
    if (session->conn)
        resp_write_string(conn_output(session->conn), text.data, text.length);
    buf_free(&text);
    json_decref(answer);
}

void session_hang_up(struct session *session, const char *reason)
{
    if (!session->conn)
        return;
    packet_write(conn_output(session->conn), &(struct packet_head){.verb = "closed"}, reason,
                 strlen(reason));
    conn_close(session->conn);
    session->conn = NULL;
}

void session_free(struct session *session)
{
    waits_cancel(session);
    dispatch_forget(session);
    ending_cancel(&session->ending);
    core_cancel_wait(session->drivers->core, &session->durable);
    conn_close(session->conn);
    DL_DELETE(session->drivers->sessions, session);
    if (session->worker)
        session->worker->session = NULL;
    if (session->job)
        job_progress(session->job)->engine = NULL;
    if (session->caller)
        caller_free(session->caller, "its driver ended");
    for (size_t i = 0; i < PACKET_TASK_SPECS; i++)
        task_spec_release(session->specs[i]);
    timer_free(session->timeout);
    json_decref(session->answer);
    free(session->program);
    free(session->farewell);
    free(session);
}
