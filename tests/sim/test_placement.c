/* Random work that chooses GPU models, sizes and nodes of its own, on types with unlike devices
 * that outsiders take and give back. The checks go by a table of their own, not by the scheduler's
 * matching. SEED=N replays a run, and SEEDS=N plays that many. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "lib/text.h"
#include "tests/sim/seeds.h"
#include "tests/sim/world.h"

#include <cmocka.h>

#define GIB (INT64_C(1) << 30)

enum { SEEDS = 60, SECOND = 1000, MINUTE = 60 * SECOND, MOST_OF_A_TYPE = 4, MOST_GPUS = 4 };
enum { A100 = 1, A10 = 2, A6000 = 4, TI = 8, H100 = 16 };

static const struct gpu_model models[] = {{"NVIDIA A100-SXM4-80GB", 80 * GIB},
                                          {"NVIDIA A10", 23028 * (GIB >> 10)},
                                          {"NVIDIA RTX A6000", 49140 * (GIB >> 10)},
                                          {"NVIDIA GeForce RTX 2080 Ti", 11 * GIB}};

static const struct {
    struct gpu_wish wish;
    unsigned suited;
} wishes[] = {
    {{NULL, 0}, ~0U},
    {{"a100", 0}, A100},
    {{"A10", 0}, A10},
    {{"2080ti,A6000", 0}, TI | A6000},
    {{NULL, 48 * GIB}, A100 | A6000},
    {{"RTX", 24 * GIB}, A6000},
    {{"H100", 0}, H100},
};

static struct world world;
static uint64_t dice, playing;
static unsigned devices[WORLD_MAX_TYPES][MOST_GPUS]; /* 0 where there is none */
static unsigned suited_to[WORLD_MAX_JOBS];
static int64_t grants_beside_outsiders;

static int roll(int sides)
{
    return dice_roll(&dice, sides);
}

static uint64_t suited_devices(int type, const struct world_job *job)
{
    uint64_t suited = 0;
    for (int i = 0; i < MOST_GPUS; i++)
        suited |= (uint64_t)((devices[type][i] & suited_to[job - world.jobs]) != 0) << i;
    return suited;
}

static int gpus_of(const struct world_job *job)
{
    return (int)(resources_get(&job->bundles[0], "GPU") / RESOURCE_UNIT);
}

static bool is_feasible(const struct world_job *job)
{
    for (int type = 0; type < (int)world.config->type_count; type++)
        if (__builtin_popcountll(suited_devices(type, job)) >= gpus_of(job))
            return true;
    return false;
}

static uint64_t held_on(const struct world_node *node)
{
    uint64_t held = 0;
    for (size_t i = 0; i < world.run_count; i++)
        held |= world.runs[i].node == node ? sched_grant_gpus(world.runs[i].grant) : 0;
    return held;
}

static void check_grant(const struct world *of, const struct world_run *run)
{
    uint64_t given = sched_grant_gpus(run->grant);
    if (__builtin_popcountll(given) != gpus_of(run->job) ||
        given & ~suited_devices(run->node->type, run->job))
        world_fail(of, "work is given GPUs that it did not ask for");
    if (given & run->node->blocked)
        world_fail(of, "work is given a blocked GPU");
    if (given & held_on(run->node))
        world_fail(of, "a GPU is given twice");
    for (size_t i = 0; run->job->placement.is_spread && i < of->run_count; i++)
        if (of->runs[i].job == run->job && of->runs[i].node == run->node)
            world_fail(of, "two ranks of a spread gang share a node");
    grants_beside_outsiders += run->node->blocked != 0;
}

static int most_free(const struct world_job *job)
{
    int most = 0;
    for (const struct world_node *node = world.nodes; node < world.nodes + WORLD_MAX_NODES; node++)
        if (node->exists && node->phase == PLAN_UP &&
            __builtin_popcountll(suited_devices(node->type, job)) >= gpus_of(job))
            most = MAX(most, __builtin_popcountll(suited_devices(node->type, job) & ~node->blocked &
                                                  ~held_on(node)));
    return most;
}

static void check_reason(const struct world_job *job)
{
    struct sched_demand work = {.shape = &job->bundles[0],
                                .count = job->count,
                                .together = job->form == JOB_GANG,
                                .selector = job->selector};
    const struct demand *demand = demands_find(&world.cluster.demands, &work);
    if (!demand)
        return;
    if (why_is(&world.plan.answers[demand - world.cluster.demands.items].why, "infeasible") ==
        is_feasible(job))
        world_fail(&world, "infeasible is said of work that is not, or not said of work that is");
    struct why why = {0};
    sched_work_why(job->work, &why);
    const char *text = why.text ? why.text : "";
    bool says_none = strstr(text, "GPU is free"), says_few = strstr(text, "GPU free");
    if ((says_none && most_free(job)) || (says_few && most_free(job) >= gpus_of(job)))
        world_fail(&world, text);
    why_clear(&why);
}

