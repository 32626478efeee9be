/* Operators by name on images, which are [N,C,H,W] unless they say otherwise, and on boxes. */
#include "ops/catalog/use.h"

static sw_window read_window(sw_use *u)
{
    const bool is_pool = sw_use_setting(u, "kernel_size");
    const sw_shape stride = sw_use_list(u, "strides", 2, 1), pads = sw_use_list(u, "pads", 4, 0),
                   own = sw_use_list(u, is_pool ? "kernel_size" : "dilations", 2, 1);
    sw_window w = {.groups = is_pool ? 1 : sw_use_integer(u, "group", 1, SW_LARGEST_SETTING)};
    for (int d = 0; d < 2; d++) {
        w.kernel[d] = is_pool ? own.dim[d] : 0;
        w.dilation[d] = is_pool ? 1 : own.dim[d];
        w.stride[d] = stride.dim[d];
        w.before[d] = pads.dim[d];
        w.after[d] = pads.dim[2 + d];
        if (is_pool && SW_MAX(w.before[d], w.after[d]) >= w.kernel[d])
            sw_build_fail(u->b, "the pads must be smaller than the kernel");
    }
    return w;
}

static sw_node *convolve(sw_use *u)
{
    sw_window w = read_window(u);
    return (u->op->variant ? sw_build_conv_transposed : sw_build_conv)(u->b, u->input[0],
                                                                       u->input[1], &w);
}

static sw_node *pool(sw_use *u)
{
    sw_window w = read_window(u);
    bool averages = sw_use_setting(u, "mode") && sw_use_choice(u, "mode", "max average");
    return (averages ? sw_build_average_pool : sw_build_max_pool)(u->b, u->input[0], &w);
}

/* The windows are written out. Padding reads the nearest element, which is in the window too. */
static sw_node *pool_with_positions(sw_use *u)
{
    sw_builder *b = u->b;
    const sw_window w = read_window(u);
    sw_node *x = u->input[0], *pooled = sw_build_max_pool(b, x, &w), *at[2];
    if (!pooled)
        return NULL;
    const int64_t *in = x->shape.dim, *out = pooled->shape.dim, taps = w.kernel[0] * w.kernel[1];
    for (int d = 0; d < 2; d++) {
        sw_node *start =
            sw_build_iota(b, SW_I64, out[2 + d], (double)-w.before[d], (double)w.stride[d]);
        start = sw_use_along(u, start, d, 4);
        sw_node *tap = sw_use_along(u, sw_use_positions(u, w.kernel[d]), 2 + d, 4);
        at[d] = SW_EXPRESS(u, "clip(add(A, B), 0, C)", start, tap,
                           sw_build_scalar(b, SW_I64, (double)(in[2 + d] - 1)));
    }
    sw_node *flat =
        SW_EXPRESS(u, "add(mul(A, C), B)", at[0], at[1], sw_build_scalar(b, SW_I64, (double)in[3]));
    flat = SW_SHAPED(u, flat, out[2], out[3], taps);
    sw_node *windows = sw_build_gather(b, SW_SHAPED(u, x, in[0], in[1], in[2] * in[3]), flat, 2);
    sw_node *best = sw_build_arg_sort(b, windows, 4, 1, true);
    flat = sw_build_expand(b, flat, SW_SIZES(in[0], in[1], 1, 1, 1));
    sw_use_also(u, sw_build_reshape(b, sw_build_gather_elements(b, flat, best, 4), &pooled->shape));
    return pooled;
}

/* The two pixels on either side of a coordinate, and the second one's weight. */
typedef struct {
    sw_node *pixel[2], *weight;
} neighbours;

static neighbours neighbours_of(sw_use *u, sw_node *coordinate, int64_t size)
{
    sw_node *last = sw_build_scalar(u->b, SW_F64, (double)(size - 1));
    sw_node *inside = SW_EXPRESS(u, "clip(A, 0, B)", coordinate, last),
            *low = SW_MAP(u->b, "floor", inside);
    neighbours n = {{sw_build_cast(u->b, low, SW_I64)}};
    n.pixel[1] = sw_build_cast(u->b, SW_EXPRESS(u, "min(add(A, 1), B)", low, last), SW_I64);
    n.weight = sw_build_cast(u->b, SW_MAP(u->b, "sub", inside, low), u->dtype);
    return n;
}

static sw_node *blend(sw_use *u, sw_node *const ends[2], sw_node *weight)
{
    return SW_EXPRESS(u, "add(A, mul(sub(B, A), C))", ends[0], ends[1], weight);
}

