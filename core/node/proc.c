#include "core/node/proc.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/clock.h"
#include "lib/files.h"
#include "lib/paths.h"
#include "lib/text.h"

enum { MAX_PROC_FILE_BYTES = 4 << 20, KILL_AGAIN_US = 2000 };

int64_t proc_number(const char *path, const char *key)
{
    char *text = file_peek("%s", path), *rest = text, *line;
    while ((line = strsep(&rest, "\n")) && !text_starts_with(line, key))
        continue;
    const char *at = line ? line + strlen(key) : "";
    at += strspn(at, " \t");
    int64_t number = isdigit((unsigned char)*at) ? strtoll(at, NULL, 10) : -1;
    free(text);
    return number;
}

int64_t proc_stat_field(const char *after_name, int field)
{
    for (int i = 2; i < field && after_name; i++)
        after_name = strchr(after_name + 1, ' ');
    return after_name ? strtoll(after_name, NULL, 10) : 0;
}

/* Whether the variable, given with its =, names `folder` or something in it. */
static bool points_into(const char *pid, const char *variable, const char *folder)
{
    char *path = xasprintf("/proc/%s/environ", pid);
    struct buf env = {0};
    struct error ignored;
    bool is = false;
    file_read(path, MAX_PROC_FILE_BYTES, &env, &ignored);
    for (size_t at = 0; at < env.length && !is; at += strlen(env.data + at) + 1)
        is = text_starts_with(env.data + at, variable) &&
             path_is_within(env.data + at + strlen(variable), folder);
    buf_free(&env);
    free(path);
    return is;
}

int proc_signal_owned(const char *owner, int number)
{
    int count = 0;
    DIR *folder = opendir("/proc");
    for (const struct dirent *each; folder && (each = readdir(folder));) {
        pid_t pid = (pid_t)strtol(each->d_name, NULL, 10);
        if (pid > 0 && pid != getpid() && points_into(each->d_name, OWNER_VARIABLE "=", owner))
            count += kill(pid, number) == 0;
    }
    if (folder)
        closedir(folder);
    return count;
}

int proc_kill_owned(const char *owner, int64_t timeout_ms)
{
    int64_t deadline_ms = clock_monotonic_ms() + timeout_ms;
    int left;
    while ((left = proc_signal_owned(owner, SIGKILL)) && clock_monotonic_ms() < deadline_ms)
        usleep(KILL_AGAIN_US);
    return left;
}

static bool is_busy_ray_worker(const char *title)
{
    static const char *const rays_own[] = {
        "ray::IDLE",
        "ray::DashboardAgent",
        "ray::RuntimeEnvAgent",
        "ray::SPILL_SpillWorker",
        "ray::DELETE_SpillWorker",
        "ray::RESTORE_RestoreWorker",
        "ray::DELETE_RestoreWorker",
    };
    for (size_t i = 0; i < ARRAY_COUNT(rays_own); i++)
        if (text_starts_with(title, rays_own[i]))
            return false;
    return text_starts_with(title, "ray::");
}

bool proc_has_ray_work(void)
{
    const char *share = env_value(PATHS_RUNTIME_VARIABLE); /* the host may have other Rays then */
    bool has = false;
    DIR *folder = opendir("/proc");
    for (const struct dirent *each; folder && !has && (each = readdir(folder));) {
        if (!isdigit((unsigned char)each->d_name[0]))
            continue;
        char *title = file_peek("/proc/%s/cmdline", each->d_name);
        has = is_busy_ray_worker(title) &&
              (!share || points_into(each->d_name, PATHS_RUNTIME_VARIABLE "=", share));
        free(title);
    }
    if (folder)
        closedir(folder);
    return has;
}

bool proc_read(pid_t pid, const char *leaf, char *text, size_t size)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%.0d/%s", (int)pid, leaf);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? 0 : read(fd, text, size - 1);
    file_close(fd);
    text[length > 0 ? length : 0] = '\0';
    return length > 0;
}

int64_t proc_number_in(const char *text, const char *key)
{
    const char *at = strstr(text, key);
    return at ? strtoll(at + strlen(key), NULL, 10) : -1;
}

void proc_each_fd(pid_t pid, void (*visit)(void *data, int fd, const char *target), void *data)
{
    char path[32], target[PATH_MAX];
    snprintf(path, sizeof path, "/proc/%d/fd", (int)pid);
    DIR *folder = opendir(path);
    for (const struct dirent *each; folder && (each = readdir(folder));) {
        ssize_t length = *each->d_name == '.'
                             ? -1
                             : readlinkat(dirfd(folder), each->d_name, target, sizeof target - 1);
        if (length <= 0)
            continue;
        target[length] = '\0';
        visit(data, (int)strtol(each->d_name, NULL, 10), target);
    }
    if (folder)
        closedir(folder);
}

int64_t proc_spent_us(void)
{
    struct timespec spent;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &spent);
    return spent.tv_sec * 1000000 + spent.tv_nsec / 1000;
}

int64_t proc_io_bytes(pid_t pid, const char *leaf)
{
    char text[256];
    return proc_read(pid, leaf, text, sizeof text)
               ? proc_number_in(text, "rchar:") + proc_number_in(text, "wchar:")
               : -1;
}

int64_t proc_reaped_io_bytes(pid_t pid)
{
    char own[48];
    snprintf(own, sizeof own, "task/%d/io", (int)pid);
    int64_t all_bytes = proc_io_bytes(pid, "io"), own_bytes = proc_io_bytes(pid, own);
    return own_bytes < 0 || all_bytes < own_bytes ? 0 : all_bytes - own_bytes;
}

uint64_t proc_socket_inode(const char *target)
{
    static const char prefix[] = "socket:[";
    return text_starts_with(target, prefix) ? strtoull(target + strlen(prefix), NULL, 10) : 0;
}
