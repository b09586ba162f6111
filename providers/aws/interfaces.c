/* A type's network interfaces. EC2 takes a subnet, groups and addresses either at the top of a
 * request or in its interfaces, never both, and only an interface can decline a public address. */
#include <ctype.h>
#include <stdlib.h>

#include "providers/aws/aws.h"

/* What a description calls by another name than a request does. */
static const struct {
    const char *described, *requested;
} renames[] = {
    {"groupSet", "Groups"},
    {"ipv4PrefixSet", "Ipv4Prefixes"},
    {"ipv6AddressesSet", "Ipv6Addresses"},
    {"ipv6PrefixSet", "Ipv6Prefixes"},
    {"privateIpAddressesSet", "PrivateIpAddresses"},
};

static const struct {
    const char *top, *inner;
    bool is_for_all; /* else for the first interface */
} moves[] = {
    {"SubnetId", "SubnetId", true},
    {"SecurityGroupIds", "Groups", true},
    {"PrivateIpAddress", "PrivateIpAddress", false},
    {"Ipv6AddressCount", "Ipv6AddressCount", false},
    {"Ipv6Addresses", "Ipv6Addresses", false},
};

static char *request_name(const char *described)
{
    for (size_t i = 0; i < ARRAY_COUNT(renames); i++)
        if (text_equal(renames[i].described, described))
            return xstrdup(renames[i].requested);
    char *name = xstrdup(described);
    name[0] = (char)toupper((unsigned char)name[0]);
    return name;
}

/* NULL for an empty element. The XML reader has bounded the depth. */
static json_t *as_request(json_t *described)
{
    if (json_is_string(described))
        return json_string_length(described) ? json_incref(described) : NULL;
    json_t *copy = json_is_array(described) ? json_array() : json_object(), *inner;
    const char *key;
    size_t i;
    json_array_foreach (described, i, inner)
        json_array_append_new(copy, as_request(inner));
    json_object_foreach (described, key, inner) {
        char *name = request_name(key);
        json_object_set_new(copy, name, as_request(inner));
        free(name);
    }
    return copy;
}

static void fill(json_t *object, const char *key, json_t *value)
{
    if (value && !json_object_get(object, key))
        json_object_set(object, key, value);
}

/* An interface that exists already has its own. */
static void fill_all(json_t *interfaces, const char *key, json_t *value)
{
    json_t *interface;
    size_t i;
    json_array_foreach (interfaces, i, interface)
        if (!json_object_get(interface, "NetworkInterfaceId"))
            fill(interface, key, value);
}

/* Outside its interfaces. */
static bool template_has_groups(const json_t *type)
{
    const json_t *template = json_object_get(type, "template");
    return json_array_size(json_object_get(template, "securityGroupIdSet")) ||
           json_array_size(json_object_get(template, "securityGroupSet"));
}

void aws_settle_interfaces(json_t *type, bool is_private)
{
    json_t *request = json_object_get(type, "request");
    json_t *described = json_object_get(json_object_get(type, "template"), "networkInterfaceSet");
    /* The request's replace the template's, so they are repeated whole. */
    if (!json_object_get(request, "NetworkInterfaces") && json_array_size(described))
        json_set(request, "NetworkInterfaces", as_request(described));
    if (!json_object_get(request, "NetworkInterfaces") && is_private && !template_has_groups(type))
        json_set(request, "NetworkInterfaces",
                 json_pack("[{sisb}]", "DeviceIndex", 0, "DeleteOnTermination", 1));
    json_t *interfaces = json_object_get(request, "NetworkInterfaces");
    json_t *first = json_array_get(interfaces, 0);
    if (!first)
        return;
    fill_all(interfaces, "SubnetId", json_object_get(first, "SubnetId"));
    for (size_t i = 0; i < ARRAY_COUNT(moves); i++) {
        if (moves[i].is_for_all)
            fill_all(interfaces, moves[i].inner, json_object_get(request, moves[i].top));
        else
            fill(first, moves[i].inner, json_object_get(request, moves[i].top));
        json_object_del(request, moves[i].top);
    }
    /* A machine with several interfaces gets no public address, and may not mention one. */
    if (is_private && json_array_size(interfaces) == 1)
        fill_all(interfaces, "AssociatePublicIpAddress", json_false());
}

json_t *aws_first_interface(const json_t *type)
{
    return json_array_get(json_object_get(json_object_get(type, "request"), "NetworkInterfaces"),
                          0);
}

bool aws_asks_for_public_address(const json_t *type)
{
    const json_t *interface = aws_first_interface(type);
    return json_get_bool(interface, "AssociatePublicIpAddress") ||
           aws_read_flag(interface, "AssociatePublicIpAddress");
}

void aws_add_network(json_t *request, const struct order *order)
{
    json_t *subnet = json_object_get(order->zone, "subnet");
    json_t *groups = json_pack("[O]", json_object_get(order->type, "group")); /* NULL without one */
    json_t *interfaces = json_object_get(request, "NetworkInterfaces");
    if (interfaces) {
        fill_all(interfaces, "SubnetId", subnet);
        fill_all(interfaces, "Groups", groups);
    } else {
        fill(request, "SubnetId", subnet);
        fill(request, "SecurityGroupIds", groups);
    }
    json_decref(groups);
}
