#include "space/meshes.h"

static bool is_aligned(const sw_network *network, int step)
{
    for (const sw_level *level = network->level; level < network->level + network->level_count;
         level++)
        if (level->devices % step && step % level->devices)
            return false;
    return true;
}

static bool has_boundary(const sw_axes *axes, int step)
{
    for (int i = 0; i < axes->count; i++)
        if (axes->axis[i].step == step || axes->axis[i].step * axes->axis[i].size == step)
            return true;
    return false;
}

static bool is_wanted(const sw_axes *axes, const sw_network *network, const sw_mesh *given)
{
    for (int i = 0; i < (given ? given->count : axes->count); i++)
        if (given ? !has_boundary(axes, sw_mesh_axis(given, i).step)
                  : !is_aligned(network, axes->axis[i].step))
            return false;
    /* Within one node, orders of three axes differ too little to be worth their time. */
    bool is_one_node = network->level[0].devices == sw_network_devices(network);
    return given || axes->count < 3 || !is_one_node ||
           (axes->axis[0].size <= axes->axis[1].size && axes->axis[1].size <= axes->axis[2].size);
}

typedef struct {
    sw_arena *arena;
    const sw_network *network;
    const sw_mesh *given;
    sw_axes_list list;
} lister;

/* Larger minor axes come first, as they keep more within a node. */
static void factorise(lister *l, sw_axes axes, int devices, int axes_left)
{
    if (!axes_left) {
        if (devices == 1 && is_wanted(&axes, l->network, l->given))
            SW_PUSH(l->arena, l->list, axes);
        return;
    }
    axes.count++;
    for (int size = axes_left == 1 ? SW_MAX(devices, 2) : 2; size <= devices; size++)
        if (devices % size == 0) {
            axes.axis[axes.count - 1] = (sw_axis){devices / size, size};
            factorise(l, axes, devices / size, axes_left - 1);
        }
}

sw_axes_list sw_list_meshes(sw_arena *arena, const sw_network *network, const sw_mesh *given)
{
    lister l = {arena, network, given};
    int devices = sw_network_devices(network);
    if (devices == 1)
        SW_PUSH(arena, l.list, (sw_axes){0});
    for (int count = 1; count <= SW_SEARCHED_AXES; count++)
        factorise(&l, (sw_axes){0}, devices, count);
    return l.list;
}
