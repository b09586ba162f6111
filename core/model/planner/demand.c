#include "core/model/planner/demand.h"

#include <stdlib.h>
#include <string.h>

#include "core/model/scheduler/placement.h"
#include "core/model/scheduler/selector.h"
#include "lib/text.h"

static bool part_is(const struct demand_part *part, const struct resources *shape,
                    const json_t *selector)
{
    return resources_equal(&part->need.amounts, shape) && selector_equal(part->selector, selector);
}

static void add_part(struct demand *demand, const struct resources *shape, const json_t *selector,
                     int64_t count)
{
    for (size_t i = 0; i < demand->part_count; i++) {
        if (part_is(&demand->parts[i], shape, selector)) {
            demand->parts[i].count += count;
            return;
        }
    }
    demand->parts = xrealloc(demand->parts, (demand->part_count + 1) * sizeof *demand->parts);
    struct demand_part *part = &demand->parts[demand->part_count++];
    *part = (struct demand_part){
        .need = {.cpus = resources_get(shape, "CPU"), .gpus = resources_get(shape, "GPU")},
        .count = count};
    selector_narrow(&part->selector, selector);
    struct placement placement = placement_of(part->selector);
    part->node = placement.node;
    part->lasts_ms = placement.lasts_ms;
    part->need.gpu = placement.gpu;
    for (size_t i = 0; i < shape->count; i++)
        if (shape->items[i].amount > 0)
            part->need.amounts.items[part->need.amounts.count++] = shape->items[i];
}

static int count_custom(const struct need *need)
{
    int count = 0;
    for (size_t i = 0; i < need->amounts.count; i++)
        count += !resource_is_bytes(need->amounts.items[i].name);
    return count - (need->cpus > 0) - (need->gpus > 0);
}

static int narrowness(const struct demand_part *part)
{
    return (part->selector != NULL) + (json_object_get(part->selector, LABEL_NODE_ID) != NULL);
}

static const json_t *selector_of_bundle(const struct sched_demand *work, size_t bundle)
{
    return work->bundle_selectors ? work->bundle_selectors[bundle] : NULL;
}

/* Those that fewer nodes can take go first. */
static int compare_parts(const void *left, const void *right)
{
    const struct demand_part *first = left, *second = right;
    const struct need *a = &first->need, *b = &second->need;
    if (narrowness(first) != narrowness(second))
        return narrowness(second) - narrowness(first);
    if (a->gpus != b->gpus)
        return a->gpus > b->gpus ? -1 : 1;
    if (count_custom(a) != count_custom(b))
        return count_custom(b) - count_custom(a);
    if (a->amounts.count != b->amounts.count)
        return a->amounts.count > b->amounts.count ? -1 : 1;
    return (a->cpus < b->cpus) - (a->cpus > b->cpus);
}

/* Bundles that share a node need their sum, but fractions of a GPU do not straddle devices. */
static void add_sum(struct demand *demand, const struct sched_demand *work)
{
    struct resources sum = resources_copy(work->shape), devices = {0};
    struct room room;
    int64_t touched = 0;
    resources_set(&devices, "GPU", (int64_t)ROOM_MAX_GPUS * RESOURCE_UNIT);
    room_init(&room, &devices);
    for (size_t i = 0; i < work->bundle_count; i++)
        room_take(&room, &(struct need){.gpus = resources_get(work->bundles[i], "GPU")});
    for (int i = 0; i < room.gpu_count; i++)
        touched += room.gpu_free[i] < RESOURCE_UNIT ? RESOURCE_UNIT : 0;
    if (touched > RESOURCE_UNIT && touched > resources_get(&sum, "GPU"))
        resources_set(&sum, "GPU", touched);
    json_t *selector = NULL;
    for (size_t i = 0; i < work->bundle_count; i++)
        selector_narrow(&selector, selector_of_bundle(work, i));
    add_part(demand, &sum, selector, 1);
    json_decref(selector);
}

static void add_parts(struct demand *demand, const struct sched_demand *work)
{
    if (!work->bundle_count)
        add_part(demand, work->shape, work->selector, work->together ? work->count : 1);
    else if (work->strategy == SCHED_STRICT_PACK)
        add_sum(demand, work);
    else
        for (size_t i = 0; i < work->bundle_count; i++)
            add_part(demand, work->bundles[i], selector_of_bundle(work, i), 1);
    qsort(demand->parts, demand->part_count, sizeof *demand->parts, compare_parts);
}

static bool are_alike(const struct demand *a, const struct demand *b)
{
    if (!a->is_together || a->kind != b->kind || a->part_count != b->part_count ||
        a->is_least != b->is_least || a->is_apart != b->is_apart ||
        a->avoids_groups != b->avoids_groups ||
        !text_equal(a->hindrance ? a->hindrance : "", b->hindrance ? b->hindrance : ""))
        return false;
    for (size_t i = 0; i < a->part_count; i++)
        if (a->parts[i].count != b->parts[i].count ||
            !part_is(&a->parts[i], &b->parts[i].need.amounts, b->parts[i].selector))
            return false;
    return true;
}

static void demand_clear(struct demand *demand)
{
    for (size_t i = 0; i < demand->part_count; i++)
        json_decref(demand->parts[i].selector);
    free(demand->parts);
    free(demand->hindrance);
    free(demand->request);
    free(demand->request_id);
}

struct demand *demands_add(struct demands *demands, const struct sched_demand *work)
{
    return demands_add_hindered(demands, work, NULL);
}

