#include "core/head/engine/ray/submission.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "config/secrets.h"
#include "core/head/engine/ray/directory.h"
#include "core/head/engine/ray/setup_failure.h"
#include "core/protocol/names.h"
#include "lib/blobs.h"
#include "lib/spawn.h"
#include "lib/text.h"

/* JSON carries only UTF-8, so any other byte is left for the shell to make. */
void ray_add_word(struct buf *line, const char *word)
{
    do {
        size_t length = strlen(word);
        size_t valid = 0;
        uint32_t code;
        for (size_t step;
             valid < length && (step = text_decode_utf8(word + valid, length - valid, &code));)
            valid += step;
        char *piece = xstrndup(word, valid);
        text_quote(line, piece);
        free(piece);
        word += valid;
        if (*word)
            buf_printf(line, "\"$(printf '\\%03o')\"", (unsigned char)*word++);
    } while (*word);
}

bool ray_has_image(const struct job_spec *spec)
{
    return json_object_get(spec->options->runtime_env, "image_uri") ||
           json_object_get(spec->options->runtime_env, "container");
}

/* Ray points a driver at whichever Ray started last on its host. This points it at the one that
 * runs it: the shell's parent is the job's supervisor, whose parent is the raylet. */
static const char join_own_ray[] =
    "RAY_ADDRESS=$(tr '\\0' '\\n' </proc/$(sed -n 's/^PPid:.//p' /proc/$PPID/status)/cmdline | "
    "sed -n 's/^--gcs-address=//p' | grep . || echo \"$RAY_ADDRESS\"); ";

/* Ray refuses a ray.init() whose runtime environment has a key of the job's, and prints both with
 * their secrets. So the program's own keys are let win. Where the job's folder is kept, the hook
 * sees to that, since it must also keep the tasks in that folder. */
static void let_program_choose(struct buf *line, const struct ray_submission *submission)
{
    const struct job_spec *spec = &submission->job->spec;
    if (submission->package && submission->node_folder) {
        buf_add_text(line,
                     "export RAYTOP_FOLDER=\"$PWD\" PYTHONPATH=\"${PYTHONPATH:+$PYTHONPATH:}\"");
        ray_add_word(line, submission->node_folder);
        buf_add_text(line, "/" PYTHON_HOOK_FOLDER "; ");
    } else if (submission->package || spec->options->runtime_env || spec->options->env.count) {
        buf_add_text(line,
                     "export RAY_OVERRIDE_JOB_RUNTIME_ENV=${RAY_OVERRIDE_JOB_RUNTIME_ENV-1}; ");
    }
}

/* Ray has picked devices by their count alone. The numbers are nvidia-smi's, and CUDA's own order
 * is fastest first. */
static void claim_gpus(struct buf *line, const char *program)
{
    buf_add_text(line, "CUDA_VISIBLE_DEVICES=$(");
    ray_add_word(line, program);
    buf_add_text(line, " gpus $$) || exit 126; unset " GPU_OFFER_VARIABLE
                       "; export CUDA_DEVICE_ORDER=${CUDA_DEVICE_ORDER:-PCI_BUS_ID}; ");
}

/* Returns the offset of the job's own command. */
static size_t add_entrypoint(struct buf *line, const struct ray_submission *submission)
{
    const struct job_spec *spec = &submission->job->spec;
    /* Ray starts a job that was stopped while it waited for room, and signals it straight away.
     * Without a node of ours to withdraw it from, the signal must find only this. */
    if (submission->is_attached && job_chooses_node(submission->job))
        buf_add_text(line, "sleep 0.5; ");
    if (!submission->package && !job_spec_runs_in_archive(spec))
        ray_directory_add_lines(line, spec, submission->is_attached);
    for (size_t i = 0; submission->entering && i < submission->entering->count; i++) {
        ray_add_word(line, submission->entering->items[i]);
        buf_add_text(line, i + 1 < submission->entering->count ? " " : " || exit 126; ");
    }
    if (submission->node_folder && !ray_has_image(spec)) {
        buf_add_text(line, join_own_ray);
        buf_add_text(line, "PATH=$PATH:");
        ray_add_word(line, submission->node_folder);
        buf_add_text(line, "/bin; ");
    }
    if (submission->gpu_claimer)
        claim_gpus(line, submission->gpu_claimer);
    let_program_choose(line, submission);
    buf_add_text(line, "exec");
    for (size_t i = 0; submission->terminal && i < submission->terminal->count; i++) {
        buf_add_char(line, ' ');
        ray_add_word(line, submission->terminal->items[i]);
    }
    size_t command_at = line->length + 1;
    struct strv argv = {0};
    job_element_command(submission->job, submission->element, &argv);
    for (size_t i = 0; i < argv.count; i++) {
        buf_add_char(line, ' ');
        ray_add_word(line, argv.items[i]);
    }
    strv_free(&argv);
    return command_at;
}

