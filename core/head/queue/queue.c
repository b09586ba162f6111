/* A job's way from its entry to its end. */
#include "core/head/queue/private.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/param.h>
#include <utlist.h>

#include "core/head/queue/elements.h"
#include "core/head/queue/outlook.h"
#include "core/head/queue/sharing.h"
#include "core/model/state/shapes.h"
#include "core/model/state/task_record.h"
#include "lib/clock.h"
#include "lib/json.h"
#include "lib/pool.h"
#include "lib/text.h"
#include "lib/timer.h"

static const struct entry_course no_course = {.range = 1};

struct sched *queue_sched(const struct queue *queue)
{
    return queue->sched;
}

const char *queue_job_title(const struct job *job)
{
    return job->entry ? job->entry->title : NULL;
}

struct entry_course *entry_course(struct queue_entry *entry)
{
    if (entry->course == &no_course)
        entry->course = memcpy(xmalloc(sizeof no_course), &no_course, sizeof no_course);
    return (struct entry_course *)entry->course;
}

void entry_due(struct queue_entry *entry)
{
    if (!entry->due_prev)
        DL_APPEND2(entry->queue->due, entry, due_prev, due_next);
    entry->is_stored_as_is = false;
    core_wake(entry->queue->core);
}

static void not_due(struct queue_entry *entry)
{
    if (entry->due_prev)
        DL_DELETE2(entry->queue->due, entry, due_prev, due_next);
    entry->due_prev = NULL;
}

static void on_grant(void *data, struct sched_grant *grant)
{
    struct queue_entry *entry = data;
    struct queue *queue = entry->queue;
    entry_course(entry)->granted++;
    *ARRAY_PUSH(queue->grants, queue->grant_count, queue->grant_capacity) =
        (struct queue_grant){entry, grant};
}

void entry_request(const struct queue_entry *entry, struct sched_request *request)
{
    *request = (struct sched_request){
        .kind = SCHED_JOB,
        .shape = resources_copy(entry->job->shape),
        .selector = placing_selector(entry->job->entry),
        .together = entry->job->spec.gang > 0,
        .is_array = entry->job->spec.options->array.count > 0,
        .time_limit_ms = entry->job->spec.time_limit_ms,
        .on_grant = on_grant,
        .data = entry->job->entry,
    };
}

/* Gives a job its owner, and a copy of `entry` that ends with its title. */
static void seat(const struct queue_entry *entry)
{
    struct job *job = entry->job;
    struct buf title = {0};
    buf_printf(&title, "job %s (", job->id);
    text_clean(&title, job->spec.name);
    buf_add_char(&title, ')');
    size_t size = offsetof(struct queue_entry, title) + title.length + 1;
    job->entry = memcpy(xmalloc(size), entry, offsetof(struct queue_entry, title));
    memcpy(job->entry->title, title.data, title.length + 1);
    buf_free(&title);
    DL_APPEND(entry->queue->entries, job->entry);
    job->owner = sched_owner_add(entry->queue->sched, job->entry->title, job->spec.user,
                                 job->spec.priority, job->number);
    sharing_describe_job(job);
}

static void queue_enter(struct queue *queue, struct job *job)
{
    seat(&(struct queue_entry){.queue = queue, .job = job, .course = &no_course});
    queue->entry_count++;
    gates_enter(job->entry);
}

void entry_withdraw(struct queue_entry *entry)
{
    if (entry->work)
        sched_work_remove(entry->work);
    entry->work = NULL;
}

static void unseat(struct queue_entry *entry)
{
    not_due(entry);
    entry_withdraw(entry);
    sched_owner_remove(entry->job->owner);
    DL_DELETE(entry->queue->entries, entry);
}

void queue_rename(struct job *job)
{
    struct queue_entry *old = job->entry;
    unseat(old);
    seat(old);
    free(old);
}

static void course_free(struct entry_course *course)
{
    timer_free(course->beginning);
    pool_abandon(course->inquest);
    why_clear(&course->verdict);
    strv_free(&course->dependents);
    json_decref(course->selector);
    free(course);
}

