#include "search/propagate.h"

#include <math.h>

#include "base/map.h"
#include "cost/anticipate.h"
#include "passes/canonical.h"
#include "search/rounds.h"
#include "space/choices.h"

/* The most cuts that may reach one site: reshapes in a cycle can keep moving a cut between
 * factors. */
enum { MOST_ARRIVALS = 12 };

/* Cuts along one axis are compared without their nesting in those along others. */
static sw_layout unnested(sw_layout cuts)
{
    for (int i = 0; i < cuts.count; i++)
        cuts.cut[i].depth = 0;
    sw_layout_tidy(&cuts);
    return cuts;
}

/* A layout's cuts along one axis. An even cut may have merged with its neighbours along other
 * axes. */
static sw_layout cuts_along(const sw_layout *layout, sw_axis axis)
{
    sw_layout part = {0};
    SW_EACH_CUT (cut, layout) {
        int step = SW_MAX(cut->axis.step, axis.step),
            top = SW_MIN(cut->axis.step * cut->axis.size, axis.step * axis.size);
        if (cut->combiner || top <= step)
            continue;
        sw_cut *own = &part.cut[part.count++];
        *own = *cut;
        own->axis = (sw_axis){step, top / step};
        if (sw_cut_is_even(cut))
            own->digit = (sw_digit){cut->digit.stride * (step / cut->axis.step), top / step};
    }
    return unnested(part);
}

/* What the cuts of `site`, at one end of the link, are at the other end. */
static sw_layout carry(const sw_strategy_graph *sgraph, const sw_link *link, int site,
                       const sw_layout *cuts)
{
    bool is_forward = site == link->from;
    const sw_site *near = &sgraph->sites.at[site],
                  *far = &sgraph->sites.at[is_forward ? link->to : link->from];
    if (link->operand == SW_TO_TIE)
        return sw_layout_renumber(cuts, (const int[]){1, 0});
    sw_layout held = near->is_operator
                         ? sw_split_value(near->node, is_forward ? SW_OUTPUT : link->operand, cuts)
                         : *cuts;
    return unnested(far->is_operator
                        ? sw_rule_lift(&far->node->rule, is_forward ? link->operand : SW_OUTPUT,
                                       &link->tensor->shape, &held)
                        : sw_layout_completed(&held));
}

typedef SW_VEC(const sw_link *) link_list;

typedef struct {
    SW_VEC(const sw_layout *) arrivals;
    bool is_settled; /* its one cut came from a pin, and met no other on the way */
} reach;

typedef struct {
    sw_arena *arena;
    const sw_space *space;
    link_list *links;          /* by site */
    reach *reach;              /* by site, along the axis in hand */
    sw_split_candidates *uses; /* by class of site */
} propagator;

typedef struct {
    int site;
    const sw_layout *cuts;
} arrival;

typedef SW_VEC(arrival) arrivals;

static void arrive(propagator *s, arrivals *pending, int site, const sw_layout *cuts)
{
    reach *r = &s->reach[site];
    for (int i = 0; i < r->arrivals.count; i++)
        if (sw_layout_equal(r->arrivals.at[i], cuts))
            return;
    if (!cuts->count || r->arrivals.count == MOST_ARRIVALS)
        return;
    cuts = sw_layout_keep(s->arena, cuts);
    SW_PUSH(s->arena, r->arrivals, cuts);
    SW_PUSH(s->arena, *pending, (arrival){site, cuts});
}

static int far_end(const sw_link *link, int site)
{
    return link->from == site ? link->to : link->from;
}

/* Propagates the pins' cuts along one axis. Returns the pinned sites, with their cuts. */
static arrivals propagate_pins(propagator *s, sw_axis axis)
{
    const sw_strategy_graph *sgraph = s->space->sgraph;
    arrivals pending = {0};
    s->reach = SW_NEW(s->arena, reach, sgraph->sites.count);
    for (int site = 0; site < sgraph->sites.count; site++)
        if (sw_space_pin(s->space, site)) {
            sw_layout cuts = cuts_along(sw_space_pin(s->space, site), axis);
            arrive(s, &pending, site, &cuts);
        }
    int pinned = pending.count;
    for (int next = 0; next < pending.count; next++) {
        arrival at = pending.at[next];
        for (int i = 0; i < s->links[at.site].count; i++) {
            const sw_link *link = s->links[at.site].at[i];
            sw_layout cuts = carry(sgraph, link, at.site, at.cuts);
            if (!sw_space_pin(s->space, far_end(link, at.site)))
                arrive(s, &pending, far_end(link, at.site), &cuts);
        }
    }
    pending.count = pinned;
    return pending;
}

