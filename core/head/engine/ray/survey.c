/* Asking each node what its Ray is and whether its parts answer: while it joins, every few seconds
 * afterwards, and for `up` and `doctor`. */
#include <stdlib.h>
#include <sys/param.h>

#include "core/head/engine/ray/faults.h"
#include "core/head/engine/ray/private.h"
#include "core/head/server/agents.h"
#include "core/head/server/helpers.h"
#include "lib/clock.h"

enum {
    JOINING_PERIOD_MS = 200,
    WORRIED_PERIOD_MS = 3000,
    PERIOD_MS = 10000,
    PERIOD_FOR_EACH_NODE_MS = 50, /* so that a large cluster costs the core no more */
    TIMEOUT_MS = 60000,
};

static void set_note(struct ray *ray, struct node *node, const char *key, const json_t *answer,
                     const char *fact)
{
    const char *value = json_get_text(answer, fact, NULL);
    if (value && !json_has_text(node->notes, key, value)) {
        json_set_text(node->notes, key, value);
        state_save(&ray->core->state, &node->entity);
    }
}

static void note_facts(struct ray *ray, struct node *node, const json_t *answer)
{
    set_note(ray, node, "ray_gcs", answer, "gcs");
    set_note(ray, node, "ray_interpreter", answer, "python");
    if (!node->is_head)
        return;
    set_note(ray, node, "ray_logs", answer, "logs");
    set_note(ray, node, "ray_python", answer, "python_version");
    set_note(ray, node, "ray_dashboard", answer, "dashboard");
    if (json_get_bool(answer, "has_new_monitor"))
        core_event(ray->core, EVENT_WARNING, "autoscaler_replaced", node, NULL,
                   "Ray's monitor was started again without --autoscaling-config: raytop scales "
                   "this cluster, and needs the monitor only to report");
    if (json_get_text(answer, "token", NULL))
        xstrset(&ray->dashboard.token, json_get_text(answer, "token", NULL));
    if (json_get_text(answer, "dashboard", NULL)) {
        ray_locate_dashboard(ray);
        if (!ray->cache.is_running)
            ray_cache_start(&ray->cache);
    }
}

static void show_broken(struct ray *ray, struct node *node, const json_t *answer)
{
    char *text = ray_fault_describe(answer, node->is_head, node->address);
    bool stops_jobs = text && ray_fault_weight(answer, node->is_head) != RAY_FAULT_HARMLESS;
    char *fault = stops_jobs ? xasprintf("%s. No job starts %s until that is fixed; `raytop up "
                                         "--restart-only` starts Ray again",
                                         text, node->is_head ? "anywhere" : "there")
                             : NULL;
    core_set_warning(ray->core, "ray_broken", xstrdup(fault ? fault : text), "ray/broken/%s",
                     node->id);
    ray_nodes_set_fault(ray, node, fault);
    free(fault);
    free(text);
}

/* Returns whether the answer stands. A busy machine may miss one question, but hardly two. */
static bool judge(struct ray *ray, struct node *node, const json_t *answer)
{
    struct ray_survey *survey = &ray_node_info_of(node)->survey;
    bool was_doubtful = survey->is_doubtful;
    survey->is_doubtful = ray_fault_weight(answer, node->is_head) == RAY_FAULT_MAY_PASS;
    if (survey->is_doubtful && !was_doubtful)
        return false;
    if (node->is_head && ray_fault_is(answer, "gcs", "gone") &&
        (ray->cache.feeds[FEED_NODES].problem || !ray->cache.is_running)) {
        char *reason =
            xasprintf("Ray has died on the head, though the machine is up: gcs_server is "
                      "gone; see gcs_server.out in %s there. `raytop up` starts it again",
                      ray_logs_folder(ray));
        ray_nodes_fail_all(ray, reason);
        free(reason);
    } else if (node->state == NODE_HEALTHY && !json_get_bool(node->notes, "ray_is_hidden")) {
        show_broken(ray, node, answer);
    }
    return true;
}

static void settle_check(struct ray *ray, struct node *node)
{
    if (!node->is_being_checked)
        return;
    node->is_being_checked = false;
    for (const struct node *each = ray->core->state.nodes; each; each = each->hh.next)
        if (each->is_being_checked)
            return;
    while (ray->checks)
        request_reply(ray->checks, NULL);
}

