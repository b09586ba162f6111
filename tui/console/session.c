#include "tui/console/session.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "core/client/notes.h"
#include "core/protocol/sleep_note.h"
#include "lib/clock.h"
#include "lib/paths.h"
#include "lib/text.h"
#include "tui/batch/launch.h"
#include "tui/console/terminal.h"

enum {
    RETRY_MS = 1000,
    LOGIN_RETRY_MS = 30000,
    ASLEEP_RETRY_MS = 30000, /* each is a request to the cloud */
    GIVE_UP_SILENCE_MS = 15000,
    LISTING_PERIOD_MS = 1000,
    TABLE_TURN_US = 3000,
    IDLE_MS = 1000,
    FIRST_JOBS = 500,
};

struct session *session_open(const struct command *command, const char *cluster,
                             const char *address, struct error *error)
{
    struct session *session = xcalloc(1, sizeof *session);
    session->invocation = (struct invocation){
        .command = command, .cluster = xstrdup(cluster), .address = xstrdup(address)};
    session->looked_up = json_object();
    model_init(&session->model);
    for (size_t i = 0; i < TABLE_COUNT; i++)
        session->listings[i].session = session;
    session->target = invocation_target(&session->invocation, error);
    if (!session->target) {
        session_close(session);
        return NULL;
    }
    session->phase = target_is_down(session->target) ? PHASE_DOWN : PHASE_CONNECTING;
    return session;
}

void session_close(struct session *session)
{
    calls_free(&session->calls);
    free(session->calls.socket_path);
    child_free(&session->connector);
    child_free(&session->launcher);
    json_decref(session->looked_up);
    model_free(&session->model);
    for (size_t i = 0; i < TABLE_COUNT; i++)
        free(session->listings[i].problem);
    strv_free(&session->command);
    invocation_free(&session->invocation);
    free(session->problem);
    free(session);
}

static void disconnect(struct session *session, enum phase phase, const char *problem)
{
    call_cancel(&session->watch);
    call_cancel(&session->history);
    call_cancel(&session->lookup);
    child_free(&session->connector);
    xstrset(&session->calls.socket_path, NULL);
    xstrset(&session->problem, problem);
    session->phase = phase;
    session->paused = false;
    session->retry_ms =
        clock_monotonic_ms() + (child_is_running(&session->launcher) ? CHILD_POLL_MS : RETRY_MS);
    session->changed = true;
}

static bool has_note(const struct session *session)
{
    return sleep_note_read(&(struct sleep_note){0}, session->target->name);
}

static void fall_asleep(struct session *session, const char *text)
{
    /* Until the cloud has been asked, the core's last summary says most. */
    char *best =
        xstrdup(session->phase == PHASE_ASLEEP && !has_note(session) ? session->problem : text);
    disconnect(session, PHASE_ASLEEP, best);
    free(best);
    model_forget(&session->model);
    session->has_note = has_note(session);
    if (session->has_note)
        session->retry_ms += ASLEEP_RETRY_MS;
}

/* The core says so just before its machine stops, after which the link would only fall silent. */
static void follow_core_to_sleep(struct session *session)
{
    const json_t *sleep = json_object_get(session->model.summary, "sleep");
    if (session->phase != PHASE_WATCHING || !json_has_text(sleep, "state", "asleep"))
        return;
    char *text = xasprintf("cluster '%s' is asleep since %s: %s.", session->target->name,
                           text_local_time(json_get_time(sleep, "since")).text,
                           json_get_text(json_object_get(sleep, "why"), "text", ""));
    fall_asleep(session, text);
    free(text);
}

static void on_history(void *data, const json_t *answer, const struct error *error)
{
    struct session *session = data;
    if (answer)
        model_backfill(&session->model, answer);
}

static void on_delta(void *data, const struct resp_message *frame)
{
    static const struct call_handlers history_handlers = {.on_done = on_history};
    struct session *session = data;
    json_t *delta = resp_json(frame, 1);
    session->changed |= !session_is_live(session);
    session->phase = PHASE_WATCHING;
    session->has_asked = false;
    xstrset(&session->problem, NULL);
    session->heard_ms = clock_monotonic_ms();
    session->core_clock_ms = json_get_int(delta, "now", session->core_clock_ms);
    bool is_whole_again = json_get_bool(delta, "reset") || session->model.resetting;
    model_apply(&session->model, delta);
    if (is_whole_again && !session->model.resetting) {
        call_start(&session->calls, &session->history, "HISTORY", NULL, &history_handlers, session);
        call_pause(session->watch, session->paused);
        json_object_clear(session->looked_up);
    }
    json_decref(delta);
}

