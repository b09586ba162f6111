/* Single plans: which types are chosen, and the reasons given. tests/sim has the autoscaler over
 * time. */
#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "config/machines.h"
#include "core/model/planner/plan.h"
#include "core/model/planner/request.h"
#include "core/model/scheduler/placement.h"
#include "lib/json.h"

#include <cmocka.h>

enum { MAX_TYPES = 4, MAX_NODES = 8, NOW_MS = 10000000, MINUTE_MS = 60000 };

static struct config *config;
static struct plan_type types[MAX_TYPES];
static struct plan_node nodes[MAX_NODES];
static struct plan_cluster cluster;
static struct plan plan;
static char job_text[] = "job 1 (train)";
static const struct why a_job = {"work", .text = job_text};

static struct resources amounts(const char *text)
{
    struct resources set = {0};
    struct error error;
    assert_int_equal(resources_parse(&set, text, &error), 0);
    return set;
}

static int forget(void **state)
{
    plan_free(&plan);
    demands_free(&cluster.demands);
    for (size_t i = 0; i < MAX_TYPES; i++)
        launch_failures_clear(&types[i].failures);
    if (config)
        config_free(config);
    config = NULL;
    return 0;
}

static void parse(const char *yaml)
{
    struct config_report report = {0};
    forget(NULL);
    config = config_parse(yaml, strlen(yaml), "/", NULL, &report);
    if (!config)
        fail_msg("%s", report.items[0].text);
    config_report_free(&report);
}

/* A head that offers nothing, and these types. */
static void given(const char *settings, const char *worker_types)
{
    char *yaml = xasprintf(
        "cluster_name: t\nhead_node_type: head\n%s\n%savailable_node_types: {head: "
        "{resources: {CPU: 0}, max_workers: 0}, %s}\n",
        settings, strstr(settings, "provider") ? "" : "provider: {type: process}\n", worker_types);
    parse(yaml);
    free(yaml);
    for (size_t i = 0; i < config->type_count; i++)
        types[i] = (struct plan_type){.config = &config->types[i],
                                      .resources = config->types[i].resources,
                                      .is_known = true,
                                      .room = INT_MAX};
    nodes[0] = (struct plan_node){.is_head = true, .phase = PLAN_UP, .total = &types[0].resources};
    cluster = (struct plan_cluster){.config = config,
                                    .now_ms = NOW_MS,
                                    .types = types,
                                    .type_count = config->type_count,
                                    .nodes = nodes,
                                    .node_count = 1,
                                    .job_room = PLAN_NEVER};
}

static struct plan_node *add_node(int type, enum plan_phase phase, int64_t unused_for_ms)
{
    nodes[cluster.node_count] =
        (struct plan_node){.type = type,
                           .phase = phase,
                           .total = phase == PLAN_UP ? &types[type].resources : NULL,
                           .unused_since_ms = NOW_MS - unused_for_ms};
    return &nodes[cluster.node_count++];
}

static void add_busy_node(int type)
{
    static const struct room full;
    struct plan_node *node = add_node(type, PLAN_UP, NOW_MS);
    node->holder = &a_job;
    node->room = &full;
}

static struct demand *want(int64_t count, const char *shape)
{
    struct resources set = amounts(shape);
    return demands_add(&cluster.demands,
                       &(struct sched_demand){.kind = SCHED_TASK, .shape = &set, .count = count});
}

static void want_group(enum sched_strategy strategy, size_t count, const char *shape)
{
    struct resources set = amounts(shape), sum = {0};
    const struct resources *bundles[] = {&set, &set, &set, &set};
    resources_add(&sum, &set, (int64_t)count);
    demands_add(&cluster.demands, &(struct sched_demand){.kind = SCHED_GROUP,
                                                         .shape = &sum,
                                                         .count = 1,
                                                         .together = true,
                                                         .bundles = bundles,
                                                         .bundle_count = count,
                                                         .strategy = strategy});
}

