/* The scheduler's insides, shared by the files of this folder and by nobody else. */
#pragma once

#include <uthash.h>

#include "core/model/scheduler/forecast.h"
#include "core/model/scheduler/heap.h"
#include "core/model/scheduler/room.h"
#include "core/model/scheduler/sharing.h"
#include "lib/hashtab.h"

#define SCHED_NEVER INT64_MAX

/* The longest that work may hold reserved room when nobody knows how soon that is needed. */
enum { BLIND_BACKFILL_MS = 15 * 60 * 1000 };

/* Nodes in an order that is worked out only as far as it is read. */
struct ranking {
    struct ranked {
        double key;
        struct sched_node *node;
    } * items;
    size_t count, capacity;
    bool is_sorted;
};

struct shape {
    struct sched *sched;
    struct need need;
    int64_t memory;
    json_t *selector; /* or NULL */
    const char *node; /* the one that the selector names, or NULL */
    bool has_labels, is_spread;
    int64_t lasts_ms;
    struct buf key; /* with a selector; without, the amounts are the key */
    size_t references;
    uint64_t full_at;   /* it fitted on no node when sched->gains was this */
    uint64_t ranked_in; /* the pass that `places` was made in */
    struct ranking places;
    size_t first_place; /* those before it have filled up */
    UT_hash_handle hh;
};

/* Room kept on a node, for one pass, for work that does not fit yet. */
struct reservation {
    uint64_t pass;
    uint64_t claim;
    const struct sched_work *work;
    struct resources need;
    struct resources kept;
    int64_t start_ms; /* the latest that the work can start, going by time limits */
    bool waits_for_lender;
};

/* A machine, or one bundle of a placement group. */
struct sched_node {
    struct sched *sched;
    void *data;
    uint64_t number;
    bool is_open;
    bool is_home;
    int64_t ends_ms; /* or 0 */
    json_t *labels;
    const char *name;
    const struct gpu_models *models; /* as measured, or NULL */
    int64_t blocked_gpus;            /* the amount that would be free, were no device blocked */
    struct resources total;
    struct resources foreign;
    struct room room;
    struct room trial; /* scratch, for placing several things at once */
    size_t trial_copies;
    struct sched_grant *grants;
    struct sched_grant *bundle_of; /* NULL for a machine */
    int64_t running_cpus;          /* held and not lent */
    int64_t running_tasks;
    int64_t task_cpus; /* of running tasks */
    int64_t owed_cpus; /* to lenders that want them back */
    uint64_t pooled_in;
    struct reservation reservation;
    char *reserved_for;   /* its owner's name, which may be asked for after the work has gone */
    uint64_t promised_in; /* the last pass that counted on it for blocked work; see preempt.c */
    char *promised_to;
    struct site *site; /* scratch, for preempt.c */
    uint64_t releases;
    uint64_t gained_at;
    struct sched_node *prev, *next; /* machines, by gained_at */
};

/* A long queue has an owner and a work for each job, and may have a user for each. So these three
 * keep only what such a job needs, and point to the rest, which is made when it is first changed.
 */

/* What a user holds. Only one who holds something, or did until this pass, has these. */
struct holdings {
    struct user *user;
    struct resources held;
    struct resources preemptible; /* the part of `held` that is */
    struct resources staying;     /* scratch, for preempt.c */
    int64_t lent_cpus;            /* by work that is not preemptible */
    int64_t jobs, grant_count;
    double share; /* dominant */
    struct holdings *prev, *next;
};

struct user_lanes {
    struct lane *all;
    struct heap in_turn; /* during a pass */
    struct heap_item in_pass;
};

struct user {
    const struct config_user *rules;
    struct holdings *holdings;        /* or NULL */
    double recent, charged, standing; /* see user.c */
    struct user_lanes *lanes;         /* NULL while it has none */
    struct pile *piles;               /* see backlog.h */
    uint64_t served_at;
    struct hashtab_link by_name;
    uint32_t owner_count;
    uint32_t job_count; /* of those, the ones that have data */
    char name[];
};

struct owner_extra {
    struct resources *held;    /* NULL while it has no grant */
    struct resources *foreign; /* beside `held`; NULL for none, as it mostly is */
    int64_t jobs;
    int64_t lent_cpus;
    int64_t grant_count;
    struct sched_grant *grants; /* but for those inside bundles */
    struct sched_owner *copy;   /* during a forecast */
    uint64_t waited_for_in;     /* the last pass in which a reservation needed its job to end */
    struct scope *scope;
};

