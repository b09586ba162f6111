#include "lib/tree_read.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/chunk.h"
#include "lib/clock.h"
#include "lib/hash_cache.h"
#include "lib/parallel.h"

enum { SMALL_BYTES = 16 << 10, MIN_BUNDLE_FILES = 4, MAX_BUNDLE_FILES = 256, MIN_BUNDLES = 64 };
enum { GONE = -2 }; /* in place of a descriptor, and of the entry's size */

struct tree_reader {
    struct tree *tree;
    const char *path;
    tree_blob_taker *take;
    void *data;
    struct buf source;
    char *chunk;
    struct buf bundle;
    struct tree_entry **members; /* of the bundle */
    size_t member_count, member_capacity;
    struct hash_cache *cache; /* or NULL */
    bool may_keep;            /* in there, all that has been read since this was set */
};

bool tree_means_gone(int problem)
{
    return problem == ENOENT || problem == ENOTDIR || problem == ELOOP || problem == ESTALE;
}

struct tree_reader *tree_reader_open(struct tree *tree, const char *path, tree_blob_taker *take,
                                     void *data)
{
    struct tree_reader *reader = xmalloc(sizeof *reader);
    *reader = (struct tree_reader){
        .tree = tree, .path = path, .take = take, .data = data, .chunk = xmalloc(CHUNK_MAX_BYTES)};
    buf_add_text(&reader->source, path);
    return reader;
}

static void free_reader(struct tree_reader *reader)
{
    buf_free(&reader->source);
    buf_free(&reader->bundle);
    free(reader->members);
    free(reader->chunk);
    free(reader);
}

void tree_reader_close(struct tree_reader *reader)
{
    struct tree *tree = reader->tree;
    size_t kept = 0;
    for (size_t i = 0; i < tree->count; i++) {
        if (tree->entries[i].size == GONE)
            free(tree->entries[i].path);
        else
            tree->entries[kept++] = tree->entries[i];
    }
    tree->count = kept;
    free_reader(reader);
}

/* Gives a descriptor, -1, or GONE, which is no error. */
static int open_entry(struct tree_reader *reader, const struct tree_entry *entry, struct stat *file,
                      struct error *error)
{
    bool is_alone = reader->tree->is_file;
    if (!is_alone) {
        buf_truncate(&reader->source, strlen(reader->path));
        buf_add_char(&reader->source, '/');
        buf_add_text(&reader->source, entry->path);
    }
    int fd =
        open(reader->source.data, O_RDONLY | O_NONBLOCK | O_CLOEXEC | (is_alone ? 0 : O_NOFOLLOW));
    if (fd >= 0 && (fstat(fd, file) < 0 || !S_ISREG(file->st_mode))) {
        close(fd);
        fd = -1;
        errno = ENOENT;
    }
    if (fd < 0 && !is_alone && tree_means_gone(errno))
        return GONE;
    return fd < 0 ? error_errno(error, "cannot read %s", reader->source.data) : fd;
}

static int give(struct tree_reader *reader, const struct hash *hash, const char *bytes,
                size_t length, struct error *error)
{
    return reader->take ? reader->take(reader->data, hash, bytes, length, error) : 0;
}

static void drop_parts(struct tree_entry *entry)
{
    free(entry->parts);
    entry->parts = NULL;
    entry->part_count = 0;
}

static int end_bundle(struct tree_reader *reader, struct error *error)
{
    size_t count = reader->member_count;
    if (!count)
        return 0;
    struct hash hash = hash_bytes(reader->bundle.data, reader->bundle.length);
    int64_t offset = 0;
    for (size_t i = 0; count > 1 && i < count; i++) {
        struct tree_entry *entry = reader->members[i];
        entry->parts = xmalloc(sizeof *entry->parts);
        entry->parts[entry->part_count++] = (struct tree_part){hash, offset, (size_t)entry->size};
        offset += entry->size;
    }
    int result = give(reader, &hash, reader->bundle.data, reader->bundle.length, error);
    reader->member_count = 0;
    buf_truncate(&reader->bundle, 0);
    return result;
}

