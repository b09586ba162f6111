#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "core/model/scheduler/graph.h"
#include "core/model/scheduler/placement.h"
#include "core/model/scheduler/private.h"
#include "tests/sim/sched_check.h"

#include <cmocka.h>

enum { MAX_JOBS = 64, MAX_GRANTS = 8 };

struct job {
    char *name;
    struct sched_owner *owner;
    struct sched_work *work;
    struct sched_grant *grants[MAX_GRANTS];
    size_t running;
};

struct options {
    const char *user;
    int priority;
    int64_t count;
    bool together;
    int64_t time_limit_ms;
    json_t *selector;
};

static struct sched *sched;
static struct job jobs[MAX_JOBS];
static size_t job_count;

static struct resources amounts(const char *text)
{
    struct resources set = {0};
    struct error error;
    if (text)
        assert_int_equal(resources_parse(&set, text, &error), 0);
    return set;
}

static struct sched_node *add_node(const char *total)
{
    struct resources set = amounts(total);
    return sched_node_add(sched, &set, NULL);
}

static void on_grant(void *data, struct sched_grant *grant)
{
    struct job *job = data;
    assert_true(job->running < MAX_GRANTS);
    job->grants[job->running++] = grant;
}

static struct job *add_job(const char *shape, struct options options)
{
    struct job *job = &jobs[job_count++];
    *job = (struct job){.name = xasprintf("job %zu", job_count)};
    job->owner = sched_owner_add(sched, job->name, options.user, options.priority, job_count);
    job->work = sched_work_add(job->owner, &(struct sched_request){
                                               .shape = amounts(shape),
                                               .count = options.count ? options.count : 1,
                                               .together = options.together,
                                               .selector = options.selector,
                                               .time_limit_ms = options.time_limit_ms,
                                               .on_grant = on_grant,
                                               .data = job,
                                           });
    return job;
}

#define QUEUE(shape, ...) add_job(shape, (struct options){__VA_ARGS__})

static void pass(int64_t now_ms)
{
    assert_string_equal(sched_check(sched), "");
    sched_pass(sched, now_ms);
    assert_string_equal(sched_check(sched), "");
}

static struct job *start(const char *shape)
{
    struct job *job = QUEUE(shape, 0);
    pass(0);
    assert_int_equal(job->running, 1);
    return job;
}

static void finish_one(struct job *job)
{
    sched_grant_release(job->grants[--job->running]);
    pass(0);
}

static void assert_why(const struct sched_work *work, const char *code, const char *text)
{
    struct why why = {0};
    sched_work_why(work, &why);
    assert_string_equal(why.text, text);
    assert_string_equal(why.code, code);
    why_clear(&why);
}

static void priority_goes_before_age(void **state)
{
    add_node("CPU=1");
    struct job *running = start("CPU=1");
    struct job *old = QUEUE("CPU=1", 0), *later = QUEUE("CPU=1", 0);
    struct job *urgent = QUEUE("CPU=1", .priority = 5);
    pass(0);
    assert_why(urgent->work, "resources", "needs 1 CPU; no CPU is free");
    assert_why(old->work, "priority", "needs 1 CPU; no CPU is free; job 4 is ahead, at priority 5");
    assert_int_equal(sched_work_ahead(later->work), 2);
    sched_owner_set_priority(later->owner, 9);
    finish_one(running);
    assert_int_equal(later->running, 1);
    finish_one(later);
    assert_int_equal(urgent->running, 1);
    assert_int_equal(old->running, 0);
}

static void only_what_rules_the_nodes_out_is_blamed(void **state)
{
    json_t *fast = json_pack("{ss}", "disk", "fast");
    struct placement lasting = {.lasts_ms = 3600000};
    json_t *any = placement_selector(&lasting, NULL), *picky = placement_selector(&lasting, fast);
    struct sched_node *node = add_node("CPU=1");
    sched_node_set_labels(node, fast);
    sched_node_set_end(node, 1000);
    sched_node_set_open(node, false);
    struct job *first = QUEUE("CPU=1", .selector = any);
    struct job *second = QUEUE("CPU=1", .selector = picky);
    pass(0);
    assert_why(first->work, "resources", "needs 1 CPU for 1h; no node takes work");
    assert_why(second->work, "resources", "needs 1 CPU where disk=fast for 1h; no node takes work");
    sched_node_set_open(node, true);
    pass(0);
    assert_why(first->work, "resources",
               "needs 1 CPU for 1h; no node that takes work lasts that long");
    assert_why(second->work, "resources",
               "needs 1 CPU where disk=fast for 1h; no node with those labels lasts that long");
    json_decref(picky);
    json_decref(any);
    json_decref(fast);
}

