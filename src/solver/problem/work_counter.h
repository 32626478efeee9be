/* work_counter.h - counts the solver's work in steps, and asks the caller whether to stop. A step
 * is about one table entry, so a limit on steps acts alike on every machine. */
#ifndef SW_SOLVER_PROBLEM_WORK_COUNTER_H
#define SW_SOLVER_PROBLEM_WORK_COUNTER_H

#include <stdbool.h>

typedef struct {
    double steps;
    bool (*should_stop)(void *context); /* or NULL, to never stop */
    void *context;
} sw_work_counter;

static inline bool sw_work_exhausted(const sw_work_counter *work)
{
    return work->should_stop && work->should_stop(work->context);
}

#endif
