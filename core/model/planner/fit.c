/* Whether a type or a node could take a part of a demand, were it empty. */
#include <string.h>

#include "config/machines.h"
#include "core/model/planner/private.h"
#include "core/model/scheduler/placement.h"
#include "core/model/scheduler/selector.h"
#include "lib/json.h"
#include "lib/text.h"

#define ACCELERATOR_PREFIX "accelerator_type:"

bool resource_is_accelerator(const char *name)
{
    return text_starts_with(name, ACCELERATOR_PREFIX);
}

int64_t total_get(const struct resources *total, const char *name)
{
    return resource_is_implicit(name) ? RESOURCE_UNIT : resources_get(total, name);
}

static bool total_fits(const struct resources *total, const struct resources *shape)
{
    for (size_t i = 0; i < shape->count; i++)
        if (shape->items[i].amount > total_get(total, shape->items[i].name))
            return false;
    return true;
}

/* With those that Ray sets by itself. */
static const char *label_of(const char *key, const struct config_node_type *type,
                            const struct resources *total)
{
    const char *value = type ? json_get_text(type->labels, key, NULL) : NULL;
    if (!value && type && text_equal(key, LABEL_NODE_TYPE))
        return type->name;
    for (size_t i = 0; !value && text_equal(key, LABEL_ACCELERATOR) && i < total->count; i++)
        if (text_starts_with(total->items[i].name, ACCELERATOR_PREFIX))
            value = total->items[i].name + strlen(ACCELERATOR_PREFIX);
    return value;
}

static bool selects(const json_t *selector, const struct config_node_type *type,
                    const struct resources *total)
{
    const char *key;
    json_t *condition;
    json_object_foreach ((json_t *)selector, key, condition)
        if (!placement_is_key(key) &&
            !selector_condition_holds(condition, label_of(key, type, total)))
            return false;
    return true;
}

static bool has_spare_host(const struct plan_type *type, const char *name)
{
    for (size_t i = 0; i < type->config->host_count; i++)
        if (text_equal(type->config->hosts[i].label, name))
            return !strv_has(&type->joined, name);
    return false;
}

bool part_outlasts_type(const struct demand_part *part, const struct plan_type *type)
{
    return type->span_ms && part->lasts_ms > type->span_ms;
}

bool part_outlasts_node(const struct demand_part *part, const struct plan_cluster *cluster,
                        const struct plan_node *node)
{
    if (!node->total && node->type != PLAN_NONE)
        return part_outlasts_type(part, &cluster->types[node->type]);
    return part->lasts_ms && node->ends_ms && cluster->now_ms + part->lasts_ms > node->ends_ms;
}

bool part_selects_type(const struct demand_part *part, const struct plan_type *type)
{
    if ((part->node && !has_spare_host(type, part->node)) || part_outlasts_type(part, type))
        return false;
    return selects(part->selector, type->config, &type->resources);
}

bool part_selects_node(const struct demand_part *part, const struct plan_cluster *cluster,
                       const struct plan_node *node)
{
    if ((part->node && !text_equal(part->node, node->name)) || node->takes_no_work ||
        part_outlasts_node(part, cluster, node))
        return false;
    if (node->labels)
        return selector_matches(part->selector, node->labels);
    return selects(part->selector, node_config(cluster, node), node_total(cluster, node));
}

/* A file that gives a type's CPUs is taken to give its GPUs as well. A custom resource can come
 * only from the file, or from `ray start --resources`. */
static bool may_turn_up(const struct plan_type *type, const char *name)
{
    if (resources_has(&type->resources, name))
        return false;
    if (text_equal(name, "CPU") || resource_is_bytes(name))
        return true;
    if (text_equal(name, "GPU") || resource_is_accelerator(name))
        return resources_has(&type->resources, "GPU") ? resources_get(&type->resources, "GPU") > 0
                                                      : !resources_has(&type->resources, "CPU");
    return false;
}

static bool commands_name(const struct strv *commands, const char *name)
{
    const char *option = text_equal(name, "GPU") ? "--num-gpus" : "--resources";
    for (size_t i = 0; i < commands->count; i++) {
        const char *found = strstr(commands->items[i], option);
        if (found && (text_equal(name, "GPU") || strstr(found, name)))
            return true;
    }
    return false;
}

bool plan_type_may_fit(const struct plan_type *type, const struct resources *shape)
{
    for (size_t i = 0; i < shape->count; i++) {
        const char *name = shape->items[i].name;
        if (shape->items[i].amount <= total_get(&type->resources, name))
            continue;
        bool is_open =
            may_turn_up(type, name) || (!resources_has(&type->config->resources, name) &&
                                        commands_name(&type->config->worker.start_commands, name));
        if (type->is_known || !is_open)
            return false;
    }
    return true;
}

const struct gpu_models *plan_type_guess_gpus(const struct config *config,
                                              const struct plan_type *type)
{
    const struct gpu_models *named =
        gpu_models_named(machines_gpu_model(config, type->config),
                         resources_get(&type->resources, "GPU") / RESOURCE_UNIT);
    return named ? named : gpu_models_of_resources(&type->resources);
}

bool type_fits(const struct plan_type *type, const struct demand *demand, size_t part)
{
    struct room room;
    room_of_type(&room, type);
    return room_copies(&room, &demand->parts[part].need) &&
           part_selects_type(&demand->parts[part], type);
}

bool type_may_fit(const struct plan_type *type, const struct demand *demand, size_t part)
{
    const struct resources *shape = &demand->parts[part].need.amounts;
    const struct gpu_wish *wish = &demand->parts[part].need.gpu;
    bool lacks_model = !gpu_models_suited(type->gpus, wish);
    if (lacks_model && (type->is_known || !gpu_models_may_suit(type->gpus, wish)))
        return false;
    if (!lacks_model && total_fits(&type->resources, shape))
        return type_fits(type, demand, part);
    return plan_type_may_fit(type, shape) && part_selects_type(&demand->parts[part], type);
}
