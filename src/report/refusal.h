/* refusal.h - the message for a model that does not fit: what takes the memory, and what would fit.
 */
#ifndef SW_REPORT_REFUSAL_H
#define SW_REPORT_REFUSAL_H

#include "planner/advice.h"

/* Returns SW_EUNMET. `plan` is the smallest that was found, under these pins. */
sw_status sw_fail_to_fit(const sw_plan *plan, const sw_strings *pins, const sw_advice *advice,
                         sw_error *err);

#endif
