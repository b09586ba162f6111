#include "core/head/queue/elements.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/param.h>

#include "core/model/state/endings.h"
#include "lib/text.h"

enum { MAX_FAILED_INDICES = 100, RANGE_AIM_MS = 250, RANGE_MAX_GROWTH = 8, EXIT_TIME_LIMIT = 124 };

bool elements_stop_is_free(const struct why *why)
{
    return why_is(why, STOP_MAKES_WAY) || why_is(why, STOP_EXPIRED);
}

static int64_t count_unstarted(const struct job *job)
{
    int64_t count = job_element_count(job) - job->progress->started;
    for (size_t i = 0; i < job->progress->returned_count; i++)
        count += job->progress->returned[i].count;
    return count;
}

int64_t elements_waiting(const struct job *job, bool may_retry)
{
    if (job->progress->cancel.by)
        return 0;
    return count_unstarted(job) + (may_retry ? (int64_t)job->progress->retry_count : 0);
}

int64_t elements_startable(const struct job *job, bool may_retry)
{
    int64_t waiting = elements_waiting(job, may_retry);
    return job->spec.options->max_running
               ? MAX(0, MIN(waiting, job->spec.options->max_running - job->run_count))
               : waiting;
}

/* Toward an array's end ranges shrink, so that no slot is left with a long tail. A time limit is
 * for each element but is kept by the run's clock, so such a job's elements run alone, as do those
 * with lines of their own. A node is told a range as a first index and a step. */
static int64_t range_size(const struct job *job, int64_t first, int64_t most, int64_t later)
{
    int64_t share = elements_waiting(job, false) / (2 * (job->run_count + later));
    if (job->spec.time_limit_ms || job->spec.options->lines.count ||
        !job->spec.options->array.count)
        return 1;
    const struct index_range *range = indices_range_at(&job->spec.options->array, first);
    most = MIN(most, range->position + range->count - first);
    return MAX(1, MIN(most, share));
}

static void drop_span(struct job *job, struct job_span *span)
{
    *span = job->progress->returned[--job_progress(job)->returned_count];
}

/* The lowest first, so that elements start in their order. */
static void take_returned(struct run *run, int64_t most, int64_t later)
{
    struct job *job = run->job;
    struct job_span *span = job->progress->returned;
    for (size_t i = 1; i < job->progress->returned_count; i++)
        if (job->progress->returned[i].first < span->first)
            span = &job->progress->returned[i];
    run->first = span->first;
    run->count = range_size(job, span->first, MIN(most, span->count), later);
    run->attempt = 1;
    span->first += run->count;
    span->count -= run->count;
    if (!span->count)
        drop_span(job, span);
}

void elements_take(struct run *run, int64_t most, int64_t later, bool may_retry)
{
    struct job *job = run->job;
    run->count = 1;
    if (job->spec.gang && job->runs != run) {
        run->rank = run->job_prev->rank + 1;
        run->attempt = run->job_prev->attempt;
        run->preemptions = run->job_prev->preemptions;
    } else if (job->progress->retry_count && may_retry) {
        const struct job_retry *retry = &job->progress->retries[--job_progress(job)->retry_count];
        run->first = retry->element;
        run->attempt = retry->attempt;
        run->preemptions = retry->preemptions;
    } else if (job->progress->returned_count) {
        take_returned(run, most, later);
    } else {
        run->count = range_size(job, job->progress->started, most, later);
        run->first = job->progress->started;
        run->attempt = 1;
        job_progress(job)->started += run->count;
        assert(job->progress->started <= job_element_count(job));
    }
    job->attempt = MAX(job->attempt, run->attempt);
}

static void note_ending(const struct run *run, int64_t place, const struct why *why, int exit_code,
                        bool is_final)
{
    struct why copy = *why;
    endings_set(run->job, place,
                &(struct ending){copy.code, copy.text, run->node ? run->node->name : NULL,
                                 exit_code, run->attempt, is_final});
}

static void count_failure(struct job *job, int64_t element, const struct why *why, int exit_code)
{
    if (!job_progress(job)->failed++) {
        job_progress(job)->failure_exit_code = exit_code;
        if (job->spec.options->array.count)
            why_set(&job_progress(job)->failure, why->code, "element %" PRId64 " %s",
                    job_array_index(job, element), why->text);
        else
            why_copy(&job_progress(job)->failure, why);
    }
    if (job->spec.options->array.count && job->progress->failed <= MAX_FAILED_INDICES) {
        if (!job->progress->failed_indices)
            job_progress(job)->failed_indices = json_array();
        json_array_append_new(job->progress->failed_indices,
                              json_integer(job_array_index(job, element)));
    }
}

