/* LOGS: finding the log that a request names, and sending it as fast as its client reads. */
#include "core/head/logs/private.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <utlist.h>

#include "core/head/logs/cursor.h"
#include "core/head/server/engine.h"
#include "core/head/server/report.h"
#include "lib/clock.h"
#include "lib/json.h"
#include "lib/pool.h"
#include "lib/text.h"

enum { BATCH_STEPS = 16, BATCH_BYTES = 2 * CONN_FULL_BYTES };

struct log_reader {
    struct request *request;
    struct log *log;
    struct log_cursor cursor;
    struct pool_work *reading; /* NULL unless a batch is in the thread pool */
    bool is_caught_up;
    bool follows;
    bool ends_with_part;
    bool owes_place; /* its client has yet to hear where the tail starts */
    struct log_reader *prev, *next;
};

/* Some steps of a reader's cursor. It works on copies, so that the thread pool can take them. */
struct batch {
    struct log_reader *reader;
    struct log_segments segments;
    struct log_cursor cursor;
    struct indices indices; /* the cursor's */
    struct {
        struct buf bytes;
        int64_t end; /* the cursor's position after them */
    } frames[BATCH_STEPS];
};

/* A client that pages through a log asks for `compact` offsets, which leave out what was trimmed.
 * These two turn such an offset into a position, and back. */
static int64_t position_of(const struct log_reader *reader, int64_t offset)
{
    const struct log_segments *segments = &reader->log->segments;
    if (!reader->cursor.is_positional || offset < segments->items[0].size)
        return offset;
    return offset + MIN(log_cursor_hidden_bytes(segments), INT64_MAX - offset);
}

static int64_t offset_of(const struct log_reader *reader, int64_t position)
{
    const struct log_segments *segments = &reader->log->segments;
    int64_t first_size = segments->count ? segments->items[0].size : 0;
    if (!reader->cursor.is_positional || position <= first_size)
        return position;
    return MAX(first_size, position - log_cursor_hidden_bytes(segments));
}

static json_t *describe_log(const struct log_reader *reader)
{
    const struct log_segments *segments = &reader->log->segments;
    json_t *body = json_object();
    json_set_int(body, "size", offset_of(reader, log_segments_end(segments)));
    if (log_cursor_hidden_bytes(segments)) {
        json_set_int(body, "trimmed_at", segments->items[0].size);
        json_set_int(body, "trimmed", log_cursor_hidden_bytes(segments));
    }
    return body;
}

static void remove_reader(struct log_reader *reader)
{
    DL_DELETE(reader->log->readers, reader);
    pool_abandon(reader->reading);
    free(reader);
}

static void finish(struct log_reader *reader)
{
    const struct job *job = log_job(reader->log);
    json_t *result = describe_log(reader);
    if (reader->cursor.has_met_unknown)
        json_set_bool(result, "has_unknown_parts", true);
    if (job)
        json_set(result, "job", report_job(job, clock_now_ms()));
    if (job && reader->follows)
        request_reply_stored(reader->request, result, NULL);
    else
        request_reply(reader->request, result);
    remove_reader(reader);
}

static bool has_element_ended(const struct job *job, int64_t element)
{
    for (const struct run *run = job->runs; run; run = run->job_next)
        if (element >= run->first && element < run->first + run->count)
            return false;
    for (size_t i = 0; i < job->progress->retry_count; i++)
        if (job->progress->retries[i].element == element)
            return false;
    for (size_t i = 0; i < job->progress->returned_count; i++) {
        const struct job_span *span = &job->progress->returned[i];
        if (element >= span->first && element < span->first + span->count)
            return false;
    }
    return element < job->progress->started;
}

static bool expects_more(const struct log_reader *reader)
{
    const struct job *job = log_job(reader->log);
    if (!reader->follows || reader->cursor.offset >= reader->cursor.end ||
        !log_may_grow(reader->log))
        return false;
    return !(reader->ends_with_part && job->spec.options->array.count &&
             has_element_ended(job, reader->cursor.part));
}

