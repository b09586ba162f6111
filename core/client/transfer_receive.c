/* From a core's trees to this machine. */
#include <stdlib.h>
#include <string.h>

#include "core/client/blobs_get.h"
#include "core/client/transfer.h"
#include "lib/clock.h"
#include "lib/json.h"

int transfer_list(struct client *client, const char *hash, struct tree *tree, struct error *error)
{
    struct buf manifest = {0};
    json_t *body =
        json_pack("{sss[[sii]]}", "tree", hash, "pieces", hash, 0, TREE_MAX_MANIFEST_BYTES);
    json_t *answer = client_stream(client, "BLOBS_GET", body, client_take_bytes, &manifest, error);
    int result = answer ? 0 : -1;
    if (result == 0 && strcmp(hash_bytes(manifest.data, manifest.length).text, hash) != 0)
        result = error_set(error, "the list of files %s is damaged on the head", hash);
    if (result == 0)
        result = tree_parse(tree, buf_text(&manifest), manifest.length, error);
    json_decref(answer);
    buf_free(&manifest);
    return result;
}

int transfer_unpack(struct client *client, const char *hash, struct tree *tree, const char *path,
                    struct tree_report *report, struct error *error)
{
    struct hash_cache *cache = tree_mark_in_place(tree, path);
    return tree_unpack_from(tree, transfer_source(client, hash, tree, path), cache, path, report,
                            error);
}

static struct tree_entry as_file(const struct tree_blob *blob)
{
    return (struct tree_entry){.kind = TREE_FILE, .hash = blob->hash, .size = blob->size};
}

static int store_blob(struct blobs_get *get, const struct tree_entry *blob, const char *cache,
                      const char *sender, struct error *error)
{
    size_t count = tree_part_count(blob);
    for (size_t i = 0; i < count; i++) {
        struct tree_part part = tree_part(blob, i);
        struct blob_piece piece = {part.offset, part.length,
                                   i + 1 == count ? blob->hash : (struct hash){""}};
        const char *bytes = blobs_get_next(get, error);
        if (!bytes || blobs_add(cache, sender, &piece, 1, bytes, false, error) < 0)
            return -1;
    }
    return 0;
}

static int fill_cache(struct client *client, const char *hash, const struct tree *tree,
                      const char *cache, struct error *error)
{
    struct tree_blobs blobs = tree_list_blobs(tree);
    struct blobs_get *get = blobs_get_open(client, hash);
    struct hash sender;
    size_t lacking = 0;
    int result = 0;
    random_hex(sender.text, sizeof sender.text);
    for (size_t i = 0; i < blobs.count; i++) {
        struct tree_entry blob = as_file(&blobs.items[i]);
        if (blobs_touch(cache, blob.hash.text))
            continue;
        blobs.items[lacking++] = blobs.items[i];
        for (size_t part = 0; part < tree_part_count(&blob); part++)
            blobs_get_want(get, tree_part(&blob, part));
    }
    for (size_t i = 0; i < lacking && result == 0; i++) {
        struct tree_entry blob = as_file(&blobs.items[i]);
        result = store_blob(get, &blob, cache, sender.text, error);
    }
    blobs_get_close(get);
    free(blobs.items);
    return result;
}

int transfer_receive(struct client *client, const char *hash, const char *cache, const char *path,
                     struct error *error)
{
    struct tree tree = {0};
    int result = transfer_list(client, hash, &tree, error);
    if (result == 0)
        result = fill_cache(client, hash, &tree, cache, error);
    if (result == 0)
        result = tree_unpack(&tree, cache, path, error);
    tree_free(&tree);
    return result;
}
