#include "core/node/threads.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/node/proc.h"
#include "lib/files.h"
#include "lib/json.h"
#include "lib/text.h"

enum first_argument { TAKES_OTHER, TAKES_FD, TAKES_FD_COUNT, TAKES_POLL_FDS };

#define CALL(name, activity, first)                                                                \
    {                                                                                              \
        SYS_##name, #name, ACTIVITY_##activity, TAKES_##first                                      \
    }
static const struct {
    long number;
    const char *name;
    enum activity activity;
    enum first_argument first;
} calls[] = {
    CALL(futex, LOCK, OTHER),
    CALL(flock, FILE_LOCK, FD),
    CALL(fcntl, FILE_LOCK, FD),
    CALL(nanosleep, SLEEP, OTHER),
    CALL(clock_nanosleep, SLEEP, OTHER),
    CALL(rt_sigsuspend, SIGNAL, OTHER),
    CALL(rt_sigtimedwait, SIGNAL, OTHER),
    CALL(wait4, CHILD, OTHER),
    CALL(waitid, CHILD, OTHER),
    CALL(read, READ, FD),
    CALL(readv, READ, FD),
    CALL(pread64, READ, FD),
    CALL(recvfrom, READ, FD),
    CALL(recvmsg, READ, FD),
    CALL(write, WRITE, FD),
    CALL(writev, WRITE, FD),
    CALL(pwrite64, WRITE, FD),
    CALL(sendto, WRITE, FD),
    CALL(sendmsg, WRITE, FD),
    CALL(fsync, WRITE, FD),
    CALL(fdatasync, WRITE, FD),
    CALL(openat, OPEN, OTHER),
    CALL(accept4, ACCEPT, FD),
    CALL(connect, CONNECT, FD),
    CALL(ioctl, DEVICE, FD),
    CALL(ppoll, EVENTS, POLL_FDS),
    CALL(pselect6, EVENTS, FD_COUNT),
    CALL(epoll_pwait, EVENTS, OTHER),
    CALL(accept, ACCEPT, FD),
#ifdef SYS_poll /* newer architectures lack these */
    CALL(poll, EVENTS, POLL_FDS),
    CALL(select, EVENTS, FD_COUNT),
    CALL(epoll_wait, EVENTS, OTHER),
    CALL(pause, SIGNAL, OTHER),
#endif
};

static const struct {
    const char *part;
    enum activity activity;
} wchans[] = {
    {"futex", ACTIVITY_LOCK},
    {"lock_inode_wait", ACTIVITY_FILE_LOCK},
    {"fcntl_setlk", ACTIVITY_FILE_LOCK},
    {"nanosleep", ACTIVITY_SLEEP},
    {"sigsuspend", ACTIVITY_SIGNAL},
    {"sigtimedwait", ACTIVITY_SIGNAL},
    {"sys_pause", ACTIVITY_SIGNAL},
    {"do_wait", ACTIVITY_CHILD},
    {"pipe_read", ACTIVITY_READ},
    {"sk_wait_data", ACTIVITY_READ},
    {"wait_woken", ACTIVITY_READ},
    {"unix_stream", ACTIVITY_READ},
    {"pipe_write", ACTIVITY_WRITE},
    {"stream_wait_memory", ACTIVITY_WRITE},
    {"wait_for_partner", ACTIVITY_OPEN},
    {"accept", ACTIVITY_ACCEPT},
    {"connect", ACTIVITY_CONNECT},
    {"poll", ACTIVITY_EVENTS},
    {"select", ACTIVITY_EVENTS},
};

struct system_call system_call_parse(const char *text)
{
    struct system_call call = {.fd = -1};
    char *rest;
    long number = strtol(text, &rest, 10);
    bool has_number = rest > text;
    uint64_t first = strtoull(rest, &rest, 16), second = strtoull(rest, NULL, 16);
    for (size_t i = 0; has_number && i < ARRAY_COUNT(calls); i++) {
        if (calls[i].number != number)
            continue;
        bool awaits_nothing = (calls[i].first == TAKES_FD_COUNT && first == 0) ||
                              (calls[i].first == TAKES_POLL_FDS && second == 0);
        call.name = calls[i].name;
        call.activity = awaits_nothing ? ACTIVITY_SLEEP : calls[i].activity;
        call.fd = calls[i].first == TAKES_FD && first <= INT_MAX ? (int)first : -1;
        call.poll_address = calls[i].first == TAKES_POLL_FDS && second == 1 ? first : 0;
    }
    return call;
}

enum activity activity_of_wchan(const char *wchan)
{
    for (size_t i = 0; i < ARRAY_COUNT(wchans); i++)
        if (strstr(wchan, wchans[i].part))
            return wchans[i].activity;
    return ACTIVITY_UNKNOWN;
}

/* "1: FLOCK ADVISORY WRITE 70 08:01:5 0 EOF", and under it "1: -> FLOCK …" for each that waits. */
pid_t locks_find_holder(const char *table, pid_t waiter)
{
    char *copy = xstrdup(table), *rest = copy;
    pid_t holder = 0, found = 0;
    for (char *line; !found && (line = strsep(&rest, "\n"));) {
        const char *mode =
            strstr(line, " WRITE ") ? strstr(line, " WRITE ") : strstr(line, " READ ");
        pid_t pid = mode ? (pid_t)strtol(strchr(mode + 1, ' '), NULL, 10) : 0;
        if (!strstr(line, "->"))
            holder = pid;
        else if (pid == waiter)
            found = holder;
    }
    free(copy);
    return MAX(found, 0);
}

struct open_file {
    char path[PATH_MAX];
    uint64_t socket; /* its inode, or 0 */
};

