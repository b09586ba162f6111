/* The way between the core and a node: the transport, the tunnel over it, and the agent at its end.
 * When any part breaks, all are made again. */
#include <stdlib.h>

#include "core/head/fleet/step.h"
#include "core/head/server/agents.h"
#include "lib/clock.h"
#include "lib/text.h"
#include "providers/transport/tunnel.h"

enum {
    RETURN_MS = 120000, /* for a host that went away while being set up */
    MAX_BREAKS = 3,
    LAST_TRY_MS = 2500, /* before a lost node is given up */
    FOLLOW_MS = 5000,   /* for its agent, once its host has let us in */
    AGENT_CONNECT_MS = 30000,
    AGENT_START_MS = 60000,
};

void connection_drop(struct fleet_member *member)
{
    runtime_disconnect(member);
    host_helpers_close(member);
    transport_free(member->transport);
    member->transport = NULL;
    member->is_logged_in = member->awaits_agent = member->lacks_shortcuts = false;
    timer_stop(member->agent_deadline);
    transient_progress_clear(&member->transient);
    json_decref(member->collected); /* the core keeps those trees only for a while */
    member->collected = NULL;
    probe_clear(&member->host);
}

void connection_broke(struct fleet_member *member, const struct error *error)
{
    struct error cause = *error; /* it may belong to what is dropped */
    connection_drop(member);
    if (member->node->state == NODE_FAILED)
        return;
    if (!member_is_live(member) && ++member->break_count > MAX_BREAKS) {
        member_fail(member, "%s", cause.text);
        return;
    }
    member->give_up_ms = clock_monotonic_ms() + RETURN_MS;
    member_show(member, NODE_WAITING_FOR_SSH, false, 0, 0, cause.text);
    member_pause(member);
}

struct transport *connection_new_transport(const struct fleet *fleet, const struct machine *machine)
{
    const struct listed_host *host = hosts_find(fleet->hosts, machine->id);
    return fleet->provider->ops->transport(fleet->provider, machine, host ? host->route : NULL);
}

static void on_logged_in(void *data)
{
    struct fleet_member *member = data;
    member->is_logged_in = true;
    if (member->node->state == NODE_LOST)
        agent_allow(member->fleet->core, member->node, FOLLOW_MS);
    member_wake(member);
}

void connection_node_is_lost(struct fleet_member *member)
{
    int64_t ms = member->fleet->core->config->reconnect_grace_ms - LAST_TRY_MS;
    timer_start(member->last_try, ms > 0 ? ms : 0);
}

/* TCP waits ever longer between retransmissions, as we do between logins. A link that came back in
 * time could lie unused until it is too late. */
void connection_try_afresh(void *data)
{
    struct fleet_member *member = data;
    if (member->node->state != NODE_LOST || (member->is_logged_in && member->transport->is_here))
        return;
    connection_drop(member);
    timer_stop(member->pause);
    member->is_paused = false;
    member->pause_count = 0;
    member_wake(member);
}

static void fail_login(struct fleet_member *member, const struct error *error)
{
    const struct listed_host *host = hosts_find(member->fleet->hosts, member->machine.id);
    const char *problem = host ? host->problem : NULL;
    /* What kept the last `up` from renewing the keys is the cause, and has the mend. */
    if (problem && !error_is(error, ERROR_HOST_UNREACHABLE))
        member_fail(member, "%s", problem);
    else if (host && error_is(error, ERROR_LOGIN_DENIED))
        member_fail(member, "it refuses the cluster's key. `raytop up` puts that in its "
                            "~/.ssh/authorized_keys; its sshd must read that file "
                            "(AuthorizedKeysFile) and admit logins from the head");
    else
        member_fail(member, "logging in from the head failed: %s", error->text);
}

static void on_transport_closed(void *data, const struct error *error)
{
    struct fleet_member *member = data;
    struct error cause = *error;
    if (member->is_logged_in) {
        connection_broke(member, &cause);
        return;
    }
    connection_drop(member);
    if (member_is_live(member) ||
        (!error_is(&cause, ERROR_LOGIN_REFUSED) && clock_monotonic_ms() < member->give_up_ms)) {
        member_show(member, NODE_WAITING_FOR_SSH, false, 0, 0, cause.text);
        member_pause(member);
    } else {
        fail_login(member, &cause);
    }
}

/* A listed host opens to the core only once `up` has given it the cluster's key. */
static bool is_authorised(struct fleet_member *member)
{
    const struct hosts *hosts = member->fleet->hosts;
    const struct listed_host *host = hosts_find(hosts, member->machine.id);
    const char *address = json_get_text(host ? host->route : NULL, "address", NULL);
    if (hosts_is_expected(hosts, member->machine.id) && !(address && member_is_live(member))) {
        member_show(member, NODE_WAITING_FOR_SSH, false, 0, 0, "logging in");
        return false;
    }
    if (!address) {
        member_fail(member, "%s",
                    host && host->problem
                        ? host->problem
                        : "`up` ended before it had logged in there; run it again");
        return false;
    }
    xstrset(&member->node->address, address);
    return true;
}

