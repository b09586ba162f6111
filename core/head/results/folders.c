/* The records of jobs' folders, and their ties to nodes. */
#include "core/head/results/private.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "core/head/server/agents.h"
#include "core/protocol/versions.h"
#include "lib/clock.h"
#include "lib/files.h"
#include "lib/json.h"
#include "lib/text.h"

#define RECORD_KEY HELD_KEY_PREFIX "%s/%s" /* the job, and the folder's origin */

/* Nodes with the same answer see the same disk. */
static const char *machine_of(const struct node *node)
{
    return node->machine.is_here ? HELD_HEAD_MACHINE : node->machine.id;
}

bool folder_is_in_home(const struct folder *folder)
{
    return folder->owner->job->spec.options->snapshot && !folder->link;
}

/* A head that takes no work is a login node, which shares its home with every node. */
static struct node *head_sharing(const struct folder *folder)
{
    struct node *head = state_head(&core_of(folder)->state);
    return head && head->machine.takes_no_work && folder_is_in_home(folder) ? head : NULL;
}

struct node *folder_reader(const struct folder *folder)
{
    bool has_failed = folder->node && folder->node->state == NODE_FAILED;
    return has_failed && head_sharing(folder) ? head_sharing(folder) : folder->node;
}

void folder_save(const struct folder *folder)
{
    json_t *record = json_object();
    json_set_text(record, "job", folder->owner->job->id);
    json_set_text(record, "origin", folder->origin);
    json_set_text(record, "node", folder->node ? folder->node->id : NULL);
    json_set_text(record, "machine", folder->machine);
    json_set_text(record, "address", folder->address);
    json_set_text(record, "key", folder->key);
    json_set_text(record, "link", folder->link);
    json_set_int(record, "attempt", folder->attempt);
    json_set_int(record, "layer", folder->layer);
    json_set_int(record, "rank", folder->rank);
    json_set_int(record, "kept_layer", folder->kept_layer);
    json_set_time(record, "kept", folder->kept_ms);
    json_set_int(record, "held_bytes", folder->held_bytes);
    json_set_bool(record, "restored", folder->is_restored);
    json_set_text(record, "boot", folder->boot);
    json_set_int(record, "part", folder->part);
    json_set_bool(record, "late", folder->is_late);
    json_set_bool(record, "mixed", folder->is_mixed);
    json_set_bool(record, "whole", folder->is_whole);
    json_set_bool(record, "doomed", folder->is_doomed);
    core_savef(core_of(folder), record, RECORD_KEY, folder->owner->job->id, folder->origin);
}

static void attach(struct folder *folder, struct node *node)
{
    if (folder->node)
        DL_DELETE2(folder->node->folders, folder, node_prev, node_next);
    folder->node = node;
    folder->is_leaving = false;
    if (node)
        DL_APPEND2(node->folders, folder, node_prev, node_next);
}

static struct folder *folder_new(struct results *results, struct job *job, struct node *node)
{
    struct folder *folder = xcalloc(1, sizeof *folder);
    folder->owner = job_results_of(results, job);
    folder->timer = timer_new(results->core->loop, folder_step, folder);
    folder->began_ms = folder->unused_since_ms = clock_now_ms();
    DL_APPEND(folder->owner->folders, folder);
    attach(folder, node);
    return folder;
}

struct folder *folder_add(struct results *results, struct job *job, struct node *node)
{
    struct folder *folder = folder_new(results, job, node);
    job_note_node(job, node->id, node->name);
    folder->origin = xstrdup(node->id);
    folder->machine = xstrdup(machine_of(node));
    folder->address = xstrdup(node->address);
    folder->key = agents_job_key(results->core, job);
    folder_begin_layer(folder, 1, 1);
    return folder;
}

void folder_begin_layer(struct folder *folder, int attempt, int layer)
{
    folder->attempt = attempt;
    folder->layer = layer;
    folder->part = 0;
    folder->is_prepared = folder->is_late = false;
    folder->rank = -1;
    folder_save(folder);
}

