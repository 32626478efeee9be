/* The emitter's primitives: values, instructions, receives and reshardings. */
#include "spmd/emit.h"

#include "graph/footprint.h"
#include "layout/shard.h"

const sw_site *sw_enter_site(sw_emitter *e, int site)
{
    e->site = site;
    e->chunk = e->chunk_of[site];
    return &e->sgraph->sites.at[site];
}

static int element_bytes(const sw_graph *graph, const sw_node *node, sw_value_part part)
{
    if (part == SW_OPTIMIZER_STATE)
        return sw_optimizer_plane_bytes(sw_graph_optimizer(graph), node->dtype);
    return part == SW_SUMMARY || part == SW_GRADIENT_SUMMARY ? sw_statistic_bytes(node)
                                                             : sw_dtype_bytes(node->dtype);
}

int sw_emit_value(sw_emitter *e, const sw_node *node, sw_value_part part, const sw_layout *layout)
{
    sw_value *value = SW_NEW(e->arena, sw_value, 1);
    value->node = node;
    value->part = part;
    value->chunk = e->chunk;
    value->element_bytes = element_bytes(e->sgraph->graph, node, part);
    value->over = SW_NONE;
    value->share = 1;
    if (node->kind == SW_PARAMETER && value->element_bytes)
        value->share = (part == SW_OPTIMIZER_STATE ? sw_state_bytes(e->sgraph->graph, node)
                                                   : sw_value_bytes(node)) /
                       value->element_bytes;
    value->layout = *layout;
    SW_PUSH(e->arena, e->program.values, value);
    return e->program.values.count - 1;
}

int sw_emit_on_host(sw_emitter *e, int value, bool is_on_host)
{
    sw_emitted(e, value)->is_on_host = is_on_host;
    sw_emitted(e, value)->share *= !is_on_host;
    return value;
}

static void append(sw_emitter *e, sw_instruction instruction, const sw_uses *uses)
{
    instruction.pass = e->pass;
    instruction.site = e->site;
    instruction.chunk = e->chunk;
    instruction.use_count = uses->count;
    instruction.use = sw_copy(e->arena, uses->at, (size_t)uses->count, sizeof *uses->at);
    SW_PUSH(e->arena, e->program.code, instruction);
}

int sw_emit(sw_emitter *e, sw_instruction instruction, const int *reads, int count, int result)
{
    sw_uses uses = {0};
    const sw_mode first = instruction.opcode == SW_ADD       ? SW_ADDEND
                          : instruction.opcode == SW_RECEIVE ? SW_REMOTE
                                                             : SW_READ;
    for (int i = 0; i < count; i++)
        sw_uses_add(&uses, reads[i], i ? SW_READ : first, 0, false);
    sw_uses_add(&uses, result, SW_WRITE, 0, false);
    append(e, instruction, &uses);
    return result;
}

void sw_emit_phase(sw_emitter *e, const sw_node *node, sw_phase phase, const sw_layout *split,
                   const sw_uses *uses)
{
    append(e, (sw_instruction){SW_COMPUTE, .node = node, .phase = phase, .split = split}, uses);
}

int sw_emit_fill(sw_emitter *e, const sw_node *node, sw_value_part part, const sw_layout *layout,
                 double fill)
{
    return sw_emit(e, (sw_instruction){SW_FILL, .fill = fill}, NULL, 0,
                   sw_emit_value(e, node, part, layout));
}

int sw_emit_sum(sw_emitter *e, int sum, int term)
{
    const sw_value *own = sw_emitted(e, term);
    if (sum == SW_NONE)
        return term;
    return sw_emit(e, (sw_instruction){SW_ADD}, (int[]){sum, term}, 2,
                   sw_emit_on_host(e, sw_emit_value(e, own->node, SW_GRADIENT_TERM, &own->layout),
                                   own->is_on_host));
}

void sw_write_over(sw_emitter *e, int value, int resident)
{
    const int first = sw_emitted(e, resident)->over;
    sw_emitted(e, value)->over = first == SW_NONE ? resident : first;
    sw_emitted(e, value)->is_resident = true;
}

/* Emits only the receive. The matching send is inserted once the program is complete. */
int sw_emit_fetch(sw_emitter *e, int value)
{
    const sw_value *remote = sw_emitted(e, value);
    bool is_new;
    if (remote->chunk == e->chunk)
        return value;
    sw_key_add(&e->key, value);
    sw_key_add(&e->key, e->chunk);
    int number = sw_key_finish(&e->key, &e->demanded, &is_new);
    if (is_new)
        SW_PUSH(e->arena, e->on_demand,
                sw_emit(e, (sw_instruction){SW_RECEIVE}, &value, 1,
                        sw_emit_value(e, remote->node, remote->part, &remote->layout)));
    return e->on_demand.at[number];
}

static int emit_step(sw_emitter *e, int value, const sw_reshard_step *step, sw_cause cause)
{
    const sw_value *from = sw_emitted(e, value);
    sw_instruction move = {SW_MOVE, .step = sw_copy(e->arena, step, 1, sizeof *step),
                           .cause = cause};
    return sw_emit(e, move, &value, 1, sw_emit_value(e, from->node, from->part, &step->to));
}

/* A gradient that leaves with each micro-batch goes no faster than the host can add it up. */
static int emit_host_copy(sw_emitter *e, int value, sw_reshard_step_kind kind, sw_cause cause)
{
    const sw_value *from = sw_emitted(e, value);
    const sw_network *network = sw_chunk_network(&e->program, e->chunk);
    const double bytes =
        (double)sw_shard_elements(&from->layout, &from->node->shape) * sw_value_bytes(from->node);
    const sw_reshard_step step = {kind, .to = from->layout,
                                  .seconds = cause == SW_FOR_GRADIENT
                                                 ? sw_host_sum_seconds(network, bytes)
                                                 : sw_host_copy_seconds(network, bytes)};
    return sw_emit_on_host(e, emit_step(e, value, &step, cause), kind == SW_OFFLOAD);
}

