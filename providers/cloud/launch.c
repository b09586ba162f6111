/* From a node to its running machine. A launch takes the machine that an earlier core got for the
 * node, else a stopped one, else a new one from the first zone that has any. Neighbours are ordered
 * in one request where the cloud allows it, since EC2 takes only two such requests a second. */
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "lib/blobs.h"
#include "lib/clock.h"
#include "lib/text.h"
#include "lib/timer.h"
#include "providers/cloud/backend.h"

enum {
    FIRST_POLL_MS = 200,
    LONGEST_POLL_MS = 3000,
    LISTING_LAG_MS = 120000,
    DOUBT_MS = 10000,
    DOUBT_POLL_MS = 1000,
    BOOT_MS = 900000,
    MAX_SPENT_TOKENS = 20,
};

enum stage {
    STAGE_NEW,     /* waits for a list, if it needs one */
    STAGE_WANTING, /* is to be ordered in its zone */
    STAGE_ASKING,  /* a request is in flight */
    STAGE_BOOTING, /* has a machine, which is not listed as running yet */
};

enum revive_step { REVIVE_KEYS, REVIVE_TAGS, REVIVE_START };

struct launch {
    struct cloud *cloud;
    char *node;
    const struct config_node_type *type;
    bool is_head;
    char *wanted; /* the id of the one machine that will do, or NULL */
    enum stage stage;
    uint64_t after;   /* only a later list counts */
    bool is_in_doubt; /* an earlier core's machine for it may yet be listed */
    size_t zone;
    int spent_tokens;
    bool takes_fewer; /* its zone has refused it and its neighbours as a whole */
    struct buf refusals;
    int ordered_count; /* by the last request that began with it */
    char *id;
    bool is_revived;
    enum revive_step revive_step;
    int64_t entered_ms;
    provider_launched *done;
    void *data;
    struct launch *prev, *next;
};

static void free_launch(struct launch *launch)
{
    DL_DELETE(launch->cloud->launches, launch);
    buf_free(&launch->refusals);
    free(launch->node);
    free(launch->wanted);
    free(launch->id);
    free(launch);
}

static void fail(struct launch *launch, const char *text)
{
    struct error error;
    error_format(&error, ERROR_FAILED, "%s", text);
    launch->done(launch->data, NULL, &error);
    free_launch(launch);
}

static void enter(struct launch *launch, enum stage stage)
{
    launch->stage = stage;
    launch->after = launch->cloud->lists_asked;
    launch->entered_ms = clock_monotonic_ms();
    timer_within(launch->cloud->launch_timer, 0);
}

static void take(struct launch *launch, const struct instance *instance)
{
    xstrset(&launch->id, instance->machine.id);
    json_set_bool(launch->cloud->taken, launch->id, true);
}

static const json_t *zone_of(const struct launch *launch)
{
    return json_array_get(json_object_get(cloud_type_facts(launch->cloud, launch->type), "zones"),
                          launch->zone);
}

static void try_next_zone(struct launch *launch, const char *cause)
{
    buf_printf(&launch->refusals, "%s%s: %s", launch->refusals.length ? "; " : "",
               json_get_text(zone_of(launch), "name", "its zone"), cause);
    launch->zone++;
    launch->takes_fewer = false;
    if (zone_of(launch))
        enter(launch, STAGE_WANTING);
    else
        fail(launch, launch->refusals.data);
}

struct hash launches_key(const struct cloud *cloud, const struct config_node_type *type,
                         bool is_head)
{
    const json_t *facts = cloud_type_facts(cloud, type);
    json_t *parts = json_pack("[OO?sb]", type->node_config, json_object_get(facts, "zones"),
                              login_user(cloud), is_head);
    /* One that was launched with a public address gets another when it starts. */
    if (cloud_is_private(cloud))
        json_array_append_new(parts, json_string("private"));
    char *text = json_dumps(parts, JSON_COMPACT | JSON_SORT_KEYS);
    struct hash key = hash_bytes(text, strlen(text));
    free(text);
    json_decref(parts);
    return key;
}

static struct hash order_key(const struct launch *launch)
{
    return launches_key(launch->cloud, launch->type, launch->is_head);
}

/* A core that died before it had stored a worker may have used its id for another type, so the id
 * alone does not tell a worker's machine. There is one head, whatever it was launched as, and its
 * key is empty. */
static struct hash identity_key(const struct launch *launch)
{
    return launch->is_head ? (struct hash){0} : order_key(launch);
}

