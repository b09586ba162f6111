/* From a tree to the disk. Every name is opened relative to its folder's descriptor and without
 * following links, so nothing lands outside the root, whatever the tree or the disk holds. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/clock.h"
#include "lib/files.h"
#include "lib/hash_cache.h"
#include "lib/parallel.h"
#include "lib/placing.h"
#include "lib/text.h"
#include "lib/tree.h"

enum { FOLDER_FLAGS = O_PATH | O_DIRECTORY | O_CLOEXEC };
enum { HELD_FILE_BYTES = 64 << 10, BATCH_FILES = 2048, BATCH_BYTES = 4 << 20 };

static int open_root(const char *path, struct error *error)
{
    char *partial = xasprintf("%s/", path);
    int problem = 0;
    for (char *slash = partial; !file_exists(path) && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (mkdir(partial, 0777) < 0 && errno != EEXIST && !problem)
            problem = errno;
        *slash = '/';
    }
    free(partial);
    int fd = open(path, FOLDER_FLAGS);
    if (fd < 0 && problem)
        errno = problem;
    return fd < 0 ? error_errno(error, "cannot make the directory %s", path) : fd;
}

static bool is_link_to(int parent, const char *name, const char *target)
{
    char there[PATH_MAX] = "";
    return readlinkat(parent, name, there, sizeof there - 1) > 0 && text_equal(there, target);
}

/* Gives `found`, which is stamped, the hash of the file. */
static bool read_hash(struct hash_cache *cache, int parent, const char *name,
                      struct tree_entry *found)
{
    int fd = openat(parent, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct stat file;
    bool is_file = fd >= 0 && fstat(fd, &file) == 0 && S_ISREG(file.st_mode);
    bool may_keep = is_file && hash_cache_may_keep(cache, found, fd, &file);
    bool is_read = is_file && hash_copy(fd, -1, &found->hash, &found->size) == 0;
    if (is_read && may_keep)
        hash_cache_keep(cache, &found, 1);
    file_close(fd);
    return is_read;
}

static bool is_in_place(struct hash_cache *cache, int parent, const char *name,
                        const struct tree_entry *entry, struct stat *there)
{
    if (entry->kind != TREE_FILE)
        return is_link_to(parent, name, entry->target);
    if (fstatat(parent, name, there, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(there->st_mode) ||
        there->st_size != entry->size || (int)(there->st_mode & 0777) != entry->mode)
        return false;
    struct tree_entry *found = &(struct tree_entry){.path = entry->path};
    hash_cache_stamp(found, there);
    return (hash_cache_recall(cache, &found, 1) || read_hash(cache, parent, name, found)) &&
           text_equal(found->hash.text, entry->hash.text);
}

static bool is_already_right(int parent, const char *name, const struct tree_entry *entry)
{
    return is_in_place(NULL, parent, name, entry, &(struct stat){0});
}

/* Neighbours share their folder, which stays open from one to the next. */
struct parent {
    int fd; /* or -1 */
    struct buf path;
};

static int open_parent(struct parent *last, int root, const char *relative, const char **name)
{
    *name = basename(relative);
    size_t length = (size_t)(*name - relative);
    if (last->fd < 0 || length != last->path.length ||
        memcmp(relative, buf_text(&last->path), length) != 0) {
        file_close(last->fd);
        buf_truncate(&last->path, 0);
        buf_add(&last->path, relative, length);
        last->fd = placing_open_parent(root, relative, false, name);
    }
    return last->fd;
}

static void close_parent(struct parent *parent)
{
    file_close(parent->fd);
    buf_free(&parent->path);
}

/* As best it can: the file may be someone else's, or its file system may keep no times. */
static void set_time(int parent, const char *name, int64_t mtime_ns)
{
    struct stat there;
    if (mtime_ns && fstatat(parent, name, &there, AT_SYMLINK_NOFOLLOW) == 0 &&
        time_to_ns(there.st_mtim) != mtime_ns)
        utimensat(parent, name,
                  (struct timespec[]){{.tv_nsec = UTIME_OMIT}, time_from_ns(mtime_ns)},
                  AT_SYMLINK_NOFOLLOW);
}

struct unpacking {
    struct tree_source *source;
    struct hash_cache *cache; /* or NULL */
    struct tree_report *report;
    struct strv written;
    char temporary[32];
    int root;
    const char *folder; /* where the root lies */
    struct buf path;    /* of the entry in hand */
    struct parent parent;
    const char *made; /* the path of the outermost folder that it has just made, or NULL */
    bool needs_names; /* this file system cannot give a name to a file that has none */
};

/* One entry on its way to `name` in the open folder `parent`. */
struct slot {
    const struct tree_entry *entry;
    int64_t mtime_ns;
    int parent;
    const char *name;
    const char *path;
};

static int keep_aside(struct unpacking *unpacking, const struct slot *slot)
{
    return placing_keep_aside(slot->parent, slot->name, slot->path, &unpacking->report->kept);
}

/* It looks at the last moment, since a job may have written the file while its successor was being
 * copied, and another host that shares the folder may have put the successor there. -1 with errno.
 */
static int clear_way(struct unpacking *unpacking, const struct slot *slot)
{
    const struct tree_entry *entry = slot->entry;
    struct stat there;
    if (fstatat(slot->parent, slot->name, &there, AT_SYMLINK_NOFOLLOW) < 0)
        return 0;
    if (S_ISDIR(there.st_mode)) {
        if (entry->kind == TREE_FOLDER || unlinkat(slot->parent, slot->name, AT_REMOVEDIR) == 0)
            return 0;
        errno = EISDIR;
        return entry->keeps_old ? keep_aside(unpacking, slot) : -1;
    }
    bool is_spare = time_to_ns(there.st_ctim) == entry->spare_ctime_ns;
    if (entry->kind == TREE_FOLDER)
        return is_spare ? unlinkat(slot->parent, slot->name, 0) : keep_aside(unpacking, slot);
    bool is_kept =
        entry->keeps_old && !is_spare && !is_already_right(slot->parent, slot->name, entry);
    return is_kept ? keep_aside(unpacking, slot) : 0;
}

static int fill_file(struct unpacking *unpacking, const struct slot *slot, int fd,
                     struct error *error)
{
    if (tree_source_copy(unpacking->source, slot->entry, fd, error) < 0)
        return -1;
    if (fchmod(fd, (mode_t)slot->entry->mode) < 0)
        return error_set(error, "%s", strerror(errno));
    if (slot->mtime_ns)
        futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, time_from_ns(slot->mtime_ns)});
    return 0;
}

