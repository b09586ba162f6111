/* The core's end of the runners. A job has one runner on each node that it uses, started on demand
 * and kept, with the job's folder, until the job has ended and its last unit is gone.
 *
 * A unit is one command under a runner, with all of its descendants: a run, a task, a worker. It
 * lives through a broken link or a killed agent. When a core starts, runners kill the units that it
 * does not start again under the same id. No handler is called from inside a unit_ call. */
#pragma once

#include "core/head/queue/run.h"
#include "core/head/server/core.h"
#include "core/head/server/engine_owner.h"

struct runners;
struct unit;

struct unit_spec {
    /* Letters, digits, '.' and '-', and never used for other work: starting it again adopts it.
     * NULL makes one up, for a unit that need not outlive this core. */
    const char *id;
    const struct strv *argv;
    /* NAME=VALUE, over the node's environment, the job's --env, RAYTOP_JOB_ID, RAYTOP_NODE_ID,
     * RAYTOP_CLUSTER, RAYTOP_SOCKET and CUDA_VISIBLE_DEVICES. May be NULL. */
    const struct strv *env;
    uint64_t gpus;         /* as sched_grant_gpus() */
    const struct run *run; /* if it is one; the queue then answers for its use of the folder */
    int64_t memory;        /* it is killed, as `oom`, past this many bytes; 0: no limit */
    /* A tree that is unpacked on the node first, and that argv[0] is relative to; or NULL. Keep it
     * with transfers_hold(). */
    const char *program_tree;
    /* Standard output goes to on_output. Without this it goes, like standard error, to the job's
     * log. */
    bool has_terminal; /* see core/node/terminal.c */
    bool captures_output;
    int32_t
        log_part; /* whose output that is, as in logs/index.h; for a range, its first element's */

    /* For runs. */
    int64_t first, count; /* the job's array elements, one after another; 0, 0 for a lone command */
    int64_t sent_ms;      /* when an earlier core may have sent it to the node, or 0 */
};

struct unit_handlers {
    void (*on_output)(void *data, const char *bytes, size_t length); /* each byte once, in order */
    /* Its last process is gone and its output is durable; or its node has failed or left, which is
     * a failure with the code node_lost. It succeeded if `finished` is not 0 and there is no
     * failure; `finished` is 0 if it was stopped before it began. The unit is freed when this
     * returns. */
    void (*on_ended)(void *data, const struct run_outcome *outcome);
    /* Optional: a limit of the operating system's keeps it from starting, or with NULL no longer.
     */
    void (*on_held)(void *data, const char *text);
    void (*on_cut)(void *data, const struct run_outcome *outcome); /* see queue_cut_run() */
};

struct runners *runners_open(struct core *core);
/* Release every unit first. Their processes go on. */
void runners_close(struct runners *runners);

/* Runs in the job's folder. `handlers` must outlive the unit; all else is copied. The job may have
 * ended, and may be removed while the unit lives. */
struct unit *unit_start(struct runners *runners, struct job *job, struct node *node,
                        const struct unit_spec *spec, const struct unit_handlers *handlers,
                        void *data);
/* SIGTERM to all its processes, and SIGKILL after `grace_ms`. on_ended follows. */
void unit_stop(struct unit *unit, int64_t grace_ms);
void unit_enter(struct unit *unit, const char *helper); /* as engine_ops.enter */
/* Lets go without on_ended. Once what has changed in the core is durable, the runner kills what is
 * left and forgets it; so one released by a stopping core lives on. Harmless inside on_ended. */
void unit_release(struct unit *unit);
/* Inside on_ended: the unit stays until it is released, so that a core that dies meanwhile still
 * learns how it ended. on_ended may come again. */
void unit_keep(struct unit *unit);
bool unit_has_ended_unstopped(const struct unit *unit); /* no stop reached it in time */
struct core *unit_core(const struct unit *unit);
const char *unit_id(const struct unit *unit);

/* What a worker's task or actor has reserved; NULL while it has none. */
void unit_set_held(struct unit *unit, const struct resources *held);
/* As measure_find_owner(). */
bool runners_find_owner(struct runners *runners, struct node *node, const json_t *described,
                        struct engine_owner *owner);

/* Refuses a job whose runtime environment asks for more than a runner does. */
int runners_check_spec(const struct job_spec *spec, struct error *error);
