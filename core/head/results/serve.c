/* RESULTS and RESULTS.FETCHED for clients, and RESULTS.KEEP for nodes. */
#include "core/head/results/private.h"

#include <stdlib.h>
#include <sys/param.h>

#include "core/protocol/versions.h"
#include "lib/json.h"
#include "lib/text.h"

#define ELSEWHERE "results of it are not in this history: they stayed on an earlier head"

/* An answer to RESULTS, which the thread pool completes with the stored versions. */
struct reading {
    json_t *answer;
    char *folder;
    int64_t below; /* the first layer that is not wanted */
    bool expects_files;
};

static int read_versions(void *data, struct error *error)
{
    const struct reading *reading = data;
    json_t *all = versions_list(reading->folder, error);
    if (!all)
        return -1;
    if (!json_array_size(all) && reading->expects_files)
        json_append(reading->answer, "gaps", json_string(ELSEWHERE));
    for (size_t i = json_array_size(all); i-- > 0;)
        if (json_get_int(json_array_get(all, i), "layer", 0) >= reading->below)
            json_array_remove(all, i);
    json_set(reading->answer, "versions", all);
    return 0;
}

static void answer_results(void *data, struct request *request)
{
    request_reply(request, json_incref(((struct reading *)data)->answer));
}

static void reading_free(void *data)
{
    struct reading *reading = data;
    json_decref(reading->answer);
    free(reading->folder);
    free(reading);
}

/* A retry reads a node only for what cannot reach the head, and so never a half-written file. */
static void add_folder(json_t *answer, struct folder *folder, const json_t *body)
{
    const char *resumer = json_get_text(body, "for", NULL);
    bool is_wanted = resumer ? folder->was_stuck && !text_equal(resumer, folder->origin)
                             : folder_is_pending(folder) || (folder->users && !folder->is_doomed);
    const struct node *node = folder_is_reachable(folder) ? folder_reader(folder) : NULL;
    if (is_wanted && node && folder_is_located(folder)) {
        json_t *facts = folder_facts(folder);
        json_set(facts, "live",
                 json_pack("{sssoso}", "node", node->id, "command", folder_command(folder), "order",
                           folder_order(folder)));
        json_append(answer, "live", facts);
    } else if (is_wanted && !resumer && (folder->node || !json_get_bool(body, "present_nodes"))) {
        struct buf text = {0};
        if (node) {
            buf_printf(&text, "its directory on %s has not been found yet", node->name);
            json_set_bool(answer, "is_searching", true);
        } else {
            folder_describe(&text, folder);
        }
        json_append(answer, folder_is_superseded(folder) ? "notes" : "gaps", json_text(text.data));
        buf_free(&text);
    }
}

static void add_handed_on(json_t *answer, const json_t *notes)
{
    const char *node;
    json_t *attempt;
    json_object_foreach (json_object_get(notes, "handed_on"), node, attempt)
        json_append(answer, "notes",
                    json_sprintf("not all had been copied from %s when attempt %d began "
                                 "there; a file that it replaced is kept as it left it",
                                 node, (int)json_integer_value(attempt)));
}

static void serve_results(void *data, struct request *request)
{
    const struct job *job = request_job(request);
    if (!job)
        return;
    const json_t *notes = results_noted(job);
    if (json_get_bool(notes, "deleted")) {
        request_failf(request, "the results of job %s have been deleted", job->id);
        return;
    }
    json_t *answer =
        json_pack("{sssssbsos[]s[]s[]s[]}", "job", job->id, "state", job_state_name(job->state),
                  "has_folder", job->spec.options->snapshot != NULL, "outputs",
                  json_from_strv(&job->spec.options->outputs), "versions", "live", "gaps", "notes");
    json_set_int(answer, "submitted_ms", job->submitted_ms);
    json_set_text(answer, "snapshot", job->spec.options->snapshot);
    json_set_bool(answer, "never_started", !job->started_ms);
    for (struct folder *each = folders_of(job); each; each = each->next)
        add_folder(answer, each, request->body);
    add_handed_on(answer, notes);
    bool wants_gaps =
        !json_object_get(request->body, "for") && !json_get_bool(request->body, "present_nodes");
    const char *lost = json_string_value(json_array_get(json_object_get(notes, "lost"), 0));
    if (lost && wants_gaps)
        json_append(answer, "gaps",
                    json_sprintf("its directory on %s was deleted before its last copy", lost));
    if (json_get_bool(notes, "elsewhere") && wants_gaps)
        json_append(answer, "gaps", json_string(ELSEWHERE));
    if (!notes && !job->results) {
        request_reply(request, answer);
        return;
    }
    static const struct request_steps steps = {read_versions, answer_results, reading_free};
    struct reading *reading = xmalloc(sizeof *reading);
    *reading = (struct reading){answer, results_folder(request->core, job),
                                json_get_int(request->body, "below", INT32_MAX),
                                wants_gaps && json_get_int(notes, "files", 0) > 0};
    request_in_pool(request, &steps, reading);
}

