/* `raytopd core`: becomes a daemon, and puts the core together. Only this file knows every part. */
#include "core/head/main.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "core/head/accounts/accounts.h"
#include "core/head/autoscaler/autoscaler.h"
#include "core/head/engine/embedded/embedded.h"
#include "core/head/engine/ray/ray.h"
#include "core/head/exec/exec.h"
#include "core/head/fleet/fleet.h"
#include "core/head/gpus/gpus.h"
#include "core/head/logs/logs.h"
#include "core/head/measure/measure.h"
#include "core/head/queue/queue.h"
#include "core/head/results/results.h"
#include "core/head/server/agents.h"
#include "core/head/server/task_rows.h"
#include "core/head/sleep/sleep.h"
#include "core/head/verdict/verdicts.h"
#include "core/protocol/cluster_record.h"
#include "lib/daemon.h"
#include "lib/files.h"
#include "lib/latency.h"
#include "lib/paths.h"
#include "lib/text.h"
#include "providers/setup/programs.h"

static struct engine *open_engine(struct core *core, enum engine_kind kind)
{
    return kind == ENGINE_RAY ? ray_engine_open(core) : embedded_open(core);
}

/* A running cluster keeps the engine that it started with, whatever its file now says. */
static enum engine_kind wanted_engine(const struct core *core)
{
    const char *saved = core_saved_engine(core);
    if (core->spec.ray_address || text_equal(saved, "ray"))
        return ENGINE_RAY;
    return saved ? ENGINE_EMBEDDED : core->config->engine;
}

/* In the order in which they need each other. */
static int open_parts(struct core *core, struct error *error)
{
    server_add_verbs(core->server, why_verbs, NULL);
    core->logs = logs_open(core);
    core->agents = agents_open(core);
    core->measure = measure_open(core);
    core->accounts = accounts_open(core);
    core->results = results_open(core);
    if (core->is_archive) {
        server_add_verbs(core->server, archived_task_verbs, NULL);
        return 0;
    }
    core->queue = queue_open(core);
    core_open_engine(core, wanted_engine(core));
    queue_resume(core->queue);
    if (!core->spec.ray_address && !(core->fleet = fleet_open(core, error)))
        return -1;
    core->exec = core->fleet ? exec_open(core) : NULL;
    core->autoscaler = autoscaler_open(core);
    core->gpus = gpus_open(core);
    core->verdicts = verdicts_open(core);
    core->sleep = core->fleet ? sleep_open(core) : NULL;
    core_wake(core);
    return 0;
}

static void close_parts(struct core *core)
{
    sleep_close(core->sleep);
    core->sleep = NULL;
    verdicts_close(core->verdicts);
    core->verdicts = NULL;
    gpus_close(core->gpus);
    core->gpus = NULL;
    autoscaler_close(core->autoscaler);
    core->autoscaler = NULL;
    core->capacity = NULL;
    exec_close(core->exec);
    core->exec = NULL;
    fleet_close(core->fleet);
    core->fleet = NULL;
    if (core->queue) {
        queue_suspend(core->queue);
        core->engine->ops->close(core->engine);
        queue_close(core->queue);
    }
    results_close(core->results);
    accounts_close(core->accounts);
    measure_close(core->measure);
    core->measure = NULL;
    agents_close(core->agents);
    logs_close(core->logs);
}

static void on_open(void *data, const struct error *error)
{
    if (error)
        daemon_fail(data, error);
    daemon_ready(data);
}

/* Any client starts a core that is gone. One of an older build must not get in between `up`
 * stopping the old core and starting the new one. Returns -1 if there is no lock to be had. */
static int await_turn(const char *name)
{
    struct error ignored;
    char *path = paths_runtime(name, PATHS_HEAD_LOCK, &ignored);
    int turn = path ? file_lock(path, true, &ignored) : -1;
    free(path);
    return turn;
}

struct build {
    const char *cluster;
    struct hash stamp;
};

/* If this fails, the next `up` only restarts the core once more. */
static void note_build(void *data)
{
    const struct build *build = data;
    char *path = paths_runtime(build->cluster, PATHS_CORE_BUILD, &(struct error){0});
    FILE *file = path ? fopen(path, "we") : NULL;
    if (file) {
        fputs(build->stamp.text, file);
        fclose(file);
    }
    free(path);
}

static void become_core(struct daemon *daemon, struct build *build, bool is_in_turn)
{
    programs_stamp(&build->stamp, &(struct error){0});
    int turn = is_in_turn ? -1 : await_turn(build->cluster);
    daemon->on_restored = note_build;
    daemon->data = build;
    daemon_start(daemon);
    note_build(build);
    if (turn >= 0) {
        flock(turn, LOCK_UN); /* the restarting parent has it open too */
        close(turn);
    }
}

/* What starts the core at boot may lie in a home that several login nodes share, and their locks
 * may not reach one another. */
static int check_machine(const char *name, struct error *error)
{
    struct cluster_record record;
    cluster_record_read(&record, name, &(struct error){0});
    const char *machine = record.head.is_here ? NULL : record.head.login.machine;
    int result = machine ? error_set(error, "the core of %s runs on %s", name, machine) : 0;
    cluster_record_clear(&record);
    return result;
}

/* Left to itself, glibc keeps up to 64 MiB of free memory for each thread once a large block has
 * been freed, such as the text of the store. Blocks of the size of a file's chunks are still kept.
 */
static void limit_spare_memory(void)
{
    enum { SPARE_BYTES = 8 << 20 };
    mallopt(M_MMAP_THRESHOLD, SPARE_BYTES);
    mallopt(M_TRIM_THRESHOLD, SPARE_BYTES);
}

int core_main(int argc, char **argv)
{
    bool is_archive = argc == 3 && text_equal(argv[2], "--archive");
    bool is_in_turn = argc == 3 && text_equal(argv[2], "--in-turn"); /* the caller has the lock */
    if (argc != 2 && !is_archive && !is_in_turn) {
        fputs("usage: raytopd core NAME [--archive | --in-turn]\n", stderr);
        return ERROR_USAGE;
    }
    const char *name = argv[1];
    struct error error;
    char *lock = paths_runtime(name, is_archive ? PATHS_ARCHIVE_LOCK : PATHS_CORE_LOCK, &error);
    if (!lock || (!is_archive && check_machine(name, &error) < 0)) {
        free(lock);
        fprintf(stderr, "%s\n", error.text);
        return ERROR_FAILED;
    }
    /* The daemon leaves the current folder, which a relative RAYTOP_HOME depends on. */
    char *home = paths_home(), *log = paths_cluster(name, "core/core.log");
    setenv("RAYTOP_HOME", home, 1);
    free(home);

    struct build build = {.cluster = name};
    struct daemon daemon = {.lock_path = lock, .log_path = log, .restart = !is_archive};
    if (is_archive)
        daemon_start(&daemon);
    else
        become_core(&daemon, &build, is_in_turn);

    limit_spare_memory();
    latency_prefer_low();
    uv_loop_t loop;
    uv_loop_init(&loop);
    const struct core_options options = {
        .name = name,
        .is_archive = is_archive,
        .open_parts = open_parts,
        .close_parts = close_parts,
        .open_engine = open_engine,
        .on_open = on_open,
        .data = &daemon,
    };
    if (!core_open(&loop, &options, &error))
        daemon_fail(&daemon, &error);
    daemon_run(&daemon, &loop);
    uv_loop_close(&loop);
    free(log);
    free(lock);
    return 0;
}
