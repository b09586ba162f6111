/* `up`: gets a core of this build running on the head, gives it the file and the mounts, and waits
 * for its outcome. Every step may be repeated, so an interrupted `up` is finished by the next. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/client/target.h"
#include "core/launcher/head.h"
#include "core/launcher/launcher.h"
#include "core/launcher/main.h"
#include "core/protocol/hook_script.h"
#include "core/protocol/node_name.h"
#include "lib/clock.h"
#include "lib/files.h"

enum { LISTED_PROBLEMS = 20 };

static const char this_machine[] = "cluster_name: " TARGET_HERE "\n"
                                   "provider: {type: local, head_ip: 127.0.0.1, worker_ips: []}\n"
                                   "raytop: {engine: embedded}\n";

/* What `check` can only warn of. */
static int check_files(const struct config *config, struct error *error)
{
    const char *key = config->auth.ssh_private_key;
    for (size_t i = 0; i < config->file_mount_count; i++)
        if (!file_exists(config->file_mounts[i].local))
            return error_usage(error, "file_mounts: %s, the source of %s, does not exist",
                               config->file_mounts[i].local, config->file_mounts[i].remote);
    if (key && provider_traits(config)->has_account && !file_exists(key))
        return error_usage(error, "auth.ssh_private_key: %s does not exist", key);
    return 0;
}

static int load_config(struct launcher *launcher, struct error *error)
{
    struct config_overrides overrides = launcher_overrides(launcher);
    struct config_report report = {0};
    struct buf text = {0};
    if (!launcher->file && !text_equal(launcher->name, TARGET_HERE))
        return error_usage(error, "%s was not launched from this machine; name its YAML file",
                           launcher->name);
    launcher->config = launcher->file
                           ? config_load(launcher->file, &overrides, &report)
                           : config_parse(this_machine, strlen(this_machine), "/", NULL, &report);
    if (launcher->file)
        config_report_write(&text, &report, launcher->file);
    if (!launcher->config)
        progress_fail(&launcher->progress, "nothing was launched:");
    progress_say(&launcher->progress, "%s", buf_text(&text));
    bool installs_old_ray = report.installs_old_ray;
    buf_free(&text);
    config_report_free(&report);
    if (!launcher->config)
        return ERROR_USAGE;
    if (installs_old_ray)
        return error_usage(
            error,
            "nothing was launched: %s pins a Ray that is too old; pin " CONFIG_OLDEST_RAY
            " or later, or set raytop.engine to embedded",
            launcher->file);
    if (!text_equal(launcher->config->cluster_name, launcher->name))
        return error_usage(error, "%s is now the file of the cluster %s, not of %s", launcher->file,
                           launcher->config->cluster_name, launcher->name);
    return check_files(launcher->config, error);
}

static bool option_differs(const struct config *a, const struct config *b, const char *key)
{
    return !text_equal(json_get_text(a->provider_options, key, NULL),
                       json_get_text(b->provider_options, key, NULL));
}

static bool head_differs(const struct config *a, const struct config *b)
{
    return !text_equal(a->head_host.name, b->head_host.name);
}

/* The key whose change would strand the last head, or NULL. With its store in Redis a cluster may
 * move to another head, and the lease keeps it from doing so while the old one lives. */
static const char *find_stranding_key(const struct config *before, const struct config *config)
{
    bool may_move = config->store && text_equal(config->store, before->store);
    if (before->provider != config->provider)
        return "provider.type";
    if (head_differs(before, config) && !may_move)
        return provider_traits(config)->lists_hosts ? "provider.head_ip" : "provider.login";
    if (provider_traits(config)->has_account && option_differs(before, config, "region"))
        return "provider.region";
    return option_differs(before, config, "project_id") ? "provider.project_id" : NULL;
}

static int check_same_head(struct launcher *launcher, const struct config *before,
                           struct error *error)
{
    const struct config *config = launcher->config;
    const struct cluster_record *record = &launcher->record;
    const char *key = find_stranding_key(before, config);
    if (key)
        return error_set(error,
                         "%s %s with another %s (from %s); run `raytop down %s` first, or "
                         "choose another cluster_name",
                         launcher->name, record->is_up ? "is up" : "left its history on a head",
                         key, record->file ? record->file : "elsewhere", launcher->name);
    if (provider_traits(config)->is_billed &&
        !json_equal(before->head_type->node_config, config->head_type->node_config))
        progress_say(&launcher->progress,
                     "warning: the head keeps its machine; its new node_config applies after "
                     "`raytop down` and `raytop up`");
    return 0;
}

