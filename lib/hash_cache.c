/* A cache is a file of sorted rows and then their checksum. It lies beside the sockets, since
 * inodes mean nothing to another host that shares the home. It serves one boot, since a power cut
 * can change what a file holds and nothing else about it. */
#include "lib/hash_cache.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statfs.h>
#include <xxhash.h>

#include "lib/clock.h"
#include "lib/files.h"
#include "lib/paths.h"

#define RUNTIME_NAME ".hashes" /* no cluster can have it */
#define ZFS_SUPER_MAGIC 0x2fc12fc1

enum { FORMAT = 1, MIN_ENTRIES = 256, MIN_BYTES = 4 << 20, MAX_FILE_BYTES = 256 << 20 };
enum { UNUSED_MS = 7 * 24 * 60 * 60 * 1000 };
enum { COARSE_TICK_MS = 2000, WRITTEN_BACK_MS = 10 * 60 * 1000 };

/* A file has a row for its hash, with the index 0, and one for each of its parts. */
struct row {
    uint64_t key[2];
    uint64_t index;
    char hash[32];
    uint32_t offset, length;
};

struct hash_cache {
    char *file;
    struct buf stored;
    const struct row *rows; /* in `stored` */
    size_t count;
    struct row *next; /* the rows to store */
    size_t next_count, next_capacity;
    bool has_news;
    dev_t device;         /* of the last file that was asked about, */
    uint32_t file_system; /* and its kind; 0 before the first */
};

static void load(struct hash_cache *cache)
{
    struct buf *stored = &cache->stored;
    uint64_t sum;
    if (file_read(cache->file, MAX_FILE_BYTES, stored, &(struct error){0}) < 0 ||
        stored->length % sizeof(struct row) != sizeof sum)
        return;
    size_t length = stored->length - sizeof sum;
    memcpy(&sum, stored->data + length, sizeof sum);
    if (sum != hash_number(stored->data, length))
        return;
    cache->rows = (const void *)stored->data;
    cache->count = length / sizeof(struct row);
}

struct hash_cache *hash_cache_open(const char *purpose, const struct tree *tree, const char *path)
{
    if (tree->count < MIN_ENTRIES && tree_bytes(tree) < MIN_BYTES)
        return NULL;
    char *boot = file_peek("/proc/sys/kernel/random/boot_id"), *whole = path_expand(path, NULL);
    char *tidy = path_tidy(whole);
    char *name = xasprintf("%d %s %s %s", FORMAT, purpose, boot, tidy);
    char *file =
        *boot ? paths_runtime(RUNTIME_NAME, hash_bytes(name, strlen(name)).text, &(struct error){0})
              : NULL;
    struct hash_cache *cache = file ? xcalloc(1, sizeof *cache) : NULL;
    if (cache) {
        cache->file = file;
        load(cache);
    }
    free(name);
    free(tidy);
    free(whole);
    free(boot);
    return cache;
}

