/* Drains that last until somebody undoes them: of a listed host, which leaves and stays out, and of
 * the head, which stays and takes no work. The fleet keeps the marks. This acts on them, and tells
 * of them wherever somebody may wonder where the machine went. */
#include <stdlib.h>

#include "core/head/autoscaler/explanation.h"
#include "core/head/autoscaler/private.h"
#include "core/head/fleet/drained.h"
#include "core/head/results/results.h"
#include "core/model/scheduler/placement.h"
#include "lib/clock.h"
#include "lib/text.h"

enum { MAX_NAMED_HOSTS = 3 };

/* "drained by ana 2h ago: a new fan"; the caller frees it. */
static char *describe(const json_t *drain)
{
    const char *reason = json_get_text(drain, "reason", NULL);
    return xasprintf("drained by %s " WHY_SINCE " ago%s%s", json_get_text(drain, "by", "somebody"),
                     json_get_time(drain, "since"), reason ? ": " : "", reason ? reason : "");
}

void maintenance_why(const json_t *drain, const char *holder, struct why *why)
{
    char *text = describe(drain);
    why_set(why, "drained", "%s%s%s", text, holder ? "; still has " : "", holder ? holder : "");
    free(text);
}

static struct node *node_of(const struct core *core, const struct drained_host *host)
{
    struct node *node = core->state.nodes;
    while (node && node->drain != host->drain)
        node = node->hh.next;
    return node;
}

/* As a node's row. With no node it has no other id than its name. */
static json_t *absent_row(const char *name, const char *address, const char *type,
                          const char *state, const struct why *why, int64_t now_ms)
{
    return json_pack("{so so so ss so ss s{} s{} sn sn sn sn so s[]}", "id", json_text(name),
                     "name", json_text(name), "type", json_text(type), "role", "worker", "address",
                     json_text(address), "state", state, "total", "used", "launched", "ready",
                     "failure", "drain", "why", why_to_json(why, now_ms), "jobs");
}

static json_t *host_row(const struct core *core, const struct drained_host *host, int64_t now_ms)
{
    const struct node *node = node_of(core, host);
    if (node)
        return node_to_json(node, now_ms);
    struct why why = {0};
    maintenance_why(host->drain, NULL, &why);
    json_t *row = absent_row(host->name, host->address, host->type->name, "drained", &why, now_ms);
    json_object_set(row, "drain", host->drain);
    why_clear(&why);
    return row;
}

void maintenance_add_absent(void *data, json_t *rows, int64_t now_ms)
{
    const struct core *core = ((struct autoscaler *)data)->core;
    size_t count;
    const struct drained_host *hosts = fleet_drained(core->fleet, &count);
    for (size_t i = 0; i < count; i++)
        if (!hosts[i].is_head && !node_of(core, &hosts[i]))
            json_array_append_new(rows, host_row(core, &hosts[i], now_ms));
}

void maintenance_to_status(const struct autoscaler *autoscaler, json_t *status, int64_t now_ms)
{
    size_t count;
    const struct drained_host *hosts = fleet_drained(autoscaler->core->fleet, &count);
    json_t *rows = json_array();
    for (size_t i = 0; i < count; i++)
        if (!hosts[i].is_head || state_head(&autoscaler->core->state))
            json_array_append_new(rows, host_row(autoscaler->core, &hosts[i], now_ms));
    json_set(status, "drained", rows);
}

static bool might_run(const struct autoscaler *autoscaler, const struct drained_host *host,
                      const struct resources *shape)
{
    const struct core *core = autoscaler->core;
    const struct node *head = state_head(&core->state);
    if (host->is_head)
        return head && resources_fit(shape, &head->total);
    if (resources_empty(shape) && core->engine->traits->has_daemons) /* it runs on their head */
        return false;
    for (size_t i = 0; i < autoscaler->cluster.type_count; i++)
        if (autoscaler->cluster.types[i].config == host->type)
            return plan_type_may_fit(&autoscaler->cluster.types[i], shape);
    return false;
}

bool maintenance_is_awaited(const struct core *core, const json_t *selector)
{
    size_t count;
    const struct drained_host *hosts = fleet_drained(core->fleet, &count);
    for (size_t i = 0; i < count; i++)
        if (text_equal(hosts[i].name, placement_of(selector).node))
            return true;
    return false;
}

/* `named` is how many came before it. */
static void name_host(struct why *why, const struct drained_host *host, size_t named)
{
    const char *reason = json_get_text(host->drain, "reason", NULL);
    if (named < MAX_NAMED_HOSTS)
        why_set(why, why->code, "%s; %s is drained by %s%s%s%s", why->text,
                host->is_head ? "the head" : host->name,
                json_get_text(host->drain, "by", "somebody"), reason ? " (" : "",
                reason ? reason : "", reason ? ")" : "");
    else if (named == MAX_NAMED_HOSTS)
        why_set(why, why->code, "%s; `raytop status` lists more that are drained", why->text);
}

