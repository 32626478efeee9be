/* ranks.h - how public functions that run on several ranks enter the library. */
#ifndef SW_API_RANKS_H
#define SW_API_RANKS_H

#include "api/options.h"
#include "cpu/runtime/world.h"

/* The work of one rank. It gives every rank the same status, and only rank 0's text is used. */
typedef sw_status sw_rank_work(sw_text *out, sw_world *world, const void *context, sw_error *err);

/* Joins the ranks of mpirun or srun, if one started this process. Of those, one gets the text or
 * the error's message, and the others an empty one. */
sw_status sw_return_from_ranks(char **out, sw_rank_work *work, const void *context, sw_error *err);

int sw_options_threads(const sw_options *options, const sw_world *world);

#endif
