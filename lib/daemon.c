#include "lib/daemon.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/backoff.h"
#include "lib/clock.h"
#include "lib/files.h"
#include "lib/lock_guard.h"
#include "lib/log.h"
#include "lib/paths.h"
#include "lib/spawn.h"
#include "lib/text.h"

enum { FIRST_RESTART_MS = 10, MAX_RESTART_MS = 1000, STEADY_MS = 2000, KILL_WAIT_MS = 5000 };

static volatile sig_atomic_t supervised, is_stopping;

/* The daemon answers with one byte, an error_status() or 0, and then the failure's text. */
static _Noreturn void await_ready(int fd, const char *log_path)
{
    struct buf answer = {0};
    ssize_t count;
    while ((count = TEMP_FAILURE_RETRY(read(fd, buf_reserve(&answer, 4096), 4096))) > 0)
        buf_commit(&answer, (size_t)count);
    if (!answer.length)
        fprintf(stderr, "it ended while starting; see %s\n", log_path);
    else if (answer.data[0] != ERROR_NONE)
        fprintf(stderr, "%s\n", answer.data + 1);
    _exit(answer.length ? answer.data[0] : ERROR_FAILED);
}

static void answer(struct daemon *daemon, int status, const char *text)
{
    if (daemon->ready_fd < 0)
        return;
    dprintf(daemon->ready_fd, "%c%s", status, text);
    close(daemon->ready_fd);
    daemon->ready_fd = -1;
}

/* A pipe or terminal inherited from whoever ran the first command would be held open for ever. */
static void close_inherited(void)
{
    struct strv names = {0};
    struct error ignored;
    folder_list("/proc/self/fd", &names, &ignored);
    for (size_t i = 0; i < names.count; i++) {
        int64_t fd;
        if (text_parse_int(names.items[i], &fd) && fd > STDERR_FILENO &&
            !(fcntl((int)fd, F_GETFD) & FD_CLOEXEC))
            close((int)fd);
    }
    strv_free(&names);
}

/* systemd-tmpfiles spares a folder that is locked, however old its sockets are. */
static void shield_from_cleaning(struct daemon *daemon)
{
    char *folder = path_parent(daemon->lock_path);
    daemon->folder_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (daemon->folder_fd >= 0)
        flock(daemon->folder_fd, LOCK_SH | LOCK_NB);
    free(folder);
}

int daemon_sign_lock(int lock)
{
    /* ext4 writes a truncated file to the disk when it is closed, and each job has a lock. */
    struct stat status;
    if (fstat(lock, &status) < 0 || (status.st_size && ftruncate(lock, 0) < 0))
        return -1;
    return dprintf(lock, "%d\n", (int)getpid()) < 0 ? -1 : 0;
}

static void detach(struct daemon *daemon, int lock)
{
    struct error error;
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGPIPE, SIG_IGN);
    setsid();
    close_inherited();
    shield_from_cleaning(daemon);

    int null = open("/dev/null", O_RDONLY | O_CLOEXEC);
    int log = open(daemon->log_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (null < 0 || log < 0 || chdir("/") < 0) {
        error_format_errno(&error, "cannot write %s", daemon->log_path);
        daemon_fail(daemon, &error);
    }
    daemon_sign_lock(lock);
    dup2(null, STDIN_FILENO);
    dup2(log, STDOUT_FILENO);
    dup2(log, STDERR_FILENO);
    close(null);
    close(log);

    file_raise_limit();
}

static void on_stop(int number)
{
    is_stopping = 1;
    if (supervised)
        kill(supervised, number);
}

/* Forks with SIGTERM held, so that a stop cannot fall between the two processes. */
static pid_t fork_supervised(void)
{
    sigset_t stop, before;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTERM);
    sigprocmask(SIG_BLOCK, &stop, &before);
    if (is_stopping)
        _exit(0);
    pid_t child = fork();
    supervised = child > 0 ? child : 0;
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = child ? on_stop : SIG_DFL}, NULL);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return child;
}

/* Returns only in the child. */
static void supervise(struct daemon *daemon)
{
    for (int failures = 0;;) {
        int64_t started_ms = clock_monotonic_ms();
        pid_t child = fork_supervised();
        if (child == 0)
            return;
        file_close(daemon->ready_fd);
        daemon->ready_fd = -1;

        int status = 1;
        if (child > 0)
            (void)TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
        supervised = 0;
        if (status == 0 || is_stopping)
            _exit(0);
        if (WIFSIGNALED(status))
            log_line("ended by signal %d; starting again", WTERMSIG(status));
        else
            log_line("ended with status %d; starting again", WEXITSTATUS(status));
        if (clock_monotonic_ms() - started_ms > STEADY_MS)
            failures = 0;
        else
            usleep(1000 * (useconds_t)backoff_ms(FIRST_RESTART_MS, MAX_RESTART_MS, failures++));
    }
}

