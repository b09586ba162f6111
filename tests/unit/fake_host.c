#include "tests/unit/fake_host.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/utsname.h>
#include <utlist.h>

#include "core/head/server/server.h"
#include "lib/json.h"
#include "lib/text.h"
#include "lib/timer.h"
#include "providers/transport/mux.h"

#define WORD_LETTERS "abcdefghijklmnopqrstuvwxyz0123456789-"

struct fake_transport {
    struct transport base;
    struct fake_host *host;
    struct fake_transport *prev, *next;
};

/* A login has a transport, a line has a command too, and a helper has only a connection. */
struct fake_step {
    struct fake_host *host;
    char *name;
    char *line;
    struct transport *transport;
    struct transport_command *command;
    struct conn *conn;
    struct timer *timer;
    bool is_tunnel; /* and it has started */
    struct fake_step *prev, *next;
};

uint32_t fake_random(uint32_t *state)
{
    *state = *state * 1664525 + 1013904223;
    return *state >> 16;
}

struct conn *fake_dial(struct core *core, const struct conn_handlers *handlers, void *data)
{
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends), 0);
    server_accept(core->server, ends[0], NULL);
    return conn_open(core->loop, ends[1], handlers, data);
}

static void free_step(struct fake_step *step)
{
    DL_DELETE(step->host->steps, step);
    conn_close(step->conn);
    timer_free(step->timer);
    free(step->name);
    free(step->line);
    free(step);
}

static void cut_off_agent(struct fake_host *host)
{
    conn_close(host->agent_conn);
    host->agent_conn = NULL;
    struct fake_step *step, *next;
    DL_FOREACH_SAFE (host->steps, step, next)
        if (!step->transport)
            free_step(step);
}

static void stop_agent(struct fake_host *host)
{
    cut_off_agent(host);
    xstrset(&host->agent, NULL);
}

static void break_connections(struct fake_host *host)
{
    cut_off_agent(host);
    for (struct fake_transport *each = host->transports; each; each = each->next) {
        struct error error;
        error_format_code(&error,
                          transport_is_ready(&each->base) ? ERROR_CONNECTION_BROKE
                                                          : ERROR_HOST_UNREACHABLE,
                          "the cable to %s was cut", host->name);
        if (transport_is_ready(&each->base) || each->base.state == TRANSPORT_CONNECTING)
            transport_report_closed(&each->base, &error);
    }
}

/* Keeps the finished steps that have `sign` in their names, or those that do not. */
static void keep_finished(struct fake_host *host, const char *sign, bool has_it)
{
    struct strv kept = {0};
    for (size_t i = 0; i < host->finished.count; i++)
        if ((strstr(host->finished.items[i], sign) != NULL) == has_it)
            strv_add(&kept, host->finished.items[i]);
    strv_free(&host->finished);
    host->finished = kept;
}

void fake_host_allow_start(struct fake_host *host)
{
    keep_finished(host, "start", false);
}

static void describe(const struct fake_host *host, bool is_inside, struct buf *out)
{
    struct utsname ours;
    uname(&ours);
    buf_printf(out, "home=/home\nsystem=Linux\nname=%s\nmachine=%s\nkernel=%d.%d\nbuild=/build\n",
               host->name, ours.machine, host->boot, is_inside ? host->containers_made : 0);
    if (host->is_installed && is_inside == host->has_container)
        buf_add_text(out, "installed=yes\n");
}

static char *word_at(const char *text)
{
    return xstrndup(text, strspn(text, WORD_LETTERS));
}