static sw_node *resize(sw_use *u)
{
    sw_node *x = u->input[0];
    const sw_shape from = x->shape, to = sw_use_list(u, "size", 2, 1);
    const bool corners = sw_use_flag(u, "align_corners"),
               centres = sw_use_flag(u, "half_pixel_centers");
    if (corners && centres)
        return sw_build_fail(u->b, "align_corners and half_pixel_centers exclude each other");
    for (int d = 0; d < 2; d++) {
        double step = (double)(from.dim[2 + d] - corners) / (double)SW_MAX(to.dim[d] - corners, 1);
        sw_node *at = sw_build_iota(u->b, SW_F64, to.dim[d], centres ? (step - 1) / 2 : 0, step),
                *ends[2];
        neighbours n = neighbours_of(u, at, from.dim[2 + d]);
        for (int i = 0; i < 2; i++)
            ends[i] = sw_build_gather(u->b, x, n.pixel[i], 2 + d);
        x = blend(u, ends, sw_use_along(u, n.weight, 2 + d, 4));
    }
    return x;
}

/* Samples `images` [N,H,W,C] for each box, in the image `which` [n,1,1], at the rows at[0] [n,h,1]
 * and the columns at[1] [n,1,w]. Gives [n,h,w,C], with `outside` beyond `margin` of the image. */
static sw_node *sample(sw_use *u, sw_node *images, sw_node *which, sw_node *const at[2],
                       double margin, double outside, bool is_nearest)
{
    sw_builder *b = u->b;
    if (!sw_build_ok(b))
        return NULL;
    const int64_t *size = images->shape.dim;
    const sw_shape grid = {4, {at[0]->shape.dim[0], at[0]->shape.dim[1], at[1]->shape.dim[2], 1}};
    neighbours n[2];
    sw_node *is_inside[2], *rows[2], *ends[2], *parts[3];
    for (int d = 0; d < 2; d++) {
        sw_node *own = sw_use_unsqueeze(u, at[d], 3), *least = sw_build_scalar(b, SW_F64, -margin);
        is_inside[d] = SW_EXPRESS(u, "and(greater_equal(A, B), less_equal(A, C))", own, least,
                                  sw_build_scalar(b, SW_F64, (double)(size[1 + d] - 1) + margin));
        n[d] = neighbours_of(u, is_nearest ? SW_EXPRESS(u, "floor(add(A, 0.5))", own) : own,
                             size[1 + d]);
    }
    parts[0] = sw_build_expand(b, sw_use_unsqueeze(u, sw_build_cast(b, which, SW_I64), 3), &grid);
    for (int row = 0; row < 2 - is_nearest; row++) {
        parts[1] = sw_build_expand(b, n[0].pixel[row], &grid);
        for (int column = 0; column < 2 - is_nearest; column++) {
            parts[2] = sw_build_expand(b, n[1].pixel[column], &grid);
            ends[column] = sw_build_gather_nd(b, images, sw_build_concat(b, parts, 3, 3), 0);
        }
        rows[row] = is_nearest ? ends[0] : blend(u, ends, n[1].weight);
    }
    sw_node *values = is_nearest ? rows[0] : blend(u, rows, n[0].weight);
    return SW_EXPRESS(u, "where(and(A, B), C, D)", is_inside[0], is_inside[1], values,
                      sw_use_scalar(u, outside));
}

/* One column of the boxes that are input 1, as [n,1,1]. */
static sw_node *box_column(sw_use *u, int column)
{
    sw_node *values = sw_build_slice(u->b, u->input[1], 1, column, 1, 1);
    return sw_use_along(u, sw_build_cast(u->b, values, SW_F64), 0, 3);
}

/* `count` shares of the way, along the rows or the columns of a box. */
static sw_node *shares(sw_use *u, int axis, int64_t count, double first, double parts)
{
    sw_node *steps = sw_use_along(u, sw_build_iota(u->b, SW_F64, count, first, 1), 1 + axis, 3);
    return SW_MAP(u->b, "div", steps, sw_build_scalar(u->b, SW_F64, parts));
}

