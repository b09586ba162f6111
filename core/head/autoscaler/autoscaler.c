/* When a plan is made, and carrying it out. */
#include <stdlib.h>
#include <sys/param.h>

#include "config/hosts.h"
#include "core/head/autoscaler/private.h"
#include "core/head/fleet/fleet.h"
#include "core/head/queue/queue.h"
#include "core/head/results/results.h"
#include "core/head/server/helpers.h"
#include "core/model/planner/preview.h"
#include "core/model/scheduler/placement.h"
#include "lib/clock.h"
#include "lib/text.h"

enum {
    /* A burst of work is better planned for as a whole, and a busy driver settles the core far more
     * often than is worth planning. */
    GATHER_MS = 10,
    REST_TIMES = 8, /* however large the cluster, planning takes about this part of the time */
    LONG_QUEUE_REST_US = 100000, /* one job more or less changes little there */
    MAX_LAUNCHES_A_TURN = 1000,
};

static void show_decisions(struct autoscaler *autoscaler)
{
    for (size_t i = 0; i < autoscaler->cluster.node_count; i++) {
        struct node *node = autoscaler->cluster.nodes[i].data;
        const struct why *why = &autoscaler->plan.decisions[i].why;
        if (node->is_external && node_is_starting(node)) /* its engine says why */
            continue;
        bool has_changed = false;
        int64_t *awaited_ms = &usage_of(node)->awaited_since_ms;
        if (!autoscaler->plan.decisions[i].is_awaited)
            *awaited_ms = 0;
        else if (!*awaited_ms)
            *awaited_ms = autoscaler->cluster.now_ms;
        if (!node->is_head && node->state >= NODE_LOST)
            has_changed = why_set(&node->why, node_state_name(node->state), "%s",
                                  node->failure ? node->failure : node_state_name(node->state));
        else if (node->is_head ? node->drain && node_is_up(node) : node->state == NODE_DRAINING)
            drain_explain(autoscaler->core, node);
        else
            has_changed = why_copy(&node->why, why);
        if (has_changed)
            state_show(&autoscaler->core->state, &node->entity);
    }
}

static int64_t store_idle_clocks(struct autoscaler *autoscaler)
{
    int64_t wake_ms = PLAN_NEVER;
    for (struct node *node = autoscaler->core->state.nodes; node; node = node->hh.next) {
        int64_t due_ms = usage_store(autoscaler->core, node, autoscaler->cluster.now_ms);
        wake_ms = MIN(wake_ms, due_ms);
    }
    return wake_ms;
}

static bool has_long_queue(const struct demands *demands)
{
    for (size_t i = 0; i < demands->count; i++)
        if (demands->items[i].is_least)
            return true;
    return false;
}

/* Returns when time alone calls for the next. */
static int64_t make_plan(struct autoscaler *autoscaler)
{
    int64_t began_us = clock_monotonic_us();
    autoscaler->is_stale = autoscaler->is_urgent = false;
    plan_free(&autoscaler->plan);
    plan_input_free(&autoscaler->cluster);
    int64_t wake_ms = plan_input_gather(autoscaler, &autoscaler->cluster, clock_now_ms());
    plan_make(&autoscaler->cluster, &autoscaler->plan);
    shortages_meet(autoscaler);
    show_decisions(autoscaler);
    demand_status_publish(autoscaler);
    cost_update(autoscaler->cost, &autoscaler->cluster);
    int64_t store_ms = store_idle_clocks(autoscaler);

    int64_t ended_us = clock_monotonic_us(), rest_us = (ended_us - began_us) * REST_TIMES;
    if (has_long_queue(&autoscaler->cluster.demands))
        rest_us = MAX(rest_us, LONG_QUEUE_REST_US);
    autoscaler->rested_us = ended_us + rest_us;
    autoscaler->gather_ms = MAX(GATHER_MS, rest_us / 1000);
    return MIN(MIN(wake_ms, store_ms), autoscaler->plan.wake_ms);
}

