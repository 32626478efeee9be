#include "cost/presets.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/units.h"
#include "cost/host.h"
#include "fuse/fused.h"

#define STALL 0.5
#define EXTRA_TRAFFIC 2.2
#define OVERLAP 0.9

/* Fitted to whole runs: see docs/accuracy/training.md. */
#define PYTHON_HOST .host_latency = 100e-6, .host_experts_latency = 500e-6

/* No GPU has timed the generated kernels. At this share, a Llama's step on the H100 is as long as
 * with the `extra_traffic` that was fitted to Megatron's runs. */
#define TRITON_BANDWIDTH 0.6

/* InfiniBand or RoCE, at `card` bytes a second for each device. The hops and the protocols' shares
 * are those of NCCL's tuning, which uses LL128 only between nodes that have NVLink. */
// clang-format off
#define BETWEEN_NODES(card, has_ll128)                                                             \
    {0, (card) * 9 / 10, 20e-6, 14e-6, .ll = {2.5e9, 2.7e-6},                                      \
     .ll128 = {(has_ll128) * (card) * 3 / 4, (has_ll128) * 4e-6}}
// clang-format on

/* Rates are those that training sustains; docs/reference/clusters.md has their sources. The reserve
 * is SW_MEMORY_RESERVE, rounded up to a whole GiB. The first level has the devices of a full node.
 * A name ends at its first space. */
