/* From the verdict that the cluster is due to its head's stop, and back.
 *
 * Results come first and then the workers, since only the head can end them. Up to there any use
 * calls the stop off. The last verdict and the refusal of all requests fall in one turn of the
 * loop, so a job either arrives in time to keep the cluster up, or is refused with ERROR_ASLEEP, at
 * which its client wakes the cluster and sends it again. */
#include <stdlib.h>
#include <sys/param.h>

#include "core/head/autoscaler/autoscaler.h"
#include "core/head/fleet/fleet.h"
#include "core/head/results/results.h"
#include "core/head/sleep/private.h"
#include "lib/clock.h"
#include "lib/log.h"
#include "lib/text.h"
#include "providers/setup/probe.h"

#define WARNING_KEY "sleep/failed"

enum {
    CLIENT_SILENCE_MS = 30000,
    /* An `up` that has just found the head without a note logs in before the machine is gone. */
    FAREWELL_MS = 2000,
    STOP_MS = 600000,
    DISTURBED_MS = 300000,
    RETRY_MS = 60000,
    WAKING_MS = 60000,
};

static void hold_launches(struct core *core, bool holds)
{
    if (core->holds_launches != holds)
        core_wake(core);
    core->holds_launches = holds;
}

bool stopping_is_return(const struct sleep *sleep)
{
    const struct state *state = &sleep->core->state;
    return sleep->is_unclaimed && sleep->terms.is_asked && HASH_COUNT(state->nodes) == 1 &&
           !state->job_counts[JOB_RUNNING];
}

void stopping_claim(struct sleep *sleep)
{
    sleep->is_unclaimed = false;
    sleep->waking_until_ms = 0;
    if (sleep->stage == STAGE_AWAKE)
        hold_launches(sleep->core, false);
}

static void on_note_cleared(void *data, const struct error *error)
{
    ((struct sleep *)data)->is_clearing = false;
    if (error)
        log_line("the head keeps the note of its last sleep: %s", error->text);
}

static void clear_note(struct sleep *sleep)
{
    sleep->is_clearing = true;
    fleet_leave_note(sleep->core->fleet, SLEEP_NOTE_OVER, on_note_cleared, sleep);
}

/* The next try then collects their results anew. */
static void keep_nodes(struct core *core)
{
    for (struct node *node = core->state.nodes; node; node = node->hh.next)
        if (node->state == NODE_HEALTHY)
            results_keep_node(node);
}

static void give_up(struct sleep *sleep, const char *cause)
{
    struct core *core = sleep->core;
    sleep->stage = STAGE_WORKERS;
    sleep->retry_ms = clock_now_ms() + RETRY_MS;
    sleep->disturbed_until_ms = 0;
    core->refusal = NULL;
    core_warn(core, WARNING_KEY, "sleep_failed",
              "the head could not stop itself, and goes on costing money: %s", cause);
    sleep_save(sleep);
    clear_note(sleep);
    core_wake(core);
}

static void on_stop_answered(void *data, const struct error *error)
{
    struct sleep *sleep = data;
    if (error)
        give_up(sleep, error->text);
    else
        timer_start(sleep->pause, STOP_MS);
}

static void on_paused(void *data)
{
    struct sleep *sleep = data;
    bool has_asked = sleep->has_asked;
    sleep->has_asked = true;
    if (has_asked)
        give_up(sleep, "the cloud has agreed to stop it, and has not done so");
    else
        fleet_stop_head(sleep->core->fleet, on_stop_answered, sleep);
}

/* A bill is worse than a stop that nobody can explain. */
static void on_note_left(void *data, const struct error *error)
{
    struct sleep *sleep = data;
    if (error)
        log_line("the head stops without a note of why: %s", error->text);
    timer_start(sleep->pause, FAREWELL_MS);
}

static void on_stored(void *data)
{
    struct sleep *sleep = data;
    struct error error;
    if (core_check_store(sleep->core, &error) < 0) {
        give_up(sleep, error.text);
        return;
    }
    char *text = sleep_note_to_text(&sleep->note);
    sleep->has_asked = false;
    fleet_leave_note(sleep->core->fleet, text, on_note_left, sleep);
    free(text);
}

