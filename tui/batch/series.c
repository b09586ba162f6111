#include "tui/batch/series.h"

#include "lib/text.h"
#include "tui/command/print.h"

static void print_time(struct buf *out, const json_t *row, int64_t now_ms)
{
    buf_add_text(out, text_local_time(json_get_int(row, "time_ms", 0)).text);
}

static void print_span(struct buf *out, const json_t *row, int64_t now_ms)
{
    buf_add_text(out, text_duration((json_get_int(row, "span_ms", 0) + 500) / 1000 * 1000).text);
}

static void print_cpus(struct buf *out, const json_t *row, int64_t now_ms)
{
    buf_printf(out, "%.2f", json_get_number(row, "cpus", 0));
}

static void print_memory(struct buf *out, const json_t *row, int64_t now_ms)
{
    buf_add_text(out, text_bytes(json_get_int(row, "memory", 0)).text);
}

static void print_io(struct buf *out, const json_t *row, int64_t now_ms)
{
    buf_printf(out, "%s/s", text_bytes(json_get_int(row, "io", 0)).text);
}

static void print_gpu(struct buf *out, const json_t *row, int64_t now_ms)
{
    if (json_is_number(json_object_get(row, "gpu_busy")))
        buf_printf(out, "%.0f%%", json_get_number(row, "gpu_busy", 0) * 100);
}

static void print_gpu_memory(struct buf *out, const json_t *row, int64_t now_ms)
{
    if (json_is_number(json_object_get(row, "gpu_memory")))
        buf_add_text(out, text_bytes(json_get_int(row, "gpu_memory", 0)).text);
}

static const struct column columns[] = {
    {"rank", "RANK", .is_optional = true},
    {"node", "NODE", .is_optional = true},
    {"time", "UNTIL", .print = print_time},
    {"span", "SPAN", .right = true, .print = print_span},
    {"cpus", "CPUS", .right = true, .print = print_cpus},
    {"memory", "MEMORY", .right = true, .print = print_memory},
    {"io", "I/O", .right = true, .print = print_io},
    {"gpu", "GPU", .right = true, .print = print_gpu, .is_optional = true},
    {"gpu_memory", "GPU-MEM", .right = true, .print = print_gpu_memory, .is_optional = true},
    {"processes", "PROCESSES", .right = true},
    {0},
};

/* `part` has a series, and for a rank or a node its name. */
static void add_rows(json_t *rows, const json_t *part)
{
    json_t *series = json_object_get(part, "series"), *values;
    const char *key;
    for (size_t i = 0; i < json_array_size(json_object_get(series, "time_ms")); i++) {
        json_t *row = json_pack("{sO*sO*}", "rank", json_object_get(part, "rank"), "node",
                                json_object_get(part, "node_name"));
        json_object_foreach (series, key, values)
            json_object_set(row, key, json_array_get(values, i));
        json_array_append_new(rows, row);
    }
}

int series_print(struct invocation *invocation, const char *job, struct error *error)
{
    if (option_choice(invocation, "by", (const char *[]){"rank", "node", NULL}, error) < 0)
        return -1;
    const char *by = option_text(invocation, "by");
    json_t *answer = invocation_call(invocation, "USE",
                                     json_pack("{soss*}", "job", json_text(job), "per", by), error);
    if (!answer || invocation->json)
        return print_answer(invocation, answer, NULL);
    bool by_rank = text_equal(by, "rank");
    json_t *rows = json_array(), *parts = json_object_get(answer, by_rank ? "ranks" : "nodes");
    if (!by)
        add_rows(rows, answer);
    for (size_t i = 0; i < json_array_size(parts); i++)
        add_rows(rows, json_array_get(parts, i));
    print_rows(invocation, columns, rows,
               by_rank && !json_array_size(parts)
                   ? "it has no ranks that have run; only a gang has them"
                   : "it has no series: it has run for under a few seconds, or on no node with an "
                     "agent, or it was cleaned");
    json_decref(rows);
    json_decref(answer);
    return 0;
}
