/* Limits, shares, preemption, holds, forecasts and advice, over time. SEED=N replays one random
 * run, and SEEDS=N plays that many. Every pass is checked too: see lab.h. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/param.h>

#include "tests/sim/lab.h"
#include "tests/sim/seeds.h"

#include <cmocka.h>

enum { LONGEST_MS = 60 * LAB_MINUTE, ENDLESS = 100000 };

static struct lab lab;
static bool shelves_all; /* as only a long queue would */

static int roll(int sides)
{
    return lab_roll(&lab, sides);
}

static void open_at_random(uint64_t seed)
{
    lab = (struct lab){.seed = seed};
    lab.node_count = 1 + roll(LAB_MAX_NODES);
    for (int i = 0; i < lab.node_count; i++) {
        int *total = lab.nodes[i].total.of;
        total[LAB_CPU] = 4 << roll(3);
        total[LAB_GPU] = i && !roll(5) ? 0 : 2 << roll(2);
        total[LAB_MEMORY] = 16 << roll(2);
    }
    for (struct lab_user *user = lab.users; user < lab.users + LAB_USERS; user++) {
        user->limit.of[LAB_CPU] = roll(4) ? LAB_NO_LIMIT : 4 + roll(12);
        user->limit.of[LAB_GPU] = roll(4) ? 1 + roll(4) : LAB_NO_LIMIT;
        user->limit.of[LAB_MEMORY] = roll(6) ? LAB_NO_LIMIT : 16 + roll(16);
        user->share = 1 + roll(3);
    }
    lab_open(&lab);
    if (shelves_all)
        sched_set_crowd(lab.sched, 0);
}

/* Its length is known, either from earlier runs or because it runs into its time limit. */
static struct lab_job random_job(void)
{
    struct lab_job job = {.lab = &lab, .ranks = 1, .left = 1};
    job.user = roll(LAB_USERS);
    job.priority = roll(6) ? 0 : roll(3);
    job.need.of[LAB_CPU] = 1 + roll(roll(4) ? 2 : 8);
    job.need.of[LAB_GPU] = roll(5) ? 1 + roll(roll(3) ? 1 : 4) : 0;
    job.need.of[LAB_MEMORY] = roll(2) ? 0 : 4 + roll(20);
    if (!roll(5))
        job.ranks = 2 + roll(3);
    else if (!roll(4))
        job.left = 2 + roll(6);
    job.lasts_ms = LAB_MINUTE + roll(LONGEST_MS - LAB_MINUTE);
    job.has_run_before = roll(2);
    job.time_limit_ms = job.has_run_before ? roll(2) * LONGEST_MS : job.lasts_ms;
    job.is_preemptible = !roll(3);
    job.grace_ms = 1 + roll(2 * LAB_MINUTE);
    return job;
}

static bool can_ever_run(const struct lab_job *job)
{
    for (int r = 0; r < LAB_RESOURCES; r++)
        if (!job->is_preemptible && job->ranks * job->need.of[r] > lab.users[job->user].limit.of[r])
            return false;
    return lab_copies_in(job, LAB_TOTAL) >= job->ranks;
}

static void live_a_while(int events)
{
    for (; events > 0; events--) {
        struct lab_job job = random_job();
        struct lab_job *earlier = &lab.jobs[roll(MAX(1, lab.job_count))];
        struct lab_node *node = &lab.nodes[roll(lab.node_count)];
        int kind = lab.job_count ? roll(12) : 2;
        lab_run_for(&lab, roll(3) ? roll(5 * LAB_MINUTE) : 0);
        if (kind == 0)
            lab_hold(earlier, !earlier->is_held);
        else if (kind == 1)
            lab_close_node(&lab, node, !node->is_closed);
        else
            lab_submit(&lab, &job);
    }
}

static void play_seeds(uint64_t usual, void (*play)(uint64_t seed))
{
    for (uint64_t seed = seeds_first(); seed < seeds_end(usual); seed++)
        play(seed);
}

static void play_a_day(uint64_t seed)
{
    open_at_random(seed);
    live_a_while(40);
    for (int i = 0; i < lab.node_count; i++)
        lab_close_node(&lab, &lab.nodes[i], false);
    for (int i = 0; i < lab.job_count; i++)
        if (lab.jobs[i].is_held)
            lab_hold(&lab.jobs[i], false);
    for (int steps = 0; lab_step(&lab); steps++)
        lab_require(&lab, steps < 2000, "jobs are preempted for ever");
    for (const struct lab_job *job = lab.jobs; job < lab.jobs + lab.job_count; job++)
        lab_require(&lab, !job->left || !can_ever_run(job), "a job never ran");
    lab_close(&lab);
}

