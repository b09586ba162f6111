/* Drivers and workers arrive and leave. A driver outside any job becomes a job of its own. */
#include <stdlib.h>
#include <string.h>

#include "core/head/engine/embedded/drivers_private.h"
#include "core/head/queue/queue.h"
#include "core/head/server/transfers.h"
#include "lib/clock.h"
#include "lib/json.h"

static void hold_program(struct core *core, const struct job *job, const char *tree, bool holds)
{
    char *key = xasprintf("program/%s/%s", job->id, tree);
    transfers_hold(core, key, holds ? tree : NULL);
    free(key);
}

void attach_drop_programs(void *data, struct job *job)
{
    const struct drivers *drivers = data;
    const char *tree;
    json_t *value;
    json_object_foreach (json_object_get(job->notes, "programs"), tree, value)
        hold_program(drivers->core, job, tree, false);
}

static void keep_program(struct session *session, struct job *job, const json_t *program)
{
    struct core *core = session->drivers->core;
    const char *tree = json_get_text(program, "tree", "");
    session->program = json_dumps(program, JSON_COMPACT);
    if (!job || json_object_get(json_object_get(job->notes, "programs"), tree))
        return;
    json_set_bool(json_child(job_notes(job), "programs"), tree, true);
    state_save(&core->state, &job->entity);
    hold_program(core, job, tree, true);
}

static struct job *add_job(struct core *core, const json_t *body, struct error *error)
{
    struct job_spec spec = {0};
    if (core_check_store(core, error) < 0 || job_spec_from_json(&spec, body, error) < 0 ||
        (spec.options->snapshot && transfers_check_tree(core, spec.options->snapshot, error) < 0)) {
        job_spec_free(&spec);
        return NULL;
    }
    struct job *job = job_new(JOB_DRIVER, &spec, clock_now_ms());
    job->state = JOB_RUNNING;
    job->started_ms = job->submitted_ms;
    job->attempt = 1;
    queue_add_job(core->queue, job);
    core_event(core, EVENT_INFO, "job_started", NULL, job, "%s attached as a driver",
               queue_job_title(job));
    return job;
}

static int check_arrival(struct core *core, const json_t *program, struct error *error)
{
    const struct node *head = state_head(&core->state);
    if (!core->engine_is_chosen || !head || !head->ready_ms)
        return error_unreachable(error, "cluster '%s' is still starting", core->name);
    if (!program)
        return 0;
    if (!json_is_string(json_array_get(json_object_get(program, "argv"), 0)))
        return error_usage(error, "a program needs an argv");
    return transfers_check_tree(core, json_get_text(program, "tree", ""), error);
}

static void serve_driver(void *data, struct request *request)
{
    struct drivers *drivers = data;
    struct core *core = drivers->core;
    json_t *program = json_incref(json_object_get(request->body, "program"));
    struct job_context context = {0};
    struct scope *scope = NULL;
    struct job *job = NULL;
    struct error error;
    drivers_enter(drivers);
    if (check_arrival(core, program, &error) == 0) {
        if (json_object_get(request->body, "job"))
            scope = job_context_read(drivers, request->body, &context, &error);
        else if ((job = add_job(core, request->body, &error)))
            scope = scope_of(drivers->graph, job->owner, job->id);
    }
    if (scope) {
        struct session *session = session_accept(
            drivers, request, drivers_count(drivers, &drivers->submitters), scope->job);
        session->context = context;
        session->caller = caller_new(scope, !job_context_grant(drivers, &context));
        session->job = job;
        if (job)
            job_progress(job)->engine = session;
        if (program)
            keep_program(session, state_job(&core->state, scope->job), program);
    } else {
        request_fail(request, &error);
    }
    json_decref(program);
}

static void serve_worker(void *data, struct request *request)
{
    struct drivers *drivers = data;
    struct worker *worker =
        worker_find(drivers, (uint64_t)json_get_int(request->body, "worker", 0));
    if (!worker || !worker->program || worker->has_attached || worker->is_leaving) {
        request_failf(request, "this worker is no longer wanted");
        return;
    }
    worker->has_attached = true;
    worker->session = session_accept(drivers, request, worker->number, worker->pool->scope->job);
    worker->session->worker = worker;
    dispatch_assignment(worker);
}

const struct verb attach_verbs[] = {
    {"DRIVER", serve_driver, false},
    {"WORKER", serve_worker, false},
    {0},
};

static void end_job(struct core *core, struct job *job, int exit_code, const char *reason)
{
    struct why why = {0};
    enum job_state state = exit_code ? JOB_FAILED : JOB_SUCCEEDED;
    if (job->progress->cancel.by) {
        state = JOB_CANCELLED;
        why_set(&why, "cancelled", "cancelled by %s", job->progress->cancel.by);
    } else if (reason) {
        why_set(&why, "signal", "its driver is gone (%s)", reason);
    } else {
        why_set(&why, "exit", "exited with status %d", exit_code);
    }
    queue_end_job(core->queue, job, state, exit_code, &why);
    why_clear(&why);
}

static void finish_leaving(void *data)
{
    struct session *session = data;
    struct drivers *drivers = session->drivers;
    drivers_enter(drivers);
    if (session->job)
        end_job(drivers->core, session->job, session->has_detached ? session->exit_code : -1,
                session->has_detached ? NULL : session->farewell);
    if (session->has_detached)
        session_answer(session, json_object());
    session_free(session);
}

void attach_leave(struct session *session, const char *reason)
{
    if (session->farewell)
        return;
    struct worker_pool *pool = worker_pool_of(session->drivers, session->caller->scope);
    session->farewell = xstrdup(reason);
    waits_cancel(session);
    if (!session->has_detached)
        session_hang_up(session, reason);
    while (session->caller->values)
        value_release(session->caller->values);
    caller_cancel(session->caller, "its driver ended");
    if (session->job)
        scope_cancel(pool->scope, "its driver ended");
    if (session->job || session->program)
        worker_pool_retire_idle(pool, session->job ? NULL : session->program);
    ending_begin(&session->ending, pool, finish_leaving, session);
}

int drivers_job_stop(struct engine *engine, struct job *job, int64_t grace_ms, struct error *error)
{
    struct drivers *drivers = drivers_of(engine);
    struct session *session = job->progress->engine;
    if (!session)
        return error_set(error, "job %s has no driver, and is about to end", job->id);
    char *reason = xasprintf("job %s was cancelled by %s", job->id, job->progress->cancel.by);
    drivers_enter(drivers);
    worker_pool_of(drivers, session->caller->scope)->grace_ms = grace_ms;
    attach_leave(session, reason);
    free(reason);
    return 0;
}

void attach_end_orphans(struct drivers *drivers)
{
    for (struct job *job = drivers->core->state.jobs; job; job = job->next)
        if (job->kind == JOB_DRIVER && !job_has_ended(job) && !job->progress->engine)
            end_job(drivers->core, job, -1, "the core restarted, and its tasks were lost");
}
