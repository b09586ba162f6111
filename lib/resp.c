#include "lib/resp.h"

#include <hiredis/read.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "lib/json.h"
#include "lib/text.h"

/* Of a buffer, between messages. To make it anew for each chunk of a file costs more than the copy.
 */
enum { KEPT_BYTES = 2 << 20 };

static const char *const error_words[] = {
    [ERROR_NONE] = "ERR ",
    [ERROR_FAILED] = "ERR ",
    [ERROR_USAGE] = "USAGE ",
    [ERROR_UNREACHABLE] = "UNAVAILABLE ",
};

static void write_header(struct buf *out, char kind, size_t number)
{
    char text[32], *at = text + sizeof text;
    *--at = '\n';
    *--at = '\r';
    do
        *--at = (char)('0' + number % 10);
    while (number /= 10);
    *--at = kind;
    buf_add(out, at, (size_t)(text + sizeof text - at));
}

void resp_write_string(struct buf *out, const void *data, size_t length)
{
    write_header(out, '$', length);
    buf_add(out, data, length);
    buf_add(out, "\r\n", 2);
}

void resp_begin_array(struct buf *out, size_t count)
{
    write_header(out, '*', count);
}

void resp_write_array(struct buf *out, size_t count, const struct resp_field *fields)
{
    write_header(out, '*', count);
    for (size_t i = 0; i < count; i++)
        resp_write_string(out, fields[i].data, fields[i].length);
}

void resp_write_error(struct buf *out, const struct error *error)
{
    buf_printf(out, "-%s", error_words[error->kind]);
    if (error_code_name(error->code))
        buf_printf(out, "[%s] ", error_code_name(error->code));
    for (const char *at = error->text; *at; at++)
        if (*at != '\r')
            buf_add_char(out, (char)(*at == '\n' ? '\v' : *at));
    buf_add(out, "\r\n", 2);
}

void resp_write_verb(struct buf *out, const char *verb, const json_t *body, const void *data,
                     size_t length)
{
    struct buf text = {0};
    if (body)
        json_write(&text, body);
    const struct resp_field fields[] = {
        {verb, strlen(verb)},
        {body ? text.data : "{}", body ? text.length : 2},
        {data, length},
    };
    resp_write_array(out, data ? 3 : body ? 2 : 1, fields);
    buf_free(&text);
}

bool resp_is(const struct resp_message *message, const char *verb)
{
    return message->kind == RESP_ARRAY && message->count > 0 &&
           strcasecmp(message->fields[0].data, verb) == 0;
}

json_t *resp_json(const struct resp_message *message, size_t index)
{
    if (index >= message->count)
        return NULL;
    const struct resp_field *field = &message->fields[index];
    return json_loadb(field->data, field->length, JSON_DECODE_ANY, NULL);
}

void resp_to_error(const struct resp_message *message, struct error *error)
{
    const char *text = message->count ? message->fields[0].data : "";
    enum error_kind kind = ERROR_FAILED;
    for (enum error_kind each = ERROR_FAILED; each <= ERROR_UNREACHABLE; each++) {
        if (text_starts_with(text, error_words[each])) {
            kind = each;
            text += strlen(error_words[each]);
            break;
        }
    }
    char name[32] = "";
    int length = 0;
    sscanf(text, "[%31[a-z_]]%*1[ ]%n", name, &length);
    error_format(error, kind, "%s", text + (error_code_named(name) ? length : 0));
    error->code = length ? error_code_named(name) : ERROR_NO_CODE;
    for (char *at = error->text; (at = strchr(at, '\v'));)
        *at = '\n';
}

/* hiredis parses; these callbacks lay the fields end to end in one buffer instead of building a
 * tree, so a message costs no allocation and its size is known as it grows. */
struct resp_reader {
    redisReader *parser;
    struct buf bytes;
    struct resp_field *fields;
    size_t count;
    size_t capacity;
    int kind;
    const char *refusal;
};

static void *refuse(const redisReadTask *task, const char *reason)
{
    ((struct resp_reader *)task->privdata)->refusal = reason;
    return NULL;
}

