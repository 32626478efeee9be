#include "plan/resize.h"

#include <string.h>

#include "base/map.h"
#include "plan/chunked.h"
#include "plan/offload.h"

typedef struct {
    sw_arena *arena;
    const sw_resizing *resizing;
    const sw_node *old, *node;
} resize_context;

static const sw_layout *resize_layout(const resize_context *c, const sw_layout *layout)
{
    if (!layout)
        return NULL;
    sw_layout resized = sw_layout_resize(layout, &c->old->shape, &c->node->shape, c->resizing);
    return sw_layout_keep(c->arena, &resized);
}

static bool has_same_factors(const sw_rule *a, const sw_rule *b)
{
    for (int i = 0; i < SW_OPERANDS; i++)
        if (memcmp(&a->operand[i], &b->operand[i], 1 + (size_t)a->operand[i].count) != 0)
            return false;
    return a->count == b->count;
}

/* A size of 1 has no factor, so factors can come and go. The split then follows the operands. */
static sw_layout follow_operands(const resize_context *c, const sw_layout *old_split)
{
    sw_layout split = {0};
    for (int i = c->node->input_count; i >= 0; i--) {
        int operand = i == c->node->input_count ? SW_OUTPUT : i;
        const sw_shape *from = &sw_operand_node(c->old, operand)->shape,
                       *to = &sw_operand_node(c->node, operand)->shape;
        if (from->rank != to->rank)
            continue;
        sw_layout layout = sw_split_value(c->old, operand, old_split);
        layout = sw_layout_resize(&layout, from, to, c->resizing);
        sw_layout lifted = sw_rule_lift(&c->node->rule, operand, to, &layout);
        SW_EACH_CUT (cut, &lifted)
            (void)sw_layout_add(&split, *cut); /* which refuses what the split already has */
        SW_EACH_CUT (cut, &layout)
            if (cut->combiner && operand != SW_OUTPUT)
                (void)sw_layout_pend(&split, cut->axis, SW_SUM);
    }
    return split;
}

static const sw_layout *resize_split(const resize_context *c, const sw_layout *old_split)
{
    sw_shape from = sw_rule_shape(&c->old->rule), to = sw_rule_shape(&c->node->rule);
    sw_layout split = has_same_factors(&c->old->rule, &c->node->rule)
                          ? sw_layout_resize(old_split, &from, &to, c->resizing)
                          : follow_operands(c, old_split);
    /* Where a ring no longer divides the sequence, the keys are gathered. */
    split.is_wide = old_split->is_wide;
    split.is_ring = old_split->is_ring && !sw_refuse_ring(c->node, &split);
    return sw_layout_keep(c->arena, &split);
}

/* By node id of `graph`: the node of the same name and kind in `old`, or NULL. */
static const sw_node **match_nodes(sw_arena *arena, const sw_graph *old, const sw_graph *graph)
{
    const sw_node **match = SW_NEW(arena, const sw_node *, graph->nodes.count);
    const sw_map ids = sw_graph_names(arena, old);
    SW_EACH_NODE (node, graph->nodes) {
        int id = sw_map_find_name(&ids, node->name);
        const sw_node *found = id < 0 ? NULL : old->nodes.at[id];
        if (found && found->op == node->op && found->input_count == node->input_count &&
            found->shape.rank == node->shape.rank)
            match[node->id] = found;
    }
    return match;
}

sw_status sw_sharding_resize(sw_sharding *out, sw_arena *arena, const sw_sharding *old,
                             const sw_graph *graph, const sw_resizing *resizing, sw_error *err)
{
    const sw_node **match = match_nodes(arena, old->sgraph->graph, graph);
    bool *is_placed = SW_NEW(arena, bool, graph->nodes.count);
    for (int id = 0; id < graph->nodes.count; id++)
        is_placed[id] = match[id] && old->sgraph->info[match[id]->id].place != SW_NONE;
    const sw_strategy_graph *sgraph = sw_strategy_graph_make(arena, graph, is_placed);
    const int cuts = sw_pipeline_chunks(&old->pipeline) - 1;
    int *starts = SW_NEW(arena, int, cuts), found = 0;
    *out = (sw_sharding){sgraph, old->mesh, SW_NEW(arena, sw_choice, sgraph->sites.count),
                         old->pipeline};
    out->mesh.size[0] = resizing->first_axis;
    out->pipeline.starts = starts;
    for (int i = 0; i < sgraph->sites.count; i++) {
        const sw_site *site = &sgraph->sites.at[i];
        const resize_context c = {arena, resizing, match[site->node->id], site->node};
        const sw_node_info *info = c.old ? &old->sgraph->info[c.old->id] : NULL;
        int before = !info ? SW_NONE : site->is_operator ? info->split : info->place;
        if (before == SW_NONE)
            return sw_fail(err, SW_EINPUT,
                           "at these sizes the model has a '%s' that the plan lacks; plan again",
                           site->node->name);
        const sw_choice *choice = &old->choice[before];
        out->choice[i] =
            (sw_choice){(site->is_operator ? resize_split : resize_layout)(&c, choice->layout),
                        resize_layout(&c, choice->gradient), resize_layout(&c, choice->optimizer),
                        choice->recompute, .is_chunked = choice->is_chunked};
        SW_TRY_AT(sw_check_blocks(site, out->choice[i].layout, err), err, "at these sizes, '%s'",
                  site->node->name);
        if (sw_offload_levels(sgraph, i, &out->choice[i], SW_HOST_ALL) >> choice->offload & 1)
            out->choice[i].offload = choice->offload;
        while (found < cuts && site->is_operator && before >= old->pipeline.starts[found])
            starts[found++] = i;
    }
    if (found < cuts)
        return sw_fail(err, SW_EINPUT, "at these sizes a stage has no operators; plan again");
    sw_set_chunked(out, sw_sharding_is_chunked(out) && sw_sharding_can_chunk(out));
    return SW_OK;
}
