/* Demand as the planner sees it, whoever reported it. A list owns all that its entries point to,
 * and a zeroed one is empty. */
#pragma once

#include "core/model/scheduler/room.h"
#include "core/model/scheduler/sched.h"

struct demand_part {
    struct need need;
    int64_t count;
    json_t *selector; /* labels that its node must have, or NULL */
    const char *node; /* the one that the selector names, or NULL */
    int64_t lasts_ms; /* as in struct placement */
};

/* `count` alike items, each of which needs all its parts at once. A task's item is one part, once.
 */
struct demand {
    enum sched_kind kind;
    struct resources shape; /* as shown: of one rank of a gang, or the sum of a group */
    int64_t memory;         /* in `shape`, by which most entries of a long list differ */
    int64_t count;
    int64_t elements; /* how many of those are arrays' */
    struct demand_part *parts;
    size_t part_count;
    bool is_together;   /* a gang or a group */
    bool is_least;      /* as in sched_demand */
    bool is_apart;      /* no two copies on one node */
    bool avoids_groups; /* the rest of a STRICT_SPREAD group is placed already */

    bool comes_last; /* it gets only what other work leaves */
    char *hindrance; /* set where more nodes are no help: why it waits */

    /* Set for capacity that is to be kept, used or not: "request r3 by vision, made 2m ago". */
    char *request;
    char *request_id;
    int64_t requested_ms;
};

struct demands {
    struct demand *items;
    size_t count;
    size_t capacity;
};

/* Alike gangs and groups become one entry. The result is valid until the next is added. */
struct demand *demands_add(struct demands *demands, const struct sched_demand *work);
/* The same, for work that more nodes would not help. `hindrance` may be NULL, and is copied. */
struct demand *demands_add_hindered(struct demands *demands, const struct sched_demand *work,
                                    const char *hindrance);
struct demand *demands_add_request(struct demands *demands, const struct resources *shape,
                                   int64_t count, const char *id, const char *title,
                                   int64_t requested_ms);
/* The entry that this work is part of, or NULL. A group matches by its sum. One that `is_least`
 * may be for less memory or time than the work asks for. */
const struct demand *demands_find(const struct demands *demands, const struct sched_demand *work);
void demands_free(struct demands *demands);

bool demand_is_gang(const struct demand *demand);
int64_t demand_shapes(const struct demand *demand); /* how many of its `shape` one item is */
int64_t demand_copies(const struct demand *demand); /* in one item */
void demand_describe(struct buf *out, const struct demand *demand); /* "40 tasks of 1 GPU" */
