/* Turns what agents and reapers report into meters. */
#include "core/head/measure/private.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "lib/clock.h"
#include "lib/json.h"
#include "lib/text.h"

enum { FRESH_MS = 15000, PEAK_WINDOW_MS = 10000, MAX_GPUS = 64, MIN_GPU_BYTES = 64 << 20 };
#define MAX_COUNT (INT64_C(1) << 56)

/* More than this is work. A program that waits still wakes to poll. Any process of Ray's also
 * writes logs and sends metrics, in bursts, so for those only what outlasts a burst counts. */
static const double RESTING_GPU = 0.02;
static const struct rest {
    double cpus;
    struct {
        double bytes_a_second, burst_bytes;
    } flows[FLOW_COUNT];
} plain_rest = {0.02, {{256, 0}, {64, 0}, {64, 0}}},
  ray_rest = {0.03, {{2048, 128 << 10}, {32 << 10, 1 << 20}, {2048, 64 << 10}}};

static int64_t count_in(const json_t *row, const char *key)
{
    return MIN(MAX(0, json_get_int(row, key, 0)), MAX_COUNT);
}

static double number_at(const json_t *array, size_t index)
{
    return json_number_value(json_array_get(array, index));
}

struct use_meter *meter_find(const struct job_use *use, const char *key)
{
    struct use_meter *meter;
    HASH_FIND_STR(use->meters, key, meter);
    return meter;
}

bool meter_is_fresh(const struct use_meter *meter, int64_t now_ms)
{
    return meter->heard_ms && now_ms - meter->heard_ms < FRESH_MS;
}

static struct use_meter *meter_new(struct job_use *use, const char *key, const char *run,
                                   const char *node, const char *type)
{
    struct use_meter *meter = xmalloc(sizeof *meter);
    *meter = (struct use_meter){.key = xstrdup(key),
                                .use = use,
                                .node_id = xstrdup(node),
                                .node = job_use_node(use, node, type),
                                .totals.is_measured = true,
                                .summed.track.series.limit = RUN_POINTS};
    snprintf(meter->run, sizeof meter->run, "%s", run);
    HASH_ADD_KEYPTR(hh, use->meters, meter->key, strlen(meter->key), meter);
    use->task_meter_count += *run && !text_equal(run, key);
    return meter;
}

void meter_free(struct use_meter *meter)
{
    meter->use->task_meter_count -= *meter->run && !text_equal(meter->run, meter->key);
    HASH_DEL(meter->use->meters, meter);
    use_series_free(&meter->summed.track.series);
    free(meter->gpus);
    free(meter->node_id);
    free(meter->key);
    free(meter);
}

static char *key_of(const struct node *node, bool is_task, const char *name)
{
    return xasprintf("%s/%s/%s", node->id, is_task ? "tasks" : "command", name);
}

static struct use_meter *meter_of(struct measure *measure, const struct node *node,
                                  const struct engine_owner *owner, const char *name, bool is_unit)
{
    struct job_use *use = job_use_of(measure, owner->job);
    const struct run *run = owner->run;
    char *key = run && !owner->is_task ? xstrdup(run->id) : key_of(node, owner->is_task, name);
    struct use_meter *meter = meter_find(use, key);
    if (!meter) {
        meter = meter_new(use, key, run ? run->id : "", node->id, node->type);
        meter->rank = run && !owner->is_task ? job_use_rank(use, run->rank) : NULL;
        meter->is_task = owner->is_task;
        meter->is_unit = is_unit;
    }
    free(key);
    return meter;
}

static void save(struct use_meter *meter, json_t *record)
{
    core_savef(meter->use->measure->core, record, METER_PREFIX "%" PRIu64 "/%s",
               meter->use->job->number, meter->key);
    meter->is_stored = record != NULL;
}

static json_t *rising_to_json(struct rising rising)
{
    return json_pack("[II]", (json_int_t)rising.total, (json_int_t)rising.offset);
}

