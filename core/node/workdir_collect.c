/* Sending what has changed in a job's folder to the head, and making a version of it there.
 *
 * While the job still runs, a checkpoint may be half written, and must not take the place of the
 * last whole copy. So a file that is open for writing, or changes while it is read, is *passed
 * over*, unless it has only grown since it was last seen, as a log does, or has been quiet for a
 * while. One that stays open and does not shrink, as a database, is passed over only every other
 * time. And while files are open, a deleted one is not forgotten until a closed one as large has
 * come: it may be the checkpoint that an open one is to replace.
 *
 * A job that was cut short may have left a checkpoint half written, and closed. Where a file has
 * shrunk, or has gone with nothing as large in its place, the last copy is therefore kept too. */
#include "core/node/workdir.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "core/node/upload.h"
#include "lib/clock.h"
#include "lib/files.h"
#include "lib/json.h"

enum { QUIET_MS = 30000, TICK_MS = 12, COARSE_TICK_MS = 2000 };

struct collection {
    struct workdir *workdir;
    struct client *client;
    struct upload *upload;
    workdir_progress *report;
    struct comparison comparison;
    struct listing snapshot; /* read when it is first needed */
    bool has_snapshot;
    bool is_busy; /* the job may still be writing */
    bool has_passed_over;
    bool has_open_file;           /* among those that have changed */
    int64_t largest_closed_bytes; /* likewise */
    bool may_lose_whole_file;
    int64_t done_bytes, total_bytes;
    char *chunk;
    struct listing next; /* the new index */
};

static int64_t age_ms(const struct entry *entry)
{
    return clock_now_ms() - entry->ctime_ns / NS_A_MS;
}

/* From here on, whatever changes the file also changes its times. A write in the same tick of the
 * file system's clock as the last would not, nor would one to a mapped page that is still dirty. */
static void make_changes_show(int fd, struct entry *entry)
{
    struct statfs disk;
    int64_t tick_ms = entry->ctime_ns % (1000 * (int64_t)NS_A_MS) ? TICK_MS : COARSE_TICK_MS;
    int64_t wait_ms = tick_ms - age_ms(entry);
    if (wait_ms > 0 && wait_ms <= tick_ms)
        usleep((useconds_t)wait_ms * 1000);
    if (!workdir_file_has_writer(fd))
        return;
    if (fdatasync(fd) < 0 || (fstatfs(fd, &disk) == 0 && disk.f_type == TMPFS_MAGIC))
        entry->flags |= ENTRY_RECHECK;
}

static void note_problem(struct collection *collection, const char *path)
{
    struct error error;
    error_format_errno(&error, "cannot read %s", path);
    if (errno != ENOENT && errno != ENOTDIR && !collection->comparison.problem)
        collection->comparison.problem = xstrdup(error.text);
}

/* Whether it is a file of the version on the head that the next one will overwrite. */
static bool is_own_copy(const struct entry *entry)
{
    return entry && entry->kind == ENTRY_FILE && entry->chunks && !(entry->flags & ENTRY_UNKEPT) &&
           entry_is_own(entry);
}

/* The head's copy stands. Where there is none, the file's start is noted, by which the next
 * collection can tell whether it has only grown. */
static void pass_over(struct collection *collection, struct entry *entry,
                      const struct entry *before, int fd)
{
    collection->has_passed_over = true;
    if (is_own_copy(before)) {
        listing_add(&collection->next, before)->flags |= ENTRY_RECHECK | ENTRY_PASSED_OVER;
        return;
    }
    ssize_t count = fd < 0 ? 0 : pread(fd, collection->chunk, LISTING_CHUNK_BYTES, 0);
    struct entry *noted = listing_add(&collection->next, entry);
    noted->flags |= ENTRY_UNKEPT | (entry->flags & ENTRY_COVERS ? 0 : ENTRY_PASSED_OVER);
    noted->size = MAX(count, 0);
    xstrset(&noted->chunks, count > 0 ? hash_bytes(collection->chunk, (size_t)count).text : NULL);
}

/* Returns 0 if the file could not be read to the end that it had. */
static int send_content(struct collection *collection, struct entry *entry, int fd,
                        struct error *error)
{
    struct buf chunks = {0};
    int result = 1;
    for (int64_t offset = 0; offset < entry->size && result > 0; offset += LISTING_CHUNK_BYTES) {
        size_t length = (size_t)MIN(entry->size - offset, LISTING_CHUNK_BYTES);
        ssize_t count = pread(fd, collection->chunk, length, offset);
        if (count != (ssize_t)length) {
            errno = count < 0 ? errno : ENOENT;
            result = 0;
            break;
        }
        struct hash hash = hash_bytes(collection->chunk, length);
        buf_add_text(&chunks, hash.text);
        if (upload_add(collection->upload, &hash, collection->chunk, length, error) < 0)
            result = -1;
        collection->done_bytes += (int64_t)length;
        collection->report(MIN(collection->done_bytes, collection->total_bytes),
                           collection->total_bytes);
    }
    xstrset(&entry->chunks, buf_text(&chunks));
    buf_free(&chunks);
    return result;
}

