/* The rules for which layouts, and which reshardings between them, a framework can express. */
#include "frameworks/constraints.h"

#include "frameworks/experts.h"
#include "layout/shard.h"
#include "plan/offload.h"

sw_layout sw_layout_along(const sw_layout *layout, sw_axis axis)
{
    sw_layout along = {0};
    SW_EACH_CUT (cut, layout) {
        const int low = SW_MAX(cut->axis.step, axis.step), top = cut->axis.step * cut->axis.size,
                  high = SW_MIN(top, axis.step * axis.size);
        sw_cut part = *cut;
        if (axis.size == 1 || sw_axes_independent(cut->axis, axis))
            continue;
        if (high > low && low % cut->axis.step == 0 && high % low == 0 && top % high == 0 &&
            (cut->combiner || sw_cut_is_even(cut))) {
            part.axis = (sw_axis){low, high / low};
            if (!cut->combiner)
                part.digit = (sw_digit){cut->digit.stride * (low / cut->axis.step), high / low};
        }
        along.cut[along.count++] = part;
    }
    return along;
}

bool sw_layout_fills(const sw_layout *along, sw_axis axis)
{
    int64_t devices = 1;
    SW_EACH_CUT (cut, along) {
        if (cut->axis.step % axis.step ||
            axis.step * axis.size % (cut->axis.step * cut->axis.size) != 0)
            return false;
        devices *= cut->axis.size;
    }
    return devices == axis.size;
}

static bool is_partial_along(const sw_layout *layout, sw_axis axis)
{
    const sw_layout along = sw_layout_along(layout, axis);
    return sw_layout_fills(&along, axis) && sw_layout_completed(&along).count == 0;
}

static bool is_in_batch(const sw_split_candidates *candidates, const sw_cut *cut)
{
    for (const sw_split_candidate *at = candidates->at; at < candidates->at + candidates->count;
         at++)
        if (at->use == SW_SPLIT_BATCH &&
            (!cut || (at->dim == cut->dim && sw_digit_within(cut->digit, at->digit))))
            return true;
    return false;
}

static bool has_batch(const sw_space *space, int site)
{
    return is_in_batch(&space->candidates[site], NULL);
}

bool sw_splits_batch(const sw_space *space, int site, const sw_layout *split, sw_axis axis)
{
    const sw_layout along = sw_layout_along(split, axis);
    SW_EACH_CUT (cut, &along)
        if (!sw_cut_is_even(cut) || !is_in_batch(&space->candidates[site], cut))
            return false;
    return sw_layout_fills(&along, axis);
}

static const char *refuse_data_split(const sw_space *space, int site, const sw_layout *split)
{
    const sw_axis axis = sw_batch_axis(&sw_constraints_of(space)->degrees);
    const sw_layout along = sw_layout_along(split, axis);
    const sw_rule *rule = &space->sgraph->sites.at[site].node->rule;
    const bool is_loss = sw_constraints_of(space)->structure->role[site].kind == SW_LOSS;
    if (has_batch(space, site) ? !sw_splits_batch(space, site, split, axis)
                               : along.count && !is_loss)
        return "each replica must do all the work for its own samples, and no other";
    SW_EACH_CUT (cut, &along)
        if (!is_loss && rule->factor[cut->dim].role != SW_KEPT)
            return "it combines the samples of different replicas";
    return NULL;
}

bool sw_splits_context(const sw_node *node, const sw_layout *split, sw_axis axis)
{
    const sw_layout along = sw_layout_along(split, axis);
    SW_EACH_CUT (cut, &along)
        if (!sw_cut_is_even(cut) || !node->rule.factor[cut->dim].loop ||
            node->rule.factor[cut->dim].role != SW_KEPT)
            return false;
    return node->op->kind == SW_OP_ATTENTION && sw_layout_fills(&along, axis);
}

