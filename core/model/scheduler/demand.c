/* Waiting work, summed for the autoscaler. More nodes are no help to work that is past its user's
 * limit, or whose room is being made. */
#include <stdlib.h>
#include <sys/param.h>

#include "core/model/scheduler/backlog.h"

typedef void demand_visitor(void *data, const struct sched_demand *demand);

static bool stands_for_others(const struct sched_work *work)
{
    return work->pile && (work->shape->memory || work->pile->shelf->key.is_timed);
}

static void visit_whole(const struct sched_work *work, int64_t items, demand_visitor *visit,
                        void *data)
{
    const struct resources **bundles =
        work->extra->bundles ? xcalloc(work->extra->bundle_count, sizeof(struct resources *))
                             : NULL;
    struct resources sum = work->extra->bundles ? (struct resources){0} : work->shape->need.amounts;
    for (size_t i = 0; bundles && i < work->extra->missing_count; i++) {
        bundles[i] = &work_shape(work, i)->need.amounts;
        resources_add(&sum, bundles[i], 1);
    }
    visit(data, &(struct sched_demand){.kind = work->kind,
                                       .shape = &sum,
                                       .count = work->count,
                                       .together = true,
                                       .more_gangs = items - 1,
                                       .is_least = stands_for_others(work),
                                       .selector = work->shape->selector,
                                       .bundles = bundles,
                                       .bundle_count = work->extra->missing_count,
                                       .strategy = work->extra->strategy,
                                       .is_partial =
                                           work->extra->missing_count < work->extra->bundle_count});
    free(bundles);
}

struct sum {
    struct sum_key {
        struct shape *shape;
        int32_t kind, is_least;
    } key;
    int64_t count, elements;
    UT_hash_handle hh;
};

struct summing {
    struct sum *sums;
    demand_visitor *visit;
    void *data;
};

static void add(struct summing *summing, const struct sched_work *work, int64_t items,
                int64_t elements)
{
    if (work->together) {
        visit_whole(work, items, summing->visit, summing->data);
        return;
    }
    struct sum_key key = {work->shape, work->kind, stands_for_others(work)};
    struct sum *sum;
    HASH_FIND(hh, summing->sums, &key, sizeof key, sum);
    if (!sum) {
        sum = xcalloc(1, sizeof *sum);
        sum->key = key;
        key.shape->references++;
        HASH_ADD(hh, summing->sums, key, sizeof key, sum);
    }
    sum->count += items;
    sum->elements += MIN(elements, items);
}

struct listing {
    const struct sched_work **works;
    size_t count;
};

static void list_work(void *data, struct sched_work *work)
{
    struct listing *listing = data;
    listing->works[listing->count++] = work;
}

static int by_time_then_memory(const void *left, const void *right)
{
    const struct sched_work *a = *(const struct sched_work *const *)left;
    const struct sched_work *b = *(const struct sched_work *const *)right;
    if (a->time_limit_ms != b->time_limit_ms)
        return a->time_limit_ms < b->time_limit_ms ? -1 : 1;
    return (a->memory > b->memory) - (a->memory < b->memory);
}

/* No one job can stand for all, since the smallest may be too long for any node, and the shortest
 * too large. So each job that is smaller than all shorter ones stands for those up to the next. */
static void add_timed_shelf(struct summing *summing, const struct shelf *shelf)
{
    struct listing listing = {.works =
                                  xcalloc((size_t)shelf->work_count, sizeof(struct sched_work *))};
    shelf_each(shelf, list_work, &listing);
    qsort(listing.works, listing.count, sizeof(struct sched_work *), by_time_then_memory);
    int64_t left = shelf->allotted;
    for (size_t i = 0; i < listing.count && left > 0;) {
        const struct sched_work *least = listing.works[i];
        int64_t items = 0, elements = 0;
        for (; i < listing.count && listing.works[i]->memory >= least->memory; i++) {
            items += least->together ? 1 : listing.works[i]->count;
            elements += listing.works[i]->is_array ? listing.works[i]->count : 0;
        }
        struct sched_work view;
        add(summing, backlog_view(least, &view), MIN(items, left), elements);
        backlog_end_view(&view);
        left -= items;
    }
    free(listing.works);
}

void sched_each_demand(const struct sched *sched, demand_visitor *visit, void *data)
{
    struct summing summing = {.visit = visit, .data = data};
    limit_allot(sched);
    for (const struct lane *lane = sched->lanes; lane; lane = lane->hh.next) {
        int64_t items = lane->allotted - lane->cleared_for;
        /* More nodes are no help inside a group. */
        if (items > 0 && (lane->key.together || !lane->key.bundles))
            add(&summing, lane_first(lane), items, lane->elements);
    }
    /* A shelf's smallest job stands for all, so nothing is launched on which none of them could
     * run. If too little is, what still waits then is demand again. */
    for (struct shelf *shelf = sched->shelves; shelf; shelf = shelf->hh.next) {
        if (shelf->allotted && shelf->key.is_timed)
            add_timed_shelf(&summing, shelf);
        else if (shelf->allotted)
            add(&summing, shelf_smallest(shelf), shelf->allotted, shelf->elements);
    }
    struct sum *sum = summing.sums;
    HASH_CLEAR(hh, summing.sums);
    for (struct sum *next; sum; sum = next) {
        struct shape *shape = sum->key.shape;
        visit(data, &(struct sched_demand){.kind = (enum sched_kind)sum->key.kind,
                                           .shape = &shape->need.amounts,
                                           .selector = shape->selector,
                                           .count = sum->count,
                                           .elements = sum->elements,
                                           .is_least = sum->key.is_least});
        next = sum->hh.next;
        shape_put(shape->sched, shape);
        free(sum);
    }
}
