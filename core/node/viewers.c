#include "core/node/viewers.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utlist.h>

#include "core/node/command.h"
#include "core/protocol/screen.h"
#include "lib/clock.h"
#include "lib/conn.h"
#include "lib/json.h"
#include "lib/paths.h"
#include "lib/stream.h"
#include "lib/timer.h"

enum {
    HISTORY_BYTES = 256 << 10, /* at least; it is cut back when it has doubled */
    BEHIND_BYTES = 32 << 10,
    PATIENCE_MS = 2000,
    REDRAW_MS = 100,
};

struct viewer {
    struct viewers *viewers;
    struct conn *conn;
    json_t *size; /* NULL until it has attached */
    int64_t sent;
    bool is_stuck;
    struct viewer *prev, *next;
};

struct viewers {
    uv_loop_t *loop;
    char *path;
    char id[17]; /* tells this terminal's offsets from those of the job's earlier attempt */
    struct listener *listener;
    struct stream *keys; /* to the terminal */
    struct viewer *all;
    const struct viewer *leader; /* whose size the terminal has; or NULL */

    struct buf history;
    int64_t start;          /* the offset of its first byte */
    struct screen at_start; /* the terminal before that byte */
    struct screen now;

    struct timer *patience, *redraw, *check;
    void (*on_room)(void *data);
    void *data;
};

static int64_t size_of(const struct viewers *viewers)
{
    return viewers->start + (int64_t)viewers->history.length;
}

static void drop(struct viewer *viewer)
{
    struct viewers *viewers = viewer->viewers;
    if (viewers->leader == viewer)
        viewers->leader = NULL;
    DL_DELETE(viewers->all, viewer);
    conn_close(viewer->conn);
    json_decref(viewer->size);
    free(viewer);
}

static void send_rest(struct viewer *viewer)
{
    const struct viewers *viewers = viewer->viewers;
    if (viewer->size && viewer->sent < size_of(viewers))
        buf_add(conn_output(viewer->conn), viewers->history.data + (viewer->sent - viewers->start),
                (size_t)(size_of(viewers) - viewer->sent));
    viewer->sent = size_of(viewers);
}

static bool is_behind(const struct viewer *viewer)
{
    return viewer->size && !viewer->is_stuck &&
           size_of(viewer->viewers) - viewer->sent > BEHIND_BYTES;
}

bool viewers_are_behind(const struct viewers *viewers)
{
    const struct viewer *viewer = viewers->all;
    while (viewer && !is_behind(viewer))
        viewer = viewer->next;
    return viewer;
}

static void lose_patience(void *data)
{
    struct viewers *viewers = data;
    for (struct viewer *viewer = viewers->all; viewer; viewer = viewer->next)
        viewer->is_stuck |= is_behind(viewer);
    viewers->on_room(viewers->data);
}

/* A viewer that still needs what goes is hung up on. It dials again, and is shown the rest. */
static void trim_history(struct viewers *viewers)
{
    size_t cut = viewers->history.length - HISTORY_BYTES;
    const char *line_end = memchr(viewers->history.data + cut, '\n', BEHIND_BYTES);
    cut = line_end ? (size_t)(line_end + 1 - viewers->history.data) : cut;
    screen_follow(&viewers->at_start, viewers->history.data, cut, NULL);
    buf_consume(&viewers->history, cut);
    viewers->start += (int64_t)cut;
    struct viewer *viewer, *next;
    DL_FOREACH_SAFE (viewers->all, viewer, next)
        if (viewer->size && viewer->sent < viewers->start)
            drop(viewer);
}

void viewers_show(struct viewers *viewers, const char *bytes, size_t length)
{
    buf_add(&viewers->history, bytes, length);
    screen_follow(&viewers->now, bytes, length, NULL);
    for (struct viewer *viewer = viewers->all; viewer; viewer = viewer->next)
        if (!conn_is_full(viewer->conn))
            send_rest(viewer);
    if (viewers->history.length > 2 * (size_t)HISTORY_BYTES)
        trim_history(viewers);
    if (viewers_are_behind(viewers))
        timer_start(viewers->patience, PATIENCE_MS);
}

static void fit_leader(void *data)
{
    const struct viewers *viewers = data;
    if (viewers->leader)
        terminal_resize(stream_fd(viewers->keys), viewers->leader->size);
}

static void lead(struct viewer *viewer)
{
    viewer->viewers->leader = viewer;
    fit_leader(viewer->viewers);
}

/* A full-screen program draws everything anew only when its terminal's size has changed. */
static void lead_and_redraw(struct viewer *viewer)
{
    struct viewers *viewers = viewer->viewers;
    struct winsize size = {0};
    lead(viewer);
    if (!screen_is_alternate(&viewers->now) ||
        ioctl(stream_fd(viewers->keys), TIOCGWINSZ, &size) < 0 || size.ws_col < 2)
        return;
    size.ws_col--;
    ioctl(stream_fd(viewers->keys), TIOCSWINSZ, &size);
    timer_start(viewers->redraw, REDRAW_MS);
}

