/* sizes.h - sizes as unknowns, related by equations between products, so that they can all be
 * changed together.
 *
 * Each size is a product of *atoms*, from major to minor. An equation refines both sides until they
 * have the same atoms, so any new values for the atoms keep every equation true. Where two sides
 * have no common refinement, as [2,3] and [3,2], those atoms are pinned at their values.
 */
#ifndef SW_VERIFY_SIZES_H
#define SW_VERIFY_SIZES_H

#include "layout/layout.h"

typedef struct sw_size sw_size;

struct sw_size {
    int64_t value, shrunken; /* the second only of an atom */
    bool is_pinned;
    sw_size *same, *major, *minor;
};

typedef SW_VEC(sw_size *) sw_sizes;

sw_size *sw_size_new(sw_arena *arena, int64_t value);

/* Each side is a product, from major to minor. Their values must be equal. */
void sw_sizes_equate(sw_arena *arena, sw_size *const *a, int a_count, sw_size *const *b,
                     int b_count);

/* A size as a digit, what lies above it, and its stride. */
typedef struct {
    sw_size *above, *extent, *stride;
} sw_carving;

sw_carving sw_size_carve(sw_arena *arena, sw_size *whole, sw_digit digit);

/* The size's atoms keep the values that they now have, which at first are their own. */
void sw_size_pin(sw_size *size);

/* From minor to major. */
sw_sizes sw_size_atoms(sw_arena *arena, sw_size *size);

/* The product of its atoms' new values. */
int64_t sw_size_shrunken(const sw_size *size);

/* Adds one to an atom that is neither pinned nor at its own value. False if there is none. */
bool sw_size_grow(sw_size *size);

#endif
