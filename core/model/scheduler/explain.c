/* Why work waits, and what is ahead of it. */
#include <stdlib.h>
#include <sys/param.h>
#include <utlist.h>

#include "core/model/scheduler/backlog.h"
#include "core/model/scheduler/placement.h"
#include "lib/text.h"

static void describe_need(struct buf *out, const struct sched_work *work)
{
    buf_add_text(out, "needs ");
    placement_describe(out, &work->shape->need.amounts, work->shape->selector);
    if (work->extra->bundles)
        buf_printf(out, " in %zu bundle%s", work->extra->bundle_count,
                   text_plural((int64_t)work->extra->bundle_count));
    else if (work->together)
        buf_printf(out, " for each of %" PRId64 " at once%s", work->count,
                   work->shape->is_spread ? ", on as many nodes" : "");
}

/* The nodes that the work could run on, if nothing else did. */
struct tally {
    size_t open;
    size_t large_enough;
    struct resources most_free;
    struct resources largest;
    struct resources free_elsewhere; /* on nodes that are too small, or closed */
    bool is_some_closed;
    int64_t copies; /* that would fit now */
};

static void keep_most(struct resources *most, const struct resources *need,
                      const struct resources *have)
{
    for (size_t i = 0; i < need->count; i++) {
        const char *name = need->items[i].name;
        if (resources_get(have, name) > resources_get(most, name))
            resources_set(most, name, resources_get(have, name));
    }
}

static void tally_node(struct tally *tally, const struct sched_node *node,
                       const struct shape *shape)
{
    if (!node)
        return;
    const struct resources *need = &shape->need.amounts;
    struct room whole = {.free = node->total}, room = node->room;
    if (gpu_wish_is_set(&shape->need.gpu)) {
        room_init(&whole, &node->total);
        whole.models = room.models;
        room_narrow(&whole, &shape->need);
        room_narrow(&room, &shape->need);
    }
    if (!node->is_open) {
        tally->is_some_closed = true;
        keep_most(&tally->free_elsewhere, need, &room.free);
        return;
    }
    tally->open++;
    keep_most(&tally->largest, need, &whole.free);
    if (!resources_fit(need, &whole.free)) {
        keep_most(&tally->free_elsewhere, need, &room.free);
        return;
    }
    tally->large_enough++;
    keep_most(&tally->most_free, need, &room.free);
    int64_t copies = shape->is_spread ? 1 : INT32_MAX;
    for (size_t i = 0; i < need->count; i++) {
        int64_t spare = resources_get(&room.free, need->items[i].name);
        copies = MIN(copies, MAX(0, spare) / need->items[i].amount);
    }
    tally->copies += copies;
}

static void tally_nodes(struct tally *tally, const struct sched_work *work)
{
    const struct shape *shape = work_shape(work, 0);
    if (work->extra->group) {
        for (size_t i = 0; i < work->extra->group->extra->bundle_count; i++)
            if (work->extra->bundle < 0 || (size_t)work->extra->bundle == i)
                tally_node(tally, work->extra->group->extra->bundles[i].node, shape);
        return;
    }
    struct sched_node *node;
    DL_FOREACH (work->owner->sched->nodes, node)
        if (shape_takes(work->shape, node))
            tally_node(tally, node, shape);
}

/* Of those that are short, GPUs and custom resources say more than CPUs or memory do. */
static const char *scarcest(const struct resources *need, const struct resources *room)
{
    for (size_t i = 0; i < need->count; i++) {
        const char *name = need->items[i].name;
        if (need->items[i].amount > resources_get(room, name) && !text_equal(name, "CPU") &&
            !resource_is_bytes(name))
            return name;
    }
    return resources_short(need, room);
}

/* Blames the first of the work's conditions that leaves no node. */
static const char *describe_absence(const struct sched_work *work)
{
    if (work->extra->group)
        return "its group is not placed yet";
    const struct shape *shape = work->shape;
    bool is_any_open = false, is_any_labelled = false;
    const struct sched_node *node;
    DL_FOREACH (work->owner->sched->nodes, node) {
        if (node->is_open && (!shape->node || text_equal(shape->node, node->name))) {
            is_any_open = true;
            is_any_labelled |= shape_selects(shape, node);
        }
    }
    if (!is_any_open)
        return shape->node ? "that node takes no work now" : "no node takes work";
    if (!is_any_labelled)
        return shape->node ? "that node lacks those labels"
                           : "no node that takes work has those labels";
    if (shape->node)
        return "that node does not last that long";
    return shape->has_labels ? "no node with those labels lasts that long"
                             : "no node that takes work lasts that long";
}

static const char *place_of(const struct sched_work *work)
{
    return work->extra->group ? "bundle" : "node";
}

static const char *working_place_of(const struct sched_work *work, const struct tally *tally)
{
    return tally->is_some_closed ? "node that takes work" : place_of(work);
}

