#include "export/mindspore.h"

#include <string.h>

#include "graph/halo.h"
#include "layout/notation.h"
#include "layout/tiles.h"
#include "passes/pattern.h"
#include "plan/offload.h"
#include "report/words.h"

/* A tensor as MindSpore has it. */
typedef struct {
    sw_shape shape;
    sw_layout layout;
} tensor;

typedef struct {
    sw_arena *arena;
    const sw_sharding *sharding;
    const int *chunks; /* by site */
    json_t *strategies, *layouts;
    sw_error *err;
} writer;

static tensor as_stored(const sw_node *node, const sw_layout *layout)
{
    return (tensor){sw_stored_shape(node),
                    node->transposed ? sw_layout_renumber(layout, (const int[]){1, 0}) : *layout};
}

static tensor operand_of(const sw_node *node, int operand, const sw_layout *split)
{
    const sw_layout widened = sw_split_widened(node, split),
                    layout = sw_split_value(node, operand, &widened);
    return as_stored(sw_operand_node(node, operand), &layout);
}

static const char *show(const writer *w, const tensor *t)
{
    return sw_format(w->arena, "%s as '%s'", sw_shape_text(w->arena, &t->shape),
                     sw_layout_text(w->arena, &t->layout, &t->shape, &w->sharding->mesh));
}

static sw_status tile(sw_tiling *out, const writer *w, const tensor *t, int dim)
{
    *out = sw_dimension_tiling(&t->layout, dim, t->shape.dim[dim]);
    if (out->factor_count > 1 || t->shape.dim[dim] % out->tiles || sw_layout_has_halo(&t->layout))
        return sw_fail(w->err, SW_EINPUT, "%s is not cut into equal, unbroken and separate blocks",
                       show(w, t));
    return SW_OK;
}

static sw_status add_pieces(const writer *w, json_t *strategy, const tensor *t)
{
    json_t *pieces = sw_json_append(w->arena, strategy, json_array());
    for (int dim = 0; dim < t->shape.rank; dim++) {
        sw_tiling tiling;
        SW_TRY(tile(&tiling, w, t, dim));
        sw_json_append(w->arena, pieces, json_integer(tiling.tiles));
    }
    return SW_OK;
}

/* MindSpore's Dense multiplies, and adds its bias, with all but the last dimension as one. */
static sw_status flatten(tensor *t, const writer *w)
{
    const int last = t->shape.rank - 1;
    tensor flat = {{2, {sw_shape_span(&t->shape, 0, last), t->shape.dim[last]}}};
    if (!sw_layout_reshape(&flat.layout, &t->layout, &t->shape, &flat.shape))
        return sw_fail(w->err, SW_EINPUT, "%s is not a split of its rows", show(w, t));
    *t = flat;
    return SW_OK;
}

static bool is_dense(const sw_node *node)
{
    return sw_node_is(node, "matmul") && node->shape.rank && node->input[1]->kind == SW_PARAMETER &&
           node->input[1]->shape.rank == 2;
}

/* MindSpore's BiasAdd takes only a vector, as its second operand. */
static bool is_bias_add(const sw_node *node)
{
    return node->adds_bias && node->input[1]->kind == SW_PARAMETER && node->shape.rank &&
           node->input[1]->shape.rank == 1 &&
           (is_dense(node->input[0]) || sw_node_is(node->input[0], "conv"));
}

/* The name of MindSpore's primitive for the node; NULL if none is known. */
static const char *primitive_of(const sw_node *node)
{
    static const char *const names[][2] = {{"gather", "Gather"},    {"layer_norm", "LayerNorm"},
                                           {"rms_norm", "RmsNorm"}, {"add", "Add"},
                                           {"sub", "Sub"},          {"mul", "Mul"}};
    if (is_dense(node) || is_bias_add(node))
        return is_dense(node) ? "MatMul" : "BiasAdd";
    if (sw_node_is(node, "conv") && node->shape.rank == 4)
        return "Conv2D";
    for (int i = 0; i < SW_COUNT(names); i++)
        if (sw_node_is(node, names[i][0]))
            return names[i][1];
    return NULL;
}

/* Views were folded into the operator, so its first input is found from the other operands. */
static sw_status add_dense_strategy(const writer *w, json_t *strategy, const sw_node *node,
                                    const sw_layout *split)
{
    tensor result = operand_of(node, SW_OUTPUT, split), weight = operand_of(node, 1, split);
    const sw_group summed = sw_layout_partial_group(&result.layout);
    SW_TRY(flatten(&result, w));
    SW_TRY(add_pieces(w, strategy, &result));
    if (json_array_set_new(json_array_get(strategy, 0), 1, json_integer(sw_group_size(&summed))))
        sw_arena_exhausted(w->arena);
    return add_pieces(w, strategy, &weight);
}

