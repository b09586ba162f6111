/* The core's life: opening and closing it, and ending each turn of the loop. */
#include <signal.h>
#include <stdlib.h>
#include <utlist.h>

#include "core/head/server/engine.h"
#include "core/head/server/private.h"
#include "core/head/server/report.h"
#include "lib/json.h"
#include "lib/log.h"
#include "lib/paths.h"
#include "lib/text.h"
#include "lib/timer.h"

enum { STOP_WAIT_MS = 2000, ARCHIVE_IDLE_MS = 1000, PASSES_A_TURN = 4 };

struct core_private {
    struct core core;
    struct core_options options;
    struct watch *watch;
    struct config **configs; /* every one that was ever current */
    size_t config_count;
    size_t config_capacity;

    uv_prepare_t turn_end;
    uv_idle_t another_turn;
    uv_signal_t terminate;
    int open_handles;
    bool is_awake;

    struct timer *closing;
    struct durable_wait last_changes;
    bool is_stopping;
};

static struct core_private *private_of(const struct core *core)
{
    return CONTAINER_OF(core, struct core_private, core);
}

void core_observe(struct core *core, struct core_observer *observer)
{
    DL_APPEND(core->observers, observer);
}

void core_unobserve(struct core *core, struct core_observer *observer)
{
    DL_DELETE(core->observers, observer);
}

void core_wake(struct core *core)
{
    private_of(core)->is_awake = true;
}

void core_status_changed(struct core *core)
{
    core->state.version++;
}

const char *core_engine_name(const struct core *core)
{
    return core->engine ? core->engine->traits->name : "none";
}

static void keep_turning(uv_idle_t *idle)
{
    uv_idle_stop(idle);
}

static void end_turn(uv_prepare_t *prepare)
{
    struct core_private *private = prepare->data;
    struct core *core = &private->core;
    for (int pass = 0; pass < PASSES_A_TURN && private->is_awake; pass++) {
        private->is_awake = false;
        for (struct core_observer *each = core->observers; each; each = each->next)
            if (each->on_schedule)
                each->on_schedule(each->data);
        for (struct core_observer *each = core->observers; each; each = each->next)
            if (each->on_settled)
                each->on_settled(each->data);
    }
    saver_flush(core->saver);
    watch_turn_ended(private->watch);
    if (private->is_awake)
        uv_idle_start(&private->another_turn, keep_turning);
}

static int read_spec(struct core_private *private, struct error *error)
{
    struct core *core = &private->core;
    struct cluster_spec spec;
    struct config *config =
        cluster_spec_read(&spec, core->name, error) > 0 ? config_unpack(spec.config, error) : NULL;
    if (!config) {
        cluster_spec_clear(&spec);
        return error_prefix(error,
                            "cluster '%s' has no usable configuration here; `raytop up` "
                            "writes it",
                            core->name);
    }
    if (spec.is_down && !core->is_archive) {
        cluster_spec_clear(&spec);
        config_free(config);
        return error_unreachable(error, "cluster '%s' is down; `raytop up` launches it",
                                 core->name);
    }
    *ARRAY_PUSH(private->configs, private->config_count, private->config_capacity) = config;
    core->config = config;
    cluster_spec_clear(&core->spec);
    core->spec = spec;
    if (!core->cluster_id)
        core->cluster_id = xstrdup(spec.id ? spec.id : "");
    return 0;
}

void core_tell_config(struct core *core)
{
    for (struct core_observer *each = core->observers; each; each = each->next)
        if (each->on_config)
            each->on_config(each->data);
    core_status_changed(core);
    core_wake(core);
}

int core_reload(struct core *core, struct error *error)
{
    if (read_spec(private_of(core), error) < 0)
        return -1;
    if (!core->engine_is_chosen && core->config->engine != ENGINE_AUTO)
        core_choose_engine(core, core->config->engine);
    core_tell_config(core);
    return 0;
}

static void save_engine(struct core *core)
{
    core_save(core, "engine",
              json_pack("{ssss}", "cluster", core->cluster_id, "name", core_engine_name(core)));
}

void core_choose_engine(struct core *core, enum engine_kind kind)
{
    if (core->engine_is_chosen)
        return;
    core->engine_is_chosen = true;
    if (kind != core->engine->traits->kind) {
        core->engine->ops->close(core->engine);
        core->engine = private_of(core)->options.open_engine(core, kind);
    }
    save_engine(core);
    core_tell_config(core);
}

