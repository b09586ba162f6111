/* Manifests: {"format": 1, "file": BOOL, "entries": [[KIND, PATH, MODE, SIZE, HASH or TARGET]]}.
 * A file's time follows its hash, where it is known. In format 2, BLOB, OFFSET and LENGTH may
 * follow that for each of its parts, and an empty BLOB is that of the part before. */
#include "lib/tree.h"

#include <stdlib.h>
#include <string.h>

#include "lib/json.h"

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
    int format = TREE_PLAIN_FORMAT;
    for (size_t i = 0; with_details && i < tree->count; i++)
        format = tree->entries[i].parts ? TREE_PARTS_FORMAT : format;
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

struct hash tree_content_hash(const struct tree *tree)
{
    struct buf manifest = {0};
    write_manifest(tree, false, &manifest);
    struct hash hash = hash_bytes(manifest.data, manifest.length);
    buf_free(&manifest);
    return hash;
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
