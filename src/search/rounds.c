/* The round solver: chooses every site's cuts along one mesh axis, with cached costs. */
#include "search/rounds.h"

#include "base/map.h"
#include "cost/overlap.h"
#include "search/reduced.h"
#include "space/choices.h"
#include "space/edge_costs.h"

/* A class of site after some moves. */
typedef struct {
    sw_site_move picks;
    sw_choice choice; /* without a layout if the picks do not go together */
    sw_totals totals;
    double working_set;
} state;

/* The states that a site may move to. */
typedef struct {
    int count;
    const int *state;
    sw_totals *totals;
} state_set;

/* Each list has a map beside it, which numbers its entries. */
struct sw_round_solver {
    sw_arena *arena;
    const sw_space *space;
    const sw_cluster *cluster;
    sw_reduced reduced;
    int *class_sizes; /* by class of site */
    sw_key key;
    sw_map state_keys, set_keys, successor_keys, table_keys;
    SW_VEC(state) states;
    SW_VEC(state_set) sets;
    SW_VEC(int) successors; /* the state set for a state and its candidate moves */
    SW_VEC(const sw_totals *) tables;
    sw_edge_costs *edge_costs;
};

sw_round_solver *sw_round_solver_make(sw_arena *arena, const sw_space *space,
                                      const sw_cluster *cluster)
{
    sw_round_solver *solver = SW_NEW(arena, sw_round_solver, 1);
    *solver = (sw_round_solver){arena,
                                space,
                                cluster,
                                sw_reduced_make(arena, space->sgraph),
                                SW_NEW(arena, int, space->sites.sample.count),
                                {.arena = arena}};
    solver->state_keys = solver->set_keys = solver->successor_keys = solver->table_keys =
        (sw_map){.arena = arena};
    solver->edge_costs = sw_edge_costs_make(arena, space->sgraph, cluster);
    for (int site = 0; site < space->sgraph->sites.count; site++)
        solver->class_sizes[space->sites.of[site]]++;
    return solver;
}

/* Numbers a site's state after these picks; SW_NONE if they do not go together. */
static int find_state(sw_round_solver *solver, int site, const sw_pick *picks, int count)
{
    bool is_new;
    sw_key_add(&solver->key, solver->space->sites.of[site]);
    sw_key_add_bytes(&solver->key, picks, (size_t)count * sizeof *picks);
    int number = sw_key_finish(&solver->key, &solver->state_keys, &is_new);
    if (is_new) {
        state made = {{sw_copy(solver->arena, picks, (size_t)count, sizeof *picks), count, count}};
        const sw_split_candidate *use[SW_MAX_AXES];
        sw_axis axis[SW_MAX_AXES];
        for (int i = 0; i < count; i++) {
            use[i] = &picks[i].candidate;
            axis[i] = picks[i].axis;
        }
        if (sw_make_choice(&made.choice, solver->arena, solver->space, site, use, axis, count)) {
            made.totals =
                sw_site_totals(solver->cluster, solver->space->sgraph, site, &made.choice);
            made.working_set = sw_working_set(&solver->space->sgraph->sites.at[site], &made.choice);
        }
        SW_PUSH(solver->arena, solver->states, made);
    }
    return solver->states.at[number].choice.layout ? number : SW_NONE;
}

/* Whether a move displaces an earlier pick: two picks cannot both shard the whole of one digit. */
static bool is_displaced(const sw_pick *old, const sw_site_move *move)
{
    sw_cut held = {old->axis, .dim = (int16_t)old->candidate.dim, .digit = old->candidate.digit};
    for (int i = 0; i < move->count && sw_cut_is_even(&held); i++) {
        const sw_pick *pick = &move->at[i];
        sw_cut cut = {pick->axis, .dim = (int16_t)pick->candidate.dim,
                      .digit = pick->candidate.digit};
        if (sw_cut_is_even(&cut) && !sw_cuts_independent(&held, &cut))
            return true;
    }
    return false;
}

