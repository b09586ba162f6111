/* raytop.on_event: runs the user's command on the head for each warning and each ended job, one at
 * a time and in order. The state's ring of events is its queue, so it keeps only its place there.
 */
#include <stdlib.h>

#include "config/secrets_stream.h"
#include "core/head/autoscaler/private.h"
#include "core/head/server/helpers.h"
#include "core/protocol/hook_script.h"
#include "lib/spawn.h"
#include "lib/text.h"
#include "providers/provider.h"

#define SAVED_PLACE "scaler/hook"
#define WARNING_KEY "scaler/hook"
#define WARNING_CODE "on_event_failed"

enum { PATIENCE_MS = 60000, MAX_OUTPUT_BYTES = 500 };

struct hook {
    struct core *core;
    struct core_observer observer;
    struct timer *timer; /* to start the next, or to give up on this one */
    uint64_t done;       /* the number of the last event that it has dealt with */
    struct helper *helper;
    struct secrets_stream stream;
    struct buf output; /* the end of what `stream` has passed on */
};

static bool is_wanted(const struct event *event)
{
    return text_equal(event->code, "job_ended") ||
           (event->level == EVENT_WARNING && !text_equal(event->code, WARNING_CODE));
}

static void save_place(const struct hook *hook)
{
    autoscaler_save(hook->core, SAVED_PLACE, json_integer((json_int_t)hook->done));
}

static void finish(struct hook *hook, const char *problem)
{
    struct core *core = hook->core;
    hook->helper = NULL;
    save_place(hook);
    secrets_stream_rest(&hook->stream, &hook->output);
    while (text_ends_with(buf_text(&hook->output), "\n"))
        buf_truncate(&hook->output, hook->output.length - 1);
    if (problem)
        core_warn(core, WARNING_KEY, WARNING_CODE, "raytop.on_event %s%s%s", problem,
                  hook->output.length ? ": " : "", buf_text(&hook->output));
    else
        core_clear_warning(core, WARNING_KEY);
    secrets_stream_free(&hook->stream);
    buf_free(&hook->output);
    timer_start(hook->timer, 0);
}

static void on_output(void *data, int stream, const char *bytes, size_t length)
{
    struct hook *hook = data;
    struct buf *output = &hook->output;
    secrets_stream_write(&hook->stream, bytes, length, output);
    if (output->length > MAX_OUTPUT_BYTES)
        buf_consume(output, output->length - MAX_OUTPUT_BYTES);
}

static void on_done(void *data, const struct helper_result *result)
{
    struct hook *hook = data;
    const char *mend =
        result->exit_code == STATUS_NOT_FOUND ? " (file_mounts can put a script on the head)" : "";
    char *problem = result->error ? xasprintf("could not be run: %s", result->error->text)
                    : result->exit_code
                        ? xasprintf("exited with status %d%s", result->exit_code, mend)
                        : NULL;
    finish(hook, problem);
    free(problem);
}

static json_t *input_for(const struct core *core, const struct event *event)
{
    const struct job *job = event->job ? state_job(&core->state, event->job) : NULL;
    json_t *input = event_to_json(event);
    json_set_text(input, "cluster", core->name);
    if (job && job_has_ended(job)) {
        json_set_text(input, "name", job->spec.name);
        json_set_text(input, "user", job->spec.user);
        json_set_text(input, "state", job_state_name(job->state));
        json_set(input, "exit_code", job->exit_code < 0 ? NULL : json_integer(job->exit_code));
    }
    return input;
}

static void run(struct hook *hook, struct node *head, const struct event *event)
{
    static const struct helper_handlers handlers = {.on_output = on_output, .on_done = on_done};
    const struct config *config = hook->core->config;
    struct strv env = {0};
    struct buf line = {0};
    char *script = hook_script_command(config, hook->core->spec.hook_script, &env);
    secrets_stream_open(&hook->stream, &hook->core->config->secrets);
    hook->helper =
        helper_run(hook->core, head,
                   &(struct helper_command){.script = script,
                                            .env = &env,
                                            .login = !provider_traits(config)->shares_host,
                                            .has_input = true,
                                            .merge_output = true},
                   &handlers, hook);
    json_t *input = input_for(hook->core, event);
    json_write(&line, input);
    buf_add_char(&line, '\n');
    helper_write(hook->helper, line.data, line.length);
    helper_end_input(hook->helper);
    timer_start(hook->timer, PATIENCE_MS);
    json_decref(input);
    buf_free(&line);
    strv_free(&env);
    free(script);
}

static void on_time(void *data)
{
    struct hook *hook = data;
    struct core *core = hook->core;
    struct node *head = state_head(&core->state);
    uint64_t last = core->state.last_event_number, missed = 0;
    if (hook->helper) {
        helper_close(hook->helper);
        finish(hook, "was stopped after 60s");
        return;
    }
    while (core->config->on_event && head && node_is_up(head) && !hook->helper &&
           hook->done < last) {
        const struct event *event = state_event(&core->state, ++hook->done);
        missed += !event;
        if (event && is_wanted(event))
            run(hook, head, event);
    }
    if (missed)
        core_event(core, EVENT_WARNING, WARNING_CODE, NULL, NULL,
                   "raytop.on_event is too slow, and has missed %" PRIu64 " events", missed);
}

static void on_event(void *data, const struct event *event)
{
    struct hook *hook = data;
    if (!hook->core->config->on_event)
        hook->done = event->number;
    else if (!hook->helper)
        timer_within(hook->timer, 0);
}

static void on_config(void *data)
{
    struct hook *hook = data;
    save_place(hook);
    if (!hook->core->config->on_event)
        core_clear_warning(hook->core, WARNING_KEY);
}

struct hook *hook_open(struct core *core)
{
    const json_t *saved = core->config->on_event ? autoscaler_saved(core, SAVED_PLACE) : NULL;
    struct hook *hook = xcalloc(1, sizeof *hook);
    hook->core = core;
    hook->timer = timer_new(core->loop, on_time, hook);
    hook->done = saved ? (uint64_t)json_integer_value(saved) : core->state.last_event_number;
    hook->observer =
        (struct core_observer){.data = hook, .on_event = on_event, .on_config = on_config};
    core_observe(core, &hook->observer);
    timer_start(hook->timer, 0);
    return hook;
}

bool autoscaler_runs_hook(const struct autoscaler *autoscaler)
{
    return autoscaler->hook->helper;
}

void hook_close(struct hook *hook)
{
    core_unobserve(hook->core, &hook->observer);
    helper_close(hook->helper);
    timer_free(hook->timer);
    secrets_stream_free(&hook->stream);
    buf_free(&hook->output);
    free(hook);
}
