/* TASKS, ACTORS and GROUPS, from the cache. */
#include <stdlib.h>

#include "core/head/engine/ray/private.h"
#include "core/head/server/task_rows.h"
#include "core/model/state/task_record.h"
#include "lib/clock.h"
#include "lib/text.h"

enum { MAX_TASK_ROWS = 1000 };

static json_t *new_row(const struct ray *ray, const char *id, const char *name, const char *ray_job,
                       const char *ray_node, const struct resources *resources)
{
    const struct job *job = ray_find_job(ray, ray_job);
    const struct node *node = ray_find_node(ray, ray_node);
    json_t *row = json_object();
    json_set_text(row, "id", id);
    json_set_text(row, "name", name && *name ? name : NULL);
    json_set_text(row, "job", job ? job->id : NULL);
    node_mention(row, node);
    json_set(row, "resources", resources_to_json(resources));
    json_set(row, "why", NULL);
    json_set(row, "started", NULL);
    return row;
}

static void set_why(json_t *row, struct why *why)
{
    json_set(row, "why", why_to_json(why, clock_now_ms()));
    why_clear(why);
}

void ray_explain_wait(const struct ray *ray, const struct ray_shape *shape, const json_t *selector,
                      bool is_group, struct why *why)
{
    struct buf text = {0};
    buf_add_text(&text, "waits for ");
    if (resources_empty(&shape->resources))
        buf_add_text(&text, "a worker");
    else
        resources_describe(&text, &shape->resources);
    if (shape->in_group)
        buf_add_text(&text, " in its placement group");
    if (shape->pin)
        buf_add_text(&text, " on one particular node");
    if (selector) {
        buf_add_text(&text, " on a node labelled ");
        json_write(&text, selector);
    }
    why_set(why, "resources", "%s", buf_text(&text));
    struct sched_demand work = {
        .shape = &shape->resources, .count = 1, .together = is_group, .selector = selector};
    if (!shape->in_group && !shape->pin)
        CORE_NOTIFY(ray->core, on_explain, &work, why);
    buf_free(&text);
}

static void explain_wait(const struct ray *ray, json_t *row, const struct ray_shape *shape,
                         const json_t *selector, bool is_group)
{
    struct why why = {0};
    ray_explain_wait(ray, shape, selector, is_group, &why);
    set_why(row, &why);
}

static json_t *task_row(const struct ray *ray, const struct ray_task *task)
{
    bool is_running = text_starts_with(task->state, "RUNNING");
    json_t *row = new_row(ray, task->id, task->name, task->job, task->node, &task->shape.resources);
    json_set_text(row, "state", is_running ? "running" : "pending");
    json_set_text(row, "actor", *task->actor ? task->actor : NULL);
    json_set_int(row, "attempt", task->attempt + INT64_C(1));
    json_set_time(row, "started", task->started_ms);
    if (!is_running)
        explain_wait(ray, row, &task->shape, task->selector, false);
    return row;
}

static void add_tasks(const struct ray *ray, json_t *rows, enum feed_kind kind,
                      const struct job *job, const char *id)
{
    const struct ray_list *list = ray_cache_list(&ray->cache, kind);
    int64_t unlisted = job || id ? 0 : list->matched - (int64_t)list->count;
    RAY_EACH (ray_task, task, list) {
        if ((job && ray_find_job(ray, task->job) != job) || (id && !text_starts_with(task->id, id)))
            continue;
        if (json_array_size(rows) < MAX_TASK_ROWS)
            json_array_append_new(rows, task_row(ray, task));
        else
            unlisted++;
    }
    if (unlisted > 0) {
        json_t *rest = new_row(ray, NULL, NULL, "", "", &(struct resources){0});
        json_set_text(rest, "state", kind == FEED_RUNNING ? "running" : "pending");
        json_set_int(rest, "count", unlisted);
        json_array_append_new(rows, rest);
    }
}

static bool is_readable(const struct ray *ray, struct request *request, enum feed_kind kind)
{
    struct error error;
    if (ray_check_feed(ray, kind, &error) == 0)
        return true;
    request_fail(request, &error);
    return false;
}

/* A request that narrows the listing is somebody's question, and is worth a census. The console's
 * polling is not. */
static void serve_when_fresh(struct ray *ray, struct request *request, bool needs_tasks,
                             void (*answer)(struct request *request))
{
    struct job *job;
    if (request_optional_job(request, &job) < 0)
        return;
    struct ray_need need = {.records = job || json_get_text(request->body, "state", NULL) ||
                                       json_get_text(request->body, "id", NULL),
                            .tasks = needs_tasks};
    if (!ray_await(ray, job, need, request, answer))
        answer(request);
}

static void answer_tasks(struct request *request)
{
    const struct ray *ray = ray_of(request->core->engine);
    struct job *job;
    if (!is_readable(ray, request, FEED_RUNNING) || request_optional_job(request, &job) < 0)
        return;
    json_t *rows = json_array();
    const char *id = json_get_text(request->body, "id", NULL);
    add_tasks(ray, rows, FEED_RUNNING, job, id);
    add_tasks(ray, rows, FEED_WAITING, job, id);
    task_rows_reply(request, rows);
}

static void serve_tasks(void *ray, struct request *request)
{
    serve_when_fresh(ray, request, !json_has_text(request->body, "state", "failed"), answer_tasks);
}