static void take_effect(struct fake_step *step, struct buf *out)
{
    struct fake_host *host = step->host;
    if (text_starts_with(step->name, "probe")) {
        describe(host, text_equal(step->name, "probe inside"), out);
    } else if (text_equal(step->name, "install")) {
        assert_false(host->is_installed);
        host->is_installed = true;
    } else if (text_equal(step->name, "container") && !host->has_container) {
        keep_finished(host, "init", true);
        stop_agent(host);
        host->has_container = true;
        host->is_installed = false;
        host->containers_made++;
    } else if (text_equal(step->name, "agent")) {
        if (strstr(step->line, "stop --keep-jobs"))
            stop_agent(host);
        free(host->agent);
        host->agent = word_at(strstr(step->line, "--node ") + strlen("--node "));
        host->is_dismissed = false;
    } else if (text_equal(step->name, "cleanup")) {
        stop_agent(host);
        host->has_container &= !strstr(step->line, "raytop.cluster");
    } else if (text_starts_with(step->name, "step-") || text_equal(step->name, "mount")) {
        if (strv_has(&host->finished, step->line))
            fail_msg("%s ran twice on %s", step->line, host->name);
        strv_add(&host->finished, step->line);
    }
}

static void end_login(struct fake_step *step, bool fails)
{
    struct transport *transport = step->transport;
    struct error error;
    error_format_code(&error, ERROR_LOGIN_REFUSED, "the host key has changed");
    free_step(step);
    if (fails)
        transport_report_closed(transport, &error);
    else
        transport_report_ready(transport);
}

static void end_step(struct fake_step *step, bool fails)
{
    struct transport_command *command = step->command;
    struct buf out = {0};
    if (!fails)
        take_effect(step, &out);
    if (out.length)
        transport_report_output(command, out.data, out.length, false);
    buf_free(&out);
    if (step->conn)
        conn_send(step->conn, "done", json_pack("{si}", "exit_code", fails));
    free_step(step);
    if (command)
        transport_report_exit(command, fails, NULL);
}

static void on_due(void *data)
{
    struct fake_step *step = data;
    struct fake_host *host = step->host;
    enum fault fault = host->fault(host->data, host, step->name);
    if (fault == FAULT_RESTART)
        return;
    if (fault == FAULT_REBOOT) {
        host->boot++;
        host->has_container = false;
        fake_host_clear(host);
    }
    if (fault == FAULT_REBOOT || fault == FAULT_BREAK) {
        break_connections(host);
    } else if (text_equal(step->name, "login")) {
        end_login(step, fault);
    } else if (text_equal(step->name, "tunnel") && !fault) {
        step->is_tunnel = true;
        transport_report_output(step->command, MUX_GREETING, strlen(MUX_GREETING), false);
    } else {
        end_step(step, fault);
    }
}

static struct fake_step *add_step(struct fake_host *host)
{
    struct fake_step *step = xcalloc(1, sizeof *step);
    step->host = host;
    step->timer = timer_new(host->loop, on_due, step);
    DL_APPEND(host->steps, step);
    return step;
}

/* Takes over the texts. */
static void begin(struct fake_step *step, char *name, char *line)
{
    step->name = name;
    step->line = line;
    timer_start(step->timer, fake_random(step->host->random) % 8 == 0);
}

static void begin_line(struct fake_step *step, const char *line)
{
    static const struct {
        const char *sign;
        const char *name;
    } lines[] = {
        {"status=0; known=", "cleanup"},
        {"container inspect", "container"},
        {"tunnel listen", "tunnel"},
        {" agent --cluster", "agent"},
        {"raytop/container", "probe inside"},
        {"uname -snm", "probe"},
        {"\"$new\"", "install"},
    };
    const char *command = strstr(line, "step-");
    if (command) {
        begin(step, word_at(command), word_at(command));
        return;
    }
    for (size_t i = 0; i < ARRAY_COUNT(lines); i++) {
        if (strstr(line, lines[i].sign)) {
            begin(step, xstrdup(lines[i].name), xstrdup(line));
            return;
        }
    }
    fail_msg("%s does not know this line: %s", step->host->name, line);
}

static struct fake_host *host_of(const struct transport *transport)
{
    return CONTAINER_OF(transport, struct fake_transport, base)->host;
}

