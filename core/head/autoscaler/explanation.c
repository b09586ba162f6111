#include "core/head/autoscaler/explanation.h"

#include <stdlib.h>

#include "core/head/queue/elements.h"
#include "core/model/state/amendment.h"
#include "core/model/state/roster.h"
#include "core/model/state/task_record.h"
#include "lib/json.h"
#include "lib/text.h"

enum { MAX_LINES = 50, MAX_NAMED_NODES = 8 };

static json_t *render(const struct explanation *explanation, const char *format, va_list args)
    PRINTF_LIKE(2, 0);

static json_t *render(const struct explanation *explanation, const char *format, va_list args)
{
    char *text = xvasprintf(format, args);
    struct buf rendered = {0};
    why_render(&rendered, text, explanation->now_ms);
    json_t *value = json_text(buf_text(&rendered));
    buf_free(&rendered);
    free(text);
    return value;
}

void explanation_begin(struct explanation *explanation, const char *kind, const char *id,
                       const char *state, const struct why *why, const char *title, ...)
{
    va_list args;
    va_start(args, title);
    explanation->answer =
        json_pack("{ss so so ss so s[]}", "kind", kind, "id", json_text(id), "title",
                  render(explanation, title, args), "state", state, "why",
                  why ? why_to_json(why, explanation->now_ms) : json_null(), "details");
    va_end(args);
}

void explanation_add(struct explanation *explanation, const char *format, ...)
{
    json_t *details = json_object_get(explanation->answer, "details");
    va_list args;
    va_start(args, format);
    if (json_array_size(details) < MAX_LINES)
        json_array_append_new(details, render(explanation, format, args));
    va_end(args);
}

void explanation_lead_with(struct explanation *explanation, const struct strv *lines)
{
    json_t *details = json_object_get(explanation->answer, "details");
    for (size_t i = 0; i < lines->count; i++) {
        struct buf line = {0};
        why_render(&line, lines->items[i], explanation->now_ms);
        json_array_insert_new(details, i, json_text(buf_text(&line)));
        buf_free(&line);
    }
}

static bool was_requeued(const struct job *job)
{
    return job->progress->last_attempt.started_ms || job->progress->last_attempt.ended_ms;
}

/* Of its last attempt; 0 while that runs. */
static int64_t ended_ms_of(const struct job *job)
{
    if (job->progress->last_attempt.ended_ms)
        return job->progress->last_attempt.ended_ms;
    return job_has_ended(job) ? job->ended_ms : 0;
}

static void add_place(struct explanation *explanation, const struct job *job)
{
    const char *subject = was_requeued(job) ? "its last attempt " : "";
    int64_t started_ms = job->progress->last_attempt.started_ms
                             ? job->progress->last_attempt.started_ms
                             : job->started_ms;
    int64_t ended_ms = ended_ms_of(job);
    struct buf nodes = {0};
    for (size_t i = 0; i < job->progress->nodes.count && i < MAX_NAMED_NODES; i++)
        buf_printf(&nodes, "%s%s", i ? ", " : " on ",
                   job_node_name(job, job->progress->nodes.items[i]));
    if (job->progress->nodes.count > MAX_NAMED_NODES)
        buf_printf(&nodes, " and %zu more", job->progress->nodes.count - MAX_NAMED_NODES);
    if (ended_ms)
        explanation_add(explanation, "%sran for %s%s, and ended " WHY_SINCE " ago", subject,
                        text_duration(ended_ms - started_ms).text, buf_text(&nodes), ended_ms);
    else
        explanation_add(explanation, "%sstarted " WHY_SINCE " ago%s", subject, started_ms,
                        buf_text(&nodes));
    buf_free(&nodes);
}

