/* The quick search: shards along one prime-sized axis at a time, and bisects on the memory
 * penalty. */
#include "search/recursive.h"

#include <math.h>

#include "search/primes.h"
#include "search/rounds.h"
#include "space/choices.h"

/* These constants set how much searching is done; none is part of the cost model. */
#define WORTH_REFINING 0.01 /* a gain below this share of the step is not pursued */
enum { MOST_REVISITS = 2, MOST_PEAKS = 5 };

/* Index of the Lagrange multiplier on memory: 0 ignores memory, and MAX_INDEX ignores time. The
 * multiplier doubles every MIXES steps; each step between gives the higher one to more of the
 * layers. */
enum { MULTIPLIERS = 16, MIXES = 8, MAX_INDEX = MULTIPLIERS * MIXES };

typedef struct {
    sw_partial_plan partial;  /* without a state until it is made */
    const double *multiplier; /* on memory, by site */
    double peak;              /* of its program; 0 until measured */
} attempt;

typedef struct {
    sw_arena *arena;
    const sw_request *request;
    sw_round_solver *solver;
    sw_primes primes;
    sw_split_candidates *uses; /* by class of site */
    SW_VEC(sw_round) rounds;   /* the primes, and then runs of them */
    attempt attempts[MAX_INDEX + 1];
    double working_sets; /* the last peak less the terms' memory, in largest working sets */
} recursive_search;

/* A round over neighbouring axes, which all get the same use. */
static sw_round make_round(const recursive_search *s, const sw_axis *axis, int count)
{
    const sw_classes *classes = &s->request->space->sites;
    int sites = s->request->space->sgraph->sites.count, step = axis[count - 1].step;
    sw_candidate_moves *move_lists = SW_NEW(s->arena, sw_candidate_moves, classes->sample.count);
    sw_round round = {{step, axis->step * axis->size / step},
                      SW_NEW(s->arena, const sw_candidate_moves *, sites)};
    for (int kind = 0; kind < classes->sample.count; kind++)
        for (int use = 0; use < s->uses[kind].count; use++) {
            sw_site_move move = {0};
            for (int i = 0; i < count && s->uses[kind].at[use].use != SW_REPLICATE; i++)
                SW_PUSH(s->arena, move, (sw_pick){s->uses[kind].at[use], axis[i]});
            SW_PUSH(s->arena, move_lists[kind], move);
        }
    for (int site = 0; site < sites; site++)
        round.moves[site] = &move_lists[classes->of[site]];
    return round;
}

static void list_rounds(recursive_search *s)
{
    const sw_space *space = s->request->space;
    const sw_network *network = &s->request->cluster->network;
    s->uses = SW_NEW(s->arena, sw_split_candidates, space->sites.sample.count);
    s->primes = sw_list_primes(network, s->request->mesh);
    for (int kind = 0; kind < space->sites.sample.count; kind++) {
        const sw_layout *pin = sw_space_pin(space, space->sites.sample.at[kind]);
        s->uses[kind] = sw_list_uses(s->arena, space, space->sites.sample.at[kind]);
        /* An uneven pin's axis is cut at once: rounding up twice gives other shards. */
        for (int i = 0; pin && i < pin->count; i++)
            if (!sw_cut_is_even(&pin->cut[i]))
                sw_primes_join(&s->primes, pin->cut[i].axis);
    }
    for (int i = 0; i < s->primes.count; i++)
        SW_PUSH(s->arena, s->rounds, make_round(s, &s->primes.axis[i], 1));
    /* A collective costs less per device the more it spans, which no one prime can find out. */
    for (int first = 0; first < s->primes.count - 1; first++) {
        bool starts_level = false;
        for (int level = 0; level < network->level_count; level++)
            starts_level |= network->level[level].devices ==
                            s->primes.axis[first].step * s->primes.axis[first].size;
        if (starts_level)
            SW_PUSH(s->arena, s->rounds,
                    make_round(s, &s->primes.axis[first], s->primes.count - first));
    }
}

static sw_partial_plan cut_all(const recursive_search *s, const double *multiplier)
{
    sw_partial_plan partial = sw_partial_plan_start(s->solver);
    for (int i = 0; i < s->primes.count; i++)
        sw_partial_plan_cut(&partial, s->solver, &s->rounds.at[i], multiplier, false);
    for (int pass = 0; pass < MOST_REVISITS && s->primes.count > 1; pass++) {
        double before = partial.objective;
        for (int i = 0; i < s->rounds.count; i++)
            if (pass || i != s->primes.count - 1)
                sw_partial_plan_cut(&partial, s->solver, &s->rounds.at[i], multiplier, true);
        if (before - partial.objective < WORTH_REFINING * partial.totals.cost)
            break;
    }
    return partial;
}

/* The Lagrange multipliers are centred on the fastest plan's own seconds per byte. */
static double multiplier_at(const recursive_search *s, int step)
{
    sw_totals fastest = s->attempts[0].partial.totals;
    int doublings = step == MULTIPLIERS ? 2 * MULTIPLIERS : step - MULTIPLIERS / 2;
    return step ? ldexp(fastest.cost / fmax(fastest.memory, 1), doublings) : 0;
}

static attempt *attempt_at(recursive_search *s, int index)
{
    attempt *a = &s->attempts[index];
    if (a->partial.state)
        return a;
    int sites = s->request->space->sgraph->sites.count;
    double *multiplier = SW_NEW(s->arena, double, sites), low = multiplier_at(s, index / MIXES),
           high = multiplier_at(s, (index + MIXES - 1) / MIXES);
    for (int site = 0; site < sites; site++)
        multiplier[site] = (int64_t)site * MIXES < (int64_t)sites * (index % MIXES) ? high : low;
    a->multiplier = multiplier;
    a->partial = cut_all(s, multiplier);
    return a;
}

