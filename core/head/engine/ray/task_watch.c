#include "core/head/engine/ray/task_watch.h"

#include <stdlib.h>
#include <sys/param.h>
#include <utlist.h>

#include "core/head/engine/ray/census.h"
#include "lib/clock.h"
#include "lib/text.h"

/* Of a job's notes: the record of its drivers that have ended, while others may run; and that its
 * record has had its last census. */
#define NOTE_EARLIER "ray_earlier_tasks"
#define NOTE_COUNTED "ray_tasks_are_counted"

#define IS(key, value) "&filter_keys=" key "&filter_predicates=%3D&filter_values=" value

enum {
    MIN_REST_MS = 3000,
    MAX_REST_MS = 600000,
    REST_FACTOR = 100,
    ASKED_REST_MS = 500,
    ASKED_REST_FACTOR = 4,
    TIMEOUT_MS = 20000,
    MAX_REPLY_BYTES = 64 << 20,
    MAX_PROBES = 20, /* in one census */
    MAX_AT_ONCE = 8,
    MAX_ENDED_AT_ONCE = 5,
    STORE_LAG_MS = 35000, /* Ray's dashboard reads the stores every 15 s, and we read it as often */
};

enum step { STEP_TASKS, STEP_FAILED, STEP_PROBES, STEP_ACTORS };

struct task_watch {
    struct ray *ray;
    struct job *job;
    char *ray_id;
    struct ray_census census;
    struct task_record *record; /* of this driver; NULL before the first census */
    struct task_record *store;  /* holds only what is put down to it of the object stores */

    struct http_call *call; /* while a census is taken */
    enum step step;
    struct strv doubts; /* tasks to ask for one by one */
    size_t probed;
    int64_t opened_ms, began_ms, rested_ms, cost_ms;
    bool is_last, is_concluded;
    bool is_ownerless; /* it frees itself after one census */
    struct task_watch *prev, *next;
};

static bool is_blank(const struct task_record *record)
{
    return !record || (!record->function_count && !record->actors.count && !record->store.node);
}

static void add_own(struct task_record **sum, const struct task_watch *watch)
{
    task_record_merge(sum, watch->record);
    task_record_merge(sum, watch->store);
}

/* A new count of the same things is no reason to write the job again. */
static bool says_the_same(const struct task_record *a, struct task_record *b)
{
    if (!a)
        return false;
    struct task_record twin = *b;
    twin.counted_ms = a->counted_ms;
    json_t *left = task_record_to_json(a), *right = task_record_to_json(&twin);
    bool is_same = json_equal(left, right);
    json_decref(left);
    json_decref(right);
    return is_same;
}

static void publish(struct ray *ray, struct job *job)
{
    struct task_record *sum = task_record_from_json(json_object_get(job->notes, NOTE_EARLIER));
    for (const struct task_watch *watch = ray->task_watches; watch; watch = watch->next)
        if (watch->job == job)
            add_own(&sum, watch);
    if (is_blank(sum)) {
        task_record_free(sum);
        return;
    }
    (says_the_same(job->progress->tasks, sum) ? state_show : state_save)(&ray->core->state,
                                                                         &job->entity);
    task_record_free(job->progress->tasks);
    job_progress(job)->tasks = sum;
    state_note_tasks(&ray->core->state, job);
    core_wake(ray->core);
}

static void watch_release(struct task_watch *watch)
{
    DL_DELETE(watch->ray->task_watches, watch);
    http_cancel(watch->call);
    ray_census_free(&watch->census);
    task_record_free(watch->record);
    task_record_free(watch->store);
    strv_free(&watch->doubts);
    free(watch->ray_id);
    free(watch);
}

/* The note is stored in the batch that ends the run. A core that stops does not store it, and the
 * next one counts this driver anew. */
void task_watch_free(struct task_watch *watch)
{
    if (!watch)
        return;
    json_t *notes = job_notes(watch->job);
    struct task_record *earlier = task_record_from_json(json_object_get(notes, NOTE_EARLIER));
    add_own(&earlier, watch);
    if (!is_blank(earlier) && !job_has_ended(watch->job))
        json_set(notes, NOTE_EARLIER, task_record_to_json(earlier));
    task_record_free(earlier);
    watch->ray->task_watch_closed_ms = clock_now_ms();
    watch_release(watch);
}

static const struct node *find_node(const void *ray, const char *ray_id)
{
    return ray_find_node(ray, ray_id);
}

/* The clock also counts the wait for a busy machine or a far one, so rows put a bound on it. */
static int64_t cost_of(const struct task_watch *watch, int64_t now_ms)
{
    const struct ray_census *census = &watch->census;
    int64_t rows = (int64_t)(census->tasks.count + census->failed.count + census->actors.count);
    return MIN(now_ms - watch->began_ms, 20 + rows / 2 + census->tasks.unread / 100);
}

