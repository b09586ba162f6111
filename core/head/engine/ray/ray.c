/* The Ray engine's life, and where each thing that happens is passed on to. */
#include <stdlib.h>
#include <string.h>

#include "core/head/engine/ray/commands.h"
#include "core/head/engine/ray/package.h"
#include "core/head/engine/ray/summons.h"
#include "core/head/engine/ray/task_watch.h"
#include "core/head/gpus/gpus.h"
#include "core/head/kube/kube.h"
#include "core/head/server/agents.h"
#include "lib/text.h"
#include "lib/timer.h"

#define NO_AGENTS                                                                                  \
    "raytop has no agent on the machines of a Ray that it did not launch; have the job write to "  \
    "shared storage"

enum { TICK_MS = 500, STORES_PERIOD_MS = 15000 }; /* the dashboard reads them no more often */

static int check_variables(const struct job_spec *spec, struct error *error)
{
    for (size_t i = 0; i < spec->options->env.count; i++) {
        const char *entry = spec->options->env.items[i];
        uint32_t code;
        for (size_t at = 0, length = strlen(entry), step; at < length; at += step)
            if (!(step = text_decode_utf8(entry + at, length - at, &code)))
                return error_usage(error,
                                   "the value of %.*s is not UTF-8, which is all that Ray can "
                                   "carry; encode it, for example with base64",
                                   (int)strcspn(entry, "="), entry);
    }
    return 0;
}

static int admit(struct engine *engine, const struct job_spec *spec, json_t *warnings,
                 struct error *error)
{
    int64_t gpus = resources_get(spec->resources, "GPU");
    const struct kube *kube = ray_of(engine)->kube;
    if (kube_check_right(kube, KUBE_CREATE, "submitting a job", error) < 0 ||
        (spec->options->snapshot &&
         kube_check_right(kube, KUBE_UPDATE, "sending a directory", error) < 0))
        return -1;
    if (ray_of(engine)->is_attached &&
        (spec->options->outputs.count || spec->options->sync_every_ms > 0))
        return error_usage(error,
                           "--output and --sync-every are unavailable with --address: " NO_AGENTS);
    if (ray_of(engine)->is_attached && spec->options->snapshot)
        json_array_append_new(
            warnings, json_string("what the job writes in its directory is not kept: " NO_AGENTS));
    if (job_spec_runs_in_archive(spec))
        json_array_append_new(warnings,
                              json_string("what the job writes in its directory is not kept, "
                                          "since its working_dir is an archive"));
    if (spec->options->is_interactive && ray_of(engine)->is_attached)
        return error_usage(error, "--pty is unavailable with --address: " NO_AGENTS);
    if (spec->options->is_interactive && ray_has_image(spec))
        return error_usage(error, "--pty is unavailable with image_uri or container, since raytop "
                                  "is not in that image; the cluster file's docker section works");
    if (ray_has_image(spec) && spec->options->snapshot)
        return error_usage(error, "Ray sends no directory or script to a job with image_uri or "
                                  "container; put the code in the image");
    if (spec->gang && resources_empty(spec->resources) && !spec->options->label_selector &&
        !spec->options->node && !spec->options->is_spread)
        return error_usage(error, "--gang needs resources on the Ray engine, such as --gpus 1: Ray "
                                  "runs a job that reserves nothing on the head");
    if (resources_has(spec->resources, "object_store_memory"))
        return error_usage(error, "Ray does not let a job reserve object_store_memory");
    if (gpus > RESOURCE_UNIT && gpus % RESOURCE_UNIT)
        return error_usage(error, "Ray takes whole GPUs, or a part of one");
    return check_variables(spec, error);
}

static void setup_commands(struct engine *engine, const struct node *node,
                           const struct config_setup *setup, struct strv *commands)
{
    ray_commands_setup(ray_of(engine)->core->config, setup, commands);
}

static void forget_dashboard(struct ray *ray, const struct node *head)
{
    ray_cache_stop(&ray->cache);
    json_object_del(head->notes, "ray_dashboard");
    ray_locate_dashboard(ray);
}

