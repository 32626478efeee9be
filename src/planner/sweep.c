/* The sweep command: one plan for each of several parts of a cluster. */
#include <math.h>
#include <stdlib.h>

#include "api/entry.h"
#include "base/units.h"
#include "planner/plan.h"

typedef struct {
    int devices;
    bool fits;
    const char *mesh;
    double seconds, peak;
    double items, flops, busy_seconds; /* of one step; the last at one device's matrix rate */
    bool counts_tokens;
} row;

typedef struct {
    sw_arena *arena;
    const char *model_path;
    const sw_options *options;
    sw_plan whole; /* the model, on all of the cluster */
    SW_VEC(row) rows;
} sweep;

/* Products and attention only, and nothing that is computed twice, as utilization is reported. */
static void count_work(row *out, const sw_plan *plan)
{
    const sw_node *first = NULL;
    SW_EACH_NODE (node, plan->graph.nodes) {
        first = !first && node->kind == SW_INPUT ? node : first;
        if (!node->op || node->op->unit == SW_VECTOR_UNIT)
            continue;
        const int gradients = __builtin_popcount(sw_node_gradient_inputs(node));
        const double flops = sw_node_flops(node) * (1 + sw_op_gradient_work(node->op) * gradients);
        out->flops += flops;
        out->busy_seconds += flops / sw_cluster_flops(&plan->cluster, SW_MATRIX_UNIT, node->dtype);
    }
    out->counts_tokens = first && first->shape.rank == 2 && !sw_dtype_is_float(first->dtype);
    out->items = !first || !first->shape.rank
                     ? 1
                     : (double)sw_shape_span(&first->shape, 0, out->counts_tokens ? 2 : 1);
}

static sw_status add_row(bool *fits, sweep *s, int devices, sw_error *err)
{
    sw_plan plan = s->whole;
    sw_network *network = &plan.cluster.network;
    sw_request request;
    sw_findings found;
    plan.arena = sw_arena_child(s->arena);
    for (int i = 0; i < network->level_count; i++)
        network->level[i].devices = SW_MIN(network->level[i].devices, devices);
    SW_TRY(sw_plan_request(&request, plan.arena, &plan.graph, &plan.cluster, s->options, err));
    SW_TRY(sw_run_search(&found, plan.arena, &request, s->options, err));
    plan.sharding = found.sharding;
    sw_plan_evaluate(&plan);
    *fits = plan.estimate.peak.bytes <= plan.cluster.memory_limit;
    row made = {devices, *fits, sw_sharding_mesh_text(s->arena, &plan.sharding),
                plan.estimate.seconds, plan.estimate.peak.bytes};
    count_work(&made, &plan);
    SW_PUSH(s->arena, s->rows, made);
    sw_arena_free(plan.arena);
    return SW_OK;
}

/* A part of a cluster is whole groups of its largest level that is no larger: whole nodes, say. */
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
static sw_status fill_rows(int *fewest, sweep *s, sw_error *err)
{
    const sw_network *network = &s->whole.cluster.network;
    int too_few = 0;
    bool fits;
    *fewest = 0;
    for (int devices = 1; devices; devices = doubled(network, devices)) {
        SW_TRY(add_row(&fits, s, devices, err));
        if (!*fewest)
            *(fits ? fewest : &too_few) = devices;
    }
    for (int step = grain(network, too_few); *fewest - too_few > step;) {
        int middle = too_few + (*fewest - too_few) / step / 2 * step;
        SW_TRY(add_row(&fits, s, middle, err));
        *(fits ? fewest : &too_few) = middle;
    }
    return SW_OK;
}

static int by_devices(const void *left, const void *right)
{
    return ((const row *)left)->devices - ((const row *)right)->devices;
}

static double utilization(const row *r)
{
    return r->busy_seconds / r->devices / r->seconds;
}

static void write_json(sw_text *out, const sweep *s, int fewest)
{
    sw_arena *arena = s->arena;
    json_t *root = sw_json_own(arena, json_object());
    sw_json_set(arena, root, "fewest_devices", json_integer(fewest));
    json_t *rows = sw_json_set(arena, root, "rows", json_array());
    for (const row *r = s->rows.at; r < s->rows.at + s->rows.count; r++) {
        json_t *entry = sw_json_append(arena, rows, json_object());
        sw_json_set(arena, entry, "devices", json_integer(r->devices));
        sw_json_set(arena, entry, "fits", json_boolean(r->fits));
        sw_json_set(arena, entry, "peak_memory_bytes",
                    r->peak < 0x1p62 ? json_integer((json_int_t)llround(r->peak))
                                     : sw_json_number(r->peak));
        if (!r->fits)
            continue;
        sw_json_set(arena, entry, "mesh", sw_json_string(arena, r->mesh));
        sw_json_set(arena, entry, "step_time_s", sw_json_number(r->seconds));
        sw_json_set(arena, entry, r->counts_tokens ? "tokens_per_s" : "samples_per_s",
                    sw_json_number(r->items / r->seconds));
        sw_json_set(arena, entry, "device_flops_per_s",
                    sw_json_number(r->flops / r->devices / r->seconds));
        sw_json_set(arena, entry, "utilization", sw_json_number(utilization(r)));
    }
    sw_text_add(out, "%s", sw_json_text(arena, root, 2));
}

static void write_table(sw_text *out, const sweep *s, int fewest)
{
    sw_arena *arena = s->arena;
    sw_text_add(out, "\rDevices\t\rMemory\t\rStep\t\r%s/s\t\rFLOP/s each\t\rUtilization\tMesh\n",
                s->rows.at->counts_tokens ? "Tokens" : "Samples");
    for (const row *r = s->rows.at; r < s->rows.at + s->rows.count; r++) {
        sw_text_add(out, "\r%d\t\r%s\t", r->devices, sw_show_bytes(arena, r->peak));
        if (r->fits)
            sw_text_add(out, "\r%s\t\r%.0f\t\r%.3g T\t\r%.0f%%\t%s\n",
                        sw_show_seconds(arena, r->seconds), r->items / r->seconds,
                        r->flops / r->devices / r->seconds / 1e12, 100 * utilization(r), r->mesh);
        else
            sw_text_add(out, "\t\t\t\tdoes not fit\n");
    }
    sw_text_add(out, "\nThe fewest devices that fit in %s each: %d\n",
                sw_show_bytes(arena, s->whole.cluster.memory_limit), fewest);
}

static sw_status write_sweep(sw_text *out, const void *context, sw_error *err)
{
    sweep s = *(const sweep *)context;
    int fewest;
    s.whole.arena = s.arena = out->arena;
    SW_TRY(sw_plan_start(&s.whole, s.model_path, s.options, err));
    SW_TRY(fill_rows(&fewest, &s, err));
    qsort(s.rows.at, (size_t)s.rows.count, sizeof *s.rows.at, by_devices);
    if (!fewest)
        return sw_fail(err, SW_EUNMET,
                       "nothing fits in %s, even on all of %s, where the smallest plan found needs "
                       "%s; sweep a larger cluster",
                       sw_show_bytes(s.arena, s.whole.cluster.memory_limit),
                       sw_cluster_text(s.arena, &s.whole.cluster),
                       sw_show_bytes(s.arena, s.rows.at[s.rows.count - 1].peak));
    (s.options->run.wants_json ? write_json : write_table)(out, &s, fewest);
    return SW_OK;
}

sw_status sw_sweep_file(char **out, const char *model_path, const sw_options *options,
                        sw_error *err)
{
    return sw_return_text(out, write_sweep, &(sweep){NULL, model_path, options}, err);
}
