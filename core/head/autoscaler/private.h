/* What the autoscaler's files share. The autoscaler owns all of it. */
#pragma once

#include "core/head/autoscaler/autoscaler.h"
#include "core/head/server/capacity.h"
#include "core/head/server/engine.h"
#include "core/model/planner/plan.h"
#include "core/model/planner/request.h"
#include "lib/json.h"
#include "lib/timer.h"

/* The id of the request that the engine reports: Ray's request_resources(). */
#define ENGINE_REQUEST_ID "request_resources"

enum { STREAKS_MAX_SHAPES = 16 };

struct autoscaler {
    struct core *core;
    struct core_observer observer;
    struct timer *timer;

    /* The latest plan and what it was made from. Its nodes are valid only while it is carried out.
     */
    struct plan_cluster cluster;
    struct plan plan;
    bool is_stale;
    bool is_acting;    /* on it, so it may not be replaced */
    bool is_urgent;    /* stale in a way that a user may ask about at once */
    int64_t gather_ms; /* from a change to the next plan */
    int64_t rested_us; /* when planning out of turn is affordable again */
    uint64_t shown;    /* a hash of what status last had from it */

    struct type_state *types; /* types.c */
    struct {
        json_t *stopped; /* by type: what keeps it from being launched until `up` */
        json_t *proven;  /* by type: whether its last node had all of its GPUs */
    } missing_gpus;
    struct capacity_request *requests;
    int64_t last_request_number;
    struct engine_request {
        struct capacity_request *request; /* as last reported; its `user` is who may have made it */
        bool is_present;
    } engine_request;
    json_t *warned;    /* by key: each standing warning's `holder` and `nodes` */
    json_t *releases;  /* by holder: when raytop.release_unused_after last tried */
    json_t *announced; /* by demand and code: when it was last so */
    struct streaks {
        struct streak {
            struct resources shape;
            int count;
            int64_t last_ms;
        } items[STREAKS_MAX_SHAPES];
    } streaks;
    struct cost *cost;
    struct hook *hook;
};

/* node->autoscaler */
struct usage {
    int64_t used_ms; /* when it last ran anything, came up or failed */
    uint64_t releases;
    bool is_in_use;
    bool awaits_results;      /* it is drained, and stays for nothing else */
    int64_t awaited_since_ms; /* see struct plan_node */
    struct why holder;        /* all of `holders` in one line; none if there are none */
    size_t holder_count;
    struct held {
        const char *code;
        char *text;
        char *id; /* or NULL */
        int64_t unused_since_ms;
    } * holders; /* the first few, and every group */
    size_t listed, capacity;
};

/* autoscaler.c */
void autoscaler_refresh(
    struct autoscaler *autoscaler); /* brings the reasons up to date, and does nothing */
void autoscaler_changed(struct autoscaler *autoscaler); /* something of its own has */
/* core_save() and core_saved(), for what holds only until `down`: the store outlives that. */
void autoscaler_save(struct core *core, const char *key, json_t *value);
json_t *autoscaler_saved(const struct core *core, const char *key);

/* plan_input.c. Returns when time alone changes the input, or PLAN_NEVER. */
int64_t plan_input_gather(struct autoscaler *autoscaler, struct plan_cluster *cluster,
                          int64_t now_ms);
void plan_input_free(struct plan_cluster *cluster);

/* usage.c */
struct usage *usage_of(struct node *node);
/* What a worker that holds results costs an hour; negative if that is not known. */
double usage_price(const struct core *core, const struct node *node);
void usage_update(struct core *core, struct node *node, int64_t now_ms);
/* Keeps the node's idle clock for the next core. Returns when to call again, or PLAN_NEVER. */
int64_t usage_store(struct core *core, struct node *node, int64_t now_ms);
void usage_free(struct node *node);

/* types.c: what has been learnt of each type, and how its launches go. */
void types_open(struct autoscaler *autoscaler);
void types_close(struct autoscaler *autoscaler);
void types_describe(const struct autoscaler *autoscaler, const struct config_node_type *config,
                    struct plan_type *type);
void types_note_node(struct autoscaler *autoscaler, const struct node *node,
                     enum node_state before);
void types_note_gpus(struct autoscaler *autoscaler, const struct node *node);
void types_forgive(struct autoscaler *autoscaler);

/* type_gpus.c. `learnt` is an object that types.c stores for the type. */
bool type_gpus_learn(json_t *learnt, const struct config_node_type *type, const struct node *node);
void type_gpus_describe(const struct core *core, const json_t *learnt, struct plan_type *type);

/* missing_gpus.c */
void missing_gpus_open(struct autoscaler *autoscaler);
void missing_gpus_close(struct autoscaler *autoscaler);
void missing_gpus_review(struct autoscaler *autoscaler, struct node *node, bool has_just_joined);
void missing_gpus_forgive(struct autoscaler *autoscaler);
bool missing_gpus_on(const struct node *node);
/* Why no node of the type may be launched, until the next review; or NULL. */
const char *missing_gpus_hold(const struct autoscaler *autoscaler, const char *type);
/* What it lacks, with the cause and the fix; or NULL. The caller frees it. */
char *missing_gpus_tell(const struct autoscaler *autoscaler, const struct node *node);
void missing_gpus_to_status(const struct autoscaler *autoscaler, json_t *status);