static void on_watch_ended(void *data, const json_t *answer, const struct error *error)
{
    struct session *session = data;
    bool expected = session->phase == PHASE_CONNECTING && child_is_running(&session->launcher);
    if (!answer && !expected && error_is(error, ERROR_ASLEEP))
        fall_asleep(session, error->text);
    else if (session->phase == PHASE_ASLEEP && !answer && error_is(error, ERROR_CONNECTION_BROKE))
        call_cancel(&session->watch); /* the link has only now noticed */
    else
        disconnect(session, PHASE_CONNECTING, expected || answer ? NULL : error->text);
}

static void start_watch(struct session *session)
{
    static const struct call_handlers handlers = {on_delta, on_watch_ended};
    json_t *body = json_pack("{sisb}", "first_jobs", session->wants_all_jobs ? 0 : FIRST_JOBS,
                             "chained", true);
    session->retry_ms = clock_monotonic_ms();
    call_start(&session->calls, &session->watch, "WATCH", body, &handlers, session);
}

static void watch(struct session *session, const char *socket_path)
{
    xstrset(&session->calls.socket_path, socket_path);
    start_watch(session);
}

static void begin_command(struct session *session, const char *mode)
{
    struct error error;
    char *program = paths_program("raytopd", &error);
    strv_free(&session->command);
    strv_add(&session->command, program ? program : "raytopd");
    strv_add(&session->command, mode);
    free(program);
}

static bool lacked_terminal(const struct child *child)
{
    return child->status != 0 && child->code == ERROR_NEEDS_TERMINAL;
}

/* In the child. It starts whatever is needed to reach the core, and prints the socket's path. */
static int find_core(void *data)
{
    struct session *session = data;
    struct error error;
    struct client *client = invocation_client(&session->invocation, &error);
    struct sockaddr_un address = {0};
    socklen_t length = sizeof address - 1;
    if (client && getpeername(client_fd(client), (struct sockaddr *)&address, &length) == 0) {
        dprintf(STDOUT_FILENO, "%s", address.sun_path);
        return 0;
    }
    if (client)
        error_format(&error, ERROR_UNREACHABLE, "the core hung up");
    notes_write(error.text, error.code);
    return 1;
}

static void connect_when_due(struct session *session)
{
    struct child *connector = &session->connector;
    child_poll(connector);
    if (child_is_running(connector) || session->watch)
        return;
    if (connector->started && connector->status == 0) {
        watch(session, buf_text(&connector->output));
        child_free(connector);
    } else if (connector->started) {
        char *complaint = child_complaint(connector);
        bool needs_terminal = lacked_terminal(connector);
        if (needs_terminal && !session->has_asked) {
            begin_command(session, "link");
            strv_add(&session->command, session->target->name);
            session->wants_terminal = true;
        }
        if (connector->code == ERROR_ASLEEP)
            fall_asleep(session, complaint);
        else
            disconnect(session, PHASE_CONNECTING, complaint);
        if (needs_terminal) /* the host counts each try as a failed login */
            session->retry_ms += LOGIN_RETRY_MS;
        free(complaint);
    } else if (clock_monotonic_ms() < session->retry_ms) {
        return;
    } else if (child_is_running(&session->launcher)) {
        /* The launch starts the core and the link; to start them from here would race with it. */
        struct error error;
        char *path = paths_runtime(session->target->name, PATHS_CORE_SOCKET, &error);
        watch(session, path);
        free(path);
    } else if (target_is_down(session->target)) {
        disconnect(session, PHASE_DOWN, NULL);
        model_forget(&session->model);
    } else {
        child_fork(connector, find_core, session);
    }
}

static void run_launcher(struct session *session, const char *mode, const char *flag)
{
    begin_command(session, mode);
    launch_add_cluster(&session->command, session->target);
    if (flag)
        strv_add(&session->command, flag);
    session->launcher_wakes = text_equal(flag, "--wake");
    child_spawn(&session->launcher, session->command.items[0], &session->command, true);
    session->launcher_is_down = text_equal(mode, "down");
    session->launcher_is_reported = false;
    session->changed = true;
}

void session_ask(struct session *session)
{
    strv_add(&session->command, "--ask");
    terminal_lend(session->command.items[0], session->command.items);
    child_free(&session->launcher);
    disconnect(session, PHASE_CONNECTING, NULL);
    session->retry_ms = 0;
    session->wants_terminal = false;
    session->has_asked = true;
}

void session_launch(struct session *session)
{
    run_launcher(session, "up", NULL);
    if (session->phase != PHASE_WATCHING)
        disconnect(session, PHASE_CONNECTING, NULL);
}

void session_wake(struct session *session)
{
    run_launcher(session, "up", "--wake");
    disconnect(session, PHASE_CONNECTING, NULL);
}

void session_tear_down(struct session *session)
{
    run_launcher(session, "down", "--force");
    disconnect(session, PHASE_STOPPING, NULL);
}

void session_pause(struct session *session, bool paused)
{
    if (session->phase != PHASE_WATCHING)
        return;
    session->core_clock_ms = session_now_ms(session);
    session->heard_ms = clock_monotonic_ms();
    session->paused = paused;
    session->calls.has_backlog = true;
    call_pause(session->watch, paused);
}

