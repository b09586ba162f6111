/* What status, the events and waiting work's reasons say of the latest plan. */
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "config/hosts.h"
#include "core/head/autoscaler/private.h"
#include "core/head/fleet/drained.h"
#include "core/head/queue/queue.h"
#include "lib/text.h"

enum { MAX_SHOWN = 1000, MAX_ANNOUNCED = 256, FORGET_MS = 60000, MAX_NAMED_HOSTS = 3 };

static uint64_t mix(uint64_t hash, const char *text)
{
    return text ? XXH3_64bits_withSeed(text, strlen(text), hash) : hash + 1;
}

void demand_status_publish(struct autoscaler *autoscaler)
{
    const struct plan *plan = &autoscaler->plan;
    uint64_t hash = 0;
    for (size_t i = 0; i < plan->demand_count; i++)
        hash = mix(hash + (uint64_t)autoscaler->cluster.demands.items[i].count,
                   plan->answers[i].why.text);
    for (size_t i = 0; i < plan->type_count; i++)
        hash = mix(hash + (uint64_t)autoscaler->cluster.types[i].room, plan->shortfalls[i].text);
    if (hash == autoscaler->shown)
        return;
    autoscaler->shown = hash;
    core_status_changed(autoscaler->core);
    queue_explain_soon(autoscaler->core->queue);
}

/* Demand that launching will not serve is history, once for as long as it stays so. */
static void announce(struct autoscaler *autoscaler, const struct demand *demand,
                     const struct why *stuck)
{
    bool is_hopeless = why_is(stuck, "infeasible");
    const char *verb = is_hopeless ? "cannot run" : "must wait";
    if (demand->request)
        verb = "cannot be met in full";
    struct buf key = {0}, what = {0};
    buf_printf(&key, "%s %s ", stuck->code, demand->request_id ? demand->request_id : "");
    resources_describe(&key, &demand->shape);
    bool is_new = !json_object_get(autoscaler->announced, key.data);
    if (!is_new || json_object_size(autoscaler->announced) < MAX_ANNOUNCED) {
        json_set_int(autoscaler->announced, key.data, autoscaler->cluster.now_ms);
        demand_describe(&what, demand);
        if (is_new)
            core_event(autoscaler->core, is_hopeless ? EVENT_WARNING : EVENT_INFO, stuck->code,
                       NULL, NULL, "%s %s: %s", demand->request ? demand->request : what.data, verb,
                       stuck->text);
    }
    buf_free(&key);
    buf_free(&what);
}

/* Until the head is up, work that it could run may seem to fit nowhere. */
static bool knows_head(const struct autoscaler *autoscaler)
{
    const struct node *head = state_head(&autoscaler->core->state);
    return head && node_is_up(head);
}

void demand_status_announce(struct autoscaler *autoscaler)
{
    for (size_t i = 0; knows_head(autoscaler) && i < autoscaler->plan.demand_count; i++) {
        const struct why *stuck = &autoscaler->plan.answers[i].stuck;
        if (stuck->text && !why_is(stuck, "resources"))
            announce(autoscaler, &autoscaler->cluster.demands.items[i], stuck);
    }
    const char *key;
    json_t *seen;
    void *next;
    json_object_foreach_safe (autoscaler->announced, next, key, seen)
        if (autoscaler->cluster.now_ms - json_integer_value(seen) > FORGET_MS)
            json_object_del(autoscaler->announced, key);
}

static json_t *demand_to_json(const struct autoscaler *autoscaler, size_t index, int64_t now_ms)
{
    const struct demand *demand = &autoscaler->cluster.demands.items[index];
    const struct plan_answer *answer = &autoscaler->plan.answers[index];
    static const char *const kinds[] = {[SCHED_JOB] = "jobs",
                                        [SCHED_TASK] = "tasks",
                                        [SCHED_ACTOR] = "tasks",
                                        [SCHED_GROUP] = "groups"};
    json_t *row = json_object();
    json_set(row, "shape", resources_to_json(&demand->shape));
    json_set_int(row, "count", demand->count * demand_shapes(demand));
    json_set_text(row, "kind", demand->request ? "requests" : kinds[demand->kind]);
    if (demand_is_gang(demand))
        json_set_int(row, "gang", demand->parts->count);
    if (demand->is_least)
        json_set_bool(row, "at_least", true);
    if (demand->elements)
        json_set_int(row, "elements", demand->elements);
    struct why why = {0};
    why_copy(&why, &answer->why);
    if (answer->unmet)
        maintenance_name_hosts(autoscaler, &demand->shape, demand->parts->selector, &why);
    json_set(row, "why", why_to_json(&why, now_ms));
    why_clear(&why);
    if (demand->request)
        json_set(row, "holder", json_sprintf("request/%s", demand->request_id));
    return row;
}

static bool is_in_use(const struct core *core, const struct config_host *host)
{
    for (const struct node *node = core->state.nodes; node; node = node->hh.next)
        if (text_equal(node->name, host->label))
            return true;
    return false;
}

static bool is_drained(const struct core *core, const struct config_host *host)
{
    char *key = provider_host_key(host);
    bool is = fleet_drain_of(core->fleet, key);
    free(key);
    return is;
}

