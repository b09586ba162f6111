/* Clients that follow the state. Each remembers only how far it has been told, so a slow one costs
 * no memory: it is sent what has changed since, when it has read what it was sent before. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <utlist.h>

#include "core/head/server/private.h"
#include "core/head/server/report.h"
#include "core/model/state/job_rank.h"
#include "core/protocol/row_chain.h"
#include "lib/clock.h"
#include "lib/json.h"
#include "lib/timer.h"

enum {
    FRAME_GAP_MS = 50,
    QUIET_GAP_MS = 2, /* after a quiet spell the first change goes out at once */
    BURST_FRAMES = 8,
    HEARTBEAT_MS = 1000,
    ROWS_A_FRAME = 200, /* few enough for a console to parse between two keys */
    FIRST_EVENTS = 1000,
    MAX_FIRST_JOBS = 2000,
};

/* How far a watcher has been told. Watchers at the same place get the same bytes. */
struct position {
    uint64_t version;
    uint64_t event_number;
    uint64_t removal_count;
    uint64_t summary_number;
    uint64_t jobs_version; /* a job that has not changed since then is passed over */
    size_t first_jobs;     /* how many a reset tells of; 0 for all */
    char last_job[64];     /* the id of the one that has `version`, as a hint */
    bool wants_jobs;
    bool wants_chain;
    bool has_more;
};

struct follower {
    struct watch *watch;
    struct request *request;
    void (*tell)(struct follower *follower);
    struct position position;
    char *job;           /* WAIT */
    char told_state[48]; /* WAIT: the state and the reason's code */
    struct follower *prev, *next;
};

struct watch {
    struct core *core;
    struct core_observer observer;
    struct follower *followers;
    struct timer *timer;
    uint64_t told_version;
    int64_t paid_until_ms; /* each round moves it on by FRAME_GAP_MS */
    int64_t heartbeat_ms;
    bool is_heartbeat;

    json_t *summary;
    uint64_t summary_version;
    uint64_t summary_number;

    struct buf frame; /* the last one made, from `from` to `to`; good for one round */
    struct position from, to;
};

static void refresh_summary(struct watch *watch)
{
    struct core *core = watch->core;
    if (watch->summary && watch->summary_version == core->state.version && !watch->is_heartbeat)
        return;
    json_t *summary = report_summary(core, WHY_UNRENDERED);
    if (!json_equal(summary, watch->summary))
        watch->summary_number++;
    json_decref(watch->summary);
    watch->summary = summary;
    watch->summary_version = core->state.version;
}

static void add_removals(json_t *delta, const struct state *state, struct position *at)
{
    for (; at->removal_count < state->removal_count; at->removal_count++) {
        const struct removal *removal = &state->removals[at->removal_count % STATE_MAX_REMOVALS];
        if (removal->kind == ENTITY_JOB ? !state_job(state, removal->id)
                                        : !state_node(state, removal->id))
            json_append(delta, removal->kind == ENTITY_JOB ? "removed_jobs" : "removed_nodes",
                        json_text(removal->id));
    }
}

/* Of very many jobs, a console needs at first only those that it shows on top. */
static void add_first_jobs(json_t *delta, struct buf *jobs, const struct state *state,
                           struct position *at)
{
    if (!at->wants_jobs || !at->first_jobs || state->job_ids.count <= at->first_jobs)
        return;
    const struct job *first[MAX_FIRST_JOBS];
    size_t count = job_rank_first(state, first, at->first_jobs), bytes = 0;
    for (size_t i = 0; i < count && bytes < JOB_MAX_SPEC_BYTES; i++) {
        json_write_item(jobs, report_job(first[i], WHY_UNRENDERED));
        bytes += job_command_bytes(first[i]);
    }
    json_set_bool(delta, "partial", true);
    at->jobs_version = state->version;
}

/* Where no job is left to tell of, a few nodes need not be searched for among all the jobs. */
static void add_nodes_alone(json_t *delta, const struct state *state, struct position *at)
{
    if ((at->wants_jobs && !at->jobs_version) || HASH_COUNT(state->nodes) > ROWS_A_FRAME)
        return;
    for (const struct node *node = state->nodes; node; node = node->hh.next)
        json_append(delta, "nodes", report_node(node, WHY_UNRENDERED));
    at->version = state->version;
}

/* To search for it in each frame would make a long history cost the square of its length. */
static struct entity *next_changed(const struct state *state, const struct position *at)
{
    const struct job *last = at->has_more ? state_job(state, at->last_job) : NULL;
    return last && last->entity.version == at->version ? last->entity.next
                                                       : state_changed_since(state, at->version);
}