static void settle(propagator *s, arrivals pending)
{
    for (int next = 0; next < pending.count; next++) {
        arrival at = pending.at[next];
        for (int i = 0; i < s->links[at.site].count; i++) {
            const sw_link *link = s->links[at.site].at[i];
            int site = far_end(link, at.site);
            reach *r = &s->reach[site];
            if (r->is_settled || r->arrivals.count != 1 ||
                !carry(s->space->sgraph, link, at.site, at.cuts).count)
                continue;
            r->is_settled = true;
            SW_PUSH(s->arena, pending, (arrival){site, r->arrivals.at[0]});
        }
    }
}

static const sw_candidate_moves *list_moves(const propagator *s, int site, sw_axis axis)
{
    const reach *r = &s->reach[site];
    const sw_split_candidates *uses = &s->uses[s->space->sites.of[site]];
    bool is_pinned = sw_space_pin(s->space, site);
    sw_candidate_moves *moves = SW_NEW(s->arena, sw_candidate_moves, 1);
    for (int i = 0; i < r->arrivals.count && !is_pinned; i++) {
        sw_site_move move = {0};
        SW_EACH_CUT (cut, r->arrivals.at[i])
            SW_PUSH(s->arena, move, (sw_pick){{cut->digit, cut->dim, SW_SPLIT_OTHER}, cut->axis});
        SW_PUSH(s->arena, *moves, move);
    }
    for (int i = 0; i < uses->count && (is_pinned || !r->is_settled); i++) {
        sw_site_move move = {0};
        if (uses->at[i].use > SW_REPLICATE)
            SW_PUSH(s->arena, move, (sw_pick){uses->at[i], axis});
        if (uses->at[i].use >= SW_REPLICATE)
            SW_PUSH(s->arena, *moves, move);
    }
    return moves;
}

/* Sites that are alike, and are reached alike, share their candidate moves. */
static sw_round make_round(const propagator *s, sw_axis axis)
{
    int sites = s->space->sgraph->sites.count;
    sw_round round = {axis, SW_NEW(s->arena, const sw_candidate_moves *, sites)};
    const sw_candidate_moves **move_lists = SW_NEW(s->arena, const sw_candidate_moves *, sites);
    sw_key key = {.arena = s->arena};
    sw_map seen = {.arena = s->arena};
    for (int site = 0; site < sites; site++) {
        const reach *r = &s->reach[site];
        bool is_new;
        sw_key_add(&key, 2 * s->space->sites.of[site] + r->is_settled);
        for (int i = 0; i < r->arrivals.count; i++)
            sw_key_add_bytes(&key, r->arrivals.at[i], sw_layout_key_size(r->arrivals.at[i]));
        int number = sw_key_finish(&key, &seen, &is_new);
        round.moves[site] = move_lists[number] =
            is_new ? list_moves(s, site, axis) : move_lists[number];
    }
    return round;
}

typedef SW_VEC(sw_round) round_list;

/* One round for each mesh axis that a pin uses. */
static round_list list_rounds(sw_arena *arena, const sw_space *space, const sw_mesh *mesh)
{
    const sw_strategy_graph *sgraph = space->sgraph;
    propagator s = {arena, space, SW_NEW(arena, link_list, sgraph->sites.count),
                    .uses = SW_NEW(arena, sw_split_candidates, space->sites.sample.count)};
    round_list rounds = {0};
    for (const sw_link *link = sgraph->links.at; link < sgraph->links.at + sgraph->links.count;
         link++) {
        SW_PUSH(arena, s.links[link->from], link);
        SW_PUSH(arena, s.links[link->to], link);
    }
    for (int kind = 0; kind < space->sites.sample.count; kind++)
        s.uses[kind] = sw_list_uses(arena, space, space->sites.sample.at[kind]);
    for (int i = 0; i < mesh->count; i++) {
        arrivals pinned = propagate_pins(&s, sw_mesh_axis(mesh, i));
        settle(&s, pinned);
        if (pinned.count)
            SW_PUSH(arena, rounds, make_round(&s, sw_mesh_axis(mesh, i)));
    }
    return rounds;
}

