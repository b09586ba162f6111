#include "core/protocol/row_chain.h"

#include <string.h>

#include "lib/json.h"

static void add_change(json_t *changes, const char *key, json_t *value)
{
    json_array_append_new(changes, json_string_nocheck(key));
    json_array_append(changes, value);
}

static json_t *differences(json_t *before, json_t *row)
{
    json_t *shared = json_integer(0), *changes = json_array(), *value;
    json_array_append_new(changes, shared);
    void *old = json_object_iter(before);
    json_int_t count = 0;
    const char *key;
    json_object_foreach (row, key, value) {
        if (old && strcmp(key, json_object_iter_key(old)) != 0)
            old = NULL;
        if (!old || !json_equal(value, json_object_iter_value(old)))
            add_change(changes, key, value);
        count += old != NULL;
        old = json_object_iter_next(before, old);
    }
    json_integer_set(shared, count);
    return changes;
}

static void move_on(struct row_chain *chain, json_t *last, bool owns_last)
{
    json_decref(chain->last);
    *chain = (struct row_chain){.last = last, .owns_last = owns_last};
}

json_t *row_chain_write(struct row_chain *chain, json_t *row)
{
    json_t *item = chain->last ? differences(chain->last, row) : json_incref(row);
    move_on(chain, row, false);
    return item;
}

json_t *row_chain_read(struct row_chain *chain, json_t *item)
{
    if (!json_is_array(item)) {
        move_on(chain, json_is_object(item) ? json_incref(item) : NULL, false);
        return chain->last;
    }
    if (!chain->owns_last)
        move_on(chain, json_copy(chain->last), true);
    void *rest = json_object_iter(chain->last);
    for (json_int_t left = json_integer_value(json_array_get(item, 0)); rest && left > 0; left--)
        rest = json_object_iter_next(chain->last, rest);
    json_drop_members_from(chain->last, rest);
    for (size_t i = 1; i + 1 < json_array_size(item); i += 2)
        json_object_set_nocheck(chain->last, json_string_value(json_array_get(item, i)),
                                json_array_get(item, i + 1));
    return chain->last;
}

void row_chain_free(struct row_chain *chain)
{
    move_on(chain, NULL, false);
}
