/* Best-first search over pipeline stages, micro-batches and meshes, by lower bounds. */
#include "planner/outer.h"

#include <math.h>
#include <string.h>

#include "planner/recipe_search.h"
#include "planner/variants.h"

/* A pipeline or a micro-batch loop is harder to run, so it has to gain this share. */
#define WORTH_A_CONFIGURATION 0.01
/* A bound is not tightened past this multiple of the least cost seen. */
#define FAR_BEHIND 1.05

enum { MOST_FITTINGS = 4, RECIPES_TRIED = 2 };

typedef enum { IDEAL, UNLIMITED, LIMITED, ESTIMATED } tightness;

typedef struct {
    sw_configuration config;
    tightness tightness;
    double bound;
    double slowdown; /* the least cost over the ideal, among those solved with its expert degrees */
} candidate;

typedef struct {
    sw_searcher *s;
    const sw_ideal *ideal;
    SW_VEC(candidate) all;
    double least_cost; /* by the tables, under the limit */
    double headroom;   /* the memory beyond the tables' that the last fitting program needed */
    int estimated;
} outer_search;

/* The ideal time of the micro-batch loop, bubble included. */
static double ideal_loop(const outer_search *o, const sw_configuration *config)
{
    const sw_pipeline *pipeline = &config->pipeline;
    return o->ideal->per_microbatch *
           sw_pipeline_multipliers(pipeline, config->microbatches, true).per_microbatch *
           pipeline->stages / config->microbatches;
}

static bool differ_only_in_interleave(const sw_configuration *a, const sw_configuration *b)
{
    bool same = a->pipeline.stages == b->pipeline.stages && a->microbatches == b->microbatches &&
                a->axes.count == b->axes.count &&
                !memcmp(&a->degrees, &b->degrees, sizeof a->degrees);
    for (int i = 0; i < a->axes.count && same; i++)
        same = a->axes.axis[i].size == b->axes.axis[i].size;
    return same;
}

static bool split_experts_alike(const sw_parallel_degrees *a, const sw_parallel_degrees *b)
{
    return a->experts && a->experts == b->experts && a->expert_tensor == b->expert_tensor &&
           a->tensor == b->tensor && a->context == b->context;
}

static void solve_unlimited(outer_search *o, candidate *c)
{
    const double cost = sw_searcher_solve(o->s, &o->s->tables.problem, INFINITY, 0).bound,
                 own = ideal_loop(o, &c->config);
    for (candidate *other = o->all.at; other < o->all.at + o->all.count; other++)
        if (other->tightness == IDEAL && differ_only_in_interleave(&other->config, &c->config)) {
            double ratio = ideal_loop(o, &other->config) / own;
            other->bound = fmax(other->bound, ratio < 1 ? cost * ratio : cost + own * (ratio - 1));
            other->tightness = UNLIMITED;
        } else if (split_experts_alike(&other->config.degrees, &c->config.degrees)) {
            other->slowdown = other->slowdown > 0 ? fmin(other->slowdown, cost / own) : cost / own;
        }
}

static void solve_limited(outer_search *o, candidate *c)
{
    const double cutoff = FAR_BEHIND * fmax(o->least_cost, c->bound);
    sw_solution solution =
        sw_searcher_solve(o->s, &o->s->tables.problem, o->s->request->cluster->memory_limit,
                          cutoff < INFINITY ? cutoff : 0);
    c->bound = fmax(c->bound, solution.bound);
    c->tightness = solution.bound >= cutoff && solution.bound < INFINITY ? UNLIMITED : LIMITED;
    o->least_cost = fmin(o->least_cost, solution.cost);
}

/* Solves until the real program fits, lowering the tables' memory limit by what the program turns
 * out to need beyond them. */
static void fit(outer_search *o, const sw_problem *problem)
{
    sw_searcher *s = o->s;
    const double limit = s->request->cluster->memory_limit;
    double headroom = o->headroom;
    for (int i = 0; i < MOST_FITTINGS; i++) {
        sw_solution solution =
            sw_searcher_solve(s, problem, limit - headroom, s->found->fits ? s->seconds : 0);
        if (!solution.choice && headroom > 0 && i == 0) {
            headroom = 0; /* the last configuration's may be too much for this one */
            continue;
        }
        if (!solution.choice)
            return;
        const double counted = sw_problem_totals(problem, solution.choice).memory;
        const sw_baseline_result estimated = sw_consider(s, solution.choice, WORTH_A_CONFIGURATION);
        const bool fits = estimated.peak <= limit,
                   is_too_slow = s->found->fits && !fits && estimated.seconds >= s->seconds;
        const bool has_room =
            fits && solution.multiplier > 0 && estimated.peak < 0.95 * limit && i == 0;
        headroom = estimated.peak - counted + (fits ? 0 : 0.01 * limit * (i + 1));
        if (fits)
            o->headroom = headroom;
        if ((fits && !has_room) || is_too_slow || estimated.peak == INFINITY)
            return;
    }
}

