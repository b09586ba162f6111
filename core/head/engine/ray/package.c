#include "core/head/engine/ray/package.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "config/runtime_env.h"
#include "core/head/engine/ray/zip_tree.h"
#include "core/head/server/transfers.h"
#include "lib/json.h"
#include "lib/pool.h"
#include "lib/text.h"

#define NOTE_LINKS "ray_links"

enum { NOT_FOUND = 404, UPLOAD_TIMEOUT_MS = 600000, LARGEST_NAMED = 3 };

struct package {
    struct ray *ray; /* NULL once the waiters are being told */
    struct job *job; /* NULL unless it is a job's snapshot */
    char *path;
    char *tree;
    char *source; /* its name in the runtime environment, or "" */
    struct package_wait *waits;
    struct http_call *call;
    struct pool_work *zipping;
    struct package *prev, *next;
};

struct zipping {
    struct package *package; /* only for the loop */
    char *blobs;
    char *tree;
    char *source;
    struct buf zip;
    bool has_links;
};

char *package_name(const struct core *core, const struct job *job)
{
    return xasprintf("_ray_pkg_raytop%.8s%" PRIu64 "x%.16s.zip", core->cluster_id, job->number,
                     job->spec.options->snapshot);
}

static void package_free(struct package *package)
{
    free(package->path);
    free(package->tree);
    free(package->source);
    free(package);
}

static void leave(struct package *package)
{
    DL_DELETE(package->ray->packages, package);
    package->ray = NULL;
}

static void send_next(struct ray *ray, struct package_wait *wait);

static void finish(struct package *package, const struct error *error)
{
    struct ray *ray = package->ray;
    leave(package);
    for (struct package_wait *wait; (wait = package->waits);) {
        package_cancel(wait);
        if (error)
            wait->done(wait->data, error);
        else
            send_next(ray, wait);
    }
    package_free(package);
}

static void on_uploaded(void *data, const struct http_reply *reply)
{
    struct package *package = data;
    struct error error;
    int result = dashboard_check(&package->ray->dashboard, reply, &error);
    if (result < 0) {
        error_format_prefix(&error, "Ray did not take %s",
                            package->job ? "its directory" : package->source);
        if (reply->error || dashboard_wants_token(reply->status))
            error.code = ERROR_TRY_AGAIN;
    }
    finish(package, result < 0 ? &error : NULL);
}

static int read_archive(struct zipping *zipping, const struct tree_entry *entry,
                        struct error *error)
{
    for (size_t i = 0; i < tree_part_count(entry); i++) {
        struct tree_part part = tree_part(entry, i);
        if (tree_part_read(&part, zipping->blobs, &zipping->zip, error) < 0)
            return -1;
    }
    return 0;
}

static int make_zip(void *data, struct error *error)
{
    struct zipping *zipping = data;
    struct tree tree = {0};
    int result = tree_load(&tree, zipping->blobs, zipping->tree, error);
    if (result == 0 && tree.is_file && !text_ends_with(zipping->source, ".py")) /* an archive */
        result = read_archive(zipping, tree.entries, error);
    else if (result == 0)
        result = zip_tree(&tree, zipping->blobs, tree.is_file ? "" : zipping->source, &zipping->zip,
                          error);
    for (size_t i = 0; i < tree.count; i++)
        zipping->has_links |= tree.entries[i].kind == TREE_LINK;
    tree_free(&tree);
    return result;
}

static void on_zipped(void *data, const struct error *error)
{
    static const char *const headers[] = {"Content-Type: application/zip", "Expect:", NULL};
    const struct zipping *zipping = data;
    struct package *package = zipping->package;
    package->zipping = NULL;
    if (error) {
        finish(package, error);
        return;
    }
    if (zipping->has_links && package->job) {
        json_set_bool(job_notes(package->job), NOTE_LINKS, true);
        state_save(&package->ray->core->state, &package->job->entity);
    }
    package->call = dashboard_send(&package->ray->dashboard, package->path,
                                   (struct http_request){.method = "PUT",
                                                         .headers = headers,
                                                         .body = zipping->zip.data,
                                                         .body_length = zipping->zip.length,
                                                         .timeout_ms = UPLOAD_TIMEOUT_MS,
                                                         .on_done = on_uploaded,
                                                         .data = package});
}

static void zipping_free(void *data)
{
    struct zipping *zipping = data;
    free(zipping->blobs);
    free(zipping->tree);
    free(zipping->source);
    buf_free(&zipping->zip);
    free(zipping);
}