/* The census has the cause, though it may be a restart or two behind. */
static void explain_restarts(const struct ray *ray, json_t *row, const struct ray_actor *actor)
{
    const struct job *job = ray_find_job(ray, actor->job);
    const struct incident *known = job && job->progress->tasks
                                       ? incidents_find(&job->progress->tasks->actors, actor->id)
                                       : NULL;
    struct incident incident = {.repeats = actor->restarts,
                                .lives_on = true,
                                .error = known ? known->error : "the cause is not known yet"};
    char *text = incident_describe_actor(&incident);
    struct why why = {0};
    why_set(&why, known ? known->code : "crashed", "%s", text);
    set_why(row, &why);
    free(text);
}

json_t *ray_actor_row(const struct ray *ray, const struct ray_actor *actor)
{
    json_t *row =
        new_row(ray, actor->id, actor->name, actor->job, actor->node, &actor->shape.resources);
    bool is_alive = text_equal(actor->state, "ALIVE");
    bool is_restarting = text_equal(actor->state, "RESTARTING");
    json_set_text(row, "state",
                  is_alive        ? "alive"
                  : is_restarting ? "restarting"
                  : *actor->node  ? "starting"
                                  : "pending");
    json_set_text(row, "class", actor->class_name);
    json_set_bool(row, "detached", actor->is_detached);
    json_set_int(row, "restarts", actor->restarts);
    json_set_int(row, "pid", actor->pid);
    if (text_equal(actor->state, "DEPENDENCIES_UNREADY")) {
        struct why why = {0};
        why_set(&why, "dependency", "waits for the arguments of its constructor");
        set_why(row, &why);
    } else if (actor->restarts > 0) {
        explain_restarts(ray, row, actor);
    } else if (!is_alive && !is_restarting && !*actor->node) {
        explain_wait(ray, row, &actor->shape, actor->selector, false);
    }
    return row;
}

/* The census may have seen it die since the feed was read. */
static bool is_listed(const struct ray *ray, const struct ray_actor *actor, const struct job *only)
{
    const struct job *job = ray_find_job(ray, actor->job);
    const struct incident *known = job && job->progress->tasks
                                       ? incidents_find(&job->progress->tasks->actors, actor->id)
                                       : NULL;
    return !*actor->supervises && (!only || job == only) && (!known || known->lives_on);
}

static void answer_actors(struct request *request)
{
    const struct ray *ray = ray_of(request->core->engine);
    struct job *job;
    if (!is_readable(ray, request, FEED_ACTORS) || request_optional_job(request, &job) < 0)
        return;
    json_t *rows = json_array();
    RAY_EACH (ray_actor, actor, ray_cache_list(&ray->cache, FEED_ACTORS))
        if (is_listed(ray, actor, job))
            json_array_append_new(rows, ray_actor_row(ray, actor));
    actor_rows_reply(request, rows);
}

static void serve_actors(void *ray, struct request *request)
{
    serve_when_fresh(ray, request, false, answer_actors);
}

/* Ray's list of groups has no strategy. Its report has that of those that wait, by their bundles.
 */
static const char *strategy_of(const struct ray *ray, const struct ray_group *group)
{
    const struct ray_report *report = &ray->cache.report;
    const char *strategy = NULL;
    struct ray_demands shapes = {0};
    ray_group_shapes(group, &shapes);
    for (size_t i = 0; i < report->group_count && !strategy; i++)
        if (ray_demands_equal(&shapes, &report->groups[i].bundles))
            strategy = report->groups[i].strategy;
    free(shapes.items);
    return strategy;
}

json_t *ray_group_row(const struct ray *ray, const struct ray_group *group)
{
    struct ray_shape sum = ray_group_sum(group);
    struct strv nodes = {0}, names = {0};
    json_t *bundles = json_array();
    for (size_t i = 0; i < json_array_size(group->bundles); i++) {
        struct ray_bundle bundle = ray_group_bundle(group, i);
        const struct node *node = ray_find_node(ray, bundle.node);
        if (node && !strv_has(&nodes, node->id)) {
            strv_add(&nodes, node->id);
            strv_add(&names, node->name);
        }
        json_array_append_new(bundles, resources_to_json(&bundle.shape.resources));
    }
    bool is_placed = text_equal(group->state, "CREATED");
    json_t *row = new_row(ray, group->id, group->name, group->job, "", &sum.resources);
    json_set_text(row, "state", is_placed ? "placed" : "pending");
    json_set_text(row, "strategy", is_placed ? NULL : strategy_of(ray, group));
    json_set(row, "bundles", bundles);
    json_set(row, "nodes", json_from_strv(&nodes));
    json_set(row, "node_names", json_from_strv(&names));
    json_set_bool(row, "detached", group->is_detached);
    json_set_time(row, "started", group->created_ms);
    if (!is_placed)
        explain_wait(ray, row, &sum, NULL, true);
    strv_free(&nodes);
    strv_free(&names);
    return row;
}

static void serve_groups(void *data, struct request *request)
{
    const struct ray *ray = data;
    if (!is_readable(ray, request, FEED_GROUPS))
        return;
    json_t *rows = json_array();
    RAY_EACH (ray_group, group, ray_cache_list(&ray->cache, FEED_GROUPS))
        json_array_append_new(rows, ray_group_row(ray, group));
    request_reply(request, rows);
}

const struct verb ray_table_verbs[] = {
    {"TASKS", serve_tasks, false},
    {"ACTORS", serve_actors, false},
    {"GROUPS", serve_groups, false},
    {0},
};
