/* Nodes, shapes and grants: who holds what, where.
 *
 * A node's free room is its total, less foreign use, less its grants; CPUs go by footprints (see
 * loan.c). A pass grants only what fits, yet room may be negative: a node's total can shrink, a new
 * core adopts runs wherever they are, and a lender is charged before its borrowers end. */
#include <assert.h>
#include <stdlib.h>
#include <sys/param.h>
#include <utlist.h>

#include "core/model/scheduler/backlog.h"
#include "core/model/scheduler/placement.h"
#include "core/model/scheduler/selector.h"
#include "lib/json.h"
#include "lib/text.h"

enum { USUAL_CROWD = 128 };

struct shape *shape_get(struct sched *sched, const struct resources *amounts)
{
    return shape_select(sched, amounts, NULL);
}

struct shape *shape_select(struct sched *sched, const struct resources *amounts, json_t *selector)
{
    struct need need = {0};
    for (size_t i = 0; i < amounts->count; i++)
        if (amounts->items[i].amount > 0)
            need.amounts.items[need.amounts.count++] = amounts->items[i];
    size_t length = resources_size(&need.amounts);
    struct buf key = {0};
    if (selector) {
        buf_add(&key, &need.amounts, length);
        json_write(&key, selector);
        length = key.length;
    }
    struct shape *shape;
    const void *bytes = selector ? (const void *)key.data : &need.amounts;
    HASH_FIND(hh, sched->shapes, bytes, length, shape);
    if (shape) {
        buf_free(&key);
    } else {
        need.cpus = resources_get(amounts, sched->cpu);
        need.gpus = resources_get(amounts, sched->gpu);
        shape = xmalloc(sizeof *shape);
        *shape = (struct shape){.sched = sched,
                                .need = need,
                                .memory = resources_get(&need.amounts, sched->memory),
                                .selector = json_incref(selector),
                                .key = key};
        struct placement placement = placement_of(selector);
        shape->need.gpu = placement.gpu;
        shape->node = placement.node;
        shape->is_spread = placement.is_spread;
        shape->lasts_ms = placement.lasts_ms;
        shape->has_labels = selector_has_labels(selector);
        bytes = selector ? bytes : &shape->need.amounts;
        HASH_ADD_KEYPTR(hh, sched->shapes, bytes, length, shape);
    }
    shape->references++;
    return shape;
}

bool node_lasts(const struct sched_node *node, int64_t lasts_ms)
{
    return !lasts_ms || !node->ends_ms || node->sched->now_ms + lasts_ms <= node->ends_ms;
}

bool shape_selects(const struct shape *shape, const struct sched_node *node)
{
    return !shape->has_labels || (node->labels && selector_matches(shape->selector, node->labels));
}

bool shape_takes(const struct shape *shape, const struct sched_node *node)
{
    if (shape->node && !text_equal(shape->node, node->name))
        return false;
    if (!node_lasts(node, shape->lasts_ms))
        return false;
    return shape_selects(shape, node);
}

void shape_put(struct sched *sched, struct shape *shape)
{
    assert(shape->references > 0);
    if (--shape->references)
        return;
    HASH_DEL(sched->shapes, shape);
    free(shape->places.items);
    json_decref(shape->selector);
    buf_free(&shape->key);
    free(shape);
}

void ledger_gained(struct sched_node *node)
{
    struct sched *sched = node->sched;
    if (node->bundle_of)
        return;
    node->gained_at = ++sched->gains;
    DL_DELETE(sched->nodes, node);
    DL_APPEND(sched->nodes, node);
}

struct sched_node *ledger_machine(struct sched_node *node)
{
    return node->bundle_of ? node->bundle_of->node : node;
}

static void recount(struct sched_node *node)
{
    uint64_t blocked = node->room.blocked;
    room_init(&node->room, &node->total);
    node->room.models = node->models ? node->models : gpu_models_of_resources(&node->total);
    resources_add(&node->room.free, &node->foreign, -1);
    int64_t cpus = resources_get(&node->room.free, node->sched->cpu);
    struct sched_grant *grant;
    DL_FOREACH (node->grants, grant) {
        room_add(&node->room, &grant->shape->need, grant->gpus, -1);
        cpus -= grant->lender ? 0 : grant->footprint;
    }
    if (resources_has(&node->room.free, node->sched->cpu))
        resources_set(&node->room.free, node->sched->cpu, cpus);
    node->blocked_gpus = room_block(&node->room, blocked);
    ledger_gained(node);
}

struct sched_node *sched_node_add(struct sched *sched, const struct resources *total, void *data)
{
    struct sched_node *node = xmalloc(sizeof *node);
    *node = (struct sched_node){
        .sched = sched, .data = data, .number = ++sched->serial, .is_open = true};
    DL_APPEND(sched->nodes, node);
    sched_node_set_total(node, total);
    return node;
}

