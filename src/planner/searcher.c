/* What the full search does in one configuration: make its tables, solve, estimate, keep the
 * best. */
#include "planner/searcher.h"

#include <math.h>
#include <string.h>

#include "base/units.h"
#include "plan/chunked.h"
#include "space/cuts.h"

/* Counted work, for each site. */
enum { WORK_TO_SOLVE = 1, WORK_TO_ESTIMATE = 25 };
#define STEPS_TO_A_UNIT 2000
#define MOST_STEPS_FOR_AN_EXTRA 2e8
#define EFFORT_TO_CUT 2e4

sw_searcher sw_searcher_start(sw_findings *found, sw_arena *arena, const sw_request *request)
{
    *found = (sw_findings){.bound = INFINITY};
    return (sw_searcher){arena,
                         NULL,
                         request,
                         found,
                         {arena, request, INFINITY},
                         .peak = INFINITY,
                         .started = sw_now()};
}

void sw_searcher_finish(sw_searcher *s)
{
    sw_findings *found = s->found;
    double most = INFINITY;
    for (const sw_baseline_result *at = found->baselines.at;
         at < found->baselines.at + found->baselines.count; at++)
        most = sw_result_fits(at) ? fmin(most, at->seconds) : most;
    if (!found->fits)
        return;
    const sw_finalist *answer = sw_shortlist_pick(&s->shortlist, most);
    found->sharding = answer->sharding;
    found->top = sw_shortlist_top(&s->shortlist, answer);
}

static sw_status find_space(const sw_space **out, sw_searcher *s, int microbatches, sw_error *err)
{
    for (const sw_known_space *known = s->spaces.at; known < s->spaces.at + s->spaces.count;
         known++)
        if (known->microbatches == microbatches) {
            *out = known->space;
            return *out ? SW_OK
                        : sw_fail(err, SW_EINPUT, "the batch cannot be split into %d micro-batches",
                                  microbatches);
        }
    sw_status status = sw_space_microbatch(out, s->arena, s->request->space, microbatches, err);
    if (*out)
        *out = (*out)->constraints->adapt_space(s->arena, *out);
    SW_PUSH(s->arena, s->spaces, (sw_known_space){microbatches, *out});
    s->work += microbatches > 1 ? 6.0 * WORK_TO_SOLVE * s->request->space->sgraph->sites.count : 0;
    return status;
}

static sw_status check_configuration(sw_searcher *s, const sw_constraints *constraints,
                                     const sw_configuration *config, sw_error *err)
{
    const char *reason = constraints->refuse_configuration(
        s->arena, constraints, config, sw_graph_batch(s->request->space->sgraph->graph));
    s->step_refusal = s->step_refusal ? s->step_refusal : reason;
    return reason ? sw_fail(err, SW_EUNMET, "%s can express no such plan: %s", constraints->name,
                            reason)
                  : SW_OK;
}

sw_pipelines sw_searcher_pipelines(sw_searcher *s, const sw_configuration *config, int schedule,
                                   int interleave)
{
    const sw_space *space = s->request->space;
    sw_pipelines all = sw_list_pipelines(s->arena, space->sgraph, config->pipeline.stages,
                                         config->microbatches, schedule, interleave);
    sw_configuration own = *config;
    sw_error unused;
    int kept = 0;
    for (int i = 0; i < all.count; i++)
        all.at[i].stride = config->pipeline.stride;
    if (space->constraints->name && find_space(&space, s, config->microbatches, &unused) != SW_OK)
        return all;
    for (int i = 0; i < all.count; i++) {
        own.pipeline = all.at[i];
        if (check_configuration(s, space->constraints, &own, &unused) == SW_OK)
            all.at[kept++] = all.at[i];
    }
    all.count = kept;
    return all;
}

