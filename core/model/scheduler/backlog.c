#include "core/model/scheduler/backlog.h"

#include <stdlib.h>
#include <sys/param.h>
#include <utlist.h>

#include "core/model/scheduler/placement.h"

static struct sched_work *work_of(const struct heap_item *item)
{
    return CONTAINER_OF(item, struct sched_work, in_lane);
}

static struct pile *pile_of(const struct heap_item *item)
{
    return CONTAINER_OF(item, struct pile, in_shelf);
}

static struct sched_work *pile_first(const struct pile *pile)
{
    return work_of(pile->works.items[0]);
}

static struct least asked_by(const struct sched_work *work)
{
    return (struct least){work->memory, work->time_limit_ms ? work->time_limit_ms : SCHED_NEVER};
}

static struct least lesser(struct least a, struct least b)
{
    return (struct least){MIN(a.memory, b.memory), MIN(a.time_limit_ms, b.time_limit_ms)};
}

static void sum_up_work(struct heap_item *item, struct heap_item *const *below, size_t count)
{
    struct sched_work *work = work_of(item);
    work->least = asked_by(work);
    for (size_t i = 0; i < count; i++)
        work->least = lesser(work->least, work_of(below[i])->least);
}

static void sum_up_pile(struct heap_item *item, struct heap_item *const *below, size_t count)
{
    struct pile *pile = pile_of(item);
    pile->least = pile_first(pile)->least;
    for (size_t i = 0; i < count; i++)
        pile->least = lesser(pile->least, pile_of(below[i])->least);
}

static bool pile_precedes(const struct heap_item *a, const struct heap_item *b)
{
    return work_precedes(pile_first(pile_of(a)), pile_first(pile_of(b)));
}

static const struct heap_rules work_rules = {work_item_precedes, sum_up_work};
static const struct heap_rules pile_rules = {pile_precedes, sum_up_pile};

/* To its two highest bits. */
static int64_t round_down(int64_t amount)
{
    int dropped = amount > 3 ? 62 - __builtin_clzll((uint64_t)amount) : 0;
    return amount >> dropped << dropped;
}

/* With that memory, and that time for its node to last; a 0 changes nothing. */
static struct shape *shape_like(const struct shape *shape, int64_t memory, int64_t lasts_ms)
{
    struct resources amounts = shape->need.amounts;
    json_t *selector = placement_lasting(shape->selector, lasts_ms);
    if (memory)
        resources_set(&amounts, shape->sched->memory, memory);
    struct shape *like = shape_select(shape->sched, &amounts, selector);
    json_decref(selector);
    return like;
}

static struct shelf *shelf_for(const struct sched_work *work)
{
    const struct sched_owner *owner = work->owner;
    const struct shape *shape = work->shape;
    struct sched *sched = owner->sched;
    bool is_timed = shape->lasts_ms && shape->lasts_ms == work->time_limit_ms;
    struct shelf_key key = {.floor = shape_like(shape, round_down(shape->memory),
                                                is_timed ? round_down(shape->lasts_ms) : 0),
                            .user = owner->user->rules->max.count ? owner->user : NULL,
                            .together = work->together ? work->count : 0,
                            .is_preemptible = owner->is_preemptible,
                            .is_timed = is_timed};
    struct shelf *shelf;
    HASH_FIND(hh, sched->shelves, &key, sizeof key, shelf);
    if (shelf) {
        shape_put(sched, key.floor);
        return shelf;
    }
    shelf = xmalloc(sizeof *shelf);
    *shelf = (struct shelf){.key = key, .piles.rules = &pile_rules};
    HASH_ADD(hh, sched->shelves, key, sizeof key, shelf);
    return shelf;
}

int64_t backlog_amount(const struct sched_work *work, const char *name)
{
    const struct shape *floor = work->pile->shelf->key.floor;
    return name == floor->sched->memory ? work->memory : resources_get(&floor->need.amounts, name);
}

