#include "core/model/planner/preview.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

#include "config/machines.h"
#include "core/model/planner/private.h"
#include "core/model/planner/request.h"
#include "core/model/scheduler/placement.h"
#include "lib/json.h"
#include "lib/text.h"

enum { MAX_DEMANDS = 4096, MAX_TOGETHER = 10000 };

static void add_group(struct demands *demands, struct sched_demand work)
{
    const struct resources **bundles = xcalloc((size_t)work.count, sizeof(struct resources *));
    struct resources sum = {0};
    for (int64_t i = 0; i < work.count; i++)
        bundles[i] = work.shape;
    for (size_t i = 0; i < work.shape->count; i++) { /* it saturates */
        const char *name = work.shape->items[i].name;
        double value = resource_value(name, work.shape->items[i].amount) * (double)work.count;
        resources_set(&sum, name, resource_amount(name, value));
    }
    work.kind = SCHED_GROUP;
    work.bundles = bundles;
    work.bundle_count = (size_t)work.count;
    work.shape = &sum;
    work.count = 1;
    demands_add(demands, &work);
    free(bundles);
}

static int add_demand(struct demands *demands, const json_t *object,
                      const struct resources *defaults, struct error *error)
{
    const char *strategy = json_get_text(object, "strategy", NULL);
    struct request_bundle bundle;
    struct sched_demand work = {.kind = SCHED_TASK, .shape = &bundle.shape};
    if (bundle_read(&bundle, object, error) < 0)
        return -1;
    work.strategy = strategy ? sched_strategy_named(strategy) : SCHED_PACK;
    if (strategy && !text_equal(strategy, sched_strategy_name(work.strategy)))
        return error_usage(error,
                           "the strategy must be PACK, SPREAD, STRICT_PACK or STRICT_SPREAD");
    if (defaults) {
        struct resources given = bundle.shape;
        bundle.shape = *defaults;
        resources_override(&bundle.shape, &given);
        work.kind = SCHED_JOB;
    }
    work.count = bundle.count;
    work.together = strategy || json_get_bool(object, "gang");
    if (work.together && work.count > MAX_TOGETHER)
        return error_usage(error, "a gang or a group has at most %d members", MAX_TOGETHER);
    struct placement placement = placement_from_json(object);
    if (placement_check(&placement, &bundle.shape, work.together ? work.count : 0, error) < 0)
        return -1;
    json_t *selector = placement_selector(&placement, NULL);
    if (strategy && selector) {
        json_decref(selector);
        return error_usage(error,
                           "a placement group cannot choose its node or its GPUs; only a job can");
    }
    work.selector = selector;
    if (strategy)
        add_group(demands, work);
    else
        demands_add(demands, &work);
    json_decref(selector);
    return 0;
}

/* Adds what a plan needs of each type, now or at its pace, `times` times. */
static int64_t count_launches(const struct plan *plan, int64_t *counts, int times)
{
    int64_t at_once = 0;
    for (size_t i = 0; i < plan->launch_count; i++) {
        counts[plan->launches[i].type] += times * plan->launches[i].count;
        at_once += plan->launches[i].count;
    }
    for (size_t i = 0; i < plan->type_count; i++)
        counts[i] += times * plan->deferred[i];
    return at_once;
}

static void write_launches(json_t *answer, const struct plan_cluster *cluster,
                           const int64_t *counts)
{
    json_t *launch = json_object(), *types = json_object();
    double added = 0, present = 0;
    bool has_prices = false;
    for (size_t i = 0; i < cluster->type_count; i++) {
        const struct plan_type *type = &cluster->types[i];
        double price = type->config->price_per_hour;
        has_prices |= price >= 0;
        if (counts[i] <= 0)
            continue;
        json_set_int(launch, type->config->name, counts[i]);
        json_set(types, type->config->name,
                 json_pack("{so so si}", "resources", resources_to_json(&type->resources), "price",
                           price >= 0 ? json_real(price) : json_null(), "min_workers",
                           type->config->min_workers));
        added += (double)counts[i] * fmax(0, price);
    }
    for (size_t i = 0; i < cluster->node_count; i++)
        present += plan_node_price(cluster, &cluster->nodes[i]);
    json_set(answer, "launch", launch);
    json_set(answer, "types", types);
    json_set(answer, "cost",
             has_prices ? json_pack("{sfsf}", "added_per_hour", added, "per_hour", present + added)
                        : NULL);
}

