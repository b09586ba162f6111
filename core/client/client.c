#include "core/client/client.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "lib/clock.h"
#include "lib/json.h"
#include "lib/paths.h"
#include "lib/text.h"
#include "lib/unix.h"

struct client {
    int fd;
    char *path;
    struct resp_reader *reader;
    struct buf output;
    size_t written;
    bool awaits_hello;
};

struct client *client_open(const char *socket_path, struct error *error)
{
    int fd = unix_connect(socket_path, true, error);
    if (fd < 0) {
        error->kind = ERROR_UNREACHABLE;
        return NULL;
    }
    struct client *client = xcalloc(1, sizeof *client);
    client->fd = fd;
    client->path = xstrdup(socket_path);
    client->reader = resp_reader_new();
    /* It goes out with the first request, so the handshake costs no round trip. */
    client_send(client, "HELLO", json_pack("{si}", "protocol", PROTOCOL_VERSION), NULL, 0);
    client->awaits_hello = true;
    return client;
}

struct client *client_open_another(const struct client *client, struct error *error)
{
    return client_open(client->path, error);
}

void client_close(struct client *client)
{
    if (!client)
        return;
    close(client->fd);
    free(client->path);
    resp_reader_free(client->reader);
    buf_free(&client->output);
    free(client);
}

int client_fd(const struct client *client)
{
    return client->fd;
}

const char *client_path(const struct client *client)
{
    return client->path;
}

struct buf *client_output(struct client *client)
{
    return &client->output;
}

void client_send(struct client *client, const char *verb, json_t *body, const void *data,
                 size_t length)
{
    resp_write_verb(&client->output, verb, body, data, length);
    json_decref(body);
}

/* A core that has hung up may have said why first, so a failed write is left for a read to tell. */
static void write_some(struct client *client)
{
    if (!client->output.length)
        return;
    ssize_t count = send(client->fd, client->output.data + client->written,
                         client->output.length - client->written, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (count >= 0)
        client->written += (size_t)count;
    else if (errno != EAGAIN && errno != EINTR)
        client->written = client->output.length;
    if (client->written == client->output.length) {
        buf_truncate(&client->output, 0);
        client->written = 0;
    }
}

void client_flush(struct client *client)
{
    for (write_some(client); client->output.length; write_some(client))
        poll(&(struct pollfd){client->fd, POLLOUT, 0}, 1, -1);
}

/* Waits for the socket, then reads and writes what it can. Returns 0 if the time passed. */
static int exchange(struct client *client, int timeout_ms, struct error *error)
{
    struct pollfd ready = {client->fd, client->output.length ? POLLIN | POLLOUT : POLLIN, 0};
    int count = poll(&ready, 1, timeout_ms);
    if (count <= 0)
        return count < 0 && errno == EINTR;
    if (ready.revents & POLLOUT)
        write_some(client);
    if (ready.revents & ~POLLOUT) {
        char bytes[128 << 10];
        ssize_t length = recv(client->fd, bytes, sizeof bytes, MSG_DONTWAIT);
        if (length > 0)
            resp_reader_feed(client->reader, bytes, (size_t)length);
        else if (length == 0 || (errno != EAGAIN && errno != EINTR))
            return error_coded(error, ERROR_CONNECTION_BROKE,
                               "the connection to the cluster's core broke");
    }
    return 1;
}

static int no_answer(struct error *error)
{
    return error_unreachable(error, "the cluster's core has not answered for %s",
                             text_duration(CLIENT_ANSWER_MS).text);
}

int client_next(struct client *client, int timeout_ms, struct resp_message *message,
                struct error *error)
{
    int64_t deadline_ms = timeout_ms > 0 ? clock_monotonic_ms() + timeout_ms : 0;
    write_some(client);
    for (;;) {
        int result = resp_reader_next(client->reader, message, error);
        if (result > 0 && client->awaits_hello) {
            client->awaits_hello = false;
            if (message->kind != RESP_ERROR)
                continue;
            resp_to_error(message, error);
            return -1;
        }
        if (result)
            return result;
        if (deadline_ms) {
            int64_t left_ms = deadline_ms - clock_monotonic_ms();
            timeout_ms = left_ms > 0 ? (int)left_ms : 0;
        }
        if ((result = exchange(client, timeout_ms, error)) <= 0)
            return result;
    }
}

json_t *client_answer(const struct resp_message *message, struct error *error)
{
    json_t *answer = message->kind == RESP_STRING ? resp_json(message, 0) : NULL;
    if (message->kind == RESP_ERROR)
        resp_to_error(message, error);
    else if (!answer)
        error_format(error, ERROR_FAILED, "the core's answer is not JSON");
    return answer;
}

static json_t *await_answer(struct client *client, int timeout_ms, client_frame *on_frame,
                            void *data, struct error *error)
{
    for (;;) {
        struct resp_message message;
        /* Even where the answer may take for ever, a core that is alive greets at once. */
        bool is_greeting = client->awaits_hello;
        int result =
            client_next(client, is_greeting ? CLIENT_ANSWER_MS : timeout_ms, &message, error);
        if (result == 0 && timeout_ms == CLIENT_FOREVER && !client->awaits_hello)
            continue;
        if (result == 0)
            no_answer(error);
        if (result <= 0)
            return NULL;
        if (message.kind != RESP_ARRAY)
            return client_answer(&message, error);
        if (on_frame && on_frame(data, &message, error) < 0)
            return NULL;
    }
}

json_t *client_call(struct client *client, const char *verb, json_t *body, struct error *error)
{
    client_send(client, verb, body, NULL, 0);
    return await_answer(client, CLIENT_ANSWER_MS, NULL, NULL, error);
}

json_t *client_finish(struct client *client, client_frame *on_frame, void *data,
                      struct error *error)
{
    return await_answer(client, CLIENT_FOREVER, on_frame, data, error);
}

json_t *client_stream(struct client *client, const char *verb, json_t *body, client_frame *on_frame,
                      void *data, struct error *error)
{
    client_send(client, verb, body, NULL, 0);
    return client_finish(client, on_frame, data, error);
}

int client_take_bytes(void *buf, const struct resp_message *frame, struct error *error)
{
    if (frame->count > 2)
        buf_add(buf, frame->fields[2].data, frame->fields[2].length);
    return 0;
}

char *client_user(void)
{
    return env_value("RAYTOP_USER") ? xstrdup(env_value("RAYTOP_USER")) : client_login_name();
}

char *client_login_name(void)
{
    const char *name = env_value("USER") ? env_value("USER") : env_value("LOGNAME");
    if (name)
        return xstrdup(name);
    /* getpwuid() would load the name service, which a static program cannot. */
    return geteuid() ? xasprintf("uid%u", (unsigned)geteuid()) : xstrdup("root");
}