static void start_commands(struct engine *engine, const struct node *node,
                           const struct config_setup *setup, struct strv *commands,
                           struct strv *env)
{
    struct ray *ray = ray_of(engine);
    const struct node *head = state_head(&ray->core->state);
    if (head == node) /* its next Ray may have other ports */
        forget_dashboard(ray, head);
    struct resources offer = {0};
    const struct config_node_type *type = config_find_type(ray->core->config, node->type);
    if (type)
        offer = type->resources;
    node_keep_within_grant(node, &offer);
    struct ray_start start = {
        .config = ray->core->config,
        .setup = setup,
        .type = type,
        .share = node->machine.granted ? &offer : NULL,
        .node = node->id,
        .folder = agent_fact(node, "folder"),
        .unseen_gpus = gpus_are_unread(node) ? resources_get(&node->total, "GPU") : 0,
        .is_head = node->is_head,
        .head_gcs = head ? json_get_text(head->notes, "ray_gcs", NULL) : NULL,
        .head_ray = *ray->cache.version ? ray->cache.version : NULL,
        .head_python = head ? json_get_text(head->notes, "ray_python", NULL) : NULL,
    };
    if (ray_commands_start(&start, commands, env) && !ray->has_said_autoscaler) {
        ray->has_said_autoscaler = true;
        core_event(ray->core, EVENT_WARNING, "autoscaler_replaced", node, NULL,
                   RAY_AUTOSCALER_LEFT_OUT);
    }
}

static void on_tick(void *data)
{
    struct ray *ray = data;
    ray_survey_due(ray);
    ray_nodes_check_joining(ray);
    ray_drain_send_cordons(ray);
    ray_drain_review_held(ray);
    ray_holders_ask_of_quiet_actor(ray);
    ray_traffic_watch(ray);
    ray_task_watches_tick(ray);
    ray_awaiting_update(ray);
    if (!ray->is_attached)
        ray->cache.hardware_period_ms =
            ray->task_watches || ray->has_store_trouble ? STORES_PERIOD_MS : 0;
    ray_health_update(ray);
    if (ray->is_attached)
        ray_attach_update(ray);
}

static void on_feed(void *data, enum feed_kind kind)
{
    struct ray *ray = data;
    bool is_read = !ray->cache.feeds[kind].problem;
    if (kind <= FEED_NODES || kind == FEED_JOBS)
        ray_nodes_check_joining(ray);
    if (is_read && kind == FEED_NODES)
        ray_nodes_update(ray);
    if (is_read && kind == FEED_JOBS) {
        ray_jobs_update(ray);
        summons_update(ray->summons);
    }
    if (is_read && kind != FEED_VERSION && kind != FEED_JOBS)
        ray_usage_update(ray);
    if (is_read && kind >= FEED_ACTORS && kind <= FEED_RUNNING)
        ray_holders_update(ray);
    if (is_read && kind == FEED_REPORT)
        ray_demand_update(ray);
    if (is_read && (kind == FEED_HARDWARE || kind == FEED_NODES))
        ray_stores_update(ray);
    if (kind != FEED_VERSION)
        core_wake(ray->core);
    ray_health_update(ray);
    ray_awaiting_update(ray);
    if (ray->is_attached)
        ray_attach_update(ray);
}

static void on_node_state(void *data, struct node *node, enum node_state before)
{
    struct ray *ray = data;
    if (node->state != NODE_HEALTHY)
        ray_survey_leave(ray, node);
    if (!node_is_up(node))
        ray_stores_leave(ray, node);
    if (node->state == NODE_FAILED || node_is_starting(node))
        ray_node_info_free(node);
    else if (before == NODE_DRAINING && !ray_node_info_of(node)->drain.is_cordoned &&
             !ray_node_info_of(node)->drain.script)
        ray_drain_forget(ray_node_info_of(node));
    if (node->state == NODE_HEALTHY)
        ray_folders_node_joined(ray, node);
    if (!node->is_head)
        return;
    if (!ray->is_attached && node->state == NODE_FAILED)
        ray_cache_stop(&ray->cache);
    ray_limit_jobs(ray);
}

/* A new core lacks the dashboard's token, and knows nothing of a Ray that an older one started. */
static void on_agent(void *data, struct node *node, bool connected)
{
    if (connected && node_is_up(node))
        ray_survey_now(data, node);
}

static void on_node_removed(void *data, struct node *node)
{
    xstrset(&node->fault, NULL); /* nobody is to hear that it is usable */
    ray_survey_leave(data, node);
    ray_stores_leave(data, node);
    ray_node_info_free(node);
    struct ray *ray = data;
    if (node->is_head && !ray->is_attached && !ray->core->is_going_down) { /* another follows */
        forget_dashboard(ray, node);
        ray_jobs_lose_all(ray);
    }
}

static void on_config(void *data)
{
    struct ray *ray = data;
    const struct config *config = ray->core->config;
    ray_limit_jobs(ray);
    ray_survey_all(ray); /* `up` succeeds only if a job can then run */
    /* Where the file itself settles the engine, reading it has already warned. */
    if (config->engine == ENGINE_AUTO && config->lending != LENDING_AWAITED)
        core_warn(
            ray->core, "ray/lending", "no_effect",
            "raytop.lending has no effect: the head has Ray, so this cluster uses the Ray engine");
    else
        core_clear_warning(ray->core, "ray/lending");
}

