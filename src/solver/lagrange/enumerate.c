#include "solver/lagrange/enumerate.h"

enum {
    MOST_VARIABLES = 64,
    TRUE_MEMORY_BRANCHES = 10, /* per variable */
    STEPS_PER_BRANCH = 40,
};

typedef struct {
    sw_dual *dual;
    sw_eliminator memory_only;
    double limit_penalty, memory_limit; /* the limit times each eliminator's multipliers */
    int *choice;
    int branches;
} enumerator;

/* Assigns variables in reverse elimination order. The two eliminators bound the Lagrangian and the
 * memory of any completion of the partial choice. False if the branches run out. */
static bool branch(enumerator *e, int position, double lagrangian, double memory)
{
    sw_dual *d = e->dual;
    const sw_eliminator *eliminator = &d->minimiser.eliminator;
    if (position < 0) {
        e->branches -=
            (d->options.true_memory ? TRUE_MEMORY_BRANCHES : 1) * d->problem->choices.count;
        if (sw_problem_totals(d->problem, e->choice).cost < d->best.cost)
            sw_dual_offer(d, e->choice);
        return true;
    }
    const sw_elimination *step = &eliminator->order->sequence[position];
    lagrangian -= sw_eliminator_sum(eliminator, &step->results, e->choice);
    memory -= sw_eliminator_sum(&e->memory_only, &step->results, e->choice);
    for (int value = 0; value < d->problem->choices.at[step->variable]; value++) {
        e->choice[step->variable] = value;
        if (--e->branches < 0)
            return false;
        double next_lagrangian =
            lagrangian + sw_eliminator_sum(eliminator, &step->bucket, e->choice);
        if (next_lagrangian - e->limit_penalty >= d->best.cost * (1 - SW_CLOSE_ENOUGH))
            continue;
        double next_memory = memory + sw_eliminator_sum(&e->memory_only, &step->bucket, e->choice);
        if (next_memory <= e->memory_limit &&
            !branch(e, position - 1, next_lagrangian, next_memory))
            return false;
    }
    return true;
}

void sw_enumerate(sw_dual *d, int branches)
{
    int count = d->problem->choices.count;
    if (count > MOST_VARIABLES || sw_dual_is_closed(d))
        return;
    const sw_elimination_order *order = d->minimiser.eliminator.order;
    sw_multipliers memory_only = sw_multipliers_times(&d->bound_multipliers, 1) > 0
                                     ? d->bound_multipliers
                                     : (sw_multipliers){0, 1, {0}, {1}};
    memory_only.cost_weight = 0;
    enumerator e = {
        d,
        sw_eliminator_make(d->arena, order),
        sw_multipliers_times(&d->bound_multipliers, d->options.memory_limit * (1 + 1e-13)),
        sw_multipliers_times(&memory_only, d->options.memory_limit * (1 + SW_CLOSE_ENOUGH)),
        SW_NEW(d->arena, int, count),
        branches};
    double lagrangian = sw_eliminator_run(&d->minimiser.eliminator, &d->bound_multipliers, NULL);
    if (branch(&e, count - 1, lagrangian, sw_eliminator_run(&e.memory_only, &memory_only, NULL)))
        d->best.bound = d->best.cost;
    d->minimiser.eliminations += 2;
    d->minimiser.work->steps +=
        2 * sw_minimiser_steps(order) + (double)STEPS_PER_BRANCH * (branches - e.branches);
}
