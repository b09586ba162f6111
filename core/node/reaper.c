#include "core/node/reaper.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/node/family_root.h"
#include "core/node/job_entry.h"
#include "core/node/memory_limit.h"
#include "core/node/proc.h"
#include "core/node/process_tree.h"
#include "core/node/workdir.h"
#include "lib/clock.h"
#include "lib/files.h"
#include "lib/json.h"
#include "lib/spawn.h"

enum {
    CHECK_MS = 200,
    MAX_CHECK_MS = 3000,
    RANGE_MS = 800,
    KILL_AGAIN_MS = 10,
    LEFTOVER_GRACE_MS = 3000,
    GIVE_UP_MS = 30000,
    CROWD_A_CPU = 64,
    OOM_SCORE = 500,
    DRAIN_PAUSE_US = 100,
    DRAIN_QUICK_TRIES = 50,
};

#define ENTER_SIGNAL SIGRTMIN /* of a kind that is queued, so that none is lost */

struct reaper {
    const struct unit_spec *spec;
    pid_t runner;
    struct unit_setup setup;
    sigset_t signals;
    struct process_tree tree;
    struct memory_limit memory;
    int64_t excess_bytes; /* the most memory for which it has killed */
    int64_t max_processes;
    int64_t began_ms;      /* its first element; or 0 */
    int64_t tasks_at_scan; /* on the whole machine */
    int64_t oom_kills;
    bool is_stopping, is_abandoned;
    int64_t cut_ms; /* from then on it begins no further element; 0 for a unit that has just one */
    bool is_cut;

    /* The element in hand. */
    int64_t element;
    pid_t child; /* 0 once it has been reaped */
    pid_t group;
    int status;
    int64_t kill_ms; /* when SIGKILL is due; 0 until SIGTERM has gone out */
    int64_t check_ms;
};

static void send_with_grace(pid_t reaper, int number, int64_t grace_ms)
{
    sigqueue(reaper, number,
             (union sigval){.sival_int = (int)(grace_ms < INT_MAX ? grace_ms : INT_MAX)});
    kill(reaper, SIGCONT);
}

void reaper_stop(pid_t reaper, int64_t grace_ms)
{
    send_with_grace(reaper, SIGTERM, grace_ms);
}

void reaper_abandon(pid_t reaper, int64_t grace_ms)
{
    send_with_grace(reaper, SIGHUP, grace_ms);
}

void reaper_enter(pid_t reaper, const char *helper)
{
    sigqueue(reaper, ENTER_SIGNAL, (union sigval){.sival_int = (int)strtol(helper, NULL, 16)});
}

static void start_helper(const struct reaper *reaper, int number)
{
    char id[16];
    snprintf(id, sizeof id, "%07x", (unsigned)number);
    if (reaper->child && !reaper->kill_ms)
        job_entry_start_helper(reaper->spec->self, id, &reaper->setup.env, reaper->setup.folder);
}

/* Lets a signal end the reaper outright, while it waits for the core and has no child. */
static void expose(int number, bool is_exposed)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    sigprocmask(is_exposed ? SIG_UNBLOCK : SIG_BLOCK, &set, NULL);
}

static void begin_ending(struct reaper *reaper, int64_t grace_ms)
{
    int64_t kill_ms = clock_monotonic_ms() + grace_ms;
    if (!reaper->kill_ms && grace_ms) {
        process_tree_scan(&reaper->tree);
        process_tree_signal(&reaper->tree, SIGTERM);
        process_tree_signal(&reaper->tree, SIGCONT);
    }
    if (!reaper->kill_ms || kill_ms < reaper->kill_ms)
        reaper->kill_ms = kill_ms;
}

/* The group first, which no fork can outrun. Its id is ours only while its leader is unreaped, or
 * one of its members lives. */
static void kill_all(struct reaper *reaper)
{
    if (reaper->group && (reaper->child || kill(reaper->group, 0) < 0))
        kill(-reaper->group, SIGKILL);
    reaper->group = 0;
    process_tree_scan(&reaper->tree);
    process_tree_signal(&reaper->tree, SIGKILL);
}

static void fail(struct reaper *reaper, const char *code, int exit_code, char *text)
{
    unit_journal_fail(&reaper->spec->journal, reaper->element, code, exit_code, "%s", text);
    free(text);
}

