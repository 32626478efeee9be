#include "solver/minimise/minimiser.h"

#include <math.h>
#include <string.h>

#include "solver/minimise/narrow.h"

#define WIDEST_POLISH 2e4

enum { MOST_REFITS = 3, POLISHED_VALUES = 2, STEPS_PER_DERIVATION = 400 };

double sw_minimiser_steps(const sw_elimination_order *schedule)
{
    return schedule->steps + (double)STEPS_PER_DERIVATION * schedule->derivations.count;
}

static double priced_sum(const sw_problem *problem, const sw_prices *prices, const int *choice)
{
    double sum = sw_prices_fixed(prices, problem);
    for (int i = 0; i < problem->terms.count; i++) {
        const sw_table *table = &problem->tables.at[problem->terms.at[i].table];
        size_t entry = sw_term_entry(problem, &problem->terms.at[i], choice, choice);
        if (table->cost[entry] == INFINITY)
            return INFINITY;
        sum += prices->cost_weight * table->cost[entry] +
               sw_prices_rent(prices, problem, table, entry);
    }
    return sum;
}

/* Where variables were relaxed, holding them at their values gives a better choice of the rest. */
static double eliminate(sw_arena *scratch, sw_minimiser *minimiser, int *choice,
                        const sw_prices *prices)
{
    const sw_problem *problem = minimiser->problem;
    const sw_elimination_order *schedule = minimiser->pass.schedule;
    double bound = sw_pass_run(&minimiser->pass, prices, NULL);
    sw_pass_recover(&minimiser->pass, choice);
    minimiser->meter->steps += sw_minimiser_steps(schedule);
    minimiser->passes++;
    double sum = schedule->exact ? bound : priced_sum(problem, prices, choice);
    for (int i = 0; i < MOST_REFITS && sum > bound * (1 + SW_CLOSE_ENOUGH); i++) {
        int *refitted = SW_NEW(scratch, int, problem->choices.count);
        sw_pass_run(&minimiser->pass, prices, choice);
        sw_pass_recover(&minimiser->pass, refitted);
        minimiser->meter->steps += sw_minimiser_steps(schedule);
        minimiser->passes++;
        double next = priced_sum(problem, prices, refitted);
        if (next >= sum * (1 - SW_CLOSE_ENOUGH))
            break;
        memcpy(choice, refitted, (size_t)problem->choices.count * sizeof *choice);
        sum = next;
    }
    return bound;
}

/* Makes forbidden entries merely dear, so that a choice can get rid of them a few at a time. */
static void soften(sw_arena *arena, sw_problem *problem)
{
    double dear = 1 + sw_problem_ceiling(problem);
    for (sw_table *table = problem->tables.at; table < problem->tables.at + problem->tables.count;
         table++) {
        table->cost = sw_copy(arena, table->cost, sw_table_entries(table), sizeof *table->cost);
        for (size_t i = 0; i < sw_table_entries(table); i++)
            table->cost[i] = fmin(table->cost[i], dear);
    }
}

/* The best choice among the hint's values, the decoded ones and those that the messages favour. */
static void polish(sw_arena *scratch, sw_minimiser *minimiser, int *choice, const int *hint)
{
    const sw_problem *priced = sw_messages_problem(minimiser->messages);
    const double *margins = sw_messages_margins(minimiser->messages);
    sw_values allowed = sw_values_make(scratch, priced, false);
    double decoded = sw_problem_totals(priced, choice).cost,
           hinted = hint ? sw_problem_totals(priced, hint).cost : INFINITY;
    for (int v = 0; v < priced->choices.count; v++)
        sw_allow_nearest(&allowed, v, margins, POLISHED_VALUES, INFINITY, minimiser->random);
    sw_values_include(&allowed, choice);
    if (hint)
        sw_values_include(&allowed, hint);
    sw_narrow *narrow =
        sw_narrow_make(scratch,
                       &(sw_surroundings){priced, &allowed, hinted < decoded ? hint : choice,
                                          INFINITY, WIDEST_POLISH},
                       minimiser->random, minimiser->meter);
    sw_problem *part = &narrow->part.problem;
    part->fixed_cost = 0;
    if (fmin(hinted, decoded) == INFINITY)
        soften(scratch, part);
    sw_minimiser exact = {part, minimiser->meter, sw_pass_make(scratch, &narrow->schedule)};
    int *best = SW_NEW(scratch, int, part->choices.count);
    eliminate(scratch, &exact, best, &(sw_prices){1});
    memcpy(choice, sw_part_lift(scratch, &narrow->part, best),
           (size_t)priced->choices.count * sizeof *choice);
}

static double pass_messages(sw_arena *scratch, sw_minimiser *minimiser, int *choice,
                            const sw_query *query)
{
    double bound = sw_messages_run(minimiser->messages, query->prices, query->charge, query->enough,
                                   minimiser->tolerance);
    sw_messages_decode(minimiser->messages, choice);
    double sum = sw_problem_totals(sw_messages_problem(minimiser->messages), choice).cost;
    if (bound < query->enough && sum - bound > minimiser->tolerance * fabs(bound - query->charge) &&
        (!sw_meter_spent(minimiser->meter) || (sum == INFINITY && !query->hint)))
        polish(scratch, minimiser, choice, query->hint);
    return bound;
}

double sw_minimiser_ask(sw_arena *arena, sw_minimiser *minimiser, int *choice,
                        const sw_query *query)
{
    sw_arena *scratch = sw_arena_child(arena);
    double bound = minimiser->pass.schedule ? eliminate(scratch, minimiser, choice, query->prices)
                                            : pass_messages(scratch, minimiser, choice, query);
    sw_arena_free(scratch);
    return bound;
}