static void request(int64_t count, const char *shape)
{
    struct resources set = amounts(shape);
    demands_add_request(&cluster.demands, &set, count, "r1", "request r1", NOW_MS);
}

/* "2 c, 1 g", in the file's order. */
static void assert_launches(const char *expected)
{
    struct buf text = {0};
    plan_free(&plan);
    plan_make(&cluster, &plan);
    for (int type = 0; type < (int)config->type_count; type++) {
        int64_t count = 0;
        for (size_t i = 0; i < plan.launch_count; i++)
            count += plan.launches[i].type == type ? plan.launches[i].count : 0;
        if (count)
            buf_printf(&text, "%s%" PRId64 " %s", text.length ? ", " : "", count,
                       config->types[type].name);
    }
    assert_string_equal(buf_text(&text), expected);
    buf_free(&text);
}

static void assert_why(const struct why *why, const char *code, const char *expected)
{
    struct buf text = {0};
    assert_non_null(why->text);
    why_render(&text, why->text, NOW_MS);
    assert_string_equal(text.data, expected);
    assert_string_equal(why->code, code);
    buf_free(&text);
}

static void gpus_and_custom_resources_are_kept_for_work_that_needs_them(void **state)
{
    given("max_workers: 9", "g: {resources: {CPU: 8, GPU: 1}}");
    want(4, "CPU=1");
    assert_launches("1 g");
    given("max_workers: 9", "g: {resources: {CPU: 8, GPU: 1}}, s: {resources: {CPU: 4, slot: 1}}, "
                            "c: {resources: {CPU: 8}}");
    want(4, "CPU=1");
    assert_launches("1 c");
    want(1, "GPU=1");
    assert_launches("1 g");
}

static void the_cheapest_wins_and_else_the_least_waste(void **state)
{
    static const char *const sizes = "small: {resources: {CPU: 4}}, big: {resources: {CPU: 16}}";
    given("max_workers: 20", sizes);
    want(34, "CPU=1");
    assert_launches("1 small, 2 big");
    given("max_workers: 20\nraytop: {prices: {small: 1, big: 5}}", sizes);
    want(34, "CPU=1");
    assert_launches("9 small");
    given("max_workers: 20\nraytop: {prices: {small: 1, big: 3}}", sizes);
    want(14, "CPU=1");
    assert_launches("1 big");
}

static void few_places_go_to_nodes_that_are_enough(void **state)
{
    given("max_workers: 2", "tiny: {resources: {CPU: 1}}, big: {resources: {CPU: 64}}");
    want(40, "CPU=1");
    assert_launches("1 big");
    given("max_workers: 2\nraytop: {prices: {tiny: 1, big: 100}}",
          "tiny: {resources: {CPU: 1}}, big: {resources: {CPU: 64}}");
    want_group(SCHED_PACK, 4, "CPU=1");
    assert_launches("1 big");
}

static void memory_counts_and_a_fraction_stays_on_one_gpu(void **state)
{
    given("max_workers: 9", "g: {resources: {CPU: 64, GPU: 2, memory: 8192}}");
    want(6, "GPU=0.6");
    assert_launches("3 g");
    given("max_workers: 9", "g: {resources: {CPU: 64, GPU: 2, memory: 8192}}");
    want(9, "GPU=0.25,memory=2K");
    assert_launches("3 g");
    given("max_workers: 9", "g: {resources: {GPU: 2}}, gg: {resources: {GPU: 4}}");
    want_group(SCHED_STRICT_PACK, 3, "GPU=0.6");
    assert_launches("1 gg");
}