static sw_node *crop_and_resize(sw_use *u)
{
    const sw_shape size = sw_use_list(u, "crop_size", 2, 1), *boxes = &u->input[1]->shape;
    sw_use_requires(u, boxes->dim[1] == 4, 1, "4 columns");
    sw_use_requires(u, u->input[2]->shape.dim[0] == boxes->dim[0], 2, "an entry for each box");
    sw_node *at[2];
    for (int d = 0; d < 2; d++) {
        int64_t count = size.dim[d];
        sw_node *start = box_column(u, d), *end = box_column(u, 2 + d),
                *share = shares(u, d, count, count > 1 ? 0 : 0.5, (double)SW_MAX(count - 1, 1));
        at[d] =
            SW_EXPRESS(u, "mul(add(A, mul(sub(B, A), C)), D)", start, end, share,
                       sw_build_scalar(u->b, SW_F64, (double)(u->input[0]->shape.dim[1 + d] - 1)));
    }
    bool is_nearest = sw_use_choice(u, "method", "bilinear nearest");
    return sample(u, u->input[0], sw_use_along(u, u->input[2], 0, 3), at, 0,
                  sw_use_number(u, "extrapolation_value"), is_nearest);
}

/* Along the rows or the columns of each region: where its bins are sampled, and each sample's share
 * of its bin's mean. Every bin has room for `room` samples, and those that it does not need have
 * no share. */
typedef struct {
    sw_node *at, *share;
    int64_t room;
} bin_samples;

static bin_samples sample_bins(sw_use *u, int axis, int64_t bins)
{
    const int64_t fixed = sw_use_integer(u, "sample_num", 0, SW_LARGEST_SETTING);
    const char *length = sw_use_flag(u, "roi_end_mode") ? "mul(add(sub(B, A), 1), spatial_scale)"
                                                        : "max(mul(sub(B, A), spatial_scale), 1)";
    bin_samples s = {.room = fixed ? fixed : u->input[0]->shape.dim[2 + axis] / bins + 1};
    sw_node *start = box_column(u, 2 - axis), *room = sw_build_scalar(u->b, SW_F64, (double)s.room);
    sw_node *span = SW_EXPRESS(u, length, start, box_column(u, 4 - axis));
    sw_node *bin = SW_MAP(u->b, "div", span, sw_build_scalar(u->b, SW_F64, (double)bins));
    sw_node *count = fixed ? room : SW_EXPRESS(u, "clip(ceil(A), 1, B)", bin, room);
    sw_node *all = shares(u, axis, bins * s.room, 0, 1), *within = SW_MAP(u->b, "fmod", all, room);
    sw_node *steps =
        SW_EXPRESS(u, "add(div_floor(A, B), div(add(C, 0.5), D))", all, room, within, count);
    s.at = SW_EXPRESS(u, "add(mul(A, spatial_scale), mul(B, C))", start, bin, steps);
    s.share = SW_EXPRESS(u, "where(less(A, B), reciprocal(B), 0)", within, count);
    s.share = sw_build_cast(u->b, sw_use_unsqueeze(u, s.share, s.share ? s.share->shape.rank : 0),
                            u->dtype);
    return s;
}

static sw_node *align_regions(sw_use *u)
{
    const sw_shape size = sw_use_list(u, "pooled_size", 2, 1);
    if (!sw_use_requires(u, u->input[1]->shape.dim[1] == 5, 1, "5 columns") || !sw_build_ok(u->b))
        return NULL;
    const bin_samples rows = sample_bins(u, 0, size.dim[0]),
                      columns = sample_bins(u, 1, size.dim[1]);
    sw_node *images = SW_ORDERED(u, u->input[0], 0, 2, 3, 1);
    sw_node *all =
        sample(u, images, box_column(u, 0), (sw_node *[]){rows.at, columns.at}, 1, 0, false);
    all = SW_SHAPED(u, SW_EXPRESS(u, "mul(mul(A, B), C)", all, rows.share, columns.share),
                    u->input[1]->shape.dim[0], size.dim[0], rows.room, size.dim[1], columns.room,
                    u->input[0]->shape.dim[1]);
    return SW_ORDERED(u, sw_build_reduce(u->b, SW_SUM, all, 1U << 2 | 1U << 4, false), 0, 3, 1, 2);
}

/* Boxes are x1, y1, x2, y2, and take in both ends. Each field is [n,2]. */
typedef struct {
    sw_node *low, *high, *size;
} box_corners;

static box_corners corners_of(sw_use *u, int input)
{
    sw_use_requires(u, u->input[input]->shape.dim[1] == 4, input, "4 columns");
    box_corners c = {sw_build_slice(u->b, u->input[input], 1, 0, 2, 1)};
    c.high = sw_build_slice(u->b, u->input[input], 1, 2, 2, 1);
    c.size = SW_EXPRESS(u, "add(sub(B, A), 1)", c.low, c.high);
    return c;
}

