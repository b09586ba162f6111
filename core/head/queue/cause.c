/* The first cause of a job's failure. Runs' endings are noted with the job as they come, so that a
 * restart of the core loses none. Once the failure is final, the last output of each is read in the
 * thread pool, core/model/verdict/cause.h chooses among them, and only then does the job end. */
#include "core/head/queue/private.h"

#include <signal.h>
#include <stdlib.h>

#include "config/secrets.h"
#include "core/head/logs/excerpt.h"
#include "core/head/queue/elements.h"
#include "core/model/verdict/cause.h"
#include "lib/json.h"
#include "lib/pool.h"
#include "lib/text.h"

enum { MAX_DEATHS = 128, TAIL_LINES = 400 };

#define NOTE_DEATHS "deaths"
#define NOTE_LOG_FROM "log_from" /* of a run: what lies before it is an earlier attempt's */

struct inquest {
    struct queue_entry *entry;
    json_t *deaths; /* a copy of the note */
    struct log_segments log;
    struct strv secrets;
    json_t *cause;
    size_t first;
};

void cause_note_launch(struct run *run)
{
    struct job *job = run->job;
    bool is_array = job->spec.options->array.count > 0;
    if (!is_array && job->run_count == 1)
        job_drop_note(job, NOTE_DEATHS);
    if (is_array ? run->attempt > 1 : job->started_ms > 0)
        json_set_int(run->notes, NOTE_LOG_FROM, logs_job_end(run->queue->core->logs, job));
}

/* Whether it cannot have come from being told to stop. */
static bool is_own_doing(const struct run_failure *failure)
{
    int number = failure->exit_code - 128;
    return text_equal(failure->code, "node_lost") || text_equal(failure->code, "oom") ||
           number == SIGSEGV || number == SIGBUS || number == SIGABRT || number == SIGILL ||
           number == SIGFPE;
}

static json_t *describe_death(const struct run *run, const struct run_failure *failure)
{
    const struct job *job = run->job;
    int64_t part = job->spec.gang || !failure ? run->rank : failure->element;
    json_t *death = json_object();
    json_set_int(death, "part", part);
    json_set_int(death, "from", json_get_int(run->notes, NOTE_LOG_FROM, 0));
    json_set_text(death, "node", run->node->name);
    if (job->spec.gang || job->spec.options->array.count) {
        json_set_text(death, "noun", job->spec.gang ? "rank" : "element");
        json_set_int(death, "index", job->spec.gang ? part : job_array_index(job, part));
    }
    if (failure) {
        json_set_text(death, "code", failure->code);
        json_set_text(death, "text", failure->text);
        json_set_int(death, "exit_code", failure->exit_code);
    }
    return death;
}

/* Of the ranks that succeed, only the first may have left the others waiting. */
static void note_rank(const struct run *run, const struct run_failure *failure, bool is_unstopped)
{
    size_t count = json_array_size(json_object_get(run->job->notes, NOTE_DEATHS));
    if (count >= MAX_DEATHS || (!failure && count))
        return;
    json_t *death = describe_death(run, failure);
    if (run->stop.text && !is_unstopped && !(failure && is_own_doing(failure)))
        json_set_bool(death, "was_stopped", true);
    json_append(job_notes(run->job), NOTE_DEATHS, death);
}

void cause_note_end(const struct run *run, const struct run_outcome *outcome, bool had_failed,
                    bool has_ended_unstopped)
{
    struct job *job = run->job;
    const struct run_failure *failure = outcome->failure_count ? outcome->failures : NULL;
    if (job->progress->cancel.by || !run->is_started || json_object_get(job->notes, JOB_NOTE_CAUSE))
        return;
    if (job->spec.gang && (!run->stop.text || why_is(&run->stop, STOP_PEER_FAILED)))
        note_rank(run, failure, has_ended_unstopped);
    else if (!run->stop.text && failure && !had_failed && job->progress->failed)
        json_append(job_notes(job), NOTE_DEATHS, describe_death(run, failure));
}

