#include "solver/lagrange/dual.h"

#include <math.h>

#include "solver/lagrange/crossover.h"
#include "solver/lagrange/repair.h"

#define FIRST_GROWTH 1.2
#define LARGEST_GROWTH 4.0

enum {
    MOMENTS_PER_MASTER = 3,
    MOST_WIDENINGS = 60,
    STEPS_PER_TERM = 20,
    STEPS_PER_CROSSOVER_TERM = 150
};

static int *copy_choice(const sw_dual *d, const int *choice)
{
    return sw_copy(d->arena, choice, (size_t)d->problem->choices.count, sizeof *choice);
}

static void count_term_steps(const sw_dual *d, double steps_each)
{
    d->minimiser.work->steps +=
        steps_each * d->problem->terms.count + 2.0 * d->problem->last_moment;
}

sw_dual sw_dual_make(sw_arena *arena, const sw_minimiser *minimiser,
                     const sw_solve_options *options)
{
    return (sw_dual){arena,
                     minimiser->problem,
                     *options,
                     *minimiser,
                     .multipliers = {1},
                     .growth = LARGEST_GROWTH,
                     .best = {.cost = INFINITY},
                     .bound_multipliers = {1},
                     .usage = SW_NEW(arena, double, minimiser->problem->last_moment + 1)};
}

static double target_bound(const sw_dual *d)
{
    return fmin(d->best.cost * (1 - SW_CLOSE_ENOUGH),
                d->options.cutoff > 0 ? d->options.cutoff : INFINITY);
}

bool sw_dual_is_closed(const sw_dual *d)
{
    return d->best.bound >= target_bound(d);
}

double sw_dual_offer(sw_dual *d, const int *choice)
{
    double cost = sw_problem_totals(d->problem, choice).cost;
    double memory = d->options.true_memory ? d->options.true_memory(d->options.context, choice)
                                           : sw_problem_usage(d->usage, d->problem, choice);
    count_term_steps(d, STEPS_PER_TERM);
    if (memory <= d->options.memory_limit &&
        (cost < d->best.cost || (cost == d->best.cost && memory < d->best_memory))) {
        d->best.choice = copy_choice(d, choice);
        d->best.cost = cost;
        d->best_memory = memory;
    }
    return memory;
}

sw_column sw_dual_add_column(sw_dual *d, int *choice)
{
    sw_column column = {choice, sw_problem_totals(d->problem, choice).cost,
                        .usage = SW_NEW(d->arena, double, d->problem->last_moment + 1)};
    column.peak = sw_problem_usage(column.usage, d->problem, choice);
    count_term_steps(d, STEPS_PER_TERM);
    if (column.cost < INFINITY)
        SW_PUSH(d->arena, d->pool, column);
    if (!d->options.true_memory && column.peak <= d->options.memory_limit &&
        column.cost <= d->best.cost)
        sw_dual_offer(d, choice);
    return column;
}

static const sw_column *best_column(const sw_dual *d, const sw_multipliers *multipliers)
{
    const sw_column *best = NULL;
    for (int j = 0; j < d->pool.count; j++)
        if (!best || sw_column_lagrangian(&d->pool.at[j], multipliers) <
                         sw_column_lagrangian(best, multipliers))
            best = &d->pool.at[j];
    return best;
}

sw_column sw_dual_evaluate(sw_dual *d, const sw_multipliers *multipliers)
{
    int *choice = SW_NEW(d->arena, int, d->problem->choices.count);
    const sw_column *hint = best_column(d, multipliers);
    double limit_penalty = sw_multipliers_times(multipliers, d->options.memory_limit);
    sw_query query = {multipliers, hint ? hint->choice : NULL, limit_penalty,
                      target_bound(d) + limit_penalty};
    double lagrangian = sw_minimise(d->arena, &d->minimiser, choice, &query);
    /* The factor allows for rounding, which a large limit penalty leaves in the difference. */
    double bound = lagrangian - limit_penalty * (1 + 1e-13);
    if (bound > d->best.bound || !d->tried.count) {
        d->best.bound = fmax(bound, d->best.bound);
        d->bound_multipliers = *multipliers;
    }
    SW_PUSH(d->arena, d->tried, *multipliers);
    sw_column column = sw_dual_add_column(d, choice);
    d->minimiser_gap =
        d->minimiser.eliminator.order ? 0 : sw_column_lagrangian(&column, multipliers) - lagrangian;
    return column;
}

void sw_dual_warm_start(sw_dual *d, const sw_multipliers *multipliers)
{
    d->multipliers = *multipliers;
    d->growth = multipliers->count ? FIRST_GROWTH : LARGEST_GROWTH;
    for (int i = 0; i < multipliers->count; i++) {
        d->box.low[i] = multipliers->lambda[i] / d->growth;
        d->box.high[i] = multipliers->lambda[i] * d->growth;
    }
    sw_dual_evaluate(d, multipliers);
}

/* Adds a multiplier for the moment at which the master LP's solution exceeds the budget most. False
 * if that moment has one already, or there is no such moment or no free slot. */
