#include "core/node/process_tree.h"

#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/node/proc.h"
#include "lib/clock.h"
#include "lib/files.h"

enum { POLL_US = 5000, KILL_WAIT_MS = 5000 };

static bool read_process(struct process *process)
{
    char text[1024];
    proc_read(process->pid, "stat", text, sizeof text);
    const char *after_name = strrchr(text, ')');
    if (!after_name)
        return false;
    process->parent = (pid_t)proc_stat_field(after_name, 4);
    process->resident_bytes = proc_stat_field(after_name, 24) * sysconf(_SC_PAGESIZE);
    for (int field = 14; field <= 17; field++)
        process->busy_us += proc_stat_field(after_name, field) * (1000000 / sysconf(_SC_CLK_TCK));
    return true;
}

static int by_pid(const void *a, const void *b)
{
    return ((const struct process *)a)->pid - ((const struct process *)b)->pid;
}

static const struct process *find(const struct process_tree *tree, pid_t pid)
{
    struct process key = {.pid = pid};
    return tree->count ? bsearch(&key, tree->processes, tree->count, sizeof key, by_pid) : NULL;
}

/* One whose parent went during the scan stays unknown, and is read again next time. */
static void settle_ancestry(struct process_tree *tree)
{
    pid_t own_pid = getpid();
    for (bool changed = true; changed;) {
        changed = false;
        for (size_t i = 0; i < tree->count; i++) {
            struct process *process = &tree->processes[i];
            if (process->ancestry != ANCESTRY_UNKNOWN)
                continue;
            const struct process *parent = find(tree, process->parent);
            if (process->parent == own_pid)
                process->ancestry = ANCESTRY_OURS;
            else if (process->parent == 0)
                process->ancestry = ANCESTRY_FOREIGN;
            else if (parent)
                process->ancestry = parent->ancestry;
            changed |= process->ancestry != ANCESTRY_UNKNOWN;
        }
    }
    for (size_t i = 0; i < tree->count; i++)
        tree->descendant_count += tree->processes[i].ancestry == ANCESTRY_OURS;
}

void process_tree_scan_with(struct process_tree *tree, const pid_t *others, size_t count)
{
    struct process_tree before = *tree;
    *tree = (struct process_tree){0};
    DIR *folder = opendir("/proc");
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        struct process process = {.pid = (pid_t)strtol(entry->d_name, NULL, 10),
                                  .inode = entry->d_ino};
        const struct process *known = find(&before, process.pid);
        if (known && known->inode == process.inode && known->ancestry == ANCESTRY_FOREIGN)
            process = *known;
        else if (process.pid <= 0 || !read_process(&process))
            continue;
        for (size_t i = 0; i < count; i++)
            if (others[i] == process.pid)
                process.ancestry = ANCESTRY_OURS;
        *ARRAY_PUSH(tree->processes, tree->count, tree->capacity) = process;
    }
    if (folder)
        closedir(folder);
    if (tree->count)
        qsort(tree->processes, tree->count, sizeof *tree->processes, by_pid);
    settle_ancestry(tree);
    process_tree_free(&before);
}

void process_tree_scan(struct process_tree *tree)
{
    process_tree_scan_with(tree, NULL, 0);
}

void process_tree_signal(const struct process_tree *tree, int number)
{
    for (size_t i = 0; i < tree->count; i++)
        if (tree->processes[i].ancestry == ANCESTRY_OURS)
            kill(tree->processes[i].pid, number);
}

static int64_t own_share_bytes(const struct process *process)
{
    char path[48];
    snprintf(path, sizeof path, "/proc/%d/smaps_rollup", (int)process->pid);
    int64_t share_kb = proc_number(path, "Pss:"), files_kb = proc_number(path, "Pss_File:");
    if (share_kb < 0)
        return errno == EACCES || !file_exists("/proc/self/smaps_rollup") ? process->resident_bytes
                                                                          : 0;
    return (share_kb - (files_kb > 0 ? files_kb : 0)) * 1024;
}

int64_t process_tree_resident_bytes(const struct process_tree *tree)
{
    int64_t bytes = 0;
    for (size_t i = 0; i < tree->count; i++)
        if (tree->processes[i].ancestry == ANCESTRY_OURS)
            bytes += tree->processes[i].resident_bytes;
    return bytes;
}

int64_t process_tree_own_bytes(const struct process_tree *tree)
{
    int64_t bytes = 0;
    for (size_t i = 0; i < tree->count; i++)
        if (tree->processes[i].ancestry == ANCESTRY_OURS)
            bytes += own_share_bytes(&tree->processes[i]);
    return bytes;
}

void process_tree_free(struct process_tree *tree)
{
    free(tree->processes);
    *tree = (struct process_tree){0};
}

void process_tree_adopt_orphans(void)
{
    prctl(PR_SET_CHILD_SUBREAPER, 1);
}

static bool has_children(void)
{
    pid_t reaped;
    while ((reaped = waitpid(-1, NULL, WNOHANG)) > 0)
        continue;
    return reaped == 0;
}

void process_tree_end(int64_t grace_ms)
{
    struct process_tree tree = {0};
    int64_t kill_ms = clock_monotonic_ms() + grace_ms;
    for (bool is_first = true; has_children() && clock_monotonic_ms() < kill_ms + KILL_WAIT_MS;
         is_first = false) {
        if (is_first || clock_monotonic_ms() >= kill_ms) {
            process_tree_scan(&tree);
            process_tree_signal(&tree, is_first ? SIGTERM : SIGKILL);
            process_tree_signal(&tree, SIGCONT);
        }
        usleep(POLL_US);
    }
    process_tree_free(&tree);
}
