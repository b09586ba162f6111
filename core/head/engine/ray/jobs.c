/* Jobs that Ray has and our queue did not start: other people's submissions, and bare drivers. */
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "core/head/engine/ray/log_copy.h"
#include "core/head/engine/ray/stopper.h"
#include "core/head/engine/ray/summons.h"
#include "core/head/engine/ray/task_watch.h"
#include "core/head/kube/kube.h"
#include "core/head/logs/logs.h"
#include "core/head/queue/queue.h"
#include "core/model/state/shapes.h"
#include "lib/clock.h"
#include "lib/text.h"

enum {
    MAX_ID_LENGTH = 60,
    MAX_NAME_LENGTH = 60,
    DRIVER_ID_LENGTH = 8,
    MAX_HISTORY = 2000,
    MAX_METADATA_BYTES = 4096
};

/* One whose log is being copied, or that is being stopped. */
struct watched_job {
    struct ray *ray;
    char *key;
    struct job *job; /* NULL for a run of ours that the queue has given up on */
    struct stopper *stopper;
    struct log_copy *log;
    struct task_watch *tasks;
    struct request *waits; /* for LOGS, until the log has been copied */
    bool is_catching_up;
    bool is_last_copy;
    bool has_caught_up;
    struct watched_job *prev, *next;
};

/* Ray numbers drivers from 1 again after a restart, and a deleted submission's id is free. */
static char *key_of(const struct ray_job *row)
{
    return xasprintf("%" PRId64 "/%s", row->started_ms,
                     *row->submission ? row->submission : row->id);
}

bool ray_job_is_ours(const struct ray *ray, const struct ray_job *row)
{
    return *row->submission &&
           json_has_text(row->metadata, RAY_META_CLUSTER, ray->core->cluster_id);
}

static const char *job_key(const struct job *job)
{
    return json_get_text(job->notes, "ray_key", NULL);
}

static const struct ray_job *find_row(const struct ray *ray, const char *key)
{
    RAY_EACH (ray_job, row, ray_cache_list(&ray->cache, FEED_JOBS)) {
        char *other = key_of(row);
        bool is_equal = text_equal(key, other);
        free(other);
        if (is_equal)
            return row;
    }
    return NULL;
}

static struct watched_job *find_watched(const struct ray *ray, const char *key)
{
    struct watched_job *watched = ray->watched;
    while (watched && !text_equal(watched->key, key))
        watched = watched->next;
    return watched;
}

static struct watched_job *watch(struct ray *ray, const char *key, struct job *job)
{
    struct watched_job *watched = find_watched(ray, key);
    if (!watched) {
        watched = xcalloc(1, sizeof *watched);
        *watched = (struct watched_job){.ray = ray, .key = xstrdup(key), .job = job};
        DL_APPEND(ray->watched, watched);
    }
    return watched;
}

static void answer_waits(struct watched_job *watched)
{
    while (watched->waits)
        logs_serve(watched->ray->core->logs, watched->waits);
}

static void unwatch(struct watched_job *watched)
{
    if (!watched)
        return;
    DL_DELETE(watched->ray->watched, watched);
    answer_waits(watched);
    stopper_free(watched->stopper);
    log_copy_free(watched->log);
    task_watch_free(watched->tasks);
    free(watched->key);
    free(watched);
}

static void describe_end(const struct job *job, const struct ray_job *row, enum job_state *state,
                         int *exit_code, struct why *why)
{
    struct ray_ending ending = ray_job_ending(row, &job->spec);
    *exit_code = ending.exit_code;
    *state = job->progress->cancel.by || row->status == RAY_STOPPED ? JOB_CANCELLED
             : !*row->submission ? JOB_ENDED /* Ray says SUCCEEDED of every bare driver */
             : row->status == RAY_SUCCEEDED ? JOB_SUCCEEDED
                                            : JOB_FAILED;
    if (job->progress->cancel.by)
        why_set(why, "cancelled", "cancelled by %s", job->progress->cancel.by);
    else if (*state == JOB_CANCELLED)
        why_set(why, "cancelled", "cancelled through Ray's Jobs API");
    else
        why_set(why, ending.code, "%s", ending.text);
}