static sw_status add_plain_strategy(const writer *w, json_t *strategy, const sw_node *node,
                                    const sw_layout *split)
{
    const sw_access *result = &node->rule.operand[SW_OUTPUT];
    for (int i = 0; i < node->input_count; i++) {
        bool is_like_result =
            node->input[i]->kind != SW_PARAMETER && node->rule.operand[i].count == result->count;
        for (int f = 0; f < result->count; f++)
            is_like_result &= sw_access_has(&node->rule.operand[i], result->factor[f]);
        tensor input = operand_of(node, is_like_result ? SW_OUTPUT : i, split);
        if (i == 0 && is_bias_add(node) && is_dense(node->input[0]))
            SW_TRY(flatten(&input, w));
        SW_TRY(add_pieces(w, strategy, &input));
    }
    return SW_OK;
}

static int stage_of(const writer *w, int site)
{
    return sw_chunk_stage(&w->sharding->pipeline, w->chunks[site]);
}

/* MindSpore takes an operator that has no entry to read its parameters whole. */
static sw_status check_unnamed(const writer *w, const sw_node *node, const sw_layout *split)
{
    for (int i = 0; i < node->input_count; i++)
        if (node->input[i]->kind == SW_PARAMETER && sw_split_value(node, i, split).count)
            return sw_fail(w->err, SW_EINPUT, "it splits '%s', and this %s has no primitive there",
                           node->input[i]->name, node->op->name);
    return SW_OK;
}

static sw_status add_strategy(const writer *w, int site, const sw_node *parameter)
{
    const sw_node *node = w->sharding->sgraph->sites.at[site].node;
    const sw_layout *split = w->sharding->choice[site].layout;
    if (!primitive_of(node))
        return check_unnamed(w, node, split);
    if (sw_layout_combiner(split))
        return sw_fail(w->err, SW_EINPUT, "a partial sum passes through it");
    json_t *item = sw_json_own(w->arena, json_object());
    sw_json_set(w->arena, item, "stage", json_integer(stage_of(w, site)));
    json_t *strategy = sw_json_set(w->arena, item, "parallel_strategy", json_array());
    SW_TRY((is_dense(node) ? add_dense_strategy : add_plain_strategy)(w, strategy, node, split));
    const char *key = sw_format(w->arena, "%s_%s", primitive_of(node), parameter->name);
    const json_t *earlier = json_object_get(w->strategies, key);
    if (earlier && !json_equal(earlier, item))
        return sw_fail(w->err, SW_EINPUT,
                       "another operator has the key '%s', and is split otherwise", key);
    sw_json_set(w->arena, w->strategies, key, json_incref(item));
    return SW_OK;
}

static sw_group sharing_devices(const writer *w, const tensor *slice)
{
    const sw_group own = sw_layout_group(&slice->layout);
    return sw_group_complement(&own, sw_mesh_devices(&w->sharding->mesh));
}

/* MindSpore's optimizer parallelism splits the first dimension of a slice again, over the nearest
 * of the devices that share the slice. False if that does not give `wanted`. */
static bool find_optimizer_shard(sw_axis *out, const writer *w, const tensor *slice,
                                 const sw_layout *wanted)
{
    const sw_group sharing = sharing_devices(w, slice);
    const sw_group own = sw_layout_group(&slice->layout), all = sw_layout_group(wanted);
    const int size = sw_group_size(&all) / sw_group_size(&own);
    sw_layout layout = slice->layout;
    *out = (sw_axis){0, 0};
    if (size > 1 && sharing.count && slice->shape.rank && sharing.axis[0].size % size == 0) {
        const int pieces = sw_dimension_tiling(&layout, 0, slice->shape.dim[0]).tiles;
        const int64_t rows = slice->shape.dim[0] / pieces;
        *out = (sw_axis){sharing.axis[0].step, size};
        if (rows % size || !sw_layout_split(&layout, 0, (sw_digit){1, rows}, *out))
            return false;
    }
    return sw_layout_equal(&layout, wanted);
}

static int axes_below(const sw_axis *axes, int count, sw_axis axis)
{
    int below = 0;
    for (int i = 0; i < count; i++)
        below += axes[i].step < axis.step;
    return below;
}

/* The device matrix is the axes in use and those between them, from major to minor. A dimension
 * maps to its axis by counting from the minor end. */
