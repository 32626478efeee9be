#include "verify/shrink.h"

static sw_digit digit_of(const sw_carving *carved)
{
    return (sw_digit){sw_size_shrunken(carved->stride), sw_size_shrunken(carved->extent)};
}

static sw_axis axis_of(const sw_carving *carved)
{
    const sw_digit digit = digit_of(carved);
    return (sw_axis){(int32_t)digit.stride, (int32_t)digit.extent};
}

static sw_status keep_corner(sw_node *constant, sw_arena *arena, const sw_node *old, sw_error *err)
{
    const int64_t count = sw_shape_elements(&constant->shape);
    double *corner = SW_NEW(arena, double, count), *all;
    sw_arena *scratch = sw_arena_child(arena);
    SW_TRY(sw_node_values(&all, scratch, old, err));
    for (int64_t i = 0; i < count; i++) {
        int64_t at = 0;
        for (int d = 0; d < old->shape.rank; d++)
            at = at * old->shape.dim[d] +
                 i / sw_shape_span(&constant->shape, d + 1, old->shape.rank) %
                     constant->shape.dim[d];
        corner[i] = all[at];
    }
    sw_arena_free(scratch);
    constant->data = (sw_data){corner};
    return SW_OK;
}

/* A window or a chunk that held all of a shrunken attention's rows would go unchecked. */
static void shorten_reach(int64_t *reach, const sw_node *attention)
{
    const int64_t rows = attention->shape.dim[attention->shape.rank - 2];
    *reach = *reach < rows ? *reach : rows / 2 + 1;
}

static sw_status shrink_node(sw_node *node, sw_graph *graph, const sw_node *old,
                             const sw_node_sizes *sizes, sw_error *err)
{
    *node = *old;
    for (int d = 0; d < old->shape.rank; d++)
        node->shape.dim[d] = sw_size_shrunken(sizes->dim[d]);
    for (int f = 0; f < old->rule.count && old->op; f++)
        node->rule.factor[f].size = sw_size_shrunken(sizes->factor[f]);
    for (int i = 0; i < SW_MAX_INPUTS && sizes->bound[i]; i++)
        node->attributes.bound[i] = sw_size_shrunken(sizes->bound[i]);
    if (old->op && old->op->kind == SW_OP_ATTENTION) {
        shorten_reach(&node->attributes.sliding_window, node);
        shorten_reach(&node->attributes.chunk, node);
    }
    for (int i = 0; i < old->input_count; i++)
        node->input[i] = graph->nodes.at[old->input[i]->id];
    node->tie = old->tie ? graph->nodes.at[old->tie->id] : NULL;
    node->whole = old->whole ? graph->whole->nodes.at[old->whole->id] : NULL;
    if (old->batch.axis.size) {
        node->batch.digit = digit_of(&sizes->batch);
        node->batch.axis.size = graph->microbatches;
    }
    if (old->op || old->data.uniform || old->data.is_tally)
        return SW_OK;
    node->data = (sw_data){0};
    return old->kind == SW_CONSTANT && sw_node_has_values(old)
               ? keep_corner(node, graph->arena, old, err)
               : SW_OK;
}

/* `graph` starts as a copy of the old one, with its own arena, whole graph and count of
 * micro-batches. */
static sw_status shrink_graph(sw_graph *graph, const sw_graph *old, const sw_node_sizes *sizes,
                              sw_error *err)
{
    const int count = old->nodes.count;
    graph->nodes = (sw_nodes){SW_NEW(graph->arena, sw_node *, count), count, count};
    graph->outputs = (sw_nodes){0};
    for (int id = 0; id < count; id++)
        graph->nodes.at[id] = SW_NEW(graph->arena, sw_node, 1);
    SW_EACH_NODE (node, old->nodes)
        SW_TRY(shrink_node(graph->nodes.at[node->id], graph, node, &sizes[node->id], err));
    SW_EACH_NODE (output, old->outputs)
        SW_PUSH(graph->arena, graph->outputs, graph->nodes.at[output->id]);
    graph->loss = old->loss ? graph->nodes.at[old->loss->id] : NULL;
    return SW_OK;
}

/* A mean over millions of tokens would leave the few that remain gradients too small for 16 bits.
 */
static void rescale_loss(const sw_graph *whole, const sw_graph *micro, const sw_node *old)
{
    const sw_node *terms = old->input[old->input_count > 1];
    whole->loss->attributes.scale *= (double)sw_shape_elements(&terms->shape) /
                                     (double)sw_shape_elements(&whole->nodes.at[terms->id]->shape);
    micro->loss->attributes.scale = whole->loss->attributes.scale;
}

/* Nested cuts are made again from the outermost, since one may now divide. */
static bool shrink_layout(const sw_layout **out, sw_arena *arena, const sw_layout *old,
                          const sw_cut_sizes *sizes)
{
    sw_layout layout = {0};
    bool is_layout = true;
    for (int depth = 0; old && depth < old->count; depth++)
        for (int i = 0; i < old->count; i++) {
            const sw_cut *cut = &old->cut[i];
            if (cut->depth == depth)
                is_layout &= cut->combiner
                                 ? sw_layout_pend(&layout, axis_of(&sizes[i].axis), cut->combiner)
                                 : sw_layout_split(&layout, cut->dim, digit_of(&sizes[i].digit),
                                                   axis_of(&sizes[i].axis));
        }
    layout.is_ring = old && old->is_ring;
    *out = old ? sw_layout_keep(arena, &layout) : NULL;
    return is_layout;
}

