#include "core/store/record.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "core/store/store.h"

#define TITLE "raytop store, format "

struct span {
    const char *at;
    size_t length;
};

struct label record_checksum_text(uint64_t checksum)
{
    struct label label;
    snprintf(label.text, sizeof label.text, "%016" PRIx64 " ", checksum);
    return label;
}

/* Compact JSON holds no tab, newline or NUL. Keys are made not to. */
static void encode_key(struct buf *out, const char *key)
{
    for (; *key; key++) {
        if (*key == '\t')
            buf_add_text(out, "\\t");
        else if (*key == '\n')
            buf_add_text(out, "\\n");
        else if (*key == '\\')
            buf_add_text(out, "\\\\");
        else
            buf_add_char(out, *key);
    }
}

static void decode_key(struct buf *out, struct span key)
{
    buf_truncate(out, 0);
    for (size_t i = 0; i < key.length; i++) {
        char c = key.at[i];
        if (c == '\\' && i + 1 < key.length) {
            c = key.at[++i];
            if (c == 't')
                c = '\t';
            else if (c == 'n')
                c = '\n';
        }
        buf_add_char(out, c);
    }
}

void record_encode(struct buf *out, const struct keyset *batch, struct record_position *end)
{
    size_t start = out->length;
    buf_printf(out, "%*s%" PRIu64, RECORD_BODY_AT, "", end->epoch);
    for (const struct keyset_entry *change = batch->entries; change; change = change->hh.next) {
        buf_add_char(out, '\t');
        encode_key(out, change->key);
        buf_add_char(out, '\t');
        if (change->value)
            buf_add_text(out, change->value);
    }
    char *line = out->data + start;
    end->checksum =
        XXH64(line + RECORD_BODY_AT, out->length - start - RECORD_BODY_AT, end->checksum);
    memcpy(line, record_checksum_text(end->checksum).text, RECORD_BODY_AT);
    buf_add_char(out, '\n');
    end->offset += out->length - start;
}

void record_encode_file(struct buf *out, const struct keyset *contents, struct record_position *end)
{
    size_t start = out->length;
    buf_printf(out, TITLE "%d\n", STORE_FORMAT);
    end->offset = out->length - start;
    end->checksum = 0;
    record_encode(out, contents, end);
}

/* Takes what precedes `separator` off the front of `rest`, or all of it; tells if there was one. */
static bool split(struct span *rest, char separator, struct span *front)
{
    const char *found = rest->length ? memchr(rest->at, separator, rest->length) : NULL;
    *front = (struct span){rest->at, found ? (size_t)(found - rest->at) : rest->length};
    size_t taken = front->length + (found ? 1 : 0);
    rest->at += taken;
    rest->length -= taken;
    return found != NULL;
}

static bool parse_count(struct span digits, int64_t *value)
{
    char text[19] = "";
    if (digits.length >= sizeof text)
        return false;
    memcpy(text, digits.at, digits.length);
    return strspn(text, "0123456789") == digits.length && text_parse_int(text, value);
}

static bool verify(struct span line, uint64_t seed, uint64_t *checksum)
{
    if (line.length <= RECORD_BODY_AT)
        return false;
    *checksum = XXH64(line.at + RECORD_BODY_AT, line.length - RECORD_BODY_AT, seed);
    return memcmp(line.at, record_checksum_text(*checksum).text, RECORD_BODY_AT) == 0;
}

static bool replay(struct span line, struct keyset *contents, struct record_position *end)
{
    struct span rest = {line.at + RECORD_BODY_AT, line.length - RECORD_BODY_AT};
    struct span field;
    int64_t epoch;
    bool more = split(&rest, '\t', &field);
    if (!parse_count(field, &epoch) || (uint64_t)epoch < end->epoch ||
        memchr(line.at, '\0', line.length))
        return false;
    end->epoch = (uint64_t)epoch;

    struct buf key = {0};
    while (more && split(&rest, '\t', &field)) {
        decode_key(&key, field);
        more = split(&rest, '\t', &field);
        if (field.length)
            keyset_set(contents, buf_text(&key), xstrndup(field.at, field.length));
        else
            keyset_remove(contents, buf_text(&key));
    }
    buf_free(&key);
    return !more;
}

/* A crash leaves each part of the last write either as it was meant or as zeros, and records hold
 * no zeros. So a last record that is whole and wrong was damaged later, and was acknowledged. */
static bool is_torn(struct span line, bool ended, struct span rest, uint64_t seed)
{
    if (rest.length)
        return false;
    if (ended)
        return memchr(line.at, '\0', line.length) != NULL;
    uint64_t checksum;
    bool only_newline_is_wrong = verify((struct span){line.at, line.length - 1}, seed, &checksum);
    return !only_newline_is_wrong;
}

int record_check_format(int64_t format, struct error *error)
{
    if (format > STORE_FORMAT)
        return error_set(error,
                         "a newer raytop wrote it in format %" PRId64
                         ", and this one reads up to format %d; upgrade raytop",
                         format, STORE_FORMAT);
    return format < 1 ? error_set(error, "it does not begin as a raytop store does") : 0;
}

static int decode_title(struct span *rest, struct error *error)
{
    struct span line;
    int64_t format;
    size_t skip = strlen(TITLE);
    if (!split(rest, '\n', &line) || line.length < skip || memcmp(line.at, TITLE, skip) != 0 ||
        !parse_count((struct span){line.at + skip, line.length - skip}, &format))
        format = 0;
    return record_check_format(format, error);
}

int record_decode_file(const char *data, size_t length, struct keyset *contents,
                       struct record_position *end, bool *torn, struct error *error)
{
    struct span rest = {data, length};
    while (rest.length && data[rest.length - 1] == '\0')
        rest.length--;
    *end = (struct record_position){0};
    *torn = false;
    if (decode_title(&rest, error) < 0)
        return -1;

    /* The first record was synced before the file got its name: it is never torn or missing. */
    for (size_t number = 2; rest.length || number == 2; number++) {
        size_t offset = (size_t)(rest.at - data);
        struct span line;
        uint64_t checksum;
        bool ended = split(&rest, '\n', &line);
        bool whole = ended && verify(line, end->checksum, &checksum);
        if (!whole && number > 2 && is_torn(line, ended, rest, end->checksum)) {
            *torn = true;
            break;
        }
        if (!whole || !replay(line, contents, end))
            return error_set(error,
                             "line %zu (byte %zu) is damaged. The file is left as it is: restore a "
                             "copy, %sor move it away to start with no history",
                             number, offset,
                             number > 2 ? "delete that line and all after it to keep what was "
                                          "stored before, "
                                        : "");
        end->checksum = checksum;
        end->offset = (size_t)(rest.at - data);
    }
    return 0;
}
