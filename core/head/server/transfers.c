#include "core/head/server/transfers.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "core/client/transfer.h"
#include "core/head/server/agents.h"
#include "core/head/server/arrivals.h"
#include "core/head/server/server.h"
#include "core/protocol/versions.h"
#include "lib/blobs_check.h"
#include "lib/chunk.h"
#include "lib/clock.h"
#include "lib/files.h"
#include "lib/json.h"
#include "lib/log.h"
#include "lib/pool.h"
#include "lib/text.h"
#include "lib/timer.h"

#define HOLDS_KEY "transfers/holds"

enum { UNUSED_MS = 60 * 60 * 1000, FIRST_SWEEP_MS = 1000, SWEEP_PERIOD_MS = 10 * 60 * 1000 };

enum { RESERVED_PART = 20, MAX_RESERVED_BYTES = 1 << 30 };

struct transfers {
    struct core *core;
    json_t *holds;
    struct timer *sweep;
    struct arrivals *arrivals;
};

/* What a request for blobs hands to the thread pool, and gets back. */
struct blob_work {
    int (*run)(struct blob_work *work, struct error *error);
    char *folder;
    struct hash sender;
    struct blob_piece *pieces;
    size_t count;
    struct buf bytes;
    bool sends_bytes;
    bool is_read_once; /* so a large file need not push all else out of the head's memory */
    json_t *answer;
};

struct sweep {
    char *folder;
    json_t *trees; /* its keys are those in use */
};

char *transfers_folder(const struct core *core)
{
    return xasprintf("%s/blobs", core->folder);
}

static bool has_blob(const char *folder, const char *hash)
{
    char *path = blobs_path(folder, hash);
    bool has = file_exists(path);
    free(path);
    return has;
}

bool transfers_is_arriving(const struct core *core, const char *tree)
{
    return arrivals_has(core->transfers->arrivals, tree);
}

int64_t transfers_room(const struct core *core)
{
    struct statvfs disk;
    if (statvfs(core->folder, &disk) < 0 || !disk.f_blocks)
        return INT64_MAX / 2;
    int64_t size = (int64_t)(disk.f_blocks * disk.f_frsize);
    int64_t room = (int64_t)((geteuid() ? disk.f_bavail : disk.f_bfree) * disk.f_frsize);
    return MAX(room - MIN(size / RESERVED_PART, MAX_RESERVED_BYTES), 0);
}

static struct blob_work *work_new(const struct core *core, size_t count,
                                  int (*run)(struct blob_work *work, struct error *error))
{
    struct blob_work *work = xcalloc(1, sizeof *work);
    work->run = run;
    work->folder = transfers_folder(core);
    work->pieces = xcalloc(count + 1, sizeof *work->pieces);
    work->count = count;
    return work;
}

static void work_free(void *data)
{
    struct blob_work *work = data;
    json_decref(work->answer);
    buf_free(&work->bytes);
    free(work->pieces);
    free(work->folder);
    free(work);
}

static int work_run(void *data, struct error *error)
{
    struct blob_work *work = data;
    return work->run(work, error) < 0 ? error_prefix(error, "on the head") : 0;
}

static void work_answer(void *data, struct request *request)
{
    struct blob_work *work = data;
    if (work->sends_bytes)
        conn_send_data(request_conn(request), "data", json_object(), buf_text(&work->bytes),
                       work->bytes.length);
    else
        arrivals_note_blobs(request->core->transfers->arrivals);
    request_reply(request, json_incref(work->answer));
}

/* With "results" the blobs are that job's own, and not the common ones. */
static void work_serve(struct blob_work *work, struct request *request, bool is_sound)
{
    static const struct request_steps steps = {work_run, work_answer, work_free};
    const char *id = json_get_text(request->body, "results", NULL);
    request_note_busy(request);
    if (id && (!state_job(&request->core->state, id) ||
               (int64_t)work->bytes.length > transfers_room(request->core))) {
        request_failf(request, "the head has no job %s, or no room for its results", id);
        work_free(work);
        return;
    }
    if (id) {
        char *folder = versions_folder(request->core->folder, id);
        free(work->folder);
        work->folder = versions_blobs(folder);
        free(folder);
    }
    if (!is_sound) {
        struct error error;
        error_format(&error, ERROR_USAGE,
                     "a hash is 32 hexadecimal digits, and a piece is [HASH, OFFSET, LENGTH]; a "
                     "message holds at most %d pieces and all of their bytes",
                     TRANSFER_BATCH_PIECES);
        request_fail(request, &error);
        work_free(work);
        return;
    }
    request_in_pool(request, &steps, work);
}

