/* A run's life, and why a job is neither lost nor run twice.
 *
 * Taking elements from a job and making their run are stored in one batch, and so are counting them
 * and deleting the run. Whenever a core dies, each element is therefore stored in exactly one place
 * (see elements.h). The engine hears of a run only once it is durable, so nothing runs that the
 * next core would not know of. That core gives every stored run to the engine again. A run's id
 * holds the epoch of the core that made it and is never reused, and nodes start an id only once, so
 * a run that had begun is adopted and one that had not is started. A node keeps a run's outcome
 * until its end is durable here.
 *
 * Only a lost node leaves doubt. Its runs count as failed attempts, so they run again only where
 * the user has allowed retries. */
#include "core/head/queue/private.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <utlist.h>

#include "core/head/measure/measure.h"
#include "core/head/queue/elements.h"
#include "core/head/queue/sharing.h"
#include "core/model/scheduler/sharing.h"
#include "lib/clock.h"
#include "lib/json.h"
#include "lib/spawn.h"
#include "lib/text.h"
#include "lib/timer.h"

enum { MAX_LISTED_NODES = 64 };

/* A run, with what it waits for before it starts. */
struct run_waits {
    struct run run;
    struct durable_wait durable;
    struct results_wait preparation;
    bool has_ended_unstopped;
};

static struct run_waits *waits_of(struct run *run)
{
    return CONTAINER_OF(run, struct run_waits, run);
}

struct run *queue_find_run(const struct queue *queue, const char *id)
{
    struct run *run;
    HASH_FIND_STR(queue->runs, id, run);
    return run;
}

void queue_save_run(struct run *run)
{
    json_t *record = json_object();
    json_set_text(record, "job", run->job->id);
    json_set_text(record, "node", run->node->id);
    json_set_int(record, "attempt", run->attempt);
    json_set_int(record, "rank", run->rank);
    json_set_int(record, "first", run->first);
    json_set_int(record, "count", run->count);
    if (run->counted)
        json_set_int(record, "counted", run->counted);
    json_set_int(record, "gpus", (int64_t)run->gpus);
    json_set_time(record, "started", run->started_ms);
    if (run->preemptions)
        json_set_int(record, "preemptions", run->preemptions);
    if (run->is_preparing)
        json_set_bool(record, "preparing", true);
    if (run->stop.text) {
        json_set(record, "stop", why_to_json(&run->stop, WHY_UNRENDERED));
        json_set_int(record, "grace_ms", run->grace_ms);
    }
    if (json_object_size(run->notes))
        json_set(record, "notes", json_deep_copy(run->notes));
    core_savef(run->queue->core, record, "run/%s", run->id);
}

static struct run *run_new(struct queue *queue, const char *id, struct job *job, struct node *node)
{
    struct run_waits *waits = xcalloc(1, sizeof *waits);
    struct run *run = &waits->run;
    snprintf(run->id, sizeof run->id, "%s", id);
    run->queue = queue;
    run->job = job;
    run->node = node;
    run->notes = json_object();
    HASH_ADD_STR(queue->runs, id, run);
    DL_APPEND2(job->runs, run, job_prev, job_next);
    DL_APPEND2(node->runs, run, node_prev, node_next);
    job->run_count++;
    state_show(&queue->core->state, &node->entity);
    return run;
}

void run_free(struct run *run)
{
    struct core *core = run->queue->core;
    if (run->is_started)
        core->engine->ops->run_forget(core->engine, run);
    core_cancel_wait(core, &waits_of(run)->durable);
    results_cancel_wait(&waits_of(run)->preparation);
    timer_free(run->time_limit);
    sched_grant_release(run->grant);
    HASH_DEL(run->queue->runs, run);
    DL_DELETE2(run->job->runs, run, job_prev, job_next);
    DL_DELETE2(run->node->runs, run, node_prev, node_next);
    run->job->run_count--;
    assert((run->job->run_count > 0) == (run->job->runs != NULL));
    if (!run->job->runs)
        gang_stop_asking(run->job->entry);
    state_show(&core->state, &run->node->entity);
    why_clear(&run->stop);
    why_clear(&run->delay);
    json_decref(run->notes);
    free(waits_of(run));
}

