#include "core/client/blobs_get.h"

#include <stdlib.h>
#include <string.h>

#include "core/client/shortcut.h"
#include "core/client/transfer.h"
#include "lib/json.h"

/* Asking ahead costs no memory: the core reads for a request once the last answer has left it. */
enum { FULL_BYTES = 512 << 10, REQUESTS_AHEAD = 16 };

struct due_frame {
    const struct client *client;
    size_t first_part;
    size_t length;
};

struct blobs_get {
    const struct client *first;
    const char *tree;
    struct client *client;     /* opened when it is first needed */
    struct shortcut *shortcut; /* or NULL */
    int64_t wanted_bytes;
    struct tree_part *parts;
    size_t count, capacity;
    size_t asked, taken; /* of the parts */
    struct due_frame due[REQUESTS_AHEAD];
    size_t requests, frames;
    const char *bytes; /* what is left of the last frame */
    size_t left;
};

struct blobs_get *blobs_get_open(const struct client *client, const char *tree)
{
    struct blobs_get *get = xcalloc(1, sizeof *get);
    get->first = client;
    get->tree = tree;
    return get;
}

void blobs_get_close(struct blobs_get *get)
{
    shortcut_close(get->shortcut);
    client_close(get->client);
    free(get->parts);
    free(get);
}

void blobs_get_want(struct blobs_get *get, struct tree_part part)
{
    *ARRAY_PUSH(get->parts, get->count, get->capacity) = part;
    get->wanted_bytes += (int64_t)part.length;
}

static bool follows(const struct tree_part *part, const struct tree_part *before)
{
    return part->offset == before->offset + (int64_t)before->length &&
           strcmp(part->blob.text, before->blob.text) == 0;
}

static void ask(struct blobs_get *get, struct client *client)
{
    json_t *pieces = json_array();
    size_t first_part = get->asked, length = 0;
    while (get->asked < get->count && length < FULL_BYTES &&
           json_array_size(pieces) < TRANSFER_BATCH_PIECES) {
        struct tree_part piece = get->parts[get->asked++];
        while (get->asked < get->count && length + piece.length < FULL_BYTES &&
               follows(&get->parts[get->asked], &piece))
            piece.length += get->parts[get->asked++].length;
        json_array_append_new(pieces, json_pack("[sII]", piece.blob.text, (json_int_t)piece.offset,
                                                (json_int_t)piece.length));
        length += piece.length;
    }
    get->due[get->requests++ % REQUESTS_AHEAD] =
        (struct due_frame){.client = client, .first_part = first_part, .length = length};
    client_send(client, "BLOBS_GET", json_pack("{ssso}", "tree", get->tree, "pieces", pieces), NULL,
                0);
}

static int ask_ahead(struct blobs_get *get, struct error *error)
{
    if (!get->client && !(get->client = client_open_another(get->first, error)))
        return -1;
    if (!get->requests && get->wanted_bytes >= SHORTCUT_WORTH_BYTES)
        get->shortcut = shortcut_ask(get->first);
    struct client *shortcut = shortcut_client(get->shortcut);
    while (get->asked < get->count && get->requests - get->frames < REQUESTS_AHEAD)
        ask(get, shortcut ? shortcut : get->client);
    return 0;
}

/* Whatever fails on the shortcut is asked for again on the tunnel, which has the last word. All
 * that was asked for there has come by then. */
static int next_message(struct blobs_get *get, struct resp_message *message, struct error *error)
{
    const struct due_frame *due = &get->due[get->frames % REQUESTS_AHEAD];
    if (due->client != get->client) {
        if (shortcut_next(get->shortcut, message) && message->kind != RESP_ERROR)
            return 0;
        shortcut_close(get->shortcut);
        get->shortcut = NULL;
        get->asked = due->first_part;
        get->requests = get->frames;
        ask(get, get->client);
    }
    return client_next(get->client, CLIENT_FOREVER, message, error) < 0 ? -1 : 0;
}

static int receive_frame(struct blobs_get *get, struct error *error)
{
    if (ask_ahead(get, error) < 0)
        return -1;
    struct resp_message message;
    do { /* past the answer that follows each frame */
        if (next_message(get, &message, error) < 0)
            return -1;
    } while (message.kind == RESP_STRING);
    if (message.kind == RESP_ERROR) {
        resp_to_error(&message, error);
        return -1;
    }
    get->left = get->due[get->frames++ % REQUESTS_AHEAD].length;
    if (message.count < 3 || message.fields[2].length != get->left)
        return error_set(error, "a file stored on the head is shorter than its list says");
    get->bytes = message.fields[2].data;
    return 0;
}

const char *blobs_get_next(struct blobs_get *get, struct error *error)
{
    size_t length = get->parts[get->taken++].length;
    if (!get->left && receive_frame(get, error) < 0)
        return NULL;
    get->left -= length;
    get->bytes += length;
    return get->bytes - length;
}
