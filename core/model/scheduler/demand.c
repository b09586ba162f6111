/* Waiting work, summed for the autoscaler. More nodes are no help to work that is past its user's
 * limit, or whose room is being made. */
#include <stdlib.h>
#include <sys/param.h>

#include "core/model/scheduler/backlog.h"

typedef void demand_visitor(void *data, const struct sched_demand *demand);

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
                                       .is_least = work->pile && work->shape->memory,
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
        const struct shape *shape;
        int32_t kind, is_least;
    } key;
    int64_t count, elements;
    UT_hash_handle hh;
};

struct sums {
    struct sum *items, *table;
    size_t count;
};

static void add(struct sums *sums, struct sum_key key, int64_t count, int64_t elements)
{
    struct sum *sum;
    HASH_FIND(hh, sums->table, &key, sizeof key, sum);
    if (!sum) {
        sum = &sums->items[sums->count++];
        sum->key = key;
        HASH_ADD(hh, sums->table, key, sizeof key, sum);
    }
    sum->count += count;
    sum->elements += MIN(elements, count);
}

void sched_each_demand(const struct sched *sched, demand_visitor *visit, void *data)
{
    size_t most = HASH_COUNT(sched->lanes) + HASH_COUNT(sched->shelves);
    struct sums sums = {.items = xcalloc(most, sizeof *sums.items)};
    limit_allot(sched);
    for (const struct lane *lane = sched->lanes; lane; lane = lane->hh.next) {
        int64_t items = lane->allotted - lane->cleared_for;
        if (items > 0 && lane->key.together)
            visit_whole(lane_first(lane), items, visit, data);
        else if (items > 0 && !lane->key.bundles) /* more nodes are no help inside a group */
            add(&sums, (struct sum_key){lane->key.shape, lane->key.kind, false}, items,
                lane->elements);
    }
    /* A shelf's smallest job stands for all, so nothing is launched on which none of them could
     * run. If too little is, what still waits then is demand again. */
    for (struct shelf *shelf = sched->shelves; shelf; shelf = shelf->hh.next) {
        const struct sched_work *work = shelf->allotted ? shelf_smallest(shelf) : NULL;
        if (work && work->together)
            visit_whole(work, shelf->allotted, visit, data);
        else if (work)
            add(&sums, (struct sum_key){work->shape, SCHED_JOB, work->shape->memory > 0},
                shelf->allotted, shelf->elements);
    }
    for (const struct sum *sum = sums.items; sum < sums.items + sums.count; sum++)
        visit(data, &(struct sched_demand){.kind = (enum sched_kind)sum->key.kind,
                                           .shape = &sum->key.shape->need.amounts,
                                           .selector = sum->key.shape->selector,
                                           .count = sum->count,
                                           .elements = sum->elements,
                                           .is_least = sum->key.is_least});
    HASH_CLEAR(hh, sums.table);
    free(sums.items);
}
