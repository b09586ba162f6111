#include "core/model/state/amendment.h"

#include <stdlib.h>
#include <string.h>

#include "core/model/state/roster.h"
#include "lib/json.h"
#include "lib/text.h"

enum { MAX_RECORDED = 8, MAX_SHOWN_BYTES = 80 };

/* How far a job has come. What its nodes hold of it cannot change, and nor can what a run holds. */
enum stage { STAGE_NEW, STAGE_BETWEEN_RUNS, STAGE_RUNNING };
enum form { FORM_HIDDEN, FORM_NUMBER, FORM_TEXT, FORM_DURATION, FORM_TIME, FORM_SHAPE, FORM_LIST };

static const struct setting {
    const char *key;
    const char *noun;
    enum stage until;
    enum form form;
} settings[] = {
    {"priority", "priority", STAGE_RUNNING, FORM_NUMBER},
    {"time_limit_ms", "time limit", STAGE_RUNNING, FORM_DURATION},
    {"grace_ms", "grace period", STAGE_RUNNING, FORM_DURATION},
    {"retries", "retries", STAGE_RUNNING, FORM_NUMBER},
    {"max_running", "limit on running elements", STAGE_RUNNING, FORM_TEXT},
    {"resources", "resources", STAGE_BETWEEN_RUNS, FORM_SHAPE},
    {"command", "command", STAGE_BETWEEN_RUNS, FORM_HIDDEN},
    {"begin_ms", "time to begin", STAGE_BETWEEN_RUNS, FORM_TIME},
    {"label_selector", "label selector", STAGE_BETWEEN_RUNS, FORM_HIDDEN},
    {"node", "node", STAGE_BETWEEN_RUNS, FORM_TEXT},
    {"gpu_type", "GPU type", STAGE_BETWEEN_RUNS, FORM_TEXT},
    {"gpu_memory", "GPU memory", STAGE_BETWEEN_RUNS, FORM_HIDDEN},
    {"spread", "--spread", STAGE_BETWEEN_RUNS, FORM_HIDDEN},
    {"preemptible", "--preemptible", STAGE_BETWEEN_RUNS, FORM_HIDDEN},
    {"name", "name", STAGE_NEW, FORM_TEXT},
    {"gang", "gang size", STAGE_NEW, FORM_TEXT},
    {"after", "--after", STAGE_NEW, FORM_LIST},
    {"after_any", "--after-any", STAGE_NEW, FORM_LIST},
    {"env", "environment", STAGE_NEW, FORM_HIDDEN},
    {"runtime_env", "runtime environment", STAGE_NEW, FORM_HIDDEN},
    {"snapshot", "folder", STAGE_NEW, FORM_HIDDEN},
    {"chdir", "--chdir", STAGE_NEW, FORM_TEXT},
    {"sync_every_ms", "--sync-every", STAGE_NEW, FORM_HIDDEN},
    {"local_files", NULL, STAGE_RUNNING, FORM_HIDDEN}, /* it only follows the command */
};

static void merge_env(json_t *spec, const json_t *given)
{
    struct strv env = {0}, more = {0};
    json_to_strv(json_object_get(spec, "env"), &env);
    json_to_strv(given, &more);
    for (size_t i = 0; i < more.count; i++) {
        char *value = more.items[i], *name = strsep(&value, "=");
        strv_set_env(&env, name, value ? value : "");
    }
    json_set(spec, "env", json_from_strv(&env));
    strv_free(&more);
    strv_free(&env);
}

static int add_time(json_t *spec, int64_t more_ms, struct error *error)
{
    int64_t limit_ms = json_get_int(spec, "time_limit_ms", 0);
    if (!limit_ms)
        return error_usage(error, "the job has no time limit to add to");
    if (more_ms < 0 || more_ms > INDICES_MAX_INDEX)
        return error_usage(error, "more_time_ms must be a time in milliseconds");
    json_set_int(spec, "time_limit_ms", limit_ms + more_ms);
    return 0;
}

int amendment_merge(json_t *spec, const json_t *changes, struct error *error)
{
    static const char *const kept[] = {"user", "token", "submission_id"};
    bool has_lines = json_object_get(json_object_get(spec, "array"), "lines");
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)changes, key, value) {
        if (text_equal(key, "resources") && json_is_object(value))
            json_object_update(json_child(spec, key), value);
        else if (text_equal(key, "env"))
            merge_env(spec, value);
        else if (!text_is_among(key, kept, ARRAY_COUNT(kept)))
            json_object_set(spec, key, value);
    }
    if (has_lines && !json_object_get(json_object_get(spec, "array"), "lines"))
        return error_usage(error, "the job runs a file's lines, so --array needs --each-line FILE "
                                  "again, to choose among them");
    int64_t more_ms = json_get_int(changes, "more_time_ms", 0);
    return more_ms ? add_time(spec, more_ms, error) : 0;
}

