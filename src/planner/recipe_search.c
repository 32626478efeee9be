#include "planner/recipe_search.h"

#include <inttypes.h>
#include <stdlib.h>

#include "planner/recipe_axes.h"
#include "planner/variants.h"

enum { MOST_ESTIMATED = 4 };

/* A recipe in which every key has a value, and its solution. */
typedef struct {
    sw_recipe recipe;
    sw_configuration config;
    const int *choice;
    sw_totals totals;
    bool fits; /* by the tables */
    int position;
} variant;

typedef SW_VEC(variant) variants;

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

/* `zeros` and `sequences` are the values to try, as bits, where the recipe gives none. */
static void add_variants(variants *all, sw_searcher *s, const sw_recipe *recipe, unsigned zeros,
                         unsigned sequences)
{
    const int *value = recipe->value;
    const bool trains = s->tables.space->recomputes,
               has_replicas = value[SW_KEY_DP] * value[SW_KEY_CP] > 1;
    const sw_recipe of_axes = recipe_of_axes(s, *recipe);
    zeros = !has_replicas ? 1 : trains ? zeros : 1 | 1U << 3;
    sequences = value[SW_KEY_TP] > 1 ? sequences : 1;
    for (int n = 0; n < 4 * 2 * SW_RECOMPUTE_POLICIES; n++) {
        sw_baseline baseline = sw_recipe_baseline(&of_axes);
        baseline.zero = n % 4;
        baseline.splits_sequence = n / 4 % 2;
        baseline.recompute = (sw_recompute)(n / 8);
        if (!allows(recipe, SW_KEY_ZERO, baseline.zero, zeros) ||
            !allows(recipe, SW_KEY_SP, baseline.splits_sequence, sequences) ||
            !allows(recipe, SW_KEY_RECOMPUTE, (int)baseline.recompute, trains ? ~0U : 1))
            continue;
        sw_problem problem;
        if (!sw_searcher_follow(&problem, s, &baseline))
            continue;
        variant v = {*recipe, s->config, sw_searcher_solve(s, &problem, INFINITY, 0).choice,
                     .position = all->count};
        if (!v.choice) {
            sw_note_refusal(s, &problem);
            continue;
        }
        v.recipe.value[SW_KEY_ZERO] = baseline.zero;
        v.recipe.value[SW_KEY_SP] = baseline.splits_sequence;
        v.recipe.value[SW_KEY_RECOMPUTE] = trains ? (int)baseline.recompute : SW_NONE;
        v.choice = sw_copy(s->arena, v.choice, (size_t)problem.choices.count, sizeof *v.choice);
        v.totals = sw_problem_totals(&problem, v.choice);
        v.fits = v.totals.memory <= s->request->cluster->memory_limit;
        SW_PUSH(s->arena, *all, v);
    }
}

static int by_fit_then_cost(const void *left, const void *right)
{
    const variant *a = left, *b = right;
    double own = a->fits ? a->totals.cost : a->totals.memory,
           other = b->fits ? b->totals.cost : b->totals.memory;
    return a->fits != b->fits ? b->fits - a->fits
           : own != other     ? (own > other) - (own < other)
                              : a->position - b->position;
}

/* Estimates the most promising variants. One that turns out not to fit rules out those that the
 * tables give as much memory. */
static void estimate_variants(sw_searcher *s, variants *all, const char *family, int wanted)
{
    double too_much = INFINITY;
    sw_error unused;
    if (all->count)
        qsort(all->at, (size_t)all->count, sizeof *all->at, by_fit_then_cost);
    for (int i = 0, estimated = 0; i < all->count && wanted && estimated < MOST_ESTIMATED; i++) {
        const variant *v = &all->at[i];
        if (v->totals.memory >= too_much || sw_searcher_open(s, &v->config, true, &unused) != SW_OK)
            continue;
        sw_baseline_result result = sw_consider(s, v->choice, 0);
        sw_searcher_close(s);
        result.family = family;
        result.name = sw_format(s->arena, "%s%s", family, sw_recipe_text(s->arena, &v->recipe));
        sw_record_baseline(s, result);
        bool fits = result.peak <= s->request->cluster->memory_limit;
        too_much = fits ? too_much : v->totals.memory;
        wanted -= fits;
        estimated++;
    }
}

bool sw_try_usual_recipes(sw_searcher *s, const sw_configuration *config)
{
    const sw_axes *axes = &config->axes;
    const int others = axes->count - axes->data_axes,
              replicas = axes->data_axes ? axes->axis[0].size : 1;
    const int64_t samples = sw_graph_batch(s->request->space->sgraph->graph) / config->microbatches;
    const sw_recipe recipe = {
        {replicas, others ? axes->axis[axes->count - 1].size : 1, config->pipeline.stages,
         others > 1 ? axes->axis[axes->count - 2].size : 1, SW_MAX(config->degrees.experts, 1),
         config->degrees.experts ? config->degrees.expert_tensor : SW_NONE, SW_NONE, SW_NONE,
         (int)(samples / replicas), config->pipeline.interleave, SW_NONE}};
    variants all = {0};
    sw_error unused;
    if (s->request->mesh || samples % replicas ||
        sw_searcher_open(s, config, true, &unused) != SW_OK)
        return false;
    add_variants(&all, s, &recipe, 1U << 1 | 1U << 3, 1U << 1);
    sw_searcher_close(s);
    estimate_variants(s, &all, "best recipe: ", 1);
    return true;
}

