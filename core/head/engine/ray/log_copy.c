#include "core/head/engine/ray/log_copy.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "config/runtime_env.h"
#include "core/head/engine/ray/commands.h"
#include "core/head/engine/ray/output.h"
#include "core/head/engine/ray/setup_failure.h"
#include "core/head/logs/logs.h"
#include "core/head/server/agents.h"
#include "core/head/server/helpers.h"
#include "lib/clock.h"
#include "lib/timer.h"

/* Ray serves 100 requests at once unless told otherwise, and a stream is one for as long as it
 * lasts. A job beyond the limit is copied when a stream is free, or when it ends. */
enum {
    MAX_STREAMS = 512,
    MAX_ATTACHED_STREAMS = 32,
    RETRY_MS = 1000,
    NO_ROOM_RETRY_MS = 5000, /* each try fetches the log from its start */
    MAX_TRIES = 4,
    SILENCE_MS = 30000,
    MAX_FAILURE_BYTES = 4096,
};

#define FAILURE_MARK "[get_logs] Fetch log error: "
#define FIRST_WITHOUT_MARK "2.52"

struct log_copy {
    struct ray *ray;
    struct job *job;
    struct log_source *source;
    int32_t part;
    char *submission;
    char *entrypoint;
    char *node;
    struct buf setup_words; /* all its output, if its runtime environment failed */
    struct ray_output output;
    struct buf failure; /* the end of the fetch so far, if it looks like Ray's word of one */
    int64_t offset;
    struct http_call *call;
    struct helper *helper;
    struct timer *timer;
    int64_t rests_until_ms;
    int tries;
    bool is_final;
    bool is_refused; /* the log has no room, so the rest of this fetch is of no use */
    bool is_warned_of;
    bool is_syncing;
    void (*done)(void *data); /* NULL unless it is catching up */
    void *data;
    struct log_copy *prev, *next;
};

/* `error` is NULL to clear the warning. */
static void warn_of_log(struct log_copy *copy, const struct error *error)
{
    if (!error && !copy->is_warned_of)
        return;
    char *warning = error
                        ? xasprintf("the output of job %s waits on its node: %s; " LOG_WAITS_ADVICE,
                                    copy->job->id, error->text)
                        : NULL;
    core_set_warning(copy->ray->core, "output_waits", warning, "ray/logs/%s", copy->submission);
    copy->is_warned_of = error != NULL;
}

static void refuse(struct log_copy *copy, const struct error *error)
{
    warn_of_log(copy, error);
    copy->is_refused = true;
    timer_start(copy->timer, 0);
}

static void append(struct log_copy *copy, struct buf *bytes)
{
    struct error error;
    int64_t before = log_source_stored_bytes(copy->source);
    struct log_output output = {copy->offset, copy->part, clock_now_ms(), buf_text(bytes),
                                (int64_t)bytes->length};
    if (log_source_append(copy->source, &output, &error) < 0)
        refuse(copy, &error);
    else if (log_source_stored_bytes(copy->source) > before)
        warn_of_log(copy, NULL);
    copy->offset += output.length;
    buf_free(bytes);
}

static void on_data(void *data, const char *bytes, size_t length)
{
    struct log_copy *copy = data;
    struct buf own = {0};
    if (copy->is_refused)
        return;
    if (copy->done)
        timer_start(copy->timer, SILENCE_MS);
    ray_output_add(&copy->output, bytes, length, &own);
    append(copy, &own);
}

const char *log_find_failure(const struct ray *ray, const char *bytes, size_t length)
{
    if (!length || ray_version_is_at_least(ray->cache.version, FIRST_WITHOUT_MARK))
        return NULL;
    return memmem(bytes, length, FAILURE_MARK, strlen(FAILURE_MARK));
}

static void on_streamed(void *data, const char *bytes, size_t length)
{
    struct log_copy *copy = data;
    const char *mark = copy->failure.length ? bytes : log_find_failure(copy->ray, bytes, length);
    size_t own = mark ? (size_t)(mark - bytes) : length;
    if (own > 0)
        on_data(copy, bytes, own);
    if (mark)
        buf_add(&copy->failure, mark, length - own);
    if (copy->failure.length > MAX_FAILURE_BYTES) { /* the job printed it */
        on_data(copy, copy->failure.data, copy->failure.length);
        buf_free(&copy->failure);
    }
}

