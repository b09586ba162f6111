/* The cloud account as `up` and `down` find it. Its list has the last word on which machines there
 * are and whose, whatever this machine remembers. */
#include <stdlib.h>

#include "core/launcher/launcher.h"
#include "core/launcher/link/link.h"
#include "lib/backoff.h"
#include "lib/clock.h"
#include "providers/cloud/cloud.h"

enum {
    END_MS = 600000,
    FIRST_GAP_MS = 250,
    LONGEST_GAP_MS = 3000,
    LOOKS_PER_GAP = 3,
    MAX_REFUSALS = 3,
    /* A launch that was in flight when its core or `up` ended is listed late. */
    LATE_LAUNCH_MS = 3000,
};

static void pause_after(struct launcher *launcher, int looks)
{
    cloud_sleep(launcher->provider,
                backoff_ms(FIRST_GAP_MS, LONGEST_GAP_MS, looks / LOOKS_PER_GAP));
}

/* Fails if machines of the cluster's name run that are not ours. */
static int check_no_strangers(const struct launcher *launcher, const struct instances *list,
                              struct error *error)
{
    for (const struct instance *each = list->items; each < list->items + list->count; each++) {
        if (!instance_is_live(each) || cloud_is_ours(launcher->provider, each))
            continue;
        if (!each->cluster_id)
            return error_set(
                error,
                "a cluster named %s that `ray up` manages is running (%s), and is left "
                "alone; end it with `ray down`, or choose another cluster_name",
                launcher->name, each->machine.id);
        return error_set(error,
                         "a cluster named %s, launched by %s, is running (%s), and is left alone; "
                         "choose another cluster_name, join it with `raytop connect`, or if it is "
                         "yours from another machine end it with `raytop down --owner %s`",
                         launcher->name, each->owner ? each->owner : "someone else",
                         each->machine.id, each->owner ? each->owner : "OWNER");
    }
    return 0;
}

static const struct instance *find_head(const struct launcher *launcher,
                                        const struct instances *list, enum instance_state first,
                                        enum instance_state last)
{
    for (const struct instance *each = list->items; each < list->items + list->count; each++)
        if (each->machine.is_head && each->state >= first && each->state <= last &&
            cloud_is_ours(launcher->provider, each))
            return each;
    return NULL;
}

struct sweep {
    struct launcher *launcher;
    bool purges;
    enum core_outcome outcome;
    json_t *spared; /* or NULL */
    struct instances list;
    json_t *asked; /* the ids that have been told to end */
    int refusals;
    struct error refusal;
};

/* An earlier `down` saw that it holds nothing, and no launch has used it since. */
static bool is_cached(const struct launcher *launcher, const struct instance *instance)
{
    return instance->cluster_id &&
           json_has_text(launcher->record.cached, instance->machine.id, instance->cluster_id);
}

/* A machine is deleted only on someone's word that it holds no only copy: the user's, this `down`'s
 * for the head whose history it has brought home, or the core's for its own nodes. */
static bool may_hold_something(const struct sweep *sweep, const struct instance *instance)
{
    const struct launcher *launcher = sweep->launcher;
    if (launcher_abandons(launcher) || is_cached(launcher, instance))
        return false;
    if (sweep->outcome == CORE_WAS_DOWN ||
        !text_equal(instance->cluster_id, launcher->provider->options.cluster_id))
        return true;
    const json_t *held = launcher->record.held;
    if (instance->machine.is_head)
        return launcher->record.history_is_on_head || json_object_get(held, instance->machine.id);
    return !held || json_object_get(held, instance->machine.id);
}

static enum cloud_fate fate_of(const struct sweep *sweep, const struct instance *instance)
{
    if (may_hold_something(sweep, instance))
        return CLOUD_KEEP_DISK;
    return !sweep->purges && cloud_keeps(sweep->launcher->provider, instance) ? CLOUD_AS_FILE_SAYS
                                                                              : CLOUD_DELETE;
}

static bool is_to_end(const struct sweep *sweep, const struct instance *instance)
{
    const struct provider *provider = sweep->launcher->provider;
    bool may_stay = fate_of(sweep, instance) != CLOUD_DELETE;
    return cloud_is_ours(provider, instance) &&
           (instance_is_live(instance) || (!may_stay && instance->state < INSTANCE_ENDING));
}

