#include "tui/batch/fetch_write.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/clock.h"
#include "lib/files.h"
#include "lib/json.h"
#include "lib/placing.h"
#include "tui/batch/fetch_known.h"

struct writer {
    struct fetching *fetching;
    const struct choice *choice;
    int64_t submitted_ms;
    struct known_files known;
    const struct result_set *idle_set; /* NULL during the download */
    int root;
    char *staging;
    bool *is_staged; /* by candidate */
    struct candidate *needed;
    size_t needed_count;
    json_t *numbers; /* of the candidates that are needed, by their path in `staging` */
};

enum { NEEDS_CONTENT = 1, MOMENT_MS = 20 };

static bool is_start_of(int parent, const char *name, const char *content)
{
    int local = openat(parent, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    int fetched = open(content, O_RDONLY | O_CLOEXEC);
    struct hash hash;
    struct entry entry = {.kind = ENTRY_FILE, .chunks = hash.text};
    bool is_start = local >= 0 && fetched >= 0 && hash_copy(local, -1, &hash, &entry.size) == 0 &&
                    entry_is_start_of(&entry, fetched);
    file_close(local);
    file_close(fetched);
    return is_start;
}

/* A file that was written here has its two times from one moment. One that was fetched has not: it
 * got the job's time for it, at least a moment after that had passed. */
static bool was_edited_since(const struct stat *file, int64_t since_ms)
{
    int64_t changed_ms = file->st_ctim.tv_sec * 1000 + file->st_ctim.tv_nsec / NS_A_MS;
    int64_t modified_ms = time_to_ns(file->st_mtim) / NS_A_MS;
    return S_ISREG(file->st_mode) && modified_ms > since_ms &&
           llabs(changed_ms - modified_ms) < MOMENT_MS;
}

static int put_in_place(struct writer *writer, size_t number, const char *content, int parent,
                        const char *name)
{
    const struct entry *entry = writer->choice->all[number].entry;
    struct stat file;
    if (!writer->fetching->has_ended && stat(content, &file) == 0)
        known_files_add(&writer->known, writer->fetching->names[number], &file);
    if (llabs(clock_now_ms() - entry->mtime_ns / NS_A_MS) < 2 * (int64_t)MOMENT_MS)
        usleep(4 * MOMENT_MS * 1000);
    return renameat(AT_FDCWD, content, parent, name);
}

/* Why what is there must stay, or NULL. */
static const char *reason_to_spare(const struct writer *writer, const struct candidate *file,
                                   int parent, const char *name, const char *content)
{
    const struct entry *entry = file->entry;
    struct stat there;
    if (fstatat(parent, name, &there, AT_SYMLINK_NOFOLLOW) < 0)
        return NULL;
    if (S_ISDIR(there.st_mode))
        return "is a directory here";
    if (writer->fetching->replaces_newer)
        return NULL;
    if (entry->kind == ENTRY_FOLDER)
        return S_ISLNK(there.st_mode) ? "is a link here" : "is a file here";
    int64_t written_ns =
        entry->mtime_ns ? entry->mtime_ns : json_get_int(file->version->facts, "time", 0) * 1000000;
    if (time_to_ns(there.st_mtim) > written_ns)
        return "is newer here";
    if (was_edited_since(&there, writer->submitted_ms))
        return "has been changed here since the job was submitted";
    if (content && entry->flags & ENTRY_RECHECK && !is_start_of(parent, name, content))
        return "is being written again by the job";
    return NULL;
}

static void spare(struct writer *writer, size_t number, const char *reason)
{
    char **name = &writer->fetching->names[number];
    strv_addf(&writer->fetching->spared, "%s %s", *name, reason);
    xstrset(name, NULL);
}

/* Whether replacing the local file could lose something. Before its successor has come, this only
 * prepares the answer. */
static bool must_be_kept(struct writer *writer, const char *path, int parent, const char *name,
                         const char *content)
{
    struct stat there;
    if (writer->fetching->replaces_newer ||
        fstatat(parent, name, &there, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(there.st_mode) ||
        !there.st_size)
        return false;
    if (writer->idle_set)
        known_files_load(&writer->known, writer->idle_set);
    return !known_files_have(&writer->known, path, &there) &&
           !(content && is_start_of(parent, name, content));
}

static int place_in(struct writer *writer, size_t number, const char *content, int parent,
                    const char *name)
{
    const struct candidate *file = &writer->choice->all[number];
    const struct entry *entry = file->entry;
    if (entry->kind == ENTRY_FILE && !entry->chunks) /* see is_unchanged_here() */
        return 0;
    if (placing_is_there(parent, name, entry))
        return 0;
    const char *reason = reason_to_spare(writer, file, parent, name, content);
    if (reason) {
        spare(writer, number, reason);
        return 0;
    }
    const char *path = writer->fetching->names[number];
    if (must_be_kept(writer, path, parent, name, content) &&
        (content || entry->kind == ENTRY_LINK) &&
        placing_keep_aside(parent, name, path, &writer->fetching->kept) < 0)
        return -1;
    if (entry->kind == ENTRY_LINK)
        return placing_link(parent, name, entry->target);
    if (entry->kind == ENTRY_FOLDER) {
        unlinkat(parent, name, 0);
        return mkdirat(parent, name, (mode_t)entry->mode | 0700);
    }
    if (content && entry->flags & ENTRY_RECHECK)
        strv_add(&writer->fetching->unsettled, path);
    return content ? put_in_place(writer, number, content, parent, name) : NEEDS_CONTENT;
}

static int place(struct writer *writer, size_t number, const char *content, struct error *error)
{
    const char *path = writer->fetching->names[number], *name;
    int parent = placing_open_parent(writer->root, path, true, &name);
    if (parent < 0 && errno == ENOTDIR) {
        spare(writer, number, "would go through a link or a file here");
        return 0;
    }
    int result = parent < 0 ? -1 : place_in(writer, number, content, parent, name);
    if (result < 0)
        error_format_errno(error, "cannot write %s/%s", writer->fetching->folder, path);
    file_close(parent);
    return result;
}

/* A file on a node has no hashes yet. One that an earlier fetch brought is known by size and time.
 */
static bool is_unchanged_here(const struct writer *writer, const struct candidate *file)
{
    struct stat there;
    return candidate_is_current(file) &&
           fstatat(writer->root, file->entry->path, &there, AT_SYMLINK_NOFOLLOW) == 0 &&
           S_ISREG(there.st_mode) && there.st_size == file->entry->size &&
           time_to_ns(there.st_mtim) == file->entry->mtime_ns;
}

/* Whether versions differ decides their names, and is known only once these have been read. */
static int stage_unread(struct writer *writer, struct result_set *set, struct error *error)
{
    const struct choice *choice = writer->choice;
    size_t count = 0;
    for (size_t i = 0; i < choice->count; i++) {
        const struct candidate *file = &choice->all[i];
        writer->is_staged[i] = choice->is_chosen[i] && file->entry->kind == ENTRY_FILE &&
                               !file->entry->chunks &&
                               (candidate_is_current(file) || !writer->fetching->only_latest) &&
                               !is_unchanged_here(writer, file);
        if (writer->is_staged[i])
            writer->needed[count++] = *file;
    }
    const struct download download = {.staging = writer->staging,
                                      .watcher = writer->fetching->watcher};
    return result_set_download(set, writer->needed, count, &download, error);
}

static int on_file(void *data, const struct candidate *file, const char *path, struct error *error)
{
    struct writer *writer = data;
    json_t *number = json_object_get(writer->numbers, path);
    return place(writer, (size_t)json_integer_value(number), path, error);
}

static int write_all(struct writer *writer, struct result_set *set, struct error *error)
{
    const struct choice *choice = writer->choice;
    struct fetching *fetching = writer->fetching;
    int result = stage_unread(writer, set, error);
    fetching->names = choice_name_files(choice, fetching->only_latest);
    fetching->name_count = choice->count;
    writer->idle_set = set;
    for (size_t i = 0; i < choice->count && result >= 0; i++) {
        if (!fetching->names[i])
            continue;
        char *content = download_path(writer->staging, &choice->all[i]);
        result = place(writer, i, writer->is_staged[i] ? content : NULL, error);
        if (result == NEEDS_CONTENT) {
            writer->needed[writer->needed_count++] = choice->all[i];
            json_object_set_new_nocheck(writer->numbers, content, json_integer((json_int_t)i));
        }
        free(content);
    }
    writer->idle_set = NULL;
    const struct download download = {writer->staging, on_file, fetching->watcher, writer};
    return result < 0
               ? -1
               : result_set_download(set, writer->needed, writer->needed_count, &download, error);
}

int fetch_write(struct fetching *fetching, struct result_set *set, const struct choice *choice,
                struct error *error)
{
    if (tree_unpack(&(struct tree){0}, "", fetching->folder, error) < 0) /* makes the folder */
        return -1;
    struct writer writer = {.fetching = fetching,
                            .choice = choice,
                            .submitted_ms = json_get_int(set->answer, "submitted_ms", INT64_MAX),
                            .root = open(fetching->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
    if (writer.root < 0)
        return error_errno(error, "cannot read %s", fetching->folder);
    /* Fetches into one folder take turns, so what an interrupted one left can be removed. The files
     * wait on the disk that they are going to, since /tmp may be small. */
    bool is_alone = flock(writer.root, LOCK_EX) == 0;
    writer.staging =
        xasprintf("%s/.raytop-fetch%.0d", fetching->folder, is_alone ? 0 : (int)getpid());
    writer.is_staged = xcalloc(choice->count + 1, sizeof *writer.is_staged);
    writer.needed = xcalloc(choice->count + 1, sizeof *writer.needed);
    writer.numbers = json_object();
    known_files_open(&writer.known, fetching->cluster, set);
    int result = folder_make(writer.staging, error) < 0 ? -1 : write_all(&writer, set, error);
    folder_remove(writer.staging, &(struct error){0});
    known_files_close(&writer.known);
    json_decref(writer.numbers);
    free(writer.needed);
    free(writer.is_staged);
    free(writer.staging);
    close(writer.root);
    return result;
}

void fetching_free(struct fetching *fetching)
{
    for (size_t i = 0; i < fetching->name_count; i++)
        free(fetching->names[i]);
    free(fetching->names);
    strv_free(&fetching->spared);
    strv_free(&fetching->kept);
    strv_free(&fetching->unsettled);
}
