#include "core/head/queue/sharing.h"

#include <stdlib.h>
#include <sys/param.h>

#include "core/head/queue/elements.h"
#include "core/head/queue/private.h"
#include "core/model/scheduler/room.h"
#include "core/model/scheduler/sharing.h"
#include "lib/clock.h"
#include "lib/json.h"
#include "lib/text.h"
#include "lib/timer.h"

#define USE_KEY "sharing/use"
#define NOTE_PREEMPTED "preempted"

/* A core that dies forgets at most this much of what was held. */
enum { SAVE_GAP_MS = 60000, SAVE_AFTER_END_MS = 1000 };

struct sharing {
    struct queue *queue;
    struct core_observer observer;
    struct timer *saving;
    bool has_unsaved_use; /* beside what is held now */
    struct victim {
        struct job *job;
        const struct sched_grant *grant;
        char *whom;
    } * victims;
    size_t victim_count, victim_capacity;
};

/* Of all that starts at once. */
static struct resources resources_of(const struct core *core, const struct job_spec *spec)
{
    struct resources each = queue_add_defaults(core, spec->resources), all = {0};
    resources_add(&all, &each, MAX(1, spec->gang));
    return all;
}

static int check_resources(const struct core *core, const struct job_spec *spec,
                           const struct resources *limit, const char *user, struct error *error)
{
    struct resources asked = resources_of(core, spec);
    for (const struct resource *max = limit->items; max < limit->items + limit->count; max++) {
        if (resources_get(&asked, max->name) <= max->amount)
            continue;
        struct buf text = {0};
        room_describe_amount(&text, max->name, resources_get(&asked, max->name));
        buf_printf(&text, " %s%s, and %s's limit is ", max->name, spec->gang ? " in all" : "",
                   user);
        room_describe_amount(&text, max->name, max->amount);
        int result = error_usage(error,
                                 "the job could never start: it needs %s; ask for less, add "
                                 "--preemptible to use idle room past the limit, or raise `max` "
                                 "under raytop.users in the cluster file",
                                 text.data);
        buf_free(&text);
        return result;
    }
    return 0;
}

static int check_time(struct job_spec *spec, int64_t max_ms, const char *user, json_t *warnings,
                      struct error *error)
{
    if (spec->time_limit_ms > max_ms)
        return error_usage(error,
                           "a time limit of %s is more than %s's max_time of %s; give a shorter "
                           "one, or raise max_time under raytop.users in the cluster file",
                           text_duration(spec->time_limit_ms).text, user,
                           text_duration(max_ms).text);
    if (spec->time_limit_ms)
        return 0;
    spec->time_limit_ms = max_ms;
    json_array_append_new(warnings,
                          json_sprintf("the job will be stopped after %s, which is %s's max_time",
                                       text_duration(max_ms).text, user));
    return 0;
}

static bool asks_the_same(const struct job_spec *a, const struct job_spec *b)
{
    return resources_equal(a->resources, b->resources) && a->gang == b->gang &&
           a->options->is_preemptible == b->options->is_preemptible;
}

int sharing_admit(const struct core *core, struct job_spec *spec, const struct job_spec *before,
                  json_t *warnings, struct error *error)
{
    const char *user = spec->user ? spec->user : "unknown";
    const struct config_user *rules = config_find_user(core->config, user);
    if (spec->priority > rules->max_priority && (!before || spec->priority > before->priority))
        return error_usage(error,
                           "priority %d is more than %s's max_priority of %d; give a lower one, or "
                           "raise max_priority under raytop.users in the cluster file",
                           spec->priority, user, rules->max_priority);
    if (!spec->options->is_preemptible && (!before || !asks_the_same(spec, before)) &&
        check_resources(core, spec, &rules->max, user, error) < 0)
        return -1;
    if (rules->max_time_ms && (!before || spec->time_limit_ms != before->time_limit_ms))
        return check_time(spec, rules->max_time_ms, user, warnings, error);
    return 0;
}

void sharing_describe_job(struct job *job)
{
    sched_owner_set_data(job->owner, job);
    sched_owner_set_preemptible(job->owner, job->spec.options->is_preemptible,
                                job_grace_ms(job, JOB_TIME_LIMIT_GRACE_MS));
}

static void on_preempt(void *data, struct sched_grant *grant, const char *whom, const char *user)
{
    struct sharing *sharing = data;
    struct buf text = {0};
    buf_printf(&text, "%s of ", whom);
    text_clean(&text, user);
    *ARRAY_PUSH(sharing->victims, sharing->victim_count, sharing->victim_capacity) =
        (struct victim){sched_grant_owner_data(grant), grant, buf_take(&text)};
}

