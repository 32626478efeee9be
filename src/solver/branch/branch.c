#include "solver/branch/branch.h"

#include <math.h>
#include <string.h>

#include "solver/lagrange/enumerate.h"
#include "solver/lagrange/multiplier_update.h"
#include "solver/presolve/presolve.h"

#define DUAL_TOLERANCE 1e-4
#define SWEEP_TOLERANCE 2e-5
#define PROBE_TOLERANCE 2e-4
#define DEFAULT_BUCKET_LIMIT 4e6

enum {
    MOST_EVALUATIONS = 30,
    MOST_MESSAGE_EVALUATIONS = 6,
    MOST_UPDATES = 100,
    PROBE_UPDATES = 20,
    MOST_BRANCHES = 50000,
    MOST_ORDERED_VARIABLES = 2000,
    SWEEPS_PER_ELIMINATION = 30, /* elimination is used if no dearer than so many sweeps */
};

typedef struct {
    sw_arena *arena;
    const sw_branch *branch;
    sw_presolved presolved;
    const sw_problem *reduced;
    sw_elimination_order order;
    sw_dual dual;
} explorer;

static void solve_dual(explorer *e, sw_random *random, sw_work_counter *work)
{
    sw_minimiser minimiser = {e->reduced, work,
                              .messages = sw_messages_make(e->arena, e->presolved.reduced, work),
                              random, e->branch->is_probe ? PROBE_TOLERANCE : SWEEP_TOLERANCE};
    if (e->reduced->choices.count <= MOST_ORDERED_VARIABLES) {
        e->order = sw_elimination_order_make(
            e->arena, e->reduced,
            e->branch->bucket_limit > 0 ? e->branch->bucket_limit : DEFAULT_BUCKET_LIMIT, NULL);
        if (e->order.exact &&
            e->order.steps <= SWEEPS_PER_ELIMINATION * sw_problem_size(e->reduced))
            minimiser.eliminator = sw_eliminator_make(e->arena, &e->order);
    }
    sw_dual *d = &e->dual;
    sw_multipliers start = sw_presolve_multipliers(&e->presolved, &e->branch->multipliers);
    *d = sw_dual_make(e->arena, &minimiser,
                      &(sw_solve_options){e->branch->limit, .cutoff = e->branch->cutoff});
    if (!minimiser.eliminator.order)
        sw_update_multipliers(e->arena, &minimiser, &start, e->branch->limit, e->branch->cutoff,
                              e->branch->is_probe ? PROBE_UPDATES : MOST_UPDATES);
    sw_dual_warm_start(d, &start);
    int most = minimiser.eliminator.order ? MOST_EVALUATIONS
               : e->branch->is_probe      ? 1
                                          : MOST_MESSAGE_EVALUATIONS;
    sw_dual_maximise(d, e->branch->limit, most, DUAL_TOLERANCE);

    sw_dual_recover_primal(d);
    if (minimiser.eliminator.order)
        sw_enumerate(d, MOST_BRANCHES);
}

static double penalty_of(const explorer *e, int variable, int value)
{
    return sw_memory_penalty(&e->dual.multipliers, e->reduced, &e->reduced->tables.at[variable],
                             (size_t)value);
}

/* The mean absolute deviation of a variable's memory penalty over the master LP's columns, by their
 * weights. Also sets the mean. */
static double penalty_spread(const explorer *e, int variable, double *mean)
{
    const sw_column *first = e->dual.pool.at, *end = first + e->dual.pool.count;
    double spread = *mean = 0;
    for (const sw_column *column = first; column < end; column++)
        if (column->weight > 0)
            *mean += column->weight * penalty_of(e, variable, column->choice[variable]);
    for (const sw_column *column = first; column < end; column++)
        if (column->weight > 0)
            spread +=
                column->weight * fabs(penalty_of(e, variable, column->choice[variable]) - *mean);
    return spread;
}

/* Whether both children would keep a value of the variable. */
static bool is_proper(const sw_domains *kept, const bool *is_first, int variable)
{
    bool seen[2] = {false, false};
    for (int i = 0; i < kept->first[variable + 1] - kept->first[variable]; i++)
        seen[is_first[i]] |= sw_domain_of(kept, variable)[i];
    return seen[0] && seen[1];
}

/* Returns the branching variable, and marks the first child's values in `is_first`. Returns
 * SW_NO_VARIABLE if all variables are fixed. */
static int choose_split(explorer *e, const sw_domains *kept, const double *reduced_costs,
                        bool *is_first)
{
    const sw_dual *d = &e->dual;
    const sw_column *heaviest = NULL;
    int variable = SW_NO_VARIABLE, count = e->reduced->choices.count;
    double largest_spread = 0, threshold = 0, master_cost = 0;
    for (const sw_column *column = d->pool.at; column < d->pool.at + d->pool.count; column++) {
        master_cost += column->weight * column->cost;
        heaviest = !heaviest || column->weight > heaviest->weight ? column : heaviest;
    }
    for (int v = 0; v < count && heaviest; v++) {
        double mean, spread = penalty_spread(e, v, &mean);
        if (spread > largest_spread * (1 + 1e-6)) {
            largest_spread = spread;
            threshold = mean;
            variable = v;
        }
    }
    if (variable != SW_NO_VARIABLE && 2 * largest_spread >= master_cost - d->best.bound) {
        for (int i = 0; i < e->reduced->choices.at[variable]; i++)
            is_first[i] = penalty_of(e, variable, i) <= threshold;
        if (is_proper(kept, is_first, variable))
            return variable;
    }
    int *choice = SW_NEW(e->arena, int, count);
    sw_messages_decode(d->minimiser.messages, choice);
    variable = sw_messages_branching_variable(d->minimiser.messages,
                                              heaviest ? heaviest->choice : choice, kept);
    if (variable == SW_NO_VARIABLE)
        return variable;
    const double *reduced_cost = reduced_costs + kept->first[variable];
    const bool *has = sw_domain_of(kept, variable);
    int best = -1;
    for (int i = 0; i < e->reduced->choices.at[variable]; i++)
        best = has[i] && (best < 0 || reduced_cost[i] < reduced_cost[best]) ? i : best;
    for (int i = 0; i < e->reduced->choices.at[variable]; i++)
        is_first[i] = i == best;
    return variable;
}

