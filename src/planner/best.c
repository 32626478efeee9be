/* The full search: first every mesh with one stage and one micro-batch, then the other
 * configurations (outer.h). */
#include "planner/best.h"

#include <math.h>

#include "planner/outer.h"
#include "planner/variants.h"

/* A mesh of more axes is harder to read and to export, so it has to gain this share. */
#define WORTH_A_MESH 1e-3
/* Beyond this gap, short-lived tensors are suspected of holding the memory. */
#define WORTH_CAPPING 0.02
/* Budgets of search work, as sw_searcher counts it. */
#define FOR_MESHES 3e6
#define FOR_CONFIGURATIONS 2e6

/* On more devices than this, only the configurations of outer.h are searched. */
enum { MOST_DEVICES_FOR_EVERY_MESH = 32, MOST_CAPS = 4 };

static void try_baselines(sw_searcher *s, bool is_coarsest)
{
    const sw_baselines baselines =
        sw_list_baselines(s->arena, &s->tables.axes, &s->request->cluster->network,
                          s->tables.space->sgraph->graph->loss != NULL, is_coarsest);
    for (const sw_baseline *baseline = baselines.at; baseline < baselines.at + baselines.count;
         baseline++) {
        sw_problem problem;
        const int *choice = sw_searcher_follow(&problem, s, baseline)
                                ? sw_searcher_solve(s, &problem, INFINITY, 0).choice
                                : NULL;
        if (!choice)
            continue;
        sw_baseline_result result = sw_consider(s, choice, 0);
        result.family = baseline->family;
        result.name = baseline->name;
        sw_record_baseline(s, result);
    }
}

static sw_solution solve(sw_searcher *s, const sw_problem *problem, bool quick)
{
    double cutoff = s->found->fits ? s->cost * (1 - (s->holds_best ? 0 : WORTH_A_MESH)) : 0;
    sw_solution solution =
        sw_solve(s->scratch, problem,
                 &(sw_solve_options){s->request->cluster->memory_limit, sw_true_memory, s, cutoff,
                                     s->multiplier, .quick = quick});
    if (solution.choice)
        sw_consider(s, solution.choice, WORTH_A_MESH);
    return solution;
}

static double largest_working_set(sw_searcher *s)
{
    const int *fastest = sw_searcher_solve(s, &s->tables.problem, INFINITY, 0).choice;
    const sw_strategy_graph *sgraph = s->tables.space->sgraph;
    double largest = 0;
    for (int site = 0; site < sgraph->sites.count; site++)
        largest =
            fmax(largest, sw_working_set(&sgraph->sites.at[site],
                                         &sw_tables_option(&s->tables, site, fastest)->choice));
    return largest;
}

/* Solves again, with ever smaller caps on any one site's working set. */
static void try_caps(sw_searcher *s, double bound)
{
    double cap = INFINITY;
    for (int i = 0;
         i < MOST_CAPS && (s->found->fits ? s->cost * (1 - WORTH_CAPPING) : INFINITY) > bound;
         i++) {
        cap = (i ? cap : fmin(largest_working_set(s), s->request->cluster->memory_limit)) / 2;
        const sw_problem capped = sw_capped_problem(s, cap);
        bound = fmax(bound, solve(s, &capped, true).bound);
    }
}

static void search_mesh(sw_searcher *s, const sw_configuration *config)
{
    sw_error unused; /* only a framework can refuse one micro-batch */
    if (sw_searcher_open(s, config, false, &unused) != SW_OK)
        return;
    try_baselines(s, config->is_coarsest);
    const sw_variant_bounds variants = sw_rank_variants(s);
    for (int i = 0; i < variants.count && !(s->request->any_fit && s->found->fits); i++) {
        sw_solution solution = solve(s, &variants.at[i].problem, false);
        s->multiplier = solution.multiplier > 0 ? solution.multiplier : s->multiplier;
        s->found->bound = fmin(s->found->bound, solution.bound);
        if (!s->tables.space->constraints->has_fixed_axes)
            try_caps(s, solution.bound);
    }
    if (!s->found->fits)
        sw_consider_least_memory(s);
    sw_searcher_close(s);
}

static void search_meshes(sw_searcher *s, const sw_configurations *meshes, const sw_ideal *ideal)
{
    const sw_request *request = s->request;
    const bool is_hopeless = ideal->memory > request->cluster->memory_limit;
    for (int i = 0; i < meshes->count && !(request->any_fit && s->found->fits); i++) {
        /* A third axis takes most of the time, and seldom decides whether anything fits. */
        bool is_too_fine = (is_hopeless || request->any_fit) &&
                           !request->space->constraints->has_fixed_axes &&
                           meshes->at[i].axes.count == SW_SEARCHED_AXES;
        if (i && (sw_searcher_is_spent(s, FOR_MESHES) || is_too_fine)) {
            s->found->bound = is_hopeless
                                  ? INFINITY
                                  : fmin(s->found->bound, ideal->per_microbatch + ideal->per_step);
            return;
        }
        search_mesh(s, &meshes->at[i]);
        sw_searcher_report(s, (i + 1.0) / (meshes->count + !request->is_plain));
    }
}

static sw_status list_plain_configs(sw_configurations *out, sw_arena *arena,
                                    const sw_request *request, sw_error *err)
{
    sw_axes_list meshes;
    SW_TRY(sw_request_meshes(&meshes, arena, request, err));
    sw_configuration_lister lister = sw_request_lister(arena, request);
    lister.constraints->add_plain_configurations(&lister, &meshes);
    *out = lister.list;
    return SW_OK;
}

sw_status sw_search_best(sw_findings *out, sw_arena *arena, const sw_request *request,
                         sw_error *err)
{
    sw_searcher s = sw_searcher_start(out, arena, request);
    sw_configurations meshes;
    SW_TRY(list_plain_configs(&meshes, arena, request, err));
    const sw_ideal ideal = sw_find_ideal(request);
    if (request->any_fit && ideal.memory > request->cluster->memory_limit)
        return SW_OK;
    if (sw_request_stages(request) == 1 ||
        (!request->mesh &&
         sw_network_devices(&request->cluster->network) <= MOST_DEVICES_FOR_EVERY_MESH))
        search_meshes(&s, &meshes, &ideal);
    if (!request->is_plain && !(request->any_fit && out->fits))
        out->bound = fmin(out->bound, sw_search_configurations(&s, &ideal, FOR_CONFIGURATIONS));
    if (s.peak < INFINITY || request->any_fit)
        return SW_OK;
    return request->space->constraints->name ? sw_fail_to_express(&s, err)
                                             : sw_fail_to_stage(request, err);
}
