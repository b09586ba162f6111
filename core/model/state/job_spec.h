/* What a job asks for. A spec owns all that it points to. It is put together first, and then
 * sealed, which makes it small: its texts are packed into one block, and its options are shared
 * with every spec that has the same. Of a sealed spec only the numbers and resources may change. */
#pragma once

#include <jansson.h>

#include "lib/indices.h"
#include "lib/resources.h"
#include "lib/strv.h"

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

/* What the jobs of one sweep mostly have in common. */
struct job_options {
    struct strv env;        /* NAME=VALUE; may be secret, so never shown */
    json_t *label_selector; /* see core/model/scheduler/selector.h; or NULL */
    char *node;             /* the one node that it may run on, by name; or NULL */
    char *gpu_type;         /* words of the model that its GPUs must be; or NULL */
    int64_t gpu_memory;     /* that each of its GPUs must have; or 0 */
    bool is_spread;         /* each rank has a node of its own */
    char *snapshot;         /* the hash of its folder's manifest, or NULL */
    char *cwd;              /* where it was submitted; used without a snapshot, if it is there */
    char *chdir;            /* the node's folder in which to run; or NULL */
    json_t *local_files;    /* see lib/local_files.h; or NULL */
    json_t *runtime_env;    /* see config/runtime_env.h; may be secret; or NULL */
    char *submission_id;    /* another name for it, which no other job has; or NULL */
    json_t *metadata;       /* texts, for Ray and for the user; or NULL */
    struct strv outputs;
    struct strv discards;
    int64_t sync_every_ms; /* 0: as suits the machine; or JOB_SYNC_NEVER */
    struct strv after;
    struct strv after_any; /* jobs that must have ended, however they did */
    int64_t begin_ms;      /* it starts no sooner; or 0 */
    bool is_preemptible;   /* it may run past its user's limit, until another user needs the room */
    int retries;
    int64_t grace_ms; /* read it with job_grace_ms() */
    bool has_grace;
    bool is_interactive;  /* it runs on a terminal, and may wait for a person for any time */
    struct indices array; /* empty unless it is one */
    struct strv lines;    /* a shell line for each element, to follow `command`; or none */
    int max_running;      /* elements at once; 0: as many as fit */
};

struct job_spec {
    char *name;
    char *user;
    char *token; /* chosen by the client, so that a submit can be repeated safely */
    struct strv command;
    const struct resources *resources; /* as given, without defaults; see shapes.h */
    int64_t time_limit_ms;             /* for each attempt of each element; 0: none */
    int priority;
    int gang;                          /* 0 unless it is one */
    const struct job_options *options; /* NULL only in a zeroed spec */
};

/* Gives its options in order to change them. Those of a sealed spec are its own to change only if
 * they have a submission id. */
struct job_options *job_spec_options(struct job_spec *spec);
void job_spec_seal(struct job_spec *spec);
void job_spec_free(struct job_spec *spec);

json_t *job_options_to_brief_json(const struct job_options *options);
json_t *job_options_array(const struct job_options *options); /* a spec's "array", or NULL */
void job_options_free(struct job_options *options);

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