static sw_node *encode_boxes(sw_use *u)
{
    box_corners anchor = corners_of(u, 0), truth = corners_of(u, 1);
    sw_node *parts[2] = {SW_EXPRESS(u, "div(mul(sub(add(A, B), add(C, D)), 0.5), E)", truth.low,
                                    truth.high, anchor.low, anchor.high, anchor.size)};
    parts[1] = SW_EXPRESS(u, "log(div(A, B))", truth.size, anchor.size);
    sw_node *all = sw_build_concat(u->b, parts, 2, 1),
            *means = sw_use_vector(u, "means", 4, u->dtype);
    return SW_EXPRESS(u, "div(sub(A, B), C)", all, means, sw_use_vector(u, "stds", 4, u->dtype));
}

static sw_node *overlap(sw_use *u)
{
    box_corners anchor = corners_of(u, 0), truth = corners_of(u, 1);
    sw_node *low = sw_use_unsqueeze(u, truth.low, 1), *high = sw_use_unsqueeze(u, truth.high, 1);
    sw_node *sides = SW_EXPRESS(u, "relu(add(sub(min(A, B), max(C, D)), 1))", high, anchor.high,
                                low, anchor.low);
    sw_node *shared = sw_build_reduce(u->b, SW_PRODUCT, sides, 4, false),
            *own = sw_build_reduce(u->b, SW_PRODUCT, truth.size, 2, true);
    return SW_EXPRESS(
        u, sw_use_choice(u, "mode", "iou iof") ? "div(A, B)" : "div(A, sub(add(B, C), A))", shared,
        own, sw_build_reduce(u->b, SW_PRODUCT, anchor.size, 2, false));
}

#define IMAGE "x:F[2,4,6,6]"
#define WINDOW "strides=1,1 pads=0,0,0,0"
#define STANDARD " strides=ints:strides pads=ints:pads"
#define CONVOLUTION IMAGE " weight:F[4,4,3,3]", WINDOW " dilations=1,1 group=1"
#define GROUPS STANDARD " dilations=ints:dilations group=int:group"
#define POOL "kernel_size:2,2 " WINDOW
#define MAX_POOL "MaxPool kernel_shape=ints:kernel_size" STANDARD

/* clang-format off */
const sw_operator sw_named_images[] = {
    {"BoundingBoxEncode", "anchors:F[6,4] truths:F[6,4]", "means=0,0,0,0 stds=1,1,1,1",
                   "each true box's shift and log scale from its anchor; boxes are x1,y1,x2,y2, inclusive", NULL, encode_boxes},
    {"Conv2D",     CONVOLUTION, "convolution by [out, in / group, h, w]; pads are top, left, bottom, right", "Conv" GROUPS, convolve},
    {"Conv2DTranspose", CONVOLUTION, "transposed convolution by [in, out / group, h, w]", "ConvTranspose" GROUPS, convolve, true},
    {"CropAndResize", "x:F[2,6,6,4] boxes:F[4,4] box_index:I[4]", "crop_size:2,2 method=bilinear extrapolation_value=0",
                   "crops of [N,H,W,C] at y1,x1,y2,x2, as shares of the image; bilinear or nearest", NULL, crop_and_resize},
    {"IOU",        "anchors:F[6,4] truths:F[8,4]", "mode=iou",
                   "[truths, anchors]: the intersection over the union (iou) or over the true box (iof)", NULL, overlap},
    {"MaxPool MaxPoolV2", IMAGE, POOL, "each window's maximum", MAX_POOL, pool},
    {"MaxPoolWithArgmax", IMAGE, POOL, "each window's maximum, and its first position h * W + w", NULL, pool_with_positions},
    {"Pooling",    IMAGE, POOL " mode=max", "each window's max or average, without the padding", MAX_POOL, pool},
    {"ResizeBilinear", IMAGE, "size:8,8 align_corners=0 half_pixel_centers=0", "x, interpolated to the size", NULL, resize},
    {"ROIAlign",   IMAGE " rois:F[4,5]", "pooled_size:2,2 spatial_scale=1 sample_num=2 roi_end_mode=1",
                   "the mean of samples in each bin of image,x1,y1,x2,y2; 0 samples for one a pixel; mode 1 takes in the far ends", NULL, align_regions},
    {0},
};
/* clang-format on */