/* Returns whether that was its last attempt. */
static bool fail_element(const struct run *run, int64_t element, const struct why *why,
                         int exit_code, struct why *retried)
{
    struct job *job = run->job;
    bool made_way = elements_stop_is_free(why);
    bool is_final = job->progress->cancel.by || why_is(why, "cancelled") ||
                    (!made_way && run->attempt - run->preemptions > job->spec.options->retries);
    /* Some programs answer SIGTERM with status 0, and a script must not read that as success. */
    if (!exit_code)
        exit_code = why_is(why, "time_limit") ? EXIT_TIME_LIMIT : -1;
    if (job->spec.options->array.count)
        note_ending(run, element, why, exit_code, is_final);
    if (is_final) {
        count_failure(job, element, why, exit_code);
    } else {
        job_add_retry(job, element, run->attempt + 1)->preemptions = run->preemptions + made_way;
        job_progress(job)->preemptions += made_way;
        why_copy(retried, why);
    }
    return is_final;
}

static int64_t count_outside_runs(const struct job *job)
{
    return job->progress->succeeded + job->progress->failed + (int64_t)job->progress->retry_count +
           count_unstarted(job);
}

/* Counts those that have finished and were not yet counted. `interrupted` is the one that a stop
 * interrupted, however it chose to exit; or -1. */
static void count_finished(const struct run *run, const struct run_outcome *outcome,
                           int64_t interrupted, struct why *retried)
{
    struct job *job = run->job;
    int64_t failed = 0;
    struct why why = {0};
    for (size_t i = 0; i < outcome->failure_count; i++) {
        const struct run_failure *failure = &outcome->failures[i];
        if (failure->element < run->first + run->counted ||
            failure->element >= run->first + outcome->finished)
            continue;
        if (failure->element == interrupted) {
            why_copy(&why, &run->stop);
            interrupted = -1;
        } else {
            why_set(&why, failure->code, "%s", failure->text);
        }
        fail_element(run, failure->element, &why, failure->exit_code, retried);
        failed++;
    }
    why_clear(&why);
    if (interrupted >= 0) {
        fail_element(run, interrupted, &run->stop, 0, retried);
        failed++;
    }
    job_progress(job)->succeeded += outcome->finished - run->counted - failed;
    if (run->count == 1 && outcome->finished && !failed &&
        job->spec.options->array.count) /* a retry */
        endings_set(job, run->first, NULL);
}

/* It never began them, so they keep their attempt. */
static void give_back(const struct run *run, int64_t kept, struct why *retried)
{
    if (kept < run->count && run->count - kept == 1 && why_is(&run->stop, "cancelled") &&
        !run->job->progress->cancel.by)
        fail_element(run, run->first + kept, &run->stop, -1, retried);
    else if (run->count > 1)
        job_return_span(run->job, run->first + kept, run->count - kept);
    else if (!kept)
        job_add_retry(run->job, run->first, run->attempt)->preemptions = run->preemptions;
}

static void count_range(const struct run *run, struct run_outcome outcome, struct why *retried)
{
    /* A node that has restarted may have forgotten how far it told us that it had come. */
    const struct run_failure lost = {run->first + run->counted, "node_lost", -1,
                                     "was lost with its node's record of it"};
    if (run->counted && outcome.finished <= run->counted)
        outcome = (struct run_outcome){.finished = run->counted + 1, &lost, 1};
    outcome.finished = MIN(outcome.finished, run->count);
    bool was_interrupted = run->stop.text && outcome.finished > 0;
    count_finished(run, &outcome, was_interrupted ? run->first + outcome.finished - 1 : -1,
                   retried);
    give_back(run, outcome.finished, retried);
}

void elements_cut(struct run *run, const struct run_outcome *outcome, struct why *retried)
{
    if (outcome->finished < run->counted || outcome->finished >= run->count)
        return;
    count_finished(run, outcome, -1, retried);
    job_return_span(run->job, run->first + outcome->finished + 1,
                    run->count - outcome->finished - 1);
    run->counted = outcome->finished;
    run->count = outcome->finished + 1;
}

