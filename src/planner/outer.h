/* outer.h - the search over settings: pipelines, micro-batches and recomputation.
 *
 * Each setting has a lower bound, which is made sharper, at a rising cost, whenever it is the least
 * of all: first perfectly divided work; then its tables with memory ignored; then with
 * recomputation, under the limit; and last its real program.
 */
#ifndef SW_PLANNER_OUTER_H
#define SW_PLANNER_OUTER_H

#include "planner/searcher.h"

/* Returns a bound on them all. `budget` is of counted work. */
double sw_search_configurations(sw_searcher *s, const sw_ideal *ideal, double budget);

#endif
