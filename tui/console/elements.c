/* An array's elements or a gang's ranks, a page at a time, over the last lines of the selected one.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "lib/clock.h"
#include "tui/console/changes.h"
#include "tui/console/chrome.h"
#include "tui/console/grid.h"
#include "tui/console/log_line.h"
#include "tui/console/panes.h"

enum {
    REFRESH_MS = 1000,
    PAGE_ROWS = 1000,
    TAIL_LINES = 12,
    TAIL_BYTES = 16 << 10,
    FRAME_LINES = 3,
    LEAST_PREVIEW_HEIGHT = 6,
};

/* Tab goes through these. The core does the choosing, since a page may be a small part of all. */
static const char *const states[] = {NULL,      "failed",    "running",
                                     "pending", "succeeded", "cancelled"};

struct elements {
    struct pane pane;
    size_t state;
    json_t *starts; /* where each page so far began; the last is on the screen */
    int64_t next;   /* where the one after it does; or 0 */
    struct call *listing;
    int64_t due_ms;
    bool has_listed;
    char *problem;

    char *shown; /* the id of the element whose output `tail` is */
    struct call *reading;
    int64_t reading_due_ms;
    struct buf tail, arriving;
    const char *no_tail; /* what to say in its place */
};

static struct table *rows_of(const struct pane *pane)
{
    return console_table(pane->console, TABLE_ELEMENTS);
}

static const json_t *selected(const struct pane *pane)
{
    const struct row *row = table_current(rows_of(pane));
    return row ? row->json : NULL;
}

static void empty_table(struct table *table)
{
    table_begin_sweep(table);
    table_end_sweep(table);
    table->measured_ms = 0;
}

static void on_listed(void *data, const json_t *answer, const struct error *error)
{
    struct elements *elements = data;
    const json_t *rows = json_object_get(answer, "elements");
    xstrset(&elements->problem, answer ? NULL : error->text);
    elements->next = json_get_int(answer, "next", 0);
    elements->has_listed = true;
    elements->due_ms = clock_monotonic_ms() + REFRESH_MS;
    if (answer)
        model_replace(&elements->pane.console->session->model, TABLE_ELEMENTS, rows);
    console_redraw_within(elements->pane.console, 0);
}

static void list(struct elements *elements)
{
    static const struct call_handlers handlers = {.on_done = on_listed};
    json_t *from = json_array_get(elements->starts, json_array_size(elements->starts) - 1);
    json_t *body =
        json_pack("{ss sO si}", "job", elements->pane.id, "from", from, "limit", PAGE_ROWS);
    if (states[elements->state])
        json_append(body, "states", json_string(states[elements->state]));
    call_start(&elements->pane.console->session->calls, &elements->listing, "JOB.ELEMENTS", body,
               &handlers, elements);
}

static void on_output(void *data, const struct resp_message *frame)
{
    struct buf *bytes = &((struct elements *)data)->arriving;
    if (frame->count > 2)
        buf_add(bytes, frame->fields[2].data, frame->fields[2].length);
    if (bytes->length > TAIL_BYTES)
        buf_consume(bytes, bytes->length - TAIL_BYTES);
}

static void on_read(void *data, const json_t *answer, const struct error *error)
{
    struct elements *elements = data;
    buf_truncate(&elements->tail, 0);
    log_line_flatten(&elements->tail, buf_text(&elements->arriving), elements->arriving.length);
    elements->no_tail = answer ? "It has printed nothing." : "Its output cannot be read now.";
    elements->reading_due_ms = clock_monotonic_ms() + REFRESH_MS;
    console_redraw_within(elements->pane.console, 0);
}

static void read_tail(struct elements *elements)
{
    static const struct call_handlers handlers = {on_output, on_read};
    const json_t *row = selected(&elements->pane);
    const char *id = json_get_text(row, "id", NULL);
    if (!text_equal(id, elements->shown)) {
        xstrset(&elements->shown, id);
        call_cancel(&elements->reading);
        buf_truncate(&elements->tail, 0);
        elements->no_tail = "Loading…";
        elements->reading_due_ms = 0;
    }
    if (!id || elements->reading || clock_monotonic_ms() < elements->reading_due_ms)
        return;
    buf_truncate(&elements->arriving, 0);
    call_start(&elements->pane.console->session->calls, &elements->reading, "LOGS",
               json_pack("{ss sO si}", "job", elements->pane.id, "index",
                         json_object_get(row, "index"), "tail", TAIL_LINES),
               &handlers, elements);
}

static void work(struct pane *pane)
{
    struct elements *elements = (struct elements *)pane;
    if (pane->console->session->paused)
        return;
    if (!elements->listing && clock_monotonic_ms() >= elements->due_ms)
        list(elements);
    read_tail(elements);
}

