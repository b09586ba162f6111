#include "providers/transport/tunnel.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "lib/text.h"
#include "lib/timer.h"
#include "providers/transport/mux.h"

enum { SAID_MAX_BYTES = 1000 };

struct tunnel {
    struct tunnel_options options;
    struct transport_command *command;
    struct mux *mux;
    struct timer *timer;
    bool is_ready;
    bool is_ending;
    int silent_ms;
    uint64_t received_bytes;
    bool has_received; /* since tunnel_is_backed_up() */
    struct buf banner;
    struct buf early; /* frames held back, since a login script might read them */
    struct buf said;
    bool is_busy; /* in a handler, so freeing must wait */
    bool is_closed;
};

void tunnel_close(struct tunnel *tunnel)
{
    if (!tunnel)
        return;
    transport_hang_up(tunnel->command);
    tunnel->command = NULL;
    tunnel->is_closed = true;
    if (tunnel->is_busy)
        return;
    mux_close(tunnel->mux);
    timer_free(tunnel->timer);
    buf_free(&tunnel->banner);
    buf_free(&tunnel->early);
    buf_free(&tunnel->said);
    free(tunnel);
}

static void fail(struct tunnel *tunnel, const struct error *error)
{
    tunnel->is_busy = true;
    tunnel->options.on_closed(tunnel->options.data, error);
    tunnel->is_busy = false;
    tunnel_close(tunnel);
}

static void send_frames(void *data, const void *bytes, size_t length)
{
    struct tunnel *tunnel = data;
    if (tunnel->is_ending)
        return;
    if (!tunnel->is_ready)
        buf_add(&tunnel->early, bytes, length);
    else if (tunnel->command)
        transport_write(tunnel->command, bytes, length);
}

static bool is_full(void *data)
{
    struct tunnel *tunnel = data;
    return !tunnel->is_ready || !tunnel->command || transport_is_full(tunnel->command);
}

