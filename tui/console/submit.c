/* The submit form. It fills in `raytop submit`, `edit` or `resubmit`, so a job is the same from
 * here as from a shell. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/model/state/job.h"
#include "lib/files.h"
#include "tui/batch/placement.h"
#include "tui/batch/submit.h"
#include "tui/command/words.h"
#include "tui/console/changes.h"
#include "tui/console/chrome.h"
#include "tui/console/submit_form.h"
#include "tui/console/uploads.h"

enum { WIDTH = 84, STATUS_LINES = 3 };

const struct field_info submit_fields[FIELD_COUNT] = {
    [COMMAND] = {"Command", NULL, .placeholder = "python train.py --epochs 3"},
    [CPUS] = {"CPUs", "cpus", .placeholder = "the engine's default", .resource = "CPU"},
    [GPUS] = {"GPUs", "gpus", .placeholder = "none", .resource = "GPU", .emptied = "0"},
    [MEMORY] = {"Memory", "memory", .placeholder = "not reserved; or such as 4G",
                .resource = "memory", .emptied = "0"},
    [OTHER] = {"Resources", "resource", .placeholder = "none; or NAME=N,NAME=N"},
    [FOLDER] = {"Working dir", "working-dir",
                .placeholder = "none; or one to snapshot and run in, such as ."},
    [NAME] = {"Name", "name", .placeholder = "after the command"},
    [PRIORITY] = {"Priority", "priority", .placeholder = "0; higher goes first", .emptied = "0"},
    [OUTPUT] = {"Output", "output",
                .placeholder = "none; or the results that matter most: model.pt 'runs/*'"},
    [DISCARD] = {"Discard", "discard",
                 .placeholder = "none; or scratch that is not kept: .venv/ '*.tmp'"},
    [SYNC] = {"Sync every", "sync-every",
              .placeholder = "the default; or how often results are copied: 2m, never"},
    [CHDIR] = {"Chdir", "chdir",
               .placeholder = "none; or a directory of the node's to run in: ~/project"},
    [GRACE] = {"Grace", "grace",
               .placeholder = "the default; or the time from SIGTERM to SIGKILL: 2m"},
    [GPU_TYPE] = {"GPU type", "gpu-type", .placeholder = "any; or a model: A6000, 2080 Ti",
                  .emptied = PLACEMENT_ANY},
    [GPU_MEMORY] = {"GPU memory", "gpu-memory",
                    .placeholder = "any; or what each GPU must have: 40G",
                    .emptied = PLACEMENT_ANY},
    [NODE] = {"Node", "node", .placeholder = "any; or the one that it must run on",
              .emptied = PLACEMENT_ANY},
    [RUNTIME_ENV] = {"Runtime env", "runtime-env",
                     .placeholder = "none; or a YAML file, or JSON: {\"pip\": [\"emoji\"]}"},
    [TIME_LIMIT] = {"Time limit", "time-limit", .placeholder = "none; or such as 2h or 1-12:00:00",
                    .emptied = "0"},
    [ARRAY] = {"Array", "array",
               .placeholder = "none; or indices, and how many at once: 3,10-17%4"},
    [MORE] = {"Options", NULL,
              .placeholder = "none; or more of submit's: --each-line FILE --begin 22:00"},
};

static const char *text_of(const struct submit *submit, enum field field)
{
    return editor_text(&submit->editors[field]);
}

static bool is_to_be_sent(const struct submit *submit, enum field field)
{
    return !text_equal(text_of(submit, field), submit->job ? submit->originals[field] : "");
}

static int read_resources(const struct submit *submit, struct resources *shape, struct error *error)
{
    for (enum field field = CPUS; field <= OTHER; field++) {
        if (!*text_of(submit, field))
            continue;
        char *text = submit_fields[field].resource
                         ? xasprintf("%s=%s", submit_fields[field].resource, text_of(submit, field))
                         : xstrdup(text_of(submit, field));
        struct resources part = {0};
        int result = resources_parse(&part, text, error);
        resources_override(shape, &part);
        free(text);
        if (result < 0)
            return error_prefix(error, "%s", submit_fields[field].label);
    }
    return 0;
}

/* Appends the job's argument vector. */
static int read_command(struct submit *submit, struct strv *argv, struct error *error)
{
    struct strv words = {0};
    int result = words_split(text_of(submit, COMMAND), &words, &submit->needs_shell, error);
    if (submit->editors[COMMAND].overflowed)
        result = error_usage(error, "the command is longer than %s; put it in a script",
                             text_bytes(EDITOR_MAX_BYTES).text);
    if (submit->needs_shell) {
        strv_add(argv, "sh");
        strv_add(argv, "-c");
        strv_add(argv, text_of(submit, COMMAND));
    } else {
        strv_extend(argv, &words);
    }
    strv_free(&words);
    return result;
}

