#include "core/head/measure/private.h"

#include <stdlib.h>
#include <sys/param.h>

#include "core/head/server/agents.h"
#include "core/head/server/engine.h"
#include "lib/clock.h"
#include "lib/json.h"
#include "lib/text.h"
#include "lib/timer.h"

enum {
    STORE_MS = 60000,
    MIN_FILED_POINTS = 2, /* a shorter job costs no file */
    MAX_FILE_PAUSE_MS = 5 * 60000,
};

bool measure_find_owner(const struct core *core, struct node *node, const json_t *described,
                        struct engine_owner *owner)
{
    *owner = (struct engine_owner){.element = -1};
    return core->engine && core->engine->ops->find_owner(core->engine, node, described, owner);
}

json_t *measure_job_names(const struct core *core, const struct job *job)
{
    char *key = agents_job_key(core, job);
    json_t *names = json_pack("[{so}]", "key", json_text(key));
    if (core->engine && core->engine->ops->job_names)
        core->engine->ops->job_names(core->engine, job, names);
    free(key);
    return names;
}

/* A worker's unit ends with the core that started it, and with its node. */
static void store(struct job_use *use, int64_t now_ms)
{
    struct core *core = use->measure->core;
    struct use_meter *meter, *next;
    HASH_ITER (hh, use->meters, meter, next) {
        const struct node *node = state_node(&core->state, meter->node_id);
        if (meter->is_task && meter->is_unit && (!node || !meter->heard_ms))
            meter_finish(meter);
        else if (meter->heard_ms >= use->stored_ms)
            meter_store(meter);
    }
    if (use->summed.track.series.count && use->job->state == JOB_RUNNING)
        state_save(&core->state, &use->job->entity);
    use->stored_ms = now_ms;
}

static bool has_unfiled_points(const struct job_use *use)
{
    const struct use_series *series = &use->summed.track.series;
    return series->count >= MIN_FILED_POINTS &&
           series->points[series->count - 1].time_ms > use->filed_ms;
}

/* A crash of the core costs at most a fifth of the series, and never more than five minutes. */
static bool is_due_for_filing(const struct job_use *use, int64_t now_ms)
{
    int64_t age_ms = now_ms - use->job->started_ms;
    return age_ms >= STORE_MS && now_ms - use->filed_ms >= MIN(age_ms / 5, MAX_FILE_PAUSE_MS);
}

static void on_tick(void *data)
{
    struct measure *measure = data;
    int64_t now_ms = clock_now_ms();
    int64_t span_ms = MIN(MAX(1, now_ms - measure->ticked_ms), 5 * MEASURE_TICK_MS);
    struct job_use *use, *next;
    measure->ticked_ms = now_ms;
    HASH_ITER (hh, measure->jobs, use, next) {
        bool has_ended = job_has_ended(use->job);
        if (!has_ended)
            tracks_tick(use, now_ms, span_ms);
        if (!has_ended && now_ms - use->stored_ms >= STORE_MS)
            store(use, now_ms);
        if (use->filing)
            continue;
        if (has_unfiled_points(use) && (has_ended || is_due_for_filing(use, now_ms)))
            filing_begin(use);
        else if (has_ended)
            job_use_free(use);
    }
    history_tick(measure->history, now_ms);
}

/* Its `use` stays until the next tick, for the parts that hear of the end after this one. */
static void on_job_ended(void *data, struct job *job)
{
    struct job_use *use = job_use_find(((struct measure *)data)->core, job);
    if (!use)
        return;
    while (use->meters)
        meter_finish(use->meters);
    job_use_shed_notes(use);
    job_drop_shown(job, "usage");
    if (!use->filing && has_unfiled_points(use))
        filing_begin(use);
}

static void on_job_removed(void *data, struct job *job)
{
    measure_remove_series(((struct measure *)data)->core, job);
}

static void restore(struct measure *measure)
{
    const char *key;
    json_t *record;
    json_object_foreach (core_saved(measure->core), key, record)
        if (text_starts_with(key, METER_PREFIX))
            meter_restore(measure, key, record);
    for (struct job *job = measure->core->state.jobs; job; job = job->next)
        if (!job_has_ended(job) && job->started_ms)
            filing_load(job_use_of(measure, job));
}

struct measure *measure_open(struct core *core)
{
    struct measure *measure = xcalloc(1, sizeof *measure);
    measure->core = core;
    server_add_verbs(core->server, measure_verbs, NULL);
    measure->observer = (struct core_observer){.data = measure,
                                               .on_use = meters_take_report,
                                               .on_job_ended = on_job_ended,
                                               .on_job_removed = on_job_removed};
    core_observe(core, &measure->observer);
    measure->history = history_open(core);
    measure->tick = timer_new(core->loop, on_tick, measure);
    measure->ticked_ms = clock_now_ms();
    if (!core->is_archive) {
        restore(measure);
        timer_repeat(measure->tick, MEASURE_TICK_MS);
    }
    return measure;
}

void measure_close(struct measure *measure)
{
    while (measure->jobs) {
        struct job_use *use = measure->jobs;
        bool is_unfiled = use->filing || has_unfiled_points(use);
        filing_cancel(use);
        if (is_unfiled)
            filing_write_now(use);
        job_use_free(use);
    }
    history_close(measure->history);
    timer_free(measure->tick);
    core_unobserve(measure->core, &measure->observer);
    free(measure);
}
