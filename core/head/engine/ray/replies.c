#include "core/head/engine/ray/replies.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "core/model/scheduler/selector.h"
#include "core/protocol/names.h"
#include "lib/text.h"

#define SUPERVISOR_PREFIX "_ray_internal_job_actor_"
#define MAX_COUNT 1000000000000
#define MAX_TIME_MS 200000000000000 /* within the year 9999 */

/* Returns false for a row that is of no use. */
typedef bool row_reader(void *row, json_t *object);

static const char *text_of(const json_t *object, const char *key)
{
    return json_get_text(object, key, "");
}

static int64_t integer_of(const json_t *object, const char *key)
{
    return ray_read_integer(json_object_get(object, key));
}

static int64_t time_of(const json_t *object, const char *key)
{
    int64_t ms = integer_of(object, key);
    return ms > 0 && ms < MAX_TIME_MS ? ms : 0;
}

static json_t *selector_of(json_t *object)
{
    json_t *selector = json_object_get(object, "label_selector");
    return json_object_size(selector) > 0 ? selector : NULL;
}

static void note_node(struct ray_list *list, const char *ray_id, size_t row)
{
    if (!list->by_node)
        list->by_node = json_object();
    json_t *rows = json_object_get(list->by_node, ray_id);
    if (!rows)
        json_object_set_new_nocheck(list->by_node, ray_id, rows = json_array());
    size_t count = json_array_size(rows);
    if (!count || (size_t)json_integer_value(json_array_get(rows, count - 1)) != row)
        json_array_append_new(rows, json_integer((json_int_t)row));
}

/* A group is on the node of each of its bundles. */
static void note_nodes(struct ray_list *list, const json_t *object, size_t row)
{
    const json_t *bundles = json_object_get(object, "bundles");
    if (!bundles)
        note_node(list, json_get_text(object, "node_id", ""), row);
    for (size_t i = 0; i < json_array_size(bundles); i++)
        note_node(list, json_get_text(json_array_get(bundles, i), "node_id", ""), row);
}

const void *ray_list_next_on(const struct ray_list *list, const char *ray_id, const void *row,
                             size_t size)
{
    const json_t *rows = json_object_get(list->by_node, ray_id);
    const char *first = list->rows;
    size_t low = 0, high = row ? json_array_size(rows) : 0;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (first + (size_t)json_integer_value(json_array_get(rows, middle)) * size <=
            (const char *)row)
            low = middle + 1;
        else
            high = middle;
    }
    const json_t *next = json_array_get(rows, low);
    return next ? first + (size_t)json_integer_value(next) * size : NULL;
}

static void read_rows(struct ray_list *list, json_t *array, size_t size, row_reader *read_row)
{
    size_t capacity = 0;
    size_t index;
    json_t *object;
    json_array_foreach (array, index, object) {
        list->rows = xgrow(list->rows, list->count, &capacity, size);
        char *row = memset((char *)list->rows + list->count * size, 0, size);
        if (read_row(row, object))
            note_nodes(list, object, list->count++);
    }
    list->matched = (int64_t)list->count;
}

static int refuse(struct ray_list *list, struct error *error)
{
    struct buf reason = {0};
    const char *message = text_of(list->root, "msg");
    ray_read_failure(&reason, *message ? message : "the answer is JSON, but not Ray's");
    error_format(error, ERROR_FAILED, "%s", buf_text(&reason));
    buf_free(&reason);
    ray_list_free(list);
    return -1;
}

static int read_state(struct ray_list *list, const char *body, size_t length, size_t size,
                      row_reader *read_row, struct error *error)
{
    if (!(list->root = ray_read_json(body, length, error)))
        return -1;
    json_t *result = json_object_get(json_object_get(list->root, "data"), "result");
    json_t *rows = json_object_get(result, "result");
    if (!json_is_array(rows))
        return refuse(list, error);
    read_rows(list, rows, size, read_row);

    /* Ray cuts twice: before it filters, where the rows that it drops may or may not match, and
     * after. */
    int64_t matched = integer_of(result, "num_filtered");
    int64_t total = integer_of(result, "total"), read = integer_of(result, "num_after_truncation");
    list->unread = read >= 0 && total > read ? MIN(total - read, MAX_COUNT) : 0;
    list->is_cut = list->unread > 0;
    if (matched > (int64_t)json_array_size(rows))
        list->matched = matched;
    return 0;
}

