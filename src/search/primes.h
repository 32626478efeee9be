/* primes.h - mesh axes of prime size, which the recursive search cuts along one at a time, and the
 * mesh that they make. */
#ifndef SW_SEARCH_PRIMES_H
#define SW_SEARCH_PRIMES_H

#include "search/rounds.h"

/* Axes from major to minor, so the slowest interconnect comes first. */
typedef struct {
    int count;
    sw_axis axis[SW_MAX_AXES];
} sw_primes;

/* One axis for each prime factor of the device count. None crosses from one axis of `mesh`, which
 * may be NULL, to the next; nor from one level of the network, if the mesh allows that. */
sw_primes sw_list_primes(const sw_network *network, const sw_mesh *mesh);

/* Merges the axes that lie within `axis` into one. */
void sw_primes_join(sw_primes *primes, sw_axis axis);

/* The mesh of a finished search. Neighbouring axes that nearly all of the work treats alike merge
 * into one, named for its main use. */
sw_mesh sw_primes_mesh(sw_arena *arena, const sw_primes *primes, const sw_strategy_graph *sgraph,
                       const sw_partial_plan *partial, const sw_round_solver *solver);

#endif
