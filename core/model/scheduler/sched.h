/* The scheduler: a ledger of nodes, and the order in which waiting work gets them. It is pure: it
 * reads no clock and does no I/O. It owns its nodes, owners, work and grants; `data` pointers and
 * names passed in belong to the caller and must outlive what they are attached to.
 *
 * The job queue uses it on both engines; the embedded engine adds tasks, actors and groups. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "config/config.h"
#include "lib/resources.h"
#include "lib/strv.h"
#include "lib/why.h"

struct gpu_models;
struct room;
struct sched;
struct sched_node;
struct sched_owner; /* a job: the unit of priority and fair share */
struct sched_work;  /* waiting copies of one shape */
struct sched_grant; /* resources held on one node */

enum sched_kind { SCHED_JOB, SCHED_TASK, SCHED_ACTOR, SCHED_GROUP };
enum sched_strategy { SCHED_PACK, SCHED_SPREAD, SCHED_STRICT_PACK, SCHED_STRICT_SPREAD };

const char *sched_strategy_name(enum sched_strategy strategy); /* as Ray's: STRICT_PACK */
enum sched_strategy sched_strategy_named(const char *name);    /* SCHED_PACK for an unknown one */

struct sched *sched_new(enum lending lending);
void sched_free(struct sched *sched);
void sched_set_lending(struct sched *sched, enum lending lending);

/* At most this many SCHED_JOB grants at once; 0 for no limit. */
void sched_limit_jobs(struct sched *sched, int64_t limit);
/* How many jobs run that the scheduler did not start. They count toward that limit. */
void sched_set_foreign_jobs(struct sched *sched, int64_t count);
int64_t sched_job_room(const struct sched *sched); /* how many more; INT64_MAX for no limit */

/* From how many kinds of waiting work on jobs are shelved; see backlog.h. Tests lower it. */
void sched_set_crowd(struct sched *sched, size_t lanes);

/* Nodes start open. A closed one keeps its grants and gets no new ones. */
struct sched_node *sched_node_add(struct sched *sched, const struct resources *total, void *data);
void sched_node_set_total(struct sched_node *node, const struct resources *total);
/* Keeps a reference, and returns whether they changed. No selector takes a node that has none. */
bool sched_node_set_labels(struct sched_node *node, json_t *labels);
void sched_node_set_name(struct sched_node *node, const char *name); /* for work that names it */
/* Blocked devices keep their grants and get no new ones. Without `models` it goes by its total. */
void sched_node_set_gpus(struct sched_node *node, const struct gpu_models *models,
                         uint64_t blocked);
/* The devices of which `owner` holds any part; with NULL, anybody. */
uint64_t sched_node_held_gpus(const struct sched_node *node, const struct sched_owner *owner);
int64_t sched_node_foreign_gpus(const struct sched_node *node);
void sched_node_set_open(struct sched_node *node, bool open);
/* Work that says how long its node must last gets this one only if it does. 0: it never ends. */
void sched_node_set_end(struct sched_node *node, int64_t ends_ms);
/* Of nodes that suit work equally it goes to this one, and then to the oldest. */
void sched_node_set_first(struct sched_node *node);
/* Once any node has been a home, work that needs and selects nothing goes only to homes. */
void sched_node_set_home(struct sched_node *node);
/* What work that this scheduler did not place is using, where the true ledger is Ray's. */
void sched_node_set_foreign(struct sched_node *node, const struct resources *used);
void sched_node_used(const struct sched_node *node, struct resources *used); /* with foreign */
void *sched_node_data(const struct sched_node *node);
/* What new work could have: lent CPUs are not free, unless they are lent to anyone. */
const struct room *sched_node_room(const struct sched_node *node);
/* How many grants have ended there, so that work too short to be seen still counts as use. */
uint64_t sched_node_releases(const struct sched_node *node);
/* Release its SCHED_JOB grants first; tasks, actors and bundles are lost with it. */
void sched_node_remove(struct sched_node *node);

