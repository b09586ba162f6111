/* What is next for a folder, and giving that order to its node. One is under way at a time. */
#include "core/head/results/private.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "core/head/server/agents.h"
#include "core/head/server/engine.h"
#include "core/head/server/transfers.h"
#include "core/protocol/versions.h"
#include "lib/backoff.h"
#include "lib/clock.h"
#include "lib/json.h"
#include "lib/text.h"

enum {
    PREEMPTED_SYNC_MS = 1000,
    SPOT_SYNC_MS = 60 * 1000,
    WORKER_SYNC_MS = 5 * 60 * 1000,
    /* Between collections that nobody waits for. Each looks at every file, and that is to take no
     * more than a twentieth of the time, however many elements end. */
    REST_MS = 2000,
    REST_TIMES = 20,
    FIRST_RETRY_MS = 250,
    LAST_RETRY_MS = 60 * 1000,
    POLL_MS = 1000,
    TRIES = 3,              /* before a failure counts */
    TRIES_WHEN_UNHEARD = 8, /* about a minute */
};
#define NEVER INT64_MAX

void folder_poke(struct folder *folder)
{
    if (!core_of(folder)->is_archive)
        timer_within(folder->timer, 0);
}

void folder_hurry(struct folder *folder)
{
    folder->is_urgent = true;
    folder_poke(folder);
}

json_t *folder_command(const struct folder *folder)
{
    const struct node *reader = folder_reader(folder);
    return json_pack("[ossossss]", json_text(agent_fact(reader, "program")), "results", "--cluster",
                     json_text(core_of(folder)->name), "--node", reader->id, "--id", folder->key);
}

/* What the node's index says is here has gone with an earlier head. */
static bool has_lost_its_versions(const struct folder *folder)
{
    return folder->kept_layer &&
           !folder_has_file(
               folder, json_pack("{sssi}", "node", folder->origin, "layer", folder->kept_layer),
               "version");
}

json_t *folder_order(const struct folder *folder)
{
    const struct job *job = folder->owner->job;
    json_t *order = json_object();
    job_spec_describe_folder(&job->spec, order);
    json_set_text(order, "job", job->id);
    json_set_text(order, "origin", folder->origin);
    json_set_text(order, "link", folder->link);
    json_set_int(order, "attempt", folder->attempt);
    json_set_int(order, "layer", folder->layer);
    json_set_int(order, "part", folder->part);
    json_set_bool(order, "has_version", folder->kept_layer == folder->layer);
    json_set_int(order, "rank", folder->rank);
    json_set_int(order, "time", clock_now_ms());
    json_set_bool(order, "afresh", !folder->is_doomed && has_lost_its_versions(folder));
    return order;
}

static void end_order(struct folder *folder)
{
    if (folder->owner->results->trying_room == folder)
        folder->owner->results->trying_room = NULL;
    helper_close(folder->helper);
    if (folder->reader)
        resp_reader_free(folder->reader);
    json_decref(folder->answer);
    free(folder->refusal);
    folder->helper = NULL;
    folder->reader = NULL;
    folder->answer = NULL;
    folder->refusal = NULL;
    folder->order = ORDER_NONE;
    folder->ticket[0] = '\0';
}

void folder_abandon_order(struct folder *folder)
{
    folder->is_dirty |= folder->order == ORDER_COLLECT;
    folder->has_failure |= folder->sends_failure;
    folder->sends_failure = false;
    end_order(folder);
}

/* Returns whether it has failed often enough to count. */
static bool note_failure(struct folder *folder, const struct error *error)
{
    folder->retry_ms = clock_now_ms() + backoff_ms(FIRST_RETRY_MS, LAST_RETRY_MS, folder->failures);
    if (error->kind == ERROR_UNREACHABLE && !folder_is_reachable(folder))
        return false;
    return ++folder->failures >= (error->kind == ERROR_UNREACHABLE ? TRIES_WHEN_UNHEARD : TRIES);
}

