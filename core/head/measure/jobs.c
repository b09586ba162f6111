/* A job's totals: whole, by rank and by node. Its notes hold the closed ones of its parts:
 * {"use": {"ranks": {KEY: [TYPE, TOTALS]}, "nodes": the same}}. */
#include "core/head/measure/private.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "lib/clock.h"
#include "lib/json.h"
#include "lib/text.h"

struct job_use *job_use_find(const struct core *core, const struct job *job)
{
    struct job_use *use = NULL;
    if (core->measure)
        HASH_FIND_PTR(core->measure->jobs, &job, use);
    return use;
}

static struct use_part *find_part(struct use_part *parts, const char *key)
{
    struct use_part *part;
    HASH_FIND_STR(parts, key, part);
    return part;
}

static struct use_part *part_of(struct use_part **parts, const char *key, const char *type)
{
    struct use_part *part = find_part(*parts, key);
    if (!part) {
        part = xmalloc(sizeof *part);
        *part = (struct use_part){.key = xstrdup(key),
                                  .type = xstrdup(type),
                                  .summed.track.series.limit = USE_PART_POINTS};
        HASH_ADD_KEYPTR(hh, *parts, part->key, strlen(part->key), part);
    }
    return part;
}

static void free_parts(struct use_part *parts)
{
    struct use_part *part = parts;
    HASH_CLEAR(hh, parts);
    for (struct use_part *next; part; part = next) {
        next = part->hh.next;
        use_series_free(&part->summed.track.series);
        free(part->key);
        free(part->type);
        free(part);
    }
}

static json_t *stored_parts(const struct job *job, bool by_rank)
{
    return json_object_get(json_object_get(job->notes, "use"), by_rank ? "ranks" : "nodes");
}

static void restore_parts(struct use_part **parts, json_t *stored)
{
    const char *key;
    json_t *pair;
    json_object_foreach (stored, key, pair)
        use_totals_from_record(
            &part_of(parts, key, json_string_value(json_array_get(pair, 0)))->closed,
            json_array_get(pair, 1));
}

struct job_use *job_use_of(struct measure *measure, struct job *job)
{
    struct job_use *use;
    HASH_FIND_PTR(measure->jobs, &job, use);
    if (use)
        return use;
    use = xmalloc(sizeof *use);
    *use = (struct job_use){.measure = measure,
                            .job = job,
                            .summed.track.series.limit = USE_JOB_POINTS,
                            .stored_ms = clock_now_ms()};
    HASH_ADD_PTR(measure->jobs, job, use);
    restore_parts(&use->ranks, stored_parts(job, true));
    restore_parts(&use->nodes, stored_parts(job, false));
    return use;
}

void job_use_free(struct job_use *use)
{
    while (use->meters)
        meter_free(use->meters);
    HASH_DEL(use->measure->jobs, use);
    free_parts(use->ranks);
    free_parts(use->nodes);
    use_series_free(&use->summed.track.series);
    free(use);
}

struct use_part *job_use_node(struct job_use *use, const char *id, const char *type)
{
    if (find_part(use->nodes, id) || HASH_COUNT(use->nodes) < MEASURE_MAX_PARTS)
        return part_of(&use->nodes, id, type);
    char *key = xasprintf("/%s", type ? type : "");
    struct use_part *others = part_of(&use->nodes, key, type);
    free(key);
    return others;
}

struct use_part *job_use_rank(struct job_use *use, int rank)
{
    char key[16];
    snprintf(key, sizeof key, "%d", rank);
    return use->job->spec.gang && rank >= 0 ? part_of(&use->ranks, key, NULL) : NULL;
}

static void close_part(struct job *job, struct use_part *part, bool is_rank,
                       const struct use_totals *totals)
{
    use_totals_add(&part->closed, totals);
    if (!is_rank || strtol(part->key, NULL, 10) < MEASURE_MAX_PARTS)
        json_set(json_child(json_child(job_notes(job), "use"), is_rank ? "ranks" : "nodes"),
                 part->key,
                 json_pack("[oo]", json_text(part->type), use_totals_to_record(&part->closed)));
}

