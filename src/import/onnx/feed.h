/* feed.h - a folder of input_N.pb files, as in ONNX test data, and the model that they are for.
 * File N is for the model's Nth input that has no default. */
#ifndef SW_IMPORT_ONNX_FEED_H
#define SW_IMPORT_ONNX_FEED_H

#include "import/onnx/import.h"

typedef struct sw_feed sw_feed;

sw_status sw_feed_read(const sw_feed **out, sw_arena *arena, const char *folder, sw_error *err);

/* A model in which the inputs that give shapes or axes, or are empty, are stored tensors. */
sw_status sw_feed_settle(const sw_onnx_model **out, sw_arena *arena, const sw_feed *feed,
                         const sw_onnx_model *model, sw_error *err);

/* The symbolic sizes that the inputs imply. */
sw_status sw_feed_sizes(sw_bindings *out, sw_arena *arena, const sw_feed *feed,
                        const sw_onnx_model *model, sw_error *err);

/* Checks each input, and points the graph's leaf at its values. The graph borrows the feed. */
sw_status sw_feed_attach(sw_graph *graph, const sw_feed *feed, const sw_onnx_model *model,
                         sw_error *err);

#endif
