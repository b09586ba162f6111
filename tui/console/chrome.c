#include "tui/console/chrome.h"

#include <stdlib.h>

#include "lib/clock.h"
#include "lib/why.h"
#include "tui/console/downloads.h"
#include "tui/console/glyph.h"
#include "tui/console/operations.h"
#include "tui/console/panes.h"

enum { WIDE = 100, EMPTY_TEXT_WIDTH = 72, NEAR_SLEEP_MS = 300000 };

static void add_hotspot(struct console *console, const struct pen *pen, int from,
                        enum action action)
{
    console_add_hotspot(console,
                        (struct hotspot){{from, pen->y, pen->x - from, 1}, .action = action});
}

void hint_key(struct pen *pen, const char *key, const char *word)
{
    if (glyph_text_width(key) + glyph_text_width(word) + 3 > pen_room(pen))
        return;
    pen_printf(pen, STYLE_KEY, " %s", key);
    pen_printf(pen, STYLE_MUTED, " %s ", word);
}

void hint_action(struct console *console, struct pen *pen, enum action action, const char *word)
{
    int from = pen->x;
    hint_key(pen, console_key(console, action).text, word ? word : actions[action].hint);
    add_hotspot(console, pen, from, action);
}

void hint_operations(struct console *console, struct pen *pen, enum action except)
{
    static const enum action order[] = {
        ACTION_SUBMIT,        ACTION_LOGS,     ACTION_ELEMENTS, ACTION_RELEASE,
        ACTION_RESULTS,       ACTION_FETCH,    ACTION_CANCEL,   ACTION_END_ACTOR,
        ACTION_RELEASE_GROUP, ACTION_RETRY,    ACTION_RESUBMIT, ACTION_WHY,
        ACTION_STACK,         ACTION_OPEN,     ACTION_USE,      ACTION_SHELL,
        ACTION_DRAIN,         ACTION_PRIORITY, ACTION_ATTACH,   ACTION_DELETE_RESULTS,
        ACTION_EDIT,          ACTION_HOLD,
    };
    for (size_t i = 0; i < ARRAY_COUNT(order); i++)
        if (order[i] != except && operations_offer(console, order[i]))
            hint_action(console, pen, order[i], NULL);
}

void chrome_draw_empty(const struct console *console, struct rect rect, enum style style,
                       const char *text)
{
    struct buf message = {0};
    for (const char *open = NULL; style == STYLE_MUTED && (open = strchr(text, '{'));) {
        char *name = xstrndup(open + 1, strcspn(open + 1, "}"));
        enum action action = action_find(name);
        free(name);
        if (!action)
            break;
        buf_add(&message, text, (size_t)(open - text));
        const char *last_stop = strrchr(buf_text(&message), '.');
        if (last_stop && operations_refuse(console, action)) { /* its sentence is left out */
            buf_truncate(&message, (size_t)(last_stop + 1 - message.data));
            text = "";
            break;
        }
        buf_add_text(&message, console_key(console, action).text);
        text = open + strlen(actions[action].name) + 2;
    }
    buf_add_text(&message, text);
    int width = MIN(MIN(glyph_text_width(message.data), EMPTY_TEXT_WIDTH), rect.width - 2);
    struct sheet sheet = {.rect = rect_center(rect, width, sheet_count_lines(message.data, width))};
    struct pen line = pen_at(rect_inset(rect, 1, 0), 0);
    if (rect.height == 1 && glyph_text_width(message.data) > width)
        pen_text(&line, style, message.data);
    else
        sheet_text(&sheet, style, message.data);
    buf_free(&message);
}

static void draw_count(struct pen *pen, int count, const char *state, const char *word)
{
    if (count > 0)
        pen_printf(pen, theme_state_style(state), "  %s %d %s", theme_state_sign(state), count,
                   word);
}