/* A field gives its option once, or once for each of the things that it lists. */
static int read_values(const struct submit *submit, enum field field, struct strv *values,
                       struct error *error)
{
    const char *text = text_of(submit, field);
    if (field == OUTPUT || field == DISCARD)
        return words_split(text, values, NULL, error);
    char *value = field == FOLDER || field == RUNTIME_ENV ? path_expand(text, NULL) : xstrdup(text);
    for (char *rest = value; rest;)
        strv_add(values, strsep(&rest, field == OTHER ? "," : ""));
    free(value);
    return 0;
}

static bool is_json(const struct submit *submit, enum field field)
{
    const char *text = text_of(submit, field);
    return field == RUNTIME_ENV && text[strspn(text, " ")] == '{';
}

/* It may hold secrets, so the child reads it as a file and not from its arguments. */
static int pass_json(struct submit *submit, struct strv *argv, struct error *error)
{
    const char *text = text_of(submit, RUNTIME_ENV);
    file_close(submit->env_fd);
    submit->env_fd = memfd_create("runtime-env", MFD_CLOEXEC);
    if (submit->env_fd < 0 || file_write_all(submit->env_fd, text, strlen(text)) < 0)
        return error_errno(error, "cannot pass on the runtime environment");
    strv_addf(argv, "--runtime-env=/proc/%d/fd/%d", (int)getpid(), submit->env_fd);
    return 0;
}

static int add_option(const struct submit *submit, enum field field, struct strv *argv,
                      struct error *error)
{
    const struct field_info *info = &submit_fields[field];
    if (!is_to_be_sent(submit, field))
        return 0;
    if (field == MORE)
        return words_split(text_of(submit, field), argv, NULL, error);
    if (is_json(submit, field)) {
        strv_addf(argv, "--runtime-env-json=%s", text_of(submit, field));
        return 0;
    }
    struct strv values = {0};
    int result = 0;
    if (*text_of(submit, field))
        result = read_values(submit, field, &values, error);
    else if (info->emptied)
        strv_add(&values, info->emptied);
    else
        result = error_usage(error, "the job's %s can be changed, but not emptied", info->label);
    if (field == ARRAY && submit->job && strchr(submit->originals[ARRAY], '%') &&
        !strchr(text_of(submit, ARRAY), '%'))
        strv_add(argv, "--max-running=0");
    for (size_t i = 0; i < values.count; i++)
        strv_addf(argv, "--%s=%s", submit_fields[field].option, values.items[i]);
    strv_free(&values);
    return result;
}

static int check_alone(const struct invocation *invocation, struct error *error)
{
    if (invocation->args.count > 1 || invocation->cluster)
        return error_usage(error, "it takes only options, such as --retries 2");
    if (option_given(invocation, "wait") || option_given(invocation, "pty") ||
        option_given(invocation, "json"))
        return error_usage(error, "--wait, --pty and --json are for a shell");
    return submit_check(invocation, error);
}

static int check_field(const struct submit *submit, enum field field, struct error *error)
{
    struct invocation invocation = {0};
    struct strv words = {0};
    strv_add(&words, "submit");
    int result = add_option(submit, field, &words, error);
    strv_add(&words, "--");
    strv_add(&words, "COMMAND");
    if (result < 0 || invocation_parse(&invocation, &words, NULL, error) < 0 ||
        check_alone(&invocation, error) < 0)
        result = error_prefix(error, "%s", submit_fields[field].label);
    invocation_free(&invocation);
    strv_free(&words);
    return result;
}

static int read_demand(const struct submit *submit, json_t *demand, struct error *error)
{
    struct invocation invocation = {0};
    struct strv words = {0};
    strv_add(&words, "submit");
    for (enum field field = GPU_TYPE; field <= NODE; field++)
        if (*text_of(submit, field))
            strv_addf(&words, "--%s=%s", submit_fields[field].option, text_of(submit, field));
    words_split(text_of(submit, MORE), &words, NULL, &(struct error){0});
    strv_add(&words, "--");
    strv_add(&words, "COMMAND");
    int64_t gang = 0;
    int result = invocation_parse(&invocation, &words, NULL, error) < 0 ||
                         option_int(&invocation, "gang", 1, JOB_MAX_GANG, &gang, error) < 0
                     ? -1
                     : placement_add_options(demand, &invocation, error);
    json_set_int(demand, "count", MAX(1, gang));
    json_set_bool(demand, "gang", gang);
    invocation_free(&invocation);
    strv_free(&words);
    return result;
}

