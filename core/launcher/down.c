/* `down`: asks the core to end the jobs and nodes, then goes over everything itself, so that it
 * works as well when there is no core to ask. What it cannot reach stays on record for the next. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/launcher/head.h"
#include "core/launcher/history_redis.h"
#include "core/launcher/launcher.h"
#include "core/launcher/link/link.h"
#include "core/launcher/main.h"
#include "core/protocol/sleep_note.h"
#include "lib/files.h"
#include "lib/paths.h"
#include "providers/setup/keys.h"

#define NOTHING_WAS_CHANGED "nothing was changed (--force goes on without the head)"

struct down {
    struct launcher *launcher;
    json_t *left;                 /* by host: why it may not be clean */
    bool has_head;                /* it is this machine, or we are logged in */
    bool is_not_ours;             /* the head now runs someone else's cluster of this name */
    struct error history_problem; /* why the history is not here, if it is not */
    json_t *spared;               /* by id: the cloud's machines whose disks were kept */
};

static const char *head_name(const struct launcher *launcher)
{
    return launcher->record.head.address ? launcher->record.head.address : "the head";
}

/* A cloud's head that was stopped has the history, so it is started again. A failure is
 * ERROR_UNREACHABLE if `down` may go on without the head. */
static int log_in_to_head(struct launcher *launcher, bool is_asleep, struct error *error)
{
    /* Only the core can say which results --purge would lose, should anybody be there to ask. */
    bool asks = launcher_flag(launcher, "purge") && launcher_asks(launcher);
    bool may_wake = launcher_traits(launcher)->can_sleep && !launcher_abandons(launcher) &&
                    !launcher_flag(launcher, "workers-only");
    if (is_asleep && launcher_abandons(launcher) && !asks &&
        !launcher_flag(launcher, "workers-only")) {
        launcher->is_head_elsewhere = true;
        return error_unreachable(error, "it is asleep, and is not woken for what is given up");
    }
    if (is_asleep || (may_wake && launcher->record.history_is_on_head)) {
        launcher->is_head_elsewhere = true;
        if (account_wake_head(launcher, false, error) > 0)
            return 0;
        error->kind = ERROR_UNREACHABLE;
        return -1;
    }
    if (head_shell_reopen(launcher, 0, error) == 0)
        return 0;
    if (may_wake && account_wake_head(launcher, true, &(struct error){0}) > 0)
        return 0;
    /* A head that turns us away is alive, and its jobs may be too. */
    if (error->kind != ERROR_UNREACHABLE && launcher->record.is_up &&
        !launcher_flag(launcher, "force"))
        return error_prefix(error, NOTHING_WAS_CHANGED);
    error->kind = ERROR_UNREACHABLE;
    return -1;
}

/* Returns NULL with ERROR_UNREACHABLE where there is no core of ours to ask. */
static json_t *ask_core(struct down *down, struct error *error)
{
    struct launcher *launcher = down->launcher;
    if (launcher_connect(launcher, false, error) < 0) {
        if (head_shell_check_place(launcher, error) < 0 && !launcher_flag(launcher, "force"))
            error_format_prefix(error, NOTHING_WAS_CHANGED);
        else
            error->kind = ERROR_UNREACHABLE;
        return NULL;
    }
    json_t *hello = client_call(launcher->client, "HELLO", NULL, error);
    down->is_not_ours = hello && !text_equal(json_get_text(hello, "id", NULL), launcher->record.id);
    json_decref(hello);
    if (down->is_not_ours)
        error_format(error, ERROR_UNREACHABLE, "its head now runs another cluster of that name");
    if (!hello || down->is_not_ours)
        return NULL;
    if (launcher_flag(launcher, "purge") && down_confirm_purge(launcher, error) < 0)
        return NULL;
    if (launcher_traits(launcher)->has_account)
        disks_announce_workers(launcher);
    return down_call_core(launcher, error);
}

