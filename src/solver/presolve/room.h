/* room.h - finds the values that overflow even when everything else is at its smallest. */
#ifndef SW_SOLVER_PRESOLVE_ROOM_H
#define SW_SOLVER_PRESOLVE_ROOM_H

#include "solver/problem/part.h"

/* Removes them from `allowed`, a set of the part's values. False if nothing can fit. */
bool sw_room_filter(sw_arena *arena, const sw_part *part, double limit, sw_values *allowed);

#endif
