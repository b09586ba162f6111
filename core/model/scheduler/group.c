/* Placement groups. Their bundles are granted together, and each then acts as a small node for the
 * work that names the group. Bundles lost with a node are placed again, together. */
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "core/model/scheduler/graph_private.h"

static void announce(struct group *group)
{
    struct graph *graph = group->resident.scope->graph;
    group->resident.scope->progress++;
    graph->handlers->on_group_changed(graph->data, group);
}

static void on_grant(void *data, struct sched_grant *grant)
{
    struct group *group = data;
    struct sched_work *work = group->resident.work;
    grant->group = group;
    grant->bundle = bundle_new(grant);
    work->extra->bundles[work->extra->missing[group->arrived++]].node = grant->bundle;
    if (group->arrived < work->extra->missing_count)
        return;
    group->arrived = work_extra(work)->missing_count = 0;
    group->is_placed = true;
    group->resident.started_ms = group->resident.used_ms = grant->started_ms;
    wait_finish_group(group->resident.scope->graph, group);
    announce(group);
}

struct group *group_create(const struct resident_request *request, const struct resources *bundles,
                           size_t count, enum sched_strategy strategy)
{
    struct graph *graph = request->scope->graph;
    struct group *group = xcalloc(1, sizeof *group);
    resident_add(&graph->groups, &group->resident, request);
    group->strategy = strategy;
    group->bundle_count = count;
    group->bundles = memcpy(xcalloc(count, sizeof *bundles), bundles, count * sizeof *bundles);
    scope_add_bytes(request->scope, (int64_t)(count * sizeof *bundles));

    struct sched_request whole = {
        .kind = SCHED_GROUP, .together = true, .on_grant = on_grant, .data = group};
    for (size_t i = 0; i < count; i++)
        resources_add(&whole.shape, &bundles[i], 1);
    struct sched_work *work = sched_work_add(request->scope->owner, &whole);
    struct work_extra *extra = work_extra(work);
    extra->strategy = strategy;
    extra->bundle_count = extra->missing_count = count;
    extra->bundles = xcalloc(count, sizeof *extra->bundles);
    extra->missing = xcalloc(count, sizeof *extra->missing);
    for (size_t i = 0; i < count; i++) {
        extra->bundles[i].shape = shape_get(graph->sched, &bundles[i]);
        extra->missing[i] = i;
    }
    group->resident.work = work;
    sched_work_set_count(work, 1);
    announce(group);
    return group;
}

static void release_bundle(struct sched_work *work, size_t index)
{
    struct sched_node *bundle = work->extra->bundles[index].node;
    work->extra->bundles[index].node = NULL;
    work->extra->missing[work_extra(work)->missing_count++] = index;
    sched_grant_release(bundle->bundle_of);
    free(bundle);
}

void group_tidy(struct group *group)
{
    struct resident *resident = &group->resident;
    struct sched_work *work = resident->work;
    resident->used_ms = resident->scope->graph->sched->now_ms;
    if (!resident->end.text)
        return;
    for (size_t i = 0; i < work->extra->bundle_count; i++)
        if (work->extra->bundles[i].node && !work->extra->bundles[i].node->grants)
            release_bundle(work, i);
    if (work->extra->missing_count < work->extra->bundle_count)
        return;
    sched_work_remove(work);
    resident->work = NULL;
    scope_add_bytes(resident->scope, -(int64_t)(group->bundle_count * sizeof *group->bundles));
    resident_let_go(resident);
}

void group_bundle_lost(struct sched_grant *grant)
{
    struct group *group = grant->group;
    struct sched_work *work = group->resident.work;
    size_t index = 0;
    while (work->extra->bundles[index].node != grant->bundle)
        index++;
    release_bundle(work, index);
    group->is_placed = false;
    sched_work_set_count(work, 1);
    announce(group);
}

