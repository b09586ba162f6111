#include "core/node/this_node.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "config/config.h"
#include "core/node/modes.h"
#include "core/node/proc.h"
#include "lib/daemon.h"
#include "lib/files.h"
#include "lib/json.h"
#include "lib/lock_guard.h"
#include "lib/paths.h"
#include "lib/text.h"

enum { PROBE_US = 1000 };

bool is_safe_name(const char *text)
{
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
    return text && *text && *text != '.' && strlen(text) < 128 && !text[strspn(text, allowed)];
}

static char **option_slot(struct this_node *self, const char *word)
{
    if (text_equal(word, "--cluster"))
        return &self->cluster;
    if (text_equal(word, "--node"))
        return &self->node;
    return text_equal(word, "--id") ? &self->id : NULL;
}

int this_node_parse(struct this_node *self, int argc, char **argv, struct error *error)
{
    bool is_stop = text_equal(argv[0], "stop");
    bool needs_id = text_equal(argv[0], "runner") || text_equal(argv[0], "helper") ||
                    text_equal(argv[0], "results") || text_equal(argv[0], "enter");
    bool is_sound = true;
    *self = (struct this_node){0};
    for (int i = 1; i < argc && is_sound; i++) {
        char **slot = option_slot(self, argv[i]);
        if (is_stop && text_equal(argv[i], "--keep-jobs"))
            self->keep_jobs = true;
        else if (slot && argv[i + 1] &&
                 (slot == &self->cluster ? !config_name_fault(argv[i + 1])
                                         : is_safe_name(argv[i + 1])))
            xstrset(slot, argv[++i]);
        else
            is_sound = false;
    }
    if (!is_sound || !self->cluster || (!self->node && !is_stop) || (!self->id && needs_id))
        return error_usage(error, "usage: raytop-node %s --cluster NAME %s%s", argv[0],
                           is_stop ? "[--node ID] [--keep-jobs]" : "--node ID",
                           needs_id ? " --id ID" : "");
    return self->node ? this_node_locate(self, error) : 0;
}

static char *read_name(const struct this_node *self)
{
    char *path = this_node_path(self, "name");
    json_t *kept = json_read_file(path, &(struct error){0});
    char *name = xstrdup(json_get_text(kept, "name", self->node));
    json_decref(kept);
    free(path);
    return name;
}

void this_node_rename(struct this_node *self, const char *name)
{
    if (!name || text_equal(name, self->name))
        return;
    xstrset(&self->name, name);
    char *path = this_node_path(self, "name");
    json_t *kept = json_pack("{so}", "name", json_text(name));
    json_write_file_unsynced(path, kept, &(struct error){0}); /* without it, the id serves */
    json_decref(kept);
    free(path);
}

int this_node_locate(struct this_node *self, struct error *error)
{
    char *leaf = xasprintf("nodes/%s", self->node);
    self->folder = paths_cluster(self->cluster, leaf);
    self->name = read_name(self);
    self->locks = paths_runtime(self->cluster, leaf, error);
    free(leaf);
    if (!self->locks)
        return -1;
    self->socket = paths_runtime(self->cluster, PATHS_CORE_SOCKET, error);
    self->program = self->socket ? paths_program("raytop-node", error) : NULL;
    return self->program ? 0 : -1;
}

void this_node_free(struct this_node *self)
{
    free(self->cluster);
    free(self->node);
    free(self->name);
    free(self->id);
    free(self->folder);
    free(self->locks);
    free(self->socket);
    free(self->program);
}

int this_node_finish(struct this_node *self, const struct error *error)
{
    this_node_free(self);
    if (error)
        fprintf(stderr, "%s\n", error->text);
    return error ? (int)error->kind : 0;
}

char *this_node_path(const struct this_node *self, const char *leaf)
{
    return xasprintf("%s/%s", self->folder, leaf);
}

struct strv this_node_list(const struct this_node *self, const char *leaf)
{
    char *folder = this_node_path(self, leaf);
    struct strv paths = folder_paths(folder);
    free(folder);
    return paths;
}

char *this_node_lock_path(const struct this_node *self, const char *kind)
{
    return xasprintf("%s/%s.%s.lock", self->locks, kind, self->id);
}

static pid_t read_holder(const char *path)
{
    int64_t pid = proc_number(path, "");
    return pid > 0 ? (pid_t)pid : 0;
}

int this_node_lock(const struct this_node *self, const char *kind, struct error *error)
{
    char *path = this_node_lock_path(self, kind);
    int fd;
    paths_make_room(path, error); /* if it cannot, the lock says so */
    /* Whoever calls lock_is_held() shares the lock for a moment, and is no holder to give way to.
     */
    while ((fd = file_lock(path, false, error)) < 0 && errno == EWOULDBLOCK && !lock_is_held(path))
        usleep(PROBE_US);
    if (fd >= 0)
        daemon_sign_lock(fd);
    free(path);
    return fd;
}

void this_node_unlock(const struct this_node *self, const char *kind, int fd)
{
    char *path = this_node_lock_path(self, kind);
    unlink(path);
    close(fd);
    free(path);
}

pid_t this_node_lock_holder(const struct this_node *self, const char *kind)
{
    char *path = this_node_lock_path(self, kind);
    pid_t pid = lock_is_held(path) ? read_holder(path) : 0;
    free(path);
    return pid;
}

pid_t *this_node_lock_holders(const struct this_node *self, size_t *count)
{
    struct strv paths = folder_paths(self->locks);
    pid_t *holders = xcalloc(paths.count + 1, sizeof *holders);
    *count = 0;
    for (size_t i = 0; i < paths.count; i++)
        if (!text_ends_with(paths.items[i], "/agent.lock") && lock_is_held(paths.items[i]))
            holders[(*count)++] = read_holder(paths.items[i]);
    strv_free(&paths);
    return holders;
}

void this_node_environment(const struct this_node *self, struct strv *env)
{
    struct error ignored;
    char *path = this_node_path(self, "environment");
    json_t *kept = json_read_file(path, &ignored);
    if (json_is_array(kept))
        json_to_strv(kept, env);
    else
        strv_add_all(env, environ);
    json_decref(kept);
    free(path);
}

/* It is told the folder, since the profile may have changed what paths are made from. */
int environment_main(int argc, char **argv)
{
    struct error error;
    if (argc != 2) {
        fputs("usage: raytop-node environment DIR\n", stderr);
        return ERROR_USAGE;
    }
    json_t *env = json_array();
    for (char **variable = environ; *variable; variable++)
        json_array_append_new(env, json_text(*variable));
    char *path = xasprintf("%s/environment", argv[1]);
    int result = json_write_file(path, env, &error);
    if (result < 0)
        fprintf(stderr, "%s\n", error.text);
    free(path);
    json_decref(env);
    return result < 0 ? ERROR_FAILED : 0;
}
