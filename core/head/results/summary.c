/* What is said of a job's results: in its JSON, in warnings, and in why a node is up. */
#include "core/head/results/private.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/head/server/transfers.h"
#include "lib/json.h"
#include "lib/text.h"
#include "providers/provider.h"

enum { MAX_NAMED_OUTPUTS = 3 };

const char *folder_origin_name(const struct folder *folder)
{
    return job_node_name(folder->owner->job, folder->origin);
}

void folder_describe_uncopied(struct buf *out, const struct folder *folder)
{
    buf_printf(out, "%s written on %s",
               folder->held_bytes ? text_bytes(folder->held_bytes).text : "anything",
               folder_origin_name(folder));
    if (folder->address && !text_equal(folder->address, folder_origin_name(folder)))
        buf_printf(out, " (%s)", folder->address);
    if (!folder->held_bytes && folder->kept_ms)
        buf_printf(out, " after %s", text_local_time(folder->kept_ms).text);
}

static void describe_away(struct buf *out, const struct folder *folder)
{
    folder_describe_uncopied(out, folder);
    const struct config *config = core_of(folder)->config;
    if (config && provider_traits(config)->grants_shares && !folder_is_in_home(folder))
        buf_add_text(out, " was not copied before its allocation was lost");
    else
        buf_printf(out, " %s only there, and will be collected if that machine joins again",
                   folder->held_bytes ? "are" : "is");
}

void folder_describe(struct buf *out, const struct folder *folder)
{
    const struct core *core = core_of(folder);
    if (!folder->node || (folder->node->state == NODE_FAILED && !folder_is_reachable(folder))) {
        describe_away(out, folder);
    } else if (folder->lacks_room) {
        buf_printf(out, "%s stay on %s, since the head has room for %s",
                   text_bytes(folder->held_bytes).text, folder->node->name,
                   text_bytes(transfers_room(core)).text);
    } else if (folder->problem) {
        buf_printf(out, "some stay on %s: ", folder->node->name);
        text_clean(out, folder->problem);
    } else if (!folder_is_reachable(folder)) {
        buf_printf(out, "waiting for %s to answer", folder->node->name);
    } else {
        buf_printf(out, "copying from %s", folder->node->name);
        if (folder->order == ORDER_COLLECT && folder->total_bytes)
            buf_printf(out, ", %s of %s", text_bytes(folder->done_bytes).text,
                       text_bytes(folder->total_bytes).text);
    }
}

void folder_warn(const struct folder *folder, bool stands)
{
    struct core *core = core_of(folder);
    const char *id = folder->owner->job->id;
    char *key = xasprintf("results/%s/%s", id, folder->origin);
    struct buf text = {0};
    if (stands) {
        folder_describe(&text, folder);
        core_warn(core, key, "results_held",
                  "of the results of job %s, %s; `raytop fetch %s` reads them from there, and "
                  "`raytop clean` %s",
                  id, text.data, id,
                  folder->lacks_room ? "shows what takes the room" : "deletes them");
    } else {
        core_clear_warning(core, key);
    }
    buf_free(&text);
    free(key);
}

bool folder_is_superseded(const struct folder *folder)
{
    const struct job *job = folder->owner->job;
    return !folder->node && !folder->held_bytes && !job->spec.options->array.count &&
           folder->attempt < job->attempt;
}

/* The folders that there is something to say of. */
struct standing {
    const struct folder *copying, *held, *restoring;
    int held_count;
    int64_t held_bytes;
};

static struct standing find_standing(const struct job *job)
{
    struct standing standing = {0};
    for (const struct folder *folder = folders_of(job); folder; folder = folder->next) {
        if (folder->order == ORDER_PREPARE && folder->total_bytes)
            standing.restoring = folder;
        if (!folder_is_pending(folder) || folder_is_superseded(folder))
            continue;
        if (folder_is_stuck(folder)) {
            standing.held = standing.held && standing.held->node ? standing.held : folder;
            standing.held_count++;
            standing.held_bytes += folder->held_bytes;
        } else if (!job->runs &&
                   (!standing.copying || folder->total_bytes > standing.copying->total_bytes)) {
            standing.copying = folder;
        }
    }
    return standing;
}

static void add_count(struct buf *text, const json_t *notes)
{
    int64_t files = json_get_int(notes, "files", 0), clashes = json_get_int(notes, "clashes", 0);
    buf_printf(text, "%" PRId64 " file%s, %s", files, text_plural(files),
               text_bytes(json_get_int(notes, "bytes", 0)).text);
    if (clashes)
        buf_printf(text, " (%" PRId64 " path%s in several versions)", clashes,
                   text_plural(clashes));
}

