/* A user's limit on resources.
 *
 * Ordinary work counts only the user's ordinary work against the limit, and never passes it.
 * Preemptible work counts all that the user holds, and past the limit it comes last of all work.
 * CPUs that are lent do not count against tasks, or a job could not wait for its own.
 *
 * A job also leaves enough of the limit for each job of its user that waits ahead of it. Without
 * that, small jobs would take each piece of the limit as it came free. */
#include <stdlib.h>
#include <sys/param.h>
#include <utlist.h>

#include "core/model/scheduler/backlog.h"
#include "lib/text.h"

/* Of all the copies that start at once. */
int64_t work_amount(const struct sched_work *work, const char *name)
{
    if (!work->shape)
        return backlog_amount(work, name) * (int64_t)work_copies(work);
    if (!work->extra->bundles)
        return resources_get(&work->shape->need.amounts, name) * (int64_t)work_copies(work);
    int64_t sum = 0;
    for (size_t i = 0; i < work->extra->missing_count; i++)
        sum += resources_get(&work_shape(work, i)->need.amounts, name);
    return sum;
}

int64_t limit_left(const struct sched_work *work, const struct resource *max)
{
    const struct sched_owner *owner = work->owner;
    const struct holdings *holdings = user_holdings(owner->user);
    int64_t left = max->amount - resources_get(&holdings->held, max->name);
    if (!owner->is_preemptible)
        left += resources_get(&holdings->preemptible, max->name);
    if (work->kind == SCHED_TASK && max->name == owner->sched->cpu)
        left += holdings->lent_cpus;
    return left;
}

/* The limit that the work would pass if `other`, which may be NULL, started too. */
static const struct resource *passed_with(const struct sched_work *work,
                                          const struct sched_work *other)
{
    const struct resources *limit = &work->owner->user->rules->max;
    for (const struct resource *max = limit->items; max < limit->items + limit->count; max++) {
        int64_t amount = work_amount(work, max->name);
        if (amount && amount + (other ? work_amount(other, max->name) : 0) > limit_left(work, max))
            return max;
    }
    return NULL;
}

const struct resource *limit_passed(const struct sched_work *work)
{
    return work->extra->group ? NULL
                              : passed_with(work, NULL); /* the group has been charged for it */
}

static bool fits_empty_cluster(const struct sched_work *work)
{
    struct sched *sched = work->owner->sched;
    const struct resources *limit = &work->owner->user->rules->max;
    for (size_t i = 0; i < limit->count && !work->owner->is_preemptible; i++)
        if (work_amount(work, limit->items[i].name) > limit->items[i].amount)
            return false;
    sched->scratch.count = 0;
    struct sched_node *node;
    DL_FOREACH (sched->nodes, node)
        if (node->is_open && shape_takes(work->shape, node)) {
            room_init(&node->trial, &node->total);
            room_inherit(&node->trial, &node->room);
            ranking_add(&sched->scratch, node, 0);
        }
    struct sched_node **nodes = xcalloc(work_copies(work), sizeof(struct sched_node *));
    bool fits = place_in_trial(work, &sched->scratch, nodes);
    free(nodes);
    return fits;
}

bool lane_could_ever_start(struct lane *lane)
{
    const struct sched_work *work = lane_first(lane);
    if (lane->tried_in != work->owner->sched->pass) {
        lane->tried_in = work->owner->sched->pass;
        lane->fits_empty_cluster = fits_empty_cluster(work);
    }
    return lane->fits_empty_cluster;
}

const struct sched_work *limit_kept_for(const struct sched_work *work)
{
    const struct user *user = work->owner->user;
    if (!user->rules->max.count || work->kind != SCHED_JOB || work->owner->is_preemptible)
        return NULL;
    struct lane *lane;
    DL_FOREACH (user_lanes(user), lane) {
        const struct sched_work *other = lane_first(lane);
        if (lane != work->lane && lane->key.kind == SCHED_JOB && !lane->key.is_preemptible &&
            work_precedes(other, work) && passed_with(work, other) && lane_could_ever_start(lane))
            return other;
    }
    return NULL;
}

static int64_t lane_items(const struct lane *lane)
{
    return lane->key.together ? (int64_t)lane->works.count : lane->count;
}

static int compare_lanes(const void *left, const void *right)
{
    return work_precedes(lane_first(*(struct lane *const *)left),
                         lane_first(*(struct lane *const *)right))
               ? -1
               : 1;
}