static void leave(struct queue_entry *entry)
{
    struct job *job = entry->job;
    assert(!job->runs && !entry->course->granted);
    unseat(entry);
    entry->queue->entry_count--;
    if (entry->course != &no_course)
        course_free(entry_course(entry));
    free(entry);
    job->owner = NULL;
    job->entry = NULL;
}

void queue_add_job(struct queue *queue, struct job *job)
{
    state_add_job(&queue->core->state, job);
    state_save(&queue->core->state, &job->entity);
    if (!job_has_ended(job))
        queue_enter(queue, job);
}

void queue_end_job(struct queue *queue, struct job *job, enum job_state state, int exit_code,
                   const struct why *why)
{
    struct core *core = queue->core;
    struct queue_entry *entry = job->entry;
    if (!entry)
        return;
    job->state = state;
    job->exit_code = exit_code;
    if (!job->ended_ms)
        job->ended_ms = clock_now_ms();
    why_copy(&job->why, why);
    int64_t failed_tasks = task_record_total(job->progress->tasks).failed;
    if (state == JOB_SUCCEEDED && failed_tasks && why->text)
        why_set(&job->why, why->code, "%s, but %" PRId64 " of its tasks failed", why->text,
                failed_tasks);
    why = &job->why;
    state_save(&core->state, &job->entity);
    bool says_state = state == JOB_CANCELLED && why->text && text_starts_with(why->text, "cancel");
    core_event(core, state == JOB_FAILED ? EVENT_FAILURE : EVENT_INFO, "job_ended", NULL, job,
               "%s %s%s%s", entry->title, says_state ? "was" : job_state_name(state),
               says_state  ? " "
               : why->text ? ": "
                           : "",
               why->text ? why->text : "");
    results_end_job(core->results, job);
    CORE_NOTIFY(core, on_job_ended, job);
    for (size_t i = 0; i < entry->course->dependents.count; i++) {
        const struct job *waiting = state_job(&core->state, entry->course->dependents.items[i]);
        if (waiting && waiting->entry)
            gates_note_end(waiting->entry, job);
    }
    leave(entry);
    core_wake(core);
}

static void conclude(struct queue_entry *entry, const struct job *failed_before)
{
    struct why why = {0};
    int exit_code = -1;
    enum job_state state = JOB_FAILED;
    if (failed_before)
        why_set(&why, "dependency", "it was to follow job %s, which %s", failed_before->id,
                failed_before->state == JOB_FAILED      ? "failed"
                : failed_before->state == JOB_CANCELLED ? "was cancelled"
                                                        : "ended with an unknown status");
    else
        state = elements_final_state(entry->job, &exit_code, &why);
    cause_conclude(entry->job, &why);
    int64_t finished_ms =
        MAX(entry->course->finished_ms, json_get_time(entry->job->notes, NOTE_FINISHED));
    job_drop_note(entry->job, NOTE_FINISHED);
    entry->job->ended_ms = entry->job->progress->cancel.by ? 0 : finished_ms;
    queue_end_job(entry->queue, entry->job, state, exit_code, &why);
    why_clear(&why);
}

static void ask_for_resources(struct queue_entry *entry)
{
    struct job *job = entry->job;
    entry->retries_wait = !job->progress->cancel.by && job->progress->retry_count &&
                          (job->spec.options->array.count || !job->runs) &&
                          results_delay_retries(job);
    int64_t count = elements_startable(job, !entry->retries_wait);
    if (job->spec.gang) /* another attempt waits until every rank of the last is gone */
        count = job->runs ? 0 : count * job->spec.gang;
    if (!entry->work && count) {
        struct sched_request request;
        entry_request(entry, &request);
        entry->work = sched_work_add(job->owner, &request);
    }
    if (entry->work)
        sched_work_set_count(entry->work, count);
}

