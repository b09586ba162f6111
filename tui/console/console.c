#include "tui/console/console.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/protocol/node_name.h"
#include "lib/clock.h"
#include "tui/command/print.h"
#include "tui/console/changes.h"
#include "tui/console/chrome.h"
#include "tui/console/cluster_actions.h"
#include "tui/console/dialog.h"
#include "tui/console/downloads.h"
#include "tui/console/grid.h"
#include "tui/console/panes.h"
#include "tui/console/terminal.h"
#include "tui/console/uploads.h"

enum {
    FRAME_GAP_MS = 50,
    ESCAPE_WAIT_MS = 8,
    SEQUENCE_WAIT_MS = 200,
    NOTICE_MS = 6000,
    READ_BYTES = 4096,
};

struct loop {
    struct console console;
    struct input input;
    int64_t input_due_ms;
    int64_t drawn_ms;
    bool had_data;
};

void *console_push(struct console *console, const struct pane_ops *ops, size_t size)
{
    struct pane *pane = xcalloc(1, size);
    *pane = (struct pane){.ops = ops, .console = console, .below = console->top};
    console->top = pane;
    console->redraw_ms = 0;
    return pane;
}

void *console_push_about(struct console *console, const struct pane_ops *ops, size_t size,
                         struct subject about)
{
    struct pane *pane = console_push(console, ops, size);
    pane->table = about.table;
    pane->id = xstrdup(about.id);
    return pane;
}

struct subject pane_subject(const struct pane *pane)
{
    return pane->ops->subject ? pane->ops->subject(pane)
                              : (struct subject){pane->table, pane->id, false};
}

void pane_draw_popup(struct pane *pane, struct rect area, const char *title, int width,
                     void (*write)(struct pane *pane, struct sheet *sheet))
{
    struct sheet sheet = {.rect.width = canvas_popup_width(area, width)};
    write(pane, &sheet);
    struct frame frame = canvas_popup(area, title, width, sheet.lines);
    sheet = scroll_begin(&pane->scroll, frame.inside);
    write(pane, &sheet);
    scroll_end(&pane->scroll, &sheet, &frame);
}

void console_close(struct pane *pane)
{
    struct console *console = pane->console;
    struct pane **link = &console->top;
    while (*link && *link != pane)
        link = &(*link)->below;
    if (!*link)
        return;
    *link = pane->below;
    pane->below = console->closed;
    console->closed = pane;
    console->redraw_ms = 0;
}

void console_close_any(struct console *console, const struct pane_ops *ops)
{
    struct pane *pane = console->top;
    while (pane && pane->ops != ops)
        pane = pane->below;
    if (pane)
        console_close(pane);
}

static void free_closed(struct console *console)
{
    while (console->closed) {
        struct pane *pane = console->closed;
        console->closed = pane->below;
        if (pane->ops->release)
            pane->ops->release(pane);
        free(pane->id);
        free(pane);
    }
}

static void close_all(struct console *console)
{
    while (console->top)
        console_close(console->top);
}

void console_show_view(struct console *console, enum action view)
{
    close_all(console);
    console->view = view;
    if (!session_has_data(console->session))
        launch_open(console);
    else if (view == ACTION_OVERVIEW)
        overview_open(console);
    else if (view == ACTION_MAP)
        heatmap_open(console);
    else if (view == ACTION_USAGE)
        accounts_view_open(console);
    else
        list_open(console, (enum table_id)(TABLE_NODES + view - ACTION_NODES));
}

/* Returns what the user has yet to hear of their changes, or NULL. The caller frees it. */
static char *leave_session(struct console *console)
{
    struct strv unconfirmed = {0};
    changes_finish(console, &unconfirmed);
    close_all(console);
    if (console->session)
        session_close(console->session);
    console->session = NULL;
    char *text = unconfirmed.count ? strv_join(&unconfirmed, "\n") : NULL;
    strv_free(&unconfirmed);
    return text;
}

void console_use_session(struct console *console, struct session *session)
{
    char *unconfirmed = leave_session(console);
    console->session = session;
    settings_apply_columns(&console->settings, &session->model);
    console_show_view(console, ACTION_OVERVIEW);
    if (unconfirmed)
        dialog_tell(console, "On the cluster that you left", STYLE_BAD, unconfirmed);
    free(unconfirmed);
}

