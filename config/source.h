/* A file's bytes as the text that its author saw: UTF-8, with LF line ends and no trailing blanks.
 * The struct owns its lines; a zeroed one is empty. */
#pragma once

#include "config/config.h"

enum { SOURCE_MAX_BYTES = 1 << 20 };

/* Stands for a stray byte or a control character, which is harmless in a comment. */
#define SOURCE_UNREADABLE "\xef\xbf\xbd"

/* From 1, in characters. */
struct place {
    int line;
    int column;
};
#define NOWHERE ((struct place){0, 0})

struct source {
    struct buf text;
    char **lines; /* into `split` */
    char *split;
    bool **secret_lines; /* holds a flag for each line, once a message has needed one */
    size_t line_count;
};

/* False, with an error in the report, if the bytes cannot be read as text. */
bool source_decode(struct source *source, const char *bytes, size_t length,
                   struct config_report *report);
const char *source_line(const struct source *source, int line);         /* NULL past either end */
const char *source_at(const struct source *source, struct place place); /* to the line's end */
bool source_holds_secret(const struct source *source, int line);
void source_free(struct source *source);
