/* A hash table for items that come by the hundred thousand. It costs each of them a pointer and a
 * half, where uthash costs eight. It keeps no order and owns only its buckets. A zeroed struct is
 * an empty table. Every call on one table must be given the same `key_of`. */
#pragma once

#include <stddef.h>

struct hashtab_link {
    struct hashtab_link *next;
};

struct hashtab_key {
    const void *bytes;
    size_t length;
};

/* An item's key must stay the same while the item is in the table. */
typedef struct hashtab_key hashtab_key_of(const struct hashtab_link *link);

struct hashtab {
    struct hashtab_link **buckets;
    size_t bucket_count, count;
};

struct hashtab_key hashtab_text(const char *text);

struct hashtab_link *hashtab_find(const struct hashtab *table, hashtab_key_of *key_of,
                                  struct hashtab_key key); /* or NULL */
void hashtab_add(struct hashtab *table, hashtab_key_of *key_of, struct hashtab_link *link);
void hashtab_remove(struct hashtab *table, hashtab_key_of *key_of, struct hashtab_link *link);
/* `visit` may remove the item that it is given, and may add none. */
void hashtab_each(const struct hashtab *table, void (*visit)(void *data, struct hashtab_link *link),
                  void *data);
void hashtab_free(struct hashtab *table);
