#include "core/head/verdict/private.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "core/head/logs/logs.h"
#include "core/head/queue/queue.h"
#include "core/model/verdict/cause.h"
#include "core/model/verdict/notes.h"
#include "lib/clock.h"
#include "lib/json.h"
#include "lib/timer.h"

enum {
    TICK_MS = 1000,
    MAX_LOOKS = 8,
    MAX_SEEN_PROCESSES = 4096,
    MIN_LOOK_GAP_MS = 30000,
    EVENT_GAP_MS = 10 * 60 * 1000, /* between two events that give one job the same verdict */
};

struct watched *watched_find(const struct verdicts *verdicts, const struct job *job)
{
    struct watched *watched;
    HASH_FIND_PTR(verdicts->jobs, &job, watched);
    return watched;
}

static struct watched *watch(struct verdicts *verdicts, struct job *job)
{
    struct watched *watched = watched_find(verdicts, job);
    if (watched)
        return watched;
    const json_t *stored = json_object_get(job->notes, NOTE_VERDICT);
    watched = xmalloc(sizeof *watched);
    *watched = (struct watched){.job = job,
                                .verdicts = verdicts,
                                .told_ms = stored ? clock_now_ms() : 0,
                                .earlier_quiet_ms = json_get_time(stored, "quiet_since")};
    snprintf(watched->told_code, sizeof watched->told_code, "%s",
             json_get_text(stored, "code", ""));
    HASH_ADD_PTR(verdicts->jobs, job, watched);
    return watched;
}

static void forget_sight(struct watched *watched)
{
    watched->verdicts->looks -= watched->sight.look != NULL;
    look_cancel(watched->sight.look);
    json_decref(watched->sight.processes);
    json_decref(watched->sight.arriving);
    free(watched->sight.problem);
    free(watched->sight.arriving_problem);
    memset(&watched->sight, 0, sizeof watched->sight);
}

static void unwatch(struct watched *watched)
{
    forget_sight(watched);
    idle_gpus_forget(watched);
    HASH_DEL(watched->verdicts->jobs, watched);
    buf_free(&watched->traceback.text);
    why_clear(&watched->last);
    free(watched);
}

static void on_process(void *data, json_t *process)
{
    struct watched *watched = data;
    if (json_array_size(watched->sight.arriving) < MAX_SEEN_PROCESSES)
        json_array_append(watched->sight.arriving, process);
}

static void on_problem(void *data, const char *node, const char *text)
{
    struct watched *watched = data;
    if (!watched->sight.arriving_problem)
        watched->sight.arriving_problem = xasprintf("on %s, %s", node, text);
}

static void on_seen(void *data)
{
    struct watched *watched = data;
    watched->verdicts->looks--;
    json_decref(watched->sight.processes);
    free(watched->sight.problem);
    watched->sight.processes = watched->sight.arriving;
    watched->sight.problem = watched->sight.arriving_problem;
    watched->sight.arriving = NULL;
    watched->sight.arriving_problem = NULL;
    watched->sight.look = NULL;
}

static void keep_sight_fresh(struct watched *watched, const struct verdict_facts *facts)
{
    static const struct look_handlers handlers = {on_process, on_problem, on_seen};
    struct verdicts *verdicts = watched->verdicts;
    int64_t age_ms = facts->now_ms - watched->sight.began_ms;
    if (watched->sight.look || verdicts->looks >= MAX_LOOKS ||
        age_ms < MAX(facts->stalled_after_ms, MIN_LOOK_GAP_MS))
        return;
    verdicts->looks++;
    watched->sight.began_ms = facts->now_ms;
    watched->sight.arriving = json_array();
    watched->sight.look =
        look_begin(verdicts->core, &(struct look_request){.job = watched->job, .is_brief = true},
                   &handlers, watched);
}

static int64_t track_worked_ms(const struct use_track *track)
{
    return MAX(track->cpu_ms, MAX(track->io_ms, track->gpu_ms));
}

int64_t track_quiet_since_ms(const struct use_track *track)
{
    if (!track || !track->watched_since_ms)
        return 0;
    return MAX(track->watched_since_ms, track_worked_ms(track));
}

/* Agents count on while no core runs, so a stall that shows no work since then has gone on. */
static int64_t find_quiet_since_ms(struct watched *watched, const struct job_work *work)
{
    const struct use_track *track = measure_job(watched->verdicts->core, watched->job);
    int64_t measured_ms = track_quiet_since_ms(track);
    int64_t seen_ms = MAX(watched->output_ms, work->finished_ms);
    if (!measured_ms)
        return 0;
    seen_ms = MAX(seen_ms, memory_last_rose_ms(&track->series, measured_ms));
    if (MAX(seen_ms, track_worked_ms(track)) > watched->earlier_quiet_ms)
        watched->earlier_quiet_ms = 0;
    return watched->earlier_quiet_ms ? watched->earlier_quiet_ms : MAX(measured_ms, seen_ms);
}