/* Before each worker starts, Ray expands $NAME and ${NAME} in a value, and then deletes each
 * ${NAME} that is not set. It has no escape, but it does not look at the result again. So a
 * variable that is never set, put after each $, keeps that $ from starting a name and is then
 * deleted. */
static void set_variable(json_t *variables, const char *name, const char *value)
{
    struct buf text = {0};
    for (; *value; value++) {
        buf_add_char(&text, *value);
        if (*value == '$')
            buf_add_text(&text, "${RAYTOP_UNSET}");
    }
    json_set_text(variables, name, buf_text(&text));
    buf_free(&text);
}

int64_t ray_submission_grace_ms(const struct job *job, int64_t preemption_grace_ms)
{
    int64_t default_ms = job->spec.time_limit_ms ? JOB_TIME_LIMIT_GRACE_MS : RAY_GRACE_MS;
    if (preemption_grace_ms > default_ms)
        default_ms = preemption_grace_ms;
    return (job_grace_ms(job, default_ms) + 999) / 1000 * 1000;
}

/* pip reads a wheel's name, and Ray installs each name once. So that a wheel that was built again
 * is installed again, its hash goes in as the build tag, ahead of the name's last three parts. */
char *ray_package_name(const json_t *package)
{
    const char *name = json_get_text(package, "name", "");
    char *both = xasprintf("%s %s", json_get_text(package, "tree", ""), name);
    struct hash hash = hash_bytes(both, strlen(both));
    free(both);
    if (!text_ends_with(name, ".whl"))
        return xasprintf("_ray_pkg_raytop%s.zip", hash.text);
    int dashes = 0;
    const char *tags = name + strlen(name);
    for (const char *at = tags; at > name; at--)
        if (at[-1] == '-' && ++dashes == 3)
            tags = at - 1;
    if (dashes < 4) /* no wheel's name, as pip will say */
        return xstrdup(name);
    return xasprintf("%.*s%s%.16s%s", (int)(tags - name), name, dashes == 4 ? "-0x" : "x",
                     hash.text, tags);
}

static json_t *to_uri(json_t *source)
{
    if (!json_is_object(source))
        return json_incref(source);
    char *name = ray_package_name(source);
    json_t *uri = json_sprintf("gcs://%s", name);
    free(name);
    return uri;
}

static json_t *runtime_env(const struct ray_submission *submission)
{
    const json_t *given = submission->job->spec.options->runtime_env;
    json_t *env = given ? json_deep_copy(given) : json_object();
    json_t *variables = json_child(env, "env_vars"), *modules = json_object_get(env, "py_modules");
    for (size_t i = 0; i < json_array_size(modules); i++)
        json_array_set_new(modules, i, to_uri(json_array_get(modules, i)));
    if (json_object_get(env, "working_dir"))
        json_set(env, "working_dir", to_uri(json_object_get(env, "working_dir")));
    for (size_t i = 0; i < submission->env->count; i++) {
        const char *entry = submission->env->items[i];
        size_t length = strcspn(entry, "=");
        char *name = xstrndup(entry, length);
        set_variable(variables, name, entry + length + (entry[length] == '='));
        free(name);
    }
    int64_t grace_ms = ray_submission_grace_ms(submission->job, submission->preemption_grace_ms);
    if (grace_ms != RAY_GRACE_MS)
        json_set(variables, "RAY_JOB_STOP_WAIT_TIME_S", json_sprintf("%" PRId64, grace_ms / 1000));
    /* Ray expands these on each node, in the order of their names; see core/node/enter.c. */
    if (submission->workers_enter) {
        json_t *own = json_object_get(variables, "BASH_ENV");
        json_set(variables, "AFTER_RAYTOP", own ? json_incref(own) : json_string("${BASH_ENV}"));
        json_object_del(variables, "BASH_ENV");
        json_set_text(variables, "BASH_ENV", "${RAYTOP_ENTER}");
    }
    if (submission->package)
        json_set(env, "working_dir", json_sprintf("gcs://%s", submission->package));
    return env;
}

/* With nothing reserved Ray runs the driver on the head, and leaves it every GPU. */
static void reserve(json_t *body, const struct ray_submission *submission)
{
    const struct resources *shape = submission->job->shape;
    if (!job_chooses_node(submission->job))
        return;
    json_t *custom = json_object();
    for (size_t i = 0; i < shape->count; i++) {
        const struct resource *item = &shape->items[i];
        double value = resource_value(item->name, item->amount);
        if (text_equal(item->name, "CPU"))
            json_set_number(body, "entrypoint_num_cpus", value);
        else if (text_equal(item->name, "GPU"))
            json_set_number(body, "entrypoint_num_gpus", value);
        else if (text_equal(item->name, "memory"))
            json_set_int(body, "entrypoint_memory", item->amount);
        else if (item->amount > 0)
            json_set_number(custom, item->name, value);
    }
    char *pin = xasprintf("node:%s", submission->node_address);
    json_set_number(custom, pin, RAY_PIN_AMOUNT);
    free(pin);
    json_set(body, "entrypoint_resources", custom);
}

