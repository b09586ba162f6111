/* What the queue's files share. */
#pragma once

#include "core/head/queue/queue.h"
#include "core/head/results/results.h"
#include "core/head/server/engine.h"

#define NOTE_FINISHED "finished" /* in a job's notes until it ends: its course's finished_ms */

/* The part of an entry that most jobs have no use for until they are about to start. */
struct entry_course {
    json_t *selector;        /* as last given to the scheduler */
    struct strv dependents;  /* ids of the jobs that wait for this one */
    struct timer *beginning; /* for its --begin; or NULL */
    int64_t range;           /* how many elements its next run takes */
    int64_t granted;         /* in the current pass, and not yet made into runs */
    int64_t finished_ms;     /* when its last run ended, or 0 */
    int64_t element_ms;      /* how long the last element that succeeded took, or 0 */
    int64_t expected_ms;     /* as it is shown; see outlook.h */
    unsigned expected_by;
    struct port_question *port_question; /* see gang.c; or NULL */
    struct why verdict;                  /* see queue_set_verdict() */
    struct pool_work *inquest;           /* while the output of what failed is being read */
};

/* A job that has not ended. */
struct queue_entry {
    struct queue *queue;
    struct job *job;
    struct sched_work *work;           /* NULL while gates.c keeps it back */
    const struct entry_course *course; /* change it through entry_course() */
    struct queue_entry *prev, *next;
    struct queue_entry *due_prev, *due_next; /* `due_prev` is NULL unless it is due */
    uint32_t gates_passed; /* of the jobs in --after and then --after-any, so many have ended */
    bool retries_wait;     /* for the results that they are to start from */
    bool ends_at_once;     /* without waiting for its results, which are still collected */
    bool is_stored_as_is;  /* it is due only because the core has started */
    char title[];          /* "job 12 (train)" */
};

struct queue_grant {
    struct queue_entry *entry;
    struct sched_grant *grant;
};

struct queue {
    struct core *core;
    struct core_observer observer;
    struct sched *sched;
    struct queue_entry *entries; /* in the order in which their reasons are refreshed */
    size_t entry_count;
    struct queue_entry *due; /* to be looked at again in the next pass */
    struct queue_grant *grants;
    size_t grant_count;
    size_t grant_capacity;
    struct run *runs;
    uint64_t last_run_number;
    struct sharing *sharing;
    struct outlook *outlook;
    struct timer *explaining;
    size_t unexplained;
    struct timer *pruning;
    struct {
        struct strv ids;
        size_t done;
    } doomed; /* the jobs that retention is removing */
};

/* queue.c */
struct entry_course *entry_course(struct queue_entry *entry);
void entry_due(struct queue_entry *entry);      /* its runs or its progress have changed */
void entry_withdraw(struct queue_entry *entry); /* its work, until it is next reviewed */
void queue_rename(struct job *job);             /* only one that has never run; its entry moves */
void queue_shape(const struct queue *queue, struct job *job);
void entry_request(const struct queue_entry *entry, struct sched_request *request);

/* nodes.c; `data` is the queue */
void nodes_update(void *data, struct node *node);
void nodes_note_leaving(void *data, struct node *node, const char *reason);
void nodes_drop(void *data, struct node *node);
void nodes_label(const struct core *core, struct node *node); /* by its type */

/* run.c */
void run_launch(struct queue_entry *entry, struct sched_grant *grant);
void run_restore(struct queue *queue, const char *id, const json_t *record);
void run_begin(void *data); /* a struct run */
void run_begin_when_durable(struct run *run);
void run_change_time_limit(struct run *run); /* to its job's */
void run_halt(struct run *run, const struct why *why, int64_t grace_ms);
void run_abandon(struct run *run, const struct why *why); /* its node is gone */
void run_free(struct run *run);

/* gang.c */
bool gang_lacks_port(const struct run *run);
void gang_ask_for_port(struct queue_entry *entry); /* ends in run_begin() for each rank */
void gang_stop_asking(struct queue_entry *entry);
void gang_environment(const struct run *run, struct strv *env);

/* submit.c */
extern const struct verb queue_verbs[];

/* users.c */
extern const struct verb users_verbs[];

/* gates.c */
void gates_enter(struct queue_entry *entry); /* has the jobs that it follows tell it of their end */
void gates_note_end(struct queue_entry *entry, const struct job *before);
const struct job *gates_failed_before(const struct queue_entry *entry); /* in --after; or NULL */
bool gates_are_shut(struct queue_entry *entry, struct why *why); /* sets `why` only if they are */

/* control.c */
extern const struct verb control_verbs[];
int queue_check_changeable(const struct queue *queue, const struct job *job, struct error *error);
void queue_set_hold(struct job *job, const char *by); /* NULL releases it */
/* Its title, with its owner's name if that is not `by`. The caller frees it. */
char *queue_title_for(const struct job *job, const char *by);

/* edit.c. The first returns the answer to JOB.EDIT. The caller frees `spec` in either case. */
json_t *edit_job(struct queue *queue, struct job *job, struct job_spec *spec, const char *by,
                 struct error *error);
void edit_priority(struct queue *queue, struct job *job, int priority, const char *by);

/* reasons.c */
void reasons_of_running(struct job *job);
void reasons_refresh_some(void *data); /* the queue */

/* cause.c */
void cause_note_launch(struct run *run);
/* Once its elements are counted. `had_failed` is whether one of its job's had, before that. */
void cause_note_end(const struct run *run, const struct run_outcome *outcome, bool had_failed,
                    bool has_ended_unstopped);
bool cause_settle(struct queue_entry *entry);          /* false while the job's end must wait */
void cause_conclude(struct job *job, struct why *why); /* adds it to the job's last reason */

/* retention.c */
enum { RETENTION_GAP_MS = 5000 };
void retention_prune(void *data);               /* the queue */
void retention_reconsider(struct queue *queue); /* spares the doomed, until the next sweep */
void retention_serve_delete(void *data, struct request *request);

/* placing.c */
int placing_admit(struct core *core, struct job_spec *spec, const struct job_spec *old,
                  struct error *error);
json_t *placing_selector(struct queue_entry *entry); /* makes the entry's own afresh */
