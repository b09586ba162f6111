/* What the fleet's own files share. A member is the fleet's side of one node.
 *
 * Bringing a node up is one idempotent walk over a list of stages (member_advance). A stage returns
 * true if what it stands for already holds; otherwise it sets that going and returns false, and the
 * walk starts over when anything has changed. A step's key hashes all that it depends on, and a
 * step whose key is on record is not run again. So the first launch, an edited file, a broken link,
 * a rebooted host and a restarted core all take the same path. */
#pragma once

#include "core/head/fleet/fleet.h"
#include "core/head/fleet/progress.h"
#include "core/head/server/agents.h"
#include "core/head/server/helpers.h"
#include "core/head/server/server.h"
#include "core/model/planner/lifetime.h"
#include "lib/blobs.h"
#include "lib/json.h"
#include "lib/timer.h"
#include "providers/provider.h"
#include "providers/setup/container.h"
#include "providers/setup/probe.h"
#include "providers/setup/programs.h"

struct fleet {
    struct core *core;
    struct provider *provider;
    const struct provider_traits *traits;
    char *key_file, *known_hosts; /* for the provider */
    struct probe here;
    struct hash stamp;        /* of this machine's programs */
    struct programs programs; /* read when a host first needs them */
    struct core_observer observer;

    struct fleet_member *members; /* every node but those that were joined to Ray by hand */
    struct timer *walk;
    struct timer *evacuating; /* calls evacuate_go_on() */
    struct fleet_member *due; /* members to advance, a few in each turn */
    struct launching *launchings;
    struct machine_removal *removals;
    bool has_begun;
    bool was_head_ready;
    bool is_head_in_doubt; /* it has failed, and has not been healthy since */
    bool holds_minimums;   /* since `down --workers-only` */

    int shortcut_count;

    struct timer *ending;
    json_t *lifetimes; /* by type: how long its latest node lasts, and took to set up */
    struct {
        int64_t number; /* in the name of the present launch; stored */
        bool is_ending, is_early;
        bool has_asked; /* for the next, which is one of these or was refused */
        struct launching *launching;
        struct machine next;
        int64_t next_arrived_ms;
    } lent_head;

    struct hosts *hosts;
    struct drained *drained;
    struct syncer *syncer;
    struct reconciler *reconciler;
    struct left_disks *left_disks;
    struct readiness *readiness;
    struct stopped *stopped;
    struct update *update;
    struct teardown *teardown;
};

struct fleet_member {
    struct fleet *fleet;
    struct node *node;

    /* Stored. */
    char *cluster_id;       /* of the launch that made it */
    struct machine machine; /* zeroed until the provider has given it */
    struct progress progress;
    char *wanted; /* the id of the stopped machine that it is to be, or NULL */
    bool was_refused;
    int64_t arrived_ms; /* when it got its machine */
    bool is_resumed;    /* an earlier core left it without a machine */

    /* Of the present connection. */
    struct transient_progress transient;
    struct transport *transport; /* to the host; NULL between connections */
    struct transport *container; /* over that, once its container runs */
    struct tunnel *tunnel;
    struct host_helpers *host_helpers;
    bool is_logged_in;
    bool has_tunnel;
    bool lacks_shortcuts; /* one has failed */
    bool awaits_agent;    /* one was replaced, and the new one has not connected */
    struct probe host;
    struct probe inside; /* the container */

    struct timer *pause; /* before the next try */
    bool is_paused;
    int pause_count;
    int64_t give_up_ms; /* on a host that does not answer; 0: at the first failure */
    int break_count;    /* since a step of the file's last succeeded */
    struct timer *agent_deadline;
    struct timer *last_try;

    struct launching *launching;
    struct step *step;
    json_t *collected; /* by path: the trees taken from the head for this node */
    struct {
        struct hash key;
        struct strv commands;
        struct strv env;
        bool has_check;      /* the first command is the engine's */
        json_t *description; /* see helper_command.start */
        char *doubt; /* what the engine's check said before the file's own commands, or NULL */
    } start;

