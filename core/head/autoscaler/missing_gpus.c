/* Cloud machines that come up with fewer GPUs than the cloud says they have, most often for want of
 * a driver. Such a node teaches nothing of its type, and the next would cost as much and be as
 * useless. So none is launched while it is there, nor after it until `raytop up`, unless the node
 * before it had all of its GPUs: the fault may then lie with the one machine. */
#include <stdlib.h>
#include <sys/param.h>

#include "core/head/autoscaler/private.h"
#include "core/head/fleet/fleet.h"
#include "core/head/gpus/gpus.h"
#include "core/head/server/agents.h"
#include "lib/text.h"
#include "providers/provider.h"

#define CODE "gpus_missing"
#define SAVED_STOPPED "scaler/gpus_missing"

static const char *fact_of(const struct node *node)
{
    return node->state == NODE_FAILED ? NULL : json_get_text(node->notes, CODE, NULL);
}

bool missing_gpus_on(const struct node *node)
{
    return fact_of(node);
}

/* A count in the file is taken at its word, and the node then offers that. */
static int64_t count_promised(const struct core *core, const struct node *node)
{
    const struct config_node_type *type = config_find_type(core->config, node->type);
    struct resources promised;
    if (!type || !core->fleet || !provider_traits(core->config)->is_billed || node->is_external ||
        resources_has(&type->resources, "GPU"))
        return 0;
    fleet_type_resources(core->fleet, type, &promised);
    return resources_get(&promised, "GPU") / RESOURCE_UNIT;
}

static int64_t count_listed(const struct node *node)
{
    struct resources found;
    agent_hardware(node, &found);
    return MAX(resources_get(&found, "GPU") / RESOURCE_UNIT, (int64_t)gpus_count_read(node));
}

/* NULL if it lacks none. Start commands may well offer fewer than nvidia-smi lists. */
static char *find_fact(const struct core *core, const struct node *node, int64_t promised)
{
    int64_t offered = resources_get(&node->total, "GPU") / RESOURCE_UNIT,
            listed = count_listed(node);
    if (offered >= promised || (listed >= promised && !fact_of(node)))
        return NULL;
    struct buf text = {0};
    buf_printf(&text, "%s came up with ", node->name);
    if (offered)
        buf_printf(&text, "%" PRId64 " GPU%s", offered, text_plural(offered));
    else
        buf_add_text(&text, "no GPU");
    buf_printf(&text, ", though its machine should have %" PRId64 ": ", promised);
    if (gpus_are_unread(node))
        text_clean(&text, node_gpu_problem(node));
    else if (listed >= promised)
        buf_printf(&text, "nvidia-smi began to work only after %s had started",
                   core->engine->traits->picks_gpus ? "Ray" : "the node");
    else if (listed)
        buf_printf(&text, "nvidia-smi shows only %" PRId64, listed);
    else
        buf_add_text(&text, "nvidia-smi is missing there, or shows none");
    while (text.data[text.length - 1] == '.')
        buf_truncate(&text, text.length - 1);
    return buf_take(&text);
}

static const char *stopped_by(const struct autoscaler *autoscaler, const char *type)
{
    return json_get_text(autoscaler->missing_gpus.stopped, type, NULL);
}

/* `node` is NULL once it has left. The caller frees the result. */
static char *tell(const struct autoscaler *autoscaler, const char *type, const struct node *node)
{
    struct buf text = {0};
    buf_add_text(&text, node ? fact_of(node) : stopped_by(autoscaler, type));
    buf_add_text(&text, ". ");
    if (node && resources_get(&node->total, "GPU"))
        buf_printf(&text,
                   "A device has probably failed, unless CUDA_VISIBLE_DEVICES hides it. Replace "
                   "the machine, or give %s the ",
                   type);
    else
        buf_printf(&text,
                   "The likely cause is an image without a working NVIDIA driver. Give %s an image "
                   "that has one, or install it in setup_commands, or give the type the ",
                   type);
    buf_add_text(&text, "GPU count that you want in `resources`. Then run `raytop up`");
    if (stopped_by(autoscaler, type))
        buf_printf(&text, "; until then no node of %s is launched", type);
    else if (node && !node->is_head)
        buf_printf(&text, ". No node of %s is launched until %s has left (`raytop drain %s`)", type,
                   node->name, node->name);
    return buf_take(&text);
}

