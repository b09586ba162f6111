/* What follows a node's removal: its machine is cleaned, unless it is billed, and given back to the
 * provider, or only stopped if it holds results. That is on record until it is done, so a restarted
 * core finishes it. */
#include <stdlib.h>
#include <utlist.h>

#include "core/head/fleet/internal.h"
#include "core/head/results/results.h"
#include "lib/text.h"
#include "providers/setup/cleanup.h"
#include "providers/setup/shell.h"

#define SAVED_PREFIX "fleet/leaving/"

enum { RETRY_MS = 10000 };

struct machine_removal {
    struct fleet *fleet;
    struct machine machine;
    char *key;  /* in the store, and of its warning */
    char *line; /* NULL: nothing to clean, or cleaned */
    char *problem;
    bool is_for_down; /* then its line takes the whole cluster off the host, keys too */
    struct transport *transport;
    struct shell_run *run;
    struct timer *timer;
    struct machine_removal *prev, *next;
};

static void hang_up(struct machine_removal *removal)
{
    shell_cancel(removal->run);
    transport_free(removal->transport);
    removal->run = NULL;
    removal->transport = NULL;
}

static void release(struct machine_removal *removal)
{
    hang_up(removal);
    timer_free(removal->timer);
    machine_clear(&removal->machine);
    free(removal->key);
    free(removal->line);
    free(removal->problem);
    free(removal);
}

static void on_terminated(void *data, const struct error *error)
{
    struct machine_removal *removal = data;
    struct fleet *fleet = removal->fleet;
    if (error && !fleet->core->is_going_down) {
        core_warn(fleet->core, removal->key, "terminate_failed",
                  "the machine %s could not be ended, and may still cost money: %s",
                  removal->machine.id, error->text);
        timer_start(removal->timer, RETRY_MS);
        return;
    }
    core_clear_warning(fleet->core, removal->key);
    core_save(fleet->core, removal->key, NULL);
    if (removal->is_for_down || !fleet->core->is_going_down)
        teardown_note(fleet->teardown, &removal->machine, error ? error->text : removal->problem);
    DL_DELETE(fleet->removals, removal);
    release(removal);
    left_disks_poke(fleet->left_disks);
    fleet_changed(fleet);
}

static void on_stopped(void *data, enum machine_remains remains, const struct error *error)
{
    struct machine_removal *removal = data;
    struct fleet *fleet = removal->fleet;
    const char *id = removal->machine.id;
    if (!error && remains == REMAINS_DISKS)
        core_event(fleet->core, EVENT_WARNING, "disk_kept", NULL, NULL,
                   "the machine %s holds results that the head lacks and cannot be stopped, so it "
                   "is ended and its disk is kept until `raytop down --purge`",
                   id);
    if (!error && remains != REMAINS_MACHINE)
        stopped_forget(fleet->stopped, id);
    if (!error)
        teardown_note_remains(fleet->teardown, id, remains);
    on_terminated(removal, error);
}

static void on_cleaned(void *data, const struct shell_result *result)
{
    struct machine_removal *removal = data;
    struct error error;
    removal->run = NULL;
    if (shell_check(result, &error) < 0) {
        removal->problem = xstrdup(error.text);
        core_event(removal->fleet->core, EVENT_WARNING, "host_not_cleaned", NULL, NULL,
                   "processes of this cluster may be left on %s: %s", removal->machine.address,
                   error.text);
    }
    hang_up(removal);
    xstrset(&removal->line, NULL);
    timer_start(removal->timer, 0);
}

static void clean(struct machine_removal *removal)
{
    struct shell_script script = {.line = removal->line,
                                  .timeout_ms = CLEANUP_TIMEOUT_MS,
                                  .on_done = on_cleaned,
                                  .data = removal};
    removal->transport = connection_new_transport(removal->fleet, &removal->machine);
    removal->run = shell_connect_and_start(removal->transport, &script);
}

static void go_on(void *data)
{
    struct machine_removal *removal = data;
    struct provider *provider = removal->fleet->provider;
    if (removal->line)
        clean(removal);
    else if (removal->machine.is_head &&
             !lent_head_is(removal->fleet, &removal->machine)) /* `down` ends it */
        on_terminated(removal, NULL);
    else if (stopped_has(removal->fleet->stopped, removal->machine.id))
        provider->ops->stop(provider, &removal->machine, on_stopped, removal);
    else
        provider->ops->terminate(provider, &removal->machine, on_terminated, removal);
}