double sw_saved_multiplier(const sw_searcher *s, const sw_configuration *config,
                           sw_recomputer recomputes)
{
    const bool trains = s->request->space->sgraph->graph->loss != NULL;
    return recomputes == SW_BY_OPERATOR
               ? sw_mean_saved(&config->pipeline, config->microbatches, trains)
               : sw_pipeline_multipliers(&config->pipeline, config->microbatches, trains).saved;
}

static sw_strategy_graph least_staged(const sw_searcher *s, const sw_strategy_graph *sgraph,
                                      sw_configuration config, const sw_pipelines *pipelines,
                                      sw_recomputer recomputes)
{
    sw_strategy_graph least = sw_strategy_graph_in_pipeline(sgraph, pipelines->at);
    for (int i = 0; i < pipelines->count; i++) {
        config.pipeline = pipelines->at[i];
        const sw_strategy_graph own = sw_strategy_graph_in_pipeline(sgraph, &config.pipeline);
        least.multipliers.per_microbatch =
            fmin(least.multipliers.per_microbatch, own.multipliers.per_microbatch);
        least.multipliers.saved = fmin(i ? least.multipliers.saved : INFINITY,
                                       sw_saved_multiplier(s, &config, recomputes));
        least.overlap.interleave = SW_MAX(least.overlap.interleave, own.overlap.interleave);
        least.overlap.paired_share = fmax(least.overlap.paired_share, own.overlap.paired_share);
    }
    least.multipliers.per_microbatch /= sw_most_speedup(s->request->cluster, &config.pipeline);
    least.multipliers.per_step /= sw_most_speedup(s->request->cluster, &config.pipeline);
    return least;
}

sw_status sw_searcher_open_for(sw_searcher *s, const sw_configuration *config,
                               const sw_pipelines *pipelines, sw_recomputer recomputes,
                               sw_error *err)
{
    const sw_space *plain;
    SW_TRY(find_space(&plain, s, config->microbatches, err));
    SW_TRY(check_configuration(s, plain->constraints, config, err));
    s->scratch = sw_arena_child(s->arena);
    s->config = *config;
    s->holds_best = false;
    const sw_strategy_graph staged = least_staged(s, plain->sgraph, *config, pipelines, recomputes);
    const sw_cluster stage = sw_stage_cluster(s->request->cluster, &config->pipeline);
    sw_space *space = sw_copy(s->scratch, plain, 1, sizeof *plain);
    space->sgraph = sw_copy(s->scratch, &staged, 1, sizeof staged);
    space->recomputes = staged.graph->loss ? recomputes : SW_SAVES_ALL;
    space->constraints = plain->constraints->configure(s->scratch, plain->constraints, config);
    s->tables = sw_tables_make(s->scratch, space, &stage, &config->axes);
    s->work += s->tables.reshardings;
    return SW_OK;
}

sw_status sw_searcher_open(sw_searcher *s, const sw_configuration *config, sw_recomputer recomputes,
                           sw_error *err)
{
    sw_pipeline own = config->pipeline;
    return sw_searcher_open_for(s, config, &(sw_pipelines){&own, 1}, recomputes, err);
}

void sw_searcher_close(sw_searcher *s)
{
    sw_arena_free(s->scratch);
    s->scratch = NULL;
}

bool sw_searcher_is_spent(const sw_searcher *s, double budget)
{
    if (s->is_stopped)
        return true;
    return s->request->time_limit > 0 ? sw_now() - s->started > s->request->time_limit
                                      : s->work > budget;
}

void sw_searcher_report(sw_searcher *s, double share_done)
{
    const sw_progress progress = {share_done, s->found->fits ? s->seconds : INFINITY,
                                  s->lower_bound};
    if (s->request->report)
        s->is_stopped |= !s->request->report(s->request->context, &progress);
}

bool sw_searcher_is_quick(const sw_searcher *s)
{
    return sw_solve_steps(s->scratch, &s->tables.problem) <= MOST_STEPS_FOR_AN_EXTRA;
}

