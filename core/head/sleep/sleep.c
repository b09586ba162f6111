/* The count, what status says of it, and the verbs that change its terms. */
#include <stdlib.h>
#include <sys/param.h>

#include "core/head/autoscaler/autoscaler.h"
#include "core/head/fleet/fleet.h"
#include "core/head/sleep/private.h"
#include "lib/clock.h"
#include "lib/text.h"
#include "providers/provider.h"
#include "providers/setup/probe.h"

#define SAVED_KEY "sleep/terms"
#define MAX_AWAKE_MS (INT64_C(365) * 24 * 3600 * 1000)

enum { TICK_MS = 1000, STOPPING_TICK_MS = 250 };

void sleep_save(struct sleep *sleep)
{
    json_t *saved =
        json_pack("{sssbsI}", "cluster", sleep->core->cluster_id, "asked", sleep->terms.is_asked,
                  "awake_until", (json_int_t)sleep->terms.awake_until_ms);
    char *note = sleep->stage == STAGE_HEAD ? sleep_note_to_text(&sleep->note) : NULL;
    char *boot = probe_boot_here();
    json_set_text(saved, "note", note);
    json_set_text(saved, "boot", boot);
    free(boot);
    free(note);
    core_save(sleep->core, SAVED_KEY, saved);
}

static bool is_wanted(const struct sleep *sleep)
{
    return idle_patience_ms(&sleep->terms) != IDLE_NEVER;
}

/* NULL where the cluster is not going to sleep at all. */
static json_t *describe(const struct sleep *sleep, int64_t now_ms)
{
    static const char *const states[] = {[IDLE_BUSY] = "busy",
                                         [IDLE_UNSURE] = "unsure",
                                         [IDLE_COUNTING] = "idle",
                                         [IDLE_CHECKING] = "stopping",
                                         [IDLE_DUE] = "stopping"};
    const struct idle_verdict *verdict = &sleep->verdict;
    if (sleep->stage == STAGE_HEAD)
        return sleep_note_to_json(&sleep->note);
    if (!is_wanted(sleep) || fleet_check_sleep(sleep->core->fleet, &(struct error){0}) < 0)
        return NULL;
    json_t *row =
        json_pack("{sssb}", "state", states[verdict->state], "asked", sleep->terms.is_asked);
    json_set(row, "why",
             why_to_json(verdict->state == IDLE_DUE ? &sleep->delay : &verdict->why, now_ms));
    json_set_number(row, "after_seconds", (double)idle_patience_ms(&sleep->terms) / 1000);
    json_set_time(row, "since", verdict->state >= IDLE_COUNTING ? verdict->since_ms : 0);
    json_set_time(row, "due", verdict->due_ms == IDLE_NEVER ? 0 : verdict->due_ms);
    json_set_time(row, "awake_until",
                  sleep->terms.awake_until_ms > clock_now_ms() ? sleep->terms.awake_until_ms : 0);
    return row;
}

static char *describe_forgotten(const struct sleep *sleep)
{
    struct core *core = sleep->core;
    struct buf text = {0};
    double cost = autoscaler_cost(core->autoscaler);
    buf_printf(&text, "the cluster has been idle for " WHY_SINCE, sleep->verdict.since_ms);
    if (cost >= 0) {
        buf_printf(&text, ", which has cost %.2f (%.2f in all)", cost - sleep->cost_before, cost);
    } else {
        unsigned count = HASH_COUNT(core->state.nodes);
        buf_printf(&text, ", and pays for %u machine%s (raytop.prices would say how much)", count,
                   text_plural(count));
    }
    buf_add_text(&text, ". `raytop down` ends it");
    if (fleet_check_sleep(core->fleet, &(struct error){0}) == 0)
        buf_add_text(&text, ", and with raytop.stop_after_idle it would stop itself");
    return buf_take(&text);
}

