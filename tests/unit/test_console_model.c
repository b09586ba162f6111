/* The console's tables, and its copy of the cluster. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/client/notes.h"
#include "core/model/state/job_rank.h"
#include "core/protocol/row_chain.h"
#include "lib/json.h"
#include "lib/text.h"
#include "tui/console/child.h"
#include "tui/console/model.h"
#include "tui/console/packer.h"

#include <cmocka.h>
#include <unistd.h>

enum { IDS = 900, STEPS = 40000 };

static double order_size(const json_t *row, int64_t now_ms)
{
    return json_get_number(row, "size", 0);
}

static const struct column columns[] = {{.name = "size", .title = "SIZE", .order = order_size},
                                        {.name = "colour", .title = "COLOUR"},
                                        {0}};
static const struct table_kind kind = {.columns = columns, .packs = true};

static void settle(struct table *table)
{
    while (table_work(table, 0))
        continue;
}

static void assert_in_order(struct table *table, const int *sizes)
{
    settle(table);
    size_t expected = 0;
    for (size_t i = 0; i < IDS; i++)
        expected += sizes[i] && (!table->filter || sizes[i] % 2);
    assert_int_equal(table->order.count, expected);
    for (size_t i = 0; i < table->order.count; i++) {
        struct row *row = table->order.items[i];
        double size = order_size(table_row(table, row), 0);
        assert_int_equal((int)size, sizes[strtol(row->id, NULL, 10)]);
        double rise = i ? size - order_size(table_row(table, table->order.items[i - 1]), 0) : 0;
        assert_true(table->reversed ? rise <= 0 : rise >= 0);
    }
    assert_true(!table->selected || table_current(table) == table->selected);
}

static void any_changes_end_in_order(void **state)
{
    struct table table;
    int sizes[IDS] = {0};
    unsigned seed = 7;
    table_init(&table, &kind);
    table_set_sort(&table, 0, false);
    for (int step = 0; step < STEPS; step++) {
        int choice = rand_r(&seed) % 1000, number = rand_r(&seed) % IDS;
        char id[16];
        snprintf(id, sizeof id, "%d", number);
        if (choice < 700) {
            sizes[number] = 1 + rand_r(&seed) % 50;
            json_t *row = json_pack("{siss}", "size", sizes[number], "colour",
                                    sizes[number] % 2 ? "red" : "blue");
            table_put(&table, id, row);
            json_decref(row);
        } else if (choice < 970) {
            sizes[number] = 0;
            table_remove(&table, id);
        } else if (choice < 990) {
            table_select(&table, number);
        } else if (choice < 994) {
            table_work(&table, 0);
        } else if (choice < 996) {
            table_set_sort(&table, 0, !table.reversed);
        } else if (choice < 998) {
            table_set_filter(&table, table.filter ? NULL : "E !blue");
        } else {
            assert_in_order(&table, sizes);
        }
    }
    assert_in_order(&table, sizes);
    table_free(&table);
}

static void apply(struct model *model, const char *text)
{
    char *quoted = xstrdup(text);
    for (char *at = quoted; (at = strchr(at, '\''));)
        *at = '"';
    json_t *delta = json_loads(quoted, 0, NULL);
    assert_non_null(delta);
    model_apply(model, delta);
    for (size_t i = 0; i < TABLE_COUNT; i++)
        settle(&model->tables[i]);
    json_decref(delta);
    free(quoted);
}

static void a_new_snapshot_keeps_selection_and_marks(void **state)
{
    struct model model;
    model_init(&model);
    struct table *jobs = &model.tables[TABLE_JOBS];
    table_select_id(jobs, "2");
    apply(&model, "{'reset':true,'jobs':[{'id':'1'},{'id':'2'},{'id':'3'}]}");
    table_mark(jobs, table_find(jobs, "1"), true);
    table_mark(jobs, table_find(jobs, "3"), true);
    apply(&model, "{'reset':true,'more':true,'jobs':[{'id':'3'}]}");
    assert_int_equal(jobs->order.count, 3);
    apply(&model, "{'jobs':[{'id':'2'}]}");
    assert_null(table_find(jobs, "1"));
    assert_int_equal(jobs->marked, 1);
    assert_string_equal(table_current(jobs)->id, "2");
    apply(&model, "{'removed_jobs':['2']}");
    assert_string_equal(table_current(jobs)->id, "3");
    model_free(&model);
}

static void a_partial_table_knows_what_it_lacks(void **state)
{
    struct model model;
    model_init(&model);
    struct table *jobs = &model.tables[TABLE_JOBS];
    apply(&model, "{'reset':true,'partial':true,'summary':{'jobs':{'pending':9}},'jobs':["
                  "{'id':'1','number':1,'state':'pending'},{'id':'2','number':2,'state':'pending'},"
                  "{'id':'3','number':3,'state':'pending'}]}");
    assert_int_equal(table_total(jobs), 9);
    assert_false(table_lacks_rows(jobs, 2));
    /* One leaves the first rows and one comes from behind, so job 4 belongs in third place. */
    apply(&model, "{'jobs':[{'id':'1','number':1,'state':'cancelled'},"
                  "{'id':'8','number':8,'state':'pending'}]}");
    assert_int_equal(table_total(jobs), 9);
    assert_true(table_lacks_rows(jobs, 3));
    table_set_filter(jobs, "8");
    assert_true(table_lacks_rows(jobs, 0));
    apply(&model, "{'reset':true,'more':true,'jobs':[{'id':'2','number':2}]}");
    assert_true(jobs->is_partial);
    apply(&model, "{}");
    assert_false(table_lacks_rows(jobs, 100));
    assert_int_equal(table_total(jobs), 1);
    model_free(&model);
}

