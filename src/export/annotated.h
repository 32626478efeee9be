/* annotated.h - a plan inside its model's ONNX file.
 *
 * Other tools read the multi-device annotations. Those cannot hold a whole plan, so the plan's own
 * file goes into the metadata beside them, and is what we read back.
 */
#ifndef SW_EXPORT_ANNOTATED_H
#define SW_EXPORT_ANNOTATED_H

#include "export/export.h"

sw_status sw_export_onnx(sw_text *out, const sw_plan *plan, const char *path, sw_error *err);

#endif
