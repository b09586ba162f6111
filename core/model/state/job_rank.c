#include "core/model/state/job_rank.h"

#include <stdlib.h>

struct ranked {
    struct job_rank rank;
    const struct job *job;
};

struct job_rank job_rank(enum job_state state, uint64_t number, int priority, int64_t ended_ms)
{
    if (state == JOB_RUNNING)
        return (struct job_rank){0, -(int64_t)number, number};
    if (state == JOB_PENDING)
        return (struct job_rank){1, -(int64_t)priority, number};
    return (struct job_rank){2, -ended_ms, number};
}

static bool precedes(const struct job_rank *a, const struct job_rank *b)
{
    return a->group != b->group   ? a->group < b->group
           : a->value != b->value ? a->value < b->value
                                  : a->number < b->number;
}

/* Puts `item` in place of the root of a heap in which the last in the order is on top. */
static void replace_last(struct ranked *heap, size_t count, struct ranked item)
{
    size_t place = 0;
    for (size_t child; (child = 2 * place + 1) < count; place = child) {
        child += child + 1 < count && precedes(&heap[child].rank, &heap[child + 1].rank);
        if (!precedes(&item.rank, &heap[child].rank))
            break;
        heap[place] = heap[child];
    }
    heap[place] = item;
}

size_t job_rank_first(const struct state *state, const struct job **first, size_t most)
{
    size_t count = state->job_ids.count < most ? state->job_ids.count : most;
    if (!count)
        return 0;
    struct ranked *heap = xcalloc(count, sizeof *heap);
    for (size_t i = 0; i < count; i++)
        heap[i].rank.group = INT32_MAX;
    for (const struct job *job = state->jobs; job; job = job->next) {
        struct job_rank rank = job_rank(job->state, job->number, job->spec.priority, job->ended_ms);
        if (precedes(&rank, &heap[0].rank))
            replace_last(heap, count, (struct ranked){rank, job});
    }
    for (size_t left = count; left-- > 0;) {
        first[left] = heap[0].job;
        replace_last(heap, left, heap[left]);
    }
    free(heap);
    return count;
}
