#include "tui/command/columns.h"

#include <stdlib.h>
#include <string.h>

#include "core/protocol/node_name.h"
#include "lib/json.h"
#include "lib/resources.h"
#include "lib/text.h"
#include "lib/why.h"
#include "tui/command/use_columns.h"
#include "tui/command/user_columns.h"

static void print_value(struct buf *out, const json_t *value)
{
    if (json_is_array(value)) {
        for (size_t i = 0; i < json_array_size(value); i++) {
            const char *text = json_string_value(json_array_get(value, i));
            buf_printf(out, "%s%s", i ? "," : "", text ? text : "");
        }
    } else if (value && !json_is_null(value)) {
        json_write(out, value);
    }
}

/* A node is shown by its name. */
static const json_t *value_of(const json_t *row, const char *key)
{
    const json_t *name = text_equal(key, "node")    ? json_object_get(row, "node_name")
                         : text_equal(key, "nodes") ? row_node_names(row)
                                                    : NULL;
    return name ? name : json_object_get(row, key);
}

void column_cell(struct buf *out, const struct column *column, const json_t *row, int64_t now_ms)
{
    struct buf raw = {0};
    const json_t *value = column->print ? NULL : value_of(row, column->name);
    if (column->print)
        column->print(&raw, row, now_ms);
    else if (!json_is_string(value))
        print_value(&raw, value);
    const char *text = json_is_string(value) ? json_string_value(value) : buf_text(&raw);
    text_clean(out, *text ? text : "-");
    buf_free(&raw);
}

void column_print_why(struct buf *out, const json_t *row, int64_t now_ms)
{
    why_render(out, json_get_text(json_object_get(row, "why"), "text", ""), now_ms);
}

static struct label whole_seconds(int64_t ms)
{
    return text_duration(ms / 1000 * 1000);
}

void column_print_step(struct buf *out, const json_t *node, int64_t now_ms)
{
    const json_t *step = json_object_get(node, "step");
    if (!step)
        return;
    if (json_get_int(step, "index", 0))
        buf_printf(out, "%d/%d: ", (int)json_get_int(step, "index", 0),
                   (int)json_get_int(step, "count", 0));
    buf_printf(out, "%s, %s", json_get_text(step, "text", ""),
               whole_seconds(now_ms - json_get_time(step, "started")).text);
}

void column_print_shape(struct buf *out, const json_t *shape)
{
    struct resources set = {0};
    struct error ignored;
    resources_from_json(&set, shape, &ignored);
    if (!resources_empty(&set))
        resources_describe(out, &set);
}

void column_print_type(struct buf *out, const json_t *type)
{
    int64_t min = json_get_int(type, "min_workers", 0), max = json_get_int(type, "max_workers", -1);
    buf_printf(out, "%" PRId64 " healthy", json_get_int(type, "healthy", 0));
    if (json_get_int(type, "starting", 0))
        buf_printf(out, ", %" PRId64 " starting", json_get_int(type, "starting", 0));
    if (json_get_bool(type, "suspended"))
        buf_add_text(out, " (suspended)");
    else if (max < 0)
        buf_printf(out, " (min %" PRId64 ", no max)", min);
    else
        buf_printf(out, " (min %" PRId64 ", max %" PRId64 ")", min, max);
    if (json_object_size(json_object_get(type, "resources")))
        buf_add_text(out, "; each has ");
    column_print_shape(out, json_object_get(type, "resources"));
}

/* The first line only: the rest of a failure is its last output. */
static void add_line(struct buf *out, const char *text)
{
    buf_add(out, text, strcspn(text, "\n"));
}

static double amount(const json_t *node, const char *part, const char *name)
{
    return json_get_number(json_object_get(node, part), name, 0);
}

static void print_share(struct buf *out, const json_t *node, const char *name)
{
    if (amount(node, "total", name) > 0)
        buf_printf(out, "%g/%g", amount(node, "used", name), amount(node, "total", name));
}