static void all_work_runs_within_its_limits_and_each_reason_is_true(void **state)
{
    play_seeds(30, play_a_day);
}

/* Each user has endless small work, ordinary or preemptible. */
static void play_streams(uint64_t seed)
{
    enum { PATIENCE_MS = 12 * LONGEST_MS };
    open_at_random(seed);
    for (int i = 0; i < 2 * LAB_USERS; i++) {
        struct lab_job stream = random_job();
        stream.user = i % LAB_USERS;
        stream.need = (struct amounts){{1, 1, 0}};
        stream.order = ENDLESS + i; /* it stands for jobs that keep arriving */
        stream.priority = 0;
        stream.ranks = 1;
        stream.left = ENDLESS;
        stream.lasts_ms = MAX(stream.lasts_ms, LONGEST_MS / 3);
        lab_submit(&lab, &stream);
        lab_run_for(&lab, roll(LONGEST_MS / 4));
    }
    for (int i = 0; i < 4; i++) {
        struct lab_job large = random_job();
        large.is_preemptible = false;
        if (!can_ever_run(&large))
            continue;
        const struct lab_job *job = lab_submit(&lab, &large);
        for (int64_t since_ms = lab.now_ms; !job->started_ms; lab_step(&lab))
            lab_require(&lab, lab.now_ms - since_ms < PATIENCE_MS, "the last job starves");
    }
    lab_close(&lab);
}

static void nothing_starves_among_endless_small_jobs(void **state)
{
    play_seeds(25, play_streams);
}

static void the_same_holds_for_jobs_on_shelves(void **state)
{
    shelves_all = true;
    play_seeds(30, play_a_day);
    play_seeds(10, play_streams);
    shelves_all = false;
}

/* Whether its user is past a limit, with all of `gone` but this job stopped already. */
static bool may_go_last(const struct lab_job *job, unsigned gone)
{
    for (int r = 0; r < LAB_RESOURCES; r++) {
        int held = 0;
        for (int i = 0; i < lab.job_count; i++)
            if (lab.jobs[i].user == job->user && (!(gone >> i & 1) || &lab.jobs[i] == job))
                held += lab.jobs[i].running * lab.jobs[i].need.of[r];
        if (job->need.of[r] && held > lab.users[job->user].limit.of[r])
            return true;
    }
    return false;
}

/* In some order, each is stopped while its user is past a limit. */
static bool may_all_go(unsigned gone, int for_user)
{
    for (int i = 0; i < lab.job_count; i++) {
        const struct lab_job *job = &lab.jobs[i];
        if (gone >> i & 1 && job->is_preemptible && job->user != for_user &&
            may_go_last(job, gone) && may_all_go(gone & ~(1U << i), for_user))
            return true;
    }
    return !gone;
}

static bool fits_without(const struct lab_job *job, unsigned gone)
{
    for (const struct lab_node *node = lab.nodes; node < lab.nodes + lab.node_count; node++) {
        struct amounts room = node->total;
        for (const struct lab_run *run = lab.runs; run < lab.runs + lab.run_count; run++)
            for (int r = 0; r < LAB_RESOURCES && run->node == node; r++)
                room.of[r] -= gone >> (run->job - lab.jobs) & 1 ? 0 : run->job->need.of[r];
        if (lab_copies(job->need, room))
            return true;
    }
    return false;
}

/* By trying every set of jobs. -1 if none will do. */
static int fewest_victims(const struct lab_job *job)
{
    int fewest = -1;
    for (unsigned gone = 0; gone < 1U << lab.job_count && lab_is_within_limit(job); gone++)
        if ((fewest < 0 || __builtin_popcount(gone) < fewest) && fits_without(job, gone) &&
            may_all_go(gone, job->user))
            fewest = __builtin_popcount(gone);
    return fewest;
}

static int preempting_plays;

static void play_one_arrival(uint64_t seed)
{
    open_at_random(seed);
    for (int tries = 0; tries < 40 && lab.job_count < 9; tries++) {
        struct lab_job job = random_job();
        job.left = 1;
        job.is_preemptible = roll(5);
        job.time_limit_ms = 0;
        job.lasts_ms = LONGEST_MS;
        if (lab_copies_in(&job, LAB_FREE) >= job.ranks &&
            (job.is_preemptible || lab_is_within_limit(&job)))
            lab_submit(&lab, &job);
    }
    struct lab_job arrival = random_job();
    arrival.ranks = arrival.left = 1;
    arrival.need.of[LAB_GPU] = 1 + roll(3);
    int fewest = fewest_victims(&arrival), victims = 0;
    const struct lab_job *job = lab_submit(&lab, &arrival);
    lab_run_for(&lab, 2 * (int64_t)LAB_MINUTE);
    for (const struct lab_job *each = lab.jobs; each < job; each++)
        victims += each->preemptions;
    lab_require(&lab, fewest < 0 || job->started_ms, "room is not given back within the grace");
    lab_require(&lab, victims == MAX(0, fewest), "the victims are not the fewest that make room");
    preempting_plays += victims > 0;
    lab_close(&lab);
}

