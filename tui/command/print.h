/* What batch commands write: results on standard output, notes on standard error. */
#pragma once

#include <stdio.h>

#include "tui/command/columns.h"
#include "tui/command/command.h"

extern const struct option_spec listing_options[]; /* -v */

void print_json(const json_t *value);

/* Ends with a line break, and puts `indent` before every line but the first. Safe for a terminal.
 */
void print_lines(FILE *out, const char *text, const char *indent);

/* `rows` as JSON with --json, else as a table; with no rows, `empty` goes to standard error. */
void print_rows(const struct invocation *invocation, const struct column *columns,
                const json_t *rows, const char *empty);

enum { PRINTER_MAX_COLUMNS = 32 };

/* The same for rows that come a page at a time. It keeps only their text, and of JSON nothing. */
struct printer {
    bool is_json;
    int64_t now_ms;
    const struct column *columns[PRINTER_MAX_COLUMNS];
    int widths[PRINTER_MAX_COLUMNS];
    bool is_shown[PRINTER_MAX_COLUMNS];
    size_t column_count, row_count;
    struct buf cells; /* row by row from the titles on, each with its NUL */
};
void printer_begin(struct printer *printer, const struct invocation *invocation,
                   const struct column *columns);
void printer_add(struct printer *printer, const json_t *rows);
/* After a failure `empty` is NULL: no table is printed, and JSON is left unfinished. */
void printer_end(struct printer *printer, const char *empty);

/* Prints `answer` as JSON with --json, else by `print`, and takes the reference. NULL gives -1. */
int print_answer(const struct invocation *invocation, json_t *answer,
                 void (*print)(const json_t *answer));
/* The whole of a command that lists: calls `verb` and prints the array that it answers. */
int print_listing(struct invocation *invocation, const char *verb, json_t *body,
                  const struct column *columns, const char *empty, struct error *error);

/* The body of TASKS or ACTORS for --job and --state. `states` ends with NULL. */
json_t *listing_selection(const struct invocation *invocation, const char *const *states,
                          struct error *error);

/* The whole of a command that ends things: calls `verb` with each argument under `key`. */
int print_endings(struct invocation *invocation, const char *verb, const char *key,
                  struct error *error);

/* After a failure with one of a command's arguments. If the others may still work, it prints the
 * error and returns the exit status. Otherwise it returns -1. */
int print_failure(const struct error *error);

/* "raytop: TEXT". Line breaks are kept, and all else is made safe for a terminal. */
void print_note(const char *format, ...) PRINTF_LIKE(1, 2);
