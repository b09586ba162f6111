/* A source's way into its log: passing over what the log has, and keeping lines whole.
 *
 * Programs write a line in several pieces, and another writer's output must not land between them.
 * So the unfinished end of a source's output is held back until its line ends. A progress bar or a
 * prompt may never end its line, so nothing is held for long. What is held is not yet counted as
 * copied, and a core that dies is sent it again. */
#include "core/head/logs/private.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <utlist.h>

#include "lib/timer.h"

enum {
    HOLD_MS = 2000,
    HOLD_BAR_MS = 500, /* for a line with a carriage return */
    MAX_HELD_BYTES = 1 << 20,
    MAX_ALL_HELD_BYTES = 64 << 20,
};

struct log_source {
    struct log *log;
    uint64_t key;
    int64_t stored; /* negative until the log has been asked */

    struct buf held; /* the bytes that follow `stored` */
    int32_t held_part;
    int64_t held_time_ms;
    struct timer *release;

    struct log_sync sync;
    int64_t syncing_end;
    void (*on_synced)(void *data);
    void *data;
    struct durable_wait closing;
    struct log_source *prev, *next;
};

struct log_source *log_source_open(struct logs *logs, const struct job *job, const char *name)
{
    struct log_source *source = xmalloc(sizeof *source);
    *source = (struct log_source){
        .log = log_hold(logs, job->id, NULL), .key = log_source_key(name), .stored = -1};
    DL_APPEND(source->log->sources, source);
    return source;
}

static int load_offset(struct log_source *source, struct error *error)
{
    struct log *log = source->log;
    if (source->stored >= 0)
        return 0;
    if (!log->file && log_exists(log) && !log_open_file(log, error))
        return -1;
    source->stored = log->file ? log_file_offset(log->file, source->key) : 0;
    return 0;
}

static void drop_held(struct log_source *source, size_t length)
{
    source->log->logs->held_bytes -= (int64_t)length;
    if (length == source->held.length)
        buf_free(&source->held);
    else
        buf_consume(&source->held, length);
    if (source->release && length)
        timer_stop(source->release);
}

int64_t log_source_stored_bytes(const struct log_source *source)
{
    return MAX(source->stored, 0);
}

int64_t log_source_rewind(struct log_source *source)
{
    struct error ignored; /* the next append meets it again */
    load_offset(source, &ignored);
    drop_held(source, source->held.length);
    return log_source_stored_bytes(source);
}

static int store(struct log_source *source, struct log_piece piece, struct error *error)
{
    while (piece.length) {
        piece.offset = source->stored;
        int64_t taken = source->log->is_removed ? (int64_t)piece.length
                                                : log_append(source->log, &piece, error);
        if (taken < 0)
            return -1;
        source->stored += taken;
        piece.bytes += taken;
        piece.length -= (size_t)taken;
    }
    return 0;
}

static int store_held(struct log_source *source, struct error *error)
{
    int64_t before = source->stored;
    struct log_piece piece = {.source = source->key,
                              .part = source->held_part,
                              .time_ms = source->held_time_ms,
                              .bytes = source->held.data,
                              .length = source->held.length};
    int result = store(source, piece, error);
    drop_held(source, (size_t)(source->stored - before));
    return result;
}

int log_source_finish(struct log_source *source, struct error *error)
{
    if (!source->held.length)
        return 0;
    int result = store_held(source, error);
    log_readers_wake(source->log);
    return result;
}

static void on_held_too_long(void *data)
{
    struct log_source *source = data;
    struct error ignored; /* the next append meets it again */
    if (log_source_finish(source, &ignored) < 0)
        timer_start(source->release, HOLD_MS);
}

static void hold(struct log_source *source, const struct log_piece *piece)
{
    struct logs *logs = source->log->logs;
    if (!source->held.length) {
        source->held_part = piece->part;
        source->held_time_ms = piece->time_ms;
    }
    buf_add(&source->held, piece->bytes, piece->length);
    logs->held_bytes += (int64_t)piece->length;
    if (!source->release)
        source->release = timer_new(logs->core->loop, on_held_too_long, source);
    timer_within(source->release,
                 memchr(piece->bytes, '\r', piece->length) ? HOLD_BAR_MS : HOLD_MS);
}

