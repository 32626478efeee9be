#include "import/onnx/survey.h"

#include <string.h>

#include "import/onnx/codes.h"
#include "import/onnx/traces.h"

static const sw_onnx_row *const standard[] = {
    sw_onnx_map_rows,      sw_onnx_view_rows,      sw_onnx_constant_rows, sw_onnx_product_rows,
    sw_onnx_index_rows,    sw_onnx_norm_rows,      sw_onnx_reduce_rows,   sw_onnx_attention_rows,
    sw_onnx_window_rows,   sw_onnx_resize_rows,    sw_onnx_control_rows,  sw_onnx_loss_rows,
    sw_onnx_quantize_rows, sw_onnx_recurrent_rows, sw_onnx_sample_rows,   sw_onnx_signal_rows,
    sw_onnx_select_rows,   sw_onnx_sequence_rows,  sw_onnx_random_rows,   NULL};
static const sw_onnx_row *const fused[] = {sw_onnx_fused_rows, sw_onnx_fused_attention_rows, NULL};

static const sw_onnx_row *find_row(const sw_pb_node *node)
{
    if (!strcmp(node->domain, SW_OWN_DOMAIN))
        return strcmp(node->op_type, sw_onnx_own_attention_row.type) != 0
                   ? &sw_onnx_named_row
                   : &sw_onnx_own_attention_row;
    bool is_standard = sw_pb_is_standard_domain(node->domain);
    if (!is_standard && strcmp(node->domain, "com.microsoft") != 0)
        return NULL;
    for (const sw_onnx_row *const *family = is_standard ? standard : fused; *family; family++)
        for (const sw_onnx_row *row = *family; row->type; row++)
            if (*row->type == *node->op_type && !strcmp(row->type, node->op_type))
                return row;
    return NULL;
}

bool sw_onnx_step_is(const sw_onnx_op *op, const char *type)
{
    return op && op->row && !strcmp(op->row->type, type);
}

sw_onnx_value *sw_onnx_find_value(const sw_onnx_survey *survey, const char *name)
{
    int number = sw_map_find_name(&survey->names, name);
    return number < 0 ? NULL : survey->values.at[number];
}

const sw_pb_tensor *sw_onnx_stored_tensor(const sw_onnx_value *value)
{
    const sw_onnx_op *op = value->producer;
    return sw_onnx_step_is(op, "Constant") && op->node->n_attribute == 1 ? op->node->attribute[0]->t
                                                                         : value->initializer;
}

bool sw_onnx_is_narrow_matrix(const sw_onnx_value *value)
{
    const sw_pb_tensor *tensor = sw_onnx_stored_tensor(value);
    return tensor && tensor->n_dims > 1 &&
           (tensor->data_type == SW_I8 || tensor->data_type == SW_U8 ||
            sw_code_of(tensor->data_type));
}

static sw_onnx_value *value_named(sw_onnx_survey *survey, const char *name)
{
    bool added;
    int number = sw_map_add_name(&survey->names, name, &added);
    if (added) {
        SW_PUSH(survey->arena, survey->values, SW_NEW(survey->arena, sw_onnx_value, 1));
        survey->values.at[number]->name = name;
    }
    return survey->values.at[number];
}

static bool is_defined(const sw_onnx_value *value)
{
    return value->initializer || value->producer || value->is_input;
}

static sw_onnx_value *describe(sw_onnx_survey *survey, const sw_pb_info *info)
{
    sw_onnx_value *value = value_named(survey, info->name);
    const char *mark = SW_METADATA(info, SW_MARK_KEY);
    const char *sources = SW_METADATA(info, SW_FOLDED_KEY);
    if (!value->info || sw_pb_declared_shape(info))
        value->info = info;
    value->mark = mark ? mark : value->mark;
    value->folded_from = sources ? sources : value->folded_from;
    survey->has_marks |= mark != NULL;
    return value;
}

static sw_status add_leaves(sw_onnx_survey *survey, const sw_pb_graph *graph, sw_error *err)
{
    if (graph->n_sparse_initializer)
        return sw_fail(err, SW_EINPUT, "sparse initializers are not supported");
    for (size_t i = 0; i < graph->n_initializer; i++) {
        sw_onnx_value *value = value_named(survey, graph->initializer[i]->name);
        if (is_defined(value))
            return sw_fail(err, SW_EINPUT, "two initializers are named '%s'", value->name);
        value->initializer = graph->initializer[i];
        if (i >= graph->n_initializer - survey->model->settled_inputs)
            value->mark = "USER_INPUT";
        SW_PUSH(survey->arena, survey->initializers, value);
    }
    for (size_t i = 0; i < graph->n_input; i++) {
        sw_onnx_value *value = describe(survey, graph->input[i]);
        if (value->is_input)
            return sw_fail(err, SW_EINPUT, "two inputs are named '%s'", value->name);
        value->is_input = !value->initializer;
        if (value->is_input)
            SW_PUSH(survey->arena, survey->inputs, value);
    }
    return SW_OK;
}

/* A tool that rewrites a model may drop its value_info, and leave only the inputs' marks. */
static bool lost_descriptions(const sw_onnx_survey *survey)
{
    for (size_t i = 0; i < survey->model->graph->n_value_info; i++)
        if (survey->model->graph->value_info[i]->n_metadata_props)
            return false;
    for (int i = 0; i < survey->values.count; i++)
        if (survey->values.at[i]->mark && strcmp(survey->values.at[i]->mark, "USER_INPUT") != 0)
            return false;
    return true;
}

