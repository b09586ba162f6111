/* The subnetwork for types that name none, and which machines have a public address. */
#include <stdlib.h>
#include <string.h>

#include "lib/text.h"
#include "providers/gcp/gcp.h"

static size_t region_length(const char *zone)
{
    const char *dash = strrchr(zone, '-');
    return dash ? (size_t)(dash - zone) : 0;
}

/* A subnetwork lies in one region, and one serves the whole cluster. */
static int check_region(const json_t *zones, const char *first, struct error *error)
{
    json_t *each;
    size_t i;
    json_array_foreach (zones, i, each) {
        const char *zone = json_get_text(each, "name", "");
        if (strncmp(zone, first, region_length(first) + 1) != 0)
            return error_set(error,
                             "the zones %s and %s are in different regions, and a subnetwork is in "
                             "one; keep provider.availability_zone to one region",
                             first, zone);
    }
    return 0;
}

/* The other purposes are for proxies, gateways and migrations. */
static bool is_for_machines(const json_t *subnetwork)
{
    const char *purpose = json_get_text(subnetwork, "purpose", "PRIVATE");
    return (text_equal(purpose, "PRIVATE") || text_equal(purpose, "PRIVATE_RFC_1918")) &&
           !json_has_text(subnetwork, "stackType", "IPV6_ONLY");
}

/* The default network's, else the first that is meant for machines. */
static json_t *find_subnetwork(struct gcp *gcp, const char *zone, struct error *error)
{
    char *region = xstrndup(zone, region_length(zone));
    struct buf path = {0};
    buf_add_text(&path, "/regions/");
    http_escape(&path, region);
    buf_add_text(&path, "/subnetworks?maxResults=500");
    json_t *pages = gcp_call(gcp, "compute.subnetworks.list", buf_take(&path), NULL, NULL, error);
    json_t *items = gcp_read_items(pages, "subnetworks"), *best = NULL, *each;
    size_t i;
    json_array_foreach (items, i, each)
        if (is_for_machines(each) &&
            (!best || text_equal(basename(json_get_text(each, "network", "")), "default")))
            best = each;
    if (pages && !best)
        error_format(
            error, ERROR_FAILED,
            "%s has no subnetwork in %s; make one, or write networkInterfaces in each node_config",
            gcp->project, region);
    json_incref(best);
    json_decref(items);
    json_decref(pages);
    free(region);
    return best;
}

/* A template has a public address unless its maker took care. Only the file itself overrules
 * use_internal_ips. */
static void keep_template_private(json_t *type)
{
    json_t *request = json_object_get(type, "request"), *each;
    size_t i;
    if (json_object_get(request, "networkInterfaces"))
        return;
    json_t *interfaces = json_deep_copy(gcp_setting(type, "networkInterfaces"));
    json_array_foreach (interfaces, i, each) {
        json_object_del(each, "accessConfigs");
        json_object_del(each, "ipv6AccessConfigs");
    }
    json_set(request, "networkInterfaces", interfaces);
}

static void join_subnetwork(const struct gcp *gcp, json_t *type, const json_t *subnetwork)
{
    json_t *request = json_object_get(type, "request");
    json_t *interface = json_pack("{ss}", "subnetwork", json_get_text(subnetwork, "selfLink", ""));
    if (!cloud_is_private(&gcp->cloud))
        json_set(interface, "accessConfigs", json_pack("[{ss}]", "type", "ONE_TO_ONE_NAT"));
    json_set(request, "networkInterfaces", json_pack("[o]", interface));
    json_append(json_object_get(request, "tags"), "items", json_string(gcp->ssh_name));
}

static bool may_be_public(const json_t *types, const struct instance *machine, size_t interface)
{
    const char *name;
    json_t *type;
    json_object_foreach ((json_t *)types, name, type) {
        char *label = gcp_label(name);
        bool is_its = text_equal(label, machine->machine.type);
        free(label);
        if (is_its)
            return json_array_size(
                json_object_get(json_array_get(gcp_setting(type, "networkInterfaces"), interface),
                                "accessConfigs"));
    }
    return false;
}

static int make_private(struct gcp *gcp, const json_t *types, const struct instance *machine,
                        struct error *error)
{
    json_t *interface;
    size_t i;
    json_array_foreach (json_object_get(machine->raw, "networkInterfaces"), i, interface) {
        const json_t *access = json_array_get(json_object_get(interface, "accessConfigs"), 0);
        if (!access || may_be_public(types, machine, i))
            continue;
        struct buf rest = {0};
        buf_add_text(&rest, "/deleteAccessConfig?accessConfig=");
        http_escape(&rest, json_get_text(access, "name", ""));
        buf_add_text(&rest, "&networkInterface=");
        http_escape(&rest, json_get_text(interface, "name", ""));
        int result =
            gcp_do(gcp, "compute.instances.deleteAccessConfig",
                   gcp_machine_path(&machine->machine, rest.data), NULL, OUTCOME_MISSING, error);
        buf_free(&rest);
        if (result < 0)
            return -1;
        cloud_say(&gcp->cloud,
                  "Took the public address from %s, since the file has use_internal_ips",
                  machine->machine.id);
    }
    return 0;
}

int gcp_prepare_network(struct gcp *gcp, json_t *types, const struct instances *machines,
                        struct error *error)
{
    const json_t *head = json_object_get(types, cloud_config(&gcp->cloud)->head_type->name);
    bool opens_head = !gcp_setting(head, "networkInterfaces");
    json_t *subnetwork = NULL, *type;
    const char *name, *zone = NULL;
    json_object_foreach (types, name, type) {
        const json_t *zones = json_object_get(type, "zones");
        if (gcp_setting(type, "networkInterfaces")) {
            if (cloud_is_private(&gcp->cloud))
                keep_template_private(type);
            continue;
        }
        if (!zone)
            zone = json_get_text(json_array_get(zones, 0), "name", "");
        if (check_region(zones, zone, error) < 0 ||
            (!subnetwork && !(subnetwork = find_subnetwork(gcp, zone, error)))) {
            json_decref(subnetwork);
            return -1;
        }
        join_subnetwork(gcp, type, subnetwork);
    }
    int result = gcp_prepare_firewall(gcp, subnetwork, opens_head, machines, error);
    for (size_t i = 0; cloud_is_private(&gcp->cloud) && i < machines->count && result == 0; i++)
        result = make_private(gcp, types, &machines->items[i], error);
    json_decref(subnetwork);
    return result;
}
