/* The verbs that list tasks, actors and groups, and those that end one. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/head/engine/embedded/drivers_private.h"
#include "core/head/server/task_rows.h"
#include "lib/clock.h"
#include "lib/json.h"

/* Of tasks: in each line that they wait in, and in all. Those left out are counted. */
enum { ROWS_A_LINE = 200, MAX_ROWS = 2000 };

struct table {
    struct drivers *drivers;
    json_t *rows;
    const char *job; /* only this one's; or NULL */
    int64_t left_out;
    int64_t now_ms;
};

const struct node *tables_node_of(const struct assignment *assignment)
{
    return assignment ? sched_node_data(sched_grant_node(assignment->grant)) : NULL;
}

static json_t *id_to_json(char letter, uint64_t id)
{
    return id ? json_sprintf("%c%" PRIu64, letter, id) : json_null();
}

static json_t *make_row(json_t *id, const char *name, const char *job, const char *state,
                        const struct node *node, const struct resources *resources)
{
    json_t *row = json_pack("{so so ss ss so}", "id", id, "name", json_text(name), "job", job,
                            "state", state, "resources", resources_to_json(resources));
    node_mention(row, node);
    return row;
}

/* The autoscaler may know better why work waits for resources. */
static void ask_autoscaler(struct drivers *drivers, const struct sched_demand *work,
                           struct why *why)
{
    if (why->text)
        CORE_NOTIFY(drivers->core, on_explain, work, why);
}

void tables_task_why(struct drivers *drivers, const struct task *task, struct why *why)
{
    struct sched_demand work = {.kind = SCHED_TASK, .shape = &task->spec->resources, .count = 1};
    task_why(task, why);
    if (task->state == TASK_READY && !task->actor && !task->spec->group)
        ask_autoscaler(drivers, &work, why);
}

void tables_actor_why(struct drivers *drivers, const struct actor *actor, struct why *why)
{
    struct sched_demand work = {.kind = SCHED_ACTOR, .shape = &actor->spec->resources, .count = 1};
    actor_why(actor, why);
    if (actor->state == ACTOR_PENDING && !actor->spec->group)
        ask_autoscaler(drivers, &work, why);
}

static struct resources sum_of(const struct group *group)
{
    struct resources sum = {0};
    for (size_t i = 0; i < group->bundle_count; i++)
        resources_add(&sum, &group->bundles[i], 1);
    return sum;
}

void tables_group_why(struct drivers *drivers, const struct group *group, struct why *why)
{
    struct resources sum = sum_of(group);
    struct sched_demand work = {.kind = SCHED_GROUP, .shape = &sum, .count = 1, .together = true};
    group_why(group, why);
    if (!group->is_placed && !group->resident.end.text)
        ask_autoscaler(drivers, &work, why);
}

/* Clears `why`. */
static void set_why(const struct table *table, json_t *row, struct why *why)
{
    json_set(row, "why", why_to_json(why, table->now_ms));
    why_clear(why);
}

static json_t *task_row(const struct table *table, const struct task *task)
{
    const struct task_spec *spec = task->spec;
    const struct assignment *assignment = task->state == TASK_STARTED ? task->assignment : NULL;
    bool is_running = assignment && assignment->tasks == task;
    const char *state = assignment && assignment_is_blocked(assignment) ? "blocked" : "running";
    json_t *row =
        make_row(json_string(task_label(task->id).text), spec->name, task->parent->scope->job,
                 is_running ? state : "pending", tables_node_of(assignment), &spec->resources);
    struct why why = {0};
    tables_task_why(table->drivers, task, &why);
    set_why(table, row, &why);
    json_set_int(row, "attempt", task->attempt);
    json_set(row, "actor", id_to_json('a', task->actor ? task->actor->resident.id : 0));
    json_set_time(row, "started", is_running ? task->since_ms : 0);
    return row;
}

static void add_task(void *data, const struct task *task, int64_t rest)
{
    struct table *table = data;
    if (task->is_settled || (table->job && !text_equal(table->job, task->parent->scope->job)))
        return;
    if (json_array_size(table->rows) >= MAX_ROWS) {
        table->left_out += rest ? rest : 1;
        return;
    }
    json_t *row = task_row(table, task);
    if (rest) {
        json_set(row, "id", NULL);
        json_set_int(row, "count", rest);
    }
    json_array_append_new(table->rows, row);
}

