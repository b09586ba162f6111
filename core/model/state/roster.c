#include "core/model/state/roster.h"

#include <stdlib.h>

#include "lib/json.h"
#include "lib/text.h"

static void add(struct roster *roster, struct stretch stretch)
{
    *ARRAY_PUSH(roster->stretches, roster->stretch_count, roster->stretch_capacity) = stretch;
}

static int by_first(const void *left, const void *right)
{
    const struct stretch *a = left, *b = right;
    return (a->first > b->first) - (a->first < b->first);
}

void roster_open(struct roster *roster, const struct job *job)
{
    *roster = (struct roster){.job = job, .count = job->spec.gang + job->spec.options->array.count};
    for (const struct run *run = job->runs; run; run = run->job_next)
        add(roster, (struct stretch){job->spec.gang ? run->rank : run->first + run->counted,
                                     run->count - run->counted, run, run->attempt});
    if (!job->spec.gang) {
        for (size_t i = 0; i < job->progress->retry_count; i++)
            add(roster, (struct stretch){job->progress->retries[i].element, 1, NULL,
                                         job->progress->retries[i].attempt});
        for (size_t i = 0; i < job->progress->returned_count; i++)
            add(roster, (struct stretch){job->progress->returned[i].first,
                                         job->progress->returned[i].count, NULL, 1});
    }
    int64_t placed = job->progress->succeeded + job->progress->failed;
    for (size_t i = 0; i < roster->stretch_count; i++)
        placed += roster->stretches[i].count;
    if (roster->stretches)
        qsort(roster->stretches, roster->stretch_count, sizeof *roster->stretches, by_first);
    bool has_failures =
        job->progress->failed <= endings_final_count(job) ||
        job->progress->failed <= (int64_t)json_array_size(job->progress->failed_indices);
    roster->is_whole = has_failures && (job->spec.gang || placed >= job->progress->started);
}

void roster_close(struct roster *roster)
{
    free(roster->stretches);
}

int64_t roster_place(const struct roster *roster, int64_t index)
{
    if (!roster->job->spec.gang)
        return job_element_at(roster->job, index);
    return index >= 0 && index < roster->count ? index : -1;
}

static int64_t roster_index(const struct roster *roster, int64_t place)
{
    return roster->job->spec.gang ? place : job_array_index(roster->job, place);
}

static int by_reach(const void *key, const void *item)
{
    int64_t place = *(const int64_t *)key;
    const struct stretch *stretch = item;
    return (place >= stretch->first + stretch->count) - (place < stretch->first);
}

static const struct stretch *stretch_at(const struct roster *roster, int64_t place)
{
    return roster->stretches ? bsearch(&place, roster->stretches, roster->stretch_count,
                                       sizeof *roster->stretches, by_reach)
                             : NULL;
}

/* Whether it is still owed an attempt, unless the job is cancelled first. */
static bool is_owed(const struct roster *roster, int64_t place)
{
    const struct job *job = roster->job;
    if (job->spec.gang)
        return !job->progress->started || job->progress->retry_count;
    return place >= job->progress->started || stretch_at(roster, place);
}

static bool is_listed_as_failed(const struct roster *roster, int64_t place)
{
    const struct job *job = roster->job;
    const json_t *failed = job->progress->failed_indices;
    for (size_t i = 0;
         job->progress->failed > endings_final_count(job) && i < json_array_size(failed); i++)
        if (json_integer_value(json_array_get(failed, i)) == roster_index(roster, place))
            return true;
    return false;
}

enum job_state roster_state(const struct roster *roster, int64_t place)
{
    const struct job *job = roster->job;
    const struct stretch *stretch = stretch_at(roster, place);
    const struct ending *ending = endings_get(job, place);
    if (stretch && stretch->run)
        return JOB_RUNNING;
    if (is_owed(roster, place))
        return job_has_ended(job) || job->progress->cancel.by ? JOB_CANCELLED : JOB_PENDING;
    if (ending)
        return text_equal(ending->code, "cancelled") || text_equal(ending->code, STOP_PEER_FAILED)
                   ? JOB_CANCELLED
                   : JOB_FAILED;
    if (is_listed_as_failed(roster, place))
        return JOB_FAILED;
    return roster->is_whole ? JOB_SUCCEEDED : JOB_ENDED;
}

