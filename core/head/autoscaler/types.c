/* What has been learnt of each node type, and how its launches go. Both are stored, so that a core
 * that restarts neither launches a node to learn again nor pays for a setup that it had given up.
 */
#include <stdlib.h>
#include <sys/param.h>
#include <xxhash.h>

#include "config/hosts.h"
#include "core/head/autoscaler/private.h"
#include "core/head/fleet/fleet.h"
#include "lib/clock.h"

#define SAVED_TYPES "scaler/types"

struct type_state {
    char *name;
    struct launch_failures failures;
    bool has_learnt;
    struct resources learnt;   /* the most of each that a node has had */
    struct resources expected; /* and that the probes of those nodes' hosts had promised */
    json_t *gpus;              /* see type_gpus.c */
    int64_t definition;        /* of the type when it did */
    UT_hash_handle hh;
};

static struct type_state *find(const struct autoscaler *autoscaler, const char *name)
{
    struct type_state *state;
    HASH_FIND_STR(autoscaler->types, name, state);
    return state;
}

static struct type_state *state_of(struct autoscaler *autoscaler, const char *name)
{
    struct type_state *state = find(autoscaler, name);
    if (!state) {
        state = xcalloc(1, sizeof *state);
        state->name = xstrdup(name);
        state->gpus = json_object();
        HASH_ADD_STR(autoscaler->types, name, state);
    }
    return state;
}

/* A hash of all in the file that bears on what a node has. */
static int64_t definition_of(const struct config_node_type *type)
{
    struct buf text = {0};
    json_write(&text, type->node_config);
    resources_describe(&text, &type->resources);
    for (size_t i = 0; i < type->worker.start_commands.count; i++)
        buf_add_text(&text, type->worker.start_commands.items[i]);
    for (size_t i = 0; i < type->host_count; i++)
        buf_add_text(&text, type->hosts[i].name);
    uint64_t hash = XXH3_64bits(buf_text(&text), text.length);
    buf_free(&text);
    return (int64_t)(hash >> 1);
}

static void warn(struct autoscaler *autoscaler, const struct type_state *state)
{
    char *key = xasprintf("scaler/stopped/%s", state->name);
    if (launch_failures_are_final(&state->failures))
        core_warn(autoscaler->core, key, "launch_failing",
                  "the setup of %s failed %d times in a row, and is not tried again until the next "
                  "`raytop up`: %s",
                  hosts_type_title(state->name), state->failures.setups, state->failures.message);
    else
        core_clear_warning(autoscaler->core, key);
    free(key);
}

static void save(struct autoscaler *autoscaler)
{
    json_t *all = json_object();
    for (const struct type_state *state = autoscaler->types; state; state = state->hh.next) {
        json_t *record = json_object();
        json_set(record, "learnt", state->has_learnt ? resources_to_json(&state->learnt) : NULL);
        json_set(record, "expected", resources_to_json(&state->expected));
        json_set(record, "gpus", json_copy(state->gpus));
        json_set_int(record, "definition", state->definition);
        json_set_int(record, "setups", state->failures.setups);
        json_set_text(record, "message", state->failures.message);
        json_set(all, state->name, record);
    }
    autoscaler_save(autoscaler->core, SAVED_TYPES, all);
}

static void forget_outdated(struct autoscaler *autoscaler)
{
    for (struct type_state *state = autoscaler->types; state; state = state->hh.next) {
        const struct config_node_type *type =
            config_find_type(autoscaler->core->config, state->name);
        state->has_learnt &= type && state->definition == definition_of(type);
        if (!state->has_learnt && !(type && type->host_count))
            json_object_clear(state->gpus);
    }
}

void types_open(struct autoscaler *autoscaler)
{
    const char *name;
    json_t *record;
    json_object_foreach (autoscaler_saved(autoscaler->core, SAVED_TYPES), name, record) {
        struct type_state *state = state_of(autoscaler, name);
        const json_t *learnt = json_object_get(record, "learnt");
        struct error ignored;
        state->has_learnt =
            json_is_object(learnt) && resources_from_json(&state->learnt, learnt, &ignored) == 0;
        if (json_is_object(json_object_get(record, "expected")))
            resources_from_json(&state->expected, json_object_get(record, "expected"), &ignored);
        json_object_update(state->gpus, json_object_get(record, "gpus"));
        state->definition = json_get_int(record, "definition", 0);
        state->failures.message = xstrdup(json_get_text(record, "message", NULL));
        state->failures.setups =
            state->failures.message ? (int)json_get_int(record, "setups", 0) : 0;
        warn(autoscaler, state);
    }
    forget_outdated(autoscaler);
}

