/* The file back end: a journal, driven by a thread of its own. In libuv's pool a commit would wait
 * behind name lookups and folder scans. */
#include <malloc.h>
#include <stdlib.h>

#include "core/store/backend.h"
#include "core/store/journal.h"
#include "lib/latency.h"

/* The two threads take turns: `asked` hands the fields below to the writer, and `answered` hands
 * them back. */
struct file_backend {
    struct backend backend;
    struct store *store;
    char *folder;
    bool read_only;
    bool opened;
    uv_thread_t thread;
    uv_sem_t asked;
    uv_sem_t answered;
    uv_async_t wake;
    bool busy; /* the loop's own note that it is the writer's turn */

    const struct keyset *batch; /* NULL asks the writer to end */
    struct keyset contents;
    uint64_t epoch;
    bool failed;
    struct error error;
};

static void answer(struct file_backend *file)
{
    uv_sem_post(&file->answered);
    uv_async_send(&file->wake);
}

static void run_writer(void *data)
{
    struct file_backend *file = data;
    latency_prefer_low();
    struct journal *journal =
        journal_open(file->folder, file->read_only, &file->contents, &file->error);
    file->failed = !journal;
    file->epoch = journal ? journal_epoch(journal) : 0;
    answer(file);

    for (uv_sem_wait(&file->asked); file->batch; uv_sem_wait(&file->asked)) {
        bool failed = journal_append(journal, file->batch, &file->error) < 0;
        file->failed = failed;
        answer(file);
        if (!failed)
            journal_compact(journal);
    }
    journal_close(journal);
}

static void on_wake(uv_async_t *wake)
{
    struct file_backend *file = wake->data;
    if (uv_sem_trywait(&file->answered) != 0)
        return;
    file->busy = false;
    if (file->opened) {
        store_written(file->store, file->failed ? &file->error : NULL);
        return;
    }
    file->opened = true;
    if (file->failed)
        store_open_failed(file->store, &file->error);
    else
        store_opened(file->store, &file->contents, file->epoch);
    keyset_clear(&file->contents);
    malloc_trim(0); /* that was a copy of all that is stored */
}

static void write_batch(struct backend *backend, const struct keyset *batch)
{
    struct file_backend *file = (struct file_backend *)backend;
    file->busy = true;
    file->batch = batch;
    uv_sem_post(&file->asked);
}

static void on_closed(uv_handle_t *wake)
{
    struct file_backend *file = wake->data;
    uv_sem_destroy(&file->asked);
    uv_sem_destroy(&file->answered);
    keyset_clear(&file->contents);
    free(file->folder);
    free(file);
}

/* A write cannot be called off, so this waits for one that has outlasted the store's patience. */
static void close_file(struct backend *backend)
{
    struct file_backend *file = (struct file_backend *)backend;
    if (file->busy)
        uv_sem_wait(&file->answered);
    write_batch(backend, NULL);
    uv_thread_join(&file->thread);
    uv_close((uv_handle_t *)&file->wake, on_closed);
}

struct backend *file_backend_open(uv_loop_t *loop, const struct store_options *options,
                                  struct store *store)
{
    struct file_backend *file = xcalloc(1, sizeof *file);
    file->backend = (struct backend){.write = write_batch, .close = close_file};
    file->store = store;
    file->folder = xstrdup(options->folder);
    file->read_only = options->read_only;
    file->busy = true;
    file->wake.data = file;
    if (uv_sem_init(&file->asked, 0) < 0 || uv_sem_init(&file->answered, 0) < 0 ||
        uv_async_init(loop, &file->wake, on_wake) < 0 ||
        uv_thread_create(&file->thread, run_writer, file) < 0)
        fatal("cannot start the store's thread; check the limits on processes and open files");
    return &file->backend;
}
