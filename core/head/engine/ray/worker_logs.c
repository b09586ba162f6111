/* LOGS for a task or an actor. Ray keeps a worker's standard output and error in two files on its
 * node. They are fetched one after the other when they are asked for, and are not kept. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "core/head/engine/ray/log_copy.h"
#include "core/head/server/task_rows.h"
#include "core/model/state/task_record.h"
#include "lib/text.h"

enum { ACTOR_ID_DIGITS = 32, TASK_ID_DIGITS = 48, FRAME_BYTES = 128 << 10 };

struct worker_log {
    struct ray *ray;
    struct request *request;
    char *id;
    int attempt;
    char *worker, *node; /* Ray's ids, of a task that has failed; or NULL */
    json_t *files;       /* that worker's, once the task's own part has proved to be unknown */
    bool is_ambiguous;
    bool has_standard_output;
    int64_t sent;
    struct http_call *call;
};

static void release(void *data)
{
    struct worker_log *log = data;
    http_cancel(log->call);
    free(log->id);
    free(log->worker);
    free(log->node);
    json_decref(log->files);
    free(log);
}

static void send_body(struct worker_log *log, const struct http_reply *reply)
{
    for (size_t at = 0, length; at < reply->length; at += length) {
        length = MIN(reply->length - at, FRAME_BYTES);
        conn_send_data(request_conn(log->request), "data",
                       json_pack("{sI}", "offset", (json_int_t)log->sent), reply->body + at,
                       length);
        log->sent += (int64_t)length;
    }
}

static void fetch(struct worker_log *log);

/* Ray answers so for a file, or a task's part of one, that is empty. */
static bool is_empty(const struct http_reply *reply)
{
    return reply->status == 500 && strstr(reply->body, "Server got itself in trouble");
}

static const char *file_of(const struct worker_log *log)
{
    const json_t *names =
        json_object_get(log->files, log->has_standard_output ? "worker_err" : "worker_out");
    const char *name = json_string_value(json_array_get(names, 0));
    return name ? name : "";
}

static void on_files_listed(void *data, const struct http_reply *reply)
{
    struct worker_log *log = data;
    json_t *root = ray_read_json(reply->body, reply->length, &(struct error){0});
    log->call = NULL;
    log->files = json_incref(json_object_get(json_object_get(root, "data"), "result"));
    json_decref(root);
    if (*file_of(log)) {
        fetch(log);
        return;
    }
    request_failf(log->request,
                  "Ray no longer has the output of %s; its job's log has what it printed", log->id);
    release(log);
}

/* A worker that dies has not said which part of its log is the task's. */
static void list_files(struct worker_log *log)
{
    struct buf path = {0};
    buf_add_text(&path, "/api/v0/logs?node_id=");
    http_escape(&path, log->node);
    buf_add_text(&path, "&glob=*");
    http_escape(&path, log->worker);
    buf_add_char(&path, '*');
    log->call = dashboard_send(&log->ray->dashboard, path.data,
                               (struct http_request){.on_done = on_files_listed, .data = log});
    buf_free(&path);
}

static void on_fetched(void *data, const struct http_reply *reply)
{
    struct worker_log *log = data;
    struct error error;
    log->call = NULL;
    bool has_failed = !is_empty(reply) && dashboard_check(&log->ray->dashboard, reply, &error) < 0;
    bool says_failure =
        reply->length && log_find_failure(log->ray, reply->body, reply->length) == reply->body;
    if ((has_failed || says_failure) && !reply->error && log->worker && log->node && !log->files &&
        !log->has_standard_output) {
        list_files(log);
        return;
    }
    if (reply->fault == HTTP_TOO_LARGE) {
        request_failf(log->request, "that output is larger than %s; --tail N prints its end",
                      text_bytes(HTTP_MAX_BYTES).text);
    } else if (has_failed) {
        request_failf(log->request, "cannot read the output of %s: %s", log->id, error.text);
    } else if (says_failure) {
        request_failf(log->request, "cannot read the output of %s: %s", log->id, reply->body);
    } else {
        if (!is_empty(reply))
            send_body(log, reply);
        if (!log->has_standard_output) {
            log->has_standard_output = true;
            fetch(log);
            return;
        }
        request_reply(log->request, json_pack("{sI}", "size", (json_int_t)log->sent));
    }
    release(log);
}

