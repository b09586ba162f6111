#include "core/protocol/cluster_record.h"

#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "core/protocol/migration.h"
#include "lib/fields.h"
#include "lib/files.h"
#include "lib/paths.h"
#include "lib/text.h"

#define RECORD_FILE "cluster.json"

static const struct field login_fields[] = {
    FIELD("host", struct ssh_target, host),
    FIELD("user", struct ssh_target, user),
    FIELD("port", struct ssh_target, port),
    FIELD("keys", struct ssh_target, identities),
    FIELD("proxy_command", struct ssh_target, proxy_command),
    FIELD("proxy_folder", struct ssh_target, proxy_folder),
    FIELD("instance_id", struct ssh_target, instance_id),
    FIELD("jump_hosts", struct ssh_target, proxy_jump),
    FIELD("host_key_alias", struct ssh_target, host_key_alias),
    FIELD("agent", struct ssh_target, agent),
    FIELD("known_hosts", struct ssh_target, known_hosts),
    FIELD("machine", struct ssh_target, machine),
    {0},
};

static const struct field head_fields[] = {
    FIELD("here", struct cluster_head, is_here),
    FIELD_STRUCT("login", struct cluster_head, login, login_fields),
    FIELD("address", struct cluster_head, address),
    FIELD("port", struct cluster_head, port),
    FIELD("home", struct cluster_head, home),
    FIELD("program", struct cluster_head, program),
    {0},
};

static const struct field host_fields[] = {
    FIELD("id", struct cluster_host, id),
    FIELD_STRUCT("login", struct cluster_host, login, login_fields),
    FIELD("new", struct cluster_host, is_new),
    {0},
};

static const struct field fields[] = {
    FIELD("name", struct cluster_record, name),
    FIELD("id", struct cluster_record, id),
    FIELD("file", struct cluster_record, file),
    FIELD("renamed", struct cluster_record, is_renamed),
    FIELD("joined", struct cluster_record, is_joined),
    FIELD("user", struct cluster_record, user),
    FIELD_STRUCT("head", struct cluster_record, head, head_fields),
    FIELD("unclean_hosts", struct cluster_record, has_unclean_hosts),
    FIELD("former_id", struct cluster_record, former_id),
    FIELD("history_on_head", struct cluster_record, history_is_on_head),
    FIELD("held", struct cluster_record, held),
    FIELD("cached", struct cluster_record, cached),
    FIELD("last_job", struct cluster_record, last_job),
    {0},
};

json_t *cluster_record_to_json(const struct cluster_record *record)
{
    json_t *object = fields_to_json(fields, record);
    json_set_int(object, "format", CLUSTER_FORMAT);
    json_set_text(object, "state", record->is_up ? "up" : "down");
    if (record->spec.id)
        json_set(object, "spec", cluster_spec_to_json(&record->spec));
    if (record->knows_hosts) {
        json_t *hosts = json_array();
        for (size_t i = 0; i < record->host_count; i++)
            json_array_append_new(hosts, fields_to_json(host_fields, &record->hosts[i]));
        json_set(object, "hosts", hosts);
    }
    return object;
}

static int decode(struct cluster_record *record, const json_t *object, struct error *error)
{
    const json_t *hosts = json_object_get(object, "hosts"), *host;
    if (cluster_spec_from_json(&record->spec, json_object_get(object, "spec"), error) < 0)
        return -1;
    fields_from_json(fields, record, object);
    record->is_up = json_has_text(object, "state", "up");
    record->knows_hosts = json_is_array(hosts);
    size_t i;
    json_array_foreach (hosts, i, host)
        if (json_get_text(host, "id", NULL))
            fields_from_json(host_fields, cluster_record_add_host(record, NULL), host);
    return 0;
}

int cluster_record_from_json(struct cluster_record *record, const json_t *object, const char *name,
                             struct error *error)
{
    *record = (struct cluster_record){0};
    json_t *current = migration_of_record(object, name, error);
    int result = current ? decode(record, current, error) : -1;
    json_decref(current);
    if (result < 0)
        return error_prefix(error, "the record of the cluster %s", name);
    xstrset(&record->name, name); /* the folder may have been renamed */
    return 0;
}