static int find_missing(struct blob_work *work, struct error *error)
{
    json_t *missing = json_array();
    for (size_t i = 0; i < work->count; i++)
        if (!blobs_touch(work->folder, work->pieces[i].hash.text))
            json_array_append_new(missing, json_string(work->pieces[i].hash.text));
    work->answer = json_pack("{so}", "missing", missing);
    return 0;
}

static int find_missing_or_damaged(struct blob_work *work, struct error *error)
{
    for (size_t i = 0; i < work->count; i++)
        blobs_drop_if_damaged(work->folder, work->pieces[i].hash.text);
    return find_missing(work, error);
}

static void serve_missing(void *data, struct request *request)
{
    const json_t *hashes = json_object_get(request->body, "hashes");
    /* Results have no other copy, so even a damaged blob of theirs stays. */
    bool checks =
        json_get_bool(request->body, "checks") && !json_object_get(request->body, "results");
    struct blob_work *work = work_new(request->core, json_array_size(hashes),
                                      checks ? find_missing_or_damaged : find_missing);
    bool is_sound = json_is_array(hashes);
    for (size_t i = 0; i < work->count && is_sound; i++)
        is_sound = hash_parse(&work->pieces[i].hash, json_string_value(json_array_get(hashes, i)));
    work_serve(work, request, is_sound);
}

/* Returns the pieces' total length, or -1. */
static int64_t read_pieces(struct blob_work *work, const json_t *rows, bool needs_hashes)
{
    int64_t total = 0;
    for (size_t i = 0; i < work->count; i++) {
        struct blob_piece *piece = &work->pieces[i];
        const char *hash;
        json_int_t offset, length;
        if (json_unpack(json_array_get(rows, i), "[sII]", &hash, &offset, &length) < 0 ||
            offset < 0 || offset > INT64_MAX / 2 || length < 0 || length > RESP_MAX_BYTES ||
            (!hash_parse(&piece->hash, hash) && (needs_hashes || *hash)))
            return -1;
        piece->offset = offset;
        piece->length = (size_t)length;
        total += length;
    }
    return json_is_array(rows) && work->count <= TRANSFER_BATCH_PIECES ? total : -1;
}

static int put(struct blob_work *work, struct error *error)
{
    return blobs_add(work->folder, work->sender.text, work->pieces, work->count,
                     buf_text(&work->bytes), true, error);
}

static void serve_put(void *data, struct request *request)
{
    const json_t *rows = json_object_get(request->body, "pieces");
    struct blob_work *work = work_new(request->core, json_array_size(rows), put);
    if (request->message->count > 2)
        buf_add(&work->bytes, request->message->fields[2].data, request->message->fields[2].length);
    work_serve(work, request,
               hash_parse(&work->sender, json_get_text(request->body, "sender", NULL)) &&
                   read_pieces(work, rows, false) == (int64_t)work->bytes.length);
}

static int get(struct blob_work *work, struct error *error)
{
    for (size_t i = 0; i < work->count; i++) {
        const struct blob_piece *piece = &work->pieces[i];
        if (blobs_read(work->folder, piece->hash.text, piece->offset, piece->length, &work->bytes,
                       error) < 0)
            return -1;
        if (work->is_read_once && piece->length >= CHUNK_MIN_BYTES)
            blobs_uncache(work->folder, piece->hash.text);
    }
    return 0;
}

/* A BLOBS_GET that is ahead of the upload of its tree. */
struct early_get {
    struct request *request;
    struct blob_work *work;
    size_t present; /* of its pieces, from the first */
    struct arrival_wait wait;
};

static bool is_ahead(struct early_get *early)
{
    const struct request *request = early->request;
    if (!transfers_is_arriving(request->core, json_get_text(request->body, "tree", NULL)))
        return false;
    while (early->present < early->work->count &&
           has_blob(early->work->folder, early->work->pieces[early->present].hash.text))
        early->present++;
    return early->present < early->work->count;
}

static struct blob_work *end_waiting(struct early_get *early)
{
    struct blob_work *work = early->work;
    arrivals_cancel(early->request->core->transfers->arrivals, &early->wait);
    free(early);
    return work;
}

static void on_get_abandoned(void *data)
{
    work_free(end_waiting(data));
}

static void on_news(void *data)
{
    struct early_get *early = data;
    struct request *request = early->request;
    if (!is_ahead(early))
        work_serve(end_waiting(early), request, true);
}