void console_redraw_within(struct console *console, int delay_ms)
{
    int64_t due_ms = clock_monotonic_ms() + delay_ms;
    console->redraw_ms = MIN(console->redraw_ms, due_ms);
}

void console_notice(struct console *console, enum style style, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    free(console->notice);
    console->notice = xvasprintf(format, args);
    va_end(args);
    console->notice_style = style;
    console->notice_until_ms = style == STYLE_GOOD ? clock_monotonic_ms() + NOTICE_MS : INT64_MAX;
    console->redraw_ms = 0;
}

void console_add_hotspot(struct console *console, struct hotspot hotspot)
{
    *ARRAY_PUSH(console->hotspots, console->hotspot_count, console->hotspot_capacity) = hotspot;
}

struct pane *console_page(const struct console *console)
{
    struct pane *pane = console->top;
    while (pane->ops->kind == PANE_POPUP || pane->ops->kind == PANE_LINE)
        pane = pane->below;
    return pane;
}

struct subject console_subject(const struct console *console)
{
    return pane_subject(console_page(console));
}

struct table *console_table(const struct console *console, enum table_id id)
{
    return &console->session->model.tables[id];
}

const json_t *console_row(const struct console *console, struct subject subject)
{
    const json_t *row = table_json(console_table(console, subject.table), subject.id);
    if (!row && subject.id && subject.table == TABLE_JOBS)
        session_want_job(console->session, subject.id);
    return row;
}

char *console_name(const struct console *console, struct subject subject)
{
    const json_t *row = console_row(console, subject);
    bool is_node = row && subject.table == TABLE_NODES;
    const char *name = json_get_text(row, is_node ? "type" : "name", "");
    const char *noun = table_kinds[subject.table].noun;
    if (!subject.id || (row && !json_get_text(row, "id", NULL)))
        return xstrdup(noun);
    return xasprintf("%s %s%s%s%s", noun, is_node ? row_own_name(row) : subject.id,
                     *name ? " (" : "", name, *name ? ")" : "");
}

struct label console_key(const struct console *console, enum action action)
{
    return keymap_label(&console->settings.keymap, action);
}

/* Esc and Ctrl-C get through, so that there is always a way out. */
static bool keys_are_held(const struct loop *loop)
{
    const struct buf *typed = &loop->input.bytes;
    bool holds = loop->console.top->holds_keys || loop->console.put_off.action;
    if (!holds || typed->length == 0 || typed->length > READ_BYTES)
        return false;
    char last = typed->data[typed->length - 1];
    return last != INPUT_ESCAPE && last != INPUT_CTRL('C');
}

/* The keys that were typed ahead were meant for what the action would have marked or selected. */
static void abandon_put_off(struct loop *loop)
{
    loop->console.put_off.action = ACTION_NONE;
    loop->console.redraw_ms = 0;
    buf_truncate(&loop->input.bytes, 0);
}

static void follow_put_off(struct loop *loop)
{
    struct console *console = &loop->console;
    if (console->put_off.action && console->session->phase != PHASE_WATCHING &&
        console_table(console, console->put_off.table)->is_partial)
        abandon_put_off(loop);
    grid_resume(console);
}

static void take_keys(struct loop *loop, bool overdue)
{
    struct console *console = &loop->console;
    struct key key;
    if (console->put_off.action && loop->input.bytes.length && !keys_are_held(loop))
        abandon_put_off(loop);
    while (!console->leaving && !console->put_off.action && !keys_are_held(loop) &&
           input_next(&loop->input, overdue, &key)) {
        console->key_ms = clock_monotonic_ms();
        console_on_key(console, &key);
        /* The next key may be about what this one has sorted or filtered. */
        if (!key.pasted && loop->input.bytes.length > 0)
            session_work(console->session);
        console->redraw_ms = 0;
    }
    loop->input_due_ms =
        clock_monotonic_ms() + (loop->input.bytes.length > 1 ? SEQUENCE_WAIT_MS : ESCAPE_WAIT_MS);
}

static void read_keys(struct loop *loop)
{
    ssize_t length = read(STDIN_FILENO, buf_reserve(&loop->input.bytes, READ_BYTES), READ_BYTES);
    if (length == 0 || (length < 0 && errno != EINTR && errno != EAGAIN))
        loop->console.leaving = true;
    buf_commit(&loop->input.bytes, length > 0 ? (size_t)length : 0);
    take_keys(loop, false);
}

