/* Which jobs a word or some selectors mean. The rule of ownership is here: where jobs are changed
 * or waited for, a name means only one's own; where they are read, one's own comes first. Pure. */
#pragma once

#include "core/model/state/state.h"

struct asker {
    const char *user; /* NULL if the client has not said; no job is then preferred */
    bool owns_only;
};

/* By id, by submission id, or the newest with that name. */
struct job *selection_find(const struct state *state, const char *word, struct asker asker,
                           struct error *error);
/* The same for JOB or JOB.INDEX; `*index` is -1 without one. Names have dots too, so a job that has
 * the whole word for its id or name comes first. */
struct job *selection_find_part(const struct state *state, const char *word, struct asker asker,
                                int64_t *index, struct error *error);

/* It borrows from the JSON that it was read from. A zeroed one takes every job. */
struct job_selection {
    const char *user, *name; /* wildcards; or NULL */
    unsigned states;         /* bit S for enum job_state S, and SELECTION_HELD; 0 for any */
    int64_t since_ms;        /* of its submit */
    /* If there are any, a job must be among `ids`, whosever it is, or have one of `names`. */
    json_t *ids, *names;
    struct job *oldest, *newest; /* of `ids` */
    const char *only_name;       /* that every job which it takes has; or NULL */
};

enum { SELECTION_HELD = 1U << (JOB_ENDED + 1) };

/* Reads "jobs", "user", "name", "states" and "since_ms". Free it whether or not that succeeds. */
int selection_read(struct job_selection *selection, const struct state *state, const json_t *object,
                   struct error *error);
int selection_read_states(const json_t *names, unsigned *states, struct error *error);
bool selection_takes(const struct job_selection *selection, const struct job *job);
/* Where to start looking for the jobs that it takes: after the job with that number, or with a
 * `count`, at the oldest of the newest so many. It may be an older job than need be. */
struct job *selection_start(const struct job_selection *selection, const struct state *state,
                            uint64_t after, int64_t count);
struct job *selection_next(const struct job_selection *selection, const struct job *job);
void selection_free(struct job_selection *selection);
