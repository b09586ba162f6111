/* What a job's tasks and actors are doing, and which process runs each. */
#include <stdio.h>
#include <stdlib.h>

#include "core/head/engine/embedded/drivers_private.h"
#include "core/model/state/task_record.h"
#include "core/model/verdict/work.h"

struct survey {
    struct drivers *drivers;
    struct job_work *work;
};

/* The text is that of the first to be found, or of the first that can never be placed. Frees both
 * `who` and `why`. */
static void add_waiting(struct job_work *work, int64_t count, struct buf *who, struct why *why)
{
    bool is_hopeless = why_is(why, "infeasible");
    work->waiting.count += count;
    if (why->text && (!work->waiting.text || (is_hopeless && !work->waiting.is_hopeless))) {
        if (count > 1)
            buf_printf(who, ", like %" PRId64 " more,", count - 1);
        free(work->waiting.text);
        work->waiting.text = xasprintf("%s cannot be placed: %s", buf_text(who), why->text);
        work->waiting.is_hopeless = is_hopeless;
    }
    buf_free(who);
    why_clear(why);
}

static void add_ready(void *data, const struct task *task, int64_t count)
{
    const struct survey *survey = data;
    struct buf who = {0};
    struct why why = {0};
    task_describe(&who, task);
    tables_task_why(survey->drivers, task, &why);
    add_waiting(survey->work, count, &who, &why);
}

static void add_unplaced(const struct survey *survey, const struct scope *scope)
{
    const struct graph *graph = survey->drivers->graph;
    struct buf who = {0};
    struct why why = {0};
    for (const struct actor *actor = graph_actors(graph); actor; actor = actor->resident.hh.next) {
        if (actor->resident.scope != scope || actor->state != ACTOR_PENDING)
            continue;
        actor_describe(&who, actor);
        tables_actor_why(survey->drivers, actor, &why);
        add_waiting(survey->work, 1, &who, &why);
    }
    for (const struct group *group = graph_groups(graph); group; group = group->resident.hh.next) {
        if (group->resident.scope != scope || group->is_placed)
            continue;
        group_describe(&who, group);
        tables_group_why(survey->drivers, group, &why);
        add_waiting(survey->work, 1, &who, &why);
    }
}

void drivers_job_work(struct engine *engine, const struct job *job, struct job_work *work)
{
    struct survey survey = {drivers_of(engine), work};
    const struct scope *scope = job->owner ? scope_find(job->owner) : NULL;
    task_record_fill_work(job->progress->tasks, work);
    if (!scope)
        return;
    for (const struct assignment *each = scope->assignments; each; each = each->next) {
        work->actors += each->actor != NULL;
        work->running += each->tasks && !assignment_is_blocked(each);
    }
    scope_each_ready(scope, 0, add_ready, &survey);
    if (scope->residents > work->actors)
        add_unplaced(&survey, scope);
}

int drivers_find_worker(struct engine *engine, const char *word, struct engine_worker *found,
                        struct error *error)
{
    const struct drivers *drivers = drivers_of(engine);
    const struct actor *actor = (struct actor *)tables_find_resident(drivers->graph, true, word);
    uint64_t id = actor ? 0 : task_parse_label(word);
    const struct task *task = id ? task_find(drivers->graph, id) : NULL;
    if (!actor && !task)
        return 0;
    bool is_running = task && task->state == TASK_STARTED && task->assignment->tasks == task;
    const struct assignment *assignment = actor        ? actor->assignment
                                          : is_running ? task->assignment
                                                       : NULL;
    const struct worker *worker = assignment ? assignment->data : NULL;
    struct buf title = {0};
    if (actor)
        actor_describe(&title, actor);
    else
        task_describe(&title, task);
    snprintf(found->title, sizeof found->title, "%s", buf_text(&title));
    buf_free(&title);
    if (!worker || !worker->unit)
        return error_set(error, "%s has no process now; `raytop why %s` says why", found->title,
                         word);
    found->job = worker->pool ? worker_pool_job(worker->pool) : NULL;
    found->node = worker->node;
    found->unit = unit_id(worker->unit);
    return 1;
}