struct sched_node *ledger_copy_node(struct sched *into, const struct sched_node *node)
{
    struct sched_node *copy = sched_node_add(into, &node->total, NULL);
    copy->number = node->number;
    copy->is_open = node->is_open;
    copy->ends_ms = node->ends_ms;
    copy->reservation.claim = node->reservation.claim;
    if (node->is_home)
        sched_node_set_home(copy);
    sched_node_set_labels(copy, node->labels);
    sched_node_set_name(copy, node->name);
    sched_node_set_gpus(copy, node->models, node->room.blocked);
    sched_node_set_foreign(copy, &node->foreign);
    into->has_homes = node->sched->has_homes;
    return copy;
}

struct sched_node *bundle_new(struct sched_grant *grant)
{
    struct sched *sched = grant->node->sched;
    struct sched_node *node = xmalloc(sizeof *node);
    *node = (struct sched_node){.sched = sched,
                                .data = grant->node->data,
                                .number = ++sched->serial,
                                .is_open = true,
                                .total = grant->shape->need.amounts,
                                .bundle_of = grant};
    room_init_within(&node->room, &grant->shape->need, grant->gpus);
    return node;
}

void sched_node_set_total(struct sched_node *node, const struct resources *total)
{
    resources_add(&node->sched->total, &node->total, -1);
    resources_add(&node->sched->total, total, 1);
    node->sched->total_has_changed = true;
    node->sched->layout++;
    node->total = *total;
    recount(node);
}

bool sched_node_set_labels(struct sched_node *node, json_t *labels)
{
    if (json_equal(node->labels, labels))
        return false;
    json_decref(node->labels);
    node->labels = json_incref(labels);
    node->sched->layout++;
    ledger_gained(node);
    return true;
}

void sched_node_set_name(struct sched_node *node, const char *name)
{
    node->name = name;
    node->sched->layout++;
    ledger_gained(node);
}

void sched_node_set_gpus(struct sched_node *node, const struct gpu_models *models, uint64_t blocked)
{
    node->models = models;
    node->room.blocked = blocked;
    recount(node);
}

uint64_t sched_node_held_gpus(const struct sched_node *node, const struct sched_owner *owner)
{
    uint64_t held = 0;
    const struct sched_grant *grant;
    DL_FOREACH (node->grants, grant)
        held |= !owner || grant->owner == owner ? grant->gpus : 0;
    return held;
}

int64_t sched_node_foreign_gpus(const struct sched_node *node)
{
    return resources_get(&node->foreign, node->sched->gpu);
}

void sched_node_set_open(struct sched_node *node, bool open)
{
    node->is_open = open;
    node->sched->layout++;
    ledger_gained(node);
}

void sched_node_set_end(struct sched_node *node, int64_t ends_ms)
{
    node->ends_ms = ends_ms;
    ledger_gained(node);
}

void sched_node_set_first(struct sched_node *node)
{
    node->number = 0;
}

void sched_node_set_home(struct sched_node *node)
{
    node->is_home = node->sched->has_homes = true;
    ledger_gained(node);
}

void sched_node_set_foreign(struct sched_node *node, const struct resources *used)
{
    node->foreign = *used;
    recount(node);
}

void sched_node_used(const struct sched_node *node, struct resources *used)
{
    const char *cpu = node->sched->cpu;
    *used = node->total;
    resources_add(used, &node->room.free, -1);
    if (node->blocked_gpus)
        resources_set(used, node->sched->gpu,
                      resources_get(used, node->sched->gpu) - node->blocked_gpus);
    if (resources_has(used, cpu))
        resources_set(used, cpu, node->running_cpus + resources_get(&node->foreign, cpu));
}

void *sched_node_data(const struct sched_node *node)
{
    return node->data;
}

const struct room *sched_node_room(const struct sched_node *node)
{
    return &node->room;
}

uint64_t sched_node_releases(const struct sched_node *node)
{
    return node->releases;
}

int64_t sched_job_room(const struct sched *sched)
{
    return sched->job_limit ? MAX(0, sched->job_limit - sched->jobs) : INT64_MAX;
}

void sched_node_remove(struct sched_node *node)
{
    graph_node_lost(node);
    resources_add(&node->sched->total, &node->total, -1);
    node->sched->total_has_changed = true;
    node->sched->layout++;
    DL_DELETE(node->sched->nodes, node);
    json_decref(node->labels);
    free(node->reserved_for);
    free(node->promised_to);
    free(node);
}

static void count_grant(struct sched_grant *grant, int times)
{
    struct sched_node *node = grant->node;
    room_add(&node->room, &grant->shape->need, grant->gpus, -times);
    node->running_cpus += times * grant->shape->need.cpus;
    node->running_tasks += grant->kind == SCHED_TASK ? times : 0;
    node->task_cpus += grant->kind == SCHED_TASK ? times * grant->shape->need.cpus : 0;
    node->sched->jobs += grant->kind == SCHED_JOB ? times : 0;
    assert(node->running_tasks >= 0 && node->sched->jobs >= 0);
    assert(node->task_cpus >= 0 && node->task_cpus <= node->running_cpus);
    owner_count_grant(grant->owner, grant, times);
}

