#include "graph/stack.h"

#include <stddef.h>

const char *const sw_stack_keys[] = {"gradients", "master", "loss", "elementwise",
                                     "weights",   "peak",   NULL};

const char *const *const sw_stack_values[] = {
    (const char *const[]){"default", "f32", "bf16", NULL},
    (const char *const[]){"default", "f32", "none", NULL},
    (const char *const[]){"default", "chunked", "narrow", "split", "whole", NULL},
    (const char *const[]){"default", "fused", "eager", NULL},
    (const char *const[]){"default", "fsdp2", "deepspeed", NULL},
    (const char *const[]){"default", "tensors", NULL},
};

bool sw_stack_is_named(const sw_stack *stack)
{
    for (int key = 0; key < SW_STACK_KEYS; key++)
        if (stack->value[key])
            return true;
    return false;
}

bool sw_stack_is_fused(const sw_stack *stack)
{
    const int *value = stack->value;
    return value[SW_STACK_ELEMENTWISE]
               ? value[SW_STACK_ELEMENTWISE] == SW_FUSED_ELEMENTWISE
               : sw_stack_is_named(stack) && value[SW_STACK_LOSS] != SW_WHOLE_LOSS &&
                     value[SW_STACK_GRADIENTS] != SW_F32_GRADIENTS;
}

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
