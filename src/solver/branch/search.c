#include "solver/branch/search.h"

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>

#include "solver/branch/branch.h"
#include "solver/branch/frontier.h"
#include "solver/presolve/presolve.h"

#define SMALL_GAIN 1e-5

/* After PATIENCE iterations of LNS with no real gain, its steps count STALLED_WEIGHT times, which
 * shifts effort to branching. */
enum { PATIENCE = 60, STALLED_WEIGHT = 4 };

/* The root is first probed this many times, to give the other threads a choice to improve. */
enum { PROBES = 2 };

enum { KEPT_GUIDES = 12, SLEEP_NANOSECONDS = 500000 };

typedef struct shared_state shared_state;

typedef struct {
    shared_state *shared;
    pthread_t thread;
    sw_work_counter work;
    sw_random random;
    sw_lns *lns;
    double bound; /* of the branch being explored; guarded by the lock */
} worker;

struct shared_state {
    const sw_solve_options *options;
    const sw_problem *reduced;
    double ceiling; /* a bound above this proves that nothing fits */
    worker *workers;
    int count;
    atomic_bool is_over;

    pthread_mutex_t lock; /* guards the fields below; no arena is used while it is held */
    sw_frontier *frontier;
    int *choice; /* the incumbent; `cost` is infinite while there is none */
    double cost, known_cost, known_bound;
    double branching_steps, lns_steps;
    int probes;

    sw_multipliers multipliers;
    double *reduced_costs;
    size_t reduced_cost_bytes, choice_bytes;
    int *guides[KEPT_GUIDES];
    int64_t guides_seen;
    int64_t stalled_iterations; /* of LNS, since the last gain above SMALL_GAIN */
};

static double cutoff(const shared_state *s)
{
    double wanted = s->options->cutoff > 0 ? s->options->cutoff : INFINITY;
    return fmin(fmin(s->cost, s->known_cost) * (1 - SW_CLOSE_ENOUGH), fmin(wanted, s->ceiling));
}

/* The lowest bound of any open branch, queued or being explored; infinite if there is none. */
static double open_bound(const shared_state *s)
{
    double bound = sw_frontier_bound(s->frontier);
    for (int i = 0; i < s->count; i++)
        bound = fmin(bound, s->workers[i].bound);
    return bound;
}

static bool is_any_exploring(const shared_state *s)
{
    bool any = false;
    for (int i = 0; i < s->count; i++)
        any = any || s->workers[i].bound < INFINITY;
    return any;
}

static double proven_bound(const shared_state *s)
{
    double closed = cutoff(s) < s->ceiling ? cutoff(s) : INFINITY;
    return fmax(s->known_bound, fmin(open_bound(s), closed));
}

static bool should_stop(void *context)
{
    worker *w = context;
    shared_state *s = w->shared;
    const sw_solve_options *options = s->options;
    if (w == s->workers && options->go_on && !s->is_over) {
        pthread_mutex_lock(&s->lock);
        double cost = fmin(s->cost, s->known_cost), bound = proven_bound(s);
        pthread_mutex_unlock(&s->lock);
        if (!options->go_on(options->context, cost, fmin(bound, cost)))
            s->is_over = true;
    }
    if (w->work.steps * s->count > options->effort)
        s->is_over = true;
    return s->is_over;
}

/* Makes a choice, which must fit, the incumbent unless it costs more. Ties are accepted so that the
 * search can cross plateaus. */
static void offer(shared_state *s, const int *choice)
{
    double cost = choice ? sw_problem_totals(s->reduced, choice).cost : INFINITY;
    pthread_mutex_lock(&s->lock);
    if (choice && cost <= s->cost) {
        s->stalled_iterations = cost < s->cost * (1 - SMALL_GAIN) ? 0 : s->stalled_iterations;
        memcpy(s->choice, choice, s->choice_bytes);
        s->cost = cost;
    }
    pthread_mutex_unlock(&s->lock);
}

static const int *copy_incumbent(sw_arena *arena, shared_state *s)
{
    int *choice = sw_alloc(arena, s->choice_bytes, 1);
    pthread_mutex_lock(&s->lock);
    bool exists = s->cost < INFINITY;
    memcpy(choice, s->choice, s->choice_bytes);
    pthread_mutex_unlock(&s->lock);
    return exists ? choice : NULL;
}

/* Offers `found`, which was reached from `start`. If another thread has changed the incumbent
 * meanwhile, also recombines the two. */
