#include "core/head/gpus/private.h"

#include <stdlib.h>
#include <sys/param.h>
#include <utlist.h>

#include "core/head/queue/queue.h"
#include "core/head/server/agents.h"
#include "core/head/server/capacity.h"
#include "core/head/server/engine.h"
#include "lib/clock.h"
#include "lib/json.h"
#include "lib/timer.h"
#include "providers/provider.h"

enum { AFTER_PASS_MS = 50, AGAIN_MS = 1000 };

json_t *node_load(const struct node *node)
{
    return json_object_get(node->shown, "load");
}

const char *node_gpu_problem(const struct node *node)
{
    return json_get_text(node_load(node), "gpu_problem", NULL);
}

/* What is stored, so that a new core places nothing wrongly before the agent has reported:
 * "models", "blocked", "ids" as in an offer, the "most" that were ever read, and "came_late" if
 * nvidia-smi failed before it ever worked. */
json_t *node_gpu_notes(const struct node *node)
{
    return json_object_get(node->notes, "gpus");
}

bool gpus_are_unread(const struct node *node)
{
    return node_gpu_problem(node);
}

size_t gpus_count_read(const struct node *node)
{
    return json_array_size(json_object_get(node_load(node), "gpus"));
}

bool gpus_never_worked(const struct node *node)
{
    return gpus_are_unread(node) && json_get_bool(node_gpu_notes(node), "came_late") &&
           resources_get(&node->total, "GPU");
}

static struct node_gpus *track(struct cluster_gpus *all, struct node *node)
{
    if (!node->gpus) {
        node->gpus = xcalloc(1, sizeof *node->gpus);
        node->gpus->node = node;
        node->gpus->models = gpu_models_from_json(json_object_get(node_gpu_notes(node), "models"));
        node->gpus->blocked = (uint64_t)json_get_int(node_gpu_notes(node), "blocked", 0);
        all->blocked_nodes += node->gpus->blocked != 0;
        DL_APPEND(all->nodes, node->gpus);
    }
    return node->gpus;
}

static void untrack(struct cluster_gpus *all, struct node_gpus *gpus)
{
    for (size_t i = 0; i < ROOM_MAX_GPUS; i++)
        free(gpus->devices[i].cause);
    all->blocked_nodes -= gpus->blocked != 0;
    gpus->node->gpus = NULL;
    DL_DELETE(all->nodes, gpus);
    json_decref(gpus->processes);
    free(gpus);
}

static void restrict_to(struct cluster_gpus *all, struct node_gpus *gpus,
                        const struct gpu_models *models, uint64_t blocked)
{
    struct node *node = gpus->node;
    if (models == gpus->models && blocked == gpus->blocked)
        return;
    all->blocked_nodes += (size_t)(blocked != 0) - (size_t)(gpus->blocked != 0);
    gpus->models = models;
    gpus->blocked = blocked;
    json_set(json_child(node->notes, "gpus"), "models", gpu_models_to_json(models));
    json_set_int(node_gpu_notes(node), "blocked", (int64_t)blocked);
    state_save(&all->core->state, &node->entity);
    if (node->ledger)
        sched_node_set_gpus(node->ledger, models, blocked);
    CORE_NOTIFY(all->core, on_gpus, node);
    core_wake(all->core);
}

/* Only an agent that lists processes has a raytop-node that can claim devices. */
static void note_ids(struct core *core, struct node *node)
{
    json_t *ids = json_array(), *reading;
    size_t i;
    json_array_foreach (json_object_get(node_load(node), "gpus"), i, reading)
        if (json_object_get(reading, "processes"))
            json_array_append_new(ids,
                                  json_pack("{sO?sO?}", "uuid", json_object_get(reading, "uuid"),
                                            "number", json_object_get(reading, "number")));
    if (json_array_size(ids) && !json_equal(ids, json_object_get(node_gpu_notes(node), "ids"))) {
        json_t *notes = json_child(node->notes, "gpus");
        json_object_set(notes, "ids", ids);
        json_set_int(notes, "most",
                     MAX(json_get_int(notes, "most", 0), (int64_t)json_array_size(ids)));
        state_save(&core->state, &node->entity);
    }
    json_decref(ids);
}

static json_t *holders_of(const struct node *node, size_t device)
{
    json_t *holders = json_array();
    struct strv seen = {0};
    for (const struct run *run = node->runs; run; run = run->node_next) {
        const struct job *job = run->job;
        if (!(run->gpus >> device & 1) || strv_has(&seen, job->id))
            continue;
        strv_add(&seen, job->id);
        json_array_append_new(holders, json_pack("{sssoso}", "job", job->id, "job_name",
                                                 json_text(job->spec.name), "user",
                                                 json_text(job->spec.user)));
    }
    strv_free(&seen);
    return holders;
}

static json_t *describe(const struct node_gpus *gpus, size_t index)
{
    const struct device *device = &gpus->devices[index];
    json_t *row = json_object();
    json_set_text(row, "state", device_state_name(device->state));
    json_set_text(row, "cause", device->cause);
    json_set(row, "holders", holders_of(gpus->node, index));
    return row;
}