/* A Ray that was started again has forgotten the driver, and what was counted stays. */
static void count(struct task_watch *watch, int64_t now_ms)
{
    if (!watch->census.tasks.count && !watch->census.actors.count && !is_blank(watch->record))
        return;
    struct task_record *record = ray_census_count(
        &watch->census, &(struct ray_census_terms){&watch->job->spec, watch->record, now_ms,
                                                   find_node, watch->ray});
    task_record_free(watch->record);
    watch->record = record;
    publish(watch->ray, watch->job);
}

static void finish(struct task_watch *watch, bool is_whole)
{
    struct ray *ray = watch->ray;
    watch->rested_ms = clock_now_ms();
    watch->cost_ms =
        is_whole ? cost_of(watch, watch->rested_ms) : watch->rested_ms - watch->began_ms;
    if (is_whole)
        count(watch, watch->rested_ms);
    ray_list_free(&watch->census.tasks);
    ray_list_free(&watch->census.actors);
    strv_free(&watch->doubts);
    watch->is_concluded = watch->is_last;
    if (watch->is_last && is_whole && watch->job->kind != JOB_SUBMITTED)
        json_set_bool(job_notes(watch->job), NOTE_COUNTED, true);
    if (watch->is_last && !is_whole && !watch->is_ownerless)
        core_event(ray->core, EVENT_WARNING, "tasks_uncounted", NULL, watch->job,
                   "Ray did not list the tasks of job %s when it ended, so some that failed may "
                   "be missing from its record",
                   watch->job->id);
    if (watch->is_last && !watch->is_ownerless && watch->job->kind != JOB_SUBMITTED)
        ray_cache_refresh(&ray->cache, FEED_JOBS); /* whose next answer ends the job */
    if (watch->is_ownerless)
        watch_release(watch);
    ray_awaiting_update(ray);
}

static void on_reply(void *data, const struct http_reply *reply);

static void ask(struct task_watch *watch, enum step step)
{
    static const char *const paths[] = {
        [STEP_TASKS] = "/api/v0/tasks?limit=10000" IS("job_id", ""),
        [STEP_FAILED] = "/api/v0/tasks?detail=1&limit=2000" IS("state", "FAILED") IS("job_id", ""),
        [STEP_PROBES] = "/api/v0/tasks?limit=10000" IS("task_id", ""),
        [STEP_ACTORS] = "/api/v0/actors?detail=1&limit=2000" IS("job_id", ""),
    };
    struct buf path = {0};
    buf_add_text(&path, paths[step]);
    http_escape(&path, step == STEP_PROBES ? watch->doubts.items[watch->probed++] : watch->ray_id);
    watch->step = step;
    watch->call = dashboard_send(&watch->ray->dashboard, path.data,
                                 (struct http_request){.timeout_ms = TIMEOUT_MS,
                                                       .max_bytes = MAX_REPLY_BYTES,
                                                       .on_done = on_reply,
                                                       .data = watch});
    buf_free(&path);
}

static bool lacks_messages(const struct ray_census *census)
{
    int64_t failed = 0;
    RAY_EACH (ray_task, task, &census->tasks)
        failed += text_equal(task->state, "FAILED");
    return census->tasks.unread || failed != census->failed.matched;
}

static void replace(struct ray_list *list, struct ray_list *fresh)
{
    ray_list_free(list);
    *list = *fresh;
}

static void take_probe(struct ray_census *census, struct ray_list *attempts)
{
    if (!census->last_attempts)
        census->last_attempts = json_object();
    RAY_EACH (ray_task, task, attempts)
        if (task->attempt > json_get_int(census->last_attempts, task->id, -1))
            json_set_int(census->last_attempts, task->id, task->attempt);
    ray_list_free(attempts);
}

static void on_reply(void *data, const struct http_reply *reply)
{
    struct task_watch *watch = data;
    struct ray_census *census = &watch->census;
    struct ray_list list = {0};
    ray_reader *read = watch->step == STEP_ACTORS ? ray_read_all_actors : ray_read_tasks;
    watch->call = NULL;
    if (!http_succeeded(reply) || read(&list, reply->body, reply->length, &(struct error){0}) < 0) {
        finish(watch, false);
    } else if (watch->step == STEP_ACTORS) {
        replace(&census->actors, &list);
        finish(watch, true);
    } else if (watch->step == STEP_TASKS) {
        replace(&census->tasks, &list);
        ask(watch, lacks_messages(census) ? STEP_FAILED : STEP_ACTORS);
    } else {
        if (watch->step == STEP_FAILED) {
            replace(&census->failed, &list);
            ray_census_doubts(census, MAX_PROBES, &watch->doubts);
            watch->probed = 0;
        } else {
            take_probe(census, &list);
        }
        ask(watch, watch->probed < watch->doubts.count ? STEP_PROBES : STEP_ACTORS);
    }
}

static void begin(struct task_watch *watch)
{
    http_cancel(watch->call);
    strv_free(&watch->doubts);
    watch->began_ms = clock_now_ms();
    ask(watch, STEP_TASKS);
}

