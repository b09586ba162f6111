#include "providers/slurm/lease.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/clock.h"
#include "lib/files.h"
#include "lib/log.h"
#include "lib/pool.h"
#include "lib/timer.h"

enum { MIN_PERIOD_MS = 250, MAX_PERIOD_MS = 30000, RENEWALS_IN_A_TERM = 4 };

struct lease {
    struct provider *provider;
    char *path;
    struct timer *timer;
    struct pool_work *renewing;
};

struct renewal {
    struct lease *lease;
    char *path;
    int64_t deadline_ms;
};

int64_t lease_period_ms(const struct config *config)
{
    return MAX(MIN_PERIOD_MS, MIN(config->orphan_timeout_ms / RENEWALS_IN_A_TERM, MAX_PERIOD_MS));
}

static int write_deadline(const char *path, int64_t deadline_ms, struct error *error)
{
    struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {.tv_sec = deadline_ms / 1000 + 1}};
    if (utimensat(AT_FDCWD, path, times, 0) == 0)
        return 0;
    char *folder = path_parent(path);
    int fd = folder_make(folder, error) < 0 ? -1 : open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    int result =
        fd < 0 || futimens(fd, times) < 0 ? error_errno(error, "cannot write %s", path) : 0;
    file_close(fd);
    free(folder);
    return result;
}

static int write_renewal(void *data, struct error *error)
{
    const struct renewal *renewal = data;
    return write_deadline(renewal->path, renewal->deadline_ms, error);
}

static void on_renewed(void *data, const struct error *error)
{
    struct lease *lease = ((struct renewal *)data)->lease;
    lease->renewing = NULL;
    if (error)
        log_line("the allocations' lease was not renewed: %s", error->text);
    timer_start(lease->timer, lease_period_ms(lease->provider->options.config));
}

static void free_renewal(void *data)
{
    free(((struct renewal *)data)->path);
    free(data);
}

static int64_t next_deadline_ms(const struct provider *provider)
{
    return clock_now_ms() + provider->options.config->orphan_timeout_ms;
}

static void renew(void *data)
{
    static const struct pool_steps steps = {
        .run = write_renewal, .done = on_renewed, .release = free_renewal};
    struct lease *lease = data;
    struct renewal *renewal = xmalloc(sizeof *renewal);
    *renewal = (struct renewal){.lease = lease,
                                .path = xstrdup(lease->path),
                                .deadline_ms = next_deadline_ms(lease->provider)};
    lease->renewing = pool_run(lease->provider->loop, &steps, renewal);
}

struct lease *lease_open(struct provider *provider, const char *path)
{
    write_deadline(path, next_deadline_ms(provider), &(struct error){0}); /* else tried again */
    struct lease *lease = xcalloc(1, sizeof *lease);
    lease->provider = provider;
    lease->path = xstrdup(path);
    lease->timer = timer_new(provider->loop, renew, lease);
    timer_start(lease->timer, lease_period_ms(provider->options.config));
    return lease;
}

void lease_close(struct lease *lease)
{
    timer_free(lease->timer);
    pool_abandon(lease->renewing);
    free(lease->path);
    free(lease);
}
