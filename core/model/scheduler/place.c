/* Which node work goes to. */
#include <stdlib.h>
#include <sys/param.h>
#include <utlist.h>

#include "core/model/scheduler/private.h"

void ranking_add(struct ranking *ranking, struct sched_node *node, double key)
{
    *ARRAY_PUSH(ranking->items, ranking->count, ranking->capacity) = (struct ranked){key, node};
    ranking->is_sorted = false;
    struct ranked *first = ranking->items, *last = &ranking->items[ranking->count - 1];
    if (key < first->key || (key == first->key && node->number < first->node->number)) {
        *last = *first;
        *first = (struct ranked){key, node};
    }
}

static int compare_ranked(const void *left, const void *right)
{
    const struct ranked *a = left, *b = right;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    return a->node->number < b->node->number ? -1 : 1;
}

struct sched_node *ranking_at(struct ranking *ranking, size_t index)
{
    if (index >= ranking->count)
        return NULL;
    if (index && !ranking->is_sorted) {
        qsort(ranking->items, ranking->count, sizeof *ranking->items, compare_ranked);
        ranking->is_sorted = true;
    }
    return ranking->items[index].node;
}

size_t work_copies(const struct sched_work *work)
{
    return work->extra->bundles ? work->extra->missing_count
           : work->together     ? (size_t)work->count
                                : 1;
}

bool work_is_at_job_limit(const struct sched_work *work)
{
    const struct sched *sched = work->owner->sched;
    return work->kind == SCHED_JOB && sched->job_limit &&
           sched->jobs + (int64_t)work_copies(work) > sched->job_limit;
}

struct shape *work_shape(const struct sched_work *work, size_t copy)
{
    return work->extra->bundles ? work->extra->bundles[work->extra->missing[copy]].shape
                                : work->shape;
}

/* Lower is better. Nodes with GPUs or custom resources that the work has no use for come last, and
 * idle nodes after busy ones, oldest first, so that the others stay idle and can leave. */
static double packing_key(const struct sched_node *node, const struct need *need)
{
    enum { IDLE = 1, UNUSED_CUSTOM = 2, UNUSED_GPUS = 2 * RESOURCES_MAX };
    if (!need->amounts.count)
        return 0; /* it keeps no node busy but the first, which is the head */
    double spared = 0, left = 1;
    for (size_t i = 0; i < node->total.count; i++) {
        const struct resource *total = &node->total.items[i];
        if (total->amount <= 0)
            continue;
        if (resources_has(&need->amounts, total->name))
            left = MIN(left, (double)resources_get(&node->room.free, total->name) /
                                 (double)(total->amount + 1));
        else if (total->name == node->sched->gpu)
            spared += UNUSED_GPUS;
        else if (total->name != node->sched->cpu && !resource_is_bytes(total->name))
            spared += UNUSED_CUSTOM;
    }
    bool is_idle = !node->grants && resources_empty(&node->foreign);
    return spared + (is_idle ? IDLE : left);
}

/* Only nodes that have gained room since the shape last fitted nowhere are looked at. */
static struct ranking *places_of(struct sched *sched, struct shape *shape)
{
    if (shape->ranked_in == sched->pass)
        return &shape->places;
    shape->ranked_in = sched->pass;
    shape->places.count = shape->first_place = 0;
    struct sched_node *node = sched->nodes ? sched->nodes->prev : NULL;
    uint64_t full_at = sched->gains;
    bool stays_home = sched->has_homes && resources_empty(&shape->need.amounts) && !shape->node &&
                      !shape->has_labels && !shape->is_spread;
    while (node && node->gained_at > shape->full_at) {
        if (node->is_open && (node->is_home || !stays_home) && shape_takes(shape, node) &&
            room_fits(&node->room, &shape->need)) {
            ranking_add(&shape->places, node, packing_key(node, &shape->need));
            full_at = node->gained_at - 1;
        }
        node = node == sched->nodes ? NULL : node->prev;
    }
    shape->full_at = full_at;
    return &shape->places;
}

bool place_has_any(struct shape *shape)
{
    struct ranking *places = places_of(shape->sched, shape);
    struct sched_node *node;
    while ((node = ranking_at(places, shape->first_place)) && !room_fits(&node->room, &shape->need))
        shape->first_place++;
    return node;
}

bool place_may_fit(const struct sched_work *work)
{
    return work->extra->group || place_has_any(work_shape(work, 0));
}

