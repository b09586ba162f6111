/* The answers to the verbs that only read the state. */
#include "core/head/server/report.h"

#include <stdlib.h>
#include <sys/param.h>

#include "config/runtime_env.h"
#include "core/model/state/run.h"
#include "lib/clock.h"
#include "lib/json.h"

enum {
    MAX_FAILURES = 20,
    FAILURE_SHOWN_MS = 3600 * 1000,
    MAX_NODE_JOBS = 256,
    MAX_FOLLOWING = 2000
};

json_t *report_node(const struct node *node, int64_t now_ms)
{
    json_t *row = node_to_json(node, now_ms);
    struct strv jobs = {0};
    for (const struct run *run = node->runs; run && jobs.count < MAX_NODE_JOBS;
         run = run->node_next)
        if (!strv_has(&jobs, run->job->id))
            strv_add(&jobs, run->job->id);
    json_set(row, "jobs", json_from_strv(&jobs));
    strv_free(&jobs);
    return row;
}

json_t *report_job(const struct job *job, int64_t now_ms)
{
    json_t *row = job_to_json(job, now_ms);
    json_t *array = json_object_get(row, "array");
    for (const struct run *run = job->runs; run; run = run->job_next) {
        if (array && why_is(&run->delay, RUN_DELAY_LIMIT))
            json_set_int(array, "running", json_get_int(array, "running", 1) - 1);
        for (int device = 0; device < 64 && run->gpus >> device; device++)
            if (run->gpus >> device & 1)
                json_append(json_child(row, "gpus"), run->node->id, json_integer(device));
    }
    return row;
}

json_t *report_job_briefly(const struct job *job)
{
    json_t *row = json_object();
    json_set_text(row, "id", job->id);
    json_set_int(row, "number", (int64_t)job->number);
    json_set_text(row, "state", job_state_name(job->state));
    json_set_time(row, "ended", job->ended_ms);
    json_set_int(row, "grace_ms", job->progress->cancel.grace_ms);
    json_set_bool(row, "held", job_is_held(job));
    json_set_bool(row, "waits",
                  job->state == JOB_PENDING ||
                      job->progress->succeeded + job->progress->failed + job->run_count <
                          job->spec.options->array.count);
    return row;
}

void report_add_usage(json_t *usage, const char *key, const struct resources *set)
{
    for (const struct resource *item = set->items; item < set->items + set->count; item++) {
        if (!json_object_get(usage, item->name))
            json_set(usage, item->name, json_pack("{sisi}", "used", 0, "total", 0));
        json_t *entry = json_object_get(usage, item->name);
        json_set_number(entry, key,
                        json_get_number(entry, key, 0) + resource_value(item->name, item->amount));
    }
}

/* The cluster as a whole may have more kinds of resource than one set holds. */
static json_t *usage_to_json(const struct state *state)
{
    json_t *usage = json_object();
    struct resources total = {0}, used = {0};
    for (const struct node *node = state->nodes; node; node = node->hh.next) {
        if (!node_is_up(node))
            continue;
        if (total.count + node->total.count > RESOURCES_MAX) {
            report_add_usage(usage, "total", &total);
            report_add_usage(usage, "used", &used);
            total.count = used.count = 0;
        }
        struct resources held;
        node_used(node, &held);
        resources_add(&total, &node->total, 1);
        resources_add(&used, &held, 1);
    }
    report_add_usage(usage, "total", &total);
    report_add_usage(usage, "used", &used);
    return usage;
}

/* Each node's latest, oldest first. */
static json_t *failures_to_json(const struct state *state)
{
    json_t *failures = json_array();
    struct strv seen = {0};
    int64_t oldest_ms = clock_now_ms() - FAILURE_SHOWN_MS;
    const struct node *head = state_head(state);
    if (head && head->launched_ms > oldest_ms) /* the store outlives `down` */
        oldest_ms = head->launched_ms;
    const struct event *event;
    for (uint64_t number = state->last_event_number;
         seen.count < MAX_FAILURES && (event = state_event(state, number)); number--) {
        if (event->level != EVENT_FAILURE || !event->node ||
            strv_has(&seen, event_node_name(event)))
            continue;
        const struct node *node = state_node(state, event->node);
        if (event->time_ms < oldest_ms && !(node && node->state >= NODE_LOST))
            continue;
        strv_add(&seen, event_node_name(event));
        json_t *failure = json_object();
        json_set_time(failure, "time", event->time_ms);
        json_set_text(failure, "node", event->node);
        json_set_text(failure, "node_name", event_node_name(event));
        json_set_text(failure, "text", event->text);
        json_array_insert_new(failures, 0, failure);
    }
    strv_free(&seen);
    return failures;
}

