/* The verbs that give the queue a spec, which is checked in one way for all: SUBMIT, RESUBMIT,
 * JOB.EDIT and PRIORITY. */
#include "core/head/queue/private.h"

#include <stdlib.h>
#include <string.h>

#include "config/runtime_env.h"
#include "core/head/queue/sharing.h"
#include "core/head/server/capacity.h"
#include "core/head/server/replicas.h"
#include "core/head/server/report.h"
#include "core/head/server/transfers.h"
#include "core/model/state/amendment.h"
#include "lib/clock.h"
#include "lib/json.h"
#include "lib/text.h"
#include "lib/tree.h"

enum { MAX_UNFINISHED_JOBS = 200000, MAX_SUBMISSION_BYTES = 200, LEAST_SUBMISSION_DIGITS = 8 };

/* Ray makes a file's name and a URL of it. A short number could come to be another job's id. */
static int check_submission_id(const struct state *state, const char *id, struct error *error)
{
    size_t length = strlen(id);
    if (!length || length > MAX_SUBMISSION_BYTES || *id == '-' || *id == '.' || strchr(id, '/') ||
        !text_is_clean(id))
        return error_usage(error,
                           "a submission id is a text of 1 to %d bytes with no slash, and does not "
                           "start with '-' or '.'",
                           MAX_SUBMISSION_BYTES);
    if (length < LEAST_SUBMISSION_DIGITS && strspn(id, "0123456789") == length)
        return error_usage(error,
                           "the submission id %s could be taken for a job's number; write it as in "
                           "run-%s",
                           id, id);
    const struct job *other = state_job(state, id);
    if (other || (other = state_submission(state, id)))
        return error_usage(error, "job %s already has the submission id %s; choose another",
                           other->id, id);
    return 0;
}

/* A request on its way to becoming a job, or a job's new spec. */
struct pending_job {
    struct job_spec spec;
    json_t *warnings;
    json_t *body;
    char *edited; /* the id of the job that is to get the spec; or NULL */
    char *copied; /* the id of the job that is resubmitted; or NULL */

    /* For an engine that checks snapshots. */
    engine_snapshot_check *check;
    char *blobs;
    bool has_agents;
};

/* Turns names into ids. Those in `known` are ids already, of jobs that may no longer be kept. */
static int resolve_jobs(const struct state *state, struct strv *words, const struct strv *known,
                        const char *user, struct error *error)
{
    json_t *ids = json_object();
    for (size_t i = 0; known && i < known->count; i++)
        json_object_set_new_nocheck(ids, known->items[i], json_true());
    int result = 0;
    for (size_t i = 0; i < words->count && result == 0; i++) {
        if (json_object_get(ids, words->items[i]))
            continue;
        const struct job *before =
            selection_find(state, words->items[i], (struct asker){user, true}, error);
        if (before)
            xstrset(&words->items[i], before->id);
        else
            result = -1;
    }
    json_decref(ids);
    return result;
}

/* What holds for every spec. `old` is the one that it replaces, or NULL. */
static int check_spec(struct queue *queue, struct job_spec *spec, const struct job_spec *old,
                      json_t *warnings, struct error *error)
{
    struct core *core = queue->core;
    if (spec->command.count ? !*spec->command.items[0] : !spec->options->lines.count)
        return error_usage(error, "the job has no command");
    if (resolve_jobs(&core->state, &job_spec_options(spec)->after,
                     old ? &old->options->after : NULL, spec->user, error) < 0)
        return error_prefix(error, "--after");
    if (resolve_jobs(&core->state, &job_spec_options(spec)->after_any,
                     old ? &old->options->after_any : NULL, spec->user, error) < 0)
        return error_prefix(error, "--after-any");
    if (placing_admit(core, spec, old, error) < 0 ||
        sharing_admit(core, spec, old, warnings, error) < 0)
        return -1;
    replicas_check(core, spec, warnings);
    return core->engine->ops->admit(core->engine, spec, warnings, error);
}

static int admit(struct queue *queue, struct job_spec *spec, json_t *warnings, struct error *error)
{
    struct core *core = queue->core;
    if (queue->entry_count >= MAX_UNFINISHED_JOBS)
        return error_set(error,
                         "%d jobs are unfinished, which is the limit; wait, or use --array, which "
                         "is one job however many elements it has",
                         MAX_UNFINISHED_JOBS);
    if (core_check_store(core, error) < 0)
        return error_prefix(error, "the job was not accepted");
    if (core->is_going_down)
        return error_set(error, "the job was not accepted: the cluster is going down; submit it "
                                "again after `raytop up`");
    if (spec->options->submission_id &&
        check_submission_id(&core->state, spec->options->submission_id, error) < 0)
        return -1;
    return check_spec(queue, spec, NULL, warnings, error);
}

