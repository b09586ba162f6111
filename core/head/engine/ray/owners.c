/* Which job the processes on a node work for, given the id that Ray has for it. */
#include "core/head/engine/ray/private.h"

#include "lib/text.h"

static const struct ray_job *find_row(const struct ray *ray, const char *submission, const char *id)
{
    const struct ray_list *list = ray_cache_list(&ray->cache, FEED_JOBS);
    const struct ray_job *rows = list->rows;
    for (size_t i = list->count; i-- > 0;) /* the newest are last */
        if (submission ? text_equal(rows[i].submission, submission) : text_equal(rows[i].id, id))
            return &rows[i];
    return NULL;
}

bool ray_find_owner(struct engine *engine, struct node *node, const json_t *described,
                    struct engine_owner *owner)
{
    const struct ray *ray = ray_of(engine);
    const char *submission = json_get_text(described, "submission", NULL);
    const char *id = json_get_text(described, "ray_job", NULL);
    owner->is_task = id && !json_get_bool(described, "is_driver");
    owner->run = submission ? ray_run_of(ray, submission) : NULL;
    const struct ray_job *row =
        owner->run || !(submission || id) ? NULL : find_row(ray, submission, id);
    if (row && ray_job_is_ours(ray, row))
        owner->run = ray_run_of(ray, row->submission);
    else if (row)
        owner->job = ray_listed_job(ray, row);
    if (owner->run) {
        owner->job = owner->run->job;
        owner->is_task = !submission; /* a driver that has left its command's family */
        owner->element = owner->job->spec.options->array.count ? owner->run->first : -1;
        owner->devices = submission ? owner->run->gpus : 0;
    }
    return owner->job != NULL;
}

void ray_job_names(struct engine *engine, const struct job *job, json_t *names)
{
    const struct ray *ray = ray_of(engine);
    struct strv submissions = {0};
    const char *id;
    json_t *ours;
    ray_job_submissions(ray, job, &submissions);
    for (size_t i = 0; i < submissions.count; i++)
        json_array_append_new(names,
                              json_pack("{so}", "submission", json_text(submissions.items[i])));
    json_object_foreach (ray->by_ray_id, id, ours)
        if (text_equal(json_string_value(ours), job->id))
            json_array_append_new(names, json_pack("{ss}", "ray_job", id));
    strv_free(&submissions);
}
