/* differences.h - checks the unsplit model's gradients against finite differences of its loss.
 *
 * A plan is compared with the reference, and both take their gradients from the same rows. This is
 * the check that owes nothing to those.
 */
#ifndef SW_VERIFY_DIFFERENCES_H
#define SW_VERIFY_DIFFERENCES_H

#include "verify/oracle.h"

/* *is_checked is false if the graph stops a gradient on purpose, or its loss is not finite. */
sw_status sw_check_differences(bool *is_checked, sw_arena *scratch, const sw_graph *graph,
                               const sw_oracle *oracle, uint64_t seed, sw_error *err);

#endif
