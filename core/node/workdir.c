#include "core/node/workdir.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/client/transfer.h"
#include "core/node/directory.h"
#include "lib/files.h"
#include "lib/json.h"
#include "lib/placing.h"
#include "lib/text.h"

static char *path_in(const char *base, const char *leaf)
{
    return xasprintf("%s/%s", base, leaf);
}

/* Tells a folder from another that has been made in its place. */
static json_t *identify(const char *root)
{
    struct statx folder = {0};
    if (root)
        statx(AT_FDCWD, root, 0, STATX_INO | STATX_BTIME, &folder);
    return json_sprintf("%llu.%lld.%u", (unsigned long long)folder.stx_ino,
                        (long long)folder.stx_btime.tv_sec, folder.stx_btime.tv_nsec);
}

/* Returns its first line. One that a power cut has damaged, or is of another folder, is none. */
static json_t *load_index(struct workdir *workdir)
{
    struct buf text = {0};
    struct error ignored;
    char *path = path_in(workdir->base, "index");
    const char *end = file_read(path, SIZE_MAX, &text, &ignored) == 0 && text.length
                          ? memchr(text.data, '\n', text.length)
                          : NULL;
    size_t length = end ? (size_t)(end - text.data) + 1 : 0;
    json_t *head = end ? json_loadb(text.data, length, 0, NULL) : NULL;
    json_t *identity = identify(workdir->root);
    workdir->has_index =
        json_equal(identity, json_object_get(head, "folder")) &&
        listing_parse(&workdir->index, end + 1, text.length - length, &ignored) == 0 &&
        (int64_t)workdir->index.count == json_get_int(head, "entries", -1);
    if (!workdir->has_index)
        listing_free(&workdir->index);
    json_decref(identity);
    buf_free(&text);
    free(path);
    return head;
}

int workdir_save_index(const struct workdir *workdir, const struct listing *entries,
                       struct error *error)
{
    static const char *const kept[] = {"snapshot", "outputs", "discards", "link"};
    json_t *head = json_pack("{sisisisbsIso}", "layer", workdir->layer, "attempt", workdir->attempt,
                             "part", workdir->part, "replaces", workdir->replaces, "entries",
                             (json_int_t)entries->count, "folder", identify(workdir->root));
    for (size_t i = 0; i < ARRAY_COUNT(kept); i++)
        json_object_set(head, kept[i], json_object_get(workdir->order, kept[i]));
    struct buf text = {0};
    json_write(&text, head);
    buf_add_char(&text, '\n');
    for (size_t i = 0; i < entries->count; i++)
        listing_write_entry(&text, &entries->entries[i]);

