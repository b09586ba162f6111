/* From a launch to a machine: sbatch, the wait in Slurm's queue, and a first step, which shows that
 * the allocation can be entered and tells what it has. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "config/slurm.h"
#include "lib/clock.h"
#include "lib/files.h"
#include "lib/json.h"
#include "lib/text.h"
#include "lib/timer.h"
#include "providers/slurm/allocations.h"
#include "providers/slurm/batch.h"
#include "providers/slurm/srun.h"

enum { MAX_FAILED_STEPS = 3, STEP_TIMEOUT_MS = 600000 /* it waits for the site's prolog */ };
enum { LOOKOUT_MS = 30000, LOOK_GAP_MS = 100, START_LAG_MS = 1000 };

static void stop_asking(struct allocation *allocation)
{
    shell_cancel(allocation->run);
    transport_free(allocation->transport);
    allocation->run = NULL;
    allocation->transport = NULL;
}

/* A job that scancel misses here is listed with no node to its name, and is ended for that. */
static void fail(struct allocation *allocation, const struct error *error)
{
    struct slurm *slurm = allocation->slurm;
    provider_answer_launch(&slurm->provider, 0, NULL, error, allocation->done, allocation->data);
    allocation->done = NULL;
    allocation->awaits_listing = false;
    stop_asking(allocation);
    if (!allocation->machine.id)
        allocation_end(allocation, NULL);
    else if (allocation->phase != SLURM_ENDED)
        canceller_add(slurm->canceller, allocation->machine.id, NULL, NULL);
}

static void fail_as_withdrawn(struct allocation *allocation)
{
    struct error error;
    error_format(&error, ERROR_FAILED, "it was taken out of Slurm's queue");
    fail(allocation, &error);
}

/* Slurm fails a job whose output it cannot open, and says no more than that. */
static void fail_as_ended(struct allocation *allocation)
{
    struct buf text = {0};
    struct error error;
    buf_printf(&text, "Slurm's job %s ended before it could be used: %s", allocation->machine.id,
               allocation->reason);
    if (text_starts_with(allocation->reason, "FAILED"))
        buf_printf(&text, "; its output is %s/%s.log, in a directory that compute nodes must share",
                   allocation->slurm->folder, allocation->machine.node);
    error_format(&error, ERROR_FAILED, "%s", text.data);
    buf_free(&text);
    fail(allocation, &error);
}

static const struct config_node_type *type_of(const struct allocation *allocation)
{
    return config_find_type(allocation->slurm->provider.options.config, allocation->machine.type);
}

static char *options_of(const struct config_node_type *type)
{
    return json_dumps(type->node_config, JSON_COMPACT | JSON_SORT_KEYS);
}

const json_t *launch_learnt(const struct slurm *slurm, const struct config_node_type *type)
{
    char *options = options_of(type);
    const json_t *learnt = json_object_get(slurm->learnt, options);
    free(options);
    return learnt;
}

static void succeed(struct allocation *allocation)
{
    struct slurm *slurm = allocation->slurm;
    if (allocation->options)
        json_set(slurm->learnt, allocation->options,
                 json_pack("{sosI}", "granted", resources_to_json(&allocation->machine.granted),
                           "limit_ms", (json_int_t)allocation->limit_ms));
    provider_launched *done = allocation->done;
    allocation->done = NULL;
    done(allocation->data, &allocation->machine, NULL);
}

static void on_entered(void *data, const struct shell_result *result)
{
    struct allocation *allocation = data;
    struct machine *machine = &allocation->machine;
    struct error error;
    allocation->run = NULL;
    stop_asking(allocation);
    if (slurm_check(result, &error) == 0) {
        machine->address = slurm_parse_grant(&machine->granted, result->output);
        error_format(&error, ERROR_FAILED, "its environment does not say what it was granted");
    }
    if (machine->address) {
        succeed(allocation);
    } else if (++allocation->failed_steps >= MAX_FAILED_STEPS) {
        error_format_prefix(&error, "Slurm's job %s runs, but cannot be entered", machine->id);
        fail(allocation, &error);
    } else {
        poller_hasten(allocation->slurm->poller);
    }
}

static void enter(struct allocation *allocation)
{
    allocation->transport = srun_transport_new(
        allocation->slurm->provider.loop, allocation->machine.id, &allocation->slurm->transports);
    allocation->run =
        shell_start(allocation->transport, &(struct shell_script){.line = slurm_grant_line,
                                                                  .timeout_ms = STEP_TIMEOUT_MS,
                                                                  .on_done = on_entered,
                                                                  .data = allocation});
}