static const sw_cluster presets[] = {
    /* Fitted by bench/fit_kernels.py. */
    {.device = "a100",
     .peak_flops_16 = 312e12,
     .memory_limit = (80 - 4) * SW_GIB,
     .matrix_flops_16 = 260e12,
     .matrix_flops_32 = 130e12,
     .attention_flops_16 = 171e12,
     .attention_flops_32 = 25.7e12,
     .vector_flops = 9.75e12,
     .matrix_stall = 0.57,
     .extra_traffic = 1.9,
     .triton_bandwidth = TRITON_BANDWIDTH,
     .overlap = OVERLAP,
     .tensor_overlap = 0.2,
     PYTHON_HOST,
     .burst_gain = 0.1,
     .kernels = {64, 34.6e-9, 0, 0, 4.45e-6, 106, 60, 7140, 0.2, 6.62e-6, 1.18, 32.4, 2.98, 16.2e-6,
                 1},
     .network = {2,
                 {{8, 213e9, 10.3e-6, 4.8e-6, 0, .ll = {94.2e9, 0.764e-6},
                   .ll128 = {97.4e9, 1.29e-6}},
                  BETWEEN_NODES(25e9, true)},
                 1.49e12,
                 3.68e-6}},
    {.device = "h100",
     .peak_flops_16 = 989e12,
     .memory_limit = (80 - 4) * SW_GIB,
     .matrix_flops_8 = 1280e12,
     .matrix_flops_16 = 693e12,
     .matrix_flops_32 = 346e12,
     .attention_flops_16 = 585e12,
     .attention_flops_32 = 58.5e12,
     .vector_flops = 33.5e12,
     .matrix_stall = 0.29,
     .extra_traffic = 1.0,
     .triton_bandwidth = TRITON_BANDWIDTH,
     .overlap = OVERLAP,
     .tensor_overlap = 0.9,
     PYTHON_HOST,
     .burst_gain = 0.2,
     .kernels = {64, 24.7e-9, 9.62e-6, 5.87, 10.5e-6, 310, 68.4, 6070, 0.2, 10.8e-6, 0.0465, 37.5,
                 4.38, 10.9e-6, 1},
     .network = {2,
                 {{8, 339e9, 5.37e-6, 2.95e-6, 241e9, .ll = {164e9, 0.747e-6},
                   .ll128 = {217e9, 2.02e-6}},
                  BETWEEN_NODES(50e9, true)},
                 2.83e12,
                 2.52e-6}},
    {.device = "h200",
     .peak_flops_16 = 989e12,
     .memory_limit = (141 - 8) * SW_GIB,
     .matrix_flops_8 = 1260e12,
     .matrix_flops_16 = 688e12,
     .matrix_flops_32 = 344e12,
     .attention_flops_16 = 576e12,
     .attention_flops_32 = 57.6e12,
     .vector_flops = 33.5e12,
     .matrix_stall = 0.25,
     .extra_traffic = 1.0,
     .triton_bandwidth = TRITON_BANDWIDTH,
     .overlap = OVERLAP,
     .tensor_overlap = 0.9,
     PYTHON_HOST,
     .burst_gain = 0.2,
     .kernels = {64, 25.7e-9, 9.45e-6, 7.11, 10.4e-6, 363, 62.6, 4880, 0.2, 11.9e-6, 0.0386, 51.8,
                 5.74, 10.9e-6, 1},
     .network = {2,
                 {{8, 346e9, 5.22e-6, 2.76e-6, 240e9, .ll = {169e9, 0.822e-6},
                   .ll128 = {228e9, 1.91e-6}},
                  BETWEEN_NODES(50e9, true)},
                 3.88e12,
                 2.58e-6}},
    {.device = "b200",
     .peak_flops_16 = 2250e12,
     .memory_limit = (180 - 9) * SW_GIB,
     .matrix_flops_4 = 5420e12,
     .matrix_flops_8 = 2710e12,
     .matrix_flops_16 = 1430e12,
     .matrix_flops_32 = 721e12,
     .attention_flops_16 = 1180e12,
     .attention_flops_32 = 59.2e12,
     .vector_flops = 40e12,
     .matrix_stall = 0.40,
     .extra_traffic = 1.0,
     .triton_bandwidth = TRITON_BANDWIDTH,
     .overlap = OVERLAP,
     .tensor_overlap = 0.9,
     PYTHON_HOST,
     .burst_gain = 0.2,
     .kernels = {64, 35.2e-9, 11.9e-6, 7.39, 9.23e-6, 543, 198, 21700, 0.2, 5.12e-6, 0.366, 29.8,
                 3.27, 7.66e-6, 1},
     .network = {2,
                 {{8, 620e9, 8.48e-6, 3.95e-6, 422e9, .ll = {288e9, 1.21e-6},
                   .ll128 = {308e9, 1.93e-6}},
                  BETWEEN_NODES(50e9, true)},
                 6.5e12,
                 1.84e-6}},
    {.device = "b300",
     .peak_flops_16 = 2250e12,
     .memory_limit = (268 - 14) * SW_GIB,
     .matrix_flops_4 = 8160e12,
     .matrix_flops_8 = 2720e12,
     .matrix_flops_16 = 1510e12,
     .matrix_flops_32 = 752e12,
     .attention_flops_16 = 1540e12,
     .attention_flops_32 = 77e12,
     .vector_flops = 40e12,
     .matrix_stall = 0.40,
     .extra_traffic = 1.0,
     .triton_bandwidth = TRITON_BANDWIDTH,
     .overlap = OVERLAP,
     .tensor_overlap = 0.9,
     PYTHON_HOST,
     .burst_gain = 0.2,
     .kernels = {64, 34.9e-9, 11.4e-6, 6.76, 8.3e-6, 663, 117, 23900, 0.2, 4.32e-6, 0.389, 51.4,
                 2.48, 7.3e-6, 1},
     .network = {2,
                 {{8, 625e9, 8.1e-6, 3.72e-6, 422e9, .ll = {291e9, 1.19e-6},
                   .ll128 = {346e9, 2.25e-6}},
                  BETWEEN_NODES(100e9, true)},
                 6.5e12,
                 1.62e-6}},
    {.device = "gb200",
     .peak_flops_16 = 2500e12,
     .memory_limit = (185 - 10) * SW_GIB,
     .matrix_flops_4 = 5500e12,
     .matrix_flops_8 = 2750e12,
     .matrix_flops_16 = 1500e12,
     .matrix_flops_32 = 750e12,
     .attention_flops_16 = 1230e12,
     .attention_flops_32 = 61.7e12,
     .vector_flops = 40e12,
     .matrix_stall = 0.36,
     .extra_traffic = 1.0,
     .triton_bandwidth = TRITON_BANDWIDTH,
     .overlap = OVERLAP,
     .tensor_overlap = 0.9,
     PYTHON_HOST,
     .burst_gain = 0.2,
     .kernels = {64, 34.8e-9, 11.5e-6, 7.8, 9.35e-6, 543, 192, 22800, 0.2, 3.97e-6, 0.263, 90.8,
                 3.44, 8.69e-6, 1},
     .network = {2,
                 {{72, 617e9, 9.1e-6, 3.99e-6, 431e9, .ll = {273e9, 1.06e-6},
                   .ll128 = {298e9, 2.05e-6}},
                  BETWEEN_NODES(50e9, true)},
                 6.85e12,
                 1.85e-6}},
    {.device = "gb300",
     .peak_flops_16 = 2500e12,
     .memory_limit = (277 - 14) * SW_GIB,
     .matrix_flops_4 = 10080e12,
     .matrix_flops_8 = 3360e12,
     .matrix_flops_16 = 1770e12,
     .matrix_flops_32 = 883e12,
     .attention_flops_16 = 1730e12,
     .attention_flops_32 = 86.3e12,
     .vector_flops = 40e12,
     .matrix_stall = 0.43,
     .extra_traffic = 1.0,
     .triton_bandwidth = TRITON_BANDWIDTH,
     .overlap = OVERLAP,
     .tensor_overlap = 0.9,
     PYTHON_HOST,
     .burst_gain = 0.2,
     .kernels = {64, 35.1e-9, 11.3e-6, 7.37, 9.12e-6, 674, 150, 25800, 0.2, 4.77e-6, 0.463, 39.9,
                 2.93, 8.17e-6, 1},
     .network = {2,
                 {{72, 628e9, 8.62e-6, 3.81e-6, 434e9, .ll = {280e9, 1.02e-6},
                   .ll128 = {308e9, 2.06e-6}},
                  BETWEEN_NODES(100e9, true)},
                 6.59e12,
                 1.8e-6}},
    {.device = "l40s",
     .peak_flops_16 = 362e12,
     .memory_limit = (44 - 3) * SW_GIB,
     .matrix_flops_8 = 326e12,
     .matrix_flops_16 = 185e12,
     .matrix_flops_32 = 92.5e12,
     .attention_flops_16 = 173e12,
     .attention_flops_32 = 26e12,
     .vector_flops = 45.8e12,
     .matrix_stall = 0.29,
     .extra_traffic = 1.0,
     .triton_bandwidth = TRITON_BANDWIDTH,
     .overlap = OVERLAP,
     PYTHON_HOST,
     .burst_gain = 0.2,
     .kernels = {64, 12.9e-9, 9.76e-6, 0.607, 3.44e-6, 108, 41.2, 1890, 0.2, 0.368e-6, 0.00823,
                 8.22, 2.94, 7.45e-6, 0.919},
     .network = {2,
                 {{8, 5.46e9, 5.58e-6, 2.83e-6, 0, .ll = {4.04e9, 1.15e-6}},
                  BETWEEN_NODES(12.5e9, false)},
                 0.723e12,
                 1.79e-6}},
    {.device = "rtx-pro-6000",
     .peak_flops_16 = 468e12,
     .memory_limit = (95 - 5) * SW_GIB,
     .matrix_flops_4 = 1320e12,
     .matrix_flops_8 = 660e12,
     .matrix_flops_16 = 356e12,
     .matrix_flops_32 = 179e12,
     .attention_flops_16 = 280e12,
     .attention_flops_32 = 41.9e12,
     .vector_flops = 58.5e12,
     .matrix_stall = 0.54,
     .extra_traffic = 1.0,
     .triton_bandwidth = TRITON_BANDWIDTH,
     .overlap = OVERLAP,
     PYTHON_HOST,
     .burst_gain = 0.2,
     .kernels = {64, 16.3e-9, 9.19e-6, 2.11, 3.3e-6, 154, 56.4, 6390, 0.2, 8.42e-6, 0.856, 12.3,
                 3.61, 8.97e-6, 1},
     .network = {2,
                 {{8, 27.1e9, 5.22e-6, 2.66e-6, 0, .ll = {14.9e9, 1.34e-6}},
                  BETWEEN_NODES(12.5e9, false)},
                 1.5e12,
                 2.24e-6}},
    /* From data sheets. */
    {.device = "mi300x (data sheet)",
     .peak_flops_16 = 1307e12,
     .memory_limit = (192 - 10) * SW_GIB,
     .matrix_flops_8 = 930e12,
     .matrix_flops_16 = 580e12,
     .matrix_flops_32 = 290e12,
     .attention_flops_16 = 290e12,
     .attention_flops_32 = 72e12,
     .vector_flops = 81.7e12,
     PYTHON_HOST,
     .matrix_stall = STALL,
     .extra_traffic = EXTRA_TRAFFIC,
     .triton_bandwidth = TRITON_BANDWIDTH,
     .overlap = OVERLAP,
     .network = {2,
                 {{8, 46e9, 7e-6, 7e-6, 0, SW_FULL_MESH, 7, .ll = {23e9, 1e-6}},
                  BETWEEN_NODES(50e9, false)},
                 4.5e12,
                 4e-6}},
    /* A TPU's node is its slice of a pod. */
    {.device = "tpu-v4 (data sheet)",
     .peak_flops_16 = 275e12,
     .memory_limit = (32 - 2) * SW_GIB,
     .matrix_flops_16 = 220e12,
     .matrix_flops_32 = 110e12,
     .attention_flops_16 = 110e12,
     .attention_flops_32 = 27.5e12,
     .vector_flops = 4e12,
     .matrix_stall = STALL,
     .extra_traffic = EXTRA_TRAFFIC,
     .overlap = OVERLAP,
     .tensor_overlap = OVERLAP,
     .network =
         {2, {{4096, 41e9, 1e-6, 1e-6, 0, SW_TORUS, 6}, {0, 5.6e9, 20e-6, 10e-6}}, 1.0e12, 4e-6}},
    {.device = "tpu-v5e (data sheet)",
     .peak_flops_16 = 197e12,
     .memory_limit = (16 - 1) * SW_GIB,
     .matrix_flops_16 = 160e12,
     .matrix_flops_32 = 80e12,
     .attention_flops_16 = 80e12,
     .attention_flops_32 = 20e12,
     .vector_flops = 3e12,
     .matrix_stall = STALL,
     .extra_traffic = EXTRA_TRAFFIC,
     .overlap = OVERLAP,
     .tensor_overlap = OVERLAP,
     .network =
         {2, {{256, 41e9, 1e-6, 1e-6, 0, SW_TORUS, 4}, {0, 2.8e9, 20e-6, 10e-6}}, 0.7e12, 4e-6}},
    {.device = "tpu-v5p (data sheet)",
     .peak_flops_16 = 459e12,
     .memory_limit = (95 - 5) * SW_GIB,
     .matrix_flops_16 = 370e12,
     .matrix_flops_32 = 185e12,
     .attention_flops_16 = 185e12,
     .attention_flops_32 = 46e12,
     .vector_flops = 7e12,
     .matrix_stall = STALL,
     .extra_traffic = EXTRA_TRAFFIC,
     .overlap = OVERLAP,
     .tensor_overlap = OVERLAP,
     .network =
         {2, {{8960, 81e9, 1e-6, 1e-6, 0, SW_TORUS, 6}, {0, 5.6e9, 20e-6, 10e-6}}, 2.35e12, 4e-6}},
    /* The 910B2, from third parties' notes, which disagree. */
    {.device = "ascend-910b (unverified)",
     .peak_flops_16 = 376e12,
     .memory_limit = (64 - 4) * SW_GIB,
     .matrix_flops_16 = 270e12,
     .matrix_flops_32 = 72e12,
     .attention_flops_16 = 135e12,
     .attention_flops_32 = 34e12,
     .vector_flops = 10e12,
     .matrix_stall = STALL,
     .extra_traffic = EXTRA_TRAFFIC,
     .overlap = OVERLAP,
     .network = {2,
                 {{8, 22e9, 7e-6, 7e-6, 0, SW_FULL_MESH, 7}, {0, 22.5e9, 20e-6, 10e-6}},
                 1.35e12,
                 4e-6}},
    /* Round numbers for one core a rank, over shared memory, and 10 Gb/s between machines. */
    {.device = "cpu",
     .memory_limit = (16 - 1) * SW_GIB,
     .matrix_flops_16 = 100e9,
     .matrix_flops_32 = 100e9,
     .attention_flops_16 = 50e9,
     .attention_flops_32 = 50e9,
     .vector_flops = 20e9,
     .names_fusion = true,
     .fusion = SW_ALL_PATTERNS,
     .network = {2, {{SW_MAX_DEVICES, 5e9, 1e-6}, {0, 1e9, 50e-6}}, 15e9, 0.2e-6}},
};

