/* A cluster on a fake clock: the real planner and the real scheduler, with a provider, machines and
 * work that do what the test says. The world keeps its own books, and checks every plan against
 * them (world_check.c). It owns everything in it.
 *
 * A fault is a change to the world followed by world_settle(); add new kinds beside those below. */
#pragma once

#include "core/model/planner/lifetime.h"
#include "core/model/planner/plan.h"
#include "core/model/scheduler/graph.h"
#include "core/model/scheduler/placement.h"

enum {
    WORLD_MAX_TYPES = 6,
    WORLD_MAX_NODES = 128,
    WORLD_MAX_JOBS = 64,
    WORLD_MAX_RUNS = 4096,
    WORLD_MAX_BUNDLES = 8,
    WORLD_GRACE_MS = 30000,
    WORLD_START_MS = 1000000,
};

#define WORLD_WAIT "waits in the queue"

enum fate { FATE_JOINS, FATE_REFUSED, FATE_SETUP_FAILS };

struct world_node {
    bool exists;
    bool is_head;
    int number; /* in the order of launch */
    int type;
    enum plan_phase phase;
    enum fate fate;
    bool is_awaited;
    bool comes_back; /* if it is lost */
    int64_t launched_ms;
    int64_t due_ms;       /* when its launch or its grace period ends */
    int64_t used_ms;      /* when it last ran anything, joined or failed */
    uint64_t blocked;     /* GPUs */
    struct lifetime life; /* zeroed unless it has joined, and ends */
    struct sched_node *ledger;
    struct why why;
};

struct world_job {
    struct world *world;
    char name[16];
    struct resources bundles[WORLD_MAX_BUNDLES]; /* but for a group, only the first */
    int count;
    enum { JOB_ARRAY, JOB_GANG, JOB_GROUP } form;
    enum sched_strategy strategy;
    int64_t lasts_ms;
    struct placement placement; /* not for a group */

    int finished; /* of `count` */
    int running;
    int64_t ends_ms;           /* a group's, once it is placed */
    struct sched_owner *owner; /* NULL once it has ended */
    struct sched_work *work;
    struct group *group;
    json_t *selector;
};

struct world_run {
    struct world_job *job;
    struct world_node *node;
    struct sched_grant *grant;
    int64_t ends_ms;
};

struct world {
    struct config *config;
    struct sched *sched;
    struct graph *graph;
    int64_t now_ms;
    struct plan_type types[WORLD_MAX_TYPES];
    int64_t lifetimes_ms[WORLD_MAX_TYPES]; /* see world_lend() */
    struct world_node nodes[WORLD_MAX_NODES];
    struct world_job jobs[WORLD_MAX_JOBS];
    size_t job_count;
    struct world_run runs[WORLD_MAX_RUNS];
    size_t run_count;
    struct {
        struct resources shape;
        int64_t count, made_ms, ends_ms;
    } request;

    /* Says how long a launch takes and how it ends. Without it, nodes join after a second. */
    enum fate (*provide)(struct world *world, int type, int64_t *takes_ms);
    void *data;
    /* Optional. The first is called before the run is in the books. The second is for a world whose
     * GPUs differ, and takes the place of check_reasons(). */
    void (*check_grant)(const struct world *world, const struct world_run *run);
    void (*check_reasons)(const struct world *world);

    struct plan_cluster cluster; /* the latest, and its plan */
    struct plan plan;
    int launches[WORLD_MAX_TYPES];
    bool last_launch_failed[WORLD_MAX_TYPES];
    int launch_rounds;
    int node_number;
    int retirements;
    int cuts; /* nodes that still had work when their time was over */
};

void world_open(struct world *world, const char *yaml);
void world_close(struct world *world);
/* Machines of this type wait in a queue until they join, and then last that long. */
void world_lend(struct world *world, const char *type, int64_t lifetime_ms);

/* Each of these takes effect at the next world_settle(). */
struct world_job *world_submit(struct world *world, const struct world_job *job);
void world_end_job(struct world_job *job);
void world_request(struct world *world, const char *shape, int64_t count, int64_t lasts_ms);
/* It stops answering, and is given up after the grace period unless it comes back before. */
void world_lose(struct world *world, struct world_node *node, int64_t back_after_ms);
/* Every worker from `first` on is cut off at once. */
void world_partition(struct world *world, int first, int64_t for_ms);
/* The core dies and is back that much later, with only what it stores: it builds a new scheduler
 * and adopts the runs. Machines and work go on meanwhile. */
void world_crash(struct world *world, int64_t down_ms);
void world_block(struct world *world, struct world_node *node, uint64_t gpus); /* just those */
void world_drain(struct world_node *node);
void world_forgive(struct world *world); /* as `up` does */

/* Schedules and plans until nothing more follows without time passing. */
void world_settle(struct world *world);
void world_run(struct world *world, int64_t for_ms);

struct resources world_amounts(const char *text);
int world_type(const struct world *world, const char *name);
/* Workers; `type` may be PLAN_NONE for all. */
int world_count(const struct world *world, int type, enum plan_phase phase);
bool world_is_busy(const struct world *world, const struct world_node *node);

/* world.c, for world_crash.c */
struct sched_request world_request_of(struct world_job *job);
void world_enter_job(struct world_job *job);
void world_set_phase(struct world_node *node, enum plan_phase phase);
void world_pass_time(struct world *world);
void world_start_core(struct world *world);

/* world_check.c */
void world_fail(const struct world *world, const char *fault); /* prints the world first */
void check_plan(const struct world *world);                    /* before it is carried out */
void check_limits(const struct world *world);                  /* after */

/* world_reasons.c */
void check_reasons(const struct world *world); /* of a plan, before it is carried out */
