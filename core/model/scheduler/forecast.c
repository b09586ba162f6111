/* A copy of the scheduler, played forward. Tasks and actors are plain grants in it, which end with
 * their job. Groups that wait are left out. */
#include <stdlib.h>
#include <sys/param.h>
#include <utlist.h>

#include "core/model/scheduler/backlog.h"

/* A pass counts as its lanes times its nodes and grants, which is the worst that it can cost. */
enum { MAX_EFFORT = 1000000, LEAST_PASSES = 8, MAX_PASSES = 5000 };

struct end {
    int64_t at_ms; /* SCHED_NEVER if nothing is known */
    unsigned basis;
};

struct future {
    struct sched *sched;
    const struct forecaster *forecaster;
    unsigned basis; /* of all the ends so far */
    size_t node_count;
    struct played_job {
        struct sched_owner *original;
        int64_t usual_ms;
        int64_t preempted; /* runs that have ended, and are yet to be queued again */
    } * jobs;
    size_t job_count;
    struct played_work {
        struct future *future;
        struct sched_work *original;
        struct expectation expectation;
    } * works;
    size_t work_count, unstarted;
    struct played_grant {
        struct sched_grant *grant;
        struct end end;
    } * grants;
    size_t grant_count, grant_capacity;
};

/* A job that has outlasted its earlier runs says that they are no guide. */
static struct end end_of(const struct sched_grant *grant)
{
    const struct played_job *job = grant->owner->data;
    int64_t usual_end_ms = grant->started_ms + job->usual_ms;
    if (grant->is_leaving)
        return (struct end){grant->ends_ms, BY_GRACE};
    if (grant->kind != SCHED_JOB)
        return (struct end){SCHED_NEVER, 0};
    if (job->usual_ms && usual_end_ms < grant->ends_ms && usual_end_ms > grant->node->sched->now_ms)
        return (struct end){usual_end_ms, BY_EARLIER_RUNS};
    return (struct end){grant->ends_ms, BY_TIME_LIMITS};
}

static void add_grant(struct future *future, struct sched_grant *grant)
{
    *ARRAY_PUSH(future->grants, future->grant_count, future->grant_capacity) =
        (struct played_grant){grant, end_of(grant)};
}

static void on_grant(void *data, struct sched_grant *grant)
{
    struct played_work *work = data;
    struct future *future = work->future;
    add_grant(future, grant);
    if (work->expectation.start_ms)
        return;
    work->expectation = (struct expectation){future->sched->now_ms, future->basis};
    future->unstarted--;
}

static void on_preempt(void *data, struct sched_grant *grant, const char *whom, const char *user)
{
    struct future *future = data;
    for (struct played_grant *each = future->grants; each < future->grants + future->grant_count;
         each++)
        if (each->grant == grant)
            each->end = end_of(grant);
}

static struct sched_owner *copy_owner(struct future *future, struct sched_owner *owner)
{
    const struct forecaster *forecaster = future->forecaster;
    if (owner->extra->copy)
        return owner->extra->copy;
    struct played_job *job = &future->jobs[future->job_count++];
    *job = (struct played_job){.original = owner};
    if (owner->data)
        job->usual_ms = forecaster->usual_ms(forecaster->data, owner->data);
    owner_extra(owner)->copy = sched_owner_add(future->sched, owner->name, owner->user->name,
                                               owner->priority, owner->order);
    sched_owner_set_data(owner->extra->copy, job);
    sched_owner_set_preemptible(owner->extra->copy, owner->is_preemptible, owner->grace_ms);
    sched_owner_set_foreign(owner->extra->copy, owner_foreign(owner));
    return owner->extra->copy;
}

static void copy_node(struct future *future, const struct sched_node *node)
{
    struct sched_node *copy = ledger_copy_node(future->sched, node);
    const struct sched_grant *grant;
    DL_FOREACH (node->grants, grant) {
        struct sched_request request = {
            .kind = grant->kind, .shape = grant->shape->need.amounts, .together = grant->is_rank};
        struct sched_grant *made = sched_grant_adopt(copy_owner(future, grant->owner), copy,
                                                     &request, grant->gpus, grant->started_ms);
        made->ends_ms = grant->ends_ms;
        made->is_leaving = grant->is_leaving;
        made->is_preempted = grant->is_preempted;
        add_grant(future, made);
    }
}

