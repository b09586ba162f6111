#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/protocol/node_name.h"
#include "lib/json.h"
#include "lib/text.h"
#include "tui/batch/follow.h"
#include "tui/batch/node_call.h"
#include "tui/batch/ports.h"
#include "tui/batch/session.h"
#include "tui/command/print.h"

enum { DASHBOARD_PORT = 8265 };

static int read_ports(const struct invocation *invocation, struct ports *ports, struct error *error)
{
    *ports = (struct ports){.local = DASHBOARD_PORT};
    if (invocation->args.count) {
        const char *word = invocation->args.items[0], *colon = strchr(word, ':');
        char *local = xstrndup(word, strcspn(word, ":"));
        bool is_read = text_parse_int(local, &ports->local) &&
                       text_parse_int(colon ? colon + 1 : word, &ports->remote);
        free(local);
        if (!is_read || ports->local < 0 || ports->local > PORTS_MAX || ports->remote < 1 ||
            ports->remote > PORTS_MAX)
            return error_usage(error, "'%s' is not a port, as in 8888, or LOCAL:REMOTE", word);
    }
    if (option_int(invocation, "port", 0, PORTS_MAX, &ports->local, error) < 0)
        return -1;
    return option_int(invocation, "remote-port", 1, PORTS_MAX, &ports->remote, error);
}

/* A wrong node is an error now. A port that is closed may yet open. */
static int try_port(const struct target *target, const char *node, int port, struct error *error)
{
    struct node_call trial = {.node = node};
    node_call_start(&trial, target, "EXEC", json_pack("{s[s]}", "command", "true"));
    node_call_await(&trial, 1, CLIENT_ANSWER_MS);
    node_call_close(&trial);
    *error = trial.error;
    if (trial.status < 0)
        return -1;
    trial = (struct node_call){.node = node, .ends_at_start = true};
    node_call_start(&trial, target, "FORWARD", json_pack("{si}", "port", port));
    node_call_await(&trial, 1, CLIENT_ANSWER_MS);
    node_call_close(&trial);
    if (trial.status < 0)
        print_note("%s; forwarding all the same, in case it starts later", trial.error.text);
    return 0;
}

/* Where Ray's dashboard really listens: on the usual port there may be another Ray's. */
static int find_dashboard(struct invocation *invocation, int64_t *port, struct error *error)
{
    json_t *status = invocation_call(invocation, "STATUS", NULL, error);
    if (!status)
        return -1;
    const char *url = json_get_text(json_object_get(status, "ray"), "dashboard", "");
    if (!strchr(url, ':') || !text_parse_int(strrchr(url, ':') + 1, port))
        *port = DASHBOARD_PORT;
    json_decref(status);
    return 0;
}

/* The first node of the job, which for a gang is that of rank 0. The caller frees it. */
static char *node_of_job(struct invocation *invocation, struct error *error)
{
    json_t *body = follow_job_body(option_text(invocation, "job"));
    json_t *job = invocation_call(invocation, "JOB", body, error);
    const char *node = json_string_value(json_array_get(row_node_names(job), 0));
    char *copy = node && json_has_text(job, "state", "running") ? xstrdup(node) : NULL;
    if (job && !copy)
        error_format(error, ERROR_FAILED, "job %s is not running; `raytop why %s` says why",
                     json_get_text(job, "id", ""), json_get_text(job, "id", ""));
    json_decref(job);
    return copy;
}

static int forward(struct invocation *invocation, const char *node, struct error *error)
{
    struct ports ports;
    if (read_ports(invocation, &ports, error) < 0 || !invocation_client(invocation, error) ||
        (!ports.remote && find_dashboard(invocation, &ports.remote, error) < 0) ||
        try_port(&invocation->target, node, (int)ports.remote, error) < 0)
        return -1;
    int listener = ports_listen(&ports, error);
    if (listener < 0)
        return -1;
    printf("http://127.0.0.1:%d\n", (int)ports.local);
    fflush(stdout);
    print_note("that leads to port %d on %s until Ctrl-C", (int)ports.remote, node);
    int result = ports_serve(&invocation->target, node, (int)ports.remote, listener, error);
    close(listener);
    return result;
}

static int run(struct invocation *invocation, struct error *error)
{
    const char *named = option_text(invocation, "node");
    if (!option_given(invocation, "job"))
        return forward(invocation, named ? named : "head", error);
    if (named)
        return error_usage(error, "give --node or --job, not both");
    char *node = node_of_job(invocation, error);
    int result = node ? forward(invocation, node, error) : -1;
    free(node);
    return result;
}

const struct command command_forward = {
    .name = "forward",
    .alias = "dashboard",
    .arguments = "[[LOCAL:]PORT]",
    .summary = "Bring a node's port to this machine; by default Ray's dashboard",
    .details = "It listens on 127.0.0.1 only, and prints the address. LOCAL 0 takes a free port.",
    .options =
        (const struct option_spec[]){NODE_OPTION,
                                     {"job", 0, "JOB", "the node on which this job runs", false},
                                     {"port", 'p', "N", "the local port", false},
                                     {"remote-port", 0, "N", "the node's port", false},
                                     NO_CACHE_OPTION,
                                     {0}},
    .max_args = 1,
    .flags = COMMAND_MACHINES | COMMAND_RENAMES,
    .run = run,
};
