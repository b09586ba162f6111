#include "lib/blobs.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "lib/files.h"
#include "lib/strv.h"

enum { COPY_BYTES = 64 << 10 };

static struct hash spell(XXH128_hash_t value)
{
    struct hash hash;
    for (int i = 0; i < 32; i++)
        hash.text[i] =
            "0123456789abcdef"[(i < 16 ? value.high64 : value.low64) >> (60 - i % 16 * 4) & 15];
    hash.text[32] = '\0';
    return hash;
}

struct hash hash_bytes(const void *data, size_t length)
{
    return spell(XXH3_128bits(data, length));
}

uint64_t hash_number(const void *data, size_t length)
{
    return XXH3_64bits(data, length);
}

bool hash_parse(struct hash *hash, const char *text)
{
    size_t digits = sizeof hash->text - 1;
    if (!text || strspn(text, "0123456789abcdef") != digits || text[digits])
        return false;
    memcpy(hash->text, text, sizeof hash->text);
    return true;
}

struct hasher *hasher_new(void)
{
    XXH3_state_t *state = XXH3_createState();
    if (!state)
        fatal("out of memory");
    XXH3_128bits_reset(state);
    return (struct hasher *)state;
}

void hasher_add(struct hasher *hasher, const void *data, size_t length)
{
    XXH3_128bits_update((XXH3_state_t *)hasher, data, length);
}

struct hash hasher_finish(struct hasher *hasher)
{
    struct hash hash = spell(XXH3_128bits_digest((XXH3_state_t *)hasher));
    XXH3_freeState((XXH3_state_t *)hasher);
    return hash;
}

int hash_copy(int from, int to, struct hash *hash, int64_t *size)
{
    char bytes[COPY_BYTES];
    struct hasher *hasher = hasher_new();
    ssize_t count;
    *size = 0;
    while ((count = TEMP_FAILURE_RETRY(read(from, bytes, sizeof bytes))) > 0) {
        if (to >= 0 && file_write_all(to, bytes, (size_t)count) < 0)
            break;
        hasher_add(hasher, bytes, (size_t)count);
        *size += count;
    }
    *hash = hasher_finish(hasher);
    return count == 0 ? 0 : -1;
}

struct hash hash_stretch(int fd, int64_t offset, int64_t length)
{
    char bytes[COPY_BYTES];
    struct hasher *hasher = hasher_new();
    for (ssize_t count; length > 0; offset += count, length -= count) {
        count = TEMP_FAILURE_RETRY(pread(fd, bytes, MIN(sizeof bytes, (size_t)length), offset));
        if (count <= 0)
            break;
        hasher_add(hasher, bytes, (size_t)count);
    }
    struct hash hash = hasher_finish(hasher);
    return length ? (struct hash){""} : hash;
}

char *blobs_path(const char *folder, const char *hash)
{
    return xasprintf("%s/%s", folder, hash);
}

/* A sweep holds this exclusively between finding a blob old and removing it. */
static int lock_folder(const char *folder, int how)
{
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0)
        (void)TEMP_FAILURE_RETRY(flock(fd, how));
    return fd;
}

bool blobs_touch(const char *folder, const char *hash)
{
    int fd = lock_folder(folder, LOCK_SH);
    if (fd < 0)
        return false;
    bool is_there = utimensat(fd, hash, NULL, 0) == 0;
    close(fd);
    return is_there;
}

static bool has_hash(int fd, const struct blob_piece *piece, const char *bytes)
{
    struct hash found = piece->offset ? hash_stretch(fd, 0, piece->offset + (int64_t)piece->length)
                                      : hash_bytes(bytes, piece->length);
    return strcmp(found.text, piece->hash.text) == 0;
}

