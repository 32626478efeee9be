/* random.h - plans drawn from all the legal ones, for verification. */
#ifndef SW_SEARCH_RANDOM_H
#define SW_SEARCH_RANDOM_H

#include "search/request.h"

/* Draws a mesh and every choice, until at least half of the operators are split and the forward
 * pass has a collective, if the graph allows that. Memory is not considered. */
sw_status sw_search_random(sw_sharding *out, sw_arena *arena, const sw_request *request,
                           uint64_t seed, sw_error *err);

#endif
