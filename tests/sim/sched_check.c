#include "tests/sim/sched_check.h"

#include <string.h>
#include <sys/param.h>
#include <utlist.h>

#include "core/model/scheduler/backlog.h"

struct check {
    const struct sched *sched;
    const char *fault; /* the first */
    int64_t loans[LOAN_RECALLED + 1];
    int64_t jobs, machine_grants, laned_works;
};

static void require(struct check *check, bool holds, const char *fault)
{
    if (!holds && !*check->fault)
        check->fault = fault;
}

static void check_loan(struct check *check, const struct sched_grant *grant, size_t grant_count)
{
    size_t depth = 0;
    for (const struct sched_grant *above = grant->lender; above && depth < grant_count;
         above = above->lender)
        depth++;
    require(check, depth < grant_count, "loans form a cycle");
    int64_t borrowed = 0;
    bool is_listed = !grant->lender;
    const struct sched_grant *each;
    DL_FOREACH2 (grant->borrowers, each, borrower_next) {
        require(check, each->lender == grant && each->node == grant->node,
                "a borrower has another lender, or another node");
        borrowed += each->footprint;
    }
    DL_FOREACH2 (grant->lender ? grant->lender->borrowers : NULL, each, borrower_next)
        is_listed |= each == grant;
    require(check, is_listed, "a lender does not know its borrower");
    require(check, grant->loan == LOAN_OPEN || !grant->borrowers, "a closed loan has borrowers");
    require(check, grant->loan == LOAN_RECALLED || !grant->owed, "CPUs are owed without a recall");
    require(check, grant->borrowed == borrowed, "what is borrowed is not the borrowers' sum");
    require(check, grant->footprint == loan_footprint(grant), "a footprint is stale");
    check->loans[grant->loan]++;
}

static void check_room(struct check *check, const struct sched_node *node)
{
    const char *cpu = check->sched->cpu;
    struct room room;
    if (node->bundle_of)
        room_init_within(&room, &node->bundle_of->shape->need, node->bundle_of->gpus);
    else
        room_init(&room, &node->total);
    resources_add(&room.free, &node->foreign, -1);
    int64_t cpus = resources_get(&room.free, cpu);
    for (const struct sched_grant *grant = node->grants; grant; grant = grant->next) {
        room_add(&room, &grant->shape->need, grant->gpus, -1);
        cpus -= grant->lender ? 0 : grant->footprint;
    }
    resources_set(&room.free, cpu, cpus);
    require(check, room_block(&room, node->room.blocked) == node->blocked_gpus,
            "the amount on blocked GPUs is stale");
    require(check, resources_equal(&room.free, &node->room.free),
            "free room is not the total less the grants");
    require(check, memcmp(room.gpu_free, node->room.gpu_free, sizeof room.gpu_free) == 0,
            "a GPU's free part is not the whole less the grants");
}

static void check_node(struct check *check, const struct sched_node *node)
{
    int64_t running_cpus = 0, running_tasks = 0, task_cpus = 0, owed_cpus = 0;
    size_t count;
    const struct sched_grant *grant;
    DL_COUNT(node->grants, grant, count);
    DL_FOREACH (node->grants, grant) {
        int64_t cpus = grant->loan == LOAN_NONE ? grant->shape->need.cpus : 0;
        require(check, grant->node == node, "a grant is listed on another node");
        check_loan(check, grant, count);
        running_cpus += cpus;
        running_tasks += grant->kind == SCHED_TASK && grant->loan == LOAN_NONE;
        task_cpus += grant->kind == SCHED_TASK ? cpus : 0;
        owed_cpus += grant->owed;
        check->jobs += grant->kind == SCHED_JOB;
        check->machine_grants += !node->bundle_of;
    }
    require(check, node->running_cpus == running_cpus && node->task_cpus == task_cpus,
            "a node's running CPUs are not the sum of its grants");
    require(check, node->running_tasks == running_tasks, "a node's count of tasks is wrong");
    require(check, node->owed_cpus == owed_cpus, "a node's debt is not the sum of its grants'");
    check_room(check, node);
}

/* Returns how many grants it has. Those inside a bundle are charged to nobody: the group is. */
static int64_t check_owner(struct check *check, const struct sched_owner *owner)
{
    struct resources held = {0};
    int64_t count = 0, jobs = 0;
    for (const struct sched_node *node = check->sched->nodes; node; node = node->next)
        for (const struct sched_grant *grant = node->grants; grant; grant = grant->next)
            if (grant->owner == owner) {
                resources_add(&held, &grant->shape->need.amounts, 1);
                count++;
                jobs += grant->kind == SCHED_JOB;
            }
    require(check,
            resources_equal(&held, owner_held(owner)) && count == owner->extra->grant_count &&
                jobs == owner->extra->jobs,
            "what an owner holds is not the sum of its grants");
    for (const struct sched_work *work = owner->works; work; work = work->next) {
        require(check, (work->count > 0) == (work->lane != NULL) + (work->pile != NULL),
                "waiting work is in no lane, or a lane has work that does not wait");
        check->laned_works += work->count > 0;
    }
    return count;
}

