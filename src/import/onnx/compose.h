/* compose.h - small compositions that translations share. Like the builders, all pass a NULL on. */
#ifndef SW_IMPORT_ONNX_COMPOSE_H
#define SW_IMPORT_ONNX_COMPOSE_H

#include "import/onnx/call.h"

/* Element `index` along an axis, which is dropped. */
sw_node *sw_call_pick(sw_call *c, sw_node *x, int axis, int64_t index);

/* A new axis of size 1; and tensors of one shape, joined along a new axis. */
sw_node *sw_call_new_axis(sw_call *c, sw_node *x, int axis);
sw_node *sw_call_stack(sw_call *c, const sw_nodes *parts, int axis);

sw_node *sw_call_swap(sw_call *c, sw_node *x, int axis, int other);

/* 0, 1, 2... in int64, shaped to broadcast along `axis` of a tensor of `rank`. */
sw_node *sw_call_positions(sw_call *c, int64_t count, int axis, int rank);

/* function(number, x), with the number in the type of x. */
sw_node *sw_call_onto(sw_call *c, const char *function, double number, sw_node *x);

/* x where the condition holds, and elsewhere the number. */
sw_node *sw_call_keep(sw_call *c, sw_node *condition, sw_node *x, double otherwise);

sw_node *sw_call_clip(sw_call *c, sw_node *x, double low, double high);

/* A 16-bit float as float32, for steps that it would overflow or round too far. */
sw_node *sw_call_widen(sw_call *c, sw_node *x);

/* x * sigmoid(alpha * x). */
sw_node *sw_call_swish(sw_call *c, sw_node *x, double alpha);

/* A convolution by the node's attributes. */
sw_node *sw_call_convolve(sw_call *c, sw_node *x, sw_node *weight);
#define SW_WINDOW_ATTRIBUTES "auto_pad dilations kernel_shape pads strides "

/* x + addend, or x if there is no addend. */
sw_node *sw_call_add_any(sw_call *c, sw_node *x, sw_node *addend);

/* An input, which must have the shape; NULL if it is left out. */
sw_node *sw_call_shaped(sw_call *c, int input, const int64_t *sizes, int rank);
#define SW_INPUT_OF_SHAPE(c, input, ...)                                                           \
    sw_call_shaped(c, input, (int64_t[]){__VA_ARGS__}, SW_COUNT(((int64_t[]){__VA_ARGS__})))

#endif