static sw_solution solve(sw_searcher *s, const sw_problem *problem, sw_solve_options options)
{
    const sw_solution solution = sw_solve(s->scratch, problem, &options);
    s->multiplier = solution.multiplier > 0 ? solution.multiplier : s->multiplier;
    s->work += (solution.multiplier > 0 ? 3.0 : 1.0) * WORK_TO_SOLVE * problem->choices.count +
               solution.steps / STEPS_TO_A_UNIT;
    return solution;
}

sw_solution sw_searcher_solve(sw_searcher *s, const sw_problem *problem, double limit,
                              double cutoff)
{
    return solve(s, problem,
                 (sw_solve_options){limit, .cutoff = cutoff,
                                    .multiplier = limit < INFINITY ? s->multiplier : 0,
                                    .quick = true});
}

/* Gives each layer one recomputation policy. A pipeline's tables assume that its stages are alike,
 * so there the chosen policies are spread evenly along the layers. */
static void settle_policies(sw_arena *arena, sw_sharding *sharding)
{
    const sw_strategy_graph *sgraph = sharding->sgraph;
    int *policies = SW_NEW(arena, int, sgraph->layers.count), count[SW_RECOMPUTE_POLICIES] = {0},
        owed[SW_RECOMPUTE_POLICIES] = {0};
    for (int site = 0; site < sgraph->sites.count; site++)
        if (sgraph->sites.at[site].layer != SW_NONE)
            policies[sgraph->sites.at[site].layer] = SW_MAX(policies[sgraph->sites.at[site].layer],
                                                            (int)sharding->choice[site].recompute);
    for (int layer = 0; layer < sgraph->layers.count; layer++)
        count[policies[layer]]++;
    for (int layer = 0; layer < sgraph->layers.count && sharding->pipeline.stages > 1; layer++) {
        for (int policy = policies[layer] = 0; policy < SW_RECOMPUTE_POLICIES; policy++) {
            owed[policy] += count[policy];
            policies[layer] = owed[policy] >= owed[policies[layer]] ? policy : policies[layer];
        }
        owed[policies[layer]] -= sgraph->layers.count;
    }
    sw_set_recomputation(sharding, policies);
}

/* The choice's layouts and recomputation, in the tables' strategy graph and without cuts. */
static sw_sharding uncut_sharding(sw_arena *arena, const sw_searcher *s, const int *choice)
{
    sw_sharding sharding = sw_tables_sharding(arena, &s->tables, choice);
    sharding.pipeline = s->config.pipeline;
    if (s->tables.space->recomputes == SW_BY_LAYER)
        settle_policies(arena, &sharding);
    return sharding;
}

sw_blocks sw_searcher_blocks(sw_places *places, sw_arena *arena, sw_searcher *s, const int *choice,
                             int chunks)
{
    const sw_space *space = s->tables.space;
    const sw_sharding sharding = uncut_sharding(s->scratch, s, choice);
    *places = space->constraints->list_places(s->scratch, space, chunks);
    s->work += 0.3 * space->sgraph->sites.count;
    return sw_blocks_make(arena, s->request->cluster, &sharding, places, space);
}

sw_forecaster sw_searcher_forecaster(sw_arena *arena, const sw_searcher *s,
                                     const sw_configuration *config)
{
    return sw_forecaster_make(arena, s->request->cluster, &config->pipeline, config->microbatches,
                              s->request->space->sgraph->graph->loss != NULL);
}

double sw_searcher_cut(int *ends, sw_searcher *s, sw_forecaster *f, const sw_blocks *blocks,
                       double effort)
{
    const double before = f->actions,
                 seconds =
                     sw_find_cuts(ends, f, blocks, !s->request->space->constraints->has_fixed_axes,
                                  effort / SW_WORK_OF_AN_ACTION);
    s->work += (f->actions - before) * SW_WORK_OF_AN_ACTION + 3.0 * blocks->count;
    return seconds;
}

