/* The results' life, and what the queue, the engines and the autoscaler ask of them. */
#include "core/head/results/private.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <utlist.h>

#include "core/head/server/engine.h"
#include "core/model/state/run.h"
#include "core/protocol/versions.h"
#include "lib/clock.h"
#include "lib/json.h"
#include "lib/text.h"

char *results_folder(const struct core *core, const struct job *job)
{
    return versions_folder(core->folder, job->id);
}

json_t *results_notes(struct job *job)
{
    return json_child(job_notes(job), NOTE_RESULTS);
}

struct job_results *job_results_of(struct results *results, struct job *job)
{
    if (!job->results) {
        struct job_results *owner = job->results = xcalloc(1, sizeof *owner);
        owner->results = results;
        owner->job = job;
        owner->review_timer = timer_new(results->core->loop, review_step, owner);
        DL_APPEND(results->jobs, owner);
    }
    return job->results;
}

static void job_results_free(struct job_results *owner)
{
    while (owner->folders)
        folder_free(owner->folders);
    pool_abandon(owner->review);
    timer_free(owner->review_timer);
    DL_DELETE(owner->results->jobs, owner);
    owner->job->results = NULL;
    free(owner);
}

void job_results_release(struct job_results *owner)
{
    if (!owner->folders && !owner->review && !owner->needs_tally && !owner->needs_sweep)
        job_results_free(owner);
}

/* With --address there are no agents, and no folder can be reached. */
static bool has_folders(const struct core *core, const struct job *job, const struct node *node)
{
    return (job->spec.options->snapshot || job->spec.options->outputs.count) &&
           !node->is_external && !core->spec.ray_address;
}

static bool has_something_to_resume(const struct job *job)
{
    for (const struct folder *each = job->results->folders; each; each = each->next)
        if (each->kept_layer || (folder_is_stuck(each) && each->node))
            return true;
    return json_object_get(results_noted(job), "files");
}

/* A retry does not wait for results that cannot be read, since that may be for ever. On their own
 * node it then has the only copy, and what it writes over is in no version. `fetch` says so. */
static void note_handed_on(const struct folder *folder)
{
    struct job *job = folder->owner->job;
    json_set_int(json_child(results_notes(job), "handed_on"), folder->origin, job->attempt);
    state_save(&core_of(folder)->state, &job->entity);
}

/* The attempt that begins goes on from the last copies of these, so those must stand. */
static void go_on_without_absent(const struct job *job)
{
    for (struct folder *each = job->results->folders; each; each = each->next) {
        if (each->is_late || each->attempt >= job->attempt || !folder_is_stuck(each) ||
            folder_is_reachable(each))
            continue;
        each->is_late = true;
        each->part += each->kept_layer == each->layer || each->publication;
        folder_abandon_order(each);
        folder_save(each);
    }
}

void results_enter(struct results *results, struct job *job, struct node *node)
{
    if (!has_folders(results->core, job, node))
        return;
    struct folder *folder = folder_find(job, node);
    if (!folder)
        folder = folder_add(results, job, node);
    if (!job->spec.options->array.count && job->attempt > folder->attempt) {
        if (folder_is_pending(folder))
            note_handed_on(folder);
        folder->is_restored = !has_something_to_resume(job);
        folder_begin_layer(folder, job->attempt, job->attempt);
        go_on_without_absent(job);
    }
    folder->users++;
    folder->is_leaving = false;
    folder_poke(folder);
}

void results_leave(struct job *job, struct node *node, bool may_have_written)
{
    struct folder *folder = folder_find(job, node);
    if (!folder || !folder->users)
        return;
    folder->is_dirty |= may_have_written;
    folder->is_urgent |= may_have_written && (folder->is_leaving || folder->owner->is_settling);
    if (!--folder->users)
        folder->unused_since_ms = clock_now_ms();
    folder_poke(folder);
}

bool results_have_folder(const struct job *job, const struct node *node)
{
    return folder_find(job, node);
}

/* A store that was restored from an older copy gives ids out again. */
static void set_aside_namesake(const struct core *core, const struct job *job)
{
    char *folder = results_folder(core, job);
    char *aside = xasprintf("%s.before-%" PRId64, folder, job->submitted_ms);
    rename(folder, aside);
    free(aside);
    free(folder);
}

static bool has_failed_elsewhere(const struct job *job, const struct node *node)
{
    const json_t *failures = json_object_get(results_noted(job), "failures");
    return json_object_size(failures) > (json_object_get(failures, node->id) ? 1 : 0);
}

/* Each retry that may bring files from elsewhere gets a layer above all others, so that what an
 * element writes always lies above what it wrote before. */
