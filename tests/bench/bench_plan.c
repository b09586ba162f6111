/* The time for one plan, with 10,000 nodes and 1,000,000 waiting tasks of 100 shapes. The nodes are
 * nine tenths full, and the file allows either no more of them or as many as the tasks need. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/model/planner/plan.h"
#include "lib/clock.h"

enum { NODES = 10000, TASKS = 1000000, SHAPES = 100, TYPES = 5, ROUNDS = 21 };

static struct config *make_config(int max_workers)
{
    char *yaml = xasprintf(
        "cluster_name: bench\nprovider: {type: process}\nmax_workers: %d\nhead_node_type: head\n"
        "available_node_types:\n"
        "  head: {resources: {CPU: 0}, max_workers: 0}\n"
        "  c16: {resources: {CPU: 16, memory: 34359738368}}\n"
        "  c64: {resources: {CPU: 64, memory: 274877906944}}\n"
        "  g1: {resources: {CPU: 16, GPU: 1, memory: 68719476736}}\n"
        "  g8: {resources: {CPU: 96, GPU: 8, memory: 824633720832}}\n"
        "raytop: {prices: {c16: 0.7, c64: 3, g1: 1.2, g8: 11}}\n",
        max_workers);
    struct config_report report = {0};
    struct config *config = config_parse(yaml, strlen(yaml), "/", NULL, &report);
    if (!config)
        fatal("%s", report.items[0].text);
    config_report_free(&report);
    free(yaml);
    return config;
}

static void add_nodes(struct plan_cluster *cluster, struct room *rooms)
{
    static char text[] = "job 12 (train), and 7 more";
    static const struct why holder = {"work", .text = text};
    for (int i = 0; i <= NODES; i++) {
        int type = i ? 1 + i % (TYPES - 1) : 0;
        room_init(&rooms[i], &cluster->types[type].resources);
        for (size_t at = 0; at < rooms[i].free.count; at++)
            rooms[i].free.items[at].amount /= 10;
        cluster->nodes[cluster->node_count++] =
            (struct plan_node){.type = type,
                               .phase = PLAN_UP,
                               .is_head = !i,
                               .total = &cluster->types[type].resources,
                               .room = &rooms[i],
                               .holder = &holder};
    }
}

static void add_tasks(struct demands *demands)
{
    for (int i = 0; i < SHAPES; i++) {
        struct resources shape = {0};
        resources_set(&shape, "CPU", (int64_t)(1 + i % 5) * RESOURCE_UNIT);
        resources_set(&shape, "GPU", (int64_t)(i / 5 % 4) * RESOURCE_UNIT / 4);
        resources_set(&shape, "memory", (int64_t)(1 + i / 20) << 30);
        demands_add(demands, &(struct sched_demand){
                                 .kind = SCHED_TASK, .shape = &shape, .count = TASKS / SHAPES});
    }
}

static int by_value(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

static void measure(int max_workers)
{
    struct config *config = make_config(max_workers);
    struct plan_type types[TYPES];
    for (int i = 0; i < TYPES; i++)
        types[i] = (struct plan_type){.config = &config->types[i],
                                      .resources = config->types[i].resources,
                                      .is_known = true,
                                      .room = INT_MAX};
    struct room *rooms = xcalloc(NODES + 1, sizeof *rooms);
    struct plan_cluster cluster = {.config = config,
                                   .now_ms = 1,
                                   .types = types,
                                   .type_count = TYPES,
                                   .nodes = xcalloc(NODES + 1, sizeof *cluster.nodes),
                                   .job_room = PLAN_NEVER};
    add_nodes(&cluster, rooms);
    add_tasks(&cluster.demands);

    int64_t took_us[ROUNDS], launched = 0;
    for (int round = 0; round < ROUNDS; round++) {
        struct plan plan;
        int64_t began_us = clock_monotonic_us();
        plan_make(&cluster, &plan);
        took_us[round] = clock_monotonic_us() - began_us;
        for (size_t i = 0; !round && i < plan.launch_count; i++)
            launched += plan.launches[i].count;
        plan_free(&plan);
    }
    qsort(took_us, ROUNDS, sizeof *took_us, by_value);
    int64_t median_us = took_us[ROUNDS / 2];
    printf("max_workers %d: %" PRId64 " launches; median %.1f ms, slowest of %d %.1f ms\n",
           max_workers, launched, (double)median_us / 1000, ROUNDS,
           (double)took_us[ROUNDS - 1] / 1000);
    demands_free(&cluster.demands);
    free(cluster.nodes);
    free(rooms);
    config_free(config);
}

int main(void)
{
    measure(NODES);
    measure(100 * NODES);
    return 0;
}