/* The last head matters while it is up, and while it has history that the last `down` did not bring
 * home. A listed one that the file no longer names is asked for that now. */
static int settle_last_head(struct launcher *launcher, bool *is_moving, struct error *error)
{
    const struct cluster_record *record = &launcher->record;
    if (!record->is_up && !record->history_is_on_head)
        return 0;
    struct config *wanted = launcher->config;
    struct config *before = config_unpack(record->spec.config, &(struct error){0});
    if (!before) /* it was launched from another machine */
        return 0;
    int result = 0;
    *is_moving = record->is_up && head_differs(before, wanted);
    if (record->is_up || provider_traits(before)->can_sleep) {
        result = check_same_head(launcher, before, error);
    } else if (before->provider != wanted->provider || head_differs(before, wanted)) {
        launcher->config = before;
        head_teardown_former(launcher);
        launcher->config = wanted;
    }
    config_free(before);
    return result;
}

/* Whether the last head's machine has something that this launch must go on with. */
static bool needs_last_head(const struct cluster_record *record)
{
    const char *id = record->spec.head.id;
    return id && (record->is_up || record->history_is_on_head || json_object_get(record->held, id));
}

static void draft_spec(struct launcher *launcher)
{
    const struct provider_traits *traits = launcher_traits(launcher);
    struct cluster_record *record = &launcher->record;
    char id[17];
    random_hex(id, sizeof id);
    /* A launch that was given up on one login node is taken over by the same user on another. */
    bool keeps_owner = record->is_up || (record->has_unclean_hosts && record->head.login.machine);
    struct cluster_spec spec = {
        .id = xstrdup(record->is_up && record->id ? record->id : id),
        .owner = keeps_owner && record->spec.owner ? xstrdup(record->spec.owner) : launcher_owner(),
        .config = config_pack(launcher->config),
        .hook_script = hook_script_read(launcher->config),
        .uses_ssh = launcher_note_hosts(launcher) > 0 || traits->has_account,
    };
    if (traits->can_sleep && needs_last_head(record))
        machine_copy(&spec.head, &record->spec.head);
    if (!record->is_up && record->has_unclean_hosts) {
        xstrset(&record->former_id, record->spec.id);
        record->has_unclean_hosts = false;
    }
    cluster_spec_clear(&record->spec);
    record->spec = spec;
}

static bool is_on_record(const struct launcher *launcher)
{
    const struct cluster_record *record = &launcher->record;
    return record->is_up && text_equal(record->id, record->spec.id);
}

/* Saves the record, as that of the launch that its spec describes. */
static int record_launch(struct launcher *launcher, struct error *error)
{
    struct cluster_record *record = &launcher->record;
    xstrset(&record->name, launcher->name);
    xstrset(&record->id, record->spec.id);
    xstrset(&record->file, launcher->file);
    record->is_renamed = launcher_flag(launcher, "renamed");
    record->is_up = true;
    record->is_joined = false;
    return launcher_save_record(launcher, error);
}

/* Nothing of this launch exists after all. The stored record changes in nothing else. */
static void record_as_down(const struct launcher *launcher)
{
    struct cluster_record stored;
    struct error ignored;
    if (cluster_record_read(&stored, launcher->name, &ignored) > 0) {
        stored.is_up = false;
        cluster_record_write(&stored, &ignored);
    }
    cluster_record_clear(&stored);
}

static int get_machine(struct launcher *launcher, struct machine *machine, struct error *error)
{
    const struct provider_traits *traits = launcher_traits(launcher);
    if (launcher_open_provider(launcher, error) < 0)
        return -1;
    if (traits->has_account && account_prepare(launcher, error) < 0)
        return -1;
    if (launcher_check_not_overruled(launcher, error) < 0)
        return -1;
    /* On record before it is paid for, so that `down` finds it whatever becomes of us. */
    if (traits->is_billed && !is_on_record(launcher)) {
        cluster_head_clear(&launcher->record.head);
        if (record_launch(launcher, error) < 0)
            return -1;
    }
    bool is_refused = false;
    int result = head_machine_get(launcher, machine, &is_refused, error);
    if (traits->is_billed && is_refused && !launcher->is_waking)
        record_as_down(launcher);
    return result;
}

static int get_and_open(struct launcher *launcher, struct machine *machine,
                        struct cluster_head *head, struct error *error)
{
    if (get_machine(launcher, machine, error) < 0 ||
        login_of_head(launcher, machine, head, error) < 0)
        return -1;
    return head->is_here ? 0 : head_shell_open(launcher, head, error);
}

