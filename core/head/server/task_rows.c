#include "core/head/server/task_rows.h"

#include <string.h>

#include "core/model/state/task_record.h"
#include "lib/json.h"
#include "lib/text.h"

/* From the records of the newest jobs: in a plain listing, and where something narrows it. */
enum { RECENT_ROWS = 200, MAX_ROWS = 2000, MIN_PREFIX_LENGTH = 4 };

struct selection {
    bool is_actor;
    const char *state, *id; /* or NULL */
    bool is_narrowed;
    json_t *rows;
    json_t *by_id; /* the engine's rows */
    size_t room;
};

/* Ray's ids are long, so the start of one will do. The embedded engine's are short. */
static bool has_id(const struct incident *incident, const char *word)
{
    return text_equal(incident->id, word) ||
           (strlen(word) >= MIN_PREFIX_LENGTH && strlen(incident->id) >= 32 &&
            text_starts_with(incident->id, word));
}

static void add_incident(struct selection *selection, const struct job *job,
                         const struct incident *incident)
{
    json_t *own = json_object_get(selection->by_id, incident->id);
    if (own && incident->trace)
        json_set_text(own, "traceback", incident->trace);
    if (own || incident->lives_on || (selection->id && !has_id(incident, selection->id)) ||
        (!selection->is_narrowed && incident_is(incident, INCIDENT_RELEASED)))
        return;
    json_array_append_new(selection->rows, incident_to_row(incident, selection->is_actor, job->id));
    selection->room -= selection->room > 0;
}

static void add_record(struct selection *selection, const struct job *job)
{
    const struct task_record *record = job->progress->tasks;
    if (!record)
        return;
    const struct incidents *kept = selection->is_actor ? &record->actors : &record->failures;
    for (size_t i = 0; i < kept->count; i++)
        add_incident(selection, job, &kept->items[i]);
    int64_t rest = selection->is_actor ? record->crashed_actors : task_record_total(record).failed;
    if (rest <= (int64_t)kept->count || selection->id)
        return;
    size_t i;
    json_t *row;
    const char *state = selection->is_actor ? "dead" : "failed";
    json_array_foreach (selection->rows, i, row)
        rest -= json_has_text(row, "job", job->id) && json_has_text(row, "state", state);
    if (rest > 0)
        json_array_append_new(selection->rows,
                              json_pack("{sn sn ss ss sn s{} sn sI}", "id", "name", "job", job->id,
                                        "state", state, "node", "resources", "why", "count",
                                        (json_int_t)rest));
}

static void add_records(struct selection *selection, const struct core *core,
                        const struct job *only)
{
    size_t i;
    json_t *row;
    selection->by_id = json_object();
    json_array_foreach (selection->rows, i, row)
        json_object_set(selection->by_id, json_get_text(row, "id", ""), row);
    if (only)
        add_record(selection, only);
    for (size_t left = core->state.with_tasks_count; left && !only && selection->room; left--)
        add_record(selection, core->state.with_tasks[left - 1]);
    json_decref(selection->by_id);
}

static void reply(struct request *request, json_t *rows, bool is_actor)
{
    struct selection selection = {.is_actor = is_actor,
                                  .state = json_get_text(request->body, "state", NULL),
                                  .id = json_get_text(request->body, "id", NULL),
                                  .rows = rows};
    struct job *job;
    if (request_optional_job(request, &job) < 0) {
        json_decref(rows);
        return;
    }
    selection.is_narrowed = selection.state || selection.id || job;
    selection.room = selection.is_narrowed ? MAX_ROWS : RECENT_ROWS;
    add_records(&selection, request->core, job);
    json_t *chosen = json_array(), *row;
    size_t i;
    json_array_foreach (rows, i, row)
        if (!selection.state || json_has_text(row, "state", selection.state))
            json_array_append(chosen, row);
    json_decref(rows);
    request_reply(request, chosen);
}

void task_rows_reply(struct request *request, json_t *rows)
{
    reply(request, rows, false);
}

void actor_rows_reply(struct request *request, json_t *rows)
{
    reply(request, rows, true);
}

static void serve_tasks(void *data, struct request *request)
{
    task_rows_reply(request, json_array());
}

static void serve_actors(void *data, struct request *request)
{
    actor_rows_reply(request, json_array());
}

const struct verb archived_task_verbs[] = {
    {"TASKS", serve_tasks, true},
    {"ACTORS", serve_actors, true},
    {0},
};

static void search(struct found_incident *found, struct job *job, bool is_actor, const char *word)
{
    const struct incidents *kept =
        is_actor ? &job->progress->tasks->actors : &job->progress->tasks->failures;
    for (const struct incident *each = kept->items; each && each < kept->items + kept->count;
         each++)
        if (has_id(each, word))
            *found = (struct found_incident){each, job, is_actor, found->incident != NULL};
}

struct found_incident task_rows_find(const struct core *core, const char *word)
{
    struct found_incident found = {0};
    for (size_t i = 0; i < core->state.with_tasks_count; i++) {
        search(&found, core->state.with_tasks[i], false, word);
        search(&found, core->state.with_tasks[i], true, word);
    }
    return found;
}
