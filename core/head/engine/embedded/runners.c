/* Finding, admitting and dismissing runners. One that is missing is asked for again and again,
 * which also replaces one that was killed: a second runner for the same job finds the lock taken.
 */
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "config/runtime_env.h"
#include "core/head/engine/embedded/runners_private.h"
#include "core/head/results/results.h"
#include "core/head/server/agents.h"
#include "core/head/server/server.h"
#include "lib/backoff.h"
#include "lib/json.h"
#include "lib/text.h"
#include "lib/timer.h"

enum { FIRST_RETRY_MS = 50, RETRY_MS = 1000, REQUESTS_BEFORE_WARNING = 20 };

static struct core *core_of(const struct runner *runner)
{
    return runner->set->runners->core;
}

static struct runner_set *find_runner_set(const struct runners *runners, const char *key)
{
    struct runner_set *set;
    HASH_FIND_STR(runners->sets, key, set);
    return set;
}

static struct runner_set *runner_set_of(const struct runners *runners, const struct job *job)
{
    char *key = agents_job_key(runners->core, job);
    struct runner_set *set = find_runner_set(runners, key);
    free(key);
    return set;
}

int runners_check_spec(const struct job_spec *spec, struct error *error)
{
    char *keys = runtime_env_name_keys(spec->options->runtime_env);
    if (!keys)
        return 0;
    error_format(error, ERROR_USAGE,
                 "the embedded engine cannot set up this of a runtime environment: %s. It takes "
                 "env_vars, excludes, and a working_dir that is a directory. Install the rest with "
                 "setup_commands, or set raytop.engine to ray",
                 keys);
    free(keys);
    return -1;
}

static struct runner_set *runner_set_new(struct runners *runners, struct job *job)
{
    struct runner_set *set = xmalloc(sizeof *set);
    *set = (struct runner_set){.runners = runners,
                               .key = agents_job_key(runners->core, job),
                               .job = job,
                               .welcome = agents_welcome(runners->core)};
    json_set_text(set->welcome, "job", job->id);
    json_set_text(set->welcome, "user", job->spec.user);
    json_set(set->welcome, "local_files", json_incref(job->spec.options->local_files));
    json_set(set->welcome, "env", json_from_strv(&job->spec.options->env));
    json_set(set->welcome, "env_vars",
             json_incref(json_object_get(job->spec.options->runtime_env, "env_vars")));
    struct error error;
    if (runners_check_spec(&job->spec, &error) < 0) /* it was queued under the other engine */
        json_set_text(set->welcome, "refusal", error.text);
    job_spec_describe_folder(&job->spec, set->welcome);
    HASH_ADD_KEYPTR(hh, runners->sets, set->key, strlen(set->key), set);
    return set;
}

static struct runner *find_runner(const struct runner_set *set, const struct node *node)
{
    struct runner *runner = NULL;
    if (set)
        DL_SEARCH_SCALAR(set->list, runner, node, node);
    return runner;
}

bool runners_find_owner(struct runners *runners, struct node *node, const json_t *described,
                        struct engine_owner *owner)
{
    const struct runner *runner =
        find_runner(find_runner_set(runners, json_get_text(described, "key", "")), node);
    const struct unit *unit =
        runner ? unit_find(runner, json_get_text(described, "unit", "")) : NULL;
    return unit && unit_find_owner(unit, json_get_int(described, "element", 0), owner);
}

void runner_warn(struct runner *runner, const char *code, char *text)
{
    if (!code && !runner->is_warned_of)
        return;
    core_set_warning(core_of(runner), code, text, "runner/%s/%s", runner->node->id,
                     runner->set->key);
    runner->is_warned_of = code != NULL;
}

static void runner_free(struct runner *runner)
{
    struct runner_set *set = runner->set;
    struct unit *unit, *next;
    DL_FOREACH_SAFE (runner->units, unit, next)
        unit_free(unit);
    runner_warn(runner, NULL, NULL);
    crowding_forget_runner(runner);
    core_cancel_wait(core_of(runner), &runner->dismissal);
    conn_close(runner->conn);
    timer_free(runner->retry);
    DL_DELETE(set->list, runner);
    free(runner);
    if (set->list)
        return;
    HASH_DEL(set->runners->sets, set);
    json_decref(set->welcome);
    free(set->key);
    free(set);
}