/* A doubt that outlasts the whole count has kept the cluster from sleeping. */
static char *describe_obstacle(const struct sleep *sleep, int64_t now_ms)
{
    struct error error;
    if (is_wanted(sleep) && fleet_check_sleep(sleep->core->fleet, &error) < 0)
        return xstrdup(error.text);
    int64_t patience_ms = MAX(idle_patience_ms(&sleep->terms), IDLE_FRESH_MS);
    if (sleep->unsure_ms && now_ms - sleep->unsure_ms >= patience_ms)
        return xasprintf("the cluster does not go to sleep, since %s", sleep->verdict.why.text);
    if (sleep->stage != STAGE_AWAKE && sleep->delay.text &&
        now_ms - sleep->verdict.due_ms >= IDLE_WARNING_MS / 6)
        return xasprintf("the cluster has yet to go to sleep, since %s", sleep->delay.text);
    return NULL;
}

static void publish(struct sleep *sleep, int64_t now_ms)
{
    struct core *core = sleep->core;
    core_set_warning(core, "forgotten",
                     sleep->verdict.is_forgotten ? describe_forgotten(sleep) : NULL,
                     "sleep/forgotten");
    core_set_warning(core, "kept_awake", describe_obstacle(sleep, now_ms), "sleep/obstacle");
    json_t *shown = describe(sleep, WHY_UNRENDERED);
    if ((shown || sleep->shown) && !json_equal(shown, sleep->shown))
        core_status_changed(core);
    json_decref(sleep->shown);
    sleep->shown = shown;
}

static void review(void *data)
{
    struct sleep *sleep = data;
    int64_t now_ms = clock_now_ms(), before_ms = sleep->verdict.since_ms;
    if (sleep->stage != STAGE_HEAD) {
        facts_judge(sleep, now_ms);
        if (sleep->verdict.since_ms != before_ms)
            sleep->cost_before = autoscaler_cost(sleep->core->autoscaler);
        if (sleep->verdict.state != IDLE_UNSURE)
            sleep->unsure_ms = 0;
        else if (!sleep->unsure_ms)
            sleep->unsure_ms = now_ms;
        stopping_go_on(sleep, now_ms);
    }
    publish(sleep, now_ms);
    timer_start(sleep->tick, sleep->verdict.state > IDLE_COUNTING ? STOPPING_TICK_MS : TICK_MS);
}

static bool is_billed(const struct core *core)
{
    return provider_traits(core->config)->is_billed;
}

/* What is over before the next tick counts too. */
static void note_use(struct sleep *sleep)
{
    stopping_claim(sleep);
    sleep->used_ms = clock_now_ms();
    if (is_billed(sleep->core) && sleep->verdict.state != IDLE_BUSY)
        timer_within(sleep->tick, 0);
}

static void on_event(void *sleep, const struct event *event)
{
    if (text_equal(event->code, "job_submitted"))
        note_use(sleep);
}

static void on_job_ended(void *sleep, struct job *job)
{
    note_use(sleep);
}

static void on_config(void *data)
{
    struct sleep *sleep = data;
    sleep->terms.after_ms = sleep->core->config->stop_after_idle_ms;
    note_use(sleep);
}

static void on_node_removed(void *data, struct node *node)
{
    looks_forget(((struct sleep *)data)->looks, node);
}

static void on_status(void *sleep, json_t *status, int64_t now_ms)
{
    json_set(status, "sleep", describe(sleep, now_ms));
}

static void answer(struct sleep *sleep, struct request *request)
{
    sleep_save(sleep);
    review(sleep);
    request_reply_stored(request, json_pack("{so?}", "sleep", describe(sleep, clock_now_ms())),
                         NULL);
}