static void set_problem(struct folder *folder, const char *problem, bool lacks_room)
{
    xstrset(&folder->problem, problem);
    folder->lacks_room = lacks_room;
    folder->is_dirty |= problem != NULL;
    folder->was_stuck |= problem != NULL;
    folder_warn(folder, problem != NULL);
}

static void take_no_room(struct folder *folder, int64_t bytes)
{
    folder->held_bytes = bytes;
    folder->has_failure |= folder->sends_failure;
    folder->retry_ms = clock_now_ms() + LAST_RETRY_MS;
    if (folder->done_bytes || folder->sending_since_ms < folder->began_ms) {
        folder->owner->needs_sweep = true; /* the part that came is only in the way */
        review_soon(folder->owner);
    }
    folder->sending_since_ms = 0;
    set_problem(folder, "the head has no room", true);
}

static void take_absence(struct folder *folder, bool was_there)
{
    struct job *job = folder->owner->job;
    if (!folder->held_bytes && !was_there)
        return;
    struct buf text = {0};
    folder_describe_uncopied(&text, folder);
    core_event(core_of(folder), EVENT_FAILURE, "results_lost", NULL, job,
               "job %s has lost %s: its directory there has been deleted", job->id, text.data);
    buf_free(&text);
    if (folder->is_late)
        return;
    json_append(results_notes(job), "lost", json_text(folder_origin_name(folder)));
    state_save(&core_of(folder)->state, &job->entity);
}

static void take_collection(struct folder *folder, const json_t *answer)
{
    const char *problem = json_get_text(answer, "problem", NULL);
    folder->scan_ms = json_get_int(answer, "scan_ms", 0);
    folder->rested_ms = clock_now_ms() + MAX(REST_MS, REST_TIMES * folder->scan_ms);
    if (json_get_bool(answer, "no_room")) {
        take_no_room(folder, json_get_int(answer, "new_bytes", 0));
        return;
    }
    if (json_get_bool(answer, "absent"))
        take_absence(folder, json_get_bool(answer, "was_there"));
    folder->is_unindexed = json_get_bool(answer, "unindexed");
    folder->is_dirty |= json_get_bool(answer, "passed_over") && !folder->users;
    folder->sending_since_ms = folder->held_bytes = 0;
    if (problem) {
        note_failure(folder, &(struct error){.kind = ERROR_FAILED});
    } else {
        folder->retry_ms = folder->failures = 0;
        folder->was_stuck = false;
        if (!json_get_bool(answer, "passed_over"))
            folder->kept_ms = folder->began_ms;
    }
    set_problem(folder, problem, false);
}

static void end_collection(struct folder *folder, const json_t *answer, const struct error *error)
{
    if (answer) {
        take_collection(folder, answer);
    } else if (transfers_room(core_of(folder)) < 2 * (int64_t)LISTING_CHUNK_BYTES &&
               error->kind != ERROR_UNREACHABLE) {
        take_no_room(folder, MAX(folder->total_bytes, 2 * (int64_t)LISTING_CHUNK_BYTES));
    } else {
        folder->is_dirty = folder->is_urgent = true;
        folder->has_failure |= folder->sends_failure;
        if (note_failure(folder, error))
            set_problem(folder, error->text, false);
    }
    folder->sends_failure = false;
    folder_save(folder);
}

/* Those who began to wait meanwhile may want results that were not there yet. */
static void end_preparation(struct folder *folder, const json_t *answer, struct error *error)
{
    const char *hindrance = json_get_text(answer, "hindrance", NULL);
    if (!answer && !note_failure(folder, error))
        return;
    if (hindrance) {
        agent_hinder(core_of(folder), folder->node, hindrance);
        error_format(error, ERROR_FAILED, "%s", hindrance);
    } else if (answer) {
        error = NULL;
    }
    folder->failures = 0;
    folder->retry_ms = 0;
    folder->is_prepared |= !error;
    for (struct results_wait *wait; (wait = folder->waits) && wait->is_served;) {
        folder->is_restored |= wait->restores && !error;
        results_cancel_wait(wait);
        wait->done(wait->data, error);
    }
    folder_save(folder);
}

