/* The provider's list is the truth about machines: one that is no node's is ended, and a node whose
 * machine has gone has failed. */
#include <stdlib.h>

#include "core/head/fleet/internal.h"
#include "core/head/server/agents.h"
#include "lib/clock.h"
#include "lib/text.h"

enum {
    PERIOD_MS = 30000,
    RECENT_MS = 3000,
    LISTING_LAG_MS = 120000, /* a cloud may take this long to list a machine that it has made */
};

struct reconciler {
    struct fleet *fleet;
    struct timer *timer;
    bool is_asking, asks_again;
    int64_t asked_ms;
    int64_t answered_ms; /* on the monotonic clock */
    bool has_only_head;
    json_t *seen; /* the ids in the last list */
};

static void end_if_stray(struct fleet *fleet, const struct machine *machine)
{
    struct core *core = fleet->core;
    const struct node *node = machine->node ? state_node(&core->state, machine->node) : NULL;
    const struct fleet_member *member = node ? node->fleet : NULL;
    bool is_awaited = member && !member->machine.id && node->state != NODE_FAILED;
    bool is_head =
        lent_head_is(fleet, machine) ? lent_head_is_expected(fleet, machine) : machine->is_head;
    if (is_head || is_awaited || removal_has(fleet, machine->id) ||
        (member && text_equal(member->machine.id, machine->id)))
        return;
    core_event(core, EVENT_INFO, "machine_ended", NULL, NULL,
               "the machine %s carries the cluster's id but is no node of it, so it is %s",
               machine->id, stopped_has(fleet->stopped, machine->id) ? "stopped" : "ended");
    removal_of_machine(fleet, machine);
}

static void delete_if_empty(void *data, const struct machine *machine)
{
    struct fleet *fleet = data;
    if (stopped_has(fleet->stopped, machine->id) || removal_has(fleet, machine->id) ||
        fleet_has_machine(fleet, machine->id))
        return;
    core_event(fleet->core, EVENT_INFO, "machine_ended", NULL, NULL,
               "the stopped machine %s no longer matches the cluster's file, so it is deleted",
               machine->id);
    removal_of_machine(fleet, machine);
}

static char *explain_absence(const struct fleet_member *member)
{
    struct provider *provider = member->fleet->provider;
    const char *said =
        provider->ops->why_gone ? provider->ops->why_gone(provider, &member->machine) : NULL;
    if (said)
        return xasprintf("its allocation %s has ended: %s", member->machine.id, said);
    said = ending_has_come(member) ? "its time was over"
                                   : "it was preempted, stopped or ended from outside";
    return xasprintf("%s no longer lists its machine %s: %s",
                     config_provider_name(member->fleet->core->config->provider),
                     member->machine.id, said);
}

static bool is_missing(const struct reconciler *reconciler, const struct fleet_member *member,
                       const json_t *listed)
{
    const char *id = member->machine.id;
    const struct node *node = member->node;
    return id && !json_object_get(listed, id) &&
           (json_object_get(reconciler->seen, id) ||
            reconciler->asked_ms >= node->launched_ms + LISTING_LAG_MS || node->state == NODE_LOST);
}

static void replace_missing_head(struct reconciler *reconciler, const json_t *listed)
{
    struct fleet *fleet = reconciler->fleet;
    const struct fleet_member *head = fleet_head(fleet);
    if (!head || !lent_head_is(fleet, &head->machine) || fleet->core->is_going_down ||
        !is_missing(reconciler, head, listed))
        return;
    char *reason = explain_absence(head);
    lent_head_is_gone(fleet, reason);
    free(reason);
}

static void fail_the_missing(struct reconciler *reconciler, const json_t *listed)
{
    struct core *core = reconciler->fleet->core;
    MEMBERS_EACH (member, reconciler->fleet) {
        struct node *node = member->node;
        if (node->is_head || node->state == NODE_FAILED || !is_missing(reconciler, member, listed))
            continue;
        /* Compute Engine lists it as stopping from the start of its notice. */
        if (member->machine.is_spot && agent_is_connected(node) && node_is_up(node)) {
            preemption_on_notice(reconciler->fleet, node);
            continue;
        }
        char *reason = explain_absence(member);
        if (ending_has_come(member))
            ending_stop_jobs(member, node);
        if (member->machine.is_spot)
            preemption_evict(reconciler->fleet, node);
        connection_drop(member); /* or retries would wait for its results until TCP gives up */
        core_set_node_state(core, node, NODE_FAILED, reason);
        free(reason);
    }
}

static void on_listed(void *data, const struct machine *machines, size_t count,
                      const struct error *error)
{
    struct reconciler *reconciler = data;
    struct fleet *fleet = reconciler->fleet;
    reconciler->is_asking = false;
    reconciler->answered_ms = clock_monotonic_ms();
    reconciler->has_only_head = !error && count == 1 && machines->is_head;
    timer_start(reconciler->timer, reconciler->asks_again ? 0 : PERIOD_MS);
    reconciler->asks_again = false;
    if (error) {
        core_warn(fleet->core, "reconcile", "provider_unreachable",
                  "the cluster's machines cannot be listed: %s", error->text);
        return;
    }
    core_clear_warning(fleet->core, "reconcile");
    json_t *listed = json_object();
    for (size_t i = 0; i < count; i++) {
        json_set_int(listed, machines[i].id, machines[i].ends_ms);
        end_if_stray(fleet, &machines[i]);
    }
    MEMBERS_EACH (member, fleet)
        if (member->machine.id && json_object_get(listed, member->machine.id))
            ending_move(member, json_get_int(listed, member->machine.id, 0));
    fail_the_missing(reconciler, listed);
    replace_missing_head(reconciler, listed);
    if (fleet->provider->ops->visit_useless)
        fleet->provider->ops->visit_useless(fleet->provider, delete_if_empty, fleet);
    json_decref(reconciler->seen);
    reconciler->seen = listed;
}

static void ask(void *data)
{
    struct reconciler *reconciler = data;
    struct provider *provider = reconciler->fleet->provider;
    reconciler->is_asking = true;
    reconciler->asked_ms = clock_now_ms();
    provider->ops->list(provider, on_listed, reconciler);
}

struct reconciler *reconciler_open(struct fleet *fleet)
{
    struct reconciler *reconciler = xcalloc(1, sizeof *reconciler);
    reconciler->fleet = fleet;
    reconciler->timer = timer_new(fleet->core->loop, ask, reconciler);
    if (fleet->provider->ops->list)
        timer_start(reconciler->timer, 0);
    return reconciler;
}

void reconciler_poke(struct reconciler *reconciler)
{
    if (reconciler->fleet->provider->ops->list && !reconciler->is_asking)
        timer_within(reconciler->timer, 0);
}

void reconciler_note_change(struct reconciler *reconciler)
{
    reconciler->asks_again = reconciler->is_asking;
    reconciler_poke(reconciler);
}

bool reconciler_lists_only_head(struct reconciler *reconciler)
{
    bool is_recent = clock_monotonic_ms() - reconciler->answered_ms < RECENT_MS;
    if (!is_recent)
        reconciler_poke(reconciler);
    return is_recent && reconciler->has_only_head;
}

void reconciler_close(struct reconciler *reconciler)
{
    timer_free(reconciler->timer);
    json_decref(reconciler->seen);
    free(reconciler);
}