/* A device that nobody has measured for us. It reaches the same shares of its data sheet's figures
 * as the preset that it is `like`, and has that one's kernels. */
typedef struct {
    const char *device, *like;
    double gib, memory_bandwidth;
    double tflops_8, tflops_16, tflops_32,
        vector_tflops; /* dense; 32 bits in TF32, if it has that */

    /* Where not 0, in place of the preset's: the devices of a node, and the bytes a second, each
     * way, of a link inside it and of a device's share of the network. */
    int node;
    double link, card;
    const char *links_like; /* the preset whose links to start from, if it is another */
    double best_tflops;     /* of one product in 16 bits, where somebody has published it */
    bool has_fp4, lacks_triton, lacks_bf16;
} data_sheet;

static const data_sheet data_sheets[] = {
    {"a100-40gb", "a100", 40, 1.555e12, 0, 312, 156, 19.5},
    {"h100-pcie", "h100", 80, 2.0e12, 1513, 756, 378, 51, .links_like = "rtx-pro-6000"},
    {"h100-nvl", "h100", 94, 3.9e12, 1670, 835, 417, 57, .links_like = "rtx-pro-6000"},
    {"h800", "h100", 80, 3.35e12, 1979, 989, 494, 67, .link = 200e9},
    {"gh200", "h100", 96, 4.0e12, 1979, 989, 494, 67, .node = 1},
    {"h20", "rtx-pro-6000", 96, 4.0e12, 296, 148, 74, 44, .links_like = "h100"},
    {"l4", "l40s", 24, 0.3e12, 242, 121, 60, 30.3},
    {"rtx-6000-ada", "l40s", 48, 0.96e12, 728, 364, 182, 91.1},
    {"rtx-4090", "rtx-pro-6000", 24, 1.008e12, 330, 165, 83, 83, .links_like = "l40s"},
    {"rtx-5090", "rtx-pro-6000", 32, 1.792e12, 419, 210, 105, 105, .has_fp4 = true},
    {"a10g", "a100", 24, 0.6e12, 0, 70, 35, 35, .links_like = "l40s"},
    {"t4", "l40s", 16, 0.3e12, 0, 65, 8.1, 8.1, .link = 16e9, .lacks_triton = true,
     .lacks_bf16 = true},
    {"v100", "a100", 32, 0.9e12, 0, 125, 15.7, 15.7, .link = 150e9, .card = 6.25e9,
     .lacks_triton = true, .lacks_bf16 = true},
    {"mi325x", "mi300x", 256, 6.0e12, 2610, 1307, 654, 163.4, .best_tflops = 785},
    {"mi355x", "mi300x", 288, 8.0e12, 5000, 2500, 157.3, 157.3, .best_tflops = 1565},
    {"gaudi3", "mi300x", 128, 3.7e12, 1677, 1677, 459, 28, .link = 75e9, .card = 75e9,
     .best_tflops = 1243, .lacks_triton = true},
    {"trainium2", "tpu-v5p", 96, 2.9e12, 1299, 667, 667, 14, 16, 512e9, 25e9, "a100"},
    {"tpu-v6e", "tpu-v5e", 32, 1.6e12, 0, 918, 459, 14, .link = 90e9, .card = 12.5e9},
    {"tpu-v7", "tpu-v5p", 192, 7.4e12, 4614, 2307, 1153, 28, 9216, .card = 12.5e9},
};

