/* correct.h - corrects a cluster's rates by one measured step. */
#ifndef SW_PLANNER_CORRECT_H
#define SW_PLANNER_CORRECT_H

#include "planner/plan.h"

/* Scales the time of every kernel on the plan's cluster by the one factor under which its step
 * takes `seconds`, and evaluates the plan again. One step cannot tell which rate is off, so the
 * links stay as they are. Fails if the factor would be far from 1. */
sw_status sw_plan_correct(double *factor, sw_plan *plan, double seconds, sw_error *err);

#endif
