/* Random days of a cluster on a fake clock: jobs, shells, work, doubts, --stop and put-offs come
 * and go. The world keeps its own account of when it was last in use, and checks every verdict:
 * never due while something could be lost or before its time, and never late. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "core/model/idle/idle.h"
#include "tests/sim/seeds.h"

#include <cmocka.h>

enum { SEEDS = 400, STEPS = 600, JOBS = 8, NODES = 3, MINUTE_MS = 60000 };

struct world {
    uint64_t seed, random;
    struct idle_cluster cluster;
    struct idle_verdict verdict;
    struct idle_node nodes[NODES];
    struct job {
        char id[4];
        bool is_present;
        enum idle_prospect prospect;
        int follows; /* an earlier one, or -1 */
        struct strv after;
    } jobs[JOBS];
    int64_t used_ms;
};

static int64_t seen[IDLE_DUE + 1], forgotten;

static int64_t draw(struct world *world, int64_t below)
{
    return dice_draw(&world->random, below);
}

#define CHECK(world, condition)                                                                    \
    if (!(condition))                                                                              \
    fail_msg("seed %" PRIu64 ": %s (%s)", (world)->seed, #condition, (world)->verdict.why.text)

static void add_job(struct world *world)
{
    int index = (int)draw(world, JOBS);
    struct job *job = &world->jobs[index];
    job->is_present = true;
    job->prospect = (enum idle_prospect)draw(world, PROSPECT_NONE + 1);
    job->follows = job->prospect == PROSPECT_RUNNING ? -1 : (int)draw(world, index + 1) - 1;
    strv_free(&job->after);
    if (job->follows >= 0)
        strv_add(&job->after, world->jobs[job->follows].id);
}

static void calm_down(struct world *world)
{
    world->cluster.change = NULL;
    for (size_t i = 0; i < NODES; i++)
        world->nodes[i].work = world->nodes[i].shell = world->nodes[i].doubt = NULL;
    for (size_t i = 0; i < JOBS; i++)
        world->jobs[i].is_present &= world->jobs[i].prospect != PROSPECT_RUNNING && draw(world, 3);
}

static void put_off(struct world *world)
{
    struct idle_terms *terms = &world->cluster.terms;
    int64_t until_ms = idle_put_off(terms, &world->verdict, world->cluster.now_ms);
    CHECK(world, until_ms >= world->cluster.now_ms + IDLE_PUT_OFF_MS);
    if (world->verdict.due_ms != IDLE_NEVER)
        CHECK(world,
              until_ms == MAX(world->verdict.due_ms, world->cluster.now_ms) + IDLE_PUT_OFF_MS);
    terms->awake_until_ms = until_ms;
}

static void change(struct world *world)
{
    struct idle_node *node = &world->nodes[draw(world, NODES)];
    int64_t what = draw(world, 200);
    if (what < 6)
        add_job(world);
    else if (what == 6)
        node->work = "task f";
    else if (what == 7)
        node->shell = "a tmux session";
    else if (what == 8)
        node->doubt = "it is silent";
    else if (what == 9)
        world->cluster.change = "`raytop up` is under way";
    else if (what == 10)
        world->cluster.terms.is_asked ^= 1;
    else if (what == 11)
        put_off(world);
    else if (what < 15)
        node->may_leave ^= 1;
    else if (what < 50)
        calm_down(world);
}

static bool could_run(const struct world *world, const struct job *job)
{
    bool has_spare = false;
    for (size_t i = 0; i < NODES; i++)
        has_spare |= world->nodes[i].may_leave;
    if (job->prospect == PROSPECT_NONE || (job->prospect == PROSPECT_BLOCKED && !has_spare))
        return false;
    return job->follows < 0 || !world->jobs[job->follows].is_present ||
           could_run(world, &world->jobs[job->follows]);
}

static enum idle_state expect(struct world *world, int64_t *due_ms)
{
    const struct idle_terms *terms = &world->cluster.terms;
    int64_t now_ms = world->cluster.now_ms, oldest_ms = IDLE_NEVER;
    bool is_busy = world->cluster.change, is_unsure = false;
    for (size_t i = 0; i < JOBS; i++)
        is_busy |= world->jobs[i].is_present && could_run(world, &world->jobs[i]);
    for (size_t i = 0; i < NODES; i++) {
        is_busy |= world->nodes[i].work || world->nodes[i].shell;
        is_unsure |= world->nodes[i].doubt != NULL;
        oldest_ms = MIN(oldest_ms, world->nodes[i].seen_ms);
    }
    *due_ms = IDLE_NEVER;
    if (is_busy || is_unsure) {
        world->used_ms = now_ms;
        return is_busy ? IDLE_BUSY : IDLE_UNSURE;
    }
    if (terms->is_asked || terms->after_ms)
        *due_ms = MAX(terms->awake_until_ms,
                      world->used_ms + (terms->is_asked ? IDLE_ASKED_MS : terms->after_ms));
    if (now_ms < *due_ms)
        return IDLE_COUNTING;
    return oldest_ms >= *due_ms && now_ms - oldest_ms <= IDLE_FRESH_MS ? IDLE_DUE : IDLE_CHECKING;
}

static void judge(struct world *world)
{
    struct idle_job jobs[JOBS];
    struct idle_cluster cluster = world->cluster;
    cluster.jobs = jobs;
    for (const struct job *job = world->jobs; job < world->jobs + JOBS; job++)
        if (job->is_present)
            jobs[cluster.job_count++] =
                (struct idle_job){job->id, "a job", job->prospect, &job->after, NULL};
    idle_judge(&cluster, &world->verdict);
    world->cluster.used_ms = world->verdict.since_ms;

    int64_t due_ms;
    enum idle_state state = expect(world, &due_ms);
    CHECK(world, world->verdict.state == state);
    CHECK(world, world->verdict.due_ms == due_ms);
    CHECK(world, world->verdict.since_ms == world->used_ms);
    CHECK(world, world->verdict.why.text && *world->verdict.why.code);
    bool is_forgotten = state == IDLE_COUNTING && due_ms == IDLE_NEVER &&
                        cluster.now_ms - world->used_ms >= 60 * (int64_t)MINUTE_MS &&
                        cluster.now_ms >= cluster.terms.awake_until_ms;
    CHECK(world, world->verdict.is_forgotten == is_forgotten);
    seen[state]++;
    forgotten += is_forgotten;
}

static void play(uint64_t seed)
{
    struct world world = {.seed = seed, .random = seed, .verdict.due_ms = IDLE_NEVER};
    world.cluster = (struct idle_cluster){.nodes = world.nodes, .node_count = NODES};
    world.cluster.now_ms = world.cluster.used_ms = world.used_ms = 1000000;
    world.cluster.terms.after_ms = draw(&world, 4) * 10 * MINUTE_MS;
    for (size_t i = 0; i < JOBS; i++)
        snprintf(world.jobs[i].id, sizeof world.jobs[i].id, "%zu", i);
    for (size_t i = 0; i < NODES; i++)
        world.nodes[i].id = "n";
    judge(&world);
    for (int step = 0; step < STEPS; step++) {
        world.cluster.now_ms += 1 + draw(&world, draw(&world, 2) ? 5000 : 10 * MINUTE_MS);
        for (size_t i = 0; i < NODES; i++)
            if (draw(&world, 5))
                world.nodes[i].seen_ms = world.cluster.now_ms - draw(&world, 2000);
        change(&world);
        judge(&world);
    }
    for (size_t i = 0; i < JOBS; i++)
        strv_free(&world.jobs[i].after);
    why_clear(&world.verdict.why);
}

static void it_is_due_neither_early_nor_late(void **state)
{
    for (uint64_t seed = seeds_first(); seed < seeds_end(SEEDS); seed++)
        play(seed);
    for (size_t i = 0; i <= IDLE_DUE && !getenv("SEED") && !getenv("SEEDS"); i++)
        assert_true(seen[i] > 1000 && forgotten > 1000);
}

static void a_clock_that_is_set_back_starts_the_count_over(void **state)
{
    struct idle_verdict verdict = {0};
    idle_judge(&(struct idle_cluster){.now_ms = 5000, .used_ms = 900000, .terms.after_ms = 1000},
               &verdict);
    assert_int_equal(verdict.due_ms, 6000);
    why_clear(&verdict.why);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_is_due_neither_early_nor_late),
        cmocka_unit_test(a_clock_that_is_set_back_starts_the_count_over),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
