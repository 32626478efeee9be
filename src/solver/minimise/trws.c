#include "solver/minimise/trws.h"

#include <math.h>

#include "base/map.h"
#include "solver/problem/simd.h"

/* Costs are clamped to this, so that sums stay finite unless an entry is forbidden. */
#define LARGEST_COST 1e28

enum { LANES = 8, STEPS_PER_ARC = 60, MARKING_ROUNDS = 4, CACHE_LINE = 16, FETCHED_AHEAD = 2 };

typedef float lanes __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float))));
typedef int32_t lane_flags __attribute__((vector_size(sizeof(lanes))));

#define LANES_AT(pointer) (*(lanes *)(pointer))
#define PICK(flags, a, b) ((lanes)(((flags) & (lane_flags)(a)) | (~(flags) & (lane_flags)(b))))
#define LESSER(a, b) PICK((a) < (b), a, b)
#define FORBIDDEN ((lanes){0} + INFINITY)

/* Aligns the floats, since a vector that straddles two cache lines costs twice as much to load. */
static float *new_floats(sw_arena *arena, size_t count)
{
    float *floats = SW_NEW(arena, float, count + LANES);
    return floats + -(uintptr_t)floats / sizeof(float) % LANES;
}

static float to_float(double cost)
{
    return cost == INFINITY ? INFINITY : (float)SW_MIN(cost, LARGEST_COST);
}

static void fill_matrix(const sw_arc *a, const sw_table *table)
{
    size_t rows = (size_t)(a->is_transposed ? table->columns : table->rows),
           columns = (size_t)(a->is_transposed ? table->rows : table->columns);
    for (size_t i = 0; i < rows; i++)
        for (size_t j = 0; j < (size_t)a->width; j++)
            a->matrix[i * (size_t)a->width + j] =
                j < columns
                    ? to_float(table->cost[a->is_transposed ? j * rows + i : i * columns + j])
                    : INFINITY;
}

typedef struct {
    sw_arena *arena;
    sw_map sources;
    SW_VEC(float *) matrices;
    int *filled; /* two per variable: its arcs so far to earlier ones, and to later ones */
} builder;

static sw_arc *add_arc(sw_trws *s, builder *b, int term, int from, int to)
{
    const sw_table *table = &s->problem->tables.at[term];
    sw_vertex *v = &s->vertices[from];
    sw_arc *a =
        &v->arcs[to < from ? b->filled[2 * from]++ : v->earlier + b->filled[2 * from + 1]++];
    *a = (sw_arc){to, s->vertices[to].width, term, from != s->problem->terms.at[term].row_variable};
    const uintptr_t source[] = {(uintptr_t)table->cost, (uintptr_t)table->rows, a->is_transposed};
    bool is_new;
    int number = sw_map_add(&b->sources, source, sizeof source, &is_new);
    if (is_new) /* rows are read in pairs, so one spare row follows */
        SW_PUSH(b->arena, b->matrices,
                new_floats(b->arena, ((size_t)v->size + 1) * (size_t)a->width));
    a->matrix = b->matrices.at[number];
    if (is_new)
        fill_matrix(a, table);
    s->steps += ((double)v->size * a->width / LANES + STEPS_PER_ARC) / 2;
    return a;
}