/* Returns how many are still to end, or under --purge to let go of their disks and groups. */
static size_t end_listed(struct sweep *sweep)
{
    struct launcher *launcher = sweep->launcher;
    struct cloud_end *machines = xcalloc(sweep->list.count + 1, sizeof *machines);
    size_t count = 0, news = 0, ending = 0;
    struct strv doomed = {0};
    for (size_t i = 0; i < sweep->list.count; i++) {
        const struct instance *each = &sweep->list.items[i];
        ending += sweep->purges && each->state == INSTANCE_ENDING &&
                  cloud_is_ours(launcher->provider, each);
        if (!is_to_end(sweep, each))
            continue;
        machines[count++] = (struct cloud_end){&each->machine, fate_of(sweep, each)};
        if (fate_of(sweep, each) == CLOUD_KEEP_DISK && sweep->spared)
            json_set_bool(sweep->spared, each->machine.id, true);
        if (fate_of(sweep, each) == CLOUD_DELETE &&
            !json_object_get(sweep->asked, each->machine.id))
            strv_add(&doomed, each->machine.id);
        news += !json_object_get(sweep->asked, each->machine.id);
        json_set_bool(sweep->asked, each->machine.id, true);
    }
    disks_announce(launcher, &sweep->list, &doomed, "These are deleted with their machines:");
    strv_free(&doomed);
    if (news)
        progress_say(&launcher->progress, "Ending %zu machine%s", news, text_plural((int64_t)news));
    sweep->refusals += cloud_end(launcher->provider, machines, count, &sweep->refusal) < 0;
    free(machines);
    return count + ending;
}

static int name_the_left(const struct sweep *sweep, struct error *error)
{
    struct buf ids = {0};
    for (size_t i = 0; i < sweep->list.count; i++)
        if (is_to_end(sweep, &sweep->list.items[i]))
            buf_printf(&ids, " %s", sweep->list.items[i].machine.id);
    error_format(error, ERROR_FAILED, "%s; these machines are left, and cost money:%s",
                 sweep->refusals ? sweep->refusal.text : "the machines do not end", buf_text(&ids));
    buf_free(&ids);
    return -1;
}

/* Ends our machines until the cloud has listed none for `quiet_ms`. */
static int sweep_up(struct sweep *sweep, int64_t quiet_ms, struct error *error)
{
    int64_t began_ms = clock_monotonic_ms(), seen_ms = began_ms;
    for (int looks = 0;; looks++) {
        int64_t asked_ms = clock_monotonic_ms();
        if (cloud_list_all(sweep->launcher->provider, &sweep->list, error) < 0)
            return error_prefix(error,
                                "the cluster's machines cannot be listed, and may still run");
        if (end_listed(sweep))
            seen_ms = asked_ms;
        else if (asked_ms >= seen_ms + quiet_ms)
            return 0;
        if (sweep->refusals >= MAX_REFUSALS || asked_ms > began_ms + END_MS)
            return name_the_left(sweep, error);
        pause_after(sweep->launcher, looks);
    }
}

static void close_sweep(struct sweep *sweep)
{
    instances_free(&sweep->list);
    json_decref(sweep->asked);
}

static bool is_stopped_and_ours(const struct launcher *launcher, const struct instance *instance)
{
    return !instance_is_live(instance) && instance->state < INSTANCE_ENDING &&
           cloud_is_ours(launcher->provider, instance);
}

static void say_costs(const struct sweep *sweep)
{
    struct launcher *launcher = sweep->launcher;
    size_t count = 0;
    for (const struct instance *each = sweep->list.items;
         each < sweep->list.items + sweep->list.count; each++) {
        if (!is_stopped_and_ours(launcher, each))
            continue;
        if (!count++)
            progress_say(&launcher->progress,
                         "These still cost money; `raytop down --purge` removes them:");
        progress_say(&launcher->progress, "  the stopped machine %s (%s), for its disks; %s",
                     each->machine.id, each->machine.is_head ? "head" : "worker",
                     cloud_keeps(launcher->provider, each)
                         ? "`up` uses it again while its node_config stays the same"
                         : "it is kept for what it may hold");
    }
    disks_say_costs(launcher, &sweep->list);
}

static void note_cached(const struct sweep *sweep)
{
    json_t *cached = json_object();
    for (const struct instance *each = sweep->list.items;
         each < sweep->list.items + sweep->list.count; each++)
        if (is_stopped_and_ours(sweep->launcher, each) && !may_hold_something(sweep, each))
            json_set_text(cached, each->machine.id, each->cluster_id);
    json_decref(sweep->launcher->record.cached);
    sweep->launcher->record.cached = cached;
}

/* One thing that stays does not keep the others. */
static int purge_the_rest(const struct sweep *sweep, struct error *error)
{
    int result = cloud_purge(sweep->launcher->provider, error);
    if (disks_purge(sweep->launcher, &sweep->list, error) < 0 || result < 0)
        return error_prefix(error, "the machines are gone, but not all else that raytop made");
    return 0;
}