/* Opening the folder makes NFS look again. */
static bool has_output(const struct allocation *allocation)
{
    char *name = xasprintf("%s.log", allocation->machine.node);
    int folder = open(allocation->slurm->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool has = folder >= 0 && faccessat(folder, name, F_OK, 0) == 0;
    file_close(folder);
    free(name);
    return has;
}

/* Where there is room a job starts within seconds, and its output file shows that sooner than the
 * next squeue may. That answer then corrects the end, which is taken from the options meanwhile. */
static void look_for_start(void *data)
{
    struct allocation *allocation = data;
    if (!allocation->done || allocation->phase != SLURM_WAITING ||
        clock_monotonic_ms() - allocation->asked_ms > LOOKOUT_MS)
        return;
    if (!has_output(allocation)) {
        timer_start(allocation->lookout, LOOK_GAP_MS);
        return;
    }
    allocation->phase = SLURM_RUNNING;
    allocation->changed_ms = clock_monotonic_ms();
    allocation->machine.ends_ms = clock_now_ms() + allocation->limit_ms - START_LAG_MS;
    poller_hasten(allocation->slurm->poller);
    enter(allocation);
}

static void await_start(struct allocation *allocation)
{
    const struct provider *provider = &allocation->slurm->provider;
    if (allocation->has_fixed_limit) {
        allocation->lookout = timer_new(provider->loop, look_for_start, allocation);
        timer_start(allocation->lookout, LOOK_GAP_MS);
    }
    if (provider->options.changed)
        provider->options.changed(provider->options.data);
}

static void on_submitted(void *data, const struct shell_result *result)
{
    struct allocation *allocation = data;
    struct slurm *slurm = allocation->slurm;
    struct error error;
    allocation->run = NULL;
    allocation->changed_ms = clock_monotonic_ms();
    buf_free(&allocation->script);
    poller_hasten(slurm->poller); /* an sbatch that timed out may have made a job all the same */
    char *id = NULL;
    if (slurm_check(result, &error) < 0)
        error_format_prefix(&error, "Slurm did not take it");
    else if (!(id = slurm_parse_job_id(result->output)))
        error_format(&error, ERROR_FAILED, "sbatch did not print the id of a job");
    struct allocation *seen = id ? allocation_of_job(slurm, id) : NULL;
    if (seen && !seen->done) /* squeue was quicker than sbatch, or Slurm has begun to count anew */
        allocation_free(seen);
    allocation->machine.id = id;
    if (!id)
        fail(allocation, &error);
    else if (allocation->is_withdrawn)
        fail_as_withdrawn(allocation);
    else
        await_start(allocation);
}

static void submit(struct allocation *allocation, const struct config_node_type *type)
{
    struct slurm *slurm = allocation->slurm;
    char *script = batch_script(slurm->provider.options.config, slurm->lease_path);
    buf_add_text(&allocation->script, script);
    free(script);
    allocation->options = options_of(type);
    allocation->limit_ms = slurm_asked_time_ms(type->node_config);
    allocation->has_fixed_limit =
        allocation->limit_ms && !json_object_get(type->node_config, "time-min");
    allocation->run = slurm_run(
        slurm,
        slurm_submit_line(slurm_this_launch(slurm), type, allocation->machine.node, slurm->folder),
        (struct shell_script){.input = allocation->script.data,
                              .input_length = allocation->script.length,
                              .on_done = on_submitted,
                              .data = allocation});
}

/* Squeue has answered, so what an earlier core submitted for this node is known by now. */
static void resume(struct allocation *allocation)
{
    struct allocation *earlier = allocation->slurm->allocations;
    while (earlier && !(earlier->machine.id && earlier->phase != SLURM_ENDED && !earlier->done &&
                        text_equal(earlier->machine.node, allocation->machine.node)))
        earlier = earlier->next;
    allocation->awaits_listing = false;
    if (earlier) {
        earlier->done = allocation->done;
        earlier->data = allocation->data;
        earlier->asked_ms = allocation->asked_ms;
        earlier->machine.is_head = allocation->machine.is_head;
        xstrset(&earlier->machine.type, allocation->machine.type);
        xstrset(&earlier->machine.address, NULL);
        allocation->done = NULL;
        allocation_end(allocation, NULL);
        if (earlier->phase == SLURM_RUNNING)
            enter(earlier);
    } else if (type_of(allocation)) {
        submit(allocation, type_of(allocation));
    } else {
        fail_as_withdrawn(allocation);
    }
}

void launch_go_on(struct allocation *allocation)
{
    if (!allocation->done)
        return;
    if (allocation->awaits_listing) {
        resume(allocation);
    } else if (allocation->phase == SLURM_ENDED) {
        fail_as_ended(allocation);
    } else if (allocation->phase == SLURM_RUNNING && !allocation->run) {
        enter(allocation);
    }
}

void launch_start(struct provider *provider, const struct launch_request *request,
                  provider_launched *done, void *data)
{
    struct allocation *allocation = allocation_add(slurm_of(provider));
    allocation->machine = (struct machine){.node = xstrdup(request->node),
                                           .type = xstrdup(request->type->name),
                                           .is_head = request->is_head};
    allocation->done = done;
    allocation->data = data;
    allocation->asked_ms = clock_monotonic_ms();
    allocation->awaits_listing = request->is_resumed;
    if (request->is_resumed)
        poller_hasten(allocation->slurm->poller);
    else
        submit(allocation, request->type);
}

bool launch_wait(struct provider *provider, const char *node, struct launch_wait *wait)
{
    struct allocation *allocation = allocation_of_launch(slurm_of(provider), node);
    if (!allocation || !allocation->machine.id || allocation->phase != SLURM_WAITING)
        return false;
    if (!allocation->ticket)
        allocation->ticket = xasprintf("job %s", allocation->machine.id);
    *wait = (struct launch_wait){.place = "Slurm",
                                 .ticket = allocation->ticket,
                                 .reason = allocation->reason,
                                 .starts_ms = allocation->starts_ms};
    return true;
}

/* An sbatch that is under way is heard out, for the id of the job to cancel. */
void launch_withdraw(struct provider *provider, const char *node)
{
    struct allocation *allocation = allocation_of_launch(slurm_of(provider), node);
    if (!allocation)
        return;
    allocation->is_withdrawn = true;
    if (allocation->machine.id || !allocation->run)
        fail_as_withdrawn(allocation);
}
