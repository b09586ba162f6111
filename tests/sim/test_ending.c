/* Machines that wait in a queue and end. SEED=N replays one random run, and SEEDS=N plays that
 * many. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "tests/sim/seeds.h"
#include "tests/sim/world.h"

#include <cmocka.h>

#define FILE_WITH(types)                                                                           \
    "cluster_name: sim\nprovider: {type: process}\nhead_node_type: head\nmax_workers: 40\n"        \
    "idle_timeout_minutes: 600\navailable_node_types:\n"                                           \
    "  head: {resources: {CPU: 0}, max_workers: 0}\n" types

enum { SEEDS = 100, SECOND = 1000, MINUTE = 60 * SECOND, HOUR = 60 * MINUTE, DAY = 24 * HOUR };

static struct world world;
static unsigned seed, dice;

static int close_world(void **state)
{
    if (seed)
        print_error("SEED=%u\n", seed);
    world_close(&world);
    return 0;
}

static int roll(int below)
{
    return rand_r(&dice) % below;
}

static enum fate after_ten_minutes(struct world *of, int type, int64_t *takes_ms)
{
    *takes_ms = (int64_t)10 * MINUTE;
    return FATE_JOINS;
}

static enum fate at_random(struct world *of, int type, int64_t *takes_ms)
{
    *takes_ms = SECOND + roll(roll(4) ? MINUTE : 3 * HOUR);
    return FATE_JOINS;
}

static void check_grant(const struct world *of, const struct world_run *run)
{
    int64_t limit_ms = run->job->placement.lasts_ms;
    if (run->node->life.stop_ms && of->now_ms + limit_ms > run->node->life.stop_ms)
        world_fail(of, "work is placed where its time limit does not fit");
}

static void check_waits(const struct world *of)
{
    for (size_t i = 0; i < of->cluster.demands.count; i++) {
        const char *text = of->plan.answers[i].why.text;
        if (strstr(text, WORLD_WAIT) && !world_count(of, PLAN_NONE, PLAN_STARTING))
            world_fail(of, "work is said to wait for a queue in which nothing is");
    }
}

static void open_world(const char *yaml, int max_queued)
{
    world_open(&world, yaml);
    world.cluster.max_queued = max_queued;
    world.provide = after_ten_minutes;
    world.check_grant = check_grant;
    world.check_reasons = check_waits;
    world_lend(&world, "w", HOUR);
}

static struct world_job *submit(int count, int64_t takes_ms, int64_t limit_ms)
{
    return world_submit(&world, &(struct world_job){.bundles = {world_amounts("CPU=1")},
                                                    .count = count,
                                                    .lasts_ms = takes_ms,
                                                    .placement.lasts_ms = limit_ms});
}

static int launches(const char *type)
{
    return world.launches[world_type(&world, type)];
}

static void work_longer_than_any_machine_launches_nothing(void **state)
{
    open_world(FILE_WITH("  w: {resources: {CPU: 1}}"), 4);
    submit(1, HOUR, HOUR);
    world_run(&world, DAY);
    assert_int_equal(launches("w"), 0);
    assert_string_equal(world.plan.answers->why.code, "infeasible");
    assert_non_null(strstr(world.plan.answers->why.text, "one of w can work for 54m55s"));
}

static void long_work_gets_the_type_that_lasts(void **state)
{
    open_world(FILE_WITH("  w: {resources: {CPU: 1}}\n  long: {resources: {CPU: 8}}"), 4);
    world_lend(&world, "long", DAY);
    const struct world_job *job = submit(1, (int64_t)2 * HOUR, (int64_t)2 * HOUR);
    world_run(&world, (int64_t)3 * HOUR);
    assert_int_equal(job->finished, 1);
    assert_int_equal(launches("w"), 0);
    assert_int_equal(launches("long"), 1);
}

static void an_idle_node_that_ends_too_soon_makes_way_at_once(void **state)
{
    open_world(FILE_WITH("  w: {resources: {CPU: 1}, min_workers: 1, max_workers: 1}"), 4);
    world_run(&world, (int64_t)30 * MINUTE);
    const struct world_job *job = submit(1, MINUTE, (int64_t)45 * MINUTE);
    world_run(&world, (int64_t)11 * MINUTE);
    assert_int_equal(job->finished, 1);
    assert_int_equal(launches("w"), 2);
}

static void a_busy_node_is_replaced_before_its_end(void **state)
{
    open_world(FILE_WITH("  w: {resources: {CPU: 1}, min_workers: 1}"), 4);
    const struct world_job *job = submit(1, DAY, 0);
    world_run(&world, (int64_t)60 * MINUTE);
    assert_int_equal(job->running, 1);
    assert_int_equal(launches("w"), 2);
    assert_int_equal(world.cuts, 0);
    world_run(&world, (int64_t)10 * MINUTE);
    assert_int_equal(world.cuts, 1);
    assert_int_equal(job->running, 1);
    assert_int_equal(launches("w"), 2);
}

static void only_so_many_wait_and_the_work_says_for_what(void **state)
{
    open_world(FILE_WITH("  w: {resources: {CPU: 1}}"), 4);
    const struct world_job *job = submit(10, DAY, 0);
    world_run(&world, MINUTE);
    assert_int_equal(launches("w"), 4);
    assert_string_equal(
        world.plan.answers->why.text,
        "4 nodes starting; at most 4 may wait for a machine at once; a node " WORLD_WAIT);
    world_run(&world, (int64_t)30 * MINUTE);
    assert_int_equal(job->running, 10);
}

static void a_launch_that_is_no_longer_needed_leaves_the_queue(void **state)
{
    open_world(FILE_WITH("  w: {resources: {CPU: 1}, min_workers: 1}"), 4);
    struct world_job *job = submit(3, DAY, 0);
    world_run(&world, MINUTE);
    world_end_job(job);
    world_run(&world, (int64_t)29 * SECOND);
    assert_int_equal(world_count(&world, PLAN_NONE, PLAN_STARTING), 3);
    world_run(&world, SECOND);
    assert_int_equal(world_count(&world, PLAN_NONE, PLAN_STARTING), 1);
}

static void play(void)
{
    open_world(FILE_WITH("  w: {resources: {CPU: 2}, max_workers: 3}\n"
                         "  long: {resources: {CPU: 4}, max_workers: 2}"),
               1 + roll(4));
    world_lend(&world, "long", (int64_t)4 * HOUR);
    world.provide = at_random;
    int elements = 0;
    for (int i = 0; i < 12; i++) {
        int64_t limit_ms = MINUTE + roll(roll(3) ? 50 * MINUTE : 5 * HOUR);
        elements += submit(1 + roll(6), 1 + roll((int)limit_ms), limit_ms)->count;
        world_run(&world, roll(HOUR));
        if (!roll(6))
            world_crash(&world, roll(MINUTE));
    }
    world_run(&world, (int64_t)20 * DAY);
    for (const struct world_job *job = world.jobs; job < world.jobs + world.job_count; job++) {
        bool fits = job->placement.lasts_ms <= world.types[world_type(&world, "long")].span_ms;
        assert_int_equal(job->finished, fits ? job->count : 0);
    }
    assert_int_equal(world.cuts, 0);
    assert_true(launches("w") + launches("long") <= 2 * elements);
    for (int phase = PLAN_STARTING; phase <= PLAN_LEAVING; phase++)
        assert_int_equal(world_count(&world, PLAN_NONE, phase), 0);
}

static void random_work_that_fits_finishes_uncut_and_the_launches_end(void **state)
{
    for (seed = (unsigned)seeds_first(); seed < seeds_end(SEEDS); seed++) {
        if (seed > seeds_first())
            world_close(&world);
        dice = seed;
        play();
    }
    seed = 0;
}

#define WORLD_TEST(name) cmocka_unit_test_teardown(name, close_world)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WORLD_TEST(work_longer_than_any_machine_launches_nothing),
        WORLD_TEST(long_work_gets_the_type_that_lasts),
        WORLD_TEST(an_idle_node_that_ends_too_soon_makes_way_at_once),
        WORLD_TEST(a_busy_node_is_replaced_before_its_end),
        WORLD_TEST(only_so_many_wait_and_the_work_says_for_what),
        WORLD_TEST(a_launch_that_is_no_longer_needed_leaves_the_queue),
        WORLD_TEST(random_work_that_fits_finishes_uncut_and_the_launches_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
