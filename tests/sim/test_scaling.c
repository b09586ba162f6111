/* The autoscaler over time. SEED=N replays one random run, and SEEDS=N plays that many. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "tests/sim/seeds.h"
#include "tests/sim/world.h"

#include <cmocka.h>

#define FILE_WITH(limits, types)                                                                   \
    "cluster_name: sim\nprovider: {type: process}\nhead_node_type: head\n"                         \
    "idle_timeout_minutes: 1\n" limits "\navailable_node_types:\n"                                 \
    "  head: {resources: {CPU: 0}, max_workers: 0}\n" types

enum { SEEDS = 150, SECOND = 1000, MINUTE = 60 * SECOND, DAY = 24 * 60 * MINUTE };

static struct world world;

static int close_world(void **state)
{
    world_close(&world);
    return 0;
}

static struct world_job *submit(const char *shape, int count, int64_t lasts_ms)
{
    return world_submit(&world, &(struct world_job){.bundles = {world_amounts(shape)},
                                                    .count = count,
                                                    .lasts_ms = lasts_ms});
}

static int up(void)
{
    return world_count(&world, PLAN_NONE, PLAN_UP);
}

static const struct why *first_answer(void)
{
    assert_true(world.plan.demand_count > 0);
    return &world.plan.answers->why;
}

static enum fate one_by_one(struct world *of, int type, int64_t *takes_ms)
{
    *takes_ms = (int64_t)SECOND * (1 + of->launches[type] * 7 % 12);
    return FATE_JOINS;
}

static void nodes_that_join_at_different_times_are_launched_once(void **state)
{
    world_open(&world, FILE_WITH("max_workers: 50", "  w: {resources: {slot: 1}}"));
    world.provide = one_by_one;
    const struct world_job *job = submit("slot=1", 12, DAY);
    for (int second = 0; second <= 12; second++) {
        world_run(&world, second ? SECOND : 0);
        assert_int_equal(job->running, second);
        assert_int_equal(
            job->running + (world.plan.demand_count ? world.cluster.demands.items->count : 0), 12);
        assert_int_equal(world.launches[world_type(&world, "w")], 12);
    }
}

static void forty_tasks_are_forty_launches_in_one_round(void **state)
{
    world_open(&world, FILE_WITH("max_workers: 99\nupscaling_speed: 10000",
                                 "  gpu: {resources: {CPU: 4, GPU: 1}}"));
    const struct world_job *job = submit("GPU=1", 40, DAY);
    world_settle(&world);
    assert_int_equal(world_count(&world, PLAN_NONE, PLAN_STARTING), 40);
    assert_string_equal(first_answer()->text, "40 nodes starting");
    world_run(&world, SECOND);
    assert_int_equal(job->running, 40);
    assert_int_equal(world.launch_rounds, 1);
}

static void upscaling_speed_doubles_the_cluster_each_round(void **state)
{
    static const int sizes[] = {5, 10, 20, 40, 40};
    world_open(&world,
               FILE_WITH("max_workers: 99\nupscaling_speed: 1", "  w: {resources: {CPU: 1}}"));
    submit("CPU=1", 40, DAY);
    for (size_t i = 0; i < ARRAY_COUNT(sizes); i++) {
        world_run(&world, SECOND);
        assert_int_equal(up(), sizes[i]);
    }
}

static void a_gang_larger_than_a_round_gathers_and_keeps_its_nodes(void **state)
{
    world_open(&world, FILE_WITH("max_workers: 99\nupscaling_speed: 0.1",
                                 "  w: {resources: {CPU: 1}, idle_timeout_s: 1}"));
    world.provide = one_by_one;
    const struct world_job *gang = world_submit(
        &world,
        &(struct world_job){
            .bundles = {world_amounts("CPU=1")}, .count = 12, .form = JOB_GANG, .lasts_ms = DAY});
    world_run(&world, MINUTE);
    assert_int_equal(gang->running, 12);
    assert_int_equal(world.launches[world_type(&world, "w")], 12);
}

static enum fate no_spot(struct world *of, int type, int64_t *takes_ms)
{
    return type == world_type(of, "spot") ? FATE_REFUSED : FATE_JOINS;
}

static void a_refused_type_gives_way_at_once_to_the_next(void **state)
{
    world_open(&world,
               FILE_WITH("max_workers: 1",
                         "  spot: {resources: {CPU: 4}}\n  ondemand: {resources: {CPU: 4}}"));
    world.provide = no_spot;
    const struct world_job *job = submit("CPU=4", 1, DAY);
    world_run(&world, 2 * (int64_t)SECOND);
    assert_int_equal(job->running, 1);
    world_run(&world, 60 * (int64_t)MINUTE);
    assert_int_equal(world.launches[world_type(&world, "spot")], 1);
    assert_int_equal(world.launches[world_type(&world, "ondemand")], 1);
}

static void a_refused_type_is_tried_ever_less_often_but_for_ever(void **state)
{
    world_open(&world, FILE_WITH("max_workers: 1", "  spot: {resources: {CPU: 4}}"));
    world.provide = no_spot;
    const struct world_job *job = submit("CPU=4", 1, DAY);
    world_run(&world, 60 * (int64_t)MINUTE);
    assert_in_range(world.launches[world_type(&world, "spot")], 12, 20);
    assert_string_equal(first_answer()->code, "launch_failing");
    assert_non_null(strstr(first_answer()->text, "no capacity"));
    world.provide = NULL;
    world_run(&world, 6 * (int64_t)MINUTE);
    assert_int_equal(job->running, 1);
}

static void an_idle_node_leaves_on_time_while_work_runs_elsewhere(void **state)
{
    world_open(&world, FILE_WITH("max_workers: 2", "  w: {resources: {CPU: 2}}"));
    submit("CPU=2", 2, SECOND);
    world_run(&world, 2 * (int64_t)SECOND);
    for (int second = 0; second < 60; second++) {
        assert_int_equal(up(), 2);
        submit("CPU=1", 1, second % 2 ? 500 : 1500);
        world_run(&world, SECOND);
    }
    assert_int_equal(up(), 1);
}

static enum fate setup_fails(struct world *of, int type, int64_t *takes_ms)
{
    return of->launches[type] < *(const int *)of->data ? FATE_SETUP_FAILS : FATE_JOINS;
}

static void a_setup_that_fails_once_leaves_one_healthy_worker(void **state)
{
    int failures = 1;
    world_open(&world, FILE_WITH("max_workers: 3", "  w: {resources: {CPU: 1}, min_workers: 1}"));
    world.provide = setup_fails;
    world.data = &failures;
    world_run(&world, 3 * (int64_t)SECOND);
    assert_int_equal(up(), 1);
    assert_int_equal(world.cluster.node_count, 2);
}

static void a_setup_that_keeps_failing_stops_until_it_is_forgiven(void **state)
{
    int failures = 1000;
    world_open(&world, FILE_WITH("max_workers: 10", "  w: {resources: {CPU: 1}}"));
    world.provide = setup_fails;
    world.data = &failures;
    const struct world_job *job = submit("CPU=1", 10, DAY);
    world_run(&world, DAY);
    assert_int_equal(world.launches[world_type(&world, "w")], 10 + 10 + 1 + 1);
    assert_int_equal(world.cluster.node_count, 1);
    assert_string_equal(first_answer()->code, "launch_failing");
    assert_non_null(strstr(first_answer()->text, "pip exited"));
    failures = 0;
    world_forgive(&world);
    world_run(&world, SECOND);
    assert_int_equal(job->running, 10);
}

static void silent_workers_are_replaced_only_if_needed(void **state)
{
    world_open(&world, FILE_WITH("max_workers: 5", "  w: {resources: {CPU: 1}, min_workers: 3}"));
    submit("CPU=1", 5, SECOND);
    world_run(&world, 2 * (int64_t)SECOND);
    for (int i = 1; i <= 3; i++)
        world_lose(&world, &world.nodes[i], DAY);
    world_run(&world, WORLD_GRACE_MS - 1);
    assert_int_equal(up(), 2);
    world_run(&world, 1 + SECOND);
    assert_int_equal(up(), 3);
    assert_int_equal(world.launches[world_type(&world, "w")], 6);
}

static void a_crash_launches_nothing_twice_and_restarts_no_work(void **state)
{
    world_open(&world, FILE_WITH("max_workers: 20", "  w: {resources: {CPU: 1}}"));
    const struct world_job *job = submit("CPU=1", 5, MINUTE);
    for (int crashes = 0; crashes < 100; crashes++) { /* from the launch to the end of the work */
        world_run(&world, 300);
        world_crash(&world, 300);
    }
    world_run(&world, 2 * (int64_t)SECOND);
    assert_int_equal(job->finished, 5);
    assert_int_equal(world.launches[world_type(&world, "w")], 5);
}

