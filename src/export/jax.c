/* Exports a plan as a Python module for JAX: a mesh, and a PartitionSpec for each parameter and
 * input. */
#include "export/frameworks.h"
#include "export/python/source.h"

/* The axes of one dimension, from major to minor, which is by falling stride. */
static const char *entry_text(sw_arena *arena, const sw_parallel_degrees *degrees,
                              const sw_layout *layout, int dim)
{
    const sw_mesh mesh = sw_degrees_mesh(degrees);
    int64_t stride[SW_SEARCHED_AXES];
    sw_strings names = {0};
    for (int axis = 0; axis < mesh.count; axis++) {
        const sw_layout along = sw_layout_along(layout, sw_mesh_axis(&mesh, axis));
        if (!along.count || along.cut->dim != dim)
            continue;
        int at = names.count;
        SW_PUSH(arena, names, NULL);
        for (; at && stride[at - 1] < along.cut->digit.stride; at--) {
            stride[at] = stride[at - 1];
            names.at[at] = names.at[at - 1];
        }
        stride[at] = along.cut->digit.stride;
        names.at[at] = sw_python_string(arena, mesh.name[axis]);
    }
    return !names.count ? "None" : names.count == 1 ? names.at[0] : sw_python_tuple(arena, &names);
}

static void write_spec(sw_text *out, const sw_export_context *plan, const char *name,
                       const sw_node *node, const sw_layout *layout)
{
    sw_strings entries = {0};
    for (int d = 0; d < node->shape.rank; d++)
        SW_PUSH(out->arena, entries,
                entry_text(out->arena, &plan->degrees, layout, node->transposed ? 1 - d : d));
    sw_text_add(out, "    %s: P(%s),\n", sw_python_string(out->arena, name),
                sw_join(out->arena, &entries, ", "));
}

static void write_parameters(sw_text *out, const sw_export_context *plan, bool of_optimizer)
{
    const sw_strategy_graph *sgraph = plan->sharding->sgraph;
    for (int site = 0; site < sgraph->sites.count; site++) {
        const sw_node *node = sgraph->sites.at[site].node;
        const sw_choice *choice = &plan->sharding->choice[site];
        const sw_layout *layout = of_optimizer ? choice->optimizer : choice->layout;
        if (node->kind == SW_PARAMETER && layout)
            write_spec(out, plan, node->name, node, layout);
    }
    sw_text_add(out, "}\n");
}

static void write_inputs(sw_text *out, const sw_export_context *plan)
{
    const sw_graph *graph = plan->sharding->sgraph->graph;
    sw_text_add(out, "INPUTS = {\n");
    SW_EACH_NODE (node, graph->nodes) {
        sw_layout layout = {0};
        if (node->kind != SW_INPUT)
            continue;
        if (node->shape.rank && node->shape.dim[0] == sw_graph_batch(graph))
            (void)sw_layout_split(&layout, 0, (sw_digit){1, node->shape.dim[0]},
                                  sw_data_axis(&plan->degrees));
        write_spec(out, plan, node->name, node, &layout);
    }
    sw_text_add(out, "}\n");
}

static void write_policies(sw_text *out, const sw_export_context *plan)
{
    const sw_strings *layers = &plan->sharding->sgraph->layers;
    sw_text_add(out,
                "\n# Layers to wrap in jax.checkpoint, each with its policy.\nCHECKPOINTS = {\n");
    for (int i = 0; i < layers->count; i++)
        if (plan->recompute[i] != SW_RECOMPUTE_NONE)
            sw_text_add(out, "    %s: jax.checkpoint_policies.%s,\n",
                        sw_python_string(out->arena, layers->at[i]),
                        plan->recompute[i] == SW_RECOMPUTE_FULL
                            ? "nothing_saveable"
                            : "dots_with_no_batch_dims_saveable");
    sw_text_add(out, "}\n");
}

/* jax.make_mesh refuses devices of several slices, and each node of GPUs is one. */
static void write_make_mesh(sw_text *out, const sw_export_context *plan)
{
    sw_text_add(
        out,
        "def slice_of(device):\n"
        "    return getattr(device, \"slice_index\", 0)\n\n\n"
        "def arrange(devices, shape):\n"
        "    \"\"\"As the plan does: the major axes cross nodes, or slices of TPUs.\"\"\"\n"
        "    if devices[0].platform != \"tpu\":\n"
        "        return np.array(devices).reshape(shape)\n"
        "    slices = len(set(map(slice_of, devices)))\n"
        "    if slices == 1:\n"
        "        return mesh_utils.create_device_mesh(shape, devices, "
        "allow_split_physical_axes=True)\n"
        "    across = []\n"
        "    for size in shape:\n"
        "        across.append(math.gcd(size, slices // math.prod(across)))\n"
        "    within = [size // part for size, part in zip(shape, across)]\n"
        "    return mesh_utils.create_hybrid_device_mesh(\n"
        "        within, across, devices, allow_split_physical_axes=True\n"
        "    )\n\n\n"
        "def make_mesh(devices=None):\n"
        "    shape = tuple(AXES.values())\n"
        "    devices = sorted(devices or jax.devices(), key=slice_of)[: math.prod(shape)]\n"
        "    if len(devices) < math.prod(shape):\n"
        "        raise ValueError(f\"the plan needs {math.prod(shape)} devices, not "
        "{len(devices)}\")\n"
        "%s"
        "    return Mesh(arrange(devices, shape), tuple(AXES), (AxisType.Auto,) * len(AXES))\n\n\n",
        plan->needs_tf32
            ? "    if devices[0].platform == \"gpu\":  # the plan assumes TF32\n"
              "        jax.config.update(\"jax_default_matmul_precision\", \"tensorfloat32\")\n"
            : "");
}

void sw_write_jax(sw_text *out, const sw_export_context *plan)
{
    const sw_mesh mesh = sw_degrees_mesh(&plan->degrees);
    sw_strings axes = {0};
    for (int axis = 0; axis < mesh.count; axis++)
        SW_PUSH(out->arena, axes,
                sw_format(out->arena, "\"%s\": %d", mesh.name[axis], mesh.size[axis]));
    sw_text_add(out,
                "\"\"\"A Shardwright plan for JAX, on %d devices.\n\n"
                "    mesh = make_mesh()\n"
                "    weight = jax.device_put(weight, NamedSharding(mesh, PARAMETERS[name]))\n"
                "\"\"\"\n\n"
                "import math\n\n"
                "import jax\n"
                "import numpy as np\n"
                "from jax.experimental import mesh_utils\n"
                "from jax.sharding import AxisType, Mesh\n"
                "from jax.sharding import PartitionSpec as P\n\n"
                "AXES = {%s}\n\n\n",
                sw_mesh_devices(&mesh), sw_join(out->arena, &axes, ", "));
    write_make_mesh(out, plan);
    sw_text_add(out,
                "# A step runs this many parts of the batch, one after the other.\n"
                "MICROBATCHES = %d\n\n",
                plan->microbatches);
    write_inputs(out, plan);
    sw_text_add(out, "\n# Dimensions are in the order in which the exported model stores them.\n"
                     "PARAMETERS = {\n");
    write_parameters(out, plan, false);
    sw_text_add(out,
                "\n# The optimizer's state, for each parameter that is trained.\nOPTIMIZER = {\n");
    write_parameters(out, plan, true);
    write_policies(out, plan);
}