static void rows_placed_at_different_times_sort_by_one_clock(void **state)
{
    struct table table;
    table_init(&table, &table_kinds[TABLE_JOBS]);
    int column = 0;
    while (!text_equal(table.columns[column]->name, "time"))
        column++;
    table_set_sort(&table, column, false);
    for (int i = 1; i <= 2; i++) {
        json_t *job = json_object();
        json_set_time(job, "submitted", 1000 + i);
        table_put(&table, i == 1 ? "older" : "newer", job);
        json_decref(job);
        table_work(&table, (int64_t)i * 5000);
    }
    assert_string_equal(table.order.items[0]->id, "newer");
    table_free(&table);
}

/* Texts turn into words on the way, until the dictionary is full. */
static void packed_values_come_back_the_same(void **state)
{
    enum { VALUES = 100000 };
    struct packer *packer = packer_new();
    for (int i = 0; i < VALUES; i++) {
        char text[32];
        snprintf(text, sizeof text, "é%d", i / 16);
        json_t *value = json_pack("{s[nbbIIf] s{} ss ss}", "list", 1, 0, (json_int_t)INT64_MIN,
                                  (json_int_t)i * i, -0.1 * i, "", text, "", "text", text);
        unsigned char *packed = packer_pack(packer, value);
        json_t *back = packer_unpack(packer, packed);
        assert_true(json_equal(value, back));
        json_decref(value);
        json_decref(back);
        free(packed);
    }
    packer_free(packer);
}

/* Few choices, so that neighbours often have the same shape, and often nearly so. */
static json_t *random_value(unsigned *seed, int depth)
{
    static const char *const words[] = {"a", "b", "c", "d"};
    int type = depth == 0 ? 0 : depth == 3 ? 2 + rand_r(seed) % 4 : rand_r(seed) % 6;
    if (type > 1)
        return type == 2   ? json_integer(rand_r(seed) % 2)
               : type == 3 ? json_real(rand_r(seed) % 2)
               : type == 4 ? json_sprintf("text %d", rand_r(seed) % (1 << rand_r(seed) % 12))
                           : json_null();
    json_t *value = type ? json_array() : json_object();
    for (size_t i = 0, skew = rand_r(seed) % 8 == 0; i < ARRAY_COUNT(words); i++) {
        if (rand_r(seed) % 12 == 0)
            continue;
        if (type)
            json_array_append_new(value, random_value(seed, depth + 1));
        else
            json_object_set_new(value, words[i ^ skew], random_value(seed, depth + 1));
    }
    return value;
}

