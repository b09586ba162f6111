#include "core/head/server/replicas.h"

#include <stdlib.h>
#include <string.h>

#include "core/head/server/agents.h"
#include "core/head/server/server.h"
#include "core/head/server/transfers.h"
#include "lib/base64.h"
#include "lib/clock.h"
#include "lib/json.h"
#include "lib/log.h"
#include "lib/text.h"
#include "lib/timer.h"
#include "lib/tree.h"

#define TREE_KEY "replica/tree/" /* {HASH: size} of each of its blobs, the manifest too */
#define BLOB_KEY "replica/blob/" /* base64 */

/* A replica is made just before its job is submitted, and must wait that long for it. */
enum { UNCLAIMED_MS = 60000, RELEASE_DELAY_MS = 500 };

struct replicas {
    struct core *core;
    json_t *trees;     /* by hash, as stored */
    json_t *unclaimed; /* by hash: when it was asked for */
    json_t *users;     /* by blob: how many trees name it */
    int64_t bytes;
    struct timer *release;
    struct core_observer observer;
};

/* A tree that is being read in the thread pool. */
struct reading {
    struct replicas *replicas; /* only for the answer */
    char *folder;
    struct hash tree;
    json_t *sizes, *texts; /* by blob; both stay empty if the tree is too large */
};

/* `texts` has the blobs to store, or is NULL where they are stored already. */
static void count_in(struct replicas *replicas, const char *tree, json_t *sizes, json_t *texts)
{
    const char *blob;
    json_t *size;
    json_object_set(replicas->trees, tree, sizes);
    json_object_foreach (sizes, blob, size) {
        int64_t users = json_get_int(replicas->users, blob, 0);
        json_set_int(replicas->users, blob, users + 1);
        replicas->bytes += users ? 0 : json_integer_value(size);
        if (!users && texts)
            core_savef(replicas->core, json_incref(json_object_get(texts, blob)), BLOB_KEY "%s",
                       blob);
    }
}

static void count_out(struct replicas *replicas, const char *tree)
{
    const char *blob;
    json_t *size;
    json_object_foreach (json_object_get(replicas->trees, tree), blob, size) {
        int64_t users = json_get_int(replicas->users, blob, 0) - 1;
        if (users > 0) {
            json_set_int(replicas->users, blob, users);
            continue;
        }
        json_object_del(replicas->users, blob);
        replicas->bytes -= json_integer_value(size);
        core_savef(replicas->core, NULL, BLOB_KEY "%s", blob);
    }
    core_savef(replicas->core, NULL, TREE_KEY "%s", tree);
    json_object_del(replicas->unclaimed, tree);
    json_object_del(replicas->trees, tree);
}

static void release_unused(void *data)
{
    struct replicas *replicas = data;
    json_t *unused = json_copy(replicas->trees), *sizes;
    const char *tree;
    struct strv used = {0};
    for (const struct job *job = replicas->core->state.jobs; job; job = job->next)
        if (!job_has_ended(job))
            job_spec_trees(&job->spec, &used);
    for (size_t i = 0; i < used.count; i++)
        json_object_del(unused, used.items[i]);
    strv_free(&used);
    json_object_foreach (unused, tree, sizes) {
        if (clock_now_ms() - json_get_int(replicas->unclaimed, tree, 0) >= UNCLAIMED_MS)
            count_out(replicas, tree);
        else
            timer_within(replicas->release, UNCLAIMED_MS);
    }
    json_decref(unused);
}

static void await_claim(struct replicas *replicas, const char *tree)
{
    json_set_int(replicas->unclaimed, tree, clock_now_ms());
    timer_within(replicas->release, UNCLAIMED_MS);
}

static int read_blob(struct reading *reading, const char *hash, struct error *error)
{
    struct buf bytes = {0}, text = {0};
    int result = blobs_read(reading->folder, hash, 0, SIZE_MAX, &bytes, error);
    base64_encode(&text, buf_text(&bytes), bytes.length);
    json_set_int(reading->sizes, hash, (int64_t)bytes.length);
    json_set(reading->texts, hash, json_stringn_nocheck(buf_text(&text), text.length));
    buf_free(&bytes);
    buf_free(&text);
    return result;
}

static int read_tree(void *data, struct error *error)
{
    struct reading *reading = data;
    struct tree tree;
    int result = tree_load(&tree, reading->folder, reading->tree.text, error);
    if (result == 0 && tree_bytes(&tree) <= REPLICAS_MAX_BYTES) {
        result = read_blob(reading, reading->tree.text, error);
        struct tree_blobs blobs = tree_list_blobs(&tree);
        for (size_t i = 0; i < blobs.count && result == 0; i++)
            result = read_blob(reading, blobs.items[i].hash.text, error);
        free(blobs.items);
    }
    tree_free(&tree);
    return result;
}