static struct shape *shape_for(const struct sched_work *work)
{
    const struct shelf_key *key = &work->pile->shelf->key;
    return shape_like(key->floor, work->memory, key->is_timed ? work->time_limit_ms : 0);
}

const struct sched_work *backlog_view(const struct sched_work *work, struct sched_work *view)
{
    *view = *work;
    view->shape = work->shape ? NULL : shape_for(work);
    return work->shape ? work : view;
}

void backlog_end_view(struct sched_work *view)
{
    if (view->shape)
        shape_put(view->shape->sched, view->shape);
    view->shape = NULL;
}

static void shelve(struct sched_work *work, struct shelf *shelf)
{
    struct user *user = work->owner->user;
    struct pile *pile;
    LL_SEARCH_SCALAR(user->piles, pile, shelf, shelf);
    if (!pile) {
        pile = xmalloc(sizeof *pile);
        *pile = (struct pile){.shelf = shelf, .works.rules = &work_rules};
        LL_APPEND(user->piles, pile);
    }
    work->pile = pile;
    work->memory = work->shape->memory;
    shape_put(work->owner->sched, work->shape);
    work->shape = NULL;
    heap_add(&pile->works, &work->in_lane);
    if (pile->in_shelf.place)
        heap_update(&shelf->piles, &pile->in_shelf);
    else
        heap_add(&shelf->piles, &pile->in_shelf);
    shelf->work_count++;
    work->owner->sched->shelved++;
    backlog_count(work, work->count);
}

static bool is_crowded(const struct sched *sched)
{
    return sched->shelves || HASH_COUNT(sched->lanes) >= sched->crowd;
}

bool backlog_add(struct sched_work *work)
{
    if (work->kind != SCHED_JOB || !is_crowded(work->owner->sched))
        return false;
    shelve(work, shelf_for(work));
    return true;
}

bool backlog_remove(struct sched_work *work)
{
    struct pile *pile = work->pile;
    if (!pile)
        return false;
    backlog_count(work, -work->count);
    pile->shelf->work_count--;
    work->owner->sched->shelved--;
    work->shape = shape_for(work);
    work->pile = NULL;
    if (pile->works.count > 1) {
        heap_remove(&pile->works, &work->in_lane);
        heap_update(&pile->shelf->piles, &pile->in_shelf);
        return true;
    }
    heap_remove(&pile->shelf->piles, &pile->in_shelf);
    heap_remove(&pile->works, &work->in_lane);
    heap_free(&pile->works);
    LL_DELETE(work->owner->user->piles, pile);
    free(pile);
    return true;
}

void backlog_count(const struct sched_work *work, int64_t more)
{
    work->pile->shelf->count += more;
    work->pile->shelf->elements += work->is_array ? more : 0;
}

void backlog_work_moved(struct sched_work *work)
{
    heap_update(&work->pile->works, &work->in_lane);
    heap_update(&work->pile->shelf->piles, &work->pile->in_shelf);
}

void backlog_user_moved(const struct user *user)
{
    for (struct pile *pile = user->piles; pile; pile = pile->next)
        heap_reorder(&pile->shelf->piles, &pile->in_shelf);
}

void backlog_forget_lane(struct lane *lane)
{
    struct shelf *shelf = lane->shelf;
    if (!shelf)
        return;
    if (shelf->next == lane)
        shelf->next = NULL;
    shelf->lane_count--;
    lane->shelf = NULL;
}

static void shelf_free(struct sched *sched, struct shelf *shelf)
{
    HASH_DEL(sched->shelves, shelf);
    backlog_end_view(&shelf->smallest);
    shape_put(sched, shelf->key.floor);
    heap_free(&shelf->piles);
    free(shelf);
}

