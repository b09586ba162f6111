/* The inbound rules of the cluster's security group. SSH is never opened wider than the file says,
 * and the usual rule for it is written only into a new group, since people narrow or remove it.
 *
 * Rules are compared as grants: objects with one "source", and the "rule" that names only it. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "providers/aws/aws.h"

static const char *const world[] = {"0.0.0.0/0", "::/0"};
static const char *const private_ranges[] = {"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16",
                                             "100.64.0.0/10"};

/* The names in a request, and in a description. */
static const struct source_kind {
    const char *list[2], *key[2];
} source_kinds[] = {
    {{"IpRanges", "ipRanges"}, {"CidrIp", "cidrIp"}},
    {{"Ipv6Ranges", "ipv6Ranges"}, {"CidrIpv6", "cidrIpv6"}},
    {{"PrefixListIds", "prefixListIds"}, {"PrefixListId", "prefixListId"}},
    {{"UserIdGroupPairs", "groups"}, {"GroupId", "groupId"}},
};

/* EC2 stores a range without the bits past its prefix. Any other text stays as it is. */
static json_t *canonical(const char *source)
{
    int family = strchr(source, ':') ? AF_INET6 : AF_INET;
    char *address = xstrndup(source, strcspn(source, "/")), text[INET6_ADDRSTRLEN];
    const char *rest = source + strlen(address);
    unsigned char bytes[sizeof(struct in6_addr)] = {0};
    int64_t prefix = 0;
    bool is_range = *rest && text_parse_int(rest + 1, &prefix) && prefix >= 0 && prefix <= 128 &&
                    inet_pton(family, address, bytes) == 1;
    free(address);
    if (!is_range)
        return json_text(source);
    for (int64_t bit = prefix; bit < 128; bit++)
        bytes[bit / 8] &= (unsigned char)~(0x80 >> (bit % 8));
    return json_sprintf("%s/%d", inet_ntop(family, bytes, text, sizeof text), (int)prefix);
}

static json_t *bare_rule(const json_t *rule, bool is_described)
{
    const json_t *written = json_object_get(rule, is_described ? "ipProtocol" : "IpProtocol");
    json_t *protocol = json_is_integer(written)
                           ? json_sprintf("%d", (int)json_integer_value(written))
                           : json_string(json_is_string(written) ? json_string_value(written) : "");
    const char *name = json_string_value(protocol);
    json_t *bare = json_pack("{ss}", "IpProtocol",
                             text_equal(name, "6") || strcasecmp(name, "tcp") == 0 ? "tcp" : name);
    if (!text_equal(name, "-1")) {
        json_set_int(bare, "FromPort",
                     aws_read_number(rule, is_described ? "fromPort" : "FromPort", -1));
        json_set_int(bare, "ToPort", aws_read_number(rule, is_described ? "toPort" : "ToPort", -1));
    }
    json_decref(protocol);
    return bare;
}

static void add_grants(json_t *grants, const json_t *rule, bool is_described)
{
    for (size_t k = 0; k < ARRAY_COUNT(source_kinds); k++) {
        const struct source_kind *kind = &source_kinds[k];
        json_t *each;
        size_t i;
        json_array_foreach (json_object_get(rule, kind->list[is_described]), i, each) {
            const char *source = json_get_text(each, kind->key[is_described], "a group");
            json_t *bare = bare_rule(rule, is_described), *one = json_copy(bare);
            json_set(one, kind->list[0],
                     is_described ? json_pack("[{ss}]", kind->key[0], source)
                                  : json_pack("[O]", each));
            json_array_append_new(grants, json_pack("{sososo}", "ports", bare, "source",
                                                    canonical(source), "rule", one));
        }
    }
}

static json_t *grants_of(const json_t *rules, bool is_described)
{
    json_t *grants = json_array(), *rule;
    size_t i;
    json_array_foreach (rules, i, rule)
        add_grants(grants, rule, is_described);
    return grants;
}

static bool is_among(const json_t *grant, const json_t *grants)
{
    json_t *each;
    size_t i;
    json_array_foreach (grants, i, each)
        if (json_equal(json_object_get(each, "ports"), json_object_get(grant, "ports")) &&
            json_equal(json_object_get(each, "source"), json_object_get(grant, "source")))
            return true;
    return false;
}

static bool is_for_a_group(const json_t *grant)
{
    return json_object_get(json_object_get(grant, "rule"), "UserIdGroupPairs");
}

/* A rule that trusts another group with everything says nothing about who logs in. */
static bool admits_ssh(const json_t *grant, int port)
{
    const json_t *ports = json_object_get(grant, "ports");
    if (json_has_text(ports, "IpProtocol", "-1"))
        return !is_for_a_group(grant);
    return json_has_text(ports, "IpProtocol", "tcp") &&
           json_get_int(ports, "FromPort", 0) <= port && port <= json_get_int(ports, "ToPort", 0);
}

static bool is_for_the_world(const json_t *grant)
{
    return text_is_among(json_get_text(grant, "source", ""), world, ARRAY_COUNT(world));
}

static void add_ssh_sources(struct strv *sources, const json_t *grants, int port)
{
    json_t *grant;
    size_t i;
    json_array_foreach (grants, i, grant)
        if (admits_ssh(grant, port) && !strv_has(sources, json_get_text(grant, "source", "")))
            strv_add(sources, json_get_text(grant, "source", ""));
}

static void add_ssh_grant(json_t *grants, int port, const char *range)
{
    json_t *rule = json_pack("{ss si si s[{ss}]}", "IpProtocol", "tcp", "FromPort", port, "ToPort",
                             port, "IpRanges", "CidrIp", range);
    add_grants(grants, rule, false);
    json_decref(rule);
}

