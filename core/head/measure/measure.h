/* What jobs really use. Agents report counters for each owner of processes (core/node/families.h),
 * and this adds them up by job, rank and node: totals in the job's record, and a series beside its
 * log. It also keeps the cluster's own history. Serves USE, USE.RUNNING and HISTORY.
 *
 * It owns all that it hands out, which is valid until the turn of the loop ends. A job's figures
 * can be read while it runs and during on_job_ended. After that, job->use has its totals. */
#pragma once

#include "core/head/server/core.h"
#include "core/head/server/engine_owner.h"
#include "core/model/use/series.h"

enum { MEASURE_TICK_MS = 2000 }; /* between a series' newest points */

/* A whole job, or its part in one rank or on one node. */
struct use_track {
    struct use_series series;
    struct use_point now; /* the latest; its time_ms is 0 while nothing is known */
    /* Since when it has been measured without a gap; 0 while it is not, as when its node is lost,
     * its agent is too old or it has only just begun. Silence before that time proves nothing. */
    int64_t watched_since_ms;
    /* When it last did more of each than a program at rest does; 0 if it was never seen to. */
    int64_t cpu_ms, io_ms, gpu_ms;
};

struct measure *measure_open(struct core *core);
void measure_close(struct measure *measure);

/* Each gives NULL if nothing has been measured. A rank's is of its latest attempt's command,
 * without tasks. Only a gang has ranks. */
const struct use_track *measure_job(const struct core *core, const struct job *job);
const struct use_track *measure_rank(const struct core *core, const struct job *job, int rank);
/* One run's command, of any job. The series holds only its last few minutes. */
const struct use_track *measure_run(const struct core *core, const struct run *run);

/* Visits each GPU that the job holds now. `idle_ms` is for how long its readings have shown no work
 * without a gap: 0 while it works, or while nothing is known. */
typedef void measure_gpu_visitor(void *data, const struct node *node, int device, int64_t idle_ms);
void measure_each_gpu(const struct core *core, const struct job *job, measure_gpu_visitor *visit,
                      void *data);

/* All that the job has held and used up to this moment. After a crash of the core they may be up to
 * a minute behind, until the agents have reported again. */
struct use_totals measure_totals(const struct core *core, const struct job *job);
/* The same by node; they add up to the whole. `node` is an id, and may have left. Past
 * MEASURE_MAX_PARTS nodes, the rest come together for each type, with a NULL `node`. */
enum { MEASURE_MAX_PARTS = 64 };
typedef void measure_node_visitor(void *data, const char *node, const char *type,
                                  const struct use_totals *totals);
void measure_each_node(const struct core *core, const struct job *job, measure_node_visitor *visit,
                       void *data);

/* Visits each job that has begun and has not ended: it runs, or waits for another attempt. */
void measure_each_job(const struct core *core, void (*visit)(void *data, const struct job *job),
                      void *data);

/* Visits a gang's ranks, by their number as a text. An ended job has its first MEASURE_MAX_PARTS.
 */
void measure_each_rank(const struct core *core, const struct job *job, measure_node_visitor *visit,
                       void *data);

/* Its use against its request, as use_review() gives that. */
void measure_review(const struct core *core, const struct job *job, struct strv *lines,
                    struct strv *flags);

int64_t measure_series_bytes(const struct core *core, const struct job *job); /* on the disk */
void measure_remove_series(struct core *core, const struct job *job); /* of one that has ended */

/* Whose the processes are that family_describe() described on that node. False if nobody's now. */
bool measure_find_owner(const struct core *core, struct node *node, const json_t *described,
                        struct engine_owner *owner);
/* For family_is_among(): the names by which nodes know the job. The caller owns the result. */
json_t *measure_job_names(const struct core *core, const struct job *job);

/* For the embedded engine: a unit has ended, and these are its reaper's exact counts. They may be
 * NULL, and for a run they may come again. */
void measure_take_last(struct core *core, struct node *node, const struct engine_owner *owner,
                       const char *unit, const json_t *counts);
/* The same, for a worker's unit that is forgotten, whether or not its counts came. */
void measure_end_worker(struct core *core, const struct node *node, const struct job *job,
                        const char *unit);
/* For the queue, in the turn in which it deletes the run. */
void measure_end_run(struct core *core, const struct run *run, int64_t ended_ms);
