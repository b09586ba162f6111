/* A connection to a core, for programs without a loop of their own. Every function that is given a
 * `body` takes its reference (NULL stands for {}), and the caller owns the JSON it gets back. A
 * broken connection is ERROR_CONNECTION_BROKE. */
#pragma once

#include "core/protocol/names.h"
#include "lib/resp.h"

enum { CLIENT_ANSWER_MS = 30000, CLIENT_FOREVER = -1 };

struct client;

struct client *client_open(const char *socket_path, struct error *error);
struct client *client_open_another(const struct client *client,
                                   struct error *error); /* same core */
void client_close(struct client *client);                /* accepts NULL */

/* A request and its answer, which is due within CLIENT_ANSWER_MS. */
json_t *client_call(struct client *client, const char *verb, json_t *body, struct error *error);

/* A request whose answer may take any time, with frames before it. `on_frame` returns 0 to go on,
 * or -1 having set the error; the connection is then of no more use. */
typedef int client_frame(void *data, const struct resp_message *frame, struct error *error);
json_t *client_stream(struct client *client, const char *verb, json_t *body, client_frame *on_frame,
                      void *data, struct error *error);

client_frame client_take_bytes; /* appends each frame's bytes to a struct buf */
/* The rest of client_stream(), for a request that has been sent. */
json_t *client_finish(struct client *client, client_frame *on_frame, void *data,
                      struct error *error);

/* The pieces, for pipelining and for a caller that polls. client_send() only queues; client_next()
 * writes what is queued and returns 1 with a message, 0 when `timeout_ms` has passed, or -1. Drain
 * it with a timeout of 0 before polling client_fd(). An error answer is a message, not -1. */
void client_send(struct client *client, const char *verb, json_t *body, const void *data,
                 size_t length);
void client_flush(struct client *client); /* writes all that is queued, and reads nothing */
struct buf *client_output(struct client *client);
int client_next(struct client *client, int timeout_ms, struct resp_message *message,
                struct error *error);
json_t *client_answer(const struct resp_message *message, struct error *error);
int client_fd(const struct client *client);
const char *client_path(const struct client *client); /* of its socket */

/* The caller frees these. The user is $RAYTOP_USER, which jobs and teammates' logins have, or else
 * the login name. */
char *client_user(void);
char *client_login_name(void);