static int apply(sw_round_solver *solver, int site, int from, sw_axis axis,
                 const sw_site_move *move)
{
    sw_site_move old = solver->states.at[from].picks;
    sw_pick picks[SW_MAX_AXES];
    int count = 0;
    for (int i = 0; i < old.count; i++)
        if (old.at[i].axis.step >= axis.step * axis.size && !is_displaced(&old.at[i], move))
            picks[count++] = old.at[i];
    for (int i = 0; i < move->count; i++)
        picks[count++] = move->at[i];
    for (int i = 0; i < old.count; i++)
        if (old.at[i].axis.step < axis.step && !is_displaced(&old.at[i], move))
            picks[count++] = old.at[i];
    return find_state(solver, site, picks, count);
}

static int position_of(const int *list, int count, int wanted)
{
    for (int i = 0; i < count; i++)
        if (list[i] == wanted)
            return i;
    return SW_NONE;
}

/* Numbers a set of states. The sites of a class run one after another, so they share the memory of
 * one working set. */
static int find_state_set(sw_round_solver *solver, int site, const int *states, int count)
{
    bool is_new;
    int number = sw_map_add(&solver->set_keys, states, (size_t)count * sizeof *states, &is_new);
    if (!is_new)
        return number;
    state_set made = {count, states, SW_NEW(solver->arena, sw_totals, count)};
    for (int i = 0; i < count; i++) {
        const state *s = &solver->states.at[states[i]];
        made.totals[i] = s->totals;
        made.totals[i].memory +=
            s->working_set / solver->class_sizes[solver->space->sites.of[site]];
    }
    SW_PUSH(solver->arena, solver->sets, made);
    return number;
}

static int find_successors(sw_round_solver *solver, int site, int from, const sw_round *round,
                           bool may_stay)
{
    const sw_candidate_moves *moves = round->moves[site];
    const int64_t key[] = {(int64_t)(intptr_t)moves, round->axis.step, 2 * from + may_stay};
    bool is_new;
    int number = sw_map_add(&solver->successor_keys, key, sizeof key, &is_new);
    if (!is_new)
        return solver->successors.at[number];
    int *states = SW_NEW(solver->arena, int, moves->count + 1), count = 0;
    for (int i = 0; i < moves->count; i++) {
        int to = apply(solver, site, from, round->axis, &moves->at[i]);
        if (to != SW_NONE && position_of(states, count, to) == SW_NONE)
            states[count++] = to;
    }
    if (!count || (may_stay && position_of(states, count, from) == SW_NONE))
        states[count++] = from;
    SW_PUSH(solver->arena, solver->successors, find_state_set(solver, site, states, count));
    return solver->successors.at[number];
}

static const sw_link_end *list_ends(sw_arena *scratch, sw_round_solver *solver, const sw_link *link,
                                    const state_set *options, bool is_source)
{
    sw_link_end *ends = SW_NEW(scratch, sw_link_end, options->count);
    for (int i = 0; i < options->count; i++)
        ends[i] = sw_link_end_of(solver->edge_costs, link,
                                 &solver->states.at[options->state[i]].choice, is_source);
    return ends;
}

/* A parameter's part in the buckets that are gathered ahead and not yet reduced. */
static double bucketed_bytes(const sw_round_solver *solver, const sw_node *tensor,
                             const sw_link_end *from, const sw_link_end *to)
{
    if (tensor->kind != SW_PARAMETER)
        return 0;
    const bool is_gathered = from->value_bytes < to->value_bytes,
               is_scattered =
                   solver->space->sgraph->graph->loss && from->gradient_bytes < to->gradient_bytes;
    return (is_gathered + is_scattered) * to->value_bytes *
           sw_overlap_share(solver->cluster, solver->space->sgraph);
}

static const sw_totals *find_table(sw_arena *scratch, sw_round_solver *solver, int number,
                                   const int *set_of)
{
    const sw_link *link = &solver->space->sgraph->links.at[number];
    const int key[] = {solver->space->links.of[number], set_of[link->from], set_of[link->to]};
    bool is_new;
    int found = sw_map_add(&solver->table_keys, key, sizeof key, &is_new);
    if (!is_new)
        return solver->tables.at[found];
    const state_set *rows = &solver->sets.at[key[1]], *columns = &solver->sets.at[key[2]];
    const sw_link_end *sources = list_ends(scratch, solver, link, rows, true),
                      *targets = list_ends(scratch, solver, link, columns, false);
    sw_totals *table = SW_NEW(solver->arena, sw_totals, rows->count * columns->count),
              *entry = table;
    for (const sw_link_end *from = sources; from < sources + rows->count; from++)
        for (const sw_link_end *to = targets; to < targets + columns->count; to++) {
            *entry = sw_edge_costs_between(solver->edge_costs, link, from, to);
            entry++->memory += bucketed_bytes(solver, link->tensor, from, to);
        }
    SW_PUSH(solver->arena, solver->tables, table);
    return table;
}