static void add_rows(json_t *delta, struct buf *jobs, const struct state *state,
                     struct position *at)
{
    struct entity *entity = next_changed(state, at);
    struct row_chain chain = {0};
    size_t rows = 0, bytes = 0;
    for (; entity && rows < ROWS_A_FRAME && bytes < JOB_MAX_SPEC_BYTES; entity = entity->next) {
        if (entity->kind == ENTITY_NODE) {
            json_append(delta, "nodes",
                        report_node(CONTAINER_OF(entity, struct node, entity), WHY_UNRENDERED));
            rows++;
        } else if (at->wants_jobs && entity->version > at->jobs_version) {
            const struct job *job = CONTAINER_OF(entity, struct job, entity);
            json_t *row = report_job(job, WHY_UNRENDERED);
            json_write_item(jobs, at->wants_chain ? row_chain_write(&chain, row) : row);
            snprintf(at->last_job, sizeof at->last_job, "%s", job->id);
            rows++;
            bytes += job_command_bytes(job);
        }
        at->version = entity->version;
    }
    row_chain_free(&chain);
    at->has_more = entity != NULL;
    if (!entity)
        at->version = state->version;
}

static void write_frame(struct buf *frame, const json_t *delta, const struct buf *jobs)
{
    struct buf body = {0};
    json_write(&body, delta);
    if (jobs->length) {
        buf_truncate(&body, body.length - strlen("}"));
        buf_add_text(&body, ",\"jobs\":[");
        buf_add(&body, jobs->data, jobs->length);
        buf_add_text(&body, "]}");
    }
    resp_write_array(frame, 2,
                     (struct resp_field[]){{"delta", strlen("delta")}, {body.data, body.length}});
    buf_free(&body);
}

static void make_frame(struct watch *watch, struct position at)
{
    const struct state *state = &watch->core->state;
    json_t *delta = json_object();
    struct buf jobs = {0};
    watch->from = at;
    json_set_int(delta, "now", clock_now_ms());
    if (!at.summary_number || state->removal_count - at.removal_count > STATE_MAX_REMOVALS) {
        json_set_bool(delta, "reset", true);
        at = (struct position){.wants_jobs = at.wants_jobs,
                               .wants_chain = at.wants_chain,
                               .first_jobs = at.first_jobs,
                               .removal_count = state->removal_count};
        add_first_jobs(delta, &jobs, state, &at);
        add_nodes_alone(delta, state, &at);
        if (state->last_event_number > FIRST_EVENTS)
            at.event_number = state->last_event_number - FIRST_EVENTS;
    }
    if (!at.has_more)
        refresh_summary(watch);
    if (at.summary_number != watch->summary_number)
        json_object_set(delta, "summary", watch->summary);
    at.summary_number = watch->summary_number;
    add_removals(delta, state, &at);
    add_rows(delta, &jobs, state, &at);
    if (at.event_number < state->last_event_number)
        json_set(delta, "events", state_events_after(state, &at.event_number, ROWS_A_FRAME));
    at.has_more |= at.event_number < state->last_event_number;
    if (at.has_more)
        json_set_bool(delta, "more", true);
    watch->to = at;
    write_frame(&watch->frame, delta, &jobs);
    buf_free(&jobs);
    json_decref(delta);
}

static bool same_position(const struct position *a, const struct position *b)
{
    return a->version == b->version && a->event_number == b->event_number &&
           a->removal_count == b->removal_count && a->summary_number == b->summary_number &&
           a->wants_jobs == b->wants_jobs && a->wants_chain == b->wants_chain &&
           a->first_jobs == b->first_jobs &&
           MAX(a->jobs_version, a->version) == MAX(b->jobs_version, b->version);
}

static void tell_delta(struct follower *follower)
{
    struct watch *watch = follower->watch;
    struct position *at = &follower->position;
    if (at->summary_number && at->version == watch->core->state.version && !at->has_more &&
        !watch->is_heartbeat)
        return;
    if (!watch->frame.length || !same_position(at, &watch->from)) {
        buf_truncate(&watch->frame, 0);
        make_frame(watch, *at);
    }
    buf_add(conn_output(request_conn(follower->request)), watch->frame.data, watch->frame.length);
    *at = watch->to;
}

static void drop(void *data)
{
    struct follower *follower = data;
    DL_DELETE(follower->watch->followers, follower);
    free(follower->job);
    free(follower);
}

static void tell_events(struct follower *follower)
{
    const struct core *core = follower->watch->core;
    struct position *at = &follower->position;
    if (at->event_number < core->state.last_event_number)
        conn_send(request_conn(follower->request), "events",
                  state_events_after(&core->state, &at->event_number, ROWS_A_FRAME));
    at->has_more = at->event_number < core->state.last_event_number;
    if (!at->has_more && (core->is_archive || !json_get_bool(follower->request->body, "follow"))) {
        request_reply(follower->request, NULL);
        drop(follower);
    }
}

static json_t *report_ended(const struct job *job)
{
    return job_has_ended(job) ? report_job(job, clock_now_ms()) : NULL;
}

static void tell_job(struct follower *follower)
{
    struct core *core = follower->watch->core;
    struct job *job = state_job(&core->state, follower->job);
    if (job && job_has_ended(job)) {
        struct request *request = follower->request;
        json_t *answer = report_ended(job);
        if (json_object_get(request->body, "then"))
            json_set(answer, "then",
                     report_following(request, request_owner(request->body), report_ended));
        request_reply_stored(request, answer, NULL);
        drop(follower);
    } else if (!job || core->is_archive) {
        request_failf(follower->request, "job %s did not end before the cluster went down",
                      follower->job);
        drop(follower);
    } else if (follower->position.version != job->entity.version) {
        follower->position.version = job->entity.version;
        char state[sizeof follower->told_state];
        snprintf(state, sizeof state, "%s %s", job_state_name(job->state), job->why.code);
        if (strcmp(state, follower->told_state) != 0)
            conn_send(request_conn(follower->request), "job", report_job(job, clock_now_ms()));
        memcpy(follower->told_state, state, sizeof state);
    }
}

