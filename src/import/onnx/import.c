#include "import/onnx/import.h"

#include <math.h>
#include <string.h>

#include "import/onnx/codes.h"
#include "import/onnx/doubts.h"
#include "import/onnx/foresee.h"
#include "import/onnx/indices.h"
#include "import/onnx/modules.h"
#include "import/onnx/parameters.h"
#include "import/onnx/quantised.h"
#include "import/onnx/sizes.h"
#include "import/onnx/tensor.h"
#include "import/onnx/ties.h"
#include "import/onnx/traces.h"

enum {
    MOST_UNROLLED = 1 << 17,
    MOST_VISITS = 1 << 24,
    MOST_COMPUTED = 1 << 27,
    BYTES_A_VISIT = 64
};

/* What one import's graphs share. */
typedef struct {
    int64_t visits;  /* to the file's nodes and their operands, each time that a body runs */
    double computed; /* elements of the constants that were worked out, and points on the way */
    sw_map unpacked; /* numbers the subgraphs, by the address of their bytes */
    SW_VEC(const sw_pb_graph *) subgraphs;
    sw_foresight foresight;
    bool has_miscounted; /* the user has been told that an earlier set leaves out weights */
} ledger;

/* The state of importing the model's graph, or one subgraph. */
typedef struct sw_importer {
    sw_graph *graph;
    sw_onnx_survey survey;
    const sw_job *job;
    sw_error *err;
    ledger *ledger;
    int first_unrolled; /* the graph's size when the outermost subgraph was opened */
    bool is_nested;
    bool unsupported; /* a node has failed as unsupported */
} importer;

static sw_status count_visits(const importer *im, size_t count)
{
    if (im->graph->nodes.count > SW_MOST_NODES)
        return sw_fail(im->err, SW_EINPUT, "the model comes to more than the limit of %d tensors",
                       SW_MOST_NODES);
    if ((im->ledger->visits += (int64_t)count) > MOST_VISITS)
        return sw_fail(im->err, SW_EINPUT,
                       "with its loops unrolled, the model has more than the limit of %d operands",
                       MOST_VISITS);
    return SW_OK;
}

static sw_status count_constants(const importer *im, const sw_call *c, int first_new)
{
    im->ledger->computed += c->work;
    for (int id = first_new; id < im->graph->nodes.count; id++) {
        const sw_node *node = im->graph->nodes.at[id];
        if (node->data.numbers && !node->data.uniform)
            im->ledger->computed += (double)sw_shape_elements(&node->shape);
    }
    if (im->ledger->computed > MOST_COMPUTED)
        return sw_fail(im->err, SW_EINPUT,
                       "the model's computed constants come to more than the limit of %d elements",
                       MOST_COMPUTED);
    return SW_OK;
}

static int pass_set(const importer *im)
{
    return sw_job_pass_set(im->job);
}

static void warn(const importer *im, const char *sentence)
{
    SW_PUSH(im->graph->arena, im->graph->warnings, sentence);
}

static void note_uncounted(const importer *im, const sw_onnx_value *value)
{
    if (!im->ledger->has_miscounted)
        warn(im, sw_format(im->graph->arena,
                           "Weights such as '%s' are not taken as parameters" SW_PLAN_AGAIN ".",
                           value->name));
    im->ledger->has_miscounted = true;
}

static sw_status finish_leaf(importer *im, sw_onnx_value *value, const sw_shape *shape)
{
    sw_builder b = {im->graph, im->err, sw_format(im->graph->arena, "%s#unpacked", value->name)};
    sw_classify_leaf(&im->survey, im->graph->arena, value, pass_set(im));
    if (pass_set(im) < 2 && value->node->kind != SW_PARAMETER && sw_onnx_holds_levels(value))
        note_uncounted(im, value);
    value->node = sw_call_unpack(&(sw_call){&b, im->survey.arena}, value->node, value->code, shape);
    return b.status == SW_OK ? count_visits(im, 1) : b.status;
}

