/* A job: what was asked for, and how far it has come. The state owns the struct and all that it
 * points to, but for the last few fields. */
#pragma once

#include <jansson.h>

#include "core/model/state/entity.h"
#include "core/model/state/job_spec.h"
#include "core/model/use/totals.h"
#include "lib/hashtab.h"
#include "lib/why.h"

/* A key of its notes: `job delete` was asked, and it is listed only until its results are gone. */
#define JOB_NOTE_DELETED "deleted"
/* Another: how many are "attached" to its terminal, and when somebody last came or "left". */
#define JOB_NOTE_TERMINAL "terminal"
#define JOB_NOTE_CAUSE "cause" /* another: see core/model/verdict/cause.h */

/* JOB_ENDED is for a driver whose exit status nobody knows. It is no success. */
enum job_state { JOB_PENDING, JOB_RUNNING, JOB_SUCCEEDED, JOB_FAILED, JOB_CANCELLED, JOB_ENDED };

/* A submitted job is started by the queue. The others are only listed by it: a driver that
 * somebody started by hand, or a job that Ray was given by someone else. */
enum job_kind { JOB_SUBMITTED, JOB_DRIVER, JOB_FOREIGN };

/* An element that waits for another attempt. A job that is no array has the one element 0. */
struct job_retry {
    int64_t element;
    int attempt;
    int preemptions; /* earlier attempts that gave way, and so cost none of its retries */
};

/* Neighbouring elements that a run gave back without beginning them. */
struct job_span {
    int64_t first, count;
};

/* All that a job has no use for while it only waits for its first turn. */
struct job_progress {
    /* Stored. */
    int64_t started; /* elements below this have been handed out once */
    int64_t succeeded;
    int64_t failed;
    int64_t preemptions; /* of all its elements */
    struct job_retry *retries;
    size_t retry_count;
    size_t retry_capacity;
    struct job_span *returned;
    size_t returned_count, returned_capacity;
    json_t *failed_indices; /* the first hundred */
    struct why failure;     /* the first that was final */
    int failure_exit_code;
    struct strv nodes; /* where it runs, or ran */
    struct {
        int64_t started_ms; /* 0 while it is the first */
        int64_t ended_ms;   /* 0 unless the job went back to the queue after it */
    } last_attempt;         /* of a job that is no array; `nodes` are that attempt's */
    struct {
        char *by; /* NULL unless it has been asked to stop */
        int64_t grace_ms;
    } cancel;
    struct {
        char *by; /* NULL unless it is held */
        int64_t since_ms;
    } hold;
    struct task_record *tasks; /* NULL until it has had a task or an actor */
    struct endings *endings;   /* of its elements or ranks; NULL while there are none */
    struct use_totals use;     /* of ended processes; see core/head/measure/measure.h */

    struct why elements_why; /* why some wait while others run; set when it is asked about */
    void *engine;            /* the engine's; NULL once the job has ended */
};

/* Very many jobs may wait, so what is large and that one has no use for is shared or absent until
 * it is first changed. Such members are const: change them through job_progress() and the like. */
struct job {
    struct entity entity;

    /* Stored. */
    char *id;
    uint64_t number;               /* its place in the order of arrival */
    struct job_spec spec;          /* sealed */
    const struct resources *shape; /* what each run holds: the spec's over the engine's defaults */
    enum job_kind kind;
    enum job_state state;
    int exit_code; /* negative while unknown */
    int attempt;   /* the highest so far */
    int64_t submitted_ms;
    int64_t started_ms;
    int64_t ended_ms;
    struct why why; /* why it waits or ended, or what holds it up while it runs */
    const struct job_progress *progress;
    const json_t *notes; /* what other parts store about it, each under its own key; or NULL */

    const json_t *shown;         /* more keys for its JSON, which are not stored; or NULL */
    struct job_results *results; /* core/results'; it may outlast the job's end */

    /* The queue's, until the job has ended. */
    struct queue_entry *entry;
    struct sched_owner *owner;
    struct run *runs;
    int run_count;

    /* The state's. */
    enum job_state counted_as;
    struct job *prev, *next; /* in the order of arrival; the first one's `prev` is the last */
    struct job *state_prev, *state_next;
    struct job *name_prev, *name_next; /* see job_names.h */
    struct hashtab_link by_id, by_token;
    char short_id[8]; /* where `id` points, if that fits */
};

/* Takes over what `spec` points to. */
struct job *job_new(enum job_kind kind, struct job_spec *spec, int64_t now_ms);
void job_set_id(struct job *job, const char *id); /* once, before the state has it */
void job_free(struct job *job);

/* These give a member in order to change it. */
struct job_progress *job_progress(struct job *job);
json_t *job_notes(struct job *job);
json_t *job_shown(struct job *job);
void job_drop_note(struct job *job, const char *key);
void job_drop_shown(struct job *job, const char *key);

const char *job_state_name(enum job_state state);
bool job_has_ended(const struct job *job);
bool job_is_held(const struct job *job);
int64_t job_element_count(const struct job *job);
int64_t job_array_index(const struct job *job, int64_t element); /* RAYTOP_ARRAY_INDEX */
int64_t job_element_at(const struct job *job, int64_t index);    /* the reverse; or -1 */
/* Says which elements or ranks it has instead, and returns -1. */
int job_lacks_index(const struct job *job, int64_t index, struct error *error);

/* Whether it asks anything of its node. On Ray, one that does not runs on the head. */
bool job_chooses_node(const struct job *job);

/* Since when nobody has been attached to its terminal; 0 unless it is running on one. */
int64_t job_unattended_ms(const struct job *job);

/* From SIGTERM to SIGKILL: what the job was submitted with, else `default_ms`. */
int64_t job_grace_ms(const struct job *job, int64_t default_ms);

/* Remembers a node's name, so that the job can give it after the node has left. */
void job_note_node(struct job *job, const char *id, const char *name);
const char *job_node_name(const struct job *job, const char *id); /* `id` if it knows no other */

/* Where it runs or ran on each node, by the node's id; or NULL. A note is stored with the job's
 * next change, so that it costs no write of its own. */
json_t *job_directories(const struct job *job);
void job_note_directory(struct job *job, const char *node, const char *path);

/* Adds the words that one of its elements runs. */
void job_element_command(const struct job *job, int64_t element, struct strv *argv);
size_t job_command_bytes(const struct job *job);
struct job_retry *job_add_retry(struct job *job, int64_t element, int attempt);
void job_return_span(struct job *job, int64_t first, int64_t count); /* an empty one is ignored */

json_t *job_to_json(const struct job *job, int64_t now_ms); /* `now_ms` as in why_to_json() */
json_t *job_to_record(const struct job *job);
struct job *job_from_record(const json_t *record, struct error *error);
