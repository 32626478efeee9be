/* operators.h - what `ops` prints: each operator's rule, its splits and what it saves for training.
 *
 * All of that is read off the rows that the operator's example becomes.
 */
#ifndef SW_REPORT_OPERATORS_H
#define SW_REPORT_OPERATORS_H

#include "base/text.h"

/* Lists the operators whose names match `glob`, or all if it is NULL. A glob with "::" lists
 * PyTorch's operators that have a translation, one name to a line. */
sw_status sw_write_operators(sw_text *out, const char *glob, sw_error *err);

#endif
