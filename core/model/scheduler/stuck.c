/* Waits that can never end. A scope is stalled if every process in it waits without a timeout, and
 * nothing of its own could start even if all but the stalled scopes let go of what they hold. */
#include <stdlib.h>
#include <utlist.h>

#include "core/model/scheduler/graph_private.h"

enum { MAX_NAMED_HOLDERS = 4 };

static bool waits_without_end(const struct sched_grant *grant)
{
    struct wait *wait;
    DL_FOREACH2 (grant->waits, wait, grant_next)
        if (wait->has_timeout)
            return false;
    return grant->waits;
}

static bool assignment_can_act(const struct assignment *assignment)
{
    bool is_idle =
        assignment->actor && assignment->actor->state == ACTOR_ALIVE && !assignment->tasks;
    return assignment->is_stopping || (!is_idle && !waits_without_end(assignment->grant));
}

static bool scope_can_act(const struct scope *scope)
{
    struct caller *caller;
    DL_FOREACH (scope->callers, caller)
        if (caller->is_driver && !caller->endless_waits)
            return true;
    struct assignment *assignment;
    DL_FOREACH (scope->assignments, assignment)
        if (assignment_can_act(assignment))
            return true;
    return scope->has_ended;
}

/* Returns whether anybody at all is still at work, and so might end something detached. */
static bool mark_blocked_scopes(struct graph *graph)
{
    bool is_anyone_active = false;
    for (struct scope *scope = graph->scopes; scope; scope = scope->next) {
        scope->is_stalled = scope->progress == scope->progress_seen && !scope_can_act(scope);
        scope->progress_seen = scope->progress;
    }
    for (struct wait *wait = graph->waking; wait; wait = wait->next)
        wait->caller->scope->is_stalled = false;
    for (struct sched_node *node = graph->sched->nodes; node; node = node->next)
        for (struct sched_grant *grant = node->grants; grant; grant = grant->next)
            if (grant->kind == SCHED_JOB && grant->owner->extra->scope && !waits_without_end(grant))
                grant->owner->extra->scope->is_stalled = false;
    for (struct scope *scope = graph->scopes; scope; scope = scope->next)
        is_anyone_active |= !scope->is_stalled;
    return is_anyone_active;
}

static bool is_held_for_good(const struct sched_grant *grant)
{
    return grant->owner->extra->scope && grant->owner->extra->scope->is_stalled &&
           grant->ends_ms == SCHED_NEVER;
}

/* Sets the node's trial room to the most that the work could ever have of it. */
static void imagine(struct sched_node *node, const struct sched_work *work)
{
    node->trial = node->room;
    int64_t cpus = resources_get(&node->total, node->sched->cpu);
    const struct task_queue *queue = work->kind == SCHED_TASK ? work->data : NULL;
    bool may_borrow = (queue && queue->awaited) || node->sched->lending == LENDING_ANYONE;
    struct sched_grant *grant;
    DL_FOREACH (node->grants, grant) {
        if (!is_held_for_good(grant))
            room_add(&node->trial, &grant->shape->need, grant->gpus, 1);
        else if (!may_borrow || grant->loan != LOAN_OPEN)
            cpus -= grant->shape->need.cpus;
    }
    resources_set(&node->trial.free, node->sched->cpu, cpus);
}

/* Ranks the machines or bundles that the work could go to, with imagined rooms. */
static struct ranking *imagine_places(const struct sched_work *work)
{
    struct sched *sched = work->owner->sched;
    struct ranking *ranking = &sched->scratch;
    ranking->count = 0;
    for (size_t i = 0; work->extra->group && i < work->extra->group->extra->bundle_count; i++) {
        struct sched_node *bundle = work->extra->group->extra->bundles[i].node;
        if (bundle && place_allows(work, bundle))
            ranking_add(ranking, bundle, 0);
    }
    for (struct sched_node *node = sched->nodes; node && !work->extra->group; node = node->next)
        ranking_add(ranking, node, 0);
    for (size_t i = 0; i < ranking->count; i++)
        imagine(ranking->items[i].node, work);
    return ranking;
}

static bool may_grow_for(const struct graph *graph, const struct sched_work *work)
{
    if (work->extra->bundles && work->extra->strategy == SCHED_STRICT_PACK)
        return graph->handlers->may_grow(graph->data, &work->shape->need.amounts);
    for (size_t i = 0; i < work_copies(work); i++)
        if ((!i || work_shape(work, i) != work_shape(work, i - 1)) &&
            graph->handlers->may_grow(graph->data, &work_shape(work, i)->need.amounts))
            return true;
    return false;
}

/* Whether its user's limit would have room once all that can end had ended. */
static bool could_be_within_limit(const struct sched_work *work)
{
    const struct resources *limit = &work->owner->user->rules->max;
    for (const struct resource *max = limit->items; max < limit->items + limit->count; max++) {
        int64_t left = max->amount, amount = work_amount(work, max->name);
        bool is_lent = work->kind == SCHED_TASK && max->name == work->owner->sched->cpu;
        for (const struct sched_owner *owner = work->owner->sched->holding; owner;
             owner = owner->next) {
            if (owner->user != work->owner->user ||
                (owner->is_preemptible && !work->owner->is_preemptible))
                continue;
            for (const struct sched_grant *grant = owner->extra->grants; grant;
                 grant = grant->owner_next)
                if (is_held_for_good(grant) &&
                    !(is_lent && grant->loan == LOAN_OPEN && !owner->is_preemptible))
                    left -= resources_get(&grant->shape->need.amounts, max->name);
        }
        if (amount && amount > left)
            return false;
    }
    return true;
}

