/* Jobs' records and progress, and the order of changes. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>
#include <utlist.h>

#include "core/head/queue/elements.h"
#include "core/model/state/selection.h"
#include "core/model/state/task_record.h"
#include "lib/json.h"
#include "lib/text.h"

/* False if the element has not started, or was marked before. */
static bool mark_once(bool *marks, const struct job *job, int64_t element)
{
    if (element < 0 || element >= job->progress->started || marks[element])
        return false;
    return marks[element] = true;
}

/* Each element of a job that has not ended is in exactly one place. Returns what is wrong, or "".
 */
static const char *elements_check(const struct job *job)
{
    bool *marks = xcalloc((size_t)job->progress->started + 1, sizeof *marks), are_apart = true;
    int64_t running = 0, returned = 0, runs = 0;
    for (size_t i = 0; i < job->progress->retry_count; i++)
        are_apart &= mark_once(marks, job, job->progress->retries[i].element);
    for (size_t i = 0; i < job->progress->returned_count; i++)
        for (int64_t n = 0; n < job->progress->returned[i].count; n++, returned++)
            are_apart &= mark_once(marks, job, job->progress->returned[i].first + n);
    for (const struct run *run = job->runs; run; run = run->job_next, runs++) {
        if (job->spec.gang && (running || why_is(&run->stop, STOP_PEER_FAILED)))
            continue;
        for (int64_t i = 0; i < run->count; i++, running++)
            are_apart &= mark_once(marks, job, run->first + i);
    }
    free(marks);
    if (!are_apart)
        return "an element is in two places";
    int64_t outside =
        job->progress->succeeded + job->progress->failed + (int64_t)job->progress->retry_count;
    if (running + returned + outside != job->progress->started)
        return "the elements that have started do not add up";
    return runs == job->run_count ? "" : "the count of runs is wrong";
}

static struct job *job_of(const char *text)
{
    json_t *object = json_loads(text, 0, NULL);
    struct job_spec spec;
    struct error error;
    assert_int_equal(job_spec_from_json(&spec, object, &error), 0);
    json_decref(object);
    return job_new(JOB_SUBMITTED, &spec, 1000);
}

static void a_job_is_named_after_what_it_runs(void **state)
{
    static const char *const cases[][2] = {
        {"{\"command\": [\"/usr/bin/python3\", \"-u\", \"src/train.py\"]}", "train.py"},
        {"{\"command\": [\"sh\", \"-c\", \"./eval.sh 3\"]}", "eval.sh"},
        {"{\"command\": [\"sh\", \"-c\", \"cd x; make\"]}", "sh"},
        {"{\"command\": [\"make\", \"all\"], \"name\": \"build\"}", "build"}};
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        struct job *job = job_of(cases[i][0]);
        assert_string_equal(job->spec.name, cases[i][1]);
        job_free(job);
    }
}

static void a_bad_spec_is_refused_by_name(void **state)
{
    static const char *const cases[][2] = {
        {"{\"command\": \"ls\"}", "command must be a list"},
        {"{\"retries\": -1}", "retries"},
        {"{\"env\": [\"TOKEN\"]}", "NAME=VALUE"},
        {"{\"array\": {\"first\": 5, \"last\": 1}}", "ends before"},
        {"{\"array\": {\"first\": 1, \"last\": 99999999}}", "at most"},
        {"{\"gang\": 2, \"array\": {\"first\": 1, \"last\": 2}}", "not both"}};
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        json_t *object = json_loads(cases[i][0], 0, NULL);
        struct job_spec spec;
        struct error error;
        assert_int_equal(job_spec_from_json(&spec, object, &error), -1);
        assert_non_null(strstr(error.text, cases[i][1]));
        job_spec_free(&spec);
        json_decref(object);
    }
}

static struct job *through_the_store(struct job *job)
{
    struct error error;
    json_t *record = job_to_record(job);
    job_free(job);
    job = job_from_record(record, &error);
    assert_non_null(job);
    json_t *again = job_to_record(job);
    assert_true(json_equal(record, again));
    json_decref(record);
    json_decref(again);
    return job;
}

