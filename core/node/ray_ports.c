/* Ray binds its ports seconds after `ray start` is given them, and two clusters may start at once.
 * So a node claims those that it chooses, in a file that all of the account's clusters share. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/node/listeners.h"
#include "core/node/ray.h"
#include "lib/clock.h"
#include "lib/files.h"
#include "lib/json.h"
#include "lib/paths.h"

enum { CLAIM_MS = 180000 };
enum { GCS_PORT = 6379, FIRST_WORKER_PORT = 10002, LAST_WORKER_PORT = 19999, WORKER_STRIDE = 1000 };

static const struct usual_port {
    const char *option;
    const char *movable; /* the word that lets it move; NULL if it always may */
    int usual;
    int first_spare;
} usual_ports[] = {
    {"dashboard-agent-listen-port", NULL, 52365, 52366},
    {"dashboard-port", "head", 8265, 8266},
    {"ray-client-server-port", "head", 10001, 20001},
};

struct claims {
    const char *folder;
    char *path;
    int lock;
    json_t *ports; /* by port: who claimed it, and when */
    struct listeners listeners;
};

/* Leaves out this node's earlier claims, and those that have lapsed. */
static void claims_open(struct claims *claims, const char *folder)
{
    struct error ignored;
    char *lock = paths_account("ray-ports.lock", &ignored);
    *claims = (struct claims){.folder = folder,
                              .path = paths_account("ray-ports.json", &ignored),
                              .lock = lock ? file_lock(lock, true, &ignored) : -1,
                              .ports = json_object()};
    json_t *before = claims->path ? json_read_file(claims->path, &ignored) : NULL, *claim;
    const char *port;
    json_object_foreach (before, port, claim) {
        int64_t age_ms = census_now_ms() - json_get_int(claim, "time_ms", 0);
        if (age_ms >= 0 && age_ms < CLAIM_MS && !json_has_text(claim, "by", folder))
            json_object_set(claims->ports, port, claim);
    }
    json_decref(before);
    free(lock);
}

static void claims_close(struct claims *claims)
{
    if (claims->path)
        json_write_file_unsynced(claims->path, claims->ports, &(struct error){0});
    file_close(claims->lock);
    listeners_free(&claims->listeners);
    json_decref(claims->ports);
    free(claims->path);
}

static bool claim(struct claims *claims, int port)
{
    char key[16];
    snprintf(key, sizeof key, "%d", port);
    if (json_object_get(claims->ports, key) || listeners_have(&claims->listeners, port))
        return false;
    json_set(claims->ports, key,
             json_pack("{sosI}", "by", json_text(claims->folder), "time_ms",
                       (json_int_t)census_now_ms()));
    return true;
}

static int choose(struct claims *claims, const struct usual_port *port, struct strv *options)
{
    if (claim(claims, port->usual))
        return port->usual;
    int spare = port->first_spare;
    while (spare < UINT16_MAX && !claim(claims, spare))
        spare++;
    strv_addf(options, "--%s=%d", port->option, spare);
    return spare;
}

static bool has_raylet_from(const struct census *census, int port)
{
    CENSUS_EACH (entry, census) {
        const char *first = census_option(entry, "--min_worker_port");
        if (first && strtol(first, NULL, 10) == port && ray_is_raylet(entry))
            return true;
    }
    return false;
}

/* Raylets give their workers ports in order, and two that begin at the same one race for each.
 * The range stays within Ray's usual one, which a firewall may expect. */
static void choose_worker_ports(struct claims *claims, const struct census *census,
                                struct strv *options)
{
    int first = FIRST_WORKER_PORT;
    while (first < LAST_WORKER_PORT && (has_raylet_from(census, first) || !claim(claims, first)))
        first += WORKER_STRIDE;
    if (first > FIRST_WORKER_PORT && first < LAST_WORKER_PORT)
        strv_addf(options, "--min-worker-port=%d", first);
}

