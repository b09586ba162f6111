#include "tui/batch/session.h"

#include <stdlib.h>

#include "lib/text.h"
#include "tui/batch/launch.h"
#include "tui/batch/ports.h"
#include "tui/command/print.h"

const char *session_multiplexer(const struct invocation *invocation)
{
    return option_given(invocation, "tmux")     ? "tmux"
           : option_given(invocation, "screen") ? "screen"
                                                : NULL;
}

static int check(const struct invocation *invocation, const struct strv *ports, struct error *error)
{
    if (option_given(invocation, "tmux") && option_given(invocation, "screen"))
        return error_usage(error, "give --tmux or --screen, not both");
    if (option_given(invocation, "extra-screen-args") && !option_given(invocation, "screen"))
        return error_usage(error, "--extra-screen-args needs --screen");
    if (option_given(invocation, "new") && !session_multiplexer(invocation))
        return error_usage(error, "--new needs --tmux or --screen");
    if (invocation->address &&
        (ports->count || session_multiplexer(invocation) || option_given(invocation, "start") ||
         option_given(invocation, "stop")))
        return error_usage(error,
                           "--start, --stop, --port-forward, --tmux and --screen are unavailable "
                           "with --address: they need a cluster that raytop launched");
    for (size_t i = 0; i < ports->count; i++) {
        int64_t port;
        if (!text_parse_int(ports->items[i], &port) || port < 1 || port > PORTS_MAX)
            return error_usage(error, "--port-forward takes a port from 1 to %d, not '%s'",
                               PORTS_MAX, ports->items[i]);
    }
    return 0;
}

static bool answers(struct invocation *invocation)
{
    json_t *hello = target_is_down(&invocation->target)
                        ? NULL
                        : invocation_call(invocation, "HELLO", NULL, &(struct error){0});
    json_decref(hello);
    return hello != NULL;
}

/* As in Ray, `submit` also brings a running cluster in line with its file. */
static int start(struct invocation *invocation, struct error *error)
{
    if (!invocation_target(invocation, error))
        return -1;
    if (invocation->target.socket ||
        (!(invocation->command->flags & COMMAND_RUNS_SCRIPT) && answers(invocation)))
        return 0;
    client_close(invocation->client);
    invocation->client = NULL;
    return launch_up(invocation, error);
}

/* Of these commands, `submit` wakes a sleeping cluster even without --start. */
static int ask(struct invocation *invocation, const char *verb, json_t *body, struct error *error)
{
    json_t *answer = invocation_call(invocation, verb, json_incref(body), error);
    if (!answer && invocation->command->flags & COMMAND_RUNS_SCRIPT &&
        launch_wake(invocation, error))
        answer = invocation_call(invocation, verb, json_incref(body), error);
    json_decref(body);
    json_decref(answer);
    return answer ? 0 : -1;
}

static int ask_to_stop(struct invocation *invocation, bool only_checks, struct error *error)
{
    if (!option_given(invocation, "stop") ||
        ask(invocation, "STOP_WHEN_IDLE", json_pack("{sb}", "check", only_checks), error) == 0)
        return 0;
    return error_is(error, ERROR_ASLEEP) || (invocation->has_woken && error->kind != ERROR_USAGE)
               ? -1
               : error_prefix(error, "--stop");
}

int session_stop_when_idle(struct invocation *invocation, struct error *error)
{
    if (ask_to_stop(invocation, false, error) < 0)
        return -1;
    if (option_given(invocation, "stop"))
        print_note("%s goes to sleep as soon as this and all other work is done",
                   invocation->target.name);
    return 0;
}

int session_begin(struct invocation *invocation, const char *node, struct error *error)
{
    struct strv ports = {0};
    option_list(invocation, "port-forward", &ports);
    int status = check(invocation, &ports, error);
    if (status == 0 && option_given(invocation, "start"))
        status = start(invocation, error);
    if (status == 0)
        status = ask_to_stop(invocation, true, error);
    if (status == 0 && ports.count)
        status = ask(invocation, "HELLO", NULL, error);
    for (size_t i = 0; i < ports.count && status == 0; i++)
        ports_serve_behind(&invocation->target, node, (int)strtol(ports.items[i], NULL, 10));
    strv_free(&ports);
    return status;
}

static void add_check(struct buf *script, const char *program)
{
    buf_printf(script,
               "command -v %s >/dev/null || { echo 'raytop: this node has no %s; install it in "
               "setup_commands' >&2; exit 127; }\n",
               program, program);
}

char *session_detach(const struct invocation *invocation, const char *line)
{
    const char *extra = option_text(invocation, "extra-screen-args");
    /* A shell that stayed would keep the cluster awake. */
    char *kept_open =
        xasprintf("%s%s", line, option_given(invocation, "stop") ? "" : "\nexec bash");
    struct buf script = {0};
    add_check(&script, session_multiplexer(invocation));
    /* A tmux server that already runs has the variables of whoever started it. */
    if (option_given(invocation, "tmux"))
        buf_add_text(&script, "tmux new-session -d env \"PATH=$PATH\" \"RAYTOP_BIN=$RAYTOP_BIN\" "
                              "\"RAYTOP_CLUSTER=$RAYTOP_CLUSTER\" \"RAYTOP_SOCKET=$RAYTOP_SOCKET\" "
                              "\"RAYTOP_NODE_ID=$RAYTOP_NODE_ID\"");
    else /* the extra arguments are a piece of a shell line */
        buf_printf(&script, "screen -L -d -m %s", extra ? extra : "");
    text_quotef(&script, " bash -c %s </dev/null", kept_open);
    free(kept_open);
    return buf_take(&script);
}

char *session_join(const struct invocation *invocation)
{
    bool is_new = option_given(invocation, "new");
    struct buf script = {0};
    add_check(&script, session_multiplexer(invocation));
    if (option_given(invocation, "tmux"))
        buf_printf(&script, "%sexec tmux new-session",
                   is_new ? "" : "tmux has-session 2>/dev/null && exec tmux attach-session\n");
    else
        buf_printf(&script, "exec screen -L%s", is_new ? "" : " -x -RR");
    return buf_take(&script);
}

void session_say_detached(const struct invocation *invocation)
{
    const char *program = session_multiplexer(invocation), *node = option_text(invocation, "node");
    struct buf line = {0};
    text_quotef(&line, "raytop %s attach --%s", invocation->target.name, program);
    if (node)
        text_quotef(&line, " --node-ip %s", node);
    print_note("it goes on in %s; `%s` shows it", program, line.data);
    buf_free(&line);
}
