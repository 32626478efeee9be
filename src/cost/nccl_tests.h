/* nccl_tests.h - reads what nccl-tests prints, of one test or of several in a row. */
#ifndef SW_COST_NCCL_TESTS_H
#define SW_COST_NCCL_TESTS_H

#include "cost/timings.h"

/* Adds the out-of-place times. Older releases do not print the collective's name, which must then
 * be in the file's. */
sw_status sw_read_nccl_tests(sw_timings *timings, sw_arena *arena, const char *text,
                             const char *path, sw_error *err);

#endif
