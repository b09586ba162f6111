/* Every node as one tile, as large as the window allows. It shares the node table's order, filter,
 * marks and selection. */

#include "core/protocol/node_name.h"
#include "tui/console/chrome.h"
#include "tui/console/grid.h"
#include "tui/console/panes.h"

enum { FOOTER_HEIGHT = 2, LABELLED_WIDTH = 12, MOST_TILES = 2048 };

static const struct measure {
    const char *name;
    enum gauge_id gauge;
    bool real;
} measures[] = {
    {"CPU reserved", GAUGE_CPU, false},       {"CPU used", GAUGE_CPU, true},
    {"GPU reserved", GAUGE_GPU, false},       {"GPU used", GAUGE_GPU, true},
    {"memory reserved", GAUGE_MEMORY, false}, {"memory used", GAUGE_MEMORY, true},
};

/* With the gaps that part it from its neighbours. */
static const struct tile {
    int width, height;
} tiles[] = {{19, 3}, {LABELLED_WIDTH, 3}, {8, 3}, {6, 2}, {5, 2}, {3, 1}, {2, 1}};

struct heatmap {
    struct pane pane;
    int measure;
    int columns;
};

/* Height says what colour does. */
static const char *const heat_glyphs[HEAT_LEVELS] = {"▁", "▃", "▄", "▆", "▇"};

static float share_of(const json_t *node, const struct measure *measure)
{
    struct sample sample = model_node_sample(node, measure->gauge);
    return measure->real ? sample.used : sample.reserved;
}

static int level_of(float share)
{
    return share < 0.02F ? 0 : MIN(HEAT_LEVELS - 1, 1 + (int)(MIN(share, 1) * (HEAT_LEVELS - 1)));
}

static void draw_label(struct pen pen, const struct row *row, float share)
{
    if (pen_room(&pen) >= LABELLED_WIDTH - 1 && share >= 0) {
        struct pen corner = pen_split_right(&pen, 4);
        pen_printf(&corner, STYLE_MUTED, "%3.0f%%", 100 * (double)MIN(share, 9));
    }
    pen_printf(&pen, row->marked ? STYLE_WARNING : STYLE_MUTED, "%s%s", row->marked ? "•" : "",
               row_own_name(row->json));
}

static void draw_tile(struct rect rect, const struct row *row, const struct measure *measure,
                      bool selected)
{
    const char *state = json_get_text(row->json, "state", "");
    float share = text_equal(state, "healthy") ? share_of(row->json, measure) : -1;
    bool labelled = rect.height > 1;
    rect.width--;
    struct pen pen = selected ? pen_on(rect, labelled, STYLE_BRAND) : pen_at(rect, labelled);
    if (labelled) {
        draw_label(pen, row, share);
        pen = pen_at(rect, 0);
    }
    if (row->marked && !labelled)
        pen_text(&pen, STYLE_WARNING, "•");
    else if (share >= 0)
        pen_repeat(&pen, STYLE_HEAT + level_of(share), heat_glyphs[level_of(share)], rect.width);
    else
        pen_printf(&pen, theme_state_style(state), "%s%s%s", theme_state_sign(state),
                   rect.height > 2 ? " " : "", rect.height > 2 ? state : "");
}

static struct tile choose_tile(struct rect rect, int count)
{
    size_t i = 0;
    while (i + 1 < ARRAY_COUNT(tiles) &&
           (rect.width / tiles[i].width) * (rect.height / tiles[i].height) < count)
        i++;
    return tiles[i];
}

static int draw_tiles(struct console *console, struct rect rect, struct frame *frame,
                      const struct measure *measure, bool focused)
{
    const struct table *table = console_table(console, TABLE_NODES);
    int count = (int)table->order.count, cursor = table_cursor(table);
    struct tile tile = choose_tile(rect, count);
    int columns = MAX(1, rect.width / tile.width);
    int page = columns * MAX(1, MIN(rect.height / tile.height, MOST_TILES / columns));
    int first = cursor / page * page, end = MIN(count, first + page);
    if (count > page)
        frame_note(frame, STYLE_MUTED, "%d–%d", first + 1, end);
    for (int i = first; i < end && rect.height >= tile.height && rect.width >= tile.width; i++) {
        struct rect place = {rect.x + (i - first) % columns * tile.width,
                             rect.y + (i - first) / columns * tile.height, tile.width, tile.height};
        draw_tile(place, table->order.items[i], measure, focused && i == cursor);
        while (place.height > 0)
            console_add_hotspot(console, (struct hotspot){rect_cut_top(&place, 1),
                                                          .table = TABLE_NODES, .index = i});
    }
    return columns;
}

