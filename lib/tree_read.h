/* Reading the files of a tree into blobs. A large file becomes chunks, so that only what changes in
 * it travels and is stored again. In a tree of many files, small neighbours share a blob, called a
 * bundle, so that the cost of a blob is not paid for each. Everything here blocks. */
#pragma once

#include "lib/tree.h"

typedef int tree_blob_taker(void *data, const struct hash *hash, const char *bytes, size_t length,
                            struct error *error);

/* For a tree that was listed at `path`. `take` is optional, and is given each blob. */
struct tree_reader *tree_reader_open(struct tree *tree, const char *path, tree_blob_taker *take,
                                     void *data);
/* Also drops from the tree the files that were found to have gone. */
void tree_reader_close(struct tree_reader *reader);

/* Gives every file its hash, size, time and parts. Without a taker, it reads only those that
 * lib/hash_cache.h does not know. */
int tree_reader_read_all(struct tree_reader *reader, struct error *error);
/* Does so again for one file, and for the rest of the bundle if it begins one. */
int tree_reader_read_again(struct tree_reader *reader, size_t index, struct error *error);

/* Gives the taker one chunk of a file, without reading the rest. Returns 1, 0 if the file no longer
 * has that chunk at `offset`, or -1. */
int tree_reader_read_chunk(struct tree_reader *reader, const struct tree_entry *entry,
                           const struct tree_part *part, int64_t offset, struct error *error);

/* Editors, compilers and running jobs remove and rename things at any moment. Whatever has gone
 * since it was listed, or has become something else, is left out. `problem` is an errno. */
bool tree_means_gone(int problem);
