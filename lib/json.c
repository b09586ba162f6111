#include "lib/json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lib/files.h"
#include "lib/text.h"

enum { JSON_FILE_MAX_BYTES = 256 << 20 };

const char *json_get_text(const json_t *object, const char *key, const char *fallback)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : fallback;
}

int64_t json_get_int(const json_t *object, const char *key, int64_t fallback)
{
    const json_t *value = json_object_get(object, key);
    if (json_is_real(value) && fabs(json_real_value(value)) < 9e18)
        return (int64_t)json_real_value(value);
    return json_is_integer(value) ? json_integer_value(value) : fallback;
}

double json_get_number(const json_t *object, const char *key, double fallback)
{
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : fallback;
}

bool json_get_bool(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

bool json_has_text(const json_t *object, const char *key, const char *text)
{
    return text_equal(json_get_text(object, key, NULL), text);
}

int64_t json_get_time(const json_t *object, const char *key)
{
    int64_t ms;
    return text_parse_rfc3339(json_get_text(object, key, ""), &ms) ? ms : 0;
}

void json_set(json_t *object, const char *key, json_t *value)
{
    json_object_set_new(object, key, value ? value : json_null());
}

void json_set_text(json_t *object, const char *key, const char *text)
{
    json_set(object, key, json_text(text));
}

void json_set_int(json_t *object, const char *key, int64_t value)
{
    json_set(object, key, json_integer(value));
}

void json_set_number(json_t *object, const char *key, double value)
{
    bool whole = fabs(value) < 9e18 && value == floor(value);
    json_set(object, key, whole ? json_integer((json_int_t)value) : json_real(value));
}

void json_set_bool(json_t *object, const char *key, bool value)
{
    json_set(object, key, json_boolean(value));
}

void json_set_time(json_t *object, const char *key, int64_t ms)
{
    json_set(object, key, ms ? json_string_nocheck(text_rfc3339(ms).text) : NULL);
}

json_t *json_child(json_t *object, const char *key)
{
    if (!json_object_get(object, key))
        json_set(object, key, json_object());
    return json_object_get(object, key);
}

void json_append(json_t *object, const char *key, json_t *value)
{
    if (!json_object_get(object, key))
        json_set(object, key, json_array());
    json_array_append_new(json_object_get(object, key), value);
}

void json_drop_members_from(json_t *object, void *member)
{
    for (void *next; member; member = next) {
        next = json_object_iter_next(object, member);
        json_object_del(object, json_object_iter_key(member));
    }
}

json_t *json_text(const char *bytes)
{
    if (!bytes)
        return json_null();
    struct buf out = {0};
    const char *copied = bytes, *end = bytes + strlen(bytes);
    for (const char *at = bytes; at < end;) {
        uint32_t code;
        size_t size = text_decode_utf8(at, (size_t)(end - at), &code);
        if (size && code < TEXT_RAW_BYTE) {
            at += size;
            continue;
        }
        buf_add(&out, copied, (size_t)(at - copied));
        text_encode_utf8(&out, TEXT_RAW_BYTE + (unsigned char)*at);
        copied = ++at;
    }
    if (!out.length)
        return json_stringn_nocheck(bytes, (size_t)(end - bytes));
    buf_add_text(&out, copied);
    json_t *value = json_stringn_nocheck(out.data, out.length);
    buf_free(&out);
    return value;
}

char *json_bytes(const json_t *value)
{
    const char *at = json_string_value(value);
    if (!at)
        return NULL;
    const char *end = at + strlen(at);
    char *bytes = xmalloc((size_t)(end - at) + 1), *to = bytes;
    while (at < end) {
        uint32_t code;
        if (text_decode_utf8(at, (size_t)(end - at), &code) == 4 && code >= TEXT_RAW_BYTE + 0x80) {
            *to++ = (char)(code - TEXT_RAW_BYTE);
            at += 4;
        } else {
            *to++ = *at++;
        }
    }
    *to = '\0';
    return bytes;
}

json_t *json_from_strv(const struct strv *list)
{
    json_t *array = json_array();
    for (size_t i = 0; i < list->count; i++)
        json_array_append_new(array, json_text(list->items[i]));
    return array;
}

void json_to_strv(const json_t *array, struct strv *list)
{
    for (size_t i = 0; i < json_array_size(array); i++) {
        char *bytes = json_bytes(json_array_get(array, i));
        if (bytes)
            strv_add_owned(list, bytes);
    }
}

static int append(const char *data, size_t length, void *out)
{
    buf_add(out, data, length);
    return 0;
}

void json_write(struct buf *out, const json_t *value)
{
    json_dump_callback(value, append, out, JSON_COMPACT | JSON_ENCODE_ANY | JSON_DIGITS);
}

void json_write_item(struct buf *items, json_t *item)
{
    if (items->length && items->data[items->length - 1] != '[')
        buf_add_char(items, ',');
    json_write(items, item);
    json_decref(item);
}

json_t *json_read_file(const char *path, struct error *error)
{
    struct buf text = {0};
    json_t *value = NULL;
    if (file_read(path, JSON_FILE_MAX_BYTES, &text, error) == 0) {
        json_error_t problem;
        value = json_loadb(buf_text(&text), text.length, 0, &problem);
        if (!value)
            error_format(error, ERROR_FAILED, "%s is damaged: %s", path, problem.text);
    }
    buf_free(&text);
    return value;
}

int json_write_file(const char *path, const json_t *value, struct error *error)
{
    struct buf text = {0};
    json_write(&text, value);
    buf_add_char(&text, '\n');
    int result = file_replace(path, text.data, text.length, 0600, error);
    buf_free(&text);
    return result;
}

int json_write_file_unsynced(const char *path, const json_t *value, struct error *error)
{
    struct buf text = {0};
    json_write(&text, value);
    int result = file_replace_unsynced(path, text.data, text.length, 0600, error);
    buf_free(&text);
    return result;
}
