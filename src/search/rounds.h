/* rounds.h - builds a plan one mesh axis at a time, as both quick searches do.
 *
 * In a round, each site takes one of its candidate moves, and keeps its cuts along other axes. No
 * site lists its combinations over axes. Sites of one class that have made the same moves share
 * their costs, so a repeated layer is costed once.
 */
#ifndef SW_SEARCH_ROUNDS_H
#define SW_SEARCH_ROUNDS_H

#include "cost/terms.h"
#include "space/space.h"

typedef struct {
    sw_split_candidate candidate;
    sw_axis axis;
} sw_pick;

/* What a site does with a round's axis, or with its parts from major to minor. Empty replicates. */
typedef SW_VEC(sw_pick) sw_site_move;
typedef SW_VEC(sw_site_move) sw_candidate_moves;

/* Lists of candidate moves are recognised by address, so they must last as long as the round
 * solver. */
typedef struct {
    sw_axis axis;
    const sw_candidate_moves **moves; /* by site */
} sw_round;

typedef struct sw_round_solver sw_round_solver;

/* A plan in the making. */
typedef struct {
    int *state;         /* by site: the round solver's number for its moves so far */
    sw_totals totals;   /* as in cost/terms.h */
    double working_set; /* the most that one site holds while it works */
    double objective;   /* what the last round minimised */
} sw_partial_plan;

sw_round_solver *sw_round_solver_make(sw_arena *arena, const sw_space *space,
                                      const sw_cluster *cluster);

/* A partial plan in which nothing is cut but what is pinned. */
sw_partial_plan sw_partial_plan_start(sw_round_solver *solver);

/* Replaces every site's cuts along the round's axis, for the least seconds plus memory times
 * `multiplier`, which is by site. A site that `may_stay` can also be left as it is, so the partial
 * plan gets no worse. */
void sw_partial_plan_cut(sw_partial_plan *partial, sw_round_solver *solver, const sw_round *round,
                         const double *multiplier, bool may_stay);

/* All of a site's picks. */
const sw_site_move *sw_partial_plan_picks(const sw_partial_plan *partial,
                                          const sw_round_solver *solver, int site);
double sw_partial_plan_seconds(const sw_partial_plan *partial, const sw_round_solver *solver,
                               int site);

/* The result borrows the round solver's layouts, and has no mesh. */
sw_sharding sw_partial_plan_sharding(sw_arena *arena, const sw_partial_plan *partial,
                                     const sw_round_solver *solver);

#endif
