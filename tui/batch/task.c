/* `task run` and `task wait`: child tasks from any language, inside a job. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/client/job_context.h"
#include "core/model/state/job.h"
#include "lib/files.h"
#include "tui/command/print.h"

/* Ids may come many to an argument, as from "$(…)". */
#define ID_SEPARATORS " \t\n"

static json_t *origin(struct error *error)
{
    json_t *body = client_job_context();
    if (!body)
        error_format(error, ERROR_USAGE,
                     "tasks belong to a job, and this is not in one; put the commands in a script "
                     "and run `raytop submit --wait -- sh SCRIPT`");
    return body;
}

static int read_options(const struct invocation *invocation, json_t *body, struct error *error)
{
    struct resources resources = {0};
    struct strv env = {0};
    int64_t retries = 0;
    if (option_resources(invocation, &resources, error) < 0 ||
        option_int(invocation, "retries", 0, JOB_MAX_RETRIES, &retries, error) < 0)
        return -1;
    option_list(invocation, "env", &env);
    json_set(body, "command", json_from_strv(&invocation->args));
    json_set(body, "env", json_from_strv(&env));
    json_set(body, "resources", resources_to_json(&resources));
    json_set_int(body, "retries", retries);
    if (option_given(invocation, "name"))
        json_set_text(body, "name", option_text(invocation, "name"));
    strv_free(&env);
    return 0;
}

static void print_id(const json_t *task)
{
    puts(json_get_text(task, "id", ""));
}

static int start(struct invocation *invocation, struct error *error)
{
    json_t *body = origin(error);
    if (!body || read_options(invocation, body, error) < 0) {
        json_decref(body);
        return -1;
    }
    return print_answer(invocation, invocation_call(invocation, "TASK.RUN", body, error), print_id);
}

static const struct option_spec start_options[] = {
    {"name", 0, "NAME", "what `tasks` calls it; by default the program's name", false},
    {"env", 0, "NAME=VALUE", "set a variable, over those of the job", true},
    {"retries", 0, "N", "run it again, up to N times, if it fails", false},
    {0},
};

const struct command command_task_run = {
    .name = "task run",
    .arguments = "-- COMMAND...",
    .summary = "Inside a job: start a child task, and print its id",
    .details = "A task has 1 CPU by default, and its job's directory and environment. Its standard "
               "output is kept for `task wait`; its standard error goes to the job's log.",
    .options = start_options,
    .min_args = 1,
    .max_args = COMMAND_ANY_COUNT,
    .flags = COMMAND_RESOURCES | COMMAND_RUNS_ARGS | COMMAND_JSON,
    .run = start,
};

static int print_output(void *data, const struct resp_message *frame, struct error *error)
{
    if (frame->count > 2 &&
        file_write_all(STDOUT_FILENO, frame->fields[2].data, frame->fields[2].length) < 0)
        return error_errno(error, "cannot write a task's output");
    return 0;
}

/* Returns the status of the first that failed. */
static int print_outputs(struct client *client, const json_t *ids, struct error *error)
{
    int status = 0;
    for (size_t i = 0; i < json_array_size(ids); i++) {
        json_t *body = client_job_context();
        json_object_set(body, "task", json_array_get(ids, i));
        json_t *end = client_stream(client, "TASK.OUTPUT", body, print_output, NULL, error);
        if (!end)
            return -1;
        if (json_get_text(end, "failure", NULL))
            print_note("%s", json_get_text(end, "failure", ""));
        status = status ? status : (int)json_get_int(end, "exit_code", 0);
        json_decref(end);
    }
    return status;
}

static int await(struct invocation *invocation, struct error *error)
{
    json_t *body = origin(error);
    struct client *client = body ? invocation_client(invocation, error) : NULL;
    if (!client) {
        json_decref(body);
        return -1;
    }
    json_t *ids = json_array();
    for (size_t i = 0; i < invocation->args.count; i++)
        for (char *rest = invocation->args.items[i], *id; (id = strsep(&rest, ID_SEPARATORS));)
            if (*id)
                json_array_append_new(ids, json_text(id));
    json_object_set(body, "tasks", ids);
    json_t *answer = json_array_size(ids)
                         ? client_stream(client, "TASK.WAIT", json_incref(body), NULL, NULL, error)
                         : NULL;
    int status = answer ? print_outputs(client, ids, error) : -1;
    if (!json_array_size(ids))
        error_format(error, ERROR_USAGE, "the task ids are empty; did `raytop task run` fail?");
    else if (status < 0 && error->kind == ERROR_UNREACHABLE)
        error_format_prefix(error, "the tasks cannot be waited for, and end if the core restarts");
    json_decref(answer);
    json_decref(ids);
    json_decref(body);
    return status;
}

const struct command command_task_wait = {
    .name = "task wait",
    .arguments = "TASK...",
    .summary = "Inside a job: wait for tasks, and print their output in order",
    .details = "The caller's CPUs are lent to the tasks meanwhile. The exit status is that of the "
               "first task that failed.",
    .min_args = 1,
    .max_args = COMMAND_ANY_COUNT,
    .run = await,
};
