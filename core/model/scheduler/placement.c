#include "core/model/scheduler/placement.h"

#include <ctype.h>

#include "lib/json.h"
#include "lib/text.h"

#define KEY_NODE "@node"
#define KEY_GPU_TYPE "@gpu-type"
#define KEY_GPU_MEMORY "@gpu-memory"
#define KEY_SPREAD "@spread"
#define KEY_LASTS "@lasts"

json_t *placement_selector(const struct placement *placement, json_t *labels)
{
    if (!placement->node && !gpu_wish_is_set(&placement->gpu) && !placement->is_spread &&
        !placement->lasts_ms)
        return json_incref(labels);
    json_t *selector = labels ? json_copy(labels) : json_object();
    if (placement->node)
        json_set_text(selector, KEY_NODE, placement->node);
    if (placement->gpu.type)
        json_set_text(selector, KEY_GPU_TYPE, placement->gpu.type);
    if (placement->gpu.memory)
        json_set_int(selector, KEY_GPU_MEMORY, placement->gpu.memory);
    if (placement->is_spread)
        json_set_bool(selector, KEY_SPREAD, true);
    if (placement->lasts_ms)
        json_set_int(selector, KEY_LASTS, placement->lasts_ms);
    return selector;
}

json_t *placement_lasting(const json_t *selector, int64_t lasts_ms)
{
    return placement_selector(&(struct placement){.lasts_ms = lasts_ms}, (json_t *)selector);
}

struct placement placement_of(const json_t *selector)
{
    return (struct placement){
        .node = json_get_text(selector, KEY_NODE, NULL),
        .gpu = {json_get_text(selector, KEY_GPU_TYPE, NULL),
                json_get_int(selector, KEY_GPU_MEMORY, 0)},
        .is_spread = json_get_bool(selector, KEY_SPREAD),
        .lasts_ms = json_get_int(selector, KEY_LASTS, 0),
    };
}

bool placement_is_key(const char *key)
{
    return *key == '@';
}

bool selector_has_labels(const json_t *selector)
{
    const char *key;
    json_t *condition;
    json_object_foreach ((json_t *)selector, key, condition)
        if (!placement_is_key(key))
            return true;
    return false;
}

struct placement placement_from_json(const json_t *object)
{
    return (struct placement){
        .node = json_get_text(object, "node", NULL),
        .gpu = {json_get_text(object, "gpu_type", NULL), json_get_int(object, "gpu_memory", 0)},
        .is_spread = json_get_bool(object, "spread"),
    };
}

static bool has_letters(const char *text)
{
    while (*text && !isalnum((unsigned char)*text))
        text++;
    return *text;
}

int placement_check(const struct placement *placement, const struct resources *shape,
                    int64_t copies, struct error *error)
{
    if (placement->gpu.type && !has_letters(placement->gpu.type))
        return error_usage(error, "--gpu-type takes words of a model's name, as in A6000 or "
                                  "'2080 Ti'; `raytop gpus` lists the models");
    if (placement->gpu.memory && placement->gpu.memory < 1 << 20)
        return error_usage(error, "--gpu-memory takes a size with its unit, as in 40G");
    if (gpu_wish_is_set(&placement->gpu) && resources_get(shape, "GPU") <= 0)
        return error_usage(error,
                           "--gpu-%s chooses among GPUs, and none is asked for; add --gpus 1",
                           placement->gpu.type ? "type" : "memory");
    if (placement->is_spread && !copies)
        return error_usage(error,
                           "--spread puts each rank of a gang on its own node; add --gang N");
    if (placement->is_spread && placement->node && copies > 1)
        return error_usage(error, "--spread needs a node for each rank, and --node allows only "
                                  "one; leave one of them out");
    return 0;
}

void placement_describe(struct buf *out, const struct resources *shape, const json_t *selector)
{
    struct placement placement = placement_of(selector);
    struct resources rest = {0}, gpus = {0};
    for (size_t i = 0; i < shape->count; i++) {
        const struct resource *item = &shape->items[i];
        bool is_wished = gpu_wish_is_set(&placement.gpu) && text_equal(item->name, "GPU");
        resources_set(is_wished ? &gpus : &rest, item->name, item->amount);
    }
    if (!resources_empty(&rest))
        resources_describe(out, &rest);
    if (gpus.count) {
        buf_add_text(out, resources_empty(&rest) ? "" : ", ");
        resources_describe(out, &gpus);
        gpu_wish_describe(out, &placement.gpu);
    }
    if (resources_empty(shape))
        buf_add_text(out, placement.node ? "a place" : "a node");
    if (placement.node) {
        buf_add_text(out, " on ");
        text_clean(out, placement.node);
    }
    const char *label, *joint = " where ";
    json_t *condition;
    json_object_foreach ((json_t *)selector, label, condition) {
        if (placement_is_key(label))
            continue;
        buf_printf(out, "%s%s=%s", joint, label,
                   json_is_string(condition) ? json_string_value(condition) : "");
        joint = ", ";
    }
    if (placement.lasts_ms)
        buf_printf(out, " for %s", text_duration(placement.lasts_ms).text);
}
