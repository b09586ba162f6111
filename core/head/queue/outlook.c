#include "core/head/queue/outlook.h"

#include <stdlib.h>
#include <sys/param.h>

#include "core/head/queue/private.h"
#include "core/model/scheduler/forecast.h"
#include "core/model/state/run_times.h"
#include "lib/clock.h"
#include "lib/json.h"
#include "lib/text.h"
#include "lib/timer.h"

enum {
    SOON_MS = 1000,
    AGAIN_MS = 30000,   /* with no change at all, a job may have outlasted its earlier runs */
    REST_FACTOR = 20,   /* forecasts take at most this part of the core's time, */
    BURST_US = 2000000, /* and may be this far ahead with their rest */
};

struct outlook {
    struct queue *queue;
    struct core_observer observer;
    struct run_times *times;
    struct timer *refreshing;
    bool is_stale;
    int64_t rested_us;
};

static int64_t usual_ms(void *data, void *owner_data)
{
    const struct job *job = owner_data;
    return job->spec.options->array.count ? job->entry->course->element_ms
                                          : run_times_usual_ms(data, job);
}

static struct forecaster forecaster_of(const struct outlook *outlook)
{
    return (struct forecaster){clock_now_ms(), usual_ms, outlook->times};
}

static bool may_work(const struct outlook *outlook)
{
    return outlook->rested_us - clock_monotonic_us() < BURST_US;
}

static void rest_after(struct outlook *outlook, int64_t began_us)
{
    outlook->rested_us =
        MAX(outlook->rested_us, began_us) + REST_FACTOR * (clock_monotonic_us() - began_us);
}

static void refresh(struct outlook *outlook)
{
    if (!outlook->is_stale || !may_work(outlook))
        return;
    int64_t began_us = clock_monotonic_us();
    struct forecaster forecaster = forecaster_of(outlook);
    sched_forecast(outlook->queue->sched, &forecaster);
    outlook->is_stale = false;
    rest_after(outlook, began_us);
    queue_explain_soon(outlook->queue);
}

static void on_time(void *data)
{
    struct outlook *outlook = data;
    if (!outlook->queue->core->state.job_counts[JOB_PENDING])
        return;
    outlook->is_stale = true;
    refresh(outlook);
    timer_start(outlook->refreshing, outlook->is_stale ? SOON_MS : AGAIN_MS);
}

/* A forecast has only the nodes that are up, so it is no guide to work that others will take. */
static bool can_be_told(const struct job *job)
{
    return job->state == JOB_PENDING && job->entry->work && !why_is(&job->why, "starting");
}

static json_t *basis_to_json(unsigned basis)
{
    static const char *const names[] = {"time_limits", "earlier_runs", "grace_periods"};
    json_t *list = json_array();
    for (size_t i = 0; i < ARRAY_COUNT(names); i++)
        if (basis >> i & 1)
            json_array_append_new(list, json_string(names[i]));
    return list;
}

void outlook_show(struct job *job)
{
    struct expectation expected =
        can_be_told(job) ? sched_work_expectation(job->entry->work) : (struct expectation){0};
    if (expected.start_ms == job->entry->course->expected_ms &&
        expected.basis == job->entry->course->expected_by)
        return;
    entry_course(job->entry)->expected_ms = expected.start_ms;
    entry_course(job->entry)->expected_by = expected.basis;
    job_drop_shown(job, "expected_start");
    job_drop_shown(job, "expected_by");
    if (expected.start_ms) {
        json_set_time(job_shown(job), "expected_start", expected.start_ms);
        json_set(job_shown(job), "expected_by", basis_to_json(expected.basis));
    }
    state_show(&job->entry->queue->core->state, &job->entity);
}

static void describe_start(struct buf *out, struct expectation expected, int64_t now_ms)
{
    static const char *const names[] = {"time limits", "earlier runs", "grace periods"};
    int64_t seconds = (expected.start_ms - now_ms + 999) / 1000;
    const char *joint = ", going by ";
    if (seconds <= 0)
        buf_add_text(out, "now");
    else
        buf_printf(out, "in %s", text_duration(seconds * 1000).text);
    for (size_t i = 0; i < ARRAY_COUNT(names); i++)
        if (expected.basis >> i & 1) {
            buf_printf(out, "%s%s", joint, names[i]);
            joint = " and ";
        }
}

