#include "frameworks/experts.h"

static int stage_devices(const sw_parallel_degrees *degrees)
{
    return degrees->data * degrees->tensor;
}

static int group_size(const sw_parallel_degrees *degrees)
{
    return degrees->experts * degrees->expert_tensor;
}

static sw_axis token_axis(const sw_parallel_degrees *degrees)
{
    return (sw_axis){group_size(degrees), stage_devices(degrees) / group_size(degrees)};
}

static sw_axis expert_axis(const sw_parallel_degrees *degrees)
{
    return (sw_axis){degrees->expert_tensor, degrees->experts};
}

static sw_axis hidden_axis(const sw_parallel_degrees *degrees)
{
    return (sw_axis){1, degrees->expert_tensor};
}

sw_framework_constraints sw_constraints_at(const sw_space *space, int site)
{
    sw_framework_constraints own = *sw_constraints_of(space);
    const sw_parallel_degrees all = own.degrees;
    if (own.structure->role[site].kind == SW_EXPERTS)
        own.degrees = (sw_parallel_degrees){
            token_axis(&all).size, all.shards * all.tensor / group_size(&all), group_size(&all), 1};
    return own;
}

static bool nests(int a, int b)
{
    return a % b == 0 || b % a == 0;
}

const char *sw_refuse_expert_degrees(const sw_framework *framework,
                                     const sw_parallel_degrees *degrees)
{
    if (!degrees->experts)
        return NULL;
    const int group = group_size(degrees), tensor = degrees->tensor;
    if (!(framework->features & SW_HAS_EXPERTS))
        return degrees->experts > 1 || degrees->expert_tensor != tensor
                   ? "it has no expert parallelism"
                   : NULL;
    if (!(framework->features & SW_HAS_EXPERT_TENSOR) &&
        (degrees->expert_tensor > 1 || degrees->experts < tensor))
        return "it keeps each expert whole, so etp must be 1, and ep at least tp";
    if (degrees->shards * tensor % group)
        return "ep times etp must divide the devices that ZeRO and the tensor axis span";
    return nests(group, tensor) && nests(group, tensor * degrees->context)
               ? NULL
               : "ep times etp must divide tp, and cp times tp, or be a multiple of them";
}

/* Within a node, a group that is narrower than it could be only holds more weights. */
static bool is_worth_trying(const sw_parallel_degrees *degrees, int widest, int node)
{
    return degrees->experts == widest || group_size(degrees) == degrees->tensor ||
           group_size(degrees) % node == 0;
}

sw_degrees_list sw_add_expert_degrees(sw_arena *arena, const sw_framework *framework,
                                      const sw_degrees_list *dense, int64_t experts, int node)
{
    sw_degrees_list all = {0};
    if (!experts || !(framework->features & SW_HAS_EXPERTS))
        return *dense;
    for (int i = 0; i < 2 * dense->count; i++) {
        sw_parallel_degrees own = dense->at[i / 2];
        int widest = 0;
        own.expert_tensor = i % 2 ? own.tensor : 1;
        if (i % 2 && own.tensor == 1)
            continue;
        for (own.experts = (int)SW_MIN(experts, stage_devices(&own)); own.experts; own.experts--) {
            if (experts % own.experts || sw_refuse_expert_degrees(framework, &own))
                continue;
            widest = SW_MAX(widest, own.experts);
            if (is_worth_trying(&own, widest, node))
                SW_PUSH(arena, all, own);
        }
    }
    return all;
}

static int devices_on_role(const sw_node *node, const sw_layout *split, sw_role role)
{
    int devices = 1;
    SW_EACH_CUT (cut, split)
        if (!cut->combiner && node->rule.factor[cut->dim].role == (int32_t)role)
            devices *= cut->axis.size;
    return devices;
}

void sw_find_expert_degrees(sw_parallel_degrees *degrees, const sw_sharding *sharding)
{
    for (int site = 0; site < sharding->sgraph->sites.count && !degrees->experts; site++) {
        const sw_site *at = &sharding->sgraph->sites.at[site];
        if (!at->is_operator || at->node->op->kind != SW_OP_EXPERTS)
            continue;
        degrees->experts = devices_on_role(at->node, sharding->choice[site].layout, SW_INDEXED);
        degrees->expert_tensor =
            devices_on_role(at->node, sharding->choice[site].layout, SW_REDUCED);
    }
}

static bool split_role(sw_layout *split, const sw_node *node, sw_role role, sw_axis axis)
{
    for (int f = 0; f < node->rule.count; f++)
        if (node->rule.factor[f].role == (int32_t)role)
            return sw_layout_split(split, f, (sw_digit){1, node->rule.factor[f].size}, axis);
    return axis.size == 1;
}

static bool split_weights(sw_layout *out, const sw_node *node, const sw_parallel_degrees *degrees)
{
    *out = (sw_layout){0};
    return split_role(out, node, SW_INDEXED, expert_axis(degrees)) &&
           split_role(out, node, SW_REDUCED, hidden_axis(degrees));
}

