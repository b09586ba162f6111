/* What the Ray engine's files share. The engine owns all of it. */
#pragma once

#include "core/head/engine/ray/cache.h"
#include "core/head/engine/ray/commands.h"
#include "core/head/engine/ray/ray.h"
#include "core/head/engine/ray/script_run.h"
#include "core/head/engine/ray/serve_counts.h"
#include "core/head/engine/ray/submission.h"

struct ray {
    struct engine engine;
    struct core *core;
    struct core_observer observer;
    struct dashboard dashboard;
    struct dashboard_relay *relay; /* while the dashboard is on another machine */
    struct ray_cache cache;
    struct timer *ticker;
    bool is_attached;
    bool has_said_autoscaler;

    /* health.c */
    int64_t failing_since_ms; /* 0 while every feed works */

    /* survey.c */
    struct request *checks; /* that wait until no node is being checked */

    /* usage.c */
    json_t *shown_usage;

    /* jobs.c */
    json_t *listed;    /* the id of our job for each of Ray's that we did not start */
    json_t *by_ray_id; /* the id of our job for each id that tasks and actors name */
    struct watched_job *watched;

    /* holders.c: when each actor and group was last seen in use, by its id */
    json_t *last_uses;
    json_t *traced; /* by actor: whether Ray records its calls, once that is known */
    struct http_call *trace_call;
    char *trace_actor;

    /* demand.c: by shape, since when demand has been reported but not listed */
    json_t *unlisted, *unlisted_before;

    /* task_watch.c */
    struct task_watch *task_watches;
    int64_t task_watch_closed_ms;

    bool has_store_trouble; /* stores.c */

    struct awaiting *awaiting;
    struct ray_run *runs;
    struct package *packages;
    struct folder_use *folder_uses;
    struct log_copy *copies;
    struct action *actions;
    struct deletion *deletions;
    struct strv spent_ids; /* of the latest deleted submissions; Ray is not given them again */
    struct attachment *attachment;
    struct kube *kube; /* for a cluster of KubeRay's; else NULL, as are the next two */
    struct summons *summons;
    json_t *retired_pods; /* by uid, when Ray ended its node on purpose */
};

struct ray_drain {
    struct ray *ray;
    struct http_call *review; /* of the tasks that the node has finished */
    int64_t reviewed_ms;
    struct script_run *script;
    bool is_cordoned;
    char *cordon_reason; /* until Ray has been told */
    bool is_asked;
    bool has_answer;
    enum engine_drain answer;
};

struct ray_survey {
    struct ray *ray;
    struct helper *helper;
    json_t *answer;   /* the latest, or NULL */
    int64_t asked_ms; /* or answered; on the monotonic clock */
    bool is_prepared; /* the head's monitor has been seen to */
    bool is_doubtful; /* the latest named a fault that may pass */
};

struct ray_traffic {
    struct ray *ray;
    struct http_call *call;
    int port; /* of the node's metrics; 0 until it is known */
    bool is_blind;
    struct ray_serve_counts counts;
    int64_t asked_ms, seen_ms, used_ms;
};

struct ray_store {
    int64_t read_ms;
    int64_t spilled;        /* bytes, ever */
    int64_t spilled_lately; /* since it last went a while without */
    int64_t spilled_ms;
};

/* A node's part in Ray: node->engine. */
struct ray_node_info {
    int64_t joining_since_ms; /* 0 unless Ray is about to list it */
    int64_t launching_ms;     /* how much of that time a `ray start` in the background took */
    struct ray_survey survey;
    struct ray_usage usage;
    struct resources foreign;
    struct ended_run *ended; /* so lately that Ray's report may still count them */
    int64_t busy_ms;         /* when it was last seen to run anything */
    int64_t worked_ms;       /* when the next was last true */
    bool has_unlisted_work;  /* its usage is more than its actors and jobs account for */
    bool is_held;            /* by an actor or a group */
    struct ray_drain drain;
    struct ray_traffic traffic;
    struct ray_store store;
};

static inline struct ray *ray_of(struct engine *engine)
{
    return CONTAINER_OF(engine, struct ray, engine);
}

/* nodes.c */
struct ray_node_info *ray_node_info_of(struct node *node);
const char *ray_node_id(const struct node *node); /* NULL until it has joined */
const char *ray_listed_id(const struct ray *ray,
                          const struct node *node); /* that is like it, or NULL */