/* The whole file is in the reader's chunk. */
static int add_whole(struct tree_reader *reader, struct tree_entry *entry, size_t length,
                     bool may_bundle, struct error *error)
{
    entry->hash = hash_bytes(reader->chunk, length);
    entry->size = (int64_t)length;
    if (!may_bundle || !length || length > SMALL_BYTES)
        return give(reader, &entry->hash, reader->chunk, length, error);
    if (reader->bundle.length + length > CHUNK_MAX_BYTES && end_bundle(reader, error) < 0)
        return -1;
    buf_add(&reader->bundle, reader->chunk, length);
    // NOLINTNEXTLINE(bugprone-sizeof-expression): it is an array of pointers
    *ARRAY_PUSH(reader->members, reader->member_count, reader->member_capacity) = entry;
    return 0;
}

/* The first `length` bytes of the file are in the reader's chunk. */
static int add_chunks(struct tree_reader *reader, struct tree_entry *entry, int fd, ssize_t length,
                      struct error *error)
{
    struct hasher *hasher = hasher_new();
    size_t capacity = 0;
    int result = 0;
    for (entry->size = 0; length > 0 && result == 0;) {
        struct tree_part *part = ARRAY_PUSH(entry->parts, entry->part_count, capacity);
        *part = (struct tree_part){hash_bytes(reader->chunk, (size_t)length), 0, (size_t)length};
        hasher_add(hasher, reader->chunk, part->length);
        entry->size += length;
        result = give(reader, &part->blob, reader->chunk, part->length, error);
        length = length < CHUNK_MIN_BYTES ? 0 : chunk_read(fd, entry->size, reader->chunk);
    }
    if (length < 0 && result == 0)
        result = error_errno(error, "cannot read %s", reader->source.data);
    entry->hash = hasher_finish(hasher);
    if (entry->part_count == 1)
        drop_parts(entry);
    return result;
}

/* Hashes are taken of what is given away, so a file that is being written cannot spoil a tree. */
static int read_entry(struct tree_reader *reader, struct tree_entry *entry, bool may_bundle,
                      struct error *error)
{
    struct stat file;
    int fd = open_entry(reader, entry, &file, error), result;
    drop_parts(entry);
    reader->may_keep &= fd >= 0 && hash_cache_may_keep(reader->cache, entry, fd, &file);
    if (fd == GONE)
        entry->size = GONE;
    if (fd < 0)
        return fd == GONE ? 0 : -1;
    if (entry->mtime_ns)
        entry->mtime_ns = time_to_ns(file.st_mtim);
    ssize_t length = chunk_read(fd, 0, reader->chunk);
    if (length < 0)
        result = error_errno(error, "cannot read %s", reader->source.data);
    else if (length < CHUNK_MIN_BYTES)
        result = add_whole(reader, entry, (size_t)length, may_bundle, error);
    else
        result = add_chunks(reader, entry, fd, length, error);
    close(fd);
    return result;
}

/* An edit sends its whole bundle again, beside the manifest. So bundles grow with the tree, and
 * cost about as much as that does. It is a power of two, which stays as files come and go. */
static size_t files_a_bundle(const struct tree *tree)
{
    size_t files = MAX_BUNDLE_FILES;
    while (files > 1 && files * MIN_BUNDLES > tree->count)
        files /= 2;
    return files < MIN_BUNDLE_FILES ? 1 : files;
}

/* Names choose where bundles end, so that a change in one leaves the others as they are. */
static bool ends_bundle(const struct tree_entry *entry, size_t files)
{
    return hash_number(entry->path, strlen(entry->path)) % files == 0;
}

/* One file, or the small files up to the end of a bundle. Those are read or recalled all at once,
 * since the parts of each depend on the others. */
static int read_together(struct tree_reader *reader, struct tree_entry *const *entries,
                         size_t count, struct error *error)
{
    if (hash_cache_recall(reader->cache, entries, count))
        return 0;
    reader->may_keep = true;
    for (size_t i = 0; i < count; i++)
        if (read_entry(reader, entries[i], count > 1, error) < 0)
            return -1;
    if (end_bundle(reader, error) < 0)
        return -1;
    if (reader->may_keep)
        hash_cache_keep(reader->cache, entries, count);
    return 0;
}