static sw_status shrink_choices(sw_sharding *out, sw_arena *arena, const sw_sharding *old,
                                const sw_graph *graph, const sw_plan_sizes *sizes, sw_error *err)
{
    bool *is_placed = SW_NEW(arena, bool, graph->nodes.count);
    for (int id = 0; id < graph->nodes.count; id++)
        is_placed[id] = old->sgraph->info[id].place != SW_NONE;
    out->sgraph = sw_strategy_graph_make(arena, graph, is_placed);
    out->choice = SW_NEW(arena, sw_choice, out->sgraph->sites.count);
    for (int site = 0; site < out->sgraph->sites.count; site++) {
        const sw_choice *was = &old->choice[site];
        sw_choice *choice = &out->choice[site];
        choice->recompute = was->recompute;
        choice->offload = was->offload;
        if (!shrink_layout(&choice->layout, arena, was->layout, sizes->choice[site][0]) ||
            !shrink_layout(&choice->gradient, arena, was->gradient, sizes->choice[site][1]) ||
            !shrink_layout(&choice->optimizer, arena, was->optimizer, sizes->choice[site][2]))
            return sw_fail(err, SW_EINPUT, "the layout of '%s' has no smaller form",
                           out->sgraph->sites.at[site].node->name);
    }
    return SW_OK;
}

/* A level keeps the atoms of the mesh that lay within it, so that reshardings still cross nodes. */
static sw_network shrink_network(sw_arena *arena, const sw_network *old, sw_size *devices,
                                 int stages)
{
    const sw_sizes atoms = sw_size_atoms(arena, devices);
    const int all = (int)sw_size_shrunken(devices) * stages;
    sw_network network = *old;
    network.level_count = 0;
    for (int i = 0, inner = 0; i < old->level_count && inner < all; i++) {
        int64_t spanned = 1;
        sw_level level = old->level[i];
        level.devices = 1;
        for (int k = 0; k < atoms.count && (spanned *= atoms.at[k]->value) <= old->level[i].devices;
             k++)
            level.devices *= (int)atoms.at[k]->shrunken;
        level.devices = i + 1 < old->level_count ? level.devices : all;
        if (level.devices > inner)
            network.level[network.level_count++] = level;
        inner = level.devices;
    }
    return network;
}

/* Interleaving needs a micro-batch for each stage, so it gets as few stages as divide its own. */
static int fewest_stages(const sw_pipeline *pipeline)
{
    int stages = 2;
    if (sw_pipeline_schedule(pipeline)->interleave) /* then the chunks decide */
        return pipeline->stages;
    while (pipeline->interleave > 1 && pipeline->stages % stages)
        stages++;
    return pipeline->interleave > 1 ? stages : sw_pipeline_stages(pipeline);
}

static int fewest_microbatches(const sw_pipeline *pipeline)
{
    int count = 1;
    while (count < sw_pipeline_chunks(pipeline) &&
           sw_pipeline_check(pipeline, count, &(sw_error){0}) != SW_OK)
        count++;
    return count;
}

sw_status sw_plan_shrink(sw_shrunken_plan *out, sw_arena *arena, const sw_sharding *sharding,
                         const sw_network *network, unsigned concessions, sw_error *err)
{
    const sw_graph *old = sharding->sgraph->graph, *old_whole = old->whole ? old->whole : old;
    const int chunks = sw_pipeline_chunks(&sharding->pipeline),
              stages = fewest_stages(&sharding->pipeline);
    sw_pipeline pipeline = {stages, chunks / stages, sharding->pipeline.schedule,
                            sharding->pipeline.starts};
    const sw_plan_sizes sizes =
        sw_plan_sizes_solve(arena, sharding, fewest_microbatches(&pipeline), concessions);
    sw_graph *whole = sw_copy(arena, old_whole, 1, sizeof *whole),
             *micro = old->whole ? sw_copy(arena, old, 1, sizeof *old) : whole;
    whole->arena = micro->arena = arena;
    SW_TRY(shrink_graph(whole, old_whole, sizes.whole, err));
    if (old->whole) {
        micro->whole = whole;
        micro->microbatches = (int)sw_size_shrunken(sizes.microbatches);
        SW_TRY(shrink_graph(micro, old, sizes.micro, err));
    }
    if (whole->loss && whole->loss->op->combiner == SW_SUM)
        rescale_loss(whole, micro, old_whole->loss);

    if (sw_pipeline_check(&pipeline, sw_graph_microbatches(micro), err) != SW_OK)
        pipeline = (sw_pipeline){chunks, 1, pipeline.schedule, pipeline.starts};
    *out = (sw_shrunken_plan){whole, *sharding};
    out->sharding.pipeline = pipeline;
    for (int i = 0; i < sharding->mesh.count; i++)
        out->sharding.mesh.size[i] = axis_of(&sizes.mesh[i]).size;
    out->network = shrink_network(arena, network, sizes.devices, pipeline.stages);
    return shrink_choices(&out->sharding, arena, sharding, micro, &sizes, err);
}