static void begin_message(struct resp_reader *reader, int kind)
{
    if (reader->bytes.capacity > KEPT_BYTES)
        buf_free(&reader->bytes);
    buf_truncate(&reader->bytes, 0);
    reader->count = 0;
    reader->kind = kind;
}

static void *on_string(const redisReadTask *task, char *data, size_t length)
{
    struct resp_reader *reader = task->privdata;
    if (!task->parent)
        begin_message(reader, task->type == REDIS_REPLY_ERROR ? RESP_ERROR : RESP_STRING);
    if (reader->bytes.length + length > RESP_MAX_BYTES)
        return refuse(task, "a message is larger than 64 MiB");
    buf_add(&reader->bytes, data, length);
    buf_add_char(&reader->bytes, '\0');
    ARRAY_PUSH(reader->fields, reader->count, reader->capacity)->length = length;
    return reader;
}

#ifdef REDIS_REPLY_PUSH /* hiredis 1.0 */
static void *on_array(const redisReadTask *task, size_t count)
#else
static void *on_array(const redisReadTask *task, int count)
#endif
{
    if (task->parent)
        return refuse(task, "a message holds a nested array");
    if (count > RESP_MAX_FIELDS)
        return refuse(task, "a message has more than 1024 fields");
    begin_message(task->privdata, RESP_ARRAY);
    return task->privdata;
}

static void *on_nil(const redisReadTask *task)
{
    return refuse(task, "a message holds something other than strings");
}

static void *on_integer(const redisReadTask *task, long long value)
{
    return on_nil(task);
}

#ifdef REDIS_REPLY_PUSH
static void *on_double(const redisReadTask *task, double value, char *text, size_t length)
{
    return on_nil(task);
}

static void *on_bool(const redisReadTask *task, int value)
{
    return on_nil(task);
}
#endif

static void on_free(void *reader)
{
}

static redisReplyObjectFunctions builders = {
    .createString = on_string,
    .createArray = on_array,
    .createInteger = on_integer,
    .createNil = on_nil,
#ifdef REDIS_REPLY_PUSH
    .createDouble = on_double,
    .createBool = on_bool,
#endif
    .freeObject = on_free,
};

struct resp_reader *resp_reader_new(void)
{
    struct resp_reader *reader = xcalloc(1, sizeof *reader);
    reader->parser = redisReaderCreateWithFunctions(&builders);
    if (!reader->parser)
        fatal("out of memory");
    reader->parser->privdata = reader;
    reader->parser->maxbuf = KEPT_BYTES;
    return reader;
}

void resp_reader_feed(struct resp_reader *reader, const void *data, size_t length)
{
    redisReaderFeed(reader->parser, data, length);
}

/* hiredis waits for a whole string, however long it claims to be; this does not. */
static bool awaits_too_much(const redisReader *parser)
{
    size_t waiting = parser->len - parser->pos;
    const char *at = parser->buf + parser->pos;
    if (!waiting)
        return false;
    if (!memchr(at, '\n', waiting))
        return waiting > 1 << 16;
    return waiting > RESP_MAX_BYTES + 32 || strtoull(at, NULL, 10) > RESP_MAX_BYTES;
}

int resp_reader_next(struct resp_reader *reader, struct resp_message *message, struct error *error)
{
    void *whole = NULL;
    if (redisReaderGetReply(reader->parser, &whole) != REDIS_OK)
        return error_set(error, "not raytop's protocol: %s",
                         reader->refusal ? reader->refusal : reader->parser->errstr);
    if (!whole)
        return awaits_too_much(reader->parser) ? error_set(error, "a message is larger than 64 MiB")
                                               : 0;
    const char *at = reader->bytes.data;
    for (size_t i = 0; i < reader->count; i++) {
        reader->fields[i].data = at;
        at += reader->fields[i].length + 1;
    }
    *message = (struct resp_message){reader->kind, reader->count, reader->fields};
    return 1;
}

void resp_reader_free(struct resp_reader *reader)
{
    if (!reader)
        return;
    redisReaderFree(reader->parser);
    buf_free(&reader->bytes);
    free(reader->fields);
    free(reader);
}
