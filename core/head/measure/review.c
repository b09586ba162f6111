/* Gathers what core/model/use/review.h needs of a job. */
#include "core/head/measure/private.h"

#include <stdlib.h>

#include "core/model/use/review.h"

struct shares {
    const struct job *job;
    struct use_share *items;
    size_t count, capacity;
};

static void add_rank(void *data, const char *rank, const char *type,
                     const struct use_totals *totals)
{
    struct shares *shares = data;
    *ARRAY_PUSH(shares->items, shares->count, shares->capacity) = (struct use_share){rank, *totals};
}

static void add_node(void *data, const char *id, const char *type, const struct use_totals *totals)
{
    if (id)
        add_rank(data, job_node_name(((struct shares *)data)->job, id), type, totals);
}

static void describe(struct use_case *use, const struct job *job)
{
    bool is_array = job->spec.options->array.count > 0;

    use->cpus = resource_value("CPU", resources_get(job->shape, "CPU"));
    use->gpus = resource_value("GPU", resources_get(job->shape, "GPU"));
    use->memory = resources_get(job->spec.resources, "memory");
    use->time_limit_ms = job->spec.time_limit_ms;
    use->commands = is_array ? job->spec.options->array.count : job->spec.gang ? job->spec.gang : 1;
    use->each = use->commands == 1 ? NULL : is_array ? "element" : "rank";
    /* A later attempt may have had only the rest of the work to do. */
    use->ran_ms =
        job->ended_ms && !is_array && job->attempt <= 1 ? job->ended_ms - job->started_ms : 0;
    use->end = why_is(&job->why, "oom") || why_is(&job->progress->failure, "oom") ? USE_OVER_MEMORY
               : job->state == JOB_SUCCEEDED                                      ? USE_SUCCEEDED
                                                                                  : USE_UNFINISHED;
}

void measure_review(const struct core *core, const struct job *job, struct strv *lines,
                    struct strv *flags)
{
    struct shares ranks = {.job = job}, nodes = {.job = job};
    measure_each_rank(core, job, add_rank, &ranks);
    measure_each_node(core, job, add_node, &nodes);
    struct use_case use = {.totals = measure_totals(core, job),
                           .ranks = ranks.items,
                           .rank_count = ranks.count,
                           .nodes = nodes.items,
                           .node_count = nodes.count};
    describe(&use, job);
    use_review(&use, lines, flags);
    free(ranks.items);
    free(nodes.items);
}
