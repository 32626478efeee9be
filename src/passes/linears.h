/* linears.h - finds a model's linear layers, once views are folded: the products of a weight matrix
 * with a tensor that is computed. */
#ifndef SW_PASSES_LINEARS_H
#define SW_PASSES_LINEARS_H

#include "graph/graph.h"

/* The input of a matmul or a lookup that is its weight matrix; or -1. */
int sw_linear_weight(const sw_node *node);

/* The dimension of that weight which is all in the result, while the other is not; or -1. */
int sw_linear_columns(const sw_node *node, int weight);

/* The product that an output is made from alone; or NULL. */
sw_node *sw_head_of(sw_node *output);

/* Sets `is_hidden_matrix` on the weights of linear layers, bar those of a head, of a table of
 * embeddings and of a router. */
void sw_mark_hidden_matrices(sw_graph *graph);

#endif
