/* eager.h - what PyTorch's eager operators hold, beyond what fused kernels would. */
#ifndef SW_COST_EAGER_H
#define SW_COST_EAGER_H

#include "cost/ledger.h"

/* The further bytes that an operator saves for its gradient, if its layer is not recomputed. */
double sw_eager_saved_bytes(const sw_graph *graph, const sw_node *node, const sw_layout *split);

void sw_note_eager(sw_ledger *ledger);

#endif
