/* sw_grouped and sw_grouped_gradient: sort the choices by expert, gather each expert's rows, and
 * multiply those with sw_contract. */
#include <string.h>

#include "operand.h"

enum { NEAR, STACK, FAR, EXPERT_NUMBERS };

/* A loop with no axes, so that a choice's row is a matrix. */
enum { ONE_ROW = SW_GROUPED_FAR + 1 };

/* More would share no more of the packing. */
enum { MOST_ROWS = 1056 };

typedef struct {
    const sw_nest *nest;
    bool is_gradient;
    int64_t experts, choices, rows, size[FAR + 1];
    size_t ends, order, gathered[FAR + 1], totals, inner, bytes; /* in the workspace */
} grouped;

static int loop_of(int side)
{
    return side == NEAR ? SW_GROUPED_NEAR : SW_GROUPED_FAR;
}

/* One expert's product. The gathered rows are dense, in the order of their loop's axes. */
static sw_nest product_of(const grouped *g, int64_t expert, int64_t rows, char *room)
{
    const sw_nest *whole = g->nest;
    const int element = whole->tensor[STACK].element;
    const int of[] = {[NEAR] = 0, [FAR] = g->is_gradient ? 1 : 2, [STACK] = g->is_gradient ? 2 : 1};
    sw_nest nest = {1, .axis = {{rows, g->is_gradient ? SW_CONTRACT_DEPTH : SW_CONTRACT_ROWS}}};
    for (int side = NEAR; side <= FAR; side += FAR) {
        int64_t stride = nest.axis[0].stride[of[side]] = g->size[side];
        nest.tensor[of[side]].data = room ? room + g->gathered[side] : NULL;
        nest.tensor[of[side]].count = rows * g->size[side];
        nest.tensor[of[side]].element = SW_ELEMENT_F32;
        for (int a = 0; a < whole->axis_count; a++) {
            if (whole->axis[a].loop != loop_of(side))
                continue;
            const int own = nest.axis_count++;
            nest.axis[own].extent = whole->axis[a].extent;
            nest.axis[own].loop = side == FAR      ? SW_CONTRACT_COLUMNS
                                  : g->is_gradient ? SW_CONTRACT_ROWS
                                                   : SW_CONTRACT_DEPTH;
            nest.axis[own].stride[of[side]] = stride /= sw_most(whole->axis[a].extent, 1);
            nest.axis[own].stride[of[STACK]] = whole->axis[a].stride[STACK];
        }
    }
    nest.tensor[of[STACK]] = whole->tensor[STACK];
    nest.tensor[of[STACK]].count = g->size[NEAR] * g->size[FAR];
    if (whole->tensor[STACK].data)
        nest.tensor[of[STACK]].data =
            (char *)whole->tensor[STACK].data +
            expert * whole->window[0].stride * (element == SW_ELEMENT_F32 ? 4 : 2);
    return nest;
}

static grouped plan(const sw_nest *nest, bool is_gradient)
{
    grouped g = {nest, is_gradient, nest->window[0].bound, sw_loop_size(nest, SW_GROUPED_CHOICES),
                 .size = {[NEAR] = sw_loop_size(nest, SW_GROUPED_NEAR),
                          [FAR] = sw_loop_size(nest, SW_GROUPED_FAR)}};
    g.rows = is_gradient ? g.choices : sw_least(g.choices, MOST_ROWS);
    g.ends = sw_reserve_doubles(&g.bytes, g.experts + 1);
    g.order = sw_reserve_doubles(&g.bytes, g.choices);
    for (int side = NEAR; side <= FAR; side += FAR)
        g.gathered[side] = sw_reserve(&g.bytes, g.rows * g.size[side]);
    const bool is_narrow = !is_gradient && nest->tensor[FAR].element != SW_ELEMENT_F32;
    g.totals = sw_reserve(&g.bytes, is_narrow ? nest->tensor[FAR].count : 0);
    g.inner = g.bytes;
    return g;
}

/* An expert may get any number of rows, and each number has its own blocks. */
static size_t workspace(const sw_nest *nest, int threads, bool is_gradient)
{
    const grouped g = plan(nest, is_gradient);
    size_t most = 0;
    for (int64_t rows = 1; rows <= g.rows; rows++) {
        const sw_nest own = product_of(&g, 0, rows, NULL);
        const size_t bytes = sw_contract_workspace(&own, threads);
        most = bytes > most ? bytes : most;
    }
    return g.bytes + most;
}

size_t sw_grouped_workspace(const sw_nest *nest, int threads)
{
    return workspace(nest, threads, false);
}

size_t sw_grouped_gradient_workspace(const sw_nest *nest, int threads)
{
    return workspace(nest, threads, true);
}