static void measure(recursive_search *s, attempt *a)
{
    sw_arena *scratch = sw_arena_child(s->arena);
    sw_sharding sharding = sw_partial_plan_sharding(scratch, &a->partial, s->solver);
    a->peak = sw_sharding_peak(scratch, &sharding, s->request->cluster);
    s->working_sets = (a->peak - a->partial.totals.memory) / fmax(a->partial.working_set, 1);
    sw_arena_free(scratch);
}

/* A program takes long to make, so its peak is estimated until it matters. */
static bool seems_to_fit(const recursive_search *s, const attempt *a)
{
    double estimate = a->partial.totals.memory + s->working_sets * a->partial.working_set;
    return (a->peak > 0 ? a->peak : estimate) <= s->request->cluster->memory_limit;
}

static void bisect(recursive_search *s)
{
    int too_little = 0, enough = MAX_INDEX;
    while (enough - too_little > 1 && !seems_to_fit(s, attempt_at(s, 0))) {
        const sw_partial_plan *small = &s->attempts[enough].partial,
                              *fast = &s->attempts[too_little].partial;
        if (small->state && small->totals.cost < fast->totals.cost * (1 + WORTH_REFINING))
            return;
        int middle = (too_little + enough) / 2;
        *(seems_to_fit(s, attempt_at(s, middle)) ? &enough : &too_little) = middle;
    }
}

static attempt *fastest_fitting(recursive_search *s, bool measured_only)
{
    attempt *best = NULL;
    for (attempt *a = s->attempts; a <= s->attempts + MAX_INDEX; a++)
        if (a->partial.state && (a->peak > 0 || !measured_only) && seems_to_fit(s, a) &&
            (!best || a->partial.totals.cost < best->partial.totals.cost))
            best = a;
    return best;
}

/* The attempt of least peak memory. Those tried do not depend on the limit, so a search with that
 * much memory is sure to find a fit. */
static attempt *smallest(recursive_search *s)
{
    attempt *best = NULL;
    for (int index = MAX_INDEX; index >= MAX_INDEX / 2; index -= MAX_INDEX / 8) {
        attempt *a = attempt_at(s, index);
        if (a->peak == 0)
            measure(s, a);
        best = !best || a->peak < best->peak ? a : best;
        if (s->request->any_fit && seems_to_fit(s, a))
            break;
    }
    return best;
}

static const attempt *find_plan(recursive_search *s)
{
    attempt_at(s, 0);
    for (int i = 0; i < MOST_PEAKS && !s->request->any_fit; i++) {
        bisect(s);
        attempt *candidate = fastest_fitting(s, false);
        if (!candidate || candidate->peak > 0)
            break;
        measure(s, candidate);
    }
    const attempt *last_resort = fastest_fitting(s, true) ? NULL : smallest(s),
                  *found = fastest_fitting(s, true);
    return found ? found : last_resort;
}

static bool is_uneven_in_part(const sw_layout *layout, sw_axis axis)
{
    SW_EACH_CUT (cut, layout)
        if (!cut->combiner && !sw_cut_is_even(cut) && !sw_axes_independent(cut->axis, axis) &&
            cut->axis.size < axis.size)
            return true;
    return false;
}

/* A size that does not divide is easier to read, and to export, if it is cut once along a whole
 * axis of the mesh instead of prime by prime. */
static sw_partial_plan cut_whole_axes(recursive_search *s, const attempt *found,
                                      const sw_mesh *mesh)
{
    int sites = s->request->space->sgraph->sites.count;
    const sw_choice *choice = sw_partial_plan_sharding(s->arena, &found->partial, s->solver).choice;
    attempt whole = {found->partial};
    bool is_recut = false;
    whole.partial.state = sw_copy(s->arena, whole.partial.state, (size_t)sites, sizeof(int));
    for (int i = 0; i < mesh->count; i++) {
        sw_axis axis = sw_mesh_axis(mesh, i);
        bool is_uneven = false;
        for (int site = 0; site < sites && !is_uneven; site++)
            is_uneven = is_uneven_in_part(choice[site].layout, axis) ||
                        (choice[site].optimizer && is_uneven_in_part(choice[site].optimizer, axis));
        if (!is_uneven)
            continue;
        sw_round round = make_round(s, &axis, 1);
        sw_partial_plan_cut(&whole.partial, s->solver, &round, found->multiplier, false);
        is_recut = true;
    }
    if (!is_recut || whole.partial.totals.cost > found->partial.totals.cost * (1 + WORTH_REFINING))
        return found->partial;
    measure(s, &whole);
    return seems_to_fit(s, &whole) ? whole.partial : found->partial;
}

sw_status sw_search_recursive(sw_findings *out, sw_arena *arena, const sw_request *request,
                              sw_error *err)
{
    SW_TRY(sw_request_check_devices(arena, request, err));
    sw_arena *scratch = sw_arena_child(arena);
    recursive_search s = {scratch, request,
                          sw_round_solver_make(scratch, request->space, request->cluster)};
    list_rounds(&s);
    const attempt *found = find_plan(&s);
    bool fits = seems_to_fit(&s, found);
    sw_mesh mesh = request->mesh ? *request->mesh
                                 : sw_primes_mesh(arena, &s.primes, request->space->sgraph,
                                                  &found->partial, s.solver);
    sw_partial_plan partial =
        fits && !request->any_fit ? cut_whole_axes(&s, found, &mesh) : found->partial;
    sw_sharding sharding = sw_partial_plan_sharding(scratch, &partial, s.solver);
    sharding.mesh = mesh;
    *out = (sw_findings){sw_sharding_copy(arena, &sharding), fits, NAN};
    sw_arena_free(scratch);
    return SW_OK;
}
