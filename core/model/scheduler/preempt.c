/* Taking back the room that preemptible jobs hold past their users' limits.
 *
 * This looks at the cluster as it will be once all that is being stopped has gone, and places the
 * blocked work there in order. Only what does not fit even then has victims, so a later pass finds
 * the same room and stops nothing more. A victim is stopped only if the whole of the work then
 * fits, and only while its user is still past a limit on something that the victim holds. */
#include <stdlib.h>
#include <sys/param.h>
#include <utlist.h>

#include "core/model/scheduler/private.h"

/* What one pass looks at. The rest has its turn in a later one. */
enum { MAX_COPIES = 1024, MAX_LANES = 64, MAX_STEPS = 500, MAX_ON_A_NODE = 256 };

/* An element of an array that holds nothing else, or else a whole job. */
struct victim {
    struct sched_grant *grant;
    bool is_whole_job;
    bool is_chosen;
    struct resources held;
};

struct site {
    struct sched_node *node;
    struct room room;
    bool is_being_cleared;
    size_t copies; /* of the work in hand */
    struct victim *victims[MAX_ON_A_NODE];
    size_t victim_count;
};

struct choice {
    struct victim *victims[MAX_ON_A_NODE];
    size_t count;
    int64_t lost_ms; /* how long they have run */
};

struct clearing {
    struct sched *sched;
    struct site *sites;
    size_t site_count;
    struct victim *victims;
    size_t victim_count;
    size_t copies_left;

    const struct sched_work *work; /* in hand */
    struct victim **chosen;        /* for it */
    size_t chosen_count;
};

static struct sched_grant *first_grant(const struct victim *victim)
{
    return victim->is_whole_job ? victim->grant->owner->extra->grants : victim->grant;
}

static struct sched_grant *next_grant(const struct victim *victim, const struct sched_grant *grant)
{
    return victim->is_whole_job ? grant->owner_next : NULL;
}

static void set_chosen(struct victim *victim, bool is_chosen)
{
    int times = is_chosen ? 1 : -1;
    victim->is_chosen = is_chosen;
    resources_add(&victim->grant->owner->user->holdings->staying, &victim->held, -times);
    for (struct sched_grant *grant = first_grant(victim); grant; grant = next_grant(victim, grant))
        if (!grant->is_leaving)
            room_add(&grant->node->site->room, &grant->shape->need, grant->gpus, times);
}

static bool may_be_chosen(const struct clearing *clearing, const struct victim *victim)
{
    const struct user *user = victim->grant->owner->user;
    const struct resources *limit = &user->rules->max;
    if (victim->is_chosen || user == clearing->work->owner->user)
        return false;
    for (const struct resource *max = limit->items; max < limit->items + limit->count; max++)
        if (resources_get(&victim->held, max->name) &&
            resources_get(&user->holdings->staying, max->name) > max->amount)
            return true;
    return false;
}

static int count_usable_gpus(const struct sched_grant *grant, const struct need *need)
{
    const struct room *room = &grant->node->room;
    return __builtin_popcountll(grant->gpus & gpu_models_suited(room->models, &need->gpu) &
                                ~room->blocked);
}

/* If the first was no use, neither is the second. Parts of GPUs differ by their device. */
static bool are_alike(const struct victim *a, const struct victim *b, const struct need *need)
{
    return a->grant->owner->user == b->grant->owner->user && a->grant->shape == b->grant->shape &&
           !a->is_whole_job && !b->is_whole_job &&
           a->grant->shape->need.gpus % RESOURCE_UNIT == 0 &&
           count_usable_gpus(a->grant, need) == count_usable_gpus(b->grant, need);
}

struct search {
    const struct clearing *clearing;
    const struct site *site;
    const struct need *need;
    struct choice now, best;
    int steps_left;
};

static bool is_better(const struct choice *a, const struct choice *b)
{
    return a->count != b->count ? a->count < b->count : a->lost_ms < b->lost_ms;
}

