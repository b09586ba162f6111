#include "tests/sim/world.h"

#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include <cmocka.h>

#include "core/model/scheduler/private.h"
#include "tests/sim/sched_check.h"

enum { MAX_ROUNDS_AT_ONCE = 8 };

struct resources world_amounts(const char *text)
{
    struct resources set = {0};
    struct error error;
    assert_int_equal(resources_parse(&set, text, &error), 0);
    return set;
}

int world_type(const struct world *world, const char *name)
{
    return (int)(config_find_type(world->config, name) - world->config->types);
}

int world_count(const struct world *world, int type, enum plan_phase phase)
{
    int count = 0;
    for (const struct world_node *node = world->nodes; node < world->nodes + WORLD_MAX_NODES;
         node++)
        count += node->exists && !node->is_head && node->phase == phase &&
                 (type == PLAN_NONE || node->type == type);
    return count;
}

void world_lend(struct world *world, const char *type, int64_t lifetime_ms)
{
    world->lifetimes_ms[world_type(world, type)] = lifetime_ms;
    world->types[world_type(world, type)].span_ms = lifetime_span_ms(lifetime_ms, 0);
}

static bool has_group(const struct world *world, const struct world_node *node)
{
    for (const struct world_job *job = world->jobs; job < world->jobs + world->job_count; job++)
        for (size_t i = 0; node->ledger && job->group && i < job->group->bundle_count; i++)
            if (group_node(job->group, i) == node->ledger)
                return true;
    return false;
}

bool world_is_busy(const struct world *world, const struct world_node *node)
{
    for (size_t i = 0; i < world->run_count; i++)
        if (world->runs[i].node == node)
            return true;
    return has_group(world, node);
}

static void on_grant(void *data, struct sched_grant *grant)
{
    struct world_job *job = data;
    struct world *world = job->world;
    assert_true(world->run_count < WORLD_MAX_RUNS);
    if (job->finished + ++job->running > job->count)
        world_fail(world, "work runs more often than it was asked to");
    world->runs[world->run_count] = (struct world_run){
        job, sched_node_data(sched_grant_node(grant)), grant, world->now_ms + job->lasts_ms};
    if (world->check_grant)
        world->check_grant(world, &world->runs[world->run_count]);
    world->run_count++;
}

static void on_group_changed(void *data, struct group *group)
{
    struct world *world = data;
    struct world_job *job = &world->jobs[group->resident.id - 1];
    job->ends_ms = group->is_placed ? world->now_ms + job->lasts_ms : 0;
}

static void on_scope_freed(void *data, struct scope *scope)
{
}

struct sched_request world_request_of(struct world_job *job)
{
    return (struct sched_request){.kind = SCHED_JOB,
                                  .shape = job->bundles[0],
                                  .selector = job->selector,
                                  .count = job->count - job->finished - job->running,
                                  .together = job->form == JOB_GANG,
                                  .on_grant = on_grant,
                                  .data = job};
}

void world_enter_job(struct world_job *job)
{
    struct world *world = job->world;
    uint64_t number = (uint64_t)(job - world->jobs) + 1;
    struct sched_request request = world_request_of(job);
    job->owner = sched_owner_add(world->sched, job->name, "ann", 0, number);
    if (job->form == JOB_GROUP)
        job->group = group_create(
            &(struct resident_request){.id = number,
                                       .scope = scope_of(world->graph, job->owner, job->name)},
            job->bundles, (size_t)job->count, job->strategy);
    else
        job->work = sched_work_add(job->owner, &request);
}

struct world_job *world_submit(struct world *world, const struct world_job *job)
{
    assert_true(world->job_count < WORLD_MAX_JOBS);
    struct world_job *added = &world->jobs[world->job_count++];
    *added = *job;
    added->world = world;
    added->selector = placement_selector(&job->placement, NULL);
    snprintf(added->name, sizeof added->name, "job %d", (int)world->job_count);
    world_enter_job(added);
    return added;
}

static void drop_run(struct world *world, size_t index)
{
    struct world_run *run = &world->runs[index];
    run->job->running--;
    run->node->used_ms = world->now_ms;
    sched_grant_release(run->grant);
    *run = world->runs[--world->run_count];
}

static void drop_runs_of(struct world_job *job)
{
    for (size_t i = job->world->run_count; i-- > 0;)
        if (job->world->runs[i].job == job)
            drop_run(job->world, i);
}

void world_end_job(struct world_job *job)
{
    struct world *world = job->world;
    if (!job->owner)
        return;
    for (size_t i = 0; job->group && i < job->group->bundle_count; i++)
        if (group_node(job->group, i))
            ((struct world_node *)sched_node_data(group_node(job->group, i)))->used_ms =
                world->now_ms;
    drop_runs_of(job);
    if (job->work)
        sched_work_remove(job->work);
    sched_owner_remove(job->owner);
    json_decref(job->selector);
    job->owner = NULL;
    job->group = NULL;
    job->ends_ms = 0;
}

