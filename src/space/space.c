#include "space/space.h"

#include <string.h>

#include "base/map.h"
#include "plan/sharding.h"

const sw_layout *sw_space_pin(const sw_space *space, int site)
{
    const sw_site *at = &space->flow->sites.at[site];
    return space->pins && !at->is_operator ? space->pins[at->node->id] : NULL;
}

/* Passing a sum on saves nothing unless every term could arrive as one. */
static bool may_pass_sum(const sw_space *space, const sw_node *node)
{
    const sw_flow *flow = space->flow;
    if (!sw_node_passes_sums(node) || node->op->unit != SW_VECTOR_UNIT)
        return false;
    for (int i = 0; i < node->input_count; i++) {
        const sw_stop *source = &flow->stop[node->input[i]->id];
        if (node->op->linear & SW_OPERAND(i) &&
            (source->split == SW_NONE || source->place != SW_NONE || source->is_completed ||
             (node->input[i]->op->combiner != SW_SUM && !space->defers[source->split])))
            return false;
    }
    return true;
}

static void find_deferrals(sw_space *space)
{
    const sw_flow *flow = space->flow;
    for (int i = 0; i < flow->sites.count; i++)
        space->defers[i] =
            flow->sites.at[i].is_operator && may_pass_sum(space, flow->sites.at[i].node);
    for (const sw_link *link = flow->links.at; link < flow->links.at + flow->links.count; link++)
        space->defers[link->from] |= link->accumulates;
}

static void describe_tensor(sw_key *key, const sw_node *node)
{
    sw_key_add(key, node->dtype);
    sw_key_add(key, node->shape.rank);
    sw_key_add_bytes(key, node->shape.dim, (size_t)node->shape.rank * sizeof *node->shape.dim);
}

static void describe_operator(sw_key *key, const sw_flow *flow, const sw_node *node)
{
    const sw_rule *rule = &node->rule;
    sw_key_add(key, (int64_t)(intptr_t)node->op);
    sw_key_add(key, sw_node_gradient_inputs(node));
    sw_key_add(key, sw_node_gradient_writes(node));
    sw_key_add(key, flow->stop[node->id].is_completed);
    if (node->op->unit == SW_VECTOR_UNIT)
        sw_key_add_bytes(key, flow->stop[node->id].fused, sizeof flow->stop->fused);
    sw_key_add(key, flow->stop[node->id].remade_in);
    sw_key_add(key, rule->count);
    sw_key_add_bytes(key, rule->factor, (size_t)rule->count * sizeof *rule->factor);
    for (const sw_access *access = rule->operand; access < rule->operand + SW_OPERANDS; access++)
        sw_key_add_bytes(key, access, 1 + (size_t)access->count);
    if (node->op->points || node->op->reach || node->attributes.in_fp8)
        sw_key_add_bytes(key, &node->attributes, sizeof node->attributes);
    for (int i = 0; i < node->input_count; i++)
        describe_tensor(key, node->input[i]);
}

static void describe_site(sw_key *key, const sw_space *space, int number)
{
    const sw_site *site = &space->flow->sites.at[number];
    const sw_segments *segments = &space->segments[number];
    const sw_layout *pin = sw_space_pin(space, number);
    const int64_t facts[] = {site->is_operator,     site->node->kind, site->node->needs_gradient,
                             space->defers[number], segments->count,  pin != NULL,
                             site->layer != SW_NONE};
    sw_key_add_bytes(key, facts, sizeof facts);
    sw_key_add_bytes(key, segments->at, (size_t)segments->count * sizeof *segments->at);
    describe_tensor(key, site->node);
    if (pin)
        sw_key_add_bytes(key, pin, sw_layout_key_size(pin));
    if (site->is_operator)
        describe_operator(key, space->flow, site->node);
}

static void describe_link(sw_key *key, const sw_space *space, int number)
{
    const sw_link *link = &space->flow->links.at[number];
    const int64_t facts[] = {space->sites.of[link->from],
                             space->sites.of[link->to],
                             link->operand,
                             link->kept_in,
                             link->is_output,
                             space->flow->sites.at[link->from].layer ==
                                 space->flow->sites.at[link->to].layer,
                             link->has_gradient,
                             link->accumulates,
                             link->adds_separately};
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

sw_space sw_space_make(sw_arena *arena, const sw_flow *flow, const sw_layout *const *pins)
{
    sw_space space = {flow, pins, sw_find_segments(arena, flow),
                      SW_NEW(arena, bool, flow->sites.count)};
    find_deferrals(&space);
    space.sites = classify(arena, &space, flow->sites.count, describe_site);
    space.links = classify(arena, &space, flow->links.count, describe_link);
    return space;
}

sw_status sw_space_microbatch(const sw_space **out, sw_arena *arena, const sw_space *space,
                              int count, sw_error *err)
{
    const sw_flow *whole = space->flow;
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
    sw_flow *flow = sw_copy(arena, sw_flow_make(arena, graph, is_pinned), 1, sizeof *flow);
    flow->expects_fusion = whole->expects_fusion;
    SW_EACH_NODE (node, graph->nodes)
        memcpy(flow->stop[node->id].fused, whole->stop[node->whole->id].fused,
               sizeof flow->stop->fused);
    const sw_space part = sw_space_make(arena, flow, pins);
    *out = sw_copy(arena, &part, 1, sizeof part);
    return SW_OK;
}