int sw_emit_offload(sw_emitter *e, int value, sw_cause cause)
{
    return sw_emitted(e, value)->is_on_host ? value : emit_host_copy(e, value, SW_OFFLOAD, cause);
}

int sw_emit_reload(sw_emitter *e, int value, sw_cause cause)
{
    return sw_emitted(e, value)->is_on_host ? emit_host_copy(e, value, SW_RELOAD, cause) : value;
}

static void find_resharding(sw_resharding *out, const sw_emitter *e, int value, const sw_layout *to,
                            sw_sparsity given, sw_sparsity wanted)
{
    const sw_value *from = sw_emitted(e, value);
    const sw_tensor_spec spec = {sw_chunk_network(&e->program, e->chunk),
                                 &from->node->shape,
                                 sw_value_bytes(from->node),
                                 given,
                                 wanted,
                                 from->node->storage.type != NULL};
    out->count = 0;
    if (!sw_layout_equal(&from->layout, to))
        sw_resharding_find(out, &spec, &from->layout, to);
}

int sw_emit_resharding(sw_emitter *e, int value, const sw_layout *to, sw_cause cause)
{
    sw_resharding resharding;
    find_resharding(&resharding, e, value, to, (sw_sparsity){0}, (sw_sparsity){0});
    for (int i = 0; i < resharding.count; i++)
        value = emit_step(e, value, &resharding.step[i], cause);
    return value;
}

static int emit_routed_step(sw_emitter *e, int value, const sw_reshard_step *step, sw_cause cause,
                            int site, sw_link_reader *read)
{
    const sw_value *from = sw_emitted(e, value);
    const sw_node *node = e->sgraph->sites.at[site].node;
    const sw_instruction move = {SW_MOVE, .node = node, .split = e->choice[site].layout,
                                 .step = sw_copy(e->arena, step, 1, sizeof *step), .cause = cause};
    const int router = sw_emit_input(e, node, node->op->router, move.split, read),
              result = sw_emit_value(e, from->node, from->part, &step->to);
    sw_emitted(e, result)->has_holes = step->kind == SW_DISPATCH;
    if (sw_op_routes_statistics(node->op)) /* the first set of passes has room for every row */
        sw_emitted(e, step->kind == SW_DISPATCH ? result : value)->share = step->sparsity.most;
    return sw_emit(e, move, (int[]){value, router}, 2, result);
}

/* An operand's expert routing; none for a site in another chunk, whose router is not available
 * here. */
static sw_sparsity sparsity_at(const sw_emitter *e, int site, int operand)
{
    const sw_site *at = &e->sgraph->sites.at[site];
    return at->is_operator && e->chunk_of[site] == e->chunk
               ? sw_operand_sparsity(at->node, operand, e->choice[site].layout)
               : (sw_sparsity){0};
}

int sw_emit_link_resharding(sw_emitter *e, const sw_link *link, int value, const sw_layout *to,
                            sw_cause cause, sw_link_reader *read)
{
    const int sites[] = {link->from, link->to}, start = cause == SW_FOR_GRADIENT;
    const sw_sparsity ends[] = {sparsity_at(e, link->from, SW_OUTPUT),
                                sparsity_at(e, link->to, link->operand)};
    sw_resharding resharding;
    value = sw_emit_reload(e, value, cause);
    find_resharding(&resharding, e, value, to, ends[start], ends[!start]);
    for (const sw_reshard_step *step = resharding.step; step < resharding.step + resharding.count;
         step++)
        value = step->sparsity.row
                    ? emit_routed_step(e, value, step, cause,
                                       sites[step->kind == SW_COMBINE ? start : !start], read)
                    : emit_step(e, value, step, cause);
    return value;
}

const sw_layout *sw_emit_split(sw_emitter *e, const sw_node *node, const sw_layout *split)
{
    const sw_layout wide = sw_split_widened(node, split);
    return wide.count == split->count ? split : sw_layout_keep(e->arena, &wide);
}

int sw_emit_summary(sw_emitter *e, const sw_node *node, sw_phase phase, const sw_layout *split,
                    sw_uses *uses)
{
    bool is_gradient = phase == SW_SUMMARISE_GRADIENT;
    sw_layout layout = sw_split_statistics(
        node, is_gradient ? node->op->gradient_statistics : node->op->statistics, split);
    int value = sw_emit_value(e, node, is_gradient ? SW_GRADIENT_SUMMARY : SW_SUMMARY, &layout);
    sw_emitted(e, value)->share = sw_operand_share(node, SW_STATISTICS, split);
    sw_uses_add(uses, value, SW_WRITE, SW_STATISTICS, is_gradient);
    sw_emit_phase(e, node, phase, split, uses);
    uses->count--;
    if (sw_layout_combiner(&layout)) {
        /* Always an all-reduce: a resharding might scatter the values of one statistic, which only
         * combine together. */
        sw_shape shape = sw_value_shape(sw_emitted(e, value));
        sw_reshard_step step =
            sw_reshard_step_all_reduce(&(sw_tensor_spec){sw_chunk_network(&e->program, e->chunk),
                                                         &shape, sw_statistic_bytes(node)},
                                       &layout);
        value = emit_step(e, value, &step, SW_FOR_STATISTICS);
    }
    sw_uses_add(uses, value, SW_READ, SW_STATISTICS, is_gradient);
    return value;
}
