/* The core: one cluster's daemon. It owns the state, and knows none of the parts that act on it.
 * They meet here: they observe changes, store their own values, and add verbs to the server.
 *
 * Changes made in one turn of the loop are scheduled, stored as one batch and shown together when
 * the turn ends. */
#pragma once

#include <uv.h>

#include "config/config.h"
#include "core/model/scheduler/sched.h"
#include "core/model/state/state.h"
#include "core/protocol/cluster_spec.h"
#include "core/protocol/names.h"

/* Any callback may be NULL. Embed the struct; it must stay until core_unobserve(). */
struct core_observer {
    void *data;
    /* These three are for whoever keeps the ledger. A node has its place in it before the others
     * hear that it is healthy, and keeps that until they have released their grants. */
    void (*on_node_usability)(void *data, struct node *node); /* its state or hindrance changed */
    void (*on_node_leaving)(void *data, struct node *node, const char *reason);
    void (*on_node_unused)(void *data,
                           struct node *node); /* all have heard that it failed or left */

    void (*on_node_state)(void *data, struct node *node, enum node_state before);
    void (*on_node_removed)(void *data, struct node *node); /* just before it is freed */
    void (*on_agent)(void *data, struct node *node, bool connected);
    void (*on_agent_quiet)(void *data, struct node *node); /* see agent_excuse() */
    void (*on_surveyed)(void *data, struct node *node);    /* see agent_hardware() */
    void (*on_load)(void *data, struct node *node);        /* its agent has sent one, or is lost */
    void (*on_gpus)(void *data, struct node *node);        /* their models, or which take work */
    void (*on_preempted)(void *data, struct node *node);   /* its agent has been given notice */
    void (*on_use)(void *data, struct node *node, const json_t *report); /* from its agent */
    void (*on_job_asked)(void *data, struct job *job); /* a client is about to be told of it */
    void (*on_job_ended)(void *data, struct job *job);
    void (*on_job_removed)(void *data, struct job *job); /* out of retention; about to be freed */
    void (*on_results)(void *data, struct job *job);     /* see core/head/results/results.h */
    void (*on_event)(void *data, const struct event *event);
    void (*on_config)(void *data);   /* core->config or core->engine is another one */
    void (*on_schedule)(void *data); /* the scheduling pass that core_wake() asks for */
    void (*on_settled)(void *data);  /* after a scheduling pass, before the changes are stored */
    /* Adds this part's keys to STATUS and to a watcher's summary. */
    void (*on_status)(void *data, json_t *status, int64_t now_ms);
    /* Adds rows to a list of the nodes, for machines that are none. */
    void (*on_nodes)(void *data, json_t *rows, int64_t now_ms);
    /* May replace the scheduler's reason why this work waits with a better one. Only the shape,
     * `together` and a gang's count are read. */
    void (*on_explain)(void *data, const struct sched_demand *work, struct why *why);
    struct core_observer *prev, *next;
};

/* Embed one, zeroed, to wait for the store. */
struct durable_wait {
    void (*done)(void *data); /* NULL while not waiting */
    void *data;
    uint64_t ticket;
    bool is_impatient;
    struct durable_wait *prev, *next;
};

struct core {
    uv_loop_t *loop;
    char *name;
    char *folder;
    struct cluster_spec spec; /* replaced by core_reload(), which frees the earlier one */
    char *cluster_id;
    const struct config *config; /* replaced by core_reload(); earlier ones stay valid */
    uint64_t epoch;
    bool is_archive;     /* serves the history of a cluster that is down, and does nothing else */
    bool is_going_down;  /* from the start of `down`; no job is taken */
    bool holds_launches; /* while the cluster falls asleep or wakes */
    const struct error *refusal; /* while its head is being stopped: the answer to every request */

    struct state state;
    struct core_observer *observers;
    struct saver *saver;
    struct server *server;
    struct logs *logs;
    struct measure *measure;
    struct accounts *accounts;
    struct results *results;
    struct queue *queue;
    struct engine *engine;
    bool engine_is_chosen; /* until then it is the embedded one, and no node is ready */
    struct agents *agents;
    struct helpers *helpers;
    struct transfers *transfers;
    struct replicas *replicas;
    struct fleet *fleet; /* NULL where there is no provider */
    struct autoscaler *autoscaler;
    const struct capacity *capacity; /* the autoscaler, for the parts below it */
    struct exec *exec;
    struct cluster_gpus *gpus;
    struct sleep *sleep;
    struct verdicts *verdicts;
};

