#include "solver/branch/branch.h"

#include <math.h>
#include <string.h>

#include "solver/lagrange/exhaust.h"
#include "solver/lagrange/steer.h"
#include "solver/presolve/reduce.h"

#define PRICE_TOLERANCE 1e-4
#define SWEEP_TOLERANCE 2e-5
#define SCOUTING_TOLERANCE 2e-4
#define WIDEST 4e6

enum {
    MOST_PRICES = 30,
    MOST_MESSAGE_PRICES = 6,
    MOST_GLANCES = 100,
    SCOUTING_GLANCES = 20,
    MOST_BRANCHES = 50000,
    MOST_SCHEDULED_VARIABLES = 2000,
    SWEEPS_PER_PASS = 30, /* elimination is preferred while it costs no more than this */
};

typedef struct {
    sw_arena *arena;
    const sw_branch *branch;
    sw_reduction reduction;
    const sw_problem *core;
    sw_elimination_order schedule;
    sw_pricer pricer;
} explorer;

static void price(explorer *e, sw_random *random, sw_meter *meter)
{
    sw_minimiser minimiser = {e->core, meter,
                              .messages = sw_messages_make(e->arena, e->reduction.core, meter),
                              random, e->branch->is_scouted ? SCOUTING_TOLERANCE : SWEEP_TOLERANCE};
    if (e->core->choices.count <= MOST_SCHEDULED_VARIABLES) {
        e->schedule = sw_elimination_order_make(
            e->arena, e->core, e->branch->widest > 0 ? e->branch->widest : WIDEST, NULL);
        if (e->schedule.exact && e->schedule.steps <= SWEEPS_PER_PASS * sw_problem_size(e->core))
            minimiser.pass = sw_pass_make(e->arena, &e->schedule);
    }
    sw_pricer *p = &e->pricer;
    sw_prices start = sw_reduction_lower_prices(&e->reduction, &e->branch->prices);
    *p = sw_pricer_make(e->arena, &minimiser,
                        &(sw_solve_options){e->branch->limit, .cutoff = e->branch->cutoff});
    if (!minimiser.pass.schedule)
        sw_steer(e->arena, &minimiser, &start, e->branch->limit, e->branch->cutoff,
                 e->branch->is_scouted ? SCOUTING_GLANCES : MOST_GLANCES);
    sw_pricer_start(p, &start);
    int most = minimiser.pass.schedule ? MOST_PRICES
               : e->branch->is_scouted ? 1
                                       : MOST_MESSAGE_PRICES;
    sw_pricer_settle(p, e->branch->limit, most, PRICE_TOLERANCE);

    sw_pricer_refine(p);
    if (minimiser.pass.schedule)
        sw_exhaust(p, MOST_BRANCHES);
}

static double rent_of(const explorer *e, int variable, int value)
{
    return sw_prices_rent(&e->pricer.prices, e->core, &e->core->tables.at[variable], (size_t)value);
}

/* Returns how far the blend's points are, on average, from its mean rent for the variable. */
static double rent_spread(const explorer *e, int variable, double *mean)
{
    const sw_blend_point *first = e->pricer.points.at, *end = first + e->pricer.points.count;
    double spread = *mean = 0;
    for (const sw_blend_point *point = first; point < end; point++)
        if (point->share > 0)
            *mean += point->share * rent_of(e, variable, point->choice[variable]);
    for (const sw_blend_point *point = first; point < end; point++)
        if (point->share > 0)
            spread += point->share * fabs(rent_of(e, variable, point->choice[variable]) - *mean);
    return spread;
}

static bool is_proper(const sw_values *kept, const bool *is_first, int variable)
{
    bool seen[2] = {false, false};
    for (int i = 0; i < kept->first[variable + 1] - kept->first[variable]; i++)
        seen[is_first[i]] |= sw_values_of(kept, variable)[i];
    return seen[0] && seen[1];
}

/* Returns the variable, whose values in the first half are marked; or none if all are fixed. */
static int choose_split(explorer *e, const sw_values *kept, const double *margins, bool *is_first)
{
    const sw_pricer *p = &e->pricer;
    const sw_blend_point *heaviest = NULL;
    int variable = SW_NO_VARIABLE, count = e->core->choices.count;
    double widest = 0, threshold = 0, blended = 0;
    for (const sw_blend_point *point = p->points.at; point < p->points.at + p->points.count;
         point++) {
        blended += point->share * point->cost;
        heaviest = !heaviest || point->share > heaviest->share ? point : heaviest;
    }
    for (int v = 0; v < count && heaviest; v++) {
        double mean, spread = rent_spread(e, v, &mean);
        if (spread > widest * (1 + 1e-6)) {
            widest = spread;
            threshold = mean;
            variable = v;
        }
    }
    if (variable != SW_NO_VARIABLE && 2 * widest >= blended - p->best.bound) {
        for (int i = 0; i < e->core->choices.at[variable]; i++)
            is_first[i] = rent_of(e, variable, i) <= threshold;
        if (is_proper(kept, is_first, variable))
            return variable;
    }
    int *choice = SW_NEW(e->arena, int, count);
    sw_messages_decode(p->minimiser.messages, choice);
    variable =
        sw_messages_culprit(p->minimiser.messages, heaviest ? heaviest->choice : choice, kept);
    if (variable == SW_NO_VARIABLE)
        return variable;
    const double *margin = margins + kept->first[variable];
    const bool *has = sw_values_of(kept, variable);
    int best = -1;
    for (int i = 0; i < e->core->choices.at[variable]; i++)
        best = has[i] && (best < 0 || margin[i] < margin[best]) ? i : best;
    for (int i = 0; i < e->core->choices.at[variable]; i++)
        is_first[i] = i == best;
    return variable;
}

