/* Where jobs wait when too many kinds of them do for a pass to look at each.
 *
 * Up to `crowd` lanes, every job is in a lane. Past that, jobs go to shelves. The jobs of a shelf
 * ask for the same but for their time limits, and for their memory, in which they differ by less
 * than a half. A pass takes from a shelf, in the order of turns, the first job that some node is
 * large enough for. If that cannot start, it stays in a lane and reserves room for the whole shelf,
 * as the first of a lane does for the lane. After it, the pass takes only those that could start.
 * So any job that can start does, in its turn, and a pass costs by shelves, not by jobs.
 *
 * A shelf is a heap of piles, one for each user, so that a change in a user's standing moves one
 * item. Each item knows the least that anything below it asks for, which lets a search leave out
 * all of that at once.
 *
 * Where a node must last for a job's time limit, the limits of a shelf also differ by less than a
 * half.
 *
 * A shape is large, so work on a shelf has none: the shelf, its memory and its time limit say what
 * it asks for.
 */
#pragma once

#include "core/model/scheduler/private.h"

struct pile {
    struct shelf *shelf;
    struct heap works;
    struct heap_item in_shelf;
    struct least least;
    struct pile *next; /* its user's */
};

struct shelf {
    struct shelf_key {
        struct shape *floor; /* what its jobs ask for, with the memory rounded down */
        struct user *user;   /* only one that has limits */
        int64_t together;
        int32_t is_preemptible;
        int32_t is_timed; /* a node must last for a job's time limit; the floor's is rounded down */
    } key;
    struct heap piles;
    size_t lane_count;
    int64_t work_count;
    int64_t count, elements;    /* as in sched_demand */
    int64_t allotted;           /* as a lane's */
    int64_t largest;            /* the most memory of a node that could run them; -1 for no node */
    uint64_t largest_in;        /* the layout that that is of */
    struct sched_work smallest; /* see shelf_smallest() */

    /* During a round of a pass. */
    struct lane *next; /* has been taken from it, and is yet to have its turn */
    bool is_blocked;   /* its first job has been passed over */
    bool is_spent;     /* no other can start */
    UT_hash_handle hh;
};

/* Both return false if the work is not for a shelf, or is on none. */
bool backlog_add(struct sched_work *work);
bool backlog_remove(struct sched_work *work);
void backlog_count(const struct sched_work *work, int64_t more);
void backlog_work_moved(struct sched_work *work);
void backlog_user_moved(const struct user *user);
void backlog_forget_lane(struct lane *lane);
void backlog_sort_anew(struct sched *sched); /* after a change in who has limits */
void backlog_dissolve(struct sched *sched);  /* puts all of it in lanes */

int64_t backlog_amount(const struct sched_work *work, const char *name); /* of work on a shelf */
/* Returns work that has a shape, to be read: `work` itself, or else its copy in `view`. */
const struct sched_work *backlog_view(const struct sched_work *work, struct sched_work *view);
void backlog_end_view(struct sched_work *view);

void backlog_begin_pass(struct sched *sched);
/* Notes that a lane's turn is over. Returns true if it is not its shelf's first; it then goes to
 * the shelf in backlog_end_round(). */
bool backlog_pass_over(struct lane *lane);
void backlog_end_round(struct sched *sched);

/* `probe` stands for several jobs, and asks for the least that any of them does. This must be true
 * of it if it is of any of them. */
typedef bool backlog_test(void *data, const struct sched_work *probe, struct shape *floor);
/* The first that passes the test, or NULL. */
struct sched_work *shelf_find(struct shelf *shelf, backlog_test *test, void *data);
struct sched_work *shelf_first_possible(struct shelf *shelf); /* that some node could run */
bool shelf_is_possible(struct shelf *shelf, int64_t memory, int64_t time_limit_ms);
/* A view of the job that asks for the least memory, until the next call. It must have work. */
const struct sched_work *shelf_smallest(struct shelf *shelf);
int64_t shelf_items(const struct shelf *shelf);
void shelf_each(const struct shelf *shelf, void (*visit)(void *data, struct sched_work *work),
                void *data);
