/* Ray's ledger, copied into the scheduler's and into status. */
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "core/head/engine/ray/private.h"
#include "core/head/queue/queue.h"
#include "core/head/server/report.h"
#include "lib/clock.h"

enum { REPORT_LAG_MS = 7000, EVENTS_LAG_MS = 2000, MIN_JOB_LIMIT = 2, MAX_JOB_LIMIT = 256 };
/* A driver, its supervisor and one worker. */
#define BYTES_A_JOB (INT64_C(512) << 20)

struct ended_run {
    struct resources shape;
    int64_t ended_ms;
    struct ended_run *next;
};

/* Nodes by Ray's id, for one update. */
struct place {
    struct node *node;
    const struct ray_node *row;
    bool is_estimated;
    double pinned;
    bool lists_work;         /* a task that holds resources, and no actor's */
    struct resources actors; /* what its actors hold, in groups and outside */
    UT_hash_handle hh;
};

void ray_usage_note_ended(struct node *node, const struct resources *shape)
{
    struct ray_node_info *info = ray_node_info_of(node);
    info->busy_ms = clock_now_ms();
    if (resources_empty(shape))
        return;
    struct ended_run *ended = xmalloc(sizeof *ended);
    *ended = (struct ended_run){resources_copy(shape), info->busy_ms, NULL};
    LL_PREPEND(info->ended, ended);
}

static void drop_ended(struct ray_node_info *info, int64_t before_ms)
{
    struct ended_run **link = &info->ended;
    while (*link && (*link)->ended_ms >= before_ms)
        link = &(*link)->next;
    for (struct ended_run *ended; (ended = *link); free(ended))
        *link = ended->next;
}

void ray_usage_forget(struct ray_node_info *info)
{
    drop_ended(info, INT64_MAX);
}

static struct place *find_place(struct place *places, const char *ray_id)
{
    struct place *place;
    HASH_FIND_STR(places, ray_id, place);
    return place;
}

static void note_work(struct place *place, const struct ray_shape *shape)
{
    if (!place || !place->is_estimated)
        return;
    struct ray_usage *usage = &ray_node_info_of(place->node)->usage;
    resources_add(shape->in_group ? &usage->reserved_used : &usage->taken, &shape->resources, 1);
    place->pinned += shape->pin ? RAY_PIN_AMOUNT : 0;
}

/* Autoscaler v2 reports no usage by node, so it is summed from what runs there. Any task counts as
 * activity, with or without resources. */
static void add_up_work(const struct ray_cache *cache, struct place *places)
{
    RAY_EACH (ray_task, task, ray_cache_list(cache, FEED_RUNNING)) {
        struct place *place = find_place(places, task->node);
        if (place)
            ray_node_info_of(place->node)->busy_ms = clock_now_ms();
        if (place && !*task->actor && !resources_empty(&task->shape.resources))
            place->lists_work = true;
        if (!*task->actor)
            note_work(place, &task->shape);
    }
    RAY_EACH (ray_actor, actor, ray_cache_list(cache, FEED_ACTORS)) {
        struct place *place = find_place(places, actor->node);
        note_work(place, &actor->shape);
        if (place) {
            resources_add(&place->actors, &actor->shape.resources, 1);
            ray_node_info_of(place->node)->is_held = true;
        }
    }
    RAY_EACH (ray_group, group, ray_cache_list(cache, FEED_GROUPS)) {
        for (size_t i = 0; i < json_array_size(group->bundles); i++) {
            struct ray_bundle bundle = ray_group_bundle(group, i);
            struct place *place = find_place(places, bundle.node);
            if (place && place->is_estimated) {
                resources_add(&ray_node_info_of(place->node)->usage.taken, &bundle.shape.resources,
                              1);
                resources_add(&ray_node_info_of(place->node)->usage.reserved,
                              &bundle.shape.resources, 1);
            }
        }
    }
}

/* The scheduler already counts our runs, and Ray's report counts them a second or so late, at both
 * ends. Each takes a sliver of the node's own resource, which tells how many the report holds. */
