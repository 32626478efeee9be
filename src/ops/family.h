/* family.h - what the files of the operator table share. */
#ifndef SW_OPS_FAMILY_H
#define SW_OPS_FAMILY_H

#include <inttypes.h>

#include "graph/evaluation.h"
#include "graph/lowering.h"
#include "ops/build.h"

/* Sets of operands. */
enum {
    SW_IN0 = 1 << 0,
    SW_IN1 = 1 << 1,
    SW_IN2 = 1 << 2,
    SW_IN3 = 1 << 3,
    SW_INPUTS = (1 << SW_MAX_INPUTS) - 1,
    SW_OUT = 1 << SW_OUTPUT,
    SW_STATS = 1 << SW_STATISTICS,
};

/* A family's rows, up to one without a name. */
extern const sw_op sw_map_rows[], sw_view_rows[], sw_piece_rows[], sw_contract_rows[],
    sw_reduce_rows[], sw_gather_rows[], sw_scatter_rows[], sw_window_rows[], sw_softmax_rows[],
    sw_norm_rows[], sw_attention_rows[], sw_expert_rows[], sw_scan_rows[], sw_short_conv_rows[],
    sw_order_rows[], sw_source_rows[];

/* Every row that can be evaluated, in turn; NULL past the last. */
const sw_op *sw_op_at(int index);

/* An elementwise function's row; or the one without a name. */
const sw_op *sw_map_row(const char *function);

/* The gradient G, times an elementwise function's slope along one input. */
const char *sw_map_gradient_formula(sw_arena *arena, const sw_op *row, int input);

/* An operator before it is added. */
typedef struct {
    const sw_op *op;
    int input_count;
    sw_node *input[SW_MAX_INPUTS];
    sw_dtype dtype; /* SW_NO_DTYPE for that of the first input */
    sw_shape shape;
    sw_rule rule;
    sw_attributes attributes;
} sw_draft;

/* Whether nothing has failed so far, so that the inputs can be used. */
static inline bool sw_build_ok(const sw_builder *b)
{
    return b->status == SW_OK;
}

sw_node *sw_build_finish(sw_builder *b, const sw_draft *draft);
const char *sw_build_shape_text(const sw_builder *b, const sw_shape *shape);

/* Makes the draft's shape the broadcast of its inputs' shapes, less their last `own` axes. */
bool sw_draft_broadcast(sw_builder *b, sw_draft *draft, int own);

/* The inputs that vary along `axis` of a shape of `rank` axes, to which they broadcast. */
unsigned sw_draft_users(const sw_draft *draft, int rank, int axis);

/* Adds a kept factor of the outer loop for each axis from `first` up to `end`. */
void sw_rule_keep(sw_rule *rule, const sw_shape *shape, int first, int end, unsigned operands);

/* For an operator that scales its first input by statistics over `axes`, which are loop 1. */
bool sw_draft_normalise(sw_builder *b, sw_draft *draft, unsigned axes);

/* The flat position that `rank` indices name within the attributes' `bound`. Each index is
 * `digits` apart from the one before. It is -1 for an index that is skipped. */
sw_status sw_evaluation_address(int64_t *out, const sw_evaluation *eval, const double *index,
                                const int64_t *digits);

/* sw_evaluation_address as statements: the device's own position along `rows`, or -1, that the
 * indices of input 1 name. The `parts` of one index are its last axis. The result has the letter
 * R. */
sw_ref sw_lower_address(sw_lowering *l, sw_factors rows, sw_factors parts, bool counts_from_end);

/* `ref`, read or written at the position R that sw_lower_address gave. */
sw_ref sw_at_row(const sw_lowering *l, sw_ref ref, sw_factors rows);

/* 1 is the last dimension. One that the node lacks has the size 1. */
static inline int64_t sw_size_from_end(const sw_node *node, int place)
{
    return node->shape.rank >= place ? node->shape.dim[node->shape.rank - place] : 1;
}

#endif
