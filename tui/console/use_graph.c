#include "tui/console/use_graph.h"

#include <stdio.h>
#include <stdlib.h>

#include "lib/clock.h"
#include "lib/text.h"

#define HEADROOM 1.2 /* so that a graph does not touch the one above it */

enum { REFRESH_MS = 2000, FIGURES_WIDTH = 29 };
enum { MOST_ASKED_PER_PEAK = 3 }; /* drawn to the scale of a larger request, the use has no shape */

static const struct {
    const char *title;
    const char *resource; /* whose colour it has */
} kinds[USE_KIND_COUNT] = {
    [USE_CPU] = {"CPU", "CPU"},
    [USE_MEMORY] = {"Memory", "memory"},
    [USE_GPU] = {"GPU", "GPU"},
    [USE_GPU_MEMORY] = {"GPU memory", "GPU"},
};

const char *use_kind_title(enum use_kind kind)
{
    return kinds[kind].title;
}

static enum style use_kind_style(enum use_kind kind)
{
    return chart_style(kinds[kind].resource);
}

static bool is_size(enum use_kind kind)
{
    return kind == USE_MEMORY || kind == USE_GPU_MEMORY;
}

struct label use_kind_amount(enum use_kind kind, double value)
{
    struct label label = text_bytes((int64_t)value);
    if (!is_size(kind))
        snprintf(label.text, sizeof label.text, kind == USE_GPU ? "%.0f%%" : "%.1f",
                 kind == USE_GPU ? value * 100 : value);
    return label;
}

static void on_answer(void *data, const json_t *answer, const struct error *error)
{
    struct use_feed *feed = data;
    feed->due_ms = clock_monotonic_ms() + REFRESH_MS;
    feed->is_final &= answer != NULL;
    xstrset(&feed->problem, answer ? NULL : error->text);
    console_redraw_within(feed->console, 0);
    if (!answer)
        return;
    json_decref(feed->answer);
    feed->answer = json_deep_copy(answer);
    use_series_free(&feed->series);
    feed->series = (struct use_series){.limit = SIZE_MAX};
    use_series_from_json(&feed->series, json_object_get(answer, "series"));
}

void use_feed_work(struct use_feed *feed, struct console *console, const char *job, const char *by)
{
    static const struct call_handlers handlers = {.on_done = on_answer};
    const json_t *row = console_row(console, (struct subject){TABLE_JOBS, job, false});
    if (feed->call || feed->is_final || console->session->paused ||
        !json_get_time(row, "started") || clock_monotonic_ms() < feed->due_ms)
        return;
    feed->console = console;
    feed->is_final = !model_job_is_live(row);
    call_start(&console->session->calls, &feed->call, "USE",
               json_pack("{so ss*}", "job", json_text(job), "per", by), &handlers, feed);
}

void use_feed_free(struct use_feed *feed)
{
    call_cancel(&feed->call);
    json_decref(feed->answer);
    use_series_free(&feed->series);
    free(feed->problem);
    *feed = (struct use_feed){0};
}

/* Negative where it is not known. */
static double value_of(enum use_kind kind, const struct use_point *point)
{
    if (kind == USE_CPU || kind == USE_MEMORY)
        return kind == USE_CPU ? point->cpus : (double)point->memory;
    if (point->gpu_busy < 0 && !point->gpu_memory)
        return -1;
    return kind == USE_GPU ? point->gpu_busy : (double)point->gpu_memory;
}

/* What an array holds changes with its elements, and tasks hold more than their job asked for. */
static double asked_by(const json_t *job, enum use_kind kind)
{
    if (kind == USE_GPU || kind == USE_GPU_MEMORY ||
        json_is_object(json_object_get(job, "array")) ||
        json_is_object(json_object_get(job, "tasks")))
        return 0;
    return json_get_number(json_object_get(job, "resources"), kinds[kind].resource, 0) *
           (double)MAX(1, json_get_int(job, "gang", 1));
}

struct use_graph use_graph_make(enum use_kind kind, const struct use_series *series,
                                const json_t *job)
{
    struct use_graph graph = {kind, series, .asked = asked_by(job, kind), .peak = -1};
    double known_ms = 0;
    for (size_t i = 0; i < series->count; i++) {
        const struct use_point *point = &series->points[i];
        graph.from_ms = i ? graph.from_ms : point->time_ms - point->span_ms;
        graph.to_ms = point->time_ms;
        graph.last = value_of(kind, point);
        graph.peak = MAX(graph.peak, graph.last);
        graph.mean += MAX(graph.last, 0) * (double)point->span_ms;
        known_ms += graph.last < 0 ? 0 : (double)point->span_ms;
    }
    graph.mean /= MAX(known_ms, 1);
    graph.top = MAX(graph.peak, 1);
    graph.shows_asked = graph.asked > 0 && graph.asked <= MOST_ASKED_PER_PEAK * graph.peak;
    graph.top = HEADROOM * (graph.shows_asked ? MAX(graph.top, graph.asked) : graph.top);
    return graph;
}