static void write_value(struct buf *text, enum form form, const json_t *value)
{
    struct resources shape = {0};
    struct strv words = {0};
    if (form == FORM_SHAPE)
        resources_from_json(&shape, value, &(struct error){0});
    json_to_strv(value, &words);
    char *list = strv_name_some(&words);
    if (form == FORM_SHAPE && !resources_empty(&shape))
        resources_describe(text, &shape);
    else if (form == FORM_SHAPE)
        buf_add_text(text, "the default");
    else if (!value)
        buf_add_text(text, form == FORM_NUMBER ? "0" : "none");
    else if (form == FORM_DURATION)
        buf_add_text(text, text_duration(json_integer_value(value)).text);
    else if (form == FORM_TIME)
        buf_add_text(text, text_rfc3339(json_integer_value(value)).text);
    else if (json_is_integer(value))
        buf_printf(text, "%" PRId64, (int64_t)json_integer_value(value));
    else
        buf_printf(text, "%.*s", MAX_SHOWN_BYTES,
                   json_is_string(value) ? json_string_value(value) : list);
    free(list);
    strv_free(&words);
}

static struct setting setting_of(const char *key)
{
    for (size_t i = 0; i < ARRAY_COUNT(settings); i++)
        if (text_equal(settings[i].key, key))
            return settings[i];
    return (struct setting){key, key, STAGE_NEW, FORM_HIDDEN};
}

static int check_stage(const struct job *job, struct setting setting, struct error *error)
{
    bool has_begun = job->started_ms || job->progress->started;
    enum stage stage = job->runs ? STAGE_RUNNING : has_begun ? STAGE_BETWEEN_RUNS : STAGE_NEW;
    if (stage <= setting.until)
        return 0;
    return error_set(error,
                     "job %s %s, so its %s cannot be changed; `raytop resubmit %s` with the same "
                     "options runs a changed copy",
                     job->id, job->runs ? "is running" : "has begun", setting.noun, job->id);
}

int amendment_describe(const struct job *job, const struct job_spec *spec, struct buf *text,
                       struct error *error)
{
    json_t *before = job_spec_to_json(&job->spec), *after = job_spec_to_json(spec);
    json_t *keys = json_copy(after), *ignored;
    json_object_update(keys, before);
    const char *key;
    int result = 0;
    json_object_foreach (keys, key, ignored) {
        const json_t *was = json_object_get(before, key), *is = json_object_get(after, key);
        struct setting setting = setting_of(key);
        if (json_equal(was, is) || !setting.noun)
            continue;
        if ((result = check_stage(job, setting, error)) < 0)
            break;
        buf_printf(text, "%s%s", text->length ? ", and " : "", setting.noun);
        for (int i = 0; i < 2 && setting.form != FORM_HIDDEN; i++) {
            buf_add_text(text, i ? " to " : " from ");
            write_value(text, setting.form, i ? is : was);
        }
    }
    json_decref(keys);
    json_decref(after);
    json_decref(before);
    return result;
}

void amendment_record(struct job *job, const char *by, const char *text, int64_t now_ms)
{
    json_append(job_notes(job), JOB_NOTE_CHANGES,
                json_pack("{sI so so}", "time_ms", (json_int_t)now_ms, "by", json_text(by), "text",
                          json_text(text)));
    json_t *changes = json_object_get(job->notes, JOB_NOTE_CHANGES);
    if (json_array_size(changes) > MAX_RECORDED)
        json_array_remove(changes, 0);
}

/* One that still waits or runs is left to its own job, or it would run twice. */
static json_t *unsuccessful_elements(const struct roster *roster, struct error *error)
{
    const struct job *job = roster->job;
    struct job_options part = {0};
    for (int64_t element = 0; element < roster->count; element++) {
        if (roster_state(roster, element) <= JOB_SUCCEEDED)
            continue;
        indices_append(&part.array, job_array_index(job, element), 1, 1);
        if (job->spec.options->lines.count)
            strv_add(&part.lines, job->spec.options->lines.items[element]);
    }
    json_t *array = job_options_array(&part);
    if (!array)
        error_format(error, ERROR_FAILED, "no element of job %s has failed%s", job->id,
                     job_has_ended(job) ? "" : " so far");
    job_options_free(&part);
    return array;
}

static int keep_failed(json_t *spec, const struct job *job, struct error *error)
{
    if (!job->spec.options->array.count && job->state <= JOB_SUCCEEDED)
        return error_set(error, "job %s has not failed: it %s%s", job->id,
                         job_has_ended(job) ? "" : "is ", job_state_name(job->state));
    if (!job->spec.options->array.count)
        return 0;
    struct roster roster;
    roster_open(&roster, job);
    int result = roster.is_whole
                     ? json_object_set_new(spec, "array", unsuccessful_elements(&roster, error))
                     : error_set(error,
                                 "job %s ran under an earlier raytop, which did not keep how each "
                                 "element ended; name those to run again with --array",
                                 job->id);
    roster_close(&roster);
    return result;
}

json_t *amendment_copy(const struct job *job, bool only_failed, struct error *error)
{
    static const char *const dropped[] = {"after", "after_any", "begin_ms", "submission_id",
                                          "token"};
    json_t *spec = job_spec_to_json(&job->spec);
    for (size_t i = 0; i < ARRAY_COUNT(dropped); i++)
        json_object_del(spec, dropped[i]);
    if (only_failed && keep_failed(spec, job, error) < 0) {
        json_decref(spec);
        return NULL;
    }
    return spec;
}
