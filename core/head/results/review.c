/* Counting what a job's versions add up to, and removing the chunks that none of them names, such
 * as those of a checkpoint that the job has written again. */
#include "core/head/results/private.h"

#include <stdlib.h>
#include <sys/param.h>

#include "core/protocol/versions.h"
#include "lib/clock.h"
#include "lib/json.h"
#include "lib/log.h"

enum {
    REST_TIMES = 10, /* however many files a running job has, reviews take this part of the time */
    AGE_MS = 1100,   /* a chunk's age is known to a second */
};

static bool is_marked(void *marks, const char *hash)
{
    return json_object_get(marks, hash);
}

static int64_t mark(json_t *marks, const char *hash, int64_t bytes)
{
    if (is_marked(marks, hash))
        return 0;
    json_object_set_new(marks, hash, json_true());
    return bytes;
}

/* Returns the size of what is marked. */
static int64_t mark_version(json_t *marks, const struct version *version)
{
    int64_t bytes = mark(marks, json_get_text(version->facts, "list", ""),
                         json_get_int(version->facts, "list_bytes", 0));
    for (size_t i = 0; i < version->listing.count; i++) {
        const struct entry *entry = &version->listing.entries[i];
        for (size_t j = 0, count = entry_chunk_count(entry); j < count; j++) {
            struct hash hash;
            int64_t length = entry_chunk(entry, j, &hash);
            bytes += mark(marks, hash.text, length);
        }
    }
    return bytes;
}

struct review {
    struct job_results *owner; /* for the loop alone */
    char *folder;
    struct strv outputs;
    int64_t before_ms; /* younger chunks stay */
    json_t *tally;
};

static struct review *review_new(const struct core *core, const struct job *job, int64_t before_ms)
{
    struct review *review = xmalloc(sizeof *review);
    *review = (struct review){
        .owner = job->results, .folder = results_folder(core, job), .before_ms = before_ms};
    strv_extend(&review->outputs, &job->spec.options->outputs);
    return review;
}

static int review_run(void *data, struct error *error)
{
    struct review *review = data;
    char *blobs = versions_blobs(review->folder);
    struct versions versions;
    json_t *marks = json_object();
    int result = versions_load(&versions, review->folder, error);
    if (result == 0) {
        int64_t stored = 0;
        for (size_t i = 0; i < versions.count; i++)
            stored += mark_version(marks, &versions.items[i]);
        blobs_sweep(blobs, review->before_ms, is_marked, marks);
        review->tally =
            versions.count ? versions_tally(&versions, &review->outputs) : json_object();
        json_set_int(review->tally, "stored", stored);
    }
    json_decref(marks);
    versions_free(&versions);
    free(blobs);
    return result;
}

static void review_free(void *data)
{
    struct review *review = data;
    json_decref(review->tally);
    strv_free(&review->outputs);
    free(review->folder);
    free(review);
}

static void take_tally(struct results *results, struct job *job, json_t *tally,
                       const struct error *error)
{
    if (!tally) {
        log_line("the results of job %s cannot be counted: %s", job->id, error->text);
        return;
    }
    if (json_get_bool(results_noted(job), "deleted"))
        return;
    room_set_stored(results, job, json_get_int(tally, "stored", 0));
    json_object_update(results_notes(job), tally);
    state_save(&results->core->state, &job->entity);
}

void review_now(struct results *results, struct job *job)
{
    struct error error;
    struct review *review = review_new(results->core, job, 0);
    review_run(review, &error);
    take_tally(results, job, review->tally, &error);
    review_free(review);
}

static void on_reviewed(void *data, const struct error *error)
{
    const struct review *review = data;
    struct job_results *owner = review->owner;
    int64_t now_ms = clock_now_ms();
    owner->review = NULL;
    owner->is_tallying = false;
    owner->review_rested_ms = now_ms + REST_TIMES * (now_ms - owner->review_began_ms);
    take_tally(owner->results, owner->job, review->tally, error);
    timer_within(owner->review_timer, 0);
    results_changed(owner->results, owner->job);
}

/* A chunk that has been sent, or asked about, by a collection under way may be in no version yet.
 */
static int64_t safe_before_ms(const struct job_results *owner, int64_t now_ms)
{
    int64_t before_ms = now_ms;
    for (const struct folder *folder = owner->folders; folder; folder = folder->next)
        if (folder->node && folder->sending_since_ms)
            before_ms = MIN(before_ms, folder->sending_since_ms);
    return before_ms - AGE_MS;
}

void review_step(void *data)
{
    struct job_results *owner = data;
    if (owner->review)
        return;
    if (!owner->needs_tally && !owner->needs_sweep) {
        job_results_release(owner);
        return;
    }
    int64_t now_ms = clock_now_ms(), aged_ms = owner->changed_ms + 2 * (int64_t)AGE_MS;
    int64_t due_ms = !owner->needs_tally  ? MAX(aged_ms, owner->review_rested_ms)
                     : owner->is_settling ? 0
                                          : owner->review_rested_ms;
    if (now_ms < due_ms) {
        timer_start(owner->review_timer, due_ms - now_ms);
        return;
    }
    struct core *core = owner->results->core;
    owner->is_tallying = owner->needs_tally;
    owner->needs_tally = false;
    owner->needs_sweep &= now_ms < aged_ms;
    owner->review_began_ms = now_ms;
    static const struct pool_steps steps = {review_run, on_reviewed, review_free};
    owner->review =
        pool_run(core->loop, &steps, review_new(core, owner->job, safe_before_ms(owner, now_ms)));
}

void review_soon(struct job_results *owner)
{
    owner->needs_tally = true;
    owner->changed_ms = clock_now_ms();
    timer_within(owner->review_timer, 0);
}