static void a_driver_stored_as_a_success_with_no_status_is_none(void **state)
{
    struct job *job = job_new(JOB_DRIVER, &(struct job_spec){0}, 1000);
    job_set_id(job, "01000000");
    job->state = JOB_SUCCEEDED;
    json_t *record = job_to_record(job);
    job_free(job);
    job = job_from_record(record, &(struct error){0});
    assert_int_equal(job->state, JOB_ENDED);
    job_free(job);
    json_decref(record);
}

/* Element E fails its first E % 4 attempts, and the job is stored and read back after each lease.
 */
static struct run *take(struct job *job, int64_t most, int64_t later, bool may_retry)
{
    struct run *run = xcalloc(1, sizeof *run);
    run->job = job;
    DL_APPEND2(job->runs, run, job_prev, job_next);
    job->run_count++;
    elements_take(run, most, later, may_retry);
    return run;
}

static void drop(struct run *run)
{
    DL_DELETE2(run->job->runs, run, job_prev, job_next);
    run->job->run_count--;
    why_clear(&run->stop);
    free(run);
}

static void end(struct run *run, const struct run_outcome *outcome)
{
    struct job *job = run->job;
    struct why retried = {0};
    if (elements_count_ended(run, outcome, &retried))
        for (struct run *peer = job->runs; peer; peer = peer->job_next)
            why_set(&peer->stop, STOP_PEER_FAILED, "another rank failed");
    why_clear(&retried);
    drop(run);
    assert_string_equal(elements_check(job), "");
}

static struct run *any_run(const struct job *job, unsigned *seed)
{
    struct run *run = job->runs;
    for (int64_t skipped = rand_r(seed) % job->run_count; skipped; skipped--)
        run = run->job_next;
    return run;
}

enum { ELEMENTS = 100 };

/* Runs some of its elements. Element N fails its first N % 4 attempts. */
static void end_range(struct run *run, int *attempts, unsigned *seed)
{
    struct run_failure failures[ELEMENTS];
    struct run_outcome outcome = {.finished =
                                      rand_r(seed) % 3 ? run->count : rand_r(seed) % run->count,
                                  .failures = failures,
                                  .was_hindered = rand_r(seed) % 10 == 0};
    for (int64_t element = run->first;
         !outcome.was_hindered && element < run->first + outcome.finished; element++) {
        assert_int_equal(++attempts[element], run->attempt);
        if (run->attempt <= element % 4)
            failures[outcome.failure_count++] =
                (struct run_failure){element, "exit", 9, "exited with status 9"};
    }
    end(run, &outcome);
}

static void play_array(unsigned seed)
{
    struct job *job = job_of("{\"command\": [\"x\"], \"retries\": 2, \"env\": [\"A=b\"],"
                             " \"array\": {\"first\": 10, \"last\": 208, \"step\": 2}}");
    job_set_id(job, "1");
    int attempts[ELEMENTS] = {0};
    while (job->runs || elements_waiting(job, true)) {
        bool may_retry = rand_r(&seed) % 4 == 0;
        int64_t granted = rand_r(&seed) % 4, waiting = elements_waiting(job, may_retry);
        for (granted = granted < waiting ? granted : waiting; granted; granted--) {
            assert_true(take(job, 1 + rand_r(&seed) % 20, granted - 1, may_retry)->count > 0);
            assert_string_equal(elements_check(job), "");
        }
        while (job->runs && rand_r(&seed) % 3)
            end_range(any_run(job, &seed), attempts, &seed);
        if (!job->runs)
            job = through_the_store(job);
    }
    for (int element = 0; element < ELEMENTS; element++)
        assert_int_equal(attempts[element], element % 4 == 3 ? 3 : element % 4 + 1);
    int exit_code;
    struct why why = {0};
    char expected[80];
    snprintf(expected, sizeof expected,
             "25 of 100 elements failed; element %d exited with status 9",
             (int)json_integer_value(json_array_get(job->progress->failed_indices, 0)));
    assert_int_equal(elements_final_state(job, &exit_code, &why), JOB_FAILED);
    assert_int_equal(exit_code, 9);
    assert_string_equal(why.text, expected);
    assert_int_equal(json_integer_value(json_array_get(job->progress->failed_indices, 0)) % 8, 0);
    why_clear(&why);
    job_free(job);
}

