/* machine.h - the host's cores and memory, and the files installed beside this library. */
#ifndef SW_CPU_RUNTIME_MACHINE_H
#define SW_CPU_RUNTIME_MACHINE_H

#include "base/text.h"

/* An equal share of the cores, among `ranks` on this machine; at least 1. */
int sw_machine_threads(int ranks);

double sw_machine_memory(void);

/* Allocates zeroed, page-aligned memory that is already mapped. It lives as long as the arena. */
sw_status sw_machine_allocate(char **out, sw_arena *arena, int64_t bytes, sw_error *err);

/* A file that was built or installed with this library; or NULL. */
const char *sw_machine_own_file(sw_arena *arena, const char *name);

#endif
