/* mesh.h - the device mesh, its axes, and the groups of devices that collectives run over.
 *
 * An axis is one mixed-radix digit of a device's number. A named axis of a mesh, a sub-axis of it,
 * and two neighbouring axes taken together are all an sw_axis, so layouts need no mesh; the mesh
 * only gives the axes names.
 */
#ifndef SW_LAYOUT_MESH_H
#define SW_LAYOUT_MESH_H

#include "layout/shape.h"

enum { SW_MAX_DEVICES = 1 << 20, SW_MAX_AXES = 20 };

/* A mesh axis: device n is at coordinate n / step % size. */
typedef struct {
    int32_t step, size;
} sw_axis;

static inline int sw_axis_coordinate(sw_axis axis, int device)
{
    return device / axis.step % axis.size;
}

/* Whether the axes are different digits, so that every pair of coordinates occurs. */
static inline bool sw_axes_independent(sw_axis a, sw_axis b)
{
    return a.step > b.step ? a.step % (b.step * b.size) == 0 : b.step % (a.step * a.size) == 0;
}

/* A process group: the devices that differ only along these independent axes. Starts as {0}. */
typedef struct {
    int count;
    sw_axis axis[SW_MAX_AXES];
} sw_group;

/* Widens the group to include `axis`, which may overlap the axes that it has. */
void sw_group_add(sw_group *group, sw_axis axis);
int sw_group_size(const sw_group *group);

/* The `index`th device, in ascending order, of the group that holds `device`. */
int sw_group_member(const sw_group *group, int device, int index);

/* The axes of `devices` devices that the group leaves out. */
sw_group sw_group_complement(const sw_group *group, int devices);

/* A mesh of named axes, from major to minor: devices along the last are neighbours. */
typedef struct {
    int count;
    const char *name[SW_MAX_AXES];
    int size[SW_MAX_AXES];
} sw_mesh;

int sw_mesh_devices(const sw_mesh *mesh);
sw_axis sw_mesh_axis(const sw_mesh *mesh, int index);
sw_status sw_mesh_add(sw_mesh *mesh, const char *name, int64_t size, sw_error *err);

/* A mesh as text: "dp=2,tp=4". */
sw_status sw_mesh_parse(sw_mesh *out, sw_arena *arena, const char *text, sw_error *err);
const char *sw_mesh_text(sw_arena *arena, const sw_mesh *mesh);

#endif