static void print_cpu(struct buf *out, const json_t *node, int64_t now_ms)
{
    print_share(out, node, "CPU");
}

static void print_gpu(struct buf *out, const json_t *node, int64_t now_ms)
{
    print_share(out, node, "GPU");
}

static void print_gibibytes(struct buf *out, double used, double total)
{
    if (total > 0)
        buf_printf(out, "%.1f/%.1fG", used / (1 << 30), total / (1 << 30));
}

static void print_memory(struct buf *out, const json_t *node, int64_t now_ms)
{
    print_gibibytes(out, amount(node, "used", "memory"), amount(node, "total", "memory"));
}

static void print_load(struct buf *out, const json_t *node, int64_t now_ms)
{
    if (json_is_object(json_object_get(node, "load")))
        buf_printf(out, "%.1f", amount(node, "load", "cpus"));
}

static void print_real_memory(struct buf *out, const json_t *node, int64_t now_ms)
{
    print_gibibytes(out, amount(node, "load", "memory"), amount(node, "load", "memory_total"));
}

static void print_node_name(struct buf *out, const json_t *node, int64_t now_ms)
{
    buf_add_text(out, row_own_name(node));
}

static double order_age(const json_t *node, int64_t now_ms)
{
    return (double)(now_ms - json_get_time(node, "launched"));
}

static void print_age(struct buf *out, const json_t *node, int64_t now_ms)
{
    if (json_get_time(node, "launched"))
        buf_add_text(out, whole_seconds((int64_t)order_age(node, now_ms)).text);
}

static void print_node_why(struct buf *out, const json_t *node, int64_t now_ms)
{
    const char *failure = json_get_text(node, "failure", NULL);
    if (failure)
        add_line(out, failure);
    else if (json_object_get(node, "step"))
        column_print_step(out, node, now_ms);
    else
        column_print_why(out, node, now_ms);
}

const struct column node_columns[] = {
    {"id", "NODE", 15, .print = print_node_name},
    {"type", "TYPE", 18, .rank = 2},
    {"address", "ADDRESS", 15, .rank = 4},
    {"state", "STATE", 15, .rank = 0},
    {"cpu", "CPU", 7, .rank = 1, .right = true, .print = print_cpu, .number = {"used", "CPU"}},
    {"load", "BUSY", 5, .rank = 3, .right = true, .print = print_load, .number = {"load", "cpus"}},
    {"gpu", "GPU", 5, .rank = 2, .right = true, .print = print_gpu, .number = {"used", "GPU"}},
    {"memory", "MEMORY", 12, 5, true, true, print_memory, .number = {"used", "memory"}},
    {"real_memory", "IN-USE", 12, 6, true, true, print_real_memory, .number = {"load", "memory"}},
    {"jobs", "JOBS", 10, .rank = 7, .detail = true},
    {"age", "AGE", 6, .rank = 4, .right = true, .print = print_age, .order = order_age},
    {"why", "WHY", 0, .print = print_node_why},
    {0},
};

const char *column_verdict(const json_t *row)
{
    static const char *const verdicts[] = {"stalled", "waiting", "failing"};
    const char *code = json_get_text(json_object_get(row, "why"), "code", "");
    bool is_verdict = text_is_among(code, verdicts, ARRAY_COUNT(verdicts));
    return is_verdict && json_has_text(row, "state", "running") ? code : NULL;
}

const char *column_state(const json_t *row)
{
    if (json_get_bool(row, "cancelling"))
        return "cancelling";
    if (json_object_get(row, "held_by") && json_has_text(row, "state", "pending"))
        return "held";
    if (json_has_text(json_object_get(row, "why"), "code", "runtime_env"))
        return "setting-up";
    return column_verdict(row) ? column_verdict(row) : json_get_text(row, "state", NULL);
}

