/* JOB.DELETE: Ray forgets each of the job's submissions, and then the queue forgets the job. */
#include <stdlib.h>
#include <utlist.h>

#include "core/head/engine/ray/private.h"
#include "core/head/queue/queue.h"

#define SAVED_SPENT "ray/spent"

enum { NOT_FOUND = 404, MAX_SPENT = 1000 };

struct deletion {
    struct ray *ray;
    struct request *request;
    struct strv submissions;
    size_t done;
    struct http_call *call;
    struct deletion *prev, *next;
};

static void deletion_free(void *data)
{
    struct deletion *deletion = data;
    DL_DELETE(deletion->ray->deletions, deletion);
    http_cancel(deletion->call);
    strv_free(&deletion->submissions);
    free(deletion);
}

static void on_reply(void *data, const struct http_reply *reply);

static void send_next(struct deletion *deletion)
{
    char *path = dashboard_job_path(deletion->submissions.items[deletion->done], "");
    deletion->call = dashboard_send(
        &deletion->ray->dashboard, path,
        (struct http_request){.method = "DELETE", .on_done = on_reply, .data = deletion});
    free(path);
}

static void on_reply(void *data, const struct http_reply *reply)
{
    struct deletion *deletion = data;
    struct ray *ray = deletion->ray;
    struct error error;
    deletion->call = NULL;
    if (reply->status != NOT_FOUND && dashboard_check(&ray->dashboard, reply, &error) < 0) {
        error_format_prefix(&error, "Ray did not delete the job");
        request_fail(deletion->request, &error);
    } else if (++deletion->done < deletion->submissions.count) {
        send_next(deletion);
        return;
    } else {
        ray_cache_refresh(&ray->cache, FEED_JOBS);
        queue_finish_delete(ray->core->queue, deletion->request);
    }
    deletion_free(deletion);
}

/* Ray keeps a deleted submission's log, and may keep its supervisor, under its id. Another job with
 * that id would get the old output, or fail to start. */
static void spend_id(struct ray *ray, const char *id)
{
    if (!id || strv_has(&ray->spent_ids, id))
        return;
    strv_add(&ray->spent_ids, id);
    json_t *ids = json_from_strv(&ray->spent_ids);
    if (json_array_size(ids) > MAX_SPENT) {
        json_array_remove(ids, 0);
        strv_free(&ray->spent_ids);
        json_to_strv(ids, &ray->spent_ids);
    }
    core_save(ray->core, SAVED_SPENT, ids);
}

bool ray_take_delete(struct engine *engine, struct job *job, struct request *request)
{
    struct ray *ray = ray_of(engine);
    if (job->kind == JOB_DRIVER) {
        request_failf(request, "job %s is a bare driver, and Ray deletes only submitted jobs",
                      job->id);
        return true;
    }
    spend_id(ray, job->spec.options->submission_id);
    struct strv submissions = {0};
    ray_job_submissions(ray, job, &submissions);
    if (!submissions.count)
        return false;
    struct deletion *deletion = xcalloc(1, sizeof *deletion);
    *deletion = (struct deletion){.ray = ray, .request = request, .submissions = submissions};
    DL_APPEND(ray->deletions, deletion);
    request_defer(request, deletion_free, NULL, deletion);
    send_next(deletion);
    return true;
}

void ray_deletions_open(struct ray *ray)
{
    json_to_strv(json_object_get(core_saved(ray->core), SAVED_SPENT), &ray->spent_ids);
}

void ray_deletions_close(struct ray *ray)
{
    strv_free(&ray->spent_ids);
    struct deletion *deletion, *next;
    DL_FOREACH_SAFE (ray->deletions, deletion, next) {
        request_failf(deletion->request, "the cluster's engine has stopped; try again");
        deletion_free(deletion);
    }
}