static void say_not_purged(struct launcher *launcher, const char *cause)
{
    progress_say(&launcher->progress,
                 "warning: the history may be left on the head, and in Redis as raytop:{%s}:* if "
                 "that was its store: %s",
                 launcher->name, cause);
}

/* What the head has, but for the folder of a head that is this machine. */
static void purge_head(struct launcher *launcher)
{
    struct error error;
    int result =
        launcher->is_head_elsewhere
            ? head_shell_call(launcher, "purge", NULL, &(struct shell_script){0}, NULL, &error)
            : history_purge_redis(launcher->name, &error);
    if (result < 0)
        say_not_purged(launcher, error.text);
}

static void save_history(struct down *down)
{
    struct launcher *launcher = down->launcher;
    struct cluster_record *record = &launcher->record;
    if (launcher_traits(launcher)->is_billed && !launcher->is_head_elsewhere) {
        error_format(&down->history_problem, ERROR_FAILED, "this `down` runs on the head itself");
        record->history_is_on_head = true;
    } else if (down->has_head) {
        head_save_history(launcher, &down->history_problem);
    } else if (record->is_up && record->head.program) {
        record->history_is_on_head = history_is_elsewhere(launcher);
    }
}

/* `error` comes with the reason why there is no head, if there is none. */
static void finish_head(struct down *down, struct error *error)
{
    struct launcher *launcher = down->launcher;
    struct cluster_record *record = &launcher->record;
    bool is_stopped = down->has_head && head_teardown(launcher, error) == 0;
    if (!is_stopped && error_is(error, ERROR_OTHER_CLUSTER)) {
        down->is_not_ours = true;
        record->history_is_on_head = false;
        return;
    }
    /* A cloud's head needs no cleaning, since its machine is ended next. */
    if (!is_stopped && !launcher_traits(launcher)->is_billed)
        json_set_text(down->left, head_name(launcher), error->text);
    down->history_problem = *error;
    if (!launcher_flag(launcher, "purge"))
        save_history(down);
    else if (is_stopped)
        purge_head(launcher);
    if (record->history_is_on_head && launcher_flag(launcher, "abandon"))
        progress_say(&launcher->progress, "warning: the history on the head is given up: %s",
                     down->history_problem.text);
    if (launcher_abandons(launcher))
        record->history_is_on_head = false;
}

static void on_cleaned(void *data, const struct fanout_result *result)
{
    struct down *down = data;
    if (result->problem)
        json_set_text(down->left, result->id, result->problem);
    else
        cluster_record_remove_host(&down->launcher->record, result->id);
}

/* Where the name is someone else's, so are the processes and containers that bear it. */
static char *host_cleanup_line(const struct down *down)
{
    struct buf line = {0};
    char *mark = keys_mark(down->launcher->name, down->launcher->record.id);
    char *cleaning = launcher_cleanup_line(down->launcher, NULL);
    buf_add_text(&line, "if ");
    launcher_add_stranger_test(down->launcher, &line);
    buf_add_text(&line, "; then\n");
    keys_remove_line(&line, mark);
    buf_printf(&line, "\nexit; fi\n%s", cleaning);
    free(cleaning);
    free(mark);
    return buf_take(&line);
}

/* The workers that an earlier `down` left clean, but for results. */
static void add_holders(struct launcher *launcher)
{
    const char *id;
    json_t *unused;
    json_object_foreach (launcher->record.held, id, unused)
        if (provider_find_host(launcher->config, id, NULL) &&
            !cluster_record_host(&launcher->record, id))
            cluster_record_add_host(&launcher->record, id);
    launcher_set_held(launcher, NULL);
}