json_t *folder_facts(const struct folder *folder)
{
    return json_pack("{sssosisisisisbsbsI}", "node", folder->origin, "node_name",
                     json_text(folder_origin_name(folder)), "attempt", folder->attempt, "layer",
                     folder->layer, "part", folder->part, "rank", folder->rank, "late",
                     folder->is_late, "mixed", folder->is_mixed, "time",
                     (json_int_t)clock_now_ms());
}

struct folder *folder_find(const struct job *job, const struct node *node)
{
    struct folder *folder = folders_of(job);
    while (folder && !(folder->node == node && text_equal(folder->origin, node->id)))
        folder = folder->next;
    return folder;
}

void folder_free(struct folder *folder)
{
    folder_abandon_order(folder);
    while (folder->waits)
        results_cancel_wait(folder->waits);
    publication_disown(folder->publication);
    attach(folder, NULL);
    DL_DELETE(folder->owner->folders, folder);
    timer_free(folder->timer);
    free(folder->origin);
    free(folder->machine);
    free(folder->address);
    free(folder->key);
    free(folder->link);
    free(folder->boot);
    free(folder->problem);
    free(folder);
}

void folder_drop(struct folder *folder)
{
    struct job_results *owner = folder->owner;
    folder_warn(folder, false);
    core_savef(core_of(folder), NULL, RECORD_KEY, folder->owner->job->id, folder->origin);
    folder_free(folder);
    results_changed(owner->results, owner->job);
    job_results_release(owner);
}

/* Takes the reference to `facts`. */
bool folder_has_file(const struct folder *folder, json_t *facts, const char *kind)
{
    char *results = results_folder(core_of(folder), folder->owner->job);
    char *path = versions_file(results, facts, kind);
    bool has = file_exists(path);
    json_decref(facts);
    free(path);
    free(results);
    return has;
}

static void load(struct results *results, const json_t *record)
{
    struct core *core = results->core;
    struct job *job = state_job(&core->state, json_get_text(record, "job", ""));
    struct node *node = state_node(&core->state, json_get_text(record, "node", ""));
    if (!job)
        return;
    struct folder *folder = folder_new(results, job, core->is_archive ? NULL : node);
    folder->origin = xstrdup(json_get_text(record, "origin", ""));
    folder->machine = xstrdup(json_get_text(record, "machine", NULL));
    folder->address = xstrdup(json_get_text(record, "address", NULL));
    folder->key = xstrdup(json_get_text(record, "key", ""));
    folder->link = json_bytes(json_object_get(record, "link"));
    folder->attempt = (int)json_get_int(record, "attempt", 1);
    folder->layer = (int)json_get_int(record, "layer", 1);
    folder->rank = (int)json_get_int(record, "rank", -1);
    folder->kept_layer = (int)json_get_int(record, "kept_layer", 0);
    folder->kept_ms = json_get_time(record, "kept");
    folder->held_bytes = json_get_int(record, "held_bytes", 0);
    folder->is_restored = json_get_bool(record, "restored");
    folder->boot = xstrdup(json_get_text(record, "boot", NULL));
    folder->part = (int)json_get_int(record, "part", 0);
    folder->is_late = json_get_bool(record, "late");
    folder->is_mixed = json_get_bool(record, "mixed");
    folder->is_whole = !folder->node && json_get_bool(record, "whole");
    folder->is_doomed = json_get_bool(record, "doomed");
    /* `down` has read it from the node, for want of room on the head. */
    bool is_home = !folder->node && !folder->is_whole &&
                   folder_has_file(folder, folder_facts(folder), VERSION_BROUGHT);
    /* Nobody knows what has happened there since the last core, nor what it was sent. */
    folder->is_dirty = !folder->is_whole && !is_home;
    folder->has_failure = folder->is_urgent =
        folder->node &&
        json_object_get(json_object_get(results_noted(job), "failures"), folder->origin);
    folder->had_order = true;
    folder->sending_since_ms = 1;
    if (!folder->is_dirty && !folder->is_doomed)
        review_now(results, job);
    else if (!core->is_archive && !folder->is_doomed)
        review_soon(folder->owner);
}

