#include "solver/lagrange/pricing.h"

#include <math.h>

#include "solver/lagrange/mix.h"
#include "solver/lagrange/repair.h"

#define FIRST_STRIDE 1.2
#define LONGEST_STRIDE 4.0

enum {
    MOMENTS_PER_BLEND = 3,
    MOST_WIDENINGS = 60,
    STEPS_PER_TERM = 20,
    STEPS_PER_MIXED_TERM = 150
};

static int *copy_choice(const sw_pricer *p, const int *choice)
{
    return sw_copy(p->arena, choice, (size_t)p->problem->choices.count, sizeof *choice);
}

static void charge_terms(const sw_pricer *p, double steps_each)
{
    p->minimiser.meter->steps +=
        steps_each * p->problem->terms.count + 2.0 * p->problem->last_moment;
}

sw_pricer sw_pricer_make(sw_arena *arena, const sw_minimiser *minimiser,
                         const sw_solve_options *options)
{
    return (sw_pricer){arena,
                       minimiser->problem,
                       *options,
                       *minimiser,
                       .prices = {1},
                       .stride = LONGEST_STRIDE,
                       .best = {.cost = INFINITY},
                       .bound_prices = {1},
                       .usage = SW_NEW(arena, double, minimiser->problem->last_moment + 1)};
}

static double worth_beating(const sw_pricer *p)
{
    return fmin(p->best.cost * (1 - SW_CLOSE_ENOUGH),
                p->options.cutoff > 0 ? p->options.cutoff : INFINITY);
}

bool sw_pricer_settled(const sw_pricer *p)
{
    return p->best.bound >= worth_beating(p);
}

double sw_pricer_offer(sw_pricer *p, const int *choice)
{
    double cost = sw_problem_totals(p->problem, choice).cost;
    double memory = p->options.true_memory ? p->options.true_memory(p->options.context, choice)
                                           : sw_problem_usage(p->usage, p->problem, choice);
    charge_terms(p, STEPS_PER_TERM);
    if (memory <= p->options.memory_limit &&
        (cost < p->best.cost || (cost == p->best.cost && memory < p->best_memory))) {
        p->best.choice = copy_choice(p, choice);
        p->best.cost = cost;
        p->best_memory = memory;
    }
    return memory;
}

sw_blend_point sw_pricer_add(sw_pricer *p, int *choice)
{
    sw_blend_point point = {choice, sw_problem_totals(p->problem, choice).cost,
                            .usage = SW_NEW(p->arena, double, p->problem->last_moment + 1)};
    point.peak = sw_problem_usage(point.usage, p->problem, choice);
    charge_terms(p, STEPS_PER_TERM);
    if (point.cost < INFINITY)
        SW_PUSH(p->arena, p->points, point);
    if (!p->options.true_memory && point.peak <= p->options.memory_limit &&
        point.cost <= p->best.cost)
        sw_pricer_offer(p, choice);
    return point;
}

static const sw_blend_point *best_point(const sw_pricer *p, const sw_prices *prices)
{
    const sw_blend_point *best = NULL;
    for (int j = 0; j < p->points.count; j++)
        if (!best || sw_point_priced(&p->points.at[j], prices) < sw_point_priced(best, prices))
            best = &p->points.at[j];
    return best;
}

sw_blend_point sw_pricer_try(sw_pricer *p, const sw_prices *prices)
{
    int *choice = SW_NEW(p->arena, int, p->problem->choices.count);
    const sw_blend_point *hint = best_point(p, prices);
    double charge = sw_prices_charge(prices, p->options.memory_limit);
    sw_query query = {prices, hint ? hint->choice : NULL, charge, worth_beating(p) + charge};
    double priced = sw_minimiser_ask(p->arena, &p->minimiser, choice, &query);
    /* A large charge leaves its rounding errors in the difference. */
    double bound = priced - charge * (1 + 1e-13);
    if (bound > p->best.bound || !p->tried.count) {
        p->best.bound = fmax(bound, p->best.bound);
        p->bound_prices = *prices;
    }
    SW_PUSH(p->arena, p->tried, *prices);
    sw_blend_point point = sw_pricer_add(p, choice);
    p->slack = p->minimiser.pass.schedule ? 0 : sw_point_priced(&point, prices) - priced;
    return point;
}

void sw_pricer_start(sw_pricer *p, const sw_prices *prices)
{
    p->prices = *prices;
    p->stride = prices->count ? FIRST_STRIDE : LONGEST_STRIDE;
    for (int i = 0; i < prices->count; i++) {
        p->ranges.low[i] = prices->price[i] / p->stride;
        p->ranges.high[i] = prices->price[i] * p->stride;
    }
    sw_pricer_try(p, prices);
}