static sw_status check_recipe(const sw_request *request, const sw_recipe *recipe, sw_error *err)
{
    const int *value = recipe->value;
    const sw_strategy_graph *sgraph = request->space->sgraph;
    const int devices = sw_network_devices(&request->cluster->network),
              interleave = SW_MAX(value[SW_KEY_INTERLEAVE], 1);
    const int64_t batch = sw_graph_batch(sgraph->graph),
                  samples = (int64_t)value[SW_KEY_DP] * value[SW_KEY_MICROBATCH];
    const double product =
        (double)value[SW_KEY_DP] * value[SW_KEY_TP] * value[SW_KEY_PP] * value[SW_KEY_CP];
    if (product != devices)
        return sw_fail(err, SW_EINPUT,
                       "dp, tp, pp and cp multiply to %.0f, but the cluster has %d devices",
                       product, devices);
    if (value[SW_KEY_CONTEXT] > SW_GATHER_KEYS && value[SW_KEY_CP] == 1)
        return sw_fail(err, SW_EINPUT, "context needs a cp above 1");
    if (value[SW_KEY_CONTEXT] == SW_ALL_TO_ALL_HEADS && request->space->constraints->has_fixed_axes)
        return sw_fail(err, SW_EUNMET, "no plan with context=all-to-all can be exported to %s",
                       request->space->constraints->name);
    if (request->space->constraints->has_fixed_axes && sw_recipe_splits_experts(recipe) &&
        value[SW_KEY_TP] > 1 && value[SW_KEY_SP] == 0)
        return sw_fail(err, SW_EUNMET, "%s cannot split experts beside a tensor axis without sp=1",
                       request->space->constraints->name);
    SW_TRY(sw_recipe_check_experts(recipe, sgraph->graph,
                                   request->space->constraints->has_fixed_axes, err));
    const int ends = value[SW_KEY_CUTS] == SW_EVEN_CUTS ? 2 : 0; /* the embedding and the head */
    if (value[SW_KEY_PP] > 1 &&
        (int64_t)value[SW_KEY_PP] * interleave > sgraph->layers.count + ends)
        return sw_fail(err, SW_EINPUT, "%d stages%s are more than the model's %d layers",
                       value[SW_KEY_PP], interleave > 1 ? ", times the interleave," : "",
                       sgraph->layers.count);
    if (samples > 0 && batch % samples)
        return sw_fail(err, SW_EINPUT,
                       "dp times microbatch is %" PRId64
                       ", which does not divide the batch of %" PRId64,
                       samples, batch);
    if (batch < value[SW_KEY_DP])
        return sw_fail(err, SW_EINPUT, "dp is %d, but the batch is only %" PRId64, value[SW_KEY_DP],
                       batch);
    if (!sgraph->graph->loss &&
        (value[SW_KEY_RECOMPUTE] > 0 || value[SW_KEY_ZERO] == 1 || value[SW_KEY_ZERO] == 2))
        return sw_fail(err, SW_EINPUT, "%s needs --train",
                       value[SW_KEY_RECOMPUTE] > 0 ? "recompute" : "ZeRO stage 1 or 2");
    return SW_OK;
}

/* Layers that cannot have a ring gather their keys, but some layer must have one. */
static sw_status check_ring(const sw_sharding *sharding, const sw_constraints *constraints,
                            sw_error *err)
{
    const char *reason = "the model has no fused attention";
    for (int site = 0; site < sharding->sgraph->sites.count; site++) {
        const sw_site *at = &sharding->sgraph->sites.at[site];
        if (sharding->choice[site].layout->is_ring)
            return SW_OK;
        if (at->is_operator && at->node->op->ring.circulated)
            reason = sw_refuse_ring(at->node, sharding->choice[site].layout);
    }
    if (!reason && constraints->name)
        return sw_fail(err, SW_EUNMET, "%s has no ring attention", constraints->name);
    return sw_fail(err, SW_EINPUT, "context is ring, but %s",
                   reason ? reason : "no layer takes one");
}

