/* What keeps a node up on Ray, and since when each such thing has gone unused. */
#include <stdlib.h>
#include <string.h>

#include "core/head/engine/ray/private.h"
#include "lib/clock.h"
#include "lib/text.h"

enum { MAX_HOLDERS_OF_A_KIND = 32, SHORT_ID_LENGTH = 8 };

struct visit {
    struct ray *ray;
    struct node *node;
    const char *ray_id;
    engine_holder_visitor *visit;
    void *data;
};

static void note_use(struct ray *ray, const char *id, int64_t time_ms)
{
    if (*id && time_ms > json_get_int(ray->last_uses, id, 0))
        json_set_int(ray->last_uses, id, time_ms);
}

void ray_note_task(struct ray *ray, const struct ray_task *task, int64_t time_ms)
{
    note_use(ray, task->actor, time_ms);
    note_use(ray, task->group, time_ms);
    if (*task->actor)
        json_set_bool(ray->traced, task->actor, true);
}

static void keep_last_use(json_t *uses, const json_t *before, const char *id, int64_t now_ms)
{
    json_set_int(uses, id, json_get_int(before, id, now_ms));
}

void ray_holders_update(struct ray *ray)
{
    const struct ray_cache *cache = &ray->cache;
    json_t *before = ray->last_uses;
    int64_t now_ms = clock_now_ms();
    ray->last_uses = json_object();
    RAY_EACH (ray_group, group, ray_cache_list(cache, FEED_GROUPS))
        if (text_equal(group->state, "CREATED"))
            keep_last_use(ray->last_uses, before, group->id, now_ms);
    RAY_EACH (ray_actor, actor, ray_cache_list(cache, FEED_ACTORS)) {
        if (*actor->node)
            keep_last_use(ray->last_uses, before, actor->id, now_ms);
        note_use(ray, actor->group, now_ms);
    }
    RAY_EACH (ray_task, task, ray_cache_list(cache, FEED_RUNNING))
        ray_note_task(ray, task, now_ms);
    json_decref(before);

    const char *id;
    json_t *value;
    void *next;
    json_object_foreach_safe (ray->traced, next, id, value)
        if (!json_object_get(ray->last_uses, id))
            json_object_del(ray->traced, id);
}

/* 0 while it is in use. Only time up to the last list of running tasks counts. */
static int64_t unused_since_ms(const struct ray *ray, const char *id)
{
    enum { SAMPLE_GAP_MS = 2500 };
    int64_t used_ms = json_get_int(ray->last_uses, id, 0);
    return ray->cache.feeds[FEED_RUNNING].read_ms - used_ms > SAMPLE_GAP_MS ? used_ms : 0;
}

static void on_calls_listed(void *data, const struct http_reply *reply)
{
    struct ray *ray = data;
    struct ray_list tasks = {0};
    struct error ignored;
    ray->trace_call = NULL;
    if (http_succeeded(reply) &&
        ray_read_tasks(&tasks, reply->body, reply->length, &ignored) == 0 &&
        !json_object_get(ray->traced, ray->trace_actor))
        json_set_bool(ray->traced, ray->trace_actor, tasks.count > 0);
    ray_list_free(&tasks);
    core_wake(ray->core);
}

/* Ray records no task of an actor with enable_task_events=False, not even its creation. Serve's
 * replicas and proxies are such. Only traffic.c can tell that a replica is unused, and nothing can
 * of the others. */
void ray_holders_ask_of_quiet_actor(struct ray *ray)
{
    RAY_EACH (ray_actor, actor, ray_cache_list(&ray->cache, FEED_ACTORS)) {
        if (ray->trace_call)
            return;
        if (*actor->supervises || !text_equal(actor->state, "ALIVE") ||
            json_object_get(ray->traced, actor->id) || !unused_since_ms(ray, actor->id))
            continue;
        struct buf path = {0};
        buf_add_text(&path, "/api/v0/tasks?limit=1&filter_keys=actor_id&filter_predicates=%3D&"
                            "filter_values=");
        http_escape(&path, actor->id);
        xstrset(&ray->trace_actor, actor->id);
        ray->trace_call =
            dashboard_send(&ray->dashboard, path.data,
                           (struct http_request){.on_done = on_calls_listed, .data = ray});
        buf_free(&path);
    }
}

void ray_holders_close(struct ray *ray)
{
    http_cancel(ray->trace_call);
    free(ray->trace_actor);
    json_decref(ray->traced);
    json_decref(ray->last_uses);
}

/* Completes `text` with whose it is, and frees it. */
static void offer(const struct visit *visit, struct engine_holder holder, struct buf *text,
                  const char *ray_job)
{
    const struct job *job = ray_find_job(visit->ray, ray_job);
    if (job)
        buf_printf(text, " of job %s (%s)", job->id, job->spec.name);
    if (job && job_has_ended(job))
        buf_printf(text, ", which ended " WHY_SINCE " ago", job->ended_ms);
    holder.text = buf_text(text);
    visit->visit(visit->data, &holder);
    buf_free(text);
}

