/* watchdog.h - waits for mpiexec, and ends it if it hangs.
 *
 * Open MPI's can deadlock when a rank dies while the others are connecting to it. So we watch its
 * children in /proc. A run whose ranks are all alive is never ended, however long it takes. */
#ifndef SW_CPU_RUNTIME_WATCHDOG_H
#define SW_CPU_RUNTIME_WATCHDOG_H

#include <stdbool.h>
#include <sys/types.h>

#include "base/arena.h"

typedef struct {
    bool has_hung; /* then we have killed the launcher and its ranks */
    int status;    /* as from waitpid; after a hang, of a rank that it had not collected, or 0 */
} sw_ending;

/* `launcher` is a child of this process, which was asked for that many `ranks`. */
sw_ending sw_watchdog_wait(sw_arena *arena, pid_t launcher, int ranks);

#endif