static sw_status add_device_matrix(const writer *w, json_t *item, const tensor *slice)
{
    const sw_group sharing = sharing_devices(w, slice);
    sw_axis of_dim[SW_MAX_RANK] = {0};
    SW_VEC(sw_axis) axes = {0};
    for (int i = 0; i < sharing.count; i++)
        SW_PUSH(w->arena, axes, sharing.axis[i]);
    for (int dim = 0; dim < slice->shape.rank; dim++) {
        sw_tiling tiling;
        SW_TRY(tile(&tiling, w, slice, dim));
        if (tiling.axis_count > 1)
            return sw_fail(w->err, SW_EINPUT, "%s has a dimension on axes that are not neighbours",
                           show(w, slice));
        if (tiling.axis_count)
            SW_PUSH(w->arena, axes, of_dim[dim] = tiling.axis[0]);
    }
    json_t *matrix = sw_json_set(w->arena, item, "dev_matrix", json_array()),
           *map = sw_json_set(w->arena, item, "tensor_map", json_array()),
           *shape = sw_json_set(w->arena, item, "tensor_shape", json_array());
    if (!axes.count)
        SW_PUSH(w->arena, axes, (sw_axis){1, 1});
    int sizes[SW_MAX_AXES] = {0};
    for (int i = 0; i < axes.count; i++)
        sizes[axes_below(axes.at, axes.count, axes.at[i])] = axes.at[i].size;
    for (int i = axes.count - 1; i >= 0; i--)
        sw_json_append(w->arena, matrix, json_integer(sizes[i]));
    for (int dim = 0; dim < slice->shape.rank; dim++) {
        sw_json_append(
            w->arena, map,
            json_integer(of_dim[dim].size ? axes_below(axes.at, axes.count, of_dim[dim]) : -1));
        sw_json_append(w->arena, shape, json_integer(slice->shape.dim[dim]));
    }
    return SW_OK;
}

/* A checkpoint holds the copy that the optimizer updates. That is given as a further split of
 * what the operator reads if it can be, as MindSpore gives it; and otherwise outright. */
static sw_status describe_parameter(const writer *w, json_t *item, const sw_node *parameter,
                                    tensor slice)
{
    const sw_choice *choice = &w->sharding->choice[w->sharding->sgraph->info[parameter->id].place];
    const tensor kept =
        as_stored(parameter, choice->optimizer ? choice->optimizer : choice->layout);
    sw_axis shard;
    if (!find_optimizer_shard(&shard, w, &slice, &kept.layout)) {
        slice = kept;
        shard = (sw_axis){0, 0};
    }
    SW_TRY(add_device_matrix(w, item, &slice));
    sw_json_set(w->arena, item, "field", json_integer(0));
    sw_json_set(w->arena, item, "opt_weight_shard_step", json_integer(shard.step));
    sw_json_set(w->arena, item, "opt_weight_shard_size", json_integer(shard.size));
    return SW_OK;
}

/* With several stages, keys are those of MindSpore's merged files. */
static sw_status add_layout(const writer *w, int site, int operand)
{
    const sw_node *node = w->sharding->sgraph->sites.at[site].node,
                  *parameter = node->input[operand];
    const char *key = sw_pipeline_stages(&w->sharding->pipeline) > 1
                          ? sw_format(w->arena, "%d-%s", stage_of(w, site), parameter->name)
                          : parameter->name;
    if (strchr(parameter->name, '-'))
        return sw_fail(w->err, SW_EINPUT, "MindSpore takes a '-' in a name to follow a stage");
    if (json_object_get(w->layouts, key))
        return SW_OK;
    return describe_parameter(w, sw_json_set(w->arena, w->layouts, key, json_object()), parameter,
                              operand_of(node, operand, w->sharding->choice[site].layout));
}

static sw_status add_operator(const writer *w, int site)
{
    const sw_node *node = w->sharding->sgraph->sites.at[site].node;
    for (int i = 0, seen = 0; i < node->input_count; i++) {
        if (node->input[i]->kind != SW_PARAMETER)
            continue;
        if (!seen++)
            SW_TRY(add_strategy(w, site, node->input[i]));
        SW_TRY_AT(add_layout(w, site, i), w->err, "parameter '%s'", node->input[i]->name);
    }
    return SW_OK;
}

sw_status sw_export_mindspore(sw_text *out, const sw_plan *plan, const char *path, sw_error *err)
{
    (void)path;
    sw_arena *arena = out->arena;
    const sw_strategy_graph *sgraph = plan->sharding.sgraph;
    json_t *root = sw_json_own(arena, json_object());
    writer w = {arena, &plan->sharding, sw_site_chunks(arena, sgraph, &plan->sharding.pipeline),
                .err = err};
    if (plan->job.lora.rank || plan->job.weights || sw_sharding_offloads(&plan->sharding))
        return sw_fail(err, SW_EUNMET,
                       "MindSpore's strategy file has no adapters, stored types or offloading");
    if (plan->sharding.pipeline.stride)
        return sw_fail(err, SW_EUNMET, "MindSpore's stages must be the mesh's first axis");
    sw_json_set(arena, root, "current_stage", json_integer(1));
    w.strategies = sw_json_set(arena, root, "parallel_strategy_item", json_object());
    w.layouts = sw_json_set(arena, root, "parallel_layout_item", json_object());
    for (int site = 0; site < sgraph->sites.count; site++)
        if (sgraph->sites.at[site].is_operator)
            SW_TRY_AT(add_operator(&w, site), err,
                      "MindSpore cannot express %s (try a plan made with --recipe)",
                      sw_node_words(arena, sgraph->sites.at[site].node));
    sw_text_add(out, "%s", sw_json_text(arena, root, 2));
    return SW_OK;
}
