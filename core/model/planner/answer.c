/* Why each demand waits, from how its packing went. */
#include <stdlib.h>
#include <sys/param.h>

#include "config/hosts.h"
#include "core/model/planner/private.h"
#include "core/model/scheduler/placement.h"
#include "lib/json.h"
#include "lib/text.h"

static bool is_for_workers(const struct plan_cluster *cluster, const struct plan_type *type)
{
    return type->config != cluster->config->head_type || type->config->max_workers > 0;
}

static bool node_fits(const struct plan_cluster *cluster, const struct plan_node *node,
                      const struct demand *demand, size_t part)
{
    struct room room;
    room_of_node(&room, cluster, node);
    return (node->phase != PLAN_FAILED || node->is_head) &&
           room_copies(&room, &demand->parts[part].need) &&
           part_selects_node(&demand->parts[part], cluster, node);
}

static bool any_node_fits(const struct plan_cluster *cluster, const struct demand *demand,
                          size_t part)
{
    for (size_t i = 0; i < cluster->node_count; i++)
        if (node_fits(cluster, &cluster->nodes[i], demand, part))
            return true;
    return false;
}

static bool has_all_hosts(const struct packing *packing, int type)
{
    enum obstacle obstacle;
    return !limits_allow(packing, type, &obstacle) && obstacle == OBSTACLE_ALL_HOSTS;
}

void answer_note_obstacles(const struct packing *packing, struct demand_progress *progress)
{
    bool has_cluster_max = false;
    const struct plan_cluster *cluster = packing->cluster;
    why_clear(&progress->obstacles);
    /* A cluster that is meant to be its head alone is not at a limit; it is just busy. So is one
     * that has all of its listed hosts. */
    if (!cluster->config->max_workers &&
        any_node_fits(cluster, progress->demand, progress->stuck_part))
        return;
    for (int type = 0; type < (int)cluster->type_count; type++)
        if (is_for_workers(cluster, &cluster->types[type]) && !has_all_hosts(packing, type) &&
            type_may_fit(&cluster->types[type], progress->demand, progress->stuck_part))
            limits_explain(packing, type, &has_cluster_max, &progress->obstacles);
}

/* The most of a resource that any type or node has, and the type that has it, if one does. */
static int64_t largest(const struct plan_cluster *cluster, const char *name, const char **type)
{
    int64_t most = 0;
    *type = NULL;
    for (size_t i = 0; i < cluster->type_count; i++) {
        if (is_for_workers(cluster, &cluster->types[i]) &&
            resources_get(&cluster->types[i].resources, name) > most) {
            most = resources_get(&cluster->types[i].resources, name);
            *type = cluster->types[i].config->name;
        }
    }
    for (const struct plan_node *node = cluster->nodes; node < cluster->nodes + cluster->node_count;
         node++) {
        if (node->phase != PLAN_FAILED && resources_get(node_total(cluster, node), name) > most) {
            most = resources_get(node_total(cluster, node), name);
            *type = node_config(cluster, node) ? node_config(cluster, node)->name : NULL;
        }
    }
    return most;
}

/* What the user's file has to offer. A lab's may have no types of its own. */
static const char *kind_of_place(const struct plan_cluster *cluster)
{
    if (cluster->type_count == 1 && text_equal(cluster->types->config->name, HOSTS_DEFAULT_TYPE))
        return "host";
    return cluster->type_count ? "node type" : "node";
}

static bool describe_too_much(struct buf *out, const struct plan_cluster *cluster,
                              const struct resource *wanted)
{
    const char *type;
    int64_t most = largest(cluster, wanted->name, &type);
    if (wanted->amount <= most || resource_is_implicit(wanted->name))
        return false;
    room_describe_amount(out, wanted->name, wanted->amount);
    buf_printf(out, " %s; ", wanted->name);
    if (!most) {
        buf_printf(out, "no %s has %s", kind_of_place(cluster), wanted->name);
        return true;
    }
    if (text_equal(type, HOSTS_DEFAULT_TYPE))
        buf_add_text(out, "the largest host has ");
    else if (type)
        buf_printf(out, "the largest type, %s, has ", type);
    else
        buf_add_text(out, "the largest node has ");
    room_describe_amount(out, wanted->name, most);
    return true;
}