static void on_durable(void *data)
{
    struct log_copy *copy = data;
    void (*done)(void *data) = copy->done;
    if (!copy->is_syncing) /* it has been asked to catch up again */
        return;
    copy->is_syncing = false;
    copy->done = NULL;
    done(copy->data);
}

static void make_durable(struct log_copy *copy)
{
    timer_stop(copy->timer);
    warn_of_log(copy, NULL);
    copy->is_syncing = true;
    if (!log_source_sync(copy->source, on_durable, copy))
        on_durable(copy);
}

static void give_up(struct log_copy *copy, const char *reason, const char *problem)
{
    core_event(copy->ray->core, EVENT_WARNING, "log_incomplete", NULL, copy->job,
               "the output of job %s may be incomplete, since %s%s", copy->job->id, reason,
               problem);
    log_source_finish(copy->source, &(struct error){0});
    make_durable(copy);
}

static void caught_up(struct log_copy *copy, const char *problem)
{
    struct error error;
    if (problem && !copy->is_refused) {
        give_up(copy, "Ray no longer has it: ", problem);
        return;
    }
    if (copy->is_final && !copy->is_refused) {
        struct buf rest = {0};
        ray_output_finish(&copy->output, &rest);
        append(copy, &rest);
    }
    if (!copy->is_refused && log_source_finish(copy->source, &error) < 0)
        refuse(copy, &error);
    if (!copy->is_refused)
        make_durable(copy);
}

static void start_over(struct log_copy *copy)
{
    http_cancel(copy->call);
    helper_close(copy->helper);
    copy->call = NULL;
    copy->helper = NULL;
    buf_free(&copy->failure);
    ray_output_free(&copy->output);
    ray_output_init(&copy->output, copy->submission, copy->entrypoint);
    runtime_env_uri_secrets(copy->job->spec.options->runtime_env, &copy->output.secrets);
    copy->offset = 0;
    copy->is_refused = copy->is_syncing = false;
}

static void on_disk_output(void *data, int stream, const char *bytes, size_t length)
{
    if (stream == 1)
        on_data(data, bytes, length);
}

static void on_disk_read(void *data, const struct helper_result *result)
{
    struct log_copy *copy = data;
    copy->helper = NULL;
    caught_up(copy, result->error       ? result->error->text
                    : result->exit_code ? "its file is gone from the node"
                                        : NULL);
}

/* Ray stops on a draining node the moment its last job ends, but the file is still there. */
static bool read_from_disk(struct log_copy *copy)
{
    static const struct helper_handlers handlers = {.on_output = on_disk_output,
                                                    .on_done = on_disk_read};
    struct core *core = copy->ray->core;
    struct node *node = ray_find_node(copy->ray, copy->node);
    if (!node || !agent_is_connected(node))
        return false;
    struct strv argv = {0};
    strv_add(&argv, "cat");
    strv_addf(&argv, "%s/job-driver-%s.log", ray_logs_folder(copy->ray), copy->submission);
    start_over(copy);
    copy->helper = helper_run(core, node, &(struct helper_command){.argv = &argv}, &handlers, copy);
    strv_free(&argv);
    return true;
}

static void on_done(void *data, const struct http_reply *reply)
{
    struct log_copy *copy = data;
    struct error error;
    copy->call = NULL;
    copy->rests_until_ms = clock_now_ms() + RETRY_MS;
    int result = dashboard_check(&copy->ray->dashboard, reply, &error);
    if (result == 0 && copy->failure.length)
        result = error_set(&error, "%s", copy->failure.data + strlen(FAILURE_MARK));
    if (!copy->done || copy->is_refused)
        return;
    const struct ray_node *node = ray_node_row(copy->ray, copy->node);
    if (result < 0 && copy->tries < MAX_TRIES && node && node->is_alive)
        timer_start(copy->timer, RETRY_MS);
    else if (result == 0 || !read_from_disk(copy))
        caught_up(copy, result < 0 ? error.text : NULL);
}