void world_request(struct world *world, const char *shape, int64_t count, int64_t lasts_ms)
{
    world->request.shape = world_amounts(shape);
    world->request.count = count;
    world->request.made_ms = world->now_ms;
    world->request.ends_ms = world->now_ms + lasts_ms;
}

void world_set_phase(struct world_node *node, enum plan_phase phase)
{
    node->phase = phase;
    if (node->ledger)
        sched_node_set_open(node->ledger, phase == PLAN_UP);
}

void world_lose(struct world *world, struct world_node *node, int64_t back_after_ms)
{
    world_set_phase(node, PLAN_LOST);
    node->comes_back = back_after_ms < WORLD_GRACE_MS;
    node->due_ms = world->now_ms + MIN(back_after_ms, WORLD_GRACE_MS);
}

void world_partition(struct world *world, int first, int64_t for_ms)
{
    for (struct world_node *node = &world->nodes[first]; node < world->nodes + WORLD_MAX_NODES;
         node++)
        if (node->exists && node->phase == PLAN_UP)
            world_lose(world, node, for_ms);
}

void world_block(struct world *world, struct world_node *node, uint64_t gpus)
{
    node->blocked = gpus;
    sched_node_set_gpus(node->ledger, world->types[node->type].gpus, gpus);
}

void world_drain(struct world_node *node)
{
    world_set_phase(node, PLAN_LEAVING);
}

void world_forgive(struct world *world)
{
    for (size_t i = 0; i < WORLD_MAX_TYPES; i++)
        launch_failures_clear(&world->types[i].failures);
}

/* Its work waits again; a gang starts over. */
static void take_out(struct world *world, struct world_node *node)
{
    for (size_t i = 0; i < world->run_count;) {
        struct world_job *job = world->runs[i].job;
        if (world->runs[i].node != node) {
            i++;
            continue;
        }
        if (job->form == JOB_GANG)
            drop_runs_of(job);
        else
            drop_run(world, i);
        sched_work_set_count(job->work, job->count - job->finished - job->running);
        i = 0;
    }
    if (node->ledger)
        sched_node_remove(node->ledger);
    node->ledger = NULL;
}

static void remove_node(struct world *world, struct world_node *node)
{
    take_out(world, node);
    why_clear(&node->why);
    *node = (struct world_node){0};
}

static void launch(struct world *world, int type)
{
    struct world_node *node = world->nodes;
    int64_t takes_ms = 1000;
    while (node->exists)
        assert_true(++node < world->nodes + WORLD_MAX_NODES);
    *node = (struct world_node){
        .exists = true, .type = type, .launched_ms = world->now_ms, .used_ms = world->now_ms};
    node->fate = world->provide ? world->provide(world, type, &takes_ms) : FATE_JOINS;
    node->due_ms = world->now_ms + takes_ms;
    node->number = ++world->node_number;
    world->launches[type]++;
}

static void fall_due(struct world *world, struct world_node *node)
{
    struct plan_type *type = &world->types[node->type];
    bool is_launch = node->phase == PLAN_STARTING;
    node->due_ms = 0;
    if (is_launch)
        world->last_launch_failed[node->type] = node->fate != FATE_JOINS;
    if (is_launch && node->fate == FATE_JOINS) {
        node->ledger = sched_node_add(world->sched, &type->resources, node);
        if (world->lifetimes_ms[node->type])
            node->life =
                lifetime_of(world->now_ms, world->now_ms + world->lifetimes_ms[node->type]);
        sched_node_set_end(node->ledger, node->life.stop_ms);
        world_block(world, node, 0);
        launch_failures_clear(&type->failures);
    } else if (is_launch) {
        launch_failures_note(
            &type->failures, node->fate == FATE_SETUP_FAILS, node->launched_ms, world->now_ms,
            node->fate == FATE_REFUSED ? "no capacity" : "pip exited with status 1");
    } else if (!node->comes_back) {
        take_out(world, node);
    }
    if (is_launch || !node->ledger)
        node->used_ms = world->now_ms;
    world_set_phase(node, node->ledger ? PLAN_UP : PLAN_FAILED);
}

static int by_launch(const void *left, const void *right)
{
    const struct world_node *a = ((const struct plan_node *)left)->data,
                            *b = ((const struct plan_node *)right)->data;
    return a->number - b->number;
}

static void add_demand(void *demands, const struct sched_demand *work)
{
    demands_add(demands, work);
}