struct sched_owner {
    struct sched *sched;
    const char *name;
    struct user *user;
    int priority;
    bool is_preemptible;
    bool is_removed; /* and kept only until its scope is empty */
    uint64_t order;
    int64_t grace_ms;
    void *data;
    struct sched_work *works;
    struct sched_owner *prev, *next; /* in sched->holding or sched->unserved */
    const struct owner_extra *extra; /* change it through owner_extra() */
};

/* Waiting work that differs only in whose turn it is: if the first cannot start, none can. */
struct lane {
    struct lane_key {
        struct user *user;
        struct shape *shape;
        const struct sched_work *bundles; /* the group that it is, or that it runs in */
        int64_t bundle;
        int64_t together; /* how many; 0 if they start one by one */
        int64_t time_limit_ms;
        int64_t is_preemptible; /* as wide as the rest, since a key has no padding */
        int priority;
        enum sched_kind kind;
    } key;
    struct heap works;
    int64_t count, elements; /* as in sched_demand */
    struct heap_item in_pass;
    char *held_for; /* whose reservation kept it from room that it fits, in the last pass */
    struct {
        uint64_t pass;
        struct why why;
        const char *resource;
    } shortage;

    /* These count items: copies, or whole gangs or groups. */
    int64_t allotted;    /* that its user's limit lets start; see limit_allot() */
    int64_t cleared_for; /* whose room is being made, as of the last pass */
    bool is_put_off;     /* to a later round of this pass */
    uint64_t tried_in;   /* the pass in which the next was worked out */
    bool fits_empty_cluster;
    struct shelf *shelf;      /* that its work would be on, while there are shelves */
    bool is_for_shelf;        /* it goes there when this round is over */
    struct lane *prev, *next; /* its user's */
    UT_hash_handle hh;
};

/* Of some jobs, the least memory and the shortest time limit, which is SCHED_NEVER for none. */
struct least {
    int64_t memory, time_limit_ms;
};

struct work_extra {
    uint64_t overtaken_at; /* by smaller work: it now goes first within its priority; or 0 */
    struct claim {
        uint64_t number; /* the same on the nodes that it last reserved; 0 if it has not */
        int64_t since_ms, patience_ms, horizon_ms;
    } claim;
    uint64_t cleared_for_in; /* the last pass in which its room was being made */
    uint64_t expected_in;    /* the forecast that the next is from */
    struct expectation expectation;

    /* A placement group. */
    enum sched_strategy strategy;
    size_t bundle_count;
    struct bundle {
        struct shape *shape;
        struct sched_node *node; /* NULL until it is placed */
    } * bundles;
    size_t *missing; /* the bundles that are not placed */
    size_t missing_count;

    /* Work inside one. */
    const struct sched_work *group;
    int bundle; /* negative: any */
};

struct sched_work {
    struct sched_owner *owner;
    struct shape *shape; /* NULL while it is on a shelf; see backlog.h */
    int64_t count;
    int64_t time_limit_ms;
    void (*on_grant)(void *data, struct sched_grant *grant);
    void *data;
    enum sched_kind kind : 8;
    bool together, is_array;
    bool is_nested; /* a task's tasks */

    struct heap_item in_lane; /* or in its pile */
    uint64_t age;             /* among its owner's; lower is older */
    double share;             /* its owner's, as of its place in the lane */
    struct lane *lane;        /* while count > 0, unless it is on a shelf */
    struct pile *pile;        /* while it is */
    int64_t memory;           /* that it asks for, while it is there */
    struct least least;       /* of it and all below it there */
    struct sched_work *prev, *next;
    const struct work_extra *extra; /* change it through work_extra() */
};

struct sched_grant {
    struct sched_owner *owner;
    struct sched_node *node;
    struct shape *shape;
    enum sched_kind kind;
    uint64_t gpus;
    int64_t started_ms;
    int64_t ends_ms;
    bool is_rank;
    bool is_preempted;
    bool is_leaving; /* by `ends_ms` */
    struct sched_grant *owner_prev, *owner_next;
    struct assignment *assignment; /* of a task or actor */
    struct group *group;           /* of a bundle */
    struct sched_node *bundle;
    struct sched_grant *prev, *next;

    /* Lending: see loan.c. */
    enum { LOAN_NONE, LOAN_OPEN, LOAN_RECALLED } loan;
    int64_t owed;
    struct wait *waits;
    struct sched_grant *loan_prev, *loan_next;
    int64_t footprint;
    int64_t borrowed; /* the sum of its borrowers' footprints */
    struct sched_grant *lender;
    struct sched_grant *borrowers, *borrower_prev, *borrower_next;
};

