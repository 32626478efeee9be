/* source.h - one kernel as C, with the arguments that one device calls it with.
 *
 * The text holds no name, size or constant from the model, so it is safe to compile and is shared
 * by every kernel of the same structure.
 */
#ifndef SW_CPU_CODEGEN_SOURCE_H
#define SW_CPU_CODEGEN_SOURCE_H

#include "cpu/codegen/describe.h"

typedef struct {
    const char *body;    /* of the kernel; or, for a matmul, of its epilogue */
    const char *routine; /* that the kernel calls; or NULL */
    sw_routine_args routine_args;
    int most_copies; /* of a scatter's result, one a thread; the workspace has all but one */
    size_t copy_bytes;
    SW_VEC(int) buffers;
    SW_VEC(int64_t) numbers;
    SW_VEC(double) constants;
    SW_VEC(sw_span) spans;
} sw_source_code;

/* Writes the function kernel_N and, if it calls a routine, kernel_N_workspace. */
void sw_write_kernel(sw_text *out, const sw_source_code *code, int number);

#define SW_UNIT_PREAMBLE "#include \"kernel.h\"\n"

/* Every kernel of a fused program, numbered so that those of one structure share a function. */
typedef struct {
    sw_source_code *code;   /* by task */
    int *function;          /* by task; SW_NONE for one that is no kernel */
    SW_VEC(int) first_task; /* by function */
} sw_sources;

sw_status sw_fused_sources(sw_sources *out, sw_arena *arena, const sw_fused *fused, int device,
                           sw_error *err);

#endif
