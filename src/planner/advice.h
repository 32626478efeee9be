/* advice.h - changes to the options that would make a model fit, when a search finds no plan that
 * does. Each change is tested by a search before it is advised, and none is ever made. */
#ifndef SW_PLANNER_ADVICE_H
#define SW_PLANNER_ADVICE_H

#include "planner/plan.h"

typedef struct {
    const char *text;   /* flags to add or replace; or words for those to leave out */
    bool alters_result; /* the job then computes other numbers */
    double seconds;     /* of a step */
    bool is_first_fit;  /* the time is only that of the first plan that was found */
} sw_change;

/* Any one of these is enough. */
typedef SW_VEC(sw_change) sw_advice;

/* `plan` is the smallest that the options' search found. The result lies in its arena. */
sw_advice sw_plan_advise(const sw_plan *plan, const sw_plan_options *options);

#endif