/* Branch and bound, over the site's victims from `from` on. */
static void search_from(struct search *search, size_t from)
{
    struct choice *now = &search->now;
    if (room_fits(&search->site->room, search->need)) {
        if (is_better(now, &search->best))
            search->best = *now;
        return;
    }
    const struct victim *tried = NULL;
    for (size_t i = from; i < search->site->victim_count && now->count < search->best.count; i++) {
        struct victim *victim = search->site->victims[i];
        if (!may_be_chosen(search->clearing, victim) ||
            (tried && are_alike(tried, victim, search->need)))
            continue;
        if (search->steps_left-- <= 0)
            return;
        int64_t ran_ms = search->clearing->sched->now_ms - victim->grant->started_ms;
        tried = now->victims[now->count++] = victim;
        now->lost_ms += ran_ms;
        set_chosen(victim, true);
        /* Under limits on several resources, only another order may keep its user past one. */
        search_from(search, victim->grant->owner->user->rules->max.count > 1 ? 0 : i + 1);
        set_chosen(victim, false);
        now->lost_ms -= ran_ms;
        now->count--;
    }
}

static bool may_take(const struct site *site, const struct sched_work *work)
{
    return site->node->is_open && shape_takes(work->shape, site->node);
}

/* Chooses the victims that make room for one more copy most cheaply. Returns where, or NULL. */
static struct site *clear_for_copy(struct clearing *clearing, const struct need *need)
{
    const struct sched_work *work = clearing->work;
    struct search search = {.clearing = clearing, .need = need, .best.count = SIZE_MAX};
    struct site *best = NULL;
    for (size_t i = 0; i < clearing->site_count && search.best.count; i++) {
        struct site *site = &clearing->sites[i];
        size_t count = search.best.count;
        int64_t lost_ms = search.best.lost_ms;
        if (!may_take(site, work) ||
            (site->copies &&
             (work->extra->strategy == SCHED_STRICT_SPREAD || work->shape->is_spread)))
            continue;
        search.site = site;
        search.steps_left = MAX_STEPS;
        search_from(&search, 0);
        if (search.best.count != count || search.best.lost_ms != lost_ms)
            best = site;
    }
    for (size_t i = 0; best && i < search.best.count; i++) {
        clearing->chosen[clearing->chosen_count++] = search.best.victims[i];
        set_chosen(search.best.victims[i], true);
    }
    return best;
}

static void choose_victims(struct clearing *clearing)
{
    size_t count = work_copies(clearing->work), placed = 0;
    struct placed {
        struct site *site;
        uint64_t gpus;
    } *copies = xcalloc(count, sizeof *copies);
    for (; placed < count; placed++) {
        const struct need *need = &work_shape(clearing->work, placed)->need;
        struct site *site = clear_for_copy(clearing, need);
        if (!site)
            break;
        copies[placed] = (struct placed){site, room_choose_gpus(&site->room, need)};
        room_add(&site->room, need, copies[placed].gpus, -1);
        site->copies++;
    }
    while (placed--) {
        room_add(&copies[placed].site->room, &work_shape(clearing->work, placed)->need,
                 copies[placed].gpus, 1);
        copies[placed].site->copies = 0;
    }
    free(copies);
}

/* Nodes that are being cleared already come first. */
static bool fits(const struct clearing *clearing, struct sched_node **nodes)
{
    struct ranking *ranking = &clearing->sched->scratch;
    ranking->count = 0;
    for (const struct site *site = clearing->sites; site < clearing->sites + clearing->site_count;
         site++)
        if (may_take(site, clearing->work)) {
            site->node->trial = site->room;
            ranking_add(ranking, site->node, !site->is_being_cleared);
        }
    return place_in_trial(clearing->work, ranking, nodes);
}

/* A victim that was chosen for a later copy may have made room for an earlier one too. */
static void spare_the_needless(struct clearing *clearing, struct sched_node **nodes)
{
    for (size_t i = 0; i < clearing->chosen_count; i++) {
        set_chosen(clearing->chosen[i], false);
        if (!fits(clearing, nodes))
            set_chosen(clearing->chosen[i], true);
    }
}

static void stop(const struct clearing *clearing, const struct victim *victim)
{
    const struct sched *sched = clearing->sched;
    const struct sched_owner *whom = clearing->work->owner;
    for (struct sched_grant *grant = first_grant(victim); grant;
         grant = next_grant(victim, grant)) {
        if (grant->is_leaving)
            continue;
        sched_grant_set_leaving(grant, sched->now_ms + grant->owner->grace_ms);
        grant->is_preempted = grant->node->site->is_being_cleared = true;
        if (grant->kind == SCHED_JOB)
            sched->on_preempt(sched->preempt_data, grant, whom->name, whom->user->name);
    }
}

