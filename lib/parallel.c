#include "lib/parallel.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/param.h>

/* Neighbours go to one worker, since files of one directory contend for its lock. */
enum { MIN_STEPS_A_WORKER = 16, TURNS_A_WORKER = 8 };

struct loop {
    size_t count;
    size_t stride;
    bool (*step)(void *data, size_t worker, size_t index);
    void *data;
    atomic_size_t next;
    atomic_bool has_failed;
};

struct worker {
    struct loop *loop;
    size_t number;
    pthread_t thread;
};

size_t parallel_workers(size_t count)
{
    cpu_set_t allowed;
    size_t cpus =
        sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? (size_t)CPU_COUNT(&allowed) : 1;
    size_t most = MIN(cpus, PARALLEL_MAX_WORKERS), wanted = count / MIN_STEPS_A_WORKER;
    return wanted ? MIN(wanted, most) : 1;
}

static void *work(void *data)
{
    const struct worker *worker = data;
    struct loop *loop = worker->loop;
    for (size_t first; (first = atomic_fetch_add(&loop->next, loop->stride)) < loop->count;) {
        for (size_t i = first; i < MIN(first + loop->stride, loop->count); i++) {
            if (loop->has_failed || !loop->step(loop->data, worker->number, i)) {
                loop->has_failed = true;
                return NULL;
            }
        }
    }
    return NULL;
}

/* The caller is a worker too, and does it all if no thread can be started. Signals stay its own. */
void parallel_for(size_t count, size_t workers,
                  bool (*step)(void *data, size_t worker, size_t index), void *data)
{
    struct loop loop = {
        .count = count, .stride = count / workers / TURNS_A_WORKER + 1, .step = step, .data = data};
    struct worker all[PARALLEL_MAX_WORKERS] = {{.loop = &loop}};
    sigset_t every, before;
    sigfillset(&every);
    pthread_sigmask(SIG_SETMASK, &every, &before);
    size_t started = 1;
    for (; started < MIN(workers, PARALLEL_MAX_WORKERS); started++) {
        all[started] = (struct worker){.loop = &loop, .number = started};
        if (pthread_create(&all[started].thread, NULL, work, &all[started]) != 0)
            break;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    work(&all[0]);
    while (--started)
        pthread_join(all[started].thread, NULL);
}
