/* The status in Prometheus's text format. */
#include <string.h>

#include "core/protocol/node_name.h"
#include "tui/command/gpu_rows.h"
#include "tui/command/print.h"

static void add_label(struct buf *labels, const char *name, const char *value)
{
    buf_printf(labels, "%s%s=\"", labels->length ? "," : "", name);
    for (; *value; value++) {
        if (strchr("\\\"\n", *value))
            buf_printf(labels, "\\%c", *value == '\n' ? 'n' : *value);
        else if ((unsigned char)*value >= ' ')
            buf_add_char(labels, *value);
    }
    buf_add_char(labels, '"');
}

struct samples {
    const char *cluster;
    json_t *families; /* by name: {"help", "values": {LABELS: number}} */
};

/* `pairs` are label names and values, up to a NULL. Samples with equal labels are summed. */
static void add(struct samples *samples, const char *name, const char *help, double value,
                const char *const *pairs)
{
    struct buf labels = {0};
    add_label(&labels, "cluster", samples->cluster);
    for (; pairs[0]; pairs += 2)
        add_label(&labels, pairs[0], pairs[1]);
    if (!json_object_get(samples->families, name))
        json_set(samples->families, name, json_pack("{sss{}}", "help", help, "values"));
    json_t *values = json_object_get(json_object_get(samples->families, name), "values");
    json_set_number(values, labels.data, json_get_number(values, labels.data, 0) + value);
    buf_free(&labels);
}

#define LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define NO_LABELS ((const char *const[]){NULL})

static const char *why_code(const json_t *row)
{
    return json_get_text(json_object_get(row, "why"), "code", "");
}

static void add_gpu(struct samples *samples, const json_t *gpu)
{
    static const char *const readings[][3] = {
        {"busy", "gpu_busy", "A GPU's load, from 0 to 1."},
        {"memory", "gpu_memory_bytes", "A GPU's memory that is in use."},
        {"memory_total", "gpu_memory_capacity_bytes", "A GPU's whole memory."},
        {"temperature", "gpu_temperature_celsius", "A GPU's temperature."},
    };
    const char *node = json_get_text(gpu, "node_name", "");
    const char *index = strrchr(json_get_text(gpu, "gpu", ":"), ':') + 1;
    add(samples, "gpu", "1 for each GPU, with its model, its health and whether it takes work.", 1,
        LABELS("node", node, "gpu", index, "model", json_get_text(gpu, "name", ""), "health",
               json_get_text(gpu, "health", ""), "state", json_get_text(gpu, "state", "unknown")));
    for (size_t i = 0; i < ARRAY_COUNT(readings); i++)
        if (json_is_number(json_object_get(gpu, readings[i][0])))
            add(samples, readings[i][1], readings[i][2], json_get_number(gpu, readings[i][0], 0),
                LABELS("node", node, "gpu", index));
}

static void add_node(struct samples *samples, const json_t *node)
{
    add(samples, "nodes", "Nodes by type, state and the reason they are up.", 1,
        LABELS("type", json_get_text(node, "type", ""), "state", json_get_text(node, "state", ""),
               "why", why_code(node)));
    for (size_t i = 0; i < gpu_row_count(node); i++) {
        json_t *gpu = gpu_row(node, i);
        add_gpu(samples, gpu);
        json_decref(gpu);
    }
    const json_t *load = json_object_get(node, "load");
    const char *id = row_own_name(node);
    if (!json_is_object(load))
        return;
    add(samples, "node_busy_cpus", "Cores really in use.", json_get_number(load, "cpus", 0),
        LABELS("node", id));
    add(samples, "node_memory_bytes", "Memory really in use.", json_get_number(load, "memory", 0),
        LABELS("node", id));
}