static void kill_over_limit(struct reaper *reaper, const char *code, char *text)
{
    kill_all(reaper);
    begin_ending(reaper, 0);
    fail(reaper, code, STATUS_KILLED, text);
}

/* Counting takes a walk through /proc, which is not worth it until the machine has grown. */
static bool may_be_too_many(struct reaper *reaper)
{
    struct sysinfo machine;
    if (sysinfo(&machine) < 0)
        return true;
    int64_t tasks = machine.procs;
    bool has_grown = tasks < reaper->tasks_at_scan - USHRT_MAX / 2 /* the count has 16 bits */ ||
                     tasks - reaper->tasks_at_scan > reaper->max_processes / 8;
    if (has_grown || tasks < reaper->tasks_at_scan)
        reaper->tasks_at_scan = tasks;
    return has_grown || (int64_t)reaper->tree.descendant_count > reaper->max_processes / 2;
}

static int64_t count_runnable(void)
{
    char *text = file_peek("/proc/loadavg"), *at = strchr(text, '/');
    while (at && at > text && at[-1] != ' ')
        at--;
    int64_t count = at ? strtoll(at, NULL, 10) : 0;
    free(text);
    return count;
}

/* Against thousands of runnable processes a scan would get too little CPU ever to finish. */
static void scan_despite_crowd(struct reaper *reaper)
{
    bool holds_still = reaper->child && reaper->group &&
                       count_runnable() > CROWD_A_CPU * sysconf(_SC_NPROCESSORS_ONLN);
    if (holds_still)
        kill(-reaper->group, SIGSTOP);
    process_tree_scan(&reaper->tree);
    if (holds_still && (int64_t)reaper->tree.descendant_count <= reaper->max_processes)
        kill(-reaper->group, SIGCONT);
}

/* Most commands that run away do so at once, and a node may have hundreds of reapers. */
static int64_t check_pause_ms(const struct reaper *reaper, int64_t now_ms)
{
    int64_t pause_ms = MIN((now_ms - reaper->began_ms) / 10, MAX_CHECK_MS);
    if (reaper->memory.max_bytes)
        pause_ms = MIN(pause_ms, memory_limit_safe_ms(&reaper->memory));
    return MAX(pause_ms, CHECK_MS);
}

static void check_limits(struct reaper *reaper)
{
    bool may_be_crowded = may_be_too_many(reaper);
    if (may_be_crowded)
        scan_despite_crowd(reaper);
    if (may_be_crowded && (int64_t)reaper->tree.descendant_count > reaper->max_processes)
        kill_over_limit(reaper, "signal",
                        xasprintf("was killed for having more than %lld processes at once (--env "
                                  "RAYTOP_MAX_PROCESSES=N allows more)",
                                  (long long)reaper->max_processes));
    else if (reaper->memory.max_bytes && memory_limit_is_passed(&reaper->memory, &reaper->tree))
        kill_over_limit(reaper, "oom", memory_limit_describe(&reaper->memory));
    if (reaper->memory.used_bytes > reaper->memory.max_bytes)
        reaper->excess_bytes = MAX(reaper->excess_bytes, reaper->memory.used_bytes);
}

static void take_signal(struct reaper *reaper, int64_t timeout_ms)
{
    siginfo_t info;
    struct timespec timeout = {timeout_ms / 1000, timeout_ms % 1000 * 1000000};
    int number = sigtimedwait(&reaper->signals, &info, &timeout);
    if (number == ENTER_SIGNAL)
        start_helper(reaper, info.si_value.sival_int);
    if (number < 0 || number == SIGCHLD || number == ENTER_SIGNAL)
        return;
    int64_t grace_ms = number == SIGHUP ? 0 : LEFTOVER_GRACE_MS;
    reaper->is_stopping = true;
    reaper->is_abandoned |= number == SIGHUP;
    if (number == SIGHUP && reaper->child)
        fail(reaper, "signal", STATUS_KILLED, xasprintf(RUNNER_KILLED, reaper->spec->self->name));
    begin_ending(reaper, info.si_code == SI_QUEUE ? info.si_value.sival_int : grace_ms);
}

