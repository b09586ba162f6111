#include "core/client/target.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "config/config.h"
#include "config/kube_address.h"
#include "core/client/address.h"
#include "core/protocol/cluster_record.h"
#include "lib/clock.h"
#include "lib/daemon.h"
#include "lib/files.h"
#include "lib/paths.h"
#include "lib/spawn.h"
#include "lib/text.h"

/* How long a daemon that holds its lock may take to listen: it may be starting, or restarting. */
enum { START_WAIT_MS = 10000, RETRY_GAP_MS = 5, RESPAWN_GAP_MS = 250, RECONNECT_GAP_MS = 100 };

bool target_is_file(const char *word)
{
    return text_ends_with(word, ".yaml") || text_ends_with(word, ".yml");
}

static int take_file(struct target *target, const char *path, struct error *error)
{
    target->name = config_read_name(path, error);
    target->file = path_expand(path, NULL);
    return target->name ? 0 : -1;
}

/* Returns as cluster_record_read() does. */
static int take_known(struct target *target, const char *name, struct error *error)
{
    struct cluster_record record = {0};
    int found = strchr(name, '/') ? 0 : cluster_record_read(&record, name, error);
    target->name = xstrdup(record.name);
    target->file = xstrdup(record.file);
    target->is_renamed = record.is_renamed;
    xstrset(&target->user, record.user);
    cluster_record_clear(&record);
    return found;
}

/* One whose record is of a later format may be up, and whoever connects to it is told of that. */
static bool is_down(const char *name)
{
    struct cluster_record record;
    bool is = cluster_record_read(&record, name, &(struct error){0}) >= 0 && !record.is_up;
    cluster_record_clear(&record);
    return is;
}

static int take_given(struct target *target, const char *given, struct error *error)
{
    if (kube_address_is(given))
        return error_usage(error, "give that as `--address %s`", given);
    if (text_starts_with(given, "http://") || text_starts_with(given, "https://"))
        return error_usage(error, "a cluster is not named by a URL. Download a cluster file first, "
                                  "with `curl -O URL`; for a running Ray, use `--address URL`");
    int found = target_is_file(given) ? 0 : take_known(target, given, error);
    if (found)
        return found < 0 ? -1 : 0;
    if (text_equal(given, TARGET_HERE)) {
        target->name = xstrdup(given);
        return 0;
    }
    if (target_is_file(given) || strchr(given, '/') || file_is_regular(given))
        return take_file(target, given, error);

    struct strv known = {0};
    cluster_record_list(&known);
    char *names = strv_join(&known, ", ");
    error_format(error, ERROR_USAGE, "'%s' is neither a YAML file nor a known cluster%s%s", given,
                 known.count ? "; the known ones are: " : "", names);
    free(names);
    strv_free(&known);
    return -1;
}

static int guess(struct target *target, unsigned flags, struct error *error)
{
    struct strv known = {0}, running = {0};
    cluster_record_list(&known);
    for (size_t i = 0; i < known.count; i++)
        if (!is_down(known.items[i]))
            strv_add(&running, known.items[i]);
    char *names = strv_join(running.count ? &running : &known, ", ");
    if (running.count == 1 && !(flags & TARGET_NO_GUESS))
        take_known(target, running.items[0], error);
    else if (running.count)
        error_format(error, ERROR_USAGE,
                     "say which cluster, by its YAML file or its name; running now: %s", names);
    else if (flags & TARGET_OR_HERE)
        target->name = xstrdup(TARGET_HERE);
    else
        error_format(error, ERROR_UNREACHABLE,
                     "no cluster is running; `raytop up FILE.yaml` launches one%s%s",
                     known.count ? ". For the history of one that is down, name it: " : "", names);
    free(names);
    strv_free(&running);
    strv_free(&known);
    return target->name ? 0 : -1;
}