/* Attention splits its queries, and the rule for links brings all else along. */
static const char *refuse_context_split(const sw_space *space, int site, const sw_layout *split)
{
    const sw_axis axis = sw_context_axis(&sw_constraints_of(space)->degrees);
    const sw_layout along = sw_layout_along(split, axis);
    const sw_node *node = space->sgraph->sites.at[site].node;
    bool follows = node->op->kind == SW_OP_ATTENTION
                       ? sw_splits_context(node, split, axis)
                       : !along.count || sw_layout_fills(&along, axis);
    SW_EACH_CUT (cut, &along)
        follows &= sw_constraints_of(space)->structure->role[site].kind == SW_LOSS ||
                   (sw_cut_is_even(cut) && node->rule.factor[cut->dim].role == SW_KEPT);
    return follows ? NULL
                   : "along the context axis, each device must do the work of its own tokens";
}

sw_tp_style sw_unit_tp_style(const sw_framework_constraints *constraints, const sw_node *node,
                             const sw_layout *split)
{
    const sw_layout along = sw_layout_along(split, sw_tensor_axis(&constraints->degrees));
    return !along.count                                                    ? SW_UNSPLIT
           : sw_access_has(&node->rule.operand[SW_OUTPUT], along.cut->dim) ? SW_BY_COLUMN
                                                                           : SW_BY_ROW;
}

static const char *refuse_unit(const sw_framework_constraints *constraints, const sw_node *node,
                               const sw_module_role *role, const sw_layout *along)
{
    const sw_shape *shape = &node->input[role->weight]->shape;
    const sw_layout weight = sw_split_value(node, role->weight, along);
    const sw_tp_style tp_style = sw_unit_tp_style(constraints, node, along);
    if (along->count && !weight.count)
        return "it is split by neither column nor row";
    if (constraints->degrees.tensor > 1 && !(role->tp_styles >> tp_style & 1))
        return sw_framework_has(constraints, SW_NEEDS_MEGATRON_LAYOUT)
                   ? "every product in a layer is split, and outside of them just the vocabulary"
                   : "its weight is stored as [in, out], which no style splits";
    if (!along->count)
        return NULL;
    if (!sw_cut_is_even(weight.cut) && weight.cut->digit.stride > 1)
        return "its heads do not divide evenly";
    if (sw_cut_parts(weight.cut, shape) == 1)
        return NULL;
    if (tp_style != SW_BY_COLUMN || role->kind != SW_LINEAR || !role->feeds_slices ||
        !sw_cut_is_even(weight.cut))
        return "each device must hold a run of whole heads or features";
    return sw_framework_has(constraints, SW_HAS_FUSED_WEIGHTS)
               ? NULL
               : "it cannot split a fused weight by part";
}

static const char *refuse_follower(const sw_space *space, const sw_node *node,
                                   const sw_module_role *role, const sw_cut *cut)
{
    const unsigned users = sw_rule_users(&node->rule, cut->dim);
    const sw_strategy_graph *sgraph = space->sgraph;
    const bool splits_sinks = node->op->kind == SW_OP_ATTENTION &&
                              sw_framework_has(sw_constraints_of(space), SW_NEEDS_MEGATRON_LAYOUT);
    bool follows = false;
    for (int f = 0; f < node->rule.count && !role->routes; f++)
        if (node->rule.factor[f].role == SW_INDEXED || node->rule.factor[f].role == SW_WINDOW)
            return "it is no linear layer or embedding, so it must be whole";
    for (int i = 0; i < node->input_count; i++) {
        if (users & SW_OPERAND(i) && node->input[i]->kind == SW_PARAMETER &&
            !(splits_sinks && node->input[i]->shape.rank == 1))
            return "only the weights of linear layers and embeddings can be split";
        follows |= users & SW_OPERAND(i) && sgraph->info[node->id].input[i] != SW_NONE;
    }
    if (node->rule.factor[cut->dim].role != SW_KEPT)
        return "it would have to communicate in the middle of a module";
    if (node->op->kind == SW_OP_ATTENTION && !(users & SW_OPERAND(1) && users & SW_OPERAND(0)))
        return "attention is split only by whole key and value heads";
    if (!sw_cut_is_even(cut))
        return "it does not divide evenly";
    return follows ? NULL : "it is split where its input is not";
}

