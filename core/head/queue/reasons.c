/* Keeping the reasons of waiting jobs fresh, a few at a time. */
#include "core/head/queue/private.h"

#include <stdlib.h>
#include <sys/param.h>
#include <utlist.h>

#include "core/head/queue/elements.h"
#include "core/head/queue/outlook.h"
#include "core/head/queue/sharing.h"
#include "core/head/server/capacity.h"
#include "core/model/verdict/verdict.h"
#include "lib/clock.h"
#include "lib/timer.h"

enum {
    EXPLAIN_GAP_MS = 200,
    EXPLAINED_AT_ONCE = 1000,
    REST_TIMES = 50, /* a queue too long for one go takes at most this part of the core's time */
};

struct sched_demand queue_demand(const struct job *job)
{
    return (struct sched_demand){.shape = job->shape,
                                 .count = job->spec.gang,
                                 .together = job->spec.gang > 0,
                                 .selector = job->entry ? job->entry->course->selector : NULL};
}

void queue_explain(struct queue *queue, struct job *job)
{
    if (job->progress->elements_why.text)
        why_clear(&job_progress(job)->elements_why);
    if (job->state == JOB_RUNNING && job->spec.options->array.count && job->entry &&
        job->entry->work)
        sched_work_why(job->entry->work, &job_progress(job)->elements_why);
    if (!queue || !job->entry || !job->entry->work || job->state != JOB_PENDING ||
        (job->entry->retries_wait && !elements_waiting(job, false)))
        return;
    struct why why = {0};
    sched_work_why(job->entry->work, &why);
    struct sched_demand work = queue_demand(job);
    const struct core *core = queue->core;
    /* The planner has not seen what a limit holds, or what room is being made for. */
    if (why_is(&why, "limit") && core->capacity)
        core->capacity->fits_nowhere(core->autoscaler, &work, &why);
    else if (!why_is(&why, "limit") && !why_is(&why, "making_room"))
        CORE_NOTIFY(queue->core, on_explain, &work, &why);
    if (job->spec.options->array.count) /* without what befell another element */
        why_copy(&job_progress(job)->elements_why, &why);
    sharing_explain(job, &why);
    if (why_share(&job->why, &why))
        state_show(&queue->core->state, &job->entity);
    why_clear(&why);
    outlook_show(job);
}

void queue_explain_run(struct run *run, const struct why *why)
{
    if (why_copy(&run->delay, why))
        entry_due(run->job->entry);
}

void reasons_of_running(struct job *job)
{
    const struct run *run = job->runs;
    while (run && !run->delay.text)
        run = run->job_next;
    /* An array is under way as long as any element is. */
    for (const struct run *other = job->runs; run && job->spec.options->array.count && other;
         other = other->job_next)
        run = other->delay.text ? run : NULL;
    why_copy(&job->why, run ? &run->delay : &job->entry->course->verdict);
}

void queue_set_verdict(struct job *job, const struct why *why)
{
    struct queue_entry *entry = job->entry;
    bool is_shown = !job->why.text || verdict_has_code(&job->why);
    why_copy(&entry_course(entry)->verdict, why);
    if (is_shown && why_copy(&job->why, why))
        state_show(&entry->queue->core->state, &job->entity);
}

void queue_each_running(struct queue *queue, void (*visit)(void *data, struct job *job), void *data)
{
    for (struct job *job = queue->core->state.in_state[JOB_RUNNING]; job; job = job->state_next)
        if (job->entry && job->state == JOB_RUNNING)
            visit(data, job);
}

int64_t queue_jobs_ahead(const struct job *job)
{
    return job->entry && job->entry->work ? sched_work_ahead(job->entry->work) : 0;
}

void queue_explain_soon(struct queue *queue)
{
    bool is_resting = queue->unexplained > 0; /* the timer is running */
    queue->unexplained = queue->core->state.job_counts[JOB_PENDING] ? queue->entry_count : 0;
    if (queue->unexplained && (!is_resting || queue->entry_count <= EXPLAINED_AT_ONCE))
        timer_within(queue->explaining, EXPLAIN_GAP_MS);
}

void reasons_refresh_some(void *data)
{
    struct queue *queue = data;
    int64_t began_us = clock_monotonic_us();
    for (int i = 0; i < EXPLAINED_AT_ONCE && queue->unexplained && queue->entries; i++) {
        struct queue_entry *entry = queue->entries;
        DL_DELETE(queue->entries, entry);
        DL_APPEND(queue->entries, entry);
        queue_explain(queue, entry->job);
        queue->unexplained--;
    }
    int64_t rest_ms = queue->entry_count > EXPLAINED_AT_ONCE
                          ? (clock_monotonic_us() - began_us) * REST_TIMES / 1000
                          : 0;
    queue->unexplained = queue->entries ? queue->unexplained : 0;
    if (queue->unexplained)
        timer_start(queue->explaining, MAX(EXPLAIN_GAP_MS, rest_ms));
}