static void tell_alone(struct follower *follower)
{
    struct watch *watch = follower->watch;
    follower->tell(follower);
    buf_free(&watch->frame);
}

static void on_drained(void *data)
{
    struct follower *follower = data;
    if (follower->position.has_more)
        tell_alone(follower);
}

static void on_round(void *data)
{
    struct watch *watch = data;
    int64_t now_ms = clock_monotonic_ms();
    watch->is_heartbeat = now_ms + FRAME_GAP_MS >= watch->heartbeat_ms;
    if (watch->is_heartbeat)
        watch->heartbeat_ms = now_ms + HEARTBEAT_MS;
    watch->told_version = watch->core->state.version;
    struct follower *follower, *next;
    DL_FOREACH_SAFE (watch->followers, follower, next)
        if (!conn_is_full(request_conn(follower->request)))
            follower->tell(follower);
    buf_free(&watch->frame);
    watch->is_heartbeat = false;

    /* A round that takes long buys a longer pause: watchers get at most a fifth of the core. */
    int64_t took_ms = clock_monotonic_ms() - now_ms;
    if (watch->paid_until_ms < now_ms)
        watch->paid_until_ms = now_ms;
    watch->paid_until_ms += 5 * took_ms > FRAME_GAP_MS ? 5 * took_ms : FRAME_GAP_MS;
    if (watch->followers)
        timer_start(watch->timer, watch->heartbeat_ms - now_ms);
}

void watch_turn_ended(struct watch *watch)
{
    if (!watch->followers || watch->told_version == watch->core->state.version)
        return;
    int64_t delay_ms =
        watch->paid_until_ms - (int64_t)BURST_FRAMES * FRAME_GAP_MS - clock_monotonic_ms();
    timer_within(watch->timer, delay_ms > QUIET_GAP_MS ? delay_ms : QUIET_GAP_MS);
}

static struct follower *follow(struct watch *watch, struct request *request,
                               void (*tell)(struct follower *follower))
{
    struct follower *follower = xcalloc(1, sizeof *follower);
    follower->watch = watch;
    follower->request = request;
    follower->tell = tell;
    DL_APPEND(watch->followers, follower);
    request_defer(request, drop, on_drained, follower);
    timer_within(watch->timer, HEARTBEAT_MS);
    return follower;
}

static void serve_watch(void *data, struct request *request)
{
    struct follower *follower = follow(data, request, tell_delta);
    follower->position.wants_jobs = !json_is_false(json_object_get(request->body, "jobs"));
    follower->position.wants_chain = json_get_bool(request->body, "chained");
    int64_t first_jobs = json_get_int(request->body, "first_jobs", 0);
    follower->position.first_jobs = (size_t)MIN(MAX(0, first_jobs), MAX_FIRST_JOBS);
    tell_alone(follower);
}

static void serve_events(void *data, struct request *request)
{
    struct follower *follower = follow(data, request, tell_events);
    follower->position.event_number = (uint64_t)json_get_int(request->body, "after", 0);
    uint64_t last = request->core->state.last_event_number;
    int64_t tail = json_get_int(request->body, "tail", -1);
    if (tail >= 0 && (uint64_t)tail < last)
        follower->position.event_number = last - (uint64_t)tail;
    tell_alone(follower);
}

static void serve_wait(void *data, struct request *request)
{
    struct job *job = request_own_job(request);
    if (!job)
        return;
    CORE_NOTIFY(request->core, on_job_asked, job);
    struct follower *follower = follow(data, request, tell_job);
    follower->job = xstrdup(job->id);
    tell_alone(follower);
}

static void on_job_ended(void *data, struct job *job)
{
    struct watch *watch = data;
    struct follower *follower, *next;
    DL_FOREACH_SAFE (watch->followers, follower, next)
        if (follower->job && strcmp(follower->job, job->id) == 0)
            tell_job(follower);
}

static const struct verb verbs[] = {
    {"WATCH", serve_watch, true},
    {"EVENTS", serve_events, true},
    {"WAIT", serve_wait, true},
    {0},
};

struct watch *watch_open(struct core *core)
{
    struct watch *watch = xcalloc(1, sizeof *watch);
    watch->core = core;
    watch->timer = timer_new(core->loop, on_round, watch);
    watch->observer = (struct core_observer){.data = watch, .on_job_ended = on_job_ended};
    core_observe(core, &watch->observer);
    server_add_verbs(core->server, verbs, watch);
    return watch;
}

void watch_close(struct watch *watch)
{
    core_unobserve(watch->core, &watch->observer);
    timer_free(watch->timer);
    json_decref(watch->summary);
    free(watch);
}
