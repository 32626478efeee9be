#include "report/summary/summary.h"

#include "base/units.h"
#include "cost/overheads.h"
#include "planner/throughput.h"
#include "report/conflicts.h"
#include "report/warnings.h"
#include "report/words.h"

static void write_estimate(sw_text *out, const sw_plan *plan)
{
    sw_arena *arena = out->arena;
    const sw_estimate *estimate = &plan->estimate;
    sw_strings times = {0}, sizes = {0};
    for (int i = 0; i < 2 * SW_PASSES; i++) {
        double seconds = (i % 2 ? estimate->communicating : estimate->computing)[i / 2];
        if (seconds > 0)
            SW_PUSH(arena, times,
                    sw_format(arena, "  %s %s\t\r%s", sw_pass_words[i / 2],
                              i % 2 ? "collectives" : "kernels", sw_show_seconds(arena, seconds)));
    }
    if (estimate->idle > SW_CLOSE_ENOUGH * estimate->seconds)
        SW_PUSH(arena, times,
                sw_format(arena, "  waiting for other stages\t\r%s",
                          sw_show_seconds(arena, estimate->idle)));
    for (int kind = 0; kind < SW_MEMORY_KINDS; kind++)
        if (estimate->peak.by_kind[kind] > 0)
            SW_PUSH(arena, sizes,
                    sw_format(arena, "  %s\t\r%s", sw_memory_words[kind],
                              sw_show_bytes(arena, estimate->peak.by_kind[kind])));
    sw_text_add(out, "\nStep time\t\r%s\t  \tPeak memory\t\r%s\t%s %s\n",
                sw_show_seconds(arena, estimate->seconds),
                sw_show_bytes(arena, estimate->peak.bytes),
                estimate->peak.bytes <= plan->estimate.memory_limit ? "of" : "DOES NOT FIT in",
                sw_show_bytes(arena, plan->estimate.memory_limit));
    for (int i = 0; i < SW_MAX(times.count, sizes.count); i++)
        sw_text_add(out, "%s\t\t%s\n", i < times.count ? times.at[i] : "\t",
                    i < sizes.count ? sizes.at[i] : "");
}

static void write_headroom(sw_text *out, const sw_plan *plan)
{
    sw_arena *arena = out->arena;
    const sw_peak *peak = &plan->estimate.peak,
                  beside =
                      sw_uncounted_overheads(arena, &plan->estimate.fused, peak, &plan->cluster);
    const double headroom = plan->estimate.memory_limit - peak->bytes;
    sw_strings lines = {0};
    if (headroom < 0)
        return;
    sw_text_add(out, "Headroom: %s, %.0f%% of the limit.\n", sw_show_bytes(arena, headroom),
                100 * headroom / plan->estimate.memory_limit);
    for (int kind = 0; kind < SW_MEMORY_KINDS; kind++)
        if (beside.by_kind[kind] > 0)
            SW_PUSH(arena, lines,
                    sw_format(arena, "%s %s", sw_memory_words[kind],
                              sw_show_bytes(arena, beside.by_kind[kind])));
    if (lines.count)
        sw_text_add(out, "Not in the peak: %s.\n", sw_join(arena, &lines, ", "));
}

static void write_throughput(sw_text *out, const sw_plan *plan)
{
    sw_arena *arena = out->arena;
    const sw_throughput t = sw_plan_throughput(plan);
    if (t.flops == 0)
        return;
    sw_text_add(out, "%s %s a second", sw_show_count(arena, t.items_per_s),
                t.counts_tokens ? "tokens" : "samples");
    if (t.mfu > 0)
        sw_text_add(out, ", MFU %.0f%%", 100 * t.mfu);
    if (t.days > 0)
        sw_text_add(out, "; %s tokens take %s days", sw_show_count(arena, plan->budget.tokens),
                    sw_show_count(arena, t.days));
    if (t.cost > 0)
        sw_text_add(out, " and cost %s", sw_show_count(arena, t.cost));
    sw_text_add(out, "\n");
}

