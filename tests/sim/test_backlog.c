/* Long queues of jobs that all differ, on a fake clock. A scheduler that shelves them is held
 * against one that looks at every job in every pass. SEEDS=N plays that many runs. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/model/planner/demand.h"
#include "core/model/scheduler/placement.h"
#include "core/model/scheduler/sharing.h"
#include "lib/text.h"
#include "tests/sim/sched_check.h"
#include "tests/sim/seeds.h"

#include <cmocka.h>

enum { SEEDS = 4, JOBS = 300, USERS = 7, MIB = 1 << 20, NODE_MIB = 4000, LONGEST_MS = 600000 };

struct job {
    struct queue *queue;
    struct sched_owner *owner;
    struct sched_work *work;
    struct sched_grant *grant;
    int64_t lasts_ms, started_ms;
    int64_t mib, time_limit_ms;
};

struct queue {
    struct sched *sched;
    struct sched_node *node;
    struct config *config;
    bool has_end; /* its node has, as on Slurm */
    uint64_t seed;
    int64_t now_ms;
    struct job jobs[JOBS];
    size_t count;
};

static int64_t draw(struct queue *queue, int64_t below)
{
    return dice_draw(&queue->seed, below);
}

static void set_users(struct queue *queue, const char *users)
{
    struct config_report report = {0};
    char *file = xasprintf("provider: {type: process}\nraytop: {users: {%s}}", users);
    struct config *config = config_parse(file, strlen(file), "/", NULL, &report);
    assert_non_null(config);
    sched_set_users(queue->sched, config);
    config_free(queue->config);
    queue->config = config;
    config_report_free(&report);
    free(file);
}

static struct queue *queue_new(uint64_t seed, size_t crowd)
{
    struct queue *queue = xcalloc(1, sizeof *queue);
    struct resources total = {0};
    *queue = (struct queue){.sched = sched_new(LENDING_AWAITED), .seed = seed, .now_ms = 1};
    sched_set_crowd(queue->sched, crowd);
    set_users(queue, "u1: {share: 3}");
    resources_set(&total, "CPU", (int64_t)8 * RESOURCE_UNIT);
    resources_set(&total, "memory", (int64_t)NODE_MIB * MIB);
    queue->node = sched_node_add(queue->sched, &total, NULL);
    return queue;
}

static void queue_free(struct queue *queue)
{
    sched_free(queue->sched);
    config_free(queue->config);
    free(queue);
}

static void on_grant(void *data, struct sched_grant *grant)
{
    struct job *job = data;
    job->grant = grant;
    job->started_ms = job->queue->now_ms;
}

static struct job *submit(struct queue *queue, int priority, int64_t cpus, int64_t mib)
{
    struct job *job = &queue->jobs[queue->count++];
    char user[8];
    snprintf(user, sizeof user, "u%d", (int)draw(queue, USERS));
    *job = (struct job){.queue = queue, .lasts_ms = 1 + draw(queue, LONGEST_MS)};
    job->owner = sched_owner_add(queue->sched, "a job", user, priority, queue->count);
    struct sched_request request = {.count = 1, .on_grant = on_grant, .data = job};
    request.time_limit_ms = draw(queue, 5) ? job->lasts_ms + draw(queue, LONGEST_MS) : 0;
    resources_set(&request.shape, "CPU", cpus * RESOURCE_UNIT);
    resources_set(&request.shape, "memory", mib * MIB);
    request.selector = placement_lasting(NULL, queue->has_end ? request.time_limit_ms : 0);
    job->mib = mib;
    job->time_limit_ms = request.time_limit_ms;
    job->work = sched_work_add(job->owner, &request);
    json_decref(request.selector);
    return job;
}

/* Makes a pass, and ends the job that ends next. Returns false if none runs. */
static bool step(struct queue *queue)
{
    sched_pass(queue->sched, queue->now_ms);
    assert_string_equal(sched_check(queue->sched), "");
    struct job *next = NULL;
    for (struct job *job = queue->jobs; job < queue->jobs + queue->count; job++)
        if (job->grant &&
            (!next || job->started_ms + job->lasts_ms < next->started_ms + next->lasts_ms))
            next = job;
    if (!next)
        return false;
    queue->now_ms = next->started_ms + next->lasts_ms;
    sched_grant_release(next->grant);
    sched_work_remove(next->work);
    sched_owner_remove(next->owner);
    next->grant = NULL;
    return true;
}

/* Priorities decide, and smaller jobs backfill. A few fit no node. */
static void submit_any(struct queue *queue)
{
    int priority = (int)(draw(queue, 1000) * JOBS + (int64_t)queue->count);
    int64_t cpus = 1 + draw(queue, 3);
    submit(queue, priority, cpus, 1 + draw(queue, draw(queue, 3) ? 1000 : NODE_MIB + 90));
}

/* Fair share decides. Any of them fits when another ends, and none is passed by a smaller one. */
static void submit_small(struct queue *queue)
{
    submit(queue, 0, 1, 1 + (int64_t)queue->count);
}

/* The node ends while many still wait, and ever fewer of them are short enough for it. */
static void submit_timed(struct queue *queue)
{
    queue->has_end = true;
    sched_node_set_end(queue->node, (int64_t)4 * LONGEST_MS);
    submit_any(queue);
}