void runner_retry_soon(struct runner *runner)
{
    timer_within(runner->retry, RETRY_MS);
}

void runner_request_start(struct runner *runner)
{
    if (crowding_holds(runner))
        return;
    bool was_asked = agent_send(runner->node, "runner", json_pack("{ss}", "id", runner->set->key));
    runner->start_requests = was_asked ? runner->start_requests + 1 : 1;
    if (runner->start_requests == REQUESTS_BEFORE_WARNING) {
        char *text = xasprintf("the runner of job %s on %s does not answer; see %s/agent.log there",
                               json_get_text(runner->set->welcome, "job", ""), runner->node->name,
                               agent_fact(runner->node, "folder"));
        runner_warn(runner, "runner_missing", text);
    }
    timer_start(runner->retry, was_asked
                                   ? backoff_ms(FIRST_RETRY_MS, RETRY_MS, runner->start_requests)
                                   : RETRY_MS);
}

static void on_retry(void *data)
{
    struct runner *runner = data;
    struct unit *unit;
    if (!runner->conn && runner->units)
        runner_request_start(runner);
    else
        runner->start_requests = 0;
    DL_FOREACH (runner->units, unit)
        if (unit->is_stalled)
            unit_send_start(unit);
}

struct runner *runner_for(struct runners *runners, struct job *job, struct node *node)
{
    struct runner_set *set = runner_set_of(runners, job);
    struct runner *runner = find_runner(set, node);
    if (!runner) {
        runner = xmalloc(sizeof *runner);
        *runner = (struct runner){.set = set ? set : runner_set_new(runners, job), .node = node};
        job_note_node(job, node->id, node->name); /* for its tasks, once they have ended */
        runner->retry = timer_new(runners->core->loop, on_retry, runner);
        DL_APPEND(runner->set->list, runner);
    }
    core_cancel_wait(runners->core, &runner->dismissal);
    return runner;
}

static void dismiss(void *data)
{
    struct runner *runner = data;
    if (runner->conn)
        conn_send(runner->conn, "dismiss", NULL);
    else /* if it was killed, another must clear its folder away */
        agent_send(runner->node, "runner", json_pack("{ss}", "id", runner->set->key));
    runner_free(runner);
}

static bool is_over_on(const struct job *job, const struct node *node)
{
    return job_has_ended(job) && !results_have_folder(job, node);
}

void runner_dismiss_if_done(struct runner *runner)
{
    const struct job *job = runner->set->job;
    if (!runner->units && (!job || is_over_on(job, runner->node)) && !runner->dismissal.done)
        core_when_durable(core_of(runner), &runner->dismissal, dismiss, runner);
}

static void on_message(void *data, const struct resp_message *message)
{
    struct runner *runner = data;
    json_t *body = resp_json(message, 1);
    struct unit *unit = unit_find(runner, json_get_text(body, "id", ""));
    if (unit && !unit->is_released) {
        if (resp_is(message, "output") && message->count > 2)
            unit_take_output(unit, body, &message->fields[2]);
        else if (resp_is(message, "held"))
            crowding_take_held(unit, body);
        else if (resp_is(message, "ended"))
            unit_take_end(unit, body);
        else if (resp_is(message, "cut"))
            unit_take_cut(unit, body);
    } else if (resp_is(message, "directory") && runner->set->job) {
        char *path = json_bytes(json_object_get(body, "path"));
        job_note_directory(runner->set->job, runner->node->id, path);
        free(path);
    }
    json_decref(body);
}

static void on_closed(void *data, const char *reason)
{
    struct runner *runner = data;
    runner->conn = NULL;
    timer_start(runner->retry, FIRST_RETRY_MS);
}

/* A runner with nothing to do, from before this core, keeps its folder while its job lives. */
static struct runner *find_caller(struct runners *runners, const json_t *hello)
{
    struct state *state = &runners->core->state;
    const char *key = json_get_text(hello, "key", ""), *dash = strchr(key, '-');
    struct node *node = state_node(state, json_get_text(hello, "node", ""));
    struct runner *runner = find_runner(find_runner_set(runners, key), node);
    struct job *job = dash ? state_job(state, dash + 1) : NULL;
    if (runner || !job || !node || node->state == NODE_FAILED || is_over_on(job, node))
        return runner;
    char *own_key = agents_job_key(runners->core, job);
    runner = text_equal(own_key, key) ? runner_for(runners, job, node) : NULL;
    free(own_key);
    if (runner && !results_have_folder(job, node)) { /* that core may have kept no record of it */
        results_enter(runners->core->results, job, node);
        results_leave(job, node, true);
    }
    return runner;
}

