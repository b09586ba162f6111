/* Manifests: {"format": 1, "file": BOOL, "entries": [[KIND, PATH, MODE, SIZE, HASH or TARGET]]}.
 * A file's time follows its hash, where it is known. In format 2, BLOB, OFFSET and LENGTH may
 * follow that for each of its parts, and an empty BLOB is that of the part before. */
#include "lib/tree.h"

#include <stdlib.h>
#include <string.h>

#include "lib/chunk.h"
#include "lib/json.h"

enum { PLAIN_FORMAT = 1, PARTS_FORMAT = 2 };
enum { TIME_FIELD = 5, FIRST_PART_FIELD = 6, PART_FIELDS = 3 };
#define MAX_FILE_BYTES (INT64_MAX / TREE_MAX_ENTRIES) /* so that sums cannot overflow */

int64_t tree_bytes(const struct tree *tree)
{
    int64_t bytes = 0;
    for (size_t i = 0; i < tree->count; i++)
        bytes += tree->entries[i].size;
    return bytes;
}

void tree_free(struct tree *tree)
{
    for (size_t i = 0; i < tree->count; i++) {
        free(tree->entries[i].path);
        free(tree->entries[i].target);
        free(tree->entries[i].parts);
    }
    free(tree->entries);
    *tree = (struct tree){0};
}

/* These add a field to a row. To build each row with jansson takes ten times as long. */
static void add_int(struct buf *out, int64_t value)
{
    char text[24], *at = text + sizeof text;
    uint64_t rest = value < 0 ? -(uint64_t)value : (uint64_t)value;
    do
        *--at = (char)('0' + rest % 10);
    while (rest /= 10);
    if (value < 0)
        *--at = '-';
    *--at = ',';
    buf_add(out, at, (size_t)(text + sizeof text - at));
}

static void add_text(struct buf *out, const char *text)
{
    const char *end = text;
    while (*end >= ' ' && *end <= '~' && *end != '"' && *end != '\\')
        end++;
    buf_add_char(out, ',');
    if (*end) {
        json_t *value = json_text(text);
        json_write(out, value);
        json_decref(value);
    } else {
        buf_add_char(out, '"');
        buf_add(out, text, (size_t)(end - text));
        buf_add_char(out, '"');
    }
}

static void write_details(const struct tree_entry *entry, const char **last_blob, struct buf *out)
{
    if (entry->mtime_ns || entry->parts)
        add_int(out, entry->mtime_ns);
    for (size_t i = 0; entry->parts && i < entry->part_count; i++) {
        const struct tree_part *part = &entry->parts[i];
        add_text(out, strcmp(*last_blob, part->blob.text) == 0 ? "" : part->blob.text);
        add_int(out, part->offset);
        add_int(out, (int64_t)part->length);
        *last_blob = part->blob.text;
    }
}

static void write_manifest(const struct tree *tree, bool with_details, struct buf *out)
{
    const char *last_blob = "";
    int format = PLAIN_FORMAT;
    for (size_t i = 0; with_details && i < tree->count; i++)
        format = tree->entries[i].parts ? PARTS_FORMAT : format;
    buf_printf(out, "{\"format\":%d,\"file\":%s,\"entries\":[", format,
               tree->is_file ? "true" : "false");
    for (size_t i = 0; i < tree->count; i++) {
        const struct tree_entry *entry = &tree->entries[i];
        buf_add_text(out, i ? ",\n[" : "\n[");
        buf_add(out, (char[]){'"', (char)entry->kind, '"'}, 3);
        add_text(out, entry->path);
        add_int(out, entry->mode);
        add_int(out, entry->size);
        add_text(out, entry->target ? entry->target : entry->hash.text);
        if (with_details)
            write_details(entry, &last_blob, out);
        buf_add_char(out, ']');
    }
    buf_add_text(out, "]}\n");
}

void tree_write_manifest(const struct tree *tree, struct buf *out)
{
    write_manifest(tree, true, out);
}

static struct hash hash_manifest(const struct tree *tree, bool with_details)
{
    struct buf manifest = {0};
    write_manifest(tree, with_details, &manifest);
    struct hash hash = hash_bytes(manifest.data, manifest.length);
    buf_free(&manifest);
    return hash;
}

struct hash tree_hash(const struct tree *tree)
{
    return hash_manifest(tree, true);
}

struct hash tree_content_hash(const struct tree *tree)
{
    return hash_manifest(tree, false);
}

bool tree_path_is_inside(const char *path, size_t max_depth)
{
    for (size_t depth = 1; depth <= max_depth; depth++) {
        size_t length = strcspn(path, "/");
        if (length <= 2 && strspn(path, ".") >= length)
            return false;
        if (!path[length])
            return true;
        path += length + 1;
    }
    return false;
}

