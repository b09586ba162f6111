/* The store's file. Random bytes almost never pass a checksum, so each input is read twice: as it
 * is, and with its lines made into records that do. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

#include "core/store/compact.h"
#include "lib/files.h"
#include "lib/text.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void compact(const char *data, struct record_position *end, struct buf *copy)
{
    int from = memfd_create("from", 0), to = memfd_create("to", 0);
    struct error error;
    if (file_write_all(from, data, end->offset) < 0 || compact_copy(from, to, end, &error) < 0)
        abort();
    char *bytes = xmalloc(end->offset + 1);
    buf_add(copy, bytes, (size_t)pread(to, bytes, end->offset + 1, 0));
    free(bytes);
    close(from);
    close(to);
}

static bool has_all(const struct keyset *keyset, const struct keyset *of)
{
    for (const struct keyset_entry *entry = of->entries, *found; entry; entry = entry->hh.next) {
        HASH_FIND_STR(keyset->entries, entry->key, found);
        if (!found || !text_equal(found->value, entry->value))
            return false;
    }
    return true;
}

/* Whatever was accepted must come through a compaction unchanged. That takes a key to have one
 * spelling, as it has in what raytop writes, and a stray backslash gives it another. */
static void check_compaction(const char *data, const struct keyset *contents,
                             struct record_position end)
{
    bool has_backslash = memchr(data, '\\', end.offset);
    struct buf file = {0};
    struct keyset again = {0};
    struct record_position reread;
    struct error error;
    bool torn;
    compact(data, &end, &file);
    if (record_decode_file(file.data, file.length, &again, &reread, &torn, &error) < 0 || torn ||
        memcmp(&end, &reread, sizeof end) != 0 ||
        !(has_backslash || (has_all(&again, contents) && has_all(contents, &again))))
        abort();
    keyset_clear(&again);
    buf_free(&file);
}

static void decode(const char *data, size_t size)
{
    struct keyset contents = {0};
    struct record_position end;
    struct error error;
    bool torn;
    if (record_decode_file(data, size, &contents, &end, &torn, &error) == 0) {
        if (end.offset > size)
            abort();
        check_compaction(data, &contents, end);
    }
    keyset_clear(&contents);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    decode((const char *)data, size);

    struct buf file = {0};
    uint64_t checksum = 0;
    buf_add_text(&file, "raytop store, format 1\n");
    for (size_t at = 0; at < size;) {
        const uint8_t *newline = memchr(data + at, '\n', size - at);
        size_t length = newline ? (size_t)(newline - data) - at : size - at;
        checksum = XXH64(data + at, length, checksum);
        buf_printf(&file, "%016" PRIx64 " ", checksum);
        buf_add(&file, data + at, length);
        buf_add_char(&file, '\n');
        at += length + 1;
    }
    decode(file.data, file.length);
    buf_free(&file);
    return 0;
}
