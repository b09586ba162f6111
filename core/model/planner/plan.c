/* One plan, from start to end. */
#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

#include "config/hosts.h"
#include "core/model/planner/private.h"

enum { LEAST_AT_ONCE = 5 }; /* as in Ray */

static int compare(double a, double b)
{
    return (a > b) - (a < b);
}

static int compare_hardness(const void *left, const void *right)
{
    const struct demand_progress *a = left, *b = right;
    int result = compare(a->demand->request != NULL, b->demand->request != NULL);
    if (!result)
        result = compare(a->demand->comes_last, b->demand->comes_last);
    if (!result)
        result = compare(demand_copies(b->demand) > 1, demand_copies(a->demand) > 1);
    if (!result)
        result = compare((double)a->choices, (double)b->choices);
    if (!result)
        result = compare(b->demand->parts->need.gpus > 0, a->demand->parts->need.gpus > 0);
    if (!result)
        result = compare(b->weight, a->weight);
    return result ? result : a->index - b->index;
}

static void queue_demands(struct planner *planner)
{
    const struct plan_cluster *cluster = planner->cluster;
    planner->queue_count = cluster->demands.count;
    planner->queue = xcalloc(planner->queue_count + 1, sizeof *planner->queue);
    for (size_t i = 0; i < planner->queue_count; i++) {
        const struct demand *demand = &cluster->demands.items[i];
        struct demand_progress *progress = &planner->queue[i];
        *progress =
            (struct demand_progress){.demand = demand,
                                     .index = (int)i,
                                     .left = demand->count,
                                     .weight = shape_weight(cluster, &demand->parts->need.amounts),
                                     .from = xmalloc(demand->part_count * sizeof(int)),
                                     .learning = PLAN_NONE};
        for (size_t part = 0; part < demand->part_count; part++)
            progress->from[part] = PLAN_NONE;
        for (size_t type = 0; type < cluster->type_count; type++)
            progress->choices += cluster->types[type].config->max_workers > 0 &&
                                 type_fits(&cluster->types[type], demand, 0);
    }
    qsort(planner->queue, planner->queue_count, sizeof *planner->queue, compare_hardness);
}

/* Nodes that are up come before those that are starting, and those without a machine last. */
static void add_nodes(struct planner *planner)
{
    const struct plan_cluster *cluster = planner->cluster;
    static const struct {
        enum plan_phase phase;
        bool is_queued;
    } turns[] = {{PLAN_UP, false}, {PLAN_STARTING, false}, {PLAN_STARTING, true}};
    for (size_t turn = 0; turn < ARRAY_COUNT(turns); turn++)
        for (int i = 0; i < (int)cluster->node_count; i++)
            if (cluster->nodes[i].phase == turns[turn].phase &&
                cluster->nodes[i].is_queued == turns[turn].is_queued &&
                !planner->roles[i].is_excess)
                packing_add_node(&planner->packing, i, false);
    for (size_t i = 0; i < cluster->node_count; i++)
        packing_count(&planner->packing, &cluster->nodes[i]);
}

/* A lost node still counts: it has a grace period to come back in. */
static void open_minimums(struct planner *planner)
{
    const struct plan_cluster *cluster = planner->cluster;
    int64_t *counts = xcalloc(cluster->type_count + 1, sizeof *counts);
    for (size_t i = 0; i < cluster->node_count; i++) {
        const struct plan_node *node = &cluster->nodes[i];
        if (node->type != PLAN_NONE && !node->is_head && !node->is_external &&
            !planner->roles[i].is_excess && node->phase != PLAN_LEAVING &&
            node->phase != PLAN_FAILED)
            counts[node->type]++;
    }
    for (int type = 0; type < (int)cluster->type_count; type++) {
        enum obstacle obstacle;
        int64_t missing = cluster->types[type].config->min_workers - counts[type];
        int64_t count = MIN(missing, limits_allow(&planner->packing, type, &obstacle));
        if (count > 0)
            packing_open(&planner->packing, type, count, PLAN_NONE, true);
        if (count < missing)
            limits_explain(&planner->packing, type, &(bool){false},
                           &planner->plan->shortfalls[type]);
    }
    free(counts);
}