/* Whom work past its user's limit must leave the whole node to, or NULL. */
static const char *promised_to(const struct sched_node *node)
{
    const struct sched *sched = node->sched;
    return sched->is_past_limits && node->promised_in == sched->pass ? node->promised_to : NULL;
}

/* Whom `work` must leave room for on the node, or NULL. */
static const char *kept_for(const struct sched_node *node, const struct sched_work *work)
{
    return reservation_against(node, work) ? node->reserved_for : promised_to(node);
}

/* Where the reserving work can use only some of the devices, it is those that are kept for it. */
static uint64_t reserved_gpus(const struct sched_node *node, const struct reservation *reservation)
{
    uint64_t all = node->room.gpu_count ? UINT64_MAX >> (64 - node->room.gpu_count) : 0;
    uint64_t suited = gpu_models_suited(node->room.models, &reservation->work->shape->need.gpu);
    return all & ~suited & ~node->room.blocked ? suited : 0;
}

uint64_t place_gpus(const struct sched_work *work, const struct sched_node *node,
                    const struct need *need)
{
    const struct reservation *reservation = need->gpus ? reservation_against(node, work) : NULL;
    if (!reservation)
        return room_choose_gpus(&node->room, need);
    struct room room = node->room;
    room_block(&room, reserved_gpus(node, reservation));
    return room_choose_gpus(&room, need);
}

/* Sets the node's trial room to what `work` may have of it. */
static void offer(struct sched_node *node, const struct sched_work *work)
{
    const struct reservation *reservation = reservation_against(node, work);
    node->trial = node->room;
    if (promised_to(node))
        node->trial = (struct room){0};
    if (promised_to(node) || !reservation)
        return;
    struct resources kept = reservation->kept;
    if (reserved_gpus(node, reservation)) {
        room_block(&node->trial, reserved_gpus(node, reservation));
        resources_set(&kept, node->sched->gpu, 0);
    }
    resources_add(&node->trial.free, &kept, -1);
}

/* Each task is a process, however little it asks for. */
bool place_has_process_room(const struct sched_node *node)
{
    enum { LEAST = 64, PER_CPU = 16 };
    return node->running_tasks < LEAST ||
           node->running_tasks * RESOURCE_UNIT <
               PER_CPU * resources_get(&node->total, node->sched->cpu);
}

bool place_allows(const struct sched_work *work, const struct sched_node *node)
{
    if (!work->extra->group || !node->bundle_of)
        return !work->extra->group && !node->bundle_of;
    if (work->extra->bundle >= 0)
        return work->extra->group->extra->bundles[work->extra->bundle].node == node;
    return node->bundle_of->group == work->extra->group->data;
}

static bool admits(struct sched_node *node, const struct sched_work *work)
{
    if (!room_fits(&node->room, &work->shape->need) ||
        (work->kind == SCHED_TASK && !place_has_process_room(node)))
        return false;
    if (!kept_for(node, work))
        return true;
    offer(node, work);
    if (room_fits(&node->trial, &work->shape->need))
        return true;
    if (!work->lane->held_for)
        work->lane->held_for = xstrdup(kept_for(node, work));
    return false;
}

/* At most this many, since it goes by amounts and not by devices. */
static int64_t most_copies(const struct room *room, const struct shape *shape)
{
    const struct resources *need = &shape->need.amounts;
    int64_t copies = !room_fits(room, &shape->need) ? 0 : shape->is_spread ? 1 : INT32_MAX;
    for (size_t i = 0; i < need->count && copies > 1; i++)
        copies =
            MIN(copies, resources_get(&room->free, need->items[i].name) / need->items[i].amount);
    return copies;
}

bool place_might_now(const struct sched_work *work, struct shape *floor)
{
    const struct ranking *places = places_of(floor->sched, floor);
    int64_t missing = (int64_t)work_copies(work);
    for (size_t i = 0; i < places->count && missing > 0; i++) {
        struct sched_node *node = places->items[i].node;
        int64_t copies =
            node_lasts(node, work->shape->lasts_ms) ? most_copies(&node->room, work->shape) : 0;
        if (copies && kept_for(node, work)) {
            offer(node, work);
            copies = most_copies(&node->trial, work->shape);
        }
        missing -= copies;
    }
    return missing <= 0;
}