static const char *refuse_shared_heads(const sw_node *node, const sw_layout *along, sw_axis axis)
{
    const bool attends = node->op->kind == SW_OP_ATTENTION;
    SW_EACH_CUT (cut, along)
        if (cut->combiner || !sw_cut_is_even(cut) || node->rule.factor[cut->dim].role != SW_KEPT ||
            (attends && node->rule.factor[cut->dim].loop))
            return "attention is split only by whole heads";
    return attends && !sw_layout_fills(along, axis) ? "the tensor axis must divide the query heads"
                                                    : NULL;
}

static const char *refuse_operator(const sw_space *space, int site, const sw_layout *split)
{
    const sw_framework_constraints *constraints = sw_constraints_of(space);
    const sw_module_role *role = &constraints->structure->role[site];
    const sw_node *node = space->sgraph->sites.at[site].node;
    const sw_axis axis = sw_tensor_axis(&constraints->degrees);
    const sw_layout along = sw_layout_along(split, axis);
    if (role->kind == SW_EXPERTS)
        return sw_refuse_expert_split(constraints, node, split);
    const char *reason = refuse_data_split(space, site, split);
    reason = reason ? reason : refuse_context_split(space, site, split);
    if (reason)
        return reason;
    if (split->is_ring && !sw_framework_has(constraints, SW_HAS_RING))
        return "it has no ring attention";
    if (sw_shares_kv_heads(constraints, site))
        return refuse_shared_heads(node, &along, axis);
    if (along.count > 1 || (along.count && !sw_layout_fills(&along, axis)))
        return "it divides the tensor axis between several uses";
    if (along.count && along.cut->combiner && role->kind != SW_LOSS)
        return "it passes a partial sum on";
    if (along.count && role->is_output && sw_framework_has(constraints, SW_NEEDS_WHOLE_OUTPUTS) &&
        role->kind != SW_LOSS && sw_access_has(&node->rule.operand[SW_OUTPUT], along.cut->dim))
        return "it leaves an output split";
    if (role->kind == SW_LINEAR || role->kind == SW_LOOKUP)
        return refuse_unit(constraints, node, role, &along);
    return along.count && role->kind == SW_FOLLOWER ? refuse_follower(space, node, role, along.cut)
                                                    : NULL;
}

int sw_zero_stage(const sw_framework_constraints *constraints, const sw_node *node,
                  const sw_choice *choice)
{
    const sw_axis axis = sw_shard_axis(&constraints->degrees);
    const sw_layout own = sw_layout_along(choice->layout, sw_tensor_axis(&constraints->degrees));
    if (sw_layout_along(choice->layout, axis).count)
        return 3;
    if (choice->optimizer && sw_layout_along(choice->optimizer, axis).count)
        return is_partial_along(choice->gradient, axis) ? 1 : 2;
    return axis.size > 1 && sw_shard_elements(&own, &node->shape) > 1 ? 0 : SW_NONE;
}

/* Whether each dimension divides evenly over a plain list of axes, from major to minor. */
static bool is_sharded_evenly(const sw_layout *layout, const sw_shape *shape)
{
    SW_EACH_CUT (cut, layout) {
        int64_t above = 1;
        SW_EACH_CUT (other, layout)
            if (other->dim == cut->dim && other->digit.stride > cut->digit.stride)
                above *= other->digit.extent;
        if (!sw_cut_is_even(cut) || sw_cut_parts(cut, shape) != above)
            return false;
    }
    return true;
}

