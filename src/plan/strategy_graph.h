/* strategy_graph.h - the graph that the search works on: *sites*, at which a plan chooses a
 * sharding, and *links*, the tensors that pass between sites.
 *
 * A site is an operator, which is split, or a tensor that is *placed* in a layout of its own: a
 * parameter, a pinned tensor, or a fan-out. A fan-out is a result with several consumers; it is
 * gathered once for them all, and their gradients are summed there before they are reduced.
 *
 * Inputs and constants are not sites: each consumer gets the layout that it wants. Nor are cheap
 * values that depend on no parameter and no float input, such as masks and rotary tables, which are
 * computed on demand in that layout.
 */
#ifndef SW_PLAN_STRATEGY_GRAPH_H
#define SW_PLAN_STRATEGY_GRAPH_H

#include "passes/microbatch.h"
#include "plan/schedule.h"

enum { SW_NONE = -1 };

typedef struct {
    const sw_node *node;
    bool is_operator;
    int layer; /* or SW_NONE; a fan-out is in the layer of its consumers */
} sw_site;

/* Values of a link's `operand`: it ends at the tensor's fan-out, or carries a tied weight's
 * gradient. */
enum { SW_TO_FANOUT = -1, SW_TO_TIE = -2 };

typedef struct {
    const sw_node *tensor;
    int from, to, operand;
    /* The recomputation policies (a bit set) under which the consumer needs the tensor in the
     * backward pass. */
    unsigned saved_under;
    bool is_output; /* the consumer holds it to the end of the step */
    bool from_placed;
    bool has_gradient;
    bool accumulates;     /* its gradient is added to those from later consumers */
    bool adds_separately; /* the consumer's backward kernel cannot do that addition */
    bool holds_copy;      /* the first from a weight of which FSDP keeps a copy to compute with */
    /* The forward FLOPs of the dense products that make the tensor, and of those that read it. */
    double maker_flops, reader_flops;
} sw_link;

/* The memory traffic and kernel launches that an operator has left in one pass after fusion.
 * Traffic is a multiple of its operands' bytes; or for experts, of their hidden units. */
typedef struct {
    double traffic, launches;
} sw_fusion;

/* A node's sites and links, by number or SW_NONE, and what the cost model knows of it. */
typedef struct {
    int split, place;
    int input[SW_MAX_INPUTS], fanout, tie;
    int readers;               /* the inputs that it is, of any operator */
    bool can_chunk;            /* the head, the loss, or an operator between them: see chunked.h */
    bool is_completed;         /* the operator reduces a partial result at once, and saves it */
    bool is_expert_weight;     /* a parameter with a part for each expert */
    sw_fusion fused[2];        /* forward and backward, if the strategy graph expects fusion */
    unsigned recomputed_under; /* the policies (a bit set) under which its result is recomputed */
} sw_node_info;

/* What a pipeline gives collectives to hide behind. Zeroed, it is that of one stage. */
typedef struct {
    int stages, interleave;
    double paired_share; /* of the passes, which run beside one of another micro-batch */
} sw_step_overlap;

typedef struct {
    const sw_graph *graph;
    SW_VEC(sw_site) sites;
    SW_VEC(sw_link) links;
    sw_node_info *info; /* by node id */
    sw_strings layers;
    sw_step_multipliers multipliers;
    sw_step_overlap overlap;
    double parameters, flops[SW_ATTENTION_UNIT + 1]; /* elements; and forward FLOPs, by unit */
    double expert_parameters;                        /* the elements in stacks of experts */
    int64_t experts;                                 /* the most of any layer */
    int products;                                    /* operators on the matrix unit */
    int first_attention;                             /* its site; or SW_NONE */
    int head;                                        /* likewise, if the loss can be in chunks */
    bool expects_fusion;
} sw_strategy_graph;

/* `pinned` marks, by node id, the tensors that must be placed. It may be NULL. */
const sw_strategy_graph *sw_strategy_graph_make(sw_arena *arena, const sw_graph *graph,
                                                const bool *pinned);

#endif
