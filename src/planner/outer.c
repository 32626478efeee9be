#include "planner/outer.h"

#include <limits.h>

#include "planner/best_recipe.h"
#include "planner/candidates.h"
#include "planner/fitting.h"
#include "planner/least_memory.h"

/* A program is made only for a prospect that may gain this share, or is simpler than the answer. */
#define WORTH_ESTIMATING 0.002
/* One that may gain this share is estimated before any other is sharpened. */
#define WORTH_HASTE 0.03
/* A mesh of one stage that comes within this multiple of the best is tried without roles; and
 * within this, with its recipes. */
#define WORTH_FREEING 1.1
#define WORTH_A_RECIPE 1.25
/* If the least memory found is this multiple of the limit, the search is only for form's sake. */
#define HOPELESS 1.15

/* The kinds of step, each with a budget of its own, so that none starves another. Tables are
 * small if at most one axis does more than split the batch. */
typedef enum { SOLVING, SOLVING_SMALL, SHARPENING, ESTIMATING, STEP_KINDS } step_kind;

/* In sw_searcher's units of work. */
static const double budgets[STEP_KINDS] = {4e6, 1.5e6, 1.5e6, 3e6};

/* Shares of those: for a search that is unlikely to find a fit, and for the finer meshes. */
#define IN_VAIN 0.2
#define FOR_FINER_MESHES 0.3
#define LEAST_FOR_FINER_MESHES 2e5 /* in work */

enum {
    MESHES_REFINED = 2,
    LEADERS = 24,
    MOST_IN_OVERTIME = 64,
    MOST_SIMPLER_TRIES = 3,
    STEPS_TO_A_FIT = 24
};

typedef struct {
    sw_field field;
    double left[STEP_KINDS];
    int simpler_tries;
} outer_search;

/* A step for a candidate of an entry, or else for the entry itself. */
typedef struct {
    sw_entry *entry;
    sw_candidate *candidate;
    step_kind kind;
    double guess;
    bool is_for_simplicity;
} task;

/* With a time limit, only that ends the search. */
static bool may_take(const outer_search *o, step_kind kind)
{
    return o->left[kind] > 0 || o->field.s->request->time_limit > 0;
}

static bool is_simpler(const outer_search *o, const sw_configuration *config)
{
    const sw_searcher *s = o->field.s;
    const sw_finalist *answer = sw_shortlist_pick(&s->shortlist, INFINITY);
    const int axes = SW_MAX(s->request->mesh ? s->request->mesh->count : 0, config->axes.count);
    return answer && o->simpler_tries < MOST_SIMPLER_TRIES &&
           sw_complexity(&config->pipeline, config->microbatches, axes) < answer->complexity;
}

static void offer_candidates(task *best, const outer_search *o, sw_entry *e, double to_beat)
{
    for (sw_candidate *c = e->candidates.at; c < e->candidates.at + e->candidates.count; c++) {
        const double bound = sw_candidate_bound(&o->field, e, c);
        const bool is_faster = bound < to_beat * (1 - WORTH_ESTIMATING);
        const step_kind kind = sw_is_ready(&o->field, c) ? ESTIMATING : SHARPENING;
        if (c->prospect.level == SW_ESTIMATED || !may_take(o, kind) ||
            bound >= to_beat * (1 + o->field.s->request->tolerance) ||
            (!is_faster && !is_simpler(o, &c->prospect.config)))
            continue;
        const bool is_urgent =
            to_beat == INFINITY || (kind == ESTIMATING && bound < to_beat * (1 - WORTH_HASTE) &&
                                    o->left[ESTIMATING] > budgets[ESTIMATING] / 2);
        const double doubted = bound * sw_doubt(&o->field, c),
                     guess = is_urgent ? -1 / doubted : doubted;
        if (guess < best->guess)
            *best = (task){e, c, kind, guess, !is_faster};
    }
}

/* An ideal bound knows little of traffic or memory, so an unsolved entry is taken to be slowed as
 * its like were. */
static task next_task(const outer_search *o)
{
    const sw_field *field = &o->field;
    task best = {.guess = INFINITY};
    for (sw_entry *e = field->entries.at; e < field->entries.at + field->entries.count; e++) {
        const double to_beat = sw_seconds_to_beat(&field->s->shortlist, &e->config);
        double guess = e->bound;
        const step_kind kind =
            e->config.axes.count - e->config.axes.data_axes <= 1 ? SOLVING_SMALL : SOLVING;
        offer_candidates(&best, o, e, to_beat);
        if (e->is_solved || !(may_take(o, kind) || may_take(o, SOLVING)) ||
            sw_entry_bound(field, e) >= to_beat)
            continue;
        for (int i = 0; i < SW_COUNT(e->slowdown); i++)
            guess = fmax(guess, e->ideal * e->slowdown[i]);
        if (guess < best.guess)
            best = (task){e, NULL, may_take(o, kind) ? kind : SOLVING, guess};
    }
    return best;
}

