/* The room that results take: warning before it runs out, and CLEAN. */
#include "core/head/results/private.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/head/logs/logs.h"
#include "core/head/measure/measure.h"
#include "core/head/server/transfers.h"
#include "core/protocol/versions.h"
#include "lib/clock.h"
#include "lib/files.h"
#include "lib/json.h"
#include "lib/text.h"

/* The history of a cluster that is down cannot be written, so a file beside the results says that
 * they have been deleted or fetched. The next live core takes that into the store. */
#define DELETED_MARK ".deleted"
#define FETCHED_MARK ".fetched"

enum { WATCH_MS = 5000, WARNED_PERCENT = 75 };

static void watch_disk(void *data)
{
    struct results *results = data;
    int64_t stored = results->stored_bytes, room = stored ? transfers_room(results->core) : 0;
    if (stored && (double)stored * 100 >= (double)(stored + room) * WARNED_PERCENT)
        core_warn(results->core, "results/room", "disk_filling",
                  "results take %s on the head, which has room for %s more; after that they stay "
                  "on their nodes and keep them up. `raytop clean` shows what takes the room",
                  text_bytes(stored).text, text_bytes(room).text);
    else
        core_clear_warning(results->core, "results/room");
}

int64_t results_stored_bytes(const struct job *job)
{
    const json_t *notes = results_noted(job);
    return json_get_bool(notes, "gone") ? 0 : json_get_int(notes, "stored", 0);
}

void room_set_stored(struct results *results, struct job *job, int64_t bytes)
{
    results->stored_bytes += bytes - results_stored_bytes(job);
    json_set_int(results_notes(job), "stored", bytes);
    json_object_del(results_notes(job), "gone");
}

/* Work for the thread pool. */
struct deletion {
    struct strv paths;
    json_t *answer; /* to CLEAN, or NULL */
    char *blobs;    /* to be measured for that answer, or NULL */
};

static int64_t measure_blobs(const char *folder)
{
    struct strv paths = folder_paths(folder);
    struct stat file;
    int64_t bytes = 0;
    for (size_t i = 0; i < paths.count; i++)
        bytes += stat(paths.items[i], &file) == 0 && file.st_nlink == 1 ? file.st_size : 0;
    strv_free(&paths);
    return bytes;
}

static int deletion_run(void *data, struct error *error)
{
    struct deletion *deletion = data;
    int result = 0;
    for (size_t i = 0; i < deletion->paths.count; i++)
        result |= folder_remove(deletion->paths.items[i], error);
    if (deletion->blobs)
        json_set_int(deletion->answer, "submitted_bytes", measure_blobs(deletion->blobs));
    return result;
}

static void deletion_free(void *data)
{
    struct deletion *deletion = data;
    strv_free(&deletion->paths);
    json_decref(deletion->answer);
    free(deletion->blobs);
    free(deletion);
}

/* Takes the paths. */
static void remove_soon(struct core *core, struct strv *paths)
{
    static const struct pool_steps steps = {.run = deletion_run, .release = deletion_free};
    if (!paths->count)
        return;
    struct deletion *deletion = xcalloc(1, sizeof *deletion);
    deletion->paths = *paths;
    *paths = (struct strv){0};
    pool_run(core->loop, &steps, deletion);
}

static void leave_mark(const char *folder, const char *mark)
{
    char *path = xasprintf("%s%s", folder, mark), *parent = path_parent(folder);
    folder_make(parent, &(struct error){0});
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    file_close(fd);
    free(parent);
    free(path);
}

