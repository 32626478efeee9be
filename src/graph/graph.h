/* graph.h - the model's computation graph. A node is a tensor of known shape: a leaf (an input, a
 * parameter or a constant), or the one result of an operator.
 *
 * 1. Once compacted, nodes are in topological order, and `id` is the position.
 * 2. Every size is bound. Only constants may be empty.
 */
#ifndef SW_GRAPH_GRAPH_H
#define SW_GRAPH_GRAPH_H

#include "base/map.h"
#include "base/text.h"
#include "graph/dtype.h"
#include "graph/op.h"
#include "graph/stack.h"
#include "graph/storage.h"

typedef enum { SW_INPUT, SW_PARAMETER, SW_CONSTANT, SW_OPERATOR } sw_node_kind;

/* Where a leaf's values are. With none of these set, it has none. */
typedef struct {
    const double *numbers;
    bool uniform;      /* `numbers` has one value, for every element */
    bool counts_steps; /* a scalar 0, which a run raises by one after each update */
    bool is_tally;     /* the loader works it out each step: see graph/tally.h */
    double *averages;  /* `numbers`, once a run has moved this running statistic */
    const void *bytes;
    const char *path; /* a file that may be absent */
    int64_t offset;
    sw_dtype stored_as;
} sw_data;

enum { SW_RUNNING_MEAN, SW_RUNNING_VARIANCE, SW_RUNNING_STATISTICS };

/* The constants that each training step moves towards a batch normalisation's own moments. A leaf
 * that nothing reads is not among the graph's nodes. */
typedef struct {
    sw_node *leaf[SW_RUNNING_STATISTICS]; /* NULL for one that the model does not store */
    sw_dtype stored_as[SW_RUNNING_STATISTICS];
    double momentum; /* the share that is kept */
} sw_running;

struct sw_node {
    int id;
    sw_node_kind kind;
    const char *name;   /* unique; a parameter's is the framework's */
    const char *tensor; /* what the model file calls the tensor; or "" */
    const char *module; /* the framework's dotted path; or "" */
    sw_dtype dtype;
    sw_shape shape;

    const sw_op *op;
    int input_count;
    sw_node *input[SW_MAX_INPUTS];
    sw_rule rule;
    sw_attributes attributes;
    const char *unknown_type;  /* of an operator that cannot be evaluated */
    const sw_running *running; /* of a batch normalisation in training mode */

    sw_data data;
    bool frozen;
    bool is_hidden_matrix; /* a linear layer's weight: see passes/linears.h */
    sw_storage storage;
    bool is_running;      /* a leaf of some operator's `running` */
    bool transposed;      /* the framework stores this matrix the other way round */
    sw_node *tie;         /* the other copy of a tied matrix, one of them transposed */
    int64_t packed_count; /* of a parameter whose bytes hold several numbers each; or 0 */
    const double *fixed;  /* the value that the job gave an input, which a run must feed; or NULL */
    const sw_shape *empty; /* of an empty output, which this node only stands in for; or NULL */

    const sw_node
        *whole;   /* in the graph of a micro-batch: the node that this is, or is a part of */
    sw_cut batch; /* and, if a part, how that node is split into micro-batches */
    bool is_term; /* or else: the whole batch's node is the sum of this over the micro-batches */

    bool is_output;
    bool needs_gradient;
    bool adds_bias;            /* to a matrix product; frameworks fuse the two */
    bool is_always_recomputed; /* never saved: the backward pass recomputes it */
    bool is_saved_in_fp8;      /* by a training stack, as only products in fp8 read it */

    /* Of a compound that the model spells out: how many more tensors of its size those operators
     * save than one kernel would, in its own type and in float32. */
    struct {
        int8_t saved, widened;
    } written_out;
};

typedef SW_VEC(sw_node *) sw_nodes;

/* Starts as {.arena = arena}. */
typedef struct sw_graph {
    sw_arena *arena;
    sw_nodes nodes, outputs;
    int cache_outputs; /* the last so many are a decoder's keys and values: see passes/serving.h */
    sw_strings at_bound; /* the file's nodes whose results' sizes are upper bounds */
    sw_strings
        warnings;  /* from import and the passes: each a sentence, with the node and what to do */
    sw_node *loss; /* set for training */
    const sw_optimizer_spec *optimizer; /* NULL for the default */
    sw_stack stack;
    const struct sw_graph *whole; /* set if this is one of its `microbatches` */
    int microbatches;
} sw_graph;

