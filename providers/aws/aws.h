/* What the files of the AWS backend share. */
#pragma once

#include "providers/aws/endpoints.h"
#include "providers/aws/replies.h"
#include "providers/cloud/backend.h"

struct aws {
    struct cloud cloud;
    char *profile_name;
    json_t *profile; /* its keys from both files; NULL if neither has it */
    char *region;
    char *name; /* of what raytop makes for the cluster */
    char *role; /* the same, with the region */
    char *metadata_token;
    bool has_made; /* in this run, something that a launch names */
};

/* aws.c. Each takes the reference to `parameters`. */
struct aws *aws_of(struct cloud *cloud);
void aws_send(struct aws *aws, enum service service, const char *action, json_t *parameters,
              api_done *done, void *data);
/* These block. `outcome` may be NULL. */
json_t *aws_call(struct aws *aws, enum service service, const char *action, json_t *parameters,
                 enum outcome *outcome, struct error *error);
/* 1 if it did something, 0 if there was nothing to do (`harmless`), or -1. */
int aws_do(struct aws *aws, enum service service, const char *action, json_t *parameters,
           enum outcome harmless, struct error *error);
/* The items of `set`, from every page of an EC2 action. */
json_t *aws_describe(struct aws *aws, const char *action, json_t *parameters, const char *set,
                     struct error *error);
/* {"Filters": …}, from pairs of a name and a value that end with NULL. */
json_t *aws_filters(const char *name, ...) __attribute__((sentinel));
json_t *aws_filter_ours(struct aws *aws); /* what carries aws_mark() */
json_t *aws_mark(struct aws *aws);        /* the tags of what raytop makes for the cluster */
json_t *aws_mark_as(struct aws *aws, const char *resource_type); /* as TagSpecifications */
char *aws_url(const struct aws *aws, enum service service);      /* the caller frees it */

/* credentials.c */
int aws_read_profile(struct aws *aws, struct error *error);
void aws_find_credentials(void *cloud);

/* user_data.c: in base64. */
json_t *aws_user_data(const struct cloud *cloud, const struct order *order);

/* run.c */
void aws_create(struct cloud *cloud, const struct order *order, api_done *done, void *data);
void aws_tag(struct cloud *cloud, const struct instance *instance, const json_t *tags,
             api_done *done, void *data);
void aws_set_keys(struct cloud *cloud, const struct instance *instance, const struct order *order,
                  api_done *done, void *data);
void aws_start(struct cloud *cloud, const struct machine *machine, api_done *done, void *data);

/* prepare.c. A type's facts also hold "template", the launch template's data if it has one. */
int aws_prepare(struct cloud *cloud, json_t *facts, struct error *error);
/* A member of a type's request, else of its template, under its `other` name there. */
json_t *aws_setting(const json_t *type, const char *name, const char *other);

/* network.c: each zone of a type gets a "subnet", and the type a "group" if it names none. */
int aws_choose_subnets(struct aws *aws, json_t *types, struct error *error);
int aws_prepare_groups(struct aws *aws, json_t *types, struct error *error);

/* interfaces.c */
/* Moves all that concerns the type's network into its request's interfaces, if it has or needs any.
 */
void aws_settle_interfaces(json_t *type, bool is_private);
json_t *aws_first_interface(const json_t *type);
bool aws_asks_for_public_address(const json_t *type);
void aws_add_network(json_t *request, const struct order *order); /* its subnet and group */

/* firewall.c: `group` is EC2's description. One that `is_theirs` only draws a warning. */
int aws_settle_rules(struct aws *aws, const json_t *group, const char *name, bool is_theirs,
                     struct error *error);

/* policy.c: the statements of the head's policy, which the caller owns. */
json_t *aws_policy(const struct aws *aws, json_t *passed_roles, const struct strv *buckets);

/* role.c */
int aws_prepare_role(struct aws *aws, json_t *types, struct error *error);
int aws_purge_role(struct aws *aws, struct error *error);

/* disks.c */
void aws_list_disks(struct cloud *cloud, api_done *done, void *data);
void aws_read_disks(struct cloud *cloud, const struct instances *machines, struct disks *disks,
                    const json_t *pages);
int aws_delete_disk(struct cloud *cloud, const struct disk *disk, struct error *error);
void aws_spare_disks(struct cloud *cloud, const struct instance *instance, api_done *done,
                     void *data);

/* purge.c */
int aws_purge(struct cloud *cloud, struct error *error);