static void add_directories(struct explanation *explanation, const struct job *job)
{
    const char *verb = ended_ms_of(job) ? "ran" : "runs", *node, *first = NULL;
    size_t count = 0;
    json_t *path;
    json_object_foreach (job_directories(job), node, path) {
        if (!json_is_string(path) || (was_requeued(job) && !strv_has(&job->progress->nodes, node)))
            continue;
        first = first ? first : json_string_value(path);
        if (!job->spec.options->snapshot && count++ < MAX_NAMED_NODES)
            explanation_add(explanation, "%s in %s on %s", verb, json_string_value(path),
                            job_node_name(job, node));
    }
    if (job_has_ended(job)) /* that copy is deleted once its results are on the head */
        first = NULL;
    if (job->spec.options->snapshot)
        explanation_add(explanation, "%s in a copy of the files that were sent with it%s%s", verb,
                        first ? ": " : "", first ? first : "");
}

/* As in "which was cancelled" and "which failed". */
static const char *auxiliary_of(const struct job *job)
{
    if (!job_has_ended(job))
        return "is ";
    return job->state == JOB_CANCELLED ? "was " : "";
}

static void add_preemptions(struct explanation *explanation, const struct job *job)
{
    if (job->progress->preemptions)
        explanation_add(explanation,
                        "was preempted %" PRId64 " time%s, which cost none of its retries",
                        job->progress->preemptions, text_plural(job->progress->preemptions));
    else if (job->spec.options->is_preemptible && !job_has_ended(job))
        explanation_add(explanation, "may be preempted while its user is past a limit");
    for (const struct run *run = job->runs; run; run = run->job_next)
        if (elements_stop_is_free(&run->stop) && (!job->spec.gang || run == job->runs))
            explanation_add(explanation, "%s%s, and is stopping",
                            job->spec.options->array.count ? "an element " : "", run->stop.text);
}

static void add_progress(struct explanation *explanation, const struct state *state,
                         const struct job *job)
{
    if (job->state == JOB_RUNNING && job->progress->elements_why.text)
        explanation_add(explanation, "its next element waits: %s",
                        job->progress->elements_why.text);
    add_preemptions(explanation, job);
    if (job->attempt > 1 && !job->progress->preemptions)
        explanation_add(explanation, "attempt %d of at most %d", job->attempt,
                        job->attempt > job->spec.options->retries ? job->attempt
                                                                  : job->spec.options->retries + 1);
    if (job->spec.options->array.count)
        explanation_add(
            explanation, "of %" PRId64 " elements, %" PRId64 " succeeded and %" PRId64 " failed",
            job->spec.options->array.count, job->progress->succeeded, job->progress->failed);
    if (job->spec.options->max_running && !job_has_ended(job))
        explanation_add(explanation, "runs at most %d at once", job->spec.options->max_running);
    if (job->spec.options->array.count && (job->progress->failed || job->state == JOB_CANCELLED))
        explanation_add(explanation,
                        "`raytop elements %s` lists them, and `raytop resubmit %s --failed` runs "
                        "again those that did not succeed",
                        job->id, job->id);
    for (size_t i = 0; i < job->spec.options->after.count && !job->started_ms; i++) {
        const struct job *before = state_job(state, job->spec.options->after.items[i]);
        if (before)
            explanation_add(explanation, "follows job %s (%s), which %s%s%s%s", before->id,
                            before->spec.name, auxiliary_of(before), job_state_name(before->state),
                            before->why.text ? ": " : "", before->why.text ? before->why.text : "");
    }
    if (job->progress->cancel.by && !job_has_ended(job))
        explanation_add(explanation, "is being stopped, for %s", job->progress->cancel.by);
}

static void add_tasks(struct explanation *explanation, const struct job *job)
{
    struct strv lines = {0};
    task_record_describe(job->progress->tasks, job_has_ended(job), explanation->now_ms, &lines);
    for (size_t i = 0; i < lines.count; i++)
        explanation_add(explanation, "%s", lines.items[i]);
    strv_free(&lines);
}

static void add_origin(struct explanation *explanation, const struct job *job)
{
    const json_t *changes = json_object_get(job->notes, JOB_NOTE_CHANGES);
    const char *original = json_get_text(job->notes, JOB_NOTE_COPY_OF, NULL);
    bool is_changed = json_get_bool(job->notes, JOB_NOTE_PRIORITY_CHANGED);
    explanation_add(explanation, "submitted by %s " WHY_SINCE " ago%s %d",
                    text_equal(job->spec.user, "-") ? "somebody outside raytop" : job->spec.user,
                    job->submitted_ms, is_changed ? "; its priority is now" : ", at priority",
                    job->spec.priority);
    if (original)
        explanation_add(explanation, "was resubmitted from job %s", original);
    for (size_t i = 0; i < json_array_size(changes); i++) {
        const json_t *change = json_array_get(changes, i);
        explanation_add(explanation, WHY_SINCE " ago, %s changed its %s",
                        json_get_int(change, "time_ms", 0), json_get_text(change, "by", ""),
                        json_get_text(change, "text", ""));
    }
}