static void send_frame(struct log_reader *reader, const struct buf *bytes, int64_t end)
{
    json_t *body = describe_log(reader);
    int64_t next = offset_of(reader, end);
    json_set_int(body, "offset", MAX(next - (int64_t)bytes->length, 0));
    json_set_int(body, "next", next);
    conn_send_data(request_conn(reader->request), "data", body, buf_text(bytes), bytes->length);
}

static bool has_work(const struct log_reader *reader)
{
    return reader->cursor.tail_lines ||
           log_cursor_has_more(&reader->cursor, &reader->log->segments);
}

static struct batch *batch_new(struct log_reader *reader)
{
    struct batch *batch = xmalloc(sizeof *batch);
    *batch = (struct batch){.reader = reader, .cursor = reader->cursor};
    log_segments_copy(&batch->segments, &reader->log->segments);
    const struct job *job = log_job(reader->log);
    if (job && batch->cursor.has_prefix)
        indices_copy(&batch->indices, &job->spec.options->array);
    batch->cursor.indices = &batch->indices;
    return batch;
}

static void batch_free(void *data)
{
    struct batch *batch = data;
    for (size_t i = 0; i < BATCH_STEPS; i++)
        buf_free(&batch->frames[i].bytes);
    log_segments_free(&batch->segments);
    indices_free(&batch->indices);
    free(batch);
}

/* A batch either looks for the tail or reads, since the client is told the tail's place between. */
static int batch_run(void *data, struct error *error)
{
    struct batch *batch = data;
    struct log_cursor *cursor = &batch->cursor;
    int result = 0;
    if (cursor->tail_lines) {
        for (size_t i = 0; i < BATCH_STEPS && result == 0 && cursor->tail_lines; i++)
            result = log_cursor_seek_tail(cursor, &batch->segments, error);
        return result;
    }
    for (size_t i = 0, bytes = 0; i < BATCH_STEPS && bytes < BATCH_BYTES && result == 0 &&
                                  log_cursor_has_more(cursor, &batch->segments);
         i++) {
        result = log_cursor_read(cursor, &batch->segments, &batch->frames[i].bytes, error);
        batch->frames[i].end = cursor->offset;
        bytes += batch->frames[i].bytes.length;
    }
    return result;
}

/* These two return -1 after a failure, which has ended the request and freed the reader. */
static int batch_send(const struct batch *batch, const struct error *error)
{
    struct log_reader *reader = batch->reader;
    reader->cursor = batch->cursor;
    for (size_t i = 0; i < BATCH_STEPS; i++)
        if (batch->frames[i].bytes.length)
            send_frame(reader, &batch->frames[i].bytes, batch->frames[i].end);
    if (!error)
        return 0;
    request_fail(reader->request, error);
    remove_reader(reader);
    return -1;
}

static int read_on_loop(struct log_reader *reader)
{
    struct error error;
    struct batch *batch = batch_new(reader);
    int result = batch_send(batch, batch_run(batch, &error) < 0 ? &error : NULL);
    batch_free(batch);
    return result;
}

static void on_read(void *data, const struct error *error);

/* Sends what the connection has room for. The caller lets go of the log afterwards.
 *
 * A log may have to come from the disk, so it is read in the thread pool. The exception is a reader
 * that had caught up: what it lacks has just been written, and is still in memory. */
static void pump(struct log_reader *reader)
{
    static const struct pool_steps steps = {batch_run, on_read, batch_free};
    const struct conn *conn = request_conn(reader->request);
    if (reader->reading)
        return;
    if (reader->is_caught_up && has_work(reader) && !conn_is_full(conn) && read_on_loop(reader) < 0)
        return;
    if (reader->owes_place && !reader->cursor.tail_lines) {
        send_frame(reader, &(struct buf){0}, reader->cursor.offset);
        reader->owes_place = false;
    }
    reader->is_caught_up = !has_work(reader);
    if (reader->is_caught_up && !expects_more(reader))
        finish(reader);
    else if (!reader->is_caught_up && !conn_is_full(conn))
        reader->reading = pool_run(reader->request->core->loop, &steps, batch_new(reader));
}