void daemon_start(struct daemon *daemon)
{
    struct error error;
    int lock = file_lock(daemon->lock_path, false, &error), ends[2];
    if (lock < 0 && errno == EWOULDBLOCK)
        _exit(0);
    if (lock < 0)
        fatal("%s", error.text);
    /* Only one that has run here before can have lost its lock. */
    if (file_exists(daemon->log_path) && lock_is_lost(daemon->lock_path))
        _exit(0);
    daemon->lock_fd = lock;
    pid_t child = pipe2(ends, O_CLOEXEC) < 0 ? -1 : fork();
    if (child < 0)
        fatal("cannot start a process: %s", strerror(errno));
    if (child > 0) {
        close(lock);
        close(ends[1]);
        await_ready(ends[0], daemon->log_path);
    }
    close(ends[0]);
    daemon->ready_fd = ends[1];
    detach(daemon, lock);
    if (daemon->restart)
        supervise(daemon);
}

void daemon_ready(struct daemon *daemon)
{
    answer(daemon, ERROR_NONE, "");
}

static void on_restored(void *data)
{
    struct daemon *daemon = data;
    log_line("%s was deleted, and has been made again", daemon->lock_path);
    file_close(daemon->folder_fd);
    shield_from_cleaning(daemon);
    if (daemon->on_restored)
        daemon->on_restored(daemon->data);
}

void daemon_run(struct daemon *daemon, uv_loop_t *loop)
{
    struct lock_guard *guard =
        lock_guard_open(loop, daemon->lock_fd, daemon->lock_path, on_restored, daemon);
    uv_run(loop, UV_RUN_DEFAULT);
    lock_guard_close(guard);
    uv_run(loop, UV_RUN_NOWAIT); /* lets the handles close */
}

/* A first start that fails is reported and over. A restart that fails is tried again, since nobody
 * is there to be told. */
void daemon_fail(struct daemon *daemon, const struct error *error)
{
    bool is_first = daemon->ready_fd >= 0;
    answer(daemon, error_status(error), error->text);
    if (!isatty(STDERR_FILENO))
        log_line("%s", error->text);
    _exit(is_first ? 0 : 1);
}

static bool await_unlocked(int fd, int timeout_ms)
{
    int64_t deadline_ms = clock_monotonic_ms() + timeout_ms;
    while (flock(fd, LOCK_SH | LOCK_NB) < 0) {
        if (clock_monotonic_ms() >= deadline_ms)
            return false;
        usleep(1000);
    }
    return true;
}

int daemon_stop_holder(int fd, const char *name, int grace_ms, struct error *error)
{
    /* The id is a moment behind the lock, and names a daemon only while it leads its session. */
    pid_t pid = 0;
    for (int tries = 0; !pid && tries < 1000 && !await_unlocked(fd, tries ? 1 : 0); tries++) {
        char text[32] = "";
        if (pread(fd, text, sizeof text - 1, 0) > 0)
            pid = (pid_t)strtol(text, NULL, 10);
        if (pid <= 1 || kill(-pid, 0) < 0)
            pid = 0;
    }
    if (pid) {
        if (kill(pid, SIGTERM) < 0) /* the restarting parent is gone, and its child is not */
            kill(-pid, SIGTERM);
        kill(-pid, SIGCONT);
        if (!await_unlocked(fd, grace_ms))
            kill(-pid, SIGKILL);
    }
    if (!await_unlocked(fd, pid ? KILL_WAIT_MS : 0))
        return error_set(error, "the process that holds %s does not end", name);
    flock(fd, LOCK_UN);
    return 0;
}

static int stop_lost(const char *lock_path, int grace_ms, struct error *error)
{
    struct lost_locks lost = {0};
    int result = 0;
    lost_locks_find(&lost, lock_path);
    for (size_t i = 0; i < lost.count && result == 0; i++)
        result = daemon_stop_holder(lost.items[i].fd, lock_path, grace_ms, error);
    lost_locks_free(&lost);
    return result;
}

/* In this order, a daemon that restores its lock meanwhile is found either way. */
int daemon_stop(const char *lock_path, int grace_ms, struct error *error)
{
    if ((!lock_is_held(lock_path) || lock_was_restored(lock_path)) &&
        stop_lost(lock_path, grace_ms, error) < 0)
        return -1;
    int fd = open(lock_path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT ? 0 : error_errno(error, "cannot open %s", lock_path);
    int result = daemon_stop_holder(fd, lock_path, grace_ms, error);
    close(fd);
    return result;
}

int daemon_stop_in(const char *cluster, const char *leaf, int grace_ms, struct error *error)
{
    char *path = paths_runtime(cluster, leaf, error);
    int result = path ? daemon_stop(path, grace_ms, error) : -1;
    free(path);
    return result;
}

int daemon_spawn(char *const argv[], struct error *error)
{
    struct buf said = {0};
    struct spawn spawn = {.argv = argv, .shares_session = true};
    int status = spawn_run(&spawn, &said, &said, error);
    while (said.length && said.data[said.length - 1] == '\n')
        buf_truncate(&said, said.length - 1);
    if (status > 0 && said.length)
        error_from_status(error, status, said.data);
    else if (status > 0)
        error_format(error, ERROR_FAILED, "%s ended without saying why", argv[0]);
    buf_free(&said);
    return status ? -1 : 0;
}
