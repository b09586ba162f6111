#include "core/head/fleet/fleet.h"

#include <limits.h>
#include <stdlib.h>
#include <utlist.h>

#include "core/head/fleet/step.h"
#include "core/head/server/engine.h"
#include "lib/text.h"

#define SAVED_HOLD "fleet/hold"

enum {
    MEMBERS_A_TURN = 16, /* advancing one may start a process, which takes about a millisecond */
    RECONNECT_MS = 1000, /* for this machine's agents to find a new core before one is started */
};

struct fleet_member *fleet_head(const struct fleet *fleet)
{
    const struct node *head = state_head(&fleet->core->state);
    return head ? head->fleet : NULL;
}

bool fleet_has_machine(const struct fleet *fleet, const char *id)
{
    MEMBERS_EACH (member, fleet)
        if (text_equal(member->machine.id, id) || text_equal(member->wanted, id))
            return true;
    return false;
}

void fleet_changed(struct fleet *fleet)
{
    core_wake(fleet->core);
    readiness_poke(fleet->readiness);
    teardown_poke(fleet->teardown);
    stopped_poke(fleet->stopped);
    timer_within(fleet->walk, 1);
}

void fleet_hold_minimums(struct fleet *fleet, bool holds)
{
    struct core *core = fleet->core;
    bool has_minimums = false;
    for (size_t i = 0; i < core->config->type_count; i++)
        has_minimums |= core->config->types[i].min_workers > 0;
    if (holds != fleet->holds_minimums)
        core_save(core, SAVED_HOLD, holds ? json_string(core->cluster_id) : NULL);
    fleet->holds_minimums = holds;
    if (holds && has_minimums)
        core_warn(core, SAVED_HOLD, "workers_held",
                  "since `raytop down --workers-only`, types with min_workers launch no workers; "
                  "`raytop up` brings them back");
    else
        core_clear_warning(core, SAVED_HOLD);
}

static struct node *launch(struct fleet *fleet, const struct config_node_type *type,
                           const char *wanted, const char *name)
{
    struct fleet_member *member = member_create(fleet, type->name, false, wanted);
    member->is_replacement = readiness_has_failed(fleet->readiness, member);
    if (fleet->provider->ops->next_host)
        member_name(member, fleet->provider->ops->next_host(fleet->provider, type, name));
    stage_machine(member);
    return member->node;
}

struct node *fleet_launch(struct fleet *fleet, const struct config_node_type *type,
                          const char *wanted)
{
    return launch(fleet, type, wanted, NULL);
}

struct node *fleet_launch_host(struct fleet *fleet, const struct config_node_type *type,
                               const char *name)
{
    return launch(fleet, type, NULL, name);
}

void fleet_remove(struct fleet *fleet, struct node *node, const char *reason)
{
    machines_withdraw(node->fleet);
    if (node->is_head && fleet->core->is_going_down)
        machines_drop_next_head(fleet);
    removal_of_node(node->fleet);
    core_remove_node(fleet->core, node, reason);
}

const char *fleet_awaits_head(const struct fleet *fleet)
{
    const struct core *core = fleet->core;
    const struct config_setup *setup = &core->config->head;
    const struct fleet_member *head = fleet_head(fleet);
    if (!head || fleet->core->spec.is_waiting)
        return NULL;
    bool joins_head = core->engine_is_chosen && core->engine->traits->has_daemons;
    if (head->node->state == NODE_FAILED)
        return joins_head || fleet->traits->is_billed ? "the head has failed" : NULL;
    if (lent_head_is_wanted(fleet) && !lent_head_is(fleet, &head->machine))
        return "the head has no machine yet";
    if (fleet->is_head_in_doubt && fleet->traits->is_billed && node_is_starting(head->node))
        return "the head is being tried again";
    /* Setup commands may install any Ray and take minutes, so workers run theirs meanwhile. */
    if (setup->initialization_commands.count || setup->setup_commands.count || head->is_checked ||
        member_is_live(head) || (head->progress.start && !head->start.doubt) ||
        engine_choice_follows_start(core))
        return NULL;
    return joins_head || !core->engine_is_chosen ? "the head has yet to be checked for Ray" : NULL;
}

