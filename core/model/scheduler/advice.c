/* What would start a waiting job sooner. This only thinks of changes that might; a forecast with
 * each one decides whether it does. */
#include <sys/param.h>
#include <utlist.h>

#include "core/model/scheduler/backlog.h"

enum {
    MINUTE_MS = 60 * 1000,
    HOUR_MS = 60 * MINUTE_MS,
    LEAST_PART = 4, /* a job is not told to do with less than a quarter of its CPUs or memory */
};

struct adviser {
    const struct sched_work *original, *work; /* and its view */
    const struct forecaster *forecaster;
    struct expectation as_it_is;
    struct advice *advice;
    size_t count;
};

/* Keeps it if the work then starts at once, or well before `rival` does. */
static void try_advice(struct adviser *adviser, struct advice advice, struct expectation *rival)
{
    advice.then = forecast_one(adviser->original, adviser->forecaster, &advice);
    int64_t start_ms = advice.then.start_ms, now_ms = adviser->forecaster->now_ms;
    bool is_sooner = start_ms == now_ms ? rival->start_ms != now_ms
                                        : start_ms && start_ms + MINUTE_MS <= rival->start_ms;
    if (!is_sooner)
        return;
    adviser->advice[adviser->count++] = advice;
    *rival = advice.then;
}

/* The most of one resource that a copy could have now, with the rest of what it needs. */
static int64_t most_free(const struct sched_work *work, const char *name)
{
    const struct resources *limit = &work->owner->user->rules->max;
    struct resources rest = work->shape->need.amounts;
    int64_t most = 0;
    resources_set(&rest, name, 0);
    const struct sched_node *node;
    DL_FOREACH (work->owner->sched->nodes, node)
        if (node->is_open && shape_takes(work->shape, node) &&
            resources_fit(&rest, &node->room.free))
            most = MAX(most, resources_get(&node->room.free, name));
    for (const struct resource *max = limit->items; max < limit->items + limit->count; max++)
        if (max->name == name && !work->owner->is_preemptible)
            most = MIN(most, limit_left(work, max) / (int64_t)work_copies(work));
    return most;
}

static void try_less(struct adviser *adviser, const char *name, int64_t unit)
{
    const struct sched_work *work = adviser->work;
    struct expectation rival = adviser->as_it_is;
    int64_t asked = resources_get(&work->shape->need.amounts, name);
    int64_t least = MAX(unit, asked / LEAST_PART), free = most_free(work, name) / unit * unit;
    struct advice advice = {.kind = ADVICE_LESS, .resource = name, .amount = asked};
    if (name == work->owner->sched->gpu && asked >= 2 * unit) {
        least = unit;
        advice.amount -= unit;
        try_advice(adviser, advice, &rival);
    }
    if (free >= least && free < advice.amount) {
        advice.amount = free;
        try_advice(adviser, advice, &rival);
    }
}

/* A round span that leaves some time in which to make the change. */
static int64_t round_down(int64_t span_ms)
{
    static const int64_t units_ms[] = {HOUR_MS, 5 * (int64_t)MINUTE_MS, MINUTE_MS};
    for (size_t i = 0; i < ARRAY_COUNT(units_ms); i++)
        if (span_ms >= 2 * units_ms[i])
            return span_ms / units_ms[i] * units_ms[i];
    return 0;
}

static void try_time_limit(struct adviser *adviser)
{
    const struct sched_work *work = adviser->work;
    const struct forecaster *forecaster = adviser->forecaster;
    const struct sched *sched = work->owner->sched;
    struct expectation rival = adviser->as_it_is;
    int64_t limit_ms = 0;
    const struct sched_node *node;
    DL_FOREACH (sched->nodes, node) {
        const struct reservation *reservation = &node->reservation;
        if (reservation->pass != sched->pass || !room_fits(&node->room, &work->shape->need))
            continue;
        limit_ms =
            MAX(limit_ms, reservation->start_ms == SCHED_NEVER
                              ? BLIND_BACKFILL_MS
                              : round_down(reservation->start_ms - forecaster->now_ms - MINUTE_MS));
    }
    /* To be cut short is no help. */
    void *data = work->owner->data;
    if (limit_ms > (data ? forecaster->usual_ms(forecaster->data, data) : 0) &&
        (!work->time_limit_ms || limit_ms < work->time_limit_ms))
        try_advice(adviser, (struct advice){.kind = ADVICE_TIME_LIMIT, .amount = limit_ms}, &rival);
}

size_t sched_advise(const struct sched_work *work, const struct forecaster *forecaster,
                    struct advice *advice)
{
    const struct sched *sched = work->owner->sched;
    if (!work->count || work->kind != SCHED_JOB)
        return 0;
    struct sched_work view;
    struct adviser adviser = {work,       backlog_view(work, &view),
                              forecaster, forecast_one(work, forecaster, NULL),
                              advice,     0};
    work = adviser.work;
    struct expectation rival = adviser.as_it_is;
    int64_t memory = resources_get(&work->shape->need.amounts, "memory");
    try_less(&adviser, sched->gpu, RESOURCE_UNIT);
    try_less(&adviser, sched->cpu, RESOURCE_UNIT);
    try_less(&adviser, sched->memory, memory >= INT64_C(4) << 30 ? 1 << 30 : 1 << 20);
    try_time_limit(&adviser);
    if (!work->owner->is_preemptible && (limit_passed(work) || limit_kept_for(work)))
        try_advice(&adviser, (struct advice){.kind = ADVICE_PREEMPTIBLE}, &rival);
    backlog_end_view(&view);
    return adviser.count;
}