#define SW_EACH_NODE(name, list)                                                                   \
    for (sw_node * name, *const *name##_at = (list).at;                                            \
         name##_at - (list).at < (list).count && (name = *name##_at) != NULL; name##_at++)

sw_node *sw_graph_add(sw_graph *graph, sw_node_kind kind, sw_dtype dtype, const sw_shape *shape);

/* `node` keeps its names and readers, and from now on computes what `replacement` does. */
void sw_node_become(sw_node *node, const sw_node *replacement);

/* Drops what no output needs, bar inputs and parameters; orders the rest; makes names unique. */
void sw_graph_compact(sw_graph *graph);

/* Marks the tensors that lie between a trainable parameter and the loss. */
void sw_graph_mark_gradients(sw_graph *graph);

bool sw_node_is_trained(const sw_graph *graph, const sw_node *node);

static inline const sw_optimizer_spec *sw_graph_optimizer(const sw_graph *graph)
{
    return sw_optimizer_or_default(graph->optimizer);
}

/* The inputs that a node passes a gradient to, and the operands that it reads to do so. */
unsigned sw_node_gradient_inputs(const sw_node *node);
unsigned sw_node_gradient_reads(const sw_node *node);
unsigned sw_node_reads_for(const sw_node *node, unsigned inputs); /* only those inputs' gradients */

/* The inputs whose gradient needs a kernel. The gradient of any other input is the output's own. */
unsigned sw_node_gradient_writes(const sw_node *node);
bool sw_node_summarises_gradient(const sw_node *node);

/* Numbers the nodes' names by id. The graph must be compacted. */
sw_map sw_graph_names(sw_arena *arena, const sw_graph *graph);

/* The numbers that a parameter holds. */
static inline int64_t sw_parameter_count(const sw_node *node)
{
    return node->packed_count ? node->packed_count : sw_shape_elements(&node->shape);
}

/* Elements of all parameters, and of those that are trained, with ties counted once. */
int64_t sw_graph_parameters(const sw_graph *graph);
int64_t sw_graph_trained_parameters(const sw_graph *graph);

/* Whether a glob matches the node's name, its tensor's name, or its name with its module:
 * "mlp.linear_3" or "linear_3 in mlp". */
bool sw_node_matches(const sw_node *node, const char *glob, sw_arena *scratch);

/* A glob that matches no node is taken for a module's name, and gets the suffix. */
const char *sw_graph_glob(const sw_graph *graph, const char *glob, const char *suffix,
                          sw_arena *arena);

/* The factor that numbers the experts of a matrix product whose weights are picked by data; or
 * SW_NO_FACTOR. */
int sw_node_experts(const sw_node *node);

/* The most experts that a layer has; or 0. */
int64_t sw_graph_experts(const sw_graph *graph);

/* The size of an operator's iteration space, given the extents of its factors. */
double sw_node_points(const sw_node *node, const sw_shape *extents);

/* The FLOPs of the unsharded operator's forward pass; 0 for a leaf. */
double sw_node_flops(const sw_node *node);

/* The work of the gradients of a set of inputs, over the forward work. */
double sw_node_gradient_work(const sw_node *node, unsigned inputs);

/* FLOPs as MFU counts them: products only, forward and backward, and no recomputation. */
double sw_node_model_flops(const sw_node *node);

/* If the input holds indices, the size of the smallest dimension that they pick from; or 0. */
int64_t sw_node_index_bound(const sw_node *node, int input);

static inline sw_dtype sw_statistic_dtype(const sw_node *node)
{
    return sw_op_routes_statistics(node->op) ? node->dtype : sw_dtype_precise(node->dtype);
}

static inline int sw_statistic_bytes(const sw_node *node)
{
    return sw_dtype_bytes(sw_statistic_dtype(node));
}

/* The shape of a node's statistics under `combiner`. */
sw_shape sw_statistics_shape(const sw_node *node, sw_combiner combiner);

bool sw_node_has_values(const sw_node *node);
sw_status sw_node_values(double **out, sw_arena *arena, const sw_node *node, sw_error *err);

/* One element of a constant whose values are in memory; NaN for any other node. */
double sw_constant_at(const sw_node *node, int64_t index);

/* The same of an integer constant, exactly and widened to 64 bits; false for any other node. */
bool sw_constant_bits(uint64_t *out, const sw_node *node, int64_t index);

/* The value of a constant that has only one; NaN for any other node. */
double sw_constant_scalar(const sw_node *node);

/* Whether it is an unknown operator to which the user has not given a rule either. */
static inline bool sw_node_is_unruled(const sw_node *node)
{
    return node->unknown_type && !node->op->points;
}

#endif
