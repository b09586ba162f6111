/* Between the one provider that all clouds share and each cloud's backend, which only words the
 * requests and reads the replies.
 *
 * The facts that a backend prepares hold, under "types" and each type's name: "resources"; "spot";
 * "zones", each with a "name", in the order to try them; and "request", its node_config with the
 * gaps filled. */
#pragma once

#include "lib/blobs.h"
#include "lib/text.h"
#include "providers/cloud/api.h"
#include "providers/cloud/cloud.h"

/* Machines to make, or one to start again. Borrowed for the length of the call. */
struct order {
    const json_t *type; /* its facts */
    const json_t *zone;
    const json_t *tags;
    const char *node; /* the first */
    int count;
    int least; /* that will do */
    bool is_head;
    const char *token; /* 32 hexadecimal digits, the same whenever the order is repeated */
};

#define CLOUD_TRAITS .is_billed = true, .can_sleep = true, .has_account = true, .boot_ms = 600000

struct cloud;

struct backend {
    const struct api_dialect *dialect;
    int max_order; /* machines in one request */

    /* Lists by the cluster's name; `read_list` takes the answer's body. */
    void (*list)(struct cloud *cloud, api_done *done, void *data);
    void (*read_list)(struct instances *list, const json_t *body);
    /* The same for the cluster's disks, attached or not. `machines` is a recent list. */
    void (*list_disks)(struct cloud *cloud, api_done *done, void *data);
    void (*read_disks)(struct cloud *cloud, const struct instances *machines, struct disks *disks,
                       const json_t *body);
    /* OUTCOME_EXISTS: the token is spent. */
    void (*create)(struct cloud *cloud, const struct order *order, api_done *done, void *data);
    void (*read_created)(struct instances *list, const json_t *body);
    /* A stopped machine serves again after set_keys(), tag() and start(). */
    void (*set_keys)(struct cloud *cloud, const struct instance *instance,
                     const struct order *order, api_done *done, void *data);
    void (*start)(struct cloud *cloud, const struct machine *machine, api_done *done, void *data);
    /* Sets these tags, and leaves the others. */
    void (*tag)(struct cloud *cloud, const struct instance *instance, const json_t *tags,
                api_done *done, void *data);
    void (*end)(struct cloud *cloud, const struct machine *machine, bool keeps, api_done *done,
                void *data);
    /* Makes a machine's disks outlive it. NULL where every machine can be stopped. */
    void (*spare_disks)(struct cloud *cloud, const struct instance *instance, api_done *done,
                        void *data);

    /* These block. `locate` finds the region or the project, before any other. */
    int (*locate)(struct cloud *cloud, struct error *error);
    int (*prepare)(struct cloud *cloud, json_t *facts, struct error *error);
    int (*delete_disk)(struct cloud *cloud, const struct disk *disk, struct error *error);
    int (*purge)(struct cloud *cloud, struct error *error);

    void (*close)(struct cloud *cloud); /* frees it */
};

/* The first member of each backend's own struct. */
struct cloud {
    struct provider provider;
    const struct backend *backend;
    struct api *api;

    struct timer *list_timer;
    bool is_listing;
    uint64_t lists_asked;
    struct lister *listers;
    struct ending *endings;
    struct sleep_call *sleep_call;
    provider_disks_listed *on_left_disks;
    void *left_disks_data;
    json_t *deleted; /* the ids of machines that were deleted, and may still hold their disks */

    struct instances known; /* the last list */
    uint64_t known_number;  /* its place among those asked for; 0 before the first */
    bool may_have_stopped;  /* machines to use again */
    json_t *taken; /* the ids of those given to a node, which a late list may call stopped */
    struct timer *launch_timer;
    struct launch *launches;
};

/* cloud.c */
struct provider *cloud_open(struct cloud *cloud, const struct backend *backend, uv_loop_t *loop,
                            const struct provider_options *options, struct error *error);
const struct config *cloud_config(const struct cloud *cloud);
const json_t *cloud_type_facts(const struct cloud *cloud, const struct config_node_type *type);
bool cloud_caches(const struct cloud *cloud);
bool cloud_is_private(const struct cloud *cloud);    /* by use_internal_ips */
struct label cloud_owner(const struct cloud *cloud); /* as a tag */
/* Of something that raytop makes for the cluster, in at most `limit` bytes. The caller frees it. */
char *cloud_name(const struct cloud *cloud, size_t limit);
void cloud_list_within(struct cloud *cloud, int64_t delay_ms);
void cloud_say(const struct cloud *cloud, const char *format, ...) PRINTF_LIKE(2, 3); /* or logs */

/* buckets.c: appends those of provider.buckets, where "*" means all, and each that the file names
 * by a URL that begins with `scheme`, such as "s3://". */
int cloud_buckets(const struct cloud *cloud, const char *scheme, struct strv *buckets,
                  struct error *error);

/* launch.c */
/* A stopped machine serves again only where a new one would be the same, which is to have this key.
 */
struct hash launches_key(const struct cloud *cloud, const struct config_node_type *type,
                         bool is_head);
void launches_add(struct provider *provider, const struct launch_request *request,
                  provider_launched *done, void *data);
void launches_advance(void *data); /* the cloud */
void launches_lack_list(struct cloud *cloud, const struct error *error);
void launches_close(struct cloud *cloud);

/* sleep.c */
void sleep_call_note(struct provider *provider, const struct machine *machine, const char *note,
                     provider_done *done, void *data);
void sleep_call_stop(struct provider *provider, const struct machine *machine, provider_done *done,
                     void *data);
void sleep_call_drop(struct cloud *cloud);

/* left_disks.c */
void left_disks_list(struct provider *provider, provider_disks_listed *done, void *data);

/* hardware.c */
struct hardware {
    const char *name; /* the instance type's */
    bool is_arm;
    int64_t cpus;
    int64_t memory_mib;
    int64_t gpus;
    const char *gpu_model; /* as Ray names it; or NULL */
    /* Of another kind than GPUs, which only Ray finds on a node: its resource's name, or NULL. */
    const char *accelerator;
    int64_t accelerators;
};
/* Gives each node type that can have machines its facts, with a "request" for `look_up` to go on
 * from. */
typedef int hardware_look_up(struct cloud *cloud, json_t *type, void *data, struct error *error);
int hardware_add_types(struct cloud *cloud, json_t *types, hardware_look_up *look_up, void *data,
                       struct error *error);
/* Sets the type's "resources", or refuses a machine that this build cannot run on. */
int hardware_note(const struct cloud *cloud, const struct hardware *hardware, json_t *type,
                  struct error *error);
void hardware_zones(const struct config *config, struct strv *zones); /* the file's */

/* login.c */
/* Sets "ssh_private_key", and "ssh_public_key" unless it cannot be read. Where the file names
 * no key it uses ~/.ssh/`leaf`, and makes that if it is missing. */
int login_prepare(const struct cloud *cloud, const char *leaf, json_t *facts, struct error *error);
void login_purge(const struct cloud *cloud, const char *leaf);
const char *login_user(const struct cloud *cloud);
int login_port(const struct cloud *cloud);
void login_keys(const struct cloud *cloud, struct strv *keys); /* that a new machine is to accept */
/* Appends shell, for root at boot, that shuts down a worker whose head never comes to set it up. */
void login_add_guard(const struct cloud *cloud, struct buf *script);
