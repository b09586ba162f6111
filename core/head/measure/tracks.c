/* At each tick: sums a job's meters into a point for each of its tracks, and shows the newest. */
#include "core/head/measure/private.h"

#include <math.h>
#include <sys/param.h>

#include "lib/json.h"

enum {
    NOTABLE_BYTES = 16 << 20,
    TELL_ANYWAY_MS = 60000, /* its totals still grow */
    JOBS_TOLD_A_TICK = 100,
};

static void update_rates(struct use_meter *meter)
{
    double seconds = (double)(meter->last.clock_ms - meter->ticked.clock_ms) / 1000;
    if (seconds <= 0)
        return;
    meter->now.cpus = (double)(meter->last.cpu_us - meter->ticked.cpu_us) / 1e6 / seconds;
    meter->now.io =
        (double)(meter->last.io_bytes - meter->ticked.io_bytes) / seconds + meter->net_rate;
    meter->ticked = meter->last;
    meter->has_rates = true;
}

static void add_meter(struct summed_track *summed, const struct use_meter *meter, bool is_heard)
{
    struct use_track *track = &summed->track;
    track->cpu_ms = MAX(track->cpu_ms, meter->summed.track.cpu_ms);
    track->io_ms = MAX(track->io_ms, meter->summed.track.io_ms);
    track->gpu_ms = MAX(track->gpu_ms, meter->summed.track.gpu_ms);
    summed->has_gap |= !is_heard;
    if (!is_heard)
        return;
    summed->is_heard = true;
    summed->sum.cpus += meter->now.cpus;
    summed->sum.io += meter->now.io;
    summed->sum.memory += MAX(meter->tick_memory, meter->now.memory);
    summed->sum.processes += meter->now.processes;
    summed->sum.gpu_memory += meter->now.gpu_memory;
    summed->sum.gpu_busy += fmax(0, meter->now.gpu_busy) * (double)meter->known_gpu_count;
    summed->gpu_count += (int)meter->known_gpu_count;
}

/* `peaks` may be NULL. */
static void end_tick(struct summed_track *summed, struct use_totals *peaks, int64_t now_ms,
                     int64_t span_ms)
{
    struct use_track *track = &summed->track;
    struct use_point point = summed->sum;
    bool is_known = summed->is_heard || summed->unsampled_cpu_us > 0;
    point.time_ms = now_ms;
    point.span_ms = span_ms;
    point.cpus += (double)summed->unsampled_cpu_us / 1000 / (double)span_ms;
    point.gpu_busy = summed->gpu_count ? point.gpu_busy / summed->gpu_count : -1;
    track->now = is_known ? point : (struct use_point){.gpu_busy = -1};
    if (is_known)
        use_series_add(&track->series, &point);
    if (!summed->is_heard || summed->has_gap)
        track->watched_since_ms = 0;
    else if (!track->watched_since_ms)
        track->watched_since_ms = now_ms;
    if (peaks) {
        peaks->peak_memory = MAX(peaks->peak_memory, point.memory);
        peaks->peak_gpu_memory = MAX(peaks->peak_gpu_memory, point.gpu_memory);
    }
    *summed = (struct summed_track){.track = *track};
}

static void sum_meter(struct use_meter *meter, int64_t now_ms, int64_t span_ms)
{
    const struct node *node = state_node(&meter->use->measure->core->state, meter->node_id);
    bool is_fresh = meter_is_fresh(meter, now_ms) && node && node->state != NODE_LOST;
    if (meter->has_ended || !node || (meter->is_unit && meter->is_task && !meter->heard_ms))
        return;
    update_rates(meter);
    meter->has_rates &= is_fresh;
    add_meter(&meter->use->summed, meter, meter->has_rates);
    add_meter(&meter->node->summed, meter, meter->has_rates);
    if (meter->rank)
        add_meter(&meter->rank->summed, meter, meter->has_rates);
    if (!meter->is_task) {
        add_meter(&meter->summed, meter, meter->has_rates);
        end_tick(&meter->summed, NULL, now_ms, span_ms);
    }
    meter->tick_memory = 0;
}

static json_t *point_to_json(const struct use_point *point)
{
    json_t *now = json_object();
    json_set_number(now, "cpus", round(point->cpus * 100) / 100);
    json_set_int(now, "memory", point->memory);
    json_set_int(now, "io", llround(point->io));
    json_set_int(now, "processes", point->processes);
    if (point->gpu_busy >= 0) {
        json_set_number(now, "gpu_busy", round(point->gpu_busy * 100) / 100);
        json_set_int(now, "gpu_memory", point->gpu_memory);
    }
    return now;
}

static bool has_moved(double now, double before, double least, double share)
{
    return fabs(now - before) > fmax(least, share * fmax(now, before));
}

static bool is_news(const struct use_point *now, const struct use_point *told)
{
    return has_moved(now->cpus, told->cpus, 0.1, 0.1) ||
           has_moved((double)now->memory, (double)told->memory, NOTABLE_BYTES, 0.05) ||
           has_moved(now->gpu_busy, told->gpu_busy, 0.05, 0) ||
           has_moved((double)now->gpu_memory, (double)told->gpu_memory, NOTABLE_BYTES, 0.05) ||
           now->time_ms - told->time_ms >= TELL_ANYWAY_MS;
}

/* Whoever asks gets the newest figures. Watchers get them when they have moved, and the more jobs
 * run, the more rarely. */
static void show(struct job_use *use, int64_t now_ms)
{
    struct core *core = use->measure->core;
    const struct use_point *now = &use->summed.track.now;
    struct use_totals totals = measure_totals(core, use->job);
    int64_t pause_ms = (int64_t)HASH_COUNT(use->measure->jobs) / JOBS_TOLD_A_TICK * MEASURE_TICK_MS;
    if (!totals.is_measured)
        return;
    json_t *usage = use_totals_to_json(&totals);
    if (now->time_ms)
        json_set(usage, "now", point_to_json(now));
    json_set(job_shown(use->job), "usage", usage);
    if (now->time_ms ? now_ms - use->told.time_ms >= pause_ms && is_news(now, &use->told)
                     : use->told.time_ms != 0) {
        use->told = *now;
        state_show(&core->state, &use->job->entity);
    }
}

void tracks_tick(struct job_use *use, int64_t now_ms, int64_t span_ms)
{
    for (struct use_meter *meter = use->meters; meter; meter = meter->hh.next)
        sum_meter(meter, now_ms, span_ms);
    for (const struct run *run = use->job->runs; run; run = run->job_next)
        use->summed.has_gap |= !meter_find(use, run->id);
    for (struct use_part *part = use->ranks; part; part = part->hh.next)
        end_tick(&part->summed, &part->closed, now_ms, span_ms);
    for (struct use_part *part = use->nodes; part; part = part->hh.next)
        end_tick(&part->summed, &part->closed, now_ms, span_ms);
    end_tick(&use->summed, &job_progress(use->job)->use, now_ms, span_ms);
    show(use, now_ms);
}
