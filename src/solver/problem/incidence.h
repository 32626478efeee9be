/* incidence.h - adjacency lists of a problem's graph: each variable's pairwise terms and
 * neighbours, in compressed sparse rows. */
#ifndef SW_SOLVER_PROBLEM_INCIDENCE_H
#define SW_SOLVER_PROBLEM_INCIDENCE_H

#include "solver/problem/problem.h"

typedef struct {
    int *first; /* per variable, plus an end: its offset in `term` and `neighbour` */
    int *term, *neighbour;
} sw_incidence;

sw_incidence sw_incidence_make(sw_arena *arena, const sw_problem *problem);

#endif
