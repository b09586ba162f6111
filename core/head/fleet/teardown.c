/* The core's part of `down`: it ends the jobs, so that their history is whole, waits for their
 * results, and removes the nodes. The launcher goes over whatever this could not clean.
 *
 * Results have no deadline while their node answers. Where they are stuck, and the launcher has
 * said that it can bring them past the head, DOWN answers with those jobs and their nodes stay. The
 * next DOWN says which were brought. */
#include <stdlib.h>
#include <utlist.h>

#include "core/head/fleet/internal.h"
#include "core/head/queue/queue.h"
#include "core/head/results/results.h"
#include "core/head/server/capacity.h"
#include "lib/clock.h"
#include "lib/text.h"

#define BY_DOWN "`raytop down`"

enum {
    JOBS_END_MS = 2000, /* beyond the longest grace */
    MACHINES_END_MS = 90000,
    AGENT_RETURN_MS = 30000,
    NEWS_MS = 250,
};

struct teardown {
    struct fleet *fleet;
    struct timer *timer;
    struct request *waiters;
    enum { TEARDOWN_IDLE, TEARDOWN_JOBS, TEARDOWN_RESULTS, TEARDOWN_MACHINES } stage;
    int64_t deadline_ms;
    json_t *machines; /* by id: null where it is clean, else why it may not be */
    json_t *held;     /* by id: "jobs" whose results stay there, "why", and "disk_only" */
    json_t *request;  /* the body of the latest DOWN */
    int64_t told_ms;
};

/* Whether it is among the oldest min_workers of its type that are not leaving anyway. */
static bool is_in_minimum(const struct core *core, const struct node *node)
{
    const struct config_node_type *type = config_find_type(core->config, node->type);
    int left = type ? type->min_workers : 0;
    for (const struct node *each = core->state.nodes; each && left > 0; each = each->hh.next) {
        if (each->is_head || !text_equal(each->type, node->type) || each->state == NODE_DRAINING ||
            each->state == NODE_FAILED)
            continue;
        if (each == node)
            return true;
        left--;
    }
    return false;
}

/* Whether the DOWN with this body, for workers only, removes the node. */
static bool is_to_go(const struct core *core, const json_t *body, const struct node *node)
{
    return !node->is_head && !node->is_external &&
           !(json_get_bool(body, "keeps_minimums") && is_in_minimum(core, node));
}

static bool loses_a_node(const struct core *core, const json_t *body, const struct job *job)
{
    const struct run *run = job->runs;
    while (run && !is_to_go(core, body, run->node))
        run = run->job_next;
    return run;
}

/* Returns the longest grace that a running job was given. */
static int64_t cancel_jobs(struct fleet *fleet)
{
    int64_t longest_ms = JOB_DEFAULT_GRACE_MS;
    struct job *job, *next;
    DL_FOREACH_SAFE (fleet->core->state.jobs, job, next) {
        struct error ignored; /* one that cannot be stopped goes with its node */
        int64_t grace_ms = job_grace_ms(job, JOB_DEFAULT_GRACE_MS);
        if (job_has_ended(job) || !(fleet->core->is_going_down ||
                                    loses_a_node(fleet->core, fleet->teardown->request, job)))
            continue;
        queue_cancel(fleet->core->queue, job, BY_DOWN, grace_ms, &ignored);
        if (job->runs && grace_ms > longest_ms)
            longest_ms = grace_ms;
    }
    return longest_ms;
}

static void tell(struct teardown *teardown, const char *text)
{
    if (clock_monotonic_ms() - teardown->told_ms < NEWS_MS)
        return;
    teardown->told_ms = clock_monotonic_ms();
    for (struct request *waiter = teardown->waiters; waiter; waiter = waiter->next)
        conn_send(request_conn(waiter), "progress",
                  json_pack("{so}", "text", json_sprintf("Waiting for %s", text)));
}

/* Takes the reference. */
static void answer_all(struct teardown *teardown, json_t *answer)
{
    teardown->stage = TEARDOWN_IDLE;
    while (teardown->waiters)
        request_reply_stored(teardown->waiters, json_incref(answer), NULL);
    json_decref(answer);
    core_wake(teardown->fleet->core);
}

static void await_jobs(struct teardown *teardown)
{
    const struct fleet_member *member = teardown->fleet->members;
    while (member && !(member->is_torn_down && member->node->runs && node_is_up(member->node)))
        member = member->next;
    if (!member || clock_monotonic_ms() >= teardown->deadline_ms) {
        teardown->stage = TEARDOWN_RESULTS;
        return;
    }
    char *text = xasprintf("job %s to end", member->node->runs->job->id);
    tell(teardown, text);
    free(text);
}

bool teardown_abandons(const struct teardown *teardown)
{
    return teardown_is_running(teardown) && json_get_bool(teardown->request, "abandon");
}