static void a_selector_keeps_work_to_its_nodes_and_holds_up_no_other(void **state)
{
    json_t *fast = json_pack("{ss}", "disk", "fast");
    struct sched_node *plain = add_node("CPU=2"), *labelled = add_node("CPU=1");
    struct job *picky = QUEUE("CPU=1", .selector = fast, .count = 2);
    pass(0);
    assert_why(picky->work, "resources",
               "needs 1 CPU where disk=fast; no node that takes work has those labels");
    sched_node_set_labels(labelled, fast);
    struct job *any = QUEUE("CPU=1", .count = 2);
    pass(0);
    assert_int_equal(picky->running, 1);
    assert_ptr_equal(sched_grant_node(picky->grants[0]), labelled);
    assert_int_equal(any->running, 2);

    sched_node_set_home(plain);
    struct job *empty = QUEUE(NULL, .selector = fast);
    pass(0);
    assert_ptr_equal(sched_grant_node(empty->grants[0]), labelled);
    json_decref(fast);
}

static void dominant_shares_are_evened_out(void **state)
{
    add_node("CPU=9,memory=18G");
    struct job *ann = QUEUE("CPU=1,memory=4G", .user = "ann", .count = 100);
    struct job *bob = QUEUE("CPU=3,memory=1G", .user = "bob", .count = 100);
    pass(0);
    assert_int_equal(ann->running, 3);
    assert_int_equal(bob->running, 2);
}

static void a_users_jobs_split_that_users_share(void **state)
{
    add_node("CPU=8");
    struct job *one = QUEUE("CPU=1", .user = "ann", .count = 100);
    struct job *two = QUEUE("CPU=1", .user = "ann", .count = 100);
    struct job *bob = QUEUE("CPU=1", .user = "bob", .count = 100);
    pass(0);
    assert_int_equal(one->running, 2);
    assert_int_equal(two->running, 2);
    assert_int_equal(bob->running, 4);
}

static void users_take_turns_at_one_slot(void **state)
{
    add_node("CPU=1");
    struct job *ann = QUEUE("CPU=1", .user = "ann", .count = 100);
    pass(0);
    struct job *bob = QUEUE("CPU=1", .user = "bob");
    finish_one(ann);
    assert_int_equal(bob->running, 1);
}

static void only_what_ends_in_time_backfills(void **state)
{
    add_node("CPU=4");
    struct job *first = QUEUE("CPU=2", .time_limit_ms = 60000);
    struct job *large = QUEUE("CPU=4", 0), *endless = QUEUE("CPU=1", 0);
    struct job *too_long = QUEUE("CPU=1", .time_limit_ms = 60001);
    struct job *brief = QUEUE("CPU=1", .time_limit_ms = 60000);
    pass(0);
    assert_int_equal(brief->running, 1);
    assert_int_equal(endless->running + too_long->running, 0);
    assert_why(endless->work, "priority", "needs 1 CPU; the free room is reserved for job 2");
    finish_one(brief);
    finish_one(first);
    assert_int_equal(large->running, 1);
}

static void only_short_work_backfills_behind_a_holder_without_a_limit(void **state)
{
    enum { MINUTE_MS = 60000 };
    add_node("GPU=2");
    struct job *holder = start("GPU=1"), *urgent = QUEUE("GPU=2", .priority = 9);
    struct job *endless = QUEUE("GPU=1", .time_limit_ms = INT64_C(300) * 24 * 60 * MINUTE_MS);
    struct job *brief = QUEUE("GPU=1", .time_limit_ms = INT64_C(15) * MINUTE_MS);
    pass(0);
    assert_int_equal(brief->running, 1);
    finish_one(brief);
    assert_int_equal(endless->running, 0);
    finish_one(holder);
    assert_int_equal(urgent->running, 1);
}