static const char *refuse_sharding(const sw_framework_constraints *constraints, const sw_node *node,
                                   const sw_layout *layout, const sw_layout *own)
{
    const sw_axis axis = sw_shard_axis(&constraints->degrees);
    const sw_layout shard = sw_layout_along(layout, axis),
                    tensor = sw_layout_along(layout, sw_tensor_axis(&constraints->degrees));
    if (!sw_layout_equal(&tensor, own))
        return "ZeRO can only deal out what the tensor axis leaves to a device";
    if (sw_layout_along(layout, sw_replica_axis(&constraints->degrees)).count ||
        (shard.count && !sw_layout_fills(&shard, axis)))
        return "it is sharded over other devices than the largest parameter";
    if (sw_framework_has(constraints, SW_NEEDS_EVEN_SHARDS) &&
        (shard.count > 1 || !is_sharded_evenly(layout, &node->shape)))
        return "each dimension must divide evenly, into one run for each device";
    /* A DTensor cannot say that FSDP has sharded a dimension which was split by part. */
    if (sw_framework_has(constraints, SW_NEEDS_MODULES) && axis.size > 1 && own->count &&
        sw_cut_parts(own->cut, &node->shape) > 1 &&
        (node->shape.rank != 2 || node->shape.dim[1 - own->cut->dim] % axis.size))
        return "beside a data axis, only a matrix whose other side divides can be split by part";
    return NULL;
}

static const char *refuse_gradient(const sw_framework_constraints *constraints,
                                   const sw_choice *choice, int stage)
{
    const sw_axis shards = sw_shard_axis(&constraints->degrees),
                  tensor = sw_tensor_axis(&constraints->degrees);
    const sw_layout whole = sw_layout_completed(choice->gradient),
                    split = sw_layout_along(&whole, tensor),
                    own = sw_layout_along(choice->layout, tensor);
    const bool has_loop = constraints->form != SW_ONE_PASS;
    if (!sw_layout_equal(&split, &own) ||
        (stage >= 2 && !sw_layout_equal(&whole, choice->optimizer)))
        return "its gradient is laid out like neither itself nor its optimizer state";
    if (has_loop && tensor.size > 1 && is_partial_along(choice->gradient, tensor) &&
        sw_framework_has(constraints, SW_NEEDS_MODULES))
        return "its gradient must be reduced over the tensor axis for each micro-batch";
    if (has_loop && (!is_partial_along(choice->gradient, sw_replica_axis(&constraints->degrees)) ||
                     (stage < 2 && !is_partial_along(choice->gradient, shards))))
        return "replicas must reduce its gradient once a step, not for each micro-batch";
    return NULL;
}

static const char *refuse_parameter(const sw_framework_constraints *constraints,
                                    const sw_node *node, const sw_module_role *role,
                                    const sw_choice *choice)
{
    const sw_layout own = sw_layout_along(choice->layout, sw_tensor_axis(&constraints->degrees));
    const int stage = sw_zero_stage(constraints, node, choice);
    const char *reason = refuse_sharding(constraints, node, choice->layout, &own);
    if (!reason && choice->optimizer)
        reason = refuse_sharding(constraints, node, choice->optimizer, &own);
    if (!reason && choice->optimizer && choice->gradient)
        reason = refuse_gradient(constraints, choice, stage);
    if (reason)
        return reason;
    if (stage != SW_NONE && !(sw_framework_zeros(constraints) >> stage & 1))
        return "it has no such stage of ZeRO for this kind of step";
    return role->is_lone_copy && own.count ? "one copy of a tied weight is split on its own" : NULL;
}

static const char *refuse_fanout(const sw_framework_constraints *constraints,
                                 const sw_module_role *role, const sw_choice *choice)
{
    const sw_axis axis = sw_tensor_axis(&constraints->degrees);
    const sw_layout value = sw_layout_along(choice->layout, axis),
                    gradient = choice->gradient ? sw_layout_along(choice->gradient, axis) : value;
    if (!sw_layout_equal(&value, &gradient) &&
        (value.count || !is_partial_along(&gradient, axis) || !role->feeds_a_linear ||
         !sw_framework_has(constraints, SW_HAS_SHARED_INPUTS)))
        return "each of its readers must reduce its own gradient";
    if (value.count && role->is_output && sw_framework_has(constraints, SW_RETURNS_OUTPUTS) &&
        (!role->feeds_loss || sw_framework_has(constraints, SW_NEEDS_WHOLE_OUTPUTS)))
        return "it leaves an output split";
    return NULL;
}

