/* Where each of an array's elements, or of a gang's ranks, stands. A job keeps no row for each:
 * this works it out from the job's runs, what waits in its progress, and its endings. A roster owns
 * its stretches, and is good until the job next changes. Pure. */
#pragma once

#include "core/model/state/endings.h"
#include "core/model/state/run.h"

/* Neighbours that are in a run, or that wait though later ones have started. */
struct stretch {
    int64_t first, count;
    const struct run *run; /* or NULL */
    int attempt;
};

struct roster {
    const struct job *job;
    int64_t count;
    struct stretch *stretches; /* in order */
    size_t stretch_count, stretch_capacity;
    /* False for a job that ran under an earlier raytop, which kept only its first failures. */
    bool is_whole;
};

void roster_open(struct roster *roster, const struct job *job);
void roster_close(struct roster *roster);

/* A place is an element or a rank, from 0. */
int64_t roster_place(const struct roster *roster, int64_t index);        /* or -1 */
enum job_state roster_state(const struct roster *roster, int64_t place); /* JOB_ENDED: not known */
/* To follow "element 7": "exited with status 2 on n1", "waits for its turn". */
void roster_explain(const struct roster *roster, int64_t place, struct why *why);
json_t *roster_row(const struct roster *roster, int64_t place, int64_t now_ms);
