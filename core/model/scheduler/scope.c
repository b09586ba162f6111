/* Ownership: the graph, its scopes and callers, and what goes when each of them does. A scope is
 * freed, with its owner, when it has ended and the last thing that refers to it is gone. */
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "core/model/scheduler/graph_private.h"

struct graph *graph_new(struct sched *sched, const struct graph_handlers *handlers, void *data)
{
    struct graph *graph = xmalloc(sizeof *graph);
    *graph = (struct graph){.sched = sched, .handlers = handlers, .data = data};
    sched->graph = graph;
    return graph;
}

void graph_set_time(struct graph *graph, int64_t now_ms)
{
    graph->sched->now_ms = now_ms;
}

int64_t graph_bytes(const struct graph *graph)
{
    return graph->bytes;
}

struct scope *graph_scopes(const struct graph *graph)
{
    return graph->scopes;
}

struct scope *scope_of(struct graph *graph, struct sched_owner *owner, const char *job)
{
    if (owner->extra->scope)
        return owner->extra->scope;
    struct scope *scope = xmalloc(sizeof *scope);
    *scope = (struct scope){.graph = graph,
                            .owner = owner,
                            .job = xstrdup(job),
                            .name = xstrdup(owner->name),
                            .references = 1,
                            .default_caller = {.scope = scope}};
    owner_extra(owner)->scope = scope;
    DL_APPEND(graph->scopes, scope);
    return scope;
}

struct scope *scope_find(const struct sched_owner *owner)
{
    return owner->extra->scope;
}

struct scope *scope_new_detached(struct graph *graph, const char *job, const char *user,
                                 int priority, uint64_t order)
{
    char *name = xasprintf("job %s", job);
    struct scope *scope =
        scope_of(graph, sched_owner_add(graph->sched, name, user, priority, order), job);
    scope->owner->name = scope->name;
    scope->is_detached = true;
    free(name);
    return scope;
}

void scope_hold(struct scope *scope)
{
    scope->references++;
}

void scope_release(struct scope *scope)
{
    if (--scope->references)
        return;
    struct graph *graph = scope->graph;
    graph->handlers->on_scope_freed(graph->data, scope);
    struct task_queue *queue, *next;
    HASH_ITER (hh, scope->queues, queue, next)
        ready_free(queue);
    owner_extra(scope->owner)->scope = NULL;
    if (scope->owner->is_removed)
        owner_free(scope->owner);
    DL_DELETE(graph->scopes, scope);
    free(scope->job);
    free(scope->name);
    free(scope);
}

void scope_add_bytes(struct scope *scope, int64_t bytes)
{
    scope->bytes += bytes;
    scope->graph->bytes += bytes;
}

bool scope_is_working(const struct scope *scope)
{
    for (const struct assignment *assignment = scope->assignments; assignment;
         assignment = assignment->next)
        if (assignment->tasks && !assignment_is_blocked(assignment))
            return true;
    return false;
}

/* Those of the scope, or with a `creator`, only those that it made. */
static void end_residents(struct scope *scope, const struct caller *creator, const char *reason)
{
    char *text = xasprintf("ended because %s", reason);
    for (struct actor *actor = graph_actors(scope->graph); actor; actor = actor->resident.hh.next)
        if (actor->resident.scope == scope && (!creator || actor->resident.creator == creator))
            actor_end(actor, "owner", text);
    for (struct group *group = graph_groups(scope->graph); group; group = group->resident.hh.next)
        if (group->resident.scope == scope && (!creator || group->resident.creator == creator))
            group_end(group, "owner", text);
    free(text);
}

void scope_cancel(struct scope *scope, const char *reason)
{
    task_cancel_children(&scope->default_caller, reason);
    struct caller *caller;
    DL_FOREACH (scope->callers, caller)
        task_cancel_children(caller, reason);
    struct assignment *assignment;
    DL_FOREACH (scope->assignments, assignment)
        task_cancel_children(&assignment->caller, reason);
    end_residents(scope, NULL, reason);
}

void scope_end(struct scope *scope)
{
    if (scope->has_ended)
        return;
    scope->has_ended = true;
    if (scope->owner->is_removed)
        scope->owner->name = scope->name;
    char *reason = scope->is_detached ? xstrdup("the detached actor that it came from ended")
                                      : xasprintf("%s ended", scope->name);
    scope_cancel(scope, reason);
    while (scope->default_caller.values)
        value_release(scope->default_caller.values);
    free(reason);
    scope_release(scope);
}