static json_t *make_tags(const struct launch *launch, int count)
{
    json_t *tags = json_object();
    json_set_text(tags, TAG_CLUSTER, cloud_config(launch->cloud)->cluster_name);
    json_set_text(tags, TAG_KIND, launch->is_head ? "head" : "worker");
    json_set_text(tags, TAG_TYPE, launch->type->name);
    json_set_text(tags, TAG_ID, launch->cloud->provider.options.cluster_id);
    json_set_text(tags, TAG_OWNER, cloud_owner(launch->cloud).text);
    json_set_text(tags, TAG_LAUNCH_KEY, order_key(launch).text);
    json_set_text(tags, count > 1 ? TAG_FIRST_NODE : TAG_NODE, launch->node);
    return tags;
}

/* The caller frees `tags`. */
static struct order make_order(const struct launch *launch, int count, json_t **tags,
                               struct hash *token)
{
    char *text = xasprintf("%s/%s/%s/%d/%d/%zu/%d", launch->cloud->provider.options.cluster_id,
                           launch->node, identity_key(launch).text, count, launch->takes_fewer,
                           launch->zone, launch->spent_tokens);
    *token = hash_bytes(text, strlen(text));
    *tags = make_tags(launch, count);
    free(text);
    return (struct order){.type = cloud_type_facts(launch->cloud, launch->type),
                          .zone = zone_of(launch),
                          .tags = *tags,
                          .node = launch->node,
                          .count = count,
                          .least = launch->takes_fewer ? 1 : count,
                          .is_head = launch->is_head,
                          .token = token->text};
}

static void on_revive_step(void *data, const struct answer *answer);

static void revive(struct launch *launch)
{
    struct cloud *cloud = launch->cloud;
    const struct instance *instance = instances_find(&cloud->known, launch->id);
    if (!instance && launch->wanted) {
        enter(launch, STAGE_NEW);
        return;
    }
    if (!instance) {
        enter(launch, STAGE_WANTING);
        return;
    }
    json_t *tags;
    struct hash token;
    struct order order = make_order(launch, 1, &tags, &token);
    if (launch->wanted && instance->launch_key) /* it is still what it was launched as */
        json_set_text(tags, TAG_LAUNCH_KEY, instance->launch_key);
    launch->stage = STAGE_ASKING;
    if (launch->revive_step == REVIVE_KEYS)
        cloud->backend->set_keys(cloud, instance, &order, on_revive_step, launch);
    else if (launch->revive_step == REVIVE_TAGS)
        cloud->backend->tag(cloud, instance, tags, on_revive_step, launch);
    else
        cloud->backend->start(cloud, &instance->machine, on_revive_step, launch);
    json_decref(tags);
}

static void on_revive_step(void *data, const struct answer *answer)
{
    struct launch *launch = data;
    if (answer->outcome != OUTCOME_OK && launch->wanted) {
        fail(launch, answer->error.text);
    } else if (answer->outcome !=
               OUTCOME_OK) { /* its zone may be full; a new machine has the choice */
        cloud_say(launch->cloud, "The stopped machine %s cannot be used again: %s", launch->id,
                  answer->error.text);
        enter(launch, STAGE_WANTING);
    } else if (launch->revive_step != REVIVE_START) {
        launch->revive_step++;
        revive(launch);
    } else {
        launch->is_revived = true;
        enter(launch, STAGE_BOOTING);
    }
}

/* Unless `key` is empty, only one that was launched as that. */
static const struct instance *find_own(const struct instances *list, const struct launch *launch,
                                       const char *key)
{
    const struct instance *found = NULL;
    for (const struct instance *each = list->items; each < list->items + list->count; each++)
        if (text_equal(each->machine.node, launch->node) &&
            text_equal(each->cluster_id, launch->cloud->provider.options.cluster_id) &&
            (!*key || text_equal(each->launch_key, key)) && (!found || instance_is_live(each)))
            found = each;
    return found;
}

static const struct instance *find_stopped(const struct launch *launch)
{
    const struct cloud *cloud = launch->cloud;
    struct hash key = order_key(launch);
    for (size_t i = 0; i < cloud->known.count; i++) {
        const struct instance *each = &cloud->known.items[i];
        if (each->state == INSTANCE_STOPPED && text_equal(each->launch_key, key.text) &&
            cloud_keeps(&cloud->provider, each) &&
            !json_object_get(cloud->taken, each->machine.id) &&
            cloud_is_ours(&cloud->provider, each))
            return each;
    }
    return NULL;
}

/* The token will not do here: an earlier core may have ordered the machine with other neighbours,
 * or in another zone. */
static void await_listing(struct launch *launch)
{
    struct cloud *cloud = launch->cloud;
    if (clock_monotonic_ms() - launch->entered_ms < DOUBT_MS) {
        launch->after = cloud->lists_asked;
    } else if (cloud->known_number > launch->after) {
        launch->is_in_doubt = false;
        timer_within(cloud->launch_timer, 0);
    }
    cloud_list_within(cloud, DOUBT_POLL_MS);
}