    /* It is not synced: an older index, or none, only makes the next collection read more. */
    char *path = path_in(workdir->base, "index"), *fresh = path_in(workdir->base, "index.new");
    int fd = folder_make(workdir->base, error) < 0
                 ? -1
                 : open(fresh, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    bool is_written = fd >= 0 && file_write_all(fd, text.data, text.length) == 0;
    int result = 0;
    if (fd < 0 || close(fd) < 0 || !is_written || rename(fresh, path) < 0) {
        result = error_errno(error, "cannot write %s", path);
        unlink(fresh);
    }
    free(fresh);
    free(path);
    buf_free(&text);
    json_decref(head);
    return result;
}

/* What the head has of earlier attempts is given to this one. */
static void begin_layer(struct workdir *workdir)
{
    struct listing next = {0};
    for (size_t i = 0; i < workdir->index.count; i++) {
        const struct entry *entry = &workdir->index.entries[i];
        if (entry->kind != ENTRY_DELETED)
            listing_add(&next, entry)->flags |= entry->flags & ENTRY_UNKEPT ? 0 : ENTRY_GIVEN;
    }
    listing_free(&workdir->index);
    workdir->index = next;
    workdir->part = 0;
    workdir->replaces = false;
    workdir->layer = (int)json_get_int(workdir->order, "layer", 0);
    workdir->attempt = (int)json_get_int(workdir->order, "attempt", 1);
}

void workdir_open(struct workdir *workdir, const char *base, const json_t *order)
{
    bool is_in_place = order && !json_get_text(order, "snapshot", NULL);
    char *path = is_in_place ? directory_choose(order, base) : path_in(base, "work");
    *workdir = (struct workdir){
        .base = xstrdup(base), .root = realpath(path, NULL), .is_in_place = is_in_place};
    free(path);

    json_t *head = json_get_bool(order, "afresh") ? NULL : load_index(workdir);
    const json_t *indexed = workdir->has_index ? head : NULL;
    workdir->order = json_deep_copy(order ? order : head);
    workdir->indexed_layer = workdir->layer = (int)json_get_int(indexed, "layer", 0);
    workdir->attempt = (int)json_get_int(indexed, "attempt", 1);
    workdir->part = (int)json_get_int(indexed, "part", 0);
    workdir->replaces = json_get_bool(indexed, "replaces");
    json_decref(head);
    if (json_get_int(order, "layer", 0) > workdir->layer)
        begin_layer(workdir);
    /* The head has a version that this index does not know of, and that it must not replace. */
    bool is_behind = json_get_bool(order, "has_version") && workdir->indexed_layer < workdir->layer;
    int part = (int)json_get_int(order, "part", 0) + is_behind;
    workdir->is_new_part = part > workdir->part;
    workdir->replaces &= !workdir->is_new_part;
    workdir->part = MAX(workdir->part, part);
}

void workdir_close(struct workdir *workdir)
{
    json_decref(workdir->order);
    listing_free(&workdir->index);
    free(workdir->base);
    free(workdir->root);
}

static int index_as_given(void *data, const char *path, struct error *error)
{
    struct workdir *workdir = data;
    workdir->root = xstrdup(path);
    free(workdir_scan(workdir, &workdir->index));
    for (size_t i = 0; i < workdir->index.count; i++)
        workdir->index.entries[i].flags = ENTRY_GIVEN;
    return workdir_save_index(workdir, &workdir->index, error);
}

int workdir_unpack(const struct this_node *self, const char *base, const json_t *order,
                   struct error *error)
{
    struct workdir workdir = {.order = json_deep_copy(order), .base = xstrdup(base), .attempt = 1};
    char *work = path_in(base, "work");
    int result = this_node_unpack_once(self, json_get_text(order, "snapshot", ""), work,
                                       index_as_given, &workdir, error);
    workdir_close(&workdir);
    free(work);
    return result;
}

int workdir_read_snapshot(const struct workdir *workdir, struct client *client,
                          struct listing *listing, struct error *error)
{
    struct tree tree = {0};
    const char *hash = json_get_text(workdir->order, "snapshot", NULL);
    /* A head that has replaced another may lack it, and all then counts as the job's own. */
    int result =
        hash && transfer_list(client, hash, &tree, error) < 0 && error->kind == ERROR_UNREACHABLE
            ? -1
            : 0;
    int64_t *times = tree_local_times(&tree);
    for (size_t i = 0; i < tree.count; i++)
        tree.entries[i].mtime_ns = times[i];
    free(times);
    listing_from_tree(listing, &tree);
    tree_free(&tree);
    return result;
}

static bool is_as_given(int root, const struct entry *given)
{
    const char *name;
    int parent = placing_open_parent(root, given->path, false, &name);
    bool is_same = parent >= 0 && placing_is_there(parent, name, given);
    file_close(parent);
    return is_same;
}

static void stamp(int root, const struct entry *given, struct entry *found)
{
    int fd = found->kind == ENTRY_FILE && given->kind == ENTRY_FILE
                 ? openat(root, found->path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)
                 : -1;
    struct stat file;
    if (fd < 0)
        return;
    (void)placing_stamp(fd, given);
    if (fstat(fd, &file) == 0)
        entry_take_stat(found, &file);
    close(fd);
}

int workdir_make_index(struct workdir *workdir, struct client *client, bool stamps,
                       struct error *error)
{
    struct listing snapshot, found;
    if (workdir->has_index || workdir->is_in_place || !workdir->root)
        return 0;
    if (workdir_read_snapshot(workdir, client, &snapshot, error) < 0)
        return -1;
    int root = open(workdir->root, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (json_get_text(workdir->order, "link", NULL))
        workdir_make_links(root, &snapshot);
    free(workdir_scan(workdir, &found));
    for (size_t i = 0; i < found.count; i++) {
        const struct entry *given = listing_find(&snapshot, found.entries[i].path);
        bool is_same = given && is_as_given(root, given);
        if (is_same && stamps)
            stamp(root, given, &found.entries[i]);
        if (given)
            listing_add(&workdir->index, is_same ? &found.entries[i] : given)->flags = ENTRY_GIVEN;
    }
    file_close(root);
    listing_free(&found);
    listing_free(&snapshot);
    return 0;
}

static bool is_as_indexed(const struct entry *found, const struct entry *indexed)
{
    return found->kind == indexed->kind && !(indexed->flags & (ENTRY_UNKEPT | ENTRY_RECHECK)) &&
           text_equal(found->target, indexed->target) &&
           (found->kind != ENTRY_FILE || entry_has_stat_of(found, indexed));
}

static void add_change(struct comparison *comparison, const struct entry *now,
                       const struct entry *before)
{
    bool covers = before && before->flags & (ENTRY_GIVEN | ENTRY_COVERS);
    bool has_grown =
        before && before->chunks && before->inode == now->inode && before->size <= now->size;
    listing_add(&comparison->entries, now)->flags = ENTRY_UNKEPT | (covers ? ENTRY_COVERS : 0);
    comparison->changes++;
    comparison->new_bytes += now->size - (has_grown ? before->size : 0);
}

void workdir_compare(const struct workdir *workdir, struct comparison *comparison)
{
    struct listing found;
    const struct listing *index = &workdir->index;
    *comparison = (struct comparison){.problem = workdir_scan(workdir, &found)};
    for (size_t i = 0, j = 0; i < found.count || j < index->count;) {
        int order = i == found.count ? 1
                    : j == index->count
                        ? -1
                        : entry_path_order(found.entries[i].path, index->entries[j].path);
        const struct entry *before = order >= 0 ? &index->entries[j++] : NULL;
        const struct entry now = order <= 0 ? found.entries[i++]
                                            : (struct entry){.kind = ENTRY_DELETED,
                                                             .path = before->path,
                                                             .mtime_ns = before->mtime_ns + 1};
        if (before && is_as_indexed(&now, before))
            listing_add(&comparison->entries, before);
        else
            add_change(comparison, &now, before);
    }
    listing_free(&found);
}

void comparison_free(struct comparison *comparison)
{
    listing_free(&comparison->entries);
    free(comparison->problem);
}

bool entry_is_own(const struct entry *entry)
{
    return !(entry->flags & ENTRY_GIVEN) &&
           (entry->kind != ENTRY_DELETED || entry->flags & ENTRY_COVERS);
}

bool workdir_was_there(const struct workdir *workdir)
{
    struct stat link;
    char *work = path_in(workdir->base, "work");
    bool was = lstat(work, &link) == 0;
    free(work);
    return was;
}

bool workdir_is_unchanged(const char *base)
{
    struct workdir workdir;
    struct comparison comparison = {.changes = 1};
    workdir_open(&workdir, base, NULL);
    if (workdir.has_index && workdir.root)
        workdir_compare(&workdir, &comparison);
    bool is_unchanged = !comparison.changes && !comparison.problem;
    comparison_free(&comparison);
    workdir_close(&workdir);
    return is_unchanged;
}

static bool holds_the_only_copy(const struct workdir *workdir)
{
    struct comparison comparison;
    workdir_compare(workdir, &comparison);
    bool holds = comparison.problem;
    for (size_t i = 0; i < comparison.entries.count && !holds; i++) {
        const struct entry *entry = &comparison.entries.entries[i];
        holds =
            entry->flags & ENTRY_UNKEPT && (entry->kind == ENTRY_FILE || entry->kind == ENTRY_LINK);
    }
    comparison_free(&comparison);
    return holds;
}

static const char *const leaves[] = {"work",      "work.part", "work.incoming",
                                     "work.gone", "index.new", "index"};

bool workdir_owns(const char *name)
{
    return text_is_among(name, leaves, ARRAY_COUNT(leaves));
}

/* A folder that is half deleted would be collected as if the job had deleted those files. */
static int remove_whole(const char *root, struct error *error)
{
    char *gone = xasprintf("%s.gone", root);
    int result = folder_remove(gone, error);
    if (result == 0)
        result = rename(root, gone) < 0 ? error_errno(error, "cannot delete %s", root)
                                        : folder_remove(gone, error);
    free(gone);
    return result;
}

int workdir_remove(const struct workdir *workdir, struct error *error)
{
    int result = workdir->root && !workdir->is_in_place ? remove_whole(workdir->root, error) : 0;
    for (size_t i = 0; i < ARRAY_COUNT(leaves) && result == 0; i++) {
        char *path = path_in(workdir->base, leaves[i]);
        result = folder_remove(path, error);
        free(path);
    }
    rmdir(workdir->base); /* unless a runner still has files there */
    return result;
}

bool workdir_release(const char *base)
{
    struct workdir workdir;
    struct error ignored;
    workdir_open(&workdir, base, NULL);
    bool is_gone = (!workdir.root || (workdir.has_index && !holds_the_only_copy(&workdir))) &&
                   workdir_remove(&workdir, &ignored) == 0;
    workdir_close(&workdir);
    return is_gone;
}
