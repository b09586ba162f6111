/* The view of `usage`: who held and used what, over a period. */
#include <stdlib.h>
#include <time.h>

#include "lib/clock.h"
#include "lib/text.h"
#include "tui/console/chrome.h"
#include "tui/console/grid.h"
#include "tui/console/panes.h"

enum { REFRESH_MS = 5000, DAY_MS = 86400000 };

static const char *const groupings[] = {"user", "job", "type"};

static const struct period {
    const char *title;
    int days; /* back from now; 0 for a month of the calendar */
    int months_ago;
} periods[] = {
    {"the last 30 days", .days = 30}, {"the last 7 days", .days = 7},
    {"the last 24 hours", .days = 1}, {"this month", .months_ago = 0},
    {"last month", .months_ago = 1},  {"the last year", .days = 365},
};

struct accounts {
    struct pane pane;
    size_t grouping, period;
    json_t *total; /* NULL until the core has answered for those */
    char *problem;
    struct call *call;
    int64_t due_ms;
};

static struct table *table_of(const struct accounts *accounts)
{
    return console_table(accounts->pane.console, TABLE_USAGE);
}

static int64_t month_start_ms(int64_t now_ms, int months_ago)
{
    struct tm day;
    localtime_r(&(time_t){now_ms / 1000}, &day);
    day = (struct tm){
        .tm_year = day.tm_year, .tm_mon = day.tm_mon - months_ago, .tm_mday = 1, .tm_isdst = -1};
    return (int64_t)mktime(&day) * 1000;
}

static json_t *make_body(const struct accounts *accounts)
{
    const struct period *period = &periods[accounts->period];
    int64_t now_ms = session_now_ms(accounts->pane.console->session);
    json_t *body = json_pack("{ss}", "per", groupings[accounts->grouping]);
    json_set_int(body, "since_ms",
                 period->days ? now_ms - (int64_t)period->days * DAY_MS
                              : month_start_ms(now_ms, period->months_ago));
    if (period->months_ago)
        json_set_int(body, "until_ms", month_start_ms(now_ms, period->months_ago - 1));
    return body;
}

static void on_answer(void *data, const json_t *answer, const struct error *error)
{
    struct accounts *accounts = data;
    accounts->due_ms = clock_monotonic_ms() + REFRESH_MS;
    xstrset(&accounts->problem, answer ? NULL : error->text);
    console_redraw_within(accounts->pane.console, 0);
    if (!answer)
        return;
    size_t i;
    json_t *row;
    table_begin_sweep(table_of(accounts));
    json_array_foreach (json_object_get(answer, "rows"), i, row) {
        char *id = xasprintf("%s/%s/%s", json_get_text(row, "job", ""),
                             json_get_text(row, "user", ""), json_get_text(row, "type", ""));
        json_set_int(row, "place", (int64_t)i);
        table_put(table_of(accounts), id, row);
        free(id);
    }
    table_end_sweep(table_of(accounts));
    json_decref(accounts->total);
    accounts->total = json_deep_copy(json_object_get(answer, "total"));
}

static void work(struct pane *pane)
{
    static const struct call_handlers handlers = {.on_done = on_answer};
    struct accounts *accounts = (struct accounts *)pane;
    struct session *session = pane->console->session;
    if (!accounts->call && !session->paused && clock_monotonic_ms() >= accounts->due_ms)
        call_start(&session->calls, &accounts->call, "USAGE", make_body(accounts), &handlers, pane);
}

static void start_over(struct accounts *accounts)
{
    call_cancel(&accounts->call);
    model_replace(&accounts->pane.console->session->model, TABLE_USAGE, NULL);
    table_of(accounts)->measured_ms = 0; /* other columns will have something in them */
    json_decref(accounts->total);
    accounts->total = NULL;
    accounts->due_ms = 0;
}