/* Stops victims if the work then fits, and fills `nodes`. */
static bool make_room(struct clearing *clearing, struct sched_node **nodes)
{
    clearing->chosen_count = 0;
    choose_victims(clearing);
    bool helps = clearing->chosen_count && fits(clearing, nodes);
    if (helps)
        spare_the_needless(clearing, nodes);
    for (size_t i = 0; i < clearing->chosen_count; i++) {
        if (!helps)
            set_chosen(clearing->chosen[i], false);
        else if (clearing->chosen[i]->is_chosen)
            stop(clearing, clearing->chosen[i]);
    }
    return helps && fits(clearing, nodes);
}

/* The room is to reach the work, and not whatever else could start as each victim goes. */
static void promise(struct clearing *clearing, struct sched_work *work, struct sched_node **nodes)
{
    bool waits_for_clearing = false;
    for (size_t i = 0; i < work_copies(work); i++) {
        room_take(&nodes[i]->site->room, &work_shape(work, i)->need);
        nodes[i]->promised_in = clearing->sched->pass;
        xstrset(&nodes[i]->promised_to, work->owner->name);
        waits_for_clearing |= nodes[i]->site->is_being_cleared;
    }
    if (!waits_for_clearing)
        return;
    if (work == lane_first(work->lane) && work->extra->cleared_for_in != clearing->sched->pass)
        reserve_move(work, nodes);
    work_extra(work)->cleared_for_in = clearing->sched->cleared_in = clearing->sched->pass;
    work->lane->cleared_for++;
}

static bool help_once(struct clearing *clearing, struct sched_work *work)
{
    if (work_copies(work) > clearing->copies_left)
        return false;
    struct sched_node **nodes = xcalloc(work_copies(work), sizeof(struct sched_node *));
    clearing->work = work;
    bool is_helped = fits(clearing, nodes) || make_room(clearing, nodes);
    if (is_helped) {
        clearing->copies_left -= work_copies(work);
        promise(clearing, work, nodes);
    }
    free(nodes);
    return is_helped;
}

static void keep_reserved_room(const struct clearing *clearing, const struct sched_work *work)
{
    for (struct site *site = clearing->sites; site < clearing->sites + clearing->site_count;
         site++) {
        const struct reservation *reservation = &site->node->reservation;
        if (reservation->pass == clearing->sched->pass && reservation->work == work)
            resources_add(&site->room.free, &reservation->need, -1);
    }
}

static void help_lane(struct clearing *clearing, struct lane *lane)
{
    size_t count = MIN(lane->works.count, (size_t)MIN(lane->allotted, MAX_COPIES));
    struct sched_work **works = lane_in_order(lane, count);
    int64_t helped = 0;
    for (size_t i = 0; i < count; i++) {
        int64_t left = works[i]->together ? 1 : works[i]->count;
        for (; left && helped < lane->allotted && help_once(clearing, works[i]); left--)
            helped++;
        if (left)
            break;
    }
    if (!helped)
        keep_reserved_room(clearing, lane_first(lane));
    free(works);
}

static void add_victim(struct clearing *clearing, struct sched_grant *grant, bool is_whole_job)
{
    struct victim *victim = &clearing->victims[clearing->victim_count++];
    *victim = (struct victim){.grant = grant, .is_whole_job = is_whole_job};
    if (is_whole_job || grant->owner->extra->jobs == 1)
        victim->held = *owner_foreign(grant->owner);
    for (grant = first_grant(victim); grant; grant = next_grant(victim, grant))
        if (!grant->is_leaving)
            resources_add(&victim->held, &grant->shape->need.amounts, 1);
}

static void add_victims_of(struct clearing *clearing, const struct sched_owner *owner)
{
    for (struct sched_grant *grant = owner->extra->grants; grant; grant = grant->owner_next) {
        bool is_whole_job = grant->is_rank || owner->extra->grant_count > owner->extra->jobs;
        if (grant->kind != SCHED_JOB || grant->is_leaving)
            continue;
        add_victim(clearing, grant, is_whole_job);
        if (is_whole_job)
            return;
    }
}

