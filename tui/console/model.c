#include "tui/console/model.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "core/protocol/row_chain.h"
#include "lib/json.h"
#include "lib/text.h"
#include "tui/console/gpus.h"

const char *const gauge_resources[GAUGE_COUNT] = {"CPU", "GPU", "memory"};
static const enum table_id watched[] = {TABLE_NODES, TABLE_JOBS, TABLE_EVENTS};

enum node_class model_node_class(const json_t *node)
{
    const char *state = json_get_text(node, "state", "");
    if (text_equal(state, "healthy"))
        return NODES_HEALTHY;
    if (text_equal(state, "draining"))
        return NODES_DRAINING;
    if (text_equal(state, "drained"))
        return NODES_DRAINED;
    return text_equal(state, "unhealthy") || text_equal(state, "lost") ||
                   text_equal(state, "failed")
               ? NODES_BROKEN
               : NODES_STARTING;
}

bool model_job_is_live(const json_t *job)
{
    const char *state = json_get_text(job, "state", "");
    return text_equal(state, "pending") || text_equal(state, "running");
}

bool model_job_has_results(const json_t *job)
{
    const json_t *results = json_object_get(job, "results");
    const char *state = json_get_text(results, "state", "");
    return text_equal(state, "kept") ? json_get_int(results, "files", 0) > 0
                                     : text_equal(state, "copying") || text_equal(state, "held");
}

struct load model_node_load(const json_t *node, enum gauge_id id)
{
    const json_t *load = json_object_get(node, "load");
    if (id == GAUGE_CPU)
        return (struct load){json_get_number(load, "cpus", 0),
                             json_get_number(load, "cpu_count", 0)};
    if (id == GAUGE_MEMORY)
        return (struct load){json_get_number(load, "memory", 0),
                             json_get_number(load, "memory_total", 0)};
    struct load sum = {0};
    size_t i;
    const json_t *gpu;
    json_array_foreach (json_object_get(load, "gpus"), i, gpu) {
        sum.used += json_get_number(gpu, "busy", 0);
        sum.total++;
    }
    return sum;
}

/* Both shares are of what is offered for reserving, so that they can be laid over each other. */
static struct sample make_sample(struct load load, double reserved, double offered)
{
    double whole = offered > 0 ? offered : load.total;
    if (whole <= 0)
        return (struct sample){0};
    return (struct sample){(float)(load.used / whole), (float)(reserved / whole)};
}

struct sample model_node_sample(const json_t *node, enum gauge_id id)
{
    return make_sample(model_node_load(node, id),
                       json_get_number(json_object_get(node, "used"), gauge_resources[id], 0),
                       json_get_number(json_object_get(node, "total"), gauge_resources[id], 0));
}

const json_t *model_usage(const struct model *model, const char *resource)
{
    return json_object_get(json_object_get(model->summary, "usage"), resource);
}

struct sample model_sample(const struct model *model, enum gauge_id id)
{
    const json_t *usage = model_usage(model, gauge_resources[id]);
    return make_sample(model->gauges[id].load, json_get_number(usage, "used", 0),
                       json_get_number(usage, "total", 0));
}

int64_t model_job_count(const struct model *model, const char *state)
{
    return json_get_int(json_object_get(model->summary, "jobs"), state, 0);
}

static void count_node(struct model *model, const json_t *node, int sign)
{
    if (!node)
        return;
    enum node_class class = model_node_class(node);
    model->node_counts[class] += sign;
    if (class == NODES_BROKEN || class == NODES_STARTING)
        return;
    for (enum gauge_id id = 0; id < GAUGE_COUNT; id++) {
        struct load load = model_node_load(node, id), *sum = &model->gauges[id].load;
        sum->used = MAX(0, sum->used + sign * load.used);
        sum->total += sign * load.total;
    }
}

static void on_node_change(void *data, const json_t *before, const json_t *after)
{
    static const char *const notable[] = {"state", "step", "why", "used"};
    struct model *model = data;
    count_node(model, before, -1);
    count_node(model, after, 1);
    gpus_follow_node(model, before, after);
    for (size_t i = 0; i < ARRAY_COUNT(notable) && !model->notable; i++) {
        json_t *was = json_object_get(before, notable[i]), *is = json_object_get(after, notable[i]);
        model->notable = was != is && !json_equal(was, is);
    }
}

