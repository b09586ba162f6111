/* Whose turn it is: priority, then the user with the least standing (see user.c), then that
 * user's job with the least dominant share, then age. Work waits in lanes, and a pass looks only at
 * the first of each. Where there would be too many, jobs wait on shelves: see backlog.h. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <utlist.h>

#include "core/model/scheduler/backlog.h"

static const struct work_extra no_work_extra;

struct work_extra *work_extra(struct sched_work *work)
{
    if (work->extra == &no_work_extra)
        work->extra = xcalloc(1, sizeof no_work_extra);
    return (struct work_extra *)work->extra;
}

struct lane *user_lanes(const struct user *user)
{
    return user->lanes ? user->lanes->all : NULL;
}

bool work_precedes(const struct sched_work *a, const struct sched_work *b)
{
    const struct user *a_user = a->owner->user, *b_user = b->owner->user;
    if (a->owner->priority != b->owner->priority)
        return a->owner->priority > b->owner->priority;
    if (a->extra->overtaken_at || b->extra->overtaken_at)
        return a->extra->overtaken_at &&
               (!b->extra->overtaken_at || a->extra->overtaken_at < b->extra->overtaken_at);
    if (a_user->standing != b_user->standing)
        return a_user->standing < b_user->standing;
    /* Where one job fills the cluster every share is 0 when it ends, so users take turns. */
    if (a_user->served_at != b_user->served_at)
        return a_user->served_at < b_user->served_at;
    if (a->share != b->share)
        return a->share < b->share;
    return a->owner->order != b->owner->order ? a->owner->order < b->owner->order : a->age < b->age;
}

struct sched_work *lane_first(const struct lane *lane)
{
    return CONTAINER_OF(lane->works.items[0], struct sched_work, in_lane);
}

/* Each is the first among the children, in the heap, of those before it. */
struct sched_work **lane_in_order(const struct lane *lane, size_t count)
{
    struct sched_work **works = xcalloc(2 * count + 1, sizeof(struct sched_work *));
    size_t known = 1;
    works[0] = lane_first(lane);
    for (size_t i = 0; i < count; i++) {
        for (size_t other = i + 1; other < known; other++)
            if (work_precedes(works[other], works[i])) {
                struct sched_work *swapped = works[i];
                works[i] = works[other];
                works[other] = swapped;
            }
        size_t child = 2 * works[i]->in_lane.place - 1;
        for (size_t at = child; at < MIN(child + 2, lane->works.count); at++)
            works[known++] = CONTAINER_OF(lane->works.items[at], struct sched_work, in_lane);
    }
    return works;
}

static struct lane *user_first(const struct heap_item *in_pass)
{
    const struct user_lanes *lanes = CONTAINER_OF(in_pass, struct user_lanes, in_pass);
    return CONTAINER_OF(lanes->in_turn.items[0], struct lane, in_pass);
}

bool work_item_precedes(const struct heap_item *a, const struct heap_item *b)
{
    return work_precedes(CONTAINER_OF(a, struct sched_work, in_lane),
                         CONTAINER_OF(b, struct sched_work, in_lane));
}

static bool lane_precedes(const struct heap_item *a, const struct heap_item *b)
{
    return work_precedes(lane_first(CONTAINER_OF(a, struct lane, in_pass)),
                         lane_first(CONTAINER_OF(b, struct lane, in_pass)));
}

static bool user_precedes(const struct heap_item *a, const struct heap_item *b)
{
    return work_precedes(lane_first(user_first(a)), lane_first(user_first(b)));
}

static const struct heap_rules work_rules = {work_item_precedes, NULL};
static const struct heap_rules lane_rules = {lane_precedes, NULL};
static const struct heap_rules user_rules = {user_precedes, NULL};

static void lane_moved(struct sched *sched, struct lane *lane)
{
    heap_update(&lane->key.user->lanes->in_turn, &lane->in_pass);
    heap_update(&sched->turns, &lane->key.user->lanes->in_pass);
}

void work_moved(struct sched_work *work)
{
    if (work->pile)
        backlog_work_moved(work);
    if (!work->lane)
        return;
    heap_update(&work->lane->works, &work->in_lane);
    lane_moved(work->owner->sched, work->lane);
}

static void skip(struct sched *sched, struct lane *lane)
{
    struct user *user = lane->key.user;
    heap_remove(&user->lanes->in_turn, &lane->in_pass);
    if (user->lanes->in_turn.count)
        heap_update(&sched->turns, &user->lanes->in_pass);
    else
        heap_remove(&sched->turns, &user->lanes->in_pass);
}

void order_skip(struct lane *lane)
{
    skip(lane_first(lane)->owner->sched, lane);
}

static void count_in_lane(const struct sched_work *work, int64_t more)
{
    work->lane->count += more;
    work->lane->elements += work->is_array ? more : 0;
}

static struct lane_key key_of(const struct sched_work *work)
{
    const struct sched_owner *owner = work->owner;
    struct lane_key key;
    memset(&key, 0, sizeof key);
    key.user = owner->user;
    key.shape = work->shape;
    key.bundles = work->extra->bundles ? work : work->extra->group;
    key.bundle = work->extra->bundle;
    key.together = work->together ? work->count : 0;
    key.time_limit_ms = work->time_limit_ms;
    key.is_preemptible = owner->is_preemptible;
    key.priority = owner->priority;
    key.kind = work->kind;
    return key;
}

static struct lane *find_lane(const struct sched_work *work)
{
    struct lane_key key = key_of(work);
    struct lane *lane;
    HASH_FIND(hh, work->owner->sched->lanes, &key, sizeof key, lane);
    return lane;
}

