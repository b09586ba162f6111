/* The cluster's two firewall rules. One lets its machines reach each other. The other opens the SSH
 * port, but only on machines whose network raytop chose, which carry a tag of the rule's name. */
#include <stdlib.h>
#include <string.h>

#include "lib/text.h"
#include "providers/gcp/gcp.h"

#define ANYWHERE "0.0.0.0/0"

/* The last is where Identity-Aware Proxy's tunnels come from. */
static const char *const private_ranges[] = {"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16",
                                             "35.235.240.0/20"};

struct firewall {
    struct gcp *gcp;
    const json_t *subnetwork; /* NULL where every type has its own interfaces */
    const struct instances *machines;
    bool opens_head;
    json_t *rules; /* the project's */
};

static bool holds(const json_t *array, const char *text)
{
    const json_t *each;
    size_t i;
    json_array_foreach (array, i, each)
        if (text_equal(json_string_value(each), text))
            return true;
    return false;
}

static bool is_from_anywhere(const json_t *rule)
{
    return holds(json_object_get(rule, "sourceRanges"), ANYWHERE);
}

static char *rule_path(const char *name)
{
    return xasprintf("/global/firewalls/%s", name);
}

static json_t *find_rule(const struct firewall *firewall, const char *name)
{
    json_t *rule;
    size_t i;
    json_array_foreach (firewall->rules, i, rule)
        if (json_has_text(rule, "name", name))
            return rule;
    return NULL;
}

/* A subnetwork need not lie in one of the usual private ranges. */
static json_t *make_private_sources(const struct firewall *firewall)
{
    const char *own = json_get_text(firewall->subnetwork, "ipCidrRange", NULL);
    json_t *ranges = json_array();
    for (size_t i = 0; i < ARRAY_COUNT(private_ranges); i++)
        json_array_append_new(ranges, json_string(private_ranges[i]));
    if (own && !holds(ranges, own))
        json_array_append_new(ranges, json_string(own));
    return ranges;
}

static bool has_private_sources(const struct firewall *firewall, const json_t *rule)
{
    json_t *ours = make_private_sources(firewall), *range;
    const json_t *its = json_object_get(rule, "sourceRanges");
    bool has = json_array_size(ours) == json_array_size(its);
    size_t i;
    json_array_foreach (ours, i, range)
        has &= holds(its, json_string_value(range));
    json_decref(ours);
    return has;
}

/* Takes over `rule`. */
static int make_rule(const struct firewall *firewall, const char *name, const char *tag,
                     json_t *rule, struct error *error)
{
    struct gcp *gcp = firewall->gcp;
    json_set_text(rule, "name", name);
    json_set_text(rule, "description", gcp->mark);
    json_set_text(rule, "network", json_get_text(firewall->subnetwork, "network", ""));
    json_set(rule, "targetTags", json_pack("[s]", tag));
    int result = gcp_do(gcp, "compute.firewalls.insert", xstrdup("/global/firewalls"), rule,
                        OUTCOME_EXISTS, error);
    if (result > 0)
        cloud_say(&gcp->cloud, "Made the firewall rule %s", name);
    return result < 0 ? -1 : 0;
}

static int make_ssh_rule(const struct firewall *firewall, struct error *error)
{
    struct gcp *gcp = firewall->gcp;
    json_t *rule = json_pack(
        "{so s[{ss s[o]}]}", "sourceRanges",
        cloud_is_private(&gcp->cloud) ? make_private_sources(firewall) : json_pack("[s]", ANYWHERE),
        "allowed", "IPProtocol", "tcp", "ports", json_sprintf("%d", login_port(&gcp->cloud)));
    return make_rule(firewall, gcp->ssh_name, gcp->ssh_name, rule, error);
}

static int tag_head(const struct firewall *firewall, struct error *error)
{
    struct gcp *gcp = firewall->gcp;
    for (size_t i = 0; firewall->opens_head && i < firewall->machines->count; i++) {
        const struct instance *each = &firewall->machines->items[i];
        const json_t *before = json_object_get(each->raw, "tags");
        if (!each->machine.is_head || !before ||
            holds(json_object_get(before, "items"), gcp->ssh_name))
            continue;
        json_t *tags = json_deep_copy(before);
        json_append(tags, "items", json_string(gcp->ssh_name));
        if (gcp_do(gcp, "compute.instances.setTags", gcp_machine_path(&each->machine, "/setTags"),
                   tags, OUTCOME_MISSING, error) < 0)
            return -1;
    }
    return 0;
}

/* Takes over `value`. `rule` follows the change. */
static int change_rule(const struct firewall *firewall, json_t *rule, const char *key,
                       json_t *value, const char *verb, const char *how, struct error *error)
{
    struct gcp *gcp = firewall->gcp;
    json_set(rule, key, value);
    if (gcp_do(gcp, "compute.firewalls.patch", rule_path(gcp->ssh_name),
               json_pack("{sO}", key, value), OUTCOME_MISSING, error) < 0)
        return error_prefix(error, "the firewall rule %s cannot be changed", gcp->ssh_name);
    cloud_say(&gcp->cloud, "%s the firewall rule %s %s", verb, gcp->ssh_name, how);
    return 0;
}

