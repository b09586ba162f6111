/* From a manifest, as lib/tree.c writes it, to a tree. It is read a row at a time, and jansson is
 * given only the values that are not plain, since it would take five times as long over the rest.
 */
#include <stdlib.h>
#include <string.h>

#include "lib/chunk.h"
#include "lib/json.h"
#include "lib/text.h"
#include "lib/tree.h"

enum { TIME_FIELD = 5, FIRST_PART_FIELD = 6, PART_FIELDS = 3 };
#define MAX_FILE_BYTES (INT64_MAX / TREE_MAX_ENTRIES) /* so that sums cannot overflow */

struct cursor {
    const char *at, *end;
};

/* Passes `wanted` if that is next, with the white space on both sides. */
static bool take(struct cursor *cursor, char wanted)
{
    bool is_taken = false;
    for (; cursor->at < cursor->end; cursor->at++) {
        char next = *cursor->at;
        if (next == wanted && !is_taken)
            is_taken = true;
        else if (next != ' ' && next != '\n' && next != '\r' && next != '\t')
            break;
    }
    return is_taken;
}

static json_t *take_plain_text(struct cursor *cursor)
{
    const char *start = cursor->at + 1, *at = start;
    while (at < cursor->end && *at >= ' ' && *at <= '~' && *at != '"' && *at != '\\')
        at++;
    if (at == cursor->end || *at != '"')
        return NULL;
    cursor->at = at + 1;
    return json_stringn_nocheck(start, (size_t)(at - start));
}

static json_t *take_plain_number(struct cursor *cursor)
{
    const char *at = cursor->at;
    int64_t number = 0;
    while (at < cursor->end && *at >= '0' && *at <= '9' && number < INT64_MAX / 10)
        number = number * 10 + (*at++ - '0');
    if (at == cursor->at || at == cursor->end || (*at != ',' && *at != ']'))
        return NULL;
    cursor->at = at;
    return json_integer(number);
}

static json_t *take_value(struct cursor *cursor)
{
    if (cursor->at == cursor->end)
        return NULL;
    json_t *value = *cursor->at == '"' ? take_plain_text(cursor) : take_plain_number(cursor);
    json_error_t read;
    if (!value && (value = json_loadb(cursor->at, (size_t)(cursor->end - cursor->at),
                                      JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, &read)))
        cursor->at += read.position;
    return value;
}

static bool take_row(struct cursor *cursor, json_t *row)
{
    json_array_clear(row);
    if (!take(cursor, '['))
        return false;
    do {
        if (json_array_append_new(row, take_value(cursor)) < 0)
            return false;
    } while (take(cursor, ','));
    return take(cursor, ']');
}

static int refuse(struct error *error)
{
    return error_set(error, "it is not a list of files");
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

static int parse_entries(struct tree *tree, struct cursor *cursor, struct error *error)
{
    if (!take(cursor, '['))
        return refuse(error);
    if (take(cursor, ']'))
        return 0;
    json_t *row = json_array();
    struct hash last_blob = {""};
    int result = 0;
    do {
        if (tree->count == TREE_MAX_ENTRIES || !take_row(cursor, row)) {
            result = refuse(error);
            break;
        }
        struct tree_entry *entry = ARRAY_PUSH(tree->entries, tree->count, tree->capacity);
        if (parse_entry(entry, row, error) < 0 || parse_parts(entry, row, &last_blob, error) < 0)
            result = -1;
    } while (result == 0 && take(cursor, ','));
    json_decref(row);
    return result == 0 && !take(cursor, ']') ? refuse(error) : result;
}

/* Returns 1 if it was the entries, 0 for any other, or -1. */
static int parse_member(struct tree *tree, struct cursor *cursor, struct error *error)
{
    json_t *key = take_value(cursor), *value = NULL;
    const char *name = take(cursor, ':') ? json_string_value(key) : NULL;
    int result = 0;
    if (text_equal(name, "entries"))
        result = parse_entries(tree, cursor, error) < 0 ? -1 : 1;
    else if (!name || !(value = take_value(cursor)))
        result = refuse(error);
    else if (text_equal(name, "format") && json_integer_value(value) > TREE_PARTS_FORMAT)
        result = error_set(error, "the list of files was written by a newer raytop; upgrade");
    else if (text_equal(name, "file"))
        tree->is_file = json_is_true(value);
    json_decref(value);
    json_decref(key);
    return result;
}

int tree_parse(struct tree *tree, const char *manifest, size_t length, struct error *error)
{
    struct cursor cursor = {.at = manifest, .end = manifest + length};
    int lists = 0;
    *tree = (struct tree){0};
    if (length > TREE_MAX_MANIFEST_BYTES || !take(&cursor, '{'))
        return refuse(error);
    do {
        int result = parse_member(tree, &cursor, error);
        if (result < 0)
            return -1;
        lists += result;
    } while (take(&cursor, ','));
    if (lists != 1 || !take(&cursor, '}') || cursor.at != cursor.end)
        return refuse(error);
    if (tree->is_file && (tree->count != 1 || tree->entries[0].kind != TREE_FILE ||
                          strchr(tree->entries[0].path, '/')))
        return error_set(error, "the list of files should name one file, and does not");
    return 0;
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
