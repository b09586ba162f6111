/* Tasks that lack only resources. The scheduler sees one entry for each queue, with a count. */
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "core/model/scheduler/graph_private.h"

static void on_grant(void *data, struct sched_grant *grant)
{
    struct task_queue *queue = data;
    assignment_start(queue->tasks, grant, false);
}

static struct task_queue *queue_new(struct scope *scope, const struct task_queue_key *key)
{
    struct task_queue *queue = xcalloc(1, sizeof *queue);
    queue->key = *key;
    queue->scope = scope;
    queue->batch = 1;
    queue->work = sched_work_add(scope->owner, &(struct sched_request){
                                                   .kind = SCHED_TASK,
                                                   .shape = key->shape->need.amounts,
                                                   .on_grant = on_grant,
                                                   .data = queue,
                                               });
    queue->work->is_nested = key->depth > 0;
    if (key->group) {
        work_extra(queue->work)->group = group_find(scope->graph, key->group)->resident.work;
        work_extra(queue->work)->bundle = key->bundle;
    }
    HASH_ADD(hh, scope->queues, key, sizeof *key, queue);
    return queue;
}

struct task_queue *ready_for(const struct task *task, bool create)
{
    struct scope *scope = task->parent->scope;
    struct sched *sched = scope->graph->sched;
    struct task_queue_key key;
    memset(&key, 0, sizeof key);
    key.shape = shape_get(sched, &task->spec->resources);
    key.group = task->spec->group;
    key.bundle = task->spec->bundle;
    key.depth = task->depth;
    struct task_queue *queue;
    HASH_FIND(hh, scope->queues, &key, sizeof key, queue);
    if (!queue && create)
        queue = queue_new(scope, &key);
    shape_put(sched, key.shape);
    return queue;
}

void ready_free(struct task_queue *queue)
{
    HASH_DEL(queue->scope->queues, queue);
    sched_work_remove(queue->work);
    free(queue);
}

/* A task comes back near the front, or is new. One whose arguments came late goes last. */
static void insert_by_age(struct task **list, struct task *task)
{
    enum { MOST_STEPS = 1024 };
    struct task *after = *list && task->age < (*list)->prev->age ? *list : NULL;
    for (int steps = 0; after && after->age < task->age; steps++)
        after = steps < MOST_STEPS ? after->next : NULL;
    if (after)
        DL_PREPEND_ELEM(*list, after, task);
    else
        DL_APPEND(*list, task);
}

void ready_note_awaited(struct task *task)
{
    DL_APPEND2(task->queue->awaited, task, awaited_prev, awaited_next);
}

void ready_insert(struct task_queue *queue, struct task *task)
{
    task->state = TASK_READY;
    task->queue = queue;
    insert_by_age(&queue->tasks, task);
    if (task->is_awaited)
        ready_note_awaited(task);
    if (queue->tasks == task)
        work_set_age(queue->work, task->age);
    sched_work_set_count(queue->work, ++queue->count);
}

void ready_take(struct task *task)
{
    struct task_queue *queue = task->queue;
    DL_DELETE(queue->tasks, task);
    if (task->is_awaited)
        DL_DELETE2(queue->awaited, task, awaited_prev, awaited_next);
    sched_work_set_count(queue->work, --queue->count);
    if (queue->tasks)
        work_set_age(queue->work, queue->tasks->age);
}

void scope_each_ready(const struct scope *scope, int64_t most,
                      void (*visit)(void *data, const struct task *task, int64_t rest), void *data)
{
    for (const struct task_queue *queue = scope->queues; queue; queue = queue->hh.next) {
        const struct task *task = queue->tasks;
        for (int64_t i = 0; task && i < most; i++, task = task->next)
            visit(data, task, 0);
        if (task)
            visit(data, task, queue->count - most);
    }
}
