#include "cost/scratch.h"

#include <math.h>

#include "graph/footprint.h"
#include "graph/routing.h"
#include "plan/chunked.h"

/* Bytes of a float32 temporary, where a kernel works in tiles. */
#define TILE_BYTES 0x1p27

enum { QUERY, KEY, VALUE, MASK };
enum { UP = 3 };
enum { WIDE = sizeof(float) };

static double loop_extent(const sw_node *node, const sw_layout *split, int loop)
{
    const sw_shape factors = sw_rule_shape(&node->rule), own = sw_shard_shape(split, &factors, 0);
    double extent = 1;
    for (int f = 0; f < own.rank; f++)
        extent *= node->rule.factor[f].loop == loop ? (double)own.dim[f] : 1;
    return extent;
}

double sw_line_value_bytes(const sw_program *program, int value)
{
    const sw_value *own = program->values.at[value % program->values.count];
    const sw_shape shape = sw_value_shape(own);
    const double count = (double)sw_shard_elements(&own->layout, &shape);
    return value < program->values.count
               ? count * own->element_bytes * own->share
               : count * WIDE / loop_extent(own->node, &(sw_layout){0}, own->node->op->width_loop);
}

static double operand_elements(const sw_node *node, const sw_layout *split, int operand)
{
    const sw_layout layout = sw_split_value(node, operand, split);
    return (double)sw_shard_elements(&layout, &sw_operand_node(node, operand)->shape);
}

double sw_operand_bytes(const sw_node *node, const sw_layout *split, int operand)
{
    return operand_elements(node, split, operand) *
           sw_dtype_bytes(sw_operand_node(node, operand)->dtype);
}

static double elements(const sw_instruction *at, int operand)
{
    return operand_elements(at->node, at->split, operand);
}

static double bytes(const sw_instruction *at, int operand)
{
    return sw_operand_bytes(at->node, at->split, operand);
}

static double tile(const sw_instruction *at)
{
    return fmin(TILE_BYTES, WIDE * elements(at, 0));
}

/* Several calls add up in float32, as the backward kernel's own sums do. Scores that no fused
 * kernel makes are stored, a tile at a time. */
static double attention_scratch(const sw_instruction *at, bool is_backward)
{
    const sw_node *node = at->node;
    const bool stores_scores = node->attributes.soft_cap != 0 || node->attributes.dropout != 0 ||
                               sw_shape_elements(&node->input[MASK]->shape) > 1,
               has_spans =
                   sw_is_ring(at) || (node->attributes.causal &&
                                      loop_extent(node, at->split, node->op->ring.rows) <
                                          loop_extent(node, &(sw_layout){0}, node->op->ring.rows));
    const double keys = bytes(at, KEY) + bytes(at, VALUE), all = bytes(at, QUERY) + keys;
    const double sums = is_backward ? (has_spans || stores_scores ? 3 * all : 2 * bytes(at, QUERY))
                                    : (has_spans ? 3 : stores_scores) * bytes(at, SW_OUTPUT);
    const double scores = elements(at, SW_OUTPUT) /
                          loop_extent(node, at->split, node->op->width_loop) *
                          loop_extent(node, at->split, node->op->ring.keys);
    return sums + (sw_is_ring(at) ? 2 * keys : 0) +
           (stores_scores ? (is_backward ? 6 : 4) * fmin(TILE_BYTES, WIDE * scores) : 0);
}

/* Each choice that falls on the device has a row of the input, of the result and of the hidden
 * units. */
static double experts_scratch(const sw_instruction *at, bool is_backward)
{
    const sw_node *node = at->node;
    const sw_shape factors = sw_rule_shape(&node->rule),
                   extents = sw_shard_shape(at->split, &factors, 0);
    const double column = sw_routed_share(node, &extents) * elements(at, node->op->router) *
                          sw_dtype_bytes(node->dtype),
                 hidden = column * loop_extent(node, at->split, node->op->hidden_loop),
                 rows = column * loop_extent(node, at->split, node->op->width_loop);
    if (!is_backward)
        return fmax(4 * hidden, hidden + rows);
    if (at->pass == SW_WEIGHT_PASS)
        return fmax(4 * hidden, hidden + rows);
    /* The projections' gradient is then a result, and the tokens' is made after the rest. */
    if (sw_slopes_use(at))
        return fmax(fmax(7 * hidden, 2 * hidden + rows) -
                        bytes(at, 0) * sw_operand_share(node, 0, at->split),
                    node->attributes.matrices * rows);
    /* The activation is differentiated before the first weights' gradient is made. */
    return rows + fmax(2 * hidden + (node->attributes.matrices > 1 ? rows : 0),
                       9 * hidden - (node->input[UP]->needs_gradient ? bytes(at, UP) : 0));
}

