/* recursive.h - the quick search: one round of cuts for each prime factor of the device count.
 *
 * Rounds go from the slowest interconnect to the fastest, and are then revisited with the other
 * cuts in place. If the plan does not fit, memory gets a Lagrange multiplier, and the rounds are
 * run again.
 *
 * 1. If nothing is found that fits, a search with as much memory as the result needs finds a fit.
 * 2. Equal inputs give equal results. There is no bound, and no baseline is estimated.
 */
#ifndef SW_SEARCH_RECURSIVE_H
#define SW_SEARCH_RECURSIVE_H

#include "search/request.h"

sw_status sw_search_recursive(sw_findings *out, sw_arena *arena, const sw_request *request,
                              sw_error *err);

#endif
