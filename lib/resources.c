#include "lib/resources.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <uthash.h>

#include "lib/json.h"
#include "lib/text.h"

/* Low enough that the sum over any cluster fits in 64 bits. */
#define MAX_UNITS 1e9
#define MAX_BYTES 5e14

enum { MAX_NAMES = 100000, LEAST_BARE_BYTES = 1 << 20 };

struct interned {
    UT_hash_handle hh;
    char name[];
};

static struct interned *names;

static struct interned *find_name(const char *name)
{
    struct interned *entry;
    HASH_FIND_STR(names, name, entry);
    return entry;
}

const char *resource_intern(const char *name)
{
    struct interned *entry = find_name(name);
    if (!entry) {
        size_t length = strlen(name);
        entry = xcalloc(1, sizeof *entry + length + 1);
        memcpy(entry->name, name, length + 1);
        HASH_ADD_KEYPTR(hh, names, entry->name, length, entry);
    }
    return entry->name;
}

size_t resources_size(const struct resources *set)
{
    return offsetof(struct resources, items) + set->count * sizeof *set->items;
}

struct resources resources_copy(const struct resources *set)
{
    struct resources copy = {0};
    memcpy(&copy, set, resources_size(set));
    return copy;
}

bool resource_is_bytes(const char *name)
{
    return strcmp(name, "memory") == 0 || strcmp(name, "object_store_memory") == 0;
}

bool resource_is_implicit(const char *name)
{
    return text_starts_with(name, "node:__internal_implicit_resource_");
}

int64_t resource_amount(const char *name, double value)
{
    bool is_bytes = resource_is_bytes(name);
    double limit = is_bytes ? MAX_BYTES : MAX_UNITS;
    return llround(fmax(-limit, fmin(limit, value)) * (is_bytes ? 1 : RESOURCE_UNIT));
}

double resource_value(const char *name, int64_t amount)
{
    return (double)amount / (resource_is_bytes(name) ? 1 : RESOURCE_UNIT);
}

/* For a name that comes out of another set. */
static int64_t amount_of(const struct resources *set, const char *interned)
{
    for (size_t i = 0; i < set->count; i++)
        if (set->items[i].name == interned)
            return set->items[i].amount;
    return 0;
}

/* Where `name` is, or belongs. */
static size_t place_of(const struct resources *set, const char *name, bool *found)
{
    *found = false;
    for (size_t i = 0; i < set->count; i++) {
        int order = set->items[i].name == name ? 0 : strcmp(set->items[i].name, name);
        if (order >= 0) {
            *found = order == 0;
            return i;
        }
    }
    return set->count;
}

bool resources_has(const struct resources *set, const char *name)
{
    bool found;
    place_of(set, name, &found);
    return found;
}

int64_t resources_get(const struct resources *set, const char *name)
{
    bool found;
    size_t at = place_of(set, name, &found);
    return found ? set->items[at].amount : 0;
}

bool resources_set(struct resources *set, const char *name, int64_t amount)
{
    bool found;
    size_t at = place_of(set, name, &found);
    if (!found) {
        if (set->count == RESOURCES_MAX)
            return false;
        memmove(set->items + at + 1, set->items + at, (set->count++ - at) * sizeof *set->items);
        set->items[at].name = resource_intern(name);
    }
    set->items[at].amount = amount;
    return true;
}

static int check_name(const char *name, struct error *error)
{
    if (!*name || !text_is_clean(name) || strlen(name) > RESOURCE_NAME_MAX)
        return error_usage(error, "a resource's name must be 1 to %d bytes of printable text",
                           RESOURCE_NAME_MAX);
    if (HASH_COUNT(names) >= MAX_NAMES)
        return error_usage(error, "more than %d different resource names are in use", MAX_NAMES);
    return 0;
}

int resources_put(struct resources *set, const char *name, double value, struct error *error)
{
    if (!find_name(name) && check_name(name, error) < 0)
        return -1;
    double limit = resource_is_bytes(name) ? MAX_BYTES : MAX_UNITS;
    if (!(value >= 0 && value <= limit))
        return error_usage(error, "%s must be between 0 and %.0f, not %g", name, limit, value);
    int64_t amount = resource_amount(name, value);
    if (value > 0 && !amount)
        return error_usage(error, "%g %s is too little; the least is %g", value, name,
                           resource_value(name, 1));
    if (!resources_set(set, name, amount))
        return error_usage(error, "%s is one resource too many; the most is %d", name,
                           RESOURCES_MAX);
    return 0;
}

