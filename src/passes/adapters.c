#include "passes/adapters.h"

#include <string.h>

#include "graph/glob.h"
#include "ops/family.h"
#include "passes/linears.h"

bool sw_is_adapter(const sw_node *parameter)
{
    return parameter->kind == SW_PARAMETER && strstr(parameter->name, ".lora_");
}

/* A tied head has only its product to go by. */
static const char *layer_name(sw_arena *arena, const sw_node *product, const sw_node *weight)
{
    const int length = (int)strlen(weight->name) - (int)strlen(".weight");
    if (!weight->is_hidden_matrix && *product->module)
        return product->module;
    return sw_ends_with(weight->name, ".weight") ? sw_format(arena, "%.*s", length, weight->name)
                                                 : weight->name;
}

/* As PEFT's target_modules do, a glob may give only the end of a name. */
static bool names_layer(const char *glob, const char *layer, sw_arena *scratch)
{
    const char *const names[] = {layer, sw_format(scratch, "%s.weight", layer)};
    for (int i = 0; i < SW_COUNT(names); i++)
        if (sw_glob_matches(glob, names[i], scratch) ||
            sw_glob_matches(sw_format(scratch, "*.%s", glob), names[i], scratch))
            return true;
    return false;
}

typedef struct {
    sw_node *down, *up;
} adapter;

static sw_node *add_matrix(sw_builder *b, const char *layer, char letter, const sw_node *weight,
                           const sw_shape *shape)
{
    sw_node *matrix = sw_build_leaf(b, SW_PARAMETER, weight->dtype, shape);
    if (!matrix)
        return NULL;
    matrix->module = sw_format(b->graph->arena, "%s.lora_%c", layer, letter);
    matrix->tensor = matrix->name = sw_format(b->graph->arena, "%s.weight", matrix->module);
    matrix->is_hidden_matrix = true;
    return matrix;
}

/* The rule of one of an adapter's products. It has the layer's factors that `kept` has, or that are
 * the rows of its result, and so reads or writes that operand in the layer's own way. */
static sw_rule adapter_rule(const sw_node *layer, int weight, int kept, int64_t rank)
{
    const sw_rule *old = &layer->rule;
    const bool is_down = kept != SW_OUTPUT;
    const int own = is_down ? 0 : SW_OUTPUT, low = is_down ? SW_OUTPUT : 0;
    const sw_access *result = &old->operand[SW_OUTPUT], *matrix = &old->operand[weight];
    sw_rule rule = {0};
    int number[SW_MAX_RANK];
    for (int f = 0; f < old->count; f++) {
        const bool is_row = !sw_access_has(matrix, f) && sw_access_has(result, f);
        number[f] = is_row || sw_access_has(&old->operand[kept], f)
                        ? sw_rule_add(&rule, old->factor[f].size, (sw_role)old->factor[f].role,
                                      is_row ? 0 : 1 + is_down, 0)
                        : SW_NO_FACTOR;
    }
    const int inner =
        sw_rule_add(&rule, rank, is_down ? SW_KEPT : SW_REDUCED, 2 - is_down, is_down ? SW_IN1 : 0);
    for (int i = 0; i < old->operand[kept].count; i++)
        sw_rule_use(&rule, number[old->operand[kept].factor[i]], SW_OPERAND(own));
    for (int i = 0; i < matrix->count; i++)
        sw_rule_use(&rule, number[matrix->factor[i]], SW_IN1);
    for (int i = 0; i < result->count; i++)
        if (!sw_access_has(matrix, result->factor[i]))
            sw_rule_use(&rule, number[result->factor[i]], SW_OPERAND(low));
    sw_rule_use(&rule, inner, SW_OPERAND(low) | (is_down ? 0 : SW_IN1));
    return rule;
}

static sw_node *add_product(sw_builder *b, const sw_node *layer, sw_draft draft, const char *part)
{
    b->name = sw_format(b->graph->arena, "%s.%s", layer->name, part);
    b->module = draft.input[1]->module;
    draft.op = layer->op;
    draft.input_count = 2;
    return sw_build_finish(b, &draft);
}