/* Gets the head's machine, and unless that is this one, logs in and installs raytop. */
static int open_head(struct launcher *launcher, struct cluster_head *head, struct error *error)
{
    if (launcher_traits(launcher)->shares_host) {
        head->is_here = true;
        return 0;
    }
    struct machine machine = {0};
    int result = launcher_traits(launcher)->spares_core_machine
                     ? login_node_open(launcher, &machine, head, error)
                     : get_and_open(launcher, &machine, head, error);
    provider_close(launcher->provider);
    launcher->provider = NULL;
    machine_clear(&launcher->record.spec.head);
    launcher->record.spec.head = machine;
    return result;
}

/* The head has the last word on the id, and makes the key. */
static int start_core(struct launcher *launcher, struct error *error)
{
    struct cluster_spec *spec = &launcher->record.spec, first = *spec;
    first.is_waiting = spec->uses_ssh || launcher->config->file_mount_count;
    first.last_job = launcher->record.last_job;
    json_t *question = cluster_spec_to_json(&first);
    launcher->progress.began_ms = clock_monotonic_ms();
    json_t *answer = launcher->is_head_elsewhere
                         ? head_shell_ask(launcher, "start", question, 0, error)
                         : head_start(launcher->name, &first, error);
    json_decref(question);
    if (answer) {
        xstrset(&spec->id, json_get_text(answer, "id", ""));
        xstrset(&spec->public_key, json_get_text(answer, "public_key", NULL));
        json_decref(answer);
        return 0;
    }
    if (!error_is(error, ERROR_OTHER_CLUSTER))
        error_format_prefix(error, "the core did not start on the head");
    else if (launcher->is_head_elsewhere)
        record_as_down(launcher);
    error->kind = ERROR_FAILED;
    return -1;
}

static int bring_up_core(struct launcher *launcher, struct error *error)
{
    struct cluster_record *record = &launcher->record;
    struct cluster_head head = {0};
    if (open_head(launcher, &head, error) < 0 || login_node_check_types(launcher, error) < 0 ||
        launcher_check_not_overruled(launcher, error) < 0) {
        cluster_head_clear(&head);
        return -1;
    }
    bool renews_link =
        !is_on_record(launcher) || launcher->is_waking || !cluster_head_equal(&head, &record->head);
    cluster_head_clear(&record->head);
    record->head = head;
    if (launcher->is_head_elsewhere) {
        if (record_launch(launcher, error) < 0 || history_upload(launcher, error) < 0)
            return -1;
    }
    if (start_core(launcher, error) < 0)
        return -1;
    record->history_is_on_head = false; /* it goes on there, or was given up */
    launcher_set_held(launcher, NULL);
    return record_launch(launcher, error) < 0 ? -1 : launcher_connect(launcher, renews_link, error);
}

/* A move that fails leaves the way to the old head on record. */
static int bring_up_or_stay(struct launcher *launcher, bool is_moving, struct error *error)
{
    struct cluster_record before = {0};
    if (is_moving && cluster_record_read(&before, launcher->name, error) < 0)
        return -1;
    draft_spec(launcher);
    int result = bring_up_core(launcher, error);
    if (result < 0 && before.name)
        cluster_record_write(&before, &(struct error){0});
    cluster_record_clear(&before);
    return result;
}

static void say_problem(struct progress *progress, const json_t *problem)
{
    const char *name = row_node_name(problem), *text = json_get_text(problem, "text", "");
    const char *address = json_get_text(problem, "address", name);
    if (*name)
        progress_say(progress, "  %s (%s): %s", address,
                     text_equal(address, name) ? json_get_text(problem, "type", "") : name, text);
    else
        progress_say(progress, "  %s", text);
}

static void say_drained(struct progress *progress, json_t *drained)
{
    const char *id;
    json_t *host;
    json_object_foreach (drained, id, host) {
        const json_t *drain = json_object_get(host, "drain");
        const char *reason = json_get_text(drain, "reason", NULL);
        progress_say(progress,
                     "%s takes no work until `raytop drain --undo %s`: drained by %s at %s%s%s",
                     row_own_name(host), row_own_name(host), json_get_text(drain, "by", "somebody"),
                     text_local_time(json_get_time(drain, "since")).text, reason ? ": " : "",
                     reason ? reason : "");
    }
}

