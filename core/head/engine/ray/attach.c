/* A core attached to somebody else's Ray. Each client opens with ATTACH, which brings the user's
 * credentials and is answered once Ray has been read, so that nothing unread looks empty. The core
 * leaves when it has neither clients nor work. */
#include <stdlib.h>
#include <utlist.h>

#include "core/head/engine/ray/private.h"
#include "core/head/kube/kube.h"
#include "lib/clock.h"
#include "lib/text.h"

enum { IDLE_MS = 20000, GREETING_TIMEOUT_MS = 5000, PATIENCE_MS = 20000, LOAD_PERIOD_MS = 2000 };

struct greeting {
    struct ray *ray;
    struct request *request;
    uint64_t round;         /* of reading Kubernetes, which comes first; 0 once that is over */
    struct http_call *call; /* NULL once Ray has answered */
    int64_t began_ms;
    struct greeting *prev, *next;
};

struct attachment {
    struct greeting *greetings;
    int64_t started_ms; /* the cache */
    int64_t used_ms;
    int64_t idle_ms;
};

static void greeting_free(void *data)
{
    struct greeting *greeting = data;
    DL_DELETE(greeting->ray->attachment->greetings, greeting);
    http_cancel(greeting->call);
    free(greeting);
}

static void adopt(struct ray *ray, const json_t *body)
{
    dashboard_set_access(&ray->dashboard, body);
    if (!ray->cache.is_running)
        ray_cache_start(&ray->cache);
    if (!ray->attachment->started_ms || ray->cache.feeds[FEED_VERSION].problem)
        ray->attachment->started_ms = clock_now_ms();
    for (enum feed_kind kind = 0; kind < FEED_COUNT; kind++) {
        if (ray->cache.feeds[kind].read_ms < ray->attachment->started_ms &&
            ray->cache.feeds[kind].problem) {
            xstrset(&ray->cache.feeds[kind].problem, NULL);
            ray_cache_refresh(&ray->cache, kind);
        }
    }
}

/* Where Kubernetes can say why Ray is not up, those who only ask for that are let in. */
static bool does_without_ray(const struct greeting *greeting)
{
    return greeting->ray->kube && json_get_bool(greeting->request->body, "without_ray");
}

/* The dashboard with this client's credentials, which the caller clears again. */
static struct dashboard trial_for(const struct greeting *greeting)
{
    const struct dashboard *dashboard = &greeting->ray->dashboard;
    struct dashboard trial = {.http = dashboard->http,
                              .url = dashboard->url,
                              .use_proxy = dashboard->use_proxy,
                              .kube = dashboard->kube,
                              .has_pod = dashboard->has_pod};
    dashboard_set_access(&trial, greeting->request->body);
    return trial;
}

static int check_greeting(const struct greeting *greeting, const struct http_reply *reply,
                          struct error *error)
{
    const struct ray *ray = greeting->ray;
    struct dashboard trial = trial_for(greeting);
    char version[sizeof ray->cache.version];
    struct error cause;
    int result = dashboard_check(&trial, reply, &cause);
    dashboard_set_access(&trial, NULL);
    if (reply->error && reply->fault != HTTP_DENIED && does_without_ray(greeting))
        return 0;
    if (result < 0 || ray_cache_read_version(reply, version, sizeof version, &cause) < 0) {
        ray_explain(ray, cause.text, reply->fault, error);
        return -1;
    }
    if (!ray_version_is_at_least(version, CONFIG_OLDEST_RAY))
        core_warn(ray->core, "ray/old", "old_ray",
                  "this is Ray %s, and raytop is made for " CONFIG_OLDEST_RAY
                  " or later: some of it may be missing here",
                  version);
    else
        core_clear_warning(ray->core, "ray/old");
    return 0;
}

static void on_greeted(void *data, const struct http_reply *reply)
{
    struct greeting *greeting = data;
    struct error error;
    greeting->call = NULL;
    if (check_greeting(greeting, reply, &error) < 0) {
        request_fail(greeting->request, &error);
        greeting_free(greeting);
        return;
    }
    adopt(greeting->ray, greeting->request->body);
    ray_attach_update(greeting->ray);
}

