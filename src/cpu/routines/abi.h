/* abi.h - the calling convention of compiled kernels, and of the prewritten routines that they
 * call: matmul, attention, recurrences, scan and sort.
 *
 * Every extent and constant is an argument, so one kernel serves every rank, layer and size.
 * Nothing here allocates. Any extent may be zero. */
#ifndef SW_CPU_ROUTINES_ABI_H
#define SW_CPU_ROUTINES_ABI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Numbered as in ONNX. A bool is one byte, 0 or 1. */
enum {
    SW_ELEMENT_F32 = 1,
    SW_ELEMENT_U8,
    SW_ELEMENT_I8,
    SW_ELEMENT_U16,
    SW_ELEMENT_I16,
    SW_ELEMENT_I32,
    SW_ELEMENT_I64,
    SW_ELEMENT_BOOL = 9,
    SW_ELEMENT_F16,
    SW_ELEMENT_F64,
    SW_ELEMENT_U32,
    SW_ELEMENT_U64,
    SW_ELEMENT_BF16 = 16,
};

enum { SW_NEST_AXES = 16, SW_NEST_TENSORS = 13, SW_NEST_WINDOWS = 3, SW_SPAN_DIGITS = 12 };

/* The indices that a device holds: those whose digits, index / stride % extent, each lie in
 * [first, first + count). Digits run from major to minor. */
typedef struct {
    int count;
    struct {
        int64_t stride, extent, first, count;
    } digit[SW_SPAN_DIGITS];
} sw_span;

/* The global index of a device's `local`th element. */
static inline int64_t sw_span_whole(const sw_span *span, int64_t local)
{
    for (int i = span->count - 1; i >= 0; i--) {
        int64_t stride = span->digit[i].stride, count = span->digit[i].count,
                upper = local / stride;
        local = (upper / count * span->digit[i].extent + upper % count + span->digit[i].first) *
                    stride +
                local % stride;
    }
    return local;
}

/* The local index of the global index `whole`; or -1 if the device does not hold it. */
static inline int64_t sw_span_local(const sw_span *span, int64_t whole)
{
    for (int i = 0; i < span->count; i++) {
        int64_t stride = span->digit[i].stride, extent = span->digit[i].extent,
                upper = whole / stride;
        int64_t digit = upper % extent - span->digit[i].first;
        if (digit < 0 || digit >= span->digit[i].count)
            return -1;
        whole = (upper / extent * span->digit[i].count + digit) * stride + whole % stride;
    }
    return whole;
}

/* A loop nest over strided tensors, for a routine. The axes of one `loop`, in the order given,
 * count as one index, the last fastest; a loop with no axes has one step. */
typedef struct {
    int axis_count, window_count;
    struct {
        int64_t extent;
        int loop;
        int64_t stride[SW_NEST_TENSORS]; /* in elements; 0 if the tensor lacks the axis */
        int64_t window_step[SW_NEST_WINDOWS];
    } axis[SW_NEST_AXES];
    struct {
        void *data;    /* dense, and aligned to its element only; NULL if it is not wanted */
        int64_t count; /* of elements */
        int element;
        bool is_packed; /* prepacked by sw_contract_pack, so its strides do not apply */
    } tensor[SW_NEST_TENSORS];

    /* A convolution's sliding window. With c = offset + the sum of each axis's index times its
     * window_step, the tensor is read c / divisor * stride further on. It reads as zero unless c /
     * divisor is whole and in [0, bound). */
    struct {
        int tensor;
        int64_t offset, divisor, bound, stride;
    } window[SW_NEST_WINDOWS];

    int joined_columns; /* see sw_contract */
    double setting[5];
    sw_span span;
    sw_span key_span; /* see sw_attend */
    bool resumes;
} sw_nest;

/* An index that was out of range. Any one of several may be reported. */
typedef struct {
    int happened, site;
    double index;
    int64_t bound;
} sw_fault;

typedef struct {
    void *const *data;
    const int64_t *number;
    const double *constant;
    const sw_span *span;
    const sw_nest *nest;
    sw_fault *fault;
    char *workspace; /* aligned to 64 bytes, of the size that the routine asked for */
    int threads;
} sw_kernel_call;

typedef void sw_kernel_fn(const sw_kernel_call *call);

/* A parallel for: runs each task once. Tasks that run at the same time have different workers, and
 * a worker mostly goes on to the next task. */
typedef void sw_task_fn(const void *context, int worker, int64_t task);
typedef void sw_share_fn(int workers, int64_t tasks, sw_task_fn *run, const void *context);
sw_share_fn sw_share;

/* Each routine NAME has a function NAME_workspace of this type, which gives the bytes it needs. */
typedef size_t sw_workspace_fn(const sw_nest *nest, int threads);

