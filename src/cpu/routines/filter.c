/* sw_filter and its backward pass: a short causal convolution with SiLU, in doubles. Both work a
 * line at a time, which is one channel of one sample. */
#include <math.h>
#include <string.h>

#include "operand.h"

enum { X, WEIGHT, BIAS, RESULT, GRADIENT, TENSORS = 2 * GRADIENT };
enum { LINES, TIME, TAPS, NO_LOOP };
enum { WORK_PER_ELEMENT = 64 }; /* in units of a matmul's multiplication */

typedef struct {
    sw_operand operand[TENSORS];
    int64_t lines, time, taps, dilation;
    int workers;
    size_t array[RESULT + 1], room; /* in a worker's room, and its size */
    size_t total[RESULT], bytes;    /* each input's gradient, over all lines; and the workspace */
    char *workspace;
} filter;

/* Lines may share an input, so one thread adds up the gradients. */
static void plan(filter *f, const sw_nest *nest, int threads, bool is_backward)
{
    static const int along[] = {TIME, TAPS, NO_LOOP, TIME};
    *f = (filter){.lines = sw_loop_size(nest, LINES),
                  .time = sw_loop_size(nest, TIME),
                  .taps = sw_loop_size(nest, TAPS),
                  .dilation = (int64_t)nest->setting[0]};
    for (int t = 0; t < TENSORS; t++)
        sw_operand_make(&f->operand[t], nest, t, NO_LOOP, along[t % GRADIENT]);
    for (int t = 0; t <= RESULT; t++)
        f->array[t] = sw_reserve_doubles(&f->room, f->operand[t].across.size);
    f->workers =
        is_backward ? 1 : sw_workers_for((double)(f->lines * f->time) * WORK_PER_ELEMENT, threads);
    f->bytes = (size_t)f->workers * f->room;
    for (int t = 0; t < RESULT && is_backward; t++)
        f->total[t] = sw_reserve_doubles(&f->bytes, nest->tensor[GRADIENT + t].count);
}

/* The line of each input, and the sums before SiLU. */
typedef struct {
    double *at[RESULT + 1];
} line;

static int64_t delay_of(const filter *f, int64_t tap)
{
    return (f->taps - 1 - tap) * f->dilation;
}

static line sum_line(const filter *f, int worker, int64_t number)
{
    line l;
    for (int t = 0; t <= RESULT; t++)
        l.at[t] = (double *)(f->workspace + (size_t)worker * f->room + f->array[t]);
    for (int t = 0; t < RESULT; t++)
        sw_operand_read_doubles(
            &f->operand[t], &(sw_block){number, {0, 1}, {0, f->operand[t].across.size}}, l.at[t]);
    for (int64_t t = 0; t < f->time; t++)
        l.at[RESULT][t] = *l.at[BIAS];
    for (int64_t tap = 0; tap < f->taps; tap++)
        for (int64_t delay = delay_of(f, tap), t = delay; t < f->time; t++)
            l.at[RESULT][t] += l.at[WEIGHT][tap] * l.at[X][t - delay];
    return l;
}

static int64_t place(const filter *f, int tensor, int64_t number, int64_t index)
{
    const sw_operand *o = &f->operand[tensor];
    return sw_walk_offset(&o->batch, number) + sw_walk_offset(&o->across, index);
}

static void forward_task(const void *context, int worker, int64_t number)
{
    const filter *f = context;
    const sw_operand *result = &f->operand[RESULT];
    const double *sums = sum_line(f, worker, number).at[RESULT];
    for (int64_t t = 0; t < f->time; t++)
        sw_element_store(result->element, result->data, place(f, RESULT, number, t),
                         sums[t] / (1 + exp(-sums[t])));
}

static void add_gradient(const filter *f, int input, int64_t number, int64_t index, double term)
{
    if (f->operand[GRADIENT + input].data)
        ((double *)(f->workspace + f->total[input]))[place(f, GRADIENT + input, number, index)] +=
            term;
}

static void pass_line_back(const filter *f, int64_t number)
{
    const sw_operand *seed = &f->operand[GRADIENT + RESULT];
    const line l = sum_line(f, 0, number);
    for (int64_t t = 0; t < f->time; t++) {
        const double sum = l.at[RESULT][t], gate = 1 / (1 + exp(-sum));
        const double slope =
            sw_element_load(seed->element, seed->data, place(f, GRADIENT + RESULT, number, t)) *
            gate * (1 + sum * (1 - gate));
        add_gradient(f, BIAS, number, 0, slope);
        for (int64_t tap = f->taps - 1; tap >= 0 && delay_of(f, tap) <= t; tap--) {
            add_gradient(f, X, number, t - delay_of(f, tap), slope * l.at[WEIGHT][tap]);
            add_gradient(f, WEIGHT, number, tap, slope * l.at[X][t - delay_of(f, tap)]);
        }
    }
}

size_t sw_filter_workspace(const sw_nest *nest, int threads)
{
    filter f;
    plan(&f, nest, threads, false);
    return f.bytes;
}

size_t sw_filter_backward_workspace(const sw_nest *nest, int threads)
{
    filter f;
    plan(&f, nest, threads, true);
    return f.bytes;
}

void sw_filter(const sw_kernel_call *call)
{
    filter f;
    plan(&f, call->nest, call->threads, false);
    f.workspace = call->workspace;
    sw_share(f.workers, f.lines, forward_task, &f);
}

void sw_filter_backward(const sw_kernel_call *call)
{
    filter f;
    plan(&f, call->nest, call->threads, true);
    f.workspace = memset(call->workspace, 0, f.bytes);
    for (int64_t number = 0; number < f.lines; number++)
        pass_line_back(&f, number);
    for (int t = 0; t < RESULT; t++)
        sw_tensor_store(call->nest, GRADIENT + t, (double *)(f.workspace + f.total[t]));
}