/* Returns whether the folder is gone. */
static bool end_clearing(struct folder *folder, const json_t *answer, const struct error *error)
{
    bool has_changed = json_get_bool(answer, "changed");
    if (answer && !has_changed)
        return true;
    /* It is collected again. One that stays the same and still cannot be deleted is left there. */
    folder->is_dirty |= has_changed;
    folder->retry_ms = clock_now_ms() + FIRST_RETRY_MS;
    if (has_changed ? ++folder->clearings < TRIES : !note_failure(folder, error))
        return false;
    core_event(core_of(folder), EVENT_WARNING, "folder_left", folder->node, folder->owner->job,
               "the directory of job %s stays on %s, in nodes/%s: %s", folder->owner->job->id,
               folder->node->name, folder->origin,
               answer ? "it cannot be deleted, or something still writes in it" : error->text);
    return true;
}

static void on_done(void *data, const struct helper_result *result)
{
    struct folder *folder = data;
    enum folder_order order = folder->order;
    json_t *answer = json_incref(folder->answer);
    struct error error;
    if (folder->refusal || result->error)
        error = folder->refusal ? *folder->refusal : *result->error;
    else /* killed, or of an older build that `up` is about to replace */
        error_format(&error, ERROR_UNREACHABLE, "`raytop-node results` ended with status %d",
                     result->exit_code);
    folder->helper = NULL;
    end_order(folder);

    bool is_gone = order == ORDER_CLEAR && end_clearing(folder, answer, &error);
    if (order == ORDER_COLLECT)
        end_collection(folder, answer, &error);
    else if (order == ORDER_PREPARE)
        end_preparation(folder, answer, &error);
    json_decref(answer);
    if (is_gone) {
        folder_drop(folder);
        return;
    }
    folder_poke(folder);
    results_changed(folder->owner->results, folder->owner->job);
}

static void take_message(struct folder *folder, const struct resp_message *message)
{
    if (message->kind == RESP_ERROR && !folder->refusal) {
        folder->refusal = xmalloc(sizeof *folder->refusal);
        resp_to_error(message, folder->refusal);
    } else if (message->kind == RESP_STRING && !folder->answer) {
        folder->answer = resp_json(message, 0);
    } else if (resp_is(message, "progress")) {
        json_t *body = resp_json(message, 1);
        folder->done_bytes = json_get_int(body, "done", 0);
        folder->total_bytes = json_get_int(body, "total", 0);
        json_decref(body);
        if (folder->lacks_room)
            set_problem(folder, NULL, false);
        results_changed(folder->owner->results, folder->owner->job);
    }
}

static void on_output(void *data, int stream, const char *bytes, size_t length)
{
    struct folder *folder = data;
    struct resp_message message;
    if (stream != 1)
        return;
    resp_reader_feed(folder->reader, bytes, length);
    while (resp_reader_next(folder->reader, &message, &(struct error){0}) > 0)
        take_message(folder, &message);
}

/* Takes the reference to `body`. */
static void give(struct folder *folder, enum folder_order order, const char *verb, json_t *body)
{
    static const struct helper_handlers handlers = {.on_output = on_output, .on_done = on_done};
    struct strv argv = {0};
    struct buf input = {0};
    json_t *command = folder_command(folder);
    json_to_strv(command, &argv);
    resp_write_verb(&input, verb, body, NULL, 0);
    folder->order = order;
    folder->had_order = true;
    folder->reader = resp_reader_new();
    folder->done_bytes = folder->total_bytes = 0;
    folder->helper =
        helper_run(core_of(folder), folder_reader(folder),
                   &(struct helper_command){.argv = &argv, .has_input = true}, &handlers, folder);
    helper_write(folder->helper, input.data, input.length);
    buf_free(&input);
    strv_free(&argv);
    json_decref(command);
    json_decref(body);
}

