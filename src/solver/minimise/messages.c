#include "solver/minimise/messages.h"

#include <math.h>
#include <string.h>

#include "solver/minimise/trws.h"

enum {
    MOST_ROUNDS = 300,
    ROUNDS_PER_TEST = 4,
    ROUNDS_PER_ESTIMATE = 3,
    SWEEPS_PER_CERTIFICATE = 5
};

/* Backward messages are taken from trws.c as they are. Beliefs and forward messages are recomputed
 * here in double precision, so that the bound is valid. */
struct sw_messages {
    const sw_problem *problem;
    sw_problem lagrangian;
    sw_work_counter *work;
    sw_trws trws;
    int streak;       /* consecutive rounds that raised the bound */
    const int *first; /* per variable: its offset in `beliefs` and `reduced_costs` */
    double *beliefs, *reduced_costs;
    double *forward; /* forward messages, laid out as in sw_trws */
    double *scratch, *excess;
};

sw_messages *sw_messages_make(sw_arena *arena, const sw_subproblem *sub, sw_work_counter *work)
{
    const sw_problem *problem = &sub->problem;
    sw_messages *m = SW_NEW(arena, sw_messages, 1);
    int count = problem->choices.count;
    *m = (sw_messages){problem,
                       {arena, problem->choices},
                       work,
                       .first = sw_domains_make(arena, problem, false).first};
    for (int i = 0; i < problem->terms.count; i++) {
        const sw_table *table = &problem->tables.at[i];
        double *cost = table->intervals.count
                           ? sw_copy(arena, table->cost, sw_table_entries(table), sizeof *cost)
                           : table->cost;
        sw_problem_attach(&m->lagrangian, (sw_table){table->rows, table->columns, cost},
                          problem->terms.at[i].row_variable, problem->terms.at[i].column_variable);
    }
    m->trws = sw_trws_make(arena, &m->lagrangian);
    for (int v = 0; v < count; v++)
        sw_trws_reload(&m->trws, v);
    m->beliefs = SW_NEW(arena, double, m->first[count]);
    m->reduced_costs = SW_NEW(arena, double, m->first[count]);
    m->scratch = SW_NEW(arena, double, m->first[count]);
    m->forward = SW_NEW(arena, double, m->trws.forward_count);
    m->excess = SW_NEW(arena, double, count);
    return m;
}

const sw_problem *sw_messages_problem(const sw_messages *m)
{
    return &m->lagrangian;
}

static void set_multipliers(sw_messages *m, const sw_multipliers *multipliers)
{
    m->lagrangian.fixed_cost = sw_lagrangian_constant(multipliers, m->problem);
    for (int i = 0; i < m->problem->tables.count; i++)
        if (m->problem->tables.at[i].intervals.count) {
            sw_lagrangian_table(m->lagrangian.tables.at[i].cost, multipliers, m->problem,
                                &m->problem->tables.at[i]);
            sw_trws_reload(&m->trws, i);
        }
}

/* Momentum builds up as in Nesterov's method, and is dropped when the bound falls. */
static double next_round(sw_messages *m, double before)
{
    float momentum = m->streak > 1 ? (float)(m->streak - 1) / (float)(m->streak + 2) : 0;
    double bound = m->lagrangian.fixed_cost + sw_trws_round(&m->trws, momentum);
    m->streak = bound >= before ? m->streak + 1 : 0;
    m->work->steps += 2 * m->trws.steps;
    return bound;
}

double sw_messages_sweep(sw_messages *m, const sw_multipliers *multipliers, int *choice)
{
    double bound = -INFINITY;
    set_multipliers(m, multipliers);
    for (int round = 0; round < ROUNDS_PER_ESTIMATE; round++)
        bound = next_round(m, bound);
    for (int k = 0; k < m->trws.count; k++) {
        const sw_vertex *v = &m->trws.vertices[k];
        for (choice[k] = 0; choice[k] + 1 < v->size && v->belief[choice[k]] > 0;)
            choice[k]++;
    }
    return bound;
}

/* The table and the double-precision message of an arc to a later variable. */
typedef struct {
    const double *cost;
    size_t own_stride, other_stride;
    double *outgoing;
    int size;
} arc_view;

static arc_view view_arc(const sw_messages *m, const sw_arc *a)
{
    const sw_table *table = &m->lagrangian.tables.at[a->term];
    size_t columns = (size_t)table->columns;
    return (arc_view){table->cost, a->is_transposed ? 1 : columns, a->is_transposed ? columns : 1,
                      m->forward + (a->outgoing - m->trws.forward),
                      a->is_transposed ? table->rows : table->columns};
}

static double entry(const arc_view *c, int unary, int other)
{
    return c->cost[(size_t)unary * c->own_stride + (size_t)other * c->other_stride];
}

/* A value's share of its belief, minus the message that came back along the arc. This, plus a table
 * entry, minus the forward message, is the entry's residual, which is never negative. */
static double cavity(const sw_messages *m, int variable, const sw_arc *a, int value)
{
    const sw_vertex *v = &m->trws.vertices[variable];
    return m->beliefs[m->first[variable] + value] / SW_MAX(v->earlier, v->later) -
           a->incoming[value];
}

/* The part of a value's belief that is not sent to later variables. */
static double unsent(const sw_messages *m, int variable, int value)
{
    const sw_vertex *v = &m->trws.vertices[variable];
    double belief = m->beliefs[m->first[variable] + value];
    return belief == INFINITY || !v->later
               ? belief
               : belief * (1 - (double)v->later / SW_MAX(v->earlier, v->later));
}

/* Returns the bound from one forward sweep in double precision. Each message is added to its
 * receiver's belief as it is made. */
