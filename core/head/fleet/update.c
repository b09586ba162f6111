/* Taking a new or edited file from `up`. Every node then walks its stages again, which does nothing
 * where nothing has changed. */
#include <stdlib.h>

#include <utlist.h>

#include "core/head/fleet/step.h"
#include "core/head/server/engine.h"
#include "core/head/server/transfers.h"
#include "lib/pool.h"
#include "lib/text.h"

struct up_options {
    bool is_afresh; /* --no-config-cache */
    bool is_no_restart;
    bool is_restart_only;
};

struct update {
    struct fleet *fleet;
    /* While a new spec is on its way to disk. It takes effect even if its client goes. */
    struct pool_work *saving;
    struct request *request; /* NULL if the client has gone */
    struct up_options options;
};

struct saving {
    struct update *update;
    char *cluster;
    struct cluster_spec spec;
};

static struct up_options options_of(const json_t *body)
{
    const char *mode = json_get_text(body, "mode", NULL);
    return (struct up_options){.is_afresh = json_get_bool(body, "afresh"),
                               .is_no_restart = text_equal(mode, "no-restart"),
                               .is_restart_only = text_equal(mode, "restart-only")};
}

static void list_jobs(const struct node *node, json_t *jobs)
{
    for (const struct run *run = node->runs; run; run = run->node_next)
        json_set_text(jobs, run->job->id, run->job->spec.name);
}

static bool restarts(const struct fleet_member *member, const struct config *config,
                     const struct up_options *options)
{
    return options->is_afresh || options->is_restart_only ||
           !key_is(member->progress.started_with, commands_key(member, config));
}

static bool ends_work(const struct fleet_member *member, const struct config *config,
                      const struct cluster_spec *spec, const struct up_options *options)
{
    if (member_is_outdated(member, config))
        return true;
    const struct config_docker *docker = &member_setup(member, config)->docker;
    if (member->progress.runtime != runtime_of(docker))
        return true;
    if (options->is_no_restart)
        return false;
    if (runtime_is_outdated(member, config, spec))
        return true;
    /* An engine with start commands lives in what they start, and its workers in the head's. */
    return member->fleet->core->engine->traits->has_daemons &&
           (restarts(member, config, options) ||
            restarts(fleet_head(member->fleet), config, options) ||
            runtime_is_outdated(fleet_head(member->fleet), config, spec));
}

static int check_change(const struct core *core, const struct config *config, struct error *error)
{
    const struct config *before = core->config;
    const char *key = NULL;
    if (config->provider != before->provider)
        key = "provider.type";
    else if (!text_equal(config->store, before->store))
        key = "raytop.store";
    else if (core->engine_is_chosen && config->engine != ENGINE_AUTO &&
             config->engine != core->engine->traits->kind)
        key = "the engine";
    if (key)
        return error_set(error, "%s cannot change while %s is up; run `raytop down` first", key,
                         core->name);
    return 0;
}

static void hold_mounts(struct core *core, const struct config *config, bool holds)
{
    for (size_t i = 0; i < config->file_mount_count; i++) {
        const char *remote = config->file_mounts[i].remote;
        char *key = xasprintf("mount/%s", remote);
        transfers_hold(core, key, holds ? cluster_spec_mount(&core->spec, remote)->tree : NULL);
        free(key);
    }
}

static void forget_steps(struct progress *progress)
{
    strv_free(&progress->mounts);
    strv_free(&progress->initialization);
    strv_free(&progress->setup);
    strv_free(&progress->engine_setup);
}

static void update_member(struct fleet_member *member, const struct up_options *options)
{
    struct progress *progress = &member->progress;
    const char *type = member_type(member, member->fleet->core->config)->name;
    bool changes = options->is_afresh || options->is_restart_only || progress->is_restart_only ||
                   options->is_no_restart != progress->is_no_restart ||
                   !text_equal(member->node->type, type);
    if (options->is_afresh)
        forget_steps(progress);
    if (options->is_afresh || options->is_restart_only)
        xstrset(&progress->start, NULL);
    progress->is_no_restart = options->is_no_restart;
    progress->is_restart_only = options->is_restart_only;
    xstrset(&member->node->type, type);
    if (changes)
        member_save(member);
    json_decref(member->collected);
    member->collected = NULL;
    member->pause_count = 0;
    member->is_torn_down = false;
    if (member->evacuating == EVACUATING_RUNTIME) /* its stage says so again if that still holds */
        member->evacuating = EVACUATING_NOTHING;
    xstrset(&member->transient.agent, NULL);
    if (member->node->state == NODE_LOST)
        connection_drop(member);
    member_retry(member);
}

static json_t *apply(struct fleet *fleet, const struct up_options *options)
{
    struct core *core = fleet->core;
    if (options->is_afresh)
        hosts_forget_steps(fleet->hosts);
    if (fleet->core->is_going_down) /* that `down` was interrupted before it stopped the core */
        fleet->core->is_going_down = fleet->has_begun = false;
    fleet_hold_minimums(fleet, false);
    syncer_reset(fleet->syncer);
    readiness_begin(fleet->readiness);
    struct fleet_member *member, *next;
    DL_FOREACH_SAFE (fleet->members, member, next) {
        struct node *node = member->node;
        bool is_spent =
            node->state == NODE_FAILED && !node->is_head &&
            (fleet->traits->is_billed || fleet->traits->grants_shares || !member->machine.id);
        if (member_is_outdated(member, core->config))
            evacuate_machine(member);
        else if (is_spent)
            fleet_remove(fleet, node, "it had failed, and `up` was run again");
        else
            update_member(member, options);
    }
    stopped_recall_all(fleet->stopped);
    json_t *answer = json_object();
    json_set(answer, "hosts", hosts_expect(fleet->hosts));
    fleet_changed(fleet);
    return answer;
}