static void each_strategy_gets_the_nodes_it_needs(void **state)
{
    static const char *const expected[] = {[SCHED_PACK] = "3 small",
                                           [SCHED_SPREAD] = "3 small",
                                           [SCHED_STRICT_PACK] = "1 big",
                                           [SCHED_STRICT_SPREAD] = "3 small"};
    for (int strategy = 0; strategy < (int)ARRAY_COUNT(expected); strategy++) {
        given("max_workers: 9", "small: {resources: {CPU: 2}}, big: {resources: {CPU: 16}}");
        want_group((enum sched_strategy)strategy, 3, "CPU=2");
        assert_launches(expected[strategy]);
    }
    given("max_workers: 9", "big: {resources: {CPU: 16}}");
    add_node(1, PLAN_UP, 0);
    want_group(SCHED_SPREAD, 3, "CPU=2");
    assert_launches("");
    want_group(SCHED_STRICT_SPREAD, 3, "CPU=2");
    assert_launches("2 big");
    given("max_workers: 9", "big: {resources: {CPU: 16}}");
    want_group(SCHED_STRICT_SPREAD, 1, "CPU=2");
    want_group(SCHED_STRICT_SPREAD, 1, "CPU=2");
    assert_launches("1 big");
}

static void a_group_that_cannot_be_whole_gets_nothing(void **state)
{
    given("max_workers: 2", "w: {resources: {CPU: 2}}");
    want_group(SCHED_STRICT_SPREAD, 3, "CPU=1");
    want(1, "CPU=1");
    assert_launches("1 w");
    assert_why(&plan.answers[0].why, "max_workers",
               "needs room for 3 bundles on as many nodes, which is more than max_workers allows "
               "(2 in all)");
}

static void what_fits_no_type_is_named_and_holds_nothing_up(void **state)
{
    given("max_workers: 9", "gpu8: {resources: {CPU: 8, GPU: 8}}, c: {resources: {CPU: 32}}");
    want(1, "GPU=16");
    want(1, "TPU=1");
    want(1, "CPU=32,GPU=1");
    assert_launches("");
    assert_why(&plan.answers[0].why, "infeasible", "needs 16 GPU; the largest type, gpu8, has 8");
    assert_why(&plan.answers[1].why, "infeasible", "needs 1 TPU; no node type has TPU");
    assert_why(&plan.answers[2].why, "infeasible",
               "needs 32 CPU, 1 GPU on one node; no node type has all of that");
    want(1, "CPU=1");
    assert_launches("1 c");
}

static void assert_ruled_out(const char *shape, struct placement placement, const char *expected)
{
    struct resources set = amounts(shape);
    json_t *selector = placement_selector(&placement, NULL);
    struct sched_demand work = {.kind = SCHED_JOB, .shape = &set, .count = 1, .selector = selector};
    struct why why = {0};
    assert_true(plan_rules_out(&cluster, &work, &why));
    assert_why(&why, "infeasible", expected);
    why_clear(&why);
    json_decref(selector);
}

/* Others put a subject before it: "it needs", "actor Model needs". */
static void a_time_limit_that_is_too_long_is_told_as_a_need(void **state)
{
    given("max_workers: 9", "gpu: {resources: {GPU: 1}}");
    types[1].span_ms = (int64_t)30 * MINUTE_MS;
    assert_ruled_out("GPU=1", (struct placement){.lasts_ms = (int64_t)60 * MINUTE_MS},
                     "needs a node for its time limit of 1h, and none that could run it lasts that "
                     "long: one of gpu can work for 30m. With no limit, it is stopped at each "
                     "node's end and resumes");
}

static void a_gpu_that_was_never_read_is_not_said_to_be_another(void **state)
{
    given("max_workers: 9", "gpu: {resources: {GPU: 1}}");
    assert_ruled_out("GPU=1", (struct placement){.gpu.type = "a100"},
                     "needs 1 GPU of type a100; no GPU is known to match, since nvidia-smi has not "
                     "reported the model of any. Make nvidia-smi work there, or ask for any GPU");
}

