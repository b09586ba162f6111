/* The way to a dashboard on another machine than the core's. It runs any command for whoever
 * reaches it, so it stays on that machine's loopback, and each connection to a socket in the core's
 * folder is carried there by a helper. */
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "core/head/engine/ray/private.h"
#include "core/head/server/helpers.h"
#include "lib/conn.h"
#include "lib/files.h"
#include "lib/stream.h"

struct relayed {
    struct dashboard_relay *relay;
    struct stream *stream;
    struct helper *helper; /* NULL once the dashboard has hung up */
    struct relayed *prev, *next;
};

struct dashboard_relay {
    struct core *core;
    struct listener *listener;
    char *host;
    int port;
    struct relayed *all;
};

static void hang_up(struct relayed *relayed)
{
    helper_close(relayed->helper);
    stream_close(relayed->stream);
    DL_DELETE(relayed->relay->all, relayed);
    free(relayed);
}

static void on_request(void *data, const char *bytes, size_t length)
{
    struct relayed *relayed = data;
    if (!relayed->helper)
        return;
    helper_write(relayed->helper, bytes, length);
    stream_pause(relayed->stream, helper_is_full(relayed->helper));
}

static void on_request_sent(void *data)
{
    const struct relayed *relayed = data;
    stream_pause(relayed->stream, false);
}

static void on_closed(void *data, int problem)
{
    hang_up(data);
}

static void on_reply(void *data, int stream, const char *bytes, size_t length)
{
    struct relayed *relayed = data;
    stream_write(relayed->stream, bytes, length);
    helper_pause(relayed->helper, stream_queued(relayed->stream) >= STREAM_FULL_BYTES);
}

static void on_reply_sent(void *data, size_t length)
{
    struct relayed *relayed = data;
    if (relayed->helper)
        helper_pause(relayed->helper, stream_queued(relayed->stream) >= STREAM_FULL_BYTES);
    else if (!stream_queued(relayed->stream))
        hang_up(relayed);
}

static void on_done(void *data, const struct helper_result *result)
{
    struct relayed *relayed = data;
    relayed->helper = NULL;
    on_reply_sent(relayed, 0);
}

static void on_accept(void *data, int fd)
{
    static const struct stream_handlers near = {on_request, on_closed, on_reply_sent};
    static const struct helper_handlers far = {
        .on_output = on_reply, .on_done = on_done, .on_drained = on_request_sent};
    struct dashboard_relay *relay = data;
    struct node *head = state_head(&relay->core->state);
    if (!head) {
        file_close(fd);
        return;
    }
    struct relayed *relayed = xcalloc(1, sizeof *relayed);
    relayed->relay = relay;
    relayed->stream = stream_open(relay->core->loop, fd, &near, relayed);
    relayed->helper = helper_connect(relay->core, head, relay->host, relay->port, &far, relayed);
    DL_APPEND(relay->all, relayed);
}

struct dashboard_relay *dashboard_relay_open(struct core *core, const char *path, const char *url,
                                             struct error *error)
{
    struct dashboard_relay *relay = xcalloc(1, sizeof *relay);
    const char *host = url + strlen("http://"), *colon = strrchr(url, ':');
    size_t brackets = *host == '[';
    relay->core = core;
    relay->host = xstrndup(host + brackets, (size_t)(colon - host) - 2 * brackets);
    relay->port = ray_commands_port(url);
    relay->listener = listener_open(core->loop, path, on_accept, relay, error);
    if (relay->listener)
        return relay;
    free(relay->host);
    free(relay);
    return NULL;
}

void dashboard_relay_close(struct dashboard_relay *relay)
{
    if (!relay)
        return;
    for (struct relayed *each = relay->all, *next; each; each = next) {
        next = each->next;
        hang_up(each);
    }
    listener_close(relay->listener);
    free(relay->host);
    free(relay);
}