/* Autograd makes each weight's gradient in a call of its own, and each call would recompute the
 * whole layer. */
unsigned sw_framework_recomputes(const sw_framework_constraints *constraints)
{
    return constraints->structure->has_named_layers && constraints->form != SW_IN_SPLIT_STAGES
               ? constraints->framework->recomputes
               : 1U << SW_RECOMPUTE_NONE;
}

const char *sw_refuse_degrees(const sw_framework_constraints *constraints,
                              const sw_parallel_degrees *degrees, const sw_pipeline *pipeline)
{
    const int tensor = degrees->tensor;
    const sw_node *tokens = constraints->structure->tokens;
    if (degrees->context > 1 && (!tokens || tokens->shape.dim[1] % (2 * (int64_t)degrees->context)))
        return "twice the context axis must divide the sequence";
    if (sw_framework_has(constraints, SW_NEEDS_MEGATRON_LAYOUT) &&
        constraints->structure->heads % tensor && sw_kv_sharers(constraints, tensor) == 1)
        return sw_framework_has(constraints, SW_HAS_SHARED_KV_HEADS)
                   ? "the tensor axis must divide the number of key and value heads, or be a "
                     "multiple of it"
                   : "the tensor axis must divide the number of key and value heads";
    if (sw_pipeline_chunks(pipeline) > SW_MAX(constraints->structure->layer_count, 1))
        return "each stage needs whole layers, which hand on just one tensor that only the next "
               "layer reads; plan without --for to cut elsewhere";
    if (pipeline->stages > 1 && constraints->structure->has_tied_ends &&
        sw_framework_has(constraints, SW_NEEDS_UNTIED_STAGES))
        return "it has no pipelines for a model whose head is tied to its embedding";
    return NULL;
}

const char *sw_refuse_offloads(const sw_framework_constraints *constraints, unsigned kinds,
                               int zero, int recompute)
{
    const int least = kinds & SW_HOST_PARAMETERS ? 3 : kinds & SW_HOST_OPTIMIZER ? 1 : 0;
    if (kinds & ~constraints->framework->offloads)
        return "it cannot offload that";
    if (constraints->degrees.data > 1 && least && zero < least)
        return "it offloads the optimizer only under ZeRO, and parameters only at stage 3";
    return kinds & SW_HOST_ACTIVATIONS && recompute != SW_RECOMPUTE_FULL
               ? "it offloads only the inputs of layers that it recomputes"
               : NULL;
}

const char *sw_refuse_choice(const sw_space *space, int site, const sw_choice *choice)
{
    const sw_site *at = &space->sgraph->sites.at[site];
    const sw_module_role *role = &sw_constraints_of(space)->structure->role[site];
    if (!(sw_framework_recomputes(sw_constraints_of(space)) >> choice->recompute & 1))
        return sw_constraints_of(space)->form == SW_IN_SPLIT_STAGES
                   ? "it cannot recompute under a schedule that splits the backward pass"
                   : "it has no such way of recomputing this layer";
    if (choice->layout->is_wide)
        return "it keeps no product in bf16 among those in fp8";
    if (choice->is_chunked)
        return "its export has no loss in chunks";
    if (sw_cut_weight(at, choice->layout))
        return "it cuts a block of a stored weight";
    if (at->is_operator)
        return refuse_operator(space, site, choice->layout);
    const sw_framework_constraints own = sw_constraints_at(space, site);
    return at->node->kind == SW_PARAMETER ? refuse_parameter(&own, at->node, role, choice)
                                          : refuse_fanout(sw_constraints_of(space), role, choice);
}