/* drain.c */
void drain_serve(void *data, struct request *request);
void drain_explain(struct core *core, struct node *node);
void drain_advance(struct autoscaler *autoscaler, struct node *node); /* may remove it */
void drain_retire(struct autoscaler *autoscaler, struct node *node, const char *reason);
void drain_forget(struct node *node);
char *drain_reason(const char *by, const char *reason); /* `reason` may be NULL; the caller frees */
/* What DRAIN asks for. */
struct drain_order {
    const char *by, *reason;
    bool undoes;
    struct node *node;              /* NULL for a listed host that is not in the cluster */
    const struct config_host *host; /* then this is it */
    const struct config_node_type *type;
    const char *name;    /* the host's, else the node's */
    char *key;           /* see fleet_drain_key() */
    bool is_maintenance; /* a mark on the machine; else the worker's machine is given back */
};

/* maintenance.c */
struct explanation;
void maintenance_obey(struct autoscaler *autoscaler, const struct drain_order *order);
json_t *maintenance_answer(struct core *core, const struct drain_order *order, int64_t now_ms);
/* For a node that has `drain`. Returns whether it has been removed. */
bool maintenance_advance(struct autoscaler *autoscaler, struct node *node);
void maintenance_why(const json_t *drain, const char *holder, struct why *why);
/* Whether work with this selector may run only on a host that is drained. */
bool maintenance_is_awaited(const struct core *core, const json_t *selector);
/* Adds to the reason why work of this shape waits the drained hosts that might have run it. */
void maintenance_name_hosts(const struct autoscaler *autoscaler, const struct resources *shape,
                            const json_t *selector, struct why *why);
void maintenance_name_type(const struct core *core, const struct config_node_type *type,
                           struct why *why); /* the same with all of a type's */
/* False unless `word` is a listed host. It is for those that are not in the cluster. */
bool maintenance_explain_host(struct explanation *explanation, const struct core *core,
                              const char *word);
void maintenance_add_absent(void *data, json_t *rows, int64_t now_ms);
void maintenance_to_status(const struct autoscaler *autoscaler, json_t *status, int64_t now_ms);

/* requests.c */
void requests_open(struct autoscaler *autoscaler);
void requests_close(struct autoscaler *autoscaler);
void requests_serve(void *data, struct request *request);
int64_t requests_expire(struct autoscaler *autoscaler,
                        int64_t now_ms); /* returns when the next does */
void requests_end_with(void *data, struct job *job);
void requests_add_demand(const struct autoscaler *autoscaler, struct demands *demands);
struct capacity_request *requests_find(const struct autoscaler *autoscaler, const char *id);
int requests_release(struct autoscaler *autoscaler, struct capacity_request *request,
                     const char *by, struct error *error);
json_t *requests_to_json(const struct autoscaler *autoscaler, int64_t now_ms);

/* engine_request.c */
void engine_request_open(struct autoscaler *autoscaler);
/* Takes over `reported`, which has no bundles if the engine has no request. */
void engine_request_note(struct autoscaler *autoscaler, struct capacity_request *reported,
                         int64_t now_ms);

/* For struct capacity, from drain.c and requests.c. */
void autoscaler_drain(struct autoscaler *autoscaler, struct node *node, const char *reason);
json_t *autoscaler_request(struct autoscaler *autoscaler, const json_t *body, struct error *error);

/* waste.c: nodes that are held but unused. */
/* Warns, releases what is due, and returns when more will be. */
int64_t waste_review(struct autoscaler *autoscaler);
void waste_to_status(const struct autoscaler *autoscaler, json_t *status);
void waste_serve_release(void *data, struct request *request);

/* demand_status.c: what status and the events say of demand. */
void demand_status_publish(struct autoscaler *autoscaler);
void demand_status_announce(struct autoscaler *autoscaler);
void demand_status_to_status(const struct autoscaler *autoscaler, json_t *status, int64_t now_ms);
void demand_status_explain(const struct autoscaler *autoscaler, const struct sched_demand *work,
                           struct why *why);
bool demand_status_fits_nowhere(struct autoscaler *autoscaler, const struct sched_demand *work,
                                struct why *why);

/* streaks.c: noticing work that shows itself one node at a time. */
void streaks_note(struct autoscaler *autoscaler);
void streaks_add_notes(const struct streaks *streaks, json_t *notes, int64_t now_ms);

/* cost.c */
struct cost *cost_open(struct core *core);
void cost_update(struct cost *cost, const struct plan_cluster *cluster);
json_t *cost_to_json(const struct cost *cost); /* NULL without prices */
void cost_close(struct cost *cost);

/* hook.c: raytop.on_event. */
struct hook *hook_open(struct core *core);
void hook_close(struct hook *hook);

/* shortages.c */
void shortages_meet(struct autoscaler *autoscaler); /* amends a plan that was just made */