/* Decides what follows for a job whose runs, progress or dependencies have changed. */
static void review(struct queue_entry *entry)
{
    struct job *job = entry->job;
    struct core *core = entry->queue->core;
    const struct job *before = gates_failed_before(entry);
    if (!entry->is_stored_as_is)
        state_save(&core->state, &job->entity);
    bool is_finished = !job->runs && !elements_waiting(job, true);
    bool has_cause = cause_settle(entry);
    if (before || (is_finished && (results_settle(job) || entry->ends_at_once) && has_cause)) {
        conclude(entry, before);
        return;
    }
    struct why gate = {0};
    if (!is_finished && gates_are_shut(entry, &gate))
        entry_withdraw(entry);
    else
        ask_for_resources(entry);
    job->state = job->runs || is_finished ? JOB_RUNNING : JOB_PENDING;
    state_show(&core->state, &job->entity); /* which counts it under its new state */
    if (gate.text)
        why_share(&job->why, &gate);
    else if (job->state == JOB_RUNNING)
        reasons_of_running(job);
    else if (entry->retries_wait)
        why_set(&job->why, "results", "its next attempt waits for the results of the last");
    why_clear(&gate);
    if (job->runs && !job->started_ms) {
        job->started_ms = job->runs->started_ms;
        core_event(core, EVENT_INFO, "job_started", job->runs->node, job, "%s started on %s%s",
                   entry->title, job->runs->node->name,
                   job->progress->nodes.count > 1 ? " and others" : "");
    }
}

static void review_due(struct queue *queue, struct strv *pending)
{
    while (queue->due) {
        struct queue_entry *entry = queue->due;
        struct job *job = entry->job;
        not_due(entry);
        review(entry);
        if (job->entry)
            outlook_show(job);
        if (job->state == JOB_PENDING)
            strv_add(pending, job->id);
    }
}

static void on_schedule(void *data)
{
    struct queue *queue = data;
    struct strv pending = {0};
    review_due(queue, &pending);
    sched_pass(queue->sched, clock_now_ms());
    for (size_t i = 0; i < queue->grant_count; i++) {
        struct queue_entry *entry = queue->grants[i].entry;
        entry_course(entry)->granted--;
        run_launch(entry, queue->grants[i].grant);
        entry_due(entry);
    }
    queue->grant_count = 0;
    sharing_stop_victims(queue->sharing);
    review_due(queue, &pending);
    for (size_t i = 0; i < pending.count; i++)
        queue_explain(queue, state_job(&queue->core->state, pending.items[i]));
    strv_free(&pending);
    queue_explain_soon(queue);
}

int queue_cancel(struct queue *queue, struct job *job, const char *by, int64_t grace_ms,
                 struct error *error)
{
    struct engine *engine = queue->core->engine;
    if (!job->entry)
        return 0;
    /* There is nothing left to stop but the wait for its results. */
    if (job->kind == JOB_SUBMITTED && job->started_ms && !job->runs &&
        !elements_waiting(job, true)) {
        job->entry->ends_at_once = true;
        entry_due(job->entry);
        return 0;
    }
    bool is_first = !job->progress->cancel.by;
    if (is_first)
        job_progress(job)->cancel.by = xstrdup(by);
    job_progress(job)->cancel.grace_ms = grace_ms;
    if (job->kind != JOB_SUBMITTED && engine->ops->job_stop(engine, job, grace_ms, error) < 0) {
        if (is_first)
            xstrset(&job_progress(job)->cancel.by, NULL);
        return -1;
    }
    state_save(&queue->core->state, &job->entity);
    struct why why = {0};
    why_set(&why, "cancelled", "was cancelled");
    for (struct run *run = job->runs; run; run = run->job_next)
        run_halt(run, &why, grace_ms);
    why_clear(&why);
    if (job->kind == JOB_SUBMITTED)
        entry_due(job->entry);
    return 0;
}

static void on_job_asked(void *data, struct job *job)
{
    queue_explain(data, job);
}

struct resources queue_add_defaults(const struct core *core, const struct resources *given)
{
    double cpus = core->engine->traits->default_cpus;
    struct resources shape = resources_copy(given);
    if (cpus > 0 && !resources_has(&shape, "CPU"))
        resources_set(&shape, "CPU", resource_amount("CPU", cpus));
    return shape;
}

