/* Keeps each job's task record up to date. Tasks come and go by the hundred thousand a second, so a
 * record is stored and shown at intervals, and with its job's end. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "config/secrets.h"
#include "core/head/engine/embedded/drivers_private.h"
#include "core/model/state/task_record.h"
#include "lib/clock.h"
#include "lib/json.h"
#include "lib/timer.h"

enum { SAVE_GAP_MS = 1000 };

static void save(void *data)
{
    struct drivers *drivers = data;
    const char *id;
    json_t *unused;
    json_object_foreach (drivers->unsaved, id, unused) {
        struct job *job = state_job(&drivers->core->state, id);
        if (job)
            state_save(&drivers->core->state, &job->entity);
    }
    json_object_clear(drivers->unsaved);
    core_wake(drivers->core);
}

/* The job whose record is about to change; NULL if it is no longer kept. */
static struct job *change(struct drivers *drivers, const char *id)
{
    struct job *job = drivers->is_closing ? NULL : state_job(&drivers->core->state, id);
    if (job && !json_object_get(drivers->unsaved, id)) {
        json_set_bool(drivers->unsaved, id, true);
        timer_within(drivers->saving, SAVE_GAP_MS);
    }
    if (job && !job->progress->tasks) {
        task_record_at(&job_progress(job)->tasks);
        state_note_tasks(&drivers->core->state, job);
    }
    return job;
}

static char *mask(const struct job *job, const char *text)
{
    struct strv known = {0};
    job_spec_secrets(&job->spec, &known);
    char *masked = secrets_mask(text ? text : "no reason given", &known);
    strv_free(&known);
    return masked;
}

static const char *function_of(const struct task *task)
{
    return task->spec->name ? task->spec->name : "task";
}

void records_add_task(void *drivers, const struct task *task)
{
    struct job *job = change(drivers, task->parent->scope->job);
    if (job)
        task_record_function(job->progress->tasks, function_of(task))->unfinished++;
}

static void add_failure(struct job *job, const struct task *task, const struct result *result)
{
    const struct assignment *assignment = task->state == TASK_STARTED ? task->assignment : NULL;
    const struct node *node = tables_node_of(assignment);
    struct label id = task_label(task->id), actor;
    snprintf(actor.text, sizeof actor.text, "a%" PRIu64,
             task->actor ? task->actor->resident.id : 0);
    char *text = mask(job, result->text), *line = xstrndup(text, strcspn(text, "\n"));
    task_record_add_failure(job->progress->tasks,
                            &(struct incident){
                                .id = id.text,
                                .name = function_of(task),
                                .node = node ? node->id : NULL,
                                .node_name = node ? node->name : NULL,
                                .actor = task->actor ? actor.text : NULL,
                                .code = result->outcome == OUTCOME_FAILED    ? "exit"
                                        : result->outcome == OUTCOME_CRASHED ? "signal"
                                                                             : "dependency",
                                .error = line,
                                .trace = strchr(text, '\n') ? text : NULL,
                                .repeats = task->attempt > 1 ? task->attempt - 1 : 0,
                                .started_ms = assignment ? task->since_ms : 0,
                                .ended_ms = clock_now_ms(),
                            });
    free(line);
    free(text);
}

/* A task that loses its actor or its group has failed only if that crashed. */
static bool was_called_off(const struct task *task, const struct result *result)
{
    return result->outcome == OUTCOME_CANCELLED ||
           (result->outcome == OUTCOME_GONE && task->actor &&
            !why_is(&task->actor->resident.end, "crashed"));
}

void records_end_task(struct drivers *drivers, const struct task *task, const struct result *result)
{
    struct job *job = change(drivers, task->parent->scope->job);
    if (!job)
        return;
    struct task_record *record = job->progress->tasks;
    struct task_counts *counts = task_record_function(record, function_of(task));
    counts->unfinished -= counts->unfinished > 0;
    record->retried += task->attempt > 1 ? task->attempt - 1 : 0;
    if (result->outcome == OUTCOME_OK) {
        counts->succeeded++;
        record->progress_ms = clock_now_ms();
    } else if (was_called_off(task, result)) {
        counts->cancelled++;
    } else {
        counts->failed++;
        record->last_failure_ms = clock_now_ms();
        if (task_record_has_room(record, function_of(task)))
            add_failure(job, task, result);
    }
}

void records_note_actor(struct drivers *drivers, const struct actor *actor)
{
    const struct resident *resident = &actor->resident;
    bool is_dead = actor->state == ACTOR_DEAD, has_crashed = why_is(&resident->end, "crashed");
    bool is_restarted = actor->state == ACTOR_PENDING && actor->restarts;
    struct job *job = is_dead || is_restarted ? change(drivers, resident->job) : NULL;
    if (!job)
        return;
    const struct node *node = tables_node_of(actor->assignment);
    struct label id;
    snprintf(id.text, sizeof id.text, "a%" PRIu64, resident->id);
    char *error = mask(job, is_dead && !has_crashed ? resident->end.text : actor->crash);
    job->progress->tasks->crashed_actors += has_crashed;
    task_record_add_actor(job->progress->tasks,
                          &(struct incident){
                              .id = id.text,
                              .name = actor->spec->name,
                              .node = node ? node->id : NULL,
                              .node_name = node ? node->name : NULL,
                              .code = is_dead && !has_crashed ? INCIDENT_RELEASED : "crashed",
                              .error = error,
                              .repeats = actor->restarts,
                              .lives_on = !is_dead,
                              .started_ms = resident->started_ms,
                              .ended_ms = clock_now_ms(),
                          });
    free(error);
}

/* Tasks do not outlive a core. */
void records_open(struct drivers *drivers)
{
    drivers->unsaved = json_object();
    drivers->saving = timer_new(drivers->core->loop, save, drivers);
    for (struct job *job = drivers->core->state.jobs; job; job = job->next) {
        for (size_t i = 0; job->progress->tasks && i < job->progress->tasks->function_count; i++) {
            job->progress->tasks->functions[i].cancelled +=
                job->progress->tasks->functions[i].unfinished;
            job->progress->tasks->functions[i].unfinished = 0;
        }
    }
}

void records_close(struct drivers *drivers)
{
    timer_free(drivers->saving);
    json_decref(drivers->unsaved);
}
