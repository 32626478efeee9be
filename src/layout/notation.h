/* notation.h - layouts as text, in the form that docs/reference/layouts.md describes.
 *
 *     dp,_,tp          one entry per dimension
 *     dp+tp,_          several axes, major first
 *     _,3*tp:768       factors of a dimension: here each third is split
 *     tp(1)2,tp(2)4    sub-axes: (product of the sub-axes before it) size
 *     dp,_;sum=tp      a partial result
 *
 * A cut that does not divide must lie within one axis of the mesh, or its text reads back as
 * nested cuts: 6 over a+b gives 1,1,1,0,1,1,1,0.
 */
#ifndef SW_LAYOUT_NOTATION_H
#define SW_LAYOUT_NOTATION_H

#include "layout/layout.h"

sw_status sw_layout_parse(sw_layout *out, sw_arena *scratch, const char *text,
                          const sw_shape *shape, const sw_mesh *mesh, sw_error *err);
const char *sw_layout_text(sw_arena *arena, const sw_layout *layout, const sw_shape *shape,
                           const sw_mesh *mesh);
const char *sw_group_text(sw_arena *arena, const sw_group *group, const sw_mesh *mesh);

#endif
