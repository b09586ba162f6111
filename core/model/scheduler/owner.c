/* Owners: what each holds, and the shares that follow from that for it and for its user. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <utlist.h>

#include "core/model/scheduler/private.h"

static const struct owner_extra no_owner_extra;

struct owner_extra *owner_extra(struct sched_owner *owner)
{
    if (owner->extra == &no_owner_extra)
        owner->extra = xcalloc(1, sizeof no_owner_extra);
    return (struct owner_extra *)owner->extra;
}

static double dominant_share(const struct sched *sched, const struct resources *held, int64_t jobs)
{
    double share = sched->job_limit ? (double)jobs / (double)sched->job_limit : 0;
    for (size_t i = 0; i < held->count; i++)
        for (size_t k = 0; k < sched->total.count; k++) {
            const struct resource *total = &sched->total.items[k];
            if (total->name == held->items[i].name && total->amount > 0)
                share = MAX(share, (double)held->items[i].amount / (double)total->amount);
        }
    return share;
}

double owner_share(const struct sched_owner *owner)
{
    return dominant_share(owner->sched, owner_held(owner), owner->extra->jobs);
}

static void owner_reshare(struct sched_owner *owner)
{
    struct sched_work *work;
    DL_FOREACH (owner->works, work)
        if (work->count) {
            work->share = owner_share(owner);
            work_moved(work);
        }
}

static void user_reshare(const struct sched *sched, struct user *user)
{
    user->holdings->share = dominant_share(sched, &user->holdings->held, user->holdings->jobs);
    user_update_standing(sched, user);
}

static void charge_user(const struct sched_owner *owner, const struct resources *amounts, int times)
{
    struct holdings *holdings = user_hold(owner->sched, owner->user);
    resources_add(&holdings->held, amounts, times);
    if (owner->is_preemptible)
        resources_add(&holdings->preemptible, amounts, times);
    user_reshare(owner->sched, owner->user);
}

void owner_count_loan(struct sched_owner *owner, int64_t cpus)
{
    owner_extra(owner)->lent_cpus += cpus;
    user_hold(owner->sched, owner->user)->lent_cpus += owner->is_preemptible ? 0 : cpus;
}

static const struct resources none;

const struct resources *owner_held(const struct sched_owner *owner)
{
    return owner->extra->held ? owner->extra->held : &none;
}

const struct resources *owner_foreign(const struct sched_owner *owner)
{
    return owner->extra->foreign ? owner->extra->foreign : &none;
}

bool sched_owner_set_foreign(struct sched_owner *owner, const struct resources *held)
{
    if (resources_equal(owner_foreign(owner), held))
        return false;
    charge_user(owner, owner_foreign(owner), -1);
    charge_user(owner, held, 1);
    free(owner->extra->foreign);
    owner_extra(owner)->foreign =
        resources_empty(held) ? NULL : memcpy(xmalloc(sizeof *held), held, sizeof *held);
    return true;
}

void owner_count_grant(struct sched_owner *owner, struct sched_grant *grant, int times)
{
    struct sched *sched = owner->sched;
    struct user *user = owner->user;
    if (grant->node->bundle_of)
        return; /* the group has been charged for it */
    if (!owner->extra->grant_count) {
        DL_DELETE(sched->unserved, owner);
        DL_APPEND(sched->holding, owner);
        owner_extra(owner)->held = xcalloc(1, sizeof *owner->extra->held);
    }
    owner_extra(owner)->grant_count += times;
    resources_add(owner->extra->held, &grant->shape->need.amounts, times);
    if (!owner->extra->grant_count) {
        DL_DELETE(sched->holding, owner);
        DL_APPEND(sched->unserved, owner);
        free(owner->extra->held);
        owner_extra(owner)->held = NULL;
    }
    int jobs = grant->kind == SCHED_JOB ? times : 0;
    owner_extra(owner)->jobs += jobs;
    user_hold(sched, user)->jobs += jobs;
    user->holdings->grant_count += times;
    if (times > 0) {
        user->served_at = ++sched->serial;
        DL_APPEND2(owner_extra(owner)->grants, grant, owner_prev, owner_next);
    } else {
        DL_DELETE2(owner_extra(owner)->grants, grant, owner_prev, owner_next);
    }
    charge_user(owner, &grant->shape->need.amounts, times);
    if (user->lanes)
        heap_update(&sched->turns, &user->lanes->in_pass);
    owner_reshare(owner);
}

struct sched_owner *sched_owner_add(struct sched *sched, const char *name, const char *user_name,
                                    int priority, uint64_t order)
{
    struct user *user = user_get(sched, user_name ? user_name : "");
    user->owner_count++;
    struct sched_owner *owner = xmalloc(sizeof *owner);
    *owner = (struct sched_owner){.sched = sched,
                                  .name = name,
                                  .user = user,
                                  .priority = priority,
                                  .order = order,
                                  .extra = &no_owner_extra};
    DL_APPEND(sched->unserved, owner);
    return owner;
}

void sched_owner_set_data(struct sched_owner *owner, void *data)
{
    owner->user->job_count += (data != NULL) - (owner->data != NULL);
    owner->data = data;
}

void *sched_grant_owner_data(const struct sched_grant *grant)
{
    return grant->owner->data;
}

static void leave_lanes(const struct sched_owner *owner)
{
    struct sched_work *work;
    DL_FOREACH (owner->works, work)
        work_leave(work);
}

static void enter_lanes(const struct sched_owner *owner)
{
    struct sched_work *work;
    DL_FOREACH (owner->works, work)
        if (work->count)
            work_enter(work);
}

void sched_owner_set_priority(struct sched_owner *owner, int priority)
{
    leave_lanes(owner);
    owner->priority = priority;
    enter_lanes(owner);
}

void sched_owner_set_preemptible(struct sched_owner *owner, bool is_preemptible, int64_t grace_ms)
{
    int times = is_preemptible ? 1 : -1;
    owner->grace_ms = grace_ms;
    if (owner->is_preemptible == is_preemptible)
        return;
    leave_lanes(owner);
    owner->is_preemptible = is_preemptible;
    if (owner->extra->held || owner->extra->foreign) {
        struct holdings *holdings = user_hold(owner->sched, owner->user);
        resources_add(&holdings->preemptible, owner_held(owner), times);
        resources_add(&holdings->preemptible, owner_foreign(owner), times);
        holdings->lent_cpus -= times * owner->extra->lent_cpus;
    }
    enter_lanes(owner);
}

void sched_owner_remove(struct sched_owner *owner)
{
    owner->is_removed = true;
    sched_owner_set_data(owner, NULL);
    if (owner->extra->scope)
        scope_end(owner->extra->scope);
    else
        owner_free(owner);
}

void owner_free(struct sched_owner *owner)
{
    struct user *user = owner->user;
    assert(!owner->extra->grant_count && !owner->works);
    sched_owner_set_foreign(owner, &(struct resources){0});
    user->owner_count--;
    user_forget_if_gone(owner->sched, user);
    DL_DELETE(owner->sched->unserved, owner);
    if (owner->extra != &no_owner_extra)
        free(owner_extra(owner));
    free(owner);
}

void owners_reshare(struct sched *sched)
{
    for (const struct holdings *each = sched->holdings; each; each = each->next)
        user_reshare(sched, each->user);
    struct sched_owner *owner;
    DL_FOREACH (sched->holding, owner)
        owner_reshare(owner);
    sched->total_has_changed = false;
}