static void serve_fetched(void *data, struct request *request)
{
    struct job *job = request_job(request);
    if (!job)
        return;
    room_note_fetched(data, job);
    request_reply(request, NULL);
}

/* The folder gets no further order until this is over, so that its versions cannot overtake one
 * another. It outlives both the request and the folder. */
struct publication {
    struct folder *folder;
    struct request *request;
    int layer, part;
    char *path; /* the job's folder of results; this and the next are the pool's */
    json_t *facts;
};

void publication_disown(struct publication *publication)
{
    if (publication)
        publication->folder = NULL;
}

static int publish(void *data, struct error *error)
{
    const struct publication *publication = data;
    char *blobs = versions_blobs(publication->path);
    int result = blobs_touch(blobs, json_get_text(publication->facts, "list", ""))
                     ? versions_publish(publication->path, publication->facts, "version", error)
                     : error_set(error, "the head lacks the list of its results");
    free(blobs);
    return result;
}

static void on_published(void *data, const struct error *error)
{
    struct publication *publication = data;
    struct folder *folder = publication->folder;
    if (folder && !error) {
        struct job_results *owner = folder->owner;
        owner->needs_sweep |= folder->kept_layer == publication->layer;
        folder->kept_layer = publication->layer;
        if (publication->layer == folder->layer)
            folder->part = MAX(folder->part, publication->part);
        json_object_del(results_notes(owner->job), "fetched");
        folder_save(folder);
        review_soon(owner);
    }
    if (folder) {
        folder->publication = NULL;
        folder_poke(folder);
    }
    if (publication->request && !error)
        request_reply(publication->request, NULL);
    else if (publication->request)
        request_fail(publication->request, error);
    json_decref(publication->facts);
    free(publication->path);
    free(publication);
}

static struct folder *find_by_ticket(const struct core *core, json_t *ticket)
{
    const char *id, *origin, *word;
    if (json_unpack(ticket, "[sss]", &id, &origin, &word) < 0 || !*word)
        return NULL;
    const struct job *job = state_job(&core->state, id);
    struct folder *folder = job ? folders_of(job) : NULL;
    while (folder && !(text_equal(folder->origin, origin) && text_equal(folder->ticket, word)))
        folder = folder->next;
    return folder;
}

static void serve_keep(void *data, struct request *request)
{
    static const char *const given[] = {"layer",    "attempt", "part",
                                        "replaces", "list",    "list_bytes"};
    struct core *core = request->core;
    struct folder *folder = find_by_ticket(core, json_object_get(request->body, "ticket"));
    struct hash hash;
    if (!folder || folder->publication ||
        !hash_parse(&hash, json_get_text(request->body, "list", NULL))) {
        request_failf(request, "nobody waits for that collection");
        return;
    }
    json_t *facts = folder_facts(folder);
    for (size_t i = 0; i < ARRAY_COUNT(given); i++)
        json_set(facts, given[i], json_deep_copy(json_object_get(request->body, given[i])));
    folder->publication = xmalloc(sizeof *folder->publication);
    *folder->publication = (struct publication){folder,
                                                NULL,
                                                (int)json_get_int(facts, "layer", 1),
                                                (int)json_get_int(facts, "part", 0),
                                                results_folder(core, folder->owner->job),
                                                facts};
    static const struct pool_steps steps = {.run = publish, .done = on_published};
    request_park(request, &folder->publication->request);
    pool_run(core->loop, &steps, folder->publication);
}

const struct verb results_verbs[] = {
    {"RESULTS", serve_results, true},
    {"RESULTS.FETCHED", serve_fetched, true},
    {"RESULTS.KEEP", serve_keep, false},
    {0},
};
