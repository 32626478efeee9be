/* narrow.h - a part of a problem that elimination can solve, made so by holding some variables. */
#ifndef SW_SOLVER_MINIMISE_NARROW_H
#define SW_SOLVER_MINIMISE_NARROW_H

#include "solver/minimise/schedule.h"
#include "solver/problem/meter.h"
#include "solver/problem/part.h"

typedef struct {
    sw_part part;
    sw_elimination_order schedule; /* exact */
} sw_narrow;

typedef struct {
    const sw_problem *problem;
    sw_values *allowed; /* is narrowed */
    const int *held;    /* a choice that stays allowed */
    double limit, widest;
} sw_surroundings;

sw_narrow *sw_narrow_make(sw_arena *arena, const sw_surroundings *around, sw_random *random,
                          sw_meter *meter);

/* Allows each variable's `count` values of least margin, if that is at most `largest`. */
void sw_allow_nearest(sw_values *allowed, int variable, const double *margins, int count,
                      double largest, sw_random *random);

#endif
