/* Builds the JSON of a plan's step time, memory, traffic and baselines. */
#include "report/figures.h"

#include <math.h>

#include "cost/overheads.h"
#include "report/conflicts.h"
#include "report/warnings.h"
#include "report/words.h"
#include "space/forecast.h"

static json_t *bytes_json(double bytes)
{
    return bytes < 0x1p62 ? json_integer((json_int_t)llround(bytes)) : sw_json_number(bytes);
}

static void add_memory_lines(sw_arena *arena, json_t *root, const char *key, const sw_peak *peak)
{
    json_t *lines = sw_json_set(arena, root, key, json_array());
    for (int kind = 0; kind < SW_MEMORY_KINDS; kind++) {
        if (peak->by_kind[kind] <= 0)
            continue;
        json_t *line = sw_json_append(arena, lines, json_object());
        sw_json_set(arena, line, "kind", json_string(sw_memory_words[kind]));
        sw_json_set(arena, line, "bytes", bytes_json(peak->by_kind[kind]));
    }
}

static void add_search(sw_arena *arena, json_t *root, const sw_plan *plan)
{
    json_t *search = sw_json_set(arena, root, "search", json_object());
    const double bound = plan->origin.bound,
                 cost = fmax(sw_sharding_forecast(arena, &plan->cluster, &plan->sharding),
                             bound < INFINITY ? bound : 0);
    sw_json_set(arena, search, "method", json_string(plan->origin.method));
    sw_json_set(arena, search, "cost", sw_json_number(cost));
    sw_json_set(arena, search, "lower_bound", sw_json_number(bound));
    sw_add_conflicts(arena, search, plan);
    json_t *baselines = sw_json_set(arena, root, "baselines", json_array());
    for (const sw_baseline_result *at = plan->origin.baselines.at;
         at < plan->origin.baselines.at + plan->origin.baselines.count; at++) {
        json_t *entry = sw_json_append(arena, baselines, json_object());
        sw_json_set(arena, entry, "name", json_string(at->name));
        sw_json_set(arena, entry, "step_time_s", sw_json_number(at->seconds));
        sw_json_set(arena, entry, "peak_memory_bytes", bytes_json(at->peak));
        sw_json_set(arena, entry, "fits", json_boolean(sw_result_fits(at)));
    }
}

static void add_top(sw_arena *arena, json_t *root, const sw_alternatives *top)
{
    json_t *list = sw_json_set(arena, root, "top", json_array());
    for (const sw_alternative *at = top->at; at < top->at + top->count; at++) {
        json_t *entry = sw_json_append(arena, list, json_object());
        sw_json_set(arena, entry, "mesh", sw_json_string(arena, sw_alternative_mesh(arena, at)));
        sw_json_set(arena, entry, "microbatches", json_integer(at->microbatches));
        sw_json_set(arena, entry, "step_time_s", sw_json_number(at->seconds));
        sw_json_set(arena, entry, "peak_memory_bytes", bytes_json(at->peak));
    }
}

void sw_add_throughput(sw_arena *arena, json_t *root, const sw_throughput *t)
{
    sw_json_set(arena, root, t->counts_tokens ? "tokens_per_s" : "samples_per_s",
                sw_json_number(t->items_per_s));
    sw_json_set(arena, root, "mfu", t->mfu > 0 ? sw_json_number(t->mfu) : json_null());
    if (t->days > 0)
        sw_json_set(arena, root, "days", sw_json_number(t->days));
    if (t->cost > 0)
        sw_json_set(arena, root, "cost", sw_json_number(t->cost));
}

json_t *sw_plan_figures(sw_arena *arena, const sw_plan *plan)
{
    json_t *root = sw_json_own(arena, json_object());
    sw_json_set(arena, root, "devices", json_integer(sw_sharding_devices(&plan->sharding)));
    sw_json_set(arena, root, "mesh",
                sw_json_string(arena, sw_sharding_mesh_text(arena, &plan->sharding)));
    sw_json_set(arena, root, "stages", json_integer(sw_pipeline_stages(&plan->sharding.pipeline)));
    sw_json_set(arena, root, "microbatches",
                json_integer(sw_graph_microbatches(plan->sharding.sgraph->graph)));
    sw_json_set(arena, root, "parameters", json_integer(sw_graph_parameters(&plan->graph)));
    sw_json_set(arena, root, "trainable_parameters",
                json_integer(sw_graph_trained_parameters(&plan->graph)));
    const sw_throughput throughput = sw_plan_throughput(plan);
    sw_json_set(arena, root, "flops", sw_json_number(throughput.flops));
    sw_json_set(arena, root, "step_time_s", sw_json_number(plan->estimate.seconds));
    sw_add_throughput(arena, root, &throughput);
    sw_json_set(arena, root, "peak_memory_bytes", bytes_json(plan->estimate.peak.bytes));
    add_memory_lines(arena, root, "peak_memory_by_kind", &plan->estimate.peak);
    const sw_peak uncounted =
        sw_uncounted_overheads(arena, &plan->estimate.fused, &plan->estimate.peak, &plan->cluster);
    add_memory_lines(arena, root, "uncounted_memory_by_kind", &uncounted);
    sw_json_set(arena, root, "memory_limit_bytes", bytes_json(plan->estimate.memory_limit));
    sw_json_set(arena, root, "fits", json_boolean(sw_estimate_fits(&plan->estimate)));
    if (plan->estimate.host.bytes > 0) {
        sw_json_set(arena, root, "host_memory_bytes", bytes_json(plan->estimate.host.bytes));
        sw_json_set(arena, root, "host_memory_limit_bytes", bytes_json(plan->estimate.host.limit));
    }
    sw_json_set(arena, root, "comm_bytes", bytes_json(sw_program_bytes(&plan->program)));
    sw_json_set(arena, root, "split_share",
                sw_json_number(sw_program_split_share(&plan->program, arena)));
    sw_json_set(arena, root, "split_flops_share",
                sw_json_number(sw_program_split_flops_share(&plan->program, arena)));
    if (sw_graph_experts(&plan->graph))
        sw_json_set(arena, root, "imbalance", sw_json_number(SW_MAX(plan->job.imbalance, 1)));
    json_t *unruled = sw_json_set(arena, root, "unruled_nodes", json_array());
    SW_EACH_NODE (node, plan->graph.nodes)
        if (sw_node_is_unruled(node))
            sw_json_append(arena, unruled, sw_json_string(arena, node->name));
    const sw_strings warnings = sw_plan_warnings(arena, plan);
    sw_add_warnings(arena, root, &warnings);
    add_search(arena, root, plan);
    if (plan->origin.assumed)
        sw_json_set(arena, root, "assumed", sw_json_string(arena, plan->origin.assumed));
    if (plan->origin.top.count)
        add_top(arena, root, &plan->origin.top);
    if (plan->origin.framework) {
        sw_json_set(arena, root, "target", json_string(plan->origin.framework->name));
        sw_json_set(arena, root, "unrestricted_step_time_s",
                    plan->origin.unrestricted > 0 ? sw_json_number(plan->origin.unrestricted)
                                                  : json_null());
    }
    if (plan->origin.recipe) {
        sw_json_set(arena, root, "recipe", json_string(plan->origin.recipe));
        sw_json_set(arena, root, "searched_step_time_s",
                    plan->origin.searched ? sw_json_number(plan->origin.searched->estimate.seconds)
                                          : json_null());
    }
    return root;
}
