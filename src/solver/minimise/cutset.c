#include "solver/minimise/cutset.h"

#include <math.h>

enum { STEPS_PER_PARENT_TERM = 50, STEPS_PER_MOMENT = 5, STEPS_PER_ORDERED_TERM = 1500 };

sw_conditioned *sw_cutset_condition(sw_arena *arena, const sw_restriction *restriction,
                                    sw_random *random, sw_work_counter *work)
{
    const sw_problem *parent = restriction->problem;
    sw_domains *allowed = restriction->allowed;
    sw_domains_include(allowed, restriction->incumbent);
    /* The order changes as variables are fixed, so later attempts get a higher bucket limit. */
    for (int leeway = 1;; leeway = 4) {
        sw_arena *attempt = sw_arena_child(arena);
        sw_conditioned *conditioned = SW_NEW(attempt, sw_conditioned, 1);
        const sw_subproblem *sub = &conditioned->sub;
        conditioned->sub = sw_subproblem_make(attempt, parent, allowed, restriction->limit, false);
        conditioned->order = sw_elimination_order_make(attempt, &sub->problem,
                                                       leeway * restriction->bucket_limit, random);
        work->steps += (double)STEPS_PER_PARENT_TERM * parent->terms.count +
                       (double)STEPS_PER_MOMENT * parent->last_moment +
                       (double)STEPS_PER_ORDERED_TERM * sub->problem.terms.count +
                       sw_problem_size(&sub->problem);
        if (conditioned->order.exact)
            return conditioned;
        for (int i = 0; i < sub->problem.choices.count; i++) {
            int v = sub->variable[conditioned->order.sequence[i].variable];
            if (conditioned->order.sequence[i].relaxed)
                sw_domain_fix(allowed, v, restriction->incumbent[v]);
        }
        sw_arena_free(attempt);
    }
}

void sw_allow_cheapest(sw_domains *allowed, int variable, const double *reduced_costs, int count,
                       double largest, sw_random *random)
{
    int size = allowed->first[variable + 1] - allowed->first[variable];
    const double *reduced_cost = reduced_costs + allowed->first[variable];
    bool *has = sw_domain_of(allowed, variable);
    int start = (int)sw_random_below(random, size); /* breaks ties, which are common */
    for (int taken = 0; taken < count; taken++) {
        int cheapest = -1;
        for (int k = 0, i = start; k < size; k++, i = i + 1 < size ? i + 1 : 0)
            if (!has[i] && (cheapest < 0 || reduced_cost[i] < reduced_cost[cheapest]))
                cheapest = i;
        if (cheapest < 0 || reduced_cost[cheapest] > largest || reduced_cost[cheapest] == INFINITY)
            return;
        has[cheapest] = true;
    }
}