static void on_time_limit(void *data)
{
    struct run *run = data;
    struct why why = {0};
    /* Its clock starts again after either of these. */
    if (results_are_being_restored(run->job, run->node) || why_is(&run->delay, RUN_DELAY_LIMIT)) {
        timer_start(run->time_limit, run->job->spec.time_limit_ms);
        return;
    }
    why_set(&why, "time_limit", "passed its time limit of %s",
            text_duration(run->job->spec.time_limit_ms).text);
    run_halt(run, &why, job_grace_ms(run->job, JOB_TIME_LIMIT_GRACE_MS));
    why_clear(&why);
}

void run_lift_time_limit(struct run *run)
{
    waits_of(run)->has_ended_unstopped = true;
    if (run->time_limit)
        timer_stop(run->time_limit);
    if (why_is(&run->stop, "time_limit"))
        why_clear(&run->stop);
}

static void start_clock(struct run *run)
{
    if (!run->job->spec.time_limit_ms)
        return;
    if (!run->time_limit)
        run->time_limit = timer_new(run->queue->core->loop, on_time_limit, run);
    timer_start(run->time_limit, run->started_ms + run->job->spec.time_limit_ms - clock_now_ms());
}

void run_change_time_limit(struct run *run)
{
    sched_grant_set_time_limit(run->grant, run->job->spec.time_limit_ms);
    if (run->time_limit)
        timer_stop(run->time_limit);
    if (run->is_started && !run->stop.text)
        start_clock(run);
}

void queue_restart_clock(struct run *run)
{
    run->started_ms = clock_now_ms();
    queue_save_run(run);
    if (run->is_started && !run->stop.text)
        start_clock(run);
}

void run_begin_when_durable(struct run *run)
{
    core_when_durable(run->queue->core, &waits_of(run)->durable, run_begin, run);
}

static bool needs_folder(const struct run *run)
{
    return !run->queue->core->engine->traits->places_folders &&
           results_need_preparing(run->job, run->node, run->attempt);
}

static void on_prepared(void *data, const struct error *error)
{
    struct run *run = data;
    if (!error) {
        run->is_preparing = false;
        queue_restart_clock(run);
        run_begin_when_durable(run);
        return;
    }
    char *text = xasprintf("could not start: its directory cannot be made ready on %s: %s",
                           run->node->name, error->text);
    const struct run_failure failure = {run->first, "exit", STATUS_CANNOT_RUN, text};
    queue_run_ended(run, &(struct run_outcome){.finished = 1,
                                               .failures = &failure,
                                               .failure_count = 1,
                                               .was_hindered = run->node->hindrance != NULL,
                                               .wrote_nothing = true});
    free(text);
}

void run_begin(void *data)
{
    struct run *run = data;
    struct core *core = run->queue->core;
    if (run->stop.text && !run->is_started) {
        queue_run_ended(run, &(struct run_outcome){0});
        return;
    }
    if (run->is_preparing) {
        if (gang_lacks_port(run))
            gang_ask_for_port(run->job->entry);
        else if (needs_folder(run))
            results_prepare(run->job, run->node, run->attempt, &waits_of(run)->preparation,
                            on_prepared, run);
        else
            on_prepared(run, NULL);
        return;
    }
    assert(!waits_of(run)->durable.done);
    run->is_started = true;
    core->engine->ops->run_start(core->engine, run);
    if (run->stop.text)
        core->engine->ops->run_stop(core->engine, run, run->grace_ms);
    else
        start_clock(run);
}

void run_launch(struct queue_entry *entry, struct sched_grant *grant)
{
    struct queue *queue = entry->queue;
    struct job *job = entry->job;
    struct node *node = sched_node_data(sched_grant_node(grant));
    char id[sizeof job->runs->id];
    snprintf(id, sizeof id, "%" PRIu64 ".%" PRIu64, queue->core->epoch, ++queue->last_run_number);

    if (!job->runs && !job->spec.options->array.count) {
        strv_free(&job_progress(job)->nodes);
        job_progress(job)->last_attempt.started_ms = job->started_ms ? clock_now_ms() : 0;
        job_progress(job)->last_attempt.ended_ms = 0;
    }
    if (job->progress->nodes.count < MAX_LISTED_NODES && !strv_has(&job->progress->nodes, node->id))
        strv_add(&job_progress(job)->nodes, node->id);
    job_note_node(job, node->id, node->name);
    struct run *run = run_new(queue, id, job, node);
    run->grant = grant;
    run->gpus = sched_grant_gpus(grant);
    run->started_ms = clock_now_ms();
    elements_take(run, MIN(entry->course->range, queue->core->engine->traits->max_range),
                  entry->course->granted, !entry->retries_wait);
    cause_note_launch(run);
    results_place_run(queue->core->results, run);
    run->is_preparing = gang_lacks_port(run) || needs_folder(run);
    queue_save_run(run);
    run_begin_when_durable(run);
}

