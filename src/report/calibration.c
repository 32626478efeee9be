#include "report/calibration.h"

#include "base/units.h"

void sw_write_calibration(sw_text *out, const sw_cluster *cluster, int threads, const char *path)
{
    sw_arena *arena = out->arena;
    const sw_network *network = &cluster->network;
    sw_text_add(out, "Cluster\t%s, with --threads %d\n", sw_cluster_text(arena, cluster), threads);
    sw_text_add(out, "Memory\t%s a device, at %.3g GB/s\n",
                sw_show_bytes(arena, cluster->memory_limit), network->memory_bandwidth / 1e9);
    sw_text_add(out, "GFLOP/s\t%.0f in products, %.0f in attention, %.0f otherwise\n",
                cluster->matrix_flops_32 / 1e9, cluster->attention_flops_32 / 1e9,
                cluster->vector_flops / 1e9);
    for (int i = 0; i < network->level_count; i++)
        if (network->level[i].devices > 1)
            sw_text_add(out, "%s\t%.3g GB/s, %s a round\n", i ? "Between nodes" : "Inside a node",
                        network->level[i].bandwidth / 1e9,
                        sw_show_seconds(arena, network->level[i].latency));
    sw_text_add(out, "Wrote\t%s\n", path);
}