struct sched_grant *grant_new(const struct sched_work *work, struct shape *shape,
                              struct sched_node *node, uint64_t gpus)
{
    int64_t now_ms = node->sched->now_ms;
    struct sched_grant *grant = xmalloc(sizeof *grant);
    *grant = (struct sched_grant){
        .owner = work->owner,
        .node = node,
        .shape = shape,
        .kind = work->kind,
        .gpus = gpus,
        .started_ms = now_ms,
        .ends_ms = work->time_limit_ms ? now_ms + work->time_limit_ms : SCHED_NEVER,
        .is_rank = work->together && work->kind == SCHED_JOB,
        .footprint = shape->need.cpus,
    };
    shape->references++;
    DL_APPEND(node->grants, grant);
    count_grant(grant, 1);
    if (gpus & node->room.blocked) /* it is adopted */
        recount(node);
    return grant;
}

void sched_grant_set_time_limit(struct sched_grant *grant, int64_t limit_ms)
{
    grant->ends_ms = limit_ms ? grant->started_ms + limit_ms : SCHED_NEVER;
}

struct sched_grant *sched_grant_adopt(struct sched_owner *owner, struct sched_node *node,
                                      const struct sched_request *request, uint64_t gpus,
                                      int64_t started_ms)
{
    struct sched_work work = {.owner = owner, .kind = request->kind, .together = request->together};
    struct shape *shape = shape_get(node->sched, &request->shape);
    struct sched_grant *grant = grant_new(&work, shape, node, gpus);
    shape->references--;
    grant->started_ms = started_ms;
    if (request->time_limit_ms)
        grant->ends_ms = started_ms + request->time_limit_ms;
    return grant;
}

struct sched_node *sched_grant_node(const struct sched_grant *grant)
{
    return ledger_machine(grant->node);
}

uint64_t sched_grant_gpus(const struct sched_grant *grant)
{
    return grant->gpus;
}

void sched_grant_move(struct sched_grant *grant, uint64_t gpus)
{
    grant->gpus = gpus;
    recount(grant->node);
}

void sched_grant_release(struct sched_grant *grant)
{
    struct sched_node *node = grant->node;
    wait_forget_grant(grant);
    loan_end(grant);
    count_grant(grant, -1);
    DL_DELETE(node->grants, grant);
    assert(node->grants || (!node->running_cpus && !node->running_tasks && !node->owed_cpus));
    node->releases++;
    if (grant->gpus & node->room.blocked)
        node->blocked_gpus += room_block(&node->room, grant->gpus & node->room.blocked);
    ledger_gained(node);
    shape_put(node->sched, grant->shape);
    free(grant);
}

struct sched *sched_new(enum lending lending)
{
    struct sched *sched = xcalloc(1, sizeof *sched);
    sched->lending = lending;
    sched->cpu = resource_intern("CPU");
    sched->gpu = resource_intern("GPU");
    sched->memory = resource_intern("memory");
    sched->layout = 1;
    sched->worth = 1;
    sched->crowd = USUAL_CROWD;
    /* A set holds few names, and these must count towards shares however many others there are. */
    resources_set(&sched->total, sched->cpu, 0);
    resources_set(&sched->total, sched->gpu, 0);
    resources_set(&sched->total, sched->memory, 0);
    return sched;
}

void sched_set_lending(struct sched *sched, enum lending lending)
{
    sched->lending = lending;
}

void sched_set_crowd(struct sched *sched, size_t lanes)
{
    sched->crowd = lanes;
}

void sched_set_foreign_jobs(struct sched *sched, int64_t count)
{
    sched->jobs += count - sched->foreign_jobs;
    sched->foreign_jobs = count;
}

void sched_limit_jobs(struct sched *sched, int64_t limit)
{
    sched->job_limit = limit;
    sched->total_has_changed = true;
}

void sched_free(struct sched *sched)
{
    if (!sched)
        return;
    struct sched_node *node, *next_node;
    DL_FOREACH_SAFE (sched->nodes, node, next_node) {
        struct sched_grant *grant, *next;
        DL_FOREACH_SAFE (node->grants, grant, next)
            sched_grant_release(grant);
        sched_node_remove(node);
    }
    struct sched_owner *owner, *next_owner;
    DL_FOREACH_SAFE (sched->unserved, owner, next_owner) {
        struct sched_work *work, *next;
        DL_FOREACH_SAFE (owner->works, work, next)
            sched_work_remove(work);
        sched_owner_remove(owner);
    }
    backlog_dissolve(sched);
    user_free_all(sched);
    heap_free(&sched->turns);
    free(sched->scratch.items);
    free(sched);
}
