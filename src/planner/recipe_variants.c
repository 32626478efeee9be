#include "planner/recipe_variants.h"

#include "planner/recipe_axes.h"
#include "planner/variants.h"

enum { ZERO_STAGES = 4 };

/* A usual variant with this share of the limit to spare needs no more saving. */
#define ROOMY 0.15

static bool allows(const sw_recipe *recipe, sw_recipe_key key, int value, unsigned unless_given)
{
    return recipe->value[key] == SW_NONE ? unless_given >> value & 1 : recipe->value[key] == value;
}

/* The recipe that gives a stage's axes. A framework lays its experts out across those itself. */
static sw_recipe recipe_of_axes(const sw_searcher *s, sw_recipe recipe)
{
    if (s->request->space->constraints->has_fixed_axes) {
        recipe.value[SW_KEY_EP] = 1;
        recipe.value[SW_KEY_ETP] = SW_NONE;
    }
    return recipe;
}

sw_configuration sw_recipe_configuration(const sw_searcher *s, const sw_recipe *recipe,
                                         int microbatches)
{
    const int *value = recipe->value, replicas = value[SW_KEY_DP] * value[SW_KEY_CP],
              has_experts = s->request->space->sgraph->experts > 0;
    const sw_recipe of_axes = recipe_of_axes(s, *recipe);
    return (sw_configuration){{value[SW_KEY_PP], 1},
                              microbatches,
                              sw_recipe_axes(&of_axes),
                              {replicas, replicas, value[SW_KEY_TP], value[SW_KEY_CP],
                               has_experts * value[SW_KEY_EP],
                               has_experts * sw_recipe_etp(recipe)}};
}

/* Returns the most bytes of any pipeline. */
static double add_solution(sw_recipe_variants *all, sw_searcher *s, sw_recipe recipe,
                           const sw_pipelines *pipelines, const int *choice)
{
    sw_configuration config = s->config;
    sw_places places;
    double most = 0;
    int chunks = 1;
    for (int i = 0; i < pipelines->count; i++)
        chunks = SW_MAX(chunks, sw_pipeline_chunks(&pipelines->at[i]));
    sw_blocks *blocks = SW_NEW(s->arena, sw_blocks, 1);
    *blocks = sw_searcher_blocks(&places, s->arena, s, choice, chunks);
    choice = sw_copy(s->arena, choice, (size_t)s->tables.problem.choices.count, sizeof *choice);
    for (int i = 0; i < pipelines->count; i++) {
        config.pipeline = pipelines->at[i];
        recipe.value[SW_KEY_INTERLEAVE] = config.pipeline.interleave;
        recipe.value[SW_KEY_SCHEDULE] = config.pipeline.schedule;
        SW_PUSH(s->arena, *all,
                (sw_recipe_variant){recipe, sw_prospect_of(s, &config, blocks), choice});
        most = fmax(most, all->at[all->count - 1].prospect.bytes);
    }
    return most;
}

sw_status sw_add_recipe_variants(sw_recipe_variants *all, sw_searcher *s, const sw_recipe *recipe,
                                 int microbatches, const sw_pipelines *pipelines, bool only_usual,
                                 sw_error *err)
{
    sw_configuration config = sw_recipe_configuration(s, recipe, microbatches);
    config.pipeline = *pipelines->at;
    SW_TRY(sw_searcher_open_for(s, &config, pipelines, SW_BY_LAYER, err));
    const int *value = recipe->value;
    const bool trains = s->tables.space->recomputes;
    const unsigned zeros = value[SW_KEY_DP] * value[SW_KEY_CP] == 1 ? 1
                           : !trains                                ? 1 | 1U << 3
                           : only_usual                             ? 1U << 1 | 1U << 3
                                                                    : ~0U,
                   sequences = value[SW_KEY_TP] == 1 ? 1
                               : only_usual          ? 1U << 1
                                                     : ~0U;
    const sw_recipe of_axes = recipe_of_axes(s, *recipe);
    const int losses = 1 + (s->tables.space->may_chunk && !only_usual);
    unsigned roomy = 0; /* the stages of ZeRO that have been, as bits */
    for (int n = 0; n < ZERO_STAGES * 2 * SW_RECOMPUTE_POLICIES * losses; n++) {
        sw_baseline baseline = sw_recipe_baseline(&of_axes);
        sw_recipe own = *recipe;
        sw_problem problem;
        baseline.zero = own.value[SW_KEY_ZERO] = n % ZERO_STAGES;
        own.value[SW_KEY_SP] = n / ZERO_STAGES % 2;
        baseline.splits_sequence = own.value[SW_KEY_SP];
        baseline.recompute = (sw_recompute)(n / ZERO_STAGES / 2 % SW_RECOMPUTE_POLICIES);
        baseline.chunks_loss = n / ZERO_STAGES / 2 / SW_RECOMPUTE_POLICIES;
        baseline.offloads = only_usual ? 0 : s->tables.space->offloads;
        own.value[SW_KEY_RECOMPUTE] = trains ? (int)baseline.recompute : SW_NONE;
        if (!allows(recipe, SW_KEY_ZERO, baseline.zero, zeros) ||
            !allows(recipe, SW_KEY_SP, baseline.splits_sequence, sequences) ||
            !allows(recipe, SW_KEY_RECOMPUTE, (int)baseline.recompute, trains ? ~0U : 1) ||
            (only_usual && roomy & ((2U << baseline.zero) - 1)) ||
            !sw_searcher_follow(&problem, s, &baseline))
            continue;
        const int *choice = sw_searcher_solve(s, &problem, INFINITY, 0).choice;
        if (!choice)
            sw_note_refusal(s, &problem);
        else if (add_solution(all, s, own, pipelines, choice) <
                 (1 - ROOMY) * s->request->cluster->memory_limit)
            roomy |= 1U << baseline.zero;
    }
    sw_searcher_close(s);
    return SW_OK;
}

