#include "planner/best_recipe.h"

#include "planner/recipe_axes.h"
#include "planner/recipe_variants.h"

/* The work for listing recipes: a share of the search's so far, as sw_searcher counts it. */
#define SHARE_OF_WORK 0.12
#define LEAST_WORK 1e5
/* Another recipe is estimated only if it may gain this share. */
#define WORTH_ESTIMATING 0.01

enum { MOST_ESTIMATED = 8 };

typedef SW_VEC(sw_recipe) recipes;

static sw_recipe recipe_of(const sw_searcher *s, const sw_configuration *config, int tensor,
                           int context, int experts, int expert_tensor)
{
    const int devices = sw_network_devices(&s->request->cluster->network) /
                        sw_pipeline_stages(&config->pipeline),
              replicas = devices / tensor / context;
    const int64_t samples = sw_graph_batch(s->request->space->sgraph->graph) / config->microbatches;
    return (sw_recipe){{replicas, tensor, sw_pipeline_stages(&config->pipeline), context, experts,
                        expert_tensor, SW_NONE, SW_NONE,
                        samples % replicas ? 0 : (int)(samples / replicas), SW_NONE, SW_NONE}};
}

/* Adds a recipe if it can be built, and cuts the stage into as many axes as the configuration. */
static void offer(recipes *list, sw_searcher *s, const sw_configuration *config, sw_recipe recipe)
{
    const sw_space *space = s->request->space;
    sw_recipe shorter = recipe;
    sw_error unused;
    shorter.value[SW_KEY_ETP] = SW_NONE;
    if (!recipe.value[SW_KEY_MICROBATCH] ||
        sw_recipe_check_experts(&recipe, space->sgraph->graph, &unused) != SW_OK)
        return;
    if (sw_recipe_etp(&shorter) == sw_recipe_etp(&recipe) &&
        (recipe.value[SW_KEY_EP] == 1 ||
         (recipe.value[SW_KEY_CP] == 1 && sw_recipe_etp(&recipe) == recipe.value[SW_KEY_TP])))
        recipe = shorter;
    if (!space->constraints->has_fixed_axes && sw_recipe_axes(&recipe).count != config->axes.count)
        return;
    const bool splits_attention =
        recipe.value[SW_KEY_CP] > 1 && space->sgraph->first_attention != SW_NONE;
    const int forms = !splits_attention                    ? SW_GATHER_KEYS
                      : space->constraints->has_fixed_axes ? SW_RING
                                                           : SW_ALL_TO_ALL_HEADS;
    for (int *form = &recipe.value[SW_KEY_CONTEXT]; *form <= forms; ++*form)
        SW_PUSH(s->arena, *list, recipe);
}

/* Each degree ends where an axis does. The devices that it spans are `spans[i]`. */
static recipes list_recipes(sw_searcher *s, const sw_configuration *config)
{
    const sw_parallel_degrees *degrees = &config->degrees;
    const sw_axes *axes = &config->axes;
    const int node = s->request->cluster->network.level[0].devices;
    int spans[SW_MOST_AXES + 1] = {1}, count = 1;
    recipes list = {0};
    if (degrees->data) {
        offer(&list, s, config,
              recipe_of(s, config, degrees->tensor, degrees->context, SW_MAX(degrees->experts, 1),
                        degrees->experts ? degrees->expert_tensor : SW_NONE));
        return list;
    }
    for (int i = axes->count - 1; i >= axes->data_axes; i--)
        spans[count++] = axes->axis[i].step * axes->axis[i].size;
    const int choices = s->request->space->sgraph->experts ? count : 1;
    for (int tp = 0; tp < count && (tp < 2 || spans[tp] <= node); tp++)
        for (int cp = tp; cp < count; cp++)
            for (int n = 0; n < choices * choices; n++) {
                const int etp = choices > 1 ? n / choices : tp, ep = choices > 1 ? n % choices : tp;
                if (etp <= tp && (ep > etp || (ep == etp && etp == tp)))
                    offer(&list, s, config,
                          recipe_of(s, config, spans[tp], spans[cp] / spans[tp],
                                    spans[ep] / spans[etp], spans[etp]));
            }
    return list;
}

static void add_variants(sw_recipe_variants *all, sw_searcher *s, const sw_recipe *recipe,
                         int microbatches, int schedule)
{
    const sw_configuration config = sw_recipe_configuration(s, recipe, microbatches);
    const sw_pipelines pipelines =
        sw_searcher_pipelines(s, &config, schedule, schedule == SW_NONE ? SW_NONE : 1);
    sw_error unused;
    if (pipelines.count)
        (void)sw_add_recipe_variants(all, s, recipe, microbatches, &pipelines, true, &unused);
}

/* Its recipes are quick to list, and the first that a user would compare with. */
static bool is_data_parallel(const sw_configuration *config)
{
    return config->pipeline.stages == 1 && config->axes.count == config->axes.data_axes;
}

/* Best first: a configuration's recipes are listed once its bound is the least, and a recipe is
 * estimated once its forecast is. */
double sw_try_best_recipe(sw_searcher *s, const sw_configurations *configs, const double *bounds,
                          double best)
{
    const double limit = s->request->cluster->memory_limit,
                 budget = s->work + fmax(s->work * SHARE_OF_WORK, LEAST_WORK);
    sw_recipe_variants all = {0};
    for (int next = 0, estimated = 0; estimated < MOST_ESTIMATED && !s->request->mesh;) {
        const double least = sw_least_variant_seconds(&all, s);
        if (next < configs->count && bounds[next] < fmin(least, best)) {
            const sw_configuration *config = &configs->at[next++];
            if (fmin(least, best) < INFINITY && sw_searcher_is_spent(s, budget) &&
                !is_data_parallel(config))
                continue;
            const recipes list = list_recipes(s, config);
            for (const sw_recipe *recipe = list.at; recipe < list.at + list.count; recipe++)
                add_variants(&all, s, recipe, config->microbatches, SW_NONE);
            continue;
        }
        if (least >= best * (1 - WORTH_ESTIMATING) && (estimated || best < INFINITY))
            break;
        const sw_baseline_result result = sw_estimate_variant(&all, s, SW_BEST_RECIPE, limit);
        best = sw_result_fits(&result) ? fmin(best, result.seconds) : best;
        estimated++;
    }
    return best;
}

void sw_try_smallest_recipe(sw_searcher *s, const sw_configuration *config)
{
    const recipes list = list_recipes(s, config);
    const int baselines = s->found->baselines.count;
    sw_recipe_variants all = {0};
    for (sw_recipe *recipe = list.at; recipe < list.at + list.count && !s->request->mesh;
         recipe++) {
        recipe->value[SW_KEY_ZERO] = 3;
        recipe->value[SW_KEY_RECOMPUTE] =
            s->request->space->sgraph->graph->loss ? SW_RECOMPUTE_FULL : SW_NONE;
        add_variants(&all, s, recipe, config->microbatches, 0);
    }
    sw_estimate_variant(&all, s, SW_BEST_RECIPE, 0);
    s->found->baselines.count = s->found->fits ? s->found->baselines.count : baselines;
}
