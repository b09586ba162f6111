/* Counting a driver's tasks from Ray's lists, and the bounds of the record. The messages are
 * Ray 2.54's. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "core/head/engine/ray/census.h"
#include "core/model/verdict/work.h"
#include "lib/text.h"

#define RAISED                                                                                     \
    "User exception:\nray::load() (pid=488, ip=10.77.0.11)\n  File \"x.py\", line 25, in load\n"   \
    "    raise ValueError(text)\nValueError: bad shard hush-hush-1\nsecond line"
#define KILLED "The actor is dead because it was killed by `ray.kill`."
#define CRASHED                                                                                    \
    "The actor is dead because its worker process has died. Worker exit type: SYSTEM_ERROR "       \
    "Worker exit detail: Worker unexpectedly exits with a connection error code 2. End of file. "  \
    "Some common causes include: (1) the process was killed by the OOM killer"
#define NO_MEMORY                                                                                  \
    "Task was killed due to the node running low on memory.\nMemory on the node (IP: 10.0.0.1, "   \
    "ID: a) where the lease (lease ID: 1, name=hog, pid=7, memory used=3.20GB) was running was "   \
    "7.31GB / 7.50GB (0.974), which exceeds the memory usage threshold of 0.95. Ray killed this"

static struct ray_task attempt(const char *id, int number, const char *state, const char *type,
                               const char *error)
{
    return (struct ray_task){.id = id,
                             .function = "load",
                             .state = state,
                             .attempt = number,
                             .error_type = type,
                             .error = error,
                             .actor = "",
                             .node = "",
                             .worker = "",
                             .ended_ms = 1000 - *id};
}

static struct ray_task finished(const char *id, int number)
{
    return attempt(id, number, "FINISHED", "", "");
}

static struct ray_task raised(const char *id, int number)
{
    return attempt(id, number, "FAILED", "TASK_EXECUTION_EXCEPTION", RAISED);
}

#define LIST(array) ((struct ray_list){.rows = (array), .count = ARRAY_COUNT(array)})

static const struct node *find_no_node(const void *data, const char *ray_id)
{
    return NULL;
}

static struct task_record *count(const struct ray_census *census)
{
    struct job_spec spec = {0};
    strv_add(&job_spec_options(&spec)->env, "HF_TOKEN=hush-hush-1");
    struct task_record *record = ray_census_count(
        census, &(struct ray_census_terms){&spec, .now_ms = 5000, .find_node = find_no_node});
    job_spec_free(&spec);
    return record;
}

static void assert_counts(const struct task_record *record, int succeeded, int failed,
                          int cancelled, int unfinished)
{
    struct task_counts total = task_record_total(record);
    assert_int_equal(total.succeeded, succeeded);
    assert_int_equal(total.failed, failed);
    assert_int_equal(total.cancelled, cancelled);
    assert_int_equal(total.unfinished, unfinished);
}

static void only_a_last_attempt_that_nobody_called_off_is_a_failure(void **state)
{
    struct ray_task failed[] = {
        raised("a", 0),
        raised("b", 0),
        raised("b", 1),
        raised("c", 0),
        raised("d", 0),
        attempt("e", 0, "FAILED", "TASK_CANCELLED", ""),
        attempt("f", 0, "FAILED", "ACTOR_DIED", KILLED),
        attempt("g", 0, "FAILED", "WORKER_DIED", "Job finishes (01000000) as driver exits.")};
    struct ray_task all[ARRAY_COUNT(failed) + 2] = {finished("a", 1),
                                                    attempt("d", 1, "RUNNING", "", "")};
    memcpy(all + 2, failed, sizeof failed);
    struct task_record *record =
        count(&(struct ray_census){.tasks = LIST(all), .failed = LIST(failed)});
    assert_counts(record, 1, 2, 3, 1);
    assert_int_equal(record->retried, 3);
    assert_int_equal(record->failures.count, 2);
    assert_string_equal(record->failures.items->id, "c"); /* it ended first */
    assert_string_equal(record->failures.items->error, "ValueError: bad shard ***");
    assert_null(strstr(record->failures.items->trace, "hush"));
    task_record_free(record);
}

static void what_failed_between_the_two_lists_waits_for_the_next_census(void **state)
{
    struct ray_task all[] = {attempt("a", 0, "RUNNING", "", "")};
    struct ray_task failed[] = {raised("a", 0), raised("b", 0)};
    struct task_record *record =
        count(&(struct ray_census){.tasks = LIST(all), .failed = LIST(failed)});
    assert_counts(record, 0, 0, 0, 1);
    task_record_free(record);
}

