/* The rules for the cluster's name, provider, login, container and store that a row cannot state.
 */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "config/hosts.h"
#include "config/reader.h"
#include "lib/text.h"

enum { CLUSTER_NAME_MAX_BYTES = 100 };

static void find_provider(struct reader *reader, const struct value *type)
{
    struct nearest nearest = {.word = type->text};
    for (int i = 0; keys_providers[i]; i++) {
        text_nearest_offer(&nearest, keys_providers[i]);
        if (strcasecmp(type->text, keys_providers[i]) == 0) {
            reader->provider = (enum provider_kind)i;
            reader->knows_provider = true;
            return;
        }
    }
    if (!read_has_straight_quotes(reader, type))
        return;
    if (nearest.best)
        report_error(reader->report, type->place, "unknown provider type '%s'; did you mean '%s'?",
                     type->text, nearest.best);
    else
        report_error(
            reader->report, type->place,
            "raytop does not launch provider type '%s', only process, local, aws, gcp and slurm; "
            "for a Ray that is already running, use `raytop --address URL`",
            type->text);
}

void read_provider(struct reader *reader)
{
    const struct value *section = value_get(reader->root, "provider");
    const struct value *type = value_get(section, "type");
    struct place place = value_place(reader->root, "provider");
    if (type && type->kind == VALUE_SCALAR && *type->text)
        find_provider(reader, type);
    else if (!section || section->kind == VALUE_MAP)
        report_error(reader->report, place.line ? place : reader->root->place,
                     "the file needs a provider with a type: process, local, aws, gcp or slurm");
    else if (section->kind == VALUE_LIST && !section->count)
        report_error(reader->report, place, "provider must be a map with a type");
    if (!reader->knows_provider || reader->provider != PROVIDER_LOCAL ||
        value_get(section, "head_ip"))
        return;
    reader->knows_provider = !value_get(section, "coordinator_address");
    if (!reader->knows_provider)
        report_error(reader->report, value_place(section, "coordinator_address"),
                     "raytop does not launch through a coordinator server (coordinator_address); "
                     "list the machines in head_ip and worker_ips");
    else
        report_error(reader->report, place,
                     "provider type local needs head_ip, the head's address");
}

const char *config_name_fault(const char *name)
{
    if (!*name || strlen(name) > CLUSTER_NAME_MAX_BYTES)
        return "it must have 1 to 100 bytes";
    if (!text_is_clean(name))
        return "it holds a control character";
    if (strchr(name, '/'))
        return "it names a directory, so it cannot hold a /";
    return strchr(".- ", *name) ? "it cannot start with a dot, a dash or a space" : NULL;
}

static void settle_login(struct reader *reader)
{
    json_t *auth = json_object_get(reader->doc, "auth");
    const char *user = json_get_text(auth, "ssh_user", NULL);
    if (!user && reader_on_cloud(reader))
        json_set_text(auth, "ssh_user", "ubuntu");
    if (user && (*user == '-' || strpbrk(user, "\r\n")))
        report_error(reader->report, reader_place(reader, "auth", "ssh_user"),
                     "ssh_user cannot start with a dash or hold a line break");
}

static bool any_type_has_image(const struct reader *reader)
{
    const char *name;
    json_t *type;
    json_object_foreach (reader_types(reader), name, type)
        if (json_object_get(json_object_get(type, "docker"), "worker_image"))
            return true;
    return false;
}

/* Docker allows few characters, and two clusters on one host must not share a container. */
static char *container_name(const char *cluster)
{
    struct buf name = {0};
    buf_add_text(&name, "raytop-");
    for (const char *at = cluster; *at; at++) {
        if (isalnum((unsigned char)*at) || strchr("_.-", *at))
            buf_add_char(&name, *at);
        else
            buf_printf(&name, "_%02x", (unsigned char)*at);
    }
    return buf_take(&name);
}

static void settle_docker(struct reader *reader)
{
    json_t *docker = json_object_get(reader->doc, "docker");
    const struct value *written = value_get(reader->root, "docker");
    if (!json_object_get(docker, "image") && !json_object_get(docker, "head_image") &&
        !json_object_get(docker, "worker_image") && !any_type_has_image(reader)) {
        /* Ray's old examples turn the section off with image: "". */
        if (docker && written->count && !value_get(written, "image"))
            report_warning(reader->report, value_place(reader->root, "docker"),
                           "docker has no effect without an image");
        json_object_del(reader->doc, "docker");
        return;
    }
    if (json_object_get(docker, "container_name"))
        return;
    char *name = container_name(json_get_text(reader->doc, "cluster_name", ""));
    json_set_text(json_child(reader->doc, "docker"), "container_name", name);
    free(name);
}

static bool is_store_url(const char *url)
{
    if (!text_starts_with(url, "redis://") || strpbrk(url, " \t\n"))
        return false;
    const char *at = strrchr(url, '@'), *start = at ? at + 1 : url + strlen("redis://");
    size_t length = strcspn(start, "/");
    const char *database = start + length + (start[length] == '/');
    char *address = xstrndup(start, length);
    struct config_host host = {0};
    bool is_good = !host_parse(&host, address) && !database[strspn(database, "0123456789")];
    host_clear(&host);
    free(address);
    return is_good;
}

static void check_store(struct reader *reader)
{
    const char *store = json_get_text(json_object_get(reader->doc, "raytop"), "store", NULL);
    if (store && !is_store_url(store))
        report_error(reader->report, reader_place(reader, "raytop", "store"),
                     "store must be a URL such as redis://HOST:6379/0, with any password before an "
                     "@; leave it out for a file on the head");
}

void settle_settings(struct reader *reader)
{
    const struct value *name = value_get(reader->root, "cluster_name");
    const char *fault = config_name_fault(json_get_text(reader->doc, "cluster_name", ""));
    if (name && fault)
        report_error(reader->report, name->place, "this cluster_name cannot be used: %s", fault);
    json_t *provider = json_object_get(reader->doc, "provider");
    if (reader_on_cloud(reader) && !json_object_get(provider, "cache_stopped_nodes"))
        json_set_bool(provider, "cache_stopped_nodes", reader->provider == PROVIDER_AWS);
    settle_login(reader);
    settle_docker(reader);
    check_store(reader);
}
