/* The core's state as core/model/idle takes it. */
#include <stdlib.h>
#include <sys/param.h>

#include "core/head/autoscaler/autoscaler.h"
#include "core/head/exec/exec.h"
#include "core/head/fleet/fleet.h"
#include "core/head/queue/queue.h"
#include "core/head/server/agents.h"
#include "core/head/server/engine.h"
#include "core/head/sleep/private.h"
#include "lib/text.h"

enum { SHORTEST_GAP_MS = 1000, LONGEST_GAP_MS = 30000, GAPS_A_COUNT = 4, STOPPING_GAP_MS = 3000 };

static const double BUSY_GPU_SHARE = 0.1;

struct gathering {
    struct sleep *sleep;
    struct idle_cluster cluster;
    struct idle_job *jobs;
    size_t job_capacity;
    struct idle_node *nodes;
    size_t node_capacity;
    struct strv texts;   /* that the nodes point to */
    json_t *type_counts; /* of the workers so far */
};

static enum idle_prospect prospect_of(const struct sleep *sleep, const struct job *job)
{
    struct core *core = sleep->core;
    if (job->state == JOB_RUNNING)
        return PROSPECT_RUNNING;
    if (job_is_held(job) || fleet_head_has_failed(core->fleet) || stopping_is_return(sleep))
        return PROSPECT_NONE;
    return autoscaler_prospect(core->autoscaler, job);
}

/* One running job settles it, however many others there are. */
static void add_jobs(struct gathering *gathering)
{
    struct core *core = gathering->sleep->core;
    struct idle_cluster *cluster = &gathering->cluster;
    bool has_running = core->state.job_counts[JOB_RUNNING] > 0;
    int64_t wanted = has_running ? 1 : core->state.job_counts[JOB_PENDING];
    for (const struct job *job = has_running ? core->state.in_state[JOB_RUNNING] : core->state.jobs;
         job && (int64_t)cluster->job_count < wanted; job = job->next) {
        const char *title = queue_job_title(job);
        if (job->state == (has_running ? JOB_RUNNING : JOB_PENDING))
            *ARRAY_PUSH(gathering->jobs, cluster->job_count, gathering->job_capacity) =
                (struct idle_job){job->id, title ? title : job->id,
                                  prospect_of(gathering->sleep, job), &job->spec.options->after,
                                  &job->spec.options->after_any};
    }
    cluster->jobs = gathering->jobs;
}

static struct idle_node *last_node(struct gathering *gathering)
{
    return &gathering->nodes[gathering->cluster.node_count - 1];
}

static void note_use(struct gathering *gathering, int64_t time_ms)
{
    gathering->cluster.used_ms = MAX(gathering->cluster.used_ms, time_ms);
}

static const char *keep(struct gathering *gathering, char *text)
{
    strv_add_owned(&gathering->texts, text);
    return text;
}

/* Groups and objects only hold room. What uses them speaks for itself. */
static void add_holder(void *data, const struct engine_holder *holder)
{
    struct gathering *gathering = data;
    struct idle_node *node = last_node(gathering);
    if (!text_equal(holder->code, "work") && !text_equal(holder->code, "actor"))
        return;
    note_use(gathering, holder->unused_since_ms);
    if (holder->sight == SIGHT_NONE && !node->doubt)
        node->doubt = keep(gathering, xasprintf("no call of %s is on record", holder->text));
    if (holder->sight == SIGHT_PLAIN && !holder->unused_since_ms && !node->work)
        node->work = keep(gathering, xstrdup(holder->text));
}

static void add_grant(void *data, const struct sched_holder *grant)
{
    if (grant->kind != SCHED_GROUP)
        add_holder(data, &(struct engine_holder){.code = "work",
                                                 .text = grant->text,
                                                 .unused_since_ms = grant->unused_since_ms});
}

static void add_work(struct gathering *gathering, struct node *node, int64_t wanted_ms)
{
    struct engine *engine = gathering->sleep->core->engine;
    struct idle_node *added = last_node(gathering);
    sched_node_each_holder(node->ledger, add_grant, gathering);
    if (!engine->ops->each_holder)
        return;
    note_use(gathering, engine->ops->each_holder(engine, node, add_holder, gathering));
    struct engine_review review = engine->ops->review(engine, node, wanted_ms);
    note_use(gathering, review.used_ms);
    added->seen_ms = review.seen_ms;
    if (review.work)
        added->work = review.work;
    if (review.doubt)
        added->doubt = review.doubt;
}

