#include "tui/batch/fetch_run.h"

#include <stdlib.h>
#include <string.h>

#include "core/protocol/node_name.h"
#include "lib/files.h"
#include "lib/json.h"
#include "lib/paths.h"
#include "lib/text.h"
#include "tui/batch/fetch_write.h"
#include "tui/batch/follow.h"
#include "tui/command/print.h"

enum { TRIES = 3, MAX_NAMED = 10, AGAIN = -2 };

struct fetch {
    struct invocation *invocation;
    const struct fetch_request *request;
    struct result_set set;
    struct choice choice;
    const char *id;
    bool has_ended;
    bool is_by_outputs; /* the job's --output made the choice */
};

/* A typo in --output must not hide what the job did write. */
static void choose(struct fetch *fetch)
{
    const struct fetch_request *request = fetch->request;
    struct strv patterns = {0};
    strv_extend(&patterns, &request->paths);
    fetch->is_by_outputs = !patterns.count;
    if (fetch->is_by_outputs)
        json_to_strv(json_object_get(fetch->set.answer, "outputs"), &patterns);
    choice_make(&fetch->choice, &fetch->set.versions, &patterns,
                request->are_exact && !fetch->is_by_outputs);
    if (request->wants_all ||
        (fetch->is_by_outputs && fetch->has_ended && fetch->choice.unmet.count))
        choice_choose_all(&fetch->choice);
    strv_free(&patterns);
}

static json_t *make_rows(const struct choice *choice, char *const *names)
{
    json_t *rows = json_array();
    for (size_t i = 0; i < choice->count; i++) {
        const struct entry *entry = choice->all[i].entry;
        const struct version *version = choice->all[i].version;
        if (!names[i] || (entry->kind != ENTRY_FILE && entry->kind != ENTRY_LINK))
            continue;
        json_t *row = json_pack("{sosIsosssi}", "path", json_text(names[i]), "size",
                                (json_int_t)entry->size, "job_path", json_text(entry->path), "node",
                                version->node, "attempt", version->attempt);
        json_set_text(row, "node_name", version->node_name);
        json_set_time(row, "modified", entry->mtime_ns / 1000000);
        json_set_text(row, "link", entry->kind == ENTRY_LINK ? entry->target : NULL);
        json_array_append_new(rows, row);
    }
    return rows;
}

static void say_each(const struct strv *lines, const char *before, const char *after)
{
    for (size_t i = 0; i < lines->count && i < MAX_NAMED; i++)
        print_note("%s%s%s", before, lines->items[i], after);
    if (lines->count > MAX_NAMED)
        print_note("and the same for %zu more", lines->count - MAX_NAMED);
}

/* `rows` are those of one path, from `first` to before `end`. */
static void describe_versions(struct strv *lines, const json_t *rows, size_t first, size_t end)
{
    enum { MAX_NAMED_VERSIONS = 3 };
    const json_t *row = json_array_get(rows, first);
    const char *path = json_get_text(row, "job_path", "");
    bool has_latest = text_equal(json_get_text(row, "path", ""), path);
    struct buf line = {0};
    first += has_latest;
    if (first == end)
        return;
    if (has_latest)
        buf_printf(
            &line,
            "%s has versions that differ: that is the latest (%s, attempt %d), and beside it "
            "is ",
            path, row_node_name(row), (int)json_get_int(row, "attempt", 1));
    else
        buf_printf(&line, "%s is not in the directory as the job left it; its earlier version is ",
                   path);
    for (size_t i = first; i < end && i < first + MAX_NAMED_VERSIONS; i++)
        buf_printf(&line, "%s%s", i > first ? ", " : "",
                   json_get_text(json_array_get(rows, i), "path", ""));
    if (end > first + MAX_NAMED_VERSIONS)
        buf_printf(&line, " and %zu more", end - first - MAX_NAMED_VERSIONS);
    strv_add_owned(lines, buf_take(&line));
}

static void say_versions(const json_t *rows)
{
    struct strv lines = {0};
    for (size_t first = 0, end = 0; first < json_array_size(rows); first = end) {
        const json_t *path = json_object_get(json_array_get(rows, first), "job_path");
        while (json_equal(json_object_get(json_array_get(rows, ++end), "job_path"), path))
            continue;
        describe_versions(&lines, rows, first, end);
    }
    say_each(&lines, "", "");
    strv_free(&lines);
}

/* Without --working-dir, an --output is whatever lies under that name on the node. */
static void say_older(const struct fetch *fetch)
{
    const struct choice *choice = &fetch->choice;
    int64_t submitted_ms = json_get_int(fetch->set.answer, "submitted_ms", 0);
    struct strv paths = {0};
    for (size_t i = 0; i < choice->count && !json_get_bool(fetch->set.answer, "has_folder"); i++) {
        const struct entry *entry = choice->all[i].entry;
        if (choice->is_chosen[i] && choice->all[i].is_first && entry_is_older(entry, submitted_ms))
            strv_add(&paths, entry->path);
    }
    say_each(&paths, "", " is older than the job, so something else may have written it");
    strv_free(&paths);
}