static json_t *read_stored(const char *name)
{
    char *path = paths_cluster(name, RECORD_FILE);
    json_t *stored = json_read_file(path, &(struct error){0});
    free(path);
    return stored;
}

static bool is_this_machine(const struct cluster_head *head)
{
    struct utsname here;
    char *home = paths_home();
    bool is = uname(&here) == 0 && text_equal(head->login.machine, here.nodename) &&
              text_equal(head->home, home);
    free(home);
    return is;
}

int cluster_record_read(struct cluster_record *record, const char *name, struct error *error)
{
    *record = (struct cluster_record){0};
    json_t *stored = read_stored(name);
    if (!stored)
        return 0;
    int result = cluster_record_from_json(record, stored, name, error);
    json_decref(stored);
    if (record->head.login.machine)
        record->head.is_here = is_this_machine(&record->head);
    return result < 0 ? -1 : 1;
}

int cluster_record_write(const struct cluster_record *record, struct error *error)
{
    char *folder = paths_cluster(record->name, NULL);
    char *path = paths_cluster(record->name, RECORD_FILE);
    json_t *object = cluster_record_to_json(record), *stored = read_stored(record->name);
    int result = folder_make(folder, error);
    if (result == 0 && !json_equal(object, stored))
        result = json_write_file(path, object, error);
    if (result == 0)
        migration_remove_leftovers(record->name);
    json_decref(stored);
    json_decref(object);
    free(path);
    free(folder);
    return result;
}

int cluster_record_remove(const char *name, struct error *error)
{
    char *path = paths_cluster(name, RECORD_FILE);
    int result = unlink(path) < 0 ? error_errno(error, "cannot remove %s", path) : 0;
    free(path);
    return result;
}

bool cluster_record_exists(const char *name)
{
    char *path = paths_cluster(name, RECORD_FILE);
    bool exists = !strchr(name, '/') && file_exists(path);
    free(path);
    return exists;
}

void cluster_record_list(struct strv *names)
{
    struct strv all = {0};
    char *folder = paths_cluster("", NULL);
    folder_list(folder, &all, &(struct error){0});
    for (size_t i = 0; i < all.count; i++)
        if (cluster_record_exists(all.items[i]))
            strv_add(names, all.items[i]);
    strv_free(&all);
    free(folder);
}

void cluster_record_clear(struct cluster_record *record)
{
    for (size_t i = 0; i < record->host_count; i++)
        fields_free(host_fields, &record->hosts[i]);
    free(record->hosts);
    cluster_spec_clear(&record->spec);
    fields_free(fields, record);
    *record = (struct cluster_record){0};
}

struct cluster_host *cluster_record_host(const struct cluster_record *record, const char *id)
{
    for (size_t i = 0; i < record->host_count; i++)
        if (text_equal(record->hosts[i].id, id))
            return &record->hosts[i];
    return NULL;
}

struct cluster_host *cluster_record_add_host(struct cluster_record *record, const char *id)
{
    record->knows_hosts = true;
    record->hosts = xrealloc(record->hosts, (record->host_count + 1) * sizeof *record->hosts);
    record->hosts[record->host_count] = (struct cluster_host){.id = xstrdup(id)};
    return &record->hosts[record->host_count++];
}

void cluster_record_remove_host(struct cluster_record *record, const char *id)
{
    struct cluster_host *host = cluster_record_host(record, id);
    if (!host)
        return;
    fields_free(host_fields, host);
    record->host_count--;
    memmove(host, host + 1, (size_t)(record->hosts + record->host_count - host) * sizeof *host);
}

bool cluster_head_equal(const struct cluster_head *a, const struct cluster_head *b)
{
    return fields_equal(head_fields, a, b);
}

void cluster_head_clear(struct cluster_head *head)
{
    fields_free(head_fields, head);
    *head = (struct cluster_head){0};
}

int cluster_record_say_left(const char *name, struct error *error)
{
    return error_unreachable(
        error,
        "cluster '%s' has been taken down. Whoever did that has its history and "
        "results, unless they were purged. After the next `up`, ask to be let in "
        "again. `raytop disconnect %s` forgets it",
        name, name);
}