/* The mean of a rate, or the peak of a size, between two times; negative if nothing is known.
 * `first` is where to begin looking, and moves on with the time. */
static double value_between(const struct use_graph *graph, size_t *first, double from, double to)
{
    const struct use_point *points = graph->series->points;
    double sum = 0, known_ms = 0, peak = -1;
    while (*first < graph->series->count && (double)points[*first].time_ms <= from)
        ++*first;
    for (size_t i = *first; i < graph->series->count; i++) {
        double start = (double)(points[i].time_ms - MAX(points[i].span_ms, 1));
        double overlap = MIN(to, (double)points[i].time_ms) - MAX(from, start);
        double value = value_of(graph->kind, &points[i]);
        if (overlap <= 0)
            break;
        peak = MAX(peak, value);
        sum += MAX(value, 0) * overlap;
        known_ms += value < 0 ? 0 : overlap;
    }
    return is_size(graph->kind) || peak < 0 ? peak : sum / known_ms;
}

void use_graph_draw_line(const struct use_graph *graph, struct pen pen, int line, int height)
{
    int width = pen_room(&pen);
    double step = (double)(graph->to_ms - graph->from_ms) / MAX(width, 1);
    size_t first = 0;
    for (int x = 0; x < width; x++) {
        double from = (double)graph->from_ms + x * step;
        double value = value_between(graph, &first, from, from + step);
        if (value < 0)
            pen_skip(&pen, 1);
        else
            chart_column(
                &pen, use_kind_style(graph->kind),
                (struct sample){(float)(value / graph->top),
                                graph->shows_asked ? (float)(graph->asked / graph->top) : 0},
                line, height);
    }
}

void use_graph_write_figures(const struct use_graph *graph, struct pen *pen, bool is_live)
{
    bool tells_last = (is_live || is_size(graph->kind)) && graph->last >= 0;
    pen_text(pen, STYLE_MUTED, !tells_last ? "mean " : is_live ? "now " : "last ");
    pen_text(pen, STYLE_STRONG,
             use_kind_amount(graph->kind, tells_last ? graph->last : graph->mean).text);
    pen_text(pen, STYLE_MUTED, " peak ");
    pen_text(pen, STYLE_PLAIN, use_kind_amount(graph->kind, graph->peak).text);
}

void use_graph_write_asked(const struct use_graph *graph, struct pen *pen)
{
    if (graph->shows_asked)
        chart_legend(pen, use_kind_style(graph->kind), false);
    if (graph->asked > 0)
        pen_printf(pen, STYLE_MUTED, "%s asked for",
                   use_kind_amount(graph->kind, graph->asked).text);
}

static void write_graph(struct sheet *sheet, const struct use_graph *graph, bool is_live)
{
    enum { HEIGHT = 2 };
    for (int line = 0; line < HEIGHT; line++) {
        struct pen pen = sheet_labelled_line(sheet, line ? "" : use_kind_title(graph->kind));
        struct pen figures = pen_split_right(&pen, FIGURES_WIDTH + 1);
        use_graph_draw_line(graph, pen, line, HEIGHT);
        pen_skip(&figures, 1);
        if (line == 0)
            use_graph_write_figures(graph, &figures, is_live);
        else
            use_graph_write_asked(graph, &figures);
    }
}

void use_write_section(struct sheet *sheet, const struct use_feed *feed, const json_t *job)
{
    if (feed->problem)
        sheet_field(sheet, "Use", STYLE_BAD, feed->problem);
    for (enum use_kind kind = 0; kind < USE_KIND_COUNT && feed->series.count; kind++) {
        struct use_graph graph = use_graph_make(kind, &feed->series, job);
        if (kind == 0) {
            char *title =
                xasprintf("Use, over %s",
                          text_duration((graph.to_ms - graph.from_ms + 999) / 1000 * 1000).text);
            sheet_heading(sheet, title);
            free(title);
        }
        if (graph.peak >= 0)
            write_graph(sheet, &graph, json_has_text(job, "state", "running"));
    }
    sheet->lines += feed->series.count > 0;
}