const char *core_saved_engine(const struct core *core)
{
    const json_t *saved = json_object_get(core_saved(core), "engine");
    bool is_ours = text_equal(json_get_text(saved, "cluster", NULL), core->cluster_id);
    return is_ours ? json_get_text(saved, "name", "") : NULL;
}

void core_open_engine(struct core *core, enum engine_kind kind)
{
    core->engine_is_chosen = kind != ENGINE_AUTO;
    core->engine = private_of(core)->options.open_engine(core, kind);
    if (core->engine_is_chosen)
        save_engine(core);
}

static void release(uv_handle_t *handle)
{
    struct core_private *private = handle->data;
    if (--private->open_handles)
        return;
    state_free(&private->core.state);
    for (size_t i = 0; i < private->config_count; i++)
        config_free(private->configs[i]);
    free(private->configs);
    cluster_spec_clear(&private->core.spec);
    free(private->core.cluster_id);
    free(private->core.folder);
    free(private->core.name);
    free(private);
}

static void close_parts(void *data)
{
    struct core_private *private = data;
    struct core *core = &private->core;
    if (!private->is_stopping && server_client_count(core->server)) {
        timer_start(private->closing, ARCHIVE_IDLE_MS);
        return;
    }
    private->is_stopping = true;
    server_stop(core->server);
    if (private->watch) {
        private->options.close_parts(core);
        watch_close(private->watch);
    }
    server_close(core->server);
    if (core->saver) {
        core_cancel_wait(core, &private->last_changes);
        saver_close(core->saver);
    }
    timer_free(private->closing);
    uv_close((uv_handle_t *)&private->turn_end, release);
    uv_close((uv_handle_t *)&private->another_turn, release);
    uv_close((uv_handle_t *)&private->terminate, release);
}

/* Never from inside a part's own callback. */
static void close_soon(void *data)
{
    struct core_private *private = data;
    private->is_stopping = true;
    timer_start(private->closing, 0);
}

void core_stop(struct core *core)
{
    struct core_private *private = private_of(core);
    if (private->is_stopping)
        return;
    private->is_stopping = true;
    timer_start(private->closing, private->watch ? STOP_WAIT_MS : 0);
    if (private->watch)
        core_when_durable(core, &private->last_changes, close_soon, private);
}

static void on_terminate(uv_signal_t *signal, int number)
{
    core_stop(&((struct core_private *)signal->data)->core);
}

void core_on_fenced(struct core *core)
{
    close_soon(private_of(core));
}

static int serve(struct core_private *private, struct error *error)
{
    struct core *core = &private->core;
    server_add_verbs(core->server, report_verbs, NULL);
    server_add_verbs(core->server, listing_verbs, NULL);
    private->watch = watch_open(core);
    if (private->options.open_parts(core, error) < 0)
        return -1;
    if (core->is_archive)
        timer_start(private->closing, 2 * (int64_t)ARCHIVE_IDLE_MS);
    json_object_clear(core_saved(core));
    uv_prepare_start(&private->turn_end, end_turn);

    char *path = paths_runtime(core->name,
                               core->is_archive ? PATHS_ARCHIVE_SOCKET : PATHS_CORE_SOCKET, error);
    int result = path ? server_listen(core->server, path, error) : -1;
    free(path);
    return result;
}

void core_on_loaded(struct core *core, const struct error *failure)
{
    struct core_private *private = private_of(core);
    struct error error;
    if (private->is_stopping)
        return;
    if (!failure && serve(private, &error) < 0)
        failure = &error;
    if (failure)
        close_soon(private);
    else if (!core->is_archive)
        log_line("core of %s: raytop %s, epoch %" PRIu64, core->name, PACKAGE_VERSION, core->epoch);
    private->options.on_open(private->options.data, failure);
}

struct core *core_open(uv_loop_t *loop, const struct core_options *options, struct error *error)
{
    struct core_private *private = xcalloc(1, sizeof *private);
    struct core *core = &private->core;
    private->options = *options;
    core->loop = loop;
    core->name = xstrdup(options->name);
    core->folder = paths_cluster(options->name, "core");
    core->is_archive = options->is_archive;
    core->server = server_open(core);
    state_init(&core->state);

    uv_prepare_init(loop, &private->turn_end);
    uv_idle_init(loop, &private->another_turn);
    uv_signal_init(loop, &private->terminate);
    private->turn_end.data = private->another_turn.data = private->terminate.data = private;
    private->open_handles = 3;
    uv_signal_start(&private->terminate, on_terminate, SIGTERM);
    private->closing = timer_new(loop, close_parts, private);

    if (read_spec(private, error) < 0) {
        close_soon(private);
        return NULL;
    }
    core->saver = saver_open(core);
    return core;
}