/* The published figures of the presets that others are like, to take shares of. */
static const struct {
    const char *device;
    double memory_bandwidth, link, card;
} published[] = {
    {"a100", 2.039e12, 300e9, 25e9},    {"h100", 3.35e12, 450e9, 50e9},
    {"l40s", 0.864e12, 32e9, 12.5e9},   {"rtx-pro-6000", 1.792e12, 64e9, 12.5e9},
    {"mi300x", 5.3e12, 64e9, 50e9},     {"tpu-v5e", 0.82e12, 45e9, 3.125e9},
    {"tpu-v5p", 2.76e12, 90e9, 6.25e9},
};

enum { DEVICES = SW_COUNT(presets) + SW_COUNT(data_sheets) };

static const sw_cluster *preset_of(const char *device)
{
    const sw_cluster *at = presets;
    while (!sw_starts_with(at->device, device) || strcspn(at->device, " ") != strlen(device))
        at++;
    return at;
}

static int published_row(const char *device)
{
    int row = 0;
    while (strcmp(published[row].device, device) != 0)
        row++;
    return row;
}

/* Three digits, which a plan file keeps exactly. */
static double rounded(double rate)
{
    double unit = 1;
    while (rate >= 1000 * unit)
        unit *= 10;
    return round(rate / unit) * unit;
}

