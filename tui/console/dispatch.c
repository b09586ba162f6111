/* From a key or a click to whoever handles it: the top pane, an operation, or the console itself.
 */
#include "tui/console/grid.h"
#include "tui/console/operations.h"
#include "tui/console/panes.h"
#include "tui/console/terminal.h"

enum { WHEEL_LINES = 3 };

static void turn_view(struct console *console, int step)
{
    int index = ((int)console->view - ACTION_OVERVIEW + step + VIEW_COUNT) % VIEW_COUNT;
    console_show_view(console, (enum action)(ACTION_OVERVIEW + index));
}

static bool closes_top(const struct console *console, enum action action)
{
    if (action == ACTION_QUIT)
        return console->top != console_page(console);
    return (action == ACTION_BACK || action == ACTION_INTERRUPT) && console->top->below;
}

static bool act_anywhere(struct console *console, enum action action)
{
    if (action == ACTION_REDRAW)
        terminal_repaint();
    else if (action == ACTION_SUSPEND)
        terminal_suspend();
    else if (closes_top(console, action))
        console_close(console->top);
    else if (action == ACTION_QUIT || action == ACTION_INTERRUPT)
        console->leaving = true;
    else
        return false;
    return true;
}

static bool act_on_page(struct console *console, enum action action)
{
    if (action >= ACTION_OVERVIEW && action <= ACTION_USAGE)
        console_show_view(console, action);
    else if (action == ACTION_NEXT_PANE || action == ACTION_RIGHT)
        turn_view(console, 1);
    else if (action == ACTION_PREVIOUS_PANE || action == ACTION_LEFT)
        turn_view(console, -1);
    else if (action == ACTION_HELP)
        help_open(console);
    else if (action == ACTION_PROMPT)
        prompt_open(console);
    else if (action == ACTION_WARNINGS)
        warnings_open(console);
    else if (action == ACTION_USERS)
        list_open(console, TABLE_USERS);
    else if (action == ACTION_PAUSE)
        session_pause(console->session, !console->session->paused);
    else
        return operations_run(console, action);
    return true;
}

static bool try_action(struct console *console, enum action action)
{
    struct pane *top = console->top;
    return (top->ops->on_action && top->ops->on_action(top, action)) ||
           (top->ops->scrolls && scroll_move(&top->scroll, action)) ||
           act_anywhere(console, action) ||
           (top == console_page(console) && act_on_page(console, action));
}

void console_act(struct console *console, enum action action)
{
    if (!try_action(console, action) && console->top == console_page(console))
        operations_explain(console, action);
}

static void on_click(struct console *console, const struct key *key)
{
    const struct hotspot *spot = NULL;
    for (size_t i = 0; i < console->hotspot_count; i++)
        if (rect_has(console->hotspots[i].rect, key->x, key->y))
            spot = &console->hotspots[i];
    struct pane *top = console->top;
    if (!spot)
        return;
    struct table *table = console_table(console, spot->table);
    if (spot->action) {
        console_act(console, spot->action);
    } else if (spot->is_title) {
        table_set_sort(table, spot->index, table->sort_column == spot->index && !table->reversed);
    } else if (top->ops->on_click || top->ops->kind == PANE_PAGE) {
        (top->ops->on_click ? top->ops->on_click : grid_click)(console, spot->table,
                                                               spot->index + key->y - spot->rect.y);
    }
}

static void on_bound_key(struct console *console, uint32_t code)
{
    enum action first = ACTION_NONE;
    for (enum action action = ACTION_NONE + 1; action < ACTION_COUNT; action++) {
        if (!keymap_has(&console->settings.keymap, action, code))
            continue;
        if (try_action(console, action))
            return;
        first = first ? first : action;
    }
    if (first && console->top == console_page(console))
        operations_explain(console, first);
}

void console_on_key(struct console *console, const struct key *key)
{
    struct pane *top = console->top;
    if (key->code == INPUT_DARK_BACKGROUND || key->code == INPUT_LIGHT_BACKGROUND) {
        theme_current()->light = key->code == INPUT_LIGHT_BACKGROUND;
        return;
    }
    xstrset(&console->notice, NULL);
    if (key->code == INPUT_CLICK) {
        on_click(console, key);
    } else if (key->code == INPUT_WHEEL_UP || key->code == INPUT_WHEEL_DOWN) {
        for (int i = 0; i < WHEEL_LINES; i++)
            try_action(console, key->code == INPUT_WHEEL_UP ? ACTION_UP : ACTION_DOWN);
    } else if (!(top->ops->on_key && top->ops->on_key(top, key)) && !key->pasted) {
        on_bound_key(console, key->code);
    }
}
