/* part.h - what is left of a problem when only some values are allowed.
 *
 * 1. A variable with one value left is gone. Each of the others has one table of its own, and
 *    these come first, in order, among both the tables and the terms.
 * 2. Only moments that could overflow are kept, so memory counts only as fitting or not.
 * 3. A part borrows from the whole.
 */
#ifndef SW_SOLVER_PROBLEM_PART_H
#define SW_SOLVER_PROBLEM_PART_H

#include "solver/problem/prices.h"

/* A set of the values of a problem's variables. */
typedef struct {
    int variables;
    const int *first; /* per variable and one more: where its values start in `has` */
    bool *has;
} sw_values;

sw_values sw_values_make(sw_arena *arena, const sw_problem *problem, bool all);
int sw_values_count(const sw_values *values, int variable);
void sw_values_fix(sw_values *values, int variable, int value);
void sw_values_include(sw_values *values, const int *choice);

static inline bool *sw_values_of(const sw_values *values, int variable)
{
    return values->has + values->first[variable];
}

typedef struct {
    sw_problem problem;
    int whole_variables;
    const int *variable; /* per variable of the part, the whole's */
    const int *moment;   /* likewise */
    const int *first;    /* per variable of the whole: where its allowed values start in `value` */
    const int *value;
} sw_part;

/* Every variable must have a value. With `shares`, equal tables are stored once. */
sw_part sw_part_make(sw_arena *arena, const sw_problem *whole, const sw_values *allowed,
                     double limit, bool shares);

static inline int sw_part_value(const sw_part *part, int variable, int value)
{
    return part->value[part->first[part->variable[variable]] + value];
}

/* From a choice of the part to one of the whole, and back; the latter must be allowed. */
int *sw_part_lift(sw_arena *arena, const sw_part *part, const int *choice);
int *sw_part_lower(sw_arena *arena, const sw_part *part, const int *choice);

/* A price whose moment is gone moves to the nearest one. */
sw_prices sw_part_lower_prices(const sw_part *part, const sw_prices *prices);

#endif
