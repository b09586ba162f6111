#include "core/model/planner/request.h"

#include <stdlib.h>

#include "lib/json.h"

#define MEMORY_PIECE (INT64_C(256) << 20)

void capacity_request_add(struct capacity_request *request, const struct resources *shape,
                          int64_t count)
{
    if (count > 0 && !resources_empty(shape))
        *ARRAY_PUSH(request->bundles, request->bundle_count, request->bundle_capacity) =
            (struct request_bundle){resources_copy(shape), count};
}

/* Totals may lie on any nodes, so they are cut small, as Ray cuts num_cpus. */
static void add_totals(struct capacity_request *request, const struct resources *totals)
{
    for (const struct resource *each = totals->items; each < totals->items + totals->count;
         each++) {
        int64_t piece = resource_is_bytes(each->name) ? MEMORY_PIECE : RESOURCE_UNIT;
        struct resources shape = {0};
        resources_set(&shape, each->name, piece);
        capacity_request_add(request, &shape, each->amount / piece);
        resources_set(&shape, each->name, each->amount % piece);
        capacity_request_add(request, &shape, 1);
    }
}

int bundle_read(struct request_bundle *bundle, const json_t *object, struct error *error)
{
    const json_t *count = json_object_get(object, "count");
    *bundle = (struct request_bundle){.count = count ? json_integer_value(count) : 1};
    if (!json_is_object(json_object_get(object, "shape")))
        return error_usage(error, "each entry needs a shape, such as {\"CPU\": 1}");
    if (bundle->count < 1 || bundle->count > REQUEST_MAX_COUNT)
        return error_usage(error, "a count must be a whole number from 1 to %d", REQUEST_MAX_COUNT);
    return resources_from_json(&bundle->shape, json_object_get(object, "shape"), error);
}

static int read_amounts(struct capacity_request *request, const json_t *object, struct error *error)
{
    const json_t *totals = json_object_get(object, "resources"),
                 *bundles = json_object_get(object, "bundles");
    struct resources amounts = {0};
    if (totals && resources_from_json(&amounts, totals, error) < 0)
        return -1;
    add_totals(request, &amounts);
    if (json_array_size(bundles) > REQUEST_MAX_SHAPES)
        return error_usage(error, "a request may have at most %d shapes", REQUEST_MAX_SHAPES);
    for (size_t i = 0; i < json_array_size(bundles); i++) {
        struct request_bundle bundle;
        if (bundle_read(&bundle, json_array_get(bundles, i), error) < 0)
            return -1;
        capacity_request_add(request, &bundle.shape, bundle.count);
    }
    if (!request->bundle_count)
        return error_usage(error, "a request needs some amount, as in --cpus 8; --clear ends one");
    return 0;
}

struct capacity_request *capacity_request_read(const json_t *object, struct error *error)
{
    struct capacity_request *request = xcalloc(1, sizeof *request);
    request->id = xstrdup(json_get_text(object, "id", NULL));
    request->user = xstrdup(json_get_text(object, "user", "somebody"));
    request->job = xstrdup(json_get_text(object, "job", NULL));
    request->created_ms = json_get_time(object, "created");
    request->expires_ms = json_get_time(object, "expires");
    if (read_amounts(request, object, error) == 0)
        return request;
    capacity_request_free(request);
    return NULL;
}

void capacity_request_free(struct capacity_request *request)
{
    if (!request)
        return;
    free(request->id);
    free(request->user);
    free(request->job);
    free(request->bundles);
    free(request);
}

json_t *capacity_request_to_json(const struct capacity_request *request)
{
    json_t *object = json_object(), *bundles = json_array();
    for (size_t i = 0; i < request->bundle_count; i++)
        json_array_append_new(bundles, json_pack("{sosI}", "shape",
                                                 resources_to_json(&request->bundles[i].shape),
                                                 "count", (json_int_t)request->bundles[i].count));
    json_set_text(object, "id", request->id);
    json_set_text(object, "user", request->user);
    json_set_text(object, "job", request->job);
    json_set(object, "bundles", bundles);
    json_set_time(object, "created", request->created_ms);
    json_set_time(object, "expires", request->expires_ms);
    return object;
}

void capacity_request_describe(struct buf *out, const struct capacity_request *request)
{
    struct resources sum = {0};
    for (size_t i = 0; i < request->bundle_count; i++) {
        const struct request_bundle *bundle = &request->bundles[i];
        for (size_t at = 0; at < bundle->shape.count; at++) {
            const char *name = bundle->shape.items[at].name;
            double more =
                resource_value(name, bundle->shape.items[at].amount) * (double)bundle->count;
            resources_set(&sum, name, resources_get(&sum, name) + resource_amount(name, more));
        }
    }
    resources_describe(out, &sum);
}