static int write_spec(void *data, struct error *error)
{
    const struct saving *saving = data;
    return cluster_spec_write(&saving->spec, saving->cluster, error);
}

static void on_spec_written(void *data, const struct error *failure)
{
    struct update *update = ((struct saving *)data)->update;
    struct core *core = update->fleet->core;
    const struct config *before = core->config;
    struct error error;
    update->saving = NULL;
    if (teardown_is_running(update->fleet->teardown)) {
        error_format(&error, ERROR_FAILED, "%s is being torn down", core->name);
        failure = &error;
    }
    if (failure || core_reload(core, &error) < 0) {
        if (update->request)
            request_fail(update->request, failure ? failure : &error);
        return;
    }
    hold_mounts(core, before, false);
    hold_mounts(core, core->config, true);
    json_t *answer = apply(update->fleet, &update->options);
    if (update->request)
        request_reply(update->request, answer);
    else
        json_decref(answer);
}

static void free_saving(void *data)
{
    struct saving *saving = data;
    cluster_spec_clear(&saving->spec);
    free(saving->cluster);
    free(saving);
}

static void save(struct update *update, struct request *request, const struct cluster_spec *spec)
{
    static const struct pool_steps steps = {write_spec, on_spec_written, free_saving};
    struct saving *saving = xcalloc(1, sizeof *saving);
    saving->update = update;
    saving->cluster = xstrdup(request->core->name);
    cluster_spec_copy(&saving->spec, spec);
    update->options = options_of(request->body);
    update->saving = pool_run(request->core->loop, &steps, saving);
    request_park(request, &update->request);
}

/* Returns the jobs that it would end, by id. */
static json_t *examine(const struct update *update, const struct cluster_spec *spec,
                       const struct up_options *options, struct error *error)
{
    const struct core *core = update->fleet->core;
    if (update->saving || teardown_is_running(update->fleet->teardown)) {
        error_format(error, ERROR_FAILED, "%s is being %s; try again in a moment", core->name,
                     update->saving ? "updated by another `up`" : "torn down");
        return NULL;
    }
    if (!text_equal(spec->id, core->cluster_id)) {
        error_format(error, ERROR_FAILED, "this core is of another launch of %s", core->name);
        return NULL;
    }
    struct config *config = config_unpack(spec->config, error);
    json_t *jobs = config && check_change(core, config, error) == 0 ? json_object() : NULL;
    for (const struct node *node = core->state.nodes; jobs && node; node = node->hh.next) {
        /* One that was joined by hand lives as long as the head's Ray. */
        const struct fleet_member *member = node->fleet ? node->fleet : fleet_head(update->fleet);
        if (member && node->runs && ends_work(member, config, spec, options))
            list_jobs(node, jobs);
    }
    config_free(config);
    return jobs;
}

static int read_spec(const struct request *request, struct cluster_spec *spec, struct error *error)
{
    if (cluster_spec_from_json(spec, json_object_get(request->body, "manifest"), error) < 0)
        return -1;
    if (json_get_bool(request->body, "only_head") &&
        text_equal(spec->id, request->core->cluster_id)) {
        struct cluster_spec sent = *spec;
        cluster_spec_copy(spec, &request->core->spec);
        machine_clear(&spec->head);
        machine_copy(&spec->head, &sent.head);
        cluster_spec_clear(&sent);
    }
    return 0;
}

static void run_up(void *data, struct request *request)
{
    struct update *update = data;
    struct up_options options = options_of(request->body);
    struct cluster_spec spec;
    struct error error;
    json_t *jobs = NULL;
    if (read_spec(request, &spec, &error) < 0 ||
        !(jobs = examine(update, &spec, &options, &error))) {
        request_fail(request, &error);
    } else if (json_object_size(jobs) && !json_get_bool(request->body, "force")) {
        request_reply(request, json_pack("{sO}", "jobs", jobs));
    } else if (cluster_spec_equal(&spec, &request->core->spec)) {
        /* The autoscaler forgets its back-off for an `up` with nothing new in it too. */
        core_tell_config(request->core);
        request_reply(request, apply(update->fleet, &options));
    } else {
        save(update, request, &spec);
    }
    cluster_spec_clear(&spec);
    json_decref(jobs);
}

static void run_retry(void *data, struct request *request)
{
    struct node *node = request_node(request);
    if (!node)
        return;
    if (node->is_external) {
        request_failf(request, "raytop did not launch %s; run `ray start` there again", node->name);
    } else if (node->state != NODE_FAILED && !node->fleet->update_failure) {
        request_failf(request, "%s is %s; only a node that has failed can be retried", node->name,
                      node_state_name(node->state));
    } else {
        member_retry(node->fleet);
        request_reply(request, NULL);
    }
}

static const struct verb verbs[] = {
    {.name = "UP", .run = run_up}, {.name = "NODE.RETRY", .run = run_retry}, {0}};

struct update *update_open(struct fleet *fleet)
{
    struct update *update = xcalloc(1, sizeof *update);
    update->fleet = fleet;
    server_add_verbs(fleet->core->server, verbs, update);
    return update;
}

void update_close(struct update *update)
{
    pool_abandon(update->saving);
    free(update);
}
