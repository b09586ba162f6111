#include "lib/command_file.h"

#include <string.h>

#include "lib/text.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static int decode_utf16(struct buf *text, const char *bytes, size_t length, struct error *error)
{
    for (size_t at = 2, size; at < length; at += size) {
        uint32_t code;
        if (!(size = text_decode_utf16(bytes + at, length - at, *bytes == '\xfe', &code)))
            return error_usage(error, "it is damaged UTF-16; save it again as UTF-8");
        text_encode_utf8(text, code);
    }
    return 0;
}

static int decode(struct buf *text, const char *bytes, size_t length, struct error *error)
{
    if (length < 2 || (memcmp(bytes, "\xff\xfe", 2) != 0 && memcmp(bytes, "\xfe\xff", 2) != 0))
        buf_add(text, bytes, length);
    else if (decode_utf16(text, bytes, length, error) < 0)
        return -1;
    if (strlen(buf_text(text)) != text->length)
        return error_usage(error, "it holds NUL bytes, so it is not plain text; save it as UTF-8");
    return 0;
}

/* Adds one line of the file to the command, and returns whether the next belongs to it too. */
static bool add_line(struct buf *command, const char *line, size_t length)
{
    while (length && (line[length - 1] == ' ' || line[length - 1] == '\t'))
        length--;
    size_t slashes = 0;
    while (slashes < length && line[length - slashes - 1] == '\\')
        slashes++;
    buf_add(command, line, length - slashes % 2);
    return slashes % 2;
}

static void split(struct command_file *file, const char *at)
{
    struct buf command = {0};
    int64_t first = 0; /* the line on which the command in hand began */
    for (int64_t number = 1; *at; number++) {
        if (text_starts_with(at, BYTE_ORDER_MARK)) /* on any line, where files were joined */
            at += strlen(BYTE_ORDER_MARK);
        if (!first)
            at += strspn(at, " \t");
        size_t length = strcspn(at, "\r\n");
        bool goes_on = false;
        if (first || (length && *at != '#')) {
            first = first ? first : number;
            goes_on = add_line(&command, at, length);
        }
        at += length;
        at += text_starts_with(at, "\r\r\n") ? 3 : text_starts_with(at, "\r\n") ? 2 : *at != '\0';
        if (goes_on && *at)
            continue;
        if (command.length) {
            strv_add_owned(&file->lines, buf_take(&command));
            indices_append(&file->numbers, first, 1, 1);
        }
        first = 0;
    }
    buf_free(&command);
}

int command_file_parse(struct command_file *file, const char *bytes, size_t length,
                       struct error *error)
{
    struct buf text = {0};
    int result = decode(&text, bytes, length, error);
    if (result == 0)
        split(file, buf_text(&text));
    buf_free(&text);
    if (result == 0 && !file->lines.count)
        return error_usage(error, "it has no commands: %s",
                           length ? "every line is blank or a comment" : "it is empty");
    return result;
}

void command_file_free(struct command_file *file)
{
    strv_free(&file->lines);
    indices_free(&file->numbers);
}
