/* A run as a submission to Ray's Jobs API: upload, post, follow, end. Its submission id is made
 * from the run's, so posting it again after any failure, or from the next core, starts nothing
 * twice. A job's first run goes under the id that the user chose, unless another has or had that.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <utlist.h>

#include "config/runtime_env.h"
#include "core/head/engine/ray/directory.h"
#include "core/head/engine/ray/log_copy.h"
#include "core/head/engine/ray/package.h"
#include "core/head/engine/ray/stopper.h"
#include "core/head/engine/ray/task_watch.h"
#include "core/head/gpus/gpus.h"
#include "core/head/queue/queue.h"
#include "core/head/server/agents.h"
#include "core/protocol/names.h"
#include "core/protocol/terminal.h"
#include "lib/clock.h"
#include "lib/text.h"
#include "lib/timer.h"

enum {
    NOT_FOUND = 404,
    MIN_POLL_MS = 60, /* for each run, so that the dashboard's load does not grow with them */
    MAX_POLL_MS = 1000,
    RETRY_MS = 1000,
    POST_TIMEOUT_MS = 60000,
    MAX_REFUSALS = 3,
    DOUBT_MS = 10000, /* for which a post that got no answer may still take effect */
    NO_ROOM_MS = 8000,
};

struct ray_run {
    struct ray *ray;
    struct run *run;
    char *submission;
    int64_t began_ms;
    struct timer *timer;
    struct http_call *call;
    struct package_wait package;
    struct log_copy *log;
    struct stopper *stopper;
    struct task_watch *tasks;
    struct ray_directory_question *directory;

    bool may_exist;     /* Ray may have it, so ask before posting */
    bool is_in_doubt;   /* a post got no answer */
    int64_t absent_ms;  /* since when Ray has said that it does not have it */
    int64_t no_room_ms; /* since when Ray has had no room for it */
    int refusals;
    bool has_started;
    bool has_succeeded;
    struct ray_ending ending;
    bool was_seen_live;
    int64_t ended_ms; /* Ray's word, for one that ended while there was no core; or 0 */
    struct ray_run *prev, *next;
};

static void end(void *data)
{
    struct ray_run *self = data;
    struct ray_ending ending = self->ending;
    struct run_failure failure = {self->run->first,
                                  text_equal(ending.code, "cancelled") ? "signal" : ending.code,
                                  ending.exit_code, ending.text};
    bool is_unstarted = self->stopper && !self->has_started;
    struct run_outcome outcome = {.finished = is_unstarted ? 0 : 1,
                                  .failures = &failure,
                                  .failure_count = is_unstarted || self->has_succeeded ? 0 : 1,
                                  .ended_ms = self->ended_ms};
    queue_run_ended(self->run, &outcome);
}

static void fail(struct ray_run *self, const char *code, const char *start, const char *cause)
{
    self->ending = (struct ray_ending){code, -1, ""};
    snprintf(self->ending.text, sizeof self->ending.text, "%s%.400s", start, cause);
    end(self);
}

static int64_t poll_delay_ms(const struct ray_run *self)
{
    int64_t count;
    const struct ray_run *each;
    DL_COUNT(self->ray->runs, each, count);
    int64_t by_age_ms = (clock_now_ms() - self->began_ms) / 20;
    return MAX(count * MIN_POLL_MS, self->stopper ? 0 : MIN(by_age_ms, MAX_POLL_MS));
}

static void on_posted(void *data, const struct http_reply *reply)
{
    struct ray_run *self = data;
    struct error error;
    self->call = NULL;
    self->absent_ms = 0;
    self->is_in_doubt |= reply->error && reply->fault != HTTP_UNREACHABLE;
    bool has_failed = dashboard_check(&self->ray->dashboard, reply, &error) < 0;
    /* A repeated id is refused too, so only asking tells whether it is there. */
    if (has_failed && !reply->error && !dashboard_wants_token(reply->status)) {
        self->refusals++;
        char *masked = ray_mask(error.text, &self->run->job->spec);
        snprintf(self->ending.text, sizeof self->ending.text, "%.400s", masked);
        free(masked);
    }
    timer_start(self->timer, has_failed ? RETRY_MS : poll_delay_ms(self));
}

/* The words of `raytop-node enter` for this run. */
static void make_entering(const struct run *run, const struct core *core, struct strv *words)
{
    const char *program = agent_fact(run->node, "program");
    const char *const all[] = {program,  "enter",       "--cluster", core->name,
                               "--node", run->node->id, "--id",      run->job->id};
    if (!program || !run->job->spec.options->snapshot)
        return;
    strv_add(words, "env");
    strv_addf(words, "RAYTOP_RUN_ID=%s", run->id);
    for (size_t i = 0; i < ARRAY_COUNT(all); i++)
        strv_add(words, all[i]);
}

