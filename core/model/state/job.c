#include "core/model/state/job.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "config/secrets.h"
#include "core/model/state/endings.h"
#include "core/model/state/shapes.h"
#include "core/model/state/task_record.h"
#include "lib/json.h"
#include "lib/text.h"

#define NOTE_NAMES "node_names"

static const char *const state_names[] = {
    [JOB_PENDING] = "pending", [JOB_RUNNING] = "running",     [JOB_SUCCEEDED] = "succeeded",
    [JOB_FAILED] = "failed",   [JOB_CANCELLED] = "cancelled", [JOB_ENDED] = "ended",
};

static const char *const kind_names[] = {
    [JOB_SUBMITTED] = "submitted",
    [JOB_DRIVER] = "driver",
    [JOB_FOREIGN] = "foreign",
};

static const struct job_progress no_progress = {.failure_exit_code = -1};

static const char *base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash && slash[1] ? slash + 1 : path;
}

/* `python train.py` is better called train.py than python. */
static char *default_name(const struct strv *command)
{
    if (!command->count)
        return xstrdup("job");
    const char *name = base_name(command->items[0]);
    bool is_interpreter =
        text_starts_with(name, "python") || text_equal(name, "bash") || text_equal(name, "sh");
    for (size_t i = 1; is_interpreter && i < command->count; i++) {
        const char *word = command->items[i];
        if (text_equal(word, "-c")) {
            const char *line = i + 1 < command->count ? command->items[i + 1] : "";
            size_t length = strspn(line, "abcdefghijklmnopqrstuvwxyz0123456789./_-");
            bool is_plain = !strpbrk(line, ";\n|&") && text_ends_with(name, "sh");
            if (is_plain && length && length < 64 && (!line[length] || line[length] == ' ')) {
                char *first = xstrndup(line, length), *base = xstrdup(base_name(first));
                free(first);
                return base;
            }
            break;
        }
        if (word[0] != '-')
            return xstrndup(base_name(word), 64);
    }
    return xstrndup(name, 64);
}

/* An id that was drawn at random, as Ray's own are, says less than the command does. */
static char *name_of(const struct job_spec *spec)
{
    const char *id = spec->options ? spec->options->submission_id : NULL;
    bool is_chosen = id && !text_starts_with(id, "raysubmit_");
    return is_chosen ? xstrdup(id) : default_name(&spec->command);
}

struct job *job_new(enum job_kind kind, struct job_spec *spec, int64_t now_ms)
{
    struct job *job = xcalloc(1, sizeof *job);
    job->entity.kind = ENTITY_JOB;
    job->kind = kind;
    job->spec = *spec;
    *spec = (struct job_spec){0};
    if (!job->spec.name)
        job->spec.name = name_of(&job->spec);
    if (!job->spec.user)
        job->spec.user = xstrdup("unknown");
    job_spec_seal(&job->spec);
    shapes_set(&job->shape, &(struct resources){0});
    job->exit_code = -1;
    job->submitted_ms = now_ms;
    job->progress = &no_progress;
    return job;
}

void job_set_id(struct job *job, const char *id)
{
    size_t size = strlen(id) + 1;
    job->id = memcpy(size <= sizeof job->short_id ? job->short_id : xmalloc(size), id, size);
}

struct job_progress *job_progress(struct job *job)
{
    if (job->progress == &no_progress)
        job->progress = memcpy(xmalloc(sizeof no_progress), &no_progress, sizeof no_progress);
    return (struct job_progress *)job->progress;
}

static json_t *object_in(const json_t **slot)
{
    if (!*slot)
        *slot = json_object();
    return (json_t *)*slot;
}

json_t *job_notes(struct job *job)
{
    return object_in(&job->notes);
}

json_t *job_shown(struct job *job)
{
    return object_in(&job->shown);
}

void job_drop_note(struct job *job, const char *key)
{
    json_object_del((json_t *)job->notes, key);
}

void job_drop_shown(struct job *job, const char *key)
{
    json_object_del((json_t *)job->shown, key);
}

static void progress_free(struct job_progress *progress)
{
    free(progress->retries);
    free(progress->returned);
    json_decref(progress->failed_indices);
    why_clear(&progress->failure);
    strv_free(&progress->nodes);
    free(progress->cancel.by);
    free(progress->hold.by);
    task_record_free(progress->tasks);
    endings_free(progress->endings);
    why_clear(&progress->elements_why);
    free(progress);
}