/* If the log was trimmed meanwhile, the batch may have missed files, and is worth nothing. It is
 * read again on the loop, or a job that floods its log could outrun every try. */
static void on_read(void *data, const struct error *error)
{
    const struct batch *batch = data;
    struct log_reader *reader = batch->reader;
    struct log *log = reader->log;
    reader->reading = NULL;
    bool is_stale = batch->segments.deletions != log->segments.deletions;
    if ((is_stale ? read_on_loop(reader) : batch_send(batch, error)) == 0)
        pump(reader);
    log_let_go(log);
}

static void on_drained(void *data)
{
    struct log_reader *reader = data;
    struct log *log = reader->log;
    pump(reader);
    log_let_go(log);
}

static void on_abandoned(void *data)
{
    struct log_reader *reader = data;
    struct log *log = reader->log;
    remove_reader(reader);
    log_let_go(log);
}

void log_readers_wake(struct log *log)
{
    struct log_reader *reader, *next;
    DL_FOREACH_SAFE (log->readers, reader, next)
        pump(reader);
}

void log_readers_stop_following(struct log *log)
{
    for (struct log_reader *reader = log->readers; reader; reader = reader->next)
        reader->follows = false;
    log_readers_wake(log);
}

void log_readers_cut_off(struct log *log)
{
    struct log_reader *reader, *next;
    DL_FOREACH_SAFE (log->readers, reader, next) {
        request_failf(reader->request, "the log was deleted while it was being read");
        remove_reader(reader);
    }
}

static struct log *find_setup_log(struct logs *logs, struct request *request, const char *word)
{
    const struct node *present = core_find_node(request->core, word, &(struct error){0});
    const char *id = present ? present->id : state_past_node(&request->core->state, word);
    struct log *log = log_hold(logs, NULL, id ? id : word);
    if (log_exists(log))
        return log;
    log_let_go(log);
    const struct node *node = request_node(request);
    if (node && json_object_get(node->shown, "pod")) {
        request_failf(request, "the output of a pod is Kubernetes'; `kubectl logs %s` prints it",
                      json_get_text(node->shown, "pod", ""));
        return NULL;
    }
    if (node && node->is_external) {
        request_failf(request, "raytop did not launch %s, so its setup output is unavailable",
                      node->name);
        return NULL;
    }
    return node ? log_hold(logs, NULL, node->id) : NULL;
}

static struct log *find_log(struct logs *logs, struct request *request)
{
    const char *word = json_get_text(request->body, "node", NULL);
    if (word)
        return find_setup_log(logs, request, word);
    const struct job *job = request_job(request);
    return job ? log_hold(logs, job->id, NULL) : NULL;
}

static int choose_part(struct log_cursor *cursor, const struct job *job, int64_t index,
                       struct error *error)
{
    int64_t part = job->spec.options->array.count ? job_element_at(job, index) : index;
    if (part >= 0 && part < (job->spec.gang ? job->spec.gang : job_element_count(job))) {
        cursor->has_part = true;
        cursor->part = (int32_t)part;
        return 0;
    }
    if (!job->spec.gang && !job->spec.options->array.count)
        return error_set(error, "job %s is not an array or a gang; `raytop logs %s` prints its log",
                         job->id, job->id);
    return job_lacks_index(job, index, error);
}

static void choose_range(struct log_reader *reader, const json_t *body)
{
    struct log_cursor *cursor = &reader->cursor;
    int64_t end = log_segments_end(&reader->log->segments), size = offset_of(reader, end);
    int64_t offset = json_get_int(body, "offset", 0), length = json_get_int(body, "length", -1);
    if (offset < 0)
        offset = offset > -size ? size + offset : 0;
    cursor->offset = position_of(reader, offset);
    cursor->end = length < 0 || length > INT64_MAX - offset ? INT64_MAX
                                                            : position_of(reader, offset + length);
    if (!reader->follows)
        cursor->end = MIN(cursor->end, end);
    if (json_get_int(body, "tail", -1) >= 0) {
        cursor->offset = end;
        cursor->tail_lines = json_get_int(body, "tail", 0);
        reader->owes_place = true;
    }
}