static int mark_if_submitted(struct collection *collection, struct entry *entry, int fd,
                             struct error *error)
{
    if (!(entry->flags & ENTRY_COVERS))
        return 0;
    if (!collection->has_snapshot && workdir_read_snapshot(collection->workdir, collection->client,
                                                           &collection->snapshot, error) < 0)
        return -1;
    collection->has_snapshot = true;
    const struct entry *given = listing_find(&collection->snapshot, entry->path);
    if (given && given->size == entry->size &&
        (entry->size <= LISTING_CHUNK_BYTES ? entry_equals(given, entry)
                                            : entry_is_start_of(given, fd)))
        entry->flags |= ENTRY_AS_SUBMITTED;
    return 0;
}

static bool still_holds(int fd, const struct entry *entry)
{
    struct stat file;
    struct entry now = {0};
    if (fstat(fd, &file) < 0)
        return false;
    entry_take_stat(&now, &file);
    return entry_has_stat_of(&now, entry) || entry_is_start_of(entry, fd);
}

static bool is_whole_though_open(const struct entry *entry, const struct entry *before, int fd)
{
    return before && ((before->flags & ENTRY_PASSED_OVER && entry->size >= before->size) ||
                      entry_is_start_of(before, fd));
}

/* Returns whether it was taken. */
static int take_open_file(struct collection *collection, struct entry *entry,
                          const struct entry *before, int fd, struct error *error)
{
    bool is_open = collection->is_busy && workdir_file_has_writer(fd);
    collection->has_open_file |= is_open;
    /* With a look every second, a checkpoint that is being saved would pass for a growing log. */
    bool must_be_closed = json_get_bool(collection->workdir->order, "closed_only");
    if (is_open && age_ms(entry) < QUIET_MS &&
        (must_be_closed || !is_whole_though_open(entry, before, fd)))
        return 0;
    if (collection->is_busy)
        make_changes_show(fd, entry);
    int result = send_content(collection, entry, fd, error);
    if (result == 0)
        note_problem(collection, entry->path);
    if (result <= 0 || (collection->is_busy && !still_holds(fd, entry)))
        return MIN(result, 0);
    if (!is_open)
        collection->largest_closed_bytes = MAX(collection->largest_closed_bytes, entry->size);
    collection->may_lose_whole_file |= is_own_copy(before) && entry->size < before->size;
    return mark_if_submitted(collection, entry, fd, error) < 0 ? -1 : 1;
}

static void keep(struct collection *collection, const struct entry *entry)
{
    struct entry *kept = listing_add(&collection->next, entry);
    kept->flags &= ~(unsigned)ENTRY_UNKEPT;
    kept->kept_ms = json_get_int(collection->workdir->order, "time", 0);
}

static int take_file(struct collection *collection, struct entry *entry, struct error *error)
{
    const struct entry *before = listing_find(&collection->workdir->index, entry->path);
    char *path = xasprintf("%s/%s", collection->workdir->root, entry->path);
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC), result = 0;
    struct stat file;
    if (fd < 0 || fstat(fd, &file) < 0) {
        note_problem(collection, path);
    } else if (S_ISREG(file.st_mode)) {
        entry_take_stat(entry, &file);
        result = take_open_file(collection, entry, before, fd, error);
    }
    if (result > 0)
        keep(collection, entry);
    else if (result == 0)
        pass_over(collection, entry, before, fd);
    file_close(fd);
    free(path);
    return MIN(result, 0);
}