json_t *ray_submission_body(const struct ray_submission *submission)
{
    const struct job *job = submission->job;
    json_t *metadata =
        job->spec.options->metadata ? json_copy(job->spec.options->metadata) : json_object();
    json_set_text(metadata, RAY_META_RUN, submission->run ? submission->run : "");
    json_set_text(metadata, RAY_META_CLUSTER, submission->cluster_id);
    json_set_text(metadata, RAY_META_JOB, job->id);
    json_set_text(metadata, RAY_META_NAME, job->spec.name ? job->spec.name : "");
    json_set_text(metadata, RAY_META_USER, job->spec.user ? job->spec.user : "");

    struct buf line = {0};
    json_set(metadata, RAY_META_COMMAND_AT, json_sprintf("%zu", add_entrypoint(&line, submission)));
    json_t *body = json_object();
    json_set_text(body, "entrypoint", buf_text(&line));
    json_set_text(body, "submission_id", submission->id);
    json_set(body, "metadata", metadata);
    json_set(body, "runtime_env", runtime_env(submission));
    reserve(body, submission);
    buf_free(&line);
    return body;
}

static struct ray_ending exit_ending(int status)
{
    struct ray_ending ending = {"exit", status, ""};
    if (status < 0) {
        ending = (struct ray_ending){"signal", 128 - status, ""};
        snprintf(ending.text, sizeof ending.text, "was killed by signal %d (%s)", -status,
                 strsignal(-status));
    } else {
        snprintf(ending.text, sizeof ending.text, "exited with status %d", status);
    }
    return ending;
}

static struct ray_ending refusal_ending(const char *cause)
{
    struct ray_ending ending = {"exit", STATUS_CANNOT_RUN, ""};
    snprintf(ending.text, sizeof ending.text, "could not start: %.*s", (int)strcspn(cause, "\n"),
             cause);
    return ending;
}

static const char *death_code(const char *message)
{
    if (strstr(message, "low on memory") || strstr(message, "OutOfMemoryError"))
        return "oom";
    if (strstr(message, "node has died") || strstr(message, "node died") ||
        strstr(message, "node was terminated"))
        return "node_lost";
    /* An older Ray gives up at the first broken connection, before it knows of the node's death. */
    if (strstr(message, "The actor ") && strstr(message, " is unavailable: "))
        return "node_lost";
    return "exit";
}

/* Some of Ray's errors quote the whole runtime environment, with every variable's value. */
static void add_without_environment(struct buf *out, const char *line, size_t length)
{
    const char *open = memchr(line, '{', length), *close = memrchr(line, '}', length);
    const char *end = line + length;
    if (!open || !memmem(open, (size_t)(end - open), "env_vars", strlen("env_vars"))) {
        buf_add(out, line, length);
        return;
    }
    buf_add(out, line, (size_t)(open - line));
    buf_add_text(out, "{" SECRETS_MASK);
    if (close && close > open)
        buf_add(out, close, (size_t)(end - close));
}

char *ray_mask(const char *text, const struct job_spec *spec)
{
    struct strv known = {0};
    job_spec_secrets(spec, &known);
    char *masked = secrets_mask(text, &known);
    struct buf out = {0};
    for (const char *line = masked; *line;) {
        size_t length = strcspn(line, "\n");
        length += line[length] == '\n';
        add_without_environment(&out, line, length);
        line += length;
    }
    free(masked);
    strv_free(&known);
    return buf_take(&out);
}

static struct ray_ending failure_ending(const struct ray_job *job, const struct job_spec *spec)
{
    struct ray_ending ending = {death_code(job->message), -1, ""};
    struct buf words = {0}, reason = {0};
    char *message = ray_mask(job->message, spec);
    if (ray_setup_has_failed(job)) {
        ending = (struct ray_ending){"exit", STATUS_CANNOT_RUN, ""};
        buf_add_text(&reason, "could not set up its runtime environment: ");
        ray_setup_words(&words, message);
        ray_setup_gist(&reason, buf_text(&words));
    } else {
        buf_add_text(&reason, "was failed by Ray: ");
        ray_read_failure(&reason, message);
    }
    snprintf(ending.text, sizeof ending.text, "%s", buf_text(&reason));
    buf_free(&words);
    buf_free(&reason);
    free(message);
    return ending;
}

struct ray_ending ray_job_ending(const struct ray_job *job, const struct job_spec *spec)
{
    if (job->status == RAY_STOPPED)
        return (struct ray_ending){"cancelled", 128 + SIGTERM,
                                   "was stopped through Ray's Jobs API"};
    if (!*job->submission)
        return (struct ray_ending){"exit", -1, "Ray keeps no exit status for a bare driver"};
    const char *refusal = strstr(job->message, "\n" RAY_CANNOT_START);
    if (job->exit_code == STATUS_CANNOT_RUN && refusal)
        return refusal_ending(refusal + strlen("\n" RAY_CANNOT_START));
    if (job->has_exit_code || job->status == RAY_SUCCEEDED)
        return exit_ending(job->exit_code);
    return failure_ending(job, spec);
}
