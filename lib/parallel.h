/* A loop whose steps are shared among a few threads, for blocking work on many small files. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { PARALLEL_MAX_WORKERS = 4 };

/* How many workers so many steps are worth on this machine; at least 1. */
size_t parallel_workers(size_t count);

/* Calls `step` for each index below `count`, and returns when all have returned. No two calls with
 * the same `worker` overlap. Once one gives false, some of the later indices are left out. */
void parallel_for(size_t count, size_t workers,
                  bool (*step)(void *data, size_t worker, size_t index), void *data);