static void past_rays_limit_a_failure_is_in_doubt_until_its_task_is_asked_for(void **state)
{
    struct ray_task all[] = {finished("z", 0)}, failed[] = {raised("a", 0), raised("b", 0)};
    struct ray_census census = {.tasks = LIST(all), .failed = LIST(failed)};
    struct strv doubts = {0};
    census.tasks.unread = 50000;
    struct task_record *record = count(&census);
    assert_counts(record, 1, 0, 0, 0);
    assert_int_equal(record->unsure, 2);
    assert_int_equal(record->unlisted, 49998);
    task_record_free(record);

    census.failed.unread = 1; /* Ray may have forgotten the attempt that succeeded */
    ray_census_doubts(&census, 10, &doubts);
    assert_int_equal(doubts.count, 0);
    census.failed.unread = 0;
    ray_census_doubts(&census, 10, &doubts);
    assert_int_equal(doubts.count, 2);

    census.last_attempts = json_pack("{sisi}", "a", 0, "b", 1);
    record = count(&census);
    assert_counts(record, 1, 1, 0, 0);
    assert_int_equal(record->retried, 1);
    assert_int_equal(record->unsure, 0);
    task_record_free(record);
    json_decref(census.last_attempts);
    strv_free(&doubts);
}

static void a_restarted_actor_has_the_cause_of_the_calls_that_it_lost(void **state)
{
    struct ray_task calls[] = {attempt("a", 0, "FAILED", "OUT_OF_MEMORY", NO_MEMORY),
                               attempt("b", 0, "FAILED", "OUT_OF_MEMORY", NO_MEMORY)};
    calls[0].actor = calls[1].actor = "hog";
    struct ray_actor actors[] = {
        {.id = "hog", .class_name = "Hog", .state = "RESTARTING", .death = "", .restarts = 4},
        {.id = "gone", .class_name = "Done", .state = "DEAD", .death = KILLED},
        {.id = "dead", .class_name = "Frail", .state = "DEAD", .death = CRASHED},
        {.id = "well", .class_name = "Well", .state = "ALIVE", .death = ""}};
    struct task_record *record = count(
        &(struct ray_census){.tasks = LIST(calls), .failed = LIST(calls), .actors = LIST(actors)});
    struct job_work work = {0};
    task_record_fill_work(record, &work);
    assert_int_equal(record->crashed_actors, 1);
    assert_int_equal(record->actors.count, 3);
    assert_int_equal(work.memory_kills.count, 1);
    assert_int_equal(work.crashes.count, 4);
    assert_string_equal(work.crashes.who, "actor Hog (hog)");
    assert_string_equal(work.crashes.error, "killed by Ray's memory monitor while it used 3.20GB; "
                                            "the node's memory stood at 7.31GB / 7.50GB (0.974)");
    assert_string_equal(incidents_find(&record->actors, "dead")->error,
                        "its process died, and Ray does not say why");
    job_work_free(&work);
    task_record_free(record);
}

static void a_record_is_bounded_and_survives_the_store(void **state)
{
    struct task_record *record = NULL, *sum = NULL;
    struct buf long_text = {0}, stored = {0};
    for (int i = 0; i < 5000; i++)
        buf_add_text(&long_text, "é");
    for (int i = 0; i < 1000; i++) {
        char *name = xasprintf("f%d", i < 900 ? 0 : i), *id = xasprintf("%d", i);
        struct incident incident = {.id = id,
                                    .name = name,
                                    .code = "exit",
                                    .ended_ms = i,
                                    .error = long_text.data,
                                    .trace = long_text.data};
        task_record_function(task_record_at(&record), name)->failed++;
        task_record_add_failure(record, &incident);
        incident.code = i < 990 ? INCIDENT_RELEASED : "crashed";
        task_record_add_actor(record, &incident);
        free(name);
        free(id);
    }
    assert_int_equal(record->function_count, RECORD_MAX_FUNCTIONS + 1);
    assert_counts(record, 0, 1000, 0, 0);
    assert_non_null(incidents_find(&record->failures, "900")); /* a flood hides no other function */
    assert_non_null(incidents_find(&record->actors, "999"));

    json_t *json = task_record_to_json(record);
    json_write(&stored, json);
    assert_true(stored.length < 64 << 10);
    struct task_record *loaded = task_record_from_json(json);
    task_record_merge(&sum, loaded);
    json_t *again = task_record_to_json(sum);
    assert_true(json_equal(json, again));
    json_decref(json);
    json_decref(again);
    task_record_free(record);
    task_record_free(loaded);
    task_record_free(sum);
    buf_free(&long_text);
    buf_free(&stored);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_last_attempt_that_nobody_called_off_is_a_failure),
        cmocka_unit_test(what_failed_between_the_two_lists_waits_for_the_next_census),
        cmocka_unit_test(past_rays_limit_a_failure_is_in_doubt_until_its_task_is_asked_for),
        cmocka_unit_test(a_restarted_actor_has_the_cause_of_the_calls_that_it_lost),
        cmocka_unit_test(a_record_is_bounded_and_survives_the_store),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