static bool has_busy_gpu(const struct node *node)
{
    const json_t *gpus = json_object_get(json_object_get(node->shown, "load"), "gpus");
    for (size_t i = 0; i < json_array_size(gpus); i++)
        if (json_get_number(json_array_get(gpus, i), "busy", 0) >= BUSY_GPU_SHARE)
            return true;
    return false;
}

static bool may_leave(struct gathering *gathering, const struct node *node)
{
    if (node->is_head || node->is_external)
        return false;
    const struct config_node_type *type =
        config_find_type(gathering->sleep->core->config, node->type);
    int64_t count = json_get_int(gathering->type_counts, node->type, 0) + 1;
    json_set_int(gathering->type_counts, node->type, count);
    return !type || count > type->min_workers || node->state == NODE_DRAINING;
}

/* A worker without an agent has yet to get one, or has been given up. One that was joined by hand
 * is not stopped, so its shells do not matter. */
static void add_shells(struct gathering *gathering, struct node *node, int64_t wanted_ms)
{
    struct idle_node *added = last_node(gathering);
    if (node->is_external)
        return;
    if (!agent_is_connected(node) || node->state == NODE_LOST) {
        if (node->is_head ? !stopping_is_return(gathering->sleep)
                          : node_is_up(node) || node->state == NODE_LOST)
            added->doubt = "its agent does not answer";
        return;
    }
    struct sighting sighting = looks_at(gathering->sleep->looks, node, wanted_ms);
    added->seen_ms = MIN(added->seen_ms, sighting.seen_ms);
    if (!added->shell)
        added->shell = sighting.shell;
    if (!added->doubt)
        added->doubt = sighting.doubt;
    if (!added->doubt && has_busy_gpu(node))
        added->doubt = "a GPU there is busy with something that is no job";
}

/* How recent each node's last look is to be. */
static int64_t wanted_look_ms(const struct sleep *sleep, int64_t now_ms)
{
    if (now_ms >= sleep->verdict.due_ms)
        return MAX(sleep->verdict.due_ms, now_ms - STOPPING_GAP_MS);
    int64_t gap_ms = idle_patience_ms(&sleep->terms) / GAPS_A_COUNT;
    return now_ms - MAX(SHORTEST_GAP_MS, MIN(gap_ms, LONGEST_GAP_MS));
}

static void add_nodes(struct gathering *gathering, int64_t wanted_ms)
{
    struct core *core = gathering->sleep->core;
    for (struct node *node = core->state.nodes; node; node = node->hh.next) {
        *ARRAY_PUSH(gathering->nodes, gathering->cluster.node_count, gathering->node_capacity) =
            (struct idle_node){.id = node->name,
                               .may_leave = may_leave(gathering, node),
                               .shell = exec_use_of(core->exec, node),
                               .seen_ms = IDLE_NEVER};
        bool can_have_work =
            node->ledger && (node_is_up(node) || !stopping_is_return(gathering->sleep));
        if (can_have_work && gathering->cluster.now_ms >= gathering->sleep->disturbed_until_ms)
            add_work(gathering, node, wanted_ms);
        add_shells(gathering, node, wanted_ms);
    }
    gathering->cluster.nodes = gathering->nodes;
}

static const char *change_of(const struct sleep *sleep)
{
    const struct fleet *fleet = sleep->core->fleet;
    if (fleet_change(fleet) || stopping_is_return(sleep))
        return fleet_change(fleet);
    return fleet_head_is_starting(fleet) ? "the head is being set up" : NULL;
}

void facts_judge(struct sleep *sleep, int64_t now_ms)
{
    struct core *core = sleep->core;
    struct gathering gathering = {.sleep = sleep,
                                  .cluster = {.now_ms = now_ms,
                                              .terms = sleep->terms,
                                              .used_ms = MAX(sleep->used_ms, core->exec->used_ms),
                                              .change = change_of(sleep)},
                                  .type_counts = json_object()};
    int64_t wanted_ms = wanted_look_ms(sleep, now_ms);
    add_jobs(&gathering);
    /* The nodes are not troubled while the jobs alone keep the cluster up. */
    idle_judge(&gathering.cluster, &sleep->verdict);
    if (sleep->verdict.state == IDLE_BUSY) {
        looks_forget(sleep->looks, NULL);
    } else {
        add_nodes(&gathering, wanted_ms);
        idle_judge(&gathering.cluster, &sleep->verdict);
    }
    sleep->used_ms = sleep->verdict.since_ms;
    json_decref(gathering.type_counts);
    strv_free(&gathering.texts);
    free(gathering.nodes);
    free(gathering.jobs);
}
