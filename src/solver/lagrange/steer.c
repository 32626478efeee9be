#include "solver/lagrange/steer.h"

#include <math.h>

/* A price changes by a share of itself, which grows while it keeps its direction. */
#define LONGEST_STEP 0.5
#define WARM_STEP 0.05
#define SHORTEST_STEP 0.004
#define GROWTH 1.25
#define SHRINKAGE 0.5
/* A price below this share of them all is dropped. */
#define NEGLIGIBLE 1e-4
#define TOLERANCE 3e-4

enum { EARLY_GLANCES = 8, GLANCES_PER_LOOK = 10, STEPS_PER_TERM = 40 };

typedef struct {
    sw_prices *prices;
    double step[SW_MOST_PRICES]; /* negative downwards */
} helm;

static void adjust(helm *h, const double *usage, double limit, double longest)
{
    sw_prices *p = h->prices;
    double total = sw_prices_charge(p, 1);
    int kept = 0;
    for (int i = 0; i < p->count; i++) {
        bool rises = usage[p->moment[i]] > limit;
        double step = fabs(h->step[i]) * (rises == (h->step[i] > 0) ? GROWTH : SHRINKAGE);
        step = fmin(fmax(step, SHORTEST_STEP), longest);
        p->price[kept] = rises ? p->price[i] * (1 + step) : p->price[i] / (1 + step);
        p->moment[kept] = p->moment[i];
        h->step[kept] = rises ? step : -step;
        kept += rises || p->price[kept] > NEGLIGIBLE * total;
    }
    p->count = kept;
}

static void add_peak(helm *h, const double *usage, int moments, double limit, double cost)
{
    sw_prices *p = h->prices;
    int peak = 0;
    for (int t = 0; t < moments; t++)
        peak = usage[t] > usage[peak] ? t : peak;
    for (int i = 0; i < p->count; i++)
        limit = fmax(limit, usage[p->moment[i]]);
    if (usage[peak] <= limit || p->count == SW_MOST_PRICES / 2)
        return;
    double total = sw_prices_charge(p, 1);
    p->moment[p->count] = peak;
    p->price[p->count] = (total > 0 ? total / 8 : cost / usage[peak]) / 4;
    h->step[p->count++] = LONGEST_STEP;
}

void sw_steer(sw_arena *arena, const sw_minimiser *minimiser, sw_prices *prices, double limit,
              double cutoff, int most_glances)
{
    const sw_problem *problem = minimiser->problem;
    int *choice = SW_NEW(arena, int, problem->choices.count);
    double *usage = SW_NEW(arena, double, problem->last_moment + 1), best = -INFINITY,
           looked = -INFINITY;
    sw_prices best_prices = *prices;
    helm h = {prices};
    for (int i = 0; i < prices->count; i++)
        h.step[i] = WARM_STEP;
    for (int glance = 1;
         glance <= most_glances && best < cutoff && !sw_meter_spent(minimiser->meter); glance++) {
        double priced = sw_messages_glance(minimiser->messages, prices, choice);
        double bound = priced - sw_prices_charge(prices, limit);
        if (bound > best) {
            best = bound;
            best_prices = *prices;
        }
        if (glance % GLANCES_PER_LOOK == 0) {
            if (best - looked <= TOLERANCE * fabs(best))
                break;
            looked = best;
        }
        sw_problem_usage(usage, problem, choice);
        adjust(&h, usage, limit, fmin(LONGEST_STEP, EARLY_GLANCES * LONGEST_STEP / glance));
        if (priced > 0 && priced < INFINITY)
            add_peak(&h, usage, problem->last_moment + 1, limit, priced);
        minimiser->meter->steps += (double)STEPS_PER_TERM * problem->terms.count;
    }
    *prices = best_prices;
}
