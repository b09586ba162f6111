/* GPUs that a job holds and does not use: a warning, and under raytop.idle_gpu_timeout its end. */
#include "core/head/verdict/private.h"

#include <stdlib.h>
#include <sys/param.h>

#include "core/head/queue/queue.h"
#include "core/model/verdict/notes.h"
#include "lib/text.h"

struct tally {
    const struct config *config;
    int64_t least_ms; /* for a GPU to count as idle */
    struct held_gpus gpus;
};

static double price_of_gpu(const struct config *config, const struct node *node)
{
    const struct config_node_type *type = node->type ? config_find_type(config, node->type) : NULL;
    double count = (double)resources_get(&node->total, "GPU") / RESOURCE_UNIT;
    return type && type->price_per_hour >= 0 && count > 0 ? type->price_per_hour / count : -1;
}

static void add_gpu(void *data, const struct node *node, int device, int64_t idle_ms)
{
    struct tally *tally = data;
    held_gpus_add(&tally->gpus, idle_ms, tally->least_ms, price_of_gpu(tally->config, node));
}

static struct held_gpus count_since(const struct core *core, const struct job *job,
                                    int64_t least_ms)
{
    struct tally tally = {.config = core->config, .least_ms = least_ms};
    measure_each_gpu(core, job, add_gpu, &tally);
    return tally.gpus;
}

/* The warning comes well before the timeout does. */
static struct held_gpus count_gpus(const struct core *core, const struct job *job)
{
    int64_t least_ms = core->config->stalled_after_ms,
            timeout_ms = core->config->idle_gpu_timeout_ms;
    return count_since(core, job, timeout_ms ? MIN(least_ms, timeout_ms / 2) : least_ms);
}

bool idle_gpus_exist(const struct core *core, const struct job *job, int64_t least_ms)
{
    return count_since(core, job, least_ms).idle_count > 0;
}

static char *describe(const struct core *core, const struct job *job, const struct held_gpus *gpus)
{
    return held_gpus_warning(gpus, queue_job_title(job), job->spec.user,
                             core->config->idle_gpu_timeout_ms);
}

char *idle_gpus_describe(const struct core *core, const struct job *job)
{
    struct held_gpus gpus = count_gpus(core, job);
    return describe(core, job, &gpus);
}

/* Takes over `text`; NULL clears the warning. */
static void warn(struct watched *watched, char *text)
{
    if (!text && !watched->is_warned_of)
        return;
    watched->is_warned_of = text != NULL;
    core_set_warning(watched->verdicts->core, "idle_gpus", text, "idle_gpus/%s", watched->job->id);
}

/* It is a cancel, so that the job is not retried and all else goes as users know it. Nobody is
 * waiting, so the grace is that of a time limit. If the engine refuses, the next review tries
 * again.
 */
static void end_job(struct core *core, struct job *job)
{
    char *by = xasprintf("raytop.idle_gpu_timeout, since its GPUs had been idle for %s",
                         text_duration(core->config->idle_gpu_timeout_ms).text);
    queue_cancel(core->queue, job, by, job_grace_ms(job, JOB_TIME_LIMIT_GRACE_MS),
                 &(struct error){0});
    free(by);
}

void idle_gpus_review(struct watched *watched)
{
    struct core *core = watched->verdicts->core;
    struct job *job = watched->job;
    struct held_gpus gpus = count_gpus(core, job);
    int64_t timeout_ms = core->config->idle_gpu_timeout_ms;
    warn(watched, job->progress->cancel.by ? NULL : describe(core, job, &gpus));
    if (timeout_ms && gpus.all_idle_ms >= timeout_ms && !job->progress->cancel.by)
        end_job(core, job);
}

void idle_gpus_forget(struct watched *watched)
{
    warn(watched, NULL);
}
