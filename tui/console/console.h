/* The console: a view of the cluster with a stack of panes over it. The whole screen is drawn anew
 * from the session each time, and curses sends what differs. The console owns its panes. */
#pragma once

#include "tui/console/canvas.h"
#include "tui/console/input.h"
#include "tui/console/session.h"
#include "tui/console/settings.h"
#include "tui/console/sheet.h"

/* What an action is about. */
struct subject {
    enum table_id table;
    const char *id;  /* NULL: nothing */
    bool with_marks; /* marked rows, if there are any, stand in for it */
};

struct console;
struct pane;

enum pane_kind {
    PANE_PAGE,   /* between the tabs and the hint line */
    PANE_SCREEN, /* all of the screen but the hint line */
    PANE_POPUP,  /* over the page, which gets no keys meanwhile */
    PANE_LINE,   /* the same, in place of the hint line */
};

/* All but `draw` are optional. Handlers return whether they took the key. */
struct pane_ops {
    enum pane_kind kind;
    void (*draw)(struct pane *pane, struct rect rect);
    void (*hint)(struct pane *pane, struct pen *pen);
    bool (*on_key)(struct pane *pane, const struct key *key); /* before the key map */
    bool (*on_action)(struct pane *pane, enum action action);
    /* On a row. A page that has none gets grid_click(). */
    void (*on_click)(struct console *console, enum table_id table, int index);
    struct subject (*subject)(const struct pane *pane); /* in place of its `table` and `id` */
    void (*work)(struct pane *pane);    /* at each turn of the loop, while it is on top */
    void (*release)(struct pane *pane); /* what it holds; the console frees the pane itself */
    bool scrolls;
};

/* The first member of each pane's own struct. */
struct pane {
    const struct pane_ops *ops;
    struct console *console;
    struct pane *below;
    enum table_id table; /* with `id`, which it owns, the row that it is about */
    char *id;
    struct scroll scroll; /* moved by the keys that the pane leaves, if it `scrolls` */
    bool holds_keys;      /* keys typed ahead wait, for the pane that they are meant for */
};

/* A place on the screen that can be clicked. It stands for an action, or else for a table's rows or
 * the title of one of its columns. */
struct hotspot {
    struct rect rect;
    enum action action;
    enum table_id table;
    bool is_title;
    int index; /* the column, or the first row */
};

struct console {
    const struct command *command;
    struct settings settings;
    struct session *session;
    struct pane *top;
    struct pane *closed; /* freed when no handler can be using them */
    enum action view;
    enum table_id focus; /* in the overview */
    struct {
        enum table_id table;
        enum action action; /* waits until that table has all its rows in order; keys wait too */
    } put_off;
    struct sending *sendings; /* changes under way */
    struct fetch_band *downloads;
    struct form_upload *uploads;

    struct hotspot *hotspots;
    size_t hotspot_count, hotspot_capacity;

    char *notice;
    enum style notice_style;
    int64_t notice_until_ms;

    int64_t redraw_ms; /* when it is next drawn */
    int64_t key_ms;    /* when a key last came */
    bool leaving;
};

/* Takes the session, and runs until the user leaves. */
int console_run(const struct command *command, const struct settings *settings,
                struct session *session, struct error *error);

/* Puts a new zeroed pane of `size` bytes on top. */
void *console_push(struct console *console, const struct pane_ops *ops, size_t size);
void *console_push_about(struct console *console, const struct pane_ops *ops, size_t size,
                         struct subject about);
struct subject pane_subject(const struct pane *pane);
/* Draws a popup that is as tall as what `write` writes, and scrolls if that does not fit. */
void pane_draw_popup(struct pane *pane, struct rect area, const char *title, int width,
                     void (*write)(struct pane *pane, struct sheet *sheet));
void console_close(struct pane *pane);
void console_close_any(struct console *console, const struct pane_ops *ops); /* of that kind */
void console_show_view(struct console *console, enum action view);
void console_use_session(struct console *console, struct session *session);

void console_on_key(struct console *console, const struct key *key);
void console_act(struct console *console, enum action action);

void console_redraw_within(struct console *console, int delay_ms);
/* On the hint line, until the next key. Good news also goes after a few seconds. */
void console_notice(struct console *console, enum style style, const char *format, ...)
    PRINTF_LIKE(3, 4);
void console_add_hotspot(struct console *console, struct hotspot hotspot);

struct pane *console_page(const struct console *console); /* the highest that is no popup */
struct subject console_subject(const struct console *console);
struct table *console_table(const struct console *console, enum table_id id);
const json_t *console_row(const struct console *console, struct subject subject); /* or NULL */
char *console_name(const struct console *console, struct subject subject); /* job 12 (train) */
struct label console_key(const struct console *console, enum action action);
