#include "core/model/scheduler/heap.h"

#include <stdlib.h>
#include <sys/param.h>

#include "lib/alloc.h"

static void put(struct heap *heap, size_t at, struct heap_item *item)
{
    heap->items[at] = item;
    item->place = (uint32_t)at + 1;
}

static void sift(struct heap *heap, struct heap_item *item)
{
    bool (*precedes)(const struct heap_item *, const struct heap_item *) = heap->rules->precedes;
    size_t at = item->place - 1;
    for (; at && precedes(item, heap->items[(at - 1) / 2]); at = (at - 1) / 2)
        put(heap, at, heap->items[(at - 1) / 2]);
    for (size_t child; (child = 2 * at + 1) < heap->count; at = child) {
        if (child + 1 < heap->count && precedes(heap->items[child + 1], heap->items[child]))
            child++;
        if (!precedes(heap->items[child], item))
            break;
        put(heap, at, heap->items[child]);
    }
    put(heap, at, item);
}

/* From that place up to the top. */
static void sum_up(const struct heap *heap, size_t place)
{
    for (; place && heap->rules->sum_up; place /= 2) {
        size_t child = MIN(2 * place - 1, heap->count);
        heap->rules->sum_up(heap->items[place - 1], heap->items + child,
                            MIN(2, heap->count - child));
    }
}

void heap_update(struct heap *heap, struct heap_item *item)
{
    size_t before = item->place;
    if (!before)
        return;
    sift(heap, item);
    sum_up(heap, MAX(before, item->place));
}

void heap_reorder(struct heap *heap, struct heap_item *item)
{
    size_t before = item->place;
    if (before)
        sift(heap, item);
    if (item->place != before)
        sum_up(heap, MAX(before, item->place));
}

static void grow(struct heap *heap)
{
    if (!heap->capacity) {
        heap->items = &heap->only;
        heap->capacity = 1;
        return;
    }
    bool has_array = heap->capacity > 1;
    heap->capacity += heap->capacity / 2 + 2;
    heap->items =
        xrealloc(has_array ? heap->items : NULL, heap->capacity * sizeof(struct heap_item *));
    if (!has_array)
        heap->items[0] = heap->only;
}

void heap_add(struct heap *heap, struct heap_item *item)
{
    if (heap->count == heap->capacity)
        grow(heap);
    put(heap, heap->count++, item);
    heap_update(heap, item);
}

void heap_remove(struct heap *heap, struct heap_item *item)
{
    if (!item->place)
        return;
    struct heap_item *last = heap->items[--heap->count];
    if (last != item) {
        put(heap, item->place - 1, last);
        heap_update(heap, last);
    }
    item->place = 0;
    sum_up(heap, (heap->count + 1) / 2);
}

void heap_free(struct heap *heap)
{
    if (heap->capacity > 1)
        free(heap->items);
    *heap = (struct heap){.rules = heap->rules};
}