static void stop_head(struct sleep *sleep)
{
    struct core *core = sleep->core;
    char *reason = sleep_note_reason(&sleep->note);
    error_format_code(&sleep->refusal, ERROR_ASLEEP,
                      "cluster '%s' is asleep as of now: %s.\n`raytop up %s` or a `submit` wakes "
                      "it.",
                      core->name, reason, core->name);
    free(reason);
    core->refusal = &sleep->refusal;
    sleep->stage = STAGE_HEAD;
    looks_forget(sleep->looks, NULL);
    sleep_save(sleep);
    core_wake(core);
    core_when_stored_or_not(core, &sleep->durable, on_stored, sleep);
}

/* A worker that is stopped keeps what could not be copied, and hands it over after the next `up`.
 * The head's own folders may lie in /tmp. */
static bool are_results_safe(struct sleep *sleep)
{
    struct core *core = sleep->core;
    bool are = true;
    for (struct node *node = core->state.nodes; node; node = node->hh.next) {
        struct why why = {0};
        enum results_safety safety = results_secure_node(node, &why);
        bool can_keep = !node->is_head && (fleet_can_stop(core->fleet, node) || !node_is_up(node));
        if (safety == RESULTS_COPYING || (safety == RESULTS_STUCK && !can_keep)) {
            why_set(&sleep->delay, "results", "%s has %s", node->name, why.text);
            are = false;
        }
        why_clear(&why);
    }
    return are;
}

static bool is_quiet(struct sleep *sleep)
{
    struct core *core = sleep->core;
    struct error error;
    if (server_has_busy_client(core->server, CLIENT_SILENCE_MS))
        why_set(&sleep->delay, "client", "a command is sending or fetching something");
    else if (autoscaler_runs_hook(core->autoscaler))
        why_set(&sleep->delay, "hook", "raytop.on_event is running");
    else if (core_check_store(core, &error) < 0)
        why_set(&sleep->delay, "store", "%s", error.text);
    else
        return stopping_is_return(sleep) || are_results_safe(sleep);
    return false;
}

/* Any job that still waits is one that cannot run, or the cluster would not be idle. */
static struct sleep_note make_note(const struct sleep *sleep, int64_t now_ms)
{
    const struct core *core = sleep->core;
    struct sleep_note note = {.cause = sleep->terms.is_asked ? SLEEP_ASKED : SLEEP_IDLE,
                              .since_ms = now_ms,
                              .idle_ms = now_ms - sleep->verdict.since_ms,
                              .head_had_failed = fleet_head_has_failed(core->fleet),
                              .waiting_count = core->state.job_counts[JOB_PENDING]};
    if (stopping_is_return(sleep)) {
        note.cause = sleep->note.cause;
        note.idle_ms = sleep->note.idle_ms;
        note.head_had_failed |= sleep->note.head_had_failed && fleet_head_is_starting(core->fleet);
    }
    const struct job *job = note.waiting_count ? core->state.jobs : NULL;
    while (job && job->state != JOB_PENDING)
        job = job->next;
    if (job)
        text_parse_int(job->id, &note.first_waiting);
    note.disk_count = fleet_left_disks(core->fleet, &note.disk_gib);
    return note;
}

static void announce(struct sleep *sleep, int64_t now_ms)
{
    struct sleep_note note = make_note(sleep, now_ms);
    struct buf troubles = {0};
    sleep_note_add_troubles(&troubles, &note);
    core_event(sleep->core, troubles.data ? EVENT_WARNING : EVENT_INFO, "falling_asleep", NULL,
               NULL, "the cluster has been idle for " WHY_SINCE ", and is going to sleep%s",
               sleep->verdict.since_ms, buf_text(&troubles));
    buf_free(&troubles);
}

