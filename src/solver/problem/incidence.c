#include "solver/problem/incidence.h"

static void add(sw_incidence *in, int variable, int term, int neighbour)
{
    int at = in->first[variable + 1]++;
    in->term[at] = term;
    in->neighbour[at] = neighbour;
}

sw_incidence sw_incidence_make(sw_arena *arena, const sw_problem *problem)
{
    const sw_term *terms = problem->terms.at;
    sw_incidence in = {SW_NEW(arena, int, problem->choices.count + 2),
                       SW_NEW(arena, int, 2 * problem->terms.count),
                       SW_NEW(arena, int, 2 * problem->terms.count)};
    for (int i = 0; i < problem->terms.count; i++)
        if (terms[i].column_variable != SW_NO_VARIABLE) {
            in.first[terms[i].row_variable + 2]++;
            in.first[terms[i].column_variable + 2]++;
        }
    for (int v = 0; v < problem->choices.count; v++)
        in.first[v + 2] += in.first[v + 1];
    for (int i = 0; i < problem->terms.count; i++)
        if (terms[i].column_variable != SW_NO_VARIABLE) {
            add(&in, terms[i].row_variable, i, terms[i].column_variable);
            add(&in, terms[i].column_variable, i, terms[i].row_variable);
        }
    return in;
}
