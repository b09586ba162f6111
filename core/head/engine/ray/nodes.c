/* Which of Ray's nodes is which of ours: those that die, and those that raytop did not launch. */
#include <stdlib.h>

#include "core/head/engine/ray/private.h"
#include "core/head/server/agents.h"
#include "lib/clock.h"
#include "lib/paths.h"
#include "lib/text.h"
#include "providers/provider.h"

struct ray_node_info *ray_node_info_of(struct node *node)
{
    if (!node->engine) {
        struct ray_node_info *info = node->engine = xcalloc(1, sizeof *info);
        info->busy_ms = clock_now_ms();
    }
    return node->engine;
}

void ray_node_info_free(struct node *node)
{
    if (node->engine) {
        ray_survey_forget(&ray_node_info_of(node)->survey);
        ray_usage_forget(node->engine);
        ray_drain_forget(node->engine);
        ray_traffic_forget(&ray_node_info_of(node)->traffic);
    }
    free(node->engine);
    node->engine = NULL;
}

const char *ray_node_id(const struct node *node)
{
    return json_get_text(node->notes, "ray_id", NULL);
}

const char *ray_logs_folder(const struct ray *ray)
{
    const struct node *head = state_head(&ray->core->state);
    return json_get_text(head ? head->notes : NULL, "ray_logs", "/tmp/ray/session_latest/logs");
}

/* Until the head has said, it is a port that nothing has, since the usual one may be another Ray's.
 */
void ray_locate_dashboard(struct ray *ray)
{
    const struct node *head = state_head(&ray->core->state);
    const char *url = json_get_text(head ? head->notes : NULL, "ray_dashboard", NULL);
    if (ray->relay && text_equal(url, ray->dashboard.url))
        return;
    xstrset(&ray->dashboard.url, url ? url : DASHBOARD_NOWHERE);
    dashboard_relay_close(ray->relay);
    ray->relay = NULL;
    xstrset(&ray->dashboard.socket, NULL);
    if (!url || !provider_traits(ray->core->config)->spares_core_machine)
        return;
    struct error error;
    char *path = ray->dashboard.socket = paths_runtime(ray->core->name, "dashboard.sock", &error);
    ray->relay = path ? dashboard_relay_open(ray->core, path, url, &error) : NULL;
    if (!ray->relay) /* here, that port may be another Ray's */
        xstrset(&ray->dashboard.url, DASHBOARD_NOWHERE);
    core_set_warning(ray->core, "ray_broken",
                     ray->relay ? NULL : xasprintf("Ray's head cannot be reached: %s", error.text),
                     "ray/relay");
}

static bool has_joined(const struct node *node)
{
    return node_is_up(node) || node->state == NODE_LOST;
}

struct node *ray_find_node(const struct ray *ray, const char *ray_id)
{
    for (struct node *node = ray->core->state.nodes; node && *ray_id; node = node->hh.next)
        if (text_equal(ray_node_id(node), ray_id))
            return node;
    return NULL;
}

const struct ray_node *ray_node_row(const struct ray *ray, const char *ray_id)
{
    return ray_list_next_on(ray_cache_list(&ray->cache, FEED_NODES), ray_id, NULL,
                            sizeof(struct ray_node));
}

struct node *ray_driver_node(const struct ray *ray, const struct ray_job *job)
{
    struct node *node = ray_find_node(ray, job->node);
    RAY_EACH (ray_node, row, ray_cache_list(&ray->cache, FEED_NODES))
        if (!node && row->is_alive && text_equal(row->address, job->address))
            node = ray_find_node(ray, row->id);
    return node;
}

void ray_nodes_fail(struct ray *ray, struct node *node, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *reason = xvasprintf(format, args);
    va_end(args);
    ray_node_info_of(node)->joining_since_ms = 0;
    core_set_node_state(ray->core, node, NODE_FAILED, reason);
    free(reason);
}

void ray_nodes_set_fault(struct ray *ray, struct node *node, const char *text)
{
    struct core *core = ray->core;
    if (text_equal(node->fault, text))
        return;
    xstrset(&node->fault, text);
    state_show(&core->state, &node->entity);
    for (struct node *each = core->state.nodes; each; each = each->hh.next)
        if (each == node || node->is_head)
            CORE_NOTIFY(core, on_node_usability, each);
    core_wake(core);
}

void ray_nodes_admit(struct ray *ray, struct node *node, const struct ray_node *row)
{
    ray_node_info_free(node);
    json_set_text(node->notes, "ray_id", row->id);
    json_set_text(node->shown, "ray_id", row->id);
    node->total = row->total;
    core_set_node_state(ray->core, node, NODE_HEALTHY, NULL);
}

/* The label is lost where start commands run Ray through sudo or a service. A raylet that was
 * killed stays listed for a while beside its successor, so the newest counts. */
static const struct ray_node *find_row(const struct ray *ray, const struct node *node)
{
    const struct ray_node *best = NULL;
    RAY_EACH (ray_node, row, ray_cache_list(&ray->cache, FEED_NODES)) {
        bool matches = row->is_head || node->is_head ? row->is_head == node->is_head
                       : *row->label                 ? text_equal(row->label, node->id)
                                                     : text_equal(row->address, node->address);
        if (matches && row->is_alive && (!best || row->started_ms > best->started_ms))
            best = row;
    }
    return best;
}

