#include "solver/lagrange/exhaust.h"

enum {
    MOST_VARIABLES = 64,
    TRUE_MEMORY_BRANCHES = 10, /* per variable */
    STEPS_PER_BRANCH = 40,
};

typedef struct {
    sw_pricer *pricer;
    sw_pass lean;
    double charge, room; /* the limit, as each pass prices it */
    int *choice;
    int branches;
} brancher;

/* Undoing the eliminations, each pass gives the best that a partial choice can still reach. */
static bool branch(brancher *b, int position, double priced, double memory)
{
    sw_pricer *p = b->pricer;
    const sw_pass *pass = &p->minimiser.pass;
    if (position < 0) {
        b->branches -=
            (p->options.true_memory ? TRUE_MEMORY_BRANCHES : 1) * p->problem->choices.count;
        if (sw_problem_totals(p->problem, b->choice).cost < p->best.cost)
            sw_pricer_offer(p, b->choice);
        return true;
    }
    const sw_elimination *step = &pass->schedule->order[position];
    priced -= sw_pass_sum(pass, &step->results, b->choice);
    memory -= sw_pass_sum(&b->lean, &step->results, b->choice);
    for (int value = 0; value < p->problem->choices.at[step->variable]; value++) {
        b->choice[step->variable] = value;
        if (--b->branches < 0)
            return false;
        double next_priced = priced + sw_pass_sum(pass, &step->bucket, b->choice);
        if (next_priced - b->charge >= p->best.cost * (1 - SW_CLOSE_ENOUGH))
            continue;
        double next_memory = memory + sw_pass_sum(&b->lean, &step->bucket, b->choice);
        if (next_memory <= b->room && !branch(b, position - 1, next_priced, next_memory))
            return false;
    }
    return true;
}

void sw_exhaust(sw_pricer *p, int branches)
{
    int count = p->problem->choices.count;
    if (count > MOST_VARIABLES || sw_pricer_settled(p))
        return;
    const sw_elimination_order *schedule = p->minimiser.pass.schedule;
    sw_prices lean =
        sw_prices_charge(&p->bound_prices, 1) > 0 ? p->bound_prices : (sw_prices){0, 1, {0}, {1}};
    lean.cost_weight = 0;
    brancher b = {p,
                  sw_pass_make(p->arena, schedule),
                  sw_prices_charge(&p->bound_prices, p->options.memory_limit * (1 + 1e-13)),
                  sw_prices_charge(&lean, p->options.memory_limit * (1 + SW_CLOSE_ENOUGH)),
                  SW_NEW(p->arena, int, count),
                  branches};
    double priced = sw_pass_run(&p->minimiser.pass, &p->bound_prices, NULL);
    if (branch(&b, count - 1, priced, sw_pass_run(&b.lean, &lean, NULL)))
        p->best.bound = p->best.cost;
    p->minimiser.passes += 2;
    p->minimiser.meter->steps +=
        2 * sw_minimiser_steps(schedule) + (double)STEPS_PER_BRANCH * (branches - b.branches);
}
