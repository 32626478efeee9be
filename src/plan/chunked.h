/* chunked.h - a loss in chunks: the head, any elementwise functions of its result and the
 * cross-entropy run together on a few rows at a time, with their gradients.
 *
 * It changes no number and no collective, so the program has the same instructions. Only its
 * PyTorch form, and that form's estimate, differ.
 */
#ifndef SW_PLAN_CHUNKED_H
#define SW_PLAN_CHUNKED_H

#include "plan/sharding.h"

/* Of the logits, on one device. */
#define SW_CHUNK_ELEMENTS 0x1p27

/* Fills in the strategy graph's `head`, and its operators' `can_chunk`. */
void sw_find_logits(sw_strategy_graph *sgraph);

/* Whether a split leaves whole logits, and no partial sums of them. */
bool sw_split_can_chunk(const sw_node *node, const sw_layout *split);

/* Whether the logits go from the head to the loss as they are, within one chunk of the pipeline. */
bool sw_sharding_can_chunk(const sw_sharding *sharding);

/* Sets it for all the operators that take part. */
void sw_set_chunked(sw_sharding *sharding, bool is_chunked);

static inline bool sw_sharding_is_chunked(const sw_sharding *sharding)
{
    return sharding->sgraph->head != SW_NONE && sharding->choice[sharding->sgraph->head].is_chunked;
}

/* How many chunks a split of the head makes. */
double sw_chunk_count(const sw_node *head, const sw_layout *split);

#endif
