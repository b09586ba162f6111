/* raytop drain: has nodes finish their work and take no more. */
#include <stdlib.h>
#include <unistd.h>

#include "core/protocol/node_name.h"
#include "tui/command/print.h"

enum { LOOK_US = 250000 };

static json_t *drain(struct invocation *invocation, const char *node, struct error *error)
{
    json_t *body =
        json_pack("{sosb}", "node", json_text(node), "undo", option_given(invocation, "undo"));
    json_set_text(body, "reason", option_text(invocation, "reason"));
    return invocation_call(invocation, "DRAIN", body, error);
}

static void say(const struct invocation *invocation, const json_t *node)
{
    if (invocation->json)
        return;
    const char *why = json_get_text(json_object_get(node, "why"), "text", NULL);
    char *line = xasprintf("%s is %s%s%s%s", row_own_name(node), json_get_text(node, "state", ""),
                           why ? " (" : "", why ? why : "", why ? ")" : "");
    print_lines(stdout, line, "  ");
    fflush(stdout);
    free(line);
    if (json_get_text(node, "note", NULL))
        print_note("%s", json_get_text(node, "note", ""));
}

static bool is_empty(const json_t *node)
{
    return json_has_text(node, "state", "drained") || json_has_text(node, "state", "removed");
}

/* Brings the row up to date. Returns 1 once nothing runs there any longer. */
static int look_at(struct invocation *invocation, json_t *node, struct error *error)
{
    json_t *rows = invocation_call(invocation, "NODES", NULL, error), *now = NULL, *row;
    size_t i;
    if (!rows)
        return -1;
    json_array_foreach (rows, i, row)
        if (json_has_text(row, "name", row_own_name(node)))
            now = row;
    bool is_undone = json_is_object(json_object_get(node, "drain"))
                         ? !json_is_object(json_object_get(now, "drain"))
                         : json_has_text(now, "state", "healthy");
    json_object_update(node, now);
    if (!now) {
        json_set_text(node, "state", "removed");
        json_set(node, "why", NULL);
    }
    json_decref(rows);
    return is_undone ? error_set(error, "the drain of %s was undone", row_own_name(node))
                     : is_empty(node);
}

static int await_empty(struct invocation *invocation, json_t *node, struct error *error)
{
    if (is_empty(node))
        return 0;
    int result;
    while ((result = look_at(invocation, node, error)) == 0)
        usleep(LOOK_US);
    if (result > 0)
        say(invocation, node);
    return result < 0 ? -1 : 0;
}

static int run(struct invocation *invocation, struct error *error)
{
    bool waits = option_given(invocation, "wait");
    if (option_given(invocation, "undo") && (waits || option_given(invocation, "reason")))
        return error_usage(error, "--undo takes neither --reason nor --wait");
    json_t *nodes = json_array();
    int status = 0;
    for (size_t i = 0; i < invocation->args.count && status >= 0; i++) {
        json_t *node = drain(invocation, invocation->args.items[i], error);
        if (!node) {
            status = print_failure(error);
            continue;
        }
        say(invocation, node);
        json_array_append_new(nodes, node);
    }
    for (size_t i = 0; waits && status >= 0 && i < json_array_size(nodes); i++)
        if (await_empty(invocation, json_array_get(nodes, i), error) < 0)
            status = -1;
    if (invocation->json && status >= 0)
        print_json(nodes);
    json_decref(nodes);
    return status;
}

static const struct option_spec options[] = {
    {"reason", 0, "TEXT", "tell the others why, in status and in the reasons of waiting jobs",
     false},
    {"wait", 0, NULL, "return only when nothing of the cluster's runs there", false},
    {"undo", 0, NULL, "let it take work again", false},
    {0},
};

const struct command command_drain = {
    .name = "drain",
    .arguments = "NODE...",
    .summary = "Have a node take no new work and finish what it has, as for maintenance",
    .details = "A listed host then leaves, and stays out until --undo, also across reboots, `up` "
               "and `down`. It need not be up to be drained. The head stays, and its core goes on. "
               "Any other worker leaves, and is replaced if min_workers, a request or waiting work "
               "needs it. A node that is starting or has failed is removed at once.",
    .options = options,
    .min_args = 1,
    .max_args = COMMAND_ANY_COUNT,
    .flags = COMMAND_JSON,
    .run = run,
};
