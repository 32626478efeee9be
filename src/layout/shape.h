/* shape.h - tensor shapes, and the common refinement of two shapes that a reshape needs.
 *
 * A shape is treated as its boundaries, the running products of its sizes. Merging the boundaries
 * of two shapes gives their coarsest common refinement, if each divides the next. The refining
 * functions return false on a size below 1, on overflow, or when no result exists, and then leave
 * *out alone. They are the whole of MindSpore's shape algebra, which is why some have no caller but
 * the tests.
 */
#ifndef SW_LAYOUT_SHAPE_H
#define SW_LAYOUT_SHAPE_H

#include "base/text.h"

enum { SW_MAX_RANK = 16 };

/* The limit on a tensor leaves room to count bytes, and to add a few tensors, in 64 bits. */
#define SW_MAX_ELEMENTS (INT64_C(1) << 56)

typedef struct {
    int rank;
    int64_t dim[SW_MAX_RANK];
} sw_shape;

/* Whether no size is negative, and the nonzero ones multiply to at most SW_MAX_ELEMENTS. */
bool sw_shape_valid(const sw_shape *shape);
bool sw_shape_equal(const sw_shape *a, const sw_shape *b);
bool sw_shape_append(sw_shape *shape, int64_t size);

/* The product of the sizes from `first` up to `end`. */
int64_t sw_shape_span(const sw_shape *shape, int first, int end);
int64_t sw_shape_elements(const sw_shape *shape);
const char *sw_shape_text(sw_arena *arena, const sw_shape *shape);

int64_t sw_gcd(int64_t a, int64_t b);

/* [2,8,32] has the prefix products [2,16,512] and the suffix products [512,256,32]. */
bool sw_shape_to_prefixes(sw_shape *out, const sw_shape *shape);
bool sw_shape_to_suffixes(sw_shape *out, const sw_shape *shape);
bool sw_shape_from_prefixes(sw_shape *out, const sw_shape *prefixes);
bool sw_shape_from_suffixes(sw_shape *out, const sw_shape *suffixes);

/* Merges two lists of prefix products that end together. */
bool sw_prefixes_unify(sw_shape *out, const sw_shape *a, const sw_shape *b);

/* The coarsest common refinement: [8,4] and [2,16] give [2,4,4]; [2,3] and [3,2] have none. */
bool sw_shape_unify(sw_shape *out, const sw_shape *a, const sw_shape *b);

/* Refine suffix products, or a shape, as unifying does; but `by` may have a smaller total, and then
 * refines only the trailing part. */
bool sw_suffixes_expand(sw_shape *out, const sw_shape *suffixes, const sw_shape *by);
bool sw_shape_expand(sw_shape *out, const sw_shape *shape, const sw_shape *by);

#endif