static void draw_legend(struct pen pen)
{
    static const char *const labels[HEAT_LEVELS] = {"idle", "<25%", "<50%", "<75%", "more"};
    static const char *const states[][2] = {
        {"launching", "starting"}, {"draining", "draining"}, {"failed", "failed"}};
    for (int level = 0; level < HEAT_LEVELS; level++) {
        pen_text(&pen, STYLE_HEAT + level, heat_glyphs[level]);
        pen_printf(&pen, STYLE_MUTED, " %s  ", labels[level]);
    }
    for (size_t i = 0; i < ARRAY_COUNT(states); i++) {
        pen_text(&pen, theme_state_style(states[i][0]), theme_state_sign(states[i][0]));
        pen_printf(&pen, STYLE_MUTED, " %s  ", states[i][1]);
    }
}

static void draw_selected(const struct console *console, struct pen pen, const json_t *node)
{
    for (const struct column *column = node_columns; column->name; column++) {
        struct buf cell = {0};
        column_cell(&cell, column, node, session_now_ms(console->session));
        bool is_state = text_equal(column->name, "state");
        if (column->rank <= 2 && !text_equal(buf_text(&cell), "-"))
            pen_printf(&pen,
                       column == node_columns ? STYLE_KEY
                       : is_state             ? theme_state_style(buf_text(&cell))
                                              : STYLE_PLAIN,
                       "%s%s%s  ", buf_text(&cell), column->right ? " " : "",
                       column->right ? column->title : "");
        buf_free(&cell);
    }
}

int heatmap_draw(struct console *console, struct rect rect, int measure, bool focused)
{
    struct frame frame = canvas_frame(rect, "Map", true, focused);
    const struct row *selected = table_current(console_table(console, TABLE_NODES));
    grid_describe(console, TABLE_NODES, &frame);
    frame_note(&frame, STYLE_PLAIN, "%s", measures[measure].name);
    rect = rect_inset(frame.inside, 1, 0);
    if (!selected) {
        chrome_draw_empty(console, rect, STYLE_MUTED, "No node to show. Press {back} to go back.");
        return 1;
    }
    if (focused) {
        struct rect footer = rect_cut_bottom(&rect, FOOTER_HEIGHT);
        draw_selected(console, pen_at(footer, 0), selected->json);
        draw_legend(pen_at(footer, 1));
    }
    return draw_tiles(console, rect, &frame, &measures[measure], focused);
}

static void draw(struct pane *pane, struct rect rect)
{
    struct heatmap *heatmap = (struct heatmap *)pane;
    heatmap->columns = heatmap_draw(pane->console, rect, heatmap->measure, true);
}

static void hint(struct pane *pane, struct pen *pen)
{
    hint_action(pane->console, pen, ACTION_MEASURE, NULL);
    grid_hint(pane->console, TABLE_NODES, pen);
}

static bool on_action(struct pane *pane, enum action action)
{
    struct heatmap *heatmap = (struct heatmap *)pane;
    struct table *table = console_table(pane->console, TABLE_NODES);
    int64_t distance = action == ACTION_LEFT    ? -1
                       : action == ACTION_RIGHT ? 1
                                                : action_distance(action, 10) * heatmap->columns;
    if (distance)
        table_select(table, table_cursor(table) + distance);
    else if (action == ACTION_MEASURE)
        heatmap->measure = (heatmap->measure + 1) % (int)ARRAY_COUNT(measures);
    else
        return grid_act(pane->console, TABLE_NODES, action);
    return true;
}

static struct subject subject(const struct pane *pane)
{
    return grid_subject(pane->console, TABLE_NODES);
}

void heatmap_open(struct console *console)
{
    static const struct pane_ops ops = {PANE_PAGE, draw, hint, .on_action = on_action,
                                        .subject = subject};
    struct heatmap *heatmap = console_push(console, &ops, sizeof *heatmap);
    heatmap->columns = 1;
}
