#include "providers/transport/ssh/libssh2_session.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "lib/text.h"
#include "lib/timer.h"
#include "providers/transport/ssh/dial.h"
#include "providers/transport/ssh/failure.h"
#include "providers/transport/ssh/host_keys.h"
#include "providers/transport/ssh/keys.h"

enum { TICK_MS = 1000, KEEP_ALIVE_AFTER_MS = 3000, PREAMBLE_MAX_BYTES = 8192 };

#if LIBSSH2_VERSION_NUM >= 0x010b01
#define SET_CALLBACK(ssh, kind, function)                                                          \
    libssh2_session_callback_set2(ssh, kind, (libssh2_cb_generic *)(function))
#else
#define SET_CALLBACK(ssh, kind, function)                                                          \
    libssh2_session_callback_set(ssh, kind, (void *)(function))
#endif

struct libssh2 {
    struct transport base;
    struct ssh_target target;
    int silence_ms;
    struct session *session;
};

static ssize_t send_bytes(libssh2_socket_t unused, const void *bytes, size_t length, int flags,
                          void **context)
{
    struct session *session = *context;
    if (!session->stream)
        return -EPIPE;
    stream_write(session->stream, bytes, length);
    return (ssize_t)length;
}

static ssize_t receive_bytes(libssh2_socket_t unused, void *bytes, size_t length, int flags,
                             void **context)
{
    struct session *session = *context;
    size_t left = session->speaks_ssh ? session->input.length - session->consumed : 0;
    if (!session->stream || !left)
        return session->stream ? -EAGAIN : -EPIPE;
    length = length < left ? length : left;
    memcpy(bytes, session->input.data + session->consumed, length);
    session->consumed += length;
    session->has_moved = true;
    return (ssize_t)length;
}

static void on_farewell(LIBSSH2_SESSION *handle, int reason, const char *message, int length,
                        const char *language, int language_length, void **context)
{
    struct session *session = *context;
    free(session->farewell);
    session->farewell = xasprintf("it hung up: %.*s", length, message ? message : "");
    session->is_broken = true;
}