static void on_status(void *data, json_t *status, int64_t now_ms)
{
    ray_usage_to_status(data, status);
    ray_health_to_status(data, status);
    ray_kuberay_to_status(data, status);
}

static void close_engine(struct engine *engine)
{
    struct ray *ray = ray_of(engine);
    server_remove_verbs(ray->core->server, ray);
    core_unobserve(ray->core, &ray->observer);
    free(ray->attachment);
    ray_kuberay_close(ray);
    ray_actions_close(ray);
    ray_deletions_close(ray);
    ray_holders_close(ray);
    ray_awaiting_close(ray);
    ray_jobs_close(ray);
    ray_task_watches_forget(ray, NULL);
    for (struct node *node = ray->core->state.nodes; node; node = node->hh.next)
        ray_node_info_free(node);
    timer_free(ray->ticker);
    ray_cache_close(&ray->cache);
    dashboard_close(&ray->dashboard);
    dashboard_relay_close(ray->relay);
    json_decref(ray->shown_usage);
    json_decref(ray->unlisted);
    json_decref(ray->unlisted_before);
    free(ray);
}

static const struct engine_traits traits = {
    .name = "ray",
    .kind = ENGINE_RAY,
    .max_range = 1,
    .report_lag_ms = 3000,
    .has_daemons = true,
    .places_folders = true,
    .picks_gpus = true,
    .works_without_core = true,
    .command_variable = "RAY_JOB_CONFIG_JSON_ENV_VAR",
};

static const struct engine_ops ops = {
    .admit = admit,
    .check_snapshot = package_check,
    .setup_commands = setup_commands,
    .start_commands = start_commands,
    .node_ready = ray_node_ready,
    .run_start = ray_run_start,
    .run_stop = ray_run_stop,
    .run_forget = ray_run_forget,
    .folder_link = ray_folder_link,
    .folder_is_needed = ray_folder_is_needed,
    .job_stop = ray_job_stop,
    .take_delete_request = ray_take_delete,
    .take_logs_request = ray_job_take_logs,
    .take_worker_logs_request = ray_take_worker_logs,
    .await_record = ray_await_record,
    .job_work = ray_job_work,
    .find_worker = ray_find_worker,
    .each_demand = ray_each_demand,
    .meet_shortages = ray_kuberay_meet_shortages,
    .implicit_use = ray_implicit_use,
    .each_holder = ray_each_holder,
    .find_owner = ray_find_owner,
    .job_names = ray_job_names,
    .release = ray_release,
    .cordon = ray_cordon,
    .drain = ray_drain,
    .review = ray_review,
    .close = close_engine,
};

struct engine *ray_engine_open(struct core *core)
{
    struct ray *ray = xcalloc(1, sizeof *ray);
    const struct node *head = state_head(&core->state);
    ray->engine = (struct engine){&traits, &ops};
    ray->core = core;
    ray->last_uses = json_object();
    ray->traced = json_object();
    ray->is_attached = core->spec.ray_address != NULL;
    ray->dashboard.http = http_open(core->loop);
    ray->ticker = timer_new(core->loop, on_tick, ray);
    ray->observer = (struct core_observer){.data = ray,
                                           .on_node_state = on_node_state,
                                           .on_node_removed = on_node_removed,
                                           .on_agent = on_agent,
                                           .on_job_ended = ray_task_watches_end_job,
                                           .on_job_removed = ray_job_forget,
                                           .on_config = on_config,
                                           .on_status = on_status};
    core_observe(core, &ray->observer);
    server_add_verbs(core->server, ray_table_verbs, ray);
    server_add_verbs(core->server, ray_action_verbs, ray);
    server_add_verbs(core->server, ray_folder_verbs, ray);
    server_add_verbs(core->server, ray_survey_verbs, ray);
    ray_cache_open(&ray->cache, core->loop, &ray->dashboard, on_feed, ray);
    ray_jobs_open(ray);
    ray_deletions_open(ray);
    ray_limit_jobs(ray);
    timer_repeat(ray->ticker, TICK_MS);
    if (ray->is_attached) {
        ray_attach_open(ray);
    } else {
        ray_locate_dashboard(ray);
        if (head && (node_is_up(head) || head->state == NODE_LOST) &&
            json_get_text(head->notes, "ray_dashboard", NULL))
            ray_cache_start(&ray->cache);
    }
    return &ray->engine;
}
