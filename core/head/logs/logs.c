/* Which logs are in use, and their lives: opening, trimming, syncing and deleting. */
#include "core/head/logs/private.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <utlist.h>

#include "core/head/logs/spare.h"
#include "core/head/server/server.h"
#include "core/model/state/run.h"
#include "lib/clock.h"
#include "lib/files.h"
#include "lib/text.h"

enum {
    MAX_OPEN_FILES = 32,
    SETUP_MAX_BYTES = 64 << 20,
    SETUP_LOGS_KEPT = 10000, /* by the node's number */
    /* A log larger than this leaves the reserve free, for the store and for short logs. */
    LARGE_LOG_BYTES = 16 << 20,
    RESERVE_BYTES = 64 << 20,
    ROOM_CHECK_BYTES = 1 << 20,
};

/* Ray lets people choose job ids, so an id is not yet a file's name. */
static char *name_of(const char *kind, const char *id)
{
    struct buf name = {0};
    buf_printf(&name, "%s-", kind);
    for (const unsigned char *at = (const unsigned char *)id; *at; at++)
        buf_printf(&name, isalnum(*at) || *at == '_' || *at == '-' ? "%c" : "%%%02x", *at);
    return buf_take(&name);
}

struct job *log_job(const struct log *log)
{
    return log->job ? state_job(&log->logs->core->state, log->job) : NULL;
}

struct log *log_hold(struct logs *logs, const char *job, const char *node)
{
    char *name = job ? name_of("job", job) : name_of("node", node);
    struct log *log;
    HASH_FIND_STR(logs->by_name, name, log);
    if (!log) {
        log = xmalloc(sizeof *log);
        *log = (struct log){.logs = logs, .job = xstrdup(job), .node = xstrdup(node)};
        const struct job *owner = log_job(log);
        log->limit = owner ? output_limit_from_env(&owner->spec.options->env)
                           : output_limit_of(SETUP_MAX_BYTES);
        log->has_parts = owner && (owner->spec.options->array.count > 1 || owner->spec.gang > 1);
        log_segments_init(&log->segments, logs->core->loop, logs->folder, name);
        HASH_ADD_KEYPTR(hh, logs->by_name, log->segments.name, strlen(name), log);
    }
    free(name);
    return log;
}

bool log_may_grow(const struct log *log)
{
    const struct core *core = log->logs->core;
    const struct job *job = log_job(log);
    const struct node *node = log->node ? state_node(&core->state, log->node) : NULL;
    return !core->is_archive && (job ? !job_has_ended(job) : node && node_is_starting(node));
}

static void rest_file(struct log *log)
{
    if (!log->is_open)
        return;
    log_file_rest(log->file);
    log->is_open = false;
    DL_DELETE(log->logs->open, log);
    log->logs->open_count--;
}

static void close_file(struct log *log)
{
    rest_file(log);
    log_file_close(log->file);
    log->file = NULL;
}

/* `stands` is false to clear the warning. */
static void warn_of_room(struct log *log, bool stands)
{
    if (!stands && !log->is_warned_of)
        return;
    char *warning = stands ? xasprintf("the log of job %s may grow to %s, which is more than the "
                                       "head's disk has room for; `raytop clean` frees room",
                                       log->job, text_bytes(log->limit.total_bytes).text)
                           : NULL;
    core_set_warning(log->logs->core, "log_outgrows_disk", warning, "logs/%s", log->segments.name);
    log->is_warned_of = stands;
}

static void log_free(struct log *log)
{
    close_file(log);
    warn_of_room(log, false);
    HASH_DEL(log->logs->by_name, log);
    log_segments_free(&log->segments);
    free(log->job);
    free(log->node);
    free(log);
}

void log_let_go(struct log *log)
{
    if (!log->sources && !log->readers && !log->sync.done && !(log->file && log_may_grow(log)))
        log_free(log);
}

static bool has_file(const struct log *log, const char *prefix)
{
    char *path = xasprintf("%s/%s%s", log->logs->folder, prefix, log->segments.name);
    bool exists = file_exists(path);
    free(path);
    return exists;
}

bool log_exists(const struct log *log)
{
    return has_file(log, "");
}

bool log_was_deleted(const struct log *log)
{
    return has_file(log, "deleted-") && !log_exists(log);
}

static int load_file(struct log *log, struct error *error)
{
    const struct job *job = log_job(log);
    struct strv sources = {0};
    if (job && job->kind != JOB_SUBMITTED)
        strv_add(&sources, LOG_FOREIGN_SOURCE);
    for (const struct run *run = job ? job->runs : NULL; run; run = run->job_next)
        strv_add(&sources, run->id);
    log->file = log_file_open(&log->segments, log->limit, &sources, error);
    strv_free(&sources);
    return log->file ? 0 : -1;
}

struct log_file *log_open_file(struct log *log, struct error *error)
{
    struct logs *logs = log->logs;
    if (!log->file && load_file(log, error) < 0)
        return NULL;
    if (log->is_open)
        DL_DELETE(logs->open, log);
    else if (++logs->open_count > MAX_OPEN_FILES)
        rest_file(logs->open);
    log->is_open = true;
    DL_APPEND(logs->open, log);
    return log->file;
}