struct demand *demands_add_hindered(struct demands *demands, const struct sched_demand *work,
                                    const char *hindrance)
{
    bool is_strict = work->bundles && work->strategy == SCHED_STRICT_SPREAD;
    struct demand fresh = {
        .kind = work->kind,
        .shape = resources_copy(work->shape),
        .memory = resources_get(work->shape, "memory"),
        .count = work->together && !work->bundles ? 1 + work->more_gangs : work->count,
        .is_least = work->is_least,
        .elements = work->elements,
        .is_together = work->together || work->bundles,
        .is_apart = is_strict ? work->bundle_count > 1
                              : placement_of(work->selector).is_spread && work->count > 1,
        .avoids_groups = is_strict && work->is_partial,
        .hindrance = xstrdup(hindrance)};
    add_parts(&fresh, work);
    for (size_t i = 0; fresh.is_together && i < demands->count; i++) {
        if (are_alike(&demands->items[i], &fresh)) {
            demands->items[i].count += fresh.count;
            demand_clear(&fresh);
            return &demands->items[i];
        }
    }
    struct demand *added = ARRAY_PUSH(demands->items, demands->count, demands->capacity);
    *added = fresh;
    return added;
}

struct demand *demands_add_request(struct demands *demands, const struct resources *shape,
                                   int64_t count, const char *id, const char *title,
                                   int64_t requested_ms)
{
    struct demand *demand = demands_add(
        demands, &(struct sched_demand){.kind = SCHED_TASK, .shape = shape, .count = count});
    demand->request = xstrdup(title);
    demand->request_id = xstrdup(id);
    demand->requested_ms = requested_ms;
    return demand;
}

static bool is_for(const struct demand *demand, const struct sched_demand *work,
                   const struct resources *shape)
{
    return !demand->request && !demand->hindrance && demand->is_together == work->together &&
           (!demand_is_gang(demand) || demand->parts->count == work->count) &&
           resources_equal(&demand->shape, shape) &&
           (demand->kind == SCHED_GROUP || selector_equal(demand->parts->selector, work->selector));
}

static bool is_a_little_less(int64_t least, int64_t own)
{
    return least <= own && own <= least + least / 2;
}

/* Of those that could stand for the work, the one with the most memory. */
static const struct demand *find_least(const struct demands *demands,
                                       const struct sched_demand *work)
{
    const struct demand *found = NULL;
    const char *name = resource_intern("memory");
    struct resources shape = resources_copy(work->shape);
    int64_t memory = resources_get(&shape, name), lasts_ms = placement_of(work->selector).lasts_ms;
    for (size_t i = 0; i < demands->count; i++) {
        const struct demand *demand = &demands->items[i];
        if (!demand->is_least || (found && demand->memory <= found->memory) ||
            !is_a_little_less(demand->memory, memory) ||
            !is_a_little_less(demand->parts->lasts_ms, lasts_ms))
            continue;
        struct sched_demand less = *work;
        json_t *selector = placement_lasting(work->selector, demand->parts->lasts_ms);
        less.selector = selector;
        resources_set(&shape, name, demand->memory);
        if (is_for(demand, &less, &shape))
            found = demand;
        json_decref(selector);
    }
    return found;
}

const struct demand *demands_find(const struct demands *demands, const struct sched_demand *work)
{
    const struct demand *found = NULL;
    int64_t memory = resources_get(work->shape, "memory");
    for (size_t i = 0; i < demands->count; i++) {
        const struct demand *demand = &demands->items[i];
        if (demand->memory == memory && is_for(demand, work, work->shape) &&
            (!found || demand->kind == work->kind))
            found = demand;
    }
    return found ? found : find_least(demands, work);
}

void demands_free(struct demands *demands)
{
    for (size_t i = 0; i < demands->count; i++)
        demand_clear(&demands->items[i]);
    free(demands->items);
    *demands = (struct demands){0};
}

bool demand_is_gang(const struct demand *demand)
{
    return demand->is_together && demand->kind != SCHED_GROUP;
}

int64_t demand_shapes(const struct demand *demand)
{
    return demand_is_gang(demand) ? demand->parts->count : 1;
}

int64_t demand_copies(const struct demand *demand)
{
    int64_t copies = 0;
    for (size_t i = 0; i < demand->part_count; i++)
        copies += demand->parts[i].count;
    return copies;
}

void demand_describe(struct buf *out, const struct demand *demand)
{
    static const char *const nouns[] = {[SCHED_JOB] = "job",
                                        [SCHED_TASK] = "task",
                                        [SCHED_ACTOR] = "actor",
                                        [SCHED_GROUP] = "placement group"};
    bool is_gang = demand_is_gang(demand);
    int64_t whole = demand->count - demand->elements;
    if (whole || !demand->elements)
        buf_printf(out, "%" PRId64 " %s%s", whole, is_gang ? "gang" : nouns[demand->kind],
                   text_plural(whole));
    if (demand->elements)
        buf_printf(out, "%s%" PRId64 " array element%s", whole ? " and " : "", demand->elements,
                   text_plural(demand->elements));
    if (resources_empty(&demand->shape))
        return;
    buf_add_text(out, " of ");
    if (demand->is_least)
        buf_add_text(out, "at least ");
    if (is_gang)
        buf_printf(out, "%" PRId64 " x ", demand->parts->count);
    if (demand->kind == SCHED_GROUP || selector_has_labels(demand->parts->selector))
        resources_describe(out, &demand->shape);
    else
        placement_describe(out, &demand->shape, demand->parts->selector);
}
