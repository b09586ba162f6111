/* Where a type's machines go: their subnets, and their security group. */
#include <stdlib.h>
#include <string.h>

#include "lib/text.h"
#include "providers/aws/aws.h"

/* What narrows the choice of subnets for one type. */
struct wishes {
    struct strv subnets;
    struct strv zones;
    char *vpc;
    bool needs_public;
    bool needs_private; /* its template leaves it no way to decline a public address */
    bool is_pinned;     /* by its network interfaces, so there is no choice */
};

static bool names_groups(const json_t *type)
{
    const json_t *written = json_object_get(json_object_get(type, "request"), "NetworkInterfaces");
    json_t *interface;
    size_t i;
    json_array_foreach (written, i, interface)
        if (!json_object_get(interface, "Groups") &&
            !json_object_get(interface, "NetworkInterfaceId"))
            return false;
    return aws_first_interface(type) ||
           aws_setting(type, "SecurityGroupIds", "securityGroupIdSet") ||
           aws_setting(type, "SecurityGroups", "securityGroupSet");
}

/* EC2 takes names only with no subnet and no interface, and looks for them in the default VPC. */
static int replace_group_names(struct aws *aws, json_t *request, struct error *error)
{
    json_t *names = json_object_get(request, "SecurityGroups"), *group;
    if (!json_array_size(names))
        return 0;
    json_t *groups =
        aws_describe(aws, "DescribeSecurityGroups", json_pack("{sO}", "GroupName", names),
                     "securityGroupInfo", error);
    size_t i;
    json_array_foreach (groups, i, group)
        json_append(request, "SecurityGroupIds", json_string(json_get_text(group, "groupId", "")));
    json_object_del(request, "SecurityGroups");
    json_decref(groups);
    return groups ? 0 : -1;
}

static int find_vpc_of_groups(struct aws *aws, const json_t *type, char **vpc, struct error *error)
{
    json_t *inner = json_object_get(aws_first_interface(type), "Groups");
    json_t *id = json_array_get(
        inner ? inner : aws_setting(type, "SecurityGroupIds", "securityGroupIdSet"), 0);
    if (!id)
        return 0;
    json_t *groups = aws_describe(aws, "DescribeSecurityGroups", json_pack("{s[O]}", "GroupId", id),
                                  "securityGroupInfo", error);
    xstrset(vpc, json_get_text(json_array_get(groups, 0), "vpcId", NULL));
    json_decref(groups);
    return groups ? 0 : -1;
}

static const char *placed_zone(const json_t *type)
{
    static const char *const keys[] = {"AvailabilityZone", "availabilityZone", "AvailabilityZoneId",
                                       "availabilityZoneId"};
    const json_t *placement = aws_setting(type, "Placement", "placement");
    for (size_t i = 0; i < ARRAY_COUNT(keys); i++)
        if (*json_get_text(placement, keys[i], ""))
            return json_get_text(placement, keys[i], NULL);
    return NULL;
}

/* SubnetIds is Ray's key, not EC2's, so it leaves the request. */
static void read_wishes(const struct aws *aws, json_t *type, struct wishes *wishes)
{
    const struct config *config = cloud_config(&aws->cloud);
    json_t *request = json_object_get(type, "request");
    const json_t *interface = aws_first_interface(type);
    const char *zone = placed_zone(type), *one = json_get_text(interface, "SubnetId", NULL);
    bool is_private = cloud_is_private(&aws->cloud);
    wishes->is_pinned = one || json_object_get(interface, "NetworkInterfaceId") ||
                        aws_setting(type, "SecurityGroups", "securityGroupSet");
    if (one || (one = json_get_text(request, "SubnetId", NULL)))
        strv_add(&wishes->subnets, one);
    else
        json_to_strv(json_object_get(request, "SubnetIds"), &wishes->subnets);
    json_object_del(request, "SubnetIds");
    if (zone)
        strv_add(&wishes->zones, zone);
    else if (!wishes->is_pinned)
        hardware_zones(config, &wishes->zones);
    wishes->needs_public =
        !wishes->subnets.count && !aws_asks_for_public_address(type) && !is_private;
    wishes->needs_private = is_private && !interface;
}

/* A zone has a name, and an id that is the same in every account. Past the end if it is not there.
 */
