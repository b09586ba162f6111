/* Tasks that are commands, for `task run` and `task wait`. A command's standard output is its
 * value. Its job keeps that, so any process of the job can wait for it, and more than once. */
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "core/head/engine/embedded/drivers_private.h"
#include "lib/json.h"

/* Output that has been printed is forgotten past this, the oldest first. */
enum { MAX_PRINTED_BYTES = 64 << 20 };

struct command_wait {
    struct waiter waiter;
    struct drivers *drivers;
    struct request *request;
    struct wait *wait;
    struct command_wait *prev, *next;
};

void command_read(const struct task *task, struct strv *argv, struct strv *env)
{
    struct bytes payload = task_payload(task);
    json_t *command = json_loadb(payload.data, payload.length, 0, NULL);
    json_to_strv(json_array_get(command, 0), argv);
    json_to_strv(json_array_get(command, 1), env);
    strv_set_env(env, "RAYTOP_TASK_ID", task_label(task->id).text);
    json_decref(command);
}

static struct task_spec *make_task_spec(const struct job_spec *job_spec)
{
    struct buf name = {0};
    const char *program = job_spec->command.items[0], *slash = strrchr(program, '/');
    text_clean(&name, job_spec->name ? job_spec->name : slash ? slash + 1 : program);
    buf_truncate(&name, PACKET_MAX_NAME);
    struct task_spec *spec = task_spec_new(buf_text(&name), NULL);
    buf_free(&name);
    spec->resources = resources_copy(job_spec->resources);
    if (!resources_has(&spec->resources, "CPU"))
        resources_set(&spec->resources, "CPU", RESOURCE_UNIT);
    spec->retries = job_spec->options->retries;
    spec->retries_failures = true;
    return spec;
}

static uint64_t submit(struct drivers *drivers, struct caller *parent,
                       const struct job_spec *job_spec)
{
    struct worker_pool *pool = worker_pool_of(drivers, parent->scope);
    struct buf payload = {0};
    json_t *command = json_pack("[oo]", json_from_strv(&job_spec->command),
                                json_from_strv(&job_spec->options->env));
    json_write(&payload, command);
    if (!pool->last_command)
        pool->last_command = drivers_count(drivers, &drivers->submitters) << GRAPH_ID_BITS;
    struct submission submission = {.id = ++pool->last_command,
                                    .spec = make_task_spec(job_spec),
                                    .payload = {payload.data, payload.length},
                                    .holder = &parent->scope->default_caller};
    task_submit(parent, &submission);
    task_spec_release(submission.spec);
    json_decref(command);
    buf_free(&payload);
    return submission.id;
}

static int read_spec(struct job_spec *job_spec, const json_t *body, struct error *error)
{
    if (job_spec_from_json(job_spec, body, error) < 0)
        return -1;
    if (!job_spec->command.count || !*job_spec->command.items[0])
        return error_usage(error, "the task has no command");
    return 0;
}

static void serve_run(void *data, struct request *request)
{
    struct drivers *drivers = data;
    struct job_spec job_spec = {0};
    struct job_context context;
    struct error error;
    drivers_enter(drivers);
    struct scope *scope = job_context_read(drivers, request->body, &context, &error);
    if (!scope || read_spec(&job_spec, request->body, &error) < 0 ||
        drivers_check_room(scope, 0, &error) < 0) {
        request_fail(request, &error);
    } else {
        uint64_t id = submit(drivers, job_context_caller(drivers, &context, scope), &job_spec);
        request_reply(request, json_pack("{ss}", "id", task_label(id).text));
    }
    job_spec_free(&job_spec);
}

static struct value *find_output(struct scope *scope, const char *id, struct error *error)
{
    struct value *value = id ? value_find(scope->graph, task_parse_label(id)) : NULL;
    if (value && value->holder == &scope->default_caller)
        return value;
    error_format(error, ERROR_FAILED,
                 "%s has no task '%s'. An id is what `raytop task run` printed; tasks are lost if "
                 "the core restarts, and output that was printed is kept only up to 64 MiB",
                 scope->name, id ? id : "");
    return NULL;
}

static void forget_wait(struct command_wait *waiting)
{
    DL_DELETE(waiting->drivers->command_waits, waiting);
    free(waiting);
}

