/* A job's results: what it left, what cannot be reached, and a table of the files. */
#include <inttypes.h>
#include <stdlib.h>

#include "lib/clock.h"
#include "tui/console/chrome.h"
#include "tui/console/downloads.h"
#include "tui/console/fetcher.h"
#include "tui/console/grid.h"
#include "tui/console/operations.h"
#include "tui/console/panes.h"

/* Listing a running job's files scans its nodes, so it takes at most a tenth of the time. */
enum { MOST_ROWS = 200000, LEAST_REST_MS = 2000, REST_FACTOR = 9 };

struct results {
    struct pane pane;
    struct fetcher lister;
    bool has_backlog;   /* of the lister's news */
    json_t *listed_row; /* the job's, when the last listing began */
    int64_t began_ms;
    int64_t due_ms; /* no listing begins before then */

    /* Of the last listing that ended. */
    bool has_listed, has_failed;
    int64_t files;
    char *notes;
};

char *results_summary(const struct console *console, const json_t *job, bool offers_list)
{
    const json_t *results = json_object_get(job, "results");
    struct buf text = {0};
    if (!results)
        return xstrdup("");
    buf_printf(&text, "It %s.", json_get_text(results, "brief", ""));
    if (!model_job_has_results(job))
        return buf_take(&text);
    if (json_get_bool(results, "fetched"))
        buf_add_text(&text, " Already fetched.");
    buf_add_text(&text, " Press ");
    if (offers_list)
        buf_printf(&text, "%s to list or ", console_key(console, ACTION_RESULTS).text);
    buf_printf(&text, "%s to fetch.", console_key(console, ACTION_FETCH).text);
    return buf_take(&text);
}

static struct table *files_of(const struct pane *pane)
{
    return console_table(pane->console, TABLE_RESULTS);
}

/* The rows go from sight at once, and are freed a batch at a time. */
static void empty_table(struct table *table)
{
    table_set_sort(table, TABLE_UNSORTED, false);
    table_begin_sweep(table);
    table_end_sweep(table);
    table_set_filter(table, NULL);
    table->measured_ms = 0;
}

static bool differs(const json_t *a, const json_t *b, const char *key)
{
    const json_t *was = json_object_get(a, key), *is = json_object_get(b, key);
    return was != is && !json_equal(was, is);
}

static bool is_worth_listing(const struct results *results, const json_t *job)
{
    const struct session *session = results->pane.console->session;
    if (!results->has_listed)
        return true;
    if (!session_is_live(session))
        return false;
    const json_t *was = json_object_get(results->listed_row, "results"),
                 *is = json_object_get(job, "results");
    if (differs(results->listed_row, job, "state") || differs(was, is, "state"))
        return true;
    bool may_mend = results->has_failed && model_job_has_results(job) &&
                    (!results->files || !json_has_text(is, "state", "kept"));
    return clock_monotonic_ms() >= results->due_ms &&
           (model_job_is_live(job) || differs(was, is, "brief") || may_mend);
}

static void on_row(void *table, json_t *row)
{
    table_put(table, json_get_text(row, "path", ""), row);
}

static void conclude(struct results *results)
{
    struct fetcher *lister = &results->lister;
    int64_t now_ms = clock_monotonic_ms();
    table_end_sweep(files_of(&results->pane));
    if (lister->files > MOST_ROWS)
        strv_addf(&lister->notes,
                  "these are the first %d of %" PRId64
                  " files; `raytop fetch %s --list --all` lists all",
                  MOST_ROWS, lister->files, results->pane.id);
    free(results->notes);
    results->notes = lister->notes.count ? strv_join(&lister->notes, "\n") : NULL;
    results->has_listed = true;
    results->has_failed = fetcher_has_failed(lister);
    results->files = lister->files;
    results->due_ms = now_ms + MAX(LEAST_REST_MS, REST_FACTOR * (now_ms - results->began_ms));
    fetcher_free(lister);
}

static void work(struct pane *pane)
{
    struct results *results = (struct results *)pane;
    struct console *console = pane->console;
    struct table *table = files_of(pane);
    json_t *job = (json_t *)console_row(console, pane_subject(pane));
    if (!results->lister.child.started && is_worth_listing(results, job)) {
        json_decref(results->listed_row);
        results->listed_row = json_incref(job);
        results->began_ms = clock_monotonic_ms();
        table_begin_sweep(table);
        fetcher_start(&results->lister, console->session, &(struct fetch_request){.job = pane->id},
                      MOST_ROWS);
    }
    results->has_backlog = fetcher_work(&results->lister, on_row, table);
    if (results->lister.is_over) {
        conclude(results);
        console_redraw_within(console, 0);
    }
    if (results->lister.child.started)
        console_redraw_within(console, CHILD_POLL_MS);
}

static void write_head(const struct results *results, struct sheet *sheet, bool has_rows)
{
    const struct console *console = results->pane.console;
    char *summary =
        results_summary(console, console_row(console, pane_subject(&results->pane)), false);
    if (results->notes && has_rows)
        sheet_text(sheet, results->has_failed ? STYLE_WARNING : STYLE_MUTED, results->notes);
    if (*summary)
        sheet_text(sheet, STYLE_STRONG, summary);
    free(summary);
}