    char *update_failure; /* why an update failed, on a node that goes on working */
    bool is_checked;      /* the head's: the first of its latest start commands has succeeded */
    bool is_handed_over;
    bool has_served; /* since this core began */
    bool is_settled; /* the walk reached its end */
    bool waits_for_head;
    bool is_replacement; /* of one that failed since the last `up` */
    enum { EVACUATING_NOTHING, EVACUATING_MACHINE, EVACUATING_RUNTIME } evacuating;
    int64_t jobs_awaited_ms;  /* until when evacuate_daemons() waits */
    bool is_torn_down;        /* `down` removes it, once its results are off it */
    bool is_given_up;         /* the results that it still holds are at home, or abandoned */
    int64_t agent_awaited_ms; /* until when `down` waits for its agent */
    bool is_due;
    struct fleet_member *prev, *next;
    struct fleet_member *due_prev, *due_next;
};

#define MEMBERS_EACH(member, fleet)                                                                \
    for (struct fleet_member * (member) = (fleet)->members; (member); (member) = (member)->next)

/* fleet.c */
struct fleet_member *fleet_head(const struct fleet *fleet);
bool fleet_has_machine(const struct fleet *fleet, const char *id); /* a node is it, or is to be */
/* Something that the autoscaler, `up` or `down` may be waiting for has changed. */
void fleet_changed(struct fleet *fleet);
void fleet_hold_minimums(struct fleet *fleet, bool holds);

/* member.c */
/* Adds a node in the state `launching`. `wanted` may be NULL. */
struct fleet_member *member_create(struct fleet *fleet, const char *type, bool is_head,
                                   const char *wanted);
struct fleet_member *member_load(struct fleet *fleet, struct node *node); /* of an earlier core */
void member_free(struct fleet_member *member);
/* Calls a worker as the file lists `host`. With NULL it keeps the name that it has. */
void member_name(const struct fleet_member *member, const struct config_host *host);
void member_save(struct fleet_member *member);
void member_wake(struct fleet_member *member);
void member_advance(struct fleet_member *member);
void member_pause(struct fleet_member *member); /* for longer each time */
void member_retry(struct fleet_member *member);
/* Fails the node; but one that is only being updated goes back to work, with a warning. */
void member_fail(struct fleet_member *member, const char *format, ...) PRINTF_LIKE(2, 3);
void member_set_update_failure(struct fleet_member *member, const char *text);
/* Up, with nothing left to do. Takes NULL. */
bool member_is_ready(const struct fleet_member *member);
bool member_is_live(const struct fleet_member *member); /* up, or lost and perhaps coming back */
/* What it is doing. Only a step of the file's (`interrupts`) takes a live node out of service. */
void member_show(struct fleet_member *member, enum node_state state, bool interrupts, int index,
                 int count, const char *text);
const struct config_node_type *member_type(const struct fleet_member *member,
                                           const struct config *config); /* NULL if it is gone */
const struct config_setup *member_setup(const struct fleet_member *member,
                                        const struct config *config);
bool member_is_outdated(const struct fleet_member *member, const struct config *config);

/* machines.c */
bool stage_machine(struct fleet_member *member);
void machines_disown(struct fleet_member *member); /* a machine still to come is ended on arrival */
void machines_withdraw(
    struct fleet_member *member); /* from the provider's queue, if it is in one */
void machines_show_waits(struct fleet *fleet);
void machines_ask_for_next_head(struct fleet *fleet);
void machines_take_next_head(struct fleet_member *head); /* if one has been asked for */
void machines_drop_next_head(struct fleet *fleet);
void machines_close(struct fleet *fleet);
struct hash machines_launch_key(const struct config_node_type *type);

/* ending.c */
void ending_open(struct fleet *fleet);
void ending_close(struct fleet *fleet);
struct lifetime ending_of(const struct fleet_member *member); /* whose machine has an end */
bool ending_has_come(const struct fleet_member *member);      /* its jobs are to be stopped */
void ending_note_ready(struct fleet_member *member);
void ending_move(struct fleet_member *member, int64_t ends_ms); /* the provider's latest word */
void ending_stop_jobs(const struct fleet_member *member, struct node *node); /* on `node` */
void ending_fail_setup(struct fleet_member *member);

/* lent_head.c */
void lent_head_load(struct fleet *fleet);
bool lent_head_is_wanted(const struct fleet *fleet);
bool lent_head_is(const struct fleet *fleet, const struct machine *machine);
/* What the present head's launch, or with 1 the next one's, is called. The caller frees it. */
char *lent_head_key(const struct fleet *fleet, int ahead);
bool lent_head_is_expected(const struct fleet *fleet, const struct machine *machine);
void lent_head_look(struct fleet *fleet);
void lent_head_is_gone(struct fleet *fleet, const char *reason); /* frees its member */