static void begin_array_layer(struct folder *folder, const struct run *run)
{
    struct job *job = run->job;
    if (run->attempt <= folder->attempt && !has_failed_elsewhere(job, run->node))
        return;
    folder->is_mixed |= folder->was_stuck;
    folder_begin_layer(folder, MAX(folder->attempt, run->attempt),
                       (int)json_get_int(results_notes(job), "layer", 1) + 1);
    json_set_int(results_notes(job), "layer", folder->layer);
}

void results_place_run(struct results *results, const struct run *run)
{
    struct job *job = run->job;
    if (!job->started_ms && !job->results && has_folders(results->core, job, run->node))
        set_aside_namesake(results->core, job);
    results_enter(results, job, run->node);
    struct folder *folder = folder_find(job, run->node);
    if (!folder)
        return;
    folder->owner->is_settling = false;
    if (job->spec.gang && folder->rank < 0) {
        folder->rank = run->rank;
        folder_save(folder);
    }
    if (job->spec.options->array.count && run->attempt > 1)
        begin_array_layer(folder, run);
}

void results_note_failure(const struct run *run)
{
    struct folder *folder = folder_find(run->job, run->node);
    if (!folder)
        return;
    json_t *failures = json_child(results_notes(run->job), "failures");
    if (run->started_ms < json_get_int(failures, folder->origin, INT64_MAX))
        json_set_int(failures, folder->origin, run->started_ms);
    folder->has_failure = folder->is_dirty = true;
    folder_hurry(folder);
}

bool results_delay_retries(struct job *job)
{
    if (!job->spec.options->array.count && !results_settle(job))
        return true;
    for (const struct folder *each = folders_of(job); each; each = each->next)
        if ((each->has_failure || each->sends_failure || !job->spec.options->array.count) &&
            folder_is_pending(each) &&
            (!folder_is_stuck(each) ||
             (each->lacks_room && each->node && each->node->state != NODE_FAILED)))
            return true;
    return false;
}

bool results_settle(struct job *job)
{
    struct job_results *owner = job->results;
    if (!owner)
        return true;
    bool is_settled = !owner->needs_tally && !owner->is_tallying, is_first = !owner->is_settling;
    owner->is_settling = true;
    for (struct folder *folder = owner->folders; folder; folder = folder->next) {
        if (is_first) {
            folder->is_dirty |= folder->users > 0;
            folder_hurry(folder);
        }
        is_settled &= !folder_is_pending(folder) || folder_is_stuck(folder);
    }
    if (is_first && owner->needs_tally)
        review_soon(owner);
    if (is_first || is_settled)
        results_show(job);
    return is_settled;
}

static bool needs_restoring(const struct folder *folder, int attempt)
{
    const struct job *job = folder->owner->job;
    if (attempt <= 1 || !job->spec.options->snapshot || !has_something_to_resume(job))
        return false;
    return job->spec.options->array.count ? has_failed_elsewhere(job, folder->node)
                                          : !folder->is_restored;
}

bool results_need_preparing(const struct job *job, const struct node *node, int attempt)
{
    const struct folder *folder = folder_find(job, node);
    if (!folder)
        return false;
    const struct engine *engine = core_of(folder)->engine;
    return needs_restoring(folder, attempt) ||
           (job->spec.options->snapshot && engine->traits->places_folders && !folder->is_prepared);
}

void results_prepare(const struct job *job, const struct node *node, int attempt,
                     struct results_wait *wait, void (*done)(void *data, const struct error *error),
                     void *data)
{
    struct folder *folder = folder_find(job, node);
    *wait = (struct results_wait){
        .folder = folder, .done = done, .data = data, .restores = needs_restoring(folder, attempt)};
    DL_APPEND(folder->waits, wait);
    folder_poke(folder);
}

bool results_are_being_restored(const struct job *job, const struct node *node)
{
    const struct folder *folder = job->spec.options->array.count ? NULL : folder_find(job, node);
    return folder && folder->waits && folder->waits->restores;
}

void results_cancel_wait(struct results_wait *wait)
{
    struct folder *folder = wait->folder;
    if (!folder)
        return;
    DL_DELETE(folder->waits, wait);
    wait->folder = NULL;
    if (!folder->waits && folder->order == ORDER_PREPARE) {
        folder_abandon_order(folder);
        folder_poke(folder);
    }
}

static void describe_for_node(struct buf *text, const struct folder *folder)
{
    const struct job *job = folder->owner->job;
    buf_printf(text, "the results of job %s (", job->id);
    text_clean(text, job->spec.name);
    buf_add_text(text, "): ");
    folder_describe(text, folder);
}

