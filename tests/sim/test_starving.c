/* Endless streams of small jobs keep a cluster full, on a fake clock. Each large job or gang that
 * arrives among them must start within a bounded time, whoever's it is. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include "core/model/scheduler/sched.h"
#include "tests/sim/sched_check.h"
#include "tests/sim/seeds.h"

#include <cmocka.h>

enum {
    SEEDS = 60,
    CPUS = 8,
    STREAMS = 3,
    LARGE_JOBS = 5,
    MAX_RUNNING = 64,
    LONGEST_MS = 1000,
    /* It may be overtaken once, and may first wait for the job that never ends. */
    PATIENCE_MS = 5 * LONGEST_MS,
};

struct job {
    struct cluster *cluster;
    struct sched_owner *owner;
    struct sched_work *work;
    bool is_endless;
    int64_t starts;
};

struct cluster {
    struct sched *sched;
    uint64_t seed;
    int64_t now_ms;
    uint64_t job_count;
    struct running {
        struct sched_grant *grant;
        int64_t ends_ms;
    } running[MAX_RUNNING];
    size_t running_count;
};

static int64_t draw(struct cluster *cluster, int64_t below)
{
    return dice_draw(&cluster->seed, below);
}

static void on_grant(void *data, struct sched_grant *grant)
{
    struct job *job = data;
    struct cluster *cluster = job->cluster;
    int64_t ends_ms = job->is_endless ? INT64_MAX : cluster->now_ms + 1 + draw(cluster, LONGEST_MS);
    assert_true(cluster->running_count < MAX_RUNNING);
    cluster->running[cluster->running_count++] = (struct running){grant, ends_ms};
    job->starts++;
}

static void add_job(struct cluster *cluster, struct job *job, int64_t cpus,
                    struct sched_request request)
{
    static const char *const users[] = {"ann", "bob", "cy"};
    job->cluster = cluster;
    job->owner =
        sched_owner_add(cluster->sched, "a job", users[draw(cluster, 3)], 0, ++cluster->job_count);
    resources_set(&request.shape, "CPU", cpus * RESOURCE_UNIT);
    request.on_grant = on_grant;
    request.data = job;
    job->work = sched_work_add(job->owner, &request);
}

static void end_next(struct cluster *cluster)
{
    struct running *next = cluster->running;
    for (size_t i = 0; i < cluster->running_count; i++)
        next = cluster->running[i].ends_ms < next->ends_ms ? &cluster->running[i] : next;
    assert_true(cluster->running_count && next->ends_ms != INT64_MAX);
    cluster->now_ms = next->ends_ms;
    sched_grant_release(next->grant);
    *next = cluster->running[--cluster->running_count];
    sched_pass(cluster->sched, cluster->now_ms);
    assert_string_equal(sched_check(cluster->sched), "");
}

static void play(uint64_t seed)
{
    struct cluster cluster = {.sched = sched_new(LENDING_AWAITED), .seed = seed};
    struct job service = {.is_endless = true}, streams[STREAMS] = {0}, large[LARGE_JOBS] = {0};
    struct resources total = {0};
    resources_set(&total, "CPU", (int64_t)CPUS * RESOURCE_UNIT);
    int64_t nodes = 2 + draw(&cluster, 3);
    for (int64_t i = 0; i < nodes; i++)
        sched_node_add(cluster.sched, &total, NULL);
    /* It never ends, so its node never has room for the largest, and its user's share is high. */
    add_job(&cluster, &service, 1 + draw(&cluster, 4), (struct sched_request){.count = 1});
    sched_pass(cluster.sched, 0);
    for (size_t i = 0; i < STREAMS; i++) {
        struct sched_request stream = {.count = INT32_MAX,
                                       .time_limit_ms = draw(&cluster, 2) * LONGEST_MS};
        add_job(&cluster, &streams[i], 1 + draw(&cluster, 2), stream);
    }
    sched_pass(cluster.sched, 0);

    for (size_t i = 0; i < LARGE_JOBS; i++) {
        for (int64_t ends = draw(&cluster, 50); ends > 0; ends--)
            end_next(&cluster);
        struct sched_request gang = {.count = 1 + draw(&cluster, nodes - 1)};
        gang.together = gang.count > 1;
        add_job(&cluster, &large[i], 3 + draw(&cluster, CPUS - 2), gang);
        for (int64_t arrived_ms = cluster.now_ms; !large[i].starts; end_next(&cluster))
            if (cluster.now_ms - arrived_ms > PATIENCE_MS)
                fail_msg("seed %" PRIu64 ": large job %zu starves", seed, i);
        assert_int_equal(large[i].starts, gang.count);
    }
    sched_free(cluster.sched);
}

static void no_large_job_starves(void **state)
{
    for (uint64_t seed = seeds_first(); seed < seeds_end(SEEDS); seed++)
        play(seed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(no_large_job_starves)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
