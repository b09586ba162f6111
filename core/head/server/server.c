#include "core/head/server/private.h"

#include <ctype.h>
#include <malloc.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>
#include <utlist.h>

#include "core/protocol/names.h"
#include "lib/clock.h"
#include "lib/json.h"
#include "lib/pool.h"
#include "lib/text.h"

/* Descriptors kept from clients, for the store, the logs and SSH. */
enum { RESERVED_FILES = 128, MAX_VERB_BYTES = 32, MAX_BODY_VALUES = 500000 };

struct route {
    const struct verb *verb;
    void *data;
    UT_hash_handle hh;
};

/* A client, and the one request of its that is being served. */
struct session {
    struct request request;
    struct server *server;
    struct conn *conn; /* NULL once it has been taken or has closed */
    char *tunnel_node; /* its id, or NULL */
    bool is_dispatching;
    bool is_deferred;
    int64_t busy_ms; /* since request_note_busy(): when it was last sent anything; else 0 */
    struct request **parked_in; /* or NULL */
    void (*on_abandoned)(void *data);
    void (*on_drained)(void *data);
    void *data;
    struct durable_wait durable;
    json_t *durable_result;
    request_unstored *if_unstored;
    struct session *prev, *next;
};

struct server {
    struct core *core;
    struct listener *listener;
    struct route *routes;
    struct session *sessions;
    size_t session_count;
    size_t max_sessions;
};

static struct session *session_of(const struct request *request)
{
    return CONTAINER_OF(request, struct session, request);
}

static void unpark(struct session *session)
{
    if (session->parked_in)
        DL_DELETE(*session->parked_in, &session->request);
    session->parked_in = NULL;
}

static void note_progress(struct session *session)
{
    if (session->busy_ms)
        session->busy_ms = clock_monotonic_ms();
}

void request_note_busy(struct request *request)
{
    session_of(request)->busy_ms = clock_monotonic_ms();
}

bool server_has_busy_client(const struct server *server, int64_t silence_ms)
{
    int64_t now_ms = clock_monotonic_ms();
    for (const struct session *session = server->sessions; session; session = session->next)
        if (session->busy_ms && now_ms - session->busy_ms < silence_ms)
            return true;
    return false;
}

static void end_request(struct session *session)
{
    note_progress(session);
    unpark(session);
    core_cancel_wait(session->server->core, &session->durable);
    json_decref(session->durable_result);
    json_decref(session->request.body);
    session->durable_result = session->request.body = NULL;
    session->on_abandoned = session->on_drained = NULL;
    session->is_deferred = false;
    /* A client that sends requests and reads no answers is made to wait. */
    if (session->conn)
        conn_pause(session->conn, conn_is_full(session->conn));
}

static void drop_session(struct session *session)
{
    session->conn = NULL;
    if (session->on_abandoned)
        session->on_abandoned(session->data);
    end_request(session);
    if (session->is_dispatching)
        return;
    DL_DELETE(session->server->sessions, session);
    session->server->session_count--;
    free(session->tunnel_node);
    free(session);
}

void request_reply_written(struct request *request, struct buf *json)
{
    struct session *session = session_of(request);
    if (json->length > RESP_MAX_BYTES) {
        request_failf(request, "the answer is larger than %s", text_bytes(RESP_MAX_BYTES).text);
    } else {
        resp_write_string(conn_output(session->conn), json->data, json->length);
        end_request(session);
    }
    buf_free(json);
}

/* A tree of JSON is many times the size of its text, and would stay with the process once freed. */
void request_reply(struct request *request, json_t *result)
{
    enum { WORTH_RETURNING_BYTES = 2 << 20 };
    struct buf text = {0};
    if (result)
        json_write(&text, result);
    else
        buf_add_text(&text, "{}");
    bool is_large = text.length > WORTH_RETURNING_BYTES;
    request_reply_written(request, &text);
    json_decref(result);
    if (is_large)
        malloc_trim(0);
}