void job_use_close(struct job_use *use, struct use_part *node, struct use_part *rank,
                   const struct use_totals *totals)
{
    use_totals_add(&job_progress(use->job)->use, totals);
    close_part(use->job, node, false, totals);
    if (rank)
        close_part(use->job, rank, true, totals);
}

static struct use_totals held_by(const struct run *run, int64_t until_ms)
{
    double seconds = run->is_started ? (double)MAX(0, until_ms - run->started_ms) / 1000 : 0;
    const struct resources *shape = run->job->shape;
    return (struct use_totals){
        .run_seconds = seconds,
        .held_cpu_seconds = seconds * resource_value("CPU", resources_get(shape, "CPU")),
        .held_gpu_seconds = seconds * resource_value("GPU", resources_get(shape, "GPU"))};
}

static void finish_meters_of(struct job_use *use, const struct run *run)
{
    struct use_meter *meter = meter_find(use, run->id), *next;
    if (meter)
        meter_finish(meter);
    if (!use->task_meter_count)
        return;
    HASH_ITER (hh, use->meters, meter, next)
        if (text_equal(meter->run, run->id))
            meter_finish(meter);
}

void measure_end_run(struct core *core, const struct run *run, int64_t ended_ms)
{
    if (!core->measure || !run->is_started)
        return;
    struct job_use *use = job_use_of(core->measure, run->job);
    const struct use_meter *meter = meter_find(use, run->id);
    struct use_totals held = held_by(run, ended_ms);
    if (meter && meter->command_ms)
        held.run_seconds = (double)meter->command_ms / 1000;
    if (meter && held.run_seconds > 0)
        held.run_peak_cpus = meter->totals.cpu_seconds / held.run_seconds;
    if (!meter || !meter->command_ms)
        held.unmeasured_seconds = meter && meter->heard_ms
                                      ? (double)MAX(0, ended_ms - meter->heard_ms) / 1000
                                      : held.run_seconds;
    job_use_close(use, job_use_node(use, run->node->id, run->node->type),
                  job_use_rank(use, run->rank), &held);
    finish_meters_of(use, run);
    state_save(&core->state, &run->job->entity);
}

struct use_totals measure_totals(const struct core *core, const struct job *job)
{
    const struct job_use *use = job_use_find(core, job);
    struct use_totals totals = job->progress->use;
    int64_t now_ms = clock_now_ms();
    for (const struct use_meter *meter = use ? use->meters : NULL; meter; meter = meter->hh.next)
        use_totals_add(&totals, &meter->totals);
    for (const struct run *run = job->runs; run; run = run->job_next) {
        struct use_totals held = held_by(run, now_ms);
        use_totals_add(&totals, &held);
    }
    return totals;
}

static void visit_live_parts(struct job_use *use, bool by_rank, measure_node_visitor *visit,
                             void *data)
{
    struct use_part **parts = by_rank ? &use->ranks : &use->nodes;
    int64_t now_ms = clock_now_ms();
    for (struct use_part *part = *parts; part; part = part->hh.next)
        part->all = part->closed;
    for (const struct use_meter *meter = use->meters; meter; meter = meter->hh.next)
        if (!by_rank || meter->rank)
            use_totals_add(&(by_rank ? meter->rank : meter->node)->all, &meter->totals);
    for (const struct run *run = use->job->runs; run; run = run->job_next) {
        struct use_totals held = held_by(run, now_ms);
        struct use_part *part = by_rank ? job_use_rank(use, run->rank)
                                        : job_use_node(use, run->node->id, run->node->type);
        if (part)
            use_totals_add(&part->all, &held);
    }
    for (const struct use_part *part = *parts; part; part = part->hh.next)
        visit(data, part->key, part->type, &part->all);
}

