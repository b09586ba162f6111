#include "core/head/logs/sync.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utlist.h>

#include "lib/files.h"
#include "lib/pool.h"

/* Two batches, so that a gigabyte on its way to the disk need not hold up a short log. */
enum { MAX_BATCHES = 2, LANES = 3 };

struct log_sync_batch {
    struct log_syncer *syncer;
    struct strv paths;
    struct log_sync *waits;
};

struct log_syncer {
    uv_loop_t *loop;
    struct log_sync_batch *next_batch;
    int running;
    bool is_closed;
};

struct log_syncer *log_syncer_open(uv_loop_t *loop)
{
    struct log_syncer *syncer = xcalloc(1, sizeof *syncer);
    syncer->loop = loop;
    return syncer;
}

/* Every LANES-th path of a batch, from `first`. They are sorted, so repeats are neighbours. */
struct lane {
    const struct strv *paths;
    size_t first;
    pthread_t thread;
    bool has_thread;
    struct error error;
};

static void *sync_lane(void *data)
{
    struct lane *lane = data;
    for (size_t i = lane->first; i < lane->paths->count; i += LANES) {
        if (i && strcmp(lane->paths->items[i], lane->paths->items[i - 1]) == 0)
            continue;
        int fd = open(lane->paths->items[i], O_RDONLY | O_CLOEXEC);
        /* Some file systems cannot sync a folder. */
        if (fd < 0 ? errno != ENOENT : fdatasync(fd) < 0 && errno != EINVAL)
            error_format_errno(&lane->error, "cannot sync %s", lane->paths->items[i]);
        file_close(fd);
    }
    return NULL;
}

/* A short log is its bytes, its index and their folder. Synced at once, they share one wait for the
 * disk. The first lane, and any that gets no thread, is done in this one. */
static int sync_files(void *data, struct error *error)
{
    struct log_sync_batch *batch = data;
    int result = 0;
    struct lane lanes[LANES];
    strv_sort(&batch->paths);
    for (size_t i = 0; i < LANES; i++) {
        lanes[i] = (struct lane){.paths = &batch->paths, .first = i};
        lanes[i].has_thread =
            i && pthread_create(&lanes[i].thread, NULL, sync_lane, &lanes[i]) == 0;
    }
    for (size_t i = 0; i < LANES; i++) {
        if (lanes[i].has_thread)
            pthread_join(lanes[i].thread, NULL);
        else
            sync_lane(&lanes[i]);
        if (lanes[i].error.kind) {
            *error = lanes[i].error;
            result = -1;
        }
    }
    return result;
}

static void after_batch(void *data, const struct error *error);

static void start_next_batch(struct log_syncer *syncer)
{
    static const struct pool_steps steps = {.run = sync_files, .done = after_batch};
    struct log_sync_batch *batch = syncer->next_batch;
    if (!batch || syncer->running == MAX_BATCHES)
        return;
    syncer->next_batch = NULL;
    syncer->running++;
    pool_run(syncer->loop, &steps, batch);
}

static void after_batch(void *data, const struct error *error)
{
    struct log_sync_batch *batch = data;
    struct log_syncer *syncer = batch->syncer;
    while (batch->waits) {
        struct log_sync finished = *batch->waits;
        log_sync_cancel(batch->waits);
        finished.done(finished.data, error);
    }
    strv_free(&batch->paths);
    free(batch);
    syncer->running--;
    start_next_batch(syncer);
    if (syncer->is_closed && !syncer->running)
        free(syncer);
}

void log_sync_start(struct log_syncer *syncer, struct log_sync *sync, const struct strv *paths,
                    void (*done)(void *data, const struct error *error), void *data)
{
    log_sync_cancel(sync);
    struct log_sync_batch *batch = syncer->next_batch;
    if (!batch) {
        batch = syncer->next_batch = xcalloc(1, sizeof *batch);
        batch->syncer = syncer;
    }
    strv_extend(&batch->paths, paths);
    *sync = (struct log_sync){.done = done, .data = data, .batch = batch};
    DL_APPEND(batch->waits, sync);
    start_next_batch(syncer);
}

void log_sync_cancel(struct log_sync *sync)
{
    if (sync->done)
        DL_DELETE(sync->batch->waits, sync);
    sync->done = NULL;
}

void log_syncer_close(struct log_syncer *syncer)
{
    syncer->is_closed = true;
    if (!syncer->running)
        free(syncer);
}