static void serve_runner(void *data, struct request *request)
{
    static const struct conn_handlers handlers = {.on_message = on_message, .on_closed = on_closed};
    struct runner *runner = find_caller(data, request->body);
    if (!runner) { /* a plain answer dismisses it */
        const struct node *node =
            state_node(&request->core->state, json_get_text(request->body, "node", ""));
        json_t *answer = agents_welcome(request->core);
        json_set_bool(answer, "given_up", !node || node->state == NODE_FAILED);
        request_reply_durable(request, answer);
        return;
    }
    crowding_admit(runner);
    conn_close(runner->conn);
    runner->conn = request_take_conn(request);
    conn_set_handlers(runner->conn, &handlers, runner);
    runner->start_requests = 0;
    timer_stop(runner->retry);
    runner_warn(runner, NULL, NULL);

    json_t *welcome = json_copy(runner->set->welcome), *owned = json_object();
    struct unit *unit;
    DL_FOREACH (runner->units, unit)
        json_set_bool(owned, unit->id, true);
    json_set(welcome, "units", owned);
    conn_send(runner->conn, "welcome", welcome);
    DL_FOREACH (runner->units, unit) {
        crowding_take_held(unit, NULL); /* the runner says so again, if it still is */
        unit_send_start(unit);
    }
}

static const struct verb verbs[] = {
    {"RUNNER", serve_runner, false},
    {0},
};

/* The runner is hung up on. When it dials again it is dismissed, and so fenced. */
static void lose_node(struct runners *runners, struct node *node, const char *what)
{
    char *text = xasprintf("was lost with %s, which %s", node->name, what);
    struct runner_set *set, *next;
    HASH_ITER (hh, runners->sets, set, next) {
        struct runner *runner = find_runner(set, node);
        if (!runner)
            continue;
        struct unit *unit;
        DL_FOREACH (runner->units, unit)
            if (!unit->is_released)
                unit_lose(unit, text);
        runner_free(runner);
    }
    free(text);
}

static void on_node_state(void *data, struct node *node, enum node_state before)
{
    if (node->state == NODE_FAILED)
        lose_node(data, node, "has failed");
}

static void on_node_removed(void *data, struct node *node)
{
    lose_node(data, node, "has left the cluster");
}

static void dismiss_if_done(void *data, struct job *job)
{
    struct runner_set *set = runner_set_of(data, job);
    for (struct runner *runner = set ? set->list : NULL; runner; runner = runner->next)
        runner_dismiss_if_done(runner);
}

static void on_results(void *data, struct job *job)
{
    if (job_has_ended(job))
        dismiss_if_done(data, job);
}

static void on_job_removed(void *data, struct job *job)
{
    struct runner_set *set = runner_set_of(data, job);
    if (set)
        set->job = NULL;
}

struct runners *runners_open(struct core *core)
{
    struct runners *runners = xcalloc(1, sizeof *runners);
    runners->core = core;
    runners->observer = (struct core_observer){.data = runners,
                                               .on_node_state = on_node_state,
                                               .on_node_removed = on_node_removed,
                                               .on_job_ended = dismiss_if_done,
                                               .on_results = on_results,
                                               .on_job_removed = on_job_removed};
    crowding_open(runners);
    core_observe(core, &runners->observer);
    server_add_verbs(core->server, verbs, runners);
    return runners;
}

void runners_close(struct runners *runners)
{
    struct runner_set *set, *next_set;
    HASH_ITER (hh, runners->sets, set, next_set) {
        struct runner *runner, *next;
        DL_FOREACH_SAFE (set->list, runner, next)
            runner_free(runner);
    }
    timer_free(runners->crowding.timer);
    server_remove_verbs(runners->core->server, runners);
    core_unobserve(runners->core, &runners->observer);
    free(runners);
}