void job_free(struct job *job)
{
    if (job->id != job->short_id)
        free(job->id);
    job_spec_free(&job->spec);
    why_clear(&job->why);
    shapes_set(&job->shape, NULL);
    if (job->progress != &no_progress)
        progress_free(job_progress(job));
    json_decref((json_t *)job->notes);
    json_decref((json_t *)job->shown);
    free(job);
}

const char *job_state_name(enum job_state state)
{
    return state_names[state];
}

bool job_has_ended(const struct job *job)
{
    return job->state >= JOB_SUCCEEDED;
}

bool job_is_held(const struct job *job)
{
    return job->progress->hold.by && !job->progress->cancel.by && !job_has_ended(job);
}

int64_t job_element_count(const struct job *job)
{
    return job->spec.options->array.count ? job->spec.options->array.count : 1;
}

int64_t job_array_index(const struct job *job, int64_t element)
{
    return job->spec.options->array.count ? indices_at(&job->spec.options->array, element) : 0;
}

int64_t job_element_at(const struct job *job, int64_t index)
{
    return indices_position(&job->spec.options->array, index);
}

int job_lacks_index(const struct job *job, int64_t index, struct error *error)
{
    enum { SHOWN_RANGES = 8 };
    if (job->spec.gang)
        return error_set(error, "job %s has no rank %" PRId64 "; its ranks go from 0 to %d",
                         job->id, index, job->spec.gang - 1);
    if (!job->spec.options->array.count)
        return error_set(error, "job %s is not an array or a gang", job->id);
    struct buf list = {0};
    indices_write(&list, &job->spec.options->array, SHOWN_RANGES);
    error_format(error, ERROR_FAILED, "job %s has no element %" PRId64 "; its elements are %s",
                 job->id, index, buf_text(&list));
    buf_free(&list);
    return -1;
}

bool job_chooses_node(const struct job *job)
{
    return !resources_empty(job->shape) || job->spec.options->label_selector ||
           job->spec.options->node || job->spec.options->is_spread;
}

int64_t job_grace_ms(const struct job *job, int64_t default_ms)
{
    return job->spec.options->has_grace ? job->spec.options->grace_ms : default_ms;
}

void job_note_node(struct job *job, const char *id, const char *name)
{
    enum { MAX_NAMES = 4096 };
    if (!text_equal(id, name) &&
        json_object_size(json_child(job_notes(job), NOTE_NAMES)) < MAX_NAMES)
        json_set_text(json_child(job_notes(job), NOTE_NAMES), id, name);
}

const char *job_node_name(const struct job *job, const char *id)
{
    return json_get_text(json_object_get(job->notes, NOTE_NAMES), id, id);
}

json_t *job_directories(const struct job *job)
{
    return json_object_get(job->notes, "directories");
}

void job_note_directory(struct job *job, const char *node, const char *path)
{
    enum { MAX_NODES = 64 };
    json_t *directories = json_child(job_notes(job), "directories");
    if (json_object_size(directories) < MAX_NODES)
        json_set_text(directories, node, path);
}

/* Lines are written for bash more often than their authors know, so it is used where it exists. */
void job_element_command(const struct job *job, int64_t element, struct strv *argv)
{
    if (!job->spec.options->lines.count) {
        strv_extend(argv, &job->spec.command);
        return;
    }
    char *start = text_command_line(&job->spec.command);
    strv_add(argv, "sh");
    strv_add(argv, "-c");
    strv_add(argv, "command -v bash >/dev/null && exec bash -c \"$0\"; exec sh -c \"$0\"");
    strv_addf(argv, "%s%s%s", start, *start ? " " : "", job->spec.options->lines.items[element]);
    free(start);
}

size_t job_command_bytes(const struct job *job)
{
    size_t bytes = 0;
    for (size_t i = 0; i < job->spec.command.count; i++)
        bytes += strlen(job->spec.command.items[i]) + 1;
    return bytes;
}

