/* interrupt.h - the first Ctrl-C asks a search to end, and the second ends the program. */
#ifndef SW_CLI_INTERRUPT_H
#define SW_CLI_INTERRUPT_H

#include <stdbool.h>

/* Whether Ctrl-C has been pressed since the first call, before which it ends the program as usual.
 * *is_watching starts false. */
bool is_interrupted(bool *is_watching);

#endif