static void add_if_room(struct replicas *replicas, const struct reading *reading)
{
    const char *tree = reading->tree.text, *blob;
    json_t *size;
    int64_t bytes = replicas->bytes;
    json_object_foreach (reading->sizes, blob, size)
        bytes += json_object_get(replicas->users, blob) ? 0 : json_integer_value(size);
    if (!json_object_size(reading->sizes) || bytes > REPLICAS_MAX_BYTES)
        return;
    if (!json_object_get(replicas->trees, tree)) {
        count_in(replicas, tree, reading->sizes, reading->texts);
        core_savef(replicas->core, json_incref(reading->sizes), TREE_KEY "%s", tree);
    }
    await_claim(replicas, tree);
}

/* The answer does not wait for the store: the job's own record follows the replica into it. */
static void answer(void *data, struct request *request)
{
    struct reading *reading = data;
    add_if_room(reading->replicas, reading);
    request_reply(request, NULL);
}

static void reading_free(void *data)
{
    struct reading *reading = data;
    json_decref(reading->sizes);
    json_decref(reading->texts);
    free(reading->folder);
    free(reading);
}

static void serve_replicate(void *data, struct request *request)
{
    static const struct request_steps steps = {read_tree, answer, reading_free};
    struct replicas *replicas = data;
    struct hash tree;
    if (!hash_parse(&tree, json_get_text(request->body, "tree", NULL))) {
        request_failf(request, "`tree` must be a hash of 32 hexadecimal digits");
    } else if (!request->core->config->store) {
        request_reply(request, NULL);
    } else if (json_object_get(replicas->trees, tree.text)) {
        await_claim(replicas, tree.text);
        request_reply(request, NULL);
    } else {
        struct reading *reading = xmalloc(sizeof *reading);
        *reading = (struct reading){.replicas = replicas,
                                    .folder = transfers_folder(request->core),
                                    .tree = tree,
                                    .sizes = json_object(),
                                    .texts = json_object()};
        request_in_pool(request, &steps, reading);
    }
}

static const struct verb verbs[] = {{"REPLICATE", serve_replicate, false}, {0}};

void replicas_check(struct core *core, const struct job_spec *spec, json_t *warnings)
{
    struct replicas *replicas = core->replicas;
    if (!core->config->store)
        return;
    struct strv trees = {0};
    bool lacks_some = false;
    job_spec_trees(spec, &trees);
    for (size_t i = 0; i < trees.count; i++) {
        json_object_del(replicas->unclaimed, trees.items[i]);
        lacks_some |= !json_object_get(replicas->trees, trees.items[i]);
    }
    strv_free(&trees);
    if (warnings && lacks_some)
        json_array_append_new(
            warnings,
            json_sprintf("the job's directory is on the head but not in Redis, which holds up "
                         "to %s of directories; the job would not survive the head's loss",
                         text_bytes(REPLICAS_MAX_BYTES).text));
}

static void restore_blob(const char *folder, const char *hash, const json_t *text)
{
    struct blob_piece piece = {0};
    struct buf bytes = {0};
    struct error error;
    if (!hash_parse(&piece.hash, hash) || !json_is_string(text) || blobs_touch(folder, hash))
        return;
    base64_decode(&bytes, json_string_value(text), json_string_length(text));
    piece.length = bytes.length;
    if (blobs_add(folder, hash, &piece, 1, buf_text(&bytes), true, &error) < 0)
        log_line("cannot bring a job's file back from the store: %s", error.text);
    buf_free(&bytes);
}

static void on_job_ended(void *data, struct job *job)
{
    struct replicas *replicas = data;
    if ((job->spec.options->snapshot || job->spec.options->runtime_env) &&
        json_object_size(replicas->trees))
        timer_within(replicas->release, RELEASE_DELAY_MS);
}

struct replicas *replicas_open(struct core *core)
{
    struct replicas *replicas = xmalloc(sizeof *replicas);
    *replicas = (struct replicas){.core = core,
                                  .trees = json_object(),
                                  .unclaimed = json_object(),
                                  .users = json_object(),
                                  .release = timer_new(core->loop, release_unused, replicas),
                                  .observer = {.data = replicas, .on_job_ended = on_job_ended}};
    char *folder = transfers_folder(core);
    const char *key;
    json_t *value;
    json_object_foreach (core->is_archive ? NULL : core_saved(core), key, value) {
        if (text_starts_with(key, TREE_KEY)) {
            count_in(replicas, key + strlen(TREE_KEY), value, NULL);
            await_claim(replicas, key + strlen(TREE_KEY));
        } else if (text_starts_with(key, BLOB_KEY)) {
            restore_blob(folder, key + strlen(BLOB_KEY), value);
        }
    }
    free(folder);
    core_observe(core, &replicas->observer);
    server_add_verbs(core->server, verbs, replicas);
    return replicas;
}

void replicas_close(struct replicas *replicas)
{
    core_unobserve(replicas->core, &replicas->observer);
    timer_free(replicas->release);
    json_decref(replicas->trees);
    json_decref(replicas->unclaimed);
    json_decref(replicas->users);
    free(replicas);
}
