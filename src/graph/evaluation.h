/* evaluation.h - what an operator's reference evaluation works on: one device's shards of its
 * operands, and the loops over them.
 *
 * Values are float64 whatever the tensor's type, so that sums taken in another order agree far more
 * closely than any wrong plan would. Results and gradients arrive zeroed, and statistics arrive
 * holding their combiner's identity. Gradients are added to, which sums them over the factors that
 * an input lacks.
 */
#ifndef SW_GRAPH_EVALUATION_H
#define SW_GRAPH_EVALUATION_H

#include "graph/graph.h"
#include "layout/shard.h"

struct sw_evaluation {
    const sw_node *node;
    sw_arena *scratch;
    sw_error *err;
    sw_shard factors; /* the part of each factor that this device has */

    /* The buffers, by operand; NULL where the phase does not use one. The output's gradient is
     * read, those of the inputs are written, and gradient[SW_STATISTICS] holds the gradient's
     * statistics. */
    double *value[SW_OPERANDS], *gradient[SW_OPERANDS];
};

/* The factors of one loop, walked as one index. */
typedef struct {
    int64_t count;            /* iterations on this device */
    int64_t size;             /* iterations on all devices together */
    int64_t *index;           /* each local iteration's global index */
    int64_t *at[SW_OPERANDS]; /* each local iteration's offset in each operand */
} sw_loop;

sw_evaluation sw_evaluation_make(sw_arena *scratch, const sw_node *node, const sw_layout *split,
                                 int device, sw_error *err);

sw_loop sw_evaluation_loop(const sw_evaluation *eval, int which);

/* For each of the loop's `size` global indices, this device's iteration; or -1. */
int64_t *sw_loop_steps(const sw_evaluation *eval, const sw_loop *loop);

void sw_fill_identity(double *values, int64_t count, sw_combiner combiner);

#endif