/* Adds what is to be removed from the head's disk to `paths`. */
static void doom(struct results *results, struct job *job, struct strv *paths)
{
    struct core *core = results->core;
    if (!job->results && !results_noted(job))
        return;
    for (struct folder *each = folders_of(job); each; each = each->next) {
        if (each->is_doomed)
            continue;
        folder_abandon_order(each);
        folder_warn(each, false);
        xstrset(&each->problem, NULL);
        each->is_doomed = true;
        each->lacks_room = false;
        each->retry_ms = each->failures = 0;
        folder_save(each);
        folder_poke(each);
    }
    char *folder = results_folder(core, job);
    strv_add(paths, folder);
    if (core->is_archive)
        leave_mark(folder, DELETED_MARK);
    free(folder);
    room_set_stored(results, job, 0);
    json_set(job_notes(job), NOTE_RESULTS, json_pack("{sb}", "deleted", true));
    state_save(&core->state, &job->entity);
    results_changed(results, job);
}

void room_note_fetched(struct results *results, struct job *job)
{
    if (!job_has_ended(job) || !results_noted(job))
        return;
    json_set_bool(results_notes(job), "fetched", true);
    state_save(&results->core->state, &job->entity);
    results_changed(results, job);
    if (results->core->is_archive) {
        char *folder = results_folder(results->core, job);
        leave_mark(folder, FETCHED_MARK);
        free(folder);
    }
}

static bool is_in_use(const struct job *job)
{
    for (const struct folder *each = folders_of(job); each; each = each->next)
        if (each->users)
            return true;
    return false;
}

bool results_delete(struct results *results, struct job *job)
{
    if (is_in_use(job))
        return false;
    struct strv paths = {0};
    if (!json_get_bool(results_noted(job), "deleted"))
        doom(results, job, &paths);
    remove_soon(results->core, &paths);
    for (const struct folder *each = folders_of(job); each; each = each->next)
        if (folder_is_reachable(each))
            return false;
    return true;
}

/* With Redis the queue outlives a head, and the results do not. */
static void find_missing(struct core *core, const struct strv *names)
{
    json_t *present = json_object();
    for (size_t i = 0; i < names->count; i++)
        json_object_set_new_nocheck(present, names->items[i], json_true());
    for (struct job *job = core->state.jobs; job; job = job->next) {
        json_t *notes = results_noted(job);
        json_object_del(notes, "gone");
        if (json_get_int(notes, "files", 0) && !json_object_get(present, job->id) && !job->results)
            json_set_bool(notes, "gone", true);
    }
    json_decref(present);
}

/* Holds the store against what is on the disk. */
static void take_stock(struct results *results)
{
    struct core *core = results->core;
    struct strv names = {0}, paths = {0};
    char *folder = versions_folder(core->folder, "");
    folder_list(folder, &names, &(struct error){0});
    find_missing(core, &names);
    for (size_t i = 0; i < names.count; i++) {
        const char *mark = strrchr(names.items[i], '.');
        if (!text_equal(mark, DELETED_MARK) && !text_equal(mark, FETCHED_MARK))
            continue;
        char *id = xstrndup(names.items[i], (size_t)(mark - names.items[i]));
        struct job *job = state_job(&core->state, id);
        if (job && text_equal(mark, FETCHED_MARK))
            room_note_fetched(results, job);
        else if (job && job_has_ended(job))
            doom(results, job, &paths);
        strv_addf(&paths, "%s%s", folder, names.items[i]);
        free(id);
    }
    if (!core->is_archive)
        remove_soon(core, &paths);
    strv_free(&paths);
    strv_free(&names);
    free(folder);
}

void room_open(struct results *results)
{
    take_stock(results);
    results->stored_bytes = 0;
    for (const struct job *job = results->core->state.jobs; job; job = job->next)
        results->stored_bytes += results_stored_bytes(job);
    results->watch = timer_new(results->core->loop, watch_disk, results);
    if (!results->core->is_archive)
        timer_repeat(results->watch, WATCH_MS);
}