void autoscaler_refresh(struct autoscaler *autoscaler)
{
    if (autoscaler->is_stale && !autoscaler->is_acting)
        make_plan(autoscaler);
}

void autoscaler_changed(struct autoscaler *autoscaler)
{
    autoscaler->is_stale = autoscaler->is_urgent = true;
    core_wake(autoscaler->core);
}

static void follow_decisions(struct autoscaler *autoscaler)
{
    for (size_t i = 0; i < autoscaler->cluster.node_count; i++) {
        struct node *node = autoscaler->cluster.nodes[i].data;
        const struct plan_decision *decision = &autoscaler->plan.decisions[i];
        /* Someone is finding out why it failed, with `raytop ssh` or `exec`. */
        if (node->state == NODE_FAILED && helpers_are_on(autoscaler->core, node))
            continue;
        if (node->drain && node->state != NODE_DRAINING && maintenance_advance(autoscaler, node))
            continue;
        if (decision->action == PLAN_REMOVE && results_secure_node(node, NULL) == RESULTS_COPYING)
            continue;
        if (fleet_is_recalling(node))
            continue;
        if (decision->action == PLAN_REMOVE)
            fleet_remove(autoscaler->core->fleet, node, decision->why.text);
        else if (decision->action == PLAN_EVICT)
            autoscaler_drain(autoscaler, node, decision->why.text);
        else if (decision->action == PLAN_RETIRE)
            drain_retire(autoscaler, node, decision->why.text);
        else if (node->state == NODE_DRAINING && !node->is_external && !node->is_head)
            drain_advance(autoscaler, node);
    }
}

/* The listed host that the work behind a launch must run on, or NULL. */
static const char *host_for(const struct autoscaler *autoscaler, const struct plan_launch *launch)
{
    return launch->demand == PLAN_NONE
               ? NULL
               : autoscaler->cluster.demands.items[launch->demand].parts->node;
}

/* What is left over is in the next plan, which each new node calls for. */
static void launch(struct autoscaler *autoscaler)
{
    struct core *core = autoscaler->core;
    int64_t spare = MAX_LAUNCHES_A_TURN;
    for (size_t i = 0; i < autoscaler->plan.launch_count; i++) {
        const struct plan_launch *launch = &autoscaler->plan.launches[i];
        const struct config_node_type *type = autoscaler->cluster.types[launch->type].config;
        int64_t room = fleet_type_room(core->fleet, type),
                count = MIN(MIN(launch->count, spare), room);
        const char *title = hosts_type_title(type->name);
        struct buf reason = {0};
        why_render(&reason, launch->why.text, autoscaler->cluster.now_ms);
        if (count > 0)
            core_event(core, EVENT_INFO, "launch", NULL, NULL, "launching %" PRId64 " %s%s %s",
                       count, text_equal(title, type->name) ? "" : "of ", title, reason.data);
        for (int64_t made = 0; made < count; made++) {
            struct node *node = fleet_launch_host(core->fleet, type, host_for(autoscaler, launch));
            json_set_text(node->notes, "launched", reason.data);
            why_set(&node->why, "starting", "starting %s", launch->why.text);
        }
        spare -= count;
        buf_free(&reason);
    }
}

static bool outlasts_head(const struct core *core, int64_t lasts_ms)
{
    const struct node *head = state_head(&core->state);
    return lasts_ms && head && head->machine.stop_ms &&
           clock_now_ms() + lasts_ms > head->machine.stop_ms &&
           lasts_ms <= fleet_head_span_ms(core->fleet);
}

