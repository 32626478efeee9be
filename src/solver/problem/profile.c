#include "solver/problem/profile.h"

#include <math.h>

static void refresh(sw_profile *profile, int node)
{
    double *max = profile->max;
    max[node] = SW_MAX(max[2 * node], max[2 * node + 1]) + profile->added[node];
}

sw_profile sw_profile_make(sw_arena *arena, const double *usage, int moments)
{
    sw_profile profile = {1};
    while (profile.leaves < moments)
        profile.leaves *= 2;
    profile.max = SW_NEW(arena, double, 2 * profile.leaves);
    profile.added = SW_NEW(arena, double, 2 * profile.leaves);
    for (int t = 0; t < profile.leaves; t++)
        profile.max[profile.leaves + t] = t < moments ? usage[t] : -INFINITY;
    for (int node = profile.leaves - 1; node; node--)
        refresh(&profile, node);
    return profile;
}

static void raise_node(sw_profile *profile, int node, double bytes)
{
    profile->max[node] += bytes;
    profile->added[node] += bytes;
}

void sw_profile_add(sw_profile *profile, int start, int end, double bytes)
{
    int first = start + profile->leaves, last = end - 1 + profile->leaves;
    for (int left = first, right = last + 1; left < right; left /= 2, right /= 2) {
        if (left & 1)
            raise_node(profile, left++, bytes);
        if (right & 1)
            raise_node(profile, --right, bytes);
    }
    for (first /= 2, last /= 2; first; first /= 2, last /= 2) {
        refresh(profile, first);
        if (last != first)
            refresh(profile, last);
    }
}

double sw_profile_max(const sw_profile *profile, int start, int end)
{
    int left = start + profile->leaves, right = end - 1 + profile->leaves;
    double on_left = profile->max[left], on_right = profile->max[right];
    for (; left > 1; left /= 2, right /= 2) {
        if (left / 2 != right / 2 && !(left & 1))
            on_left = SW_MAX(on_left, profile->max[left + 1]);
        if (left / 2 != right / 2 && right & 1)
            on_right = SW_MAX(on_right, profile->max[right - 1]);
        on_left += profile->added[left / 2];
        on_right += profile->added[right / 2];
    }
    return SW_MAX(on_left, on_right);
}

int sw_profile_peak_moment(const sw_profile *profile)
{
    int node = 1;
    while (node < profile->leaves)
        node = 2 * node + (profile->max[2 * node + 1] > profile->max[2 * node]);
    return node - profile->leaves;
}