static sw_status import_input(importer *im, sw_onnx_value *value)
{
    sw_dtype dtype;
    sw_shape shape;
    SW_TRY(sw_declared_type(&dtype, &shape, im->survey.arena, value, &im->job->dims, im->err));
    if (!sw_shape_elements(&shape))
        return sw_fail(im->err, SW_EINPUT, "its shape %s has no elements",
                       sw_shape_text(im->survey.arena, &shape));
    value->code = sw_code_of(sw_pb_declared_type(value->info));
    sw_shape packed = sw_packed_shape(value->code, &shape);
    value->node = sw_graph_add(im->graph, SW_INPUT, dtype, &packed);
    return finish_leaf(im, value, &shape);
}

/* The input stays, so that a run can check it; its readers get a constant. */
static sw_status fix_input(importer *im, const sw_fixed_value *fixed)
{
    sw_onnx_value *value = sw_onnx_find_value(&im->survey, fixed->name);
    if (!value || !value->is_input) {
        const char **names = SW_NEW(im->survey.arena, const char *, im->survey.inputs.count + 1);
        for (int i = 0; i < im->survey.inputs.count; i++)
            names[i] = im->survey.inputs.at[i]->name;
        return sw_fail_unknown(im->err, "input", fixed->name, names);
    }
    sw_node *input = value->node;
    if (input->kind != SW_INPUT || value->code || sw_shape_elements(&input->shape) != 1)
        return sw_fail(im->err, SW_EINPUT,
                       "only a plain scalar input can be fixed, and '%s' is %s %s", fixed->name,
                       value->code ? value->code->name : sw_dtype_name(input->dtype),
                       sw_shape_text(im->survey.arena, &input->shape));
    const double number = sw_dtype_round(input->dtype, fixed->number);
    if (sw_dtype_is_float(input->dtype) ? !isfinite(number) : number != fixed->number)
        return sw_fail(im->err, SW_EINPUT, "'%s' is %s, which cannot hold %.15g", fixed->name,
                       sw_dtype_name(input->dtype), fixed->number);
    sw_builder b = {im->graph, im->err, value->name};
    value->node = sw_build_fill(&b, input->dtype, &input->shape, number);
    input->fixed = sw_copy(im->graph->arena, &number, 1, sizeof number);
    return b.status;
}

static sw_status import_initializer(importer *im, sw_onnx_value *value, const sw_pb_tensor *tensor)
{
    if (!value->reads && !value->is_output && !sw_dtype_known(tensor->data_type))
        return SW_OK;
    SW_TRY_AT(sw_tensor_leaf(&value->node, im->graph, tensor, im->survey.model->path, im->err),
              im->err, "initializer '%s'", value->name);
    sw_shape shape;
    SW_TRY(sw_shape_from_sizes(&shape, tensor->dims, tensor->n_dims, im->err));
    value->code = sw_code_of(tensor->data_type);
    return finish_leaf(im, value, &shape);
}

/* The inputs kept for an unknown operator. What it reads matters for its cost and its place in the
 * graph; small constants do not. */
static sw_nodes unknown_inputs(const sw_call *c)
{
    sw_nodes inputs = {0};
    for (int i = 0; i < c->input_count; i++)
        if (c->input[i] && sw_shape_elements(&c->input[i]->shape) &&
            (c->input[i]->kind != SW_CONSTANT || c->input_count <= SW_MAX_INPUTS))
            SW_PUSH(c->scratch, inputs, c->input[i]);
    return inputs;
}

/* The call has failed as unsupported, and its error says why. */
static sw_status stand_in_unknown(importer *im, const sw_onnx_op *op, sw_call *c)
{
    sw_error cause = *im->err;
    sw_nodes inputs = unknown_inputs(c);
    c->b->status = SW_OK;
    c->result_code = NULL;
    c->result_parts = NULL;
    for (int i = 0; i < c->output_count; i++) {
        sw_dtype dtype;
        sw_shape shape;
        if (!c->wanted[i])
            continue;
        im->unsupported = true;
        SW_TRY_AT(
            sw_declared_type(&dtype, &shape, c->scratch, op->output[i], &im->job->dims, im->err),
            im->err, "%s, and the shape of its output '%s' is not known", cause.message,
            op->output[i]->name);
        im->unsupported = false;
        op->output[i]->code = sw_code_of(sw_pb_declared_type(op->output[i]->info));
        c->output[i] =
            sw_build_unknown(c->b, op->node->op_type, inputs.at, inputs.count, dtype, &shape);
    }
    return c->b->status;
}

