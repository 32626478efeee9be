/* work_counter.h - counts work, and asks its owner whether to go on. A step is about one table
 * entry. */
#ifndef SW_SOLVER_PROBLEM_WORK_COUNTER_H
#define SW_SOLVER_PROBLEM_WORK_COUNTER_H

#include <stdbool.h>

typedef struct {
    double steps;
    bool (*should_stop)(void *context); /* NULL for never */
    void *context;
} sw_meter;

static inline bool sw_work_exhausted(const sw_meter *work)
{
    return work->should_stop && work->should_stop(work->context);
}

#endif
