/* Text for people and shells: quoting, cleaning, quantities and near misses. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "lib/buf.h"
#include "lib/strv.h"

/* Where text must be UTF-8, this character plus B stands for the stray byte B. */
#define TEXT_RAW_BYTE 0x10ff00U

/* A short text returned by value, for use within one expression: text_duration(ms).text */
struct label {
    char text[48];
};

struct label text_duration(int64_t ms);   /* 850ms 41s 2m10s 3h05m 2d04h */
struct label text_bytes(int64_t bytes);   /* 512 B, 3.4 GiB */
struct label text_rfc3339(int64_t ms);    /* 2026-01-31T09:14:03.250Z */
struct label text_local_time(int64_t ms); /* 2026-01-31 09:14:03 */

/* Each reads the whole of `text` or returns false. */
bool text_parse_int(const char *text, int64_t *value);
bool text_parse_number(const char *text, double *value);
/* 90 (seconds), 1.5h, 2m10s, 250ms, 3d; and as in Slurm, 30:00, 2:00:00, 1-12 and 1-12:00:00. */
bool text_parse_duration(const char *text, int64_t *ms);
bool text_parse_bytes(const char *text, int64_t *bytes); /* 4096, 512M, 4G, 4GiB: powers of 1024 */
bool text_parse_rfc3339(const char *text, int64_t *ms);

/* Appends `text` as one word of a POSIX shell line, in quotes only where it needs them. */
void text_quote(struct buf *out, const char *text);
/* Appends `format`, in which each %s is a text for text_quote(). Nothing else but %% is special. */
void text_quotef(struct buf *out, const char *format, ...) PRINTF_LIKE(2, 3);
char *text_command_line(const struct strv *argv); /* the caller frees it */

/* Appends `text` so that it is safe on a terminal and stays on one line: control characters,
 * bidirectional overrides and bytes that are not UTF-8 become visible escapes. */
void text_clean(struct buf *out, const char *text);
bool text_is_clean(const char *text); /* text_clean() would leave it as it is */

/* Returns what follows the terminal's escape sequence at `at`. */
const char *text_pass_escape(const char *at);

/* Decodes one character; returns its length in bytes, or 0 where `text` is not UTF-8. */
size_t text_decode_utf8(const char *text, size_t length, uint32_t *code);
/* The same for UTF-16, where half a pair is no character. iconv() would load a module for this,
 * which a static program cannot. */
size_t text_decode_utf16(const char *text, size_t length, bool is_big_endian, uint32_t *code);
void text_encode_utf8(struct buf *out, uint32_t code);

/* Finds the word that a misspelling most likely meant: start with {.word = typed}, offer each
 * candidate, and read `best`, which stays NULL if none is close. */
struct nearest {
    const char *word;
    const char *best;
    size_t distance;
};
void text_nearest_offer(struct nearest *nearest, const char *candidate);

bool text_equal(const char *a, const char *b); /* NULL equals only NULL */
bool text_is_among(const char *text, const char *const *others, size_t count);
bool text_starts_with(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);
const char *text_plural(int64_t count); /* "" or "s" */