static void replay(const struct viewers *viewers, struct buf *out)
{
    struct screen screen = viewers->at_start;
    screen_enter_modes(&screen, out);
    screen_follow(&screen, buf_text(&viewers->history), viewers->history.length, out);
    if (screen.state != SCREEN_TEXT)
        buf_add(out, screen.sequence, screen.length);
}

static void attach(struct viewer *viewer, json_t *request)
{
    struct viewers *viewers = viewer->viewers;
    const char *id = json_get_text(request, "id", NULL);
    int64_t offset = json_get_int(request, "offset", -1);
    bool resumes = offset >= viewers->start && offset <= size_of(viewers) &&
                   (!id || strcmp(id, viewers->id) == 0);
    struct buf recent = {0}, *out = conn_output(viewer->conn);
    if (!resumes)
        replay(viewers, &recent);
    viewer->size = json_incref(request);
    viewer->sent = resumes ? offset : size_of(viewers);
    json_t *header = json_pack("{sssIsIsb}", "id", viewers->id, "offset", (json_int_t)viewer->sent,
                               "replayed", (json_int_t)recent.length, "resumed", resumes);
    json_write(out, header);
    buf_add_char(out, '\n');
    buf_add(out, buf_text(&recent), recent.length);
    send_rest(viewer);
    lead_and_redraw(viewer);
    json_decref(header);
    buf_free(&recent);
}

static void pause_if_keys_wait(void *data, size_t written)
{
    const struct viewers *viewers = data;
    for (struct viewer *viewer = viewers->all; viewer; viewer = viewer->next)
        conn_pause(viewer->conn, viewer->size && stream_queued(viewers->keys) >= STREAM_FULL_BYTES);
}

static void on_message(void *data, const struct resp_message *message)
{
    struct viewer *viewer = data;
    struct viewers *viewers = viewer->viewers;
    json_t *body = resp_json(message, 1);
    if (!viewer->size) {
        if (resp_is(message, "attach") && body)
            attach(viewer, body);
    } else if (resp_is(message, "resize") && body) {
        json_decref(viewer->size);
        viewer->size = json_incref(body);
        lead(viewer);
    } else if (resp_is(message, "input") && message->count > 2) {
        if (viewers->leader != viewer)
            lead(viewer);
        stream_write(viewers->keys, message->fields[2].data, message->fields[2].length);
        pause_if_keys_wait(viewers, 0);
    }
    json_decref(body);
}

static void on_drained(void *data)
{
    struct viewer *viewer = data;
    viewer->is_stuck = false;
    send_rest(viewer);
    viewer->viewers->on_room(viewer->viewers->data);
}

static void on_closed(void *data, const char *reason)
{
    struct viewer *viewer = data;
    struct viewers *viewers = viewer->viewers;
    viewer->conn = NULL;
    drop(viewer);
    if (!viewers->leader && viewers->all && viewers->all->prev->size)
        lead(viewers->all->prev);
    viewers->on_room(viewers->data);
}

static void on_accept(void *data, int fd)
{
    static const struct conn_handlers handlers = {on_message, on_closed, on_drained};
    struct viewers *viewers = data;
    struct viewer *viewer = xcalloc(1, sizeof *viewer);
    viewer->viewers = viewers;
    viewer->conn = conn_open(viewers->loop, fd, &handlers, viewer);
    DL_APPEND(viewers->all, viewer);
}

/* Its folder is private to the node's account. A Ray that was started with sudo makes the socket
 * root's, so the socket itself lets anyone in. The listener makes a new one if /tmp is emptied. */
static void admit_account(void *data)
{
    if (geteuid() == 0)
        chmod(((const struct viewers *)data)->path, 0666);
}

struct viewers *viewers_open(uv_loop_t *loop, const char *path, int master,
                             void (*on_room)(void *data), void *data, struct error *error)
{
    static const struct stream_handlers handlers = {.on_written = pause_if_keys_wait};
    struct viewers *viewers = xmalloc(sizeof *viewers);
    *viewers =
        (struct viewers){.loop = loop, .path = xstrdup(path), .on_room = on_room, .data = data};
    random_hex(viewers->id, sizeof viewers->id);
    viewers->keys = stream_open(loop, fcntl(master, F_DUPFD_CLOEXEC, 0), &handlers, viewers);
    viewers->patience = timer_new(loop, lose_patience, viewers);
    viewers->redraw = timer_new(loop, fit_leader, viewers);
    viewers->check = timer_new(loop, admit_account, viewers);
    viewers->listener = listener_open(loop, path, on_accept, viewers, error);
    if (!viewers->listener) {
        viewers_close(viewers);
        return NULL;
    }
    admit_account(viewers);
    timer_repeat(viewers->check, PATHS_CHECK_MS);
    return viewers;
}

void viewers_close(struct viewers *viewers)
{
    listener_close(viewers->listener);
    while (viewers->all) {
        send_rest(viewers->all);
        drop(viewers->all);
    }
    stream_close(viewers->keys);
    timer_free(viewers->patience);
    timer_free(viewers->redraw);
    timer_free(viewers->check);
    buf_free(&viewers->history);
    free(viewers->path);
    free(viewers);
}
