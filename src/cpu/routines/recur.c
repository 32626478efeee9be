/* sw_recur and its backward pass, in doubles. A task copies one head's tensors, and then follows
 * the state of each column of its value in turn. */
#include <math.h>
#include <string.h>

#include "operand.h"

enum { QUERY, KEY, VALUE, STEP, DECAY, RESULT, GRADIENT, TENSORS = 2 * GRADIENT };
enum { HEADS, TIME, DEPTH, WIDTH, NO_LOOP };
/* A worker's arrays: one for each tensor, and then these. */
enum { KEPT_SHARE = TENSORS, STATE, DECAYED, NEWS, ARRAYS };
enum { WORK_PER_POINT = 16 }; /* in units of a matmul's multiplication */

typedef struct {
    sw_operand operand[TENSORS];
    int64_t heads, time, depth, width, first_head;
    bool is_delta, is_backward;
    int workers;
    size_t array[ARRAYS], room;  /* in a worker's room, and its size */
    size_t total[RESULT], bytes; /* each input's gradient, over all heads; and the workspace */
    char *workspace;
} recurrence;

static void plan(recurrence *r, const sw_nest *nest, int threads, bool is_backward)
{
    static const int across[] = {DEPTH, DEPTH, WIDTH, NO_LOOP, DEPTH, WIDTH};
    *r = (recurrence){.heads = sw_loop_size(nest, HEADS),
                      .time = sw_loop_size(nest, TIME),
                      .depth = sw_loop_size(nest, DEPTH),
                      .width = sw_loop_size(nest, WIDTH),
                      .is_delta = nest->setting[0] != 0,
                      .is_backward = is_backward};
    for (int t = 0; t < (is_backward ? TENSORS : GRADIENT); t++) {
        sw_operand_make(&r->operand[t], nest, t, TIME, across[t % GRADIENT]);
        r->array[t] = sw_reserve_doubles(&r->room, r->time * r->operand[t].across.size);
    }
    r->array[KEPT_SHARE] = sw_reserve_doubles(&r->room, r->time * r->depth);
    r->array[STATE] = sw_reserve_doubles(&r->room, r->depth);
    r->array[DECAYED] = sw_reserve_doubles(&r->room, (is_backward ? r->time : 1) * r->depth);
    r->array[NEWS] = sw_reserve_doubles(&r->room, r->time);
    const double points = (double)(r->heads * r->time) * (double)(r->depth * r->width);
    r->workers = sw_workers_for(points * WORK_PER_POINT, threads);
    r->bytes = (size_t)r->workers * r->room;
    for (int t = 0; t < RESULT && is_backward; t++)
        r->total[t] = sw_reserve_doubles(&r->bytes, nest->tensor[GRADIENT + t].count);
}

typedef struct {
    const recurrence *r;
    double *at[ARRAYS];
} room;

static room room_of(const recurrence *r, int64_t worker)
{
    room m = {r};
    for (int i = 0; i < ARRAYS; i++)
        m.at[i] = (double *)(r->workspace + (size_t)worker * r->room + r->array[i]);
    return m;
}

static void read_tensor(const room *m, int tensor, int64_t head)
{
    const sw_operand *o = &m->r->operand[tensor];
    sw_operand_read_doubles(o, &(sw_block){head, {0, m->r->time}, {0, o->across.size}},
                            m->at[tensor]);
}

static void read_head(const room *m, int64_t head)
{
    const recurrence *r = m->r;
    for (int t = 0; t < RESULT; t++)
        read_tensor(m, t, head);
    const double *decay = m->at[DECAY];
    double *share = m->at[KEPT_SHARE];
    for (int64_t t = 0, i = 0; t < r->time; t++)
        for (int64_t d = 0; d < r->depth; d++, i++)
            share[i] = d && decay[i] == decay[i - 1]
                           ? share[i - 1]
                           : exp(decay[i] * (r->is_delta ? 1 : m->at[STEP][t]));
}

static void scan_column(const room *m, int64_t column)
{
    const recurrence *r = m->r;
    const int64_t depth = r->depth;
    double *state = memset(m->at[STATE], 0, (size_t)depth * sizeof *state);
    for (int64_t t = 0; t < r->time; t++) {
        const double *query = m->at[QUERY] + t * depth, *key = m->at[KEY] + t * depth,
                     *share = m->at[KEPT_SHARE] + t * depth;
        double *decayed = m->at[DECAYED] + (r->is_backward ? t * depth : 0);
        double predicted = 0, result = 0;
#pragma omp simd reduction(+ : predicted)
        for (int64_t d = 0; d < depth; d++) {
            decayed[d] = state[d] * share[d];
            predicted += decayed[d] * key[d];
        }
        m->at[NEWS][t] = m->at[VALUE][t * r->width + column] - (r->is_delta ? predicted : 0);
        const double written = m->at[STEP][t] * m->at[NEWS][t];
#pragma omp simd reduction(+ : result)
        for (int64_t d = 0; d < depth; d++) {
            state[d] = decayed[d] + key[d] * written;
            result += query[d] * state[d];
        }
        m->at[RESULT][t * r->width + column] = result;
    }
}

