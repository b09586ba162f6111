#include "core/store/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <uv.h>

#include "core/store/compact.h"
#include "core/store/lock.h"
#include "lib/files.h"
#include "lib/log.h"

enum {
    /* Zeros written ahead of the records. A sync that changes no size or extent skips the file
     * system's own journal. */
    RESERVE_BYTES = 256 << 10,
    COMPACT_SLACK_BYTES = 4 << 20,
    LOCK_TRIES = 100,
    LOCK_PAUSE_MS = 10,
    READ_TRIES = 3,
};

struct journal {
    char *path;
    int fd;
    int lock_fd;
    struct record_position end;
    size_t size;       /* of the file, with its zeros */
    size_t compact_at; /* an offset */
    bool torn;         /* bytes other than zeros may follow `end` */
};

/* A core that was just killed may take a moment to let go. */
static int await_lock(const char *folder, struct error *error)
{
    for (int tries = 1;; tries++) {
        int fd = store_lock(folder, error);
        if (fd >= 0 || errno != EWOULDBLOCK || tries == LOCK_TRIES)
            return fd;
        uv_sleep(LOCK_PAUSE_MS);
    }
}

/* Doubling keeps the cost of compaction proportional to what was written. */
static void plan_compaction(struct journal *journal, size_t live_bytes)
{
    journal->compact_at = 2 * live_bytes + COMPACT_SLACK_BYTES;
}

static int load(struct journal *journal, struct keyset *contents, struct error *error)
{
    struct buf text = {0};
    int status = file_read(journal->path, SIZE_MAX / 2, &text, error);
    if (status == 0 && record_decode_file(buf_text(&text), text.length, contents, &journal->end,
                                          &journal->torn, error) < 0)
        status = error_prefix(error, "cannot open the store %s", journal->path);
    journal->size = text.length;
    buf_free(&text);
    return status;
}

/* With no lock, a record that is being written while we read can look like damage. */
static int load_unlocked(struct journal *journal, struct keyset *contents, struct error *error)
{
    for (int tries = 0; tries < READ_TRIES; tries++) {
        keyset_clear(contents);
        if (load(journal, contents, error) == 0)
            return 0;
    }
    return -1;
}

/* Writes a whole file to `fd`, and moves `end` to its end. */
typedef int file_filler(const struct journal *journal, int fd, struct record_position *end,
                        struct error *error);

static int fill_empty(const struct journal *journal, int fd, struct record_position *end,
                      struct error *error)
{
    struct buf text = {0};
    record_encode_file(&text, &(struct keyset){0}, end);
    int status = file_write_all(fd, text.data, text.length) < 0
                     ? error_errno(error, "cannot write %s.new", journal->path)
                     : 0;
    buf_free(&text);
    return status;
}

static int fill_compacted(const struct journal *journal, int fd, struct record_position *end,
                          struct error *error)
{
    int from = open(journal->path, O_RDONLY | O_CLOEXEC);
    int status =
        from < 0 ? error_errno(error, "cannot open it") : compact_copy(from, fd, end, error);
    file_close(from);
    return status < 0 ? error_prefix(error, "%s", journal->path) : 0;
}

static int rewrite(struct journal *journal, file_filler *fill, struct error *error)
{
    struct record_position end = journal->end;
    /* One fixed name, so that crashes leave at most one draft behind. */
    char *draft = xasprintf("%s.new", journal->path);
    int fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    int status =
        fd < 0 ? error_errno(error, "cannot write %s", draft) : fill(journal, fd, &end, error);
    if (status == 0 && (fsync(fd) < 0 || rename(draft, journal->path) < 0))
        status = error_errno(error, "cannot write %s", draft);
    if (status < 0) {
        unlink(draft);
    } else {
        file_sync_name(journal->path);
        int replaced = journal->fd;
        journal->fd = fd;
        fd = replaced;
        journal->end = end;
        journal->size = end.offset;
        journal->torn = false;
    }
    file_close(fd);
    free(draft);
    return status;
}

static bool is_missing(const char *path)
{
    return access(path, F_OK) < 0 && errno == ENOENT;
}

