#include "core/head/engine/ray/script_run.h"

#include <stdlib.h>
#include <string.h>

#include "core/head/engine/ray/private.h"
#include "core/head/server/agents.h"
#include "core/head/server/helpers.h"
#include "lib/text.h"
#include "lib/timer.h"

enum { TIMEOUT_MS = 90000, MAX_OUTPUT_BYTES = 64 << 10 };

struct script_run {
    struct helper *helper;
    struct timer *timer;
    int64_t timeout_ms;
    struct buf output;
    script_done *done;
    void *data;
};

void script_cancel(struct script_run *run)
{
    if (!run)
        return;
    helper_close(run->helper);
    timer_free(run->timer);
    buf_free(&run->output);
    free(run);
}

static void finish(struct script_run *run, const struct error *error, int exit_code)
{
    run->done(run->data, &(struct script_result){error, exit_code, buf_text(&run->output)});
    script_cancel(run);
}

static void on_output(void *data, int stream, const char *bytes, size_t length)
{
    struct script_run *run = data;
    buf_add(&run->output, bytes, length);
    if (run->output.length > MAX_OUTPUT_BYTES)
        buf_consume(&run->output, run->output.length - MAX_OUTPUT_BYTES);
}

static const char *last_line(struct buf *output)
{
    while (output->length > 0 && strchr("\r\n", output->data[output->length - 1]))
        buf_truncate(output, output->length - 1);
    const char *end = strrchr(buf_text(output), '\n');
    return end ? end + 1 : buf_text(output);
}

static void on_done(void *data, const struct helper_result *result)
{
    struct script_run *run = data;
    run->helper = NULL;
    if (result->error || result->exit_code == 0) {
        finish(run, result->error, result->error ? -1 : 0);
        return;
    }
    struct error error;
    error_format(&error, ERROR_FAILED, "%s (exit status %d)", last_line(&run->output),
                 result->exit_code);
    finish(run, &error, result->exit_code);
}

static void on_timeout(void *data)
{
    struct script_run *run = data;
    struct error error;
    error_format(&error, ERROR_FAILED, "Ray did not answer within %s",
                 text_duration(run->timeout_ms).text);
    finish(run, &error, -1);
}

struct script_run *script_start(struct core *core, struct node *node, const char *script,
                                const struct strv *env, int64_t extra_ms, script_done *done,
                                void *data)
{
    static const struct helper_handlers handlers = {.on_output = on_output, .on_done = on_done};
    struct script_run *run = xcalloc(1, sizeof *run);
    run->done = done;
    run->data = data;
    run->timer = timer_new(core->loop, on_timeout, run);
    run->timeout_ms = TIMEOUT_MS + extra_ms;
    timer_start(run->timer, run->timeout_ms);

    /* In a variable, where neither a user's aliases nor `ray stop` can match its words. */
    struct strv variables = {0};
    if (env)
        strv_extend(&variables, env);
    const char *folder = agent_fact(node, "folder");
    strv_set_env(&variables, "RAYTOP_RAY_FOLDER", folder ? folder : "unknown");
    strv_set_env(&variables, "RAYTOP_RAY_GCS", json_get_text(node->notes, "ray_gcs", "unknown"));
    strv_set_env(&variables, "RAYTOP_RAY_PYTHON",
                 json_get_text(node->notes, "ray_interpreter", ""));
    strv_set_env(&variables, "RAYTOP_RAY_SCRIPT", script);
    struct helper_command command = {.script = "exec sh -c 'eval \"$RAYTOP_RAY_SCRIPT\"'",
                                     .login = true,
                                     .env = &variables,
                                     .merge_output = true};
    run->helper = helper_run(core, node, &command, &handlers, run);
    strv_free(&variables);
    return run;
}
