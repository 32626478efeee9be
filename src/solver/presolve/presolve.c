#include "solver/presolve/presolve.h"

#include <math.h>

#include "solver/presolve/capacity.h"

/* Presolve repeats while a round leaves less than this fraction of the values. */
#define SHRINKAGE_TO_REPEAT 0.95

enum { MOST_ROUNDS = 8, STEPS_PER_TERM = 500 };

static int count_values(const sw_problem *problem)
{
    int sum = 0;
    for (int v = 0; v < problem->choices.count; v++)
        sum += problem->choices.at[v];
    return sum;
}

static sw_subproblem restrict_to(sw_arena *arena, const sw_problem *problem,
                                 const sw_domains *allowed, double limit, sw_work_counter *work)
{
    work->steps += 4 * sw_problem_size(problem) + (double)STEPS_PER_TERM * problem->terms.count;
    return sw_subproblem_make(arena, problem, allowed, limit, true);
}

sw_presolved sw_presolve_skip(sw_arena *arena, const sw_problem *parent, const sw_domains *allowed,
                              double limit, sw_work_counter *work)
{
    sw_presolved presolved = {0};
    SW_PUSH(arena, presolved.rounds,
            (sw_presolve_round){.sub = restrict_to(arena, parent, allowed, limit, work)});
    presolved.reduced = &presolved.rounds.at->sub;
    return presolved;
}

bool sw_presolve(sw_presolved *out, sw_arena *arena, const sw_problem *parent,
                 const sw_domains *allowed, double limit, sw_work_counter *work)
{
    *out = sw_presolve_skip(arena, parent, allowed, limit, work);
    sw_presolve_round round = *out->rounds.at;
    for (bool shrinks = true;
         shrinks && out->rounds.count <= MOST_ROUNDS && !sw_work_exhausted(work);) {
        sw_subproblem last = round.sub;
        sw_domains domains = sw_domains_make(arena, &last.problem, true);
        if (!sw_capacity_filter(arena, &last, limit, &domains) ||
            !sw_simplify(&round.simplified, arena, &last, &domains, work))
            return false;
        round.sub = restrict_to(arena, &round.simplified.problem, &domains, limit, work);
        SW_PUSH(arena, out->rounds, round);
        shrinks =
            count_values(&round.sub.problem) < SHRINKAGE_TO_REPEAT * count_values(&last.problem);
    }
    out->reduced = &out->rounds.at[out->rounds.count - 1].sub;
    return out->reduced->problem.fixed_cost < INFINITY;
}

int *sw_postsolve(sw_arena *arena, const sw_presolved *presolved, const int *choice)
{
    for (int r = presolved->rounds.count - 1; r > 0; r--) {
        int *lifted = sw_subproblem_lift(arena, &presolved->rounds.at[r].sub, choice);
        sw_simplified_complete(&presolved->rounds.at[r].simplified, lifted);
        choice = lifted;
    }
    return sw_subproblem_lift(arena, &presolved->rounds.at[0].sub, choice);
}

sw_multipliers sw_postsolve_multipliers(const sw_presolved *presolved,
                                        const sw_multipliers *multipliers)
{
    sw_multipliers lifted = *multipliers;
    for (int r = presolved->rounds.count - 1; r >= 0; r--)
        for (int i = 0; i < lifted.count; i++)
            lifted.moment[i] = presolved->rounds.at[r].sub.moment[lifted.moment[i]];
    return lifted;
}

/* Maps a variable and a value of the reduced problem to those of the parent. */
static void lift_value(const sw_presolved *presolved, int *variable, int *value)
{
    for (int r = presolved->rounds.count - 1; r >= 0; r--) {
        *value = sw_subproblem_value(&presolved->rounds.at[r].sub, *variable, *value);
        *variable = presolved->rounds.at[r].sub.variable[*variable];
    }
}

void sw_postsolve_domains(sw_domains *parent, const sw_presolved *presolved, const sw_domains *kept)
{
    for (int v = 0; v < kept->variables; v++)
        for (int i = 0; i < presolved->reduced->problem.choices.at[v]; i++) {
            int variable = v, value = i;
            lift_value(presolved, &variable, &value);
            if (!i)
                sw_domain_fix(parent, variable, value);
            sw_domain_of(parent, variable)[value] = sw_domain_of(kept, v)[i];
        }
}

double *sw_postsolve_reduced_costs(sw_arena *arena, const sw_presolved *presolved,
                                   const sw_domains *allowed, const double *reduced_costs)
{
    const sw_problem *reduced = &presolved->reduced->problem;
    const int *first = allowed->first;
    double *lifted = SW_NEW(arena, double, first[allowed->variables]);
    for (int i = 0; i < first[allowed->variables]; i++)
        lifted[i] = allowed->has[i] ? 0 : INFINITY;
    for (int v = 0; v < reduced->choices.count; v++)
        for (int i = 0; i < reduced->choices.at[v]; i++) {
            int variable = v, value = i;
            lift_value(presolved, &variable, &value);
            for (int at = first[variable]; !i && at < first[variable + 1]; at++)
                lifted[at] = INFINITY;
            lifted[first[variable] + value] = *reduced_costs++;
        }
    return lifted;
}

sw_multipliers sw_presolve_multipliers(const sw_presolved *presolved,
                                       const sw_multipliers *multipliers)
{
    sw_multipliers projected = *multipliers;
    for (int r = 0; r < presolved->rounds.count; r++)
        projected = sw_subproblem_project_multipliers(&presolved->rounds.at[r].sub, &projected);
    return projected;
}