/* Returns the last failure if no interleave will do. */
static sw_status add_interleaves(variants *all, sw_searcher *s, sw_recipe recipe, int microbatches,
                                 sw_error *err)
{
    const int *value = recipe.value, given = value[SW_KEY_INTERLEAVE], before = all->count;
    const sw_recipe of_axes = recipe_of_axes(s, recipe);
    const sw_axes axes = sw_recipe_axes(&of_axes);
    const int has_experts = sw_graph_experts(s->request->space->sgraph->graph) > 0;
    sw_status status = SW_OK;
    for (int interleave = SW_MAX(given, 1);
         interleave <= (given == SW_NONE ? SW_MOST_INTERLEAVE : given) && status == SW_OK;
         interleave++) {
        const sw_configuration config = {
            {value[SW_KEY_PP], interleave, SW_MAX(value[SW_KEY_SCHEDULE], 0)},
            microbatches,
            axes,
            {value[SW_KEY_DP] * value[SW_KEY_CP], value[SW_KEY_DP] * value[SW_KEY_CP],
             value[SW_KEY_TP], value[SW_KEY_CP], has_experts * value[SW_KEY_EP],
             has_experts * sw_recipe_etp(&recipe)}};
        if (given == SW_NONE && interleave > 1 &&
            !sw_divides_layers(s->request->space->sgraph->layers.count,
                               value[SW_KEY_PP] * interleave))
            continue;
        recipe.value[SW_KEY_INTERLEAVE] = interleave;
        if (of_axes.value[SW_KEY_EP] != value[SW_KEY_EP] && value[SW_KEY_CP] > 1)
            recipe.value[SW_KEY_ETP] = sw_recipe_etp(&recipe); /* a framework's ep spans cp */
        status = sw_pipeline_check(&config.pipeline, microbatches, err);
        status = status == SW_OK ? sw_searcher_open(s, &config, true, err) : status;
        if (status == SW_OK) {
            add_variants(all, s, &recipe, ~0U, ~0U);
            sw_searcher_close(s);
        }
    }
    return all->count > before ? SW_OK : status;
}

static sw_status add_microbatches(variants *all, sw_searcher *s, const sw_recipe *recipe,
                                  sw_error *err)
{
    const int *value = recipe->value;
    const int64_t batch = sw_graph_batch(s->request->space->sgraph->graph),
                  each = batch / value[SW_KEY_DP];
    sw_status status = SW_OK;
    /* Left to choose, a micro-batch is a power of two, or all that a replica has. */
    for (int64_t samples = 1; samples < 2 * each; samples *= 2) {
        sw_recipe own = *recipe;
        const int64_t size =
            value[SW_KEY_MICROBATCH] != SW_NONE ? value[SW_KEY_MICROBATCH] : SW_MIN(samples, each);
        const bool divides = batch % (size * value[SW_KEY_DP]) == 0;
        own.value[SW_KEY_MICROBATCH] = divides ? (int)size : SW_NONE;
        if ((divides || size == each) && each / size <= SW_MAX_DEVICES &&
            (samples == 1 || value[SW_KEY_MICROBATCH] == SW_NONE))
            status = add_interleaves(all, s, own, (int)(each / size), err);
    }
    return status;
}

sw_status sw_search_recipe(sw_findings *out, sw_arena *arena, const sw_request *request,
                           const sw_recipe *recipe, sw_error *err)
{
    const int *value = recipe->value;
    const int64_t each = sw_graph_batch(request->space->sgraph->graph) / value[SW_KEY_DP];
    sw_searcher s = sw_searcher_start(out, arena, request);
    variants all = {0};
    SW_TRY(check_recipe(request, recipe, err));
    s.deals_layers = value[SW_KEY_CUTS] == SW_EVEN_CUTS;
    if (value[SW_KEY_MICROBATCH] != SW_NONE && each / value[SW_KEY_MICROBATCH] > SW_MAX_DEVICES)
        return sw_fail(err, SW_EINPUT, "it makes more than the limit of %d micro-batches",
                       SW_MAX_DEVICES);
    sw_status status = add_microbatches(&all, &s, recipe, err);
    /* Frameworks mostly keep each expert whole, so a named stack's etp is chosen. */
    sw_recipe whole_experts = *recipe;
    sw_error unused;
    whole_experts.value[SW_KEY_ETP] = 1;
    if (sw_recipe_names_stack(recipe) && value[SW_KEY_ETP] == SW_NONE && value[SW_KEY_EP] > 1 &&
        sw_recipe_etp(recipe) > 1 && check_recipe(request, &whole_experts, &unused) == SW_OK)
        (void)add_microbatches(&all, &s, &whole_experts, &unused);
    estimate_variants(&s, &all, "", 2);
    if (s.peak == INFINITY && request->space->constraints->name &&
        (status == SW_OK || s.refusal || s.step_refusal))
        return sw_fail_to_express(&s, err);
    if (s.peak == INFINITY)
        return status != SW_OK
                   ? status
                   : sw_fail(err, SW_EINPUT, "the model has too few operators for these stages");
    if (value[SW_KEY_CONTEXT] == SW_RING)
        SW_TRY(check_ring(&out->sharding, request->space->constraints, err));
    sw_mesh *mesh = &out->sharding.mesh;
    *mesh = (sw_mesh){0};
    for (const int *key = (const int[]){SW_KEY_DP, SW_KEY_CP, SW_KEY_TP, SW_NONE}; *key != SW_NONE;
         key++)
        if (value[*key] > 1 || (*key == SW_KEY_DP && value[SW_KEY_CP] * value[SW_KEY_TP] == 1))
            SW_TRY(sw_mesh_add(mesh, sw_recipe_keys[*key], value[*key], err));
    out->bound = NAN;
    return SW_OK;
}