static void subtract_runs(const struct place *place, struct resources *used)
{
    int64_t counted =
        place->pinned < 1 ? (int64_t)(place->pinned / RAY_PIN_AMOUNT + 0.5) : INT64_MAX;
    for (const struct run *run = place->node->runs; run && counted > 0; run = run->node_next) {
        resources_add(used, run->job->shape, -1);
        counted -= job_chooses_node(run->job);
    }
    struct ray_node_info *info = ray_node_info_of(place->node);
    drop_ended(info, clock_now_ms() - REPORT_LAG_MS);
    for (const struct ended_run *ended = info->ended; ended && counted-- > 0; ended = ended->next)
        resources_add(used, &ended->shape, -1);
}

/* Tasks too short to be listed still show as usage, for as long as their worker is leased. */
static void note_activity(const struct place *place)
{
    struct ray_node_info *info = ray_node_info_of(place->node);
    struct resources used;
    ray_usage_used(&info->usage, &used);
    resources_add(&used, &place->actors, -1);
    subtract_runs(place, &used);
    info->is_held |= !resources_empty(&info->usage.reserved);
    info->has_unlisted_work = false;
    for (const struct resource *item = used.items; item < used.items + used.count; item++)
        info->has_unlisted_work |= item->amount > 0 && !resource_is_bytes(item->name);
    if (info->has_unlisted_work)
        info->busy_ms = info->worked_ms = clock_now_ms();
}

/* An old list of running tasks may be all that keeps the node up. Under autoscaler v2 it is also
 * all that says whether a job has room. */
static void want_tasks_if_needed(struct ray *ray, const struct place *place)
{
    const struct ray_node_info *info = ray_node_info_of(place->node);
    bool is_outdated = place->lists_work && !info->has_unlisted_work &&
                       ray->cache.feeds[FEED_RUNNING].read_ms < info->worked_ms + EVENTS_LAG_MS;
    if (is_outdated || (place->is_estimated && ray->core->state.job_counts[JOB_PENDING]))
        ray_cache_want(&ray->cache, FEED_RUNNING);
}

static bool show(struct node *node, const char *key, json_t *value)
{
    if (json_equal(json_object_get(node->shown, key), value)) {
        json_decref(value);
        return false;
    }
    json_set(node->shown, key, value);
    return true;
}

static void update_ledger(struct ray *ray, const struct place *place)
{
    struct node *node = place->node;
    struct ray_node_info *info = ray_node_info_of(node);
    struct resources taken = info->usage.taken;
    subtract_runs(place, &taken);
    struct resources foreign = {0};
    for (size_t i = 0; i < node->total.count; i++) {
        const struct resource *total = &node->total.items[i];
        int64_t amount = resources_get(&taken, total->name);
        if (amount > 0)
            resources_set(&foreign, total->name, amount < total->amount ? amount : total->amount);
    }
    if (sched_node_set_labels(node->ledger, place->row->labels))
        core_wake(ray->core);
    bool is_resized = !resources_equal(&node->total, &place->row->total);
    if (is_resized) {
        node->total = place->row->total;
        sched_node_set_total(node->ledger, &node->total);
        state_save(&ray->core->state, &node->entity);
    }
    if (is_resized || !resources_equal(&foreign, &info->foreign)) {
        info->foreign = foreign;
        sched_node_set_foreign(node->ledger, &foreign);
        state_show(&ray->core->state, &node->entity);
        core_wake(ray->core);
    }
}

static void update_shown(struct ray *ray, const struct place *place)
{
    struct node *node = place->node;
    json_t *load =
        json_object_get(ray_cache_list(&ray->cache, FEED_HARDWARE)->root, place->row->id);
    bool has_changed = show(node, "ray_id", json_text(place->row->id));
    has_changed |=
        show(node, "reserved", resources_to_json(&ray_node_info_of(node)->usage.reserved));
    has_changed |= show(node, "labels", json_incref(place->row->labels));
    if (load && ray->is_attached && show(node, "load", json_incref(load))) {
        CORE_NOTIFY(ray->core, on_load, node);
        has_changed = true;
    }
    if (has_changed)
        state_show(&ray->core->state, &node->entity);
}

