#include "lib/text.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>

enum { NEAREST_MAX_LENGTH = 63 };

void text_quote(struct buf *out, const char *text)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,/:@%";
    size_t length = strlen(text);
    /* Unquoted, NAME=VALUE would be an assignment where a command is expected. */
    bool assigns = *text != '-' && strchr(text, '=');
    if (length && strspn(text, plain) == length && !assigns) {
        buf_add(out, text, length);
        return;
    }
    buf_add_char(out, '\'');
    for (; *text; text++) {
        if (*text == '\'')
            buf_add_text(out, "'\\''");
        else
            buf_add_char(out, *text);
    }
    buf_add_char(out, '\'');
}

void text_quotef(struct buf *out, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    for (const char *at = format; *at; at++) {
        if (*at != '%' || *++at == '%')
            buf_add_char(out, *at);
        else if (*at == 's')
            text_quote(out, va_arg(args, const char *));
        else
            fatal("text_quotef() cannot write %s", format);
    }
    va_end(args);
}

char *text_command_line(const struct strv *argv)
{
    struct buf out = {0};
    for (size_t i = 0; i < argv->count; i++) {
        if (i)
            buf_add_char(&out, ' ');
        text_quote(&out, argv->items[i]);
    }
    return buf_take(&out);
}

size_t text_decode_utf8(const char *text, size_t length, uint32_t *code)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    if (!length)
        return 0;
    if (bytes[0] < 0x80) {
        *code = bytes[0];
        return 1;
    }
    size_t size = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
    if (bytes[0] < 0xc0 || bytes[0] > 0xf4 || size > length)
        return 0;
    uint32_t value = bytes[0] & (0x7fU >> size);
    for (size_t i = 1; i < size; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        value = value << 6 | (bytes[i] & 0x3fU);
    }
    if (value < smallest[size] || value > 0x10ffff || (value >= 0xd800 && value <= 0xdfff))
        return 0;
    *code = value;
    return size;
}

size_t text_decode_utf16(const char *text, size_t length, bool is_big_endian, uint32_t *code)
{
    const unsigned char *at = (const unsigned char *)text;
    uint32_t units[2] = {0};
    for (size_t i = 0; i < MIN(length / 2, 2); i++)
        units[i] = (uint32_t)at[2 * i + !is_big_endian] << 8 | at[2 * i + is_big_endian];
    bool is_pair = units[0] >> 10 == 0x36 && units[1] >> 10 == 0x37;
    *code = is_pair ? 0x10000 + ((units[0] & 0x3ff) << 10 | (units[1] & 0x3ff)) : units[0];
    return is_pair ? 4 : length >= 2 && units[0] >> 11 != 0x1b ? 2 : 0;
}

void text_encode_utf8(struct buf *out, uint32_t code)
{
    static const unsigned leads[] = {0, 0xc0, 0xe0, 0xf0};
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    buf_add_char(out, (char)(leads[more] | code >> (6 * more)));
    while (more--)
        buf_add_char(out, (char)(0x80 | (code >> (6 * more) & 0x3f)));
}

static bool is_invisible_control(uint32_t code)
{
    return (code >= 0x80 && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

void text_clean(struct buf *out, const char *text)
{
    for (const char *end = text + strlen(text); text < end;) {
        uint32_t code = 0;
        size_t size = 0;
        while (text[size] >= ' ' && text[size] <= '~')
            size++;
        if (size) {
            buf_add(out, text, size);
            text += size;
            continue;
        }
        size = text_decode_utf8(text, (size_t)(end - text), &code);
        if (code == '\n' || code == '\t' || code == '\r')
            buf_add_text(out, code == '\n' ? "\\n" : code == '\t' ? "\\t" : "\\r");
        else if (code < 0x20 || code == 0x7f)
            buf_printf(out, "\\x%02x", (unsigned char)*text);
        else if (code >= TEXT_RAW_BYTE)
            buf_printf(out, "\\x%02x", code - TEXT_RAW_BYTE);
        else if (is_invisible_control(code))
            buf_printf(out, "\\u%04x", code);
        else
            buf_add(out, text, size);
        text += size ? size : 1;
    }
}

bool text_is_clean(const char *text)
{
    struct buf clean = {0};
    text_clean(&clean, text);
    bool is_same = strcmp(buf_text(&clean), text) == 0;
    buf_free(&clean);
    return is_same;
}

const char *text_pass_escape(const char *at)
{
    if (at[1] == ']')
        return at + 2 + strcspn(at + 2, "\a\033\n");
    if (at[1] != '[' && at[1] != '(')
        return at + (at[1] && at[1] != '\n' ? 2 : 1);
    at += 2;
    while (*at >= ' ' && *at < '@')
        at++;
    return *at >= '@' ? at + 1 : at;
}

static bool alike(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Edits from one word to the other, where swapping neighbours is one edit. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    size_t rows[3][NEAREST_MAX_LENGTH + 1] = {{0}};
    for (size_t j = 0; j <= b_length; j++)
        rows[0][j] = j;
    for (size_t i = 1; i <= a_length; i++) {
        size_t *row = rows[i % 3], *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];
        row[0] = i;
        for (size_t j = 1; j <= b_length; j++) {
            size_t by_gap = MIN(above[j], row[j - 1]) + 1;
            row[j] = MIN(by_gap, above[j - 1] + !alike(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && alike(a[i - 1], b[j - 2]) && alike(a[i - 2], b[j - 1]))
                row[j] = MIN(row[j], two_above[j - 2] + 1);
        }
    }
    return rows[a_length % 3][b_length];
}

void text_nearest_offer(struct nearest *nearest, const char *candidate)
{
    size_t typed = strlen(nearest->word), length = strlen(candidate);
    if (typed > NEAREST_MAX_LENGTH || length > NEAREST_MAX_LENGTH)
        return;
    size_t allowed = typed < 3 ? 1 : (typed + 1) / 3;
    size_t distance = edit_distance(nearest->word, typed, candidate, length);
    if (typed >= 3 && text_starts_with(candidate, nearest->word))
        distance = MIN(distance, allowed);
    if (distance <= allowed && (!nearest->best || distance < nearest->distance)) {
        nearest->best = candidate;
        nearest->distance = distance;
    }
}

bool text_equal(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

bool text_is_among(const char *text, const char *const *others, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (text_equal(text, others[i]))
            return true;
    return false;
}

bool text_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool text_ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text), suffix_length = strlen(suffix);
    return length >= suffix_length && strcmp(text + length - suffix_length, suffix) == 0;
}

const char *text_plural(int64_t count)
{
    return count == 1 ? "" : "s";
}
