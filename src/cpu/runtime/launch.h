/* launch.h - starts ranks on this machine with mpiexec, and learns how they ended.
 *
 * The launcher's own output goes to a log that is dropped. The ranks answer through a report file,
 * so that a failure reads as one message however many ranks it stopped. */
#ifndef SW_CPU_RUNTIME_LAUNCH_H
#define SW_CPU_RUNTIME_LAUNCH_H

#include "base/text.h"

/* This process's rank and world size, from mpirun or srun. The size is 0 if neither started it. */
typedef struct {
    int rank, size;
} sw_launched;

sw_launched sw_launched_as(void);

/* Runs the shardwright command with these `words` on each rank, and adds what they report. */
sw_status sw_launch(sw_text *out, int ranks, const sw_strings *words, sw_error *err);

/* Reports a rank's result, or its error message. The first report stands. False, and nothing is
 * done, unless sw_launch started this process. */
bool sw_launch_report(sw_status status, const char *text);

/* Delays the exit of a failed rank that has no message. A launcher kills all ranks when the first
 * fails, so this gives the one with the message a second to print it. sw_launch's ranks do not
 * wait. */
void sw_launch_let_speak(void);

#endif