static void a_reservation_keeps_only_what_it_needs(void **state)
{
    add_node("CPU=4,GPU=1");
    start("CPU=1,GPU=1");
    QUEUE("CPU=1,GPU=1", 0);
    struct job *small = QUEUE("CPU=1", .count = 5);
    pass(0);
    assert_int_equal(small->running, 2);
}

static void a_lesser_share_cannot_starve_a_large_job(void **state)
{
    add_node("CPU=8");
    QUEUE("CPU=4", .user = "ann");
    struct job *stream = QUEUE("CPU=1", .user = "bob", .count = 1000);
    pass(0);
    struct job *large = QUEUE("CPU=4", .user = "ann");
    for (int i = 0; i < 8 && !large->running; i++)
        finish_one(stream);
    assert_int_equal(large->running, 1);
}

static void what_fits_no_node_holds_nobody_up(void **state)
{
    add_node("CPU=4,GPU=8");
    struct job *huge = QUEUE("CPU=1,GPU=16", .priority = 9);
    struct job *odd = QUEUE("CPU=1,tpu=1", .priority = 9);
    QUEUE("CPU=1", .priority = 9, .count = 5, .together = true);
    start("CPU=4");
    assert_why(huge->work, "resources", "needs 1 CPU, 16 GPU; the largest node has 8 GPU");
    assert_why(odd->work, "resources", "needs 1 CPU, 1 tpu; no node has tpu");
}

static void a_reason_is_true_of_smaller_nodes_too(void **state)
{
    add_node("CPU=8");
    add_node("CPU=4,GPU=2");
    start("CPU=2,GPU=1");
    struct job *both = QUEUE("CPU=4,GPU=2", 0), *cpus = QUEUE("CPU=4,GPU=1", .priority = 1);
    pass(0);
    assert_why(cpus->work, "resources",
               "needs 4 CPU, 1 GPU; no node that could run it has more than 2 CPU free");
    sched_work_set_count(cpus->work, 0);
    assert_why(both->work, "resources",
               "needs 4 CPU, 2 GPU; no node has more than 1 GPU free; GPUs are held by job 1");
}

static void a_gang_starts_whole_or_not_at_all(void **state)
{
    add_node("CPU=2");
    add_node("CPU=2");
    struct job *blocker = start("CPU=1");
    struct job *gang = QUEUE("CPU=1", .count = 4, .together = true), *small = QUEUE("CPU=1", 0);
    pass(0);
    assert_int_equal(gang->running + small->running, 0);
    assert_why(gang->work, "resources", "needs 1 CPU for each of 4 at once; there is room for 3");
    finish_one(blocker);
    assert_int_equal(gang->running, 4);
}

static void fractions_share_a_device(void **state)
{
    add_node("GPU=4");
    assert_int_equal(sched_grant_gpus(start("GPU=0.6")->grants[0]), 1);
    assert_int_equal(sched_grant_gpus(start("GPU=2")->grants[0]), 6);
    assert_int_equal(sched_grant_gpus(start("GPU=0.5")->grants[0]), 8);
    assert_int_equal(sched_grant_gpus(start("GPU=0.25")->grants[0]), 1);
    struct job *split = QUEUE("GPU=0.6", 0); /* 0.65 is free, but on two devices */
    pass(0);
    assert_int_equal(split->running, 0);
}

static void work_is_packed_and_spares_gpus(void **state)
{
    struct sched_node *gpu = add_node("CPU=4,GPU=1"), *one = add_node("CPU=2");
    struct sched_node *two = add_node("CPU=2");
    struct sched_node *expected[] = {one, one, two, two, gpu};
    for (size_t i = 0; i < ARRAY_COUNT(expected); i++)
        assert_ptr_equal(sched_grant_node(start("CPU=1")->grants[0]), expected[i]);
    assert_ptr_equal(sched_grant_node(start(NULL)->grants[0]), gpu); /* the oldest */
}

static void closed_and_foreign_room_is_not_given(void **state)
{
    struct sched_node *node = add_node("CPU=4");
    struct resources foreign = amounts("CPU=3"), none = {0};
    sched_node_set_open(node, false);
    sched_node_set_foreign(node, &foreign);
    struct job *job = QUEUE("CPU=1", .count = 8);
    pass(0);
    assert_int_equal(job->running, 0);
    sched_node_set_open(node, true);
    pass(0);
    assert_int_equal(job->running, 1);
    sched_node_set_foreign(node, &none);
    sched_limit_jobs(sched, 3);
    pass(0);
    assert_int_equal(job->running, 3);
    assert_why(job->work, "resources", "max_running_jobs is 3, and 3 run");
}

