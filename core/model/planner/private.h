/* What the planner's files share while one plan is made. */
#pragma once

#include "core/model/planner/plan.h"

/* A node to pack work onto, or several alike that this plan would launch. */
struct bin {
    int next; /* bins are packed, and launched, in the order of this list */
    int node; /* PLAN_NONE for new ones */
    int type;
    int64_t count;
    bool is_starting;
    bool is_exempt; /* from upscaling_speed */
    int first_user; /* the demand that it was opened for, or that first took room in it */
    int last_user;  /* and the latest */
    uint64_t item;  /* the latest item that did */
    struct room room;
};

/* How much more may be launched. */
struct budget {
    int64_t workers; /* with a machine, or about to have one */
    double per_hour;
    struct type_budget {
        int64_t workers;
        int64_t starting;
        int64_t opened;
        int64_t failed;
    } * types;
};

/* Bins, and a record of changes so that a gang or a group can be placed whole or not at all. */
struct packing {
    const struct plan_cluster *cluster;
    struct bin *bins;
    size_t bin_count, bin_capacity;
    int first, last;
    struct budget budget;
    bool is_ideal; /* nothing holds a launch back but the file's maximums */
    int favourite; /* a type to open before any other, or PLAN_NONE */
    uint64_t item;

    struct trial {
        bool is_open;
        size_t bin_count;
        int first, last;
        struct saved_bin {
            int index;
            struct bin bin;
        } * saved;
        size_t saved_count, saved_capacity;
    } trial;
};

/* How far one demand has come. */
struct demand_progress {
    const struct demand *demand;
    int index;
    int64_t left; /* items */
    int64_t starting;
    int64_t deferred; /* of those nodes */
    size_t choices;   /* types of worker that fit it */
    double weight;    /* of a copy: its largest share of the largest node's resources */
    int *from;        /* by part: the last bin that is known to have no room for it */
    size_t stuck_part;
    bool is_at_job_limit;
    bool awaits_room;               /* an item that is stuck, but could run if nothing else did */
    int learning;                   /* the type whose first node it waits for, or PLAN_NONE */
    const struct plan_node *queued; /* the oldest with a `wait` that it will use, or NULL */
    struct why obstacles;           /* as they were when it got stuck */
};

struct node_role {
    bool is_excess;
    bool is_minimum;
    int work, request; /* the demands that are packed onto it, or PLAN_NONE */
};

struct planner {
    const struct plan_cluster *cluster;
    struct plan *plan;
    struct packing packing;
    struct demand_progress *queue; /* hardest first; requests last */
    size_t queue_count;
    struct node_role *roles; /* by node */
    bool *is_sought;         /* by type: waiting work would take more of it */
    int64_t job_room;
};

/* bins.c */
void packing_init(struct packing *packing, const struct plan_cluster *cluster);
void packing_free(struct packing *packing);
void packing_count(struct packing *packing, const struct plan_node *node); /* in the budget */
void packing_add_node(struct packing *packing, int node, bool is_empty);
struct bin *packing_add(struct packing *packing, const struct bin *bin);
void packing_open(struct packing *packing, int type, int64_t count, int demand, bool is_exempt);
/* Puts up to `count` copies of a part into the bins, and returns how many. */
int64_t packing_place(struct packing *packing, struct demand_progress *progress, size_t part,
                      int64_t count);
void packing_begin(struct packing *packing);
void packing_end(struct packing *packing, bool keeps);
const struct resources *node_total(const struct plan_cluster *cluster,
                                   const struct plan_node *node);
const struct config_node_type *node_config(const struct plan_cluster *cluster,
                                           const struct plan_node *node); /* or NULL */
void room_of_type(struct room *room, const struct plan_type *type);       /* an empty node's */
void room_of_node(struct room *room, const struct plan_cluster *cluster,
                  const struct plan_node *node); /* were it empty, and no device blocked */
int64_t room_copies(const struct room *room, const struct need *need);
void room_take_copies(struct room *room, const struct need *need, int64_t count);

/* limits.c */
enum obstacle {
    OBSTACLE_NONE,
    OBSTACLE_FAILING,
    OBSTACLE_ALL_HOSTS, /* every host that the file lists for it is a node already */
    OBSTACLE_TYPE_MAX,
    OBSTACLE_CLUSTER_MAX,
    OBSTACLE_PROVIDER,
    OBSTACLE_COST,
};
/* How many more of a type may be opened; `obstacle` is what bounds that. */
int64_t limits_allow(const struct packing *packing, int type, enum obstacle *obstacle);
/* Appends to `why` what keeps this type from being launched. The cluster's maximum is named only
 * once, which `has_cluster_max` keeps track of. */
void limits_explain(const struct packing *packing, int type, bool *has_cluster_max,
                    struct why *why);
bool type_is_listed(const struct plan_type *type);

/* fit.c */
bool resource_is_accelerator(const char *name);
/* It counts the implicit resources, which no total lists. */
int64_t total_get(const struct resources *total, const char *name);
bool part_outlasts_type(const struct demand_part *part, const struct plan_type *type);
bool part_outlasts_node(const struct demand_part *part, const struct plan_cluster *cluster,
                        const struct plan_node *node);
bool part_selects_type(const struct demand_part *part, const struct plan_type *type);
bool part_selects_node(const struct demand_part *part, const struct plan_cluster *cluster,
                       const struct plan_node *node);
bool type_fits(const struct plan_type *type, const struct demand *demand, size_t part);
bool type_may_fit(const struct plan_type *type, const struct demand *demand, size_t part);

/* choose.c */
double shape_weight(const struct plan_cluster *cluster, const struct resources *shape);
/* Opens nodes of the best type for `count` copies of a part. `end` closes the demands that follow
 * `progress`, which may share the nodes. Returns false if no type can be opened. */
bool choose_and_open(struct packing *packing, const struct demand_progress *progress,
                     const struct demand_progress *end, size_t part, int64_t count);

/* pack.c */
void pack_work(struct planner *planner);
void pack_requests(struct planner *planner);

/* decision.c */
void decision_find_excess(struct planner *planner);
void decision_find_minimums(struct planner *planner);
void decision_keep_for_items(struct planner *planner);
void decision_make_all(struct planner *planner);
void planner_wake_at(struct planner *planner, int64_t when_ms);

/* unplaceable.c. Returns false if it is not for its placement that nothing can take the part. */
bool unplaceable_explain(struct why *why, const struct plan_cluster *cluster,
                         const struct demand_part *part);

/* answer.c */
void answer_note_obstacles(const struct packing *packing, struct demand_progress *progress);
void answer_give(const struct planner *planner, const struct demand_progress *progress,
                 int64_t starting, const struct why *pace);