/* Gives a price to the moment at which the blend overflows most, unless it has one. */
static bool add_moment(sw_pricer *p, double budget)
{
    sw_prices *prices = &p->prices;
    double *usage = p->usage, cost = 0, worst = budget;
    int moments = p->problem->last_moment + 1, peak = 0, slot = prices->count;
    for (int t = 0; t < moments; t++)
        usage[t] = 0;
    for (const sw_blend_point *point = p->points.at; point < p->points.at + p->points.count;
         point++) {
        for (int t = 0; t < moments && point->share > 0; t++)
            usage[t] += point->share * point->usage[t];
        cost += point->share * point->cost;
    }
    for (int t = 0; t < moments; t++)
        peak = usage[t] > usage[peak] ? t : peak;
    for (int i = 0; i < prices->count; i++) {
        worst = fmax(worst, usage[prices->moment[i]]);
        slot = slot == SW_MOST_PRICES && prices->price[i] == 0 ? i : slot;
    }
    if (usage[peak] <= worst * (1 + SW_CLOSE_ENOUGH) || slot == SW_MOST_PRICES)
        return false;
    double total = sw_prices_charge(prices, 1);
    prices->count = SW_MAX(prices->count, slot + 1);
    prices->moment[slot] = peak;
    p->ranges.low[slot] = 0;
    p->ranges.high[slot] = total > 0 ? total / LONGEST_STRIDE : (cost > 0 ? cost : 1) / usage[peak];
    return true;
}

static bool blend(sw_pricer *p, double budget)
{
    for (int added = 0;
         p->points.count && sw_blend(p->arena, &p->points, &p->prices, &p->ranges, budget); added++)
        if (added == MOMENTS_PER_BLEND || !add_moment(p, budget))
            return true;
    return false;
}

/* Returns whether any price was held back by its range. */
static bool widen(sw_pricer *p)
{
    bool any = false;
    double total = sw_prices_charge(&p->prices, 1);
    for (int i = 0; i < p->prices.count; i++) {
        double price = p->prices.price[i], *low = &p->ranges.low[i], *high = &p->ranges.high[i];
        if (price >= *high * (1 - SW_CLOSE_ENOUGH)) {
            *high = fmax(*high * p->stride, total * (p->stride - 1) / (2 * LONGEST_STRIDE));
            any = true;
        } else if (*low > 0 && price <= *low * (1 + SW_CLOSE_ENOUGH)) {
            *low = p->stride < LONGEST_STRIDE ? *low / p->stride : 0;
            any = true;
        }
    }
    p->stride = any ? fmin(p->stride * p->stride, LONGEST_STRIDE) : p->stride;
    return any;
}

static bool was_tried(const sw_pricer *p)
{
    const sw_prices *now = &p->prices;
    double total = sw_prices_charge(now, 1);
    for (const sw_prices *old = p->tried.at; old < p->tried.at + p->tried.count; old++) {
        double apart = fabs(sw_prices_charge(old, 1) - total);
        for (int i = 0; i < now->count; i++)
            apart +=
                fabs(sw_prices_between(old, now->moment[i], now->moment[i] + 1) - now->price[i]);
        if (apart <= SW_CLOSE_ENOUGH * total)
            return true;
    }
    return false;
}

bool sw_pricer_settle(sw_pricer *p, double budget, int most, double tolerance)
{
    bool is_close = false;
    for (int widenings = 0; blend(p, budget);) {
        if (p->tried.count >= most || sw_pricer_settled(p) || sw_meter_spent(p->minimiser.meter))
            return true;
        bool is_held = widen(p), is_old = was_tried(p);
        widenings += is_held;
        if (widenings > MOST_WIDENINGS || (!is_held && (is_old || is_close)))
            return true;
        if (is_old)
            continue;
        sw_blend_point known = *best_point(p, &p->prices), found = sw_pricer_try(p, &p->prices);
        double gain = sw_point_priced(&known, &p->prices) - sw_point_priced(&found, &p->prices);
        is_close = !is_held && gain <= fmax(tolerance * known.cost, p->slack);
        p->best.multiplier = sw_prices_charge(&p->prices, 1);
    }
    return false;
}

static void mix(sw_pricer *p, int *choice, const sw_blend_point *other, double budget)
{
    sw_mix(p->arena, p->problem, choice, other->choice, &p->prices, budget);
    charge_terms(p, STEPS_PER_MIXED_TERM);
}

int *sw_pricer_mix(sw_pricer *p, double budget)
{
    const sw_blend_point *first = p->points.at, *end = first + p->points.count, *leanest = first;
    for (const sw_blend_point *point = first; point < end; point++)
        if (point->share > 0 && (leanest->share == 0 || point->peak < leanest->peak))
            leanest = point;
    int *choice = copy_choice(p, leanest->choice);
    for (const sw_blend_point *point = first; point < end; point++)
        if (point->share > 0 && point != leanest)
            mix(p, choice, point, budget);
    return choice;
}

void sw_pricer_refine(sw_pricer *p)
{
    if (!p->points.count || sw_pricer_settled(p))
        return;
    double limit = p->options.memory_limit;
    int *choice = sw_pricer_mix(p, limit);
    for (int j = p->points.count - 1;
         j >= 0 && sw_problem_usage(p->usage, p->problem, choice) > limit; j--)
        mix(p, choice, &p->points.at[j], limit);
    if (sw_pricer_offer(p, choice) > limit) {
        sw_repair(p->arena, p->problem, choice, limit, p->minimiser.meter);
        sw_pricer_offer(p, choice);
    }
    if (!p->best.choice)
        return;
    choice = copy_choice(p, p->best.choice);
    for (int j = p->points.count - 1; j >= 0; j--)
        mix(p, choice, &p->points.at[j], limit);
    sw_pricer_offer(p, choice);
}