void resources_add(struct resources *set, const struct resources *more, int64_t times)
{
    for (size_t i = 0; i < more->count; i++) {
        const struct resource *item = &more->items[i];
        size_t at = 0;
        while (at < set->count && set->items[at].name != item->name)
            at++;
        if (at < set->count)
            set->items[at].amount += item->amount * times;
        else
            resources_set(set, item->name, item->amount * times);
    }
}

void resources_override(struct resources *set, const struct resources *over)
{
    for (size_t i = 0; i < over->count; i++)
        resources_set(set, over->items[i].name, over->items[i].amount);
}

const char *resources_short(const struct resources *need, const struct resources *room)
{
    for (size_t i = 0; i < need->count; i++) {
        const struct resource *item = &need->items[i];
        if (item->amount > 0 && item->amount > amount_of(room, item->name))
            return item->name;
    }
    return NULL;
}

bool resources_fit(const struct resources *need, const struct resources *room)
{
    return !resources_short(need, room);
}

static bool agrees_with(const struct resources *a, const struct resources *b)
{
    for (size_t i = 0; i < a->count; i++)
        if (a->items[i].amount != amount_of(b, a->items[i].name))
            return false;
    return true;
}

bool resources_equal(const struct resources *a, const struct resources *b)
{
    return agrees_with(a, b) && agrees_with(b, a);
}

bool resources_empty(const struct resources *set)
{
    for (size_t i = 0; i < set->count; i++)
        if (set->items[i].amount)
            return false;
    return true;
}

static char *trim(char *text)
{
    text += strspn(text, " \t");
    size_t length = strlen(text);
    while (length && (text[length - 1] == ' ' || text[length - 1] == '\t'))
        text[--length] = '\0';
    return text;
}

int resources_put_text(struct resources *set, const char *name, const char *text,
                       struct error *error)
{
    double value;
    int64_t bytes;
    if (resource_is_bytes(name) && text_parse_bytes(text, &bytes))
        value = (double)bytes;
    else if (!text_parse_number(text, &value))
        return error_usage(error, "'%s' is no amount of %s; write it like %s", text, name,
                           resource_is_bytes(name) ? "4G or 512M" : "2 or 0.5");
    /* Nobody means 16 bytes, and work that asks for them is killed as soon as it is measured. */
    if (resource_is_bytes(name) && value > 0 && value < LEAST_BARE_BYTES &&
        !text[strspn(text, "0123456789.")])
        return error_usage(error, "without a unit, %s is bytes; write it like %sG or %sM", text,
                           text, text);
    return resources_put(set, name, value, error);
}

static int parse_pair(struct resources *set, char *pair, struct error *error)
{
    char *equals = strrchr(pair, '=');
    if (!equals)
        return error_usage(error, "'%s' is not NAME=AMOUNT, as in CPU=2,GPU=1", pair);
    *equals = '\0';
    const char *name = trim(pair);
    /* No node has a custom resource called "gpu". */
    if (strcasecmp(name, "CPU") == 0)
        name = "CPU";
    else if (strcasecmp(name, "GPU") == 0)
        name = "GPU";
    return resources_put_text(set, name, trim(equals + 1), error);
}

int resources_parse(struct resources *set, const char *text, struct error *error)
{
    char *copy = xstrdup(text), *rest = copy;
    int result = 0;
    while (rest && result == 0)
        result = parse_pair(set, strsep(&rest, ","), error);
    free(copy);
    return result;
}

void resources_describe(struct buf *out, const struct resources *set)
{
    const char *separator = "";
    for (size_t i = 0; i < set->count; i++) {
        const struct resource *item = &set->items[i];
        if (!item->amount)
            continue;
        if (resource_is_bytes(item->name))
            buf_printf(out, "%s%s %s", separator, text_bytes(item->amount).text, item->name);
        else
            buf_printf(out, "%s%.14g %s", separator, resource_value(item->name, item->amount),
                       item->name);
        separator = ", ";
    }
    if (!*separator)
        buf_add_text(out, "nothing");
}

json_t *resources_to_json(const struct resources *set)
{
    json_t *object = json_object();
    for (size_t i = 0; i < set->count; i++)
        json_set_number(object, set->items[i].name,
                        resource_value(set->items[i].name, set->items[i].amount));
    return object;
}

int resources_from_json(struct resources *set, const json_t *object, struct error *error)
{
    if (object && !json_is_null(object) && !json_is_object(object))
        return error_usage(error, "resources must be an object, as in {\"CPU\": 2}");
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)object, name, value) {
        if (!json_is_number(value))
            return error_usage(error, "the amount of %s must be a number", name);
        if (resources_put(set, name, json_number_value(value), error) < 0)
            return -1;
    }
    return 0;
}