/* The decay's array of gradients gets those of the exponents. */
static void pass_column_back(const room *m, int64_t column)
{
    const recurrence *r = m->r;
    const int64_t depth = r->depth;
    double *const *of = m->at + GRADIENT;
    double *of_state = memset(m->at[STATE], 0, (size_t)depth * sizeof *of_state);
    for (int64_t t = r->time - 1; t >= 0; t--) {
        const int64_t row = t * depth;
        const double *query = m->at[QUERY] + row, *key = m->at[KEY] + row,
                     *share = m->at[KEPT_SHARE] + row, *decayed = m->at[DECAYED] + row;
        const double seed = of[RESULT][t * r->width + column], step = m->at[STEP][t],
                     written = step * m->at[NEWS][t];
        double *of_query = of[QUERY] + row, *of_key = of[KEY] + row, *of_exponent = of[DECAY] + row;
        double of_written = 0;
#pragma omp simd reduction(+ : of_written)
        for (int64_t d = 0; d < depth; d++) {
            of_state[d] += seed * query[d];
            of_written += of_state[d] * key[d];
            of_query[d] += seed * (decayed[d] + key[d] * written);
        }
        of[VALUE][t * r->width + column] = of_written * step;
        of[STEP][t] += of_written * m->at[NEWS][t];
        const double of_predicted = r->is_delta ? -of_written * step : 0;
#pragma omp simd
        for (int64_t d = 0; d < depth; d++) {
            const double of_decayed = of_state[d] + of_predicted * key[d];
            of_key[d] += of_state[d] * written + of_predicted * decayed[d];
            of_exponent[d] += of_decayed * decayed[d];
            of_state[d] = of_decayed * share[d];
        }
    }
}

/* Stores a head's array in its tensor; or, if there are totals, adds it to those. */
static void write_tensor(const room *m, int tensor, int64_t head, double *totals)
{
    const sw_operand *o = &m->r->operand[tensor];
    const double *from = m->at[tensor];
    for (int64_t t = 0; t < m->r->time; t++) {
        const int64_t row = sw_walk_offset(&o->batch, head) + sw_walk_offset(&o->down, t);
        for (int64_t c = 0; c < o->across.size; c++, from++)
            if (totals)
                totals[row + sw_walk_offset(&o->across, c)] += *from;
            else
                sw_element_store(o->element, o->data, row + sw_walk_offset(&o->across, c), *from);
    }
}

static void forward_task(const void *context, int worker, int64_t head)
{
    const room m = room_of(context, worker);
    read_head(&m, head);
    for (int64_t column = 0; column < m.r->width; column++)
        scan_column(&m, column);
    write_tensor(&m, RESULT, head, NULL);
}

/* A task has the room of its own number, and leaves its gradients there. */
static void backward_task(const void *context, int worker, int64_t task)
{
    const recurrence *r = context;
    const room m = room_of(r, task);
    double *const *of = m.at + GRADIENT;
    (void)worker;
    read_head(&m, r->first_head + task);
    read_tensor(&m, GRADIENT + RESULT, r->first_head + task);
    memset(of[QUERY], 0, r->array[GRADIENT + RESULT] - r->array[GRADIENT + QUERY]);
    for (int64_t column = 0; column < r->width; column++) {
        scan_column(&m, column);
        pass_column_back(&m, column);
    }
    for (int64_t t = 0; t < r->time && !r->is_delta; t++)
        for (int64_t i = t * r->depth; i < (t + 1) * r->depth; i++) {
            of[STEP][t] += of[DECAY][i] * m.at[DECAY][i];
            of[DECAY][i] *= m.at[STEP][t];
        }
}

size_t sw_recur_workspace(const sw_nest *nest, int threads)
{
    recurrence r;
    plan(&r, nest, threads, false);
    return r.bytes;
}

size_t sw_recur_backward_workspace(const sw_nest *nest, int threads)
{
    recurrence r;
    plan(&r, nest, threads, true);
    return r.bytes;
}

void sw_recur(const sw_kernel_call *call)
{
    recurrence r;
    plan(&r, call->nest, call->threads, false);
    r.workspace = call->workspace;
    if (r.width)
        sw_share(r.workers, r.heads, forward_task, &r);
}

/* Heads may share an input, so their gradients are added by one thread, in the heads' order. */
void sw_recur_backward(const sw_kernel_call *call)
{
    recurrence r;
    plan(&r, call->nest, call->threads, true);
    r.workspace = call->workspace;
    memset(r.workspace + r.total[0], 0, r.bytes - r.total[0]);
    for (; r.first_head < r.heads && r.width; r.first_head += r.workers) {
        const int64_t tasks = sw_least(r.workers, r.heads - r.first_head);
        sw_share(r.workers, tasks, backward_task, &r);
        for (int64_t task = 0; task < tasks; task++) {
            const room m = room_of(&r, task);
            for (int t = 0; t < RESULT; t++)
                if (r.operand[GRADIENT + t].data)
                    write_tensor(&m, GRADIENT + t, r.first_head + task,
                                 (double *)(r.workspace + r.total[t]));
        }
    }
    for (int t = 0; t < RESULT; t++)
        sw_tensor_store(call->nest, GRADIENT + t, (double *)(r.workspace + r.total[t]));
}