/* Only once the work has its nodes, or the new head would grow old while they are awaited. */
static void renew_head_if_needed(struct autoscaler *autoscaler)
{
    struct core *core = autoscaler->core;
    const struct demands *demands = &autoscaler->cluster.demands;
    bool is_needed = false;
    for (size_t i = 0; i < demands->count; i++)
        is_needed |= outlasts_head(core, demands->items[i].parts->lasts_ms) &&
                     !why_is(&autoscaler->plan.answers[i].why, "starting") &&
                     autoscaler->plan.answers[i].unmet < demands->items[i].count;
    for (struct node *node = core->state.nodes; node && is_needed; node = node->hh.next)
        is_needed = !node->runs && !usage_of(node)->holder_count;
    if (is_needed)
        fleet_renew_head(core->fleet);
}

static void act(void *data)
{
    struct autoscaler *autoscaler = data;
    int64_t wake_ms = requests_expire(autoscaler, clock_now_ms());
    int64_t plan_ms = make_plan(autoscaler);
    autoscaler->is_acting = true;
    int64_t waste_ms = waste_review(autoscaler);
    demand_status_announce(autoscaler);
    if (autoscaler->core->fleet) {
        streaks_note(autoscaler);
        follow_decisions(autoscaler);
        renew_head_if_needed(autoscaler);
        if (!autoscaler->core->holds_launches)
            launch(autoscaler);
    }
    autoscaler->is_acting = false;
    wake_ms = MIN(wake_ms, MIN(plan_ms, waste_ms));
    if (wake_ms != PLAN_NEVER)
        timer_within(autoscaler->timer, MAX(GATHER_MS, wake_ms - clock_now_ms()));
}

static void refresh_if_rested(struct autoscaler *autoscaler)
{
    if (clock_monotonic_us() >= autoscaler->rested_us)
        autoscaler_refresh(autoscaler);
}

static void on_settled(void *data)
{
    struct autoscaler *autoscaler = data;
    autoscaler->is_stale = true;
    if (autoscaler->is_urgent)
        refresh_if_rested(autoscaler);
    timer_within(autoscaler->timer, autoscaler->gather_ms);
}

static void on_status(void *data, json_t *status, int64_t now_ms)
{
    struct autoscaler *autoscaler = data;
    if (now_ms == WHY_UNRENDERED) /* a watcher gets another summary when the plan changes */
        refresh_if_rested(autoscaler);
    else
        autoscaler_refresh(autoscaler);
    demand_status_to_status(autoscaler, status, now_ms);
    missing_gpus_to_status(autoscaler, status);
    waste_to_status(autoscaler, status);
    maintenance_to_status(autoscaler, status, now_ms);
    json_set(status, "requests", requests_to_json(autoscaler, now_ms));
    json_set(status, "cost", cost_to_json(autoscaler->cost));
}

static void on_explain(void *data, const struct sched_demand *work, struct why *why)
{
    struct autoscaler *autoscaler = data;
    if (!demands_find(&autoscaler->cluster.demands, work) &&
        !maintenance_is_awaited(autoscaler->core, work->selector)) {
        autoscaler->is_stale = true;
        refresh_if_rested(autoscaler);
    }
    demand_status_explain(autoscaler, work, why);
    maintenance_name_hosts(autoscaler, work->shape, work->selector, why);
    if (!why_is(why, "infeasible") &&
        outlasts_head(autoscaler->core, placement_of(work->selector).lasts_ms))
        why_set(why, why->code,
                "%s; all work ends with the head in " WHY_UNTIL
                ", so it waits for the next head, which comes once nothing runs",
                why->text, state_head(&autoscaler->core->state)->machine.stop_ms);
}

static void on_node_state(void *data, struct node *node, enum node_state before)
{
    struct autoscaler *autoscaler = data;
    if (node->state == NODE_FAILED || (node->state == NODE_HEALTHY && before != NODE_LOST))
        usage_of(node)->used_ms = clock_now_ms();
    if (node->state == NODE_HEALTHY || node->state == NODE_FAILED)
        drain_forget(node);
    missing_gpus_review(autoscaler, node, before < NODE_HEALTHY);
    types_note_node(autoscaler, node, before);
    autoscaler_changed(autoscaler);
}

