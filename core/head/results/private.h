/* What the files behind results.h share. The results own all of it. */
#pragma once

#include "core/head/results/results.h"
#include "core/head/server/helpers.h"
#include "core/head/server/server.h"
#include "lib/pool.h"
#include "lib/timer.h"

/* In a job's notes: its tally (see versions_tally()), and "stored" (bytes on the head's disk),
 * "layer" (an array's highest), "failures" (an array's; see core/node/workdir_restore.c), "lost"
 * (nodes that came back without their folder), "elsewhere" (see migrate.c), "gone" (its folder is
 * not on this head), "fetched" and "deleted". */
#define NOTE_RESULTS "results"

struct results {
    struct core *core;
    struct core_observer observer;
    struct job_results *jobs;
    int64_t stored_bytes;
    const struct folder *trying_room; /* it lacked room, and is being collected again; or NULL */
    struct timer *watch;              /* of the head's disk */
};

/* job->results: there while the job has a folder or a review. */
struct job_results {
    struct results *results;
    struct job *job;
    struct folder *folders;
    bool is_settling; /* its runs are over, and the queue waits */

    /* A review counts its versions, and removes the chunks that none of them names. */
    struct pool_work *review;
    struct timer *review_timer;
    bool needs_tally, is_tallying;
    bool needs_sweep; /* a version has been replaced, and its chunks may be too young to go yet */
    int64_t review_began_ms, review_rested_ms, changed_ms;
    struct job_results *prev, *next;
};

enum folder_order { ORDER_NONE, ORDER_COLLECT, ORDER_PREPARE, ORDER_CLEAR };

struct folder {
    struct job_results *owner;
    struct node *node; /* through which it is reached; NULL while its machine is away */

    /* Stored. */
    char *origin;  /* the id of the node that it was made on */
    char *machine; /* see machine_of() */
    char *address;
    char *key;
    char *link; /* where Ray wants it, or NULL */
    int attempt, layer, rank;
    int kept_layer;     /* of its latest version, or 0 */
    int64_t kept_ms;    /* when the head last had all that it held, or 0 */
    int64_t held_bytes; /* what it is known to hold that the head lacks */
    bool is_restored;   /* it has what earlier attempts left; for an array that is never so */
    char *boot;         /* the machine's, when its latest version was made */
    int part;
    bool is_late, is_mixed; /* its next version; see core/protocol/versions.h */
    bool is_whole;          /* the head had all of it when its node left, unable to delete it */
    bool is_doomed;         /* the user has had the job's results deleted */

    int users;
    int64_t unused_since_ms;
    bool is_dirty;   /* it may have changed since the last collection began */
    bool is_urgent;  /* somebody waits for that collection */
    bool is_leaving; /* its node is */
    bool is_prepared;
    bool had_order;                  /* or may have had one; only an order then deletes it */
    bool is_unindexed;               /* the node could not note what the head has */
    bool has_failure, sends_failure; /* an array's retry waits for the next, or this, collection */
    char *problem;                   /* why it is stuck, or NULL */
    bool lacks_room;                 /* on the head; that is the problem */
    bool was_stuck;                  /* since it was last collected, so retries may have gone on */
    int failures;                    /* of orders, in a row */
    int clearings;                   /* that found it changed */
    int64_t began_ms, rested_ms;     /* of the last collection */
    int64_t scan_ms;
    int64_t retry_ms;         /* no order before this, after a failure */
    int64_t sending_since_ms; /* chunks from then on may be in no version yet; or 0 */
    struct results_wait *waits;
    struct timer *timer;

    /* The order under way. */
    enum folder_order order;
    struct helper *helper;
    struct resp_reader *reader;
    char ticket[17];
    json_t *answer;
    struct error *refusal;
    int64_t done_bytes, total_bytes;
    struct publication *publication; /* a version of it that is being made durable, or NULL */

    struct folder *prev, *next;
    struct folder *node_prev, *node_next;
};

static inline struct core *core_of(const struct folder *folder)
{
    return folder->owner->results->core;
}

/* NULL if the job has no such note. */
static inline json_t *results_noted(const struct job *job)
{
    return json_object_get(job->notes, NOTE_RESULTS);
}

static inline struct folder *folders_of(const struct job *job)
{
    return job->results ? job->results->folders : NULL;
}

/* results.c */
json_t *results_notes(struct job *job); /* made if need be; call results_changed() after a change */
struct job_results *job_results_of(struct results *results, struct job *job);
void job_results_release(struct job_results *owner); /* frees it if it has nothing left to do */
char *results_folder(const struct core *core, const struct job *job); /* the caller frees it */

/* folders.c */
void folders_load(struct results *results);
struct folder *folder_find(const struct job *job, const struct node *node);
struct folder *folder_add(struct results *results, struct job *job, struct node *node);
void folder_save(const struct folder *folder);
void folder_drop(struct folder *folder); /* and its record */
void folder_free(struct folder *folder);
void folders_leave_node(void *data, struct node *node);
void folders_join_node(struct results *results, struct node *node);
json_t *folder_facts(const struct folder *folder); /* of the version that it is making */
bool folder_has_file(const struct folder *folder, json_t *facts, const char *kind);
void folder_begin_layer(struct folder *folder, int attempt, int layer);
bool folder_is_pending(const struct folder *folder);  /* the head may lack something of it */
bool folder_is_stuck(const struct folder *folder);    /* and waiting is no help */
bool folder_is_at_stake(const struct folder *folder); /* pending, or still being written in */
bool folder_is_reachable(const struct folder *folder);
bool folder_is_in_home(const struct folder *folder); /* a copy of the job's folder, but not Ray's */
struct node *folder_reader(const struct folder *folder); /* whose agent takes its orders; or NULL */

/* collecting.c */
void folder_step(void *data); /* a struct folder */
void folder_poke(struct folder *folder);
void folder_hurry(struct folder *folder);
void folder_abandon_order(struct folder *folder);
bool folder_is_located(struct folder *folder); /* the engine may not know its place yet */
json_t *folder_command(const struct folder *folder);
json_t *folder_order(const struct folder *folder);

/* review.c */
void review_soon(struct job_results *owner);
void review_step(void *data);                              /* a struct job_results */
void review_now(struct results *results, struct job *job); /* blocks */

/* summary.c */
void results_changed(struct results *results, struct job *job); /* shows it, and tells observers */
void results_show(struct job *job);
void folder_describe(struct buf *out, const struct folder *folder); /* one that is pending */
const char *folder_origin_name(const struct folder *folder);
void folder_describe_uncopied(struct buf *out, const struct folder *folder);
void folder_warn(const struct folder *folder, bool stands);
bool folder_is_superseded(const struct folder *folder); /* a later attempt has gone on without it */

/* serve.c */
extern const struct verb results_verbs[];
void publication_disown(struct publication *publication); /* accepts NULL */

/* room.c */
extern const struct verb room_verbs[];
void room_open(struct results *results);
void room_note_fetched(struct results *results, struct job *job);
void room_set_stored(struct results *results, struct job *job, int64_t bytes);

/* migrate.c: what format 1 stored. */
void migrate_outputs(struct results *results, struct job *job);
extern const struct verb migrate_verbs[];