static void explain_spare_hosts(struct why *note, const struct core *core,
                                const struct plan_type *type)
{
    const struct config_node_type *config = type->config;
    struct buf hosts = {0};
    int named = 0;
    for (size_t i = 0; i < config->host_count && named < MAX_NAMED_HOSTS; i++)
        if (!is_in_use(core, &config->hosts[i]) && !is_drained(core, &config->hosts[i]))
            buf_printf(&hosts, "%s%s", named++ ? ", " : " (", config->hosts[i].label);
    why_set(note, "held_back", "%d listed host%s of %s%s%s %s held back %s", type->room,
            text_plural(type->room), hosts_type_title(config->name), buf_text(&hosts),
            !named               ? ""
            : named < type->room ? ", ...)"
                                 : ")",
            type->room == 1 ? "is" : "are",
            config->max_workers > (int)config->host_count - type->room
                ? "until there is demand; min_workers would keep more up"
                : "by max_workers");
    buf_free(&hosts);
}

static json_t *notes_to_json(const struct autoscaler *autoscaler, int64_t now_ms)
{
    json_t *notes = json_array();
    for (size_t i = 0; i < autoscaler->cluster.type_count; i++) {
        const struct plan_type *type = &autoscaler->cluster.types[i];
        const struct why *shortfall = &autoscaler->plan.shortfalls[i];
        struct why note = {0};
        if (shortfall->text)
            why_set(&note, shortfall->code, "%s is below min_workers %d: %s",
                    hosts_type_title(type->config->name), type->config->min_workers,
                    shortfall->text);
        else if (type->config->host_count && type->room > 0)
            explain_spare_hosts(&note, autoscaler->core, type);
        if (shortfall->text)
            maintenance_name_type(autoscaler->core, type->config, &note);
        if (note.text)
            json_array_append_new(notes, why_to_json(&note, now_ms));
        why_clear(&note);
    }
    streaks_add_notes(&autoscaler->streaks, notes, autoscaler->cluster.now_ms);
    return notes;
}

/* Nothing else would tell somebody who has walked away that a job will never start. It follows from
 * the plan, so it is not among the state's warnings; announce() makes its event. */
static void warn_of_infeasible_jobs(const struct autoscaler *autoscaler, json_t *warnings,
                                    int64_t now_ms)
{
    const struct demands *demands = &autoscaler->cluster.demands;
    struct buf text = {0};
    size_t shapes = 0;
    for (size_t i = 0; knows_head(autoscaler) && i < demands->count; i++) {
        const struct why *stuck = &autoscaler->plan.answers[i].stuck;
        if (demands->items[i].kind == SCHED_JOB && why_is(stuck, "infeasible") && !shapes++) {
            demand_describe(&text, &demands->items[i]);
            buf_printf(&text, " cannot run: %s", stuck->text);
        }
    }
    if (!shapes)
        return;
    if (shapes > 1)
        buf_printf(&text, ". Nor can jobs of %zu more shape%s", shapes - 1,
                   text_plural((int64_t)shapes - 1));
    buf_add_text(&text,
                 ". Such a job waits until it is cancelled, or the cluster has a type that fits");
    json_t *row = why_to_json(&(struct why){"infeasible", .text = text.data}, now_ms);
    json_set_text(row, "key", "scaler/infeasible");
    json_array_append_new(warnings, row);
    buf_free(&text);
}

void demand_status_to_status(const struct autoscaler *autoscaler, json_t *status, int64_t now_ms)
{
    const struct demands *demands = &autoscaler->cluster.demands;
    json_t *notes = notes_to_json(autoscaler, now_ms);
    for (size_t i = 0; i < demands->count && i < MAX_SHOWN; i++)
        json_append(status, "demands", demand_to_json(autoscaler, i, now_ms));
    if (demands->count > MAX_SHOWN)
        json_array_append_new(notes,
                              json_pack("{ssso}", "code", "demands_cut", "text",
                                        json_sprintf("%zu more shapes of demand are not listed",
                                                     demands->count - MAX_SHOWN)));
    if (json_object_get(status, "notes"))
        json_array_extend(notes, json_object_get(status, "notes"));
    json_set(status, "notes", notes);
    warn_of_infeasible_jobs(autoscaler, json_object_get(status, "warnings"), now_ms);
}

void demand_status_explain(const struct autoscaler *autoscaler, const struct sched_demand *work,
                           struct why *why)
{
    const struct demand *demand = demands_find(&autoscaler->cluster.demands, work);
    if (!demand || !(why_is(why, "resources") || why_is(why, "priority")) ||
        (demand->is_least && plan_rules_out(&autoscaler->cluster, work, why)))
        return;
    const struct why *answer =
        &autoscaler->plan.answers[demand - autoscaler->cluster.demands.items].why;
    bool is_behind = why_is(why, "priority") && why_is(answer, "max_workers");
    if (why_is(answer, "infeasible"))
        why_copy(why, answer);
    else if (!why_is(answer, "resources"))
        why_set(why, is_behind ? "priority" : answer->code, "%s; %s", why->text, answer->text);
}

static bool plainly_fits_a_node(const struct state *state, const struct sched_demand *work)
{
    for (const struct node *node = state->nodes; node && !work->selector; node = node->hh.next)
        if (resources_fit(work->shape, &node->total))
            return true;
    return false;
}

/* Each submit asks, so the plan is brought up to date only if nothing cheaper settles it. */
bool demand_status_fits_nowhere(struct autoscaler *autoscaler, const struct sched_demand *work,
                                struct why *why)
{
    const struct core *core = autoscaler->core;
    if (!core->fleet || !knows_head(autoscaler) || plainly_fits_a_node(&core->state, work))
        return false;
    struct demands one = {0};
    const struct demand *demand = demands_add(&one, work);
    bool fits = plan_may_add_for(&autoscaler->cluster, demand);
    if (!fits)
        autoscaler_refresh(autoscaler);
    fits = fits || autoscaler->is_stale || !plan_fits_nowhere(&autoscaler->cluster, demand, why);
    demands_free(&one);
    return !fits;
}
