/* fit.h - fits a cluster's constants to measured timings.
 *
 * 1. The sum of the relative errors is minimised, not of their squares, so a few stray timings
 *    move little.
 * 2. A constant keeps its value, or its ratio to the one that it derives from, unless the timings
 * bear on it. A rate follows a single timing; a correction for small sizes takes several.
 * 3. A constant that is 0 stays 0.
 */
#ifndef SW_COST_FIT_H
#define SW_COST_FIT_H

#include "cost/timings.h"

/* Also takes the device's name and memory from the timings, where they have them. */
void sw_fit_cluster(sw_cluster *cluster, sw_arena *scratch, const sw_timings *timings);

#endif