static void add_missing(struct buf *text, const struct job *job, const json_t *notes)
{
    const json_t *missing = json_object_get(notes, "missing");
    size_t count = missing ? json_array_size(missing) : job->spec.options->outputs.count;
    for (size_t i = 0; i < count && i < MAX_NAMED_OUTPUTS; i++) {
        const json_t *pair = json_array_get(missing, i);
        const char *nearest = json_string_value(json_array_get(pair, 1));
        buf_add_text(text, i              ? ", "
                           : text->length ? ", but nothing at --output "
                                          : "left nothing at --output ");
        text_clean(text, pair ? json_string_value(json_array_get(pair, 0))
                              : job->spec.options->outputs.items[i]);
        if (nearest) {
            buf_add_text(text, " (did you mean ");
            text_clean(text, nearest);
            buf_add_text(text, "?)");
        }
    }
    if (count > MAX_NAMED_OUTPUTS)
        buf_printf(text, " and %zu more", count - MAX_NAMED_OUTPUTS);
}

static void add_held(struct buf *text, const struct standing *standing)
{
    buf_add_text(text, text->length ? "; " : "left results: ");
    folder_describe(text, standing->held);
    if (standing->held_count > 1)
        buf_printf(text, ", and likewise on %d more", standing->held_count - 1);
}

/* Returns whether `fetch` would bring something. */
static bool describe(struct buf *text, const struct job *job, const json_t *notes,
                     const struct standing *standing)
{
    int64_t files = json_get_int(notes, "files", 0);
    const json_t *lost = json_object_get(notes, "lost");
    if (standing->restoring) {
        buf_printf(text, "is getting its last results on %s, %s of %s",
                   folder_origin_name(standing->restoring),
                   text_bytes(standing->restoring->done_bytes).text,
                   text_bytes(standing->restoring->total_bytes).text);
        return false;
    }
    if (standing->copying) {
        buf_add_text(text, "has results on the way: ");
        folder_describe(text, standing->copying);
        return false;
    }
    if (files) {
        buf_add_text(text, job_has_ended(job) ? "left " : "has so far left ");
        add_count(text, notes);
    }
    if (standing->held)
        add_held(text, standing);
    else if (job_has_ended(job) && job->started_ms && !lost)
        add_missing(text, job, notes);
    if (lost)
        buf_printf(text, "%s anything not yet copied from %s, where its directory was deleted",
                   text->length ? "; it lost" : "lost", json_string_value(json_array_get(lost, 0)));
    return files || (standing->held && standing->held->node);
}

void results_show(struct job *job)
{
    const json_t *notes = results_noted(job);
    if (!notes && !job->results && !job->spec.options->outputs.count) {
        job_drop_shown(job, "results");
        return;
    }
    struct standing standing = find_standing(job);
    struct buf text = {0};
    bool is_deleted = json_get_bool(notes, "deleted");
    bool is_gone = json_get_bool(notes, "gone");
    bool is_fetchable = !is_deleted && !is_gone && describe(&text, job, notes, &standing);
    if (is_deleted)
        buf_add_text(&text, "has had its results deleted");
    if (is_gone) {
        buf_add_text(&text, "left ");
        add_count(&text, notes);
        buf_add_text(&text, " on an earlier head");
    }
    if (!text.length) {
        job_drop_shown(job, "results");
        return;
    }
    json_t *shown = json_object();
    json_set_text(shown, "state",
                  is_deleted         ? "deleted"
                  : is_gone          ? "gone"
                  : standing.copying ? "copying"
                  : standing.held    ? "held"
                                     : "kept");
    json_set_int(shown, "files", json_get_int(notes, "files", 0));
    json_set_int(shown, "bytes", json_get_int(notes, "bytes", 0));
    json_set_int(shown, "held_bytes", standing.held_bytes);
    json_set_bool(shown, "fetched", json_get_bool(notes, "fetched"));
    json_set_text(shown, "brief", text.data);
    if (is_fetchable)
        buf_printf(&text, "; get %s with `raytop fetch %s`",
                   json_get_int(notes, "files", 0) == 1 && !standing.held ? "it" : "them", job->id);
    json_set_text(shown, "text", text.data);
    json_set(job_shown(job), "results", shown);
    buf_free(&text);
}

void results_changed(struct results *results, struct job *job)
{
    struct core *core = results->core;
    json_t *before = json_incref(json_object_get(job->shown, "results"));
    results_show(job);
    json_t *after = json_object_get(job->shown, "results");
    if (before != after && !json_equal(before, after))
        state_show(&core->state, &job->entity);
    json_decref(before);
    CORE_NOTIFY(core, on_results, job);
    core_wake(core);
}

bool results_are_unfetched(const struct job *job)
{
    const json_t *notes = results_noted(job);
    if (json_get_bool(notes, "deleted") || json_get_bool(notes, "gone"))
        return false;
    if (job->results && (job->results->needs_tally || job->results->is_tallying))
        return true;
    for (const struct folder *each = folders_of(job); each; each = each->next)
        if (each->users || (folder_is_pending(each) && !folder_is_superseded(each)))
            return true;
    return json_get_int(notes, "files", 0) && !json_get_bool(notes, "fetched");
}
