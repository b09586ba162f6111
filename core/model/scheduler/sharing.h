/* What keeps a scheduler's users out of each other's way: limits, shares, the memory of recent use,
 * and preemption. It is part of sched.h, and as pure. */
#pragma once

#include "core/model/scheduler/sched.h"

/* Takes limits, shares and the half-life from the file, which must stay until it is replaced. Work
 * that runs goes on, whatever the new limits are. */
void sched_set_users(struct sched *sched, const struct config *config);

/* Valid during the visit. */
struct sched_user {
    const char *name;
    const struct resources *held;
    const struct resources *preemptible; /* the part of `held` that is */
    double recent;   /* its dominant share of the cluster, as an average that decays */
    double standing; /* the user with the least goes first */
    int64_t jobs;    /* its owners that were given data, which a detached actor's is not */
};
size_t sched_user_count(const struct sched *sched);
/* Those who have work, or whose use is still remembered. */
void sched_each_user(const struct sched *sched,
                     void (*visit)(void *data, const struct sched_user *user), void *data);
/* Brings `recent` up to now. A pass does it too. */
void sched_age_use(struct sched *sched, int64_t now_ms);
/* Before the first pass: what `recent` was at that time, in an earlier scheduler. */
void sched_remember_use(struct sched *sched, const char *user, double recent, int64_t then_ms);

void sched_owner_set_data(struct sched_owner *owner, void *data);
void *sched_grant_owner_data(const struct sched_grant *grant);
/* What it holds that this scheduler did not place. That counts towards its user's limit and share.
 * Returns whether it changed. */
bool sched_owner_set_foreign(struct sched_owner *owner, const struct resources *held);

/* Its work may then start past its user's limit, in room that nobody else can use. */
void sched_owner_set_preemptible(struct sched_owner *owner, bool is_preemptible, int64_t grace_ms);
/* Called in sched_pass() for each SCHED_JOB grant that must make way for `whom`, a job of `user`.
 * The caller is to release it within its grace. It may not call the scheduler, except to read. */
typedef void sched_preempt_handler(void *data, struct sched_grant *grant, const char *whom,
                                   const char *user);
void sched_on_preempt(struct sched *sched, sched_preempt_handler *handler, void *data);
/* It is being stopped and will be released by then, so nothing is preempted for its room. */
void sched_grant_set_leaving(struct sched_grant *grant, int64_t by_ms);