static double expected_bytes(const sw_recipe_variant *v)
{
    return v->prospect.bytes + v->unseen;
}

static bool precedes(const sw_recipe_variant *a, const sw_recipe_variant *b, double limit)
{
    const bool fits = expected_bytes(a) <= limit;
    if (fits != (expected_bytes(b) <= limit))
        return fits;
    return fits ? a->prospect.seconds < b->prospect.seconds : expected_bytes(a) < expected_bytes(b);
}

/* The fastest that seems to fit the limit, or else the smallest. */
static sw_recipe_variant *most_promising(sw_recipe_variants *all, sw_searcher *s, double limit)
{
    for (;;) {
        sw_recipe_variant *best = NULL;
        for (sw_recipe_variant *v = all->at; v < all->at + all->count; v++)
            if (v->prospect.level != SW_ESTIMATED && (!best || precedes(v, best, limit)))
                best = v;
        if (!best || expected_bytes(best) > limit ||
            best->prospect.level == (s->deals_layers ? SW_EVEN : SW_CUT))
            return best;
        sw_sharpen(&best->prospect, s, 0, INFINITY);
    }
}

double sw_least_variant_seconds(sw_recipe_variants *all, sw_searcher *s)
{
    const double limit = s->request->cluster->memory_limit;
    const sw_recipe_variant *best = most_promising(all, s, limit);
    return best && expected_bytes(best) <= limit ? best->prospect.seconds : INFINITY;
}

/* Variants that differ only in their interleave need about as much beyond their forecasts. */
static void note_unseen(sw_recipe_variants *all, const sw_recipe_variant *estimated, double unseen)
{
    const sw_configuration *own = &estimated->prospect.config;
    for (sw_recipe_variant *v = all->at; v < all->at + all->count; v++) {
        const sw_configuration *other = &v->prospect.config;
        if (v->choice == estimated->choice && other->pipeline.schedule == own->pipeline.schedule)
            v->unseen = fmax(v->unseen, unseen);
        else if (other->microbatches <= own->microbatches &&
                 other->pipeline.stages == own->pipeline.stages &&
                 other->pipeline.schedule == own->pipeline.schedule)
            v->unseen = fmax(v->unseen, unseen / 2);
    }
}

sw_baseline_result sw_estimate_variant(sw_recipe_variants *all, sw_searcher *s, const char *family,
                                       double limit)
{
    sw_recipe_variant *v = most_promising(all, s, limit);
    sw_baseline_result result = {.seconds = INFINITY, .peak = INFINITY};
    sw_error unused;
    if (!v)
        return result;
    v->prospect.level = SW_ESTIMATED;
    if (sw_searcher_open(s, &v->prospect.config, SW_BY_LAYER, &unused) != SW_OK)
        return result;
    result = sw_consider(s, v->choice, true);
    sw_searcher_close(s);
    result.family = family;
    result.name = sw_format(s->arena, "%s%s", family, sw_recipe_text(s->arena, &v->recipe));
    sw_record_baseline(s, result);
    if (result.peak < INFINITY)
        note_unseen(all, v,
                    result.peak - (result.limit - s->request->cluster->memory_limit) -
                        v->prospect.bytes);
    return result;
}
