/* Reading Ray's replies, and what is sent to it. The replies are cut down from those of Ray 2.54.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "config/runtime_env.h"
#include "core/head/engine/ray/commands.h"
#include "core/head/engine/ray/output.h"
#include "core/head/engine/ray/report.h"
#include "core/head/engine/ray/submission.h"
#include "core/head/engine/ray/zip_tree.h"
#include "lib/text.h"

static const struct job_options no_options;

#define GROUP "f12af15ce0dfda244c14512ad32c02000000"
#define GROUP_CAMEL "F12Af15Ce0Dfda244C14512Ad32C02000000"
#define LISTED(counts, rows) "{`data`: {`result`: {" counts "`result`: [" rows "]}}}"

/* Backquotes stand for double quotes. */
static char *requote(const char *text)
{
    char *copy = xstrdup(text);
    for (char *c = copy; (c = strchr(c, '`'));)
        *c = '"';
    return copy;
}

static struct ray_list read_list(ray_reader *read, const char *text)
{
    struct ray_list list = {0};
    struct error error;
    char *body = requote(text);
    if (read(&list, body, strlen(body), &error) < 0)
        fail_msg("%s", error.text);
    free(body);
    return list;
}

static void assert_resources(const struct resources *set, const char *expected)
{
    struct resources wanted = {0};
    struct error error;
    if (*expected)
        assert_int_equal(resources_parse(&wanted, expected, &error), 0);
    struct buf found = {0};
    resources_describe(&found, set);
    if (!resources_equal(set, &wanted))
        fail_msg("%s, not %s", buf_text(&found), expected);
    buf_free(&found);
}

static void assert_holds(const char *text, const char *part)
{
    if (!strstr(text, part))
        fail_msg("'%s' is not in '%s'", part, text);
}

static void assert_demands(const struct ray_report *report)
{
    assert_int_equal(report->tasks.count, 2);
    assert_resources(&report->tasks.items[0].shape.resources, "GPU=1,Other_res-x=2");
    assert_int_equal(report->tasks.items[0].count, 5000);
    assert_false(report->tasks.items[0].shape.in_group);
    assert_resources(&report->tasks.items[1].shape.resources, "CPU=1");
    assert_true(report->tasks.items[1].shape.in_group);
    assert_int_equal(report->requests.items[0].count, 10);
    assert_int_equal(report->group_count, 1);
    assert_string_equal(report->groups[0].strategy, "STRICT_SPREAD");
    assert_int_equal(report->groups[0].bundles.count, 2);
    assert_int_equal(report->groups[0].bundles.items[0].count, 2);
    assert_resources(&report->groups[0].bundles.items[1].shape.resources, "big_thing=1");
}

static void assert_usage(const struct ray_usage *usage)
{
    struct resources used;
    ray_usage_used(usage, &used);
    assert_resources(&usage->taken, "CPU=1.5,my_res2x=1,object_store_memory=1M");
    assert_resources(&usage->reserved, "CPU=1,my_res2x=1");
    assert_resources(&used, "CPU=1.5,object_store_memory=1M");
}

static void json_report_is_read_under_true_names(void **state)
{
    struct ray_list nodes = read_list(
        ray_read_nodes,
        LISTED("",
               "{`node_id`: `n`, `node_ip`: `10.0.0.1`, `state`: `ALIVE`, `resources_total`: "
               "{`CPU`: 2.0, `my_res2x`: 2.0, `object_store_memory`: 1e8, `node:10.0.0.1`: 1.0}}"));
    char *body = requote(
        "{`data`: {`clusterStatus`: {`time`: 12.5, `loadMetricsReport`: {`usageByNode`: {`n`: {"
        "`CPU`: [1.5, 2], `myRes2X`: [1, 2], `objectStoreMemory`: [1048576, 1e8],"
        "`node:10.0.0.1`: [0.002, 1], `CPUGroup" GROUP_CAMEL "`: [1, 1],"
        "`CPUGroup0" GROUP_CAMEL "`: [1, 1], `myRes2XGroup" GROUP_CAMEL "`: [0, 1]}},"
        "`resourceDemand`: [[{`GPU`: 1.0, `Other_res-x`: 2.0}, 5000], [{`bundle_group_" GROUP
        "`: 0.001, `CPU_group_" GROUP "`: 1.0, `CPU_group_0_" GROUP "`: 1.0}, 1]],"
        "`pgDemand`: [[{`bundles`: [[{`CPU`: 8.0}, 2], [{`big_thing`: 1.0}, 1]],"
        "`strategy`: `STRICT_SPREAD`}, 1]], `requestDemand`: [[{`CPU`: 1}, 10]]}}}}");
    struct ray_report report = {0};
    struct ray_usage usage;
    struct error error;
    double pinned;
    assert_int_equal(ray_report_read(&report, body, strlen(body), &error), 0);
    assert_int_equal(report.time_ms, 12500);
    assert_demands(&report);
    assert_true(ray_report_node_usage(&report, nodes.rows, &usage, &pinned));
    assert_usage(&usage);
    assert_int_equal(usage.total.count, 3);
    assert_true(pinned > 0.0015 && pinned < 0.0025);
    ray_report_free(&report);
    ray_list_free(&nodes);
    free(body);
}