char *missing_gpus_tell(const struct autoscaler *autoscaler, const struct node *node)
{
    return fact_of(node) ? tell(autoscaler, node->type, node) : NULL;
}

/* NULL lets the type be launched again. */
static void stop_type(struct autoscaler *autoscaler, const char *type, const char *fact)
{
    json_t *stopped = autoscaler->missing_gpus.stopped;
    if (text_equal(fact, stopped_by(autoscaler, type)))
        return;
    if (fact)
        json_set_text(stopped, type, fact);
    else
        json_object_del(stopped, type);
    autoscaler_save(autoscaler->core, SAVED_STOPPED, json_copy(stopped));
    core_status_changed(autoscaler->core);
}

static void judge_type(struct autoscaler *autoscaler, const struct node *node, const char *fact)
{
    json_t *proven = autoscaler->missing_gpus.proven;
    if (!fact || !json_get_bool(proven, node->type))
        stop_type(autoscaler, node->type, fact);
    json_set_bool(proven, node->type, !fact);
}

void missing_gpus_review(struct autoscaler *autoscaler, struct node *node, bool has_just_joined)
{
    struct core *core = autoscaler->core;
    if (!node_is_up(node))
        return;
    int64_t promised = count_promised(core, node);
    char *fact = find_fact(core, node, promised);
    bool has_turned = !fact != !fact_of(node);
    if (!node->is_head && (has_turned || (has_just_joined && promised && !fact)))
        judge_type(autoscaler, node, fact);
    else if (fact && text_equal(fact_of(node), stopped_by(autoscaler, node->type)))
        stop_type(autoscaler, node->type, fact);
    if (!text_equal(fact, fact_of(node))) {
        json_set_text(node->notes, CODE, fact);
        state_save(&core->state, &node->entity);
        core_status_changed(core);
    }
    if (has_turned && fact) {
        char *text = tell(autoscaler, node->type, node);
        core_event(core, EVENT_WARNING, CODE, node, NULL, "%s", text);
        free(text);
    }
    free(fact);
}

void missing_gpus_forgive(struct autoscaler *autoscaler)
{
    json_object_clear(autoscaler->missing_gpus.stopped);
    autoscaler_save(autoscaler->core, SAVED_STOPPED, json_object());
    core_status_changed(autoscaler->core);
    for (struct node *node = autoscaler->core->state.nodes; node; node = node->hh.next)
        missing_gpus_review(autoscaler, node, false);
}

static const struct node *find_worker(const struct core *core, const char *type)
{
    for (const struct node *node = core->state.nodes; node; node = node->hh.next)
        if (!node->is_head && text_equal(node->type, type) && fact_of(node))
            return node;
    return NULL;
}

const char *missing_gpus_hold(const struct autoscaler *autoscaler, const char *type)
{
    const struct node *node = find_worker(autoscaler->core, type);
    return node ? fact_of(node) : stopped_by(autoscaler, type);
}

static void add_warning(const struct autoscaler *autoscaler, json_t *warnings, const char *type,
                        const struct node *node)
{
    char *text = tell(autoscaler, type, node);
    json_t *row = why_to_json(&(struct why){CODE, .text = text}, WHY_UNRENDERED);
    json_set(row, "key", json_sprintf(SAVED_STOPPED "/%s", node ? node->id : type));
    json_array_append_new(warnings, row);
    free(text);
}

/* One for each type, however many nodes came up at once. */
void missing_gpus_to_status(const struct autoscaler *autoscaler, json_t *status)
{
    const struct core *core = autoscaler->core;
    const struct node *head = state_head(&core->state);
    json_t *warnings = json_object_get(status, "warnings");
    if (head && fact_of(head))
        add_warning(autoscaler, warnings, head->type, head);
    for (size_t i = 0; i < core->config->type_count; i++) {
        const char *type = core->config->types[i].name;
        if (missing_gpus_hold(autoscaler, type))
            add_warning(autoscaler, warnings, type, find_worker(core, type));
    }
}

void missing_gpus_open(struct autoscaler *autoscaler)
{
    autoscaler->missing_gpus.stopped = json_object();
    autoscaler->missing_gpus.proven = json_object();
    json_object_update(autoscaler->missing_gpus.stopped,
                       autoscaler_saved(autoscaler->core, SAVED_STOPPED));
}

void missing_gpus_close(struct autoscaler *autoscaler)
{
    json_decref(autoscaler->missing_gpus.stopped);
    json_decref(autoscaler->missing_gpus.proven);
}
