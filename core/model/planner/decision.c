/* Why each node is up, and which are to go. */
#include <stdlib.h>
#include <sys/param.h>

#include "config/hosts.h"
#include "core/model/planner/private.h"
#include "lib/text.h"

/* However short the idle timeout, there is time to look at a failed node. */
enum { FAILED_KEPT_MS = 60000 };
/* A place in a queue is not given up for a short lull. */
enum { QUEUED_KEPT_MS = 30000 };

/* How much there is to lose by removing a worker, the most first. */
enum standing { IN_USE, WANTED, HELD, IDLE, STARTING, LOST, NO_WORKER };

void planner_wake_at(struct planner *planner, int64_t when_ms)
{
    if (when_ms > planner->cluster->now_ms)
        planner->plan->wake_ms = MIN(planner->plan->wake_ms, when_ms);
}

static enum standing standing_of(const struct planner *planner, size_t index)
{
    const struct plan_node *node = &planner->cluster->nodes[index];
    if (node->is_head || node->is_external || planner->roles[index].is_excess ||
        node->phase == PLAN_LEAVING || node->phase == PLAN_FAILED)
        return NO_WORKER;
    if (node->phase == PLAN_LOST)
        return LOST;
    if (!node->unused_since_ms)
        return IN_USE;
    if (planner->roles[index].work != PLAN_NONE)
        return WANTED;
    return node->holder ? HELD : node->phase == PLAN_UP ? IDLE : STARTING;
}

static void mark_excess(struct planner *planner, size_t index, const char *whose, int limit)
{
    const struct plan_node *node = &planner->cluster->nodes[index];
    struct plan_decision *decision = &planner->plan->decisions[index];
    planner->roles[index].is_excess = true;
    if (node->phase == PLAN_UP)
        decision->action = node->holder || !node->unused_since_ms ? PLAN_EVICT : PLAN_RETIRE;
    else if (node->phase == PLAN_STARTING && !node->holder)
        decision->action = PLAN_REMOVE;
    why_set(&decision->why, node->holder ? node->holder->code : "idle",
            "%s has more than its max_workers %d", whose, limit);
}

/* An edited file may allow fewer workers than there are. The newest and least used go. */
static void trim(struct planner *planner, int64_t *counts, bool by_type)
{
    const struct plan_cluster *cluster = planner->cluster;
    int64_t *all = &counts[cluster->type_count];
    for (int standing = STARTING; standing >= IN_USE; standing--) {
        for (size_t i = cluster->node_count; i-- > 0;) {
            const struct config_node_type *type = node_config(cluster, &cluster->nodes[i]);
            if (!type || standing_of(planner, i) != (enum standing)standing)
                continue;
            int64_t *count = &counts[cluster->nodes[i].type];
            if (by_type && *count > type->max_workers)
                mark_excess(planner, i, hosts_type_title(type->name), type->max_workers);
            else if (!by_type && *all > cluster->config->max_workers && *count > type->min_workers)
                mark_excess(planner, i, "the cluster", cluster->config->max_workers);
            else
                continue;
            --*count;
            --*all;
        }
    }
}

void decision_find_excess(struct planner *planner)
{
    const struct plan_cluster *cluster = planner->cluster;
    int64_t *counts = xcalloc(cluster->type_count + 1, sizeof *counts);
    bool is_over = false;
    for (size_t i = 0; i < cluster->node_count; i++) {
        const struct config_node_type *type = node_config(cluster, &cluster->nodes[i]);
        if (!type || standing_of(planner, i) >= LOST)
            continue;
        is_over |= ++counts[cluster->nodes[i].type] > type->max_workers;
        is_over |= ++counts[cluster->type_count] > cluster->config->max_workers;
    }
    if (is_over) {
        trim(planner, counts, true);
        trim(planner, counts, false);
    }
    free(counts);
}

