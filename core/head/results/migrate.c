/* Format 1 kept a job's --output as one tree for each node, in the core's common blobs, and named
 * them in the job's note "outputs". Each becomes a version below all others. Nothing else knows of
 * that form. */
#include "core/head/results/private.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/head/server/transfers.h"
#include "core/protocol/versions.h"
#include "lib/files.h"
#include "lib/json.h"
#include "lib/log.h"

#define NOTE_OUTPUTS "outputs"

static int load(struct listing *listing, const char *blobs, const char *hash, struct error *error)
{
    struct tree tree;
    int result = tree_load(&tree, blobs, hash, error);
    listing_from_tree(listing, &tree);
    tree_free(&tree);
    return result;
}

/* By a second name, which takes no room. */
static int share_blob(const char *from, const char *to, const struct entry *entry,
                      struct error *error)
{
    char *source = blobs_path(from, entry->chunks), *name = blobs_path(to, entry->chunks);
    int result = link(source, name) < 0 && errno != EEXIST
                     ? error_errno(error, "cannot make %s a second name of %s", name, source)
                     : 0;
    free(name);
    free(source);
    return result;
}

/* Those trees also held what the job was given and never touched. */
static int convert(const char *from, const char *folder, json_t *facts, const char *tree,
                   const struct listing *snapshot, struct error *error)
{
    struct listing listing;
    struct buf text = {0};
    char *to = versions_blobs(folder);
    int result = load(&listing, from, tree, error) < 0 ? -1 : folder_make(to, error);
    for (size_t i = 0; i < listing.count && result == 0; i++) {
        struct entry *entry = &listing.entries[i];
        const struct entry *given = listing_find(snapshot, entry->path);
        entry->flags = given && entry_equals(given, entry) ? ENTRY_AS_SUBMITTED : 0;
        if (entry_chunk_count(entry))
            result = share_blob(from, to, entry, error);
        listing_write_entry(&text, entry);
    }
    if (result == 0)
        result = versions_save(folder, facts, &text, "version", error);
    free(to);
    buf_free(&text);
    listing_free(&listing);
    return result;
}

/* Returns whether nothing is left to convert. A tree that is not here never came with the history.
 */
static bool convert_all(const struct core *core, const struct job *job, json_t *trees,
                        bool *is_whole)
{
    char *from = transfers_folder(core), *folder = results_folder(core, job);
    struct listing snapshot = {0};
    struct error error;
    bool is_done = true;
    json_int_t time_ms = job->submitted_ms; /* the latest comes last, and goes first in a clash */
    const char *node;
    json_t *tree;
    if (job->spec.options->snapshot)
        load(&snapshot, from, job->spec.options->snapshot, &error);
    json_object_foreach (trees, node, tree) {
        json_t *facts = json_pack("{sssisisI}", "node", node, "attempt", job->attempt, "layer", 0,
                                  "time", time_ms++);
        char *path = versions_file(folder, facts, "version");
        if (!file_exists(path) && transfers_check_tree(core, json_string_value(tree), &error) < 0) {
            *is_whole = false;
        } else if (!file_exists(path) &&
                   convert(from, folder, facts, json_string_value(tree), &snapshot, &error) < 0) {
            log_line("the outputs of job %s stay as they were stored: %s", job->id, error.text);
            is_done = false;
        }
        json_decref(facts);
        free(path);
    }
    listing_free(&snapshot);
    free(folder);
    free(from);
    return is_done;
}

void migrate_outputs(struct results *results, struct job *job)
{
    json_t *trees = json_object_get(job->notes, NOTE_OUTPUTS);
    bool is_whole = true;
    if (!trees || json_get_bool(results_noted(job), "deleted"))
        return;
    bool is_done = convert_all(results->core, job, trees, &is_whole);
    review_now(results, job);
    json_set_bool(results_notes(job), "elsewhere", !is_whole || !is_done);
    if (!is_done) { /* until the next core tries again */
        const char *node;
        json_t *tree;
        json_object_foreach (trees, node, tree)
            transfers_hold(results->core, json_string_value(tree), json_string_value(tree));
    } else if (is_whole) {
        job_drop_note(job, NOTE_OUTPUTS);
    }
    state_save(&results->core->state, &job->entity);
}

/* A runner of format 1 that outlives `up` fails its job unless this succeeds. Its folder is
 * collected like any other. */
static void serve_runner_output(void *data, struct request *request)
{
    request_reply(request, NULL);
}

const struct verb migrate_verbs[] = {{"RUNNER_OUTPUT", serve_runner_output, false}, {0}};