static size_t zone_place(const json_t *subnet, const struct wishes *wishes)
{
    size_t place = 0;
    while (place < wishes->zones.count &&
           !json_has_text(subnet, "availabilityZone", wishes->zones.items[place]) &&
           !json_has_text(subnet, "availabilityZoneId", wishes->zones.items[place]))
        place++;
    return place;
}

static bool suits(const json_t *subnet, const struct wishes *wishes)
{
    return json_has_text(subnet, "state", "available") &&
           (!wishes->subnets.count ||
            strv_has(&wishes->subnets, json_get_text(subnet, "subnetId", ""))) &&
           (!wishes->zones.count || zone_place(subnet, wishes) < wishes->zones.count) &&
           (!wishes->vpc || text_equal(wishes->vpc, json_get_text(subnet, "vpcId", NULL))) &&
           (!wishes->needs_public || aws_read_flag(subnet, "mapPublicIpOnLaunch")) &&
           (!wishes->needs_private || !aws_read_flag(subnet, "mapPublicIpOnLaunch"));
}

/* The file's order of zones, then its order of subnets, and else the default VPC's first. */
static size_t rank_of(const json_t *subnet, const struct wishes *wishes)
{
    size_t zone = zone_place(subnet, wishes), place = 0;
    while (place < wishes->subnets.count &&
           !text_equal(wishes->subnets.items[place], json_get_text(subnet, "subnetId", NULL)))
        place++;
    if (!wishes->subnets.count)
        place = !aws_read_flag(subnet, "defaultForAz");
    return zone * (wishes->subnets.count + 2) + place;
}

static bool comes_before(const json_t *a, const json_t *b, const struct wishes *wishes)
{
    if (rank_of(a, wishes) != rank_of(b, wishes))
        return rank_of(a, wishes) < rank_of(b, wishes);
    return strcmp(json_get_text(a, "subnetId", ""), json_get_text(b, "subnetId", "")) < 0;
}

/* All are in the VPC of the first. Of those that the file does not name, one a zone is enough. */
static json_t *choose_zones(const json_t *subnets, struct wishes *wishes)
{
    json_t *zones = json_array(), *used = json_object();
    for (;;) {
        const json_t *best = NULL, *subnet;
        const char *key = wishes->subnets.count ? "subnetId" : "availabilityZone";
        size_t i;
        json_array_foreach (subnets, i, subnet)
            if (suits(subnet, wishes) && !json_object_get(used, json_get_text(subnet, key, "")) &&
                (!best || comes_before(subnet, best, wishes)))
                best = subnet;
        if (!best)
            break;
        json_set_bool(used, json_get_text(best, key, ""), true);
        xstrset(&wishes->vpc, json_get_text(best, "vpcId", ""));
        json_array_append_new(zones, json_pack("{ssss}", "name",
                                               json_get_text(best, "availabilityZone", ""),
                                               "subnet", json_get_text(best, "subnetId", "")));
    }
    json_decref(used);
    return zones;
}

static int refuse(const struct aws *aws, const struct wishes *wishes, struct error *error)
{
    if (wishes->needs_private)
        return error_set(error,
                         "its machines would get public addresses, despite use_internal_ips; move "
                         "its launch template's security groups into a network interface there, or "
                         "write the SubnetIds of private subnets");
    char *zones = strv_join(&wishes->zones, ", "), *subnets = strv_join(&wishes->subnets, ", ");
    error_format(
        error, ERROR_FAILED, "%s has no subnet%s%s%s%s%s; %s", *zones ? zones : aws->region,
        *subnets ? " " : "", subnets, wishes->vpc ? " in " : "", wishes->vpc ? wishes->vpc : "",
        wishes->needs_public ? " that gives public addresses" : "",
        wishes->needs_public ? "write SubnetIds in its node_config, or use_internal_ips: true"
                             : "check availability_zone and its SubnetIds");
    free(zones);
    free(subnets);
    return -1;
}

