/* Nodes' way in and out of the ledger, and what becomes of their runs. */
#include "core/head/queue/private.h"

#include <sys/param.h>

#include "core/model/scheduler/selector.h"
#include "lib/json.h"

void queue_evict(struct queue *queue, struct node *node, const struct why *why, int64_t grace_ms)
{
    for (struct run *run = node->runs; run; run = run->node_next) {
        int64_t own_ms = job_grace_ms(run->job, grace_ms);
        run_halt(run, why, own_ms < grace_ms ? own_ms : grace_ms);
    }
}

void queue_abandon(struct node *node, const char *what, const char *reason)
{
    struct why why = {0};
    why_set(&why, "node_lost", "lost its node: %s %s%s%s", node->name, what, reason ? ": " : "",
            reason ? reason : "");
    while (node->runs)
        run_abandon(node->runs, &why);
    why_clear(&why);
}

/* Until its engine tells the ones that it really has. */
void nodes_label(const struct core *core, struct node *node)
{
    const struct config_node_type *type =
        node->type ? config_find_type(core->config, node->type) : NULL;
    if (!type || json_object_get(node->shown, "labels"))
        return;
    json_t *labels = json_pack("{so}", LABEL_NODE_TYPE, json_text(type->name));
    json_object_update(labels, type->labels);
    sched_node_set_labels(node->ledger, labels);
    json_decref(labels);
}

static bool takes_work(const struct core *core, const struct node *node)
{
    const struct node *head = state_head(&core->state);
    return node->state == NODE_HEALTHY && !node->drain && !node->hindrance && !node->fault &&
           !node->machine.takes_no_work && !(head && head->fault);
}

/* A head ends only where all work lives in its daemons. */
static int64_t work_ends_ms(const struct core *core, const struct node *node)
{
    const struct node *head = state_head(&core->state);
    int64_t own_ms = node->machine.stop_ms, head_ms = head ? head->machine.stop_ms : 0;
    return own_ms && head_ms ? MIN(own_ms, head_ms) : MAX(own_ms, head_ms);
}

void nodes_update(void *data, struct node *node)
{
    struct queue *queue = data;
    /* A node that is set up again, for an edited file, keeps its runs meanwhile. */
    if (!node->ledger && node->ready_ms && node->state != NODE_FAILED) {
        node->ledger = sched_node_add(queue->sched, &node->total, node);
        sched_node_set_name(node->ledger, resource_intern(node->name));
        if (node->is_head) /* a worker may be ready sooner, but only a worker can leave */
            sched_node_set_first(node->ledger);
    } else if (node->ledger && node->state == NODE_HEALTHY) {
        sched_node_set_total(node->ledger, &node->total);
    }
    if (node->ledger) {
        sched_node_set_open(node->ledger, takes_work(queue->core, node));
        sched_node_set_end(node->ledger, work_ends_ms(queue->core, node));
        nodes_label(queue->core, node);
    }
    if (node->state == NODE_FAILED)
        queue_abandon(node, "failed", node->failure);
}

void nodes_note_leaving(void *data, struct node *node, const char *reason)
{
    queue_abandon(node, "was removed", reason);
}

void nodes_drop(void *data, struct node *node)
{
    if (node->ledger)
        sched_node_remove(node->ledger);
    node->ledger = NULL;
}
