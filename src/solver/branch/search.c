#include "solver/branch/search.h"

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>

#include "solver/branch/branch.h"
#include "solver/branch/frontier.h"
#include "solver/presolve/reduce.h"

#define SMALL_GAIN 1e-5

/* Once improving has been barren for so many turns, its steps count this many times. */
enum { PATIENCE = 60, BARREN_WEIGHT = 4 };

/* The first branch is scouted so often, to give the other threads something to improve. */
enum { SCOUTS = 2 };

enum { KEPT_GUIDES = 12, NAP_NANOSECONDS = 500000 };

typedef struct team team;

typedef struct {
    team *team;
    pthread_t thread;
    sw_meter meter;
    sw_random random;
    sw_improver *improver;
    double bound; /* of the branch in hand; under the lock */
} worker;

struct team {
    const sw_solve_options *options;
    const sw_problem *core;
    double ceiling; /* a bound above this proves that nothing fits */
    worker *workers;
    int count;
    atomic_bool is_over;

    pthread_mutex_t lock; /* guards the rest; nothing is taken from an arena while it is held */
    sw_frontier *frontier;
    int *choice; /* the best; its cost is infinite while there is none */
    double cost, known_cost, known_bound;
    double branching_steps, improving_steps;
    int scouts;

    sw_prices prices;
    double *margins;
    size_t margin_bytes, choice_bytes;
    int *guides[KEPT_GUIDES];
    int64_t guides_seen, barren_turns; /* the latter since the last gain that was not small */
};

static double cutoff(const team *t)
{
    double wanted = t->options->cutoff > 0 ? t->options->cutoff : INFINITY;
    return fmin(fmin(t->cost, t->known_cost) * (1 - SW_CLOSE_ENOUGH), fmin(wanted, t->ceiling));
}

/* Infinite once no branch is open. */
static double open_bound(const team *t)
{
    double bound = sw_frontier_bound(t->frontier);
    for (int i = 0; i < t->count; i++)
        bound = fmin(bound, t->workers[i].bound);
    return bound;
}

static bool is_any_exploring(const team *t)
{
    bool any = false;
    for (int i = 0; i < t->count; i++)
        any = any || t->workers[i].bound < INFINITY;
    return any;
}

static double proven_bound(const team *t)
{
    double closed = cutoff(t) < t->ceiling ? cutoff(t) : INFINITY;
    return fmax(t->known_bound, fmin(open_bound(t), closed));
}

static bool is_spent(void *context)
{
    worker *w = context;
    team *t = w->team;
    const sw_solve_options *options = t->options;
    if (w == t->workers && options->go_on && !t->is_over) {
        pthread_mutex_lock(&t->lock);
        double cost = fmin(t->cost, t->known_cost), bound = proven_bound(t);
        pthread_mutex_unlock(&t->lock);
        if (!options->go_on(options->context, cost, fmin(bound, cost)))
            t->is_over = true;
    }
    if (w->meter.steps * t->count > options->effort)
        t->is_over = true;
    return t->is_over;
}

/* The choice must fit. One that only ties is kept too, so that the search can cross plateaus. */
static void offer(team *t, const int *choice)
{
    double cost = choice ? sw_problem_totals(t->core, choice).cost : INFINITY;
    pthread_mutex_lock(&t->lock);
    if (choice && cost <= t->cost) {
        t->barren_turns = cost < t->cost * (1 - SMALL_GAIN) ? 0 : t->barren_turns;
        memcpy(t->choice, choice, t->choice_bytes);
        t->cost = cost;
    }
    pthread_mutex_unlock(&t->lock);
}

static const int *copy_best(sw_arena *arena, team *t)
{
    int *choice = sw_alloc(arena, t->choice_bytes, 1);
    pthread_mutex_lock(&t->lock);
    bool exists = t->cost < INFINITY;
    memcpy(choice, t->choice, t->choice_bytes);
    pthread_mutex_unlock(&t->lock);
    return exists ? choice : NULL;
}

