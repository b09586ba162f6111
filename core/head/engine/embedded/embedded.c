#include "core/head/engine/embedded/embedded.h"

#include <stdlib.h>

#include "core/head/engine/embedded/drivers.h"
#include "core/head/engine/embedded/node_probes.h"
#include "core/head/logs/logs.h"
#include "core/head/queue/queue.h"
#include "core/head/server/transfers.h"

struct embedded {
    struct engine engine;
    struct core *core;
    struct runners *runners;
    struct node_probes *probes;
    struct drivers *drivers;
};

static struct embedded *embedded_of(struct engine *engine)
{
    return CONTAINER_OF(engine, struct embedded, engine);
}

struct drivers *drivers_of(struct engine *engine)
{
    return embedded_of(engine)->drivers;
}

static int admit(struct engine *engine, const struct job_spec *spec, json_t *warnings,
                 struct error *error)
{
    if (runners_check_spec(spec, error) < 0)
        return -1;
    return spec->options->snapshot
               ? transfers_check_tree(embedded_of(engine)->core, spec->options->snapshot, error)
               : 0;
}

static void node_ready(struct engine *engine, struct node *node)
{
    node_probes_add(embedded_of(engine)->probes, node);
}

static void on_run_ended(void *data, const struct run_outcome *outcome)
{
    struct run *run = data;
    if (unit_has_ended_unstopped(run->engine))
        run_lift_time_limit(run);
    if (drivers_run_ended(drivers_of(unit_core(run->engine)->engine), run, outcome))
        unit_keep(run->engine);
}

static void on_run_held(void *data, const char *text)
{
    struct run *run = data;
    struct why why = {0};
    if (text)
        why_set(&why, RUN_DELAY_LIMIT, "%s", text);
    else
        queue_restart_clock(run);
    queue_explain_run(run, &why);
    why_clear(&why);
}

static void on_run_cut(void *run, const struct run_outcome *outcome)
{
    queue_cut_run(run, outcome);
}

static void run_start(struct engine *engine, struct run *run)
{
    static const struct unit_handlers handlers = {
        .on_ended = on_run_ended, .on_held = on_run_held, .on_cut = on_run_cut};
    const struct job_spec *job = &run->job->spec;
    struct strv argv = {0}, env = {0};
    job_element_command(run->job, run->first, &argv);
    run_environment(run, &env);
    strv_set_env(&env, "RAYTOP_RUN_ID", run->id);
    struct unit_spec spec = {.id = run->id,
                             .argv = &argv,
                             .env = &env,
                             .gpus = run->gpus,
                             .run = run,
                             .memory = resources_get(job->resources, "memory"),
                             .log_part = log_part_of_run(run),
                             .first = run->first,
                             .count = job->options->array.count ? run->count : 0,
                             .has_terminal = job->options->is_interactive,
                             .sent_ms = run->is_adopted ? run->started_ms : 0};
    run->engine =
        unit_start(embedded_of(engine)->runners, run->job, run->node, &spec, &handlers, run);
    strv_free(&argv);
    strv_free(&env);
}

static void run_stop(struct engine *engine, struct run *run, int64_t grace_ms)
{
    unit_stop(run->engine, grace_ms);
    drivers_run_stopping(drivers_of(engine), run, grace_ms);
}

static void run_forget(struct engine *engine, struct run *run)
{
    unit_release(run->engine);
    drivers_run_forget(drivers_of(engine), run);
}

static void enter(struct engine *engine, struct run *run, const char *helper)
{
    unit_enter(run->engine, helper);
}

static int release(struct engine *engine, const char *code, const char *id, const char *by,
                   struct error *error)
{
    json_t *row = drivers_release(drivers_of(engine), code, id, by, error);
    int result = row ? 0 : -1;
    json_decref(row);
    return result;
}

static bool find_owner(struct engine *engine, struct node *node, const json_t *described,
                       struct engine_owner *owner)
{
    return runners_find_owner(embedded_of(engine)->runners, node, described, owner);
}

static void close_engine(struct engine *engine)
{
    struct embedded *embedded = embedded_of(engine);
    drivers_close(embedded->drivers);
    node_probes_close(embedded->probes);
    runners_close(embedded->runners);
    free(embedded);
}

struct engine *embedded_open(struct core *core)
{
    static const struct engine_traits traits = {.name = "embedded",
                                                .kind = ENGINE_EMBEDDED,
                                                .default_cpus = 1,
                                                .max_range = 1000,
                                                .can_undo_drain = true};
    static const struct engine_ops ops = {.admit = admit,
                                          .node_ready = node_ready,
                                          .run_start = run_start,
                                          .run_stop = run_stop,
                                          .run_forget = run_forget,
                                          .enter = enter,
                                          .job_stop = drivers_job_stop,
                                          .take_worker_logs_request = drivers_take_worker_logs,
                                          .find_owner = find_owner,
                                          .job_work = drivers_job_work,
                                          .find_worker = drivers_find_worker,
                                          .release = release,
                                          .drain = drivers_drain,
                                          .close = close_engine};
    struct embedded *embedded = xcalloc(1, sizeof *embedded);
    embedded->engine = (struct engine){&traits, &ops};
    embedded->core = core;
    embedded->runners = runners_open(core);
    embedded->probes = node_probes_open(core);
    embedded->drivers = drivers_open(core, embedded->runners);
    return &embedded->engine;
}