static void begin_with_wanted(struct launch *launch)
{
    struct cloud *cloud = launch->cloud;
    const struct instance *instance = instances_find(&cloud->known, launch->wanted);
    if (cloud->known_number <= launch->after) {
        cloud_list_within(cloud, 0);
    } else if (!instance || instance->state >= INSTANCE_ENDING) {
        struct error error;
        error_format_code(&error, ERROR_MACHINE_GONE, "its machine %s no longer exists",
                          launch->wanted);
        launch->done(launch->data, NULL, &error);
        free_launch(launch);
    } else if (instance->state == INSTANCE_STOPPED) {
        take(launch, instance);
        revive(launch);
    } else if (instance_is_live(instance) && text_equal(instance->machine.node, launch->node)) {
        take(launch, instance);
        enter(launch, STAGE_BOOTING);
    } else if (clock_monotonic_ms() - launch->entered_ms > BOOT_MS) {
        fail(launch, "its machine has not stopped, so it cannot be started again");
    } else {
        launch->after = cloud->lists_asked;
        cloud_list_within(cloud, DOUBT_POLL_MS);
    }
}

static void begin(struct launch *launch)
{
    struct cloud *cloud = launch->cloud;
    bool may_revive = cloud_caches(cloud) && cloud->may_have_stopped;
    if (cloud->known_number <= (may_revive || launch->spent_tokens ? launch->after : 0)) {
        cloud_list_within(cloud, 0);
        return;
    }
    const struct instance *own = find_own(&cloud->known, launch, identity_key(launch).text),
                          *stopped;
    if (!zone_of(launch)) {
        fail(launch, "`up` has not prepared this node type; run it again");
    } else if (own && instance_is_live(own)) {
        take(launch, own);
        enter(launch, STAGE_BOOTING);
    } else if (launch->is_in_doubt) {
        await_listing(launch);
    } else if (may_revive && (stopped = find_stopped(launch))) {
        take(launch, stopped);
        revive(launch);
    } else {
        enter(launch, STAGE_WANTING);
    }
}

/* The machine at that place of an order. A reply need not have the tags, and then the place
 * decides. If the order is a repeat, its machine may have gone to another node since. */
static const struct instance *find_made(const struct instances *made, const struct launch *launch,
                                        size_t place)
{
    for (size_t i = 0; i < made->count; i++) {
        const struct instance *each = &made->items[i];
        const struct instance *listed = instances_find(&launch->cloud->known, each->machine.id);
        const char *node =
            each->machine.node || !listed ? each->machine.node : listed->machine.node;
        if (node ? text_equal(node, launch->node)
                 : (each->index < 0 ? i : (size_t)each->index) == place)
            return each;
    }
    return NULL;
}

static void take_outcome(struct launch *launch, const struct answer *answer,
                         const struct instance *own, bool was_all_or_none, bool was_short)
{
    bool is_spent = answer->outcome == OUTCOME_EXISTS || (own && !instance_is_live(own));
    bool may_fit = was_all_or_none &&
                   (answer->outcome == OUTCOME_NO_CAPACITY || answer->outcome == OUTCOME_REFUSED);
    if (own && !is_spent) {
        take(launch, own);
        enter(launch, STAGE_BOOTING);
    } else if (may_fit || (was_short && !is_spent)) { /* asking for the rest brings the reason */
        launch->takes_fewer = true;
        enter(launch, STAGE_WANTING);
    } else if (answer->outcome == OUTCOME_NO_CAPACITY || answer->outcome == OUTCOME_MISSING) {
        /* What is missing may be a GPU that only this zone lacks. */
        try_next_zone(launch, answer->error.text);
    } else if (answer->outcome != OUTCOME_OK && !is_spent) {
        fail(launch, answer->error.text);
    } else if (++launch->spent_tokens <= MAX_SPENT_TOKENS) {
        launch->is_in_doubt = !is_spent; /* it was accepted, and the reply names no machine */
        enter(launch, STAGE_NEW);
    } else {
        fail(launch, answer->body ? "the cloud accepts the request, but makes no machine"
                                  : answer->error.text);
    }
}

/* The launches of one request are neighbours in the list, and none leaves it before the answer. */
static void on_created(void *data, const struct answer *answer)
{
    struct launch *launch = data;
    struct instances made = {0};
    if (answer->body)
        launch->cloud->backend->read_created(&made, answer->body);
    bool was_all_or_none = launch->ordered_count > 1 && !launch->takes_fewer;
    bool was_short = false; /* for those that follow one which got its machine */
    size_t count = (size_t)launch->ordered_count;
    for (size_t place = 0; place < count; place++) {
        struct launch *next = launch->next;
        const struct instance *own = find_made(&made, launch, place);
        take_outcome(launch, answer, own, was_all_or_none, was_short);
        was_short |= own != NULL;
        launch = next;
    }
    instances_free(&made);
}

