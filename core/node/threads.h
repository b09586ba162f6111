/* What /proc tells of a process's threads: the state of each, and what it waits for. Nothing here
 * stops or disturbs the process. */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "core/model/verdict/activity.h"
#include "core/node/listeners.h"

enum { THREADS_MAX = 256 }; /* of one process */

struct socket_tables {
    struct listeners listeners;
    struct listeners peers;
};

/* Sets "threads", with the main one first, "port" and "connections", as docs/protocol.md has them.
 * Returns false if the process has gone. */
bool threads_describe(pid_t pid, const struct socket_tables *sockets, bool main_only,
                      json_t *process);

/* A thread's system call, as its /proc/PID/task/TID/syscall gives it. */
struct system_call {
    const char *name; /* static; NULL unless it is one that waits */
    enum activity activity;
    int fd;                /* the one that it waits on, or -1 */
    uint64_t poll_address; /* of the pollfd of a poll() on one descriptor; or 0 */
};
struct system_call system_call_parse(const char *text);
/* For where that file is withheld, as under Yama: by the kernel function that it waits in. */
enum activity activity_of_wchan(const char *wchan);
/* The process that holds the lock which `waiter` waits for, in the text of /proc/locks; or 0. */
pid_t locks_find_holder(const char *table, pid_t waiter);