/* `cleaned` is the core's report: null for each host that it has seen clean. */
static void clean_hosts(struct down *down, json_t *cleaned)
{
    struct launcher *launcher = down->launcher;
    if (!launcher->record.knows_hosts)
        launcher_note_hosts(launcher);
    json_t *problem;
    const char *id;
    json_object_foreach (cleaned, id, problem)
        if (json_is_null(problem))
            cluster_record_remove_host(&launcher->record, id);
    if (!launcher->record.is_up && launcher_abandons(launcher))
        add_holders(launcher);
    char *line = host_cleanup_line(down);
    struct strv ids = {0};
    for (size_t i = 0; i < launcher->record.host_count; i++)
        strv_add(&ids, launcher->record.hosts[i].id);
    struct fanout *fanout =
        fanout_start(launcher, &(struct fanout_options){.ids = &ids,
                                                        .get_login = login_of_recorded,
                                                        .line = line,
                                                        .line_here = ":",
                                                        .on_result = on_cleaned,
                                                        .data = down});
    while (!fanout_is_over(fanout))
        uv_run(&launcher->loop, UV_RUN_ONCE);
    fanout_close(fanout);
    strv_free(&ids);
    free(line);
}

static int purge(const struct launcher *launcher, struct error *error)
{
    char *folder = paths_cluster(launcher->name, NULL);
    int result = head_stop_archive(launcher->name, error) < 0 ? -1 : folder_remove(folder, error);
    free(folder);
    return result;
}

static int say_left(struct down *down, const char *headline)
{
    const char *host;
    json_t *problem;
    progress_fail(&down->launcher->progress, "%s:", headline);
    json_object_foreach (down->left, host, problem)
        progress_say(&down->launcher->progress, "  %s: %s", host, json_string_value(problem));
    return ERROR_FAILED;
}

static void say_history_stayed(struct down *down)
{
    struct launcher *launcher = down->launcher;
    const char *home = launcher->record.head.home ? launcher->record.head.home : "";
    const char *id = launcher->record.spec.head.id ? launcher->record.spec.head.id : "";
    progress_fail(&launcher->progress,
                  "%s is down, but its history, logs and results were not brought home: %s",
                  launcher->name, down->history_problem.text);
    if (!launcher_traits(launcher)->is_billed)
        progress_say(&launcher->progress,
                     "They stay on %s, in %s/clusters/%s/core. Run `raytop down` again to bring "
                     "them, or `raytop up` to go on with them there.",
                     head_name(launcher), home, launcher->name);
    else if (launcher->record.history_is_on_head)
        progress_say(&launcher->progress,
                     "The head, %s, is stopped, and its disk keeps them. Run `raytop down` again "
                     "to bring them, `raytop up` to go on with them there, or `raytop down "
                     "--abandon` to give them up.",
                     id);
    else if (json_object_get(down->spared, id))
        progress_say(
            &launcher->progress,
            "The head, %s, cannot be stopped, so it is ended and its disk is kept. Attach "
            "the disk to a machine, and copy %s/clusters/%s/core from it to the same place "
            "in this machine's raytop directory.",
            id, home, launcher->name);
    else
        progress_say(&launcher->progress, "The head's machine no longer exists.");
    json_object_del(down->spared, id);
}

/* Returns whether any results may have stayed on a node. */
static bool say_results_stayed(struct down *down)
{
    struct launcher *launcher = down->launcher;
    const char *id;
    json_t *unused;
    if (launcher_abandons(launcher))
        return false;
    if (launcher->record.held)
        return down_say_held(launcher, launcher->record.held);
    if (!json_object_size(down->spared))
        return false;
    progress_fail(&launcher->progress,
                  "no core could say what these workers hold, so their disks are kept. "
                  "`raytop up` collects any results, and `raytop down --abandon` gives them up:");
    json_object_foreach (down->spared, id, unused)
        progress_say(&launcher->progress, "  %s", id);
    return true;
}

