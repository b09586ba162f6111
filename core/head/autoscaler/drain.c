/* A node's way out. One that is merely idle goes back to work if any lands on it; one that was told
 * to leave has a note of why, and leaves when its work is done. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "core/head/autoscaler/private.h"
#include "core/head/fleet/drained.h"
#include "core/head/results/results.h"
#include "lib/clock.h"
#include "lib/text.h"

#define NOTE_TOLD "drain"
#define NOTE_IDLE "retiring"

enum { MAX_TEXT_BYTES = 200, MAX_FOLLOWING = 1000 };

static const char *reason_of(const struct node *node)
{
    return json_get_text(node->notes, NOTE_TOLD,
                         json_get_text(node->notes, NOTE_IDLE, "it was idle"));
}

static bool was_told_to_leave(const struct node *node)
{
    return json_object_get(node->notes, NOTE_TOLD);
}

static void note(struct core *core, struct node *node, const char *key, const char *reason)
{
    struct buf text = {0};
    why_render(&text, reason, clock_now_ms());
    json_set_text(node->notes, key, buf_text(&text));
    state_save(&core->state, &node->entity);
    buf_free(&text);
}

void drain_forget(struct node *node)
{
    json_object_del(node->notes, NOTE_TOLD);
    json_object_del(node->notes, NOTE_IDLE);
    usage_of(node)->awaits_results = false;
}

void autoscaler_drain(struct autoscaler *autoscaler, struct node *node, const char *reason)
{
    struct core *core = autoscaler->core;
    if (node->is_head || !node_is_up(node) || was_told_to_leave(node))
        return;
    note(core, node, NOTE_TOLD, reason);
    core_set_node_state(core, node, NODE_DRAINING, reason);
    if (core->engine->ops->cordon)
        core->engine->ops->cordon(core->engine, node, reason);
    autoscaler_changed(autoscaler);
}

void drain_retire(struct autoscaler *autoscaler, struct node *node, const char *reason)
{
    note(autoscaler->core, node, NOTE_IDLE, reason);
    core_set_node_state(autoscaler->core, node, NODE_DRAINING, reason);
    drain_advance(autoscaler, node);
}

void drain_advance(struct autoscaler *autoscaler, struct node *node)
{
    struct core *core = autoscaler->core;
    enum engine_drain answer = DRAIN_REFUSED;
    if (!usage_of(node)->holder_count)
        answer = core->engine->ops->drain(core->engine, node, reason_of(node));
    if (answer == DRAIN_DONE && results_secure_node(node, NULL) != RESULTS_SAFE) {
        usage_of(node)->awaits_results = true;
        drain_explain(core, node);
    } else if (answer == DRAIN_DONE) {
        char *reason = xstrdup(reason_of(node));
        fleet_remove(core->fleet, node, reason);
        free(reason);
    } else if (answer == DRAIN_REFUSED && !was_told_to_leave(node)) {
        core_set_node_state(core, node, NODE_HEALTHY, "work landed on it before it could leave");
    }
}

void drain_explain(struct core *core, struct node *node)
{
    struct why *holder = &usage_of(node)->holder;
    double price = usage_price(core, node);
    if (!holder->text && usage_of(node)->awaits_results &&
        results_secure_node(node, holder) == RESULTS_STUCK && price > 0)
        why_set(holder, "results", "%s; the node costs %.2f an hour", holder->text, price);
    struct why why = {0};
    if (node->drain)
        maintenance_why(node->drain, holder->text, &why);
    else if (holder->text)
        why_set(&why, holder->code, "leaves (%s) after %s", reason_of(node), holder->text);
    else
        why_set(&why, "idle", "leaving: %s", reason_of(node));
    if (why_copy(&node->why, &why))
        state_show(&core->state, &node->entity);
    why_clear(&why);
}

char *drain_reason(const char *by, const char *reason)
{
    return xasprintf("drained by %s%s%s", by, reason ? ": " : "", reason ? reason : "");
}

static int check(const struct core *core, const struct drain_order *order, struct error *error)
{
    const struct node *node = order->node;
    if (order->undoes && !(node && node->state == NODE_DRAINING && was_told_to_leave(node)))
        return error_set(error, "%s is not being drained", order->name);
    if (order->undoes && !core->engine->traits->can_undo_drain)
        return error_set(error, "%s cannot take a drain back; %s is replaced if it is needed",
                         core->engine->traits->name, node->name);
    if (!node_is_up(node) && node->ledger)
        return error_set(
            error, "%s is %s and may still have work; drain it once it is healthy or has failed",
            node->name, node_state_name(node->state));
    return 0;
}

static void obey(struct autoscaler *autoscaler, const struct drain_order *order)
{
    if (order->is_maintenance) {
        maintenance_obey(autoscaler, order);
        return;
    }
    char *reason = order->undoes ? xasprintf("its drain was undone by %s", order->by)
                                 : drain_reason(order->by, order->reason);
    if (order->undoes)
        core_set_node_state(autoscaler->core, order->node, NODE_HEALTHY, reason);
    else
        autoscaler_drain(autoscaler, order->node, reason);
    free(reason);
}

/* Once a new plan has given the nodes their reasons. */
static json_t *conclude(struct core *core, const struct drain_order *order)
{
    if (order->is_maintenance)
        return maintenance_answer(core, order, clock_now_ms());
    json_t *answer = node_to_json(order->node, clock_now_ms());
    if (!node_is_up(order->node)) {
        char *reason = drain_reason(order->by, order->reason);
        json_set_text(answer, "state", "removed");
        fleet_remove(core->fleet, order->node, reason);
        free(reason);
    }
    return answer;
}

