/* The planner: from a cluster and its demand to what should be launched and removed, and why. It is
 * pure, so the core, `raytop plan` and the simulator all run this same code. It only reads the
 * cluster; the caller owns that, and the plan. */
#pragma once

#include "core/model/planner/demand.h"
#include "core/model/planner/launch_failures.h"
#include "core/model/scheduler/room.h"

#define PLAN_NEVER INT64_MAX
enum { PLAN_NONE = -1 }; /* in place of an index */

struct plan_type {
    const struct config_node_type *config;
    struct resources resources;
    bool is_known;       /* if not, a node may turn out to have more than `resources` says */
    int room;            /* how many more the provider can give, whatever the file's maximums */
    const char *hold;    /* why none may be launched for now, or NULL */
    int64_t span_ms;     /* how long a new node can work before its machine ends; 0: for ever */
    bool is_cut_by_head; /* the span is the head's, with which all work ends */
    struct launch_failures failures;
    const struct gpu_models *gpus; /* of its next node; NULL where nothing is known */
    struct strv joined;            /* those of its listed hosts that are nodes already */
};

enum plan_phase { PLAN_STARTING, PLAN_UP, PLAN_LEAVING, PLAN_LOST, PLAN_FAILED };

struct plan_node {
    int type;                      /* PLAN_NONE if the file does not have it */
    const char *name;              /* NULL: no work can name it */
    const struct gpu_models *gpus; /* read only with a `total` */
    enum plan_phase phase;
    bool is_head;
    bool is_external;   /* not ours to remove, and outside the limits */
    bool was_refused;   /* it failed without getting a machine */
    bool takes_no_work; /* ever */
    bool is_queued;     /* it has no machine yet, and its launch can be withdrawn */
    const char *wait;   /* then what it waits for, if that is known: "waits as Slurm job 4711" */
    int64_t
        ends_ms; /* when its work must be over; 0: never. Until it is up, its type's span counts. */
    /* Both NULL until it has been up: it is then taken to be like its type. */
    const struct resources *total;
    const struct room *room;         /* NULL: all of it is free */
    struct resources implicit_taken; /* beside what `room` says */
    const json_t *labels;            /* NULL: those of its type */
    const struct why *holder;        /* what is on it, or NULL */
    bool has_group;
    int64_t unused_since_ms;  /* 0 while it is in use; for a failed node, when it failed */
    int64_t awaited_since_ms; /* since when each plan has had it `is_awaited`, or 0 */
    void *data;
};

struct plan_cluster {
    const struct config *config;
    int64_t now_ms;
    struct plan_type *types; /* none where raytop launches nothing */
    size_t type_count;
    struct plan_node *nodes; /* in the order of launch */
    size_t node_count;
    struct demands demands;
    int64_t job_room; /* how many more jobs may run at once, or PLAN_NEVER */
    int max_queued;   /* how many workers may be `is_queued`; 0: any number */
};

enum plan_action {
    PLAN_KEEP,
    PLAN_RETIRE, /* it is idle: drain it and remove it, unless work lands on it first */
    PLAN_EVICT,  /* it is busy and over a limit: let it finish, then remove it */
    PLAN_REMOVE, /* it runs nothing, and cannot */
};

struct plan_decision {
    enum plan_action action;
    struct why why; /* why it is up, or is to go; none for one that is leaving, lost or failed */
    int demand;     /* the waiting work or the request that it is kept for, or PLAN_NONE */
    /* Since when only something that makes no use of it has kept it up, once that is longer than
     * the idle timeout; else 0. */
    int64_t wasted_since_ms;
    /* Waiting work is to run on it. Count that as use: a gang that loses one node would otherwise
     * lose at once all that it had gathered. */
    bool is_awaited;
};

struct plan_answer {
    struct why why;
    int64_t unmet;    /* of its count, what neither free room nor any launch will serve */
    struct why stuck; /* why not, where there is some */
    int64_t starting; /* nodes on their way that it will use, this plan's too */
    int learning;     /* the type whose first node it waits for, or PLAN_NONE */
    bool is_in_use;   /* a request that lies partly on a worker that is in use */
};

struct plan_launch {
    int type;
    int64_t count;
    int demand; /* PLAN_NONE for min_workers */
    struct why why;
};

struct plan {
    struct plan_launch *launches; /* make them in this order, after the removals */
    size_t launch_count;
    size_t launch_capacity;
    int64_t *deferred;               /* by type: needed too, but not to be started yet */
    struct why *shortfalls;          /* by type: why min_workers is not met, if it is not */
    bool *may_grow;                  /* by type: one is starting, or more could be, now or later */
    struct plan_decision *decisions; /* by node */
    struct plan_answer *answers;     /* by demand */
    int64_t wake_ms;                 /* when time alone next changes the plan, or PLAN_NEVER */
    size_t type_count, node_count, demand_count;
};

void plan_make(const struct plan_cluster *cluster, struct plan *plan);
void plan_free(struct plan *plan); /* leaves it zeroed */

/* Returns false, and leaves `why`, if some node or type may take a copy of this work. */
bool plan_rules_out(const struct plan_cluster *cluster, const struct sched_demand *work,
                    struct why *why);
/* Whether a node of this type has room for `shape`, or may turn out to. */
bool plan_type_may_fit(const struct plan_type *type, const struct resources *shape);
/* Whether a node that is not there yet might fit one copy of a job, whatever the limits are now.
 * This reads only the cluster's types. */
bool plan_may_add_for(const struct plan_cluster *cluster, const struct demand *demand);
/* Whether neither such a node nor any of the cluster's does. It then sets `why`. */
bool plan_fits_nowhere(const struct plan_cluster *cluster, const struct demand *demand,
                       struct why *why);
/* The GPUs of a type that has had no node, by its machine's name or its resources; or NULL. */
const struct gpu_models *plan_type_guess_gpus(const struct config *config,
                                              const struct plan_type *type);
/* What the node costs an hour; 0 unless it is ours, and has a machine and a price. */
double plan_node_price(const struct plan_cluster *cluster, const struct plan_node *node);
