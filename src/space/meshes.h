/* meshes.h - lists the device meshes that the search tries: factorisations of the device count. */
#ifndef SW_SPACE_MESHES_H
#define SW_SPACE_MESHES_H

#include "layout/network.h"

enum { SW_SEARCHED_AXES = 3 };

/* A mesh's axes, from major to minor; none has size 1. */
typedef struct {
    int count;
    sw_axis axis[SW_SEARCHED_AXES];
    int data_axes; /* the first so many split the batch wherever there is one */
} sw_axes;

typedef SW_VEC(sw_axes) sw_axes_list;

/* The meshes, fewest axes first. With a `given` mesh: its axes, and then those cut into sub-axes;
 * the list is empty if it has too many. Otherwise no axis ends part of the way through a node. */
sw_axes_list sw_list_meshes(sw_arena *arena, const sw_network *network, const sw_mesh *given);

#endif
