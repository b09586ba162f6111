#include "core/head/engine/ray/zip_tree.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <zip.h>

#include "lib/text.h"

enum { MAX_LINK_HOPS = 8, ENTRY_HEADER_BYTES = 128 };

/* A tree's entries by path. */
struct index {
    const struct tree_entry **entries;
    size_t count;
};

static int compare_paths(const void *left, const void *right)
{
    const struct tree_entry *const *a = left, *const *b = right;
    return strcmp((*a)->path, (*b)->path);
}

static struct index index_of(const struct tree *tree)
{
    struct index index = {xcalloc(tree->count + 1, sizeof(struct tree_entry *)), tree->count};
    for (size_t i = 0; i < tree->count; i++)
        index.entries[i] = &tree->entries[i];
    qsort(index.entries, index.count, sizeof(struct tree_entry *), compare_paths);
    return index;
}

/* The path in the tree that a link names; false if it leads outside. */
static bool follow(const struct tree_entry *link, struct buf *path)
{
    const char *slash = strrchr(link->path, '/');
    buf_add(path, link->path, slash ? (size_t)(slash - link->path) : 0);
    for (const char *part = link->target; *part; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        if (length == 0 || (length == 2 && text_starts_with(part, ".."))) {
            if (length == 0 || path->length == 0)
                return false;
            slash = strrchr(path->data, '/');
            buf_truncate(path, slash ? (size_t)(slash - path->data) : 0);
        } else if (length > 1 || *part != '.') {
            buf_printf(path, "%s%.*s", path->length ? "/" : "", (int)length, part);
        }
        part += length;
    }
    return path->length > 0;
}

/* What goes into the zip under the entry's name, or NULL. */
static const struct tree_entry *content_of(const struct index *index,
                                           const struct tree_entry *entry)
{
    if (entry->kind != TREE_LINK)
        return entry;
    for (int hop = 0; entry && entry->kind == TREE_LINK && hop < MAX_LINK_HOPS; hop++) {
        struct buf path = {0};
        const struct tree_entry **found = NULL;
        if (follow(entry, &path)) {
            const struct tree_entry *key = &(struct tree_entry){.path = path.data};
            found = bsearch(&key, index->entries, index->count, sizeof(struct tree_entry *),
                            compare_paths);
        }
        entry = found ? *found : NULL;
        buf_free(&path);
    }
    return entry && entry->kind == TREE_FILE ? entry : NULL;
}

struct zip_estimate zip_tree_estimate(const struct tree *tree)
{
    struct zip_estimate estimate = {0};
    struct index index = index_of(tree);
    for (size_t i = 0; i < tree->count; i++) {
        const struct tree_entry *entry = &tree->entries[i];
        const struct tree_entry *content = content_of(&index, entry);
        if (content)
            estimate.bytes += content->size + ENTRY_HEADER_BYTES + 2 * (int64_t)strlen(entry->path);
        else if (estimate.left_out++ == 0)
            estimate.first_left_out = entry->path;
    }
    free(index.entries);
    return estimate;
}

/* What the files of a zip share. libzip reads one at a time. */
struct packing {
    const char *blobs;
    struct buf part;
    size_t taken; /* of the part */
    size_t next_index;
    struct error error;
};

struct packed {
    struct packing *packing;
    const struct tree_entry *content;
};

static zip_int64_t read_packed(const struct packed *packed, void *out, size_t room)
{
    struct packing *packing = packed->packing;
    if (packing->taken == packing->part.length) {
        if (packing->next_index == tree_part_count(packed->content))
            return 0;
        struct tree_part part = tree_part(packed->content, packing->next_index++);
        buf_truncate(&packing->part, packing->taken = 0);
        if (tree_part_read(&part, packing->blobs, &packing->part, &packing->error) < 0)
            return -1;
    }
    size_t length = MIN(room, packing->part.length - packing->taken);
    memcpy(out, packing->part.data + packing->taken, length);
    packing->taken += length;
    return (zip_int64_t)length;
}

