/* Jobs' folders on Ray. Ray unpacks one on every node, and does not say where the job's tasks
 * write, so a job that has called ray.init() is taken to use them all. */
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "core/head/engine/ray/package.h"
#include "core/head/engine/ray/private.h"
#include "core/head/queue/queue.h"
#include "core/head/results/results.h"
#include "core/head/server/server.h"
#include "lib/files.h"
#include "lib/json.h"
#include "lib/text.h"

#define NOTE_FOLDER "ray_folder"

struct folder_use {
    struct job *job;
    struct strv nodes; /* whose folders it has entered */
    struct folder_use *prev, *next;
};

/* It has the same path on every node. Until the job's command has told it, the head's logs do. */
char *ray_folder_link(struct engine *engine, const struct job *job, const struct node *node)
{
    struct ray *ray = ray_of(engine);
    if (json_object_get(job->notes, NOTE_FOLDER))
        return json_bytes(json_object_get(job->notes, NOTE_FOLDER));
    const struct node *head = state_head(&ray->core->state);
    const char *logs = head ? json_get_text(head->notes, "ray_logs", NULL) : NULL;
    if (!logs)
        return NULL;
    char *session = path_parent(logs), *name = package_name(ray->core, job);
    char *link = xasprintf("%s/runtime_resources/working_dir_files/%.*s", session,
                           (int)(strlen(name) - strlen(".zip")), name);
    free(name);
    free(session);
    return link;
}

bool ray_folder_is_needed(struct engine *engine, const struct job *job)
{
    struct ray *ray = ray_of(engine);
    struct error ignored;
    if (!ray->cache.is_running)
        return false;
    if (ray_check_feed(ray, FEED_ACTORS, &ignored) < 0 ||
        ray_check_feed(ray, FEED_JOBS, &ignored) < 0)
        return true;
    RAY_EACH (ray_actor, actor, ray_cache_list(&ray->cache, FEED_ACTORS))
        if (actor->is_detached && !*actor->supervises && ray_find_job(ray, actor->job) == job)
            return true;
    return false;
}

static void enter(struct ray *ray, struct folder_use *use, struct node *node)
{
    if (strv_has(&use->nodes, node->id))
        return;
    strv_add(&use->nodes, node->id);
    results_enter(ray->core->results, use->job, node);
}

static void enter_all(struct ray *ray, struct folder_use *use)
{
    for (struct node *node = ray->core->state.nodes; node; node = node->hh.next)
        if (node->state == NODE_HEALTHY)
            enter(ray, use, node);
}

static struct folder_use *folder_use_of(struct ray *ray, struct job *job)
{
    struct folder_use *use;
    DL_SEARCH_SCALAR(ray->folder_uses, use, job, job);
    if (!use) {
        use = xcalloc(1, sizeof *use);
        use->job = job;
        DL_APPEND(ray->folder_uses, use);
        enter_all(ray, use);
    }
    return use;
}

void ray_folders_enter_all(struct ray *ray, struct job *job)
{
    if (job->spec.options->snapshot && !ray->is_attached)
        folder_use_of(ray, job);
}

void ray_folders_node_joined(struct ray *ray, struct node *node)
{
    for (struct folder_use *use = ray->folder_uses; use; use = use->next)
        enter(ray, use, node);
}

void ray_folders_leave(struct ray *ray, struct job *job)
{
    struct folder_use *use;
    DL_SEARCH_SCALAR(ray->folder_uses, use, job, job);
    if (!use)
        return;
    for (size_t i = 0; i < use->nodes.count; i++) {
        struct node *node = state_node(&ray->core->state, use->nodes.items[i]);
        if (node)
            results_leave(job, node, true);
    }
    DL_DELETE(ray->folder_uses, use);
    strv_free(&use->nodes);
    free(use);
}

struct entering {
    struct request *request;
    struct results_wait wait;
};

static void on_abandoned(void *data)
{
    struct entering *entering = data;
    results_cancel_wait(&entering->wait);
    free(entering);
}

static void on_prepared(void *data, const struct error *error)
{
    struct entering *entering = data;
    struct request *request = entering->request;
    struct run *run = queue_find_run(request->core->queue, json_get_text(request->body, "run", ""));
    if (run && entering->wait.restores)
        queue_restart_clock(run);
    if (error)
        request_failf(request, "%s", error->text);
    else
        request_reply(request, NULL);
    free(entering);
}

static void note_folder(struct core *core, struct job *job, json_t *path)
{
    char *name = package_name(core, job);
    name[strlen(name) - strlen(".zip")] = '\0';
    if (json_is_string(path) && text_ends_with(json_string_value(path), name)) {
        json_set(job_notes(job), NOTE_FOLDER, json_incref(path));
        state_save(&core->state, &job->entity);
    }
    free(name);
}

/* From `raytop-node enter`: before the job's command if it names a run, else before a worker. */
static void serve_enter(void *data, struct request *request)
{
    struct ray *ray = data;
    struct job *job = request_job(request);
    struct node *node = job ? request_node(request) : NULL;
    if (!node)
        return;
    const struct run *run =
        queue_find_run(ray->core->queue, json_get_text(request->body, "run", ""));
    int attempt = run ? run->attempt : job->spec.options->array.count ? 1 : job->attempt;
    if (run && job->spec.options->snapshot)
        note_folder(ray->core, job, json_object_get(request->body, "folder"));
    if (!run && job->runs && job->spec.options->snapshot)
        enter(ray, folder_use_of(ray, job), node);
    if (!job->runs || !results_need_preparing(job, node, attempt)) {
        request_reply(request, NULL);
        return;
    }
    struct entering *entering = xcalloc(1, sizeof *entering);
    entering->request = request;
    request_defer(request, on_abandoned, NULL, entering);
    results_prepare(job, node, attempt, &entering->wait, on_prepared, entering);
}

const struct verb ray_folder_verbs[] = {{"RAY.ENTER", serve_enter, false}, {0}};
