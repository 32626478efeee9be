#include "solver/branch/improve.h"

#include <math.h>

#include "solver/lagrange/exhaust.h"
#include "solver/minimise/narrow.h"
#include "solver/problem/incidence.h"

#define PRICE_TOLERANCE 1e-7
/* How much of a shape's record outlives each use, and how often records are ignored. */
#define MEMORY_OF_GAINS 0.7
#define EXPLORING_SHARE 0.4
/* A record below this share of the cost is forgotten. */
#define LEAST_GAIN 1e-5

enum { MOST_PRICES = 7, MOST_BRANCHES = 20000, HUB_DEGREE = 24 };

/* A kind of neighbourhood. */
typedef struct {
    int variables; /* around a few centres; 0 for all */
    int values;    /* per variable, by margin, beside those of the choice and any guides */
    bool is_guided;
    double widest;
} shape;

static const shape shapes[] = {
    {0, 0, true, 2e4},      {0, 2, true, 2e4},   {0, 3, false, 1e4},    {20, 200, false, 3e5},
    {60, 24, true, 1e5},    {200, 8, true, 5e4}, {200, 40, false, 5e4}, {1000, 6, true, 2e4},
    {1000, 16, false, 2e4}, {0, 12, false, 1e4},
};

struct sw_improver {
    const sw_problem *problem;
    double limit;
    sw_random *random;
    sw_meter *meter;
    sw_incidence incidence;
    double gained[SW_COUNT(shapes)], spent[SW_COUNT(shapes)];
};

sw_improver *sw_improver_make(sw_arena *arena, const sw_problem *problem, double limit,
                              sw_random *random, sw_meter *meter)
{
    sw_improver improver = {problem, limit, random, meter, sw_incidence_make(arena, problem)};
    return sw_copy(arena, &improver, 1, sizeof improver);
}

static const int *solve_around(sw_arena *arena, sw_improver *im, const sw_surroundings *around,
                               const sw_prices *prices)
{
    const sw_narrow *narrow = sw_narrow_make(arena, around, im->random, im->meter);
    sw_minimiser minimiser = {&narrow->part.problem, im->meter,
                              sw_pass_make(arena, &narrow->schedule)};
    sw_pricer p = sw_pricer_make(arena, &minimiser, &(sw_solve_options){im->limit});
    sw_prices start = sw_part_lower_prices(&narrow->part, prices);
    sw_pricer_add(&p, sw_part_lower(arena, &narrow->part, around->held));
    sw_pricer_start(&p, &start);
    sw_pricer_settle(&p, im->limit, p.best.choice ? MOST_PRICES : 3 * MOST_PRICES, PRICE_TOLERANCE);
    sw_pricer_refine(&p);
    sw_exhaust(&p, MOST_BRANCHES);
    return p.best.choice ? sw_part_lift(arena, &narrow->part, p.best.choice) : NULL;
}

/* Grows outwards from random centres. Hubs are seldom crossed: they lead everywhere. */
static int *gather_variables(sw_arena *arena, const sw_improver *im, int wanted)
{
    int count = im->problem->choices.count, found = 0, *list = SW_NEW(arena, int, count);
    bool *is_listed = SW_NEW(arena, bool, count);
    int centres = 1 + (int)sw_random_below(im->random, 3);
    for (int done = 0; found < wanted;) {
        if (done == found || found < centres) {
            int centre = (int)sw_random_below(im->random, count);
            while (is_listed[centre])
                centre = (centre + 1) % count;
            is_listed[list[found++] = centre] = true;
            continue;
        }
        int v = list[done++], degree = im->incidence.first[v + 1] - im->incidence.first[v];
        if (sw_random_below(im->random, degree + 1) > HUB_DEGREE)
            continue;
        int start = (int)sw_random_below(im->random, degree + 1);
        for (int k = 0; k < degree && found < wanted; k++) {
            int next = im->incidence.neighbour[im->incidence.first[v] + (start + k) % degree];
            if (!is_listed[next])
                is_listed[list[found++] = next] = true;
        }
    }
    return list;
}

static const int *improve(sw_arena *arena, sw_improver *im, const int *choice,
                          const sw_advice *advice, const shape *kind)
{
    int count = im->problem->choices.count;
    int wanted = kind->variables ? SW_MIN(kind->variables, count) : count;
    const int *list = wanted < count ? gather_variables(arena, im, wanted) : NULL;
    sw_values allowed = sw_values_make(arena, im->problem, false);
    for (int k = 0; k < wanted; k++) {
        int v = list ? list[k] : k;
        sw_allow_nearest(&allowed, v, advice->margins, kind->values, INFINITY, im->random);
        for (int g = 0; g < advice->guide_count && kind->is_guided; g++)
            sw_values_of(&allowed, v)[advice->guides[g][v]] = true;
    }
    return solve_around(arena, im,
                        &(sw_surroundings){im->problem, &allowed, choice, im->limit, kind->widest},
                        &advice->prices);
}

/* The shape that has lately gained most per step; or, now and then, the one used least. */
static int draw_shape(const sw_improver *im)
{
    int best = 0;
    for (int k = 1; k < SW_COUNT(shapes); k++)
        if (im->gained[k] * im->spent[best] > im->gained[best] * im->spent[k])
            best = k;
    if (im->gained[best] > 0 && sw_random_unit(im->random) > EXPLORING_SHARE)
        return best;
    double total = 0;
    for (int k = 0; k < SW_COUNT(shapes); k++) {
        double weight = 1 / (1 + im->spent[k]);
        total += weight;
        best = sw_random_unit(im->random) * total <= weight ? k : best;
    }
    return best;
}

const int *sw_improve(sw_arena *arena, sw_improver *im, const int *choice, const sw_advice *advice)
{
    int k = draw_shape(im);
    double steps = im->meter->steps;
    const int *found = improve(arena, im, choice, advice, &shapes[k]);
    double cost = sw_problem_totals(im->problem, choice).cost;
    double gain = found ? cost - sw_problem_totals(im->problem, found).cost : 0;
    im->gained[k] = MEMORY_OF_GAINS * im->gained[k] + fmax(gain, 0);
    im->gained[k] = im->gained[k] > LEAST_GAIN * cost ? im->gained[k] : 0;
    im->spent[k] = MEMORY_OF_GAINS * im->spent[k] + im->meter->steps - steps;
    return found;
}

const int *sw_improve_by_guides(sw_arena *arena, sw_improver *im, const int *choice,
                                const sw_advice *advice)
{
    return improve(arena, im, choice, advice, &shapes[0]);
}
