#include "solver/presolve/reduce.h"

#include <math.h>

#include "solver/presolve/room.h"

/* Another round follows while the last one left no more than this share of the values. */
#define WORTH_A_ROUND 0.95

enum { MOST_ROUNDS = 8, STEPS_PER_TERM = 500 };

static int count_values(const sw_problem *problem)
{
    int sum = 0;
    for (int v = 0; v < problem->choices.count; v++)
        sum += problem->choices.at[v];
    return sum;
}

static sw_part cut(sw_arena *arena, const sw_problem *problem, const sw_values *allowed,
                   double limit, sw_meter *meter)
{
    meter->steps += 4 * sw_problem_size(problem) + (double)STEPS_PER_TERM * problem->terms.count;
    return sw_part_make(arena, problem, allowed, limit, true);
}

sw_reduction sw_reduce_nothing(sw_arena *arena, const sw_problem *whole, const sw_values *allowed,
                               double limit, sw_meter *meter)
{
    sw_reduction reduction = {0};
    SW_PUSH(arena, reduction.rounds,
            (sw_reduction_round){.part = cut(arena, whole, allowed, limit, meter)});
    reduction.core = &reduction.rounds.at->part;
    return reduction;
}

bool sw_reduce(sw_reduction *out, sw_arena *arena, const sw_problem *whole,
               const sw_values *allowed, double limit, sw_meter *meter)
{
    *out = sw_reduce_nothing(arena, whole, allowed, limit, meter);
    sw_reduction_round round = *out->rounds.at;
    for (bool shrinks = true;
         shrinks && out->rounds.count <= MOST_ROUNDS && !sw_meter_spent(meter);) {
        sw_part last = round.part;
        sw_values values = sw_values_make(arena, &last.problem, true);
        if (!sw_room_filter(arena, &last, limit, &values) ||
            !sw_simplify(&round.simplified, arena, &last, &values, meter))
            return false;
        round.part = cut(arena, &round.simplified.problem, &values, limit, meter);
        SW_PUSH(arena, out->rounds, round);
        shrinks = count_values(&round.part.problem) < WORTH_A_ROUND * count_values(&last.problem);
    }
    out->core = &out->rounds.at[out->rounds.count - 1].part;
    return out->core->problem.fixed_cost < INFINITY;
}

int *sw_reduction_lift(sw_arena *arena, const sw_reduction *reduction, const int *choice)
{
    for (int r = reduction->rounds.count - 1; r > 0; r--) {
        int *lifted = sw_part_lift(arena, &reduction->rounds.at[r].part, choice);
        sw_simplified_complete(&reduction->rounds.at[r].simplified, lifted);
        choice = lifted;
    }
    return sw_part_lift(arena, &reduction->rounds.at[0].part, choice);
}

sw_prices sw_reduction_lift_prices(const sw_reduction *reduction, const sw_prices *prices)
{
    sw_prices lifted = *prices;
    for (int r = reduction->rounds.count - 1; r >= 0; r--)
        for (int i = 0; i < lifted.count; i++)
            lifted.moment[i] = reduction->rounds.at[r].part.moment[lifted.moment[i]];
    return lifted;
}

/* Turns a variable and a value of the core into those of the whole. */
static void trace(const sw_reduction *reduction, int *variable, int *value)
{
    for (int r = reduction->rounds.count - 1; r >= 0; r--) {
        *value = sw_part_value(&reduction->rounds.at[r].part, *variable, *value);
        *variable = reduction->rounds.at[r].part.variable[*variable];
    }
}

void sw_reduction_lift_values(sw_values *whole, const sw_reduction *reduction,
                              const sw_values *kept)
{
    for (int v = 0; v < kept->variables; v++)
        for (int i = 0; i < reduction->core->problem.choices.at[v]; i++) {
            int variable = v, value = i;
            trace(reduction, &variable, &value);
            if (!i)
                sw_values_fix(whole, variable, value);
            sw_values_of(whole, variable)[value] = sw_values_of(kept, v)[i];
        }
}

double *sw_reduction_lift_margins(sw_arena *arena, const sw_reduction *reduction,
                                  const sw_values *allowed, const double *margins)
{
    const sw_problem *core = &reduction->core->problem;
    const int *first = allowed->first;
    double *lifted = SW_NEW(arena, double, first[allowed->variables]);
    for (int i = 0; i < first[allowed->variables]; i++)
        lifted[i] = allowed->has[i] ? 0 : INFINITY;
    for (int v = 0; v < core->choices.count; v++)
        for (int i = 0; i < core->choices.at[v]; i++) {
            int variable = v, value = i;
            trace(reduction, &variable, &value);
            for (int at = first[variable]; !i && at < first[variable + 1]; at++)
                lifted[at] = INFINITY;
            lifted[first[variable] + value] = *margins++;
        }
    return lifted;
}

sw_prices sw_reduction_lower_prices(const sw_reduction *reduction, const sw_prices *prices)
{
    sw_prices lowered = *prices;
    for (int r = 0; r < reduction->rounds.count; r++)
        lowered = sw_part_lower_prices(&reduction->rounds.at[r].part, &lowered);
    return lowered;
}
