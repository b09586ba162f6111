/* The pieces that every reply is made of. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "core/head/engine/ray/replies.h"
#include "lib/text.h"

enum { MIN_ID_DIGITS = 6, MAX_FAILURE_LENGTH = 300, MAX_EXCERPT_LENGTH = 60 };
#define MAX_INTEGER 4e18
#define MAX_UNITS 1e9
#define MAX_BYTES 1e15

static bool has_prefix(const char *at, const char *end, const char *prefix)
{
    return (size_t)(end - at) >= strlen(prefix) && memcmp(at, prefix, strlen(prefix)) == 0;
}

/* The code of the \uXXXX at `at`, or -1. */
static long escape_at(const char *at, const char *end)
{
    if (end - at < 6 || at[0] != '\\' || at[1] != 'u')
        return -1;
    char digits[5] = {at[2], at[3], at[4], at[5], '\0'};
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

/* Copies one escape of a string, and returns its length. */
static size_t mend_escape(struct buf *out, const char *at, const char *end)
{
    long code = escape_at(at, end);
    size_t length = code >= 0 ? 6 : end - at > 1 ? 2 : 1;
    if (code >> 10 == 0xd800 >> 10 && escape_at(at + 6, end) >> 10 == 0xdc00 >> 10) {
        length = 12;
    } else if (code == 0 || (code >= 0xd800 && code <= 0xdfff)) {
        buf_add_text(out, "\\ufffd");
        return length;
    }
    buf_add(out, at, length);
    return length;
}

static size_t non_number_at(const char *at, const char *end)
{
    static const char *const words[] = {"NaN", "Infinity", "-Infinity"};
    for (size_t i = 0; i < ARRAY_COUNT(words); i++)
        if (has_prefix(at, end, words[i]))
            return strlen(words[i]);
    return 0;
}

static void mend(struct buf *out, const char *at, const char *end)
{
    for (bool in_string = false; at < end;) {
        size_t skipped = in_string ? 0 : non_number_at(at, end);
        if (skipped) {
            buf_add_text(out, "null");
            at += skipped;
        } else if (in_string && *at == '\\') {
            at += mend_escape(out, at, end);
        } else {
            in_string ^= *at == '"';
            buf_add_char(out, *at++);
        }
    }
}

json_t *ray_read_json(const char *body, size_t length, struct error *error)
{
    json_t *value = json_loadb(body, length, JSON_DECODE_INT_AS_REAL, NULL);
    if (value)
        return value;
    struct buf text = {0};
    mend(&text, body, body + length);
    value = json_loadb(buf_text(&text), text.length, JSON_DECODE_INT_AS_REAL, NULL);
    if (!value) {
        char *start = xstrndup(body, length < MAX_EXCERPT_LENGTH ? length : MAX_EXCERPT_LENGTH);
        buf_truncate(&text, 0);
        text_clean(&text, start);
        error_format(error, ERROR_FAILED, "the answer is not JSON: \"%s\"", buf_text(&text));
        free(start);
    }
    buf_free(&text);
    return value;
}

int64_t ray_read_integer(const json_t *value)
{
    int64_t whole;
    if (json_is_string(value))
        return text_parse_int(json_string_value(value), &whole) && whole >= 0 ? whole : 0;
    double number = json_number_value(value);
    return number > -MAX_INTEGER && number < MAX_INTEGER ? (int64_t)number : 0;
}

void ray_resources_add(struct resources *set, const char *name, double value)
{
    if (!*name || strlen(name) > RESOURCE_NAME_MAX)
        return;
    double limit = resource_is_bytes(name) ? MAX_BYTES : MAX_UNITS;
    if (value >= 0 && value + resource_value(name, resources_get(set, name)) <= limit)
        resources_set(set, name, resources_get(set, name) + resource_amount(name, value));
}

/* Inside a placement group, CPU is called CPU_group_ID or CPU_group_INDEX_ID. Returns the length of
 * the plain name. */
static size_t plain_length(const char *name)
{
    const char *mark = NULL;
    for (const char *at = name; (at = strstr(at, "_group_")); at++)
        mark = at;
    if (!mark)
        return strlen(name);
    const char *id = strrchr(name, '_') + 1;
    bool is_id = strlen(id) == RAY_GROUP_ID_LENGTH && strspn(id, "0123456789abcdef") == strlen(id);
    return is_id ? (size_t)(mark - name) : strlen(name);
}

void ray_read_shape(struct ray_shape *shape, json_t *object)
{
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        char *name = xstrndup(key, plain_length(key));
        bool in_group = strlen(name) < strlen(key);
        shape->in_group |= in_group;
        /* Work in one bundle asks for the same amount under both of its names. */
        if (strlen(name) > RESOURCE_NAME_MAX && text_starts_with(name, "node:"))
            name[RESOURCE_NAME_MAX] = '\0';
        if (text_starts_with(name, "node:") && !resource_is_implicit(name))
            shape->pin = resource_intern(name);
        else if (!(in_group && text_equal(name, "bundle")) &&
                 !resources_has(&shape->resources, name))
            ray_resources_add(&shape->resources, name, json_number_value(value));
        free(name);
    }
}

void ray_read_failure(struct buf *out, const char *body)
{
    const char *best = NULL;
    bool is_traceback = strstr(body, "Traceback (most recent call last)") != NULL;
    for (const char *line = body; *line; line += strcspn(line, "\n"), line += *line == '\n') {
        bool says_something = is_traceback ? isalpha((unsigned char)*line) : *line != '\n';
        if (says_something && (is_traceback || !best))
            best = line;
    }
    size_t length = best ? strcspn(best, "\r\n") : 0;
    char *line =
        xstrndup(best ? best : "", length < MAX_FAILURE_LENGTH ? length : MAX_FAILURE_LENGTH);
    text_clean(out, *line ? line : "no reason given");
    free(line);
}

bool ray_id_starts_with(const char *id, const char *word)
{
    return strlen(word) >= MIN_ID_DIGITS && text_starts_with(id, word);
}

static long version_rank(const char *version)
{
    char *rest;
    long major = strtol(version, &rest, 10);
    long minor = *rest == '.' ? strtol(rest + 1, NULL, 10) : 0;
    return major < 0 || major > 999 || minor < 0 || minor > 999 ? 0 : major * 1000 + minor;
}

bool ray_version_is_at_least(const char *version, const char *least)
{
    return version_rank(version) >= version_rank(least);
}
