/* Exceptions that a job prints while it goes on. Its output is only searched for a traceback's
 * first line. What follows one is kept for a moment and read, and no oftener than GAP_MS, so a job
 * that prints nothing else costs little. */
#include "core/head/verdict/private.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "config/secrets.h"
#include "core/head/logs/index.h"
#include "core/model/verdict/printed.h"
#include "lib/clock.h"
#include "lib/json.h"

enum { MAX_TEXT_BYTES = 24 << 10, ARRIVAL_MS = 1000, GAP_MS = 10000 };

void tracebacks_hear(struct watched *watched, int32_t part, const char *bytes, size_t length)
{
    struct buf *text = &watched->traceback.text;
    if (!text->length) {
        if (watched->output_ms - watched->traceback.began_ms < GAP_MS)
            return;
        const char *start = memmem(bytes, length, PRINTED_TRACEBACK, strlen(PRINTED_TRACEBACK));
        if (!start)
            return;
        watched->traceback.part = part;
        watched->traceback.began_ms = watched->output_ms;
        length -= (size_t)(start - bytes);
        bytes = start;
    }
    if (part == watched->traceback.part)
        buf_add(text, bytes, MIN(length, MAX_TEXT_BYTES - text->length));
}

static bool find_exception(const struct watched *watched, struct printed_error *error)
{
    struct strv secrets = {0}, lines = {0};
    job_spec_secrets(&watched->job->spec, &secrets);
    char *masked = secrets_mask(watched->traceback.text.data, &secrets);
    char *last_break = strrchr(masked, '\n'); /* a line that is cut may hold half a secret */
    *(last_break ? last_break : masked) = '\0';
    printed_lines(masked, &lines);
    bool is_found = printed_first_exception(&lines, error);
    strv_free(&lines);
    strv_free(&secrets);
    free(masked);
    return is_found;
}

static void note_exception(const struct watched *watched, const struct printed_error *error)
{
    struct job *job = watched->job;
    int32_t part = watched->traceback.part;
    bool is_own = part != LOG_PART_UNKNOWN;
    bool is_new = !json_has_text(json_object_get(job->notes, NOTE_EXCEPTION), "text", error->text);
    json_t *note = json_object();
    json_set_text(note, "text", error->text);
    json_set_text(note, "place", error->place);
    json_set_time(note, "time", watched->traceback.began_ms);
    if (part >= LOG_PART_FIRST_WORKER)
        json_set_bool(note, "is_of_worker", true);
    else if (is_own && job->spec.gang)
        json_set_int(note, "rank", part);
    else if (is_own && part < job->spec.options->array.count)
        json_set_int(note, "element", job_array_index(job, part));
    json_set(job_notes(job), NOTE_EXCEPTION, note);
    if (is_new)
        state_save(&watched->verdicts->core->state, &job->entity);
}

void tracebacks_read(struct watched *watched, bool is_final)
{
    struct printed_error error;
    int64_t age_ms = clock_now_ms() - watched->traceback.began_ms;
    if (!watched->traceback.text.length || (!is_final && age_ms < ARRIVAL_MS))
        return;
    bool is_found = find_exception(watched, &error);
    if (is_found)
        note_exception(watched, &error);
    if (is_found || age_ms >= GAP_MS)
        buf_free(&watched->traceback.text);
    printed_error_free(&error);
}