static void assert_written_alike(const json_t *a, const json_t *b)
{
    char *first = json_dumps(a, JSON_SORT_KEYS), *second = json_dumps(b, JSON_SORT_KEYS);
    assert_string_equal(first, second);
    free(first);
    free(second);
}

static void a_value_that_is_unpacked_over_another_keeps_nothing_of_it(void **state)
{
    struct packer *packer = packer_new();
    json_t *back = NULL;
    unsigned seed = 5;
    for (int i = 0; i < 3000; i++) {
        json_t *value = random_value(&seed, 0);
        unsigned char *packed = packer_pack(packer, value);
        packer_unpack_over(packer, packed, &back);
        assert_written_alike(value, back);
        json_decref(value);
        free(packed);
    }
    json_decref(back);
    packer_free(packer);
}

static void chained_jobs_arrive_whole(void **state)
{
    enum { JOBS = 1000 };
    json_t *jobs = json_array(),
           *delta = json_pack("{s[[isi]i[]]}", "jobs", 9, "after nothing", 1, 2);
    struct row_chain chain = {0};
    unsigned seed = 7;
    int shortened = 0;
    for (int i = 0; i < JOBS; i++) {
        json_t *job = random_value(&seed, 0);
        json_set(job, "id", json_sprintf("%d", i));
        json_array_append_new(jobs, json_deep_copy(job));
        json_t *item = row_chain_write(&chain, job);
        shortened += json_is_array(item);
        json_append(delta, "jobs", item);
    }
    row_chain_free(&chain);
    assert_int_equal(shortened, JOBS - 1);
    struct model model;
    model_init(&model);
    model_apply(&model, delta);
    assert_int_equal(table_total(&model.tables[TABLE_JOBS]), JOBS);
    for (size_t i = 0; i < JOBS; i++) {
        const json_t *job = json_array_get(jobs, i);
        assert_written_alike(job,
                             table_json(&model.tables[TABLE_JOBS], json_get_text(job, "id", "")));
    }
    model_free(&model);
    json_decref(delta);
    json_decref(jobs);
}

static void the_first_jobs_are_those_that_the_console_puts_first(void **state)
{
    enum { JOBS = 700, FIRST = 450 };
    struct state cluster;
    struct table table;
    unsigned seed = 3;
    state_init(&cluster);
    table_init(&table, &table_kinds[TABLE_JOBS]);
    for (int i = 0; i < JOBS; i++) {
        struct job *job =
            job_new(JOB_SUBMITTED, &(struct job_spec){.priority = rand_r(&seed) % 5 - 2}, 1);
        job->state = (enum job_state)(rand_r(&seed) % 4);
        job->ended_ms = job_has_ended(job) ? 1 + rand_r(&seed) % 50 : 0;
        state_add_job(&cluster, job);
        json_t *row = job_to_json(job, 0);
        table_put(&table, job->id, row);
        json_decref(row);
    }
    settle(&table);
    const struct job *first[FIRST];
    assert_int_equal(job_rank_first(&cluster, first, FIRST), FIRST);
    for (size_t i = 0; i < FIRST; i++)
        assert_string_equal(first[i]->id, table.order.items[i]->id);
    table_free(&table);
    state_free(&cluster);
}

static const char *users_of(const struct model *model, const char *gpu)
{
    return json_get_text(table_json(&model->tables[TABLE_GPUS], gpu), "users", "gone");
}

static void sums_and_gpus_follow_the_nodes(void **state)
{
    struct model model;
    model_init(&model);
    apply(&model,
          "{'summary':{'usage':{'CPU':{'used':2,'total':8}}},"
          "'nodes':[{'id':'n1','state':'healthy','total':{'GPU':3},"
          "'gpus':[{'state':'free'},{'state':'held','holders':[{'job':'5','job_name':'train',"
          "'user':'vision'}]},{'state':'free'}],"
          "'load':{'cpus':4,'cpu_count':8,'gpus':[{'busy':0.9},{'busy':0.5}]}}]}");
    assert_float_equal(model_sample(&model, GAUGE_CPU).used, 0.5, 1e-6);
    assert_float_equal(model_sample(&model, GAUGE_CPU).reserved, 0.25, 1e-6);
    assert_string_equal(users_of(&model, "n1:0"), "busy, but held by no job");
    assert_string_equal(users_of(&model, "n1:1"), "vision: job 5 (train)");
    assert_string_equal(users_of(&model, "n1:2"), "free");
    apply(&model, "{'nodes':[{'id':'n1','state':'lost','load':{'cpus':4,'cpu_count':8}}]}");
    assert_int_equal(model.node_counts[NODES_HEALTHY], 0);
    assert_int_equal(model.node_counts[NODES_BROKEN], 1);
    assert_float_equal(model_sample(&model, GAUGE_CPU).used, 0, 1e-6);
    assert_string_equal(users_of(&model, "n1:1"), "gone");
    model_free(&model);
}