/* Returns false unless a type would do but for how long it lasts. */
static bool explain_too_long(struct why *why, const struct plan_cluster *cluster,
                             const struct demand_part *part)
{
    const struct plan_type *longest = NULL;
    for (const struct plan_type *type = cluster->types; type < cluster->types + cluster->type_count;
         type++)
        if (part_outlasts_type(part, type) && plan_type_may_fit(type, &part->need.amounts) &&
            is_for_workers(cluster, type) && (!longest || type->span_ms > longest->span_ms))
            longest = type;
    if (longest)
        why_set(why, "infeasible",
                "needs a node for its time limit of %s, and none that could run it lasts that "
                "long: %s%s can work for %s. With no limit, it is stopped at each node's end and "
                "resumes",
                text_duration(part->lasts_ms).text,
                longest->is_cut_by_head ? "all work ends with the head, which" : "one of ",
                longest->is_cut_by_head ? "" : longest->config->name,
                text_duration(longest->span_ms).text);
    return longest;
}

/* Each text starts with "needs", so that a subject may be put before it. */
static void explain_infeasible(struct why *why, const struct plan_cluster *cluster,
                               const struct demand *demand, size_t part)
{
    const struct resources *need = &demand->parts[part].need.amounts;
    struct buf text = {0};
    if (explain_too_long(why, cluster, &demand->parts[part]) ||
        unplaceable_explain(why, cluster, &demand->parts[part]))
        return;
    for (size_t i = 0; i < need->count && !describe_too_much(&text, cluster, &need->items[i]); i++)
        continue;
    if (!text.length) {
        json_t *selector = demand->parts[part].selector;
        if (selector_has_labels(selector) && !gpu_wish_is_set(&demand->parts[part].need.gpu)) {
            if (need->count)
                resources_describe(&text, need);
            buf_add_text(&text, need->count ? " and the labels " : "the labels ");
            json_write(&text, selector);
        } else {
            placement_describe(&text, need, selector);
        }
        buf_printf(&text, " on one node; no %s has all of that", kind_of_place(cluster));
    }
    why_set(why, "infeasible", "needs %s", text.data);
    buf_free(&text);
}

bool plan_may_add_for(const struct plan_cluster *cluster, const struct demand *demand)
{
    for (const struct plan_type *type = cluster->types; type < cluster->types + cluster->type_count;
         type++) {
        size_t with_head = type->config->host_count + (type->config == cluster->config->head_type);
        /* Listed hosts differ, so one that is away may have anything. */
        bool may_fit =
            type_is_listed(type) ? type->joined.count < with_head : type_may_fit(type, demand, 0);
        if (may_fit && is_for_workers(cluster, type))
            return true;
    }
    return false;
}

bool plan_fits_nowhere(const struct plan_cluster *cluster, const struct demand *demand,
                       struct why *why)
{
    if (plan_may_add_for(cluster, demand) || any_node_fits(cluster, demand, 0))
        return false;
    for (size_t i = 0; i < cluster->node_count; i++)
        if (!cluster->nodes[i].total || cluster->nodes[i].phase == PLAN_FAILED)
            return false; /* what it has is not known yet */
    explain_infeasible(why, cluster, demand, 0);
    return true;
}

bool plan_rules_out(const struct plan_cluster *cluster, const struct sched_demand *work,
                    struct why *why)
{
    struct demands alone = {0};
    bool is_ruled_out = plan_fits_nowhere(cluster, demands_add(&alone, work), why);
    demands_free(&alone);
    return is_ruled_out;
}

static void explain_past_maximums(struct why *why, const struct plan_cluster *cluster,
                                  const struct demand_progress *progress, const char *noun)
{
    int in_all = cluster->config->max_workers;
    struct buf lower = {0};
    for (const struct plan_type *type = cluster->types; type < cluster->types + cluster->type_count;
         type++)
        if (is_for_workers(cluster, type) && type->config->max_workers < in_all &&
            type_may_fit(type, progress->demand, progress->stuck_part))
            buf_printf(&lower, ", %d of %s", type->config->max_workers,
                       hosts_type_title(type->config->name));
    why_set(why, "max_workers",
            "needs room for %" PRId64 " %s, which is more than max_workers allows (%d in all%s)",
            demand_copies(progress->demand), noun, in_all, buf_text(&lower));
    buf_free(&lower);
}

static void explain_item(struct why *why, const struct plan_cluster *cluster,
                         const struct demand_progress *progress)
{
    const struct demand *demand = progress->demand;
    const struct why *obstacles = &progress->obstacles;
    const char *noun = demand->is_apart && demand_is_gang(demand) ? "ranks on as many nodes"
                       : demand->is_apart                         ? "bundles on as many nodes"
                       : demand->kind == SCHED_GROUP              ? "bundles at once"
                                                                  : "copies at once";
    int64_t copies = demand_copies(demand);
    if (progress->awaits_room && obstacles->text)
        why_set(why, obstacles->code,
                "needs room for %" PRId64
                " %s, and all the nodes that can be added are too few (%s)",
                copies, noun, obstacles->text);
    else if (progress->awaits_room)
        why_set(why, "resources", "needs room for %" PRId64 " %s, and too little is free", copies,
                noun);
    else if (obstacles->text)
        explain_past_maximums(why, cluster, progress, noun);
    else
        why_set(why, "infeasible",
                "needs room for %" PRId64 " %s, which is more than the cluster has", copies, noun);
}

