#include "config/source.h"

#include <stdlib.h>
#include <string.h>

#include "config/report.h"
#include "config/secrets.h"
#include "lib/text.h"

enum encoding { UTF8, UTF16_LE, UTF16_BE };
enum { BYTE_ORDER_MARK = 0xfeff, REPLACEMENT = 0xfffd, DOS_END_OF_FILE = 0x1a };
enum { MAX_DIRECTIVES = 32 };

#define NO_BREAK_SPACE "\xc2\xa0"

static enum encoding detect(const unsigned char *bytes, size_t length)
{
    if (length < 2)
        return UTF8;
    if ((bytes[0] == 0xff && bytes[1] == 0xfe) || (bytes[0] && !bytes[1]))
        return UTF16_LE;
    if ((bytes[0] == 0xfe && bytes[1] == 0xff) || (!bytes[0] && bytes[1]))
        return UTF16_BE;
    return UTF8;
}

/* Returns how many bytes it took, at least one. */
static size_t decode(const unsigned char *at, size_t left, enum encoding encoding, uint32_t *code)
{
    size_t size = encoding == UTF8
                      ? text_decode_utf8((const char *)at, left, code)
                      : text_decode_utf16((const char *)at, left, encoding == UTF16_BE, code);
    if (size)
        return size;
    *code = REPLACEMENT;
    return encoding != UTF8 && left >= 2 ? 2 : 1;
}

/* Without the separators that YAML counts as line ends and editors do not. */
static bool is_printable(uint32_t code)
{
    return code == '\t' || (code >= 0x20 && code < 0x7f) ||
           (code >= 0xa0 && code < 0xd800 && code != 0x2028 && code != 0x2029) ||
           (code >= 0xe000 && code < REPLACEMENT) || (code >= 0x10000 && code < TEXT_RAW_BYTE);
}

static size_t blank_at_end(const struct buf *line)
{
    if (line->length >= 2 && strcmp(line->data + line->length - 2, NO_BREAK_SPACE) == 0)
        return 2;
    return line->length && strchr(" \t", line->data[line->length - 1]) ? 1 : 0;
}

static void end_line(struct source *source, struct buf *line)
{
    for (size_t size = blank_at_end(line); size; size = blank_at_end(line))
        buf_truncate(line, line->length - size);
    const char *text = buf_text(line), *content = text + strspn(text, " \t");
    /* libyaml refuses a tab even before a comment. */
    buf_add_text(&source->text, *text == '\t' && *content == '#' ? content : text);
    buf_add_char(&source->text, '\n');
    source->line_count++;
    buf_truncate(line, 0);
}

static bool transcode(struct source *source, const unsigned char *bytes, size_t length)
{
    enum encoding encoding = detect(bytes, length);
    struct buf line = {0};
    uint32_t code = '\n';
    for (size_t at = 0; at < length && code;) {
        bool after_return = code == '\r';
        at += decode(bytes + at, length - at, encoding, &code);
        if (code == '\r' || (code == '\n' && !after_return))
            end_line(source, &line);
        else if (code != '\n' && !(code == BYTE_ORDER_MARK && !line.length) &&
                 !(code == DOS_END_OF_FILE && at == length))
            text_encode_utf8(&line, is_printable(code) ? code : REPLACEMENT);
    }
    if (line.length)
        end_line(source, &line);
    buf_free(&line);
    return code != 0;
}

static void split_lines(struct source *source)
{
    source->split = xstrdup(buf_text(&source->text));
    source->lines = (char **)xcalloc(source->line_count + 1, sizeof *source->lines);
    char *rest = source->split;
    for (size_t i = 0; i < source->line_count; i++)
        source->lines[i] = strsep(&rest, "\n");
    source->secret_lines = (bool **)xcalloc(1, sizeof *source->secret_lines);
}

/* Text copied from a web page looks indented, and to YAML is not. */
static void check_spaces(const char *line, int number, struct config_report *report)
{
    size_t at = strspn(line, " -");
    size_t key = strcspn(line + at, " :#'\"\xc2");
    if (line[at + key] == ':')
        at += key + 1 + strspn(line + at + key + 1, " ");
    if (text_starts_with(line + at, NO_BREAK_SPACE))
        report_error(report, (struct place){number, (int)at + 1},
                     "this is a no-break space (U+00A0), as copied from a web page; replace each "
                     "with a plain space");
}

bool source_decode(struct source *source, const char *bytes, size_t length,
                   struct config_report *report)
{
    if (length > SOURCE_MAX_BYTES) {
        report_error(report, NOWHERE, "the file is larger than the limit of %s",
                     text_bytes(SOURCE_MAX_BYTES).text);
        return false;
    }
    if (!transcode(source, (const unsigned char *)bytes, length)) {
        source->line_count = 0;
        report_error(report, NOWHERE,
                     "the file holds NUL bytes, so it is not UTF-8 or UTF-16 text; save it as "
                     "plain text in UTF-8");
        return false;
    }
    split_lines(source);
    int directives = 0;
    for (size_t i = 0; i < source->line_count; i++) {
        check_spaces(source->lines[i], (int)i + 1, report);
        /* libyaml compares each with all before it. */
        if (text_starts_with(source->lines[i], "%TAG") && ++directives == MAX_DIRECTIVES + 1)
            report_error(report, (struct place){(int)i + 1, 1},
                         "more %%TAG directives than the limit of %d", MAX_DIRECTIVES);
    }
    return report_error_count(report) == 0;
}

const char *source_line(const struct source *source, int line)
{
    return line >= 1 && (size_t)line <= source->line_count ? source->lines[line - 1] : NULL;
}

const char *source_at(const struct source *source, struct place place)
{
    const char *at = source_line(source, place.line);
    if (!at)
        return "";
    for (int column = 1; *at && column < place.column; column++)
        for (at++; (*at & 0xc0) == 0x80;)
            at++;
    return at;
}

bool source_holds_secret(const struct source *source, int line)
{
    if (!source_line(source, line))
        return false;
    if (!*source->secret_lines)
        *source->secret_lines = secrets_find_lines(source->lines, source->line_count);
    return (*source->secret_lines)[line - 1];
}

void source_free(struct source *source)
{
    if (source->secret_lines)
        free(*source->secret_lines);
    free((void *)source->secret_lines);
    buf_free(&source->text);
    free((void *)source->lines);
    free(source->split);
}
