/* The half of job.h that reads and checks what a job asks for. */
#include "core/model/state/job.h"

#include <stdlib.h>
#include <string.h>

#include "config/runtime_env.h"
#include "config/secrets.h"
#include "core/model/state/shapes.h"
#include "lib/fields.h"
#include "lib/json.h"
#include "lib/text.h"

#define MAX_INDEX INDICES_MAX_INDEX

static const struct field folder_fields[] = {
    FIELD("snapshot", struct job_spec, snapshot), FIELD("cwd", struct job_spec, cwd),
    FIELD("chdir", struct job_spec, chdir),       FIELD("outputs", struct job_spec, outputs),
    FIELD("discards", struct job_spec, discards), {0},
};

/* With those, all but the grace, the resources and the array. */
static const struct field other_fields[] = {
    FIELD("command", struct job_spec, command),
    FIELD("env", struct job_spec, env),
    FIELD("sync_every_ms", struct job_spec, sync_every_ms),
    FIELD("after", struct job_spec, after),
    FIELD("after_any", struct job_spec, after_any),
    FIELD("begin_ms", struct job_spec, begin_ms),
    FIELD("max_running", struct job_spec, max_running),
    FIELD("name", struct job_spec, name),
    FIELD("user", struct job_spec, user),
    FIELD("token", struct job_spec, token),
    FIELD("pty", struct job_spec, is_interactive),
    FIELD("local_files", struct job_spec, local_files),
    FIELD("runtime_env", struct job_spec, runtime_env),
    FIELD("submission_id", struct job_spec, submission_id),
    FIELD("label_selector", struct job_spec, label_selector),
    FIELD("node", struct job_spec, node),
    FIELD("gpu_type", struct job_spec, gpu_type),
    FIELD("gpu_memory", struct job_spec, gpu_memory),
    FIELD("spread", struct job_spec, is_spread),
    FIELD("metadata", struct job_spec, metadata),
    FIELD("priority", struct job_spec, priority),
    FIELD("preemptible", struct job_spec, is_preemptible),
    FIELD("retries", struct job_spec, retries),
    FIELD("gang", struct job_spec, gang),
    FIELD("time_limit_ms", struct job_spec, time_limit_ms),
    {0},
};

static bool is_absent(const json_t *value)
{
    return !value || json_is_null(value);
}

static int read_int(const json_t *object, const char *key, int64_t min, int64_t max, int64_t *value,
                    struct error *error)
{
    const json_t *given = json_object_get(object, key);
    if (is_absent(given))
        return 0;
    *value = json_integer_value(given);
    if (!json_is_integer(given) || *value < min || *value > max)
        return error_usage(error, "%s must be a whole number from %" PRId64 " to %" PRId64, key,
                           min, max);
    return 0;
}

static int read_text(const json_t *object, const char *key, size_t max_bytes, char **text,
                     struct error *error)
{
    const json_t *given = json_object_get(object, key);
    if (is_absent(given))
        return 0;
    *text = json_bytes(given);
    if (!*text || strlen(*text) > max_bytes)
        return error_usage(error, "%s must be text of at most %zu bytes", key, max_bytes);
    return 0;
}

static int read_list(const json_t *object, const char *key, struct strv *list, struct error *error)
{
    const json_t *given = json_object_get(object, key);
    json_to_strv(given, list);
    if (!is_absent(given) && (!json_is_array(given) || list->count != json_array_size(given)))
        return error_usage(error, "%s must be a list of strings", key);
    return 0;
}

static int read_object(const json_t *object, const char *key, json_t **copy, struct error *error)
{
    const json_t *given = json_object_get(object, key);
    if (!is_absent(given) && !json_is_object(given))
        return error_usage(error, "%s must be an object", key);
    *copy = json_object_size(given) ? json_deep_copy(given) : NULL;
    return 0;
}

static int read_texts(const json_t *object, const char *key, json_t **copy, struct error *error)
{
    const char *name;
    json_t *value;
    json_object_foreach (json_object_get(object, key), name, value)
        if (!json_is_string(value))
            return error_usage(error, "the value of %s in %s must be text; put it in quotes", name,
                               key);
    return read_object(object, key, copy, error);
}