/* Each axis is settled a second time, once the cuts along all others are known. */
static sw_sharding follow_pins(sw_arena *arena, const sw_space *space, const sw_cluster *cluster,
                               const sw_mesh *mesh)
{
    round_list rounds = list_rounds(arena, space, mesh);
    sw_round_solver *solver = sw_round_solver_make(arena, space, cluster);
    sw_partial_plan partial = sw_partial_plan_start(solver);
    const double *no_multiplier = SW_NEW(arena, double, space->sgraph->sites.count);
    for (int i = 0; i < rounds.count * (rounds.count > 1 ? 2 : 1); i++)
        sw_partial_plan_cut(&partial, solver, &rounds.at[i % rounds.count], no_multiplier,
                            i >= rounds.count);
    return sw_partial_plan_sharding(arena, &partial, solver);
}

/* Propagates on a canonical copy of the graph. Otherwise ties, and the order in which gradients are
 * summed, would follow the file's order of nodes. */
static sw_sharding follow_in_canonical_order(sw_arena *arena, const sw_request *request,
                                             const sw_mesh *mesh)
{
    const sw_strategy_graph *sgraph = request->space->sgraph;
    int count = sgraph->graph->nodes.count;
    sw_graph graph;
    sw_node **copies = sw_graph_canonical(&graph, arena, sgraph->graph);
    const sw_layout **pins = SW_NEW(arena, const sw_layout *, count);
    bool *is_pinned = SW_NEW(arena, bool, count);
    for (int id = 0; id < count; id++) {
        pins[copies[id]->id] = request->space->pins[id];
        is_pinned[copies[id]->id] = request->space->pins[id] != NULL;
    }
    sw_space space =
        sw_space_make(arena,
                      sw_anticipate_fusion(arena, sw_strategy_graph_make(arena, &graph, is_pinned),
                                           request->cluster),
                      pins);
    const sw_choice *found = follow_pins(arena, &space, request->cluster, mesh).choice;
    sw_sharding sharding = {sgraph, *mesh, SW_NEW(arena, sw_choice, sgraph->sites.count)};
    for (int i = 0; i < sgraph->sites.count; i++) {
        const sw_node_info *info = &space.sgraph->info[copies[sgraph->sites.at[i].node->id]->id];
        sharding.choice[i] = found[sgraph->sites.at[i].is_operator ? info->split : info->place];
    }
    return sharding;
}

sw_status sw_search_propagate(sw_findings *out, sw_arena *arena, const sw_request *request,
                              sw_error *err)
{
    bool has_pin = false;
    for (int site = 0; site < request->space->sgraph->sites.count; site++)
        has_pin |= sw_space_pin(request->space, site) != NULL;
    if (!has_pin || !request->mesh)
        return sw_fail(err, SW_EINPUT,
                       "--search propagate spreads pinned layouts, but %s; add something like "
                       "--mesh tp=%d --pin '*.q_proj.weight=tp,_'",
                       has_pin ? "there is no --mesh" : "nothing is pinned",
                       sw_network_devices(&request->cluster->network));
    SW_TRY(sw_request_check_devices(arena, request, err));
    sw_arena *scratch = sw_arena_child(arena);
    sw_sharding sharding = follow_in_canonical_order(scratch, request, request->mesh);
    *out = (sw_findings){sw_sharding_copy(arena, &sharding),
                         sw_sharding_peak(scratch, &sharding, request->cluster) <=
                             request->cluster->memory_limit,
                         NAN};
    sw_arena_free(scratch);
    return SW_OK;
}

static bool is_conflict(const sw_sharding *sharding, const sw_link *link, sw_axis axis)
{
    const sw_strategy_graph *sgraph = sharding->sgraph;
    const sw_choice *from = &sharding->choice[link->from], *to = &sharding->choice[link->to];
    sw_port source = sw_link_source(sgraph, link, from), target = sw_link_target(sgraph, link, to);
    sw_layout given = cuts_along(&source.value, axis), taken = cuts_along(&target.value, axis),
              near = cuts_along(from->layout, axis), far = cuts_along(to->layout, axis);
    return link->operand != SW_TO_TIE && !sw_layout_equal(&given, &taken) &&
           (carry(sgraph, link, link->from, &near).count ||
            carry(sgraph, link, link->to, &far).count);
}

sw_conflicts sw_find_conflicts(sw_arena *arena, const sw_sharding *sharding)
{
    sw_conflicts conflicts = {0};
    for (int i = sharding->sgraph->links.count - 1; i >= 0; i--) {
        const sw_link *link = &sharding->sgraph->links.at[i];
        for (int axis = 0; axis < sharding->mesh.count; axis++)
            if (is_conflict(sharding, link, sw_mesh_axis(&sharding->mesh, axis)))
                SW_PUSH(arena, conflicts, (sw_conflict){link, axis});
    }
    return conflicts;
}