static int place_type(struct aws *aws, json_t *type, const json_t *subnets, const char *head_vpc,
                      struct error *error)
{
    struct wishes wishes = {0};
    if (replace_group_names(aws, json_object_get(type, "request"), error) < 0)
        return -1;
    aws_settle_interfaces(type, cloud_is_private(&aws->cloud));
    read_wishes(aws, type, &wishes);
    int result = find_vpc_of_groups(aws, type, &wishes.vpc, error);
    if (!wishes.vpc && !wishes.subnets.count)
        wishes.vpc = xstrdup(head_vpc);
    if (wishes.is_pinned && !wishes.subnets.count)
        json_set(type, "zones", json_pack(wishes.needs_private ? "[]" : "[{}]"));
    else
        json_set(type, "zones", choose_zones(subnets, &wishes));
    json_t *zones = json_object_get(type, "zones");
    if (wishes.is_pinned)
        json_object_del(json_array_get(zones, 0), "subnet");
    if (result == 0 && !json_array_size(zones))
        result = refuse(aws, &wishes, error);
    json_set_text(type, "vpc", wishes.vpc);
    strv_free(&wishes.subnets);
    strv_free(&wishes.zones);
    free(wishes.vpc);
    return result;
}

int aws_choose_subnets(struct aws *aws, json_t *types, struct error *error)
{
    const char *head_name = cloud_config(&aws->cloud)->head_type->name, *name;
    json_t *subnets = aws_describe(aws, "DescribeSubnets", json_pack("{si}", "MaxResults", 1000),
                                   "subnetSet", error);
    json_t *head = json_object_get(types, head_name), *type;
    if (!subnets)
        return -1;
    const char *failed = place_type(aws, head, subnets, NULL, error) < 0 ? head_name : NULL;
    json_object_foreach (types, name, type)
        if (!failed && type != head &&
            place_type(aws, type, subnets, json_get_text(head, "vpc", NULL), error) < 0)
            failed = name;
    json_decref(subnets);
    return failed ? error_prefix(error, "the node type %s", failed) : 0;
}

/* JSON null where there is none. */
static json_t *find_group(struct aws *aws, const char *name, const char *vpc, struct error *error)
{
    json_t *groups = aws_describe(aws, "DescribeSecurityGroups",
                                  aws_filters("group-name", name, "vpc-id", vpc, NULL),
                                  "securityGroupInfo", error);
    json_t *group = json_incref(json_array_get(groups, 0));
    json_decref(groups);
    return group || !groups ? group : json_null();
}

static json_t *find_or_make_group(struct aws *aws, const char *name, const char *vpc,
                                  struct error *error)
{
    json_t *group = find_group(aws, name, vpc, error);
    enum outcome outcome;
    if (!json_is_null(group))
        return group;
    aws->has_made = true;
    group = aws_call(aws, SERVICE_EC2, "CreateSecurityGroup",
                     json_pack("{ssssssso}", "GroupName", name, "GroupDescription",
                               "The nodes of a raytop cluster", "VpcId", vpc, "TagSpecifications",
                               aws_mark_as(aws, "security-group")),
                     &outcome, error);
    if (outcome == OUTCOME_EXISTS) /* the reply to an earlier try was lost */
        group = find_group(aws, name, vpc, error);
    if (!json_is_object(group))
        return NULL;
    cloud_say(&aws->cloud, "Made the security group %s", name);
    return group;
}

/* A group that someone else has given rules is used as it is. */
static json_t *prepare_group(struct aws *aws, const char *vpc, struct error *error)
{
    const json_t *section =
        json_object_get(cloud_config(&aws->cloud)->provider_options, "security_group");
    const char *name = json_get_text(section, "GroupName", aws->name);
    json_t *group = find_or_make_group(aws, name, vpc, error);
    json_t *tags = aws_read_tags(json_object_get(group, "tagSet")), *id = NULL;
    bool is_theirs = !json_object_get(tags, TAG_OWNER) &&
                     json_array_size(json_object_get(group, "ipPermissions"));
    if (group && aws_settle_rules(aws, group, name, is_theirs, error) == 0)
        id = json_string(json_get_text(group, "groupId", ""));
    json_decref(tags);
    json_decref(group);
    return id;
}

int aws_prepare_groups(struct aws *aws, json_t *types, struct error *error)
{
    json_t *by_vpc = json_object(), *type;
    const char *name;
    int result = 0;
    json_object_foreach (types, name, type) {
        const char *vpc = json_get_text(type, "vpc", NULL);
        if (result < 0 || !vpc || names_groups(type))
            continue;
        if (!json_object_get(by_vpc, vpc))
            result = json_object_set_new(by_vpc, vpc, prepare_group(aws, vpc, error));
        json_object_set(type, "group", json_object_get(by_vpc, vpc));
    }
    json_decref(by_vpc);
    return result;
}