const char *ray_logs_folder(const struct ray *ray); /* the same on every node */
void ray_locate_dashboard(struct ray *ray); /* sets its URL from what is known of the head */
struct node *ray_find_node(const struct ray *ray, const char *ray_id);
const struct ray_node *ray_node_row(const struct ray *ray, const char *ray_id);
struct node *ray_driver_node(const struct ray *ray, const struct ray_job *job); /* or NULL */
void ray_nodes_admit(struct ray *ray, struct node *node, const struct ray_node *row);
void ray_nodes_fail(struct ray *ray, struct node *node, const char *format, ...) PRINTF_LIKE(3, 4);
void ray_nodes_set_fault(struct ray *ray, struct node *node, const char *text);
void ray_nodes_update(struct ray *ray);
void ray_nodes_fail_all(struct ray *ray, const char *head_reason);
void ray_node_info_free(struct node *node);

/* dashboard_relay.c. `url` is as the head's survey gives it. Closing accepts NULL. */
struct dashboard_relay *dashboard_relay_open(struct core *core, const char *path, const char *url,
                                             struct error *error);
void dashboard_relay_close(struct dashboard_relay *relay);

/* joining.c */
void ray_node_ready(struct engine *engine, struct node *node);
void ray_nodes_check_joining(struct ray *ray);

/* survey.c */
extern const struct verb ray_survey_verbs[];
void ray_survey_now(struct ray *ray, struct node *node); /* unless one is under way */
void ray_survey_due(struct ray *ray);
bool ray_survey_all(struct ray *ray);
void ray_survey_leave(struct ray *ray, struct node *node); /* it is no longer healthy */
void ray_survey_forget(struct ray_survey *survey);

/* holdings.c */
void ray_holdings_update(struct ray *ray);

/* usage.c */
void ray_usage_update(struct ray *ray);
void ray_usage_note_ended(struct node *node, const struct resources *shape);
void ray_usage_forget(struct ray_node_info *info);
void ray_usage_to_status(struct ray *ray, json_t *status);
void ray_limit_jobs(struct ray *ray);

/* health.c */
void ray_health_update(struct ray *ray);
bool ray_report_is_fresh(const struct ray *ray);
void ray_health_to_status(const struct ray *ray, json_t *status);
void ray_explain(const struct ray *ray, const char *problem, enum http_fault fault,
                 struct error *error);
/* Fails, saying why, unless the feed has been read and is not failing. */
int ray_check_feed(const struct ray *ray, enum feed_kind kind, struct error *error);

/* runs.c */
void ray_run_start(struct engine *engine, struct run *run);
void ray_run_stop(struct engine *engine, struct run *run, int64_t grace_ms);
void ray_run_forget(struct engine *engine, struct run *run);
bool ray_runs_have_started(const struct node *node);
struct run *ray_run_of(const struct ray *ray, const char *submission); /* or NULL */

/* owners.c */
bool ray_find_owner(struct engine *engine, struct node *node, const json_t *described,
                    struct engine_owner *owner);
void ray_job_names(struct engine *engine, const struct job *job, json_t *names);

/* folders.c */
extern const struct verb ray_folder_verbs[];
char *ray_folder_link(struct engine *engine, const struct job *job, const struct node *node);
bool ray_folder_is_needed(struct engine *engine, const struct job *job);
void ray_folders_enter_all(struct ray *ray, struct job *job); /* its tasks may now run anywhere */
void ray_folders_node_joined(struct ray *ray, struct node *node);
void ray_folders_leave(struct ray *ray, struct job *job); /* its last run is over */

/* jobs.c */
void ray_jobs_open(struct ray *ray);
void ray_jobs_update(struct ray *ray);
void ray_jobs_lose_all(struct ray *ray);
int ray_job_stop(struct engine *engine, struct job *job, int64_t grace_ms, struct error *error);
bool ray_job_take_logs(struct engine *engine, struct job *job, struct request *request);
bool ray_take_worker_logs(struct engine *engine, const char *word, struct request *request);
struct job *ray_find_job(const struct ray *ray, const char *ray_id);          /* or NULL */
struct job *ray_listed_job(const struct ray *ray, const struct ray_job *row); /* or NULL */
void ray_job_submissions(const struct ray *ray, const struct job *job, struct strv *ids);
bool ray_job_is_ours(const struct ray *ray, const struct ray_job *row); /* a run of this queue */
void ray_job_forget(void *ray, struct job *job);
void ray_jobs_visit_drivers(const struct ray *ray, const struct node *node,
                            engine_holder_visitor *visit, void *data);
bool ray_jobs_have_bare_driver(const struct ray *ray, const struct node *node);
void ray_jobs_close(struct ray *ray);

/* demand.c, group_demand.c, holders.c and drain.c: for the autoscaler. */
void ray_each_demand(struct engine *engine, engine_demand_visitor *visit, void *data);
void ray_each_group_demand(struct ray *ray, const char *doubt, engine_demand_visitor *visit,
                           void *data);
