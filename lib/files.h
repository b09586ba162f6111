/* Blocking file operations with errors that name the path. A daemon calls the slow ones (large
 * files, syncs, trees) from libuv's thread pool. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "lib/buf.h"
#include "lib/error.h"
#include "lib/strv.h"

/* Appends the file to `out`. More than `limit` bytes is an error. errno tells a missing file. */
int file_read(const char *path, size_t limit, struct buf *out, struct error *error);

/* Replaces the file whole or not at all, and syncs it. */
int file_replace(const char *path, const void *data, size_t length, mode_t mode,
                 struct error *error);
/* The same for a loop, which must not wait for the disk. A power cut may leave the file empty. */
int file_replace_unsynced(const char *path, const void *data, size_t length, mode_t mode,
                          struct error *error);

/* Appends what an open file holds from `offset` on, but at most `limit` bytes. -1 with errno. */
int file_read_from(int fd, int64_t offset, size_t limit, struct buf *out);
/* A small file's text, as in /proc; empty if it cannot be read. The caller frees it. */
char *file_peek(const char *path_format, ...) PRINTF_LIKE(1, 2);
void file_close(int fd);     /* unless it is negative; errno is kept */
void file_raise_limit(void); /* on open descriptors, as far as is allowed */
int file_write_all(int fd, const void *data, size_t length); /* -1 with errno */
/* Whether any process has this open file open or mapped for writing; -1 if that cannot be told. */
int file_has_writer(int fd);
bool file_exists(const char *path);
bool file_is_regular(const char *path);
void file_sync_name(const char *path); /* makes a new or renamed name durable */

/* Opens /dev/null as each of standard input, output and error that is closed. Every program does
 * this first, or the next socket or file that it opens would be taken for one of them. */
void file_fill_standard(void);

/* Takes an exclusive lock and returns the descriptor that holds it until it is closed. Without
 * `wait`, a lock held elsewhere gives -1 with errno EWOULDBLOCK. */
int file_lock(const char *path, bool wait, struct error *error);

int folder_make(const char *path, struct error *error);   /* with parents, mode 0700 */
int folder_remove(const char *path, struct error *error); /* recursive; follows no link */
int folder_list(const char *path, struct strv *names, struct error *error); /* sorted */
struct strv folder_paths(const char *path); /* the same as whole paths; none after a failure */

bool path_is_within(const char *path, const char *folder); /* or is it; by their spelling alone */

/* The caller frees what these return. */
char *path_tidy(const char *path); /* without "." parts, and without doubled or last slashes */
char *path_parent(const char *path);
char *path_expand(const char *path, const char *base); /* ~, then relative to `base` or the cwd */