const char *ray_listed_id(const struct ray *ray, const struct node *node)
{
    const struct ray_node *row = find_row(ray, node);
    return row ? row->id : NULL;
}

void ray_nodes_fail_all(struct ray *ray, const char *head_reason)
{
    for (struct node *node = ray->core->state.nodes, *next; node; node = next) {
        next = node->hh.next;
        if (!has_joined(node))
            continue;
        if (node->is_external)
            core_remove_node(ray->core, node, "Ray on the head has died");
        else
            ray_nodes_fail(ray, node, "%s",
                           node->is_head ? head_reason : "Ray on the head has died");
    }
    ray_jobs_lose_all(ray);
}

static void bury_external(struct ray *ray, struct node *node, const struct ray_node *row)
{
    const char *message = row && *row->message ? row->message : "Ray no longer lists it";
    char *cause = xstrdup(node->fault ? node->fault : message); /* Kubernetes knows better */
    if (text_starts_with(message, "Unexpected") || (node->fault && !row))
        ray_nodes_fail(ray, node, "%s has died: %s", node->address, cause);
    if (text_starts_with(message, "Expected") || text_starts_with(message, "Terminated"))
        ray_pods_retire(ray, node);
    core_remove_node(ray->core, node, cause);
    free(cause);
}

static void bury(struct ray *ray, struct node *node, const struct ray_node *row)
{
    const char *message = row && *row->message ? row->message : "no reason given";
    if (node->is_external)
        bury_external(ray, node, row);
    else if (!row)
        ray_nodes_fail(ray, node, "Ray on the head was started again, without %s", node->address);
    else if (ray_node_info_of(node)->drain.is_cordoned)
        ray_nodes_fail(ray, node, "Ray has stopped on %s, since it cannot take a drain back",
                       node->address);
    else if (agent_is_connected(node))
        ray_nodes_fail(
            ray, node,
            "Ray has died on %s, though the machine is up (%s); see raylet.out in %s there",
            node->address, message, ray_logs_folder(ray));
    else
        ray_nodes_fail(ray, node, "%s does not answer, and Ray has given it up (%s)", node->address,
                       message);
}

/* Ray may have been restarted by hand, in which case the node goes on under its new id. */
static void check_alive(struct ray *ray, struct node *node, json_t *alive)
{
    const char *id = ray_node_id(node);
    bool is_leaving = node->state == NODE_DRAINING && !node->is_external;
    if (is_leaving || (id && json_object_get(alive, id)))
        return;
    const struct ray_node *row = node->is_external ? NULL : find_row(ray, node);
    if (!row) {
        bury(ray, node, ray_node_row(ray, id));
        return;
    }
    json_set_text(node->notes, "ray_id", row->id);
    state_save(&ray->core->state, &node->entity);
}

static void add_external(struct ray *ray, const struct ray_node *row)
{
    const struct node *head = state_head(&ray->core->state);
    struct node *node = ray_pods_claim(ray, row, row->is_head && (!head || node_is_starting(head)));
    bool is_head = row->is_head && !head;
    if (!node)
        node = core_add_node(ray->core,
                             *row->type          ? row->type
                             : !ray->is_attached ? "unmanaged"
                             : is_head           ? "head"
                                                 : "worker",
                             is_head);
    node->is_external = true;
    if (row->started_ms)
        node->launched_ms = row->started_ms;
    xstrset(&node->address, row->address);
    ray_nodes_admit(ray, node, row);
}

/* A GCS that keeps its state in Redis lists a head that is gone for a while beside its successor.
 */
static bool is_alive(const struct ray *ray, const struct ray_node *row)
{
    if (row->is_head && ray->is_attached)
        RAY_EACH (ray_node, other, ray_cache_list(&ray->cache, FEED_NODES))
            if (other->is_head && other->is_alive && other->started_ms > row->started_ms)
                return false;
    return row->is_alive;
}

static void add_externals(struct ray *ray)
{
    json_t *known = json_object();
    for (const struct node *node = ray->core->state.nodes; node; node = node->hh.next) {
        if (ray_node_id(node))
            json_set_bool(known, ray_node_id(node), true);
        if (node->address && !node->is_external && !has_joined(node))
            json_set_bool(known, node->address, true);
    }
    RAY_EACH (ray_node, row, ray_cache_list(&ray->cache, FEED_NODES)) {
        bool is_ours = !ray->is_attached && (row->is_head || *row->label);
        if (is_alive(ray, row) && !is_ours && !json_object_get(known, row->id) &&
            !json_object_get(known, row->address)) {
            json_set_bool(known, row->id, true);
            add_external(ray, row);
        }
    }
    json_decref(known);
}

void ray_nodes_update(struct ray *ray)
{
    json_t *alive = json_object();
    RAY_EACH (ray_node, row, ray_cache_list(&ray->cache, FEED_NODES))
        if (is_alive(ray, row))
            json_set_bool(alive, row->id, true);
    /* A Ray that is still starting lists nothing, not even its head. */
    bool is_listing = ray_cache_list(&ray->cache, FEED_NODES)->count > 0;
    for (struct node *node = ray->core->state.nodes, *next; node && is_listing; node = next) {
        next = node->hh.next;
        if (has_joined(node))
            check_alive(ray, node, alive);
    }
    json_decref(alive);
    ray_pods_update(ray); /* so that a node that Ray has started again finds its pod */
    add_externals(ray);
    ray_pods_update(ray);
}