static zip_int64_t serve_packed(void *state, void *data, zip_uint64_t length,
                                zip_source_cmd_t command)
{
    struct packed *packed = state;
    zip_stat_t *status = data;
    switch (command) {
    case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_READABLE;
    case ZIP_SOURCE_OPEN:
        buf_truncate(&packed->packing->part, 0);
        packed->packing->taken = packed->packing->next_index = 0;
        return 0;
    case ZIP_SOURCE_READ:
        return read_packed(packed, data, length);
    case ZIP_SOURCE_STAT:
        status->valid |= ZIP_STAT_SIZE;
        status->size = (zip_uint64_t)packed->content->size;
        return sizeof *status;
    case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&(zip_error_t){.zip_err = ZIP_ER_READ}, data, length);
    case ZIP_SOURCE_FREE:
        free(packed);
        return 0;
    default:
        return 0;
    }
}

static int add_entry(zip_t *zip, struct packing *packing, const char *path,
                     const struct tree_entry *content)
{
    zip_int64_t at;
    /* Ray sets a folder's mode on no release, and a file's only on newer ones. */
    if (content->kind == TREE_FOLDER)
        return zip_dir_add(zip, path, ZIP_FL_ENC_GUESS) < 0 ? -1 : 0;
    struct packed *packed = xmalloc(sizeof *packed);
    *packed = (struct packed){packing, content};
    zip_source_t *source = zip_source_function(zip, serve_packed, packed);
    if (!source)
        fatal("out of memory");
    if ((at = zip_file_add(zip, path, source, ZIP_FL_ENC_GUESS)) < 0) {
        zip_source_free(source);
        return -1;
    }
    zip_set_file_compression(zip, (zip_uint64_t)at, ZIP_CM_STORE, 0);
    return zip_file_set_external_attributes(zip, (zip_uint64_t)at, 0, ZIP_OPSYS_UNIX,
                                            (zip_uint32_t)(S_IFREG | content->mode) << 16);
}

static int add_entries(zip_t *zip, const struct tree *tree, struct packing *packing,
                       const char *prefix)
{
    struct index index = index_of(tree);
    int result = 0;
    for (size_t i = 0; i < tree->count && result == 0; i++) {
        const struct tree_entry *content = content_of(&index, &tree->entries[i]);
        char *path = xasprintf("%s%s", prefix, tree->entries[i].path);
        if (content)
            result = add_entry(zip, packing, path, content);
        free(path);
    }
    free(index.entries);
    return result;
}

static void read_back(zip_source_t *source, struct buf *out)
{
    enum { PIECE_BYTES = 1 << 20, EMPTY_ZIP_BYTES = 22 };
    static const char empty_zip[EMPTY_ZIP_BYTES] = "PK\5\6";
    size_t before = out->length;
    if (zip_source_open(source) == 0) {
        zip_int64_t count;
        while ((count = zip_source_read(source, buf_reserve(out, PIECE_BYTES), PIECE_BYTES)) > 0)
            buf_commit(out, (size_t)count);
        zip_source_close(source);
    }
    if (out->length == before) /* libzip writes nothing for a zip without entries */
        buf_add(out, empty_zip, sizeof empty_zip);
}

int zip_tree(const struct tree *tree, const char *blobs, const char *prefix, struct buf *out,
             struct error *error)
{
    zip_source_t *source = zip_source_buffer_create(NULL, 0, 0, NULL);
    zip_t *zip = source ? zip_open_from_source(source, ZIP_TRUNCATE, NULL) : NULL;
    if (!zip)
        fatal("out of memory");
    zip_source_keep(source);
    struct packing packing = {.blobs = blobs};
    int result = 0;
    if (add_entries(zip, tree, &packing, prefix) < 0 || zip_close(zip) < 0) {
        result = error_set(error, "its directory cannot be packed: %s",
                           packing.error.kind ? packing.error.text : zip_strerror(zip));
        zip_discard(zip);
    } else {
        read_back(source, out);
    }
    zip_source_free(source);
    buf_free(&packing.part);
    return result;
}