static int conclude(struct down *down, struct error *error)
{
    struct launcher *launcher = down->launcher;
    bool is_left = json_object_size(down->left);
    /* Unreachable is not down: it may be this machine that is cut off. */
    if (is_left && !down->has_head && launcher->record.is_up && !launcher_flag(launcher, "force")) {
        if (link_stop(launcher->name, error) < 0)
            return -1;
        say_left(down,
                 "the head could not be reached, so the cluster may still run on these hosts");
        progress_say(&launcher->progress,
                     "Run `raytop down` again when it is back, or add --force to give it up.");
        return ERROR_FAILED;
    }
    launcher->record.is_up = false;
    launcher->record.has_unclean_hosts = is_left;
    int result = launcher_save_record(launcher, error);
    if (result == 0 && launcher->is_head_elsewhere)
        result = link_stop(launcher->name, error);
    sleep_note_remove(launcher->name);
    /* These are said also if this machine's disk is full. */
    if (down->history_problem.kind)
        say_history_stayed(down);
    bool has_stayed = say_results_stayed(down) || down->history_problem.kind;
    if (result < 0)
        return -1;
    if (is_left)
        return say_left(down, "the cluster is down, but its processes or key may be left on these "
                              "hosts; `raytop down` tries them again");
    if (has_stayed)
        return ERROR_FAILED;
    if (launcher_flag(launcher, "purge") && purge(launcher, error) < 0)
        return -1;
    progress_say(&launcher->progress, "%s is down%s", launcher->name,
                 launcher_flag(launcher, "purge") ? ", and its history is deleted" : "");
    return 0;
}

static int finish_workers(struct down *down, const json_t *answer)
{
    struct launcher *launcher = down->launcher;
    bool has_stayed = down_say_held(launcher, json_object_get(answer, "held"));
    const char *id;
    json_t *problem;
    json_object_foreach (json_object_get(answer, "machines"), id, problem)
        if (json_is_string(problem) && *json_string_value(problem))
            json_object_set(down->left, id, problem);
    if (json_object_size(down->left))
        return say_left(down, "the workers are removed, but may still run on these machines");
    progress_say(&launcher->progress, "The workers of %s are down%s", launcher->name,
                 launcher_flag(launcher, "keep-min-workers") ? ", but for the minimum" : "");
    return has_stayed ? ERROR_FAILED : 0;
}

/* On record at once, for the `down` that follows if this one is interrupted. */
static void note_held(struct launcher *launcher, const json_t *answer)
{
    const json_t *held = json_object_get(answer, "held");
    launcher_set_held(launcher, held ? json_deep_copy(held) : json_object());
    if (launcher->is_head_elsewhere)
        launcher_save_record(launcher, &(struct error){0});
}

/* A teammate's machine has no spec until the core answers. */
static int adopt_spec(struct launcher *launcher, const json_t *answer, struct error *error)
{
    struct cluster_spec *spec = &launcher->record.spec;
    if (cluster_spec_from_json(spec, json_object_get(answer, "manifest"), error) < 0)
        return -1;
    if (!spec->id)
        return error_unreachable(error,
                                 "%s was launched from another machine and does not answer; run "
                                 "`raytop down` there",
                                 launcher->name);
    launcher->config = config_unpack(spec->config, error);
    return launcher->config ? 0 : -1;
}

static int finish(struct down *down, json_t *answer, struct error *error)
{
    struct launcher *launcher = down->launcher;
    if (!launcher->config && adopt_spec(launcher, answer, error) < 0)
        return -1;
    launcher_note_last_job(launcher, json_get_int(answer, "last_job", 0));
    if (answer)
        note_held(launcher, answer);
    if (!down->is_not_ours)
        finish_head(down, error);
    if (!launcher->record.history_is_on_head)
        down->history_problem.kind = ERROR_NONE;
    if (down->is_not_ours) {
        progress_say(
            &launcher->progress,
            "warning: someone else's cluster of this name runs there now, and is left alone");
    } else if (launcher_traits(launcher)->has_account) {
        if (account_end_machines(launcher, answer ? CORE_ENDED : CORE_SILENT, down->spared, error) <
            0)
            return -1;
    } else {
        clean_hosts(down, json_object_get(answer, "machines"));
    }
    return conclude(down, error);
}