/* Sources that someone has chosen by hand stay as they are. */
static int review_ssh_rule(const struct firewall *firewall, json_t *rule, struct error *error)
{
    struct gcp *gcp = firewall->gcp;
    const json_t *targets = json_object_get(rule, "targetTags");
    if (!text_starts_with(json_get_text(rule, "description", ""), GCP_MARK))
        return 0;
    if (tag_head(firewall, error) < 0)
        return -1;
    if (json_array_size(targets) == 1 && holds(targets, gcp->name) &&
        change_rule(firewall, rule, "targetTags", json_pack("[s]", gcp->ssh_name), "Narrowed",
                    "to machines without networkInterfaces of their own", error) < 0)
        return -1;
    if (cloud_is_private(&gcp->cloud) && is_from_anywhere(rule))
        return change_rule(firewall, rule, "sourceRanges", make_private_sources(firewall),
                           "Narrowed", "to private addresses, since the file has use_internal_ips",
                           error);
    if (!cloud_is_private(&gcp->cloud) && firewall->opens_head &&
        has_private_sources(firewall, rule))
        return change_rule(firewall, rule, "sourceRanges", json_pack("[s]", ANYWHERE), "Opened",
                           "to every address, since the file no longer has use_internal_ips",
                           error);
    return 0;
}

static bool has_machine_inside(const struct firewall *firewall)
{
    for (size_t i = 0; i < firewall->machines->count; i++) {
        const json_t *all = json_object_get(firewall->machines->items[i].raw, "networkInterfaces");
        if (json_has_text(json_array_get(all, 0), "subnetwork",
                          json_get_text(firewall->subnetwork, "selfLink", "")))
            return true;
    }
    return false;
}

/* The network `default` comes with such a rule, which undoes the narrowing of ours. */
static void warn_of_wider_rules(const struct firewall *firewall)
{
    struct gcp *gcp = firewall->gcp;
    json_t *rule;
    size_t i;
    json_array_foreach (firewall->rules, i, rule)
        if (json_has_text(rule, "network", json_get_text(firewall->subnetwork, "network", "")) &&
            is_from_anywhere(rule) && gcp_rule_opens_every_machine(rule, login_port(&gcp->cloud)))
            cloud_say(&gcp->cloud,
                      "warning: the firewall rule %s, which is not raytop's, opens port %d of "
                      "every machine in the network to every address; narrow that one too",
                      json_get_text(rule, "name", ""), login_port(&gcp->cloud));
}

/* The SSH rule is made first and purged last, so where only it is missing, someone removed it. */
static int settle(const struct firewall *firewall, struct error *error)
{
    struct gcp *gcp = firewall->gcp;
    json_t *ssh = find_rule(firewall, gcp->ssh_name);
    const json_t *inside = find_rule(firewall, gcp->inside_name);
    if (ssh && review_ssh_rule(firewall, ssh, error) < 0)
        return -1;
    if (!firewall->subnetwork)
        return 0;
    if (!ssh && !inside && !has_machine_inside(firewall)) {
        if (make_ssh_rule(firewall, error) < 0)
            return -1;
    } else {
        if (!ssh)
            cloud_say(&gcp->cloud,
                      "The firewall rule %s was removed, so it is not made again before `raytop "
                      "down --purge`",
                      gcp->ssh_name);
        if (!cloud_is_private(&gcp->cloud) && !is_from_anywhere(ssh))
            warn_of_wider_rules(firewall);
    }
    return inside ? 0
                  : make_rule(firewall, gcp->inside_name, gcp->name,
                              json_pack("{s[s] s[{ss}]}", "sourceTags", gcp->name, "allowed",
                                        "IPProtocol", "all"),
                              error);
}

int gcp_prepare_firewall(struct gcp *gcp, const json_t *subnetwork, bool opens_head,
                         const struct instances *machines, struct error *error)
{
    json_t *pages = gcp_call(gcp, "compute.firewalls.list",
                             xstrdup("/global/firewalls?maxResults=500"), NULL, NULL, error);
    if (!pages) /* whoever brings a network may well have no say in its firewall */
        return subnetwork ? -1 : 0;
    struct firewall firewall = {gcp, subnetwork, machines, opens_head,
                                gcp_read_items(pages, "firewalls")};
    int result = settle(&firewall, error);
    json_decref(firewall.rules);
    json_decref(pages);
    return result;
}

static int purge_rule(struct gcp *gcp, const char *name, struct error *error)
{
    struct answer answer;
    json_t *rule = gcp_call(gcp, "compute.firewalls.get", rule_path(name), NULL, &answer, error);
    int result = rule || answer.outcome == OUTCOME_MISSING ? 0 : -1;
    if (json_has_text(rule, "description", gcp->mark))
        result =
            gcp_do(gcp, "compute.firewalls.delete", rule_path(name), NULL, OUTCOME_MISSING, error);
    if (result > 0)
        cloud_say(&gcp->cloud, "Removed the firewall rule %s", name);
    json_decref(rule);
    return result < 0 ? -1 : 0;
}

int gcp_purge_firewall(struct gcp *gcp, struct error *error)
{
    return purge_rule(gcp, gcp->inside_name, error) < 0 ? -1
                                                        : purge_rule(gcp, gcp->ssh_name, error);
}