void decision_find_minimums(struct planner *planner)
{
    const struct plan_cluster *cluster = planner->cluster;
    int64_t *counts = xcalloc(cluster->type_count + 1, sizeof *counts);
    for (int standing = IN_USE; standing <= STARTING; standing++) {
        for (size_t i = 0; i < cluster->node_count; i++) {
            const struct config_node_type *type = node_config(cluster, &cluster->nodes[i]);
            if (type && standing_of(planner, i) == (enum standing)standing)
                planner->roles[i].is_minimum = counts[cluster->nodes[i].type]++ < type->min_workers;
        }
    }
    free(counts);
}

static bool is_spare(const struct planner *planner, size_t index)
{
    const struct node_role *role = &planner->roles[index];
    return standing_of(planner, index) == IDLE && !role->is_minimum && role->request == PLAN_NONE &&
           planner->cluster->nodes[index].type != PLAN_NONE;
}

static bool is_of_use(const struct plan_type *type, const struct demand *demand)
{
    for (size_t part = 0; part < demand->part_count; part++)
        if (type_fits(type, demand, part))
            return true;
    return false;
}

/* A gang or a group may be held up by idle nodes that are of no use to it, but take up the limits.
 * Those that are of use stay until the others have left, or they would be launched again. */
void decision_keep_for_items(struct planner *planner)
{
    const struct plan_cluster *cluster = planner->cluster;
    const struct demand_progress *stuck = planner->queue, *end = stuck + planner->queue_count;
    while (stuck < end && !(stuck->awaits_room && stuck->obstacles.text))
        stuck++;
    if (stuck == end)
        return;
    bool *is_useful = xcalloc(cluster->type_count, sizeof *is_useful), is_in_the_way = false;
    for (size_t i = 0; i < cluster->type_count; i++)
        is_useful[i] = is_of_use(&cluster->types[i], stuck->demand);
    for (size_t i = 0; i < cluster->node_count; i++)
        is_in_the_way |= is_spare(planner, i) && !is_useful[cluster->nodes[i].type];
    for (size_t i = 0; is_in_the_way && i < cluster->node_count; i++)
        if (is_spare(planner, i) && is_useful[cluster->nodes[i].type])
            planner->roles[i].work = stuck->index;
    free(is_useful);
}

static int64_t idle_timeout_ms(const struct plan_cluster *cluster, const struct plan_node *node)
{
    const struct config_node_type *type = node_config(cluster, node);
    return type ? type->idle_timeout_ms : cluster->config->idle_timeout_ms;
}

static void note_waste(struct planner *planner, size_t index, int64_t since_ms)
{
    const struct plan_cluster *cluster = planner->cluster;
    int64_t due_ms = since_ms + idle_timeout_ms(cluster, &cluster->nodes[index]) + 1;
    if (planner->roles[index].is_minimum)
        return;
    if (cluster->now_ms >= due_ms)
        planner->plan->decisions[index].wasted_since_ms = since_ms;
    planner_wake_at(planner, due_ms);
}

static void withdraw_when_due(struct planner *planner, size_t index)
{
    const struct plan_cluster *cluster = planner->cluster;
    const struct plan_node *node = &cluster->nodes[index];
    struct plan_decision *decision = &planner->plan->decisions[index];
    int64_t due_ms = node->unused_since_ms + MIN(QUEUED_KEPT_MS, idle_timeout_ms(cluster, node));
    planner_wake_at(planner, due_ms);
    if (cluster->now_ms < due_ms)
        return;
    why_set(&decision->why, "idle", "it was no longer needed before it had a machine");
    decision->action = PLAN_REMOVE;
}

static void judge_starting(struct planner *planner, size_t index)
{
    const struct node_role *role = &planner->roles[index];
    const struct demand *demands = planner->cluster->demands.items;
    const struct config_node_type *type =
        node_config(planner->cluster, &planner->cluster->nodes[index]);
    struct plan_decision *decision = &planner->plan->decisions[index];
    struct buf text = {0};
    if (role->work != PLAN_NONE)
        demand_describe(&text, &demands[decision->demand = role->work]);
    else if (role->is_minimum)
        buf_printf(&text, "min_workers %d of %s", type->min_workers, hosts_type_title(type->name));
    else if (role->request != PLAN_NONE)
        buf_add_text(&text, demands[decision->demand = role->request].request);
    for (size_t i = 0; !text.length && i < planner->queue_count; i++) {
        if (type && planner->queue[i].learning == planner->cluster->nodes[index].type) {
            demand_describe(&text, planner->queue[i].demand);
            buf_add_text(&text, ", if it turns out to fit");
        }
    }
    why_set(&decision->why, "starting", "starting for %s",
            text.length ? text.data : "demand that has since been met, or has gone");
    if (!text.length && planner->cluster->nodes[index].is_queued)
        withdraw_when_due(planner, index);
    buf_free(&text);
}

