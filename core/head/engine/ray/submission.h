/* Between raytop's jobs and Ray's: what is posted for a run, and what Ray's last word on a job
 * means. It is pure. The caller owns what is returned. */
#pragma once

#include "core/head/engine/ray/replies.h"
#include "core/model/state/job.h"

/* Keys of a submission's metadata. */
#define RAY_META_CLUSTER "raytop_cluster"
#define RAY_META_JOB "raytop_job"
#define RAY_META_RUN "raytop_run"
#define RAY_META_NAME "raytop_name"
#define RAY_META_USER "raytop_user"
#define RAY_META_COMMAND_AT                                                                        \
    "raytop_command_at" /* where the user's words begin in the entrypoint                          \
                         */

/* How much of a node's own resource a run takes, to be placed there. */
#define RAY_PIN_AMOUNT 0.001

struct ray_submission {
    const char *id;
    const char *cluster_id;
    const struct job *job;
    const char *run;
    int64_t element;
    const struct strv *env;
    const char *node_address;    /* where the room for the job is */
    const char *package;         /* its file's name, or NULL */
    const char *node_folder;     /* raytop's own on that node, or NULL */
    const struct strv *entering; /* a command that makes its folder ready, or NULL */
    const struct strv *terminal; /* a command that runs its own on a terminal, or NULL */
    const char *gpu_claimer;     /* the node's raytop-node, if `env` has an offer of GPUs */
    bool workers_enter;          /* its workers on other nodes wait for theirs too */
    bool is_attached;
    int64_t preemption_grace_ms; /* of its node */
};

json_t *ray_submission_body(const struct ray_submission *submission);

/* Whether Ray is to run it in a container of its own. */
bool ray_has_image(const struct job_spec *spec);

/* The name in Ray's store of a package; see config/runtime_env.h. */
char *ray_package_name(const json_t *package);

struct ray_ending {
    const char *code; /* exit, signal, oom, node_lost; "cancelled" if Ray was asked to stop it */
    int exit_code;    /* 128 + N for signal N; negative if there is none */
    char text[512];
};

/* `spec` has the secrets that Ray's words may hold. */
struct ray_ending ray_job_ending(const struct ray_job *job, const struct job_spec *spec);
char *ray_mask(const char *text, const struct job_spec *spec);

/* Appends one word of an entrypoint, quoted for the shell. */
void ray_add_word(struct buf *line, const char *word);

/* How long Ray's own stop waits after SIGTERM: by default, and for a job that we submit. */
enum { RAY_GRACE_MS = 3000 };
int64_t ray_submission_grace_ms(const struct job *job, int64_t preemption_grace_ms);
