#include "providers/transport/ssh/openssh.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/base64.h"
#include "lib/conn.h"
#include "lib/paths.h"
#include "lib/stream.h"
#include "lib/text.h"
#include "lib/timer.h"
#include "lib/unix.h"
#include "providers/transport/ssh/failure.h"
#include "providers/transport/ssh/keys.h"
#include "providers/transport/ssh/master.h"

enum {
    TICK_MS = 1000,
    TRIAL_MS = 5000,           /* for a master that was found open to run a command */
    ATTENDED_LOGIN_MS = 90000, /* someone may have to reach for a telephone */
    SSH_FAILED = 255,
};

/* The ways in, in the order in which they are tried. */
enum way { WAY_SHARED_MASTER, WAY_HOST_KEY_ONLY, WAY_USERS_MASTER, WAY_LOGIN };

struct openssh {
    struct transport base;
    struct openssh_options options;
    struct ssh_target target;
    char *remote_forward;
    struct ssh_settings own_settings;
    const struct ssh_settings *settings; /* NULL until they are needed */
    struct transport *local;

    enum way way;
    struct ssh_master master;
    char *socket;
    struct stream *watch; /* a connection to that socket: it ends when the master does */
    struct transport_command *trial;
    struct stream *news;
    struct listener *questions;
    struct error skipped_key;
    struct timer *tick;
    int ticks_left;
    char *host_key;
};

static struct openssh *openssh_of(const struct transport *transport)
{
    return CONTAINER_OF(transport, struct openssh, base);
}

static void stop_waiting(struct openssh *ssh)
{
    timer_stop(ssh->tick);
    transport_hang_up(ssh->trial);
    stream_close(ssh->news);
    if (ssh->questions)
        listener_close(ssh->questions);
    ssh->trial = NULL;
    ssh->news = NULL;
    ssh->questions = NULL;
}

static void disconnect(struct transport *transport)
{
    struct openssh *ssh = openssh_of(transport);
    stop_waiting(ssh);
    stream_close(ssh->watch);
    ssh->watch = NULL;
    ssh_master_release(&ssh->master);
    xstrset(&ssh->socket, NULL);
}

static void fail(struct openssh *ssh, struct error *error)
{
    const struct ssh_settings *settings = ssh->settings;
    struct ssh_target shown = ssh->target;
    if (settings && settings->host)
        shown = (struct ssh_target){
            .host = settings->host, .user = settings->user, .port = settings->port};
    if (!error->code)
        error->code = ERROR_LOGIN_REFUSED;
    error->kind = ERROR_UNREACHABLE;
    ssh_failure_name_host(error, &shown);
    transport_report_closed(&ssh->base, error);
}

static void go_on_from(struct openssh *ssh, enum way way);

static void ignore_greeting(void *data, const char *bytes, size_t length)
{
}

static void on_master_gone(void *data, int problem)
{
    struct openssh *ssh = data;
    struct error error;
    if (ssh->trial) {
        go_on_from(ssh, ssh->way + 1);
        return;
    }
    error_format_code(&error, ERROR_CONNECTION_BROKE, "it hung up, or stopped answering");
    fail(ssh, &error);
}

/* Takes over `socket`. */
static bool watch_master(struct openssh *ssh, char *socket)
{
    static const struct stream_handlers handlers = {ignore_greeting, on_master_gone, NULL};
    int fd = unix_connect(socket, false, &(struct error){0});
    ssh->socket = socket;
    if (fd >= 0)
        ssh->watch = stream_open(ssh->base.loop, fd, &handlers, ssh);
    return fd >= 0;
}

/* Login nodes let one another's users in, and a second login from here would cost a second factor
 * with no better chance of the right machine. Takes over `wrapped`. */
static char *lead_to_machine(const char *machine, char *wrapped, bool on_terminal)
{
    struct buf line = {0};
    text_quotef(
        &line,
        "machine=%s line=%s here=$(uname -n)\n"
        "[ \"$here\" != \"$machine\" ] || eval \"$line\"\n"
        "ssh %s -oBatchMode=yes -oStrictHostKeyChecking=accept-new -oConnectTimeout=10 "
        "-oLogLevel=ERROR -- \"$machine\" \"$line\" && exit\n"
        "status=$?; [ $status != 255 ] || echo \"the login led to $here, but the core runs "
        "on $machine, and 'ssh $machine' fails there; make that work without a question, or "
        "lead the login to $machine with HostName in ~/.ssh/config. If $machine is gone for good, "
        "run 'raytop down --force' and then 'raytop up'\" >&2; exit $status",
        machine, wrapped, on_terminal ? "-tt" : "-T");
    char *outer = ssh_wrap_for_any_shell(line.data);
    buf_free(&line);
    free(wrapped);
    return outer;
}

