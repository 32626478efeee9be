/* presets.h - clusters named after a device. docs/reference/clusters.md has the figures' sources.
 */
#ifndef SW_COST_PRESETS_H
#define SW_COST_PRESETS_H

#include "cost/cluster.h"

/* DEVICE:N or DEVICE:NODESxN. The result has two levels, even for one node. */
sw_status sw_preset_parse(sw_cluster *out, sw_arena *scratch, const char *spec, sw_error *err);

/* A warning if the cluster has a preset's device and links, in a node larger than the preset's own;
 * or NULL. */
const char *sw_preset_doubt(sw_arena *arena, const sw_cluster *cluster);

#endif