static void fetch(struct worker_log *log)
{
    struct buf path = {0};
    buf_printf(&path, "/api/v0/logs/file?" LOG_AS_TEXT "lines=%" PRId64,
               json_get_int(log->request->body, "tail", -1));
    if (log->files) {
        buf_add_text(&path, "&node_id=");
        http_escape(&path, log->node);
        buf_add_text(&path, "&filename=");
    } else {
        buf_printf(&path, "&attempt_number=%d&suffix=%s&%s_id=", log->attempt,
                   log->has_standard_output ? "err" : "out",
                   strlen(log->id) == ACTOR_ID_DIGITS ? "actor" : "task");
    }
    http_escape(&path, log->files ? file_of(log) : log->id);
    log->call = dashboard_send(&log->ray->dashboard, path.data,
                               (struct http_request){.on_done = on_fetched, .data = log});
    buf_free(&path);
}

static void offer(struct worker_log *log, const char *id, int attempt)
{
    log->is_ambiguous |= log->id && !text_equal(log->id, id);
    xstrset(&log->id, id);
    log->attempt = attempt;
}

static void offer_recorded(struct worker_log *log, const char *word)
{
    struct found_incident found = task_rows_find(log->ray->core, word);
    const struct incident *incident = found.incident;
    if (!incident)
        return;
    const struct node *node =
        incident->node ? state_node(&log->ray->core->state, incident->node) : NULL;
    bool is_task = !found.is_actor && !incident->actor;
    offer(log, incident->actor ? incident->actor : incident->id,
          is_task ? (int)incident->repeats : 0);
    log->is_ambiguous = found.is_ambiguous;
    log->worker = xstrdup(incident->worker);
    log->node = node ? xstrdup(ray_node_id(node)) : NULL;
}

/* Those that have ended well are no longer listed, but Ray still knows them by their whole ids. */
static void find_worker(struct worker_log *log, const char *word)
{
    const struct ray_cache *cache = &log->ray->cache;
    RAY_EACH (ray_actor, actor, ray_cache_list(cache, FEED_ACTORS))
        if (ray_id_starts_with(actor->id, word) || text_equal(actor->name, word))
            offer(log, actor->id, 0);
    RAY_EACH (ray_task, task, ray_cache_list(cache, FEED_RUNNING))
        if (ray_id_starts_with(task->id, word))
            offer(log, *task->actor ? task->actor : task->id, task->attempt);
    if (!log->id)
        offer_recorded(log, word);
    size_t digits = strspn(word, "0123456789abcdef");
    if (!log->id && !word[digits] && (digits == ACTOR_ID_DIGITS || digits == TASK_ID_DIGITS))
        offer(log, word, 0);
}

static const char *find_obstacle(const struct worker_log *log)
{
    const json_t *body = log->request->body;
    if (log->is_ambiguous)
        return "several tasks or actors match that; give more of the id";
    if (json_get_bool(body, "follow") || json_get_bool(body, "prefix") ||
        json_get_bool(body, "timestamps"))
        return "on Ray, -f, --prefix and --timestamps work only on a job's log, which has its "
               "tasks' and actors' output too";
    return NULL;
}

bool ray_take_worker_logs(struct engine *engine, const char *word, struct request *request)
{
    struct worker_log *log = xmalloc(sizeof *log);
    *log = (struct worker_log){.ray = ray_of(engine), .request = request};
    find_worker(log, word);
    bool is_taken = log->id != NULL;
    const char *obstacle = is_taken ? find_obstacle(log) : NULL;
    if (obstacle)
        request_failf(request, "%s", obstacle);
    if (!is_taken || obstacle) {
        release(log);
        return is_taken;
    }
    request_defer(request, release, NULL, log);
    fetch(log);
    return true;
}
