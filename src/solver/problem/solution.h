/* solution.h - what a caller asks of the solver, and what it gets back. */
#ifndef SW_SOLVER_PROBLEM_SOLUTION_H
#define SW_SOLVER_PROBLEM_SOLUTION_H

#include "solver/problem/problem.h"

typedef struct {
    double memory_limit;

    /* If set, the memory that a choice really needs. The tables' sum must not exceed it, or
     * else the choice still fits but the bound means nothing. */
    double (*true_memory)(void *context, const int *choice);
    void *context;

    double cutoff; /* stop once the bound reaches this; 0 for never */
    double
        multiplier; /* a Lagrange multiplier on memory to try first, from a similar problem; or 0 */
    double bucket_limit; /* see sw_elimination_order_make; 0 for the default */
    bool quick;          /* do not branch */

    /* Steps for the search, a nanosecond or two each; may be infinite. With 0, there is a search
     * only if elimination was too wide to be near exact, and it gets as many steps as that took.
     * A problem with several moments needs some. */
    double effort;
    int threads; /* for the search; 0 means 1 */

    /* If set, the search calls it often, on the calling thread, and ends once it says no. */
    bool (*go_on)(void *context, double cost, double bound);
} sw_solve_options;

typedef struct {
    const int *choice; /* NULL if none was found */
    double cost, bound, multiplier;
    double steps;
} sw_solution;

#endif
