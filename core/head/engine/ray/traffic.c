/* Whether Serve has requests. Ray records no call of Serve's actors, so this reads the counters
 * that each node's replicas export for Prometheus, on workers twice a minute, and when the cluster
 * asks if it is idle.
 */
#include <stdlib.h>
#include <string.h>

#include "core/head/engine/ray/private.h"
#include "lib/clock.h"
#include "lib/text.h"

#define REPLICA_CLASS "ServeReplica:"

enum {
    METRICS_LAG_MS = 12000, /* a worker reports them every 10 s */
    MAX_PORT = 65535,
    PERIOD_MS = 30000
};

bool ray_is_replica(const struct ray_actor *actor)
{
    return text_starts_with(actor->class_name, REPLICA_CLASS);
}

bool ray_is_of_serve(const struct ray_actor *actor)
{
    static const char *const classes[] = {"ServeController", "ProxyActor"};
    return ray_is_replica(actor) || text_is_among(actor->class_name, classes, ARRAY_COUNT(classes));
}

static bool has_replica(const struct ray *ray, const struct node *node)
{
    RAY_EACH_ON (ray_actor, actor, ray_cache_list(&ray->cache, FEED_ACTORS), ray_node_id(node))
        if (ray_is_replica(actor))
            return true;
    return false;
}

static void on_metrics(void *data, const struct http_reply *reply)
{
    struct ray_traffic *traffic = &ray_node_info_of(data)->traffic;
    struct ray_serve_counts counts;
    traffic->call = NULL;
    traffic->is_blind = !http_succeeded(reply) || !ray_read_serve_counts(&counts, reply->body);
    if (traffic->is_blind) {
        traffic->port = 0; /* Ray may have been started again */
        return;
    }
    if (!traffic->used_ms || counts.ongoing > 0 || counts.total != traffic->counts.total)
        traffic->used_ms = clock_now_ms();
    traffic->counts = counts;
    traffic->seen_ms = traffic->asked_ms - METRICS_LAG_MS;
}

/* Not through the dashboard, whose credentials are not for the nodes. */
static void ask_node(struct node *node)
{
    struct ray_traffic *traffic = &ray_node_info_of(node)->traffic;
    const struct ray_node *row = ray_node_row(traffic->ray, ray_node_id(node));
    const char *address = row ? row->address : "";
    char *url = xasprintf(strchr(address, ':') ? "http://[%s]:%d/metrics" : "http://%s:%d/metrics",
                          address, traffic->port);
    traffic->call =
        http_send(traffic->ray->dashboard.http,
                  &(struct http_request){.url = url, .on_done = on_metrics, .data = node});
    free(url);
}

static void on_described(void *node, const struct http_reply *reply)
{
    struct ray_traffic *traffic = &ray_node_info_of(node)->traffic;
    json_t *root = ray_read_json(reply->body, reply->length, &(struct error){0});
    const json_t *detail = json_object_get(json_object_get(root, "data"), "detail");
    int64_t port =
        ray_read_integer(json_object_get(json_object_get(detail, "raylet"), "metricsExportPort"));
    json_decref(root);
    traffic->call = NULL;
    traffic->port = port > 0 && port <= MAX_PORT ? (int)port : 0;
    if (traffic->port)
        ask_node(node);
    else
        traffic->is_blind = true;
}

static void ask(struct ray *ray, struct node *node)
{
    struct ray_traffic *traffic = &ray_node_info_of(node)->traffic;
    traffic->ray = ray;
    traffic->asked_ms = clock_now_ms();
    if (traffic->port) {
        ask_node(node);
        return;
    }
    struct buf path = {0};
    buf_add_text(&path, "/nodes/");
    http_escape(&path, ray_node_id(node));
    traffic->call = dashboard_send(&ray->dashboard, path.data,
                                   (struct http_request){.on_done = on_described, .data = node});
    buf_free(&path);
}

void ray_traffic_review(struct ray *ray, struct node *node, int64_t wanted_ms,
                        struct engine_review *review)
{
    struct ray_traffic *traffic = &ray_node_info_of(node)->traffic;
    if (!has_replica(ray, node))
        return;
    if (!traffic->call && traffic->asked_ms < wanted_ms)
        ask(ray, node);
    review->used_ms = traffic->used_ms;
    if (traffic->seen_ms < review->seen_ms)
        review->seen_ms = traffic->seen_ms;
    if (traffic->is_blind)
        review->doubt = "Serve runs there, and Ray's metrics do not show its requests";
    else if (traffic->counts.ongoing > 0)
        review->work = "requests to Serve under way";
}

/* An object whose keys are Ray's ids of the nodes. The caller owns it. */
static json_t *nodes_with_replicas(const struct ray *ray)
{
    json_t *nodes = json_object();
    RAY_EACH (ray_actor, actor, ray_cache_list(&ray->cache, FEED_ACTORS))
        if (ray_is_replica(actor))
            json_set_bool(nodes, actor->node, true);
    return nodes;
}

void ray_traffic_watch(struct ray *ray)
{
    int64_t now_ms = clock_now_ms();
    json_t *serving = nodes_with_replicas(ray);
    for (struct node *node = ray->core->state.nodes; node; node = node->hh.next) {
        if (node->is_head || node->is_external || node->state != NODE_HEALTHY)
            continue;
        struct ray_node_info *info = ray_node_info_of(node);
        if (!info->is_held || info->traffic.call || now_ms - info->traffic.asked_ms < PERIOD_MS)
            continue;
        if (json_get_bool(serving, ray_node_id(node)))
            ask(ray, node);
        else
            ray_traffic_forget(&info->traffic);
    }
    json_decref(serving);
}

int64_t ray_traffic_quiet_since_ms(struct node *node)
{
    const struct ray_traffic *traffic = &ray_node_info_of(node)->traffic;
    bool is_known = !node->is_head && !traffic->is_blind && traffic->seen_ms > traffic->used_ms;
    return is_known && traffic->counts.ongoing <= 0 ? traffic->used_ms : 0;
}

void ray_traffic_forget(struct ray_traffic *traffic)
{
    http_cancel(traffic->call);
    *traffic = (struct ray_traffic){0};
}