/* A gradient that is added to held memory is first made whole, unless the kernel can add to it. */
static double gradient_terms(const sw_program *program, const sw_line *line)
{
    const sw_op_kind kind = line->at->node->op->kind;
    double sum = 0;
    for (int i = 0; i < line->write_count && kind != SW_OP_MATMUL && kind != SW_OP_LOOKUP; i++)
        if (sw_is_held(program, line->write[i]))
            sum += sw_line_value_bytes(program, line->write[i]);
    return sum;
}

/* PyTorch's kernels take whole rows, and a gain that is the same for each. Any other norm, such as
 * one of groups, spreads its gain and bias, and has three float32 copies in its gradient. */
static double norm_scratch(const sw_instruction *at, bool is_backward)
{
    const sw_rule *rule = &at->node->rule;
    bool is_split = false;
    double spread = 0;
    SW_EACH_CUT (cut, at->split)
        is_split |= !cut->combiner && !sw_access_has(&rule->operand[SW_STATISTICS], cut->dim);
    for (int i = 1; i < at->node->input_count; i++) {
        bool varies = false;
        for (int f = 0; f < rule->operand[i].count; f++)
            varies |= sw_access_has(&rule->operand[SW_STATISTICS], rule->operand[i].factor[f]);
        spread += varies ? bytes(at, SW_OUTPUT) : 0;
    }
    const bool is_whole_pass = is_backward && (is_split || spread > 0);
    return spread + fmax(2 * tile(at), is_whole_pass * 3.0 * WIDE * elements(at, SW_OUTPUT));
}

static double kernel_scratch(const sw_instruction *at, bool is_backward)
{
    switch (at->node->op->kind) {
    case SW_OP_ATTENTION:
        return attention_scratch(at, is_backward);
    case SW_OP_EXPERTS:
        return experts_scratch(at, is_backward);
    case SW_OP_NORM:
        return norm_scratch(at, is_backward);
    case SW_OP_LOSS:
    case SW_OP_SOFTMAX:
        return 2 * tile(at);
    case SW_OP_LOOKUP:
        return is_backward ? bytes(at, SW_OUTPUT) : 0;
    case SW_OP_SCAN:
        return (is_backward ? 6 : 3) * bytes(at, SW_OUTPUT);
    default:
        return 0;
    }
}

/* A weight is widened a tile at a time, and the product runs once that is done. */
static double widened_scratch(const sw_instruction *at, double beside)
{
    double wide = 0, working = 0;
    for (int i = 0; i < at->node->input_count; i++) {
        const sw_storage_type *type = at->node->input[i]->storage.type;
        if (!type)
            continue;
        wide += bytes(at, i);
        working = fmax(working, type->widening_bytes * fmin(elements(at, i), TILE_BYTES / WIDE));
    }
    return wide + fmax(working, beside);
}

/* Autograd differentiates the functions between the head and the loss, and keeps their results. */
double sw_chunk_scratch_bytes(const sw_program *program)
{
    const sw_strategy_graph *sgraph = program->sharding->sgraph;
    const sw_node *head = sgraph->sites.at[sgraph->head].node;
    const sw_layout *split = program->sharding->choice[sgraph->head].layout;
    const double count = operand_elements(head, split, SW_OUTPUT) / sw_chunk_count(head, split);
    const bool has_functions = sgraph->graph->loss->input[0] != head;
    return (has_functions ? 5 : 1) * count * sw_dtype_bytes(head->dtype) +
           (has_functions ? 0 : 2 * fmin(TILE_BYTES, WIDE * count));
}

double sw_scratch_bytes(const sw_program *program, const sw_line *line)
{
    const bool is_backward = line->at->phase == SW_BACKWARD;
    return widened_scratch(line->at, kernel_scratch(line->at, is_backward) +
                                         (is_backward ? gradient_terms(program, line) : 0));
}