static void count_demand(void *data, const struct sched_demand *demand)
{
    ((int64_t *)data)[demand->together] += 1000 + demand->count * (1 + demand->more_gangs);
}

static void demand_is_summed_by_shape(void **state)
{
    QUEUE("CPU=1", .user = "ann", .count = 7);
    QUEUE("CPU=1,GPU=0", .user = "bob", .priority = 1);
    QUEUE("CPU=1", .count = 3, .together = true);
    QUEUE("CPU=1", .count = 3, .together = true);
    int64_t seen[2] = {0};
    sched_each_demand(sched, count_demand, seen);
    assert_int_equal(seen[false], 1008);
    assert_int_equal(seen[true], 1006);
}

static void ignore_group(void *data, struct group *group)
{
}

static void ignore_scope(void *data, struct scope *scope)
{
}

/* Places a group of `count` bundles of 2 CPUs on three nodes of 4, and returns on how many. */
static int nodes_used(enum sched_strategy strategy, size_t count)
{
    static const struct graph_handlers handlers = {.on_group_changed = ignore_group,
                                                   .on_scope_freed = ignore_scope};
    struct sched_node *nodes[] = {add_node("CPU=4"), add_node("CPU=4"), add_node("CPU=4")};
    struct graph *graph = graph_new(sched, &handlers, NULL);
    struct resources bundles[MAX_GRANTS];
    for (size_t i = 0; i < count; i++)
        bundles[i] = amounts("CPU=2");
    struct resident_request request = {.id = 1,
                                       .scope = scope_new_detached(graph, "1", "ann", 0, 1)};
    struct group *group = group_create(&request, bundles, count, strategy);
    pass(1);
    int used = 0;
    for (size_t i = 0; i < ARRAY_COUNT(nodes); i++)
        used += nodes[i]->grants != NULL;
    assert_int_equal(group->is_placed, used > 0);
    graph_free(graph);
    for (size_t i = 0; i < ARRAY_COUNT(nodes); i++)
        sched_node_remove(nodes[i]);
    return used;
}

static void groups_follow_their_strategy(void **state)
{
    assert_int_equal(nodes_used(SCHED_PACK, 2), 1);
    assert_int_equal(nodes_used(SCHED_PACK, 3), 2);
    assert_int_equal(nodes_used(SCHED_PACK, 7), 0);
    assert_int_equal(nodes_used(SCHED_STRICT_PACK, 2), 1);
    assert_int_equal(nodes_used(SCHED_STRICT_PACK, 3), 0);
    assert_int_equal(nodes_used(SCHED_SPREAD, 2), 2);
    assert_int_equal(nodes_used(SCHED_SPREAD, 4), 3);
    assert_int_equal(nodes_used(SCHED_STRICT_SPREAD, 3), 3);
    assert_int_equal(nodes_used(SCHED_STRICT_SPREAD, 4), 0);
}

static void keep_assignment(void *data, struct assignment *assignment)
{
    *(struct assignment **)data = assignment;
    assignment_extend(assignment);
}

static void ignore_assignment(void *data, struct assignment *assignment)
{
}

static void ignore_task(void *data, const struct task *task, const struct result *result)
{
}

static void ignore_actor(void *data, struct actor *actor)
{
}

/* `actor` and `input` may be 0. */
static struct task *submit(struct caller *caller, struct task_spec *spec, uint64_t actor,
                           uint64_t input)
{
    static uint64_t id;
    task_submit(caller, &(struct submission){.id = ++id,
                                             .spec = spec,
                                             .actor = actor,
                                             .inputs = &input,
                                             .input_count = input != 0,
                                             .holder = caller});
    return task_find(caller->scope->graph, id);
}