static char *log_path(const struct log_copy *copy)
{
    struct buf path = {0};
    buf_printf(&path, "/api/v0/logs/%s" LOG_AS_TEXT "lines=-1&node_id=",
               copy->done ? "file?timeout=3600&" : "stream?interval=0.1&");
    http_escape(&path, copy->node);
    buf_add_text(&path, "&filename=job-driver-");
    http_escape(&path, copy->submission);
    buf_add_text(&path, ".log");
    return buf_take(&path);
}

static void fetch(struct log_copy *copy)
{
    start_over(copy);
    char *path = log_path(copy);
    copy->call = dashboard_send(&copy->ray->dashboard, path,
                                (struct http_request){
                                    .timeout_ms = HTTP_NO_TIMEOUT,
                                    .on_data = on_streamed,
                                    .on_done = on_done,
                                    .data = copy,
                                });
    free(path);
}

/* The node keeps the output meanwhile, since its run has not ended. */
static void wait_for_room(struct log_copy *copy)
{
    start_over(copy);
    copy->tries = 0;
    copy->rests_until_ms = clock_now_ms() + NO_ROOM_RETRY_MS;
    if (copy->done && logs_may_give_up(copy->job))
        give_up(copy, "the head had no room for it and the job was cancelled with no grace", "");
    else if (copy->done && !copy->is_final && copy->job->kind != JOB_SUBMITTED)
        make_durable(copy); /* only a reader waits for it, and gets what there is */
    else if (copy->done)
        timer_start(copy->timer, NO_ROOM_RETRY_MS);
}

static void on_time(void *data)
{
    struct log_copy *copy = data;
    if (copy->is_refused) {
        wait_for_room(copy);
    } else if (!*copy->node) { /* it never started */
        if (copy->setup_words.length)
            on_data(copy, copy->setup_words.data, copy->setup_words.length);
        caught_up(copy, NULL);
    } else if (copy->tries++ == MAX_TRIES) {
        start_over(copy);
        caught_up(copy, "the dashboard does not answer");
    } else {
        fetch(copy);
        timer_start(copy->timer, SILENCE_MS);
    }
}

struct log_copy *log_copy_new(struct ray *ray, struct job *job, const struct run *run,
                              const struct ray_job *row)
{
    struct log_copy *copy = xcalloc(1, sizeof *copy);
    copy->ray = ray;
    copy->job = job;
    copy->source = log_source_open(ray->core->logs, job, run ? run->id : LOG_FOREIGN_SOURCE);
    copy->part = run ? log_part_of_run(run) : 0;
    copy->submission = xstrdup(row->submission);
    copy->entrypoint = xstrdup(row->entrypoint);
    copy->timer = timer_new(ray->core->loop, on_time, copy);
    DL_APPEND(ray->copies, copy);
    return copy;
}

void log_copy_follow(struct log_copy *copy, const struct ray_job *row)
{
    if (copy->call || copy->done || copy->is_refused || !*row->node || !*copy->ray->cache.version ||
        clock_now_ms() < copy->rests_until_ms)
        return;
    int streams = 0;
    for (const struct log_copy *other = copy->ray->copies; other; other = other->next)
        streams += other->call != NULL;
    if (streams >= (copy->ray->is_attached ? MAX_ATTACHED_STREAMS : MAX_STREAMS))
        return;
    xstrset(&copy->node, row->node);
    fetch(copy);
}

void log_copy_catch_up(struct log_copy *copy, const struct ray_job *row, void (*done)(void *data),
                       void *data)
{
    start_over(copy);
    xstrset(&copy->node, row->node);
    if (ray_setup_has_failed(row) && !copy->setup_words.length) {
        char *message = ray_mask(row->message, &copy->job->spec);
        ray_setup_words(&copy->setup_words, message);
        free(message);
    }
    copy->is_final = row->status > RAY_RUNNING;
    copy->tries = 0;
    copy->done = done;
    copy->data = data;
    timer_start(copy->timer, 0);
}

void log_copy_free(struct log_copy *copy)
{
    if (!copy)
        return;
    DL_DELETE(copy->ray->copies, copy);
    http_cancel(copy->call);
    helper_close(copy->helper);
    timer_free(copy->timer);
    buf_free(&copy->failure);
    ray_output_free(&copy->output);
    warn_of_log(copy, NULL);
    log_source_close(copy->source);
    free(copy->submission);
    free(copy->entrypoint);
    free(copy->node);
    buf_free(&copy->setup_words);
    free(copy);
}
