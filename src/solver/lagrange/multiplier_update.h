/* multiplier_update.h - updates the Lagrange multipliers between sweeps of message passing, before
 * it converges, by the sign of the subgradient. That gives rough multipliers far sooner than
 * converging at each set in turn. */
#ifndef SW_SOLVER_LAGRANGE_MULTIPLIER_UPDATE_H
#define SW_SOLVER_LAGRANGE_MULTIPLIER_UPDATE_H

#include "solver/minimise/minimiser.h"

/* Starts from `multipliers`, and leaves there the best that it finds. Stops early if the estimated
 * bound reaches `cutoff`. */
void sw_update_multipliers(sw_arena *arena, const sw_minimiser *minimiser,
                           sw_multipliers *multipliers, double limit, double cutoff,
                           int most_updates);

#endif