int fleet_type_room(const struct fleet *fleet, const struct config_node_type *type)
{
    if (!fleet_head(fleet) || fleet_awaits_head(fleet) || fleet->core->spec.is_waiting ||
        fleet->core->is_going_down || (fleet->holds_minimums && type->min_workers))
        return 0;
    return fleet->provider->ops->room ? fleet->provider->ops->room(fleet->provider, type) : INT_MAX;
}

bool fleet_type_resources(const struct fleet *fleet, const struct config_node_type *type,
                          struct resources *resources)
{
    struct provider *provider = fleet->provider;
    *resources = (struct resources){0};
    bool is_known = provider->ops->type_resources
                        ? provider->ops->type_resources(provider, type, resources)
                        : hosts_hardware(fleet->hosts, type, resources);
    if (!is_known)
        *resources = (struct resources){0};
    resources_override(resources, &type->resources);
    return is_known;
}

void fleet_host_hardware(const struct fleet *fleet, const struct node *node,
                         struct resources *resources)
{
    const char *id = node->fleet ? node->fleet->machine.id : NULL;
    const struct listed_host *host = id ? hosts_find(fleet->hosts, id) : NULL;
    struct error ignored;
    if (host && host->hardware)
        resources_from_json(resources, host->hardware, &ignored);
}

bool fleet_was_refused(const struct node *node)
{
    return node->fleet && node->fleet->was_refused;
}

bool fleet_is_queued(const struct node *node)
{
    const struct fleet_member *member = node->fleet;
    return member && member->fleet->provider->ops->withdraw && !member->machine.id &&
           node_is_starting(node);
}

int fleet_max_queued(const struct fleet *fleet)
{
    struct provider *provider = fleet->provider;
    return provider->ops->max_waiting ? provider->ops->max_waiting(provider) : 0;
}

bool fleet_is_recalling(const struct node *node)
{
    return node->fleet && node->fleet->wanted && node_is_starting(node);
}

static bool is_of_this_launch(const struct core *core, const struct node *node)
{
    const char *machine = node->fleet->machine.id;
    const char *head = core->spec.head.id;
    return text_equal(node->fleet->cluster_id, core->cluster_id) &&
           (!node->is_head || !machine || !head || text_equal(machine, head) ||
            lent_head_is(node->fleet->fleet, &node->fleet->machine));
}

/* A store can outlive a launch whose `down` never reached it, and in Redis the head itself. */
static void begin(struct fleet *fleet)
{
    struct core *core = fleet->core;
    struct node *node, *next;
    bool is_same_launch = fleet_head(fleet) && is_of_this_launch(core, fleet_head(fleet)->node);
    HASH_ITER (hh, core->state.nodes, node, next) {
        bool is_former = node->is_external ? !is_same_launch : !is_of_this_launch(core, node);
        if (is_former && !node->is_external)
            removal_of_former_node(node->fleet);
        if (is_former)
            core_remove_node(core, node, "its machine belonged to an earlier launch");
        else if (!node->is_external && member_is_outdated(node->fleet, core->config))
            evacuate_machine(node->fleet);
    }
    if (!fleet_head(fleet))
        member_wake(member_create(fleet, core->config->head_type->name, true, NULL));
    if (fleet->core->spec.is_waiting && node_is_starting(fleet_head(fleet)->node))
        core_set_node_step(core, fleet_head(fleet)->node, 0, 0, "waiting for `raytop up`");
    fleet->has_begun = true;
}

/* Workers that wait for the head go on; and all look again when the head has been restarted. */
static void follow_head(struct fleet *fleet)
{
    bool is_ready = member_is_ready(fleet_head(fleet));
    if (is_ready && !fleet->was_head_ready)
        MEMBERS_EACH (member, fleet)
            if (!member->node->is_head)
                member_wake(member);
    fleet->was_head_ready = is_ready;
}

