/* Indices, times and files of lines as people type them, and what is kept of each element. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <cmocka.h>
#include <utlist.h>

#include "core/head/queue/elements.h"
#include "core/model/state/amendment.h"
#include "core/model/state/roster.h"
#include "lib/command_file.h"
#include "lib/json.h"
#include "lib/moment.h"
#include "lib/text.h"

static void assert_indices(const struct indices *set, const char *expected)
{
    struct buf text = {0};
    indices_write(&text, set, SIZE_MAX);
    assert_string_equal(buf_text(&text), expected);
    buf_free(&text);
}

static void indices_read_as_in_slurm(void **state)
{
    static const char *const good[][2] = {{"7", "7"},
                                          {"10-17, 3", "3,10-17"},
                                          {"0-95:10", "0-90:10"},
                                          {"1-9:2,2-10:2", "1-10"},
                                          {"1,1,2,1-3", "1-3"},
                                          {"5,9", "5,9"},
                                          {"1-10000000", "1-10000000"}};
    static const char *const bad[] = {"",      "1,",    "-1",         "1-",
                                      "5-1",   "1-5:0", "1:2",        "1..5",
                                      "1-2-3", "1 2",   "0-10000000", "99999999999999999999"};
    struct error error;
    for (size_t i = 0; i < ARRAY_COUNT(good); i++) {
        struct indices set = {0};
        assert_int_equal(indices_parse(&set, good[i][0], &error), 0);
        assert_indices(&set, good[i][1]);
        assert_int_equal(indices_position(&set, indices_at(&set, set.count - 1)), set.count - 1);
        assert_int_equal(indices_position(&set, indices_at(&set, set.count - 1) + 1), -1);
        indices_free(&set);
    }
    for (size_t i = 0; i < ARRAY_COUNT(bad); i++)
        assert_int_equal(indices_parse(&(struct indices){0}, bad[i], &error), -1);
}

static void durations_read_as_in_slurm(void **state)
{
    static const char *const good[][2] = {{"2:00:00", "2h"},       {"30:00", "30m"},
                                          {"1-12:00:00", "1d12h"}, {"1-12", "1d12h"},
                                          {"0-1:30", "1h30m"},     {"72:00:00", "3d"}};
    static const char *const bad[] = {
        "1:60", "1-24", "1:2:3:4", "1:", ":1", "1-2-3", "1:00h", "-1"};
    int64_t ms;
    for (size_t i = 0; i < ARRAY_COUNT(good); i++) {
        assert_true(text_parse_duration(good[i][0], &ms));
        assert_string_equal(text_duration(ms).text, good[i][1]);
    }
    for (size_t i = 0; i < ARRAY_COUNT(bad); i++)
        assert_false(text_parse_duration(bad[i], &ms));
}

/* It is Saturday noon, and the clocks go forward tonight. */
static void moments_go_by_the_local_calendar(void **state)
{
    static const char *const cases[][3] = {
        {"2h", "2026-03-28 10:00:00", "2026-03-28 14:00:00"},
        {"9:30", "2026-03-28 09:30:00", "2026-03-29 09:30:00"},
        {"10pm", "2026-03-27 22:00:00", "2026-03-28 22:00:00"},
        {"Monday 8am", "2026-03-23 08:00:00", "2026-03-30 08:00:00"},
        {"saturday", "2026-03-28 00:00:00", "2026-04-04 00:00:00"},
        {"tomorrow noon", "2026-03-29 12:00:00", "2026-03-29 12:00:00"},
        {"now+1:00:00", "2026-03-28 13:00:00", "2026-03-28 13:00:00"},
        {"2026-02-01T18:05", "2026-02-01 18:05:00", "2026-02-01 18:05:00"},
        {"2026-07-01T00:00:00Z", "2026-07-01 02:00:00", "2026-07-01 02:00:00"}};
    static const char *const bad[] = {"",           "25:00", "1800", "2026-02-30",
                                      "03/04/2026", "13pm",  "soon"};
    struct error error;
    int64_t now_ms, ms;
    setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", 1);
    tzset();
    assert_true(text_parse_rfc3339("2026-03-28T11:00:00Z", &now_ms));
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        for (int column = 1; column <= 2; column++) {
            enum moment_side side = column == 1 ? MOMENT_PAST : MOMENT_FUTURE;
            assert_int_equal(moment_parse(cases[i][0], side, now_ms, &ms, &error), 0);
            assert_string_equal(text_local_time(ms).text, cases[i][column]);
        }
    }
    for (size_t i = 0; i < ARRAY_COUNT(bad); i++)
        assert_int_equal(moment_parse(bad[i], MOMENT_FUTURE, now_ms, &ms, &error), -1);
}