static void a_partition_costs_nothing_until_the_core_has_seen_the_grace_pass(void **state)
{
    world_open(&world, FILE_WITH("max_workers: 3", "  w: {resources: {CPU: 1}}"));
    const struct world_job *job = submit("CPU=1", 3, DAY);
    world_run(&world, 2 * (int64_t)SECOND);
    world_partition(&world, 1, WORLD_GRACE_MS - 1);
    world_run(&world, MINUTE);
    assert_int_equal(up(), 3);
    world_partition(&world, 2, DAY);
    world_crash(&world, 10 * (int64_t)MINUTE);
    world_run(&world, WORLD_GRACE_MS - 1);
    assert_int_equal(world.launches[world_type(&world, "w")], 3);
    world_run(&world, 1 + SECOND);
    assert_int_equal(world.launches[world_type(&world, "w")], 5);
    assert_int_equal(job->running, 3);
}

static void a_request_holds_nodes_is_called_wasteful_and_lets_go(void **state)
{
    world_open(&world, FILE_WITH("max_workers: 9", "  w: {resources: {CPU: 4}}"));
    world_request(&world, "CPU=1", 10, 10 * (int64_t)MINUTE);
    world_run(&world, MINUTE);
    assert_int_equal(up(), 3);
    assert_string_equal(world.nodes[3].why.code, "request");
    assert_int_equal(world.plan.decisions[3].wasted_since_ms, 0);
    world_run(&world, 2 * (int64_t)SECOND);
    assert_int_equal(world.plan.decisions[3].wasted_since_ms, WORLD_START_MS + SECOND);
    world_run(&world, 9 * (int64_t)MINUTE);
    assert_int_equal(up(), 0);
}