static void draw_total(const json_t *total, struct pen pen, const char *resource,
                       const char *hours_key, const char *busy_key)
{
    double busy = json_get_number(total, busy_key, -1);
    pen_cell(&pen, chart_style(resource), resource, 4, false);
    chart_meter(&pen, MIN(30, pen_room(&pen) / 3), chart_style(resource),
                (struct sample){(float)MAX(busy, 0), json_get_number(total, hours_key, 0) > 0});
    pen_printf(&pen, STYLE_PLAIN, " %.2f hours held", json_get_number(total, hours_key, 0));
    if (busy >= 0)
        pen_printf(&pen, STYLE_STRONG, ", %.0f%% used", busy * 100);
}

static void draw_summary(const struct accounts *accounts, struct rect rect)
{
    const json_t *total = accounts->total;
    struct pen pen = pen_at(rect, 0);
    int64_t jobs = json_get_int(total, "jobs", 0);
    pen_printf(&pen, STYLE_HEADING, "By %s, over %s", groupings[accounts->grouping],
               periods[accounts->period].title);
    if (total)
        pen_printf(&pen, STYLE_PLAIN, ": %lld job%s", (long long)jobs, text_plural(jobs));
    if (json_is_number(json_object_get(total, "cost")))
        pen_printf(&pen, STYLE_PLAIN, ", cost %.2f", json_get_number(total, "cost", 0));
    if (total && accounts->problem)
        pen_printf(&pen, STYLE_BAD, "  out of date: %s", accounts->problem);
    if (total) {
        draw_total(total, pen_at(rect, 1), "CPU", "cpu_hours", "cpu_busy");
        draw_total(total, pen_at(rect, 2), "GPU", "gpu_hours", "gpu_busy");
    }
}

static void draw(struct pane *pane, struct rect rect)
{
    const struct accounts *accounts = (struct accounts *)pane;
    draw_summary(accounts, rect_inset(rect_cut_top(&rect, 3), 1, 0));
    if (accounts->total)
        grid_draw(pane->console, TABLE_USAGE, rect, true, true);
    else
        chrome_draw_empty(pane->console, rect, accounts->problem ? STYLE_BAD : STYLE_MUTED,
                          accounts->problem ? accounts->problem : "Loading…");
}

/* A row of a job that is still listed stands for that job. */
static struct subject subject(const struct pane *pane)
{
    const struct row *row = table_current(table_of((const struct accounts *)pane));
    struct subject job = {TABLE_JOBS, row ? json_get_text(row->json, "job", NULL) : NULL, false};
    job.id = job.id && console_row(pane->console, job) ? job.id : NULL;
    return job;
}

static void hint(struct pane *pane, struct pen *pen)
{
    hint_action(pane->console, pen, ACTION_MEASURE, "by user, job or type");
    hint_action(pane->console, pen, ACTION_PERIOD, NULL);
    hint_action(pane->console, pen, ACTION_FILTER, NULL);
    hint_action(pane->console, pen, ACTION_SORT_NEXT, NULL);
    hint_operations(pane->console, pen, ACTION_SUBMIT);
}

static bool on_action(struct pane *pane, enum action action)
{
    struct accounts *accounts = (struct accounts *)pane;
    if (action == ACTION_MEASURE)
        accounts->grouping = (accounts->grouping + 1) % ARRAY_COUNT(groupings);
    else if (action == ACTION_PERIOD)
        accounts->period = (accounts->period + 1) % ARRAY_COUNT(periods);
    else
        return action != ACTION_MARK && action != ACTION_MARK_ALL &&
               grid_act(pane->console, TABLE_USAGE, action);
    start_over(accounts);
    return true;
}

static void release(struct pane *pane)
{
    struct accounts *accounts = (struct accounts *)pane;
    call_cancel(&accounts->call);
    json_decref(accounts->total);
    free(accounts->problem);
}

void accounts_view_open(struct console *console)
{
    static const struct pane_ops ops = {
        PANE_PAGE,         draw, hint, .on_action = on_action, .subject = subject, .work = work,
        .release = release};
    start_over(console_push(console, &ops, sizeof(struct accounts)));
}