const char *place_kept_for(const struct sched_work *work)
{
    const struct sched *sched = work->owner->sched;
    for (const struct sched_node *node = sched->nodes; node; node = node->next) {
        if (!node->is_open || !room_fits(&node->room, &work->shape->need) ||
            !shape_takes(work->shape, node))
            continue;
        if (reservation_against(node, work))
            return node->reserved_for;
        if (work->owner->is_preemptible && node->promised_in == sched->pass)
            return node->promised_to;
    }
    return NULL;
}

static struct sched_node *place_one(const struct sched_work *work)
{
    struct ranking *places = places_of(work->owner->sched, work->shape);
    struct sched_node *node;
    for (size_t i = work->shape->first_place; (node = ranking_at(places, i)); i++)
        if (admits(node, work))
            break;
    return node;
}

static struct sched_node *place_in_group(const struct sched_work *work)
{
    size_t end = work->extra->bundle < 0 ? work->extra->group->extra->bundle_count
                                         : (size_t)work->extra->bundle + 1;
    for (size_t i = work->extra->bundle < 0 ? 0 : (size_t)work->extra->bundle; i < end; i++) {
        struct sched_node *node = work->extra->group->extra->bundles[i].node;
        if (node && admits(node, work))
            return node;
    }
    return NULL;
}

static bool place_whole(const struct sched_work *work, struct ranking *ranking,
                        struct sched_node **nodes)
{
    struct sched_node *node;
    for (size_t i = 0; (node = ranking_at(ranking, i)); i++) {
        struct room room = node->trial;
        size_t copy = 0;
        for (; copy < work->extra->missing_count && room_fits(&room, &work_shape(work, copy)->need);
             copy++) {
            room_take(&room, &work_shape(work, copy)->need);
            nodes[copy] = node;
        }
        if (copy == work->extra->missing_count)
            return true;
    }
    return false;
}

/* The first node from `*from` on that fits and has at most `most` copies. */
static struct sched_node *next_fit(struct ranking *ranking, size_t *from, const struct need *need,
                                   size_t most)
{
    struct sched_node *node;
    while ((node = ranking_at(ranking, *from)) &&
           (node->trial_copies > most || !room_fits(&node->trial, need)))
        ++*from;
    return node;
}

static size_t count_fits(const struct ranking *ranking, const struct need *need)
{
    size_t count = 0;
    for (size_t i = 0; i < ranking->count; i++)
        count += room_fits(&ranking->items[i].node->trial, need);
    return count;
}

struct turn {
    size_t copy;
    size_t choices;
    const struct need *need;
    size_t rank; /* of the node that it is on */
    uint64_t gpus;
};

/* The bundle with the fewest nodes to choose from goes first, then the larger. */
static int compare_turns(const void *left, const void *right)
{
    const struct turn *a = left, *b = right;
    if (a->choices != b->choices)
        return a->choices < b->choices ? -1 : 1;
    if (a->need->gpus != b->need->gpus)
        return a->need->gpus > b->need->gpus ? -1 : 1;
    if (a->need->cpus != b->need->cpus)
        return a->need->cpus > b->need->cpus ? -1 : 1;
    return a->copy < b->copy ? -1 : 1;
}

static struct turn *order_turns(const struct sched_work *work, const struct ranking *ranking)
{
    size_t count = work_copies(work);
    struct turn *turns = xcalloc(count, sizeof *turns);
    for (size_t i = 0; i < count; i++) {
        turns[i] = (struct turn){.copy = i, .need = &work_shape(work, i)->need};
        if (work->extra->bundles)
            turns[i].choices = i && turns[i].need == turns[i - 1].need
                                   ? turns[i - 1].choices
                                   : count_fits(ranking, turns[i].need);
    }
    if (work->extra->bundles)
        qsort(turns, count, sizeof *turns, compare_turns);
    return turns;
}

static void put(struct turn *turn, struct ranking *ranking, size_t rank, struct sched_node **nodes)
{
    struct sched_node *node = nodes[turn->copy] = ranking_at(ranking, rank);
    turn->rank = rank;
    turn->gpus = room_choose_gpus(&node->trial, turn->need);
    room_add(&node->trial, turn->need, turn->gpus, -1);
    node->trial_copies++;
}

static void take_back(const struct turn *turn, struct sched_node **nodes)
{
    room_add(&nodes[turn->copy]->trial, turn->need, turn->gpus, 1);
    nodes[turn->copy]->trial_copies--;
}