static void visit_work(const struct visit *visit)
{
    const struct ray_task *first = NULL;
    int64_t count = 0;
    bool has_one_job = true;
    RAY_EACH_ON (ray_task, task, ray_cache_list(&visit->ray->cache, FEED_RUNNING), visit->ray_id) {
        first = first ? first : task;
        has_one_job &= text_equal(task->job, first->job);
        count++;
    }
    struct buf text = {0};
    if (count == 1)
        buf_printf(&text, "task %s", first->name);
    else if (count > 1)
        buf_printf(&text, "%" PRId64 " tasks", count);
    else if (ray_node_info_of(visit->node)->has_unlisted_work)
        buf_add_text(&text, "short tasks");
    if (text.length > 0)
        offer(visit, (struct engine_holder){.code = "work"}, &text,
              first && has_one_job ? first->job : "");
}

/* Serve would start an ended replica again, so it is not offered for release. */
static void offer_quiet_replica(const struct visit *visit, const struct ray_actor *actor,
                                int64_t since_ms)
{
    char *text = xasprintf("Serve's replica %s, which has no requests; with min_replicas: 0 it "
                           "would leave",
                           strchr(actor->class_name, ':') + 1);
    visit->visit(visit->data, &(struct engine_holder){"actor", text, .unused_since_ms = since_ms,
                                                      .sight = SIGHT_BY_REVIEW});
    free(text);
}

static void visit_actors(const struct visit *visit)
{
    size_t count = 0;
    int64_t quiet_since_ms = ray_traffic_quiet_since_ms(visit->node);
    RAY_EACH_ON (ray_actor, actor, ray_cache_list(&visit->ray->cache, FEED_ACTORS), visit->ray_id) {
        if (*actor->supervises)
            continue;
        if (quiet_since_ms && ray_is_replica(actor))
            offer_quiet_replica(visit, actor, quiet_since_ms);
        /* Serve keeps a proxy on a worker only for the replicas there. */
        if (quiet_since_ms &&
            (ray_is_replica(actor) || text_equal(actor->class_name, "ProxyActor")))
            continue;
        struct engine_holder holder = {"actor", .id = actor->id};
        if (json_get_bool(visit->ray->traced, actor->id))
            holder.unused_since_ms = unused_since_ms(visit->ray, actor->id);
        else
            holder.sight = ray_is_of_serve(actor) ? SIGHT_BY_REVIEW : SIGHT_NONE;
        if (count++ >= MAX_HOLDERS_OF_A_KIND && holder.unused_since_ms)
            continue;
        struct buf text = {0};
        buf_printf(&text, "%sactor %s", actor->is_detached ? "detached " : "",
                   *actor->name ? actor->name : actor->class_name);
        offer(visit, holder, &text, actor->job);
    }
}

static void visit_groups(const struct visit *visit)
{
    RAY_EACH_ON (ray_group, group, ray_cache_list(&visit->ray->cache, FEED_GROUPS), visit->ray_id) {
        struct buf text = {0};
        buf_printf(&text, "%splacement group %.*s", group->is_detached ? "detached " : "",
                   *group->name ? RESOURCE_NAME_MAX : SHORT_ID_LENGTH,
                   *group->name ? group->name : group->id);
        offer(visit,
              (struct engine_holder){"group", .id = group->id,
                                     .unused_since_ms = unused_since_ms(visit->ray, group->id)},
              &text, group->job);
    }
}

static void visit_objects(const struct visit *visit)
{
    const struct ray_node_info *info = ray_node_info_of(visit->node);
    int64_t bytes = resources_get(&info->usage.taken, "object_store_memory");
    if (bytes <= 0)
        return;
    struct buf text = {0};
    buf_printf(&text, "the only copy of %s of objects", text_bytes(bytes).text);
    offer(visit, (struct engine_holder){"objects", .unused_since_ms = info->busy_ms}, &text, "");
}

bool ray_knows_holders(const struct ray *ray)
{
    struct error ignored;
    for (enum feed_kind kind = FEED_NODES; kind <= FEED_RUNNING; kind++)
        if (ray_check_feed(ray, kind, &ignored) < 0)
            return false;
    return ray_report_is_fresh(ray) && !ray_cache_list(&ray->cache, FEED_GROUPS)->is_cut;
}

int64_t ray_each_holder(struct engine *engine, struct node *node, engine_holder_visitor *visitor,
                        void *data)
{
    struct ray *ray = ray_of(engine);
    struct ray_node_info *info = ray_node_info_of(node);
    const struct ray_node *row = ray_node_row(ray, ray_node_id(node));
    if (row && row->is_alive) {
        struct visit visit = {ray, node, row->id, visitor, data};
        visit_work(&visit);
        ray_jobs_visit_drivers(ray, node, visitor, data);
        visit_actors(&visit);
        visit_groups(&visit);
        visit_objects(&visit);
    }
    if (!ray_knows_holders(ray))
        info->busy_ms = clock_now_ms();
    return info->busy_ms;
}
