/* Shared by the files of this folder. */
#pragma once

#include "core/head/gpus/gpus.h"
#include "core/model/scheduler/room.h"
#include "core/model/verdict/device.h"

struct device {
    enum device_state state;
    bool is_blocked;
    bool is_used;     /* by work of any kind, as far as can be seen */
    int64_t since_ms; /* in this state */
    int64_t held_ms;  /* when it was last seen to be held */
    char *cause;      /* what follows "GPU 0 of host1 "; NULL while it is free or held */
};

/* For each node that has or had GPUs, or whose nvidia-smi fails. */
struct node_gpus {
    struct node *node;
    const struct gpu_models *models;
    uint64_t blocked;
    struct device devices[ROOM_MAX_GPUS];
    size_t count;
    json_t *processes;       /* by "DEVICE/PID": what is remembered from one load to the next */
    uint64_t held, releases; /* as its ledger was when it was last judged */
    const struct run *last_run;
    bool depends_on_time;
    int64_t judged_ms;
    struct node_gpus *prev, *next;
};

struct cluster_gpus {
    struct core *core;
    struct core_observer observer;
    struct node_gpus *nodes;
    struct timer *timer;
    size_t blocked_nodes;
};

/* gpus.c */
json_t *node_load(const struct node *node);      /* or NULL */
json_t *node_gpu_notes(const struct node *node); /* or NULL */

/* users.c. Adds "use" to each process of the device, and "job", "job_name" and "user" where it is
 * ours. `memory` is the new `processes`. The caller frees the result. */
struct device_user *users_identify(struct core *core, struct node_gpus *gpus, size_t device,
                                   json_t *memory, int64_t now_ms);

/* claims.c */
const json_t *claims_of_another(const struct core *core, const json_t *claims); /* one, or NULL */
/* Moves runs to the devices that they have claimed. Returns whether any waits for its own. */
bool claims_follow(struct core *core, struct node *node);

/* words.c */
char *words_cause(const struct core *core, const struct device_verdict *verdict,
                  const json_t *reading, const char *problem);
void words_warn(struct core *core, struct node_gpus *gpus, int64_t now_ms);
void words_warn_of_neighbours(struct core *core, const struct node *node, const json_t *load);
void words_withdraw(struct core *core, const struct node_gpus *gpus);
void words_explain(void *data, const struct sched_demand *work, struct why *why);