static void each_part(const struct core *core, const struct job *job, bool by_rank,
                      measure_node_visitor *visit, void *data)
{
    struct job_use *use = job_use_find(core, job);
    if (!use && job->runs && core->measure)
        use = job_use_of(core->measure, job->runs->job);
    if (use) {
        visit_live_parts(use, by_rank, visit, data);
        return;
    }
    const char *key;
    json_t *stored = stored_parts(job, by_rank), *pair;
    json_object_foreach (stored, key, pair) {
        struct use_totals totals;
        use_totals_from_record(&totals, json_array_get(pair, 1));
        visit(data, key, json_string_value(json_array_get(pair, 0)), &totals);
    }
    if (!stored && !by_rank && job->progress->nodes.count == 1 && job->progress->use.is_measured)
        visit(data, job->progress->nodes.items[0], NULL, &job->progress->use);
}

/* A job that had one node needs no more than its own totals. */
void job_use_shed_notes(struct job_use *use)
{
    struct job *job = use->job;
    if (HASH_COUNT(use->nodes) == 1 && !use->ranks && job->progress->nodes.count == 1 &&
        text_equal(job->progress->nodes.items[0], use->nodes->key))
        job_drop_note(job, "use");
}

struct node_visit {
    measure_node_visitor *visit;
    void *data;
};

static void visit_node(void *data, const char *key, const char *type,
                       const struct use_totals *totals)
{
    const struct node_visit *node_visit = data;
    node_visit->visit(node_visit->data, *key == '/' ? NULL : key, type, totals);
}

void measure_each_node(const struct core *core, const struct job *job, measure_node_visitor *visit,
                       void *data)
{
    each_part(core, job, false, visit_node, &(struct node_visit){visit, data});
}

void measure_each_job(const struct core *core, void (*visit)(void *data, const struct job *job),
                      void *data)
{
    for (const struct job *job = core->state.in_state[JOB_RUNNING]; job; job = job->state_next)
        if (job->started_ms)
            visit(data, job);
    for (const struct job_use *use = core->measure ? core->measure->jobs : NULL; use;
         use = use->hh.next)
        if (use->job->state == JOB_PENDING && use->job->started_ms)
            visit(data, use->job);
}

void measure_each_rank(const struct core *core, const struct job *job, measure_node_visitor *visit,
                       void *data)
{
    each_part(core, job, true, visit, data);
}

static const struct use_track *if_measured(const struct summed_track *summed)
{
    return summed && summed->track.series.count ? &summed->track : NULL;
}

const struct use_track *measure_job(const struct core *core, const struct job *job)
{
    const struct job_use *use = job_use_find(core, job);
    return if_measured(use ? &use->summed : NULL);
}

const struct use_track *measure_rank(const struct core *core, const struct job *job, int rank)
{
    const struct job_use *use = job_use_find(core, job);
    char key[16];
    snprintf(key, sizeof key, "%d", rank);
    const struct use_part *part = use ? find_part(use->ranks, key) : NULL;
    return if_measured(part ? &part->summed : NULL);
}

const struct use_track *measure_run(const struct core *core, const struct run *run)
{
    const struct job_use *use = job_use_find(core, run->job);
    const struct use_meter *meter = use ? meter_find(use, run->id) : NULL;
    return if_measured(meter ? &meter->summed : NULL);
}

void measure_each_gpu(const struct core *core, const struct job *job, measure_gpu_visitor *visit,
                      void *data)
{
    const struct job_use *use = job_use_find(core, job);
    int64_t now_ms = clock_now_ms();
    for (const struct use_meter *meter = use ? use->meters : NULL; meter; meter = meter->hh.next) {
        const struct node *node = state_node(&core->state, meter->node_id);
        for (size_t i = 0; node && !meter->has_ended && i < meter->gpu_count; i++) {
            const struct watched_gpu *gpu = &meter->gpus[i];
            bool is_idle = gpu->idle_since_ms && meter_is_fresh(meter, now_ms);
            visit(data, node, gpu->device, is_idle ? meter->heard_ms - gpu->idle_since_ms : 0);
        }
    }
    for (const struct run *run = job->runs; run; run = run->job_next) {
        const struct use_meter *meter = use ? meter_find(use, run->id) : NULL;
        for (int device = 0; !(meter && meter->heard_ms) && device < 64 && run->gpus >> device;
             device++)
            if (run->gpus >> device & 1)
                visit(data, run->node, device, 0);
    }
}