static void on_listing(void *data, const json_t *answer, const struct error *error)
{
    struct listing *listing = data;
    struct session *session = listing->session;
    xstrset(&listing->problem, answer ? NULL : error->text);
    listing->due_ms = clock_monotonic_ms() + LISTING_PERIOD_MS / 2;
    session->changed = true;
    if (!answer)
        return;
    listing->answered_ms = clock_monotonic_ms();
    model_replace(&session->model, (enum table_id)(listing - session->listings), answer);
}

void session_want(struct session *session, enum table_id id)
{
    static const struct call_handlers handlers = {.on_done = on_listing};
    struct listing *listing = &session->listings[id];
    if (table_kinds[id].verb && !listing->call && !session->paused &&
        clock_monotonic_ms() >= listing->due_ms)
        call_start(&session->calls, &listing->call, table_kinds[id].verb, NULL, &handlers, listing);
}

void session_want_all_jobs(struct session *session)
{
    if (session->wants_all_jobs)
        return;
    session->wants_all_jobs = true;
    if (session->watch)
        start_watch(session);
}

static void on_job(void *data, const json_t *answer, const struct error *error)
{
    struct session *session = data;
    if (answer)
        model_add_job(&session->model, (json_t *)answer);
}

void session_want_job(struct session *session, const char *id)
{
    static const struct call_handlers handlers = {.on_done = on_job};
    if (!session->model.tables[TABLE_JOBS].is_partial || session->phase != PHASE_WATCHING ||
        session->lookup || json_object_get(session->looked_up, id))
        return;
    json_set_bool(session->looked_up, id, true);
    call_start(&session->calls, &session->lookup, "JOB", json_pack("{so}", "job", json_text(id)),
               &handlers, session);
}

static bool place_rows(struct session *session)
{
    int64_t end_us = clock_monotonic_us() + TABLE_TURN_US;
    bool more = false;
    for (size_t i = 0; i < TABLE_COUNT; i++) {
        struct table *table = &session->model.tables[i];
        session->changed |= table->rearranging;
        while (table_work(table, session_now_ms(session)) && clock_monotonic_us() < end_us)
            continue;
        more |= table->queue.count > 0;
    }
    session->changed |= session->model.notable;
    session->model.notable &= more;
    return more;
}

static void follow_phase(struct session *session)
{
    int64_t now_ms = clock_monotonic_ms();
    bool launching = child_is_running(&session->launcher);
    if (session->phase == PHASE_STOPPING && !launching) {
        disconnect(session, PHASE_CONNECTING, NULL);
        session->retry_ms = 0;
    }
    if (session->phase == PHASE_DOWN && !target_is_down(session->target))
        session->phase = PHASE_CONNECTING; /* someone else has launched it */
    if (session->phase == PHASE_ASLEEP && session->has_note && !has_note(session))
        disconnect(session, PHASE_CONNECTING, NULL); /* someone else is waking it */
    follow_core_to_sleep(session);
    if (session->watch && !session->paused && session->phase != PHASE_ASLEEP &&
        now_ms - MAX(session->heard_ms, session->retry_ms) > GIVE_UP_SILENCE_MS)
        disconnect(session, PHASE_CONNECTING, "the core does not answer");
    if (session->phase == PHASE_CONNECTING || session->phase == PHASE_ASLEEP)
        connect_when_due(session);
}

int session_work(struct session *session)
{
    if (child_poll(&session->launcher)) {
        session->changed = true;
        session->wants_terminal |= lacked_terminal(&session->launcher);
    }
    calls_work(&session->calls);
    follow_phase(session);
    if (place_rows(session) || session->calls.has_backlog)
        return 0;
    return child_is_running(&session->launcher) || session->phase == PHASE_CONNECTING
               ? CHILD_POLL_MS
               : IDLE_MS;
}

bool session_has_data(const struct session *session)
{
    return session->model.summary &&
           (session->phase == PHASE_WATCHING || session->phase == PHASE_CONNECTING);
}

int64_t session_age_ms(const struct session *session)
{
    return clock_monotonic_ms() - session->heard_ms;
}

bool session_is_live(const struct session *session)
{
    return session->phase == PHASE_WATCHING && !session->paused &&
           session_age_ms(session) < SESSION_STALE_MS;
}

int64_t session_now_ms(const struct session *session)
{
    return session->core_clock_ms + (session_is_live(session) ? session_age_ms(session) : 0);
}

void session_command_line(const struct session *session, struct strv *argv)
{
    strv_add(argv, "raytop");
    if (session->invocation.address)
        strv_addf(argv, "--address=%s", session->target->address);
    else
        strv_add(argv, session->target->file && !session->target->is_renamed &&
                               session->phase == PHASE_DOWN
                           ? session->target->file
                           : session->target->name);
}
