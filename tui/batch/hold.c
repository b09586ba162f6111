/* `hold` and `release`. */
#include "tui/batch/selectors.h"
#include "tui/command/print.h"

static bool is_held(const json_t *job)
{
    return json_get_bool(job, "held");
}

static bool can_be_held(const json_t *job)
{
    return !json_get_time(job, "ended") && json_get_bool(job, "waits") && !is_held(job);
}

static int change_named(struct invocation *invocation, const char *verb, struct error *error)
{
    json_t *changed = json_array(), *job;
    int status = selectors_change_named(invocation, verb, NULL, changed, error);
    size_t i;
    json_array_foreach (changed, i, job)
        if ((is_held(job) || json_object_get(job, "held_by")) &&
            json_has_text(job, "state", "running"))
            print_note("job %s starts nothing more; what is running goes on",
                       json_get_text(job, "id", ""));
    json_decref(changed);
    return status;
}

static int change(struct invocation *invocation, const struct bulk_change *bulk,
                  struct error *error)
{
    if (!selectors_given(invocation))
        return change_named(invocation, bulk->verb, error);
    return selectors_change(invocation, bulk, NULL, NULL, error);
}

static int run_hold(struct invocation *invocation, struct error *error)
{
    static const struct bulk_change bulk = {"JOB.HOLD", can_be_held, "held",
                                            "that wait and are not held"};
    return change(invocation, &bulk, error);
}

static int run_release(struct invocation *invocation, struct error *error)
{
    static const struct bulk_change bulk = {"JOB.RELEASE", is_held, "released", "that are held"};
    return change(invocation, &bulk, error);
}

const struct command command_hold = {
    .name = "hold",
    .arguments = "JOB...",
    .summary = "Keep waiting jobs from starting, until they are released",
    .details = "A held job keeps its place, and launches no machine. A running array starts no "
               "more elements. " SELECTOR_DETAILS,
    .options = selector_options,
    .args_options = selector_names,
    .min_args = 1,
    .max_args = COMMAND_ANY_COUNT,
    .run = run_hold,
};

const struct command command_release = {
    .name = "release",
    .arguments = "JOB...",
    .summary = "Let held jobs start",
    .details = SELECTOR_DETAILS,
    .options = selector_options,
    .args_options = selector_names,
    .min_args = 1,
    .max_args = COMMAND_ANY_COUNT,
    .run = run_release,
};
