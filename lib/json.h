/* Shorthand over jansson. Getters accept NULL and a missing or mistyped key, and give the fallback;
 * what they return belongs to the object. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "lib/buf.h"
#include "lib/error.h"
#include "lib/strv.h"

/* Enough for any amount, and few enough that 0.1 is written as it was typed. */
#define JSON_DIGITS JSON_REAL_PRECISION(15)

const char *json_get_text(const json_t *object, const char *key, const char *fallback);
int64_t json_get_int(const json_t *object, const char *key, int64_t fallback);
double json_get_number(const json_t *object, const char *key, double fallback);
bool json_get_bool(const json_t *object, const char *key);
bool json_has_text(const json_t *object, const char *key, const char *text);
int64_t json_get_time(const json_t *object, const char *key); /* RFC 3339 to ms; 0 if absent */

void json_set(json_t *object, const char *key, json_t *value);         /* takes the reference */
void json_set_text(json_t *object, const char *key, const char *text); /* NULL gives null */
void json_set_int(json_t *object, const char *key, int64_t value);
void json_set_number(json_t *object, const char *key, double value); /* 4, not 4.0 */
void json_set_bool(json_t *object, const char *key, bool value);
void json_set_time(json_t *object, const char *key, int64_t ms); /* RFC 3339; 0 gives null */

/* These use the object, or the array, under `key`, which is made if it is missing. */
json_t *json_child(json_t *object, const char *key);
void json_append(json_t *object, const char *key, json_t *value); /* takes the reference */

/* Deletes the member at this iterator, which may be NULL, and all that follow it. */
void json_drop_members_from(json_t *object, void *member);

/* Arguments and file names are bytes, and JSON holds only UTF-8. json_text() keeps any other byte
 * B as the private character U+10FF00+B, and json_bytes() gives the original back (the caller
 * frees it; NULL if `value` is no string). The setters and list functions all go through these. */
json_t *json_text(const char *bytes);
char *json_bytes(const json_t *value);

json_t *json_from_strv(const struct strv *list);
void json_to_strv(const json_t *array, struct strv *list); /* appends */

void json_write(struct buf *out, const json_t *value); /* compact */
/* Writes one more item of an array into `items`, and takes the reference.
 * Many items that are held at once lie scattered over the heap, which in a large process costs
 * several times as much. */
void json_write_item(struct buf *items, json_t *item);
json_t *json_read_file(const char *path, struct error *error);
int json_write_file(const char *path, const json_t *value, struct error *error); /* atomic, 0600 */
int json_write_file_unsynced(const char *path, const json_t *value, struct error *error);
