/* What Ray's HTTP API has no route for: removing a placement group, ending an actor and clearing
 * request_resources(). Ray's own Python does it on the head. */
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "core/head/engine/ray/private.h"
#include "core/head/engine/ray/scripts.h"
#include "lib/text.h"

enum { MIN_PREFIX_LENGTH = 4 };

struct action {
    struct ray *ray;
    char *name;
    char *target;
    struct script_run *script;
    struct request *request; /* NULL where nobody waits */
    json_t *answer;
    struct action *prev, *next;
};

int ray_check_can_act(const struct ray *ray, const char *what, struct error *error)
{
    if (ray->is_attached)
        return error_set(error,
                         "%s is unavailable with --address: Ray's HTTP API cannot do it, and "
                         "raytop has no agent on that head",
                         what);
    const struct node *head = state_head(&ray->core->state);
    return head && node_is_up(head) ? 0
                                    : error_set(error, "%s needs Ray running on the head", what);
}

static void action_free(struct action *action)
{
    DL_DELETE(action->ray->actions, action);
    script_cancel(action->script);
    json_decref(action->answer);
    free(action->name);
    free(action->target);
    free(action);
}

static void on_done(void *data, const struct script_result *result)
{
    struct action *action = data;
    struct ray *ray = action->ray;
    action->script = NULL;
    if (result->error)
        core_event(ray->core, EVENT_WARNING, "release_failed", NULL, NULL,
                   "%s %s failed in Ray: %s", action->name, action->target, result->error->text);
    if (action->request && result->error)
        request_fail(action->request, result->error);
    else if (action->request)
        request_reply(action->request, json_incref(action->answer));
    action_free(action);
    ray_cache_refresh(&ray->cache, FEED_ACTORS);
    ray_cache_refresh(&ray->cache, FEED_GROUPS);
}

/* See ray_script_act. `request`, if there is one, gets `answer` when it is done. */
static void act(struct ray *ray, const char *name, const char *target, struct request *request,
                json_t *answer)
{
    for (const struct action *other = ray->actions; other && !request; other = other->next)
        if (text_equal(other->name, name) && text_equal(other->target, target))
            return;
    struct action *action = xcalloc(1, sizeof *action);
    *action = (struct action){
        .ray = ray, .name = xstrdup(name), .target = xstrdup(target), .answer = answer};
    struct strv env = {0};
    strv_set_env(&env, "RAYTOP_ACTION", name);
    strv_set_env(&env, "RAYTOP_TARGET", target);
    action->script = script_start(ray->core, state_head(&ray->core->state), ray_script_act, &env, 0,
                                  on_done, action);
    strv_free(&env);
    DL_APPEND(ray->actions, action);
    if (request)
        request_park(request, &action->request);
}

/* Ray's ids are long, so the start of one will do. */
static bool is_named(const char *word, const char *id, const char *name)
{
    return (*word && text_equal(word, name)) ||
           (strlen(word) >= MIN_PREFIX_LENGTH && text_starts_with(id, word));
}

static bool may_go_ahead(struct ray *ray, struct request *request, const char *kind,
                         enum feed_kind feed, size_t matches)
{
    struct error error;
    char *what =
        xasprintf("ending %s", text_equal(kind, "actor") ? "an actor" : "a placement group");
    const char *word = json_get_text(request->body, kind, "");
    bool is_fine =
        ray_check_can_act(ray, what, &error) == 0 && ray_check_feed(ray, feed, &error) == 0;
    free(what);
    if (is_fine && matches == 0)
        error_format(&error, ERROR_FAILED, "there is no %s '%s'; `raytop %ss` lists them", kind,
                     word, kind);
    else if (is_fine && matches > 1)
        error_format(&error, ERROR_FAILED, "'%s' names %zu %ss; give the id", word, matches, kind);
    if (!is_fine || matches != 1)
        request_fail(request, &error);
    return is_fine && matches == 1;
}

static void serve_release(void *data, struct request *request)
{
    struct ray *ray = data;
    const struct ray_group *found = NULL;
    size_t matches = 0;
    RAY_EACH (ray_group, group, ray_cache_list(&ray->cache, FEED_GROUPS)) {
        if (is_named(json_get_text(request->body, "group", ""), group->id, group->name)) {
            found = group;
            matches++;
        }
    }
    if (!may_go_ahead(ray, request, "group", FEED_GROUPS, matches) || !found)
        return;
    core_event(ray->core, EVENT_INFO, "group_released", NULL, ray_find_job(ray, found->job),
               "placement group %s was released by %s", *found->name ? found->name : found->id,
               request_by(request->body));
    json_t *row = ray_group_row(ray, found);
    json_set_text(row, "state", "removed");
    act(ray, "remove-group", found->id, request, row);
}

static void serve_end(void *data, struct request *request)
{
    struct ray *ray = data;
    const struct ray_actor *found = NULL;
    size_t matches = 0;
    RAY_EACH (ray_actor, actor, ray_cache_list(&ray->cache, FEED_ACTORS)) {
        if (is_named(json_get_text(request->body, "actor", ""), actor->id, actor->name)) {
            found = actor;
            matches++;
        }
    }
    if (!may_go_ahead(ray, request, "actor", FEED_ACTORS, matches) || !found)
        return;
    core_event(ray->core, EVENT_INFO, "actor_ended", NULL, ray_find_job(ray, found->job),
               "actor %s was ended by %s", *found->name ? found->name : found->id,
               request_by(request->body));
    json_t *row = ray_actor_row(ray, found);
    json_set_text(row, "state", "dead");
    act(ray, "kill-actor", found->id, request, row);
}

int ray_release(struct engine *engine, const char *code, const char *id, const char *by,
                struct error *error)
{
    struct ray *ray = ray_of(engine);
    if (ray_check_can_act(ray, "release", error) < 0)
        return -1;
    const char *name = text_equal(code, "group")   ? "remove-group"
                       : text_equal(code, "actor") ? "kill-actor"
                                                   : "clear-requests";
    act(ray, name, id ? id : "", NULL, NULL);
    return 0;
}

static void refuse(void *data, struct request *request)
{
    request_failf(request, "`raytop task` and libraytop need the embedded engine, and this cluster "
                           "runs Ray; use Ray's own tasks, or `raytop submit`");
}

static void refuse_driver(void *data, struct request *request)
{
    struct error error;
    error_format(&error, ERROR_USAGE,
                 "cluster '%s' runs Ray, and libraytop needs the embedded engine "
                 "(`raytop: {engine: embedded}` in its file)",
                 request->core->name);
    request_fail(request, &error);
}

const struct verb ray_action_verbs[] = {
    {"TASK.RUN", refuse, false},
    {"TASK.WAIT", refuse, false},
    {"TASK.OUTPUT", refuse, false},
    {"DRIVER", refuse_driver, false},
    {"GROUP.RELEASE", serve_release, false},
    {"ACTOR.END", serve_end, false},
    {0},
};

void ray_actions_close(struct ray *ray)
{
    struct action *action, *next;
    DL_FOREACH_SAFE (ray->actions, action, next)
        action_free(action);
}