static void every_element_gets_exactly_its_attempts(void **state)
{
    for (unsigned seed = 0; seed < 100; seed++)
        play_array(seed);
}

static void a_gang_is_one_element(void **state)
{
    static const struct run_failure failure = {0, "exit", 1, "exited with status 1"};
    for (unsigned each = 0, seed = 1; each < 100; each++) {
        struct job *job = job_of("{\"command\": [\"x\"], \"retries\": 2, \"gang\": 3}");
        int attempts = 0;
        bool has_failed = false;
        while (elements_waiting(job, true)) {
            attempts++;
            has_failed = false;
            for (int rank = 0; rank < 3; rank++)
                assert_int_equal(take(job, 1, 2 - rank, true)->rank, rank);
            assert_string_equal(elements_check(job), "");
            while (job->runs) {
                bool fails = rand_r(&seed) % 3 == 0;
                has_failed |= fails;
                end(any_run(job, &seed), &(struct run_outcome){.finished = 1,
                                                               .failures = &failure,
                                                               .failure_count = fails});
            }
        }
        assert_int_equal(job->attempt, attempts);
        assert_true(has_failed ? attempts == 3 : attempts <= 3);
        assert_int_equal(job->progress->failed, has_failed);
        assert_int_equal(job->progress->succeeded, !has_failed);
        job_free(job);
    }
}

static void the_check_notices_an_element_lost_or_doubled(void **state)
{
    struct job *job = job_of("{\"command\": [\"x\"], \"array\": {\"first\": 0, \"last\": 9}}");
    struct run *run = take(job, 3, 0, true);
    assert_string_equal(elements_check(job), "");
    job_add_retry(job, 2, 2);
    assert_string_equal(elements_check(job), "an element is in two places");
    drop(run);
    assert_string_equal(elements_check(job), "the elements that have started do not add up");
    job_free(job);
}

static void ranges_grow_for_quick_elements_only(void **state)
{
    assert_int_equal(elements_next_range(1, 2), 8);
    assert_int_equal(elements_next_range(100, 125), 200);
    assert_int_equal(elements_next_range(8, 60000), 1);
}

static void a_watcher_sees_each_change_once(void **state)
{
    struct state cluster;
    state_init(&cluster);
    struct job *jobs[3];
    for (size_t i = 0; i < ARRAY_COUNT(jobs); i++)
        state_add_job(&cluster, jobs[i] = job_of("{}"));
    uint64_t seen = cluster.version;
    assert_null(state_changed_since(&cluster, seen));

    jobs[0]->state = JOB_RUNNING;
    state_save(&cluster, &jobs[0]->entity);
    state_show(&cluster, &jobs[2]->entity);
    state_save(&cluster, &jobs[0]->entity);
    const struct entity *first = state_changed_since(&cluster, seen);
    assert_ptr_equal(first, &jobs[2]->entity);
    assert_ptr_equal(first->next, &jobs[0]->entity);
    assert_null(first->next->next);
    assert_ptr_equal(state_take_unsaved(&cluster), &jobs[0]->entity);
    assert_null(state_take_unsaved(&cluster));
    assert_int_equal(cluster.job_counts[JOB_PENDING], 2);
    assert_int_equal(cluster.job_counts[JOB_RUNNING], 1);
    state_free(&cluster);
}

static void only_the_newest_events_are_kept(void **state)
{
    struct state cluster;
    state_init(&cluster);
    for (int i = 0; i < STATE_MAX_EVENTS + 5; i++)
        state_add_event(&cluster, &(struct event){.text = xstrdup("x")});
    uint64_t after = 0;
    json_t *rows = state_events_after(&cluster, &after, 2);
    assert_int_equal(json_get_int(json_array_get(rows, 0), "number", 0), 6);
    assert_int_equal(after, 7);
    assert_null(state_event(&cluster, 5));
    json_decref(rows);
    state_free(&cluster);
}

static void an_event_keeps_its_bytes_through_the_store(void **state)
{
    struct state cluster;
    struct event loaded;
    state_init(&cluster);
    json_t *record = event_to_json(
        state_add_event(&cluster, &(struct event){.text = xstrdup("caf\xe9 has ended")}));
    event_from_json(&loaded, record);
    assert_string_equal(state_add_event(&cluster, &loaded)->text, "caf\xe9 has ended");
    json_decref(record);
    state_free(&cluster);
}