static void describe_scarce(struct buf *out, const struct sched_work *work,
                            const struct tally *tally, const char *name)
{
    const char *place = place_of(work), *working = working_place_of(work, tally);
    int64_t most = resources_get(tally->large_enough ? &tally->most_free : &tally->largest, name);
    /* Smaller nodes may well have some of it free. */
    bool is_everywhere = !resources_get(&tally->free_elsewhere, name);
    bool is_any_other = tally->large_enough < tally->open || tally->is_some_closed;
    const char *which = is_any_other && !is_everywhere ? " that could run it" : "";
    const char *such =
        gpu_wish_is_set(&work->shape->need.gpu) && text_equal(name, "GPU") ? "such " : "";
    if (work->shape->node) {
        buf_add_text(out, "it has ");
        room_describe_amount(out, name, most);
        buf_printf(out, " %s%s%s", such, name, tally->large_enough ? " free" : "");
    } else if (!resources_get(&tally->largest, name)) {
        buf_printf(out, "no %s has %s%s", working, *such ? "such a " : "", name);
    } else if (!tally->large_enough) {
        buf_printf(out, "the largest %s has ", working);
        room_describe_amount(out, name, most);
        buf_printf(out, " %s%s", such, name);
    } else if (!most) {
        buf_printf(out, "no %s%s is free%s%s%s", such, name, *which ? " on a " : "",
                   *which ? place : "", which);
    } else {
        buf_printf(out, "no %s%s has more than ", place, which);
        room_describe_amount(out, name, most);
        buf_printf(out, " %s%s free", such, name);
    }
}

/* Returns the resource that others compete for, if there is one. */
static const char *describe_shortage(struct buf *out, const struct sched_work *work)
{
    const struct resources *need = &work_shape(work, 0)->need.amounts;
    struct tally tally = {0};
    tally_nodes(&tally, work);
    const char *name = scarcest(need, tally.large_enough ? &tally.most_free : &tally.largest);
    const char *working = working_place_of(work, &tally);
    if (!tally.open) {
        buf_add_text(out, describe_absence(work));
    } else if (name) {
        describe_scarce(out, work, &tally, name);
    } else if (!tally.large_enough) {
        buf_printf(out, "no %s has all of that", working);
    } else if (work->extra->bundles) {
        buf_add_text(out, "the free room does not take them all");
    } else if (work->kind == SCHED_TASK && tally.copies && !work->shape->need.gpus &&
               work->shape->need.cpus < RESOURCE_UNIT / 16) {
        buf_add_text(out, "the nodes run as many tasks at once as they may");
    } else if (work->together) {
        buf_printf(out, "there is room for %" PRId64, tally.copies);
    } else {
        buf_printf(out, "no %s has that free", working);
    }
    if (!tally.large_enough || !need->count)
        return NULL;
    return name ? name : need->items[0].name;
}

/* Later work may have backfilled the room since it was found to be reserved. */
static bool is_kept_from_room(const struct lane *lane)
{
    const struct sched_work *work = lane_first(lane);
    struct tally tally = {0};
    if (lane->held_for && !work->extra->bundles)
        tally_nodes(&tally, work);
    return lane->held_for && (work->extra->bundles || tally.copies >= (int64_t)work_copies(work));
}

/* Adds what holds it back but for its user's limit, and returns the code of that. */
static const char *describe_obstacle(struct buf *out, struct lane *lane)
{
    const struct sched_work *work = lane_first(lane);
    const struct sched *sched = work->owner->sched;
    if (work_is_at_job_limit(work)) {
        buf_printf(out, "max_running_jobs is %" PRId64 ", and %" PRId64 " run", sched->job_limit,
                   sched->jobs);
        if (sched->foreign_jobs)
            buf_printf(out, ", of which raytop did not start %" PRId64, sched->foreign_jobs);
        return "resources";
    }
    describe_need(out, work);
    buf_add_text(out, "; ");
    if (is_kept_from_room(lane)) {
        buf_printf(out, "the free room is reserved for %s", lane->held_for);
        return "priority";
    }
    lane->shortage.resource = describe_shortage(out, work);
    if (work->kind == SCHED_JOB && lane->shortage.resource == sched->gpu)
        holders_of_gpus(out, work);
    return "resources";
}

static void explain_lane(struct lane *lane)
{
    const struct sched_work *work = lane_first(lane);
    const struct sched *sched = work->owner->sched;
    if (lane->shortage.pass == sched->pass && lane->shortage.why.text)
        return;
    struct buf text = {0}, limit = {0};
    const char *code = "limit";
    lane->shortage.pass = sched->pass;
    lane->shortage.resource = NULL;
    if (limit_explain(&limit, work) && !work->owner->is_preemptible)
        describe_need(&text, work);
    else
        code = describe_obstacle(&text, lane);
    if (limit.length)
        why_set(&lane->shortage.why, "limit", "%s; %s", text.data, limit.data);
    else
        why_set(&lane->shortage.why, code, "%s", text.data);
    buf_free(&text);
    buf_free(&limit);
}