bool sw_expert_weight_layout(sw_layout *out, const sw_space *space, int site)
{
    const sw_framework_constraints *constraints = sw_constraints_of(space);
    const int operand = constraints->structure->role[site].weight;
    const sw_site *weight = &space->sgraph->sites.at[site], *reader = weight;
    while (!reader->is_operator || reader->node->input[operand] != weight->node)
        reader++;
    sw_layout split;
    if (!split_weights(&split, reader->node, &constraints->degrees))
        return false;
    *out = sw_split_value(reader->node, operand, &split);
    return true;
}

/* The part of a data or tensor axis that lies above the experts' group. */
static sw_axis above_group(sw_axis axis, const sw_parallel_degrees *degrees)
{
    const int top = axis.step * axis.size, low = SW_MAX(axis.step, group_size(degrees));
    return (sw_axis){low, SW_MAX(top / low, 1)};
}

static bool has_split(const sw_option_list *options, const sw_layout *split)
{
    for (int i = 0; i < options->count; i++)
        if (sw_layout_equal(options->at[i].choice.layout, split))
            return true;
    return false;
}

sw_option_list sw_list_expert_splits(sw_arena *arena, const sw_space *space, int site, int policies)
{
    const sw_framework_constraints *constraints = sw_constraints_of(space);
    const sw_parallel_degrees *degrees = &constraints->degrees;
    const sw_node *node = space->sgraph->sites.at[site].node;
    const sw_split_candidates *candidates = &space->candidates[site];
    const sw_axis axes[] = {above_group(sw_batch_axis(degrees), degrees),
                            above_group(sw_context_axis(degrees), degrees),
                            above_group(sw_tensor_axis(degrees), degrees)};
    sw_option_list options = {0};
    for (int n = 0; n < candidates->count * candidates->count * candidates->count; n++) {
        sw_layout split;
        bool is_legal = split_weights(&split, node, degrees);
        for (int i = 0, rest = n; i < SW_COUNT(axes); i++, rest /= candidates->count) {
            const sw_split_candidate *pick = &candidates->at[rest % candidates->count];
            is_legal = is_legal && (axes[i].size == 1 ||
                                    sw_layout_split(&split, pick->dim, pick->digit, axes[i]));
        }
        if (!is_legal || sw_refuse_expert_split(constraints, node, &split) ||
            has_split(&options, &split))
            continue;
        for (int policy = 0; policy < policies; policy++)
            SW_PUSH(
                arena, options,
                (sw_option){{sw_layout_keep(arena, &split), .recompute = (sw_recompute)policy}});
    }
    return options;
}

/* Whether all of the axis splits factors of this role, evenly. */
static bool splits_role(const sw_node *node, const sw_layout *split, sw_axis axis, sw_role role)
{
    const sw_layout along = sw_layout_along(split, axis);
    SW_EACH_CUT (cut, &along)
        if (!sw_cut_is_even(cut) || node->rule.factor[cut->dim].role != (int32_t)role)
            return false;
    return sw_layout_fills(&along, axis);
}

const char *sw_refuse_expert_split(const sw_framework_constraints *constraints, const sw_node *node,
                                   const sw_layout *split)
{
    const sw_parallel_degrees *degrees = &constraints->degrees;
    bool has_bias = false;
    for (int i = 0; i < node->input_count; i++)
        has_bias |= node->input[i]->kind == SW_PARAMETER && node->input[i]->shape.rank < 3;
    if (has_bias && degrees->expert_tensor > 1)
        return "experts with biases cannot be split by hidden unit, so etp must be 1";
    return splits_role(node, split, hidden_axis(degrees), SW_REDUCED) &&
                   splits_role(node, split, expert_axis(degrees), SW_INDEXED) &&
                   splits_role(node, split, token_axis(degrees), SW_KEPT)
               ? NULL
               : "the experts of every layer must be split evenly and alike: by hidden unit over "
                 "the nearest devices, by expert over the next, and by token over the rest";
}

const char *sw_refuse_dispatch(const sw_parallel_degrees *degrees, const sw_node *tensor,
                               const sw_layout *inside, const sw_layout *outside)
{
    const sw_layout kept = sw_layout_along(inside, token_axis(degrees)),
                    own = sw_layout_along(outside, token_axis(degrees)),
                    sequence = sw_layout_along(outside, sw_tensor_axis(degrees));
    bool is_by_token = sw_layout_fills(&sequence, sw_tensor_axis(degrees));
    SW_EACH_CUT (cut, &sequence)
        is_by_token &= !cut->combiner && (!cut->dim || cut->dim < tensor->shape.rank - 1);
    if (!is_by_token)
        return "beside a tensor axis, experts need sequence parallelism";
    return sw_layout_equal(&kept, &own)
               ? NULL
               : "tokens move only among the devices that share out the experts";
}