static void the_default_type_of_a_lab_is_told_in_the_files_words(void **state)
{
    given("max_workers: 9", "w: {}");
    parse("provider: {type: local, head_ip: h0, worker_ips: [h1]}");
    types[0] = (struct plan_type){
        .config = config->types, .resources = amounts("CPU=2"), .is_known = true};
    cluster.config = config;
    cluster.type_count = 1;
    add_node(0, PLAN_UP, 0);
    want(1, "CPU=3");
    assert_launches("");
    assert_why(&plan.answers[0].why, "infeasible", "needs 3 CPU; the largest host has 2");
    assert_why(&plan.decisions[1].why, "min_workers", "min_workers 1 of worker_ips; idle 0s");
}

static void listed_hosts_that_are_all_there_are_no_max_workers(void **state)
{
    given("provider: {type: local, head_ip: h}",
          "gpu: {resources: {GPU: 1}, node_config: {hosts: [a, b]}}");
    add_node(1, PLAN_STARTING, 0);
    add_node(1, PLAN_STARTING, 0);
    want(3, "GPU=1");
    assert_launches("");
    assert_why(&plan.answers[0].why, "starting",
               "2 nodes starting; no more can be added for the rest");
    cluster.node_count = 1;
    add_busy_node(1);
    add_busy_node(1);
    assert_launches("");
    assert_why(&plan.answers[0].why, "resources",
               "no node has that free, and none that fits can be added");
}

static void each_limit_is_named(void **state)
{
    given("max_workers: 9", "gpu: {resources: {GPU: 1}, max_workers: 2}");
    add_busy_node(1);
    want(34, "GPU=1");
    assert_launches("1 gpu");
    assert_why(&plan.answers[0].why, "starting", "1 node starting; gpu is at max_workers 2");
    assert_int_equal(plan.answers[0].unmet, 33);
    add_busy_node(1);
    assert_launches("");
    assert_why(&plan.answers[0].why, "max_workers", "gpu is at max_workers 2");

    given("max_workers: 99\nraytop: {prices: {head: 0.1, w: 0.1}, max_cost_per_hour: 1}",
          "w: {resources: {CPU: 1}}");
    want(20, "CPU=1");
    assert_launches("9 w");
    assert_why(&plan.answers[0].stuck, "max_workers",
               "another w, at 0.10 an hour, would pass max_cost_per_hour 1");
}

static void jobs_beyond_max_running_jobs_launch_nothing(void **state)
{
    given("max_workers: 9", "w: {resources: {CPU: 1}}");
    want(8, "CPU=1")->kind = SCHED_JOB;
    cluster.job_room = 3;
    assert_launches("3 w");
    assert_why(&plan.answers[0].stuck, "resources", "max_running_jobs lets no more start");
    nodes[0] = (struct plan_node){.is_head = true, .phase = PLAN_STARTING};
    assert_launches("3 w");
    assert_why(&plan.answers[0].stuck, "resources", "the head is not up yet");
}

static void minimums_and_requests_are_exempt_from_the_pace(void **state)
{
    given("max_workers: 99\nupscaling_speed: 1", "w: {resources: {CPU: 1}}");
    want(30, "CPU=1");
    assert_launches("5 w");
    assert_why(&plan.answers[0].why, "starting",
               "5 nodes starting; upscaling_speed 1 lets 5 nodes start at once");
    request(12, "CPU=1");
    assert_launches("12 w");
    given("max_workers: 99\nupscaling_speed: 1", "w: {resources: {CPU: 1}, min_workers: 8}");
    assert_launches("8 w");
}

