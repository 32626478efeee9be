/* subproblem.h - a problem restricted to subsets of its variables' domains.
 *
 * 1. A variable with one value left is fixed and removed. Variable i of the rest has one unary
 *    table, which is both table i and term i. Pairwise tables follow, one per term.
 * 2. Only moments that could exceed the limit are kept, so a subproblem tells whether a choice
 *    fits, but not its peak.
 * 3. A subproblem borrows tables from its parent, which must outlive it.
 */
#ifndef SW_SOLVER_PROBLEM_SUBPROBLEM_H
#define SW_SOLVER_PROBLEM_SUBPROBLEM_H

#include "solver/problem/multipliers.h"

/* For each variable of a problem, the values that are allowed. */
typedef struct {
    int variables;
    const int *first; /* per variable, plus an end: its offset in `has` */
    bool *has;
} sw_domains;

sw_domains sw_domains_make(sw_arena *arena, const sw_problem *problem, bool all);
int sw_domain_size(const sw_domains *domains, int variable);
void sw_domain_fix(sw_domains *domains, int variable, int value);

/* Allows each of the choice's values. */
void sw_domains_include(sw_domains *domains, const int *choice);

static inline bool *sw_domain_of(const sw_domains *domains, int variable)
{
    return domains->has + domains->first[variable];
}

typedef struct {
    sw_problem problem;
    int parent_variables;
    const int *variable; /* per variable of the subproblem: its index in the parent */
    const int *moment;   /* per moment of the subproblem: its index in the parent */
    const int *first;    /* per variable of the parent: its allowed values' offset in `value` */
    const int *value;
} sw_subproblem;

/* No domain may be empty. With `shares`, equal tables are stored once. */
sw_subproblem sw_subproblem_make(sw_arena *arena, const sw_problem *parent,
                                 const sw_domains *allowed, double limit, bool shares);

/* The parent's index for a value of one of the subproblem's variables. */
static inline int sw_subproblem_value(const sw_subproblem *sub, int variable, int value)
{
    return sub->value[sub->first[sub->variable[variable]] + value];
}

/* Lifting maps a choice of the subproblem to the parent. Projecting maps a choice of the parent,
 * whose values must all be allowed, to the subproblem. */
int *sw_subproblem_lift(sw_arena *arena, const sw_subproblem *sub, const int *choice);
int *sw_subproblem_project(sw_arena *arena, const sw_subproblem *sub, const int *choice);

/* A multiplier whose moment the subproblem dropped moves to the nearest moment that it kept. */
sw_multipliers sw_subproblem_project_multipliers(const sw_subproblem *sub,
                                                 const sw_multipliers *multipliers);

#endif