struct sched {
    enum lending lending;
    const char *cpu, *gpu, *memory; /* interned */
    int64_t job_limit;
    int64_t foreign_jobs; /* among `jobs` */
    int64_t jobs;
    int64_t now_ms;
    uint64_t pass;
    uint64_t gains;  /* rises whenever a machine gains room */
    uint64_t layout; /* rises whenever what the machines are changes */
    uint64_t serial;

    struct sched_node *nodes;
    bool has_homes;
    struct resources total;
    bool total_has_changed;
    struct shape *shapes;
    const struct config *config; /* or NULL: no limits, equal shares and no memory */
    struct hashtab users;
    struct holdings *holdings;
    double worth;    /* see user.c */
    int64_t aged_ms; /* when their recent use was brought up to date */
    sched_preempt_handler *on_preempt;
    void *preempt_data;
    uint64_t cleared_in; /* the last pass in which room was being made for any work */
    bool is_past_limits; /* the pass has come to the work that it put off */
    uint64_t forecast;
    struct sched_owner *holding, *unserved;
    struct lane *lanes;
    struct shelf *shelves;
    size_t shelved;    /* works */
    size_t crowd;      /* see backlog.h */
    struct heap turns; /* users, during a pass */
    struct ranking scratch;
    struct graph *graph;
    struct sched_grant *lenders, *recalled;
};

/* ledger.c */
struct shape *shape_get(struct sched *sched, const struct resources *amounts);
struct shape *shape_select(struct sched *sched, const struct resources *amounts, json_t *selector);
bool shape_selects(const struct shape *shape, const struct sched_node *node); /* by labels */
bool shape_takes(const struct shape *shape, const struct sched_node *node);   /* room aside */
bool node_lasts(const struct sched_node *node, int64_t lasts_ms);             /* true for 0 */
void shape_put(struct sched *sched, struct shape *shape);
void ledger_gained(struct sched_node *node);
struct sched_node *ledger_machine(struct sched_node *node);
struct sched_node *ledger_copy_node(struct sched *into, const struct sched_node *node); /* empty */
struct sched_node *bundle_new(struct sched_grant *grant);
struct sched_grant *grant_new(const struct sched_work *work, struct shape *shape,
                              struct sched_node *node, uint64_t gpus);

/* owner.c */
struct owner_extra *owner_extra(struct sched_owner *owner);
double owner_share(const struct sched_owner *owner); /* dominant */
void owner_count_grant(struct sched_owner *owner, struct sched_grant *grant, int times);
const struct resources *owner_held(const struct sched_owner *owner);
const struct resources *owner_foreign(const struct sched_owner *owner);
void owner_count_loan(struct sched_owner *owner, int64_t cpus);
void owner_free(struct sched_owner *owner);
void owners_reshare(struct sched *sched); /* after the cluster's total has changed */

/* order.c */
struct work_extra *work_extra(struct sched_work *work);
struct lane *user_lanes(const struct user *user); /* the first of its list; or NULL */
struct sched_work *lane_first(const struct lane *lane);
struct sched_work **lane_in_order(const struct lane *lane, size_t count); /* its first; free it */
struct sched_request work_request(const struct sched_work *work); /* for one like it, off a shelf */
bool work_precedes(const struct sched_work *a, const struct sched_work *b);
bool work_item_precedes(const struct heap_item *a, const struct heap_item *b);
void work_enter(struct sched_work *work); /* its lane, or a shelf */
void work_leave(struct sched_work *work);
void work_moved(struct sched_work *work); /* in the order of turns */
void work_leave_lane(struct sched_work *work);
struct lane *work_take_from_shelf(struct sched_work *work); /* into a lane, which may be new */
void work_set_age(struct sched_work *work, uint64_t age);
void work_set_overtaken(struct sched_work *work, bool is_overtaken);
void order_begin(struct sched *sched);
struct lane *order_next(const struct sched *sched);
void order_skip(struct lane *lane);                       /* for the rest of the pass */
void order_enter(struct sched *sched, struct lane *lane); /* or until this */

/* user.c */
struct user *user_find(const struct sched *sched, const char *name);
struct user *user_get(struct sched *sched, const char *name);
const struct holdings *user_holdings(const struct user *user);
struct holdings *user_hold(struct sched *sched, struct user *user); /* in order to change them */
void user_update_standing(const struct sched *sched, struct user *user);
void user_forget_if_gone(struct sched *sched, struct user *user);
void users_each(const struct sched *sched, void (*visit)(void *data, struct user *user),
                void *data);