static void add_waiting(struct table *table, const struct scope *scope)
{
    scope_each_ready(scope, ROWS_A_LINE, add_task, table);
    const struct task *task = scope->unready;
    for (int i = 0; task && i <= ROWS_A_LINE; i++, task = task->next)
        add_task(table, task, i < ROWS_A_LINE ? 0 : scope->unready_count - ROWS_A_LINE);
}

void tables_note_ended(void *data, const struct task *task, const struct result *result)
{
    struct drivers *drivers = data;
    bool is_failure = result->outcome != OUTCOME_OK && result->outcome != OUTCOME_CANCELLED;
    struct ended_tasks *ring = is_failure ? &drivers->failed : &drivers->finished;
    struct ended_task *ended = &ring->items[ring->count++ % ENDED_TASKS_KEPT];
    const struct assignment *assignment = task->state == TASK_STARTED ? task->assignment : NULL;
    records_end_task(drivers, task, result);
    task_spec_release(ended->spec);
    free(ended->text);
    *ended = (struct ended_task){.id = task->id,
                                 .spec = task_spec_hold(task->spec),
                                 .actor = task->actor ? task->actor->resident.id : 0,
                                 .log_part = assignment ? worker_log_part(assignment) : 0,
                                 .attempt = task->attempt,
                                 .outcome = result->outcome,
                                 .text = xstrdup(result->text),
                                 .started_ms = assignment ? task->since_ms : 0,
                                 .ended_ms = clock_now_ms()};
    strncpy(ended->job, task->parent->scope->job, sizeof ended->job - 1);
    strncpy(ended->node, assignment ? tables_node_of(assignment)->id : "", sizeof ended->node - 1);
}

static json_t *ended_row(const struct table *table, const struct ended_task *ended)
{
    static const struct {
        const char *state, *code;
    } words[] = {
        [OUTCOME_OK] = {"succeeded", "exit"},      [OUTCOME_FAILED] = {"failed", "exit"},
        [OUTCOME_CRASHED] = {"failed", "signal"},  [OUTCOME_CANCELLED] = {"cancelled", "cancelled"},
        [OUTCOME_GONE] = {"failed", "dependency"},
    };
    json_t *row = make_row(json_string(task_label(ended->id).text), ended->spec->name, ended->job,
                           words[ended->outcome].state, NULL, &ended->spec->resources);
    const struct job *job = state_job(&table->drivers->core->state, ended->job);
    if (*ended->node) {
        json_set_text(row, "node", ended->node);
        json_set_text(row, "node_name", job ? job_node_name(job, ended->node) : ended->node);
    }
    json_set(row, "why",
             json_pack("{ssso}", "code", words[ended->outcome].code, "text",
                       json_text(ended->text ? ended->text : "finished")));
    json_set_int(row, "attempt", ended->attempt);
    json_set(row, "actor", id_to_json('a', ended->actor));
    json_set_time(row, "started", ended->started_ms);
    json_set_time(row, "ended", ended->ended_ms);
    return row;
}

static void add_ended(struct table *table, const struct ended_tasks *ring, uint64_t only)
{
    size_t first = ring->count > ENDED_TASKS_KEPT ? ring->count - ENDED_TASKS_KEPT : 0;
    for (size_t i = first; i < ring->count; i++) {
        const struct ended_task *ended = &ring->items[i % ENDED_TASKS_KEPT];
        if (only ? ended->id == only : !table->job || text_equal(table->job, ended->job))
            json_array_append_new(table->rows, ended_row(table, ended));
    }
}

void tables_free(struct drivers *drivers)
{
    for (size_t i = 0; i < ENDED_TASKS_KEPT; i++) {
        task_spec_release(drivers->finished.items[i].spec);
        task_spec_release(drivers->failed.items[i].spec);
        free(drivers->finished.items[i].text);
        free(drivers->failed.items[i].text);
    }
}

