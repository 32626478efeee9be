/* stack.h - how a training stack spends memory, where stacks differ. A recipe's keys say it, and a
 * framework has its own defaults. With every key at 0, it is spent as the plan's program spends it.
 */
#ifndef SW_GRAPH_STACK_H
#define SW_GRAPH_STACK_H

#include "graph/optimizer.h"

typedef enum {
    SW_STACK_GRADIENTS, /* the type in which they add up */
    SW_STACK_MASTER,
    SW_STACK_LOSS,
    SW_STACK_ELEMENTWISE,
    SW_STACK_WEIGHTS, /* what holds them; only a framework sets this key and the next */
    SW_STACK_PEAK,
    SW_STACK_KEYS
} sw_stack_key;

enum { SW_F32_GRADIENTS = 1, SW_BF16_GRADIENTS };
enum { SW_F32_MASTER = 1, SW_NO_MASTER };
enum { SW_CHUNKED_LOSS = 1, SW_NARROW_LOSS, SW_SPLIT_LOSS, SW_WHOLE_LOSS };
enum { SW_FUSED_ELEMENTWISE = 1, SW_EAGER_ELEMENTWISE };
enum { SW_FSDP_WEIGHTS = 1, SW_DEEPSPEED_WEIGHTS };
enum {
    SW_TENSORS_PEAK = 1
}; /* the peak leaves out the overheads, which fake tensors cannot show */

enum { SW_LOSS_CHUNKS = 8 }; /* a chunked loss has one of so many parts of the logits at a time */

typedef struct {
    int value[SW_STACK_KEYS];
} sw_stack;

/* The keys, and each one's values; both up to a NULL. */
extern const char *const sw_stack_keys[], *const *const sw_stack_values[];

/* Whether any key is set. */
bool sw_stack_is_named(const sw_stack *stack);

/* Whether its memory is that of fused kernels. Where `elementwise` is left out, a whole loss or
 * float32 gradients may well be plain autograd's, and the safe guess is that it is not. */
bool sw_stack_is_fused(const sw_stack *stack);

/* `own`, with the keys that it leaves at 0 taken from `defaults`. */
sw_stack sw_stack_over(sw_stack own, const sw_stack *defaults);

/* The bytes of one element of a weight's summed gradient. */
int sw_stack_gradient_bytes(const sw_stack *stack, sw_dtype weights);

#endif