/* Adds the jobs whose results on this node are neither on the head nor at home. */
static void list_jobs(const struct teardown *teardown, const struct node *node, struct strv *jobs)
{
    struct strv all = {0};
    results_jobs_on(node, &all);
    for (size_t i = 0; i < all.count; i++)
        if (!json_object_get(json_object_get(teardown->request, "brought"), all.items[i]) &&
            !strv_has(jobs, all.items[i]))
            strv_add(jobs, all.items[i]);
    strv_free(&all);
}

static bool has_only_brought(const struct teardown *teardown, const struct node *node)
{
    struct strv jobs = {0};
    list_jobs(teardown, node, &jobs);
    bool has = !jobs.count && node->folders && json_object_get(teardown->request, "brought");
    strv_free(&jobs);
    return has;
}

/* Returns whether the node is to stay for now. Adds the jobs that the launcher could bring. */
static bool must_stay(struct teardown *teardown, struct fleet_member *member, struct strv *stuck,
                      bool *is_copying)
{
    struct node *node = member->node;
    struct why why = {0};
    if (teardown_abandons(teardown) || has_only_brought(teardown, node)) {
        member->is_given_up = true;
        return false;
    }
    if (agent_is_connected(node))
        member->agent_awaited_ms = clock_monotonic_ms() + AGENT_RETURN_MS;
    enum results_safety safety = results_secure_node(node, &why);
    bool waits = safety == RESULTS_COPYING && clock_monotonic_ms() < member->agent_awaited_ms;
    bool can_be_read = safety == RESULTS_STUCK && agent_is_connected(node) &&
                       json_get_bool(teardown->request, "brings");
    if (waits)
        tell(teardown, why.text);
    if (can_be_read)
        list_jobs(teardown, node, stuck);
    why_clear(&why);
    *is_copying |= waits;
    return waits || can_be_read;
}

/* Each worker goes as soon as it can, since it may cost money. The head goes last. */
static void await_results(struct teardown *teardown)
{
    struct fleet *fleet = teardown->fleet;
    struct fleet_member *member, *next;
    struct strv stuck = {0};
    bool is_copying = false;
    syncer_reset(fleet->syncer);
    DL_FOREACH_SAFE (fleet->members, member, next)
        if (member->is_torn_down && !must_stay(teardown, member, &stuck, &is_copying) &&
            !member->node->is_head)
            fleet_remove(fleet, member->node, BY_DOWN);
    if (!is_copying && stuck.count) {
        answer_all(teardown, json_pack("{so}", "stuck", json_from_strv(&stuck)));
    } else if (!is_copying) {
        if (fleet->core->is_going_down && fleet_head(fleet))
            fleet_remove(fleet, fleet_head(fleet)->node, BY_DOWN);
        teardown->stage = TEARDOWN_MACHINES;
        teardown->deadline_ms = clock_monotonic_ms() + MACHINES_END_MS;
    }
    strv_free(&stuck);
}

void teardown_note_results(struct teardown *teardown, const struct fleet_member *member)
{
    struct strv jobs = {0};
    struct why why = {0};
    if (member->is_torn_down && !member->is_given_up)
        list_jobs(teardown, member->node, &jobs);
    if (jobs.count) {
        results_secure_node(member->node, &why);
        json_set(teardown->held, member->machine.id,
                 json_pack("{soso?}", "jobs", json_from_strv(&jobs), "why",
                           why.text ? json_text(why.text) : NULL));
    }
    why_clear(&why);
    strv_free(&jobs);
}

void teardown_note_remains(struct teardown *teardown, const char *id, enum machine_remains remains)
{
    if (remains == REMAINS_DISKS && json_object_get(teardown->held, id))
        json_set_bool(json_object_get(teardown->held, id), "disk_only", true);
    else if (remains == REMAINS_NOTHING)
        json_object_del(teardown->held, id);
}

/* Whether it is worth naming a machine that left before `down`. */
static bool still_holds(const struct teardown *teardown, const char *id, const json_t *held)
{
    const json_t *brought = json_object_get(teardown->request, "brought"), *job;
    size_t i;
    if (teardown->fleet->traits->can_sleep)
        return stopped_has(teardown->fleet->stopped, id);
    if (json_get_bool(held, "superseded") || text_equal(id, HELD_HEAD_MACHINE))
        return false;
    json_array_foreach (json_object_get(held, "jobs"), i, job)
        if (!json_object_get(brought, json_string_value(job)))
            return true;
    return false;
}

static void add_earlier_holders(struct teardown *teardown)
{
    json_t *all = results_held(teardown->fleet->core->results), *held;
    const char *id;
    json_object_foreach (all, id, held) {
        if (teardown_abandons(teardown))
            stopped_forget(teardown->fleet->stopped, id);
        else if (still_holds(teardown, id, held) && !json_object_get(teardown->held, id))
            json_object_set(teardown->held, id, held);
    }
    json_decref(all);
}

/* A job that has left results ends once those are counted. */
static bool has_unsettled_jobs(const struct fleet *fleet)
{
    const struct job *job = fleet->core->is_going_down ? fleet->core->state.jobs : NULL;
    while (job && (job_has_ended(job) || !job->results))
        job = job->next;
    return job;
}