static bool has_running_workers(const struct launcher *launcher)
{
    struct strv running = {0};
    sleep_note_read_running(&running, launcher->name);
    bool has = running.count > 0;
    strv_free(&running);
    return has;
}

/* For a head that this `down` has started and does not end. One that `may_work` on is told its new
 * address. The others are not, since that would launch their min_workers for nothing. The caller
 * frees the sentence. */
static char *send_back_to_sleep(struct launcher *launcher, bool may_work)
{
    struct error error;
    launcher->record.history_is_on_head = false; /* it goes on there */
    launcher_save_record(launcher, &error);
    if (launcher_flag(launcher, "keep-min-workers") && !may_work)
        return xasprintf("%s was woken for this, and stays up for its minimum.", launcher->name);
    if (asleep_send_back(launcher, &error) < 0)
        return xasprintf("%s was woken for this, and its head goes on costing money: %s",
                         launcher->name, error.text);
    if (may_work)
        json_decref(up_send(launcher, true, &error));
    return xasprintf("%s was woken for this, and goes back to sleep as soon as it is idle.",
                     launcher->name);
}

static void say_coreless(struct launcher *launcher, const struct error *error)
{
    progress_say(&launcher->progress, "warning: going on without the core: %s", error->text);
    if (launcher_flag(launcher, "purge"))
        progress_say(&launcher->progress,
                     "warning: --purge deletes all results, fetched or not, those on the head "
                     "included; without the core they cannot be listed");
}

static int tear_down(struct down *down, struct error *error)
{
    struct launcher *launcher = down->launcher;
    bool is_up = launcher->record.is_up, workers_only = launcher_flag(launcher, "workers-only");
    const struct cluster_spec *spec = &launcher->record.spec;
    if (spec->id && !(launcher->config = config_unpack(spec->config, error)))
        return -1;
    bool is_asleep = asleep_is(launcher);
    if (is_asleep && workers_only && !has_running_workers(launcher)) {
        progress_say(&launcher->progress, "%s is asleep, and no worker of it runs", launcher->name);
        return 0;
    }
    struct sleep_note note;
    sleep_note_read(&note, launcher->name);
    if (is_asleep)
        launcher_on_interrupt("\nraytop: interrupted, and the head may have been started; `raytop "
                              "exec --stop true` puts it back to sleep\n");
    down->has_head = log_in_to_head(launcher, is_asleep, error) == 0;
    json_t *answer = down->has_head && is_up ? ask_core(down, error) : NULL;
    if (is_asleep)
        signal(SIGINT, SIG_DFL);
    int status = -1;
    if (!workers_only && (answer || !is_up || error->kind == ERROR_UNREACHABLE)) {
        if (!answer && is_up && !down->is_not_ours)
            say_coreless(launcher, error);
        status = finish(down, answer, error);
    } else {
        char *fate = launcher->is_waking && down->has_head
                         ? send_back_to_sleep(launcher, !answer && !note.cause)
                         : NULL;
        status = answer ? finish_workers(down, answer) : -1;
        if (fate && answer)
            progress_say(&launcher->progress, "%s", fate);
        else if (fate)
            error_format(error, error->kind, "%s\n%s",
                         launcher->was_declined ? "nothing was torn down" : error->text, fate);
        free(fate);
    }
    json_decref(answer);
    return status;
}

static struct config *find_config(struct launcher *launcher)
{
    struct config_report report = {0};
    struct config_overrides overrides = launcher_overrides(launcher);
    struct config *config =
        launcher->file ? config_load(launcher->file, &overrides, &report) : NULL;
    config_report_free(&report);
    if (!config && launcher->record.spec.id)
        return config_unpack(launcher->record.spec.config, &(struct error){0});
    if (!config && launcher->file && !launcher->record.name)
        progress_say(&launcher->progress,
                     "warning: %s has errors, so no cloud was asked for machines", launcher->file);
    return config;
}