/* Whether an operand's layout splits the dimension between the batch and the features. */
static bool splits_sequence(const sw_space *space, int site, int operand, const sw_layout *along)
{
    const sw_node *node = space->sgraph->sites.at[site].node,
                  *tensor = sw_operand_node(node, operand);
    const sw_module_role *role = &sw_constraints_of(space)->structure->role[site];
    const sw_layout split = sw_rule_lift(&node->rule, operand, &tensor->shape, along);
    const sw_access *weight = &node->rule.operand[role->weight];
    if (!sw_framework_has(sw_constraints_of(space), SW_HAS_SEQUENCE_PARALLEL) || split.count != 1 ||
        !sw_cut_is_even(split.cut) || sw_access_has(weight, split.cut->dim) ||
        tensor->shape.rank > 3)
        return false;
    int64_t above = node->rule.factor[split.cut->dim].size / sw_digit_top(split.cut->digit);
    for (int f = 0; f < split.cut->dim; f++)
        above *= sw_access_has(weight, f) ? 1 : node->rule.factor[f].size;
    const int64_t samples = has_batch(space, site) ? sw_graph_batch(space->sgraph->graph) : 1;
    return above == samples || above == samples * sw_constraints_of(space)->degrees.context;
}

/* A link under two choices, with its producer's and its consumer's layouts along the tensor
 * axis. */
typedef struct {
    const sw_space *space;
    const sw_link *link;
    const sw_choice *from, *to;
    sw_layout made, read;
} link_layouts;

static bool sums_gradients(const link_layouts *p, const sw_choice *fanout)
{
    return fanout->gradient &&
           is_partial_along(fanout->gradient,
                            sw_tensor_axis(&sw_constraints_of(p->space)->degrees));
}

/* Whether the consumers' input hooks can do the resharding. A gathered input is saved as its shard,
 * and gathered again for the backward pass. */
static bool consumers_can_reshard(const link_layouts *p)
{
    const sw_framework_constraints *constraints = sw_constraints_of(p->space);
    const sw_module_role *target = &constraints->structure->role[p->link->to];
    const bool is_shared = p->link->operand == SW_TO_FANOUT && target->feeds_linears &&
                           (!p->link->has_gradient || sums_gradients(p, p->to));
    if (!p->made.count)
        return target->kind == SW_LINEAR &&
               !sw_framework_has(constraints, SW_NEEDS_MEGATRON_LAYOUT);
    if (p->read.count || p->made.cut->combiner ||
        !sw_framework_has(constraints, SW_HAS_INPUT_GATHERS) ||
        (target->kind != SW_LINEAR && !is_shared))
        return false;
    return !sw_framework_has(constraints, SW_NEEDS_MEGATRON_LAYOUT) ||
           p->made.cut->digit.stride * sw_shape_span(&p->link->tensor->shape, p->made.cut->dim + 1,
                                                     p->link->tensor->shape.rank) >=
               p->link->tensor->shape.dim[p->link->tensor->shape.rank - 1];
}

static bool producer_can_reshard(const link_layouts *p)
{
    const sw_framework_constraints *constraints = sw_constraints_of(p->space);
    const sw_module_role *source = &constraints->structure->role[p->link->from];
    const bool is_first = source->kind == SW_LINEAR || source->kind == SW_LOOKUP,
               is_reduced = p->made.count && p->made.cut->combiner;
    if (!is_reduced && !source->ends_unit)
        return false;
    if (is_reduced || !p->made.count)
        return is_first &&
               (!p->read.count || splits_sequence(p->space, p->link->from, SW_OUTPUT, &p->read));
    const bool is_saved = p->link->saved_under >> p->to->recompute & 1 && !p->link->is_output;
    return !p->read.count && !is_saved &&
           !sw_framework_has(constraints, SW_NEEDS_MEGATRON_LAYOUT) &&
           sw_cut_parts(p->made.cut, &p->link->tensor->shape) == 1;
}