static void walk(void *data)
{
    struct fleet *fleet = data;
    if (!fleet->has_begun)
        begin(fleet);
    if (fleet->core->spec.is_waiting)
        return;
    for (int i = 0; i < MEMBERS_A_TURN && fleet->due; i++) {
        struct fleet_member *member = fleet->due;
        DL_DELETE2(fleet->due, member, due_prev, due_next);
        member->is_due = false;
        member_advance(member);
        follow_head(fleet);
    }
    follow_head(fleet);
    syncer_poke(fleet->syncer);
    if (fleet->due)
        timer_start(fleet->walk, 1);
}

static void wake_those_waiting(struct fleet *fleet)
{
    MEMBERS_EACH (member, fleet)
        if (member->waits_for_head)
            member_wake(member);
}

static void on_node_state(void *data, struct node *node, enum node_state before)
{
    struct fleet *fleet = data;
    struct fleet_member *member = node->fleet;
    if (node->is_head && (before == NODE_FAILED || node->state == NODE_HEALTHY))
        fleet->is_head_in_doubt = node->state != NODE_HEALTHY;
    if (member && node->state == NODE_FAILED) {
        step_cancel(member);
        timer_stop(member->agent_deadline);
        member->is_settled = member->is_handed_over = member->waits_for_head = false;
        member->is_checked = false;
        member_set_update_failure(member, NULL);
        xstrset(&member->progress.start, NULL);
        xstrset(&member->progress.serving_boot, NULL);
        member_save(member);
        readiness_note_failure(fleet->readiness, member);
        if (node->is_head && before >= NODE_HEALTHY) /* nobody else will replace it */
            member_pause(member);
        if (node->is_head)
            wake_those_waiting(fleet);
    }
    if (member && node->is_head && node->state == NODE_LOST) {
        xstrset(&member->transient.agent, NULL);
        member_wake(member);
    }
    if (member && member->wanted && node->state == NODE_HEALTHY)
        timer_within(fleet->evacuating, 0);
    if (member && node->state == NODE_HEALTHY)
        ending_note_ready(member);
    if (member && node->state == NODE_LOST)
        connection_node_is_lost(member);
    if (node->state == NODE_LOST)
        reconciler_poke(fleet->reconciler);
    if (node->state >= NODE_HEALTHY)
        fleet_changed(fleet);
}

static void on_node_removed(void *data, struct node *node)
{
    if (node->fleet) {
        member_set_update_failure(node->fleet, NULL);
        member_free(node->fleet);
    }
    fleet_changed(data);
}

static void on_agent(void *data, struct node *node, bool connected)
{
    struct fleet_member *member = node->fleet;
    if (member && connected)
        preemption_send_terms(member);
    if (!member || !connected || member->is_settled)
        return;
    member->awaits_agent = false;
    if (!member->transport && node->state != NODE_FAILED)
        member->is_paused = false;
    member_wake(member);
}

static void on_job_changed(void *data, struct job *job)
{
    struct fleet *fleet = data;
    teardown_poke(fleet->teardown);
    stopped_poke(fleet->stopped);
}

static void on_provider_changed(void *data)
{
    struct fleet *fleet = data;
    machines_show_waits(fleet);
    reconciler_note_change(fleet->reconciler);
}

static struct provider_options provider_options_of(struct fleet *fleet)
{
    const struct core *core = fleet->core;
    return (struct provider_options){
        .config = core->config,
        .cluster_id = core->cluster_id,
        .public_key = core->spec.public_key,
        .owner = core->spec.owner ? core->spec.owner : "",
        .facts = core->spec.facts,
        .key_file = fleet->key_file,
        .known_hosts = fleet->known_hosts,
        .kept_out = drained_marks(fleet->drained),
        .changed = on_provider_changed,
        .data = fleet,
    };
}

static void on_config(void *data)
{
    struct fleet *fleet = data;
    fleet->provider->options = provider_options_of(fleet);
    json_object_clear(fleet->lifetimes);
    drained_refresh(fleet->drained);
    reconciler_poke(fleet->reconciler);
    left_disks_poke(fleet->left_disks);
    sleeping_follow_address(fleet);
    MEMBERS_EACH (member, fleet) {
        preemption_send_terms(member);
        member_name(member, provider_find_host(fleet->core->config, member->machine.id, NULL));
    }
    wake_those_waiting(fleet);
    fleet_changed(fleet);
}