static void add_launch(struct planner *planner, const struct bin *bin, int64_t count)
{
    struct plan *plan = planner->plan;
    struct plan_launch *launch =
        plan->launch_count ? &plan->launches[plan->launch_count - 1] : NULL;
    if (launch && launch->type == bin->type && launch->demand == bin->first_user) {
        launch->count += count;
        return;
    }
    launch = ARRAY_PUSH(plan->launches, plan->launch_count, plan->launch_capacity);
    *launch = (struct plan_launch){.type = bin->type, .count = count, .demand = bin->first_user};
    const struct config_node_type *type = planner->cluster->types[bin->type].config;
    const struct demand *demands = planner->cluster->demands.items;
    struct buf text = {0};
    if (launch->demand == PLAN_NONE)
        buf_printf(&text, "min_workers %d of %s", type->min_workers, hosts_type_title(type->name));
    else if (demands[launch->demand].request)
        buf_add_text(&text, demands[launch->demand].request);
    else
        demand_describe(&text, &demands[launch->demand]);
    why_set(&launch->why, "starting", "for %s", text.data);
    buf_free(&text);
}

/* How many nodes are starting, and how many more upscaling_speed lets start. */
struct pace {
    int64_t starting;
    int64_t at_once;
    int64_t spare;
    int64_t queue_room;
    struct why why; /* once it has held a node back */
};

static struct pace measure_pace(const struct planner *planner)
{
    const struct plan_cluster *cluster = planner->cluster;
    struct pace pace = {.at_once = INT32_MAX,
                        .queue_room = cluster->max_queued ? cluster->max_queued : INT32_MAX};
    int64_t running = 0, counted = 0;
    for (const struct plan_node *node = cluster->nodes; node < cluster->nodes + cluster->node_count;
         node++) {
        bool is_worker = !node->is_head && !node->is_external;
        pace.starting += node->phase == PLAN_STARTING;
        counted += is_worker && node->phase == PLAN_STARTING && !node->total;
        pace.queue_room -= is_worker && node->is_queued;
        running += is_worker && node->phase == PLAN_UP;
    }
    for (size_t i = 0; i < planner->packing.bin_count; i++) {
        const struct bin *bin = &planner->packing.bins[i];
        counted += bin->node == PLAN_NONE && bin->is_exempt ? bin->count : 0;
    }
    double speed = cluster->config->upscaling_speed;
    if (speed >= 0)
        pace.at_once =
            (int64_t)fmax(LEAST_AT_ONCE, fmin(speed * (double)MAX(1, running), INT32_MAX));
    pace.spare = pace.at_once - counted;
    return pace;
}

static int64_t allow_at_pace(struct planner *planner, struct pace *pace, const struct bin *bin)
{
    const struct plan_type *type = &planner->cluster->types[bin->type];
    struct type_budget *budget = &planner->packing.budget.types[bin->type];
    int64_t count = bin->is_exempt ? bin->count : MIN(bin->count, MAX(0, pace->spare));
    int64_t under_way = budget->starting - budget->opened;
    if (count < bin->count)
        why_set(&pace->why, "starting", "upscaling_speed %g lets %" PRId64 " nodes start at once",
                planner->cluster->config->upscaling_speed, pace->at_once);
    if (launch_failures_are_repeated(&type->failures) && !type_is_listed(type) &&
        count + under_way > 1) {
        count = under_way ? 0 : 1;
        why_set(&pace->why, "starting",
                "the setup of %s has failed, so it is tried on one node first",
                hosts_type_title(type->config->name));
    }
    if (count > MAX(0, pace->queue_room)) {
        count = MAX(0, pace->queue_room);
        why_set(&pace->why, "starting", "at most %d may wait for a machine at once",
                planner->cluster->max_queued);
    }
    pace->queue_room -= planner->cluster->max_queued ? count : 0;
    budget->opened -= bin->count;
    budget->starting -= bin->count - count;
    pace->spare -= bin->is_exempt ? count - bin->count : count; /* those were counted already */
    pace->starting += count;
    return count;
}