static int read_range(struct indices *indices, const json_t *array, struct error *error)
{
    int64_t first = 0, last = -1, step = 1;
    if (read_int(array, "first", 0, MAX_INDEX, &first, error) < 0 ||
        read_int(array, "last", 0, MAX_INDEX, &last, error) < 0 ||
        read_int(array, "step", 1, MAX_INDEX, &step, error) < 0)
        return error_prefix(error, "the array");
    if (last < first)
        return error_usage(error, "the array ends before it starts; write it like 1-1000");
    if ((last - first) / step >= JOB_MAX_ELEMENTS)
        return error_usage(error, "an array has at most %d elements; split it into several jobs",
                           JOB_MAX_ELEMENTS);
    indices_append(indices, first, step, (last - first) / step + 1);
    return 0;
}

static int read_array(struct job_spec *spec, const json_t *array, struct error *error)
{
    if (is_absent(array))
        return 0;
    const char *list = json_get_text(array, "indices", NULL);
    if ((list ? indices_parse(&spec->array, list, error) : read_range(&spec->array, array, error)) <
            0 ||
        read_list(array, "lines", &spec->lines, error) < 0)
        return -1;
    if (spec->lines.count && (int64_t)spec->lines.count != spec->array.count)
        return error_usage(error, "the array must have one line for each index");
    for (size_t i = 0, bytes = 0; i < spec->lines.count; i++) {
        size_t length = strlen(spec->lines.items[i]);
        if (i >= JOB_MAX_LINES || length > JOB_MAX_LINE_BYTES ||
            (bytes += length) > JOB_MAX_LINES_BYTES)
            return error_usage(error, "an array has at most %d lines, of %s each and %s together",
                               JOB_MAX_LINES, text_bytes(JOB_MAX_LINE_BYTES).text,
                               text_bytes(JOB_MAX_LINES_BYTES).text);
    }
    return 0;
}

static bool is_inside(const char *path)
{
    char *framed = xasprintf("/%s/", path);
    bool inside = *path && *path != '/' && !strstr(framed, "/../");
    free(framed);
    return inside;
}

static int check_selector(json_t *selector, struct error *error)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-/";
    const char *label;
    json_t *condition;
    json_object_foreach (selector, label, condition) {
        const char *text = json_string_value(condition);
        text += *text == '!';
        bool is_list = text_starts_with(text, "in(") && text_ends_with(text, ")");
        const char *at = text + (is_list ? strlen("in(") : 0);
        for (size_t step; (step = strspn(at, plain) + (is_list ? strspn(at, ", ") : 0));)
            at += step;
        if (!*label || label[strspn(label, plain)] || (is_list ? at[1] : *at))
            return error_usage(error, "a label selector gives each label VALUE, !VALUE, in(A,B) or "
                                      "!in(A,B), as in '{\"zone\": \"in(a,b)\"}'");
    }
    return 0;
}