static struct queue *play(uint64_t seed, size_t crowd, void (*submit_one)(struct queue *queue))
{
    struct queue *queue = queue_new(seed, crowd);
    while (queue->count < JOBS / 2)
        submit_one(queue);
    while (step(queue))
        if (queue->count < JOBS)
            submit_one(queue);
    return queue;
}

static void compare(void (*submit_one)(struct queue *queue))
{
    for (uint64_t seed = seeds_first(); seed < seeds_end(SEEDS); seed++) {
        struct queue *plain = play(seed, SIZE_MAX, submit_one);
        struct queue *shelved = play(seed, 16, submit_one);
        for (size_t i = 0; i < JOBS; i++)
            if (plain->jobs[i].started_ms != shelved->jobs[i].started_ms)
                fail_msg("seed %" PRIu64 ": job %zu starts at %" PRId64 ", not %" PRId64, seed, i,
                         shelved->jobs[i].started_ms, plain->jobs[i].started_ms);
        queue_free(plain);
        queue_free(shelved);
    }
}

static void shelves_change_no_start_by_priority_or_backfill(void **state)
{
    compare(submit_any);
}

static void shelves_change_no_start_by_fair_share(void **state)
{
    compare(submit_small);
}

static void shelves_change_no_start_on_a_node_that_ends(void **state)
{
    compare(submit_timed);
}

static void add_demand(void *demands, const struct sched_demand *demand)
{
    demands_add(demands, demand);
}

static void jobs_of_all_time_limits_are_few_demands_that_each_are_a_real_job(void **state)
{
    struct queue *queue = queue_new(1, 0);
    struct demands demands = {0};
    int64_t count = 0;
    queue->has_end = true;
    while (queue->count < JOBS)
        submit(queue, 0, 1, 1024 + draw(queue, 512));
    sched_each_demand(queue->sched, add_demand, &demands);
    assert_in_range(demands.count, 2, JOBS / 5);
    for (const struct demand *demand = demands.items; demand < demands.items + demands.count;
         demand++) {
        const struct job *job = queue->jobs;
        while (job->mib * MIB != demand->memory || job->time_limit_ms != demand->parts->lasts_ms)
            assert_true(++job < queue->jobs + JOBS);
        count += demand->count;
    }
    assert_int_equal(count, JOBS);
    for (const struct job *job = queue->jobs; job < queue->jobs + JOBS; job++) {
        struct resources shape = {0};
        json_t *selector = placement_lasting(NULL, job->time_limit_ms);
        resources_set(&shape, "CPU", RESOURCE_UNIT);
        resources_set(&shape, "memory", job->mib * MIB);
        const struct demand *demand =
            demands_find(&demands, &(struct sched_demand){.shape = &shape, .selector = selector});
        assert_non_null(demand);
        assert_in_range(demand->memory, 0, job->mib * MIB);
        assert_in_range(demand->parts->lasts_ms, 0, job->time_limit_ms);
        json_decref(selector);
    }
    demands_free(&demands);
    queue_free(queue);
}

struct asked {
    int64_t entries, jobs;
};

static void count_demand(void *data, const struct sched_demand *demand)
{
    struct asked *asked = data;
    asked->entries++;
    asked->jobs += demand->count;
}

static struct asked demand_of(struct queue *queue)
{
    struct asked asked = {0};
    sched_pass(queue->sched, queue->now_ms);
    assert_string_equal(sched_check(queue->sched), "");
    sched_each_demand(queue->sched, count_demand, &asked);
    return asked;
}

static void shelved_jobs_have_reasons_and_are_demand_within_their_limits(void **state)
{
    struct queue *queue = queue_new(1, 16);
    struct why why = {0};
    submit(queue, JOBS + 1, 8, 1);
    while (queue->count < JOBS)
        submit(queue, JOBS - (int)queue->count, 1, 1024 + (int64_t)queue->count);
    assert_int_equal(demand_of(queue).jobs, JOBS - 1);
    assert_int_equal(demand_of(queue).entries, 2);
    sched_work_why(queue->jobs[256].work, &why);
    assert_true(text_starts_with(why.text, "needs 1 CPU, 1.2"));
    assert_true(text_ends_with(why.text, "no CPU is free; a job is ahead, at priority 299"));
    assert_int_equal(sched_work_ahead(queue->jobs[256].work), 255);

    set_users(queue, "default: {max: {CPU: 10}}");
    assert_int_equal(demand_of(queue).jobs, USERS * 10 - 8);
    set_users(queue, "u1: {share: 3}");
    assert_int_equal(demand_of(queue).jobs, JOBS - 1);
    why_clear(&why);
    queue_free(queue);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shelves_change_no_start_by_priority_or_backfill),
        cmocka_unit_test(shelves_change_no_start_by_fair_share),
        cmocka_unit_test(shelves_change_no_start_on_a_node_that_ends),
        cmocka_unit_test(jobs_of_all_time_limits_are_few_demands_that_each_are_a_real_job),
        cmocka_unit_test(shelved_jobs_have_reasons_and_are_demand_within_their_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
