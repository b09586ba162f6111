/* Written out, an entry is three texts that each end with a NUL, which no name can hold:
 *
 *     KIND MODE FLAGS SIZE MTIME KEPT INODE CTIME CHUNKS     CHUNKS is ? where they are not known
 *     PATH
 *     TARGET                                                 empty where there is none
 */
#include "lib/listing.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "lib/clock.h"
#include "lib/text.h"

enum { HASH_DIGITS = sizeof(struct hash) - 1 };
#define MAX_FILE_BYTES (INT64_MAX / LISTING_MAX_ENTRIES) /* 4 TiB, so that sums cannot overflow */

struct entry *listing_add(struct listing *listing, const struct entry *entry)
{
    struct entry *added = ARRAY_PUSH(listing->entries, listing->count, listing->capacity);
    *added = *entry;
    added->path = xstrdup(entry->path);
    added->chunks = xstrdup(entry->chunks);
    added->target = xstrdup(entry->target);
    return added;
}

static int weight(char c)
{
    return c == '/' ? 1 : c ? (unsigned char)c + 1 : 0;
}

int entry_path_order(const char *a, const char *b)
{
    for (; *a && *a == *b; a++)
        b++;
    return weight(*a) - weight(*b);
}

static int by_path(const void *a, const void *b)
{
    return entry_path_order(((const struct entry *)a)->path, ((const struct entry *)b)->path);
}

void listing_sort(struct listing *listing)
{
    if (listing->count)
        qsort(listing->entries, listing->count, sizeof *listing->entries, by_path);
}

struct entry *listing_find(const struct listing *listing, const char *path)
{
    const struct entry key = {.path = (char *)path};
    return listing->count ? bsearch(&key, listing->entries, listing->count, sizeof key, by_path)
                          : NULL;
}

void listing_free(struct listing *listing)
{
    for (size_t i = 0; i < listing->count; i++) {
        free(listing->entries[i].path);
        free(listing->entries[i].chunks);
        free(listing->entries[i].target);
    }
    free(listing->entries);
    *listing = (struct listing){0};
}

static void add_field(struct buf *out, const char *text)
{
    buf_add(out, text, strlen(text) + 1);
}

void listing_write_entry(struct buf *out, const struct entry *entry)
{
    buf_printf(out, "%c %d %u %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64 " ",
               (char)entry->kind, entry->mode, entry->flags, entry->size, entry->mtime_ns,
               entry->kept_ms, entry->inode, entry->ctime_ns);
    add_field(out, entry->chunks ? entry->chunks : "?");
    add_field(out, entry->path);
    add_field(out, entry->target ? entry->target : "");
}

static bool has_sound_chunks(const struct entry *entry)
{
    size_t digits = strlen(entry->chunks), count = digits / HASH_DIGITS;
    return digits % HASH_DIGITS == 0 && strspn(entry->chunks, "0123456789abcdef") == digits &&
           (count == 1 || (int64_t)count == howmany(entry->size, LISTING_CHUNK_BYTES));
}

/* The entry borrows the three texts. */
static bool parse_entry(struct entry *entry, char *const fields[3])
{
    int64_t numbers[7];
    char *at = fields[0];
    if (!*at || !strchr("fdlx", *at++))
        return false;
    for (size_t i = 0; i < ARRAY_COUNT(numbers); i++) {
        if (*at != ' ')
            return false;
        numbers[i] = strtoll(at, &at, 10);
    }
    if (*at++ != ' ')
        return false;
    *entry = (struct entry){.kind = (enum entry_kind)fields[0][0],
                            .path = fields[1],
                            .mode = (int)(numbers[0] & 0777),
                            .flags = (unsigned)(numbers[1] & 0xff),
                            .size = numbers[2],
                            .mtime_ns = numbers[3],
                            .kept_ms = numbers[4],
                            .inode = numbers[5],
                            .ctime_ns = numbers[6],
                            .chunks = text_equal(at, "?") ? NULL : at,
                            .target = *fields[2] ? fields[2] : NULL};
    return entry->size >= 0 && entry->size <= MAX_FILE_BYTES &&
           (entry->kind != ENTRY_LINK || entry->target) &&
           (!entry->chunks || has_sound_chunks(entry));
}

