/* Starting a daemon without races, and keeping it alive. */
#pragma once

#include <stdbool.h>
#include <uv.h>

#include "lib/error.h"

struct daemon {
    const char *lock_path; /* held for the daemon's life; holds its process id */
    const char *log_path;  /* becomes standard output and error */
    bool restart;          /* a small parent starts it again unless it exits with status 0 */
    void (*on_restored)(void *data); /* optional: /tmp was emptied, and its lock is back */
    void *data;

    /* Private. */
    int ready_fd, lock_fd, folder_fd;
};

/* Detaches from the terminal and returns in the daemon, again after each restart. Call it before
 * any loop or thread exists. The calling process exits: with 0 once the daemon is ready, or at once
 * if another holds the lock; else with error_status(), and the text on standard error. */
void daemon_start(struct daemon *daemon);
void daemon_ready(struct daemon *daemon);
/* uv_run(), with the lock guarded as lib/lock_guard.h says. */
void daemon_run(struct daemon *daemon, uv_loop_t *loop);
_Noreturn void daemon_fail(struct daemon *daemon, const struct error *error);

/* Makes our process id the text of a lock file that we hold. -1 with errno. */
int daemon_sign_lock(int lock);

/* Ends the daemon that holds `lock_path`, if one does, and waits until it is gone: SIGTERM, then
 * SIGKILL after `grace_ms`. Blocks. */
int daemon_stop(const char *lock_path, int grace_ms, struct error *error);
/* The same for an open lock file. Its holder leads a process group, and `name` is for the error. */
int daemon_stop_holder(int fd, const char *name, int grace_ms, struct error *error);
/* The same for the lock `leaf` of paths_runtime(). */
int daemon_stop_in(const char *cluster, const char *leaf, int grace_ms, struct error *error);

/* Runs a program that calls daemon_start(), and passes its failure on. Blocks. */
int daemon_spawn(char *const argv[], struct error *error);