json_t *preview_unmet(const struct demand *demand, const struct plan_answer *answer, int64_t now_ms)
{
    return json_pack("{so sI so}", "shape", resources_to_json(&demand->shape), "count",
                     (json_int_t)answer->unmet * demand_shapes(demand), "why",
                     why_to_json(&answer->stuck, now_ms));
}

static void write_unmet(json_t *answer, const struct plan_cluster *cluster, const struct plan *plan,
                        size_t first)
{
    json_t *unmet = json_array(), *notes = json_array();
    for (size_t i = first; i < cluster->demands.count; i++) {
        const struct demand *demand = &cluster->demands.items[i];
        const struct plan_answer *given = &plan->answers[i];
        json_set_int(answer, "starting", json_get_int(answer, "starting", 0) + given->starting);
        if (given->unmet)
            json_array_append_new(unmet, preview_unmet(demand, given, cluster->now_ms));
        if (given->learning == PLAN_NONE)
            continue;
        struct buf text = {0};
        demand_describe(&text, demand);
        buf_printf(
            &text,
            " may need more than is shown: the file does not say all that %s has, so that is "
            "learnt from its first node",
            cluster->types[given->learning].config->name);
        json_array_append_new(
            notes, json_pack("{ssso}", "code", "learning", "text", json_text(text.data)));
        buf_free(&text);
    }
    for (size_t i = 0; i < plan->type_count; i++)
        if (plan->shortfalls[i].text)
            json_array_append_new(notes, why_to_json(&plan->shortfalls[i], cluster->now_ms));
    json_set(answer, "unmet", unmet);
    json_set(answer, "notes", notes);
}

json_t *preview_plan(struct plan_cluster *cluster, const json_t *demands, bool is_running,
                     const struct resources *job_defaults, struct error *error)
{
    struct demands added = {0}, *all = &cluster->demands;
    size_t first = all->count;
    int result = json_array_size(demands) > MAX_DEMANDS
                     ? error_usage(error, "a plan takes at most %d demands", MAX_DEMANDS)
                     : 0;
    for (size_t i = 0; i < json_array_size(demands) && result == 0; i++)
        result = add_demand(&added, json_array_get(demands, i), job_defaults, error);
    if (result < 0) {
        demands_free(&added);
        return NULL;
    }

    struct plan plan = {0};
    int64_t *counts = xcalloc(cluster->type_count + 1, sizeof *counts);
    if (is_running)
        plan_make(cluster, &plan);
    int64_t anyway = count_launches(&plan, counts, -1);
    plan_free(&plan);
    for (size_t i = 0; i < added.count; i++) {
        added.items[i].comes_last = true;
        *ARRAY_PUSH(all->items, all->count, all->capacity) = added.items[i];
    }
    free(added.items);
    plan_make(cluster, &plan);

    json_t *answer = json_object();
    int64_t at_once = count_launches(&plan, counts, 1) - anyway;
    write_launches(answer, cluster, counts);
    json_set_int(answer, "at_once", MAX(0, at_once));
    write_unmet(answer, cluster, &plan, first);
    plan_free(&plan);
    free(counts);
    return answer;
}

json_t *preview_offline(const struct config *config, const json_t *demands, struct error *error)
{
    struct plan_type *types = xcalloc(config->type_count, sizeof *types);
    struct plan_node head = {.type = (int)(config->head_type - config->types), .is_head = true};
    for (size_t i = 0; i < config->type_count; i++) {
        const struct config_node_type *type = &config->types[i];
        types[i].config = type;
        types[i].room = type_is_listed(&types[i]) ? (int)type->host_count : INT_MAX;
        machines_guess(config, type, &types[i].resources);
        resources_override(&types[i].resources, &type->resources);
        types[i].gpus = plan_type_guess_gpus(config, &types[i]);
    }
    head.name = "head";
    head.phase = PLAN_UP;
    head.takes_no_work = machines_spare_head(config);
    struct plan_cluster cluster = {.config = config,
                                   .now_ms = 1,
                                   .types = types,
                                   .type_count = config->type_count,
                                   .nodes = &head,
                                   .node_count = 1,
                                   .job_room = PLAN_NEVER};
    json_t *answer = preview_plan(&cluster, demands, false, NULL, error);
    demands_free(&cluster.demands);
    free(types);
    return answer;
}
