/* `job list`, `job status`, `job logs`, `job stop` and `job delete`, as Ray has them. */
#include <stdlib.h>

#include "lib/text.h"
#include "tui/batch/follow.h"
#include "tui/batch/job_report.h"
#include "tui/batch/jobs.h"
#include "tui/command/print.h"

static void say(const json_t *job, const char *rest)
{
    char *line = xasprintf("Job '%s' %s", job_report_id(job), rest);
    print_lines(stdout, line, "");
    free(line);
}

static void print_start(struct buf *out, const json_t *row, int64_t now_ms)
{
    buf_add_text(out, text_local_time(json_get_int(row, "start_time", 0)).text);
}

static const struct column columns[] = {
    {.name = "submission_id", .title = "SUBMISSION ID"},
    {.name = "id", .title = "JOB"},
    {.name = "status", .title = "STATUS"},
    {.name = "start_time", .title = "SUBMITTED", .print = print_start},
    {.name = "entrypoint", .title = "ENTRYPOINT"},
    {.name = "metadata", .title = "METADATA", .detail = true},
    {.name = "message", .title = "MESSAGE", .detail = true},
    {0},
};

static void print_page(void *printer, json_t *jobs)
{
    json_t *reports = json_array(), *job;
    size_t i;
    json_array_foreach (jobs, i, job)
        if (!json_get_bool(job, "deleted"))
            json_array_append_new(reports, job_report(job));
    printer_add(printer, reports);
    json_decref(reports);
}

static int list(struct invocation *invocation, struct error *error)
{
    struct printer printer;
    printer_begin(&printer, invocation, columns);
    int result = jobs_read(invocation, "JOBS", json_object(), print_page, &printer, error);
    printer_end(&printer, result < 0 ? NULL : "no jobs yet; try `raytop job submit -- COMMAND`");
    return result;
}

const struct command command_job_list = {
    .name = "job list",
    .summary = "List the jobs, with Ray's ids and statuses",
    .details = "With -v it adds each job's metadata and message. With --json it prints the keys "
               "of Ray's Jobs API.",
    .flags = JOB_COMMAND_FLAGS | COMMAND_READS_ONLY | COMMAND_JSON | COMMAND_HISTORY,
    .run = list,
};

static json_t *find(struct invocation *invocation, struct error *error)
{
    const char *word = invocation->args.items[0];
    json_t *body = follow_job_body(word);
    json_set_bool(body, "own", !(invocation->command->flags & COMMAND_READS_ONLY));
    json_t *job = invocation_call(invocation, "JOB", body, error);
    if (!json_get_bool(job, "deleted"))
        return job;
    error_format(error, ERROR_FAILED,
                 "job %s was deleted; `raytop fetch %s` brings any results that are left", word,
                 json_get_text(job, "id", ""));
    json_decref(job);
    return NULL;
}

static json_t *body_for(const json_t *job)
{
    return follow_job_body(json_get_text(job, "id", ""));
}

static int status(struct invocation *invocation, struct error *error)
{
    json_t *job = find(invocation, error);
    if (!job)
        return -1;
    if (invocation->json)
        print_answer(invocation, job_report(job), NULL);
    else
        job_report_print(job);
    json_decref(job);
    return 0;
}

const struct command command_job_status = {
    .name = "job status",
    .arguments = "JOB",
    .summary = "Print a job's status, as `ray job status` does",
    .details = "It exits with 0 whatever that status is. `raytop why JOB` says more.",
    .min_args = 1,
    .max_args = 1,
    .flags = JOB_COMMAND_FLAGS | COMMAND_READS_ONLY | COMMAND_JSON | COMMAND_HISTORY,
    .run = status,
};

static int logs(struct invocation *invocation, struct error *error)
{
    json_t *job = find(invocation, error);
    if (!job)
        return -1;
    json_t *body = body_for(job);
    json_decref(job);
    json_set_bool(body, "follow", option_given(invocation, "follow"));
    json_t *answer = follow_output(invocation, body, error);
    if (!answer)
        return -1;
    if (option_given(invocation, "follow"))
        job_report_print(json_object_get(answer, "job"));
    json_decref(answer);
    return 0;
}

const struct command command_job_logs = {
    .name = "job logs",
    .arguments = "JOB",
    .summary = "Print a job's output, as `ray job logs` does",
    .options =
        (const struct option_spec[]){
            {"follow", 'f', NULL, "go on until the job ends, and then print its status", false},
            {0}},
    .min_args = 1,
    .max_args = 1,
    .flags = JOB_COMMAND_FLAGS | COMMAND_READS_ONLY | COMMAND_HISTORY,
    .run = logs,
};

static int stop(struct invocation *invocation, struct error *error)
{
    json_t *job = find(invocation, error);
    json_t *answer = job ? invocation_call(invocation, "CANCEL", body_for(job), error) : NULL;
    if (answer && !json_get_time(answer, "ended")) {
        say(job, "is being stopped");
        fflush(stdout);
    }
    if (answer && !option_given(invocation, "no-wait")) {
        json_decref(answer);
        answer = invocation_follow(invocation, "WAIT", body_for(job), NULL, NULL, error);
    }
    if (json_get_time(answer, "ended"))
        job_report_print(answer);
    int result = answer ? 0 : -1;
    json_decref(answer);
    json_decref(job);
    return result;
}

const struct command command_job_stop = {
    .name = "job stop",
    .arguments = "JOB",
    .summary = "Stop a job, as `ray job stop` does",
    .options =
        (const struct option_spec[]){
            {"no-wait", 0, NULL, "return without waiting until it has ended", false}, {0}},
    .min_args = 1,
    .max_args = 1,
    .flags = JOB_COMMAND_FLAGS,
    .run = stop,
};

static int delete_job(struct invocation *invocation, struct error *error)
{
    json_t *job = find(invocation, error);
    json_t *answer = job ? invocation_call(invocation, "JOB.DELETE", body_for(job), error) : NULL;
    const char *id = json_get_text(job, "id", "");
    if (answer)
        say(job, "deleted successfully");
    if (json_get_bool(answer, "has_results"))
        print_note("its results were never fetched, so they are kept as job %s: `raytop fetch %s` "
                   "brings them, and `raytop clean %s` deletes them",
                   id, id, id);
    int result = answer ? 0 : -1;
    json_decref(answer);
    json_decref(job);
    return result;
}

const struct command command_job_delete = {
    .name = "job delete",
    .arguments = "JOB",
    .summary = "Remove an ended job from the list, as `ray job delete` does",
    .details = "It is removed from Ray too, and its submission id can be used again. Results that "
               "were never fetched are kept, and the job stays in `raytop jobs` until they are "
               "fetched, cleaned or too old.",
    .min_args = 1,
    .max_args = 1,
    .flags = JOB_COMMAND_FLAGS,
    .run = delete_job,
};
