/* Reservations: work that does not fit yet keeps later work from the room that it is waiting for.
 * Without them, small work would take each piece of room as it came free, and a large job would
 * never start.
 *
 * A reservation holds nothing in the ledger. It is worked out afresh in each pass, and only once
 * some later work could start; a node has at most one, for the first blocked work that chose it.
 * What lasts from pass to pass is the work's claim, which remembers the nodes that it chose. Work
 * that would not fit even if the present jobs and tasks ended reserves nothing. */
#include <stdlib.h>
#include <sys/param.h>
#include <utlist.h>

#include "core/model/scheduler/graph_private.h"

enum { LEAST_SPAN_MS = 1000, HORIZON_GROWTH = 4 };

/* Actors and groups end when their owner says so, and a job does not end before its own tasks. Nor
 * can a blocked holder be counted on while none of its job's tasks runs: they may need this room.
 */
static bool will_end_first(const struct sched_grant *grant, const struct sched_work *work)
{
    if (grant->waits && !scope_is_working(grant->owner->extra->scope))
        return false;
    if (grant->kind == SCHED_JOB)
        return grant->owner != work->owner || work->kind == SCHED_JOB;
    return grant->kind == SCHED_TASK;
}

/* How far the node is from having `need` free, from 0 up. */
static double shortfall(const struct sched_node *node, const struct resources *need)
{
    double sum = 0;
    for (size_t i = 0; i < need->count; i++) {
        const struct resource *item = &need->items[i];
        int64_t missing = item->amount - resources_get(&node->room.free, item->name);
        sum += missing > 0 ? (double)missing / (double)item->amount : 0;
    }
    return sum;
}

static int compare_ends(const void *left, const void *right)
{
    const struct sched_grant *a = *(struct sched_grant *const *)left;
    const struct sched_grant *b = *(struct sched_grant *const *)right;
    return (a->ends_ms > b->ends_ms) - (a->ends_ms < b->ends_ms);
}

static int64_t latest_start_ms(const struct sched_node *node)
{
    struct sched_grant **ending = NULL, *grant;
    size_t count = 0, capacity = 0;
    DL_FOREACH (node->grants, grant)
        if (grant->ends_ms != SCHED_NEVER) {
            ending = xgrow(ending, count, &capacity, sizeof(struct sched_grant *));
            ending[count++] = grant;
        }
    if (count)
        qsort(ending, count, sizeof(struct sched_grant *), compare_ends);
    struct resources room = node->room.free;
    int64_t start_ms = node->sched->now_ms;
    for (size_t i = 0; i < count && !resources_fit(&node->reservation.need, &room); i++) {
        resources_add(&room, &ending[i]->shape->need.amounts, 1);
        start_ms = ending[i]->ends_ms;
    }
    free(ending);
    return resources_fit(&node->reservation.need, &room) ? start_ms : SCHED_NEVER;
}

/* Where a resource is short, some holder of it must end anyway. What even the smallest will give
 * back need not be kept. */
static void work_out_kept(struct sched_node *node)
{
    struct resources *kept = &node->reservation.kept;
    *kept = node->reservation.need;
    for (size_t i = 0; i < kept->count; i++) {
        struct resource *item = &kept->items[i];
        if (item->name == node->sched->gpu ||
            item->amount <= resources_get(&node->room.free, item->name))
            continue;
        int64_t least = INT64_MAX;
        struct sched_grant *grant;
        DL_FOREACH (node->grants, grant) {
            int64_t held = resources_get(&grant->shape->need.amounts, item->name);
            least = held ? MIN(least, held) : least;
        }
        if (least != INT64_MAX)
            item->amount = MAX(0, item->amount - least);
    }
}

/* Knowing nothing else, what has run for an hour may be expected to run for another. */
static bool ends_within_horizon(const struct sched_grant *grant, const struct claim *claim)
{
    return grant->is_leaving || MIN(claim->since_ms - grant->started_ms,
                                    grant->ends_ms - claim->since_ms) <= claim->horizon_ms;
}

/* Places the work as if the holders that are likely to end within its claim's horizon had. */
static bool imagine_placed(const struct sched_work *work, struct sched_node **nodes,
                           bool only_claimed)
{
    struct sched *sched = work->owner->sched;
    const struct resources *need = &work_shape(work, 0)->need.amounts;
    sched->scratch.count = 0;
    struct sched_node *node;
    DL_FOREACH (sched->nodes, node) {
        if ((only_claimed && node->reservation.claim != work->extra->claim.number) ||
            !node->is_open || node->reservation.pass == sched->pass ||
            !shape_takes(work->shape, node) ||
            (!work->extra->bundles && !resources_fit(need, &node->total)))
            continue;
        room_init(&node->trial, &node->total);
        struct sched_grant *grant;
        DL_FOREACH (node->grants, grant)
            if (!will_end_first(grant, work) || !ends_within_horizon(grant, &work->extra->claim))
                room_add(&node->trial, &grant->shape->need, grant->gpus, -1);
        room_inherit(&node->trial, &node->room);
        ranking_add(&sched->scratch, node, shortfall(node, need));
    }
    return place_in_trial(work, &sched->scratch, nodes);
}