static sw_values lift_values(const explorer *e, const sw_values *kept)
{
    sw_values lifted = e->branch->allowed;
    lifted.has =
        sw_copy(e->arena, lifted.has, (size_t)lifted.first[lifted.variables], sizeof *lifted.has);
    sw_reduction_lift_values(&lifted, &e->reduction, kept);
    return lifted;
}

static void split(sw_outcome *out, explorer *e, sw_values *kept, const double *margins)
{
    bool *is_first = SW_NEW(e->arena, bool, kept->first[kept->variables]);
    int variable =
        e->branch->is_scouted ? SW_NO_VARIABLE : choose_split(e, kept, margins, is_first);
    out->is_split = true;
    if (variable == SW_NO_VARIABLE) {
        out->halves[0] = lift_values(e, kept);
        return;
    }
    int size = e->core->choices.at[variable];
    bool *has = sw_values_of(kept, variable),
         *had = sw_copy(e->arena, has, (size_t)size, sizeof *has);
    for (int half = 0; half < 2; half++) {
        for (int i = 0; i < size; i++)
            has[i] = had[i] && is_first[i] == !half;
        out->halves[half] = lift_values(e, kept);
    }
}

static sw_advice advise(const explorer *e, const double *margins)
{
    const sw_pricer *p = &e->pricer;
    sw_advice advice = {
        sw_reduction_lift_prices(&e->reduction, &p->bound_prices),
        sw_reduction_lift_margins(e->arena, &e->reduction, &e->branch->allowed, margins)};
    for (int j = p->points.count - 1; j >= 0 && advice.guide_count < SW_MOST_GUIDES; j--)
        if (p->points.at[j].share > 0)
            advice.guides[advice.guide_count++] =
                sw_reduction_lift(e->arena, &e->reduction, p->points.at[j].choice);
    return advice;
}

/* Drops the values whose margins take them past the cutoff. False if a variable has none left. */
static bool prune(sw_values *kept, const double *margins, double room)
{
    bool is_open = true;
    for (int i = 0; i < kept->first[kept->variables]; i++)
        kept->has[i] = margins[i] < room;
    for (int v = 0; v < kept->variables; v++)
        is_open = is_open && sw_values_count(kept, v);
    return is_open;
}

sw_outcome sw_branch_explore(sw_arena *arena, const sw_branch *branch, sw_random *random,
                             sw_meter *meter)
{
    explorer e = {arena, branch};
    sw_pricer *p = &e.pricer;
    if (branch->is_scouted)
        e.reduction =
            sw_reduce_nothing(arena, branch->problem, &branch->allowed, branch->limit, meter);
    else if (!sw_reduce(&e.reduction, arena, branch->problem, &branch->allowed, branch->limit,
                        meter))
        return (sw_outcome){INFINITY};
    if (sw_meter_spent(meter))
        return (sw_outcome){0};
    e.core = &e.reduction.core->problem;
    price(&e, random, meter);
    sw_outcome out = {p->best.bound, p->best.choice
                                         ? sw_reduction_lift(arena, &e.reduction, p->best.choice)
                                         : NULL};
    double cutoff = fmin(branch->cutoff, p->best.cost * (1 - SW_CLOSE_ENOUGH));
    if (!e.core->choices.count)
        out.bound = p->best.cost;
    if (out.bound >= cutoff || sw_meter_spent(meter))
        return out;

    double charge = sw_prices_charge(&p->bound_prices, branch->limit * (1 + 1e-13));
    double bound = sw_messages_run(p->minimiser.messages, &p->bound_prices, charge, cutoff + charge,
                                   p->minimiser.tolerance) -
                   charge;
    out.bound = fmax(out.bound, bound);
    if (out.bound >= cutoff)
        return out;
    sw_values kept = sw_values_make(arena, e.core, false);
    const double *margins = sw_messages_margins(p->minimiser.messages);
    if (!prune(&kept, margins, cutoff - bound)) {
        out.bound = cutoff;
        return out;
    }
    out.advice = advise(&e, margins);
    split(&out, &e, &kept, margins);
    return out;
}