void run_restore(struct queue *queue, const char *id, const json_t *record)
{
    const struct state *state = &queue->core->state;
    struct job *job = state_job(state, json_get_text(record, "job", ""));
    struct node *node = state_node(state, json_get_text(record, "node", ""));
    /* A run is stored in one batch with its job and node, so both are there. */
    if (!job || !job->entry || job->kind != JOB_SUBMITTED || !node || !node->ledger)
        return;
    struct run *run = run_new(queue, id, job, node);
    run->attempt = (int)json_get_int(record, "attempt", 1);
    run->preemptions = (int)json_get_int(record, "preemptions", 0);
    run->rank = (int)json_get_int(record, "rank", 0);
    run->first = json_get_int(record, "first", 0);
    run->count = json_get_int(record, "count", 1);
    run->counted = json_get_int(record, "counted", 0);
    run->gpus = (uint64_t)json_get_int(record, "gpus", 0);
    run->started_ms = json_get_time(record, "started");
    run->grace_ms = json_get_int(record, "grace_ms", 0);
    run->is_adopted = true;
    run->is_preparing = json_get_bool(record, "preparing");
    results_enter(queue->core->results, job, node);
    why_from_json(&run->stop, json_object_get(record, "stop"));
    json_object_update(run->notes, json_object_get(record, "notes"));

    struct sched_request request;
    entry_request(job->entry, &request);
    run->grant = sched_grant_adopt(job->owner, node->ledger, &request, run->gpus, run->started_ms);
    if (run->stop.text)
        sched_grant_set_leaving(run->grant, clock_now_ms() + run->grace_ms);
}

void run_halt(struct run *run, const struct why *why, int64_t grace_ms)
{
    struct core *core = run->queue->core;
    if (run->stop.text && run->grace_ms <= grace_ms)
        return;
    if (!run->stop.text)
        why_copy(&run->stop, why);
    run->grace_ms = grace_ms;
    sched_grant_set_leaving(run->grant, clock_now_ms() + grace_ms);
    queue_save_run(run);
    if (run->is_started)
        core->engine->ops->run_stop(core->engine, run, grace_ms);
    else /* it will never start, so its end need not wait for a store that is down */
        core_when_stored_or_not(core, &waits_of(run)->durable, run_begin, run);
}

static void halt_peers(const struct run *run)
{
    struct why why = {0};
    why_set(&why, STOP_PEER_FAILED, "rank %d failed", run->rank);
    for (struct run *peer = run->job->runs; peer; peer = peer->job_next) {
        if (peer != run) {
            run_halt(peer, &why,
                     peer->stop.text ? peer->grace_ms
                                     : job_grace_ms(run->job, JOB_DEFAULT_GRACE_MS));
            why_copy(&peer->stop, &why);
            queue_save_run(peer);
        }
    }
    why_clear(&why);
}

static void count_outcome(struct run *run, const struct run_outcome *outcome)
{
    struct job *job = run->job;
    struct why retried = {0};
    bool had_failed = job->progress->failed > 0;
    if (elements_count_ended(run, outcome, &retried))
        halt_peers(run);
    if (retried.text)
        sharing_note_retry(job, &retried);
    cause_note_end(run, outcome, had_failed, waits_of(run)->has_ended_unstopped);
    if (retried.text && job->spec.options->array.count)
        results_note_failure(run);
    else if (why_is(&retried, STOP_EXPIRED))
        core_event(run->queue->core, EVENT_INFO, "job_retried", run->node, job,
                   "%s %s; it is queued again, at no cost to its retries", job->entry->title,
                   retried.text);
    else if (retried.text && !why_is(&retried, STOP_MAKES_WAY))
        core_event(run->queue->core, EVENT_INFO, "job_retried", run->node, job,
                   "%s %s; attempt %d of %d is queued", job->entry->title, retried.text,
                   run->attempt + 1, job->spec.options->retries + 1 + run->preemptions);
    why_clear(&retried);
    if (outcome->finished == 1 && !outcome->failure_count && !run->stop.text)
        entry_course(job->entry)->element_ms = clock_now_ms() - run->started_ms;
    if (outcome->finished > 0 && !outcome->was_hindered)
        entry_course(job->entry)->range =
            elements_next_range(outcome->finished, clock_now_ms() - run->started_ms);
}

