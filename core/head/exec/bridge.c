/* EXEC, JOB.EXEC, TERMINAL and FORWARD: joins a client's connection to a helper, holding back
 * whichever is faster. */
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "core/head/exec/exec.h"
#include "core/head/server/helpers.h"
#include "core/model/state/run.h"
#include "core/protocol/terminal.h"
#include "lib/clock.h"
#include "lib/json.h"
#include "lib/timer.h"

enum { MAX_PORT = 65535, MAX_CELLS = 10000, MAX_HEADER_BYTES = 1024 };

struct bridge {
    struct exec *exec;
    struct conn *conn;
    struct helper *helper;
    const struct node *node; /* while there is a helper */
    const char *use;

    /* Only for a job's terminal. */
    char *job;
    char *user;        /* NULL if it is the same visit after a broken link */
    struct buf header; /* its first line, until that is whole */
    bool is_attached;
    struct timer *silence;

    struct bridge *prev, *next;
};

static void set_attached(struct bridge *bridge, bool is_attached)
{
    struct core *core = bridge->exec->core;
    struct job *job =
        bridge->is_attached != is_attached ? state_job(&core->state, bridge->job) : NULL;
    bridge->is_attached = is_attached;
    if (job)
        entering_count_attached(core, job, is_attached ? 1 : -1);
    if (job && is_attached && bridge->user && !job_has_ended(job))
        entering_announce(core, job, bridge->user, "attached to the terminal of");
}

void bridge_close(struct bridge *bridge)
{
    bridge->exec->used_ms = clock_now_ms();
    DL_DELETE(bridge->exec->bridges, bridge);
    helper_close(bridge->helper);
    conn_close(bridge->conn);
    set_attached(bridge, false);
    timer_free(bridge->silence);
    buf_free(&bridge->header);
    free(bridge->user);
    free(bridge->job);
    free(bridge);
}

const char *bridge_use_of(const struct exec *exec, const struct node *node)
{
    for (const struct bridge *bridge = exec->bridges; bridge; bridge = bridge->next)
        if (bridge->helper && bridge->node == node)
            return bridge->use;
    return NULL;
}

static int cells(const json_t *body, const char *key)
{
    int64_t count = json_get_int(body, key, 0);
    return count > 0 && count <= MAX_CELLS ? (int)count : 0;
}

/* Takes the reference to `body`. */
static void tell_terminal(struct bridge *bridge, const char *verb, json_t *body,
                          const struct resp_field *bytes)
{
    struct buf message = {0};
    resp_write_verb(&message, verb, body, bytes ? bytes->data : NULL, bytes ? bytes->length : 0);
    helper_write(bridge->helper, message.data, message.length);
    buf_free(&message);
    json_decref(body);
}

static void on_terminal_message(struct bridge *bridge, const struct resp_message *message)
{
    timer_start(bridge->silence, TERMINAL_SILENCE_MS);
    if (resp_is(message, "input") && message->count == 3)
        tell_terminal(bridge, "input", json_object(), &message->fields[2]);
    else if (resp_is(message, "resize"))
        tell_terminal(bridge, "resize", resp_json(message, 1), NULL);
    conn_pause(bridge->conn, helper_is_full(bridge->helper));
}

static void on_message(void *data, const struct resp_message *message)
{
    struct bridge *bridge = data;
    if (!bridge->helper)
        return;
    if (bridge->job) {
        on_terminal_message(bridge, message);
    } else if (resp_is(message, "input") && message->count == 3) {
        helper_write(bridge->helper, message->fields[2].data, message->fields[2].length);
        conn_pause(bridge->conn, helper_is_full(bridge->helper));
    } else if (resp_is(message, "end")) {
        helper_end_input(bridge->helper);
    } else if (resp_is(message, "resize")) {
        json_t *size = resp_json(message, 1);
        helper_resize(bridge->helper, cells(size, "rows"), cells(size, "columns"));
        json_decref(size);
    }
}

static void on_client_closed(void *data, const char *reason)
{
    struct bridge *bridge = data;
    bridge->conn = NULL;
    bridge_close(bridge);
}

static void on_client_drained(void *data)
{
    struct bridge *bridge = data;
    if (bridge->helper)
        helper_pause(bridge->helper, false);
}

static void on_output(void *data, int stream, const char *bytes, size_t length)
{
    struct bridge *bridge = data;
    conn_send_data(bridge->conn, stream == 2 ? "stderr" : "stdout", NULL, bytes, length);
    if (conn_is_full(bridge->conn))
        helper_pause(bridge->helper, true);
}

/* The client closes: it may be slow to read the last output, as behind a pager. */
static void on_done(void *data, const struct helper_result *result)
{
    struct bridge *bridge = data;
    bridge->helper = NULL;
    set_attached(bridge, false);
    bridge->exec->used_ms = clock_now_ms();
    conn_pause(bridge->conn, false);
    if (result->error) {
        resp_write_error(conn_output(bridge->conn), result->error);
        return;
    }
    struct buf answer = {0};
    buf_printf(&answer, "{\"exit_code\":%d}", result->exit_code);
    resp_write_string(conn_output(bridge->conn), answer.data, answer.length);
    buf_free(&answer);
}

static void on_helper_drained(void *data)
{
    conn_pause(((struct bridge *)data)->conn, false);
}

static void on_started(void *data)
{
    conn_send(((struct bridge *)data)->conn, "started", NULL);
}

static const struct helper_handlers helper_handlers = {on_output, on_done, on_helper_drained,
                                                       on_started};

