/* advice.h - changes to the options that would make a model fit, when a search finds no plan that
 * does. Each change is tested by a search before it is advised. */
#ifndef SW_PLANNER_ADVICE_H
#define SW_PLANNER_ADVICE_H

#include "planner/plan.h"

/* Any one of these changes is enough. */
typedef struct {
    const char *cluster; /* a larger preset; or NULL */
    sw_mesh mesh;        /* the user's, grown to that cluster; it may have no axes */
    sw_binding size;     /* a smaller one; its name may be NULL */
    bool drops_pins, drops_framework;
    const char *method; /* a search that looks further; or NULL */
} sw_advice;

/* `plan` is the smallest that the options' search found. The result lies in its arena. */
sw_advice sw_plan_advise(const sw_plan *plan, const sw_plan_options *options);

#endif