void watched_facts(struct watched *watched, struct job_work *work, struct verdict_facts *facts)
{
    const struct job *job = watched->job;
    const struct core *core = watched->verdicts->core;
    const struct use_track *track = measure_job(core, job);
    int64_t now_ms = clock_now_ms();
    *work = (struct job_work){0};
    if (core->engine->ops->job_work)
        core->engine->ops->job_work(core->engine, job, work);
    if (!work->waiting.count || !watched->waiting_since_ms)
        watched->waiting_since_ms = work->waiting.count ? now_ms : 0;
    *facts = (struct verdict_facts){
        .now_ms = now_ms,
        .stalled_after_ms = core->config->stalled_after_ms,
        .is_interactive = job->spec.options->is_interactive,
        .is_gang = job->spec.gang > 1,
        .has_gpus = track && track->now.time_ms && track->now.gpu_busy >= 0,
        .output_is_seen = job->kind == JOB_SUBMITTED,
        .quiet_since_ms = find_quiet_since_ms(watched, work),
        .processes = watched->sight.processes,
        .look_problem = watched->sight.problem,
        .work = work,
        .waiting_since_ms = work->is_unknown ? 0 : watched->waiting_since_ms,
    };
    /* GPUs that give no readings may be at work. */
    if (resources_get(job->shape, "GPU") && !facts->has_gpus)
        facts->quiet_since_ms = 0;
}

static void count_elements(const struct job *job, struct verdict_facts *facts, struct buf *failure)
{
    /* Elements that are cancelled one by one count as failed. */
    if (!job->spec.options->array.count || !job->progress->failure.text ||
        why_is(&job->progress->failure, "cancelled"))
        return;
    buf_add_text(failure, job->progress->failure.text);
    cause_add_to_reason(json_object_get(job->notes, JOB_NOTE_CAUSE), "", failure);
    facts->elements.succeeded = job->progress->succeeded;
    facts->elements.failed = job->progress->failed;
    facts->elements.first_failure = failure->data;
}

static void tell(struct watched *watched, const struct verdict_facts *facts, const struct why *why)
{
    struct core *core = watched->verdicts->core;
    const struct job *job = watched->job;
    if (why_is(why, watched->told_code) && facts->now_ms - watched->told_ms < EVENT_GAP_MS)
        return;
    struct buf text = {0};
    char *code = xasprintf("job_%s", why->code);
    bool is_usual = why_is(why, "waiting") && !facts->work->waiting.is_hopeless;
    why_render(&text, why->text, facts->now_ms);
    core_event(core, is_usual ? EVENT_INFO : EVENT_WARNING, code, NULL, job, "%s is %s: %s",
               queue_job_title(job), why->code, text.data);
    memcpy(watched->told_code, why->code, sizeof watched->told_code);
    watched->told_ms = facts->now_ms;
    watched->owes_recovery = true;
    free(code);
    buf_free(&text);
}

/* The note is for the next core, which then neither repeats the event nor starts its count anew. */
static void record(struct watched *watched, const struct verdict_facts *facts,
                   const struct why *why)
{
    struct core *core = watched->verdicts->core;
    struct job *job = watched->job;
    const char *before = json_get_text(json_object_get(job->notes, NOTE_VERDICT), "code", "");
    if (why_is(why, before) || (!why->text && watched->earlier_quiet_ms))
        return;
    if (why->text) {
        json_t *note = json_pack("{ss}", "code", why->code);
        json_set_time(note, "quiet_since", why_is(why, "stalled") ? facts->quiet_since_ms : 0);
        json_set(job_notes(job), NOTE_VERDICT, note);
        tell(watched, facts, why);
    } else {
        if (watched->owes_recovery && facts->quiet_since_ms && !job->progress->cancel.by)
            core_event(core, EVENT_INFO, "job_recovered", NULL, job, "%s is no longer %s",
                       queue_job_title(job), before);
        watched->owes_recovery = false;
        job_drop_note(job, NOTE_VERDICT);
    }
    state_save(&core->state, &job->entity);
}

static void keep_memory_curve(struct core *core, struct job *job, int64_t until_ms)
{
    int64_t rank = json_get_int(json_object_get(job->notes, JOB_NOTE_CAUSE), "rank", -1);
    const struct use_track *track =
        rank >= 0 ? measure_rank(core, job, (int)rank) : measure_job(core, job);
    json_t *curve = track ? memory_curve_take(&track->series, until_ms) : NULL;
    if (!curve)
        return;
    json_set(job_notes(job), NOTE_MEMORY, curve);
    state_save(&core->state, &job->entity);
}

/* Stopping a stalled job wakes it, but whoever asks later wants to know that it had stalled. */
static void keep_last(struct watched *watched, const struct why *why, int64_t now_ms)
{
    const struct job *job = watched->job;
    if (job->progress->cancel.by ||
        (job->kind == JOB_SUBMITTED && (!job->runs || job->runs->stop.text)))
        return;
    json_t *rendered = why_to_json(why, now_ms);
    why_from_json(&watched->last, rendered);
    json_decref(rendered);
}

