/* The seeds that a simulation plays, and its dice. SEED=N replays one, and SEEDS=N plays that many.
 */
#pragma once

#include <stdint.h>
#include <stdlib.h>

static inline uint64_t seeds_first(void)
{
    const char *only = getenv("SEED");
    return only ? strtoull(only, NULL, 10) : 1;
}

/* The one after the last. */
static inline uint64_t seeds_end(uint64_t usual_count)
{
    const char *count = getenv("SEEDS");
    return seeds_first() + (count ? strtoull(count, NULL, 10) : getenv("SEED") ? 1 : usual_count);
}

/* SplitMix64: from 0 to `sides` - 1. Tests replay certain seeds, so the sequence must stay. */
static inline int dice_roll(uint64_t *dice, int sides)
{
    *dice += UINT64_C(0x9e3779b97f4a7c15);
    uint64_t mixed = (*dice ^ *dice >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    mixed = (mixed ^ mixed >> 27) * UINT64_C(0x94d049bb133111eb);
    return (int)((mixed ^ mixed >> 31) % (uint64_t)sides);
}

/* The same from a linear congruential generator, for `below` up to 2^32. */
static inline int64_t dice_draw(uint64_t *dice, int64_t below)
{
    *dice = *dice * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (int64_t)((*dice >> 32) * (uint64_t)below >> 32);
}