static void greet(struct greeting *greeting)
{
    struct dashboard trial = trial_for(greeting);
    greeting->round = 0;
    greeting->began_ms = clock_now_ms();
    greeting->call = dashboard_send(&trial, "/api/version",
                                    (struct http_request){.timeout_ms = GREETING_TIMEOUT_MS,
                                                          .on_done = on_greeted,
                                                          .data = greeting});
    dashboard_set_access(&trial, NULL);
}

static void serve_attach(void *data, struct request *request)
{
    struct ray *ray = data;
    const struct feed *pulse = &ray->cache.feeds[FEED_VERSION];
    struct error error;
    ray->attachment->used_ms = clock_now_ms();
    if (!ray->kube && pulse->fault == HTTP_TIMED_OUT &&
        ray_check_feed(ray, FEED_VERSION, &error) < 0) {
        request_fail(request, &error);
        return;
    }
    struct greeting *greeting = xcalloc(1, sizeof *greeting);
    *greeting = (struct greeting){.ray = ray, .request = request};
    if (ray->kube)
        greeting->round = kube_refresh(ray->kube, json_object_get(request->body, "kubectl"));
    else
        greet(greeting);
    DL_APPEND(ray->attachment->greetings, greeting);
    request_defer(request, greeting_free, NULL, greeting);
}

static const struct verb verbs[] = {{"ATTACH", serve_attach, false}, {0}};

static void answer(struct greeting *greeting)
{
    struct error error;
    if (!does_without_ray(greeting) && (ray_check_feed(greeting->ray, FEED_NODES, &error) < 0 ||
                                        ray_check_feed(greeting->ray, FEED_JOBS, &error) < 0))
        request_fail(greeting->request, &error);
    else
        request_reply(greeting->request, NULL);
    greeting_free(greeting);
}

static void follow_kubernetes(struct greeting *greeting)
{
    const struct kube *kube = greeting->ray->kube;
    struct error error;
    if (kube->rounds_ended < greeting->round)
        return;
    if (!kube->problem) {
        greet(greeting);
        return;
    }
    error_format(&error, ERROR_UNREACHABLE, "%s", kube->problem);
    request_fail(greeting->request, &error);
    greeting_free(greeting);
}

static bool has_work(const struct ray *ray)
{
    for (const struct job *job = ray->core->state.jobs; job; job = job->next)
        if (!job_has_ended(job) && (job->kind == JOB_SUBMITTED || job->progress->cancel.by))
            return true;
    return false;
}

void ray_attach_update(struct ray *ray)
{
    struct attachment *attachment = ray->attachment;
    int64_t now_ms = clock_now_ms();
    bool is_read = ray_cache_is_complete(&ray->cache, attachment->started_ms);
    struct greeting *greeting, *next;
    DL_FOREACH_SAFE (attachment->greetings, greeting, next)
        if (greeting->round)
            follow_kubernetes(greeting);
        else if (!greeting->call && (is_read || now_ms - greeting->began_ms > PATIENCE_MS))
            answer(greeting);

    if (server_client_count(ray->core->server) > 0)
        attachment->used_ms = now_ms;
    if (now_ms - attachment->used_ms < attachment->idle_ms)
        return;
    attachment->used_ms = now_ms;
    if (!ray->cache.is_running || !has_work(ray))
        core_stop(ray->core);
}

void ray_attach_open(struct ray *ray)
{
    ray->attachment = xcalloc(1, sizeof *ray->attachment);
    ray->attachment->used_ms = clock_now_ms();
    const char *idle = getenv("RAYTOP_ATTACH_IDLE");
    if (!idle || !text_parse_duration(idle, &ray->attachment->idle_ms))
        ray->attachment->idle_ms = IDLE_MS;
    ray->dashboard.url = xstrdup(ray->core->spec.ray_address);
    ray->dashboard.use_proxy = ray->core->spec.uses_proxy;
    if (kube_address_is(ray->dashboard.url))
        ray_kuberay_open(ray);
    ray->cache.hardware_period_ms = LOAD_PERIOD_MS;
    server_add_verbs(ray->core->server, verbs, ray);
}