static void check_reasons_of_jobs(const struct world *of)
{
    for (const struct world_job *job = of->jobs; job < of->jobs + of->job_count; job++)
        if (job->owner)
            check_reason(job);
    for (size_t i = 0; i < of->plan.launch_count; i++) {
        const struct plan_launch *launch = &of->plan.launches[i];
        bool is_of_use = false;
        for (const struct world_job *job = of->jobs; job < of->jobs + of->job_count; job++)
            is_of_use |= job->owner && job->running + job->finished < job->count &&
                         __builtin_popcountll(suited_devices(launch->type, job)) >= gpus_of(job);
        if (!is_of_use)
            world_fail(of, "a type is launched that no waiting work can use");
    }
}

static void open_random_world(void)
{
    struct buf file = {0};
    int types = 1 + roll(3), counts[WORLD_MAX_TYPES] = {0};
    buf_add_text(
        &file,
        "cluster_name: sim\nprovider: {type: process}\nhead_node_type: head\nmax_workers: 12\n"
        "available_node_types:\n  head: {resources: {CPU: 1}, max_workers: 0}\n");
    for (int i = 1; i <= types; i++) {
        counts[i] = 1 + roll(MOST_GPUS);
        buf_printf(&file,
                   "  t%d: {resources: {CPU: 8, GPU: %d}, max_workers: %d, idle_timeout_s: %d}\n",
                   i, counts[i], MOST_OF_A_TYPE, 5 + roll(120));
    }
    world_open(&world, file.data);
    buf_free(&file);
    memset(devices, 0, sizeof devices);
    for (int type = 1; type <= types; type++) {
        struct gpu_models has = {.count = (size_t)counts[type]};
        for (int i = 0, model = 0; i < counts[type]; i++) {
            model = i && roll(2) ? model : roll(ARRAY_COUNT(models));
            has.items[i] = models[model];
            devices[type][i] = 1U << model;
        }
        world.types[type].gpus = gpu_models_intern(&has);
    }
    world.check_grant = check_grant;
    world.check_reasons = check_reasons_of_jobs;
}

static void submit_random(void)
{
    int wish = roll(ARRAY_COUNT(wishes));
    struct world_job job = {.form = roll(3) ? JOB_ARRAY : JOB_GANG,
                            .lasts_ms = 1 + roll(2 * MINUTE)};
    job.count = 1 + roll(job.form == JOB_GANG ? MOST_OF_A_TYPE : 12);
    job.bundles[0] = world_amounts(roll(3) ? "CPU=1,GPU=1" : "CPU=1,GPU=2");
    job.placement =
        (struct placement){.gpu = wishes[wish].wish, .is_spread = job.form == JOB_GANG && roll(2)};
    suited_to[world.job_count] = wishes[wish].suited;
    world_submit(&world, &job);
}

static void disturb(void)
{
    struct world_node *node = &world.nodes[1 + roll(4)];
    if (!roll(8))
        world_crash(&world, roll(MINUTE));
    else if (node->ledger)
        world_block(&world, node, (uint64_t)roll(1 << MOST_GPUS));
}

static void play(void)
{
    dice = playing;
    open_random_world();
    for (int step = 0; step < 40; step++) {
        if (roll(2))
            submit_random();
        else
            disturb();
        world_run(&world, roll(20 * SECOND));
    }
    for (struct world_node *node = world.nodes; node < world.nodes + WORLD_MAX_NODES; node++)
        if (node->ledger)
            world_block(&world, node, 0);
    world_run(&world, 600 * (int64_t)MINUTE);
    for (const struct world_job *job = world.jobs; job < world.jobs + world.job_count; job++)
        if (job->owner && is_feasible(job))
            world_fail(&world, "feasible work never ran");
    assert_int_equal(world.cluster.node_count, 1);
    world_close(&world);
}

static void work_gets_what_it_asks_for_and_no_blocked_gpu(void **state)
{
    for (playing = seeds_first(); playing < seeds_end(SEEDS); playing++)
        play();
    playing = 0;
    assert_true(getenv("SEED") || grants_beside_outsiders > 0);
}

static int name_the_seed(void **state)
{
    if (playing)
        print_error("replay with SEED=%" PRIu64 "\n", playing);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(work_gets_what_it_asks_for_and_no_blocked_gpu, name_the_seed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