static int64_t count_kept_bytes(const struct log_segments *segments)
{
    int64_t bytes = 0;
    for (size_t i = 0; i < segments->count; i++)
        bytes += segments->items[i].size;
    return bytes;
}

/* Warns as soon as a large log could take the rest of the disk, and refuses just before it does. */
static int check_room(struct log *log, struct error *error)
{
    int64_t end = log_segments_end(&log->segments);
    struct statvfs disk;
    if (!log->job || end < LARGE_LOG_BYTES || end - log->room_checked_end < ROOM_CHECK_BYTES ||
        statvfs(log->logs->folder, &disk) < 0)
        return 0;
    int64_t free_bytes = (int64_t)(disk.f_bavail * disk.f_frsize);
    int64_t kept_bytes = count_kept_bytes(&log->segments);
    bool may_not_fit = kept_bytes >= LARGE_LOG_BYTES &&
                       log->limit.total_bytes - kept_bytes > free_bytes - RESERVE_BYTES;
    warn_of_room(log, may_not_fit);
    if (may_not_fit && free_bytes < RESERVE_BYTES)
        return error_set(error, "its log has %s, and the head's disk has under %s left",
                         text_bytes(kept_bytes).text, text_bytes(RESERVE_BYTES).text);
    log->room_checked_end = end;
    return 0;
}

static void log_note_trimmed(const struct log *log)
{
    const struct job *job = log_job(log);
    if (job)
        core_event(log->logs->core, EVENT_WARNING, "log_trimmed", NULL, job,
                   "the log of job %s has passed its limit of %s, so only its start and its newest "
                   "part are kept (--env " OUTPUT_LIMIT_VARIABLE "=SIZE sets another limit)",
                   job->id, text_bytes(log->limit.total_bytes).text);
}

static void trim(struct log *log)
{
    struct log_segments *segments = &log->segments;
    if (log_segment_end(&segments->items[0]) == segments->items[1].start)
        log_note_trimmed(log);
    if (log->has_parts || log->has_workers)
        log_spare_quiet_parts(segments, log->limit);
    log_segments_drop(segments, 1);
}

int64_t log_append(struct log *log, const struct log_piece *piece, struct error *error)
{
    if (!log_open_file(log, error) || check_room(log, error) < 0)
        return -1;
    int64_t taken = log_file_append(log->file, piece, error);
    while (log_file_is_over_limit(log->file))
        trim(log);
    const struct logs *logs = log->logs;
    struct job *job = taken > 0 && logs->listener ? log_job(log) : NULL;
    if (job)
        logs->listener(logs->listener_data, job, piece->part, piece->bytes, (size_t)taken);
    return taken;
}

void logs_listen(struct logs *logs, log_listener *listener, void *data)
{
    logs->listener = listener;
    logs->listener_data = data;
}

void logs_append_setup(struct logs *logs, const struct node *node, const void *data, size_t length)
{
    struct log *log = log_hold(logs, NULL, node->id);
    struct log_piece piece = {.time_ms = clock_now_ms(), .bytes = data, .length = length};
    struct error ignored; /* a full disk is reported by the store, and must not stop a setup */
    for (int64_t taken; piece.length && (taken = log_append(log, &piece, &ignored)) > 0;) {
        piece.bytes += taken;
        piece.length -= (size_t)taken;
    }
    log_readers_wake(log);
    log_let_go(log);
}

bool log_begin_sync(struct log *log, struct log_sync *sync, int64_t *end,
                    void (*done)(void *data, const struct error *error), void *data)
{
    *end = log->file ? log_segments_end(&log->segments) : 0;
    if (*end <= log->synced_end)
        return false;
    struct strv paths = {0};
    log_segments_list_since(&log->segments, log->synced_end, &paths);
    log_sync_start(log->logs->syncer, sync, &paths, done, data);
    strv_free(&paths);
    return true;
}

/* A sync that has failed cannot be tried again, since the kernel then counts the pages as clean. */
void log_note_synced(struct log *log, int64_t end, const struct error *error)
{
    if (error)
        core_event(log->logs->core, EVENT_WARNING, "log_incomplete", NULL, log_job(log),
                   "the log of job %s may not be on the head's disk: %s", log->job, error->text);
    if (end > log->synced_end)
        log->synced_end = end;
}

static void on_synced(void *data, const struct error *error)
{
    struct log *log = data;
    log_note_synced(log, log->syncing_end, error);
    log_let_go(log);
}

static void sync_unasked(struct log *log)
{
    if (log->job)
        log_begin_sync(log, &log->sync, &log->syncing_end, on_synced, log);
}

int32_t log_part_of_run(const struct run *run)
{
    return run->job->spec.gang ? run->rank : (int32_t)run->first;
}

bool logs_may_give_up(const struct job *job)
{
    return job->progress->cancel.by && job->progress->cancel.grace_ms == 0;
}