/* Nobody was asked so far, since this machine knew of nothing to end. */
static int confirm(struct sweep *sweep, struct error *error)
{
    struct launcher *launcher = sweep->launcher;
    if (!launcher_asks(launcher) || sweep->purges)
        return 0;
    if (cloud_list_all(launcher->provider, &sweep->list, error) < 0)
        return -1;
    for (size_t i = 0; i < sweep->list.count; i++)
        if (is_to_end(sweep, &sweep->list.items[i]))
            return launcher_confirm(
                launcher,
                "The cloud still has machines of this cluster, perhaps with jobs. End them?",
                error);
    return 0;
}

int account_end_machines(struct launcher *launcher, enum core_outcome outcome, json_t *spared,
                         struct error *error)
{
    struct sweep sweep = {.launcher = launcher,
                          .purges = launcher_flag(launcher, "purge"),
                          .outcome = outcome,
                          .spared = spared,
                          .asked = json_object()};
    int64_t quiet_ms = outcome == CORE_WAS_DOWN ? 0
                       : outcome == CORE_ENDED  ? FIRST_GAP_MS
                                                : LATE_LAUNCH_MS;
    int result = launcher_open_provider(launcher, error);
    if (result == 0 && outcome == CORE_WAS_DOWN)
        result = confirm(&sweep, error);
    if (result == 0)
        result = sweep_up(&sweep, quiet_ms, error);
    int count = (int)json_object_size(sweep.asked);
    if (result == 0 && count &&
        outcome == CORE_WAS_DOWN) /* it was not, and its core was launching */
        result = sweep_up(&sweep, LATE_LAUNCH_MS, error);
    if (result == 0 && !asleep_find_head(launcher, &sweep.list))
        launcher->record.history_is_on_head = false;
    if (result == 0 && check_no_strangers(launcher, &sweep.list, error) < 0) {
        if (count || outcome != CORE_WAS_DOWN)
            progress_say(&launcher->progress, "warning: %s", error->text);
        else
            result = -1;
    }
    if (result == 0)
        note_cached(&sweep);
    if (result == 0 && sweep.purges)
        result = purge_the_rest(&sweep, error);
    else if (result == 0)
        say_costs(&sweep);
    close_sweep(&sweep);
    return result < 0 ? -1 : count;
}

static void take_id(struct launcher *launcher, const char *id)
{
    xstrset(&launcher->record.spec.id, id);
    launcher->provider->options.cluster_id = launcher->record.spec.id;
}

/* Workers whose head is gone hold its key, so a new head cannot use them as they are. */
static int clear_the_way(struct sweep *sweep, struct error *error)
{
    struct launcher *launcher = sweep->launcher;
    char id[17];
    random_hex(id, sizeof id);
    if (launcher->record.head.is_here || launcher->record.head.address)
        take_id(launcher, id);
    if (end_listed(sweep) && sweep_up(sweep, 0, error) < 0)
        return -1;
    if (find_head(launcher, &sweep->list, INSTANCE_STOPPING, INSTANCE_STOPPING))
        progress_say(&launcher->progress, "Waiting for the last head to stop, to use it again");
    int64_t deadline_ms = clock_monotonic_ms() + END_MS;
    for (int looks = 0; find_head(launcher, &sweep->list, INSTANCE_STOPPING, INSTANCE_STOPPING) &&
                        clock_monotonic_ms() < deadline_ms;
         looks++) {
        pause_after(launcher, looks);
        if (launcher_check_not_overruled(launcher, error) < 0 ||
            cloud_list_all(launcher->provider, &sweep->list, error) < 0)
            return -1;
    }
    return 0;
}

/* The head that has the history serves again, whatever the file now says of its machine. Without a
 * record of the cluster, that is any. */
static void choose_head(struct launcher *launcher, const struct instances *list,
                        const struct instance *running)
{
    struct cluster_spec *spec = &launcher->record.spec;
    const struct instance *head = running ? running : asleep_find_head(launcher, list);
    if (!head && !launcher->record.name)
        head = find_head(launcher, list, INSTANCE_STOPPING, INSTANCE_STOPPED);
    if (!head && launcher->record.spec.head.id)
        progress_say(&launcher->progress,
                     "warning: the last head, %s, no longer exists, and neither does the history "
                     "that only it had",
                     launcher->record.spec.head.id);
    launcher->record.history_is_on_head = head;
    machine_clear(&spec->head);
    if (head)
        machine_copy(&spec->head, &head->machine);
}