static int accept_connection(void *data)
{
    struct tunnel *tunnel = data;
    int ends[2];
    if (tunnel->is_closed || !tunnel->options.on_connection ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
        return -1;
    tunnel->options.on_connection(tunnel->options.data, ends[1]);
    return ends[0];
}

static void keep_tail(struct buf *buf)
{
    if (buf->length > SAID_MAX_BYTES)
        buf_consume(buf, buf->length - SAID_MAX_BYTES);
}

static int await_greeting(struct tunnel *tunnel, const char *bytes, size_t length,
                          struct error *error)
{
    struct buf *banner = &tunnel->banner;
    buf_add(banner, bytes, length);
    const char *found = memmem(banner->data, banner->length, MUX_GREETING, strlen(MUX_GREETING));
    if (!found) {
        keep_tail(banner);
        return 0;
    }
    buf_consume(banner, (size_t)(found - banner->data) + strlen(MUX_GREETING));
    buf_free(&tunnel->said);
    tunnel->is_ready = true;
    send_frames(tunnel, buf_text(&tunnel->early), tunnel->early.length);
    mux_drained(tunnel->mux);
    timer_repeat(tunnel->timer, MUX_PING_MS);
    mux_ping(tunnel->mux);
    if (tunnel->options.on_ready)
        tunnel->options.on_ready(tunnel->options.data);
    return mux_receive(tunnel->mux, banner->data, banner->length, error);
}

static void on_output(void *data, const char *bytes, size_t length, bool is_stderr)
{
    struct tunnel *tunnel = data;
    struct error error;
    if (is_stderr) {
        buf_add(&tunnel->said, bytes, length);
        keep_tail(&tunnel->said);
        return;
    }
    tunnel->silent_ms = 0;
    tunnel->received_bytes += length;
    tunnel->has_received = true;
    tunnel->is_busy = true;
    int result = tunnel->is_ready ? mux_receive(tunnel->mux, bytes, length, &error)
                                  : await_greeting(tunnel, bytes, length, &error);
    tunnel->is_busy = false;
    if (tunnel->is_closed)
        tunnel_close(tunnel);
    else if (result < 0)
        fail(tunnel, &error);
}

static void on_drained(void *data)
{
    mux_drained(((struct tunnel *)data)->mux);
}

static void fail_with_last_words(struct tunnel *tunnel, const char *otherwise)
{
    struct buf *said = tunnel->said.length || tunnel->is_ready ? &tunnel->said : &tunnel->banner;
    while (said->length && strchr("\r\n", said->data[said->length - 1]))
        buf_truncate(said, said->length - 1);
    const char *line = strrchr(buf_text(said), '\n');
    struct buf clean = {0};
    struct error error;
    text_clean(&clean, line ? line + 1 : buf_text(said));
    error_format(&error, ERROR_UNREACHABLE, "%s%s%s", otherwise, clean.length ? ": " : "",
                 buf_text(&clean));
    buf_free(&clean);
    fail(tunnel, &error);
}

static void on_command_exit(void *data, int status, const struct error *error)
{
    struct tunnel *tunnel = data;
    tunnel->command = NULL;
    struct error said;
    error_from_status(&said, status, "the cluster has been taken down");
    if (error || error_is(&said, ERROR_TAKEN_DOWN)) {
        fail(tunnel, error ? error : &said);
        return;
    }
    char *text = xasprintf("raytop's process there exited with status %d", status);
    fail_with_last_words(tunnel, text);
    free(text);
}

/* Pings are counted, not the clock read: time in which this process stood still is not held against
 * the far end. */
static void on_time(void *data)
{
    struct tunnel *tunnel = data;
    int limit_ms = tunnel->options.silence_ms;
    if (!tunnel->is_ready) {
        fail_with_last_words(tunnel, "the tunnel does not start; does a login script wait for "
                                     "input, or start another shell?");
    } else if (limit_ms && mux_answers_pings(tunnel->mux) &&
               (tunnel->silent_ms += MUX_PING_MS) > limit_ms) {
        struct error error;
        error_format_code(&error, ERROR_CONNECTION_BROKE, "it has not answered in %s",
                          text_duration(limit_ms).text);
        fail(tunnel, &error);
    } else {
        mux_ping(tunnel->mux);
    }
}

char *tunnel_line(const char *home, const char *program, const char *mode, const char *cluster)
{
    struct buf line = {0};
    text_quotef(&line, "RAYTOP_HOME=%s exec %s tunnel %s %s", home, program, mode, cluster);
    return buf_take(&line);
}

struct tunnel *tunnel_start(struct transport *transport, const struct tunnel_options *options)
{
    static const struct mux_handlers mux_handlers = {send_frames, is_full, accept_connection};
    static const struct transport_handlers handlers = {on_output, on_drained, on_command_exit};
    struct tunnel *tunnel = xcalloc(1, sizeof *tunnel);
    tunnel->options = *options;
    tunnel->mux = mux_open(transport->loop, &mux_handlers, tunnel);
    tunnel->timer = timer_new(transport->loop, on_time, tunnel);
    timer_start(tunnel->timer, TUNNEL_START_MS);
    tunnel->command = transport_run(transport, options->line, false, &handlers, tunnel);
    return tunnel;
}

void tunnel_carry(struct tunnel *tunnel, int fd)
{
    mux_carry(tunnel->mux, fd);
}

uint64_t tunnel_received_bytes(const struct tunnel *tunnel)
{
    return tunnel->received_bytes;
}

size_t tunnel_connection_count(const struct tunnel *tunnel)
{
    return mux_connection_count(tunnel->mux);
}

bool tunnel_is_backed_up(struct tunnel *tunnel)
{
    bool has_received = tunnel->has_received;
    tunnel->has_received = false;
    if (!mux_answers_pings(tunnel->mux))
        return false;
    if (mux_awaits_answer(tunnel->mux))
        return has_received;
    mux_ping(tunnel->mux);
    return false;
}

void tunnel_end(struct tunnel *tunnel)
{
    tunnel->is_ending = true;
    transport_end_input(tunnel->command);
}
