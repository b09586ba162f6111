#include "lib/shared.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "lib/alloc.h"
#include "lib/hashtab.h"

struct copy {
    struct hashtab_link link;
    uint32_t references, length;
    char bytes[];
};

static struct hashtab copies;

static struct hashtab_key key_of(const struct hashtab_link *link)
{
    const struct copy *copy = CONTAINER_OF(link, struct copy, link);
    return (struct hashtab_key){copy->bytes, copy->length};
}

const void *shared_hold(const void *bytes, size_t length)
{
    struct hashtab_link *link = hashtab_find(&copies, key_of, (struct hashtab_key){bytes, length});
    struct copy *copy = link ? CONTAINER_OF(link, struct copy, link) : NULL;
    if (!copy) {
        copy = xmalloc(sizeof *copy + length);
        *copy = (struct copy){.length = (uint32_t)length};
        memcpy(copy->bytes, bytes, length);
        hashtab_add(&copies, key_of, &copy->link);
    }
    copy->references++;
    return copy->bytes;
}

void shared_drop(const void *copy)
{
    struct copy *held = copy ? CONTAINER_OF(copy, struct copy, bytes) : NULL;
    if (!held || --held->references)
        return;
    hashtab_remove(&copies, key_of, &held->link);
    free(held);
}
