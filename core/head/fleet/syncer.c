/* What workers get from the head's own files: cluster_synced_files, and with
 * file_mounts_sync_continuously the mounts too. It takes them from the head as trees, which
 * stage_mounts() then places. */
#include <stdlib.h>

#include "core/head/fleet/step.h"
#include "lib/clock.h"
#include "lib/tree.h"

/* Continuous syncing rests this many times as long as a scan took, and at least MIN_REST_MS. */
enum { REST_FACTOR = 10, MIN_REST_MS = 2000 };

struct syncer {
    struct fleet *fleet;
    struct timer *timer;
    struct helper *helper;
    struct strv paths;
    size_t next;
    json_t *trees; /* by path, each helper's answer; NULL between collections */
    int64_t started_ms;
};

bool syncer_is_needed(const struct config *config)
{
    return config->cluster_synced_files.count ||
           (config->file_mounts_sync_continuously && config->file_mount_count);
}

/* A path that could not be read this time keeps its last tree. Without one, the worker would be
 * given what `up` sent, which may be much older. */
static json_t *trees_for(const struct syncer *syncer, const struct fleet_member *member)
{
    json_t *trees = json_copy(syncer->trees);
    json_object_update_missing(trees, member->collected);
    return trees;
}

static void hand_out(struct syncer *syncer)
{
    const struct core *core = syncer->fleet->core;
    bool is_continuous = core->config->file_mounts_sync_continuously;
    MEMBERS_EACH (member, syncer->fleet) {
        bool is_first = !member->collected && member->waits_for_head;
        if (member->node->is_head || !(is_first || (is_continuous && member->is_settled)))
            continue;
        json_t *trees = trees_for(syncer, member);
        if (!json_equal(trees, member->collected))
            member_wake(member);
        json_decref(member->collected);
        member->collected = trees;
    }
    int64_t rest_ms = (clock_monotonic_ms() - syncer->started_ms) * REST_FACTOR;
    syncer_reset(syncer);
    if (is_continuous)
        timer_start(syncer->timer, rest_ms > MIN_REST_MS ? rest_ms : MIN_REST_MS);
}

static void collect_next(struct syncer *syncer);

/* As in Ray, a path that the head lacks holds no worker back. */
static void on_collected(void *data, const struct helper_result *result)
{
    struct syncer *syncer = data;
    struct core *core = syncer->fleet->core;
    const char *path = syncer->paths.items[syncer->next++];
    syncer->helper = NULL;
    char *warning = result->error ? xasprintf("%s is not copied from the head to the workers: %s",
                                              path, result->error->text)
                                  : NULL;
    core_set_warning(core, "sync_failed", warning, "synced/%s", path);
    if (!result->error)
        json_object_set(syncer->trees, path, result->answer);
    collect_next(syncer);
}

static void collect_next(struct syncer *syncer)
{
    static const struct helper_handlers handlers = {.on_done = on_collected};
    struct core *core = syncer->fleet->core;
    if (syncer->next == syncer->paths.count) {
        hand_out(syncer);
        return;
    }
    json_t *filter = json_pack("{soso}", "excludes", json_from_strv(&core->config->rsync_exclude),
                               "filters", json_from_strv(&core->config->rsync_filter));
    json_append(filter, "excludes", json_string("*" TREE_KEPT_MARK "*"));
    syncer->helper = helper_collect(core, state_head(&core->state),
                                    syncer->paths.items[syncer->next], filter, &handlers, syncer);
    json_decref(filter);
}

static bool is_head_ready(const struct fleet *fleet)
{
    return member_is_ready(fleet_head(fleet)) && !fleet->core->is_going_down;
}

static void collect(void *data)
{
    struct syncer *syncer = data;
    const struct core *core = syncer->fleet->core;
    if (syncer->trees || !syncer_is_needed(core->config) || HASH_COUNT(core->state.nodes) < 2)
        return;
    if (!is_head_ready(syncer->fleet)) {
        timer_start(syncer->timer, MIN_REST_MS);
        return;
    }
    syncer->trees = json_object();
    syncer->started_ms = clock_monotonic_ms();
    const struct config *config = core->config;
    for (size_t i = 0; config->file_mounts_sync_continuously && i < config->file_mount_count; i++)
        strv_add(&syncer->paths, config->file_mounts[i].remote);
    strv_extend(&syncer->paths, &config->cluster_synced_files);
    collect_next(syncer);
}

struct syncer *syncer_open(struct fleet *fleet)
{
    struct syncer *syncer = xcalloc(1, sizeof *syncer);
    syncer->fleet = fleet;
    syncer->timer = timer_new(fleet->core->loop, collect, syncer);
    return syncer;
}

void syncer_poke(struct syncer *syncer)
{
    const struct core *core = syncer->fleet->core;
    if (!syncer_is_needed(core->config) || !is_head_ready(syncer->fleet))
        return;
    MEMBERS_EACH (member, syncer->fleet)
        if (member->waits_for_head && !member->collected)
            timer_within(syncer->timer, 0);
}

void syncer_reset(struct syncer *syncer)
{
    helper_close(syncer->helper);
    json_decref(syncer->trees);
    strv_free(&syncer->paths);
    syncer->helper = NULL;
    syncer->trees = NULL;
    syncer->next = 0;
}

void syncer_close(struct syncer *syncer)
{
    syncer_reset(syncer);
    timer_free(syncer->timer);
    free(syncer);
}
