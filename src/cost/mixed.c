#include "cost/mixed.h"

#include <math.h>

#include "base/text.h"

static void weaken(sw_cluster *whole, const sw_cluster *part)
{
    static const size_t rates[] = {offsetof(sw_cluster, memory_limit),
                                   offsetof(sw_cluster, matrix_flops_8),
                                   offsetof(sw_cluster, matrix_flops_32),
                                   offsetof(sw_cluster, attention_flops_16),
                                   offsetof(sw_cluster, attention_flops_32),
                                   offsetof(sw_cluster, vector_flops),
                                   offsetof(sw_cluster, overlap),
                                   offsetof(sw_cluster, tensor_overlap),
                                   offsetof(sw_cluster, network.memory_bandwidth),
                                   offsetof(sw_cluster, network.host.memory),
                                   offsetof(sw_cluster, network.host.link),
                                   offsetof(sw_cluster, network.host.update_rate)};
    for (int i = 0; i < SW_COUNT(rates); i++) {
        double *own = (double *)((char *)whole + rates[i]);
        *own = fmin(*own, *(const double *)((const char *)part + rates[i]));
    }
    for (int i = 0; i < whole->network.level_count; i++)
        if (part->network.level[i].bandwidth * SW_MAX(part->network.level[i].links, 1) <
            whole->network.level[i].bandwidth * SW_MAX(whole->network.level[i].links, 1))
            whole->network.level[i] = part->network.level[i];
}

static sw_status check_part(const sw_cluster *part, const sw_cluster *first, sw_error *err)
{
    if (part->parts)
        return sw_fail(err, SW_EINPUT, "a part of a cluster cannot have parts of its own");
    if (part->network.level_count != 2)
        return sw_fail(
            err, SW_EINPUT,
            "each part of a cluster needs two levels of links, within a node and between "
            "nodes, but %s has %d",
            part->device, part->network.level_count);
    if (part->network.level->devices != first->network.level->devices)
        return sw_fail(err, SW_EINPUT,
                       "each node of a cluster needs as many devices, but %s has %d and %s has %d",
                       first->device, first->network.level->devices, part->device,
                       part->network.level->devices);
    return SW_OK;
}

static void adopt(sw_cluster *whole, sw_arena *arena, const sw_cluster *parts, int count)
{
    sw_network *networks = SW_NEW(arena, sw_network, count);
    for (int i = 0; i < count; i++)
        networks[i] = parts[i].network;
    whole->parts = parts;
    whole->network.parts = networks;
    whole->network.part_count = count;
}

sw_status sw_cluster_join(sw_cluster *out, sw_arena *arena, const sw_cluster *parts, int count,
                          sw_error *err)
{
    const sw_cluster *slowest = parts;
    sw_strings names = {0};
    double devices = 0, peaks = 0;
    if (count < 2 || count > SW_MOST_PARTS)
        return sw_fail(err, SW_EINPUT, "a cluster has from 2 to %d parts, not %d", SW_MOST_PARTS,
                       count);
    for (const sw_cluster *part = parts; part < parts + count; part++) {
        SW_TRY(check_part(part, parts, err));
        slowest = part->matrix_flops_16 < slowest->matrix_flops_16 ? part : slowest;
        devices += sw_network_devices(&part->network);
        peaks += part->peak_flops_16 > 0 ? part->peak_flops_16 * sw_network_devices(&part->network)
                                         : NAN;
        SW_PUSH(arena, names, part->device);
    }
    if (devices > SW_MAX_DEVICES)
        return sw_fail(err, SW_EINPUT, "a cluster has at most %d devices", SW_MAX_DEVICES);
    *out = *slowest;
    for (int i = 0; i < count; i++)
        weaken(out, &parts[i]);
    out->device = sw_join(arena, &names, "+");
    out->peak_flops_16 = isnan(peaks) ? 0 : peaks / devices;
    out->network.level[1].devices = (int)devices;
    adopt(out, arena, sw_copy(arena, parts, (size_t)count, sizeof *parts), count);
    return SW_OK;
}

void sw_cluster_change(sw_cluster *cluster, sw_arena *arena,
                       void (*change)(sw_cluster *part, const void *context), const void *context)
{
    const int count = cluster->network.part_count;
    sw_cluster *parts = sw_copy(arena, cluster->parts, (size_t)count, sizeof *parts);
    for (int i = 0; i < count; i++)
        change(&parts[i], context);
    change(cluster, context);
    if (count)
        adopt(cluster, arena, parts, count);
}

static void copy_name(sw_cluster *cluster, const void *arena)
{
    cluster->device = sw_format(*(sw_arena *const *)arena, "%s", cluster->device);
}

sw_cluster sw_cluster_copy(sw_arena *arena, const sw_cluster *cluster)
{
    sw_cluster copy = *cluster;
    sw_cluster_change(&copy, arena, copy_name, (const void *)&arena);
    return copy;
}

double sw_mean_limit(const sw_cluster *cluster, const sw_pipeline *pipeline)
{
    const int stages = sw_pipeline_stages(pipeline);
    double more = 0;
    for (int stage = 0; stage < stages && cluster->parts; stage++)
        more += sw_stage_devices(cluster, pipeline, stage)->memory_limit - cluster->memory_limit;
    return cluster->memory_limit + more / stages;
}

double sw_most_speedup(const sw_cluster *cluster, const sw_pipeline *pipeline)
{
    const int stages = sw_pipeline_stages(pipeline);
    double gain = 0;
    for (int stage = 0; stage < stages && cluster->parts; stage++) {
        const sw_cluster *own = sw_stage_devices(cluster, pipeline, stage);
        gain += fmax(fmax(own->matrix_flops_16 / cluster->matrix_flops_16,
                          own->attention_flops_16 / cluster->attention_flops_16),
                     own->network.memory_bandwidth / cluster->network.memory_bandwidth) -
                1;
    }
    return 1 + gain / stages;
}

sw_status sw_check_alike(const sw_cluster *cluster, const char *what, sw_error *err)
{
    return cluster->parts
               ? sw_fail(err, SW_EINPUT, "%s needs a cluster of one kind of node, not %s", what,
                         cluster->device)
               : SW_OK;
}
