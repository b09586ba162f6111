/* CANCEL, JOB.HOLD and JOB.RELEASE. Each takes one "job" and answers with it, or takes many "jobs"
 * and changes them in one turn, so that none starts in the room that another has just left. */
#include "core/head/queue/private.h"

#include <stdlib.h>

#include "core/head/queue/elements.h"
#include "core/head/server/report.h"
#include "core/model/state/roster.h"
#include "lib/clock.h"
#include "lib/json.h"
#include "lib/text.h"

enum { MAX_JOBS_AT_ONCE = 2000 };

struct order {
    struct queue *queue;
    const json_t *body;
    const char *by;
    struct job *job;
    int64_t index; /* of an element; or -1 */
};

typedef int order_handler(const struct order *order, struct error *error);

char *queue_title_for(const struct job *job, const char *by)
{
    if (text_equal(by, job->spec.user))
        return xstrdup(job->entry->title);
    return xasprintf("%s's %s", job->spec.user, job->entry->title);
}

static void announce(const struct order *order, const char *code, const char *deed)
{
    char *title = queue_title_for(order->job, order->by);
    core_event(order->queue->core, EVENT_INFO, code, NULL, order->job, "%s %s %s", order->by, deed,
               title);
    free(title);
}

/* A roster lists every gap that cancelled elements have left, and those past the gaps need none. */
static enum job_state element_state(const struct job *job, int64_t element)
{
    if (job->entry && !job->progress->cancel.by && element >= job->progress->started)
        return JOB_PENDING;
    struct roster roster;
    roster_open(&roster, job);
    enum job_state state = roster_state(&roster, element);
    roster_close(&roster);
    return state;
}

static int stop_element(const struct order *order, int64_t grace_ms, struct error *error)
{
    struct job *job = order->job;
    int64_t element = job_element_at(job, order->index);
    if (element < 0)
        return job_lacks_index(job, order->index, error);
    enum job_state state = element_state(job, element);
    if (state > JOB_RUNNING)
        return error_set(error, "element %s.%" PRId64 " has already ended: %s", job->id,
                         order->index, job_state_name(state));
    struct run *run = elements_find_run(job, element);
    if (run && run->count - run->counted > 1)
        return error_set(error,
                         "element %s.%" PRId64 " is among quick ones that run in turn on %s; try "
                         "again in a second",
                         job->id, order->index, run->node->name);
    struct why why = {0};
    why_set(&why, "cancelled", "was cancelled by %s", order->by);
    if (run) {
        run_halt(run, &why, grace_ms);
        why_copy(&run->stop, &why); /* in place of a reason that would have it tried again */
        queue_save_run(run);
    } else {
        elements_withdraw(job, element, &why);
    }
    why_clear(&why);
    entry_due(job->entry);
    return 0;
}

static int cancel_element(const struct order *order, int64_t grace_ms, struct error *error)
{
    if (order->job->spec.gang)
        return error_set(error, "a gang's ranks end together; `raytop cancel %s` stops them all",
                         order->job->id);
    int result = stop_element(order, grace_ms, error);
    if (result == 0) {
        char *deed = xasprintf("cancelled element %" PRId64 " of", order->index);
        announce(order, "element_cancelled", deed);
        free(deed);
    }
    return result;
}

static int cancel(const struct order *order, struct error *error)
{
    struct job *job = order->job;
    int64_t grace_ms =
        json_get_int(order->body, "grace_ms", job_grace_ms(job, JOB_DEFAULT_GRACE_MS));
    if (grace_ms < 0 || grace_ms > JOB_MAX_GRACE_MS)
        return error_set(error, "the grace period must be between 0 and %s",
                         text_duration(JOB_MAX_GRACE_MS).text);
    if (order->index >= 0)
        return cancel_element(order, grace_ms, error);
    bool is_first = job->entry && !job->progress->cancel.by;
    if (queue_cancel(order->queue, job, order->by, grace_ms, error) < 0)
        return -1;
    /* The event of its end names who did it too, but that may be a long grace away. */
    if (is_first && job->entry && job->progress->cancel.by &&
        !text_equal(order->by, job->spec.user))
        announce(order, "job_cancelled", "cancelled");
    return 0;
}

