/* RESP, and what the core reads from it. A stream gives the same messages in any pieces, and a job
 * that is accepted comes back from the store unchanged. */
#include <stdlib.h>
#include <string.h>

#include "core/model/state/endings.h"
#include "core/model/state/state.h"
#include "core/protocol/packet.h"
#include "core/protocol/row_chain.h"
#include "lib/json.h"
#include "lib/tree.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_stored(struct job *job)
{
    struct error error;
    json_t *record = job_to_record(job), *whole = json_deep_copy(record);
    if (job_spec_has_long_array(&job->spec))
        json_set(json_child(whole, "spec"), "array", job_spec_long_array(&job->spec));
    struct job *loaded = job_from_record(whole, &error);
    json_decref(whole);
    json_t *again = loaded ? job_to_record(loaded) : NULL;
    if (!json_equal(record, again))
        abort();
    json_decref(job_to_json(job, 1));
    job_array_index(job, job_element_count(job) - 1);
    json_decref(again);
    json_decref(record);
    job_free(loaded);
}

static void read_body(const json_t *body)
{
    struct job_spec spec;
    struct error error;
    if (job_spec_from_json(&spec, body, &error) == 0) {
        struct job *job = job_new(JOB_SUBMITTED, &spec, 1);
        job_set_id(job, "1");
        job->number = 1;
        check_stored(job);
        endings_load(job, 0, body);
        job_free(job);
    }
    job_spec_free(&spec);

    struct job *job = job_from_record(body, &error);
    if (job) {
        json_decref(job_to_json(job, 1));
        job_free(job);
    }
    struct node *node = node_from_record(body);
    json_decref(node_to_json(node, 1));
    node_free(node);
}

/* Whatever rows a chain gives must come through a chain of ours unchanged. */
static void read_chain(const json_t *items)
{
    struct row_chain given = {0}, written = {0}, reread = {0};
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *row = row_chain_read(&given, json_array_get(items, i));
        json_t *item = row ? row_chain_write(&written, json_deep_copy(row)) : NULL;
        if (row && !json_equal(row, row_chain_read(&reread, item)))
            abort();
        json_decref(item);
    }
    row_chain_free(&given);
    row_chain_free(&written);
    row_chain_free(&reread);
}

static void read_field(struct resp_field field)
{
    struct error error;
    struct tree tree;
    json_t *body = json_loadb(field.data, field.length, 0, NULL);
    if (json_is_object(body))
        read_body(body);
    read_chain(body);
    json_decref(body);
    tree_parse(&tree, field.data, field.length, &error);
    tree_free(&tree);
    const char *end = field.data + field.length;
    for (struct packet_arg arg; packet_next_arg(&field, &arg);)
        if (!arg.reference && arg.bytes.length > (size_t)(end - arg.bytes.data))
            abort();
}

static void read_message(const struct resp_message *message)
{
    struct error error;
    struct packet_head head;
    resp_to_error(message, &error);
    packet_read(message, &head);
    for (size_t i = 1; i < message->count; i++)
        read_field(message->fields[i]);
}

/* Writes the stream's messages to `out`, up to the first fault. */
static void read_stream(const char *bytes, size_t size, size_t piece, struct buf *out)
{
    struct resp_reader *reader = resp_reader_new();
    struct resp_message message;
    struct error error;
    int result = 0;
    for (size_t at = 0; at < size && result == 0; at += piece) {
        resp_reader_feed(reader, bytes + at, size - at < piece ? size - at : piece);
        while ((result = resp_reader_next(reader, &message, &error)) > 0) {
            buf_add_char(out, (char)message.kind);
            resp_write_array(out, message.count, message.fields);
            if (piece == size)
                read_message(&message);
        }
    }
    resp_reader_free(reader);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct buf whole = {0}, pieces = {0};
    read_stream((const char *)data, size, size, &whole);
    read_stream((const char *)data, size, 1 + size % 7, &pieces);
    if (whole.length != pieces.length ||
        memcmp(buf_text(&whole), buf_text(&pieces), whole.length) != 0)
        abort();
    buf_free(&whole);
    buf_free(&pieces);
    /* A mutation rarely keeps a field's length right, so the input is also taken as one field. */
    read_field((struct resp_field){(const char *)data, size});
    return 0;
}
