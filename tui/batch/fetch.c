/* raytop fetch: lists a job's results, or brings them here. */
#include <unistd.h>

#include "lib/clock.h"
#include "lib/text.h"
#include "tui/batch/fetch_run.h"
#include "tui/batch/session.h"
#include "tui/command/print.h"

enum { PROGRESS_GAP_MS = 250 };

static int on_received(void *data, int64_t done, int64_t total, struct error *error)
{
    int64_t *shown_ms = data;
    if (clock_monotonic_ms() - *shown_ms >= PROGRESS_GAP_MS) {
        fprintf(stderr, "\r\033[K%s of %s", text_bytes(done).text, text_bytes(total).text);
        *shown_ms = clock_monotonic_ms();
    }
    return 0;
}

static void erase_progress(void *data)
{
    if (*(int64_t *)data)
        fputs("\r\033[K", stderr);
}

static void print_list(const struct invocation *invocation, const json_t *rows, const char *empty)
{
    if (json_array_size(rows) || invocation->json || empty)
        print_rows(invocation, result_columns, rows, empty);
}

static void print_paths(const struct invocation *invocation, const json_t *rows)
{
    if (invocation->json)
        print_json(rows);
    for (size_t i = 0; i < json_array_size(rows) && !invocation->json; i++) {
        struct buf line = {0};
        text_clean(&line, json_get_text(json_array_get(rows, i), "path", ""));
        puts(buf_text(&line));
        buf_free(&line);
    }
    fflush(stdout);
}

static int fetch(struct invocation *invocation, struct error *error)
{
    int64_t shown_ms = 0; /* when progress last was */
    const struct transfer_watcher watcher = {on_received, &shown_ms};
    const char *folder = option_text(invocation, "to");
    struct fetch_request request = {
        .job = invocation->args.items[0],
        .wants_all = option_given(invocation, "all"),
        .only_latest = option_given(invocation, "latest"),
        .folder = option_given(invocation, "list") ? NULL
                  : folder                         ? folder
                                                   : ".",
        .replaces_newer = option_given(invocation, "force"),
        .advice = "--to DIR puts them elsewhere, and --force replaces files and links",
        .watcher = !invocation->batch && isatty(STDERR_FILENO) ? &watcher : NULL,
        .on_download_ended = erase_progress,
        .on_listed = print_list,
        .on_written = print_paths,
    };
    for (size_t i = 1; i < invocation->args.count; i++)
        strv_add(&request.paths, invocation->args.items[i]);
    int result = fetch_run(invocation, &request, error);
    strv_free(&request.paths);
    return result;
}

/* A cluster that is down is not launched, since its results are on this machine. */
static int run(struct invocation *invocation, struct error *error)
{
    if (!invocation_target(invocation, error))
        return -1;
    if (target_is_down(&invocation->target))
        return fetch(invocation, error);
    int status = session_begin(invocation, "head", error);
    if (status == 0)
        status = fetch(invocation, error);
    if (status == 0)
        return session_stop_when_idle(invocation, error);
    if (status < 0 && invocation_is_asleep(invocation, error) && !option_given(invocation, "start"))
        error_format_code(
            error, ERROR_ASLEEP,
            "%s\nTo wake it and fetch, add --start, and --stop to have it sleep again.",
            error->text);
    return status;
}

static const struct option_spec options[] = {
    {"to", 'o', "DIR", "where to put them; by default, the current directory", false},
    {"list", 'l', NULL, "only list them, with their sizes, nodes and attempts", false},
    {"all", 'a', NULL, "also those that the job's --output does not name", false},
    {"latest", 0, NULL, "of a file that has several versions, only the latest", false},
    {"force", 'f', NULL, "replace local files even if they are newer, and keep no copy of them",
     false},
    {"start", 0, NULL, "first wake the cluster, if it is asleep", false},
    STOP_OPTION,
    {0},
};

const struct command command_fetch = {
    .name = "fetch",
    .arguments = "JOB [PATH...]",
    .summary = "Download a job's results, while it runs or afterwards",
    .details = "Its results are what it made or changed in its copy of --working-dir. Files keep "
               "their paths and times. Where nodes or attempts left different versions of one, the "
               "latest gets its name, and each other is written as NAME.NODE-attemptN.",
    .options = options,
    .min_args = 1,
    .max_args = COMMAND_ANY_COUNT,
    .flags = COMMAND_READS_ONLY | COMMAND_HISTORY | COMMAND_JSON,
    .run = run,
};