void maintenance_name_hosts(const struct autoscaler *autoscaler, const struct resources *shape,
                            const json_t *selector, struct why *why)
{
    static const char *const codes[] = {"resources", "priority", "max_workers", "infeasible",
                                        "launch_failing"};
    size_t count, named = 0;
    const struct drained_host *hosts = fleet_drained(autoscaler->core->fleet, &count);
    if (!count || !why->text || !text_is_among(why->code, codes, ARRAY_COUNT(codes)))
        return;
    const char *only = placement_of(selector).node;
    for (size_t i = 0; i < count; i++)
        if (only ? text_equal(only, hosts[i].name) : might_run(autoscaler, &hosts[i], shape))
            name_host(why, &hosts[i], named++);
}

void maintenance_name_type(const struct core *core, const struct config_node_type *type,
                           struct why *why)
{
    size_t count, named = 0;
    const struct drained_host *hosts = fleet_drained(core->fleet, &count);
    for (size_t i = 0; i < count && why->text; i++)
        if (!hosts[i].is_head && hosts[i].type == type)
            name_host(why, &hosts[i], named++);
}

bool maintenance_explain_host(struct explanation *explanation, const struct core *core,
                              const char *word)
{
    const struct config_node_type *type;
    const struct config_host *host =
        core->fleet ? fleet_listed_host(core->fleet, word, &type) : NULL;
    if (!host)
        return false;
    char *key = provider_host_key(host);
    const char *name = host->label;
    const json_t *drain = fleet_drain_of(core->fleet, key);
    struct why why = {0};
    if (drain) {
        maintenance_why(drain, NULL, &why);
        explanation_begin(explanation, "node", name, "drained", &why, "node %s (%s)", name,
                          type->name);
        explanation_add(explanation, "stays out until `raytop drain --undo %s`", name);
    } else if (!explanation_of_past_node(explanation, &core->state, name)) {
        why_set(&why, "held_back", "it is listed, and has not been launched");
        explanation_begin(explanation, "node", name, "listed", &why, "node %s (%s)", name,
                          type->name);
        explanation_add(explanation, "joins when min_workers, a request or waiting work needs it");
    }
    why_clear(&why);
    free(key);
    return true;
}

bool maintenance_advance(struct autoscaler *autoscaler, struct node *node)
{
    /* One that is lost, or is being set up again, may still have work. Its turn comes later. */
    if (node->is_head || (!node_is_up(node) && node->ledger))
        return false;
    char *reason = drain_reason(json_get_text(node->drain, "by", "somebody"),
                                json_get_text(node->drain, "reason", NULL));
    bool goes = !node_is_up(node) && results_secure_node(node, NULL) != RESULTS_COPYING;
    if (goes)
        fleet_remove(autoscaler->core->fleet, node, reason);
    else
        autoscaler_drain(autoscaler, node, reason);
    free(reason);
    return goes;
}

/* Draining it again changes only the reason, if one is given, and who gave that. */
static void mark(struct autoscaler *autoscaler, const struct drain_order *order)
{
    struct core *core = autoscaler->core;
    const json_t *before = fleet_drain_of(core->fleet, order->key);
    if (before && !order->reason)
        return;
    json_t *drain = json_object();
    json_set_text(drain, "by", order->by);
    json_set_time(drain, "since", before ? json_get_time(before, "since") : clock_now_ms());
    json_set_text(drain, "reason", order->reason);
    fleet_set_drain(core->fleet, order->key, drain);
    char *reason = drain_reason(order->by, order->reason);
    core_event(core, EVENT_INFO, "host_drained", order->node, NULL, "%s was %s", order->name,
               reason);
    free(reason);
    if (order->node && order->node->drain)
        maintenance_advance(autoscaler, order->node);
}

static void unmark(struct autoscaler *autoscaler, const struct drain_order *order)
{
    struct core *core = autoscaler->core;
    struct node *node = order->node;
    fleet_set_drain(core->fleet, order->key, NULL);
    core_event(core, EVENT_INFO, "host_undrained", node, NULL, "%s took back the drain of %s",
               order->by, order->name);
    if (!node || node->is_head || !core->engine->traits->can_undo_drain)
        return;
    drain_forget(node);
    state_save(&core->state, &node->entity);
    if (node->state == NODE_DRAINING)
        core_set_node_state(core, node, NODE_HEALTHY, NULL);
}

json_t *maintenance_answer(struct core *core, const struct drain_order *order, int64_t now_ms)
{
    size_t count;
    const struct drained_host *hosts = fleet_drained(core->fleet, &count);
    for (size_t i = 0; i < count; i++)
        if (text_equal(hosts[i].key, order->key))
            return host_row(core, &hosts[i], now_ms);
    if (order->node) {
        json_t *row = node_to_json(order->node, now_ms);
        if (order->node->state == NODE_DRAINING)
            json_set(
                row, "note",
                json_sprintf("%s cannot take a drain back, so %s leaves when its work is done, "
                             "and may then join again",
                             core->engine->traits->name, order->name));
        return row;
    }
    struct why why = {0};
    why_set(&why, "held_back", "%s",
            fleet_may_log_in(core->fleet, order->host)
                ? "it joins when min_workers, a request or waiting work needs it"
                : "the last `raytop up` could not log in there; run that again to let it join");
    json_t *row =
        absent_row(order->name, order->host->name, order->type->name, "listed", &why, now_ms);
    why_clear(&why);
    return row;
}

void maintenance_obey(struct autoscaler *autoscaler, const struct drain_order *order)
{
    if (order->undoes)
        unmark(autoscaler, order);
    else
        mark(autoscaler, order);
    autoscaler_changed(autoscaler);
}
