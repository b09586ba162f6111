/* Machines that are lent for a time. Before its end a worker is drained, then its jobs are stopped,
 * and it leaves as any drained node does. All follows from the clock and what is stored, so a new
 * core goes on where the last one was. */
#include <stdlib.h>
#include <utlist.h>

#include "core/head/fleet/internal.h"
#include "core/head/queue/queue.h"
#include "core/head/results/results.h"
#include "core/head/server/capacity.h"
#include "lib/clock.h"
#include "lib/text.h"

enum { LOOK_MS = 500 };

struct lifetime ending_of(const struct fleet_member *member)
{
    return lifetime_of(member->arrived_ms, member->machine.ends_ms);
}

int64_t fleet_type_span_ms(const struct fleet *fleet, const struct config_node_type *type)
{
    struct provider *provider = fleet->provider;
    const json_t *last = json_object_get(fleet->lifetimes, type->name);
    int64_t said_ms =
        provider->ops->type_lifetime_ms ? provider->ops->type_lifetime_ms(provider, type) : 0;
    int64_t lifetime_ms = json_get_int(last, "lifetime_ms", said_ms);
    return lifetime_ms ? lifetime_span_ms(lifetime_ms, json_get_int(last, "setup_ms", 0)) : 0;
}

int64_t fleet_head_span_ms(const struct fleet *fleet)
{
    return lent_head_is_wanted(fleet) ? fleet_type_span_ms(fleet, fleet->core->config->head_type)
                                      : 0;
}

/* A worker's wait for the head is not what the next one will meet. */
void ending_note_ready(struct fleet_member *member)
{
    if (!member->machine.ends_ms || member->has_served)
        return;
    member->has_served = true;
    const struct fleet_member *head = fleet_head(member->fleet);
    int64_t since_ms = member->arrived_ms;
    if (head && member != head && head->node->ready_ms > since_ms &&
        head->node->ready_ms < member->node->ready_ms)
        since_ms = head->node->ready_ms;
    json_set(member->fleet->lifetimes, member->node->type,
             json_pack("{sIsI}", "lifetime_ms",
                       (json_int_t)(member->machine.ends_ms - member->arrived_ms), "setup_ms",
                       (json_int_t)(member->node->ready_ms - since_ms)));
}

void ending_move(struct fleet_member *member, int64_t ends_ms)
{
    struct core *core = member->fleet->core;
    if (ends_ms == member->machine.ends_ms)
        return;
    member->machine.ends_ms = ends_ms;
    member_save(member);
    for (struct node *node = core->state.nodes; node; node = node->hh.next)
        if (node == member->node || member->node->is_head)
            CORE_NOTIFY(core, on_node_usability, node);
}

void ending_stop_jobs(const struct fleet_member *member, struct node *node)
{
    const struct config_node_type *type = member_type(member, member->fleet->core->config);
    char *text =
        xasprintf("before the end of %s's machine (%s)", member->node->name, member->machine.id);
    queue_expire(node,
                 &(struct expiry){.text = text,
                                  .grace_ms = ending_of(member).grace_ms,
                                  .span_ms = type ? fleet_type_span_ms(member->fleet, type) : 0});
    free(text);
}

bool ending_has_come(const struct fleet_member *member)
{
    return member->machine.ends_ms && clock_now_ms() >= ending_of(member).stop_ms;
}

void ending_fail_setup(struct fleet_member *member)
{
    member_fail(member, "its machine lasts %s, and that was nearly over before it was set up",
                text_duration(member->machine.ends_ms - member->arrived_ms).text);
}

static void end_worker(struct fleet_member *member)
{
    struct core *core = member->fleet->core;
    struct node *node = member->node;
    if (ending_has_come(member)) {
        ending_stop_jobs(member, node);
        if (!node->machine.is_preempted)
            results_hasten_node(node);
        node->machine.is_preempted = true;
    }
    char *reason = xasprintf("its machine (%s) is about to end", member->machine.id);
    if (node->state == NODE_HEALTHY) {
        core->capacity->drain(core->autoscaler, node, reason);
        results_hasten_node(node);
    } else if (node_is_starting(node) && !node->ready_ms && !member->waits_for_head) {
        ending_fail_setup(member);
    } else if (node_is_starting(node) && !node->runs &&
               results_secure_node(node, NULL) != RESULTS_COPYING) {
        fleet_remove(member->fleet, node, reason);
    }
    free(reason);
}

static void look(void *data)
{
    struct fleet *fleet = data;
    struct fleet_member *member, *next;
    if (!fleet->has_begun || fleet->core->is_going_down || fleet->core->spec.is_waiting)
        return;
    lent_head_look(fleet);
    DL_FOREACH_SAFE (fleet->members, member, next)
        if (!member->node->is_head && member->machine.ends_ms &&
            clock_now_ms() >= ending_of(member).drain_ms)
            end_worker(member);
}

void ending_open(struct fleet *fleet)
{
    fleet->lifetimes = json_object();
    fleet->ending = timer_new(fleet->core->loop, look, fleet);
    if (fleet->provider->ops->type_lifetime_ms || fleet->traits->spares_core_machine)
        timer_repeat(fleet->ending, LOOK_MS);
}

void ending_close(struct fleet *fleet)
{
    timer_free(fleet->ending);
    json_decref(fleet->lifetimes);
}