static struct rising rising_from_json(const json_t *pair)
{
    return (struct rising){json_integer_value(json_array_get(pair, 0)),
                           json_integer_value(json_array_get(pair, 1))};
}

void meter_store(struct use_meter *meter)
{
    json_t *record = json_object();
    json_set_text(record, "job", meter->use->job->id);
    json_set_text(record, "key", meter->key);
    json_set_text(record, "run", meter->run);
    json_set_text(record, "node", meter->node_id);
    json_set_text(record, "type", meter->node->type);
    json_set_int(record, "rank", meter->rank ? strtol(meter->rank->key, NULL, 10) : -1);
    json_set_bool(record, "is_task", meter->is_task);
    json_set_bool(record, "is_unit", meter->is_unit);
    json_set_int(record, "era", meter->era);
    json_set_int(record, "clock_ms", meter->last.clock_ms);
    json_set_int(record, "mapped", meter->mapped_bytes);
    json_set(record, "cpu_us", rising_to_json(meter->cpu_us));
    json_set(record, "io", rising_to_json(meter->io_bytes));
    json_set(record, "net", rising_to_json(meter->net_bytes));
    json_set(record, "totals", use_totals_to_record(&meter->totals));
    save(meter, record);
}

void meter_restore(struct measure *measure, const char *store_key, const json_t *record)
{
    struct job *job = state_job(&measure->core->state, json_get_text(record, "job", ""));
    const char *key = json_get_text(record, "key", "");
    if (!job || job_has_ended(job) || meter_find(job_use_of(measure, job), key)) {
        core_save(measure->core, store_key, NULL);
        return;
    }
    struct use_meter *meter =
        meter_new(job_use_of(measure, job), key, json_get_text(record, "run", ""),
                  json_get_text(record, "node", ""), json_get_text(record, "type", NULL));
    meter->rank = job_use_rank(meter->use, (int)json_get_int(record, "rank", -1));
    meter->is_task = json_get_bool(record, "is_task");
    meter->is_unit = json_get_bool(record, "is_unit");
    meter->is_stored = true;
    meter->era = json_get_int(record, "era", 0);
    meter->last.clock_ms = json_get_int(record, "clock_ms", 0);
    meter->mapped_bytes = count_in(record, "mapped");
    meter->cpu_us = rising_from_json(json_object_get(record, "cpu_us"));
    meter->io_bytes = rising_from_json(json_object_get(record, "io"));
    meter->net_bytes = rising_from_json(json_object_get(record, "net"));
    use_totals_from_record(&meter->totals, json_object_get(record, "totals"));
}

/* A task that ends between two samples costs no write. */
void meter_finish(struct use_meter *meter)
{
    struct job_use *use = meter->use;
    job_use_close(use, meter->node, meter->rank, &meter->totals);
    if (meter->is_stored) {
        save(meter, NULL);
        state_save(&use->measure->core->state, &use->job->entity);
    }
    meter_free(meter);
}

/* An agent that starts again counts the same processes, but not those that have gone. Any other new
 * count is of other processes. */
static void rise(struct rising *rising, int64_t count, bool is_new, bool is_of_same)
{
    if (is_new)
        rising->offset = is_of_same ? MAX(0, rising->total - count) : rising->total;
    rising->total = MIN(MAX(rising->total, rising->offset + count), MAX_COUNT);
}

static void total_up(struct use_meter *meter, int64_t memory)
{
    struct use_totals *totals = &meter->totals;
    totals->cpu_seconds = (double)meter->cpu_us.total / 1e6;
    totals->io_bytes = meter->io_bytes.total + meter->net_bytes.total;
    totals->peak_memory = MAX(totals->peak_memory, memory);
    if (meter->is_task) {
        totals->task_cpu_seconds = totals->cpu_seconds;
        totals->held_cpu_seconds = fmax(totals->held_cpu_seconds, totals->cpu_seconds);
    } else {
        totals->run_peak_memory = totals->peak_memory;
    }
}

