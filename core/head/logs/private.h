/* What logs.c, source.c, reader.c and excerpt.c share. Nothing else includes this. */
#pragma once

#include "core/head/logs/file.h"
#include "core/head/logs/logs.h"
#include "core/head/logs/sync.h"

struct logs {
    struct core *core;
    char *folder;
    struct core_observer observer;
    struct log_syncer *syncer;
    struct log *by_name;
    struct log *open; /* those whose files are not resting, the one written last at the end */
    int open_count;
    int64_t held_bytes; /* by all sources together */
    log_listener *listener;
    void *listener_data;
};

/* Exists while the log is being written or read. */
struct log {
    struct logs *logs;
    char *job; /* one of these two is NULL */
    char *node;
    struct log_segments segments;
    struct log_file *file; /* NULL until it is written */
    struct output_limit limit;
    bool has_parts;   /* it is an array's or a gang's */
    bool has_workers; /* tasks or actors have written to it */
    bool is_removed;  /* with its job */
    struct log_source *sources;
    struct log_reader *readers;

    int64_t synced_end; /* all before this position is durable */
    int64_t syncing_end;
    struct log_sync sync;
    int64_t room_checked_end;
    bool is_warned_of;

    bool is_open;
    struct log *prev, *next;
    UT_hash_handle hh;
};

/* logs.c. Whoever holds a log lets go of it, which frees it if nothing else needs it. */
struct log *log_hold(struct logs *logs, const char *job, const char *node);
void log_let_go(struct log *log);
struct job *log_job(const struct log *log); /* or NULL */
bool log_may_grow(const struct log *log);
bool log_exists(const struct log *log);
bool log_was_deleted(const struct log *log);
struct log_file *log_open_file(struct log *log, struct error *error);
/* Appends the start of a piece as log_file_append() does, and keeps the log within its limit. */
int64_t log_append(struct log *log, const struct log_piece *piece, struct error *error);
/* Returns false if nothing is left to sync. Else *end is for log_note_synced(). */
bool log_begin_sync(struct log *log, struct log_sync *sync, int64_t *end,
                    void (*done)(void *data, const struct error *error), void *data);
void log_note_synced(struct log *log, int64_t end, const struct error *error);

/* source.c */
void log_sources_finish(struct log *log);
void log_sources_free(struct log *log);

/* reader.c */
void log_readers_serve(void *logs, struct request *request); /* the verb */
void log_readers_wake(struct log *log);                      /* it has grown, or never will */
void log_readers_stop_following(struct log *log);
void log_readers_cut_off(struct log *log); /* its files are gone */
