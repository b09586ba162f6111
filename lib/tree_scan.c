/* From the disk to a tree. All is listed before anything is read, so that a folder that is too
 * large is refused at once. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/clock.h"
#include "lib/files.h"
#include "lib/hash_cache.h"
#include "lib/patterns.h"
#include "lib/text.h"
#include "lib/tree_filter.h"
#include "lib/tree_read.h"

enum { PARTS_NAMED = 3 };

struct scan {
    struct tree *tree;
    const struct tree_options *options;
    struct tree_filter *filter;
    struct patterns only;
    const char *names[TREE_MAX_DEPTH]; /* of the entry in hand, from the root */
    struct buf path;
    size_t root_length;
};

/* Something directly in the root, with all that it holds. */
struct part {
    const struct tree_entry *entry;
    int64_t weight;
};

static int by_weight(const void *a, const void *b)
{
    int64_t first = ((const struct part *)a)->weight, second = ((const struct part *)b)->weight;
    return (first < second) - (first > second);
}

static char *name_largest_parts(const struct tree *tree, bool by_bytes)
{
    struct part *parts = xcalloc(tree->count, sizeof *parts);
    size_t count = 0;
    for (size_t i = 0; i < tree->count; i++) {
        if (!count || !strchr(tree->entries[i].path, '/'))
            parts[count++].entry = &tree->entries[i];
        parts[count - 1].weight += by_bytes ? tree->entries[i].size : 1;
    }
    qsort(parts, count, sizeof *parts, by_weight);
    struct buf text = {0};
    for (size_t i = 0; i < count && i < PARTS_NAMED; i++) {
        buf_printf(&text, "%s%s%s (", i ? ", " : "", parts[i].entry->path,
                   parts[i].entry->kind == TREE_FOLDER ? "/" : "");
        if (by_bytes)
            buf_printf(&text, "%s)", text_bytes(parts[i].weight).text);
        else
            buf_printf(&text, "%lld)", (long long)parts[i].weight);
    }
    free(parts);
    return buf_take(&text);
}

static int check_size(const struct tree *tree, const char *path, int64_t max_bytes,
                      struct error *error)
{
    bool too_many = tree->count > TREE_MAX_ENTRIES;
    if (!too_many && (!max_bytes || tree_bytes(tree) <= max_bytes))
        return 0;
    char *largest = name_largest_parts(tree, !too_many);
    if (too_many)
        error_format_code(error, ERROR_TOO_LARGE, "%s holds more than %d files; most are in %s",
                          path, TREE_MAX_ENTRIES, largest);
    else
        error_format_code(error, ERROR_TOO_LARGE,
                          "%s holds %s, and the limit is %s; the largest: %s", path,
                          text_bytes(tree_bytes(tree)).text, text_bytes(max_bytes).text, largest);
    free(largest);
    return -1;
}

static struct tree_entry *add_entry(struct tree *tree, enum tree_kind kind, const char *path,
                                    const struct stat *file)
{
    struct tree_entry *entry = ARRAY_PUSH(tree->entries, tree->count, tree->capacity);
    entry->kind = kind;
    entry->path = xstrdup(path);
    entry->mode = (int)file->st_mode & 0777;
    entry->size = kind == TREE_FILE ? file->st_size : 0;
    entry->mtime_ns = kind == TREE_FILE ? time_to_ns(file->st_mtim) : 0;
    hash_cache_stamp(entry, file);
    return entry;
}

static int list_folder(struct scan *scan, size_t depth, bool is_wanted, struct error *error);

