/* strategy_graph.h - where a plan has choices to make, and the tensors that pass between those
 * places.
 *
 * A site is an operator, which is split, or a tensor that is placed in a layout of its own: a
 * parameter, a pinned tensor, or a junction. A junction is a result with several readers; it is
 * gathered once for them all, and their gradients are summed there before they are reduced.
 *
 * Inputs and constants are no sites: each reader is handed the layout that it wants. So are cheap
 * values that depend on no parameter and no float input, such as masks and rotary tables, which
 * are computed on demand in that layout.
 */
#ifndef SW_PLAN_STRATEGY_GRAPH_H
#define SW_PLAN_STRATEGY_GRAPH_H

#include "passes/microbatch.h"
#include "plan/schedule.h"

enum { SW_NONE = -1 };

typedef struct {
    const sw_node *node;
    bool is_operator;
    int layer; /* or SW_NONE; a junction is in that of its readers */
} sw_site;

/* In place of an operand: the link ends at the tensor's junction, or carries a tied gradient. */
enum { SW_TO_FANOUT = -1, SW_TO_TIE = -2 };

typedef struct {
    const sw_node *tensor;
    int from, to, operand;
    unsigned
        saved_under; /* the ways of recomputing, as bits, under which the far end reads it again */
    bool is_output;  /* the far end holds it to the end of the step */
    bool from_placed;
    bool has_gradient;
    bool accumulates;     /* onto the gradients from later readers */
    bool adds_separately; /* the reader's own kernel cannot do that */
} sw_link;

/* What fusion leaves of an operator in one pass. Traffic is a multiple of its operands' bytes. */
typedef struct {
    double traffic, launches;
} sw_fusion;

/* Sites and links by number, or SW_NONE. */
typedef struct {
    int split, place;
    int input[SW_MAX_INPUTS], fanout, tie;
    bool is_completed;         /* the operator combines a partial result at once, and keeps it */
    sw_fusion fused[2];        /* forward and backward, if the flow expects fusion */
    unsigned recomputed_under; /* the ways of recomputing under which its result is made again */
} sw_node_info;

typedef struct {
    const sw_graph *graph;
    SW_VEC(sw_site) sites;
    SW_VEC(sw_link) links;
    sw_node_info *info; /* by node id */
    sw_strings layers;
    sw_step_multipliers multipliers;
    double parameters,
        flops[SW_ATTENTION_UNIT + 1]; /* elements; and of the forward pass, by unit */
    int products;                     /* operators on the matrix unit */
    bool expects_fusion;
} sw_strategy_graph;

/* `pinned`, by node id, may be NULL. */
const sw_strategy_graph *sw_strategy_graph_make(sw_arena *arena, const sw_graph *graph,
                                                const bool *pinned);

#endif