static void nothing_is_launched_for_work_that_a_limit_holds(void **state)
{
    world_open(&world, FILE_WITH("max_workers: 9\nraytop: {users: {default: {max: {GPU: 3}}}}",
                                 "  gpu: {resources: {GPU: 1}}"));
    const struct world_job *job = submit("GPU=1", 9, MINUTE);
    world_submit(&world, &(struct world_job){
                             .bundles = {world_amounts("GPU=1")}, .count = 4, .form = JOB_GANG});
    world_run(&world, 4 * (int64_t)MINUTE);
    assert_int_equal(job->finished, 9);
    assert_int_equal(world.launches[world_type(&world, "gpu")], 3);
}

/* Random clusters, work and faults. */

static uint64_t playing, dice;
static bool is_stormy;

static int roll(int sides)
{
    return dice_roll(&dice, sides);
}

static char *random_file(void)
{
    struct buf types = {0}, prices = {0}, file = {0};
    int count = 1 + roll(WORLD_MAX_TYPES - 2), minimums = 0, least_cost = 0;
    for (int i = 0; i < count; i++) {
        int least = roll(3) ? 0 : 1 + roll(2), price = 1 + roll(9);
        buf_printf(&types, "  t%d: {resources: {CPU: %d", i, 1 << roll(5));
        buf_printf(&types, ", GPU: %d", roll(2) ? 0 : 1 << roll(3));
        buf_printf(&types, ", slot: %d", roll(4) ? 0 : 1 + roll(2));
        buf_printf(&types, ", memory: %d}, min_workers: %d", 1024 << roll(4), least);
        buf_printf(&types, ", max_workers: %d", least + 1 + roll(10));
        buf_printf(&types, ", idle_timeout_s: %d}\n", 1 + roll(120));
        buf_printf(&prices, "t%d: %d, ", i, price);
        minimums += least;
        least_cost += least * price;
    }
    buf_printf(
        &file,
        "cluster_name: sim\nprovider: {type: process}\nhead_node_type: head\nmax_workers: %d\n",
        minimums + 1 + roll(24));
    if (roll(2))
        buf_printf(&file, "upscaling_speed: %g\n", 0.5 * (1 + roll(4)));
    if (roll(2))
        buf_printf(&file, "raytop: {prices: {%shead: 0}, max_cost_per_hour: %d}\n", prices.data,
                   least_cost + 9 + roll(90));
    buf_printf(&file, "available_node_types:\n  head: {resources: {CPU: %d}, max_workers: 0}\n%s",
               roll(3), types.data);
    buf_free(&types);
    buf_free(&prices);
    return buf_take(&file);
}