/* Whoever submits it may close their laptop, and the cluster then sleeps without running it. */
static void warn_if_hopeless(struct core *core, const struct job *job, json_t *warnings)
{
    if (!core->capacity)
        return;
    const char *cause = core->capacity->rule_out(core->autoscaler, job->shape);
    struct sched_demand work = queue_demand(job);
    work.selector = placing_selector(job->entry); /* the scheduler may not have the job yet */
    struct why why = {0};
    if (cause)
        json_array_append_new(
            warnings, json_sprintf("job %s cannot run, and does not keep the cluster awake: %s",
                                   job->id, cause));
    else if (core->capacity->fits_nowhere(core->autoscaler, &work, &why))
        json_array_append_new(
            warnings, json_sprintf("job %s waits for a node that the cluster does not have: it %s",
                                   job->id, why.text));
    why_clear(&why);
}

/* Nothing wakes a cluster but `up`, so one that slept would miss the time. */
static void warn_if_early(const struct core *core, const struct job *job, json_t *warnings)
{
    int64_t wait_ms = job->spec.options->begin_ms - clock_now_ms(),
            idle_ms = core->config->stop_after_idle_ms;
    if (idle_ms && wait_ms > idle_ms && !job->progress->hold.by)
        json_array_append_new(
            warnings,
            json_sprintf("job %s keeps the head awake for the %s until it begins, since a "
                         "cluster that is asleep could not start it",
                         job->id, text_duration(wait_ms).text));
}

static void announce(struct core *core, const struct job *job, const struct pending_job *pending)
{
    const char *by = json_get_text(pending->body, "by", job->spec.user);
    const struct job *original = pending->copied ? state_job(&core->state, pending->copied) : NULL;
    struct buf text = {0};
    buf_printf(&text, "%s was submitted by %s", job->entry->title, by);
    if (!text_equal(by, job->spec.user))
        buf_printf(&text, " for %s", job->spec.user);
    if (original && !text_equal(by, original->spec.user))
        buf_printf(&text, ", from %s's job %s", original->spec.user, original->id);
    else if (original)
        buf_printf(&text, ", from job %s", original->id);
    core_event(core, EVENT_INFO, "job_submitted", NULL, job, "%s", text.data);
    buf_free(&text);
}

/* Takes over the spec if it succeeds. */
static struct job *add_job(struct queue *queue, struct pending_job *pending, struct error *error)
{
    struct job_spec *spec = &pending->spec;
    json_t *warnings = pending->warnings;
    if (admit(queue, spec, warnings, error) < 0)
        return NULL;
    struct job *job = job_new(JOB_SUBMITTED, spec, clock_now_ms());
    queue_shape(queue, job);
    queue_add_job(queue, job);
    if (job_spec_has_long_array(&job->spec))
        core_savef(queue->core, job_spec_long_array(&job->spec), "array/%s", job->id);
    if (json_get_bool(pending->body, "hold"))
        queue_set_hold(job, request_by(pending->body));
    if (pending->copied)
        json_set_text(job_notes(job), JOB_NOTE_COPY_OF, pending->copied);
    warn_if_hopeless(queue->core, job, warnings);
    warn_if_early(queue->core, job, warnings);
    entry_due(job->entry);
    announce(queue->core, job, pending);
    return job;
}

/* A job starts only once it is stored, so this one has not. It is cancelled and not just dropped,
 * because the write that failed may yet have reached the store. */
static void withdraw(struct request *request, const json_t *result, struct error *error)
{
    struct core *core = request->core;
    struct job *job = state_job(&core->state, json_get_text(result, "id", ""));
    if (job)
        queue_cancel(core->queue, job, "raytop, which could not store it", 0, &(struct error){0});
    error_format_prefix(error, "the job was not accepted");
    request_fail(request, error);
}

/* A submit that is repeated after a broken connection: the job may be stored, and even run. */
static void leave_in_doubt(struct request *request, const json_t *result, struct error *error)
{
    error_format_prefix(error, "it arrived as job %s, which may run but cannot be promised to",
                        json_get_text(result, "id", ""));
    request_fail(request, error);
}