static void judge_idle(struct planner *planner, size_t index)
{
    const struct plan_cluster *cluster = planner->cluster;
    const struct plan_node *node = &cluster->nodes[index];
    struct plan_decision *decision = &planner->plan->decisions[index];
    int64_t since_ms = node->unused_since_ms, leaves_ms = since_ms + idle_timeout_ms(cluster, node);
    if (node->is_external || !cluster->type_count) {
        why_set(&decision->why, "idle", "idle " WHY_SINCE "; it is not managed from here",
                since_ms);
    } else if (node->type != PLAN_NONE && planner->is_sought[node->type] &&
               type_is_listed(&cluster->types[node->type])) {
        /* This host is too small for work that others of its type may fit. It would be the next
         * to be launched. */
        why_set(&decision->why, "idle", "idle " WHY_SINCE "; stays while work waits for its type",
                since_ms);
    } else if (cluster->now_ms < leaves_ms) {
        why_set(&decision->why, "idle", "idle " WHY_SINCE ", leaves in " WHY_UNTIL, since_ms,
                leaves_ms);
        planner_wake_at(planner, leaves_ms);
    } else {
        why_set(&decision->why, "idle", "idle " WHY_SINCE, since_ms);
        decision->action = PLAN_RETIRE;
    }
}

/* Work that waits at a limit, and that a new node in this one's place could run; or NULL. */
static const struct demand *find_outlasting(const struct planner *planner,
                                            const struct plan_node *node)
{
    const struct plan_cluster *cluster = planner->cluster;
    for (size_t i = 0; node->ends_ms && node->type != PLAN_NONE && i < planner->queue_count; i++) {
        const struct demand *demand = planner->queue[i].demand;
        if (why_is(&planner->queue[i].obstacles, "max_workers") &&
            part_outlasts_node(demand->parts, cluster, node) &&
            (demand_copies(demand) == 1 || planner->queue[i].awaits_room) &&
            type_fits(&cluster->types[node->type], demand, 0))
            return demand;
    }
    return NULL;
}

static void judge_unused(struct planner *planner, size_t index)
{
    const struct plan_node *node = &planner->cluster->nodes[index];
    const struct config_node_type *type = node_config(planner->cluster, node);
    const struct node_role *role = &planner->roles[index];
    const struct demand *demands = planner->cluster->demands.items;
    struct plan_decision *decision = &planner->plan->decisions[index];
    const struct demand *longer = role->work == PLAN_NONE ? find_outlasting(planner, node) : NULL;
    int64_t since_ms = node->unused_since_ms;
    if (node->holder) {
        why_set(&decision->why, node->holder->code, "%s; unused for " WHY_SINCE, node->holder->text,
                since_ms);
        note_waste(planner, index, since_ms);
    } else if (longer) {
        why_set(&decision->why, "idle", "it ends too soon for waiting work that may take %s",
                text_duration(longer->parts->lasts_ms).text);
        decision->action = PLAN_RETIRE;
    } else if (role->is_minimum) {
        why_set(&decision->why, "min_workers", "min_workers %d of %s; idle " WHY_SINCE,
                type->min_workers, hosts_type_title(type->name), since_ms);
    } else if (role->work != PLAN_NONE) {
        struct buf work = {0};
        demand_describe(&work, &demands[decision->demand = role->work]);
        why_set(&decision->why, "work", "kept for %s, yet to start", work.data);
        buf_free(&work);
        planner_wake_at(planner, node->ends_ms - demands[role->work].parts->lasts_ms + 1);
        if (node->awaited_since_ms && why_is(&planner->plan->answers[role->work].why, "resources"))
            note_waste(planner, index, node->awaited_since_ms);
    } else if (role->request != PLAN_NONE) {
        const struct demand *request = &demands[decision->demand = role->request];
        why_set(&decision->why, "request", "%s; idle " WHY_SINCE, request->request, since_ms);
        note_waste(planner, index, MAX(since_ms, request->requested_ms));
    } else {
        judge_idle(planner, index);
    }
}

