/* machine.h - what this process is given: cores, memory, and the folder that it was run from. */
#ifndef SW_CPU_RUNTIME_MACHINE_H
#define SW_CPU_RUNTIME_MACHINE_H

#include "base/text.h"

/* An equal share of the cores, among `ranks` on this machine; at least 1. */
int sw_machine_threads(int ranks);

double sw_machine_memory(void);

/* Zeroed, aligned to a page and already mapped. It lives as long as the arena. */
sw_status sw_machine_allocate(char **out, sw_arena *arena, int64_t bytes, sw_error *err);

/* A file that was built or installed with this library; or NULL. */
const char *sw_machine_own_file(sw_arena *arena, const char *name);

#endif