static void draw_head(const struct results *results, struct rect *rect, bool has_rows)
{
    struct console *console = results->pane.console;
    struct sheet sheet = {.rect.width = rect->width - 2};
    write_head(results, &sheet, has_rows);
    char *name = console_name(console, pane_subject(&results->pane));
    char *title = xasprintf("Results of %s", name);
    struct rect head = rect_cut_top(rect, 1 + MIN(sheet.lines, rect->height / 2));
    struct frame frame = canvas_frame(head, title, false, true);
    const char *state =
        json_get_text(console_row(console, pane_subject(&results->pane)), "state", NULL);
    if (state)
        frame_note(&frame, theme_state_style(state), "%s %s", theme_state_sign(state), state);
    if (!results->has_listed)
        frame_note(&frame, STYLE_BUSY, "%s listing", theme_spinner(clock_monotonic_ms()));
    if (sheet.lines > frame.inside.height)
        frame_note(&frame, STYLE_MUTED, "notes cut short");
    sheet = (struct sheet){.rect = rect_inset(frame.inside, 1, 0)};
    write_head(results, &sheet, has_rows);
    free(title);
    free(name);
}

static void draw(struct pane *pane, struct rect rect)
{
    struct results *results = (struct results *)pane;
    const struct fetcher *lister = &results->lister;
    bool has_rows = table_total(files_of(pane)) > 0;
    if (files_of(pane)->queue.count || (results->has_backlog && pane == pane->console->top))
        console_redraw_within(pane->console, 0);
    else if (lister->child.started)
        console_redraw_within(pane->console, CHILD_POLL_MS);
    draw_head(results, &rect, has_rows);
    if (has_rows)
        grid_draw(pane->console, TABLE_RESULTS, rect, true, true);
    else if (results->has_listed)
        chrome_draw_empty(pane->console, rect, results->has_failed ? STYLE_BAD : STYLE_PLAIN,
                          results->notes ? results->notes : "No files.");
    else
        chrome_draw_empty(pane->console, rect, STYLE_PLAIN,
                          lister->child.notes.count ? lister->child.notes.items[0] : "Loading…");
}

static void hint(struct pane *pane, struct pen *pen)
{
    struct console *console = pane->console;
    const struct table *table = files_of(pane);
    hint_action(console, pen, ACTION_BACK,
                table->marked   ? "unmark"
                : table->filter ? "clear filter"
                                : NULL);
    if (!table_total(table))
        return;
    hint_action(console, pen, ACTION_FETCH, "fetch all");
    hint_action(console, pen, ACTION_FETCH_FILE, table->marked ? "fetch marked" : NULL);
    if (operations_offer(console, ACTION_DELETE_RESULTS))
        hint_action(console, pen, ACTION_DELETE_RESULTS, "delete all");
    hint_action(console, pen, ACTION_FILTER, NULL);
    hint_action(console, pen, ACTION_SORT_NEXT, NULL);
    hint_action(console, pen, ACTION_MARK, NULL);
}

static void add_path(json_t *paths, const struct row *row)
{
    json_t *path = json_object_get(row->json, "job_path");
    json_array_append(paths, path ? path : json_object_get(row->json, "path"));
}

static void fetch_chosen(struct results *results)
{
    const struct table *table = files_of(&results->pane);
    json_t *paths = json_array();
    for (size_t i = 0; i < table->order.count && table->marked; i++)
        if (table->order.items[i]->marked)
            add_path(paths, table->order.items[i]);
    if (!table->marked && table_current(table))
        add_path(paths, table_current(table));
    if (json_array_size(paths)) {
        downloads_ask(results->pane.console, results->pane.id, paths);
        return;
    }
    json_decref(paths);
    console_notice(results->pane.console, STYLE_WARNING, "Select a file first.");
}

static bool on_action(struct pane *pane, enum action action)
{
    const struct table *table = files_of(pane);
    if (action == ACTION_FETCH_FILE || action == ACTION_OPEN)
        fetch_chosen((struct results *)pane);
    else if (action == ACTION_BACK && !table->marked && !table->filter)
        return false;
    else if (action != ACTION_RESULTS)
        return grid_act(pane->console, TABLE_RESULTS, action);
    return true;
}

static void release(struct pane *pane)
{
    struct results *results = (struct results *)pane;
    if (pane->console->session)
        empty_table(files_of(pane));
    child_stop(&results->lister.child);
    fetcher_free(&results->lister);
    json_decref(results->listed_row);
    free(results->notes);
}

/* There is one table of files, so there is one such pane. */
void results_open(struct console *console, struct subject job)
{
    static const struct pane_ops ops = {
        PANE_PAGE, draw, hint, .on_action = on_action, .work = work, .release = release};
    console_close_any(console, &ops);
    struct results *results = console_push_about(console, &ops, sizeof *results, job);
    empty_table(files_of(&results->pane));
}
