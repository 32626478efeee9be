/* compound.h - recognises compound operators (norms, softmax, attention, experts), which frameworks
 * run as one kernel and exporters take apart. */
#ifndef SW_PASSES_COMPOUND_H
#define SW_PASSES_COMPOUND_H

#include "ops/build.h"
#include "passes/pattern.h"

/* The graph must be compact, with its views still in place. It needs compacting again after. */
void sw_recognise_compounds(sw_graph *graph, int pass_set);

/* Fused attention, from the match of s=softmax(..) and of o, its product with the values v; or
 * NULL. */
sw_node *sw_recognise_attention(sw_builder *b, const sw_match *match);

/* The same, but the scores may have a soft cap. */
sw_node *sw_recognise_capped_attention(sw_builder *b, const sw_match *match);
sw_node *sw_recognise_regrouped_attention(sw_builder *b, const sw_match *match);

/* A product of queries and keys, with the attention's scale and soft cap. */
sw_node *sw_scaled_scores(sw_builder *b, const sw_node *attention, sw_node *product);

/* Takes each attention apart again, as frameworks without a fused kernel run it: the whole score
 * matrix is materialised. With `is_always_recomputed`, it is not saved for the backward pass. The
 * graph needs compacting after. */
sw_status sw_write_out_attention(sw_graph *graph, bool is_always_recomputed, sw_error *err);

/* A mixture of experts, from the match of s, a sum over experts or over a token's choices of them;
 * or NULL. The last gives the operator of the first set of passes. */
sw_node *sw_recognise_gathered_experts(sw_builder *b, const sw_match *match);
sw_node *sw_recognise_masked_experts(sw_builder *b, const sw_match *match);
sw_node *sw_recognise_scaled_experts(sw_builder *b, const sw_match *match);
sw_node *sw_recognise_experts(sw_builder *b, const sw_match *match);

/* Whether two nodes have the same rule. `b` may be NULL. */
bool sw_same_rule(const sw_node *a, const sw_node *b);

/* Whether a contraction is the one that `equation` describes. */
bool sw_contracts_as(const sw_builder *b, const sw_node *product, const char *equation);

/* Whether a slice is the first (0) or the second (1) half of the last axis. */
bool sw_slice_is_half(const sw_node *slice, int which);

/* Notes whether an attention's mask is causal. This changes only its estimated cost. */
void sw_recognise_triangle(sw_node *attention);

/* Warns if the mask hides early keys, which the estimate does not see. */
void sw_warn_of_masked_window(sw_graph *graph, const sw_node *attention);

#endif
