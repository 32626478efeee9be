/* notes.h - warnings that a model's exporter left in the graph's metadata.
 *
 * The key is "shardwright.warning:TOPIC", and the value a sentence. A key that ends in ":SIZE>N"
 * does not hold for a job that binds that size to N or less.
 */
#ifndef SW_IMPORT_ONNX_NOTES_H
#define SW_IMPORT_ONNX_NOTES_H

#include "import/onnx/import.h"

/* Adds those that hold for the job to the graph's warnings. */
void sw_onnx_read_notes(sw_graph *graph, const sw_onnx_model *model, const sw_job *job);

#endif
