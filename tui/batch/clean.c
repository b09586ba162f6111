/* raytop clean: shows what ended jobs take on the head's disk, and deletes it. */
#include <stdlib.h>

#include "lib/json.h"
#include "lib/text.h"
#include "tui/command/command.h"
#include "tui/command/print.h"

enum { MAX_LISTED = 20 };

static int64_t bytes_of(const json_t *row)
{
    return json_get_int(row, "results_bytes", 0) + json_get_int(row, "held_bytes", 0) +
           json_get_int(row, "log_bytes", 0);
}

static int by_size(const void *left, const void *right)
{
    int64_t a = bytes_of(*(json_t *const *)left), b = bytes_of(*(json_t *const *)right);
    return (a < b) - (a > b);
}

struct totals {
    int64_t jobs, bytes, unfetched;
};

static struct totals add_up(const json_t *rows)
{
    struct totals totals = {.jobs = (int64_t)json_array_size(rows)};
    for (size_t i = 0; i < json_array_size(rows); i++) {
        totals.bytes += bytes_of(json_array_get(rows, i));
        totals.unfetched += json_get_bool(json_array_get(rows, i), "unfetched");
    }
    return totals;
}

static void print_largest(const struct invocation *invocation, const json_t *rows)
{
    size_t count = json_array_size(rows);
    json_t **sorted = xcalloc(count + 1, sizeof(json_t *)), *shown = json_array();
    for (size_t i = 0; i < count; i++)
        sorted[i] = json_array_get(rows, i);
    qsort(sorted, count, sizeof(json_t *), by_size);
    for (size_t i = 0; i < count && (i < MAX_LISTED || invocation->json); i++)
        json_array_append(shown, sorted[i]);
    print_rows(invocation, room_columns, shown, "no job has results or a log here");
    fflush(stdout);
    if (json_array_size(shown) < count)
        print_note("and %zu smaller; --json lists all", count - json_array_size(shown));
    json_decref(shown);
    free(sorted);
}

static int list(struct invocation *invocation, const json_t *answer)
{
    const json_t *rows = json_object_get(answer, "jobs");
    struct totals totals = add_up(rows);
    print_largest(invocation, rows);
    int64_t submitted = json_get_int(answer, "submitted_bytes", 0);
    if (submitted && !invocation->json)
        print_note("besides these, file_mounts and the directories that listed jobs were submitted "
                   "with take %s",
                   text_bytes(submitted).text);
    if (totals.jobs && !invocation->json)
        print_note(
            "results and logs take %s, and %s has room for %s more; `raytop clean JOB...` or "
            "`raytop clean --older-than 30d` deletes them",
            text_bytes(totals.bytes).text,
            target_is_down(&invocation->target) ? "this machine" : "the head",
            text_bytes(json_get_int(answer, "room", 0)).text);
    return 0;
}

/* It deletes the jobs that were shown, and none that has become old enough meanwhile. */
static int delete_jobs(struct invocation *invocation, const json_t *rows, struct error *error)
{
    struct totals totals = add_up(rows);
    if (totals.unfetched && invocation_may_ask(invocation) && !option_given(invocation, "yes")) {
        print_largest(invocation, rows);
        if (!invocation_confirm("The results of %d job%s were never fetched. Delete them?",
                                (int)totals.unfetched, text_plural(totals.unfetched)))
            return error_set(error, "nothing was deleted");
    }
    json_t *ids = json_array();
    for (size_t i = 0; i < json_array_size(rows); i++)
        json_array_append(ids, json_object_get(json_array_get(rows, i), "id"));
    json_t *answer = invocation_follow(
        invocation, "CLEAN", json_pack("{sosb}", "jobs", ids, "delete", true), NULL, NULL, error);
    if (answer && invocation->json)
        print_json(rows);
    else if (answer && totals.jobs)
        printf("Deleted the results and logs of %d job%s, %s\n", (int)totals.jobs,
               text_plural(totals.jobs), text_bytes(totals.bytes).text);
    else if (answer)
        print_note("there was nothing to delete");
    json_decref(answer);
    return answer ? 0 : -1;
}

static int run(struct invocation *invocation, struct error *error)
{
    int64_t age_ms = -1;
    if (option_duration(invocation, "older-than", &age_ms, error) < 0)
        return -1;
    if (age_ms >= 0 && invocation->args.count)
        return error_usage(error, "name jobs or give --older-than, but not both");
    json_t *body = json_pack("{sI}", "older_than_ms", (json_int_t)age_ms);
    if (invocation->args.count)
        json_set(body, "jobs", json_from_strv(&invocation->args));
    json_t *answer = invocation_call(invocation, "CLEAN", body, error);
    int result = !answer ? -1
                 : age_ms < 0 && !invocation->args.count
                     ? list(invocation, answer)
                     : delete_jobs(invocation, json_object_get(answer, "jobs"), error);
    json_decref(answer);
    return result;
}

static const struct option_spec options[] = {
    {"older-than", 0, "TIME", "every job that ended at least this long ago, as in 30d", false},
    {"yes", 'y', NULL, "do not ask about results that were never fetched", false},
    {0},
};

const struct command command_clean = {
    .name = "clean",
    .arguments = "[JOB...]",
    .summary = "Delete ended jobs' results and logs, or list what takes the room",
    .details = "With no argument it only lists. The jobs stay in `raytop jobs`. Results that are "
               "still on a node are deleted there too, which lets that node leave.",
    .options = options,
    .max_args = COMMAND_ANY_COUNT,
    .flags = COMMAND_HISTORY | COMMAND_JSON,
    .run = run,
};
