/* A binary heap whose items know their place, so that any can be moved or removed. It owns only
 * its array, and may not be moved while it has one. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct heap_item {
    uint32_t place; /* from 1; 0 outside a heap */
};

struct heap_rules {
    bool (*precedes)(const struct heap_item *a, const struct heap_item *b);
    /* For items that keep a summary of all below them; or NULL. `below` are its children. */
    void (*sum_up)(struct heap_item *item, struct heap_item *const *below, size_t count);
};

struct heap {
    const struct heap_rules *rules;
    struct heap_item **items;
    uint32_t count, capacity;
    struct heap_item *only; /* the array, as long as one item is all that it has had */
};

void heap_add(struct heap *heap, struct heap_item *item);
/* These do nothing for an item that is in no heap. */
void heap_remove(struct heap *heap, struct heap_item *item);
void heap_update(struct heap *heap, struct heap_item *item);  /* after anything in it changed */
void heap_reorder(struct heap *heap, struct heap_item *item); /* after only its key did */
void heap_free(struct heap *heap);
