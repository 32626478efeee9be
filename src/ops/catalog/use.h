/* use.h - what the files of the catalog share. Like the builders, everything here records a failure
 * and returns something harmless, and passes a NULL tensor on. */
#ifndef SW_OPS_CATALOG_USE_H
#define SW_OPS_CATALOG_USE_H

#include "ops/catalog/catalog.h"
#include "ops/family.h"

/* The catalog's tables. Each ends with an operator that has no name. */
extern const sw_operator sw_named_maps[], sw_named_shapes[], sw_named_reductions[],
    sw_named_indexing[], sw_named_layers[], sw_named_images[], sw_named_matrices[],
    sw_named_random[];

/* Keeps sums and products of two sizes within 64 bits. */
#define SW_LARGEST_SETTING INT64_C(0x7fffffff)

/* A setting or an input by name; NULL if the operator has no such one. */
sw_named_setting *sw_use_setting(const sw_use *u, const char *name);
sw_node *sw_use_input(const sw_use *u, const char *name);

double sw_use_number(sw_use *u, const char *name);
double sw_use_number_in(sw_use *u, const char *name, double least, double most);
int64_t sw_use_integer(sw_use *u, const char *name, int64_t least, int64_t most);
bool sw_use_flag(sw_use *u, const char *name);
sw_dtype sw_use_dtype(sw_use *u);

/* The position of the value among the words of `choices`. */
int sw_use_choice(sw_use *u, const char *name, const char *choices);

/* A setting that is a list of `count` whole numbers; with -1, of any length. */
sw_shape sw_use_list(sw_use *u, const char *name, int count, int64_t least);
sw_node *sw_use_vector(sw_use *u, const char *name, int count, sw_dtype dtype);

/* Negative axes count from the end. A set of axes may be "all". */
int sw_use_axis(sw_use *u, const char *name, int rank);
sw_shape sw_use_axis_list(sw_use *u, const char *name, int rank);
unsigned sw_use_axes(sw_use *u, const char *name, int rank);

/* Fails unless the claim holds, saying what the input needs. */
bool sw_use_requires(sw_use *u, bool claim, int input, const char *need);

/* Adds a result after the first, and returns it. */
sw_node *sw_use_also(sw_use *u, sw_node *result);

/* Builds "where(less(x, 0), mul(A, alpha), x)": functions of map.c, and `sum` over all axes, of
 * inputs and settings by name, of numbers, and of the given tensors from A on. A number or a
 * setting takes the type of the tensor beside it. The text is our own, and must be well formed. */
sw_node *sw_use_express(sw_use *u, const char *text, sw_node *const *tensors);
#define SW_EXPRESS(u, text, ...) sw_use_express(u, text, (sw_node *[]){__VA_ARGS__})

#define SW_SIZES(...) (&(sw_shape){SW_COUNT(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})
#define SW_SHAPED(u, x, ...) sw_build_reshape((u)->b, x, SW_SIZES(__VA_ARGS__))
#define SW_ORDERED(u, x, ...) sw_build_transpose((u)->b, x, (int[]){__VA_ARGS__})

sw_node *sw_use_scalar(sw_use *u, double value);
sw_node *sw_use_positions(sw_use *u, int64_t count);

/* Unsqueeze adds an axis of size 1, and squeeze removes the `axes`, which have that size. */
sw_node *sw_use_unsqueeze(sw_use *u, sw_node *x, int axis);
sw_node *sw_use_squeeze(sw_use *u, sw_node *x, unsigned axes);

/* A vector, shaped to broadcast along `axis` of a tensor of `rank`. */
sw_node *sw_use_along(sw_use *u, sw_node *vector, int axis, int rank);

/* An input that has a value for each channel, shaped to broadcast along axis 1 of the first
 * input. */
sw_node *sw_use_per_channel(sw_use *u, int input);

/* Moves everything `by` places later along the axis, and lets in `fill`. */
sw_node *sw_use_shift(sw_use *u, sw_node *x, int axis, int64_t by, double fill);

/* Dropout, by the settings `keep_prob` and `seed`. `mask` may be NULL. */
sw_node *sw_use_dropout(sw_use *u, sw_node *x, sw_node **mask);

/* The coordinates of up to `count` true elements of the first input, in descending order of `key`,
 * which is positive just where they are. A second result says which rows are real. */
sw_node *sw_use_choose(sw_use *u, sw_node *key, int64_t count);

#endif