/* That launch goes on after all, and may put results on its machines again. */
static void forget_cached(struct launcher *launcher, const char *cluster_id)
{
    const char *id;
    json_t *launch;
    void *next;
    json_object_foreach_safe (launcher->record.cached, next, id, launch)
        if (text_equal(json_string_value(launch), cluster_id))
            json_object_del(launcher->record.cached, id);
}

static int settle_launch(struct launcher *launcher, struct error *error)
{
    struct sweep sweep = {.launcher = launcher, .outcome = CORE_WAS_DOWN, .asked = json_object()};
    int result = asleep_list_settled(launcher, &sweep.list, error);
    const struct instance *head =
        find_head(launcher, &sweep.list, INSTANCE_STARTING, INSTANCE_RUNNING);
    const struct instance *last = asleep_find_head(launcher, &sweep.list);
    launcher->is_waking = false;
    if (result == 0 && !head && last && launcher->record.is_up &&
        text_equal(last->cluster_id, launcher->record.id)) {
        asleep_begin_waking(launcher, &sweep.list);
        head = last;
    }
    if (result == 0)
        choose_head(launcher, &sweep.list, head);
    if (head)
        take_id(launcher, head->cluster_id);
    else if (result == 0)
        result = check_no_strangers(launcher, &sweep.list, error) < 0
                     ? -1
                     : clear_the_way(&sweep, error);
    close_sweep(&sweep);
    return result;
}

/* Stopped machines of earlier launches that the file no longer fits would be billed for ever. The
 * core sees to those of its own launch, and collects the results that it knows of. */
static void clear_outdated(struct launcher *launcher)
{
    struct instances list = {0};
    struct strv doomed = {0};
    struct error error;
    int result = cloud_list_all(launcher->provider, &list, &error);
    struct cloud_end *ends = xcalloc(list.count + 1, sizeof *ends);
    for (const struct instance *each = list.items; each < list.items + list.count; each++) {
        const char *id = each->machine.id;
        if (!is_stopped_and_ours(launcher, each) || !is_cached(launcher, each) ||
            cloud_keeps(launcher->provider, each) || text_equal(id, launcher->record.spec.head.id))
            continue;
        progress_say(&launcher->progress,
                     "Deleting the stopped machine %s, which no longer matches the file", id);
        ends[doomed.count] = (struct cloud_end){&each->machine, CLOUD_DELETE};
        strv_add(&doomed, id);
    }
    disks_announce(launcher, &list, &doomed, "These are deleted with their machines:");
    if (result < 0 || cloud_end(launcher->provider, ends, doomed.count, &error) < 0)
        progress_say(&launcher->progress, "warning: stopped machines may be left: %s", error.text);
    free(ends);
    strv_free(&doomed);
    instances_free(&list);
}

int account_prepare(struct launcher *launcher, struct error *error)
{
    struct cluster_spec *spec = &launcher->record.spec;
    json_t *facts =
        settle_launch(launcher, error) < 0 ? NULL : cloud_prepare(launcher->provider, error);
    if (!facts)
        return -1;
    launcher->provider->options.facts = spec->facts = facts;
    forget_cached(launcher, spec->id);
    spec->is_on_cloud = true;
    if (json_object_size(launcher->record.cached))
        clear_outdated(launcher);
    return 0;
}

static int open_head(struct launcher *launcher, struct error *error)
{
    struct machine machine = {0};
    struct cluster_head head = {0};
    bool is_open = head_machine_get(launcher, &machine, &(bool){false}, error) == 0 &&
                   login_of_head(launcher, &machine, &head, error) == 0 &&
                   head_shell_open(launcher, &head, error) == 0;
    machine_clear(is_open ? &launcher->record.spec.head : &machine);
    cluster_head_clear(is_open ? &launcher->record.head : &head);
    if (!is_open)
        return -1;
    launcher->record.spec.head = machine;
    launcher->record.head = head; /* it has another address now */
    return launcher_save_record(launcher, error) < 0 ? -1 : link_stop(launcher->name, error);
}

int account_wake_head(struct launcher *launcher, bool only_if_stopped, struct error *error)
{
    struct instances list = {0};
    if (launcher_open_provider(launcher, error) < 0 ||
        cloud_list_all(launcher->provider, &list, error) < 0)
        return -1;
    const struct instance *head = asleep_find_head(launcher, &list);
    int result = head ? 0 : error_set(error, "the cloud no longer lists the head");
    if (head && !(only_if_stopped && instance_is_live(head))) {
        if (launcher->record.is_up && !instance_is_live(head))
            asleep_begin_waking(launcher, &list);
        launcher->record.history_is_on_head = true;
        result = open_head(launcher, error) < 0 ? -1 : 1;
    }
    instances_free(&list);
    return result;
}