static void a_column_sorts_by_the_number_that_it_names(void **state)
{
    struct table table;
    table_init(&table, &table_kinds[TABLE_NODES]);
    json_t *rows = json_pack("[{s{si}}{s{sf}}{}]", "used", "CPU", 10, "used", "CPU", 9.5);
    const char *ids[] = {"most", "less", "none"};
    for (size_t i = 0; i < 3; i++)
        table_put(&table, ids[i], json_array_get(rows, i));
    int column = 0;
    while (!text_equal(table.columns[column]->name, "cpu"))
        column++;
    table_set_sort(&table, column, false);
    settle(&table);
    for (size_t i = 0; i < 3; i++)
        assert_string_equal(table.order.items[i]->id, ids[2 - i]);
    table_free(&table);
    json_decref(rows);
}

static int note_and_stay(void *data)
{
    notes_write("trying again", ERROR_TRY_AGAIN);
    return (int)sleep(30);
}

static void a_note_arrives_once_and_while_its_child_runs(void **state)
{
    struct child child = {0};
    child_fork(&child, note_and_stay, NULL);
    for (; child_is_running(&child) && !child.notes.count; usleep(1000))
        child_poll(&child);
    assert_true(child_is_running(&child));
    child_stop(&child);
    for (; child_is_running(&child); usleep(1000))
        child_poll(&child);
    assert_int_equal(child.notes.count, 1);
    assert_string_equal(child.notes.items[0], "trying again");
    assert_int_equal(child.code, ERROR_TRY_AGAIN);
    child_free(&child);
}

static void graphs_begin_with_the_cores_history(void **state)
{
    struct model model;
    json_t *delta = json_loads("{\"now\": 1000000, \"summary\": {}}", 0, NULL);
    json_t *history = json_loads("{\"samples\": [{\"time_ms\": 10, \"CPU\": [1, 1]},"
                                 " {\"time_ms\": 990000, \"CPU\": [0.25, 0.5]},"
                                 " {\"time_ms\": 998000, \"CPU\": [0.75, 1]}]}",
                                 0, NULL);
    model_init(&model);
    model_apply(&model, delta);
    model_backfill(&model, history);
    const struct sample expected[] = {{0.25F, 0.5F}, {0.25F, 0.5F}, {0, 0},
                                      {0, 0},        {0.75F, 1},    {0, 0}};
    assert_int_equal(model.gauges[GAUGE_CPU].sample_count, ARRAY_COUNT(expected));
    assert_memory_equal(model.gauges[GAUGE_CPU].samples, expected, sizeof expected);
    model_free(&model);
    json_decref(history);
    json_decref(delta);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_changes_end_in_order),
        cmocka_unit_test(a_new_snapshot_keeps_selection_and_marks),
        cmocka_unit_test(a_partial_table_knows_what_it_lacks),
        cmocka_unit_test(rows_placed_at_different_times_sort_by_one_clock),
        cmocka_unit_test(packed_values_come_back_the_same),
        cmocka_unit_test(a_value_that_is_unpacked_over_another_keeps_nothing_of_it),
        cmocka_unit_test(chained_jobs_arrive_whole),
        cmocka_unit_test(the_first_jobs_are_those_that_the_console_puts_first),
        cmocka_unit_test(graphs_begin_with_the_cores_history),
        cmocka_unit_test(sums_and_gpus_follow_the_nodes),
        cmocka_unit_test(a_column_sorts_by_the_number_that_it_names),
        cmocka_unit_test(a_note_arrives_once_and_while_its_child_runs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
