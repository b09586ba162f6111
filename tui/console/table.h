/* Rows by id, kept filtered and in order, with a selection and marks. Changes are queued and then
 * placed a batch at a time, so that sorting a hundred thousand rows never holds up a key. The table
 * owns its rows; a pointer to one is good until the table is next changed. A table may be partial:
 * it then has the first rows of its own order, and perhaps some others. No I/O. */
#pragma once

#include <uthash.h>

#include "tui/command/columns.h"

enum { TABLE_MAX_COLUMNS = 24, TABLE_UNSORTED = -1, TABLE_OPEN_ROWS = 256 };

struct sort_key {
    int group;
    double number;
    char *text;
    uint64_t serial; /* breaks ties */
};

struct row {
    union {
        json_t *json;
        unsigned char *packed; /* in a table that packs its rows; see table_row() */
    };
    struct sort_key key; /* as it was placed */
    UT_hash_handle hh;
    uint64_t opened; /* when it was last unpacked, by the table's count of that */
    unsigned generation;
    bool marked, listed, queued, removed;
    char id[];
};

struct table_kind {
    const char *name; /* "jobs" */
    const char *title;
    const char *noun; /* "job" */
    const struct column *columns;
    void (*rank)(const json_t *row, struct sort_key *key); /* the order while it is unsorted */
    const char *verb;                                      /* for rows that have to be asked for */
    const char *empty;                                     /* what to do next */
    /* A column that a filter reads only when it is named. A job's reason speaks of others' jobs. */
    const char *unsearched;
    const char *serial; /* the key that breaks ties; without one, the order of arrival does */
    bool packs;         /* there may be very many rows */
};

struct row_list {
    struct row **items;
    size_t count;
    size_t capacity;
};

struct table {
    const struct table_kind *kind;
    const struct column *columns[TABLE_MAX_COLUMNS]; /* those to show */
    int column_count;
    bool columns_chosen;           /* by the user, so none is a mere detail */
    int widths[TABLE_MAX_COLUMNS]; /* the widest cells seen since `measured_ms` */
    int64_t measured_ms;
    bool dropped[TABLE_MAX_COLUMNS]; /* for want of room, when last drawn */

    struct row *rows;
    struct row_list order;
    struct row_list queue;
    size_t queue_done;
    bool rearranging; /* `order` is not yet whole */
    uint64_t serial;
    unsigned generation;
    int64_t now_ms;
    struct open_rows *open; /* if it packs */

    bool is_partial;
    struct sort_key horizon; /* while it is partial: no row that it lacks comes before this */
    size_t lacking;          /* how many rows those are */

    char *filter;
    int sort_column;
    bool reversed;
    int64_t ordered_ms; /* the moment as of which rows are compared; 0 for now */

    struct row *selected; /* NULL: whichever is first */
    char *awaited;        /* to be selected when it comes */
    size_t marked;
    int top, height; /* as last drawn */

    /* Either may be NULL: a row that is new, or gone. */
    void (*on_change)(void *data, const json_t *before, const json_t *after);
    void *data;
};

void table_init(struct table *table, const struct table_kind *kind);
void table_free(struct table *table);

struct row *table_find(const struct table *table, const char *id);
json_t *table_json(const struct table *table, const char *id); /* or NULL */
/* Where the table packs its rows, the JSON lasts only until TABLE_OPEN_ROWS others were read. */
json_t *table_row(const struct table *table, struct row *row);
size_t table_total(const struct table *table);  /* with those that it lacks */
size_t table_length(const struct table *table); /* of `order`, once an unfiltered one is whole */
void table_put(struct table *table, const char *id, json_t *json); /* keeps or packs it */
void table_remove(struct table *table, const char *id);
/* A sweep removes the rows that were not put again since it began. Marks and the selection stay. */
void table_begin_sweep(struct table *table);
void table_end_sweep(struct table *table);

/* `last` is the last of the first rows, or NULL now that the table has all. */
void table_set_horizon(struct table *table, const json_t *last);
/* Whether rows that it lacks may belong among the first `count` of `order`. */
bool table_lacks_rows(const struct table *table, size_t count);

/* Places one batch of the queued rows. Returns whether there were any. */
bool table_work(struct table *table, int64_t now_ms);

/* Words that a row must all hold, or with a leading ! must not. COLUMN:TEXT looks in one column,
 * and user:NAME takes only that very name. */
void table_set_filter(struct table *table, const char *filter);
void table_set_sort(struct table *table, int column, bool reversed);
void table_refresh_order(struct table *table); /* for a column whose values move with time */

int table_cursor(const struct table *table); /* the selection's place in `order` */
struct row *table_current(const struct table *table);
void table_select(struct table *table, int64_t index); /* the nearest that exists */
void table_select_id(struct table *table, const char *id);
void table_mark(struct table *table, struct row *row, bool marked);
void table_clear_marks(struct table *table);