const double *sw_call_deciding_values(sw_call *c, const sw_node *x)
{
    const importer *im = c->importer;
    const double *values = sw_call_values(c, x);
    sw_error cause;
    if (!values && !sw_call_failed(c) && im->job->weights_decide_sizes)
        sw_call_check(c, sw_foresee(&values, &im->ledger->foresight, im->graph, x, &cause), &cause);
    return values;
}

/* Only training tells a detached tensor from the tensor itself. */
static void detach_inputs(const importer *im, const sw_onnx_op *op, sw_call *c)
{
    for (int i = 0; i < op->input_count && op->is_detached && im->job->train; i++)
        if (op->is_detached[i] && c->input[i] && c->input[i]->kind != SW_CONSTANT &&
            sw_dtype_is_float(c->input[i]->dtype))
            c->input[i] = SW_MAP(c->b, "stop_gradient", c->input[i]);
}

static sw_status check_indices(const importer *im, const sw_call *c, int first_new)
{
    for (int id = first_new; id < im->graph->nodes.count; id++) {
        sw_error cause;
        if (sw_check_indices(im->graph->nodes.at[id], c->scratch, &cause) == SW_OK)
            continue;
        if (pass_set(im) >= 2)
            return sw_fail(im->err, SW_EINPUT, "%s", cause.message);
        warn(im, sw_format(im->graph->arena,
                           "Node '%s' cannot run: %s" SW_PLAN_AGAIN " with smaller sizes.",
                           c->b->name, cause.message));
    }
    return SW_OK;
}

static const char *inherited_cut(const sw_onnx_op *op)
{
    for (int i = 0; i < op->input_count; i++)
        if (op->input[i] && op->input[i]->cut_short)
            return op->input[i]->cut_short;
    return NULL;
}

static sw_call make_call(importer *im, const sw_onnx_op *op, sw_builder *b, sw_arena *scratch)
{
    int outputs = SW_MAX(op->output_count, SW_MOST_PLACES);
    sw_call c = {.b = b,
                 .scratch = scratch,
                 .model = im->survey.model,
                 .pass_set = sw_job_pass_set(im->job),
                 .node = op->node,
                 .row = op->row,
                 .input = SW_NEW(scratch, sw_node *, SW_MAX(op->input_count, SW_MOST_PLACES)),
                 .output = SW_NEW(scratch, sw_node *, outputs),
                 .code = SW_NEW(scratch, const sw_code *, SW_MAX(op->input_count, SW_MOST_PLACES)),
                 .wanted = SW_NEW(scratch, bool, outputs),
                 .input_count = op->input_count,
                 .output_count = op->output_count,
                 .importer = im};
    for (int i = 0; i < op->input_count; i++)
        if (op->input[i]) {
            c.input[i] = op->input[i]->node;
            c.code[i] = op->input[i]->code;
        }
    for (int i = 0; i < op->output_count; i++)
        c.wanted[i] = op->output[i] && (op->output[i]->reads || op->output[i]->is_output);
    return c;
}

static void pass_lists(const sw_onnx_op *op, sw_call *c)
{
    for (int i = 0; i < op->input_count; i++) {
        const sw_nodes *parts = op->input[i] ? op->input[i]->parts : NULL;
        if (!i && op->row->reads_list)
            c->parts = parts;
        else if (parts)
            sw_call_unsupported(c, "a sequence, '%s', is not supported as its input",
                                op->input[i]->name);
    }
    if (op->row->reads_list && !c->parts)
        sw_build_fail(c->b, "its first input is not a sequence");
}