int target_resolve(struct target *target, const char *given, unsigned flags, struct error *error)
{
    *target = (struct target){0};
    const char *named = env_value("RAYTOP_CLUSTER"), *socket = env_value("RAYTOP_SOCKET");
    if (named && socket && (!given || text_equal(given, named))) {
        target->name = xstrdup(named);
        target->socket = xstrdup(socket);
        return 0;
    }
    if (given)
        return take_given(target, given, error);
    if (named)
        return take_given(target, named, error) < 0 ? error_prefix(error, "RAYTOP_CLUSTER") : 0;
    if (file_exists(TARGET_DEFAULT_FILE))
        return take_file(target, TARGET_DEFAULT_FILE, error);
    return guess(target, flags, error);
}

int target_resolve_renamed(struct target *target, const char *given, const char *name,
                           struct error *error)
{
    const char *fault = config_name_fault(name);
    *target = (struct target){0};
    if (fault)
        return error_usage(error, "this --cluster-name cannot be used: %s", fault);
    if (!given && (cluster_record_exists(name) || !file_exists(TARGET_DEFAULT_FILE)))
        return target_resolve(target, name, 0, error);
    if (target_resolve(target, given ? given : TARGET_DEFAULT_FILE, 0, error) < 0)
        return -1;
    if (text_equal(target->name, name))
        return 0;
    if (!target->file)
        return error_usage(error, "--cluster-name needs a cluster file, and %s has none here",
                           target->name);
    xstrset(&target->name, name);
    target->is_renamed = true;
    return 0;
}

bool target_has_default(void)
{
    struct strv known = {0};
    bool has = file_exists(TARGET_DEFAULT_FILE);
    if (!has)
        cluster_record_list(&known);
    for (size_t i = 0; i < known.count && !has; i++)
        has = !is_down(known.items[i]);
    strv_free(&known);
    return has;
}

void target_free(struct target *target)
{
    json_decref(target->access);
    free(target->name);
    free(target->file);
    free(target->socket);
    free(target->user);
    free(target->address);
    *target = (struct target){0};
}

char *target_user(const struct target *target)
{
    return target->user ? xstrdup(target->user) : client_user();
}

bool target_is_down(const struct target *target)
{
    return !target->socket && !target->address && is_down(target->name);
}

static pid_t start_look(const char *name)
{
    struct cluster_record record;
    struct error ignored;
    cluster_record_read(&record, name, &ignored);
    char *program =
        record.is_up && record.spec.is_on_cloud ? paths_program("raytopd", &ignored) : NULL;
    const char *argv[] = {program, "look", name, NULL};
    struct spawn look = {.argv = (char *const *)argv, .fds = {-1, -1, -1}, .fd_count = 3};
    pid_t child = program ? spawn_start(&look, &ignored) : -1;
    free(program);
    cluster_record_clear(&record);
    return child;
}

void target_ask_clouds(const char *const *names, size_t count, bool *has_failed)
{
    pid_t *children = xcalloc(count + 1, sizeof *children);
    for (size_t i = 0; i < count; i++)
        children[i] = start_look(names[i]);
    for (size_t i = 0; i < count; i++) {
        struct error error = {0};
        int status = children[i] > 0 ? spawn_wait(children[i]) : 0;
        if (status)
            error_from_status(&error, status, "");
        has_failed[i] =
            status && !error_is(&error, ERROR_ASLEEP) && !error_is(&error, ERROR_MACHINE_GONE);
    }
    free(children);
}

static int say_down(const struct target *target, struct error *error)
{
    struct cluster_record record;
    bool is_joined = cluster_record_read(&record, target->name, error) > 0 && record.is_joined;
    cluster_record_clear(&record);
    if (is_joined)
        return cluster_record_say_left(target->name, error);
    return error_unreachable(error, "cluster '%s' is not running; `raytop up %s` launches it",
                             target->name, target->file ? target->file : target->name);
}

/* Connects to `path`. While nobody listens there it calls `start`, unless that is NULL. */
static struct client *await_socket(const struct target *target, const char *path,
                                   int (*start)(const struct target *target, struct error *error),
                                   struct error *error)
{
    int64_t deadline_ms = 0, started_ms = INT64_MIN;
    for (;;) {
        struct client *client = client_open(path, error);
        int64_t now_ms = clock_monotonic_ms();
        if (client)
            return client;
        if (deadline_ms && now_ms > deadline_ms) {
            error_format_prefix(error, "the core of cluster '%s' does not answer", target->name);
            return NULL;
        }
        if (start && now_ms - RESPAWN_GAP_MS > started_ms) {
            if (start(target, error) < 0)
                return NULL;
            started_ms = now_ms = clock_monotonic_ms();
        } else {
            usleep(RETRY_GAP_MS * 1000);
        }
        if (!deadline_ms)
            deadline_ms = now_ms + START_WAIT_MS;
    }
}