static void list_lane(struct lane *lane)
{
    struct user *user = lane->key.user;
    if (!user->lanes) {
        user->lanes = xmalloc(sizeof *user->lanes);
        *user->lanes = (struct user_lanes){.in_turn.rules = &lane_rules};
    }
    DL_APPEND(user->lanes->all, lane);
}

static void unlist_lane(struct lane *lane)
{
    struct user *user = lane->key.user;
    DL_DELETE(user->lanes->all, lane);
    if (user->lanes->all)
        return;
    heap_free(&user->lanes->in_turn);
    free(user->lanes);
    user->lanes = NULL;
}

/* Makes the lane if that is NULL. */
static void enter_lane(struct sched_work *work, struct lane *lane)
{
    struct sched_owner *owner = work->owner;
    if (!lane) {
        lane = xcalloc(1, sizeof *lane);
        lane->key = key_of(work);
        lane->works.rules = &work_rules;
        HASH_ADD(hh, owner->sched->lanes, key, sizeof lane->key, lane);
        list_lane(lane);
    }
    work->lane = lane;
    count_in_lane(work, work->count);
    heap_add(&lane->works, &work->in_lane);
    lane_moved(owner->sched, lane);
}

struct lane *work_take_from_shelf(struct sched_work *work)
{
    struct shelf *shelf = work->pile->shelf;
    backlog_remove(work);
    enter_lane(work, find_lane(work));
    shelf->lane_count += !work->lane->shelf;
    work->lane->shelf = shelf;
    return work->lane;
}

void work_enter(struct sched_work *work)
{
    const struct sched_owner *owner = work->owner;
    struct lane *lane = find_lane(work);
    work->share = owner_share(owner);
    if (lane || !backlog_add(work))
        enter_lane(work, lane);
}

void work_leave_lane(struct sched_work *work)
{
    struct sched *sched = work->owner->sched;
    struct lane *lane = work->lane;
    count_in_lane(work, -work->count);
    work->lane = NULL;
    heap_remove(&lane->works, &work->in_lane);
    if (lane->works.count) {
        lane_moved(sched, lane);
        return;
    }
    skip(sched, lane);
    backlog_forget_lane(lane);
    HASH_DEL(sched->lanes, lane);
    unlist_lane(lane);
    heap_free(&lane->works);
    why_clear(&lane->shortage.why);
    free(lane->held_for);
    free(lane);
}

void work_leave(struct sched_work *work)
{
    if (!backlog_remove(work) && work->lane)
        work_leave_lane(work);
}

void sched_work_set_count(struct sched_work *work, int64_t count)
{
    assert(count >= 0);
    if (!count || (work->together && count != work->count))
        work_leave(work);
    if (work->lane)
        count_in_lane(work, count - work->count);
    if (work->pile)
        backlog_count(work, count - work->count);
    work->count = count;
    if (count && !work->lane && !work->pile)
        work_enter(work);
}

void work_set_age(struct sched_work *work, uint64_t age)
{
    work->age = age;
    work_moved(work);
}

void work_set_overtaken(struct sched_work *work, bool is_overtaken)
{
    if ((work->extra->overtaken_at != 0) == is_overtaken)
        return;
    work_extra(work)->overtaken_at = is_overtaken ? ++work->owner->sched->serial : 0;
    work_moved(work);
}

struct sched_work *sched_work_add(struct sched_owner *owner, const struct sched_request *request)
{
    struct sched_work *work = xmalloc(sizeof *work);
    *work =
        (struct sched_work){.owner = owner,
                            .kind = request->kind,
                            .shape = shape_select(owner->sched, &request->shape, request->selector),
                            .together = request->together,
                            .is_array = request->is_array,
                            .time_limit_ms = request->time_limit_ms,
                            .on_grant = request->on_grant,
                            .data = request->data,
                            .age = ++owner->sched->serial,
                            .extra = &no_work_extra};
    DL_APPEND(owner->works, work);
    sched_work_set_count(work, request->count);
    return work;
}

struct sched_request work_request(const struct sched_work *work)
{
    return (struct sched_request){.kind = work->kind,
                                  .shape = work->shape->need.amounts,
                                  .selector = work->shape->selector,
                                  .count = work->count,
                                  .together = work->together,
                                  .is_array = work->is_array,
                                  .time_limit_ms = work->time_limit_ms};
}

void sched_work_remove(struct sched_work *work)
{
    struct sched *sched = work->owner->sched;
    sched_work_set_count(work, 0);
    DL_DELETE(work->owner->works, work);
    for (size_t i = 0; i < work->extra->bundle_count; i++)
        shape_put(sched, work->extra->bundles[i].shape);
    free(work->extra->bundles);
    free(work->extra->missing);
    if (work->extra != &no_work_extra)
        free(work_extra(work));
    shape_put(sched, work->shape);
    free(work);
}

void order_enter(struct sched *sched, struct lane *lane)
{
    struct user *user = lane->key.user;
    heap_add(&user->lanes->in_turn, &lane->in_pass);
    if (user->lanes->in_pass.place)
        heap_update(&sched->turns, &user->lanes->in_pass);
    else
        heap_add(&sched->turns, &user->lanes->in_pass);
}

void order_begin(struct sched *sched)
{
    if (sched->total_has_changed && (sched->lanes || sched->shelves || sched->config))
        owners_reshare(sched);
    sched->turns.rules = &user_rules;
    backlog_begin_pass(sched);
    for (struct lane *lane = sched->lanes; lane; lane = lane->hh.next) {
        xstrset(&lane->held_for, NULL);
        lane->cleared_for = 0;
        lane->is_put_off = false;
        order_enter(sched, lane);
    }
}

struct lane *order_next(const struct sched *sched)
{
    struct heap_item *first = sched->turns.count ? sched->turns.items[0] : NULL;
    return first ? user_first(first) : NULL;
}