/* The node keeps its readers, and becomes the sum. Its name goes to a copy of the product. */
static void adapt(sw_builder *b, sw_node *node, int weight, adapter matrices)
{
    if (!sw_build_ok(b) || !matrices.down)
        return;
    const int64_t rank = matrices.down->shape.dim[0];
    const sw_rule down = adapter_rule(node, weight, 1 - weight, rank),
                  up = adapter_rule(node, weight, SW_OUTPUT, rank);
    sw_node *low = add_product(b, node,
                               (sw_draft){.input = {node->input[1 - weight], matrices.down},
                                          .shape = sw_access_shape(&down, SW_OUTPUT),
                                          .rule = down},
                               "lora_A"),
            *term = add_product(
                b, node, (sw_draft){.input = {low, matrices.up}, .shape = node->shape, .rule = up},
                "lora_B");
    sw_node *product = sw_graph_add(b->graph, SW_OPERATOR, node->dtype, &node->shape);
    sw_node_become(product, node);
    product->name = node->name;
    product->module = node->module;
    const sw_node *sum = SW_MAP(b, "add", product, term);
    if (!sum)
        return;
    sw_node_become(node, sum);
    node->name = sw_format(b->graph->arena, "%s.lora", product->name);
    node->adds_bias = true; /* to a framework, the sum is the layer's result */
}

static sw_status freeze_all(sw_graph *graph, sw_error *err)
{
    SW_EACH_NODE (node, graph->nodes) {
        if (sw_is_adapter(node))
            return sw_fail(err, SW_EINPUT,
                           "the model has adapters already, such as '%s'; leave out --lora",
                           node->name);
        node->frozen = node->kind == SW_PARAMETER;
    }
    return SW_OK;
}

/* Notes in `is_used` each glob that names the layer. */
static bool is_wanted(bool *is_used, const sw_lora *lora, const sw_node *weight, const char *layer,
                      sw_arena *scratch)
{
    bool is_named = !lora->targets.count && weight->is_hidden_matrix;
    for (int i = 0; i < lora->targets.count; i++)
        if (names_layer(lora->targets.at[i], layer, scratch))
            is_named = is_used[i] = true;
    return is_named;
}

sw_status sw_add_adapters(sw_graph *graph, const sw_lora *lora, sw_error *err)
{
    SW_TRY(freeze_all(graph, err));
    sw_arena *scratch = sw_arena_child(graph->arena);
    sw_builder b = {graph, err};
    const int count = graph->nodes.count;
    adapter *of_weight = SW_NEW(scratch, adapter, count); /* layers may share one */
    bool *is_used = SW_NEW(scratch, bool, lora->targets.count);
    const char *example = NULL;
    for (int id = 0; id < count && sw_build_ok(&b); id++) {
        sw_node *node = graph->nodes.at[id];
        const int weight = sw_linear_weight(node);
        if (weight < 0 || node->op->kind != SW_OP_MATMUL)
            continue;
        const sw_node *matrix = node->input[weight];
        const char *layer = layer_name(graph->arena, node, matrix);
        const int columns = sw_linear_columns(node, weight);
        adapter *own = &of_weight[matrix->id];
        example = example ? example : layer;
        if (!is_wanted(is_used, lora, matrix, layer, scratch))
            continue;
        if (!own->down)
            *own = (adapter){add_matrix(&b, layer, 'A', matrix,
                                        &(sw_shape){2, {lora->rank, matrix->shape.dim[!columns]}}),
                             add_matrix(&b, layer, 'B', matrix,
                                        &(sw_shape){2, {matrix->shape.dim[columns], lora->rank}})};
        if (sw_build_ok(&b))
            adapt(&b, node, weight, *own);
    }
    SW_TRY_AT(b.status, err, "--lora");
    for (int i = 0; i < lora->targets.count && example; i++)
        if (!is_used[i])
            return sw_fail(err, SW_EINPUT, "--lora: '%s' matches no linear layer; one is '%s'",
                           lora->targets.at[i], example);
    if (graph->nodes.count == count)
        return sw_fail(err, SW_EINPUT, "--lora: the model has no linear layer%s",
                       example ? " but its head; name that, as in RANK:NAME" : "");
    if (sw_graph_experts(graph) && !lora->targets.count)
        SW_PUSH(graph->arena, graph->warnings,
                "The experts and their routers get no adapters, so they are not trained at all.");
    sw_arena_free(scratch);
    sw_graph_compact(graph);
    return SW_OK;
}
