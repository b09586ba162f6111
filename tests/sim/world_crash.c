/* The death and return of the world's core. */
#include <sys/param.h>

#include "tests/sim/world.h"

enum { IDLE_STORED_AFTER_MS = 1000 };

static bool has_stored_idle_clock(const struct world *world, const struct world_node *node)
{
    return node->phase != PLAN_STARTING && !node->is_awaited && !world_is_busy(world, node) &&
           world->now_ms - node->used_ms >= IDLE_STORED_AFTER_MS;
}

/* Grace periods are not stored, so they begin again. */
static void restore_node(struct world *world, struct world_node *node)
{
    if (node->ledger) {
        node->ledger = sched_node_add(world->sched, &world->types[node->type].resources, node);
        world_block(world, node, node->blocked);
        sched_node_set_end(node->ledger, node->life.stop_ms);
        world_set_phase(node, node->phase);
    }
    if (node->phase == PLAN_LOST && !node->comes_back)
        node->due_ms = world->now_ms + WORLD_GRACE_MS;
    else if (node->due_ms)
        node->due_ms = MAX(node->due_ms, world->now_ms);
    node->is_awaited = false;
}

static void adopt_run(struct world *world, struct world_run *run, uint64_t gpus)
{
    struct sched_request request = world_request_of(run->job);
    run->grant = sched_grant_adopt(run->job->owner, run->node->ledger, &request, gpus,
                                   run->ends_ms - run->job->lasts_ms);
    run->ends_ms = MAX(run->ends_ms, world->now_ms);
    if (sched_grant_gpus(run->grant) != gpus)
        world_fail(world, "an adopted run has other GPUs than it had");
}

/* Frees the scheduler, and leaves the world's own books as they were. */
static void stop_core(struct world *world, uint64_t *gpus, struct resources *unused)
{
    for (struct world_job *job = world->jobs; job < world->jobs + world->job_count; job++)
        if (job->group)
            sched_owner_remove(job->owner);
    for (size_t i = 0; i < WORLD_MAX_NODES; i++)
        if (world->nodes[i].ledger)
            unused[i] = sched_node_room(world->nodes[i].ledger)->free;
    for (size_t i = 0; i < world->run_count; i++) {
        gpus[i] = sched_grant_gpus(world->runs[i].grant);
        sched_grant_release(world->runs[i].grant);
    }
    for (struct world_job *job = world->jobs; job < world->jobs + world->job_count; job++) {
        if (job->owner && !job->group) {
            sched_work_remove(job->work);
            sched_owner_remove(job->owner);
        }
        job->ends_ms = 0;
    }
    for (size_t i = 0; i < WORLD_MAX_NODES; i++)
        if (world->nodes[i].ledger)
            sched_node_remove(world->nodes[i].ledger);
    graph_free(world->graph);
    sched_free(world->sched);
}

void world_crash(struct world *world, int64_t down_ms)
{
    static uint64_t gpus[WORLD_MAX_RUNS];
    static struct resources unused[WORLD_MAX_NODES];
    for (size_t i = 0; i < WORLD_MAX_NODES; i++)
        if (!has_stored_idle_clock(world, &world->nodes[i]))
            world->nodes[i].used_ms = world->now_ms + down_ms;
    stop_core(world, gpus, unused);
    world->now_ms += down_ms;
    world_start_core(world);
    for (struct plan_type *type = world->types; type < world->types + WORLD_MAX_TYPES; type++)
        if (!type->failures.setups) /* only failed setups are stored */
            launch_failures_clear(&type->failures);
    for (size_t i = 0; i < WORLD_MAX_NODES; i++)
        restore_node(world, &world->nodes[i]);
    for (size_t i = 0; i < world->job_count; i++)
        if (world->jobs[i].owner)
            world_enter_job(&world->jobs[i]);
    for (size_t i = 0; i < world->run_count; i++)
        adopt_run(world, &world->runs[i], gpus[i]);
    for (size_t i = 0; i < WORLD_MAX_NODES; i++)
        if (world->nodes[i].ledger &&
            !resources_equal(&unused[i], &sched_node_room(world->nodes[i].ledger)->free))
            world_fail(world, "a node has other room than before the crash");
    world_pass_time(world);
}
