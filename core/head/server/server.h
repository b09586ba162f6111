/* The core's socket: clients, their requests and the table of verbs (docs/protocol.md). A client's
 * requests are answered one at a time, in order. The server owns each request, and frees it when
 * it is answered, taken over or abandoned. */
#pragma once

#include "core/head/server/core.h"
#include "core/model/state/selection.h"
#include "lib/conn.h"

enum { SERVER_MAX_CLIENTS = 16384 };

struct request {
    struct core *core;
    json_t *body;                       /* always an object */
    const struct resp_message *message; /* valid only until the verb's `run` returns */
    struct request *prev, *next;        /* see request_park() */
};

struct verb {
    const char *name;
    /* Answers the request, now or (after request_defer) later. */
    void (*run)(void *data, struct request *request);
    bool reads_only; /* an archive serves it too */
};

struct server *server_open(struct core *core);
int server_listen(struct server *server, const char *path, struct error *error);
/* Serves a connection that did not come through the socket, such as one end of a socket pair.
 * `node` is the one whose tunnel carries it, or NULL. */
void server_accept(struct server *server, int fd, const struct node *node);
size_t server_client_count(const struct server *server);
void server_close(struct server *server);

/* `verbs` ends with a NULL name. The server stops before the parts close, so only an engine, which
 * another may replace, has to remove those that it added with `data`. */
void server_add_verbs(struct server *server, const struct verb *verbs, void *data);
void server_remove_verbs(struct server *server, const void *data);

/* The job or node that the body names. Where there is none, they fail the request. */
struct job *request_job(struct request *request);
struct job *request_own_job(struct request *request); /* for a verb that changes or awaits it */
struct node *request_node(struct request *request);
/* For a listing that a job may narrow: `*job` is NULL if the body names none. */
int request_optional_job(struct request *request, struct job **job);
struct node *request_tunnel_node(const struct request *request); /* see server_accept(); or NULL */

/* Who asks, by the body's "by". To the last two, a name means the jobs of "owner" if that is given.
 */
const char *request_by(const json_t *body);
struct asker request_reader(const json_t *body);
struct asker request_owner(const json_t *body);

/* This client is in the middle of something, such as a download, that a stop would cut short. It is
 * busy until it leaves, or has been sent nothing for `silence_ms`. */
void request_note_busy(struct request *request);
bool server_has_busy_client(const struct server *server, int64_t silence_ms);

/* Each of these ends the request. They take the reference to `result`; NULL stands for {}. */
void request_reply(struct request *request, json_t *result);
void request_reply_written(struct request *request, struct buf *json); /* frees it */
void request_reply_durable(struct request *request, json_t *result);   /* once changes are stored */
/* For people, who are not kept waiting for a store that cannot be written: `if_unstored` then ends
 * the request. Without it, the answer is sent all the same. */
typedef void request_unstored(struct request *request, const json_t *result, struct error *error);
void request_reply_stored(struct request *request, json_t *result, request_unstored *if_unstored);
void request_fail(struct request *request, const struct error *error);
void request_failf(struct request *request, const char *format, ...) PRINTF_LIKE(2, 3);

/* Keeps the request open. `on_abandoned` runs if the client goes first, and `on_drained` (optional)
 * whenever all frames are written. */
void request_defer(struct request *request, void (*on_abandoned)(void *data),
                   void (*on_drained)(void *data), void *data);
/* Keeps the request open, in a list that starts as NULL. It leaves the list by itself when it is
 * ended or deferred anew, or when its client goes. */
void request_park(struct request *request, struct request **list);
/* For frames ahead of the answer: conn_send(request_conn(request), …). */
struct conn *request_conn(const struct request *request);

/* Serves the request from the thread pool, under the rules of lib/pool.h. If `run` fails, so does
 * the request. Otherwise `answer` must end or defer it, unless the client has gone. */
struct request_steps {
    int (*run)(void *data, struct error *error);
    void (*answer)(void *data, struct request *request);
    void (*release)(void *data);
};
void request_in_pool(struct request *request, const struct request_steps *steps, void *data);

/* Ends the request unanswered and gives the caller the connection, to speak as it likes in both
 * directions. Call conn_set_handlers() at once. */
struct conn *request_take_conn(struct request *request);
