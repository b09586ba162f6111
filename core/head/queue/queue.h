/* The job queue, the same on both engines: submitting, order, dependencies, arrays, gangs, retries,
 * time limits, cancelling and retention. It owns the scheduler and the runs. */
#pragma once

#include "core/head/queue/run.h"
#include "core/head/server/core.h"
#include "core/model/scheduler/sched.h"

struct queue *queue_open(struct core *core);
/* Once the engine is open: takes up the stored jobs, and gives it their runs again. */
void queue_resume(struct queue *queue);
/* Before the engine closes: takes the runs back from it. They stay stored, and go on. */
void queue_suspend(struct queue *queue);
void queue_close(struct queue *queue);

struct sched *queue_sched(const struct queue *queue);

/* Brings a pending job's reason up to date. They all are in time; this is for one that is asked
 * about. queue_explain_soon() says that on_explain may now answer differently. */
void queue_explain(struct queue *queue, struct job *job);
void queue_explain_soon(struct queue *queue);
int64_t queue_jobs_ahead(const struct job *job); /* see sched_work_ahead() */
/* What finds a waiting job among the planner's demands. It points into the job. */
struct sched_demand queue_demand(const struct job *job);
/* What a job that asks for `given` gets, on this core's engine. */
struct resources queue_add_defaults(const struct core *core, const struct resources *given);

/* What is wrong with a running job, or no reason. It is the job's unless its start is delayed. */
void queue_set_verdict(struct job *job, const struct why *why);
/* `visit` may not end a job. */
void queue_each_running(struct queue *queue, void (*visit)(void *data, struct job *job),
                        void *data);

int queue_cancel(struct queue *queue, struct job *job, const char *by, int64_t grace_ms,
                 struct error *error);

/* Ends the node's runs that are still going with this reason (node_lost, preempted) in place of
 * their own, stopping them within `grace_ms`, or their job's own grace if that is shorter. */
void queue_evict(struct queue *queue, struct node *node, const struct why *why, int64_t grace_ms);
/* The same, since a machine that they need is about to end. It may be called again. */
struct expiry {
    const char *text; /* follows "was stopped " */
    int64_t grace_ms;
    int64_t span_ms; /* how long a run can have at best */
};
void queue_expire(struct node *node, const struct expiry *expiry);
/* Ends them at once, as lost: the node `what`, for this `reason`, which may be NULL. */
void queue_abandon(struct node *node, const char *what, const char *reason);

/* "job 12 (train)", for reasons and events; NULL once it has ended. */
const char *queue_job_title(const struct job *job);

struct run *queue_find_run(const struct queue *queue, const char *id);
void queue_save_run(struct run *run); /* after changing its notes */
/* Says what keeps a run's command from starting, or with no reason in `why`, that nothing does. */
void queue_explain_run(struct run *run, const struct why *why);
void queue_restart_clock(struct run *run); /* its time limit counts from now */
/* From the engine, when the last process of a run is gone and its output is in the log. Frees it.
 */
void queue_run_ended(struct run *run, const struct run_outcome *outcome);
/* From the engine, when a range has taken long and will begin no further element. `outcome` is of
 * those before the one in hand. It may be told again. */
void queue_cut_run(struct run *run, const struct run_outcome *outcome);

/* Ends a JOB.DELETE that the engine had taken. */
struct request;
void queue_finish_delete(struct queue *queue, struct request *request);

/* Lists a job that the queue does not start (JOB_DRIVER, JOB_FOREIGN), and gives it an owner. */
void queue_add_job(struct queue *queue, struct job *job); /* fill in its `shape` first */
/* Ends such a job. */
void queue_end_job(struct queue *queue, struct job *job, enum job_state state, int exit_code,
                   const struct why *why);

/* The name by which --node knows a node, or a listed host that is none just now; or NULL. */
const char *queue_node_named(struct core *core, const char *word, struct error *error);