static void text_report_says_the_same(void **state)
{
    struct ray_report report = {0};
    ray_report_read_text(
        &report,
        "Node status\n------\nActive:\n 1 node_f2\nPending:\n (no pending nodes)\n\nTotal Usage:\n"
        " 1.5/2.0 CPU (1.0 used of 1.0 reserved in placement groups)\n 0B/23.35GiB memory\n"
        " 0.0/2.0 my_res2x (0.0 used of 1.0 reserved in placement groups)\n"
        " 1.00MiB/95.37MiB object_store_memory\n\n"
        "From request_resources:\n {'CPU': 1.0}: 10 from request_resources()\nPending Demands:\n"
        " {'GPU': 1.0, 'Other_res-x': 2.0}: 5000+ pending tasks/actors\n"
        " {'CPU': 1.0}: 1+ pending tasks/actors (1+ using placement groups)\n"
        " {'CPU': 8.0} * 2, {'big_thing': 1.0} * 1 (STRICT_SPREAD): 1+ pending placement groups");
    assert_int_equal(report.form, RAY_REPORT_TEXT);
    assert_demands(&report);
    assert_usage(&report.usage);
    ray_report_free(&report);
}

static void a_list_that_ray_cut_short_says_so(void **state)
{
    struct ray_list list = read_list(
        ray_read_actors, LISTED("`total`: 900, `num_after_truncation`: 900, `num_filtered`: 700,",
                                "{`actor_id`: `a`, `name`: `_ray_internal_job_actor_j1`}"));
    assert_int_equal(list.count, 1);
    assert_int_equal(list.matched, 700);
    assert_string_equal(((struct ray_actor *)list.rows)->supervises, "j1");
    ray_list_free(&list);
}

static void expect_groups_on(const struct ray_list *list, const char *node, const char *expected)
{
    struct buf ids = {0};
    RAY_EACH_ON (ray_group, group, list, node)
        buf_add_text(&ids, group->id);
    assert_string_equal(buf_text(&ids), expected);
    buf_free(&ids);
}

static void rows_are_found_by_their_node(void **state)
{
    struct ray_list list = read_list(
        ray_read_groups,
        LISTED("", "{`placement_group_id`: `a`, `bundles`: [{`node_id`: `x`}, {`node_id`: `x`}]},"
                   "{`placement_group_id`: `b`, `state`: `REMOVED`, `bundles`: [{`node_id`: `x`}]},"
                   "{`placement_group_id`: `c`, `bundles`: [{`node_id`: `y`}]},"
                   "{`placement_group_id`: `d`, `bundles`: [{`node_id`: `y`}, {`node_id`: `x`}]}"));
    json_t *more = json_pack("[{sss[{ss}]}]", "placement_group_id", "e", "bundles", "node_id", "x");
    ray_list_add_groups(&list, more);
    expect_groups_on(&list, "x", "ade");
    expect_groups_on(&list, "y", "cd");
    expect_groups_on(&list, "z", "");
    expect_groups_on(&list, NULL, "");
    json_decref(more);
    ray_list_free(&list);
}