static void make_terminal(const struct run *run, struct strv *words)
{
    if (!run->job->spec.options->is_interactive)
        return;
    strv_add(words, agent_fact(run->node, "program"));
    strv_add(words, "terminal");
    strv_addf(words, TERMINAL_SOCKET_FORMAT, agent_fact(run->node, "socket"), run->id);
}

/* Returns the program that is to claim the run's GPUs, or NULL. */
static const char *offer_gpus(const struct core *core, const struct run *run, struct strv *env)
{
    const char *program = agent_fact(run->node, "program");
    json_t *offer = program && !ray_has_image(&run->job->spec)
                        ? gpus_offer(core, run->node, run->job, run, run->gpus)
                        : NULL;
    if (!offer)
        return NULL;
    struct buf text = {0};
    json_write(&text, offer);
    strv_set_env(env, GPU_OFFER_VARIABLE, text.data);
    buf_free(&text);
    json_decref(offer);
    return program;
}

static json_t *make_body(const struct ray_run *self)
{
    const struct run *run = self->run;
    struct core *core = self->ray->core;
    const struct ray_node *node = ray_node_row(self->ray, ray_node_id(run->node));
    char *package = run->job->spec.options->snapshot ? package_name(core, run->job) : NULL;
    struct strv env = {0};
    run_environment(run, &env);
    if (agent_fact(run->node, "socket")) {
        strv_set_env(&env, "RAYTOP_CLUSTER", core->name);
        strv_set_env(&env, "RAYTOP_SOCKET", agent_fact(run->node, "socket"));
    }
    if (run->job->spec.options->array.count > 0)
        strv_addf(&env, "RAYTOP_ARRAY_INDEX=%" PRId64, job_array_index(run->job, run->first));

    const char *gpu_claimer = offer_gpus(core, run, &env);
    struct strv entering = {0}, terminal = {0};
    make_terminal(run, &terminal);
    make_entering(run, core, &entering);
    char *share =
        run->node->machine.granted ? xasprintf(RAY_SHARE_PREFIX "%s", run->node->id) : NULL;
    bool resumes = run->attempt > 1 && !run->job->spec.options->array.count;
    json_t *body = ray_submission_body(&(struct ray_submission){
        .id = self->submission,
        .cluster_id = core->cluster_id,
        .job = run->job,
        .run = run->id,
        .element = run->first,
        .env = &env,
        .node_address = share  ? share
                        : node ? node->address
                               : run->node->address,
        .package = package,
        .node_folder = agent_fact(run->node, "folder"),
        .entering = entering.count ? &entering : NULL,
        .terminal = &terminal,
        .gpu_claimer = gpu_claimer,
        .workers_enter = entering.count && (resumes || package_has_links(run->job)),
        .is_attached = self->ray->is_attached,
        .preemption_grace_ms = run->node->machine.preemption_grace_ms,
    });
    strv_free(&env);
    strv_free(&entering);
    strv_free(&terminal);
    free(share);
    free(package);
    return body;
}

static void post(struct ray_run *self)
{
    static const char *const headers[] = {"Content-Type: application/json", "Expect:", NULL};
    json_t *body = make_body(self);
    struct buf text = {0};
    json_write(&text, body);
    json_set_int(
        self->run->notes, STOPPER_NOTE_GRACE,
        ray_submission_grace_ms(self->run->job, self->run->node->machine.preemption_grace_ms));
    self->may_exist = true;
    self->call = dashboard_send(&self->ray->dashboard, "/api/jobs/",
                                (struct http_request){.headers = headers,
                                                      .body = text.data,
                                                      .body_length = text.length,
                                                      .timeout_ms = POST_TIMEOUT_MS,
                                                      .on_done = on_posted,
                                                      .data = self});
    buf_free(&text);
    json_decref(body);
}

static void on_packed(void *data, const struct error *error)
{
    struct ray_run *self = data;
    if (!error)
        post(self);
    else if (error_is(error, ERROR_TRY_AGAIN))
        timer_start(self->timer, RETRY_MS);
    else
        fail(self, "exit", "could not start: ", error->text);
}