static void on_gpus(void *data, struct node *node)
{
    missing_gpus_review(data, node, false);
    types_note_gpus(data, node);
    autoscaler_changed(data);
}

static void on_node_removed(void *data, struct node *node)
{
    struct autoscaler *autoscaler = data;
    usage_free(node);
    autoscaler_changed(autoscaler);
    if (node->drain || missing_gpus_on(node))
        core_status_changed(autoscaler->core);
}

static void on_event(void *data, const struct event *event)
{
    struct autoscaler *autoscaler = data;
    autoscaler->is_urgent |= event->job != NULL;
}

static void on_config(void *data)
{
    missing_gpus_forgive(data);
    types_forgive(data);
    autoscaler_changed(data);
}

static bool may_grow(const struct autoscaler *autoscaler, const struct resources *shape)
{
    const struct plan_cluster *cluster = &autoscaler->cluster;
    for (size_t i = 0; i < cluster->type_count; i++)
        if (autoscaler->plan.may_grow[i] && plan_type_may_fit(&cluster->types[i], shape))
            return true;
    return false;
}

static const char *rule_out(struct autoscaler *autoscaler, const struct resources *shape)
{
    const struct core *core = autoscaler->core;
    const struct plan_cluster *cluster = &autoscaler->cluster;
    if (!core->fleet || !provider_traits(core->config)->is_billed)
        return NULL;
    if (fleet_head_has_failed(core->fleet))
        return "the head has failed; `raytop up` tries it again";
    if (!cluster->type_count)
        return NULL;
    for (size_t i = 0; i < cluster->type_count; i++) {
        const struct config_node_type *type = cluster->types[i].config;
        if ((type->max_workers > 0 || type == core->config->head_type) &&
            plan_type_may_fit(&cluster->types[i], shape))
            return NULL;
    }
    for (const struct node *node = core->state.nodes; node; node = node->hh.next)
        if (resources_fit(shape, &node->total))
            return NULL;
    return "no node that the cluster has or may launch has what it asks for";
}

/* A type whose setup keeps failing is not launched again before the next `up`. */
static bool is_retried(const struct autoscaler *autoscaler, const struct resources *shape)
{
    const struct plan_cluster *cluster = &autoscaler->cluster;
    for (size_t i = 0; i < cluster->type_count; i++)
        if (autoscaler->plan.may_grow[i] && plan_type_may_fit(&cluster->types[i], shape) &&
            !launch_failures_are_final(&cluster->types[i].failures))
            return true;
    return false;
}

enum idle_prospect autoscaler_prospect(struct autoscaler *autoscaler, const struct job *job)
{
    const struct demands *demands = &autoscaler->cluster.demands;
    autoscaler_refresh(autoscaler);
    struct sched_demand work = queue_demand(job);
    const struct demand *demand = demands_find(demands, &work);
    struct why why = {0};
    if (demand && demand->is_least && plan_rules_out(&autoscaler->cluster, &work, &why)) {
        why_clear(&why);
        return PROSPECT_NONE;
    }
    const struct plan_answer *answer =
        demand ? &autoscaler->plan.answers[demand - demands->items] : NULL;
    if (!answer || answer->unmet < demand->count)
        return PROSPECT_WAITING;
    if (why_is(&answer->stuck, "infeasible"))
        return PROSPECT_NONE;
    bool has_given_up =
        why_is(&answer->stuck, "launch_failing") && !is_retried(autoscaler, job->shape);
    return has_given_up || why_is(&answer->stuck, "max_workers") ? PROSPECT_BLOCKED
                                                                 : PROSPECT_WAITING;
}

/* A node may be given by its id or its address too. */
static int name_nodes(struct core *core, json_t *demands, struct error *error)
{
    for (size_t i = 0; i < json_array_size(demands); i++) {
        json_t *demand = json_array_get(demands, i);
        const char *word = json_get_text(demand, "node", NULL);
        const char *name = word ? queue_node_named(core, word, error) : NULL;
        if (word && !name)
            return -1;
        if (name)
            json_set_text(demand, "node", name);
    }
    return 0;
}

