#include "core/client/transfer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "core/client/blobs_put.h"
#include "lib/clock.h"
#include "lib/json.h"
#include "lib/tree_read.h"

enum { HASHES_A_QUESTION = 200000, RENEW_MS = 10 * 60 * 1000 };

struct upload {
    struct client *client;
    struct client *announcer; /* holds TREE.ARRIVING open; or NULL */
    struct blobs_put *put;
    json_t *held; /* its keys are the blobs that the core has, or has been sent */
    const struct transfer_watcher *watcher;                   /* or NULL */
    void (*on_begun)(void *data, const struct hash *scanned); /* or NULL */
    void *data;
    size_t nodes; /* that await it */
    int64_t asked_ms;
    int64_t sent;
    int64_t total;
};

static bool is_held(const struct upload *upload, const struct hash *hash)
{
    return json_object_get(upload->held, hash->text);
}

static int drop_missing(struct upload *upload, json_t *hashes, struct error *error)
{
    json_t *hash, *answer = client_call(upload->client, "BLOBS_MISSING",
                                        json_pack("{so}", "hashes", hashes), error);
    size_t i;
    json_array_foreach (json_object_get(answer, "missing"), i, hash)
        json_object_del(upload->held, json_string_value(hash));
    json_decref(answer);
    return answer ? 0 : -1;
}

/* Leaves in `held` what the core really has, which that then keeps for another hour. */
static int confirm_held(struct upload *upload, struct error *error)
{
    json_t *all = json_copy(upload->held), *hashes = json_array(), *unused;
    const char *hash;
    int result = 0;
    upload->asked_ms = clock_now_ms();
    json_object_foreach (all, hash, unused) {
        if (result == 0 && json_array_size(hashes) == HASHES_A_QUESTION) {
            result = drop_missing(upload, hashes, error);
            hashes = json_array();
        }
        json_array_append_new(hashes, json_string(hash));
    }
    if (result == 0)
        result = drop_missing(upload, json_incref(hashes), error);
    json_decref(hashes);
    json_decref(all);
    return result;
}

static int learn_what_is_held(struct upload *upload, const struct tree *tree,
                              const struct hash *own, struct error *error)
{
    struct tree_blobs blobs = tree_list_blobs(tree);
    json_set_bool(upload->held, own->text, true);
    for (size_t i = 0; i < blobs.count; i++)
        json_set_bool(upload->held, blobs.items[i].hash.text, true);
    int result = confirm_held(upload, error);
    for (size_t i = 0; i < blobs.count; i++)
        upload->total += is_held(upload, &blobs.items[i].hash) ? 0 : blobs.items[i].size;
    free(blobs.items);
    return result;
}

/* No tree names these blobs yet, so the core would remove the first ones of a long upload. */
static int renew_if_due(struct upload *upload, struct error *error)
{
    size_t count = json_object_size(upload->held);
    if (clock_now_ms() - upload->asked_ms < RENEW_MS)
        return 0;
    if (blobs_put_finish(upload->put, error) < 0 || confirm_held(upload, error) < 0)
        return -1;
    if (json_object_size(upload->held) < count)
        return error_set(error, "the upload stood still for so long that the head removed a part "
                                "of it; run the command again");
    return 0;
}

static int tell_watcher(const struct upload *upload, int64_t sent, struct error *error)
{
    const struct transfer_watcher *watcher = upload->watcher;
    return watcher && upload->total ? watcher->on_sent(watcher->data, sent, upload->total, error)
                                    : 0;
}

static int send_blob(void *data, const struct hash *hash, const char *bytes, size_t length,
                     struct error *error)
{
    struct upload *upload = data;
    if (is_held(upload, hash))
        return 0;
    if (renew_if_due(upload, error) < 0)
        return -1;
    json_set_bool(upload->held, hash->text, true);
    int64_t before = upload->sent;
    upload->sent += (int64_t)length;
    if (blobs_put_add(upload->put, hash, bytes, length, error) < 0)
        return -1;
    bool is_news = before / TRANSFER_BATCH_BYTES != upload->sent / TRANSFER_BATCH_BYTES;
    return is_news && upload->sent < upload->total ? tell_watcher(upload, upload->sent, error) : 0;
}

/* Returns 1 if the core now has all of the file as it was scanned, 0 if not, or -1. */
static int send_as_scanned(struct upload *upload, struct tree_reader *reader,
                           const struct tree_entry *entry, struct error *error)
{
    if (entry->part_count <= 1)
        return is_held(upload, entry->parts ? &entry->parts->blob : &entry->hash);
    int result = 1;
    int64_t offset = 0;
    for (size_t i = 0; i < entry->part_count && result > 0; i++) {
        if (!is_held(upload, &entry->parts[i].blob))
            result = tree_reader_read_chunk(reader, entry, &entry->parts[i], offset, error);
        offset += (int64_t)entry->parts[i].length;
    }
    return result;
}

static int send_files(struct upload *upload, struct tree *tree, const char *path,
                      struct error *error)
{
    struct tree_reader *reader = tree_reader_open(tree, path, send_blob, upload);
    int result = 0;
    for (size_t i = 0; i < tree->count && result >= 0; i++)
        if (tree->entries[i].kind == TREE_FILE &&
            (result = send_as_scanned(upload, reader, &tree->entries[i], error)) == 0)
            result = tree_reader_read_again(reader, i, error);
    tree_reader_close(reader);
    return result < 0 ? -1 : 0;
}