/* The whole need has been packed, as a gang must be; only now is the pace applied. */
static void launch_and_answer(struct planner *planner)
{
    const struct packing *packing = &planner->packing;
    struct pace pace = measure_pace(planner);
    int64_t *deferred = xcalloc(planner->queue_count + 1, sizeof *deferred);
    for (int at = packing->first; at != PLAN_NONE; at = packing->bins[at].next) {
        const struct bin *bin = &packing->bins[at];
        if (bin->node != PLAN_NONE)
            continue;
        int64_t count = allow_at_pace(planner, &pace, bin);
        if (count)
            add_launch(planner, bin, count);
        planner->plan->deferred[bin->type] += bin->count - count;
        if (bin->first_user != PLAN_NONE)
            deferred[bin->first_user] += bin->count - count;
    }
    for (size_t i = 0; i < planner->queue_count; i++) {
        planner->queue[i].deferred = deferred[planner->queue[i].index];
        answer_give(planner, &planner->queue[i], pace.starting, &pace.why);
    }
    why_clear(&pace.why);
    free(deferred);
}

static void look_ahead(struct planner *planner)
{
    for (int type = 0; type < (int)planner->cluster->type_count; type++) {
        const struct launch_failures *failures = &planner->cluster->types[type].failures;
        enum obstacle obstacle;
        planner->plan->may_grow[type] = limits_allow(&planner->packing, type, &obstacle) > 0 ||
                                        obstacle == OBSTACLE_FAILING ||
                                        planner->packing.budget.types[type].starting > 0;
        if (!launch_failures_are_final(failures))
            planner_wake_at(planner, failures->retry_ms);
    }
}

static void planner_init(struct planner *planner, const struct plan_cluster *cluster,
                         struct plan *plan)
{
    *plan = (struct plan){
        .deferred = xcalloc(cluster->type_count + 1, sizeof *plan->deferred),
        .shortfalls = xcalloc(cluster->type_count + 1, sizeof *plan->shortfalls),
        .may_grow = xcalloc(cluster->type_count + 1, sizeof *plan->may_grow),
        .decisions = xcalloc(cluster->node_count + 1, sizeof *plan->decisions),
        .answers = xcalloc(cluster->demands.count + 1, sizeof *plan->answers),
        .wake_ms = PLAN_NEVER,
        .type_count = cluster->type_count,
        .node_count = cluster->node_count,
        .demand_count = cluster->demands.count,
    };
    *planner = (struct planner){
        .cluster = cluster,
        .plan = plan,
        .roles = xcalloc(cluster->node_count + 1, sizeof *planner->roles),
        .is_sought = xcalloc(cluster->type_count + 1, sizeof *planner->is_sought),
        .job_room = cluster->job_room,
    };
    for (size_t i = 0; i < cluster->node_count; i++)
        plan->decisions[i].demand = planner->roles[i].work = planner->roles[i].request = PLAN_NONE;
    packing_init(&planner->packing, cluster);
    queue_demands(planner);
}

static void planner_free(struct planner *planner)
{
    for (size_t i = 0; i < planner->queue_count; i++) {
        free(planner->queue[i].from);
        why_clear(&planner->queue[i].obstacles);
    }
    free(planner->queue);
    free(planner->roles);
    free(planner->is_sought);
    packing_free(&planner->packing);
}

void plan_make(const struct plan_cluster *cluster, struct plan *plan)
{
    struct planner planner;
    planner_init(&planner, cluster, plan);
    decision_find_excess(&planner);
    add_nodes(&planner);
    open_minimums(&planner);
    pack_work(&planner);
    decision_find_minimums(&planner);
    pack_requests(&planner);
    launch_and_answer(&planner);
    decision_keep_for_items(&planner);
    decision_make_all(&planner);
    look_ahead(&planner);
    planner_free(&planner);
}

void plan_free(struct plan *plan)
{
    for (size_t i = 0; i < plan->launch_count; i++)
        why_clear(&plan->launches[i].why);
    for (size_t i = 0; i < plan->type_count; i++)
        why_clear(&plan->shortfalls[i]);
    for (size_t i = 0; i < plan->node_count; i++)
        why_clear(&plan->decisions[i].why);
    for (size_t i = 0; i < plan->demand_count; i++) {
        why_clear(&plan->answers[i].why);
        why_clear(&plan->answers[i].stuck);
    }
    free(plan->launches);
    free(plan->deferred);
    free(plan->shortfalls);
    free(plan->may_grow);
    free(plan->decisions);
    free(plan->answers);
    *plan = (struct plan){0};
}
