/* Actors: one process each, and calls that reach it in the order in which each caller made them. */
#include <stdlib.h>
#include <utlist.h>

#include "core/model/scheduler/graph_private.h"

static struct graph *graph_of(const struct actor *actor)
{
    return actor->resident.scope->graph;
}

static void set_state(struct actor *actor, enum actor_state state)
{
    struct graph *graph = graph_of(actor);
    actor->state = state;
    actor->resident.scope->progress++;
    graph->handlers->on_actor_changed(graph->data, actor);
}

static void on_grant(void *data, struct sched_grant *grant)
{
    struct actor *actor = data;
    struct graph *graph = graph_of(actor);
    actor->assignment = assignment_new(actor->resident.scope, grant);
    actor->assignment->actor = actor;
    actor->resident.started_ms = actor->resident.used_ms = grant->started_ms;
    set_state(actor, ACTOR_STARTING);
    graph->handlers->on_assigned(graph->data, actor->assignment);
}

struct actor *actor_create(const struct resident_request *request, struct task_spec *spec,
                           struct bytes arguments, int max_restarts)
{
    struct graph *graph = request->scope->graph;
    struct actor *actor = xcalloc(1, sizeof *actor);
    resident_add(&graph->actors, &actor->resident, request);
    actor->spec = task_spec_hold(spec);
    actor->max_restarts = max_restarts;
    buf_add(&actor->arguments, arguments.data, arguments.length);
    scope_add_bytes(request->scope, (int64_t)arguments.length);
    struct sched_work *work = sched_work_add(request->scope->owner, &(struct sched_request){
                                                                        .kind = SCHED_ACTOR,
                                                                        .shape = spec->resources,
                                                                        .on_grant = on_grant,
                                                                        .data = actor,
                                                                    });
    if (spec->group) {
        work_extra(work)->group = group_find(graph, spec->group)->resident.work;
        work_extra(work)->bundle = spec->bundle;
    }
    actor->resident.work = work;
    sched_work_set_count(work, 1);
    set_state(actor, ACTOR_PENDING);
    return actor;
}

static void offer_calls(struct actor *actor)
{
    if (actor->state == ACTOR_ALIVE && actor->calls)
        graph_of(actor)->handlers->on_call(graph_of(actor)->data, actor);
}

void actor_started(struct actor *actor)
{
    if (actor->state != ACTOR_STARTING)
        return;
    set_state(actor, ACTOR_ALIVE);
    offer_calls(actor);
}

struct task *actor_take_call(struct actor *actor)
{
    struct task *call = actor->state == ACTOR_ALIVE ? actor->calls : NULL;
    if (call)
        assignment_take(actor->assignment, call);
    return call;
}

void actor_add_call(struct actor *actor, struct task *call)
{
    struct line *line;
    HASH_FIND_PTR(actor->lines, &call->parent, line);
    call->actor = actor;
    actor->call_count++;
    if (!line && !call->inputs_missing) {
        call->state = TASK_READY;
        DL_APPEND(actor->calls, call);
        offer_calls(actor);
        return;
    }
    if (!line) {
        line = xcalloc(1, sizeof *line);
        line->key = call->parent;
        HASH_ADD_PTR(actor->lines, key, line);
    }
    call->state = call->inputs_missing ? TASK_UNREADY : TASK_HELD;
    call->line = line;
    DL_APPEND(line->calls, call);
    task_mark_awaited(call); /* later calls wait for its arguments too */
}

void actor_advance(struct actor *actor, struct line *line)
{
    for (struct task *call; (call = line->calls) && call->state == TASK_HELD;) {
        DL_DELETE(line->calls, call);
        call->state = TASK_READY;
        DL_APPEND(actor->calls, call);
    }
    if (!line->calls) {
        HASH_DEL(actor->lines, line);
        free(line);
    }
    offer_calls(actor);
}

/* A later caller may have the same address, and its calls must not queue behind these. */
void actor_orphan_line(struct actor *actor, struct line *line)
{
    if (line->key == line)
        return;
    HASH_DEL(actor->lines, line);
    line->key = line;
    HASH_ADD_PTR(actor->lines, key, line);
}

void actor_each_call(const struct actor *actor, int64_t most,
                     void (*visit)(void *data, const struct task *task, int64_t rest), void *data)
{
    const struct task *call = actor->calls;
    const struct line *line = actor->lines;
    for (int64_t seen = 0; seen <= most && (call || line); seen++, call = call->next) {
        if (!call) {
            call = line->calls;
            line = line->hh.next;
        }
        visit(data, call, seen < most ? 0 : actor->call_count - most);
    }
}

static void fail_calls(struct actor *actor)
{
    struct graph *graph = graph_of(actor);
    char *text = xasprintf("has no result: its actor %s", actor->resident.end.text);
    struct result result = {.outcome = OUTCOME_GONE, .text = text, .exit_code = 1};
    for (struct task *call = actor->assignment ? actor->assignment->tasks : NULL; call;
         call = call->next)
        task_settle(call, &result);
    while (actor->calls || actor->lines)
        task_fail(actor->calls ? actor->calls : actor->lines->calls, OUTCOME_GONE, text);
    free(text);
    value_tell(graph);
}

void actor_end(struct actor *actor, const char *code, const char *reason)
{
    struct resident *resident = &actor->resident;
    if (actor->state == ACTOR_DEAD)
        return;
    resident_end(&graph_of(actor)->actors, resident, code, reason);
    sched_work_remove(resident->work);
    resident->work = NULL;
    set_state(actor, ACTOR_DEAD);
    scope_add_bytes(resident->scope, -(int64_t)actor->arguments.length);
    buf_free(&actor->arguments);
    fail_calls(actor);
    if (actor->assignment)
        assignment_stop(actor->assignment);
    else
        resident_let_go(resident);
}

void actor_assignment_ended(struct actor *actor, const char *reason)
{
    if (actor->state != ACTOR_DEAD)
        xstrset(&actor->crash, reason);
    if (actor->state == ACTOR_DEAD) {
        resident_let_go(&actor->resident);
    } else if (actor->max_restarts == GRAPH_FOREVER || actor->restarts < actor->max_restarts) {
        actor->restarts += actor->restarts < INT32_MAX;
        sched_work_set_count(actor->resident.work, 1);
        set_state(actor, ACTOR_PENDING);
    } else {
        char *text = actor->restarts ? xasprintf("%s, after %d restart%s", reason, actor->restarts,
                                                 text_plural(actor->restarts))
                                     : xstrdup(reason);
        actor_end(actor, "crashed", text);
        free(text);
    }
}

void actor_resume(struct actor *actor, int restarts, const char *crash)
{
    actor->restarts = restarts;
    if (crash)
        actor_assignment_ended(actor, crash);
}

void actor_free(struct actor *actor)
{
    task_spec_release(actor->spec);
    free(actor->crash);
    free(actor);
}

struct actor *actor_find(const struct graph *graph, uint64_t id)
{
    return (struct actor *)resident_find(&graph->actors, id);
}

struct actor *actor_named(const struct graph *graph, const char *name)
{
    return (struct actor *)resident_named(&graph->actors, name);
}

struct actor *graph_actors(const struct graph *graph)
{
    return (struct actor *)graph->actors.by_id;
}