static void on_wake(struct waiter *waiter, const char *trouble)
{
    struct command_wait *waiting = CONTAINER_OF(waiter, struct command_wait, waiter);
    if (trouble)
        request_failf(waiting->request, "%s", trouble);
    else
        request_reply(waiting->request, NULL);
    forget_wait(waiting);
}

static void on_abandoned(void *data)
{
    struct command_wait *waiting = data;
    drivers_enter(waiting->drivers);
    wait_cancel(waiting->wait);
    forget_wait(waiting);
}

void commands_close(struct drivers *drivers)
{
    struct command_wait *waiting, *next;
    DL_FOREACH_SAFE (drivers->command_waits, waiting, next) {
        struct request *request = waiting->request;
        on_abandoned(waiting);
        request_failf(request, "the core is stopping, and the tasks are lost");
    }
}

static void begin_wait(struct drivers *drivers, struct request *request, struct scope *scope,
                       struct wait_request *what)
{
    struct command_wait *waiting = xmalloc(sizeof *waiting);
    *waiting = (struct command_wait){.waiter = {on_wake}, .drivers = drivers, .request = request};
    what->data = &waiting->waiter;
    DL_APPEND(drivers->command_waits, waiting);
    waiting->wait = wait_begin(&scope->default_caller, what);
    if (waiting->wait)
        request_defer(request, on_abandoned, NULL, waiting);
    else
        on_wake(&waiting->waiter, NULL);
}

static void serve_wait(void *data, struct request *request)
{
    struct drivers *drivers = data;
    const json_t *ids = json_object_get(request->body, "tasks");
    size_t count = json_array_size(ids), found = 0;
    struct value **values = xcalloc(count + 1, sizeof(struct value *));
    struct job_context context;
    struct error error;
    drivers_enter(drivers);
    struct scope *scope = job_context_read(drivers, request->body, &context, &error);
    while (
        scope && found < count &&
        (values[found] = find_output(scope, json_string_value(json_array_get(ids, found)), &error)))
        found++;
    if (scope && found == count)
        begin_wait(drivers, request, scope,
                   &(struct wait_request){.grant = job_context_grant(drivers, &context),
                                          .values = values,
                                          .count = count,
                                          .needed = count});
    else
        request_fail(request, &error);
    free(values);
}

static int64_t weight_of(const struct value *value)
{
    return PACKET_TASK_BYTES + (int64_t)value->length;
}

/* Those that were printed are kept at the front of the list, in the order of their printing. */
static void note_printed(struct worker_pool *pool, struct value *value)
{
    struct caller *default_caller = &pool->scope->default_caller;
    if (value->is_delivered)
        return;
    value->is_delivered = true;
    value_move_after(value, pool->last_printed);
    pool->last_printed = value;
    pool->printed_bytes += weight_of(value);
    while (pool->printed_bytes > MAX_PRINTED_BYTES && default_caller->values != value) {
        pool->printed_bytes -= weight_of(default_caller->values);
        value_release(default_caller->values);
    }
}

static void serve_output(void *data, struct request *request)
{
    struct drivers *drivers = data;
    struct job_context context;
    struct error error;
    struct scope *scope = job_context_read(drivers, request->body, &context, &error);
    const char *id = json_get_text(request->body, "task", NULL);
    struct value *value = scope ? find_output(scope, id, &error) : NULL;
    if (!value) {
        request_fail(request, &error);
        return;
    }
    if (value->outcome == OUTCOME_PENDING) {
        request_failf(request, "task %s has not ended", id);
        return;
    }
    const char *failure = value->outcome == OUTCOME_OK ? NULL : value->data;
    size_t skipped = failure ? strlen(failure) + 1 : 0;
    if (value->length > skipped)
        conn_send_data(request_conn(request), "data", NULL, value->data + skipped,
                       value->length - skipped);
    request_reply(
        request, json_pack("{siso}", "exit_code", value->exit_code, "failure", json_text(failure)));
    note_printed(worker_pool_of(drivers, scope), value);
}

const struct verb command_verbs[] = {
    {"TASK.RUN", serve_run, false},
    {"TASK.WAIT", serve_wait, false},
    {"TASK.OUTPUT", serve_output, false},
    {0},
};