static void write_unknown_time(sw_text *out, const sw_plan *plan)
{
    const sw_program *program = &plan->program;
    double seconds = 0;
    for (const sw_instruction *at = program->code.at; at < program->code.at + program->code.count;
         at++) {
        const sw_site *site = &plan->sharding.sgraph->sites.at[at->site];
        if (site->is_operator && sw_node_is_unruled(site->node))
            seconds += sw_instruction_seconds(program, at, &plan->cluster);
    }
    if (seconds > 0)
        sw_text_add(out,
                    "\nUnknown operators, with the collectives that feed them, "
                    "take at least %s, %.1f%% of the step.\n",
                    sw_show_seconds(out->arena, seconds), 100 * seconds / plan->estimate.seconds);
}

static void write_host_wait(sw_text *out, const sw_plan *plan)
{
    const sw_estimate *estimate = &plan->estimate;
    if (estimate->host_wait > 0.01 * estimate->seconds)
        sw_text_add(out,
                    "\nKernels wait %s a step for the host to start them, unless they run in CUDA "
                    "graphs.\n",
                    sw_show_seconds(out->arena, estimate->host_wait));
}

static void write_imbalance(sw_text *out, const sw_plan *plan)
{
    if (sw_graph_experts(&plan->graph) && sw_sharding_devices(&plan->sharding) > 1)
        sw_text_add(out,
                    "\nImbalance: where experts are split, the busiest device is taken to get "
                    "%.2fx the mean load.\n",
                    SW_MAX(plan->job.imbalance, 1));
}

static void write_restriction(sw_text *out, const sw_plan *plan)
{
    if (plan->origin.unrestricted > 0)
        sw_text_add(
            out, "\nKeeping to what %s can express costs %.1f%%: without --for, a step takes %s.\n",
            plan->origin.framework->name,
            100 * (plan->estimate.seconds / plan->origin.unrestricted - 1),
            sw_show_seconds(out->arena, plan->origin.unrestricted));
}

void sw_write_summary(sw_text *out, const sw_plan *plan, const char *saved_as)
{
    const sw_job *job = &plan->job;
    sw_arena *arena = out->arena;

    sw_text_add(out, "%s: %s parameters, %s%s%s%s%s\n", sw_path_name(plan->source.path),
                sw_show_count(arena, (double)sw_graph_parameters(&plan->graph)),
                job->train ? "training" : "inference", job->dtype ? " in " : "",
                job->dtype ? sw_dtype_name(job->dtype) : "", job->dims.count ? ", " : "",
                sw_bindings_text(arena, &job->dims, ""));
    if (plan->origin.assumed)
        sw_text_add(out, "Assumed: %s\n", plan->origin.assumed);
    if (job->document)
        sw_text_add(out, "Attention stays within documents of %lld positions\n",
                    (long long)job->document);
    sw_write_degrees(out, plan);
    if (plan->origin.recipe)
        sw_text_add(out, "Recipe %s\n", plan->origin.recipe);
    sw_write_schedule(out, plan);
    sw_write_precision(out, plan);
    sw_write_finetuning(out, plan);
    write_estimate(out, plan);
    write_headroom(out, plan);
    write_throughput(out, plan);
    if (saved_as)
        sw_write_next(out, plan, saved_as);
    if (!plan->origin.recipe)
        sw_write_baselines(out, plan);
    sw_write_comparison(out, plan);
    sw_text_add(out, "\nMesh %s on %s; a step sends %s in all\n",
                sw_sharding_mesh_text(arena, &plan->sharding),
                sw_cluster_text(arena, &plan->cluster),
                sw_show_bytes(arena, sw_program_bytes(&plan->program)));
    sw_write_modules(out, plan);
    sw_write_conflicts(out, plan);
    write_unknown_time(out, plan);
    write_host_wait(out, plan);
    write_imbalance(out, plan);
    write_restriction(out, plan);
    sw_write_search(out, plan);
    const sw_strings warnings = sw_plan_warnings(arena, plan);
    sw_write_warnings(out, &warnings);
}
