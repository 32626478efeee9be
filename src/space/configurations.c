#include "space/configurations.h"

#include "space/constraints.h"

enum { MOST_NODES_IN_A_MINOR_AXIS = 4, MOST_MICROBATCHES = 4096, SMALL_CLUSTER = 64 };

/* The busiest chunk may have this much more than its share of layers, or a device of samples. */
#define UNEVEN 1.1

sw_axes sw_axes_of(const int *sizes, int count, bool has_data_axis)
{
    sw_axes axes = {.data_axes = has_data_axis && sizes[0] > 1};
    int step = 1;
    for (int i = 0; i < count; i++)
        step *= sizes[i];
    for (int i = 0; i < count; i++)
        if (sizes[i] > 1)
            axes.axis[axes.count++] = (sw_axis){step /= sizes[i], sizes[i]};
    return axes;
}

static bool is_nearly_even(int64_t items, int64_t parts)
{
    int64_t most = (items + parts - 1) / parts;
    return (double)(most * parts) <= UNEVEN * (double)items;
}

bool sw_divides_layers(int layers, int chunks)
{
    return chunks <= layers && is_nearly_even(layers, chunks);
}

static void add_interleaves(sw_configuration_lister *l, sw_configuration config)
{
    const int stages = config.pipeline.stages,
              most = stages > 1 && config.microbatches % stages == 0 ? SW_MOST_INTERLEAVE : 1;
    for (int *interleave = &config.pipeline.interleave; *interleave <= most; ++*interleave)
        if (*interleave == 1 || sw_divides_layers(l->layers, stages * *interleave))
            SW_PUSH(l->arena, l->list, config);
}

/* Each count of micro-batches is at most about half of the one before. */
int sw_add_microbatches(sw_configuration_lister *lister, sw_configuration base, int replicas,
                        int fewest)
{
    const int64_t batch = lister->batch;
    int most = 0;
    for (int64_t count = SW_MIN(batch / replicas, MOST_MICROBATCHES), last = 0; count >= fewest;
         count--) {
        base.microbatches = (int)count;
        if (batch % count == 0 && is_nearly_even(batch / count, replicas) &&
            (!last || 15 * count <= 8 * last) &&
            !lister->constraints->refuse_configuration(lister->arena, lister->constraints, &base,
                                                       batch)) {
            add_interleaves(lister, base);
            most = SW_MAX(most, (int)count);
            last = count;
        }
    }
    return most;
}

static sw_configuration on_axes(int stages, sw_axes axes)
{
    return (sw_configuration){{stages, 1}, 1, axes};
}

static void add_meshes(sw_configuration_lister *l, int stages, int major, int minor)
{
    int most = sw_add_microbatches(l, on_axes(stages, sw_axes_of((int[]){major, minor}, 2, true)),
                                   major, 1);
    if (!most && stages == 1)
        add_interleaves(l, on_axes(1, sw_axes_of((int[]){major, minor}, 2, false)));

    /* Splitting samples leaves more micro-batches to fill the stages, or else just less to hold. */
    for (int middle = 2; middle <= major && most < SW_MAX(2 * stages - 2, 1); middle++)
        if (major % middle == 0) {
            const sw_axes axes = sw_axes_of((int[]){major / middle, middle, minor}, 3, true);
            const int found =
                sw_add_microbatches(l, on_axes(stages, axes), major / middle, most + 1);
            most = SW_MAX(most, found);
        }
}

void sw_add_free_meshes(sw_configuration_lister *lister, int stages)
{
    const sw_network stage = sw_stage_network(lister->network, stages);
    const int devices = sw_network_devices(&stage),
              node = SW_MIN(lister->network->level[0].devices, SMALL_CLUSTER);
    if (lister->mesh) {
        sw_add_microbatches(
            lister, on_axes(stages, *sw_list_meshes(lister->arena, &stage, lister->mesh).at), 1, 1);
        return;
    }
    for (int minor = 1; minor <= SW_MIN(devices, MOST_NODES_IN_A_MINOR_AXIS * node); minor++) {
        bool is_useful = minor <= node ? node % minor == 0 || devices <= node
                                       : minor % node == 0 && lister->batch * node < devices;
        if (devices % minor == 0 && is_useful)
            add_meshes(lister, stages, devices / minor, minor);
    }
}

sw_configuration_lister sw_lister_start(sw_arena *arena, const sw_space *space,
                                        const sw_network *network, const sw_mesh *mesh)
{
    return (sw_configuration_lister){arena,
                                     space->constraints,
                                     network,
                                     mesh,
                                     sw_graph_batch(space->sgraph->graph),
                                     space->sgraph->layers.count,
                                     sw_graph_experts(space->sgraph->graph)};
}

sw_configurations sw_list_configurations(sw_configuration_lister lister, int stages)
{
    const int devices = sw_network_devices(lister.network), node = lister.network->level[0].devices;
    if (stages)
        lister.constraints->add_configurations(&lister, stages);
    for (int count = 1; !stages && count <= SW_MIN(devices, SW_MAX(lister.layers, 1)); count++) {
        const int each = devices / count;
        /* A cut can fall within a layer, so half-layers are what must divide. */
        if (devices % count == 0 && (each % node == 0 || node % each == 0) &&
            (count == 1 || sw_divides_layers(2 * lister.layers, count)))
            lister.constraints->add_configurations(&lister, count);
    }
    return lister.list;
}
