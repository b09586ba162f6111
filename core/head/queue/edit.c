/* Giving a job another spec. It keeps its id, its place in the order of arrival, and the jobs that
 * follow it. submit.c reads and checks the spec, as it does a new job's. */
#include "core/head/queue/private.h"

#include <stdlib.h>

#include "core/head/queue/sharing.h"
#include "core/head/server/report.h"
#include "core/model/state/amendment.h"
#include "lib/clock.h"
#include "lib/json.h"
#include "lib/text.h"

/* That keeps dependencies free of circles. */
static int check_order(const struct state *state, const struct job *job, const struct strv *ids,
                       struct error *error)
{
    for (size_t i = 0; i < ids->count; i++) {
        const struct job *before = state_job(state, ids->items[i]);
        if (before && before->number >= job->number)
            return error_usage(error,
                               "job %s can follow only jobs that were submitted before it; to "
                               "follow job %s, resubmit it",
                               job->id, before->id);
    }
    return 0;
}

static int check_time_limit(const struct job *job, int64_t limit_ms, struct error *error)
{
    for (const struct run *run = job->runs; run && limit_ms != job->spec.time_limit_ms;
         run = run->job_next) {
        int64_t age_ms = clock_now_ms() - run->started_ms;
        if (why_is(&run->stop, "time_limit") && !job->spec.options->array.count)
            return error_set(error, "job %s has passed its time limit, and is being stopped",
                             job->id);
        if (limit_ms && limit_ms <= age_ms && !run->stop.text)
            return error_set(error,
                             "job %s has run for %s, so a time limit of %s would end it now; the "
                             "limit counts from its start, and +%s adds to it",
                             job->id, text_duration(age_ms).text, text_duration(limit_ms).text,
                             text_duration(limit_ms).text);
    }
    return 0;
}

/* Leaves the old spec in `spec`. Who a job belongs to and its ids do not change. */
static void exchange(struct job *job, struct job_spec *spec)
{
    struct job_spec old = job->spec;
    xstrset(&spec->user, old.user);
    xstrset(&spec->token, old.token);
    xstrset(&job_spec_options(spec)->submission_id, old.options->submission_id);
    job_spec_seal(spec);
    job->spec = *spec;
    *spec = old;
}

static void apply(struct queue *queue, struct job *job, struct job_spec *spec)
{
    entry_withdraw(job->entry);
    exchange(job, spec);
    if (!text_equal(job->spec.name, spec->name)) {
        job_names_move(&queue->core->state.names, job, spec->name);
        queue_rename(job);
    }
    if (!job->runs)
        queue_shape(queue, job);
    if (job->spec.priority != spec->priority) {
        sched_owner_set_priority(job->owner, job->spec.priority);
        json_set_bool(job_notes(job), JOB_NOTE_PRIORITY_CHANGED, true);
    }
    for (struct run *run = job->runs; run && job->spec.time_limit_ms != spec->time_limit_ms;
         run = run->job_next)
        run_change_time_limit(run);
    if (!job->progress->started &&
        (job_spec_has_long_array(spec) || job_spec_has_long_array(&job->spec)))
        core_savef(queue->core, job_spec_long_array(&job->spec), "array/%s", job->id);
    sharing_describe_job(job);
    gates_enter(job->entry);
    entry_due(job->entry);
}

static void record(struct core *core, struct job *job, const char *by, const char *changes)
{
    char *title = queue_title_for(job, by);
    core_event(core, EVENT_INFO, "job_edited", NULL, job, "%s changed %s: its %s", by, title,
               changes);
    amendment_record(job, by, changes, clock_now_ms());
    state_save(&core->state, &job->entity);
    core_wake(core);
    free(title);
}

json_t *edit_job(struct queue *queue, struct job *job, struct job_spec *spec, const char *by,
                 struct error *error)
{
    const struct state *state = &queue->core->state;
    struct buf changes = {0};
    json_t *answer = NULL;
    if (!spec->name)
        spec->name = xstrdup(job->spec.name);
    if (amendment_describe(job, spec, &changes, error) == 0 &&
        check_order(state, job, &spec->options->after, error) == 0 &&
        check_order(state, job, &spec->options->after_any, error) == 0 &&
        check_time_limit(job, spec->time_limit_ms, error) == 0) {
        if (changes.length) {
            record(queue->core, job, by, changes.data);
            apply(queue, job, spec);
        }
        answer = report_job(job, clock_now_ms());
        json_set_text(answer, "changed", changes.data);
    }
    buf_free(&changes);
    return answer;
}

void edit_priority(struct queue *queue, struct job *job, int priority, const char *by)
{
    char *change = xasprintf("priority from %d to %d", job->spec.priority, priority);
    if (priority != job->spec.priority) {
        record(queue->core, job, by, change);
        json_set_bool(job_notes(job), JOB_NOTE_PRIORITY_CHANGED, true);
    }
    job->spec.priority = priority;
    sched_owner_set_priority(job->owner, priority);
    free(change);
}