static void what_only_python_writes_is_read(void **state)
{
    struct ray_list list =
        read_list(ray_read_jobs,
                  "[{`submission_id`: `j`, `status`: `FAILED`, `driver_exit_code`: -9, `x`: NaN,"
                  "`entrypoint`: `a\\udcff\\u0000\\ud83d\\ude00 NaN`}, {`status`: `NEW`}]");
    const struct ray_job *job = list.rows;
    assert_int_equal(list.count, 1);
    assert_string_equal(job->entrypoint, "a\uFFFD\uFFFD\U0001F600 NaN");
    assert_string_equal(ray_job_ending(job, &(struct job_spec){.options = &no_options}).code,
                        "signal");
    assert_int_equal(ray_job_ending(job, &(struct job_spec){.options = &no_options}).exit_code,
                     137);
    ray_list_free(&list);
}

static void rubbish_is_named(void **state)
{
    static const char *const cases[][2] = {
        {"<html>\033[2J", "not JSON: \"<html>"},
        {"{\"a\": 1}", "not Ray's"},
        {"{\"result\": false, \"msg\": \"GCS is down\"}", "GCS is down"},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        struct ray_list list = {0};
        struct error error;
        assert_int_equal(ray_read_nodes(&list, cases[i][0], strlen(cases[i][0]), &error), -1);
        assert_holds(error.text, cases[i][1]);
        assert_null(strchr(error.text, '\033'));
    }
    struct buf line = {0};
    ray_read_failure(&line,
                     "Traceback (most recent call last):\n  File x\nRuntimeError: Traceback\n"
                     "    raise\nValueError: it exists\n.\n");
    assert_string_equal(line.data, "ValueError: it exists");
    buf_free(&line);
}

static void versions_compare_by_number(void **state)
{
    assert_true(ray_version_is_at_least("2.100.0", "2.37"));
    assert_true(ray_version_is_at_least("3.0.0.dev0", "2.37"));
    assert_false(ray_version_is_at_least("2.9.3", "2.37"));
}

static void output_loses_only_rays_lines_however_it_is_cut(void **state)
{
    static const char *const cases[][2] = {
        {"2026-12-25 09:18:26,082\tINFO job_manager.py:587 -- Runtime env is setting up.\n"
         "RRunning entrypoint for job j: a\nb\nRun",
         "RRun"},
        {"2026-12-25 mine\nRunning entrypoint for job j: a\nb\nRunning entrypoint for job j: "
         "a\nb\n",
         "2026-12-25 mine\nRunning entrypoint for job j: a\nb\n"},
        {"20", "20"},
        {"FFailed to merge the Job's runtime env {'A': 'hush'} with {} because\nFailed to",
         "FFailed to merge the Job's runtime env {***} with that of ray.init(), since both have "
         "the "
         "same key. raytop settles that unless the command replaces PYTHONPATH: write "
         "PYTHONPATH=DIR:$PYTHONPATH\nFailed to"},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        size_t length = strlen(cases[i][0]);
        for (size_t step = 1; step <= length; step++) {
            struct ray_output output;
            struct buf out = {0};
            ray_output_init(&output, "j", "a\nb");
            for (size_t at = 0; at < length; at += step)
                ray_output_add(&output, cases[i][0] + at, at + step < length ? step : length - at,
                               &out);
            ray_output_finish(&output, &out);
            assert_string_equal(buf_text(&out), cases[i][1]);
            ray_output_free(&output);
            buf_free(&out);
        }
    }
}

static void a_secret_of_a_uri_is_masked_in_output_however_it_is_cut(void **state)
{
    static const char text[] = "in /https_me_to_ken_host/x.py: to to_ke";
    json_t *env = json_pack("{ss}", "working_dir", "https://me:to.ken@host/a.zip");
    for (size_t step = 1; step < sizeof text; step++) {
        struct ray_output output;
        struct buf out = {0};
        ray_output_init(&output, "j", "a");
        runtime_env_uri_secrets(env, &output.secrets);
        for (size_t at = 0; at < strlen(text); at += step)
            ray_output_add(&output, text + at, strnlen(text + at, step), &out);
        ray_output_finish(&output, &out);
        assert_string_equal(buf_text(&out), "in /https_me_***_host/x.py: to to_ke");
        ray_output_free(&output);
        buf_free(&out);
    }
    json_decref(env);
}

