#include "tui/console/downloads.h"

#include <inttypes.h>
#include <stdlib.h>
#include <utlist.h>

#include "lib/clock.h"
#include "lib/files.h"
#include "tui/console/dialog.h"
#include "tui/console/fetcher.h"

enum { REDRAW_MS = 250, READING_MS = 5000, MOST_LINES = 3, METER_WIDTH = 10 };

struct fetch_band {
    char *cluster, *job;
    char *folder; /* as it was typed */
    struct fetcher fetcher;
    bool was_stopped;
    int64_t reported_ms; /* when its outcome was told; or 0 */
    struct fetch_band *next;
};

static struct fetch_band *find_running(const struct console *console, const char *job)
{
    struct fetch_band *band = console->downloads;
    while (band && (band->fetcher.is_over || !text_equal(band->job, job) ||
                    !text_equal(band->cluster, console->session->target->name)))
        band = band->next;
    return band;
}

static void free_band(struct console *console, struct fetch_band *band)
{
    LL_DELETE(console->downloads, band);
    fetcher_free(&band->fetcher);
    free(band->cluster);
    free(band->job);
    free(band->folder);
    free(band);
}

static int on_folder(struct console *console, const json_t *context, const char *answer,
                     struct error *error)
{
    if (!*answer)
        return error_usage(error, "Type a directory, or . for the current one.");
    struct fetch_band *band = xcalloc(1, sizeof *band);
    band->cluster = xstrdup(console->session->target->name);
    band->job = xstrdup(json_get_text(context, "job", ""));
    band->folder = xstrdup(answer);
    LL_PREPEND(console->downloads, band);
    char *folder = path_expand(answer, NULL);
    struct fetch_request request = {.job = band->job, .folder = folder};
    json_to_strv(json_object_get(context, "paths"), &request.paths);
    fetcher_start(&band->fetcher, console->session, &request, 0);
    table_clear_marks(console_table(console, TABLE_RESULTS));
    free(folder);
    strv_free(&request.paths);
    return 0;
}

static int on_stop(struct console *console, const json_t *context, const char *answer,
                   struct error *error)
{
    struct fetch_band *band = find_running(console, json_get_text(context, "job", ""));
    if (band) {
        band->was_stopped = true;
        child_stop(&band->fetcher.child);
    }
    return 0;
}

static void write_question(struct buf *text, const struct console *console, const char *job,
                           const json_t *paths)
{
    char *name = console_name(console, (struct subject){TABLE_JOBS, job, false});
    char *here = path_expand(".", NULL);
    buf_add_text(text, "Fetch ");
    if (json_array_size(paths) == 1)
        text_clean(text, json_string_value(json_array_get(paths, 0)));
    else if (paths)
        buf_printf(text, "%zu files", json_array_size(paths));
    else
        buf_add_text(text, "all the results");
    buf_add_text(text, " of ");
    text_clean(text, name);
    buf_add_text(text,
                 "?\n\nLocal files that are newer stay as they are. The current directory is ");
    text_clean(text, here);
    free(here);
    free(name);
}

void downloads_ask(struct console *console, const char *job, json_t *paths)
{
    json_t *context = json_pack("{soso?}", "job", json_text(job), "paths", paths);
    char *folder = xasprintf("%s-job-%s", console->session->target->name, job);
    struct buf text = {0};
    if (find_running(console, job)) {
        buf_printf(&text,
                   "Job %s is being fetched. Stop that?\n\nThe files that are already here stay, "
                   "and are not downloaded again.",
                   job);
        dialog_ask(console, &(struct question){"Fetch", text.data, "stop", .context = context,
                                               .on_yes = on_stop});
    } else {
        write_question(&text, console, job, paths);
        dialog_ask(console, &(struct question){"Fetch", text.data, "fetch", "Into", context,
                                               on_folder, folder});
    }
    buf_free(&text);
    free(folder);
}

static bool is_stopped(const struct fetch_band *band)
{
    return band->was_stopped && fetcher_has_failed(&band->fetcher);
}