struct run *elements_find_run(const struct job *job, int64_t element)
{
    struct run *run = job->runs;
    while (run && (element < run->first + run->counted || element >= run->first + run->count))
        run = run->job_next;
    return run;
}

void elements_withdraw(struct job *job, int64_t element, const struct why *why)
{
    if (element >= job->progress->started) {
        job_return_span(job, job->progress->started, element + 1 - job->progress->started);
        job_progress(job)->started = element + 1;
    }
    for (size_t i = job->progress->returned_count; i-- > 0;) {
        struct job_span span = job->progress->returned[i];
        if (element < span.first || element >= span.first + span.count)
            continue;
        drop_span(job, &job->progress->returned[i]);
        job_return_span(job, span.first, element - span.first);
        job_return_span(job, element + 1, span.first + span.count - element - 1);
        break;
    }
    for (size_t i = 0; i < job->progress->retry_count; i++)
        if (job->progress->retries[i].element == element)
            job->progress->retries[i] = job->progress->retries[--job_progress(job)->retry_count];
    note_ending(&(struct run){.job = job}, element, why, -1, true);
    count_failure(job, element, why, -1);
}

/* A gang is one element: it fails with the first rank that does, and succeeds with the last. A rank
 * that its node hindered is a failure too, since the other ranks may have run. */
static bool count_rank(const struct run *run, const struct run_outcome *outcome,
                       struct why *retried)
{
    const struct run_failure *failure = outcome->failure_count ? outcome->failures : NULL;
    if (why_is(&run->stop, STOP_PEER_FAILED)) {
        struct why why = {0};
        why_set(&why, STOP_PEER_FAILED, "was stopped because %s", run->stop.text);
        note_ending(run, run->rank, &why, failure ? failure->exit_code : -1, false);
        why_clear(&why);
        return false;
    }
    if (!failure && !run->stop.text) {
        endings_set(run->job, run->rank, NULL);
        job_progress(run->job)->succeeded += run->job->run_count == 1;
        return false;
    }
    struct why why = {0};
    const char *code = run->stop.text ? run->stop.code : failure->code;
    const char *text = run->stop.text ? run->stop.text : failure->text;
    int exit_code = failure ? failure->exit_code : -1;
    if (elements_stop_is_free(&run->stop))
        why_copy(&why, &run->stop);
    else
        why_set(&why, code, "rank %d %s", run->rank, text);
    bool is_final = fail_element(run, 0, &why, exit_code, retried);
    why_set(&why, code, "%s", text);
    note_ending(run, run->rank, &why, exit_code, is_final);
    why_clear(&why);
    return true;
}

bool elements_count_ended(const struct run *run, const struct run_outcome *outcome,
                          struct why *retried)
{
    if (run->job->spec.gang)
        return count_rank(run, outcome, retried);
    int64_t before = count_outside_runs(run->job);
    count_range(run, outcome->was_hindered ? (struct run_outcome){0} : *outcome, retried);
    assert(count_outside_runs(run->job) == before + run->count - run->counted);
    return false;
}

int64_t elements_next_range(int64_t elements, int64_t took_ms)
{
    return MAX(1, MIN(elements * RANGE_AIM_MS / MAX(1, took_ms), elements * RANGE_MAX_GROWTH));
}

enum job_state elements_final_state(const struct job *job, int *exit_code, struct why *why)
{
    int64_t count = job_element_count(job);
    const struct why *failure = &job->progress->failure;
    *exit_code = job->progress->failure_exit_code;
    if (job->progress->cancel.by) {
        why_set(why, "cancelled", "cancelled by %s%s", job->progress->cancel.by,
                job->started_ms ? "" : " before it started");
        return JOB_CANCELLED;
    }
    if (!job->progress->failed) {
        *exit_code = 0;
        if (job->spec.options->array.count)
            why_set(why, "exit", "all %" PRId64 " element%s exited with status 0", count,
                    text_plural(count));
        else
            why_set(why, "exit", "exited with status 0");
        return JOB_SUCCEEDED;
    }
    if (job->spec.options->array.count)
        why_set(why, failure->code, "%" PRId64 " of %" PRId64 " elements failed; %s",
                job->progress->failed, count, failure->text);
    else if (job->attempt > 1)
        why_set(why, failure->code, "%s, on the last of %d attempts", failure->text, job->attempt);
    else
        why_copy(why, failure);
    return JOB_FAILED;
}
