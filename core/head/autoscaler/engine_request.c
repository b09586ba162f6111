/* Ray's request_resources(). Ray says neither who made it nor when, so it is dated by when it was
 * first reported, and put down to the drivers that were alive then. */
#include <stdlib.h>

#include "core/head/autoscaler/private.h"
#include "lib/text.h"

#define SAVED_REQUEST "scaler/engine_request"

/* Ray's report and its list of jobs each run behind, by less than this. */
enum { LAG_MS = 5000, MAX_SUSPECTS = 3 };

void engine_request_open(struct autoscaler *autoscaler)
{
    struct error ignored;
    autoscaler->engine_request.request =
        capacity_request_read(autoscaler_saved(autoscaler->core, SAVED_REQUEST), &ignored);
}

static bool are_alike(const struct capacity_request *a, const struct capacity_request *b)
{
    size_t same = 0;
    for (size_t i = 0; i < a->bundle_count; i++)
        for (size_t j = 0; j < b->bundle_count; j++)
            same += a->bundles[i].count == b->bundles[j].count &&
                    resources_equal(&a->bundles[i].shape, &b->bundles[j].shape);
    return a->bundle_count == b->bundle_count && same >= a->bundle_count;
}

static char *infer_maker(const struct state *state, int64_t seen_ms)
{
    struct buf text = {0};
    int count = 0;
    for (const struct job *job = state->jobs; job; job = job->next)
        if (job->started_ms && job->started_ms <= seen_ms &&
            (!job_has_ended(job) || job->ended_ms >= seen_ms - LAG_MS) && count++ < MAX_SUSPECTS)
            buf_printf(&text, "%s job %s (%s)", count > 1 ? " or" : "made by", job->id,
                       job->spec.name);
    if (count > MAX_SUSPECTS)
        buf_printf(&text, " or one of %d more", count - MAX_SUSPECTS);
    buf_add_text(&text, count ? " (inferred from the drivers then alive)"
                              : "made by a driver that had ended");
    return buf_take(&text);
}

static void replace(struct autoscaler *autoscaler, struct capacity_request *request)
{
    capacity_request_free(autoscaler->engine_request.request);
    autoscaler->engine_request.request = request;
}

void engine_request_note(struct autoscaler *autoscaler, struct capacity_request *reported,
                         int64_t now_ms)
{
    struct engine_request *known = &autoscaler->engine_request;
    bool was_present = known->is_present;
    known->is_present = reported->bundle_count > 0;
    bool is_new = known->is_present && !(known->request && are_alike(known->request, reported));
    if (is_new) {
        reported->id = xstrdup(ENGINE_REQUEST_ID);
        reported->created_ms = now_ms;
        replace(autoscaler, reported);
    } else {
        capacity_request_free(reported);
    }
    /* A new core has no report at first, and keeps what the last one knew. */
    if (was_present && !known->is_present) {
        replace(autoscaler, NULL);
        core_save(autoscaler->core, SAVED_REQUEST, NULL);
    }
    if (!known->is_present || now_ms - known->request->created_ms > LAG_MS)
        return;
    char *maker = infer_maker(&autoscaler->core->state, known->request->created_ms);
    if (!text_equal(maker, known->request->user)) {
        xstrset(&known->request->user, maker);
        autoscaler_save(autoscaler->core, SAVED_REQUEST, capacity_request_to_json(known->request));
    }
    free(maker);
}
