/* describe.h - a kernel's tensors and loops, in the form that the routines take. */
#ifndef SW_CPU_CODEGEN_DESCRIBE_H
#define SW_CPU_CODEGEN_DESCRIBE_H

#include "cpu/routines/abi.h"
#include "fuse/loops.h"

sw_span sw_member_span(const sw_member *member, int device);

/* Attention's tensors: the inputs and the output, and then their gradients. */
enum { SW_ATTENTION_OUTPUT = 5, SW_ATTENTION_GRADIENTS };

/* A routine's arguments, without the tensors' addresses. buffer[t] is tensor t's, or SW_NONE. */
typedef struct {
    sw_nest nest;
    int buffer[SW_NEST_TENSORS];
    int run_loop; /* of a matmul: the loop along which the epilogue gets its sums */
    int64_t key_stride[SW_NEST_TENSORS]; /* of a ring's step: in the tensors that have all keys */
} sw_routine_args;

sw_routine_args sw_describe_routine(const sw_loops *loops);
sw_routine_args sw_describe_grouped(const sw_loops *loops);
sw_routine_args sw_describe_product(const sw_loops *loops, const sw_member *product);

#endif
