/* The child writes a line of JSON for each row, for its progress and for its totals. */
#include "tui/console/fetcher.h"

#include <stdlib.h>
#include <unistd.h>

#include "lib/clock.h"
#include "lib/files.h"
#include "tui/batch/fetch_run.h"
#include "tui/command/print.h"

enum { READ_BYTES = 32 << 10, TURN_US = 5000, PROGRESS_GAP_MS = 200, MOST_NOTES = 60 };

struct fetching {
    struct invocation *invocation;
    struct fetch_request request;
    size_t most_rows;
};

static const struct fetching *fetching; /* in the child */

static void tell(const json_t *news)
{
    struct buf line = {0};
    json_write(&line, news);
    buf_add_char(&line, '\n');
    file_write_all(STDOUT_FILENO, line.data, line.length);
    buf_free(&line);
}

static void tell_pair(const char *key, int64_t first, int64_t second)
{
    json_t *news = json_pack("{s[II]}", key, (json_int_t)first, (json_int_t)second);
    tell(news);
    json_decref(news);
}

static int tell_progress(void *data, int64_t done, int64_t total, struct error *error)
{
    int64_t *told_ms = data;
    if (clock_monotonic_ms() - *told_ms >= PROGRESS_GAP_MS) {
        *told_ms = clock_monotonic_ms();
        tell_pair("progress", done, total);
    }
    return 0;
}

static void tell_totals(const struct invocation *invocation, const json_t *rows)
{
    int64_t bytes = 0;
    for (size_t i = 0; i < json_array_size(rows); i++)
        bytes += json_get_int(json_array_get(rows, i), "size", 0);
    tell_pair("totals", (int64_t)json_array_size(rows), bytes);
}

/* The console keeps every row, so a row leaves out what goes without saying. */
static void tell_rows(const struct invocation *invocation, const json_t *rows, const char *empty)
{
    for (size_t i = 0; i < MIN(json_array_size(rows), fetching->most_rows); i++) {
        json_t *row = json_copy(json_array_get(rows, i));
        if (json_is_null(json_object_get(row, "link")))
            json_object_del(row, "link");
        if (json_equal(json_object_get(row, "path"), json_object_get(row, "job_path")))
            json_object_del(row, "job_path");
        tell(row);
        json_decref(row);
    }
    tell_totals(invocation, rows);
    if (!json_array_size(rows) && empty)
        print_note("%s", empty);
}

static int run_fetch(void *data)
{
    fetching = data;
    int64_t told_ms = 0;
    struct error error = {0};
    struct fetch_request request = fetching->request;
    request.are_exact = true;
    request.wants_all = !request.paths.count;
    request.advice = "fetch into another directory, or replace them with `raytop fetch --force`";
    request.watcher = &(struct transfer_watcher){tell_progress, &told_ms};
    request.on_listed = tell_rows;
    request.on_written = tell_totals;
    fetching->invocation->command = command_find("fetch");
    fetching->invocation->batch = true;
    if (fetch_run(fetching->invocation, &request, &error) == 0)
        return 0;
    print_note("%s", error.text);
    return ERROR_FAILED;
}

void fetcher_start(struct fetcher *fetcher, struct session *session,
                   const struct fetch_request *request, size_t most_rows)
{
    fetcher_free(fetcher);
    child_fork(&fetcher->child, run_fetch,
               &(struct fetching){&session->invocation, *request, most_rows});
}

static void read_pair(const json_t *pair, int64_t *first, int64_t *second)
{
    *first = json_integer_value(json_array_get(pair, 0));
    *second = json_integer_value(json_array_get(pair, 1));
}

static void take_line(struct fetcher *fetcher, const char *line, fetcher_on_row *on_row, void *data)
{
    json_t *news = json_loads(line, 0, NULL);
    if (json_object_get(news, "progress"))
        read_pair(json_object_get(news, "progress"), &fetcher->done_bytes, &fetcher->total_bytes);
    else if (json_object_get(news, "totals"))
        read_pair(json_object_get(news, "totals"), &fetcher->files, &fetcher->bytes);
    else if (news && on_row)
        on_row(data, news);
    json_decref(news);
}

/* Returns whether there was anything. */
static bool read_some(struct fetcher *fetcher, fetcher_on_row *on_row, void *data)
{
    struct buf *pending = &fetcher->pending;
    ssize_t length =
        pread(fetcher->child.fd, buf_reserve(pending, READ_BYTES), READ_BYTES, fetcher->offset);
    buf_commit(pending, (size_t)MAX(length, 0));
    fetcher->offset += MAX(length, 0);
    char *line = pending->data;
    for (char *end; (end = strchr(line, '\n')); line = end + 1) {
        *end = '\0';
        take_line(fetcher, line, on_row, data);
    }
    buf_consume(pending, (size_t)(line - pending->data));
    return length > 0;
}

/* The last note is always kept, since it says why the child failed. One that was killed has not. */
static void take_notes(struct fetcher *fetcher)
{
    const struct strv *notes = &fetcher->child.notes;
    for (size_t i = 0; i < notes->count; i++)
        if (i + 1 < MOST_NOTES || i + 1 == notes->count)
            strv_add(&fetcher->notes, notes->items[i]);
    if (fetcher->child.status > ERROR_FAILED || (fetcher->child.status && !notes->count))
        strv_addf(&fetcher->notes, "it ended with status %d", fetcher->child.status);
}

bool fetcher_work(struct fetcher *fetcher, fetcher_on_row *on_row, void *data)
{
    if (!fetcher->child.started || fetcher->is_over)
        return false;
    child_poll(&fetcher->child);
    int64_t end_us = clock_monotonic_us() + TURN_US;
    while (read_some(fetcher, on_row, data))
        if (clock_monotonic_us() > end_us)
            return true;
    fetcher->is_over = !child_is_running(&fetcher->child);
    if (fetcher->is_over)
        take_notes(fetcher);
    return false;
}

bool fetcher_has_failed(const struct fetcher *fetcher)
{
    return fetcher->is_over && fetcher->child.status != 0;
}

void fetcher_free(struct fetcher *fetcher)
{
    child_free(&fetcher->child);
    buf_free(&fetcher->pending);
    strv_free(&fetcher->notes);
    *fetcher = (struct fetcher){0};
}