/* One for each grant on a node. Valid during the visit. */
struct sched_holder {
    enum sched_kind kind;
    const char *text; /* "job 12 (train)", "placement group g7 of job 12 (train)" */
    const char *id;   /* of the task, actor or group; NULL for a job's run */
    const char *job;  /* the id of its job, which may have ended; NULL for a job's run */
    bool is_detached;
    int64_t since_ms;
    int64_t unused_since_ms; /* of an actor or group that has no work; else 0 */
};
void sched_node_each_holder(const struct sched_node *node,
                            void (*visit)(void *data, const struct sched_holder *holder),
                            void *data);

/* One for each blocked holder of CPUs on a node. Valid during the visit. */
struct sched_loan {
    const char *lender;
    const char *job; /* its id */
    int64_t cpus;
    int64_t borrowed;
    const struct strv *borrowers; /* the first few */
    bool is_to_anyone;            /* and so has no borrowers of its own */
};
void sched_node_each_loan(const struct sched_node *node,
                          void (*visit)(void *data, const struct sched_loan *loan), void *data);

/* Higher `priority` goes first; a lower `order` is older. `name` is used in reasons, as it
 * is: "job 12 (train)". */
struct sched_owner *sched_owner_add(struct sched *sched, const char *name, const char *user,
                                    int priority, uint64_t order);
void sched_owner_set_priority(struct sched_owner *owner, int priority);
/* Remove its SCHED_JOB work and grants first; its tasks, actors and groups end with it. */
void sched_owner_remove(struct sched_owner *owner);

struct sched_request {
    enum sched_kind kind;
    struct resources shape;
    json_t *selector;      /* see selector.h and placement.h; or NULL */
    int64_t count;         /* copies that wait */
    bool together;         /* all of them start in one pass, or none */
    bool is_array;         /* the copies are its elements */
    int64_t time_limit_ms; /* 0: none, so it may not backfill */
    /* Called in sched_pass() for each copy that starts. It may not call the scheduler, except to
     * read. The count has already been lowered. */
    void (*on_grant)(void *data, struct sched_grant *grant);
    void *data;
};

/* Work stays, at a count of 0 too, until it is removed. */
struct sched_work *sched_work_add(struct sched_owner *owner, const struct sched_request *request);
void sched_work_set_count(struct sched_work *work, int64_t count);
/* As of the last pass: `resources` or `priority`, naming what is short and what is ahead. */
void sched_work_why(const struct sched_work *work, struct why *why);
/* How many other entries that want the same resources come first. Costs by all waiting work. */
int64_t sched_work_ahead(const struct sched_work *work);
void sched_work_remove(struct sched_work *work);

/* Starts all that can start. Costs by kinds of waiting work, not by jobs or copies. */
void sched_pass(struct sched *sched, int64_t now_ms);

/* Enters work that is already running, after a restart. `gpus` as sched_grant_gpus() gave it. */
struct sched_grant *sched_grant_adopt(struct sched_owner *owner, struct sched_node *node,
                                      const struct sched_request *request, uint64_t gpus,
                                      int64_t started_ms);
struct sched_node *sched_grant_node(const struct sched_grant *grant);
uint64_t sched_grant_gpus(const struct sched_grant *grant); /* bit i: the node's device i */
void sched_grant_set_time_limit(struct sched_grant *grant, int64_t limit_ms); /* 0: none */
void sched_grant_move(struct sched_grant *grant, uint64_t gpus); /* to those that it really got */
void sched_grant_release(struct sched_grant *grant);

/* Waiting work, summed by kind and shape. For gangs, it is of one of them. */
struct sched_demand {
    enum sched_kind kind;
    const struct resources *shape;
    int64_t count;
    int64_t elements; /* how many of those are arrays' */
    bool together;
    int64_t more_gangs; /* that are just like it */
    bool is_least;      /* in a long queue: jobs ask for up to half as much memory or time again */
    const json_t *selector; /* labels that its nodes must have, or NULL */
    /* For a placement group, `shape` is the sum of these, and `count` is 1. */
    const struct resources *const *bundles;
    const json_t *const *bundle_selectors; /* NULL, or one for each bundle, which may be NULL */
    size_t bundle_count;
    enum sched_strategy strategy;
    bool is_partial; /* its other bundles are placed */
};
void sched_each_demand(const struct sched *sched,
                       void (*visit)(void *data, const struct sched_demand *demand), void *data);