static void take_over(struct bridge *bridge, struct exec *exec, struct request *request)
{
    static const struct conn_handlers handlers = {on_message, on_client_closed, on_client_drained};
    bridge->exec = exec;
    bridge->conn = request_take_conn(request);
    conn_set_handlers(bridge->conn, &handlers, bridge);
    DL_APPEND(exec->bridges, bridge);
}

/* Completes `command` from the request, and runs it. */
static void run_command(struct exec *exec, struct request *request, struct node *node,
                        struct helper_command command, const char *use)
{
    const json_t *body = request->body;
    struct strv argv = {0}, env = {0};
    json_to_strv(json_object_get(body, "command"), &argv);
    json_to_strv(json_object_get(body, "env"), &env);
    if (!command.job && json_get_text(body, "by", NULL)) /* a job submitted from there is theirs */
        strv_set_env(&env, "RAYTOP_USER", request_by(body));
    char *script = json_bytes(json_object_get(body, "script"));
    command.argv = argv.count && !script ? &argv : NULL;
    command.script = script;
    command.env = &env;
    command.has_input = json_get_bool(body, "input");
    command.rows = cells(body, "rows");
    command.columns = cells(body, "columns");
    struct bridge *bridge = xcalloc(1, sizeof *bridge);
    bridge->node = node;
    bridge->use = use;
    bridge->helper = helper_run(request->core, node, &command, &helper_handlers, bridge);
    take_over(bridge, exec, request);
    strv_free(&argv);
    strv_free(&env);
    free(script);
}

void bridge_exec(void *data, struct request *request)
{
    const json_t *body = request->body;
    const char *first = json_get_text(
        body, "script", json_string_value(json_array_get(json_object_get(body, "command"), 0)));
    struct node *node = request_node(request);
    /* The host needs no agent, so it can be asked why a container does not start. */
    bool is_on_host = node && helper_is_for_host(request->core, node,
                                                 json_get_text(body, "run_env", NULL), first);
    if (!node || (!is_on_host && !exec_node(request)))
        return;
    struct helper_command command = {.login = json_get_bool(body, "login"),
                                     .like_job = json_get_bool(body, "like_job"),
                                     .with_client = !is_on_host,
                                     .is_on_host = is_on_host};
    run_command(data, request, node, command,
                first ? "a command of `raytop exec`" : "a shell of `raytop ssh`");
}

void bridge_exec_in_job(void *data, struct request *request)
{
    int64_t index;
    const struct run *run = entering_find_run(request, &index);
    if (!run)
        return;
    json_t *job = entering_describe(request->core, run, index);
    entering_announce(request->core, run->job, request_by(request->body), "entered");
    run_command(data, request, run->node,
                (struct helper_command){.run = run, .job = job, .owns_leftovers = true},
                "a command of `raytop exec --job`");
    json_decref(job);
}

static void on_terminal_output(void *data, int stream, const char *bytes, size_t length)
{
    struct bridge *bridge = data;
    if (!bridge->is_attached) {
        const char *end = memchr(bytes, '\n', length);
        size_t taken = end ? (size_t)(end + 1 - bytes) : length;
        if (bridge->header.length < MAX_HEADER_BYTES)
            buf_add(&bridge->header, bytes, taken);
        if (!end)
            return;
        json_t *started = json_loads(buf_text(&bridge->header), 0, NULL);
        json_set_text(started, "node_name", bridge->node->name);
        conn_send(bridge->conn, "started", started);
        set_attached(bridge, true);
        bytes += taken;
        length -= taken;
    }
    if (length)
        on_output(bridge, stream, bytes, length);
}

static void on_silence(void *data)
{
    bridge_close(data);
}

void bridge_terminal(void *data, struct request *request)
{
    static const struct helper_handlers handlers = {on_terminal_output, on_done, on_helper_drained,
                                                    NULL};
    int64_t index;
    const struct run *run = entering_find_run(request, &index);
    if (run && !run->job->spec.options->is_interactive)
        request_failf(request, "job %s has no terminal; `raytop exec --job %s` opens a shell in it",
                      run->job->id, run->job->id);
    if (!run || !run->job->spec.options->is_interactive)
        return;
    struct bridge *bridge = xcalloc(1, sizeof *bridge);
    bridge->node = run->node;
    bridge->use = "a job's terminal";
    bridge->job = xstrdup(run->job->id);
    if (!json_get_bool(request->body, "again"))
        bridge->user = xstrdup(request_by(request->body));
    bridge->silence = timer_new(request->core->loop, on_silence, bridge);
    timer_start(bridge->silence, TERMINAL_SILENCE_MS);
    bridge->helper = helper_connect_terminal(request->core, run, &handlers, bridge);
    tell_terminal(bridge, "attach", json_incref(request->body), NULL);
    take_over(bridge, data, request);
}

void bridge_forward(void *data, struct request *request)
{
    int64_t port = json_get_int(request->body, "port", 0);
    if (port < 1 || port > MAX_PORT) {
        request_failf(request, "FORWARD needs a port from 1 to %d", MAX_PORT);
        return;
    }
    struct node *node = exec_node(request);
    if (!node)
        return;
    struct bridge *bridge = xcalloc(1, sizeof *bridge);
    bridge->node = node;
    bridge->use = "a connection through `raytop forward`";
    bridge->helper = helper_connect(request->core, node, json_get_text(request->body, "host", NULL),
                                    (int)port, &helper_handlers, bridge);
    take_over(bridge, data, request);
}