static void the_fewest_jobs_are_preempted_and_only_if_that_helps(void **state)
{
    play_seeds(400, play_one_arrival);
    assert_true(preempting_plays || getenv("SEED"));
}

static void replay(uint64_t seed)
{
    open_at_random(seed);
    live_a_while(4 + (int)(seed % 12));
}

static int64_t run_until_started(const struct lab_job *job)
{
    while (!job->started_ms && lab_step(&lab))
        continue;
    return job->started_ms;
}

static int advice_taken[ADVICE_PREEMPTIBLE + 1];

static void check_advice(uint64_t seed, int index, const struct advice *advice, int64_t without_ms)
{
    replay(seed);
    lab_take_advice(&lab.jobs[index], advice);
    int64_t start_ms = run_until_started(&lab.jobs[index]);
    lab_require(&lab, start_ms == advice->then.start_ms,
                "advice is taken, and it starts at another time");
    lab_require(&lab, !without_ms || start_ms < without_ms,
                "advice is taken, and it starts no sooner");
    advice_taken[advice->kind]++;
    lab_close(&lab);
}

/* Nothing more arrives, so every expectation must come true to the millisecond. */
static void play_forecast(uint64_t seed)
{
    struct advice advice[FORECAST_MAX_ADVICE];
    int64_t expected_ms[LAB_MAX_JOBS] = {0};
    int last = -1;
    replay(seed);
    struct forecaster forecaster = lab_forecaster(&lab);
    sched_forecast(lab.sched, &forecaster);
    for (int i = 0; i < lab.job_count; i++) {
        const struct lab_job *job = &lab.jobs[i];
        last = lab_waits(job) && !job->started_ms ? i : last;
        expected_ms[i] = last == i ? sched_work_expectation(job->work).start_ms : -1;
    }
    size_t count = last < 0 ? 0 : sched_advise(lab.jobs[last].work, &forecaster, advice);
    while (lab_step(&lab))
        continue;
    for (int i = 0; i < lab.job_count; i++)
        if (expected_ms[i] >= 0 && expected_ms[i] != lab.jobs[i].started_ms)
            lab_require(&lab, false,
                        xasprintf("%s was expected at %" PRId64 ", and started at %" PRId64,
                                  lab.jobs[i].name, expected_ms[i], lab.jobs[i].started_ms));
    lab_close(&lab);
    for (size_t i = 0; i < count; i++)
        check_advice(seed, last, &advice[i], expected_ms[last]);
}

static void expected_starts_and_advice_come_true(void **state)
{
    play_seeds(120, play_forecast);
    for (size_t kind = 0; kind < ARRAY_COUNT(advice_taken) && !getenv("SEED"); kind++)
        assert_true(advice_taken[kind] > 0);
}

/* Each job takes the whole cluster, so only the memory of use can tell the users apart. */
static void use_over_time_follows_the_shares(void **state)
{
    lab = (struct lab){.node_count = 1, .nodes = {{.total = {{4, 4, 0}}}}};
    for (int i = 0; i < LAB_USERS; i++)
        lab.users[i] =
            (struct lab_user){{{LAB_NO_LIMIT, LAB_NO_LIMIT, LAB_NO_LIMIT}}, .share = 1 + 2 * i};
    lab_open(&lab);
    for (int i = 0; i < LAB_USERS; i++)
        lab_submit(&lab, &(struct lab_job){.user = i,
                                           .need = {{1, 4, 0}},
                                           .ranks = 1,
                                           .left = ENDLESS,
                                           .lasts_ms = (int64_t)LAB_MINUTE * (LAB_USERS - i)});
    lab_run_for(&lab, 20 * (int64_t)LAB_HALF_LIFE_MS);
    assert_in_range(100 * lab.users[1].gpu_ms / lab.users[0].gpu_ms, 250, 350);
    assert_in_range(100 * lab.users[2].gpu_ms / lab.users[0].gpu_ms, 420, 580);
    lab_close(&lab);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(all_work_runs_within_its_limits_and_each_reason_is_true),
        cmocka_unit_test(nothing_starves_among_endless_small_jobs),
        cmocka_unit_test(the_same_holds_for_jobs_on_shelves),
        cmocka_unit_test(the_fewest_jobs_are_preempted_and_only_if_that_helps),
        cmocka_unit_test(expected_starts_and_advice_come_true),
        cmocka_unit_test(use_over_time_follows_the_shares),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
