/* run.h - what a run measured, as a screen or as JSON. */
#ifndef SW_REPORT_RUN_H
#define SW_REPORT_RUN_H

#include "cpu/runtime/results.h"

/* Bytes held are the fullest rank's; what is sent and compiled is summed over the ranks. */
typedef struct {
    int devices, threads;
    int64_t steps, kernels, memory, workspace, traffic, compiled;
    double seconds, *losses; /* a loss for each step of training; or NULL */
    sw_results written;
    bool updates; /* the weights, which were written in place of gradients */
} sw_run_figures;

void sw_write_run(sw_text *out, const sw_run_figures *figures, const char *folder, bool as_json);

#endif