/* NULL if the job takes no room. */
static json_t *make_row(const struct core *core, const struct job *job)
{
    if (job->state == JOB_PENDING && !job->started_ms && !job->attempt)
        return NULL; /* without asking the disk, since a queue may be very long */
    const json_t *shown = json_object_get(job->shown, "results");
    int64_t stored = results_stored_bytes(job);
    int64_t log = logs_job_bytes(core->logs, job) + measure_series_bytes(core, job);
    if (!stored && !log && !text_equal(json_get_text(shown, "state", NULL), "held"))
        return NULL;
    json_t *row = json_pack("{sssososssIsIsIsb}", "id", job->id, "name", json_text(job->spec.name),
                            "user", json_text(job->spec.user), "state", job_state_name(job->state),
                            "results_bytes", (json_int_t)stored, "held_bytes",
                            (json_int_t)json_get_int(shown, "held_bytes", 0), "log_bytes",
                            (json_int_t)log, "unfetched", shown && results_are_unfetched(job));
    json_set_time(row, "ended", job->ended_ms);
    return row;
}

/* Gives the ids of the jobs that the request names. */
static int choose(struct request *request, struct strv *ids, struct error *error)
{
    const json_t *named = json_object_get(request->body, "jobs");
    int64_t age_ms = json_get_int(request->body, "older_than_ms", -1), now_ms = clock_now_ms();
    for (size_t i = 0; i < json_array_size(named); i++) {
        const char *word = json_string_value(json_array_get(named, i));
        const struct job *job = selection_find(&request->core->state, word ? word : "",
                                               request_owner(request->body), error);
        if (!job)
            return -1;
        if (!job_has_ended(job))
            return error_set(error, "job %s is %s; cancel it, or wait for it to end", job->id,
                             job_state_name(job->state));
        if (is_in_use(job))
            return error_set(error,
                             "a detached actor of job %s still works in its directory; `raytop "
                             "actor end` ends it",
                             job->id);
        strv_add(ids, job->id);
    }
    for (const struct job *job = named ? NULL : request->core->state.jobs; job; job = job->next)
        if (age_ms < 0 ||
            (job_has_ended(job) && now_ms - job->ended_ms >= age_ms && !is_in_use(job)))
            strv_add(ids, job->id);
    return 0;
}

static void answer_clean(void *data, struct request *request)
{
    request_reply(request, json_incref(((struct deletion *)data)->answer));
}

static void serve_clean(void *data, struct request *request)
{
    static const struct request_steps steps = {deletion_run, answer_clean, deletion_free};
    struct core *core = request->core;
    struct strv ids = {0};
    struct error error;
    if (choose(request, &ids, &error) < 0) {
        request_fail(request, &error);
        strv_free(&ids);
        return;
    }
    bool deletes = json_get_bool(request->body, "delete") && json_object_get(request->body, "jobs");
    struct deletion *deletion = xcalloc(1, sizeof *deletion);
    json_t *rows = json_array();
    for (size_t i = 0; i < ids.count; i++) {
        struct job *job = state_job(&core->state, ids.items[i]);
        json_t *row = make_row(core, job);
        if (row)
            json_array_append_new(rows, row);
        if (deletes) {
            doom(data, job, &deletion->paths);
            logs_remove_job(core->logs, job);
            measure_remove_series(core, job);
        }
    }
    if (deletes && json_array_size(rows) && !core->is_archive)
        core_event(core, EVENT_INFO, "cleaned", NULL,
                   ids.count == 1 ? state_job(&core->state, ids.items[0]) : NULL,
                   "%s deleted the results and log%s of job %s%s", request_by(request->body),
                   text_plural((int64_t)ids.count), ids.items[0],
                   ids.count > 1 ? " and others" : "");
    deletion->blobs = json_object_get(request->body, "jobs") ? NULL : transfers_folder(core);
    deletion->answer = json_pack("{sosI}", "jobs", rows, "room", (json_int_t)transfers_room(core));
    request_in_pool(request, &steps, deletion);
    strv_free(&ids);
}

const struct verb room_verbs[] = {{"CLEAN", serve_clean, true}, {0}};
