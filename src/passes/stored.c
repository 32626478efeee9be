#include "passes/stored.h"

#include <inttypes.h>
#include <string.h>

#include "base/units.h"
#include "passes/adapters.h"
#include "passes/linears.h"

enum { UNREAD, OTHER_USE = -1 };

/* The dimension of a stack of experts that their product sums over; or -1. A stack that gives the
 * result has the hidden units there, and one that reads the tokens has their width. */
static int stack_depth(const sw_node *experts, int input)
{
    enum { DOWN = 4 };
    const sw_shape *shape = &experts->input[input]->shape;
    const sw_access *access = &experts->rule.operand[input];
    const int loop = input == DOWN ? experts->op->hidden_loop : experts->op->width_loop;
    for (int i = 0; i < access->count && shape->rank == 3; i++)
        if (experts->rule.factor[access->factor[i]].loop == loop)
            return 1 + (sw_access_digit(&experts->rule, input, access->factor[i]).stride <
                        shape->dim[2]);
    return -1;
}

/* By node id: 1 + the dimension that every reader of a weight sums over; UNREAD; or OTHER_USE. */
static int *find_depths(sw_arena *arena, const sw_graph *graph)
{
    int *depths = SW_NEW(arena, int, graph->nodes.count);
    SW_EACH_NODE (node, graph->nodes)
        for (int i = 0; i < node->input_count; i++) {
            const sw_node *weight = node->input[i];
            int *known = &depths[weight->id], own = -1;
            if (weight->kind != SW_PARAMETER)
                continue;
            if (node->op->kind == SW_OP_EXPERTS)
                own = stack_depth(node, i);
            else if (weight->is_hidden_matrix && !sw_is_adapter(weight))
                own = !sw_linear_columns(node, i);
            *known = own < 0 || (*known != UNREAD && *known != 1 + own) ? OTHER_USE : 1 + own;
        }
    return depths;
}

/* The weights that could not be stored as was asked. */
typedef struct {
    const sw_node *first;
    double elements;
} left_wide;

static void leave_wide(left_wide *left, sw_node *weight)
{
    left->first = left->first ? left->first : weight;
    left->elements += (double)sw_shape_elements(&weight->shape);
    weight->storage = (sw_storage){0};
}

static void warn(sw_graph *graph, const left_wide *left, const char *why)
{
    if (left->first)
        SW_PUSH(graph->arena, graph->warnings,
                sw_format(graph->arena, "%s parameters, such as '%s', are priced in %s, since %s.",
                          sw_show_count(graph->arena, left->elements), left->first->name,
                          sw_dtype_name(left->first->dtype), why));
}

sw_status sw_store_weights(sw_graph *graph, const sw_storage_type *type, sw_error *err)
{
    sw_arena *scratch = sw_arena_child(graph->arena);
    const int *depths = find_depths(scratch, graph);
    left_wide trained = {0}, ragged = {0};
    bool has_frozen = false;
    SW_EACH_NODE (node, graph->nodes) {
        const int depth = depths[node->id] - 1;
        if (depth < 0 || !sw_dtype_is_float(node->dtype))
            node->storage = (sw_storage){0};
        else if (type)
            node->storage = sw_storage_of(type);
        if (!node->storage.type)
            continue;
        has_frozen |= !sw_node_is_trained(graph, node);
        if (!strcmp(node->storage.type->name, sw_dtype_name(node->dtype)))
            node->storage = (sw_storage){0};
        else if (sw_node_is_trained(graph, node))
            leave_wide(&trained, node);
        else if (!sw_storage_settle(&node->storage, &node->shape, depth,
                                    2 * node->shape.rank - 3 - depth))
            leave_wide(&ragged, node);
    }
    sw_arena_free(scratch);
    if (type && !has_frozen)
        return sw_fail(err, SW_EINPUT, "--weights %s: %s", type->name,
                       trained.first || graph->loss
                           ? "only frozen linear layers are stored so; add --lora or --freeze"
                           : "the model has no linear layer but its head");
    if (!type)
        warn(graph, &trained,
             "they are trained; quantization_config holds only under --lora or --freeze");
    warn(graph, &ragged, "their rows are not a whole number of the stored type's blocks");
    return SW_OK;
}
