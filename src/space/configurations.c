#include "space/configurations.h"

enum { MOST_NODES_IN_A_MINOR_AXIS = 4, MOST_MICROBATCHES = 4096, SMALL_CLUSTER = 64 };

/* The busiest chunk may have this much more than its share of layers, or a device of samples. */
#define UNEVEN 1.1

typedef struct {
    sw_arena *arena;
    const sw_request *request;
    int64_t batch;
    int layers, node;
    sw_configurations list;
    sw_parallel_degrees degrees; /* of the mesh in hand, under a dialect */
} lister;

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

static void add_interleaves(lister *l, int stages, int microbatches, sw_axes axes)
{
    for (int interleave = 1;
         interleave <= (stages > 1 && microbatches % stages == 0 ? SW_MOST_INTERLEAVE : 1);
         interleave++)
        if (interleave == 1 || sw_divides_layers(l->layers, stages * interleave))
            SW_PUSH(l->arena, l->list,
                    (sw_configuration){{stages, interleave}, microbatches, axes, l->degrees});
}

static bool is_expressible(const lister *l, int stages, int microbatches)
{
    return !l->request->framework ||
           !sw_refuse_step(l->request->framework, &l->degrees, &(sw_pipeline){stages, 1},
                           microbatches, l->batch);
}

/* From the most micro-batches down, each at least about twice the size of the one before. Returns
 * the most. */
static int add_microbatches(lister *l, int stages, int replicas, sw_axes axes, int fewest)
{
    int most = 0;
    for (int64_t count = SW_MIN(l->batch / replicas, MOST_MICROBATCHES), last = 0; count >= fewest;
         count--)
        if (l->batch % count == 0 && is_nearly_even(l->batch / count, replicas) &&
            is_expressible(l, stages, (int)count) && (!last || 15 * count <= 8 * last)) {
            add_interleaves(l, stages, (int)count, axes);
            most = SW_MAX(most, (int)count);
            last = count;
        }
    return most;
}

static void add_meshes(lister *l, int stages, int major, int minor)
{
    int most = add_microbatches(l, stages, major, sw_axes_of((int[]){major, minor}, 2, true), 1);
    if (!most && stages == 1)
        add_interleaves(l, 1, 1, sw_axes_of((int[]){major, minor}, 2, false));
    /* Splitting samples leaves more micro-batches to fill the stages, or else just less to hold. */
    for (int middle = 2; middle <= major && most < SW_MAX(2 * stages - 2, 1); middle++)
        if (major % middle == 0) {
            int found = add_microbatches(
                l, stages, major / middle,
                sw_axes_of((int[]){major / middle, middle, minor}, 3, true), most + 1);
            most = SW_MAX(most, found);
        }
}

static sw_degrees_list list_degrees(const lister *l, int stages)
{
    const sw_network stage = sw_stage_network(&l->request->cluster->network, stages);
    return sw_list_degrees(l->arena, l->request->framework, &stage, l->request->mesh, l->batch);
}

static void add_framework_meshes(lister *l, int stages)
{
    const sw_degrees_list degrees = list_degrees(l, stages);
    for (const sw_parallel_degrees *at = degrees.at; at < degrees.at + degrees.count; at++) {
        l->degrees = *at;
        add_microbatches(l, stages, at->data, sw_degrees_axes(at), 1);
    }
}

sw_configurations sw_list_plain_configurations(sw_arena *arena, const sw_request *request)
{
    lister l = {arena, request, sw_graph_batch(request->space->sgraph->graph)};
    const sw_degrees_list degrees = list_degrees(&l, 1);
    for (const sw_parallel_degrees *at = degrees.at; at < degrees.at + degrees.count; at++)
        SW_PUSH(arena, l.list, (sw_configuration){{0}, 1, sw_degrees_axes(at), *at});
    return l.list;
}

static void add_stages(lister *l, int stages, int devices)
{
    if (l->request->framework) {
        add_framework_meshes(l, stages);
        return;
    }
    for (int minor = 1; minor <= SW_MIN(devices, MOST_NODES_IN_A_MINOR_AXIS * l->node); minor++) {
        bool is_useful = minor <= l->node ? l->node % minor == 0 || devices <= l->node
                                          : minor % l->node == 0 && l->batch * l->node < devices;
        if (devices % minor == 0 && is_useful)
            add_meshes(l, stages, devices / minor, minor);
    }
}

sw_configurations sw_list_configurations(sw_arena *arena, const sw_request *request)
{
    const sw_network *network = &request->cluster->network;
    const sw_strategy_graph *sgraph = request->space->sgraph;
    const int devices = sw_network_devices(network);
    lister l = {arena, request, sw_graph_batch(sgraph->graph), sgraph->layers.count,
                SW_MIN(network->level[0].devices, SMALL_CLUSTER)};
    if (request->mesh && request->framework) {
        add_framework_meshes(&l, sw_request_stages(request));
        return l.list;
    }
    if (request->mesh) {
        const int stages = sw_request_stages(request);
        const sw_network stage = sw_stage_network(network, stages);
        add_microbatches(&l, stages, 1, *sw_list_meshes(arena, &stage, request->mesh).at, 1);
        return l.list;
    }
    for (int stages = 1; stages <= SW_MIN(devices, SW_MAX(l.layers, 1)); stages++) {
        const int each = devices / stages, node = network->level[0].devices;
        /* A cut can fall within a layer, so halves are what must divide. */
        if (devices % stages == 0 && (each % node == 0 || node % each == 0) &&
            (stages == 1 || sw_divides_layers(2 * l.layers, stages)))
            add_stages(&l, stages, each);
    }
    return l.list;
}