static json_t *course_to_json(const struct job *job, int64_t now_ms)
{
    json_t *object = json_object();
    json_set_text(object, "id", job->id);
    json_set_text(object, "state", job_state_name(job->state));
    json_set(object, "exit_code", job->exit_code < 0 ? NULL : json_integer(job->exit_code));
    json_set_time(object, "submitted", job->submitted_ms);
    json_set_time(object, "started", job->started_ms);
    json_set_time(object, "ended", job->ended_ms);
    json_set(object, "why", why_to_json(&job->why, now_ms));
    json_set_int(object, "number", (int64_t)job->number);
    json_set_text(object, "kind", kind_names[job->kind]);
    json_set_int(object, "attempt", job->attempt);
    json_set(object, "nodes", json_from_strv(&job->progress->nodes));
    json_set(object, "resources", resources_to_json(job->shape));
    return object;
}

static json_t *tally_to_json(const struct job *job)
{
    json_t *object = json_object(), *indices = job->progress->failed_indices;
    json_set_int(object, "succeeded", job->progress->succeeded);
    json_set_int(object, "failed", job->progress->failed);
    json_set(object, "failed_indices", indices ? json_copy(indices) : json_array());
    return object;
}

static json_t *node_names_to_json(const struct job *job)
{
    json_t *names = json_array();
    for (size_t i = 0; i < job->progress->nodes.count; i++)
        json_array_append_new(names, json_text(job_node_name(job, job->progress->nodes.items[i])));
    return names;
}

int64_t job_unattended_ms(const struct job *job)
{
    const json_t *note = json_object_get(job->notes, JOB_NOTE_TERMINAL);
    if (!job->spec.options->is_interactive || !job->run_count || json_get_int(note, "attached", 0))
        return 0;
    int64_t left_ms = json_get_time(note, "left");
    int64_t started_ms = job->progress->last_attempt.started_ms
                             ? job->progress->last_attempt.started_ms
                             : job->started_ms;
    return left_ms > started_ms ? left_ms : started_ms;
}

json_t *job_to_json(const struct job *job, int64_t now_ms)
{
    json_t *object = course_to_json(job, now_ms);
    json_set(object, "node_names", node_names_to_json(job));
    json_set_text(object, "name", job->spec.name);
    json_set_text(object, "user", job->spec.user);
    json_set(object, "command", json_from_strv(&job->spec.command));
    json_set_int(object, "priority", job->spec.priority);
    if (job->spec.options->is_preemptible) {
        json_set_bool(object, "preemptible", true);
        json_set_int(object, "preemptions", job->progress->preemptions);
    }
    if (job->spec.options->submission_id)
        json_set_text(object, "submission_id", job->spec.options->submission_id);
    if (job->spec.options->node)
        json_set_text(object, "only_on", job->spec.options->node);
    if (job->spec.options->gpu_type)
        json_set_text(object, "gpu_type", job->spec.options->gpu_type);
    if (job->spec.options->gpu_memory)
        json_set_int(object, "gpu_memory", job->spec.options->gpu_memory);
    if (job->spec.options->is_spread)
        json_set_bool(object, "spread", true);
    if (job->spec.options->label_selector)
        json_set(object, "label_selector", json_copy(job->spec.options->label_selector));
    if (job->spec.options->metadata)
        json_set(object, "metadata", secrets_mask_json(job->spec.options->metadata));
    if (job->progress->cancel.by && !job_has_ended(job)) {
        json_set_bool(object, "cancelling", true);
        json_set_int(object, "grace_ms", job->progress->cancel.grace_ms);
    }
    if (job->spec.options->is_interactive) {
        json_set_bool(object, "pty", true);
        json_set_int(object, "attached",
                     json_get_int(json_object_get(job->notes, JOB_NOTE_TERMINAL), "attached", 0));
        json_set_time(object, "unattended_since", job_unattended_ms(job));
    }
    if (job_is_held(job))
        json_set_text(object, "held_by", job->progress->hold.by);
    if (job->spec.options->begin_ms)
        json_set_time(object, "begin", job->spec.options->begin_ms);
    if (job->spec.time_limit_ms)
        json_set_int(object, "time_limit_ms", job->spec.time_limit_ms);
    if (job->spec.gang)
        json_set_int(object, "gang", job->spec.gang);
    if (job->spec.options->array.count) {
        json_t *array = tally_to_json(job);
        json_set_int(array, "count", job->spec.options->array.count);
        json_set_int(array, "running", job->run_count);
        if (job->spec.options->max_running)
            json_set_int(array, "max_running", job->spec.options->max_running);
        json_set(object, "array", array);
    }
    if (job->progress->tasks)
        json_set(object, "tasks", task_record_summary(job->progress->tasks));
    if (json_get_bool(job->notes, JOB_NOTE_DELETED))
        json_set_bool(object, "deleted", true);
    if (job->state == JOB_PENDING)
        json_set(object, "expected_start", NULL); /* unless `shown` has one */
    if (job->progress->use.is_measured)
        json_set(object, "usage", use_totals_to_json(&job->progress->use));
    if (json_object_get(job->notes, JOB_NOTE_CAUSE))
        json_set(object, "cause", json_copy(json_object_get(job->notes, JOB_NOTE_CAUSE)));
    json_object_update(object, (json_t *)job->shown);
    return object;
}