static void make_plan(struct world *world)
{
    static char text[] = "some work";
    static const struct why work = {"work", .text = text};
    struct plan_cluster *cluster = &world->cluster;
    plan_free(&world->plan);
    demands_free(&cluster->demands);
    cluster->now_ms = world->now_ms;
    cluster->node_count = 0;
    for (struct world_node *node = world->nodes; node < world->nodes + WORLD_MAX_NODES; node++) {
        bool is_busy = node->ledger && node->ledger->grants;
        bool is_queued = node->phase == PLAN_STARTING && world->lifetimes_ms[node->type];
        if (node->is_awaited)
            node->used_ms = world->now_ms;
        if (node->exists)
            cluster->nodes[cluster->node_count++] = (struct plan_node){
                .type = node->type,
                .phase = node->phase,
                .name = "a node",
                .is_head = node->is_head,
                .is_queued = is_queued,
                .wait = is_queued ? WORLD_WAIT : NULL,
                .ends_ms = node->life.stop_ms,
                .was_refused = node->phase == PLAN_FAILED && node->fate == FATE_REFUSED,
                .total = node->ledger ? &world->types[node->type].resources : NULL,
                .room = node->ledger ? sched_node_room(node->ledger) : NULL,
                .gpus = world->types[node->type].gpus,
                .holder = is_busy ? &work : NULL,
                .has_group = has_group(world, node),
                .unused_since_ms = is_busy ? 0 : node->used_ms,
                .data = node};
    }
    qsort(cluster->nodes, cluster->node_count, sizeof *cluster->nodes, by_launch);
    sched_each_demand(world->sched, add_demand, &cluster->demands);
    if (world->now_ms < world->request.ends_ms)
        demands_add_request(&cluster->demands, &world->request.shape, world->request.count, "r1",
                            "request r1", world->request.made_ms);
    plan_make(cluster, &world->plan);
    check_plan(world);
    (world->check_reasons ? world->check_reasons : check_reasons)(world);
}

/* Beside blocked GPUs and a near end, the one excuse for removing a node and launching its like: a
 * gang or group needs another mix of types than the limits have room for beside the present nodes.
 */
static bool is_making_way(const struct world *world)
{
    for (size_t i = 0; i < world->cluster.demands.count; i++)
        if (world->cluster.demands.items[i].is_together &&
            why_is(&world->plan.answers[i].stuck, "max_workers"))
            return true;
    return false;
}

/* Returns whether any node went. `retired` has a bit for each type of which an idle one did. */
static bool remove_nodes(struct world *world, unsigned *retired)
{
    bool has_removed = false;
    for (size_t i = 0; i < world->cluster.node_count; i++) {
        struct world_node *node = world->cluster.nodes[i].data;
        const struct plan_decision *decision = &world->plan.decisions[i];
        why_copy(&node->why, &decision->why);
        node->is_awaited = decision->is_awaited;
        if (decision->action == PLAN_RETIRE) {
            *retired |=
                is_making_way(world) || node->blocked || node->life.stop_ms ? 0 : 1U << node->type;
            world->retirements++;
        }
        if (decision->action != PLAN_KEEP ||
            (node->phase == PLAN_LEAVING && !world_is_busy(world, node))) {
            remove_node(world, node);
            has_removed = true;
        }
    }
    return has_removed;
}

/* A type whose setup fails is tried on one node, while the rest of the plan is launched. The next
 * plan may give those nodes to the work that was put off, and launch for the work that they were
 * meant for. That is no double launch, as long as none of them is left without work. */
static bool puts_off_wary_type(const struct world *world)
{
    for (size_t i = 0; i < world->plan.type_count; i++)
        if (world->plan.deferred[i] && launch_failures_are_repeated(&world->types[i].failures))
            return true;
    return false;
}

static bool has_needless_launch(const struct world *world, int last_earlier)
{
    for (size_t i = 0; i < world->cluster.node_count; i++) {
        const struct world_node *node = world->cluster.nodes[i].data;
        const struct plan_decision *decision = &world->plan.decisions[i];
        if (node->number > last_earlier && decision->demand == PLAN_NONE &&
            !strstr(decision->why.text, "min_workers"))
            return true;
    }
    return false;
}

void world_settle(struct world *world)
{
    unsigned retired = 0;
    bool may_launch = true, has_put_off = false;
    int last_earlier = world->node_number;
    for (int round = 0;; round++) {
        assert_true(round < MAX_ROUNDS_AT_ONCE);
        size_t runs = world->run_count;
        assert_string_equal(sched_check(world->sched), "");
        sched_pass(world->sched, world->now_ms);
        assert_string_equal(sched_check(world->sched), "");
        may_launch |= world->run_count != runs;
        make_plan(world);
        if (world->plan.launch_count && !may_launch &&
            (!has_put_off || has_needless_launch(world, last_earlier)))
            world_fail(world, "it launches again, though nothing has changed but its own launches");
        has_put_off = puts_off_wary_type(world);
        may_launch = remove_nodes(world, &retired);
        for (size_t i = 0; i < world->plan.launch_count; i++) {
            const struct plan_launch *each = &world->plan.launches[i];
            if (retired >> each->type & 1)
                world_fail(world, "it removes a node and launches its like");
            for (int64_t made = 0; made < each->count; made++)
                launch(world, each->type);
        }
        check_limits(world);
        world->launch_rounds += world->plan.launch_count > 0;
        if (!may_launch && !world->plan.launch_count)
            return;
    }
}

