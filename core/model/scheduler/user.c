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

static struct user *user_of(const struct hashtab_link *link)
{
    return link ? CONTAINER_OF(link, struct user, by_name) : NULL;
}

static struct hashtab_key name_of(const struct hashtab_link *link)
{
    return hashtab_text(CONTAINER_OF(link, struct user, by_name)->name);
}

struct user *user_find(const struct sched *sched, const char *name)
{
    return user_of(hashtab_find(&sched->users, name_of, hashtab_text(name)));
}

struct visitor {
    void (*visit)(void *data, struct user *user);
    void *data;
};

static void visit_link(void *data, struct hashtab_link *link)
{
    const struct visitor *visitor = data;
    visitor->visit(visitor->data, user_of(link));
}

void users_each(const struct sched *sched, void (*visit)(void *data, struct user *user), void *data)
{
    hashtab_each(&sched->users, visit_link, &(struct visitor){visit, data});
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

static void user_free(void *data, struct user *user)
{
    struct sched *sched = data;
    hashtab_remove(&sched->users, name_of, &user->by_name);
    drop_holdings(sched, user);
    free(user);
}

void user_free_all(struct sched *sched)
{
    users_each(sched, user_free, sched);
    hashtab_free(&sched->users);
}

void user_forget_if_gone(struct sched *sched, struct user *user)
{
    if (is_gone(sched, user))
        user_free(sched, user);
}

struct user *user_get(struct sched *sched, const char *name)
{
    struct user *user = user_find(sched, name);
    if (user && !is_gone(sched, user))
        return user;
    if (user)
        user_free(sched, user);
    size_t length = strlen(name);
    user = xcalloc(1, MAX(sizeof *user, offsetof(struct user, name) + length + 1));
    memcpy(user->name, name, length);
    user->rules = rules_of(sched, name);
    hashtab_add(&sched->users, name_of, &user->by_name);
    return user;
}

void user_update_standing(const struct sched *sched, struct user *user)
{
    user->standing =
        (user_holdings(user)->share * sched->worth + user->recent) / user->rules->share;
    backlog_user_moved(user);
}

static void read_rules(void *sched, struct user *user)
{
    user->rules = rules_of(sched, user->name);
    user_update_standing(sched, user);
}

void sched_set_users(struct sched *sched, const struct config *config)
{
    sched->config = config;
    users_each(sched, read_rules, sched);
    backlog_sort_anew(sched);
}

struct halving {
    struct sched *sched;
    int times;
};

static void halve(void *data, struct user *user)
{
    const struct halving *halving = data;
    user->recent = ldexp(user->recent, -halving->times);
    user->standing = ldexp(user->standing, -halving->times);
    user_forget_if_gone(halving->sched, user);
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
        users_each(sched, halve, &(struct halving){sched, times - 1});
    for (const struct holdings *each = sched->holdings; each; each = each->next) {
        each->user->recent += each->user->charged * (1 - 1 / growth) * sched->worth;
        user_update_standing(sched, each->user);
    }
}

void users_charge(struct sched *sched)
{
    struct holdings *each, *next;
    DL_FOREACH_SAFE (sched->holdings, each, next) {
        each->user->charged = sched->config ? each->share : 0;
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
    return sched->users.count;
}

struct showing {
    const struct sched *sched;
    void (*visit)(void *data, const struct sched_user *user);
    void *data;
};

static void show(void *data, struct user *user)
{
    const struct showing *showing = data;
    const struct holdings *holdings = user_holdings(user);
    double worth = showing->sched->worth;
    if (!is_gone(showing->sched, user))
        showing->visit(showing->data,
                       &(struct sched_user){user->name, &holdings->held, &holdings->preemptible,
                                            user->recent / worth, user->standing / worth,
                                            user->job_count});
}

void sched_each_user(const struct sched *sched,
                     void (*visit)(void *data, const struct sched_user *user), void *data)
{
    users_each(sched, show, &(struct showing){sched, visit, data});
}