static void submit(sw_arena *arena, worker *w, const int *start, const int *found,
                   const sw_guidance *guidance)
{
    shared_state *s = w->shared;
    const int *best = copy_incumbent(arena, s);
    offer(s, found);
    if (!found || !best || sw_work_exhausted(&w->work))
        return;
    if (start &&
        (!memcmp(start, best, s->choice_bytes) ||
         sw_problem_totals(s->reduced, found).cost >= sw_problem_totals(s->reduced, start).cost))
        return;
    sw_guidance both = {guidance->multipliers, guidance->reduced_costs, 2, {found, best}};
    offer(s, sw_lns_recombine(arena, w->lns, copy_incumbent(arena, s), &both));
}

static void run_lns(sw_arena *arena, worker *w)
{
    shared_state *s = w->shared;
    const int *start = copy_incumbent(arena, s);
    double *reduced_costs = sw_alloc(arena, s->reduced_cost_bytes, 1);
    int *guides = sw_alloc(arena, s->choice_bytes, SW_MOST_GUIDES);
    sw_guidance guidance = {.reduced_costs = reduced_costs};
    pthread_mutex_lock(&s->lock);
    guidance.multipliers = s->multipliers;
    memcpy(reduced_costs, s->reduced_costs, s->reduced_cost_bytes);
    int64_t kept = SW_MIN(s->guides_seen, KEPT_GUIDES);
    guidance.guide_count = kept ? 1 + (int)sw_random_below(&w->random, SW_MOST_GUIDES) : 0;
    for (int g = 0; g < guidance.guide_count; g++, guides += s->reduced->choices.count)
        guidance.guides[g] =
            memcpy(guides, s->guides[sw_random_below(&w->random, kept)], s->choice_bytes);
    pthread_mutex_unlock(&s->lock);
    submit(arena, w, start,
           sw_lns_step(arena, w->lns, start ? start : guidance.guides[0], &guidance), &guidance);
}

static void record(worker *w, const sw_branch_outcome *outcome)
{
    shared_state *s = w->shared;
    const sw_guidance *guidance = &outcome->guidance;
    pthread_mutex_lock(&s->lock);
    w->bound = fmax(w->bound, outcome->bound);
    for (int child = 1; child >= 0; child--)
        if (outcome->children[child].has)
            sw_frontier_add(s->frontier, &outcome->children[child], &guidance->multipliers,
                            w->bound);
    if (outcome->is_split || w->bound >= cutoff(s))
        w->bound = INFINITY;
    if (outcome->is_split) {
        s->multipliers = guidance->multipliers;
        memcpy(s->reduced_costs, guidance->reduced_costs, s->reduced_cost_bytes);
    }
    for (int g = 0; g < guidance->guide_count; g++)
        memcpy(s->guides[s->guides_seen++ % KEPT_GUIDES], guidance->guides[g], s->choice_bytes);
    pthread_mutex_unlock(&s->lock);
}

static void explore(sw_arena *arena, worker *w, const sw_branch *branch)
{
    sw_branch_outcome outcome = sw_branch_explore(arena, branch, &w->random, &w->work);
    const int *found = outcome.choice;
    offer(w->shared, found);
    record(w, &outcome);
    if (!outcome.guidance.guide_count || sw_work_exhausted(&w->work))
        return;
    found = sw_lns_recombine(arena, w->lns, found ? found : outcome.guidance.guides[0],
                             &outcome.guidance);
    submit(arena, w, NULL, found, &outcome.guidance);
}