static int compare(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int by_key(const void *left, const void *right)
{
    const struct row *a = left, *b = right;
    int order = compare(a->key[0], b->key[0]);
    order = order ? order : compare(a->key[1], b->key[1]);
    return order ? order : compare(a->index, b->index);
}

static void store(struct hash_cache *cache)
{
    struct buf bytes = {0};
    if (cache->next_count)
        qsort(cache->next, cache->next_count, sizeof *cache->next, by_key);
    buf_add(&bytes, cache->next, cache->next_count * sizeof *cache->next);
    buf_add(&bytes, &(uint64_t){hash_number(bytes.data, bytes.length)}, sizeof(uint64_t));
    file_replace_unsynced(cache->file, bytes.data, bytes.length, 0600, &(struct error){0});
    buf_free(&bytes);
    char *folder = path_parent(cache->file);
    blobs_sweep(folder, clock_now_ms() - UNUSED_MS, NULL, NULL);
    free(folder);
}

void hash_cache_close(struct hash_cache *cache)
{
    if (!cache)
        return;
    if (cache->has_news || cache->next_count != cache->count)
        store(cache);
    else
        utimensat(AT_FDCWD, cache->file, NULL, 0);
    buf_free(&cache->stored);
    free(cache->next);
    free(cache->file);
    free(cache);
}

struct hash_cache *hash_cache_branch(const struct hash_cache *cache)
{
    struct hash_cache *branch = cache ? xmalloc(sizeof *branch) : NULL;
    if (branch)
        *branch = (struct hash_cache){.rows = cache->rows, .count = cache->count};
    return branch;
}

void hash_cache_merge(struct hash_cache *cache, struct hash_cache *branch)
{
    if (!branch)
        return;
    for (size_t i = 0; i < branch->next_count; i++)
        *ARRAY_PUSH(cache->next, cache->next_count, cache->next_capacity) = branch->next[i];
    cache->has_news |= branch->has_news;
    free(branch->next);
    free(branch);
}

void hash_cache_stamp(struct tree_entry *entry, const struct stat *file)
{
    const uint64_t facts[] = {hash_number(entry->path, strlen(entry->path)),
                              file->st_dev,
                              file->st_ino,
                              (uint64_t)file->st_size,
                              (uint64_t)file->st_mtim.tv_sec,
                              (uint64_t)file->st_mtim.tv_nsec,
                              (uint64_t)file->st_ctim.tv_sec,
                              (uint64_t)file->st_ctim.tv_nsec};
    XXH128_hash_t stamp = XXH3_128bits(facts, sizeof facts);
    entry->stamp[0] = stamp.low64;
    entry->stamp[1] = stamp.high64;
}

/* With the key of the first of these files. Those of the rest count on from it. */
static struct row first_row(struct tree_entry *const *entries, size_t count)
{
    XXH128_hash_t key = {0};
    for (size_t i = 0; i < count; i++) {
        const uint64_t facts[] = {key.low64, key.high64, entries[i]->stamp[0],
                                  entries[i]->stamp[1]};
        key = XXH3_128bits(facts, sizeof facts);
    }
    return (struct row){.key = {key.low64, key.high64}};
}

static void add_row(struct hash_cache *cache, struct row row, const struct hash *hash)
{
    memcpy(row.hash, hash->text, sizeof row.hash);
    *ARRAY_PUSH(cache->next, cache->next_count, cache->next_capacity) = row;
}

static void add_rows(struct hash_cache *cache, struct row row, const struct tree_entry *entry)
{
    add_row(cache, row, &entry->hash);
    for (size_t i = 0; i < entry->part_count; i++) {
        row.index++;
        row.offset = (uint32_t)entry->parts[i].offset;
        row.length = (uint32_t)entry->parts[i].length;
        add_row(cache, row, &entry->parts[i].blob);
    }
}

static struct hash hash_of(const struct row *row)
{
    struct hash hash = {""};
    memcpy(hash.text, row->hash, sizeof row->hash);
    return hash;
}

static void fill(struct tree_entry *entry, const struct row *first, const struct row *end)
{
    size_t count = 0;
    while (first + 1 + count < end && first[1 + count].index)
        count++;
    free(entry->parts);
    entry->hash = hash_of(first);
    entry->parts = count ? xcalloc(count, sizeof *entry->parts) : NULL;
    entry->part_count = count;
    for (const struct row *row = first + 1; row <= first + count; row++)
        entry->parts[row - first - 1] =
            (struct tree_part){.blob = hash_of(row), .offset = row->offset, .length = row->length};
}

/* Files that were kept together have their rows side by side. */
bool hash_cache_recall(struct hash_cache *cache, struct tree_entry *const *entries, size_t count)
{
    if (!cache || !cache->count)
        return false;
    struct row wanted = first_row(entries, count);
    const struct row *end = cache->rows + cache->count;
    const struct row *row = bsearch(&wanted, cache->rows, cache->count, sizeof wanted, by_key);
    for (size_t i = 0; i < count; i++, wanted.key[1]++) {
        if (!row || row == end || by_key(row, &wanted) != 0)
            return false;
        fill(entries[i], row, end);
        add_rows(cache, wanted, entries[i]);
        row += 1 + entries[i]->part_count;
    }
    return true;
}

void hash_cache_keep(struct hash_cache *cache, struct tree_entry *const *entries, size_t count)
{
    if (!cache)
        return;
    struct row row = first_row(entries, count);
    for (size_t i = 0; i < count; i++, row.key[1]++)
        add_rows(cache, row, entries[i]);
    cache->has_news |= count > 0;
}

/* Elsewhere a change may not show in ctime, or not at once: FAT has none, FUSE and NFS give one
 * that is made up or cached, and tmpfs takes no note of a write through a mapping. */
static bool keeps_true_times(struct hash_cache *cache, int fd, dev_t device)
{
    struct statfs disk;
    if (!cache->file_system || cache->device != device) {
        cache->device = device;
        cache->file_system = fstatfs(fd, &disk) == 0 ? (uint32_t)disk.f_type : 0;
    }
    uint32_t file_system = cache->file_system;
    return file_system == EXT4_SUPER_MAGIC || file_system == XFS_SUPER_MAGIC ||
           file_system == BTRFS_SUPER_MAGIC || file_system == ZFS_SUPER_MAGIC ||
           file_system == F2FS_SUPER_MAGIC || file_system == OVERLAYFS_SUPER_MAGIC;
}

static int64_t age_ms(struct timespec time)
{
    return (clock_file_ns() - time_to_ns(time)) / NS_A_MS;
}

/* As in git: a second write in the same tick of the clock would leave a time as it is. */
static bool is_past(struct timespec time)
{
    return age_ms(time) > (time.tv_nsec ? 0 : COARSE_TICK_MS);
}

/* A write to a mapped page that is dirty already changes no time. The kernel grants a read lease
 * only while nobody can write, but only to the file's owner, and on an overlay it misses mappings.
 * Where it cannot tell, the file must be so old that its pages have been written back. */
static bool may_be_written_unseen(const struct hash_cache *cache, int fd, const struct stat *file)
{
    bool is_young = age_ms(file->st_ctim) < WRITTEN_BACK_MS;
    if (cache->file_system == OVERLAYFS_SUPER_MAGIC)
        return is_young;
    int has_writer = file_has_writer(fd);
    return has_writer < 0 ? is_young : has_writer;
}

bool hash_cache_may_keep(struct hash_cache *cache, const struct tree_entry *entry, int fd,
                         const struct stat *file)
{
    if (!cache)
        return false;
    struct tree_entry now = {.path = entry->path};
    hash_cache_stamp(&now, file);
    return memcmp(now.stamp, entry->stamp, sizeof now.stamp) == 0 &&
           keeps_true_times(cache, fd, file->st_dev) && is_past(file->st_ctim) &&
           !may_be_written_unseen(cache, fd, file);
}

/* Its ctime is of this very tick, but any write would take away the earlier mtime that it has. */
void hash_cache_keep_written(struct hash_cache *cache, const struct tree_entry *entry,
                             int64_t mtime_ns, int parent, const char *name)
{
    struct stat file;
    if (!cache || entry->kind != TREE_FILE ||
        fstatat(parent, name, &file, AT_SYMLINK_NOFOLLOW) < 0 || file.st_size != entry->size ||
        time_to_ns(file.st_mtim) != mtime_ns || !file.st_ctim.tv_nsec || !is_past(file.st_mtim) ||
        !keeps_true_times(cache, parent, file.st_dev))
        return;
    struct tree_entry *written = &(struct tree_entry){.path = entry->path, .hash = entry->hash};
    hash_cache_stamp(written, &file);
    hash_cache_keep(cache, &written, 1);
}