static void print_job_state(struct buf *out, const json_t *job, int64_t now_ms)
{
    buf_add_text(out, column_state(job) ? column_state(job) : "");
}

/* How long it has run, or waited. */
static double order_time(const json_t *job, int64_t now_ms)
{
    int64_t started_ms = json_get_time(job, "started"), ended_ms = json_get_time(job, "ended");
    return (double)((ended_ms ? ended_ms : now_ms) -
                    (started_ms ? started_ms : json_get_time(job, "submitted")));
}

static void print_time(struct buf *out, const json_t *job, int64_t now_ms)
{
    int64_t ms = (int64_t)order_time(job, now_ms);
    buf_add_text(out,
                 json_get_time(job, "ended") ? text_duration(ms).text : whole_seconds(ms).text);
}

static void print_resources(struct buf *out, const json_t *job, int64_t now_ms)
{
    if (json_get_int(job, "gang", 0))
        buf_printf(out, "%dx ", (int)json_get_int(job, "gang", 0));
    column_print_shape(out, json_object_get(job, "resources"));
    if (text_ends_with(buf_text(out), "B memory")) /* the unit says as much */
        buf_truncate(out, out->length - strlen(" memory"));
}

static void print_command(struct buf *out, const json_t *job, int64_t now_ms)
{
    const json_t *command = json_object_get(job, "command");
    for (size_t i = 0; i < json_array_size(command); i++) {
        const char *word = json_string_value(json_array_get(command, i));
        if (i)
            buf_add_char(out, ' ');
        text_quote(out, word ? word : "");
    }
}

static void print_job_why(struct buf *out, const json_t *job, int64_t now_ms)
{
    const json_t *array = json_object_get(job, "array");
    if (array && !json_get_time(job, "ended")) {
        int64_t failed = json_get_int(array, "failed", 0);
        buf_printf(out, "%" PRId64 "/%" PRId64 " done",
                   json_get_int(array, "succeeded", 0) + failed, json_get_int(array, "count", 0));
        if (failed)
            buf_printf(out, ", %" PRId64 " failed", failed);
        if (json_get_int(array, "max_running", 0))
            buf_printf(out, ", %" PRId64 " at a time", json_get_int(array, "max_running", 0));
        if (json_is_object(json_object_get(job, "why")))
            buf_add_text(out, "; ");
    }
    struct buf why = {0};
    if (json_get_time(job, "expected_start")) {
        buf_add_text(&why, "expected ");
        column_print_expected_start(&why, job, now_ms);
        buf_add_text(&why, "; ");
    }
    column_print_why(&why, job, now_ms);
    int64_t left_ms = json_get_time(job, "unattended_since");
    if (left_ms)
        buf_printf(&why, "%snobody attached for %s", why.length ? "; " : "",
                   text_duration(now_ms > left_ms ? (now_ms - left_ms) / 1000 * 1000 : 0).text);
    const char *results = json_get_text(json_object_get(job, "results"), "brief", NULL);
    bool follows = why.length || (array && !json_get_time(job, "ended"));
    if (results)
        buf_printf(&why, "%s%s", follows ? "; " : "", results);
    add_line(out, buf_text(&why));
    buf_free(&why);
}

const struct column job_columns[] = {
    {"id", "JOB", 6, .number = {"number"}},
    {"name", "NAME", 20, .rank = 0},
    {"user", "USER", 8, .rank = 2},
    {"state", "STATE", 10, .print = print_job_state},
    {"time", "TIME", 6, .rank = 1, .right = true, .print = print_time, .order = order_time},
    {"resources", "RESOURCES", 20, .rank = 3, .print = print_resources},
    {"cpus", "CPUS", 4, 2, true, false, column_print_cpus, column_order_cpus, .is_optional = true},
    {"memory", "MEM", 4, 2, true, false, column_print_memory, column_order_memory,
     .is_optional = true},
    {"gpu_busy", "GPU", 4, 1, true, false, column_print_gpu_busy, column_order_gpu_busy,
     .is_optional = true},
    {"gpu_memory", "GMEM", 4, 4, true, false, column_print_gpu_memory, column_order_gpu_memory,
     .is_optional = true},
    {"nodes", "NODE", 15, .rank = 4},
    {"priority", "PRI", 3, .rank = 6, .right = true, .detail = true, .number = {"priority"}},
    {"command", "COMMAND", 32, .rank = 5, .detail = true, .print = print_command},
    {"why", "WHY", 0, .print = print_job_why},
    {0},
};