void backlog_dissolve(struct sched *sched)
{
    for (struct shelf *shelf = sched->shelves; shelf; shelf = shelf->hh.next)
        while (shelf->work_count)
            work_take_from_shelf(pile_first(pile_of(shelf->piles.items[0])));
    for (struct lane *lane = sched->lanes; lane; lane = lane->hh.next)
        backlog_forget_lane(lane);
    while (sched->shelves)
        shelf_free(sched, sched->shelves);
}

static void sort_piles(void *data, struct user *user)
{
    struct pile *pile;
    /* New piles come last, so the first is misplaced as long as any is. */
    while ((pile = user->piles) && !pile->shelf->key.user != !user->rules->max.count) {
        struct sched_work *work = pile_first(pile);
        backlog_remove(work);
        shelve(work, shelf_for(work));
    }
}

void backlog_sort_anew(struct sched *sched)
{
    for (struct lane *lane = sched->lanes; lane; lane = lane->hh.next)
        backlog_forget_lane(lane);
    users_each(sched, sort_piles, NULL);
}

void backlog_begin_pass(struct sched *sched)
{
    if (sched->shelves && sched->shelved + HASH_COUNT(sched->lanes) <= sched->crowd / 2)
        backlog_dissolve(sched);
    if (!is_crowded(sched))
        return;
    struct shelf *shelf, *next;
    HASH_ITER (hh, sched->shelves, shelf, next) {
        shelf->next = NULL;
        shelf->is_blocked = false;
        if (!shelf->work_count && !shelf->lane_count)
            shelf_free(sched, shelf);
    }
    for (struct lane *lane = sched->lanes; lane; lane = lane->hh.next) {
        if (lane->key.kind != SCHED_JOB)
            continue;
        if (!lane->shelf) {
            lane->shelf = shelf_for(lane_first(lane));
            lane->shelf->lane_count++;
        }
        lane->shelf->next = lane;
    }
}

bool backlog_pass_over(struct lane *lane)
{
    struct shelf *shelf = lane->shelf;
    if (!shelf)
        return false;
    lane->is_for_shelf = shelf->is_blocked || !shelf_is_possible(shelf, lane->key.shape->memory,
                                                                 lane->key.time_limit_ms);
    shelf->is_blocked |= !lane->is_for_shelf;
    return lane->is_for_shelf;
}

void backlog_end_round(struct sched *sched)
{
    for (struct lane *lane = sched->shelves ? sched->lanes : NULL, *next; lane; lane = next) {
        struct shelf *shelf = lane->shelf;
        next = lane->hh.next;
        for (size_t left = lane->is_for_shelf ? lane->works.count : 0; left; left--) {
            struct sched_work *work = work_of(lane->works.items[left - 1]);
            work_leave_lane(work); /* the last frees it */
            shelve(work, shelf);
        }
    }
}

struct search {
    struct shelf *shelf;
    backlog_test *test;
    void *data;
    struct sched_work probe;
    struct shape shape;
    struct sched_work *best;
};

/* `first` is the first of the jobs that ask for at least that. */
static bool passes(struct search *search, const struct sched_work *first, struct least least)
{
    if (search->best && !work_precedes(first, search->best))
        return false;
    if (!search->test)
        return shelf_is_possible(search->shelf, least.memory, least.time_limit_ms);
    search->probe = *first;
    search->probe.shape = &search->shape;
    search->probe.time_limit_ms = least.time_limit_ms == SCHED_NEVER ? 0 : least.time_limit_ms;
    if (search->shelf->key.is_timed)
        search->shape.lasts_ms = least.time_limit_ms;
    if (least.memory)
        resources_set(&search->shape.need.amounts, first->owner->sched->memory, least.memory);
    return search->test(search->data, &search->probe, search->shelf->key.floor);
}

/* The earlier of an item's two children goes first, since what it finds may rule the other out. */
static size_t children_of(const struct heap *heap, size_t at, size_t children[2])
{
    size_t count = 0;
    for (size_t child = 2 * at + 1; child < MIN(2 * at + 3, heap->count); child++)
        children[count++] = child;
    if (count == 2 && heap->rules->precedes(heap->items[children[1]], heap->items[children[0]])) {
        children[0]++;
        children[1]--;
    }
    return count;
}

