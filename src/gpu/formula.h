/* formula.h - a statement's C formula as a Triton expression.
 *
 * Both sides of a `?:` are evaluated. A function is Triton's own, or else that of the module `sw`.
 */
#ifndef SW_GPU_FORMULA_H
#define SW_GPU_FORMULA_H

#include "base/text.h"

typedef struct {
    sw_arena *arena;
    const char *type;       /* of the arithmetic, such as tl.float32 */
    const char *letter[26]; /* by capital: a variable of that type */
    const char *mask;       /* of the lanes whose indices are to be checked; or NULL for all */
    const sw_strings *span; /* by digit, major first: "stride, extent, first, count" */
    bool checks;            /* set if the expression asserts */
} sw_triton_formula;

/* The result has the formula's type, or is a truth value if `*is_truth` is set. */
const char *sw_triton_expression(bool *is_truth, sw_triton_formula *with, const char *formula);

/* Puts brackets round an expression that has an operator outside any. */
const char *sw_triton_operand(sw_arena *arena, const char *text);

#endif
