#include "import/onnx/parameters.h"

#include <fnmatch.h>
#include <string.h>

#include "import/onnx/codes.h"
#include "import/onnx/modules.h"
#include "import/onnx/tensor.h"

/* Added to a score, this much or less hides it from a softmax. */
#define HIDDEN (-1e4)

static bool has_buffer_name(const char *name)
{
    static const char *const patterns[] = {
        "running_*", "num_batches_tracked", "*inv_freq", "*_ids", "*mask", "masked_bias",
        "*_cached",  "freqs_c[io]s",        "freqs_sin"};
    const char *dot = strrchr(name, '.');
    for (int i = 0; i < SW_COUNT(patterns); i++)
        if (!fnmatch(patterns[i], dot ? dot + 1 : name, 0))
            return true;
    return false;
}

/* Zeros with hiding values, or a lower triangle of ones. A weight fails at its first elements. */
static bool holds_mask(const sw_node *leaf)
{
    const sw_shape *shape = &leaf->shape;
    int64_t side = shape->dim[shape->rank - 1], count = sw_shape_elements(shape);
    bool additive = true, hides = false;
    bool triangular = shape->rank > 1 && side > 1 && shape->dim[shape->rank - 2] == side;
    if (!leaf->data.bytes)
        return false;
    for (int64_t i = 0; i < count && (additive || triangular); i++) {
        double value = sw_dtype_load(leaf->data.stored_as, leaf->data.bytes, i);
        hides |= value <= HIDDEN;
        additive &= value == 0 || value <= HIDDEN;
        triangular &= value == (i % side <= i / side % side);
    }
    return (additive && hides) || triangular;
}

static bool is_marked(const sw_onnx_value *value, const char *mark)
{
    return value->mark && !strcmp(value->mark, mark);
}

/* Folding drops a source's own mark, so the signature or else the name has to tell. */
static bool names_parameter(const sw_onnx_survey *survey, const char *name)
{
    const sw_onnx_value *source = sw_onnx_find_value(survey, name);
    const char *signature = SW_METADATA(survey->model->graph, SW_SIGNATURE_KEY);
    if (source && source->mark)
        return is_marked(source, "PARAMETER");
    if (signature && strstr(signature, sw_format(survey->arena, "PARAMETER target='%s'", name)))
        return true;
    if (signature && strstr(signature, sw_format(survey->arena, " target='%s'", name)))
        return false;
    return sw_is_dotted_path(name) && !has_buffer_name(name);
}

static bool first_read_by(const sw_onnx_value *value, const char *type, int position)
{
    return sw_onnx_step_is(value->first_reader, type) && value->first_read_as == position;
}

/* A linear layer stores [out, in]. Folding its transpose leaves MatMul's right operand. */
static bool is_linear_weight(const sw_onnx_value *value)
{
    return value->node->shape.rank == 2 &&
           (first_read_by(value, "MatMul", 1) || first_read_by(value, "MatMulInteger", 1) ||
            first_read_by(value, "QLinearMatMul", 3));
}

static void make_parameter(sw_arena *arena, sw_node *leaf, const char *name)
{
    leaf->kind = SW_PARAMETER;
    leaf->name = sw_format(arena, "%s", name);
    leaf->module = sw_is_dotted_path(name) ? sw_parent_module(arena, name) : "";
}

static void classify_folded(const sw_onnx_survey *survey, sw_arena *arena,
                            const sw_onnx_value *value)
{
    sw_strings sources = sw_quoted_strings(survey->arena, value->folded_from);
    for (int i = 0; i < sources.count; i++)
        if (names_parameter(survey, sources.at[i])) {
            make_parameter(arena, value->node, sources.at[i]);
            value->node->transposed = is_linear_weight(value);
            return;
        }
}

/* The legacy exporter renames what it folds; the reader's module is the only trace. */
static const char *unfolded_role(const sw_onnx_value *value)
{
    if (sw_starts_with(value->name, "onnx::MatMul_") && is_linear_weight(value))
        return "weight";
    if (!sw_starts_with(value->name, "onnx::Conv_"))
        return NULL;
    return first_read_by(value, "Conv", 1)   ? "weight"
           : first_read_by(value, "Conv", 2) ? "bias"
                                             : NULL;
}

static void name_unmarked(sw_arena *arena, const sw_onnx_value *value)
{
    const char *role = unfolded_role(value);
    const char *module = value->first_reader ? value->first_reader->module : "";
    make_parameter(arena, value->node,
                   role && *module ? sw_format(arena, "%s.%s", module, role) : value->name);
    value->node->transposed = role && is_linear_weight(value);
    if (!*value->node->module)
        value->node->module = module;
}

static bool has_fixed_shape(const sw_onnx_value *input)
{
    const sw_pb_shape *shape = sw_pb_declared_shape(input->info);
    for (size_t d = 0; d < shape->n_dim; d++)
        if (!shape->dim[d]->has_dim_value)
            return false;
    return true;
}

