/* Users, and the memory of what they have used.
 *
 * `recent` is a user's dominant share, averaged with weights that halve in each half-life. It is
 * in the same unit as what the user holds now, so the two are simply added. What was held when one
 * pass ended is charged until the next, since a pass follows every release.
 *
 * Rather than shrink every user's `recent` as time passes, the scheduler lets the unit of `recent`
 * and `standing` shrink: a share of 1 is worth `sched->worth`, which doubles in each half-life.
 * Only users who hold something then change, and the others keep their order. When the worth has
 * doubled, everything is halved, which is exact. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <utlist.h>

#include "core/model/scheduler/backlog.h"

/* Three seconds of one GPU in a thousand, at the default half-life. */
#define FORGOTTEN 1e-8

static const struct config_user *rules_of(const struct sched *sched, const char *name)
{
    static const struct config_user none = {.max_priority = CONFIG_ANY_PRIORITY, .share = 1};
    return sched->config ? config_find_user(sched->config, name) : &none;
}

static bool is_gone(const struct sched *sched, const struct user *user)
{
    return !user->owner_count && !user->charged && user->recent < FORGOTTEN * sched->worth;
}

struct user *user_find(const struct sched *sched, const char *name)
{
    struct user *user;
    HASH_FIND_STR(sched->users, name, user);
    return user;
}

struct user *user_get(struct sched *sched, const char *name)
{
    struct user *user = user_find(sched, name);
    if (user && !is_gone(sched, user))
        return user;
    if (user)
        user_free(sched, user);
    size_t length = strlen(name);
    user = xcalloc(1, sizeof *user + length + 1);
    memcpy(user->name, name, length);
    user->rules = rules_of(sched, name);
    HASH_ADD_KEYPTR(hh, sched->users, user->name, length, user);
    return user;
}

const struct holdings *user_holdings(const struct user *user)
{
    static const struct holdings none;
    return user->holdings ? user->holdings : &none;
}

struct holdings *user_hold(struct sched *sched, struct user *user)
{
    if (!user->holdings) {
        user->holdings = xcalloc(1, sizeof *user->holdings);
        user->holdings->user = user;
        DL_APPEND(sched->holdings, user->holdings);
    }
    return user->holdings;
}

static void drop_holdings(struct sched *sched, struct user *user)
{
    if (user->holdings)
        DL_DELETE(sched->holdings, user->holdings);
    free(user->holdings);
    user->holdings = NULL;
}

void user_free(struct sched *sched, struct user *user)
{
    HASH_DEL(sched->users, user);
    drop_holdings(sched, user);
    heap_free(&user->lanes);
    free(user);
}

void user_forget_if_gone(struct sched *sched, struct user *user)
{
    if (is_gone(sched, user))
        user_free(sched, user);
}

void user_update_standing(const struct sched *sched, struct user *user)
{
    user->standing = (user->share * sched->worth + user->recent) / user->rules->share;
    backlog_user_moved(user);
}

void sched_set_users(struct sched *sched, const struct config *config)
{
    sched->config = config;
    for (struct user *user = sched->users; user; user = user->hh.next) {
        user->rules = rules_of(sched, user->name);
        user_update_standing(sched, user);
    }
    backlog_sort_anew(sched);
}

static void halve(struct sched *sched, int times)
{
    struct user *user, *next;
    HASH_ITER (hh, sched->users, user, next) {
        user->recent = ldexp(user->recent, -times);
        user->standing = ldexp(user->standing, -times);
        user_forget_if_gone(sched, user);
    }
}

void sched_age_use(struct sched *sched, int64_t now_ms)
{
    enum { MAX_HALVINGS = 256 }; /* after which nothing is left that matters */
    int64_t span_ms = now_ms - sched->aged_ms;
    sched->aged_ms = now_ms;
    if (span_ms <= 0 || !sched->config)
        return;
    double half_lives =
        MIN((double)span_ms / (double)sched->config->share_half_life_ms, (double)MAX_HALVINGS);
    double growth = exp2(half_lives);
    int times;
    sched->worth = 2 * frexp(sched->worth * growth, &times);
    if (times > 1)
        halve(sched, times - 1);
    for (const struct holdings *each = sched->holdings; each; each = each->next) {
        each->user->recent += each->user->charged * (1 - 1 / growth) * sched->worth;
        user_update_standing(sched, each->user);
    }
}

void users_charge(struct sched *sched)
{
    struct holdings *each, *next;
    DL_FOREACH_SAFE (sched->holdings, each, next) {
        each->user->charged = sched->config ? each->user->share : 0;
        if (!each->grant_count && !each->lent_cpus && resources_empty(&each->held))
            drop_holdings(sched, each->user);
    }
}

void sched_remember_use(struct sched *sched, const char *user, double recent, int64_t then_ms)
{
    struct user *known = user_get(sched, user);
    known->recent = recent * sched->worth;
    user_update_standing(sched, known);
    sched->aged_ms = then_ms;
}

size_t sched_user_count(const struct sched *sched)
{
    return HASH_COUNT(sched->users);
}

void sched_each_user(const struct sched *sched,
                     void (*visit)(void *data, const struct sched_user *user), void *data)
{
    for (const struct user *user = sched->users; user; user = user->hh.next) {
        const struct holdings *holdings = user_holdings(user);
        if (!is_gone(sched, user))
            visit(data, &(struct sched_user){user->name, &holdings->held, &holdings->preemptible,
                                             user->recent / sched->worth,
                                             user->standing / sched->worth, user->job_count});
    }
}