static int take_over(struct journal *journal, struct keyset *contents, struct error *error)
{
    bool is_new = is_missing(journal->path);
    if (!is_new && load(journal, contents, error) < 0)
        return -1;
    uint64_t noted = store_lock_epoch(journal->lock_fd);
    journal->end.epoch = (noted > journal->end.epoch ? noted : journal->end.epoch) + 1;
    store_lock_note_epoch(journal->lock_fd, journal->end.epoch);
    if (is_new)
        return rewrite(journal, fill_empty, error);
    if (journal->torn)
        log_line("store: dropped an unfinished record at byte %zu of %s", journal->end.offset,
                 journal->path);
    journal->fd = open(journal->path, O_WRONLY | O_CLOEXEC);
    if (journal->fd < 0)
        return error_errno(error, "cannot open the store %s", journal->path);
    return journal_append(journal, &(struct keyset){0}, error);
}

struct journal *journal_open(const char *folder, bool read_only, struct keyset *contents,
                             struct error *error)
{
    struct journal *journal = xmalloc(sizeof *journal);
    *journal = (struct journal){.path = xasprintf("%s/store", folder), .fd = -1, .lock_fd = -1};
    int status;
    if (read_only) {
        status = is_missing(journal->path) ? 0 : load_unlocked(journal, contents, error);
    } else {
        journal->lock_fd = await_lock(folder, error);
        status = journal->lock_fd < 0 ? -1 : take_over(journal, contents, error);
    }
    if (status < 0) {
        journal_close(journal);
        return NULL;
    }
    size_t live_bytes = 0;
    for (const struct keyset_entry *entry = contents->entries; entry; entry = entry->hh.next)
        live_bytes += strlen(entry->key) + strlen(entry->value) + 2;
    plan_compaction(journal, live_bytes);
    return journal;
}

uint64_t journal_epoch(const struct journal *journal)
{
    return journal->end.epoch;
}

/* Synced by itself: the remains of two records in one place would read as damage. */
static int cut_torn_tail(struct journal *journal)
{
    if (ftruncate(journal->fd, (off_t)journal->end.offset) < 0 || fdatasync(journal->fd) < 0)
        return -1;
    journal->size = journal->end.offset;
    journal->torn = false;
    return 0;
}

static int write_record(struct journal *journal, const struct buf *record)
{
    if (journal->torn && cut_torn_tail(journal) < 0)
        return -1;
    if (lseek(journal->fd, (off_t)journal->end.offset, SEEK_SET) < 0 ||
        file_write_all(journal->fd, record->data, record->length) < 0)
        return -1;
    size_t end = journal->end.offset + record->length;
    if (end > journal->size) {
        /* On a disk that is nearly full, the record matters and the reserve does not. */
        char *zeros = xcalloc(1, RESERVE_BYTES);
        ssize_t reserved = write(journal->fd, zeros, RESERVE_BYTES);
        free(zeros);
        journal->size = end + (reserved > 0 ? (size_t)reserved : 0);
    }
    return fdatasync(journal->fd);
}

int journal_append(struct journal *journal, const struct keyset *batch, struct error *error)
{
    struct record_position end = journal->end;
    struct buf record = {0};
    record_encode(&record, batch, &end);
    int status = write_record(journal, &record);
    if (status == 0) {
        journal->end = end;
    } else {
        bool full = errno == ENOSPC || errno == EDQUOT;
        error_format(error, ERROR_FAILED, "cannot write the store %s: %s%s", journal->path,
                     strerror(errno), full ? "; free some space there" : "");
        /* After a failed sync the kernel may have dropped the pages, so all is written again. */
        journal->torn = true;
    }
    buf_free(&record);
    return status;
}

void journal_compact(struct journal *journal)
{
    if (journal->end.offset < journal->compact_at)
        return;
    struct error error;
    if (rewrite(journal, fill_compacted, &error) < 0)
        log_line("store: not compacted: %s", error.text);
    plan_compaction(journal, journal->end.offset);
}

void journal_close(struct journal *journal)
{
    if (!journal)
        return;
    if (journal->fd >= 0) {
        /* Without its zeros the file is plain text, for whoever copies or reads it. */
        if (ftruncate(journal->fd, (off_t)journal->end.offset) < 0)
            log_line("store: cannot trim %s: %s", journal->path, strerror(errno));
        close(journal->fd);
    }
    file_close(journal->lock_fd);
    free(journal->path);
    free(journal);
}
