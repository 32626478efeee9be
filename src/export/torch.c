/* Exports a plan as a PyTorch script, with tensor-parallel styles, FSDP and pipeline stages.
 * shardwright.torch.parallelize runs this same script. */
#include <string.h>

#include "base/map.h"
#include "export/frameworks.h"
#include "export/python/source.h"
#include "layout/shard.h"
#include "spmd/program.h"

typedef struct {
    const char *name, *value; /* a module or a parameter, and Python for it or NULL */
} entry;

typedef SW_VEC(entry) entries;

static bool same_text(const char *a, const char *b)
{
    return a && b ? !strcmp(a, b) : a == b;
}

/* Names that differ only in their numbers share a line, if all of them have the same value. */
static void write_dictionary(sw_text *out, const char *title, const entries *all, bool counts)
{
    sw_arena *arena = out->arena;
    sw_map families = {.arena = arena};
    struct {
        const entry *first;
        int members;
        bool differs;
    } *family = sw_alloc(arena, (size_t)all->count, sizeof *family);
    int *of = SW_NEW(arena, int, all->count);
    for (int i = 0; i < all->count; i++) {
        const char *name = sw_name_family(arena, all->at[i].name);
        of[i] = sw_map_add_name(&families, name, NULL);
        if (!family[of[i]].members++)
            family[of[i]].first = &all->at[i];
        family[of[i]].differs |= !same_text(family[of[i]].first->value, all->at[i].value);
    }
    sw_text_add(out, "%s = {\n", title);
    for (int i = 0; i < all->count; i++) {
        const entry *at = &all->at[i];
        const bool differs = family[of[i]].differs;
        if (!at->value || (!differs && family[of[i]].first != at))
            continue;
        sw_text_add(
            out, "    %s: %s,\n",
            sw_python_string(arena, differs ? at->name : sw_name_family(arena, at->name)),
            counts ? sw_format(arena, "(%d, %s)", differs ? 1 : family[of[i]].members, at->value)
                   : at->value);
    }
    sw_text_add(out, "}\n");
}

/* Lists the weights that identify the model. An exporter may have folded any other parameter into a
 * new shape, or merged it with an equal. */
static void write_weights(sw_text *out, const sw_export_context *plan)
{
    const sw_graph *graph = plan->sharding->sgraph->graph;
    bool *is_weight = SW_NEW(out->arena, bool, graph->nodes.count);
    entries all = {0};
    for (int i = 0; i < plan->units.count; i++)
        is_weight[plan->units.at[i].weight->id] = true;
    SW_EACH_NODE (node, graph->nodes) {
        const sw_shape shape = sw_stored_shape(node);
        if (is_weight[node->id] ||
            (node->kind == SW_PARAMETER && shape.rank > 1 && !strcmp(node->name, node->tensor)))
            SW_PUSH(out->arena, all, (entry){node->name, sw_python_shape(out->arena, &shape)});
    }
    sw_text_add(out, "# The model that the plan is for: how many of each weight, and its shape.\n");
    write_dictionary(out, "WEIGHTS", &all, true);
}

/* Python for the dimension of an input that has the batch. `parts` is the graph of a part of the
 * batch, or NULL. */
static const char *batch_dim_text(sw_arena *arena, const sw_graph *parts, const sw_node *input)
{
    const char *text = "0";
    if (!parts)
        return text;
    SW_EACH_NODE (node, parts->nodes) {
        if (node->kind != SW_INPUT || node->whole != input)
            continue;
        if (node->batch.axis.size)
            return sw_format(arena, "%d", node->batch.dim);
        text = "None";
    }
    return text;
}

static void write_batch_dims(sw_text *out, const sw_export_context *plan)
{
    const sw_graph *own = plan->sharding->sgraph->graph, *graph = own->whole ? own->whole : own,
                   *parts = NULL;
    const int count = plan->microbatches * plan->degrees.data;
    sw_strings items = {0};
    sw_error unused;
    if (count == 1 || sw_graph_microbatch(&parts, out->arena, graph, count, &unused) != SW_OK)
        parts = NULL;
    SW_EACH_NODE (node, graph->nodes)
        if (node->kind == SW_INPUT && strcmp(node->name, "labels") != 0)
            SW_PUSH(out->arena, items,
                    sw_format(out->arena, "%s: %s", sw_python_string(out->arena, node->name),
                              batch_dim_text(out->arena, parts, node)));
    sw_text_add(out, "\n# The dimension of each input that has the batch.\nBATCH_DIMS = {%s}\n",
                sw_join(out->arena, &items, ", "));
}

