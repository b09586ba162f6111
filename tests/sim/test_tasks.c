/* Tasks, actors and groups on the fake clock: exact timings, then random workloads with faults.
 * SEED=N replays one of those. */
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

#include "core/model/scheduler/sharing.h"
#include "tests/sim/seeds.h"
#include "tests/sim/stage.h"

#include <cmocka.h>

enum { DAY_MS = 86400000, SEEDS = 150, LEVELS = 4, SCRIPTS_A_LEVEL = 3 };

// clang-format off
#define SLEEP(duration) {STEP_SLEEP, .ms = (duration)}
#define SPAWN(n, resources, what) {STEP_SPAWN, .count = (n), .shape = (resources), .script = (what)}
#define WAIT {.kind = STEP_WAIT}
// clang-format on

static void assert_mentions(const struct stage *stage, const char *words)
{
    if (!strstr(buf_text(&stage->trouble), words))
        fail_msg("'%s' is not in: %s", words, buf_text(&stage->trouble));
}

/* Runs one job on one node, and leaves the stage open. Returns when the job ended. */
static int64_t run_alone(struct stage *stage, enum lending lending, const char *node,
                         const char *shape, struct script *script)
{
    stage_open(stage, lending);
    stage_add_node(stage, node);
    struct stage_job *job = stage_add_job(stage, "ann", shape, script);
    assert_true(stage_run(stage, DAY_MS));
    return job->ended_ms;
}

static void check_outer_tasks(enum lending lending, bool sleeps_first, const char *driver,
                              int64_t took_ms, int at_once, int64_t most_cpus)
{
    struct script inner = {.steps = {SLEEP(2000)}};
    struct script before = {.steps = {SPAWN(3, "CPU=1", &inner), SLEEP(5000), WAIT}};
    struct script after = {.steps = {SPAWN(3, "CPU=1", &inner), WAIT, SLEEP(5000)}};
    struct script *outer = sleeps_first ? &before : &after;
    struct script top = {.steps = {SPAWN(4, "CPU=6", outer), WAIT}};
    struct stage stage;
    assert_int_equal(run_alone(&stage, lending, "CPU=12", driver, &top), took_ms);
    assert_int_equal(outer->most_running, at_once);
    assert_int_equal(stage.most_cpus, most_cpus);
    assert_int_equal(inner.finished, 12);
    stage_close(&stage);
}

static void lending_to_the_awaited_never_overfills(void **state)
{
    const char *drivers[] = {NULL, "CPU=1"};
    for (size_t i = 0; i < ARRAY_COUNT(drivers); i++) {
        check_outer_tasks(LENDING_AWAITED, true, drivers[i], 14000, 2, 12);
        check_outer_tasks(LENDING_AWAITED, false, drivers[i], 14000, 2, 12);
    }
}

static void lending_to_anyone_oversubscribes(void **state)
{
    check_outer_tasks(LENDING_ANYONE, false, NULL, 7000, 4, 24);
}

static void nested_waits_finish_on_one_cpu(void **state)
{
    enum { DEPTH = 400 };
    for (enum lending lending = LENDING_AWAITED; lending <= LENDING_ANYONE; lending++) {
        struct script *scripts = xcalloc(DEPTH + 1, sizeof *scripts);
        for (int i = 0; i < DEPTH; i++)
            scripts[i] =
                (struct script){.steps = {SPAWN(1, "CPU=1", &scripts[i + 1]), WAIT, SLEEP(10)}};
        struct stage stage;
        assert_int_equal(run_alone(&stage, lending, "CPU=1", "CPU=1", scripts), DEPTH * 10);
        assert_int_equal(stage.most_cpus, 1);
        stage_close(&stage);
        free(scripts);
    }
}

static void loans_are_pooled_for_children_larger_than_their_parents(void **state)
{
    struct script child = {.steps = {SLEEP(1000)}};
    struct script parent = {.steps = {SLEEP(1), SPAWN(1, "CPU=4", &child), WAIT}};
    struct script top = {.steps = {SPAWN(50, "CPU=1", &parent), WAIT}};
    struct stage stage;
    run_alone(&stage, LENDING_AWAITED, "CPU=4", NULL, &top);
    assert_int_equal(child.finished, 50);
    assert_in_range(parent.most_running, 4, 8);
    assert_int_equal(stage.troubles, 0);
    stage_close(&stage);
}

static void a_running_child_moves_onto_the_loan(void **state)
{
    struct script child = {.steps = {SLEEP(10000)}};
    struct script parent = {.steps = {SPAWN(1, "CPU=1", &child), SLEEP(1000), WAIT}};
    struct script other = {.steps = {SLEEP(500)}};
    struct stage stage;
    stage_open(&stage, LENDING_AWAITED);
    stage_add_node(&stage, "CPU=2");
    stage_add_job(&stage, "ann", "CPU=1", &parent);
    stage_run(&stage, 100);
    struct stage_job *second = stage_add_job(&stage, "bob", "CPU=1", &other);
    assert_true(stage_run(&stage, DAY_MS));
    assert_int_equal(second->ended_ms, 1500);
    stage_close(&stage);
}

