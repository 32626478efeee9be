#include "solver/lagrange/repair.h"

#include <math.h>
#include <stdlib.h>

#include "solver/problem/incidence.h"
#include "solver/problem/profile.h"

enum { MOST_PEAKS = 4000, STEPS_PER_VARIABLE = 10, STEPS_PER_MOVE = 100 };

typedef struct {
    int variable, value;
    double cost_per_byte;
} move;

typedef struct {
    const sw_problem *problem;
    int *choice;
    sw_incidence incidence;
    sw_profile profile;
    sw_work_counter *work;
} repairer;

static double local_cost(const repairer *r, int variable, int value)
{
    int held = r->choice[variable];
    double cost = r->problem->tables.at[variable].cost[value];
    r->choice[variable] = value;
    for (int k = r->incidence.first[variable]; k < r->incidence.first[variable + 1]; k++) {
        const sw_term *term = &r->problem->terms.at[r->incidence.term[k]];
        cost += r->problem->tables.at[term->table]
                    .cost[sw_term_entry(r->problem, term, r->choice, r->choice)];
    }
    r->choice[variable] = held;
    r->work->steps += STEPS_PER_MOVE;
    return cost;
}

static double memory_at(const sw_table *own, int moment, int value)
{
    double bytes = 0;
    for (int s = 0; s < own->intervals.count; s++)
        if (own->intervals.at[s].start <= moment && moment < own->intervals.at[s].end)
            bytes += own->intervals.at[s].memory[value];
    return bytes;
}

/* A variable's cheapest move per byte freed at `moment`. Bytes beyond `excess` do not count. */
static move best_move(const repairer *r, int variable, int moment, double excess)
{
    const sw_table *own = &r->problem->tables.at[variable];
    move best = {variable, 0, INFINITY};
    double held = memory_at(own, moment, r->choice[variable]);
    double cost = held > 0 ? local_cost(r, variable, r->choice[variable]) : 0;
    for (int i = 0; i < own->rows && held > 0; i++) {
        double freed = fmin(held - memory_at(own, moment, i), excess);
        double cost_per_byte = freed > 0 ? (local_cost(r, variable, i) - cost) / freed : INFINITY;
        if (cost_per_byte < best.cost_per_byte)
            best = (move){variable, i, cost_per_byte};
    }
    return best;
}

static void set_value(repairer *r, int variable, int value)
{
    const sw_table *own = &r->problem->tables.at[variable];
    for (int s = 0; s < own->intervals.count; s++) {
        sw_live_interval interval = own->intervals.at[s];
        sw_profile_add(&r->profile, interval.start, interval.end,
                       interval.memory[value] - interval.memory[r->choice[variable]]);
    }
    r->choice[variable] = value;
}

static int compare_moves(const void *left, const void *right)
{
    const move *a = left, *b = right;
    if (a->cost_per_byte != b->cost_per_byte)
        return a->cost_per_byte < b->cost_per_byte ? -1 : 1;
    return a->variable - b->variable;
}

/* Makes the cheapest moves at the peak moment until it fits. Returns whether its memory fell. */
static bool lower_peak(repairer *r, move *moves, double limit)
{
    int moment = sw_profile_peak_moment(&r->profile), count = 0;
    double peak = sw_profile_peak(&r->profile), excess = peak - limit;
    for (int v = 0; v < r->problem->choices.count; v++) {
        moves[count] = best_move(r, v, moment, excess);
        count += moves[count].cost_per_byte < INFINITY;
    }
    r->work->steps += (double)STEPS_PER_VARIABLE * r->problem->choices.count;
    qsort(moves, (size_t)count, sizeof *moves, compare_moves);
    for (const move *m = moves; m < moves + count && excess > 0; m++) {
        int held = r->choice[m->variable];
        if (local_cost(r, m->variable, m->value) == INFINITY)
            continue;
        set_value(r, m->variable, m->value);
        if (sw_profile_peak(&r->profile) > peak)
            set_value(r, m->variable, held);
        excess = sw_profile_max(&r->profile, moment, moment + 1) - limit;
    }
    return excess < peak - limit;
}

void sw_repair(sw_arena *arena, const sw_problem *problem, int *choice, double limit,
               sw_work_counter *work)
{
    sw_arena *scratch = sw_arena_child(arena);
    double *usage = SW_NEW(scratch, double, problem->last_moment + 1);
    move *moves = SW_NEW(scratch, move, problem->choices.count);
    sw_problem_usage(usage, problem, choice);
    repairer r = {problem, choice, sw_incidence_make(scratch, problem),
                  sw_profile_make(scratch, usage, problem->last_moment + 1), work};
    for (int i = 0; i < MOST_PEAKS && sw_profile_peak(&r.profile) > limit; i++)
        if (!lower_peak(&r, moves, limit))
            break;
    sw_arena_free(scratch);
}