static void await_machines(struct teardown *teardown)
{
    struct fleet *fleet = teardown->fleet;
    /* Only a billed machine is worth waiting for, in order to end it. */
    bool is_launching =
        fleet->launchings && (fleet->traits->is_billed || fleet->traits->grants_shares);
    if (fleet->core->is_going_down)
        cancel_jobs(fleet); /* any that were submitted meanwhile */
    if ((fleet->removals || is_launching || has_unsettled_jobs(fleet)) &&
        clock_monotonic_ms() < teardown->deadline_ms)
        return;
    if (fleet->core->is_going_down)
        add_earlier_holders(teardown);
    json_t *answer =
        json_pack("{sosososI}", "machines", json_copy(teardown->machines), "manifest",
                  cluster_spec_to_json(&fleet->core->spec), "held", json_copy(teardown->held),
                  "last_job", (json_int_t)fleet->core->state.last_job_number);
    json_object_clear(teardown->machines);
    json_object_clear(teardown->held);
    answer_all(teardown, answer);
}

static void go_on(void *data)
{
    struct teardown *teardown = data;
    if (teardown->stage == TEARDOWN_JOBS)
        await_jobs(teardown);
    if (teardown->stage == TEARDOWN_RESULTS)
        await_results(teardown);
    if (teardown->stage == TEARDOWN_MACHINES)
        await_machines(teardown);
    if (teardown->stage != TEARDOWN_IDLE)
        timer_within(teardown->timer, NEWS_MS);
}

bool teardown_is_running(const struct teardown *teardown)
{
    return teardown->stage != TEARDOWN_IDLE;
}

void teardown_poke(struct teardown *teardown)
{
    if (teardown_is_running(teardown))
        timer_within(teardown->timer, 0);
}

void teardown_note(struct teardown *teardown, const struct machine *machine, const char *problem)
{
    if ((teardown_is_running(teardown) || teardown->fleet->core->is_going_down) &&
        !machine->is_head && !json_object_get(teardown->machines, machine->id))
        json_set_text(teardown->machines, machine->id, problem);
}

static json_t *jobs_at_stake(const struct core *core, const json_t *body)
{
    bool workers_only = json_get_bool(body, "workers_only");
    json_t *jobs = json_object();
    for (const struct job *job = core->state.jobs; job; job = job->next)
        if (job->state == JOB_RUNNING && (!workers_only || loses_a_node(core, body, job)))
            json_set_text(jobs, job->id, job->spec.name);
    return jobs;
}

/* While the head stays up, other jobs must not take the room that the cancelled ones leave. */
static void choose_nodes(struct fleet *fleet)
{
    MEMBERS_EACH (member, fleet) {
        struct node *node = member->node;
        bool goes = is_to_go(fleet->core, fleet->teardown->request, node);
        member->is_torn_down = fleet->core->is_going_down || goes;
        member->agent_awaited_ms = clock_monotonic_ms() + AGENT_RETURN_MS;
        if (!fleet->core->is_going_down && goes)
            fleet->core->capacity->drain(fleet->core->autoscaler, node, BY_DOWN);
    }
}

static void run_down(void *data, struct request *request)
{
    struct teardown *teardown = data;
    struct fleet *fleet = teardown->fleet;
    bool workers_only = json_get_bool(request->body, "workers_only");
    json_t *jobs = jobs_at_stake(fleet->core, request->body);
    if (json_object_size(jobs) && !json_get_bool(request->body, "force") &&
        !fleet->core->is_going_down) {
        request_reply(request, json_pack("{so}", "jobs", jobs));
        return;
    }
    json_decref(jobs);

    request_park(request, &teardown->waiters);
    if (teardown->stage == TEARDOWN_IDLE && !fleet->core->is_going_down) {
        json_object_clear(teardown->machines);
        json_object_clear(teardown->held);
    }
    json_decref(teardown->request);
    teardown->request = json_deep_copy(request->body);
    if (workers_only)
        fleet_hold_minimums(fleet, !json_get_bool(request->body, "keeps_minimums"));
    else
        fleet->core->is_going_down = true;
    teardown->stage = TEARDOWN_JOBS;
    choose_nodes(fleet);
    teardown->deadline_ms = clock_monotonic_ms() + cancel_jobs(fleet) + JOBS_END_MS;
    fleet_changed(fleet);
}

static const struct verb verbs[] = {{.name = "DOWN", .run = run_down}, {0}};

struct teardown *teardown_open(struct fleet *fleet)
{
    struct teardown *teardown = xcalloc(1, sizeof *teardown);
    teardown->fleet = fleet;
    teardown->timer = timer_new(fleet->core->loop, go_on, teardown);
    teardown->machines = json_object();
    teardown->held = json_object();
    server_add_verbs(fleet->core->server, verbs, teardown);
    return teardown;
}

void teardown_close(struct teardown *teardown)
{
    timer_free(teardown->timer);
    json_decref(teardown->machines);
    json_decref(teardown->held);
    json_decref(teardown->request);
    free(teardown);
}