static void scale_level(sw_level *level, double factor)
{
    double *const rates[] = {&level->bandwidth, &level->switch_reduction, &level->ll.bandwidth,
                             &level->ll128.bandwidth};
    for (int i = 0; i < SW_COUNT(rates) && factor > 0; i++)
        *rates[i] = rounded(*rates[i] * factor);
}

/* What is left of a doubled peak once operands are scaled, where the model leaves that out. */
#define FP8_SHARE 0.8

/* The share of the best product that training sustains. */
#define BEST_SHARE 0.86

static sw_cluster scaled(sw_arena *arena, const data_sheet *sheet)
{
    const char *links = sheet->links_like ? sheet->links_like : sheet->like;
    const sw_cluster *like = preset_of(sheet->like);
    const double share = 1e12 * (sheet->best_tflops > 0
                                     ? BEST_SHARE * sheet->best_tflops / sheet->tflops_16
                                     : like->matrix_flops_16 / like->peak_flops_16),
                 share_8 = like->matrix_flops_8 > 0
                               ? like->matrix_flops_8 / like->matrix_flops_16 / 2
                               : FP8_SHARE;
    sw_cluster out = *like;
    out.device = sw_format(arena, "%s (data sheet)", sheet->device);
    out.memory_limit = (sheet->gib - ceil(sheet->gib * SW_MEMORY_RESERVE)) * SW_GIB;
    out.triton_bandwidth = sheet->lacks_triton ? 0 : like->triton_bandwidth;
    out.peak_flops_16 = sheet->tflops_16 * 1e12;
    out.matrix_flops_16 = rounded(share * sheet->tflops_16);
    out.matrix_flops_8 = sheet->tflops_8 > 0
                             ? fmax(rounded(share * share_8 * sheet->tflops_8), out.matrix_flops_16)
                             : 0;
    out.matrix_flops_4 = sheet->has_fp4 ? 2 * out.matrix_flops_8 : 0;
    out.matrix_flops_32 = rounded(share * sheet->tflops_32);
    out.attention_flops_16 =
        rounded(like->attention_flops_16 * out.peak_flops_16 / like->peak_flops_16);
    out.attention_flops_32 =
        rounded(like->attention_flops_32 * out.matrix_flops_32 / like->matrix_flops_32);
    out.vector_flops = rounded(sheet->vector_tflops * 1e12 / 2);
    out.network = preset_of(links)->network;
    out.network.launch_latency = like->network.launch_latency;
    out.network.memory_bandwidth =
        rounded(like->network.memory_bandwidth * sheet->memory_bandwidth /
                published[published_row(sheet->like)].memory_bandwidth);
    out.tensor_overlap = preset_of(links)->tensor_overlap;
    out.network.level[0].devices = sheet->node ? sheet->node : out.network.level[0].devices;
    scale_level(&out.network.level[0], sheet->link / published[published_row(links)].link);
    scale_level(&out.network.level[1], sheet->card / published[published_row(links)].card);
    return out;
}