static void on_absent(struct ray_run *self)
{
    if (!self->absent_ms)
        self->absent_ms = clock_now_ms();
    if (json_get_bool(self->run->notes, "accepted")) {
        fail(self, "node_lost", "was lost: Ray no longer knows it, and may have been restarted",
             "");
    } else if (self->stopper && self->is_in_doubt && clock_now_ms() - self->absent_ms < DOUBT_MS) {
        timer_start(self->timer, RETRY_MS);
    } else if (self->stopper) {
        end(self);
    } else if (self->refusals >= MAX_REFUSALS) {
        struct ray_ending refusal = self->ending;
        fail(self, "exit", "was refused by Ray: ", refusal.text);
    } else if (!self->ray->is_attached && !self->run->node->is_external &&
               !agent_fact(self->run->node, "program")) { /* it has yet to dial this core */
        timer_start(self->timer, MIN_POLL_MS);
    } else if (self->run->job->spec.options->is_interactive &&
               !agent_fact(self->run->node, "program")) {
        fail(self, "exit", "could not start: --pty needs a node that raytop launched, and not ",
             self->run->node->name);
    } else {
        package_need(self->ray, self->run->job, &self->package, on_packed, self);
    }
}

/* Ray counts a run as demand until its worker is up, which may take as long as an install does. But
 * by then each run on the node holds its sliver of the node's own resource. */
static bool holds_its_room(const struct ray_run *self)
{
    const struct ray_node *node = ray_node_row(self->ray, ray_node_id(self->run->node));
    struct ray_usage usage;
    double pinned = 0;
    if (!node || !ray_report_node_usage(&self->ray->cache.report, node, &usage, &pinned))
        return self->run->job->spec.options->runtime_env != NULL;
    for (const struct run *run = self->run->node->runs; run; run = run->node_next)
        pinned -= job_chooses_node(run->job) ? RAY_PIN_AMOUNT : 0;
    return pinned > -RAY_PIN_AMOUNT / 2;
}

/* Other work took the room between Ray's last report and our post. Left there, the job would hold
 * up our queue, be invisible to the autoscaler and be failed by Ray after 15 minutes. */
static void give_way_if_stuck(struct ray_run *self)
{
    const struct ray_demands *demands = &self->ray->cache.report.tasks;
    bool has_no_room = false;
    for (size_t i = 0; i < demands->count; i++)
        has_no_room |= demands->items[i].shape.pin &&
                       resources_equal(&demands->items[i].shape.resources, self->run->job->shape);
    has_no_room = has_no_room && !holds_its_room(self);
    if (!has_no_room || !self->no_room_ms)
        self->no_room_ms = has_no_room ? clock_now_ms() : 0;
    else if (!self->ray->is_attached && clock_now_ms() - self->no_room_ms > NO_ROOM_MS)
        self->stopper = stopper_new(self->ray, self->run, JOB_DEFAULT_GRACE_MS);
}

static void note_accepted(struct ray_run *self, const struct ray_job *row)
{
    struct core *core = self->ray->core;
    struct job *job = self->run->job;
    if (!json_get_bool(self->run->notes, "accepted")) {
        json_set_bool(self->run->notes, "accepted", true);
        queue_save_run(self->run);
    }
    if (!self->log) {
        self->log = log_copy_new(self->ray, job, self->run, row);
        json_set_text(job_notes(job), "ray_submission", self->submission);
        json_set_text(job_shown(job), "ray_submission", self->submission);
        state_save(&core->state, &job->entity);
    }
    self->has_started |= *row->node != '\0';
    if (*row->id)
        ray_folders_enter_all(self->ray, job);
}

static void explain(struct ray_run *self, bool is_setting_up)
{
    struct why why = {0};
    char *keys =
        is_setting_up ? runtime_env_name_keys(self->run->job->spec.options->runtime_env) : NULL;
    if (keys)
        why_set(&why, "runtime_env", "Ray is setting up its runtime environment (%s) on %s", keys,
                self->run->node->name);
    queue_explain_run(self->run, &why);
    why_clear(&why);
    free(keys);
}

static char *own_submission(const struct ray *ray, const struct run *run)
{
    return xasprintf("raytop-%.8s-%s-%s", ray->core->cluster_id, run->job->id, run->id);
}

/* The user's id may be that of an earlier run, or of a job that someone has just given to Ray. */
static bool is_another_s(const struct ray_run *self, const struct ray_job *row)
{
    return text_equal(self->submission, self->run->job->spec.options->submission_id) &&
           !(json_has_text(row->metadata, RAY_META_RUN, self->run->id) &&
             ray_job_is_ours(self->ray, row));
}

