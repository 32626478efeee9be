#include "interrupt.h"

#include <signal.h>
#include <stddef.h>

/* The handler is removed as it runs. That is both the record of the first Ctrl-C, and what lets the
 * second end the program in the middle of a step. */
static void note_interrupt(int signal)
{
    (void)signal;
}

bool is_interrupted(bool *is_watching)
{
    struct sigaction action;
    if (sigaction(SIGINT, NULL, &action) || action.sa_handler != SIG_DFL)
        return false; /* not yet, or a background job, which ignores it */
    if (*is_watching)
        return true;
    action.sa_handler = note_interrupt;
    action.sa_flags = (int)(SA_RESETHAND | SA_RESTART);
    *is_watching = !sigaction(SIGINT, &action, NULL);
    return false;
}