static void draw_head(const struct elements *elements, struct rect *rect)
{
    const struct console *console = elements->pane.console;
    const json_t *job = console_row(console, pane_subject(&elements->pane));
    const json_t *array = json_object_get(job, "array");
    char *name = console_name(console, pane_subject(&elements->pane));
    struct pen pen = pen_on(rect_cut_top(rect, 1), 0, STYLE_PLAIN);
    struct buf text = {0};
    if (array)
        buf_printf(&text, ": %" PRId64 " of %" PRId64 " succeeded, %" PRId64 " failed",
                   json_get_int(array, "succeeded", 0), json_get_int(array, "count", 0),
                   json_get_int(array, "failed", 0));
    if (states[elements->state])
        buf_printf(&text, " · only %s", states[elements->state]);
    if (elements->next || json_array_size(elements->starts) > 1)
        buf_printf(&text, " · page %zu", json_array_size(elements->starts));
    pen_text(&pen, STYLE_PLAIN, " ");
    pen_text(&pen, STYLE_STRONG, name);
    pen_text(&pen, STYLE_PLAIN, buf_text(&text));
    buf_free(&text);
    free(name);
}

static void draw_preview(const struct elements *elements, const json_t *row, struct rect rect)
{
    char *title = xasprintf("Output of %s", json_get_text(row, "id", ""));
    struct rect inside = rect_inset(canvas_frame(rect, title, true, false).inside, 1, 0);
    struct sheet sheet = {.rect = inside};
    if (json_object_get(row, "line"))
        pen_text((struct pen[]){sheet_line(&sheet)}, STYLE_ACCENT, json_get_text(row, "line", ""));
    rect_cut_top(&inside, sheet.lines);
    const char *text = elements->tail.length ? buf_text(&elements->tail) : elements->no_tail;
    text = text ? text : "";
    sheet = (struct sheet){.rect = inside,
                           .scroll = MAX(0, sheet_count_lines(text, inside.width) - inside.height)};
    sheet_text(&sheet, elements->tail.length ? STYLE_PLAIN : STYLE_MUTED, text);
    free(title);
}

static void draw(struct pane *pane, struct rect rect)
{
    const struct elements *elements = (struct elements *)pane;
    int rows = (int)table_total(rows_of(pane));
    draw_head(elements, &rect);
    console_redraw_within(pane->console, rows_of(pane)->queue.count ? 0 : REFRESH_MS);
    if (elements->problem || !elements->has_listed) {
        chrome_draw_empty(pane->console, rect, elements->problem ? STYLE_BAD : STYLE_PLAIN,
                          elements->problem ? elements->problem : "Loading…");
        return;
    }
    int spare =
        MIN(MAX(rect.height - rows - FRAME_LINES, rect.height * 2 / 5), TAIL_LINES + FRAME_LINES);
    if (selected(pane) && spare >= LEAST_PREVIEW_HEIGHT)
        draw_preview(elements, selected(pane), rect_cut_bottom(&rect, spare));
    grid_draw(pane->console, TABLE_ELEMENTS, rect, true, true);
}

static bool is_in_array(const struct pane *pane)
{
    return json_object_get(console_row(pane->console, pane_subject(pane)), "array");
}

static bool has_failures(const struct pane *pane)
{
    const json_t *job = console_row(pane->console, pane_subject(pane));
    const json_t *array = json_object_get(job, "array");
    return json_get_int(array, "failed", 0) || (array && json_has_text(job, "state", "cancelled"));
}

static void hint(struct pane *pane, struct pen *pen)
{
    const struct elements *elements = (struct elements *)pane;
    struct console *console = pane->console;
    hint_action(console, pen, ACTION_BACK, NULL);
    hint_action(console, pen, ACTION_NEXT_PANE, "by state");
    if (elements->next)
        hint_action(console, pen, ACTION_RIGHT, "next page");
    if (json_array_size(elements->starts) > 1)
        hint_action(console, pen, ACTION_LEFT, "page before");
    hint_action(console, pen, ACTION_LOGS, NULL);
    if (!console->settings.readonly && has_failures(pane))
        hint_action(console, pen, ACTION_RESUBMIT, "rerun failed");
    if (!console->settings.readonly && is_in_array(pane) && model_job_is_live(selected(pane)))
        hint_action(console, pen, ACTION_CANCEL, NULL);
    hint_action(console, pen, ACTION_WHY, NULL);
    hint_action(console, pen, ACTION_FILTER, NULL);
}

static void list_anew(struct elements *elements)
{
    call_cancel(&elements->listing);
    empty_table(rows_of(&elements->pane));
    elements->has_listed = false;
    elements->next = elements->due_ms = 0;
}

