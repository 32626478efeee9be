#include "space/space.h"

#include <string.h>

#include "base/map.h"
#include "plan/offload.h"
#include "space/constraints.h"

const sw_layout *sw_space_pin(const sw_space *space, int site)
{
    const sw_site *at = &space->sgraph->sites.at[site];
    return space->pins && !at->is_operator ? space->pins[at->node->id] : NULL;
}

/* Deferring a reduction saves nothing unless every term could arrive as a partial sum. */
static bool may_pass_sum(const sw_space *space, const sw_node *node)
{
    const sw_strategy_graph *sgraph = space->sgraph;
    if (!sw_node_passes_sums(node) || node->op->unit != SW_VECTOR_UNIT)
        return false;
    for (int i = 0; i < node->input_count; i++) {
        const sw_node_info *source = &sgraph->info[node->input[i]->id];
        if (node->op->linear & SW_OPERAND(i) &&
            (source->split == SW_NONE || source->place != SW_NONE || source->is_completed ||
             (node->input[i]->op->combiner != SW_SUM && !space->defers[source->split])))
            return false;
    }
    return true;
}

static void find_deferrals(sw_space *space)
{
    const sw_strategy_graph *sgraph = space->sgraph;
    for (int i = 0; i < sgraph->sites.count; i++)
        space->defers[i] =
            sgraph->sites.at[i].is_operator && may_pass_sum(space, sgraph->sites.at[i].node);
    for (const sw_link *link = sgraph->links.at; link < sgraph->links.at + sgraph->links.count;
         link++)
        space->defers[link->from] |= link->accumulates;
}

static void describe_tensor(sw_key *key, const sw_node *node)
{
    sw_key_add(key, 2 * node->dtype + node->is_saved_in_fp8);
    sw_key_add(key, 2 * node->shape.rank + node->is_hidden_matrix);
    if (node->storage.type)
        sw_key_add_bytes(key, &node->storage, sizeof node->storage);
    sw_key_add_bytes(key, node->shape.dim, (size_t)node->shape.rank * sizeof *node->shape.dim);
}

static void describe_operator(sw_key *key, const sw_strategy_graph *sgraph, const sw_node *node)
{
    const sw_rule *rule = &node->rule;
    sw_key_add(key, (int64_t)(intptr_t)node->op);
    sw_key_add(key, sw_node_gradient_inputs(node));
    sw_key_add(key, sw_node_gradient_writes(node));
    sw_key_add(key, sgraph->info[node->id].is_completed);
    if (node->op->unit == SW_VECTOR_UNIT || node->op->kind == SW_OP_EXPERTS)
        sw_key_add_bytes(key, sgraph->info[node->id].fused, sizeof sgraph->info->fused);
    sw_key_add(key, sgraph->info[node->id].recomputed_under);
    if (sgraph->graph->stack.value[SW_STACK_ELEMENTWISE] == SW_EAGER_ELEMENTWISE)
        sw_key_add_bytes(key, &node->written_out, sizeof node->written_out);
    sw_key_add(key,
               node->is_output && sgraph->graph->stack.value[SW_STACK_LOSS] == SW_CHUNKED_LOSS);
    sw_key_add(key, rule->count);
    sw_key_add_bytes(key, rule->factor, (size_t)rule->count * sizeof *rule->factor);
    for (const sw_access *access = rule->operand; access < rule->operand + SW_OPERANDS; access++)
        sw_key_add_bytes(key, access, 1 + (size_t)access->count);
    if (node->op->points || node->op->reach || node->attributes.in_fp8 || node->attributes.decoding)
        sw_key_add_bytes(key, &node->attributes, sizeof node->attributes);
    for (int i = 0; i < node->input_count; i++)
        describe_tensor(key, node->input[i]);
}

static void describe_site(sw_key *key, const sw_space *space, int number)
{
    const sw_site *site = &space->sgraph->sites.at[number];
    const sw_split_candidates *candidates = &space->candidates[number];
    const sw_layout *pin = sw_space_pin(space, number);
    const int64_t facts[] = {site->is_operator,
                             site->node->kind,
                             site->node->needs_gradient,
                             space->defers[number],
                             candidates->count,
                             pin != NULL,
                             site->layer != SW_NONE,
                             !number,
                             number == space->sgraph->first_attention,
                             space->sgraph->info[site->node->id].is_expert_weight,
                             space->sgraph->info[site->node->id].can_chunk,
                             sw_offload_levels(space->sgraph, number, NULL, SW_HOST_ALL)};
    sw_key_add_bytes(key, facts, sizeof facts);
    sw_key_add_bytes(key, candidates->at, (size_t)candidates->count * sizeof *candidates->at);
    describe_tensor(key, site->node);
    if (pin)
        sw_key_add_bytes(key, pin, sw_layout_key_size(pin));
    if (site->is_operator)
        describe_operator(key, space->sgraph, site->node);
}

