/* Which ended jobs are removed, with their logs and results, and when. Both limits go by a job's
 * end. The count never removes one whose results were not fetched, and age does so only once a
 * warning has stood for a while. JOB.DELETE spares such results too. */
#include "core/head/queue/private.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#include "core/model/state/endings.h"
#include "lib/clock.h"
#include "lib/json.h"
#include "lib/text.h"
#include "lib/timer.h"

#define NOTE_WARNED "expiry_warned"
#define WARNING_KEY "queue/expiring"

enum {
    HURRIED_GAP_MS = 200,
    REMOVED_AT_ONCE = 1000,
    MAX_NOTICE_MS = 7 * 24 * 3600 * 1000,
    MAX_NAMED = 5,
};

struct sweep {
    struct queue *queue;
    int64_t now_ms;
    struct job **counted; /* toward keep_jobs */
    size_t count, capacity;
    int64_t expiring, first_expiry_ms;
    const struct job *named[MAX_NAMED]; /* the oldest of those that are expiring */
};

static bool remove_now(struct queue *queue, struct job *job)
{
    if (!results_delete(queue->core->results, job))
        return false;
    CORE_NOTIFY(queue->core, on_job_removed, job);
    core_savef(queue->core, NULL, "job/%s", job->id);
    if (job_spec_has_long_array(&job->spec))
        core_savef(queue->core, NULL, "array/%s", job->id);
    for (int64_t page = -1; (page = endings_next_page(job, page + 1)) >= 0;)
        core_savef(queue->core, NULL, "endings/%s/%" PRId64, job->id, page);
    state_remove_job(&queue->core->state, job);
    return true;
}

static void doom(struct sweep *sweep, const struct job *job)
{
    /* One that has only just ended stays for those who are waiting to read of it. */
    if (sweep->now_ms - job->ended_ms >= RETENTION_GAP_MS)
        strv_add(&sweep->queue->doomed.ids, job->id);
}

void retention_reconsider(struct queue *queue)
{
    strv_free(&queue->doomed.ids);
    queue->doomed.done = 0;
}

/* Very many go over several turns, without a new sweep for each turn. */
static void remove_some(struct queue *queue)
{
    for (int i = 0; i < REMOVED_AT_ONCE && queue->doomed.done < queue->doomed.ids.count; i++) {
        struct job *job =
            state_job(&queue->core->state, queue->doomed.ids.items[queue->doomed.done++]);
        if (job && !job->entry && !results_are_unfetched(job))
            remove_now(queue, job);
    }
    if (queue->doomed.done == queue->doomed.ids.count)
        retention_reconsider(queue);
}

/* A job that cannot be removed yet is marked, and a later sweep removes it. */
void queue_finish_delete(struct queue *queue, struct request *request)
{
    struct job *job = request_job(request);
    if (!job)
        return;
    bool has_results = results_are_unfetched(job);
    core_event(queue->core, EVENT_INFO, "job_deleted", NULL, job, "job %s was deleted by %s",
               job->id, request_by(request->body));
    json_set_bool(job_notes(job), JOB_NOTE_DELETED, true);
    state_drop_submission_id(&queue->core->state, job);
    state_save(&queue->core->state, &job->entity);
    if (!has_results)
        remove_now(queue, job);
    request_reply_stored(request, json_pack("{sb}", "has_results", has_results), NULL);
}

void retention_serve_delete(void *data, struct request *request)
{
    struct engine *engine = request->core->engine;
    struct job *job = request_own_job(request);
    if (!job)
        return;
    json_set_text(request->body, "job", job->id); /* its name may come to mean another */
    if (!job_has_ended(job))
        request_failf(request, "job %s has not ended; `raytop job stop %s` stops it", job->id,
                      job->id);
    else if (!engine->ops->take_delete_request ||
             !engine->ops->take_delete_request(engine, job, request))
        queue_finish_delete(data, request);
}

static void add_named(struct sweep *sweep, const struct job *job)
{
    size_t place = (size_t)MIN(sweep->expiring, MAX_NAMED);
    for (; place > 0 && sweep->named[place - 1]->number > job->number; place--)
        if (place < MAX_NAMED)
            sweep->named[place] = sweep->named[place - 1];
    if (place < MAX_NAMED)
        sweep->named[place] = job;
}

