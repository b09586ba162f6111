/* Getting a member its machine. */
#include <stdlib.h>
#include <time.h>
#include <utlist.h>

#include "core/head/fleet/step.h"
#include "lib/clock.h"
#include "lib/text.h"

struct launching {
    struct fleet *fleet;
    struct fleet_member *member; /* NULL once the node has been removed */
    char *name;                  /* launch_request.node */
    struct hash key;
    struct launching *prev, *next;
};

struct hash machines_launch_key(const struct config_node_type *type)
{
    return key_add_json((struct hash){0}, type->node_config);
}

static void take_machine(struct fleet_member *member, const struct machine *machine)
{
    struct fleet *fleet = member->fleet;
    machine_copy(&member->machine, machine);
    xstrset(&member->node->address, machine->address);
    if (!member->arrived_ms)
        member->arrived_ms = clock_now_ms();
    const struct listed_host *host = hosts_find(fleet->hosts, machine->id);
    if (host)
        progress_copy_installed(&member->progress, &host->progress);
    if (fleet->traits->lists_hosts)
        member->is_replacement = readiness_has_failed(fleet->readiness, member);
    member_save(member);
}

static void on_launched(void *data, const struct machine *machine, const struct error *error)
{
    struct launching *launching = data;
    struct fleet *fleet = launching->fleet;
    struct fleet_member *member = launching->member;
    DL_DELETE(fleet->launchings, launching);
    if (member) {
        member->launching = NULL;
        xstrset(&member->node->machine.wait, NULL);
    }
    if (launching == fleet->lent_head.launching) {
        fleet->lent_head.launching = NULL;
        fleet->lent_head.next_arrived_ms = clock_now_ms();
        if (machine)
            machine_copy(&fleet->lent_head.next, machine);
    } else if (member && machine) {
        const char *key =
            member->wanted ? stopped_launch_key(fleet->stopped, member->wanted) : NULL;
        xstrset(&member->progress.launch, key ? key : launching->key.text);
        take_machine(member, machine);
        member_wake(member);
    } else if (member) {
        if (error_is(error, ERROR_MACHINE_GONE))
            stopped_forget(fleet->stopped, member->wanted);
        member->was_refused = true;
        member_save(member);
        core_set_node_state(fleet->core, member->node, NODE_FAILED, error->text);
    } else if (machine) {
        removal_of_machine(fleet, machine);
    }
    free(launching->name);
    free(launching);
    fleet_changed(fleet);
}

/* Takes over `name`. */
static struct launching *launch(struct fleet *fleet, char *name, struct launch_request request)
{
    struct launching *launching = xcalloc(1, sizeof *launching);
    launching->fleet = fleet;
    request.node = launching->name = name;
    launching->key = machines_launch_key(request.type);
    DL_APPEND(fleet->launchings, launching);
    fleet->provider->ops->launch(fleet->provider, &request, on_launched, launching);
    return launching;
}

bool stage_machine(struct fleet_member *member)
{
    struct fleet *fleet = member->fleet;
    const struct config *config = fleet->core->config;

    if (member->machine.id || member->launching)
        return member->machine.id;
    bool is_lent_head = member->node->is_head && lent_head_is_wanted(fleet);
    if (member->node->is_head && !fleet->traits->shares_host && !is_lent_head) {
        struct machine head = fleet->core->spec.head; /* `up` made it, and this core runs on it */
        head.is_here = true;
        take_machine(member, &head);
        return true;
    }
    if (is_lent_head && removal_has(fleet, fleet->core->spec.head.id)) { /* they share a folder */
        member_pause(member);
        return false;
    }
    member->launching =
        launch(fleet, is_lent_head ? lent_head_key(fleet, 0) : xstrdup(member->node->id),
               (struct launch_request){.type = member_type(member, config),
                                       .is_head = member->node->is_head,
                                       .is_resumed = member->is_resumed || is_lent_head,
                                       .machine = member->wanted,
                                       .name = member->node->name});
    member->launching->member = member;
    return false;
}

static void withdraw(const struct launching *launching)
{
    struct provider *provider = launching ? launching->fleet->provider : NULL;
    if (provider && provider->ops->withdraw)
        provider->ops->withdraw(provider, launching->name);
}

void machines_withdraw(struct fleet_member *member)
{
    withdraw(member->launching);
}

void machines_ask_for_next_head(struct fleet *fleet)
{
    fleet->lent_head.has_asked = true;
    fleet->lent_head.launching =
        launch(fleet, lent_head_key(fleet, 1),
               (struct launch_request){
                   .type = fleet->core->config->head_type, .is_head = true, .is_resumed = true});
}

void machines_take_next_head(struct fleet_member *head)
{
    struct fleet *fleet = head->fleet;
    head->launching = fleet->lent_head.launching;
    fleet->lent_head.launching = NULL;
    if (head->launching)
        head->launching->member = head;
    if (fleet->lent_head.next.id) {
        head->arrived_ms = fleet->lent_head.next_arrived_ms;
        take_machine(head, &fleet->lent_head.next);
        machine_clear(&fleet->lent_head.next);
    }
    machines_show_waits(fleet);
}

void machines_drop_next_head(struct fleet *fleet)
{
    withdraw(fleet->lent_head.launching);
    if (fleet->lent_head.next.id)
        removal_of_machine(fleet, &fleet->lent_head.next);
    machine_clear(&fleet->lent_head.next);
    fleet->lent_head.launching = NULL;
    fleet->lent_head.has_asked = false;
}

/* A step's text is shown as it is, so it has the time of day where a reason has a countdown. */
static void show_wait(struct fleet_member *member, const struct launch_wait *wait)
{
    struct core *core = member->fleet->core;
    struct node *node = member->node;
    struct buf where = {0}, reason = {0}, step = {0};
    buf_printf(&where, "as %s %s", wait->place, wait->ticket);
    if (wait->reason) {
        buf_add_text(&where, ", for ");
        text_clean(&where, wait->reason);
    }
    buf_printf(&reason, "waits %s", where.data);
    buf_printf(&step, "waiting %s", where.data);
    if (wait->starts_ms > clock_now_ms()) {
        char day[64];
        time_t when = wait->starts_ms / 1000;
        strftime(day, sizeof day, "%b %d %H:%M %Z", localtime_r(&when, &(struct tm){0}));
        buf_printf(&reason, ", and is expected to start in " WHY_UNTIL, wait->starts_ms);
        buf_printf(&step, " (expected to start on %s)", day);
    }
    if (!text_equal(node->machine.wait, reason.data)) {
        xstrset(&node->machine.wait, reason.data);
        core_set_node_step(core, node, 0, 0, step.data);
        core_wake(core);
    }
    buf_free(&where);
    buf_free(&reason);
    buf_free(&step);
}

void machines_show_waits(struct fleet *fleet)
{
    struct provider *provider = fleet->provider;
    struct launch_wait wait;
    for (const struct launching *each = fleet->launchings; each; each = each->next)
        if (each->member && provider->ops->launch_wait &&
            provider->ops->launch_wait(provider, each->name, &wait))
            show_wait(each->member, &wait);
}

void machines_disown(struct fleet_member *member)
{
    if (member->launching)
        member->launching->member = NULL;
    member->launching = NULL;
}

void machines_close(struct fleet *fleet)
{
    for (struct launching *launching = fleet->launchings, *next; launching; launching = next) {
        next = launching->next;
        free(launching->name);
        free(launching);
    }
    machine_clear(&fleet->lent_head.next);
}
