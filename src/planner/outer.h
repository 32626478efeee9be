/* outer.h - the best-first search over configurations: pipelines, micro-batches and recomputation.
 *
 * Each configuration has a lower bound, which is tightened, at a rising cost, whenever it is the
 * least of all: first perfectly divided work; then its cost tables with memory ignored; then with
 * recomputation, under the memory limit; and last its real program.
 */
#ifndef SW_PLANNER_OUTER_H
#define SW_PLANNER_OUTER_H

#include "planner/searcher.h"

/* Returns a lower bound over all configurations. `budget` is in sw_searcher's units of work. */
double sw_search_configurations(sw_searcher *s, const sw_ideal *ideal, double budget);

#endif
