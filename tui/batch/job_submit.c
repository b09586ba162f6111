/* `job submit`: Ray's options and defaults, put in the terms of `raytop submit`. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/clock.h"
#include "lib/text.h"
#include "tui/batch/follow.h"
#include "tui/batch/job_report.h"
#include "tui/batch/submit.h"
#include "tui/batch/submit_env.h"
#include "tui/command/print.h"

#define PLAIN_MARKS "_-+./:,@%"

enum { ID_DIGITS = 16, POLL_MS = 50, QUEUED_MS = 2000 };

static bool is_plain(const char *word, bool is_first)
{
    for (; *word; word++)
        if (!isalnum((unsigned char)*word) && !strchr(PLAIN_MARKS, *word) &&
            (is_first || *word != '='))
            return false;
    return true;
}

/* As in print(1), which no shell reads without quotes. */
static bool has_call(const char *word)
{
    const char *open = strchr(word, '(');
    return open && open > word && (isalnum((unsigned char)open[-1]) || open[-1] == '_');
}

/* Ray joins the words by the rules of Windows, and gives the line to sh. So operators, patterns and
 * variables work, and a word with a blank in it gets double quotes. */
static void add_word(struct buf *line, const char *word)
{
    bool has_quotes = !*word || strpbrk(word, " \t");
    if (!has_quotes && has_call(word)) {
        text_quote(line, word);
        return;
    }
    buf_add_text(line, has_quotes ? "\"" : "");
    while (*word) {
        size_t slashes = strspn(word, "\\");
        bool precedes_quote = word[slashes] == '"' || (!word[slashes] && has_quotes);
        for (size_t i = 0; i < (precedes_quote ? 2 * slashes : slashes); i++)
            buf_add_char(line, '\\');
        word += slashes;
        if (*word == '"')
            buf_add_char(line, '\\');
        if (*word)
            buf_add_char(line, *word++);
    }
    buf_add_text(line, has_quotes ? "\"" : "");
}

static void set_command(struct invocation *invocation)
{
    struct strv *args = &invocation->args;
    struct buf line = {0};
    bool needs_shell = false;
    for (size_t i = 0; i < args->count; i++) {
        needs_shell |= !is_plain(args->items[i], i == 0);
        buf_add_text(&line, i ? " " : "");
        if (args->count == 1)
            buf_add_text(&line, args->items[i]);
        else
            add_word(&line, args->items[i]);
    }
    if (needs_shell) {
        strv_free(args);
        strv_add(args, "sh");
        strv_add(args, "-c");
        strv_add(args, line.data);
    }
    invocation->args_follow_dashes = true;
    buf_free(&line);
}

static int set_standard_resources(struct invocation *invocation, struct error *error)
{
    static const char *const names[][3] = {{"entrypoint-num-cpus", "cpus", "CPU"},
                                           {"entrypoint-num-gpus", "gpus", "GPU"},
                                           {"entrypoint-memory", "memory", "memory"}};
    for (size_t i = 0; i < ARRAY_COUNT(names); i++) {
        const char *text = option_text(invocation, names[i][0]);
        if (!text)
            continue;
        if (resources_put_text(&(struct resources){0}, names[i][2], text, error) < 0)
            return error_prefix(error, "--%s", names[i][0]);
        json_set_text(invocation->options, names[i][1], text);
    }
    return 0;
}

static int set_custom_resources(struct invocation *invocation, struct error *error)
{
    json_t *given = option_object(invocation, "entrypoint-resources", error);
    if (!given)
        return -1;
    struct resources set = {0};
    int result = resources_from_json(&set, given, error);
    json_decref(given);
    if (result < 0)
        return error_prefix(error, "--entrypoint-resources");
    for (const struct resource *item = set.items; item < set.items + set.count; item++)
        json_append(invocation->options, "resource",
                    json_sprintf("%s=%.4f", item->name, resource_value(item->name, item->amount)));
    return 0;
}

static void set_id(struct invocation *invocation)
{
    char digits[ID_DIGITS + 1];
    random_hex(digits, sizeof digits);
    if (!option_given(invocation, "submission-id"))
        json_set(invocation->options, "submission-id",
                 option_given(invocation, "job-id") ? json_text(option_text(invocation, "job-id"))
                                                    : json_sprintf("raysubmit_%s", digits));
}