static void iterate(sw_arena *arena, worker *w)
{
    shared_state *s = w->shared;
    sw_branch branch = {s->reduced, sw_domains_make(arena, s->reduced, false),
                        .limit = s->options->memory_limit, s->options->bucket_limit};
    double before = w->work.steps;
    pthread_mutex_lock(&s->lock);
    branch.cutoff = cutoff(s);
    branch.is_probe = s->probes < PROBES;
    sw_frontier_prune(s->frontier, branch.cutoff);
    bool has_incumbent = s->cost < INFINITY, is_closed = open_bound(s) >= branch.cutoff;
    bool branches = s->frontier->first && (!has_incumbent || s->branching_steps <= s->lns_steps);
    bool runs_lns = !branches && (has_incumbent || s->guides_seen);
    /* With nothing to do and nobody exploring, the open branches were abandoned for lack of
     * memory. */
    is_closed = is_closed || (!branches && !runs_lns && !is_any_exploring(s));
    s->probes += branches && branch.is_probe;
    if (branches)
        w->bound = sw_frontier_take(s->frontier, &branch.allowed, &branch.multipliers);
    pthread_mutex_unlock(&s->lock);

    if (is_closed)
        s->is_over = true;
    else if (branches)
        explore(arena, w, &branch);
    else if (runs_lns)
        run_lns(arena, w);
    else
        nanosleep(&(struct timespec){0, SLEEP_NANOSECONDS}, NULL);
    pthread_mutex_lock(&s->lock);
    if (branches)
        s->branching_steps += w->work.steps - before;
    else if (runs_lns)
        s->lns_steps +=
            (w->work.steps - before) * (++s->stalled_iterations > PATIENCE ? STALLED_WEIGHT : 1);
    pthread_mutex_unlock(&s->lock);
}

static sw_status worker_loop(sw_arena *arena, void *context, sw_error *err)
{
    worker *w = context;
    shared_state *s = w->shared;
    (void)err;
    w->lns = sw_lns_make(arena, s->reduced, s->options->memory_limit, &w->random, &w->work);
    while (!sw_work_exhausted(&w->work)) {
        sw_arena *scratch = sw_arena_child(arena);
        iterate(scratch, w);
        sw_arena_free(scratch);
    }
    return SW_OK;
}

/* Running out of memory ends the search, with the answer so far. */
static void *run_worker(void *context)
{
    worker *w = context;
    sw_error err;
    sw_arena *arena = sw_arena_root();
    sw_arena_guard(arena, worker_loop, w, &err);
    sw_arena_free(arena);
    w->shared->is_over = true;
    return NULL;
}

static void search_reduced(sw_arena *arena, shared_state *s)
{
    sw_domains all = sw_domains_make(arena, s->reduced, true);
    s->ceiling = 2 * sw_problem_ceiling(s->reduced) + 1;
    s->choice_bytes = (size_t)s->reduced->choices.count * sizeof *s->choice;
    s->reduced_cost_bytes = (size_t)all.first[all.variables] * sizeof *s->reduced_costs;
    s->choice = sw_alloc(arena, s->choice_bytes, 1);
    s->reduced_costs = sw_alloc(arena, s->reduced_cost_bytes, 1);
    for (int g = 0; g < KEPT_GUIDES; g++)
        s->guides[g] = sw_alloc(arena, s->choice_bytes, 1);
    sw_frontier_add(s->frontier, &all, &s->multipliers, s->reduced->fixed_cost);
    s->workers->bound = INFINITY;
    int started = 1;
    while (started < s->count &&
           !pthread_create(&s->workers[started].thread, NULL, run_worker, &s->workers[started]))
        started++;
    run_worker(s->workers);
    for (int i = 1; i < started; i++)
        pthread_join(s->workers[i].thread, NULL);
}

sw_solution sw_search(sw_arena *arena, const sw_problem *problem, const sw_solve_options *options,
                      const sw_solution *known)
{
    int count = SW_MAX(options->threads, 1);
    shared_state s = {options,
                      .ceiling = INFINITY,
                      SW_NEW(arena, worker, count),
                      count,
                      .lock = PTHREAD_MUTEX_INITIALIZER,
                      sw_frontier_make(arena),
                      .cost = INFINITY,
                      known->cost,
                      known->bound,
                      .multipliers = {1}};
    for (int i = 0; i < count; i++)
        s.workers[i] = (worker){
            &s, .work = {0, should_stop, &s.workers[i]}, {(uint64_t)i}, .bound = i ? INFINITY : 0};
    sw_presolved presolved;
    sw_domains all = sw_domains_make(arena, problem, true);
    sw_solution found = {.cost = INFINITY, .bound = INFINITY};
    if (sw_presolve(&presolved, arena, problem, &all, options->memory_limit, &s.workers->work)) {
        s.reduced = &presolved.reduced->problem;
        search_reduced(arena, &s);
        found.bound = proven_bound(&s);
        found.cost = s.cost;
        found.choice = s.cost < INFINITY ? sw_postsolve(arena, &presolved, s.choice) : NULL;
    }
    for (int i = 0; i < count; i++)
        found.steps += s.workers[i].work.steps;
    pthread_mutex_destroy(&s.lock);
    return found;
}
