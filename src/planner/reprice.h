/* reprice.h - a saved plan, carried over to other sizes or to another number of devices. */
#ifndef SW_PLANNER_REPRICE_H
#define SW_PLANNER_REPRICE_H

#include "planner/plan.h"

/* Fills a new plan, which borrows nothing from the saved one. The options give sizes and a cluster.
 */
sw_status sw_plan_resize(sw_plan *plan, const sw_plan *saved, const sw_plan_options *options,
                         sw_error *err);

#endif