void types_close(struct autoscaler *autoscaler)
{
    struct type_state *state, *next;
    HASH_ITER (hh, autoscaler->types, state, next) {
        HASH_DEL(autoscaler->types, state);
        launch_failures_clear(&state->failures);
        json_decref(state->gpus);
        free(state->name);
        free(state);
    }
}

static void keep_most(struct resources *most, const struct resources *other)
{
    for (const struct resource *each = other->items; each < other->items + other->count; each++)
        resources_set(most, each->name, MAX(each->amount, resources_get(most, each->name)));
}

/* Listed hosts may differ, and start commands may offer less than a host has. One that is yet to
 * join may beat the best so far by as much as its probe beats theirs. */
static void allow_for_other_hosts(struct resources *most, const struct type_state *state)
{
    for (struct resource *each = most->items; each < most->items + most->count; each++) {
        int64_t lead = MAX(0, each->amount - resources_get(&state->expected, each->name));
        each->amount = MIN(each->amount, resources_get(&state->learnt, each->name) + lead);
    }
    keep_most(most, &state->learnt);
}

void types_describe(const struct autoscaler *autoscaler, const struct config_node_type *config,
                    struct plan_type *type)
{
    const struct type_state *state = find(autoscaler, config->name);
    *type = (struct plan_type){.config = config,
                               .room = fleet_type_room(autoscaler->core->fleet, config)};
    type->hold = fleet_awaits_head(autoscaler->core->fleet);
    if (!type->hold)
        type->hold = missing_gpus_hold(autoscaler, config->name);
    type->span_ms = fleet_type_span_ms(autoscaler->core->fleet, config);
    int64_t head_ms = fleet_head_span_ms(autoscaler->core->fleet);
    type->is_cut_by_head = head_ms && (!type->span_ms || head_ms < type->span_ms);
    if (type->is_cut_by_head)
        type->span_ms = head_ms;
    fleet_type_resources(autoscaler->core->fleet, config, &type->resources);
    if (state) {
        type->failures = state->failures;
        type->is_known = state->has_learnt;
    }
    if (state && type->is_known && config->host_count > 1)
        allow_for_other_hosts(&type->resources, state);
    else if (state && type->is_known)
        type->resources = state->learnt;
    type_gpus_describe(autoscaler->core, state ? state->gpus : NULL, type);
}

static bool learn(struct type_state *state, const struct config_node_type *type,
                  const struct fleet *fleet, const struct node *node)
{
    if (missing_gpus_on(node))
        return false;
    struct resources most = node->total, expected = {0};
    fleet_host_hardware(fleet, node, &expected);
    resources_override(&expected, &type->resources);
    if (state->has_learnt) {
        keep_most(&most, &state->learnt);
        keep_most(&expected, &state->expected);
    }
    bool is_news = type_gpus_learn(state->gpus, type, node) || !state->has_learnt ||
                   !resources_equal(&most, &state->learnt) ||
                   !resources_equal(&expected, &state->expected);
    state->learnt = most;
    state->expected = expected;
    state->has_learnt = true;
    state->definition = definition_of(type);
    return is_news;
}

void types_note_node(struct autoscaler *autoscaler, const struct node *node, enum node_state before)
{
    const struct config_node_type *type = config_find_type(autoscaler->core->config, node->type);
    if (!type || node->is_head || node->is_external || before >= NODE_HEALTHY)
        return;
    struct type_state *state = state_of(autoscaler, type->name);
    bool has_changed = false;
    if (node->state == NODE_HEALTHY) {
        has_changed = learn(state, type, autoscaler->core->fleet, node) || state->failures.message;
        launch_failures_clear(&state->failures);
    } else if (node->state == NODE_FAILED) {
        /* A listed host that is switched off costs nothing to try for ever. */
        bool was_setup =
            !fleet_was_refused(node) && (!type->host_count || before > NODE_WAITING_FOR_SSH);
        has_changed = launch_failures_note(&state->failures, was_setup, node->launched_ms,
                                           clock_now_ms(), node->failure);
    }
    if (has_changed) {
        warn(autoscaler, state);
        save(autoscaler);
    }
}

void types_note_gpus(struct autoscaler *autoscaler, const struct node *node)
{
    const struct config_node_type *type = config_find_type(autoscaler->core->config, node->type);
    if (type && !node->is_head && !node->is_external && node_is_up(node) &&
        learn(state_of(autoscaler, type->name), type, autoscaler->core->fleet, node))
        save(autoscaler);
}

void types_forgive(struct autoscaler *autoscaler)
{
    for (struct type_state *state = autoscaler->types; state; state = state->hh.next) {
        launch_failures_clear(&state->failures);
        warn(autoscaler, state);
    }
    forget_outdated(autoscaler);
    save(autoscaler);
}