static int find_target(struct core *core, const char *word, struct drain_order *order,
                       struct error *error)
{
    order->host = core->fleet ? fleet_listed_host(core->fleet, word, &order->type) : NULL;
    if (order->host)
        word = order->name = order->host->label;
    order->node = core_find_node(core, word, error);
    if (order->host) {
        order->key = provider_host_key(order->host);
        return 0;
    }
    if (!order->node)
        return -1;
    if (!core->fleet || order->node->is_external)
        return error_set(error, "raytop did not launch %s, so it cannot drain it",
                         order->node->name);
    order->name = order->node->name;
    order->key = fleet_drain_key(core->fleet, order->node);
    return 0;
}

static int read_order(struct core *core, const json_t *body, const char *word,
                      struct drain_order *order, struct error *error)
{
    const char *reason = json_get_text(body, "reason", "");
    *order = (struct drain_order){.by = request_by(body),
                                  .reason = *reason ? reason : NULL,
                                  .undoes = json_get_bool(body, "undo")};
    if (strlen(reason) > MAX_TEXT_BYTES || !text_is_clean(reason))
        return error_usage(error, "--reason takes one line of at most %d bytes", MAX_TEXT_BYTES);
    if (strlen(order->by) > MAX_TEXT_BYTES || !text_is_clean(order->by))
        order->by = "somebody";
    if (find_target(core, word ? word : "", order, error) < 0)
        return -1;
    order->is_maintenance =
        order->key && (!order->undoes || fleet_drain_of(core->fleet, order->key));
    return order->is_maintenance ? 0 : check(core, order, error);
}

/* Concluding the first order may remove the node. */
static bool is_repeated(const struct drain_order *orders, size_t place)
{
    for (size_t i = 0; i < place; i++)
        if (orders[i].node && orders[i].node == orders[place].node)
            return true;
    return false;
}

/* A plan takes time for every node, so the nodes of one request share one. The first of "then" that
 * is refused ends the request, and the client learns why by asking for that node next. */
void drain_serve(void *data, struct request *request)
{
    struct autoscaler *autoscaler = data;
    const json_t *body = request->body, *more = json_object_get(body, "then");
    size_t most = 1 + MIN(json_array_size(more), MAX_FOLLOWING), count = 0;
    struct drain_order *orders = xcalloc(most, sizeof *orders);
    struct error error;
    for (; count < most; count++) {
        const json_t *word =
            count ? json_array_get(more, count - 1) : json_object_get(body, "node");
        if (read_order(autoscaler->core, body, json_string_value(word), &orders[count], &error) <
                0 ||
            is_repeated(orders, count))
            break;
        obey(autoscaler, &orders[count]);
    }
    if (count) {
        autoscaler_refresh(autoscaler);
        json_t *answer = conclude(autoscaler->core, &orders[0]);
        for (size_t i = 1; i < count; i++)
            json_append(answer, "then", conclude(autoscaler->core, &orders[i]));
        request_reply_stored(request, answer, NULL);
    } else {
        request_fail(request, &error);
    }
    for (size_t i = 0; i < most; i++)
        free(orders[i].key);
    free(orders);
}