bool stage_login(struct fleet_member *member)
{
    struct fleet *fleet = member->fleet;
    if (member->transport)
        return member->is_logged_in;
    if (fleet->traits->lists_hosts && !member->node->is_head && !is_authorised(member))
        return false;
    member->transport = connection_new_transport(fleet, &member->machine);
    if (transport_is_ready(member->transport))
        return member->is_logged_in = true;

    if (!member->give_up_ms && fleet->traits->boot_ms)
        member->give_up_ms = clock_monotonic_ms() + fleet->traits->boot_ms;
    if (member->node->state != NODE_WAITING_FOR_SSH)
        member_show(member, NODE_WAITING_FOR_SSH, false, 0, 0, "logging in");
    struct transport_connecting connecting = {
        .on_ready = on_logged_in, .on_closed = on_transport_closed, .data = member};
    transport_connect(member->transport, &connecting);
    return false;
}

static void on_tunnel_ready(void *data)
{
    struct fleet_member *member = data;
    member->has_tunnel = true;
    member_wake(member);
}

static void on_tunnel_connection(void *data, int fd)
{
    struct fleet_member *member = data;
    server_accept(member->fleet->core->server, fd, member->node);
}

static void on_tunnel_closed(void *data, const struct error *error)
{
    struct fleet_member *member = data;
    member->tunnel = NULL;
    connection_broke(member, error);
}

bool stage_tunnel(struct fleet_member *member)
{
    struct core *core = member->fleet->core;
    const struct probe *probe = runtime_probe(member);
    /* The head may be listed as a worker too, and a tunnel there would displace the core. */
    if (member->has_tunnel || probe_is_same_place(probe, &member->fleet->here))
        return true;
    if (member->tunnel)
        return false;

    char *program = xasprintf("%s/raytop-node", probe->programs);
    char *line = tunnel_line(probe->home, program, "listen", core->name);
    free(program);
    struct tunnel_options options = {.line = line,
                                     .on_ready = on_tunnel_ready,
                                     .on_connection = on_tunnel_connection,
                                     .on_closed = on_tunnel_closed,
                                     .data = member};
    member_show(member, NODE_SETTING_UP, false, 0, 0, "starting the agent");
    member->tunnel = tunnel_start(runtime_transport(member), &options);
    free(line);
    return false;
}

static void add_node_command(struct buf *line, const struct fleet_member *member, const char *mode)
{
    probe_add_program(line, runtime_probe(member), "raytop-node");
    buf_printf(line, " %s --cluster ", mode);
    text_quote(line, member->fleet->core->name);
    buf_printf(line, " --node %s", member->node->id);
}

/* An agent is replaced for a new build, and once the initialization commands have run: they may
 * have changed the groups and limits that a login gets. */
static struct hash agent_key(const struct fleet_member *member)
{
    const struct fleet *fleet = member->fleet;
    const struct probe *probe = runtime_probe(member);
    struct hash key = key_add(key_of(probe->boot), probe->programs);
    if (text_equal(probe->programs, fleet->here.programs))
        key = key_add(key, fleet->stamp.text);
    return key_add(key, member->progress.login);
}

static int on_agent_started(struct fleet_member *member, const struct shell_result *result,
                            struct error *error)
{
    xstrset(&member->progress.agent, agent_key(member).text);
    member_save(member);
    timer_start(member->agent_deadline, AGENT_CONNECT_MS);
    return 0;
}

static bool start_agent(struct fleet_member *member, struct hash key, bool replaces)
{
    struct buf words = {0};
    if (replaces) {
        add_node_command(&words, member, "stop --keep-jobs");
        buf_add_text(&words, " && ");
        member->awaits_agent |= !member->step;
    }
    add_node_command(&words, member, "agent");
    char *line = buf_take(&words);
    struct step_spec spec = {.key = key,
                             .record = &member->transient.agent,
                             .state = NODE_SETTING_UP,
                             .text = "starting the agent",
                             .on_result = on_agent_started};
    bool is_done = step_shell(member, &spec, runtime_transport(member),
                              &(struct shell_script){.line = line, .timeout_ms = AGENT_START_MS});
    free(line);
    return is_done;
}

bool stage_agent(struct fleet_member *member)
{
    struct hash key = agent_key(member);
    bool is_current = key_is(member->progress.agent, key);
    if (is_current && agent_is_connected(member->node) && !member->awaits_agent) {
        timer_stop(member->agent_deadline);
        return true;
    }
    start_agent(member, key, !is_current && member->progress.agent);
    return false;
}

/* An agent's beats share the tunnel with its node's results and logs. */
void connection_agent_is_quiet(void *data, struct node *node)
{
    struct fleet_member *member = node->fleet;
    if (member && member->tunnel && tunnel_is_backed_up(member->tunnel))
        agent_excuse(node);
}

void connection_agent_is_late(void *member)
{
    struct error error;
    error_format(&error, ERROR_UNREACHABLE, "its agent did not connect within %s",
                 text_duration(AGENT_CONNECT_MS).text);
    connection_broke(member, &error);
}
