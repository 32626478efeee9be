/* The lines of the summary that compare the plan with others: baselines, the best on other meshes,
 * and the bound. */
#include <math.h>
#include <string.h>

#include "base/units.h"
#include "planner/best_recipe.h"
#include "report/summary/summary.h"

/* A smaller gain, or part of one, is not worth a reader's time. */
#define WORTH_NAMING 0.005

static const char *const gain_words[SW_STEP_PARTS] = {
    [SW_IN_KERNELS] = "in kernels",
    [SW_IN_RECOMPUTATION] = "in recomputation",
    [SW_IN_COLLECTIVES] = "in collectives",
    [SW_IN_WAITING] = "waiting for other stages",
};

/* The parts on which the plan saves time, or else loses it, largest first. */
static const char *list_differences(sw_arena *arena, const sw_baseline_result *own,
                                    const sw_baseline_result *recipe, double sign)
{
    sw_strings parts = {0};
    for (unsigned named = 0;;) {
        double most = WORTH_NAMING / 2 * own->seconds;
        int largest = SW_NONE;
        for (int part = 0; part < SW_STEP_PARTS; part++)
            if (!(named >> part & 1) && sign * (recipe->parts[part] - own->parts[part]) > most) {
                most = sign * (recipe->parts[part] - own->parts[part]);
                largest = part;
            }
        if (largest == SW_NONE)
            return sw_join(arena, &parts, " and ");
        named |= 1U << largest;
        SW_PUSH(arena, parts,
                sw_format(arena, "%s %s %s", sw_show_seconds(arena, most),
                          sign > 0 ? "less" : "more", gain_words[largest]));
    }
}

static void write_gain(sw_text *out, const sw_plan *plan, const sw_baseline_result *recipe)
{
    const sw_baseline_result own = sw_estimate_result(&plan->estimate);
    const char *saved = list_differences(out->arena, &own, recipe, 1),
               *lost = list_differences(out->arena, &own, recipe, -1);
    if (recipe->seconds < own.seconds * (1 + WORTH_NAMING) || !*saved)
        sw_text_add(out, "That recipe is as fast as the plan.\n");
    else
        sw_text_add(out, "The plan beats that recipe by spending %s%s%s.\n", saved,
                    *lost ? ", for " : "", lost);
}

/* A recipe's keys are too long for the table, and go below it. */
void sw_write_baselines(sw_text *out, const sw_plan *plan)
{
    const sw_baseline_result *end = plan->origin.baselines.at + plan->origin.baselines.count;
    if (plan->origin.baselines.count)
        sw_text_add(out, "\nBaseline\t\rStep\t\rvs plan\t\rMemory\n");
    for (const sw_baseline_result *at = plan->origin.baselines.at; at < end; at++)
        sw_text_add(out, "%.*s\t\r%s\t\r%.2fx\t\r%s\t%s\n", (int)strcspn(at->name, ":"), at->name,
                    sw_show_seconds(out->arena, at->seconds), at->seconds / plan->estimate.seconds,
                    sw_show_bytes(out->arena, at->peak), sw_result_fits(at) ? "" : "does not fit");
    for (const sw_baseline_result *at = plan->origin.baselines.at; at < end; at++) {
        if (strcmp(at->family, SW_BEST_RECIPE) != 0)
            continue;
        sw_text_add(out, "The best recipe found is %s.\n", at->name + strlen(SW_BEST_RECIPE));
        if (sw_result_fits(at))
            write_gain(out, plan, at);
    }
}

static void write_top(sw_text *out, const sw_plan *plan)
{
    const sw_alternatives *top = &plan->origin.top;
    sw_arena *arena = out->arena;
    if (top->count)
        sw_text_add(out, "\n--mesh\tSchedule\t\rMicro-batches\t\rStep\t\rvs plan\t\rMemory\n");
    for (const sw_alternative *at = top->at; at < top->at + top->count; at++) {
        const sw_pipeline *pipeline = &at->pipeline;
        sw_text_add(out, "%s\t%s%s\t\r%d\t\r%s\t\r%.2fx\t\r%s\n", sw_alternative_mesh(arena, at),
                    pipeline->stages > 1 ? sw_pipeline_schedule(pipeline)->name : "",
                    pipeline->interleave > 1 ? sw_format(arena, ", %d chunks", pipeline->interleave)
                                             : "",
                    at->microbatches, sw_show_seconds(arena, at->seconds),
                    at->seconds / plan->estimate.seconds, sw_show_bytes(arena, at->peak));
    }
}

/* The bound rests on forecasts, so the screen does not say that no plan beats it. */
void sw_write_search(sw_text *out, const sw_plan *plan)
{
    const double bound = fmin(plan->origin.bound, plan->estimate.seconds);
    write_top(out, plan);
    if (!isnan(plan->origin.bound))
        sw_text_add(out,
                    "%sGap: %.1f%% to the search's bound of %s, which is forecast, not proved.\n",
                    plan->origin.unrestricted > 0 && !plan->origin.top.count ? "" : "\n",
                    plan->estimate.seconds > 0 ? 100 * (1 - bound / plan->estimate.seconds) : 0,
                    sw_show_seconds(out->arena, bound));
}