/* A fetch that breaks off has not counted what it wrote. */
static void write_outcome(struct buf *text, const struct fetch_band *band)
{
    const struct fetcher *fetcher = &band->fetcher;
    if (is_stopped(band))
        buf_printf(text, "– Stopped fetching job %s", band->job);
    else if (!fetcher->files)
        buf_printf(text, "✗ Could not fetch job %s", band->job);
    else
        buf_printf(text, "%s %" PRId64 " file%s, %s, of job %s",
                   fetcher_has_failed(fetcher) ? "▲ Fetched, with errors," : "✓ Fetched",
                   fetcher->files, text_plural(fetcher->files), text_bytes(fetcher->bytes).text,
                   band->job);
    buf_add_text(text, " into ");
    text_clean(text, band->folder);
}

static void report(struct console *console, struct fetch_band *band)
{
    const struct strv *notes = &band->fetcher.notes;
    band->reported_ms = clock_monotonic_ms();
    console_redraw_within(console, 0);
    if (!notes->count || is_stopped(band))
        return;
    struct buf text = {0};
    write_outcome(&text, band);
    for (size_t i = 0; i < notes->count; i++)
        buf_printf(&text, "\n\n%s", notes->items[i]);
    dialog_tell(console, "Fetch", fetcher_has_failed(&band->fetcher) ? STYLE_BAD : STYLE_PLAIN,
                text.data);
    buf_free(&text);
}

/* An outcome stays until a key shows that the user has been there to read it. */
void downloads_work(struct console *console)
{
    struct fetch_band *band, *next;
    LL_FOREACH_SAFE (console->downloads, band, next) {
        bool is_typing = console->top != console_page(console);
        bool has_more = fetcher_work(&band->fetcher, NULL, NULL);
        if (!band->fetcher.is_over)
            console_redraw_within(console, has_more ? 0 : REDRAW_MS);
        else if (!band->reported_ms && !is_typing)
            report(console, band);
        else if (band->reported_ms && console->key_ms > band->reported_ms + READING_MS)
            free_band(console, band);
    }
}

static void draw_progress(const struct fetch_band *band, struct pen *pen)
{
    const struct fetcher *fetcher = &band->fetcher;
    pen_printf(pen, STYLE_BUSY, " %s Fetching job %s ", theme_spinner(clock_monotonic_ms()),
               band->job);
    if (fetcher->total_bytes) {
        float share = (float)fetcher->done_bytes / (float)fetcher->total_bytes;
        chart_meter(pen, METER_WIDTH, STYLE_CPU, (struct sample){share, 0});
        pen_printf(pen, STYLE_PLAIN, " %s of %s ", text_bytes(fetcher->done_bytes).text,
                   text_bytes(fetcher->total_bytes).text);
    }
    const struct strv *notes = &fetcher->child.notes;
    if (notes->count)
        pen_text(pen, STYLE_WARNING, notes->items[notes->count - 1]);
    else
        pen_printf(pen, STYLE_MUTED, "into %s", band->folder);
}

static void draw_outcome(const struct fetch_band *band, struct pen *pen)
{
    struct buf text = {0};
    write_outcome(&text, band);
    pen_printf(pen,
               is_stopped(band)                     ? STYLE_WARNING
               : fetcher_has_failed(&band->fetcher) ? STYLE_BAD
                                                    : STYLE_GOOD,
               " %s", text.data);
    buf_free(&text);
}

void downloads_draw(struct console *console, struct rect *area)
{
    const struct fetch_band *band = console->downloads;
    for (int i = 0; band && i < MOST_LINES; i++, band = band->next) {
        struct pen pen = pen_at(rect_cut_bottom(area, 1), 0);
        if (band->fetcher.is_over)
            draw_outcome(band, &pen);
        else
            draw_progress(band, &pen);
        if (!band->fetcher.is_over)
            console_redraw_within(console, REDRAW_MS);
    }
}

void downloads_free(struct console *console)
{
    while (console->downloads)
        free_band(console, console->downloads);
}
