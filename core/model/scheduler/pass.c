/* One pass: each lane in turn starts its first work or is passed over. Then room is taken back for
 * blocked work, and last of all, preemptible work past its user's limit gets what is left. */
#include <assert.h>
#include <stdlib.h>

#include "core/model/scheduler/backlog.h"

enum { MAX_STARTS_KEPT = 16 };

struct pass {
    struct sched *sched;
    struct sched_work **blocked; /* in order; those before `reserved` have their reservation */
    size_t blocked_count, blocked_capacity, reserved;
    struct start {
        const struct sched_work *work;
        const struct shape *shape;
        uint64_t age;
        const struct sched_node *node;
    } starts[MAX_STARTS_KEPT];
    size_t start_count;
    bool has_put_off;
    enum round { ROUND_FIRST, ROUND_PUT_OFF, ROUND_PAST_LIMITS } round;
};

static void work_start(struct sched_work *work, struct sched_node *const *nodes)
{
    size_t count = work_copies(work);
    work_set_overtaken(work, false);
    if (work->extra->claim.since_ms || work->extra->claim.number)
        work_extra(work)->claim = (struct claim){0};
    sched_work_set_count(work, work->together ? 0 : work->count - 1);
    for (size_t i = 0; i < count; i++) {
        struct shape *shape = work_shape(work, i);
        assert(resources_fit(&shape->need.amounts, &nodes[i]->room.free));
        uint64_t gpus = place_gpus(work, nodes[i], &shape->need);
        work->on_grant(work->data, grant_new(work, shape, nodes[i], gpus));
    }
}

/* Fair share alone would let a stream of small work take each piece of room as it comes free. Only
 * the work of `user` counts, unless that is NULL. */
static bool was_overtaken(const struct pass *pass, const struct sched_work *work,
                          const struct user *user)
{
    const struct resources *need = &work_shape(work, 0)->need.amounts;
    for (size_t i = 0; i < pass->start_count; i++) {
        const struct start *start = &pass->starts[i];
        const struct sched_owner *other = start->work->owner;
        bool is_younger = other == work->owner
                              ? start->age > work->age
                              : other->order > work->owner->order || start->work->count > 0;
        bool is_smaller =
            work_copies(work) > 1 || !resources_fit(need, &start->shape->need.amounts);
        if (is_younger && is_smaller && other->priority == work->owner->priority &&
            (user ? other->user == user : resources_fit(need, &start->node->total)))
            return true;
    }
    return false;
}

static void pass_over(struct pass *pass, struct lane *lane)
{
    struct sched_work *work = lane_first(lane);
    order_skip(lane);
    if (backlog_pass_over(lane) || work->extra->group)
        return;
    if (was_overtaken(pass, work, NULL))
        work_set_overtaken(work, true);
    pass->blocked = xgrow(pass->blocked, pass->blocked_count, &pass->blocked_capacity,
                          sizeof(struct sched_work *));
    pass->blocked[pass->blocked_count++] = work;
}

/* It reserves no room, which it could not use. */
static void hold(struct pass *pass, struct lane *lane)
{
    struct sched_work *work = lane_first(lane);
    order_skip(lane);
    if (backlog_pass_over(lane))
        return;
    if (work->owner->is_preemptible)
        lane->is_put_off = pass->has_put_off = true;
    else if (work->kind == SCHED_JOB && limit_passed(work) &&
             was_overtaken(pass, work, work->owner->user))
        work_set_overtaken(work, true);
}

static void reserve_for_blocked(struct pass *pass)
{
    while (pass->reserved < pass->blocked_count)
        reserve_room(pass->blocked[pass->reserved++]);
}

static void note_start(struct pass *pass, const struct sched_work *work,
                       const struct sched_node *node)
{
    size_t at = 0;
    while (at < pass->start_count && pass->starts[at].shape != work->shape)
        at++;
    if (at == MAX_STARTS_KEPT || work->extra->group)
        return;
    pass->starts[at] = (struct start){work, work->shape, work->age, node};
    pass->start_count += at == pass->start_count;
}

static bool try_start(struct pass *pass, struct sched_work *work)
{
    if (!place_may_fit(work))
        return false;
    reserve_for_blocked(pass);
    struct sched_node *one, **nodes = &one;
    if (work_copies(work) > 1)
        nodes = xcalloc(work_copies(work), sizeof(struct sched_node *));
    bool fits = place_now(work, nodes);
    if (fits) {
        note_start(pass, work, nodes[0]);
        work_start(work, nodes);
    }
    if (nodes != &one)
        free(nodes);
    return fits;
}

/* A victim may be within its limit once the others have gone, and must not take back its room. */
static bool must_let_others_in(const struct sched_work *work)
{
    const struct sched *sched = work->owner->sched;
    return work->owner->is_preemptible && sched->cleared_in &&
           sched->cleared_in + 1 == sched->pass && !preempt_was_for(work);
}

static bool is_held_back(const struct sched_work *work, enum round round)
{
    return round != ROUND_PAST_LIMITS && (limit_passed(work) || limit_kept_for(work) ||
                                          (round == ROUND_FIRST && must_let_others_in(work)));
}

