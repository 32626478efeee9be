#include "solver/lagrange/multiplier_update.h"

#include <math.h>

/* A multiplier changes by a fraction of itself, its step, which grows while the subgradient keeps
 * its sign and shrinks when that flips. */
#define LONGEST_STEP 0.5
#define WARM_STEP 0.05
#define SHORTEST_STEP 0.004
#define GROWTH 1.25
#define SHRINKAGE 0.5
/* A multiplier below this fraction of the sum of all is dropped. */
#define NEGLIGIBLE 1e-4
#define TOLERANCE 3e-4

enum { EARLY_UPDATES = 8, UPDATES_PER_TEST = 10, STEPS_PER_TERM = 40 };

typedef struct {
    sw_multipliers *multipliers;
    double step[SW_MOST_MULTIPLIERS]; /* negative if the multiplier last fell */
} updater;

static void adjust(updater *u, const double *usage, double limit, double longest)
{
    sw_multipliers *m = u->multipliers;
    double total = sw_multipliers_times(m, 1);
    int kept = 0;
    for (int i = 0; i < m->count; i++) {
        bool rises = usage[m->moment[i]] > limit;
        double step = fabs(u->step[i]) * (rises == (u->step[i] > 0) ? GROWTH : SHRINKAGE);
        step = fmin(fmax(step, SHORTEST_STEP), longest);
        m->lambda[kept] = rises ? m->lambda[i] * (1 + step) : m->lambda[i] / (1 + step);
        m->moment[kept] = m->moment[i];
        u->step[kept] = rises ? step : -step;
        kept += rises || m->lambda[kept] > NEGLIGIBLE * total;
    }
    m->count = kept;
}

/* Adds a multiplier for the peak moment, if that exceeds the limit and has none. */
static void add_peak(updater *u, const double *usage, int moments, double limit, double cost)
{
    sw_multipliers *m = u->multipliers;
    int peak = 0;
    for (int t = 0; t < moments; t++)
        peak = usage[t] > usage[peak] ? t : peak;
    for (int i = 0; i < m->count; i++)
        limit = fmax(limit, usage[m->moment[i]]);
    if (usage[peak] <= limit || m->count == SW_MOST_MULTIPLIERS / 2)
        return;
    double total = sw_multipliers_times(m, 1);
    m->moment[m->count] = peak;
    m->lambda[m->count] = (total > 0 ? total / 8 : cost / usage[peak]) / 4;
    u->step[m->count++] = LONGEST_STEP;
}

void sw_update_multipliers(sw_arena *arena, const sw_minimiser *minimiser,
                           sw_multipliers *multipliers, double limit, double cutoff,
                           int most_updates)
{
    const sw_problem *problem = minimiser->problem;
    int *choice = SW_NEW(arena, int, problem->choices.count);
    double *usage = SW_NEW(arena, double, problem->last_moment + 1), best = -INFINITY,
           last_tested = -INFINITY;
    sw_multipliers best_multipliers = *multipliers;
    updater u = {multipliers};
    for (int i = 0; i < multipliers->count; i++)
        u.step[i] = WARM_STEP;
    for (int update = 1;
         update <= most_updates && best < cutoff && !sw_work_exhausted(minimiser->work); update++) {
        double lagrangian = sw_messages_sweep(minimiser->messages, multipliers, choice);
        double bound = lagrangian - sw_multipliers_times(multipliers, limit);
        if (bound > best) {
            best = bound;
            best_multipliers = *multipliers;
        }
        if (update % UPDATES_PER_TEST == 0) {
            if (best - last_tested <= TOLERANCE * fabs(best))
                break;
            last_tested = best;
        }
        sw_problem_usage(usage, problem, choice);
        adjust(&u, usage, limit, fmin(LONGEST_STEP, EARLY_UPDATES * LONGEST_STEP / update));
        if (lagrangian > 0 && lagrangian < INFINITY)
            add_peak(&u, usage, problem->last_moment + 1, limit, lagrangian);
        minimiser->work->steps += (double)STEPS_PER_TERM * problem->terms.count;
    }
    *multipliers = best_multipliers;
}