int listing_parse(struct listing *listing, const char *text, size_t length, struct error *error)
{
    *listing = (struct listing){0};
    for (const char *end = text + length; text < end;) {
        char *fields[3];
        struct entry entry;
        for (size_t i = 0; i < ARRAY_COUNT(fields); i++) {
            const char *nul = memchr(text, '\0', (size_t)(end - text));
            if (!nul)
                return error_set(error, "the list of results is cut short");
            fields[i] = (char *)text;
            text = nul + 1;
        }
        if (!parse_entry(&entry, fields) || listing->count == LISTING_MAX_ENTRIES ||
            (listing->count && by_path(&listing->entries[listing->count - 1], &entry) >= 0))
            return error_set(error, "the list of results has an entry that makes no sense");
        if (!tree_path_is_inside(entry.path, LISTING_MAX_DEPTH))
            return error_set(error, "the list of results names %s, which is outside its directory",
                             entry.path);
        listing_add(listing, &entry);
    }
    return 0;
}

void listing_from_tree(struct listing *listing, const struct tree *tree)
{
    *listing = (struct listing){0};
    for (size_t i = 0; i < tree->count; i++) {
        const struct tree_entry *from = &tree->entries[i];
        bool has_content = from->kind == TREE_FILE && from->size;
        listing_add(listing, &(struct entry){.kind = (enum entry_kind)from->kind,
                                             .path = from->path,
                                             .mode = from->mode,
                                             .size = from->size,
                                             .mtime_ns = from->mtime_ns,
                                             .chunks = (char *)(has_content ? from->hash.text : ""),
                                             .target = from->target});
    }
    listing_sort(listing);
}

bool entry_matches(const struct entry *entry, const struct patterns *patterns)
{
    const char *names[LISTING_MAX_DEPTH];
    char *copy = xstrdup(entry->path), *rest = copy;
    bool is_match = false;
    for (size_t count = 0; rest && !is_match && count < LISTING_MAX_DEPTH;) {
        names[count++] = strsep(&rest, "/");
        is_match = patterns_match(patterns, names, count, rest || entry->kind == ENTRY_FOLDER);
    }
    free(copy);
    return is_match;
}

bool entry_is_older(const struct entry *entry, int64_t than_ms)
{
    enum { TICK_MS = 10 };
    return entry->kind == ENTRY_FILE && entry->mtime_ns &&
           entry->mtime_ns / NS_A_MS + TICK_MS < than_ms;
}

bool entry_equals(const struct entry *a, const struct entry *b)
{
    if (a->kind != b->kind)
        return false;
    if (a->kind == ENTRY_FILE)
        return a->chunks && text_equal(a->chunks, b->chunks);
    return a->kind != ENTRY_LINK || text_equal(a->target, b->target);
}

size_t entry_chunk_count(const struct entry *entry)
{
    return entry->chunks ? strlen(entry->chunks) / HASH_DIGITS : 0;
}

int64_t entry_chunk(const struct entry *entry, size_t index, struct hash *hash)
{
    const char *digits = entry->chunks + index * HASH_DIGITS;
    memcpy(hash->text, digits, HASH_DIGITS);
    hash->text[HASH_DIGITS] = '\0';
    return digits[HASH_DIGITS] ? LISTING_CHUNK_BYTES
                               : entry->size - (int64_t)index * LISTING_CHUNK_BYTES;
}

bool entry_is_start_of(const struct entry *entry, int fd)
{
    bool is_start = entry->kind == ENTRY_FILE && entry->chunks;
    for (size_t i = 0, count = entry_chunk_count(entry); i < count && is_start; i++) {
        struct hash hash;
        int64_t length = entry_chunk(entry, i, &hash);
        is_start =
            strcmp(hash_stretch(fd, (int64_t)i * LISTING_CHUNK_BYTES, length).text, hash.text) == 0;
    }
    return is_start;
}