static bool read_node(void *row, json_t *object)
{
    struct ray_node *node = row;
    node->id = text_of(object, "node_id");
    node->address = text_of(object, "node_ip");
    if (!json_is_object(json_object_get(object, "labels")))
        json_object_set_new(object, "labels", json_object());
    node->labels = json_object_get(object, "labels");
    json_object_set_new(node->labels, LABEL_NODE_ID, json_string(node->id));
    node->type = text_of(node->labels, "ray.io/node-group");
    node->label = text_of(node->labels, RAY_NODE_LABEL);
    node->message = text_of(object, "state_message");
    node->is_head = json_get_bool(object, "is_head_node");
    node->is_alive = text_equal(text_of(object, "state"), "ALIVE");
    node->started_ms = time_of(object, "start_time_ms");
    struct ray_shape total = {0};
    ray_read_shape(&total, json_object_get(object, "resources_total"));
    node->total = total.resources;
    return *node->id;
}

bool ray_node_has_pin(const struct ray_node *node, const char *pin)
{
    const char *address = pin + strlen("node:");
    if (text_starts_with(address, RAY_SHARE_PREFIX))
        return text_equal(address + strlen(RAY_SHARE_PREFIX), node->label);
    return text_equal(address, "__internal_head__") ? node->is_head
                                                    : text_equal(address, node->address);
}

static bool read_task(void *row, json_t *object)
{
    struct ray_task *task = row;
    task->id = text_of(object, "task_id");
    task->name = text_of(object, "name");
    task->function = json_get_text(object, "func_or_class_name", task->name);
    task->worker = text_of(object, "worker_id");
    task->error_type = text_of(object, "error_type");
    task->error = text_of(object, "error_message");
    task->is_creation = json_has_text(object, "type", "ACTOR_CREATION_TASK");
    task->pid = integer_of(object, "worker_pid");
    task->state = text_of(object, "state");
    task->job = text_of(object, "job_id");
    task->node = text_of(object, "node_id");
    task->actor = text_of(object, "actor_id");
    task->group = text_of(object, "placement_group_id");
    task->selector = selector_of(object);
    task->attempt = (int)json_get_int(object, "attempt_number", 0);
    task->started_ms = time_of(object, "start_time_ms");
    task->ended_ms = time_of(object, "end_time_ms");
    ray_read_shape(&task->shape, json_object_get(object, "required_resources"));
    return *task->id;
}

/* The cause has one key, which names its kind. */
static const char *death_of(json_t *object)
{
    const json_t *cause =
        json_object_iter_value(json_object_iter(json_object_get(object, "death_cause")));
    return json_get_text(cause, "error_message", text_of(cause, "formatted_exception_string"));
}

static bool read_any_actor(void *row, json_t *object)
{
    struct ray_actor *actor = row;
    actor->id = text_of(object, "actor_id");
    actor->name = text_of(object, "name");
    actor->class_name = text_of(object, "class_name");
    actor->state = text_of(object, "state");
    actor->job = text_of(object, "job_id");
    actor->node = text_of(object, "node_id");
    actor->group = text_of(object, "placement_group_id");
    actor->supervises = text_starts_with(actor->name, SUPERVISOR_PREFIX)
                            ? actor->name + strlen(SUPERVISOR_PREFIX)
                            : "";
    actor->death = death_of(object);
    actor->selector = selector_of(object);
    actor->is_detached = json_get_bool(object, "is_detached");
    actor->pid = integer_of(object, "pid");
    actor->restarts = integer_of(object, "num_restarts");
    ray_read_shape(&actor->shape, json_object_get(object, "required_resources"));
    return *actor->id;
}

