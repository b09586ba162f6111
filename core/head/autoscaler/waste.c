/* Nodes that are held but unused: one warning for each holder, and releasing it. A holder is named
 * KIND/ID, as in group/g7 or request/r2. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "core/head/autoscaler/private.h"
#include "lib/text.h"

#define WARNING_PREFIX "scaler/unused/"
#define AUTOMATIC "raytop.release_unused_after"

enum { RETRY_MS = 60000, MAX_NAMED_NODES = 4 };

/* What is known of a holder: its `text`, its wasted `nodes`, `since` when all of them have been,
 * their `price`, and whether it is `used` elsewhere or can be `released`. */
static json_t *entry_of(json_t *holders, const char *kind, const char *id, const char *text)
{
    char *name = xasprintf("%s/%s", kind, id);
    json_t *entry = json_object_get(holders, name);
    if (!entry)
        json_set(holders, name, entry = json_pack("{sos[]}", "text", json_text(text), "nodes"));
    free(name);
    return entry;
}

static void add_node(json_t *entry, const struct autoscaler *autoscaler, size_t index,
                     bool can_release)
{
    const struct plan_node *node = &autoscaler->cluster.nodes[index];
    const char *id = ((const struct node *)node->data)->id;
    json_t *nodes = json_object_get(entry, "nodes");
    if (text_equal(json_string_value(json_array_get(nodes, json_array_size(nodes) - 1)), id))
        return;
    json_array_append_new(nodes, json_string(id));
    json_append(entry, "node_names", json_text(((const struct node *)node->data)->name));
    json_set_int(
        entry, "since",
        MAX(json_get_int(entry, "since", 0), autoscaler->plan.decisions[index].wasted_since_ms));
    json_set_number(entry, "price",
                    json_get_number(entry, "price", 0) +
                        plan_node_price(&autoscaler->cluster, node));
    json_set_bool(entry, "released", can_release);
}

static void gather_node(json_t *holders, const struct autoscaler *autoscaler, size_t index)
{
    const struct plan_decision *decision = &autoscaler->plan.decisions[index];
    struct node *node = autoscaler->cluster.nodes[index].data;
    const struct usage *usage = usage_of(node);
    for (const struct held *each = usage->holders; each < usage->holders + usage->listed; each++) {
        if (decision->wasted_since_ms)
            add_node(entry_of(holders, each->code, each->id ? each->id : node->id, each->text),
                     autoscaler, index, each->id);
        else if (each->id && (!each->unused_since_ms || (usage->is_in_use && !node->is_head)))
            json_set_bool(entry_of(holders, each->code, each->id, each->text), "used", true);
    }
    if (!decision->wasted_since_ms || usage->listed)
        return;
    const struct demand *demand = &autoscaler->cluster.demands.items[decision->demand];
    if (demand->request)
        add_node(entry_of(holders, "request", demand->request_id, demand->request), autoscaler,
                 index, true);
    else
        add_node(entry_of(holders, "work", "waiting",
                          "work that has room there, and yet does not start"),
                 autoscaler, index, false);
}

static json_t *gather(const struct autoscaler *autoscaler)
{
    json_t *holders = json_object();
    bool is_any = false;
    for (size_t i = 0; i < autoscaler->cluster.node_count; i++)
        is_any |= autoscaler->plan.decisions[i].wasted_since_ms != 0;
    for (size_t i = 0; is_any && i < autoscaler->cluster.node_count; i++)
        gather_node(holders, autoscaler, i);
    for (size_t i = 0; is_any && i < autoscaler->cluster.demands.count; i++) {
        const struct demand *demand = &autoscaler->cluster.demands.items[i];
        if (autoscaler->plan.answers[i].is_in_use)
            json_set_bool(entry_of(holders, "request", demand->request_id, demand->request), "used",
                          true);
    }
    return holders;
}

static void warn(struct core *core, const char *name, const json_t *entry)
{
    const json_t *nodes = json_object_get(entry, "node_names");
    size_t count = json_array_size(nodes);
    struct buf text = {0};
    buf_printf(&text, "%zu node%s (", count, text_plural((int64_t)count));
    for (size_t i = 0; i < MIN(count, MAX_NAMED_NODES); i++)
        buf_printf(&text, "%s%s", i ? ", " : "", json_string_value(json_array_get(nodes, i)));
    buf_printf(&text, "%s) unused for " WHY_SINCE, count > MAX_NAMED_NODES ? ", ..." : "",
               json_get_int(entry, "since", 0));
    if (json_get_number(entry, "price", 0) > 0)
        buf_printf(&text, ", at %.2f an hour", json_get_number(entry, "price", 0));
    buf_printf(&text, ", held by %s", json_get_text(entry, "text", ""));
    core_set_warning(core, "held_unused", buf_take(&text), WARNING_PREFIX "%s", name);
}