static void fail_queued(struct graph *graph, uint64_t group, const char *text)
{
    /* Failures spread only afterwards, lest they free a scope that is being walked. */
    bool was_telling = graph->is_telling;
    graph->is_telling = true;
    for (struct scope *scope = graph->scopes; scope; scope = scope->next) {
        struct task_queue *queue, *next;
        HASH_ITER (hh, scope->queues, queue, next) {
            if (queue->key.group != group)
                continue;
            while (queue->tasks)
                task_fail(queue->tasks, OUTCOME_GONE, text);
            ready_free(queue);
        }
    }
    graph->is_telling = was_telling;
}

static void stop_running(const struct sched_node *bundle, const char *text)
{
    struct result result = {.outcome = OUTCOME_GONE, .text = text, .exit_code = 1};
    struct sched_grant *grant;
    DL_FOREACH (bundle->grants, grant) {
        for (struct task *task = grant->assignment->tasks; task; task = task->next)
            task_settle(task, &result);
        assignment_stop(grant->assignment);
    }
}

void group_end(struct group *group, const char *code, const char *reason)
{
    struct resident *resident = &group->resident;
    if (resident->end.text)
        return;
    struct graph *graph = resident->scope->graph;
    resident_end(&graph->groups, resident, code, reason);
    group->is_placed = false;
    sched_work_set_count(resident->work, 0);
    announce(group);

    char *text =
        xasprintf("ended with placement group g%" PRIu64 ", which %s", resident->id, reason);
    for (struct actor *actor = graph_actors(graph); actor; actor = actor->resident.hh.next)
        if (actor->spec->group == resident->id)
            actor_end(actor, code, text);
    fail_queued(graph, resident->id, text);
    for (size_t i = 0; i < group->bundle_count; i++)
        if (resident->work->extra->bundles[i].node)
            stop_running(resident->work->extra->bundles[i].node, text);
    free(text);
    wait_finish_group(graph, group);
    value_tell(graph);
    group_tidy(group);
}

struct sched_node *group_node(const struct group *group, size_t bundle)
{
    struct sched_node *node =
        group->resident.work ? group->resident.work->extra->bundles[bundle].node : NULL;
    return node ? ledger_machine(node) : NULL;
}

int64_t group_unused_since_ms(const struct group *group)
{
    const struct sched_work *work = group->resident.work;
    for (size_t i = 0; work && i < work->extra->bundle_count; i++)
        if (work->extra->bundles[i].node && work->extra->bundles[i].node->grants)
            return 0;
    return group->resident.used_ms;
}

int group_check(const struct graph *graph, const struct task_spec *spec, struct error *error)
{
    if (!spec->group)
        return 0;
    const struct group *group = group_find(graph, spec->group);
    if (!group || group->resident.end.text)
        return error_set(error, "placement group g%" PRIu64 " %s", spec->group,
                         group ? group->resident.end.text : "is not known, or ended long ago");
    if (spec->bundle >= (int)group->bundle_count)
        return error_set(error, "placement group g%" PRIu64 " has no bundle %d; they are 0 to %zu",
                         spec->group, spec->bundle, group->bundle_count - 1);
    size_t end = spec->bundle < 0 ? group->bundle_count : (size_t)spec->bundle + 1;
    for (size_t i = spec->bundle < 0 ? 0 : (size_t)spec->bundle; i < end; i++)
        if (resources_fit(&spec->resources, &group->bundles[i]))
            return 0;
    struct buf need = {0};
    resources_describe(&need, &spec->resources);
    error_format(error, ERROR_FAILED, "it needs %s, and %s of placement group g%" PRIu64 " has %s",
                 buf_text(&need), spec->bundle < 0 ? "no bundle" : "that bundle", spec->group,
                 spec->bundle < 0 ? "that" : "less");
    buf_free(&need);
    return -1;
}

void group_free(struct group *group)
{
    free(group->bundles);
    free(group);
}

struct group *group_find(const struct graph *graph, uint64_t id)
{
    return (struct group *)resident_find(&graph->groups, id);
}

struct group *group_named(const struct graph *graph, const char *name)
{
    return (struct group *)resident_named(&graph->groups, name);
}

struct group *graph_groups(const struct graph *graph)
{
    return (struct group *)graph->groups.by_id;
}
