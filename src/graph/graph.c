#include "graph/graph.h"

#include <math.h>
#include <string.h>

#include "base/file.h"
#include "base/map.h"
#include "graph/glob.h"

sw_node *sw_graph_add(sw_graph *graph, sw_node_kind kind, sw_dtype dtype, const sw_shape *shape)
{
    sw_node *node = SW_NEW(graph->arena, sw_node, 1);
    node->id = graph->nodes.count;
    node->kind = kind;
    node->name = node->tensor = node->module = "";
    node->dtype = dtype;
    node->shape = *shape;
    SW_PUSH(graph->arena, graph->nodes, node);
    return node;
}

void sw_node_become(sw_node *node, const sw_node *replacement)
{
    node->kind = replacement->kind;
    node->op = replacement->op;
    node->input_count = replacement->input_count;
    memcpy(node->input, replacement->input, sizeof node->input);
    node->rule = replacement->rule;
    node->attributes = replacement->attributes;
    node->running = replacement->running;
    node->data = replacement->data;
}

enum { UNREACHED, REACHED, PLACED };

static char *find_needed(sw_arena *scratch, const sw_graph *graph)
{
    char *state = SW_NEW(scratch, char, graph->nodes.count);
    sw_nodes pending = {0};
    SW_EACH_NODE (node, graph->nodes)
        if (node->kind == SW_INPUT || node->kind == SW_PARAMETER || node->is_output)
            SW_PUSH(scratch, pending, node);
    while (pending.count) {
        const sw_node *node = pending.at[--pending.count];
        for (int i = 0; i < node->input_count && state[node->id] == UNREACHED; i++)
            SW_PUSH(scratch, pending, node->input[i]);
        state[node->id] = REACHED;
    }
    return state;
}

/* Appends a node after its inputs. Only nodes made by a rewrite come after their readers, so the
 * recursion is shallow. */
static void place(sw_graph *graph, sw_node *node, char *state)
{
    if (state[node->id] != REACHED)
        return;
    state[node->id] = PLACED;
    for (int i = 0; i < node->input_count; i++)
        place(graph, node->input[i], state);
    SW_PUSH(graph->arena, graph->nodes, node);
}

/* Adds "#N" to repeated names. It goes backwards, since a name belongs to the last of the nodes
 * that one operator expands into. */
static void make_names_unique(sw_arena *scratch, sw_graph *graph)
{
    sw_map taken = {.arena = scratch};
    int *repeats = SW_NEW(scratch, int, graph->nodes.count);
    for (int pass = 0; pass < 2; pass++)
        for (int i = graph->nodes.count - 1; i >= 0; i--) {
            sw_node *node = graph->nodes.at[i];
            const char *base = node->name;
            bool added = (node->kind <= SW_PARAMETER) == pass;
            for (int first = -1; !added;) {
                int number = sw_map_add_name(&taken, node->name, &added);
                first = first < 0 ? number : first;
                if (!added)
                    node->name = sw_format(graph->arena, "%s#%d", base, 1 + ++repeats[first]);
            }
        }
}

void sw_graph_compact(sw_graph *graph)
{
    sw_arena *scratch = sw_arena_child(graph->arena);
    SW_EACH_NODE (output, graph->outputs)
        output->is_output = true;
    char *state = find_needed(scratch, graph);
    sw_nodes all = graph->nodes;
    graph->nodes = (sw_nodes){0};
    /* A leaf goes just before its first reader, so that a layer's nodes lie together. */
    SW_EACH_NODE (node, all)
        if (node->kind == SW_OPERATOR || node->kind == SW_INPUT)
            place(graph, node, state);
    SW_EACH_NODE (node, all)
        place(graph, node, state);
    for (int i = 0; i < graph->nodes.count; i++)
        graph->nodes.at[i]->id = i;
    make_names_unique(scratch, graph);
    sw_arena_free(scratch);
}

bool sw_node_is_trained(const sw_graph *graph, const sw_node *node)
{
    return graph->loss && node->kind == SW_PARAMETER && !node->frozen &&
           sw_dtype_is_float(node->dtype);
}

unsigned sw_node_gradient_inputs(const sw_node *node)
{
    unsigned inputs = 0;
    for (int i = 0; i < node->input_count && node->needs_gradient; i++)
        if (node->input[i]->needs_gradient)
            inputs |= node->op->differentiable & SW_OPERAND(i);
    return inputs;
}

