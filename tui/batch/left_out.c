#include "tui/batch/left_out.h"

#include <stdlib.h>
#include <string.h>

#include "lib/text.h"
#include "tui/command/print.h"

enum { MAX_NAMED = 10 };

/* What lies near the top is the most likely to be missed, and Python's caches are the least. */
static size_t rank_of(const char *path)
{
    size_t rank = text_ends_with(path, "__pycache__/") ? SIZE_MAX / 2 : 0;
    for (; *path; path++)
        rank += path[0] == '/' && path[1];
    return rank;
}

static int by_rank(const void *left, const void *right)
{
    const char *a = *(char *const *)left, *b = *(char *const *)right;
    return rank_of(a) == rank_of(b) ? strcmp(a, b) : rank_of(a) < rank_of(b) ? -1 : 1;
}

void left_out_report(struct strv *paths)
{
    if (!paths->count)
        return;
    struct buf line = {0};
    size_t count = 0;
    qsort(paths->items, paths->count, sizeof *paths->items, by_rank);
    for (size_t i = 0; i < paths->count; i++) {
        if (text_equal(paths->items[i], ".git/") || count++ >= MAX_NAMED)
            continue;
        buf_add_text(&line, count > 1 ? ", " : "");
        text_clean(&line, paths->items[i]);
    }
    if (count > MAX_NAMED)
        buf_printf(&line, " and %zu more", count - MAX_NAMED);
    if (count)
        print_note("left out of the job's directory: %s", line.data);
    buf_free(&line);
}