static void draw_health(struct console *console, struct pen *pen)
{
    const int *counts = console->session->model.node_counts;
    int warnings = warnings_count(console), from = pen->x;
    draw_count(pen, counts[NODES_HEALTHY], "healthy", "healthy");
    draw_count(pen, counts[NODES_BROKEN], "failed", "down");
    draw_count(pen, counts[NODES_STARTING], "launching", "starting");
    draw_count(pen, counts[NODES_DRAINING], "draining", "draining");
    draw_count(pen, counts[NODES_DRAINED], "drained", "drained");
    add_hotspot(console, pen, from, ACTION_NODES);
    from = pen->x;
    draw_count(pen, warnings, "warning", warnings == 1 ? "warning" : "warnings");
    add_hotspot(console, pen, from, ACTION_WARNINGS);
}

static void draw_corner(const struct console *console, struct pen *pen, bool wide)
{
    const json_t *cost = json_object_get(console->session->model.summary, "cost");
    struct buf text = {0};
    if (console->settings.readonly)
        buf_add_text(&text, "  read-only");
    if (session_has_data(console->session) && json_is_number(json_object_get(cost, "per_hour"))) {
        buf_printf(&text, "  cost %.2f/h", json_get_number(cost, "per_hour", 0));
        if (wide && json_is_number(json_object_get(cost, "total")))
            buf_printf(&text, ", %.2f so far", json_get_number(cost, "total", 0));
    }
    struct label time = text_local_time(clock_now_ms());
    const char *clock = wide || !text.length ? strchr(time.text, ' ') : "";
    struct pen corner =
        pen_split_right(pen, glyph_text_width(buf_text(&text)) + (int)strlen(clock) + 2);
    pen_text(&corner, STYLE_PLAIN, buf_text(&text));
    pen_printf(&corner, STYLE_MUTED, " %s", clock);
    buf_free(&text);
}

static void draw_header(struct console *console, struct rect line)
{
    const struct session *session = console->session;
    const json_t *summary = session->model.summary;
    const char *address = session->invocation.address;
    struct pen pen = pen_on(line, 0, STYLE_BAR);
    pen_text(&pen, STYLE_BRAND, " raytop ");
    draw_corner(console, &pen, line.width >= WIDE);
    const char *name = address ? address : session->target->name;
    struct pen title = pen_split(&pen, MIN(glyph_text_width(name) + 1, line.width / 3));
    pen_printf(&title, STYLE_STRONG, " %s", name);
    if (!session_has_data(session))
        return;
    pen_printf(&pen, STYLE_MUTED, "  %s", json_get_text(summary, "engine", ""));
    if (line.width >= WIDE && !address)
        pen_printf(&pen, STYLE_MUTED, " · %s", json_get_text(summary, "provider", ""));
    draw_health(console, &pen);
}

static void draw_tabs(struct console *console, struct rect line)
{
    int needed = 0;
    for (enum action view = ACTION_OVERVIEW; view <= ACTION_USAGE; view++)
        needed += (int)(strlen(console_key(console, view).text) + strlen(actions[view].hint)) + 2;
    struct pen pen = pen_at(line, 0);
    for (enum action view = ACTION_OVERVIEW; view <= ACTION_USAGE; view++) {
        bool current = view == console->view;
        int from = pen.x;
        pen.backdrop = current ? STYLE_SELECTED : STYLE_PLAIN;
        pen_printf(&pen, current ? STYLE_KEY : STYLE_ACCENT, " %s",
                   console_key(console, view).text);
        if (current || needed - VIEW_COUNT + 1 < line.width) /* the gaps go before the names do */
            pen_printf(&pen, current ? STYLE_STRONG : STYLE_MUTED, "%s%s",
                       current || needed < line.width ? " " : "", actions[view].hint);
        if (current || line.width >= WIDE)
            pen_text(&pen, STYLE_PLAIN, " ");
        add_hotspot(console, &pen, from, view);
    }
}

static void draw_banner(const struct console *console, struct rect *area)
{
    const struct session *session = console->session;
    if (!session_has_data(session) || session_is_live(session))
        return;
    struct label age = text_duration(MAX(1000, session_age_ms(session) / 1000 * 1000));
    struct pen pen =
        pen_on(rect_cut_top(area, 1), 0, session->paused ? STYLE_WARNING_BAND : STYLE_BAD_BAND);
    if (session->paused) {
        pen_printf(&pen, STYLE_STRONG, " Paused. This data is %s old. Press %s to go on.", age.text,
                   console_key(console, ACTION_PAUSE).text);
        return;
    }
    const char *problem = session->problem ? session->problem : "the core does not answer";
    pen_printf(&pen, STYLE_STRONG, " ✗ Link lost. This data is %s old. Reconnecting: %.*s",
               age.text, (int)strcspn(problem, "\n"), problem);
}

