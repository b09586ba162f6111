/* Moving trees to and from a core by content hash: only what the other side lacks is sent. These
 * block. */
#pragma once

#include "core/client/client.h"
#include "lib/tree.h"

enum { SNAPSHOT_MAX_BYTES = 1 << 30, TRANSFER_BATCH_BYTES = 4 << 20, TRANSFER_BATCH_PIECES = 512 };

/* Sends a tree that was scanned at `path`, and gives its hash once it is durable on the head. A
 * file that has changed since the scan goes as it is now, one that has gone is left out, and the
 * tree is brought up to date. */
int transfer_upload(struct client *client, struct tree *tree, const char *path, struct hash *hash,
                    struct error *error);

/* Hears how many of the bytes that the core lacks have gone, and may stop the upload with -1. */
struct transfer_watcher {
    int (*on_sent)(void *data, int64_t sent, int64_t total, struct error *error);
    void *data;
};
int transfer_upload_watched(struct client *client, struct tree *tree, const char *path,
                            const struct transfer_watcher *watcher, struct hash *hash,
                            struct error *error);

/* transfer_upload(), for a tree that so many nodes are to fetch meanwhile. They may from when
 * `on_begun` is given its hash as scanned. If the upload ends with another hash, they may fail. */
int transfer_upload_awaited(struct client *client, struct tree *tree, const char *path,
                            size_t nodes, void (*on_begun)(void *data, const struct hash *scanned),
                            void *data, struct hash *hash, struct error *error);

/* Scans and uploads. */
int transfer_send(struct client *client, const char *path, const struct tree_options *options,
                  struct hash *hash, struct error *error);

/* The same for a file or folder that a job needs: obeys the ignore files as well as `options`,
 * which may be NULL, refuses more than SNAPSHOT_MAX_BYTES, and has the core keep a replica. */
int transfer_for_job(struct client *client, const char *path, const struct tree_options *options,
                     struct hash *hash, struct error *error);
/* That, for a --working-dir, which must be a folder. */
int transfer_snapshot(struct client *client, const char *folder, const struct tree_options *options,
                      struct hash *hash, struct error *error);
int transfer_check_folder(const char *folder, struct error *error); /* its first step */

/* Gets the entries of the core's tree `hash`. Free the tree whether or not it succeeds. */
int transfer_list(struct client *client, const char *hash, struct tree *tree, struct error *error);

/* The core, as the source for unpacking at `path` some entries of its tree `hash`. It fetches
 * neither the files that are in place nor the chunks that a file's older version has. It borrows
 * all that it is given. */
struct tree_source *transfer_source(const struct client *client, const char *hash,
                                    const struct tree *tree, const char *path);

/* Unpacks a tree of the core's as tree_unpack_from() does. */
int transfer_unpack(struct client *client, const char *hash, struct tree *tree, const char *path,
                    struct tree_report *report, struct error *error);

/* Lists and unpacks through the folder `cache`, which spares the next call the blobs that it has.
 */
int transfer_receive(struct client *client, const char *hash, const char *cache, const char *path,
                     struct error *error);