static void stop_victim(struct core *core, struct run *run, const char *whom)
{
    struct job *job = run->job;
    int64_t grace_ms = job_grace_ms(job, JOB_TIME_LIMIT_GRACE_MS);
    struct buf subject = {0};
    struct why why = {0};
    if (job->spec.options->array.count)
        buf_printf(&subject, "element %" PRId64 " of ", job_array_index(job, run->first));
    if (!job->spec.gang || run == job->runs)
        core_event(core, EVENT_INFO, "job_preempted", run->node, job,
                   "%s%s is past %s's limit and is preempted for %s; it has %s to stop, and is "
                   "then queued again",
                   buf_text(&subject), job->entry->title, job->spec.user, whom,
                   text_duration(grace_ms).text);
    why_set(&why, STOP_MAKES_WAY, "was preempted for %s", whom);
    run_halt(run, &why, grace_ms);
    why_clear(&why);
    buf_free(&subject);
}

void sharing_stop_victims(struct sharing *sharing)
{
    for (size_t i = 0; i < sharing->victim_count; i++) {
        const struct victim *victim = &sharing->victims[i];
        struct run *run = victim->job->runs;
        while (run && run->grant != victim->grant)
            run = run->job_next;
        if (run)
            stop_victim(sharing->queue->core, run, victim->whom);
        free(victim->whom);
    }
    sharing->victim_count = 0;
}

void sharing_note_retry(struct job *job, const struct why *ending)
{
    job_drop_note(job, NOTE_PREEMPTED);
    if (elements_stop_is_free(ending))
        json_set_text(job_notes(job), NOTE_PREEMPTED, ending->text);
}

void sharing_explain(const struct job *job, struct why *why)
{
    const char *ending = json_get_text(job->notes, NOTE_PREEMPTED, NULL);
    if (ending && why->text && job->progress->retry_count)
        why_set(why, why->code, "%s%s; %s", job->spec.options->array.count ? "an element " : "",
                ending, why->text);
}

struct saving {
    json_t *users;
    bool is_any_held;
};

static void add_use(void *data, const struct sched_user *user)
{
    struct saving *saving = data;
    saving->is_any_held |= !resources_empty(user->held);
    if (user->recent > 0)
        json_array_append_new(saving->users, json_pack("{sosf}", "name", json_text(user->name),
                                                       "recent", user->recent));
}

/* What is stored has its time, so a cluster at rest needs no writes to forget. */
static void save_use(void *data)
{
    struct sharing *sharing = data;
    struct saving saving = {.users = json_array()};
    int64_t now_ms = clock_now_ms();
    sched_age_use(sharing->queue->sched, now_ms);
    sched_each_user(sharing->queue->sched, add_use, &saving);
    if (saving.is_any_held || sharing->has_unsaved_use)
        core_save(sharing->queue->core, USE_KEY,
                  json_pack("{sIsO}", "time_ms", (json_int_t)now_ms, "users", saving.users));
    json_decref(saving.users);
    sharing->has_unsaved_use = saving.is_any_held;
    timer_start(sharing->saving, SAVE_GAP_MS);
}

static void restore_use(struct sched *sched, const json_t *record)
{
    size_t i;
    const json_t *user;
    json_array_foreach (json_object_get(record, "users"), i, user)
        sched_remember_use(sched, json_get_text(user, "name", ""),
                           MAX(0, json_get_number(user, "recent", 0)),
                           json_get_int(record, "time_ms", 0));
}

static void on_job_ended(void *data, struct job *job)
{
    struct sharing *sharing = data;
    sharing->has_unsaved_use = true;
    /* The record has every user in it, so it is written less often where there are many. */
    timer_within(sharing->saving,
                 SAVE_AFTER_END_MS + (int64_t)sched_user_count(sharing->queue->sched));
}

static void on_config(void *data)
{
    const struct queue *queue = ((struct sharing *)data)->queue;
    sched_set_users(queue->sched, queue->core->config);
    core_wake(queue->core);
}

struct sharing *sharing_open(struct queue *queue)
{
    struct core *core = queue->core;
    struct sharing *sharing = xcalloc(1, sizeof *sharing);
    sharing->queue = queue;
    sharing->observer = (struct core_observer){
        .data = sharing, .on_job_ended = on_job_ended, .on_config = on_config};
    core_observe(core, &sharing->observer);
    server_add_verbs(core->server, users_verbs, queue);
    sched_set_users(queue->sched, core->config);
    sched_on_preempt(queue->sched, on_preempt, sharing);
    restore_use(queue->sched, json_object_get(core_saved(core), USE_KEY));
    sharing->saving = timer_new(core->loop, save_use, sharing);
    timer_start(sharing->saving, SAVE_GAP_MS);
    return sharing;
}

void sharing_close(struct sharing *sharing)
{
    core_unobserve(sharing->queue->core, &sharing->observer);
    timer_free(sharing->saving);
    free(sharing->victims);
    free(sharing);
}