static void search_pile(struct search *search, const struct pile *pile, size_t at)
{
    struct sched_work *work = work_of(pile->works.items[at]);
    if (!passes(search, work, work->least))
        return;
    if (passes(search, work, asked_by(work))) {
        search->best = work;
        return;
    }
    size_t children[2], count = children_of(&pile->works, at, children);
    for (size_t i = 0; i < count; i++)
        search_pile(search, pile, children[i]);
}

static void search_shelf(struct search *search, size_t at)
{
    const struct heap *piles = &search->shelf->piles;
    const struct pile *pile = pile_of(piles->items[at]);
    if (!passes(search, pile_first(pile), pile->least))
        return;
    search_pile(search, pile, 0);
    if (search->best == pile_first(pile))
        return;
    size_t children[2], count = children_of(piles, at, children);
    for (size_t i = 0; i < count; i++)
        search_shelf(search, children[i]);
}

struct sched_work *shelf_find(struct shelf *shelf, backlog_test *test, void *data)
{
    struct search search = {.shelf = shelf, .test = test, .data = data, .shape = *shelf->key.floor};
    if (shelf->work_count)
        search_shelf(&search, 0);
    return search.best;
}

bool shelf_is_possible(struct shelf *shelf, int64_t memory, int64_t time_limit_ms)
{
    const struct shape *floor = shelf->key.floor;
    const struct sched *sched = floor->sched;
    int64_t lasts_ms = shelf->key.is_timed ? time_limit_ms : 0;
    if (!lasts_ms && shelf->largest_in == sched->layout)
        return memory <= shelf->largest;
    shelf->largest_in = sched->layout;
    shelf->largest = -1;
    for (const struct sched_node *node = sched->nodes; node; node = node->next)
        if (node->is_open && node_lasts(node, lasts_ms) && shape_takes(floor, node) &&
            resources_fit(&floor->need.amounts, &node->total))
            shelf->largest = MAX(shelf->largest, resources_get(&node->total, sched->memory));
    return memory <= shelf->largest;
}

struct sched_work *shelf_first_possible(struct shelf *shelf)
{
    if (!shelf->work_count)
        return NULL;
    struct sched_work *first = pile_first(pile_of(shelf->piles.items[0]));
    return shelf_is_possible(shelf, first->memory, first->time_limit_ms)
               ? first
               : shelf_find(shelf, NULL, NULL);
}

const struct sched_work *shelf_smallest(struct shelf *shelf)
{
    struct heap_item *const *items = shelf->piles.items;
    int64_t memory = pile_of(items[0])->least.memory;
    size_t at = 0;
    while (pile_first(pile_of(items[at]))->least.memory != memory)
        at = 2 * at + (pile_of(items[2 * at + 1])->least.memory == memory ? 1 : 2);
    items = pile_of(items[at])->works.items;
    for (at = 0; work_of(items[at])->memory != memory;)
        at = 2 * at + (work_of(items[2 * at + 1])->least.memory == memory ? 1 : 2);
    struct sched_work last = shelf->smallest; /* which keeps the shape, if that is the same */
    backlog_view(work_of(items[at]), &shelf->smallest);
    backlog_end_view(&last);
    return &shelf->smallest;
}

int64_t shelf_items(const struct shelf *shelf)
{
    return shelf->key.together ? shelf->work_count : shelf->count;
}

void shelf_each(const struct shelf *shelf, void (*visit)(void *data, struct sched_work *work),
                void *data)
{
    for (size_t i = 0; i < shelf->piles.count; i++) {
        const struct pile *pile = pile_of(shelf->piles.items[i]);
        for (size_t k = 0; k < pile->works.count; k++)
            visit(data, work_of(pile->works.items[k]));
    }
}