/* A counting sort. Expert e's choices end at ends[e]. */
static void sort_choices(const grouped *g, int64_t *ends, int64_t *order)
{
    const int64_t *numbers = g->nest->tensor[EXPERT_NUMBERS].data;
    sw_walk walk;
    sw_walk_make(&walk, g->nest, SW_GROUPED_CHOICES, EXPERT_NUMBERS);
    memset(ends, 0, (size_t)(g->experts + 1) * sizeof *ends);
    for (int64_t choice = 0; choice < g->choices; choice++) {
        const int64_t expert = numbers[sw_walk_offset(&walk, choice)];
        if (expert >= 0)
            ends[expert + 1]++;
    }
    for (int64_t expert = 1; expert < g->experts; expert++)
        ends[expert] += ends[expert - 1];
    for (int64_t choice = 0; choice < g->choices; choice++) {
        const int64_t expert = numbers[sw_walk_offset(&walk, choice)];
        if (expert >= 0)
            order[ends[expert]++] = choice;
    }
}

static void gather(float *into, const sw_nest *nest, int side, const int64_t *choices, int64_t rows)
{
    sw_operand operand;
    sw_operand_make(&operand, nest, side, ONE_ROW, loop_of(side));
    const int64_t size = operand.across.size;
    for (int64_t r = 0; r < rows; r++, into += size) {
        const sw_matrix row =
            sw_operand_read_rows(&operand, &(sw_block){choices[r], {0, 1}, {0, size}}, into);
        if (row.at != into)
            memcpy(into, row.at, (size_t)size * sizeof *into);
    }
}

/* The epilogue of an expert's product. Its last axis has the runs, unless it has no columns. */
static void store_sums(const sw_kernel_call *call, const int64_t *index, const void *sums,
                       int64_t count)
{
    const sw_nest *nest = call->nest;
    const int64_t step = nest->axis[nest->axis_count - 1].stride[2];
    int64_t at = 0;
    for (int a = 0; a < nest->axis_count; a++)
        at += nest->axis[a].loop == SW_CONTRACT_DEPTH ? 0 : index[a] * nest->axis[a].stride[2];
    if (step == 1 && nest->tensor[2].element == SW_ELEMENT_F32) {
        sw_copy_floats((float *)nest->tensor[2].data + at, sums, count);
        return;
    }
    for (int64_t i = 0; i < count; i++)
        sw_element_store(nest->tensor[2].element, nest->tensor[2].data, at + i * step,
                         ((const float *)sums)[i]);
}

static void multiply(const grouped *g, const sw_kernel_call *call, int64_t expert, int64_t rows)
{
    const sw_nest nest = product_of(g, expert, rows, call->workspace);
    sw_kernel_call inner = *call;
    inner.nest = &nest;
    inner.workspace += g->inner;
    sw_contract(&inner, store_sums);
}

static void run(const grouped *g, const sw_kernel_call *call)
{
    int64_t *ends = (int64_t *)(call->workspace + g->ends),
            *order = (int64_t *)(call->workspace + g->order);
    float *near = (float *)(call->workspace + g->gathered[NEAR]),
          *far = (float *)(call->workspace + g->gathered[FAR]);
    sw_operand result;
    sw_operand_make(&result, g->nest, FAR, ONE_ROW, SW_GROUPED_FAR);
    sw_tensor_clear(g->nest, g->is_gradient ? STACK : FAR);
    sort_choices(g, ends, order);
    for (int64_t expert = 0, first = 0; expert < g->experts && g->size[NEAR] * g->size[FAR] > 0;
         expert++)
        for (int64_t rows; (rows = sw_least(ends[expert] - first, g->rows)) > 0; first += rows) {
            gather(near, g->nest, NEAR, order + first, rows);
            if (g->is_gradient)
                gather(far, g->nest, FAR, order + first, rows);
            multiply(g, call, expert, rows);
            for (int64_t r = 0; r < rows && !g->is_gradient; r++)
                sw_operand_write(&result, &(sw_block){order[first + r], {0, 1}, {0, g->size[FAR]}},
                                 far + r * g->size[FAR], 0, true);
        }
}

/* A narrow result is added up in floats first. */
void sw_grouped(const sw_kernel_call *call)
{
    grouped g = plan(call->nest, false);
    const int element = call->nest->tensor[FAR].element;
    float *totals = (float *)(call->workspace + g.totals);
    sw_nest nest = *call->nest;
    nest.tensor[FAR].element = SW_ELEMENT_F32;
    nest.tensor[FAR].data = element == SW_ELEMENT_F32 ? nest.tensor[FAR].data : totals;
    g.nest = &nest;
    run(&g, call);
    for (int64_t i = 0; element != SW_ELEMENT_F32 && i < nest.tensor[FAR].count; i++)
        sw_element_store(element, call->nest->tensor[FAR].data, i, totals[i]);
}

void sw_grouped_gradient(const sw_kernel_call *call)
{
    const grouped g = plan(call->nest, true);
    run(&g, call);
}

bool sw_grouped_pack(const sw_nest *nest, float *into)
{
    const grouped g = plan(nest, false);
    const int64_t size = g.size[NEAR] * g.size[FAR];
    bool is_packed = g.experts * size > 0 && nest->window[0].stride == size;
    for (int64_t expert = 0; expert < g.experts && is_packed; expert++) {
        const sw_nest own = product_of(&g, expert, sw_parts(g.rows, g.experts), NULL);
        is_packed = sw_contract_pack(&own, into + expert * size);
    }
    return is_packed;
}