/* connection.c */
bool stage_login(struct fleet_member *member);
bool stage_tunnel(struct fleet_member *member);
bool stage_agent(struct fleet_member *member);
void connection_drop(struct fleet_member *member);
/* The way to the node no longer works: makes a new one, or in the end fails the node. */
void connection_broke(struct fleet_member *member, const struct error *error);
void connection_agent_is_quiet(void *data, struct node *node);
void connection_agent_is_late(void *member);
/* Starts `last_try`, which calls connection_try_afresh() just before a lost node is given up. */
void connection_node_is_lost(struct fleet_member *member);
void connection_try_afresh(void *data);
struct transport *connection_new_transport(const struct fleet *fleet,
                                           const struct machine *machine);

/* shortcuts.c */
void shortcuts_offer(struct fleet *fleet);

/* runtime.c */
bool stage_probe_host(struct fleet_member *member);
bool stage_switch_runtime(struct fleet_member *member);
bool stage_container(struct fleet_member *member);
bool stage_install(struct fleet_member *member);
enum runtime runtime_of(const struct config_docker *docker);
/* Whether its container must be made anew for this file. */
bool runtime_is_outdated(const struct fleet_member *member, const struct config *config,
                         const struct cluster_spec *spec);
/* As helper_is_for_host(). */
bool runtime_is_for_host(const struct fleet_member *member, const char *run_env,
                         const char *command);
/* Where its agent runs: on the host, or in its container. */
const struct probe *runtime_probe(const struct fleet_member *member);
struct transport *runtime_transport(const struct fleet_member *member);
void runtime_disconnect(struct fleet_member *member); /* from there; the host stays connected */

/* host_helpers.c */
extern const struct host_starter host_helpers_starter;
void host_helpers_close(struct fleet_member *member);

/* commands.c */
bool stage_initialize(struct fleet_member *member);
bool stage_set_up(struct fleet_member *member);
bool stage_engine(struct fleet_member *member);
bool stage_start(struct fleet_member *member);
/* Differs between two configs if the node must be started again. */
struct hash commands_key(const struct fleet_member *member, const struct config *config);
bool commands_are_deferred(const struct fleet_member *member); /* by --no-restart */

/* engine_choice.c */
bool engine_choice_follows_start(const struct core *core); /* the head's start commands tell */
bool engine_choice_is_open_to(const struct fleet_member *member);
void engine_choice_prepare_start(struct fleet_member *member); /* as if they were to start Ray */
json_t *engine_choice_describe_start(const struct fleet_member *member); /* or NULL */
/* As stages. */
bool engine_choice_by_path(struct fleet_member *member);
bool engine_choice_by_start(struct fleet_member *member);

/* mounts.c */
bool stage_host_mounts(struct fleet_member *member);
bool stage_mounts(struct fleet_member *member);
void mounts_list(const struct fleet_member *member, struct strv *paths); /* all that it gets */

/* syncer.c */
bool syncer_is_needed(const struct config *config);
struct syncer *syncer_open(struct fleet *fleet);
void syncer_poke(struct syncer *syncer);
void syncer_reset(struct syncer *syncer);
void syncer_close(struct syncer *syncer);

/* hosts.c: what is known of each listed host, whether or not it is a node. */
struct listed_host {
    char *id;
    json_t *route;            /* how the core logs in; NULL until `up` has let it in */
    json_t *hardware;         /* what it has */
    char *problem;            /* why `up` last failed there */
    struct progress progress; /* what its last node had installed */
    UT_hash_handle hh;
};
struct hosts *hosts_open(struct fleet *fleet);
void hosts_close(struct hosts *hosts);
json_t *hosts_expect(struct hosts *hosts); /* the ids that `up` is to authorise and report on */
bool hosts_is_expected(const struct hosts *hosts, const char *id);
const struct listed_host *hosts_find(const struct hosts *hosts, const char *id); /* or NULL */
void hosts_remember_steps(struct hosts *hosts, const char *id, const struct progress *progress);
void hosts_forget_steps(struct hosts *hosts);
bool hosts_hardware(const struct hosts *hosts, const struct config_node_type *type,
                    struct resources *most);