static void a_failed_setup_gives_its_cause_and_no_variable(void **state)
{
#define FAILED "runtime_env setup failed: No.\nTraceback (most recent call last):\n  File x\n"
    static const char *const cases[][2] = {
        {FAILED "Last 50 lines of stdout:\n    Using\n      × No solution\n      ╰─▶ As",
         "× No solution"},
        {FAILED "ValueError: no 'x' in {'env_vars': {'A': 'b'}} here\n",
         "ValueError: no 'x' in {***} here"},
        {FAILED "OSError: first\n\nDuring this, another exception occurred:\n\n"
                "Traceback (most recent call last):\n  File y\nlast one\n",
         "last one"},
        {"runtime_env setup failed: Failed to install runtime_env within 5 seconds. Try",
         "Failed to install runtime_env within 5 seconds; config.setup_timeout_seconds in it "
         "allows more"},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        struct ray_job job = {.submission = "s", .message = cases[i][0], .status = RAY_FAILED};
        struct ray_ending ending = ray_job_ending(&job, &(struct job_spec){.options = &no_options});
        assert_int_equal(ending.exit_code, 126);
        assert_string_equal(strstr(ending.text, ": ") + 2, cases[i][1]);
    }
}

static struct config *parse(const char *text)
{
    struct config_report report = {0};
    struct config *config = config_parse(text, strlen(text), "/", NULL, &report);
    assert_non_null(config);
    config_report_free(&report);
    return config;
}

static void the_head_gets_rays_variables_and_no_secret(void **state)
{
    struct config *config =
        parse("provider: {type: aws, region: r}\nhead_node_type: h\n"
              "available_node_types: {h: {node_config: {InstanceType: t, UserData: hush}, "
              "resources: {CPU: 0.5}}}\n");
    struct ray_start start = {config, &config->head, config->head_type, "head", .is_head = true};
    struct strv commands = {0}, env = {0};
    assert_false(ray_commands_start(&start, &commands, &env));
    assert_true(strv_has(&env, "RAY_enable_autoscaler_v2=0"));
    assert_true(strv_has(&env, "RAY_OVERRIDE_RESOURCES={\"CPU\":1}"));
    json_t *bootstrap = ray_commands_bootstrap(config);
    strv_add_owned(&env, json_dumps(bootstrap, 0));
    for (size_t i = 0; i < env.count; i++)
        assert_null(strstr(env.items[i], "hush"));

    strv_free(&commands);
    ray_commands_setup(config, &config->head, &commands);
    assert_holds(commands.items[0], "ray[default]==" RAY_PINNED);
    json_decref(bootstrap);
    strv_free(&commands);
    strv_free(&env);
    config_free(config);
}

#define SCALING " --autoscaling-config"
#define PORTS " ${RAYTOP_PROGRAM:+$(\"$RAYTOP_PROGRAM\" ray ports)}"

static void a_start_command_loses_rays_autoscaler_and_is_otherwise_whole(void **state)
{
    static const char *const cases[][2] = {
        {"$R start" SCALING "=$(pwd)/x.yaml --head; echo", "$R start --head; echo"},
        {"$R start" SCALING " \"$(dirname \"$A\")/a b\"&& x", "$R start&& x"},
        {"$R start" SCALING "=`echo a b`/${C:-d e}\\ f >log", "$R start >log"},
        {"$R start \\\n " SCALING "=x \\\n --head", "$R start \\\n --head"},
        {"$R start \\\n" SCALING " \\\n x\necho", "$R start\necho"},
        {"# it's\n($R start" SCALING "='a b')", "# it's\n($R start)"},
        {"bash -c 'ray start" SCALING " ~/a.yaml'", "bash -c 'ray start'"},
        {"bash -c \"ray start" SCALING "='a b' -v\"", "bash -c \"ray start -v\""},
        {"bash -c 'ray start" SCALING "='$A", NULL},
        {"$R start" SCALING "=$(open", NULL},
        {"$R start" SCALING "uration=x", NULL},
        {"echo ray start >x", NULL},
        {"docker exec c ray start --head", NULL},
        {"cat >unit <<END\nray start --head\nEND", NULL},
        {"a; B='c d' ~/e/ray start -v",
         "# a; B='c d' ~/e/ray start -v\na; B='c d' ~/e/ray start" PORTS " -v"},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        struct config config = {0};
        struct strv commands = {0}, env = {0};
        strv_add(&config.head.start_commands, cases[i][0]);
        ray_commands_start(
            &(struct ray_start){&config, &config.head, .node = "n", .is_unsure = true}, &commands,
            &env);
        assert_string_equal(commands.items[0], cases[i][cases[i][1] ? 1 : 0]);
        strv_free(&config.head.start_commands);
        strv_free(&commands);
        strv_free(&env);
    }
}