static int read_request(struct log_reader *reader, struct error *error)
{
    const json_t *body = reader->request->body;
    const struct job *job = log_job(reader->log);
    struct log_cursor *cursor = &reader->cursor;
    *cursor = (struct log_cursor){
        .line = json_get_bool(body, "in_line") ? LOG_IN_LINE : LOG_AT_LINE_START,
        .has_prefix = json_get_bool(body, "prefix"),
        .has_timestamps = json_get_bool(body, "timestamps"),
        .is_positional = json_get_bool(body, "compact"),
    };
    if (job && json_object_get(body, "index") &&
        choose_part(cursor, job, json_get_int(body, "index", -1), error) < 0)
        return -1;
    reader->follows = json_get_bool(body, "follow");
    reader->ends_with_part = cursor->has_part && json_get_bool(body, "until_index_ends");
    choose_range(reader, body);
    return 0;
}

static int make_readable(struct log *log, struct error *error)
{
    if (log->job && log_was_deleted(log))
        return error_set(error, "the log of job %s was deleted by `raytop clean`", log->job);
    /* Opening drops what a crash left half copied, which no reader may see. */
    if (!log->file && log_may_grow(log) && log_exists(log))
        log_open_file(log, &(struct error){0});
    return log_segments_load(&log->segments, error);
}

/* `worker` is a part, or 0 for whatever the request names. */
static void serve(struct logs *logs, struct request *request, int32_t worker)
{
    struct log *log = find_log(logs, request);
    if (!log)
        return;
    struct error error;
    struct log_reader *reader = xmalloc(sizeof *reader);
    *reader = (struct log_reader){.request = request, .log = log};
    DL_APPEND(log->readers, reader);
    if (make_readable(log, &error) < 0 || read_request(reader, &error) < 0) {
        request_fail(request, &error);
        on_abandoned(reader);
        return;
    }
    if (worker) {
        reader->cursor.has_part = true;
        reader->cursor.part = worker;
        reader->ends_with_part = false;
    }
    request_defer(request, on_abandoned, on_drained, reader);
    on_drained(reader);
}

void logs_serve(struct logs *logs, struct request *request)
{
    serve(logs, request, 0);
}

void logs_serve_worker(struct logs *logs, struct request *request, const char *job, int32_t part)
{
    json_set_text(request->body, "job", job);
    serve(logs, request, part);
}

/* Finds the job, and makes JOB.INDEX into `job` and `index`. Names have dots too, so a job that has
 * the whole word for its id or name comes first. */
static struct job *resolve_job(struct request *request)
{
    const struct state *state = &request->core->state;
    struct asker asker = request_reader(request->body);
    struct error ignored; /* logs_serve() reports it */
    char *word = json_bytes(json_object_get(request->body, "job"));
    struct job *job = word ? selection_find(state, word, asker, &ignored) : NULL;
    char *dot = word && !job ? strrchr(word, '.') : NULL;
    int64_t index;
    if (dot && dot > word && text_parse_int(dot + 1, &index)) {
        *dot = '\0';
        job = selection_find(state, word, asker, &ignored);
        json_set_text(request->body, "job", word);
        json_set_int(request->body, "index", index);
    }
    free(word);
    return job;
}

static bool is_taken_by_engine(struct request *request, struct job *job)
{
    struct engine *engine = request->core->engine;
    const char *word = json_get_text(request->body, "job", NULL);
    if (!engine || !word)
        return false;
    if (job)
        return engine->ops->take_logs_request &&
               engine->ops->take_logs_request(engine, job, request);
    return !json_object_get(request->body, "index") &&
           engine->ops->take_worker_logs_request(engine, word, request);
}

void log_readers_serve(void *logs, struct request *request)
{
    if (!is_taken_by_engine(request, resolve_job(request)))
        logs_serve(logs, request);
}
