/* multiplier_update.h - finds rough prices while the messages are still settling, which is far
 * quicker than letting them settle at each price in turn. */
#ifndef SW_SOLVER_LAGRANGE_MULTIPLIER_UPDATE_H
#define SW_SOLVER_LAGRANGE_MULTIPLIER_UPDATE_H

#include "solver/minimise/minimiser.h"

/* Moves the prices on from where they are. Stops early if the bound seems to reach `cutoff`. */
void sw_update_multipliers(sw_arena *arena, const sw_minimiser *minimiser,
                           sw_multipliers *multipliers, double limit, double cutoff,
                           int most_updates);

#endif
