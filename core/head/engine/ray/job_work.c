/* What a job's tasks and actors are doing, and which process runs one: for the verdicts. */
#include <stdlib.h>
#include <string.h>

#include "core/head/engine/ray/private.h"
#include "core/head/server/task_rows.h"
#include "core/model/state/task_record.h"
#include "core/model/verdict/work.h"
#include "lib/text.h"

enum { MAX_SHAPES_EXPLAINED = 16, SHORT_ID_LENGTH = 12 };

struct waiting {
    const struct ray *ray;
    int64_t count;
    char *who; /* the first, or the first that is hopeless */
    struct why why;
    struct {
        const struct ray_shape *shape;
        const json_t *selector;
    } explained[MAX_SHAPES_EXPLAINED];
    size_t explained_count;
};

static bool is_explained(const struct waiting *waiting, const struct ray_shape *shape,
                         const json_t *selector)
{
    for (size_t i = 0; i < waiting->explained_count; i++) {
        const json_t *other = waiting->explained[i].selector;
        if (resources_equal(&waiting->explained[i].shape->resources, &shape->resources) &&
            (other == selector || json_equal(other, selector)))
            return true;
    }
    return waiting->explained_count == MAX_SHAPES_EXPLAINED;
}

static void offer(struct waiting *waiting, const char *kind, const char *name, struct why *why)
{
    if (!waiting->who || (why_is(why, "infeasible") && !why_is(&waiting->why, "infeasible"))) {
        free(waiting->who);
        waiting->who = xasprintf("%s %.*s", kind, RECORD_MAX_NAME_BYTES, name);
        why_copy(&waiting->why, why);
    }
    why_clear(why);
}

static void add_waiter(struct waiting *waiting, const char *kind, const char *name,
                       const struct ray_shape *shape, const json_t *selector)
{
    if (resources_empty(&shape->resources) && !selector) /* it waits only for a process */
        return;
    waiting->count++;
    if (is_explained(waiting, shape, selector))
        return;
    waiting->explained[waiting->explained_count].shape = shape;
    waiting->explained[waiting->explained_count++].selector = selector;
    struct why why = {0};
    ray_explain_wait(waiting->ray, shape, selector, false, &why);
    offer(waiting, kind, name, &why);
}

static void add_group(struct waiting *waiting, const struct ray_group *group)
{
    if (waiting->count++ >= MAX_SHAPES_EXPLAINED)
        return;
    struct ray_shape sum = ray_group_sum(group);
    struct why why = {0};
    ray_explain_wait(waiting->ray, &sum, NULL, true, &why);
    char *name = xstrndup(*group->name ? group->name : group->id,
                          *group->name ? RECORD_MAX_NAME_BYTES : SHORT_ID_LENGTH);
    offer(waiting, "placement group", name, &why);
    free(name);
}

static void find_waiting(struct waiting *waiting, const struct job *job)
{
    const struct ray *ray = waiting->ray;
    RAY_EACH (ray_group, group, ray_cache_list(&ray->cache, FEED_GROUPS))
        if (!text_equal(group->state, "CREATED") && ray_find_job(ray, group->job) == job)
            add_group(waiting, group);
    RAY_EACH (ray_actor, actor, ray_cache_list(&ray->cache, FEED_ACTORS))
        if (text_equal(actor->state, "PENDING_CREATION") && !*actor->node &&
            ray_find_job(ray, actor->job) == job)
            add_waiter(waiting, "actor", actor->class_name, &actor->shape, actor->selector);
    RAY_EACH (ray_task, task, ray_cache_list(&ray->cache, FEED_WAITING))
        if (!*task->actor && ray_find_job(ray, task->job) == job)
            add_waiter(waiting, "task", task->function, &task->shape, task->selector);
}

/* Short tasks are rarely caught running. While they are known to finish, a line of them is no sign
 * that the job is held up. */
static void fill_waiting(const struct ray *ray, const struct job *job, struct job_work *work)
{
    struct waiting waiting = {.ray = ray};
    find_waiting(&waiting, job);
    bool is_hopeless = why_is(&waiting.why, "infeasible");
    bool moves_on = job->progress->tasks &&
                    job->progress->tasks->progress_ms == job->progress->tasks->counted_ms;
    if (waiting.who && (is_hopeless || !moves_on)) {
        struct buf text = {0};
        buf_printf(&text, "%s %s", waiting.who, waiting.why.text);
        if (waiting.count > 1)
            buf_printf(&text, "; %" PRId64 " more wait%s", waiting.count - 1,
                       waiting.count == 2 ? "s" : "");
        work->waiting.count = waiting.count;
        work->waiting.text = buf_take(&text);
        work->waiting.is_hopeless = is_hopeless;
    }
    free(waiting.who);
    why_clear(&waiting.why);
}

void ray_job_work(struct engine *engine, const struct job *job, struct job_work *work)
{
    const struct ray *ray = ray_of(engine);
    task_record_fill_work(job->progress->tasks, work);
    if (job_has_ended(job))
        return;
    work->is_unknown = !ray_knows_holders(ray);
    work->listed_ms = ray->cache.feeds[FEED_RUNNING].read_ms;
    RAY_EACH (ray_task, task, ray_cache_list(&ray->cache, FEED_RUNNING))
        work->running += ray_find_job(ray, task->job) == job;
    RAY_EACH (ray_actor, actor, ray_cache_list(&ray->cache, FEED_ACTORS))
        work->actors += !*actor->supervises && text_equal(actor->state, "ALIVE") &&
                        ray_find_job(ray, actor->job) == job;
    fill_waiting(ray, job, work);
}

struct match {
    const char *kind, *name, *id, *job, *node;
    int64_t pid;
};

static size_t match_workers(const struct ray *ray, const char *word, struct match *match)
{
    size_t count = 0;
    RAY_EACH (ray_actor, actor, ray_cache_list(&ray->cache, FEED_ACTORS)) {
        if (!ray_id_starts_with(actor->id, word) && !text_equal(actor->name, word))
            continue;
        *match = (struct match){"actor",    actor->class_name, actor->id,
                                actor->job, actor->node,       actor->pid};
        count++;
    }
    for (enum feed_kind kind = FEED_RUNNING; kind <= FEED_WAITING && !count; kind++) {
        RAY_EACH (ray_task, task, ray_cache_list(&ray->cache, kind)) {
            if (!ray_id_starts_with(task->id, word))
                continue;
            *match = (struct match){"task", task->name, task->id, task->job, task->node, task->pid};
            count++;
        }
    }
    return count;
}

int ray_find_worker(struct engine *engine, const char *word, struct engine_worker *worker,
                    struct error *error)
{
    struct ray *ray = ray_of(engine);
    struct match match;
    size_t count = *word ? match_workers(ray, word, &match) : 0;
    if (!count && task_rows_find(ray->core, word).incident)
        return error_set(error, "%s has ended; `raytop why %s` says how", word, word);
    if (!count)
        return 0;
    if (count > 1)
        return error_set(error, "several tasks or actors match '%s'; give more of the id", word);
    *worker =
        (struct engine_worker){.job = ray_find_job(ray, match.job),
                               .node = ray_find_node(ray, match.node),
                               .pid = match.pid > 0 && match.pid <= INT32_MAX ? (int)match.pid : 0};
    snprintf(worker->title, sizeof worker->title, "%s %.80s (%.*s)", match.kind, match.name,
             SHORT_ID_LENGTH, match.id);
    if (!worker->node || !worker->pid)
        return error_set(error, "%s has no process at present; `raytop why %s` says why",
                         worker->title, word);
    return 1;
}
