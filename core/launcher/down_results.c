/* Asking the core to go down without losing results: those that the head has no room for come
 * straight to this machine, and what has to stay behind is named. */
#include <stdlib.h>

#include "core/client/results.h"
#include "core/client/target.h"
#include "core/launcher/history_staging.h"
#include "core/launcher/launcher.h"
#include "lib/files.h"
#include "lib/paths.h"

enum { LISTED_JOBS = 20 };

struct bringing {
    struct progress *progress;
    char *doing;
};

static int on_brought(void *data, int64_t bytes, int64_t total, struct error *error)
{
    const struct bringing *bringing = data;
    progress_count(bringing->progress, bringing->doing, bytes, total);
    return 0;
}

/* A part of them is of no use, and may take the room that the history needs. */
static bool bring(struct launcher *launcher, const char *job)
{
    struct bringing bringing = {&launcher->progress,
                                xasprintf("Bringing the results of job %s from its nodes", job)};
    char *folder = paths_cluster(launcher->name, HISTORY_FROM_NODES);
    char *results = versions_folder(folder, job);
    struct error error;
    bool was_there = file_exists(results);
    bool is_brought =
        launcher_connect(launcher, false, &error) == 0 &&
        results_bring_home(launcher->client, job, folder,
                           &(struct transfer_watcher){on_brought, &bringing}, &error) == 0;
    progress_end_wait(&launcher->progress);
    if (!is_brought)
        progress_say(&launcher->progress, "warning: the results of job %s cannot be brought: %s",
                     job, error.text);
    if (!is_brought && !was_there)
        folder_remove(results, &error);
    free(results);
    free(folder);
    free(bringing.doing);
    return is_brought;
}

static json_t *make_body(const struct launcher *launcher)
{
    return json_pack("{sbsbsb}", "workers_only", launcher_flag(launcher, "workers-only"),
                     "keeps_minimums", launcher_flag(launcher, "keep-min-workers"), "abandon",
                     launcher_abandons(launcher));
}

json_t *down_call_core(struct launcher *launcher, struct error *error)
{
    json_t *body = make_body(launcher), *job;
    json_set_bool(body, "brings",
                  history_is_elsewhere(launcher) && !launcher_flag(launcher, "workers-only"));
    json_t *answer = launcher_call_forcing(launcher, "DOWN", body, error);
    if (!json_object_get(answer, "stuck"))
        return answer;
    json_t *brought = json_object();
    size_t i;
    json_array_foreach (json_object_get(answer, "stuck"), i, job)
        if (json_is_string(job) && bring(launcher, json_string_value(job)))
            json_set_bool(brought, json_string_value(job), true);
    json_decref(answer);
    body = make_body(launcher);
    json_set(body, "brought", brought);
    if (launcher_connect(launcher, false, error) == 0)
        return launcher_call_forcing(launcher, "DOWN", body, error);
    json_decref(body);
    return NULL;
}

static void say_machine(struct launcher *launcher, const char *id, const json_t *held)
{
    struct strv ids = {0};
    json_to_strv(json_object_get(held, "jobs"), &ids);
    char *jobs = strv_join(&ids, ", ");
    const char *why = json_get_text(held, "why", NULL);
    progress_say(&launcher->progress, "  %s: job%s %s%s%s", id, text_plural((int64_t)ids.count),
                 jobs, why ? "; " : "", why ? why : "");
    if (json_get_bool(held, "disk_only"))
        progress_say(&launcher->progress,
                     "    It cannot be stopped, so it is ended; attach its disk to a machine, and "
                     "look in raytop's directory clusters/%s/nodes",
                     launcher->name);
    free(jobs);
    strv_free(&ids);
}

static const char *prospect_of_held(const struct provider_traits *traits)
{
    if (traits->can_sleep)
        return "Their disks are kept. `raytop up` starts them and collects the results, and "
               "`raytop down --abandon` gives those up.";
    if (traits->grants_shares)
        return "Those allocations do not come back. `raytop why JOB` says where a job ran, and "
               "`raytop clean JOB` gives its results up.";
    return "They are collected when those hosts next join the cluster; `raytop clean JOB` gives "
           "them up.";
}

bool down_say_held(struct launcher *launcher, json_t *held)
{
    const char *id;
    json_t *each;
    if (!json_object_size(held))
        return false;
    progress_fail(&launcher->progress, "results may have stayed on these machines:");
    json_object_foreach (held, id, each)
        say_machine(launcher, id, each);
    progress_say(&launcher->progress, "%s", prospect_of_held(launcher_traits(launcher)));
    return true;
}

static size_t list_unfetched(struct buf *text, const json_t *rows)
{
    size_t i, count = 0;
    const json_t *row;
    json_array_foreach (rows, i, row) {
        int64_t bytes = json_get_int(row, "results_bytes", 0) + json_get_int(row, "held_bytes", 0);
        if (json_get_bool(row, "unfetched") && count++ < LISTED_JOBS)
            buf_printf(text, "\n  %s %s (%s)", json_get_text(row, "id", ""),
                       json_get_text(row, "name", ""), text_bytes(bytes).text);
    }
    if (count > LISTED_JOBS)
        buf_printf(text, "\n  and %zu more", count - LISTED_JOBS);
    return count;
}

int down_confirm_purge(struct launcher *launcher, struct error *error)
{
    struct error ignored;
    struct target target = {.name = xstrdup(launcher->name)};
    struct client *archive = launcher->client ? NULL : target_connect_archive(&target, &ignored);
    struct client *client = archive ? archive : launcher->client;
    json_t *answer = client ? client_call(client, "CLEAN", json_object(), &ignored) : NULL;
    struct buf text = {0};
    size_t count = list_unfetched(&text, json_object_get(answer, "jobs"));
    if (count)
        progress_say(&launcher->progress,
                     "warning: --purge deletes the results of %zu job%s, which nobody has "
                     "fetched:%s",
                     count, text_plural((int64_t)count), buf_text(&text));
    buf_free(&text);
    json_decref(answer);
    client_close(archive);
    target_free(&target);
    return count && launcher_asks(launcher) ? launcher_confirm(launcher, "Delete them?", error) : 0;
}
