/* From a job's folder to a listing. Nothing is read but names and times. */
#include "core/node/workdir.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/clock.h"
#include "lib/files.h"
#include "lib/json.h"

/* Python writes these for every module that it imports, and makes them again when they are gone. */
#define ALWAYS_SCRATCH "__pycache__/"

struct scan {
    const struct workdir *workdir;
    struct listing *found;
    struct patterns outputs, discards;
    struct patterns followed; /* the outputs that are plain paths */
    const char *names[LISTING_MAX_DEPTH];
    struct buf path;
    size_t root_length;
    char *problem;
};

/* --output goes over --discard. */
enum regard { KEPT_UNLESS_SCRATCH, SCRATCH_UNLESS_OUTPUT, OUTPUT };

static int64_t nanoseconds(struct timespec time)
{
    enum { NS_A_SECOND = 1000000000 };
    bool fits = time.tv_sec >= 0 && time.tv_sec < INT64_MAX / NS_A_SECOND;
    return fits ? (int64_t)time.tv_sec * NS_A_SECOND + time.tv_nsec : 0;
}

void entry_take_stat(struct entry *entry, const struct stat *file)
{
    entry->mode = (int)file->st_mode & 0777;
    entry->size = S_ISREG(file->st_mode) ? file->st_size : 0;
    entry->mtime_ns = nanoseconds(file->st_mtim);
    entry->ctime_ns = nanoseconds(file->st_ctim);
    entry->inode = (int64_t)file->st_ino;
}

bool entry_has_stat_of(const struct entry *a, const struct entry *b)
{
    return a->size == b->size && a->mtime_ns == b->mtime_ns && a->ctime_ns == b->ctime_ns &&
           a->inode == b->inode;
}

/* Where the kernel cannot tell, a file that has just changed is taken to be open. */
bool workdir_file_has_writer(int fd)
{
    enum { LATELY_MS = 2000 };
    struct stat file;
    int has_writer = file_has_writer(fd);
    if (has_writer >= 0)
        return has_writer;
    return fstat(fd, &file) == 0 &&
           clock_now_ms() - nanoseconds(file.st_ctim) / 1000000 < LATELY_MS;
}

static void complain(struct scan *scan, const char *text)
{
    if (!scan->problem)
        scan->problem = xstrdup(text);
}

static void complain_errno(struct scan *scan)
{
    struct error error;
    if (errno == ENOENT || errno == ENOTDIR) /* it has gone since it was listed */
        return;
    error_format_errno(&error, "cannot read %s", scan->path.data);
    complain(scan, error.text);
}

/* A link that names something in the folder by its whole path would dangle anywhere else. */
static char *read_link(const struct scan *scan, size_t depth)
{
    char target[PATH_MAX] = "";
    if (readlink(scan->path.data, target, sizeof target - 1) <= 0)
        return NULL;
    const char *roots[] = {scan->workdir->root, json_get_text(scan->workdir->order, "link", NULL)};
    for (size_t i = 0; i < ARRAY_COUNT(roots); i++) {
        if (!roots[i] || !path_is_within(target, roots[i]))
            continue;
        const char *inside = target + strlen(roots[i]);
        struct buf relative = {0};
        for (size_t up = 1; up < depth; up++)
            buf_add_text(&relative, "../");
        inside += strspn(inside, "/");
        buf_add_text(&relative, *inside ? inside : ".");
        return buf_take(&relative);
    }
    return xstrdup(target);
}

/* A job may take away its own right to read a file, which would keep its node up for ever. */
static void make_readable(const struct scan *scan, const struct stat *file)
{
    mode_t needed = S_ISDIR(file->st_mode) ? S_IRUSR | S_IXUSR : S_IRUSR;
    if ((file->st_mode & needed) != needed && !scan->workdir->is_in_place &&
        json_is_false(json_object_get(scan->workdir->order, "busy")))
        chmod(scan->path.data, file->st_mode | needed);
}

static void scan_folder(struct scan *scan, size_t depth, enum regard regard);

