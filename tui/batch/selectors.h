/* The options that choose jobs, which `jobs`, `cancel`, `hold`, `release` and `wait` share. The
 * core does the choosing. The caller owns what these return. */
#pragma once

#include "tui/batch/jobs.h"

#define SELECTOR_DETAILS                                                                           \
    "A name means your newest job of that name. The selectors choose among your own jobs, unless " \
    "--user names another's; `raytop jobs --mine` with the same selectors lists them."

extern const struct option_spec selector_options[];
extern const char *const selector_names[]; /* for a command's `args_options` */

/* Whether the command line says more than which jobs it names, and whose they are. */
bool selectors_given(const struct invocation *invocation);
bool selectors_narrow(const struct invocation *invocation); /* beyond --mine and --user */
void selectors_add_states(json_t *body, const struct invocation *invocation);

/* For JOBS.SELECT. They choose anybody's jobs, unless a user is named. */
json_t *selectors_body(struct invocation *invocation, struct error *error);
/* Reads one's own jobs, unless a user is named, as the core's brief rows. */
int selectors_choose(struct invocation *invocation, jobs_page_handler *on_page, void *data,
                     struct error *error);
/* {"job": …}, with --user as the one whose names are meant. */
json_t *selectors_job_body(const struct invocation *invocation, const char *word);

/* Asks JOB or WAIT about each of `words` in order, with few round trips. `ask` takes the body, and
 * `take`, if there is one, borrows the row. */
struct job_inquiry {
    json_t *(*ask)(void *data, json_t *body, size_t place, struct error *error);
    void (*take)(void *data, json_t *job);
};
int selectors_inquire(const struct strv *words, const struct job_inquiry *inquiry, void *data,
                      struct error *error);

/* Sends CANCEL, JOB.HOLD or JOB.RELEASE for the jobs that are named as arguments, with the keys of
 * `extra` (or NULL). It appends their rows to the array `changed`, and returns the exit status or
 * -1. */
int selectors_change_named(struct invocation *invocation, const char *verb, const json_t *extra,
                           json_t *changed, struct error *error);

/* Sends CANCEL, JOB.HOLD or JOB.RELEASE for each chosen job that `fits`, with the keys of `extra`
 * (which it takes, and may be NULL), and says what was `done`. It appends the changed jobs that do
 * not wait to the array `running`, if given, and returns the exit status or -1. */
struct bulk_change {
    const char *verb;
    bool (*fits)(const json_t *job);
    const char *done;    /* "cancelled" */
    const char *fitting; /* "that have not ended" */
};
int selectors_change(struct invocation *invocation, const struct bulk_change *change, json_t *extra,
                     json_t *running, struct error *error);