int queue_check_changeable(const struct queue *queue, const struct job *job, struct error *error)
{
    if (!job->entry)
        return error_set(error, "job %s has already ended", job->id);
    if (job->progress->cancel.by)
        return error_set(error, "job %s is being cancelled", job->id);
    return core_check_store(queue->core, error);
}

static int check_whole(const struct order *order, struct error *error)
{
    if (order->index >= 0)
        return error_set(error, "a hold is for a whole job; give %s without an index",
                         order->job->id);
    return queue_check_changeable(order->queue, order->job, error);
}

void queue_set_hold(struct job *job, const char *by)
{
    xstrset(&job_progress(job)->hold.by, by);
    job_progress(job)->hold.since_ms = by ? clock_now_ms() : 0;
    state_save(&job->entry->queue->core->state, &job->entity);
    entry_due(job->entry);
}

static int hold(const struct order *order, struct error *error)
{
    struct job *job = order->job;
    if (check_whole(order, error) < 0)
        return -1;
    if (job->progress->hold.by)
        return 0;
    if (job->kind != JOB_SUBMITTED)
        return error_set(error, "job %s is not in raytop's queue, and so cannot be held", job->id);
    if (!elements_waiting(job, true))
        return error_set(error, "job %s is running, and only what waits can be held", job->id);
    queue_set_hold(job, order->by);
    announce(order, "job_held", "held");
    return 0;
}

static int release(const struct order *order, struct error *error)
{
    if (check_whole(order, error) < 0)
        return -1;
    if (!order->job->progress->hold.by)
        return error_set(error, "job %s is not held", order->job->id);
    queue_set_hold(order->job, NULL);
    announce(order, "job_released", "released");
    return 0;
}

static int carry_out(struct order *order, order_handler *handle, const json_t *word,
                     struct error *error)
{
    char *text = json_bytes(word);
    order->job = selection_find_part(&order->queue->core->state, text ? text : "",
                                     request_owner(order->body), &order->index, error);
    free(text);
    return order->job ? handle(order, error) : -1;
}

static json_t *with_index(json_t *row, const struct order *order)
{
    if (order->index >= 0)
        json_set_int(row, "index", order->index);
    return row;
}

static json_t *carry_out_all(struct order *order, order_handler *handle, const json_t *words)
{
    json_t *answer = json_pack("{s[]s[]}", "jobs", "refusals");
    struct error error;
    for (size_t i = 0; i < json_array_size(words); i++) {
        if (carry_out(order, handle, json_array_get(words, i), &error) < 0)
            json_append(answer, "refusals", json_text(error.text));
        else
            json_append(answer, "jobs", with_index(report_job_briefly(order->job), order));
    }
    return answer;
}

static void serve(struct queue *queue, struct request *request, order_handler *handle)
{
    const json_t *words = json_object_get(request->body, "jobs");
    struct order order = {queue, request->body, request_by(request->body), NULL, -1};
    struct error error;
    if (json_array_size(words) > MAX_JOBS_AT_ONCE) {
        request_failf(request, "one request changes at most %d jobs", MAX_JOBS_AT_ONCE);
    } else if (words) {
        request_reply_stored(request, carry_out_all(&order, handle, words), NULL);
    } else if (carry_out(&order, handle, json_object_get(request->body, "job"), &error) < 0) {
        request_fail(request, &error);
    } else {
        request_reply_stored(request, with_index(report_job(order.job, clock_now_ms()), &order),
                             NULL);
    }
}

static void serve_cancel(void *data, struct request *request)
{
    serve(data, request, cancel);
}

static void serve_hold(void *data, struct request *request)
{
    serve(data, request, hold);
}

static void serve_release(void *data, struct request *request)
{
    serve(data, request, release);
}

const struct verb control_verbs[] = {
    {"CANCEL", serve_cancel, false},
    {"JOB.HOLD", serve_hold, false},
    {"JOB.RELEASE", serve_release, false},
    {0},
};