static void end_job(struct ray *ray, struct job *job, const struct ray_job *row)
{
    enum job_state state = JOB_FAILED;
    int exit_code = -1;
    struct why why = {0};
    if (row) {
        describe_end(job, row, &state, &exit_code, &why);
        job->ended_ms = row->ended_ms;
    } else {
        why_set(&why, "node_lost", "Ray no longer lists it, and may have been restarted");
    }
    queue_end_job(ray->core->queue, job, state, exit_code, &why);
    why_clear(&why);
}

static void on_caught_up(void *data)
{
    struct watched_job *watched = data;
    struct ray *ray = watched->ray;
    struct job *job = watched->job;
    const struct ray_job *row = find_row(ray, watched->key);
    watched->is_catching_up = false;
    watched->has_caught_up = true;
    if (!watched->is_last_copy) {
        answer_waits(watched);
        return;
    }
    json_set_bool(job_notes(job), "ray_log_is_whole", true);
    state_save(&ray->core->state, &job->entity);
    unwatch(watched);
    if (!job_has_ended(job))
        end_job(ray, job, row);
}

static void catch_up(struct watched_job *watched, const struct ray_job *row)
{
    if (!watched->log)
        watched->log = log_copy_new(watched->ray, watched->job, NULL, row);
    watched->is_catching_up = true;
    watched->is_last_copy = row->status > RAY_RUNNING;
    log_copy_catch_up(watched->log, row, on_caught_up, watched);
}

bool ray_job_take_logs(struct engine *engine, struct job *job, struct request *request)
{
    struct ray *ray = ray_of(engine);
    if (job->kind == JOB_DRIVER) {
        request_failf(request,
                      "job %s is a bare driver, whose output goes to the terminal that started it; "
                      "Ray keeps none",
                      job->id);
        return true;
    }
    const struct ray_job *row = job->kind == JOB_FOREIGN ? find_row(ray, job_key(job)) : NULL;
    if (!row || json_get_bool(job->notes, "ray_log_is_whole"))
        return false;
    struct watched_job *watched = watch(ray, job_key(job), job);
    if (watched->has_caught_up)
        return false;
    request_park(request, &watched->waits);
    if (!watched->is_catching_up)
        catch_up(watched, row);
    return true;
}

int ray_job_stop(struct engine *engine, struct job *job, int64_t grace_ms, struct error *error)
{
    struct ray *ray = ray_of(engine);
    if (ray_check_feed(ray, FEED_JOBS, error) < 0 ||
        kube_check_right(ray->kube, KUBE_CREATE, "cancelling a job", error) < 0)
        return -1;
    const struct ray_job *row = find_row(ray, job_key(job));
    if (row && !*row->submission && !stopper_node(ray, row))
        return error_set(error,
                         "job %s is a bare driver, which Ray's API cannot stop, and raytop has no "
                         "agent on its machine; run `kill %" PRId64 "` on %s",
                         job->id, row->pid, row->address);
    ray_cache_refresh(&ray->cache, FEED_JOBS);
    return 0;
}

/* Ray's own id, so that what `ray job submit` printed works here, unless it could be taken for one
 * of our numbers. */
