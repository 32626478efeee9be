/* improve.h - improves a choice by solving a neighbourhood of it: some values of some variables,
 * few enough for elimination, with prices of its own for the memory that the rest leaves. */
#ifndef SW_SOLVER_BRANCH_IMPROVE_H
#define SW_SOLVER_BRANCH_IMPROVE_H

#include "base/random.h"
#include "solver/problem/meter.h"
#include "solver/problem/part.h"

enum { SW_MOST_GUIDES = 3 };

/* What branching has learnt. */
typedef struct {
    sw_prices prices;
    const double *margins; /* per value; see messages.h */
    int guide_count;
    const int *guides[SW_MOST_GUIDES]; /* choices that were good at some prices */
} sw_advice;

typedef struct sw_improver sw_improver;

sw_improver *sw_improver_make(sw_arena *arena, const sw_problem *problem, double limit,
                              sw_random *random, sw_meter *meter);

/* Both return a choice that is no worse, if `choice` fits; and otherwise one that fits, or NULL.
 * The first draws a neighbourhood; the second takes the values that the guides have. */
const int *sw_improve(sw_arena *arena, sw_improver *improver, const int *choice,
                      const sw_advice *advice);
const int *sw_improve_by_guides(sw_arena *arena, sw_improver *improver, const int *choice,
                                const sw_advice *advice);

#endif
