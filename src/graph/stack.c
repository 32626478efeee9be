#include "graph/stack.h"

#include <stddef.h>

const char *const sw_stack_keys[] = {"gradients", "master", "loss", "elementwise", "weights", NULL};

const char *const *const sw_stack_values[] = {
    (const char *const[]){"default", "f32", "bf16", NULL},
    (const char *const[]){"default", "f32", "none", NULL},
    (const char *const[]){"default", "chunked", "split", "whole", NULL},
    (const char *const[]){"default", "fused", "eager", NULL},
    (const char *const[]){"default", "fsdp2", NULL},
};

sw_stack sw_stack_over(sw_stack own, const sw_stack *defaults)
{
    for (int key = 0; key < SW_STACK_KEYS; key++)
        own.value[key] = own.value[key] ? own.value[key] : defaults->value[key];
    return own;
}

int sw_stack_gradient_bytes(const sw_stack *stack, sw_dtype weights)
{
    const int asked = stack->value[SW_STACK_GRADIENTS];
    return sw_dtype_bytes(asked == SW_F32_GRADIENTS    ? sw_dtype_precise(weights)
                          : asked == SW_BF16_GRADIENTS ? SW_BF16
                                                       : weights);
}

int sw_stack_master_bytes(const sw_stack *stack, sw_dtype weights)
{
    return sw_dtype_bytes(
        stack->value[SW_STACK_MASTER] == SW_NO_MASTER ? weights : sw_dtype_precise(weights));
}

int sw_stack_state_bytes(const sw_stack *stack, const sw_optimizer_spec *optimizer,
                         sw_dtype weights)
{
    return stack->value[SW_STACK_MASTER] == SW_NO_MASTER
               ? optimizer->moments * sw_dtype_bytes(weights)
               : sw_optimizer_state_bytes(optimizer, weights);
}