static char *choose_id(const struct ray *ray, const struct ray_job *row)
{
    const char *id = *row->submission ? row->submission : row->id;
    size_t length = strlen(id);
    bool is_word =
        *id != '-' && length <= MAX_ID_LENGTH &&
        strspn(id, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.") == length;
    bool is_number = strspn(id, "0123456789") == length && length < DRIVER_ID_LENGTH;
    return is_word && !is_number && !state_job(&ray->core->state, id) ? xstrdup(id) : NULL;
}

/* The script's name, or else the program's. */
static char *choose_name(const struct ray_job *row)
{
    const char *given = json_get_text(row->metadata, RAY_META_NAME, "");
    if (*given)
        return xstrndup(given, strnlen(given, MAX_NAME_LENGTH));
    const char *end = strstr(row->entrypoint, ".py");
    end = end ? end + strlen(".py") : row->entrypoint + strcspn(row->entrypoint, " ");
    const char *start = end;
    while (start > row->entrypoint && !strchr(" /'\"", start[-1]) && end - start < MAX_NAME_LENGTH)
        start--;
    return start < end ? xstrndup(start, (size_t)(end - start)) : xstrdup("driver");
}

static void keep_labels(struct job_options *options, const struct ray_job *row)
{
    const char *key;
    json_t *value;
    if (*row->submission && strlen(row->submission) <= JOB_MAX_LABEL_BYTES)
        options->submission_id = xstrdup(row->submission);
    json_object_foreach (row->metadata, key, value) {
        if (!json_is_string(value) || json_string_length(value) > MAX_METADATA_BYTES)
            continue;
        options->metadata = options->metadata ? options->metadata : json_object();
        json_set_text(options->metadata, key, json_string_value(value));
    }
}

/* Without what another raytop has put around it. */
static const char *command_of(const struct ray_job *row)
{
    int64_t at;
    return text_parse_int(json_get_text(row->metadata, RAY_META_COMMAND_AT, ""), &at) && at > 0 &&
                   at < (int64_t)strlen(row->entrypoint) && row->entrypoint[at - 1] == ' '
               ? row->entrypoint + at
               : row->entrypoint;
}

static struct job *add_job(struct ray *ray, const struct ray_job *row, const char *key)
{
    char *id = choose_id(ray, row);
    struct job_spec spec = {.name = !id && *row->submission ? xstrdup(row->submission)
                                                            : choose_name(row)};
    spec.user = xstrdup(json_get_text(row->metadata, RAY_META_USER, "-"));
    strv_add(&spec.command, "sh");
    strv_add(&spec.command, "-c");
    strv_add(&spec.command, command_of(row));
    keep_labels(job_spec_options(&spec), row);
    struct job *job = job_new(*row->submission ? JOB_FOREIGN : JOB_DRIVER, &spec,
                              row->started_ms ? row->started_ms : clock_now_ms());
    if (id)
        job_set_id(job, id);
    free(id);
    json_set_text(job_notes(job), "ray_key", key);
    if (row->status > RAY_RUNNING) {
        describe_end(job, row, &job->state, &job->exit_code, &job->why);
        job->started_ms = job->submitted_ms;
        job->ended_ms = row->ended_ms ? row->ended_ms : job->submitted_ms;
    }
    queue_add_job(ray->core->queue, job);
    json_set_text(ray->listed, key, job->id);
    return job;
}

/* Ray's list of jobs leaves out what each reserves. The actor that runs its driver has it. */
static void learn_shape(struct ray *ray, struct job *job, const struct ray_job *row)
{
    RAY_EACH (ray_actor, actor, ray_cache_list(&ray->cache, FEED_ACTORS)) {
        if (text_equal(actor->supervises, row->submission) &&
            !resources_equal(job->shape, &actor->shape.resources)) {
            shapes_set(&job->spec.resources, &actor->shape.resources);
            shapes_set(&job->shape, &actor->shape.resources);
            state_save(&ray->core->state, &job->entity);
        }
    }
}

static void follow_state(struct ray *ray, struct job *job, const struct ray_job *row)
{
    struct state *state = &ray->core->state;
    if (*row->submission && resources_empty(job->shape))
        learn_shape(ray, job, row);
    if (row->status == RAY_PENDING &&
        why_set(&job->why, resources_empty(job->shape) ? "starting" : "resources", "%s",
                *row->message ? row->message : "Ray has yet to start it"))
        state_show(state, &job->entity);
    if (row->status != RAY_PENDING && job->state == JOB_PENDING) {
        job->state = JOB_RUNNING;
        job->started_ms = job->submitted_ms;
        why_clear(&job->why);
        state_save(state, &job->entity);
    }
    const struct node *node = job->progress->nodes.count ? NULL : ray_driver_node(ray, row);
    if (node) {
        strv_add(&job_progress(job)->nodes, node->id);
        job_note_node(job, node->id, node->name);
        state_save(state, &job->entity);
    }
}

/* Where the cluster is ours, every log is copied as it comes, since we may remove its node.
 * Attached, only those that are asked for. */
static void follow(struct ray *ray, struct job *job, const struct ray_job *row, const char *key)
{
    follow_state(ray, job, row);
    struct watched_job *watched = watch(ray, key, job);
    if (job->progress->cancel.by && !watched->stopper)
        watched->stopper = stopper_new(ray, NULL, job->progress->cancel.grace_ms);
    bool has_ended =
        watched->stopper ? stopper_step(watched->stopper, row) : row->status > RAY_RUNNING;
    task_watch_follow(&watched->tasks, ray, job, row);
    if (has_ended && !task_watch_conclude(watched->tasks, row))
        return;
    if (!watched->log && *row->submission && !ray->is_attached)
        watched->log = log_copy_new(ray, job, NULL, row);
    if (!has_ended && watched->log) {
        log_copy_follow(watched->log, row);
    } else if (has_ended && !watched->log) {
        unwatch(watched);
        end_job(ray, job, row);
    } else if (has_ended && !watched->is_last_copy) {
        catch_up(watched, row);
    }
}

/* The queue gives a run up when its node fails, and may start it again elsewhere. If Ray still has
 * it, it must not go on. */
static void stop_stray(struct ray *ray, const struct ray_job *row, const char *key)
{
    if (row->status > RAY_RUNNING || ray_run_of(ray, row->submission)) {
        unwatch(find_watched(ray, key));
        return;
    }
    struct watched_job *watched = watch(ray, key, NULL);
    if (watched->stopper) /* not at first sight: this list may be older than the run's end */
        stopper_step(watched->stopper, row);
    else
        watched->stopper = stopper_new(ray, NULL, JOB_DEFAULT_GRACE_MS);
}

static bool is_worth_listing(const struct ray *ray, const struct ray_job *row, size_t newer)
{
    const struct config *config = ray->core->config;
    if (summons_is(row))
        return false;
    return row->status <= RAY_RUNNING ||
           (newer < MAX_HISTORY && newer < (size_t)config->keep_jobs &&
            clock_now_ms() - row->ended_ms < config->keep_jobs_for_ms);
}

static void take_row(struct ray *ray, const struct ray_job *row, size_t newer, json_t *seen)
{
    char *key = key_of(row);
    const char *id = json_get_text(ray->listed, key, NULL);
    json_set_bool(seen, key, true);
    if (ray_job_is_ours(ray, row)) {
        id = json_get_text(row->metadata, RAY_META_JOB, NULL);
        stop_stray(ray, row, key);
    } else {
        struct job *job = id ? state_job(&ray->core->state, id) : NULL;
        if (!id && is_worth_listing(ray, row, newer))
            job = add_job(ray, row, key);
        if (job && !job_has_ended(job))
            follow(ray, job, row, key);
        id = job ? job->id : NULL;
    }
    if (id && *row->id)
        json_set_text(ray->by_ray_id, row->id, id);
    free(key);
}

static void drop_unseen(struct ray *ray, const json_t *seen)
{
    struct watched_job *watched, *next;
    DL_FOREACH_SAFE (ray->watched, watched, next)
        if (!json_object_get(seen, watched->key))
            unwatch(watched);
    const char *key;
    json_t *id;
    void *spare;
    json_object_foreach_safe (ray->listed, spare, key, id) {
        if (json_object_get(seen, key))
            continue;
        struct job *job = state_job(&ray->core->state, json_string_value(id));
        if (job && !job_has_ended(job))
            end_job(ray, job, NULL);
        if (!job)
            json_object_del(ray->listed, key);
    }
}

static int compare_starts(const void *left, const void *right)
{
    const struct ray_job *a = left, *b = right;
    return (a->started_ms > b->started_ms) - (a->started_ms < b->started_ms);
}

/* With --address there is no file in which to raise the limit, so it stays one on our own jobs. */
static void count_toward_limit(struct ray *ray)
{
    int64_t count = 0;
    for (const struct watched_job *watched = ray->watched; watched; watched = watched->next)
        count += !ray->is_attached && watched->job && watched->job->kind == JOB_FOREIGN &&
                 watched->job->state == JOB_RUNNING;
    sched_set_foreign_jobs(queue_sched(ray->core->queue), count);
}

void ray_jobs_update(struct ray *ray)
{
    const struct ray_list *list = ray_cache_list(&ray->cache, FEED_JOBS);
    json_t *seen = json_object();
    size_t newer = list->count;
    if (list->count > 0)
        qsort(list->rows, list->count, sizeof(struct ray_job), compare_starts);
    json_object_clear(ray->by_ray_id);
    RAY_EACH (ray_job, row, list)
        take_row(ray, row, --newer, seen);
    drop_unseen(ray, seen);
    count_toward_limit(ray);
    json_decref(seen);
}

void ray_jobs_lose_all(struct ray *ray)
{
    drop_unseen(ray, NULL);
    count_toward_limit(ray);
}

/* The list may be older than the job's last run. */
void ray_job_submissions(const struct ray *ray, const struct job *job, struct strv *ids)
{
    const struct ray_job *foreign = job_key(job) ? find_row(ray, job_key(job)) : NULL;
    const char *last = json_get_text(job->notes, "ray_submission", NULL);
    if (foreign || (last && ray->cache.is_running))
        strv_add(ids, foreign ? foreign->submission : last);
    RAY_EACH (ray_job, row, ray_cache_list(&ray->cache, FEED_JOBS))
        if (ray_job_is_ours(ray, row) && json_has_text(row->metadata, RAY_META_JOB, job->id) &&
            !text_equal(row->submission, last))
            strv_add(ids, row->submission);
}

struct job *ray_listed_job(const struct ray *ray, const struct ray_job *row)
{
    char *key = key_of(row);
    const char *id = json_get_text(ray->listed, key, NULL);
    free(key);
    return id ? state_job(&ray->core->state, id) : NULL;
}

struct job *ray_find_job(const struct ray *ray, const char *ray_id)
{
    const char *id = json_get_text(ray->by_ray_id, ray_id, NULL);
    return id ? state_job(&ray->core->state, id) : NULL;
}

/* Ray's own drain does not count a bare driver, and would kill it. A submission counts until its
 * log has been copied. */
void ray_jobs_visit_drivers(const struct ray *ray, const struct node *node,
                            engine_holder_visitor *visit, void *data)
{
    for (const struct watched_job *watched = ray->watched; watched; watched = watched->next) {
        const struct job *job = watched->job;
        if (!job || job_has_ended(job) || !strv_has(&job->progress->nodes, node->id))
            continue;
        char *text = xasprintf("the driver of %s", queue_job_title(job));
        visit(data, &(struct engine_holder){.code = "work", .text = text});
        free(text);
    }
}

bool ray_jobs_have_bare_driver(const struct ray *ray, const struct node *node)
{
    for (const struct watched_job *watched = ray->watched; watched; watched = watched->next)
        if (watched->job && watched->job->kind == JOB_DRIVER &&
            strv_has(&watched->job->progress->nodes, node->id))
            return true;
    return false;
}

void ray_job_forget(void *ray, struct job *job)
{
    ray_task_watches_forget(ray, job);
    if (job_key(job))
        unwatch(find_watched(ray, job_key(job)));
}

void ray_jobs_open(struct ray *ray)
{
    ray->listed = json_object();
    ray->by_ray_id = json_object();
    for (const struct job *job = ray->core->state.jobs; job; job = job->next)
        if (job_key(job))
            json_set_text(ray->listed, job_key(job), job->id);
}

void ray_jobs_close(struct ray *ray)
{
    struct watched_job *watched, *next;
    DL_FOREACH_SAFE (ray->watched, watched, next)
        unwatch(watched);
    json_decref(ray->listed);
    json_decref(ray->by_ray_id);
}