static int spawn(const struct target *target, const char *mode, const char *flag,
                 struct error *error)
{
    char *program = paths_program("raytopd", error);
    const char *argv[] = {program, mode, target->name, flag, NULL};
    int result = program ? daemon_spawn((char *const *)argv, error) : -1;
    free(program);
    error->kind = ERROR_UNREACHABLE;
    if (result < 0 && error_is(error, ERROR_ASLEEP))
        return -1;
    return result < 0 ? error_prefix(error, "cannot reach cluster '%s'", target->name) : 0;
}

static int start_live(const struct target *target, struct error *error)
{
    struct cluster_record record;
    if (cluster_record_read(&record, target->name, error) < 0)
        return -1;
    const char *mode = record.head.is_here ? "core" : "link";
    int result = record.is_up ? spawn(target, mode, NULL, error) : say_down(target, error);
    cluster_record_clear(&record);
    return result;
}

static int start_archive(const struct target *target, struct error *error)
{
    char *spec = paths_cluster(target->name, "core/" CLUSTER_SPEC_FILE);
    bool is_kept = file_exists(spec);
    free(spec);
    return is_kept ? spawn(target, "core", "--archive", error) : say_down(target, error);
}

static struct client *connect_to(const struct target *target, const char *leaf,
                                 int (*start)(const struct target *target, struct error *error),
                                 struct error *error)
{
    char *path = paths_runtime(target->name, leaf, error);
    struct client *client = path ? await_socket(target, path, start, error) : NULL;
    free(path);
    return client;
}

static int start_attached(const struct target *target, struct error *error)
{
    return address_prepare(target, error) < 0 ? -1 : spawn(target, "core", NULL, error);
}

static struct client *connect_attached(const struct target *target, struct error *error)
{
    /* The core leaves when it is idle, and may do so just as we arrive. */
    for (int tries = 0;; tries++) {
        struct client *client = connect_to(target, PATHS_CORE_SOCKET, start_attached, error);
        json_t *hello = client ? client_call(client, "HELLO", NULL, error) : NULL;
        json_decref(hello);
        if (hello && address_attach(target, client, error) == 0)
            return client;
        client_close(client);
        if (hello || !client || tries > 0)
            return NULL;
    }
}

struct client *target_connect(const struct target *target, struct error *error)
{
    if (target->address)
        return connect_attached(target, error);
    if (target->socket)
        return await_socket(target, target->socket, NULL, error);
    return connect_to(target, PATHS_CORE_SOCKET, start_live, error);
}

struct client *target_connect_asking(const struct target *target, struct error *error)
{
    if (!error_is(error, ERROR_NEEDS_TERMINAL) || spawn(target, "link", "--ask", error) < 0)
        return NULL;
    return target_connect(target, error);
}

struct client *target_connect_archive(const struct target *target, struct error *error)
{
    return connect_to(target, PATHS_ARCHIVE_SOCKET, start_archive, error);
}

struct client *target_reconnect(const struct target *target, int timeout_ms, struct error *error)
{
    int64_t deadline_ms = clock_monotonic_ms() + timeout_ms;
    for (;;) {
        /* A tunnel accepts connections even while what it leads to is away. */
        struct client *client = target_connect(target, error);
        json_t *hello = client ? client_call(client, "HELLO", NULL, error) : NULL;
        json_decref(hello);
        if (hello)
            return client;
        client_close(client);
        if (error->kind != ERROR_UNREACHABLE || error_is(error, ERROR_NEEDS_TERMINAL) ||
            error_is(error, ERROR_ASLEEP) || target_is_down(target) ||
            clock_monotonic_ms() > deadline_ms)
            return NULL;
        usleep(RECONNECT_GAP_MS * 1000);
    }
}