static bool is_needed(const struct folder *folder)
{
    struct engine *engine = core_of(folder)->engine;
    return folder->users || (folder->link && engine->traits->places_folders &&
                             engine->ops->folder_is_needed(engine, folder->owner->job));
}

/* Whether something that wrote in it may have been stopped in the middle of that. */
static bool was_cut_short(const struct folder *folder)
{
    const struct job *job = folder->owner->job;
    if (!job->spec.options->array.count)
        return !job->progress->succeeded;
    return folder->has_failure || job->progress->failed || job->progress->cancel.by ||
           !text_equal(folder->origin, folder->node->id);
}

static void collect(struct folder *folder)
{
    const struct job *job = folder->owner->job;
    bool may_get_more = job->spec.options->array.count && job->entry && !folder->owner->is_settling;
    const char *boot = agent_fact(folder_reader(folder), "boot");
    if (!text_equal(folder->boot, boot)) {
        folder->part += folder->kept_layer == folder->layer;
        xstrset(&folder->boot, boot);
        folder_save(folder);
    }
    json_t *order = folder_order(folder);
    random_hex(folder->ticket, sizeof folder->ticket);
    json_set(order, "ticket", json_pack("[sss]", job->id, folder->origin, folder->ticket));
    json_set_bool(order, "busy", (folder->users || may_get_more) && !folder->is_leaving);
    json_set_bool(order, "closed_only", folder->node->machine.is_preempted);
    json_set_bool(order, "cut_short", was_cut_short(folder));
    json_set_bool(order, "shelters", folder->link && job_has_ended(job) && !is_needed(folder));
    json_set_int(order, "room", transfers_room(core_of(folder)));
    if (folder->lacks_room)
        folder->owner->results->trying_room = folder;
    folder->began_ms = clock_now_ms();
    if (!folder->sending_since_ms)
        folder->sending_since_ms = folder->began_ms;
    folder->sends_failure = folder->has_failure;
    folder->is_dirty = folder->is_urgent = folder->has_failure = false;
    give(folder, ORDER_COLLECT, "collect", order);
}

static void prepare(struct folder *folder)
{
    const struct job *job = folder->owner->job;
    json_t *order = folder_order(folder);
    const json_t *failures = json_object_get(results_noted(job), "failures");
    bool restores = false;
    for (struct results_wait *wait = folder->waits; wait; wait = wait->next) {
        wait->is_served = true;
        restores |= wait->restores;
    }
    json_set_bool(order, "restores", restores);
    if (job->spec.options->array.count)
        json_set(order, "failures", failures ? json_deep_copy(failures) : json_object());
    give(folder, ORDER_PREPARE, "prepare", order);
}

static void clear(struct folder *folder)
{
    json_t *order = folder_order(folder);
    json_set_bool(order, "force", folder->is_doomed || folder->is_unindexed);
    give(folder, ORDER_CLEAR, "clear", order);
}

static int64_t sync_period_ms(const struct folder *folder)
{
    const struct node *node = folder->node;
    int64_t asked_ms = folder->owner->job->spec.options->sync_every_ms;
    if (node->machine.is_preempted && asked_ms >= 0)
        return PREEMPTED_SYNC_MS;
    if (asked_ms)
        return MAX(asked_ms, 0);
    if ((node->is_head || node->machine.is_here) && !folder->link) /* Ray's lies in /tmp */
        return 0;
    return node->machine.is_spot ? SPOT_SYNC_MS : WORKER_SYNC_MS;
}