static sw_status import_op(importer *im, const sw_onnx_op *op, sw_arena *scratch)
{
    SW_TRY(count_visits(im, 1 + op->node->n_input + op->node->n_output + op->node->n_attribute));
    if (sw_onnx_op_repeats_initializer(&im->survey, op))
        return import_initializer(im, op->output[0], op->input[0]->initializer);
    if (sw_onnx_op_stores_weight(&im->survey, op)) {
        sw_onnx_value *weight = op->output[0];
        if (pass_set(im) >= 2) /* a loop's iterations share it */
            return weight->node ? SW_OK
                                : import_initializer(im, weight, sw_onnx_stored_tensor(weight));
        note_uncounted(im, weight);
    }
    int first_new = im->graph->nodes.count;
    sw_builder b = {im->graph, im->err, sw_pb_node_name(op->node), op->module, SW_OK};
    sw_call c = make_call(im, op, &b, scratch);
    c.cut_short = inherited_cut(op);
    detach_inputs(im, op, &c);
    if (op->row) {
        pass_lists(op, &c);
        sw_call_translate(&c);
    } else {
        sw_call_unsupported(&c, "the operator is not supported");
    }
    if (b.status == SW_EINPUT && !c.unsupported && c.cut_short) /* ONNX clamps a slice silently */
        return sw_fail_at(im->err, b.status, "%s", c.cut_short);
    SW_TRY(c.unsupported ? stand_in_unknown(im, op, &c) : b.status);
    if (!c.has_body)
        SW_TRY(check_indices(im, &c, first_new));
    for (int i = 0; i < c.output_count; i++) {
        if (!c.wanted[i])
            continue;
        SW_TRY(sw_call_fold(&c, &c.output[i]));
        op->output[i]->node = c.output[i];
        op->output[i]->code = c.unsupported ? op->output[i]->code : c.result_code;
        op->output[i]->parts = c.result_parts;
        op->output[i]->cut_short = c.cut_short;
        if (c.output[i]->id >= first_new)
            c.output[i]->tensor = op->output[i]->name;
    }
    if (c.wanted[0] && !c.unsupported && !c.result_code &&
        sw_onnx_op_fills_initializer(&im->survey, op))
        sw_classify_leaf(&im->survey, im->graph->arena, op->output[0], pass_set(im));
    return count_constants(im, &c, first_new);
}

static sw_status import_initializers(importer *im)
{
    for (int i = 0; i < im->survey.initializers.count; i++) {
        sw_onnx_value *value = im->survey.initializers.at[i];
        SW_TRY(import_initializer(im, value, value->initializer));
    }
    return SW_OK;
}

static sw_status import_ops(importer *im)
{
    for (int i = 0; i < im->survey.op_count; i++) {
        const sw_onnx_op *op = &im->survey.ops[i];
        sw_arena *scratch = sw_arena_child(im->survey.arena);
        SW_TRY_AT(import_op(im, op, scratch), im->err, "node '%s' (%s)", sw_pb_node_name(op->node),
                  op->node->op_type);
        sw_arena_free(scratch);
    }
    return SW_OK;
}

static sw_status survey_graph(importer *im, sw_arena *arena, const sw_onnx_model *model)
{
    SW_TRY(sw_onnx_survey_make(&im->survey, arena, model, im->err));
    if (pass_set(im) >= 2)
        sw_onnx_survey_restore(&im->survey);
    sw_find_quantised(&im->survey);
    return SW_OK;
}