static int write_manifest(const struct tree *tree, const char *path, struct buf *manifest,
                          struct hash *hash, struct error *error)
{
    buf_truncate(manifest, 0);
    tree_write_manifest(tree, manifest);
    *hash = hash_bytes(manifest->data, manifest->length);
    if (manifest->length > TREE_MAX_MANIFEST_BYTES)
        return error_coded(error, ERROR_TOO_LARGE,
                           "the list of the files in %s takes more than %d MiB; send it in parts",
                           path, TREE_MAX_MANIFEST_BYTES >> 20);
    return 0;
}

static int send_manifest(struct upload *upload, const struct buf *manifest, const struct hash *hash,
                         struct error *error)
{
    if (is_held(upload, hash))
        return 0;
    json_set_bool(upload->held, hash->text, true);
    return blobs_put_add(upload->put, hash, manifest->data, manifest->length, error);
}

/* The answer comes with that of the next question, and so costs no round trip. */
static int announce(struct upload *upload, const struct hash *hash, struct error *error)
{
    if (!(upload->announcer = client_open_another(upload->client, error)))
        return -1;
    client_send(upload->announcer, "TREE.ARRIVING",
                json_pack("{sssI}", "tree", hash->text, "nodes", (json_int_t)upload->nodes), NULL,
                0);
    client_flush(upload->announcer);
    return 0;
}

static int let_nodes_begin(struct upload *upload, const struct buf *manifest,
                           const struct hash *hash, struct error *error)
{
    struct resp_message noted;
    if (client_next(upload->announcer, CLIENT_FOREVER, &noted, error) < 0)
        return -1;
    if (noted.kind == RESP_ERROR) {
        resp_to_error(&noted, error);
        return -1;
    }
    upload->on_begun(upload->data, hash);
    return send_manifest(upload, manifest, hash, error);
}

/* Unless nodes wait for it, the manifest goes last: where it is, all that it names is too. */
static int send_tree(struct upload *upload, struct tree *tree, const char *path,
                     struct buf *manifest, struct hash *hash, struct error *error)
{
    bool is_awaited = upload->on_begun;
    if (write_manifest(tree, path, manifest, hash, error) < 0 ||
        (is_awaited && announce(upload, hash, error) < 0) ||
        learn_what_is_held(upload, tree, hash, error) < 0 ||
        (is_awaited && let_nodes_begin(upload, manifest, hash, error) < 0) ||
        send_files(upload, tree, path, error) < 0 ||
        write_manifest(tree, path, manifest, hash, error) < 0 || renew_if_due(upload, error) < 0)
        return -1;
    if (!is_held(upload, hash) && (blobs_put_await(upload->put, error) < 0 ||
                                   send_manifest(upload, manifest, hash, error) < 0))
        return -1;
    return blobs_put_finish(upload->put, error) < 0 ? -1
                                                    : tell_watcher(upload, upload->total, error);
}

static int run_upload(struct upload *upload, struct tree *tree, const char *path, struct hash *hash,
                      struct error *error)
{
    struct buf manifest = {0};
    upload->put = blobs_put_open(upload->client);
    upload->held = json_object();
    int result = send_tree(upload, tree, path, &manifest, hash, error);
    buf_free(&manifest);
    client_close(upload->announcer);
    blobs_put_close(upload->put);
    json_decref(upload->held);
    return result;
}

int transfer_upload(struct client *client, struct tree *tree, const char *path, struct hash *hash,
                    struct error *error)
{
    return run_upload(&(struct upload){.client = client}, tree, path, hash, error);
}

int transfer_upload_watched(struct client *client, struct tree *tree, const char *path,
                            const struct transfer_watcher *watcher, struct hash *hash,
                            struct error *error)
{
    return run_upload(&(struct upload){.client = client, .watcher = watcher}, tree, path, hash,
                      error);
}

int transfer_upload_awaited(struct client *client, struct tree *tree, const char *path,
                            size_t nodes, void (*on_begun)(void *data, const struct hash *scanned),
                            void *data, struct hash *hash, struct error *error)
{
    struct upload upload = {.client = client, .on_begun = on_begun, .data = data, .nodes = nodes};
    return run_upload(&upload, tree, path, hash, error);
}

int transfer_send(struct client *client, const char *path, const struct tree_options *options,
                  struct hash *hash, struct error *error)
{
    struct tree tree;
    int result = tree_scan(&tree, path, options, error);
    if (result == 0)
        result = transfer_upload(client, &tree, path, hash, error);
    tree_free(&tree);
    return result;
}

int transfer_for_job(struct client *client, const char *path, const struct tree_options *options,
                     struct hash *hash, struct error *error)
{
    struct tree_options all = options ? *options : (struct tree_options){0};
    all.is_working_dir = true;
    all.max_bytes = SNAPSHOT_MAX_BYTES;
    int result = transfer_send(client, path, &all, hash, error);
    if (result < 0 && error_is(error, ERROR_TOO_LARGE))
        error_format_code(error, ERROR_TOO_LARGE,
                          "%s\nName what the job does not need in .gitignore or .raytopignore.",
                          error->text);
    if (result < 0)
        return -1;
    json_t *answer = client_call(client, "REPLICATE", json_pack("{ss}", "tree", hash->text), error);
    json_decref(answer);
    return answer ? 0 : -1;
}

int transfer_check_folder(const char *folder, struct error *error)
{
    struct stat file;
    if (stat(folder, &file) < 0)
        return error_usage(error, "cannot use %s as the job's directory: %s", folder,
                           strerror(errno));
    if (!S_ISDIR(file.st_mode))
        return error_usage(error, "cannot use %s as the job's directory: it is a file", folder);
    return 0;
}

int transfer_snapshot(struct client *client, const char *folder, const struct tree_options *options,
                      struct hash *hash, struct error *error)
{
    if (transfer_check_folder(folder, error) < 0)
        return -1;
    return transfer_for_job(client, folder, options, hash, error);
}