static void read_death(struct inquest *inquest, const json_t *noted, struct death *death)
{
    struct buf tail = {0};
    log_excerpt_tail(&inquest->log, (int32_t)json_get_int(noted, "part", 0),
                     json_get_int(noted, "from", 0), TAIL_LINES, &tail);
    char *masked = secrets_mask(buf_text(&tail), &inquest->secrets);
    *death = (struct death){.noun = json_get_text(noted, "noun", NULL),
                            .index = json_get_int(noted, "index", 0),
                            .node = json_get_text(noted, "node", ""),
                            .code = json_get_text(noted, "code", NULL),
                            .text = json_get_text(noted, "text", ""),
                            .exit_code = (int)json_get_int(noted, "exit_code", -1),
                            .was_stopped = json_get_bool(noted, "was_stopped")};
    printed_lines(masked, &death->lines);
    free(masked);
    buf_free(&tail);
}

static int inquest_run(void *data, struct error *error)
{
    struct inquest *inquest = data;
    size_t count = json_array_size(inquest->deaths);
    struct death *deaths = xcalloc(count, sizeof *deaths);
    for (size_t i = 0; i < count; i++)
        read_death(inquest, json_array_get(inquest->deaths, i), &deaths[i]);
    inquest->cause = cause_find(deaths, count, &inquest->first);
    for (size_t i = 0; i < count; i++)
        strv_free(&deaths[i].lines);
    free(deaths);
    return 0;
}

/* A gang's reason and exit status were those of the first rank to be heard of. */
static void blame_rank(struct job *job, const json_t *death)
{
    why_set(&job_progress(job)->failure, json_get_text(death, "code", "exit"),
            "rank %" PRId64 " %s", json_get_int(death, "index", 0),
            json_get_text(death, "text", ""));
    job_progress(job)->failure_exit_code = (int)json_get_int(death, "exit_code", -1);
}

static void inquest_done(void *data, const struct error *error)
{
    struct inquest *inquest = data;
    struct job *job = inquest->entry->job;
    if (job->spec.gang && !json_get_bool(inquest->cause, "is_indirect"))
        blame_rank(job, json_array_get(inquest->deaths, inquest->first));
    json_set(job_notes(job), JOB_NOTE_CAUSE, json_incref(inquest->cause));
    job_drop_note(job, NOTE_DEATHS);
    entry_course(inquest->entry)->inquest = NULL;
    entry_due(inquest->entry);
}

static void inquest_free(void *data)
{
    struct inquest *inquest = data;
    json_decref(inquest->deaths);
    json_decref(inquest->cause);
    log_segments_free(&inquest->log);
    strv_free(&inquest->secrets);
    free(inquest);
}

/* A gang that was stopped as a whole, as at its time limit, has no rank to blame. */
static bool has_own_failure(const json_t *deaths)
{
    for (size_t i = 0; i < json_array_size(deaths); i++) {
        const json_t *death = json_array_get(deaths, i);
        if (json_get_text(death, "code", NULL) && !json_get_bool(death, "was_stopped"))
            return true;
    }
    return false;
}

bool cause_settle(struct queue_entry *entry)
{
    static const struct pool_steps steps = {inquest_run, inquest_done, inquest_free};
    const struct job *job = entry->job;
    const json_t *deaths = json_object_get(job->notes, NOTE_DEATHS);
    if (entry->course->inquest || !job->progress->failed || (job->spec.gang && job->runs) ||
        !has_own_failure(deaths))
        return !entry->course->inquest;
    struct inquest *inquest = xmalloc(sizeof *inquest);
    *inquest = (struct inquest){.entry = entry, .deaths = json_deep_copy(deaths)};
    log_excerpt_prepare(entry->queue->core->logs, job, &inquest->log);
    job_spec_secrets(&job->spec, &inquest->secrets);
    entry_course(entry)->inquest = pool_run(entry->queue->core->loop, &steps, inquest);
    return false;
}

void cause_conclude(struct job *job, struct why *why)
{
    const json_t *cause = json_object_get(job->notes, JOB_NOTE_CAUSE);
    job_drop_note(job, NOTE_DEATHS);
    if (!cause || job->progress->cancel.by)
        return;
    struct buf text = {0};
    buf_add_text(&text, why->text);
    cause_add_to_reason(cause, job->attempt > 1 && !job->spec.options->array.count ? "," : "",
                        &text);
    why_set(why, why->code, "%s", text.data);
    buf_free(&text);
}