struct caller *caller_new(struct scope *scope, bool is_driver)
{
    struct caller *caller = xmalloc(sizeof *caller);
    *caller = (struct caller){.scope = scope, .is_driver = is_driver};
    DL_APPEND(scope->callers, caller);
    scope_hold(scope);
    return caller;
}

void caller_clear(struct caller *caller)
{
    struct caller *default_caller = &caller->scope->default_caller;
    while (caller->values)
        value_release(caller->values);
    for (struct task *task = caller->children; task; task = task->sibling_next) {
        task->parent = default_caller;
        if (task->actor && (task->state == TASK_UNREADY || task->state == TASK_HELD))
            actor_orphan_line(task->actor, task->line);
    }
    DL_CONCAT2(default_caller->children, caller->children, sibling_prev, sibling_next);
    caller->children = NULL;
}

void caller_cancel(struct caller *caller, const char *reason)
{
    task_cancel_children(caller, reason);
    end_residents(caller->scope, caller, reason);
}

void caller_free(struct caller *caller, const char *reason)
{
    struct scope *scope = caller->scope;
    caller_cancel(caller, reason);
    caller_clear(caller);
    DL_DELETE(scope->callers, caller);
    free(caller);
    scope_release(scope);
}

void resident_add(struct residents *residents, struct resident *resident,
                  const struct resident_request *request)
{
    struct scope *scope = request->scope;
    resident->id = request->id;
    resident->name = xstrdup(request->name);
    resident->job = xstrdup(scope->job);
    resident->scope = scope;
    resident->creator = request->creator;
    resident->is_detached = scope->is_detached && !scope->founder;

    if (resident->is_detached)
        scope->founder = resident;
    scope->residents++;
    scope_hold(scope);
    HASH_ADD(hh, residents->by_id, id, sizeof resident->id, resident);
    if (resident->name)
        HASH_ADD_KEYPTR(by_name, residents->by_name, resident->name, strlen(resident->name),
                        resident);
}

struct resident *resident_find(const struct residents *residents, uint64_t id)
{
    struct resident *resident;
    HASH_FIND(hh, residents->by_id, &id, sizeof id, resident);
    return resident;
}

struct resident *resident_named(const struct residents *residents, const char *name)
{
    struct resident *resident;
    HASH_FIND(by_name, residents->by_name, name, strlen(name), resident);
    return resident;
}

void resident_end(struct residents *residents, struct resident *resident, const char *code,
                  const char *reason)
{
    why_set(&resident->end, code, "%s", reason);
    resident->creator = NULL;
    resident->ended_ms = resident->scope->graph->sched->now_ms;
    residents->ended++;
    if (resident->name)
        HASH_DELETE(by_name, residents->by_name, resident);
}

void resident_let_go(struct resident *resident)
{
    struct scope *scope = resident->scope;
    resident->scope = NULL;
    scope->residents--;
    if (resident->is_detached)
        sched_owner_remove(scope->owner);
    scope_release(scope);
}

static void forget_ended(struct graph *graph, struct residents *residents, size_t kept)
{
    struct resident *resident, *next;
    HASH_ITER (hh, residents->by_id, resident, next) {
        if (residents->ended <= kept)
            break;
        if (resident->scope)
            continue;
        HASH_DELETE(hh, residents->by_id, resident);
        residents->ended--;
        why_clear(&resident->end);
        free(resident->name);
        free(resident->job);
        if (residents == &graph->actors)
            actor_free((struct actor *)resident);
        else
            group_free((struct group *)resident);
    }
}

bool graph_review(struct graph *graph)
{
    forget_ended(graph, &graph->actors, GRAPH_ENDED_KEPT);
    forget_ended(graph, &graph->groups, GRAPH_ENDED_KEPT);
    for (struct scope *scope = graph->scopes; scope; scope = scope->next) {
        struct task_queue *queue, *next;
        HASH_ITER (hh, scope->queues, queue, next)
            if (!queue->tasks)
                ready_free(queue);
    }
    stuck_review(graph);
    return graph->waking;
}

void graph_free(struct graph *graph)
{
    for (struct scope *scope = graph->scopes; scope; scope = scope->next)
        scope_hold(scope);
    for (struct scope *scope = graph->scopes; scope; scope = scope->next) {
        scope_end(scope);
        while (scope->assignments)
            assignment_lose(scope->assignments, "ended with the core");
    }
    struct scope *scope, *next;
    DL_FOREACH_SAFE (graph->scopes, scope, next)
        scope_release(scope);
    forget_ended(graph, &graph->actors, 0);
    forget_ended(graph, &graph->groups, 0);
    graph->sched->graph = NULL;
    free(graph->buckets);
    free(graph->news);
    free(graph);
}