static void every_node_says_why_it_is_up(void **state)
{
    given("max_workers: 9\nidle_timeout_minutes: 4",
          "w: {resources: {CPU: 1}}, m: {resources: {slot: 1}, min_workers: 1}, q: {resources: "
          "{GPU: 1}, idle_timeout_s: 10}");
    add_busy_node(1);
    add_node(1, PLAN_UP, 130000);
    add_node(1, PLAN_UP, 130000);
    add_node(2, PLAN_UP, 60 * (int64_t)MINUTE_MS);
    add_node(3, PLAN_UP, 10000);
    request(2, "CPU=1");
    assert_launches("");
    assert_why(&plan.decisions[0].why, "head", "the head");
    assert_why(&plan.decisions[1].why, "work", "job 1 (train)");
    assert_why(&plan.decisions[2].why, "request", "request r1; idle 2m10s");
    assert_why(&plan.decisions[3].why, "idle", "idle 2m10s, leaves in 1m50s");
    assert_why(&plan.decisions[4].why, "min_workers", "min_workers 1 of m; idle 1h");
    for (size_t i = 0; i < cluster.node_count; i++)
        assert_int_equal(plan.decisions[i].action, i == 5 ? PLAN_RETIRE : PLAN_KEEP);
    assert_int_equal(plan.wake_ms, NOW_MS + 110000);
}

static void a_holder_wastes_a_node_unless_it_would_stay_anyway(void **state)
{
    given("max_workers: 9\nidle_timeout_minutes: 1", "w: {resources: {CPU: 1}, min_workers: 1}");
    add_node(1, PLAN_UP, 2 * (int64_t)MINUTE_MS)->holder = &a_job;
    add_node(1, PLAN_UP, 2 * (int64_t)MINUTE_MS)->holder = &a_job;
    assert_launches("");
    assert_int_equal(plan.decisions[1].wasted_since_ms, 0);
    assert_int_equal(plan.decisions[2].wasted_since_ms, NOW_MS - 2 * MINUTE_MS);
    assert_int_equal(plan.decisions[2].action, PLAN_KEEP);
}

static void a_lowered_maximum_takes_the_least_used_first(void **state)
{
    given("max_workers: 1", "w: {resources: {CPU: 1}}");
    add_busy_node(1);
    add_node(1, PLAN_UP, 1);
    add_busy_node(1);
    add_node(1, PLAN_STARTING, 1);
    assert_launches("");
    static const enum plan_action expected[] = {PLAN_KEEP, PLAN_KEEP, PLAN_RETIRE, PLAN_EVICT,
                                                PLAN_REMOVE};
    for (size_t i = 0; i < ARRAY_COUNT(expected); i++)
        assert_int_equal(plan.decisions[i].action, expected[i]);
}

static void one_node_shows_what_an_unknown_type_has(void **state)
{
    given("max_workers: 9", "w: {}");
    types[1].is_known = false;
    want(8, "CPU=1");
    want(1, "slot=1");
    assert_launches("1 w");
    assert_string_equal(plan.answers[1].why.code, "infeasible");
    add_node(1, PLAN_STARTING, 0);
    assert_launches("");
    assert_string_equal(plan.answers[0].why.code, "starting");
    types[1].resources = amounts("CPU=2");
    types[1].is_known = true;
    assert_launches("3 w");
}

static void one_bad_host_does_not_pause_the_others(void **state)
{
    given("provider: {type: local, head_ip: h0}\nauth: {ssh_user: u}",
          "w: {resources: {CPU: 1}, min_workers: 0, node_config: {hosts: [h1, h2]}}");
    add_node(1, PLAN_FAILED, 0);
    types[1].room = 1;
    launch_failures_note(&types[1].failures, false, 0, NOW_MS, "h1 does not answer\nmore");
    want(2, "CPU=1");
    assert_launches("1 w");
    assert_int_equal(plan.decisions[1].action, PLAN_KEEP);
    assert_why(&plan.answers[0].stuck, "launch_failing",
               "w failed to launch, and is tried again in 5s: h1 does not answer");
    cluster.now_ms = plan.wake_ms;
    assert_launches("2 w");
    assert_int_equal(plan.decisions[1].action, PLAN_REMOVE);
    assert_why(&plan.decisions[1].why, "failed", "it failed, and its host is tried again");
}