/* A failed node stays to be looked at, until its host or its share of the limits is needed.
 * `reclaimed` is, by type, how many listed hosts are. */
static void judge_failed(struct planner *planner, size_t index, int64_t *reclaimed)
{
    const struct plan_cluster *cluster = planner->cluster;
    const struct plan_node *node = &cluster->nodes[index];
    struct plan_decision *decision = &planner->plan->decisions[index];
    const struct plan_type *type = node->type == PLAN_NONE ? NULL : &cluster->types[node->type];
    bool is_listed = type && type_is_listed(type);
    int64_t leaves_ms = node->unused_since_ms + MAX(FAILED_KEPT_MS, idle_timeout_ms(cluster, node));
    if (is_listed && launch_failures_forbid(&type->failures, cluster->now_ms))
        return;
    if (is_listed && reclaimed[node->type]-- > 0)
        why_set(&decision->why, "failed", "it failed, and its host is tried again");
    else if (!is_listed && planner->plan->launch_count > 0)
        why_set(&decision->why, "failed", "it failed, and another is launched");
    else if (node->was_refused && !is_listed)
        why_set(&decision->why, "failed", "it never had a machine");
    else if (cluster->now_ms >= leaves_ms)
        why_set(&decision->why, "failed", "it failed " WHY_SINCE " ago", node->unused_since_ms);
    else
        planner_wake_at(planner, leaves_ms);
    decision->action = decision->why.text ? PLAN_REMOVE : PLAN_KEEP;
}

static void judge(struct planner *planner, size_t index, int64_t *reclaimed)
{
    const struct plan_node *node = &planner->cluster->nodes[index];
    struct why *why = &planner->plan->decisions[index].why;
    planner->plan->decisions[index].is_awaited =
        !node->holder && planner->roles[index].work != PLAN_NONE;
    if (node->is_head)
        why_set(why, "head", "the head");
    else if (node->phase == PLAN_FAILED && !node->is_external && planner->cluster->type_count)
        judge_failed(planner, index, reclaimed);
    else if (node->phase == PLAN_LEAVING && node->holder && node->unused_since_ms)
        note_waste(planner, index, node->unused_since_ms);
    else if (node->phase > PLAN_UP || planner->roles[index].is_excess)
        return;
    else if (!node->unused_since_ms && node->holder)
        why_copy(why, node->holder);
    else if (!node->unused_since_ms)
        why_set(why, "work", "in use");
    else if (node->phase == PLAN_STARTING && !node->total)
        judge_starting(planner, index);
    else if (node->phase == PLAN_STARTING)
        why_set(why, "starting", "it is being set up again");
    else
        judge_unused(planner, index);
}

void decision_make_all(struct planner *planner)
{
    const struct plan_cluster *cluster = planner->cluster;
    const struct plan *plan = planner->plan;
    int64_t *reclaimed = xcalloc(cluster->type_count + 1, sizeof *reclaimed);
    for (size_t i = 0; i < cluster->type_count; i++)
        reclaimed[i] = -cluster->types[i].room;
    for (size_t i = 0; i < plan->launch_count; i++)
        reclaimed[plan->launches[i].type] += plan->launches[i].count;
    for (size_t i = 0; i < cluster->node_count; i++) {
        struct why *why = &plan->decisions[i].why;
        judge(planner, i, reclaimed);
        if (cluster->nodes[i].wait && why->text && plan->decisions[i].action == PLAN_KEEP)
            why_set(why, why->code, "%s; it %s", why->text, cluster->nodes[i].wait);
    }
    free(reclaimed);
}