/* The notice runs from the warning, so a cluster that was down for long loses nothing at `up`. */
static void consider_unfetched(struct sweep *sweep, struct job *job)
{
    struct core *core = sweep->queue->core;
    int64_t notice_ms = MIN(core->config->keep_jobs_for_ms / 2, MAX_NOTICE_MS);
    int64_t expiry_ms = job->ended_ms + core->config->keep_jobs_for_ms;
    int64_t warned_ms = json_get_int(job->notes, NOTE_WARNED, 0);
    bool is_near = sweep->now_ms >= expiry_ms - notice_ms;
    if (is_near != (warned_ms != 0)) { /* keep_jobs_for may also have been raised */
        warned_ms = is_near ? sweep->now_ms : 0;
        json_set_int(job_notes(job), NOTE_WARNED, warned_ms);
        state_save(&core->state, &job->entity);
    }
    if (!is_near)
        return;
    expiry_ms = MAX(expiry_ms, warned_ms + notice_ms);
    if (sweep->now_ms >= expiry_ms && warned_ms < sweep->now_ms) {
        if (results_delete(core->results, job) || !results_are_unfetched(job))
            core_event(core, EVENT_WARNING, "results_expired", NULL, job,
                       "the results of job %s, which were never fetched, are deleted: "
                       "raytop.keep_jobs_for has passed",
                       job->id);
        return;
    }
    add_named(sweep, job);
    sweep->first_expiry_ms = sweep->expiring++ ? MIN(sweep->first_expiry_ms, expiry_ms) : expiry_ms;
}

static void warn(const struct sweep *sweep)
{
    if (!sweep->expiring) {
        core_clear_warning(sweep->queue->core, WARNING_KEY);
        return;
    }
    struct buf names = {0};
    for (int i = 0; i < MIN(sweep->expiring, MAX_NAMED); i++)
        buf_printf(&names, "%s%s", i ? ", " : "", sweep->named[i]->id);
    core_warn(sweep->queue->core, WARNING_KEY, "results_expiring",
              "the results of job%s %s%s were never fetched, and raytop.keep_jobs_for deletes %s "
              "in " WHY_UNTIL "; `raytop fetch --all JOB` brings them",
              text_plural(sweep->expiring), names.data,
              sweep->expiring > MAX_NAMED ? " and others" : "",
              sweep->expiring > 1 ? "the first" : "them", sweep->first_expiry_ms);
    buf_free(&names);
}

static int by_end(const void *left, const void *right)
{
    const struct job *a = *(struct job *const *)left, *b = *(struct job *const *)right;
    if (a->ended_ms != b->ended_ms)
        return a->ended_ms < b->ended_ms ? -1 : 1;
    return a->number < b->number ? -1 : 1;
}

static void consider(struct sweep *sweep, struct job *job)
{
    if (results_are_unfetched(job))
        consider_unfetched(sweep, job);
    else if (sweep->now_ms - job->ended_ms >= sweep->queue->core->config->keep_jobs_for_ms ||
             json_get_bool(job->notes, JOB_NOTE_DELETED))
        doom(sweep, job);
    else /* NOLINTNEXTLINE(bugprone-sizeof-expression): an array of pointers */
        *ARRAY_PUSH(sweep->counted, sweep->count, sweep->capacity) = job;
}

static void sweep_ended(struct queue *queue)
{
    struct sweep sweep = {.queue = queue, .now_ms = clock_now_ms()};
    const struct core *core = queue->core;
    for (enum job_state state = JOB_SUCCEEDED; state <= JOB_ENDED; state++)
        for (struct job *job = core->state.in_state[state]; job; job = job->state_next)
            consider(&sweep, job);
    if (sweep.counted && sweep.count > (size_t)core->config->keep_jobs) {
        qsort(sweep.counted, sweep.count, sizeof(struct job *), by_end);
        for (size_t i = 0; i < sweep.count - (size_t)core->config->keep_jobs; i++)
            doom(&sweep, sweep.counted[i]);
    }
    warn(&sweep);
    free(sweep.counted);
}

void retention_prune(void *data)
{
    struct queue *queue = data;
    if (!queue->doomed.ids.count)
        sweep_ended(queue);
    remove_some(queue);
    timer_start(queue->pruning, queue->doomed.ids.count ? HURRIED_GAP_MS : RETENTION_GAP_MS);
}