static const char *style_text(sw_arena *arena, const sw_module_style *style)
{
    static const char *const linears[] = {"ReplicatedLinear", "ColwiseParallel", "RowwiseParallel"},
                             *const placements[] = {"Replicate()", "Shard(-1)", "Shard(-2)"};
    sw_strings words = {0};
    if (sw_module_style_is_plain(style))
        return NULL;
    if (style->is_lookup)
        SW_PUSH(arena, words,
                style->tp_style == SW_UNSPLIT
                    ? "weight=Replicate()"
                    : sw_format(arena, "weight=Shard(%d)",
                                style->column_dim ^ (style->tp_style == SW_BY_ROW)));
    if (style->parts > 1)
        SW_PUSH(arena, words, sw_format(arena, "parts=%d", style->parts));
    if (style->slices_bias)
        SW_PUSH(arena, words, "whole_bias=True");
    if (style->sharers > 1)
        SW_PUSH(arena, words, sw_format(arena, "shared_by=%d", style->sharers));
    if (!style->is_lookup && style->column_dim)
        SW_PUSH(arena, words, "transposed=True");
    if (style->is_lookup ||
        style->output != (style->tp_style == SW_BY_COLUMN ? SW_IN_FEATURES : SW_NOWHERE))
        SW_PUSH(arena, words, sw_format(arena, "output=%s", placements[style->output]));
    return sw_format(arena, "%s(%s)",
                     style->is_lookup ? "EmbeddingParallel" : linears[style->tp_style],
                     sw_join(arena, &words, ", "));
}

static void write_styles(sw_text *out, const sw_export_context *plan)
{
    const sw_strategy_graph *sgraph = plan->sharding->sgraph;
    sw_map seen = {.arena = out->arena};
    entries all = {0};
    for (const sw_styled_unit *at = plan->units.at; at < plan->units.at + plan->units.count; at++) {
        sw_map_add_name(&seen, at->node->module, NULL);
        SW_PUSH(out->arena, all, (entry){at->node->module, style_text(out->arena, &at->style)});
    }
    SW_EACH_NODE (node, sgraph->graph->nodes) { /* a * must not take in any other module */
        bool is_new;
        sw_map_add_name(&seen, node->module, &is_new);
        if (is_new)
            SW_PUSH(out->arena, all, (entry){node->module});
    }
    sw_text_add(out,
                "\n# Shard(-1) splits an activation's features, and Shard(-2) its sequence.\n");
    write_dictionary(out, "STYLES", &all, false);
}

/* Where the model's code finds a parameter: a tied one is in each module that reads it. */
static const char *path_for_reader(sw_arena *arena, const sw_node *parameter, const sw_node *reader)
{
    const char *dot = strrchr(parameter->name, '.');
    return dot && *reader->module && parameter->shape.rank == 2 &&
                   !sw_starts_with(parameter->name, reader->module)
               ? sw_format(arena, "%s%s", reader->module, dot)
               : parameter->name;
}

static const char *parameters_beside_layers(sw_arena *arena, const sw_export_context *plan,
                                            bool after)
{
    const sw_strategy_graph *sgraph = plan->sharding->sgraph;
    const int last = plan->structure->starts[plan->structure->layer_count - 1];
    sw_strings names = {0};
    for (int i = sgraph->links.count - 1; i >= 0; i--) {
        const sw_link *link = &sgraph->links.at[i];
        const sw_site *reader = &sgraph->sites.at[link->to];
        const bool is_beside =
            after ? link->to > last &&
                        (reader->layer != sgraph->sites.at[last].layer || !*reader->node->module)
                  : link->to < plan->structure->starts[0];
        if (link->tensor->kind == SW_PARAMETER && link->operand >= 0 && is_beside)
            SW_PUSH(arena, names, path_for_reader(arena, link->tensor, reader->node));
    }
    return sw_python_names(arena, &names, 8);
}

static void write_stages(sw_text *out, const sw_export_context *plan)
{
    const sw_pipeline *pipeline = &plan->sharding->pipeline;
    const int first = plan->structure->first_layer, count = plan->structure->layer_count;
    sw_strings starts = {0};
    for (int chunk = 0; chunk < sw_pipeline_chunks(pipeline); chunk++)
        SW_PUSH(out->arena, starts, sw_format(out->arena, "%d", sw_chunk_start(plan, chunk)));
    sw_text_add(out,
                "    parallel.keep_stage(\n"
                "        LAYERS%s,\n"
                "        starts=[%s],\n"
                "        schedule=\"%s\",\n"
                "        before_layers=%s,\n"
                "        after_layers=%s,\n"
                "    )\n",
                count < plan->sharding->sgraph->layers.count
                    ? sw_format(out->arena, "[%d:%d]", first, first + count)
                    : "",
                sw_join(out->arena, &starts, ", "), sw_torch_schedule_name(out->arena, pipeline),
                parameters_beside_layers(out->arena, plan, false),
                parameters_beside_layers(out->arena, plan, true));
}

