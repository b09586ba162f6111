/* Units, as the core has them: the message that starts one, its output and its end. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <utlist.h>

#include "core/head/engine/embedded/runners_private.h"
#include "core/head/gpus/gpus.h"
#include "core/head/logs/logs.h"
#include "core/head/measure/measure.h"
#include "core/head/queue/queue.h"
#include "core/head/server/agents.h"
#include "lib/clock.h"
#include "lib/json.h"
#include "lib/text.h"

struct core *unit_core(const struct unit *unit)
{
    return unit->runner->set->runners->core;
}

const char *unit_id(const struct unit *unit)
{
    return unit->id;
}

bool unit_has_ended_unstopped(const struct unit *unit)
{
    return unit->has_ended_unstopped;
}

struct unit *unit_find(const struct runner *runner, const char *id)
{
    struct unit *unit;
    DL_FOREACH (runner->units, unit)
        if (text_equal(unit->id, id))
            break;
    return unit;
}

void unit_set_held(struct unit *unit, const struct resources *held)
{
    unit->held_cpus = held ? resource_value("CPU", resources_get(held, "CPU")) : 0;
    unit->held_gpus = held ? resource_value("GPU", resources_get(held, "GPU")) : 0;
}

bool unit_find_owner(const struct unit *unit, int64_t element, struct engine_owner *owner)
{
    struct job *job = unit->runner->set->job;
    struct run *run = unit->is_run ? queue_find_run(unit_core(unit)->queue, unit->id) : NULL;
    bool has_element =
        run && job->spec.options->array.count && element >= 0 && element < unit->count;
    *owner = (struct engine_owner){.job = job,
                                   .run = run,
                                   .is_task = !unit->is_run,
                                   .element = has_element ? unit->first + element : -1,
                                   .task_cpus = unit->held_cpus,
                                   .task_gpus = unit->held_gpus,
                                   .devices = unit->gpus};
    return job && !unit->is_released && (run || !unit->is_run);
}

/* What the runner need not send again. The start of a line that is held back is not safe yet. */
static json_t *offsets(const struct unit *unit)
{
    return json_pack("[II]", (json_int_t)log_source_stored_bytes(unit->log),
                     (json_int_t)unit->have[UNIT_CAPTURED]);
}

void unit_send_start(struct unit *unit)
{
    const struct runner *runner = unit->runner;
    if (!runner->conn || unit->is_released || unit->preparation.folder)
        return;
    unit->have[UNIT_LOG] = log_source_rewind(unit->log);
    unit->is_stalled = false;
    json_set(unit->start_message, "offsets", offsets(unit));
    if (!unit->sent_ms)
        unit->sent_ms = clock_now_ms();
    /* The journal is not synced, so after a restart its absence proves nothing. */
    json_set_bool(unit->start_message, "rebooted", unit->sent_ms < agent_rebooted_ms(runner->node));
    conn_send(runner->conn, "unit", json_incref(unit->start_message));
}

static json_t *make_start_message(struct runners *runners, const struct job *job,
                                  const struct unit_spec *spec)
{
    char id[48], gpus[20];
    if (!spec->id)
        snprintf(id, sizeof id, "u%" PRIu64 ".%" PRIu64, runners->core->epoch,
                 ++runners->last_unit_number);
    snprintf(gpus, sizeof gpus, "%" PRIx64, spec->gpus);
    json_t *start_message = json_pack(
        "{sssosssIsosbsb}", "id", spec->id ? spec->id : id, "argv", json_from_strv(spec->argv),
        "gpus", gpus, "memory", (json_int_t)spec->memory, "program_tree",
        json_text(spec->program_tree), "captures_output", spec->captures_output, "checks_folder",
        spec->run && job->spec.options->snapshot && !job->spec.options->array.count);
    if (spec->has_terminal)
        json_set_bool(start_message, "terminal", true);
    if (spec->env)
        json_set(start_message, "env", json_from_strv(spec->env));
    if (spec->count)
        json_set(
            start_message, "array",
            json_pack("{sIsIsI}", "first", (json_int_t)job_array_index(job, spec->first), "step",
                      (json_int_t)indices_range_at(&job->spec.options->array, spec->first)->step,
                      "count", (json_int_t)spec->count));
    return start_message;
}

