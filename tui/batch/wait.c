#include "tui/batch/follow.h"
#include "tui/batch/selectors.h"
#include "tui/command/print.h"

struct waiting {
    struct invocation *invocation;
    struct strv ids;
    json_t *ended; /* the rows, for --json */
    int status;
};

static json_t *look_up(void *data, json_t *body, size_t place, struct error *error)
{
    struct invocation *invocation = ((struct waiting *)data)->invocation;
    json_set_bool(body, "own", true);
    if (option_given(invocation, "user"))
        json_set_text(body, "owner", option_text(invocation, "user"));
    return invocation_call(invocation, "JOB", body, error);
}

static void take_id(void *data, json_t *job)
{
    strv_add(&((struct waiting *)data)->ids, json_get_text(job, "id", ""));
}

/* A mistyped id is reported now, and a name means the job that has it now, not after hours of
 * waiting for the others. */
static int look_up_named(struct waiting *waiting, struct error *error)
{
    static const struct job_inquiry inquiry = {look_up, take_id};
    return selectors_inquire(&waiting->invocation->args, &inquiry, waiting, error);
}

static void take_ids(void *ids, json_t *jobs)
{
    for (size_t i = 0; i < json_array_size(jobs); i++)
        strv_add(ids, json_get_text(json_array_get(jobs, i), "id", ""));
}

/* A job that was quicker than the script still counts, but --mine alone does not mean all history.
 */
static int look_up_selected(struct invocation *invocation, struct strv *ids, struct error *error)
{
    bool takes_ended = selectors_narrow(invocation);
    if (!takes_ended)
        json_append(invocation->options, "state", json_string("pending,running"));
    int result = selectors_choose(invocation, take_ids, ids, error);
    if (result == 0 && !ids->count && takes_ended && !option_given(invocation, "state"))
        return error_set(error, "no job%s fits those selectors",
                         option_given(invocation, "user") ? "" : " of yours");
    return result;
}

static json_t *await_end(void *data, json_t *body, size_t place, struct error *error)
{
    return invocation_follow(((struct waiting *)data)->invocation, "WAIT", body, NULL, NULL, error);
}

static void take_end(void *data, json_t *job)
{
    struct waiting *waiting = data;
    int own = follow_report_end(job);
    waiting->status = waiting->status ? waiting->status : own;
    if (waiting->invocation->json)
        json_array_append(waiting->ended, job);
}

static int run(struct invocation *invocation, struct error *error)
{
    static const struct job_inquiry inquiry = {await_end, take_end};
    struct waiting waiting = {.invocation = invocation, .ended = json_array()};
    int result = selectors_given(invocation) ? look_up_selected(invocation, &waiting.ids, error)
                                             : look_up_named(&waiting, error);
    if (result == 0)
        result = selectors_inquire(&waiting.ids, &inquiry, &waiting, error);
    if (result == 0 && invocation->json)
        print_json(waiting.ended);
    strv_free(&waiting.ids);
    json_decref(waiting.ended);
    return result < 0 ? -1 : waiting.status;
}

const struct command command_wait = {
    .name = "wait",
    .arguments = "JOB...",
    .summary = "Wait for jobs to end, and exit with the first failure's status",
    .details = SELECTOR_DETAILS " --mine or --user alone means the jobs that have not ended.",
    .options = selector_options,
    .args_options = selector_names,
    .min_args = 1,
    .max_args = COMMAND_ANY_COUNT,
    .flags = COMMAND_READS_ONLY | COMMAND_JSON | COMMAND_HISTORY,
    .run = run,
};
