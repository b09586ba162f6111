#include "config/hosts.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "config/reader.h"
#include "lib/text.h"

enum { SSH_PORT = 22, HOST_MAX_BYTES = 512 };

static const char *parse_port(struct config_host *host, const char *text)
{
    int64_t port;
    if (!text_parse_int(text, &port) || port < 1 || port > 65535)
        return "the port must be from 1 to 65535";
    host->port = (int)port;
    return NULL;
}

const char *host_parse(struct config_host *host, const char *text)
{
    if (strlen(text) > HOST_MAX_BYTES)
        return "it is too long";
    for (const char *at = text; *at; at++)
        if (iscntrl((unsigned char)*at))
            return "it holds a control character";
    const char *at = strrchr(text, '@'), *name = at ? at + 1 : text;
    if (at == text)
        return "the user is empty";
    if (at)
        host->user = xstrndup(text, (size_t)(at - text));
    const char *end = strchr(name, ':'), *rest = end;
    if (*name == '[') {
        end = strchr(++name, ']');
        if (!end || (end[1] && end[1] != ':'))
            return "write an IPv6 address with a port as [ADDRESS]:PORT";
        rest = end + 1;
    } else if (!end || strchr(end + 1, ':')) {
        end = rest = name + strlen(name);
    }
    host->name = xstrndup(name, (size_t)(end - name));
    if (end == name)
        return "the host is empty";
    if (*name == '-' || *text == '-')
        return "ssh would take the leading - for an option";
    return *rest ? parse_port(host, rest + 1) : NULL;
}

static bool is_odd(const char *name, const char *punctuation)
{
    bool has_lower = false;
    for (const char *at = name; *at; at++) {
        if (!isalnum((unsigned char)*at) && !strchr(punctuation, *at))
            return true;
        has_lower |= islower((unsigned char)*at) != 0;
    }
    return !has_lower && strchr(name, '_'); /* YOUR_HOST */
}

bool host_user_is_odd(const char *user)
{
    return user && is_odd(user, "._-@\\");
}

bool host_is_odd(const struct config_host *host)
{
    return is_odd(host->name, "._-:%") || *host->name == '.' || host_user_is_odd(host->user);
}

void host_clear(struct config_host *host)
{
    free(host->name);
    free(host->label);
    free(host->user);
    *host = (struct config_host){0};
}

char *config_host_and_port(const struct config_host *host)
{
    return xasprintf(strchr(host->name, ':') ? "[%s]:%d" : "%s:%d", host->name,
                     host->port ? host->port : SSH_PORT);
}

static void count_name(json_t *counts, const char *name)
{
    json_set_int(counts, name, json_get_int(counts, name, 0) + 1);
}

void hosts_label(struct config *config)
{
    json_t *counts = json_object();
    count_name(counts, "head");
    count_name(counts, config->head_host.name ? config->head_host.name : "");
    for (size_t t = 0; t < config->type_count; t++)
        for (size_t h = 0; h < config->types[t].host_count; h++)
            count_name(counts, config->types[t].hosts[h].name);
    for (size_t t = 0; t < config->type_count; t++) {
        for (size_t h = 0; h < config->types[t].host_count; h++) {
            struct config_host *host = &config->types[t].hosts[h];
            host->label = json_get_int(counts, host->name, 0) > 1 ? config_host_and_port(host)
                                                                  : xstrdup(host->name);
        }
    }
    json_decref(counts);
}

const struct config_host *config_find_host(const struct config *config, const char *label,
                                           const struct config_node_type **type)
{
    for (size_t t = 0; t < config->type_count; t++) {
        for (size_t h = 0; h < config->types[t].host_count; h++) {
            if (!text_equal(config->types[t].hosts[h].label, label))
                continue;
            if (type)
                *type = &config->types[t];
            return &config->types[t].hosts[h];
        }
    }
    return NULL;
}