static bool has_company(const struct claims *claims, const struct census *census)
{
    CENSUS_EACH (entry, census)
        if (ray_is_raylet(entry))
            return true;
    return json_object_size(claims->ports) > 0;
}

static void choose_all(const struct ray_own *own, const char *movable, struct strv *options)
{
    static const struct usual_port gcs = {"port", "port", GCS_PORT, GCS_PORT + 1};
    struct claims claims;
    claims_open(&claims, own->folder);
    listeners_read(&claims.listeners);
    bool moves_temp = strstr(movable, "temp-dir") && has_company(&claims, &own->census);
    int port = strstr(movable, gcs.movable) ? choose(&claims, &gcs, options) : GCS_PORT;
    if (strstr(movable, "head"))
        claim(&claims, port); /* one that may not move is claimed too */
    for (size_t i = 0; i < ARRAY_COUNT(usual_ports); i++)
        if (!usual_ports[i].movable || strstr(movable, usual_ports[i].movable))
            choose(&claims, &usual_ports[i], options);
    choose_worker_ports(&claims, &own->census, options);
    claims_close(&claims);

    char *temp = ray_default_temp();
    if (moves_temp && !strpbrk(temp, " \t\n*?[")) /* the shell splits what it is given */
        strv_addf(options, "--temp-dir=%s-%d", temp, port);
    free(temp);
}

/* Below the ports that the kernel gives out, and above Ray's usual ones. */
static int choose_at_random(const struct listeners *listeners, int *last)
{
    enum { FIRST = 20100, RANGE = 12000 };
    char digits[9];
    random_hex(digits, sizeof digits);
    if (!*last)
        *last = FIRST + (int)(strtol(digits, NULL, 16) % RANGE);
    do
        ++*last;
    while (listeners_have(listeners, *last));
    return *last;
}

/* Those who share the host see no claim of ours, and may take a usual port at any moment. Workers
 * take the head's temporary folder, so it must outlast the head's own. */
static void choose_for_share(const char *movable, struct strv *options)
{
    struct listeners listeners = {0};
    /* A raylet waits only seconds for its agents to choose these, and Python loads slowly from a
     * shared file system. */
    static const char *const of_agents[] = {"dashboard-agent-grpc-port", "metrics-export-port",
                                            "runtime-env-agent-port"};
    int last = 0;
    char token[9];
    listeners_read(&listeners);
    if (strstr(movable, "port"))
        strv_addf(options, "--port=%d", choose_at_random(&listeners, &last));
    for (size_t i = 0; i < ARRAY_COUNT(usual_ports); i++)
        if (!usual_ports[i].movable || strstr(movable, usual_ports[i].movable))
            strv_addf(options, "--%s=%d", usual_ports[i].option,
                      choose_at_random(&listeners, &last));
    for (size_t i = 0; i < ARRAY_COUNT(of_agents); i++)
        strv_addf(options, "--%s=%d", of_agents[i], choose_at_random(&listeners, &last));
    listeners_free(&listeners);
    strv_add(options, "--min-worker-port=0");
    strv_add(options, "--max-worker-port=0");
    random_hex(token, sizeof token);
    if (strstr(movable, "temp-dir"))
        strv_addf(options, "--temp-dir=/tmp/ray-%d-%s", (int)getuid(), token);
}

void ray_ports_choose(const char *folder, const char *movable, struct strv *options)
{
    struct ray_own own;
    ray_own_open(&own, folder);
    bool is_needed = !ray_own_any_raylet(&own); /* or one that means to find Ray would start more */
    if (is_needed && strstr(movable, "share"))
        choose_for_share(movable, options);
    else if (is_needed)
        choose_all(&own, movable, options);
    ray_own_close(&own);
}

void ray_ports_release(const char *folder)
{
    struct claims claims;
    claims_open(&claims, folder);
    claims_close(&claims);
}