static void advance(struct sleep *sleep, int64_t now_ms)
{
    struct core *core = sleep->core;
    if (sleep->stage == STAGE_AWAKE)
        sleep->stage = STAGE_RESULTS;
    if (!is_quiet(sleep))
        return;
    if (sleep->stage == STAGE_RESULTS)
        announce(sleep, now_ms);
    if (sleep->stage == STAGE_RESULTS && HASH_COUNT(core->state.nodes) > 1)
        sleep->disturbed_until_ms = now_ms + DISTURBED_MS;
    sleep->stage = STAGE_WORKERS;
    hold_launches(core, true);
    if (!fleet_end_workers(core->fleet, "the cluster is going to sleep", &sleep->delay))
        return;
    if (sleep->retry_ms && now_ms >= sleep->retry_ms) {
        sleep->retry_ms = 0;
        keep_nodes(core);
        return;
    }
    if (sleep->retry_ms || sleep->is_clearing) {
        why_set(&sleep->delay, "sleep_failed", "the head tries again to stop itself in " WHY_UNTIL,
                MAX(sleep->retry_ms, now_ms));
        return;
    }
    sleep->note = make_note(sleep, now_ms);
    stop_head(sleep);
}

static void call_off(struct sleep *sleep)
{
    if (sleep->stage == STAGE_WORKERS)
        core_event(sleep->core, EVENT_INFO, "stays_awake", NULL, NULL,
                   "the cluster stays up after all: %s", sleep->verdict.why.text);
    core_clear_warning(sleep->core, WARNING_KEY);
    keep_nodes(sleep->core);
    sleep->stage = STAGE_AWAKE;
    sleep->disturbed_until_ms = 0;
}

void stopping_go_on(struct sleep *sleep, int64_t now_ms)
{
    enum idle_state state = sleep->verdict.state;
    if (state == IDLE_DUE && fleet_check_sleep(sleep->core->fleet, &(struct error){0}) == 0)
        advance(sleep, now_ms);
    else if (state != IDLE_CHECKING && sleep->stage != STAGE_AWAKE)
        call_off(sleep);
    if (sleep->stage < STAGE_WORKERS)
        hold_launches(sleep->core, now_ms < sleep->waking_until_ms || stopping_is_return(sleep));
}

/* No worker is launched until `up` or a job comes, since it may be `down` that has started the
 * head. */
static void wake(struct sleep *sleep)
{
    struct core *core = sleep->core;
    char *reason = sleep_note_reason(&sleep->note);
    core_event(core, EVENT_INFO, "woke", NULL, NULL,
               "the cluster is awake again, after " WHY_SINCE " asleep: %s", sleep->note.since_ms,
               reason);
    free(reason);
    sleep->terms = (struct idle_terms){.after_ms = sleep->terms.after_ms};
    sleep->waking_until_ms = clock_now_ms() + WAKING_MS;
    sleep->is_unclaimed = true;
    hold_launches(core, true);
    fleet_wake(core->fleet);
    if (state_head(&core->state))
        results_restart_node(state_head(&core->state));
    clear_note(sleep);
}

/* A core that starts while its machine is shutting down must take no job either. */
void stopping_open(struct sleep *sleep, const json_t *saved)
{
    sleep->pause = timer_new(sleep->core->loop, on_paused, sleep);
    char *boot = probe_boot_here();
    bool is_same_boot = text_equal(json_get_text(saved, "boot", boot), boot);
    free(boot);
    sleep->note = sleep_note_from_text(json_get_text(saved, "note", NULL));
    if (sleep->note.cause && is_same_boot && clock_now_ms() - sleep->note.since_ms < STOP_MS) {
        hold_launches(sleep->core, true);
        stop_head(sleep);
    } else if (sleep->note.cause) {
        wake(sleep);
    } else if (!is_same_boot) {
        fleet_note_restart(sleep->core->fleet);
    }
}

void stopping_close(struct sleep *sleep)
{
    sleep->core->refusal = NULL;
    core_cancel_wait(sleep->core, &sleep->durable);
    timer_free(sleep->pause);
    why_clear(&sleep->delay);
}