/* A lane for work that is on a shelf, for as long as it takes to explain that. */
struct own_lane {
    struct lane lane;
    struct sched_work view;
};

/* Pass `own` to own_lane_free() afterwards. */
static const struct lane *explained_lane(const struct sched_work *work, struct own_lane *own)
{
    own->lane = (struct lane){
        .works = {.items = &own->lane.works.only, .count = 1, .only = &own->view.in_lane}};
    work = backlog_view(work, &own->view);
    struct lane *lane = work->lane ? work->lane : &own->lane;
    if (!work->lane)
        lane->held_for = xstrdup(place_kept_for(work));
    explain_lane(lane);
    return lane;
}

static void own_lane_free(struct own_lane *own)
{
    why_clear(&own->lane.shortage.why);
    free(own->lane.held_for);
    backlog_end_view(&own->view);
}

static bool competes(const struct lane *lane, const struct sched_work *other)
{
    const struct sched_work *work = lane_first(lane);
    const char *resource = lane->shortage.resource;
    if (why_is(&lane->shortage.why, "limit"))
        return false;
    if (work_is_at_job_limit(work))
        return other->kind == SCHED_JOB;
    return resource && other->extra->group == work->extra->group &&
           resources_has(&other->shape->need.amounts, resource);
}

/* Work that fits no node, or that is past its user's limit, is ahead of nobody. */
static bool could_run(struct lane *lane)
{
    explain_lane(lane);
    if (why_is(&lane->shortage.why, "limit") ||
        (lane->key.together > 1 && !lane_could_ever_start(lane)))
        return false;
    return lane->shortage.resource || lane->held_for || work_is_at_job_limit(lane_first(lane));
}

static void explain_clearing(const struct sched_work *work, struct why *why)
{
    struct buf need = {0};
    struct sched_work view;
    describe_need(&need, backlog_view(work, &view));
    backlog_end_view(&view);
    why_set(why, "making_room", "%s; work that is being stopped will leave room for it", need.data);
    buf_free(&need);
}

void sched_work_why(const struct sched_work *work, struct why *why)
{
    if (!work->count) {
        why_clear(why);
        return;
    }
    if (work->extra->cleared_for_in && work->extra->cleared_for_in == work->owner->sched->pass) {
        explain_clearing(work, why);
        return;
    }
    struct own_lane own;
    const struct lane *its = explained_lane(work, &own);
    const struct sched_work *first = work;
    for (struct lane *lane = work->owner->sched->lanes; lane; lane = lane->hh.next)
        if (work_precedes(lane_first(lane), first) && competes(its, lane_first(lane)) &&
            could_run(lane))
            first = lane_first(lane);

    const struct why *shortage = &its->shortage.why;
    const struct sched_owner *other = first->owner;
    if (other == work->owner)
        why_copy(why, shortage);
    else if (other->priority > work->owner->priority)
        why_set(why, "priority", "%s; %s is ahead, at priority %d", shortage->text, other->name,
                other->priority);
    else if (first->extra->overtaken_at &&
             (other->user != work->owner->user || other->order > work->owner->order))
        why_set(why, "priority", "%s; %s is ahead, having been passed by smaller work",
                shortage->text, other->name);
    else if (other->user != work->owner->user && other->order > work->owner->order)
        why_set(why, "priority", "%s; %s is ahead, by %s's fair share", shortage->text, other->name,
                other->user->name);
    else
        why_set(why, shortage->code, "%s; %s is ahead", shortage->text, other->name);
    own_lane_free(&own);
}

struct ahead {
    const struct sched_work *of;
    int64_t count;
};

static void count_if_ahead(void *data, struct sched_work *other)
{
    struct ahead *ahead = data;
    ahead->count += work_precedes(other, ahead->of) && !limit_passed(other) &&
                    shelf_is_possible(other->pile->shelf, other->memory, other->time_limit_ms);
}

int64_t sched_work_ahead(const struct sched_work *work)
{
    if (!work->count)
        return 0;
    const struct sched *sched = work->owner->sched;
    struct own_lane own;
    const struct lane *its = explained_lane(work, &own);
    struct ahead ahead = {.of = work};
    for (struct lane *lane = sched->lanes; lane; lane = lane->hh.next)
        if (competes(its, lane_first(lane)) && could_run(lane))
            for (size_t i = 0; i < lane->works.count; i++)
                ahead.count += work_precedes(
                    CONTAINER_OF(lane->works.items[i], struct sched_work, in_lane), work);
    for (struct shelf *shelf = sched->shelves; shelf; shelf = shelf->hh.next)
        if (shelf->work_count && competes(its, shelf_smallest(shelf)))
            shelf_each(shelf, count_if_ahead, &ahead);
    own_lane_free(&own);
    return ahead.count;
}