/* drained.c; see drained.h. */
struct drained *drained_open(struct fleet *fleet);
void drained_close(struct drained *drained);
const json_t *drained_marks(const struct drained *drained); /* by provider_host_key() */
int drained_count(const struct drained *drained, const struct config_node_type *type);
/* Sets the node's `drain`, and returns whether that changed. */
bool drained_mark_node(const struct drained *drained, struct node *node);
void drained_refresh(struct drained *drained); /* for another config */

/* removal.c */
void removal_of_node(struct fleet_member *member);
void removal_of_former_node(struct fleet_member *member); /* of an earlier launch */
void removal_of_machine(struct fleet *fleet, const struct machine *machine);
void removal_resume(struct fleet *fleet);
bool removal_has(const struct fleet *fleet, const char *machine_id);
void removal_close(struct fleet *fleet);

/* stopped.c: stopped machines that hold results, by their ids. */
struct stopped *stopped_open(struct fleet *fleet);
void stopped_add(struct stopped *stopped, const struct fleet_member *member);
void stopped_forget(struct stopped *stopped, const char *id);
bool stopped_has(const struct stopped *stopped, const char *id);
const char *stopped_launch_key(const struct stopped *stopped, const char *id); /* or NULL */
void stopped_poke(struct stopped *stopped);
void stopped_renew_all(struct stopped *stopped); /* the cluster has been asleep */
void stopped_recall_all(struct stopped *stopped);
bool stopped_is_recalling(const struct stopped *stopped); /* one has yet to stop first */
void stopped_close(struct stopped *stopped);

/* evacuate.c */
void evacuate_machine(struct fleet_member *member); /* removes an outdated node, now or later */
bool evacuate_runtime(struct fleet_member *member); /* as a stage: its container may be changed */
bool evacuate_daemons(struct fleet_member *member); /* likewise: they may be started again */
bool evacuate_is_under_way(const struct fleet_member *member);
void evacuate_go_on(void *data);

/* sleeping.c: a head that has been started again may have another address, which `up` tells. */
void sleeping_follow_address(struct fleet *fleet);

/* left_disks.c */
struct left_disks *left_disks_open(struct fleet *fleet);
void left_disks_poke(struct left_disks *left);            /* a machine may have been ended */
bool left_disks_are_known(const struct left_disks *left); /* the last poke has had its answer */
void left_disks_close(struct left_disks *left);

/* reconcile.c */
struct reconciler *reconciler_open(struct fleet *fleet);
void reconciler_poke(struct reconciler *reconciler); /* lists soon, as for a node that is lost */
void reconciler_note_change(struct reconciler *reconciler); /* a list under way is too old */
/* By a list of the last few seconds. Asks for one if there is none. */
bool reconciler_lists_only_head(struct reconciler *reconciler);
void reconciler_close(struct reconciler *reconciler);

/* preemption.c */
void preemption_send_terms(struct fleet_member *member);
void preemption_on_notice(void *data, struct node *node);
void preemption_evict(struct fleet *fleet, struct node *node); /* its runs end as `preempted` */

/* readiness.c: from one `up` to its outcome. Serves UP.WAIT. */
struct readiness *readiness_open(struct fleet *fleet);
void readiness_begin(struct readiness *readiness);
void readiness_note_failure(struct readiness *readiness, const struct fleet_member *member);
bool readiness_has_failed(const struct readiness *readiness, const struct fleet_member *member);
bool readiness_is_awaited(const struct readiness *readiness);
void readiness_poke(struct readiness *readiness);
void readiness_close(struct readiness *readiness);

/* update.c: serves UP and NODE.RETRY. */
struct update *update_open(struct fleet *fleet);
void update_close(struct update *update);

/* teardown.c: serves DOWN. */
struct teardown *teardown_open(struct fleet *fleet);
/* A machine is given back: clean, with a `problem`, or without a login (an empty one). */
void teardown_note(struct teardown *teardown, const struct machine *machine, const char *problem);
void teardown_note_results(struct teardown *teardown,
                           const struct fleet_member *member); /* it goes */
void teardown_note_remains(struct teardown *teardown, const char *id, enum machine_remains remains);
bool teardown_abandons(const struct teardown *teardown);
bool teardown_is_running(const struct teardown *teardown);
void teardown_poke(struct teardown *teardown);
void teardown_close(struct teardown *teardown);