/* The smallest first, since the user must still be past the limit when the last is chosen. Then
 * the youngest, which loses the least. */
static int compare_victims(const void *left, const void *right)
{
    static const char *const names[] = {"GPU", "CPU", "memory"};
    const struct victim *a = left, *b = right;
    for (size_t i = 0; i < ARRAY_COUNT(names); i++)
        if (resources_get(&a->held, names[i]) != resources_get(&b->held, names[i]))
            return resources_get(&a->held, names[i]) < resources_get(&b->held, names[i]) ? -1 : 1;
    if (a->grant->started_ms != b->grant->started_ms)
        return a->grant->started_ms > b->grant->started_ms ? -1 : 1;
    if (a->grant->owner != b->grant->owner)
        return a->grant->owner->order > b->grant->owner->order ? -1 : 1;
    return (a->grant->gpus < b->grant->gpus) - (a->grant->gpus > b->grant->gpus);
}

static void list_at_sites(struct victim *victim)
{
    for (struct sched_grant *grant = first_grant(victim); grant;
         grant = next_grant(victim, grant)) {
        struct site *site = grant->node->site;
        if (site->victim_count < MAX_ON_A_NODE &&
            (!site->victim_count || site->victims[site->victim_count - 1] != victim))
            site->victims[site->victim_count++] = victim;
    }
}

static void find_victims(struct clearing *clearing)
{
    size_t most = (size_t)clearing->sched->jobs + 1;
    clearing->victims = xmalloc(most * sizeof *clearing->victims);
    clearing->chosen = xcalloc(most, sizeof(struct victim *));
    const struct sched_owner *owner;
    DL_FOREACH (clearing->sched->holding, owner)
        if (owner->is_preemptible)
            add_victims_of(clearing, owner);
    qsort(clearing->victims, clearing->victim_count, sizeof *clearing->victims, compare_victims);
    for (size_t i = 0; i < clearing->victim_count; i++)
        list_at_sites(&clearing->victims[i]);
}

static void add_site(struct clearing *clearing, struct sched_node *node)
{
    struct site *site = node->site = &clearing->sites[clearing->site_count++];
    site->node = node;
    site->room = node->room;
    const struct sched_grant *grant;
    DL_FOREACH (node->grants, grant)
        if (grant->is_leaving) {
            room_add(&site->room, &grant->shape->need, grant->gpus, 1);
            resources_add(&grant->owner->user->holdings->staying, &grant->shape->need.amounts, -1);
            site->is_being_cleared = true;
        }
}

bool preempt_was_for(const struct sched_work *work)
{
    return work->extra->cleared_for_in &&
           work->extra->cleared_for_in + 1 == work->owner->sched->pass;
}

bool preempt_may_help(const struct sched *sched)
{
    for (const struct holdings *each = sched->holdings; each && sched->on_preempt;
         each = each->next)
        if (each->user->rules->max.count && !resources_empty(&each->preemptible))
            return true;
    return false;
}

void preempt_for(struct sched *sched, struct sched_work *const *blocked, size_t count)
{
    struct clearing clearing = {.sched = sched, .copies_left = MAX_COPIES};
    struct sched_node *node;
    size_t node_count;
    limit_allot(sched);
    for (struct holdings *each = sched->holdings; each; each = each->next)
        each->staying = each->held;
    DL_COUNT(sched->nodes, node, node_count);
    clearing.sites = xcalloc(node_count + 1, sizeof *clearing.sites);
    DL_FOREACH (sched->nodes, node)
        add_site(&clearing, node);
    find_victims(&clearing);
    for (size_t i = 0; i < MIN(count, MAX_LANES); i++)
        help_lane(&clearing, blocked[i]->lane);
    free(clearing.sites);
    free(clearing.victims);
    free(clearing.chosen);
}

void sched_on_preempt(struct sched *sched, sched_preempt_handler *handler, void *data)
{
    sched->on_preempt = handler;
    sched->preempt_data = data;
}

void sched_grant_set_leaving(struct sched_grant *grant, int64_t by_ms)
{
    grant->ends_ms = grant->is_leaving ? MIN(grant->ends_ms, by_ms) : by_ms;
    grant->is_leaving = true;
}
