#include "tui/command/print.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <wchar.h>

#include "core/client/notes.h"
#include "lib/clock.h"
#include "lib/text.h"

enum { MAX_PADDED_WIDTH = 48 };

const struct option_spec listing_options[] = {
    {"verbose", 'v', NULL, "show more columns", false},
    {0},
};

void print_json(const json_t *value)
{
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_ENCODE_ANY | JSON_DIGITS);
    putchar('\n');
}

int print_answer(const struct invocation *invocation, json_t *answer,
                 void (*print)(const json_t *answer))
{
    if (!answer)
        return -1;
    (invocation->json ? print_json : print)(answer);
    json_decref(answer);
    return 0;
}

void print_lines(FILE *out, const char *text, const char *indent)
{
    char *copy = xstrdup(text), *rest = copy;
    struct buf clean = {0};
    for (const char *line; (line = strsep(&rest, "\n"));) {
        text_clean(&clean, line);
        buf_printf(&clean, "\n%s", rest && *rest ? indent : "");
        if (rest && !*rest)
            break;
    }
    fputs(buf_text(&clean), out);
    buf_free(&clean);
    free(copy);
}

int print_failure(const struct error *error)
{
    if (error->kind != ERROR_FAILED)
        return -1;
    print_note("%s", error->text);
    return ERROR_FAILED;
}

int print_endings(struct invocation *invocation, const char *verb, const char *key,
                  struct error *error)
{
    int status = 0;
    for (size_t i = 0; i < invocation->args.count && status >= 0; i++) {
        const char *word = invocation->args.items[i];
        json_t *row =
            invocation_call(invocation, verb, json_pack("{so}", key, json_text(word)), error);
        if (row)
            print_note("%s %s %s", key, json_get_text(row, "id", word),
                       json_get_text(json_object_get(row, "why"), "text", "is being ended"));
        else
            status = print_failure(error);
        json_decref(row);
    }
    return status;
}

void print_note(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = xvasprintf(format, args);
    va_end(args);
    fflush(stdout);
    if (!notes_write(text, ERROR_NO_CODE)) {
        char *line = xasprintf("raytop: %s", text);
        print_lines(stderr, line, "");
        free(line);
    }
    free(text);
}

static int width_of(const char *text)
{
    static bool has_locale;
    int width = 0;
    for (size_t length = strlen(text), size; length; text += size, length -= size) {
        uint32_t code = 0;
        size = text_decode_utf8(text, length, &code);
        size += !size;
        if (code >= 0x80 && !has_locale) { /* loading one costs more than most commands take */
            setlocale(LC_CTYPE, "C.UTF-8");
            has_locale = true;
        }
        int cells = code < 0x80 ? 1 : wcwidth((wchar_t)code);
        width += cells < 0 ? 1 : cells;
    }
    return width;
}

static void add_cell(struct printer *printer, size_t c, const json_t *row)
{
    size_t start = printer->cells.length;
    if (row)
        column_cell(&printer->cells, printer->columns[c], row, printer->now_ms);
    else
        buf_add_text(&printer->cells, printer->columns[c]->title);
    const char *cell = buf_text(&printer->cells) + start;
    int width = width_of(cell);
    if (width > printer->widths[c] && width <= MAX_PADDED_WIDTH)
        printer->widths[c] = width;
    printer->is_shown[c] |= row && !text_equal(cell, "-");
    buf_add_char(&printer->cells, '\0');
}

void printer_begin(struct printer *printer, const struct invocation *invocation,
                   const struct column *columns)
{
    *printer = (struct printer){.is_json = invocation->json, .now_ms = clock_now_ms()};
    for (; columns->name && printer->column_count < PRINTER_MAX_COLUMNS; columns++) {
        if (columns->detail && !option_given(invocation, "verbose"))
            continue;
        size_t c = printer->column_count++;
        printer->columns[c] = columns;
        printer->is_shown[c] = !columns->is_optional;
        add_cell(printer, c, NULL);
    }
}

/* The rows come out as they would inside one array. */
static void print_json_rows(const json_t *rows, bool are_first)
{
    char *text = json_dumps(rows, JSON_INDENT(2) | JSON_DIGITS);
    putchar(are_first ? '[' : ',');
    fwrite(text + strlen("["), 1, strlen(text) - strlen("[\n]"), stdout);
    free(text);
}

void printer_add(struct printer *printer, const json_t *rows)
{
    if (printer->is_json && json_array_size(rows))
        print_json_rows(rows, !printer->row_count);
    for (size_t i = 0; !printer->is_json && i < json_array_size(rows); i++)
        for (size_t c = 0; c < printer->column_count; c++)
            add_cell(printer, c, json_array_get(rows, i));
    printer->row_count += json_array_size(rows);
}

static void add_spaces(struct buf *line, int count)
{
    if (count <= 0)
        return;
    memset(buf_reserve(line, (size_t)count), ' ', (size_t)count);
    buf_commit(line, (size_t)count);
}

static void print_table(const struct printer *printer)
{
    struct buf line = {0};
    const char *cell = printer->cells.data;
    for (size_t i = 0; i <= printer->row_count; i++, buf_truncate(&line, 0)) {
        int owed = 0; /* spaces, which are written only if a cell follows */
        for (size_t c = 0; c < printer->column_count; c++, cell += strlen(cell) + 1) {
            if (!printer->is_shown[c])
                continue;
            int pad = MAX(0, printer->widths[c] - width_of(cell));
            add_spaces(&line, owed + (printer->columns[c]->right ? pad : 0));
            buf_add_text(&line, cell);
            owed = 2 + (printer->columns[c]->right ? 0 : pad);
        }
        puts(buf_text(&line));
    }
    buf_free(&line);
}

void printer_end(struct printer *printer, const char *empty)
{
    if (empty && printer->is_json)
        puts(printer->row_count ? "\n]" : "[]");
    else if (empty && printer->row_count)
        print_table(printer);
    else if (empty)
        print_note("%s", empty);
    buf_free(&printer->cells);
}

void print_rows(const struct invocation *invocation, const struct column *columns,
                const json_t *rows, const char *empty)
{
    struct printer printer;
    printer_begin(&printer, invocation, columns);
    printer_add(&printer, rows);
    printer_end(&printer, empty);
}

json_t *listing_selection(const struct invocation *invocation, const char *const *states,
                          struct error *error)
{
    if (option_choice(invocation, "state", states, error) < 0)
        return NULL;
    return json_pack("{so so}", "job", json_text(option_text(invocation, "job")), "state",
                     json_text(option_text(invocation, "state")));
}

int print_listing(struct invocation *invocation, const char *verb, json_t *body,
                  const struct column *columns, const char *empty, struct error *error)
{
    json_t *rows = invocation_call(invocation, verb, body, error);
    if (!rows)
        return -1;
    print_rows(invocation, columns, rows, empty);
    json_decref(rows);
    return 0;
}
