/* program.h - any plan as a PyTorch program: a function for each pass of each chunk, which calls a
 * kernel or a collective for each instruction. python/shardwright/torch/_program runs it. */
#ifndef SW_EXPORT_PYTORCH_PROGRAM_H
#define SW_EXPORT_PYTORCH_PROGRAM_H

#include "planner/plan.h"

sw_status sw_export_torch_program(sw_text *out, const sw_plan *plan, const char *path,
                                  sw_error *err);

#endif
