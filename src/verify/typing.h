/* typing.h - checks one instruction of a program against the layouts that its values claim.
 *
 * Each function returns what is wrong, or NULL. If the operands are what they claim to be, and
 * nothing is wrong, the result is what it claims to be.
 */
#ifndef SW_VERIFY_TYPING_H
#define SW_VERIFY_TYPING_H

#include "spmd/program.h"

/* The use must have the layout that the split gives its operand, by the node's rule. */
const char *sw_check_operand(const sw_node *node, const sw_layout *split, const sw_value_use *use,
                             const sw_value *value, sw_phase phase);

/* The split must cut only what the rule lets it, and pass partial sums only through a linear row.
 */
const char *sw_check_split(const sw_node *node, const sw_layout *split);

/* Each device must be able to get its part from its group, and each partial term that disappears
 * must be combined exactly once. */
const char *sw_check_reshard_step(sw_arena *scratch, const sw_reshard_step *step,
                                  const sw_layout *from, const sw_shape *shape, bool is_gradient);

#endif