static sw_cluster device_at(sw_arena *arena, int index)
{
    return index < SW_COUNT(presets) ? presets[index]
                                     : scaled(arena, &data_sheets[index - SW_COUNT(presets)]);
}

static const char *name_of(sw_arena *arena, const sw_cluster *preset)
{
    return sw_format(arena, "%.*s", (int)strcspn(preset->device, " "), preset->device);
}

const char *const *sw_preset_names(sw_arena *arena)
{
    const char **names = SW_NEW(arena, const char *, DEVICES + 1);
    for (int i = 0; i < DEVICES; i++)
        names[i] = i < SW_COUNT(presets) ? name_of(arena, &presets[i])
                                         : data_sheets[i - SW_COUNT(presets)].device;
    return names;
}

/* People write rtx4090 as often as rtx-4090. */
static bool is_same_name(const char *a, const char *b)
{
    for (;; a++, b++) {
        a += *a == '-';
        b += *b == '-';
        if (!*a || tolower((unsigned char)*a) != *b)
            return *a == *b;
    }
}

static sw_status find(sw_cluster *out, sw_arena *arena, const char *device, sw_error *err)
{
    const char *const *names = sw_preset_names(arena);
    int index = DEVICES - 1;
    while (index >= 0 && !is_same_name(device, names[index]))
        index--;
    if (index < 0)
        return sw_fail_unknown(err, "device", device, names);
    *out = device_at(arena, index);
    return SW_OK;
}