static void say_passed_over(const struct fetch *fetch)
{
    size_t count = 0;
    for (const struct candidate *each = fetch->choice.all;
         each < fetch->choice.all + fetch->choice.count; each++)
        count += fetch->choice.is_chosen[each - fetch->choice.all] && !candidate_is_current(each) &&
                 candidate_is_distinct(each);
    if (count)
        print_note("--latest leaves out %zu other version%s", count, text_plural((int64_t)count));
}

static int refuse_unmet(const struct fetch *fetch, struct error *error)
{
    const char *state = json_get_text(fetch->set.answer, "state", "");
    json_t *tally = versions_tally(&fetch->set.versions, &fetch->choice.unmet);
    const json_t *first = json_array_get(json_object_get(tally, "missing"), 0);
    const char *nearest = json_string_value(json_array_get(first, 1));
    char *paths = strv_join(&fetch->choice.unmet, ", ");
    error_format(error, ERROR_FAILED, "job %s %s%s and %s nothing at %s%s%s%s", fetch->id,
                 !fetch->has_ended                ? "is "
                 : text_equal(state, "cancelled") ? "was "
                                                  : "",
                 state, fetch->has_ended ? "left" : "has so far left", paths,
                 nearest ? "; did you mean " : "", nearest ? nearest : "", nearest ? "?" : "");
    free(paths);
    json_decref(tally);
    return -1;
}

static int refuse_nothing(const struct fetch *fetch, struct error *error)
{
    if (fetch->has_ended && json_get_bool(fetch->set.answer, "never_started"))
        return error_set(error, "job %s has no results: it never started", fetch->id);
    if (!json_get_bool(fetch->set.answer, "has_folder") &&
        !json_array_size(json_object_get(fetch->set.answer, "outputs")))
        return error_set(error,
                         "job %s has no results: it was submitted without --working-dir or "
                         "--output, so what it wrote is where it wrote it",
                         fetch->id);
    return fetch->has_ended
               ? error_set(error, "job %s left no results: it changed nothing in its directory",
                           fetch->id)
               : error_set(error, "job %s is %s, and has left nothing so far", fetch->id,
                           json_get_text(fetch->set.answer, "state", ""));
}

/* Says what else there is to know, and gives the exit status. */
static int conclude(const struct fetch *fetch, size_t file_count, struct error *error)
{
    struct strv notes = {0};
    size_t others = fetch->is_by_outputs ? choice_count_others(&fetch->choice) : 0;
    json_to_strv(json_object_get(fetch->set.answer, "notes"), &notes);
    say_each(&notes, "of an earlier attempt, ", "");
    strv_free(&notes);
    if (others)
        print_note("besides its --output, job %s left %zu file%s, which --all includes", fetch->id,
                   others, text_plural((int64_t)others));
    if (!fetch->has_ended && file_count)
        print_note("job %s is still %s; this is what it has written so far", fetch->id,
                   json_get_text(fetch->set.answer, "state", ""));
    if (fetch->set.gaps.count) {
        char *gaps = strv_join(&fetch->set.gaps, "\n");
        error_format(error, ERROR_FAILED, "this may not be all that job %s left: %s", fetch->id,
                     gaps);
        free(gaps);
        return -1;
    }
    if (fetch->choice.unmet.count && (fetch->has_ended || !fetch->is_by_outputs))
        return refuse_unmet(fetch, error);
    return 0;
}

static int list(struct fetch *fetch, struct error *error)
{
    struct fetching names = {.names =
                                 choice_name_files(&fetch->choice, fetch->request->only_latest),
                             .name_count = fetch->choice.count};
    json_t *rows = make_rows(&fetch->choice, names.names);
    refuse_nothing(fetch, error);
    bool will_fail = fetch->choice.unmet.count || fetch->set.gaps.count;
    fetch->request->on_listed(fetch->invocation, rows, will_fail ? NULL : error->text);
    int result = conclude(fetch, json_array_size(rows), error);
    json_decref(rows);
    fetching_free(&names);
    return result;
}

static int report(struct fetch *fetch, const struct fetching *fetching, struct error *error)
{
    json_t *rows = fetching->names ? make_rows(&fetch->choice, fetching->names) : json_array();
    size_t count = json_array_size(rows);
    if (count || fetching->spared.count)
        fetch->request->on_written(fetch->invocation, rows);
    say_versions(rows);
    say_older(fetch);
    if (fetching->only_latest)
        say_passed_over(fetch);
    json_decref(rows);
    say_each(&fetching->unsettled, "the job has ", " open, so it may be unfinished");
    say_each(&fetching->spared, "", ", and stays as it is");
    /* Only once all is here may retention count the job like any other. */
    if (count && fetch->has_ended && !fetch->set.gaps.count && !fetching->spared.count &&
        !fetching->only_latest && !choice_count_others(&fetch->choice))
        json_decref(
            client_call(fetch->set.client, "RESULTS.FETCHED", follow_job_body(fetch->id), error));
    if (conclude(fetch, count, error) < 0)
        return -1;
    if (fetching->spared.count)
        return error_set(error, "%zu of the results of job %s %s not written; %s",
                         fetching->spared.count, fetch->id,
                         fetching->spared.count == 1 ? "was" : "were", fetch->request->advice);
    if (!count)
        return refuse_nothing(fetch, error);
    return 0;
}

