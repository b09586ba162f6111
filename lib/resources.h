/* Sets of named amounts: what a node has and what work needs. A set is a plain value, and a zeroed
 * one is empty. Memory is in bytes; everything else is fixed point, RESOURCE_UNIT to the whole. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "lib/buf.h"
#include "lib/error.h"

enum { RESOURCE_UNIT = 10000, RESOURCES_MAX = 16, RESOURCE_NAME_MAX = 127 };

struct resource {
    const char *name; /* interned: equal names are the same pointer, valid until exit */
    int64_t amount;
};

/* Sorted by name. An amount may be zero: {CPU: 0} says something that {} does not. */
struct resources {
    size_t count;
    struct resource items[RESOURCES_MAX];
};

/* The bytes that a set needs. Jobs keep theirs in no more than that, so a set that may be a job's
 * is copied with resources_copy() and never by assignment. */
size_t resources_size(const struct resources *set);
struct resources resources_copy(const struct resources *set);

const char *resource_intern(const char *name); /* not thread-safe */
bool resource_is_bytes(const char *name);      /* memory, object_store_memory */
/* One of Ray's that every node has 1 of, without listing it. Serve limits replicas a node with it.
 */
bool resource_is_implicit(const char *name);
int64_t resource_amount(const char *name, double value);
double resource_value(const char *name, int64_t amount);

bool resources_has(const struct resources *set, const char *name);
int64_t resources_get(const struct resources *set, const char *name);
bool resources_set(struct resources *set, const char *name, int64_t amount); /* false if full */

/* Sets an amount that a user gave, checking the name, the range and the size of the set. */
int resources_put(struct resources *set, const char *name, double value, struct error *error);
int resources_put_text(struct resources *set, const char *name, const char *text,
                       struct error *error); /* "0.5", "4G" */

/* set += times * more. `times` may be negative. */
void resources_add(struct resources *set, const struct resources *more, int64_t times);
void resources_override(struct resources *set, const struct resources *over); /* key by key */

bool resources_fit(const struct resources *need, const struct resources *room);
/* The first resource of which `room` has too little, or NULL. */
const char *resources_short(const struct resources *need, const struct resources *room);
bool resources_equal(const struct resources *a, const struct resources *b); /* zeros aside */
bool resources_empty(const struct resources *set);                          /* all zero */

/* Reads "CPU=2,GPU=0.5,memory=4G" into `set`. */
int resources_parse(struct resources *set, const char *text, struct error *error);
void resources_describe(struct buf *out, const struct resources *set); /* 2 CPU, 4 GiB memory */

json_t *resources_to_json(const struct resources *set); /* {"CPU": 2, "GPU": 0.5} */
int resources_from_json(struct resources *set, const json_t *object, struct error *error);
