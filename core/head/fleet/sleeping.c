/* The fleet's side of a cluster that goes to sleep, and wakes. */
#include <stdlib.h>
#include <utlist.h>

#include "core/head/fleet/internal.h"
#include "lib/text.h"

enum { AWAIT_UP_MS = 15000 };

bool fleet_can_stop(const struct fleet *fleet, const struct node *node)
{
    return fleet->traits->can_sleep && !(node->machine.is_spot && fleet->traits->spot_hold_ms);
}

int fleet_check_sleep(const struct fleet *fleet, struct error *error)
{
    const struct core *core = fleet->core;
    const struct node *head = state_head(&core->state);
    const char *provider = config_provider_name(core->config->provider);
    if (!fleet->traits->can_sleep)
        return error_usage(error,
                           "%s cannot go to sleep: the provider type %s has no machines that "
                           "raytop can stop and start again. `raytop down` ends the cluster",
                           core->name, provider);
    if (head && !fleet_can_stop(fleet, head))
        return error_usage(error,
                           "%s cannot go to sleep: its head is a spot machine, which %s cannot "
                           "stop. Launch the cluster with an on-demand head",
                           core->name, provider);
    return 0;
}

const char *fleet_change(const struct fleet *fleet)
{
    if (fleet->core->is_going_down || teardown_is_running(fleet->teardown))
        return "`raytop down` is under way";
    return readiness_is_awaited(fleet->readiness) ? "`raytop up` is under way" : NULL;
}

bool fleet_head_is_starting(const struct fleet *fleet)
{
    const struct fleet_member *head = fleet_head(fleet);
    return !head || node_is_starting(head->node) ||
           (head->node->state == NODE_FAILED && !fleet_head_has_failed(fleet));
}

bool fleet_head_has_failed(const struct fleet *fleet)
{
    const struct fleet_member *head = fleet_head(fleet);
    return head && head->node->state == NODE_FAILED && !timer_is_running(head->pause);
}

/* The list has the last word, since a machine that is no node's costs as much as any other. */
bool fleet_end_workers(struct fleet *fleet, const char *reason, struct why *why)
{
    struct fleet_member *member, *next;
    DL_FOREACH_SAFE (fleet->members, member, next)
        if (!member->node->is_head)
            fleet_remove(fleet, member->node, reason);
    if (fleet->removals || fleet->launchings) {
        why_set(why, "workers", "its workers are being ended");
        return false;
    }
    if (!reconciler_lists_only_head(fleet->reconciler)) {
        why_set(why, "workers", "the cloud has yet to list the head as its only machine");
        return false;
    }
    why_set(why, "workers", "the cloud has yet to list the disks that its workers have left");
    return left_disks_are_known(fleet->left_disks);
}

void fleet_leave_note(struct fleet *fleet, const char *note, provider_done *done, void *data)
{
    fleet->provider->ops->leave_note(fleet->provider, &fleet->core->spec.head, note, done, data);
}

void fleet_stop_head(struct fleet *fleet, provider_done *done, void *data)
{
    fleet->provider->ops->sleep(fleet->provider, &fleet->core->spec.head, done, data);
}

/* A job that it was given before its agent is back would be counted as lost in the restart. */
void fleet_note_restart(struct fleet *fleet)
{
    stopped_renew_all(fleet->stopped);
    if (fleet_head(fleet))
        member_show(fleet_head(fleet), NODE_SETTING_UP, true, 0, 0, "waking up");
}

/* The head waits a while for `up`, which knows its address and may bring another file. */
void fleet_wake(struct fleet *fleet)
{
    struct fleet_member *head = fleet_head(fleet);
    fleet_note_restart(fleet);
    if (!head)
        return;
    agent_expect_restart(head->node);
    head->is_paused = true;
    timer_start(head->pause, AWAIT_UP_MS);
}

void sleeping_follow_address(struct fleet *fleet)
{
    struct fleet_member *head = fleet_head(fleet);
    const struct machine *told = &fleet->core->spec.head;
    if (!fleet->traits->can_sleep || !head || !text_equal(head->machine.id, told->id) ||
        text_equal(head->machine.address, told->address))
        return;
    xstrset(&head->machine.address, told->address);
    xstrset(&head->node->address, told->address);
    member_save(head);
}
