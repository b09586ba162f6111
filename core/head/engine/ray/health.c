/* Whether Ray answers, and if not, why not and since when. */
#include <stdlib.h>

#include "core/head/engine/ray/private.h"
#include "core/head/kube/kube.h"
#include "lib/clock.h"

enum {
    PATIENCE_MS = 1500, /* one failed request is not worth a warning */
    REPORT_SILENCE_MS = 30000,
};

static void explain_pod(const struct kube *kube, const char *problem, struct error *error)
{
    char *url = kube_dashboard_url(kube, error);
    if (url)
        error_format(error, ERROR_UNREACHABLE, "Ray's dashboard in the pod %s cannot be read: %s",
                     kube_pods_head(&kube->pods)->name, problem);
    free(url);
}

void ray_explain(const struct ray *ray, const char *problem, enum http_fault fault,
                 struct error *error)
{
    const char *url = ray->dashboard.url;
    if (ray->kube)
        explain_pod(ray->kube, problem, error);
    else if (fault == HTTP_UNREACHABLE && ray->is_attached &&
             (strstr(url, "//localhost:") || strstr(url, "//127.")))
        error_format(
            error, ERROR_UNREACHABLE,
            "Ray's dashboard at %s is not there: %s. It needs ray[default], or a forwarded "
            "port if Ray is elsewhere. A cluster that raytop launched needs no address",
            url, problem);
    else if (fault == HTTP_UNREACHABLE && ray->is_attached)
        error_format(error, ERROR_UNREACHABLE,
                     "Ray's dashboard at %s is not there: %s. It needs ray[default], and "
                     "--dashboard-host=0.0.0.0 to be reached from elsewhere",
                     url, problem);
    else if (fault == HTTP_UNREACHABLE)
        error_format(error, ERROR_UNREACHABLE,
                     "Ray's dashboard at %s is not there: %s; see dashboard.log in %s on the head",
                     url, problem, ray_logs_folder(ray));
    else if (fault == HTTP_TIMED_OUT)
        error_format(error, ERROR_UNREACHABLE, "Ray's dashboard at %s hangs: %s", url, problem);
    else
        error_format(error, ERROR_UNREACHABLE, "Ray's dashboard at %s cannot be read: %s", url,
                     problem);
}

int ray_check_feed(const struct ray *ray, enum feed_kind kind, struct error *error)
{
    const struct feed *feed = &ray->cache.feeds[kind];
    if (ray->cache.feeds[FEED_VERSION].problem)
        feed = &ray->cache.feeds[FEED_VERSION];
    if (feed->problem) {
        ray_explain(ray, feed->problem, feed->fault, error);
        return -1;
    }
    if (!ray->cache.is_running)
        return error_unreachable(error, "Ray is not running on the head; `raytop status` says why");
    if (!feed->read_ms)
        return error_unreachable(error, "Ray has not listed its %s yet", ray_cache_feed_name(kind));
    return 0;
}

/* When what is shown was last known to be true; 0 if it never was. */
static int64_t stale_since_ms(const struct ray *ray, const struct feed *failing)
{
    const struct feed *nodes = &ray->cache.feeds[FEED_NODES];
    return failing->kind == FEED_VERSION && nodes->read_ms < failing->read_ms ? nodes->read_ms
                                                                              : failing->read_ms;
}

static void warn_of_failure(struct ray *ray, const struct feed *feed)
{
    struct error error;
    ray_explain(ray, feed->problem, feed->fault, &error);
    const char *what = feed->kind == FEED_VERSION ? "Ray" : ray_cache_feed_name(feed->kind);
    int64_t since_ms = stale_since_ms(ray, feed);
    if (since_ms)
        core_warn(ray->core, "ray/dashboard", "stale",
                  "what is shown of %s is " WHY_SINCE " old. %s", what, since_ms, error.text);
    else
        core_warn(ray->core, "ray/dashboard", "stale", "nothing is known of %s. %s", what,
                  error.text);
}