static int check_spec(const struct job_spec *spec, struct error *error)
{
    if (job_spec_runs_in_archive(spec) &&
        (spec->outputs.count || spec->discards.count || spec->sync_every_ms > 0))
        return error_usage(error, "results are kept only from a working_dir that is a directory; "
                                  "unpack the archive, and give its directory");
    if (spec->gang && spec->array.count)
        return error_usage(error, "a job is an array or a gang, not both");
    if (spec->max_running && !spec->array.count)
        return error_usage(error, "--max-running limits an array; give --array or --each-line");
    if (spec->is_interactive && (spec->gang || spec->array.count))
        return error_usage(error,
                           "--pty is one terminal, so it cannot be an array or a gang; submit "
                           "that without --pty, and enter it with `raytop exec --job JOB.INDEX`");
    if (spec->is_interactive && spec->retries)
        return error_usage(error, "--pty takes no --retries, since a shell that you leave after a "
                                  "failed command would start again");
    if (spec->is_interactive && spec->is_preemptible)
        return error_usage(error, "--pty cannot be --preemptible, since a preempted shell would "
                                  "start again with nobody at it");
    if (spec->discards.count && !spec->snapshot)
        return error_usage(error, "--discard names scratch in --working-dir, which is not given");
    if (spec->sync_every_ms > 0 && !spec->snapshot && !spec->outputs.count)
        return error_usage(error, "--sync-every needs --working-dir or --output, or there is "
                                  "nothing to copy");
    if (spec->chdir && (spec->snapshot || job_spec_runs_in_archive(spec)))
        return error_usage(error, "give --working-dir, for a copy of a directory of yours, or "
                                  "--chdir, for a directory of the node's, but not both");
    for (size_t i = 0; i < spec->env.count; i++)
        if (spec->env.items[i][0] == '=' || !strchr(spec->env.items[i], '='))
            return error_usage(error, "variable %zu of the environment is not NAME=VALUE", i + 1);
    for (size_t i = 0; i < spec->outputs.count; i++)
        if (!is_inside(spec->outputs.items[i]))
            return error_usage(error, "--output takes a path inside the job's directory, not '%s'",
                               spec->outputs.items[i]);
    return check_selector(spec->label_selector, error);
}

int job_spec_from_json(struct job_spec *spec, const json_t *object, struct error *error)
{
    *spec = (struct job_spec){0};
    struct resources resources = {0};
    int64_t priority = 0, retries = 0, max_running = 0, gang = 0;
    if (read_list(object, "command", &spec->command, error) < 0 ||
        read_list(object, "env", &spec->env, error) < 0 ||
        read_list(object, "outputs", &spec->outputs, error) < 0 ||
        read_list(object, "discards", &spec->discards, error) < 0 ||
        read_int(object, "sync_every_ms", JOB_SYNC_NEVER, MAX_INDEX, &spec->sync_every_ms, error) <
            0 ||
        read_list(object, "after", &spec->after, error) < 0 ||
        read_list(object, "after_any", &spec->after_any, error) < 0 ||
        read_int(object, "begin_ms", 0, MAX_INDEX, &spec->begin_ms, error) < 0 ||
        read_int(object, "max_running", 0, JOB_MAX_ELEMENTS, &max_running, error) < 0 ||
        read_text(object, "name", JOB_MAX_LABEL_BYTES, &spec->name, error) < 0 ||
        read_text(object, "user", JOB_MAX_LABEL_BYTES, &spec->user, error) < 0 ||
        read_text(object, "snapshot", JOB_MAX_LABEL_BYTES, &spec->snapshot, error) < 0 ||
        read_text(object, "token", JOB_MAX_LABEL_BYTES, &spec->token, error) < 0 ||
        read_text(object, "submission_id", JOB_MAX_LABEL_BYTES, &spec->submission_id, error) < 0 ||
        read_object(object, "runtime_env", &spec->runtime_env, error) < 0 ||
        read_texts(object, "label_selector", &spec->label_selector, error) < 0 ||
        read_text(object, "node", JOB_MAX_LABEL_BYTES, &spec->node, error) < 0 ||
        read_text(object, "gpu_type", JOB_MAX_LABEL_BYTES, &spec->gpu_type, error) < 0 ||
        read_int(object, "gpu_memory", 0, MAX_INDEX, &spec->gpu_memory, error) < 0 ||
        read_texts(object, "metadata", &spec->metadata, error) < 0 ||
        read_text(object, "cwd", 4096, &spec->cwd, error) < 0 ||
        read_text(object, "chdir", 4096, &spec->chdir, error) < 0 ||
        read_int(object, "grace_ms", 0, JOB_MAX_GRACE_MS, &spec->grace_ms, error) < 0 ||
        read_int(object, "priority", -JOB_MAX_PRIORITY, JOB_MAX_PRIORITY, &priority, error) < 0 ||
        read_int(object, "retries", 0, JOB_MAX_RETRIES, &retries, error) < 0 ||
        read_int(object, "gang", 0, JOB_MAX_GANG, &gang, error) < 0 ||
        read_int(object, "time_limit_ms", 0, MAX_INDEX, &spec->time_limit_ms, error) < 0 ||
        read_array(spec, json_object_get(object, "array"), error) < 0 ||
        resources_from_json(&resources, json_object_get(object, "resources"), error) < 0)
        return -1;
    shapes_set(&spec->resources, &resources);
    spec->priority = (int)priority;
    spec->is_preemptible = json_get_bool(object, "preemptible");
    spec->retries = (int)retries;
    spec->max_running = (int)max_running;
    spec->gang = (int)gang;
    spec->is_spread = json_get_bool(object, "spread");
    spec->is_interactive = json_get_bool(object, "pty");
    spec->has_grace = !is_absent(json_object_get(object, "grace_ms"));
    if (json_is_object(json_object_get(object, "local_files")))
        spec->local_files = json_deep_copy(json_object_get(object, "local_files"));
    return check_spec(spec, error);
}