/* News may come late, as after the head was down. A node's word counts only within what the core
 * knows itself. */
static int64_t end_of(const struct run *run, const struct run_outcome *outcome)
{
    int64_t now_ms = clock_now_ms();
    bool is_told = outcome->ended_ms >= run->started_ms && outcome->ended_ms <= now_ms;
    return is_told ? outcome->ended_ms : now_ms;
}

/* A run may have begun long after its grant, if the core went away in between. */
static void note_times(const struct run *run, const struct run_outcome *outcome)
{
    struct job *job = run->job;
    int64_t ended_ms = end_of(run, outcome);
    entry_course(job->entry)->finished_ms = MAX(job->entry->course->finished_ms, ended_ms);
    if (job->results) /* it may outlast this core while they are copied */
        json_set_time(job_notes(job), NOTE_FINISHED, job->entry->course->finished_ms);
    if (!run->is_adopted || job->spec.options->array.count || job->spec.gang ||
        outcome->began_ms <= run->started_ms || outcome->began_ms > ended_ms)
        return;
    if (job->progress->last_attempt.started_ms)
        job_progress(job)->last_attempt.started_ms = outcome->began_ms;
    else
        job->started_ms = outcome->began_ms;
}

void queue_run_ended(struct run *run, const struct run_outcome *outcome)
{
    struct queue_entry *entry = run->job->entry;
    measure_end_run(run->queue->core, run, end_of(run, outcome));
    count_outcome(run, outcome);
    results_leave(run->job, run->node, run->is_started && !outcome->wrote_nothing);
    note_times(run, outcome);
    if (!run->job->spec.options->array.count && run->job->run_count == 1 &&
        elements_waiting(run->job, true))
        job_progress(run->job)->last_attempt.ended_ms = entry->course->finished_ms;
    core_savef(run->queue->core, NULL, "run/%s", run->id);
    run_free(run);
    entry_due(entry);
}

void queue_cut_run(struct run *run, const struct run_outcome *outcome)
{
    struct why retried = {0};
    bool had_failed = run->job->progress->failed > 0;
    elements_cut(run, outcome, &retried);
    cause_note_end(run, outcome, had_failed, false);
    if (retried.text)
        results_note_failure(run);
    why_clear(&retried);
    entry_course(run->job->entry)->range = 1;
    queue_save_run(run);
    entry_due(run->job->entry);
}

void run_abandon(struct run *run, const struct why *why)
{
    /* Nobody knows how far it got, and no element may run twice unless retries allow it. */
    size_t count = run->is_started ? (size_t)run->count : 0;
    struct run_failure *failures = xcalloc(count, sizeof *failures);
    for (size_t i = 0; i < count; i++)
        failures[i] = (struct run_failure){run->first + (int64_t)i, why->code, -1, why->text};
    if (!run->stop.text)
        why_copy(&run->stop, why);
    queue_run_ended(run, &(struct run_outcome){.finished = (int64_t)count,
                                               .failures = failures,
                                               .failure_count = count});
    free(failures);
}

static void set_number(struct strv *env, const char *name, int number)
{
    char text[16];
    snprintf(text, sizeof text, "%d", number);
    strv_set_env(env, name, text);
}

void run_environment(const struct run *run, struct strv *env)
{
    strv_extend(env, &run->job->spec.options->env);
    strv_set_env(env, "RAYTOP_JOB_ID", run->job->id);
    strv_set_env(env, "RAYTOP_USER", run->job->spec.user);
    strv_set_env(env, "RAYTOP_NODE_ID", run->node->id);
    strv_set_env(env, "RAYTOP_NODE_NAME", run->node->name);
    set_number(env, "RAYTOP_ATTEMPT", run->attempt);
    set_number(env, "RAYTOP_RANK", run->rank);
    if (run->job->spec.gang)
        gang_environment(run, env);
}
