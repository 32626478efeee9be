/* verification.h - what `verify` checked of each plan, and what it did not. */
#ifndef SW_REPORT_VERIFICATION_H
#define SW_REPORT_VERIFICATION_H

#include "cpu/runtime/check.h"
#include "verify/verify.h"

typedef struct {
    const char *label, *mesh;
    double split_share, split_flops_share;
    int instructions; /* that were proved, at full size */
    sw_verdict numbers;
    sw_kernel_verdict kernels; /* 0 if it was not compiled */

    /* Of the shrunken plan, if that is what was computed; or NULL. */
    const char *shrunken_mesh;
    double shrunken_parameters;
} sw_verified_plan;

typedef struct {
    SW_VEC(sw_verified_plan) plans;
    const sw_optimizer_spec *optimizer; /* NULL for inference */
    int invented;                       /* tensors of the real model whose values were drawn */
    bool has_differences;
    int only_proved;         /* random plans that had no small form, and are not among the others */
    const char *no_compiler; /* why nothing can be compiled here; or NULL */
    int expected_outputs;    /* that the user gave */
    double expected_error;
} sw_verification;

void sw_write_verification(sw_text *out, const sw_verification *v);

#endif
