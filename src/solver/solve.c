#include "solver/solve.h"

#include <assert.h>
#include <math.h>

#include "solver/branch/search.h"
#include "solver/lagrange/exhaust.h"

#define DEFAULT_WIDEST 3e7
/* A price is good enough once the next could raise the bound by no more than this share. */
#define PRICE_TOLERANCE 2e-4
/* If the caller may want to stop, longer passes than this are left to the search, which can. */
#define LONGEST_PASS 5e6
#define WORTH_SEARCHING 0.01

enum { MOST_PRICES = 19, MOST_BUDGETS = 8, MOST_BRANCHES = 400000 };

typedef struct {
    sw_meter meter;
    sw_elimination_order schedule;
    sw_pricer pricer;
} solver;

static sw_prices one_price(double cost_weight, double price)
{
    return (sw_prices){cost_weight, 1, {0}, {price}};
}

static const int *best_within(sw_pricer *p, double budget)
{
    return sw_pricer_settle(p, budget, MOST_PRICES, PRICE_TOLERANCE) ? sw_pricer_mix(p, budget)
                                                                     : NULL;
}

/* The tables miss some of the true memory, so their budget is moved by what each try misses. */
static void search_budgets(sw_pricer *p, double budget, double least, double too_much)
{
    double limit = p->options.memory_limit, enough = 0;
    for (int i = 0; i < MOST_BUDGETS && !sw_pricer_settled(p); i++) {
        budget = SW_MAX(budget, least);
        const int *choice = best_within(p, budget);
        if (!choice || sw_pricer_settled(p))
            return;
        double memory = sw_problem_usage(p->usage, p->problem, choice);
        double spare = limit - sw_pricer_offer(p, choice);
        if (spare >= 0)
            enough = budget;
        else
            too_much = memory;
        budget = memory + spare - (spare < 0 ? 1e-3 * limit * i * i : 0);
        if (too_much <= least || (spare >= 0 && budget <= enough + 2e-3 * limit))
            return;
        if (budget <= enough || budget >= too_much)
            budget = (enough + too_much) / 2;
    }
}

static int *minimise(sw_pricer *p, double cost_weight, double *bound)
{
    int *choice = SW_NEW(p->arena, int, p->problem->choices.count);
    sw_prices prices = one_price(cost_weight, 1);
    *bound = sw_minimiser_ask(p->arena, &p->minimiser, choice, &(sw_query){&prices});
    return choice;
}

/* Sets a bound on the least memory. The second pass only breaks ties, by cost. */
static int *find_leanest(sw_pricer *p, double *least)
{
    int *leanest = minimise(p, 0, least);
    double cost = sw_problem_totals(p->problem, leanest).cost, unused;
    if (cost == 0 || cost == INFINITY)
        return leanest;
    int *cheaper = minimise(p, 1e-7 * SW_MAX(*least, 1) / cost, &unused);
    double memory = sw_problem_usage(p->usage, p->problem, leanest);
    return sw_problem_usage(p->usage, p->problem, cheaper) <= memory ? cheaper : leanest;
}

static void price_whole(sw_pricer *p)
{
    double limit = p->options.memory_limit, least;
    sw_prices suggested = one_price(1, p->options.multiplier), none = one_price(1, 0);
    p->prices = none;
    p->ranges.high[0] = INFINITY;
    if (p->options.multiplier > 0)
        sw_pricer_try(p, &suggested);
    if (sw_pricer_settled(p))
        return;
    sw_blend_point fastest = sw_pricer_try(p, &none);
    if (sw_pricer_settled(p))
        return;
    double excess = sw_pricer_offer(p, fastest.choice) - limit;
    if (excess > 0) {
        sw_blend_point leanest = sw_pricer_add(p, find_leanest(p, &least));
        if (least > limit * (1 + SW_CLOSE_ENOUGH)) {
            p->best.bound = INFINITY;
            return;
        }
        search_budgets(p, fastest.peak - excess, leanest.peak, fastest.peak);
        if (!p->best.choice && !sw_pricer_settled(p))
            sw_pricer_offer(p, leanest.choice);
        /* The budgets were below the limit, which is what the bound has to hold for. */
        sw_pricer_settle(p, limit, MOST_PRICES, PRICE_TOLERANCE);
    }
    if (!p->options.quick)
        sw_exhaust(p, MOST_BRANCHES);
}

/* Returns whether the problem is one to price as it stands. */
static bool start(solver *s, sw_arena *arena, const sw_problem *problem,
                  const sw_solve_options *options)
{
    sw_minimiser minimiser = {problem, &s->meter};
    bool is_direct = !problem->last_moment;
    if (is_direct) {
        s->schedule = sw_elimination_order_make(
            arena, problem, options->widest > 0 ? options->widest : DEFAULT_WIDEST, NULL);
        is_direct = !options->go_on || !options->effort || s->schedule.steps <= LONGEST_PASS;
    }
    if (is_direct)
        minimiser.pass = sw_pass_make(arena, &s->schedule);
    s->pricer = sw_pricer_make(arena, &minimiser, options);
    return is_direct;
}

/* Whether the points stayed far above the bound at its own prices. More prices cannot mend that. */
static bool relaxing_hurt(const solver *s)
{
    const sw_pricer *p = &s->pricer;
    double least = INFINITY;
    for (int j = 0; j < p->points.count; j++)
        least = fmin(least, sw_point_priced(&p->points.at[j], &p->bound_prices));
    least -= sw_prices_charge(&p->bound_prices, p->options.memory_limit);
    return !s->schedule.exact && least > p->best.bound * (1 + WORTH_SEARCHING);
}

static const int *finish(solver *s, sw_arena *arena, const int *choice)
{
    if (choice)
        choice = sw_copy(arena, choice, (size_t)s->pricer.problem->choices.count, sizeof *choice);
    sw_arena_free(s->pricer.arena);
    return choice;
}

sw_solution sw_solve(sw_arena *arena, const sw_problem *problem, const sw_solve_options *options)
{
    solver s = {0};
    sw_pricer *p = &s.pricer;
    assert(!problem->last_moment || options->effort > 0);
    if (start(&s, sw_arena_child(arena), problem, options))
        price_whole(p);
    sw_solve_options deeper = *options;
    if (!deeper.effort && !options->quick && relaxing_hurt(&s))
        deeper.effort = s.meter.steps;
    if (deeper.effort > 0 && !sw_pricer_settled(p)) {
        sw_solution found = sw_search(p->arena, problem, &deeper, &p->best);
        if (found.choice)
            sw_pricer_offer(p, found.choice);
        p->best.bound = fmax(p->best.bound, found.bound);
        p->best.steps = found.steps;
    }
    sw_solution best = p->best;
    best.steps += p->minimiser.passes * s.schedule.steps;
    best.bound = SW_MIN(best.bound, best.cost);
    best.choice = finish(&s, arena, best.choice);
    return best;
}

const int *sw_solve_least_memory(sw_arena *arena, const sw_problem *problem)
{
    solver s = {0};
    double least;
    start(&s, sw_arena_child(arena), problem, &(sw_solve_options){0});
    return finish(&s, arena, find_leanest(&s.pricer, &least));
}
