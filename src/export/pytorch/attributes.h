/* attributes.h - an operator's attributes, as keyword arguments of its PyTorch kernel. */
#ifndef SW_EXPORT_PYTORCH_ATTRIBUTES_H
#define SW_EXPORT_PYTORCH_ATTRIBUTES_H

#include "graph/graph.h"

/* Adds those that are set. Fails if the node has one that the kernels do not take. */
sw_status sw_add_attribute_arguments(sw_text *out, const sw_node *node, const sw_layout *split,
                                     sw_error *err);

#endif