static void label_selectors_choose_the_type(void **state)
{
    static const char *const cases[][2] = {
        {"b", "1 b"}, {"!a", "1 b"}, {"in(x, b)", "1 b"}, {"!in(b)", "1 a"}, {"c", ""}};
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        given("max_workers: 9", "a: {resources: {CPU: 1}, labels: {zone: a}}, b: {resources: {CPU: "
                                "1}, labels: {zone: b}}");
        want(1, "CPU=1")->parts->selector = json_pack("{ss}", "zone", cases[i][0]);
        assert_launches(cases[i][1]);
    }
}

static void a_hindered_group_does_not_hold_back_its_like(void **state)
{
    struct resources shape = amounts("CPU=1");
    const struct resources *bundles[] = {&shape};
    struct sched_demand group = {.kind = SCHED_GROUP,
                                 .shape = &shape,
                                 .count = 1,
                                 .together = true,
                                 .bundles = bundles,
                                 .bundle_count = 1};
    given("max_workers: 9", "w: {resources: {CPU: 1}}");
    demands_add(&cluster.demands, &group);
    demands_add_hindered(&cluster.demands, &group, "was waiting");
    assert_launches("1 w");
    assert_why(&plan.answers[1].why, "resources", "was waiting");
}

static void a_request_for_a_types_memory_is_met_by_a_node_with_a_little_less(void **state)
{
    struct resources nearly = amounts("CPU=2,memory=99G"), half = amounts("CPU=2,memory=50G");
    given("max_workers: 9", "w: {resources: {CPU: 2, memory: 107374182400}}");
    add_node(1, PLAN_UP, 0);
    struct plan_node *second = add_node(1, PLAN_UP, 0);
    request(2, "CPU=2,memory=100G");
    second->total = &nearly;
    assert_launches("");
    second->total = &half;
    assert_launches("1 w");
}

static void a_nodes_own_labels_count_before_its_types(void **state)
{
    json_t *labels = json_pack("{ss}", "rack", "7");
    given("max_workers: 9", "w: {resources: {CPU: 1}}");
    add_node(1, PLAN_UP, 0)->labels = labels;
    want(1, "CPU=1")->parts->selector = json_incref(labels);
    assert_launches("");
    assert_int_equal(plan.answers[0].unmet, 0);
    json_decref(labels);
}

static void bundles_on_one_node_need_all_their_labels(void **state)
{
    struct resources shape = amounts("CPU=1"), sum = amounts("CPU=2");
    json_t *wide = json_pack("{ss}", "zone", "in(a,b)"), *not_a = json_pack("{ss}", "zone", "!a");
    given("max_workers: 9", "a: {resources: {CPU: 2}, labels: {zone: a}}, "
                            "c: {resources: {CPU: 2}, labels: {zone: c}}, "
                            "b: {resources: {CPU: 8}, labels: {zone: b}}");
    demands_add(&cluster.demands,
                &(struct sched_demand){.kind = SCHED_GROUP,
                                       .shape = &sum,
                                       .count = 1,
                                       .together = true,
                                       .bundles = (const struct resources *[]){&shape, &shape},
                                       .bundle_selectors = (const json_t *[]){wide, not_a},
                                       .bundle_count = 2,
                                       .strategy = SCHED_STRICT_PACK});
    assert_launches("1 b");
    json_decref(wide);
    json_decref(not_a);
}

static void a_requests_totals_may_lie_on_any_nodes(void **state)
{
    struct error error;
    json_t *body = json_pack("{s{sfsI}}", "resources", "CPU", 10.5, "memory", (json_int_t)3 << 30);
    struct capacity_request *read = capacity_request_read(body, &error);
    assert_non_null(read);
    given("max_workers: 9", "w: {resources: {CPU: 4, memory: 1073741824}}");
    for (size_t i = 0; i < read->bundle_count; i++)
        demands_add_request(&cluster.demands, &read->bundles[i].shape, read->bundles[i].count, "r1",
                            "r1", NOW_MS);
    assert_launches("3 w");
    capacity_request_free(read);
    json_decref(body);
}

