/* operators.h - the list of operators. All that it says of one is read off the rows that its
 * example becomes. */
#ifndef SW_REPORT_OPERATORS_H
#define SW_REPORT_OPERATORS_H

#include "base/text.h"

/* Those whose names match `glob`, or all if it is NULL. */
sw_status sw_write_operators(sw_text *out, const char *glob, sw_error *err);

#endif