static bool read_actor(void *row, json_t *object)
{
    return read_any_actor(row, object) && !json_has_text(object, "state", "DEAD");
}

static bool read_group(void *row, json_t *object)
{
    struct ray_group *group = row;
    group->id = text_of(object, "placement_group_id");
    group->name = text_of(object, "name");
    group->state = text_of(object, "state");
    group->job = text_of(object, "creator_job_id");
    group->bundles = json_object_get(object, "bundles");
    group->is_detached = json_get_bool(object, "is_detached");
    int64_t created_ns =
        integer_of(json_object_get(object, "stats"), "creation_request_received_ns");
    group->created_ms = created_ns > 0 ? created_ns / 1000000 : 0;
    return *group->id && !text_equal(group->state, "REMOVED");
}

struct ray_bundle ray_group_bundle(const struct ray_group *group, size_t index)
{
    json_t *object = json_array_get(group->bundles, index);
    struct ray_bundle bundle = {.node = text_of(object, "node_id"),
                                .selector = selector_of(object)};
    ray_read_shape(&bundle.shape, json_object_get(object, "unit_resources"));
    return bundle;
}

struct ray_shape ray_group_sum(const struct ray_group *group)
{
    struct ray_shape sum = {0};
    for (size_t i = 0; i < json_array_size(group->bundles); i++) {
        struct ray_bundle bundle = ray_group_bundle(group, i);
        resources_add(&sum.resources, &bundle.shape.resources, 1);
    }
    return sum;
}

void ray_list_add_groups(struct ray_list *list, json_t *groups)
{
    json_t *known = json_object(), *object;
    size_t index;
    RAY_EACH (ray_group, group, list)
        json_object_set_new(known, group->id, json_true());
    struct ray_group *rows = list->rows =
        xrealloc(list->rows, (list->count + json_array_size(groups) + 1) * sizeof *rows);
    json_array_foreach (groups, index, object)
        if (read_group(&rows[list->count], object) && !json_object_get(known, rows[list->count].id))
            note_nodes(list, object, list->count++);
    list->root = json_pack("[oO]", list->root, groups);
    json_decref(known);
}

static bool read_job(void *row, json_t *object)
{
    static const char *const statuses[] = {"PENDING", "RUNNING", "SUCCEEDED", "FAILED", "STOPPED"};
    struct ray_job *job = row;
    json_t *driver = json_object_get(object, "driver_info");
    job->submission = text_of(object, "submission_id");
    job->id = text_of(object, "job_id");
    job->entrypoint = text_of(object, "entrypoint");
    job->message = text_of(object, "message");
    job->error_type = text_of(object, "error_type");
    job->node = text_of(object, "driver_node_id");
    job->address = text_of(driver, "node_ip_address");
    job->pid = integer_of(driver, "pid");
    job->metadata = json_object_get(object, "metadata");
    job->started_ms = time_of(object, "start_time");
    job->ended_ms = time_of(object, "end_time");
    job->has_exit_code = json_is_number(json_object_get(object, "driver_exit_code"));
    job->exit_code = (int)(integer_of(object, "driver_exit_code") % 256);
    for (size_t i = 0; i < ARRAY_COUNT(statuses); i++) {
        if (text_equal(text_of(object, "status"), statuses[i])) {
            job->status = (enum ray_job_status)i;
            return *job->submission || *job->id;
        }
    }
    return false;
}

int ray_read_nodes(struct ray_list *list, const char *body, size_t length, struct error *error)
{
    return read_state(list, body, length, sizeof(struct ray_node), read_node, error);
}

int ray_read_tasks(struct ray_list *list, const char *body, size_t length, struct error *error)
{
    return read_state(list, body, length, sizeof(struct ray_task), read_task, error);
}