static void log_in(struct transport *transport)
{
    struct fake_step *step = add_step(host_of(transport));
    step->transport = transport;
    begin(step, xstrdup("login"), NULL);
}

static void disconnect(struct transport *transport)
{
    struct fake_step *step, *next;
    DL_FOREACH_SAFE (host_of(transport)->steps, step, next)
        if (step->transport == transport)
            free_step(step);
}

static void run(struct transport_command *command, const char *line, bool on_terminal)
{
    struct fake_step *step = command->state = add_step(host_of(command->transport));
    step->transport = command->transport;
    step->command = command;
    begin_line(step, line);
}

static void write_input(struct transport_command *command, const void *bytes, size_t length)
{
}

static bool is_full(const struct transport_command *command)
{
    return false;
}

static void end_input(struct transport_command *command)
{
}

static void hang_up(struct transport_command *command)
{
    struct fake_step *step = command->state;
    if (step->is_tunnel)
        cut_off_agent(step->host);
    free_step(step);
}

static void release(struct transport *transport)
{
    struct fake_transport *fake = CONTAINER_OF(transport, struct fake_transport, base);
    DL_DELETE(fake->host->transports, fake);
    fake->host->transport_count--;
    free(fake);
}

struct transport *fake_host_transport(struct fake_host *host)
{
    static const struct transport_ops ops = {.connect = log_in,
                                             .disconnect = disconnect,
                                             .run = run,
                                             .write = write_input,
                                             .is_full = is_full,
                                             .end_input = end_input,
                                             .hang_up = hang_up,
                                             .free = release};
    struct fake_transport *fake = xcalloc(1, sizeof *fake);
    transport_init(&fake->base, &ops, host->loop);
    fake->base.is_here = host->is_here;
    fake->host = host;
    DL_APPEND(host->transports, fake);
    host->transport_count++;
    return &fake->base;
}

static void on_helper_message(void *data, const struct resp_message *message)
{
    json_t *body = resp_json(message, 1);
    if (resp_is(message, "place"))
        begin(data, xstrdup("mount"), xasprintf("mount %s", json_get_text(body, "tree", "")));
    else if (resp_is(message, "run"))
        begin_line(data, message->fields[1].data);
    json_decref(body);
}

static void on_helper_closed(void *data, const char *reason)
{
    struct fake_step *step = data;
    step->conn = NULL;
    free_step(step);
}

static void on_agent_message(void *data, const struct resp_message *message)
{
    static const struct conn_handlers handlers = {on_helper_message, on_helper_closed, NULL};
    struct fake_host *host = data;
    host->is_dismissed |= message->kind != RESP_ARRAY;
    if (resp_is(message, "helper") && host->core) {
        struct fake_step *step = add_step(host);
        step->conn = fake_dial(host->core, &handlers, step);
        conn_send(step->conn, "HELPER", resp_json(message, 1));
    }
}

static void on_agent_closed(void *data, const char *reason)
{
    ((struct fake_host *)data)->agent_conn = NULL;
}

void fake_host_tick(struct fake_host *host, struct core *core)
{
    static const struct conn_handlers handlers = {on_agent_message, on_agent_closed, NULL};
    const struct fake_step *tunnel = host->steps;
    while (tunnel && !tunnel->is_tunnel)
        tunnel = tunnel->next;
    host->core = core;
    if (!core) {
        cut_off_agent(host);
    } else if (host->agent_conn) {
        conn_send(host->agent_conn, "beat", NULL);
    } else if (host->agent && !host->is_dismissed && (tunnel || host->is_here)) {
        host->agent_conn = fake_dial(core, &handlers, host);
        conn_send(host->agent_conn, "AGENT",
                  json_pack("{sissso}", "protocol", PROTOCOL_VERSION, "node", host->agent, "boot",
                            json_sprintf("%d", host->boot)));
    }
}

void fake_host_clear(struct fake_host *host)
{
    stop_agent(host);
    strv_free(&host->finished);
}