static void check_file(const char *bytes, size_t length, const char *numbers, const char *lines)
{
    struct command_file file = {0};
    struct error error;
    if (command_file_parse(&file, bytes, length, &error) < 0) {
        assert_null(numbers);
        assert_non_null(strstr(error.text, lines));
    } else {
        char *joined = strv_join(&file.lines, "|");
        assert_string_equal(joined, lines);
        assert_indices(&file.numbers, numbers);
        free(joined);
    }
    command_file_free(&file);
}

#define CHECK_FILE(literal, numbers, lines) check_file(literal, sizeof(literal) - 1, numbers, lines)

static void files_of_lines_read_as_they_are_saved(void **state)
{
    CHECK_FILE("\xef\xbb\xbf# note \\\r\n  a #1 \r\n\r\n\t\r\nb", "2,5", "a #1|b");
    CHECK_FILE("a\r\rb\r", "1,3", "a|b");
    CHECK_FILE("a \\\n  -x \\ \n y\necho \\\\\nc\\", "1,4,5", "a   -x  y|echo \\\\|c");
    CHECK_FILE("\xff\xfe"
               "a\0\r\0\n\0\xe9\0\x3d\xd8\x00\xde",
               "1-2", "a|é😀");
    CHECK_FILE("\xfe\xff\0a\0\n\0b", "1-2", "a|b");
    CHECK_FILE("caf\xe9\n", "1", "caf\xe9");
    CHECK_FILE("a\0\n\0", NULL, "save it as UTF-8");
    CHECK_FILE("\xff\xfe"
               "a",
               NULL, "damaged");
    CHECK_FILE("# only\n\n", NULL, "no commands");
}

enum { ELEMENTS = 1500, RETRIES = 1 };

struct play {
    struct job *job;
    unsigned seed;
    json_t *pages; /* as a store would hold them */
    int attempts[ELEMENTS];
    bool is_withdrawn[ELEMENTS];
};

static int draw(struct play *play, int64_t below)
{
    return (int)(rand_r(&play->seed) % below);
}

/* Element E fails its first E % 3 attempts. */
static size_t run_elements(struct play *play, const struct run *run, int64_t end,
                           struct run_failure *failures)
{
    size_t count = 0;
    for (int64_t element = run->first; element < run->first + end; element++) {
        if (element >= run->first + run->counted)
            assert_int_equal(++play->attempts[element], run->attempt);
        if (run->attempt <= element % 3)
            failures[count++] =
                (struct run_failure){element, "exit", (int)(1 + element % 5), "exited"};
    }
    return count;
}

static void advance(struct play *play, struct run *run)
{
    struct run_failure failures[ELEMENTS];
    struct why retried = {0};
    bool cuts = !run->counted && run->count > 1 && draw(play, 2);
    struct run_outcome outcome = {.finished = cuts ? draw(play, run->count) : run->count,
                                  .failures = failures};
    outcome.failure_count = run_elements(play, run, outcome.finished, failures);
    for (int told = 0; cuts && told < 2; told++)
        elements_cut(run, &outcome, &retried);
    if (!cuts) {
        elements_count_ended(run, &outcome, &retried);
        DL_DELETE2(play->job->runs, run, job_prev, job_next);
        play->job->run_count--;
        free(run);
    }
    why_clear(&retried);
}

static void withdraw_any(struct play *play)
{
    struct roster roster;
    struct why why = {0};
    int element = draw(play, ELEMENTS);
    roster_open(&roster, play->job);
    why_set(&why, "cancelled", "was cancelled by ann");
    if (roster_state(&roster, element) == JOB_PENDING) {
        elements_withdraw(play->job, element, &why);
        play->is_withdrawn[element] = true;
    }
    why_clear(&why);
    roster_close(&roster);
}

static void go_through_the_store(struct play *play)
{
    int64_t page;
    for (json_t *record; (record = endings_take_unsaved(play->job, &page));)
        json_array_set_new(play->pages, (size_t)page, record);
    json_t *record = job_to_record(play->job);
    json_set(json_child(record, "spec"), "array", job_spec_long_array(&play->job->spec));
    job_free(play->job);
    play->job = job_from_record(record, &(struct error){0});
    for (size_t i = 0; i < json_array_size(play->pages); i++)
        endings_load(play->job, (int64_t)i, json_array_get(play->pages, i));
    json_decref(record);
}

