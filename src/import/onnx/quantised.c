#include "import/onnx/quantised.h"

#include <string.h>

#define IN SW_OPERAND

typedef struct {
    const char *type;
    unsigned levels, scales; /* sets of inputs; zero points count as scales */
    unsigned factors;        /* of a product of floats, which may have been cast from levels */
    bool gives_integers;
} quantised_row;

/* Some have no translation, but their weights count all the same. */
static const quantised_row rows[] = {
    {"Conv", .factors = IN(1)},
    {"ConvInteger", IN(0) | IN(1), IN(2) | IN(3), .gives_integers = true},
    {"ConvTranspose", .factors = IN(1)},
    {"DequantizeLinear", IN(0), IN(1) | IN(2)},
    {"DynamicQuantizeMatMul", IN(1), IN(2) | IN(3)},
    {"GatherBlockQuantized", IN(0), IN(2) | IN(3)},
    {"Gemm", .factors = IN(1)},
    {"MatMul", .factors = IN(1)},
    {"MatMulInteger", IN(0) | IN(1), IN(2) | IN(3), .gives_integers = true},
    {"MatMulIntegerToFloat", IN(1), IN(2) | IN(3) | IN(4) | IN(5)},
    {"MatMulNBits", IN(1), IN(2) | IN(3)},
    {"QAttention", IN(1), IN(3) | IN(4) | IN(6) | IN(7)},
    {"QGemm", IN(0) | IN(3) | IN(6), IN(1) | IN(2) | IN(4) | IN(5) | IN(7) | IN(8)},
    {"QLinearConv", IN(0) | IN(3) | IN(8), IN(1) | IN(2) | IN(4) | IN(5) | IN(6) | IN(7)},
    {"QLinearMatMul", IN(0) | IN(3), IN(1) | IN(2) | IN(4) | IN(5) | IN(6) | IN(7)},
    {"QuantizeLinear", 0, IN(1) | IN(2)},
};

static quantised_row row_of(const sw_onnx_op *op)
{
    for (int i = 0; op && i < SW_COUNT(rows); i++)
        if (*rows[i].type == *op->node->op_type && !strcmp(rows[i].type, op->node->op_type))
            return rows[i];
    return (quantised_row){0};
}

static bool is_any(const sw_onnx_op *op, const char *const *types)
{
    return op && op->row && op->input_count && op->input[0] &&
           sw_word_index(op->row->type, types) >= 0;
}

/* Whether the result holds the first input's numbers. */
static bool moves(const sw_onnx_op *op)
{
    static const char *const types[] = {"Cast",      "Expand",    "Flatten", "Gather",
                                        "Identity",  "Reshape",   "Slice",   "Squeeze",
                                        "Transpose", "Unsqueeze", NULL};
    return is_any(op, types);
}

static bool rescales(const sw_onnx_op *op)
{
    return is_any(op, (const char *[]){"Mul", "Div", "Sub", NULL}) && op->input_count == 2 &&
           op->input[1];
}

/* Whether a value is an integer product, or a stored matrix of a narrow type, but for moves and a
 * zero point. */
static bool awaits_scale(const sw_onnx_value *value)
{
    enum { MOST_STEPS = 8 };
    for (int step = 0; step < MOST_STEPS; step++) {
        const sw_onnx_op *op = value->producer;
        if (moves(op) || (rescales(op) && sw_onnx_step_is(op, "Sub")))
            value = op->input[0];
    }
    return row_of(value->producer).gives_integers || sw_onnx_is_narrow_matrix(value);
}

static void mark(sw_onnx_value *value, sw_quantised_role role)
{
    if (value && value->quantised < role)
        value->quantised = role;
}

/* A dequantisation that is written out: levels, less a zero point, times a scale. */
static void mark_rescaled(const sw_onnx_op *op, sw_quantised_role role)
{
    const int levels = sw_onnx_step_is(op, "Mul") && !awaits_scale(op->input[0]);
    const sw_onnx_value *source = op->input[levels];
    if (role == SW_SCALE || !awaits_scale(source)) {
        for (int i = 0; i < 2 && role == SW_SCALE; i++)
            mark(op->input[i], SW_SCALE);
        return;
    }
    while (!row_of(source->producer).gives_integers && !sw_onnx_is_narrow_matrix(source))
        source = source->producer->input[0];
    if (role == SW_FACTOR || row_of(source->producer).gives_integers) {
        mark(op->input[levels], SW_FACTOR);
        mark(op->input[!levels], SW_SCALE);
    }
}

static int64_t int_attribute(const sw_pb_node *node, const char *name)
{
    for (size_t a = 0; a < node->n_attribute; a++)
        if (!strcmp(node->attribute[a]->name, name))
            return SW_MAX(SW_MIN(node->attribute[a]->i, INT32_MAX), 0);
    return 0;
}

void sw_find_quantised(const sw_onnx_survey *survey)
{
    for (int s = survey->op_count - 1; s >= 0; s--) {
        const sw_onnx_op *op = &survey->ops[s];
        const quantised_row row = row_of(op);
        const sw_quantised_role role =
            op->output_count && op->output[0] ? op->output[0]->quantised : SW_NOT_QUANTISED;
        for (int i = 0; i < SW_MIN(op->input_count, SW_MOST_PLACES); i++)
            mark(op->input[i], row.levels & IN(i)    ? SW_LEVELS
                               : row.scales & IN(i)  ? SW_SCALE
                               : row.factors & IN(i) ? SW_FACTOR
                                                     : SW_NOT_QUANTISED);
        if (moves(op))
            mark(op->input[0], role == SW_LEVELS && sw_onnx_step_is(op, "Cast") ? SW_FACTOR : role);
        else if (rescales(op))
            mark_rescaled(op, role);
        if (sw_onnx_step_is(op, "MatMulNBits") && op->input_count > 1 && op->input[1])
            op->input[1]->packed_count =
                int_attribute(op->node, "K") * int_attribute(op->node, "N");
    }
}
