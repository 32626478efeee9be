/* pattern.h - finds expressions in a graph.
 *
 *     mul(x, sigmoid(x))     a small letter is any tensor, the same wherever it appears
 *     add(x, E)              a capital is a constant with one value
 *     pow(x, 2)|mul(x, x)    a number is a constant near it; a bar gives alternatives
 *     m=mean(x)              names an operator
 *
 * Sums and products match either way round. Casts between float types are looked through.
 */
#ifndef SW_PASSES_PATTERN_H
#define SW_PASSES_PATTERN_H

#include "graph/graph.h"

typedef struct sw_pattern sw_pattern;

/* The nodes that a pattern matched, by letter. */
typedef struct {
    sw_node *at['z' + 1];
} sw_match;

/* Parses a pattern. The text is our own, and must be well formed. */
const sw_pattern *sw_pattern_parse(sw_arena *arena, const char *text);
bool sw_pattern_match(sw_match *out, const sw_pattern *pattern, sw_node *node);

bool sw_node_is(const sw_node *node, const char *op_name);
sw_node *sw_node_uncast(sw_node *node);

/* Looks through casts and reshapes. */
sw_node *sw_node_unshaped(sw_node *node);

#endif
