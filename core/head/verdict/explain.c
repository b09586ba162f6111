/* The lines that `why` gives on what is wrong with a job, or what it died of. */
#include "core/head/verdict/private.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>

#include "core/model/state/task_record.h"
#include "core/model/verdict/cause.h"
#include "core/model/verdict/notes.h"
#include "lib/json.h"
#include "lib/spawn.h"

enum { MAX_WINDOW_MS = 2 * 60 * 1000 }; /* a run's series reaches back little further */

static void explain_exception(const struct job *job, struct strv *lines)
{
    const json_t *note = json_object_get(job->notes, NOTE_EXCEPTION);
    const json_t *cause = json_object_get(job->notes, JOB_NOTE_CAUSE);
    if (!note || json_object_get(cause, "exception") || json_object_get(cause, "followers"))
        return;
    const char *noun = json_object_get(note, "rank") ? "rank" : "element";
    int64_t time_ms = json_get_time(note, "time");
    bool is_earlier = time_ms < job->progress->last_attempt.started_ms || job->state == JOB_PENDING;
    struct buf line = {0};
    if (json_object_get(note, noun))
        buf_printf(&line, "%s %" PRId64, noun, json_get_int(note, noun, 0));
    else
        buf_add_text(&line, json_get_bool(note, "is_of_worker") ? "a task or an actor" : "it");
    buf_printf(&line, " printed an exception " WHY_SINCE " ago%s: %s, in %s", time_ms,
               is_earlier                    ? ", in an earlier attempt"
               : job->state == JOB_SUCCEEDED ? ", and still exited with status 0"
               : job->state == JOB_RUNNING   ? ", and the job went on"
                                             : "",
               json_get_text(note, "text", ""), json_get_text(note, "place", "?"));
    strv_add_owned(lines, buf_take(&line));
}

static bool may_have_lacked_memory(const struct job *job)
{
    struct job_work work = {0};
    task_record_fill_work(job->progress->tasks, &work);
    bool has_kills = work.memory_kills.count > 0;
    job_work_free(&work);
    return has_kills || why_is(&job->why, "oom") ||
           json_get_int(json_object_get(job->notes, JOB_NOTE_CAUSE), "signal", 0) == SIGKILL ||
           (job->state == JOB_FAILED && job->exit_code == STATUS_KILLED);
}

static void explain_runs(const struct core *core, const struct job *job, struct noted_runs *runs,
                         struct strv *lines)
{
    struct noted_run *items = xcalloc((size_t)job->run_count + 1, sizeof *items);
    for (const struct run *run = job->runs; run; run = run->job_next) {
        const struct use_track *track = run->count == 1 ? measure_run(core, run) : NULL;
        if (track)
            items[runs->count++] = (struct noted_run){
                job->spec.options->array.count ? job_array_index(job, run->first) : run->rank,
                run->node->name, &track->series, track_quiet_since_ms(track)};
    }
    runs->items = items;
    note_odd_run(runs, lines);
    free(items);
}

/* Without a limit of its own, a job on one node can have what that node has left. */
static void explain_memory(const struct job *job, const struct use_track *track, int64_t window_ms,
                           struct strv *lines)
{
    int64_t own = resources_get(job->spec.resources, "memory");
    const json_t *load =
        job->run_count == 1 ? json_object_get(job->runs->node->shown, "load") : NULL;
    int64_t left = json_get_int(load, "memory_total", 0) - json_get_int(load, "memory", 0);
    if (own && job->runs)
        note_growing_memory(&track->series, window_ms, own * job->run_count,
                            job->run_count > 1 ? "its ranks' --memory" : "its --memory", lines);
    else
        note_growing_memory(&track->series, window_ms, left > 0 ? track->now.memory + left : 0,
                            "its node's room", lines);
}

static void explain_measurements(const struct core *core, const struct job *job, int64_t now_ms,
                                 struct strv *lines)
{
    const struct use_track *track = measure_job(core, job);
    int64_t window_ms = MIN(core->config->stalled_after_ms, MAX_WINDOW_MS);
    if (!track || !track->watched_since_ms)
        return;
    struct noted_runs runs = {.are_ranks = job->spec.gang > 0,
                              .now_ms = now_ms,
                              .window_ms =
                                  job->spec.gang ? window_ms : core->config->stalled_after_ms};
    explain_runs(core, job, &runs, lines);
    if (!job->spec.options->array.count)
        explain_memory(job, track, window_ms, lines);
    if (!idle_gpus_exist(core, job, window_ms / 2)) /* those would only lower the mean */
        note_starved_gpus(
            &track->series, window_ms,
            (double)(resources_get(job->shape, "CPU") * job->run_count) / RESOURCE_UNIT, lines);
}

static void explain_running(struct core *core, struct watched *watched, struct strv *lines)
{
    const struct job *job = watched->job;
    struct job_work work;
    struct verdict_facts facts;
    watched_facts(watched, &work, &facts);
    verdict_explain_rest(&facts, lines);
    job_work_free(&work);
    size_t count = lines->count;
    explain_measurements(core, job, facts.now_ms, lines);
    if (why_is(&job->why, "stalled") || (job->spec.gang && lines->count > count))
        strv_addf(lines, "`raytop stack %s` shows where its processes are", job->id);
    char *idle = idle_gpus_describe(core, job);
    if (idle)
        strv_add_owned(lines, idle);
    if (!facts.quiet_since_ms && !job->why.text && (job->runs || job->kind != JOB_SUBMITTED) &&
        facts.now_ms - MAX(job->started_ms, watched->output_ms) > facts.stalled_after_ms)
        strv_add(lines, "whether it is stalled is not known, since not all of it can be measured");
}

void verdicts_explain(struct core *core, struct job *job, struct strv *lines)
{
    struct watched *watched = core->verdicts ? watched_find(core->verdicts, job) : NULL;
    if (watched)
        tracebacks_read(watched, true);
    if (json_object_get(job->notes, NOTE_MEMORY) && may_have_lacked_memory(job))
        note_memory_curve(json_object_get(job->notes, NOTE_MEMORY), lines);
    cause_explain(json_object_get(job->notes, JOB_NOTE_CAUSE), lines);
    const json_t *last = json_object_get(job->notes, NOTE_LAST_VERDICT);
    if (last)
        strv_addf(lines, "just before its end it was %s: %s", json_get_text(last, "code", ""),
                  json_get_text(last, "text", ""));
    explain_exception(job, lines);
    if (watched && job->state == JOB_RUNNING)
        explain_running(core, watched, lines);
}