/* A loop within a loop is opened at every iteration, but unpacked only once. */
static sw_status find_subgraph(sw_pb_graph **out, sw_call *c, ProtobufCBinaryData bytes,
                               sw_error *err)
{
    ledger *all = c->importer->ledger;
    int number = sw_map_find(&all->unpacked, (const void *)&bytes.data, sizeof bytes.data);
    const size_t reopened = number < 0 ? 0 : bytes.len / BYTES_A_VISIT;
    if (number < 0) {
        SW_TRY(sw_pb_subgraph(out, c->b->graph->arena, bytes, err));
        number = sw_map_add(&all->unpacked, (const void *)&bytes.data, sizeof bytes.data, NULL);
        SW_PUSH(all->unpacked.arena, all->subgraphs, *out);
    }
    *out = sw_copy(c->scratch, all->subgraphs.at[number], 1, sizeof **out);
    return count_visits(c->importer,
                        reopened + (*out)->n_node + (*out)->n_input + (*out)->n_value_info);
}

/* What the subgraph takes from outside becomes further inputs, which are bound once. */
static sw_status open_body(sw_body *out, sw_call *c, ProtobufCBinaryData bytes, sw_error *err)
{
    const importer *outer = c->importer;
    sw_arena *arena = outer->graph->arena;
    sw_pb_graph *graph;
    SW_TRY(find_subgraph(&graph, c, bytes, err));
    sw_pb_names captured = sw_pb_outer_names(c->scratch, graph);
    SW_VEC(sw_pb_info *) inputs = {graph->input, (int)graph->n_input, (int)graph->n_input};
    for (int i = 0; i < captured.count; i++) {
        sw_pb_info info = SW_PB__VALUE_INFO__INIT;
        info.name = captured.at[i];
        SW_PUSH(c->scratch, inputs, sw_copy(c->scratch, &info, 1, sizeof info));
    }
    graph->input = inputs.at;
    graph->n_input = (size_t)inputs.count;
    sw_onnx_model *model = sw_copy(c->scratch, c->model, 1, sizeof *model);
    importer *im = sw_copy(c->scratch, outer, 1, sizeof *im);
    model->graph = graph;
    model->settled_inputs = 0;
    im->first_unrolled = outer->is_nested ? outer->first_unrolled : outer->graph->nodes.count;
    im->is_nested = true;
    model->traces = sw_find_traces(c->scratch, graph);
    SW_TRY(survey_graph(im, c->scratch, model));
    sw_find_modules(&im->survey, arena);
    for (int i = 0; i < captured.count; i++) {
        sw_onnx_value *own = sw_onnx_find_value(&im->survey, captured.at[i]);
        const sw_onnx_value *source = sw_onnx_find_value(&outer->survey, captured.at[i]);
        own->node = source->node;
        own->code = source->code;
    }
    *out = (sw_body){im, im->survey.inputs.count - captured.count, im->survey.outputs.count};
    return import_initializers(im);
}

bool sw_call_open_body(sw_call *c, sw_body *out, const char *attribute)
{
    const sw_pb_attribute *found = sw_call_attribute(c, attribute, SW_ATTRIBUTE_GRAPH);
    c->has_body = true;
    if (!found || !found->g.len)
        sw_build_fail(c->b, "it has no %s", attribute);
    else if (!sw_call_failed(c))
        c->b->status = open_body(out, c, found->g, c->b->err);
    return found && !sw_call_failed(c);
}

bool sw_call_run_body(sw_call *c, const sw_body *body, sw_node *const *inputs, sw_node **outputs)
{
    importer *im = body->importer;
    if (im->graph->nodes.count - im->first_unrolled > MOST_UNROLLED)
        sw_call_unsupported(c, "it unrolls to more than %d operators", MOST_UNROLLED);
    if (sw_call_failed(c))
        return false;
    for (int i = 0; i < body->input_count; i++)
        im->survey.inputs.at[i]->node = inputs[i];
    c->b->status = import_ops(im);
    c->unsupported = im->unsupported;
    for (int i = 0; i < body->output_count; i++) {
        const sw_onnx_value *value = im->survey.outputs.at[i];
        outputs[i] = value->node;
        if (value->code || value->parts)
            sw_call_unsupported(c, "a result of type %s is not supported",
                                value->code ? value->code->name : "sequence");
    }
    return !sw_call_failed(c);
}