/* Takes over `line`. */
static struct machine_removal *add(struct fleet *fleet, const struct machine *machine, char *line)
{
    struct machine_removal *removal = xcalloc(1, sizeof *removal);
    removal->fleet = fleet;
    machine_copy(&removal->machine, machine);
    removal->key = xasprintf(SAVED_PREFIX "%s/%s", machine->node ? machine->node : "", machine->id);
    removal->line = line;
    removal->is_for_down = fleet->core->is_going_down;
    removal->timer = timer_new(fleet->core->loop, go_on, removal);
    timer_start(removal->timer, 0);
    DL_APPEND(fleet->removals, removal);
    return removal;
}

static void begin(struct fleet *fleet, const struct machine *machine, char *line)
{
    json_t *record = json_object();
    json_set_text(record, "cluster", fleet->core->cluster_id);
    json_set(record, "machine", machine_to_json(machine));
    json_set_text(record, "line", line);
    core_save(fleet->core, add(fleet, machine, line)->key, record);
}

void removal_of_machine(struct fleet *fleet, const struct machine *machine)
{
    begin(fleet, machine, NULL);
}

/* NULL where there is nothing to clean, or where `down` will do this whole machine at once. */
static char *cleaning_line(const struct fleet_member *member)
{
    const struct fleet *fleet = member->fleet;
    const struct core *core = fleet->core;
    enum runtime runtime = member->progress.runtime;
    if (!runtime || fleet->traits->is_billed ||
        (fleet->traits->grants_shares && !member->machine.is_here) ||
        (fleet->core->is_going_down && fleet->traits->shares_host))
        return NULL;
    bool is_whole_host = fleet->core->is_going_down && !member->node->is_head;
    return cleanup_line(&(struct cleanup){.cluster = core->name,
                                          .node = is_whole_host ? NULL : member->node->id,
                                          .cluster_id = is_whole_host ? core->cluster_id : NULL,
                                          .programs = member->host.programs,
                                          .discards = teardown_abandons(fleet->teardown),
                                          .has_docker = runtime == RUNTIME_DOCKER,
                                          .has_podman = runtime == RUNTIME_PODMAN});
}

/* A machine that was started again for its results holds them before its node knows of them. */
static void stop_if_it_holds(const struct fleet_member *member)
{
    struct fleet *fleet = member->fleet;
    if (!fleet->traits->can_sleep || member->node->is_head)
        return;
    json_t *held = results_held(fleet->core->results);
    if (!member->is_given_up && json_object_get(held, member->machine.id))
        stopped_add(fleet->stopped, member);
    else
        stopped_forget(fleet->stopped, member->machine.id);
    json_decref(held);
}

/* `up` or `down` has stopped its machine, having no core to ask what it held. With cached machines
 * that is how it is to stay, and a new node may be starting it. */
void removal_of_former_node(struct fleet_member *member)
{
    struct fleet *fleet = member->fleet;
    if (!member->machine.id || !fleet->traits->can_sleep || member->node->is_head)
        return;
    stop_if_it_holds(member);
    if (stopped_has(fleet->stopped, member->machine.id) ||
        !json_get_bool(fleet->core->config->provider_options, "cache_stopped_nodes"))
        removal_of_machine(fleet, &member->machine);
}

void removal_of_node(struct fleet_member *member)
{
    struct fleet *fleet = member->fleet;
    if (!member->machine.id)
        return;
    if (hosts_find(fleet->hosts, member->machine.id) && !member->node->is_head)
        hosts_remember_steps(fleet->hosts, member->machine.id, &member->progress);
    stop_if_it_holds(member);
    teardown_note_results(fleet->teardown, member);
    char *line = cleaning_line(member);
    if (!line && fleet->traits->lists_hosts)
        teardown_note(fleet->teardown, &member->machine, "");
    begin(fleet, &member->machine, line);
}

void removal_resume(struct fleet *fleet)
{
    const char *key;
    json_t *record;
    json_object_foreach (core_saved(fleet->core), key, record) {
        if (!text_starts_with(key, SAVED_PREFIX) ||
            !text_equal(json_get_text(record, "cluster", NULL), fleet->core->cluster_id))
            continue;
        struct machine machine;
        machine_from_json(&machine, json_object_get(record, "machine"));
        if (fleet->provider->ops->adopt)
            fleet->provider->ops->adopt(fleet->provider, &machine);
        add(fleet, &machine, json_bytes(json_object_get(record, "line")));
        machine_clear(&machine);
    }
}

bool removal_has(const struct fleet *fleet, const char *machine_id)
{
    const struct machine_removal *removal = fleet->removals;
    while (removal && !text_equal(removal->machine.id, machine_id))
        removal = removal->next;
    return removal;
}

void removal_close(struct fleet *fleet)
{
    for (struct machine_removal *removal = fleet->removals, *next; removal; removal = next) {
        next = removal->next;
        release(removal);
    }
}
