/* The keys of the store: "counters", "node/ID", "job/ID", "array/ID" (a long list of a job's
 * indices or lines), "endings/ID/PAGE", "event/SLOT" (a ring), and whatever the
 * parts save under their own names. */
#include <stdlib.h>
#include <utlist.h>

#include "core/head/server/private.h"
#include "core/model/state/endings.h"
#include "core/store/store.h"
#include "lib/json.h"
#include "lib/log.h"
#include "lib/text.h"

#define NO_TICKET UINT64_MAX

struct saver {
    struct core *core;
    struct store *store;
    json_t *saved;
    json_t *long_arrays; /* while it loads: the records of jobs that need their "array/ID" */
    json_t *pending;     /* null stands for a deletion */
    uint64_t last_ticket;
    uint64_t durable_ticket;
    uint64_t saved_event_number;
    uint64_t saved_counter_sum;
    struct durable_wait *waits; /* by ticket */
    bool has_impatient;
    struct error damage;
    struct error failure;
};

static void load_job(struct saver *saver, const char *key, const json_t *record)
{
    struct error error;
    struct job *job = job_from_record(record, &error);
    if (job)
        state_add_job(&saver->core->state, job);
    else
        error_format(&saver->damage, ERROR_FAILED, "the stored record %s is damaged: %s", key,
                     error.text);
}

static void load_long_arrays(struct saver *saver)
{
    const char *key;
    json_t *record;
    json_object_foreach (saver->long_arrays, key, record) {
        char *array_key = xasprintf("array/%s", key + strlen("job/"));
        json_t *array = json_object_get(saver->saved, array_key);
        json_set(json_child(record, "spec"), "array", array ? json_incref(array) : json_object());
        load_job(saver, key, record);
        json_object_del(saver->saved, array_key);
        free(array_key);
    }
    json_object_clear(saver->long_arrays);
}

static void load_endings(struct saver *saver)
{
    const char *key;
    json_t *record;
    json_object_foreach (saver->saved, key, record) {
        const char *id = text_starts_with(key, "endings/") ? key + strlen("endings/") : "";
        const char *slash = strrchr(id, '/');
        char *word = slash ? xstrndup(id, (size_t)(slash - id)) : NULL;
        struct job *job = word ? state_job(&saver->core->state, word) : NULL;
        if (job)
            endings_load(job, strtoll(slash + 1, NULL, 10), record);
        free(word);
    }
}

static void on_value(void *data, const char *key, json_t *value)
{
    struct saver *saver = data;
    struct state *state = &saver->core->state;
    if (text_starts_with(key, "job/") && json_get_bool(value, "long_array")) {
        json_set(saver->long_arrays, key, json_deep_copy(value));
    } else if (text_starts_with(key, "job/")) {
        load_job(saver, key, value);
    } else if (text_starts_with(key, "node/")) {
        state_add_node(state, node_from_record(value));
    } else if (text_starts_with(key, "event/")) {
        struct event event;
        event_from_json(&event, value);
        state_add_event(state, &event);
    } else {
        json_object_set(saver->saved, key, value);
    }
}

static int nodes_by_launch(const struct node *a, const struct node *b)
{
    return a->is_head != b->is_head ? b->is_head - a->is_head : strverscmp(a->id, b->id);
}

static void on_open(void *data, const struct error *error)
{
    struct saver *saver = data;
    struct state *state = &saver->core->state;
    load_long_arrays(saver);
    load_endings(saver);
    if (!error && saver->damage.kind)
        error = &saver->damage;
    if (!error) {
        const json_t *counters = json_object_get(saver->saved, "counters");
        uint64_t last_job = (uint64_t)json_get_int(counters, "job", 0);
        if (last_job > state->last_job_number)
            state->last_job_number = last_job;
        state->last_node_number = (uint64_t)json_get_int(counters, "node", 0);
        state_sort_jobs(state);
        HASH_SORT(state->nodes, nodes_by_launch);
        saver->saved_counter_sum = state->last_job_number + state->last_node_number;
        saver->saved_event_number = state->last_event_number;
        saver->core->epoch = store_epoch(saver->store);
    }
    core_on_loaded(saver->core, error);
}

static void finish_wait(struct saver *saver, struct durable_wait *wait)
{
    void (*done)(void *data) = wait->done;
    core_cancel_wait(saver->core, wait);
    done(wait->data);
}

static void finish_waits(struct saver *saver)
{
    while (saver->waits && saver->waits->ticket <= saver->durable_ticket)
        finish_wait(saver, saver->waits);
}

/* Each search starts over, since finishing one wait may cancel any other. */
static void finish_impatient(struct saver *saver)
{
    while (saver->has_impatient) {
        struct durable_wait *wait;
        DL_SEARCH_SCALAR(saver->waits, wait, is_impatient, true);
        saver->has_impatient = wait != NULL;
        if (wait) {
            finish_wait(saver, wait);
            core_wake(saver->core);
        }
    }
}

static void on_durable(void *data, uint64_t ticket)
{
    struct saver *saver = data;
    saver->durable_ticket = ticket;
    finish_waits(saver);
}

