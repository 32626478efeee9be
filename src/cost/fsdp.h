/* fsdp.h - weights and gradients as PyTorch's fully_shard holds them, and what its pipeline keeps.
 *
 * 1. A device owns shards of the master weights and the moments. The weights that it computes with
 *    are a copy: of a layer at a time under ZeRO-3, and else of all, until the last backward pass.
 * 2. Gradients do not outlive the update, so the first forward pass has none. They add up whole
 *    under ZeRO-0 and 1, and else as shards. Reduced, they have the master's type.
 * 3. Each collective has a buffer of its own, which lives until the next layer's.
 */
#ifndef SW_COST_FSDP_H
#define SW_COST_FSDP_H

#include "cost/ledger.h"

/* Replaces every buffer of a parameter, its gradient and its optimizer state. */
void sw_note_fsdp(sw_ledger *ledger);

/* What of a trained parameter is held as a forward pass ends, bar the copy in the plan's type. */
double sw_fsdp_state_bytes(const sw_graph *graph, const sw_node *node, const sw_choice *choice);

#endif