static void a_submission_id_means_the_newest_job_that_still_has_it(void **unused)
{
    struct state state;
    state_init(&state);
    struct job *old = job_of("{\"submission_id\": \"run\"}"),
               *new = job_of("{\"submission_id\": \"run\"}");
    state_add_job(&state, old);
    state_add_job(&state, new);
    assert_ptr_equal(state_submission(&state, "run"), new);
    state_remove_job(&state, new);
    assert_ptr_equal(state_submission(&state, "run"), old);
    state_drop_submission_id(&state, old);
    assert_null(state_submission(&state, "run"));
    state_free(&state);
}

static struct job *add_named(struct state *state, uint64_t number, int name, int user)
{
    char *spec = xasprintf("{\"name\": \"run-%d\", \"user\": \"u%d\"}", name, user);
    struct job *job = job_of(spec);
    job->number = number;
    state_add_job(state, job);
    free(spec);
    return job;
}

static void assert_name_is_found(const struct state *state, const char *name)
{
    struct job *newest = NULL, *own = NULL, *next = job_names_oldest(&state->names, name);
    for (struct job *job = state->jobs; job; job = job->next) {
        if (!text_equal(job->spec.name, name))
            continue;
        assert_ptr_equal(next, job);
        assert_ptr_equal(job_names_older(job), newest);
        next = job_names_newer(job);
        newest = job;
        own = text_equal(job->spec.user, "u1") ? job : own;
    }
    assert_null(next);
    struct error error;
    assert_ptr_equal(selection_find(state, name, (struct asker){0}, &error), newest);
    assert_ptr_equal(selection_find(state, name, (struct asker){"u1", false}, &error),
                     own ? own : newest);
    assert_ptr_equal(selection_find(state, name, (struct asker){"u1", true}, &error), own);
}

static void a_name_finds_what_a_search_of_all_jobs_finds(void **unused)
{
    enum { LOADED = 101, NAMES = 40 };
    struct state state;
    unsigned seed = 1;
    state_init(&state);
    assert_name_is_found(&state, "run-0");
    for (int i = 0; i < LOADED; i++) /* in the order of a store */
        add_named(&state, (uint64_t)i * 37 % LOADED + 1, i % NAMES, i % 3);
    state_sort_jobs(&state);
    for (int step = 0; step < 1000; step++) {
        char id[24], name[24];
        snprintf(id, sizeof id, "%d", rand_r(&seed) % (int)state.last_job_number + 1);
        snprintf(name, sizeof name, "run-%d", rand_r(&seed) % NAMES);
        struct job *job = state_job(&state, id);
        if (job && step % 4 == 0) {
            state_remove_job(&state, job);
        } else if (job && step % 4 == 1) {
            struct job_spec old = job->spec;
            job->spec = (struct job_spec){.name = xstrdup(name), .user = xstrdup(old.user)};
            job_spec_seal(&job->spec);
            job_names_move(&state.names, job, old.name);
            assert_name_is_found(&state, old.name);
            job_spec_free(&old);
        } else {
            add_named(&state, 0, rand_r(&seed) % NAMES, step % 3);
        }
        assert_name_is_found(&state, name);
    }
    state_free(&state);
}