/* What an array's finished elements wrote is copied soon, whoever else is at work there. */
static int64_t collection_due_ms(const struct folder *folder)
{
    int64_t period_ms = folder->users ? sync_period_ms(folder) : 0;
    bool is_preempted = folder->node->machine.is_preempted;
    int64_t rest_ms = is_preempted ? 0 : REST_TIMES * folder->scan_ms;
    int64_t due_ms = period_ms ? folder->began_ms + MAX(period_ms, rest_ms) : NEVER;
    if (folder->is_dirty &&
        (folder->is_urgent || folder->problem || (is_preempted && !folder->users)))
        due_ms = 0;
    else if (folder->is_dirty && (!folder->users || folder->owner->job->spec.options->array.count))
        due_ms = MIN(due_ms, folder->rested_ms);
    /* One at a time, or two that each have room would take it from one another for ever. */
    if (folder->lacks_room && folder->owner->results->trying_room)
        return MAX(due_ms, clock_now_ms() + POLL_MS);
    if (folder->lacks_room && transfers_room(core_of(folder)) >= folder->held_bytes)
        return MAX(due_ms, folder->rested_ms);
    return MAX(due_ms, folder->retry_ms);
}

/* A runner deletes a folder in which nothing was ever written, and saves a helper. */
static bool is_left_to_its_runner(const struct folder *folder)
{
    return !folder->had_order && !folder->is_doomed;
}

bool folder_is_located(struct folder *folder)
{
    struct engine *engine = core_of(folder)->engine;
    const struct job *job = folder->owner->job;
    if (!engine->traits->places_folders || !job->spec.options->snapshot ||
        (folder->link && !folder->waits))
        return true;
    char *link = engine->ops->folder_link(engine, job, folder->node);
    if (link && !text_equal(link, folder->link)) {
        xstrset(&folder->link, link);
        folder_save(folder);
    }
    free(link);
    return folder->link;
}

static void fail_to_locate(struct folder *folder, bool is_for_preparing)
{
    struct error error;
    error_format(
        &error, ERROR_UNREACHABLE,
        "raytop cannot tell where Ray keeps jobs' directories, since it does not find Ray's "
        "raylet among this account's processes on the head");
    if (is_for_preparing) {
        for (struct results_wait *wait = folder->waits; wait; wait = wait->next)
            wait->is_served = true;
        end_preparation(folder, NULL, &error);
    } else if (folder->is_doomed) {
        folder_drop(folder);
        return;
    } else {
        end_collection(folder, NULL, &error);
    }
    folder_poke(folder);
    results_changed(folder->owner->results, folder->owner->job);
}

void folder_step(void *data)
{
    struct folder *folder = data;
    int64_t now_ms = clock_now_ms(), due_ms = folder->retry_ms;
    bool is_over = job_has_ended(folder->owner->job) && !folder->users && !folder->is_dirty;
    if (folder->order != ORDER_NONE || folder->publication || !folder->node)
        return;
    if (is_over && is_left_to_its_runner(folder)) {
        folder_drop(folder);
        return;
    }
    if (!folder_is_reachable(folder))
        return;
    /* The job may still write there, until its failed node has been removed. */
    if (is_over && !folder->is_doomed && folder_reader(folder) != folder->node)
        return;
    if (is_over && !folder->is_doomed && is_needed(folder)) {
        folder->is_dirty = now_ms >= folder->began_ms + WORKER_SYNC_MS;
        timer_start(folder->timer, POLL_MS);
        return;
    }

    void (*next)(struct folder *) = is_over || folder->is_doomed ? clear : collect;
    if (folder->waits)
        next = prepare;
    if (next == collect)
        due_ms = collection_due_ms(folder);
    else if (folder->problem) /* that pause is for collections */
        due_ms = MIN(due_ms, folder->began_ms + FIRST_RETRY_MS);
    if (due_ms > now_ms) {
        if (due_ms != NEVER)
            timer_start(folder->timer, folder->lacks_room ? POLL_MS : due_ms - now_ms);
    } else if (folder_is_located(folder)) {
        next(folder);
    } else {
        fail_to_locate(folder, next == prepare);
    }
}