static void pending_job_free(void *data)
{
    struct pending_job *pending = data;
    job_spec_free(&pending->spec);
    json_decref(pending->warnings);
    json_decref(pending->body);
    free(pending->edited);
    free(pending->copied);
    free(pending->blobs);
    free(pending);
}

static int check_tree(struct pending_job *pending, const char *hash, const char *package,
                      struct error *error)
{
    struct tree tree = {0};
    int result = tree_load(&tree, pending->blobs, hash, error);
    if (result == 0)
        result = pending->check(&tree, package, pending->has_agents, pending->warnings, error);
    tree_free(&tree);
    return result;
}

static int check_trees(void *data, struct error *error)
{
    struct pending_job *pending = data;
    const struct job_spec *spec = &pending->spec;
    json_t *packages = runtime_env_packages(spec->options->runtime_env);
    int result =
        spec->options->snapshot ? check_tree(pending, spec->options->snapshot, NULL, error) : 0;
    for (size_t i = 0; i < json_array_size(packages) && result == 0; i++) {
        const json_t *package = json_array_get(packages, i);
        result = check_tree(pending, json_get_text(package, "tree", ""),
                            json_get_text(package, "name", ""), error);
    }
    json_decref(packages);
    return result;
}

static json_t *amended(const struct job *job, const json_t *body, struct error *error)
{
    json_t *spec = job_spec_to_json(&job->spec);
    if (amendment_merge(spec, json_object_get(body, "changes"), error) == 0)
        return spec;
    json_decref(spec);
    return NULL;
}

/* The spec is made anew, since the job may have changed while its folder was checked. */
static json_t *carry_out_edit(struct queue *queue, struct pending_job *pending, struct error *error)
{
    struct job *job = core_find_job(queue->core, pending->edited, error);
    json_t *spec = job && queue_check_changeable(queue, job, error) == 0
                       ? amended(job, pending->body, error)
                       : NULL;
    job_spec_free(&pending->spec);
    json_t *answer = NULL;
    if (spec && job_spec_from_json(&pending->spec, spec, error) == 0 &&
        check_spec(queue, &pending->spec, &job->spec, pending->warnings, error) == 0)
        answer = edit_job(queue, job, &pending->spec, request_by(pending->body), error);
    if (answer) {
        warn_if_hopeless(queue->core, job, pending->warnings);
        warn_if_early(queue->core, job, pending->warnings);
        json_set(answer, "warnings", json_incref(pending->warnings));
    }
    json_decref(spec);
    return answer;
}

static void answer_edit(struct pending_job *pending, struct request *request)
{
    struct error error;
    json_t *answer = carry_out_edit(request->core->queue, pending, &error);
    if (answer)
        request_reply_stored(request, answer, NULL);
    else
        request_fail(request, &error);
}

static void answer_submit(void *data, struct request *request)
{
    struct pending_job *pending = data;
    struct queue *queue = request->core->queue;
    struct error error;
    if (request->core->refusal) { /* since its folder began to be checked */
        request_fail(request, request->core->refusal);
        return;
    }
    if (pending->edited) {
        answer_edit(pending, request);
        return;
    }
    const struct job *repeated = state_job_with_token(&queue->core->state, pending->spec.token);
    const struct job *job = repeated ? repeated : add_job(queue, pending, &error);
    json_t *answer = job ? json_pack("{sOss}", "warnings", pending->warnings, "id", job->id) : NULL;
    if (answer && pending->copied) {
        json_set_text(answer, "copy_of", pending->copied);
        json_set_int(answer, "elements", job->spec.options->array.count);
        json_set_bool(answer, "has_folder", job->spec.options->snapshot != NULL);
    }
    if (answer)
        request_reply_stored(request, answer, repeated ? leave_in_doubt : withdraw);
    else
        request_fail(request, &error);
}

/* An array's lines have limits of their own, and are stored only once. */
static int check_size(const json_t *spec, struct error *error)
{
    json_t *rest = json_copy((json_t *)spec);
    json_object_del(rest, "array");
    size_t bytes = json_dumpb(rest, NULL, 0, JSON_COMPACT);
    json_decref(rest);
    if (bytes <= JOB_MAX_SPEC_BYTES)
        return 0;
    return error_set(error,
                     "the command and its environment are larger than %s; put the data in a file "
                     "and send it with --working-dir",
                     text_bytes(JOB_MAX_SPEC_BYTES).text);
}