json_t *job_to_record(const struct job *job)
{
    json_t *record = course_to_json(job, WHY_UNRENDERED), *progress = tally_to_json(job);
    json_t *retries = json_array();
    for (size_t i = 0; i < job->progress->retry_count; i++) {
        const struct job_retry *retry = &job->progress->retries[i];
        json_array_append_new(retries, json_pack("[Iii]", (json_int_t)retry->element,
                                                 retry->attempt, retry->preemptions));
    }
    json_set_int(progress, "started", job->progress->started);
    json_set(progress, "retries", retries);
    for (size_t i = 0; i < job->progress->returned_count; i++)
        json_append(progress, "returned",
                    json_pack("[II]", (json_int_t)job->progress->returned[i].first,
                              (json_int_t)job->progress->returned[i].count));
    if (job->progress->preemptions)
        json_set_int(progress, "preemptions", job->progress->preemptions);
    if (job->progress->failure.text) {
        json_set(progress, "failure", why_to_json(&job->progress->failure, WHY_UNRENDERED));
        json_set_int(progress, "failure_exit_code", job->progress->failure_exit_code);
    }
    json_set(record, "progress", progress);
    json_set(record, "spec", job_spec_to_brief_json(&job->spec));
    if (job_spec_has_long_array(&job->spec))
        json_set_bool(record, "long_array", true);
    if (job->progress->hold.by) {
        json_set_text(record, "held_by", job->progress->hold.by);
        json_set_time(record, "held", job->progress->hold.since_ms);
    }
    if (job->progress->last_attempt.started_ms)
        json_set_time(record, "attempt_started", job->progress->last_attempt.started_ms);
    if (job->progress->last_attempt.ended_ms)
        json_set_time(record, "attempt_ended", job->progress->last_attempt.ended_ms);
    if (job->progress->cancel.by) {
        json_set_text(record, "cancelled_by", job->progress->cancel.by);
        json_set_int(record, "grace_ms", job->progress->cancel.grace_ms);
    }
    if (job->progress->tasks)
        json_set(record, "tasks", task_record_to_json(job->progress->tasks));
    if (job->progress->use.is_measured || job->progress->use.run_seconds > 0)
        json_set(record, "use", use_totals_to_record(&job->progress->use));
    if (json_object_size(job->notes))
        json_set(record, "notes", json_deep_copy(job->notes));
    return record;
}

static int index_of(const char *name, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (text_equal(name, names[i]))
            return (int)i;
    return -1;
}

static void read_elements(struct job *job, const json_t *object)
{
    struct job_progress *progress = job_progress(job);
    progress->started = MAX(0, MIN(json_get_int(object, "started", 0), job_element_count(job)));
    progress->succeeded = json_get_int(object, "succeeded", 0);
    progress->failed = json_get_int(object, "failed", 0);
    progress->preemptions = json_get_int(object, "preemptions", 0);
    progress->failure_exit_code = (int)json_get_int(object, "failure_exit_code", -1);
    why_from_json(&progress->failure, json_object_get(object, "failure"));
    json_t *indices = json_object_get(object, "failed_indices"), *pair;
    if (json_array_size(indices))
        progress->failed_indices = json_copy(indices);
    size_t i;
    json_array_foreach (json_object_get(object, "returned"), i, pair) {
        int64_t first = json_integer_value(json_array_get(pair, 0));
        if (first >= 0 && first < progress->started)
            job_return_span(
                job, first,
                MIN(json_integer_value(json_array_get(pair, 1)), progress->started - first));
    }
    json_array_foreach (json_object_get(object, "retries"), i, pair)
        job_add_retry(job, json_integer_value(json_array_get(pair, 0)),
                      (int)json_integer_value(json_array_get(pair, 1)))
            ->preemptions = (int)json_integer_value(json_array_get(pair, 2));
}

