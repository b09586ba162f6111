/* A file or folder as a list of entries with content hashes. Written out, the list is a manifest,
 * itself a blob, and the manifest's hash names the tree. A tree owns its entries; a zeroed one is
 * an empty folder. Everything here blocks. */
#pragma once

#include "lib/blobs.h"
#include "lib/strv.h"

enum { TREE_PLAIN_FORMAT = 1, TREE_PARTS_FORMAT = 2 }; /* of manifests */
enum { TREE_MAX_ENTRIES = 200000, TREE_MAX_DEPTH = 100, TREE_MAX_MANIFEST_BYTES = 48 << 20 };

/* A stretch of a blob, of 1 to CHUNK_MAX_BYTES bytes. */
struct tree_part {
    struct hash blob;
    int64_t offset;
    size_t length;
};

struct tree_entry {
    enum tree_kind { TREE_FILE = 'f', TREE_FOLDER = 'd', TREE_LINK = 'l' } kind;
    char *path; /* relative, with no "." or ".." in it; a folder comes before what it holds */
    int mode;   /* permission bits */
    int64_t size;
    struct hash hash; /* a file's */
    char *target;     /* a link's */
    int64_t mtime_ns; /* when a file was last modified, since 1970; 0 if that is not known */
    /* A file's content: one stretch of a bundle, or several chunks (lib/tree_read.h). With none, it
     * is the blob that `hash` names. */
    struct tree_part *parts;
    size_t part_count;

    uint64_t stamp[2]; /* of a file that was scanned (lib/hash_cache.h) */

    /* For tree_unpack(), and no part of a manifest. */
    bool is_in_place;       /* it need only get its time, */
    int64_t old_mtime_ns;   /* which it has now; 0 if that is not known */
    bool keeps_old;         /* what is in its place is kept aside, */
    int64_t spare_ctime_ns; /* unless that last changed at this time */
};

struct tree {
    bool is_file; /* it stands for one file, its only entry */
    struct tree_entry *entries;
    size_t count;
    size_t capacity;
};

struct tree_options {
    const struct strv *excludes; /* patterns, as for rsync --exclude; or NULL */
    const struct strv *filters;  /* names of files of such patterns, obeyed in each folder */
    const char *root_name; /* to those, paths start with this, as under `rsync FOLDER`; or NULL */
    /* Leaves out what git and Ray would, and obeys .raytopignore: see docs/jobs.md. */
    bool is_working_dir;
    bool spares_git_ignored;    /* with that: git's rules do not count */
    const struct strv *ignores; /* with that: more patterns, as in .gitignore; or NULL */
    struct strv *left_out;      /* gets the paths, a folder's with a slash at its end; or NULL */
    const struct strv *only;    /* relative paths or globs: just these are taken; or NULL */
    int64_t max_bytes;          /* 0: any size. Past it, the error names the largest parts. */
    bool without_times;         /* so that the same files always make the same tree */
};

/* Reads and hashes `path`. Links inside it stay links; sockets, pipes and devices are left out.
 * `options` may be NULL. Free the tree whether or not it succeeds. */
int tree_scan(struct tree *tree, const char *path, const struct tree_options *options,
              struct error *error);
int64_t tree_bytes(const struct tree *tree);
void tree_free(struct tree *tree);

void tree_write_manifest(const struct tree *tree, struct buf *out);
struct hash tree_content_hash(const struct tree *tree); /* whatever the files' times and parts */
bool tree_path_is_inside(const char *path, size_t max_depth); /* relative, and with no . or .. */
/* Refuses any path that could lead outside the tree. Free the tree whether or not it succeeds. */
int tree_parse(struct tree *tree, const char *manifest, size_t length, struct error *error);
int tree_load(struct tree *tree, const char *blobs, const char *hash, struct error *error);

/* The content of any file, in order, whether or not the entry lists its parts. */
size_t tree_part_count(const struct tree_entry *entry);
struct tree_part tree_part(const struct tree_entry *entry, size_t index);
int tree_part_read(const struct tree_part *part, const char *blobs, struct buf *out,
                   struct error *error); /* appends it */
/* Whether an open file has this chunk at `offset`. If so it has been read into `bytes`. */
bool tree_part_is_at(const struct tree_part *part, int fd, int64_t offset, char *bytes);

struct tree_blobs {
    struct tree_blob {
        struct hash hash;
        int64_t size;
    } * items; /* the caller frees this */
    size_t count, capacity;
};
/* The blobs that hold the tree's files, each once. */
struct tree_blobs tree_list_blobs(const struct tree *tree);

/* Where an unpacking gets the content of files. It reads in the order of the tree. */
struct tree_source {
    /* The bytes of tree_part(), which last until the next call; or NULL. */
    const char *(*read)(struct tree_source *source, const struct tree_entry *entry, size_t index,
                        struct error *error);
    /* What was read is not the entry's content. It sets the error. */
    void (*blame)(struct tree_source *source, const struct tree_entry *entry, struct error *error);
    void (*close)(struct tree_source *source);
};
struct tree_source *tree_source_in(const char *blobs);
/* Writes the entry's content to `fd`, and checks it. */
int tree_source_copy(struct tree_source *source, const struct tree_entry *entry, int fd,
                     struct error *error);

/* Where tree_unpack() at `path` puts the entry, or with NULL the tree. The caller frees it. */
char *tree_entry_target(const struct tree *tree, const struct tree_entry *entry, const char *path);
/* Marks the files that tree_unpack() at `path` would leave as they are, and so needs no blob of.
 * It gives what is known of the hashes there, or NULL, for tree_unpack_from(). */
struct hash_cache *tree_mark_in_place(struct tree *tree, const char *path);

/* Makes the tree at `path` from the folder `blobs`. What is there already stays unless the tree has
 * the same name; each file is replaced whole, and one that is already right only gets its time.
 * No link below `path` is followed. A single file goes inside `path` if that is a folder or ends in
 * "/". */
int tree_unpack(const struct tree *tree, const char *blobs, const char *path, struct error *error);

/* A file or link that stands where a folder is to go is never deleted. It is kept aside: renamed to
 * its name, this mark and the time. A folder that holds something is not replaced. */
#define TREE_KEPT_MARK ".raytop-kept-"

struct tree_report {
    size_t done;      /* entries, from the first */
    struct strv kept; /* the new paths of what was kept aside */
};
/* tree_unpack() from a source, which it closes, as it does `cache` (optional). It fills a zeroed
 * `report`: free that whether or not it succeeds. */
int tree_unpack_from(const struct tree *tree, struct tree_source *source, struct hash_cache *cache,
                     const char *path, struct tree_report *report, struct error *error);
void tree_report_free(struct tree_report *report);

/* The time that each entry is to get on this machine, or 0. It is the entry's own, but that none
 * lies in this machine's future. The caller frees the array. */
int64_t *tree_local_times(const struct tree *tree);
