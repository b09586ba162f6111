/* Trees that are still being uploaded. A node may begin to fetch one, and waits for each blob that
 * has yet to come, so both legs of the way are in use at once. Serves TREE.ARRIVING. */
#pragma once

#include "core/head/server/core.h"

struct arrivals *arrivals_open(struct core *core);
void arrivals_close(struct arrivals *arrivals);

/* Both accept NULL for `tree`. */
bool arrivals_has(const struct arrivals *arrivals, const char *tree);
bool arrivals_is_for_one_node(const struct arrivals *arrivals, const char *tree);

/* The caller owns this, and sets the first two. */
struct arrival_wait {
    /* Called whenever blobs have been added or an upload has ended, until it is cancelled. */
    void (*on_news)(void *data);
    void *data;
    struct arrival_wait *prev, *next;
};
void arrivals_await(struct arrivals *arrivals, struct arrival_wait *wait);
void arrivals_cancel(struct arrivals *arrivals, struct arrival_wait *wait);

void arrivals_note_blobs(struct arrivals *arrivals); /* some have been added */
