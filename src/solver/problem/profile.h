/* profile.h - memory use over time, as a segment tree: adds to a range of moments, or finds the
 * maximum in one, in logarithmic time. A range excludes its end. */
#ifndef SW_SOLVER_PROBLEM_PROFILE_H
#define SW_SOLVER_PROBLEM_PROFILE_H

#include "base/arena.h"

/* The root is node 1. A node's `max` includes its own `added`, but not its ancestors'. */
typedef struct {
    int leaves;
    double *max, *added;
} sw_profile;

sw_profile sw_profile_make(sw_arena *arena, const double *usage, int moments);
void sw_profile_add(sw_profile *profile, int start, int end, double bytes);
double sw_profile_max(const sw_profile *profile, int start, int end);

/* The first moment at the peak. */
int sw_profile_peak_moment(const sw_profile *profile);

static inline double sw_profile_peak(const sw_profile *profile)
{
    return profile->max[1];
}

#endif
