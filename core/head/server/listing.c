/* The verbs that list jobs and their elements. Each answers a page at a time, so that a long
 * history neither stalls the loop nor outgrows a message. */
#include <sys/param.h>

#include "core/head/server/report.h"
#include "core/model/state/roster.h"
#include "core/model/state/selection.h"
#include "lib/clock.h"
#include "lib/json.h"

enum {
    ROWS_A_PAGE = 2000,
    MAX_ROWS_A_PAGE = 10000,
    WORDS_A_ROW = 8,
    BYTES_A_PAGE = 4 * JOB_MAX_SPEC_BYTES,
    ELEMENTS_LOOKED_AT = 1 << 20,
};

static void list_jobs(struct request *request, const struct job_selection *selection)
{
    struct core *core = request->core;
    uint64_t after = (uint64_t)json_get_int(request->body, "after", 0);
    int64_t last = json_get_int(request->body, "last", 0), now_ms = clock_now_ms();
    bool is_brief = json_get_bool(request->body, "brief");
    struct buf rows = {0};
    buf_add_char(&rows, '[');
    /* The request for each page repeats all the ids and names, so with many the pages grow. */
    size_t words = json_array_size(json_object_get(request->body, "jobs"));
    size_t most = MAX(ROWS_A_PAGE, MIN(words / WORDS_A_ROW, MAX_ROWS_A_PAGE)), count = 0;
    for (struct job *job = selection_start(selection, &core->state, after, last);
         job && count < most && rows.length < BYTES_A_PAGE; job = selection_next(selection, job)) {
        if (job->number <= after || !selection_takes(selection, job))
            continue;
        if (!is_brief)
            CORE_NOTIFY(core, on_job_asked, job);
        json_write_item(&rows, is_brief ? report_job_briefly(job) : report_job(job, now_ms));
        count++;
    }
    buf_add_char(&rows, ']');
    request_reply_written(request, &rows);
}

static void serve_jobs(void *data, struct request *request)
{
    struct job_selection selection;
    struct error error;
    if (selection_read(&selection, &request->core->state, request->body, &error) < 0)
        request_fail(request, &error);
    else
        list_jobs(request, &selection);
    selection_free(&selection);
}

static json_t *list_elements(const struct roster *roster, unsigned states, const json_t *body)
{
    int64_t place = MIN(MAX(0, json_get_int(body, "from", 0)), roster->count);
    int64_t end = MIN(roster->count, place + ELEMENTS_LOOKED_AT), now_ms = clock_now_ms();
    int64_t room = MIN(MAX(1, json_get_int(body, "limit", ROWS_A_PAGE)), ROWS_A_PAGE);
    json_t *rows = json_array();
    if (states & SELECTION_HELD && job_is_held(roster->job))
        states |= 1U << JOB_PENDING;
    for (; place < end && room; place++) {
        if (states && !(states & 1U << roster_state(roster, place)))
            continue;
        json_array_append_new(rows, roster_row(roster, place, now_ms));
        room--;
    }
    return json_pack("{ss so so}", "job", roster->job->id, "elements", rows, "next",
                     place < roster->count ? json_integer(place) : json_null());
}

static void serve_elements(void *data, struct request *request)
{
    struct job *job = request_job(request);
    struct error error;
    unsigned states = 0;
    if (!job)
        return;
    if ((!job->spec.gang && !job->spec.options->array.count &&
         job_lacks_index(job, 0, &error) < 0) ||
        selection_read_states(json_object_get(request->body, "states"), &states, &error) < 0) {
        request_fail(request, &error);
        return;
    }
    CORE_NOTIFY(request->core, on_job_asked, job);
    struct roster roster;
    roster_open(&roster, job);
    request_reply(request, list_elements(&roster, states, request->body));
    roster_close(&roster);
}

/* Selectors go with a verb of their own, since an older core would ignore them in JOBS. */
const struct verb listing_verbs[] = {
    {"JOBS", serve_jobs, true},
    {"JOBS.SELECT", serve_jobs, true},
    {"JOB.ELEMENTS", serve_elements, true},
    {0},
};