static bool could_start(const struct graph *graph, const struct sched_work *work)
{
    if (work->extra->group && work->extra->group->count)
        work = work->extra->group;
    bool is_within_limit = work->extra->group || could_be_within_limit(work);
    if (!is_within_limit && !work->owner->is_preemptible)
        return false;
    if (!work->extra->group && is_within_limit && may_grow_for(graph, work))
        return true;
    struct sched_node **nodes = xcalloc(work_copies(work), sizeof(struct sched_node *));
    bool fits = place_in_trial(work, imagine_places(work), nodes);
    free(nodes);
    return fits;
}

/* What the wait's first unfinished task is waiting for, if that is resources. */
static const struct sched_work *obstacle(struct wait *wait, struct buf *name)
{
    if (wait->group) {
        group_describe(name, wait->group);
        return wait->group->resident.work;
    }
    const struct task *task = (*wait_skip_settled(&wait->open))->watch.value->producer;
    for (const struct task *before; (before = task_before(task));)
        task = before;
    if (task->actor) {
        actor_describe(name, task->actor);
        return task->actor->assignment ? NULL : task->actor->resident.work;
    }
    task_describe(name, task);
    return task->state == TASK_READY ? task->queue->work : NULL;
}

static bool clear_hopeful(struct graph *graph)
{
    bool has_cleared = false;
    for (struct scope *scope = graph->scopes; scope; scope = scope->next)
        for (struct sched_work *work = scope->owner->works; work && scope->is_stalled;
             work = work->next)
            if (work->count && could_start(graph, work)) {
                scope->is_stalled = false;
                has_cleared = true;
            }
    /* Calls to another scope's actor get on when that scope does. */
    for (struct actor *actor = graph_actors(graph); actor; actor = actor->resident.hh.next) {
        if (!actor->resident.scope || actor->resident.scope->is_stalled)
            continue;
        struct task *lists[] = {actor->calls, actor->assignment ? actor->assignment->tasks : NULL};
        for (size_t i = 0; i < ARRAY_COUNT(lists); i++)
            for (struct task *call = lists[i]; call; call = call->next) {
                has_cleared |= call->parent->scope->is_stalled;
                call->parent->scope->is_stalled = false;
            }
    }
    return has_cleared;
}

static bool is_in_the_way(const struct sched_grant *grant, const struct sched_work *work)
{
    const struct resources *need = &work_shape(work, 0)->need.amounts;
    const struct sched_node *node = grant->node;
    const char *scarce = resources_short(need, &node->trial.free);
    if (!scarce && need->count)
        scarce = work->shape->need.gpus ? node->sched->gpu : need->items[0].name;
    bool is_lent = scarce == node->sched->cpu && work->kind == SCHED_TASK && grant->waits;
    return scarce && !is_lent && is_held_for_good(grant) && resources_fit(need, &node->total) &&
           resources_has(&grant->shape->need.amounts, scarce);
}

static void describe_holders(struct buf *out, const struct sched_work *work)
{
    struct ranking *places = imagine_places(work);
    size_t count = 0;
    for (size_t i = 0; i < places->count; i++)
        for (struct sched_grant *grant = ranking_at(places, i)->grants; grant;
             grant = grant->next) {
            if (!is_in_the_way(grant, work) || count++ >= MAX_NAMED_HOLDERS)
                continue;
            buf_add_text(out, count > 1 ? "; " : ". It is held by ");
            grant_describe(out, grant);
            buf_add_text(out, grant->waits ? ", which is itself waiting" : "");
        }
    if (count > MAX_NAMED_HOLDERS)
        buf_printf(out, "; and %zu more", count - MAX_NAMED_HOLDERS);
    if (!work->extra->group)
        buf_add_text(out, ". No node with room for it can be added");
}

static void give_up(struct wait *wait, const char *name, const struct sched_work *work)
{
    struct buf text = {0};
    buf_printf(&text, "this wait can never end: %s ", name);
    if (work && work->extra->group && work->extra->group->count) {
        work = work->extra->group;
        buf_add_text(&text, "is in a placement group that ");
    }
    if (work) {
        struct why why = {0};
        sched_work_why(work, &why);
        buf_add_text(&text, why.text);
        if (!why_is(&why, "limit"))
            describe_holders(&text, work);
        why_clear(&why);
    } else {
        buf_add_text(&text, "is itself waiting, and the waits form a circle");
    }
    wait_finish(wait, text.data);
    buf_free(&text);
}

/* Only the innermost waits are given up, and of a circle only the last; their callers may then
 * fail, or make room. */
static void give_up_waits(struct graph *graph, bool in_circles)
{
    for (struct wait *wait = graph->waits ? graph->waits->prev : NULL, *before; wait;
         wait = before) {
        struct scope *scope = wait->caller->scope;
        before = wait == graph->waits ? NULL : wait->prev;
        if (!scope->is_stalled || (in_circles && graph->waking))
            continue;
        struct buf name = {0};
        const struct sched_work *work = obstacle(wait, &name);
        if (work || (in_circles && wait->caller->assignment)) {
            give_up(wait, name.data, work);
            scope->progress++;
        }
        buf_free(&name);
    }
}

static bool has_blocked_assignment(const struct scope *scope)
{
    for (const struct assignment *assignment = scope->assignments; assignment;
         assignment = assignment->next)
        if (assignment_is_blocked(assignment))
            return true;
    return false;
}

void stuck_review(struct graph *graph)
{
    bool is_anyone_active = mark_blocked_scopes(graph);
    if (!graph->waits)
        return;
    for (struct scope *scope = graph->scopes; scope && is_anyone_active; scope = scope->next)
        if (scope->is_detached && !has_blocked_assignment(scope))
            scope->is_stalled = false;
    while (clear_hopeful(graph))
        continue;
    give_up_waits(graph, false);
    give_up_waits(graph, true);
}
