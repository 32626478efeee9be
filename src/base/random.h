/* random.h - seeded numbers that are the same on every machine (SplitMix64). */
#ifndef SW_BASE_RANDOM_H
#define SW_BASE_RANDOM_H

#include <stdint.h>

typedef struct {
    uint64_t state;
} sw_random;

static inline uint64_t sw_scramble(uint64_t x)
{
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
    x = (x ^ x >> 27) * 0x94d049bb133111ebU;
    return x ^ x >> 31;
}

static inline uint64_t sw_random_bits(sw_random *random)
{
    return sw_scramble(random->state += 0x9e3779b97f4a7c15U);
}

static inline int64_t sw_random_below(sw_random *random, int64_t limit)
{
    return (int64_t)(sw_random_bits(random) % (uint64_t)limit);
}

/* A uniform number in [0, 1). */
static inline double sw_random_unit(sw_random *random)
{
    return (double)(sw_random_bits(random) >> 11) * 0x1p-53;
}

#endif