unsigned sw_node_gradient_reads(const sw_node *node)
{
    return sw_node_reads_for(node, sw_node_gradient_inputs(node));
}

unsigned sw_node_reads_for(const sw_node *node, unsigned inputs)
{
    unsigned reads = 0;
    for (int i = 0; i < node->input_count; i++)
        if (inputs & SW_OPERAND(i))
            reads |= node->op->reads[i];
    return reads & ~(SW_OPERAND(SW_MAX_INPUTS) - SW_OPERAND(node->input_count));
}

void sw_graph_mark_gradients(sw_graph *graph)
{
    bool *reaches_loss = SW_NEW(graph->arena, bool, graph->nodes.count);
    SW_EACH_NODE (node, graph->nodes) {
        node->needs_gradient = sw_dtype_is_float(node->dtype);
        node->needs_gradient = sw_node_is_trained(graph, node) || sw_node_gradient_inputs(node);
    }
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        sw_node *node = graph->nodes.at[id];
        if (node->kind == SW_OPERATOR && !reaches_loss[id] && node != graph->loss)
            node->needs_gradient = false;
        for (int i = 0; i < node->input_count; i++)
            if (sw_node_gradient_inputs(node) & SW_OPERAND(i))
                reaches_loss[node->input[i]->id] = true;
    }
}

unsigned sw_node_gradient_writes(const sw_node *node)
{
    unsigned writes = sw_node_gradient_inputs(node);
    const sw_access *output = &node->rule.operand[SW_OUTPUT];
    for (int i = 0; i < node->input_count; i++) {
        const sw_access *input = &node->rule.operand[i];
        if (node->op->transparent & SW_OPERAND(i) && node->input[i]->kind != SW_PARAMETER &&
            node->input[i]->dtype == node->dtype && input->count == output->count &&
            !memcmp(input->factor, output->factor, input->count))
            writes &= ~SW_OPERAND(i);
    }
    return writes;
}

bool sw_node_summarises_gradient(const sw_node *node)
{
    return node->op->gradient_statistics && sw_node_gradient_inputs(node) & SW_OPERAND(0);
}

sw_map sw_graph_names(sw_arena *arena, const sw_graph *graph)
{
    sw_map ids = {.arena = arena};
    SW_EACH_NODE (node, graph->nodes)
        sw_map_add_name(&ids, node->name, NULL);
    return ids;
}

static int64_t count_parameters(const sw_graph *graph, bool only_trained)
{
    int64_t elements = 0;
    SW_EACH_NODE (node, graph->nodes)
        if (node->kind == SW_PARAMETER && !(node->tie && node->tie->id < node->id) &&
            (!only_trained || sw_node_is_trained(graph, node)) &&
            __builtin_add_overflow(elements, sw_parameter_count(node), &elements))
            return INT64_MAX;
    return elements;
}

int64_t sw_graph_parameters(const sw_graph *graph)
{
    return count_parameters(graph, false);
}

int64_t sw_graph_trained_parameters(const sw_graph *graph)
{
    return count_parameters(graph, true);
}

bool sw_node_matches(const sw_node *node, const char *glob, sw_arena *scratch)
{
    if (sw_glob_matches(glob, node->name, scratch) ||
        (*node->tensor && sw_glob_matches(glob, node->tensor, scratch)))
        return true;
    if (*node->module && strstr(glob, " in ") &&
        sw_glob_matches(glob, sw_format(scratch, "%s in %s", node->name, node->module), scratch))
        return true;
    return node->kind == SW_OPERATOR && *node->module &&
           sw_glob_matches(glob, sw_format(scratch, "%s.%s", node->module, node->name), scratch);
}

const char *sw_graph_glob(const sw_graph *graph, const char *glob, const char *suffix,
                          sw_arena *arena)
{
    sw_arena *scratch = sw_arena_child(arena);
    bool is_matched = false;
    SW_EACH_NODE (node, graph->nodes)
        is_matched =
            is_matched || (node->kind != SW_CONSTANT && sw_node_matches(node, glob, scratch));
    sw_arena_free(scratch);
    return is_matched ? glob : sw_format(arena, "%s%s", glob, suffix);
}

int sw_node_experts(const sw_node *node)
{
    for (int f = 0; f < node->rule.count; f++)
        if (node->op->unit == SW_MATRIX_UNIT && node->rule.factor[f].role == SW_INDEXED)
            return f;
    return SW_NO_FACTOR;
}