/* sw_contract: a batched matmul or convolution. It sums the products of tensors 0 and 1 over the
 * depth (K). Tensor 0 lacks the columns (N) and tensor 1 the rows (M). Sums are float if both
 * tensors are f32, f16 or bf16, and double otherwise.
 *
 * Each sum goes once to the epilogue, `finish`, from any thread, in runs along the last column axis
 * (or singly if there is none). `index` has the run's first position along each axis of the nest
 * but the depth's. The `joined_columns` column axes before the last count as part of it: their
 * index stays 0, and that of the last goes on past its extent. Any further tensors are ones that
 * `finish` will touch, and are only prefetched for it. */
enum { SW_CONTRACT_BATCH, SW_CONTRACT_ROWS, SW_CONTRACT_COLUMNS, SW_CONTRACT_DEPTH };
typedef void sw_finish_fn(const sw_kernel_call *call, const int64_t *index, const void *sums,
                          int64_t count);
void sw_contract(const sw_kernel_call *call, sw_finish_fn *finish);
sw_workspace_fn sw_contract_workspace;

/* Prepacks tensor 1: writes its elements in the order that sw_contract reads fastest, which takes
 * the same space. False, with nothing written, if that would not help. */
typedef bool sw_pack_fn(const sw_nest *nest, float *into);
sw_pack_fn sw_contract_pack;

/* sw_grouped: the products of a mixture of experts. Tensor 1 is a stack of matrices [near, far],
 * and tensor 3 has each choice's place in it, or a negative number, as int64. Tensor 2 is
 * overwritten with each choice's row of tensor 0 times its matrix, summed over any axis that it
 * lacks. The stack's length and stride are the first window's bound and stride, though the count of
 * windows is 0.
 *
 * sw_grouped_gradient: tensor 1 is overwritten with the sums of the outer products of tensors 0 and
 * 2. sw_grouped_pack is as sw_contract_pack. */
enum { SW_GROUPED_CHOICES, SW_GROUPED_NEAR, SW_GROUPED_FAR };
sw_kernel_fn sw_grouped, sw_grouped_gradient;
sw_workspace_fn sw_grouped_workspace, sw_grouped_gradient_workspace;
sw_pack_fn sw_grouped_pack;

/* sw_attend: fused attention. Loops are heads, rows (queries), keys, depth (the query's head size)
 * and width (the value's). Tensors are the query, key, value, mask, sinks and output; the mask
 * and the sinks may be absent. Settings are the scale, whether it is causal, and, or else 0, the
 * sliding window, the chunk and the soft cap. `span` gives the rows' global positions.
 *
 * sw_attend_backward: the same, followed by the gradients of those six. It reads the output's, and
 * overwrites the others, summing over the axes that they lack.
 *
 * A step of a ring has only a block of the keys, whose global positions `key_span` gives, and no
 * window or chunk. Its last tensor has each head's rows' largest score and sum of weights, side by
 * side. sw_attend writes those; if it `resumes`, it goes on from them and from the output. The
 * backward routine reads those of all the blocks together. */
sw_kernel_fn sw_attend, sw_attend_backward;
sw_workspace_fn sw_attend_workspace, sw_attend_backward_workspace;

/* sw_recur: a state-space layer or, if its setting says so, the gated delta rule. Loops are heads,
 * positions, depth and width. Tensors are the query, key, value, step, decay and output.
 *
 * sw_recur_backward: the same, followed by the gradients of those six, as for attention. */
sw_kernel_fn sw_recur, sw_recur_backward;
sw_workspace_fn sw_recur_workspace, sw_recur_backward_workspace;

/* sw_filter: SiLU of a causal convolution. Loops are lines (samples and channels), positions and
 * taps. Tensors are the input, weight, bias and output. The setting is the dilation.
 *
 * sw_filter_backward: the same, followed by the gradients of those four. */
sw_kernel_fn sw_filter, sw_filter_backward;
sw_workspace_fn sw_filter_workspace, sw_filter_backward_workspace;

/* sw_scan: tensor 1 is overwritten with the running sums of tensor 0 along loop 1, summed over any
 * axis that it lacks. Settings: whether to leave out an element's own value; whether to run
 * backwards.
 *
 * sw_sort: along loop 2, tensor 1 gets the first positions of tensor 0 along loop 1 in sorted
 * order. NaN counts as +inf, and of equals the earliest comes first. Setting: whether descending.
 */
sw_kernel_fn sw_scan, sw_sort;
sw_workspace_fn sw_scan_workspace, sw_sort_workspace;

/* sw_running_max: tensor 1 gets the running maxima of tensor 0 along loop 1.
 *
 * sw_search: tensor 2 gets the place of each element of tensor 1 in tensor 0, which is sorted along
 * loop 1. Setting: whether that is after any equal elements. */
sw_kernel_fn sw_running_max, sw_search;
sw_workspace_fn sw_running_max_workspace, sw_search_workspace;

#endif
