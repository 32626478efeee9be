/* resharding.h - the collectives that take a tensor from one layout to another, as a table. */
#ifndef SW_REPORT_RESHARDING_H
#define SW_REPORT_RESHARDING_H

#include "cost/cluster.h"
#include "layout/layout.h"

typedef struct {
    const sw_cluster *cluster;
    const sw_mesh *mesh;
    sw_dtype dtype;
    const sw_shape *shape, *to_shape; /* the second is NULL unless a reshape lies between */
    const sw_layout *from, *to;
} sw_resharding_case;

void sw_write_resharding(sw_text *out, const sw_resharding_case *c);

#endif