static void describe_link(sw_key *key, const sw_space *space, int number)
{
    const sw_link *link = &space->sgraph->links.at[number];
    const int64_t facts[] = {space->sites.of[link->from],
                             space->sites.of[link->to],
                             link->operand,
                             link->saved_under,
                             link->is_output,
                             space->sgraph->sites.at[link->from].layer ==
                                 space->sgraph->sites.at[link->to].layer,
                             link->has_gradient,
                             link->accumulates,
                             link->adds_separately,
                             link->holds_copy,
                             (int64_t)link->reader_flops,
                             sw_source_saved_under(space->sgraph, link)};
    sw_key_add_bytes(key, facts, sizeof facts);
}

static sw_classes classify(sw_arena *arena, const sw_space *space, int count,
                           void (*describe)(sw_key *, const sw_space *, int))
{
    sw_arena *scratch = sw_arena_child(arena);
    sw_classes classes = {SW_NEW(arena, int, count)};
    sw_key key = {.arena = scratch};
    sw_map seen = {.arena = scratch};
    for (int i = 0; i < count; i++) {
        bool is_new;
        describe(&key, space, i);
        classes.of[i] = sw_key_finish(&key, &seen, &is_new);
        if (is_new)
            SW_PUSH(arena, classes.sample, i);
    }
    sw_arena_free(scratch);
    return classes;
}

sw_space sw_space_make(sw_arena *arena, const sw_strategy_graph *sgraph,
                       const sw_layout *const *pins)
{
    sw_space space = {sgraph, pins, sw_find_split_candidates(arena, sgraph),
                      SW_NEW(arena, bool, sgraph->sites.count), .constraints = &sw_unconstrained};
    find_deferrals(&space);
    space.sites = classify(arena, &space, sgraph->sites.count, describe_site);
    space.links = classify(arena, &space, sgraph->links.count, describe_link);
    return space;
}

sw_space sw_space_like(sw_arena *arena, const sw_space *space, const sw_strategy_graph *sgraph,
                       const sw_layout *const *pins)
{
    sw_space like = sw_space_make(arena, sgraph, pins);
    like.constraints = space->constraints;
    like.may_widen = space->may_widen;
    like.may_chunk = space->may_chunk;
    like.offloads = space->offloads;
    return like;
}

sw_status sw_space_microbatch(const sw_space **out, sw_arena *arena, const sw_space *space,
                              int count, sw_error *err)
{
    const sw_strategy_graph *whole = space->sgraph;
    const sw_graph *graph;
    *out = count == 1 ? space : NULL;
    SW_TRY(sw_graph_microbatch(&graph, arena, whole->graph, count, err));
    if (*out)
        return SW_OK;
    const sw_layout **pins = SW_NEW(arena, const sw_layout *, graph->nodes.count);
    bool *is_pinned = SW_NEW(arena, bool, graph->nodes.count);
    SW_EACH_NODE (node, graph->nodes) {
        pins[node->id] = space->pins ? space->pins[node->whole->id] : NULL;
        is_pinned[node->id] = pins[node->id] != NULL;
        if (pins[node->id] && node->batch.axis.size)
            return sw_fail(err, SW_EINPUT,
                           "'%s' is pinned, so its batch cannot be split into micro-batches",
                           node->name);
    }
    sw_strategy_graph *sgraph =
        sw_copy(arena, sw_strategy_graph_make(arena, graph, is_pinned), 1, sizeof *sgraph);
    sgraph->expects_fusion = whole->expects_fusion;
    SW_EACH_NODE (node, graph->nodes)
        memcpy(sgraph->info[node->id].fused, whole->info[node->whole->id].fused,
               sizeof sgraph->info->fused);
    const sw_space part = sw_space_like(arena, space, sgraph, pins);
    *out = sw_copy(arena, &part, 1, sizeof part);
    return SW_OK;
}