static void add_unfinished(struct table *table)
{
    const struct graph *graph = table->drivers->graph;
    for (const struct scope *scope = graph_scopes(graph); scope; scope = scope->next)
        for (const struct assignment *assignment = scope->assignments; assignment;
             assignment = assignment->next)
            for (const struct task *task = assignment->tasks; task; task = task->next)
                add_task(table, task, 0);
    for (const struct scope *scope = graph_scopes(graph); scope; scope = scope->next)
        add_waiting(table, scope);
    for (const struct actor *actor = graph_actors(graph); actor; actor = actor->resident.hh.next)
        actor_each_call(actor, ROWS_A_LINE, add_task, table);
    if (table->left_out)
        json_array_append_new(table->rows, json_pack("{sn sn sn sn sn s{} sn sI}", "id", "name",
                                                     "job", "state", "node", "resources", "why",
                                                     "count", (json_int_t)table->left_out));
}

/* Returns false if the request names a job that there is not, having failed it. */
static bool table_open(struct table *table, struct drivers *drivers, struct request *request)
{
    struct job *job;
    if (request_optional_job(request, &job) < 0)
        return false;
    *table = (struct table){.drivers = drivers,
                            .rows = json_array(),
                            .job = job ? job->id : NULL,
                            .now_ms = clock_now_ms()};
    return true;
}

static void serve_tasks(void *data, struct request *request)
{
    struct drivers *drivers = data;
    struct table table;
    if (!table_open(&table, drivers, request))
        return;
    const char *word = json_get_text(request->body, "id", NULL);
    uint64_t only = word ? task_parse_label(word) : 0;
    const struct task *task = only ? task_find(drivers->graph, only) : NULL;
    if (task)
        add_task(&table, task, 0);
    else if (!word)
        add_unfinished(&table);
    if (only || !word) {
        add_ended(&table, &drivers->failed, only);
        add_ended(&table, &drivers->finished, only);
    }
    task_rows_reply(request, table.rows);
}

static json_t *actor_row(const struct table *table, const struct actor *actor)
{
    static const char *const states[] = {"pending", "starting", "alive", "dead"};
    const struct resident *resident = &actor->resident;
    bool is_restarting = actor->restarts && actor->state < ACTOR_ALIVE;
    json_t *row = make_row(id_to_json('a', resident->id), resident->name, resident->job,
                           is_restarting ? "restarting" : states[actor->state],
                           tables_node_of(actor->assignment), &actor->spec->resources);
    struct why why = {0};
    tables_actor_why(table->drivers, actor, &why);
    if (is_restarting && actor->crash)
        why_set(&why, why.text ? why.code : "crashed", "restart %d, since it %s%s%s",
                actor->restarts, actor->crash, why.text ? "; " : "", why.text ? why.text : "");
    set_why(table, row, &why);
    json_set_text(row, "class", actor->spec->name);
    json_set_bool(row, "detached", resident->is_detached);
    json_set_int(row, "restarts", actor->restarts);
    json_set_int(row, "calls", actor->call_count);
    json_set(row, "group", id_to_json('g', actor->spec->group));
    json_set_time(row, "started", resident->started_ms);
    json_set_time(row, "ended", resident->ended_ms);
    return row;
}

static json_t *group_row(const struct table *table, const struct group *group)
{
    const struct resident *resident = &group->resident;
    struct resources sum = sum_of(group);
    json_t *nodes = json_array(), *names = json_array();
    const struct node *first = NULL;
    for (size_t i = 0; i < group->bundle_count; i++) {
        const struct sched_node *placed = resident->end.text ? NULL : group_node(group, i);
        if (!placed)
            continue;
        const struct node *node = sched_node_data(placed);
        first = first ? first : node;
        json_array_append_new(nodes, json_string(node->id));
        json_array_append_new(names, json_text(node->name));
    }
    const char *state = group->is_placed ? "placed" : "pending";
    json_t *row = make_row(id_to_json('g', resident->id), resident->name, resident->job,
                           resident->end.text ? "removed" : state, first, &sum);
    struct why why = {0};
    tables_group_why(table->drivers, group, &why);
    set_why(table, row, &why);
    json_set_text(row, "strategy", sched_strategy_name(group->strategy));
    json_set(row, "bundles", bundles_to_json(group));
    json_set(row, "nodes", nodes);
    json_set(row, "node_names", names);
    json_set_bool(row, "detached", resident->is_detached);
    json_set_time(row, "started", resident->started_ms);
    json_set_time(row, "ended", resident->ended_ms);
    return row;
}

