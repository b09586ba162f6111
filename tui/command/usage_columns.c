#include "tui/command/usage_columns.h"

#include "lib/json.h"

static void print_amount(struct buf *out, const json_t *row, const char *key)
{
    double amount = json_get_number(row, key, -1);
    if (amount > 0 && amount < 0.005)
        buf_add_text(out, "<0.01");
    else if (amount >= 0)
        buf_printf(out, "%.*f", amount > 0 ? 2 : 0, amount);
}

static void print_share(struct buf *out, const json_t *row, const char *key)
{
    double share = json_get_number(row, key, -1);
    if (share >= 0)
        buf_printf(out, "%.0f%%", share * 100);
}

/* Small jobs are merged by user, and a last row stands for all that would make the table too long.
 */
static void print_name(struct buf *out, const json_t *row, int64_t now_ms)
{
    if (json_object_get(row, "name"))
        buf_add_text(out, json_get_text(row, "name", "(small jobs)"));
    else if (!json_object_get(row, "user") && !json_object_get(row, "type"))
        buf_add_text(out, "(the rest)");
}

static void print_cpu_hours(struct buf *out, const json_t *row, int64_t now_ms)
{
    print_amount(out, row, "cpu_hours");
}

static void print_cpu_busy(struct buf *out, const json_t *row, int64_t now_ms)
{
    print_share(out, row, "cpu_busy");
}

static void print_gpu_hours(struct buf *out, const json_t *row, int64_t now_ms)
{
    print_amount(out, row, "gpu_hours");
}

static void print_gpu_busy(struct buf *out, const json_t *row, int64_t now_ms)
{
    print_share(out, row, "gpu_busy");
}

static void print_cost(struct buf *out, const json_t *row, int64_t now_ms)
{
    print_amount(out, row, "cost");
}

const struct column usage_columns[] = {
    {"job", "JOB", 7, .rank = 1},
    {"name", "NAME", 14, .rank = 1, .print = print_name},
    {"user", "USER", 10, .rank = 1},
    {"type", "TYPE", 16, .rank = 1},
    {"jobs", "JOBS", 7, .rank = 2, .right = true, .number = {"jobs"}},
    {"cpu_hours", "CPU-HOURS", 9, .right = true, .print = print_cpu_hours, .number = {"cpu_hours"}},
    {"cpu_busy", "USED", 5, .right = true, .print = print_cpu_busy, .number = {"cpu_busy"}},
    {"gpu_hours", "GPU-HOURS", 9, .right = true, .print = print_gpu_hours, .number = {"gpu_hours"}},
    {"gpu_busy", "USED", 5, .right = true, .print = print_gpu_busy, .number = {"gpu_busy"}},
    {"cost", "COST", 9, .rank = 1, .right = true, .print = print_cost, .number = {"cost"}},
    {0},
};