/* Another thread may have moved on meanwhile; then the two choices are combined. */
static void deliver(sw_arena *arena, worker *w, const int *start, const int *found,
                    const sw_advice *advice)
{
    team *t = w->team;
    const int *best = copy_best(arena, t);
    offer(t, found);
    if (!found || !best || sw_meter_spent(&w->meter))
        return;
    if (start && (!memcmp(start, best, t->choice_bytes) ||
                  sw_problem_totals(t->core, found).cost >= sw_problem_totals(t->core, start).cost))
        return;
    sw_advice both = {advice->prices, advice->margins, 2, {found, best}};
    offer(t, sw_improve_by_guides(arena, w->improver, copy_best(arena, t), &both));
}

static void improve(sw_arena *arena, worker *w)
{
    team *t = w->team;
    const int *start = copy_best(arena, t);
    double *margins = sw_alloc(arena, t->margin_bytes, 1);
    int *guides = sw_alloc(arena, t->choice_bytes, SW_MOST_GUIDES);
    sw_advice advice = {.margins = margins};
    pthread_mutex_lock(&t->lock);
    advice.prices = t->prices;
    memcpy(margins, t->margins, t->margin_bytes);
    int64_t kept = SW_MIN(t->guides_seen, KEPT_GUIDES);
    advice.guide_count = kept ? 1 + (int)sw_random_below(&w->random, SW_MOST_GUIDES) : 0;
    for (int g = 0; g < advice.guide_count; g++, guides += t->core->choices.count)
        advice.guides[g] =
            memcpy(guides, t->guides[sw_random_below(&w->random, kept)], t->choice_bytes);
    pthread_mutex_unlock(&t->lock);
    deliver(arena, w, start,
            sw_improve(arena, w->improver, start ? start : advice.guides[0], &advice), &advice);
}

static void record(worker *w, const sw_outcome *outcome)
{
    team *t = w->team;
    const sw_advice *advice = &outcome->advice;
    pthread_mutex_lock(&t->lock);
    w->bound = fmax(w->bound, outcome->bound);
    for (int half = 1; half >= 0; half--)
        if (outcome->halves[half].has)
            sw_frontier_add(t->frontier, &outcome->halves[half], &advice->prices, w->bound);
    if (outcome->is_split || w->bound >= cutoff(t))
        w->bound = INFINITY;
    if (outcome->is_split) {
        t->prices = advice->prices;
        memcpy(t->margins, advice->margins, t->margin_bytes);
    }
    for (int g = 0; g < advice->guide_count; g++)
        memcpy(t->guides[t->guides_seen++ % KEPT_GUIDES], advice->guides[g], t->choice_bytes);
    pthread_mutex_unlock(&t->lock);
}

static void explore(sw_arena *arena, worker *w, const sw_branch *branch)
{
    sw_outcome outcome = sw_branch_explore(arena, branch, &w->random, &w->meter);
    const int *found = outcome.choice;
    offer(w->team, found);
    record(w, &outcome);
    if (!outcome.advice.guide_count || sw_meter_spent(&w->meter))
        return;
    found = sw_improve_by_guides(arena, w->improver, found ? found : outcome.advice.guides[0],
                                 &outcome.advice);
    deliver(arena, w, NULL, found, &outcome.advice);
}

static void take_turn(sw_arena *arena, worker *w)
{
    team *t = w->team;
    sw_branch branch = {t->core, sw_values_make(arena, t->core, false),
                        .limit = t->options->memory_limit, t->options->widest};
    double before = w->meter.steps;
    pthread_mutex_lock(&t->lock);
    branch.cutoff = cutoff(t);
    branch.is_scouted = t->scouts < SCOUTS;
    sw_frontier_cut(t->frontier, branch.cutoff);
    bool can_improve = t->cost < INFINITY, is_closed = open_bound(t) >= branch.cutoff;
    bool branches =
        t->frontier->first && (!can_improve || t->branching_steps <= t->improving_steps);
    bool improves = !branches && (can_improve || t->guides_seen);
    /* What was left has been abandoned for want of memory. */
    is_closed = is_closed || (!branches && !improves && !is_any_exploring(t));
    t->scouts += branches && branch.is_scouted;
    if (branches)
        w->bound = sw_frontier_take(t->frontier, &branch.allowed, &branch.prices);
    pthread_mutex_unlock(&t->lock);

    if (is_closed)
        t->is_over = true;
    else if (branches)
        explore(arena, w, &branch);
    else if (improves)
        improve(arena, w);
    else
        nanosleep(&(struct timespec){0, NAP_NANOSECONDS}, NULL);
    pthread_mutex_lock(&t->lock);
    if (branches)
        t->branching_steps += w->meter.steps - before;
    else if (improves)
        t->improving_steps +=
            (w->meter.steps - before) * (++t->barren_turns > PATIENCE ? BARREN_WEIGHT : 1);
    pthread_mutex_unlock(&t->lock);
}