static sw_status add_results(sw_onnx_survey *survey, sw_onnx_op *op, sw_error *err)
{
    op->output_count = (int)op->node->n_output;
    op->output = SW_NEW(survey->arena, sw_onnx_value *, op->output_count);
    for (int i = 0; i < op->output_count; i++) {
        if (!*op->node->output[i])
            continue;
        sw_onnx_value *value = op->output[i] = value_named(survey, op->node->output[i]);
        if (is_defined(value))
            return sw_fail(err, SW_EINPUT, "its output '%s' is defined twice", value->name);
        value->producer = op;
    }
    return SW_OK;
}

static sw_status add_reads(sw_onnx_survey *survey, sw_onnx_op *op, sw_error *err)
{
    op->input_count = (int)op->node->n_input;
    op->input = SW_NEW(survey->arena, sw_onnx_value *, op->input_count);
    for (int i = 0; i < op->input_count; i++) {
        if (!*op->node->input[i])
            continue;
        sw_onnx_value *value = op->input[i] = value_named(survey, op->node->input[i]);
        if (!is_defined(value))
            return sw_fail(err, SW_EINPUT, "it reads '%s', which nothing defines", value->name);
        if (value->producer && value->producer >= op)
            return sw_fail(err, SW_EINPUT,
                           "it reads '%s' before node '%s' computes it: the nodes are out of "
                           "order, or form a cycle",
                           value->name, sw_pb_node_name(value->producer->node));
        if (!value->reads++) {
            value->first_reader = op;
            value->first_read_as = i;
        }
    }
    return SW_OK;
}

static sw_status visit_ops(sw_onnx_survey *survey,
                           sw_status (*visit)(sw_onnx_survey *, sw_onnx_op *, sw_error *),
                           sw_error *err)
{
    for (sw_onnx_op *op = survey->ops; op < survey->ops + survey->op_count; op++)
        SW_TRY_AT(visit(survey, op, err), err, "node '%s' (%s)", sw_pb_node_name(op->node),
                  op->node->op_type);
    return SW_OK;
}

static sw_status add_outputs(sw_onnx_survey *survey, const sw_pb_graph *graph, sw_error *err)
{
    if (!graph->n_output)
        return sw_fail(err, SW_EINPUT, "the graph has no outputs");
    for (size_t i = 0; i < graph->n_output; i++) {
        sw_onnx_value *value = describe(survey, graph->output[i]);
        if (!is_defined(value))
            return sw_fail(err, SW_EINPUT, "nothing defines the output '%s'", value->name);
        value->is_output = value->is_data = true;
        SW_PUSH(survey->arena, survey->outputs, value);
    }
    return SW_OK;
}

static void trace_data(sw_onnx_op *op)
{
    bool gives_data = false;
    for (int i = 0; i < op->output_count; i++)
        gives_data |= op->output[i] && op->output[i]->is_data;
    for (int i = 0; i < op->input_count && gives_data; i++) {
        bool is_setting = op->row && i < SW_MOST_PLACES && op->row->settings & SW_OPERAND(i);
        if (op->input[i] && !is_setting)
            op->input[i]->is_data = true;
    }
}

static void trace_settings(sw_onnx_op *op)
{
    bool passes_on = false;
    if (!op->row || sw_onnx_step_is(op, "Shape") || sw_onnx_step_is(op, "Size"))
        return;
    for (int i = 0; i < op->output_count; i++)
        passes_on |= op->output[i] && op->output[i]->is_setting;
    for (int i = 0; i < op->input_count; i++) {
        const unsigned own = i < SW_MOST_PLACES ? SW_OPERAND(i) : 0;
        if (!op->input[i])
            continue;
        op->input[i]->is_setting |= passes_on || (op->row->settings | op->row->selectors) & own;
    }
}

sw_status sw_onnx_survey_make(sw_onnx_survey *out, sw_arena *arena, const sw_onnx_model *model,
                              sw_error *err)
{
    const sw_pb_graph *graph = model->graph;
    *out = (sw_onnx_survey){.model = model,
                            .arena = arena,
                            .names = {.arena = arena},
                            .ops = SW_NEW(arena, sw_onnx_op, graph->n_node),
                            .op_count = (int)graph->n_node};
    for (size_t i = 0; i < graph->n_node; i++)
        out->ops[i] = (sw_onnx_op){.node = graph->node[i], .row = find_row(graph->node[i])};
    for (size_t i = 0; i < graph->n_value_info; i++)
        describe(out, graph->value_info[i]);
    SW_TRY(add_leaves(out, graph, err));
    out->has_marks &= !lost_descriptions(out);
    SW_TRY(visit_ops(out, add_results, err));
    SW_TRY(visit_ops(out, add_reads, err));
    SW_TRY(add_outputs(out, graph, err));
    for (int i = out->op_count - 1; i >= 0; i--) {
        trace_data(&out->ops[i]);
        trace_settings(&out->ops[i]);
    }
    return SW_OK;
}

void sw_onnx_survey_restore(sw_onnx_survey *survey)
{
    const sw_traces *traces = survey->model->traces;
    for (int i = 0; i < traces->reads.count; i++) {
        const sw_traced_read *read = &traces->reads.at[i];
        sw_onnx_op *op = &survey->ops[read->node];
        const sw_onnx_value *stored = op->input[read->input];
        if (!read->name) {
            if (!op->is_detached)
                op->is_detached = SW_NEW(survey->arena, bool, op->input_count);
            op->is_detached[read->input] = true;
        } else if (stored->initializer) {
            sw_onnx_value *own = op->input[read->input] = value_named(survey, read->name);
            if (own->reads++)
                continue;
            *own = (sw_onnx_value){.name = read->name,
                                   .initializer = stored->initializer,
                                   .first_reader = op,
                                   .first_read_as = read->input,
                                   .reads = 1,
                                   .is_data = stored->is_data,
                                   .mark = read->mark};
            SW_PUSH(survey->arena, survey->initializers, own);
        }
    }
}
