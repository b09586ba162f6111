#include "core/head/engine/ray/stopper.h"

#include <stdlib.h>

#include "core/head/engine/ray/scripts.h"
#include "core/head/engine/ray/submission.h"
#include "core/head/server/agents.h"
#include "core/model/state/run.h"
#include "lib/clock.h"

enum { REPEAT_MS = 2000, WITHDRAW_AFTER_MS = 1500 };

struct stopper {
    struct ray *ray;
    int64_t grace_ms;
    int64_t ray_grace_ms; /* what Ray's own stop gives the job */
    int64_t began_ms;
    int64_t asked_ms;
    int64_t script_ended_ms;
    struct http_call *call;
    struct script_run *script;
    bool has_signalled;
    bool is_timed; /* a script has been started that ends the present grace */
    bool has_swept;
};

static int64_t grace_of_run(const struct run *run)
{
    return json_get_int(run->notes, STOPPER_NOTE_GRACE,
                        ray_submission_grace_ms(run->job, run->node->machine.preemption_grace_ms));
}

struct stopper *stopper_new(struct ray *ray, const struct run *run, int64_t grace_ms)
{
    struct stopper *stopper = xcalloc(1, sizeof *stopper);
    *stopper = (struct stopper){.ray = ray,
                                .grace_ms = grace_ms,
                                .ray_grace_ms = run ? grace_of_run(run) : RAY_GRACE_MS,
                                .began_ms = clock_now_ms()};
    return stopper;
}

void stopper_hasten(struct stopper *stopper, int64_t grace_ms)
{
    if (stopper->has_swept || clock_now_ms() + grace_ms >= stopper->began_ms + stopper->grace_ms)
        return;
    script_cancel(stopper->script);
    stopper->script = NULL;
    stopper->grace_ms = grace_ms;
    stopper->began_ms = clock_now_ms();
    stopper->is_timed = false;
}

struct node *stopper_node(const struct ray *ray, const struct ray_job *row)
{
    struct node *node = ray_driver_node(ray, row);
    return node && agent_is_connected(node) ? node : NULL;
}

static void on_answer(void *data, const struct http_reply *reply)
{
    struct stopper *stopper = data;
    stopper->call = NULL;
}

static void ask_ray(struct stopper *stopper, const struct ray_job *row)
{
    if (stopper->call || clock_now_ms() - stopper->asked_ms < REPEAT_MS)
        return;
    char *path = dashboard_job_path(row->submission, "/stop");
    stopper->asked_ms = clock_now_ms();
    stopper->call = dashboard_send(
        &stopper->ray->dashboard, path,
        (struct http_request){.method = "POST", .on_done = on_answer, .data = stopper});
    free(path);
}

static void on_script_done(void *data, const struct script_result *result)
{
    struct stopper *stopper = data;
    stopper->script = NULL;
    stopper->script_ended_ms = clock_now_ms();
    if (result->error && !stopper->has_swept)
        core_event(stopper->ray->core, EVENT_WARNING, "stop_failed", NULL, NULL,
                   "a job that was cancelled has not stopped yet: %s", result->error->text);
}

static void signal_driver(struct stopper *stopper, struct node *node, const struct ray_job *row,
                          const char *first_signal, int64_t grace_ms)
{
    struct strv env = {0};
    if (*row->submission)
        strv_set_env(&env, "RAYTOP_SUBMISSION", row->submission);
    else
        strv_addf(&env, "RAYTOP_PID=%" PRId64, row->pid);
    strv_addf(&env, "RAYTOP_GRACE_TENTHS=%" PRId64, grace_ms / 100);
    strv_set_env(&env, "RAYTOP_FIRST_SIGNAL", first_signal);
    /* Each tenth of a second in the script takes somewhat longer. */
    stopper->script = script_start(stopper->ray->core, node, ray_script_kill, &env, 4 * grace_ms,
                                   on_script_done, stopper);
    strv_free(&env);
}

static void withdraw(struct stopper *stopper, const struct ray_job *row)
{
    struct node *head = state_head(&stopper->ray->core->state);
    if (!head || !agent_is_connected(head))
        return;
    struct strv env = {0};
    strv_set_env(&env, "RAYTOP_ACTION", "withdraw-job");
    strv_set_env(&env, "RAYTOP_TARGET", row->submission);
    stopper->script =
        script_start(stopper->ray->core, head, ray_script_act, &env, 0, on_script_done, stopper);
    strv_free(&env);
}

/* Ray's own stop waits for all of the driver's processes, whereas after a signal of ours Ray kills
 * the rest once the first has gone, which may be a mere shell. So Ray sends SIGTERM whenever its
 * wait is long enough, and the script only cuts that short. A second SIGTERM is never sent, since
 * it could interrupt the handler of the first. */
static void time_driver(struct stopper *stopper, struct node *node, const struct ray_job *row)
{
    bool is_ours = !stopper->has_signalled && stopper->grace_ms > stopper->ray_grace_ms;
    if (!is_ours && !stopper->has_signalled)
        ask_ray(stopper, row);
    signal_driver(stopper, node, row, is_ours ? "TERM" : "CONT", stopper->grace_ms);
    stopper->has_signalled = stopper->is_timed = true;
}

bool stopper_step(struct stopper *stopper, const struct ray_job *row)
{
    if (stopper->script)
        return false;
    struct node *node = stopper_node(stopper->ray, row);
    bool has_rested = clock_now_ms() - stopper->script_ended_ms >= REPEAT_MS;
    if (row->status > RAY_RUNNING) {
        if (stopper->has_swept || !node || !*row->submission)
            return true;
        stopper->has_swept = true;
        signal_driver(stopper, node, row, "TERM", stopper->has_signalled ? 0 : RAY_GRACE_MS);
    } else if (!*row->submission) {
        if (node && has_rested)
            signal_driver(stopper, node, row, "TERM", stopper->grace_ms);
    } else if (row->status == RAY_PENDING) {
        ask_ray(stopper, row);
        if (has_rested && clock_now_ms() - stopper->began_ms >= WITHDRAW_AFTER_MS)
            withdraw(stopper, row);
    } else if (node && !stopper->is_timed &&
               (stopper->has_signalled || stopper->grace_ms != stopper->ray_grace_ms)) {
        time_driver(stopper, node, row);
    } else {
        ask_ray(stopper, row);
    }
    return false;
}

void stopper_free(struct stopper *stopper)
{
    if (!stopper)
        return;
    http_cancel(stopper->call);
    script_cancel(stopper->script);
    free(stopper);
}
