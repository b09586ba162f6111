/* A listing: what a job made or changed in one folder, as entries in the order of their paths. The
 * content of a file is named by the hashes of its chunks, so that one which grows, or whose upload
 * breaks, is sent only in part. A listing owns its entries; a zeroed one is empty. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "lib/blobs.h"
#include "lib/patterns.h"
#include "lib/tree.h"

enum { LISTING_CHUNK_BYTES = 4 << 20, LISTING_MAX_ENTRIES = 2000000, LISTING_MAX_DEPTH = 200 };

enum entry_kind { ENTRY_FILE = 'f', ENTRY_FOLDER = 'd', ENTRY_LINK = 'l', ENTRY_DELETED = 'x' };

enum entry_flags {
    ENTRY_AS_SUBMITTED = 1, /* written again, with the content that the job was given */
    /* The rest are for a node's index; see core/node/workdir.h. */
    ENTRY_GIVEN = 2,        /* from the submit, or from an earlier attempt */
    ENTRY_COVERS = 4,       /* it took the place of one that was given */
    ENTRY_UNKEPT = 8,       /* the head lacks it */
    ENTRY_RECHECK = 16,     /* it may change without its times doing so */
    ENTRY_PASSED_OVER = 32, /* at the last collection */
};

struct entry {
    enum entry_kind kind;
    char *path; /* relative, with no "." or ".." in it */
    int mode;   /* permission bits */
    unsigned flags;
    int64_t size;
    int64_t mtime_ns; /* 0 if not known */
    int64_t kept_ms;  /* when it was collected, by the core's clock */
    char *chunks;     /* a file's hashes, one after another; NULL until it has been read */
    char *target; /* a link's; on a file or folder, that of the link through which it was read */
    int64_t inode, ctime_ns; /* for an index */
};

struct listing {
    struct entry *entries;
    size_t count;
    size_t capacity;
};

struct entry *listing_add(struct listing *listing, const struct entry *entry); /* a copy */
void listing_sort(struct listing *listing);
struct entry *listing_find(const struct listing *listing, const char *path); /* or NULL */
void listing_free(struct listing *listing);

void listing_write_entry(struct buf *out, const struct entry *entry);
/* Refuses any path that could lead outside the folder. Free it whether or not it succeeds. */
int listing_parse(struct listing *listing, const char *text, size_t length, struct error *error);
void listing_from_tree(struct listing *listing, const struct tree *tree); /* a file is one chunk */

/* The order of a listing: a folder comes directly before all that it holds. */
int entry_path_order(const char *a, const char *b);

/* Whether the patterns name it, or a folder that holds it. */
bool entry_matches(const struct entry *entry, const struct patterns *patterns);
/* Whether it is a file whose time, by a clock that moves in ticks, lies before that one. */
bool entry_is_older(const struct entry *entry, int64_t than_ms);
bool entry_equals(const struct entry *a, const struct entry *b); /* in content, as far as known */

size_t entry_chunk_count(const struct entry *entry);
/* Gives the hash of a chunk, and returns its length. */
int64_t entry_chunk(const struct entry *entry, size_t index, struct hash *hash);

/* Whether the open file begins with the entry's content. Blocks. */
bool entry_is_start_of(const struct entry *entry, int fd);