/* The default of max_running_jobs comes from the head's memory, so until then it is a guess. */
static bool head_has_yet_to_be_up(const struct plan_cluster *cluster)
{
    for (size_t i = 0; i < cluster->node_count; i++)
        if (cluster->nodes[i].is_head)
            return !cluster->nodes[i].total;
    return false;
}

static void explain_stuck(struct why *why, const struct plan_cluster *cluster,
                          const struct demand_progress *progress)
{
    const struct demand *demand = progress->demand;
    if (demand->hindrance)
        why_set(why, "resources", "%s", demand->hindrance);
    else if (progress->is_at_job_limit && head_has_yet_to_be_up(cluster))
        why_set(why, "resources", "the head is not up yet");
    else if (progress->is_at_job_limit)
        why_set(why, "resources", "max_running_jobs lets no more start");
    else if (!progress->obstacles.text && !any_node_fits(cluster, demand, progress->stuck_part))
        explain_infeasible(why, cluster, demand, progress->stuck_part);
    else if (demand_copies(demand) > 1)
        explain_item(why, cluster, progress);
    else if (progress->obstacles.text)
        why_copy(why, &progress->obstacles);
    else if (demand->request)
        why_set(why, "infeasible", "the cluster is not that large, and cannot grow");
    else if (progress->starting)
        why_set(why, "resources", "no more can be added for the rest");
    else
        why_set(why, "resources", "no node has that free, and none that fits can be added");
}

static void add_clause(struct buf *text, const char *clause)
{
    if (clause)
        buf_printf(text, "%s%s", text->length ? "; " : "", clause);
}

static const struct plan_node *find_queued(const struct plan_cluster *cluster,
                                           const struct demand_progress *progress)
{
    for (size_t i = 0; progress->learning != PLAN_NONE && i < cluster->node_count; i++)
        if (cluster->nodes[i].wait && cluster->nodes[i].type == progress->learning)
            return &cluster->nodes[i];
    return progress->starting ? progress->queued : NULL;
}

void answer_give(const struct planner *planner, const struct demand_progress *progress,
                 int64_t starting, const struct why *pace)
{
    const struct plan_cluster *cluster = planner->cluster;
    struct plan_answer *answer = &planner->plan->answers[progress->index];
    bool is_learning = progress->learning != PLAN_NONE;
    answer->starting = MIN(starting, MAX(0, progress->starting - progress->deferred));
    answer->learning = progress->learning;
    answer->unmet = is_learning ? 0 : progress->left;
    if (answer->unmet)
        explain_stuck(&answer->stuck, cluster, progress);
    /* Work was packed as if every node could start at once. */
    if (pace->text && answer->unmet && text_equal(answer->stuck.text, progress->obstacles.text))
        why_set(&answer->stuck, progress->obstacles.code, "counting launches that are put off, %s",
                progress->obstacles.text);

    struct buf text = {0};
    add_clause(&text, progress->demand->request);
    if (answer->starting)
        buf_printf(&text, "%s%" PRId64 " node%s starting", text.length ? "; " : "",
                   answer->starting, text_plural(answer->starting));
    if (progress->starting > answer->starting)
        add_clause(&text, pace->text);
    if (is_learning)
        buf_printf(&text, "%sthe first node of %s is starting, which will show what that type has",
                   text.length ? "; " : "",
                   hosts_type_title(cluster->types[progress->learning].config->name));
    const struct plan_node *queued = find_queued(cluster, progress);
    if (queued)
        buf_printf(&text, "; %s %s", queued->name, queued->wait);
    add_clause(&text, answer->stuck.text);

    if (progress->starting || is_learning)
        why_set(&answer->why, "starting", "%s", buf_text(&text));
    else if (answer->unmet)
        why_set(&answer->why, answer->stuck.code, "%s", buf_text(&text));
    else if (progress->demand->request)
        why_set(&answer->why, "request", "%s; the cluster has that much", buf_text(&text));
    else
        why_set(&answer->why, "resources", "there is room; it waits for its turn");
    buf_free(&text);
}
