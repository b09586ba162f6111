#include "lib/hashtab.h"

#include <stdlib.h>
#include <string.h>
#include <uthash.h>

#include "lib/alloc.h"

enum { LEAST_BUCKETS = 16, MOST_A_BUCKET = 2 };

struct hashtab_key hashtab_text(const char *text)
{
    return (struct hashtab_key){text, strlen(text)};
}

static struct hashtab_link **bucket_of(const struct hashtab *table, struct hashtab_key key)
{
    unsigned hash;
    HASH_VALUE(key.bytes, key.length, hash);
    return &table->buckets[hash & (table->bucket_count - 1)];
}

struct hashtab_link *hashtab_find(const struct hashtab *table, hashtab_key_of *key_of,
                                  struct hashtab_key key)
{
    struct hashtab_link *link = table->count ? *bucket_of(table, key) : NULL;
    for (; link; link = link->next) {
        struct hashtab_key its = key_of(link);
        if (its.length == key.length && memcmp(its.bytes, key.bytes, key.length) == 0)
            break;
    }
    return link;
}

static void put(struct hashtab *table, hashtab_key_of *key_of, struct hashtab_link *link)
{
    struct hashtab_link **bucket = bucket_of(table, key_of(link));
    link->next = *bucket;
    *bucket = link;
}

static void grow(struct hashtab *table, hashtab_key_of *key_of)
{
    struct hashtab old = *table;
    table->bucket_count = old.bucket_count ? 2 * old.bucket_count : LEAST_BUCKETS;
    table->buckets = xcalloc(table->bucket_count, sizeof(struct hashtab_link *));
    for (size_t i = 0; i < old.bucket_count; i++)
        for (struct hashtab_link *link = old.buckets[i], *next; link; link = next) {
            next = link->next;
            put(table, key_of, link);
        }
    free(old.buckets);
}

void hashtab_add(struct hashtab *table, hashtab_key_of *key_of, struct hashtab_link *link)
{
    if (table->count++ >= MOST_A_BUCKET * table->bucket_count)
        grow(table, key_of);
    put(table, key_of, link);
}

void hashtab_remove(struct hashtab *table, hashtab_key_of *key_of, struct hashtab_link *link)
{
    struct hashtab_link **at = bucket_of(table, key_of(link));
    while (*at != link)
        at = &(*at)->next;
    *at = link->next;
    table->count--;
}

void hashtab_each(const struct hashtab *table, void (*visit)(void *data, struct hashtab_link *link),
                  void *data)
{
    for (size_t i = 0; i < table->bucket_count; i++)
        for (struct hashtab_link *link = table->buckets[i], *next; link; link = next) {
            next = link->next;
            visit(data, link);
        }
}

void hashtab_free(struct hashtab *table)
{
    free(table->buckets);
    *table = (struct hashtab){0};
}
