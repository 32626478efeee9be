/* elements.h - converts, fills and reduces arrays of any element type. */
#ifndef SW_CPU_RUNTIME_ELEMENTS_H
#define SW_CPU_RUNTIME_ELEMENTS_H

#include "graph/dtype.h"
#include "layout/combiner.h"

/* Neither array need be aligned. */
void sw_elements_convert(void *to, sw_dtype to_type, const void *from, sw_dtype from_type,
                         int64_t count);

void sw_elements_fill(void *to, sw_dtype dtype, int64_t count, double value);

/* Counts are multiples of the combiner's width. */
void sw_elements_fill_identity(void *to, sw_dtype dtype, int64_t count, sw_combiner combiner);
void sw_elements_merge(void *into, const void *other, sw_dtype dtype, int64_t count,
                       sw_combiner combiner);

#endif
