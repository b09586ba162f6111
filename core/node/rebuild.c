#include "core/node/rebuild.h"

#include <fts.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "lib/clock.h"
#include "lib/files.h"
#include "lib/json.h"

enum { MAX_VISITS = 100000 }; /* the place may be a whole home folder */
#define DAY_NS (INT64_C(86400) * 1000000000)

static json_t *list_sources(const struct tree *tree, const char *path, const struct strv *stayed)
{
    json_t *sources = json_object();
    for (size_t i = 0; i < tree->count; i++) {
        char *target = tree_entry_target(tree, &tree->entries[i], path);
        json_object_set_new_nocheck(sources, target, json_true());
        free(target);
    }
    for (size_t i = 0; i < stayed->count; i++)
        json_object_del(sources, stayed->items[i]);
    return sources;
}

/* When the last file was written that is neither a source nor hidden; at least 1. */
static int64_t find_latest_ns(char *folder, const json_t *sources)
{
    FTS *walk = fts_open((char *[]){folder, NULL},
                         FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR | FTS_XDEV, NULL);
    int64_t latest_ns = 1;
    FTSENT *found;
    for (size_t visits = 0; walk && visits < MAX_VISITS && (found = fts_read(walk)); visits++) {
        if (found->fts_level &&
            (found->fts_name[0] == '.' || strstr(found->fts_name, TREE_KEPT_MARK)))
            fts_set(walk, found, FTS_SKIP);
        else if (found->fts_info == FTS_F && !json_object_get(sources, found->fts_path) &&
                 time_to_ns(found->fts_statp->st_mtim) > latest_ns)
            latest_ns = time_to_ns(found->fts_statp->st_mtim);
    }
    if (walk)
        fts_close(walk);
    return latest_ns;
}

static int64_t latest_product_ns(const struct tree *tree, const char *path,
                                 const struct strv *stayed)
{
    char *root = tree_entry_target(tree, NULL, path);
    char *folder = tree->is_file ? path_parent(root) : xstrdup(root);
    json_t *sources = list_sources(tree, path, stayed);
    int64_t latest_ns = find_latest_ns(folder, sources);
    json_decref(sources);
    free(folder);
    free(root);
    return latest_ns;
}

/* The time of the file that is there now, or 0. */
static int64_t old_time_ns(const struct tree *changes, const struct tree_entry *entry,
                           const char *path)
{
    if (entry->old_mtime_ns)
        return entry->old_mtime_ns;
    char *target = tree_entry_target(changes, entry, path);
    struct stat there;
    bool is_file = lstat(target, &there) == 0 && S_ISREG(there.st_mode);
    free(target);
    return is_file ? time_to_ns(there.st_mtim) : 0;
}

void rebuild_touch_sources(struct tree *changes, const struct tree *tree, const char *path,
                           const struct strv *stayed)
{
    int64_t yesterday_ns = clock_file_ns() - DAY_NS, latest_ns = 0;
    if (!file_exists(path))
        return;
    for (size_t i = 0; i < changes->count; i++) {
        struct tree_entry *entry = &changes->entries[i];
        int64_t old_ns = entry->mtime_ns > yesterday_ns ? old_time_ns(changes, entry, path) : 0;
        if (!old_ns || (entry->is_in_place && old_ns == entry->mtime_ns))
            continue;
        if (!latest_ns)
            latest_ns = latest_product_ns(tree, path, stayed);
        if (latest_ns < entry->mtime_ns)
            continue;
        /* One that got the present last time keeps it. The rest move into the future, from where
         * tree_local_times() brings them to the present in their order. */
        if (entry->is_in_place && old_ns > entry->mtime_ns)
            entry->mtime_ns = 0;
        else
            entry->mtime_ns += 2 * DAY_NS;
    }
}