// NOLINTNEXTLINE(misc-no-recursion): bounded by TREE_MAX_DEPTH
static int list_entry(struct scan *scan, size_t depth, bool is_wanted, struct error *error)
{
    struct tree *tree = scan->tree;
    const char *path = scan->path.data, *relative = path + scan->root_length + 1;
    struct stat file;
    if (lstat(path, &file) < 0)
        return tree_means_gone(errno) ? 0 : error_errno(error, "cannot read %s", path);
    bool is_folder = S_ISDIR(file.st_mode);
    if (tree_filter_drops(scan->filter, scan->names[depth - 1], is_folder)) {
        if (scan->options->left_out)
            strv_addf(scan->options->left_out, "%s%s", relative, is_folder ? "/" : "");
        return 0;
    }
    is_wanted = is_wanted || patterns_match(&scan->only, scan->names, depth, is_folder);

    if (is_folder && (is_wanted || patterns_reach_into(&scan->only, scan->names, depth))) {
        size_t before = tree->count;
        add_entry(tree, TREE_FOLDER, relative, &file);
        if (list_folder(scan, depth, is_wanted, error) < 0)
            return -1;
        if (!is_wanted && tree->count == before + 1)
            free(tree->entries[--tree->count].path);
    } else if (is_wanted && S_ISREG(file.st_mode)) {
        add_entry(tree, TREE_FILE, relative, &file);
    } else if (is_wanted && S_ISLNK(file.st_mode)) {
        char target[PATH_MAX];
        ssize_t length = readlink(path, target, sizeof target);
        if (length < 0)
            return tree_means_gone(errno) || errno == EINVAL
                       ? 0
                       : error_errno(error, "cannot read the link %s", path);
        add_entry(tree, TREE_LINK, relative, &file)->target = xstrndup(target, (size_t)length);
    }
    return 0;
}

// NOLINTNEXTLINE(misc-no-recursion): bounded by TREE_MAX_DEPTH
static int list_folder(struct scan *scan, size_t depth, bool is_wanted, struct error *error)
{
    if (depth == TREE_MAX_DEPTH)
        return error_coded(error, ERROR_TOO_LARGE, "directories are nested more than %d deep at %s",
                           TREE_MAX_DEPTH, scan->path.data);
    struct strv names = {0};
    size_t length = scan->path.length;
    if (folder_list(scan->path.data, &names, error) < 0)
        return depth && tree_means_gone(errno) ? 0 : -1;
    int result = tree_filter_enter(scan->filter, depth ? scan->names[depth - 1] : NULL,
                                   scan->path.data, &names, error);
    for (size_t i = 0; i < names.count && !result && scan->tree->count <= TREE_MAX_ENTRIES; i++) {
        scan->names[depth] = names.items[i];
        buf_printf(&scan->path, "/%s", names.items[i]);
        result = list_entry(scan, depth + 1, is_wanted, error);
        buf_truncate(&scan->path, length);
    }
    tree_filter_leave(scan->filter);
    strv_free(&names);
    return result;
}

static int list_tree(struct tree *tree, const char *path, const struct tree_options *options,
                     struct error *error)
{
    struct scan scan = {.tree = tree, .options = options, .root_length = strlen(path)};
    if (!(scan.filter = tree_filter_open(path, options, error)))
        return -1;
    buf_add_text(&scan.path, path);
    for (size_t i = 0; options->only && i < options->only->count; i++)
        patterns_add(&scan.only, options->only->items[i], PATTERN_PATH, 0);
    int result = list_folder(&scan, 0, !options->only, error);
    tree_filter_close(scan.filter);
    patterns_free(&scan.only);
    buf_free(&scan.path);
    return result;
}

int tree_scan(struct tree *tree, const char *path, const struct tree_options *options,
              struct error *error)
{
    static const struct tree_options everything = {0};
    struct stat file;
    *tree = (struct tree){0};
    if (!options)
        options = &everything;
    if (stat(path, &file) < 0)
        return error_errno(error, "cannot read %s", path);
    if (S_ISREG(file.st_mode)) {
        const char *slash = strrchr(path, '/');
        tree->is_file = true;
        add_entry(tree, TREE_FILE, slash ? slash + 1 : path, &file);
    } else if (!S_ISDIR(file.st_mode)) {
        return error_usage(error, "%s is neither a file nor a directory", path);
    } else if (list_tree(tree, path, options, error) < 0) {
        return -1;
    }
    if (check_size(tree, path, options->max_bytes, error) < 0)
        return -1;
    for (size_t i = 0; options->without_times && i < tree->count; i++)
        tree->entries[i].mtime_ns = 0;
    struct tree_reader *reader = tree_reader_open(tree, path, NULL, NULL);
    int result = tree_reader_read_all(reader, error);
    tree_reader_close(reader);
    return result;
}