static sw_domains lift_values(const explorer *e, const sw_domains *kept)
{
    sw_domains lifted = e->branch->allowed;
    lifted.has =
        sw_copy(e->arena, lifted.has, (size_t)lifted.first[lifted.variables], sizeof *lifted.has);
    sw_postsolve_domains(&lifted, &e->presolved, kept);
    return lifted;
}

static void split(sw_branch_outcome *out, explorer *e, sw_domains *kept,
                  const double *reduced_costs)
{
    bool *is_first = SW_NEW(e->arena, bool, kept->first[kept->variables]);
    int variable =
        e->branch->is_probe ? SW_NO_VARIABLE : choose_split(e, kept, reduced_costs, is_first);
    out->is_split = true;
    if (variable == SW_NO_VARIABLE) {
        out->children[0] = lift_values(e, kept);
        return;
    }
    int size = e->reduced->choices.at[variable];
    bool *has = sw_domain_of(kept, variable),
         *had = sw_copy(e->arena, has, (size_t)size, sizeof *has);
    for (int child = 0; child < 2; child++) {
        for (int i = 0; i < size; i++)
            has[i] = had[i] && is_first[i] == !child;
        out->children[child] = lift_values(e, kept);
    }
}

static sw_guidance make_guidance(const explorer *e, const double *reduced_costs)
{
    const sw_dual *d = &e->dual;
    sw_guidance guidance = {
        sw_postsolve_multipliers(&e->presolved, &d->bound_multipliers),
        sw_postsolve_reduced_costs(e->arena, &e->presolved, &e->branch->allowed, reduced_costs)};
    for (int j = d->pool.count - 1; j >= 0 && guidance.guide_count < SW_MOST_GUIDES; j--)
        if (d->pool.at[j].weight > 0)
            guidance.guides[guidance.guide_count++] =
                sw_postsolve(e->arena, &e->presolved, d->pool.at[j].choice);
    return guidance;
}

/* Drops each value whose reduced cost reaches `gap`, the cutoff minus the bound. False if a domain
 * becomes empty. */
static bool fix_by_reduced_cost(sw_domains *kept, const double *reduced_costs, double gap)
{
    bool is_open = true;
    for (int i = 0; i < kept->first[kept->variables]; i++)
        kept->has[i] = reduced_costs[i] < gap;
    for (int v = 0; v < kept->variables; v++)
        is_open = is_open && sw_domain_size(kept, v);
    return is_open;
}

sw_branch_outcome sw_branch_explore(sw_arena *arena, const sw_branch *branch, sw_random *random,
                                    sw_work_counter *work)
{
    explorer e = {arena, branch};
    sw_dual *d = &e.dual;
    if (branch->is_probe)
        e.presolved =
            sw_presolve_skip(arena, branch->problem, &branch->allowed, branch->limit, work);
    else if (!sw_presolve(&e.presolved, arena, branch->problem, &branch->allowed, branch->limit,
                          work))
        return (sw_branch_outcome){INFINITY};
    if (sw_work_exhausted(work))
        return (sw_branch_outcome){0};
    e.reduced = &e.presolved.reduced->problem;
    solve_dual(&e, random, work);
    sw_branch_outcome out = {
        d->best.bound, d->best.choice ? sw_postsolve(arena, &e.presolved, d->best.choice) : NULL};
    double cutoff = fmin(branch->cutoff, d->best.cost * (1 - SW_CLOSE_ENOUGH));
    if (!e.reduced->choices.count)
        out.bound = d->best.cost;
    if (out.bound >= cutoff || sw_work_exhausted(work))
        return out;

    double limit_penalty = sw_multipliers_times(&d->bound_multipliers, branch->limit * (1 + 1e-13));
    double bound = sw_messages_run(d->minimiser.messages, &d->bound_multipliers, limit_penalty,
                                   cutoff + limit_penalty, d->minimiser.tolerance) -
                   limit_penalty;
    out.bound = fmax(out.bound, bound);
    if (out.bound >= cutoff)
        return out;
    sw_domains kept = sw_domains_make(arena, e.reduced, false);
    const double *reduced_costs = sw_messages_reduced_costs(d->minimiser.messages);
    if (!fix_by_reduced_cost(&kept, reduced_costs, cutoff - bound)) {
        out.bound = cutoff;
        return out;
    }
    out.guidance = make_guidance(&e, reduced_costs);
    split(&out, &e, &kept, reduced_costs);
    return out;
}