static void serve_stop(void *data, struct request *request)
{
    struct sleep *sleep = data;
    struct error error;
    request_note_busy(request);
    if (fleet_check_sleep(request->core->fleet, &error) < 0) {
        request_fail(request, &error);
    } else if (json_get_bool(request->body, "check")) {
        request_reply(request, NULL);
    } else {
        core_event(request->core, EVENT_INFO, "stop_asked", NULL, NULL,
                   "%s has asked the cluster to sleep as soon as it is idle",
                   request_by(request->body));
        sleep->terms.is_asked = true;
        sleep->used_ms = clock_now_ms();
        answer(sleep, request);
    }
}

static void serve_keep_awake(void *data, struct request *request)
{
    struct sleep *sleep = data;
    const json_t *body = request->body;
    const char *user = request_by(body);
    int64_t now_ms = clock_now_ms(), ms = json_get_int(body, "ms", 0);
    bool forgets_stop = json_get_bool(body, "forget_stop");
    struct error error;
    if (fleet_check_sleep(request->core->fleet, &error) < 0) {
        request_fail(request, &error);
        return;
    }
    if (ms < 0 || ms > MAX_AWAKE_MS) {
        error_format(&error, ERROR_USAGE,
                     "a cluster is kept awake for at most %s; for good, take "
                     "raytop.stop_after_idle out of its file and run `raytop up`",
                     text_duration(MAX_AWAKE_MS).text);
        request_fail(request, &error);
        return;
    }
    sleep->terms.is_asked &= !forgets_stop;
    if (json_object_get(body, "ms"))
        sleep->terms.awake_until_ms = ms ? MAX(sleep->terms.awake_until_ms, now_ms + ms) : now_ms;
    else if (!forgets_stop)
        sleep->terms.awake_until_ms = idle_put_off(&sleep->terms, &sleep->verdict, now_ms);
    if (forgets_stop)
        core_event(request->core, EVENT_INFO, "put_off", NULL, NULL, "%s has taken back --stop",
                   user);
    if (sleep->terms.awake_until_ms > now_ms)
        core_event(request->core, EVENT_INFO, "put_off", NULL, NULL,
                   "%s keeps the cluster awake for " WHY_UNTIL, user, sleep->terms.awake_until_ms);
    answer(sleep, request);
}

static const struct verb verbs[] = {
    {"STOP_WHEN_IDLE", serve_stop, false}, {"KEEP_AWAKE", serve_keep_awake, false}, {0}};

/* The count starts over with each core, since none saw what happened while there was none. */
struct sleep *sleep_open(struct core *core)
{
    const json_t *saved = json_object_get(core_saved(core), SAVED_KEY);
    if (!json_has_text(saved, "cluster", core->cluster_id))
        saved = NULL;
    struct sleep *sleep = xcalloc(1, sizeof *sleep);
    sleep->core = core;
    sleep->tick = timer_new(core->loop, review, sleep);
    sleep->looks = looks_open(core);
    sleep->terms =
        (struct idle_terms){core->config->stop_after_idle_ms, json_get_bool(saved, "asked"),
                            json_get_int(saved, "awake_until", 0)};
    sleep->used_ms = clock_now_ms();
    idle_judge(&(struct idle_cluster){.now_ms = sleep->used_ms, .change = "the core is starting"},
               &sleep->verdict);
    sleep->observer = (struct core_observer){.data = sleep,
                                             .on_node_removed = on_node_removed,
                                             .on_job_ended = on_job_ended,
                                             .on_event = on_event,
                                             .on_config = on_config,
                                             .on_status = on_status};
    core_observe(core, &sleep->observer);
    server_add_verbs(core->server, verbs, sleep);
    stopping_open(sleep, saved);
    if (is_billed(core)) {
        sleep_save(sleep);
        timer_start(sleep->tick, TICK_MS);
    }
    return sleep;
}

void sleep_close(struct sleep *sleep)
{
    if (!sleep)
        return;
    core_unobserve(sleep->core, &sleep->observer);
    stopping_close(sleep);
    looks_close(sleep->looks);
    timer_free(sleep->tick);
    why_clear(&sleep->verdict.why);
    json_decref(sleep->shown);
    free(sleep);
}
