/* The cluster as users see it: nodes, jobs, events, warnings. It is pure: no clock, no I/O. It owns
 * what is added to it, and knows what has changed since any earlier version, which is how watchers
 * are served and the store is kept up to date. */
#pragma once

#include "core/model/state/job_names.h"
#include "core/model/state/node.h"

enum { STATE_MAX_EVENTS = 10000, STATE_MAX_REMOVALS = 4096 };

enum event_level { EVENT_INFO, EVENT_WARNING, EVENT_FAILURE };

struct event {
    uint64_t number; /* from 1, without gaps */
    int64_t time_ms;
    enum event_level level; /* a node's EVENT_FAILURE is listed under "Recent failures" */
    char *code;             /* node_healthy, job_ended … */
    char *node;             /* or NULL */
    char *node_name;        /* or NULL */
    char *job;              /* or NULL */
    char *text;
};

struct warning {
    char *key; /* chosen by whoever raises it, to clear it with */
    struct why why;
    UT_hash_handle hh;
};

struct removal {
    enum entity_kind kind;
    char *id;
};

struct state {
    struct node *nodes;
    struct job *jobs; /* in the order of arrival */
    struct hashtab job_ids, job_tokens;
    struct job *in_state[JOB_ENDED + 1]; /* as last shown; follow `state_next` */
    struct job_names names;
    struct job **with_tasks; /* those that have a record of tasks, in the order of arrival */
    size_t with_tasks_count, with_tasks_capacity;
    struct job_alias *submissions;
    struct warning *warnings;
    int64_t job_counts[JOB_ENDED + 1]; /* by state */
    uint64_t last_node_number;
    uint64_t last_job_number;

    struct event *events; /* a ring; see state_event() */
    uint64_t last_event_number;

    uint64_t version;         /* rises with every change */
    struct entity *changed;   /* all nodes and jobs, the one changed last at the end */
    struct entity *unsaved;   /* none before this one is; or NULL */
    struct removal *removals; /* a ring */
    uint64_t removal_count;
};

void state_init(struct state *state);
void state_free(struct state *state);

struct node *state_node(const struct state *state, const char *id);
struct node *state_head(const struct state *state); /* or NULL */
struct job *state_job(const struct state *state, const char *id);
struct job *state_job_with_token(const struct state *state, const char *token); /* accepts NULL */
/* From the newest job back. Each gives NULL where there is no such job. */
struct job *state_newest_job(const struct state *state);
struct job *state_job_before(const struct job *job);
struct job *state_submission(const struct state *state, const char *submission_id); /* the newest */

void state_add_node(struct state *state, struct node *node);
void state_add_job(struct state *state,
                   struct job *job);       /* numbers it; the number is its id unless it has one */
void state_sort_jobs(struct state *state); /* after they were added out of the order of arrival */
void state_note_tasks(struct state *state, struct job *job); /* once it has a record of them */
void state_drop_submission_id(struct state *state, struct job *job); /* another may then have it */
void state_remove_node(struct state *state, struct node *node);
void state_remove_job(struct state *state, struct job *job);

/* Call one after changing a node or job: `show` tells watchers, `save` also stores it. */
void state_show(struct state *state, struct entity *entity);
void state_save(struct state *state, struct entity *entity);
struct entity *state_take_unsaved(struct state *state);

/* The entity changed first among those changed after `version`; follow `next` for the rest. */
struct entity *state_changed_since(const struct state *state, uint64_t version);

/* Takes over the event's strings, and numbers it unless it has a number. */
const struct event *state_add_event(struct state *state, struct event *event);
const struct event *state_event(const struct state *state, uint64_t number); /* NULL if not kept */
/* An array of at most `limit` events; `*number` moves on to the last of them. */
json_t *state_events_after(const struct state *state, uint64_t *number, size_t limit);
/* The id that the node of this name or id had in the latest event about it; or NULL. */
const char *state_past_node(const struct state *state, const char *word);
const char *event_node_name(const struct event *event); /* NULL if it is about no node */
json_t *event_to_json(const struct event *event);
void event_from_json(struct event *event, const json_t *object);

/* Raises or rewords a warning, and returns whether it is new. */
bool state_warn(struct state *state, const char *key, const struct why *why);
void state_clear_warning(struct state *state, const char *key);
