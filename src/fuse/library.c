#include "fuse/library.h"

#include <ctype.h>
#include <string.h>

/* Those of python/shardwright/torch/_triton/functions.py, and what gpu/formula.c writes itself. */
static const char functions[] =
    " exp log sqrt floor ceil trunc sin cos tanh erf log1p expm1 fabs fmin isnan isinf pow"
    " logistic soft_plus erf_slope normal_cdf normal_density gelu_cubic gelu_gate exp_below"
    " share_of_larger whole_add whole_sub whole_mul whole_neg whole_abs whole_div whole_fmod"
    " whole_div_floor whole_mod bits_and bits_or bits_xor sw_checked sw_span_local sw_span_whole"
    " sw_uniform sw_stream_position ";

static bool has_function(const char *name, size_t length)
{
    for (const char *at = functions; at[1]; at = strchr(at + 1, ' '))
        if (!strncmp(at + 1, name, length) && at[1 + length] == ' ')
            return true;
    return false;
}

bool sw_triton_has_formula(const char *formula)
{
    for (const char *at = formula; *at;) {
        const size_t length =
            islower((unsigned char)*at) ? strspn(at, "abcdefghijklmnopqrstuvwxyz0123456789_") : 0;
        if (length && !has_function(at, length))
            return false;
        at += length ? length : 1;
    }
    return true;
}

/* PyTorch has few operators for the wider unsigned types. */
static bool is_plain(const sw_node *node)
{
    return !node->storage.type && node->dtype != SW_U16 && node->dtype != SW_U32 &&
           node->dtype != SW_U64;
}

/* The libraries' kernels make the collectives for these themselves. */
static bool splits_statistics(const sw_node *node, const sw_layout *split)
{
    SW_EACH_CUT (cut, split)
        if ((node->op->statistics || node->op->gradient_statistics) && !cut->combiner &&
            !sw_access_has(&node->rule.operand[SW_STATISTICS], cut->dim))
            return true;
    return false;
}

/* The gradient of an extreme finds it again by equality, which needs both rounded alike. */
static bool compares_narrow_values(const sw_node *node)
{
    return (node->op->combiner == SW_MAXIMUM || node->op->combiner == SW_MINIMUM) &&
           node->needs_gradient && sw_dtype_precise(node->dtype) != node->dtype;
}

static bool is_library_operator(const sw_program *program, const sw_instruction *at)
{
    const sw_node *node = at->node;
    const sw_op *op = node->op;
    for (int i = 0; i < node->input_count; i++)
        if (!is_plain(node->input[i]))
            return true;
    if (node == program->sharding->sgraph->graph->loss && !*node->tensor)
        return true; /* the user's own loss may take its place */
    /* A table's gradient is summed by sorting: atomics would need all of it in float32. */
    if (op->kind == SW_OP_LOOKUP && at->phase == SW_BACKWARD &&
        node->input[0]->kind == SW_PARAMETER)
        return true;
    return !is_plain(node) || op->unit != SW_VECTOR_UNIT || op->kind == SW_OP_LOSS ||
           op->kind == SW_OP_SCAN || op->reach || op->combiner == SW_PRODUCT || node->running ||
           sw_runs_in_chunks(program, node) || splits_statistics(node, at->split) ||
           compares_narrow_values(node);
}

bool sw_is_for_library(const sw_program *program, const sw_instruction *instruction,
                       const sw_lowering *lowered)
{
    if (!sw_pass_is_per_microbatch(instruction->pass) ||
        (instruction->opcode == SW_COMPUTE && is_library_operator(program, instruction)))
        return true;
    for (int i = 0; i < instruction->use_count; i++) {
        const sw_value *value = sw_use_value(program, instruction, i);
        if (value->has_holes || value->is_on_host)
            return true;
    }
    for (const sw_statement *s = lowered->statements.at;
         s < lowered->statements.at + lowered->statements.count; s++)
        if (s->form != SW_LOOPS || !sw_triton_has_formula(s->formula))
            return true;
    return false;
}