/* Ray's lists, which have the label selectors, lag its report. Where a node of the wrong type might
 * be launched meanwhile, returns the hindrance of demand that they do not have yet; else NULL. */
const char *ray_await_listing(struct ray *ray, enum feed_kind list, const char *kind,
                              const struct resources *shape);
void ray_demand_update(struct ray *ray); /* after each report */
void ray_implicit_use(struct engine *engine, const struct node *node, struct resources *taken);
int64_t ray_each_holder(struct engine *engine, struct node *node, engine_holder_visitor *visitor,
                        void *data);
void ray_holders_update(struct ray *ray);
void ray_holders_ask_of_quiet_actor(struct ray *ray);
void ray_holders_close(struct ray *ray);
/* Its actor and its group were in use at that time. */
void ray_note_task(struct ray *ray, const struct ray_task *task, int64_t time_ms);
bool ray_knows_holders(const struct ray *ray);
enum engine_drain ray_drain(struct engine *engine, struct node *node, const char *reason);
struct engine_review ray_review(struct engine *engine, struct node *node, int64_t wanted_ms);
void ray_cordon(struct engine *engine, struct node *node, const char *reason);
void ray_drain_send_cordons(struct ray *ray);
void ray_drain_review_held(struct ray *ray);
void ray_drain_forget(struct ray_node_info *info);

/* traffic.c */
bool ray_is_of_serve(const struct ray_actor *actor);
void ray_traffic_review(struct ray *ray, struct node *node, int64_t wanted_ms,
                        struct engine_review *review);
bool ray_is_replica(const struct ray_actor *actor);
void ray_traffic_watch(struct ray *ray); /* of the workers that have replicas */
/* Since when the node's replicas have had no request; 0 if they have one, or it is not known. */
int64_t ray_traffic_quiet_since_ms(struct node *node);
void ray_traffic_forget(struct ray_traffic *traffic);

/* tables.c */
extern const struct verb ray_table_verbs[];
void ray_explain_wait(const struct ray *ray, const struct ray_shape *shape, const json_t *selector,
                      bool is_group, struct why *why);
json_t *ray_actor_row(const struct ray *ray, const struct ray_actor *actor);
json_t *ray_group_row(const struct ray *ray, const struct ray_group *group);

/* awaiting.c */
struct ray_need {
    bool records; /* of the job, or of any */
    bool tasks;   /* those that run and wait */
};
/* As engine_ops.await_record. `job` may be NULL. */
bool ray_await(struct ray *ray, struct job *job, struct ray_need need, struct request *request,
               void (*resume)(struct request *request));
bool ray_await_record(struct engine *engine, struct job *job, struct request *request,
                      void (*resume)(struct request *request));
void ray_awaiting_update(struct ray *ray);
void ray_awaiting_close(struct ray *ray);

/* job_work.c */
void ray_job_work(struct engine *engine, const struct job *job, struct job_work *work);
int ray_find_worker(struct engine *engine, const char *word, struct engine_worker *worker,
                    struct error *error);

/* stores.c */
void ray_stores_update(struct ray *ray);
void ray_stores_leave(struct ray *ray, const struct node *node);

/* actions.c: what only Ray's Python can do, on the head. */
extern const struct verb ray_action_verbs[];
int ray_check_can_act(const struct ray *ray, const char *what, struct error *error);
int ray_release(struct engine *engine, const char *code, const char *id, const char *by,
                struct error *error);
void ray_actions_close(struct ray *ray);

/* deletion.c */
bool ray_take_delete(struct engine *engine, struct job *job, struct request *request);
void ray_deletions_open(struct ray *ray);
void ray_deletions_close(struct ray *ray);

/* kuberay.c and pods.c. But for the first, they do nothing on any other cluster. */
void ray_kuberay_open(struct ray *ray);
void ray_kuberay_close(struct ray *ray);
void ray_kuberay_to_status(const struct ray *ray, json_t *status);
void ray_kuberay_meet_shortages(struct engine *engine, struct engine_shortage *shortages,
                                size_t count);
void ray_pods_update(struct ray *ray);
void ray_pods_retire(struct ray *ray, const struct node *node); /* its pod is not starting anew */
/* The starting node of the pod that Ray has listed, or NULL. */
struct node *ray_pods_claim(struct ray *ray, const struct ray_node *row, bool is_head);
json_t *ray_pods_joined(const struct ray *ray); /* an object of their uids; the caller owns it */

/* attach.c */
void ray_attach_open(struct ray *ray);
void ray_attach_update(struct ray *ray);
