/* subproblem.h - what is left of a problem when only some values are allowed.
 *
 * 1. A variable with one value left is gone. Each of the others has one table of its own, and
 *    these come first, in order, among both the tables and the terms.
 * 2. Only moments that could overflow are kept, so memory counts only as fitting or not.
 * 3. A part borrows from the whole.
 */
#ifndef SW_SOLVER_PROBLEM_SUBPROBLEM_H
#define SW_SOLVER_PROBLEM_SUBPROBLEM_H

#include "solver/problem/multipliers.h"

/* A set of the values of a problem's variables. */
typedef struct {
    int variables;
    const int *first; /* per variable and one more: where its values start in `has` */
    bool *has;
} sw_domains;

sw_domains sw_domains_make(sw_arena *arena, const sw_problem *problem, bool all);
int sw_domain_size(const sw_domains *domains, int variable);
void sw_domain_fix(sw_domains *domains, int variable, int value);
void sw_domains_include(sw_domains *domains, const int *choice);

static inline bool *sw_domain_of(const sw_domains *domains, int variable)
{
    return domains->has + domains->first[variable];
}

typedef struct {
    sw_problem problem;
    int parent_variables;
    const int *variable; /* per variable of the part, the whole's */
    const int *moment;   /* likewise */
    const int *first;    /* per variable of the whole: where its allowed values start in `value` */
    const int *value;
} sw_subproblem;

/* Every variable must have a value. With `shares`, equal tables are stored once. */
sw_subproblem sw_subproblem_make(sw_arena *arena, const sw_problem *parent,
                                 const sw_domains *allowed, double limit, bool shares);

static inline int sw_subproblem_value(const sw_subproblem *sub, int variable, int value)
{
    return sub->value[sub->first[sub->variable[variable]] + value];
}

/* From a choice of the part to one of the whole, and back; the latter must be allowed. */
int *sw_subproblem_lift(sw_arena *arena, const sw_subproblem *sub, const int *choice);
int *sw_subproblem_project(sw_arena *arena, const sw_subproblem *sub, const int *choice);

/* A price whose moment is gone moves to the nearest one. */
sw_multipliers sw_subproblem_project_multipliers(const sw_subproblem *sub,
                                                 const sw_multipliers *multipliers);

#endif