static void check_outcome(struct play *play)
{
    struct roster roster;
    struct indices unsuccessful = {0};
    roster_open(&roster, play->job);
    for (int element = 0; element < ELEMENTS; element++) {
        enum job_state state = play->is_withdrawn[element] ? JOB_CANCELLED
                               : element % 3 > RETRIES     ? JOB_FAILED
                                                           : JOB_SUCCEEDED;
        assert_int_equal(roster_state(&roster, element), state);
        if (state == JOB_FAILED)
            assert_int_equal(endings_get(play->job, element)->exit_code, 1 + element % 5);
        if (state != JOB_CANCELLED)
            assert_int_equal(play->attempts[element], element % 3 ? 2 : 1);
        if (state != JOB_SUCCEEDED)
            indices_append(&unsuccessful, job_array_index(play->job, element), 1, 1);
    }
    assert_int_equal(play->job->progress->failed, unsuccessful.count);
    assert_int_equal(play->job->progress->succeeded, ELEMENTS - unsuccessful.count);
    json_t *copy = amendment_copy(play->job, true, &(struct error){0});
    assert_indices(&unsuccessful, json_get_text(json_object_get(copy, "array"), "indices", ""));
    json_decref(copy);
    indices_free(&unsuccessful);
    roster_close(&roster);
}

static struct job *job_of(const char *text)
{
    json_t *object = json_loads(text, 0, NULL);
    struct job_spec spec;
    assert_int_equal(job_spec_from_json(&spec, object, &(struct error){0}), 0);
    json_decref(object);
    struct job *job = job_new(JOB_SUBMITTED, &spec, 1);
    job_set_id(job, "1");
    return job;
}

static void play_array(unsigned seed)
{
    struct play play = {job_of("{\"command\": [\"x\"], \"retries\": 1, \"max_running\": 3, "
                               "\"array\": {\"indices\": \"1-500,1000-2998:2\"}}"),
                        seed,
                        json_pack("[nn]"),
                        {0},
                        {false}};
    while (play.job->runs || elements_waiting(play.job, true)) {
        bool may_retry = draw(&play, 2);
        for (int64_t left = elements_startable(play.job, may_retry); left > 0; left--) {
            struct run *run = xcalloc(1, sizeof *run);
            run->job = play.job;
            DL_APPEND2(play.job->runs, run, job_prev, job_next);
            assert_true(++play.job->run_count <= 3);
            elements_take(run, 1 + draw(&play, 60), left - 1, may_retry);
            assert_ptr_equal(
                indices_range_at(&play.job->spec.options->array, run->first),
                indices_range_at(&play.job->spec.options->array, run->first + run->count - 1));
        }
        while (play.job->runs && draw(&play, 4))
            advance(&play, draw(&play, 2) ? play.job->runs : play.job->runs->job_prev);
        withdraw_any(&play);
        if (!play.job->runs && !draw(&play, 20))
            go_through_the_store(&play);
    }
    go_through_the_store(&play);
    check_outcome(&play);
    job_free(play.job);
    json_decref(play.pages);
}

static void each_element_is_accounted_for_through_cuts_cancels_and_restarts(void **state)
{
    for (unsigned seed = 0; seed < 20; seed++)
        play_array(seed);
}

static void an_older_job_says_what_it_did_not_keep(void **state)
{
    struct job *job = job_of("{\"command\": [\"x\"], \"array\": {\"first\": 1, \"last\": 9}}");
    struct roster roster;
    struct error error;
    job->state = JOB_FAILED;
    job_progress(job)->started = 9;
    job_progress(job)->succeeded = 7;
    job_progress(job)->failed = 2;
    job_progress(job)->failed_indices = json_pack("[i]", 4);
    roster_open(&roster, job);
    assert_int_equal(roster_state(&roster, 3), JOB_FAILED);
    assert_int_equal(roster_state(&roster, 4), JOB_ENDED);
    assert_null(amendment_copy(job, true, &error));
    assert_non_null(strstr(error.text, "did not keep"));
    roster_close(&roster);
    job_free(job);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(indices_read_as_in_slurm),
        cmocka_unit_test(durations_read_as_in_slurm),
        cmocka_unit_test(moments_go_by_the_local_calendar),
        cmocka_unit_test(files_of_lines_read_as_they_are_saved),
        cmocka_unit_test(each_element_is_accounted_for_through_cuts_cancels_and_restarts),
        cmocka_unit_test(an_older_job_says_what_it_did_not_keep),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