/* Returns whether any child is left. */
static bool reap(struct reaper *reaper)
{
    int status;
    pid_t reaped;
    while ((reaped = waitpid(-1, &status, WNOHANG)) > 0) {
        if (reaped == reaper->child) {
            reaper->child = 0;
            reaper->status = status;
        }
    }
    return reaped == 0;
}

/* The core gave this range on the guess that its elements are quick. One that is not must not keep
 * the rest from other slots, nor this slot from other jobs. */
static void cut_if_slow(struct reaper *reaper, int64_t now_ms)
{
    if (reaper->is_cut || !reaper->cut_ms || now_ms < reaper->cut_ms)
        return;
    reaper->is_cut = true;
    unit_journal_cut(&reaper->spec->journal);
    if (getppid() == reaper->runner)
        kill(reaper->runner, REAPER_WAITS_SIGNAL);
}

static void await_all(struct reaper *reaper)
{
    while (reap(reaper)) {
        if (!reaper->child && !reaper->kill_ms)
            begin_ending(reaper, LEFTOVER_GRACE_MS);
        int64_t now_ms = clock_monotonic_ms();
        cut_if_slow(reaper, now_ms);
        if (reaper->kill_ms && now_ms >= reaper->kill_ms + GIVE_UP_MS) {
            unit_note(reaper->spec, "%zu of its processes on %s do not end, even by SIGKILL",
                      reaper->tree.descendant_count, reaper->spec->self->name);
            return;
        }
        if (reaper->kill_ms && now_ms >= reaper->kill_ms) {
            kill_all(reaper);
            reaper->check_ms = now_ms + KILL_AGAIN_MS;
        } else if (now_ms >= reaper->check_ms) {
            check_limits(reaper);
            reaper->check_ms = now_ms + check_pause_ms(reaper, now_ms);
        }
        bool is_kill_next = reaper->kill_ms > now_ms && reaper->kill_ms < reaper->check_ms;
        take_signal(reaper, (is_kill_next ? reaper->kill_ms : reaper->check_ms) - now_ms);
    }
}

static int64_t count_oom_kills(void)
{
    return proc_number("/proc/vmstat", "oom_kill ");
}

static void record_status(struct reaper *reaper)
{
    int status = reaper->status, number = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    /* A shell passes on the fate of its command as a status. */
    bool was_killed = status_exit_code(status) == STATUS_KILLED;
    int64_t oom_kills = was_killed && !reaper->is_stopping ? count_oom_kills() : -1;
    if (oom_kills > reaper->oom_kills) {
        reaper->oom_kills = oom_kills;
        fail(reaper, "oom", STATUS_KILLED,
             xasprintf("was killed by the kernel: %s ran out of memory", reaper->spec->self->name));
    } else if (number) {
        const char *name = sigabbrev_np(number);
        fail(reaper, "signal", 128 + number,
             xasprintf("was killed by signal %d (SIG%s)", number, name ? name : "RT"));
    } else if (status) {
        fail(reaper, "exit", WEXITSTATUS(status),
             xasprintf("exited with status %d", WEXITSTATUS(status)));
    }
}

static void fail_to_start(struct reaper *reaper, int exit_code, const struct error *error)
{
    unit_note(reaper->spec, "cannot start: %s", error->text);
    fail(reaper, "exit", exit_code, xasprintf("could not start: %s", error->text));
}

static void run_element(struct reaper *reaper)
{
    const struct unit_spec *spec = reaper->spec;
    const json_t *array = json_object_get(spec->unit, "array");
    struct error error;
    if (array) {
        char index[24];
        int64_t offset = json_get_int(array, "step", 1) * reaper->element;
        snprintf(index, sizeof index, "%" PRId64, json_get_int(array, "first", 0) + offset);
        strv_set_env(&reaper->setup.env, "RAYTOP_ARRAY_INDEX", index);
    }
    if (unit_journal_begin(&spec->journal, reaper->element + 1) < 0) {
        error_format_errno(&error, "cannot write in %s", spec->folder);
        fail_to_start(reaper, STATUS_CANNOT_RUN, &error);
        return;
    }
    if (reaper->memory.max_bytes)
        memory_limit_begin(&reaper->memory);
    struct spawn spawn = {.argv = reaper->setup.argv.items,
                          .env = reaper->setup.env.items,
                          .folder = reaper->setup.folder,
                          .fds = {-1, spec->output, spec->log},
                          .fd_count = 3};
    pid_t child = spawn_start(&spawn, &error);
    if (child < 0) {
        fail_to_start(reaper, -child, &error);
        return;
    }
    reaper->child = reaper->group = child;
    reaper->status = SIGKILL; /* stands if it can never be reaped */
    reaper->kill_ms = 0;
    reaper->check_ms = clock_monotonic_ms() + CHECK_MS;
    await_all(reaper);
    record_status(reaper);
}

