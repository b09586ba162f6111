/* A job: what was asked for, and how far it has come. The state owns the struct and all that it
 * points to, but for the last few fields. */
#pragma once

#include <jansson.h>
#include <uthash.h>

#include "core/model/state/entity.h"
#include "core/model/use/totals.h"
#include "lib/indices.h"
#include "lib/resources.h"
#include "lib/strv.h"
#include "lib/why.h"

enum {
    JOB_MAX_SPEC_BYTES = 1 << 20,
    JOB_MAX_LABEL_BYTES = 256,
    JOB_MAX_ELEMENTS = INDICES_MAX_COUNT,
    JOB_MAX_LINES = 100000,
    JOB_MAX_LINE_BYTES = 32 << 10,
    JOB_MAX_LINES_BYTES = 8 << 20,
    JOB_MAX_GANG = 10000,
    JOB_MAX_PRIORITY = 1000000,
    JOB_MAX_RETRIES = 1000,
    JOB_SYNC_NEVER = -1,
    JOB_DEFAULT_GRACE_MS = 3000,
    JOB_TIME_LIMIT_GRACE_MS = 30000, /* nobody is waiting, and there may be a checkpoint to save */
    JOB_MAX_GRACE_MS = 24 * 3600 * 1000,
};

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

struct job_spec {
    char *name;
    char *user;
    struct strv command;
    struct strv env;                   /* NAME=VALUE; may be secret, so never shown */
    const struct resources *resources; /* as given, without defaults; see shapes.h */
    json_t *label_selector;            /* see core/model/scheduler/selector.h; or NULL */
    char *node;                        /* the one node that it may run on, by name; or NULL */
    char *gpu_type;                    /* words of the model that its GPUs must be; or NULL */
    int64_t gpu_memory;                /* that each of its GPUs must have; or 0 */
    bool is_spread;                    /* each rank has a node of its own */
    char *snapshot;                    /* the hash of its folder's manifest, or NULL */
    char *cwd;           /* where it was submitted; used without a snapshot, if it is there */
    char *chdir;         /* the node's folder in which to run; or NULL */
    json_t *local_files; /* see lib/local_files.h; or NULL */
    json_t *runtime_env; /* see config/runtime_env.h; may be secret; or NULL */
    char *submission_id; /* another name for it, which no other job has; or NULL */
    json_t *metadata;    /* texts, for Ray and for the user; or NULL */
    struct strv outputs;
    struct strv discards;
    int64_t sync_every_ms; /* 0: as suits the machine; or JOB_SYNC_NEVER */
    struct strv after;
    struct strv after_any; /* jobs that must have ended, however they did */
    int64_t begin_ms;      /* it starts no sooner; or 0 */
    int priority;
    bool is_preemptible; /* it may run past its user's limit, until another user needs the room */
    int retries;
    int gang;              /* 0 unless it is one */
    int64_t time_limit_ms; /* for each attempt of each element; 0: none */
    int64_t grace_ms;      /* read it with job_grace_ms() */
    bool has_grace;
    bool is_interactive;  /* it runs on a terminal, and may wait for a person for any time */
    struct indices array; /* empty unless it is one */
    struct strv lines;    /* a shell line for each element, to follow `command`; or none */
    int max_running;      /* elements at once; 0: as many as fit */
    char *token;          /* chosen by the client, so that a submit can be repeated safely */
};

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

struct job_progress {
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
};

/* Very many jobs may wait, so what is large and that one has no use for is shared or absent until
 * it is first changed. Such members are const: change them through job_notes() and the like. */
struct job {
    struct entity entity;

    /* Stored. */
    char *id;
    uint64_t number; /* its place in the order of arrival */
    enum job_kind kind;
    struct job_spec spec;
    const struct resources *shape; /* what each run holds: the spec's over the engine's defaults */
    enum job_state state;
    int exit_code; /* negative while unknown */
    int64_t submitted_ms;
    int64_t started_ms;
    int64_t ended_ms;
    struct why why;    /* why it waits or ended, or what holds it up while it runs */
    struct strv nodes; /* where it runs, or ran */
    int attempt;       /* the highest so far */
    struct {
        int64_t started_ms; /* 0 while it is the first */
        int64_t ended_ms;   /* 0 unless the job went back to the queue after it */
    } last_attempt;         /* of a job that is no array; `nodes` are that attempt's */
    const struct job_progress *progress;
    struct {
        char *by; /* NULL unless it has been asked to stop */
        int64_t grace_ms;
    } cancel;
    struct task_record *tasks; /* NULL until it has had a task or an actor */
    struct {
        char *by; /* NULL unless it is held */
        int64_t since_ms;
    } hold;
    struct endings
        *endings; /* of its elements or ranks; see endings.h. NULL while there are none */
    const struct use_totals *use; /* of ended processes; see core/head/measure/measure.h */
    const json_t *notes; /* what other parts store about it, each under its own key; or NULL */

    const json_t *shown;     /* more keys for its JSON, which are not stored; or NULL */
    struct why elements_why; /* why some wait while others run; set when it is asked about */

    struct job_results *results;         /* core/results'; it may outlast the job's end */
    enum job_state counted_as;           /* the state's */
    struct job *state_prev, *state_next; /* the state's */
    struct job *name_prev, *name_next;   /* job_names.c's */

    /* Each belongs to the part that it names, and is NULL once the job has ended. */
    struct sched_owner *owner; /* the queue */
    struct run *runs;          /* the queue */
    int64_t run_count;         /* the queue */
    struct queue_entry *entry; /* the queue */
    void *engine;

    UT_hash_handle hh; /* by id, in the order of arrival */
};

/* Reads and checks the body of a SUBMIT. Free the spec whether or not it succeeds. */
int job_spec_from_json(struct job_spec *spec, const json_t *object, struct error *error);
json_t *job_spec_to_json(const struct job_spec *spec);
/* The same without a list of indices or lines, which may be megabytes. Such a list is stored once,
 * apart from the job's record: it is the spec's "array", or NULL if the brief form has all. */
json_t *job_spec_to_brief_json(const struct job_spec *spec);
json_t *job_spec_long_array(const struct job_spec *spec);
bool job_spec_has_long_array(const struct job_spec *spec);
/* Adds what a node needs in order to find the job's folder, and its results in it. */
void job_spec_describe_folder(const struct job_spec *spec, json_t *message);
/* Adds the hashes of the trees that it needs: its snapshot and its packages. */
void job_spec_trees(const struct job_spec *spec, struct strv *trees);
/* Whether it runs in an archive that Ray unpacks, and that raytop has no list of. */
bool job_spec_runs_in_archive(const struct job_spec *spec);
void job_spec_secrets(const struct job_spec *spec, struct strv *known); /* see secrets_mask() */
void job_spec_free(struct job_spec *spec);

/* Takes over what `spec` points to. */
struct job *job_new(enum job_kind kind, struct job_spec *spec, int64_t now_ms);
void job_free(struct job *job);

/* These give a member in order to change it. */
struct job_progress *job_progress(struct job *job);
struct use_totals *job_use_totals(struct job *job);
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
