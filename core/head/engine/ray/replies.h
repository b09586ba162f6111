/* Reading what Ray's dashboard answers. It is pure, and trusts nothing: any bytes give rows or an
 * error. A list owns its rows, and their strings live as long as it does. No string in a row is
 * NULL; one that Ray left out is empty. */
#pragma once

#include "core/protocol/names.h"
#include "lib/json.h"
#include "lib/resources.h"

struct ray_list {
    json_t *root;
    void *rows;
    size_t count;
    json_t *by_node; /* for RAY_EACH_ON: the indices of the rows, by Ray's id of their node */
    int64_t matched; /* more than `count` where Ray cut the list short */
    int64_t unread;  /* rows that Ray did not read, or has forgotten */
    bool is_cut;     /* before Ray filtered it, so any row may be missing */
};

struct ray_node {
    const char *id;
    const char *address;
    const char *type;
    const char *label;   /* RAY_NODE_LABEL */
    const char *message; /* why it died */
    json_t *labels;      /* with LABEL_NODE_ID, which older Rays lack */
    bool is_head;
    bool is_alive;
    int64_t started_ms;
    struct resources total;
};

/* What a task or actor asks for. */
struct ray_shape {
    struct resources resources; /* under their plain names, inside a group too */
    bool in_group;              /* taken from a placement group's bundles */
    const char *pin; /* the node:ADDRESS resource that ties it to one node, interned; or NULL */
};

struct ray_task {
    const char *id;
    const char *name;
    const char *function; /* the same, unless the program named the task */
    const char *state;
    const char *job;
    const char *node;
    const char *actor;
    const char *group;
    json_t *selector; /* labels that its node must have, or NULL */
    struct ray_shape shape;
    const char *worker;
    const char *error_type;
    const char *error; /* may hold secrets */
    bool is_creation;  /* of an actor */
    int attempt;       /* from 0 */
    int64_t pid;
    int64_t started_ms;
    int64_t ended_ms;
};

struct ray_actor {
    const char *id;
    const char *name;
    const char *class_name;
    const char *state;
    const char *job;
    const char *node;
    const char *group;
    const char *death;      /* Ray's words on it; may hold secrets */
    const char *supervises; /* the submission whose driver it runs; empty for a user's actor */
    json_t *selector;
    struct ray_shape shape;
    bool is_detached;
    int64_t pid;
    int64_t restarts;
};

enum { RAY_GROUP_ID_LENGTH = 36 };

struct ray_group {
    const char *id;
    const char *name;
    const char *state;
    const char *job;
    json_t *bundles; /* see ray_group_bundle() */
    bool is_detached;
    int64_t created_ms;
};

struct ray_bundle {
    struct ray_shape shape;
    const char *node;
    json_t *selector;
};

enum ray_job_status { RAY_PENDING, RAY_RUNNING, RAY_SUCCEEDED, RAY_FAILED, RAY_STOPPED };

struct ray_job {
    const char *submission; /* empty for a bare driver */
    const char *id;         /* what tasks and actors name; empty until it has called ray.init() */
    const char *entrypoint;
    const char *message;
    const char *error_type;
    const char *node;    /* the id of a submission's node */
    const char *address; /* that of the driver's node */
    json_t *metadata;
    enum ray_job_status status;
    bool has_exit_code;
    int exit_code; /* -N for signal N */
    int64_t pid;
    int64_t started_ms;
    int64_t ended_ms;
};

/* Each fills a zeroed list with the rows that its name says, or leaves it zeroed. */
typedef int ray_reader(struct ray_list *list, const char *body, size_t length, struct error *error);
ray_reader ray_read_nodes, ray_read_tasks, ray_read_actors, ray_read_groups;
ray_reader ray_read_all_actors; /* the dead too */
ray_reader ray_read_jobs;       /* a list of them, or one alone */
ray_reader ray_read_hardware;   /* no rows: `root` holds each node's load, as an agent's, by id */
void ray_list_free(struct ray_list *list);

/* NOLINTBEGIN(bugprone-macro-parentheses): `row` is declared here */
#define RAY_EACH(type, row, list)                                                                  \
    for (const struct type *row = (list)->rows;                                                    \
         row && row < (const struct type *)(list)->rows + (list)->count; row++)
/* Only the nodes, tasks, actors or groups on one node, at a cost that does not grow with the rest.
 */
#define RAY_EACH_ON(type, row, list, ray_id)                                                       \
    for (const struct type *row = ray_list_next_on(list, ray_id, NULL, sizeof *row); row;          \
         row = ray_list_next_on(list, ray_id, row, sizeof *row))
/* NOLINTEND(bugprone-macro-parentheses) */
const void *ray_list_next_on(const struct ray_list *list, const char *ray_id, const void *row,
                             size_t size);

struct ray_bundle ray_group_bundle(const struct ray_group *group, size_t index);
struct ray_shape ray_group_sum(const struct ray_group *group); /* of all its bundles */
/* Adds those of `groups`, spelt as in Ray's list, that the list lacks. */
void ray_list_add_groups(struct ray_list *list, json_t *groups);
bool ray_node_has_pin(const struct ray_node *node, const char *pin);

/* JSON as Python writes it, which may hold NaN, NUL and half a surrogate pair. Every number is read
 * as a real. The caller owns the result. */
json_t *ray_read_json(const char *body, size_t length, struct error *error);
int64_t ray_read_integer(const json_t *value); /* a number or digits; 0 for anything else */

/* Adds an amount, unless it makes no sense or the set is full. */
void ray_resources_add(struct resources *set, const char *name, double value);
void ray_read_shape(struct ray_shape *shape, json_t *object);

/* The line of a Python traceback, or of any other error page, that says what went wrong. */
void ray_read_failure(struct buf *out, const char *body);

bool ray_id_starts_with(const char *id, const char *word); /* and that is long enough to name it */
bool ray_version_is_at_least(const char *version, const char *least);