static int parse_entry(struct tree_entry *entry, json_t *row, struct error *error)
{
    const char *kind;
    json_t *path, *content;
    json_int_t size;
    if (json_unpack(row, "[soiIo]", &kind, &path, &entry->mode, &size, &content) < 0 ||
        strlen(kind) != 1 || !strchr("fdl", *kind) || !json_is_string(path) ||
        !json_is_string(content) || size < 0 || size > MAX_FILE_BYTES)
        return error_set(error, "the list of files has an entry that makes no sense");
    entry->kind = (enum tree_kind)kind[0];
    entry->path = json_bytes(path);
    entry->mode &= 0777;
    entry->size = entry->kind == TREE_FILE ? size : 0;
    entry->mtime_ns =
        entry->kind == TREE_FILE ? json_integer_value(json_array_get(row, TIME_FIELD)) : 0;
    if (!tree_path_is_inside(entry->path, TREE_MAX_DEPTH))
        return error_set(error, "the list of files names %s, which is outside its directory",
                         entry->path);
    if (entry->kind == TREE_LINK)
        entry->target = json_bytes(content);
    if (entry->kind == TREE_FILE && !hash_parse(&entry->hash, json_string_value(content)))
        return error_set(error, "the list of files has no hash for %s", entry->path);
    return 0;
}

static int parse_parts(struct tree_entry *entry, const json_t *row, struct hash *last_blob,
                       struct error *error)
{
    size_t count = json_array_size(row);
    if (entry->kind != TREE_FILE || count <= FIRST_PART_FIELD)
        return 0;
    entry->parts = xcalloc((count - FIRST_PART_FIELD) / PART_FIELDS + 1, sizeof *entry->parts);
    int64_t left = entry->size;
    for (size_t at = FIRST_PART_FIELD; at < count; at += PART_FIELDS) {
        const char *blob = json_string_value(json_array_get(row, at));
        int64_t offset = json_integer_value(json_array_get(row, at + 1));
        int64_t length = json_integer_value(json_array_get(row, at + 2));
        if (!blob || !(*blob ? hash_parse(last_blob, blob) : *last_blob->text) || offset < 0 ||
            length <= 0 || offset > CHUNK_MAX_BYTES - length)
            return error_set(error, "the list of files has a part of %s that makes no sense",
                             entry->path);
        entry->parts[entry->part_count++] = (struct tree_part){*last_blob, offset, (size_t)length};
        left -= length;
    }
    return left ? error_set(error, "the parts of %s in the list of files do not add up to its size",
                            entry->path)
                : 0;
}

static int parse_entries(struct tree *tree, const json_t *root, struct error *error)
{
    const json_t *rows = json_object_get(root, "entries");
    int64_t format = json_get_int(root, "format", 0);
    struct hash last_blob = {""};
    if (format > PARTS_FORMAT)
        return error_set(error, "the list of files was written by a newer raytop; upgrade");
    if (!json_is_array(rows) || json_array_size(rows) > TREE_MAX_ENTRIES)
        return error_set(error, "it is not a list of files");
    tree->is_file = json_get_bool(root, "file");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        struct tree_entry *entry = ARRAY_PUSH(tree->entries, tree->count, tree->capacity);
        json_t *row = json_array_get(rows, i);
        if (parse_entry(entry, row, error) < 0 ||
            (format == PARTS_FORMAT && parse_parts(entry, row, &last_blob, error) < 0))
            return -1;
    }
    if (tree->is_file && (tree->count != 1 || tree->entries[0].kind != TREE_FILE ||
                          strchr(tree->entries[0].path, '/')))
        return error_set(error, "the list of files should name one file, and does not");
    return 0;
}

int tree_parse(struct tree *tree, const char *manifest, size_t length, struct error *error)
{
    *tree = (struct tree){0};
    json_t *root = length <= TREE_MAX_MANIFEST_BYTES ? json_loadb(manifest, length, 0, NULL) : NULL;
    int result = parse_entries(tree, root, error);
    json_decref(root);
    return result;
}

int tree_load(struct tree *tree, const char *blobs, const char *hash, struct error *error)
{
    struct hash checked;
    struct buf manifest = {0};
    *tree = (struct tree){0};
    if (!hash_parse(&checked, hash))
        return error_usage(error, "%s is not the hash of a directory", hash);
    int result = blobs_read(blobs, hash, 0, TREE_MAX_MANIFEST_BYTES + 1, &manifest, error);
    if (result == 0)
        result = tree_parse(tree, buf_text(&manifest), manifest.length, error);
    buf_free(&manifest);
    return result;
}