static void check_feeds(struct ray *ray, int64_t now_ms)
{
    const struct feed *feed = ray_cache_problem(&ray->cache);
    const struct node *head = state_head(&ray->core->state);
    if (!feed || !(ray->is_attached || (head && node_is_up(head)))) {
        ray->failing_since_ms = 0;
        core_clear_warning(ray->core, "ray/dashboard");
        return;
    }
    if (!ray->failing_since_ms)
        ray->failing_since_ms = now_ms;
    bool is_certain =
        ray->kube && !ray->kube->problem && (!ray->dashboard.has_pod || !feed->read_ms);
    if (is_certain || now_ms - ray->failing_since_ms >= PATIENCE_MS ||
        feed->fault == HTTP_TIMED_OUT)
        warn_of_failure(ray, feed);
}

static bool is_monitor_silent(const struct ray_cache *cache)
{
    return cache->feeds[FEED_REPORT].read_ms - cache->report_changed_ms > REPORT_SILENCE_MS;
}

bool ray_report_is_fresh(const struct ray *ray)
{
    struct error ignored;
    return ray_check_feed(ray, FEED_REPORT, &ignored) == 0 && !is_monitor_silent(&ray->cache);
}

static void check_report(struct ray *ray)
{
    const struct ray_cache *cache = &ray->cache;
    if (cache->is_running && !ray->failing_since_ms && is_monitor_silent(cache))
        core_warn(ray->core, "ray/monitor", "stale",
                  "usage and demand are " WHY_SINCE
                  " old: Ray's monitor has stopped reporting; see "
                  "monitor.log in %s on the head",
                  cache->report_changed_ms, ray_logs_folder(ray));
    else
        core_clear_warning(ray->core, "ray/monitor");
}

static void check_cut_lists(struct ray *ray)
{
    static const enum feed_kind kinds[] = {FEED_NODES, FEED_ACTORS, FEED_GROUPS};
    for (size_t i = 0; i < ARRAY_COUNT(kinds); i++) {
        const struct ray_list *list = ray_cache_list(&ray->cache, kinds[i]);
        if (list->is_cut || list->matched > (int64_t)list->count) {
            core_warn(ray->core, "ray/cut", "incomplete",
                      "Ray has more %s than it will list, so only %zu are shown",
                      ray_cache_feed_name(kinds[i]), list->count);
            return;
        }
    }
    core_clear_warning(ray->core, "ray/cut");
}

void ray_health_update(struct ray *ray)
{
    int64_t now_ms = clock_now_ms();
    check_feeds(ray, now_ms);
    check_report(ray);
    check_cut_lists(ray);
}

void ray_health_to_status(const struct ray *ray, json_t *status)
{
    const struct ray_cache *cache = &ray->cache;
    const struct feed *failing = ray->failing_since_ms ? ray_cache_problem(cache) : NULL;
    json_t *about = json_object();
    json_set_text(about, "version", *cache->version ? cache->version : NULL);
    const struct node *head = ray->is_attached ? NULL : state_head(&ray->core->state);
    const json_t *notes = head ? head->notes : NULL;
    json_set_text(about, "dashboard",
                  ray->is_attached ? ray->core->spec.ray_address
                                   : json_get_text(notes, "ray_dashboard", NULL));
    if (head) {
        json_set_int(about, "port", ray_commands_port(json_get_text(notes, "ray_gcs", NULL)));
        json_set_text(about, "logs", json_get_text(notes, "ray_logs", NULL));
    }
    json_set_text(about, "autoscaler",
                  cache->report.form == RAY_REPORT_NONE   ? NULL
                  : cache->report.form == RAY_REPORT_JSON ? "v1"
                                                          : "v2");
    json_set(status, "ray", about);
    json_set_time(status, "stale_since", failing ? stale_since_ms(ray, failing) : 0);
}