int64_t sw_graph_experts(const sw_graph *graph)
{
    int64_t experts = 0;
    SW_EACH_NODE (node, graph->nodes)
        if (sw_node_experts(node) != SW_NO_FACTOR)
            experts = SW_MAX(experts, node->rule.factor[sw_node_experts(node)].size);
    return experts;
}

double sw_node_points(const sw_node *node, const sw_shape *extents)
{
    if (node->op->points)
        return node->op->points(node, extents);
    double points = 1;
    for (int f = 0; f < node->rule.count; f++)
        if (!sw_factor_is_addressed(&node->rule.factor[f]))
            points *= (double)extents->dim[f];
    return points;
}

double sw_node_flops(const sw_node *node)
{
    const sw_shape extents = sw_rule_shape(&node->rule);
    return node->op ? node->op->work * sw_node_points(node, &extents) : 0;
}

double sw_node_gradient_work(const sw_node *node, unsigned inputs)
{
    const sw_op *op = node->op;
    double work = 0;
    for (int i = 0; i < node->input_count; i++)
        if (inputs & ~op->free_gradients & SW_OPERAND(i))
            work += op->gradient_work_of    ? op->gradient_work_of(node, i)
                    : op->gradient_work > 0 ? op->gradient_work
                                            : 1;
    return work;
}

/* The gradients of a product take two more of its size. Any work beyond that is recomputation, as
 * of attention's scores. */
double sw_node_model_flops(const sw_node *node)
{
    if (!node->op || node->op->unit == SW_VECTOR_UNIT)
        return 0;
    const double gradients = sw_node_gradient_work(node, sw_node_gradient_inputs(node));
    return sw_node_flops(node) * (1 + SW_MIN(2, gradients));
}

int64_t sw_node_index_bound(const sw_node *node, int input)
{
    int64_t least = input == 1 ? node->attributes.bound[0] : 0;
    for (int part = 1; part < node->attributes.rank; part++)
        least = SW_MIN(least, node->attributes.bound[part]);
    return least;
}

sw_shape sw_statistics_shape(const sw_node *node, sw_combiner combiner)
{
    sw_shape shape = sw_access_shape(&node->rule, SW_STATISTICS);
    sw_shape_append(&shape, sw_combiners[combiner].width);
    return shape;
}

bool sw_node_has_values(const sw_node *node)
{
    const sw_data *data = &node->data;
    return data->numbers || data->bytes || (data->path && sw_file_exists(data->path));
}

sw_status sw_node_values(double **out, sw_arena *arena, const sw_node *node, sw_error *err)
{
    const sw_data *data = &node->data;
    int64_t count = sw_shape_elements(&node->shape);
    const void *bytes = data->bytes;
    if (!sw_node_has_values(node))
        return sw_fail(err, SW_EINPUT, "the values of '%s' are not in the model", node->name);
    if (!data->numbers && !bytes) {
        size_t size = (size_t)count * (size_t)sw_dtype_bytes(data->stored_as);
        void *read = sw_alloc(arena, size, 1);
        SW_TRY_AT(sw_file_read_range(read, data->path, data->offset, size, err), err,
                  "weights of '%s'", node->name);
        bytes = read;
    }
    double *values = *out = SW_NEW(arena, double, count);
    for (int64_t i = 0; i < count; i++)
        values[i] = data->numbers ? data->numbers[data->uniform ? 0 : i]
                                  : sw_dtype_load(data->stored_as, bytes, i);
    return SW_OK;
}

double sw_constant_at(const sw_node *node, int64_t index)
{
    const sw_data *data = &node->data;
    if (node->kind != SW_CONSTANT || !(data->numbers || data->bytes))
        return NAN;
    return data->numbers ? data->numbers[data->uniform ? 0 : index]
                         : sw_dtype_load(data->stored_as, data->bytes, index);
}

bool sw_constant_bits(uint64_t *out, const sw_node *node, int64_t index)
{
    const double value = sw_constant_at(node, index);
    if (isnan(value) || sw_dtype_is_float(node->dtype))
        return false;
    *out = (uint64_t)sw_to_integer(value);
    if (!node->data.numbers && sw_dtype_bytes(node->data.stored_as) == sizeof *out)
        memcpy(out, (const char *)node->data.bytes + index * (int64_t)sizeof *out, sizeof *out);
    return true;
}

double sw_constant_scalar(const sw_node *node)
{
    return node->data.uniform || sw_shape_elements(&node->shape) == 1 ? sw_constant_at(node, 0)
                                                                      : NAN;
}
