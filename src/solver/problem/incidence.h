/* incidence.h - the terms that join each variable to others. */
#ifndef SW_SOLVER_PROBLEM_INCIDENCE_H
#define SW_SOLVER_PROBLEM_INCIDENCE_H

#include "solver/problem/problem.h"

typedef struct {
    int *first; /* per variable and one more: where its entries start in the other two */
    int *term, *neighbour;
} sw_incidence;

sw_incidence sw_incidence_make(sw_arena *arena, const sw_problem *problem);

#endif