// NOLINTNEXTLINE(misc-no-recursion): bounded by LISTING_MAX_DEPTH
static void scan_entry(struct scan *scan, size_t depth, enum regard regard)
{
    struct entry entry = {.path = scan->path.data + scan->root_length + 1};
    struct stat file, beyond;
    if (lstat(scan->path.data, &file) < 0) {
        complain_errno(scan);
        return;
    }
    if (S_ISLNK(file.st_mode) && !(entry.target = read_link(scan, depth)))
        return;
    /* Whoever writes `--output latest` means the data that the link leads to. */
    if (entry.target &&
        (patterns_match(&scan->followed, scan->names, depth, true) ||
         patterns_reach_into(&scan->followed, scan->names, depth)) &&
        stat(scan->path.data, &beyond) == 0 && (S_ISDIR(beyond.st_mode) || S_ISREG(beyond.st_mode)))
        file = beyond;

    bool is_folder = S_ISDIR(file.st_mode);
    if (regard != OUTPUT && patterns_match(&scan->outputs, scan->names, depth, is_folder))
        regard = OUTPUT;
    else if (regard == KEPT_UNLESS_SCRATCH &&
             ((is_folder && entry.target) ||
              patterns_match(&scan->discards, scan->names, depth, is_folder)))
        regard = SCRATCH_UNLESS_OUTPUT;
    entry.kind = is_folder ? ENTRY_FOLDER : S_ISLNK(file.st_mode) ? ENTRY_LINK : ENTRY_FILE;
    entry_take_stat(&entry, &file);
    if (regard != SCRATCH_UNLESS_OUTPUT && !entry.target)
        make_readable(scan, &file);
    bool is_taken = regard == SCRATCH_UNLESS_OUTPUT
                        ? is_folder && patterns_reach_into(&scan->outputs, scan->names, depth)
                        : is_folder || S_ISREG(file.st_mode) || S_ISLNK(file.st_mode);
    if (is_taken && (regard != SCRATCH_UNLESS_OUTPUT || entry.target))
        listing_add(scan->found, &entry);
    if (is_taken && is_folder)
        scan_folder(scan, depth, regard);
    free(entry.target);
}

// NOLINTNEXTLINE(misc-no-recursion): bounded by LISTING_MAX_DEPTH
static void scan_folder(struct scan *scan, size_t depth, enum regard regard)
{
    struct strv names = {0};
    struct error error;
    size_t length = scan->path.length;
    if (folder_list(scan->path.data, &names, &error) < 0)
        complain_errno(scan);
    for (size_t i = 0; i < names.count; i++) {
        /* Half of the limit is left for what has been deleted since the index. */
        if (depth == LISTING_MAX_DEPTH || scan->found->count >= LISTING_MAX_ENTRIES / 2) {
            error_format(&error, ERROR_FAILED,
                         "%s holds more than %d files, or directories more than %d deep",
                         scan->workdir->root, LISTING_MAX_ENTRIES / 2, LISTING_MAX_DEPTH);
            complain(scan, error.text);
            break;
        }
        scan->names[depth] = names.items[i];
        buf_printf(&scan->path, "/%s", names.items[i]);
        scan_entry(scan, depth + 1, regard);
        buf_truncate(&scan->path, length);
    }
    strv_free(&names);
}

char *workdir_scan(const struct workdir *workdir, struct listing *found)
{
    struct scan scan = {.workdir = workdir, .found = found, .root_length = strlen(workdir->root)};
    struct strv outputs = {0}, discards = {0};
    *found = (struct listing){0};
    json_to_strv(json_object_get(workdir->order, "outputs"), &outputs);
    strv_add(&discards, ALWAYS_SCRATCH);
    json_to_strv(json_object_get(workdir->order, "discards"), &discards);
    for (size_t i = 0; i < outputs.count; i++) {
        patterns_add(&scan.outputs, outputs.items[i],
                     workdir->is_in_place ? PATTERN_PATH : PATTERN_RESULT, 0);
        if (!strpbrk(outputs.items[i], "*?[") && outputs.items[i][strspn(outputs.items[i], "./")])
            patterns_add(&scan.followed, outputs.items[i], PATTERN_PATH, 0);
    }
    for (size_t i = 0; i < discards.count; i++)
        patterns_add(&scan.discards, discards.items[i], PATTERN_GIT, 0);

    buf_add_text(&scan.path, workdir->root);
    scan_folder(&scan, 0, workdir->is_in_place ? SCRATCH_UNLESS_OUTPUT : KEPT_UNLESS_SCRATCH);
    buf_free(&scan.path);
    patterns_free(&scan.outputs);
    patterns_free(&scan.followed);
    patterns_free(&scan.discards);
    strv_free(&outputs);
    strv_free(&discards);
    return scan.problem;
}
