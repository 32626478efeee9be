/* verify.h - shows that a program computes what the unsplit graph does. */
#ifndef SW_VERIFY_VERIFY_H
#define SW_VERIFY_VERIFY_H

#include "spmd/program.h"
#include "verify/oracle.h"

/* Masks hold values this large, which say nothing of a tensor's scale. */
#define SW_MASK_SIZE 1e30

typedef struct {
    int outputs, gradients, collectives; /* the gradients are those of parameters */
    double largest_error;                /* relative to its tensor's largest value */
} sw_verdict;

/* Simulates each of the oracle's steps. Every complete
 * value, gradient and updated parameter is compared, on every device that holds a part of it, as
 * soon as it is made. SW_EUNMET names the first that differs. */
sw_status sw_program_simulate(sw_verdict *out, sw_arena *scratch, const sw_program *program,
                              const sw_oracle *oracle, sw_error *err);

/* Proves the program first (symbolic.h). */
sw_status sw_program_verify(sw_verdict *out, sw_arena *scratch, const sw_program *program,
                            const sw_oracle *oracle, sw_error *err);

/* What computing a graph on simulated devices takes, as estimated. */
typedef enum { SW_QUICK, SW_SLOW, SW_TOO_LARGE } sw_verify_effort;

sw_verify_effort sw_verify_effort_of(const sw_graph *graph, int devices, int microbatches);

#endif
