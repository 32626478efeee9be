#include "planner/sweep.h"

#include <stdlib.h>

#include "cost/query.h"
#include "planner/choose.h"

static void count_work(sw_sweep_row *out, const sw_plan *plan)
{
    const sw_node *first = NULL;
    SW_EACH_NODE (node, plan->graph.nodes) {
        first = !first && node->kind == SW_INPUT ? node : first;
        const double flops = sw_node_model_flops(node);
        if (flops == 0)
            continue;
        out->flops += flops;
        out->busy_seconds +=
            sw_arithmetic_seconds(&plan->cluster, SW_MATRIX_UNIT, node->dtype, flops);
    }
    out->counts_tokens = first && first->shape.rank == 2 && !sw_dtype_is_float(first->dtype);
    out->items = !first || !first->shape.rank
                     ? 1
                     : (double)sw_shape_span(&first->shape, 0, out->counts_tokens ? 2 : 1);
}

static sw_status add_row(bool *fits, sw_sweep *s, const sw_plan_options *options, int devices,
                         sw_error *err)
{
    sw_plan plan = s->whole;
    sw_network *network = &plan.cluster.network;
    sw_request request;
    sw_findings found;
    plan.arena = sw_arena_child(s->whole.arena);
    for (int i = 0; i < network->level_count; i++)
        network->level[i].devices = SW_MIN(network->level[i].devices, devices);
    SW_TRY(sw_plan_request(&request, plan.arena, &plan.graph, &plan.cluster, options, err));
    SW_TRY(sw_run_search(&found, plan.arena, &request, options, err));
    plan.sharding = found.sharding;
    sw_plan_evaluate(&plan);
    *fits = plan.estimate.peak.bytes <= plan.cluster.memory_limit;
    sw_sweep_row made = {devices, *fits, sw_sharding_mesh_text(s->whole.arena, &plan.sharding),
                         plan.estimate.seconds, plan.estimate.peak.bytes};
    count_work(&made, &plan);
    SW_PUSH(s->whole.arena, s->rows, made);
    sw_arena_free(plan.arena);
    return SW_OK;
}

/* The granularity of a sweep. A part of a cluster is whole groups of its largest level that is no
 * larger: whole nodes, say. */
static int grain(const sw_network *network, int devices)
{
    int size = 1;
    for (int i = 0; i < network->level_count && network->level[i].devices <= devices; i++)
        size = network->level[i].devices;
    return size;
}

static int doubled(const sw_network *network, int devices)
{
    for (int i = 0; i < network->level_count; i++)
        if (network->level[i].devices > devices)
            return SW_MIN(2 * devices, network->level[i].devices);
    return 0;
}

/* Doubles the devices, and then bisects between the first count that fits and the one before. */
static sw_status fill_rows(int *fewest, sw_sweep *s, const sw_plan_options *options, sw_error *err)
{
    const sw_network *network = &s->whole.cluster.network;
    int too_few = 0;
    bool fits;
    *fewest = 0;
    for (int devices = 1; devices; devices = doubled(network, devices)) {
        SW_TRY(add_row(&fits, s, options, devices, err));
        if (!*fewest)
            *(fits ? fewest : &too_few) = devices;
    }
    for (int step = grain(network, too_few); *fewest - too_few > step;) {
        int middle = too_few + (*fewest - too_few) / step / 2 * step;
        SW_TRY(add_row(&fits, s, options, middle, err));
        *(fits ? fewest : &too_few) = middle;
    }
    return SW_OK;
}

static int by_devices(const void *left, const void *right)
{
    return ((const sw_sweep_row *)left)->devices - ((const sw_sweep_row *)right)->devices;
}

sw_status sw_sweep_make(sw_sweep *out, sw_arena *arena, const char *model_path,
                        const sw_plan_options *options, sw_error *err)
{
    *out = (sw_sweep){.whole.arena = arena};
    SW_TRY(sw_plan_start(&out->whole, model_path, options, err));
    SW_TRY(fill_rows(&out->fewest, out, options, err));
    qsort(out->rows.at, (size_t)out->rows.count, sizeof *out->rows.at, by_devices);
    return SW_OK;
}
