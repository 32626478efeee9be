#include "solver/branch/lns.h"

#include <math.h>

#include "solver/lagrange/enumerate.h"
#include "solver/minimise/cutset.h"
#include "solver/problem/incidence.h"

#define DUAL_TOLERANCE 1e-7
/* The fraction of a neighbourhood's score that survives each use. */
#define SCORE_DECAY 0.7
/* The probability of ignoring the scores when drawing a neighbourhood. */
#define EXPLORING_SHARE 0.4
/* A neighbourhood's gain is forgotten once it is below this fraction of the cost. */
#define LEAST_GAIN 1e-5

enum { MOST_EVALUATIONS = 7, MOST_BRANCHES = 20000, HUB_DEGREE = 24 };

/* A kind of neighbourhood. */
typedef struct {
    int variables; /* how many to free, around a few centres; 0 for all */
    int values;    /* freed per variable by reduced cost, besides the choice's and guides' */
    bool uses_guides;
    double bucket_limit;
} neighbourhood;

static const neighbourhood neighbourhoods[] = {
    {0, 0, true, 2e4},      {0, 2, true, 2e4},   {0, 3, false, 1e4},    {20, 200, false, 3e5},
    {60, 24, true, 1e5},    {200, 8, true, 5e4}, {200, 40, false, 5e4}, {1000, 6, true, 2e4},
    {1000, 16, false, 2e4}, {0, 12, false, 1e4},
};

struct sw_lns {
    const sw_problem *problem;
    double limit;
    sw_random *random;
    sw_work_counter *work;
    sw_incidence incidence;
    double gained[SW_COUNT(neighbourhoods)], spent[SW_COUNT(neighbourhoods)];
};

sw_lns *sw_lns_make(sw_arena *arena, const sw_problem *problem, double limit, sw_random *random,
                    sw_work_counter *work)
{
    sw_lns made = {problem, limit, random, work, sw_incidence_make(arena, problem)};
    return sw_copy(arena, &made, 1, sizeof made);
}

static const int *solve_restricted(sw_arena *arena, sw_lns *lns, const sw_restriction *restriction,
                                   const sw_multipliers *multipliers)
{
    const sw_conditioned *conditioned =
        sw_cutset_condition(arena, restriction, lns->random, lns->work);
    sw_minimiser minimiser = {&conditioned->sub.problem, lns->work,
                              sw_eliminator_make(arena, &conditioned->order)};
    sw_dual d = sw_dual_make(arena, &minimiser, &(sw_solve_options){lns->limit});
    sw_multipliers start = sw_subproblem_project_multipliers(&conditioned->sub, multipliers);
    sw_dual_add_column(&d, sw_subproblem_project(arena, &conditioned->sub, restriction->incumbent));
    sw_dual_warm_start(&d, &start);
    sw_dual_maximise(&d, lns->limit, d.best.choice ? MOST_EVALUATIONS : 3 * MOST_EVALUATIONS,
                     DUAL_TOLERANCE);
    sw_dual_recover_primal(&d);
    sw_enumerate(&d, MOST_BRANCHES);
    return d.best.choice ? sw_subproblem_lift(arena, &conditioned->sub, d.best.choice) : NULL;
}

/* Picks `wanted` variables breadth-first from random centres. A variable of high degree is seldom
 * expanded, since it leads everywhere. */
static int *gather_variables(sw_arena *arena, const sw_lns *lns, int wanted)
{
    int count = lns->problem->choices.count, found = 0, *list = SW_NEW(arena, int, count);
    bool *is_listed = SW_NEW(arena, bool, count);
    int centres = 1 + (int)sw_random_below(lns->random, 3);
    for (int done = 0; found < wanted;) {
        if (done == found || found < centres) {
            int centre = (int)sw_random_below(lns->random, count);
            while (is_listed[centre])
                centre = (centre + 1) % count;
            is_listed[list[found++] = centre] = true;
            continue;
        }
        int v = list[done++], degree = lns->incidence.first[v + 1] - lns->incidence.first[v];
        if (sw_random_below(lns->random, degree + 1) > HUB_DEGREE)
            continue;
        int start = (int)sw_random_below(lns->random, degree + 1);
        for (int k = 0; k < degree && found < wanted; k++) {
            int next = lns->incidence.neighbour[lns->incidence.first[v] + (start + k) % degree];
            if (!is_listed[next])
                is_listed[list[found++] = next] = true;
        }
    }
    return list;
}

static const int *search_neighbourhood(sw_arena *arena, sw_lns *lns, const int *choice,
                                       const sw_guidance *guidance, const neighbourhood *kind)
{
    int count = lns->problem->choices.count;
    int wanted = kind->variables ? SW_MIN(kind->variables, count) : count;
    const int *list = wanted < count ? gather_variables(arena, lns, wanted) : NULL;
    sw_domains allowed = sw_domains_make(arena, lns->problem, false);
    for (int k = 0; k < wanted; k++) {
        int v = list ? list[k] : k;
        sw_allow_cheapest(&allowed, v, guidance->reduced_costs, kind->values, INFINITY,
                          lns->random);
        for (int g = 0; g < guidance->guide_count && kind->uses_guides; g++)
            sw_domain_of(&allowed, v)[guidance->guides[g][v]] = true;
    }
    return solve_restricted(
        arena, lns,
        &(sw_restriction){lns->problem, &allowed, choice, lns->limit, kind->bucket_limit},
        &guidance->multipliers);
}

/* Picks the kind of neighbourhood that has lately gained most per step; or, now and then, a random
 * one, favouring those used least. */
static int draw_neighbourhood(const sw_lns *lns)
{
    int best = 0;
    for (int k = 1; k < SW_COUNT(neighbourhoods); k++)
        if (lns->gained[k] * lns->spent[best] > lns->gained[best] * lns->spent[k])
            best = k;
    if (lns->gained[best] > 0 && sw_random_unit(lns->random) > EXPLORING_SHARE)
        return best;
    double total = 0;
    for (int k = 0; k < SW_COUNT(neighbourhoods); k++) {
        double weight = 1 / (1 + lns->spent[k]);
        total += weight;
        best = sw_random_unit(lns->random) * total <= weight ? k : best;
    }
    return best;
}

const int *sw_lns_step(sw_arena *arena, sw_lns *lns, const int *choice, const sw_guidance *guidance)
{
    int k = draw_neighbourhood(lns);
    double steps = lns->work->steps;
    const int *found = search_neighbourhood(arena, lns, choice, guidance, &neighbourhoods[k]);
    double cost = sw_problem_totals(lns->problem, choice).cost;
    double gain = found ? cost - sw_problem_totals(lns->problem, found).cost : 0;
    lns->gained[k] = SCORE_DECAY * lns->gained[k] + fmax(gain, 0);
    lns->gained[k] = lns->gained[k] > LEAST_GAIN * cost ? lns->gained[k] : 0;
    lns->spent[k] = SCORE_DECAY * lns->spent[k] + lns->work->steps - steps;
    return found;
}

const int *sw_lns_recombine(sw_arena *arena, sw_lns *lns, const int *choice,
                            const sw_guidance *guidance)
{
    return search_neighbourhood(arena, lns, choice, guidance, &neighbourhoods[0]);
}
