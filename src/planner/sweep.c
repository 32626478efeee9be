#include "planner/sweep.h"

#include <stdlib.h>

#include "planner/choose.h"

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
    *fits = sw_estimate_fits(&plan.estimate);
    sw_sweep_row made = {devices,
                         *fits,
                         sw_sharding_mesh_text(s->whole.arena, &plan.sharding),
                         plan.estimate.seconds,
                         plan.estimate.peak.bytes,
                         sw_plan_throughput(&plan)};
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

static bool is_in_time(const sw_sweep *s, const sw_sweep_row *row)
{
    return row->fits && row->throughput.days > 0 && row->throughput.days <= s->whole.budget.days;
}

/* Bisects likewise below the fewest devices that meet the deadline, since fewer tend to cost less.
 */
static sw_status close_on_deadline(sw_sweep *s, const sw_plan_options *options, sw_error *err)
{
    int enough = 0, too_few = 0;
    for (const sw_sweep_row *r = s->rows.at; r < s->rows.at + s->rows.count; r++)
        enough = is_in_time(s, r) && (!enough || r->devices < enough) ? r->devices : enough;
    for (const sw_sweep_row *r = s->rows.at; r < s->rows.at + s->rows.count; r++)
        too_few = r->devices < enough ? SW_MAX(too_few, r->devices) : too_few;
    for (int step = grain(&s->whole.cluster.network, too_few); enough - too_few >= 2 * step;) {
        const int middle = too_few + (enough - too_few) / step / 2 * step;
        bool fits;
        SW_TRY(add_row(&fits, s, options, middle, err));
        *(is_in_time(s, &s->rows.at[s->rows.count - 1]) ? &enough : &too_few) = middle;
    }
    return SW_OK;
}

static int by_devices(const void *left, const void *right)
{
    return ((const sw_sweep_row *)left)->devices - ((const sw_sweep_row *)right)->devices;
}

static int find_cheapest(const sw_sweep *s)
{
    const sw_sweep_row *best = NULL;
    for (const sw_sweep_row *r = s->rows.at; r < s->rows.at + s->rows.count; r++)
        if (is_in_time(s, r) && (!best || r->devices * r->seconds < best->devices * best->seconds))
            best = r;
    return best ? best->devices : 0;
}

sw_status sw_sweep_make(sw_sweep *out, sw_arena *arena, const char *model_path,
                        const sw_plan_options *options, sw_error *err)
{
    *out = (sw_sweep){.whole.arena = arena};
    SW_TRY(sw_plan_start(&out->whole, model_path, options, err));
    SW_TRY(sw_check_alike(&out->whole.cluster, "a sweep", err));
    SW_TRY(sw_plan_set_budget(&out->whole, options, err));
    SW_TRY(fill_rows(&out->fewest, out, options, err));
    SW_TRY(close_on_deadline(out, options, err));
    qsort(out->rows.at, (size_t)out->rows.count, sizeof *out->rows.at, by_devices);
    out->cheapest = find_cheapest(out);
    return SW_OK;
}
