/* What bounds the launches of a type, and the words for it. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "config/hosts.h"
#include "core/model/planner/private.h"

/* So that ten nodes at 0.1 are within a limit of 1. */
#define PRICE_SLACK 1e-9

bool type_is_listed(const struct plan_type *type)
{
    return type->config->host_count > 0;
}

static void bound(int64_t *allowed, enum obstacle *obstacle, int64_t limit, enum obstacle cause)
{
    if (MAX(0, limit) < *allowed) {
        *allowed = MAX(0, limit);
        *obstacle = cause;
    }
}

int64_t limits_allow(const struct packing *packing, int type, enum obstacle *obstacle)
{
    const struct config *config = packing->cluster->config;
    const struct plan_type *of = &packing->cluster->types[type];
    const struct budget *budget = &packing->budget;
    const struct type_budget *used = &budget->types[type];
    int64_t allowed = INT32_MAX;
    *obstacle = OBSTACLE_NONE;
    if (type_is_listed(of))
        bound(&allowed, obstacle, (int64_t)of->config->host_count - used->workers,
              OBSTACLE_ALL_HOSTS);
    bound(&allowed, obstacle, of->config->max_workers - used->workers, OBSTACLE_TYPE_MAX);
    bound(&allowed, obstacle, config->max_workers - budget->workers, OBSTACLE_CLUSTER_MAX);
    if (packing->is_ideal)
        return allowed;

    if (of->hold)
        bound(&allowed, obstacle, 0, OBSTACLE_PROVIDER);
    /* One bad host says nothing of the others, so there only the failed ones are paused. */
    bool is_paused = launch_failures_forbid(&of->failures, packing->cluster->now_ms);
    int64_t room = of->room - used->opened;
    if (is_paused && (!type_is_listed(of) || used->failed))
        bound(&allowed, obstacle, type_is_listed(of) ? room : 0, OBSTACLE_FAILING);
    bound(&allowed, obstacle, room + (type_is_listed(of) ? used->failed : 0), OBSTACLE_PROVIDER);
    if (config->max_cost_per_hour > 0 && of->config->price_per_hour > 0) {
        double spare = config->max_cost_per_hour - budget->per_hour + PRICE_SLACK;
        double count = fmax(0, fmin(spare / of->config->price_per_hour, INT32_MAX));
        bound(&allowed, obstacle, (int64_t)count, OBSTACLE_COST);
    }
    return allowed;
}

static void describe_failing(struct buf *out, const struct plan_type *type)
{
    const struct launch_failures *failures = &type->failures;
    const char *name = hosts_type_title(type->config->name);
    if (launch_failures_are_final(failures))
        buf_printf(out, "%s is not launched until the next `raytop up`, after %d failed setups",
                   name, failures->setups);
    else
        buf_printf(out, "%s failed to launch, and is tried again in " WHY_UNTIL, name,
                   failures->retry_ms);
    buf_printf(out, ": %.*s", (int)strcspn(failures->message, "\n"), failures->message);
}

static void describe(struct buf *out, const struct packing *packing, const struct plan_type *type,
                     enum obstacle obstacle)
{
    const struct config *config = packing->cluster->config;
    const char *name = hosts_type_title(type->config->name);
    if (obstacle == OBSTACLE_FAILING)
        describe_failing(out, type);
    else if (obstacle == OBSTACLE_TYPE_MAX)
        buf_printf(out, "%s is at max_workers %d", name, type->config->max_workers);
    else if (obstacle == OBSTACLE_CLUSTER_MAX)
        buf_printf(out, "the cluster is at max_workers %d", config->max_workers);
    else if (obstacle == OBSTACLE_COST)
        buf_printf(out, "another %s, at %.2f an hour, would pass max_cost_per_hour %g", name,
                   type->config->price_per_hour, config->max_cost_per_hour);
    else if (type->hold)
        buf_printf(out, "no node of %s is launched, since %s", name, type->hold);
    else if (type_is_listed(type))
        buf_printf(out, "no listed host of %s is free", name);
    else
        buf_printf(out, "launches of %s wait for `raytop up`", name);
}

void limits_explain(const struct packing *packing, int type, bool *has_cluster_max, struct why *why)
{
    enum obstacle obstacle;
    if (limits_allow(packing, type, &obstacle) > 0 ||
        (obstacle == OBSTACLE_CLUSTER_MAX && *has_cluster_max))
        return;
    *has_cluster_max |= obstacle == OBSTACLE_CLUSTER_MAX;
    struct buf text = {0};
    describe(&text, packing, &packing->cluster->types[type], obstacle);
    bool is_failing = obstacle == OBSTACLE_FAILING || why_is(why, "launch_failing");
    why_set(why, is_failing ? "launch_failing" : "max_workers", "%s%s%s",
            why->text ? why->text : "", why->text ? "; " : "", text.data);
    buf_free(&text);
}