/* While nothing fits, it is infinite only if the tables prove that nothing does. */
static double least_bound(const sw_field *field)
{
    double least = field->s->shortlist.fastest;
    for (const sw_entry *e = field->entries.at; e < field->entries.at + field->entries.count; e++)
        least = e->is_extra
                    ? least
                    : fmin(least, field->s->found->fits ? sw_entry_bound(field, e) : e->bound);
    return least;
}

static void report(const outer_search *o)
{
    sw_searcher *s = o->field.s;
    int open = 0;
    for (const sw_entry *e = o->field.entries.at; e < o->field.entries.at + o->field.entries.count;
         e++)
        open += sw_entry_bound(&o->field, e) < s->shortlist.fastest * (1 - WORTH_ESTIMATING);
    s->lower_bound = least_bound(&o->field) * (1 - SW_BOUND_ALLOWANCE);
    sw_searcher_report(s, 1 - (double)open / SW_MAX(o->field.entries.count, 1));
}

/* Takes at most so many steps. A search that is cut short still goes on until something fits. */
static void run(outer_search *o, int steps)
{
    sw_searcher *s = o->field.s;
    for (; steps && !(s->found->fits && (s->request->any_fit || sw_searcher_is_spent(s, INFINITY)));
         steps--) {
        const task next = next_task(o);
        const double before = s->work;
        if (!next.entry || (sw_searcher_is_spent(s, INFINITY) && steps < 0))
            return;
        o->simpler_tries += next.is_for_simplicity && next.kind == ESTIMATING;
        if (next.candidate)
            sw_advance(&o->field, next.entry, next.candidate);
        else
            sw_solve_entry(&o->field, next.entry);
        o->left[next.kind] -= s->work - before + 0.1 * o->field.entries.count;
        report(o);
    }
}

static void set_budgets(outer_search *o, double share)
{
    for (int kind = 0; kind < STEP_KINDS; kind++)
        o->left[kind] = share * budgets[kind];
}

/* A few entries that the budget did not reach would leave a wide gap, so they get a second one. */
static void close_gap(outer_search *o)
{
    const sw_field *field = &o->field;
    int open = 0;
    for (const sw_entry *e = field->entries.at; e < field->entries.at + field->entries.count; e++)
        open += sw_entry_bound(field, e) < (1 - WORTH_HASTE) * field->s->shortlist.fastest;
    if (open && open <= MOST_IN_OVERTIME) {
        set_budgets(o, 1);
        run(o, -1);
    }
}

/* The entries of least bound, of those that the tables have priced. Fills in their bounds. */
static sw_configurations list_leaders(double *bounds, const sw_field *field, int fewest_stages,
                                      int most_stages)
{
    sw_arena *arena = field->s->arena;
    sw_configurations best = {0};
    bool *is_taken = SW_NEW(arena, bool, field->entries.count);
    while (best.count < LEADERS) {
        int least = SW_NONE;
        bounds[best.count] = INFINITY;
        for (int i = 0; i < field->entries.count; i++) {
            const sw_entry *e = &field->entries.at[i];
            const double bound = sw_entry_bound(field, e);
            if (!is_taken[i] && e->is_priced && e->config.pipeline.stages >= fewest_stages &&
                e->config.pipeline.stages <= most_stages && bound < bounds[best.count]) {
                bounds[best.count] = bound;
                least = i;
            }
        }
        if (least == SW_NONE)
            break;
        is_taken[least] = true;
        SW_PUSH(arena, best, field->entries.at[least].config);
    }
    return best;
}

/* Recipes of one stage are quick to list, so they have a turn of their own. */
static void try_recipes(const sw_field *field)
{
    double bounds[LEADERS], best = INFINITY;
    sw_configurations leaders = list_leaders(bounds, field, 1, 1);
    if (leaders.count && *bounds < WORTH_A_RECIPE * field->s->shortlist.fastest)
        best = sw_try_best_recipe(field->s, &leaders, bounds, best);
    leaders = list_leaders(bounds, field, best < INFINITY ? 2 : 1, INT_MAX);
    sw_try_best_recipe(field->s, &leaders, bounds, best);
}

/* The fastest outcome of those that are slower than `above`. */
static const sw_outcome *next_outcome(const sw_field *field, double above)
{
    const sw_outcome *best = NULL;
    for (const sw_outcome *at = field->outcomes.at; at < field->outcomes.at + field->outcomes.count;
         at++)
        if (at->seconds > above && at->seconds < (best ? best->seconds : INFINITY))
            best = at;
    return best;
}