static int take_changes(struct collection *collection, struct error *error)
{
    struct listing *entries = &collection->comparison.entries;
    struct entry *entry, *end = entries->entries + entries->count;
    for (entry = entries->entries; entry < end; entry++)
        if (entry->flags & ENTRY_UNKEPT)
            collection->total_bytes += entry->size;
    for (entry = entries->entries; entry < end; entry++) {
        if (!(entry->flags & ENTRY_UNKEPT))
            listing_add(&collection->next, entry);
        else if (entry->kind == ENTRY_FILE && take_file(collection, entry, error) < 0)
            return -1;
        else if (entry->kind == ENTRY_FOLDER || entry->kind == ENTRY_LINK)
            keep(collection, entry);
    }
    for (entry = entries->entries; entry < end; entry++) {
        if (entry->kind != ENTRY_DELETED || !(entry->flags & ENTRY_UNKEPT))
            continue;
        const struct entry *before = listing_find(&collection->workdir->index, entry->path);
        bool has_no_successor =
            before->size > collection->largest_closed_bytes && !(before->flags & ENTRY_UNKEPT);
        collection->may_lose_whole_file |= has_no_successor && is_own_copy(before);
        if (collection->comparison.problem || (collection->has_open_file && has_no_successor))
            listing_add(&collection->next, before);
        else if (entry->flags & ENTRY_COVERS)
            keep(collection, entry);
    }
    listing_sort(&collection->next);
    return 0;
}

static void write_version(struct buf *text, const struct listing *index)
{
    for (size_t i = 0; i < index->count; i++) {
        struct entry entry = index->entries[i];
        if (!entry_is_own(&entry) || entry.flags & ENTRY_UNKEPT)
            continue;
        entry.flags &= ENTRY_AS_SUBMITTED;
        entry.inode = entry.ctime_ns = 0;
        listing_write_entry(text, &entry);
    }
}

static int publish(struct collection *collection, struct error *error)
{
    const struct workdir *workdir = collection->workdir;
    if (!file_exists(workdir->root))
        return error_unreachable(error, "%s was deleted while it was read", workdir->root);
    struct buf text = {0};
    write_version(&text, &collection->next);
    struct hash hash = hash_bytes(buf_text(&text), text.length);
    json_t *answer = NULL;
    if (upload_finish(collection->upload, &hash, &text, error) == 0)
        answer = client_stream(collection->client, "RESULTS.KEEP",
                               json_pack("{sO?sisisisbsssI}", "ticket",
                                         json_object_get(workdir->order, "ticket"), "layer",
                                         workdir->layer, "attempt", workdir->attempt, "part",
                                         workdir->part, "replaces", workdir->replaces, "list",
                                         hash.text, "list_bytes", (json_int_t)text.length),
                               NULL, NULL, error);
    json_decref(answer);
    buf_free(&text);
    return answer ? 0 : -1;
}

static int send_changes(struct collection *collection, json_t *answer, struct error *error)
{
    struct workdir *workdir = collection->workdir;
    collection->upload = upload_open(collection->client, json_get_text(workdir->order, "job", ""));
    collection->chunk = xmalloc(LISTING_CHUNK_BYTES);
    int result = take_changes(collection, error);
    if (collection->may_lose_whole_file && !workdir->is_new_part && !collection->is_busy &&
        json_get_bool(workdir->order, "cut_short")) {
        workdir->part++;
        workdir->replaces = true;
    }
    if (result == 0)
        result = publish(collection, error);
    struct error ignored;
    if (result == 0 && workdir_save_index(workdir, &collection->next, &ignored) < 0)
        json_set_bool(answer, "unindexed", true);
    json_set_bool(answer, "passed_over", collection->has_passed_over);
    free(collection->chunk);
    upload_close(collection->upload);
    return result;
}

json_t *workdir_collect(struct workdir *workdir, struct client *client, workdir_progress *report,
                        struct error *error)
{
    struct collection collection = {.workdir = workdir,
                                    .client = client,
                                    .report = report,
                                    .is_busy = json_get_bool(workdir->order, "busy")};
    const struct comparison *comparison = &collection.comparison;
    int64_t began_ms = clock_monotonic_ms();
    workdir_compare(workdir, &collection.comparison);
    json_t *answer = json_pack("{sIsI}", "scan_ms", (json_int_t)(clock_monotonic_ms() - began_ms),
                               "new_bytes", (json_int_t)comparison->new_bytes);
    int result = 0;
    struct error ignored;
    if (comparison->new_bytes > json_get_int(workdir->order, "room", INT64_MAX))
        json_set_bool(answer, "no_room", true);
    else if (comparison->changes)
        result = send_changes(&collection, answer, error);
    else if (!workdir->has_index && !workdir->is_in_place &&
             workdir_save_index(workdir, &workdir->index, &ignored) < 0)
        json_set_bool(answer, "unindexed", true);
    if (comparison->problem)
        json_set_text(answer, "problem", comparison->problem);
    comparison_free(&collection.comparison);
    listing_free(&collection.snapshot);
    listing_free(&collection.next);
    if (result < 0)
        json_decref(answer);
    return result < 0 ? NULL : answer;
}
