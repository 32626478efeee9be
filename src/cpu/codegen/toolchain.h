/* toolchain.h - compiles generated C with the system's compiler, through a cache, and loads it.
 *
 * 1. Entries are keyed by source, compiler and CPU. Any number of processes may share the cache:
 *    one compiles while the others wait, and an interrupted or damaged entry is made again.
 * 2. No shell is involved.
 */
#ifndef SW_CPU_CODEGEN_TOOLCHAIN_H
#define SW_CPU_CODEGEN_TOOLCHAIN_H

#include "base/file.h"

/* The embedded sources of cpu/routines, ops/formulas.h and ops/special.h. A NULL name ends them. */
extern const sw_source_file sw_support_files[];

typedef struct sw_library sw_library;

/* Compiles the translation units in parallel, links them with the routines, and keeps the library
 * loaded for as long as the arena lives. A unit includes embedded headers by their bare names. */
sw_status sw_library_load(sw_library **out, sw_arena *arena, const sw_strings *units,
                          sw_error *err);

/* NULL if there is no such function. The caller casts the result. */
typedef void sw_any_fn(void);
sw_any_fn *sw_library_function(const sw_library *library, const char *name);

/* How many translation units missed the cache and were compiled. */
int sw_library_compiled(const sw_library *library);

#endif