static void on_surveyed(void *data, const struct helper_result *result)
{
    struct node *node = data;
    struct ray_node_info *info = ray_node_info_of(node);
    struct ray *ray = info->survey.ray;
    info->survey.helper = NULL;
    info->survey.asked_ms = clock_monotonic_ms();
    if (result->error) {
        settle_check(ray, node);
        return;
    }
    json_decref(info->survey.answer);
    info->survey.answer = json_incref(result->answer);
    info->survey.is_prepared |= json_get_text(result->answer, "id", NULL) != NULL;
    note_facts(ray, node, result->answer);
    if (info->joining_since_ms)
        ray_nodes_check_joining(ray);
    else if (judge(ray, node, result->answer))
        settle_check(ray, node);
    else
        ray_survey_now(ray, node);
}

static json_t *request_of(struct ray *ray, struct node *node)
{
    const struct ray_node_info *info = ray_node_info_of(node);
    json_t *request = json_object();
    json_set_bool(request, "is_head", node->is_head);
    json_set_bool(request, "is_joining", info->joining_since_ms);
    json_set_text(request, "id",
                  info->joining_since_ms ? ray_listed_id(ray, node) : ray_node_id(node));
    if (!node->is_head) {
        json_set_text(request, "logs", ray_logs_folder(ray));
        return request;
    }
    json_set(request, "bootstrap", ray_commands_bootstrap(ray->core->config));
    if (info->joining_since_ms && !info->survey.is_prepared)
        json_set(request, "variables", ray_commands_head_variables());
    return request;
}

static void cancel(struct ray_survey *survey)
{
    helper_close(survey->helper);
    survey->helper = NULL;
}

void ray_survey_now(struct ray *ray, struct node *node)
{
    static const struct helper_handlers handlers = {.on_done = on_surveyed};
    struct ray_survey *survey = &ray_node_info_of(node)->survey;
    if (survey->helper || !agent_is_connected(node))
        return;
    json_t *request = request_of(ray, node);
    survey->ray = ray;
    survey->asked_ms = clock_monotonic_ms();
    survey->helper = helper_survey_ray(ray->core, node, request, &handlers, node);
    json_decref(request);
}

/* Returns -1 for a node that is not to be asked. */
static int64_t period_of(const struct ray *ray, struct node *node)
{
    const struct ray_node_info *info = ray_node_info_of(node);
    if (info->joining_since_ms && node_is_starting(node))
        return JOINING_PERIOD_MS;
    if (!node_is_up(node) || !agent_is_connected(node))
        return -1;
    if (node->fault || (node->is_head && (ray->failing_since_ms || !ray->cache.is_running)))
        return WORRIED_PERIOD_MS;
    return MAX(PERIOD_MS, (int64_t)HASH_COUNT(ray->core->state.nodes) * PERIOD_FOR_EACH_NODE_MS);
}

void ray_survey_due(struct ray *ray)
{
    for (struct node *node = ray->core->state.nodes; node; node = node->hh.next) {
        struct ray_survey *survey = &ray_node_info_of(node)->survey;
        int64_t period_ms = period_of(ray, node), age_ms = clock_monotonic_ms() - survey->asked_ms;
        if (period_ms < 0 || (survey->helper && age_ms > TIMEOUT_MS)) {
            cancel(survey);
            settle_check(ray, node);
        } else if (!survey->asked_ms || age_ms >= period_ms) {
            ray_survey_now(ray, node);
        }
    }
}

/* Returns whether there is any node to wait for. An answer that is on its way may be too old. */
bool ray_survey_all(struct ray *ray)
{
    bool has_asked = false;
    for (struct node *node = ray->core->state.nodes; node; node = node->hh.next) {
        if (node->state != NODE_HEALTHY || !agent_is_connected(node))
            continue;
        if (!node->is_being_checked)
            cancel(&ray_node_info_of(node)->survey);
        node->is_being_checked = has_asked = true;
        ray_survey_now(ray, node);
    }
    return has_asked;
}

void ray_survey_leave(struct ray *ray, struct node *node)
{
    if (node->engine)
        cancel(&ray_node_info_of(node)->survey);
    show_broken(ray, node, NULL);
    settle_check(ray, node);
}

void ray_survey_forget(struct ray_survey *survey)
{
    cancel(survey);
    json_decref(survey->answer);
}

static void run_check(void *data, struct request *request)
{
    struct ray *ray = data;
    if (ray_survey_all(ray))
        request_park(request, &ray->checks);
    else
        request_reply(request, NULL);
}

const struct verb ray_survey_verbs[] = {{.name = "RAY.CHECK", .run = run_check}, {0}};
