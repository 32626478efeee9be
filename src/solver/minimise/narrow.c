#include "solver/minimise/narrow.h"

#include <math.h>

enum { STEPS_PER_WHOLE_TERM = 50, STEPS_PER_MOMENT = 5, STEPS_PER_SCHEDULED_TERM = 1500 };

sw_narrow *sw_narrow_make(sw_arena *arena, const sw_surroundings *around, sw_random *random,
                          sw_meter *meter)
{
    const sw_problem *whole = around->problem;
    sw_values *allowed = around->allowed;
    sw_values_include(allowed, around->held);
    /* The order changes as variables go, so later attempts get some leeway. */
    for (int leeway = 1;; leeway = 4) {
        sw_arena *attempt = sw_arena_child(arena);
        sw_narrow *narrow = SW_NEW(attempt, sw_narrow, 1);
        const sw_part *part = &narrow->part;
        narrow->part = sw_part_make(attempt, whole, allowed, around->limit, false);
        narrow->schedule =
            sw_elimination_order_make(attempt, &part->problem, leeway * around->widest, random);
        meter->steps += (double)STEPS_PER_WHOLE_TERM * whole->terms.count +
                        (double)STEPS_PER_MOMENT * whole->last_moment +
                        (double)STEPS_PER_SCHEDULED_TERM * part->problem.terms.count +
                        sw_problem_size(&part->problem);
        if (narrow->schedule.exact)
            return narrow;
        for (int i = 0; i < part->problem.choices.count; i++) {
            int v = part->variable[narrow->schedule.order[i].variable];
            if (narrow->schedule.order[i].relaxed)
                sw_values_fix(allowed, v, around->held[v]);
        }
        sw_arena_free(attempt);
    }
}

void sw_allow_nearest(sw_values *allowed, int variable, const double *margins, int count,
                      double largest, sw_random *random)
{
    int size = allowed->first[variable + 1] - allowed->first[variable];
    const double *margin = margins + allowed->first[variable];
    bool *has = sw_values_of(allowed, variable);
    int start = (int)sw_random_below(random, size); /* ties are common */
    for (int taken = 0; taken < count; taken++) {
        int nearest = -1;
        for (int k = 0, i = start; k < size; k++, i = i + 1 < size ? i + 1 : 0)
            if (!has[i] && (nearest < 0 || margin[i] < margin[nearest]))
                nearest = i;
        if (nearest < 0 || margin[nearest] > largest || margin[nearest] == INFINITY)
            return;
        has[nearest] = true;
    }
}