static bool turn(struct elements *elements, enum action action)
{
    size_t pages = json_array_size(elements->starts), count = ARRAY_COUNT(states);
    if (action == ACTION_NEXT_PANE || action == ACTION_PREVIOUS_PANE) {
        elements->state = (elements->state + (action == ACTION_NEXT_PANE ? 1 : count - 1)) % count;
        while (json_array_remove(elements->starts, 1) == 0)
            continue;
    } else if (action == ACTION_RIGHT && elements->next) {
        json_array_append_new(elements->starts, json_integer(elements->next));
    } else if (action == ACTION_LEFT && pages > 1) {
        json_array_remove(elements->starts, pages - 1);
    } else {
        return action == ACTION_LEFT || action == ACTION_RIGHT;
    }
    list_anew(elements);
    return true;
}

static void confirm(struct pane *pane, json_t *change, const char *title, const char *what,
                    const char *yes)
{
    const json_t *job = console_row(pane->console, pane_subject(pane));
    char *name = console_name(pane->console, pane_subject(pane));
    char *text = xasprintf("%s %s of %s?\n\nIt belongs to %s.", title, what, name,
                           json_get_text(job, "user", "somebody"));
    change_confirm(pane->console, change, title, text, yes);
    free(text);
    free(name);
}

static void ask_to_cancel(struct pane *pane)
{
    const struct table *table = rows_of(pane);
    json_t *change = change_new("CANCEL", "Cancelled");
    struct strv indices = {0};
    for (size_t i = 0; i < table->order.count; i++) {
        const struct row *row = table->order.items[i];
        if ((table->marked ? row->marked : row == table_current(table)) &&
            model_job_is_live(row->json)) {
            change_add(change, "job", row->id);
            strv_addf(&indices, "%" PRId64, json_get_int(row->json, "index", 0));
        }
    }
    char *names = strv_name_some(&indices);
    char *what = xasprintf("element%s %s", text_plural((int64_t)indices.count), names);
    if (indices.count)
        confirm(pane, json_incref(change), "Cancel", what, "cancel");
    else
        console_notice(pane->console, STYLE_WARNING, "Select an element that has not ended.");
    free(what);
    free(names);
    strv_free(&indices);
    json_decref(change);
}

static void ask_to_rerun(struct pane *pane)
{
    json_t *change = change_new("RESUBMIT", "The failed elements are queued again, as a new job.");
    json_set_bool(change_add(change, "job", pane->id), "failed", true);
    confirm(pane, change, "Resubmit", "the failed and cancelled elements", "resubmit");
}

static void open_log(struct pane *pane, const char *id)
{
    struct strv words = {0};
    strv_add(&words, "logs");
    strv_add(&words, "--follow");
    strv_add(&words, "--tail=1000");
    strv_add(&words, id);
    output_open(pane->console, &words);
    strv_free(&words);
}

static bool on_action(struct pane *pane, enum action action)
{
    const struct table *table = rows_of(pane);
    const char *id = json_get_text(selected(pane), "id", NULL);
    bool may_change = !pane->console->settings.readonly && is_in_array(pane);
    if ((action == ACTION_LOGS || action == ACTION_OPEN) && id)
        open_log(pane, id);
    else if (action == ACTION_WHY && id)
        why_open(pane->console, (struct subject){TABLE_ELEMENTS, id, false});
    else if (action == ACTION_CANCEL && may_change)
        ask_to_cancel(pane);
    else if (action == ACTION_RESUBMIT && may_change)
        ask_to_rerun(pane);
    else if (action == ACTION_BACK && !table->marked && !table->filter)
        return false;
    else if (action != ACTION_ELEMENTS && !turn((struct elements *)pane, action))
        return grid_act(pane->console, TABLE_ELEMENTS, action);
    return true;
}

static void release(struct pane *pane)
{
    struct elements *elements = (struct elements *)pane;
    call_cancel(&elements->listing);
    call_cancel(&elements->reading);
    json_decref(elements->starts);
    buf_free(&elements->tail);
    buf_free(&elements->arriving);
    free(elements->shown);
    free(elements->problem);
}

/* There is one table of elements, so there is one such pane. */
void elements_open(struct console *console, struct subject job)
{
    static const struct pane_ops ops = {
        PANE_PAGE, draw, hint, .on_action = on_action, .work = work, .release = release};
    console_close_any(console, &ops);
    struct elements *elements = console_push_about(console, &ops, sizeof *elements, job);
    elements->starts = json_pack("[i]", 0);
    table_set_filter(rows_of(&elements->pane), NULL);
    list_anew(elements);
}
