/* symbolic.h - checks every instruction of a program at its full size, without computing a number.
 *
 * 1. Each operator reads and writes the layouts that its rule gives its split (typing.h).
 * 2. Each collective can give every device its part, and combines each partial term exactly once.
 * 3. Each gradient has one term from each reader before it is used, and micro-batches add theirs
 * up.
 * 4. Each trained parameter is updated once, from its whole gradient, and the next step reads that.
 * 5. Each receive is matched by one send, and the schedule cannot deadlock (walk.h).
 *
 * It takes an operator's rule and arithmetic on trust. The numerical check covers those.
 */
#ifndef SW_VERIFY_SYMBOLIC_H
#define SW_VERIFY_SYMBOLIC_H

#include "spmd/program.h"

/* SW_EUNMET names the first instruction that is wrong. */
sw_status sw_program_prove(sw_arena *scratch, const sw_program *program, sw_error *err);

#endif