/* With --address the queue is on this machine, which may be gone as soon as we return. So this
 * returns the job once Ray has it, or once it has ended or is seen to wait. */
static json_t *await_hand_over(struct invocation *invocation, const char *id, struct error *error)
{
    for (int64_t began_ms = clock_monotonic_ms();; usleep(POLL_MS * 1000)) {
        json_t *job = invocation_call(invocation, "JOB", follow_job_body(id), error);
        if (!job || json_get_time(job, "ended") || json_object_get(job, "ray_submission"))
            return job;
        if (json_has_text(job, "state", "pending") && clock_monotonic_ms() - began_ms > QUEUED_MS) {
            print_note("warning: Ray gets the job only if this machine stays up, since it is still "
                       "queued here: %s",
                       json_get_text(json_object_get(job, "why"), "text", "it is next"));
            return job;
        }
        json_decref(job);
    }
}

static int see_through(struct invocation *invocation, const char *id, struct error *error)
{
    bool waits = !option_given(invocation, "no-wait");
    json_t *job = NULL;
    if (!waits && invocation->address && !(job = await_hand_over(invocation, id, error)))
        return -1;
    if (json_has_text(job, "state", "failed") && !json_object_get(job, "ray_submission")) {
        error_format(
            error, ERROR_FAILED, "%s",
            json_get_text(json_object_get(job, "why"), "text", "Ray did not take the job"));
        json_decref(job);
        return -1;
    }
    json_decref(job);
    printf("Job '%s' submitted successfully\n", option_text(invocation, "submission-id"));
    fflush(stdout);
    if (!waits)
        return 0;
    if (!(job = follow_to_end(invocation, id, error)))
        return -1;
    job_report_print(job);
    int status = json_has_text(job, "state", "failed") ? ERROR_FAILED : 0;
    json_decref(job);
    return status;
}

static int run(struct invocation *invocation, struct error *error)
{
    if (set_standard_resources(invocation, error) < 0 ||
        set_custom_resources(invocation, error) < 0)
        return -1;
    json_object_set(invocation->options, "label-selector",
                    json_object_get(invocation->options, "entrypoint-label-selector"));
    set_id(invocation);
    set_command(invocation);
    json_t *answer = submit_job(invocation, error);
    int status = answer ? see_through(invocation, json_get_text(answer, "id", ""), error) : -1;
    json_decref(answer);
    return status;
}

static const struct option_spec options[] = {
    {"no-wait", 0, NULL, "return once it is submitted", false},
    {"working-dir", 0, "DIR", "run it in a copy of this directory, or of a .zip or its URI", false},
    {"runtime-env", 0, "FILE", "a runtime environment in YAML", false},
    {"runtime-env-json", 0, "JSON", "the same, given here", false},
    {"env", 0, "NAME=VALUE", "set a variable; NAME alone passes on its value here", true},
    {"submission-id", 0, "ID", "its id; by default one that starts with raysubmit_", false},
    {"job-id", 0, "ID", "an older name for --submission-id", false},
    {"metadata-json", 0, "JSON", "texts to keep with it, as in '{\"team\": \"vision\"}'", false},
    {"entrypoint-num-cpus", 0, "N", "CPUs for the command itself, apart from its tasks", false},
    {"entrypoint-num-gpus", 0, "N", "GPUs for it", false},
    {"entrypoint-memory", 0, "BYTES", "memory for it", false},
    {"entrypoint-resources", 0, "JSON", "custom resources for it, as in '{\"licence\": 1}'", false},
    {"entrypoint-label-selector", 0, "JSON", "the labels that its node must have", false},
    {0},
};

const struct command command_job_submit = {
    .name = "job submit",
    .arguments = "-- COMMAND...",
    .summary = "Submit a job and follow it, as `ray job submit` does",
    .details = "As in Ray, a shell reads COMMAND, and the exit status is 1 if the job fails and 0 "
               "otherwise. Ctrl-C leaves the job running. `raytop submit` has more options, such "
               "as priorities, retries and arrays.",
    .options = options,
    .min_args = 1,
    .max_args = COMMAND_ANY_COUNT,
    .flags = JOB_COMMAND_FLAGS,
    .run = run,
};