static int report(struct launcher *launcher, const json_t *outcome, int64_t took_ms)
{
    struct progress *progress = &launcher->progress;
    const json_t *problems = json_object_get(outcome, "problems");
    size_t count = json_array_size(problems);
    int workers = (int)json_get_int(outcome, "workers", 0);
    const char *id;
    json_t *problem, *drained = json_object_get(outcome, "drained");
    say_drained(progress, drained);
    if (!count) {
        json_object_foreach (json_object_get(outcome, "hosts"), id, problem)
            if (!json_object_get(drained, id))
                progress_say(progress, "warning: the listed host %s cannot join: %s", id,
                             json_string_value(problem));
        progress_say(progress, "%s is up: the head and %d worker%s, on the %s engine (%s)",
                     launcher->name, workers, text_plural(workers),
                     json_get_text(outcome, "engine", ""), text_duration(took_ms).text);
        return 0;
    }
    bool may_sleep_again = launcher->is_waking || launcher_flag(launcher, "wake");
    progress_fail(progress, "not all of %s came up:", launcher->name);
    for (size_t i = 0; i < count && i < LISTED_PROBLEMS; i++)
        say_problem(progress, json_array_get(problems, i));
    if (count > LISTED_PROBLEMS)
        progress_say(progress, "  and %zu more; `raytop events` lists all",
                     count - LISTED_PROBLEMS);
    progress_say(progress,
                 "%d worker%s ready%s. `raytop logs --node NODE` has a "
                 "node's whole output; `raytop up` tries again.",
                 workers, workers == 1 ? " is" : "s are",
                 may_sleep_again ? "" : ", and the cluster stays up");
    return ERROR_FAILED;
}

static int recall_config(struct launcher *launcher, struct error *error)
{
    const struct cluster_record *record = &launcher->record;
    if (!record->is_up)
        return error_unreachable(error, "cluster '%s' is down; `raytop up` launches it",
                                 launcher->name);
    if (!record->spec.is_on_cloud || record->is_joined || record->head.is_here)
        return error_unreachable(error,
                                 "cluster '%s' is asleep, and was launched from another machine; "
                                 "`raytop up` there wakes it",
                                 launcher->name);
    launcher->expects_sleep = true;
    launcher->config = config_unpack(record->spec.config, error);
    return launcher->config ? 0 : -1;
}

/* Whether it has stopped its head under this `up`, which then starts over. */
static bool has_fallen_asleep(struct launcher *launcher, const struct error *error)
{
    if (launcher->is_waking || !launcher->is_head_elsewhere ||
        !launcher_traits(launcher)->can_sleep)
        return false;
    launcher->expects_sleep = error_is(error, ERROR_ASLEEP);
    head_shell_close(launcher);
    return asleep_is(launcher);
}

/* A `submit` must not apply what has been edited since. A head that is gone is replaced in full. */
static json_t *bring_up_and_send(struct launcher *launcher, bool is_moving, struct error *error)
{
    char *id = xstrdup(launcher->record.id);
    int result = bring_up_or_stay(launcher, is_moving, error);
    bool only_wakes = launcher_flag(launcher, "wake") && text_equal(id, launcher->record.id);
    free(id);
    if (result == 0 && !only_wakes)
        head_arrange_boot(launcher);
    return result < 0 ? NULL : up_send(launcher, only_wakes, error);
}

static int run(struct launcher *launcher, struct error *error)
{
    int64_t started_ms = clock_monotonic_ms();
    bool is_moving = false, only_wakes = launcher_flag(launcher, "wake");
    int status = only_wakes ? 0 : load_config(launcher, error);
    if (status != 0)
        return status;
    if (launcher_take_turn(launcher, error) < 0 ||
        (only_wakes && recall_config(launcher, error) < 0) ||
        settle_last_head(launcher, &is_moving, error) < 0)
        return -1;
    json_t *answer = bring_up_and_send(launcher, is_moving, error);
    if (!answer && has_fallen_asleep(launcher, error))
        answer = bring_up_and_send(launcher, is_moving, error);
    json_t *outcome = answer ? up_follow(launcher, json_object_get(answer, "hosts"), error) : NULL;
    status = outcome ? report(launcher, outcome, clock_monotonic_ms() - started_ms) : -1;
    if (status < 0 && error->kind == ERROR_UNREACHABLE)
        error->kind = ERROR_FAILED;
    json_decref(outcome);
    json_decref(answer);
    return status;
}

int up_main(int argc, char **argv)
{
    return launcher_main(argc, argv, run);
}