static bool might_start(void *data, const struct sched_work *probe, struct shape *floor)
{
    const struct pass *pass = data;
    return !work_is_at_job_limit(probe) && place_might_now(probe, floor) &&
           !is_held_back(probe, pass->round);
}

/* Returns the job that is next on the shelf, or NULL. */
static struct sched_work *next_on(struct pass *pass, struct shelf *shelf)
{
    if (!shelf->is_blocked)
        return shelf_first_possible(shelf);
    pass->has_put_off |= shelf->key.is_preemptible && shelf->work_count;
    if (shelf->is_spent || !shelf->work_count || !place_has_any(shelf->key.floor))
        return NULL;
    reserve_for_blocked(pass);
    struct sched_work *work = shelf_find(shelf, might_start, pass);
    shelf->is_spent = !work;
    return work;
}

/* Sees to it that nothing on the shelf has its turn before a lane of that shelf does. */
static void draw_from(struct pass *pass, struct shelf *shelf)
{
    if (pass->round != ROUND_FIRST && !shelf->key.is_preemptible)
        return;
    for (struct sched_work *work; (work = next_on(pass, shelf));) {
        struct lane *lane = shelf->next;
        if (lane && lane->in_pass.place && work_precedes(lane_first(lane), work))
            return;
        shelf->next = lane = work_take_from_shelf(work);
        if (lane->works.count == 1)
            order_enter(pass->sched, lane);
    }
}

/* A start moves all of its user's work back, so that of others may now be next on any shelf. */
static void draw_past(struct pass *pass, const struct user *user)
{
    for (const struct pile *pile = user->piles, *next; pile; pile = next) {
        next = pile->next;
        draw_from(pass, pile->shelf);
    }
    for (const struct lane *lane = user_lanes(user); lane && pass->sched->shelves;
         lane = lane->next)
        if (lane->shelf && lane->shelf->next == lane)
            draw_from(pass, lane->shelf);
}

/* Returns whether it started anything. */
static bool take_turn(struct pass *pass, struct lane *lane)
{
    struct sched_work *work = lane_first(lane);
    bool is_at_job_limit = work_is_at_job_limit(work);
    bool is_held = !is_at_job_limit && is_held_back(work, pass->round);
    if (!is_at_job_limit && !is_held && try_start(pass, work))
        return true;
    if (is_held) {
        hold(pass, lane);
    } else if (!is_at_job_limit && pass->round != ROUND_PAST_LIMITS) {
        pass_over(pass, lane);
    } else {
        order_skip(lane);
        backlog_pass_over(lane);
    }
    return false;
}

static void take_up_put_off(struct pass *pass)
{
    for (struct lane *lane = pass->sched->lanes; lane; lane = lane->hh.next) {
        if (!lane->is_put_off)
            continue;
        lane->is_put_off = false;
        order_enter(pass->sched, lane);
        if (lane->shelf) {
            lane->shelf->next = lane;
            lane->shelf->is_blocked = false;
        }
    }
    pass->has_put_off = false;
}

static void make_round(struct pass *pass, enum round round)
{
    struct sched *sched = pass->sched;
    pass->round = round;
    sched->is_past_limits = round == ROUND_PAST_LIMITS;
    if (round != ROUND_FIRST)
        take_up_put_off(pass);
    for (struct shelf *shelf = sched->shelves; shelf; shelf = shelf->hh.next) {
        shelf->is_spent = false;
        draw_from(pass, shelf);
    }
    for (struct lane *lane; (lane = order_next(sched));) {
        struct shelf *shelf = lane->shelf;
        const struct user *user = lane->key.user;
        if (take_turn(pass, lane))
            draw_past(pass, user);
        if (shelf)
            draw_from(pass, shelf);
    }
    backlog_end_round(sched);
    sched->is_past_limits = false;
}

/* Later work of the same user has started, and left it no room within the limit. */
static bool has_needless_reservation(const struct pass *pass)
{
    for (size_t i = 0; i < pass->reserved && pass->start_count; i++)
        if (limit_passed(pass->blocked[i]) || limit_kept_for(pass->blocked[i]))
            return true;
    return false;
}

/* Returns false if it has to be made again, which it does only after starting something. */
static bool make_pass(struct sched *sched)
{
    struct pass pass = {.sched = sched};
    sched->pass++;
    order_begin(sched);
    make_round(&pass, ROUND_FIRST);
    if (pass.has_put_off)
        make_round(&pass, ROUND_PUT_OFF);
    if (pass.blocked_count && preempt_may_help(sched)) {
        reserve_for_blocked(&pass);
        preempt_for(sched, pass.blocked, pass.blocked_count);
    }
    if (pass.has_put_off && !has_needless_reservation(&pass))
        make_round(&pass, ROUND_PAST_LIMITS);
    bool is_sound = !has_needless_reservation(&pass);
    free(pass.blocked);
    return is_sound;
}

void sched_pass(struct sched *sched, int64_t now_ms)
{
    sched->now_ms = now_ms;
    sched_age_use(sched, now_ms);
    if (sched->graph)
        lending_before_pass(sched->graph);
    while (!make_pass(sched))
        continue;
    if (sched->graph)
        lending_after_pass(sched->graph);
    users_charge(sched);
}