static sw_status work(sw_arena *arena, void *context, sw_error *err)
{
    worker *w = context;
    team *t = w->team;
    (void)err;
    w->improver = sw_improver_make(arena, t->core, t->options->memory_limit, &w->random, &w->meter);
    while (!sw_meter_spent(&w->meter)) {
        sw_arena *turn = sw_arena_child(arena);
        take_turn(turn, w);
        sw_arena_free(turn);
    }
    return SW_OK;
}

/* Running out of memory ends the search, with the answer so far. */
static void *run_worker(void *context)
{
    worker *w = context;
    sw_error err;
    sw_arena *arena = sw_arena_root();
    sw_arena_guard(arena, work, w, &err);
    sw_arena_free(arena);
    w->team->is_over = true;
    return NULL;
}

static void search_core(sw_arena *arena, team *t)
{
    sw_values all = sw_values_make(arena, t->core, true);
    t->ceiling = 2 * sw_problem_ceiling(t->core) + 1;
    t->choice_bytes = (size_t)t->core->choices.count * sizeof *t->choice;
    t->margin_bytes = (size_t)all.first[all.variables] * sizeof *t->margins;
    t->choice = sw_alloc(arena, t->choice_bytes, 1);
    t->margins = sw_alloc(arena, t->margin_bytes, 1);
    for (int g = 0; g < KEPT_GUIDES; g++)
        t->guides[g] = sw_alloc(arena, t->choice_bytes, 1);
    sw_frontier_add(t->frontier, &all, &t->prices, t->core->fixed_cost);
    t->workers->bound = INFINITY;
    int started = 1;
    while (started < t->count &&
           !pthread_create(&t->workers[started].thread, NULL, run_worker, &t->workers[started]))
        started++;
    run_worker(t->workers);
    for (int i = 1; i < started; i++)
        pthread_join(t->workers[i].thread, NULL);
}

sw_solution sw_search(sw_arena *arena, const sw_problem *problem, const sw_solve_options *options,
                      const sw_solution *known)
{
    int count = SW_MAX(options->threads, 1);
    team t = {options,
              .ceiling = INFINITY,
              SW_NEW(arena, worker, count),
              count,
              .lock = PTHREAD_MUTEX_INITIALIZER,
              sw_frontier_make(arena),
              .cost = INFINITY,
              known->cost,
              known->bound,
              .prices = {1}};
    for (int i = 0; i < count; i++)
        t.workers[i] = (worker){
            &t, .meter = {0, is_spent, &t.workers[i]}, {(uint64_t)i}, .bound = i ? INFINITY : 0};
    sw_reduction reduction;
    sw_values all = sw_values_make(arena, problem, true);
    sw_solution found = {.cost = INFINITY, .bound = INFINITY};
    if (sw_reduce(&reduction, arena, problem, &all, options->memory_limit, &t.workers->meter)) {
        t.core = &reduction.core->problem;
        search_core(arena, &t);
        found.bound = proven_bound(&t);
        found.cost = t.cost;
        found.choice = t.cost < INFINITY ? sw_reduction_lift(arena, &reduction, t.choice) : NULL;
    }
    for (int i = 0; i < count; i++)
        found.steps += t.workers[i].meter.steps;
    pthread_mutex_destroy(&t.lock);
    return found;
}