static void add_usage(json_t *sum, const struct ray_usage *usage)
{
    struct resources used;
    ray_usage_used(usage, &used);
    report_add_usage(sum, "total", &usage->total);
    report_add_usage(sum, "used", &used);
    report_add_usage(sum, "reserved", &usage->reserved);
    report_add_usage(sum, "reserved_used", &usage->reserved_used);
}

/* The text rounds memory and leaves accelerators out, so totals stay those of the node list. */
static void take_text_usage(json_t *sum, const struct ray_usage *usage)
{
    json_t *reported = json_object();
    add_usage(reported, usage);
    const char *name;
    json_t *entry;
    json_object_foreach (reported, name, entry) {
        json_t *known = json_object_get(sum, name);
        if (known) {
            json_object_set(entry, "total", json_object_get(known, "total"));
            json_object_set(sum, name, entry);
        }
    }
    json_decref(reported);
}

void ray_usage_to_status(struct ray *ray, json_t *status)
{
    json_t *sum = json_object();
    for (struct node *node = ray->core->state.nodes; node; node = node->hh.next) {
        if (node_is_up(node)) {
            ray_node_info_of(node)->usage.total = node->total;
            add_usage(sum, &ray_node_info_of(node)->usage);
        }
    }
    if (ray->cache.report.form == RAY_REPORT_TEXT)
        take_text_usage(sum, &ray->cache.report.usage);
    json_set(status, "usage", sum);
}

static struct place *list_places(struct ray *ray, struct place *slots)
{
    struct place *places = NULL;
    for (struct node *node = ray->core->state.nodes; node; node = node->hh.next) {
        const char *id = ray_node_id(node);
        if (id && node->ledger && !find_place(places, id)) {
            slots->node = node;
            HASH_ADD_KEYPTR(hh, places, id, strlen(id), slots);
            slots++;
        }
    }
    RAY_EACH (ray_node, row, ray_cache_list(&ray->cache, FEED_NODES)) {
        struct place *place = find_place(places, row->id);
        if (!place)
            continue;
        struct ray_usage *usage = &ray_node_info_of(place->node)->usage;
        *usage = (struct ray_usage){.total = row->total};
        ray_node_info_of(place->node)->is_held = false;
        place->row = row;
        place->is_estimated =
            !ray_report_node_usage(&ray->cache.report, row, usage, &place->pinned);
    }
    return places;
}

void ray_usage_update(struct ray *ray)
{
    struct place *slots = xcalloc(HASH_COUNT(ray->core->state.nodes) + 1, sizeof *slots);
    struct place *places = list_places(ray, slots);
    add_up_work(&ray->cache, places);
    for (const struct place *place = places; place; place = place->hh.next) {
        if (place->row) {
            note_activity(place);
            want_tasks_if_needed(ray, place);
            update_ledger(ray, place);
            update_shown(ray, place);
        }
    }
    HASH_CLEAR(hh, places);
    free(slots);
    ray_holdings_update(ray);

    json_t *status = json_object();
    ray_usage_to_status(ray, status);
    if (!json_equal(status, ray->shown_usage))
        core_status_changed(ray->core);
    json_decref(ray->shown_usage);
    ray->shown_usage = status;
}

void ray_limit_jobs(struct ray *ray)
{
    const struct node *head = state_head(&ray->core->state);
    int64_t limit = head ? resources_get(&head->total, "memory") / BYTES_A_JOB : 0;
    limit = limit < MIN_JOB_LIMIT ? MIN_JOB_LIMIT : limit > MAX_JOB_LIMIT ? MAX_JOB_LIMIT : limit;
    if (ray->core->config->max_running_jobs > 0)
        limit = ray->core->config->max_running_jobs;
    sched_limit_jobs(queue_sched(ray->core->queue), limit);
    if (head && head->ledger)
        sched_node_set_home(head->ledger);
    core_wake(ray->core);
}