enum results_safety results_secure_node(struct node *node, struct why *why)
{
    const struct folder *copying = NULL, *stuck = NULL;
    for (struct folder *folder = node->folders; folder; folder = folder->node_next) {
        if (!folder->is_leaving) {
            folder->is_leaving = true;
            folder->is_dirty |= folder->users || folder->link; /* see engine_ops.folder_is_needed */
            folder_hurry(folder);
        }
        if (folder_is_stuck(folder))
            stuck = folder;
        else if (folder_is_pending(folder) &&
                 (!copying || folder->total_bytes > copying->total_bytes))
            copying = folder;
    }
    if (why && (copying || stuck)) {
        struct buf text = {0};
        describe_for_node(&text, copying ? copying : stuck);
        why_set(why, "results", "%s", text.data);
        buf_free(&text);
    }
    return copying ? RESULTS_COPYING : stuck ? RESULTS_STUCK : RESULTS_SAFE;
}

void results_hasten_node(struct node *node)
{
    for (struct folder *folder = node->folders; folder; folder = folder->node_next)
        folder_hurry(folder);
}

void results_keep_node(struct node *node)
{
    for (struct folder *folder = node->folders; folder; folder = folder->node_next)
        folder->is_leaving = false;
}

void results_restart_node(struct node *node)
{
    for (struct folder *folder = node->folders, *next; folder; folder = next) {
        next = folder->node_next;
        if (folder->link && job_has_ended(folder->owner->job))
            folder_drop(folder);
    }
}

void results_jobs_on(const struct node *node, struct strv *jobs)
{
    json_t *seen = json_object();
    for (const struct folder *folder = node->folders; folder; folder = folder->node_next) {
        const char *id = folder->owner->job->id;
        if (folder_is_at_stake(folder) && !json_object_get(seen, id)) {
            json_set_bool(seen, id, true);
            strv_add(jobs, id);
        }
    }
    json_decref(seen);
}

void results_each_holder(const struct node *node, results_holder_visitor *visit, void *data)
{
    for (const struct folder *folder = node->folders; folder; folder = folder->node_next) {
        if (!folder_is_pending(folder) || folder->is_leaving || (folder->users && !folder->problem))
            continue;
        struct buf text = {0};
        describe_for_node(&text, folder);
        visit(data, text.data, folder->unused_since_ms);
        buf_free(&text);
    }
}

static void on_node_state(void *data, struct node *node, enum node_state before)
{
    for (struct folder *folder = node->folders; folder; folder = folder->node_next) {
        folder->is_leaving &= node->state != NODE_HEALTHY;
        if (node->state != NODE_FAILED)
            continue;
        if (folder_reader(folder) != node)
            folder_hurry(folder);
        results_changed(data, folder->owner->job);
    }
}

static void on_agent(void *data, struct node *node, bool connected)
{
    if (connected)
        folders_join_node(data, node);
    for (struct folder *folder = node->folders; folder; folder = folder->node_next)
        results_changed(data, folder->owner->job);
}

void results_end_job(struct results *results, struct job *job)
{
    for (struct folder *each = folders_of(job); each; each = each->next)
        folder_hurry(each);
    results_show(job);
    const char *text = json_get_text(json_object_get(job->shown, "results"), "text", NULL);
    if (text)
        core_event(results->core, EVENT_INFO, "job_results", NULL, job, "job %s %s", job->id, text);
}

static void on_job_removed(void *data, struct job *job)
{
    results_delete(data, job);
    while (job->results && job->results->folders)
        folder_drop(job->results->folders);
    if (job->results)
        job_results_free(job->results);
}

struct results *results_open(struct core *core)
{
    struct results *results = xcalloc(1, sizeof *results);
    results->core = core;
    results->observer = (struct core_observer){.data = results,
                                               .on_node_state = on_node_state,
                                               .on_node_removed = folders_leave_node,
                                               .on_agent = on_agent,
                                               .on_job_removed = on_job_removed};
    for (struct job *job = core->state.jobs; job; job = job->next)
        migrate_outputs(results, job);
    folders_load(results);
    room_open(results);
    for (struct job *job = core->state.jobs; job; job = job->next)
        results_show(job);
    core_observe(core, &results->observer);
    server_add_verbs(core->server, results_verbs, results);
    server_add_verbs(core->server, room_verbs, results);
    server_add_verbs(core->server, migrate_verbs, results);
    return results;
}

void results_close(struct results *results)
{
    while (results->jobs)
        job_results_free(results->jobs);
    core_unobserve(results->core, &results->observer);
    timer_free(results->watch);
    free(results);
}
