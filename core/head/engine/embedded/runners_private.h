/* What runners.c, units.c and crowding.c share. Nothing else includes this. */
#pragma once

#include "core/head/engine/embedded/runners.h"
#include "core/head/results/results.h"
#include "lib/resp.h"

/* See crowding.c. */
struct crowding {
    int64_t file_limit;
    int64_t files, waiting_files; /* of the runners that are admitted, and of the others */
    struct runner *waiting;
    int64_t opened_ms;
    struct timer *timer;
};

struct runners {
    struct core *core;
    struct runner_set *sets;
    struct core_observer observer;
    uint64_t last_unit_number;
    struct crowding crowding;
};

/* A job's runners. It outlives the job while a detached unit does. */
struct runner_set {
    struct runners *runners;
    char *key;       /* names the job on nodes, where an earlier cluster's may still lie */
    struct job *job; /* NULL once it has been removed */
    json_t *welcome; /* the job, as its runners are told of it */
    struct runner *list;
    UT_hash_handle hh;
};

struct runner {
    struct runner_set *set;
    struct node *node;
    struct conn *conn; /* NULL while it is away */
    struct unit *units;
    struct timer *retry; /* asks for it to be started, or has refused output sent again */
    int start_requests;  /* since it was last here */
    bool is_warned_of;
    struct durable_wait dismissal;

    /* crowding.c's. One that is held has had its units told. */
    enum { RUNNER_NEW, RUNNER_WAITING, RUNNER_HELD, RUNNER_ADMITTED } admission;
    int files;
    int held_count; /* of its units, by the runner itself */
    struct runner *waiting_prev, *waiting_next;

    struct runner *prev, *next;
};

enum { UNIT_LOG, UNIT_CAPTURED, UNIT_STREAMS };

struct unit {
    struct runner *runner;
    const char *id;        /* in `start_message` */
    json_t *start_message; /* the `unit` message */
    int64_t first, count;
    int64_t sent_ms; /* first, or 0; it is not started on a machine that has restarted since */
    struct log_source *log;
    int32_t part; /* whose output that is; for a range, its first element's */
    int64_t have[UNIT_STREAMS];
    json_t *ending; /* its `ended` message, while its log is being synced */
    double held_cpus, held_gpus;
    uint64_t gpus;
    bool is_run;
    bool is_stalled; /* the log has refused some of its output */
    bool has_ended_unstopped;
    bool is_released;
    bool is_held;      /* by its runner */
    bool is_in_folder; /* see results_enter() */
    struct results_wait preparation;
    const struct unit_handlers *handlers;
    void *data;
    struct durable_wait forgetting;
    struct unit *prev, *next;
};

struct runner *runner_for(struct runners *runners, struct job *job, struct node *node);
void runner_request_start(struct runner *runner);
void runner_retry_soon(struct runner *runner);
void runner_warn(struct runner *runner, const char *code, char *text); /* as core_set_warning() */
void runner_dismiss_if_done(struct runner *runner);

struct unit *unit_find(const struct runner *runner, const char *id);
bool unit_find_owner(const struct unit *unit, int64_t element, struct engine_owner *owner);
void unit_send_start(struct unit *unit);
void unit_take_output(struct unit *unit, const json_t *body, const struct resp_field *bytes);
void unit_take_cut(struct unit *unit, const json_t *body);
void unit_take_end(struct unit *unit, const json_t *body);
void unit_lose(struct unit *unit, const char *text);
void unit_free(struct unit *unit);

void crowding_open(struct runners *runners);
/* Whether the runner may not be started yet. If so, runner_request_start() is called in its turn.
 */
bool crowding_holds(struct runner *runner);
void crowding_admit(struct runner *runner);  /* it has dialled, so it counts in any case */
void crowding_hasten(struct runner *runner); /* one of its units has been stopped */
void crowding_forget_runner(struct runner *runner);
void crowding_take_held(struct unit *unit, const json_t *body); /* NULL: it is held no longer */
void crowding_forget_unit(struct unit *unit);
