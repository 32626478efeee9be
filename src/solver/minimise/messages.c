#include "solver/minimise/messages.h"

#include <math.h>
#include <string.h>

#include "solver/minimise/sweeps.h"

enum { MOST_ROUNDS = 300, ROUNDS_PER_LOOK = 4, ROUNDS_PER_GLANCE = 3, SWEEPS_PER_CHECK = 5 };

/* The sweeps' messages to earlier variables are taken as they are. Beliefs and the messages to
 * later variables are made again here, in double precision. */
struct sw_messages {
    const sw_problem *problem;
    sw_problem priced;
    sw_meter *meter;
    sw_sweeps sweeps;
    int streak;       /* of rounds that raised the bound */
    const int *first; /* per variable, where its values start in the next two */
    double *beliefs, *margins;
    double *onward; /* laid out as in the sweeps */
    double *line, *blame;
};

sw_messages *sw_messages_make(sw_arena *arena, const sw_part *part, sw_meter *meter)
{
    const sw_problem *problem = &part->problem;
    sw_messages *m = SW_NEW(arena, sw_messages, 1);
    int count = problem->choices.count;
    *m = (sw_messages){problem,
                       {arena, problem->choices},
                       meter,
                       .first = sw_values_make(arena, problem, false).first};
    for (int i = 0; i < problem->terms.count; i++) {
        const sw_table *table = &problem->tables.at[i];
        double *cost = table->spans.count
                           ? sw_copy(arena, table->cost, sw_table_entries(table), sizeof *cost)
                           : table->cost;
        sw_problem_attach(&m->priced, (sw_table){table->rows, table->columns, cost},
                          problem->terms.at[i].row_variable, problem->terms.at[i].column_variable);
    }
    m->sweeps = sw_sweeps_make(arena, &m->priced);
    for (int v = 0; v < count; v++)
        sw_sweeps_reload(&m->sweeps, v);
    m->beliefs = SW_NEW(arena, double, m->first[count]);
    m->margins = SW_NEW(arena, double, m->first[count]);
    m->line = SW_NEW(arena, double, m->first[count]);
    m->onward = SW_NEW(arena, double, m->sweeps.onward_count);
    m->blame = SW_NEW(arena, double, count);
    return m;
}

const sw_problem *sw_messages_problem(const sw_messages *m)
{
    return &m->priced;
}

static void set_prices(sw_messages *m, const sw_prices *prices)
{
    m->priced.fixed_cost = sw_prices_fixed(prices, m->problem);
    for (int i = 0; i < m->problem->tables.count; i++)
        if (m->problem->tables.at[i].spans.count) {
            sw_prices_apply(m->priced.tables.at[i].cost, prices, m->problem,
                            &m->problem->tables.at[i]);
            sw_sweeps_reload(&m->sweeps, i);
        }
}

/* Momentum builds up as in Nesterov's method, and is dropped when the bound falls. */
static double next_round(sw_messages *m, double before)
{
    float momentum = m->streak > 1 ? (float)(m->streak - 1) / (float)(m->streak + 2) : 0;
    double bound = m->priced.fixed_cost + sw_sweeps_round(&m->sweeps, momentum);
    m->streak = bound >= before ? m->streak + 1 : 0;
    m->meter->steps += 2 * m->sweeps.steps;
    return bound;
}

double sw_messages_glance(sw_messages *m, const sw_prices *prices, int *choice)
{
    double bound = -INFINITY;
    set_prices(m, prices);
    for (int round = 0; round < ROUNDS_PER_GLANCE; round++)
        bound = next_round(m, bound);
    for (int k = 0; k < m->sweeps.count; k++) {
        const sw_vertex *v = &m->sweeps.vertices[k];
        for (choice[k] = 0; choice[k] + 1 < v->size && v->belief[choice[k]] > 0;)
            choice[k]++;
    }
    return bound;
}

/* The table and the message of an arc to a later variable. */
typedef struct {
    const double *cost;
    size_t own_stride, other_stride;
    double *sent;
    int size;
} crossing;

static crossing cross(const sw_messages *m, const sw_arc *a)
{
    const sw_table *table = &m->priced.tables.at[a->term];
    size_t columns = (size_t)table->columns;
    return (crossing){table->cost, a->is_turned ? 1 : columns, a->is_turned ? columns : 1,
                      m->onward + (a->sent - m->sweeps.onward),
                      a->is_turned ? table->rows : table->columns};
}

static double entry(const crossing *c, int own, int other)
{
    return c->cost[(size_t)own * c->own_stride + (size_t)other * c->other_stride];
}

/* What a value brings to a table towards a later variable. With the table's entry, and less the
 * message, that makes a residue, which is never negative. */
static double offered(const sw_messages *m, int variable, const sw_arc *a, int value)
{
    const sw_vertex *v = &m->sweeps.vertices[variable];
    return m->beliefs[m->first[variable] + value] / SW_MAX(v->earlier, v->later) - a->heard[value];
}

/* The part of a belief that is not sent on. */
static double unsent(const sw_messages *m, int variable, int value)
{
    const sw_vertex *v = &m->sweeps.vertices[variable];
    double belief = m->beliefs[m->first[variable] + value];
    return belief == INFINITY || !v->later
               ? belief
               : belief * (1 - (double)v->later / SW_MAX(v->earlier, v->later));
}