static void take_row(struct ray_run *self, const struct ray_job *row)
{
    if (is_another_s(self, row)) {
        free(self->submission);
        self->submission = own_submission(self->ray, self->run);
        self->refusals = 0;
        timer_start(self->timer, 0);
        return;
    }
    note_accepted(self, row);
    task_watch_follow(&self->tasks, self->ray, self->run->job, row);
    explain(self, row->status == RAY_PENDING);
    if (row->status == RAY_PENDING && !self->stopper)
        give_way_if_stuck(self);
    if (row->status == RAY_RUNNING)
        log_copy_follow(self->log, row);
    if (self->stopper ? !stopper_step(self->stopper, row) : row->status <= RAY_RUNNING) {
        self->was_seen_live = true;
        timer_start(self->timer, poll_delay_ms(self));
        return;
    }
    if (!self->stopper)
        run_lift_time_limit(self->run);
    if (!task_watch_conclude(self->tasks, row)) {
        timer_start(self->timer, MIN_POLL_MS);
        return;
    }
    self->has_succeeded = row->status == RAY_SUCCEEDED;
    self->ended_ms = self->run->is_adopted && !self->was_seen_live ? row->ended_ms : 0;
    self->ending = ray_job_ending(row, &self->run->job->spec);
    if (self->stopper && !self->run->stop.text && !self->has_succeeded)
        self->ending =
            (struct ray_ending){"preempted", -1, "was withdrawn as Ray found room for it"};
    log_copy_catch_up(self->log, row, end, self);
}

static void on_polled(void *data, const struct http_reply *reply)
{
    struct ray_run *self = data;
    struct ray_list list = {0};
    struct error ignored; /* the cache meets the same, and warns of it */
    self->call = NULL;
    /* A proxy in front of a dashboard that is down may answer 404 too. */
    if (reply->status == NOT_FOUND && strstr(reply->body, "does not exist"))
        on_absent(self);
    else if (http_succeeded(reply) &&
             ray_read_jobs(&list, reply->body, reply->length, &ignored) == 0 && list.count == 1)
        take_row(self, list.rows);
    else
        timer_start(self->timer, RETRY_MS);
    ray_list_free(&list);
}

static void step(void *data)
{
    struct ray_run *self = data;
    if (!self->may_exist && (self->stopper || *self->ray->cache.version)) {
        on_absent(self);
    } else if (!*self->ray->cache.version) {
        timer_start(self->timer, MIN_POLL_MS);
    } else {
        char *path = dashboard_job_path(self->submission, "");
        self->call = dashboard_send(&self->ray->dashboard, path,
                                    (struct http_request){.on_done = on_polled, .data = self});
        free(path);
    }
}

void ray_run_start(struct engine *engine, struct run *run)
{
    struct ray *ray = ray_of(engine);
    struct ray_run *self = run->engine = xcalloc(1, sizeof *self);
    self->ray = ray;
    self->run = run;
    const struct job_spec *spec = &run->job->spec;
    bool is_named = spec->options->submission_id && run->attempt == 1 && !run->first &&
                    !run->rank && !strv_has(&ray->spent_ids, spec->options->submission_id);
    self->submission = is_named ? xstrdup(spec->options->submission_id) : own_submission(ray, run);
    self->began_ms = clock_now_ms();
    self->is_in_doubt = run->is_adopted;
    self->may_exist = self->is_in_doubt || is_named;
    if (!self->is_in_doubt)
        explain(self, true);
    self->timer = timer_new(ray->core->loop, step, self);
    self->directory = ray_directory_ask(ray->core, run);
    DL_APPEND(ray->runs, self);
    timer_start(self->timer, 0);
}

void ray_run_stop(struct engine *engine, struct run *run, int64_t grace_ms)
{
    struct ray_run *self = run->engine;
    if (self->stopper) {
        stopper_hasten(self->stopper, grace_ms);
        return;
    }
    self->stopper = stopper_new(self->ray, run, grace_ms);
    package_cancel(&self->package);
    if (!self->call && !self->ending.code)
        timer_start(self->timer, 0);
}

void ray_run_forget(struct engine *engine, struct run *run)
{
    struct ray_run *self = run->engine;
    if (!self)
        return;
    if (self->has_started)
        ray_usage_note_ended(run->node, run->job->shape);
    if (run->job->run_count == 1)
        ray_folders_leave(self->ray, run->job);
    DL_DELETE(self->ray->runs, self);
    http_cancel(self->call);
    timer_free(self->timer);
    package_cancel(&self->package);
    log_copy_free(self->log);
    stopper_free(self->stopper);
    task_watch_free(self->tasks);
    ray_directory_free(self->directory);
    free(self->submission);
    free(self);
    run->engine = NULL;
}

bool ray_runs_have_started(const struct node *node)
{
    for (const struct run *run = node->runs; run; run = run->node_next) {
        const struct ray_run *self = run->engine;
        if (!self || !self->has_started)
            return false;
    }
    return true;
}

struct run *ray_run_of(const struct ray *ray, const char *submission)
{
    for (const struct ray_run *self = ray->runs; self; self = self->next)
        if (text_equal(self->submission, submission))
            return self->run;
    return NULL;
}
