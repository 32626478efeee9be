/* steer.h - finds rough prices while the messages are still settling, which is far quicker than
 * letting them settle at each price in turn. */
#ifndef SW_SOLVER_LAGRANGE_STEER_H
#define SW_SOLVER_LAGRANGE_STEER_H

#include "solver/minimise/minimiser.h"

/* Moves the prices on from where they are. Stops early if the bound seems to reach `cutoff`. */
void sw_steer(sw_arena *arena, const sw_minimiser *minimiser, sw_prices *prices, double limit,
              double cutoff, int most_glances);

#endif
