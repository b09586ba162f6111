#include "tui/batch/fetch_choice.h"

#include <stdlib.h>
#include <string.h>

#include "lib/files.h"
#include "lib/json.h"
#include "lib/text.h"

enum { MAX_LINK_HOPS = 40, MAX_NAME_BYTES = 160, MAX_NODE_NAME_BYTES = 64 };

/* Where a link leads, from the job's folder; NULL if that is outside. */
static char *resolve(const struct entry *link)
{
    if (link->target[0] == '/')
        return NULL;
    char *parent = path_parent(link->path), *joined = xasprintf("%s/%s", parent, link->target);
    struct strv names = {0};
    bool is_inside = true;
    for (char *rest = joined, *name; is_inside && (name = strsep(&rest, "/"));) {
        if (text_equal(name, "..") && (is_inside = names.count > 0)) {
            free(names.items[--names.count]);
            names.items[names.count] = NULL;
        } else if (*name && !text_equal(name, ".")) {
            strv_add(&names, name);
        }
    }
    char *path = is_inside && names.count ? strv_join(&names, "/") : NULL;
    strv_free(&names);
    free(joined);
    free(parent);
    return path;
}

/* Where the path's first candidate is, or would be. */
static size_t place_of(const struct choice *choice, const char *path)
{
    size_t low = 0;
    for (size_t high = choice->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (entry_path_order(choice->all[middle].entry->path, path) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Returns whether that chose anything new. */
static bool choose_within(struct choice *choice, const char *path)
{
    bool is_new = false;
    for (size_t i = place_of(choice, path);
         i < choice->count && path_is_within(choice->all[i].entry->path, path); i++) {
        is_new |= !choice->is_chosen[i];
        choice->is_chosen[i] = true;
    }
    return is_new;
}

static void follow_links(struct choice *choice)
{
    bool is_new = true;
    for (int hop = 0; hop < MAX_LINK_HOPS && is_new; hop++) {
        is_new = false;
        for (size_t i = 0; i < choice->count; i++) {
            const struct entry *entry = choice->all[i].entry;
            char *path = choice->is_chosen[i] && entry->kind == ENTRY_LINK ? resolve(entry) : NULL;
            is_new |= path && choose_within(choice, path);
            free(path);
        }
    }
}

static bool choose_matches(struct choice *choice, const char *text)
{
    struct patterns pattern = {0};
    bool is_met = false;
    patterns_add(&pattern, text, PATTERN_RESULT, 0);
    for (size_t i = 0; i < choice->count; i++) {
        const struct entry *entry = choice->all[i].entry;
        if (entry->kind != ENTRY_DELETED &&
            (path_is_within(entry->path, text) || entry_matches(entry, &pattern)))
            is_met = choice->is_chosen[i] = true;
    }
    patterns_free(&pattern);
    return is_met;
}

static bool choose_exactly(struct choice *choice, const char *path)
{
    bool is_met = false;
    for (size_t i = place_of(choice, path);
         i < choice->count && text_equal(choice->all[i].entry->path, path); i++)
        if (choice->all[i].entry->kind != ENTRY_DELETED)
            is_met = choice->is_chosen[i] = true;
    return is_met;
}

void choice_choose_all(struct choice *choice)
{
    for (size_t i = 0; i < choice->count; i++)
        choice->is_chosen[i] = true;
}

void choice_make(struct choice *choice, const struct versions *versions,
                 const struct strv *patterns, bool are_exact)
{
    *choice = (struct choice){0};
    choice->all = versions_rank(versions, -1, &choice->count);
    choice->is_chosen = xcalloc(choice->count + 1, sizeof *choice->is_chosen);
    for (size_t i = 0; i < patterns->count; i++)
        if (!(are_exact ? choose_exactly : choose_matches)(choice, patterns->items[i]))
            strv_add(&choice->unmet, patterns->items[i]);
    if (patterns->count)
        follow_links(choice);
    else
        choice_choose_all(choice);
}

void choice_free(struct choice *choice)
{
    free(choice->all);
    free(choice->is_chosen);
    strv_free(&choice->unmet);
}

/* Where one version has a folder and another a file, the folder keeps the name. */
static bool is_also_a_folder(const struct choice *choice, size_t first)
{
    const char *path = choice->all[first].entry->path;
    for (size_t i = first + 1;
         i < choice->count && path_is_within(choice->all[i].entry->path, path); i++) {
        const struct entry *entry = choice->all[i].entry;
        if (choice->is_chosen[i] && (text_equal(entry->path, path) ? entry->kind == ENTRY_FOLDER
                                                                   : entry->kind != ENTRY_DELETED))
            return true;
    }
    return false;
}

/* `taken` has the names that were made up, and those of the job's own files that look like one. */
static char *make_up_name(const struct candidate *file, json_t *taken)
{
    const char *path = file->entry->path, *slash = strrchr(path, '/');
    int length = (int)strnlen(path, (slash ? (size_t)(slash - path) : 0) + MAX_NAME_BYTES);
    const char *node = file->version->node_name;
    if (strchr(node, '/') || strlen(node) > MAX_NODE_NAME_BYTES)
        node = file->version->node;
    char *stem = xasprintf("%.*s.%s-attempt%d", length, path, node, file->version->attempt);
    char *name = xstrdup(stem);
    for (int number = 2; json_object_get(taken, name); number++) {
        free(name);
        name = xasprintf("%s.%d", stem, number);
    }
    json_object_set_new_nocheck(taken, name, json_true());
    free(stem);
    return name;
}

char **choice_name_files(const struct choice *choice, bool only_latest)
{
    char **names = xcalloc(choice->count + 1, sizeof *names);
    json_t *taken = json_object();
    for (size_t i = 0; i < choice->count; i++)
        if (strstr(choice->all[i].entry->path, "-attempt"))
            json_object_set_new_nocheck(taken, choice->all[i].entry->path, json_true());
    for (size_t i = 0; i < choice->count; i++) {
        const struct candidate *each = &choice->all[i];
        if (!choice->is_chosen[i] || (only_latest && !candidate_is_current(each)))
            continue;
        if (each->entry->kind == ENTRY_FOLDER && candidate_is_current(each))
            names[i] = xstrdup(each->entry->path);
        else if (candidate_is_distinct(each))
            names[i] = candidate_is_current(each) && (only_latest || !is_also_a_folder(choice, i))
                           ? xstrdup(each->entry->path)
                           : make_up_name(each, taken);
    }
    json_decref(taken);
    return names;
}

size_t choice_count_others(const struct choice *choice)
{
    size_t count = 0;
    for (size_t i = 0; i < choice->count; i++)
        count += !choice->is_chosen[i] && candidate_is_distinct(&choice->all[i]);
    return count;
}
