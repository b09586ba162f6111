/* What this machine knows of a cluster: how its clients find the core, and all that `down` needs
 * when the YAML and the head are gone. It is HOME/clusters/NAME/cluster.json. The struct owns all
 * that it points to; a zeroed one, whose `name` is NULL, stands for a cluster that is not known. */
#pragma once

#include "core/protocol/cluster_spec.h"
#include "providers/transport/ssh/target.h"

/* A login is as the cluster's file has it, so its host may be an alias, and the rest is left to
 * ~/.ssh/config. Only a migrated record has what that said, since it lacks the alias. */

/* All empty while a cloud's head is being launched. */
struct cluster_head {
    /* If so, the rest is empty, unless `login.machine` is set. Then the record may lie in a home
     * that several login nodes share, and each reads here whether it is that machine. */
    bool is_here;
    struct ssh_target login;
    char *address; /* with `port`, where that login led */
    int port;
    char *home;    /* raytop's */
    char *program; /* the absolute path of raytop-node */
};

/* A listed host that may hold the cluster's key. */
struct cluster_host {
    char *id;                /* provider_host_id() */
    struct ssh_target login; /* the one that last opened it, or that first listed it */
    bool is_new;             /* the last `up` was the first to try it */
};

struct cluster_record {
    char *name;
    char *id;        /* of the last launch */
    char *file;      /* the YAML that it was launched from, or NULL */
    bool is_up;      /* launched and not torn down, whether or not it answers */
    bool is_renamed; /* with --cluster-name, so its file has another name */
    bool is_joined;  /* with `raytop connect` */
    char *user;      /* and then, the owner of our key, if the head names one */
    struct cluster_head head;
    struct cluster_spec spec; /* as last sent to the head, if that was from this machine */

    bool knows_hosts; /* false where it was launched from another machine */
    struct cluster_host *hosts;
    size_t host_count;
    bool has_unclean_hosts; /* after a `down` that could not reach all of them */
    char *former_id;        /* of an earlier launch, whose key may be left on them */

    bool history_is_on_head; /* the last head may hold history that this machine lacks */
    json_t *held;            /* as in held.h; NULL while that is not known */
    json_t *cached;          /* by stopped machine that holds nothing: the id of its last launch */
    int64_t last_job;        /* the last id that any head is known to have given out */
};

/* These block. Reading returns 1; or 0 if the cluster is not known, or its record is damaged; or -1
 * if that is of a later format. It zeroes `record` first. Writing leaves an equal file alone. */
int cluster_record_read(struct cluster_record *record, const char *name, struct error *error);
int cluster_record_write(const struct cluster_record *record, struct error *error);
/* What a teammate is told of a joined cluster that is down. Returns -1. */
int cluster_record_say_left(const char *name, struct error *error);
int cluster_record_remove(const char *name, struct error *error);
bool cluster_record_exists(const char *name);
void cluster_record_list(struct strv *names); /* sorted */

json_t *cluster_record_to_json(const struct cluster_record *record);
int cluster_record_from_json(struct cluster_record *record, const json_t *object, const char *name,
                             struct error *error);
void cluster_record_clear(struct cluster_record *record);

/* Adding or removing a host moves the others. */
struct cluster_host *cluster_record_host(const struct cluster_record *record, const char *id);
struct cluster_host *cluster_record_add_host(struct cluster_record *record, const char *id);
void cluster_record_remove_host(struct cluster_record *record, const char *id);

bool cluster_head_equal(const struct cluster_head *a, const struct cluster_head *b);
void cluster_head_clear(struct cluster_head *head);