void user_free_all(struct sched *sched);
void users_charge(struct sched *sched); /* for what they hold now, until the next pass */

/* limit.c */
int64_t work_amount(const struct sched_work *work, const char *name);
int64_t limit_left(const struct sched_work *work, const struct resource *max);
const struct resource *limit_passed(const struct sched_work *work); /* if it started; or NULL */
/* A job ahead of it for which it must leave the rest of their user's limit, or NULL. This and the
 * three below use the nodes' trial rooms. */
const struct sched_work *limit_kept_for(const struct sched_work *work);
bool lane_could_ever_start(struct lane *lane); /* within its limit, on these nodes */
void limit_allot(const struct sched *sched);   /* sets `allotted` in each lane and shelf */
bool limit_explain(struct buf *out, const struct sched_work *work); /* false if none applies */

/* preempt.c */
bool preempt_was_for(const struct sched_work *work); /* its room was being made in the last pass */
bool preempt_may_help(const struct sched *sched);
/* `blocked` is in order, and has its reservations. */
void preempt_for(struct sched *sched, struct sched_work *const *blocked, size_t count);

/* holders.c */
enum { HOLDERS_NAMED = 3 };
struct holders {
    struct holder {
        const struct sched_owner *owner;
        int64_t amount;
    } largest[HOLDERS_NAMED];
    size_t count; /* of all */
};
void holders_offer(struct holders *holders, const struct sched_owner *owner, int64_t amount);
void holders_describe(struct buf *out, const struct holders *holders, bool with_users);
/* Adds a clause on who holds the GPUs of the nodes that could run it, if anybody does. */
void holders_of_gpus(struct buf *out, const struct sched_work *work);

/* forecast.c; `advice` may be NULL */
struct expectation forecast_one(const struct sched_work *work, const struct forecaster *forecaster,
                                const struct advice *advice);

/* place.c */
void ranking_add(struct ranking *ranking, struct sched_node *node, double key);
struct sched_node *ranking_at(struct ranking *ranking, size_t index);
size_t work_copies(const struct sched_work *work); /* that start at once */
bool work_is_at_job_limit(const struct sched_work *work);
struct shape *work_shape(const struct sched_work *work, size_t copy);
bool place_may_fit(const struct sched_work *work);
bool place_has_any(struct shape *shape); /* whether any node has room for it now */
/* Whether place_now() might find room for work that asks for at least `floor`. */
bool place_might_now(const struct sched_work *work, struct shape *floor);
/* Whom the room that would do for one copy is kept for, as of the last pass; or NULL. */
const char *place_kept_for(const struct sched_work *work);
/* Fills `nodes`, one for each copy, if all can start now. */
bool place_now(const struct sched_work *work, struct sched_node **nodes);
/* The same in the `trial` rooms of ranked nodes. */
bool place_in_trial(const struct sched_work *work, struct ranking *ranking,
                    struct sched_node **nodes);
uint64_t place_gpus(const struct sched_work *work, const struct sched_node *node,
                    const struct need *need); /* on a node that it has been placed on */

bool place_has_process_room(const struct sched_node *node);
/* Whether the work may run in this machine or bundle. */
bool place_allows(const struct sched_work *work, const struct sched_node *node);

/* reserve.c */
void reserve_room(struct sched_work *work);
/* From the next pass on it reserves these nodes, one for each copy. */
void reserve_move(struct sched_work *work, struct sched_node *const *nodes);
/* What `work` must leave free on the node, or NULL. */
const struct reservation *reservation_against(const struct sched_node *node,
                                              const struct sched_work *work);

/* loan.c */
int64_t loan_footprint(const struct sched_grant *grant); /* what `footprint` must be */
void loan_open(struct sched_grant *grant);
void loan_recall(struct sched_grant *grant);
void loan_settle_recalled(struct sched *sched); /* lenders that have their CPUs back run again */
int64_t loan_unused(const struct sched_grant *lender);
int64_t loan_available(const struct sched_grant *lender, int64_t wanted); /* with free CPUs */
int64_t loan_idle_cpus(const struct sched_node *node); /* free, or lent and unused */
void loan_attach(struct sched_grant *borrower, struct sched_grant *lender);
void loan_end(struct sched_grant *grant); /* it neither lends nor borrows any more */

/* What the scheduler tells the graph. */
void lending_before_pass(struct graph *graph);
void lending_after_pass(struct graph *graph);
void graph_node_lost(struct sched_node *node);
void scope_end(struct scope *scope);
void wait_forget_grant(struct sched_grant *grant);
