/* The hashes of the files below one path, as they were last read, so that those which have not
 * changed need not be read again. A file is known by its *stamp*: its path, device, inode, size,
 * and both of its times to the nanosecond. It is remembered only if no change can leave that the
 * same. Everything here blocks, and accepts NULL for a cache, which then knows nothing. */
#pragma once

#include <sys/stat.h>

#include "lib/tree.h"

/* For `tree` at `path`; each `purpose` has its own. NULL if the tree is too small to gain by it. */
struct hash_cache *hash_cache_open(const char *purpose, const struct tree *tree, const char *path);
void hash_cache_close(struct hash_cache *cache); /* it forgets what was neither recalled nor kept */

/* For another thread: a cache that knows the same. Merging frees it, and takes what it has kept. */
struct hash_cache *hash_cache_branch(const struct hash_cache *cache);
void hash_cache_merge(struct hash_cache *cache, struct hash_cache *branch);

void hash_cache_stamp(struct tree_entry *entry, const struct stat *file);

/* Gives files the hashes and parts that were kept for these very ones together, or none of them. */
bool hash_cache_recall(struct hash_cache *cache, struct tree_entry *const *entries, size_t count);

/* Ask this of each open file before reading it: whether it has the entry's stamp, and any change
 * from now on will give it another. Keep only those of which that was true. */
bool hash_cache_may_keep(struct hash_cache *cache, const struct tree_entry *entry, int fd,
                         const struct stat *file);
void hash_cache_keep(struct hash_cache *cache, struct tree_entry *const *entries, size_t count);
/* Keeps a file that has just been written as `name` in the open folder, and given that time. */
void hash_cache_keep_written(struct hash_cache *cache, const struct tree_entry *entry,
                             int64_t mtime_ns, int parent, const char *name);