static int release(struct autoscaler *autoscaler, const char *name, const char *by,
                   struct error *error)
{
    struct engine *engine = autoscaler->core->engine;
    const char *slash = strchr(name, '/'), *id = slash ? slash + 1 : "";
    const char *kind = text_starts_with(name, "group/")   ? "group"
                       : text_starts_with(name, "actor/") ? "actor"
                                                          : NULL;
    struct capacity_request *request =
        text_starts_with(name, "request/") ? requests_find(autoscaler, id) : NULL;
    if (request)
        return requests_release(autoscaler, request, by, error);
    if (!kind || !*id)
        return error_set(error, "'%s' holds nothing now; `raytop status` shows what does", name);
    return engine->ops->release(engine, kind, id, by, error);
}

/* Returns when to look again. */
static int64_t release_if_due(struct autoscaler *autoscaler, const char *name, const json_t *entry)
{
    int64_t after_ms = autoscaler->core->config->release_unused_after_ms;
    if (!after_ms || json_get_bool(entry, "used") ||
        !(text_starts_with(name, "group/") || text_starts_with(name, "request/")))
        return PLAN_NEVER;
    int64_t now_ms = autoscaler->cluster.now_ms;
    int64_t due_ms = MAX(json_get_int(entry, "since", 0) + after_ms,
                         json_get_int(autoscaler->releases, name, 0) + RETRY_MS);
    if (now_ms < due_ms)
        return due_ms;
    struct error error;
    json_set_int(autoscaler->releases, name, now_ms);
    if (release(autoscaler, name, AUTOMATIC, &error) < 0)
        core_event(autoscaler->core, EVENT_WARNING, "release_failed", NULL, NULL,
                   AUTOMATIC " cannot release %s: %s", json_get_text(entry, "text", ""),
                   error.text);
    else
        core_event(autoscaler->core, EVENT_WARNING, "released", NULL, NULL,
                   AUTOMATIC " has released %s, whose nodes were unused for " WHY_SINCE,
                   json_get_text(entry, "text", ""), json_get_int(entry, "since", 0));
    return now_ms + RETRY_MS;
}

int64_t waste_review(struct autoscaler *autoscaler)
{
    json_t *holders = gather(autoscaler), *entry;
    int64_t wake_ms = PLAN_NEVER;
    const char *name;
    void *next;
    json_object_foreach_safe (holders, next, name, entry) {
        if (!json_array_size(json_object_get(entry, "nodes"))) {
            json_object_del(holders, name);
            continue;
        }
        if (!json_equal(entry, json_object_get(autoscaler->warned, name)))
            warn(autoscaler->core, name, entry);
        int64_t due_ms = release_if_due(autoscaler, name, entry);
        wake_ms = MIN(wake_ms, due_ms);
    }
    json_object_foreach (autoscaler->warned, name, entry) {
        if (json_object_get(holders, name))
            continue;
        core_set_warning(autoscaler->core, "held_unused", NULL, WARNING_PREFIX "%s", name);
        json_object_del(autoscaler->releases, name);
    }
    json_decref(autoscaler->warned);
    autoscaler->warned = holders;
    return wake_ms;
}

void waste_to_status(const struct autoscaler *autoscaler, json_t *status)
{
    size_t i;
    json_t *warning;
    json_array_foreach (json_object_get(status, "warnings"), i, warning) {
        const char *key = json_get_text(warning, "key", "");
        if (!text_starts_with(key, WARNING_PREFIX))
            continue;
        const json_t *entry = json_object_get(autoscaler->warned, key + strlen(WARNING_PREFIX));
        json_object_set(warning, "nodes", json_object_get(entry, "nodes"));
        json_object_set(warning, "node_names", json_object_get(entry, "node_names"));
        if (json_get_bool(entry, "released"))
            json_set_text(warning, "holder", key + strlen(WARNING_PREFIX));
    }
}

void waste_serve_release(void *data, struct request *request)
{
    struct autoscaler *autoscaler = data;
    const char *name = json_get_text(request->body, "holder", "");
    struct error error;
    if (release(autoscaler, name, request_by(request->body), &error) < 0) {
        request_fail(request, &error);
        return;
    }
    struct buf text = {0};
    why_render(&text, json_get_text(json_object_get(autoscaler->warned, name), "text", name),
               autoscaler->cluster.now_ms);
    autoscaler_changed(autoscaler);
    request_reply_durable(request, json_pack("{so}", "text", json_text(text.data)));
    buf_free(&text);
}
