#include "graph/evaluation.h"

sw_evaluation sw_evaluation_make(sw_arena *scratch, const sw_node *node, const sw_layout *split,
                                 int device, sw_error *err)
{
    sw_shape factors = sw_rule_shape(&node->rule);
    return (sw_evaluation){node, scratch, err, sw_shard_of(scratch, split, &factors, device),
                           {0},  {0}};
}

static int64_t local_stride(const sw_evaluation *eval, int operand, int factor)
{
    const sw_access *access = &eval->node->rule.operand[operand];
    int64_t stride = 1;
    for (int i = access->count - 1; i >= 0; stride *= eval->factors.shape.dim[access->factor[i--]])
        if (access->factor[i] == factor)
            return stride;
    return 0;
}

/* Extends a list of `filled` iterations by one more nested factor, in place. */
static void widen(int64_t *list, int64_t filled, int64_t extent, int64_t scale, int64_t stride,
                  const int64_t *index)
{
    for (int64_t i = filled - 1; i >= 0; i--)
        for (int64_t j = extent - 1, base = list[i] * scale; j >= 0; j--)
            list[i * extent + j] = base + (index ? index[j] : j) * stride;
}

sw_loop sw_evaluation_loop(const sw_evaluation *eval, int which)
{
    const sw_rule *rule = &eval->node->rule;
    const int64_t *extent = eval->factors.shape.dim;
    sw_loop loop = {.count = 1, .size = 1};
    for (int f = 0; f < rule->count; f++)
        if (rule->factor[f].loop == which) {
            loop.count *= extent[f];
            loop.size *= rule->factor[f].size;
        }
    int64_t *unmoved = SW_NEW(eval->scratch, int64_t, loop.count), filled = 1;
    loop.index = SW_NEW(eval->scratch, int64_t, loop.count);
    for (int i = 0; i < SW_OPERANDS; i++)
        loop.at[i] = rule->operand[i].count ? SW_NEW(eval->scratch, int64_t, loop.count) : unmoved;
    for (int f = 0; f < rule->count && loop.count; f++) {
        if (rule->factor[f].loop != which)
            continue;
        widen(loop.index, filled, extent[f], rule->factor[f].size, 1, eval->factors.index[f]);
        for (int i = 0; i < SW_OPERANDS; i++)
            if (loop.at[i] != unmoved)
                widen(loop.at[i], filled, extent[f], 1, local_stride(eval, i, f), NULL);
        filled *= extent[f];
    }
    return loop;
}

int64_t *sw_loop_steps(const sw_evaluation *eval, const sw_loop *loop)
{
    int64_t *steps = SW_NEW(eval->scratch, int64_t, loop->size);
    for (int64_t i = 0; i < loop->size; i++)
        steps[i] = -1;
    for (int64_t i = 0; i < loop->count; i++)
        steps[loop->index[i]] = i;
    return steps;
}

void sw_fill_identity(double *values, int64_t count, sw_combiner combiner)
{
    for (int64_t i = 0; i < count; i++)
        values[i] = sw_combiners[combiner].identity[i % sw_combiners[combiner].width];
}
