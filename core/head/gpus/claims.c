/* The core's end of core/node/gpu_hold.h: what a node is offered, and what it then claimed. */
#include <sys/param.h>

#include "core/head/gpus/private.h"
#include "core/head/queue/queue.h"
#include "core/head/server/agents.h"
#include "lib/json.h"

static bool is_ours(const struct core *core, const json_t *claim)
{
    return json_has_text(claim, "key", agents_cluster_key(core).text);
}

const json_t *claims_of_another(const struct core *core, const json_t *claims)
{
    for (size_t i = 0; i < json_array_size(claims); i++)
        if (!is_ours(core, json_array_get(claims, i)))
            return json_array_get(claims, i);
    return NULL;
}

static bool has_claim(const struct core *core, const json_t *claims, const struct run *run)
{
    for (size_t i = 0; i < json_array_size(claims); i++)
        if (json_has_text(json_array_get(claims, i), "run", run->id) &&
            is_ours(core, json_array_get(claims, i)))
            return true;
    return false;
}

static void follow(struct core *core, struct run *run, const json_t *readings)
{
    uint64_t claimed = 0;
    for (size_t i = 0; i < MIN(json_array_size(readings), ROOM_MAX_GPUS); i++)
        claimed |=
            (uint64_t)has_claim(core, json_object_get(json_array_get(readings, i), "claims"), run)
            << i;
    if (claimed == run->gpus || __builtin_popcountll(claimed) != __builtin_popcountll(run->gpus))
        return;
    run->gpus = claimed;
    sched_grant_move(run->grant, claimed);
    queue_save_run(run);
    state_show(&core->state, &run->job->entity);
    core_wake(core);
}

/* The wait is not the job's doing, so it does not count towards its time limit. */
static bool explain_wait(struct core *core, struct run *run)
{
    bool waits = has_claim(core, json_object_get(node_load(run->node), "gpu_waits"), run);
    struct why why = {0};
    if (waits)
        why_set(&why, "gpu_taken",
                "has not started: its GPU on %s went to another job at the "
                "same moment, and it waits for one there",
                run->node->name);
    if (waits || why_is(&run->delay, "gpu_taken")) {
        queue_explain_run(run, &why);
        queue_restart_clock(run);
    }
    why_clear(&why);
    return waits;
}

bool claims_follow(struct core *core, struct node *node)
{
    bool any_waits = false;
    for (struct run *run = node->runs; run; run = run->node_next) {
        if (run->gpus) {
            follow(core, run, json_object_get(node_load(node), "gpus"));
            any_waits |= explain_wait(core, run);
        }
    }
    return any_waits;
}

static json_t *offer_device(const struct node *node, const struct run *run, size_t index)
{
    json_t *device = json_copy(json_array_get(json_object_get(node_gpu_notes(node), "ids"), index));
    if (!run)
        return device;
    const struct job_spec *spec = &run->job->spec;
    const struct room *room = sched_node_room(node->ledger);
    uint64_t suited = gpu_models_suited(
        room->models, &(struct gpu_wish){spec->options->gpu_type, spec->options->gpu_memory});
    int64_t share = MIN(resources_get(run->job->shape, "GPU"), RESOURCE_UNIT);
    bool is_granted = run->gpus >> index & 1;
    /* The node sees for itself whether a device is still another cluster's. */
    bool is_barred = node->gpus->devices[index].state > DEVICE_OTHER_CLUSTER;
    if (!is_granted && (is_barred || !(suited >> index & 1)))
        json_set_bool(device, "unfit", true);
    else if (!node->gpus->devices[index].is_used &&
             (is_granted || room->gpu_free[index] >= share ||
              node->gpus->devices[index].state == DEVICE_OTHER_CLUSTER))
        json_set_bool(device, "spare", true);
    return device;
}

json_t *gpus_offer(const struct core *core, const struct node *node, const struct job *job,
                   const struct run *run, uint64_t devices)
{
    const json_t *readings = json_object_get(node_load(node), "gpus");
    size_t count = json_array_size(json_object_get(node_gpu_notes(node), "ids"));
    if (!devices || !count || !node->gpus || !node->ledger)
        return NULL;
    json_t *offer = json_pack("{sssoss}", "key", agents_cluster_key(core).text, "cluster",
                              json_text(core->name), "job", job->id);
    if (run) {
        json_set_text(offer, "run", run->id);
        json_set_int(offer, "share", MIN(resources_get(job->shape, "GPU"), RESOURCE_UNIT));
    }
    for (size_t i = 0; i < MIN(count, ROOM_MAX_GPUS); i++) {
        json_append(offer, "devices", offer_device(node, run, i));
        /* CUDA leaves a broken device out, and the later ones then have other numbers. */
        if (json_object_get(json_array_get(readings, i), "fault"))
            json_set_bool(offer, "by_uuid", true);
    }
    return offer;
}
