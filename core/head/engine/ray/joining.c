/* From the end of a node's start commands until it can run a job: every part of its Ray answers,
 * and the head's Ray lists it. */
#include <stdlib.h>
#include <string.h>

#include "core/head/engine/ray/faults.h"
#include "core/head/engine/ray/private.h"
#include "lib/clock.h"
#include "lib/text.h"

enum {
    JOIN_TIMEOUT_MS = 90000,
    ABSENCE_MS = 15000,           /* for a service manager to get round to starting Ray */
    LAUNCHER_TIMEOUT_MS = 600000, /* for a `ray start` in the background */
};

static bool is_ready_to_list(const struct ray *ray, const struct node *node)
{
    const struct ray_cache *cache = &ray->cache;
    const struct ray_node_info *info = node->engine;
    struct error ignored;
    return cache->feeds[FEED_NODES].read_ms >= info->joining_since_ms && *cache->version &&
           (!node->is_head || ray_check_feed(ray, FEED_JOBS, &ignored) == 0);
}

/* A worker's Ray that a service runs as another user cannot be looked into, but is listed. */
static void try_admit(struct ray *ray, struct node *node, const json_t *survey)
{
    const char *id = json_get_text(survey, "id", NULL);
    bool is_hidden = !id && !node->is_head && !json_get_bool(survey, "is_starting") &&
                     clock_now_ms() - ray_node_info_of(node)->joining_since_ms > ABSENCE_MS &&
                     ray_fault_is(survey, "raylet", "gone");
    const struct ray_node *row = ray_node_row(ray, is_hidden ? ray_listed_id(ray, node) : id);
    if (!row || !row->is_alive || !is_ready_to_list(ray, node) ||
        (!is_hidden && ray_fault_weight(survey, node->is_head) > RAY_FAULT_HARMLESS))
        return;
    json_set_bool(node->notes, "ray_is_hidden", is_hidden);
    json_set_text(node->notes, "ray_gcs",
                  json_get_text(is_hidden ? state_head(&ray->core->state)->notes : node->notes,
                                "ray_gcs", NULL));
    char *harmless = is_hidden ? NULL : ray_fault_describe(survey, node->is_head, node->address);
    core_set_warning(ray->core, "ray_broken", harmless, "ray/broken/%s", node->id);
    ray_nodes_admit(ray, node, row);
}

static char *absence_of(const struct node *node)
{
    if (node->is_head)
        return xstrdup("the start commands ran, but left no Ray running on the head; `raytop logs "
                       "--node head` has their output. A Ray that ran before them is used only if "
                       "they name its port. To do without Ray, set raytop.engine to embedded");
    return xasprintf("the start commands ran on %s, but left no Ray running there; they must run "
                     "`ray start` with this cluster's head. `raytop logs --node %s` has their "
                     "output",
                     node->address, node->name);
}

/* What waiting will not mend; or NULL. The caller frees it. */
static char *lasting_problem(const struct ray *ray, const struct node *node, const json_t *survey,
                             int64_t waited_ms)
{
    const char *version = ray->cache.version, *logs = json_get_text(survey, "logs", NULL);
    if (node->is_head && *version && !ray_version_is_at_least(version, CONFIG_OLDEST_RAY))
        return xasprintf(
            "Ray %s on the head is too old: raytop needs " CONFIG_OLDEST_RAY " or later", version);
    if (!node->is_head && logs && !text_equal(logs, ray_logs_folder(ray)) &&
        !ray_node_row(ray, json_get_text(survey, "id", "")) && waited_ms > ABSENCE_MS)
        return xasprintf("Ray on %s has joined another head, %s; fix --address in "
                         "worker_start_ray_commands",
                         node->address, json_get_text(survey, "gcs", "not this cluster's"));
    if (ray_fault_weight(survey, node->is_head) != RAY_FAULT_LASTS)
        return NULL;
    bool is_absent = !logs && (node->is_head || ray_fault_is(survey, "raylet", "gone"));
    if (is_absent)
        return waited_ms > ABSENCE_MS && (node->is_head || !ray_listed_id(ray, node))
                   ? absence_of(node)
                   : NULL;
    /* A raylet starts its agents a moment after it has started itself. */
    bool is_early = json_get_text(survey, "id", NULL) && waited_ms < ABSENCE_MS &&
                    (ray_fault_is(survey, "dashboard_agent", "gone") ||
                     ray_fault_is(survey, "runtime_env_agent", "gone"));
    return is_early ? NULL : ray_fault_describe(survey, node->is_head, node->address);
}

static char *last_problem(const struct ray *ray, const struct node *node, const json_t *survey,
                          int64_t waited_ms)
{
    struct error error;
    if (!survey)
        return xasprintf(
            "the start commands ran on %s, but its agent does not say what Ray runs there",
            node->address);
    if (json_get_bool(survey, "is_starting"))
        return xasprintf("`ray start` still runs in the background on %s after %s", node->address,
                         text_duration(waited_ms).text);
    if (ray_fault_weight(survey, node->is_head) > RAY_FAULT_HARMLESS)
        return ray_fault_describe(survey, node->is_head, node->address);
    if (ray_check_feed(ray, FEED_NODES, &error) < 0 ||
        (node->is_head && ray_check_feed(ray, FEED_JOBS, &error) < 0))
        return xasprintf("the start commands ran, but %s", error.text);
    return xasprintf(
        "Ray runs on %s, but after %s the head does not list it; the head must be able "
        "to reach this node",
        node->address, text_duration(waited_ms).text);
}

static void check(struct ray *ray, struct node *node)
{
    struct ray_node_info *info = ray_node_info_of(node);
    const json_t *survey = info->survey.answer;
    int64_t now_ms = clock_now_ms(), waited_ms = now_ms - info->joining_since_ms;
    bool is_starting = json_get_bool(survey, "is_starting");
    if (is_starting)
        info->launching_ms = waited_ms;
    waited_ms -= info->launching_ms;
    char *problem = lasting_problem(ray, node, survey, waited_ms);
    if (!problem && (waited_ms > JOIN_TIMEOUT_MS || info->launching_ms > LAUNCHER_TIMEOUT_MS))
        problem = last_problem(ray, node, survey, now_ms - info->joining_since_ms);
    if (problem)
        ray_nodes_fail(ray, node, "%s", problem);
    else if (survey)
        try_admit(ray, node, survey);
    free(problem);
}

void ray_nodes_check_joining(struct ray *ray)
{
    ray->cache.is_hurried = false;
    for (struct node *node = ray->core->state.nodes, *next; node; node = next) {
        next = node->hh.next;
        if (node_is_starting(node) && ray_node_info_of(node)->joining_since_ms) {
            ray->cache.is_hurried = true;
            check(ray, node);
        }
    }
}

void ray_node_ready(struct engine *engine, struct node *node)
{
    struct ray *ray = ray_of(engine);
    ray_node_info_free(node);
    ray_node_info_of(node)->joining_since_ms = clock_now_ms();
    core_set_node_step(ray->core, node, 0, 0, "waiting for Ray to be ready");
    ray->cache.is_hurried = true;
    ray_cache_refresh(&ray->cache, FEED_NODES);
    ray_survey_now(ray, node);
}