static void jobs_share_options_only_if_all_are_equal(void **unused)
{
    static const char *const specs[] = {
        "{}",
        "{\"cwd\": \"/a\"}",
        "{\"cwd\": \"/b\"}",
        "{\"chdir\": \"/a\"}",
        "{\"grace_ms\": 0}",
        "{\"env\": [\"A=1\", \"B=2\"]}",
        "{\"env\": [\"B=2\", \"A=1\"]}",
        "{\"array\": {\"first\": 1, \"last\": 2}}",
        "{\"array\": {\"first\": 1, \"last\": 3}}",
        "{\"array\": {\"indices\": \"1,2,9\"}}",
        "{\"array\": {\"indices\": \"1,2,8\"}}",
        "{\"array\": {\"indices\": \"1\", \"lines\": [\"a\"]}}",
        "{\"array\": {\"indices\": \"1\", \"lines\": [\"b\"]}}",
    };
    struct job *jobs[ARRAY_COUNT(specs)];
    for (size_t i = 0; i < ARRAY_COUNT(specs); i++) {
        jobs[i] = job_of(specs[i]);
        for (size_t earlier = 0; earlier < i; earlier++)
            assert_ptr_not_equal(jobs[i]->spec.options, jobs[earlier]->spec.options);
    }
    struct job *twin = job_of("{\"cwd\": \"/a\", \"name\": \"twin\", \"priority\": 3}");
    assert_ptr_equal(twin->spec.options, jobs[1]->spec.options);
    for (size_t i = 0; i < ARRAY_COUNT(specs); i++)
        job_free(jobs[i]);
    assert_string_equal(twin->spec.options->cwd, "/a");
    assert_string_equal(twin->spec.name, "twin");
    job_free(twin);
}

static void each_saved_job_is_stored_once_whatever_else_changes(void **unused)
{
    enum { STEPS = 5000 };
    static bool is_owed[STEPS + 1];
    struct state state;
    unsigned seed = 1;
    state_init(&state);
    for (int step = 0; step < STEPS; step++) {
        struct job *job = state_newest_job(&state);
        for (int back = rand_r(&seed) % 6; job && back; back--)
            job = state_job_before(job);
        int deed = rand_r(&seed) % 8;
        if (!job || deed == 0) {
            state_add_job(&state, job_of("{}"));
        } else if (deed == 1) {
            is_owed[job->number] = false;
            state_remove_job(&state, job);
        } else if (deed < 5) {
            state_show(&state, &job->entity);
        } else if (deed < 7) {
            is_owed[job->number] = true;
            state_save(&state, &job->entity);
        } else {
            for (struct entity *entity; (entity = state_take_unsaved(&state));) {
                uint64_t number = CONTAINER_OF(entity, struct job, entity)->number;
                assert_true(is_owed[number]);
                is_owed[number] = false;
            }
            assert_null(memchr(is_owed, true, sizeof is_owed));
        }
    }
    state_free(&state);
}

static void jobs_with_tasks_are_listed_once_and_in_order(void **unused)
{
    struct state state;
    struct job *jobs[5];
    state_init(&state);
    for (size_t i = 0; i < ARRAY_COUNT(jobs); i++) {
        jobs[i] = job_of("{}");
        if (i == 2) /* as when it is loaded */
            task_record_at(&job_progress(jobs[i])->tasks);
        state_add_job(&state, jobs[i]);
    }
    for (const char *each = "4014"; *each; each++)
        state_note_tasks(&state, jobs[*each - '0']);
    state_remove_job(&state, jobs[1]);
    state_remove_job(&state, jobs[3]);
    struct job *expected[] = {jobs[0], jobs[2], jobs[4]};
    assert_int_equal(state.with_tasks_count, ARRAY_COUNT(expected));
    assert_memory_equal(state.with_tasks, expected, sizeof expected);
    state_free(&state);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_driver_stored_as_a_success_with_no_status_is_none),
        cmocka_unit_test(a_job_is_named_after_what_it_runs),
        cmocka_unit_test(a_bad_spec_is_refused_by_name),
        cmocka_unit_test(jobs_with_tasks_are_listed_once_and_in_order),
        cmocka_unit_test(a_name_finds_what_a_search_of_all_jobs_finds),
        cmocka_unit_test(every_element_gets_exactly_its_attempts),
        cmocka_unit_test(a_submission_id_means_the_newest_job_that_still_has_it),
        cmocka_unit_test(jobs_share_options_only_if_all_are_equal),
        cmocka_unit_test(each_saved_job_is_stored_once_whatever_else_changes),
        cmocka_unit_test(a_gang_is_one_element),
        cmocka_unit_test(the_check_notices_an_element_lost_or_doubled),
        cmocka_unit_test(ranges_grow_for_quick_elements_only),
        cmocka_unit_test(a_watcher_sees_each_change_once),
        cmocka_unit_test(only_the_newest_events_are_kept),
        cmocka_unit_test(an_event_keeps_its_bytes_through_the_store),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