void queue_shape(const struct queue *queue, struct job *job)
{
    struct resources shape = queue_add_defaults(queue->core, job->spec.resources);
    shapes_set(&job->shape, &shape);
}

/* Jobs submitted before the engine was chosen were given the other one's defaults. */
static void on_config(void *data)
{
    struct queue *queue = data;
    retention_reconsider(queue);
    for (struct node *node = queue->core->state.nodes; node; node = node->hh.next)
        if (node->ledger)
            nodes_label(queue->core, node);
    for (struct queue_entry *entry = queue->entries; entry; entry = entry->next) {
        struct job *job = entry->job;
        if (job->kind != JOB_SUBMITTED || job->started_ms)
            continue;
        struct resources before = resources_copy(job->shape);
        queue_shape(queue, job);
        if (resources_equal(&before, job->shape))
            continue;
        entry_withdraw(entry);
        entry_due(entry);
    }
}

static void on_results(void *data, struct job *job)
{
    if (job->entry && job->kind == JOB_SUBMITTED && (!job->runs || job->entry->retries_wait))
        entry_due(job->entry);
}

struct queue *queue_open(struct core *core)
{
    struct queue *queue = xcalloc(1, sizeof *queue);
    queue->core = core;
    queue->sched = sched_new(core->config->lending);
    queue->observer = (struct core_observer){
        .data = queue,
        .on_node_usability = nodes_update,
        .on_node_leaving = nodes_note_leaving,
        .on_node_unused = nodes_drop,
        .on_job_asked = on_job_asked,
        .on_results = on_results,
        .on_config = on_config,
        .on_schedule = on_schedule,
    };
    core_observe(core, &queue->observer);
    server_add_verbs(core->server, queue_verbs, queue);
    queue->sharing = sharing_open(queue);
    queue->outlook = outlook_open(queue);
    server_add_verbs(core->server, control_verbs, queue);

    for (struct node *node = core->state.nodes; node; node = node->hh.next)
        nodes_update(queue, node);
    for (struct job *job = core->state.jobs; job; job = job->next)
        if (!job_has_ended(job))
            queue_enter(queue, job);
    const char *key;
    json_t *record;
    json_object_foreach (core_saved(core), key, record)
        if (text_starts_with(key, "run/"))
            run_restore(queue, key + strlen("run/"), record);
    queue->explaining = timer_new(core->loop, reasons_refresh_some, queue);
    queue->pruning = timer_new(core->loop, retention_prune, queue);
    timer_start(queue->pruning, RETENTION_GAP_MS);
    return queue;
}

void queue_resume(struct queue *queue)
{
    struct run *run, *next;
    HASH_ITER (hh, queue->runs, run, next) {
        run->is_started = !run->is_preparing; /* the last core may have got that far */
        if (run->is_started)
            run_begin(run);
    }
    /* These come last, since one may end at once and stop the other ranks of its gang. */
    HASH_ITER (hh, queue->runs, run, next)
        if (!run->is_started)
            run_begin(run);
    for (struct queue_entry *entry = queue->entries; entry; entry = entry->next) {
        const struct job *job = entry->job;
        if (job->kind != JOB_SUBMITTED || entry->due_prev)
            continue;
        entry_due(entry);
        entry->is_stored_as_is = job->state == JOB_PENDING && !job->runs;
    }
}

void queue_suspend(struct queue *queue)
{
    while (queue->runs)
        run_free(queue->runs);
}

void queue_close(struct queue *queue)
{
    struct state *state = &queue->core->state;
    while (queue->entries)
        leave(queue->entries);
    for (struct node *node = state->nodes; node; node = node->hh.next)
        nodes_drop(queue, node);
    core_unobserve(queue->core, &queue->observer);
    outlook_close(queue->outlook);
    sharing_close(queue->sharing);
    timer_free(queue->explaining);
    timer_free(queue->pruning);
    retention_reconsider(queue);
    sched_free(queue->sched);
    free(queue->grants);
    free(queue);
}
