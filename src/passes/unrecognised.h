/* unrecognised.h - finds attention, experts and scans that no pattern turned into one operator, by
 * how data flows between a prepared graph's products. */
#ifndef SW_PASSES_UNRECOGNISED_H
#define SW_PASSES_UNRECOGNISED_H

#include "graph/graph.h"

typedef struct {
    sw_nodes softmaxes; /* between two products of activations */
    sw_nodes gathers;   /* of an expert's weights for each token */
    sw_nodes routers;   /* whose experts all run on every token */
    sw_nodes scans;     /* written out in chunks, or position by position */
} sw_unrecognised;

sw_unrecognised sw_find_unrecognised(sw_arena *arena, const sw_graph *graph);

#endif