sw_partial_plan sw_partial_plan_start(sw_round_solver *solver)
{
    const sw_classes *classes = &solver->space->sites;
    const sw_pick none[1] = {0};
    sw_partial_plan partial = {SW_NEW(solver->arena, int, solver->space->sgraph->sites.count)};
    for (int site = 0; site < solver->space->sgraph->sites.count; site++) {
        int sample = classes->sample.at[classes->of[site]];
        partial.state[site] =
            sample < site ? partial.state[sample] : find_state(solver, site, none, 0);
    }
    return partial;
}

static void take_picks(sw_partial_plan *partial, const sw_round_solver *solver,
                       const sw_round_tables *tables, const int *set_of, const int *pick)
{
    const sw_strategy_graph *sgraph = solver->space->sgraph;
    *partial = (sw_partial_plan){partial->state, .objective = sw_round_total(sgraph, tables, pick)};
    for (int site = 0; site < sgraph->sites.count; site++) {
        partial->state[site] = solver->sets.at[set_of[site]].state[pick[site]];
        const state *s = &solver->states.at[partial->state[site]];
        partial->totals.cost += s->totals.cost;
        partial->totals.memory += s->totals.memory;
        partial->working_set = SW_MAX(partial->working_set, s->working_set);
    }
    for (int i = 0; i < sgraph->links.count; i++) {
        int from = sgraph->links.at[i].from, to = sgraph->links.at[i].to;
        sw_totals term = tables->mismatch[i][pick[from] * tables->options[to] + pick[to]];
        partial->totals.cost += term.cost;
        partial->totals.memory += term.memory;
    }
}

void sw_partial_plan_cut(sw_partial_plan *partial, sw_round_solver *solver, const sw_round *round,
                         const double *multiplier, bool may_stay)
{
    sw_arena *scratch = sw_arena_child(solver->arena);
    int sites = solver->space->sgraph->sites.count, links = solver->space->sgraph->links.count;
    int *set_of = SW_NEW(scratch, int, sites), *present = SW_NEW(scratch, int, sites);
    sw_round_tables tables = {SW_NEW(scratch, int, sites), multiplier,
                              SW_NEW(scratch, const sw_totals *, sites),
                              SW_NEW(scratch, const sw_totals *, links)};
    for (int site = 0; site < sites; site++) {
        set_of[site] = find_successors(solver, site, partial->state[site], round, may_stay);
        const state_set *options = &solver->sets.at[set_of[site]];
        tables.options[site] = options->count;
        tables.own[site] = options->totals;
        present[site] = position_of(options->state, options->count, partial->state[site]);
    }
    for (int link = 0; link < links; link++)
        tables.mismatch[link] = find_table(scratch, solver, link, set_of);
    take_picks(partial, solver, &tables, set_of,
               sw_reduced_pick(scratch, &solver->reduced, &tables, may_stay ? present : NULL));
    sw_arena_free(scratch);
}

const sw_site_move *sw_partial_plan_picks(const sw_partial_plan *partial,
                                          const sw_round_solver *solver, int site)
{
    return &solver->states.at[partial->state[site]].picks;
}

double sw_partial_plan_seconds(const sw_partial_plan *partial, const sw_round_solver *solver,
                               int site)
{
    return solver->states.at[partial->state[site]].totals.cost;
}

sw_sharding sw_partial_plan_sharding(sw_arena *arena, const sw_partial_plan *partial,
                                     const sw_round_solver *solver)
{
    const sw_strategy_graph *sgraph = solver->space->sgraph;
    sw_sharding sharding = {sgraph, .choice = SW_NEW(arena, sw_choice, sgraph->sites.count)};
    for (int site = 0; site < sgraph->sites.count; site++)
        sharding.choice[site] = solver->states.at[partial->state[site]].choice;
    return sharding;
}
