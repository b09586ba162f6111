/* What keeps a job from asking for resources at all: other jobs, a hold, or the time of its
 * --begin. The scheduler and the planner never hear of such a job, so it reserves and launches
 * nothing. Its owner stays, and with it the job's place in the order of arrival. */
#include "core/head/queue/private.h"

#include <sys/param.h>

#include "core/head/queue/elements.h"
#include "lib/clock.h"
#include "lib/timer.h"

/* Timers stand still while a machine is suspended, and --begin goes by the calendar. */
enum { LOOK_AT_CLOCK_MS = 10000 };

static bool may_be_waiting(const struct job *job)
{
    return !job->started_ms && !job->runs && !job->progress->cancel.by;
}

static void follow(struct queue_entry *entry, const struct strv *ids)
{
    for (size_t i = 0; i < ids->count; i++) {
        const struct job *before = state_job(&entry->queue->core->state, ids->items[i]);
        if (before && before->entry)
            strv_add(&entry_course(before->entry)->dependents, entry->job->id);
    }
}

void gates_enter(struct queue_entry *entry)
{
    entry->gates_passed = 0;
    follow(entry, &entry->job->spec.options->after);
    follow(entry, &entry->job->spec.options->after_any);
}

/* One that is no longer kept succeeded, or this job would have ended with it. */
const struct job *gates_failed_before(const struct queue_entry *entry)
{
    const struct job *job = entry->job;
    for (size_t i = 0; i < job->spec.options->after.count && may_be_waiting(job); i++) {
        const struct job *before =
            state_job(&entry->queue->core->state, job->spec.options->after.items[i]);
        if (before && before->state > JOB_SUCCEEDED)
            return before;
    }
    return NULL;
}

static bool awaits(struct queue_entry *entry, struct why *why)
{
    const struct strv *after = &entry->job->spec.options->after,
                      *any = &entry->job->spec.options->after_any;
    for (; entry->gates_passed < after->count + any->count && may_be_waiting(entry->job);
         entry->gates_passed++) {
        size_t at = entry->gates_passed;
        const char *id = at < after->count ? after->items[at] : any->items[at - after->count];
        const struct job *before = state_job(&entry->queue->core->state, id);
        if (before && before->entry && !job_has_ended(before)) {
            why_set(why, "dependency", "waits for %s to %s", before->entry->title,
                    at < after->count ? "succeed" : "end");
            return true;
        }
    }
    return false;
}

/* A job may follow very many, and a review would go through them all and store them all again. */
void gates_note_end(struct queue_entry *entry, const struct job *before)
{
    struct job *job = entry->job;
    struct why why = {0};
    if ((before->state != JOB_SUCCEEDED && job->spec.options->after.count) || !awaits(entry, &why))
        entry_due(entry);
    else if (!job->progress->hold.by && why_copy(&job->why, &why))
        state_show(&entry->queue->core->state, &job->entity);
    why_clear(&why);
}

static void on_clock(void *data)
{
    struct queue_entry *entry = ((struct job *)data)->entry;
    int64_t left_ms = entry->job->spec.options->begin_ms - clock_now_ms();
    if (left_ms > 0)
        timer_start(entry->course->beginning, MIN(left_ms, LOOK_AT_CLOCK_MS));
    else
        entry_due(entry);
}

static bool is_early(struct queue_entry *entry, struct why *why)
{
    int64_t begin_ms = entry->job->spec.options->begin_ms;
    if (begin_ms <= clock_now_ms())
        return false;
    if (!entry->course->beginning)
        entry_course(entry)->beginning = timer_new(entry->queue->core->loop, on_clock, entry->job);
    timer_start(entry->course->beginning, MIN(begin_ms - clock_now_ms(), LOOK_AT_CLOCK_MS));
    why_set(why, "begin", "is to begin in " WHY_UNTIL, begin_ms);
    return true;
}

bool gates_are_shut(struct queue_entry *entry, struct why *why)
{
    const struct job *job = entry->job;
    if (!elements_waiting(job, true))
        return false;
    if (job->progress->hold.by)
        why_set(why, "held", "held by %s for " WHY_SINCE "; `raytop release %s` lets it go on",
                job->progress->hold.by, job->progress->hold.since_ms, job->id);
    return job->progress->hold.by || awaits(entry, why) || is_early(entry, why);
}