struct core_options {
    const char *name;
    bool is_archive;
    /* The parts above the server, once the store is loaded. They are closed even if that fails. */
    int (*open_parts)(struct core *core, struct error *error);
    void (*close_parts)(struct core *core);
    struct engine *(*open_engine)(struct core *core, enum engine_kind kind);
    /* The core is listening (`error` is NULL), or could not start and has closed. */
    void (*on_open)(void *data, const struct error *error);
    void *data;
};

/* The core frees itself when it stops; the loop then runs out. */
struct core *core_open(uv_loop_t *loop, const struct core_options *options, struct error *error);
/* Closes every part, once what has changed is stored. Agents and jobs go on. */
void core_stop(struct core *core);

/* For open_parts. The first gives the name of the engine that this cluster has run with, or NULL.
 */
const char *core_saved_engine(const struct core *core);
void core_open_engine(struct core *core, enum engine_kind kind);

int core_reload(struct core *core, struct error *error);           /* reads the spec again */
void core_choose_engine(struct core *core, enum engine_kind kind); /* where the file says auto */

void core_tell_config(struct core *core); /* calls each on_config */
const char *core_engine_name(const struct core *core);

void core_observe(struct core *core, struct core_observer *observer);
void core_unobserve(struct core *core, struct core_observer *observer);
#define CORE_NOTIFY(core, callback, ...)                                                           \
    for (struct core_observer *each_ = (core)->observers; each_; each_ = each_->next)              \
        if (each_->callback)                                                                       \
    each_->callback(each_->data, __VA_ARGS__)

/* Asks for a scheduling pass, and on_settled, at the end of this turn. */
void core_wake(struct core *core);
/* Something that on_status reports has changed: watchers get a new summary. */
void core_status_changed(struct core *core);

/* Stores a part's own value under "PART/…" (it takes the reference; NULL deletes). */
void core_save(struct core *core, const char *key, json_t *value);
void core_savef(struct core *core, json_t *value, const char *key_format, ...) PRINTF_LIKE(3, 4);
/* While the parts open: every such key and its value, as the last core left them. */
json_t *core_saved(const struct core *core);
/* Calls `done` when every change made so far is durable. */
void core_when_durable(struct core *core, struct durable_wait *wait, void (*done)(void *data),
                       void *data);
/* The same, but also as soon as the store cannot be written, which core_check_store() then says. */
void core_when_stored_or_not(struct core *core, struct durable_wait *wait, void (*done)(void *data),
                             void *data);
void core_cancel_wait(struct core *core, struct durable_wait *wait);
/* Fails, saying why, while the store cannot be written. */
int core_check_store(const struct core *core, struct error *error);

/* Adds a node in the state `launching`. */
struct node *core_add_node(struct core *core, const char *type, bool is_head);
/* Stores the change, makes an event of it and tells the observers. `reason` may be NULL; for lost
 * and failed it becomes the node's failure. */
void core_set_node_state(struct core *core, struct node *node, enum node_state state,
                         const char *reason);
void core_set_node_step(struct core *core, struct node *node, int index, int count,
                        const char *text);
void core_remove_node(struct core *core, struct node *node, const char *reason);
/* By name, id or address; the error lists what there is. */
struct node *core_find_node(struct core *core, const char *word, struct error *error);
/* By id, or the newest with that name. */
struct job *core_find_job(struct core *core, const char *word, struct error *error);

/* `node` and `job` may be NULL. */
void core_event(struct core *core, enum event_level level, const char *code,
                const struct node *node, const struct job *job, const char *format, ...)
    PRINTF_LIKE(6, 7);
/* A warning stands in status until it is cleared, and makes one event when it is raised. Its text
 * may use WHY_SINCE and WHY_UNTIL. */
void core_warn(struct core *core, const char *key, const char *code, const char *format, ...)
    PRINTF_LIKE(4, 5);
void core_clear_warning(struct core *core, const char *key);
/* For the warning of one thing among many, such as a node. Takes over `text`; NULL clears it. */
void core_set_warning(struct core *core, const char *code, char *text, const char *key_format, ...)
    PRINTF_LIKE(4, 5);