static void check(struct submit *submit)
{
    struct resources shape = {0};
    struct strv argv = {0};
    submit->error.kind = ERROR_NONE;
    submit->unchecked = false;
    if (read_command(submit, &argv, &submit->error) == 0)
        read_resources(submit, &shape, &submit->error);
    for (enum field field = FOLDER; field < FIELD_COUNT && !submit->error.kind; field++)
        check_field(submit, field, &submit->error);
    json_t *demand = json_object();
    if (!submit->error.kind && read_demand(submit, demand, &submit->error) == 0) {
        json_set(demand, "shape", resources_to_json(&shape));
        forecast_set_demand(&submit->forecast, demand);
    }
    json_decref(demand);
    strv_free(&argv);
}

static void send_job(struct submit *submit)
{
    struct console *console = submit->pane.console;
    struct strv argv = {0};
    session_command_line(console->session, &argv);
    strv_add(&argv, "--batch");
    strv_add(&argv, !submit->job ? "submit" : submit->edits ? "edit" : "resubmit");
    if (submit->job)
        strv_add(&argv, submit->job);
    for (enum field field = CPUS; field < FIELD_COUNT && !submit->error.kind; field++)
        if (is_json(submit, field))
            pass_json(submit, &argv, &submit->error);
        else
            add_option(submit, field, &argv, &submit->error);
    strv_add(&argv, "--");
    size_t before = argv.count;
    bool needs_command = !submit->job && !strstr(text_of(submit, MORE), "--each-line");
    if (!submit->error.kind &&
        (!is_to_be_sent(submit, COMMAND) || read_command(submit, &argv, &submit->error) == 0)) {
        if (argv.count == before && needs_command) {
            xstrset(&submit->refusal, "Type a command first.");
            submit->focus = COMMAND;
        } else {
            history_add(&submit->history, text_of(submit, COMMAND));
            child_spawn(&submit->child, CHILD_SELF, &argv, true);
            submit->pane.holds_keys = true;
        }
    }
    strv_free(&argv);
}

static void conclude(struct submit *submit)
{
    struct console *console = submit->pane.console;
    const char *output = buf_text(&submit->child.output);
    char *id = submit->edits ? xstrdup(submit->job) : xstrndup(output, strcspn(output, "\n"));
    const char *warning = submit->child.notes.count ? submit->child.notes.items[0] : "";
    changes_show_job(console, id);
    if (submit->edits)
        console_notice(console, STYLE_GOOD, "%.*s", (int)strcspn(warning, "\n"), warning);
    else
        console_notice(console, *warning ? STYLE_WARNING : STYLE_GOOD, "Submitted job %s. %.*s", id,
                       (int)strcspn(warning, "\n"), warning);
    free(id);
}

static void work(struct pane *pane)
{
    struct submit *submit = (struct submit *)pane;
    if (submit->unchecked)
        check(submit);
    forecast_work(&submit->forecast, pane->console);
    child_poll(&submit->child);
    if (!submit->child.started || child_is_running(&submit->child))
        return;
    if (submit->child.status == 0) {
        conclude(submit);
    } else {
        free(submit->refusal);
        submit->refusal = child_complaint(&submit->child);
    }
    child_free(&submit->child);
    pane->holds_keys = false;
    console_redraw_within(pane->console, 0);
}

static void write_status(const struct submit *submit, struct sheet *sheet)
{
    int first = sheet->lines;
    if (child_is_running(&submit->child))
        sheet_text(sheet, STYLE_BUSY,
                   *text_of(submit, FOLDER) ? "◐ Sending the directory and the job…"
                                            : "◐ Submitting…");
    else if (submit->refusal || submit->error.kind)
        sheet_printf(sheet, STYLE_BAD, "✗ %s",
                     submit->refusal ? submit->refusal : submit->error.text);
    else if (submit->forecast.text && !submit->edits)
        sheet_text(sheet, submit->forecast.style, submit->forecast.text);
    if (submit->needs_shell)
        sheet_text(sheet, STYLE_MUTED, "  It uses shell syntax, so it runs under sh -c.");
    if (submit->job && sheet->lines - first < STATUS_LINES)
        sheet_printf(sheet, STYLE_MUTED,
                     "  What you leave alone stays as job %s has it, its directory too.",
                     submit->job);
}