static void adopt(struct fleet *fleet, struct node *node)
{
    struct fleet_member *member = member_load(fleet, node);
    if (!is_of_this_launch(fleet->core, node))
        return;
    member->is_resumed = !member->machine.id && !member->was_refused;
    if (node->ready_ms)
        ending_note_ready(member);
    bool is_cores = fleet->traits->spares_core_machine && member->machine.is_here;
    if (member->machine.id && !is_cores && fleet->provider->ops->adopt)
        fleet->provider->ops->adopt(fleet->provider, &member->machine);
    if (member->machine.is_here && member_is_live(member)) {
        member->is_paused = true;
        timer_start(member->pause, RECONNECT_MS);
    } else {
        member_wake(member);
    }
}

static void release(struct fleet *fleet)
{
    drained_close(fleet->drained);
    probe_clear(&fleet->here);
    free(fleet->key_file);
    free(fleet->known_hosts);
    free(fleet);
}

struct fleet *fleet_open(struct core *core, struct error *error)
{
    struct fleet *fleet = xcalloc(1, sizeof *fleet);

    fleet->core = core;
    fleet->traits = provider_traits(core->config);
    fleet->key_file = xasprintf("%s/" CORE_KEY_FILE, core->folder);
    fleet->known_hosts = xasprintf("%s/known_hosts", core->folder);
    fleet->drained = drained_open(fleet);
    struct provider_options options = provider_options_of(fleet);
    if (probe_here(&fleet->here, error) < 0 || programs_stamp(&fleet->stamp, error) < 0 ||
        !(fleet->provider = provider_open(core->loop, &options, error))) {
        release(fleet);
        return NULL;
    }

    fleet->walk = timer_new(core->loop, walk, fleet);
    fleet->evacuating = timer_new(core->loop, evacuate_go_on, fleet);
    ending_open(fleet);
    shortcuts_offer(fleet);
    lent_head_load(fleet);
    fleet->stopped = stopped_open(fleet);
    fleet->hosts = hosts_open(fleet);
    fleet->syncer = syncer_open(fleet);
    fleet->reconciler = reconciler_open(fleet);
    fleet->left_disks = left_disks_open(fleet);
    fleet->readiness = readiness_open(fleet);
    fleet->update = update_open(fleet);
    fleet->teardown = teardown_open(fleet);
    fleet->observer = (struct core_observer){.data = fleet,
                                             .on_node_state = on_node_state,
                                             .on_node_removed = on_node_removed,
                                             .on_agent = on_agent,
                                             .on_agent_quiet = connection_agent_is_quiet,
                                             .on_preempted = preemption_on_notice,
                                             .on_job_ended = on_job_changed,
                                             .on_results = on_job_changed,
                                             .on_config = on_config};
    core_observe(core, &fleet->observer);
    helpers_set_host_starter(core, &host_helpers_starter);

    for (struct node *node = core->state.nodes; node; node = node->hh.next)
        if (!node->is_external)
            adopt(fleet, node);
    MEMBERS_EACH (member, fleet)
        if (member->node->drain || fleet->traits->grants_shares) /* the queue has yet to know */
            CORE_NOTIFY(core, on_node_usability, member->node);
    removal_resume(fleet);
    if (text_equal(json_get_text(core_saved(core), SAVED_HOLD, NULL), core->cluster_id))
        fleet_hold_minimums(fleet, true);
    timer_start(fleet->walk, 0);
    return fleet;
}

void fleet_close(struct fleet *fleet)
{
    if (!fleet)
        return;
    core_unobserve(fleet->core, &fleet->observer);
    while (fleet->members)
        member_free(fleet->members);
    provider_close(fleet->provider);
    machines_close(fleet);
    removal_close(fleet);
    teardown_close(fleet->teardown);
    update_close(fleet->update);
    readiness_close(fleet->readiness);
    reconciler_close(fleet->reconciler);
    left_disks_close(fleet->left_disks);
    syncer_close(fleet->syncer);
    hosts_close(fleet->hosts);
    stopped_close(fleet->stopped);
    ending_close(fleet);
    timer_free(fleet->evacuating);
    timer_free(fleet->walk);

    programs_free(&fleet->programs);
    release(fleet);
}