static struct open_file open_file_of(pid_t pid, int fd)
{
    struct open_file file = {0};
    char link[48];
    snprintf(link, sizeof link, "/proc/%d/fd/%d", (int)pid, fd);
    if (readlink(link, file.path, sizeof file.path - 1) > 0)
        file.socket = proc_socket_inode(file.path);
    return file;
}

/* A socket with a timeout waits in poll(), where one without would wait in the call itself. */
static void resolve_poll(pid_t pid, struct system_call *call)
{
    char path[32];
    struct pollfd polled;
    snprintf(path, sizeof path, "/proc/%d/mem", (int)pid);
    int memory = open(path, O_RDONLY | O_CLOEXEC);
    if (pread(memory, &polled, sizeof polled, (off_t)call->poll_address) == sizeof polled) {
        call->fd = polled.fd;
        call->activity = polled.events & POLLOUT ? ACTIVITY_WRITE : ACTIVITY_READ;
    }
    file_close(memory);
}

static const struct listener *find_socket(const struct listeners *list, uint64_t inode)
{
    for (size_t i = 0; inode && i < list->count; i++)
        if (list->items[i].inode == inode)
            return &list->items[i];
    return NULL;
}

static void add_holder(pid_t pid, struct buf *object)
{
    char *table = file_peek("/proc/locks");
    pid_t holder = locks_find_holder(table, pid);
    if (holder)
        buf_printf(object, ", which process %d holds", (int)holder);
    free(table);
}

static void describe_object(pid_t pid, struct system_call *call,
                            const struct socket_tables *sockets, json_t *thread)
{
    struct open_file file = open_file_of(pid, call->fd);
    const struct listener *peer = find_socket(&sockets->peers, file.socket);
    const struct listener *listener = find_socket(&sockets->listeners, file.socket);
    struct buf object = {0};
    if (peer) {
        buf_printf(&object, "the connection to %s, port %d", peer->host, peer->port);
    } else if (listener) {
        buf_printf(&object, "port %d", listener->port);
        call->activity = ACTIVITY_ACCEPT;
    } else {
        buf_add_text(&object, file.socket                            ? "a socket"
                              : text_starts_with(file.path, "pipe:") ? "a pipe"
                                                                     : file.path);
    }
    if (call->activity == ACTIVITY_FILE_LOCK)
        add_holder(pid, &object);
    if (object.length)
        json_set_text(thread, "object", object.data);
    buf_free(&object);
}

static void describe_wait(pid_t pid, const char *tid, char state,
                          const struct socket_tables *sockets, json_t *thread)
{
    char *text = file_peek("/proc/%d/task/%s/syscall", (int)pid, tid);
    char *wchan = file_peek("/proc/%d/task/%s/wchan", (int)pid, tid);
    struct system_call call = system_call_parse(text);
    if (call.poll_address)
        resolve_poll(pid, &call);
    if (call.fd >= 0)
        describe_object(pid, &call, sockets, thread);
    if (!call.name)
        call.activity = state == 'D' ? ACTIVITY_DEVICE : activity_of_wchan(wchan);
    json_set_text(thread, "activity", activity_name(call.activity));
    if (call.name)
        json_set_text(thread, "call", call.name);
    if (*wchan && !text_equal(wchan, "0"))
        json_set_text(thread, "wchan", wchan);
    free(wchan);
    free(text);
}

static void add_thread(pid_t pid, const char *tid, const struct socket_tables *sockets,
                       json_t *process)
{
    char *stat = file_peek("/proc/%d/task/%s/stat", (int)pid, tid);
    char *name = strchr(stat, '('), *after_name = strrchr(stat, ')');
    if (name && after_name > name && after_name[1] && after_name[2]) {
        char state = after_name[2];
        *after_name = '\0';
        json_t *thread = json_pack("{si so ss#}", "id", (int)strtol(tid, NULL, 10), "name",
                                   json_text(name + 1), "state", &state, 1);
        if (strchr("RTt", state))
            json_set_text(thread, "activity",
                          activity_name(state == 'R' ? ACTIVITY_RUNNING : ACTIVITY_STOPPED));
        else
            describe_wait(pid, tid, state, sockets, thread);
        json_append(process, "threads", thread);
    }
    free(stat);
}

static void describe_sockets(pid_t pid, const struct socket_tables *sockets, json_t *process)
{
    struct strv fds = {0};
    char *folder = xasprintf("/proc/%d/fd", (int)pid);
    int64_t count = 0;
    int lowest = 0;
    folder_list(folder, &fds, &(struct error){0});
    for (size_t i = 0; i < fds.count; i++) {
        uint64_t inode = open_file_of(pid, (int)strtol(fds.items[i], NULL, 10)).socket;
        const struct listener *listener = find_socket(&sockets->listeners, inode);
        if (listener && (!lowest || listener->port < lowest))
            lowest = listener->port;
        count += find_socket(&sockets->peers, inode) != NULL;
    }
    if (lowest)
        json_set_int(process, "port", lowest);
    json_set_int(process, "connections", count);
    strv_free(&fds);
    free(folder);
}

bool threads_describe(pid_t pid, const struct socket_tables *sockets, bool main_only,
                      json_t *process)
{
    struct strv tids = {0};
    char *folder = xasprintf("/proc/%d/task", (int)pid), *main = xasprintf("%d", (int)pid);
    if (!main_only)
        folder_list(folder, &tids, &(struct error){0});
    add_thread(pid, main, sockets, process);
    bool is_there = json_object_get(process, "threads");
    for (size_t i = 0; is_there && i < MIN(tids.count, THREADS_MAX); i++)
        if (!text_equal(tids.items[i], main))
            add_thread(pid, tids.items[i], sockets, process);
    describe_sockets(pid, sockets, process);
    strv_free(&tids);
    free(main);
    free(folder);
    return is_there;
}
