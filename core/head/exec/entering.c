/* The ways into a running job: which run a request means, who is told of it, and who is attached to
 * a job's terminal. bridge.c carries the bytes. */
#include <stdlib.h>

#include "core/head/exec/exec.h"
#include "core/head/queue/queue.h"
#include "core/head/server/agents.h"
#include "core/head/server/engine.h"
#include "core/model/state/selection.h"
#include "lib/clock.h"
#include "lib/json.h"
#include "lib/text.h"

static bool takes_index(const struct run *run, int64_t index)
{
    if (!run->job->spec.options->array.count)
        return run->rank == index;
    int64_t element = job_element_at(run->job, index);
    return element >= run->first && element < run->first + run->count;
}

static struct run *find_run(const struct job *job, int64_t index, struct error *error)
{
    bool is_array = job->spec.options->array.count > 0;
    struct run *run = job->runs;
    while (run && !(is_array && index < 0) && !takes_index(run, index < 0 ? 0 : index))
        run = run->job_next;
    if (job->kind != JOB_SUBMITTED)
        error_format(error, ERROR_FAILED,
                     "job %s was not submitted through raytop, which cannot enter it; `raytop exec "
                     "--node NODE` reaches its machine",
                     job->id);
    else if (job_has_ended(job))
        error_format(error, ERROR_FAILED, "job %s has ended", job->id);
    else if (!job->runs)
        error_format_code(error, ERROR_TRY_AGAIN, "job %s %s; `raytop why %s` says more", job->id,
                          job->state == JOB_PENDING ? "is pending" : "has no process now", job->id);
    else if (index > 0 && !is_array && !job->spec.gang)
        error_format(error, ERROR_USAGE, "job %s is neither an array nor a gang; name it as %s",
                     job->id, job->id);
    else if (!run)
        error_format(error, ERROR_FAILED, "%s %" PRId64 " of job %s is not running",
                     is_array ? "element" : "rank", index < 0 ? 0 : index, job->id);
    else if (run->delay.text || !run->is_started)
        error_format_code(error, ERROR_TRY_AGAIN, "the command of job %s has not started yet%s%s",
                          job->id, run->delay.text ? ": " : "",
                          run->delay.text ? run->delay.text : "");
    else if (!agent_fact(run->node, "socket"))
        error_format(error, run->node->is_external ? ERROR_FAILED : ERROR_UNREACHABLE,
                     "raytop has no connection to %s, where job %s runs", run->node->name, job->id);
    else
        return run;
    return NULL;
}

struct run *entering_find_run(struct request *request, int64_t *index)
{
    struct error error;
    char *word = json_bytes(json_object_get(request->body, "job"));
    const struct job *job = selection_find_part(&request->core->state, word ? word : "",
                                                request_owner(request->body), index, &error);
    struct run *run = job ? find_run(job, *index, &error) : NULL;
    if (!run)
        request_fail(request, &error);
    free(word);
    return run;
}

json_t *entering_describe(const struct core *core, const struct run *run, int64_t index)
{
    const struct job *job = run->job;
    bool is_element = job->spec.options->array.count && (index >= 0 || run->count == 1);
    struct strv marks = {0};
    strv_addf(&marks, "RAYTOP_SOCKET=%s", agent_fact(run->node, "socket"));
    strv_addf(&marks, "RAYTOP_JOB_ID=%s", job->id);
    strv_addf(&marks, "RAYTOP_ATTEMPT=%d", run->attempt);
    strv_addf(&marks, "RAYTOP_RANK=%d", run->rank);
    index = is_element && index < 0 ? job_array_index(job, run->first) : index;
    if (is_element)
        strv_addf(&marks, "RAYTOP_ARRAY_INDEX=%" PRId64, index);
    json_t *title = index < 0 ? json_sprintf("job %s", job->id)
                              : json_sprintf("job %s.%" PRId64, job->id, index);
    json_t *order = json_pack("{sososs*}", "title", title, "marks", json_from_strv(&marks),
                              "variable", core->engine->traits->command_variable);
    strv_free(&marks);
    return order;
}

void entering_announce(struct core *core, const struct job *job, const char *user, const char *how)
{
    if (!text_equal(user, job->spec.user))
        core_event(core, EVENT_INFO, "job_entered", NULL, job, "%s %s %s, which belongs to %s",
                   user, how, queue_job_title(job), job->spec.user);
}

void entering_count_attached(struct core *core, struct job *job, int change)
{
    json_t *note = json_child(job_notes(job), JOB_NOTE_TERMINAL);
    json_set_int(note, "attached", json_get_int(note, "attached", 0) + change);
    json_set_time(note, "left", clock_now_ms());
    state_save(&core->state, &job->entity);
}

void entering_forget_attached(struct core *core)
{
    for (struct job *job = core->state.jobs; job; job = job->next) {
        int64_t count = json_get_int(json_object_get(job->notes, JOB_NOTE_TERMINAL), "attached", 0);
        if (count)
            entering_count_attached(core, job, (int)-count);
    }
}
