/* library.h - which instructions a GPU leaves to PyTorch's libraries, and to the routines of the
 * Python package. All others are fused, and generated as Triton.
 *
 * 1. A library's statements merge only with each other, as a product does with its addend.
 * 2. An operator with statistics has all its phases on one side, since the two keep them unalike.
 */
#ifndef SW_FUSE_LIBRARY_H
#define SW_FUSE_LIBRARY_H

#include "graph/lowering.h"
#include "spmd/program.h"

/* `lowered` has the instruction's statements. */
bool sw_is_for_library(const sw_program *program, const sw_instruction *instruction,
                       const sw_lowering *lowered);

/* Whether generated Triton has every function that the formula calls. */
bool sw_triton_has_formula(const char *formula);

#endif