/* Import stops at the first operator whose results have no shape, but the user hears of all. */
static sw_status name_unknown_operators(const importer *im, sw_status status)
{
    const sw_onnx_survey *survey = &im->survey;
    sw_map seen = {.arena = survey->arena};
    sw_strings types = {0};
    for (int i = 0; i < survey->op_count && im->unsupported; i++) {
        const char *type = survey->ops[i].node->op_type;
        if (!survey->ops[i].row && sw_map_add_name(&seen, type, NULL) == types.count)
            SW_PUSH(survey->arena, types, type);
    }
    return types.count ? sw_fail_at(im->err, status, "unsupported operators are %s",
                                    sw_join(survey->arena, &types, ", "))
                       : status;
}

static sw_status import_output(importer *im, const sw_onnx_value *value, const sw_pb_info *info)
{
    sw_builder b = {im->graph, im->err, value->name, value->producer ? value->producer->module : "",
                    SW_OK};
    sw_node *node = value->node;
    if (value->parts)
        return sw_fail(im->err, SW_EINPUT, "a sequence is not supported as an output");
    const sw_shape *empty = sw_shape_elements(&node->shape) ? NULL : &node->shape;
    if (empty && (!im->survey.model->settled_inputs || im->job->train))
        return sw_fail(im->err, SW_EINPUT, "its shape %s has no elements%s",
                       sw_shape_text(im->survey.arena, empty),
                       im->job->train ? " to train on" : "");
    if (empty) /* a run's inputs made it so, and only constants may be empty */
        node = sw_build_fill(&b, node->dtype, &(sw_shape){1, {1}}, 0);
    if (!node)
        return b.status;
    const sw_code *declared = sw_code_of(sw_pb_declared_type(info));
    if (value->code != declared)
        return sw_fail(im->err, SW_EINPUT, "it is %s, but the file does not declare that",
                       value->code ? value->code->name : sw_dtype_name(node->dtype));
    if (node->kind != SW_OPERATOR || node->is_output || strcmp(node->tensor, value->name) != 0)
        node = sw_build_copy(&b, node);
    if (!node)
        return b.status;
    node->tensor = value->name;
    node->is_output = true;
    node->empty = empty;
    SW_PUSH(im->graph->arena, im->graph->outputs, node);
    return SW_OK;
}

static sw_status import_graph(importer *im)
{
    sw_onnx_survey *survey = &im->survey;
    sw_error *err = im->err;
    SW_TRY(sw_check_bindings(survey, &im->job->dims, err));
    sw_find_modules(survey, im->graph->arena);
    for (int i = 0; i < survey->inputs.count; i++)
        SW_TRY_AT(import_input(im, survey->inputs.at[i]), err, "input '%s'",
                  survey->inputs.at[i]->name);
    for (int i = 0; i < im->job->values.count; i++)
        SW_TRY_AT(fix_input(im, &im->job->values.at[i]), err, "--value");
    SW_TRY(import_initializers(im));
    SW_TRY(name_unknown_operators(im, import_ops(im)));
    for (int i = 0; i < survey->outputs.count; i++)
        SW_TRY_AT(import_output(im, survey->outputs.at[i], survey->model->graph->output[i]), err,
                  "output '%s'", survey->outputs.at[i]->name);
    sw_note_doubts(im->graph, survey, im->job);
    sw_find_ties(im->graph, survey->arena);
    sw_graph_compact(im->graph);
    return SW_OK;
}

sw_status sw_onnx_import(sw_graph *graph, const sw_onnx_model *model, const sw_job *job,
                         sw_error *err)
{
    sw_arena *scratch = sw_arena_child(graph->arena);
    importer im = {.graph = graph,
                   .job = job,
                   .err = err,
                   .ledger = &(ledger){.unpacked = {.arena = scratch}, .foresight = {scratch}}};
    sw_status status = survey_graph(&im, scratch, model);
    if (status == SW_OK)
        status = import_graph(&im);
    sw_arena_free(scratch);
    SW_TRY_AT(status, err, "'%s'", model->path);
    return SW_OK;
}