/* A cloud may have what this machine has no record of. Returns how many machines it ended. */
static int ask_the_cloud(struct launcher *launcher, struct error *error)
{
    launcher->config = launcher_flag(launcher, "workers-only") ? NULL : find_config(launcher);
    if (!launcher->config || !launcher_traits(launcher)->has_account ||
        !text_equal(launcher->config->cluster_name, launcher->name))
        return 0;
    if (!launcher->record.spec.owner)
        launcher->record.spec.owner = launcher_owner();
    json_t *spared = json_object();
    int count = account_end_machines(launcher, CORE_WAS_DOWN, spared, error);
    if (json_object_size(spared))
        progress_say(&launcher->progress,
                     "warning: no head was asked what these machines hold, so their disks are "
                     "kept. `raytop up` goes on with the history and the results on them; `raytop "
                     "down --abandon` gives those up");
    json_decref(spared);
    return count;
}

/* For a cluster that an earlier `down` stopped. A cloud's head is gone, with its disk. */
static void purge_former_head(struct launcher *launcher)
{
    struct error error;
    if (launcher_traits(launcher)->is_billed) {
        if (launcher->config->store)
            say_not_purged(launcher, "the head no longer exists");
    } else if (head_shell_reopen(launcher, 0, &error) < 0) {
        say_not_purged(launcher, error.text);
    } else {
        purge_head(launcher);
    }
}

static int finish_unrecorded(struct launcher *launcher, struct error *error)
{
    bool purges = launcher_flag(launcher, "purge") && launcher->record.name;
    if (purges && down_confirm_purge(launcher, error) < 0)
        return -1;
    int ended = ask_the_cloud(launcher, error);
    if (ended < 0)
        return -1;
    if (purges)
        purge_former_head(launcher);
    if (purges && purge(launcher, error) < 0)
        return -1;
    progress_say(&launcher->progress, "%s is %s%s", launcher->name, ended ? "down" : "not running",
                 purges ? "; its history is deleted" : "");
    /* A cloud has just listed what anybody has launched under this name. */
    if (!launcher->record.name && launcher->file && !launcher->provider)
        progress_say(&launcher->progress,
                     "This machine has no record of it. If it was launched from another, run "
                     "`raytop down` there, or here after `raytop connect USER@HEAD`.");
    return 0;
}

/* Whether the last `down` left work for this one. */
static bool has_leftovers(const struct launcher *launcher)
{
    const struct cluster_record *record = &launcher->record;
    if (launcher_flag(launcher, "workers-only"))
        return false;
    bool hosts_hold_results = json_object_size(record->held) && !record->spec.is_on_cloud;
    return record->has_unclean_hosts || record->history_is_on_head ||
           (hosts_hold_results && launcher_abandons(launcher));
}

static int run_in_turn(struct launcher *launcher, struct error *error)
{
    if (!launcher->record.is_up && !has_leftovers(launcher))
        return finish_unrecorded(launcher, error);
    if (!launcher->record.is_up && launcher_flag(launcher, "purge") &&
        down_confirm_purge(launcher, error) < 0)
        return -1;
    struct down down = {.launcher = launcher,

                        .left = json_object(),
                        .spared = json_object()};
    int status = tear_down(&down, error);
    json_decref(down.spared);
    json_decref(down.left);
    return status;
}

static int run(struct launcher *launcher, struct error *error)
{
    int lock = launcher_lock(launcher->name, LAUNCHER_DOWN_LOCK, error);
    if (lock < 0)
        return -1;
    int status = launcher_take_turn(launcher, error);
    close(lock); /* an `up` that comes now waits for its turn, and is not overruled */
    return status < 0 ? -1 : run_in_turn(launcher, error);
}

int down_main(int argc, char **argv)
{
    return launcher_main(argc, argv, run);
}