static bool can_follow(const struct launch *launch, const struct launch *before)
{
    int64_t number = instance_node_number(before->node);
    return launch && launch->stage == STAGE_WANTING && launch->type == before->type &&
           launch->zone == before->zone && launch->takes_fewer == before->takes_fewer &&
           number >= 0 && instance_node_number(launch->node) == number + 1;
}

static void purchase_from(struct launch *first)
{
    struct cloud *cloud = first->cloud;
    int count = 0;
    for (struct launch *launch = first;; launch = launch->next) {
        launch->stage = STAGE_ASKING;
        launch->is_revived = false;
        if (++count == cloud->backend->max_order || !can_follow(launch->next, launch))
            break;
    }
    json_t *tags;
    struct hash token;
    struct order order = make_order(first, count, &tags, &token);
    first->ordered_count = count;
    cloud->backend->create(cloud, &order, on_created, first);
    json_decref(tags);
}

static void give_up_on(struct launch *launch, const char *what, const char *reason)
{
    char *text = xasprintf("its machine %s %s%s%s", launch->id, what, reason ? ": " : "",
                           reason ? reason : "");
    if (reason && strstr(reason, "Capacity") && !launch->wanted)
        try_next_zone(launch, text);
    else
        fail(launch, text);
    free(text);
}

static void await_running(struct launch *launch)
{
    struct cloud *cloud = launch->cloud;
    const struct instance *instance =
        cloud->known_number > launch->after ? instances_find(&cloud->known, launch->id) : NULL;
    int64_t waited_ms = clock_monotonic_ms() - launch->entered_ms;
    bool is_stale = !instance || (launch->is_revived && instance->state == INSTANCE_STOPPED);
    if (instance && instance->state == INSTANCE_RUNNING && instance->machine.address) {
        launch->done(launch->data, &instance->machine, NULL);
        free_launch(launch);
    } else if (!is_stale && !instance_is_live(instance)) {
        give_up_on(launch, "ended before it ran", instance->reason);
    } else if (waited_ms >
               (is_stale && cloud->known_number > launch->after ? LISTING_LAG_MS : BOOT_MS)) {
        give_up_on(launch, "is still not running", instance ? instance->reason : NULL);
    } else {
        int64_t gap_ms = FIRST_POLL_MS + waited_ms / 4;
        cloud_list_within(cloud, gap_ms < LONGEST_POLL_MS ? gap_ms : LONGEST_POLL_MS);
    }
}

void launches_advance(void *data)
{
    struct cloud *cloud = data;
    struct launch *launch, *next;
    DL_FOREACH_SAFE (cloud->launches, launch, next) {
        if (launch->stage == STAGE_NEW && launch->wanted)
            begin_with_wanted(launch);
        else if (launch->stage == STAGE_NEW)
            begin(launch);
        else if (launch->stage == STAGE_BOOTING)
            await_running(launch);
    }
    DL_FOREACH_SAFE (cloud->launches, launch, next) {
        if (launch->stage == STAGE_WANTING && zone_of(launch))
            purchase_from(launch);
        else if (launch->stage == STAGE_WANTING)
            fail(launch, "the cluster's file no longer has its type or zone");
    }
}

void launches_lack_list(struct cloud *cloud, const struct error *error)
{
    struct launch *launch, *next;
    DL_FOREACH_SAFE (cloud->launches, launch, next) {
        if (launch->stage == STAGE_NEW)
            fail(launch, error->text);
        else if (launch->stage == STAGE_BOOTING)
            launch->after = cloud->lists_asked;
    }
}

void launches_add(struct provider *provider, const struct launch_request *request,
                  provider_launched *done, void *data)
{
    struct launch *launch = xmalloc(sizeof *launch);
    *launch = (struct launch){.cloud = CONTAINER_OF(provider, struct cloud, provider),
                              .node = xstrdup(request->node),
                              .type = request->type,
                              .is_head = request->is_head,
                              .wanted = xstrdup(request->machine),
                              .is_in_doubt = request->is_resumed,
                              .done = done,
                              .data = data};
    DL_APPEND(launch->cloud->launches, launch);
    enter(launch, STAGE_NEW);
}

void launches_close(struct cloud *cloud)
{
    for (struct launch *launch = cloud->launches, *next; launch; launch = next) {
        next = launch->next;
        free_launch(launch);
    }
}
