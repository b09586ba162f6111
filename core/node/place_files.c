#include "core/node/place_files.h"

#include <stdlib.h>
#include <string.h>

#include "core/client/transfer.h"
#include "core/node/mount.h"
#include "core/node/rebuild.h"
#include "lib/file_identity.h"
#include "lib/files.h"
#include "lib/paths.h"

struct file_copy {
    const struct this_node *self;
    const json_t *request;
    const char *path;
    struct client *client;
    struct tree tree;
    struct tree_report report;
};

/* On the core's own machine its blobs serve, unless it must wait for them. */
static struct tree_source *open_source(const struct file_copy *copy, const struct tree *changes)
{
    const char *hash = json_get_text(copy->request, "tree", "");
    char *blobs = paths_cluster(copy->self->cluster, "core/blobs");
    struct tree_source *source = !json_get_bool(copy->request, "early") && blobs_touch(blobs, hash)
                                     ? tree_source_in(blobs)
                                     : transfer_source(copy->client, hash, changes, copy->path);
    free(blobs);
    return source;
}

static int unpack(struct file_copy *copy, const struct tree *changes, const struct strv *stayed,
                  struct hash_cache *cache, struct error *error)
{
    if (changes->is_file && !changes->count)
        return 0;
    struct tree timed = {.is_file = changes->is_file};
    for (size_t i = 0; i < changes->count; i++)
        *ARRAY_PUSH(timed.entries, timed.count, timed.capacity) = changes->entries[i];
    rebuild_touch_sources(&timed, &copy->tree, copy->path, stayed);
    int result = tree_unpack_from(&timed, open_source(copy, &timed), cache, copy->path,
                                  &copy->report, error);
    free(timed.entries);
    return result;
}

static int place_plainly(struct file_copy *copy, struct error *error)
{
    struct hash_cache *cache = tree_mark_in_place(&copy->tree, copy->path);
    return unpack(copy, &copy->tree, &(struct strv){0}, cache, error);
}

static int yield_to_inner(struct file_copy *copy, struct mount *mount, struct error *error)
{
    json_t *others = json_object_get(json_object_get(copy->request, "mount"), "others"), *hash;
    char *root = path_tidy(copy->path);
    const char *given;
    int result = 0;
    json_object_foreach (others, given, hash) {
        char *path = path_expand(given, getenv("HOME")), *tidy = path_tidy(path);
        struct tree other = {0};
        if (result == 0 && json_is_string(hash) && path_is_within(tidy, root) &&
            (result = transfer_list(copy->client, json_string_value(hash), &other, error)) == 0)
            mount_yield_to(mount, &other, path);
        tree_free(&other);
        free(tidy);
        free(path);
    }
    free(root);
    return result;
}

static void assume_base(struct file_copy *copy, struct mount *mount)
{
    const char *hash = json_get_text(json_object_get(copy->request, "mount"), "base", NULL);
    struct tree base = {0};
    struct error ignored; /* without it, more is kept aside */
    if (hash && transfer_list(copy->client, hash, &base, &ignored) == 0)
        mount_assume(mount, &base);
    tree_free(&base);
}

static int apply(struct file_copy *copy, struct mount *mount, struct error *error)
{
    struct tree changes;
    struct error later;
    mount_find_changes(mount, &changes);
    int result = mount_begin(mount, &changes, error);
    if (result == 0) {
        result = unpack(copy, &changes, &mount->stayed, NULL, error);
        if (mount_finish(mount, &changes, copy->report.done, result ? &later : error) < 0)
            result = -1;
    }
    free(changes.entries);
    return result;
}

static void add_paths(json_t *answer, const char *key, const struct strv *paths)
{
    char *text = strv_name_some(paths);
    if (paths->count)
        json_set_text(answer, key, text);
    free(text);
}

static int place_mount(struct file_copy *copy, json_t *answer, struct error *error)
{
    char *root = tree_entry_target(&copy->tree, NULL, copy->path);
    struct mount mount = {
        .tree = &copy->tree, .path = copy->path, .record = mount_record_open(root)};
    assume_base(copy, &mount);
    int result = yield_to_inner(copy, &mount, error) < 0 ? -1 : apply(copy, &mount, error);
    add_paths(answer, "stayed", &mount.stayed);
    mount_record_close(mount.record);
    mount_free(&mount);
    free(root);
    return result;
}

int place_files(const struct this_node *self, const json_t *request, const char *path,
                json_t *answer, struct error *error)
{
    const json_t *origin = json_object_get(request, "origin");
    if (file_identity_is_at(origin, path, json_get_bool(origin, "same_machine")))
        return 0;
    struct file_copy copy = {
        .self = self, .request = request, .path = path, .client = client_open(self->socket, error)};
    if (!copy.client)
        return -1;
    int result = transfer_list(copy.client, json_get_text(request, "tree", ""), &copy.tree, error);
    if (result == 0)
        result = json_object_get(request, "mount") ? place_mount(&copy, answer, error)
                                                   : place_plainly(&copy, error);
    add_paths(answer, "kept", &copy.report.kept);
    tree_report_free(&copy.report);
    tree_free(&copy.tree);
    client_close(copy.client);
    return result;
}
