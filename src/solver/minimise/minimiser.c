#include "solver/minimise/minimiser.h"

#include <math.h>
#include <string.h>

#include "solver/minimise/cutset.h"

#define POLISH_BUCKET_LIMIT 2e4

enum { MOST_RERUNS = 3, POLISHED_VALUES = 2, STEPS_PER_DERIVATION = 400 };

double sw_minimiser_steps(const sw_elimination_order *order)
{
    return order->steps + (double)STEPS_PER_DERIVATION * order->derivations.count;
}

static double lagrangian_at(const sw_problem *problem, const sw_multipliers *multipliers,
                            const int *choice)
{
    double sum = sw_lagrangian_constant(multipliers, problem);
    for (int i = 0; i < problem->terms.count; i++) {
        const sw_table *table = &problem->tables.at[problem->terms.at[i].table];
        size_t entry = sw_term_entry(problem, &problem->terms.at[i], choice, choice);
        if (table->cost[entry] == INFINITY)
            return INFINITY;
        sum += multipliers->cost_weight * table->cost[entry] +
               sw_memory_penalty(multipliers, problem, table, entry);
    }
    return sum;
}

/* Runs bucket elimination. If the order relaxed any variables, reruns it with those fixed at the
 * values found, which gives a better choice of the rest. */
static double eliminate(sw_arena *scratch, sw_minimiser *minimiser, int *choice,
                        const sw_multipliers *multipliers)
{
    const sw_problem *problem = minimiser->problem;
    const sw_elimination_order *order = minimiser->eliminator.order;
    double bound = sw_eliminator_run(&minimiser->eliminator, multipliers, NULL);
    sw_eliminator_recover(&minimiser->eliminator, choice);
    minimiser->work->steps += sw_minimiser_steps(order);
    minimiser->eliminations++;
    double sum = order->exact ? bound : lagrangian_at(problem, multipliers, choice);
    for (int i = 0; i < MOST_RERUNS && sum > bound * (1 + SW_CLOSE_ENOUGH); i++) {
        int *rerun = SW_NEW(scratch, int, problem->choices.count);
        sw_eliminator_run(&minimiser->eliminator, multipliers, choice);
        sw_eliminator_recover(&minimiser->eliminator, rerun);
        minimiser->work->steps += sw_minimiser_steps(order);
        minimiser->eliminations++;
        double next = lagrangian_at(problem, multipliers, rerun);
        if (next >= sum * (1 - SW_CLOSE_ENOUGH))
            break;
        memcpy(choice, rerun, (size_t)problem->choices.count * sizeof *choice);
        sum = next;
    }
    return bound;
}

/* Gives forbidden entries a large finite cost, so that a choice can shed them a few at a time. */
static void soften(sw_arena *arena, sw_problem *problem)
{
    double big_m = 1 + sw_problem_ceiling(problem);
    for (sw_table *table = problem->tables.at; table < problem->tables.at + problem->tables.count;
         table++) {
        table->cost = sw_copy(arena, table->cost, sw_table_entries(table), sizeof *table->cost);
        for (size_t i = 0; i < sw_table_entries(table); i++)
            table->cost[i] = fmin(table->cost[i], big_m);
    }
}

/* Improves a decoded choice by exact elimination over a few values per variable: the choice's, the
 * hint's, and those of least reduced cost. */
static void polish(sw_arena *scratch, sw_minimiser *minimiser, int *choice, const int *hint)
{
    const sw_problem *lagrangian = sw_messages_problem(minimiser->messages);
    const double *reduced_costs = sw_messages_reduced_costs(minimiser->messages);
    sw_domains allowed = sw_domains_make(scratch, lagrangian, false);
    double decoded = sw_problem_totals(lagrangian, choice).cost,
           hinted = hint ? sw_problem_totals(lagrangian, hint).cost : INFINITY;
    for (int v = 0; v < lagrangian->choices.count; v++)
        sw_allow_cheapest(&allowed, v, reduced_costs, POLISHED_VALUES, INFINITY, minimiser->random);
    sw_domains_include(&allowed, choice);
    if (hint)
        sw_domains_include(&allowed, hint);
    sw_conditioned *conditioned = sw_cutset_condition(
        scratch,
        &(sw_restriction){lagrangian, &allowed, hinted < decoded ? hint : choice, INFINITY,
                          POLISH_BUCKET_LIMIT},
        minimiser->random, minimiser->work);
    sw_problem *sub = &conditioned->sub.problem;
    sub->fixed_cost = 0;
    if (fmin(hinted, decoded) == INFINITY)
        soften(scratch, sub);
    sw_minimiser exact = {sub, minimiser->work, sw_eliminator_make(scratch, &conditioned->order)};
    int *best = SW_NEW(scratch, int, sub->choices.count);
    eliminate(scratch, &exact, best, &(sw_multipliers){1});
    memcpy(choice, sw_subproblem_lift(scratch, &conditioned->sub, best),
           (size_t)lagrangian->choices.count * sizeof *choice);
}

static double pass_messages(sw_arena *scratch, sw_minimiser *minimiser, int *choice,
                            const sw_query *query)
{
    double bound = sw_messages_run(minimiser->messages, query->multipliers, query->limit_penalty,
                                   query->target, minimiser->tolerance);
    sw_messages_decode(minimiser->messages, choice);
    double sum = sw_problem_totals(sw_messages_problem(minimiser->messages), choice).cost;
    if (bound < query->target &&
        sum - bound > minimiser->tolerance * fabs(bound - query->limit_penalty) &&
        (!sw_work_exhausted(minimiser->work) || (sum == INFINITY && !query->hint)))
        polish(scratch, minimiser, choice, query->hint);
    return bound;
}

double sw_minimise(sw_arena *arena, sw_minimiser *minimiser, int *choice, const sw_query *query)
{
    sw_arena *scratch = sw_arena_child(arena);
    double bound = minimiser->eliminator.order
                       ? eliminate(scratch, minimiser, choice, query->multipliers)
                       : pass_messages(scratch, minimiser, choice, query);
    sw_arena_free(scratch);
    return bound;
}
