/* What `up` and `down` share: the user's side of one cluster. They are plain sequences of steps, so
 * these functions block, running the loop until their answer has come. */
#pragma once

#include "core/client/client.h"
#include "core/launcher/link/host_shell.h"
#include "core/launcher/progress.h"
#include "core/protocol/cluster_record.h"
#include "lib/text.h"
#include "providers/provider.h"
#include "providers/setup/probe.h"
#include "providers/setup/programs.h"

/* `up` holds the first while it changes machines. `down` takes the second and then the first, and
 * an `up` that finds the second held gives way. */
#define LAUNCHER_UP_LOCK "up.lock"
#define LAUNCHER_DOWN_LOCK "down.lock"

struct launcher {
    const char *name;
    const char *file; /* or NULL */
    json_t *flags;    /* by name, without the dashes: true, or the value */
    uv_loop_t loop;
    struct progress progress;
    int lock;

    struct config *config;
    struct cluster_record record;
    struct provider *provider;
    bool expects_sleep; /* the core has said that it is about to stop its head */
    bool is_waking;     /* the record's launch goes on, on its stopped head */
    bool was_declined;  /* the user has answered launcher_confirm() with no */
    bool is_head_elsewhere;
    struct host_shell head;
    struct probe head_probe;
    struct client *client;
};

/* launcher.c */
/* The whole of a mode's main(). */
int launcher_main(int argc, char **argv,
                  int (*run)(struct launcher *launcher, struct error *error));
/* Without a config, it has none. */
const struct provider_traits *launcher_traits(const struct launcher *launcher);
bool launcher_flag(const struct launcher *launcher, const char *name);
struct config_overrides launcher_overrides(const struct launcher *launcher);   /* from the flags */
int launcher_lock(const char *cluster, const char *leaf, struct error *error); /* waits */
/* Takes LAUNCHER_UP_LOCK, and reads the record. */
int launcher_take_turn(struct launcher *launcher, struct error *error);
int launcher_try_turn(struct launcher *launcher); /* the same without waiting */
void launcher_end_turn(struct launcher *launcher);
int launcher_check_not_overruled(const struct launcher *launcher, struct error *error);
int launcher_save_record(struct launcher *launcher, struct error *error);
/* Adds the config's hosts to the record's, and returns how many those are. */
size_t launcher_note_hosts(struct launcher *launcher);
/* Notes that the file's login has opened this host. Returns whether the record has changed. */
bool launcher_note_login(struct launcher *launcher, const char *id);
void launcher_set_held(struct launcher *launcher, json_t *held); /* takes the reference */
/* The console runs us again with its terminal, if that is what a login lacked. */
void launcher_note_failed_login(struct launcher *launcher, const struct error *error);
void launcher_note_last_job(struct launcher *launcher, int64_t number);
bool launcher_asks(const struct launcher *launcher); /* at a terminal, and without --yes */
/* Asks, and fails unless the answer is yes. */
int launcher_confirm(struct launcher *launcher, const char *question, struct error *error);
/* Whether the user has given up what cannot be brought home. */
bool launcher_abandons(const struct launcher *launcher);
/* Until SIGINT is given its default again, it prints `note`, which must stay, and exits. */
void launcher_on_interrupt(const char *note);
char *launcher_owner(void); /* this user on this machine; the caller frees it */
/* Appends a shell condition: the host authorises someone else's cluster of this name. */
void launcher_add_stranger_test(const struct launcher *launcher, struct buf *line);
/* A word that is the same for all that one user launches from one machine. */
struct label launcher_owner_mark(const char *owner);
/* Sets `client` to a connection that has answered, starting the link if need be. */
int launcher_connect(struct launcher *launcher, bool renews_link, struct error *error);
/* Calls UP or DOWN. Where that would end running jobs it lists them, and asks or fails. */
json_t *launcher_call_forcing(struct launcher *launcher, const char *verb, json_t *body,
                              struct error *error);