/* Of those as fast as the best, the one whose only axis beside the data axis is the longest, and so
 * has the most ways to be cut; or NULL. */
static const sw_outcome *widest_outcome(const sw_field *field)
{
    const double most = field->s->shortlist.fastest * (1 + field->s->request->tolerance);
    const sw_outcome *best = NULL;
    for (const sw_outcome *at = field->outcomes.at; at < field->outcomes.at + field->outcomes.count;
         at++) {
        const sw_axes *axes = &at->prospect.config.axes;
        if (at->seconds <= most && axes->count == 2 && axes->data_axes && !axes->token_axes &&
            (!best || axes->axis[1].size > best->prospect.config.axes.axis[1].size))
            best = at;
    }
    return best;
}

/* Gives the best meshes more freedom, for a share of the work so far. */
static void try_finer_meshes(outer_search *o)
{
    sw_field *field = &o->field;
    sw_configuration_lister lister = sw_request_lister(field->s->arena, field->s->request);
    double bounds[LEADERS];
    const sw_configurations unstaged = list_leaders(bounds, field, 1, 1);
    for (int i = 0; i < unstaged.count && !field->s->request->mesh; i++)
        if (bounds[i] < WORTH_FREEING * field->s->shortlist.fastest)
            sw_add_without_roles(&lister, &unstaged.at[i]);
    const sw_outcome *refined = widest_outcome(field), *at = next_outcome(field, 0);
    if (refined)
        sw_add_finer_meshes(&lister, &refined->prospect.config);
    for (int count = !!refined; at && count < MESHES_REFINED; at = next_outcome(field, at->seconds))
        if (!refined || !sw_have_same_mesh(&refined->prospect.config, &at->prospect.config)) {
            refined = at;
            sw_add_finer_meshes(&lister, &at->prospect.config);
            count++;
        }
    for (int i = 0; i < lister.list.count; i++)
        sw_add_entry(field, &lister.list.at[i], true);
    /* A gain here may show two of the top to be one plan, and so leave a place to fill. */
    set_budgets(o, field->s->request->top > 1
                       ? 1
                       : fmin(FOR_FINER_MESHES,
                              (field->s->work / 12 + LEAST_FOR_FINER_MESHES) / budgets[SOLVING]));
    run(o, -1);
}

/* A little less memory often costs next to nothing. */
static void try_for_headroom(const sw_field *field)
{
    sw_searcher *s = field->s;
    const sw_finalist *answer = sw_shortlist_pick(&s->shortlist, INFINITY);
    const double spare = SW_AMPLE_HEADROOM * answer->limit, seconds = answer->seconds;
    const sw_outcome *own = next_outcome(field, seconds * (1 - SW_CLOSE_ENOUGH));
    sw_error unused;
    if (answer->peak > answer->limit - spare && own && own->seconds == seconds &&
        sw_searcher_open(s, &own->prospect.config, sw_finest_recomputer(s), &unused) == SW_OK) {
        sw_fit(s, spare, field->unseen);
        sw_searcher_close(s);
    }
}

static double least_plain_bound(const sw_field *field)
{
    double least = INFINITY;
    for (const sw_entry *e = field->entries.at; e < field->entries.at + field->entries.count; e++)
        if (e->is_priced && e->config.pipeline.stages == 1 && e->config.microbatches == 1)
            least = fmin(least, sw_entry_bound(field, e));
    return least;
}

double sw_search_configurations(sw_searcher *s, const sw_ideal *ideal)
{
    const sw_request *request = s->request;
    sw_configuration_lister lister = sw_request_lister(s->arena, request);
    const sw_configurations configs = sw_list_configurations(&lister, sw_request_stages(request));
    s->step_refusal = configs.count ? NULL : lister.refusal;
    outer_search o = {{s, ideal}};
    for (int i = 0; i < configs.count; i++)
        sw_add_entry(&o.field, &configs.at[i], false);
    set_budgets(&o, request->any_fit ? IN_VAIN : 1);
    run(&o, request->any_fit ? 0 : STEPS_TO_A_FIT);
    if (!s->found->fits)
        sw_try_least_memory(s, &configs);
    const bool is_hopeless = !s->found->fits && s->peak > HOPELESS * request->cluster->memory_limit;
    if (is_hopeless && s->peak < INFINITY)
        set_budgets(&o, request->any_fit ? 0 : IN_VAIN);
    run(&o, -1);
    if (s->found->fits && !request->any_fit) {
        close_gap(&o);
        try_recipes(&o.field);
        if (!request->space->constraints->has_fixed_axes)
            try_finer_meshes(&o);
        if (!sw_searcher_is_spent(s, INFINITY))
            try_for_headroom(&o.field);
    }
    s->found->bound = fmin(s->found->bound, least_bound(&o.field));
    return least_plain_bound(&o.field);
}