static const char *refuse_read(const sw_framework_constraints *constraints, const link_layouts *p,
                               const sw_port *target)
{
    const bool slices_fused_bias = !p->made.count && p->read.count &&
                                   constraints->structure->role[p->link->to].kind == SW_BIAS &&
                                   sw_cut_parts(p->read.cut, &p->link->tensor->shape) > 1 &&
                                   sw_framework_has(constraints, SW_NEEDS_MODULES);
    if (p->link->operand != SW_TO_TIE &&
        sw_layout_along(&target->value, sw_data_axis(&constraints->degrees)).count)
        return "each replica must read all of a parameter";
    return sw_layout_equal(&p->made, &p->read) || slices_fused_bias
               ? NULL
               : "it is stored in one layout and read in another";
}

static bool keeps_context(const sw_space *space, const sw_link *link, const sw_layout *made,
                          const sw_layout *read)
{
    const sw_axis axis = sw_context_axis(&sw_constraints_of(space)->degrees);
    const sw_layout held = sw_layout_along(made, axis), wanted = sw_layout_along(read, axis);
    const sw_site *to = &space->sgraph->sites.at[link->to];
    return sw_layout_equal(&held, &wanted) ||
           (to->is_operator && to->node->op->kind == SW_OP_ATTENTION && !wanted.count &&
            !sw_layout_combiner(&held));
}

const char *sw_refuse_link(sw_converter *converter, const sw_space *space, const sw_link *link,
                           const sw_choice *from, const sw_choice *to)
{
    const bool is_weight = link->tensor->kind == SW_PARAMETER;
    const sw_framework_constraints own =
        is_weight ? sw_constraints_at(space, link->from) : *sw_constraints_of(space);
    const sw_parallel_degrees *degrees = &own.degrees;
    const sw_module_role *roles = sw_constraints_of(space)->structure->role;
    const sw_axis tensor = sw_tensor_axis(degrees), data = sw_batch_axis(degrees);
    const sw_port source = sw_link_source(space->sgraph, link, from),
                  target = sw_link_target(space->sgraph, link, to);
    const link_layouts p = {space,
                            link,
                            from,
                            to,
                            sw_layout_along(&source.value, tensor),
                            sw_layout_along(&target.value, tensor)};
    const sw_layout held = sw_layout_along(&source.value, data),
                    wanted = sw_layout_along(&target.value, data);
    *converter = SW_NOBODY;
    if (is_weight)
        return refuse_read(&own, &p, &target);
    if (roles[link->to].kind == SW_EXPERTS)
        return sw_refuse_dispatch(degrees, link->tensor, &target.value, &source.value);
    if (roles[link->from].kind == SW_EXPERTS)
        return sw_refuse_dispatch(degrees, link->tensor, &source.value, &target.value);
    if (sw_shape_elements(&link->tensor->shape) == 1 && roles[link->to].kind == SW_LOSS)
        return NULL;
    if (!sw_layout_equal(&held, &wanted))
        return "it passes from one replica to another";
    if (!keeps_context(space, link, &source.value, &target.value))
        return "along the context axis, only attention's keys and values move, to be gathered";
    if (tensor.size > 1 && link->from_placed && link->has_gradient &&
        roles[link->to].kind == SW_LINEAR && sums_gradients(&p, from) &&
        !is_partial_along(&target.gradient, tensor))
        return "the readers that share it must all be split by column";
    if (sw_layout_equal(&p.made, &p.read) ||
        (sw_shares_kv_heads(sw_constraints_of(space), link->to) && !sw_layout_combiner(&p.made)))
        return NULL;
    if (own.structure->has_latents && roles[link->to].is_in_attention && !p.read.count &&
        !sw_layout_combiner(&p.made) && p.made.cut->dim < link->tensor->shape.rank - 1)
        return NULL; /* the rotary key that all heads share is gathered along the sequence */
    *converter = consumers_can_reshard(&p)  ? SW_ITS_CONSUMERS
                 : producer_can_reshard(&p) ? SW_ITS_PRODUCER
                                            : SW_NOBODY;
    return *converter ? NULL : "no module's input or output can make this change of layout";
}