static bool has_id(const struct resident *resident, char letter, const char *word)
{
    char id[24];
    snprintf(id, sizeof id, "%c%" PRIu64, letter, resident->id);
    return strcmp(id, word) == 0;
}

static void serve_residents(struct drivers *drivers, struct request *request, char letter,
                            const struct resident *first)
{
    struct table table;
    if (!table_open(&table, drivers, request))
        return;
    const char *word = json_get_text(request->body, "id", NULL);
    for (const struct resident *resident = first; resident; resident = resident->hh.next)
        if ((!table.job || text_equal(table.job, resident->job)) &&
            (!word || has_id(resident, letter, word) || text_equal(resident->name, word)))
            json_array_append_new(
                table.rows, letter == 'a' ? actor_row(&table, (const struct actor *)resident)
                                          : group_row(&table, (const struct group *)resident));
    if (letter == 'a')
        actor_rows_reply(request, table.rows);
    else
        request_reply(request, table.rows);
}

static void serve_actors(void *data, struct request *request)
{
    struct drivers *drivers = data;
    serve_residents(drivers, request, 'a', (struct resident *)graph_actors(drivers->graph));
}

static void serve_groups(void *data, struct request *request)
{
    struct drivers *drivers = data;
    serve_residents(drivers, request, 'g', (struct resident *)graph_groups(drivers->graph));
}

struct resident *tables_find_resident(const struct graph *graph, bool is_actor, const char *word)
{
    uint64_t id = *word ? strtoull(word + 1, NULL, 10) : 0;
    struct resident *resident = is_actor ? (struct resident *)actor_find(graph, id)
                                         : (struct resident *)group_find(graph, id);
    if (resident && has_id(resident, is_actor ? 'a' : 'g', word))
        return resident;
    return is_actor ? (struct resident *)actor_named(graph, word)
                    : (struct resident *)group_named(graph, word);
}

json_t *drivers_release(struct drivers *drivers, const char *kind, const char *word, const char *by,
                        struct error *error)
{
    bool is_actor = text_equal(kind, "actor");
    struct resident *resident = tables_find_resident(drivers->graph, is_actor, word);
    if (!resident) {
        error_format(error, ERROR_FAILED, "there is no %s '%s'; `raytop %ss` lists them", kind,
                     word, kind);
        return NULL;
    }
    struct table table = {.drivers = drivers, .now_ms = clock_now_ms()};
    struct buf reason = {0};
    buf_printf(&reason, "was %s by ", is_actor ? "ended" : "released");
    text_clean(&reason, by);
    drivers_enter(drivers);
    if (is_actor)
        actor_end((struct actor *)resident, "released", reason.data);
    else
        group_end((struct group *)resident, "released", reason.data);
    buf_free(&reason);
    return is_actor ? actor_row(&table, (struct actor *)resident)
                    : group_row(&table, (struct group *)resident);
}

static void serve_end(struct drivers *drivers, struct request *request, const char *kind)
{
    struct error error;
    json_t *row = drivers_release(drivers, kind, json_get_text(request->body, kind, ""),
                                  request_by(request->body), &error);
    if (row)
        request_reply_durable(request, row);
    else
        request_fail(request, &error);
}

static void serve_actor_end(void *data, struct request *request)
{
    serve_end(data, request, "actor");
}

static void serve_group_release(void *data, struct request *request)
{
    serve_end(data, request, "group");
}

const struct verb table_verbs[] = {
    {"TASKS", serve_tasks, false},
    {"ACTORS", serve_actors, false},
    {"GROUPS", serve_groups, false},
    {"ACTOR.END", serve_actor_end, false},
    {"GROUP.RELEASE", serve_group_release, false},
    {0},
};
