/* Bringing one of the core's trees to this node, for a job. */
#include "core/node/this_node.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/client/transfer.h"
#include "lib/files.h"
#include "lib/paths.h"

enum { RETRY_US = 200000 };

static int receive_here(const char *blobs, const char *hash, const char *path, struct error *error)
{
    struct tree tree;
    int result = tree_load(&tree, blobs, hash, error);
    if (result == 0)
        result = tree_unpack(&tree, blobs, path, error);
    tree_free(&tree);
    return result;
}

static int receive_from_core(const struct this_node *self, const char *tree, const char *path,
                             struct error *error)
{
    struct client *client = client_open(self->socket, error);
    if (!client)
        return -1;
    char *cache = this_node_path(self, "blobs");
    int result = transfer_receive(client, tree, cache, path, error);
    free(cache);
    client_close(client);
    return result;
}

static int receive(const struct this_node *self, const char *tree, const char *path,
                   struct error *error)
{
    struct hash hash;
    if (!hash_parse(&hash, tree))
        return error_set(error, "the core named a directory by something that is no hash");
    /* On the core's own machine its blobs serve, and no second copy is made. */
    char *blobs = paths_cluster(self->cluster, "core/blobs");
    int result = blobs_touch(blobs, tree) ? receive_here(blobs, tree, path, error) : -1;
    free(blobs);
    return result == 0 ? 0 : receive_from_core(self, tree, path, error);
}

static int unpack_whole(const struct this_node *self, const char *tree, const char *path,
                        this_node_finisher *finish, void *data, struct error *error)
{
    char *unfinished = xasprintf("%s.part", path);
    int result = folder_make(unfinished, error);
    while (result == 0 && receive(self, tree, unfinished, error) < 0) {
        if (error->kind == ERROR_UNREACHABLE)
            usleep(RETRY_US);
        else
            result = -1;
    }
    if (result == 0 && finish)
        result = finish(data, unfinished, error);
    if (result == 0 && rename(unfinished, path) < 0)
        result = error_errno(error, "cannot write %s", path);
    struct error ignored;
    if (result < 0)
        folder_remove(unfinished, &ignored);
    free(unfinished);
    return result;
}

/* The job's processes on this node take turns. On local disk, since a home may not support locks.
 */
int this_node_unpack_once(const struct this_node *self, const char *tree, const char *path,
                          this_node_finisher *finish, void *data, struct error *error)
{
    if (file_exists(path))
        return 0;
    char *lock = xasprintf("%s/unpack.%s", self->locks, self->id);
    int turn = file_lock(lock, true, error), result = turn < 0 ? -1 : 0;
    if (turn >= 0) {
        result = file_exists(path) ? 0 : unpack_whole(self, tree, path, finish, data, error);
        unlink(lock);
        close(turn);
    }
    free(lock);
    return result;
}