/* Returns whether they are of another era than the stored ones. */
static bool take_counts(struct use_meter *meter, const json_t *row)
{
    int64_t era = json_get_int(row, "era", 0);
    bool is_new = era != meter->era, has_age = json_object_get(row, "age_ms");
    bool is_of_same = !has_age || !meter->is_task;
    meter->era = era;
    rise(&meter->cpu_us, count_in(row, "cpu_us"), is_new, is_of_same);
    rise(&meter->io_bytes, count_in(row, "io"), is_new, is_of_same);
    rise(&meter->net_bytes, count_in(row, "net"), is_new, false);
    meter->mapped_bytes = MAX(meter->mapped_bytes, count_in(row, "mapped"));
    meter->net_rate = (double)count_in(row, "net_rate");
    meter->now.memory = count_in(row, "memory");
    meter->now.processes = count_in(row, "processes");
    meter->tick_memory = MAX(meter->tick_memory, meter->now.memory);
    total_up(meter, MAX(meter->now.memory, count_in(row, "spike") - meter->mapped_bytes));
    return is_new;
}

static void note_work(struct use_meter *meter, const json_t *busiest, double seconds,
                      int64_t now_ms)
{
    const struct rest *rest = meter->is_unit ? &plain_rest : &ray_rest;
    if (number_at(busiest, 0) / 1000 > rest->cpus)
        meter->summed.track.cpu_ms = now_ms;
    for (size_t i = 0; i < FLOW_COUNT; i++) {
        double rate = number_at(busiest, 1 + i) - rest->flows[i].bytes_a_second;
        double excess = meter->excess_bytes[i] + rate * seconds;
        if (excess > rest->flows[i].burst_bytes)
            meter->summed.track.io_ms = now_ms;
        meter->excess_bytes[i] = fmin(fmax(excess, 0), rest->flows[i].burst_bytes);
    }
}

struct gpu_use {
    bool is_held;
    double busy; /* negative if not known */
    int64_t memory;
};

/* A device that it was given, and on which none of its processes is listed, counts with whatever no
 * other process accounts for. */
static void read_gpus(struct gpu_use uses[MAX_GPUS], uint64_t given, const json_t *own,
                      const json_t *rests)
{
    for (size_t i = 0; i < json_array_size(own); i++) {
        const json_t *row = json_array_get(own, i);
        struct gpu_use *use = &uses[(size_t)json_integer_value(json_array_get(row, 0)) % MAX_GPUS];
        use->is_held = true;
        use->busy = use->busy < 0 || number_at(row, 1) < 0 ? -1 : use->busy + number_at(row, 1);
        use->memory += (int64_t)fmin(fmax(0, number_at(row, 2)), 0x1p48);
    }
    for (size_t device = 0; device < MAX_GPUS && given >> device; device++) {
        const json_t *rest = json_array_get(rests, device);
        if (given >> device & 1 && !uses[device].is_held)
            uses[device] = (struct gpu_use){true, rest ? number_at(rest, 1) : -1,
                                            (int64_t)fmin(fmax(0, number_at(rest, 2)), 0x1p48)};
    }
}