/* login.c: how this machine logs in to a host. Each fills a struct that the caller clears. */
void login_of_listed(const struct launcher *launcher, const char *id, struct ssh_target *login);
/* For `down`: a host may have left the file, and may still want the key that the file had then. */
void login_of_recorded(const struct launcher *launcher, const char *id, struct ssh_target *login);
/* For the machine that the provider gave; an alias in its address is replaced. Sets `login` or
 * `is_here` of `head`. */
int login_of_head(const struct launcher *launcher, struct machine *machine,
                  struct cluster_head *head, struct error *error);
/* Finds where it leads, and says whether the host is this machine: under our own account, unless
 * `as_any_user`. May run in any thread. */
int login_resolve(const struct ssh_target *login, bool as_any_user, struct ssh_settings *settings,
                  bool *is_here, struct error *error);

/* head_shell.c: logging in to a head elsewhere, and running raytop there. */
/* Probes the head, and uploads this build unless it is there. */
int head_shell_install(struct launcher *launcher, struct error *error);
/* `raytopd head VERB NAME [ARGUMENT]` there. The script gives input and handlers, and no line. */
int head_shell_call(struct launcher *launcher, const char *verb, const char *argument,
                    const struct shell_script *script, struct buf *output, struct error *error);
/* The same for a verb that takes an object, or NULL, and answers with one. */
json_t *head_shell_ask(struct launcher *launcher, const char *verb, const json_t *question,
                       int64_t timeout_ms, struct error *error);
/* Logs in, waiting for a cloud's machine to boot, and installs. Completes `head`. */
int head_shell_open(struct launcher *launcher, struct cluster_head *head, struct error *error);
/* Logs in to the record's head, unless it is this machine. ERROR_UNREACHABLE if nothing answers. */
int head_shell_reopen(struct launcher *launcher, int64_t patience_ms, struct error *error);
/* Once its core has failed to answer: fails if the login has led to another machine than the
 * record's head. Otherwise it leaves `error` alone. */
int head_shell_check_place(struct launcher *launcher, struct error *error);
void head_shell_close(struct launcher *launcher); /* in order to log in to another */

/* history_sync.c */
/* Whether the head's folder of the cluster is another than this machine's. */
bool history_is_elsewhere(const struct launcher *launcher);
/* Once the head's core has stopped. Another call goes on where one that failed left off. */
int history_download(struct launcher *launcher, struct error *error);
int history_upload(struct launcher *launcher, struct error *error); /* before its core starts */

/* head_boot.c: whether the head starts its core after a reboot. Both say what they must. */
void head_arrange_boot(struct launcher *launcher);
void head_cancel_boot(struct launcher *launcher);

/* head_teardown.c: the end of the record's launch on its head, to which we are logged in. */
/* Takes the cluster off a host; `programs` as in cleanup.h. The caller frees the line. */
char *launcher_cleanup_line(const struct launcher *launcher, const char *programs);
/* Stops the core and all else there. ERROR_OTHER_CLUSTER if it now runs someone else's cluster. */
int head_teardown(struct launcher *launcher, struct error *error);
/* Leaves the history in this machine's folder, and notes in the record if it cannot. */
int head_save_history(struct launcher *launcher, struct error *error);
/* For `up` on another head: logs in to the last one, and does both if it can. */
void head_teardown_former(struct launcher *launcher);

/* down_results.c */
json_t *down_call_core(struct launcher *launcher, struct error *error); /* its last answer */
bool down_say_held(struct launcher *launcher, json_t *held); /* returns whether there were any */
/* Lists the unfetched results, of `client`'s core or else of this machine's history, and asks. */
int down_confirm_purge(struct launcher *launcher, struct error *error);

/* head_machine.c: the provider's calls. */
int launcher_open_provider(struct launcher *launcher, struct error *error);
/* Finds the cluster's head, starts the last one if that has the history, or launches one.
 * `is_refused` says that surely none runs. */
int head_machine_get(struct launcher *launcher, struct machine *head, bool *is_refused,
                     struct error *error);

/* login_node.c: where the core runs on a machine from which the provider is asked for the others.
 */
