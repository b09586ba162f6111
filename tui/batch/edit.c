/* `edit` and `resubmit`, which both give a job's spec some of `submit`'s options anew. */
#include <inttypes.h>

#include "lib/clock.h"
#include "lib/text.h"
#include "tui/batch/follow.h"
#include "tui/batch/selectors.h"
#include "tui/batch/submit.h"
#include "tui/command/print.h"

/* Looks the job up first, so that a mistyped name costs no upload. */
static json_t *make_body(struct invocation *invocation, struct error *error)
{
    if (option_given(invocation, "pty")) {
        error_format(error, ERROR_USAGE, "only `raytop submit` takes --pty");
        return NULL;
    }
    if (invocation->args.count > 1 && !invocation->args_follow_dashes) {
        error_format(error, ERROR_USAGE, "%s takes one job; a new command for it goes after --",
                     invocation->command->name);
        return NULL;
    }
    json_t *body = selectors_job_body(invocation, invocation->args.items[0]);
    json_set_bool(body, "own", true);
    json_t *job = invocation_call(invocation, "JOB", json_incref(body), error);
    json_t *changes = job ? submit_changes(invocation, error) : NULL;
    json_set_text(body, "job", json_get_text(job, "id", NULL));
    json_set(body, "changes", changes);
    json_decref(job);
    if (changes)
        return body;
    json_decref(body);
    return NULL;
}

static int conclude(struct invocation *invocation, json_t *answer, bool prints_id,
                    struct error *error)
{
    const char *id = json_get_text(answer, "id", "");
    int status = 0;
    submit_print_warnings(answer);
    if (option_given(invocation, "wait"))
        status = follow_attach(invocation, id, error);
    else if (invocation->json)
        print_json(answer);
    else if (prints_id)
        puts(id);
    json_decref(answer);
    return status;
}

static int run_edit(struct invocation *invocation, struct error *error)
{
    if (option_given(invocation, "hold"))
        return error_usage(error, "`raytop hold JOB` holds a job that is already in the queue");
    if (option_given(invocation, "submission-id"))
        return error_usage(error, "a job keeps its submission id; `raytop resubmit` takes another");
    json_t *body = make_body(invocation, error);
    if (!body)
        return -1;
    if (!json_object_size(json_object_get(body, "changes"))) {
        json_decref(body);
        return error_usage(error, "say what to change, as in `raytop edit JOB --gpus 2`");
    }
    json_t *answer = invocation_call(invocation, "JOB.EDIT", body, error);
    if (!answer)
        return -1;
    const char *changed = json_get_text(answer, "changed", NULL);
    print_note("job %s%s%s", json_get_text(answer, "id", ""),
               changed ? ": changed its " : " has those settings already", changed ? changed : "");
    return conclude(invocation, answer, false, error);
}

static void describe_copy(const struct invocation *invocation, const json_t *answer)
{
    const char *id = json_get_text(answer, "id", ""), *old = json_get_text(answer, "copy_of", "");
    int64_t count = json_get_int(answer, "elements", 0);
    if (count && option_given(invocation, "failed"))
        print_note("job %s has the %" PRId64 " element%s of job %s that did not succeed", id, count,
                   text_plural(count), old);
    if (json_get_bool(answer, "has_folder") && !option_given(invocation, "working-dir"))
        print_note(
            "it starts from the directory as it was sent with job %s, whose results stay with "
            "that job; --working-dir sends the directory as it is now",
            old);
}

static int run_resubmit(struct invocation *invocation, struct error *error)
{
    if (option_given(invocation, "failed") &&
        (option_given(invocation, "array") || option_given(invocation, "each-line")))
        return error_usage(error,
                           "--failed chooses the elements, so give no --array or --each-line");
    char token[33];
    json_t *body = make_body(invocation, error);
    if (!body)
        return -1;
    random_hex(token, sizeof token);
    json_set_text(body, "token", token);
    json_set_bool(body, "failed", option_given(invocation, "failed"));
    json_set_bool(body, "hold", option_given(invocation, "hold"));
    json_t *answer = invocation_follow(invocation, "RESUBMIT", body, NULL, NULL, error);
    if (!answer)
        return -1;
    describe_copy(invocation, answer);
    return conclude(invocation, answer, true, error);
}

const struct command command_edit = {
    .name = "edit",
    .arguments = "JOB [-- COMMAND...]",
    .summary = "Change a job that waits, or a running job's time limit",
    .details = "It takes submit's options, and leaves the rest as it is. The job keeps its id and "
               "its place. --time-limit +1h adds to the limit. --user says whose job a name means.",
    .options = submit_options,
    .min_args = 1,
    .max_args = COMMAND_ANY_COUNT,
    .flags = COMMAND_RESOURCES | COMMAND_JSON,
    .run = run_edit,
};

const struct command command_resubmit = {
    .name = "resubmit",
    .arguments = "JOB [-- COMMAND...]",
    .summary = "Queue a copy of a job, or of its failed elements, and print its id",
    .details = "Any of submit's options changes the copy. It does not keep --after or --begin.",
    .options =
        (const struct option_spec[]){{"failed", 0, NULL,
                                      "only the elements that failed, were cancelled or never ran",
                                      false},
                                     {0}},
    .more_options = submit_options,
    .min_args = 1,
    .max_args = COMMAND_ANY_COUNT,
    .flags = COMMAND_RESOURCES | COMMAND_JSON,
    .run = run_resubmit,
};