/* No test lowers a limit under running work. CPUs pass it while they are lent. */
static void check_limit(struct check *check, const struct user *user)
{
    const struct resources *limit = &user->rules->max;
    for (const struct resource *max = limit->items; max < limit->items + limit->count; max++)
        require(check,
                max->name == check->sched->cpu ||
                    resources_get(&user_holdings(user)->held, max->name) -
                            resources_get(&user_holdings(user)->preemptible, max->name) <=
                        max->amount,
                "a user holds more than the limit");
}

static void check_user(void *data, struct user *user)
{
    struct check *check = data;
    struct resources held = {0};
    for (const struct sched_owner *owner = check->sched->holding; owner; owner = owner->next)
        resources_add(&held, owner_held(owner), owner->user == user);
    require(check, resources_equal(&held, &user_holdings(user)->held),
            "what a user holds is not the sum of that user's jobs");
    check_limit(check, user);
}

static void check_owners(struct check *check)
{
    const struct sched *sched = check->sched;
    int64_t count = 0;
    for (const struct sched_owner *owner = sched->holding; owner; owner = owner->next)
        count += check_owner(check, owner);
    for (const struct sched_owner *owner = sched->unserved; owner; owner = owner->next)
        check_owner(check, owner);
    require(check, count == check->machine_grants, "a grant's owner is not among the holders");
    users_each(sched, check_user, check);
}

static bool is_heap(const struct heap *heap)
{
    for (size_t i = 1; i < heap->count; i++)
        if (heap->rules->precedes(heap->items[i], heap->items[(i - 1) / 2]))
            return false;
    return true;
}

struct shelf_sum {
    int64_t works, count, least_memory, least_limit_ms;
};

static void add_to_sum(void *data, struct sched_work *work)
{
    struct shelf_sum *sum = data;
    sum->works++;
    sum->count += work->count;
    sum->least_memory = MIN(sum->least_memory, work->memory);
    if (work->time_limit_ms)
        sum->least_limit_ms = MIN(sum->least_limit_ms, work->time_limit_ms);
}

/* Returns how many works are on it. */
static int64_t check_shelf(struct check *check, struct shelf *shelf)
{
    struct shelf_sum sum = {.least_memory = INT64_MAX, .least_limit_ms = SCHED_NEVER};
    shelf_each(shelf, add_to_sum, &sum);
    require(check, sum.works == shelf->work_count && sum.count == shelf->count,
            "a shelf's count is not its work's sum");
    require(check, is_heap(&shelf->piles), "a shelf is out of order");
    for (size_t i = 0; i < shelf->piles.count; i++) {
        const struct pile *pile = CONTAINER_OF(shelf->piles.items[i], struct pile, in_shelf);
        require(check, is_heap(&pile->works), "a pile is out of order");
        require(check,
                i || (pile->least.memory == sum.least_memory &&
                      pile->least.time_limit_ms == sum.least_limit_ms &&
                      shelf_smallest(shelf)->shape->memory == sum.least_memory),
                "a shelf does not know the least that its work asks for");
    }
    return sum.works;
}

static void check_lanes(struct check *check)
{
    int64_t works = 0;
    for (struct shelf *shelf = check->sched->shelves; shelf; shelf = shelf->hh.next)
        works += check_shelf(check, shelf);
    for (const struct lane *lane = check->sched->lanes; lane; lane = lane->hh.next) {
        int64_t count = 0;
        for (size_t i = 0; i < lane->works.count; i++, works++)
            count += CONTAINER_OF(lane->works.items[i], struct sched_work, in_lane)->count;
        require(check, count > 0 && count == lane->count, "a lane's count is not its work's sum");
    }
    require(check, works == check->laned_works, "waiting work is not in exactly one lane");
}

const char *sched_check(const struct sched *sched)
{
    struct check check = {.sched = sched, .fault = ""};
    struct resources total = {0};
    const struct sched_grant *grant;
    for (const struct sched_node *node = sched->nodes; node; node = node->next) {
        resources_add(&total, &node->total, 1);
        check_node(&check, node);
        DL_FOREACH (node->grants, grant)
            if (grant->bundle)
                check_node(&check, grant->bundle);
    }
    int64_t open, recalled;
    DL_COUNT2(sched->lenders, grant, open, loan_next);
    DL_COUNT2(sched->recalled, grant, recalled, loan_next);
    require(&check, open == check.loans[LOAN_OPEN] && recalled == check.loans[LOAN_RECALLED],
            "a loan is missing from its list");
    require(&check, resources_equal(&total, &sched->total), "the total is not the nodes' sum");
    require(&check, sched->jobs == check.jobs, "the count of running jobs is wrong");
    check_owners(&check);
    check_lanes(&check);
    return check.fault;
}
