/* resize.h - adapts a layout to other symbolic sizes (batch, sequence), or to a mesh whose first
 * axis has another size.
 *
 * A dimension that changes is read as a product: the symbolic sizes that explain the change, in
 * their order, and then a constant. Each axis goes on sharding the same one of those factors. The
 * result is always a layout: a cut that has no place, as on a size that becomes 1, is dropped.
 */
#ifndef SW_LAYOUT_RESIZE_H
#define SW_LAYOUT_RESIZE_H

#include "layout/layout.h"

enum { SW_MAX_RESIZED = 8 };

typedef struct {
    int count;
    int64_t from[SW_MAX_RESIZED], to[SW_MAX_RESIZED]; /* the symbolic sizes, major first */
    const sw_mesh *mesh;                              /* the mesh before the change */
    int first_axis;                                   /* the new size of its first axis */
} sw_resizing;

/* `from` and `to` must have the same rank. */
sw_layout sw_layout_resize(const sw_layout *layout, const sw_shape *from, const sw_shape *to,
                           const sw_resizing *resizing);

#endif
