/* Helpers on the host of a node whose agent is in a container. Such a host has neither raytop nor a
 * tunnel until the first of them is asked for. */
#include <stdlib.h>

#include "core/head/fleet/step.h"
#include "lib/clock.h"
#include "lib/text.h"
#include "providers/transport/tunnel.h"

struct host_helpers {
    struct fleet_member *member;
    struct strv waiting; /* the ids of those that are yet to be started */
    struct shell_run *run;
    struct tunnel *tunnel;
    bool has_tunnel;
};

void host_helpers_close(struct fleet_member *member)
{
    struct host_helpers *helpers = member->host_helpers;
    if (!helpers)
        return;
    shell_cancel(helpers->run);
    tunnel_close(helpers->tunnel);
    strv_free(&helpers->waiting);
    free(helpers);
    member->host_helpers = NULL;
}

static void give_up(struct fleet_member *member, const struct error *error)
{
    helpers_fail_on_host(member->fleet->core, member->node, error);
    host_helpers_close(member);
}

static void go_on(struct host_helpers *helpers);

static void on_line_done(void *data, const struct shell_result *result)
{
    struct host_helpers *helpers = data;
    struct error error;
    helpers->run = NULL;
    if (shell_check(result, &error) < 0) {
        give_up(helpers->member, &error);
        return;
    }
    helpers->member->host.is_installed = true;
    go_on(helpers);
}

/* Frees the line. */
static void run_line(struct host_helpers *helpers, char *line, const struct buf *input)
{
    struct shell_script script = {.line = line,
                                  .input = input->data,
                                  .input_length = input->length,
                                  .timeout_ms = PROGRAMS_TIMEOUT_MS,
                                  .on_done = on_line_done,
                                  .data = helpers};
    helpers->run = shell_start(helpers->member->transport, &script);
    free(line);
}

static void on_tunnel_ready(void *data)
{
    struct host_helpers *helpers = data;
    helpers->has_tunnel = true;
    go_on(helpers);
}

static void on_tunnel_connection(void *data, int fd)
{
    struct host_helpers *helpers = data;
    server_accept(helpers->member->fleet->core->server, fd, NULL);
}

static void on_tunnel_closed(void *data, const struct error *error)
{
    struct host_helpers *helpers = data;
    helpers->tunnel = NULL;
    give_up(helpers->member, error);
}

static void start_tunnel(struct host_helpers *helpers)
{
    const struct fleet_member *member = helpers->member;
    char *program = xasprintf("%s/raytop-node", member->host.programs);
    char *line = tunnel_line(member->host.home, program, "listen", member->fleet->core->name);
    struct tunnel_options options = {.line = line,
                                     .on_ready = on_tunnel_ready,
                                     .on_connection = on_tunnel_connection,
                                     .on_closed = on_tunnel_closed,
                                     .data = helpers};
    helpers->tunnel = tunnel_start(member->transport, &options);
    free(line);
    free(program);
}

static void start_waiting(struct host_helpers *helpers)
{
    const struct fleet_member *member = helpers->member;
    struct buf line = {0};
    for (size_t i = 0; i < helpers->waiting.count; i++) {
        probe_add_program(&line, &member->host, "raytop-node");
        text_quotef(&line, " helper --cluster %s --node %s --id %s </dev/null >/dev/null 2>&1 &\n",
                    member->fleet->core->name, member->node->id, helpers->waiting.items[i]);
    }
    strv_free(&helpers->waiting);
    run_line(helpers, container_tool_take_line(&line), &(struct buf){0});
}

static void go_on(struct host_helpers *helpers)
{
    const struct fleet_member *member = helpers->member;
    const struct programs *programs = &member->fleet->programs; /* read for the host's probe */
    if (helpers->run || !helpers->waiting.count)
        return;
    if (!member->host.is_installed) {
        char token[17];
        random_hex(token, sizeof token);
        run_line(helpers, programs_node_line(programs, member->host.programs, token),
                 &programs->node);
    } else if (helpers->has_tunnel || probe_is_same_place(&member->host, &member->fleet->here)) {
        start_waiting(helpers);
    } else if (!helpers->tunnel) {
        start_tunnel(helpers);
    }
}

static void start(struct node *node, const char *id)
{
    struct fleet_member *member = node->fleet;
    if (!member->host.home) {
        struct error error;
        error_format(&error, ERROR_UNREACHABLE,
                     "the head is not logged in there; `raytop why %s` says more", node->name);
        give_up(member, &error);
        return;
    }
    if (!member->host_helpers) {
        member->host_helpers = xcalloc(1, sizeof *member->host_helpers);
        member->host_helpers->member = member;
    }
    strv_add(&member->host_helpers->waiting, id);
    go_on(member->host_helpers);
}

static bool is_for_host(const struct node *node, const char *run_env, const char *command)
{
    return node->fleet && runtime_is_for_host(node->fleet, run_env, command);
}

const struct host_starter host_helpers_starter = {is_for_host, start};
