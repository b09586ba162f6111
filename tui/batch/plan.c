/* raytop plan: what some demand would launch. It starts nothing. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "config/machines.h"
#include "core/model/planner/preview.h"
#include "tui/batch/cluster_file.h"
#include "tui/batch/placement.h"
#include "tui/command/print.h"

static void take_last_word(json_t *demand, char *text)
{
    static const char *const words[] = {"gang", "PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD"};
    char *space = strrchr(text, ' ');
    for (size_t i = 0; space && i < ARRAY_COUNT(words); i++) {
        if (strcasecmp(space + 1, words[i]) != 0)
            continue;
        json_set(demand, i ? "strategy" : "gang", i ? json_string(words[i]) : json_true());
        *space = '\0';
    }
}

/* [COUNTx ]NAME=AMOUNT,...[ gang|STRATEGY] */
static int add_demand(json_t *demands, const char *given, struct error *error)
{
    char *copy = xstrdup(given + strspn(given, " ")), *rest = copy;
    json_t *demand = json_object();
    struct resources shape = {0};
    take_last_word(demand, copy);
    size_t digits = strspn(copy, "0123456789"), gap = strspn(copy + digits, " ");
    bool has_times = copy[digits + gap] == 'x';
    if (digits && (has_times || gap)) {
        json_set_int(demand, "count", strtoll(copy, NULL, 10));
        rest = copy + digits + gap + has_times;
        rest += strspn(rest, " ");
    }
    int result = resources_parse(&shape, rest, error);
    if (result == 0 && resources_empty(&shape))
        result = error_usage(error, "it asks for nothing");
    if (result < 0)
        error_format_prefix(error, "--demand '%s' is not like '40x CPU=2,GPU=1'", given);
    json_set(demand, "shape", resources_to_json(&shape));
    json_array_append_new(demands, demand);
    free(copy);
    return result;
}

static void add_shape(struct buf *out, const json_t *shape)
{
    struct resources resources = {0};
    struct error ignored;
    resources_from_json(&resources, shape, &ignored);
    resources_describe(out, &resources);
}

static void print_and_clear(struct buf *line)
{
    print_lines(stdout, buf_text(line), "    ");
    buf_free(line);
}

static void print_launches(const json_t *plan)
{
    struct buf line = {0};
    const char *name;
    json_t *count;
    int64_t all = 0;
    puts(json_object_size(json_object_get(plan, "launch")) ? "Would launch:"
                                                           : "Would launch nothing.");
    json_object_foreach (json_object_get(plan, "launch"), name, count) {
        const json_t *type = json_object_get(json_object_get(plan, "types"), name);
        all += json_integer_value(count);
        buf_printf(&line, "  %" JSON_INTEGER_FORMAT " %s", json_integer_value(count), name);
        if (json_object_size(json_object_get(type, "resources"))) {
            buf_add_text(&line, ", each with ");
            add_shape(&line, json_object_get(type, "resources"));
        }
        if (json_is_number(json_object_get(type, "price")))
            buf_printf(&line, ", at %.2f an hour", json_get_number(type, "price", 0));
        if (json_get_int(type, "min_workers", 0))
            buf_printf(&line, " (min_workers is %" PRId64 ")",
                       json_get_int(type, "min_workers", 0));
        print_and_clear(&line);
    }
    if (json_get_int(plan, "at_once", 0) < all)
        printf("  %" PRId64 " at first, and the rest as upscaling_speed allows\n",
               json_get_int(plan, "at_once", 0));
}

static void print_plan(const json_t *plan)
{
    const json_t *cost = json_object_get(plan, "cost"), *unmet = json_object_get(plan, "unmet");
    struct buf line = {0};
    json_t *row;
    size_t i;
    print_launches(plan);
    if (json_is_object(cost))
        printf("Cost: %.2f more an hour, %.2f in all\n", json_get_number(cost, "added_per_hour", 0),
               json_get_number(cost, "per_hour", 0));
    if (json_array_size(unmet))
        puts("Cannot be met at once:");
    json_array_foreach (unmet, i, row) {
        buf_printf(&line, "  %" PRId64 "x ", json_get_int(row, "count", 0));
        add_shape(&line, json_object_get(row, "shape"));
        buf_printf(&line, ": %s", json_get_text(json_object_get(row, "why"), "text", ""));
        print_and_clear(&line);
    }
    json_array_foreach (json_object_get(plan, "notes"), i, row) {
        buf_printf(&line, "Note: %s", json_get_text(row, "text", ""));
        print_and_clear(&line);
    }
}

/* As `up` does, so that no plan is shown that cannot be carried out. */
static int refuse_tpus(const struct config *config, struct error *error)
{
    for (size_t i = 0; config->provider == PROVIDER_GCP && i < config->type_count; i++) {
        const char *tpu = machines_tpu(config->types[i].node_config);
        if (tpu)
            return error_set(error, "the node type %s: %s is a TPU, which raytop does not launch",
                             config->types[i].name, tpu);
    }
    return 0;
}

static json_t *plan_offline(struct invocation *invocation, const json_t *demands,
                            struct error *error)
{
    const char *path = cluster_file_find(invocation, error);
    struct config *config = path ? cluster_file_load(path) : NULL;
    json_t *plan =
        config && refuse_tpus(config, error) == 0 ? preview_offline(config, demands, error) : NULL;
    if (path && !config)
        error_format(error, ERROR_USAGE, "there is no plan for a file that has errors");
    config_free(config);
    return plan;
}

static int run(struct invocation *invocation, struct error *error)
{
    struct strv given = {0};
    json_t *demands = json_array(), *plan = NULL;
    int result = 0;
    option_list(invocation, "demand", &given);
    strv_extend(&given, &invocation->args);
    for (size_t i = 0; i < given.count && result == 0; i++)
        result = add_demand(demands, given.items[i], error) < 0
                     ? -1
                     : placement_add_options(json_array_get(demands, i), invocation, error);
    if (result == 0)
        plan =
            option_given(invocation, "live") || invocation->address
                ? invocation_call(invocation, "PLAN", json_pack("{sO}", "demands", demands), error)
                : plan_offline(invocation, demands, error);
    strv_free(&given);
    json_decref(demands);
    return print_answer(invocation, plan, print_plan);
}

static const struct option_spec options[] = {
    {"demand", 0, "DEMAND", "as in '40x CPU=2,GPU=1'; more may follow it", true},
    {"live", 0, NULL, "add it to the running cluster and its present demand", false},
    PLACEMENT_OPTIONS,
    {0},
};

const struct command command_plan = {
    .name = "plan",
    .arguments = "[DEMAND...]",
    .summary = "Show what some demand would launch and cost, and what cannot be met",
    .details =
        "It starts nothing. Without --live it reads only the file, and plans from the head alone.\n"
        "End a demand with 'gang' for copies that start together, or with PACK, SPREAD, "
        "STRICT_PACK or STRICT_SPREAD for a placement group of that many bundles. --gpu-type, "
        "--gpu-memory, --node and --spread apply to every demand.",
    .options = options,
    .max_args = COMMAND_ANY_COUNT,
    .flags = COMMAND_READS_ONLY | COMMAND_JSON,
    .run = run,
};
