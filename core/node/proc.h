/* Questions to /proc about the whole machine. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Every process of a job has this variable, set to LOCKS/KEY/UNIT (see this_node.h). It finds them
 * after their reaper and runner have both been killed. */
#define OWNER_VARIABLE "RAYTOP_OWNER"

/* Sends `number` to each process, other than this one, whose owner is `owner` or lies inside it.
 * Returns how many there were. */
int proc_signal_owned(const char *owner, int number);
/* Kills them until none is left, or the time is up. Returns how many are left. Blocks. */
int proc_kill_owned(const char *owner, int64_t timeout_ms);

/* Whether any process is a worker of Ray's with a task or an actor, going by its title. */
bool proc_has_ray_work(void);

/* The number after `key` in a file of /proc or /sys ("" for its first), or -1. */
int64_t proc_number(const char *path, const char *key);
/* A field of /proc/PID/stat, counted as in proc(5). `after_name` is the line's last ')', since the
 * name may hold anything. */
int64_t proc_stat_field(const char *after_name, int field);

/* Reads the start of /proc/PID/LEAF, or with no id /proc/LEAF, without allocating. False, and
 * empty, if it cannot. */
bool proc_read(pid_t pid, const char *leaf, char *text, size_t size);
int64_t proc_spent_us(void);                               /* the CPU time of this thread */
int64_t proc_number_in(const char *text, const char *key); /* the number after `key`, or -1 */
/* What a process has read and written, by its file "io"; or -1. The second gives the part of that
 * which is its reaped children's, and is for a process with one thread. */
int64_t proc_io_bytes(pid_t pid, const char *leaf);
int64_t proc_reaped_io_bytes(pid_t pid);
/* Visits each descriptor of a process, with what it leads to. */
void proc_each_fd(pid_t pid, void (*visit)(void *data, int fd, const char *target), void *data);
uint64_t proc_socket_inode(const char *target); /* 0 unless such a target is a socket */