/* An agent that has started afresh does not know what its node had before. */
static bool is_missing(const struct node *node, size_t index)
{
    return node_load(node) && index >= json_array_size(json_object_get(node_load(node), "gpus")) &&
           (int64_t)index < json_get_int(node_gpu_notes(node), "most", 0);
}

/* Ray's own nodes and an older agent list no processes, and then memory proves nothing. */
static void judge_device(struct core *core, struct node_gpus *gpus, size_t index, json_t *processes)
{
    const struct node *node = gpus->node;
    const json_t *reading = json_array_get(json_object_get(node_load(node), "gpus"), index);
    const json_t *listed = json_object_get(reading, "processes");
    struct device *device = &gpus->devices[index];
    int64_t now_ms = clock_monotonic_ms();
    struct device_user *users = users_identify(core, gpus, index, processes, now_ms);
    struct device_facts facts = {
        .is_unread = gpus_are_unread(node),
        .is_broken = json_object_get(reading, "fault") || is_missing(node, index),
        .is_claimed = claims_of_another(core, json_object_get(reading, "claims")),
        .is_held = gpus->held >> index & 1,
        .was_held = device->held_ms && now_ms - device->held_ms < DEVICE_CLEARING_MS,
        .may_be_the_engines = node->ledger && sched_node_foreign_gpus(node->ledger),
        .memory = listed ? json_get_int(reading, "memory", 0) : 0,
        .memory_total = json_get_int(reading, "memory_total", 0),
        .users = users,
        .user_count = json_array_size(listed),
    };
    struct device_verdict verdict = device_judge(&facts);
    if (verdict.state != device->state)
        device->since_ms = now_ms;
    if (verdict.state == DEVICE_HELD || facts.is_claimed)
        device->held_ms = now_ms;
    device->state = verdict.state;
    device->is_blocked = verdict.is_blocked;
    device->is_used = verdict.state == DEVICE_HELD && !facts.is_held;
    free(device->cause);
    device->cause = words_cause(core, &verdict, reading, node_gpu_problem(node));
    gpus->depends_on_time |= (verdict.state == DEVICE_FREE && facts.was_held) || device->is_used;
    free(users);
}

/* A device that cannot be read just now is still the model that it was. */
static const struct gpu_models *models_now(const struct node_gpus *gpus)
{
    const json_t *readings = json_object_get(node_load(gpus->node), "gpus");
    const struct gpu_models *read = gpu_models_from_json(readings);
    if (gpus_are_unread(gpus->node) && gpus->models)
        return gpus->models;
    return read;
}

/* Ray counts a node's GPUs once, as it starts. A worker that leaves and joins again has them. */
static void mend_late_arrival(struct core *core, struct node_gpus *gpus)
{
    struct node *node = gpus->node;
    bool is_late = gpus_are_unread(node) && !node->ready_ms;
    bool is_missed = !gpus_are_unread(node) && gpus->models && node->state == NODE_HEALTHY &&
                     json_get_bool(node_gpu_notes(node), "came_late") &&
                     !resources_has(&node->total, "GPU") && core->engine->traits->picks_gpus;
    if (is_late || (!gpus_are_unread(node) && !is_missed && (node_is_up(node) || !node->ready_ms)))
        json_set_bool(json_child(node->notes, "gpus"), "came_late", is_late);
    if (is_missed && !node->is_head && !node->runs && core->capacity)
        core->capacity->drain(core->autoscaler, node, "Ray started there before its GPUs worked");
    core_set_warning(core, "gpus_unused",
                     is_missed ? xasprintf("Ray started on %s before its GPUs worked, and so does "
                                           "not offer them; %s",
                                           node->name,
                                           node->is_head ? "`raytop up --restart-only` restarts Ray"
                                           : provider_traits(core->config)->is_billed
                                               ? "it leaves once no job runs there"
                                               : "it joins again once no job runs there")
                               : NULL,
                     "gpus/%s/late", node->id);
}

static size_t count_devices(const struct node *node)
{
    int64_t declared = (resources_get(&node->total, "GPU") + RESOURCE_UNIT - 1) / RESOURCE_UNIT;
    return MIN(MAX((size_t)declared, gpus_count_read(node)), ROOM_MAX_GPUS);
}

static const struct run *last_run(const struct node *node)
{
    return node->runs ? node->runs->node_prev : NULL;
}

static void show(struct core *core, struct node *node, json_t *rows)
{
    if (!json_equal(rows, json_object_get(node->shown, "gpus"))) {
        json_object_set(node->shown, "gpus", rows);
        state_show(&core->state, &node->entity);
        queue_explain_soon(core->queue);
    }
    json_decref(rows);
}

