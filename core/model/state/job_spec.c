#include "core/model/state/job_spec.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "config/runtime_env.h"
#include "config/secrets.h"
#include "core/model/state/shapes.h"
#include "lib/fields.h"
#include "lib/json.h"
#include "lib/text.h"

#define MAX_INDEX INDICES_MAX_INDEX

static const struct field own_fields[] = {
    FIELD("command", struct job_spec, command),
    FIELD("name", struct job_spec, name),
    FIELD("user", struct job_spec, user),
    FIELD("token", struct job_spec, token),
    FIELD("priority", struct job_spec, priority),
    FIELD("gang", struct job_spec, gang),
    FIELD("time_limit_ms", struct job_spec, time_limit_ms),
    {0},
};

static const struct field folder_fields[] = {
    FIELD("snapshot", struct job_options, snapshot), FIELD("cwd", struct job_options, cwd),
    FIELD("chdir", struct job_options, chdir),       FIELD("outputs", struct job_options, outputs),
    FIELD("discards", struct job_options, discards), {0},
};

/* With those, all the options but the grace and the array. */
static const struct field option_fields[] = {
    FIELD("env", struct job_options, env),
    FIELD("sync_every_ms", struct job_options, sync_every_ms),
    FIELD("after", struct job_options, after),
    FIELD("after_any", struct job_options, after_any),
    FIELD("begin_ms", struct job_options, begin_ms),
    FIELD("max_running", struct job_options, max_running),
    FIELD("pty", struct job_options, is_interactive),
    FIELD("local_files", struct job_options, local_files),
    FIELD("runtime_env", struct job_options, runtime_env),
    FIELD("submission_id", struct job_options, submission_id),
    FIELD("label_selector", struct job_options, label_selector),
    FIELD("node", struct job_options, node),
    FIELD("gpu_type", struct job_options, gpu_type),
    FIELD("gpu_memory", struct job_options, gpu_memory),
    FIELD("spread", struct job_options, is_spread),
    FIELD("metadata", struct job_options, metadata),
    FIELD("preemptible", struct job_options, is_preemptible),
    FIELD("retries", struct job_options, retries),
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

static int read_array(struct job_options *options, const json_t *array, struct error *error)
{
    if (is_absent(array))
        return 0;
    const char *list = json_get_text(array, "indices", NULL);
    if ((list ? indices_parse(&options->array, list, error)
              : read_range(&options->array, array, error)) < 0 ||
        read_list(array, "lines", &options->lines, error) < 0)
        return -1;
    if (options->lines.count && (int64_t)options->lines.count != options->array.count)
        return error_usage(error, "the array must have one line for each index");
    for (size_t i = 0, bytes = 0; i < options->lines.count; i++) {
        size_t length = strlen(options->lines.items[i]);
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
    const struct job_options *options = spec->options;
    if (job_spec_runs_in_archive(spec) &&
        (options->outputs.count || options->discards.count || options->sync_every_ms > 0))
        return error_usage(error, "results are kept only from a working_dir that is a directory; "
                                  "unpack the archive, and give its directory");
    if (spec->gang && options->array.count)
        return error_usage(error, "a job is an array or a gang, not both");
    if (options->max_running && !options->array.count)
        return error_usage(error, "--max-running limits an array; give --array or --each-line");
    if (options->is_interactive && (spec->gang || options->array.count))
        return error_usage(error,
                           "--pty is one terminal, so it cannot be an array or a gang; submit "
                           "that without --pty, and enter it with `raytop exec --job JOB.INDEX`");
    if (options->is_interactive && options->retries)
        return error_usage(error, "--pty takes no --retries, since a shell that you leave after a "
                                  "failed command would start again");
    if (options->is_interactive && options->is_preemptible)
        return error_usage(error, "--pty cannot be --preemptible, since a preempted shell would "
                                  "start again with nobody at it");
    if (options->discards.count && !options->snapshot)
        return error_usage(error, "--discard names scratch in --working-dir, which is not given");
    if (options->sync_every_ms > 0 && !options->snapshot && !options->outputs.count)
        return error_usage(error, "--sync-every needs --working-dir or --output, or there is "
                                  "nothing to copy");
    if (options->chdir && (options->snapshot || job_spec_runs_in_archive(spec)))
        return error_usage(error, "give --working-dir, for a copy of a directory of yours, or "
                                  "--chdir, for a directory of the node's, but not both");
    for (size_t i = 0; i < options->env.count; i++)
        if (options->env.items[i][0] == '=' || !strchr(options->env.items[i], '='))
            return error_usage(error, "variable %zu of the environment is not NAME=VALUE", i + 1);
    for (size_t i = 0; i < options->outputs.count; i++)
        if (!is_inside(options->outputs.items[i]))
            return error_usage(error, "--output takes a path inside the job's directory, not '%s'",
                               options->outputs.items[i]);
    return check_selector(options->label_selector, error);
}

int job_spec_from_json(struct job_spec *spec, const json_t *object, struct error *error)
{
    *spec = (struct job_spec){0};
    struct job_options *options = job_spec_options(spec);
    struct resources resources = {0};
    int64_t priority = 0, retries = 0, max_running = 0, gang = 0;
    if (read_list(object, "command", &spec->command, error) < 0 ||
        read_list(object, "env", &options->env, error) < 0 ||
        read_list(object, "outputs", &options->outputs, error) < 0 ||
        read_list(object, "discards", &options->discards, error) < 0 ||
        read_int(object, "sync_every_ms", JOB_SYNC_NEVER, MAX_INDEX, &options->sync_every_ms,
                 error) < 0 ||
        read_list(object, "after", &options->after, error) < 0 ||
        read_list(object, "after_any", &options->after_any, error) < 0 ||
        read_int(object, "begin_ms", 0, MAX_INDEX, &options->begin_ms, error) < 0 ||
        read_int(object, "max_running", 0, JOB_MAX_ELEMENTS, &max_running, error) < 0 ||
        read_text(object, "name", JOB_MAX_LABEL_BYTES, &spec->name, error) < 0 ||
        read_text(object, "user", JOB_MAX_LABEL_BYTES, &spec->user, error) < 0 ||
        read_text(object, "snapshot", JOB_MAX_LABEL_BYTES, &options->snapshot, error) < 0 ||
        read_text(object, "token", JOB_MAX_LABEL_BYTES, &spec->token, error) < 0 ||
        read_text(object, "submission_id", JOB_MAX_LABEL_BYTES, &options->submission_id, error) <
            0 ||
        read_object(object, "runtime_env", &options->runtime_env, error) < 0 ||
        read_texts(object, "label_selector", &options->label_selector, error) < 0 ||
        read_text(object, "node", JOB_MAX_LABEL_BYTES, &options->node, error) < 0 ||
        read_text(object, "gpu_type", JOB_MAX_LABEL_BYTES, &options->gpu_type, error) < 0 ||
        read_int(object, "gpu_memory", 0, MAX_INDEX, &options->gpu_memory, error) < 0 ||
        read_texts(object, "metadata", &options->metadata, error) < 0 ||
        read_text(object, "cwd", 4096, &options->cwd, error) < 0 ||
        read_text(object, "chdir", 4096, &options->chdir, error) < 0 ||
        read_int(object, "grace_ms", 0, JOB_MAX_GRACE_MS, &options->grace_ms, error) < 0 ||
        read_int(object, "priority", -JOB_MAX_PRIORITY, JOB_MAX_PRIORITY, &priority, error) < 0 ||
        read_int(object, "retries", 0, JOB_MAX_RETRIES, &retries, error) < 0 ||
        read_int(object, "gang", 0, JOB_MAX_GANG, &gang, error) < 0 ||
        read_int(object, "time_limit_ms", 0, MAX_INDEX, &spec->time_limit_ms, error) < 0 ||
        read_array(options, json_object_get(object, "array"), error) < 0 ||
        resources_from_json(&resources, json_object_get(object, "resources"), error) < 0)
        return -1;
    shapes_set(&spec->resources, &resources);
    spec->priority = (int)priority;
    options->is_preemptible = json_get_bool(object, "preemptible");
    options->retries = (int)retries;
    options->max_running = (int)max_running;
    spec->gang = (int)gang;
    options->is_spread = json_get_bool(object, "spread");
    options->is_interactive = json_get_bool(object, "pty");
    options->has_grace = !is_absent(json_object_get(object, "grace_ms"));
    if (json_is_object(json_object_get(object, "local_files")))
        options->local_files = json_deep_copy(json_object_get(object, "local_files"));
    return check_spec(spec, error);
}

static bool is_long_array(const struct job_options *options)
{
    return options->array.range_count > 1 || options->lines.count;
}

json_t *job_options_array(const struct job_options *options)
{
    const struct indices *indices = &options->array;
    if (!indices->count)
        return NULL;
    json_t *array = json_object();
    if (!is_long_array(options)) {
        json_set_int(array, "first", indices->ranges->first);
        json_set_int(array, "last", indices_at(indices, indices->count - 1));
        json_set_int(array, "step", indices->ranges->step);
        return array;
    }
    struct buf list = {0};
    indices_write(&list, indices, SIZE_MAX);
    json_set_text(array, "indices", buf_text(&list));
    if (options->lines.count)
        json_set(array, "lines", json_from_strv(&options->lines));
    buf_free(&list);
    return array;
}

json_t *job_options_to_brief_json(const struct job_options *options)
{
    json_t *object = fields_to_json(option_fields, options);
    json_object_update_new(object, fields_to_json(folder_fields, options));
    if (options->has_grace)
        json_set_int(object, "grace_ms", options->grace_ms);
    if (options->array.count && !is_long_array(options))
        json_set(object, "array", job_options_array(options));
    return object;
}

void job_options_free(struct job_options *options)
{
    fields_free(folder_fields, options);
    fields_free(option_fields, options);
    indices_free(&options->array);
    strv_free(&options->lines);
}

bool job_spec_has_long_array(const struct job_spec *spec)
{
    return is_long_array(spec->options);
}

json_t *job_spec_long_array(const struct job_spec *spec)
{
    return is_long_array(spec->options) ? job_options_array(spec->options) : NULL;
}

json_t *job_spec_to_brief_json(const struct job_spec *spec)
{
    json_t *object = fields_to_json(own_fields, spec);
    json_object_update_new(object, job_options_to_brief_json(spec->options));
    if (spec->resources->count)
        json_set(object, "resources", resources_to_json(spec->resources));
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
    json_object_update_new(message, fields_to_json(folder_fields, spec->options));
}

void job_spec_trees(const struct job_spec *spec, struct strv *trees)
{
    if (spec->options->snapshot)
        strv_add(trees, spec->options->snapshot);
    json_t *packages =
        spec->options->runtime_env ? runtime_env_packages(spec->options->runtime_env) : NULL;
    for (size_t i = 0; i < json_array_size(packages); i++)
        strv_add(trees, json_get_text(json_array_get(packages, i), "tree", ""));
    json_decref(packages);
}

bool job_spec_runs_in_archive(const struct job_spec *spec)
{
    return json_object_get(spec->options->runtime_env, "working_dir") != NULL;
}

void job_spec_secrets(const struct job_spec *spec, struct strv *known)
{
    json_t *variables = json_object();
    for (size_t i = 0; i < spec->options->env.count; i++) {
        const char *entry = spec->options->env.items[i], *equals = strchrnul(entry, '=');
        char *name = xstrndup(entry, (size_t)(equals - entry));
        json_set_text(variables, name, equals + (*equals == '='));
        free(name);
    }
    secrets_gather(variables, known);
    runtime_env_secrets(spec->options->runtime_env, known);
    json_decref(variables);
}