static void on_job_change(void *data, const json_t *before, const json_t *after)
{
    struct model *model = data;
    model->notable = true;
}

void model_init(struct model *model)
{
    *model = (struct model){0};
    for (size_t i = 0; i < TABLE_COUNT; i++) {
        table_init(&model->tables[i], &table_kinds[i]);
        model->tables[i].data = model;
    }
    model->tables[TABLE_NODES].on_change = on_node_change;
    model->tables[TABLE_JOBS].on_change = on_job_change;
}

void model_free(struct model *model)
{
    for (size_t i = 0; i < TABLE_COUNT; i++)
        table_free(&model->tables[i]);
    json_decref(model->summary);
}

void model_forget(struct model *model)
{
    json_decref(model->summary);
    model->summary = NULL;
    for (enum gauge_id id = 0; id < GAUGE_COUNT; id++)
        model->gauges[id].sample_count = 0;
}

static struct label number_id(int64_t number)
{
    struct label id;
    snprintf(id.text, sizeof id.text, "%" PRId64, number);
    return id;
}

static void put_rows(struct table *table, const json_t *rows)
{
    size_t i;
    json_t *row;
    json_array_foreach (rows, i, row) {
        struct label place = number_id((int64_t)i);
        table_put(table, json_get_text(row, "id", place.text), row);
    }
}

/* This table packs its rows, and so keeps nothing that the chain goes on to change. */
static void put_jobs(struct table *table, const json_t *items)
{
    struct row_chain chain = {0};
    for (size_t i = 0; i < json_array_size(items); i++) {
        json_t *job = row_chain_read(&chain, json_array_get(items, i));
        if (job)
            table_put(table, json_get_text(job, "id", ""), job);
    }
    row_chain_free(&chain);
}

static void remove_rows(struct table *table, const json_t *ids)
{
    for (size_t i = 0; i < json_array_size(ids); i++)
        table_remove(table, json_string_value(json_array_get(ids, i)));
}

void model_replace(struct model *model, enum table_id id, const json_t *rows)
{
    table_begin_sweep(&model->tables[id]);
    put_rows(&model->tables[id], rows);
    table_end_sweep(&model->tables[id]);
}

static void put_events(struct model *model, const json_t *events)
{
    struct table *table = &model->tables[TABLE_EVENTS];
    size_t i;
    json_t *event;
    json_array_foreach (events, i, event) {
        table_put(table, number_id(json_get_int(event, "number", 0)).text, event);
        if (table_total(table) > MODEL_MAX_EVENTS)
            table_remove(table, table->rows->id);
        model->notable = true;
    }
}

static void take_samples(struct model *model, int64_t now_ms)
{
    if (now_ms / MODEL_SAMPLE_MS == model->sampled_ms / MODEL_SAMPLE_MS)
        return;
    model->sampled_ms = now_ms;
    for (enum gauge_id id = 0; id < GAUGE_COUNT; id++) {
        struct gauge *gauge = &model->gauges[id];
        if (gauge->sample_count == MODEL_SAMPLES)
            memmove(gauge->samples, gauge->samples + 1,
                    --gauge->sample_count * sizeof *gauge->samples);
        gauge->samples[gauge->sample_count++] = model_sample(model, id);
    }
}

static bool has_row(const json_t *rows, const char *id)
{
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (json_has_text(json_array_get(rows, i), "id", id))
            return true;
    return false;
}

/* A drained host that has left is no node, so the core tells of it in the summary. */
static void follow_absent_hosts(struct table *nodes, const json_t *before, const json_t *now)
{
    size_t i;
    json_t *host;
    json_array_foreach (before, i, host)
        if (!json_get_time(host, "launched") && !has_row(now, json_get_text(host, "id", "")))
            table_remove(nodes, json_get_text(host, "id", ""));
    json_array_foreach (now, i, host)
        if (!json_get_time(host, "launched"))
            table_put(nodes, json_get_text(host, "id", ""), host);
}

