#include "lib/stream.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    READ_BYTES = 128 << 10, /* from one peer in one turn, so that none starves the rest */
    MAX_PIPE_BYTES = 1 << 20,
    KEPT_BYTES = 2 << 20, /* of an empty queue: enough for a chunk of a file */
};

struct stream {
    uv_poll_t poll;
    uv_idle_t soon; /* writes, and changes what is watched, before the loop next waits */
    int open_handles;
    int fd;
    int events;
    struct buf output;
    size_t written;
    const struct stream_handlers *handlers; /* NULL once closed */
    void *data;
    bool is_paused;
    bool is_pipe;
    bool is_deaf; /* the peer no longer reads, but what it sent is still worth having */
    bool ends_on_hangup;
    bool has_ended;
};

static void on_poll(uv_poll_t *poll, int status, int events);

size_t stream_queued(const struct stream *stream)
{
    return stream->output.length - stream->written;
}

static bool is_readable(const struct stream *stream)
{
    return stream->handlers && stream->handlers->on_data && !stream->has_ended;
}

static void watch(struct stream *stream)
{
    int events = stream_queued(stream) ? UV_WRITABLE : 0;
    if (is_readable(stream) && !stream->is_paused)
        events |= UV_READABLE;
    else if (is_readable(stream) && stream->ends_on_hangup)
        events |= UV_DISCONNECT;
    if (stream->handlers && events != stream->events)
        uv_poll_start(&stream->poll, stream->events = events, on_poll);
}

static size_t write_queued(struct stream *stream)
{
    size_t before = stream_queued(stream), left;
    while ((left = stream_queued(stream))) {
        const char *from = stream->output.data + stream->written;
        ssize_t count = stream->is_pipe ? write(stream->fd, from, left)
                                        : send(stream->fd, from, left, MSG_NOSIGNAL);
        if (count >= 0)
            stream->written += (size_t)count;
        else if (errno == ENOTSOCK)
            stream->is_pipe = true;
        else if (errno == EAGAIN)
            break;
        else if (errno != EINTR) {
            stream->is_deaf = true;
            stream->written = stream->output.length;
        }
    }
    if (stream->written >= left) {
        buf_consume(&stream->output, stream->written);
        stream->written = 0;
    }
    if (!left && stream->output.capacity > KEPT_BYTES)
        buf_free(&stream->output);
    return before - left;
}

void stream_flush(struct stream *stream)
{
    size_t length = stream->handlers ? write_queued(stream) : 0;
    if (length && stream->handlers->on_written)
        stream->handlers->on_written(stream->data, length);
    watch(stream);
}

static void end(struct stream *stream, int problem)
{
    stream->has_ended = true;
    stream->handlers->on_end(stream->data, problem);
}

/* Returns how much it read. */
static size_t receive(struct stream *stream)
{
    char bytes[READ_BYTES];
    ssize_t count = read(stream->fd, bytes, sizeof bytes);
    if (count > 0)
        stream->handlers->on_data(stream->data, bytes, (size_t)count);
    else if (count == 0 || (errno != EAGAIN && errno != EINTR))
        end(stream, count ? errno : 0);
    return count > 0 ? (size_t)count : 0;
}

static void on_poll(uv_poll_t *poll, int status, int events)
{
    struct stream *stream = poll->data;
    if (status < 0) { /* libuv has stopped watching; what the peer sent last is still to be read */
        stream->events = 0;
        events = UV_READABLE | UV_WRITABLE | UV_DISCONNECT;
    }
    if (is_readable(stream) && !stream->is_paused && events & UV_READABLE)
        receive(stream);
    else if (is_readable(stream) && stream->is_paused && stream->ends_on_hangup &&
             events & UV_DISCONNECT)
        end(stream, 0);
    if (events & UV_WRITABLE)
        stream_flush(stream);
    else if (stream->has_ended)
        watch(stream);
}

static void on_soon(uv_idle_t *soon)
{
    uv_idle_stop(soon);
    stream_flush(soon->data);
}

static void schedule(struct stream *stream)
{
    if (stream->handlers)
        uv_idle_start(&stream->soon, on_soon);
}

struct stream *stream_open(uv_loop_t *loop, int fd, const struct stream_handlers *handlers,
                           void *data)
{
    struct stream *stream = xmalloc(sizeof *stream);
    *stream = (struct stream){.open_handles = 2, .fd = fd, .handlers = handlers, .data = data};
    int result = uv_poll_init(loop, &stream->poll, fd);
    if (result < 0)
        fatal("cannot watch descriptor %d: %s", fd, uv_strerror(result));
    uv_idle_init(loop, &stream->soon);
    stream->poll.data = stream->soon.data = stream;
    watch(stream);
    return stream;
}

struct buf *stream_output(struct stream *stream)
{
    schedule(stream);
    return &stream->output;
}

void stream_write(struct stream *stream, const void *bytes, size_t length)
{
    buf_add(stream_output(stream), bytes, length);
}

bool stream_is_deaf(const struct stream *stream)
{
    return stream->is_deaf;
}

void stream_pause(struct stream *stream, bool paused)
{
    if (stream->is_paused != paused)
        schedule(stream);
    stream->is_paused = paused;
}

void stream_end_on_hangup(struct stream *stream)
{
    stream->ends_on_hangup = true;
}

void stream_drain(struct stream *stream)
{
    size_t total = 0, count;
    while (stream && is_readable(stream) && total < MAX_PIPE_BYTES && (count = receive(stream)))
        total += count;
}

int stream_fd(const struct stream *stream)
{
    return stream->fd;
}

static void release(uv_handle_t *handle)
{
    struct stream *stream = handle->data;
    if (--stream->open_handles)
        return;
    buf_free(&stream->output);
    free(stream);
}

void stream_close(struct stream *stream)
{
    if (!stream)
        return;
    write_queued(stream);
    stream->handlers = NULL;
    uv_close((uv_handle_t *)&stream->poll, release);
    uv_close((uv_handle_t *)&stream->soon, release);
    close(stream->fd);
}