/* libssh2 insists on a descriptor, and looks at its flags. */
static int stand_in_socket(void)
{
    static int fd = -1;
    if (fd < 0) {
        libssh2_init(0);
        fd = open("/dev/null", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    }
    return fd;
}

void session_step_soon(struct session *session)
{
    timer_within(session->soon, 0);
}

/* The rest is freed later, since this may be inside one of the session's own handlers. */
static void disconnect(struct transport *transport)
{
    struct libssh2 *ssh = CONTAINER_OF(transport, struct libssh2, base);
    struct session *session = ssh->session;
    if (!session)
        return;
    ssh->session = NULL;
    if (session->state == SESSION_READY && !session->is_broken)
        libssh2_session_disconnect(session->handle, "done");
    dial_cancel(session->dial);
    stream_close(session->stream);
    session->stream = NULL;
    if (session->state == SESSION_GREETING && session->speaks_ssh) /* frees a half-done exchange */
        libssh2_session_handshake(session->handle, stand_in_socket());
    session->state = SESSION_CLOSED;
    timer_stop(session->tick);
    session_step_soon(session);
}

static void destroy(struct session *session)
{
    channels_free(session);
    libssh2_session_free(session->handle);
    timer_free(session->soon);
    timer_free(session->tick);
    buf_free(&session->input);
    free(session->known_key);
    free(session->farewell);
    free(session);
}

static void fail(struct session *session, enum error_code code, const char *cause)
{
    struct error error;
    struct buf clean = {0};
    text_clean(&clean, cause);
    error_format_code(&error, code, "%s", buf_text(&clean));
    buf_free(&clean);
    ssh_failure_name_host(&error, &session->owner->target);
    session->is_broken = true;
    transport_report_closed(&session->owner->base, &error);
}

static void lose(struct session *session, const char *cause)
{
    fail(session, session->state == SESSION_READY ? ERROR_CONNECTION_BROKE : ERROR_HOST_UNREACHABLE,
         cause);
}

static void fail_as_broken(struct session *session)
{
    char *said;
    libssh2_session_last_error(session->handle, &said, NULL, 0);
    lose(session, session->farewell ? session->farewell : said);
}

static void greet(struct session *session)
{
    int result = libssh2_session_handshake(session->handle, stand_in_socket());
    if (result == LIBSSH2_ERROR_EAGAIN)
        return;
    struct error error;
    size_t length = 0;
    session->state = SESSION_LOGGING_IN;
    const char *shown =
        result ? NULL : libssh2_session_hostkey(session->handle, &length, &(int){0});
    char *key = ssh_key_text(shown, length);
    if (result == LIBSSH2_ERROR_KEX_FAILURE && !session->farewell)
        fail(session, ERROR_NO_COMMON_ALGORITHM,
             "its sshd and libssh2 " LIBSSH2_VERSION " share no algorithm");
    else if (!key)
        fail_as_broken(session);
    else if (host_keys_check(&session->owner->target, session->known_key, key, &error) < 0)
        fail(session, ERROR_LOGIN_REFUSED, error.text);
    free(key);
}

static void log_in(struct session *session)
{
    const struct ssh_target *target = &session->owner->target;
    const char *user = ssh_target_user(target);
    int result = libssh2_userauth_publickey_fromfile_ex(
        session->handle, user, (unsigned)strlen(user), NULL, target->identities.items[0], NULL);
    if (result == 0) {
        session->state = SESSION_READY;
        session->waited_ms = 0;
        transport_report_ready(&session->owner->base);
    } else if (result == LIBSSH2_ERROR_AUTHENTICATION_FAILED ||
               result == LIBSSH2_ERROR_PUBLICKEY_UNVERIFIED) {
        fail(session, ERROR_LOGIN_DENIED, "permission denied: it refused the cluster's key");
    } else if (result == LIBSSH2_ERROR_FILE) {
        fail(session, ERROR_LOGIN_REFUSED, "the cluster's key cannot be read");
    } else if (result != LIBSSH2_ERROR_EAGAIN) {
        fail_as_broken(session);
    }
}

static void step(struct session *session)
{
    if (session->state == SESSION_GREETING && session->stream)
        greet(session);
    if (session->state == SESSION_LOGGING_IN)
        log_in(session);
    if (session->state == SESSION_READY)
        channels_step(session);
    if (session->state == SESSION_READY && session->is_broken)
        fail_as_broken(session);
    if (session->state == SESSION_READY && session->consumed < session->input.length)
        channels_keep_alive(session); /* with no channel, nothing would read it */
    buf_consume(&session->input, session->consumed);
    session->consumed = 0;
}

static void on_soon(void *data)
{
    struct session *session = data;
    if (session->state == SESSION_CLOSED)
        destroy(session);
    else
        step(session);
}

/* Ticks are counted, not the clock read: time in which this process stood still is not held against
 * the host. */
static void on_tick(void *data)
{
    struct session *session = data;
    bool is_ready = session->state == SESSION_READY;
    int limit_ms = is_ready ? session->owner->silence_ms : SSH_LOGIN_MS;
    session->waited_ms += TICK_MS;
    if (session->waited_ms <= limit_ms) {
        if (is_ready &&
            session->waited_ms >= (limit_ms > KEEP_ALIVE_AFTER_MS ? KEEP_ALIVE_AFTER_MS : 0))
            channels_keep_alive(session);
        return;
    }
    const char *what = is_ready              ? "it has not answered"
                       : session->speaks_ssh ? "logging in has not finished"
                                             : "nothing there has spoken SSH";
    char *cause = xasprintf("%s in %s", what, text_duration(limit_ms).text);
    lose(session, cause);
    free(cause);
}

/* A server may print lines before its version, and libssh2 fails on an empty one. */
static void skip_preamble(struct session *session)
{
    struct buf *input = &session->input;
    while (!(session->speaks_ssh = text_starts_with(buf_text(input), "SSH-"))) {
        const char *end = memchr(buf_text(input), '\n', input->length);
        if (!end && input->length < PREAMBLE_MAX_BYTES)
            return;
        buf_consume(input, end ? (size_t)(end + 1 - input->data) : input->length);
    }
}

static void on_data(void *data, const char *bytes, size_t length)
{
    struct session *session = data;
    buf_add(&session->input, bytes, length);
    if (!session->speaks_ssh)
        skip_preamble(session);
    if (session->state == SESSION_READY)
        session->waited_ms = 0;
    step(session);
}

static void on_end(void *data, int problem)
{
    lose(data, problem ? strerror(problem) : "it closed the connection");
}

static void on_written(void *data, size_t length)
{
    session_step_soon(data);
}

static void on_dialled(void *data, int fd, const char *cause)
{
    static const struct stream_handlers handlers = {on_data, on_end, on_written};
    struct session *session = data;
    session->dial = NULL;
    if (fd < 0) {
        lose(session, cause);
        return;
    }
    session->stream = stream_open(session->owner->base.loop, fd, &handlers, session);
    timer_repeat(session->tick, TICK_MS);
    session_step_soon(session);
}

/* A host with several keys must show the one that is known. RSA is last: libssh2 1.10 can check it
 * only with SHA-1, which servers no longer offer. That version must not be given a name that it
 * lacks, since it drops one with an overlapping memcpy(). */
static void choose_host_key_types(struct session *session)
{
    const char *known = session->known_key;
    const char *rsa = libssh2_version(0x010b00) ? "rsa-sha2-512,rsa-sha2-256,ssh-rsa" : "ssh-rsa";
    char *types;
    if (!known)
        types = xasprintf(
            "ssh-ed25519,ecdsa-sha2-nistp256,ecdsa-sha2-nistp384,ecdsa-sha2-nistp521,%s", rsa);
    else
        types = text_starts_with(known, "ssh-rsa ") ? xstrdup(rsa)
                                                    : xstrndup(known, strcspn(known, " "));
    libssh2_session_method_pref(session->handle, LIBSSH2_METHOD_HOSTKEY, types);
    free(types);
}

static void connect_session(struct transport *transport)
{
    struct libssh2 *ssh = CONTAINER_OF(transport, struct libssh2, base);
    struct session *session = ssh->session = xcalloc(1, sizeof *session);
    session->owner = ssh;
    session->known_key = host_keys_find(&ssh->target);
    stand_in_socket();
    session->handle = libssh2_session_init_ex(NULL, NULL, NULL, session);
    if (!session->handle)
        fatal("out of memory");
    libssh2_session_set_blocking(session->handle, 0);
    libssh2_keepalive_config(session->handle, 1, KEEP_ALIVE_AFTER_MS / 1000);
    SET_CALLBACK(session->handle, LIBSSH2_CALLBACK_SEND, send_bytes);
    SET_CALLBACK(session->handle, LIBSSH2_CALLBACK_RECV, receive_bytes);
    SET_CALLBACK(session->handle, LIBSSH2_CALLBACK_DISCONNECT, on_farewell);
    choose_host_key_types(session);
    session->soon = timer_new(transport->loop, on_soon, session);
    session->tick = timer_new(transport->loop, on_tick, session);
    session->dial = dial_start(transport->loop, ssh->target.host, ssh_target_port(&ssh->target),
                               SSH_CONNECT_MS, on_dialled, session);
}

static void run(struct transport_command *command, const char *line, bool on_terminal)
{
    struct libssh2 *ssh = CONTAINER_OF(command->transport, struct libssh2, base);
    channels_run(ssh->session, command, line, on_terminal);
}

static void release(struct transport *transport)
{
    struct libssh2 *ssh = CONTAINER_OF(transport, struct libssh2, base);
    ssh_target_clear(&ssh->target);
    free(ssh);
}

struct transport *session_transport_new(uv_loop_t *loop, const struct ssh_target *target,
                                        int silence_ms)
{
    static const struct transport_ops ops = {.connect = connect_session,
                                             .disconnect = disconnect,
                                             .run = run,
                                             .write = channel_write,
                                             .is_full = channel_is_full,
                                             .end_input = channel_end_input,
                                             .hang_up = channel_hang_up,
                                             .free = release};
    struct libssh2 *ssh = xcalloc(1, sizeof *ssh);
    transport_init(&ssh->base, &ops, loop);
    ssh->base.has_login_shell = true;
    ssh_target_copy(&ssh->target, target);
    ssh->silence_ms = silence_ms;
    return &ssh->base;
}
