/* traces.h - what PyTorch's dynamo exporter dropped from a graph, recovered from its metadata.
 *
 * ONNX has no detach, and the exporter's optimiser stores equal small tensors once. But each node
 * still quotes the call that it was made from, with that call's own arguments.
 */
#ifndef SW_IMPORT_ONNX_TRACES_H
#define SW_IMPORT_ONNX_TRACES_H

#include "import/onnx/model.h"

/* One input of one node, which the traced call had otherwise. */
typedef struct {
    int node, input;
    const char *name; /* of the tensor that was merged into the input; NULL for a detach */
    const char *mark; /* that tensor's: PARAMETER or BUFFER */
} sw_traced_read;

struct sw_traces {
    SW_VEC(sw_traced_read) reads;
    SW_VEC(int) lost_detaches; /* nodes whose source lines have a detach that left no other trace */
};

const sw_traces *sw_find_traces(sw_arena *arena, const sw_pb_graph *graph);

/* Whether the node has the trace of a torch.no_grad() block. That of torch.autocast is the same. */
bool sw_traced_in_block(const sw_pb_node *node);

/* Whether the node quotes a call that takes a parameter as an argument. */
bool sw_traced_with_parameter(const sw_pb_node *node);

#endif
