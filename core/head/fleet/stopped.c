/* Billed machines that are no longer nodes, and hold results that the head lacks. They are stopped
 * instead of ended. The next `up` starts each as a node again, from which the results are collected
 * as from any other. A machine is ended once it holds nothing that is wanted, or after KEPT_DAYS in
 * which the cluster was up and warned of it. */
#include <stdlib.h>

#include "core/head/fleet/internal.h"
#include "core/head/results/results.h"
#include "lib/clock.h"
#include "lib/text.h"

#define SAVED_PREFIX "fleet/shelf/"

enum { KEPT_DAYS = 7, DAY_MS = 24 * 3600 * 1000, REVIEW_MS = 500, RARE_REVIEW_MS = 600000 };
enum { STOPPING_MS = 300000 }; /* how long `up` waits for one to stop */

struct stopped {
    struct fleet *fleet;
    struct timer *review;
    json_t *entries;  /* by machine: "machine", "order", "until" and "cluster", as stored */
    json_t *recalled; /* the ids of those that are to be started */
    int64_t recalled_ms;
};

static void set_warning(struct stopped *stopped, const char *id, char *text)
{
    core_set_warning(stopped->fleet->core, "machine_kept", text, SAVED_PREFIX "%s", id);
}

static void renew(struct stopped *stopped, const char *id, json_t *entry)
{
    json_set_time(entry, "until", clock_now_ms() + (int64_t)KEPT_DAYS * DAY_MS);
    json_set_text(entry, "cluster", stopped->fleet->core->cluster_id);
    core_savef(stopped->fleet->core, json_deep_copy(entry), SAVED_PREFIX "%s", id);
}

void stopped_add(struct stopped *stopped, const struct fleet_member *member)
{
    json_t *entry = json_pack("{so}", "machine", machine_to_json(&member->machine));
    json_set_text(entry, "order", member->progress.launch);
    json_set(stopped->entries, member->machine.id, entry);
    renew(stopped, member->machine.id, entry);
    stopped_poke(stopped);
}

void stopped_forget(struct stopped *stopped, const char *id)
{
    if (!stopped_has(stopped, id))
        return;
    core_savef(stopped->fleet->core, NULL, SAVED_PREFIX "%s", id);
    set_warning(stopped, id, NULL);
    json_object_del(stopped->recalled, id);
    json_object_del(stopped->entries, id); /* last, since `id` may be its key */
}

bool stopped_has(const struct stopped *stopped, const char *id)
{
    return id && json_object_get(stopped->entries, id);
}

const char *stopped_launch_key(const struct stopped *stopped, const char *id)
{
    return json_get_text(json_object_get(stopped->entries, id), "order", NULL);
}

static void end_machine(struct stopped *stopped, const char *id)
{
    struct machine machine;
    machine_from_json(&machine, json_object_get(json_object_get(stopped->entries, id), "machine"));
    stopped_forget(stopped, id);
    removal_of_machine(stopped->fleet, &machine);
    machine_clear(&machine);
}

/* Any type will do for one that the file no longer has, since it leaves without taking work. */
static void recall(struct stopped *stopped, const char *id, const json_t *machine)
{
    const struct config *config = stopped->fleet->core->config;
    const struct config_node_type *type =
        config_find_type(config, json_get_text(machine, "type", ""));
    set_warning(stopped, id, NULL);
    fleet_launch(stopped->fleet, type ? type : config->head_type, id);
    json_object_del(stopped->recalled, id);
}

static void warn(struct stopped *stopped, const char *id, const json_t *entry, const json_t *held)
{
    struct strv ids = {0};
    json_to_strv(json_object_get(held, "jobs"), &ids);
    char *jobs = strv_join(&ids, ", ");
    set_warning(
        stopped, id,
        xasprintf(
            "the stopped machine %s is kept for results of job%s %s that the head lacks, and its "
            "disk costs money. `raytop up` collects them, and `raytop clean` gives them up; "
            "otherwise it is ended at %s",
            id, text_plural((int64_t)ids.count), jobs,
            text_rfc3339(json_get_time(entry, "until")).text));
    free(jobs);
    strv_free(&ids);
}

/* Spot machines come and go all day. What one wrote after its last copy is not worth a disk once
 * the job has gone on without it. */
static void review_entry(struct stopped *stopped, const char *id, json_t *entry, const json_t *held)
{
    const json_t *machine = json_object_get(entry, "machine");
    if (!held || (json_get_bool(machine, "spot") && json_get_bool(held, "superseded"))) {
        end_machine(stopped, id);
    } else if (json_object_get(stopped->recalled, id)) {
        recall(stopped, id, machine);
    } else if (clock_now_ms() >= json_get_time(entry, "until")) {
        core_event(stopped->fleet->core, EVENT_WARNING, "machine_ended", NULL, NULL,
                   "the stopped machine %s is ended with the results on it, after %d days", id,
                   KEPT_DAYS);
        end_machine(stopped, id);
    } else {
        warn(stopped, id, entry, held);
    }
}

static void review(void *data)
{
    struct stopped *stopped = data;
    if (!json_object_size(stopped->entries) || stopped->fleet->core->is_going_down)
        return;
    json_t *held = results_held(stopped->fleet->core->results), *entry;
    const char *id;
    void *next;
    json_object_foreach_safe (stopped->entries, next, id, entry) {
        bool is_node = fleet_has_machine(stopped->fleet, id);
        if (is_node)
            json_object_del(stopped->recalled, id);
        if (is_node && !json_object_get(held, id))
            stopped_forget(stopped, id);
        else if (!is_node && !removal_has(stopped->fleet, id))
            review_entry(stopped, id, entry, json_object_get(held, id));
    }
    json_decref(held);
    timer_within(stopped->review, RARE_REVIEW_MS);
}

void stopped_poke(struct stopped *stopped)
{
    if (json_object_size(stopped->entries))
        timer_within(stopped->review, REVIEW_MS);
}

void stopped_renew_all(struct stopped *stopped)
{
    const char *id;
    json_t *entry;
    json_object_foreach (stopped->entries, id, entry)
        renew(stopped, id, entry);
}

void stopped_recall_all(struct stopped *stopped)
{
    json_object_update(stopped->recalled, stopped->entries);
    stopped->recalled_ms = clock_monotonic_ms();
    review(stopped);
}

bool stopped_is_recalling(const struct stopped *stopped)
{
    return json_object_size(stopped->recalled) &&
           clock_monotonic_ms() < stopped->recalled_ms + STOPPING_MS;
}

struct stopped *stopped_open(struct fleet *fleet)
{
    struct stopped *stopped = xmalloc(sizeof *stopped);
    *stopped = (struct stopped){.fleet = fleet,
                                .review = timer_new(fleet->core->loop, review, stopped),
                                .entries = json_object(),
                                .recalled = json_object()};
    const char *key;
    json_t *saved;
    json_object_foreach (core_saved(fleet->core), key, saved) {
        if (!text_starts_with(key, SAVED_PREFIX) || !fleet->traits->can_sleep)
            continue;
        const char *id = key + sizeof SAVED_PREFIX - 1;
        json_t *entry = json_deep_copy(saved);
        json_set(stopped->entries, id, entry);
        if (!text_equal(json_get_text(entry, "cluster", NULL), fleet->core->cluster_id))
            renew(stopped, id, entry);
    }
    stopped_poke(stopped);
    return stopped;
}

void stopped_close(struct stopped *stopped)
{
    timer_free(stopped->review);
    json_decref(stopped->entries);
    json_decref(stopped->recalled);
    free(stopped);
}
