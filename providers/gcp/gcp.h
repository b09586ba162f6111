/* What the files of the Google Cloud backend share. */
#pragma once

#include "providers/cloud/backend.h"
#include "providers/gcp/replies.h"

#define GCP_SCOPE "https://www.googleapis.com/auth/cloud-platform"
#define GCP_MARK "Made by raytop for "
#define GCP_REQUEST_ID "?requestId="
/* Keys of a machine's or the project's metadata. */
#define GCP_OS_LOGIN "enable-oslogin"
#define GCP_CERTIFICATES "enable-oslogin-certificates"

struct gcp {
    struct cloud cloud;
    char *project;
    char *name; /* of the network tag and the key's file */
    /* Of its machines' names, by which IAM knows them. It ends with two dashes, which `name` never
     * holds, so it begins no other cluster's. */
    char *prefix;
    char *ssh_name, *inside_name; /* of the firewall rules */
    char *mark;                   /* the description of what raytop makes */
    char *quota_header;           /* for a user's credentials; or NULL */
    bool has_made;                /* the service account or its role, in this run */
    struct operation *operations;
    int waits; /* in flight, for operations */
    struct gcp_listing *listings;
    json_t
        *zones; /* on the head: each one's last "pages", and if it is "silent" or being "asked" */
    struct gcp_login_wait *login_waits;
};

/* A request is `what`, the API's static name for the method, such as compute.instances.get; a
 * `path`, after projects/PROJECT or whole if it begins with a letter; and a `body`, or NULL.
 * Sending one takes over the last two. One whose query begins with a page's size has pages. */

/* gcp.c */
struct gcp *gcp_of(struct cloud *cloud);
void gcp_send(struct gcp *gcp, const char *what, char *path, json_t *body, api_done *done,
              void *data);
/* Blocks. `answer` may be NULL; it gets the outcome and the code. */
json_t *gcp_call(struct gcp *gcp, const char *what, char *path, json_t *body, struct answer *answer,
                 struct error *error);
void gcp_note_endpoints(const struct gcp *gcp, json_t *facts);
bool gcp_is_on_head(const struct gcp *gcp);
bool gcp_account_is_new(const struct gcp *gcp); /* or its rights, so Google may not know them yet */
/* The caller frees what these return. */
char *gcp_label(const char *text);
char *gcp_zonal_path(const char *zone, const char *kind, const char *name, const char *rest);
char *gcp_machine_path(const struct machine *machine, const char *rest);

/* list.c */
void gcp_list(struct cloud *cloud, api_done *done, void *data);
char *gcp_list_path(const struct gcp *gcp, const char *kind); /* the cluster's, in every zone */
bool gcp_is_in_silent_zone(const struct gcp *gcp, const char *path);
void gcp_close_listings(struct gcp *gcp);

/* operations.c: requests that Compute Engine answers with an operation. `done` runs when that is
 * over, and on success its body is the request's. */
void gcp_operate(struct gcp *gcp, const char *what, char *path, json_t *body, api_done *done,
                 void *data);
/* Blocks. 1 if it did something, 0 if there was nothing to do (`harmless`), or -1. */
int gcp_do(struct gcp *gcp, const char *what, char *path, json_t *body, enum outcome harmless,
           struct error *error);
void gcp_close_operations(struct gcp *gcp);

/* credentials.c */
/* A key or a user's credentials; JSON null where there is no such file. The caller owns it. */
json_t *gcp_read_key(const struct gcp *gcp, struct error *error);
void gcp_find_credentials(void *cloud);
char *gcp_own_email(struct gcp *gcp, struct error *error); /* blocks; the caller frees it */

/* metadata.c */
int gcp_prepare_project(struct gcp *gcp, json_t *facts, struct error *error);
/* `stopped` is the machine that is to start again, or NULL. If the answer `lacks_user`, send it
 * with gcp_operate_with_user(). */
json_t *gcp_make_metadata(const struct cloud *cloud, const struct order *order,
                          const struct instance *stopped, bool *lacks_user);

/* os_login.c. Here and below, `machines` are those that the cluster already has. */
/* Whether a switch in metadata is on: by `own`, a machine's value, or if that is NULL the
 * project's. */
bool gcp_is_on(const json_t *facts, const char *key, const char *own);
int gcp_prepare_os_login(struct gcp *gcp, json_t *facts, const struct instances *machines,
                         struct error *error);
int gcp_purge_os_login(struct gcp *gcp, struct error *error);
/* As gcp_operate(), once the head's key is in OS Login. `body` is metadata or holds it, and gets
 * the name under which the head logs in. */
void gcp_operate_with_user(struct gcp *gcp, const char *what, char *path, json_t *body,
                           api_done *done, void *data);
void gcp_close_os_login(struct gcp *gcp);

/* insert.c */
void gcp_create(struct cloud *cloud, const struct order *order, api_done *done, void *data);
void gcp_tag(struct cloud *cloud, const struct instance *instance, const json_t *tags,
             api_done *done, void *data);
void gcp_set_keys(struct cloud *cloud, const struct instance *instance, const struct order *order,
                  api_done *done, void *data);
void gcp_start(struct cloud *cloud, const struct machine *machine, api_done *done, void *data);

/* prepare.c. A type's facts also hold "template", the instance template's properties if it has one;
 * and in its "request", `metadata` is a plain map. */
int gcp_prepare(struct cloud *cloud, json_t *facts, struct error *error);
json_t *gcp_setting(const json_t *type, const char *name); /* its request's, else its template's */

/* network.c */
int gcp_prepare_network(struct gcp *gcp, json_t *types, const struct instances *machines,
                        struct error *error);

/* firewall.c. `subnetwork` is the one that raytop chose, or NULL; `opens_head` if for the head too.
 */
int gcp_prepare_firewall(struct gcp *gcp, const json_t *subnetwork, bool opens_head,
                         const struct instances *machines, struct error *error);
int gcp_purge_firewall(struct gcp *gcp, struct error *error);

/* service_account.c */
char *gcp_account_path(const char *email, const char *rest);
const char *gcp_account_of(const json_t *facts, const json_t *accounts); /* its email, or NULL */
int gcp_prepare_account(struct gcp *gcp, json_t *facts, const struct instances *machines,
                        struct error *error);
int gcp_purge_account(struct gcp *gcp, struct error *error);

/* rights.c */
int gcp_grant_rights(struct gcp *gcp, const char *email, json_t *facts,
                     const struct instances *machines, struct error *error);
int gcp_revoke_rights(struct gcp *gcp, const char *email, struct error *error);

/* purge.c */
void gcp_list_disks(struct cloud *cloud, api_done *done, void *data);
void gcp_read_disks(struct cloud *cloud, const struct instances *machines, struct disks *disks,
                    const json_t *pages);
int gcp_delete_disk(struct cloud *cloud, const struct disk *disk, struct error *error);
int gcp_purge(struct cloud *cloud, struct error *error);
