/* The provider that all clouds share: listing and ending machines. One list serves everyone who is
 * waiting for one. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "lib/log.h"
#include "lib/text.h"
#include "lib/timer.h"
#include "providers/cloud/backend.h"

enum { OWNER_BYTES = 40, STOP_PAUSE_MS = 2000, MAX_STOP_TRIES = 150 };

struct lister {
    uint64_t after; /* a list that was asked for earlier may miss what the caller has done since */
    provider_listed *done;
    void *data;
    struct lister *prev, *next;
};

struct ending {
    struct cloud *cloud;
    struct machine machine;
    bool keeps;
    bool needs_disk;
    int tries;
    struct timer *pause;
    enum machine_remains remains;
    provider_done *done; /* one of these two */
    provider_stopped *stopped;
    void *data;
    struct ending *prev, *next;
};

static struct cloud *cloud_of(const struct provider *provider)
{
    return CONTAINER_OF(provider, struct cloud, provider);
}

const struct config *cloud_config(const struct cloud *cloud)
{
    return cloud->provider.options.config;
}

const json_t *cloud_type_facts(const struct cloud *cloud, const struct config_node_type *type)
{
    return json_object_get(json_object_get(cloud->provider.options.facts, "types"), type->name);
}

bool cloud_caches(const struct cloud *cloud)
{
    return json_get_bool(cloud_config(cloud)->provider_options, "cache_stopped_nodes");
}

bool cloud_is_private(const struct cloud *cloud)
{
    return json_get_bool(cloud_config(cloud)->provider_options, "use_internal_ips");
}

/* Whether the file has changed since it was launched, so that no launch would use it again. */
static bool is_outdated(const struct provider *provider, const struct instance *instance)
{
    const struct cloud *cloud = cloud_of(provider);
    const struct config *config = cloud_config(cloud);
    if (!provider->options.facts)
        return false;
    bool is_head = instance->machine.is_head;
    for (const struct config_node_type *type = config->types;
         type < config->types + config->type_count; type++)
        if ((is_head ? type == config->head_type : type->max_workers > 0) &&
            text_equal(launches_key(cloud, type, is_head).text, instance->launch_key))
            return false;
    return true;
}

bool cloud_keeps(const struct provider *provider, const struct instance *instance)
{
    return cloud_caches(cloud_of(provider)) && !instance->machine.is_spot &&
           !is_outdated(provider, instance);
}

static bool keeps_machine(const struct cloud *cloud, const struct machine *machine)
{
    const struct instance *listed = instances_find(&cloud->known, machine->id);
    return listed ? cloud_keeps(&cloud->provider, listed)
                  : cloud_caches(cloud) && !machine->is_spot;
}

struct label cloud_owner(const struct cloud *cloud)
{
    struct label owner;
    char *text = instance_label(cloud->provider.options.owner, OWNER_BYTES);
    snprintf(owner.text, sizeof owner.text, "%s", text);
    free(text);
    return owner;
}

char *cloud_name(const struct cloud *cloud, size_t limit)
{
    static const char prefix[] = "raytop-";
    char *label = instance_label(cloud_config(cloud)->cluster_name, limit - strlen(prefix));
    char *name = xasprintf("%s%s", prefix, label);
    free(label);
    return name;
}

bool cloud_is_ours(const struct provider *provider, const struct instance *instance)
{
    return instance->cluster_id &&
           (text_equal(instance->owner, cloud_owner(cloud_of(provider)).text) ||
            text_equal(instance->cluster_id, provider->options.cluster_id));
}

void cloud_say(const struct cloud *cloud, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = xvasprintf(format, args);
    va_end(args);
    if (cloud->provider.options.say)
        cloud->provider.options.say(cloud->provider.options.data, text);
    else
        log_line("%s", text);
    free(text);
}

static void read_list(const struct cloud *cloud, struct instances *list, const json_t *body)
{
    instances_free(list);
    cloud->backend->read_list(list, body);
    if (cloud_is_private(cloud))
        for (size_t i = 0; i < list->count; i++)
            xstrset(&list->items[i].machine.public_address, NULL);
}