bool job_spec_has_long_array(const struct job_spec *spec)
{
    return spec->array.range_count > 1 || spec->lines.count;
}

json_t *job_spec_long_array(const struct job_spec *spec)
{
    if (!job_spec_has_long_array(spec))
        return NULL;
    struct buf list = {0};
    indices_write(&list, &spec->array, SIZE_MAX);
    json_t *array = json_pack("{ss}", "indices", buf_text(&list));
    if (spec->lines.count)
        json_set(array, "lines", json_from_strv(&spec->lines));
    buf_free(&list);
    return array;
}

json_t *job_spec_to_brief_json(const struct job_spec *spec)
{
    json_t *object = fields_to_json(other_fields, spec);
    job_spec_describe_folder(spec, object);
    if (spec->has_grace)
        json_set_int(object, "grace_ms", spec->grace_ms);
    if (spec->resources && spec->resources->count)
        json_set(object, "resources", resources_to_json(spec->resources));
    if (spec->array.count && !job_spec_has_long_array(spec)) {
        json_t *array = json_object();
        json_set_int(array, "first", spec->array.ranges->first);
        json_set_int(array, "last", indices_at(&spec->array, spec->array.count - 1));
        json_set_int(array, "step", spec->array.ranges->step);
        json_set(object, "array", array);
    }
    return object;
}

json_t *job_spec_to_json(const struct job_spec *spec)
{
    json_t *object = job_spec_to_brief_json(spec);
    if (job_spec_has_long_array(spec))
        json_set(object, "array", job_spec_long_array(spec));
    return object;
}

void job_spec_describe_folder(const struct job_spec *spec, json_t *message)
{
    json_object_update_new(message, fields_to_json(folder_fields, spec));
}

void job_spec_trees(const struct job_spec *spec, struct strv *trees)
{
    if (spec->snapshot)
        strv_add(trees, spec->snapshot);
    json_t *packages = spec->runtime_env ? runtime_env_packages(spec->runtime_env) : NULL;
    for (size_t i = 0; i < json_array_size(packages); i++)
        strv_add(trees, json_get_text(json_array_get(packages, i), "tree", ""));
    json_decref(packages);
}

bool job_spec_runs_in_archive(const struct job_spec *spec)
{
    return json_object_get(spec->runtime_env, "working_dir") != NULL;
}

void job_spec_secrets(const struct job_spec *spec, struct strv *known)
{
    json_t *variables = json_object();
    for (size_t i = 0; i < spec->env.count; i++) {
        const char *entry = spec->env.items[i], *equals = strchrnul(entry, '=');
        char *name = xstrndup(entry, (size_t)(equals - entry));
        json_set_text(variables, name, equals + (*equals == '='));
        free(name);
    }
    secrets_gather(variables, known);
    runtime_env_secrets(spec->runtime_env, known);
    json_decref(variables);
}

void job_spec_free(struct job_spec *spec)
{
    fields_free(folder_fields, spec);
    fields_free(other_fields, spec);
    shapes_set(&spec->resources, NULL);
    indices_free(&spec->array);
    strv_free(&spec->lines);
    *spec = (struct job_spec){0};
}