sw_status sw_preset_parse(sw_cluster *out, sw_arena *arena, const char *spec, sw_error *err)
{
    sw_strings sides = sw_split(arena, spec, ':');
    SW_TRY(find(out, arena, sides.count ? sides.at[0] : "", err));
    sw_strings counts = sw_split(arena, sides.count == 2 ? sides.at[1] : "", 'x');
    int64_t nodes = 1, each;
    if (counts.count < 1 || counts.count > 2)
        return sw_fail(err, SW_EINPUT, "expected DEVICE:N or DEVICE:NODESxN, such as %s:8",
                       name_of(arena, out));
    if (counts.count == 2)
        SW_TRY(sw_parse_integer(&nodes, counts.at[0], 1, SW_MAX_DEVICES, err));
    SW_TRY(sw_parse_integer(&each, counts.at[counts.count - 1], 1, SW_MAX_DEVICES, err));
    if (nodes * each > SW_MAX_DEVICES)
        return sw_fail(err, SW_EINPUT, "%" PRId64 " devices are more than the limit of %d",
                       nodes * each, SW_MAX_DEVICES);
    out->network.level[0].devices = (int)each;
    out->network.level[1].devices = (int)(nodes * each);
    out->network.host = sw_usual_host(name_of(arena, out), (int)each);
    return SW_OK;
}