static bool add_moment(sw_dual *d, double budget)
{
    sw_multipliers *multipliers = &d->multipliers;
    double *usage = d->usage, cost = 0, worst = budget;
    int moments = d->problem->last_moment + 1, peak = 0, slot = multipliers->count;
    for (int t = 0; t < moments; t++)
        usage[t] = 0;
    for (const sw_column *column = d->pool.at; column < d->pool.at + d->pool.count; column++) {
        for (int t = 0; t < moments && column->weight > 0; t++)
            usage[t] += column->weight * column->usage[t];
        cost += column->weight * column->cost;
    }
    for (int t = 0; t < moments; t++)
        peak = usage[t] > usage[peak] ? t : peak;
    for (int i = 0; i < multipliers->count; i++) {
        worst = fmax(worst, usage[multipliers->moment[i]]);
        slot = slot == SW_MOST_MULTIPLIERS && multipliers->lambda[i] == 0 ? i : slot;
    }
    if (usage[peak] <= worst * (1 + SW_CLOSE_ENOUGH) || slot == SW_MOST_MULTIPLIERS)
        return false;
    double total = sw_multipliers_times(multipliers, 1);
    multipliers->count = SW_MAX(multipliers->count, slot + 1);
    multipliers->moment[slot] = peak;
    d->box.low[slot] = 0;
    d->box.high[slot] = total > 0 ? total / LARGEST_GROWTH : (cost > 0 ? cost : 1) / usage[peak];
    return true;
}

static bool solve_master(sw_dual *d, double budget)
{
    for (int added = 0;
         d->pool.count && sw_master_lp_solve(d->arena, &d->pool, &d->multipliers, &d->box, budget);
         added++)
        if (added == MOMENTS_PER_MASTER || !add_moment(d, budget))
            return true;
    return false;
}

/* Widens the box wherever a multiplier lies on its boundary. Returns whether any did. */
static bool widen_box(sw_dual *d)
{
    bool any = false;
    double total = sw_multipliers_times(&d->multipliers, 1);
    for (int i = 0; i < d->multipliers.count; i++) {
        double lambda = d->multipliers.lambda[i], *low = &d->box.low[i], *high = &d->box.high[i];
        if (lambda >= *high * (1 - SW_CLOSE_ENOUGH)) {
            *high = fmax(*high * d->growth, total * (d->growth - 1) / (2 * LARGEST_GROWTH));
            any = true;
        } else if (*low > 0 && lambda <= *low * (1 + SW_CLOSE_ENOUGH)) {
            *low = d->growth < LARGEST_GROWTH ? *low / d->growth : 0;
            any = true;
        }
    }
    d->growth = any ? fmin(d->growth * d->growth, LARGEST_GROWTH) : d->growth;
    return any;
}

static bool was_tried(const sw_dual *d)
{
    const sw_multipliers *now = &d->multipliers;
    double total = sw_multipliers_times(now, 1);
    for (const sw_multipliers *old = d->tried.at; old < d->tried.at + d->tried.count; old++) {
        double apart = fabs(sw_multipliers_times(old, 1) - total);
        for (int i = 0; i < now->count; i++)
            apart += fabs(sw_multipliers_between(old, now->moment[i], now->moment[i] + 1) -
                          now->lambda[i]);
        if (apart <= SW_CLOSE_ENOUGH * total)
            return true;
    }
    return false;
}

bool sw_dual_maximise(sw_dual *d, double budget, int most, double tolerance)
{
    bool is_close = false;
    for (int widenings = 0; solve_master(d, budget);) {
        if (d->tried.count >= most || sw_dual_is_closed(d) || sw_work_exhausted(d->minimiser.work))
            return true;
        bool is_clamped = widen_box(d), is_old = was_tried(d);
        widenings += is_clamped;
        if (widenings > MOST_WIDENINGS || (!is_clamped && (is_old || is_close)))
            return true;
        if (is_old)
            continue;
        sw_column known = *best_column(d, &d->multipliers),
                  found = sw_dual_evaluate(d, &d->multipliers);
        double gain = sw_column_lagrangian(&known, &d->multipliers) -
                      sw_column_lagrangian(&found, &d->multipliers);
        is_close = !is_clamped && gain <= fmax(tolerance * known.cost, d->minimiser_gap);
        d->best.multiplier = sw_multipliers_times(&d->multipliers, 1);
    }
    return false;
}

static void cross_with(sw_dual *d, int *choice, const sw_column *other, double budget)
{
    sw_crossover(d->arena, d->problem, choice, other->choice, &d->multipliers, budget);
    count_term_steps(d, STEPS_PER_CROSSOVER_TERM);
}

int *sw_dual_crossover(sw_dual *d, double budget)
{
    const sw_column *first = d->pool.at, *end = first + d->pool.count, *smallest = first;
    for (const sw_column *column = first; column < end; column++)
        if (column->weight > 0 && (smallest->weight == 0 || column->peak < smallest->peak))
            smallest = column;
    int *choice = copy_choice(d, smallest->choice);
    for (const sw_column *column = first; column < end; column++)
        if (column->weight > 0 && column != smallest)
            cross_with(d, choice, column, budget);
    return choice;
}

void sw_dual_recover_primal(sw_dual *d)
{
    if (!d->pool.count || sw_dual_is_closed(d))
        return;
    double limit = d->options.memory_limit;
    int *choice = sw_dual_crossover(d, limit);
    for (int j = d->pool.count - 1;
         j >= 0 && sw_problem_usage(d->usage, d->problem, choice) > limit; j--)
        cross_with(d, choice, &d->pool.at[j], limit);
    if (sw_dual_offer(d, choice) > limit) {
        sw_repair(d->arena, d->problem, choice, limit, d->minimiser.work);
        sw_dual_offer(d, choice);
    }
    if (!d->best.choice)
        return;
    choice = copy_choice(d, d->best.choice);
    for (int j = d->pool.count - 1; j >= 0; j--)
        cross_with(d, choice, &d->pool.at[j], limit);
    sw_dual_offer(d, choice);
}
