#include "core/head/engine/ray/report.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

#include "core/protocol/names.h"
#include "lib/text.h"

enum { JOB_ID_LENGTH = 8 };

static struct ray_demand *find_demand(const struct ray_demands *demands,
                                      const struct ray_shape *shape)
{
    for (size_t i = 0; i < demands->count; i++) {
        struct ray_demand *known = &demands->items[i];
        if (known->shape.in_group == shape->in_group && known->shape.pin == shape->pin &&
            resources_equal(&known->shape.resources, &shape->resources))
            return known;
    }
    return NULL;
}

bool ray_demands_equal(const struct ray_demands *a, const struct ray_demands *b)
{
    for (size_t i = 0; i < a->count && a->count == b->count; i++) {
        const struct ray_demand *other = find_demand(b, &a->items[i].shape);
        if (!other || other->count != a->items[i].count)
            return false;
    }
    return a->count == b->count;
}

void ray_group_shapes(const struct ray_group *group, struct ray_demands *shapes)
{
    for (size_t i = 0; i < json_array_size(group->bundles); i++) {
        struct ray_bundle bundle = ray_group_bundle(group, i);
        ray_demands_add(shapes, &bundle.shape, 1);
    }
}

void ray_demands_add(struct ray_demands *demands, const struct ray_shape *shape, int64_t count)
{
    if (count <= 0)
        return;
    count = MIN(count, RAY_MAX_COUNT);
    struct ray_demand *known = find_demand(demands, shape);
    if (known)
        known->count = MIN(known->count + count, RAY_MAX_COUNT);
    else if (demands->count < RAY_MAX_SHAPES)
        *ARRAY_PUSH(demands->items, demands->count, demands->capacity) =
            (struct ray_demand){*shape, count};
}