struct change {
    struct aws *aws;
    const char *id, *name; /* the group's */
    int port;
    bool is_private;
    bool file_names_ssh;
    json_t *present, *wanted, *too_wide; /* grants */
};

static void find_too_wide(struct change *change)
{
    json_t *grant;
    size_t i;
    json_array_foreach (change->present, i, grant)
        if (admits_ssh(grant, change->port) && !is_for_a_group(grant) &&
            !is_among(grant, change->wanted) &&
            (change->file_names_ssh || (change->is_private && is_for_the_world(grant))))
            json_array_append(change->too_wide, grant);
}

/* The rule for SSH comes first, so that an `up` that is interrupted leaves a group that still
 * counts as new, or one that lets its owner in. */
static void add_our_grants(struct change *change)
{
    json_t *ours = json_array();
    if (!change->file_names_ssh &&
        (!json_array_size(change->present) || json_array_size(change->too_wide))) {
        for (size_t i = 0; change->is_private && i < ARRAY_COUNT(private_ranges); i++)
            add_ssh_grant(ours, change->port, private_ranges[i]);
        if (!change->is_private)
            add_ssh_grant(ours, change->port, world[0]);
    }
    json_t *inside =
        json_pack("{ss s[{ss}]}", "IpProtocol", "-1", "UserIdGroupPairs", "GroupId", change->id);
    add_grants(ours, inside, false);
    json_array_extend(ours, change->wanted);
    json_decref(change->wanted);
    change->wanted = ours;
    json_decref(inside);
}

/* One at a time, since a request fails whole if any of its rules is there already, or is not. */
static int send_each(const struct change *change, bool revokes, struct error *error)
{
    json_t *grant;
    size_t i;
    json_array_foreach (revokes ? change->too_wide : change->wanted, i, grant)
        if ((revokes || !is_among(grant, change->present)) &&
            aws_do(change->aws, SERVICE_EC2,
                   revokes ? "RevokeSecurityGroupIngress" : "AuthorizeSecurityGroupIngress",
                   json_pack("{sss[O]}", "GroupId", change->id, "IpPermissions",
                             json_object_get(grant, "rule")),
                   revokes ? OUTCOME_MISSING : OUTCOME_EXISTS, error) < 0)
            return -1;
    return 0;
}

static void say_outcome(const struct change *change)
{
    struct strv closed = {0}, open = {0};
    json_t *grant, *left = json_copy(change->wanted);
    size_t i;
    json_array_foreach (change->present, i, grant)
        if (!is_among(grant, change->too_wide))
            json_array_append(left, grant);
    add_ssh_sources(&closed, change->too_wide, change->port);
    add_ssh_sources(&open, left, change->port);
    char *was = strv_join(&closed, ", "), *is = strv_join(&open, ", ");
    if (closed.count)
        cloud_say(&change->aws->cloud,
                  "Narrowed the security group %s: SSH was open to %s, and is now open to %s",
                  change->name, was, is);
    else if (!strv_has(&open, world[0]))
        cloud_say(&change->aws->cloud,
                  "The security group %s admits SSH from %s%s; provider.security_group."
                  "IpPermissions can name other addresses",
                  change->name, open.count ? "only " : "the cluster's own nodes alone", is);
    free(was);
    free(is);
    strv_free(&closed);
    strv_free(&open);
    json_decref(left);
}

static int check_rules(const json_t *rules, struct error *error)
{
    json_t *rule, *grants = json_array();
    size_t i, empty = 0;
    json_array_foreach (rules, i, rule) {
        add_grants(grants, rule, false);
        empty += !json_array_size(grants);
        json_array_clear(grants);
    }
    json_decref(grants);
    if (empty || (rules && !json_is_null(rules) && !json_is_array(rules)))
        return error_usage(error, "provider.security_group.IpPermissions must be a list of rules, "
                                  "each with IpRanges, Ipv6Ranges, PrefixListIds or "
                                  "UserIdGroupPairs");
    return 0;
}

int aws_settle_rules(struct aws *aws, const json_t *group, const char *name, bool is_theirs,
                     struct error *error)
{
    const json_t *options = cloud_config(&aws->cloud)->provider_options;
    const json_t *rules =
        json_object_get(json_object_get(options, "security_group"), "IpPermissions");
    if (check_rules(rules, error) < 0)
        return -1;
    struct change change = {.aws = aws,
                            .id = json_get_text(group, "groupId", ""),
                            .name = name,
                            .port = login_port(&aws->cloud),
                            .is_private = cloud_is_private(&aws->cloud),
                            .present = grants_of(json_object_get(group, "ipPermissions"), true),
                            .wanted = grants_of(rules, false),
                            .too_wide = json_array()};
    struct strv named = {0};
    int result = 0;
    add_ssh_sources(&named, change.wanted, change.port);
    change.file_names_ssh = named.count;
    find_too_wide(&change);
    if (is_theirs && json_array_size(change.too_wide)) {
        cloud_say(&aws->cloud,
                  "warning: the security group %s admits SSH from %s, which is wider than the file "
                  "says; raytop did not make the group, and leaves it as it is",
                  name, json_get_text(json_array_get(change.too_wide, 0), "source", ""));
    } else if (!is_theirs) {
        add_our_grants(&change);
        if (send_each(&change, false, error) < 0 || send_each(&change, true, error) < 0)
            result = -1;
        else
            say_outcome(&change);
    }
    strv_free(&named);
    json_decref(change.present);
    json_decref(change.wanted);
    json_decref(change.too_wide);
    return result;
}
