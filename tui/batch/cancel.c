#include <stdlib.h>

#include "tui/batch/follow.h"
#include "tui/batch/selectors.h"
#include "tui/command/print.h"

/* Beyond the grace period. A job on a node that has gone silent can take far longer to end. */
enum { PATIENCE_MS = 15000 };

/* Adds each job to `stopping`, unless it had already ended or only an element was meant. */
static int ask_named(struct invocation *invocation, const json_t *extra, json_t *stopping,
                     struct error *error)
{
    json_t *changed = json_array(), *job;
    int status = selectors_change_named(invocation, "CANCEL", extra, changed, error);
    size_t i;
    json_array_foreach (changed, i, job) {
        if (json_get_time(job, "ended"))
            print_note("job %s had already ended: %s", json_get_text(job, "id", ""),
                       json_get_text(job, "state", ""));
        else if (!json_object_get(job, "index"))
            json_array_append(stopping, job);
    }
    json_decref(changed);
    return status;
}

static bool has_not_ended(const json_t *job)
{
    return !json_get_time(job, "ended");
}

struct stopping {
    struct client *client;
    const json_t *jobs;
};

static json_t *await_end(void *data, json_t *body, size_t place, struct error *error)
{
    const struct stopping *stopping = data;
    const json_t *job = json_array_get(stopping->jobs, place);
    int timeout_ms = (int)(json_get_int(job, "grace_ms", 0) + PATIENCE_MS);
    struct resp_message message = {.kind = RESP_ARRAY};
    client_send(stopping->client, "WAIT", body, NULL, 0);
    while (message.kind == RESP_ARRAY) {
        int result = client_next(stopping->client, timeout_ms, &message, error);
        if (result == 0)
            error_format(error, ERROR_FAILED,
                         "job %s has not ended yet, though it will be stopped; "
                         "`raytop nodes` shows whether its node answers",
                         json_get_text(job, "id", ""));
        if (result <= 0)
            return NULL;
    }
    /* A refusal means that it is no longer kept, so it has ended too. */
    json_t *answer = client_answer(&message, &(struct error){0});
    return answer ? answer : json_object();
}

static int await_ends(struct invocation *invocation, const json_t *jobs, struct error *error)
{
    struct strv ids = {0};
    for (size_t i = 0; i < json_array_size(jobs); i++)
        strv_add(&ids, json_get_text(json_array_get(jobs, i), "id", ""));
    int result = selectors_inquire(&ids, &(struct job_inquiry){.ask = await_end},
                                   &(struct stopping){invocation->client, jobs}, error);
    strv_free(&ids);
    return result;
}

static int run(struct invocation *invocation, struct error *error)
{
    int64_t grace_ms = -1;
    if (option_duration(invocation, "grace", &grace_ms, error) < 0)
        return -1;
    static const struct bulk_change bulk = {"CANCEL", has_not_ended, "cancelled",
                                            "that have not ended"};
    json_t *stopping = json_array(),
           *extra = json_pack("{so}", "user", invocation_user(invocation));
    if (grace_ms >= 0)
        json_set_int(extra, "grace_ms", grace_ms);
    /* A job that was waiting ends in the turn of the request, so selectors need not await those. */
    int status = selectors_given(invocation)
                     ? selectors_change(invocation, &bulk, json_incref(extra), stopping, error)
                     : ask_named(invocation, extra, stopping, error);
    if (status >= 0 && !option_given(invocation, "no-wait") &&
        await_ends(invocation, stopping, error) < 0)
        status = -1;
    json_decref(extra);
    json_decref(stopping);
    return status;
}

static const struct option_spec options[] = {
    {"grace", 0, "TIME", "from SIGTERM to SIGKILL; by default the job's own, or 3s", false},
    {"no-wait", 0, NULL, "return without waiting until the jobs have ended", false},
    {0},
};

const struct command command_cancel = {
    .name = "cancel",
    .arguments = "JOB...",
    .summary = "Stop jobs, with every process that they started",
    .details = "JOB.INDEX cancels one element of an array. " SELECTOR_DETAILS,
    .options = options,
    .more_options = selector_options,
    .args_options = selector_names,
    .min_args = 1,
    .max_args = COMMAND_ANY_COUNT,
    .run = run,
};
