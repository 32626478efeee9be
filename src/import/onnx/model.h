/* model.h - an ONNX file in memory.
 *
 * 1. Every name in it is printable UTF-8. Metadata is not, until it is passed through sw_printable.
 * 2. A node with a subgraph lists what the subgraph reads from outside as further inputs, after
 *    two empty ones.
 * 3. Calls of local functions have been replaced by their bodies.
 */
#ifndef SW_IMPORT_ONNX_MODEL_H
#define SW_IMPORT_ONNX_MODEL_H

#include "base/map.h"
#include "import/onnx/import.h"
#include "onnx.pb-c.h"

typedef SwPb__Attribute sw_pb_attribute;
typedef SwPb__Dimension sw_pb_dimension;
typedef SwPb__Entry sw_pb_entry;
typedef SwPb__Graph sw_pb_graph;
typedef SwPb__Node sw_pb_node;
typedef SwPb__Shape sw_pb_shape;
typedef SwPb__Tensor sw_pb_tensor;
typedef SwPb__ValueInfo sw_pb_info;

typedef struct sw_traces sw_traces;

#define SW_OWN_DOMAIN "shardwright"

/* Keys of metadata: the dynamo exporter's, and ours for a Constant from a function's body. */
#define SW_SIGNATURE_KEY "pkg.torch.export.ExportedProgram.graph_signature"
#define SW_MARK_KEY "pkg.torch.export.graph_signature.InputSpec.kind"
#define SW_FOLDED_KEY "pkg.onnxscript.optimizer.folded_from"
#define SW_INLINED_KEY "shardwright.inlined"

/* The limit on the file's graph, with its functions inlined, and on the graph that it becomes. */
enum { SW_MOST_NODES = 1 << 20 };

struct sw_onnx_model {
    const char *path;
    const sw_pb_graph *graph;
    int64_t ir_version, opset;
    size_t settled_inputs; /* the last initializers, which a run's inputs supplied */
    sw_map copies;         /* numbers the results of Identity nodes, and merged tensors */
    sw_strings originals;  /* what is stored for those, by that number */
    const sw_traces *traces;
    bool is_from_pytorch;
};

/* Reads a plain or gzipped file that holds one message. `what` names the message to the user. */
sw_status sw_pb_read(ProtobufCMessage **out, sw_arena *arena, const char *path,
                     const ProtobufCMessageDescriptor *type, const char *what, sw_error *err);

/* sw_pb_unpack_graph gives a subgraph as it is stored, or NULL if it is damaged, and adds the
 * memory that it takes to *taken. sw_pb_subgraph gives one that keeps this header's promises. */
sw_pb_graph *sw_pb_unpack_graph(sw_arena *arena, ProtobufCBinaryData bytes, size_t *taken);
sw_status sw_pb_subgraph(sw_pb_graph **out, sw_arena *arena, ProtobufCBinaryData bytes,
                         sw_error *err);

/* The names that a subgraph reads before it has defined them, and so takes from outside. */
typedef SW_VEC(char *) sw_pb_names;
sw_pb_names sw_pb_outer_names(sw_arena *arena, const sw_pb_graph *subgraph);

/* `text` itself, or a copy with %XX for control characters and bytes that are not UTF-8. */
char *sw_printable(sw_arena *arena, char *text);

/* The value under `key`, or NULL. */
char *sw_pb_lookup(sw_pb_entry *const *entries, size_t count, const char *key);
#define SW_METADATA(message, key)                                                                  \
    sw_pb_lookup((message)->metadata_props, (message)->n_metadata_props, key)

/* The strings of a Python list, as exporters write it in metadata. `list` may be NULL. */
sw_strings sw_quoted_strings(sw_arena *arena, const char *list);

/* A value's declared shape; NULL unless it is a tensor of known rank. `info` may be NULL. */
const sw_pb_shape *sw_pb_declared_shape(const sw_pb_info *info);

/* ONNX's number for a value's element type, or 0. `info` may be NULL. */
int sw_pb_declared_type(const sw_pb_info *info);

bool sw_pb_is_standard_domain(const char *domain);

/* An unnamed node goes by its first output. */
const char *sw_pb_node_name(const sw_pb_node *node);

#endif