const struct column element_columns[] = {
    {"index", "INDEX", 8, .right = true, .number = {"index"}},
    {"state", "STATE", 11, .rank = 0},
    {"exit_code", "EXIT", 4, .rank = 1, .right = true, .number = {"exit_code"}},
    {"line", "LINE", 32, .rank = 2, .detail = true},
    {"why", "WHY", 0, .print = column_print_why},
    {0},
};

static void print_event_time(struct buf *out, const json_t *event, int64_t now_ms)
{
    buf_add_text(out, text_local_time(json_get_time(event, "time")).text);
}

static void print_event_text(struct buf *out, const json_t *event, int64_t now_ms)
{
    add_line(out, json_get_text(event, "text", ""));
}

const struct column event_columns[] = {
    {"time", "TIME", 19, .print = print_event_time, .number = {"number"}},
    {"level", "LEVEL", 7, .rank = 1},
    {"text", "EVENT", 0, .print = print_event_text},
    {0},
};

/* A row without an id stands for many tasks that are alike. */
static void print_task_id(struct buf *out, const json_t *task, int64_t now_ms)
{
    if (json_get_int(task, "count", 0))
        buf_printf(out, "%" PRId64 " more", json_get_int(task, "count", 0));
    else
        buf_add_text(out, json_get_text(task, "id", ""));
}

static double order_since(const json_t *row, int64_t now_ms)
{
    int64_t started_ms = json_get_time(row, "started"), ended_ms = json_get_time(row, "ended");
    return started_ms ? (double)((ended_ms ? ended_ms : now_ms) - started_ms) : -1;
}

static void print_since(struct buf *out, const json_t *row, int64_t now_ms)
{
    if (json_get_time(row, "started"))
        buf_add_text(out, whole_seconds((int64_t)order_since(row, now_ms)).text);
}

static void print_detached(struct buf *out, const json_t *row, int64_t now_ms)
{
    if (json_get_bool(row, "detached"))
        buf_add_text(out, "yes");
}

const struct column task_columns[] = {
    {"id", "TASK", 12, .print = print_task_id},
    {"name", "NAME", 16, .rank = 0},
    {"job", "JOB", 8, .rank = 2},
    {"state", "STATE", 9, .rank = 0},
    {"time", "TIME", 6, .rank = 1, .right = true, .print = print_since, .order = order_since},
    {"resources", "RESOURCES", 14, .rank = 3, .print = print_resources},
    {"node", "NODE", 15, .rank = 4},
    {"actor", "ACTOR", 8, .rank = 5, .detail = true},
    {"attempt", "TRY", 3, .rank = 6, .right = true, .detail = true},
    {"why", "WHY", 0, .print = print_job_why},
    {0},
};

const struct column actor_columns[] = {
    {"id", "ACTOR", 12, .print = print_task_id},
    {"class", "CLASS", 16, .rank = 0},
    {"name", "NAME", 14, .rank = 1},
    {"job", "JOB", 8, .rank = 2},
    {"state", "STATE", 10, .rank = 0},
    {"time", "TIME", 6, .rank = 5, .right = true, .print = print_since, .order = order_since},
    {"resources", "RESOURCES", 14, .rank = 3, .print = print_resources},
    {"node", "NODE", 15, .rank = 4},
    {"detached", "DETACHED", 8, .rank = 6, .print = print_detached},
    {"calls", "CALLS", 5, .rank = 7, .right = true, .detail = true},
    {"restarts", "RESTARTS", 8, .rank = 8, .right = true, .detail = true},
    {"why", "WHY", 0, .print = print_job_why},
    {0},
};

