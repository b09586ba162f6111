/* Filling the submit form with a job, to edit or resubmit it. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "tui/batch/follow.h"
#include "tui/console/submit_form.h"

static void copy_list(struct editor *editor, const json_t *list)
{
    struct strv words = {0};
    json_to_strv(list, &words);
    char *line = text_command_line(&words);
    editor_set(editor, line);
    free(line);
    strv_free(&words);
}

static void copy_time(struct editor *editor, const json_t *value)
{
    int64_t ms = json_integer_value(value), shown_ms = 0;
    if (!value)
        return;
    struct label label = text_duration(MAX(ms, 0));
    if (!text_parse_duration(label.text, &shown_ms) || shown_ms != ms)
        snprintf(label.text, sizeof label.text, "%" PRId64 "ms", ms);
    editor_set(editor, ms < 0 ? "never" : label.text);
}

static void note_originals(struct submit *submit)
{
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        submit->editors[i].cursor = submit->editors[i].text.length;
        xstrset(&submit->originals[i], editor_text(&submit->editors[i]));
    }
}

/* A list of indices or lines is not sent to us, and stays as it is unless another is typed. */
static void copy_array(struct editor *editor, const json_t *options)
{
    const json_t *array = json_object_get(options, "array");
    if (array)
        buf_printf(&editor->text, "%" PRId64 "-%" PRId64, json_get_int(array, "first", 0),
                   json_get_int(array, "last", 0));
    if (json_get_int(array, "step", 1) > 1)
        buf_printf(&editor->text, ":%" PRId64, json_get_int(array, "step", 1));
    if (array && json_get_int(options, "max_running", 0))
        buf_printf(&editor->text, "%%%" PRId64, json_get_int(options, "max_running", 0));
}

static void on_options(void *data, const json_t *answer, const struct error *error)
{
    struct submit *submit = data;
    const json_t *options = json_object_get(answer, "options");
    submit->pane.holds_keys = child_is_running(&submit->child);
    console_redraw_within(submit->pane.console, 0);
    if (!answer) {
        free(submit->refusal);
        submit->refusal =
            xasprintf("The fields from Output on could not be filled in: %s", error->text);
        return;
    }
    char *directory = json_bytes(json_object_get(options, "chdir"));
    copy_list(&submit->editors[OUTPUT], json_object_get(options, "outputs"));
    copy_list(&submit->editors[DISCARD], json_object_get(options, "discards"));
    copy_time(&submit->editors[SYNC], json_object_get(options, "sync_every_ms"));
    editor_set(&submit->editors[CHDIR], directory ? directory : "");
    copy_time(&submit->editors[GRACE], json_object_get(options, "grace_ms"));
    copy_time(&submit->editors[TIME_LIMIT], json_object_get(options, "time_limit_ms"));
    copy_array(&submit->editors[ARRAY], options);
    note_originals(submit);
    submit->unchecked = true;
    free(directory);
}

static void copy_options(struct submit *submit, const char *job)
{
    static const struct call_handlers handlers = {.on_done = on_options};
    json_t *body = follow_job_body(job);
    json_set_bool(body, "options", true);
    call_start(&submit->pane.console->session->calls, &submit->call, "JOB", body, &handlers,
               submit);
    submit->pane.holds_keys = true;
}

static void copy_placement(struct submit *submit, const json_t *job)
{
    int64_t memory = json_get_int(job, "gpu_memory", 0);
    bool is_whole = memory % (1 << 30) == 0;
    editor_set(&submit->editors[GPU_TYPE], json_get_text(job, "gpu_type", ""));
    editor_set(&submit->editors[NODE], json_get_text(job, "only_on", ""));
    if (memory)
        buf_printf(&submit->editors[GPU_MEMORY].text, "%" PRId64 "%s",
                   memory >> (is_whole ? 30 : 20), is_whole ? "G" : "M");
}

void submit_fill(struct submit *submit, const json_t *job)
{
    copy_list(&submit->editors[COMMAND], json_object_get(job, "command"));
    copy_placement(submit, job);
    editor_set(&submit->editors[NAME], json_get_text(job, "name", ""));
    if (json_get_int(job, "priority", 0))
        buf_printf(&submit->editors[PRIORITY].text, "%d", (int)json_get_int(job, "priority", 0));
    const char *name;
    const json_t *amount;
    json_object_foreach (json_object_get(job, "resources"), name, amount) {
        enum field field = CPUS;
        while (field < OTHER && !text_equal(submit_fields[field].resource, name))
            field++;
        struct buf *text = &submit->editors[field].text;
        if (field == OTHER)
            buf_printf(text, "%s%s=", text->length ? "," : "", name);
        buf_printf(text, "%.15g", json_number_value(amount));
    }
    note_originals(submit);
    submit->job = xstrdup(json_get_text(job, "id", ""));
    submit->edits = model_job_is_live(job);
    if (json_has_text(job, "state", "running"))
        submit->focus = TIME_LIMIT;
    copy_options(submit, submit->job);
}