void explanation_of_job(struct explanation *explanation, const struct state *state,
                        const struct job *job, int64_t ahead)
{
    explanation_begin(explanation, "job", job->id, job_state_name(job->state), &job->why,
                      "job %s (%s)", job->id, job->spec.name);
    add_origin(explanation, job);
    if (job->started_ms) {
        add_place(explanation, job);
        add_directories(explanation, job);
    }
    if (job_unattended_ms(job))
        explanation_add(explanation,
                        "nobody has been attached to its terminal for " WHY_SINCE
                        "; `raytop attach %s` returns to it",
                        job_unattended_ms(job), job->id);
    if (ahead > 0)
        explanation_add(
            explanation, "%" PRId64 " other%s that compete%s for the same resources %s ahead of it",
            ahead, text_plural(ahead), ahead == 1 ? "s" : "", ahead == 1 ? "is" : "are");
    add_progress(explanation, state, job);
    add_tasks(explanation, job);
    const char *results = json_get_text(json_object_get(job->shown, "results"), "text", NULL);
    if (results)
        explanation_add(explanation, "%s", results);
}

/* It goes first, since it is what was asked. */
int explanation_add_index(struct explanation *explanation, const struct job *job, int64_t index,
                          struct error *error)
{
    struct roster roster;
    roster_open(&roster, job);
    int64_t place = roster_place(&roster, index);
    if (place < 0) {
        roster_close(&roster);
        return job_lacks_index(job, index, error);
    }
    json_t *details = json_object_get(explanation->answer, "details"), *others = json_copy(details);
    struct why why = {0};
    json_array_clear(details);
    roster_explain(&roster, place, &why);
    explanation_add(explanation, "%s %" PRId64 " %s", job->spec.gang ? "rank" : "element", index,
                    why.text);
    if (job->spec.options->lines.count)
        explanation_add(explanation, "its line is: %s", job->spec.options->lines.items[place]);
    json_set(explanation->answer, "element", roster_row(&roster, place, explanation->now_ms));
    json_array_extend(details, others);
    json_decref(others);
    why_clear(&why);
    roster_close(&roster);
    return 0;
}

bool explanation_of_past_node(struct explanation *explanation, const struct state *state,
                              const char *id)
{
    const struct event *event;
    for (uint64_t number = state->last_event_number; (event = state_event(state, number));
         number--) {
        if (!text_equal(event->node, id) && !text_equal(event->node_name, id))
            continue;
        if (!explanation->answer) {
            struct why why = {0};
            why_set(&why, "removed", "%s, " WHY_SINCE " ago", event->text, event->time_ms);
            explanation_begin(explanation, "node", event->node, "removed", &why, "node %s",
                              event_node_name(event));
            why_clear(&why);
        } else if (event->level == EVENT_FAILURE) {
            explanation_add(explanation, WHY_SINCE " ago, %s", event->time_ms, event->text);
        }
    }
    return explanation->answer;
}

bool explanation_of_past_request(struct explanation *explanation, const struct state *state,
                                 const char *id)
{
    char *title = xasprintf("request %s ", id);
    const struct event *event;
    for (uint64_t number = state->last_event_number;
         !explanation->answer && (event = state_event(state, number)); number--) {
        if (!text_equal(event->code, "request_ended") || !text_starts_with(event->text, title))
            continue;
        struct why why = {0};
        why_set(&why, "removed", "%s, " WHY_SINCE " ago", event->text, event->time_ms);
        explanation_begin(explanation, "request", id, "ended", &why, "request %s", id);
        why_clear(&why);
    }
    free(title);
    return explanation->answer;
}
