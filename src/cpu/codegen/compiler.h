/* compiler.h - the system's C compiler, with the flags for this CPU. It runs without a shell. */
#ifndef SW_CPU_CODEGEN_COMPILER_H
#define SW_CPU_CODEGEN_COMPILER_H

#include "cpu/codegen/cache.h"

typedef struct {
    sw_strings command; /* the program, then the flags */
    sw_digest identity; /* changes with the compiler or the flags */
} sw_compiler;

/* Reads $CC and $SHARDWRIGHT_ISA. It runs nothing. */
sw_status sw_compiler_find(sw_compiler *out, sw_arena *arena, sw_error *err);

typedef struct sw_compilation sw_compilation;

/* Spawns the compiler. Freeing the arena waits for the process to end. */
sw_status sw_compilation_start(sw_compilation **out, sw_arena *arena, const sw_compiler *compiler,
                               const sw_strings *arguments, sw_error *err);

enum { SW_MOST_COMPILATIONS = 16 };

/* Waits until a compilation ends, and gives its index. A failure carries the compiler's message. */
sw_status sw_compilation_wait(int *ended, sw_compilation *const *running, int count, sw_error *err);

#endif