/* The tree's files, in the groups that are read together, and those who read them. */
struct reading {
    struct tree_entry **files;
    size_t *ends; /* of each group, in `files` */
    size_t file_count, group_count;
    struct {
        struct tree_reader *reader;
        struct error error;
    } workers[PARALLEL_MAX_WORKERS];
};

static void add_group(struct reading *reading, struct tree_entry *const *entries, size_t count)
{
    for (size_t i = 0; i < count; i++)
        reading->files[reading->file_count++] = entries[i];
    if (count)
        reading->ends[reading->group_count++] = reading->file_count;
}

static void make_groups(struct reading *reading, const struct tree *tree)
{
    struct tree_entry **small = xcalloc(tree->count + 1, sizeof(struct tree_entry *));
    size_t files = files_a_bundle(tree), count = 0;
    reading->files = xcalloc(tree->count + 1, sizeof(struct tree_entry *));
    reading->ends = xcalloc(tree->count + 1, sizeof *reading->ends);
    for (size_t i = 0; i < tree->count; i++) {
        struct tree_entry *entry = &tree->entries[i];
        if (entry->kind == TREE_FILE && entry->size && entry->size <= SMALL_BYTES)
            small[count++] = entry;
        else if (entry->kind == TREE_FILE)
            add_group(reading, &entry, 1);
        if (ends_bundle(entry, files) || i + 1 == tree->count) {
            add_group(reading, small, count);
            count = 0;
        }
    }
    free(small);
}

static bool read_group(void *data, size_t worker, size_t index)
{
    struct reading *reading = data;
    size_t first = index ? reading->ends[index - 1] : 0;
    return read_together(reading->workers[worker].reader, reading->files + first,
                         reading->ends[index] - first, &reading->workers[worker].error) == 0;
}

int tree_reader_read_all(struct tree_reader *reader, struct error *error)
{
    struct reading reading = {0};
    make_groups(&reading, reader->tree);
    size_t workers = reader->take ? 1 : parallel_workers(reading.group_count);
    struct hash_cache *cache =
        reader->take ? NULL : hash_cache_open("source", reader->tree, reader->path);
    for (size_t i = 0; i < workers; i++) {
        reading.workers[i].reader =
            tree_reader_open(reader->tree, reader->path, reader->take, reader->data);
        reading.workers[i].reader->cache = hash_cache_branch(cache);
    }
    parallel_for(reading.group_count, workers, read_group, &reading);
    int result = 0;
    for (size_t i = 0; i < workers; i++) {
        if (reading.workers[i].error.kind) {
            *error = reading.workers[i].error;
            result = -1;
        }
        hash_cache_merge(cache, reading.workers[i].reader->cache);
        free_reader(reading.workers[i].reader);
    }
    hash_cache_close(cache);
    free(reading.files);
    free(reading.ends);
    return result;
}

int tree_reader_read_again(struct tree_reader *reader, size_t index, struct error *error)
{
    struct tree *tree = reader->tree;
    bool is_bundled = tree->entries[index].part_count == 1;
    if (read_entry(reader, &tree->entries[index], is_bundled, error) < 0)
        return -1;
    for (size_t i = index + 1; is_bundled && i < tree->count; i++) {
        struct tree_entry *entry = &tree->entries[i];
        if (entry->part_count != 1)
            continue;
        if (!entry->parts->offset)
            break;
        if (read_entry(reader, entry, true, error) < 0)
            return -1;
    }
    return end_bundle(reader, error);
}

int tree_reader_read_chunk(struct tree_reader *reader, const struct tree_entry *entry,
                           const struct tree_part *part, int64_t offset, struct error *error)
{
    int fd = open_entry(reader, entry, &(struct stat){0}, error);
    if (fd < 0)
        return fd == GONE ? 0 : -1;
    bool is_there = tree_part_is_at(part, fd, offset, reader->chunk);
    close(fd);
    if (!is_there)
        return 0;
    return give(reader, &part->blob, reader->chunk, part->length, error) < 0 ? -1 : 1;
}