/* A sweep forwards. Each message is added to the receiver's belief as it is made. */
static double check(sw_messages *m)
{
    double bound = m->priced.fixed_cost;
    m->meter->steps += SWEEPS_PER_CHECK * m->sweeps.steps;
    for (int k = 0; k < m->sweeps.count; k++)
        for (int i = 0; i < m->sweeps.vertices[k].size; i++)
            m->beliefs[m->first[k] + i] =
                m->sweeps.vertices[k].own[i] < INFINITY ? m->priced.tables.at[k].cost[i] : INFINITY;
    for (int k = 0; k < m->sweeps.count; k++) {
        const sw_vertex *v = &m->sweeps.vertices[k];
        const sw_arc *onward = v->arcs + v->earlier, *end = onward + v->later;
        double *belief = m->beliefs + m->first[k], least = INFINITY;
        for (int i = 0; i < v->size; i++) {
            for (const sw_arc *a = onward; a < end; a++)
                belief[i] += a->heard[i];
            least = SW_MIN(least, belief[i]);
        }
        if (least == INFINITY)
            return INFINITY;
        bound += least;
        for (int i = 0; i < v->size; i++)
            belief[i] -= least;
        for (const sw_arc *a = onward; a < end; a++) {
            crossing c = cross(m, a);
            for (int j = 0; j < c.size; j++)
                c.sent[j] = INFINITY;
            for (int i = 0; i < v->size; i++) {
                double own = offered(m, k, a, i);
                for (int j = 0; j < c.size && own < INFINITY; j++)
                    c.sent[j] = SW_MIN(c.sent[j], own + entry(&c, i, j));
            }
            for (int j = 0; j < c.size; j++) {
                m->beliefs[m->first[a->to] + j] += c.sent[j];
                c.sent[j] = c.sent[j] < INFINITY ? c.sent[j] : 0;
            }
        }
    }
    return bound;
}

double sw_messages_run(sw_messages *m, const sw_prices *prices, double charge, double enough,
                       double tolerance)
{
    double bound = -INFINITY, looked = -INFINITY;
    set_prices(m, prices);
    m->streak = 0;
    for (int round = 1; round <= MOST_ROUNDS && bound < enough; round++) {
        bound = next_round(m, bound);
        if (round % ROUNDS_PER_LOOK)
            continue;
        if (fabs(bound - looked) <= ROUNDS_PER_LOOK * tolerance * fabs(bound - charge) ||
            sw_meter_spent(m->meter))
            break;
        looked = bound;
    }
    return check(m);
}

/* Against the last sweep, so that each variable has just heard from those still to choose. */
void sw_messages_decode(sw_messages *m, int *choice)
{
    for (int k = m->sweeps.count - 1; k >= 0; k--) {
        const sw_vertex *v = &m->sweeps.vertices[k];
        memcpy(m->line, m->beliefs + m->first[k], (size_t)v->size * sizeof *m->line);
        for (const sw_arc *a = v->arcs + v->earlier; a < v->arcs + v->earlier + v->later; a++) {
            crossing c = cross(m, a);
            for (int i = 0; i < v->size; i++)
                m->line[i] += entry(&c, i, choice[a->to]) - a->heard[i];
        }
        choice[k] = 0;
        for (int i = 1; i < v->size; i++)
            choice[k] = m->line[i] < m->line[choice[k]] ? i : choice[k];
    }
    m->meter->steps += m->sweeps.steps;
}

/* Each variable deals its margins out among its earlier neighbours, so no residue counts twice. */
const double *sw_messages_margins(sw_messages *m)
{
    for (int k = m->sweeps.count - 1; k >= 0; k--) {
        const sw_vertex *v = &m->sweeps.vertices[k];
        double *margin = m->margins + m->first[k];
        for (int i = 0; i < v->size; i++)
            margin[i] = unsent(m, k, i);
        for (const sw_arc *a = v->arcs + v->earlier; a < v->arcs + v->earlier + v->later; a++) {
            crossing c = cross(m, a);
            for (int j = 0; j < c.size; j++)
                m->line[j] =
                    m->margins[m->first[a->to] + j] / m->sweeps.vertices[a->to].earlier - c.sent[j];
            for (int i = 0; i < v->size; i++) {
                double least = INFINITY;
                for (int j = 0; j < c.size; j++)
                    least = SW_MIN(least, entry(&c, i, j) + m->line[j]);
                margin[i] += offered(m, k, a, i) + least;
            }
        }
    }
    m->meter->steps += SWEEPS_PER_CHECK * m->sweeps.steps;
    return m->margins;
}

int sw_messages_culprit(sw_messages *m, const int *choice, const sw_values *among)
{
    int culprit = SW_NO_VARIABLE;
    double *blame = memset(m->blame, 0, (size_t)m->sweeps.count * sizeof *blame);
    for (int k = 0; k < m->sweeps.count; k++) {
        const sw_vertex *v = &m->sweeps.vertices[k];
        blame[k] += unsent(m, k, choice[k]);
        for (const sw_arc *a = v->arcs + v->earlier; a < v->arcs + v->earlier + v->later; a++) {
            crossing c = cross(m, a);
            double residue = offered(m, k, a, choice[k]) + entry(&c, choice[k], choice[a->to]) -
                             c.sent[choice[a->to]];
            blame[k] += residue;
            blame[a->to] += residue;
        }
        if ((culprit == SW_NO_VARIABLE || blame[k] > blame[culprit]) &&
            sw_values_count(among, k) > 1)
            culprit = k;
    }
    return culprit;
}
