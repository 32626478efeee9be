#include "plan/sharding.h"

#include "layout/notation.h"

const sw_layout *sw_layout_keep(sw_arena *arena, const sw_layout *layout)
{
    return layout ? sw_copy(arena, layout, 1, sizeof *layout) : NULL;
}

sw_sharding sw_sharding_copy(sw_arena *arena, const sw_sharding *sharding)
{
    sw_sharding copy = {sharding->sgraph, sharding->mesh,
                        SW_NEW(arena, sw_choice, sharding->sgraph->sites.count),
                        sharding->pipeline};
    copy.pipeline.starts =
        sw_copy(arena, sharding->pipeline.starts,
                (size_t)sw_pipeline_chunks(&sharding->pipeline) - 1, sizeof(int));
    for (int i = 0; i < sharding->sgraph->sites.count; i++) {
        const sw_choice *choice = &sharding->choice[i];
        copy.choice[i] = *choice;
        copy.choice[i].layout = sw_layout_keep(arena, choice->layout);
        copy.choice[i].gradient = sw_layout_keep(arena, choice->gradient);
        copy.choice[i].optimizer = sw_layout_keep(arena, choice->optimizer);
    }
    return copy;
}

sw_sharding sw_sharding_whole(sw_arena *arena, const sw_graph *graph)
{
    static const sw_layout whole = {0};
    const sw_strategy_graph *sgraph = sw_strategy_graph_make(arena, graph, NULL);
    sw_sharding sharding = {sgraph, {1, {"x"}, {1}}, SW_NEW(arena, sw_choice, sgraph->sites.count)};
    for (int i = 0; i < sgraph->sites.count; i++) {
        const sw_site *site = &sgraph->sites.at[i];
        sharding.choice[i] =
            (sw_choice){&whole, !site->is_operator && site->node->needs_gradient ? &whole : NULL,
                        sw_node_is_trained(graph, site->node) ? &whole : NULL};
    }
    return sharding;
}

int sw_sharding_devices(const sw_sharding *sharding)
{
    return sw_mesh_devices(&sharding->mesh) * sw_pipeline_stages(&sharding->pipeline);
}

const char *sw_sharding_mesh_text(sw_arena *arena, const sw_sharding *sharding)
{
    const sw_pipeline *pipeline = &sharding->pipeline;
    sw_mesh outer = sharding->mesh, inner = {0};
    if (pipeline->stages <= 1)
        return sw_mesh_text(arena, &outer);
    int split = pipeline->stride ? outer.count : 0;
    while (split && sw_mesh_axis(&sharding->mesh, split - 1).step < pipeline->stride)
        split--;
    for (int i = split; i < outer.count; i++) {
        inner.name[inner.count] = outer.name[i];
        inner.size[inner.count++] = outer.size[i];
    }
    outer.count = split;
    return sw_format(arena, "%s%spp=%d%s%s", split ? sw_mesh_text(arena, &outer) : "",
                     split ? "," : "", pipeline->stages, inner.count ? "," : "",
                     inner.count ? sw_mesh_text(arena, &inner) : "");
}

const sw_node *sw_operand_node(const sw_node *node, int operand)
{
    return operand == SW_OUTPUT ? node : node->input[operand];
}

static sw_layout project(const sw_node *node, int operand, const sw_layout *split,
                         sw_combiner missing, bool is_passed)
{
    sw_layout blocks;
    if (sw_ring_circulates(node, split, operand)) {
        blocks = sw_ring_blocks(node, split);
        split = &blocks;
    }
    sw_layout layout = sw_rule_project(&node->rule, operand, &sw_operand_node(node, operand)->shape,
                                       split, missing);
    SW_EACH_CUT (cut, split)
        if (cut->combiner && is_passed)
            sw_layout_add(&layout, *cut);
    return layout;
}

static bool carries_sum(const sw_node *node, int operand)
{
    return operand == SW_OUTPUT || node->op->linear & SW_OPERAND(operand);
}

sw_layout sw_split_value(const sw_node *node, int operand, const sw_layout *split)
{
    return project(node, operand, split, operand == SW_OUTPUT ? node->op->combiner : SW_NO_COMBINER,
                   carries_sum(node, operand));
}