/* After a failure it starts all the same, as it would on a node with no earlier results. */
static void on_prepared(void *data, const struct error *error)
{
    struct unit *unit = data;
    struct runner *runner = unit->runner;
    if (error)
        core_event(unit_core(unit), EVENT_WARNING, "results_not_restored", runner->node,
                   runner->set->job,
                   "tasks on %s start without the results of earlier attempts: %s",
                   runner->node->name, error->text);
    unit_send_start(unit);
}

/* A task finds what earlier attempts left, as the job's own command does. */
static void enter_folder(struct unit *unit, struct job *job, struct node *node)
{
    int attempt = job->spec.options->array.count ? 1 : job->attempt;
    unit->is_in_folder = true;
    results_enter(unit_core(unit)->results, job, node);
    if (results_need_preparing(job, node, attempt))
        results_prepare(job, node, attempt, &unit->preparation, on_prepared, unit);
}

static void leave_folder(struct unit *unit)
{
    const struct runner *runner = unit->runner;
    results_cancel_wait(&unit->preparation);
    if (unit->is_in_folder && runner->set->job)
        results_leave(runner->set->job, runner->node, true);
    unit->is_in_folder = false;
}

struct unit *unit_start(struct runners *runners, struct job *job, struct node *node,
                        const struct unit_spec *spec, const struct unit_handlers *handlers,
                        void *data)
{
    struct unit *unit = xmalloc(sizeof *unit);
    *unit = (struct unit){.runner = runner_for(runners, job, node),
                          .start_message = make_start_message(runners, job, spec),
                          .gpus = spec->gpus,
                          .is_run = spec->run != NULL,
                          .first = spec->first,
                          .count = spec->count ? spec->count : 1,
                          .sent_ms = spec->sent_ms,
                          .handlers = handlers,
                          .data = data};
    json_t *offer = gpus_offer(runners->core, node, job, spec->run, spec->gpus);
    if (offer)
        json_set(unit->start_message, "gpu_offer", offer);
    unit->id = json_get_text(unit->start_message, "id", "");
    unit->log = log_source_open(runners->core->logs, job, unit->id);
    unit->part = spec->log_part;
    DL_APPEND(unit->runner->units, unit);
    if (!spec->run)
        enter_folder(unit, job, node);
    unit_send_start(unit);
    if (!unit->runner->conn && !unit->runner->start_requests)
        runner_request_start(unit->runner);
    return unit;
}

void unit_stop(struct unit *unit, int64_t grace_ms)
{
    if (grace_ms >= json_get_int(unit->start_message, "stop_grace_ms", INT64_MAX))
        return;
    json_set_int(unit->start_message, "stop_grace_ms", grace_ms);
    crowding_hasten(unit->runner);
    if (unit->preparation.folder) {
        results_cancel_wait(&unit->preparation);
        unit_send_start(unit);
    } else if (unit->runner->conn)
        conn_send(unit->runner->conn, "stop",
                  json_pack("{sssI}", "id", unit->id, "grace_ms", (json_int_t)grace_ms));
}

void unit_enter(struct unit *unit, const char *helper)
{
    if (unit->runner->conn)
        conn_send(unit->runner->conn, "enter",
                  json_pack("{ssss}", "id", unit->id, "helper", helper));
}

void unit_free(struct unit *unit)
{
    crowding_forget_unit(unit);
    leave_folder(unit);
    core_cancel_wait(unit_core(unit), &unit->forgetting);
    DL_DELETE(unit->runner->units, unit);
    log_source_close(unit->log);
    json_decref(unit->ending);
    json_decref(unit->start_message);
    free(unit);
}

static void forget(void *data)
{
    struct unit *unit = data;
    struct runner *runner = unit->runner;
    if (!unit->is_run)
        measure_end_worker(unit_core(unit), runner->node, runner->set->job, unit->id);
    if (runner->conn)
        conn_send(runner->conn, "drop", json_pack("{ss}", "id", unit->id));
    unit_free(unit);
    runner_dismiss_if_done(runner);
}