/* At most one of `edited` and `copied` is given. */
static void submit(struct request *request, const json_t *spec, const struct job *edited,
                   const struct job *copied)
{
    static const struct request_steps steps = {check_trees, answer_submit, pending_job_free};
    struct core *core = request->core;
    struct error error;
    struct pending_job *pending = xmalloc(sizeof *pending);
    *pending = (struct pending_job){.warnings = json_array(),
                                    .body = json_incref(request->body),
                                    .edited = edited ? xstrdup(edited->id) : NULL,
                                    .copied = copied ? xstrdup(copied->id) : NULL,
                                    .check = core->engine->ops->check_snapshot,
                                    .has_agents = core->fleet != NULL};
    const json_t *given = edited ? json_object_get(request->body, "changes") : spec;
    bool has_trees = json_get_text(given, "snapshot", NULL) ||
                     json_object_size(json_object_get(given, "runtime_env"));
    if (check_size(spec, &error) < 0 || job_spec_from_json(&pending->spec, spec, &error) < 0) {
        request_fail(request, &error);
    } else if (pending->check && has_trees &&
               (edited || !state_job_with_token(&core->state, pending->spec.token))) {
        pending->blobs = transfers_folder(core);
        request_in_pool(request, &steps, pending);
        return;
    } else {
        answer_submit(pending, request);
    }
    pending_job_free(pending);
}

static void serve_submit(void *data, struct request *request)
{
    request_note_busy(request); /* it may stay to follow the job */
    submit(request, request->body, NULL, NULL);
}

static struct job *request_submitted_job(struct request *request, const char *deed)
{
    struct job *job = request_own_job(request);
    if (!job || job->kind == JOB_SUBMITTED)
        return job;
    request_failf(request, "job %s was not submitted through raytop, which cannot %s it", job->id,
                  deed);
    return NULL;
}

static void serve_resubmit(void *data, struct request *request)
{
    const json_t *body = request->body, *changes = json_object_get(body, "changes");
    const struct job *job = request_submitted_job(request, "repeat");
    struct error error;
    if (!job)
        return;
    request_note_busy(request);
    json_t *spec = amendment_copy(job, json_get_bool(body, "failed"), &error);
    if (spec && amendment_merge(spec, changes, &error) == 0) {
        const char *user = request_reader(body).user;
        json_set_text(spec, "token", json_get_text(body, "token", NULL));
        json_set_text(spec, "submission_id", json_get_text(changes, "submission_id", NULL));
        json_set_text(spec, "user", user ? user : job->spec.user);
        submit(request, spec, NULL, job);
    } else {
        request_fail(request, &error);
    }
    json_decref(spec);
}

static void serve_edit(void *data, struct request *request)
{
    const struct job *job = request_submitted_job(request, "edit");
    struct error error;
    json_t *spec = job ? amended(job, request->body, &error) : NULL;
    if (spec)
        submit(request, spec, job, NULL);
    else if (job)
        request_fail(request, &error);
    json_decref(spec);
}

static int check_priority(struct core *core, const struct job *job, int priority,
                          struct error *error)
{
    struct job_spec changed = job->spec; /* it only borrows */
    json_t *warnings = json_array();
    changed.priority = priority;
    int result = sharing_admit(core, &changed, &job->spec, warnings, error);
    json_decref(warnings);
    return result;
}

static void serve_priority(void *data, struct request *request)
{
    struct job *job = request_own_job(request);
    if (!job)
        return;
    struct error error;
    int64_t priority = json_get_int(request->body, "priority", INT64_MAX);
    if (priority < -JOB_MAX_PRIORITY || priority > JOB_MAX_PRIORITY) {
        request_failf(request, "a priority is a whole number from %d to %d", -JOB_MAX_PRIORITY,
                      JOB_MAX_PRIORITY);
    } else if (!job->entry) {
        request_failf(request, "job %s has already ended", job->id);
    } else if (core_check_store(request->core, &error) < 0 ||
               check_priority(request->core, job, (int)priority, &error) < 0) {
        request_fail(request, &error);
    } else {
        edit_priority(data, job, (int)priority, request_by(request->body));
        request_reply_stored(request, report_job(job, clock_now_ms()), NULL);
    }
}

const struct verb queue_verbs[] = {
    {"SUBMIT", serve_submit, false},     {"RESUBMIT", serve_resubmit, false},
    {"JOB.EDIT", serve_edit, false},     {"JOB.DELETE", retention_serve_delete, false},
    {"PRIORITY", serve_priority, false}, {0},
};
