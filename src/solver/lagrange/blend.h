/* blend.h - the cheapest weighted average of known solutions that fits, and the prices at which
 * its ingredients tie. This is a small linear program. */
#ifndef SW_SOLVER_LAGRANGE_BLEND_H
#define SW_SOLVER_LAGRANGE_BLEND_H

#include "solver/problem/prices.h"

typedef struct {
    int *choice;
    double cost, peak;
    double *usage; /* per moment */
    double share;  /* in the last blend */
} sw_blend_point;

typedef SW_VEC(sw_blend_point) sw_points;

/* Each price is held within a range. At its top, the blend may overflow and pay for it. */
typedef struct {
    double low[SW_MOST_PRICES], high[SW_MOST_PRICES];
} sw_ranges;

double sw_point_priced(const sw_blend_point *point, const sw_prices *prices);

/* Sets the prices of the moments in `prices`, and the shares. Costs must be finite. Returns false
 * if nothing fits and the prices may rise for ever. */
bool sw_blend(sw_arena *arena, sw_points *points, sw_prices *prices, const sw_ranges *ranges,
              double budget);

#endif