static void tell_listers(struct cloud *cloud, const struct error *error)
{
    struct machine *machines = xcalloc(cloud->known.count + 1, sizeof *machines);
    size_t count = 0;
    for (size_t i = 0; !error && i < cloud->known.count; i++) {
        const struct instance *instance = &cloud->known.items[i];
        if (instance_is_live(instance) &&
            text_equal(instance->cluster_id, cloud->provider.options.cluster_id))
            machines[count++] = instance->machine;
    }
    while (cloud->listers && cloud->listers->after < cloud->lists_asked) {
        struct lister *lister = cloud->listers;
        DL_DELETE(cloud->listers, lister);
        lister->done(lister->data, machines, count, error);
        free(lister);
    }
    free(machines);
}

static void on_listed(void *data, const struct answer *answer)
{
    struct cloud *cloud = data;
    cloud->is_listing = false;
    if (answer->body) {
        read_list(cloud, &cloud->known, answer->body);
        cloud->known_number = cloud->lists_asked;
        for (size_t i = 0; i < cloud->known.count; i++)
            cloud->may_have_stopped |= cloud->known.items[i].state == INSTANCE_STOPPED ||
                                       cloud->known.items[i].state == INSTANCE_STOPPING;
    } else {
        launches_lack_list(cloud, &answer->error);
    }
    tell_listers(cloud, answer->body ? NULL : &answer->error);
    if (cloud->listers)
        cloud_list_within(cloud, 0);
    timer_within(cloud->launch_timer, 0);
}

static void ask_for_list(void *data)
{
    struct cloud *cloud = data;
    cloud->is_listing = true;
    cloud->lists_asked++;
    cloud->backend->list(cloud, on_listed, cloud);
}

void cloud_list_within(struct cloud *cloud, int64_t delay_ms)
{
    if (!cloud->is_listing) /* else all who wait look again when that one comes */
        timer_within(cloud->list_timer, delay_ms);
}

static void list(struct provider *provider, provider_listed *done, void *data)
{
    struct cloud *cloud = cloud_of(provider);
    struct lister *lister = xmalloc(sizeof *lister);
    *lister = (struct lister){.after = cloud->lists_asked, .done = done, .data = data};
    DL_APPEND(cloud->listers, lister);
    cloud_list_within(cloud, 0);
}

static void free_ending(struct ending *ending)
{
    DL_DELETE(ending->cloud->endings, ending);
    timer_free(ending->pause);
    machine_clear(&ending->machine);
    free(ending);
}

static bool is_known_to_end(const struct cloud *cloud, const char *id)
{
    const struct instance *instance = instances_find(&cloud->known, id);
    return instance && (instance->state == INSTANCE_ENDING || instance->state == INSTANCE_GONE);
}

static void on_ended(void *data, const struct answer *answer);

static void on_disks_spared(void *data, const struct answer *answer)
{
    struct ending *ending = data;
    ending->needs_disk = ending->keeps = false;
    if (answer->outcome != OUTCOME_OK) {
        ending->tries = MAX_STOP_TRIES; /* another try would delete it */
        on_ended(ending, answer);
        return;
    }
    ending->remains = REMAINS_DISKS;
    cloud_say(ending->cloud, "The machine %s cannot be stopped; it is ended, and its disk is kept",
              ending->machine.id);
    ending->cloud->backend->end(ending->cloud, &ending->machine, false, on_ended, ending);
}

static void on_listed_for_disks(void *data, const struct answer *answer)
{
    struct ending *ending = data;
    struct cloud *cloud = ending->cloud;
    struct instances list = {0};
    struct answer failure = {.outcome = OUTCOME_REFUSED, .error = answer->error};
    if (answer->body) {
        read_list(cloud, &list, answer->body);
        error_format(&failure.error, ERROR_FAILED, "the cloud does not list %s",
                     ending->machine.id);
    }
    const struct instance *instance = instances_find(&list, ending->machine.id);
    if (instance && instance->state >= INSTANCE_ENDING)
        on_ended(ending, &(struct answer){.outcome = OUTCOME_MISSING});
    else if (instance)
        cloud->backend->spare_disks(cloud, instance, on_disks_spared, ending);
    else
        on_ended(ending, &failure);
    instances_free(&list);
}