/* How many of that many items like `work` the limit lets start, beside what is `allotted`. */
static int64_t allot_some(const struct sched_work *work, int64_t items, struct resources *allotted)
{
    const struct resources *limit = &work->owner->user->rules->max;
    const struct resource *end = limit->items + limit->count;
    for (const struct resource *max = limit->items; max < end; max++) {
        int64_t amount = work_amount(work, max->name);
        int64_t left = limit_left(work, max) - resources_get(allotted, max->name);
        if (amount)
            items = MIN(items, MAX(0, left) / amount);
    }
    if (items && limit_kept_for(work))
        items = 0;
    for (const struct resource *max = limit->items; max < end; max++)
        resources_set(allotted, max->name,
                      resources_get(allotted, max->name) + items * work_amount(work, max->name));
    return items;
}

static void allot(const struct user *user)
{
    struct lane **lanes = NULL, *lane;
    size_t count = 0, capacity = 0;
    DL_FOREACH (user_lanes(user), lane) {
        lane->allotted = lane_items(lane);
        if (user->rules->max.count && !lane_first(lane)->extra->group) {
            lanes = xgrow(lanes, count, &capacity, sizeof(struct lane *));
            lanes[count++] = lane;
        }
    }
    if (count)
        qsort(lanes, count, sizeof(struct lane *), compare_lanes);
    struct resources allotted = {0};
    for (size_t i = 0; i < count; i++)
        lanes[i]->allotted = allot_some(lane_first(lanes[i]), lanes[i]->allotted, &allotted);
    for (const struct pile *pile = user->piles; pile && user->rules->max.count; pile = pile->next)
        pile->shelf->allotted =
            allot_some(shelf_smallest(pile->shelf), shelf_items(pile->shelf), &allotted);
    free(lanes);
}

void limit_allot(const struct sched *sched)
{
    for (const struct lane *lane = sched->lanes; lane; lane = lane->hh.next)
        if (lane == user_lanes(lane->key.user))
            allot(lane->key.user);
    for (struct shelf *shelf = sched->shelves; shelf; shelf = shelf->hh.next) {
        const struct user *user = shelf->key.user;
        if (!user || !shelf->work_count)
            shelf->allotted = shelf_items(shelf);
        else if (!user->lanes && user->piles->shelf == shelf)
            allot(user);
    }
}

static void describe_amount(struct buf *out, const char *name, int64_t amount)
{
    room_describe_amount(out, name, amount);
    buf_printf(out, " %s", name);
}

static void describe_limit(struct buf *out, const struct user *user, const struct resource *max)
{
    text_clean(out, user->name);
    buf_add_text(out, "'s limit of ");
    describe_amount(out, max->name, max->amount);
}

static void describe_use(struct buf *out, const struct sched_work *work, const struct resource *max)
{
    struct holders holders = {0};
    struct sched_owner *owner;
    DL_FOREACH (work->owner->sched->holding, owner)
        if (owner->user == work->owner->user && !owner->is_preemptible)
            holders_offer(&holders, owner,
                          resources_get(owner->extra->held, max->name) +
                              resources_get(owner_foreign(owner), max->name));
    buf_add_text(out, ", of which ");
    room_describe_amount(out, max->name, max->amount - limit_left(work, max));
    buf_add_text(out, " is held by ");
    holders_describe(out, &holders, false);
    if (!holders.count)
        buf_add_text(out, "work that Ray placed");
}

bool limit_explain(struct buf *out, const struct sched_work *work)
{
    const struct user *user = work->owner->user;
    const struct resource *max = limit_passed(work);
    const struct sched_work *other = max ? NULL : limit_kept_for(work);
    if (other) {
        buf_add_text(out, "what is left of ");
        describe_limit(out, user, passed_with(work, other));
        buf_printf(out, " is kept for %s, which is ahead", other->owner->name);
    } else if (max && work->owner->is_preemptible) {
        buf_add_text(out, "it is past ");
        describe_limit(out, user, max);
        buf_add_text(out, ", so it gets only idle room");
    } else if (max && work_amount(work, max->name) > max->amount) {
        buf_add_text(out, "that is more than ");
        describe_limit(out, user, max);
    } else if (max) {
        buf_add_text(out, "that would pass ");
        describe_limit(out, user, max);
        describe_use(out, work, max);
    }
    return max || other;
}
