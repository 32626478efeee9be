/* The lines of the summary that concern stages, recomputation and recipes. */
#include "base/units.h"
#include "report/summary/summary.h"
#include "report/words.h"

static void write_stages(sw_text *out, const sw_plan *plan)
{
    const sw_pipeline *pipeline = &plan->sharding.pipeline;
    const int microbatches = sw_graph_microbatches(plan->sharding.sgraph->graph);
    if (pipeline->stages > 1)
        sw_text_add(out, "%d stages%s under %s, ", pipeline->stages,
                    pipeline->interleave > 1
                        ? sw_format(out->arena, " of %d chunks", pipeline->interleave)
                        : "",
                    sw_pipeline_schedule(pipeline)->title);
    if (plan->program.has_loop)
        sw_text_add(out, "%d micro-batch%s of %s\n", microbatches, microbatches > 1 ? "es" : "",
                    sw_show_count(out->arena, (double)sw_graph_batch(&plan->graph) / microbatches));
}

void sw_write_schedule(sw_text *out, const sw_plan *plan)
{
    const sw_strategy_graph *sgraph = plan->sharding.sgraph;
    const int *policies = sw_layer_policies(out->arena, &plan->sharding);
    int count[SW_MIXED_POLICIES + 1] = {0};
    sw_strings parts = {0};
    write_stages(out, plan);
    for (int layer = 0; layer < sgraph->layers.count; layer++)
        count[policies[layer]]++;
    for (int policy = SW_RECOMPUTE_POLICIES - 1; policy > SW_RECOMPUTE_NONE; policy--)
        if (count[policy])
            SW_PUSH(out->arena, parts,
                    sw_format(out->arena, "%s in %d", sw_recompute_names[policy], count[policy]));
    if (count[SW_MIXED_POLICIES])
        SW_PUSH(out->arena, parts,
                sw_format(out->arena, "by operator in %d", count[SW_MIXED_POLICIES]));
    if (parts.count)
        sw_text_add(out, "Recomputation is %s of %d layers\n", sw_join(out->arena, &parts, " and "),
                    sgraph->layers.count);
}

void sw_write_precision(sw_text *out, const sw_plan *plan)
{
    const sw_strategy_graph *sgraph = plan->sharding.sgraph;
    int narrow = 0, wide = 0;
    for (int site = 0; site < sgraph->sites.count; site++) {
        narrow +=
            sgraph->sites.at[site].is_operator && sgraph->sites.at[site].node->attributes.in_fp8;
        wide += plan->sharding.choice[site].layout->is_wide;
    }
    if (wide)
        sw_text_add(out, "%d of the %d products that may be in fp8 stay in bf16\n", wide, narrow);
}

static void write_gain(sw_text *out, const char *what, double own, double searched)
{
    if (own > 0 || searched > 0)
        sw_text_add(out, "%s\t\r%s\t\r%s\t\r%s%s\n", what, sw_show_seconds(out->arena, own),
                    sw_show_seconds(out->arena, searched), own < searched ? "-" : "",
                    sw_show_seconds(out->arena, own < searched ? searched - own : own - searched));
}

void sw_write_comparison(sw_text *out, const sw_plan *plan)
{
    const sw_plan *searched = plan->origin.searched;
    if (!plan->origin.recipe)
        return;
    if (!searched) {
        sw_text_add(out, "\nThe search finds no plan that fits.\n");
        return;
    }
    const sw_estimate *own = &plan->estimate, *other = &searched->estimate;
    sw_text_add(
        out, "\nWithout --recipe, the search finds a plan %.2fx as fast, in %s, on the mesh %s\n",
        own->seconds / other->seconds, sw_show_bytes(out->arena, other->peak.bytes),
        sw_sharding_mesh_text(out->arena, &searched->sharding));
    sw_write_schedule(out, searched);
    sw_text_add(out, "\t\rRecipe\t\rSearched\t\rGain\n");
    for (int pass = 0; pass < SW_PASSES; pass++) {
        write_gain(out, sw_format(out->arena, "%s kernels", sw_pass_words[pass]),
                   own->computing[pass], other->computing[pass]);
        write_gain(out, sw_format(out->arena, "%s collectives", sw_pass_words[pass]),
                   own->communicating[pass], other->communicating[pass]);
    }
    write_gain(out, "waiting for other stages", own->idle, other->idle);
    write_gain(out, "step", own->seconds, other->seconds);
}