static void add_arcs(sw_trws *s, sw_arena *arena)
{
    builder b = {arena, {.arena = arena}, .filled = SW_NEW(arena, int, 2 * s->count)};
    size_t back_count = 0;
    float **inbox = SW_NEW(arena, float *, 2 * s->count);
    for (const sw_vertex *v = s->vertices; v < s->vertices + s->count; v++) {
        s->forward_count += (size_t)v->earlier * (size_t)v->width;
        back_count += (size_t)v->later * (size_t)v->width;
    }
    float *forward = s->forward = new_floats(arena, s->forward_count),
          *back = new_floats(arena, back_count);
    s->previous_forward = new_floats(arena, s->forward_count);
    for (int k = 0; k < s->count; k++) { /* a variable's incoming messages are contiguous */
        inbox[2 * k] = forward;
        inbox[2 * k + 1] = back;
        forward += (size_t)s->vertices[k].earlier * (size_t)s->vertices[k].width;
        back += (size_t)s->vertices[k].later * (size_t)s->vertices[k].width;
    }
    for (int i = s->count; i < s->problem->terms.count; i++) {
        const sw_term *term = &s->problem->terms.at[i];
        int first = SW_MIN(term->row_variable, term->column_variable),
            second = SW_MAX(term->row_variable, term->column_variable);
        sw_arc *forth = add_arc(s, &b, i, first, second),
               *reverse = add_arc(s, &b, i, second, first);
        forth->outgoing = reverse->incoming = inbox[2 * second];
        reverse->outgoing = forth->incoming = inbox[2 * first + 1];
        inbox[2 * second] += forth->width;
        inbox[2 * first + 1] += reverse->width;
    }
}

sw_trws sw_trws_make(sw_arena *arena, const sw_problem *problem)
{
    int count = problem->choices.count, widest = 0;
    sw_trws s = {problem, count, SW_NEW(arena, sw_vertex, count),
                 .steps = (double)STEPS_PER_ARC * count};
    for (int i = count; i < problem->terms.count; i++) {
        int a = problem->terms.at[i].row_variable, b = problem->terms.at[i].column_variable;
        s.vertices[SW_MIN(a, b)].later++;
        s.vertices[SW_MAX(a, b)].earlier++;
    }
    sw_arc *arcs = SW_NEW(arena, sw_arc, 2 * (problem->terms.count - count));
    for (int k = 0; k < count; k++) {
        sw_vertex *v = &s.vertices[k];
        int size = problem->choices.at[k], width = (size + LANES - 1) / LANES * LANES;
        float *unary = new_floats(arena, 2 * width);
        *v = (sw_vertex){
            size, width, v->earlier,    v->later,
            arcs, unary, unary + width, 1.0F / (float)SW_MAX(1, SW_MAX(v->earlier, v->later))};
        for (int pad = size; pad < width; pad++)
            unary[pad] = INFINITY;
        widest = SW_MAX(widest, width);
        arcs += v->earlier + v->later;
    }
    s.scratch = new_floats(arena, widest);
    add_arcs(&s, arena);
    return s;
}

void sw_trws_reload(sw_trws *s, int term)
{
    const sw_table *table = &s->problem->tables.at[term];
    if (term < s->count) {
        float *unary = s->vertices[term].unary;
        for (int i = 0; i < table->rows; i++)
            unary[i] = unary[i] < INFINITY ? to_float(table->cost[i]) : INFINITY;
        return;
    }
    const int ends[] = {s->problem->terms.at[term].row_variable,
                        s->problem->terms.at[term].column_variable};
    for (int side = 0; side < 2; side++) {
        const sw_arc *a = s->vertices[ends[side]].arcs;
        while (a->term != term)
            a++;
        fill_matrix(a, table);
    }
}

/* Broadcasts the minimum of the lanes to all of them. */
SW_INLINE void spread_least(lanes *values)
{
    lanes x = *values, y = __builtin_shufflevector(x, x, 4, 5, 6, 7, 0, 1, 2, 3);
    x = LESSER(x, y);
    y = __builtin_shufflevector(x, x, 2, 3, 0, 1, 6, 7, 4, 5);
    x = LESSER(x, y);
    y = __builtin_shufflevector(x, x, 1, 0, 3, 2, 5, 4, 7, 6);
    *values = LESSER(x, y);
}

/* Computes an arc's message, subtracts its minimum, and returns that. Messages stay finite: a value
 * that one would forbid is marked in the receiver's unary costs instead. That is done only in the
 * first rounds, which is when such marks spread. */