static bool has_chosen_any(const struct choice *choice)
{
    for (size_t i = 0; i < choice->count; i++)
        if (choice->is_chosen[i] && choice->all[i].entry->kind != ENTRY_DELETED)
            return true;
    return false;
}

/* A running job moves on while it is read, and so does the copy of its folder to the head. */
static int bring(struct fetch *fetch, bool may_repeat, struct error *error)
{
    const struct fetch_request *request = fetch->request;
    struct fetching fetching = {.cluster = fetch->invocation->target.name,
                                .has_ended = fetch->has_ended,
                                .folder = request->folder,
                                .replaces_newer = request->replaces_newer,
                                .only_latest = request->only_latest,
                                .watcher = request->watcher};
    int result = has_chosen_any(&fetch->choice)
                     ? fetch_write(&fetching, &fetch->set, &fetch->choice, error)
                     : 0;
    if (request->watcher && request->on_download_ended)
        request->on_download_ended(request->watcher->data);
    say_each(&fetching.kept,
             "a file that did not come from this job was in the way, and is kept as ", "");
    if (may_repeat &&
        (result < 0 ? !fetch->has_ended && error->kind == ERROR_FAILED : fetch->set.vanished > 0))
        result = AGAIN;
    else if (result == 0)
        result = report(fetch, &fetching, error);
    fetching_free(&fetching);
    return result;
}

static int64_t submitted_ms(struct client *client, const char *id)
{
    json_t *job = client_call(client, "JOB", follow_job_body(id), &(struct error){0});
    int64_t ms = json_get_time(job, "submitted");
    json_decref(job);
    return ms;
}

/* `up` leaves old jobs' results in this machine's history where a new head has no room for them.
 * Returns the connection to that history if the set is now read from it. */
static struct client *look_at_home(const struct invocation *invocation, struct result_set *set)
{
    const struct target *target = &invocation->target;
    const char *id = json_get_text(set->answer, "job", "");
    if ((set->versions.count && !set->gaps.count) || target->socket || target->address ||
        target_is_down(target))
        return NULL;
    struct error ignored;
    struct result_set home = {0};
    char *own = paths_cluster(target->name, "core/" PATHS_OWN_FILES);
    struct client *client = file_exists(own) ? target_connect_archive(target, &ignored) : NULL;
    free(own);
    if (client && submitted_ms(client, id) == submitted_ms(set->client, id) &&
        result_set_read(&home, client, follow_job_body(id), &ignored) == 0 &&
        home.versions.count > set->versions.count) {
        result_set_free(set);
        *set = home;
        return client;
    }
    result_set_free(&home);
    client_close(client);
    return NULL;
}

static int fetch_once(struct invocation *invocation, const struct fetch_request *request,
                      bool may_repeat, struct error *error)
{
    struct fetch fetch = {.invocation = invocation, .request = request};
    int result =
        result_set_read(&fetch.set, invocation->client, follow_job_body(request->job), error);
    struct client *home = result == 0 ? look_at_home(invocation, &fetch.set) : NULL;
    if (result == 0) {
        const char *state = json_get_text(fetch.set.answer, "state", "");
        fetch.id = json_get_text(fetch.set.answer, "job", "");
        fetch.has_ended = !text_equal(state, "pending") && !text_equal(state, "running");
        choose(&fetch);
        result = !request->folder ? list(&fetch, error) : bring(&fetch, may_repeat, error);
        choice_free(&fetch.choice);
    }
    result_set_free(&fetch.set);
    client_close(home);
    return result;
}

int fetch_run(struct invocation *invocation, const struct fetch_request *request,
              struct error *error)
{
    json_t *hello = invocation_call(invocation, "HELLO", NULL, error);
    int result = hello ? AGAIN : -1;
    json_decref(hello);
    for (int tries = 1; result == AGAIN; tries++) {
        result = fetch_once(invocation, request, tries < TRIES, error);
        if (result == -1 && tries < 10 * TRIES && invocation_reconnect(invocation, error) == 0)
            result = AGAIN;
        /* A download that failed may have left its connection in the middle of an answer. */
        else if (result == AGAIN) {
            client_close(invocation->client);
            invocation->client = NULL;
            result = invocation_client(invocation, error) ? AGAIN : -1;
        }
    }
    return result;
}
