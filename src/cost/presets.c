#include "cost/presets.h"

#include <inttypes.h>
#include <string.h>

#include "base/units.h"
#include "fuse/fused.h"

#define STALL 0.5
#define EXTRA_TRAFFIC 2.2
#define OVERLAP 0.9

/* docs/reference/clusters.md has the published figures, and how these achievable rates follow from
 * them. The reserve, for the allocator and the communication library, is 5% of memory, rounded up
 * to a whole GiB. The first level has the devices of a full node. A name ends at its first space.
 */
static const sw_cluster presets[] = {
    /* A100 SXM */
    {.device = "a100",
     .memory_limit = (80 - 4) * SW_GIB,
     .matrix_flops_16 = 250e12,
     .matrix_flops_32 = 125e12,
     .attention_flops_16 = 110e12,
     .attention_flops_32 = 27.5e12,
     .vector_flops = 9.75e12,
     .matrix_stall = STALL,
     .extra_traffic = EXTRA_TRAFFIC,
     .overlap = OVERLAP,
     .tensor_overlap = 0.2,
     .network = {2, {{8, 235e9, 7e-6, 10e-6}, {0, 22.5e9, 20e-6, 10e-6}}, 1.7e12, 4e-6}},
    /* H100 SXM, with the links of the H200 */
    {.device = "h100",
     .memory_limit = (80 - 4) * SW_GIB,
     .matrix_flops_8 = 945e12,
     .matrix_flops_16 = 590e12,
     .matrix_flops_32 = 295e12,
     .attention_flops_16 = 320e12,
     .attention_flops_32 = 80e12,
     .vector_flops = 33.5e12,
     .matrix_stall = STALL,
     .extra_traffic = EXTRA_TRAFFIC,
     .overlap = OVERLAP,
     .tensor_overlap = OVERLAP,
     .network = {2, {{8, 362e9, 4.7e-6, 5e-6, 275e9}, {0, 45e9, 20e-6, 10e-6}}, 2.85e12, 4e-6}},
    /* H200 SXM, with the arithmetic of the H100 */
    {.device = "h200",
     .memory_limit = (141 - 8) * SW_GIB,
     .matrix_flops_8 = 945e12,
     .matrix_flops_16 = 590e12,
     .matrix_flops_32 = 295e12,
     .attention_flops_16 = 320e12,
     .attention_flops_32 = 80e12,
     .vector_flops = 33.5e12,
     .matrix_stall = STALL,
     .extra_traffic = EXTRA_TRAFFIC,
     .overlap = OVERLAP,
     .tensor_overlap = OVERLAP,
     .network = {2, {{8, 362e9, 4.7e-6, 5e-6, 275e9}, {0, 45e9, 20e-6, 10e-6}}, 4.1e12, 4e-6}},
    /* B200 SXM. The latencies between nodes are those of EFA. */
    {.device = "b200",
     .memory_limit = (180 - 9) * SW_GIB,
     .matrix_flops_8 = 2400e12,
     .matrix_flops_16 = 1500e12,
     .matrix_flops_32 = 750e12,
     .attention_flops_16 = 750e12,
     .attention_flops_32 = 188e12,
     .vector_flops = 40e12,
     .matrix_stall = STALL,
     .extra_traffic = EXTRA_TRAFFIC,
     .overlap = OVERLAP,
     .tensor_overlap = OVERLAP,
     .network = {2, {{8, 720e9, 5.3e-6, 5.3e-6, 460e9}, {0, 45e9, 65e-6, 28e-6}}, 6.8e12, 4e-6}},
    /* MI300X */
    {.device = "mi300x",
     .memory_limit = (192 - 10) * SW_GIB,
     .matrix_flops_8 = 930e12,
     .matrix_flops_16 = 580e12,
     .matrix_flops_32 = 290e12,
     .attention_flops_16 = 290e12,
     .attention_flops_32 = 72e12,
     .vector_flops = 81.7e12,
     .matrix_stall = STALL,
     .extra_traffic = EXTRA_TRAFFIC,
     .overlap = OVERLAP,
     .network =
         {2, {{8, 46e9, 7e-6, 7e-6, 0, SW_FULL_MESH, 7}, {0, 45e9, 20e-6, 10e-6}}, 4.5e12, 4e-6}},
    /* A TPU's node is its slice of a pod. */
    {.device = "tpu-v4",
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
    {.device = "tpu-v5e",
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
    {.device = "tpu-v5p",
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

static const char *name_of(sw_arena *arena, const sw_cluster *preset)
{
    return sw_format(arena, "%.*s", (int)strcspn(preset->device, " "), preset->device);
}

static sw_status find(sw_cluster *out, sw_arena *scratch, const char *device, sw_error *err)
{
    const char *names[SW_COUNT(presets) + 1] = {0};
    for (int i = 0; i < SW_COUNT(presets); i++)
        names[i] = name_of(scratch, &presets[i]);
    int index = sw_word_index(device, names);
    if (index < 0)
        return sw_fail_unknown(err, "device", device, names);
    *out = presets[index];
    return SW_OK;
}

sw_status sw_preset_parse(sw_cluster *out, sw_arena *scratch, const char *spec, sw_error *err)
{
    sw_strings sides = sw_split(scratch, spec, ':');
    SW_TRY(find(out, scratch, sides.count ? sides.at[0] : "", err));
    sw_strings counts = sw_split(scratch, sides.count == 2 ? sides.at[1] : "", 'x');
    int64_t nodes = 1, each;
    if (counts.count < 1 || counts.count > 2)
        return sw_fail(err, SW_EINPUT, "expected DEVICE:N or DEVICE:NODESxN, such as %s:8",
                       name_of(scratch, out));
    if (counts.count == 2)
        SW_TRY(sw_parse_integer(&nodes, counts.at[0], 1, SW_MAX_DEVICES, err));
    SW_TRY(sw_parse_integer(&each, counts.at[counts.count - 1], 1, SW_MAX_DEVICES, err));
    if (nodes * each > SW_MAX_DEVICES)
        return sw_fail(err, SW_EINPUT, "%" PRId64 " devices are more than the limit of %d",
                       nodes * each, SW_MAX_DEVICES);
    out->network.level[0].devices = (int)each;
    out->network.level[1].devices = (int)(nodes * each);
    return SW_OK;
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

const char *sw_preset_doubt(sw_arena *arena, const sw_cluster *cluster)
{
    const sw_level *node = cluster->network.level;
    for (const sw_cluster *at = presets; at < presets + SW_COUNT(presets); at++) {
        const int full = at->network.level->devices;
        if (!strcmp(at->device, cluster->device) && node->devices > full &&
            node->bandwidth == at->network.level->bandwidth)
            return sw_format(arena,
                             "The cluster joins %d %s by the links inside one node, which has at "
                             "most %d. For separate nodes, give --cluster %s:%dx%d; if yours is "
                             "this large, give it a \"device\" of its own in a cluster file.",
                             node->devices, cluster->device, full, name_of(arena, at),
                             (sw_network_devices(&cluster->network) + full - 1) / full, full);
    }
    return NULL;
}
