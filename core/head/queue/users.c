/* The verb USERS: what each user holds, may hold and has lately used. */
#include <stdlib.h>
#include <string.h>

#include "core/head/queue/private.h"
#include "core/model/scheduler/sharing.h"
#include "lib/clock.h"
#include "lib/json.h"

struct listing {
    const struct config *config;
    json_t *by_name;
};

static json_t *row_new(const char *name, const struct config_user *rules)
{
    json_t *row =
        json_pack("{soso s{}s{} sisi sisi}", "id", json_text(name), "name", json_text(name), "held",
                  "preemptible", "running", 0, "pending", 0, "recent_use", 0, "standing", 0);
    bool has_max_priority = rules->max_priority != CONFIG_ANY_PRIORITY;
    json_set(row, "max", resources_to_json(&rules->max));
    json_set(row, "max_priority", has_max_priority ? json_integer(rules->max_priority) : NULL);
    json_set(row, "max_time_ms", rules->max_time_ms ? json_integer(rules->max_time_ms) : NULL);
    json_set_number(row, "share", rules->share);
    return row;
}

static json_t *row_of(const struct listing *listing, const char *name)
{
    json_t *row = json_object_get(listing->by_name, name);
    if (!row) {
        row = row_new(name, config_find_user(listing->config, name));
        json_object_set_new_nocheck(listing->by_name, name, row);
    }
    return row;
}

static json_t *without_zeros(const struct resources *set)
{
    struct resources some = {0};
    for (const struct resource *item = set->items; item < set->items + set->count; item++)
        if (item->amount)
            resources_set(&some, item->name, item->amount);
    return resources_to_json(&some);
}

static void add_user(void *data, const struct sched_user *user)
{
    json_t *row = row_of(data, user->name);
    json_set(row, "held", without_zeros(user->held));
    json_set(row, "preemptible", without_zeros(user->preemptible));
    json_set_number(row, "recent_use", user->recent);
    json_set_number(row, "standing", user->standing);
    json_set_int(row, "pending", user->jobs); /* until those that run are taken off */
}

static int compare_rows(const void *left, const void *right)
{
    const json_t *a = *(json_t *const *)left, *b = *(json_t *const *)right;
    double gap = json_get_number(a, "standing", 0) - json_get_number(b, "standing", 0);
    return gap ? (gap > 0) - (gap < 0)
               : strcmp(json_get_text(a, "name", ""), json_get_text(b, "name", ""));
}

static json_t *in_turn(json_t *by_name)
{
    json_t **sorted = xcalloc(json_object_size(by_name) + 1, sizeof(json_t *)), *row;
    json_t *rows = json_array();
    size_t count = 0;
    const char *name;
    json_object_foreach (by_name, name, row)
        sorted[count++] = row;
    qsort(sorted, count, sizeof(json_t *), compare_rows);
    for (size_t i = 0; i < count; i++)
        json_array_append(rows, sorted[i]);
    free(sorted);
    return rows;
}

static void serve_users(void *data, struct request *request)
{
    const struct queue *queue = data;
    const struct config *config = queue->core->config;
    struct listing listing = {config, json_object()};
    sched_age_use(queue->sched, clock_now_ms());
    sched_each_user(queue->sched, add_user, &listing);
    for (size_t i = 0; i < config->user_count; i++)
        row_of(&listing, config->users[i].name);
    for (const struct job *job = queue->core->state.in_state[JOB_RUNNING]; job;
         job = job->state_next) {
        json_t *row = row_of(&listing, job->spec.user);
        json_set_int(row, "running", json_get_int(row, "running", 0) + 1);
        json_set_int(row, "pending", json_get_int(row, "pending", 0) - 1);
    }
    json_t *rows = in_turn(listing.by_name);
    json_decref(listing.by_name);
    request_reply(request, rows);
}

const struct verb users_verbs[] = {{"USERS", serve_users, false}, {0}};
