/* Graphs of what a job has used, and the asking for their figures. */
#pragma once

#include "core/model/use/series.h"
#include "tui/console/console.h"

enum use_kind { USE_CPU, USE_MEMORY, USE_GPU, USE_GPU_MEMORY, USE_KIND_COUNT };

/* The core's answer to USE, kept fresh while the job runs. A zeroed one has asked nothing yet. */
struct use_feed {
    struct console *console;
    json_t *answer; /* NULL until there is one */
    struct use_series series;
    char *problem;
    struct call *call;
    int64_t due_ms;
    bool is_final; /* the job had ended when it was asked */
};

/* At each turn of the loop. `by` is "rank", "node" or NULL. */
void use_feed_work(struct use_feed *feed, struct console *console, const char *job, const char *by);
void use_feed_free(struct use_feed *feed); /* leaves it zeroed */

/* One kind of use between two times. Graphs that share those and `top` can be compared. */
struct use_graph {
    enum use_kind kind;
    const struct use_series *series;
    int64_t from_ms, to_ms;
    double asked; /* 0 if nothing was, or it is not known */
    bool shows_asked;
    double top;
    double last, mean, peak; /* the peak is negative if nothing was measured */
};

/* Over the whole of `series`, which must outlive it. `job` gives the request, and may be NULL. */
struct use_graph use_graph_make(enum use_kind kind, const struct use_series *series,
                                const json_t *job);
void use_graph_draw_line(const struct use_graph *graph, struct pen pen, int line, int height);
/* "now 3.2, peak 3.9" and "of 4 asked for", for a job that runs or has ended. */
void use_graph_write_figures(const struct use_graph *graph, struct pen *pen, bool is_live);
void use_graph_write_asked(const struct use_graph *graph, struct pen *pen);

const char *use_kind_title(enum use_kind kind);
struct label use_kind_amount(enum use_kind kind, double value);

/* A section of a job's details. */
void use_write_section(struct sheet *sheet, const struct use_feed *feed, const json_t *job);