static void serve_plan(void *data, struct request *request)
{
    struct plan_cluster cluster;
    struct error error;
    struct resources defaults = queue_add_defaults(request->core, &(struct resources){0});
    if (name_nodes(request->core, json_object_get(request->body, "demands"), &error) < 0) {
        request_fail(request, &error);
        return;
    }
    plan_input_gather(data, &cluster, clock_now_ms());
    json_t *answer = preview_plan(&cluster, json_object_get(request->body, "demands"), true,
                                  json_get_bool(request->body, "job") ? &defaults : NULL, &error);
    plan_input_free(&cluster);
    if (answer)
        request_reply(request, answer);
    else
        request_fail(request, &error);
}

static const struct verb verbs[] = {
    {"PLAN", serve_plan, false},
    {"DRAIN", drain_serve, false},
    {"REQUEST", requests_serve, false},
    {"RELEASE", waste_serve_release, false},
    {0},
};

struct autoscaler *autoscaler_open(struct core *core)
{
    static const struct capacity capacity = {may_grow, rule_out, demand_status_fits_nowhere,
                                             autoscaler_drain, autoscaler_request};
    core->capacity = &capacity;
    struct autoscaler *autoscaler = xcalloc(1, sizeof *autoscaler);
    autoscaler->core = core;
    autoscaler->timer = timer_new(core->loop, act, autoscaler);
    autoscaler->gather_ms = GATHER_MS;
    autoscaler->is_stale = autoscaler->is_urgent = true;
    autoscaler->warned = json_object();
    autoscaler->releases = json_object();
    autoscaler->announced = json_object();
    autoscaler->cost = cost_open(core);
    autoscaler->hook = hook_open(core);
    missing_gpus_open(autoscaler);
    types_open(autoscaler);
    requests_open(autoscaler);
    engine_request_open(autoscaler);
    autoscaler->observer = (struct core_observer){.data = autoscaler,
                                                  .on_node_state = on_node_state,
                                                  .on_gpus = on_gpus,
                                                  .on_node_removed = on_node_removed,
                                                  .on_job_ended = requests_end_with,
                                                  .on_event = on_event,
                                                  .on_config = on_config,
                                                  .on_settled = on_settled,
                                                  .on_status = on_status,
                                                  .on_nodes = maintenance_add_absent,
                                                  .on_explain = on_explain};
    core_observe(core, &autoscaler->observer);
    server_add_verbs(core->server, verbs, autoscaler);
    return autoscaler;
}

void autoscaler_close(struct autoscaler *autoscaler)
{
    if (!autoscaler)
        return;
    struct core *core = autoscaler->core;
    core_unobserve(core, &autoscaler->observer);
    for (struct node *node = core->state.nodes; node; node = node->hh.next)
        usage_free(node);
    capacity_request_free(autoscaler->engine_request.request);
    requests_close(autoscaler);
    missing_gpus_close(autoscaler);
    types_close(autoscaler);
    hook_close(autoscaler->hook);
    cost_close(autoscaler->cost);
    json_decref(autoscaler->announced);
    json_decref(autoscaler->releases);
    json_decref(autoscaler->warned);
    plan_free(&autoscaler->plan);
    plan_input_free(&autoscaler->cluster);
    timer_free(autoscaler->timer);
    free(autoscaler);
}

void autoscaler_save(struct core *core, const char *key, json_t *value)
{
    core_save(core, key, json_pack("{ssso}", "cluster", core->cluster_id, "value", value));
}

json_t *autoscaler_saved(const struct core *core, const char *key)
{
    const json_t *saved = json_object_get(core_saved(core), key);
    return text_equal(json_get_text(saved, "cluster", NULL), core->cluster_id)
               ? json_object_get(saved, "value")
               : NULL;
}