/* How many of the piece's bytes, at its end, should wait for the rest of their line. */
static size_t count_unfinished(const struct log_source *source, const struct log_piece *piece)
{
    const struct log *log = source->log;
    if (!log->has_parts && !log->has_workers)
        return 0;
    const char *last_break = memrchr(piece->bytes, '\n', piece->length);
    if (last_break)
        return piece->length - (size_t)(last_break + 1 - piece->bytes);
    bool is_showing = log->file && log_file_is_in_line_of(log->file, piece);
    bool has_room =
        source->held.length < MAX_HELD_BYTES && log->logs->held_bytes < MAX_ALL_HELD_BYTES;
    return !is_showing && has_room ? piece->length : 0;
}

static int take_bytes(struct log_source *source, struct log_piece piece, struct error *error)
{
    source->log->has_workers |= piece.part >= LOG_PART_FIRST_WORKER;
    size_t unfinished = count_unfinished(source, &piece);
    bool ends_held = unfinished < piece.length || source->held_part != piece.part;
    if (ends_held && store_held(source, error) < 0)
        return -1;
    piece.length -= unfinished;
    if (store(source, piece, error) < 0)
        return -1;
    piece.bytes += piece.length;
    piece.length = unfinished;
    if (unfinished)
        hold(source, &piece);
    return 0;
}

/* The piece's offset is where the source goes on. */
static int take_gap(struct log_source *source, const struct log_piece *piece, struct error *error)
{
    struct log *log = source->log;
    if (store_held(source, error) < 0 ||
        (!log->is_removed &&
         (!log_open_file(log, error) || log_file_skip(log->file, piece, error) < 0)))
        return -1;
    source->stored = piece->offset;
    return 0;
}

int log_source_append(struct log_source *source, const struct log_output *output,
                      struct error *error)
{
    if (load_offset(source, error) < 0)
        return -1;
    int64_t known = source->stored + (int64_t)source->held.length - output->offset;
    if (known < 0)
        return error_set(error, "some of it did not arrive");
    if (known >= output->length)
        return 0;
    struct log_piece piece = {
        .source = source->key, .part = output->part, .time_ms = output->time_ms};
    if (output->bytes) {
        piece.bytes = output->bytes + known;
        piece.length = (size_t)(output->length - known);
    } else {
        piece.offset = output->offset + output->length;
    }
    int result = output->bytes ? take_bytes(source, piece, error) : take_gap(source, &piece, error);
    log_readers_wake(source->log);
    return result;
}

static void on_log_synced(void *data, const struct error *error)
{
    struct log_source *source = data;
    log_note_synced(source->log, source->syncing_end, error);
    source->on_synced(source->data);
}

bool log_source_sync(struct log_source *source, void (*done)(void *data), void *data)
{
    source->on_synced = done;
    source->data = data;
    return source->stored > 0 &&
           log_begin_sync(source->log, &source->sync, &source->syncing_end, on_log_synced, source);
}

static void source_free(struct log_source *source)
{
    drop_held(source, source->held.length);
    timer_free(source->release);
    log_sync_cancel(&source->sync);
    core_cancel_wait(source->log->logs->core, &source->closing);
    DL_DELETE(source->log->sources, source);
    free(source);
}

static void forget(void *data)
{
    struct log_source *source = data;
    struct log *log = source->log;
    log_source_finish(source, &(struct error){0});
    if (log->file && source->key != log_source_key(LOG_FOREIGN_SOURCE)) /* that may come again */
        log_file_forget(log->file, source->key);
    source_free(source);
    log_readers_wake(log); /* one that follows an element ends with it */
    log_let_go(log);
}

/* Until the end of its run is stored, the next core would copy the source again. */
void log_source_close(struct log_source *source)
{
    if (!source)
        return;
    log_sync_cancel(&source->sync);
    core_when_durable(source->log->logs->core, &source->closing, forget, source);
}

void log_sources_finish(struct log *log)
{
    for (struct log_source *source = log->sources; source; source = source->next)
        store_held(source, &(struct error){0});
}

void log_sources_free(struct log *log)
{
    struct log_source *source, *next;
    DL_FOREACH_SAFE (log->sources, source, next)
        source_free(source);
}
