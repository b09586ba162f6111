#include "core/protocol/row_chain.h"

#include <string.h>

/* NULL unless both have the same keys in the same order. */
static json_t *differences(json_t *before, json_t *row)
{
    if (!before || json_object_size(before) != json_object_size(row))
        return NULL;
    json_t *changes = json_array(), *value;
    void *old = json_object_iter(before);
    const char *key;
    json_object_foreach (row, key, value) {
        if (strcmp(key, json_object_iter_key(old)) != 0) {
            json_decref(changes);
            return NULL;
        }
        if (!json_equal(value, json_object_iter_value(old))) {
            json_array_append_new(changes, json_string_nocheck(key));
            json_array_append(changes, value);
        }
        old = json_object_iter_next(before, old);
    }
    return changes;
}

static void move_on(struct row_chain *chain, json_t *last, bool owns_last)
{
    json_decref(chain->last);
    *chain = (struct row_chain){.last = last, .owns_last = owns_last};
}

json_t *row_chain_write(struct row_chain *chain, json_t *row)
{
    json_t *changes = differences(chain->last, row);
    move_on(chain, row, false);
    return changes ? changes : json_incref(row);
}

json_t *row_chain_read(struct row_chain *chain, json_t *item)
{
    if (!json_is_array(item)) {
        move_on(chain, json_is_object(item) ? json_incref(item) : NULL, false);
        return chain->last;
    }
    if (!chain->owns_last)
        move_on(chain, json_copy(chain->last), true);
    for (size_t i = 0; i + 1 < json_array_size(item); i += 2)
        json_object_set_nocheck(chain->last, json_string_value(json_array_get(item, i)),
                                json_array_get(item, i + 1));
    return chain->last;
}

void row_chain_free(struct row_chain *chain)
{
    move_on(chain, NULL, false);
}
