#include "report/warnings.h"

#include <string.h>

#include "base/units.h"
#include "cost/presets.h"
#include "frameworks/conform.h"
#include "passes/doubts.h"

static const char cut_short[] =
    "The search was cut short, so this is only the best plan so far. Let it end, or give it a "
    "--time-limit.";

static const char gathers_qkv[] =
    "The tensor axis is longer than the KV heads, so Megatron all-gathers each layer's whole QKV, "
    "where the plan sends only a head's keys and values. Take the step as too short, or keep tp "
    "within the KV heads.";

static const char sends_copies[] =
    "The plan sends a token once to each device that has any of its experts, as DeepEP does. The "
    "framework's default dispatcher sends it once for each expert, which is over 10% more here. "
    "Turn "
    "DeepEP on, or take the step as too short.";

static const char packs_documents[] =
    "The plan keeps attention within documents, which no export to a framework turns on. Give the "
    "model your documents' bounds, and a kernel that skips by them, or take the step as too short.";

/* A plan file keeps nothing else of how it was searched. */
static bool is_recorded(const sw_plan *plan, const char *warning)
{
    const json_t *recorded = json_object_get(plan->origin.recorded, "warnings");
    for (size_t i = 0; i < json_array_size(recorded); i++) {
        const char *text = json_string_value(json_array_get(recorded, i));
        if (text && !strcmp(text, warning))
            return true;
    }
    return false;
}

static bool shares_kv_heads(sw_arena *arena, const sw_plan *plan)
{
    const sw_framework *framework = plan->origin.framework;
    if (!framework || !(framework->features & SW_HAS_SHARED_KV_HEADS))
        return false;
    const sw_space space = sw_space_of_sharding(arena, &plan->sharding, framework);
    return sw_kv_sharers(sw_constraints_of(&space), sw_constraints_of(&space)->degrees.tensor) > 1;
}

static bool has_costlier_dispatch(const sw_plan *plan)
{
    const sw_framework *framework = plan->origin.framework;
    if (!framework || !(framework->features & SW_HAS_EXPERTS))
        return false;
    for (const sw_instruction *at = plan->program.code.at;
         at < plan->program.code.at + plan->program.code.count; at++)
        if (at->opcode == SW_COMPUTE && at->node->op->routed &&
            sw_routed_copies(at->node, at->split) > 1.1)
            return true;
    return false;
}

static bool recomputes(const sw_sharding *sharding)
{
    for (int site = 0; site < sharding->sgraph->sites.count; site++)
        if (sharding->choice[site].recompute != SW_RECOMPUTE_NONE)
            return true;
    return false;
}

static void add_manual_steps(sw_strings *all, sw_arena *arena, const sw_plan *plan)
{
    for (const sw_framework *at = sw_frameworks; at < sw_frameworks + SW_FRAMEWORKS; at++) {
        const char *steps[] = {at->to_recompute, at->to_accumulate, at->to_quantise};
        const bool is_needed[] = {recomputes(&plan->sharding),
                                  plan->sharding.sgraph->graph->whole != NULL,
                                  plan->job.dtype == SW_FP8};
        for (int i = 0; i < SW_COUNT(steps); i++)
            if (steps[i] &&
                ((at == plan->origin.framework && is_needed[i]) || is_recorded(plan, steps[i])))
                SW_PUSH(arena, *all, steps[i]);
    }
}

sw_strings sw_list_warnings(sw_arena *arena, const sw_strings *doubts, const sw_cluster *cluster)
{
    sw_strings all = {0};
    for (int i = 0; i < doubts->count; i++)
        SW_PUSH(arena, all, doubts->at[i]);
    for (int i = 0; i < SW_MAX(cluster->network.part_count, 1); i++) {
        const char *of_node = sw_preset_doubt(arena, cluster->parts ? &cluster->parts[i] : cluster);
        if (of_node)
            SW_PUSH(arena, all, of_node);
    }
    return all;
}

sw_strings sw_plan_warnings(sw_arena *arena, const sw_plan *plan)
{
    const sw_strings doubts =
        sw_graph_doubts(arena, &plan->graph, plan->job.attention != SW_FUSED_ATTENTION);
    sw_strings all = sw_list_warnings(arena, &doubts, &plan->cluster);
    if (shares_kv_heads(arena, plan) || is_recorded(plan, gathers_qkv))
        SW_PUSH(arena, all, gathers_qkv);
    if (has_costlier_dispatch(plan) || is_recorded(plan, sends_copies))
        SW_PUSH(arena, all, sends_copies);
    if ((plan->origin.framework && plan->job.document) || is_recorded(plan, packs_documents))
        SW_PUSH(arena, all, packs_documents);
    if (plan->sharding.sgraph) /* a sweep has no one sharding */
        add_manual_steps(&all, arena, plan);
    if (plan->estimate.host.bytes > 0 && sw_has_usual_host(arena, &plan->cluster))
        SW_PUSH(
            arena, all,
            sw_format(arena,
                      "The host is taken to have %s free, a link of %.0f GB/s to each device, "
                      "and an optimizer that moves %.0f GB/s, but machines differ several times "
                      "over. Give --host-memory, or a cluster file with yours.",
                      sw_show_bytes(arena, plan->cluster.network.host.memory),
                      plan->cluster.network.host.link / 1e9,
                      plan->cluster.network.host.update_rate / 1e9));
    if (sw_job_tensor_dtype(&plan->job) == SW_BF16 && sw_lacks_bf16(arena, &plan->cluster))
        SW_PUSH(arena, all,
                "The device has no matrix unit for bf16, which is priced here as f16 but would "
                "run several times more slowly. Give --dtype f16.");
    if (plan->origin.is_cut_short || is_recorded(plan, cut_short))
        SW_PUSH(arena, all, cut_short);
    return all;
}

void sw_write_warnings(sw_text *out, const sw_strings *warnings)
{
    for (int i = 0; i < warnings->count; i++)
        sw_text_add(out, "%sWarning: %s\n", i ? "" : "\n", warnings->at[i]);
}

void sw_add_warnings(sw_arena *arena, json_t *root, const sw_strings *warnings)
{
    sw_json_set(arena, root, "warnings", sw_json_strings(arena, warnings));
}

sw_status sw_refuse_with_warnings(sw_status status, sw_arena *arena, const sw_strings *warnings,
                                  sw_error *err)
{
    if (!warnings->count)
        return status;
    return sw_fail(err, status, "%s\nWarning: %s", sw_format(arena, "%s", err->message),
                   sw_join(arena, warnings, "\nWarning: "));
}
