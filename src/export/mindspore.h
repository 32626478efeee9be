/* mindspore.h - a plan as MindSpore's strategy checkpoint, in JSON.
 *
 * The file has a strategy for each operator that reads a parameter, under the name of MindSpore's
 * primitive, and a layout for each parameter. It says nothing of other operators. Since its
 * keys are names of primitives, this export, unlike any pass, looks at the names of operators.
 */
#ifndef SW_EXPORT_MINDSPORE_H
#define SW_EXPORT_MINDSPORE_H

#include "export/export.h"

sw_status sw_export_mindspore(sw_text *out, const sw_plan *plan, const char *path, sw_error *err);

#endif