static void a_worker_without_commands_joins_the_heads_port(void **state)
{
    struct config *config = parse("provider: {type: local, head_ip: a, worker_ips: [b]}\n");
    struct ray_start start = {config, &config->types[0].worker, &config->types[0], "n1",
                              .head_gcs = "10.0.0.1:7000"};
    struct strv commands = {0}, env = {0};
    assert_false(ray_commands_start(&start, &commands, &env));
    assert_holds(commands.items[2], "\nray start" PORTS " --address=$RAY_HEAD_IP:7000");
    strv_free(&commands);
    ray_commands_setup(config, &config->head, &commands);
    assert_int_equal(commands.count, 0);
    strv_free(&env);
    config_free(config);
}

static void a_submission_quotes_its_words_and_pins_what_it_reserves(void **state)
{
    char id[] = "7";
    struct resources shape = {0};
    struct job job = {.id = id, .spec.options = &no_options, .shape = &shape};
    struct ray_submission submission = {
        "s", "c", &job, "1.1", .env = &(struct strv){0}, .node_address = "10.0.0.2"};
    strv_add(&job.spec.command, "echo");
    strv_add(&job.spec.command, "$HOME; a\377");
    strv_add(&job.spec.command, "");
    json_t *body = ray_submission_body(&submission);
    assert_string_equal(json_get_text(body, "entrypoint", ""),
                        "exec echo '$HOME; a'\"$(printf '\\377')\" ''");
    assert_null(json_object_get(body, "entrypoint_resources"));
    json_decref(body);

    resources_set(&shape, "GPU", RESOURCE_UNIT / 2);
    body = ray_submission_body(&submission);
    assert_true(json_get_number(body, "entrypoint_num_gpus", 0) == 0.5);
    assert_non_null(
        json_object_get(json_object_get(body, "entrypoint_resources"), "node:10.0.0.2"));
    json_decref(body);
    strv_free(&job.spec.command);
}

static void links_are_copied_only_from_inside_the_tree(void **state)
{
    static const char *const links[][2] = {
        {"d/up", "../f"}, {"chain", "./d/up"}, {"out", "../f"}, {"loop", "loop"}, {"root", "/f"}};
    struct tree tree = {0};
    *ARRAY_PUSH(tree.entries, tree.count, tree.capacity) =
        (struct tree_entry){TREE_FILE, xstrdup("f"), .size = 1000000};
    for (size_t i = 0; i < ARRAY_COUNT(links); i++)
        *ARRAY_PUSH(tree.entries, tree.count, tree.capacity) =
            (struct tree_entry){TREE_LINK, xstrdup(links[i][0]), .target = xstrdup(links[i][1])};
    struct zip_estimate estimate = zip_tree_estimate(&tree);
    assert_int_equal(estimate.bytes / 1000000, 3);
    assert_int_equal(estimate.left_out, 3);
    assert_string_equal(estimate.first_left_out, "out");
    tree_free(&tree);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(json_report_is_read_under_true_names),
        cmocka_unit_test(text_report_says_the_same),
        cmocka_unit_test(a_list_that_ray_cut_short_says_so),
        cmocka_unit_test(rows_are_found_by_their_node),
        cmocka_unit_test(what_only_python_writes_is_read),
        cmocka_unit_test(rubbish_is_named),
        cmocka_unit_test(versions_compare_by_number),
        cmocka_unit_test(output_loses_only_rays_lines_however_it_is_cut),
        cmocka_unit_test(the_head_gets_rays_variables_and_no_secret),
        cmocka_unit_test(a_start_command_loses_rays_autoscaler_and_is_otherwise_whole),
        cmocka_unit_test(a_worker_without_commands_joins_the_heads_port),
        cmocka_unit_test(a_secret_of_a_uri_is_masked_in_output_however_it_is_cut),
        cmocka_unit_test(a_failed_setup_gives_its_cause_and_no_variable),
        cmocka_unit_test(a_submission_quotes_its_words_and_pins_what_it_reserves),
        cmocka_unit_test(links_are_copied_only_from_inside_the_tree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