sw_layout sw_split_gradient(const sw_node *node, int operand, const sw_layout *split)
{
    return project(node, operand, split, operand == SW_OUTPUT ? SW_NO_COMBINER : SW_SUM,
                   !carries_sum(node, operand));
}

sw_layout sw_split_statistics(const sw_node *node, sw_combiner combiner, const sw_layout *split)
{
    sw_shape shape = sw_statistics_shape(node, combiner);
    return sw_rule_project(&node->rule, SW_STATISTICS, &shape, split,
                           sw_op_routes_statistics(node->op) ? SW_NO_COMBINER : combiner);
}

const sw_node *sw_cut_weight(const sw_site *site, const sw_layout *layout)
{
    const sw_node *node = site->node;
    if (!site->is_operator)
        return sw_storage_is_cut(&node->storage, layout) ? node : NULL;
    for (int i = 0; i < node->input_count; i++) {
        if (!node->input[i]->storage.type)
            continue;
        const sw_layout read = sw_split_value(node, i, layout);
        if (sw_storage_is_cut(&node->input[i]->storage, &read))
            return node->input[i];
    }
    return NULL;
}

sw_status sw_check_blocks(const sw_site *site, const sw_layout *layout, sw_error *err)
{
    const sw_node *weight = sw_cut_weight(site, layout);
    return weight ? sw_fail(err, SW_EINPUT, "it cuts a block of '%s', which is %s in blocks of %d",
                            weight->name, weight->storage.type->name, (int)weight->storage.block)
                  : SW_OK;
}

bool sw_node_passes_sums(const sw_node *node)
{
    return node->op->linear && sw_dtype_is_float(node->dtype);
}

static sw_layout transposed(const sw_layout *layout)
{
    return sw_layout_renumber(layout, (const int[]){1, 0});
}

static sw_port port_of(const sw_site *site, const sw_link *link, int operand,
                       const sw_choice *choice)
{
    if (!site->is_operator)
        return (sw_port){*choice->layout, link->has_gradient ? *choice->gradient : (sw_layout){0}};
    const sw_layout split = sw_split_widened(site->node, choice->layout);
    return (sw_port){sw_split_value(site->node, operand, &split),
                     link->has_gradient ? sw_split_gradient(site->node, operand, &split)
                                        : (sw_layout){0},
                     sw_operand_sparsity(site->node, operand, &split)};
}

sw_port sw_link_source(const sw_strategy_graph *sgraph, const sw_link *link,
                       const sw_choice *choice)
{
    if (link->operand == SW_TO_TIE)
        return (sw_port){*choice->optimizer};
    sw_port port = port_of(&sgraph->sites.at[link->from], link, SW_OUTPUT, choice);
    if (sgraph->info[link->tensor->id].is_completed)
        port.value = sw_layout_completed(&port.value);
    return port;
}

sw_port sw_link_target(const sw_strategy_graph *sgraph, const sw_link *link,
                       const sw_choice *choice)
{
    if (link->operand == SW_TO_TIE)
        return (sw_port){transposed(choice->optimizer)};
    return port_of(&sgraph->sites.at[link->to], link, link->operand, choice);
}

sw_shape sw_stored_shape(const sw_node *node)
{
    return node->transposed ? (sw_shape){2, {node->shape.dim[1], node->shape.dim[0]}} : node->shape;
}

const char *sw_stored_layout_text(sw_arena *arena, const sw_node *node, const sw_layout *layout,
                                  const sw_mesh *mesh)
{
    sw_shape shape = sw_stored_shape(node);
    sw_layout stored = node->transposed ? transposed(layout) : *layout;
    return sw_layout_text(arena, &stored, &shape, mesh);
}

sw_status sw_stored_layout_parse(sw_layout *out, sw_arena *scratch, const sw_node *node,
                                 const char *text, const sw_mesh *mesh, sw_error *err)
{
    sw_shape shape = sw_stored_shape(node);
    SW_TRY(sw_layout_parse(out, scratch, text, &shape, mesh, err));
    if (node->transposed)
        *out = transposed(out);
    return SW_OK;
}