static int write_named(struct unpacking *unpacking, const struct slot *slot, struct error *error)
{
    int fd =
        openat(slot->parent, unpacking->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_set(error, "%s", strerror(errno));
    int result = fill_file(unpacking, slot, fd, error);
    if (close(fd) < 0 && result == 0)
        result = error_set(error, "%s", strerror(errno));
    return result;
}

/* Before Linux 6.10 only root may take the short way. -1 with errno. */
static int give_name(int fd, int parent, const char *name)
{
    if (linkat(fd, "", parent, name, AT_EMPTY_PATH) == 0)
        return 0;
    if (errno != ENOENT)
        return -1;
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return linkat(AT_FDCWD, path, parent, name, AT_SYMLINK_FOLLOW);
}

/* Returns 1 if the file is in its place, 0 if it has the temporary name, or -1. One that is written
 * without a name needs no renaming if its place is free, and leaves nothing if we are killed. */
static int write_file(struct unpacking *unpacking, const struct slot *slot, struct error *error)
{
    int fd = unpacking->needs_names
                 ? -1
                 : openat(slot->parent, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    int result = fd < 0 ? 0 : fill_file(unpacking, slot, fd, error);
    if (fd >= 0 && result == 0 && give_name(fd, slot->parent, slot->name) == 0)
        result = 1;
    unpacking->needs_names =
        fd < 0 || (result == 0 && give_name(fd, slot->parent, unpacking->temporary) < 0);
    file_close(fd);
    return unpacking->needs_names ? write_named(unpacking, slot, error) : result;
}

static int replace(struct unpacking *unpacking, const struct slot *slot, struct error *error)
{
    const struct tree_entry *entry = slot->entry;
    const char *temporary = unpacking->temporary;
    int result = 0;
    if (entry->kind == TREE_FILE)
        result = write_file(unpacking, slot, error);
    else if (symlinkat(entry->target, slot->parent, temporary) < 0)
        result = error_set(error, "%s", strerror(errno));
    if (result == 0 && (clear_way(unpacking, slot) < 0 ||
                        renameat(slot->parent, temporary, slot->parent, slot->name) < 0))
        result = error_set(error, "%s", strerror(errno));
    if (result < 0) {
        unlinkat(slot->parent, temporary, 0);
        return -1;
    }
    strv_add(&unpacking->written, entry->path);
    hash_cache_keep_written(unpacking->cache, entry, slot->mtime_ns, slot->parent, slot->name);
    return 0;
}

static bool is_in_new_folder(const struct unpacking *unpacking, const struct tree_entry *entry)
{
    return unpacking->made && path_is_within(entry->path, unpacking->made);
}

static int place(struct unpacking *unpacking, const struct slot *slot, struct error *error)
{
    const struct tree_entry *entry = slot->entry;
    bool is_new = is_in_new_folder(unpacking, entry);
    if (entry->kind == TREE_FOLDER) {
        if (clear_way(unpacking, slot) < 0)
            return error_set(error, "%s", strerror(errno));
        if (mkdirat(slot->parent, slot->name, (mode_t)entry->mode | 0700) < 0)
            return errno == EEXIST ? 0 : error_set(error, "%s", strerror(errno));
        unpacking->made = is_new ? unpacking->made : entry->path;
        return 0;
    }
    if (!entry->is_in_place && (is_new || !is_already_right(slot->parent, slot->name, entry)))
        return replace(unpacking, slot, error);
    if (!entry->is_in_place || entry->old_mtime_ns != slot->mtime_ns)
        set_time(slot->parent, slot->name, slot->mtime_ns);
    return 0;
}

static bool names_the_file(const struct tree *tree, const char *path)
{
    struct stat there;
    return tree->is_file && !text_ends_with(path, "/") &&
           !(stat(path, &there) == 0 && S_ISDIR(there.st_mode));
}

char *tree_entry_target(const struct tree *tree, const struct tree_entry *entry, const char *path)
{
    entry = tree->is_file ? tree->entries : entry;
    if (!entry || names_the_file(tree, path))
        return path_tidy(path);
    char *whole = xasprintf("%s/%s", path, entry->path), *target = path_tidy(whole);
    free(whole);
    return target;
}

struct hash_cache *tree_mark_in_place(struct tree *tree, const char *path)
{
    bool is_named = names_the_file(tree, path);
    int root = is_named ? -1 : open(path, FOLDER_FLAGS);
    char *target = tree_entry_target(tree, NULL, path);
    struct hash_cache *cache = hash_cache_open("target", tree, target);
    struct parent last = {.fd = -1};
    for (size_t i = 0; i < tree->count && (is_named || root >= 0); i++) {
        struct tree_entry *entry = &tree->entries[i];
        struct stat there = {0};
        const char *name = path;
        int parent = is_named ? AT_FDCWD : open_parent(&last, root, entry->path, &name);
        entry->is_in_place = parent != -1 && is_in_place(cache, parent, name, entry, &there);
        entry->old_mtime_ns = S_ISREG(there.st_mode) ? time_to_ns(there.st_mtim) : 0;
    }
    close_parent(&last);
    free(target);
    file_close(root);
    return cache;
}

/* `relative` is the entry's path from the root. */
static int place_below(struct unpacking *unpacking, const char *relative, struct slot slot,
                       struct error *error)
{
    struct buf *path = &unpacking->path;
    buf_truncate(path, 0);
    buf_add_text(path, unpacking->folder);
    buf_add_text(path, text_ends_with(unpacking->folder, "/") ? "" : "/");
    buf_add_text(path, relative);
    slot.path = path->data;
    slot.parent = open_parent(&unpacking->parent, unpacking->root, relative, &slot.name);
    int result =
        slot.parent < 0 ? error_set(error, "%s", strerror(errno)) : place(unpacking, &slot, error);
    return result < 0 ? error_prefix(error, "cannot write %s", slot.path) : 0;
}

static void say_what_was_written(const struct strv *written, struct error *error)
{
    struct error cause = *error;
    char *names = strv_name_some(written);
    if (written->count)
        error_format(error, cause.kind, "%s. By then it had written %s", cause.text, names);
    error->code = cause.code;
    free(names);
}

static void begin(struct unpacking *unpacking)
{
    unpacking->parent.fd = -1;
    snprintf(unpacking->temporary, sizeof unpacking->temporary, ".raytop-");
    random_hex(unpacking->temporary + strlen(unpacking->temporary), 17);
}

static void finish(struct unpacking *unpacking)
{
    close_parent(&unpacking->parent);
    buf_free(&unpacking->path);
    strv_free(&unpacking->written);
}

/* Making a small file takes far longer than getting its content. So those that go into a folder
 * that has just been made are read ahead, and then written by several threads. */
struct batch {
    struct held_file {
        struct tree_source source; /* gives the content from memory */
        struct batch *batch;
        struct slot slot;
        const char *made;
        size_t index;  /* in the tree */
        size_t offset; /* in `content` */
        bool is_placed;
    } * files;
    size_t count, capacity;
    struct buf content;
    struct tree_source *origin; /* NULL while the threads run */
    struct unpacking workers[PARALLEL_MAX_WORKERS];
};

static const char *read_held(struct tree_source *source, const struct tree_entry *entry,
                             size_t index, struct error *error)
{
    const struct held_file *file = CONTAINER_OF(source, struct held_file, source);
    return file->batch->content.data + file->offset;
}

static void blame_held(struct tree_source *source, const struct tree_entry *entry,
                       struct error *error)
{
    struct tree_source *origin = CONTAINER_OF(source, struct held_file, source)->batch->origin;
    if (origin)
        origin->blame(origin, entry, error);
}

static bool can_be_held(const struct unpacking *unpacking, const struct tree_entry *entry)
{
    return entry->kind == TREE_FILE && entry->size <= HELD_FILE_BYTES &&
           tree_part_count(entry) <= 1 && !entry->is_in_place && is_in_new_folder(unpacking, entry);
}

static int hold(struct batch *batch, const struct unpacking *unpacking, struct slot slot,
                size_t index, struct error *error)
{
    struct tree_source *source = unpacking->source;
    size_t offset = batch->content.length;
    if (tree_part_count(slot.entry)) {
        const char *bytes = source->read(source, slot.entry, 0, error);
        if (!bytes)
            return error_prefix(error, "cannot write %s%s%s", unpacking->folder,
                                text_ends_with(unpacking->folder, "/") ? "" : "/",
                                slot.entry->path);
        buf_add(&batch->content, bytes, tree_part(slot.entry, 0).length);
    }
    *ARRAY_PUSH(batch->files, batch->count, batch->capacity) =
        (struct held_file){.source = {.read = read_held, .blame = blame_held},
                           .batch = batch,
                           .slot = slot,
                           .made = unpacking->made,
                           .index = index,
                           .offset = offset};
    return 0;
}

static bool place_held(struct unpacking *worker, struct held_file *file, struct error *error)
{
    worker->source = &file->source;
    worker->made = file->made;
    return file->is_placed = place_below(worker, file->slot.entry->path, file->slot, error) == 0;
}

static bool try_held(void *data, size_t worker, size_t index)
{
    struct batch *batch = data;
    return place_held(&batch->workers[worker], &batch->files[index], &(struct error){0});
}

/* What the threads could not place is tried again in order, which gives the first error. */
static int place_batch(struct batch *batch, struct unpacking *unpacking, struct error *error)
{
    if (!batch->count)
        return 0;
    size_t workers = parallel_workers(batch->count);
    struct tree_report reports[PARALLEL_MAX_WORKERS] = {0};
    for (size_t i = 0; i < workers; i++) {
        batch->workers[i] = (struct unpacking){.cache = hash_cache_branch(unpacking->cache),
                                               .report = &reports[i],
                                               .root = unpacking->root,
                                               .folder = unpacking->folder,
                                               .needs_names = unpacking->needs_names};
        begin(&batch->workers[i]);
    }
    batch->origin = NULL;
    parallel_for(batch->count, workers, try_held, batch);
    batch->origin = unpacking->source;
    int result = 0;
    for (size_t i = 0; i < batch->count && result == 0; i++) {
        if (!batch->files[i].is_placed && !place_held(batch->workers, &batch->files[i], error)) {
            unpacking->report->done = batch->files[i].index;
            result = -1;
        }
    }
    for (size_t i = 0; i < workers; i++) {
        hash_cache_merge(unpacking->cache, batch->workers[i].cache);
        strv_extend(&unpacking->written, &batch->workers[i].written);
        strv_extend(&unpacking->report->kept, &reports[i].kept);
        unpacking->needs_names |= batch->workers[i].needs_names;
        tree_report_free(&reports[i]);
        finish(&batch->workers[i]);
    }
    batch->count = 0;
    buf_truncate(&batch->content, 0);
    return result;
}

/* `name` is the one that a single file is to get, or NULL. */
static int place_all(struct unpacking *unpacking, const struct tree *tree, const char *name,
                     struct error *error)
{
    int64_t *times = tree_local_times(tree);
    struct batch batch = {0};
    int result = 0;
    for (size_t i = 0; i < tree->count && result == 0; i++) {
        const struct tree_entry *entry = &tree->entries[i];
        const struct slot slot = {.entry = entry, .mtime_ns = times[i]};
        bool is_held = can_be_held(unpacking, entry);
        if ((!is_held && entry->kind != TREE_FOLDER) || batch.count == BATCH_FILES ||
            batch.content.length >= BATCH_BYTES)
            result = place_batch(&batch, unpacking, error);
        if (result == 0)
            result = is_held ? hold(&batch, unpacking, slot, i, error)
                             : place_below(unpacking, name ? name : entry->path, slot, error);
        unpacking->report->done += result == 0;
    }
    if (place_batch(&batch, unpacking, error) < 0)
        result = -1;
    buf_free(&batch.content);
    free(batch.files);
    free(times);
    return result;
}

int tree_unpack_from(const struct tree *tree, struct tree_source *source, struct hash_cache *cache,
                     const char *path, struct tree_report *report, struct error *error)
{
    bool is_named = names_the_file(tree, path);
    char *folder = is_named ? path_parent(path) : xstrdup(path);
    struct unpacking unpacking = {.source = source,
                                  .cache = cache,
                                  .report = report,
                                  .root = open_root(folder, error),
                                  .folder = folder};
    begin(&unpacking);
    int result = unpacking.root < 0
                     ? -1
                     : place_all(&unpacking, tree, is_named ? basename(path) : NULL, error);
    if (result < 0)
        say_what_was_written(&unpacking.written, error);
    source->close(source);
    hash_cache_close(cache);
    file_close(unpacking.root);
    finish(&unpacking);
    free(folder);
    return result;
}

void tree_report_free(struct tree_report *report)
{
    strv_free(&report->kept);
}

int tree_unpack(const struct tree *tree, const char *blobs, const char *path, struct error *error)
{
    struct tree_report report = {0};
    int result = tree_unpack_from(tree, tree_source_in(blobs), NULL, path, &report, error);
    tree_report_free(&report);
    return result;
}