static void another_job_does_not_get_a_loan(void **state)
{
    struct script task = {.steps = {SLEEP(10000)}};
    struct script lender = {.steps = {SPAWN(1, "GPU=1", &task), WAIT}};
    struct script other = {.steps = {SLEEP(1), SPAWN(1, "CPU=1", &task), WAIT}};
    struct stage stage;
    stage_open(&stage, LENDING_AWAITED);
    stage_add_node(&stage, "CPU=4");
    stage_add_node(&stage, "GPU=1");
    struct stage_job *first = stage_add_job(&stage, "ann", "CPU=4", &lender);
    struct stage_job *second = stage_add_job(&stage, "bob", NULL, &other);
    assert_true(stage_run(&stage, DAY_MS));
    assert_int_equal(first->ended_ms, 10000);
    assert_int_equal(second->ended_ms, 20000);
    stage_close(&stage);
}

/* The actor has the only CPU again, for life. Its task would otherwise never go on. */
static void a_task_overfills_where_an_actor_has_taken_back_its_loan(void **state)
{
    struct script leaf = {.steps = {SLEEP(1000)}};
    struct script task = {.steps = {SPAWN(1, "CPU=0", &leaf), WAIT, SLEEP(10)}};
    struct script method = {.steps = {SPAWN(1, "CPU=1", &task), {STEP_WAIT, .ms = 100}}};
    struct script top = {
        .steps = {{STEP_ACTOR, .count = 1, .shape = "CPU=1", .script = &method}, SLEEP(5000)}};
    struct stage stage;
    run_alone(&stage, LENDING_AWAITED, "CPU=1", NULL, &top);
    assert_int_equal(task.finished, 1);
    assert_int_equal(stage.most_cpus, 2);
    stage_close(&stage);

    method.steps[1].ms = 0; /* without the timeout it waits for the task */
    run_alone(&stage, LENDING_AWAITED, "CPU=1", NULL, &top);
    assert_int_equal(task.finished, 2);
    assert_int_equal(stage.most_cpus, 1);
    stage_close(&stage);
}

static void a_stream_of_tasks_starves_no_large_job(void **state)
{
    struct script tasks[] = {{.steps = {SLEEP(700)}}, {.steps = {SLEEP(1100)}}};
    struct script stream = {
        .steps = {SPAWN(1, "CPU=1", tasks), SPAWN(1000, "CPU=1", tasks + 1), WAIT}};
    struct script large = {.steps = {SLEEP(1)}};
    struct stage stage;
    stage_open(&stage, LENDING_AWAITED);
    stage_add_node(&stage, "CPU=4");
    stage_add_job(&stage, "ann", NULL, &stream);
    stage_run(&stage, 5000);
    struct stage_job *job = stage_add_job(&stage, "bob", "CPU=4", &large);
    assert_true(stage_run(&stage, DAY_MS));
    assert_in_range(job->ended_ms, 5000, 6101);
    stage_close(&stage);
}

static void a_hopeless_wait_names_the_holder(void **state)
{
    struct script leaf = {0};
    struct script outer = {.steps = {SPAWN(1, "GPU=1", &leaf), WAIT}};
    struct script top = {.steps = {SPAWN(1, "GPU=1", &outer), WAIT}};
    struct stage stage;
    assert_in_range(run_alone(&stage, LENDING_AWAITED, "CPU=2,GPU=1", NULL, &top), 1, 3000);
    assert_int_equal(stage.troubles, 1);
    assert_mentions(&stage, "task t0-2 (step) needs 1 GPU");
    assert_mentions(&stage, "held by task t0-1 (step) of job 1, which is itself waiting");
    stage_close(&stage);

    struct script crowd = {
        .steps = {{STEP_ACTOR, .shape = "CPU=2"}, SPAWN(1, "CPU=1", &leaf), WAIT}};
    run_alone(&stage, LENDING_AWAITED, "CPU=2", NULL, &crowd);
    assert_mentions(&stage, "held by actor a1 (step) of job 1");
    stage_close(&stage);
}

static uint32_t draw(uint64_t *seed, uint32_t below)
{
    *seed = *seed * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (uint32_t)(*seed >> 33) % below;
}

/* With `only_cpus` the work fits any node and holds nothing that it cannot lend. */
static struct step random_step(uint64_t *seed, struct script *children, bool only_cpus)
{
    static const char *const shapes[] = {"CPU=1",         "CPU=1",       "CPU=2", "CPU=0.5",
                                         "CPU=3",         "CPU=0",       "GPU=2", "CPU=1,GPU=1",
                                         "CPU=1,GPU=0.5", "CPU=1,disk=1"};
    static const enum step_kind kinds[] = {STEP_SLEEP,  STEP_SPAWN,    STEP_SPAWN,
                                           STEP_CHAIN,  STEP_WAIT_ANY, STEP_WAIT,
                                           STEP_CANCEL, STEP_ACTOR,    STEP_GROUP};
    struct step step = {
        .kind = children ? kinds[draw(seed, only_cpus ? 6 : ARRAY_COUNT(kinds))] : STEP_SLEEP,
        .count = 1 + (int)draw(seed, 3),
        .shape = shapes[draw(seed, only_cpus ? 6 : ARRAY_COUNT(shapes))],
        .script = children ? &children[draw(seed, SCRIPTS_A_LEVEL)] : NULL,
        .strategy = (enum sched_strategy)draw(seed, 4),
    };
    if (step.kind == STEP_SLEEP || !draw(seed, 4))
        step.ms = draw(seed, 3) ? 1 + draw(seed, 300) : 0;
    return step;
}