static void on_ended(void *data, const struct answer *answer)
{
    struct ending *ending = data;
    struct cloud *cloud = ending->cloud;
    bool cannot_stop = ending->keeps && answer->outcome == OUTCOME_CANNOT_STOP;
    if (cannot_stop && ending->needs_disk && cloud->backend->spare_disks) {
        cloud->backend->list(cloud, on_listed_for_disks, ending);
        return;
    }
    if (cannot_stop && !ending->needs_disk) {
        ending->keeps = false;
        cloud->backend->end(cloud, &ending->machine, false, on_ended, ending);
        return;
    }
    bool is_done = answer->outcome == OUTCOME_OK || answer->outcome == OUTCOME_MISSING;
    if (answer->outcome == OUTCOME_WRONG_STATE) {
        /* One that is starting may have run before, so its disk is worth the wait. */
        is_done = is_known_to_end(cloud, ending->machine.id);
        if (!is_done && ++ending->tries < MAX_STOP_TRIES) {
            cloud_list_within(cloud, 0);
            timer_start(ending->pause, STOP_PAUSE_MS);
            return;
        }
    }
    cloud->may_have_stopped |= ending->keeps;
    if (is_done)
        json_object_del(cloud->taken, ending->machine.id);
    if (is_done && !ending->keeps)
        json_set_bool(cloud->deleted, ending->machine.id, true);
    if (answer->outcome != OUTCOME_OK && ending->remains == REMAINS_MACHINE)
        ending->remains = REMAINS_NOTHING;
    if (ending->stopped)
        ending->stopped(ending->data, ending->remains, is_done ? NULL : &answer->error);
    else
        ending->done(ending->data, is_done ? NULL : &answer->error);
    free_ending(ending);
}

static void ask_to_end(void *data)
{
    struct ending *ending = data;
    ending->cloud->backend->end(ending->cloud, &ending->machine, ending->keeps, on_ended, ending);
}

static struct ending *end(struct cloud *cloud, const struct machine *machine, enum cloud_fate fate,
                          provider_done *done, void *data)
{
    struct ending *ending = xmalloc(sizeof *ending);
    *ending = (struct ending){.cloud = cloud,
                              .keeps = fate == CLOUD_KEEP_DISK || (fate == CLOUD_AS_FILE_SAYS &&
                                                                   keeps_machine(cloud, machine)),
                              .needs_disk = fate == CLOUD_KEEP_DISK,
                              .pause = timer_new(cloud->provider.loop, ask_to_end, ending),
                              .done = done,
                              .data = data};
    machine_copy(&ending->machine, machine);
    DL_APPEND(cloud->endings, ending);
    ask_to_end(ending);
    return ending;
}

static void terminate(struct provider *provider, const struct machine *machine, provider_done *done,
                      void *data)
{
    end(cloud_of(provider), machine, CLOUD_AS_FILE_SAYS, done, data);
}

static void stop(struct provider *provider, const struct machine *machine, provider_stopped *done,
                 void *data)
{
    end(cloud_of(provider), machine, CLOUD_KEEP_DISK, NULL, data)->stopped = done;
}

static void visit_useless(struct provider *provider, provider_visit *visit, void *data)
{
    const struct cloud *cloud = cloud_of(provider);
    for (size_t i = 0; i < cloud->known.count; i++) {
        const struct instance *each = &cloud->known.items[i];
        if (each->state == INSTANCE_STOPPED && !each->machine.is_head &&
            text_equal(each->cluster_id, provider->options.cluster_id) &&
            !json_object_get(cloud->taken, each->machine.id) && is_outdated(provider, each))
            visit(data, &each->machine);
    }
}

static bool type_resources(struct provider *provider, const struct config_node_type *type,
                           struct resources *resources)
{
    const json_t *known = json_object_get(cloud_type_facts(cloud_of(provider), type), "resources");
    return known && resources_from_json(resources, known, &(struct error){0}) == 0;
}