bool host_claim(json_t *seen, const char *text, int default_port)
{
    struct config_host host = {.port = default_port ? default_port : SSH_PORT};
    bool is_new = false;
    if (text && !host_parse(&host, text)) {
        char *key = xasprintf("%s %d", host.name, host.port);
        for (char *at = key; *at; at++)
            *at = (char)tolower((unsigned char)*at);
        is_new = !json_object_get(seen, key);
        json_set_bool(seen, key, true);
        free(key);
    }
    host_clear(&host);
    return is_new;
}

/* The one type that can be meant for hosts that no type lists, or NULL. */
static json_t *type_without_hosts(const struct reader *reader)
{
    json_t *types = reader_types(reader), *type, *found = NULL;
    const char *name, *head = json_get_text(reader->doc, "head_node_type", NULL);
    json_object_foreach (types, name, type) {
        if (reader_hosts(type) || json_get_int(type, "max_workers", 1) == 0 ||
            (text_equal(name, head) && json_object_size(types) > 1))
            continue;
        if (found)
            return NULL;
        found = type;
    }
    return found;
}

static void adopt(struct reader *reader, json_t *strays)
{
    json_t *types = reader_types(reader), *type = type_without_hosts(reader);
    if (!type)
        type = json_object_get(types, HOSTS_DEFAULT_TYPE);
    if (!type) {
        type = json_pack("{s{}s{}}", "node_config", "resources");
        json_set(types, HOSTS_DEFAULT_TYPE, type);
    }
    if (!reader_hosts(type))
        json_set(json_object_get(type, "node_config"), "hosts", json_array());
    json_array_extend(reader_hosts(type), strays);
}

const char *hosts_type_title(const char *type)
{
    return text_equal(type, HOSTS_DEFAULT_TYPE) ? "worker_ips" : type;
}

struct census {
    struct reader *reader;
    int port;
    json_t *head;  /* a set of one */
    json_t *typed; /* the hosts that types list */
};

/* Returns those of `hosts` that are not in `others`. */
static json_t *count_hosts(const struct census *census, const json_t *hosts, json_t *seen,
                           const json_t *others, struct place place, bool may_list_head)
{
    json_t *rest = json_array();
    for (size_t i = 0; i < json_array_size(hosts); i++) {
        const char *text = json_string_value(json_array_get(hosts, i));
        json_t *one = json_object();
        host_claim(one, text, census->port);
        const char *key = json_object_iter_key(json_object_iter(one));
        bool is_head = key && json_object_get(census->head, key);
        if (is_head && !may_list_head)
            report_warning(census->reader->report, place,
                           "%s is the head, so it will not also be a worker", text);
        else if (!host_claim(seen, text, census->port))
            report_warning(census->reader->report, place,
                           "%s is listed twice, and will be one worker", text);
        if (key && !json_object_get(others, key))
            json_array_append(rest, json_array_get(hosts, i));
        json_decref(one);
    }
    return rest;
}

/* Gives every host of worker_ips a type. */
void settle_hosts(struct reader *reader)
{
    if (reader->provider != PROVIDER_LOCAL)
        return;
    json_t *provider = json_object_get(reader->doc, "provider"), *type;
    int port = (int)json_get_int(json_object_get(reader->doc, "auth"), "ssh_port", 0);
    struct census census = {reader, port, json_object(), json_object()};
    host_claim(census.head, json_get_text(provider, "head_ip", NULL), port);
    const char *name, *head = json_get_text(reader->doc, "head_node_type", NULL);
    json_object_foreach (reader_types(reader), name, type) {
        struct place place =
            value_place(value_get(reader_written_type(reader, name), "node_config"), "hosts");
        json_decref(count_hosts(&census, reader_hosts(type), census.typed, NULL, place,
                                text_equal(name, head)));
    }
    json_t *seen = json_object();
    json_t *strays =
        count_hosts(&census, json_object_get(provider, "worker_ips"), seen, census.typed,
                    reader_place(reader, "provider", "worker_ips"), false);
    if (json_array_size(strays))
        adopt(reader, strays);
    json_decref(strays);
    json_decref(seen);
    json_decref(census.head);
    json_decref(census.typed);
}