/* Without a terminal of ours to copy, ssh asks for one that has no size and no modes. */
static char *client_line(const struct openssh *ssh, const char *machine, const char *line,
                         bool on_terminal)
{
    char *whole = on_terminal ? xasprintf("stty sane cols %d rows %d\n%s",
                                          TRANSPORT_TERMINAL_COLUMNS, TRANSPORT_TERMINAL_ROWS, line)
                              : xstrdup(line);
    char *wrapped = ssh_wrap_for_any_shell(whole);
    if (machine)
        wrapped = lead_to_machine(machine, wrapped, on_terminal);
    struct buf out = {0};
    buf_add_text(&out, "SHELL=/bin/sh TERM=" TRANSPORT_TERMINAL_TYPE " exec ");
    ssh_master_add_client(&out, ssh->socket);
    buf_add_text(&out, on_terminal ? " -qtt master " : " -qT master ");
    text_quote(&out, wrapped);
    free(wrapped);
    free(whole);
    return buf_take(&out);
}

static void wait_at_most(struct openssh *ssh, int limit_ms)
{
    ssh->ticks_left = limit_ms / TICK_MS;
    timer_repeat(ssh->tick, TICK_MS);
}

static void ignore_output(void *data, const char *bytes, size_t length, bool is_stderr)
{
}

static void on_trial_exit(void *data, int status, const struct error *error)
{
    struct openssh *ssh = data;
    ssh->trial = NULL;
    stop_waiting(ssh);
    if (status == 0)
        transport_report_ready(&ssh->base);
    else
        go_on_from(ssh, ssh->way + 1);
}

/* A master is the last to know that its host has gone, so it is tried before it is believed. */
static bool try_master(struct openssh *ssh, char *socket)
{
    static const struct transport_handlers handlers = {ignore_output, NULL, on_trial_exit};
    if (!watch_master(ssh, socket))
        return false;
    char *line = client_line(ssh, NULL, "true", false);
    ssh->trial = transport_run(ssh->local, line, false, &handlers, ssh);
    transport_end_input(ssh->trial);
    wait_at_most(ssh, TRIAL_MS);
    free(line);
    return true;
}

static void note_host_key(struct openssh *ssh)
{
    char *shown = ssh_master_read(&ssh->master, "host_key");
    struct buf key = {0};
    base64_decode(&key, shown, strlen(shown));
    free(ssh->host_key);
    ssh->host_key = ssh_key_text(key.data, key.length);
    buf_free(&key);
    free(shown);
}

static void on_logged_in(void *data, const char *bytes, size_t length)
{
    struct openssh *ssh = data;
    stop_waiting(ssh);
    note_host_key(ssh);
    if (!watch_master(ssh, ssh_master_path(&ssh->master, "socket"))) {
        on_master_gone(ssh, 0);
        return;
    }
    if (ssh->options.is_shared)
        ssh_master_share(&ssh->master, &ssh->target);
    transport_report_ready(&ssh->base);
}

static void on_not_logged_in(void *data, int problem)
{
    struct openssh *ssh = data;
    struct error error;
    char *log = ssh_master_read(&ssh->master, "log");
    ssh_failure_explain(log, &ssh->target, !ssh->options.through && !ssh->settings->has_proxy,
                        &error);
    free(log);
    bool is_denied = error_is(&error, ERROR_LOGIN_DENIED);
    if (is_denied && ssh->way == WAY_HOST_KEY_ONLY) { /* so the key has passed its check */
        note_host_key(ssh);
        go_on_from(ssh, WAY_USERS_MASTER);
    } else {
        fail(ssh, is_denied && ssh->skipped_key.kind ? &ssh->skipped_key : &error);
    }
}

static void on_question(void *data, int fd)
{
    struct openssh *ssh = data;
    struct error error;
    enum ssh_answer answer = ssh_prompter_answer(ssh->options.prompter, fd, &error);
    if (answer == SSH_KEY_SKIPPED)
        ssh->skipped_key = error;
    else if (answer == SSH_UNANSWERED)
        fail(ssh, &error);
    close(fd);
}

static int log_in(struct openssh *ssh, struct error *error)
{
    static const struct stream_handlers handlers = {on_logged_in, on_not_logged_in, NULL};
    const struct transport *through = ssh->options.through;
    struct ssh_prompter *prompter = ssh->options.prompter;
    if (through && !transport_is_ready(through))
        return error_coded(error, ERROR_HOST_UNREACHABLE, "%s", through->cause.text);
    struct ssh_login login = {.options = &ssh->options,
                              .settings = ssh->settings,
                              .through_socket = through ? openssh_of(through)->socket : NULL,
                              .is_only_for_host_key = ssh->way == WAY_HOST_KEY_ONLY};
    int news = ssh_master_start(&ssh->master, ssh->base.loop, &login, error);
    if (news < 0)
        return -1;
    ssh->news = stream_open(ssh->base.loop, news, &handlers, ssh);
    ssh->skipped_key.kind = ERROR_NONE;
    wait_at_most(ssh,
                 prompter && ssh_prompter_may_ask(prompter) ? ATTENDED_LOGIN_MS : SSH_LOGIN_MS);
    if (!prompter)
        return 0;
    char *path = ssh_master_path(&ssh->master, "askpass");
    ssh->questions = listener_open(ssh->base.loop, path, on_question, ssh, error);
    free(path);
    return ssh->questions ? 0 : -1;
}