/* When memory or process ids run out, the kernel is to refuse the job and not those who manage it.
 * Commands inherit both settings. */
static void stand_behind_daemons(void)
{
    int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    if (fd >= 0) {
        dprintf(fd, "%d", OOM_SCORE);
        close(fd);
    }
    struct rlimit processes;
    int64_t ids = proc_number("/proc/sys/kernel/pid_max", "");
    if (ids > 0 && getrlimit(RLIMIT_NPROC, &processes) == 0) {
        rlim_t most = processes.rlim_cur < (rlim_t)ids ? processes.rlim_cur : (rlim_t)ids;
        processes.rlim_cur = most - most / 8;
        setrlimit(RLIMIT_NPROC, &processes);
    }
}

static bool holds_bytes(int pipe)
{
    int unread;
    return ioctl(pipe, FIONREAD, &unread) == 0 && unread;
}

/* The runner puts what it reads down to the element in hand, so it must first have read all that
 * the last one wrote. It nearly always has. */
static void await_empty_pipes(struct reaper *reaper, bool has_finished)
{
    const struct unit_spec *spec = reaper->spec;
    for (int tries = 0;
         !reaper->is_stopping && (holds_bytes(spec->log) || holds_bytes(spec->output)); tries++) {
        if (tries < DRAIN_QUICK_TRIES) {
            usleep(DRAIN_PAUSE_US);
            continue;
        }
        if (has_finished && getppid() == reaper->runner)
            kill(reaper->runner, REAPER_WAITS_SIGNAL);
        take_signal(reaper, KILL_AGAIN_MS);
    }
}

/* What is in a pipe dies with the last process that has it open. So the reaper stays until the
 * runner has read it all, or has died, and then the reaper keeps the rest for the next runner. */
static void hand_over_output(struct reaper *reaper)
{
    reaper->is_stopping = reaper->is_abandoned; /* an earlier stop was meant for the command */
    await_empty_pipes(reaper, true);
    if (getppid() != reaper->runner)
        reaper->spec->keep_output(reaper->spec->data);
}

static void run_elements(struct reaper *reaper)
{
    const struct unit_spec *spec = reaper->spec;
    struct error error;
    expose(SIGTERM, true);
    expose(SIGHUP, true);
    int result = unit_prepare(spec, &reaper->setup, &error);
    expose(SIGTERM, false);
    expose(SIGHUP, false);
    if (result < 0) {
        fail_to_start(reaper, STATUS_CANNOT_RUN, &error);
        return;
    }
    stand_behind_daemons();
    reaper->began_ms = clock_monotonic_ms();
    reaper->oom_kills = count_oom_kills();
    int64_t count = json_get_int(json_object_get(spec->unit, "array"), "count", 1);
    reaper->cut_ms = count > 1 ? clock_monotonic_ms() + RANGE_MS : 0;
    for (; reaper->element < count && !reaper->is_cut; reaper->element++) {
        await_empty_pipes(reaper, false);
        take_signal(reaper, 0);
        if (reaper->is_stopping)
            return;
        run_element(reaper);
    }
}