static void judge(struct cluster_gpus *all, struct node_gpus *gpus)
{
    struct core *core = all->core;
    struct node *node = gpus->node;
    json_t *rows = json_array(), *processes = json_object();
    gpus->depends_on_time = claims_follow(core, node);
    for (size_t i = 0; i < ROOM_MAX_GPUS; i++) /* up to this moment, for all that is known */
        if (gpus->held >> i & 1)
            gpus->devices[i].held_ms = clock_monotonic_ms();
    gpus->held = node->ledger ? sched_node_held_gpus(node->ledger, NULL) : 0;
    gpus->releases = node->ledger ? sched_node_releases(node->ledger) : 0;
    gpus->last_run = last_run(node);
    gpus->judged_ms = clock_monotonic_ms();
    gpus->count = MAX(gpus->count, count_devices(node));
    uint64_t blocked = 0;
    for (size_t i = 0; i < gpus->count; i++) {
        judge_device(core, gpus, i, processes);
        blocked |= (uint64_t)gpus->devices[i].is_blocked << i;
        if (i < count_devices(node))
            json_array_append_new(rows, describe(gpus, i));
    }
    json_decref(gpus->processes);
    gpus->processes = processes;
    if (node_load(node))
        restrict_to(all, gpus, models_now(gpus), gpus_are_unread(node) ? UINT64_MAX : blocked);
    words_warn(core, gpus, clock_monotonic_ms());
    show(core, node, rows);
    if (gpus->depends_on_time)
        timer_within(all->timer, AGAIN_MS);
    if (node_load(node))
        mend_late_arrival(core, gpus);
}

static bool is_stale(const struct node_gpus *gpus)
{
    const struct node *node = gpus->node;
    return (gpus->depends_on_time && clock_monotonic_ms() - gpus->judged_ms >= AGAIN_MS / 2) ||
           gpus->last_run != last_run(node) || gpus->count < count_devices(node) ||
           (node->ledger && (gpus->releases != sched_node_releases(node->ledger) ||
                             gpus->held != sched_node_held_gpus(node->ledger, NULL)));
}

static void on_timer(void *data)
{
    struct cluster_gpus *all = data;
    struct node_gpus *gpus, *next;
    DL_FOREACH_SAFE (all->nodes, gpus, next)
        if (is_stale(gpus))
            judge(all, gpus);
        else if (gpus->depends_on_time)
            timer_within(all->timer, AGAIN_MS);
}

static void on_settled(void *data)
{
    struct cluster_gpus *all = data;
    if (all->nodes)
        timer_within(all->timer, AFTER_PASS_MS);
}

/* A node that comes back takes work a moment before its first load arrives. */
static void await_reading(struct cluster_gpus *all, struct node *node)
{
    if (node->gpus && node->gpus->models)
        restrict_to(all, node->gpus, node->gpus->models, UINT64_MAX);
}

static void on_load(void *data, struct node *node)
{
    struct cluster_gpus *all = data;
    words_warn_of_neighbours(all->core, node, node_load(node));
    note_ids(all->core, node);
    if (node->gpus || count_devices(node) || gpus_are_unread(node))
        judge(all, track(all, node));
    if (!node_load(node))
        await_reading(all, node);
}

static void on_agent(void *data, struct node *node, bool is_connected)
{
    if (is_connected && clock_now_ms() - agent_rebooted_ms(node) < AGAIN_MS)
        await_reading(data, node);
}

/* The queue has heard first, so a new ledger is there, and no pass has used it. */
static void on_node_usability(void *data, struct node *node)
{
    if (!node->ledger || !(node->gpus || node_gpu_notes(node) || count_devices(node)))
        return;
    struct node_gpus *gpus = track(data, node);
    sched_node_set_gpus(node->ledger, gpus->models, gpus->blocked);
    gpus->depends_on_time = true;
    gpus->judged_ms = 0;
    on_settled(data);
}

static void on_node_removed(void *data, struct node *node)
{
    struct cluster_gpus *all = data;
    words_warn_of_neighbours(all->core, node, NULL);
    if (!node->gpus)
        return;
    words_withdraw(all->core, node->gpus);
    untrack(all, node->gpus);
}

struct cluster_gpus *gpus_open(struct core *core)
{
    struct cluster_gpus *all = xcalloc(1, sizeof *all);
    all->core = core;
    all->timer = timer_new(core->loop, on_timer, all);
    all->observer = (struct core_observer){.data = all,
                                           .on_node_usability = on_node_usability,
                                           .on_node_removed = on_node_removed,
                                           .on_agent = on_agent,
                                           .on_load = on_load,
                                           .on_settled = on_settled,
                                           .on_explain = words_explain};
    core_observe(core, &all->observer);
    for (struct node *node = core->state.nodes; node; node = node->hh.next)
        on_node_usability(all, node);
    return all;
}

void gpus_close(struct cluster_gpus *all)
{
    if (!all)
        return;
    struct node_gpus *gpus, *next;
    DL_FOREACH_SAFE (all->nodes, gpus, next)
        untrack(all, gpus);
    core_unobserve(all->core, &all->observer);
    timer_free(all->timer);
    free(all);
}