/* A weightless export has its parameters and buffers among its inputs. */
static bool is_state(const sw_onnx_survey *survey, const sw_onnx_value *input)
{
    if (survey->has_marks || input->mark)
        return input->mark && !is_marked(input, "USER_INPUT");
    if (input == survey->inputs.at[0] || !has_fixed_shape(input))
        return false;
    return sw_ends_with(input->name, ".weight") || sw_ends_with(input->name, ".bias") ||
           strstr(input->name, ".running_") || unfolded_role(input);
}

static bool is_levels(const sw_onnx_value *value, const sw_pb_tensor *tensor)
{
    if (!tensor || !tensor->n_dims || sw_dtype_is_float(sw_held_type(tensor->data_type)) ||
        is_marked(value, "USER_INPUT") || value->is_setting)
        return false;
    return value->quantised == SW_LEVELS ||
           (value->quantised == SW_FACTOR && sw_onnx_is_narrow_matrix(value));
}

bool sw_onnx_holds_levels(const sw_onnx_value *value)
{
    return is_levels(value, sw_onnx_stored_tensor(value));
}

/* The numbers in a leaf whose bytes hold several each; or 0. */
static int64_t packed_count(const sw_onnx_value *value)
{
    const sw_pb_tensor *tensor = sw_onnx_stored_tensor(value);
    int64_t count = tensor && sw_code_of(tensor->data_type);
    for (size_t d = 0; count && d < tensor->n_dims; d++)
        count *= tensor->dims[d];
    return count ? count : value->packed_count;
}

void sw_classify_leaf(const sw_onnx_survey *survey, sw_arena *arena, const sw_onnx_value *value,
                      int pass_set)
{
    sw_node *leaf = value->node;
    leaf->name = leaf->tensor = value->name;
    if (value->is_input && !is_state(survey, value))
        return;
    leaf->kind = SW_CONSTANT;
    if (!sw_shape_elements(&leaf->shape))
        return;
    leaf->packed_count = packed_count(value);
    if (is_marked(value, "PARAMETER")) {
        make_parameter(arena, leaf, value->name);
        return;
    }
    if (pass_set >= 2 && sw_onnx_holds_levels(value))
        name_unmarked(arena, value);
    if (value->mark || !sw_dtype_is_float(leaf->dtype) ||
        (pass_set >= 2 && value->quantised == SW_SCALE))
        return;
    if (value->folded_from)
        classify_folded(survey, arena, value);
    else if (!survey->has_marks && leaf->shape.rank && (value->is_data || !value->reads) &&
             !has_buffer_name(value->name) && !holds_mask(leaf))
        name_unmarked(arena, value);
}

static const sw_onnx_value *stored_source(const sw_onnx_survey *survey, const sw_onnx_op *op,
                                          const char *type)
{
    bool plain = sw_onnx_step_is(op, type) && op->input_count == 1 && op->input[0] &&
                 op->output_count == 1 && op->output[0] && !op->output[0]->is_output;
    return plain && !survey->has_marks && op->input[0]->initializer ? op->input[0] : NULL;
}

/* The legacy exporter stores equal tensors once, and makes the others with Identity. */
bool sw_onnx_op_repeats_initializer(const sw_onnx_survey *survey, const sw_onnx_op *op)
{
    const sw_onnx_value *source = stored_source(survey, op, "Identity");
    return source && source->reads > 1;
}

/* PyTorch's exporters keep Constant for what is no parameter. Paddle's scalars have one axis, so a
 * single number is a weight only if it is named like one of Paddle's. */
bool sw_onnx_op_stores_weight(const sw_onnx_survey *survey, const sw_onnx_op *op)
{
    const sw_onnx_value *value = op->output_count == 1 ? op->output[0] : NULL;
    const sw_pb_tensor *tensor = value ? sw_onnx_stored_tensor(value) : NULL;
    if (!tensor || !tensor->n_dims || op->input_count || SW_METADATA(op->node, SW_INLINED_KEY) ||
        !value->is_data || value->is_output)
        return false;
    if (is_levels(value, tensor))
        return true;
    bool has_several = false;
    for (size_t d = 0; d < tensor->n_dims; d++)
        has_several |= tensor->dims[d] > 1;
    return !survey->has_marks && !survey->model->is_from_pytorch &&
           sw_dtype_is_float(sw_held_type(tensor->data_type)) && value->quantised != SW_SCALE &&
           (!fnmatch("*.[wb]_[0-9]*", value->name, 0) ||
            (has_several && (!value->is_setting || value->quantised == SW_FACTOR)));
}

/* Old networks were stripped of their weights this way. Later files compute with such fills. */
bool sw_onnx_op_fills_initializer(const sw_onnx_survey *survey, const sw_onnx_op *op)
{
    const sw_onnx_value *shape = stored_source(survey, op, "ConstantOfShape");
    return shape && (survey->model->ir_version <= 3 || sw_ends_with(shape->name, "__SHAPE"));
}