static void describe_option(struct buf *out, const struct advice *advice)
{
    enum { MIB = 1 << 20, GIB = 1 << 30, MINUTE_MS = 60000, HOUR_MS = 60 * MINUTE_MS };
    int64_t amount = advice->amount;
    if (advice->kind == ADVICE_PREEMPTIBLE)
        buf_add_text(out, "--preemptible");
    else if (advice->kind == ADVICE_TIME_LIMIT)
        buf_printf(out, "--time-limit %" PRId64 "%s",
                   amount / (amount % HOUR_MS ? MINUTE_MS : HOUR_MS), amount % HOUR_MS ? "m" : "h");
    else if (resource_is_bytes(advice->resource))
        buf_printf(out, "--memory %" PRId64 "%s", amount / (amount % GIB ? MIB : GIB),
                   amount % GIB ? "M" : "G");
    else
        buf_printf(out, "--%s %g", text_equal(advice->resource, "GPU") ? "gpus" : "cpus",
                   resource_value(advice->resource, amount));
}

static json_t *advice_to_json(const struct job *job, const struct advice *advice, int64_t now_ms)
{
    struct buf option = {0}, text = {0};
    describe_option(&option, advice);
    buf_printf(&text, "after `raytop edit %s %s` it would start ", job->id, option.data);
    describe_start(&text, advice->then, now_ms);
    json_t *row =
        json_pack("{soso}", "options", json_text(option.data), "text", json_text(text.data));
    json_set_time(row, "expected_start", advice->then.start_ms);
    buf_free(&option);
    buf_free(&text);
    return row;
}

/* NULL while the core has no time for it. */
static json_t *advise(struct outlook *outlook, const struct job *job)
{
    if (!may_work(outlook))
        return NULL;
    int64_t began_us = clock_monotonic_us();
    struct forecaster forecaster = forecaster_of(outlook);
    struct advice advice[FORECAST_MAX_ADVICE];
    size_t count = can_be_told(job) ? sched_advise(job->entry->work, &forecaster, advice) : 0;
    json_t *rows = json_array();
    for (size_t i = 0; i < count; i++)
        if (advice[i].kind != ADVICE_PREEMPTIBLE || !job->spec.options->is_interactive)
            json_array_append_new(rows, advice_to_json(job, &advice[i], forecaster.now_ms));
    rest_after(outlook, began_us);
    return rows;
}

void outlook_explain(struct job *job, json_t *answer)
{
    if (!job->entry || job->state != JOB_PENDING)
        return;
    struct outlook *outlook = job->entry->queue->outlook;
    refresh(outlook);
    outlook_show(job);
    struct expectation expected = {job->entry->course->expected_ms,
                                   job->entry->course->expected_by};
    json_t *lines = json_array(), *sooner = advise(outlook, job);
    json_set_time(answer, "expected_start", expected.start_ms);
    if (expected.start_ms) {
        struct buf text = {0};
        describe_start(&text, expected, clock_now_ms());
        json_array_append_new(lines, json_sprintf("it is expected to start %s", text.data));
        json_set(answer, "expected_by", basis_to_json(expected.basis));
        buf_free(&text);
    }
    for (size_t i = 0; i < json_array_size(sooner); i++)
        json_array_append(lines, json_object_get(json_array_get(sooner, i), "text"));
    json_array_extend(json_object_get(answer, "details"), lines);
    json_set(answer, "outlook", lines);
    json_set(answer, "sooner", sooner);
}

static void on_job_asked(void *data, struct job *job)
{
    if (!job->entry || job->state != JOB_PENDING)
        return;
    refresh(data);
    outlook_show(job);
}

static void on_job_ended(void *data, struct job *job)
{
    run_times_add(((struct outlook *)data)->times, job);
    outlook_show(job);
}

static void on_job_removed(void *data, struct job *job)
{
    run_times_forget(((struct outlook *)data)->times, job);
}

static void on_settled(void *data)
{
    struct outlook *outlook = data;
    outlook->is_stale = true;
    if (outlook->queue->core->state.job_counts[JOB_PENDING])
        timer_within(outlook->refreshing, SOON_MS);
}

struct outlook *outlook_open(struct queue *queue)
{
    struct outlook *outlook = xcalloc(1, sizeof *outlook);
    outlook->queue = queue;
    outlook->times = run_times_new();
    for (const struct job *job = queue->core->state.jobs; job; job = job->next)
        run_times_add(outlook->times, job);
    outlook->refreshing = timer_new(queue->core->loop, on_time, outlook);
    outlook->observer = (struct core_observer){.data = outlook,
                                               .on_job_asked = on_job_asked,
                                               .on_job_ended = on_job_ended,
                                               .on_job_removed = on_job_removed,
                                               .on_settled = on_settled};
    core_observe(queue->core, &outlook->observer);
    return outlook;
}

void outlook_close(struct outlook *outlook)
{
    core_unobserve(outlook->queue->core, &outlook->observer);
    timer_free(outlook->refreshing);
    run_times_free(outlook->times);
    free(outlook);
}
