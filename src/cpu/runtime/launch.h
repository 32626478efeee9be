/* launch.h - starts ranks on this machine, and learns how they ended.
 *
 * The launcher's own chatter goes to a log that is dropped. The ranks answer through a report,
 * so that a failure reads as one message however many ranks it stopped.
 */
#ifndef SW_CPU_RUNTIME_LAUNCH_H
#define SW_CPU_RUNTIME_LAUNCH_H

#include "base/text.h"

/* What mpirun or srun says of this process. The size is 0 if none started it. */
typedef struct {
    int rank, size;
} sw_launched;

sw_launched sw_launched_as(void);

/* Runs the shardwright command with these `words` on each rank, and adds what they report. */
sw_status sw_launch(sw_text *out, int ranks, const sw_strings *words, sw_error *err);

/* From a rank: the result, or the error's message. The first report stands. False, and nothing is
 * done, unless sw_launch started this process. */
bool sw_launch_report(sw_status status, const char *text);

/* For a rank that has failed and has nothing to say. A launcher stops all when the first one fails,
 * so this gives the one with the message a second to print it. sw_launch's ranks need not wait. */
void sw_launch_let_speak(void);

#endif