static void take_gpus(struct use_meter *meter, const struct gpu_use uses[MAX_GPUS], double seconds,
                      int64_t now_ms)
{
    int64_t idle_since_ms[MAX_GPUS] = {0};
    for (size_t i = 0; i < meter->gpu_count && meter_is_fresh(meter, now_ms); i++)
        idle_since_ms[meter->gpus[i].device] = meter->gpus[i].idle_since_ms;
    double busy = 0;
    meter->gpu_count = meter->known_gpu_count = 0;
    meter->now.gpu_memory = 0;
    for (int device = 0; device < MAX_GPUS; device++) {
        const struct gpu_use *use = &uses[device];
        if (!use->is_held)
            continue;
        bool is_idle = use->busy >= 0 && use->busy <= RESTING_GPU;
        *ARRAY_PUSH(meter->gpus, meter->gpu_count, meter->gpu_capacity) =
            (struct watched_gpu){device, !is_idle                ? 0
                                         : idle_since_ms[device] ? idle_since_ms[device]
                                                                 : now_ms};
        if (use->busy > RESTING_GPU)
            meter->summed.track.gpu_ms = now_ms;
        if (use->busy > RESTING_GPU || use->memory >= MIN_GPU_BYTES)
            meter->used_gpus |= UINT64_C(1) << device;
        meter->known_gpu_count += use->busy >= 0;
        busy += fmin(1, fmax(0, use->busy));
        meter->now.gpu_memory += use->memory;
    }
    meter->now.gpu_busy = meter->known_gpu_count ? busy / (double)meter->known_gpu_count : -1;
    if (!meter->is_task)
        meter->totals.run_peak_gpus =
            MAX(meter->totals.run_peak_gpus, __builtin_popcountll(meter->used_gpus));
    meter->totals.watched_gpu_seconds += seconds * (double)meter->known_gpu_count;
    meter->totals.busy_gpu_seconds += seconds * busy;
    meter->totals.peak_gpu_memory = MAX(meter->totals.peak_gpu_memory, meter->now.gpu_memory);
}

/* What a run holds is counted from its own times. Anything else is counted here, and is taken to
 * hold at least the devices that it is seen on. */
static void add_held(struct use_meter *meter, const struct engine_owner *owner, double seconds)
{
    const struct resources *shape = owner->job->shape;
    double cpus = owner->task_cpus, gpus = owner->task_gpus, counted_gpus = 0;
    if (!owner->is_task && owner->run) {
        counted_gpus = ceil(resource_value("GPU", resources_get(shape, "GPU")));
    } else if (!owner->is_task) {
        cpus = resource_value("CPU", resources_get(shape, "CPU"));
        gpus = resource_value("GPU", resources_get(shape, "GPU"));
        meter->totals.run_seconds += seconds;
    }
    meter->totals.held_cpu_seconds += seconds * cpus;
    meter->totals.held_gpu_seconds +=
        seconds * (gpus > 0 ? gpus : fmax(0, (double)meter->gpu_count - counted_gpus));
}

/* Rates need an earlier reading that is recent. Returns the seconds since any earlier one. */
static double advance(struct use_meter *meter, const json_t *row, int64_t clock_ms, bool is_new,
                      int64_t now_ms)
{
    struct reading reading = {clock_ms, meter->cpu_us.total, meter->io_bytes.total};
    int64_t age_ms = count_in(row, "age_ms"), passed_ms = clock_ms - meter->last.clock_ms;
    if (is_new && age_ms) {
        passed_ms = age_ms;
        meter->ticked =
            age_ms < FRESH_MS
                ? (struct reading){clock_ms - age_ms, meter->cpu_us.offset, meter->io_bytes.offset}
                : reading;
        meter->window = reading;
    } else if (is_new || !meter_is_fresh(meter, now_ms)) {
        passed_ms = is_new ? 0 : passed_ms;
        meter->ticked = meter->window = reading;
    } else if (clock_ms - meter->window.clock_ms >= PEAK_WINDOW_MS) {
        double cpus = (double)(reading.cpu_us - meter->window.cpu_us) / 1000 /
                      (double)(clock_ms - meter->window.clock_ms);
        if (!meter->is_task)
            meter->totals.run_peak_cpus = fmax(meter->totals.run_peak_cpus, cpus);
        meter->window = reading;
    }
    meter->last = reading;
    return (double)MAX(0, passed_ms) / 1000;
}