static int write_piece(const char *path, const struct blob_piece *piece, const char *bytes,
                       bool sync, struct error *error)
{
    int fd = open(path, O_RDWR | O_CLOEXEC | (piece->offset ? 0 : O_CREAT | O_TRUNC), 0600);
    int result = 0;
    if (fd >= 0 && lseek(fd, 0, SEEK_END) != piece->offset)
        result = error_set(error, "a file's pieces came out of order");
    else if (fd < 0 || file_write_all(fd, bytes, piece->length) < 0)
        result = error_errno(error, "cannot write %s", path);
    else if (piece->hash.text[0] && !has_hash(fd, piece, bytes))
        result = error_set(error, "the content sent as %s has another hash", piece->hash.text);
    else if (sync) /* starts the writing now, so that the syncs wait for all of it together */
        sync_file_range(fd, piece->offset, (off_t)piece->length, SYNC_FILE_RANGE_WRITE);
    file_close(fd);
    return result;
}

static int sync_content(const char *path, struct error *error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    int result = fd < 0 || fdatasync(fd) < 0 ? error_errno(error, "cannot write %s", path) : 0;
    file_close(fd);
    return result;
}

static int publish(const char *folder, const char *path, const char *hash, struct error *error)
{
    char *name = blobs_path(folder, hash);
    int result = rename(path, name) < 0 ? error_errno(error, "cannot write %s", name) : 0;
    free(name);
    return result;
}

int blobs_add(const char *folder, const char *sender, const struct blob_piece *pieces, size_t count,
              const char *data, bool sync, struct error *error)
{
    char *unfinished = xasprintf("%s/%s.part", folder, sender);
    struct strv finished = {0};
    int result = folder_make(folder, error);
    for (size_t i = 0; i < count && result == 0; data += pieces[i++].length) {
        result = write_piece(unfinished, &pieces[i], data, sync, error);
        if (result < 0 || !pieces[i].hash.text[0])
            continue;
        strv_addf(&finished, "%s.%zu", unfinished, i);
        if (rename(unfinished, finished.items[finished.count - 1]) < 0)
            result = error_errno(error, "cannot write %s", unfinished);
    }
    /* All before any is renamed, which would give the next sync more to write. */
    for (size_t i = 0; sync && i < finished.count && result == 0; i++)
        result = sync_content(finished.items[i], error);
    for (size_t i = 0, next = 0; i < count && next < finished.count; i++) {
        if (!pieces[i].hash.text[0])
            continue;
        const char *path = finished.items[next++];
        if (result == 0)
            result = publish(folder, path, pieces[i].hash.text, error);
        if (result < 0)
            unlink(path);
    }
    if (result < 0)
        unlink(unfinished);
    else if (sync && finished.count)
        file_sync_name(unfinished);
    strv_free(&finished);
    free(unfinished);
    return result;
}

int blobs_read(const char *folder, const char *hash, int64_t offset, size_t limit, struct buf *out,
               struct error *error)
{
    char *path = blobs_path(folder, hash);
    int fd = open(path, O_RDONLY | O_CLOEXEC), result = 0;
    if (fd < 0 || file_read_from(fd, offset, limit, out) < 0)
        result = error_errno(error, "cannot read the stored file %s", path);
    file_close(fd);
    free(path);
    return result;
}

void blobs_uncache(const char *folder, const char *hash)
{
    char *path = blobs_path(folder, hash);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0)
        posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    file_close(fd);
    free(path);
}

void blobs_sweep(const char *folder, int64_t before_ms,
                 bool (*is_kept)(void *data, const char *hash), void *data)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (entry->d_name[0] == '.' || (is_kept && is_kept(data, entry->d_name)))
            continue;
        struct stat file;
        int fd = lock_folder(folder, LOCK_EX);
        if (fd < 0)
            break;
        if (fstatat(fd, entry->d_name, &file, 0) == 0 &&
            (int64_t)file.st_mtim.tv_sec * 1000 < before_ms)
            unlinkat(fd, entry->d_name, 0);
        close(fd);
    }
    closedir(listing);
}