static bool has_progress(const struct job *job, const json_t *record)
{
    static const char *const keys[] = {"attempt_started", "attempt_ended", "cancelled_by",
                                       "held_by",         "tasks",         "use"};
    for (size_t i = 0; i < ARRAY_COUNT(keys); i++)
        if (json_object_get(record, keys[i]))
            return true;
    return job->state != JOB_PENDING || json_array_size(json_object_get(record, "nodes")) ||
           json_get_int(json_object_get(record, "progress"), "started", 0);
}

static void read_progress(struct job *job, const json_t *record)
{
    struct job_progress *progress = job_progress(job);
    read_elements(job, json_object_get(record, "progress"));
    json_to_strv(json_object_get(record, "nodes"), &progress->nodes);
    progress->last_attempt.started_ms = json_get_time(record, "attempt_started");
    progress->last_attempt.ended_ms = json_get_time(record, "attempt_ended");
    progress->cancel.by = json_bytes(json_object_get(record, "cancelled_by"));
    progress->cancel.grace_ms = json_get_int(record, "grace_ms", 0);
    progress->hold.by = json_bytes(json_object_get(record, "held_by"));
    progress->hold.since_ms = json_get_time(record, "held");
    progress->tasks = task_record_from_json(json_object_get(record, "tasks"));
    if (json_object_get(record, "use"))
        use_totals_from_record(&progress->use, json_object_get(record, "use"));
}

struct job_retry *job_add_retry(struct job *job, int64_t element, int attempt)
{
    struct job_progress *progress = job_progress(job);
    struct job_retry *retry =
        ARRAY_PUSH(progress->retries, progress->retry_count, progress->retry_capacity);
    *retry = (struct job_retry){.element = element, .attempt = attempt};
    return retry;
}

void job_return_span(struct job *job, int64_t first, int64_t count)
{
    struct job_progress *progress = job_progress(job);
    if (count > 0)
        *ARRAY_PUSH(progress->returned, progress->returned_count, progress->returned_capacity) =
            (struct job_span){first, count};
}

struct job *job_from_record(const json_t *record, struct error *error)
{
    const char *id = json_get_text(record, "id", NULL);
    int state =
        index_of(json_get_text(record, "state", NULL), state_names, ARRAY_COUNT(state_names));
    int kind = index_of(json_get_text(record, "kind", NULL), kind_names, ARRAY_COUNT(kind_names));
    if (!id || state < 0 || kind < 0) {
        error_format(error, ERROR_FAILED, "its id, state or kind is missing");
        return NULL;
    }
    struct job_spec spec;
    if (job_spec_from_json(&spec, json_object_get(record, "spec"), error) < 0) {
        job_spec_free(&spec);
        return NULL;
    }
    struct job *job = job_new((enum job_kind)kind, &spec, json_get_time(record, "submitted"));
    job_set_id(job, id);
    job->number = (uint64_t)json_get_int(record, "number", 0);
    job->state = (enum job_state)state;
    job->exit_code = (int)json_get_int(record, "exit_code", -1);
    if (job->state == JOB_SUCCEEDED && job->kind == JOB_DRIVER && job->exit_code < 0)
        job->state = JOB_ENDED; /* format 1 took Ray's word for it */
    job->started_ms = json_get_time(record, "started");
    job->ended_ms = json_get_time(record, "ended");
    job->attempt = (int)json_get_int(record, "attempt", 0);
    struct why why = {0};
    why_from_json(&why, json_object_get(record, "why"));
    why_share(&job->why, &why);
    why_clear(&why);
    struct resources shape = {0};
    resources_from_json(&shape, json_object_get(record, "resources"), error);
    shapes_set(&job->shape, &shape);
    if (has_progress(job, record))
        read_progress(job, record);
    if (json_object_get(record, "notes"))
        json_object_update(job_notes(job), json_object_get(record, "notes"));
    return job;
}
