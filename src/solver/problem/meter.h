/* meter.h - counts work, and asks its owner whether to go on. A step is about one table entry. */
#ifndef SW_SOLVER_PROBLEM_METER_H
#define SW_SOLVER_PROBLEM_METER_H

#include <stdbool.h>

typedef struct {
    double steps;
    bool (*is_spent)(void *context); /* NULL for never */
    void *context;
} sw_meter;

static inline bool sw_meter_spent(const sw_meter *meter)
{
    return meter->is_spent && meter->is_spent(meter->context);
}

#endif