static void forget_when_durable(struct unit *unit)
{
    core_when_durable(unit_core(unit), &unit->forgetting, forget, unit);
}

void unit_release(struct unit *unit)
{
    if (unit->is_released)
        return;
    unit->is_released = true;
    leave_folder(unit);
    forget_when_durable(unit);
}

static void end(struct unit *unit, const struct run_outcome *outcome)
{
    unit->is_released = true;
    leave_folder(unit);
    unit->handlers->on_ended(unit->data, outcome);
    if (unit->is_released)
        forget_when_durable(unit);
}

void unit_keep(struct unit *unit)
{
    unit->is_released = false;
}

static void stall(struct unit *unit)
{
    unit->is_stalled = true;
    runner_retry_soon(unit->runner);
}

static void warn_of_log(struct unit *unit, const struct error *error)
{
    struct runner *runner = unit->runner;
    char *text =
        xasprintf("the output of job %s waits on %s: %s; " LOG_WAITS_ADVICE,
                  json_get_text(runner->set->welcome, "job", ""), runner->node->name, error->text);
    runner_warn(runner, "output_waits", text);
}

/* A runner of release 0.1.0 does not say which element of a range wrote what. */
static int32_t part_of(const struct unit *unit, const json_t *body)
{
    int64_t element = unit->count > 1 ? json_get_int(body, "element", -1) : 0;
    return element >= 0 && element < unit->count ? unit->part + (int32_t)element : LOG_PART_UNKNOWN;
}

static int write_log(struct unit *unit, const json_t *body, struct log_output *output)
{
    struct error error;
    int64_t time_ms = json_get_int(body, "time_ms", 0);
    int64_t before = log_source_stored_bytes(unit->log);
    output->part = part_of(unit, body);
    output->time_ms = time_ms > 0 && time_ms < INT64_MAX / 2 ? time_ms : clock_now_ms();
    if (log_source_append(unit->log, output, &error) < 0) {
        warn_of_log(unit, &error);
        return -1;
    }
    if (log_source_stored_bytes(unit->log) > before)
        runner_warn(unit->runner, NULL, NULL);
    return 0;
}

void unit_take_output(struct unit *unit, const json_t *body, const struct resp_field *bytes)
{
    int stream = json_get_int(body, "stream", UNIT_LOG) == UNIT_LOG ? UNIT_LOG : UNIT_CAPTURED;
    int64_t trimmed = json_get_int(body, "trimmed", 0);
    struct log_output output = {.offset = json_get_int(body, "offset", 0),
                                .bytes = trimmed ? NULL : bytes->data,
                                .length = trimmed ? trimmed : (int64_t)bytes->length};
    /* What comes too early was sent before the runner was last told where to go on from. */
    if (unit->is_stalled || output.offset < 0 || output.offset > unit->have[stream] ||
        output.length > INT64_MAX / 2 - output.offset)
        return;
    int64_t known = unit->have[stream] - output.offset;
    if (known >= output.length)
        return;
    if (stream == UNIT_LOG && write_log(unit, body, &output) < 0) {
        stall(unit);
        return;
    }
    unit->have[stream] = output.offset + output.length;
    if (json_get_bool(body, "acknowledge"))
        conn_send(unit->runner->conn, "have",
                  json_pack("{ssso}", "id", unit->id, "offsets", offsets(unit)));
    if (stream == UNIT_CAPTURED && !trimmed && unit->handlers->on_output)
        unit->handlers->on_output(unit->data, bytes->data + known, bytes->length - (size_t)known);
}

static bool has_all_output(const struct unit *unit, const json_t *sizes)
{
    for (size_t i = 0; i < UNIT_STREAMS; i++)
        if (unit->have[i] < json_integer_value(json_array_get(sizes, i)))
            return false;
    return true;
}

static int64_t instant_of(const json_t *body, const char *key)
{
    int64_t ago_ms = json_get_int(body, key, -1);
    return ago_ms < 0 ? 0 : clock_now_ms() - ago_ms;
}