int64_t logs_job_end(struct logs *logs, const struct job *job)
{
    struct log *log = log_hold(logs, job->id, NULL);
    log_segments_load(&log->segments, &(struct error){0});
    int64_t end = log_segments_end(&log->segments);
    log_let_go(log);
    return end;
}

int64_t logs_job_bytes(struct logs *logs, const struct job *job)
{
    struct log *log = log_hold(logs, job->id, NULL);
    int64_t bytes = log_segments_disk_bytes(&log->segments);
    log_let_go(log);
    return bytes;
}

char *logs_series_path(const struct logs *logs, const struct job *job)
{
    char *name = name_of("use", job->id), *path = xasprintf("%s/%s", logs->folder, name);
    free(name);
    return path;
}

static void remove_files(struct log *log)
{
    close_file(log);
    log_sync_cancel(&log->sync);
    log_segments_remove(&log->segments);
    log->synced_end = log->room_checked_end = 0;
    log_readers_cut_off(log);
}

static char *deleted_path(const struct log *log)
{
    return xasprintf("%s/deleted-%s", log->logs->folder, log->segments.name);
}

void logs_remove_job(struct logs *logs, const struct job *job)
{
    struct log *log = log_hold(logs, job->id, NULL);
    bool had_output = log_exists(log);
    remove_files(log);
    char *path = deleted_path(log);
    int fd = had_output ? open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600) : -1;
    file_close(fd);
    free(path);
    log_let_go(log);
}

static void on_job_ended(void *data, struct job *job)
{
    struct log *log = log_hold(data, job->id, NULL);
    log_sources_finish(log);
    sync_unasked(log);
    log_readers_wake(log);
    log_let_go(log);
}

static void on_job_removed(void *data, struct job *job)
{
    struct log *log = log_hold(data, job->id, NULL);
    char *path = deleted_path(log);
    log->is_removed = true;
    remove_files(log);
    unlink(path);
    free(path);
    log_let_go(log);
}

/* A run that is lost with its node ends at once, with no wait for its log. So logs are synced when
 * a node falls silent, which comes first. */
static void on_node_state(void *data, struct node *node, enum node_state before)
{
    struct logs *logs = data;
    for (struct log *log = logs->by_name; log && node->state == NODE_LOST; log = log->hh.next)
        sync_unasked(log);
    struct log *log = log_hold(logs, NULL, node->id);
    log_readers_wake(log);
    log_let_go(log);
}

static void on_node_removed(void *data, struct node *node)
{
    struct log *log = log_hold(data, NULL, node->id);
    close_file(log);
    log_readers_stop_following(log);
    log_let_go(log);

    int64_t number;
    if (text_parse_int(node->id + 1, &number) && number > SETUP_LOGS_KEPT) {
        char *id = xasprintf("n%" PRId64, number - SETUP_LOGS_KEPT);
        log = log_hold(data, NULL, id);
        remove_files(log);
        log_let_go(log);
        free(id);
    }
}

/* Ray's own ids may be all digits too, but begin with 0 or are listed. */
static void skip_past(uint64_t *last, const char *name, const char *prefix)
{
    int64_t number;
    if (text_starts_with(name, prefix) && name[strlen(prefix)] > '0' &&
        text_parse_int(name + strlen(prefix), &number) && (uint64_t)number > *last)
        *last = (uint64_t)number;
}

/* A store that was cut back after damage has forgotten jobs and nodes whose logs are still here. A
 * new one with such a number would begin with that output. */
static void skip_forgotten_numbers(struct state *state, const char *folder)
{
    struct strv names = {0};
    folder_list(folder, &names, &(struct error){0});
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i], *job = strstr(name, "job-");
        skip_past(&state->last_node_number, name, "node-n");
        if (job && (job == name || text_starts_with(name, "deleted-job-")) &&
            !state_job(state, job + strlen("job-")))
            skip_past(&state->last_job_number, job, "job-");
    }
    strv_free(&names);
}

static const struct verb verbs[] = {{"LOGS", log_readers_serve, true}, {0}};

struct logs *logs_open(struct core *core)
{
    struct logs *logs = xcalloc(1, sizeof *logs);
    logs->core = core;
    logs->folder = xasprintf("%s/logs", core->folder);
    logs->syncer = log_syncer_open(core->loop);
    logs->observer = (struct core_observer){
        .data = logs,
        .on_job_ended = on_job_ended,
        .on_job_removed = on_job_removed,
        .on_node_state = on_node_state,
        .on_node_removed = on_node_removed,
    };
    core_observe(core, &logs->observer);
    server_add_verbs(core->server, verbs, logs);

    struct error ignored; /* each append reports it */
    folder_make(logs->folder, &ignored);
    if (!core->is_archive)
        skip_forgotten_numbers(&core->state, logs->folder);
    return logs;
}

void logs_close(struct logs *logs)
{
    struct log *log, *next;
    HASH_ITER (hh, logs->by_name, log, next) {
        log_sources_free(log);
        log_sync_cancel(&log->sync);
        log_free(log);
    }
    core_unobserve(logs->core, &logs->observer);
    log_syncer_close(logs->syncer);
    free(logs->folder);
    free(logs);
}