static void explain_ending(const struct ending *ending, struct buf *text)
{
    buf_add_text(text, ending->text);
    if (ending->node && !text_equal(ending->code, "node_lost"))
        buf_printf(text, ", on %s", ending->node);
}

static const char *explain_running(const struct stretch *stretch, struct buf *text)
{
    const struct run *run = stretch->run;
    if (stretch->count > 1)
        buf_printf(text, "is one of %" PRId64 " that run in turn on %s", stretch->count,
                   run->node->name);
    else
        buf_printf(text, "runs on %s", run->node->name);
    if (run->stop.text)
        buf_printf(text, ", and is being stopped: %s%s",
                   why_is(&run->stop, STOP_PEER_FAILED) ? "" : "it ", run->stop.text);
    else if (run->delay.text)
        buf_printf(text, ": %s", run->delay.text);
    return "running";
}

static const char *explain_pending(const struct job *job, const struct ending *last,
                                   struct buf *text)
{
    bool is_at_limit =
        job->spec.options->max_running && job->run_count >= job->spec.options->max_running;
    bool has_reason =
        job->why.text && (job->progress->hold.by ||
                          (job->state == JOB_PENDING && !job->progress->elements_why.text));
    buf_add_text(text, last ? "waits to be run again" : "waits for its turn");
    if (has_reason)
        buf_printf(text, ": %s", job->why.text);
    else if (is_at_limit)
        buf_printf(text, ": the array runs at most %d at once", job->spec.options->max_running);
    else if (job->progress->elements_why.text)
        buf_printf(text, ": %s", job->progress->elements_why.text);
    if (has_reason || is_at_limit)
        return has_reason ? job->why.code : "max_running";
    return job->progress->elements_why.text ? job->progress->elements_why.code : "resources";
}

/* Returns the code. */
static const char *explain_state(const struct roster *roster, int64_t place, struct buf *text)
{
    const struct ending *ending = endings_get(roster->job, place);
    enum job_state state = roster_state(roster, place);
    if (state == JOB_RUNNING)
        return explain_running(stretch_at(roster, place), text);
    if (state == JOB_PENDING)
        return explain_pending(roster->job, ending, text);
    if (is_owed(roster, place)) {
        buf_add_text(text, ending ? "was not run again" : "never started");
        return roster->job->progress->cancel.by ? "cancelled" : roster->job->why.code;
    }
    if (ending) {
        explain_ending(ending, text);
        if (ending->attempt > 1)
            buf_printf(text, ", in attempt %d", ending->attempt);
        return ending->code;
    }
    buf_add_text(text, state == JOB_SUCCEEDED ? "succeeded"
                       : state == JOB_FAILED  ? "failed"
                                              : "is over, but how it ended is not kept");
    return "exit";
}

void roster_explain(const struct roster *roster, int64_t place, struct why *why)
{
    const struct ending *last = endings_get(roster->job, place);
    struct buf text = {0};
    const char *code = explain_state(roster, place, &text);
    if (last && (roster_state(roster, place) == JOB_RUNNING || is_owed(roster, place))) {
        buf_printf(&text, "; attempt %d ", last->attempt);
        explain_ending(last, &text);
    }
    why_set(why, code, "%s", buf_text(&text));
    buf_free(&text);
}

json_t *roster_row(const struct roster *roster, int64_t place, int64_t now_ms)
{
    const struct job *job = roster->job;
    enum job_state state = roster_state(roster, place);
    const struct stretch *stretch = stretch_at(roster, place);
    const struct ending *ending =
        stretch || is_owed(roster, place) ? NULL : endings_get(job, place);
    int exit_code = state == JOB_SUCCEEDED ? 0 : ending ? ending->exit_code : -1;
    struct why why = {0};
    roster_explain(roster, place, &why);
    char *id = xasprintf("%s.%" PRId64, job->id, roster_index(roster, place));
    json_t *row = json_pack("{ss ss sI ss so}", "id", id, "job", job->id, "index",
                            (json_int_t)roster_index(roster, place), "state", job_state_name(state),
                            "why", why_to_json(&why, now_ms));
    json_set(row, "exit_code", exit_code < 0 ? NULL : json_integer(exit_code));
    json_set_text(row, "node_name",
                  stretch && stretch->run ? stretch->run->node->name
                  : ending                ? ending->node
                                          : NULL);
    if (job->spec.options->lines.count)
        json_set_text(row, "line", job->spec.options->lines.items[place]);
    why_clear(&why);
    free(id);
    return row;
}