const char *sw_preset_named_in(sw_arena *arena, const char *device)
{
    char *words = sw_format(arena, "-%s-", device);
    const char *longest = NULL;
    for (char *at = words; *at; at++)
        *at = isalnum((unsigned char)*at) ? (char)tolower((unsigned char)*at) : '-';
    for (const char *const *names = sw_preset_names(arena); *names; names++) {
        const char *name = *names;
        const sw_strings parts = sw_split(arena, name, '-');
        bool has_all = true;
        for (int part = 0; part < parts.count; part++)
            has_all &= strstr(words, sw_format(arena, "-%s-", parts.at[part])) != NULL;
        if (has_all && (!longest || strlen(name) > strlen(longest)))
            longest = name;
    }
    return longest;
}

const char *sw_cluster_doubled(sw_arena *arena, const char *spec)
{
    sw_cluster given, full;
    sw_error ignored;
    if (sw_preset_parse(&given, arena, spec, &ignored) ||
        find(&full, arena, name_of(arena, &given), &ignored) ||
        2 * sw_network_devices(&given.network) > SW_MAX_DEVICES)
        return NULL;
    int each = given.network.level[0].devices, nodes = sw_network_devices(&given.network) / each;
    if (2 * each <= full.network.level[0].devices)
        each *= 2;
    else
        nodes *= 2;
    return nodes == 1 ? sw_format(arena, "%s:%d", name_of(arena, &given), each)
                      : sw_format(arena, "%s:%dx%d", name_of(arena, &given), nodes, each);
}

/* Below this many bytes a second, the switch inside a node is a host's PCIe. */
#define FASTEST_PCIE 64e9

const char *sw_preset_doubt(sw_arena *arena, const sw_cluster *cluster)
{
    const sw_level *node = cluster->network.level;
    const char *name = name_of(arena, cluster);
    sw_cluster preset;
    sw_error ignored;
    if (find(&preset, arena, name, &ignored) || strcmp(preset.device, cluster->device) != 0 ||
        node->bandwidth != preset.network.level->bandwidth)
        return NULL;
    const int full = preset.network.level->devices;
    if (node->devices > full)
        return sw_format(arena,
                         "The cluster joins %d %s by the links inside one node, which has at "
                         "most %d. For separate nodes, give --cluster %s:%dx%d; if yours is "
                         "this large, give it a \"device\" of its own in a cluster file.",
                         node->devices, cluster->device, full, name,
                         (sw_network_devices(&cluster->network) + full - 1) / full, full);
    if (node->devices > 1 && node->topology == SW_SWITCH && node->ll.bandwidth > 0 &&
        node->bandwidth < FASTEST_PCIE)
        return sw_format(
            arena,
            "The %s are taken to exchange %.0f GB/s over PCIe, but hosts differ several "
            "times over. Give nccl-tests' output to calibrate --measured.",
            name, node->bandwidth / 1e9);
    return NULL;
}

bool sw_lacks_bf16(sw_arena *arena, const sw_cluster *cluster)
{
    for (int part = 0; part < SW_MAX(cluster->network.part_count, 1); part++) {
        const char *name = name_of(arena, cluster->parts ? &cluster->parts[part] : cluster);
        for (int i = 0; i < SW_COUNT(data_sheets); i++)
            if (data_sheets[i].lacks_bf16 && !strcmp(data_sheets[i].device, name))
                return true;
    }
    return false;
}

bool sw_has_usual_host(sw_arena *arena, const sw_cluster *cluster)
{
    const sw_cluster *first = cluster->parts ? cluster->parts : cluster;
    return first->network.host.memory ==
           sw_usual_host(name_of(arena, first), first->network.host.devices).memory;
}