static void on_looked_up(void *data, const struct http_reply *reply)
{
    static const struct pool_steps steps = {make_zip, on_zipped, zipping_free};
    struct package *package = data;
    package->call = NULL;
    if (reply->status != NOT_FOUND) {
        on_uploaded(package, reply);
        return;
    }
    struct zipping *zipping = xmalloc(sizeof *zipping);
    *zipping = (struct zipping){.package = package,
                                .blobs = transfers_folder(package->ray->core),
                                .tree = xstrdup(package->tree),
                                .source = xstrdup(package->source)};
    package->zipping = pool_run(package->ray->core->loop, &steps, zipping);
}

bool package_has_links(const struct job *job)
{
    return json_get_bool(job->notes, NOTE_LINKS);
}

/* Takes over `name`. `source` is NULL for the snapshot. */
static void join(struct ray *ray, struct package_wait *wait, char *name, const json_t *source)
{
    struct buf path = {0};
    buf_add_text(&path, "/api/packages/gcs/");
    http_escape(&path, name);
    struct package *package = ray->packages;
    while (package && !text_equal(package->path, path.data))
        package = package->next;
    if (!package) {
        package = xmalloc(sizeof *package);
        *package = (struct package){
            .ray = ray,
            .job = source ? NULL : wait->job,
            .path = xstrdup(path.data),
            .tree = xstrdup(source ? json_get_text(source, "tree", "")
                                   : wait->job->spec.options->snapshot),
            .source = xstrdup(json_get_text(source, "name", "")),
        };
        package->call =
            dashboard_send(&ray->dashboard, path.data,
                           (struct http_request){.on_done = on_looked_up, .data = package});
        DL_APPEND(ray->packages, package);
    }
    wait->package = package;
    DL_APPEND(package->waits, wait);
    buf_free(&path);
    free(name);
}

static void send_next(struct ray *ray, struct package_wait *wait)
{
    json_t *sources = runtime_env_packages(wait->job->spec.options->runtime_env);
    const json_t *source = json_array_get(sources, wait->next_source++);
    if (source)
        join(ray, wait, ray_package_name(source), source);
    else
        wait->done(wait->data, NULL);
    json_decref(sources);
}

void package_need(struct ray *ray, struct job *job, struct package_wait *wait,
                  void (*done)(void *data, const struct error *error), void *data)
{
    *wait = (struct package_wait){.job = job, .done = done, .data = data};
    if (job->spec.options->snapshot)
        join(ray, wait, package_name(ray->core, job), NULL);
    else
        send_next(ray, wait);
}

void package_cancel(struct package_wait *wait)
{
    struct package *package = wait->package;
    if (!package)
        return;
    wait->package = NULL;
    DL_DELETE(package->waits, wait);
    if (package->waits || !package->ray)
        return;
    leave(package);
    http_cancel(package->call);
    pool_abandon(package->zipping);
    package_free(package);
}

static int compare_sizes(const void *left, const void *right)
{
    const struct tree_entry *a = left, *b = right;
    return (a->size < b->size) - (a->size > b->size);
}

static int refuse_size(struct tree *tree, const char *name, int64_t bytes, struct error *error)
{
    struct buf largest = {0};
    qsort(tree->entries, tree->count, sizeof *tree->entries, compare_sizes);
    for (size_t i = 0; i < tree->count && i < LARGEST_NAMED; i++)
        buf_printf(&largest, "%s%s (%s)", i ? ", " : "", tree->entries[i].path,
                   text_bytes(tree->entries[i].size).text);
    error_format(error, ERROR_FAILED,
                 "%s holds %s, and Ray takes at most %s. The largest files are %s; "
                 "list them in .gitignore, or send them with file_mounts",
                 name, text_bytes(bytes).text, text_bytes(PACKAGE_MAX_BYTES).text,
                 buf_text(&largest));
    buf_free(&largest);
    return -1;
}

int package_check(struct tree *snapshot, const char *package, bool has_agents, json_t *warnings,
                  struct error *error)
{
    const char *name = package ? package : "the job's directory";
    struct zip_estimate estimate = zip_tree_estimate(snapshot);
    if (estimate.left_out > 0 && (package || !has_agents)) {
        char *text = xasprintf("Ray cannot unpack links, and %zu that lead%s to no file in %s %s "
                               "left out, such as %s",
                               estimate.left_out, estimate.left_out == 1 ? "s" : "", name,
                               estimate.left_out == 1 ? "is" : "are", estimate.first_left_out);
        json_array_append_new(warnings, json_text(text));
        free(text);
    }
    return estimate.bytes > PACKAGE_MAX_BYTES ? refuse_size(snapshot, name, estimate.bytes, error)
                                              : 0;
}