static void reply_now(void *data)
{
    struct session *session = data;
    request_reply(&session->request, json_incref(session->durable_result));
}

void request_reply_durable(struct request *request, json_t *result)
{
    struct session *session = session_of(request);
    request_defer(request, NULL, NULL, NULL);
    session->durable_result = result;
    core_when_durable(request->core, &session->durable, reply_now, session);
}

static void reply_stored_or_not(void *data)
{
    struct session *session = data;
    struct error error;
    if (session->if_unstored && core_check_store(session->server->core, &error) < 0)
        session->if_unstored(&session->request, session->durable_result, &error);
    else
        reply_now(session);
}

void request_reply_stored(struct request *request, json_t *result, request_unstored *if_unstored)
{
    struct session *session = session_of(request);
    request_defer(request, NULL, NULL, NULL);
    session->durable_result = result;
    session->if_unstored = if_unstored;
    core_when_stored_or_not(request->core, &session->durable, reply_stored_or_not, session);
}

void request_fail(struct request *request, const struct error *error)
{
    struct session *session = session_of(request);
    resp_write_error(conn_output(session->conn), error);
    end_request(session);
}

void request_failf(struct request *request, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = xvasprintf(format, args);
    va_end(args);
    struct error error;
    error_format(&error, ERROR_FAILED, "%s", text);
    free(text);
    request_fail(request, &error);
}

void request_defer(struct request *request, void (*on_abandoned)(void *data),
                   void (*on_drained)(void *data), void *data)
{
    struct session *session = session_of(request);
    unpark(session);
    session->is_deferred = true;
    session->on_abandoned = on_abandoned;
    session->on_drained = on_drained;
    session->data = data;
    conn_pause(session->conn, true);
}

void request_park(struct request *request, struct request **list)
{
    request_defer(request, NULL, NULL, NULL);
    session_of(request)->parked_in = list;
    DL_APPEND(*list, request);
}

struct pooled {
    struct request *request;
    const struct request_steps *steps;
    void *data;
};

static int run_pooled(void *data, struct error *error)
{
    const struct pooled *pooled = data;
    return pooled->steps->run(pooled->data, error);
}

static void answer_pooled(void *data, const struct error *error)
{
    const struct pooled *pooled = data;
    if (error)
        request_fail(pooled->request, error);
    else
        pooled->steps->answer(pooled->data, pooled->request);
}

static void release_pooled(void *data)
{
    struct pooled *pooled = data;
    pooled->steps->release(pooled->data);
    free(pooled);
}

static void abandon_pooled(void *work)
{
    pool_abandon(work);
}

void request_in_pool(struct request *request, const struct request_steps *steps, void *data)
{
    static const struct pool_steps pool_steps = {run_pooled, answer_pooled, release_pooled};
    struct pooled *pooled = xmalloc(sizeof *pooled);
    *pooled = (struct pooled){request, steps, data};
    request_defer(request, abandon_pooled, NULL,
                  pool_run(request->core->loop, &pool_steps, pooled));
}

struct conn *request_conn(const struct request *request)
{
    return session_of(request)->conn;
}

struct conn *request_take_conn(struct request *request)
{
    struct session *session = session_of(request);
    struct conn *conn = session->conn;
    conn_pause(conn, false);
    session->on_abandoned = NULL;
    drop_session(session);
    return conn;
}

/* A request that names a user, as SUBMIT does, need not repeat that in "by". */
static const char *name_of_asker(const json_t *body)
{
    return json_get_text(body, "by", json_get_text(body, "user", NULL));
}

const char *request_by(const json_t *body)
{
    return name_of_asker(body) ? name_of_asker(body) : "a client";
}

struct asker request_reader(const json_t *body)
{
    return (struct asker){json_get_text(body, "owner", name_of_asker(body)), false};
}

struct asker request_owner(const json_t *body)
{
    return (struct asker){request_reader(body).user, true};
}