/* The kernel's own count of all that it has reaped, which misses nothing however short. */
static void record_use(const struct reaper *reaper)
{
    struct rusage use;
    if (!reaper->began_ms || getrusage(RUSAGE_CHILDREN, &use) < 0)
        return;
    json_t *counts = json_object();
    json_set_int(counts, "elapsed_ms", clock_monotonic_ms() - reaper->began_ms);
    json_set_int(counts, "cpu_us",
                 (use.ru_utime.tv_sec + use.ru_stime.tv_sec) * 1000000 + use.ru_utime.tv_usec +
                     use.ru_stime.tv_usec);
    json_set_int(counts, "io", proc_reaped_io_bytes(getpid()));
    json_set_int(counts, "spike", use.ru_maxrss * 1024);
    json_set_int(counts, "files", reaper->memory.peak_file_bytes);
    json_set_int(counts, "memory", reaper->excess_bytes);
    unit_journal_note_use(&reaper->spec->journal, counts);
}

/* An earlier reaper began this unit, or may have, and died with its runner. */
static void close_unfinished(struct reaper *reaper, int64_t begun)
{
    const struct unit_spec *spec = reaper->spec;
    char *owner = unit_owner(spec);
    proc_kill_owned(owner, GIVE_UP_MS);
    free(owner);
    reaper->element = begun ? begun - 1 : 0;
    if (json_get_bool(spec->unit, "rebooted"))
        fail(reaper, "node_lost", -1, xasprintf("was lost when %s restarted", spec->self->name));
    else
        fail(reaper, "signal", STATUS_KILLED, xasprintf(RUNNER_KILLED, spec->self->name));
}

/* Returns whether the job's folder is known to be unchanged. */
static bool run_unit(const struct unit_spec *spec, pid_t runner)
{
    struct reaper reaper = {.spec = spec,
                            .runner = runner,
                            .memory.max_bytes = json_get_int(spec->unit, "memory", 0),
                            .max_processes =
                                job_limit(spec->job, "RAYTOP_MAX_PROCESSES", UNIT_MAX_PROCESSES)};
    sigprocmask(SIG_BLOCK, NULL, &reaper.signals); /* the runner's: see fd_watch_signals() */
    process_tree_adopt_orphans();

    struct unit_progress progress = unit_journal_read(&spec->journal, NULL);
    if (!progress.is_finished) {
        int64_t began_ms = progress.begun ? 0 : clock_now_ms(); /* else by an earlier reaper */
        if (progress.begun || json_get_bool(spec->unit, "rebooted"))
            close_unfinished(&reaper, progress.begun);
        else if (!json_object_get(spec->unit, "stop_grace_ms"))
            run_elements(&reaper);
        record_use(&reaper);
        /* Abandoned before it began anything, it is left for the next runner to start. */
        if (!reaper.is_abandoned || reaper.element)
            unit_journal_finish(&spec->journal, began_ms, began_ms ? clock_now_ms() : 0);
    }
    unit_setup_free(&reaper.setup);
    hand_over_output(&reaper);
    memory_limit_free(&reaper.memory);
    process_tree_free(&reaper.tree);
    return json_get_bool(spec->unit, "checks_folder") && !reaper.is_abandoned &&
           workdir_is_unchanged(spec->folder);
}

static bool is_among(int fd, const int *fds, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (fds[i] == fd)
            return true;
    return false;
}

static void close_others(const struct unit_spec *spec, const int *kept, size_t kept_count)
{
    const int own[] = {spec->journal.file, spec->journal.memory, spec->output, spec->log};
    int highest = STDERR_FILENO;
    for (size_t i = 0; i < ARRAY_COUNT(own); i++)
        highest = MAX(highest, own[i]);
    for (size_t i = 0; i < kept_count; i++)
        highest = MAX(highest, kept[i]);
    closefrom(highest + 1);
    for (int fd = STDERR_FILENO + 1; fd < highest; fd++)
        if (!is_among(fd, own, ARRAY_COUNT(own)) && !is_among(fd, kept, kept_count))
            close(fd);
}

pid_t reaper_start(const struct unit_spec *spec, const int *kept, size_t kept_count)
{
    expose(ENTER_SIGNAL, false); /* before the fork, since it may be sent at once */
    pid_t runner = getpid(), child = fork();
    if (child != 0)
        return child;
    prctl(PR_SET_PDEATHSIG, SIGHUP);
    prctl(PR_SET_NAME, REAPER_NAME);
    if (getppid() == runner) {
        close_others(spec, kept, kept_count);
        if (run_unit(spec, runner))
            _exit(REAPER_WROTE_NOTHING);
    }
    _exit(0);
}