/* Fills the zeroed `machine` and `head`, and logs in and installs unless it is this machine. A
 * cluster that is up stays on the machine that it has, wherever the login leads now. */
int login_node_open(struct launcher *launcher, struct machine *machine, struct cluster_head *head,
                    struct error *error);
/* Makes `head` this machine, in a way that tells the others which share its home how to get here.
 */
int login_node_be_head(struct cluster_head *head, struct error *error);
/* Both run there, and do nothing for another kind of provider. */
int login_node_check_types(struct launcher *launcher, struct error *error);
int login_node_end_machines(struct launcher *launcher, struct error *error);

/* account.c: on a cloud. */
/* Refuses a name that is in use, settles the spec's id, and sets its facts. */
int account_prepare(struct launcher *launcher, struct error *error);
/* Starts the record's head if it is stopped, and logs in. Returns 1 then, and 0 if it runs and
 * `only_if_stopped`. */
int account_wake_head(struct launcher *launcher, bool only_if_stopped, struct error *error);
enum core_outcome { CORE_WAS_DOWN, CORE_ENDED, CORE_SILENT };
/* Ends the cluster's machines, and purges or lists what else there is. Returns how many it ended.
 * `spared` gets a key for each machine whose disk was kept for what it may hold. */
int account_end_machines(struct launcher *launcher, enum core_outcome outcome, json_t *spared,
                         struct error *error);

/* account_disks.c. `machines` is the cloud's last list. */
struct instances;
/* Names the disks that go with the machines whose ids are `doomed`. */
void disks_announce(struct launcher *launcher, const struct instances *machines,
                    const struct strv *doomed, const char *headline);
void disks_announce_workers(struct launcher *launcher); /* before the core is told to end them */
void disks_say_costs(struct launcher *launcher, const struct instances *machines);
/* Once the machines are gone. One that was set to outlive its machine needs the user's word. */
int disks_purge(struct launcher *launcher, const struct instances *machines, struct error *error);

/* asleep.c */
struct instance;
const struct instance *asleep_find_head(const struct launcher *launcher,
                                        const struct instances *list); /* the record's; or NULL */
/* cloud_list_all(), once a head that is in the middle of stopping itself has done so. */
int asleep_list_settled(struct launcher *launcher, struct instances *list, struct error *error);
/* Asks the cloud; false if that fails. A head that runs at a new address is put on record. */
bool asleep_is(struct launcher *launcher);
/* Says so, sets `is_waking`, and ends the link to its old address. `list` has the stopped head. */
void asleep_begin_waking(struct launcher *launcher, const struct instances *list);
int asleep_send_back(struct launcher *launcher, struct error *error); /* as --stop does */

/* fanout.c: one line on each listed host, all at once, with the user's own credentials. */
struct fanout_result {
    const char *id;
    const char *problem; /* NULL if the line succeeded */
    bool has_logged_in;  /* so the line was started there */
    const char *output;
    json_t *target; /* an ssh_target, for the core to log in with */
};
struct fanout_options {
    const struct strv *ids;
    void (*get_login)(const struct launcher *launcher, const char *id, struct ssh_target *login);
    const char *line;
    const char *line_here; /* for a host that is this machine, if that is the head too */
    bool learns_host_keys; /* for `target` */
    void (*on_result)(void *data, const struct fanout_result *result);
    void *data;
};
/* The two lines must outlive it. */
struct fanout *fanout_start(struct launcher *launcher, const struct fanout_options *options);
bool fanout_is_over(const struct fanout *fanout);
void fanout_close(struct fanout *fanout);

/* up_send.c: returns the answer to UP. With `only_wakes` the core keeps the spec that it has, and
 * learns only where its head now is. */
json_t *up_send(struct launcher *launcher, bool only_wakes, struct error *error);

/* up_follow.c */
/* Authorises the cluster's key on `hosts` and shows the nodes until the core has the outcome, which
 * it returns. */
json_t *up_follow(struct launcher *launcher, json_t *hosts, struct error *error);