/* Work stays with the nodes that it chose, or none would ever drain. But a holder there may never
 * end, so it chooses again when its patience is over, and is twice as patient each time. */
static bool choose_nodes(struct sched_work *work, struct sched_node **nodes)
{
    struct sched *sched = work->owner->sched;
    struct claim *claim = &work_extra(work)->claim;
    if (!claim->number ||
        (!preempt_was_for(work) && sched->now_ms - claim->since_ms > claim->patience_ms)) {
        claim->since_ms = sched->now_ms;
        claim->patience_ms = MAX(LEAST_SPAN_MS, 2 * claim->patience_ms);
    } else if (imagine_placed(work, nodes, true)) {
        return true;
    }
    claim->number = ++sched->serial;
    claim->horizon_ms = SCHED_NEVER;
    if (!imagine_placed(work, nodes, false))
        return false;
    claim->horizon_ms = LEAST_SPAN_MS;
    while (!imagine_placed(work, nodes, false))
        claim->horizon_ms *= HORIZON_GROWTH;
    return true;
}

/* Returns whether a blocked task is among them. */
static bool mark_holders(const struct sched_node *node)
{
    bool has_lender = false;
    struct sched_grant *grant;
    DL_FOREACH (node->grants, grant) {
        if (grant->kind == SCHED_JOB)
            owner_extra(grant->owner)->waited_for_in = node->sched->pass;
        has_lender |= grant->kind == SCHED_TASK && grant->waits;
    }
    return has_lender;
}

void reserve_room(struct sched_work *work)
{
    struct sched *sched = work->owner->sched;
    size_t count = work_copies(work), reserved = 0;
    struct sched_node **nodes = xcalloc(count, sizeof(struct sched_node *));
    if (!choose_nodes(work, nodes))
        count = 0;
    for (size_t i = 0; i < count; i++) {
        struct reservation *reservation = &nodes[i]->reservation;
        if (reservation->pass != sched->pass) {
            *reservation = (struct reservation){
                .pass = sched->pass, .claim = work->extra->claim.number, .work = work};
            xstrset(&nodes[i]->reserved_for, work->owner->name);
            nodes[reserved++] = nodes[i];
        }
        resources_add(&reservation->need, &work_shape(work, i)->need.amounts, 1);
    }
    int64_t start_ms = 0;
    bool waits_for_lender = false;
    for (size_t i = 0; i < reserved; i++) {
        int64_t here_ms = latest_start_ms(nodes[i]);
        start_ms = MAX(start_ms, here_ms);
        work_out_kept(nodes[i]);
        waits_for_lender |= mark_holders(nodes[i]);
    }
    for (size_t i = 0; i < reserved; i++) {
        nodes[i]->reservation.start_ms = start_ms;
        nodes[i]->reservation.waits_for_lender = waits_for_lender;
    }
    free(nodes);
}

void reserve_move(struct sched_work *work, struct sched_node *const *nodes)
{
    struct sched *sched = work->owner->sched;
    work_extra(work)->claim.number = ++sched->serial;
    work_extra(work)->claim.since_ms = sched->now_ms;
    work_extra(work)->claim.horizon_ms = LEAST_SPAN_MS;
    for (size_t i = 0; i < work_copies(work); i++) {
        struct reservation *reservation = &nodes[i]->reservation;
        if (reservation->pass != sched->pass || !work_precedes(reservation->work, work))
            reservation->claim = work->extra->claim.number;
    }
}

/* To hold up the tasks of a job or task that the reservation waits for would hold it up too, and
 * perhaps for ever. */
static bool is_waited_for(const struct reservation *reservation, const struct sched_work *work)
{
    if (work->kind == SCHED_JOB)
        return false;
    return (work->is_nested && reservation->waits_for_lender) ||
           (work->owner != reservation->work->owner &&
            work->owner->extra->waited_for_in == reservation->pass);
}

/* Backfill. By their time limits, the holders will have made room by `start_ms` at the latest. Work
 * whose own limit ends by then cannot make that later, so it may use the reserved room meanwhile.
 * For a gang, `start_ms` is that of the last of its nodes. Where a holder that must end has no
 * limit, it is SCHED_NEVER: the room may be needed at any moment, so only short work may have it.
 * Work with no limit never may.
 */
const struct reservation *reservation_against(const struct sched_node *node,
                                              const struct sched_work *work)
{
    const struct reservation *reservation = &node->reservation;
    if (reservation->pass != node->sched->pass)
        return NULL;
    int64_t spare_ms = reservation->start_ms == SCHED_NEVER
                           ? BLIND_BACKFILL_MS
                           : reservation->start_ms - node->sched->now_ms;
    if (work->time_limit_ms && work->time_limit_ms <= spare_ms)
        return NULL;
    return is_waited_for(reservation, work) ? NULL : reservation;
}