static enum fate weather(struct world *of, int type, int64_t *takes_ms)
{
    *takes_ms = 1 + roll(roll(5) ? 10 * SECOND : 5 * MINUTE);
    return !is_stormy || roll(4) ? FATE_JOINS : roll(2) ? FATE_REFUSED : FATE_SETUP_FAILS;
}

/* How many of a type there can be once every other type is down to its minimum. */
static int most_of(const struct config_node_type *type)
{
    const struct config *config = world.config;
    int places = config->max_workers;
    double budget = config->max_cost_per_hour;
    for (const struct config_node_type *other = config->types;
         other < config->types + config->type_count; other++) {
        places -= other == type ? 0 : other->min_workers;
        budget -= other == type ? 0 : other->min_workers * other->price_per_hour;
    }
    if (config->max_cost_per_hour > 0)
        places = MIN(places, (int)(budget / type->price_per_hour));
    return MIN(places, type->max_workers);
}

static struct resources part_of(const struct resources *total)
{
    static const int64_t fractions[] = {2500, 3000, 5000, 6000};
    struct resources shape = {0};
    for (const struct resource *each = total->items; each < total->items + total->count; each++) {
        int64_t unit = resource_is_bytes(each->name) ? 512 : RESOURCE_UNIT;
        if (!each->amount || (strcmp(each->name, "CPU") != 0 && roll(2)))
            continue;
        resources_set(&shape, each->name,
                      strcmp(each->name, "GPU") == 0 && roll(2)
                          ? fractions[roll(4)]
                          : unit * (1 + roll((int)(each->amount / unit))));
    }
    return shape;
}

/* Feasible by construction: each rank or bundle fits a node of one type, and there can be one for
 * each.
 */
static void submit_feasible(void)
{
    const struct config_node_type *type =
        &world.config->types[1 + roll((int)world.config->type_count - 1)];
    struct world_job job = {.form = roll(2) ? JOB_ARRAY : roll(2) ? JOB_GANG : JOB_GROUP};
    int most = most_of(type);
    job.lasts_ms = 1 + roll(2 * MINUTE);
    job.strategy = (enum sched_strategy)roll(4);
    job.count = 1 + roll(job.form == JOB_ARRAY ? 30 : MIN(most, WORLD_MAX_BUNDLES));
    for (int i = 0; i < WORLD_MAX_BUNDLES; i++)
        job.bundles[i] = i && roll(3) ? job.bundles[i - 1] : part_of(&type->resources);
    if (job.form == JOB_GROUP && job.strategy == SCHED_STRICT_PACK) {
        job.count = (int)MIN(resources_get(&type->resources, "CPU") / RESOURCE_UNIT, job.count);
        for (int i = 1; i < job.count; i++)
            job.bundles[i] = world_amounts("CPU=1");
        resources_set(&job.bundles[0], "CPU", RESOURCE_UNIT);
    }
    world_submit(&world, &job);
}

static void disturb(void)
{
    struct world_node *node = &world.nodes[1 + roll(12)];
    int kind = roll(8);
    if (kind == 0) {
        int count = 1 + roll(20);
        world_request(&world, roll(2) ? "CPU=1" : "GPU=1", count, roll(10 * MINUTE));
    } else if (kind == 1) {
        world_end_job(&world.jobs[roll((int)world.job_count)]);
    } else if (kind == 2 && node->exists && node->phase == PLAN_UP) {
        world_drain(node);
    } else if (is_stormy && kind == 3) {
        world_partition(&world, 1 + roll(6), 1 + roll(2 * WORLD_GRACE_MS));
    } else if (is_stormy && node->exists && node->phase == PLAN_UP) {
        world_lose(&world, node, roll(2) ? DAY : 1 + roll(WORLD_GRACE_MS));
    }
}