static void on_health(void *data, const struct error *error)
{
    struct saver *saver = data;
    struct core *core = saver->core;
    if (error) {
        saver->failure = *error;
        core_warn(core, "store", "store", "%s; new jobs are refused, and running work goes on",
                  error->text);
    } else {
        saver->failure.kind = ERROR_NONE;
        core_clear_warning(core, "store");
        core_event(core, EVENT_INFO, "store_back", NULL, NULL, "the store can be written again");
    }
}

static void on_store_fenced(void *data, const struct error *error)
{
    struct saver *saver = data;
    log_line("%s", error->text);
    saver->failure = *error;
    core_on_fenced(saver->core);
}

struct saver *saver_open(struct core *core)
{
    static const struct store_handlers handlers = {on_value, on_open, on_durable, on_health,
                                                   on_store_fenced};
    struct saver *saver = xcalloc(1, sizeof *saver);
    saver->core = core;
    saver->saved = json_object();
    saver->long_arrays = json_object();
    saver->pending = json_object();
    const struct store_options options = {
        .url = core->is_archive ? NULL : core->config->store, /* `down` leaves a file */
        .folder = core->folder,
        .cluster = core->name,
        .read_only = core->is_archive,
    };
    saver->store = store_open(core->loop, &options, &handlers, saver);
    return saver;
}

json_t *core_saved(const struct core *core)
{
    return core->saver->saved;
}

void core_save(struct core *core, const char *key, json_t *value)
{
    json_set(core->saver->pending, key, value);
}

void core_savef(struct core *core, json_t *value, const char *key_format, ...)
{
    va_list args;
    va_start(args, key_format);
    char *key = xvasprintf(key_format, args);
    va_end(args);
    core_save(core, key, value);
    free(key);
}

static void put(struct saver *saver, const char *prefix, const char *name, json_t *value)
{
    if (saver->core->is_archive) {
        json_decref(value);
        return;
    }
    char *key = xasprintf("%s%s", prefix, name);
    saver->last_ticket = store_put(saver->store, key, value);
    free(key);
}

static void put_job(struct saver *saver, struct job *job)
{
    int64_t page;
    put(saver, "job/", job->id, job_to_record(job));
    for (json_t *record; (record = endings_take_unsaved(job, &page));) {
        char *name = xasprintf("%s/%" PRId64, job->id, page);
        put(saver, "endings/", name, record);
        free(name);
    }
}

static void put_state(struct saver *saver)
{
    struct state *state = &saver->core->state;
    for (struct entity *entity; (entity = state_take_unsaved(state));) {
        if (entity->kind == ENTITY_NODE) {
            const struct node *node = CONTAINER_OF(entity, struct node, entity);
            put(saver, "node/", node->id, node_to_record(node));
        } else {
            put_job(saver, CONTAINER_OF(entity, struct job, entity));
        }
    }
    while (saver->saved_event_number < state->last_event_number) {
        const struct event *event = state_event(state, ++saver->saved_event_number);
        if (event) {
            char *slot = xasprintf("%" PRIu64, event->number % STATE_MAX_EVENTS);
            put(saver, "event/", slot, event_to_json(event));
            free(slot);
        }
    }
    if (saver->saved_counter_sum != state->last_job_number + state->last_node_number) {
        saver->saved_counter_sum = state->last_job_number + state->last_node_number;
        put(saver, "counters", "",
            json_pack("{sIsI}", "job", (json_int_t)state->last_job_number, "node",
                      (json_int_t)state->last_node_number));
    }
}

void saver_flush(struct saver *saver)
{
    /* Deletions first: a node may have been removed and added again under the same id. */
    if (json_object_size(saver->pending)) {
        const char *key;
        json_t *value;
        json_object_foreach (saver->pending, key, value)
            put(saver, "", key, json_is_null(value) ? NULL : json_incref(value));
        json_decref(saver->pending);
        saver->pending = json_object();
    }
    put_state(saver);

    struct durable_wait *wait = saver->waits ? saver->waits->prev : NULL;
    for (; wait && wait->ticket == NO_TICKET; wait = wait->prev)
        wait->ticket = saver->last_ticket;
    if (saver->waits && saver->waits->ticket <= saver->durable_ticket) {
        finish_waits(saver);
        core_wake(saver->core); /* for whatever they changed in turn */
    }
    if (saver->failure.kind)
        finish_impatient(saver);
}

void core_when_durable(struct core *core, struct durable_wait *wait, void (*done)(void *data),
                       void *data)
{
    core_cancel_wait(core, wait);
    *wait = (struct durable_wait){.done = done, .data = data, .ticket = NO_TICKET};
    DL_APPEND(core->saver->waits, wait);
}

void core_when_stored_or_not(struct core *core, struct durable_wait *wait, void (*done)(void *data),
                             void *data)
{
    core_when_durable(core, wait, done, data);
    wait->is_impatient = core->saver->has_impatient = true;
}

void core_cancel_wait(struct core *core, struct durable_wait *wait)
{
    if (wait->done)
        DL_DELETE(core->saver->waits, wait);
    wait->done = NULL;
}

int core_check_store(const struct core *core, struct error *error)
{
    if (!core->saver->failure.kind)
        return 0;
    return error_set(error, "the cluster cannot store this now: %s", core->saver->failure.text);
}

void saver_close(struct saver *saver)
{
    store_close(saver->store);
    json_decref(saver->saved);
    json_decref(saver->long_arrays);
    json_decref(saver->pending);
    free(saver);
}