/* Fills in how far it came. The caller frees the failures, whose texts are the body's. */
static struct run_failure *read_outcome(const struct unit *unit, const json_t *body,
                                        struct run_outcome *outcome)
{
    const json_t *rows = json_object_get(body, "failures");
    struct run_failure *failures = xcalloc(json_array_size(rows) + 1, sizeof *failures);
    outcome->failures = failures;
    outcome->began_ms = instant_of(body, "began_ago_ms");
    outcome->ended_ms = instant_of(body, "ended_ago_ms");
    outcome->finished = json_get_int(body, "finished", 0);
    if (outcome->finished < 0 || outcome->finished > unit->count)
        outcome->finished = unit->count;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        int64_t element = json_get_int(row, "element", -1);
        if (element >= 0 && element < outcome->finished)
            failures[outcome->failure_count++] = (struct run_failure){
                unit->first + element, json_get_text(row, "code", "exit"),
                (int)json_get_int(row, "exit_code", -1), json_get_text(row, "text", "failed")};
    }
    return failures;
}

void unit_take_cut(struct unit *unit, const json_t *body)
{
    struct run_outcome outcome = {0};
    struct run_failure *failures = read_outcome(unit, body, &outcome);
    if (unit->handlers->on_cut)
        unit->handlers->on_cut(unit->data, &outcome);
    free(failures);
}

static void take_outcome(struct unit *unit, const json_t *body)
{
    const char *hindrance = json_get_text(body, "hindrance", NULL);
    struct run_outcome outcome = {.was_hindered = hindrance != NULL,
                                  .wrote_nothing = json_get_bool(body, "wrote_nothing")};
    struct run_failure *failures = read_outcome(unit, body, &outcome);
    if (hindrance)
        agent_hinder(unit_core(unit), unit->runner->node, hindrance);
    struct engine_owner owner;
    if (unit_find_owner(unit, 0, &owner))
        measure_take_last(unit_core(unit), unit->runner->node, &owner, unit->id,
                          json_object_get(body, "use"));
    unit->has_ended_unstopped = json_get_bool(body, "unstopped");
    end(unit, &outcome);
    free(failures);
}

static void on_log_durable(void *data)
{
    struct unit *unit = data;
    json_t *ending = unit->ending;
    unit->ending = NULL;
    if (!unit->is_released)
        take_outcome(unit, ending);
    json_decref(ending);
}

/* Says so if the user has chosen not to wait for output that the head has no room for. */
static bool gives_up_output(const struct unit *unit)
{
    const struct runner *runner = unit->runner;
    const struct job *job = runner->set->job;
    if (!runner->is_warned_of || !job || !logs_may_give_up(job))
        return false;
    core_event(unit_core(unit), EVENT_WARNING, "log_incomplete", runner->node, job,
               "the log of job %s lacks its end, since the head had no room for it and the job was "
               "cancelled with no grace",
               job->id);
    return true;
}

/* The runner deletes its copy of the output once the end is stored, so the log is synced first. */
void unit_take_end(struct unit *unit, const json_t *body)
{
    if (unit->ending)
        return;
    struct error error;
    bool is_whole = has_all_output(unit, json_object_get(body, "sizes"));
    if (is_whole && log_source_finish(unit->log, &error) < 0) {
        warn_of_log(unit, &error);
        is_whole = false;
    }
    if (!is_whole && !gives_up_output(unit))
        stall(unit);
    else if (log_source_sync(unit->log, on_log_durable, unit))
        unit->ending = json_deep_copy(body);
    else
        take_outcome(unit, body);
}

void unit_lose(struct unit *unit, const char *text)
{
    struct run_failure *failures = xcalloc((size_t)unit->count, sizeof *failures);
    for (int64_t i = 0; i < unit->count; i++)
        failures[i] = (struct run_failure){unit->first + i, "node_lost", -1, text};
    end(unit, &(struct run_outcome){.finished = unit->count,
                                    .failures = failures,
                                    .failure_count = (size_t)unit->count});
    free(failures);
}