static void a_call_left_by_one_task_does_not_hold_up_the_next_tasks(void **state)
{
    static const struct graph_handlers handlers = {.on_assigned = keep_assignment,
                                                   .on_stop = ignore_assignment,
                                                   .on_lost = ignore_assignment,
                                                   .on_task_ended = ignore_task,
                                                   .on_actor_changed = ignore_actor,
                                                   .on_scope_freed = ignore_scope};
    static const struct result success = {.outcome = OUTCOME_OK};
    struct assignment *assignment = NULL;
    struct graph *graph = graph_new(sched, &handlers, &assignment);
    struct scope *scope = scope_of(graph, sched_owner_add(sched, "job 1", "ann", 0, 1), "1");
    struct task_spec *quick = task_spec_new("quick", NULL), *never = task_spec_new("never", NULL);
    quick->resources = amounts("CPU=1");
    never->resources = amounts("absent=1");
    add_node("CPU=1");
    actor_create(&(struct resident_request){.id = 1, .scope = scope}, never, (struct bytes){"", 0},
                 0);
    for (int i = 0; i < 20; i++)
        submit(&scope->default_caller, quick, 0, 0);
    pass(0);
    assert_false(assignment_finish(assignment, &success));
    pass(0); /* now a batch of two, which take turns as one assignment's caller */

    submit(&assignment->caller, quick, 1, submit(&assignment->caller, never, 0, 0)->id);
    assert_int_equal(submit(&assignment->caller, quick, 1, 0)->state, TASK_HELD);
    assert_true(assignment_finish(assignment, &success));
    assert_int_equal(submit(&assignment->caller, quick, 1, 0)->state, TASK_READY);
    graph_free(graph);
    task_spec_release(quick);
    task_spec_release(never);
}

static void assert_noticed(int64_t *sum, const char *fault)
{
    ++*sum;
    assert_string_equal(sched_check(sched), fault);
    --*sum;
    assert_string_equal(sched_check(sched), "");
}

static void the_check_notices_a_wrong_sum_and_a_cycle_of_loans(void **state)
{
    struct sched_node *node = add_node("CPU=2");
    struct sched_grant *lender = start("CPU=1")->grants[0], *borrower = start("CPU=1")->grants[0];
    struct job *waiting = QUEUE("CPU=2", 0);
    loan_open(lender);
    loan_attach(borrower, lender);
    assert_noticed(&node->room.free.items[0].amount, "free room is not the total less the grants");
    assert_noticed(&node->running_cpus, "a node's running CPUs are not the sum of its grants");
    assert_noticed(&lender->borrowed, "what is borrowed is not the borrowers' sum");
    assert_noticed(&lender->footprint, "a footprint is stale");
    assert_noticed(&owner_extra(lender->owner)->jobs,
                   "what an owner holds is not the sum of its grants");
    assert_noticed(&waiting->work->count, "a lane's count is not its work's sum");
    lender->lender = borrower;
    assert_string_equal(sched_check(sched), "loans form a cycle");
    lender->lender = NULL;
}

static int open_sched(void **state)
{
    sched = sched_new(LENDING_AWAITED);
    return 0;
}

static int close_sched(void **state)
{
    sched_free(sched);
    while (job_count)
        free(jobs[--job_count].name);
    return 0;
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_sched, close_sched)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(priority_goes_before_age),
        TEST(a_selector_keeps_work_to_its_nodes_and_holds_up_no_other),
        TEST(only_what_rules_the_nodes_out_is_blamed),
        TEST(dominant_shares_are_evened_out),
        TEST(a_users_jobs_split_that_users_share),
        TEST(users_take_turns_at_one_slot),
        TEST(only_what_ends_in_time_backfills),
        TEST(only_short_work_backfills_behind_a_holder_without_a_limit),
        TEST(a_reservation_keeps_only_what_it_needs),
        TEST(a_lesser_share_cannot_starve_a_large_job),
        TEST(what_fits_no_node_holds_nobody_up),
        TEST(a_reason_is_true_of_smaller_nodes_too),
        TEST(a_gang_starts_whole_or_not_at_all),
        TEST(fractions_share_a_device),
        TEST(work_is_packed_and_spares_gpus),
        TEST(closed_and_foreign_room_is_not_given),
        TEST(demand_is_summed_by_shape),
        TEST(groups_follow_their_strategy),
        TEST(a_call_left_by_one_task_does_not_hold_up_the_next_tasks),
        TEST(the_check_notices_a_wrong_sum_and_a_cycle_of_loans),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
