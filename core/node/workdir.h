/* A job's folder on this node, and how it stands to what the head has. The struct owns all that it
 * points to. Everything here blocks.
 *
 *   BASE/work     the job's copy of its --working-dir; BASE is FOLDER/jobs/KEY, or on Ray
 *                 FOLDER/ray/KEY
 *   BASE/index    a line of JSON, then a listing of the folder as it was last seen
 *
 * An entry of the index is either *given* (it came with the submit, or from an earlier attempt) or
 * the job's own, and then it is on the head unless it is marked unkept. A file whose inode, size
 * and times are as in the index is not read again. The index is written only after the head has
 * made a version durable, so the node can tell by itself whether a folder may be deleted.
 *
 * A job with --output and no --working-dir runs *in place*, in a folder that is not raytop's. Only
 * those paths are looked at, and nothing there is ever written or deleted. */
#pragma once

#include "core/client/client.h"
#include "core/node/this_node.h"
#include "lib/listing.h"

struct workdir {
    json_t *order; /* the job, as the core describes it; see docs/protocol.md */
    char *base;
    char *root; /* with no link in it; NULL if there is no such folder */
    bool is_in_place;

    bool has_index;
    struct listing index;
    int layer, attempt, part; /* of the version to which the job's own entries belong */
    bool is_new_part;         /* the core has moved on from the index's */
    bool replaces;            /* that version sets the parts before it aside */
    int indexed_layer;        /* when the index was written */
};

/* How the folder differs from its index. */
struct comparison {
    /* What is there now. An entry that has not changed is the index's; any other is unkept. What
     * has gone is here too, as unkept and deleted. */
    struct listing entries;
    size_t changes;
    int64_t new_bytes; /* about how many the head lacks */
    char *problem;     /* the first thing that could not be read, or NULL */
};

/* `order` may be NULL, and the index's is then used. */
void workdir_open(struct workdir *workdir, const char *base, const json_t *order);
void workdir_close(struct workdir *workdir);

/* Unpacks the job's snapshot, and makes its index, unless that has been done. */
int workdir_unpack(const struct this_node *self, const char *base, const json_t *order,
                   struct error *error);
/* Makes up for a missing index by comparing the folder with the job's snapshot. With `stamps`, the
 * files that are as submitted get their modes and times, which Ray does not keep. On Ray it also
 * makes the snapshot's links. */
int workdir_make_index(struct workdir *workdir, struct client *client, bool stamps,
                       struct error *error);
int workdir_save_index(const struct workdir *workdir, const struct listing *entries,
                       struct error *error);
int workdir_read_snapshot(const struct workdir *workdir, struct client *client,
                          struct listing *listing, struct error *error);

void workdir_compare(const struct workdir *workdir, struct comparison *comparison);
void comparison_free(struct comparison *comparison);
/* Whether it belongs in the version that lists what the job has changed. */
bool entry_is_own(const struct entry *entry);

/* For one with no root: whether something other than raytop has deleted it. */
bool workdir_was_there(const struct workdir *workdir);
/* Whether the job has changed nothing since the index. False where that cannot be told. */
bool workdir_is_unchanged(const char *base);
/* Deletes the folder, unless it holds something that the head lacks. Returns whether it is gone. */
bool workdir_release(const char *base);
bool workdir_owns(const char *name);                                    /* in BASE */
int workdir_remove(const struct workdir *workdir, struct error *error); /* whatever it holds */

/* workdir_scan.c */
/* Lists what is on the disk, but for scratch. Returns the first problem, for the caller to free. */
char *workdir_scan(const struct workdir *workdir, struct listing *found);
struct stat;
void entry_take_stat(struct entry *entry, const struct stat *file);
bool entry_has_stat_of(const struct entry *a, const struct entry *b);
bool workdir_file_has_writer(int fd);

/* Each of these serves one order of the core's, and returns the answer. */
typedef void workdir_progress(int64_t done, int64_t total);
json_t *workdir_collect(struct workdir *workdir, struct client *client, workdir_progress *report,
                        struct error *error);
int workdir_restore(struct workdir *workdir, struct client *client, workdir_progress *report,
                    struct error *error);

/* workdir_link.c: on Ray, where the order's "link" is the path at which Ray unpacks the folder. */
bool workdir_adopt(const char *base, const char *link); /* returns whether that is now the folder */
void workdir_shelter(const struct workdir *workdir); /* once nothing uses it; then open it anew */
/* Makes the links of `snapshot` in the open folder `root`. Ray has left each out, or made it a
 * copy. */
void workdir_make_links(int root, const struct listing *snapshot);