int ray_read_actors(struct ray_list *list, const char *body, size_t length, struct error *error)
{
    if (read_state(list, body, length, sizeof(struct ray_actor), read_actor, error) < 0)
        return -1;
    /* Ray reads the live ones first, so it has read them all if it came to a dead one. */
    const json_t *result = json_object_get(json_object_get(list->root, "data"), "result");
    list->is_cut &=
        integer_of(result, "num_filtered") >= integer_of(result, "num_after_truncation");
    return 0;
}

int ray_read_all_actors(struct ray_list *list, const char *body, size_t length, struct error *error)
{
    return read_state(list, body, length, sizeof(struct ray_actor), read_any_actor, error);
}

int ray_read_groups(struct ray_list *list, const char *body, size_t length, struct error *error)
{
    return read_state(list, body, length, sizeof(struct ray_group), read_group, error);
}

int ray_read_jobs(struct ray_list *list, const char *body, size_t length, struct error *error)
{
    if (!(list->root = ray_read_json(body, length, error)))
        return -1;
    if (json_object_get(list->root, "entrypoint"))
        list->root = json_pack("[o]", list->root);
    if (!json_is_array(list->root))
        return refuse(list, error);
    read_rows(list, list->root, sizeof(struct ray_job), read_job);
    return 0;
}

static json_t *read_gpu(const json_t *found)
{
    json_t *gpu = json_object();
    json_set_int(gpu, "index", integer_of(found, "index"));
    json_set_text(gpu, "name", text_of(found, "name"));
    json_set(gpu, "busy", json_real(json_get_number(found, "utilizationGpu", 0) / 100));
    json_set_int(gpu, "memory", integer_of(found, "memoryUsed") % INT32_MAX * (1 << 20));
    json_set_int(gpu, "memory_total", integer_of(found, "memoryTotal") % INT32_MAX * (1 << 20));
    return gpu;
}

static json_t *read_store(const json_t *stats)
{
    json_t *store = json_object();
    json_set_int(store, "used", MAX(0, integer_of(stats, "objectStoreBytesUsed")));
    json_set_int(store, "size", MAX(0, integer_of(stats, "objectStoreBytesAvail")));
    json_set_int(store, "spilled", MAX(0, integer_of(stats, "spilledBytesTotal")));
    return store;
}

static json_t *read_load(const json_t *found)
{
    const json_t *memory = json_object_get(found, "mem");
    int64_t cpus = ray_read_integer(json_array_get(json_object_get(found, "cpus"), 0));
    int64_t total = ray_read_integer(json_array_get(memory, 0));
    json_t *load = json_object();
    json_t *gpus = json_array();
    json_set(load, "cpus", json_real(json_get_number(found, "cpu", 0) / 100 * (double)cpus));
    json_set_int(load, "cpu_count", cpus);
    json_set_int(load, "memory", ray_read_integer(json_array_get(memory, 3)));
    json_set_int(load, "memory_total", total);
    size_t index;
    json_t *gpu;
    json_array_foreach (json_object_get(found, "gpus"), index, gpu)
        json_array_append_new(gpus, read_gpu(gpu));
    json_set(load, "gpus", gpus);
    const json_t *stats = json_object_get(json_object_get(found, "raylet"), "storeStats");
    if (stats)
        json_set(load, "object_store", read_store(stats));
    return load;
}

int ray_read_hardware(struct ray_list *list, const char *body, size_t length, struct error *error)
{
    if (!(list->root = ray_read_json(body, length, error)))
        return -1;
    json_t *summary = json_object_get(json_object_get(list->root, "data"), "summary");
    if (!json_is_array(summary))
        return refuse(list, error);
    json_t *loads = json_object();
    size_t index;
    json_t *found;
    json_array_foreach (summary, index, found)
        if (json_object_get(found, "cpus"))
            json_set(loads, text_of(json_object_get(found, "raylet"), "nodeId"), read_load(found));
    json_decref(list->root);
    list->root = loads;
    return 0;
}

void ray_list_free(struct ray_list *list)
{
    json_decref(list->root);
    json_decref(list->by_node);
    free(list->rows);
    *list = (struct ray_list){0};
}
