/* A start command's text says little: it may be a script, or hold variables. The `ray start` that
 * it runs has its real options in its arguments. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/node/dial.h"
#include "core/node/ray.h"
#include "lib/clock.h"
#include "lib/files.h"
#include "lib/spawn.h"
#include "lib/text.h"

enum { DIAL_SECONDS = 3, CUT_OFF_MS = 6000, SETTLED_MS = 1000, SURELY_SETTLED_MS = 20000 };

/* A static program cannot use the system's resolver. The caller frees the address. */
static char *resolve(const char *host)
{
    const char *argv[] = {"getent", "ahosts", host, NULL};
    struct buf found = {0};
    if (strchr(host, ':') || !host[strspn(host, "0123456789.")])
        return xstrdup(host);
    spawn_run(&(struct spawn){.argv = (char *const *)argv}, &found, NULL, &(struct error){0});
    buf_truncate(&found, strcspn(buf_text(&found), " \t\n"));
    return buf_take(&found);
}

/* Returns an errno, or 0 if it was reached or there is no telling. */
static int try_address(const char *address)
{
    const char *port = strrchr(address, ':');
    if (!port)
        return 0;
    bool has_brackets = *address == '[' && port[-1] == ']';
    char *name =
        xstrndup(address + has_brackets, (size_t)(port - address) - (has_brackets ? 2 : 0));
    char *host = resolve(name);
    int fd = dial_port(host ? host : "", (int)strtol(port + 1, NULL, 10), DIAL_SECONDS);
    int problem = fd >= 0 || errno == EINVAL ? 0 : errno;
    file_close(fd);
    free(host);
    free(name);
    return problem;
}

/* Ray itself would go on trying for many minutes. */
static int check_head(struct ray_watch *watch, const struct census_entry *launcher,
                      struct error *error)
{
    const char *address = census_option(launcher, "--address");
    if (watch->has_reached_head || !address || strv_has(&launcher->argv, "--head"))
        return 0;
    if (!watch->cut_off_since_ms)
        watch->cut_off_since_ms = clock_monotonic_ms();
    int problem = try_address(address);
    watch->has_reached_head = !problem;
    if (!problem || clock_monotonic_ms() - watch->cut_off_since_ms < CUT_OFF_MS)
        return 0;
    return error_set(error,
                     "this node cannot reach Ray's port on the head, %s (%s); open it in the "
                     "firewall, or fix --address in worker_start_ray_commands",
                     address, strerror(problem));
}

/* A shell gives /dev/null to what it starts with `&`. */
static bool is_in_background(const struct census_entry *entry)
{
    char link[32], target[16] = "";
    snprintf(link, sizeof link, "/proc/%d/fd/0", (int)entry->pid);
    return readlink(link, target, sizeof target - 1) > 0 && text_equal(target, "/dev/null");
}

static bool descends(const struct census *census, const struct census_entry *entry, pid_t ancestor)
{
    for (size_t steps = 0; entry && entry->pid != ancestor && steps < census->count; steps++)
        entry = census_find(census, entry->parent);
    return entry && entry->pid == ancestor;
}

static bool has_other_work(const struct census *census, const struct census_entry *launcher)
{
    static const char *const idle[] = {"sh", "bash", "dash", "tee", "tail"};
    CENSUS_EACH (entry, census)
        if (entry->is_chosen &&
            !text_is_among(basename(entry->argv.items[0]), idle, ARRAY_COUNT(idle)) &&
            !descends(census, entry, launcher->pid) && !descends(census, launcher, entry->pid))
            return true;
    return false;
}

/* The last thing that `ray start` does before it blocks is to write down its address. */
static bool only_blocks(const struct census *census, const struct census_entry *raylet)
{
    const struct census_entry *launcher = census_find(census, raylet->parent);
    if (!launcher || !ray_is_launcher(launcher) || !strv_has(&launcher->argv, "--block"))
        return false;
    bool has_written =
        ray_is_current(census_option(raylet, "--temp_dir"), census_option(raylet, "--gcs-address"));
    return census_now_ms() - raylet->started_ms >= (has_written ? SETTLED_MS : SURELY_SETTLED_MS) &&
           !(is_in_background(launcher) && has_other_work(census, launcher));
}

int ray_watch_look(struct ray_watch *watch, struct error *error)
{
    struct census census;
    int result = 0;
    census_take(&census);
    CENSUS_EACH (entry, &census)
        entry->is_chosen = entry->parent == getpid();
    census_choose_descendants(&census);
    CENSUS_EACH (entry, &census) {
        const char *logs = entry->is_chosen ? census_option(entry, "--log_dir") : NULL;
        if (logs && (ray_is_raylet(entry) || census_runs(entry, "gcs_server")))
            snprintf(watch->logs, sizeof watch->logs, "%s", logs);
        if (!result && entry->is_chosen && ray_is_raylet(entry))
            result = only_blocks(&census, entry);
        else if (!result && entry->is_chosen && ray_is_launcher(entry))
            result = check_head(watch, entry, error);
    }
    census_free(&census);
    return result;
}

int ray_watch_blame(const struct ray_watch *watch, struct error *error)
{
    const char *agent = *watch->logs ? ray_failed_agent(watch->logs) : NULL;
    return agent ? error_set(error, "Ray's %s failed, and its raylet with it; see %s.log in %s",
                             agent, agent, watch->logs)
                 : 0;
}