static double certify_bound(sw_messages *m)
{
    double bound = m->lagrangian.fixed_cost;
    m->work->steps += SWEEPS_PER_CERTIFICATE * m->trws.steps;
    for (int k = 0; k < m->trws.count; k++)
        for (int i = 0; i < m->trws.vertices[k].size; i++)
            m->beliefs[m->first[k] + i] = m->trws.vertices[k].unary[i] < INFINITY
                                              ? m->lagrangian.tables.at[k].cost[i]
                                              : INFINITY;
    for (int k = 0; k < m->trws.count; k++) {
        const sw_vertex *v = &m->trws.vertices[k];
        const sw_arc *forward = v->arcs + v->earlier, *end = forward + v->later;
        double *belief = m->beliefs + m->first[k], least = INFINITY;
        for (int i = 0; i < v->size; i++) {
            for (const sw_arc *a = forward; a < end; a++)
                belief[i] += a->incoming[i];
            least = SW_MIN(least, belief[i]);
        }
        if (least == INFINITY)
            return INFINITY;
        bound += least;
        for (int i = 0; i < v->size; i++)
            belief[i] -= least;
        for (const sw_arc *a = forward; a < end; a++) {
            arc_view c = view_arc(m, a);
            for (int j = 0; j < c.size; j++)
                c.outgoing[j] = INFINITY;
            for (int i = 0; i < v->size; i++) {
                double from_sender = cavity(m, k, a, i);
                for (int j = 0; j < c.size && from_sender < INFINITY; j++)
                    c.outgoing[j] = SW_MIN(c.outgoing[j], from_sender + entry(&c, i, j));
            }
            for (int j = 0; j < c.size; j++) {
                m->beliefs[m->first[a->to] + j] += c.outgoing[j];
                c.outgoing[j] = c.outgoing[j] < INFINITY ? c.outgoing[j] : 0;
            }
        }
    }
    return bound;
}

double sw_messages_run(sw_messages *m, const sw_multipliers *multipliers, double limit_penalty,
                       double target, double tolerance)
{
    double bound = -INFINITY, last_tested = -INFINITY;
    set_multipliers(m, multipliers);
    m->streak = 0;
    for (int round = 1; round <= MOST_ROUNDS && bound < target; round++) {
        bound = next_round(m, bound);
        if (round % ROUNDS_PER_TEST)
            continue;
        if (fabs(bound - last_tested) <=
                ROUNDS_PER_TEST * tolerance * fabs(bound - limit_penalty) ||
            sw_work_exhausted(m->work))
            break;
        last_tested = bound;
    }
    return certify_bound(m);
}

/* Decoding runs backwards, against the last sweep, so that each variable has fresh messages from
 * those that are still unassigned. */
void sw_messages_decode(sw_messages *m, int *choice)
{
    for (int k = m->trws.count - 1; k >= 0; k--) {
        const sw_vertex *v = &m->trws.vertices[k];
        memcpy(m->scratch, m->beliefs + m->first[k], (size_t)v->size * sizeof *m->scratch);
        for (const sw_arc *a = v->arcs + v->earlier; a < v->arcs + v->earlier + v->later; a++) {
            arc_view c = view_arc(m, a);
            for (int i = 0; i < v->size; i++)
                m->scratch[i] += entry(&c, i, choice[a->to]) - a->incoming[i];
        }
        choice[k] = 0;
        for (int i = 1; i < v->size; i++)
            choice[k] = m->scratch[i] < m->scratch[choice[k]] ? i : choice[k];
    }
    m->work->steps += m->trws.steps;
}

/* Each variable divides its reduced costs among its earlier neighbours, so that no residual counts
 * twice. */
const double *sw_messages_reduced_costs(sw_messages *m)
{
    for (int k = m->trws.count - 1; k >= 0; k--) {
        const sw_vertex *v = &m->trws.vertices[k];
        double *reduced_cost = m->reduced_costs + m->first[k];
        for (int i = 0; i < v->size; i++)
            reduced_cost[i] = unsent(m, k, i);
        for (const sw_arc *a = v->arcs + v->earlier; a < v->arcs + v->earlier + v->later; a++) {
            arc_view c = view_arc(m, a);
            for (int j = 0; j < c.size; j++)
                m->scratch[j] =
                    m->reduced_costs[m->first[a->to] + j] / m->trws.vertices[a->to].earlier -
                    c.outgoing[j];
            for (int i = 0; i < v->size; i++) {
                double least = INFINITY;
                for (int j = 0; j < c.size; j++)
                    least = SW_MIN(least, entry(&c, i, j) + m->scratch[j]);
                reduced_cost[i] += cavity(m, k, a, i) + least;
            }
        }
    }
    m->work->steps += SWEEPS_PER_CERTIFICATE * m->trws.steps;
    return m->reduced_costs;
}

int sw_messages_branching_variable(sw_messages *m, const int *choice, const sw_domains *among)
{
    int worst = SW_NO_VARIABLE;
    double *excess = memset(m->excess, 0, (size_t)m->trws.count * sizeof *excess);
    for (int k = 0; k < m->trws.count; k++) {
        const sw_vertex *v = &m->trws.vertices[k];
        excess[k] += unsent(m, k, choice[k]);
        for (const sw_arc *a = v->arcs + v->earlier; a < v->arcs + v->earlier + v->later; a++) {
            arc_view c = view_arc(m, a);
            double residual = cavity(m, k, a, choice[k]) + entry(&c, choice[k], choice[a->to]) -
                              c.outgoing[choice[a->to]];
            excess[k] += residual;
            excess[a->to] += residual;
        }
        if ((worst == SW_NO_VARIABLE || excess[k] > excess[worst]) && sw_domain_size(among, k) > 1)
            worst = k;
    }
    return worst;
}