static void take_row(struct measure *measure, struct node *node, const json_t *report,
                     const json_t *row)
{
    const json_t *described = json_object_get(row, "owner");
    struct engine_owner owner;
    if (!measure_find_owner(measure->core, node, described, &owner) || job_has_ended(owner.job))
        return;
    const char *unit = json_get_text(described, "unit", NULL);
    struct use_meter *meter = meter_of(
        measure, node, &owner, unit ? unit : json_get_text(described, "ray_job", ""), unit != NULL);
    if (meter->command_ms)
        return;
    if (!unit && !meter->heard_ms) /* only its tasks may run there */
        job_note_node(owner.job, node->id, node->name);
    int64_t now_ms = clock_now_ms(), old_era = meter->era, old_processes = meter->now.processes;
    bool is_new = take_counts(meter, row), has_ended = json_get_bool(row, "ended");
    double seconds = advance(meter, row, count_in(report, "clock_ms"), is_new, now_ms);
    struct gpu_use gpus[MAX_GPUS] = {0};
    read_gpus(gpus, has_ended ? 0 : owner.devices, json_object_get(row, "gpus"),
              json_object_get(report, "gpus"));
    take_gpus(meter, gpus, seconds * 1000 < FRESH_MS ? seconds : 0, now_ms);
    add_held(meter, &owner, has_ended ? 0 : seconds);
    note_work(meter, json_object_get(row, "busiest"), seconds, now_ms);
    meter->heard_ms = now_ms;
    /* Only the agent knows what a worker of Ray's used once that has gone. */
    bool has_lost_worker = !unit && owner.is_task && meter->now.processes < old_processes;
    if ((is_new && old_era) || has_lost_worker || (has_ended && !meter->has_ended))
        meter_store(meter);
    meter->has_ended = has_ended;
}

void meters_take_report(void *measure, struct node *node, const json_t *report)
{
    const json_t *rows = json_object_get(report, "owners");
    for (size_t i = 0; i < json_array_size(rows); i++)
        take_row(measure, node, report, json_array_get(rows, i));
}

static void add_unsampled(struct use_meter *meter, int64_t cpu_us, int64_t now_ms)
{
    struct summed_track *tracks[] = {&meter->use->summed, &meter->node->summed,
                                     meter->rank ? &meter->rank->summed : NULL};
    for (size_t i = 0; i < ARRAY_COUNT(tracks) && tracks[i]; i++) {
        tracks[i]->unsampled_cpu_us += cpu_us;
        tracks[i]->track.cpu_ms = now_ms;
    }
}

void measure_take_last(struct core *core, struct node *node, const struct engine_owner *owner,
                       const char *unit, const json_t *counts)
{
    if (!core->measure || !counts || job_has_ended(owner->job))
        return;
    struct use_meter *meter = meter_of(core->measure, node, owner, unit, true);
    int64_t now_ms = clock_now_ms(), command_ms = MAX(1, count_in(counts, "elapsed_ms"));
    bool is_recent = meter_is_fresh(meter, now_ms) || command_ms < FRESH_MS;
    if (meter->command_ms)
        return;
    if (owner->is_task && !meter->last.clock_ms)
        add_held(meter, owner, (double)command_ms / 1000);
    meter->cpu_us.total = MAX(meter->cpu_us.total, count_in(counts, "cpu_us"));
    meter->io_bytes.total = MAX(meter->io_bytes.total, count_in(counts, "io"));
    int64_t resident =
        MAX(meter->totals.peak_memory, count_in(counts, "spike") - meter->mapped_bytes);
    total_up(meter, MAX(count_in(counts, "memory"), resident + count_in(counts, "files")));
    if (is_recent)
        add_unsampled(meter, meter->cpu_us.total - meter->ticked.cpu_us, now_ms);
    meter->command_ms = command_ms;
    meter->has_ended = true;
    if (owner->is_task)
        meter_finish(meter);
}

void measure_end_worker(struct core *core, const struct node *node, const struct job *job,
                        const char *unit)
{
    const struct job_use *use = job_use_find(core, job);
    char *key = use && use->meters ? key_of(node, true, unit) : NULL;
    struct use_meter *meter = key ? meter_find(use, key) : NULL;
    if (meter)
        meter_finish(meter);
    free(key);
}