static void serve_get(void *data, struct request *request)
{
    const json_t *rows = json_object_get(request->body, "pieces");
    struct blob_work *work = work_new(request->core, json_array_size(rows), get);
    int64_t total = read_pieces(work, rows, true);
    work->sends_bytes = true;
    work->is_read_once = arrivals_is_for_one_node(request->core->transfers->arrivals,
                                                  json_get_text(request->body, "tree", NULL));
    buf_reserve(&work->bytes, (size_t)MIN(MAX(total, 0), TRANSFER_BATCH_BYTES));
    bool is_sound = total >= 0 && total <= TREE_MAX_MANIFEST_BYTES;
    if (!is_sound || !is_ahead(&(struct early_get){.request = request, .work = work})) {
        work_serve(work, request, is_sound);
        return;
    }
    struct early_get *early = xmalloc(sizeof *early);
    *early = (struct early_get){request, work, 0, {.on_news = on_news, .data = early}};
    arrivals_await(request->core->transfers->arrivals, &early->wait);
    request_defer(request, on_get_abandoned, NULL, early);
}

static const struct verb verbs[] = {
    {"BLOBS_MISSING", serve_missing, false},
    {"BLOBS_PUT", serve_put, false},
    {"BLOBS_GET", serve_get, true},
    {0},
};

static bool is_marked(void *data, const char *hash)
{
    return json_object_get(data, hash) != NULL;
}

/* Nothing is removed unless all the trees in use could be read. */
static int sweep_run(void *data, struct error *error)
{
    const struct sweep *sweep = data;
    json_t *marks = json_copy(sweep->trees), *unused;
    const char *hash;
    int result = 0;
    json_object_foreach (sweep->trees, hash, unused) {
        struct tree tree = {0};
        if (result == 0 && blobs_touch(sweep->folder, hash))
            result = tree_load(&tree, sweep->folder, hash, error);
        struct tree_blobs blobs = tree_list_blobs(&tree);
        for (size_t i = 0; i < blobs.count; i++)
            json_object_set_new(marks, blobs.items[i].hash.text, json_true());
        free(blobs.items);
        tree_free(&tree);
    }
    if (result == 0)
        blobs_sweep(sweep->folder, clock_now_ms() - UNUSED_MS, is_marked, marks);
    else
        log_line("unused files are not being removed: %s", error->text);
    json_decref(marks);
    return result;
}

static void sweep_free(void *data)
{
    struct sweep *sweep = data;
    json_decref(sweep->trees);
    free(sweep->folder);
    free(sweep);
}

static void on_sweep_time(void *data)
{
    static const struct pool_steps steps = {.run = sweep_run, .release = sweep_free};
    struct transfers *transfers = data;
    struct sweep *sweep = xmalloc(sizeof *sweep);
    *sweep = (struct sweep){transfers_folder(transfers->core), json_object()};
    const char *key;
    json_t *tree;
    json_object_foreach (transfers->holds, key, tree)
        json_object_set_new(sweep->trees, json_string_value(tree), json_true());
    struct strv used = {0};
    for (const struct job *job = transfers->core->state.jobs; job; job = job->next)
        job_spec_trees(&job->spec, &used);
    for (size_t i = 0; i < used.count; i++)
        json_object_set_new(sweep->trees, used.items[i], json_true());
    strv_free(&used);
    pool_run(transfers->core->loop, &steps, sweep);
    timer_start(transfers->sweep, SWEEP_PERIOD_MS);
}

int transfers_check_tree(const struct core *core, const char *tree, struct error *error)
{
    struct hash hash;
    char *folder = transfers_folder(core);
    bool is_there = hash_parse(&hash, tree) && has_blob(folder, hash.text);
    free(folder);
    return is_there ? 0 : error_usage(error, "the head has no directory %s; send it again", tree);
}

void transfers_hold(struct core *core, const char *key, const char *tree)
{
    json_t *holds = core->transfers->holds;
    const char *held = json_get_text(holds, key, NULL);
    if (text_equal(held, tree))
        return;
    if (tree)
        json_set_text(holds, key, tree);
    else
        json_object_del(holds, key);
    core_save(core, HOLDS_KEY, json_copy(holds));
}

struct transfers *transfers_open(struct core *core)
{
    struct transfers *transfers = xcalloc(1, sizeof *transfers);
    json_t *holds = json_object_get(core_saved(core), HOLDS_KEY);
    transfers->core = core;
    transfers->arrivals = arrivals_open(core);
    transfers->holds = json_is_object(holds) ? json_copy(holds) : json_object();
    transfers->sweep = timer_new(core->loop, on_sweep_time, transfers);
    if (!core->is_archive)
        timer_start(transfers->sweep, FIRST_SWEEP_MS);
    server_add_verbs(core->server, verbs, transfers);
    return transfers;
}

void transfers_close(struct transfers *transfers)
{
    arrivals_close(transfers->arrivals);
    timer_free(transfers->sweep);
    json_decref(transfers->holds);
    free(transfers);
}