/* What delays its start has a reason of its own. */
static bool is_under_way(const struct job *job)
{
    if (job->progress->cancel.by || (job->kind == JOB_SUBMITTED && !job->runs))
        return false;
    return !job->why.text || verdict_has_code(&job->why);
}

static void review(void *data, struct job *job)
{
    struct verdicts *verdicts = data;
    struct watched *watched = watch(verdicts, job);
    struct job_work work;
    struct verdict_facts facts;
    struct buf failure = {0};
    struct why why = {0};
    watched_facts(watched, &work, &facts);
    count_elements(job, &facts, &failure);
    if (verdict_needs_look(&facts))
        keep_sight_fresh(watched, &facts);
    if (is_under_way(job))
        verdict_judge(&facts, &why);
    if (!verdict_needs_look(&facts))
        forget_sight(watched);
    queue_set_verdict(job, &why);
    record(watched, &facts, &why);
    keep_last(watched, &why, facts.now_ms);
    if (work.memory_kills.count && !json_object_get(job->notes, NOTE_MEMORY))
        keep_memory_curve(verdicts->core, job,
                          work.memory_kills.first_ms ? work.memory_kills.first_ms : facts.now_ms);
    tracebacks_read(watched, false);
    idle_gpus_review(watched);
    why_clear(&why);
    buf_free(&failure);
    job_work_free(&work);
}

static void on_settled(void *data)
{
    struct verdicts *verdicts = data;
    if (verdicts->core->state.job_counts[JOB_RUNNING] || verdicts->jobs)
        timer_within(verdicts->tick, TICK_MS);
}

static void tick(void *data)
{
    struct verdicts *verdicts = data;
    struct watched *watched, *next;
    HASH_ITER (hh, verdicts->jobs, watched, next) {
        if (watched->job->state != JOB_PENDING)
            continue;
        queue_set_verdict(watched->job, &(struct why){0}); /* it has gone back to the queue */
        job_drop_note(watched->job, NOTE_VERDICT);
        unwatch(watched);
    }
    queue_each_running(verdicts->core->queue, review, verdicts);
    on_settled(verdicts);
}

/* The output of a job that the queue only lists may be copied long after it was printed. */
static void on_output(void *data, struct job *job, int32_t part, const char *bytes, size_t length)
{
    if (job_has_ended(job) || job->kind != JOB_SUBMITTED)
        return;
    struct watched *watched = watch(data, job);
    watched->output_ms = clock_now_ms();
    tracebacks_hear(watched, part, bytes, length);
}

/* An engine may learn only later that a kill was for memory, so any failure keeps its curve. */
static void on_job_ended(void *data, struct job *job)
{
    struct verdicts *verdicts = data;
    struct watched *watched = watched_find(verdicts, job);
    job_drop_note(job, NOTE_VERDICT);
    if (job->state == JOB_FAILED && !job->spec.options->array.count &&
        (why_is(&job->why, "oom") || !json_object_get(job->notes, NOTE_MEMORY)))
        keep_memory_curve(verdicts->core, job, INT64_MAX);
    if (watched && watched->last.text && job->state != JOB_SUCCEEDED &&
        !job->spec.options->array.count)
        json_set(job_notes(job), NOTE_LAST_VERDICT, why_to_json(&watched->last, WHY_UNRENDERED));
    if (watched) {
        tracebacks_read(watched, true);
        unwatch(watched);
    }
}

static void on_job_removed(void *data, struct job *job)
{
    struct watched *watched = watched_find(data, job);
    if (watched)
        unwatch(watched);
}

struct verdicts *verdicts_open(struct core *core)
{
    static const struct verb verbs[] = {{"STACK", stack_serve, false}, {0}};
    struct verdicts *verdicts = xcalloc(1, sizeof *verdicts);
    verdicts->core = core;
    verdicts->tick = timer_new(core->loop, tick, verdicts);
    verdicts->observer = (struct core_observer){.data = verdicts,
                                                .on_job_ended = on_job_ended,
                                                .on_job_removed = on_job_removed,
                                                .on_settled = on_settled};
    core_observe(core, &verdicts->observer);
    logs_listen(core->logs, on_output, verdicts);
    server_add_verbs(core->server, verbs, verdicts);
    return verdicts;
}

void verdicts_close(struct verdicts *verdicts)
{
    if (!verdicts)
        return;
    struct watched *watched, *next;
    HASH_ITER (hh, verdicts->jobs, watched, next)
        unwatch(watched);
    logs_listen(verdicts->core->logs, NULL, NULL);
    core_unobserve(verdicts->core, &verdicts->observer);
    timer_free(verdicts->tick);
    free(verdicts);
}