/* A cluster that its jobs keep up has no need to say so. */
static void draw_countdown(struct console *console, struct rect *area)
{
    const struct session *session = console->session;
    const json_t *sleep = json_object_get(session->model.summary, "sleep");
    const json_t *why = json_object_get(sleep, "why");
    bool is_asked = json_get_bool(sleep, "asked"), is_idle = json_has_text(sleep, "state", "idle");
    bool is_stopping = json_has_text(sleep, "state", "stopping");
    bool is_plain = json_has_text(why, "code", "job") || json_has_text(why, "code", "change");
    if (!session_is_live(session) || !json_is_object(sleep) || (is_plain && !is_asked))
        return;
    int64_t now_ms = session_now_ms(session);
    bool is_near = is_stopping || (is_idle && json_get_time(sleep, "due") - now_ms < NEAR_SLEEP_MS);
    struct buf text = {0};
    buf_add_text(&text, is_idle       ? "The cluster has been "
                        : is_stopping ? "Going to sleep: "
                        : is_asked    ? "Sleeps once idle (--stop): "
                                      : "Stays awake: ");
    why_render(&text, json_get_text(why, "text", ""), now_ms);
    struct pen pen = pen_on(rect_cut_top(area, 1), 0, is_near ? STYLE_WARNING_BAND : STYLE_PLAIN);
    if ((is_idle || is_stopping || is_asked) && operations_offer(console, ACTION_KEEP_AWAKE)) {
        struct label key = console_key(console, ACTION_KEEP_AWAKE);
        struct pen corner =
            pen_split_right(&pen, glyph_text_width(key.text) + (int)strlen("  put off 1h "));
        hint_action(console, &corner, ACTION_KEEP_AWAKE, "put off 1h");
    }
    pen_printf(&pen, is_near ? STYLE_STRONG : STYLE_MUTED, " %s", buf_text(&text));
    buf_free(&text);
}

static void draw_hints(struct console *console, struct rect line)
{
    struct pane *top = console->top;
    struct pen pen = pen_on(line, 0, STYLE_BAR);
    if (top == console_page(console)) {
        int width =
            (int)(strlen(console_key(console, ACTION_HELP).text) +
                  strlen(console_key(console, ACTION_QUIT).text) + strlen(" help  leave   "));
        struct pen corner = pen_split_right(&pen, console->notice ? 0 : width);
        hint_action(console, &corner, ACTION_HELP, NULL);
        hint_action(console, &corner, ACTION_QUIT, NULL);
    }
    if (console->notice)
        pen_printf(&pen, console->notice_style, " %s", console->notice);
    else if (top->ops->hint)
        top->ops->hint(top, &pen);
    else
        hint_action(console, &pen, ACTION_BACK, "close");
}

void chrome_draw(struct console *console, struct rect screen)
{
    struct pane *top = console->top, *page = console_page(console);
    struct rect last_line = rect_cut_bottom(&screen, 1);
    if (page->ops->kind == PANE_PAGE) {
        draw_header(console, rect_cut_top(&screen, 1));
        if (session_has_data(console->session))
            draw_tabs(console, rect_cut_top(&screen, 1));
    }
    draw_banner(console, &screen);
    draw_countdown(console, &screen);
    if (console->view != ACTION_OVERVIEW || page->below)
        warnings_draw_stale(console, &screen);
    downloads_draw(console, &screen);
    canvas_dim(top->ops->kind == PANE_POPUP);
    page->ops->draw(page, screen);
    canvas_dim(false);
    if (top != page)
        console->hotspot_count = 0;
    if (top->ops->kind == PANE_POPUP)
        top->ops->draw(top, screen);
    if (top->ops->kind == PANE_LINE)
        top->ops->draw(top, last_line);
    else
        draw_hints(console, last_line);
}