const struct column group_columns[] = {
    {"id", "GROUP", 10, .rank = 0},
    {"name", "NAME", 16, .rank = 1},
    {"job", "JOB", 8, .rank = 2},
    {"state", "STATE", 8, .rank = 0},
    {"time", "TIME", 6, .rank = 5, .right = true, .print = print_since, .order = order_since},
    {"strategy", "STRATEGY", 13, .rank = 6},
    {"resources", "RESOURCES", 14, .print = print_resources},
    {"nodes", "NODES", 12, .rank = 3},
    {"detached", "DETACHED", 8, .rank = 4, .print = print_detached},
    {"why", "WHY", 0, .print = print_job_why},
    {0},
};

static void print_bytes_of(struct buf *out, const json_t *row, const char *key)
{
    int64_t bytes = json_get_int(row, key, 0);
    buf_add_text(out, bytes ? text_bytes(bytes).text : "-");
}

static void print_result_path(struct buf *out, const json_t *row, int64_t now_ms)
{
    const char *link = json_get_text(row, "link", NULL);
    buf_printf(out, "%s%s%s", json_get_text(row, "path", ""), link ? " -> " : "", link ? link : "");
}

static void print_result_size(struct buf *out, const json_t *row, int64_t now_ms)
{
    buf_add_text(out, text_bytes(json_get_int(row, "size", 0)).text);
}

static void print_modified(struct buf *out, const json_t *row, int64_t now_ms)
{
    int64_t time_ms = json_get_time(row, "modified");
    buf_add_text(out, time_ms ? text_local_time(time_ms).text : "-");
}

const struct column result_columns[] = {
    {"size", "SIZE", 10, .right = true, .print = print_result_size, .number = {"size"}},
    {"modified", "MODIFIED", 19, .rank = 2, .print = print_modified},
    {"node", "NODE", 15, .rank = 1},
    {"attempt", "ATTEMPT", 7, .rank = 1, .right = true},
    {"path", "PATH", 0, .print = print_result_path},
    {0},
};

static void print_ended_ago(struct buf *out, const json_t *row, int64_t now_ms)
{
    int64_t ended_ms = json_get_time(row, "ended");
    if (ended_ms)
        buf_printf(out, "%s ago", text_duration(now_ms - ended_ms).text);
    else
        buf_add_text(out, json_get_text(row, "state", ""));
}

static void print_results_bytes(struct buf *out, const json_t *row, int64_t now_ms)
{
    print_bytes_of(out, row, "results_bytes");
}

static void print_held_bytes(struct buf *out, const json_t *row, int64_t now_ms)
{
    print_bytes_of(out, row, "held_bytes");
}

static void print_log_bytes(struct buf *out, const json_t *row, int64_t now_ms)
{
    print_bytes_of(out, row, "log_bytes");
}

static void print_unfetched(struct buf *out, const json_t *row, int64_t now_ms)
{
    buf_add_text(out, json_get_bool(row, "unfetched") ? "not fetched" : "");
}

const struct column room_columns[] = {
    {"id", "JOB", 6, .rank = 0},
    {"name", "NAME", 20, .rank = 0},
    {"user", "USER", 8, .rank = 0},
    {"ended", "ENDED", 10, .print = print_ended_ago},
    {"results", "RESULTS", 10, .right = true, .print = print_results_bytes},
    {"held", "ON NODES", 10, .right = true, .print = print_held_bytes},
    {"log", "LOG", 10, .right = true, .print = print_log_bytes},
    {"unfetched", "NOTE", 0, .print = print_unfetched},
    {0},
};