static void draw(struct pane *pane, struct rect rect)
{
    struct submit *submit = (struct submit *)pane;
    struct sheet sheet = {.rect.width = canvas_popup_width(rect, WIDTH)};
    write_status(submit, &sheet);
    int status_lines = MAX(sheet.lines, STATUS_LINES - 1), lines = FIELD_COUNT + 2 + status_lines;
    char *title = !submit->job
                      ? xstrdup("Submit a job")
                      : xasprintf("%s job %s", submit->edits ? "Edit" : "Resubmit", submit->job);
    struct frame frame = canvas_popup(rect, title, WIDTH, lines);
    struct rect inside = frame.inside;
    /* In a low window the fields scroll, and what is wrong with them stays in sight. */
    struct sheet status = {.rect = rect_cut_bottom(&inside, MIN(status_lines, inside.height / 2))};
    sheet = (struct sheet){.rect = inside};
    free(title);
    bool has_gap = sheet.rect.height > FIELD_COUNT;
    sheet.scroll = MAX(0, (int)submit->focus + 1 - sheet.rect.height);
    int below = FIELD_COUNT - sheet.scroll - sheet.rect.height;
    if (below > 0)
        frame_note(&frame, STYLE_MUTED, "↓ %d more field%s", below, text_plural(below));
    for (enum field field = 0; field < FIELD_COUNT; field++) {
        bool focused = field == submit->focus;
        struct pen pen = sheet_line(&sheet);
        pen_cell(&pen, focused ? STYLE_KEY : STYLE_PLAIN, submit_fields[field].label, 13, false);
        if (focused)
            pen = pen_on((struct rect){pen.x, pen.y, pen_room(&pen), 1}, 0, STYLE_FIELD);
        bool is_unseen = submit->job && (field == COMMAND || field == FOLDER ||
                                         field == RUNTIME_ENV || field == ARRAY);
        editor_draw(&submit->editors[field], pen, focused,
                    is_unseen ? "as it is" : submit_fields[field].placeholder);
        sheet.lines += has_gap && field == COMMAND;
    }
    write_status(submit, &status);
}

static void hint(struct pane *pane, struct pen *pen)
{
    hint_key(pen, "Enter", ((struct submit *)pane)->edits ? "change" : "submit");
    hint_key(pen, "Tab", "next field");
    if (((struct submit *)pane)->focus == COMMAND)
        hint_key(pen, "↑", "earlier commands");
    hint_key(pen, "Esc", "close");
}

static bool on_key(struct pane *pane, const struct key *key)
{
    struct submit *submit = (struct submit *)pane;
    struct editor *editor = &submit->editors[submit->focus];
    if (child_is_running(&submit->child)) {
        if (!key->pasted && (key->code == INPUT_ESCAPE || key->code == INPUT_CTRL('C'))) {
            uploads_adopt(pane->console, &submit->child);
            console_close(pane);
            console_notice(pane->console, STYLE_WARNING,
                           "The job is still being sent. It is listed once that has worked.");
        }
        return true;
    }
    if (editor_key(editor, key) ||
        (submit->focus == COMMAND && history_key(&submit->history, editor, key)))
        xstrset(&submit->refusal, NULL);
    else if (key->code == INPUT_TAB || key->code == INPUT_DOWN)
        submit->focus = (submit->focus + 1) % FIELD_COUNT;
    else if (key->code == INPUT_BACK_TAB || (key->code == INPUT_UP && submit->focus != COMMAND))
        submit->focus = (submit->focus + FIELD_COUNT - 1) % FIELD_COUNT;
    else if (key->code != INPUT_ENTER)
        return false;
    if (key->code == INPUT_ENTER && !key->pasted) {
        check(submit);
        send_job(submit);
    }
    submit->unchecked = true;
    return true;
}

static void release(struct pane *pane)
{
    struct submit *submit = (struct submit *)pane;
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        editor_free(&submit->editors[i]);
        free(submit->originals[i]);
    }
    free(submit->job);
    history_free(&submit->history);
    forecast_free(&submit->forecast);
    child_free(&submit->child);
    call_cancel(&submit->call);
    file_close(submit->env_fd);
    free(submit->refusal);
}

void submit_open(struct console *console, const json_t *model_job)
{
    static const struct pane_ops ops = {PANE_POPUP, draw,         hint,
                                        on_key,     .work = work, .release = release};
    struct submit *submit = console_push(console, &ops, sizeof *submit);
    submit->env_fd = -1;
    history_open(&submit->history, "submit");
    if (model_job)
        submit_fill(submit, model_job);
    submit->unchecked = true;
}