double sw_searcher_cut_to_fit(int *ends, sw_searcher *s, sw_forecaster *f, const sw_blocks *blocks,
                              double effort)
{
    const int stages = sw_pipeline_stages(&f->pipeline), chunks = sw_pipeline_chunks(&f->pipeline);
    const double seconds = sw_searcher_cut(ends, s, f, blocks, effort),
                 spare = SW_AMPLE_HEADROOM * f->cluster->memory_limit,
                 most = f->cluster->memory_limit - spare;
    if (seconds == INFINITY || stages == 1 || sw_forecast_fullest(f, blocks, ends) <= most)
        return seconds;
    int *roomier = SW_NEW(f->arena, int, chunks);
    f->rooms = sw_even_rooms(f->arena, f, spare, INFINITY);
    const double slower = sw_searcher_cut(roomier, s, f, blocks, effort);
    f->rooms = NULL;
    if (sw_forecast_fullest(f, blocks, roomier) > most)
        return seconds;
    memcpy(ends, roomier, (size_t)chunks * sizeof *ends);
    return slower;
}

/* NULL if the operators are too few for the chunks. */
static const int *find_starts(sw_arena *arena, sw_searcher *s, const int *choice)
{
    const int chunks = sw_pipeline_chunks(&s->config.pipeline);
    int *ends = SW_NEW(arena, int, chunks);
    const int *dealt =
        s->deals_layers ? sw_deal_layers(arena, s->tables.space->sgraph, chunks) : NULL;
    if (chunks == 1 || dealt)
        return dealt ? dealt : ends;
    sw_places places;
    const sw_blocks blocks = sw_searcher_blocks(&places, arena, s, choice, chunks);
    sw_forecaster f = sw_searcher_forecaster(arena, s, &s->config);
    return sw_searcher_cut_to_fit(ends, s, &f, &blocks, EFFORT_TO_CUT) < INFINITY
               ? sw_starts_at(arena, &places, ends, chunks)
               : NULL;
}

static sw_sharding make_sharding(sw_arena *arena, sw_searcher *s, const int *choice,
                                 const int *starts)
{
    const sw_space *plain;
    sw_error unused;
    (void)find_space(&plain, s, s->config.microbatches, &unused);
    sw_sharding sharding = uncut_sharding(arena, s, choice);
    sharding.sgraph = plain->sgraph;
    sharding.pipeline.starts = starts;
    sw_tidy_recomputation(arena, &sharding);
    if (starts && sw_sharding_is_chunked(&sharding))
        sw_set_chunked(&sharding, sw_sharding_can_chunk(&sharding));
    s->work += (double)WORK_TO_ESTIMATE * plain->sgraph->sites.count;
    return sharding;
}

static sw_mesh mesh_of(const sw_searcher *s, sw_arena *arena, const int *choice)
{
    return s->request->mesh ? *s->request->mesh
                            : s->tables.space->constraints->name_mesh(arena, &s->tables, choice);
}

static bool is_expressible(sw_searcher *s, sw_arena *scratch, const sw_sharding *sharding)
{
    const sw_space *space = s->tables.space;
    sw_error why;
    if (space->constraints->check_sharding(scratch, space, sharding, &why) == SW_OK)
        return true;
    s->refusal = s->refusal ? s->refusal : sw_format(s->arena, "%s", why.message);
    return false;
}

static double true_memory(void *searcher, const int *choice)
{
    sw_searcher *s = searcher;
    sw_arena *scratch = sw_arena_child(s->scratch);
    const sw_sharding sharding = make_sharding(scratch, s, choice, find_starts(scratch, s, choice));
    const double bytes = sharding.pipeline.starts
                             ? sw_sharding_peak(scratch, &sharding, s->request->cluster)
                             : INFINITY;
    sw_arena_free(scratch);
    return bytes;
}

sw_solution sw_searcher_solve_truly(sw_searcher *s, const sw_problem *problem, double cutoff,
                                    bool quick)
{
    return solve(s, problem,
                 (sw_solve_options){s->request->cluster->memory_limit, true_memory, s, cutoff,
                                    s->multiplier, .quick = quick});
}