static void close_cloud(struct provider *provider)
{
    struct cloud *cloud = cloud_of(provider);
    api_close(cloud->api);
    launches_close(cloud);
    sleep_call_drop(cloud);
    for (struct ending *ending = cloud->endings, *next; ending; ending = next) {
        next = ending->next;
        free_ending(ending);
    }
    for (struct lister *lister = cloud->listers, *next; lister; lister = next) {
        next = lister->next;
        free(lister);
    }
    timer_free(cloud->list_timer);
    timer_free(cloud->launch_timer);
    instances_free(&cloud->known);
    json_decref(cloud->taken);
    json_decref(cloud->deleted);
    cloud->backend->close(cloud);
}

struct provider *cloud_open(struct cloud *cloud, const struct backend *backend, uv_loop_t *loop,
                            const struct provider_options *options, struct error *error)
{
    static const struct provider_ops ops = {.launch = launches_add,
                                            .transport = provider_ssh_transport,
                                            .terminate = terminate,
                                            .stop = stop,
                                            .leave_note = sleep_call_note,
                                            .sleep = sleep_call_stop,
                                            .list = list,
                                            .list_left_disks = left_disks_list,
                                            .visit_useless = visit_useless,
                                            .type_resources = type_resources,
                                            .close = close_cloud};
    *cloud = (struct cloud){.provider = {.ops = &ops, .loop = loop, .options = *options},
                            .backend = backend,
                            .api = api_open(loop, backend->dialect, cloud),
                            .list_timer = timer_new(loop, ask_for_list, cloud),
                            .launch_timer = timer_new(loop, launches_advance, cloud),
                            .taken = json_object(),
                            .deleted = json_object()};
    if (backend->locate(cloud, error) == 0)
        return &cloud->provider;
    close_cloud(&cloud->provider);
    return NULL;
}

int cloud_list_all(struct provider *provider, struct instances *found, struct error *error)
{
    struct cloud *cloud = cloud_of(provider);
    struct api_wait wait = {0};
    cloud->backend->list(cloud, api_keep, &wait);
    json_t *body = api_await(cloud->api, &wait, error);
    if (!body)
        return -1;
    read_list(cloud, found, body);
    json_decref(body);
    return 0;
}

json_t *cloud_prepare(struct provider *provider, struct error *error)
{
    struct cloud *cloud = cloud_of(provider);
    json_t *facts = json_pack("{s{}}", "types");
    if (cloud->backend->prepare(cloud, facts, error) == 0)
        return facts;
    json_decref(facts);
    return NULL;
}

static void keep_error(void *data, const struct error *error)
{
    if (error)
        *(struct error *)data = *error;
}

int cloud_end(struct provider *provider, const struct cloud_end *ends, size_t count,
              struct error *error)
{
    struct cloud *cloud = cloud_of(provider);
    struct error last = {0};
    for (size_t i = 0; i < count; i++)
        end(cloud, ends[i].machine, ends[i].fate, keep_error, &last);
    while (cloud->endings)
        uv_run(provider->loop, UV_RUN_ONCE);
    return last.kind ? error_set(error, "%s", last.text) : 0;
}

int cloud_list_disks(struct provider *provider, const struct instances *machines,
                     struct disks *disks, struct error *error)
{
    struct cloud *cloud = cloud_of(provider);
    struct api_wait wait = {0};
    cloud->backend->list_disks(cloud, api_keep, &wait);
    json_t *body = api_await(cloud->api, &wait, error);
    if (!body)
        return -1;
    cloud->backend->read_disks(cloud, machines, disks, body);
    json_decref(body);
    return 0;
}

int cloud_delete_disk(struct provider *provider, const struct disk *disk, struct error *error)
{
    return cloud_of(provider)->backend->delete_disk(cloud_of(provider), disk, error);
}

int cloud_purge(struct provider *provider, struct error *error)
{
    return cloud_of(provider)->backend->purge(cloud_of(provider), error);
}

static void on_slept(void *data)
{
    *(bool *)data = true;
}

void cloud_sleep(struct provider *provider, int64_t ms)
{
    bool is_over = false;
    struct timer *timer = timer_new(provider->loop, on_slept, &is_over);
    uv_update_time(provider->loop);
    timer_start(timer, ms);
    while (!is_over)
        uv_run(provider->loop, UV_RUN_ONCE);
    timer_free(timer);
}