/* The core's ticks drift against ours, so a sample stands until the next, or for two periods. */
static void backfill_gauge(struct gauge *gauge, const char *resource, const json_t *history,
                           int64_t newest_ms)
{
    struct sample older[MODEL_SAMPLES] = {0};
    size_t own = MIN(gauge->sample_count, 1), first = MODEL_SAMPLES - own;
    for (size_t i = 0; i < json_array_size(history); i++) {
        const json_t *row = json_array_get(history, i), *pair = json_object_get(row, resource);
        int64_t age =
            newest_ms / MODEL_SAMPLE_MS - json_get_int(row, "time_ms", 0) / MODEL_SAMPLE_MS;
        if (age < 0 || age >= MODEL_SAMPLES)
            continue;
        size_t place = MODEL_SAMPLES - 1 - (size_t)age;
        older[place] = older[MIN(place + 1, MODEL_SAMPLES - 1)] =
            (struct sample){(float)json_number_value(json_array_get(pair, 0)),
                            (float)json_number_value(json_array_get(pair, 1))};
        first = MIN(first, place);
    }
    if (own)
        older[MODEL_SAMPLES - 1] = gauge->samples[gauge->sample_count - 1];
    gauge->sample_count = MODEL_SAMPLES - first;
    memcpy(gauge->samples, older + first, gauge->sample_count * sizeof *older);
}

void model_backfill(struct model *model, const json_t *history)
{
    for (enum gauge_id id = 0; id < GAUGE_COUNT && model->sampled_ms; id++)
        backfill_gauge(&model->gauges[id], gauge_resources[id], json_object_get(history, "samples"),
                       model->sampled_ms);
    model->notable = true;
}

static void count_lacking_jobs(struct model *model)
{
    struct table *jobs = &model->tables[TABLE_JOBS];
    int64_t lacking = -(int64_t)HASH_COUNT(jobs->rows);
    const char *state;
    const json_t *count;
    json_object_foreach (json_object_get(model->summary, "jobs"), state, count)
        lacking += json_integer_value(count);
    jobs->lacking = jobs->is_partial && lacking > 0 ? (size_t)lacking : 0;
}

static void end_reset(struct model *model)
{
    for (size_t i = 0; i < ARRAY_COUNT(watched); i++)
        table_end_sweep(&model->tables[watched[i]]);
    if (model->resets_to_all)
        table_set_horizon(&model->tables[TABLE_JOBS], NULL);
    model->resetting = false;
    model->notable = true;
}

void model_apply(struct model *model, const json_t *delta)
{
    const json_t *jobs = json_object_get(delta, "jobs");
    if (json_get_bool(delta, "reset")) {
        model->resetting = true;
        model->resets_to_all = !json_get_bool(delta, "partial");
        if (!model->resets_to_all)
            table_set_horizon(&model->tables[TABLE_JOBS],
                              json_array_get(jobs, json_array_size(jobs) - 1));
        for (size_t i = 0; i < ARRAY_COUNT(watched); i++)
            table_begin_sweep(&model->tables[watched[i]]);
    }
    json_t *summary = json_object_get(delta, "summary");
    if (summary) {
        follow_absent_hosts(&model->tables[TABLE_NODES], json_object_get(model->summary, "drained"),
                            json_object_get(summary, "drained"));
        json_decref(model->summary);
        model->summary = json_incref(summary);
        model_replace(model, TABLE_DEMANDS, json_object_get(summary, "demands"));
        model->notable = true;
    }
    remove_rows(&model->tables[TABLE_NODES], json_object_get(delta, "removed_nodes"));
    remove_rows(&model->tables[TABLE_JOBS], json_object_get(delta, "removed_jobs"));
    put_rows(&model->tables[TABLE_NODES], json_object_get(delta, "nodes"));
    put_jobs(&model->tables[TABLE_JOBS], jobs);
    put_events(model, json_object_get(delta, "events"));
    bool has_more = json_get_bool(delta, "more");
    if (model->resetting && !has_more)
        end_reset(model);
    count_lacking_jobs(model);
    if (!has_more)
        take_samples(model, json_get_int(delta, "now", 0));
}

void model_add_job(struct model *model, json_t *job)
{
    struct table *jobs = &model->tables[TABLE_JOBS];
    const char *id = json_get_text(job, "id", "");
    if (jobs->is_partial && !table_find(jobs, id))
        table_put(jobs, id, job);
    count_lacking_jobs(model);
}
