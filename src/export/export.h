/* export.h - writes a plan for other tools. A target is a row in export.c. */
#ifndef SW_EXPORT_EXPORT_H
#define SW_EXPORT_EXPORT_H

#include "base/text.h"
#include "cost/estimate.h"
#include "import/onnx/import.h"

typedef struct {
    const sw_sharding *sharding;
    const sw_cluster *cluster;
    const sw_estimate *estimate;
    const sw_onnx_model *model;
    const char *path;       /* that is being written */
    json_t *document;       /* the plan's file, if it lay there */
    const json_t *recorded; /* the "figures" of the file that it was read from; or NULL */
} sw_exported;

typedef sw_status sw_export_fn(sw_text *out, const sw_exported *plan, sw_error *err);

/* Replaces the file whole, or leaves it as it was. */
sw_status sw_export(sw_arena *arena, const sw_exported *plan, const char *target, sw_error *err);

#endif