#define AWS "provider: {type: aws, region: us-west-2}"
#define GCP "provider: {type: gcp, region: r, availability_zone: r-a, project_id: p}"

static void machines_are_told_by_their_names(void **state)
{
    static const char *const cases[][3] = {
        {AWS, "InstanceType: m5.large", "CPU=2,memory=8G"},
        {AWS, "InstanceType: g4dn.12xlarge", "CPU=48,GPU=4"},
        {AWS, "InstanceType: p3.8xlarge", "CPU=32,GPU=4"},
        {AWS, "InstanceType: p2.xlarge", "CPU=0"},
        {AWS, "InstanceType: c5.metal", "CPU=0"},
        {GCP, "machineType: n1-standard-4, guestAccelerators: [{acceleratorCount: 2}]",
         "CPU=4,GPU=2,memory=15G"},
        {GCP, "machineType: a2-highgpu-2g", "CPU=24,GPU=2"},
        {GCP, "machineType: n2-custom-6-8192", "CPU=6,memory=8G"},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        char *type = xasprintf("w: {node_config: {%s}}", cases[i][1]);
        given(cases[i][0], type);
        struct resources guessed = {0}, expected = amounts(cases[i][2]);
        machines_guess(config, &config->types[1], &guessed);
        if (!resources_equal(&guessed, &expected))
            fail_msg("%s", cases[i][1]);
        free(type);
    }
}

#define PLAN_TEST(name) cmocka_unit_test_teardown(name, forget)

int main(void)
{
    const struct CMUnitTest tests[] = {
        PLAN_TEST(gpus_and_custom_resources_are_kept_for_work_that_needs_them),
        PLAN_TEST(the_cheapest_wins_and_else_the_least_waste),
        PLAN_TEST(few_places_go_to_nodes_that_are_enough),
        PLAN_TEST(memory_counts_and_a_fraction_stays_on_one_gpu),
        PLAN_TEST(each_strategy_gets_the_nodes_it_needs),
        PLAN_TEST(a_group_that_cannot_be_whole_gets_nothing),
        PLAN_TEST(what_fits_no_type_is_named_and_holds_nothing_up),
        PLAN_TEST(a_time_limit_that_is_too_long_is_told_as_a_need),
        PLAN_TEST(a_gpu_that_was_never_read_is_not_said_to_be_another),
        PLAN_TEST(the_default_type_of_a_lab_is_told_in_the_files_words),
        PLAN_TEST(each_limit_is_named),
        PLAN_TEST(listed_hosts_that_are_all_there_are_no_max_workers),
        PLAN_TEST(jobs_beyond_max_running_jobs_launch_nothing),
        PLAN_TEST(minimums_and_requests_are_exempt_from_the_pace),
        PLAN_TEST(every_node_says_why_it_is_up),
        PLAN_TEST(a_holder_wastes_a_node_unless_it_would_stay_anyway),
        PLAN_TEST(a_lowered_maximum_takes_the_least_used_first),
        PLAN_TEST(one_node_shows_what_an_unknown_type_has),
        PLAN_TEST(one_bad_host_does_not_pause_the_others),
        PLAN_TEST(label_selectors_choose_the_type),
        PLAN_TEST(a_nodes_own_labels_count_before_its_types),
        PLAN_TEST(bundles_on_one_node_need_all_their_labels),
        PLAN_TEST(a_request_for_a_types_memory_is_met_by_a_node_with_a_little_less),
        PLAN_TEST(a_hindered_group_does_not_hold_back_its_like),
        PLAN_TEST(a_requests_totals_may_lie_on_any_nodes),
        PLAN_TEST(machines_are_told_by_their_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