static void apply(struct sched_request *request, struct sched_owner *owner,
                  const struct advice *advice)
{
    if (advice->kind == ADVICE_LESS)
        resources_set(&request->shape, advice->resource, advice->amount);
    else if (advice->kind == ADVICE_TIME_LIMIT)
        request->time_limit_ms = advice->amount;
    else
        sched_owner_set_preemptible(owner, true, owner->grace_ms);
}

/* Work that is changed enters the queue anew, and so loses its claim. */
static struct played_work *copy_work(struct future *future, struct sched_work *work,
                                     const struct advice *advice)
{
    struct played_work *played = &future->works[future->work_count++];
    struct sched_owner *owner = copy_owner(future, work->owner);
    struct sched_work view;
    struct sched_request request = work_request(backlog_view(work, &view));
    *played = (struct played_work){.future = future, .original = work};
    request.on_grant = on_grant;
    request.data = played;
    if (advice)
        apply(&request, owner, advice);
    struct sched_work *copy = sched_work_add(owner, &request);
    backlog_end_view(&view);
    if (!advice) {
        work_extra(copy)->claim = work->extra->claim;
        work_extra(copy)->cleared_for_in = work->extra->cleared_for_in;
        work_extra(copy)->overtaken_at = work->extra->overtaken_at;
        work_set_age(copy, work->age);
    }
    future->unstarted++;
    return played;
}

struct user_copying {
    struct sched *copy;
    const struct sched *original;
};

static void copy_user(void *data, struct user *made)
{
    const struct user_copying *copying = data;
    const struct user *user = user_find(copying->original, made->name);
    made->recent = user->recent;
    made->charged = user->charged;
    made->served_at = user->served_at;
    if (made->charged)
        user_hold(copying->copy, made);
    user_update_standing(copying->copy, made);
}

static size_t count_turns(const struct sched *sched)
{
    return HASH_COUNT(sched->lanes) + HASH_COUNT(sched->shelves);
}

static bool future_open(struct future *future, const struct sched *sched,
                        const struct forecaster *forecaster)
{
    size_t waiting = sched->shelved, held = 0;
    *future = (struct future){.forecaster = forecaster};
    for (const struct lane *lane = sched->lanes; lane; lane = lane->hh.next)
        waiting += lane->works.count;
    for (const struct sched_node *node = sched->nodes; node && held <= FORECAST_MAX_HELD;
         node = node->next, held++, future->node_count++)
        for (const struct sched_grant *grant = node->grants; grant; grant = grant->next)
            held++;
    if (!waiting || waiting > FORECAST_MAX_WAITING || held > FORECAST_MAX_HELD ||
        count_turns(sched) * held > MAX_EFFORT / LEAST_PASSES)
        return false;
    future->jobs = xcalloc(waiting + held, sizeof *future->jobs);
    future->works = xcalloc(waiting, sizeof *future->works);
    struct sched *copy = future->sched = sched_new(sched->lending);
    copy->now_ms = forecaster->now_ms;
    copy->aged_ms = sched->aged_ms;
    copy->worth = sched->worth;
    copy->crowd = sched->crowd;
    copy->serial = sched->serial;
    copy->pass = sched->pass;
    copy->cleared_in = sched->cleared_in;
    sched_limit_jobs(copy, sched->job_limit);
    sched_set_foreign_jobs(copy, sched->foreign_jobs);
    sched_set_users(copy, sched->config);
    sched_on_preempt(copy, sched->on_preempt ? on_preempt : NULL, future);
    for (const struct sched_node *node = sched->nodes; node; node = node->next)
        copy_node(future, node);
    return true;
}

struct copying {
    struct future *future;
    const struct sched_work *chosen;
    const struct advice *advice;
    const struct played_work *found;
};

static void copy_one(void *data, struct sched_work *work)
{
    struct copying *copying = data;
    if (work == copying->chosen)
        copying->found = copy_work(copying->future, work, copying->advice);
    else
        copy_work(copying->future, work, NULL);
}

/* Returns the copy of `chosen`, to which the advice, if there is any, has been applied. */
static const struct played_work *copy_waiting(struct future *future, const struct sched *sched,
                                              const struct sched_work *chosen,
                                              const struct advice *advice)
{
    struct copying copying = {future, chosen, advice, NULL};
    for (const struct lane *lane = sched->lanes; lane; lane = lane->hh.next)
        for (size_t i = 0; i < lane->works.count && !lane->key.bundles; i++)
            copy_one(&copying, CONTAINER_OF(lane->works.items[i], struct sched_work, in_lane));
    for (const struct shelf *shelf = sched->shelves; shelf; shelf = shelf->hh.next)
        shelf_each(shelf, copy_one, &copying);
    users_each(future->sched, copy_user, &(struct user_copying){future->sched, sched});
    return copying.found;
}

