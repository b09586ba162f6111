/* `exec` and `ssh`. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/protocol/node_name.h"
#include "lib/text.h"
#include "tui/batch/node_call.h"
#include "tui/batch/session.h"
#include "tui/command/print.h"

enum { LINE_MAX_BYTES = 64 << 10 };

static void print_line(const struct node_call *call, int fd)
{
    struct buf *line = (struct buf *)call->data + fd - 1;
    FILE *out = fd == STDOUT_FILENO ? stdout : stderr;
    fprintf(out, "%s: ", call->node);
    fwrite(buf_text(line), 1, line->length, out);
    fputc('\n', out);
    buf_truncate(line, 0);
}

static void label_lines(struct node_call *call, int fd, const char *bytes, size_t length)
{
    struct buf *line = (struct buf *)call->data + fd - 1;
    for (const char *end = bytes + length; bytes < end;) {
        const char *stop = memchr(bytes, '\n', (size_t)(end - bytes));
        buf_add(line, bytes, (size_t)((stop ? stop : end) - bytes));
        if (stop || line->length >= LINE_MAX_BYTES)
            print_line(call, fd);
        bytes = stop ? stop + 1 : end;
    }
    fflush(stdout);
}

static int conclude(struct node_call *call)
{
    struct buf *lines = call->data;
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
        if (lines[fd - 1].length)
            print_line(call, fd);
        buf_free(&lines[fd - 1]);
    }
    free(lines);
    if (call->status < 0)
        print_note("%s: %s", call->node, call->error.text);
    else if (call->status)
        print_note("%s: exit status %d", call->node, call->status);
    return call->status < 0 ? (int)call->error.kind : call->status;
}

static int run_on_all(struct invocation *invocation, const json_t *nodes, json_t *body)
{
    size_t count = json_array_size(nodes);
    struct node_call *calls = xcalloc(count, sizeof *calls);
    for (size_t i = 0; i < count; i++) {
        calls[i].node = row_own_name(json_array_get(nodes, i));
        calls[i].on_output = label_lines;
        calls[i].data = xcalloc(2, sizeof(struct buf));
        node_call_start(&calls[i], &invocation->target, "EXEC", json_incref(body));
    }
    json_decref(body);
    node_call_await(calls, count, CLIENT_FOREVER);
    int first_failure = 0;
    for (size_t i = 0; i < count; i++) {
        int status = conclude(&calls[i]);
        first_failure = first_failure ? first_failure : status;
    }
    free(calls);
    return first_failure;
}

static int check_exec(const struct invocation *invocation, struct error *error)
{
    const struct strv *args = &invocation->args;
    if (option_given(invocation, "tty") && option_given(invocation, "all"))
        return error_usage(error, "--tty is for one node, not for --all");
    if (option_given(invocation, "port-forward") && option_given(invocation, "all"))
        return error_usage(error, "--port-forward is for one node, not for --all");
    if (args->count > 1 && strchr(args->items[0], ' ') && args->items[1][0] == '-')
        return error_usage(error, "%s comes after a shell line; put raytop's options before it",
                           args->items[1]);
    return option_choice(invocation, "run-env", (const char *[]){"auto", "host", "docker", NULL},
                         error);
}

static json_t *describe_command(const struct invocation *invocation)
{
    const struct strv *args = &invocation->args;
    json_t *body =
        json_pack("{sbss*}", "login", true, "run_env", option_text(invocation, "run-env"));
    if (session_multiplexer(invocation)) {
        char *line = args->count == 1 ? xstrdup(args->items[0]) : text_command_line(args);
        char *script = session_detach(invocation, line);
        json_set_text(body, "script", script);
        free(script);
        free(line);
    } else if (args->count == 1) {
        json_set_text(body, "script", args->items[0]);
    } else {
        json_set(body, "command", json_from_strv(args));
    }
    return body;
}

static int run_in_job(struct invocation *invocation, struct error *error)
{
    static const char *const others[] = {"node",   "all",   "run-env", "tmux",
                                         "screen", "start", "stop",    "port-forward"};
    for (size_t i = 0; i < ARRAY_COUNT(others); i++)
        if (option_given(invocation, others[i]))
            return error_usage(error, "--%s is for a node, and cannot go with --job", others[i]);
    if (check_exec(invocation, error) < 0 || !invocation_client(invocation, error))
        return -1;
    json_t *body = describe_command(invocation);
    json_set_text(body, "job", option_text(invocation, "job"));
    bool is_terminal =
        option_given(invocation, "tty") || (!invocation->args.count && isatty(STDIN_FILENO));
    return node_call_run(&invocation->target, NULL, body, is_terminal, error);
}

static int run_exec(struct invocation *invocation, struct error *error)
{
    if (option_given(invocation, "job"))
        return run_in_job(invocation, error);
    const char *node = option_given(invocation, "node") ? option_text(invocation, "node") : "head";
    int status = check_exec(invocation, error) < 0 ? -1 : session_begin(invocation, node, error);
    if (status != 0)
        return status;
    json_t *nodes = node_call_choose(invocation, error);
    if (!nodes || session_stop_when_idle(invocation, error) < 0) {
        json_decref(nodes);
        return -1;
    }
    invocation->has_woken = false;
    json_t *body = describe_command(invocation);
    status = option_given(invocation, "all")
                 ? run_on_all(invocation, nodes, body)
                 : node_call_run(&invocation->target, node, body, option_given(invocation, "tty"),
                                 error);
    if (status == 0 && session_multiplexer(invocation))
        session_say_detached(invocation);
    json_decref(nodes);
    return status;
}

static int run_ssh(struct invocation *invocation, struct error *error)
{
    if (!invocation_client(invocation, error))
        return -1;
    const char *node = invocation->args.count ? invocation->args.items[0] : "head";
    return node_call_run(&invocation->target, node, json_object(), isatty(STDIN_FILENO), error);
}

static const struct option_spec ray_options[] = {
    {"run-env", 0, "WHERE", "with a container: docker, host, or auto", false},
    {"tmux", 0, NULL, "run it in a new tmux session there, and return", false},
    {"screen", 0, NULL, "the same with screen", false},
    {"start", 0, NULL, "first launch the cluster, if it is not running", false},
    STOP_OPTION,
    PORT_FORWARD_OPTION,
    NO_CACHE_OPTION,
    NO_USAGE_STATS_OPTION,
    {0},
};

const struct command command_exec = {
    .name = "exec",
    .arguments = "-- COMMAND...",
    .summary = "Run a command on a node now, outside the queue",
    .details =
        "It runs in the home directory, in a login shell's environment, and inside the container "
        "if there is one. A single argument is a shell line; several reach the program "
        "unchanged. The exit status is the command's. With --all there is no input, each line "
        "starts with its node, and the status is that of the first node that failed.\nWith --job "
        "it has that job's node, directory, environment and GPUs instead, and ends with the job.",
    .options =
        (const struct option_spec[]){
            NODE_OPTION,
            ALL_OPTION,
            {"job", 0, "JOB[.INDEX]", "inside this running job; with no command, a shell", false},
            {"tty", 't', NULL, "give it a terminal", false},
            {0}},
    .ray_options = ray_options,
    .min_args = 1,
    .args_options = (const char *const[]){"job", NULL},
    .max_args = COMMAND_ANY_COUNT,
    .flags = COMMAND_MACHINES | COMMAND_RUNS_ARGS | COMMAND_RENAMES | COMMAND_RAY_LOGGING,
    .run = run_exec,
};

const struct command command_ssh = {
    .name = "ssh",
    .arguments = "[NODE]",
    .summary = "Open a shell on the head, or on another node",
    .details =
        "The shell is inside the container if there is one. It needs no key for the node, and "
        "no route to it.",
    .max_args = 1,
    .flags = COMMAND_MACHINES,
    .run = run_ssh,
};
