/* The state's jobs by name. Very many may share one name, or each may have its own, so the jobs
 * themselves are the links of the hash chains, and a name costs no memory. It owns no job. */
#pragma once

#include "core/model/state/job.h"

struct job_names {
    struct job **chains; /* each in the order of arrival */
    size_t chain_count, job_count;
};

/* Indexes anew all of `jobs`, the state's list. */
void job_names_rebuild(struct job_names *names, struct job *jobs);
/* `job` is the last of `jobs`. */
void job_names_add(struct job_names *names, struct job *jobs, struct job *job);
void job_names_remove(struct job_names *names, struct job *job);
/* Call it once the job has its new name. */
void job_names_move(struct job_names *names, struct job *job, const char *old_name);
void job_names_free(struct job_names *names);

/* Each gives NULL if there is no such job. The last two go among the jobs of the same name. */
struct job *job_names_oldest(const struct job_names *names, const char *name);
struct job *job_names_newest(const struct job_names *names, const char *name);
struct job *job_names_older(const struct job *job);
struct job *job_names_newer(const struct job *job);
