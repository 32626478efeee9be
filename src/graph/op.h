/* op.h - an operator's row in the operator table: all that any pass may know about it, beside its
 * sharding rule.
 *
 * An operator runs in up to four phases. A summary phase gathers statistics, such as a softmax's
 * maximum and sum. Devices that split a reduced factor all-reduce those before the next phase.
 */
#ifndef SW_GRAPH_OP_H
#define SW_GRAPH_OP_H

#include "graph/rule.h"

typedef struct sw_node sw_node;
typedef struct sw_evaluation sw_evaluation;
typedef struct sw_lowering sw_lowering;

typedef enum { SW_SUMMARISE, SW_FORWARD, SW_SUMMARISE_GRADIENT, SW_BACKWARD, SW_PHASES } sw_phase;

/* Which of a device's rates the arithmetic runs at. */
typedef enum { SW_VECTOR_UNIT, SW_MATRIX_UNIT, SW_ATTENTION_UNIT } sw_unit;

/* What an operator is to a framework or to a library of kernels. */
typedef enum {
    SW_OP_OTHER, /* elementwise functions, views, reductions and the rest */
    SW_OP_ADD,
    SW_OP_MATMUL,
    SW_OP_CONVOLUTION,
    SW_OP_ATTENTION,
    SW_OP_EXPERTS,
    SW_OP_LOOKUP,
    SW_OP_SCATTER,
    SW_OP_NORM,
    SW_OP_SOFTMAX,
    SW_OP_LOSS, /* over classes */
    SW_OP_SORT,
    SW_OP_STOP_GRADIENT,
    SW_OP_SCAN, /* a recurrence along the sequence, or the short convolution before it */
} sw_op_kind;

enum { SW_MAX_MAP_INPUTS = 5 };

typedef struct {
    int64_t first, end;
} sw_interval;

typedef struct {
    const char *name;

    /* Reference evaluation of one shard. An operator without a forward phase has no rule. */
    sw_status (*phase[SW_PHASES])(sw_evaluation *eval);

    sw_combiner combiner;            /* of partial outputs */
    sw_combiner statistics;          /* of what SW_SUMMARISE gathers */
    sw_combiner gradient_statistics; /* of what SW_SUMMARISE_GRADIENT gathers */

    /* Sets of operands. A partial sum passes through the `linear` inputs if all of them are
     * partial, and the gradient of a `transparent` input is the output's own. */
    unsigned differentiable, linear, transparent;
    unsigned reads[SW_MAX_INPUTS]; /* by each input's gradient: what training saves */

    sw_op_kind kind;
    sw_unit unit;
    double work;             /* FLOPs for each point of the loops */
    double gradient_work;    /* of one input's gradient, over the forward work; 0 stands for 1 */
    unsigned free_gradients; /* inputs whose gradient is a by-product of the others' */
    double (*gradient_work_of)(const sw_node *node, int input);     /* instead, if inputs differ */
    double (*points)(const sw_node *node, const sw_shape *extents); /* if not one loop nest */

    /* Memory traffic beside the operands', for one forward phase's work. NULL if there is none. */
    double (*inner_bytes)(const sw_node *node, const sw_shape *extents);

    /* Load imbalance: the busiest device's points under a split, over the mean. NULL if they are
     * equal. */
    double (*skew)(const sw_node *node, const sw_layout *split);

    /* The receptive field: the interval of the next factor that an interval of a sliding factor
     * reads. It may pass either end. */
    sw_interval (*reach)(const sw_node *node, int factor, sw_interval own);

    /* Expert routing: a device needs a row (a token) of the `routed` operands only if the same row
     * of the input `router` names an expert that the device holds. Routed statistics are
     * activations of the choices that fall on a device's experts: they stay there, and are never
     * combined. */
    unsigned routed;
    int router;

    /* Ring attention: the inputs that may pass round a ring, the loops of the rows and of the keys,
     * and what a row carries from one block of keys to the next. */
    struct {
        unsigned circulated;
        int rows, keys;
        sw_combiner statistics;
    } ring;

    /* Of attention and experts: the loop over a result's columns, and over an expert's units. */
    int width_loop, hidden_loop;

    void (*lower)(sw_lowering *lowering); /* one phase, as statements */

    bool sees_positions; /* beyond its outer loop, a result depends on where an element stands */
    bool is_view;        /* it only renames factors, so readers can absorb it */

    /* Elementwise functions: the value, and the slope along one input given the value. */
    int arity;
    double (*value)(const double *x);
    double (*slope)(const double *x, double y, int input);
    const char *formula, *slopes; /* the same as text; the slopes are a list in brackets */
} sw_op;

static inline bool sw_op_routes_statistics(const sw_op *op)
{
    return op->routed & SW_OPERAND(SW_STATISTICS);
}

/* Whether an operator scales each row by the row's own statistics, which frameworks do only with
 * whole rows. */
static inline bool sw_op_normalises(const sw_op *op)
{
    return op->kind == SW_OP_NORM || op->kind == SW_OP_SOFTMAX;
}

enum { SW_MAX_SPATIAL = 3 };

typedef struct {
    int64_t input, output, kernel, stride, dilation, before, after;
} sw_window_axis;

enum { SW_PROJECTIONS = 2, SW_ACTIVATION_STEPS = 16 };
enum { SW_ACTIVATION_VALUES = SW_PROJECTIONS + SW_ACTIVATION_STEPS };

/* See ops/activation.h. Values are numbered: the projections, the steps, and then the constants. */
typedef struct {
    struct {
        uint8_t function, input[3];
    } step[SW_ACTIVATION_STEPS];
    double constant[6];
    int32_t step_count, constant_count;
} sw_activation;

/* A decode step's attention is written as several operators, but timed as the one kernel that runs
 * it. The first product pays for the launch. */
enum { SW_STARTS_DECODING = 1, SW_CONTINUES_DECODING };

/* The attributes of one node. Each family of operators says which it uses. No field leaves padding,
 * so that nodes can be compared as bytes. */
typedef struct {
    double scale, offset, epsilon;
    int64_t start, step;
    int64_t axes; /* the dimensions reduced, as bits */
    int64_t causal, triangular, counts_padding, descending;
    int64_t sliding_window, chunk;
    double soft_cap;
    double dropout;          /* of attention's weights; only the PyTorch program applies it */
    int64_t skips_negatives; /* a negative index names nothing, instead of counting from the end */
    int64_t padding;         /* 1 + the row of a lookup's table that gets no gradient; or 0 */
    int32_t in_fp8;          /* a product is timed at the fp8 rate; operands keep their type */
    int32_t shares_input;    /* in fp8, with an earlier product that has quantised it */
    int32_t in_burst;        /* it is timed below the power limit, as nothing is trained */
    int32_t decoding;        /* 0, SW_STARTS_DECODING or SW_CONTINUES_DECODING */
    int64_t rank, bound[SW_MAX_INPUTS]; /* input 1 holds tuples of `rank` indices, below these */
    sw_window_axis window[SW_MAX_SPATIAL];
    int32_t projections, matrices; /* of an expert's input, and the weights that make them */
    double imbalance;              /* the busiest device's routed tokens over the mean; 0 is 1 */
    sw_activation activation;
} sw_attributes;

#endif