static void make_trouble(struct stage *stage, uint64_t *seed)
{
    uint32_t fault = draw(seed, 6);
    if (fault == 0)
        stage_replace_node(stage, draw(seed, (uint32_t)stage->node_count));
    else if (fault == 1)
        stage_end_job(&stage->jobs[draw(seed, (uint32_t)stage->job_count)]);
    else
        stage_crash_worker(stage, draw(seed, 6));
}

/* Enough for any one task of gentle work, so that only lending lets nested ones finish. */
static struct config *tight_limits(void)
{
    static const char file[] =
        "provider: {type: process}\nraytop: {users: {default: {max: {CPU: 3, GPU: 1}}}}";
    struct config_report report = {0};
    struct config *config = config_parse(file, strlen(file), "/", NULL, &report);
    assert_non_null(config);
    config_report_free(&report);
    return config;
}

static void play(uint64_t seed, bool is_gentle)
{
    struct config *limits = seed % 3 ? NULL : tight_limits();
    static const char *const nodes[] = {"CPU=4,GPU=2,disk=1", "CPU=3", "CPU=8,GPU=1"};
    static const char *const drivers[] = {NULL, "CPU=1", "CPU=3"};
    static const char *const users[] = {"ann", "bob", "cy"};
    struct script scripts[LEVELS][SCRIPTS_A_LEVEL] = {0};
    for (int level = 0; level < LEVELS; level++)
        for (int i = 0; i < SCRIPTS_A_LEVEL; i++) {
            struct step *steps = scripts[level][i].steps;
            uint32_t count = 1 + draw(&seed, 4);
            for (uint32_t k = 0; k < count; k++)
                steps[k] = random_step(&seed, level ? scripts[level - 1] : NULL, is_gentle);
            steps[count].kind = is_gentle || draw(&seed, 4) ? STEP_WAIT : STEP_END;
        }
    struct stage stage;
    stage_open(&stage, draw(&seed, 4) ? LENDING_AWAITED : LENDING_ANYONE);
    sched_set_users(stage.sched, limits);
    for (uint32_t count = 1 + draw(&seed, 3); count; count--)
        stage_add_node(&stage, nodes[draw(&seed, 3)]);
    for (int i = 0; i < 6; i++) {
        stage_add_job(&stage, users[draw(&seed, 3)], drivers[draw(&seed, 3)],
                      &scripts[LEVELS - 1][draw(&seed, SCRIPTS_A_LEVEL)]);
        stage_run(&stage, stage.now_ms + draw(&seed, 400));
        if (!is_gentle)
            make_trouble(&stage, &seed);
    }
    if (!stage_run(&stage, DAY_MS)) {
        stage_print(&stage);
        fail_msg("some job never ended");
    }
    if (is_gentle)
        assert_int_equal(stage.failures + stage.troubles, 0);
    stage_close(&stage);
    config_free(limits);
}

static uint64_t playing;

static int name_the_seed(void **state)
{
    if (playing)
        print_error("replay with SEED=%" PRIu64 "\n", playing);
    return 0;
}

static void play_seeds(bool is_gentle)
{
    for (playing = seeds_first(); playing < seeds_end(SEEDS); playing++)
        play(playing, is_gentle);
    playing = 0;
}

static void random_nested_work_all_succeeds(void **state)
{
    play_seeds(true);
}

static void random_work_with_faults_ends_and_leaves_nothing(void **state)
{
    play_seeds(false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lending_to_the_awaited_never_overfills),
        cmocka_unit_test(lending_to_anyone_oversubscribes),
        cmocka_unit_test(nested_waits_finish_on_one_cpu),
        cmocka_unit_test(loans_are_pooled_for_children_larger_than_their_parents),
        cmocka_unit_test(a_running_child_moves_onto_the_loan),
        cmocka_unit_test(another_job_does_not_get_a_loan),
        cmocka_unit_test(a_task_overfills_where_an_actor_has_taken_back_its_loan),
        cmocka_unit_test(a_stream_of_tasks_starves_no_large_job),
        cmocka_unit_test(a_hopeless_wait_names_the_holder),
        cmocka_unit_test_teardown(random_nested_work_all_succeeds, name_the_seed),
        cmocka_unit_test_teardown(random_work_with_faults_ends_and_leaves_nothing, name_the_seed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