static void future_close(struct future *future)
{
    for (size_t i = 0; i < future->job_count; i++)
        owner_extra(future->jobs[i].original)->copy = NULL;
    sched_free(future->sched);
    free(future->jobs);
    free(future->works);
    free(future->grants);
}

static void on_grant_again(void *future, struct sched_grant *grant)
{
    add_grant(future, grant);
}

static struct sched_work *job_work(const struct sched_owner *owner)
{
    struct sched_work *work = owner->works;
    while (work && work->kind != SCHED_JOB)
        work = work->next;
    return work;
}

/* A gang is queued again when its last rank goes. */
static void queue_again(struct future *future, const struct sched_grant *grant)
{
    struct played_job *job = grant->owner->data;
    struct sched_work *work = job_work(grant->owner), *original = job_work(job->original);
    job->preempted++;
    if (!original || (grant->is_rank && grant->owner->extra->jobs > 1))
        return;
    if (!work) {
        struct sched_work view;
        struct sched_request request = work_request(backlog_view(original, &view));
        request.on_grant = on_grant_again;
        request.data = future;
        work = sched_work_add(grant->owner, &request);
        backlog_end_view(&view);
    }
    sched_work_set_count(work, work->count + job->preempted);
    job->preempted = 0;
}

/* Whatever else a job holds goes with its last run. */
static void release_until(struct future *future, int64_t now_ms)
{
    for (int round = 0; round < 2; round++)
        for (size_t i = future->grant_count; i-- > 0;) {
            struct played_grant *each = &future->grants[i];
            struct sched_owner *owner = each->grant->owner;
            const struct played_job *job = owner->data;
            if (each->end.at_ms > now_ms && (owner->extra->jobs || !job->original->extra->jobs))
                continue;
            future->basis |= each->end.basis;
            if (each->grant->is_preempted && each->grant->kind == SCHED_JOB)
                queue_again(future, each->grant);
            sched_grant_release(each->grant);
            if (!owner->extra->jobs && job->original->extra->jobs)
                sched_owner_set_foreign(owner, &(struct resources){0});
            *each = future->grants[--future->grant_count];
        }
}

/* Until all work has started, or else `chosen`. */
static void play(struct future *future, const struct played_work *chosen)
{
    struct sched *sched = future->sched;
    size_t effort = 0;
    for (int passes = 0; passes < MAX_PASSES && effort < MAX_EFFORT; passes++) {
        int64_t next_ms = SCHED_NEVER;
        for (size_t i = 0; i < future->grant_count; i++)
            next_ms = MIN(next_ms, future->grants[i].end.at_ms);
        if (next_ms == SCHED_NEVER || !future->unstarted ||
            (chosen && chosen->expectation.start_ms))
            return;
        next_ms = MAX(next_ms, sched->now_ms);
        release_until(future, next_ms);
        sched_pass(sched, next_ms);
        effort += (count_turns(sched) + 1) * (future->node_count + future->grant_count);
    }
}

void sched_forecast(struct sched *sched, const struct forecaster *forecaster)
{
    struct future future;
    sched->forecast++;
    if (!future_open(&future, sched, forecaster))
        return;
    copy_waiting(&future, sched, NULL, NULL);
    play(&future, NULL);
    for (const struct played_work *work = future.works; work < future.works + future.work_count;
         work++) {
        work_extra(work->original)->expectation = work->expectation;
        work_extra(work->original)->expected_in = sched->forecast;
    }
    future_close(&future);
}

struct expectation sched_work_expectation(const struct sched_work *work)
{
    bool is_current = work->count && work->extra->expected_in == work->owner->sched->forecast;
    return is_current ? work->extra->expectation : (struct expectation){0};
}

struct expectation forecast_one(const struct sched_work *work, const struct forecaster *forecaster,
                                const struct advice *advice)
{
    struct future future;
    if (!future_open(&future, work->owner->sched, forecaster))
        return (struct expectation){0};
    const struct played_work *chosen = copy_waiting(&future, work->owner->sched, work, advice);
    if (advice)
        sched_pass(future.sched, forecaster->now_ms);
    play(&future, chosen);
    struct expectation expectation = chosen->expectation;
    future_close(&future);
    return expectation;
}
