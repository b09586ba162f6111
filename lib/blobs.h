/* A folder of files, each named by the hash of its content. Any number of processes and threads may
 * use one at once. Everything here blocks. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "lib/buf.h"
#include "lib/error.h"

/* 128 bits of XXH3, in hexadecimal. It guards against accidents, not against forgery. */
struct hash {
    char text[33];
};

struct hash hash_bytes(const void *data, size_t length);
uint64_t hash_number(const void *data, size_t length);
bool hash_parse(struct hash *hash, const char *text); /* accepts NULL */

struct hasher;
struct hasher *hasher_new(void);
void hasher_add(struct hasher *hasher, const void *data, size_t length);
struct hash hasher_finish(struct hasher *hasher); /* frees it */

/* Hashes what is left of `from`, and writes it to `to` unless that is negative. -1 with errno. */
int hash_copy(int from, int to, struct hash *hash, int64_t *size);

/* Of a stretch of an open file; empty if that cannot be read whole. */
struct hash hash_stretch(int fd, int64_t offset, int64_t length);

char *blobs_path(const char *folder, const char *hash); /* the caller frees it */
/* Whether it is there. If so it counts as used now, which blobs_sweep() respects. */
bool blobs_touch(const char *folder, const char *hash);

/* Part of a blob on its way in. A blob's pieces come in order, and its last has the hash. */
struct blob_piece {
    int64_t offset;
    size_t length;
    struct hash hash; /* empty if more follows */
};

/* Adds `pieces`, whose bytes follow one another in `data`. `sender` is a hash that names the
 * transfer: it keeps an unfinished blob from one call to the next. A blob appears whole, checked,
 * and with `sync` durable, or not at all. */
int blobs_add(const char *folder, const char *sender, const struct blob_piece *pieces, size_t count,
              const char *data, bool sync, struct error *error);

/* Appends a blob to `out`, from `offset` to its end, but no more than `limit` bytes. */
int blobs_read(const char *folder, const char *hash, int64_t offset, size_t limit, struct buf *out,
               struct error *error);

/* Frees the memory in which the system caches a blob that will not be read again soon. */
void blobs_uncache(const char *folder, const char *hash);

/* Removes what was last used before `before_ms`, unless `is_kept` (optional) says otherwise. */
void blobs_sweep(const char *folder, int64_t before_ms,
                 bool (*is_kept)(void *data, const char *hash), void *data);