static void add_status(struct samples *samples, const json_t *status)
{
    const char *key;
    json_t *row;
    size_t i;
    json_array_foreach (json_object_get(status, "nodes"), i, row)
        add_node(samples, row);
    json_object_foreach (json_object_get(status, "usage"), key, row) {
        add(samples, "resource_used", "What is reserved; memory in bytes.",
            json_get_number(row, "used", 0), LABELS("resource", key));
        add(samples, "resource_capacity", "What the healthy nodes have; memory in bytes.",
            json_get_number(row, "total", 0), LABELS("resource", key));
    }
    json_object_foreach (json_object_get(status, "jobs"), key, row)
        add(samples, "jobs", "Jobs that are kept, by state.", json_number_value(row),
            LABELS("state", key));
    json_array_foreach (json_object_get(status, "demands"), i, row) {
        struct buf shape = {0};
        column_print_shape(&shape, json_object_get(row, "shape"));
        add(samples, "demand", "Waiting work by shape and the reason it waits.",
            json_get_number(row, "count", 0),
            LABELS("kind", json_get_text(row, "kind", ""), "shape", buf_text(&shape), "why",
                   why_code(row)));
        buf_free(&shape);
    }
    json_object_foreach (json_object_get(status, "cost"), key, row)
        if (json_is_number(row))
            add(samples, "cost", "Cost, in the unit of raytop.prices.", json_number_value(row),
                LABELS("part", key));
    add(samples, "warnings", "Warnings that stand.",
        (double)json_array_size(json_object_get(status, "warnings")), NO_LABELS);
    add(samples, "recent_failures", "Nodes that failed or were lost in the last hour.",
        (double)json_array_size(json_object_get(status, "failures")), NO_LABELS);
}

static void add_job(struct samples *samples, const json_t *job)
{
    static const struct {
        bool is_live;
        const char *key, *name, *help;
    } figures[] = {
        {true, "cpus", "job_busy_cpus", "Cores that a running job really uses."},
        {true, "memory", "job_memory_bytes", "Memory that a running job really uses."},
        {true, "io", "job_io_bytes_per_second", "What it reads, writes, sends and receives."},
        {true, "processes", "job_processes", "Its processes on all nodes."},
        {true, "gpu_busy", "job_gpu_busy_ratio", "The mean load of its GPUs, from 0 to 1."},
        {true, "gpu_memory", "job_gpu_memory_bytes", "GPU memory that it really uses."},
        {false, "cpu_seconds", "job_cpu_seconds", "The CPU time that it has used so far."},
        {false, "peak_memory", "job_peak_memory_bytes", "The most memory that it has used."},
        {false, "gpu_seconds", "job_gpu_seconds", "The GPU time that it has held so far."},
    };
    const json_t *usage = json_object_get(job, "usage"), *now = json_object_get(usage, "now");
    for (size_t i = 0; i < ARRAY_COUNT(figures); i++) {
        const json_t *value = json_object_get(figures[i].is_live ? now : usage, figures[i].key);
        if (json_is_number(value))
            add(samples, figures[i].name, figures[i].help, json_number_value(value),
                LABELS("job_id", json_get_text(job, "id", ""), "name",
                       json_get_text(job, "name", ""), "user", json_get_text(job, "user", "")));
    }
}

static int run(struct invocation *invocation, struct error *error)
{
    json_t *status = invocation_call(invocation, "STATUS", NULL, error), *family, *value;
    json_t *jobs = status ? invocation_call(invocation, "USE.RUNNING", NULL, error) : NULL;
    if (!jobs) {
        json_decref(status);
        return -1;
    }
    struct samples samples = {json_get_text(status, "cluster", ""), json_object()};
    add_status(&samples, status);
    for (size_t i = 0; i < json_array_size(jobs); i++)
        add_job(&samples, json_array_get(jobs, i));
    const char *name, *labels;
    json_object_foreach (samples.families, name, family) {
        printf("# HELP raytop_%s %s\n# TYPE raytop_%s gauge\n", name,
               json_get_text(family, "help", ""), name);
        json_object_foreach (json_object_get(family, "values"), labels, value)
            printf("raytop_%s{%s} %.15g\n", name, labels, json_number_value(value));
    }
    json_decref(samples.families);
    json_decref(jobs);
    json_decref(status);
    return 0;
}

const struct command command_metrics = {
    .name = "metrics",
    .summary = "Print the status as Prometheus text",
    .details = "raytop opens no port; write this to a file for node_exporter's textfile collector.",
    .flags = COMMAND_READS_ONLY,
    .run = run,
};