static void tighten_bound(outer_search *o, candidate *c)
{
    sw_error unused;
    if (sw_searcher_open(o->s, &c->config, c->tightness > IDEAL, &unused) != SW_OK) {
        *c = (candidate){c->config, ESTIMATED, INFINITY};
        return;
    }
    if (c->tightness == IDEAL) {
        solve_unlimited(o, c);
    } else if (c->tightness == UNLIMITED) {
        solve_limited(o, c);
    } else {
        const sw_variant_bounds variants = sw_rank_variants(o->s);
        for (const sw_variant_bound *at = variants.at; at < variants.at + variants.count; at++)
            if (!o->s->found->fits || at->least_cost < o->s->seconds)
                fit(o, &at->problem);
        c->tightness = ESTIMATED;
        o->estimated++;
    }
    sw_searcher_close(o->s);
}

static candidate *most_promising(const outer_search *o, tightness from, tightness to, double above)
{
    candidate *best = NULL;
    for (candidate *c = o->all.at; c < o->all.at + o->all.count; c++)
        if (c->tightness >= from && c->tightness <= to && c->bound > above &&
            c->bound < (best ? best->bound : INFINITY))
            best = c;
    return best;
}

/* The next to tighten, of those whose bound is below `limit`. An ideal bound knows nothing of the
 * experts' traffic, and trying every expert degree with every pipeline would spend the budget, so
 * an unsolved candidate is taken to be slowed as its like were. */
static candidate *next_candidate(const outer_search *o, tightness from, double limit)
{
    candidate *best = NULL;
    double least = INFINITY;
    for (candidate *c = o->all.at; c < o->all.at + o->all.count; c++) {
        const double guess = c->tightness == IDEAL
                                 ? fmax(c->bound, c->slowdown * ideal_loop(o, &c->config))
                                 : c->bound;
        if (c->tightness >= from && c->tightness <= LIMITED && c->bound < limit &&
            (!best || guess < least)) {
            best = c;
            least = guess;
        }
    }
    return best;
}

/* Tries for least memory: for each minor axis, one stage with the most micro-batches. These do not
 * depend on the limit. */
static void try_least_memory(outer_search *o)
{
    for (int i = 0; i < o->all.count && !(o->s->request->any_fit && o->s->found->fits); i++) {
        const sw_configuration *own = &o->all.at[i].config;
        bool is_smallest = own->pipeline.stages == o->all.at->config.pipeline.stages &&
                           own->pipeline.interleave == 1;
        sw_error unused;
        for (int j = 0; j < i && is_smallest; j++) {
            const sw_configuration *other = &o->all.at[j].config;
            is_smallest = other->axes.count != own->axes.count ||
                          other->degrees.tensor != own->degrees.tensor ||
                          (own->axes.count && other->axes.axis[0].size != own->axes.axis[0].size);
        }
        if (is_smallest &&
            (sw_searcher_open(o->s, own, true, &unused) == SW_OK ||
             sw_searcher_open(o->s, &(sw_configuration){own->pipeline, 1, own->axes, own->degrees},
                              true, &unused) == SW_OK)) {
            sw_consider_least_memory(o->s);
            sw_searcher_close(o->s);
        }
    }
}

static void try_recipes(outer_search *o)
{
    const candidate *c = NULL;
    for (int tried = 0; tried < RECIPES_TRIED &&
                        (c = most_promising(o, UNLIMITED, ESTIMATED, c ? c->bound : 0)) != NULL;)
        tried += sw_try_usual_recipes(o->s, &c->config);
}

double sw_search_configurations(sw_searcher *s, const sw_ideal *ideal, double budget)
{
    const sw_request *request = s->request;
    const sw_configurations configs =
        sw_list_configurations(sw_request_lister(s->arena, request), sw_request_stages(request));
    const sw_constraints *constraints = request->space->constraints;
    const double start = s->work;
    outer_search o = {s, ideal, .least_cost = s->found->fits ? s->cost : INFINITY};
    for (const sw_configuration *at = configs.at; at < configs.at + configs.count; at++) {
        const bool is_hopeless =
            fmax(ideal->memory,
                 constraints->least_memory(constraints, request->space->sgraph->graph, at)) >
            request->cluster->memory_limit;
        SW_PUSH(
            s->arena, o.all,
            (candidate){*at, IDEAL, is_hopeless ? INFINITY : ideal_loop(&o, at) + ideal->per_step});
    }
    if (request->any_fit)
        try_least_memory(&o);
    while (!(request->any_fit && s->found->fits)) {
        const double limit = s->found->fits ? s->seconds * (1 - WORTH_A_CONFIGURATION) : INFINITY;
        candidate *next = next_candidate(&o, IDEAL, limit);
        if (next &&
            sw_searcher_is_spent(s, start + budget)) /* what is solved may still be estimated */
            next = o.estimated ? NULL : next_candidate(&o, LIMITED, limit);
        if (!next)
            break;
        tighten_bound(&o, next);
        sw_searcher_report(s, fmin((s->work - start) / budget, 1));
    }
    if (!s->found->fits && !request->any_fit)
        try_least_memory(&o);
    if (s->found->fits && !request->any_fit)
        try_recipes(&o);
    const candidate *least = most_promising(&o, IDEAL, ESTIMATED, -1);
    return least ? least->bound : INFINITY;
}