static int64_t next_event_ms(const struct world *world)
{
    int64_t next_ms = world->plan.wake_ms;
    for (const struct world_node *node = world->nodes; node < world->nodes + WORLD_MAX_NODES;
         node++) {
        next_ms = node->due_ms ? MIN(next_ms, node->due_ms) : next_ms;
        if (node->life.stop_ms)
            next_ms =
                MIN(next_ms, node->phase == PLAN_UP ? node->life.drain_ms : node->life.stop_ms);
    }
    for (size_t i = 0; i < world->run_count; i++)
        next_ms = MIN(next_ms, world->runs[i].ends_ms);
    for (const struct world_job *job = world->jobs; job < world->jobs + world->job_count; job++)
        next_ms = job->ends_ms ? MIN(next_ms, job->ends_ms) : next_ms;
    return world->request.ends_ms > world->now_ms ? MIN(next_ms, world->request.ends_ms) : next_ms;
}

void world_pass_time(struct world *world)
{
    for (size_t i = world->run_count; i-- > 0;) {
        if (world->runs[i].ends_ms <= world->now_ms) {
            world->runs[i].job->finished++;
            drop_run(world, i);
        }
    }
    for (struct world_job *job = world->jobs; job < world->jobs + world->job_count; job++) {
        if (job->ends_ms && job->ends_ms <= world->now_ms)
            job->finished = job->count;
        if (job->finished == job->count)
            world_end_job(job);
    }
    for (struct world_node *node = world->nodes; node < world->nodes + WORLD_MAX_NODES; node++) {
        if (node->due_ms && node->due_ms <= world->now_ms)
            fall_due(world, node);
        if (node->life.stop_ms && node->life.stop_ms <= world->now_ms) {
            world->cuts += world_is_busy(world, node);
            remove_node(world, node);
        } else if (node->life.stop_ms && node->life.drain_ms <= world->now_ms) {
            world_drain(node);
        }
    }
}

void world_run(struct world *world, int64_t for_ms)
{
    int64_t until_ms = world->now_ms + for_ms;
    for (world_settle(world); next_event_ms(world) <= until_ms; world_settle(world)) {
        world->now_ms = next_event_ms(world);
        world_pass_time(world);
    }
    world->now_ms = until_ms;
}

void world_start_core(struct world *world)
{
    static const struct graph_handlers handlers = {.on_group_changed = on_group_changed,
                                                   .on_scope_freed = on_scope_freed};
    world->sched = sched_new(LENDING_AWAITED);
    sched_set_users(world->sched, world->config);
    world->graph = graph_new(world->sched, &handlers, world);
}

void world_open(struct world *world, const char *yaml)
{
    struct config_report report = {0};
    memset(world, 0, sizeof *world);
    world->config = config_parse(yaml, strlen(yaml), "/", NULL, &report);
    if (!world->config) {
        fail_msg("%s\n%s", yaml, report.items[0].text);
        return;
    }
    config_report_free(&report);
    assert_true(world->config->type_count <= WORLD_MAX_TYPES);
    world->now_ms = WORLD_START_MS;
    world_start_core(world);
    for (size_t i = 0; i < world->config->type_count; i++)
        world->types[i] = (struct plan_type){.config = &world->config->types[i],
                                             .resources = world->config->types[i].resources,
                                             .is_known = true,
                                             .room = INT_MAX};
    world->cluster =
        (struct plan_cluster){.config = world->config,
                              .types = world->types,
                              .type_count = world->config->type_count,
                              .nodes = xcalloc(WORLD_MAX_NODES, sizeof(struct plan_node)),
                              .job_room = PLAN_NEVER};
    world->nodes[0] = (struct world_node){
        .exists = true, .is_head = true, .type = world_type(world, world->config->head_type->name)};
    fall_due(world, &world->nodes[0]);
}

void world_close(struct world *world)
{
    for (size_t i = 0; i < world->job_count; i++)
        world_end_job(&world->jobs[i]);
    for (size_t i = 0; i < WORLD_MAX_NODES; i++)
        remove_node(world, &world->nodes[i]);
    world_forgive(world);
    plan_free(&world->plan);
    demands_free(&world->cluster.demands);
    free(world->cluster.nodes);
    graph_free(world->graph);
    sched_free(world->sched);
    config_free(world->config);
}