static void check_the_end(const struct world_job *impossible)
{
    for (const struct world_job *job = world.jobs; job < world.jobs + world.job_count; job++)
        if (job->owner && job != impossible)
            world_fail(&world, "feasible work never ran");
    if (impossible->owner && !why_is(first_answer(), "infeasible"))
        world_fail(&world, "work that fits no type is not called infeasible");
    size_t minimums = 0;
    for (int type = 0; type < (int)world.config->type_count; type++) {
        minimums += (size_t)world.config->types[type].min_workers;
        if (world_count(&world, type, PLAN_UP) != world.config->types[type].min_workers)
            world_fail(&world, "the cluster does not return to its minimum");
    }
    assert_int_equal(world.cluster.node_count, minimums + 1);
    assert_int_equal(world.plan.wake_ms, PLAN_NEVER);
}

static char *file;

static void play(uint64_t seed, bool has_faults)
{
    dice = seed;
    is_stormy = has_faults;
    file = random_file();
    world_open(&world, file);
    world.provide = weather;
    const struct world_job *impossible = submit("CPU=17", 1, SECOND);
    for (int step = 0; step < 24; step++) {
        if (roll(3))
            submit_feasible();
        else
            disturb();
        if (has_faults && !roll(5))
            world_crash(&world, roll(2) ? roll(2 * SECOND) : roll(2 * MINUTE));
        world_run(&world, roll(3) ? roll(20 * SECOND) : roll(2) * roll(5 * MINUTE));
    }
    is_stormy = false;
    world_run(&world, 10 * (int64_t)MINUTE);
    world_forgive(&world);
    world_run(&world, 2 * (int64_t)DAY);
    check_the_end(impossible);
    world_close(&world);
    xstrset(&file, NULL);
}

static int name_the_seed(void **state)
{
    if (file)
        print_error("%sreplay with SEED=%" PRIu64 "\n", file, playing);
    xstrset(&file, NULL);
    return 0;
}

static void play_seeds(bool has_faults)
{
    for (playing = seeds_first(); playing < seeds_end(SEEDS); playing++)
        play(playing, has_faults);
}

static void random_demand_is_met_within_the_limits(void **state)
{
    play_seeds(false);
}

static void and_with_failing_launches_crashes_and_partitions(void **state)
{
    play_seeds(true);
}

/* In this run a group needs several nodes of a type that is being tried on one. */
static void work_that_was_put_off_may_take_the_nodes_of_other_work(void **state)
{
    playing = 2925;
    play(playing, true);
}

/* In this run a node for min_workers is put off, and so takes no place among those that start. */
static void the_pace_is_named_only_when_it_is_reached(void **state)
{
    playing = 773;
    play(playing, true);
}

#define WORLD_TEST(name) cmocka_unit_test_teardown(name, close_world)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WORLD_TEST(nodes_that_join_at_different_times_are_launched_once),
        WORLD_TEST(forty_tasks_are_forty_launches_in_one_round),
        WORLD_TEST(upscaling_speed_doubles_the_cluster_each_round),
        WORLD_TEST(a_gang_larger_than_a_round_gathers_and_keeps_its_nodes),
        WORLD_TEST(a_refused_type_gives_way_at_once_to_the_next),
        WORLD_TEST(a_refused_type_is_tried_ever_less_often_but_for_ever),
        WORLD_TEST(an_idle_node_leaves_on_time_while_work_runs_elsewhere),
        WORLD_TEST(a_setup_that_fails_once_leaves_one_healthy_worker),
        WORLD_TEST(a_setup_that_keeps_failing_stops_until_it_is_forgiven),
        WORLD_TEST(silent_workers_are_replaced_only_if_needed),
        WORLD_TEST(a_crash_launches_nothing_twice_and_restarts_no_work),
        WORLD_TEST(a_partition_costs_nothing_until_the_core_has_seen_the_grace_pass),
        WORLD_TEST(a_request_holds_nodes_is_called_wasteful_and_lets_go),
        WORLD_TEST(nothing_is_launched_for_work_that_a_limit_holds),
        cmocka_unit_test_teardown(random_demand_is_met_within_the_limits, name_the_seed),
        cmocka_unit_test_teardown(and_with_failing_launches_crashes_and_partitions, name_the_seed),
        cmocka_unit_test_teardown(work_that_was_put_off_may_take_the_nodes_of_other_work,
                                  name_the_seed),
        cmocka_unit_test_teardown(the_pace_is_named_only_when_it_is_reached, name_the_seed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
