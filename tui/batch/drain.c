/* raytop drain: has nodes finish their work and take no more. */
#include <stdlib.h>
#include <unistd.h>

#include "core/protocol/node_name.h"
#include "tui/command/print.h"

enum { LOOK_US = 250000, NODES_AT_ONCE = 1000 };

static json_t *ask(struct invocation *invocation, size_t first, struct error *error)
{
    const struct strv *words = &invocation->args;
    json_t *body = json_pack("{sosb}", "node", json_text(words->items[first]), "undo",
                             option_given(invocation, "undo"));
    json_set_text(body, "reason", option_text(invocation, "reason"));
    for (size_t i = first + 1; i < words->count && i < first + NODES_AT_ONCE; i++)
        json_append(body, "then", json_text(words->items[i]));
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

/* Brings the row up to date. `now` is NULL if the node has gone. */
static int update(json_t *node, json_t *now, struct error *error)
{
    bool is_undone = json_is_object(json_object_get(node, "drain"))
                         ? !json_is_object(json_object_get(now, "drain"))
                         : json_has_text(now, "state", "healthy");
    json_object_update(node, now);
    if (!now) {
        json_set_text(node, "state", "removed");
        json_set(node, "why", NULL);
    }
    return is_undone ? error_set(error, "the drain of %s was undone", row_own_name(node)) : 0;
}

/* Returns how many of the nodes are not empty yet, or -1. */
static int look_at(struct invocation *invocation, const json_t *nodes, struct error *error)
{
    json_t *rows = invocation_call(invocation, "NODES", NULL, error), *row;
    json_t *by_name = json_object();
    int left = rows ? 0 : -1;
    size_t i;
    json_array_foreach (rows, i, row)
        json_object_set(by_name, json_get_text(row, "name", ""), row);
    for (i = 0; i < json_array_size(nodes) && left >= 0; i++) {
        json_t *node = json_array_get(nodes, i);
        if (is_empty(node))
            continue;
        if (update(node, json_object_get(by_name, row_own_name(node)), error) < 0)
            left = -1;
        else if (is_empty(node))
            say(invocation, node);
        else
            left++;
    }
    json_decref(by_name);
    json_decref(rows);
    return left;
}

static int await_empty(struct invocation *invocation, const json_t *nodes, struct error *error)
{
    int left;
    while ((left = look_at(invocation, nodes, error)) > 0)
        usleep(LOOK_US);
    return left;
}

/* Appends their rows to `nodes`, and returns the exit status or -1. */
static int drain_all(struct invocation *invocation, json_t *nodes, struct error *error)
{
    int status = 0;
    for (size_t i = 0; i < invocation->args.count && status >= 0; i++) {
        json_t *node = ask(invocation, i, error);
        if (!node) {
            status = print_failure(error);
            continue;
        }
        size_t said = json_array_size(nodes);
        json_array_append_new(nodes, node);
        json_array_extend(nodes, json_object_get(node, "then"));
        i += json_array_size(json_object_get(node, "then"));
        json_object_del(node, "then");
        while (said < json_array_size(nodes))
            say(invocation, json_array_get(nodes, said++));
    }
    return status;
}

static int run(struct invocation *invocation, struct error *error)
{
    bool waits = option_given(invocation, "wait");
    if (option_given(invocation, "undo") && (waits || option_given(invocation, "reason")))
        return error_usage(error, "--undo takes neither --reason nor --wait");
    json_t *nodes = json_array();
    int status = drain_all(invocation, nodes, error);
    if (waits && status >= 0 && await_empty(invocation, nodes, error) < 0)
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