static int read_settings(struct openssh *ssh, struct error *error)
{
    if (ssh->settings)
        return 0;
    ssh->settings = &ssh->own_settings;
    if (!ssh->options.is_isolated)
        return ssh_settings_read(&ssh->own_settings, &ssh->target, error);
    ssh->own_settings = (struct ssh_settings){.host = xstrdup(ssh->target.host),
                                              .user = xstrdup(ssh_target_user(&ssh->target)),
                                              .port = ssh_target_port(&ssh->target)};
    return 0;
}

/* A cloud machine is known by its id, and the user's master only by an address. */
static bool user_has_master(const struct openssh *ssh)
{
    const char *path = ssh->settings->control_path;
    return path && !ssh->target.instance_id && access(path, F_OK) == 0;
}

/* Returns whether it has begun, or -1. */
static int try_way(struct openssh *ssh, struct error *error)
{
    if (ssh->way == WAY_SHARED_MASTER)
        return ssh->options.is_shared && ssh_master_join(&ssh->master, &ssh->target) &&
               try_master(ssh, ssh_master_path(&ssh->master, "socket"));
    if (read_settings(ssh, error) < 0)
        return -1;
    if (ssh->way == WAY_USERS_MASTER)
        return user_has_master(ssh) && try_master(ssh, xstrdup(ssh->settings->control_path));
    if (ssh->way == WAY_HOST_KEY_ONLY && !(ssh->options.learns_host_key && user_has_master(ssh)))
        return false;
    return log_in(ssh, error) < 0 ? -1 : true;
}

static void go_on_from(struct openssh *ssh, enum way way)
{
    struct error error;
    int result;
    do {
        disconnect(&ssh->base);
        ssh->way = way++;
    } while ((result = try_way(ssh, &error)) == 0);
    if (result < 0)
        fail(ssh, &error);
}

/* Ticks are counted, not the clock read: time in which this process stood still, at a question or
 * with the lid shut, is not held against the host. */
static void on_tick(void *data)
{
    struct openssh *ssh = data;
    struct error error;
    if (--ssh->ticks_left > 0)
        return;
    if (ssh->trial) {
        go_on_from(ssh, ssh->way + 1);
        return;
    }
    error_format_code(&error, ERROR_HOST_UNREACHABLE,
                      "logging in does not finish; see where `ssh -v` stops for this host");
    fail(ssh, &error);
}

static void connect_master(struct transport *transport)
{
    struct openssh *ssh = openssh_of(transport);
    ssh_settings_clear(&ssh->own_settings);
    ssh->settings = ssh->options.settings;
    go_on_from(ssh, WAY_SHARED_MASTER);
}

/* This status may be the command's own, or the first sign of a break. If it is that, the master's
 * end follows at once, and fails the command. */
static void on_client_exit(void *data, int status, const struct error *error)
{
    struct transport_command *command = data;
    if (status == SSH_FAILED)
        transport_forward(command, openssh_of(command->transport)->local, "sleep 0.1; exit 255",
                          false, NULL);
    else
        transport_report_exit(command, status, error);
}

static void run(struct transport_command *command, const char *line, bool on_terminal)
{
    static const struct transport_handlers handlers = {transport_report_output,
                                                       transport_report_drained, on_client_exit};
    struct openssh *ssh = openssh_of(command->transport);
    char *client = client_line(ssh, ssh->target.machine, line, on_terminal);
    transport_forward(command, ssh->local, client, false, &handlers);
    free(client);
}

static void release(struct transport *transport)
{
    struct openssh *ssh = openssh_of(transport);
    transport_free(ssh->local);
    timer_free(ssh->tick);
    ssh_settings_clear(&ssh->own_settings);
    ssh_target_clear(&ssh->target);
    free(ssh->remote_forward);
    free(ssh->host_key);
    free(ssh);
}

struct transport *openssh_new(uv_loop_t *loop, const struct openssh_options *options)
{
    static const struct transport_ops ops = {
        .connect = connect_master, .disconnect = disconnect, .run = run, .free = release};
    struct openssh *ssh = xcalloc(1, sizeof *ssh);
    transport_init(&ssh->base, &ops, loop);
    ssh->base.has_login_shell = true;
    ssh_target_copy(&ssh->target, options->target);
    if (!ssh->target.record_in) {
        char *home = paths_home();
        ssh->target.record_in = xasprintf("%s/known_hosts", home);
        free(home);
    }
    ssh->options = *options;
    ssh->options.target = &ssh->target;
    ssh->options.remote_forward = ssh->remote_forward = xstrdup(options->remote_forward);
    if (!options->connect_ms)
        ssh->options.connect_ms = SSH_CONNECT_MS;
    ssh->local = transport_local_new(loop);
    ssh->tick = timer_new(loop, on_tick, ssh);
    return &ssh->base;
}

const char *openssh_host_key(const struct transport *transport)
{
    return openssh_of(transport)->host_key;
}