struct ray_group_demand *ray_report_add_group(struct ray_report *report, const char *strategy,
                                              int64_t count)
{
    if (count <= 0 || report->group_count == RAY_MAX_SHAPES)
        return NULL;
    struct ray_group_demand *group =
        ARRAY_PUSH(report->groups, report->group_count, report->group_capacity);
    snprintf(group->strategy, sizeof group->strategy, "%.*s",
             (int)strspn(strategy, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_"), strategy);
    group->count = MIN(count, RAY_MAX_COUNT);
    return group;
}

/* [[shape, count]…] */
static void read_demands(struct ray_demands *demands, json_t *pairs)
{
    size_t index;
    json_t *pair;
    json_array_foreach (pairs, index, pair) {
        struct ray_shape shape = {0};
        ray_read_shape(&shape, json_array_get(pair, 0));
        ray_demands_add(demands, &shape, ray_read_integer(json_array_get(pair, 1)));
    }
}

static void read_load(struct ray_report *report, json_t *load)
{
    read_demands(&report->tasks, json_object_get(load, "resourceDemand"));
    read_demands(&report->requests, json_object_get(load, "requestDemand"));
    size_t index;
    json_t *pair;
    json_array_foreach (json_object_get(load, "pgDemand"), index, pair) {
        json_t *wanted = json_array_get(pair, 0);
        struct ray_group_demand *group =
            ray_report_add_group(report, json_get_text(wanted, "strategy", "PACK"),
                                 ray_read_integer(json_array_get(pair, 1)));
        if (group)
            read_demands(&group->bundles, json_object_get(wanted, "bundles"));
    }
    report->by_node = json_incref(json_object_get(load, "usageByNode"));
}

int ray_report_read(struct ray_report *report, const char *body, size_t length, struct error *error)
{
    json_t *root = ray_read_json(body, length, error);
    if (!root)
        return -1;
    json_t *status = json_object_get(json_object_get(root, "data"), "clusterStatus");
    json_t *load = json_object_get(status, "loadMetricsReport");
    int result = status ? 0 : error_set(error, "the answer is JSON, but not Ray's");
    if (json_is_string(status)) {
        ray_report_read_text(report, json_string_value(status));
    } else if (json_is_object(load)) {
        double time_s = json_get_number(status, "time", 0);
        report->form = RAY_REPORT_JSON;
        report->time_ms = time_s > 0 && time_s < 1e12 ? (int64_t)(time_s * 1000) : 0;
        read_load(report, load);
    }
    json_decref(root);
    return result;
}

void ray_report_free(struct ray_report *report)
{
    for (size_t i = 0; i < report->group_count; i++)
        free(report->groups[i].bundles.items);
    free(report->groups);
    free(report->tasks.items);
    free(report->requests.items);
    json_decref(report->by_node);
    *report = (struct ray_report){0};
}

/* The dashboard spells every key in camel case, users' resources too: my_res becomes myRes, by way
 * of Python's str.title(). */
static void camel_case(struct buf *out, const char *name)
{
    size_t first = strcspn(name, "_");
    buf_add(out, name, first);
    bool in_word = false;
    for (const unsigned char *c = (const unsigned char *)name + first; *c; c++) {
        if (*c != '_')
            buf_add_char(out, (char)(*c >= 0x80 ? *c : in_word ? tolower(*c) : toupper(*c)));
        in_word = *c >= 0x80 || isalpha(*c);
    }
}

static double half_of(const json_t *pair, size_t index)
{
    return json_number_value(json_array_get(pair, index));
}

static void read_resource(struct ray_usage *usage, json_t *pairs, const char *name)
{
    struct buf spelt = {0};
    camel_case(&spelt, name);
    ray_resources_add(&usage->taken, name, half_of(json_object_get(pairs, buf_text(&spelt)), 0));

    /* NAMEGroupID is a group's whole share; NAMEGroupINDEXID counts it again, bundle by bundle. */
    buf_add_text(&spelt, "Group");
    const char *key;
    json_t *pair;
    json_object_foreach (pairs, key, pair) {
        if (strlen(key) == spelt.length + RAY_GROUP_ID_LENGTH &&
            text_starts_with(key, spelt.data)) {
            ray_resources_add(&usage->reserved_used, name, half_of(pair, 0));
            ray_resources_add(&usage->reserved, name, half_of(pair, 1));
        }
    }
    buf_free(&spelt);
}

/* Older releases, and clusters with a provider of Ray's, key it by address. */
static json_t *pairs_of(const struct ray_report *report, const struct ray_node *node)
{
    json_t *pairs = json_object_get(report->by_node, node->id);
    return pairs ? pairs : json_object_get(report->by_node, node->address);
}

/* `suffix` is the bundle's index and then its group's id, which ends with the id of its job. */
static json_t *shape_of_bundle(json_t *groups, json_t *shapes, const struct ray_node *node,
                               const char *suffix)
{
    json_t *shape = json_object_get(shapes, suffix);
    if (shape)
        return shape;
    char id[RAY_GROUP_ID_LENGTH + 1] = {0};
    for (size_t i = 0, from = strlen(suffix) - RAY_GROUP_ID_LENGTH; i < RAY_GROUP_ID_LENGTH; i++)
        id[i] = (char)tolower((unsigned char)suffix[from + i]);
    if (strspn(id, "0123456789abcdef") != RAY_GROUP_ID_LENGTH)
        return NULL;
    if (!json_object_get(groups, id))
        json_set(groups, id,
                 json_pack("{ssssss}", "placement_group_id", id, "state", "CREATED",
                           "creator_job_id", id + RAY_GROUP_ID_LENGTH - JOB_ID_LENGTH));
    json_set(shapes, suffix, shape = json_object());
    json_append(json_object_get(groups, id), "bundles",
                json_pack("{sssO}", "node_id", node->id, "unit_resources", shape));
    return shape;
}

static void add_bundles_of(json_t *groups, const struct ray_node *node, json_t *pairs)
{
    json_t *shapes = json_object(), *pair;
    for (size_t i = 0; i < node->total.count; i++) {
        struct buf spelt = {0};
        camel_case(&spelt, node->total.items[i].name);
        buf_add_text(&spelt, "Group");
        const char *key;
        json_object_foreach (pairs, key, pair) {
            if (strlen(key) <= spelt.length + RAY_GROUP_ID_LENGTH ||
                !text_starts_with(key, spelt.data))
                continue;
            json_object_set(shape_of_bundle(groups, shapes, node, key + spelt.length),
                            node->total.items[i].name, json_array_get(pair, 1));
        }
        buf_free(&spelt);
    }
    json_decref(shapes);
}

json_t *ray_report_placed_groups(const struct ray_report *report, const struct ray_list *nodes)
{
    json_t *by_id = json_object(), *groups = json_array(), *group;
    RAY_EACH (ray_node, node, nodes)
        if (node->is_alive)
            add_bundles_of(by_id, node, pairs_of(report, node));
    const char *id;
    json_object_foreach (by_id, id, group)
        json_array_append(groups, group);
    json_decref(by_id);
    return groups;
}

bool ray_report_node_usage(const struct ray_report *report, const struct ray_node *node,
                           struct ray_usage *usage, double *pinned)
{
    json_t *pairs = pairs_of(report, node);
    if (!pairs)
        return false;
    *usage = (struct ray_usage){.total = node->total};
    for (size_t i = 0; i < node->total.count; i++)
        read_resource(usage, pairs, node->total.items[i].name);
    char *own = xasprintf("node:%s", node->address);
    char *share = xasprintf("node:" RAY_SHARE_PREFIX "%s", node->label);
    *pinned = half_of(json_object_get(pairs, json_object_get(pairs, share) ? share : own), 0);
    free(share);
    free(own);
    return true;
}

void ray_usage_used(const struct ray_usage *usage, struct resources *used)
{
    *used = usage->total;
    for (size_t i = 0; i < used->count; i++) {
        const char *name = used->items[i].name;
        int64_t amount = resources_get(&usage->taken, name) -
                         resources_get(&usage->reserved, name) +
                         resources_get(&usage->reserved_used, name);
        used->items[i].amount = amount > 0 ? amount : 0;
    }
}
