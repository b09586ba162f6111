/* The full view of one table. A large window shows the selected row's details too. */
#include "tui/console/glyph.h"
#include "tui/console/grid.h"
#include "tui/console/log_view.h"
#include "tui/console/panes.h"

enum { PREVIEW_FROM_HEIGHT = 40, PREVIEW_HEIGHT = 18, OUTPUT_FROM_WIDTH = 140, FRAME_LINES = 3 };

struct list {
    struct pane pane;
    struct log_view output;
};

static struct subject subject(const struct pane *pane)
{
    return grid_subject(pane->console, pane->table);
}

static void draw_preview(struct list *list, struct rect rect)
{
    struct console *console = list->pane.console;
    if (rect.width >= OUTPUT_FROM_WIDTH &&
        (list->pane.table == TABLE_JOBS || list->pane.table == TABLE_NODES)) {
        log_view_show(&list->output, console, subject(&list->pane));
        struct frame frame =
            log_view_frame(&list->output, rect_cut_right(&rect, rect.width / 2), true, false);
        log_view_draw(&list->output, rect_inset(frame.inside, 1, 0));
    }
    detail_draw(console, rect, subject(&list->pane));
}

static void draw_types(const struct console *console, struct rect *area)
{
    const json_t *types = json_object_get(console->session->model.summary, "node_types");
    int count = MIN((int)json_array_size(types), area->height / 4), width = 0;
    if (!count)
        return;
    for (int i = 0; i < count; i++)
        width = MAX(width,
                    glyph_text_width(json_get_text(json_array_get(types, (size_t)i), "name", "")));
    struct frame frame = canvas_frame(rect_cut_top(area, count + 2), "Node types", true, false);
    for (int i = 0; i < count; i++) {
        const json_t *type = json_array_get(types, (size_t)i);
        struct pen pen = pen_at(rect_inset(frame.inside, 1, 0), i);
        struct buf text = {0};
        column_print_type(&text, type);
        pen_cell(&pen, STYLE_STRONG, json_get_text(type, "name", ""), width + 2, false);
        pen_text(&pen, STYLE_PLAIN, text.data);
        if (i == count - 1 && (size_t)count < json_array_size(types))
            pen_printf(&pen, STYLE_MUTED, "  and %d more types",
                       (int)json_array_size(types) - count);
        buf_free(&text);
    }
}

static void draw(struct pane *pane, struct rect rect)
{
    struct list *list = (struct list *)pane;
    if (pane->table == TABLE_NODES)
        draw_types(pane->console, &rect);
    int rows = (int)table_total(console_table(pane->console, list->pane.table));
    int spare = rect.height - MAX(rows + FRAME_LINES, rect.height / 3);
    if (rect.height >= PREVIEW_FROM_HEIGHT && subject(pane).id)
        draw_preview(list, rect_cut_bottom(&rect, MAX(PREVIEW_HEIGHT, spare)));
    grid_draw(pane->console, list->pane.table, rect, true, true);
}

static void hint(struct pane *pane, struct pen *pen)
{
    grid_hint(pane->console, pane->table, pen);
}

static bool on_action(struct pane *pane, enum action action)
{
    return grid_act(pane->console, pane->table, action);
}

static void release(struct pane *pane)
{
    log_view_free(&((struct list *)pane)->output);
}

void list_open(struct console *console, enum table_id id)
{
    static const struct pane_ops ops = {
        PANE_PAGE, draw, hint, .on_action = on_action, .subject = subject, .release = release};
    console_push_about(console, &ops, sizeof(struct list), (struct subject){.table = id});
}
