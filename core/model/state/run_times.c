#include "core/model/state/run_times.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <uthash.h>

enum { KEPT = 5 };
enum likeness { SAME_COMMAND, SAME_NAME, LIKENESS_COUNT };

struct alike {
    uint64_t key;
    uint64_t last_number;  /* of the job that was added last */
    int64_t took_ms[KEPT]; /* a ring */
    size_t count;          /* ever added */
    UT_hash_handle hh;
};

struct run_times {
    struct alike *by_key;
};

/* FNV-1a, with the NUL. A command may be long, and a collision only spoils an estimate. */
static uint64_t mix(uint64_t hash, const char *text)
{
    do
        hash = (hash ^ (unsigned char)*text) * UINT64_C(1099511628211);
    while (*text++);
    return hash;
}

static uint64_t key_of(const struct job *job, enum likeness likeness)
{
    uint64_t key = mix(UINT64_C(14695981039346656037) + likeness, job->spec.user);
    if (likeness == SAME_NAME)
        return mix(key, job->spec.name);
    for (size_t i = 0; i < job->spec.command.count; i++)
        key = mix(key, job->spec.command.items[i]);
    return key;
}

static struct alike *find(const struct run_times *times, uint64_t key)
{
    struct alike *alike;
    HASH_FIND(hh, times->by_key, &key, sizeof key, alike);
    return alike;
}

struct run_times *run_times_new(void)
{
    return xcalloc(1, sizeof(struct run_times));
}

void run_times_free(struct run_times *times)
{
    struct alike *alike = times->by_key;
    HASH_CLEAR(hh, times->by_key);
    for (struct alike *next; alike; alike = next) {
        next = alike->hh.next;
        free(alike);
    }
    free(times);
}

void run_times_add(struct run_times *times, const struct job *job)
{
    if (job->state != JOB_SUCCEEDED || job->spec.options->array.count || job->attempt != 1)
        return;
    for (enum likeness likeness = 0; likeness < LIKENESS_COUNT; likeness++) {
        uint64_t key = key_of(job, likeness);
        struct alike *alike = find(times, key);
        if (!alike) {
            alike = xcalloc(1, sizeof *alike);
            alike->key = key;
            HASH_ADD(hh, times->by_key, key, sizeof key, alike);
        }
        alike->last_number = job->number;
        alike->took_ms[alike->count++ % KEPT] = MAX(1, job->ended_ms - job->started_ms);
    }
}

void run_times_forget(struct run_times *times, const struct job *job)
{
    for (enum likeness likeness = 0; likeness < LIKENESS_COUNT; likeness++) {
        struct alike *alike = find(times, key_of(job, likeness));
        if (alike && alike->last_number == job->number) {
            HASH_DEL(times->by_key, alike);
            free(alike);
        }
    }
}

static int compare_spans(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

int64_t run_times_usual_ms(const struct run_times *times, const struct job *job)
{
    const struct alike *alike = find(times, key_of(job, SAME_COMMAND));
    if (!alike && !(alike = find(times, key_of(job, SAME_NAME))))
        return 0;
    int64_t sorted[KEPT];
    size_t count = MIN(alike->count, KEPT);
    qsort(memcpy(sorted, alike->took_ms, sizeof sorted), count, sizeof *sorted, compare_spans);
    return sorted[count / 2];
}