SW_INLINE float send(const sw_trws *s, const sw_vertex *v, const sw_arc *a)
{
    const size_t width = (size_t)a->width, size = (size_t)v->size;
    float *scratch = s->scratch, *outgoing = a->outgoing, *receiver = s->vertices[a->to].unary;
    lanes floor = FORBIDDEN;
    for (size_t i = 0; i < size; i += LANES)
        LANES_AT(scratch + i) = v->weight * LANES_AT(v->belief + i) - LANES_AT(a->incoming + i);
    for (size_t j = 0; j < width; j += LANES) {
        const float *row = a->matrix + j;
        lanes even = FORBIDDEN, odd = FORBIDDEN;
        for (size_t i = 0; i < size; i += 2, row += 2 * width) {
            lanes first = scratch[i] + LANES_AT(row),
                  second = scratch[i + 1] + LANES_AT(row + width);
            even = LESSER(even, first);
            odd = LESSER(odd, second);
        }
        LANES_AT(outgoing + j) = even = LESSER(even, odd);
        floor = LESSER(floor, even);
    }
    spread_least(&floor);
    for (size_t j = 0; j < width; j += LANES) {
        lane_flags is_allowed = LANES_AT(outgoing + j) < FORBIDDEN;
        if (s->rounds < MARKING_ROUNDS)
            LANES_AT(receiver + j) = PICK(is_allowed, LANES_AT(receiver + j), FORBIDDEN);
        LANES_AT(outgoing + j) = PICK(is_allowed, LANES_AT(outgoing + j) - floor, (lanes){0});
    }
    return floor[0];
}

/* Sums a variable's unary costs and incoming messages, subtracts the minimum, and returns that. */
SW_INLINE float update_belief(const sw_vertex *v)
{
    lanes least = FORBIDDEN;
    for (int i = 0; i < v->width; i += LANES) {
        lanes sum = LANES_AT(v->unary + i);
        for (const sw_arc *a = v->arcs; a < v->arcs + v->earlier + v->later; a++)
            sum += LANES_AT(a->incoming + i);
        LANES_AT(v->belief + i) = sum;
        least = LESSER(least, sum);
    }
    spread_least(&least);
    for (int i = 0; i < v->width && least[0] < INFINITY; i += LANES)
        LANES_AT(v->belief + i) -= least;
    return least[0];
}

/* Prefetches a variable's arcs, since sweeps over a large problem are bound by memory latency. */
SW_INLINE void prefetch(const sw_vertex *v, bool forwards)
{
    const sw_arc *first = v->arcs + (forwards ? v->earlier : 0);
    for (int k = 0; k < SW_MIN(forwards ? v->later : v->earlier, LANES); k++) {
        __builtin_prefetch(first[k].outgoing, 1);
        for (int i = 0; i < SW_MIN(v->size * first[k].width, CACHE_LINE * CACHE_LINE);
             i += CACHE_LINE)
            __builtin_prefetch(first[k].matrix + i);
    }
}

SW_INLINE double sweep(const sw_trws *s, bool forwards)
{
    double bound = 0;
    for (int k = 0; k < s->count; k++) {
        const sw_vertex *v = &s->vertices[forwards ? k : s->count - 1 - k];
        const sw_arc *first = v->arcs + (forwards ? v->earlier : 0);
        if (k + FETCHED_AHEAD < s->count)
            prefetch(forwards ? v + FETCHED_AHEAD : v - FETCHED_AHEAD, forwards);
        bound += update_belief(v);
        for (const sw_arc *a = first; a < first + (forwards ? v->later : v->earlier); a++)
            bound += send(s, v, a);
    }
    return bound;
}

/* Static, since GCC would export its clones from the shared library. */
SW_SIMD_CLONES static double run_round(sw_trws *s, float momentum)
{
    for (size_t i = 0; i < s->forward_count; i += LANES) {
        lanes reached = LANES_AT(s->forward + i);
        LANES_AT(s->forward + i) =
            reached + momentum * (reached - LANES_AT(s->previous_forward + i));
        LANES_AT(s->previous_forward + i) = reached;
    }
    sweep(s, false);
    double bound = sweep(s, true);
    s->rounds++;
    return bound;
}

double sw_trws_round(sw_trws *s, float momentum)
{
    return run_round(s, momentum);
}