static struct job *find_job(struct request *request, struct asker asker)
{
    struct error error;
    char *word = json_bytes(json_object_get(request->body, "job"));
    struct job *job = selection_find(&request->core->state, word ? word : "", asker, &error);
    free(word);
    if (!job)
        request_fail(request, &error);
    return job;
}

struct job *request_job(struct request *request)
{
    return find_job(request, request_reader(request->body));
}

struct job *request_own_job(struct request *request)
{
    return find_job(request, request_owner(request->body));
}

int request_optional_job(struct request *request, struct job **job)
{
    *job = NULL;
    return json_get_text(request->body, "job", NULL) && !(*job = request_job(request)) ? -1 : 0;
}

struct node *request_node(struct request *request)
{
    struct error error;
    struct node *node =
        core_find_node(request->core, json_get_text(request->body, "node", ""), &error);
    if (!node)
        request_fail(request, &error);
    return node;
}

struct node *request_tunnel_node(const struct request *request)
{
    const char *id = session_of(request)->tunnel_node;
    return id ? state_node(&request->core->state, id) : NULL;
}

static struct route *find_route(const struct server *server, const char *verb)
{
    char name[MAX_VERB_BYTES];
    size_t length = 0;
    for (; verb[length] && length < sizeof name; length++)
        name[length] = (char)toupper((unsigned char)verb[length]);
    struct route *route;
    HASH_FIND(hh, server->routes, name, length, route);
    return route;
}

/* Parsed, "[]," takes forty times its bytes, so a body's size alone does not bound its cost. */
static bool has_too_many_values(const struct resp_field *body)
{
    size_t values = 0;
    bool is_in_string = false;
    for (size_t at = 0; body->length > MAX_BODY_VALUES && at < body->length; at++) {
        char byte = body->data[at];
        if (is_in_string && byte == '\\')
            at++;
        else if (byte == '"')
            is_in_string = !is_in_string;
        else if (!is_in_string && (byte == ',' || byte == '[' || byte == '{'))
            values++;
    }
    return values > MAX_BODY_VALUES;
}

static const struct route *admit(struct session *session, const struct resp_message *message,
                                 struct error *error)
{
    const struct core *core = session->server->core;
    const char *verb = message->kind == RESP_ARRAY && message->count ? message->fields[0].data : "";
    const struct route *route = find_route(session->server, verb);
    if (message->count > 1 && has_too_many_values(&message->fields[1])) {
        error_format(error, ERROR_USAGE, "a request holds more than %d values", MAX_BODY_VALUES);
        return NULL;
    }
    session->request.body = message->count > 1 ? resp_json(message, 1) : json_object();
    if (core->refusal)
        *error = *core->refusal;
    else if (core->is_archive && !(route && route->verb->reads_only))
        error_format(error, ERROR_UNREACHABLE, "cluster '%s' is down; `raytop up` launches it",
                     core->name);
    else if (!route && !core->fleet)
        error_format(error, ERROR_FAILED,
                     "%.32s is unavailable here: it needs a cluster that raytop launched", verb);
    else if (!route)
        error_format_code(error, ERROR_UNKNOWN_VERB,
                          "this core (raytop %s, %s engine) has no verb '%.32s'; if your raytop is "
                          "newer, `raytop up` upgrades the core",
                          PACKAGE_VERSION, core_engine_name(core), verb);
    else if (!json_is_object(session->request.body))
        error_format(error, ERROR_USAGE, "%s takes a JSON object", route->verb->name);
    else
        return route;
    return NULL;
}

static void on_message(void *data, const struct resp_message *message)
{
    struct session *session = data;
    struct error error;
    const struct route *route = admit(session, message, &error);
    if (!route) {
        request_fail(&session->request, &error);
        return;
    }
    /* The verb may go on reading its body after it has answered. */
    json_t *body = json_incref(session->request.body);
    session->request.message = message;
    session->is_dispatching = true;
    route->verb->run(route->data, &session->request);
    session->is_dispatching = false;
    session->request.message = NULL;
    json_decref(body);
    if (!session->conn)
        drop_session(session);
}