/* First fit can miss a way to place unlike bundles. The autoscaler, having found it, would launch
 * nothing more, and the group would wait for ever. */
static bool search(const struct sched_work *work, struct ranking *ranking, struct turn *turns,
                   size_t placed, struct sched_node **nodes)
{
    enum { MAX_STEPS = 2000 };
    size_t count = work_copies(work), from = 0;
    size_t most = work->extra->strategy == SCHED_STRICT_SPREAD ? 0 : SIZE_MAX;
    struct resources spare = {0};
    while (placed)
        take_back(&turns[--placed], nodes);
    for (size_t i = 0; i < ranking->count; i++)
        resources_add(&spare, &ranking->items[i].node->trial.free, 1);
    for (size_t i = 0; i < count; i++) {
        if (!turns[i].choices || !resources_fit(&turns[i].need->amounts, &spare))
            return false;
        resources_add(&spare, &turns[i].need->amounts, -1);
    }
    for (int step = 0; step < MAX_STEPS && placed < count; step++) {
        if (next_fit(ranking, &from, turns[placed].need, most)) {
            put(&turns[placed++], ranking, from, nodes);
            from = placed < count && turns[placed].need == turns[placed - 1].need ? from : 0;
        } else if (placed) {
            take_back(&turns[--placed], nodes);
            from = turns[placed].rank + 1;
        } else {
            break;
        }
    }
    return placed == count;
}

static bool place_each(const struct sched_work *work, struct ranking *ranking,
                       struct sched_node **nodes)
{
    size_t count = work_copies(work), from = 0, most = 0, placed = 0;
    bool packs = !work->extra->bundles || work->extra->strategy == SCHED_PACK;
    struct turn *turns = order_turns(work, ranking);
    for (; placed < count; placed++) {
        const struct need *need = turns[placed].need;
        if (!placed || need != turns[placed - 1].need) {
            from = 0;
            most = packs && !work->shape->is_spread ? count : 0;
        }
        struct sched_node *node = next_fit(ranking, &from, need, most);
        while (!node && !packs && work->extra->strategy == SCHED_SPREAD &&
               count_fits(ranking, need)) {
            from = 0;
            node = next_fit(ranking, &from, need, ++most);
        }
        if (!node)
            break;
        put(&turns[placed], ranking, from, nodes);
    }
    bool fits = placed == count || (placed && turns[0].need != turns[count - 1].need &&
                                    search(work, ranking, turns, placed, nodes));
    free(turns);
    return fits;
}

bool place_in_trial(const struct sched_work *work, struct ranking *ranking,
                    struct sched_node **nodes)
{
    if (work->extra->bundles &&
        (work->extra->strategy == SCHED_PACK || work->extra->strategy == SCHED_STRICT_PACK) &&
        place_whole(work, ranking, nodes))
        return true;
    if (work->extra->bundles && work->extra->strategy == SCHED_STRICT_PACK)
        return false;
    for (size_t i = 0; i < ranking->count; i++)
        ranking->items[i].node->trial_copies = 0;
    for (size_t i = 0; work->extra->bundles && i < work->extra->bundle_count; i++)
        if (work->extra->bundles[i].node)
            ledger_machine(work->extra->bundles[i].node)->trial_copies++;
    return place_each(work, ranking, nodes);
}

bool place_now(const struct sched_work *work, struct sched_node **nodes)
{
    struct sched *sched = work->owner->sched;
    if (!work->together && !work->extra->bundles)
        return (*nodes = work->extra->group ? place_in_group(work) : place_one(work));

    struct ranking *ranking = &sched->scratch;
    const char *held_for = NULL;
    ranking->count = 0;
    struct sched_node *node;
    DL_FOREACH (sched->nodes, node) {
        if (!node->is_open || !shape_takes(work->shape, node) ||
            (!work->extra->bundles && !room_fits(&node->room, &work->shape->need)))
            continue;
        offer(node, work);
        ranking_add(ranking, node, packing_key(node, &work->shape->need));
        if (kept_for(node, work))
            held_for = kept_for(node, work);
    }
    if (place_in_trial(work, ranking, nodes))
        return true;
    if (held_for) {
        for (size_t i = 0; i < ranking->count; i++)
            ranking->items[i].node->trial = ranking->items[i].node->room;
        if (place_in_trial(work, ranking, nodes))
            xstrset(&work->lane->held_for, held_for);
    }
    return false;
}