static struct task_watch *watch_new(struct ray *ray, struct job *job, const char *ray_id)
{
    struct task_watch *watch = xmalloc(sizeof *watch);
    *watch = (struct task_watch){.ray = ray, .job = job, .ray_id = xstrdup(ray_id)};
    watch->opened_ms = watch->rested_ms = clock_now_ms();
    if (job->progress->tasks) /* Ray can tell the rest again */
        task_record_merge(&watch->store,
                          &(struct task_record){.store = job->progress->tasks->store});
    DL_APPEND(ray->task_watches, watch);
    return watch;
}

/* A command may run several drivers in turn, and Ray names only the last. */
void task_watch_follow(struct task_watch **watch, struct ray *ray, struct job *job,
                       const struct ray_job *row)
{
    if (!*row->id || (*watch && text_equal((*watch)->ray_id, row->id)))
        return;
    if (*watch && !task_watch_conclude(*watch, row))
        return;
    task_watch_free(*watch);
    *watch = watch_new(ray, job, row->id);
}

bool task_watch_conclude(struct task_watch *watch, const struct ray_job *row)
{
    if (watch && !watch->is_last) {
        watch->is_last = true;
        watch->census.driver_ended_ms = row->ended_ms;
        begin(watch);
    }
    return !watch || watch->is_concluded;
}

/* One at a time, and the more drivers there are, the longer each rests. */
void ray_task_watches_tick(struct ray *ray)
{
    struct task_watch *watch, *due = NULL;
    int64_t count, due_ms = clock_now_ms();
    if (ray_task_watches_are_counting(ray, NULL) || ray->failing_since_ms || !ray->cache.is_running)
        return;
    DL_COUNT(ray->task_watches, watch, count);
    DL_FOREACH (ray->task_watches, watch) {
        int64_t rest_ms = MIN(watch->cost_ms * REST_FACTOR * count, MAX_REST_MS);
        int64_t own_ms = watch->rested_ms + MAX(rest_ms, MIN_REST_MS);
        if (!watch->is_last && own_ms <= due_ms) {
            due = watch;
            due_ms = own_ms;
        }
    }
    if (due)
        begin(due);
}

bool ray_task_watches_are_counting(const struct ray *ray, const struct job *job)
{
    for (const struct task_watch *watch = ray->task_watches; watch; watch = watch->next)
        if (watch->call && (!job || watch->job == job))
            return true;
    return false;
}

/* Somebody else's job may have ended before raytop looked. */
static void count_ended(struct ray *ray, struct job *job, const char *ray_id)
{
    if (job->kind == JOB_SUBMITTED || !job_has_ended(job) ||
        json_get_bool(job->notes, NOTE_COUNTED) || ray_task_watches_are_counting(ray, job))
        return;
    struct task_watch *watch = watch_new(ray, job, ray_id);
    watch->is_last = watch->is_ownerless = true;
    watch->census.driver_ended_ms = job->ended_ms;
    begin(watch);
}

void ray_task_watches_hasten(struct ray *ray, struct job *job)
{
    if (ray->failing_since_ms || !ray->cache.is_running)
        return;
    int64_t now_ms = clock_now_ms();
    size_t started = 0;
    for (struct task_watch *watch = ray->task_watches; watch; watch = watch->next) {
        int64_t rest_ms = MAX(watch->cost_ms * ASKED_REST_FACTOR, ASKED_REST_MS);
        if (watch->call || watch->is_last || (job && watch->job != job) ||
            (watch->began_ms && now_ms - watch->rested_ms < rest_ms) || started++ >= MAX_AT_ONCE)
            continue;
        begin(watch);
    }
    const struct ray_list *list = ray_cache_list(&ray->cache, FEED_JOBS);
    for (size_t i = list->count, seen = 0; i-- > 0 && seen < MAX_ENDED_AT_ONCE;) {
        const struct ray_job *row = (const struct ray_job *)list->rows + i; /* the newest first */
        struct job *ended = *row->id ? ray_find_job(ray, row->id) : NULL;
        if (ended && job_has_ended(ended) && (!job || ended == job)) {
            count_ended(ray, ended, row->id);
            seen++;
        }
    }
}

void ray_task_watches_forget(struct ray *ray, const struct job *job)
{
    struct task_watch *watch, *next;
    DL_FOREACH_SAFE (ray->task_watches, watch, next)
        if (watch->is_ownerless && (!job || watch->job == job))
            watch_release(watch);
}

void ray_task_watches_end_job(void *ray, struct job *job)
{
    job_drop_note(job, NOTE_EARLIER);
}

/* The news is late, so a job that has just begun is spared what another may have left. */
void ray_task_watches_note_store(struct ray *ray, const struct node *node, int64_t spilled_bytes,
                                 bool is_full)
{
    int64_t now_ms = clock_now_ms();
    for (struct task_watch *watch = ray->task_watches; watch; watch = watch->next) {
        if (watch->is_ownerless || (now_ms - watch->opened_ms < STORE_LAG_MS &&
                                    now_ms - ray->task_watch_closed_ms < STORE_LAG_MS))
            continue;
        struct task_record *store = task_record_at(&watch->store);
        if (!store->store.node)
            store->store.node = xstrdup(node->name);
        store->store.spilled_bytes += spilled_bytes;
        store->store.was_full |= is_full;
        publish(ray, watch->job);
    }
}