json_t *report_summary(struct core *core, int64_t now_ms)
{
    const struct state *state = &core->state;
    json_t *status = json_object(), *warnings = json_array(), *jobs = json_object();
    for (const struct warning *warning = state->warnings; warning; warning = warning->hh.next) {
        json_t *row = why_to_json(&warning->why, now_ms);
        json_set_text(row, "key", warning->key);
        json_array_append_new(warnings, row);
    }
    for (size_t i = 0; i < ARRAY_COUNT(state->job_counts); i++)
        json_set_int(jobs, job_state_name((enum job_state)i), state->job_counts[i]);

    json_set_text(status, "cluster", core->name);
    json_set_text(status, "id", core->cluster_id);
    json_set_text(status, "engine", core_engine_name(core));
    json_set_text(status, "provider",
                  core->fleet ? config_provider_name(core->config->provider) : NULL);
    json_set(status, "usage", usage_to_json(state));
    json_set(status, "demands", json_array());
    json_set(status, "failures", failures_to_json(state));
    json_set(status, "warnings", warnings);
    json_set(status, "cost", NULL);
    json_set(status, "sleep", NULL);
    json_set(status, "jobs", jobs);
    CORE_NOTIFY(core, on_status, status, now_ms);
    return status;
}

static json_t *nodes_to_json(struct core *core, int64_t now_ms)
{
    json_t *rows = json_array();
    for (const struct node *node = core->state.nodes; node; node = node->hh.next)
        json_array_append_new(rows, report_node(node, now_ms));
    CORE_NOTIFY(core, on_nodes, rows, now_ms);
    return rows;
}

static void serve_status(void *data, struct request *request)
{
    int64_t now_ms = clock_now_ms();
    json_t *status = report_summary(request->core, now_ms);
    json_set_time(status, "time", now_ms);
    json_set(status, "nodes", nodes_to_json(request->core, now_ms));
    request_reply(request, status);
}

static void serve_nodes(void *data, struct request *request)
{
    request_reply(request, nodes_to_json(request->core, clock_now_ms()));
}

/* The environment may hold secrets. */
static json_t *report_options(const struct job *job)
{
    json_t *options = job_spec_to_brief_json(&job->spec);
    json_object_del(options, "env");
    json_object_del(options, "token");
    json_object_del(options, "runtime_env");
    json_object_del(options, "metadata");
    return options;
}

json_t *report_following(struct request *request, struct asker asker,
                         json_t *(*report)(const struct job *job))
{
    const json_t *words = json_object_get(request->body, "then");
    json_t *rows = json_array();
    size_t bytes = 0;
    for (size_t i = 0; i < MIN(json_array_size(words), MAX_FOLLOWING) && bytes < JOB_MAX_SPEC_BYTES;
         i++) {
        char *word = json_bytes(json_array_get(words, i));
        const struct job *job =
            selection_find(&request->core->state, word ? word : "", asker, &(struct error){0});
        json_t *row = job ? report(job) : NULL;
        free(word);
        if (!row)
            break;
        json_array_append_new(rows, row);
        bytes += job_command_bytes(job);
    }
    return rows;
}

static void serve_job(void *data, struct request *request)
{
    bool is_own = json_get_bool(request->body, "own");
    struct job *job = is_own ? request_own_job(request) : request_job(request);
    if (job) {
        CORE_NOTIFY(request->core, on_job_asked, job);
        json_t *answer = report_job(job, clock_now_ms());
        if (job->spec.options->runtime_env)
            json_set(answer, "runtime_env", runtime_env_masked(job->spec.options->runtime_env));
        if (json_get_bool(request->body, "options"))
            json_set(answer, "options", report_options(job));
        if (json_object_get(request->body, "then"))
            json_set(answer, "then",
                     report_following(request,
                                      (is_own ? request_owner : request_reader)(request->body),
                                      report_job_briefly));
        request_reply(request, answer);
    }
}

const struct verb report_verbs[] = {
    {"STATUS", serve_status, false},
    {"NODES", serve_nodes, false},
    {"JOB", serve_job, true},
    {0},
};