static void write_recomputation(sw_text *out, const sw_export_context *plan)
{
    const int layers = plan->sharding->sgraph->layers.count;
    int *numbers = SW_NEW(out->arena, int, layers);
    for (int policy = SW_RECOMPUTE_SELECTIVE; policy < SW_RECOMPUTE_POLICIES; policy++) {
        int count = 0;
        for (int layer = 0; layer < layers; layer++)
            if (plan->recompute[layer] == policy)
                numbers[count++] = layer;
        if (count)
            sw_text_add(out, "    parallel.checkpoint(%s%s)\n",
                        count == layers ? "LAYERS"
                                        : sw_format(out->arena, "[LAYERS[i] for i in %s]",
                                                    sw_python_numbers(out->arena, numbers, count)),
                        policy == SW_RECOMPUTE_SELECTIVE ? ", selective=True" : "");
    }
}

static const char *narrow_dtype(const sw_export_context *plan)
{
    return plan->dtype == SW_BF16  ? "torch.bfloat16"
           : plan->dtype == SW_F16 ? "torch.float16"
                                   : NULL;
}

static int stack_value(const sw_export_context *plan, sw_stack_key key)
{
    return plan->sharding->sgraph->graph->stack.value[key];
}

static const char *reduce_dtype(const sw_export_context *plan)
{
    const int asked = stack_value(plan, SW_STACK_GRADIENTS);
    return asked == SW_F32_GRADIENTS    ? "torch.float32"
           : asked == SW_BF16_GRADIENTS ? "torch.bfloat16"
                                        : narrow_dtype(plan);
}

static bool uses_fsdp(const sw_export_context *plan)
{
    return plan->sharding->sgraph->graph->loss ? plan->degrees.data > 1 || narrow_dtype(plan)
                                               : plan->globals.zero > 0;
}

static void write_fsdp(sw_text *out, const sw_export_context *plan)
{
    /* With an axis of replicas, even of one, FSDP keeps every reduced gradient twice. */
    const bool has_replicas = plan->degrees.data > (plan->globals.zero ? plan->degrees.shards : 1);
    sw_text_add(out,
                "    for module in parallel.shard_groups(LAYERS):\n"
                "        fully_shard(\n"
                "            module,\n"
                "            mesh=mesh[%s\"fsdp\"],\n"
                "            reshard_after_forward=%s,\n",
                has_replicas ? "\"dp\", " : "", plan->globals.zero == 3 ? "True" : "False");
    if (reduce_dtype(plan))
        sw_text_add(out,
                    "            mp_policy=MixedPrecisionPolicy(\n"
                    "                param_dtype=%s, reduce_dtype=%s\n"
                    "            ),\n",
                    narrow_dtype(plan) ? narrow_dtype(plan) : "None", reduce_dtype(plan));
    sw_text_add(out, "            **parallel.shard_exceptions(),\n        )\n");
}

static void write_function(sw_text *out, const sw_export_context *plan)
{
    const bool trains = plan->sharding->sgraph->graph->loss != NULL;
    const int shards = plan->globals.zero ? plan->degrees.shards : 1;
    sw_text_add(out,
                "\n\ndef parallelize(model):\n%s"
                "    mesh = device_mesh(pp=%d, dp=%d, fsdp=%d, tp=%d)\n"
                "    parallel = Parallel(\n"
                "        model, mesh, WEIGHTS, microbatches=%d, zero=%d, batch_dims=BATCH_DIMS%s\n"
                "    )\n",
                plan->needs_tf32 ? "    " SW_ENABLE_TF32 : "",
                sw_pipeline_stages(&plan->sharding->pipeline), plan->degrees.data / shards, shards,
                plan->degrees.tensor, plan->microbatches, plan->globals.zero,
                narrow_dtype(plan) ? sw_format(out->arena, ", dtype=%s", narrow_dtype(plan)) : "");
    if (trains && stack_value(plan, SW_STACK_MASTER) != SW_NO_MASTER)
        sw_text_add(out, "    parallel.keep_master_weights()\n");
    else if (narrow_dtype(plan))
        sw_text_add(out, "    parallel.cast_parameters()\n");
    if (plan->sharding->pipeline.stages > 1)
        write_stages(out, plan);
    if (plan->degrees.tensor > 1)
        sw_text_add(out, "    parallel.split(STYLES)\n");
    write_recomputation(out, plan);
    if (uses_fsdp(plan))
        write_fsdp(out, plan);
    sw_text_add(out, "    return parallel.finish()\n");
}

typedef struct {
    double count, elements;
} collective_total;

static bool spans(const sw_group *group, sw_axis axis)
{
    for (int i = 0; i < group->count; i++)
        if (axis.size > 1 && !sw_axes_independent(group->axis[i], axis))
            return true;
    return false;
}