void folders_load(struct results *results)
{
    const char *key;
    json_t *record;
    json_object_foreach (core_saved(results->core), key, record)
        if (text_starts_with(key, HELD_KEY_PREFIX))
            load(results, record);
}

bool folder_is_pending(const struct folder *folder)
{
    return !folder->is_doomed && (folder->is_dirty || folder->order == ORDER_COLLECT);
}

bool folder_is_at_stake(const struct folder *folder)
{
    return folder_is_pending(folder) || (folder->users && !folder->is_leaving);
}

bool folder_is_reachable(const struct folder *folder)
{
    const struct node *reader = folder_reader(folder);
    return reader && agent_is_connected(reader) && agent_fact(reader, "program");
}

bool folder_is_stuck(const struct folder *folder)
{
    return folder_is_pending(folder) &&
           (folder->problem || !folder->node ||
            (folder->node->state == NODE_FAILED && !folder_is_reachable(folder)));
}

static void say_left_behind(const struct folder *folder)
{
    struct buf text = {0};
    folder_describe(&text, folder);
    core_event(core_of(folder), EVENT_WARNING, "results_away", NULL, folder->owner->job,
               "job %s: %s", folder->owner->job->id, buf_text(&text));
    buf_free(&text);
}

/* One that the head has whole is deleted by the node as it stops, or else when its machine is back.
 */
void folders_leave_node(void *data, struct node *node)
{
    struct results *results = data;
    struct node *head = state_head(&results->core->state);
    bool is_beside_head = head && head != node && text_equal(machine_of(head), machine_of(node));
    for (struct folder *folder; (folder = node->folders);) {
        bool stays = is_beside_head || (head != node && head_sharing(folder));
        bool is_deleted_by_node =
            is_beside_head || (folder_reader(folder) == node && folder_is_reachable(folder));
        folder->is_dirty |=
            folder->order == ORDER_COLLECT || (folder->users && !folder->is_leaving);
        folder->users = 0;
        folder->is_whole = !folder->is_dirty;
        folder->had_order = true;
        if (folder->is_whole && !folder->is_doomed && is_deleted_by_node) {
            folder_drop(folder);
            continue;
        }
        folder_abandon_order(folder);
        while (folder->waits)
            results_cancel_wait(folder->waits);
        folder_warn(folder, false);
        xstrset(&folder->problem, NULL);
        attach(folder, stays ? head : NULL);
        folder_save(folder);
        folder_hurry(folder);
        if (!stays && folder_is_pending(folder))
            say_left_behind(folder);
        results_changed(results, folder->owner->job);
    }
}

void folders_join_node(struct results *results, struct node *node)
{
    struct job_results *owner;
    struct folder *folder;
    DL_FOREACH (results->jobs, owner) {
        DL_FOREACH (owner->folders, folder) {
            bool is_shared = node->machine.takes_no_work && folder_is_in_home(folder);
            if (is_shared && folder->node) /* see folder_reader() */
                folder_poke(folder);
            bool is_seen =
                is_shared || (folder->machine && text_equal(folder->machine, machine_of(node)));
            if (folder->node || !is_seen)
                continue;
            attach(folder, node);
            folder_save(folder);
            results_changed(results, owner->job);
        }
    }
    DL_FOREACH2 (node->folders, folder, node_next) {
        folder->retry_ms = 0;
        folder_poke(folder);
    }
}

json_t *results_held(const struct results *results)
{
    json_t *held = json_object();
    for (const struct job_results *owner = results->jobs; owner; owner = owner->next) {
        for (const struct folder *each = owner->folders; each; each = each->next) {
            if (!each->machine || !folder_is_at_stake(each))
                continue;
            json_t *entry = held_add(held, each->machine, owner->job->id);
            if (!folder_is_superseded(each))
                json_set_bool(entry, "superseded", false);
        }
    }
    return held;
}
