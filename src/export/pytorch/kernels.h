/* kernels.h - declares a generated kernel: its source, and what each device calls it with. */
#ifndef SW_EXPORT_PYTORCH_KERNELS_H
#define SW_EXPORT_PYTORCH_KERNELS_H

#include "export/pytorch/declarations.h"

/* `at` is an SW_KERNEL of the declarations' GPU program. */
const char *sw_declare_fused(sw_declarations *d, const sw_instruction *at);

#endif
