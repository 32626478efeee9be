/* results.h - gathers a step's outputs, gradients or trained weights, and writes them as ONNX files
 * on rank 0.
 *
 * All ranks make each call together, and get the same status. */
#ifndef SW_CPU_RUNTIME_RESULTS_H
#define SW_CPU_RUNTIME_RESULTS_H

#include "cpu/runtime/executor.h"
#include "import/source.h"

#define SW_TRAINED_MODEL "trained.onnx"

typedef enum { SW_ONLY_OUTPUTS, SW_WITH_GRADIENTS, SW_WITH_WEIGHTS } sw_results_kind;

/* How many files of each kind rank 0 wrote. */
typedef struct {
    int outputs, gradients;
} sw_results;

sw_status sw_results_write(sw_results *out, const sw_executor *executor,
                           const sw_model_source *source, const char *folder, sw_results_kind kind,
                           sw_error *err);

/* Gathers the last step's loss. *out is valid only on rank 0. */
sw_status sw_results_loss(double *out, const sw_executor *executor, sw_error *err);

#endif