static void on_closed(void *data, const char *reason)
{
    drop_session(data);
}

static void on_drained(void *data)
{
    struct session *session = data;
    note_progress(session);
    if (!session->is_deferred)
        conn_pause(session->conn, false);
    else if (session->on_drained)
        session->on_drained(session->data);
}

void server_accept(struct server *server, int fd, const struct node *node)
{
    static const struct conn_handlers handlers = {on_message, on_closed, on_drained};
    struct session *session = xcalloc(1, sizeof *session);
    session->server = server;
    session->tunnel_node = node ? xstrdup(node->id) : NULL;
    session->request.core = server->core;
    session->conn = conn_open(server->core->loop, fd, &handlers, session);
    DL_APPEND(server->sessions, session);
    if (++server->session_count > server->max_sessions) {
        request_failf(&session->request, "the core has %zu clients, its limit; close some of them",
                      server->max_sessions);
        conn_close(request_take_conn(&session->request));
    }
}

static void on_accept(void *data, int fd)
{
    server_accept(data, fd, NULL);
}

static void serve_hello(void *data, struct request *request)
{
    const struct core *core = request->core;
    int64_t protocol = json_get_int(request->body, "protocol", PROTOCOL_VERSION);
    if (protocol != PROTOCOL_VERSION) {
        request_failf(request,
                      "the core of '%s' (raytop %s) speaks protocol %d, not %" PRId64
                      "; upgrade the older side",
                      core->name, PACKAGE_VERSION, PROTOCOL_VERSION, protocol);
        conn_close(request_take_conn(request));
        return;
    }
    json_t *hello = json_object();
    json_set_int(hello, "protocol", PROTOCOL_VERSION);
    json_set_text(hello, "version", PACKAGE_VERSION);
    json_set_text(hello, "cluster", core->name);
    json_set_text(hello, "id", core->cluster_id);
    json_set_int(hello, "epoch", (int64_t)core->epoch);
    json_set_int(hello, "pid", getpid());
    request_reply(request, hello);
}

struct server *server_open(struct core *core)
{
    static const struct verb verbs[] = {{"HELLO", serve_hello, true}, {0}};
    struct server *server = xcalloc(1, sizeof *server);
    server->core = core;
    server->max_sessions = SERVER_MAX_CLIENTS;
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0 &&
        files.rlim_cur < SERVER_MAX_CLIENTS + RESERVED_FILES)
        server->max_sessions = files.rlim_cur > 2 * (rlim_t)RESERVED_FILES
                                   ? files.rlim_cur - RESERVED_FILES
                                   : files.rlim_cur / 2;
    server_add_verbs(server, verbs, server);
    return server;
}

int server_listen(struct server *server, const char *path, struct error *error)
{
    server->listener = listener_open(server->core->loop, path, on_accept, server, error);
    return server->listener ? 0 : -1;
}

size_t server_client_count(const struct server *server)
{
    return server->session_count;
}

void server_add_verbs(struct server *server, const struct verb *verbs, void *data)
{
    for (const struct verb *verb = verbs; verb->name; verb++) {
        struct route *route = xcalloc(1, sizeof *route);
        route->verb = verb;
        route->data = data;
        HASH_ADD_KEYPTR(hh, server->routes, verb->name, strlen(verb->name), route);
    }
}

void server_remove_verbs(struct server *server, const void *data)
{
    struct route *route, *next;
    HASH_ITER (hh, server->routes, route, next) {
        if (route->data == data) {
            HASH_DEL(server->routes, route);
            free(route);
        }
    }
}

void server_stop(struct server *server)
{
    listener_close(server->listener);
    server->listener = NULL;
    while (server->sessions) {
        struct conn *conn = server->sessions->conn;
        drop_session(server->sessions);
        conn_close(conn);
    }
}

void server_close(struct server *server)
{
    server_stop(server);
    while (server->routes)
        server_remove_verbs(server, server->routes->data);
    free(server);
}