/* The elements on a collective's larger side. PyTorch pads uneven shards to the longest. */
static double padded_elements(const sw_value *from, const sw_reshard_step *step)
{
    const sw_shape shape = sw_value_shape(from);
    const int64_t before = sw_shard_elements(&from->layout, &shape),
                  after = sw_shard_elements(&step->to, &shape);
    const bool gathers_or_scatters = step->kind == SW_ALL_GATHER || step->kind == SW_REDUCE_SCATTER;
    return gathers_or_scatters ? (double)SW_MIN(before, after) * sw_group_size(&step->group)
                               : (double)SW_MAX(before, after);
}

/* Writes the collectives that the plan predicts. Scalars are left out: nothing in the step waits
 * for the sum of the loss. */
static void write_collectives(sw_text *out, const sw_export_context *plan)
{
    static const char *const names[] = {"tp", "dp"};
    const sw_axis axes[] = {sw_tensor_axis(&plan->degrees), sw_data_axis(&plan->degrees)};
    const sw_program program = sw_program_make(out->arena, plan->sharding, &plan->cluster->network);
    collective_total sum[SW_COUNT(axes)][SW_RESHARD_STEP_KINDS] = {0};
    for (const sw_instruction *at = program.code.at; at < program.code.at + program.code.count;
         at++)
        for (int axis = 0; axis < SW_COUNT(axes) && sw_is_collective(at); axis++) {
            const sw_value *from = sw_use_value(&program, at, 0);
            const sw_shape shape = sw_value_shape(from);
            const int times = sw_pass_is_per_microbatch(at->pass) ? plan->microbatches : 1;
            if (!spans(&at->step->group, axes[axis]) || sw_shape_elements(&shape) == 1)
                continue;
            sum[axis][at->step->kind].count += times;
            sum[axis][at->step->kind].elements += times * padded_elements(from, at->step);
        }
    sw_text_add(
        out,
        "\n# What the plan predicts for one step, on one device of each stage together: the "
        "calls,\n"
        "# and the elements on their larger side, bar scalars. FSDP sends fewer, larger messages.\n"
        "COLLECTIVES = {\n");
    for (int axis = 0; axis < SW_COUNT(axes); axis++)
        for (int kind = 0; kind < SW_RESHARD_STEP_KINDS; kind++)
            if (sum[axis][kind].count)
                sw_text_add(out, "    (\"%s\", \"%s\"): (%.0f, %.0f),\n", names[axis],
                            sw_reshard_step_names[kind], sum[axis][kind].count,
                            sum[axis][kind].elements);
    sw_text_add(out, "}\n");
}

static void write_import(sw_text *out, const char *body, const char *module, const char *names)
{
    const sw_strings all = sw_split(out->arena, names, ' ');
    sw_strings used = {0};
    for (int i = 0; i < all.count; i++)
        if (strstr(body, sw_format(out->arena, " %s(", all.at[i])) ||
            strstr(body, sw_format(out->arena, "=%s(", all.at[i])))
            SW_PUSH(out->arena, used, all.at[i]);
    if (used.count > 3)
        sw_text_add(out, "from %s import (\n    %s,\n)\n", module,
                    sw_join(out->arena, &used, ",\n    "));
    else if (used.count)
        sw_text_add(out, "from %s import %s\n", module, sw_join(out->arena, &used, ", "));
}

void sw_write_torch(sw_text *out, const sw_export_context *plan)
{
    const sw_strings *layers = &plan->sharding->sgraph->layers;
    sw_text body = {.arena = out->arena};
    write_weights(&body, plan);
    write_batch_dims(&body, plan);
    sw_text_add(&body, "\nLAYERS = %s\n",
                plan->structure->has_named_layers ? sw_python_names(out->arena, layers, 0) : "[]");
    if (plan->degrees.tensor > 1)
        write_styles(&body, plan);
    write_collectives(&body, plan);
    write_function(&body, plan);
    const char *text = sw_text_string(&body);
    sw_text_add(
        out,
        "\"\"\"A Shardwright plan for PyTorch, on %d devices. In each process of torchrun:\n\n"
        "    model = parallelize(model)  # before making the optimizer\n    %s\n\"\"\"\n\n%s",
        sw_sharding_devices(plan->sharding),
        plan->sharding->sgraph->graph->loss
            ? "loss = shardwright.torch.train_step(model, loss_fn, inputs, target)"
            : "outputs = shardwright.torch.infer(model, inputs)",
        narrow_dtype(plan) || plan->needs_tf32 ? "import torch\n" : "");
    write_import(out, text, "shardwright.torch",
                 "ColwiseParallel EmbeddingParallel Parallel ReplicatedLinear RowwiseParallel "
                 "device_mesh");
    write_import(out, text, "torch.distributed.fsdp", "MixedPrecisionPolicy fully_shard");
    write_import(out, text, "torch.distributed.tensor", "Replicate Shard");
    sw_text_add(out, "\n%s", text);
}