/* Only the pane that stood in for the view is replaced. Those over it may be typed in, or be
 * running the very `up` that has brought the data. */
static void show_first_data(struct console *console)
{
    struct pane *top = console->top, **bottom = &top;
    while ((*bottom)->below)
        bottom = &(*bottom)->below;
    console->top = *bottom;
    console->focus = table_total(console_table(console, TABLE_JOBS)) ? TABLE_JOBS : TABLE_NODES;
    console_show_view(console, console->view);
    *bottom = console->top;
    console->top = top;
}

static void follow_session(struct loop *loop)
{
    struct console *console = &loop->console;
    struct session *session = console->session;
    if (session->wants_terminal)
        session_ask(session);
    if (session_has_data(session) && !loop->had_data)
        show_first_data(console);
    else if (!session_has_data(session) && loop->had_data)
        console_show_view(console, console->view);
    loop->had_data = session_has_data(session);
    cluster_action_report_launcher(console);
    if (session->changed)
        console->redraw_ms = MIN(console->redraw_ms, loop->drawn_ms + FRAME_GAP_MS);
    session->changed = false;
}

static void draw_when_due(struct loop *loop)
{
    struct console *console = &loop->console;
    int64_t now_ms = clock_monotonic_ms();
    if (now_ms < console->redraw_ms)
        return;
    loop->drawn_ms = now_ms;
    console->redraw_ms = now_ms + 1000 - clock_now_ms() % 1000;
    if (now_ms > console->notice_until_ms)
        xstrset(&console->notice, NULL);
    console->hotspot_count = 0;
    chrome_draw(console, canvas_begin());
    canvas_show();
}

static void wait_for_news(struct loop *loop, int timeout_ms)
{
    struct console *console = &loop->console;
    struct pollfd fds[2 + CALLS_MAX] = {{STDIN_FILENO, POLLIN, 0},
                                        {terminal_signal_fd(), POLLIN, 0}};
    size_t count = 2 + calls_fill_poll(&console->session->calls, fds + 2);
    bool mid_key = loop->input.bytes.length > 0;
    int64_t due_ms = mid_key ? MIN(loop->input_due_ms, console->redraw_ms) : console->redraw_ms;
    int64_t left_ms = console->session->calls.has_backlog ? 0 : due_ms - clock_monotonic_ms();
    poll(fds, count, (int)MAX(0, MIN(timeout_ms, left_ms)));

    if (fds[1].revents) {
        console->leaving |= terminal_take_signals();
        console->redraw_ms = 0;
        child_reap_strays();
    }
    if (fds[0].revents)
        read_keys(loop);
    else if (mid_key && clock_monotonic_ms() >= loop->input_due_ms)
        take_keys(loop, true);
}

/* COLORFGBG ends with the background's place among the 16 colours. */
static bool environment_is_light(void)
{
    const char *colors = getenv("COLORFGBG");
    return colors && (text_ends_with(colors, ";7") || text_ends_with(colors, ";15"));
}

int console_run(const struct command *command, const struct settings *settings,
                struct session *session, struct error *error)
{
    struct loop loop = {
        .console = {.command = command, .settings = *settings, .view = ACTION_OVERVIEW}};
    struct console *console = &loop.console;
    bool detect = settings->background == BACKGROUND_AUTO;
    theme_current()->ascii = settings->ascii;
    theme_current()->light =
        detect ? environment_is_light() : settings->background == BACKGROUND_LIGHT;
    if (terminal_open(!settings->no_mouse, error) < 0) {
        session_close(session);
        return -1;
    }
    if (detect)
        terminal_ask_background();
    console_use_session(console, session);
    while (!console->leaving) {
        free_closed(console);
        int timeout_ms = session_work(console->session);
        follow_session(&loop);
        follow_put_off(&loop);
        downloads_work(console);
        uploads_work(console);
        if (console->top->ops->work)
            console->top->ops->work(console->top);
        draw_when_due(&loop);
        wait_for_news(&loop, timeout_ms);
    }
    terminal_close();
    char *unconfirmed = leave_session(console);
    if (unconfirmed)
        print_note("%s", unconfirmed);
    free(unconfirmed);
    free_closed(console);
    downloads_free(console);
    uploads_free(console);
    free(console->hotspots);
    free(console->notice);
    buf_free(&loop.input.bytes);
    return 0;
}