/* `peaks` may be NULL. */
static sw_baseline_result estimate(double *peaks, sw_searcher *s, const sw_sharding *sharding,
                                   bool is_standard)
{
    const sw_cluster *cluster = s->request->cluster;
    sw_arena *scratch = sw_arena_child(s->arena);
    const sw_program program = sw_program_make(scratch, sharding, &cluster->network);
    const sw_estimate estimated = sw_program_estimate(scratch, &program, cluster);
    const sw_baseline_result result = sw_estimate_result(&estimated);
    for (int stage = 0; stage < sw_pipeline_stages(&sharding->pipeline) && peaks; stage++)
        peaks[stage] = estimated.stage_peaks[stage].bytes;
    sw_arena_free(scratch);
    if (sw_result_fits(&result)) {
        s->holds_best |= result.seconds < s->shortlist.fastest;
        s->peak = result.seconds < s->shortlist.fastest ? result.peak : s->peak;
        sw_shortlist_offer(&s->shortlist, sharding, &result);
        s->found->fits = true;
        s->seconds = s->shortlist.fastest;
        s->cost = s->request->is_plain ? s->cost : s->seconds;
    } else if (!s->found->fits && is_standard && result.peak < s->peak) {
        sw_arena_free(s->smallest_arena);
        s->smallest_arena = sw_arena_child(s->arena);
        s->found->sharding = sw_sharding_copy(s->smallest_arena, sharding);
        s->peak = result.peak;
    }
    return result;
}

static sw_baseline_result consider(double *peaks, sw_searcher *s, const int *choice,
                                   const int *starts, bool is_standard)
{
    sw_baseline_result result = {.seconds = INFINITY, .peak = INFINITY};
    if (!starts)
        return result;
    sw_arena *scratch = sw_arena_child(s->scratch);
    sw_sharding sharding = make_sharding(scratch, s, choice, starts);
    sharding.mesh = mesh_of(s, s->arena, choice);
    if (is_expressible(s, scratch, &sharding))
        result = estimate(peaks, s, &sharding, is_standard);
    if (s->request->is_plain && s->found->fits && result.seconds == s->seconds)
        s->cost = sw_problem_totals(&s->tables.problem, choice).cost;
    sw_arena_free(scratch);
    return result;
}

sw_baseline_result sw_consider(sw_searcher *s, const int *choice, bool is_standard)
{
    return consider(NULL, s, choice, find_starts(s->scratch, s, choice), is_standard);
}

sw_baseline_result sw_consider_cut(double *peaks, sw_searcher *s, const int *choice,
                                   const int *starts)
{
    return consider(peaks, s, choice, starts, false);
}

sw_baseline_result sw_consider_sharding(sw_searcher *s, const sw_sharding *sharding)
{
    s->work += (double)WORK_TO_ESTIMATE * sharding->sgraph->sites.count;
    return estimate(NULL, s, sharding, false);
}

static double bytes_over_cap(const void *cap, const sw_tables *tables, int site,
                             const sw_option *option)
{
    return fmax(*(const double *)cap,
                sw_working_set(&tables->space->sgraph->sites.at[site], &option->choice));
}

sw_problem sw_capped_problem(sw_searcher *s, double cap)
{
    return sw_tables_restrict(s->scratch, &s->tables, bytes_over_cap, &cap);
}

void sw_record_baseline(sw_searcher *s, sw_baseline_result result)
{
    sw_baseline_results *all = &s->found->baselines;
    for (sw_baseline_result *old = all->at; old < all->at + all->count; old++)
        if (!strcmp(old->family, result.family)) {
            if (sw_result_fits(old) ? sw_result_fits(&result) && result.seconds < old->seconds
                                    : result.peak < old->peak)
                *old = result;
            return;
        }
    if (result.peak < INFINITY)
        SW_PUSH(s->arena, *all, result);
}
